//! The keys that have a new row, so that all of their rows can be read.

use std::collections::HashSet;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_row::{RowConverter, SortField};
use arrow_select::filter::filter_record_batch;
use ashore_core::Result;
use xxhash_rust::xxh3::xxh3_64;

/// A set of keys, stored as hashes. After a hash collision all rows of the other key are read too, which is harmless.
pub struct Groups {
    /// The positions of the key's columns.
    places: Vec<usize>,
    hashes: HashSet<u64>,
}

impl Groups {
    pub fn new(places: Vec<usize>) -> Self {
        Self { places, hashes: HashSet::new() }
    }

    fn hashes_of(&self, records: &RecordBatch) -> Result<Vec<u64>> {
        let keys = records.project(&self.places)?;
        let fields = keys.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(keys.columns())?;
        Ok(rows.iter().map(|row| xxh3_64(row.data())).collect())
    }

    pub fn add(&mut self, records: &RecordBatch) -> Result<()> {
        let hashes = self.hashes_of(records)?;
        self.hashes.extend(hashes);
        Ok(())
    }

    /// The rows whose key has been added.
    pub fn rows_among(&self, records: &RecordBatch) -> Result<RecordBatch> {
        let is_known = self.hashes_of(records)?.into_iter().map(|hash| Some(self.hashes.contains(&hash)));
        Ok(filter_record_batch(records, &BooleanArray::from_iter(is_known))?)
    }
}
