//! Turns a source's items into rows for the table, several batches at a time and in their order.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch};
use ashore_core::conform::{Conformed, Conformer};
use ashore_core::model::Transform;
use ashore_core::privacy::{self, WITHHELD};
use ashore_core::reject::{Provenance, Reject, faults, isolate, raw_texts};
use ashore_core::row_filter::{RowFilter, RowStats, WindowRule, points};
use ashore_core::source::{Batch, Item, Wanted};
use ashore_core::{Cause, Error, Result, batch_bytes, blocking, blocking_if_large, parallelism};
use ashore_transform::TransformPlan;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::steps::{Held, Labels};
use super::{Items, KeyPlan, KeysOf, Step, Steps};
use crate::job::Assumptions;

pub enum Piece {
    /// Converted rows, ready for the table.
    Rows(RecordBatch, Option<Provenance>),
    /// The rows of the preceding `Rows`, as the source has them.
    Landing(Batch),
    /// Rows for a step that holds them back. Those that it keeps go through the pipeline in another pass.
    ToHold(Batch, Labels),
    /// How many more of the source's rows the load has taken, and their row stats.
    Taken(u64, RowStats),
    /// How many more of the source's bytes have been read.
    Read(u64),
    Rejects(Vec<Reject>, Stage),
    /// Keys for `Transaction::write_keys`.
    Keys(RecordBatch),
    Other(Item),
}

/// Where a bad row was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Taking,
    /// After a step has held it back, when the row has already been counted as taken.
    Finishing,
}

pub struct Pipeline {
    pub transform_plan: Option<Arc<(TransformPlan, RowFilter)>>,
    pub transform: Transform,
    /// Whether a rejected row keeps none of its text, since its lists may have private values.
    pub withholds_rows: bool,
    pub conformer: Conformer,
    pub steps: Arc<Steps>,
    /// The rule that takes the source's rows for the load's window.
    pub window: Option<WindowRule>,
    /// The columns of the source's batches.
    pub columns: Vec<Wanted>,
    /// Set if bad rows are rejected. An error that another attempt's types might avoid fails this attempt instead.
    pub rejects: Option<Assumptions>,
    /// Whether each batch carries its provenance, so that a row which the destination refuses can be located.
    pub isolates_bad_rows: bool,
    /// Whether the written rows are also sent as `Piece::Landing`, so that the watermark can be recomputed.
    pub recounts: bool,
    pub key_plan: Option<Arc<KeyPlan>>,
    /// For a root of child tables, the columns that a row's `__id` follows from.
    pub id_key: Option<Vec<String>>,
}

impl Pipeline {
    /// The rows pass once, and again after each step that holds them back.
    pub async fn run(self: Arc<Self>, mut items: Items, memory: usize, sender: mpsc::Sender<Piece>) -> Result<()> {
        let mut done = 0;
        while let Some(held) = self.pass(items, done, memory, &sender).await? {
            let released = stream::try_unfold(blocking(|| held.finish()).await?, |mut batches| {
                blocking(move || Ok(batches.next().transpose()?.map(|batch| (Item::Batch(batch), batches))))
            });
            items = released.boxed();
            done += 1;
        }
        Ok(())
    }

    /// Takes rows that have been through `done` steps to the next one, whose rows it returns, or to the table.
    async fn pass(
        self: &Arc<Self>,
        items: Items,
        done: usize,
        memory: usize,
        sender: &mpsc::Sender<Piece>,
    ) -> Result<Option<Held>> {
        let convert = |item: Result<Item>| {
            let this = self.clone();
            let bytes = if let Ok(Item::Batch(batch)) = &item { batch_bytes(&batch.records) } else { 0 };
            blocking_if_large(bytes, move || match item? {
                Item::Batch(batch) if done == 0 => this.first_pass(batch),
                Item::Batch(batch) => this.isolating_bad_rows(batch, Stage::Finishing, |batch| {
                    this.hand_on(batch, done).map(|(pieces, row_stats)| taken(0, row_stats, pieces))
                }),
                other => Ok(vec![Piece::Other(other)]),
            })
        };
        let mut held = self.steps.list.get(done).map(|step| self.steps.hold(*step, memory));
        let mut made = items.map(convert).buffered(parallelism());
        while let Some(pieces) = made.try_next().await? {
            for piece in pieces {
                let Piece::ToHold(batch, labels) = piece else {
                    sender.send(piece).await.map_err(|_| Error::internal("the load was abandoned"))?;
                    continue;
                };
                let mut own = held.take().ok_or_else(|| Error::internal("rows were set aside for nothing"))?;
                held = Some(blocking(move || own.push(batch, labels).map(|()| own)).await?);
            }
        }
        Ok(held)
    }

    fn first_pass(&self, mut batch: Batch) -> Result<Vec<Piece>> {
        let mut pieces = vec![Piece::Read(batch.bytes)];
        let keys_of = self.key_plan.as_ref().map_or(KeysOf::None, |plan| plan.of_rows);
        let keeps_keys = matches!(keys_of, KeysOf::Rejected | KeysOf::All);
        if let Some(faults) = faults(&batch, &self.columns) {
            if keeps_keys && let Some(row) = faults.iter().position(|fault| fault.is_some()) {
                let message = format!("{} cannot be read, and may have any key", batch.origin.place(row));
                return Err(Error::input(message).because(Cause::UnreadableKey).with_hint("mend it"));
            }
            // Nobody knows which part of an unreadable record is private.
            let raw = match self.private().is_empty() {
                true => self.raw_texts(&batch)?,
                false => vec![WITHHELD.to_owned(); faults.len()],
            };
            let raw = faults.iter().zip(raw).enumerate();
            let rejects = raw.filter_map(|(row, (fault, raw))| Some(self.reject(&batch, row, fault?, raw)));
            pieces.push(Piece::Rejects(rejects.collect(), Stage::Reading));
            batch = batch.only(&(0..faults.len()).map(|row| Some(faults.is_null(row))).collect::<BooleanArray>())?;
        }
        pieces.extend(self.isolating_bad_rows(batch.clone(), Stage::Taking, |batch| self.take(batch))?);
        let may_reject = self.isolates_bad_rows
            || pieces.iter().any(|piece| matches!(piece, Piece::Rejects(..) | Piece::ToHold(..)));
        if keys_of == KeysOf::All || (keeps_keys && may_reject) {
            pieces.extend(self.keys(&batch)?);
        }
        Ok(pieces)
    }

    fn private(&self) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.transform_plan.as_deref().map_or(&NONE, |(transform_plan, _)| &transform_plan.private)
    }

    fn raw_texts(&self, batch: &Batch) -> Result<Vec<String>> {
        match self.withholds_rows {
            true => Ok(vec![WITHHELD.to_owned(); batch.records.num_rows()]),
            false => raw_texts(batch, &self.columns, self.private()),
        }
    }

    fn reject(&self, batch: &Batch, row: usize, message: &str, raw: String) -> Reject {
        let reject = Reject::new(&batch.origin, row, message, raw);
        Reject { reason: privacy::reason(&self.transform, &reject.reason), ..reject }
    }

    fn keys(&self, batch: &Batch) -> Result<Vec<Piece>> {
        let keys = self.key_plan.as_ref().map(|plan| plan.keys(batch, &self.columns)).transpose()?;
        Ok(keys.into_iter().flatten().map(Piece::Keys).collect())
    }

    /// Applies `work` to the batch. If bad rows are rejected, it isolates them and applies `work` to the other rows.
    fn isolating_bad_rows(
        &self,
        batch: Batch,
        stage: Stage,
        work: impl Fn(&Batch) -> Result<Vec<Piece>>,
    ) -> Result<Vec<Piece>> {
        let Some(assumptions) = &self.rejects else { return work(&batch) };
        let mut pieces = Vec::new();
        let mut rejects = Vec::new();
        isolate(batch, &work, &|error| !assumptions.may_be_wrong(error), &mut |part, result| {
            match result {
                Ok(made) => pieces.extend(made),
                Err(error) => rejects.push(self.reject(&part, 0, error.message(), self.raw_texts(&part)?.concat())),
            }
            Ok(())
        })?;
        if !rejects.is_empty() {
            pieces.push(Piece::Rejects(rejects, stage));
        }
        Ok(pieces)
    }

    fn take(&self, batch: &Batch) -> Result<Vec<Piece>> {
        let (batch, mut row_stats) = match self.transform_plan.as_deref() {
            Some((transform_plan, row_filter)) => transform_plan.filter_rows(batch.clone(), row_filter)?,
            None if self.steps.list.is_empty() => {
                return self.finish(batch).map(|(rows, count, row_stats)| taken(count, row_stats, rows));
            }
            None => {
                let (kept, row_stats) = self.conformer.filter(batch)?;
                (kept.map_or_else(|| Ok(batch.clone()), |kept| batch.only(&kept))?, row_stats)
            }
        };
        let (pieces, more) = self.hand_on(&batch, 0)?;
        row_stats.add(more);
        Ok(taken(batch.records.num_rows() as u64, row_stats, pieces))
    }

    /// The pieces for rows that the load has taken, and that have been through `done` steps.
    fn hand_on(&self, batch: &Batch, done: usize) -> Result<(Vec<Piece>, RowStats)> {
        let Some(&step) = self.steps.list.get(done) else {
            // Without a transform, these are the row stats that the rows had when they were taken.
            let is_new = self.transform_plan.is_some();
            return self.finish(batch).map(|(rows, _, stats)| (rows, if is_new { stats } else { RowStats::default() }));
        };
        let each = |batch: &Batch| Ok::<_, Error>(self.windows(batch)?.unwrap_or(vec![0; batch.records.num_rows()]));
        let piece = match (step, self.transform_plan.as_deref()) {
            (Step::Sort, _) => Piece::ToHold(batch.clone(), self.steps.positions(batch, &each(batch)?)?),
            (Step::Deduplicate(_), Some((transform_plan, _))) => {
                Piece::ToHold(batch.clone(), Labels::Keys(transform_plan.keys(batch, self.windows(batch)?)?))
            }
            // A source without columns has no transform plan, and no rows.
            (Step::Deduplicate(_), None) => return Ok(Default::default()),
            (Step::CheckOrder | Step::KeepLastVersion | Step::CheckLoads | Step::KeepLastWindow, _) => {
                let (Conformed { records, kept, .. }, passed) = self.convert(batch)?;
                let sent = passed.iter().chain(&kept).try_fold(batch.clone(), |batch, kept| batch.only(kept))?;
                let labels = self.steps.groups(step, sent.origin.label(), &records, &each(&sent)?)?;
                Piece::ToHold(sent, labels)
            }
        };
        Ok((vec![piece], RowStats::default()))
    }

    /// The number of each row's window, if the steps tell windows apart. The rows have passed the row filter.
    fn windows(&self, batch: &Batch) -> Result<Option<Vec<u32>>> {
        let Some(rule) = self.window.as_ref().filter(|_| !self.steps.windows.is_empty()) else { return Ok(None) };
        let computed = self.transform_plan.as_deref().map(|(plan, _)| plan.window(batch)).transpose()?;
        let records = &computed.as_ref().unwrap_or(batch).records;
        let column = (records.column(rule.at), records.schema_ref().field(rule.at));
        let points = points(column, rule.window.axis, &rule.zone).map_err(|mismatch| Error::internal(mismatch.why))?;
        Ok(Some(self.steps.numbers(&points)))
    }

    /// The rows as the table gets them, and the mask of those that the transform's `filter` has kept.
    fn convert(&self, batch: &Batch) -> Result<(Conformed, Option<BooleanArray>)> {
        let Some((transform_plan, _)) = self.transform_plan.as_deref() else {
            return Ok((self.conformer.apply(batch)?, None));
        };
        let (shaped, passed) = transform_plan.finish(batch.clone())?;
        Ok((self.conformer.apply(&shaped)?, passed))
    }

    /// Finishes the transform and converts the rows for the table. Returns their pieces, their number and their row
    /// stats.
    fn finish(&self, batch: &Batch) -> Result<(Vec<Piece>, u64, RowStats)> {
        let (Conformed { mut records, kept, row_stats }, passed) = self.convert(batch)?;
        if let Some(key) = &self.id_key {
            records = crate::nested::with_key_ids(records, key)?;
        }
        let count = records.num_rows() as u64;
        let mut pieces = Vec::new();
        if let Some(passed) = &passed
            && self.key_plan.as_ref().is_some_and(|plan| plan.of_rows == KeysOf::Filtered)
        {
            pieces = self.keys(&batch.only(&BooleanArray::new(!passed.values(), None))?)?;
        }
        if !self.isolates_bad_rows && !self.recounts {
            pieces.push(Piece::Rows(records, None));
            return Ok((pieces, count, row_stats));
        }
        let sent = passed.iter().chain(&kept).try_fold(batch.clone(), |batch, kept| batch.only(kept))?;
        let raw = if self.isolates_bad_rows && self.rejects.is_some() { self.raw_texts(&sent)? } else { Vec::new() };
        let rows =
            Piece::Rows(records, self.isolates_bad_rows.then(|| Provenance { origin: sent.origin.clone(), raw }));
        pieces.push(rows);
        if self.recounts {
            pieces.push(Piece::Landing(sent));
        }
        Ok((pieces, count, row_stats))
    }

    /// Recomputes the row stats of rows that have already passed the row filter.
    pub fn row_stats(&self, batch: Batch) -> Result<RowStats> {
        match self.transform_plan.as_deref() {
            Some((transform_plan, row_filter)) => {
                transform_plan.filter_rows(batch, row_filter).map(|(_, row_stats)| row_stats)
            }
            None => self.conformer.apply(&batch).map(|conformed| conformed.row_stats),
        }
    }
}

fn taken(count: u64, row_stats: RowStats, rows: Vec<Piece>) -> Vec<Piece> {
    [Piece::Taken(count, row_stats)].into_iter().chain(rows).collect()
}
