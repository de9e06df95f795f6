//! Reads a source to its end into a temporary file, so that it and the load never need a connection at the same time.

use std::fs::File;
use std::io::{Read, Seek, Write};

use arrow_array::RecordBatch;
use ashore_core::aside::no_room;
use ashore_core::source::Item;
use ashore_core::{Result, blocking};
use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::Items;
use crate::spool::{decode, encode};

/// Gives the same items again.
pub async fn read_whole(mut items: Items) -> Result<Items> {
    // Each item without its rows, and the number of their bytes in the file.
    let (mut file, mut kept) = (tempfile::tempfile().map_err(no_room)?, Vec::new());
    while let Some(mut item) = items.try_next().await? {
        let mut length = 0;
        if let Item::Batch(batch) = &mut item {
            let empty = RecordBatch::new_empty(batch.records.schema());
            let bytes = encode(&std::mem::replace(&mut batch.records, empty))?;
            length = bytes.len();
            file = blocking(move || file.write_all(&bytes).map(|()| file).map_err(no_room)).await?;
        }
        kept.push((item, length));
    }
    file.rewind().map_err(no_room)?;
    let next = |(mut file, mut kept): (File, std::vec::IntoIter<(Item, usize)>)| {
        blocking(move || {
            let Some((mut item, length)) = kept.next() else { return Ok(None) };
            if let Item::Batch(batch) = &mut item {
                let mut bytes = vec![0; length];
                file.read_exact(&mut bytes).map_err(no_room)?;
                batch.records = decode(&bytes)?;
            }
            Ok(Some((item, (file, kept))))
        })
    };
    Ok(stream::try_unfold((file, kept.into_iter()), next).boxed())
}
