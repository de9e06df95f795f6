//! Turns a source's items into rows for the table, several batches at a time and in their order.

use std::sync::Arc;

use arrow_array::RecordBatch;
use ashore_core::conform::{Conformed, Conformer};
use ashore_core::sieve::{Sieve, Tally};
use ashore_core::source::{Batch, Item};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result, batch_bytes, blocking, blocking_if_large, parallelism};
use ashore_transform::{Deduplicator, Recipe, RowKeys};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::Items;

pub enum Piece {
    Rows {
        /// `None` while they are set aside.
        records: Option<RecordBatch>,
        /// How many more of the source's rows the load has taken, and the bytes that they came from.
        taken: u64,
        size: u64,
        tally: Tally,
    },
    Mark(FileMark),
    Notice(String),
}

pub struct Pump {
    pub recipe: Option<Arc<(Recipe, Sieve)>>,
    pub conformer: Conformer,
    pub sender: mpsc::Sender<Piece>,
}

/// A piece, and the rows that are to be deduplicated before they come in another.
type Made = (Piece, Option<(Batch, RowKeys)>);

impl Pump {
    pub async fn run(self: Arc<Self>, items: Items, deduplicator: Option<Deduplicator>) -> Result<()> {
        let Some(deduplicator) = self.pass(items, Self::take, deduplicator).await? else { return Ok(()) };
        let winners = stream::try_unfold(blocking(|| deduplicator.finish()).await?, |mut winners| {
            blocking(move || Ok(winners.next().transpose()?.map(|batch| (Item::Batch(batch), winners))))
        });
        let finish = |this: &Self, batch| {
            let Conformed { records, tally } = this.finish(batch)?;
            Ok((Piece::Rows { records: Some(records), taken: 0, size: 0, tally }, None))
        };
        self.pass(winners.boxed(), finish, None).await.map(drop)
    }

    async fn pass(
        self: &Arc<Self>,
        items: impl Stream<Item = Result<Item>> + Unpin,
        make: fn(&Self, Batch) -> Result<Made>,
        mut deduplicator: Option<Deduplicator>,
    ) -> Result<Option<Deduplicator>> {
        let convert = |item: Result<Item>| {
            let (this, bytes) =
                (self.clone(), if let Ok(Item::Batch(batch)) = &item { batch_bytes(&batch.records) } else { 0 });
            blocking_if_large(bytes, move || match item? {
                Item::Batch(batch) => make(&this, batch),
                Item::Mark(mark) => Ok((Piece::Mark(mark), None)),
                Item::Notice(notice) => Ok((Piece::Notice(notice), None)),
            })
        };
        let mut made = items.map(convert).buffered(parallelism());
        while let Some((piece, aside)) = made.try_next().await? {
            if let Some((batch, keys)) = aside {
                let mut own = deduplicator.take().ok_or_else(|| Error::internal("rows were set aside for nothing"))?;
                deduplicator = Some(blocking(move || own.push(batch, &keys).map(|()| own)).await?);
            }
            self.sender.send(piece).await.map_err(|_| Error::internal("the load was abandoned"))?;
        }
        Ok(deduplicator)
    }

    fn take(&self, batch: Batch) -> Result<Made> {
        let size = batch.bytes;
        let Some((recipe, sieve)) = self.recipe.as_deref() else {
            let Conformed { records, tally } = self.finish(batch)?;
            return Ok((Piece::Rows { taken: records.num_rows() as u64, records: Some(records), size, tally }, None));
        };
        let (batch, mut tally) = recipe.sift(batch, sieve)?;
        let taken = batch.records.num_rows() as u64;
        if recipe.deduplicates() {
            let keys = recipe.keys(&batch)?;
            return Ok((Piece::Rows { records: None, taken, size, tally }, Some((batch, keys))));
        }
        let conformed = self.finish(batch)?;
        tally.add(conformed.tally);
        Ok((Piece::Rows { records: Some(conformed.records), taken, size, tally }, None))
    }

    fn finish(&self, batch: Batch) -> Result<Conformed> {
        match self.recipe.as_deref() {
            Some((recipe, _)) => self.conformer.apply(&recipe.finish(batch)?),
            None => self.conformer.apply(&batch),
        }
    }
}
