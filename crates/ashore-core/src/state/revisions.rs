//! The windows in which a table's rows have changed, so that the models which read it can load those again.

use serde::{Deserialize, Serialize};

use crate::window::{Ranges, Window};

/// Beyond this many, the oldest are merged. A downstream that is so far behind then loads more again than it must.
const KEPT: usize = 64;

/// A point in a table's series of changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    /// Names the series. A table that is built anew starts another.
    pub epoch: String,
    pub number: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revisions {
    pub last: Revision,
    /// Each with the number of the revision that changed it last, oldest first.
    windows: Vec<(u64, Window)>,
}

impl Revisions {
    pub fn add(&mut self, changed: &Ranges) {
        self.last.number += 1;
        self.windows.retain(|(_, window)| !changed.covers(*window));
        self.windows.extend(changed.iter().map(|window| (self.last.number, window)));
        let excess = self.windows.len().saturating_sub(KEPT);
        let mut merged: Vec<(u64, Window)> = Vec::new();
        for (number, window) in self.windows.drain(..excess) {
            match merged.iter_mut().find(|(_, other)| other.axis == window.axis) {
                Some(entry) => *entry = (number, entry.1.hull(window)),
                None => merged.push((number, window)),
            }
        }
        self.windows.splice(..0, merged);
    }

    /// The windows that have changed after the revision with this number.
    pub fn since(&self, number: u64) -> impl Iterator<Item = Window> {
        self.windows.iter().filter(move |(own, _)| *own > number).map(|(_, window)| *window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::Axis;

    #[test]
    fn no_change_is_forgotten_when_old_ones_are_merged() {
        let window = |at: i64| Window { axis: Axis::Integer, since: 2 * at, until: 2 * at + 1 };
        let mut revisions = Revisions::default();
        (1..=500).for_each(|at| revisions.add(&Ranges::from_iter([window(at)])));
        assert!(revisions.windows.len() <= KEPT + 1);
        for seen in 0..500 {
            let changed: Ranges = revisions.since(seen).collect();
            assert!((seen as i64 + 1..=500).all(|at| changed.covers(window(at))));
        }
        assert!(revisions.since(499).eq([window(500)]));
    }
}
