//! What the ledger knows of each file.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::window::{Ranges, Window};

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
    #[serde(default)]
    pub details: FileDetails,
}

impl FileMark {
    /// The hash of what the file holds, whether or not it is compressed.
    pub fn content_hash(&self) -> &str {
        self.details.unpacked_hash.as_ref().unwrap_or(&self.hash)
    }
}

/// What finds a file again after a move, and places it among the others. A mark of format 1 has the defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileDetails {
    /// When the file was last written, in microseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub modified: Option<i64>,
    /// The hash of a compressed text once it is decompressed.
    #[serde(skip_serializing_if = "is_default")]
    pub unpacked_hash: Option<String>,
    /// The last few hashes that its content had before it grew.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_hashes: Vec<String>,
    /// The date or the column values that the file's path gives its rows. Files that differ in this are no repeats.
    #[serde(skip_serializing_if = "is_default")]
    pub path_values: String,
    /// How many `name=value` folders gave its rows a column.
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: usize,
    /// Whether it is plain text that ends with a line end.
    #[serde(skip_serializing_if = "is_default")]
    pub ends_with_newline: bool,
    /// Whether it is JSON, of which a cut record cannot be read.
    #[serde(skip_serializing_if = "is_default")]
    pub is_json: bool,
    /// Files were applied to the table in the order of these numbers.
    #[serde(skip_serializing_if = "is_default")]
    pub sequence: u64,
    /// Whether a late file was loaded over this one's rows, so that it must be loaded again.
    #[serde(skip_serializing_if = "is_default")]
    pub must_reload: bool,
    /// Whether it was gone when other files were loaded. If it is written again, it is a new arrival.
    #[serde(skip_serializing_if = "is_default")]
    pub was_gone: bool,
    /// Whether the table has had rows from other content under this path.
    #[serde(skip_serializing_if = "is_default")]
    pub was_rewritten: bool,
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
