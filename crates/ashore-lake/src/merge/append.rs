//! For rows that are only inserted: skips those that the table has already, and enforces unique keys.

use std::collections::{BTreeMap, HashMap};

use ashore_core::destination::{Overlap, OverlapRange};
use ashore_core::names::listed;
use ashore_core::watermark::order_type;
use ashore_core::{Error, Result};

use super::join::{Encoder, Join, Old};
use super::sides::with_row_values;
use super::{Merge, NO_STAGED_ROW, numbers};
use crate::range::Range;

impl Merge<'_> {
    /// The table's unique key, or else its primary key, if the load writes all of its columns. Empty if there is none.
    pub(super) fn declared_key(&self) -> &[String] {
        let layout = &self.write.layout;
        let is_written =
            |keys: &&Vec<String>| !keys.is_empty() && keys.iter().all(|key| layout.position(key).is_some());
        [&layout.unique_key, &layout.primary_key].into_iter().find(is_written).map_or(&[], |keys| keys)
    }

    /// Skips the rows in the overlap that the table has.
    pub(super) fn skip_present(&mut self, overlap: &Overlap) -> Result<()> {
        let write = self.write;
        let key =
            [self.declared_key(), &write.source_key].into_iter().find(|key| overlap.trusts_keys && !key.is_empty());
        let mut keys = self.sent(key.unwrap_or(&overlap.compared));
        let by_key = key.is_some();
        let Some(column) = write.overlap_column().filter(|_| !self.files.is_empty()) else { return Ok(()) };
        let range = match &overlap.range {
            OverlapRange::Window => write.window.map(|window| Range::of_load(write, window)),
            // The bounds mean nothing in a column that orders its values in another way than the source does.
            OverlapRange::Watermark { from, through, ty } => (order_type(column.stored.ty) == Some(*ty)).then(|| {
                Range::between(&column.name, *ty, [from.as_deref().map(|it| it.trim_end_matches(' ')), Some(through)])
            }),
        };
        let range = range.transpose()?;
        let own = [column.name.clone()];
        // A row with the same key and another watermark is another version, so the watermark is compared too.
        if (!by_key || !matches!(overlap.range, OverlapRange::Window)) && !keys.contains(&column.name) {
            keys.push(column.name.clone());
        }
        if !by_key && let Some(error) = &overlap.if_edited {
            self.refuse_edits(&keys, &own, range.as_ref(), error)?;
        }
        let columns = self.columns(keys.iter().chain(&own))?;
        let mut buckets = self.join(&Join { keys: &keys, columns, old: Old::Matching, within: range.as_ref() })?;
        while let Some(bucket) = buckets.next()? {
            let mut present = HashMap::<Box<[u8]>, u64>::new();
            for records in bucket.old.batches() {
                buckets
                    .encoder
                    .encode(&records?)?
                    .iter()
                    .for_each(|key| *present.entry(key.data().into()).or_default() += 1);
            }
            for records in bucket.new.batches() {
                let records = records?;
                for (row, key) in buckets.encoder.encode(&records)?.iter().enumerate() {
                    let Some(count) = present.get_mut(key.data()).filter(|count| **count > 0) else { continue };
                    if !by_key && let Some(error) = overlap.if_repeated.clone() {
                        return Err(with_row_values(error, &records, row, &own));
                    }
                    *count -= 1;
                    self.skipped.insert(numbers(&records)[row]);
                }
            }
        }
        Ok(())
    }

    /// Fails if at some value of `column` each side has a row that the other lacks.
    fn refuse_edits(
        &self,
        compared: &[String],
        column: &[String],
        within: Option<&Range>,
        error: &Error,
    ) -> Result<()> {
        let columns = self.columns(compared)?;
        let encoder = Encoder::new(&columns, compared)?;
        let mut buckets = self.join(&Join { keys: column, columns, old: Old::Matching, within })?;
        while let Some(sides) = buckets.next_whole()? {
            let rows = [encoder.encode(&sides.new)?, encoder.encode(&sides.old)?];
            for [new, old] in sides.groups().filter(|[new, old]| !new.is_empty() && !old.is_empty()) {
                let mut surplus = HashMap::<_, i64>::new();
                new.iter().for_each(|row| *surplus.entry(rows[0].row(*row)).or_default() += 1);
                old.iter().for_each(|row| *surplus.entry(rows[1].row(*row)).or_default() -= 1);
                if surplus.values().any(|count| *count > 0) && surplus.values().any(|count| *count < 0) {
                    return Err(with_row_values(error.clone(), &sides.new, new[0], column));
                }
            }
        }
        Ok(())
    }

    /// Marks as bad each row that a unique index would refuse if the rows were inserted one by one. A refused row does
    /// not keep a later row from using its values.
    pub(super) fn mark_duplicates(&mut self, sets: &[&[String]]) -> Result<()> {
        let mut clashes = Clashes::default();
        for keys in sets {
            self.find_clashes(keys, &mut clashes)?;
        }
        for (number, mut own) in clashes.rows {
            own.sort_unstable();
            let twice = own.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| &pair[0]);
            match own.iter().find(|at| clashes.values[**at].is_taken).or(twice) {
                Some(at) => drop(self.bad_rows.insert(number, clashes.values[*at].error.clone())),
                None => own.iter().for_each(|at| clashes.values[*at].is_taken = true),
            }
        }
        Ok(())
    }

    fn find_clashes(&self, keys: &[String], clashes: &mut Clashes) -> Result<()> {
        let mut buckets = self.join(&Join { keys, columns: self.columns(keys)?, old: Old::Matching, within: None })?;
        let error = Error::refusal(format!("another row has this {}, which must be unique", listed(keys)))
            .with_hint("remove the duplicates, or upsert, which keeps the last");
        // A load that does not isolate bad rows fails at the first duplicate, so one is enough.
        while (self.write.isolates_bad_rows || clashes.rows.is_empty())
            && let Some(sides) = buckets.next_whole()?
        {
            let columns = buckets.encoder.arrays(&sides.new);
            let numbers = numbers(&sides.new);
            for [new, old] in sides.groups().filter(|[new, old]| !new.is_empty() && new.len() + old.len() > 1) {
                if columns.iter().any(|array| array.is_null(new[0])) {
                    continue;
                }
                for number in new.iter().map(|row| numbers[*row]).filter(|number| *number != NO_STAGED_ROW) {
                    clashes.rows.entry(number).or_default().push(clashes.values.len());
                }
                let is_taken = !old.is_empty() || new.iter().any(|row| numbers[*row] == NO_STAGED_ROW);
                clashes
                    .values
                    .push(Contested { is_taken, error: with_row_values(error.clone(), &sides.new, new[0], keys) });
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Clashes {
    values: Vec<Contested>,
    /// For each staged row, by its number, the indices in `values` of the contested values that it has.
    rows: BTreeMap<u64, Vec<usize>>,
}

/// A value of some unique columns that several rows have.
struct Contested {
    /// Whether a row of the table, or a row that was accepted earlier, has the value.
    is_taken: bool,
    error: Error,
}
