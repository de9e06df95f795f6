//! Arrow extension types whose storage values must be decoded to get their meaning.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{Array, ArrayRef, FixedSizeListArray, RecordBatch, StringArray, StructArray, new_empty_array};
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use serde::Deserialize;

use super::time::DAY;
use crate::calendar::wall;

const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];

/// The parameters of the types that are known here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    freq: String,
    closed: String,
    shape: Vec<i32>,
    permutation: Option<Vec<usize>>,
}

/// Decodes an extension array to a plain Arrow type with the same meaning. `None` if the array needs no decoding.
pub fn meaning(field: &Field, array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    let Some(name) = field.extension_type_name() else { return Ok(None) };
    let parameters: Parameters =
        field.extension_type_metadata().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let unknown = || ArrowError::NotYetImplemented(format!("it has the extension type {name}"));
    Ok(Some(match (name, array.data_type()) {
        ("arrow.bool8", DataType::Int8) => arrow_cast::cast(array, &DataType::Boolean)?,
        ("pandas.period", DataType::Int64) => period_starts(array, &parameters.freq)?,
        ("pandas.interval", DataType::Struct(_)) => {
            let (fields, mut columns, nulls) = array.as_struct().clone().into_parts();
            let closed = Arc::new(Field::new("closed", DataType::Utf8, false));
            columns.push(Arc::new(StringArray::new_repeated(&parameters.closed, array.len())));
            Arc::new(StructArray::try_new(fields.iter().cloned().chain([closed]).collect(), columns, nulls)?)
        }
        ("arrow.fixed_shape_tensor", DataType::FixedSizeList(..)) => {
            if parameters.permutation.is_some_and(|order| !order.is_sorted()) || parameters.shape.len() > 64 {
                return Err(unknown());
            }
            nested_lists(array.as_fixed_size_list(), &parameters.shape)?
        }
        ("arrow.parquet.variant" | "parquet.variant", _) => return Err(unknown()),
        // Such an integer is a code or a count of some unit, which the number alone does not say.
        (_, storage) if storage.is_integer() && name != "arrow.opaque" => return Err(unknown()),
        _ => return Ok(None),
    }))
}

/// The field of the array that `meaning` returns. `None` if the field needs no decoding.
pub fn plain_field(field: &Field) -> Result<Option<Field>, ArrowError> {
    if field.extension_type_name().is_none() {
        return Ok(None);
    }
    let plain = meaning(field, &new_empty_array(field.data_type()))?;
    Ok(plain.map(|array| Field::new(field.name(), array.data_type().clone(), true)))
}

/// The batch with each column as `meaning` gives it.
pub fn plain_records(records: RecordBatch) -> crate::Result<RecordBatch> {
    let fields = records.schema_ref().fields();
    if fields.iter().all(|field| field.extension_type_name().is_none()) {
        return Ok(records);
    }
    let mut columns = Vec::new();
    for (field, array) in fields.iter().zip(records.columns()) {
        let plain = meaning(field, array).map_err(|error| refusal(field, &reason(error)))?;
        columns.push(match plain {
            Some(array) => (Field::new(field.name(), array.data_type().clone(), true), array),
            None => (field.as_ref().clone(), array.clone()),
        });
    }
    let plain = crate::batches::records(records.num_rows(), columns)?;
    let schema = plain.schema_ref().as_ref().clone().with_metadata(records.schema_ref().metadata().clone());
    Ok(plain.with_schema(Arc::new(schema))?)
}

pub(crate) fn reason(error: ArrowError) -> String {
    match error {
        ArrowError::NotYetImplemented(why) => why,
        other => other.to_string(),
    }
}

pub(crate) fn refusal(field: &Field, why: &str) -> crate::Error {
    crate::Error::input(format!("column {} cannot be loaded: {why}", crate::names::shown(field.name())))
        .with_hint("write the column as text or JSON text in the source")
}

/// The first day or instant of each pandas Period. A Period is stored as the number of periods since the one that has
/// 1970-01-01.
fn period_starts(array: &ArrayRef, freq: &str) -> Result<ArrayRef, ArrowError> {
    let unknown = || ArrowError::NotYetImplemented(format!("it has periods of {freq} that ashore cannot place"));
    // `3M` counts months too, and `Q-NOV` names the month in which a year ends.
    let unit = freq.trim_start_matches(|c: char| c.is_ascii_digit());
    let (unit, anchor) = unit.split_once('-').unwrap_or((unit, ""));
    let counts = array.as_primitive::<Int64Type>();
    let days = |day: &dyn Fn(i64) -> Option<i64>| {
        let day = |count| day(count).and_then(|day| i32::try_from(day).ok()).ok_or_else(unknown);
        Ok(Arc::new(counts.try_unary::<_, Date32Type, _>(day)?) as ArrayRef)
    };
    let months = |length: i64| {
        let early = 11 - MONTHS.iter().position(|month| *month == anchor).unwrap_or(11) as i64;
        days(&|count| first_day(count.checked_mul(length)?.checked_sub(early)?))
    };
    let instants = |factor: i64, unit| {
        let ticks = counts.try_unary::<_, Int64Type, _>(|count| count.checked_mul(factor).ok_or_else(unknown))?;
        arrow_cast::cast(&ticks, &DataType::Timestamp(unit, None))
    };
    match unit {
        "Y" | "A" => months(12),
        "Q" => months(3),
        "M" => months(1),
        "W" => {
            // The week that ends on Sunday 1970-01-04 has the number 1.
            let late = (WEEKDAYS.iter().position(|day| *day == anchor).unwrap_or(6) as i64 + 1) % 7;
            days(&|count| count.checked_mul(7)?.checked_add(late - 10))
        }
        "D" => days(&Some),
        "h" | "H" => instants(3600, TimeUnit::Second),
        "min" | "T" => instants(60, TimeUnit::Second),
        "s" | "S" => instants(1, TimeUnit::Second),
        "ms" | "L" => instants(1, TimeUnit::Millisecond),
        "us" | "U" => instants(1, TimeUnit::Microsecond),
        "ns" | "N" => instants(1, TimeUnit::Nanosecond),
        _ => Err(unknown()),
    }
}

/// The first day, counted from 1970, of the month that is this many months after January 1970.
fn first_day(months: i64) -> Option<i64> {
    let year = i16::try_from(months.div_euclid(12) + 1970).ok()?;
    Some(wall(jiff::civil::Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok()?.into()) / DAY)
}

/// Reshapes the flat list of each tensor's values into nested lists of this shape.
fn nested_lists(flat: &FixedSizeListArray, shape: &[i32]) -> Result<ArrayRef, ArrowError> {
    let mut values = flat.values().clone();
    for (depth, length) in shape.iter().enumerate().rev() {
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let nulls = if depth == 0 { flat.nulls().cloned() } else { None };
        values = Arc::new(FixedSizeListArray::try_new(item, *length, values, nulls)?);
    }
    if values.len() != flat.len() {
        return Err(ArrowError::NotYetImplemented("its tensors do not have the shape that it declares".to_owned()));
    }
    Ok(values)
}
