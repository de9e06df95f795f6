//! `upsert_no_delete`: the newest staged row of each key updates the table's, or is inserted.

use arrow_array::Array;
use arrow_array::BooleanArray;
use ashore_core::Result;
use ashore_core::destination::Followed;
use ashore_core::destination::share;
use ashore_core::row_filter::points;
use ashore_core::system::Purpose;
use ashore_core::window::Window;
use roaring::RoaringTreemap;

use super::join::{Join, Old};
use super::sides::{BuiltRow, Order, Sides, with_row_values};
use super::{Merge, numbers, omitted};

/// Decides whether a staged row changes the table's row of its key.
pub struct Update {
    /// The columns that an update writes.
    pub values: Vec<String>,
    differs: Order,
    latest: Order,
    /// For each of the table's rows, whether it lies in a later window, so that it must not be updated.
    later: Option<BooleanArray>,
}

impl Update {
    pub fn applies(&self, new: usize, old: usize) -> bool {
        let is_spared = self.later.as_ref().map_or_else(|| self.latest.of(new, old).is_lt(), |later| later.value(old));
        !is_spared && self.differs.of(new, old).is_ne()
    }
}

impl Merge<'_> {
    fn updated_columns(&self) -> Vec<String> {
        let written = self.columns_for(|purpose| purpose.is_data() || purpose == Purpose::Stamp);
        written.into_iter().filter(|name| !self.write.layout.unique_key.contains(name)).collect()
    }

    pub(super) fn update(&self, sides: &Sides) -> Result<Update> {
        let values = self.updated_columns();
        let latest = self.sent(&self.write.layout.latest);
        let data = self.columns_for(Purpose::is_data);
        let compared: Vec<_> =
            values.iter().filter(|name| data.contains(name) || latest.contains(name)).cloned().collect();
        Ok(Update {
            values,
            differs: Order::new(&sides.new, &sides.old, &compared)?,
            latest: Order::new(&sides.new, &sides.old, &latest)?,
            later: self.later().map(|range| range.holds(&sides.old)).transpose()?,
        })
    }

    /// Records in `vacated` the old values of the followed column for the rows that the load moves.
    pub(super) fn find_vacated(&mut self, Followed { column, axis, zone, .. }: &Followed) -> Result<()> {
        let keys = &self.identity().unwrap_or_else(|| self.write.layout.keys.clone());
        let own = std::slice::from_ref(column);
        if keys.is_empty() || self.files.is_empty() || self.staged.rows == 0 {
            return Ok(());
        }
        let columns = self.columns(keys.iter().chain(own))?;
        let mut buckets = self.join(&Join { keys, columns, old: Old::Matching, within: None })?;
        while let Some(sides) = buckets.next_whole()? {
            let at = sides.old.schema_ref().index_of(column)?;
            let order = Order::new(&sides.new, &sides.old, own)?;
            let Ok(points) = points((sides.old.column(at), sides.old.schema_ref().field(at)), *axis, zone) else {
                break;
            };
            for [new, old] in sides.groups().filter(|[new, _]| !new.is_empty()) {
                let moved = old
                    .iter()
                    .filter(|old| points.is_valid(**old) && new.iter().any(|new| order.of(*new, **old).is_ne()));
                self.vacated.extend(moved.map(|old| Window::at(*axis, points.value(*old))));
            }
        }
        Ok(())
    }

    /// Upserts the staged rows. If `meets_table` is false, it ignores the table and only deduplicates the staged rows.
    pub(super) fn upsert(&mut self, meets_table: bool) -> Result<()> {
        let keys = &self.write.layout.unique_key;
        let ranks = self.ranks();
        let meets_table = meets_table && !self.files.is_empty();
        if self.staged.rows == 0 {
            return Ok(());
        }
        let omissible = &self.write.layout.omissible;
        let columns = if meets_table || !omissible.is_empty() {
            self.schema.clone()
        } else {
            self.columns(keys.iter().chain(&ranks))?
        };
        let old = if meets_table { Old::Matching } else { Old::None };
        let mut buckets = self.join(&Join { keys, columns, old, within: None })?;
        let values = self.updated_columns();
        // A staged row that has every column can take the place of the table's as it is.
        let is_whole = self.write.layout.columns.iter().all(|it| keys.contains(&it.name) || values.contains(&it.name))
            && omissible.is_empty()
            && !self.tracks_rows;
        while let Some(mut sides) = buckets.next_whole()? {
            self.stop.check()?;
            let newer = Order::new(&sides.new, &sides.new, &ranks)?;
            let latest = Order::new(&sides.new, &sides.old, &self.sent(&self.write.layout.latest))?;
            omitted::fill(&mut sides, omissible, [&newer, &latest])?;
            let update = meets_table.then(|| self.update(&sides)).transpose()?;
            let new_numbers = numbers(&sides.new);
            let old_numbers = numbers(&sides.old);
            let mut built = Vec::new();
            let mut skipped = Vec::new();
            let mut dropped = Vec::new();
            for [new, old] in sides.groups() {
                // Of equally new rows, `max_by` returns the last.
                let Some(&winner) = new.iter().max_by(|first, second| newer.of(**first, **second)) else { continue };
                let mut lands = old.is_empty();
                // The winner may have inherited omitted values from the key's other rows, so it must be rebuilt.
                if lands && new.len() > 1 && !omissible.is_empty() {
                    built.push(BuiltRow { old: None, new: Some(winner) });
                    lands = false;
                }
                for &row in old.iter().filter(|row| update.as_ref().is_some_and(|update| update.applies(winner, **row)))
                {
                    dropped.push(old_numbers[row]);
                    if is_whole && !lands {
                        lands = true;
                    } else {
                        built.push(BuiltRow { old: Some(row), new: Some(winner) });
                    }
                }
                skipped.extend(new.iter().filter(|row| **row != winner || !lands).map(|row| new_numbers[*row]));
            }
            self.updated += dropped.len() as u64;
            self.replaced |= number_set(dropped.clone());
            self.mark_rows(skipped, dropped);
            self.build((&sides, &values), &built, |row| *row, |_, records, _| Ok(records))?;
        }
        Ok(())
    }

    /// Fails if the newest staged rows of a key differ, for a load whose rows have no order.
    pub(super) fn refuse_ties(&self) -> Result<()> {
        let keys = &self.write.layout.unique_key;
        let ranks = self.ranks();
        let data = self.columns_for(Purpose::is_data);
        if self.staged.rows == 0 {
            return Ok(());
        }
        let columns = self.columns(keys.iter().chain(&ranks).chain(&data))?;
        let mut buckets = self.join(&Join { keys, columns, old: Old::None, within: None })?;
        while let Some(sides) = buckets.next_whole()? {
            self.stop.check()?;
            let newer = Order::new(&sides.new, &sides.new, &ranks)?;
            let differs = Order::new(&sides.new, &sides.new, &data)?;
            for [new, _] in sides.groups().filter(|[new, _]| new.len() > 1) {
                let Some(&winner) = new.iter().max_by(|first, second| newer.of(**first, **second)) else { continue };
                if new.iter().any(|row| newer.of(*row, winner).is_eq() && differs.of(*row, winner).is_ne()) {
                    return Err(with_row_values(share::tie(self.write), &sides.new, winner, keys));
                }
            }
        }
        Ok(())
    }

    /// Adds row numbers to `self.skipped` and `self.dropped`.
    pub(super) fn mark_rows(&mut self, skipped: Vec<u64>, dropped: Vec<u64>) {
        self.skipped |= number_set(skipped);
        self.dropped |= number_set(dropped);
    }
}

/// Sorting the numbers first is much faster than inserting them one by one.
pub(super) fn number_set(mut numbers: Vec<u64>) -> RoaringTreemap {
    numbers.sort_unstable();
    numbers.dedup();
    RoaringTreemap::from_sorted_iter(numbers).unwrap_or_default()
}
