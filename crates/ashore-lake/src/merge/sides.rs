//! A bucket in memory: its rows grouped by key, comparisons between them, and new rows that are built from them.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_ord::ord::{DynComparator, make_comparator};
use arrow_schema::SortOptions;
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave;
use ashore_core::names::shown;
use ashore_core::value::text::value_text;
use ashore_core::{Error, Result};

use super::join::Buckets;
use super::{NO_STAGED_ROW, comparable, numbers};
use crate::convert::conform;
use crate::spool::Spool;

/// The two sides of a join: the staged rows (`new`) and the table's rows (`old`).
pub struct Sides {
    pub new: RecordBatch,
    pub old: RecordBatch,
    /// The row indices of each side, grouped by key. The rows of one key keep their order.
    sorted: [Vec<usize>; 2],
    /// For each key, where its rows end in each list of `sorted`.
    ends: Vec<[usize; 2]>,
}

/// The sources of a built row: a table row, a staged row, or a table row with some values of a staged row.
#[derive(Clone, Copy)]
pub struct BuiltRow {
    pub old: Option<usize>,
    pub new: Option<usize>,
}

/// Compares a row of one batch with a row of another, by some columns. NULL is the least value.
pub struct Order(Vec<DynComparator>);

impl Order {
    pub fn new(first: &RecordBatch, second: &RecordBatch, names: &[String]) -> Result<Self> {
        let column = |name: &String| {
            let at = first.schema_ref().index_of(name)?;
            Ok(make_comparator(&comparable(first.column(at)), &comparable(second.column(at)), SortOptions::default())?)
        };
        names.iter().map(column).collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, first: usize, second: usize) -> Ordering {
        self.0.iter().map(|column| column(first, second)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl Buckets {
    pub fn next_whole(&mut self) -> Result<Option<Sides>> {
        let Some(mut bucket) = self.next()? else { return Ok(None) };
        let whole = |spool: &Spool, schema| {
            Ok::<_, Error>(concat_batches(schema, &spool.batches().collect::<Result<Vec<_>>>()?)?)
        };
        bucket.new.widened_to = None;
        let new = conform(&whole(&bucket.new, &self.staged_schema)?, &self.schema)?;
        let old = whole(&bucket.old, &self.schema)?;
        let keys = [self.encoder.encode(&new)?, self.encoder.encode(&old)?];
        let mut groups = HashMap::with_capacity(new.num_rows());
        let mut ends = Vec::<[usize; 2]>::new();
        let of_rows = [0, 1].map(|side| {
            let group = |key| {
                let group = *groups.entry(key).or_insert_with(|| {
                    ends.push([0, 0]);
                    ends.len() - 1
                });
                ends[group][side] += 1;
                group
            };
            keys[side].iter().map(group).collect::<Vec<_>>()
        });
        // A counting sort: the counts in `ends` become start offsets, which advance to end offsets as rows are placed.
        let sorted = [0, 1].map(|side| {
            let mut start = 0;
            for end in &mut ends {
                let count = end[side];
                end[side] = start;
                start += count;
            }
            let mut sorted = vec![0; of_rows[side].len()];
            for (row, group) in of_rows[side].iter().enumerate() {
                sorted[ends[*group][side]] = row;
                ends[*group][side] += 1;
            }
            sorted
        });
        Ok(Some(Sides { new, old, sorted, ends }))
    }
}

impl Sides {
    /// The staged rows and the table's rows of each key. Either list may be empty.
    pub fn groups(&self) -> impl Iterator<Item = [&[usize]; 2]> {
        let starts = [[0, 0]].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, end)| [0, 1].map(|side| &self.sorted[side][start[side]..end[side]]))
    }

    /// Builds a numbered batch of these rows. A row with both sources takes the columns in `taken` from the staged row.
    pub fn build(&self, rows: &[BuiltRow], taken: &[String]) -> Result<RecordBatch> {
        let parts = |prefers_new: bool| -> Vec<_> {
            let part = |row: &BuiltRow| match (row.new, row.old) {
                (Some(new), old) if prefers_new || old.is_none() => (0, new),
                (_, old) => (1, old.unwrap_or_default()),
            };
            rows.iter().map(part).collect()
        };
        let schema = self.new.schema();
        let parts = [parts(false), parts(true)];
        let column = |at: usize| {
            let parts = &parts[usize::from(taken.contains(schema.field(at).name()))];
            interleave(&[self.new.column(at) as &dyn Array, self.old.column(at)], parts)
        };
        let mut arrays = (0..schema.fields().len() - 1).map(column).collect::<Result<Vec<ArrayRef>, _>>()?;
        arrays.push(Arc::new(UInt64Array::from_iter_values(
            rows.iter().map(|it| it.new.map_or(NO_STAGED_ROW, |new| numbers(&self.new)[new])),
        )));
        Ok(RecordBatch::try_new(schema, arrays)?)
    }
}

/// The error, with a row's values in these columns after its message.
pub fn with_row_values(error: Error, records: &RecordBatch, row: usize, names: &[String]) -> Error {
    let value = |name: &String| records.column_by_name(name).and_then(|array| value_text(array, row));
    let values: Vec<_> = names.iter().map(|name| value(name).map_or("NULL".to_owned(), |text| shown(&text))).collect();
    error.ending(&format!(": {}", values.join(", ")))
}
