//! What a destination is asked when tables are promoted, and when environments are listed and dropped.

use crate::model::Check;
use crate::names::fit;
use crate::resolve::Resolved;

/// One table that takes the place of another.
#[derive(Debug, Clone)]
pub struct Promotion {
    /// Whether it is a child table. If there is no table to take its place, it only gives that place up.
    pub is_child: bool,
    pub live: Resolved,
    /// The table that is to become live. `None` in a rollback, which restores the `kept` table.
    pub from: Option<Resolved>,
    /// The checks to run on that table, with its own names for its columns and every `ref` filled in.
    pub checks: Vec<Check>,
}

impl Promotion {
    /// The name under which the replaced live table is kept.
    pub fn kept(&self, name_bytes: usize) -> Resolved {
        Resolved { name: fit(&self.live.name, "__previous", name_bytes), ..self.live.clone() }
    }
}

/// A table or a view that a ledger has a record of, and that exists.
#[derive(Debug, Clone)]
pub struct Holding {
    pub table: Resolved,
    /// Whether a run under that ledger has created this very table, and production does not load it.
    pub is_own: bool,
    pub bytes: Option<u64>,
    /// The times of the table's first and last receipts, in UTC.
    pub loaded: Option<[String; 2]>,
}
