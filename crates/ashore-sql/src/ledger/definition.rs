//! Tells a table from a restored copy where DDL commits. The copy has the table's comment, and so its identity. Only
//! the time of creation differs, which an ALTER TABLE moves too.

use std::fmt;

use crate::catalog::LiveTable;

/// When a table was last created or altered, as its last commit saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Definition {
    #[default]
    Unknown,
    /// ashore is altering the table, or was killed while it did.
    Altering,
    Seen {
        created: String,
        /// The number of its columns and indexes.
        parts: usize,
    },
}

fn parts_of(table: &LiveTable) -> usize {
    table.columns.len() + table.indexes.len()
}

impl Definition {
    pub fn of(table: Option<&LiveTable>) -> Self {
        match table.and_then(|table| Some((table.created.clone()?, parts_of(table)))) {
            Some((created, parts)) => Self::Seen { created, parts },
            None => Self::Unknown,
        }
    }

    /// Reads what `Display` has written.
    pub fn parse(text: &str) -> Self {
        match text.split_once('/').and_then(|(created, parts)| Some((created, parts.parse().ok()?))) {
            Some((created, parts)) => Self::Seen { created: created.to_owned(), parts },
            None if text.is_empty() => Self::Unknown,
            None => Self::Altering,
        }
    }

    /// Whether somebody else has created or altered the table since.
    pub fn is_outdated(&self, table: &LiveTable) -> bool {
        matches!(self, Self::Seen { created, .. } if table.created.as_ref() != Some(created))
    }

    /// Whether the table has gained a column or an index, which an earlier copy would not have.
    pub fn has_grown(&self, table: &LiveTable) -> bool {
        matches!(self, Self::Seen { parts, .. } if parts_of(table) > *parts)
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Altering => f.write_str("altering"),
            Self::Seen { created, parts } => write!(f, "{created}/{parts}"),
        }
    }
}
