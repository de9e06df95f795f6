//! Makes Arrow batches, and cuts them to a size, so that the copies made on the way to the destination stay small.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};

use crate::Result;

const BYTES: usize = 1 << 20;
const ROWS: usize = 65_536;

/// Builds a batch of `rows` rows from these columns. There may be no columns.
pub fn records(rows: usize, columns: impl IntoIterator<Item = (Field, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}

/// Cuts a batch into slices, in order. Each slice is a single row, or has at most about two MiB of values.
pub fn pieces(records: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    // A stack of the slices that are still to be returned or halved, with the next one on top.
    let mut rest = if records.num_rows() > 0 { vec![records] } else { Vec::new() };
    std::iter::from_fn(move || {
        loop {
            let records = rest.pop()?;
            let rows = records.num_rows();
            if rows == 1 || (rows <= ROWS && expanded_bytes(&records) <= 2 * BYTES) {
                return Some(records);
            }
            rest.extend([records.slice(rows / 2, rows - rows / 2), records.slice(0, rows / 2)]);
        }
    })
}

/// The size of a batch's values once dictionaries and views are expanded, so that each row has its own copy.
pub fn expanded_bytes(records: &RecordBatch) -> usize {
    records.columns().iter().fold(0, |sum, array| sum.saturating_add(expanded_size(array)))
}

fn expanded_size(array: &dyn Array) -> usize {
    fn within<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
        let first = offsets[0].as_usize();
        let last = offsets[offsets.len() - 1].as_usize();
        expanded_size(&items.slice(first, last - first))
    }
    let lengths = |views: &[u128]| views.iter().map(|view| *view as u32 as usize).sum();
    let values = match array.data_type() {
        _ if array.is_empty() => 0,
        DataType::Utf8View => lengths(array.as_string_view().views()),
        DataType::BinaryView => lengths(array.as_binary_view().views()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|array| expanded_size(array)).sum(),
        DataType::List(_) => within(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => within(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values()),
        DataType::FixedSizeList(..) => expanded_size(array.as_fixed_size_list().values()),
        DataType::Map(..) => within(array.as_map().value_offsets(), array.as_map().entries()),
        DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let keys = array.as_any_dictionary().normalized_keys();
            let values = array.as_any_dictionary().values();
            match values.as_string_opt::<i32>() {
                Some(values) => keys.into_iter().map(|key| values.value(key).len()).sum(),
                None => (expanded_size(values) / values.len()).saturating_mul(keys.len()),
            }
        }
        _ => return array.to_data().get_slice_memory_size().unwrap_or(0).max(array.len()),
    };
    values.saturating_add(4 * array.len())
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int32Type;
    use arrow_array::{DictionaryArray, ListArray, StringArray};

    use super::*;

    #[test]
    fn pieces_are_small_however_the_bytes_are_spread_or_shared() {
        let long = "x".repeat(BYTES);
        let skewed = (0..1000).map(|row| if row < 990 { "" } else { &long });
        let lists = (0..1000).map(|_| Some(vec![Some(1); 1000]));
        for (array, most) in [
            (Arc::new(StringArray::from_iter_values(skewed)) as ArrayRef, 20),
            (
                Arc::new(DictionaryArray::<Int32Type>::new(
                    vec![0; 1000].into(),
                    Arc::new(StringArray::from(vec![&*long])),
                )),
                1000,
            ),
            (Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)), 2),
        ] {
            let all: Vec<_> = pieces(RecordBatch::try_from_iter([("a", array)]).unwrap()).collect();
            assert_eq!(all.iter().map(RecordBatch::num_rows).sum::<usize>(), 1000);
            assert!((2..=most).contains(&all.len()), "{}", all.len());
            assert!(all.iter().all(|piece| expanded_bytes(piece) <= 2 * BYTES));
        }
    }
}
