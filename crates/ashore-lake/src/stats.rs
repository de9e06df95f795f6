//! What is known of a column's values in a file without reading them.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};
use ashore_core::watermark::Key;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

/// The statistics of each column, by its name.
pub type Stats = HashMap<String, Stat>;

/// Only integers, dates, times and text have bounds. Writers round those of decimals, and differ on NaN.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stat {
    pub least: Option<Key>,
    /// The maximum. For text, it may be only a prefix of the greatest value.
    pub most: Option<Key>,
    pub nulls: Option<u64>,
}

pub fn is_integer_backed(ty: &DataType) -> bool {
    ty.is_signed_integer()
        || matches!(ty, DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(TimeUnit::Microsecond, _))
}

/// A function from a row index to that row's value as a key. `None` unless the array's type has bounds or is boolean.
pub fn keys(array: &ArrayRef) -> Option<Box<dyn Fn(usize) -> Option<Key>>> {
    if let Some(text) = array.as_string_opt::<i32>().cloned() {
        return Some(Box::new(move |row| text.is_valid(row).then(|| Key::Text(text.value(row).to_owned()))));
    }
    let is_whole = is_integer_backed(array.data_type()) || *array.data_type() == DataType::Boolean;
    let integers =
        arrow_cast::cast(is_whole.then_some(array)?, &DataType::Int64).ok()?.as_primitive::<Int64Type>().clone();
    Some(Box::new(move |row| integers.is_valid(row).then(|| Key::Integer(integers.value(row)))))
}

impl Stat {
    /// The statistics of `rows` rows that all have this value.
    pub fn constant(value: Option<Key>, rows: u64) -> Self {
        Self { nulls: Some(if value.is_some() { 0 } else { rows }), least: value.clone(), most: value }
    }

    /// The statistics of a column chunk, which the file stores as `ty`.
    pub fn of_chunk(chunk: &ColumnChunkMetaData, ty: &DataType) -> Self {
        let Some(statistics) = chunk.statistics() else { return Self::default() };
        let text = |bytes: Option<&[u8]>| Some(Key::Text(str::from_utf8(bytes?).ok()?.to_owned()));
        let [least, most] = match statistics {
            Statistics::Int32(it) if is_integer_backed(ty) => {
                [it.min_opt(), it.max_opt()].map(|it| Some(Key::Integer((*it?).into())))
            }
            Statistics::Int64(it) if is_integer_backed(ty) => {
                [it.min_opt(), it.max_opt()].map(|it| Some(Key::Integer(*it?)))
            }
            // Old writers ordered text by signed bytes.
            Statistics::ByteArray(it) if *ty == DataType::Utf8 && !statistics.is_min_max_deprecated() => {
                [it.min_bytes_opt(), it.max_bytes_opt()].map(text)
            }
            _ => [None, None],
        };
        Self { least, most, nulls: statistics.null_count_opt() }
    }

    /// Combines the statistics of several parts, each given with its number of rows.
    pub fn of_all(parts: &[(Self, u64)]) -> Self {
        let valued = || parts.iter().filter(|(stat, rows)| stat.nulls != Some(*rows)).map(|(stat, _)| stat);
        let bounds =
            |bound: fn(&Self) -> &Option<Key>| valued().map(|it| bound(it).clone()).collect::<Option<Vec<_>>>();
        Self {
            least: bounds(|stat| &stat.least).and_then(|all| all.into_iter().min()),
            most: bounds(|stat| &stat.most).and_then(|all| all.into_iter().max()),
            nulls: parts.iter().map(|(stat, _)| stat.nulls).sum(),
        }
    }

    /// Whether every value is certainly less than this one.
    pub fn is_below(&self, value: &Key) -> bool {
        match (&self.most, value) {
            (Some(Key::Integer(most)), Key::Integer(value)) => most < value,
            (Some(Key::Text(most)), Key::Text(value)) => most < value && !value.starts_with(most),
            _ => false,
        }
    }

    /// Whether every value is certainly greater than this one, or if `or_equal` is set, no less.
    pub fn is_above(&self, value: &Key, or_equal: bool) -> bool {
        let is_alike = |least: &&Key| std::mem::discriminant(*least) == std::mem::discriminant(value);
        self.least.as_ref().filter(is_alike).is_some_and(|least| least > value || (or_equal && least == value))
    }
}
