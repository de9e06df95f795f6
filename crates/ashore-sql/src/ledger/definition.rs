//! Distinguishes a table from a restored copy of it, where DDL commits. The copy has the table's comment, and so its
//! identity. Only the creation time differs, and ALTER TABLE changes that too.

use std::fmt;

use crate::catalog::LiveTable;

/// When a table was last created or altered, as its last commit saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Definition {
    #[default]
    Unknown,
    /// ashore is altering the table, or was killed while it did.
    Altering,
    Seen(String),
}

impl Definition {
    pub fn of(table: Option<&LiveTable>) -> Self {
        table.and_then(|table| table.created.clone()).map_or(Self::Unknown, Self::Seen)
    }

    /// Reads what `Display` has written.
    pub fn parse(text: &str) -> Self {
        match text {
            "" => Self::Unknown,
            "altering" => Self::Altering,
            created => Self::Seen(created.to_owned()),
        }
    }

    /// Whether somebody else has created or altered the table since.
    pub fn is_outdated(&self, table: &LiveTable) -> bool {
        matches!(self, Self::Seen(created) if table.created.as_ref() != Some(created))
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Altering => f.write_str("altering"),
            Self::Seen(created) => f.write_str(created),
        }
    }
}
