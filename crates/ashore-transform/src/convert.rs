//! The conversions that hints and expressions need besides those into a table's column. None rounds a number.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, StringArray};
use arrow_schema::{DataType, Field, TimeUnit};
use ashore_core::calendar::Zone;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::{TypeMismatch, cast};
use ashore_core::value::number::{Float, Number, non_finite, trim_zeros};
use ashore_core::value::text::{hex_if_bytes, simplified};
use ashore_core::value::time::{MICROS, Moment};

use ashore_core::value::pattern::Pattern;

pub type Fit = Result<ArrayRef, TypeMismatch>;

const UNREADABLE: TypeMismatch = TypeMismatch { row: 0, why: "there is no such conversion" };
/// What text becomes where an expression needs it to be a number.
const ANY_NUMBER: (u8, i8) = (76, 30);

/// The field of an array that has no name and no extension type.
pub fn bare(array: &ArrayRef) -> Field {
    Field::new("", array.data_type().clone(), true)
}

fn exact(array: &ArrayRef, ty: ColumnType) -> Fit {
    cast(array, &bare(array), ty, false)
}

/// Arrow's own cast. Use it only for a conversion that is known to be lossless, or that is meant to truncate.
pub fn arrow(array: &ArrayRef, to: &DataType) -> Fit {
    arrow_cast::cast_with_options(array, to, &arrow_cast::CastOptions { safe: false, ..Default::default() })
        .map_err(|_| UNREADABLE)
}

pub fn is_text(ty: &DataType) -> bool {
    matches!(ty, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// Maps each text that is not NULL.
fn each<T, A: FromIterator<Option<T>>>(
    text: &ArrayRef,
    read: impl Fn(&str) -> Result<T, &'static str>,
) -> Result<A, TypeMismatch> {
    let values = text.as_string_opt::<i32>().ok_or(UNREADABLE)?.iter().enumerate();
    values.map(|(row, value)| value.map(&read).transpose().map_err(|why| TypeMismatch { row, why })).collect()
}

/// Converts to text. A decimal loses its trailing zeros, since its scale is only what its batch happened to need.
pub fn text(array: &ArrayRef) -> Fit {
    let text = exact(array, ColumnType::TEXT)?;
    if !array.data_type().is_decimal() {
        return Ok(text);
    }
    let trimmed = |value: &str| {
        let mut value = value.to_owned();
        trim_zeros(&mut value);
        Ok(value)
    };
    Ok(Arc::new(each::<_, StringArray>(&text, trimmed)?))
}

pub fn map(array: &ArrayRef, change: fn(&str) -> String) -> Fit {
    Ok(Arc::new(each::<_, StringArray>(&text(array)?, |value| Ok(change(value)))?))
}

pub fn rewrite(array: &ArrayRef, rewrite: &crate::rules::Rewrite) -> Fit {
    let text = text(&hex_if_bytes(array))?;
    let values = text.as_string_opt::<i32>().ok_or(UNREADABLE)?.iter().enumerate();
    let values = values.map(|(row, value)| rewrite(value).map_err(|why| TypeMismatch { row, why }));
    Ok(Arc::new(values.collect::<Result<StringArray, _>>()?))
}

/// Parses text with a date pattern, and rewrites it as ISO 8601.
pub fn read(array: &ArrayRef, pattern: &Pattern) -> Fit {
    let read = |value: &str| pattern.read(value).ok_or("it is not a date or a time in that format");
    Ok(Arc::new(each::<_, StringArray>(&text(array)?, read)?))
}

/// Converts to instants in UTC. A time that has no offset is taken to be in `zone`.
pub fn instants(array: &ArrayRef, zone: &Zone) -> Fit {
    let place = |wall: i64| match zone.instant(wall) {
        instant if zone.wall(instant) != wall => Err("the clocks of the time zone skip that time"),
        instant => Some(instant).filter(|instant| MICROS.contains(instant)).ok_or("it is outside the years 1 to 9999"),
    };
    let array = simplified(array).map_err(|_| UNREADABLE)?;
    let micros: PrimitiveArray<TimestampMicrosecondType> = match array.data_type() {
        DataType::Timestamp(_, Some(_)) => return exact(&array, ColumnType::TimestampTz(6)),
        DataType::Timestamp(_, None) => {
            let walls = exact(&array, ColumnType::Timestamp(6))?;
            let walls = walls.as_primitive::<TimestampMicrosecondType>().iter().enumerate();
            walls
                .map(|(row, wall)| wall.map(place).transpose().map_err(|why| TypeMismatch { row, why }))
                .collect::<Result<_, _>>()?
        }
        _ => each(&text(&array)?, |value| match Moment::parse(value.trim_ascii()) {
            None => Err("it is not a date such as 2025-01-31 or 2025-01-31 13:45:00"),
            Some(moment) if moment.finer => Err("its fraction of a second would be rounded"),
            Some(moment) if moment.has_offset => Ok(moment.micros),
            Some(moment) => place(moment.micros),
        })?,
    };
    Ok(Arc::new(micros.with_timezone("+00:00")))
}

/// SQL's AT TIME ZONE: an instant becomes what the zone's clocks show, and the other way round.
pub fn at_time_zone(array: &ArrayRef, zone: &Zone) -> Fit {
    let instants = instants(array, zone)?;
    if !matches!(array.data_type(), DataType::Timestamp(_, Some(_))) {
        return Ok(instants);
    }
    Ok(Arc::new(
        instants.as_primitive::<TimestampMicrosecondType>().unary::<_, TimestampMicrosecondType>(|at| zone.wall(at)),
    ))
}

/// The Arrow type in which expressions hold values of this type. For a number with no fixed scale, the actual scale can
/// differ from batch to batch.
pub fn operand_type(ty: ColumnType) -> DataType {
    use ColumnType::*;
    match ty {
        Boolean => DataType::Boolean,
        SmallInt | Integer | BigInt => DataType::Int64,
        Real => DataType::Float32,
        Double => DataType::Float64,
        Decimal { precision: precision @ ..=38, scale } if (0..=precision as i16).contains(&scale) => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        Decimal { scale: scale @ 0..=76, .. } => DataType::Decimal256(76, scale as i8),
        Decimal { .. } | Numeric | ShortNumeric => DataType::Decimal256(ANY_NUMBER.0, ANY_NUMBER.1),
        Bytes => DataType::Binary,
        Date => DataType::Date32,
        Time(_) => DataType::Time64(TimeUnit::Microsecond),
        Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
        TimestampTz(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        Text(_) | Uuid | Json | Other | Any => DataType::Utf8,
    }
}

/// Converts a column of type `ty` to an expression's operand.
pub fn operand(array: &ArrayRef, field: &Field, ty: ColumnType, strict: bool) -> Fit {
    let array = match cast(array, field, if ty.is_integer() { ColumnType::BigInt } else { ty }, strict) {
        // Keep the nanoseconds, so that the user can truncate them with an expression.
        Err(_) if matches!(array.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            let zone = matches!(ty, ColumnType::TimestampTz(_)).then(|| "+00:00".into());
            return arrow(array, &DataType::Timestamp(TimeUnit::Nanosecond, zone));
        }
        array => array?,
    };
    match ty {
        ColumnType::Uuid => uuid_text(&array),
        _ if ty.is_number() && is_text(array.data_type()) => decimals(&array),
        _ => Ok(array),
    }
}

fn uuid_text(uuids: &ArrayRef) -> Fit {
    cast(uuids, &field(uuids, Some(ColumnType::Uuid)), ColumnType::TEXT, false)
}

/// The field of a computed array, which must say if its bytes are UUIDs.
pub fn field(array: &ArrayRef, ty: Option<ColumnType>) -> Field {
    let is_uuid = ty == Some(ColumnType::Uuid) && matches!(array.data_type(), DataType::FixedSizeBinary(_));
    bare(array).with_metadata(
        is_uuid.then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())).into_iter().collect(),
    )
}

/// Converts numbers in plain text to decimals, with the smallest scale that holds them all.
fn decimals(plain: &ArrayRef) -> Fit {
    let mut whole = 0;
    let mut scale = 0;
    for (row, value) in plain.as_string::<i32>().iter().enumerate().filter_map(|(row, value)| Some((row, value?))) {
        let number = Number::parse(value).ok_or(TypeMismatch { row, why: "an expression needs a finite decimal" })?;
        let (before, after) = number.reach().unwrap_or_default();
        whole = whole.max(before);
        scale = scale.max(after);
        if whole + scale > 76 {
            return Err(TypeMismatch {
                row,
                why: "with its neighbours it needs more than the 76 digits that an expression has",
            });
        }
    }
    if whole + scale > 18 {
        return arrow(plain, &DataType::Decimal256(76, scale as i8));
    }
    let scaled =
        |value: &str| Number::parse(value).and_then(|number| number.scaled(scale as i16)).ok_or("it is not a number");
    Ok(Arc::new(
        each::<_, PrimitiveArray<Decimal128Type>>(plain, scaled)?.with_data_type(DataType::Decimal128(18, scale as i8)),
    ))
}

/// SQL's CAST, to the `operand_type`. A time may be cut to its date or its time of day, and a fraction becomes the
/// nearest float. Any other value that would change is an error.
pub fn sql_cast(array: &ArrayRef, ty: ColumnType) -> Fit {
    use ColumnType::*;
    let array = simplified(array).map_err(|_| UNREADABLE)?;
    let to = operand_type(ty);
    let from = array.data_type();
    let fitted = match ty {
        Text(None) => text(&array)?,
        Text(_) | Json => exact(&text(&array)?, ty)?,
        Uuid => uuid_text(&exact(&array, ty)?)?,
        Real if *from != DataType::Float32 => nearest::<Float32Type>(&array)?,
        Double if !from.is_floating() => nearest::<Float64Type>(&array)?,
        _ if ty.is_number() && *from == DataType::Boolean => return sql_cast(&arrow(&array, &DataType::Int64)?, ty),
        Numeric | ShortNumeric => {
            exact(&array, Decimal { precision: ANY_NUMBER.0.into(), scale: ANY_NUMBER.1.into() })?
        }
        Time(_) if !matches!(from, DataType::Timestamp(..)) => {
            exact(&array, ty).or_else(|mismatch| sql_cast(&instants(&array, &Zone::UTC).map_err(|_| mismatch)?, ty))?
        }
        Date | Time(_) => {
            let moments = if from.is_temporal() { array.clone() } else { instants(&array, &Zone::UTC)? };
            exact(&arrow(&moments, &to)?, ty)?
        }
        Timestamp(_) | TimestampTz(_) => exact(&arrow(&instants(&array, &Zone::UTC)?, &to)?, ty)?,
        _ => exact(&array, ty)?,
    };
    arrow(&fitted, &to)
}

fn nearest<T: ArrowPrimitiveType<Native: Float>>(array: &ArrayRef) -> Fit {
    let read = |value: &str| {
        let float: T::Native = value.trim_ascii().parse().map_err(|_| "it is not a number")?;
        match Number::parse(value.trim_ascii()) {
            None => non_finite(value.trim_ascii()).map(|_| float).ok_or("it is not a number"),
            Some(number) if number.reach().is_some() && !float.is_normal() => Err("it is out of range"),
            Some(number) if number.is_integer() && !number.survives(float) => Err("it would be rounded"),
            Some(_) => Ok(float),
        }
    };
    Ok(Arc::new(each::<_, PrimitiveArray<T>>(&text(array)?, read)?))
}
