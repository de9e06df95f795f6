//! The rows from a watermark on, which the next run reads again. Their hashes identify them when the table cannot.

use std::collections::HashMap;

use arrow_array::{BooleanArray, RecordBatch, UInt64Array};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use ashore_core::Result;
use ashore_core::layout::TableColumn;
use ashore_core::row_filter::Marker;
use ashore_core::value::cast::cast;
use ashore_core::watermark::{Key, Keys, Scalar};

use crate::digest::row_hashes;

pub struct Boundary {
    marker: Marker,
    /// The columns that are the same each time that a row is read.
    stable_columns: Vec<TableColumn>,
    /// The most rows that it remembers.
    limit: usize,
    /// The rows with the greatest values so far. It keeps one more than `limit`, to detect that there are too many.
    top: Option<RecordBatch>,
    /// For each row hash of the last load's boundary, how many rows with that hash have yet to be read again.
    known_counts: HashMap<u64, usize>,
    /// The columns that those hashes were computed from.
    known_columns: Vec<TableColumn>,
    /// The greatest watermark value in the last load's boundary.
    reached: Option<Key>,
    /// Whether some rows could not be ordered, so that no hashes can be stored.
    is_unordered: bool,
    /// Whether no hashes were stored, so that all rows up to `reached` count as known.
    pub is_blind: bool,
    /// Whether a row up to `reached` was read whose hash is not among the known ones.
    pub has_unknown_row: bool,
}

fn only(columns: &[TableColumn], names: &[String]) -> Vec<TableColumn> {
    columns.iter().filter(|column| names.is_empty() || names.contains(&column.name)).cloned().collect()
}

impl Boundary {
    pub fn new(marker: Marker, stable_columns: Vec<TableColumn>, limit: usize) -> Self {
        Self {
            marker,
            stable_columns,
            limit,
            top: None,
            known_counts: HashMap::new(),
            known_columns: Vec::new(),
            reached: None,
            is_unordered: false,
            is_blind: false,
            has_unknown_row: false,
        }
    }

    /// Adds the last load's boundary. `hashes` were computed from the columns `tied`, or from all if `tied` is empty.
    pub fn knowing(mut self, hashes: Option<&Vec<u64>>, tied: &[String], reached: Key) -> Self {
        self.is_blind = hashes.is_none();
        for hash in hashes.into_iter().flatten() {
            *self.known_counts.entry(*hash).or_default() += 1;
        }
        self.known_columns = only(&self.stable_columns, tied);
        self.reached = Some(reached);
        self
    }

    /// Each row's watermark value. `None` if a transform has produced values that cannot be ordered as the watermark's
    /// type.
    fn keys(&self, records: &RecordBatch) -> Option<Vec<Option<Key>>> {
        let Marker { at, ty, .. } = self.marker;
        let array = cast(records.column(at), records.schema_ref().field(at), ty, false).ok()?;
        let keys = Keys::new(&array, ty)?;
        (0..array.len()).map(|row| keys.get(row).ok()).collect()
    }

    fn greatest(&self, records: &RecordBatch, keys: &[Option<Key>]) -> Result<RecordBatch> {
        let mut rows = Vec::from_iter(0..keys.len() as u64);
        if rows.len() > self.limit + 1 {
            rows.select_nth_unstable_by(self.limit, |a, b| keys[*b as usize].cmp(&keys[*a as usize]));
            rows.truncate(self.limit + 1);
        }
        Ok(take_record_batch(records, &UInt64Array::from(rows))?)
    }

    /// Records a batch, and returns a mask of its new rows. `None` means that all rows count as new.
    pub fn see(&mut self, records: &RecordBatch) -> Result<Option<BooleanArray>> {
        let Some(keys) = self.keys(records).filter(|_| !self.is_unordered) else {
            self.is_unordered = true;
            return Ok(None);
        };
        let own = self.greatest(records, &keys)?;
        let both = concat_batches(own.schema_ref(), self.top.iter().chain([&own])).ok();
        self.top = both.and_then(|both| self.greatest(&both, &self.keys(&both)?).ok());
        self.is_unordered = self.top.is_none();

        let old = Vec::from_iter((0..keys.len() as u64).filter(|row| keys[*row as usize] <= self.reached));
        if old.is_empty() || self.reached.is_none() {
            return Ok(None);
        }
        let hashes = row_hashes(&take_record_batch(records, &UInt64Array::from(old.clone()))?, &self.known_columns)?;
        let mut is_new = vec![true; keys.len()];
        for (row, hash) in old.into_iter().zip(hashes) {
            match self.known_counts.get_mut(&(hash as u64)).filter(|count| **count > 0) {
                Some(count) => {
                    *count -= 1;
                    is_new[row as usize] = false;
                }
                None => {
                    self.has_unknown_row = true;
                    is_new[row as usize] = !self.is_blind;
                }
            }
        }
        Ok(Some(is_new.into()))
    }

    /// Whether a row of the last load's boundary has not been read again.
    pub fn misses_rows(&self) -> bool {
        self.known_counts.values().any(|count| *count > 0)
    }

    /// The hashes of the rows that a load from `start` will read again. `None` if there are too many, or if the rows
    /// could not be ordered or hashed.
    pub fn hashes(self, start: Option<&Scalar>, tied: &[String]) -> Option<Vec<u64>> {
        let start = start.map(|start| &start.key);
        let mut hashes = Vec::new();
        if let Some(top) = &self.top {
            let all = row_hashes(top, &only(&self.stable_columns, tied)).ok()?.into_iter().zip(self.keys(top)?);
            hashes.extend(all.filter(|(_, key)| key.as_ref() >= start).map(|(hash, _)| hash as u64));
        }
        // A known row that was not read this time may be read again later.
        if start <= self.reached.as_ref() {
            hashes.extend(self.known_counts.iter().flat_map(|(hash, count)| std::iter::repeat_n(*hash, *count)));
        }
        hashes.sort_unstable();
        (hashes.len() <= self.limit && !self.is_unordered).then_some(hashes)
    }
}
