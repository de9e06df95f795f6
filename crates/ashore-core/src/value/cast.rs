//! Converts an array to a column's type, or finds the first value that would change.
//!
//! The result has one Arrow type for each column type:
//!
//! | Column type | Arrow type |
//! |---|---|
//! | boolean, the integers, real, double, binary, date | `Boolean`, `Int16` to `Int64`, `Float32`, `Float64`, `Binary`, `Date32` |
//! | decimals | `Decimal128` with a scale of 0 or more; or `Utf8`, with plain digits, `NaN` or an `Infinity` |
//! | time, timestamp, timestamptz | `Time64` and `Timestamp`, in microseconds; or `Utf8`, if a value has a seventh digit |
//! | uuid | `FixedSizeBinary(16)` |
//! | text, json, others | `Utf8` |
//!
//! Arrays that already fit pass through. Every other pair of types goes through exact text, so that each column
//! type has one definition of what fits it.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::{DataType, Field};

use super::parse::parse;
use super::text::{nanos_in, simplified, uuid_writer, writer};
use super::time::{DAYS, MICROS, Moment};
use crate::types::ColumnType;

/// A value that cannot be stored as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TypeMismatch {
    pub row: usize,
    pub why: &'static str,
}

const UNREADABLE: TypeMismatch = TypeMismatch { row: 0, why: "its Arrow type cannot be converted" };

/// Converts an array to `ty` without loss. Under `strict`, text fits only where inference would have chosen this type.
pub fn cast(array: &ArrayRef, field: &Field, ty: ColumnType, strict: bool) -> Result<ArrayRef, TypeMismatch> {
    let array = simplified(array).map_err(|_| UNREADABLE)?;
    if let Some(text) = array.as_string_opt() {
        return parse(text, ty, strict);
    }
    match without_text(&array, ty) {
        Some(array) => Ok(array),
        None => parse(&as_text(&array, field, ty)?, ty, false),
    }
}

/// The fast path, for arrays whose values all fit. On `None`, the caller goes through text, which finds any value that
/// does not.
fn without_text(array: &ArrayRef, ty: ColumnType) -> Option<ArrayRef> {
    use ColumnType as To;
    use DataType as From;
    let checked = |to: DataType| {
        arrow_cast::cast_with_options(array, &to, &arrow_cast::CastOptions { safe: false, ..Default::default() }).ok()
    };
    match (array.data_type(), ty) {
        (From::Boolean, To::Boolean) | (From::Float32, To::Real) | (From::FixedSizeBinary(16), To::Uuid) => {
            Some(array.clone())
        }
        (From::Int16 | From::Int32 | From::Int64, To::SmallInt) => checked(From::Int16),
        (From::Int16 | From::Int32 | From::Int64, To::Integer) => checked(From::Int32),
        (From::Int16 | From::Int32 | From::Int64, To::BigInt) => checked(From::Int64),
        (From::Float32 | From::Float64, To::Double) => checked(From::Float64),
        (From::Binary | From::FixedSizeBinary(_), To::Bytes) => checked(From::Binary),
        (From::Decimal128(_, 0..=38), To::Numeric) => Some(array.clone()),
        (&From::Decimal128(_, from @ 0..=38), To::Decimal { precision: precision @ ..=38, scale })
            if scale == i16::from(from) =>
        {
            let limit = 10u128.pow(precision.into());
            let mut values = array.as_primitive::<Decimal128Type>().iter().flatten();
            values.all(|value| value.unsigned_abs() < limit).then(|| array.clone())
        }
        (From::Date32, To::Date) => {
            let mut days = array.as_primitive::<Date32Type>().iter().flatten();
            days.all(|day| DAYS.contains(&day.into())).then(|| array.clone())
        }
        (From::Timestamp(unit, None), To::Timestamp(6..)) | (From::Timestamp(unit, Some(_)), To::TimestampTz(6..)) => {
            let ticks = checked(From::Int64)?;
            let nanos = nanos_in(*unit);
            let micros = ticks.as_primitive::<Int64Type>().try_unary::<_, TimestampMicrosecondType, ()>(|tick| {
                let micros =
                    if nanos == 1 { (tick % 1000 == 0).then_some(tick / 1000) } else { tick.checked_mul(nanos / 1000) };
                micros.filter(|micros| MICROS.contains(micros)).ok_or(())
            });
            Some(Arc::new(micros.ok()?.with_timezone_opt(matches!(ty, To::TimestampTz(_)).then_some("+00:00"))))
        }
        _ => None,
    }
}

fn as_text(array: &ArrayRef, field: &Field, ty: ColumnType) -> Result<StringArray, TypeMismatch> {
    let is_uuid = field.extension_type_name() == Some("arrow.uuid");
    if !is_uuid && matches!(array.data_type(), DataType::Binary | DataType::FixedSizeBinary(_)) {
        // Some writers store text as bytes that are not marked as text.
        let bytes = arrow_cast::cast(array, &DataType::Binary).map_err(|_| UNREADABLE)?;
        let values = bytes.as_binary::<i32>().iter().enumerate().map(|(row, value)| {
            value
                .map(std::str::from_utf8)
                .transpose()
                .map_err(|_| TypeMismatch { row, why: "the bytes are not UTF-8 text" })
        });
        return values.collect();
    }
    let write = if is_uuid { uuid_writer(array) } else { writer(array) }.ok_or(UNREADABLE)?;
    let mut builder = StringBuilder::new();
    let mut text = String::new();
    let is_moment = matches!(array.data_type(), DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.append_null();
            continue;
        }
        text.clear();
        write(row, &mut text);
        if is_moment && !matches!(ty, ColumnType::Text(_)) && Moment::parse(&text).is_none() {
            return Err(TypeMismatch { row, why: "it is outside the years 1 to 9999" });
        }
        builder.append_value(&text);
    }
    Ok(builder.finish())
}

#[cfg(test)]
mod tests {
    use arrow_array::*;

    use super::*;
    use crate::value::text::value_text;

    fn converted(array: impl Array + 'static, ty: ColumnType) -> Option<String> {
        let array: ArrayRef = Arc::new(array);
        let result = cast(&array, &Field::new("x", array.data_type().clone(), true), ty, false).ok()?;
        value_text(&result, 0)
    }

    #[test]
    fn text_fits_only_when_nothing_is_lost() {
        let money = ColumnType::Decimal { precision: 10, scale: 2 };
        for (text, ty, expected) in [
            ("1.005", money, None),
            ("1.500", money, Some("1.50")),
            ("100000000", money, None),
            ("2147483648", ColumnType::Integer, None),
            (" 007 ", ColumnType::Integer, Some("7")),
            ("3.0", ColumnType::Integer, Some("3")),
            ("3.5", ColumnType::BigInt, None),
            ("", ColumnType::BigInt, None),
            ("16777217", ColumnType::Real, None),
            ("-inf", ColumnType::Double, Some("-Infinity")),
            ("1e-7", ColumnType::Numeric, Some("0.0000001")),
            ("abc ", ColumnType::Text(Some(3)), None),
            ("東京都", ColumnType::Text(Some(3)), Some("東京都")),
            ("2024-01-01 10:00:00", ColumnType::TimestampTz(6), None),
            ("2024-01-01 10:00:00+02", ColumnType::Timestamp(6), None),
            ("2024-01-01 10:00:00+02", ColumnType::TimestampTz(6), Some("2024-01-01 08:00:00+00:00")),
            ("2024-01-01 10:00:00.5", ColumnType::Timestamp(0), None),
            ("2024-01-01 10:00:00", ColumnType::Date, None),
            ("2024-01-01 00:00:00", ColumnType::Date, Some("2024-01-01")),
            ("{\"a\":", ColumnType::Json, None),
        ] {
            assert_eq!(converted(StringArray::from(vec![text]), ty).as_deref(), expected, "{text} as {ty}");
        }
    }

    #[test]
    fn typed_values_fit_only_when_nothing_is_lost() {
        assert_eq!(converted(Int64Array::from(vec![1 << 31]), ColumnType::Integer), None);
        assert_eq!(converted(Int64Array::from(vec![(1 << 53) + 1]), ColumnType::Double), None);
        assert_eq!(converted(Float64Array::from(vec![2.0]), ColumnType::BigInt).unwrap(), "2");
        assert_eq!(converted(Float64Array::from(vec![0.1 + 0.2]), ColumnType::Real), None);
        assert_eq!(converted(UInt64Array::from(vec![u64::MAX]), ColumnType::Numeric).unwrap(), u64::MAX.to_string());
        assert_eq!(converted(TimestampNanosecondArray::from(vec![1]), ColumnType::Timestamp(6)), None);
        assert_eq!(converted(TimestampSecondArray::from(vec![i64::MAX]), ColumnType::Timestamp(6)), None);
        assert_eq!(converted(TimestampSecondArray::from(vec![0]), ColumnType::TimestampTz(6)), None);
        assert_eq!(converted(Date32Array::from(vec![i32::MAX]), ColumnType::Date), None);
        assert_eq!(converted(Time32SecondArray::from(vec![3661]), ColumnType::Time(6)).unwrap(), "01:01:01");
        assert_eq!(converted(BinaryArray::from(vec![&[0xff][..]]), ColumnType::TEXT), None);
    }
}
