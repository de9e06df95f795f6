//! What a model with `child_tables` remembers of them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChildTables {
    /// The path of each list that has a table. A parent comes before its children.
    pub paths: Vec<String>,
    /// The columns that the root's ids follow from.
    pub key: Vec<String>,
    /// Whether some root rows have ids from other columns, and so get a new id when they change.
    pub has_mixed_ids: bool,
    /// In a lake, the root's load before the last, and the paths that it knew. Their tables must have taken that load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_before: Option<(String, Vec<String>)>,
    /// In a lake, the root's last load. A child table that lacks it gets it from a file beside the root's ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_load: Option<(String, ChildUpdate)>,
}

/// What a load of the root does to a child table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildUpdate {
    ReplaceAll,
    Append,
    /// Replaces the children of each incoming root row that the root's table has after the load.
    Merge,
    /// As `Merge`, and deletes the children of rows that the root's table no longer has.
    MergeAndSweep,
}

/// The name of the file that has the lists of this load of the root, in the root's folder of ashore's own files.
pub fn lists_file(load_id: &str) -> String {
    format!("lists-{:016x}.txt", crate::names::stable_hash(load_id))
}
