//! What a database says about a table.

use ashore_core::layout::TableColumn;
use ashore_core::resolve::Resolved;

/// A table's name, unquoted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Relation {
    pub schema: Option<String>,
    pub name: String,
}

impl Relation {
    pub fn new(schema: &str, name: impl Into<String>) -> Self {
        Self { schema: Some(schema.to_owned()), name: name.into() }
    }

    pub fn target(table: &Resolved) -> Self {
        Self { schema: table.schema.clone(), name: table.name.clone() }
    }

    /// Another name in the same schema.
    #[must_use]
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LiveTable {
    /// Differs from that of an earlier table of this name. Empty if the table has none.
    pub identity: String,
    /// When it was created or last altered, where a restored copy has the same identity.
    pub created: Option<String>,
    pub columns: Vec<TableColumn>,
    pub is_view: bool,
    /// Why the bulk path may not write into it.
    pub refuses_bulk: Option<&'static str>,
    /// Why no load can go into it.
    pub refuses_loads: Option<&'static str>,
    pub has_triggers: bool,
    /// Whether it may answer a broken constraint by dropping or deleting a row.
    pub has_conflict_rule: bool,
    /// Whether it has a foreign key.
    pub is_child: bool,
    /// The foreign keys that point at it.
    pub children: Vec<ForeignKey>,
    /// Tables whose rows a delete here could change by a cascade that ashore cannot check for first.
    pub unseen_children: Vec<String>,
    /// Those over plain columns and all rows.
    pub indexes: Vec<LiveIndex>,
    /// Whether this connection can give it an index.
    pub may_index: bool,
    /// Whether a unique index can be over any of its columns, which is not so when it is partitioned.
    pub may_key: bool,
    /// If it can take a `Phrases::merge`: how many of its indexes, of any kind, can refuse a row.
    pub merges: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignKey {
    pub child: Relation,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Whether child and parent are one table.
    pub is_own: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveIndex {
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

/// What it takes to put another table in the place of one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Replacement {
    /// Other objects that need the table.
    pub dependents: Vec<String>,
    /// Parts of the table that a copy would not have.
    pub uncopied: Vec<String>,
    /// Makes an empty copy, without indexes.
    pub create: Vec<String>,
    /// What the copy gets from the table without a statement of its own, to tell whether that has changed since.
    pub inherited: Vec<String>,
    /// Indexes the filled copy.
    pub index: Vec<String>,
    pub before_drop: Vec<String>,
    /// Once the copy has the table's name.
    pub after_rename: Vec<String>,
}

/// Whether SQL has this name in it as a whole word, in any letter case.
pub fn mentions(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_ascii_lowercase().replace("\"\"", "\""), name.to_ascii_lowercase());
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&name)
        .any(|(at, _)| !sql[..at].ends_with(in_word) && !sql[at + name.len()..].starts_with(in_word))
}
