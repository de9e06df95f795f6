//! The source and the definition that a model's state came from. None of it is a credential.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub source: SourceIdentity,
    pub definition: Definition,
}

/// The hash of each setting that shapes the rows, by `KIND` or `KIND:NAME`.
pub type Definition = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceIdentity {
    /// Rows that a caller has handed over, in loads that no later one relies on.
    Stream,
    /// Each file is known by its own mark, so a change of path does not make it another source.
    Files {
        path_hash: String,
    },
    /// A function, an API or a tap. A function that a program passes has no name.
    Function {
        name: Option<String>,
    },
    Database(DatabaseIdentity),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatabaseIdentity {
    /// The host, port and database, or the absolute path of a file or folder.
    pub address: String,
    /// That path relative to the project's folder, if the project gives it so.
    pub relative_path: Option<String>,
    /// An id that is unique to the running server or to the file, under whichever address it is reached.
    pub instance: Option<String>,
    /// Whether the source is the destination's own database, and so moves with the ledger.
    pub is_destination: bool,
    /// `None` for a query.
    pub table: Option<String>,
}
