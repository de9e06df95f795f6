//! Reads a source to its end into a temporary file, for a load that needs its rows twice, or must not read and write at
//! the same time.

use std::ops::Range;

use arrow_array::RecordBatch;
use ashore_core::source::Item;
use ashore_core::spill::SpillFile;
use ashore_core::{Result, blocking};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Items;

pub struct Recording {
    file: SpillFile,
    /// Each item without its rows, and the range of the file that holds those rows.
    items: Vec<(Item, Range<u64>)>,
}

impl Recording {
    pub async fn of(mut items: Items) -> Result<Self> {
        let mut this = Self { file: SpillFile::default(), items: Vec::new() };
        while let Some(mut item) = items.try_next().await? {
            let mut range = 0..0;
            if let Item::Batch(batch) = &mut item {
                let empty = RecordBatch::new_empty(batch.records.schema());
                let file = this.file.clone();
                let records = std::mem::replace(&mut batch.records, empty);
                range = blocking(move || file.append_batch(&records)).await?;
            }
            this.items.push((item, range));
        }
        Ok(this)
    }

    pub fn replay(&self) -> Items {
        let file = self.file.clone();
        let items = stream::iter(self.items.clone()).then(move |(mut item, range)| {
            let file = file.clone();
            blocking(move || {
                if let Item::Batch(batch) = &mut item {
                    batch.records = file.read_batch(range)?;
                }
                Ok(item)
            })
        });
        items.boxed()
    }
}
