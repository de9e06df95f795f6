//! A load, and the ways in which it can begin and end.

use super::{Basis, OpenLoad, Snapshot};
use crate::Error;
use crate::calendar::Zone;
use crate::layout::{Layout, TableColumn};
use crate::model::{Check, Target, WriteMode};
use crate::reject::Recurrence;
use crate::resolve::Resolved;
use crate::share::Share;
use crate::source::Pushdown;
use crate::state::{Receipt, Rows};
use crate::types::ColumnType;
use crate::validate::reloads_fully;
use crate::watermark::Scalar;
use crate::window::{Axis, Window};

/// One unit of work for one table.
#[derive(Debug, Clone)]
pub struct Load {
    /// The same over all attempts.
    pub id: String,
    /// Whether the user chose the id.
    pub is_named: bool,
    pub run_id: String,
    pub table: Resolved,
    pub target: Target,
    pub layout: Layout,
    /// The range of the layout's `scope_column` that the load's rows are in.
    pub window: Option<Window>,
    /// That window with those of the run that follow it.
    pub rest: Option<Window>,
    pub zone: Zone,
    pub basis: Basis,
    pub turn: Turn,
    /// Whether `begin` waits for a claim that another run has.
    pub waits: bool,
    /// Why the load may not go direct in the hope that its keys are distinct.
    pub keys_may_repeat: Option<&'static str>,
    /// A merge leaves the rows alone that lie after this window, since they are newer than its own.
    pub spares_after: Option<Window>,
    /// Whether a full reload leaves the rows that others point at, since those others are about to be reloaded.
    pub spares_parents: bool,
    /// The rows that an append may bring although the table has them.
    pub overlap: Option<Overlap>,
    /// The columns that downstreams have windows over. A merge adds to the receipt's changes where it moves a row from.
    pub followed: Vec<Followed>,
    /// The watermark from which it reads. `None` if it reads all rows, those of its window, or all rows of each key.
    pub from: Option<Scalar>,
    /// The columns that tell the source's rows apart, if it has such.
    pub source_key: Vec<String>,
    /// Whether they are told apart because the newest of each has been chosen, among those that the load reads.
    pub deduplicates: bool,
    /// The columns that the table got when it had versions already.
    pub added_later: Vec<String>,
    /// With the table's names for its columns, and for all that SQL refers to.
    pub checks: Vec<Check>,
    /// The bytes that it may hold rows in.
    pub memory: usize,
    /// The run's clock.
    pub now: i64,
    /// The value of `__updated_by`, if the table gets audit columns.
    pub author: Option<String>,
    /// Whether the source is in the same database, and so may be reading the table.
    pub reads_own_database: bool,
    /// Whether the source may need a connection from the same pooler. The load must then have its own when it has begun.
    pub may_share_pool: bool,
    /// How to tell that a reject is one that an earlier load had.
    pub recurrence: Recurrence,
    /// Whether a row that the destination refuses is found, and then rejected or named in the error.
    pub traces: bool,
    /// Where the rows come from, if they stay in the database.
    pub pushdown: Option<Pushdown>,
    /// Where they wait, if several writers feed it.
    pub share: Option<Share>,
    /// The project's views that may read the table, each after those that it reads. Looked up only for a load that
    /// replaces the table or widens a column.
    pub views: Vec<ProjectView>,
}

impl Load {
    /// The window whose rows it deletes.
    pub fn replaced(&self) -> Option<Window> {
        let replaces = self.target.write_mode == WriteMode::RecreatePartition || self.target.replace_by_watermark;
        self.window.filter(|_| replaces && !reloads_fully(&self.target))
    }

    /// Whether it replaces the rows of its keys, or those that its watermark has read.
    pub fn overwrites(&self) -> bool {
        self.target.write_mode == WriteMode::MergeOverwrite && !reloads_fully(&self.target)
    }

    /// Why the rows of a pushed-down query cannot go straight into the table.
    pub fn pushdown_stages(&self) -> Option<&'static str> {
        // Writers have checked their rows, and those are in a table of their own.
        let pushdown = self.pushdown.as_ref().filter(|_| self.share.is_none())?;
        let hides_nulls =
            self.layout.written.iter().any(|written| written.required.is_some() && written.column.nullable);
        let deletes = self.replaced().is_some() || reloads_fully(&self.target);
        let reasons = [
            (
                pushdown.has_bounds && self.layout.scope_column.is_some(),
                "the query's rows are checked against the window",
            ),
            (hides_nulls, "the query's rows are checked for NULLs"),
            (deletes && self.basis.columns.is_some(), "the query may read the rows that the load deletes"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// The column that its `overlap` is a range of.
    pub fn overlap_column(&self) -> Option<&TableColumn> {
        let name = match self.overlap.as_ref()?.range {
            OverlapRange::Watermark { .. } => self.layout.watermark.first(),
            OverlapRange::Window => self.layout.scope_column.as_ref(),
        };
        Some(&self.layout.written[self.layout.position(name?)?].column)
    }

    /// What its receipt calls it.
    pub fn kind(&self) -> String {
        if reloads_fully(&self.target) { "full_reload".to_owned() } else { self.target.write_mode.to_string() }
    }

    pub fn label(&self) -> String {
        label(&self.id, &self.table.model)
    }
}

#[derive(Debug, Clone)]
pub struct Followed {
    pub column: String,
    pub axis: Axis,
    pub zone: Zone,
}

/// Who is at work, for a server to show. The id comes first, since a server may cut the text.
pub fn label(load_id: &str, model: &str) -> String {
    format!("ashore {load_id} {model}")
}

/// Which commits of its model make a load stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// None: it was not chosen by the model's state.
    Free,
    /// Any since its basis.
    Model,
    /// Any since its basis but those of other windows, which may be loaded beside it.
    Window,
}

/// The rows of an append that the table may have already. Those that it has are left out: of several alike, as many as it has.
#[derive(Debug, Clone)]
pub struct Overlap {
    pub range: OverlapRange,
    /// The columns in which a row that was loaded before is as the source has it.
    pub compared: Vec<String>,
    /// Whether rows with one key count as alike, where the table or the source has a key.
    pub trusts_keys: bool,
    /// Where whole rows are compared, the error for a row that the table has. The range's column ends the message.
    pub if_repeated: Option<Error>,
    /// The same for a value of that column at which each side has a row that the other lacks, as after an edit.
    pub if_edited: Option<Error>,
}

impl Overlap {
    /// Why its load stages.
    pub fn reason(&self) -> &'static str {
        match self.range {
            OverlapRange::Watermark { .. } => "rows at the watermark are compared with the table's",
            OverlapRange::Window => "the window's rows are compared with the table's",
        }
    }
}

#[derive(Debug, Clone)]
pub enum OverlapRange {
    /// A closed range of the first watermark column, as text in its order type.
    Watermark { from: Option<String>, through: String, ty: ColumnType },
    /// The load's window.
    Window,
}

/// A view that can be made again from its model.
#[derive(Debug, Clone)]
pub struct ProjectView {
    pub table: Resolved,
    pub sql: String,
}

#[derive(Debug, Clone)]
pub struct ViewLoad {
    pub id: String,
    pub run_id: String,
    pub table: Resolved,
    pub sql: String,
    /// As `Load::views`.
    pub views: Vec<ProjectView>,
    pub receipt: Receipt,
}

#[must_use]
pub enum Begin {
    Open(Box<dyn OpenLoad>),
    AlreadyCommitted,
    /// The load's basis no longer holds. Plan again.
    Conflict,
    /// Another run has the claim, and the load does not wait.
    Busy,
}

#[derive(Debug, Clone)]
#[must_use]
pub enum Commit {
    Committed(Committed),
    AlreadyCommitted,
    /// Another commit came first, and this one was rolled back. Plan again.
    Conflict,
    /// The reply was lost. Settle it.
    Unknown(Error),
}

#[derive(Debug, Clone)]
pub struct Committed {
    pub rows: Rows,
    /// The model's version after this commit. `None` when the commit was settled later.
    pub version: Option<u64>,
    /// What this commit left, without the files. `None` where that is not known.
    pub after: Option<Box<Snapshot>>,
    /// Whether it is known that `spares_parents` has kept no row.
    pub spared_none: bool,
}

impl Committed {
    /// A commit of which only the receipt is known.
    pub fn settled(rows: Rows) -> Self {
        Self { rows, version: None, after: None, spared_none: false }
    }
}
