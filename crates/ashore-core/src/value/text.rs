//! Writes Arrow values as text that loses nothing.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, StringArray};
use arrow_schema::{ArrowError, DataType, Field, IntervalUnit, TimeUnit};

use super::json;
use super::number::{Float, trim_zeros, write_scaled};
use super::time::{write_date, write_time, write_timestamp};

/// Appends the value of one row, which must not be NULL.
pub type Writer<'a> = Box<dyn Fn(usize, &mut String) + Send + 'a>;

/// The same values in one of the few layouts that the rest of this module knows. Nested ones become JSON text.
pub fn simplified(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let simple = match array.data_type() {
        DataType::Dictionary(_, values) => return simplified(&arrow_cast::cast(array, values)?),
        DataType::RunEndEncoded(_, values) => return simplified(&arrow_cast::cast(array, values.data_type())?),
        DataType::Duration(_) | DataType::Interval(_) => return Ok(Arc::new(periods(array)?)),
        ty if json::children(ty).is_some() => {
            return Ok(Arc::new(json::to_json(array, &Field::new("", ty.clone(), true))?));
        }
        DataType::Int8 | DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Float16 => DataType::Float32,
        &DataType::Decimal32(_, scale) | &DataType::Decimal64(_, scale) => DataType::Decimal128(38, scale),
        DataType::LargeUtf8 | DataType::Utf8View | DataType::Null => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        _ => return Ok(array.clone()),
    };
    arrow_cast::cast_with_options(array, &simple, &arrow_cast::CastOptions { safe: false, ..Default::default() })
}

/// Durations and intervals, as ISO 8601 text such as `P1M2DT3.5S`.
fn periods(array: &ArrayRef) -> Result<StringArray, ArrowError> {
    let text = |(months, days, nanos): (i32, i32, i128)| {
        let mut text = "P".to_owned();
        let mut seconds = String::new();
        text.extend(
            [(months, 'M'), (days, 'D')].iter().filter(|it| it.0 != 0).map(|(count, unit)| format!("{count}{unit}")),
        );
        write_scaled(&nanos.to_string(), 9, &mut seconds);
        trim_zeros(&mut seconds);
        format!("{text}T{seconds}S")
    };
    Ok(match array.data_type() {
        DataType::Duration(unit) => {
            let ticks = arrow_cast::cast(array, &DataType::Int64)?;
            let period = |ticks| text((0, 0, i128::from(ticks) * i128::from(nanos_in(*unit))));
            ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map(period)).collect()
        }
        _ => {
            let parts = arrow_cast::cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let parts = parts.as_primitive::<IntervalMonthDayNanoType>().iter();
            parts.map(|parts| parts.map(|it| text((it.months, it.days, it.nanoseconds.into())))).collect()
        }
    })
}

pub fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// A writer for a simplified array. Bytes are written as `\x` and hex digits.
pub fn writer(array: &dyn Array) -> Option<Writer<'_>> {
    fn each<'a, T: ArrowPrimitiveType>(
        array: &'a dyn Array,
        write: impl Fn(T::Native, &mut String) + Send + 'a,
    ) -> Option<Writer<'a>> {
        let values = array.as_primitive_opt::<T>()?.values();
        Some(Box::new(move |row, out| write(values[row], out)))
    }
    fn integer(value: impl itoa::Integer, out: &mut String) {
        out.push_str(itoa::Buffer::new().format(value));
    }
    match *array.data_type() {
        DataType::Boolean => {
            Some(Box::new(|row, out| out.push_str(if array.as_boolean().value(row) { "true" } else { "false" })))
        }
        DataType::Int16 => each::<Int16Type>(array, integer),
        DataType::Int32 => each::<Int32Type>(array, integer),
        DataType::Int64 => each::<Int64Type>(array, integer),
        DataType::Float32 => each::<Float32Type>(array, write_float),
        DataType::Float64 => each::<Float64Type>(array, write_float),
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, move |value, out| write_scaled(itoa::Buffer::new().format(value), scale, out))
        }
        DataType::Decimal256(_, scale) => {
            each::<Decimal256Type>(array, move |value, out| write_scaled(&value.to_string(), scale, out))
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Some(Box::new(|row, out| out.push_str(values.value(row))))
        }
        DataType::Binary => Some(Box::new(|row, out| write_hex(array.as_binary::<i32>().value(row), out))),
        DataType::FixedSizeBinary(_) => {
            Some(Box::new(|row, out| write_hex(array.as_fixed_size_binary().value(row), out)))
        }
        DataType::Date32 => each::<Date32Type>(array, |days, out| write_date(days.into(), out)),
        DataType::Date64 => each::<Date64Type>(array, |millis, out| match millis % 86_400_000 {
            0 => write_date(millis / 86_400_000, out),
            _ => write_timestamp(i128::from(millis) * 1_000_000, false, out),
        }),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => {
            let ticks = arrow_cast::cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().values().clone();
            Some(Box::new(move |row, out| {
                let nanos = i128::from(ticks[row]) * i128::from(nanos_in(unit));
                match array.data_type() {
                    DataType::Timestamp(_, zone) => write_timestamp(nanos, zone.is_some(), out),
                    _ => write_time(nanos, out),
                }
            }))
        }
        _ => None,
    }
}

/// A writer for an array of 16-byte UUIDs.
pub fn uuid_writer(array: &dyn Array) -> Option<Writer<'_>> {
    let values = array.as_fixed_size_binary_opt().filter(|values| values.value_length() == 16)?;
    Some(Box::new(|row, out| {
        let uuid = uuid::Uuid::from_slice(values.value(row)).unwrap_or_default();
        out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
    }))
}

/// The shortest text that reads back as the same float.
pub fn write_float<F: Float>(value: F, out: &mut String) {
    let mut buffer = ryu::Buffer::new();
    out.push_str(match value.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(value),
    });
}

pub fn write_hex(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    for byte in bytes {
        let _ = write!(out, "{byte:02x}");
    }
}

/// Bytes as `\x` and hex digits. Any other array comes back as it is.
pub fn hex_if_bytes(array: &ArrayRef) -> ArrayRef {
    let Some(bytes) = array.as_binary_opt::<i32>() else { return array.clone() };
    let spell = |value| {
        let mut text = String::new();
        write_hex(value, &mut text);
        text
    };
    Arc::new(StringArray::from_iter(bytes.iter().map(|value| value.map(spell))))
}

/// One value for a message, or `None` for a NULL.
pub fn value_text(array: &ArrayRef, row: usize) -> Option<String> {
    let mut text = String::new();
    if let Ok(value) = simplified(&array.slice(row, 1)) {
        if value.is_null(0) {
            return None;
        }
        if let Some(write) = writer(&value) {
            write(0, &mut text);
        }
    }
    Some(text)
}
