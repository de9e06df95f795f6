//! Keeps one row of each key, in source order and in bounded memory.
//!
//! The batches are buffered while each row's key, rank and row number are sorted. The first row of each key wins. The
//! winners' row numbers are then sorted, and select their rows as the batches are read back.

mod keys;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::Schema;
use ashore_core::Result;
use ashore_core::sorter::{Sorted, Sorter};
use ashore_core::source::{Batch, Origin};
use ashore_core::spill::{SpillFile, no_room};
pub use keys::RowKeys;

use crate::convert::bare;

/// Which rows of a key are kept with its newest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ties {
    /// Of the rows with the greatest rank, only the last.
    Last,
    /// All rows with the greatest rank.
    All,
    /// All rows in the same group, whatever their rank. See `RowKeys::push_grouped`.
    Group,
}

pub struct Deduplicator {
    limit: usize,
    ties: Ties,
    sorter: Sorter,
    rows: u64,
    /// The first batches, which stay in memory, and the size in bytes of all batches so far.
    held: (VecDeque<Batch>, usize),
    /// Holds the later batches. `spilled` has the byte range of each.
    file: SpillFile,
    spilled: Vec<Range<u64>>,
}

impl Deduplicator {
    /// The deduplicator uses at most about half of `limit` bytes, since reading and writing need memory too.
    pub fn new(limit: usize, ties: Ties) -> Self {
        Self {
            limit,
            ties,
            sorter: Sorter::new(limit / 4),
            rows: 0,
            held: Default::default(),
            file: SpillFile::default(),
            spilled: Vec::new(),
        }
    }

    pub fn push(&mut self, batch: Batch, keys: &RowKeys) -> Result<()> {
        let mut start = 0;
        for &(key_end, end) in &keys.ends {
            // The hash brings equal keys together, and decides most comparisons. Of equal ranks, the last row is first.
            let hash = xxhash_rust::xxh3::xxh3_64(&keys.bytes[start..key_end]);
            let length = (key_end - start) as u32;
            self.sorter
                .push(hash, &[&keys.bytes[start..end], &(!self.rows).to_be_bytes(), &length.to_le_bytes()])
                .map_err(no_room)?;
            start = end;
            self.rows += 1;
        }
        self.held.1 += batch.records.get_array_memory_size() + batch.records.num_rows() * 8 + 1024;
        if self.held.1 <= self.limit / 8 {
            self.held.0.push_back(batch);
            return Ok(());
        }
        self.spilled.push(self.file.append_batch(&with_origin(&batch)?)?);
        Ok(())
    }

    /// The rows that won.
    pub fn finish(self) -> Result<impl Iterator<Item = Result<Batch>> + Send> {
        let winners = winners(self.sorter, Sorter::new(self.limit / 8), self.ties);
        let mut winners = winners.map_err(no_room)?;
        let spilled = self.spilled.into_iter().map(move |range| self.file.read_batch(range).map(split_origin));
        let mut next = move || winners.next(&mut Vec::new()).map_err(no_room);
        let mut winner = next()?;
        let mut first = 0;
        Ok(self.held.0.into_iter().map(Ok).chain(spilled).map(move |batch| {
            let batch = batch?;
            let mut kept = vec![false; batch.records.num_rows()];
            while let Some(row) = winner.and_then(|number| kept.get_mut((number - first) as usize)) {
                *row = true;
                winner = next()?;
            }
            first += kept.len() as u64;
            batch.only(&BooleanArray::from(kept))
        }))
    }
}

fn winners(rows: Sorter, mut winners: Sorter, ties: Ties) -> io::Result<Sorted> {
    let mut rows = rows.sorted()?;
    let mut record = Vec::new();
    let mut best = Vec::new();
    while rows.next(&mut record)?.is_some() {
        let damaged = || io::Error::other("a record is cut short");
        let (rest, length) = record.split_last_chunk().ok_or_else(damaged)?;
        let (ranked, number) = rest.split_last_chunk().ok_or_else(damaged)?;
        let is_first = !best.starts_with(ranked.get(..u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?);
        if is_first {
            ranked.clone_into(&mut best);
        }
        let is_tied = match ties {
            Ties::Last => false,
            Ties::All => ranked == best,
            Ties::Group => ranked.last_chunk::<4>() == best.last_chunk(),
        };
        if is_first || is_tied {
            winners.push(!u64::from_be_bytes(*number), &[])?;
        }
    }
    drop(rows);
    winners.sorted()
}

/// The rows with their origin: its numbers as a last column, and its label as metadata.
fn with_origin(Batch { records, origin, .. }: &Batch) -> Result<RecordBatch> {
    let numbers: ArrayRef =
        Arc::new(UInt64Array::from_iter_values((0..records.num_rows()).map(|row| origin.number(row))));
    let fields: Vec<_> = records.schema_ref().fields().iter().cloned().chain([Arc::new(bare(&numbers))]).collect();
    let label =
        HashMap::from([(if origin.has_lines() { "lines" } else { "rows" }.to_owned(), origin.label().to_string())]);
    let arrays = records.columns().iter().cloned().chain([numbers]).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, label)), arrays)?)
}

fn split_origin(mut records: RecordBatch) -> Batch {
    let (kind, label) = records
        .schema_ref()
        .metadata()
        .iter()
        .next()
        .map(|(kind, label)| (kind.clone(), label.clone()))
        .unwrap_or_default();
    let numbers = records.remove_column(records.num_columns() - 1).as_primitive::<UInt64Type>().values().to_vec();
    Batch { records, origin: Origin::numbered(label.into(), kind == "lines", numbers), bytes: 0 }
}

#[cfg(test)]
mod tests {
    use arrow_array::StringArray;
    use ashore_core::batches::records;
    use ashore_core::types::ColumnType;

    use super::*;

    /// Ranks in ascending order. The values in one group are equal.
    const RANKS: [&[Option<&str>]; 9] = [
        &[None],
        &[Some("-Infinity")],
        &[Some("-10")],
        &[Some("-1.55")],
        &[Some("-1.5"), Some("-1.50")],
        &[Some("0"), Some("-0.0")],
        &[Some("0.05")],
        &[Some("9")],
        &[Some("10"), Some("10.0")],
    ];

    #[test]
    fn the_same_rows_win_in_memory_and_on_disk() {
        let mut random = fastrand::Rng::with_seed(4);
        for (limit, ties) in [(1 << 30, Ties::Last), (1 << 30, Ties::All), (20_000, Ties::Last), (0, Ties::All)] {
            let part = |random: &mut fastrand::Rng| {
                random.bool().then(|| ["a", "\0", "\u{1}"].map(|it| it.repeat(random.usize(..3))).concat())
            };
            let rows: Vec<_> =
                (0..1500).map(|_| (part(&mut random), part(&mut random), random.usize(..RANKS.len()))).collect();
            let (mut deduplicator, mut before) = (Deduplicator::new(limit, ties), 0);
            for rows in rows.chunks(97) {
                let arrays: [ArrayRef; 3] = [
                    Arc::new(rows.iter().map(|row| row.0.clone()).collect::<StringArray>()),
                    Arc::new(rows.iter().map(|row| row.1.clone()).collect::<StringArray>()),
                    Arc::new(rows.iter().map(|row| *random.choice(RANKS[row.2]).unwrap()).collect::<StringArray>()),
                ];
                let typed: Vec<_> =
                    arrays.iter().cloned().zip([ColumnType::TEXT, ColumnType::TEXT, ColumnType::Numeric]).collect();
                let records = records(rows.len(), arrays.map(|array| (bare(&array), array))).unwrap();
                let batch = Batch { records, origin: Origin::Rows("x".into(), before), bytes: 0 };
                deduplicator.push(batch, &RowKeys::new(rows.len(), &typed, 2).unwrap()).unwrap();
                before += rows.len() as u64;
            }
            assert_eq!(!deduplicator.spilled.is_empty(), limit < 1 << 30);

            let mut found = Vec::new();
            for batch in deduplicator.finish().unwrap().map(Result::unwrap) {
                let keys = batch.records.column(0).as_string::<i32>().iter().enumerate();
                found.extend(keys.map(|(row, key)| (batch.origin.place(row), key.map(str::to_owned))));
            }
            let is_beaten = |at: usize| {
                let (own, mut others) = (&rows[at], rows.iter().enumerate());
                others.any(|(place, it)| {
                    (&it.0, &it.1) == (&own.0, &own.1)
                        && (it.2 > own.2 || (it.2 == own.2 && place > at && ties == Ties::Last))
                })
            };
            let expected = (0..rows.len())
                .filter(|at| !is_beaten(*at))
                .map(|at| (format!("x, row {}", at + 1), rows[at].0.clone()));
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
    }
}
