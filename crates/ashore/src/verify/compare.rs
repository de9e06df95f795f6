//! Goes through the sorted row marks of the source and the table key by key, and counts what differs in each window.

use std::collections::BTreeMap;

use ashore_core::spill::no_room;
use ashore_core::{Error, Result};

use super::marks::{Mark, Marks, NO_WINDOW, Plan};
use crate::digest::Sum;

/// How many keys are shown for a window.
const SAMPLES: usize = 5;

#[derive(Debug, Default)]
pub struct Counts {
    /// The checksums of the source and of the table, in that order.
    pub sums: [Sum; 2],
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    pub keys: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The counts of each window, keyed by the window's position.
    pub windows: BTreeMap<u32, Counts>,
    pub pending: u64,
    pub kept: u64,
    /// Whether the source has one key in several windows.
    pub has_versions: bool,
}

/// The top-ranked rows that one side has for a key. Only these are compared.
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

/// Gathers the source's rows of one key by window, where all rows of the best window count.
#[derive(Default)]
struct Groups(BTreeMap<u32, Best>);

impl Groups {
    fn take(&mut self, mark: &Mark<'_>) {
        let group = self.0.entry(mark.window).or_default();
        let Best { sum, is_pending, .. } = *group;
        group.take(mark);
        group.sum = sum;
        group.sum.add(Sum { rows: 1, hash: mark.hash });
        group.is_pending = is_pending || mark.is_pending;
    }

    /// Moves the best window's rows to the source's side, if there are any.
    fn close(&mut self, source: &mut Best) {
        let groups = std::mem::take(&mut self.0).into_values();
        groups.max_by(|one, other| one.rank.cmp(&other.rank)).into_iter().for_each(|best| *source = best);
    }
}

impl Outcome {
    fn close(&mut self, [source, target]: &[Best; 2], plan: &Plan) {
        let source_rows = source.sum.rows;
        let target_rows = target.sum.rows;
        if source.is_pending && source_rows > 0 && source.sum != target.sum {
            self.pending += source_rows;
            return;
        } else if source_rows == 0 && (plan.keeps_keys || target_rows == 0 || target.window == NO_WINDOW) {
            self.kept += target_rows;
            return;
        }
        let own = if source_rows > 0 { source } else { target };
        let counts = self.windows.entry(own.window).or_default();
        counts.sums[0].add(source.sum);
        counts.sums[1].add(target.sum);
        if source.sum != target.sum {
            counts.missing += source_rows.saturating_sub(target_rows);
            counts.extra += target_rows.saturating_sub(source_rows);
            counts.changed += u64::from(source_rows == target_rows);
            let label = String::from_utf8_lossy(&own.label).into_owned();
            if counts.keys.len() < SAMPLES && !counts.keys.contains(&label) {
                counts.keys.push(label);
            }
        }
    }
}

pub fn compare(Marks { plan, sorter, .. }: Marks) -> Result<Outcome> {
    let mut sorted = sorter.sorted().map_err(no_room)?;
    let mut bytes = Vec::new();
    let mut outcome = Outcome::default();
    let mut sides = <[Best; 2]>::default();
    let mut current = None;
    let mut groups = Groups::default();
    while let Some(start) = sorted.next(&mut bytes).map_err(no_room)? {
        let (end, mark) = Mark::read(&bytes).ok_or_else(|| Error::internal("a row's mark is cut short"))?;
        if current != Some((start, end)) {
            current = Some((start, end));
            groups.close(&mut sides[0]);
            outcome.close(&sides, &plan);
            sides.iter_mut().for_each(|side| side.sum = Sum::default());
        }
        if plan.has_groups && !plan.ranks.is_empty() && !mark.is_target {
            groups.take(&mark);
            outcome.has_versions |= groups.0.len() > 1;
            continue;
        }
        let side = &mut sides[usize::from(mark.is_target)];
        outcome.has_versions |= !mark.is_target && side.sum.rows > 0 && side.window != mark.window;
        side.take(&mark);
    }
    groups.close(&mut sides[0]);
    outcome.close(&sides, &plan);
    Ok(outcome)
}
