//! The versions of a table's columns.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::layout::TableColumn;
use crate::names::stable_hash;

/// The columns that a table had after some load.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SchemaVersion {
    /// Its number, from 1.
    pub version: u64,
    /// The same for the same columns.
    pub hash: String,
    /// The columns, in order.
    pub columns: Vec<SchemaColumn>,
    /// How it differs from the version before it.
    pub changes: Vec<String>,
    /// The load that made it, or first met it.
    pub load_id: String,
    /// When that committed, by the destination's clock, in UTC.
    pub stored_at: String,
}

/// A column of a [`SchemaVersion`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SchemaColumn {
    /// Its name.
    pub name: String,
    /// Its type, as the destination names it.
    #[serde(rename = "type")]
    pub data_type: String,
    /// Whether it may hold NULL.
    pub nullable: bool,
}

/// The hash of these columns, and the JSON that the ledger keeps of them.
pub fn fingerprint(columns: &[TableColumn]) -> (String, String) {
    let stored = |column: &TableColumn| SchemaColumn {
        name: column.name.clone(),
        data_type: column.stored.native.clone(),
        nullable: column.nullable,
    };
    let json = serde_json::to_string(&columns.iter().map(stored).collect::<Vec<_>>()).unwrap_or_default();
    (format!("{:016x}", stable_hash(&json)), json)
}

/// Adds a version to those before it.
pub fn push(versions: &mut Vec<SchemaVersion>, [hash, load_id, stored_at]: [String; 3], columns: Vec<SchemaColumn>) {
    let changes = versions.last().map(|last| changes(&last.columns, &columns)).unwrap_or_default();
    versions.push(SchemaVersion { version: versions.len() as u64 + 1, hash, columns, changes, load_id, stored_at });
}

fn changes(old: &[SchemaColumn], new: &[SchemaColumn]) -> Vec<String> {
    let ty = |column: &SchemaColumn| format!("{}{}", column.data_type, if column.nullable { "" } else { " not null" });
    let changed = new.iter().filter_map(|column| match old.iter().find(|old| old.name == column.name) {
        None => Some(format!("added {} {}", column.name, ty(column))),
        Some(old) => (old != column).then(|| format!("changed {} from {} to {}", column.name, ty(old), ty(column))),
    });
    let gone = old.iter().filter(|old| new.iter().all(|column| column.name != old.name));
    changed.chain(gone.map(|old| format!("removed {}", old.name))).collect()
}
