//! The rows from a watermark on, which the next run reads again. Their hashes tell them where the table cannot.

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
    /// The rows with the greatest values so far. One beyond the limit shows whether they are all.
    top: Option<RecordBatch>,
    /// How often each row of the last load's boundary has yet to come, and the columns that those were hashed by.
    known: (HashMap<u64, usize>, Vec<TableColumn>),
    /// The greatest value among those.
    reached: Option<Key>,
    is_spoilt: bool,
    /// Whether no hashes were stored, so that all rows up to that value count as known.
    pub is_blind: bool,
    /// Whether such a row has come that was not among the hashes.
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
            known: Default::default(),
            reached: None,
            is_spoilt: false,
            is_blind: false,
            has_unknown_row: false,
        }
    }

    /// `hashes` are of the columns `tied`, or of all if that is empty.
    pub fn knowing(mut self, hashes: Option<&Vec<u64>>, tied: &[String], reached: Key) -> Self {
        self.is_blind = hashes.is_none();
        hashes.into_iter().flatten().for_each(|hash| *self.known.0.entry(*hash).or_default() += 1);
        self.known.1 = only(&self.stable_columns, tied);
        self.reached = Some(reached);
        self
    }

    /// `None` if a transform has given the column values that have no such order.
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

    /// Gives which of the rows are new, unless all are.
    pub fn see(&mut self, records: &RecordBatch) -> Result<Option<BooleanArray>> {
        let Some(keys) = self.keys(records).filter(|_| !self.is_spoilt) else {
            self.is_spoilt = true;
            return Ok(None);
        };
        let own = self.greatest(records, &keys)?;
        let both = concat_batches(own.schema_ref(), self.top.iter().chain([&own])).ok();
        self.top = both.and_then(|both| self.greatest(&both, &self.keys(&both)?).ok());
        self.is_spoilt = self.top.is_none();

        let old = Vec::from_iter((0..keys.len() as u64).filter(|row| keys[*row as usize] <= self.reached));
        if old.is_empty() || self.reached.is_none() {
            return Ok(None);
        }
        let hashes = row_hashes(&take_record_batch(records, &UInt64Array::from(old.clone()))?, &self.known.1)?;
        let mut is_new = vec![true; keys.len()];
        for (row, hash) in old.into_iter().zip(hashes) {
            match self.known.0.get_mut(&(hash as u64)).filter(|count| **count > 0) {
                Some(count) => (*count, is_new[row as usize]) = (*count - 1, false),
                None => (self.has_unknown_row, is_new[row as usize]) = (true, !self.is_blind),
            }
        }
        Ok(Some(is_new.into()))
    }

    /// Whether a row of the last load's boundary has not come.
    pub fn misses_rows(&self) -> bool {
        self.known.0.values().any(|count| *count > 0)
    }

    /// Those of the rows that a load from `start` reads again. `None` if they are too many.
    pub fn hashes(self, start: Option<&Scalar>, tied: &[String]) -> Option<Vec<u64>> {
        let start = start.map(|start| &start.key);
        let mut hashes = Vec::new();
        if let Some(top) = &self.top {
            let all = row_hashes(top, &only(&self.stable_columns, tied)).ok()?.into_iter().zip(self.keys(top)?);
            hashes.extend(all.filter(|(_, key)| key.as_ref() >= start).map(|(hash, _)| hash as u64));
        }
        // A row that has not come this time may come again.
        if start <= self.reached.as_ref() {
            hashes.extend(self.known.0.iter().flat_map(|(hash, count)| std::iter::repeat_n(*hash, *count)));
        }
        hashes.sort_unstable();
        (hashes.len() <= self.limit && !self.is_spoilt).then_some(hashes)
    }
}
