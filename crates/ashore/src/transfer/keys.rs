//! The keys that a load sends without rows: those that a mirror keeps, or those that the source has deleted.

use std::ops::Range;

use arrow_array::RecordBatch;
use ashore_core::conform::Conformer;
use ashore_core::destination::Transaction;
use ashore_core::reject::isolate;
use ashore_core::source::{Batch, Item, ReadRequest, Wanted};
use ashore_core::spill::SpillFile;
use ashore_core::{Error, Result, blocking};
use ashore_transform::TransformPlan;
use futures_util::TryStreamExt;

use crate::job::{Job, WritePlan};

/// The rows of a load whose keys are sent on their own too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeysOf {
    None,
    /// Any row that may be rejected, since a mirror must keep its key.
    Rejected,
    /// Every row, since the watermark passes over most.
    All,
    /// The changed rows that the transform's `filter` drops, since they must leave the table.
    Filtered,
}

/// Makes the table's keys from a source's rows.
pub struct KeyPlan {
    pub transform_plan: Option<TransformPlan>,
    /// The source's columns that this needs.
    pub columns: Vec<Wanted>,
    pub conformer: Conformer,
    pub of_rows: KeysOf,
    /// A read of its own that gives keys.
    pub request: Option<ReadRequest>,
}

impl KeyPlan {
    /// The keys of a batch with these columns. A key that cannot be made is left out, since no row of the table has it.
    pub fn keys(&self, batch: &Batch, columns: &[Wanted]) -> Result<Vec<RecordBatch>> {
        let places = self.columns.iter().map(|own| columns.iter().position(|column| column.is_same(own)));
        let places =
            places.collect::<Option<Vec<_>>>().ok_or_else(|| Error::internal("a key's column was not read"))?;
        let batch = Batch { records: batch.records.project(&places)?, origin: batch.origin.clone(), bytes: 0 };
        let convert = |batch: &Batch, filters: bool| {
            let shaped = match &self.transform_plan {
                Some(plan) if filters => plan.finish(batch.clone())?.0,
                Some(plan) => plan.unfiltered(batch.clone())?,
                None => batch.clone(),
            };
            self.conformer.apply(&shaped).map(|conformed| conformed.records)
        };
        let mut keys = Vec::new();
        isolate(batch, &|part| convert(part, true), &|_| true, &mut |row, result| {
            // A row on which the filter fails is rejected, and its key stays.
            keys.extend(result.or_else(|_| convert(&row, false)).ok());
            Ok(())
        })?;
        Ok(keys)
    }
}

/// Keys that wait for the load's last row.
#[derive(Default)]
pub struct KeyBuffer {
    file: SpillFile,
    batches: Vec<Range<u64>>,
}

impl KeyBuffer {
    pub fn push(&mut self, keys: &RecordBatch) -> Result<()> {
        if keys.num_rows() > 0 {
            self.batches.push(self.file.append_batch(keys)?);
        }
        Ok(())
    }

    /// Does the plan's own read of keys, if it has one. It must come before the read of the rows, so that a key which
    /// is inserted in between is not taken for one that the watermark has missed.
    pub async fn read(job: &Job<'_>, prepared: &WritePlan) -> Result<Self> {
        let mut this = Self::default();
        let Some((plan, request)) = prepared.key_plan.as_ref().and_then(|it| Some((it, it.request.as_ref()?))) else {
            return Ok(this);
        };
        let mut items = job.source.read(request, &prepared.shape, &plan.columns, &prepared.write.label());
        while let Some(item) = items.try_next().await? {
            let Item::Batch(batch) = item else { continue };
            let plan = plan.clone();
            blocking(move || plan.keys(&batch, &plan.columns)).await?.iter().try_for_each(|keys| this.push(keys))?;
        }
        Ok(this)
    }

    pub async fn send(self, transaction: &mut dyn Transaction, table: usize) -> Result<()> {
        for range in self.batches {
            transaction.write_keys(table, self.file.read_batch(range)?).await?;
        }
        Ok(())
    }
}
