//! Decides which loads are due, from a model, its state and a survey of its source, and what each leaves in the
//! state. It does no I/O.

mod file_windows;
mod files;
mod receipt;
mod watermark;
mod windows;

use std::collections::HashSet;
use std::time::SystemTime;

use ashore_core::calendar::Zone;
use ashore_core::destination::{Continuity, Snapshot, Turn};
use ashore_core::model::{Model, WriteMode};
use ashore_core::names::{clean, listed};
use ashore_core::schedule::Schedule;
use ashore_core::source::Part;
use ashore_core::state::{FileMark, Offer, State};
use ashore_core::validate::{is_asked, is_windowed, owns_table, reloads_fully, window_column};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result};
pub use file_windows::{FileMarks, Scan};
pub use files::{Sorted, no_files, waits_for};
pub use receipt::Read;
pub use watermark::Watermarks;

/// What the run asks of one model.
#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub model: &'a Model,
    /// Its windows, or the chunks of a replay.
    pub schedule: Option<Schedule>,
    pub reload: bool,
    pub now: SystemTime,
    pub replay: Option<Replayed>,
    /// Whether the windows are of a database's date column, in which a day goes on getting rows until it is over.
    pub goes_by_days: bool,
}

/// What a replay asks besides its chunks.
#[derive(Debug, Clone)]
pub struct Replayed {
    pub column: String,
    pub saves_watermark: bool,
    pub allows_duplicates: bool,
    /// For windows of integers, the first that the source has not reached.
    pub edge: Option<i64>,
}

/// What a run must remember from one plan to the next, so that it does not do again what it did again.
#[derive(Debug, Default)]
pub struct Done {
    pub files: HashSet<String>,
    pub applied: Ranges,
    pub failed: Ranges,
    /// The finished windows that it does again. They are chosen once, since its own commits change which are last.
    pub again: Option<Ranges>,
    /// Whether it has seen its replay in the ledger. If that is gone later, another run has finished it.
    pub has_seen_replay: bool,
}

#[derive(Debug, Default)]
pub struct Due {
    pub loads: Vec<Work>,
    /// The windows in the run's range, due or not.
    pub windows: u64,
    /// Whether a file that is old enough must wait for one that is not.
    pub is_held: bool,
    pub notices: Vec<String>,
}

/// What one load reads.
#[derive(Debug, Clone)]
pub struct Work {
    pub parts: Vec<Part>,
    /// One, or for a full reload all that the model has.
    pub windows: Vec<Window>,
    /// Whether it takes all rows of its window, although some may have been loaded.
    pub again: bool,
    pub turn: Turn,
    /// Whether the model has read all that is new once it commits.
    pub is_last: bool,
}

impl Work {
    fn new(turn: Turn) -> Self {
        Self { parts: Vec::new(), windows: Vec::new(), again: false, turn, is_last: true }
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
        clean(self.model.transform.sourced(name), self.model.transform.naming())
    }

    /// The column that the schedule's windows are of, cleaned.
    pub fn scope_column(&self) -> Option<String> {
        let replayed = self.replay.as_ref().map(|replay| replay.column.as_str());
        self.schedule.as_ref().and(replayed.or(window_column(self.model))).map(|name| self.cleaned(name))
    }

    /// Whether the schedule's windows are the model's own, and not a replay's chunks of something else.
    fn has_own_windows(&self) -> bool {
        let is_own = |scope: String| window_column(self.model).is_some_and(|own| self.cleaned(own) == scope);
        self.scope_column().is_some_and(is_own) && (self.replay.is_none() || is_windowed(self.model))
    }

    /// Whether the model's coverage says which of the schedule's windows are done.
    pub fn covers(&self) -> bool {
        self.model.state && self.has_own_windows()
    }

    /// Whether a row that is loaded twice is there twice.
    pub fn appends(&self) -> bool {
        self.model.target.write_mode == WriteMode::Append && !reloads_fully(&self.model.target)
    }

    /// The turn of a load that waits for the model's other loads.
    fn in_turn(&self) -> Turn {
        if self.model.state { Turn::Model } else { Turn::Free }
    }

    /// The marks that the survey compares files with.
    pub fn known<'s>(&self, state: &'s State) -> &'s [FileMark] {
        let ignores =
            !self.model.state || reloads_fully(&self.model.target) || (self.replay.is_some() && !self.covers());
        if ignores { &[] } else { &state.files }
    }

    /// Refuses a model that does not go with what is in the destination, and gives what the user should know of that.
    pub fn check(&self, snapshot: &Snapshot) -> Result<Option<String>> {
        let target = &self.model.target;
        if owns_table(target) && !snapshot.neighbours.is_empty() {
            let message = format!(
                "the table is also loaded by {}, whose rows this load could replace",
                listed(&snapshot.neighbours)
            );
            return Err(Error::destination(message).with_hint(
                "models that share a table may only append or upsert; to hand the table over, drop it first",
            ));
        }
        if matches!(snapshot.state.progress.offer, Some(Offer::Upstreams(_))) {
            return Err(Error::destination(
                "the model was a view, and rows written to it would go to the tables under it",
            )
            .with_hint("drop the view first, with `ashore drop`"));
        }
        self.check_measure(snapshot)?;
        // The ledger knows each file, whichever way it was loaded. Of a database it knows only the one measure.
        let progress = &snapshot.state.progress;
        let is_known = |column: &String| {
            progress.marked.contains(&self.cleaned(column)) || progress.watermark.contains_key(&self.cleaned(column))
        };
        let is_lost = match &self.model.watermark {
            Some(watermark) => !watermark.columns.iter().all(is_known),
            None => self.covers() && progress.measure.is_none(),
        };
        let relies = self.appends() && !self.reload && self.replay.is_none() && is_asked(self.model);
        if is_lost && relies && progress.offer.is_some() {
            return Err(Error::destination("the table was not loaded by these windows or this watermark, so appending by them would double its rows")
                .with_hint("run once with `truncate_table`, or say where to go on from, with `ashore reset`"));
        }
        let notice = match snapshot.basis.continuity {
            _ if !self.model.state => return Ok(None),
            Continuity::Intact => return Ok(None),
            Continuity::Dropped => "the table was dropped, so its state is void and everything is loaded again",
            Continuity::Replaced => {
                "another table has taken this one's name; it has rows, so the state is kept (a full reload resets it)"
            }
        };
        Ok(Some(notice.to_owned()))
    }

    /// The one load that several writers feed.
    pub fn shared(&self) -> Work {
        let window = self.schedule.as_ref().and_then(|it| Window::new(it.axis?, it.since?, it.until?));
        Work { windows: Vec::from_iter(window), again: true, ..Work::new(Turn::Free) }
    }

    /// The one load of a source that is neither files nor cut into windows.
    pub fn whole(&self, state: &State, is_database: bool) -> Due {
        let doubles = match &self.model.watermark {
            Some(_) => self.reload && !state.progress.watermark.is_empty(),
            None => is_database && state.progress.offer.is_some(),
        };
        let notice = "the source is read whole and appended again, which duplicates rows";
        let turn = if is_database || self.model.watermark.is_some() { self.in_turn() } else { Turn::Free };
        Due {
            loads: vec![Work::new(turn)],
            notices: Vec::from_iter((doubles && self.appends()).then(|| notice.to_owned())),
            ..Due::default()
        }
    }
}
