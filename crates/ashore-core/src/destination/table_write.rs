//! What one load does to one table.

use std::path::PathBuf;
use std::sync::Arc;

use super::share::Share;
use super::{ConflictScope, Expected, Precondition, ProjectView};
use crate::Error;
use crate::calendar::Zone;
use crate::layout::{Layout, TableColumn};
use crate::model::{
    Check, Method, OnBadRow, ReplaceStrategy, Scd2Missing, Staging, StagingDestination, Target, WriteMode, WriteOptions,
};
use crate::modes::{mirrors, reloads_fully};
use crate::reject::Recurrence;
use crate::resolve::Resolved;
use crate::source::Pushdown;
use crate::types::ColumnType;
use crate::watermark::Scalar;
use crate::window::{Axis, Window};

/// How the incoming rows meet the table's. It is resolved once from the model, so no destination interprets a write
/// mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteOp {
    /// Inserts every row.
    Append,
    /// Updates the rows that have a key of the load's, and inserts the others.
    Merge,
    /// Deletes the rows in a scope, and inserts every row.
    Replace(ReplaceScope),
    /// Keeps each version of a key, with the period in which it held.
    Scd2,
}

/// The rows that a `WriteOp::Replace` deletes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplaceScope {
    /// The rows in the load's window.
    Window,
    /// The rows whose key is among the incoming keys.
    Keys,
    /// The rows in the range that the load's watermark has read.
    FromWatermark,
}

impl WriteOp {
    pub fn of(target: &Target) -> Self {
        match target.write_mode {
            WriteMode::Append => Self::Append,
            WriteMode::UpsertNoDelete | WriteMode::Mirror => Self::Merge,
            WriteMode::RecreatePartition => Self::Replace(ReplaceScope::Window),
            WriteMode::MergeOverwrite if target.replace_by_watermark => Self::Replace(ReplaceScope::FromWatermark),
            WriteMode::MergeOverwrite => Self::Replace(ReplaceScope::Keys),
            WriteMode::Scd2 => Self::Scd2,
        }
    }

    /// The write mode that a receipt shows for this op.
    fn mode(self) -> WriteMode {
        match self {
            Self::Append => WriteMode::Append,
            Self::Merge => WriteMode::UpsertNoDelete,
            Self::Replace(ReplaceScope::Window) => WriteMode::RecreatePartition,
            Self::Replace(ReplaceScope::Keys | ReplaceScope::FromWatermark) => WriteMode::MergeOverwrite,
            Self::Scd2 => WriteMode::Scd2,
        }
    }
}

/// The keys that a `WriteOp::Merge` deletes, or a `WriteOp::Scd2` closes. A key that has an incoming row is never
/// among them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Deletes {
    #[default]
    None,
    /// Every key, except those given to `Transaction::write_keys`.
    Missing {
        /// Whether each of those keys must be in the table or have an incoming row. If one is in neither, the load
        /// fails with `rules::missed_key`.
        expects_keys: bool,
    },
    /// The keys given to `Transaction::write_keys`. Under `Scd2` each has the time at which it is closed, and only an
    /// incoming row with that very time keeps it open.
    Listed {
        /// Under `Scd2`, times in microseconds at which every key counts as listed.
        all_at: Vec<i64>,
    },
}

/// The user's choices of how the rows travel and how the table is kept.
#[derive(Debug, Clone)]
pub struct TableOptions {
    pub method: Method,
    pub staging: Staging,
    /// Where the rows go as files, for the database to copy them in.
    pub staged_files: Option<StagingDestination>,
    /// The folder that a relative path in `staged_files` starts from.
    pub base_folder: Option<PathBuf>,
    /// Whether a full reload makes the table anew from the load's columns.
    pub recreate_table: bool,
    pub replace_strategy: Option<ReplaceStrategy>,
    /// Under `WriteOp::Scd2`, whether a key that the load lacks has its current version ended.
    pub closes_missing_keys: bool,
    /// Whether the model is a mirror, although this load may delete nothing.
    pub mirrors: bool,
    /// Whether a row that `Deletes` takes stays in the table, and gets the run's time in `__deleted_at`.
    pub soft_delete: bool,
    /// The names of the columns that the user has declared.
    pub declared_columns: Vec<String>,
    /// Whether NOT NULL constraints are copied from a source table.
    pub copies_not_null: bool,
    /// Whether the user has asked for an index that is not unique.
    pub has_plain_indexes: bool,
    pub write_options: WriteOptions,
}

/// The table in which a load keeps its bad rows.
#[derive(Debug, Clone, Copy)]
pub struct RejectsTable {
    /// How to recognise a bad row that an earlier load has stored.
    pub recurrence: Recurrence,
    /// The load fails with more bad rows than this.
    pub limit: Option<u64>,
}

/// The first table of a load, as one of its child tables sees it.
///
/// The child's rows and its keys each have a `__root_id` and the `__children` of that root row. Only those count whose
/// pair the root's table has once it is loaded. The keys say whose children are replaced.
#[derive(Debug)]
pub struct Root {
    pub write: TableWrite,
    /// Whether the children of rows that the root's table no longer has are deleted.
    pub sweeps: bool,
}

/// What one load does to one table.
#[derive(Debug, Clone)]
pub struct TableWrite {
    /// The same for all tables of a load, and over all attempts at it.
    pub load_id: String,
    /// Whether the user chose that id.
    pub has_user_id: bool,
    pub run_id: String,
    pub table: Resolved,
    pub layout: Layout,
    pub options: TableOptions,

    // What it does to the rows.
    pub op: WriteOp,
    pub deletes: Deletes,
    /// Whether `Transaction::write_keys` may be called.
    pub takes_keys: bool,
    /// For a child table that commits together with its root, and must follow what becomes of the root's rows.
    pub root: Option<Arc<Root>>,
    /// Whether all of the table's rows are replaced. The op then says only how the incoming rows meet each other.
    pub is_full_reload: bool,
    /// The range of the layout's `scope_column` that the incoming rows are in.
    pub window: Option<Window>,
    /// That window together with the run's later ones.
    pub remaining_range: Option<Window>,
    pub zone: Zone,
    /// The watermark from which the source was read. `None` if it gave all rows, a window, or all rows of each key.
    pub watermark_start: Option<Scalar>,
    /// A merge leaves the table's rows alone that lie after this window, since they are newer than the incoming ones.
    pub keeps_rows_after: Option<Window>,
    /// The incoming rows of an append that the table may have already.
    pub overlap: Option<Overlap>,
    /// The columns that downstream models have windows over. A merge reports the windows that it moves a row out of.
    pub followed: Vec<Followed>,
    /// The columns that tell the source's rows apart, if it has such.
    pub source_key: Vec<String>,
    /// Whether that key is distinct only because the transform has kept the newest row of each.
    pub deduplicates: bool,
    /// Under `WriteOp::Scd2`, the columns that were added after the table got its first versions.
    pub added_later: Vec<String>,
    /// The value of `__updated_by`, if the table gets audit columns.
    pub author: Option<String>,
    /// The run's clock, in microseconds.
    pub now: i64,

    // When it must not commit.
    pub precondition: Precondition,
    pub conflict_scope: ConflictScope,
    /// The user's checks, with the table's own names for its columns and every `ref` filled in.
    pub checks: Vec<Check>,

    // How the rows get there.
    /// Whether other tables commit with this one. Its rows are then always staged.
    pub is_joint: bool,
    /// Why the incoming keys cannot be assumed to be distinct.
    pub keys_may_repeat: Option<&'static str>,
    /// Whether the source is in the same database, and so may be reading the table.
    pub reads_own_database: bool,
    /// Whether the destination finds the rows that it refuses, and goes on without them. That is slower than failing.
    /// It is the same for all tables of a load.
    pub isolates_bad_rows: bool,
    pub rejects: Option<RejectsTable>,
    /// The query for the rows, if they stay in the database.
    pub pushdown: Option<Pushdown>,
    /// Where the rows wait, if several writers feed the load.
    pub share: Option<Share>,
    /// The project's views that may read the table, each after those that it reads. Looked up only for a load that
    /// replaces the table or widens a column.
    pub views: Vec<ProjectView>,
    /// The bytes of rows that the destination may hold in memory.
    pub memory: usize,
}

impl TableWrite {
    /// A write of a whole source to this table, in the target's mode, that no other commit makes stale.
    pub fn new(table: Resolved, target: &Target, layout: Layout) -> Self {
        let options = TableOptions {
            method: target.method,
            staging: target.staging.clone(),
            staged_files: target.connection.staging.clone(),
            base_folder: target.connection.base.clone(),
            recreate_table: target.recreate_table,
            replace_strategy: target.replace_strategy,
            closes_missing_keys: target.scd2_missing == Scd2Missing::Close,
            mirrors: mirrors(target),
            soft_delete: target.soft_delete,
            declared_columns: target.columns.iter().map(|column| column.name.clone()).collect(),
            copies_not_null: !target.carried.not_null.is_empty(),
            has_plain_indexes: target.indexes.iter().any(|index| !index.unique),
            write_options: target.write_options.clone(),
        };
        let rejects = RejectsTable { recurrence: Recurrence::Never, limit: target.max_rejects };
        Self {
            load_id: String::new(),
            has_user_id: false,
            run_id: String::new(),
            table,
            layout,
            options,
            op: WriteOp::of(target),
            deletes: Deletes::None,
            takes_keys: false,
            root: None,
            is_full_reload: reloads_fully(target),
            window: None,
            remaining_range: None,
            zone: Zone::default(),
            watermark_start: None,
            keeps_rows_after: None,
            overlap: None,
            followed: Vec::new(),
            source_key: Vec::new(),
            deduplicates: false,
            added_later: Vec::new(),
            author: None,
            now: 0,
            precondition: Precondition::default(),
            conflict_scope: ConflictScope::Never,
            checks: Vec::new(),
            is_joint: false,
            keys_may_repeat: None,
            reads_own_database: false,
            isolates_bad_rows: false,
            rejects: (target.on_bad_row == OnBadRow::Reject).then_some(rejects),
            pushdown: None,
            share: None,
            views: Vec::new(),
            memory: 0,
        }
    }

    /// The window whose rows are deleted.
    pub fn replaced(&self) -> Option<Window> {
        match self.op {
            _ if self.is_full_reload => None,
            WriteOp::Replace(ReplaceScope::Window | ReplaceScope::FromWatermark) => self.window,
            _ => None,
        }
    }

    /// Whether the load replaces the rows of the incoming keys, or the range that the watermark has read.
    pub fn overwrites(&self) -> bool {
        matches!(self.op, WriteOp::Replace(ReplaceScope::Keys | ReplaceScope::FromWatermark)) && !self.is_full_reload
    }

    pub fn replaces_from_watermark(&self) -> bool {
        self.op == WriteOp::Replace(ReplaceScope::FromWatermark)
    }

    /// Whether a new table takes the place of the one that is there.
    pub fn replaces_table(&self) -> bool {
        let swaps = self.is_full_reload && self.options.replace_strategy == Some(ReplaceStrategy::Swap);
        self.options.recreate_table || swaps
    }

    /// Whether staging keeps only the newest row of each key as rows arrive.
    pub fn upserts_into_staging(&self) -> bool {
        matches!(&self.options.staging, Staging::Always(options) if options.write_mode == WriteMode::UpsertNoDelete)
    }

    /// Whether an incoming row takes the place of other rows that have its key.
    pub fn matches_keys(&self) -> bool {
        let is_keyed = matches!(self.op, WriteOp::Merge | WriteOp::Scd2 | WriteOp::Replace(ReplaceScope::Keys));
        is_keyed || self.upserts_into_staging()
    }

    /// Whether the load is sure to fail with this many bad rows, so that a search for more can stop.
    pub fn has_too_many_bad_rows(&self, count: usize) -> bool {
        match self.rejects {
            Some(rejects) => rejects.limit.is_some_and(|limit| count as u64 > limit),
            None => count > 0,
        }
    }

    /// What `conflicts` needs to know of this write.
    pub fn expected(&self) -> Expected {
        let owns_table =
            self.is_full_reload || self.options.mirrors || !matches!(self.op, WriteOp::Append | WriteOp::Merge);
        Expected { version: self.precondition.version, scope: self.conflict_scope, window: self.window, owns_table }
    }

    /// Why the rows of a pushed-down query cannot go straight into the table.
    pub fn pushdown_stages(&self) -> Option<&'static str> {
        // In a shared load, the writers have checked their rows, which are in a table of their own.
        let pushdown = self.pushdown.as_ref().filter(|_| self.share.is_none())?;
        let hides_nulls =
            self.layout.written.iter().any(|written| written.required.is_some() && written.column.nullable);
        let deletes = self.replaced().is_some() || self.is_full_reload;
        let reasons = [
            (
                pushdown.has_bounds && self.layout.scope_column.is_some(),
                "the query's rows are checked against the window",
            ),
            (hides_nulls, "the query's rows are checked for NULLs"),
            (deletes && self.precondition.columns.is_some(), "the query may read the rows that the load deletes"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// The column that `overlap` is a range of.
    pub fn overlap_column(&self) -> Option<&TableColumn> {
        let name = match self.overlap.as_ref()?.range {
            OverlapRange::Watermark { .. } => self.layout.watermark.first(),
            OverlapRange::Window => self.layout.scope_column.as_ref(),
        };
        Some(&self.layout.written[self.layout.position(name?)?].column)
    }

    /// The kind of load that the receipt shows.
    pub fn kind(&self) -> String {
        match self.op {
            _ if self.is_full_reload => "full_reload".to_owned(),
            WriteOp::Merge if self.options.mirrors => WriteMode::Mirror.to_string(),
            op => op.mode().to_string(),
        }
    }

    pub fn label(&self) -> String {
        label(&self.load_id, &self.table.model)
    }
}

#[derive(Debug, Clone)]
pub struct Followed {
    pub column: String,
    pub axis: Axis,
    pub zone: Zone,
    /// Whether only deleted rows are reported, and not rows that an update moves.
    pub only_deletes: bool,
}

/// The text by which a server shows which load a session is doing. The id comes first, since a server may cut the text.
pub fn label(load_id: &str, model: &str) -> String {
    format!("ashore {load_id} {model}")
}

/// The incoming rows of an append that the table may have already. The rows that it does have are skipped: if the table
/// has a row n times, n incoming copies are skipped.
#[derive(Debug, Clone)]
pub struct Overlap {
    pub range: OverlapRange,
    /// The columns to compare: those in which a row that was loaded before still equals its source row.
    pub compared: Vec<String>,
    /// Whether rows with one key count as alike, where the table or the source has a key.
    pub trusts_keys: bool,
    /// Where whole rows are compared, the error for a row that the table has. The range's column ends the message.
    pub if_repeated: Option<Error>,
    /// The error for a value of that column at which each side has a row that the other lacks, as after an edit.
    pub if_edited: Option<Error>,
}

impl Overlap {
    /// Why a load with this overlap needs staging.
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
