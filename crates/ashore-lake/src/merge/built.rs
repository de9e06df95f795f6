//! The rows that a merge builds from parts of staged rows and of the table's rows.

use arrow_array::{RecordBatch, new_null_array};
use ashore_core::{Result, batch_bytes};

use super::Merge;
use super::sides::{BuiltRow, Sides};
use crate::field::{self, ROW_VERSION};

/// The size of one batch of built rows.
const BATCH_BYTES: usize = 1 << 20;

impl Merge<'_> {
    /// Builds a row for each item, as `Sides::build` does, and lets `finish` change each batch.
    pub(super) fn build<T: Copy>(
        &mut self,
        (sides, taken): (&Sides, &[String]),
        items: &[T],
        sources: fn(&T) -> BuiltRow,
        finish: impl Fn(&Self, RecordBatch, &[T]) -> Result<RecordBatch>,
    ) -> Result<()> {
        let width = [&sides.new, &sides.old].map(|side| batch_bytes(side) / side.num_rows().max(1));
        let step = (BATCH_BYTES / width[0].max(width[1]).max(1)).clamp(1, 4096);
        let (updates, inserts): (Vec<T>, Vec<T>) = items.iter().partition(|item| sources(item).old.is_some());
        for some in inserts.chunks(step).chain(updates.chunks(step)) {
            let rows = Vec::from_iter(some.iter().map(sources));
            let records = finish(self, sides.build(&rows, taken)?, some)?;
            if rows[0].old.is_some() { self.push_updates(records)? } else { self.built.push(records)? }
        }
        Ok(())
    }

    /// Adds new versions of rows. Each keeps its row id, and gets the version of this commit.
    pub(super) fn push_updates(&mut self, records: RecordBatch) -> Result<()> {
        let (schema, mut arrays, rows) = records.into_parts();
        if let Some(at) = schema.fields().iter().position(|own| field::has(own, ROW_VERSION)) {
            arrays[at] = new_null_array(arrays[at].data_type(), rows);
        }
        self.updates.push(RecordBatch::try_new(schema, arrays)?)
    }
}
