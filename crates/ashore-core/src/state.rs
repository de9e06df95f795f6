//! What a destination remembers for a model, and the receipt that changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::window::{Ranges, Window};

/// Row counts of a load, or of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rows {
    /// Rows that came from the source. Rows outside a load's window do not count, and those that the transform left out do.
    pub read: u64,
    /// Rows added to the table.
    pub inserted: u64,
    /// Rows of the table that got other values.
    pub updated: u64,
    /// Rows removed from the table.
    pub deleted: u64,
    /// Bad rows that went to the rejects table. They count as read.
    pub rejected: u64,
}

impl AddAssign for Rows {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
    }
}

/// The part of a file that has been loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMark {
    /// The file's name in the ledger.
    pub path: String,
    /// Its absolute path without links, which finds it when it is reached by another name.
    pub location: String,
    pub bytes: u64,
    /// Of those bytes.
    pub hash: String,
    /// The records in those bytes.
    pub records: u64,
    /// `None` if it was loaded whole, and not by window.
    pub windows: Option<FileWindows>,
}

/// Where the rows of a file lie, and which of them are still to be loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileWindows {
    /// Holds every row that is in a window. `None` if there is no such row.
    pub span: Option<Window>,
    /// The rows in these ranges have not been loaded, from this record on. A file that grows gets another entry.
    pub pending: Vec<(u64, Ranges)>,
    /// Whether no load has yet been of a window in which it has rows.
    pub is_untouched: bool,
}

impl FileWindows {
    pub fn is_pending(&self, record: u64, point: i64) -> bool {
        self.pending.iter().any(|(first, ranges)| record >= *first && ranges.holds(point))
    }

    /// The ranges in which any row is pending.
    pub fn unloaded(&self) -> impl Iterator<Item = Window> {
        self.pending.iter().flat_map(|(_, ranges)| ranges.iter())
    }

    pub fn loaded(&mut self, window: Window) {
        self.is_untouched &= self.span.is_none_or(|span| span.common(window).is_none());
        self.pending.iter_mut().for_each(|(_, ranges)| ranges.remove(window));
        self.pending.retain(|(_, ranges)| !ranges.is_empty());
    }
}

#[derive(Debug, Clone, Default)]
pub struct State {
    pub files: Vec<FileMark>,
    pub progress: Progress,
}

/// How far a model has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// What its downstreams may rely on. `None` until it has been loaded.
    pub offer: Option<Offer>,
    /// The windows that are done.
    pub coverage: Ranges,
    /// Where those windows are meant to begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begin: Option<i64>,
    /// Ranges that its upstreams lacked before their last windows, when it last read them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacked: Vec<Window>,
    /// The column that those windows are of, and their time zone.
    pub measure: Option<(String, String)>,
    /// The columns of the watermark that it was last loaded by.
    pub marked: Vec<String>,
    /// The greatest value of each watermark column.
    pub watermark: BTreeMap<String, String>,
    /// Under `append`, a value beyond the watermark up to which the table may have rows already.
    pub ahead: Option<String>,
    /// The replays that have begun and not ended.
    pub replays: Vec<Replaying>,
    /// Under `append`, the columns that every row at the watermark was loaded with.
    pub tied: Vec<String>,
    /// The source's columns that the transform names and has met. Such a name is no typing error if it goes missing.
    pub met: Vec<String>,
    /// Under `scd2`, the columns that its older versions were loaded without.
    pub added_later: Vec<String>,
    /// How its files have written numbers and dates.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub habits: BTreeSet<Habit>,
}

/// One of two ways to write something, which a single value need not show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notation {
    DecimalPoint,
    DecimalComma,
    DayFirst,
    MonthFirst,
}

/// A notation that a column of a source has been seen in.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Habit {
    pub column: String,
    /// That of the file, if it had one. Another delimiter suggests another program, or another locale.
    pub delimiter: Option<char>,
    pub notation: Notation,
}

impl Progress {
    /// Whether a later run relies on the rows that were loaded.
    pub fn is_incremental(&self) -> bool {
        !self.coverage.is_empty() || !self.watermark.is_empty()
    }
}

/// The windows of a downstream that a model's table is ready for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    /// Those in its coverage.
    Coverage,
    /// It has no windows of its own. Those inside all of these: what its upstreams were ready for when it read them,
    /// and under a watermark, the time before it last did.
    Within(Vec<Ranges>),
    /// Those that all of these are ready for, since it is a view of them.
    Upstreams(Vec<Address>),
}

/// A table in a ledger's model library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ledger_schema: String,
    pub schema: Option<String>,
    pub name: String,
    /// `None` for every model that loads the table.
    pub model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaying {
    pub column: String,
    pub range: Window,
    pub done: Ranges,
}

/// What a load covered. It commits with the load's rows.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    /// Whether the model's files and named loads are forgotten first.
    pub resets: bool,
    /// Added, or put in the place of the marks with the same paths.
    pub files: Vec<FileMark>,
    /// The model's progress after this load.
    pub progress: Progress,
    /// For a load that runs beside others of its model: its part of that progress, which is added to theirs.
    pub covers: Option<Ranges>,
    /// The rows that were read, and that the transform left out.
    pub left_out: u64,
    /// When the work on it began.
    pub started: Option<std::time::Instant>,
}

impl Receipt {
    /// How long the load has taken so far.
    pub fn milliseconds(&self) -> u64 {
        self.started.map_or(0, |started| started.elapsed().as_millis() as u64)
    }

    /// The counts to report, given those of the rows that the destination took.
    pub fn reported(&self, rows: Rows) -> Rows {
        Rows { read: rows.read + self.left_out + rows.rejected, ..rows }
    }

    /// The progress to store, given the one that is stored when the load commits.
    pub fn progress_after(&self, stored: &Progress) -> Progress {
        let Some(own) = &self.covers else { return self.progress.clone() };
        let coverage = stored.coverage.iter().chain(own.iter()).collect();
        Progress { coverage, replays: stored.replays.clone(), ..self.progress.clone() }
    }
}

/// A load that was applied, as the ledger remembers it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PastLoad {
    /// Its id.
    pub load_id: String,
    /// The id of the run that did it.
    pub run_id: String,
    /// Its write mode, `full_reload`, `view`, `promote`, `rollback`, or `reset` for a change of state alone.
    pub kind: String,
    /// The window that it covered.
    pub window: Option<String>,
    /// Its row counts.
    pub rows: Rows,
    /// When it committed, by the destination's clock, in UTC.
    pub committed_at: String,
    /// How long it took, up to its commit.
    pub seconds: f64,
}

/// An attempt at a load that failed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The load's id.
    pub load_id: String,
    /// The id of the run.
    pub run_id: String,
    /// Which attempt under that id it was, from 1.
    pub attempt: u64,
    /// The window that it was to cover.
    pub window: Option<String>,
    /// The kind of error. Only `transient` ones are tried again.
    pub kind: String,
    /// What failed.
    pub message: String,
    /// When it was recorded, by the destination's clock, in UTC.
    pub failed_at: String,
    #[doc(hidden)]
    #[serde(skip)]
    pub range: Option<Window>,
}

#[doc(hidden)]
impl PastLoad {
    pub fn new(
        [load_id, run_id, kind, committed_at]: [String; 4],
        window: Option<Window>,
        rows: Rows,
        milliseconds: u64,
    ) -> Self {
        let (window, seconds) = (window.map(|window| window.to_string()), milliseconds as f64 / 1000.0);
        Self { load_id, run_id, kind, window, rows, committed_at, seconds }
    }
}

#[doc(hidden)]
impl Failure {
    pub fn new([load_id, run_id, kind, message, failed_at]: [String; 5], attempt: u64, range: Option<Window>) -> Self {
        let window = range.map(|window| window.to_string());
        Self { load_id, run_id, attempt, window, kind, message, failed_at, range }
    }
}

/// What the ledger has on a model besides its state.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// How many loads it has had.
    pub applied: u64,
    /// The last few, newest first.
    pub loads: Vec<PastLoad>,
    /// The last few, newest first.
    pub failures: Vec<Failure>,
    /// The window of each failure that nothing has made up for since, or `None` for one without a window.
    pub unmended: Vec<Option<Window>>,
}
