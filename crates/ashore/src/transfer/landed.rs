//! Recomputes the watermark of a load whose rows may be rejected after they were counted towards it. A bad row with a
//! time in the far future must not make every later row too old.

use std::sync::Arc;

use arrow_array::{BooleanArray, Int64Array};
use ashore_core::Result;
use ashore_core::row_filter::RowStats;
use ashore_core::source::Batch;

use super::pipeline::Pipeline;
use crate::spool::{Spool, Unpacking};

/// The source's rows that went to the destination, in their order.
pub struct Landed {
    spool: Spool,
    pipeline: Arc<Pipeline>,
    /// Whether a row was rejected after it was counted, and before it reached the destination.
    pub has_gaps: bool,
}

impl Landed {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { spool: Spool::default(), pipeline, has_gaps: false }
    }

    pub fn push(&self, batch: &Batch) -> Result<()> {
        let rows = batch.records.num_rows();
        self.spool.put(0, 0, batch, &Int64Array::new_null(rows), 0, (0..rows as u64).collect())
    }

    /// The row stats of these rows, leaving out the row numbers in `refused`, which must be sorted.
    pub fn row_stats(&self, refused: &[u64]) -> Result<RowStats> {
        let places = (0..self.pipeline.columns.len()).map(Some).collect();
        let how = Unpacking { has_lines: false, places, only: None };
        let mut row_stats = RowStats::default();
        let mut numbers = 0..;
        for piece in self.spool.pieces(0)? {
            let batch = self.spool.get(piece, &how)?;
            let own = numbers.by_ref().take(batch.records.num_rows());
            let kept: BooleanArray = own.map(|number| Some(refused.binary_search(&number).is_err())).collect();
            row_stats.add(self.pipeline.row_stats(batch.only(&kept)?)?);
        }
        Ok(row_stats)
    }
}
