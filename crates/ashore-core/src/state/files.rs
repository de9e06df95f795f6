//! What the ledger knows of each file.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::window::{Ranges, Window};

/// The part of a file that has been loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMark {
    /// The file's name in the ledger.
    pub path: String,
    /// The file's absolute path without links, which identifies it when it is reached by another name.
    pub location: String,
    pub bytes: u64,
    /// The hash of the loaded bytes.
    pub hash: String,
    /// The number of records in the loaded bytes.
    pub records: u64,
    /// `None` if the file was loaded whole, and not by window.
    pub windows: Option<FileWindows>,
    #[serde(default)]
    pub details: FileDetails,
}

impl FileMark {
    /// Whether the mark only keeps a file's place in the order, for a full refresh that has not reached the file yet.
    pub fn is_placeholder(&self) -> bool {
        self.hash.is_empty()
    }

    /// The hash of what the file holds, whether or not it is compressed.
    pub fn content_hash(&self) -> &str {
        self.details.unpacked_hash.as_ref().unwrap_or(&self.hash)
    }

    /// The `earlier_hashes` of the file once it has grown, newest first.
    pub fn hashes_before_growth(&self) -> Vec<String> {
        let earlier = self.details.earlier_hashes.iter().cloned();
        [self.content_hash().to_owned()].into_iter().chain(earlier).take(30).collect()
    }

    /// The sequence number of the file's first lines.
    pub fn first_sequence(&self) -> u64 {
        self.details.stretches.first().map_or(self.details.sequence, |stretch| stretch.sequence)
    }

    /// The `stretches` of the file once it has gained lines that have this sequence number.
    pub fn stretches_after_growth(&self, next: u64) -> Vec<Stretch> {
        let FileDetails { last_line, sequence, ref stretches, .. } = self.details;
        let is_apart = last_line > 0 && sequence + 1 != next;
        let mut stretches =
            Vec::from_iter(stretches.iter().copied().chain(is_apart.then_some(Stretch { last_line, sequence })));
        stretches.drain(..stretches.len().saturating_sub(Stretch::MOST));
        stretches
    }
}

/// The lines that a growing file gained between two loads of other files. It is stored as a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Stretch {
    /// The line on which its last record starts.
    pub last_line: u64,
    /// See `FileDetails::sequence`.
    pub sequence: u64,
}

impl Stretch {
    /// How many a mark keeps. The oldest are then joined.
    pub const MOST: usize = 5_000;
}

impl From<[u64; 2]> for Stretch {
    fn from([last_line, sequence]: [u64; 2]) -> Self {
        Self { last_line, sequence }
    }
}

impl From<Stretch> for [u64; 2] {
    fn from(stretch: Stretch) -> Self {
        [stretch.last_line, stretch.sequence]
    }
}

/// What recognises a file after a move, and orders it among the others. A mark of ledger format 1 has the defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileDetails {
    /// When the file was last written, in microseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub modified: Option<i64>,
    /// The hash of what a local disk said of the file when it had this content. While that is the same, the file is not read.
    #[serde(skip_serializing_if = "is_default")]
    pub stamp: Option<String>,
    /// For a file in a partition folder, the hash of what its disk knows it by under any path.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: Option<String>,
    /// The hash of a compressed text once it is decompressed.
    #[serde(skip_serializing_if = "is_default")]
    pub unpacked_hash: Option<String>,
    /// The last few hashes that the file's content had before it grew.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_hashes: Vec<String>,
    /// The fingerprint of a text's first two lines.
    #[serde(skip_serializing_if = "is_default")]
    pub first_lines: Option<String>,
    /// The length of a text once it is decompressed.
    #[serde(skip_serializing_if = "is_default")]
    pub text_bytes: u64,
    /// The date or the column values that the file's path gives its rows. Files that differ in this are not duplicates.
    #[serde(skip_serializing_if = "is_default")]
    pub path_values: String,
    /// How many `name=value` folders gave its rows a column.
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: usize,
    /// Whether the file is plain text that ends with a line end.
    #[serde(skip_serializing_if = "is_default")]
    pub ends_with_newline: bool,
    /// Whether the file is JSON, in which a truncated record cannot be read.
    #[serde(skip_serializing_if = "is_default")]
    pub is_json: bool,
    /// Files were applied to the table in the order of these numbers. A reload under a key does not change them.
    #[serde(skip_serializing_if = "is_default")]
    pub sequence: u64,
    /// Under `merge_overwrite`, a number that the file shares with those that were loaded with it.
    #[serde(skip_serializing_if = "is_default")]
    pub load: u64,
    /// The line on which a text's last record starts.
    #[serde(skip_serializing_if = "is_default")]
    pub last_line: u64,
    /// The parts of the file that were applied before `sequence`, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub stretches: Vec<Stretch>,
    /// Whether an earlier file was loaded over this file's rows, so that this file must be loaded again.
    #[serde(skip_serializing_if = "is_default")]
    pub must_reload: bool,
    /// Whether the file was gone when other files were loaded. If it is written again, it is a new arrival.
    #[serde(skip_serializing_if = "is_default")]
    pub was_gone: bool,
    /// Whether the table has had rows from other content under this path.
    #[serde(skip_serializing_if = "is_default")]
    pub was_rewritten: bool,
    /// If the file is a backup, the path of its original, from whose mark this one was made.
    #[serde(skip_serializing_if = "is_default")]
    pub backup_of: Option<String>,
    /// How the mark came to this path, if by the rotation of a log.
    #[serde(skip_serializing_if = "is_default")]
    pub rotation: Option<Rotation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rotation {
    /// From the live log's name to a numbered one.
    Numbered,
    /// From one number to another.
    Shifted,
    /// The file was deleted, and a shifted log has its path.
    Dropped,
}

/// Which marks to fetch from a ledger. A mark is wanted if any field matches it.
#[derive(Debug, Clone, Default)]
pub struct MarkSearch {
    pub paths: Vec<String>,
    pub locations: Vec<String>,
    /// Texts that the path has somewhere.
    pub names: Vec<String>,
    /// Values of `FileMark::hash`.
    pub hashes: Vec<String>,
    /// Values of `unpacked_hash`, or among the `earlier_hashes`.
    pub contents: Vec<String>,
    /// Values of `FileDetails::first_lines`. With any, the marks of ledger format 1 are wanted too, since they lack it.
    pub first_lines: Vec<String>,
    /// Whether the marks with `must_reload` are wanted.
    pub reloads: bool,
    /// Whether the marks without `was_gone` are wanted.
    pub not_gone: bool,
    /// An ASCII path. Every mark is wanted but those whose paths differ from it only in digits, and sort before it.
    pub not_before: Option<String>,
}

/// Where the rows of a file lie, and which of them are still to be loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileWindows {
    /// A range that holds every row that is in a window. `None` if there is no such row.
    pub span: Option<Window>,
    /// Each entry is a record number, and the ranges whose rows have not been loaded from that record on. A file that
    /// grows gets another entry.
    pub pending: Vec<(u64, Ranges)>,
    /// Whether no window in which the file has rows has been loaded yet.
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

    /// Notes that this window has been loaded.
    pub fn loaded(&mut self, window: Window) {
        self.is_untouched &= self.span.is_none_or(|span| span.common(window).is_none());
        for (_, ranges) in &mut self.pending {
            ranges.remove(window);
        }
        self.pending.retain(|(_, ranges)| !ranges.is_empty());
    }
}
