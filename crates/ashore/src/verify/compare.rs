//! Goes through the marks of both sides a key at a time, and counts what differs in each window.

use std::collections::BTreeMap;

use ashore_core::spill::no_room;
use ashore_core::{Error, Result};

use super::marks::{Mark, Marks, NOWHERE, Plan};
use crate::digest::Sum;

/// How many keys are shown for a window.
const SAMPLES: usize = 5;

#[derive(Debug, Default)]
pub struct Counts {
    /// The source's, and the table's.
    pub sums: [Sum; 2],
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    pub keys: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// By the position of the window.
    pub windows: BTreeMap<u32, Counts>,
    pub pending: u64,
    pub kept: u64,
    /// Whether the source has one key in several windows.
    pub has_versions: bool,
}

/// The rows of one side that count for a key.
#[derive(Default)]
struct Best {
    sum: Sum,
    window: u32,
    is_pending: bool,
    rank: Vec<u8>,
    label: Vec<u8>,
}

impl Best {
    fn take(&mut self, mark: &Mark<'_>) {
        if self.sum.rows == 0 || *mark.rank > *self.rank {
            self.sum = Sum::default();
            self.window = mark.window;
            self.is_pending = false;
            mark.rank.clone_into(&mut self.rank);
            mark.label.clone_into(&mut self.label);
        }
        if *mark.rank == *self.rank {
            self.sum.add(Sum { rows: 1, hash: mark.hash });
            self.is_pending |= mark.is_pending;
        }
    }
}

impl Outcome {
    fn close(&mut self, [source, target]: &[Best; 2], plan: &Plan) {
        let has = source.sum.rows;
        let known = target.sum.rows;
        if source.is_pending && has > 0 && source.sum != target.sum {
            self.pending += has;
            return;
        } else if has == 0 && (plan.keeps_keys || known == 0 || target.window == NOWHERE) {
            self.kept += known;
            return;
        }
        let own = if has > 0 { source } else { target };
        let counts = self.windows.entry(own.window).or_default();
        counts.sums[0].add(source.sum);
        counts.sums[1].add(target.sum);
        if source.sum != target.sum {
            counts.missing += has.saturating_sub(known);
            counts.extra += known.saturating_sub(has);
            counts.changed += u64::from(has == known);
            let label = String::from_utf8_lossy(&own.label).into_owned();
            counts.keys.extend((counts.keys.len() < SAMPLES && !counts.keys.contains(&label)).then_some(label));
        }
    }
}

pub fn compare(Marks { plan, sorter, .. }: Marks) -> Result<Outcome> {
    let mut sorted = sorter.sorted().map_err(no_room)?;
    let mut bytes = Vec::new();
    let mut outcome = Outcome::default();
    let mut sides = <[Best; 2]>::default();
    let mut current = None;
    while let Some(start) = sorted.next(&mut bytes).map_err(no_room)? {
        let (end, mark) = Mark::read(&bytes).ok_or_else(|| Error::internal("a row's mark is cut short"))?;
        if current.replace((start, end)) != current {
            outcome.close(&sides, &plan);
            sides.iter_mut().for_each(|side| side.sum = Sum::default());
        }
        let side = &mut sides[usize::from(mark.is_target)];
        outcome.has_versions |= !mark.is_target && side.sum.rows > 0 && side.window != mark.window;
        side.take(&mark);
    }
    outcome.close(&sides, &plan);
    Ok(outcome)
}
