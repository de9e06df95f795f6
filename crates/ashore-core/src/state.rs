//! What a destination remembers for a model, and the receipt that changes it.

use std::ops::AddAssign;

use serde::Serialize;

use crate::window::Coverage;

/// Row counts of a load, or of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rows {
    /// Rows that came from the source. Rows outside a load's window do not count.
    pub read: u64,
    /// Rows added to the table.
    pub inserted: u64,
    /// Rows of the table that got other values.
    pub updated: u64,
    /// Rows removed from the table.
    pub deleted: u64,
    /// Bad rows that were set aside. A bad row fails its load, so this is 0.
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
#[derive(Debug, Clone, PartialEq, Eq)]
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
    /// Whether only the rows of some windows were taken.
    pub windowed: bool,
}

#[derive(Debug, Clone, Default)]
pub struct State {
    pub files: Vec<FileMark>,

    pub coverage: Coverage,
}

/// What a load covered. It commits with the load's rows.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    /// Whether the model's state is forgotten first.
    pub resets: bool,
    /// Added, or put in the place of the marks with the same paths.
    pub files: Vec<FileMark>,
    /// The model's coverage after this load.
    pub coverage: Coverage,
}
