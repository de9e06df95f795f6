//! The windows in which a table's rows have changed, so that the models which read it can load those again.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::window::{Ranges, Window};

/// The most entries that a log keeps. Older ones are merged, so a downstream that is so far behind reloads more than it
/// must.
const KEPT: usize = 64;

/// A point in a table's series of changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    /// Names the series. A table that is built anew starts another.
    pub epoch: String,
    pub number: u64,
}

/// Where a load has changed a table, in the columns that its downstreams go by.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    /// Where the load has added or edited rows, or moved them from. Also where it has deleted rows, unless it is a full
    /// reload.
    pub revised: Ranges,
    /// Where a full reload has left fewer rows.
    pub deleted: Ranges,
    /// Where a full reload has dropped the oldest rows, as in a table that holds only the last days. That does not make
    /// those rows wrong.
    pub expired: Ranges,
}

/// Windows, each with the number of the revision that has changed it last, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Log(Vec<(u64, Window)>);

impl Log {
    fn add(&mut self, number: u64, changed: &Ranges) {
        self.0.retain(|(_, window)| !changed.covers(*window));
        self.0.extend(changed.iter().map(|window| (number, window)));
        let excess = self.0.len().saturating_sub(KEPT);
        let mut merged: Vec<(u64, Window)> = Vec::new();
        for (number, window) in self.0.drain(..excess) {
            match merged.iter_mut().find(|(_, other)| other.axis == window.axis) {
                Some(entry) => *entry = (number, entry.1.hull(window)),
                None => merged.push((number, window)),
            }
        }
        self.0.splice(..0, merged);
    }

    fn since(&self, number: u64) -> Ranges {
        self.0.iter().filter(|(own, _)| *own > number).map(|(_, window)| *window).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revisions {
    pub last: Revision,
    windows: Log,
    #[serde(default, skip_serializing_if = "is_default")]
    deleted: Log,
    #[serde(default, skip_serializing_if = "is_default")]
    expired: Log,
}

impl Revisions {
    pub fn add(&mut self, Changes { revised, deleted, expired }: &Changes) {
        if [revised, deleted, expired].iter().all(|ranges| ranges.is_empty()) {
            return;
        }
        self.last.number += 1;
        self.windows.add(self.last.number, revised);
        self.deleted.add(self.last.number, deleted);
        self.expired.add(self.last.number, expired);
    }

    /// What has changed after the revision with this number.
    pub fn since(&self, number: u64) -> Changes {
        Changes {
            revised: self.windows.since(number),
            deleted: self.deleted.since(number),
            expired: self.expired.since(number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::Axis;

    #[test]
    fn no_change_is_forgotten_when_old_ones_are_merged() {
        let window = |at: i64| Window { axis: Axis::Integer, since: 2 * at, until: 2 * at + 1 };
        let mut log = Log::default();
        (1..=500).for_each(|at| log.add(at as u64, &Ranges::from_iter([window(at)])));
        assert!(log.0.len() <= KEPT + 1);
        for seen in 0..500 {
            let changed = log.since(seen);
            assert!((seen as i64 + 1..=500).all(|at| changed.covers(window(at))));
        }
        assert!(log.since(499).iter().eq([window(500)]));
    }
}
