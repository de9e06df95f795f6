//! What a destination remembers for a model, and the receipt that changes it.

mod detected;
mod files;
mod history;
mod lineage;
mod receipt;
mod revisions;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

pub use detected::{Detected, Places};
pub use files::{FileDetails, FileMark, FileWindows};
pub use history::{Failure, History, PastLoad};
pub use lineage::{DatabaseIdentity, Definition, Lineage, SourceIdentity};
pub use receipt::{Amendment, LoadedWindow, Receipt};
pub use revisions::{Changes, Revision, Revisions};
use serde::{Deserialize, Serialize};

use crate::window::{Ranges, Window};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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
    /// Where the next run starts to read in each watermark column: its greatest value that no row can still come behind.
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
    /// The encoding, the sheet and the names that its files were read with.
    #[serde(skip_serializing_if = "is_default")]
    pub detected: Detected,
    /// The source and the definition that the rest holds for. `None` before the first load, and in format 1.
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Option<Lineage>,
    /// The rows that its loads have inserted, less those that they have deleted.
    pub rows: u64,
    /// Whether the source had a row at the watermark, which is not known of a value that the user has set.
    #[serde(skip_serializing_if = "is_default")]
    pub is_watermark_from_source: bool,
    /// Whether the watermark has moved back, so that up to `ahead` a key of the table's may be another row's by now.
    #[serde(skip_serializing_if = "is_default")]
    pub is_rewound: bool,
    /// Whether the table has rows that came from no file: a stream's, a database's, or those that it had before.
    #[serde(skip_serializing_if = "is_default")]
    pub has_other_rows: bool,
    /// Whether a replay has appended rows of files that have no marks yet.
    #[serde(skip_serializing_if = "is_default")]
    pub has_unmarked_rows: bool,
    /// A later watermark, which takes effect once the source's transactions that were open have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub pending_watermark: Option<PendingWatermark>,
    /// Under `append`, the hashes of the rows that were loaded from the watermark on, unless they are too many.
    #[serde(skip_serializing_if = "is_default")]
    pub boundary_rows: Option<Vec<u64>>,
    /// Windows to which an open transaction of the source may still add rows. Those outside `coverage` are held back.
    #[serde(skip_serializing_if = "is_default")]
    pub provisional: Vec<ProvisionalWindows>,
    /// The windows that are done, and that an upstream has changed since.
    #[serde(skip_serializing_if = "is_default")]
    pub stale: Ranges,
    /// The windows that are done, and have rows which an upstream's full reload has dropped since.
    #[serde(skip_serializing_if = "is_default")]
    pub outlived: Ranges,
    /// Where its own rows have changed, for its downstreams.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: Revisions,
    /// By each upstream table, the last of its revisions that `stale` accounts for.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: BTreeMap<String, Revision>,
}

/// The ids of transactions in a source database.
pub type Transactions = BTreeSet<String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingWatermark {
    pub values: BTreeMap<String, String>,
    pub transactions: Transactions,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProvisionalWindows {
    pub windows: Ranges,
    pub transactions: Transactions,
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
        !self.coverage.is_empty()
            || !self.watermark.is_empty()
            || self.ahead.is_some()
            || self.pending_watermark.is_some()
    }

    /// Notes that these transactions, and no others, may still add rows to the window.
    pub fn set_provisional(&mut self, window: Window, transactions: &Transactions) {
        self.provisional.iter_mut().for_each(|entry| entry.windows.remove(window));
        self.provisional.retain(|entry| !entry.windows.is_empty());
        if transactions.is_empty() {
            return;
        }
        match self.provisional.iter_mut().find(|entry| entry.transactions == *transactions) {
            Some(entry) => entry.windows.add(window),
            None => self
                .provisional
                .push(ProvisionalWindows { windows: Ranges::from_iter([window]), transactions: transactions.clone() }),
        }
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
