//! Compares a load's rows with the table's, for a load that reads rows which the table already has. Both sides are
//! sorted by their hashes, on disk if need be.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use ashore_core::Result;
use ashore_core::layout::TableColumn;
use ashore_core::sorter::Sorter;
use ashore_core::spill::no_room;
use ashore_core::state::Changes;
use ashore_core::system::{DELETED_AT, IS_CURRENT};

use super::spans::{RowOutcome, Spans};
use crate::digest::row_hashes;

/// What a load does with the table's rows that are not among its incoming rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    /// They are deleted by a full reload.
    Dropped,
    /// They are deleted with the range that is replaced.
    Deleted,
    /// They are deleted if the load has any row with their key.
    Overwritten,
    /// They are updated or ended if the load has a new row with their key.
    Updated,
    /// Like `Updated`, and the current version of a key that the load lacks is ended.
    Closed,
}

/// The kinds of row, in their sort order.
const CURRENT: u8 = 0;
const ENDED: u8 = 1;
const INCOMING: u8 = 2;

/// Stands for NULL, which is in no window.
const NO_POINT: i64 = i64::MAX;

pub struct Diff {
    /// The key, or else the columns in which a row stays the same if it moves to another window.
    grouped: Vec<TableColumn>,
    has_keys: bool,
    compared: Vec<TableColumn>,
    others: Others,
    /// Whether only a key's current version is compared.
    skips_ended: bool,
    spans: Vec<Spans>,
    /// The rows of both sides, sorted by key hash. Each has its own hash, its kind, and its point in each of `spans`.
    rows: Sorter,
}

/// The state of the comparison for one key.
#[derive(Default)]
struct Group {
    key: u64,
    has_kept: bool,
    has_added: bool,
    /// The table's rows that no incoming row has matched, in sort order. Those with the last hash may still be matched.
    unmatched: Vec<Vec<u8>>,
}

impl Diff {
    pub fn new(
        [keys, compared]: [Vec<TableColumn>; 2],
        (others, skips_ended): (Others, bool),
        spans: Vec<Spans>,
        memory: usize,
    ) -> Self {
        let stays = |column: &&TableColumn| spans.iter().all(|spans| spans.column != column.name);
        let has_keys = !keys.is_empty();
        let grouped = if has_keys { keys } else { compared.iter().filter(stays).cloned().collect() };
        Self { grouped, has_keys, compared, others, skips_ended, spans, rows: Sorter::new(memory) }
    }

    pub fn add_stored(&mut self, records: &RecordBatch) -> Result<()> {
        let flags = records.column_by_name(IS_CURRENT).and_then(|flags| flags.as_boolean_opt());
        let deleted_at = records.column_by_name(DELETED_AT).filter(|_| self.others == Others::Closed);
        let is_current = |row| flags.is_none_or(|it| it.value(row)) && deleted_at.is_none_or(|it| it.is_null(row));
        self.add(records, |row| if is_current(row) { CURRENT } else { ENDED })
    }

    pub fn add_incoming(&mut self, records: &RecordBatch) -> Result<()> {
        self.add(records, |_| INCOMING)
    }

    fn add(&mut self, records: &RecordBatch, kind_of: impl Fn(usize) -> u8) -> Result<()> {
        let hashes = row_hashes(records, &self.compared)?;
        let keys = if self.grouped.is_empty() { hashes.clone() } else { row_hashes(records, &self.grouped)? };
        let columns = Vec::from_iter(self.spans.iter().map(|it| it.points(records)));
        let mut points = Vec::new();
        for row in (0..records.num_rows()).filter(|row| !self.skips_ended || kind_of(*row) != ENDED) {
            points.clear();
            for column in &columns {
                let point = column.as_ref().filter(|it| it.is_valid(row)).map_or(NO_POINT, |it| it.value(row));
                points.extend(point.to_be_bytes());
            }
            self.rows
                .push(keys[row] as u64, &[&hashes[row].to_be_bytes(), &[kind_of(row)], &points])
                .map_err(no_room)?;
        }
        Ok(())
    }

    pub fn changes(self) -> Result<Changes> {
        let Self { has_keys, others, mut spans, rows, .. } = self;
        let mut sorted = rows.sorted().map_err(no_room)?;
        let mut row = Vec::new();
        let mut group = Group::default();
        loop {
            let key = sorted.next(&mut row).map_err(no_room)?;
            if key != Some(group.key) {
                for stored in &group.unmatched {
                    if let Some(outcome) = group.outcome_of(stored, others, has_keys) {
                        note(&mut spans, stored, outcome);
                    }
                }
                group = Group { key: key.unwrap_or_default(), ..Group::default() };
            }
            if key.is_none() {
                break;
            } else if row[KIND] != INCOMING {
                group.unmatched.push(row.clone());
                continue;
            }
            let is_kept = group.unmatched.pop_if(|stored| stored[..KIND] == row[..KIND]).is_some();
            group.has_kept |= is_kept;
            group.has_added |= !is_kept;
            note(&mut spans, &row, if is_kept { RowOutcome::Kept } else { RowOutcome::Added });
        }
        let mut changes = Changes::default();
        for spans in &spans {
            match others {
                Others::Dropped => spans.add_reload(&mut changes, has_keys),
                _ => changes.revised.extend(spans.revised()),
            }
        }
        Ok(changes)
    }
}

/// The offset of the kind in a sorted row, just after the row's hash.
const KIND: usize = size_of::<u128>();

fn note(spans: &mut [Spans], row: &[u8], outcome: RowOutcome) {
    let points = row[KIND + 1..].as_chunks().0.iter().map(|bytes| i64::from_be_bytes(*bytes));
    spans.iter_mut().zip(points).for_each(|(spans, point)| spans.note(point, outcome));
}

impl Group {
    /// What the load does to a stored row that no incoming row has matched. `None` if the row stays as it is.
    fn outcome_of(&self, stored: &[u8], others: Others, has_keys: bool) -> Option<RowOutcome> {
        match others {
            Others::Dropped | Others::Deleted if has_keys && self.has_added => Some(RowOutcome::Replaced),
            Others::Dropped if self.has_added && !self.has_kept => Some(RowOutcome::Moved),
            Others::Dropped | Others::Deleted => Some(RowOutcome::Gone),
            Others::Overwritten => (self.has_kept || self.has_added).then_some(RowOutcome::Replaced),
            Others::Closed if !self.has_kept && !self.has_added && stored[KIND] == CURRENT => {
                Some(RowOutcome::Replaced)
            }
            Others::Updated | Others::Closed => self.has_added.then_some(RowOutcome::Replaced),
        }
    }
}
