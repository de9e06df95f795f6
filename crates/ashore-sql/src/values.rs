//! Values of a batch, as several drivers send them.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_schema::DataType;
use ashore_core::Result;
use ashore_core::value::text::uuid_writer;

/// The batch with its UUIDs as text, and with nullable columns named `c0`, `c1` and so on.
pub fn portable(records: &RecordBatch) -> Result<RecordBatch> {
    let plain =
        |array: &ArrayRef| match uuid_writer(array).filter(|_| *array.data_type() == DataType::FixedSizeBinary(16)) {
            Some(write) => {
                let text = |row| {
                    let mut text = String::new();
                    write(row, &mut text);
                    text
                };
                Arc::new((0..array.len()).map(|row| array.is_valid(row).then(|| text(row))).collect::<StringArray>())
            }
            None => array.clone(),
        };
    let columns = records.columns().iter().enumerate().map(|(at, array)| (format!("c{at}"), plain(array), true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
