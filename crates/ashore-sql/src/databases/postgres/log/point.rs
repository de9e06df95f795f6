//! A place in the log, which is a snapshot: transactions do not become visible in the order of their commit records.

use ashore_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::changes::Position;

/// The SQL for the number of a `pg_lsn`.
pub fn number(lsn: &str) -> String {
    format!("({lsn} - '0/0')::int8")
}

pub fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

/// The transactions that a table has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    /// It has all that have committed before this.
    pub lsn: u64,
    /// It has none that commits from here on. Of those in between, it has the ones that the snapshot sees.
    pub through: u64,
    /// The snapshot sees the ids before this, except the `running` ones. The log has only the low half of an id.
    next: u32,
    running: Vec<u32>,
}

impl Point {
    /// The point of a `pg_snapshot`, given where the log ended after it was taken.
    pub fn new(snapshot: &str, through: u64) -> Result<Self> {
        let ids = snapshot.split([':', ',']).filter(|id| !id.is_empty()).map(|id| id.parse().map(|id: u64| id as u32));
        match ids.collect::<Result<Vec<_>, _>>().as_deref() {
            Ok([_, next, running @ ..]) => Ok(Self { lsn: through, through, next: *next, running: running.to_vec() }),
            _ => Err(Error::internal("a snapshot cannot be read")),
        }
    }

    pub fn of(position: &Position) -> Self {
        Self::deserialize(&position.point).unwrap_or_default()
    }

    /// Whether it includes the transaction with this commit record and this id.
    pub fn has(&self, lsn: u64, id: u32) -> bool {
        // Ids wrap around, and a slot keeps those that it will send within half of their range.
        let is_seen = id.wrapping_sub(self.next).cast_signed() < 0 && !self.running.contains(&id);
        lsn < self.through && is_seen
    }

    /// As `has`, once `lsn` is known. An old transaction's id may have been given out again.
    pub fn includes(&self, lsn: u64, id: u32) -> bool {
        lsn < self.lsn || self.has(lsn, id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_across_the_wrap_of_ids_sees_the_right_transactions() {
        let wrap = 1u64 << 32;
        let point = Point::new(&format!("{}:{}:{},{}", wrap - 5, wrap + 9, wrap - 5, wrap + 4), 100).unwrap();
        let seen = [u32::MAX - 9, u32::MAX - 4, u32::MAX, 3, 4, 8, 9].map(|id| point.has(99, id));
        assert_eq!(seen, [true, false, true, true, false, true, false]);
        assert!(!point.has(100, 3));
    }
}
