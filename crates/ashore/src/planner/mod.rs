//! Decides which loads are due, from a model, its state and a listing of its source, and what each load leaves in the
//! state. It does no I/O.

mod backups;
mod batches;
mod definition;
mod file_windows;
mod files;
mod inversions;
mod late_files;
mod late_windows;
mod lineage;
mod log_rank;
mod order;
mod precedence;
mod rank;
mod receipt;
mod sql_text;
#[cfg(test)]
mod tests;
mod versions;
mod watermark;
mod ways_out;
mod windows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use ashore_core::calendar::Zone;
use ashore_core::destination::{ConflictScope, Continuity, Snapshot};
use ashore_core::model::{Model, WriteMode};
use ashore_core::modes::{is_queryable, is_windowed, owns_table, reloads_fully, window_column};
use ashore_core::names::{clean, listed};
use ashore_core::schedule::Schedule;
use ashore_core::source::{Change, Part};
use ashore_core::state::{Availability, FileMark, Receipt, State, Transactions};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result};
pub use backups::{Past, spare_backups};
pub use definition::{KEYS, definition, is_alike};
pub use file_windows::{FileMarks, Scan};
pub use files::{Sorted, no_files, waits_for};
pub use late_windows::{Redo, Remedies};
pub use lineage::{Similarity, is_same_source, similarity};
pub use order::Order;
pub use precedence::{Arrival, Precedence};
pub use rank::may_rank_after;
pub use receipt::Read;
pub use sql_text::summarises;
pub use watermark::{Reading, Rescan, TransactionHorizon, Watermarks};
pub use ways_out::{Command, Consent, change_hash};

use crate::options::Interface;

/// What the run asks of one model.
#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub model: &'a Model,
    /// Under a full refresh, the model as the user defined it. `model` is then a copy that reloads fully.
    pub original: Option<&'a Model>,
    /// The model's windows, or the chunks of a replay.
    pub schedule: Option<Schedule>,
    pub reload: bool,
    pub now: SystemTime,
    pub replay: Option<Replayed>,
    /// Whether the window column is a database's date column, where a day keeps getting rows until it is over.
    pub goes_by_days: bool,
    /// The point from which the database may still get rows, if that is not the clock: just after its greatest integer,
    /// or an earlier time.
    pub settled: Option<i64>,
    /// Whether the run reloads rows that a verification has found to differ.
    pub repairs: bool,
    /// See `Source::has_positions`.
    pub has_positions: bool,
    pub consent: Consent,
    pub command: Command,
}

/// The options of a replay, apart from its chunks.
#[derive(Debug, Clone)]
pub struct Replayed {
    pub column: String,
    pub saves_watermark: bool,
    pub allows_duplicates: bool,
}

/// What a run remembers from one plan to the next, so that it reloads a file or a window only once.
#[derive(Debug, Clone, Default)]
pub struct Done {
    pub files: HashSet<String>,
    pub applied: Ranges,
    pub failed: Ranges,
    /// The finished windows that the look-back loads again. They are chosen once, since the run's own commits change
    /// which windows are the last.
    pub again: Option<Ranges>,
    /// Whether the run has seen its replay in the ledger. If that entry is gone later, another run has finished the
    /// replay.
    pub has_seen_replay: bool,
}

#[derive(Debug, Default)]
pub struct Due {
    pub loads: Vec<Work>,
    /// The number of windows in the run's range, due or not.
    pub windows: u64,
    /// Whether something that was asked for must wait: a file for a younger one, or a window for its last rows.
    pub is_held: bool,
    pub notices: Vec<String>,
    /// A change to the state that must be written before any load, since no load would commit it.
    pub amendment: Option<Receipt>,
}

/// What one load reads.
#[derive(Debug, Clone)]
pub struct Work {
    pub parts: Vec<Part>,
    /// One window, or all of the model's windows for a full reload.
    pub windows: Vec<Window>,
    /// If the load is several small windows in one commit, those windows. `windows` then has their hull.
    pub joined: Vec<Window>,
    /// Whether the load takes all rows of its window, although some may have been loaded.
    pub again: bool,
    /// Whether the load reads its window from all files, and not only the rows that are new.
    pub takes_all: bool,
    /// How an append loads a window that is done.
    pub redo: Option<Redo>,
    /// The source's open transactions that may still add rows to the load's window.
    pub transactions: Transactions,
    pub conflict_scope: ConflictScope,
    /// Whether the model will have read everything new once this load commits.
    pub is_last: bool,
    /// Whether it is the last load of a plan of new files, under a key.
    pub ends_files: bool,
    /// Whether all of the load's files were loaded before with different content.
    pub is_changed: bool,
    /// The paths of the load's files that have ever been loaded with different content.
    pub rewritten: HashSet<String>,
    /// Under a key, how each of the load's files compares with its mark, by path.
    pub changes: HashMap<String, Change>,
    pub precedence: Arc<Precedence>,
    /// The load's files get the sequence numbers after this one.
    pub sequence: u64,
    /// Updated marks for files that the load does not read.
    pub marks: Vec<FileMark>,
}

impl Work {
    fn new(conflict_scope: ConflictScope) -> Self {
        Self {
            parts: Vec::new(),
            windows: Vec::new(),
            joined: Vec::new(),
            again: false,
            takes_all: false,
            redo: None,
            transactions: Transactions::new(),
            conflict_scope,
            is_last: true,
            ends_files: false,
            is_changed: false,
            rewritten: HashSet::new(),
            changes: HashMap::new(),
            precedence: Arc::default(),
            sequence: 0,
            marks: Vec::new(),
        }
    }

    pub fn window(&self) -> Option<Window> {
        Some(self.windows.first()?.hull(*self.windows.last()?))
    }
}

impl Request<'_> {
    /// The clock in microseconds.
    pub fn clock(&self) -> i64 {
        jiff::Timestamp::try_from(self.now).unwrap_or_default().as_microsecond()
    }

    pub fn zone(&self) -> Zone {
        self.schedule.as_ref().map(|schedule| schedule.zone.clone()).unwrap_or_default()
    }

    /// The source's cleaned name for a column, which may be given by its name in the table.
    pub fn cleaned(&self, name: &str) -> String {
        clean(self.model.transform.name_before_rename(name), self.model.transform.naming())
    }

    /// The cleaned name of the column that the schedule's windows are over.
    pub fn scope_column(&self) -> Option<String> {
        let replayed = self.replay.as_ref().map(|replay| replay.column.as_str());
        self.schedule.as_ref().and(replayed.or(window_column(self.model))).map(|name| self.cleaned(name))
    }

    /// Whether the schedule's windows are the model's own, and not a replay's chunks over another column.
    pub fn has_own_windows(&self) -> bool {
        let is_own = |scope: String| window_column(self.model).is_some_and(|own| self.cleaned(own) == scope);
        self.scope_column().is_some_and(is_own) && (self.replay.is_none() || is_windowed(self.model))
    }

    /// Whether the model's coverage says which of the schedule's windows are done.
    pub fn covers(&self) -> bool {
        self.model.state && self.has_own_windows()
    }

    /// Whether loading a row twice would duplicate it in the table.
    pub fn appends(&self) -> bool {
        self.model.target.write_mode == WriteMode::Append && !reloads_fully(&self.model.target)
    }

    /// Whether the source goes on from the position that the last load committed.
    pub fn resumes(&self) -> bool {
        self.has_positions && self.model.state && !self.reload && !reloads_fully(&self.model.target)
    }

    pub fn has_files(&self) -> bool {
        self.model.source.files().is_some_and(|files| !files.is_stdin())
    }

    /// Whether each file or stream repeats the earlier rows.
    pub fn is_cumulative(&self) -> bool {
        self.model.watermark.as_ref().is_some_and(|watermark| watermark.cumulative)
    }

    /// The conflict scope of a load that cannot run beside the model's other loads.
    fn serial_scope(&self) -> ConflictScope {
        if self.model.state { ConflictScope::Model } else { ConflictScope::Never }
    }

    /// The marks that listed files are compared with. Empty if the load ignores the ledger's files.
    pub fn known<'s>(&self, state: &'s State) -> &'s [FileMark] {
        let ignores =
            !self.model.state || reloads_fully(&self.model.target) || (self.replay.is_some() && !self.covers());
        if ignores { &[] } else { &state.files }
    }

    /// Refuses a model that does not match the table and its state. Returns a notice for the user, if there is one.
    pub fn check(&self, snapshot: &Snapshot) -> Result<Option<String>> {
        let target = &self.model.target;
        if owns_table(target) && !snapshot.neighbours.is_empty() {
            let message = format!(
                "the table is also loaded by {}, whose rows this load could replace",
                listed(&snapshot.neighbours)
            );
            let hint =
                format!("models that share a table may only append or upsert; to hand it over: {}", self.rebuild());
            return Err(Error::state(message, hint));
        }
        if matches!(snapshot.state.progress.availability, Some(Availability::Upstreams(_))) {
            let message = "the model was a view, and rows written to it would go to the tables under it";
            return Err(Error::state(message, format!("to make it a table: {}", self.rebuild())));
        }
        self.check_measure(snapshot)?;
        // The ledger records every file, however it was loaded. For a database it records only the watermark or the
        // windows that the loads went by.
        let progress = &snapshot.state.progress;
        let is_known = |column: &String| {
            progress.watermark.columns.contains(&self.cleaned(column))
                || progress.watermark.values.contains_key(&self.cleaned(column))
        };
        let is_lost = match &self.model.watermark {
            Some(watermark) => !watermark.columns.iter().all(is_known),
            None => self.covers() && progress.windows.measure.is_none(),
        };
        let relies = self.appends() && !self.reload && self.replay.is_none() && is_queryable(self.model);
        if is_lost && relies && progress.availability.is_some() && snapshot.contents.has_rows != Some(false) {
            return Err(Error::state(
                "the table was not loaded by these windows or this watermark, so appending by them would double its rows",
                match self.command.interface {
                    Interface::Project(_) => {
                        format!("to load it anew: {}; or say where to go on from, with `ashore reset`", self.refresh())
                    }
                    _ => format!("to load it anew: {}", self.refresh()),
                },
            ));
        }
        self.check_whole(snapshot)?;
        let is_void = self.model.state && snapshot.precondition.continuity == Continuity::Dropped;
        Ok(is_void.then(|| "the table was dropped, so its state is void and everything is loaded again".to_owned()))
    }

    /// The single load that several writers feed.
    pub fn shared(&self) -> Work {
        let window = self.schedule.as_ref().and_then(|it| Window::new(it.axis?, it.since?, it.until?));
        Work { windows: Vec::from_iter(window), again: true, ..Work::new(ConflictScope::Never) }
    }

    /// Plans the single load of a source that has neither files nor windows.
    pub fn whole(&self, state: &State, is_database: bool) -> Due {
        let doubles = match &self.model.watermark {
            Some(_) => self.reload && !state.progress.watermark.values.is_empty(),
            None => is_database && state.progress.availability.is_some() && (self.reload || !self.model.state),
        };
        let notice = "the source is read whole and appended again, which duplicates rows";
        let conflict_scope =
            if is_database || self.model.watermark.is_some() { self.serial_scope() } else { ConflictScope::Never };
        Due {
            loads: vec![Work::new(conflict_scope)],
            notices: Vec::from_iter((doubles && self.appends()).then(|| notice.to_owned())),
            ..Due::default()
        }
    }
}
