//! What a destination remembers for a model, and the receipt that changes it.

mod children;
mod cursor;
mod detected;
mod files;
mod history;
mod lineage;
mod migration;
mod receipt;
mod revisions;
mod runs;

use std::collections::BTreeMap;
use std::ops::AddAssign;

pub use children::{ChildTables, ChildUpdate, lists_file};
pub use cursor::{
    Cursor, FileHistory, PendingWatermark, ProvisionalWindows, Transactions, WatermarkCursor, WindowCursor,
};
pub use detected::{Detected, DetectedFormat, Notation, Places};
pub use files::{FileDetails, FileMark, FileWindows, MarkSearch, Rotation, Stretch};
pub use history::{Failure, History, PastLoad};
pub use lineage::{DatabaseIdentity, Definition, Lineage, SourceIdentity};
pub use migration::{Alteration, KnownColumn};
pub use receipt::{Amendment, LoadedWindow, Receipt};
pub use revisions::{Changes, Revision, Revisions};
pub use runs::LastRun;
use serde::{Deserialize, Serialize};

use crate::window::{Ranges, Window};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Row counts of a load, or of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rows {
    /// Rows that came from the source. Rows outside a load's window do not count, but rows that the transform left out
    /// do.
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

/// How far a model has come. The ledger stores it as one flat JSON object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(flatten)]
    pub windows: WindowCursor,
    #[serde(flatten)]
    pub watermark: WatermarkCursor,
    #[serde(flatten)]
    pub files: FileHistory,
    /// The last position that the source has reported, if it has positions of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<String>,
    /// The replays that have begun and not ended.
    pub replays: Vec<Replaying>,

    /// The source and the definition that the cursors hold for. `None` before the first load, and in format 1.
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Option<Lineage>,
    /// The rows that the model's loads have inserted, less those that they have deleted.
    pub rows: u64,
    /// The source's columns that the transform names and has seen. If one goes missing later, it is not taken for a
    /// typo.
    pub met: Vec<String>,
    /// The columns of the source table, where the table follows its migrations.
    #[serde(skip_serializing_if = "is_default")]
    pub source_columns: Vec<KnownColumn>,
    #[serde(skip_serializing_if = "is_default")]
    pub child_tables: ChildTables,
    /// Under `scd2`, the columns that the older versions were loaded without.
    pub added_later: Vec<String>,

    /// What downstream models may rely on. `None` until the model has been loaded.
    #[serde(rename = "offer")]
    pub availability: Option<Availability>,
    /// Where the model's own rows have changed, for its downstreams.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: Revisions,
    /// For each upstream table, the last revision that `windows.stale` accounts for.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: BTreeMap<String, Revision>,
    /// The ranges that the upstreams lacked before their last windows, when the model last read them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacked: Vec<Window>,
}

impl Progress {
    /// Whether a later run relies on the rows that were loaded.
    pub fn is_incremental(&self) -> bool {
        !matches!(self.cursor(&[]), Cursor::Start)
    }

    /// The cursor that the source is read by, given the marks of its files.
    pub fn cursor<'a>(&'a self, files: &'a [FileMark]) -> Cursor<'a> {
        let watermark = &self.watermark;
        if let Some(position) = &self.position {
            Cursor::Position(position)
        } else if !files.is_empty() {
            Cursor::Files(files)
        } else if !self.windows.coverage.is_empty() {
            Cursor::Windows(&self.windows)
        } else if !watermark.values.is_empty() || watermark.ahead.is_some() || watermark.pending.is_some() {
            Cursor::Watermark(watermark)
        } else {
            Cursor::Start
        }
    }
}

/// The windows of a downstream that a model's table is ready for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    /// The windows in the model's coverage.
    Coverage,
    /// For a model without windows of its own: the windows inside all of these sets. The sets are what its upstreams
    /// were ready for when it read them and, under a watermark, the time before its last read.
    Within(Vec<Ranges>),
    /// For a view: the windows that all of these upstreams are ready for.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursors_are_stored_under_their_released_keys() {
        let stored = serde_json::json!({
            "offer": "coverage", "coverage": [], "measure": ["day", "UTC"], "marked": ["id"], "watermark": {"id": "7"},
            "ahead": "9", "tied": ["id"], "replays": [], "met": [], "added_later": [], "rows": 3,
            "is_watermark_from_source": true, "boundary_rows": [u64::MAX],
            "pending_watermark": {"values": {"id": "8"}, "transactions": ["3/4"]},
            "habits": [{"column": "price", "delimiter": ";", "notation": "decimal_comma"}],
        });
        let progress: Progress = serde_json::from_str(&stored.to_string()).unwrap();
        assert!(matches!(progress.cursor(&[]), Cursor::Watermark(cursor) if cursor.values["id"] == "7"));
        assert_eq!(serde_json::to_value(&progress).unwrap(), stored);
    }
}
