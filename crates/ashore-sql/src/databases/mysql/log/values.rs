//! The values in the binary log's rows, as those that a query gives.

use std::fmt::Write;

use arrow_array::ArrayRef;
use ashore_core::Result;
use ashore_core::types::ColumnType;
use mysql_async::Value as Sent;

use super::super::reader::zoned;
use super::super::types;
use super::bytes::Bytes;
use super::json;
use super::tables::Column;
use crate::changes::CellFormat;
use crate::source::{DbColumn, array};
use crate::statement::Value;

/// How the log stores a column: its type's number in the protocol, with that type's arguments.
#[derive(Debug, Clone, Copy)]
pub enum Stored {
    Integer(usize),
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Year,
    Date,
    /// Each with its digits after the point.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    Bits(usize),
    Enum(usize),
    Set(usize),
    /// The width of the length, and the length that a fixed type is padded to.
    Bytes(usize, usize),
    Json(usize),
    /// A type that is only stepped over.
    Other(usize),
}

/// The bytes that this many decimal digits take.
fn packed_length(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

impl Stored {
    /// Takes the type's arguments from a table map's metadata.
    pub fn new(ty: u8, metadata: &mut Bytes<'_>) -> Option<Self> {
        let mut byte = || metadata.little(1).map(|byte| byte as usize);
        let width = |length: usize| if length > 255 { 2 } else { 1 };
        Some(match ty {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 => byte().map(|_| Self::Float)?,
            5 => byte().map(|_| Self::Double)?,
            246 => Self::Decimal { precision: byte()?, scale: byte()? },
            13 => Self::Year,
            10 | 14 => Self::Date,
            19 => Self::Time(byte()?),
            18 => Self::DateTime(byte()?),
            17 => Self::Timestamp(byte()?),
            16 => Self::Bits(usize::from(byte()? > 0) + byte()?),
            15 | 141 => Self::Bytes(width(byte()? | byte()? << 8), 0),
            140 | 242 | 252 | 255 => Self::Bytes(byte()?, 0),
            245 => Self::Json(byte()?),
            254 => match [byte()?, byte()?] {
                [247, width] => Self::Enum(width),
                [248, width] => Self::Set(width),
                // Two bits of a long length are kept in the type's byte, inverted.
                [ty, low] => {
                    let length = low | (!ty & 0x30) << 4;
                    Self::Bytes(width(length), length)
                }
            },
            7 => Self::Other(4),
            11 => Self::Other(3),
            12 => Self::Other(8),
            _ => return None,
        })
    }

    /// Takes one value's bytes from a row.
    pub fn take<'a>(self, row: &mut Bytes<'a>) -> Option<&'a [u8]> {
        row.take(match self {
            Self::Bytes(width, _) | Self::Json(width) => return row.counted(width),
            Self::Integer(length)
            | Self::Bits(length)
            | Self::Enum(length)
            | Self::Set(length)
            | Self::Other(length) => length,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => packed_length(precision.checked_sub(scale)?) + packed_length(scale),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
        })
    }

    /// The value in these bytes. `labels` are those of an enum or a set.
    pub fn value(self, raw: &[u8], column: &Column, labels: &[String]) -> Option<Value> {
        let mut bytes = Bytes(raw);
        // A fraction has two digits in each of its bytes.
        let micros = |fraction: u64, digits: usize| (fraction * 100u64.pow(3 - digits.div_ceil(2) as u32)) as u32;
        let sent = |value, ty| types::value(value, ty, false);
        Some(match self {
            Self::Integer(length) if column.ty.contains("unsigned") => sent(Sent::UInt(bytes.little(length)?), None),
            Self::Integer(length) => Value::Integer(bytes.signed(length)?),
            Self::Float => Value::Real(f32::from_bits(bytes.little(4)? as u32).into()),
            Self::Double => Value::Real(f64::from_bits(bytes.little(8)?)),
            Self::Decimal { precision, scale } => Value::Text(decimal(raw, precision, scale)?),
            Self::Year => Value::Integer(bytes.little(1).map(|year| if year == 0 { 0 } else { 1900 + year as i64 })?),
            Self::Date => {
                let packed = bytes.little(3)?;
                sent(
                    Sent::Date((packed >> 9) as u16, (packed >> 5 & 15) as u8, (packed & 31) as u8, 0, 0, 0, 0),
                    Some(ColumnType::Date),
                )
            }
            Self::Time(digits) => {
                // The whole and the fraction are one signed number, with an offset that makes it sort as bytes.
                let bits = 8 * digits.div_ceil(2);
                let packed = bytes.big(raw.len())?.cast_signed() - (0x80_0000 << bits);
                let whole = packed.unsigned_abs() >> bits;
                let hours = (whole >> 12) as u32;
                let fraction = micros(packed.unsigned_abs() & ((1 << bits) - 1), digits);
                sent(
                    Sent::Time(
                        packed < 0,
                        hours / 24,
                        (hours % 24) as u8,
                        (whole >> 6 & 63) as u8,
                        (whole & 63) as u8,
                        fraction,
                    ),
                    None,
                )
            }
            Self::DateTime(digits) => {
                let whole = bytes.big(5)?.checked_sub(1 << 39)?;
                let months = whole >> 22;
                let [day, hour, minute, second] =
                    [whole >> 17 & 31, whole >> 12 & 31, whole >> 6 & 63, whole & 63].map(|it| it as u8);
                let fraction = micros(bytes.big(digits.div_ceil(2))?, digits);
                sent(Sent::Date((months / 13) as u16, (months % 13) as u8, day, hour, minute, second, fraction), None)
            }
            Self::Timestamp(digits) => {
                let seconds = bytes.big(4)?;
                let fraction = micros(bytes.big(digits.div_ceil(2))?, digits);
                let time = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds.cast_signed()).ok()?);
                let [month, day, hour, minute, second] =
                    [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i8::cast_unsigned);
                let value = match seconds {
                    0 if fraction == 0 => Sent::Date(0, 0, 0, 0, 0, 0, 0),
                    _ => Sent::Date(time.year().cast_unsigned(), month, day, hour, minute, second, fraction),
                };
                sent(value, Some(ColumnType::TimestampTz(6)))
            }
            Self::Bits(length) => sent(Sent::UInt(bytes.big(length)?), None),
            Self::Enum(length) => match (bytes.little(length)? as usize).checked_sub(1) {
                Some(at) => Value::Text(labels.get(at)?.clone()),
                None => Value::Text(String::new()),
            },
            Self::Set(length) => {
                let bits = bytes.little(length)?;
                let chosen = (0..64).filter(|at| bits >> at & 1 == 1).map(|at| labels.get(at).map(String::as_str));
                Value::Text(chosen.collect::<Option<Vec<_>>>()?.join(","))
            }
            Self::Json(_) => Value::Text(json::text(raw)?),
            Self::Bytes(_, padded) => match &*column.charset {
                "" | "binary" => {
                    Value::Bytes(raw.iter().copied().chain(std::iter::repeat(0)).take(padded.max(raw.len())).collect())
                }
                "latin1" => Value::Text(encoding_rs::WINDOWS_1252.decode_without_bom_handling(raw).0.into_owned()),
                _ => Value::Text(str::from_utf8(raw).ok()?.to_owned()),
            },
            Self::Other(_) => return None,
        })
    }
}

/// A decimal has groups of nine digits on either side of its point. Its first bit is set unless it is negative, and a
/// negative one has all bits inverted.
pub fn decimal(raw: &[u8], precision: usize, scale: usize) -> Option<String> {
    let is_negative = raw.first()? & 0x80 == 0;
    let mut plain = Vec::from_iter(raw.iter().map(|byte| if is_negative { !byte } else { *byte }));
    plain[0] &= 0x7f;
    let mut bytes = Bytes(&plain);
    let whole = precision.checked_sub(scale)?;
    let groups = |digits: usize| std::iter::repeat_n(9, digits / 9);
    let mut digits = String::new();
    for count in
        [whole % 9].into_iter().chain(groups(whole)).chain(groups(scale)).chain([scale % 9]).filter(|it| *it > 0)
    {
        write!(digits, "{:0count$}", bytes.big(packed_length(count))?).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole)?;
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    Some(format!("{}{whole}{}{fraction}", if is_negative { "-" } else { "" }, if scale > 0 { "." } else { "" }))
}

/// A value as the bytes of a cell: its kind, and then its content.
pub fn cell(value: Value) -> Vec<u8> {
    match value {
        Value::Integer(integer) => [&[0], &integer.to_le_bytes()[..]].concat(),
        Value::Real(real) => [&[1], &real.to_le_bytes()[..]].concat(),
        Value::Text(text) => [&[2], text.as_bytes()].concat(),
        Value::Bytes(bytes) => [&[3], &bytes[..]].concat(),
        Value::Null | Value::Untyped(_) => Vec::new(),
    }
}

fn value_in(cell: &[u8]) -> Option<Value> {
    let mut bytes = Bytes(cell);
    Some(match bytes.little(1)? {
        0 => Value::Integer(bytes.signed(8)?),
        1 => Value::Real(f64::from_bits(bytes.little(8)?)),
        2 => Value::Text(String::from_utf8_lossy(bytes.0).into_owned()),
        _ => Value::Bytes(bytes.0.to_vec()),
    })
}

pub struct ValueCells;

impl CellFormat for ValueCells {
    fn array(&self, column: &DbColumn, cells: &mut dyn Iterator<Item = Option<&[u8]>>) -> Result<ArrayRef> {
        let values = cells.map(|cell| zoned((cell.and_then(value_in).unwrap_or(Value::Null), column)));
        Ok(array(&Vec::from_iter(values), column.ty))
    }
}
