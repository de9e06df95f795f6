//! Reads a source to its end into a temporary file, so that it and the load never need a connection at the same time.

use arrow_array::RecordBatch;
use ashore_core::source::Item;
use ashore_core::spill::SpillFile;
use ashore_core::{Result, blocking};
use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::Items;

/// Reads all items, and returns a stream that replays them.
pub async fn read_whole(mut items: Items) -> Result<Items> {
    // `kept` has each item without its rows, and the range of the file that holds those rows.
    let file = SpillFile::default();
    let mut kept = Vec::new();
    while let Some(mut item) = items.try_next().await? {
        let mut range = 0..0;
        if let Item::Batch(batch) = &mut item {
            let empty = RecordBatch::new_empty(batch.records.schema());
            let file = file.clone();
            let records = std::mem::replace(&mut batch.records, empty);
            range = blocking(move || file.append_batch(&records)).await?;
        }
        kept.push((item, range));
    }
    let items = stream::iter(kept).then(move |(mut item, range)| {
        let file = file.clone();
        blocking(move || {
            if let Item::Batch(batch) = &mut item {
                batch.records = file.read_batch(range)?;
            }
            Ok(item)
        })
    });
    Ok(items.boxed())
}
