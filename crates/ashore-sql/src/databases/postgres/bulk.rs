//! COPY data, encoded straight from Arrow.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, RecordBatch, StringArray};
use arrow_schema::DataType;
use ashore_core::layout::TableColumn;
use ashore_core::types::ColumnType;
use ashore_core::value::number::{Number, write_scaled};
use ashore_core::value::text::{Writer, uuid_writer, writer};
use ashore_core::{Error, Result};

use super::PostgresDialect;
use crate::driver::Bulk;
use crate::statement::{Statement, Value, joined};
use crate::syntax::Syntax;

/// Postgres counts dates and times from 2000-01-01. These are the days and microseconds from 1970 to that date.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// Whether the COPY can be binary. If ashore does not know the binary form of one column's type, the whole COPY is
/// text.
fn is_binary(bulk: &Bulk) -> bool {
    bulk.columns.iter().all(|column| column.stored.ty != ColumnType::Other && column.stored.base != "\"char\"")
}

pub fn statement(bulk: &Bulk) -> String {
    let columns = joined(&bulk.columns, ", ", |column| PostgresDialect.quote(&column.name));
    // Frozen rows need no later rewrite. A reader whose snapshot is older than the table also sees them, where it would
    // otherwise find the table empty.
    let format = if is_binary(bulk) { "binary" } else { "text" };
    let freeze = if bulk.is_new { ", FREEZE" } else { "" };
    format!("COPY {} ({columns}) FROM STDIN (FORMAT {format}{freeze})", bulk.table)
}

/// The bytes before the first row. No trailer follows the last row, since the protocol marks the end of the data.
pub fn header(bulk: &Bulk) -> &'static [u8] {
    if is_binary(bulk) { b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0" } else { b"" }
}

/// Encodes a batch as COPY data, after the bytes of `head`.
pub fn encode(bulk: &Bulk, records: &RecordBatch, head: &[u8]) -> Result<Vec<u8>> {
    let text_bytes = records.columns().iter().filter_map(|array| array.as_string_opt::<i32>()).map(|text| {
        let offsets = text.value_offsets();
        (offsets[offsets.len() - 1] - offsets[0]) as usize
    });
    let mut out = Vec::with_capacity(
        head.len() + text_bytes.sum::<usize>() + records.num_rows() * (2 + 14 * records.num_columns()),
    );
    out.extend_from_slice(head);
    let encoded = if is_binary(bulk) { binary(bulk, records, &mut out) } else { text(bulk, records, &mut out) };
    encoded.map(|()| out).ok_or_else(|| Error::internal("a batch does not have its columns' types"))
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    /// Two-byte values. This variant and the next two hold bit patterns, so integers and floats share them.
    Two(&'a [i16]),
    /// Four-byte values, and the epoch to subtract from each.
    Four(&'a [i32], i32),
    /// Eight-byte values, and the epoch to subtract from each.
    Eight(&'a [i64], i64),
    /// Unscaled values, and their scale.
    Decimal(&'a [i128], u8),
    DecimalText(&'a StringArray),
    /// Offsets, data, and the bytes that go before each value.
    Bytes(&'a [i32], &'a [u8], &'static [u8]),
    Uuid(&'a FixedSizeBinaryArray),
}

impl<'a> Values<'a> {
    fn new(array: &'a dyn Array, column: &TableColumn) -> Option<Self> {
        fn bits<T: ArrowPrimitiveType, Bits: arrow_buffer::ArrowNativeType>(array: &dyn Array) -> Option<&[Bits]> {
            Some(array.as_primitive_opt::<T>()?.values().inner().typed_data())
        }
        Some(match (column.stored.ty, array.data_type()) {
            (ColumnType::Boolean, _) => Self::Boolean(array.as_boolean_opt()?),
            (ColumnType::SmallInt, _) => Self::Two(bits::<Int16Type, _>(array)?),
            (ColumnType::Integer, _) => Self::Four(bits::<Int32Type, _>(array)?, 0),
            (ColumnType::Real, _) => Self::Four(bits::<Float32Type, _>(array)?, 0),
            (ColumnType::Date, _) => Self::Four(bits::<Date32Type, _>(array)?, EPOCH_DAYS),
            (ColumnType::BigInt, _) => Self::Eight(bits::<Int64Type, _>(array)?, 0),
            (ColumnType::Double, _) => Self::Eight(bits::<Float64Type, _>(array)?, 0),
            (ColumnType::Time(_), _) => Self::Eight(bits::<Time64MicrosecondType, _>(array)?, 0),
            (ColumnType::Timestamp(_) | ColumnType::TimestampTz(_), _) => {
                Self::Eight(bits::<TimestampMicrosecondType, _>(array)?, EPOCH_MICROS)
            }
            (ColumnType::Uuid, _) => Self::Uuid(array.as_fixed_size_binary_opt()?),
            (ColumnType::Bytes, _) => {
                array.as_binary_opt::<i32>().map(|it| Self::Bytes(it.value_offsets(), it.value_data(), b""))?
            }
            (ty, &DataType::Decimal128(_, scale)) if ty.is_number() => {
                Self::Decimal(bits::<Decimal128Type, _>(array)?, scale.try_into().ok()?)
            }
            (ty, _) if ty.is_number() => Self::DecimalText(array.as_string_opt()?),
            _ => {
                let text = array.as_string_opt::<i32>()?;
                let version = if column.stored.base == "jsonb" { &[1][..] } else { &[] };
                Self::Bytes(text.value_offsets(), text.value_data(), version)
            }
        })
    }
}

/// Appends the rows in the binary format. `None` if a value cannot be encoded as its column's type.
fn binary(bulk: &Bulk, records: &RecordBatch, out: &mut Vec<u8>) -> Option<()> {
    fn fixed<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N]) {
        let mut field = [0; 20];
        field[3] = N as u8;
        field[4..4 + N].copy_from_slice(&bytes);
        out.extend_from_slice(&field[..4 + N]);
    }
    let columns = records.columns().iter().zip(&bulk.columns);
    let columns = columns
        .map(|(array, column)| Some((array.nulls(), Values::new(array, column)?)))
        .collect::<Option<Vec<_>>>()?;
    let width = i16::try_from(columns.len()).ok()?.to_be_bytes();
    let mut scratch = String::new();
    for row in 0..records.num_rows() {
        out.extend_from_slice(&width);
        for (nulls, values) in &columns {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(&[0xff; 4]);
                continue;
            }
            match *values {
                Values::Boolean(values) => fixed(out, [values.value(row).into()]),
                Values::Two(values) => fixed(out, values[row].to_be_bytes()),
                // The ends of the integer range stand for infinity, so the epoch must not shift them.
                Values::Four(values, _) if values[row] == i32::MAX => fixed(out, i32::MAX.to_be_bytes()),
                Values::Four(values, epoch) => fixed(out, values[row].saturating_sub(epoch).to_be_bytes()),
                Values::Eight(values, _) if values[row] == i64::MAX => fixed(out, i64::MAX.to_be_bytes()),
                Values::Eight(values, epoch) => fixed(out, values[row].saturating_sub(epoch).to_be_bytes()),
                Values::Uuid(values) => fixed::<16>(out, values.value(row).try_into().ok()?),
                Values::DecimalText(values) => numeric(values.value(row), out)?,
                Values::Decimal(values, scale) => {
                    if small_numeric(values[row], scale, out).is_none() {
                        scratch.clear();
                        write_scaled(itoa::Buffer::new().format(values[row]), scale.cast_signed(), &mut scratch);
                        numeric(&scratch, out)?;
                    }
                }
                Values::Bytes(offsets, data, before) => {
                    let value = &data[offsets[row] as usize..offsets[row + 1] as usize];
                    out.extend_from_slice(&i32::try_from(before.len() + value.len()).ok()?.to_be_bytes());
                    out.extend(before);
                    out.extend_from_slice(value);
                }
            }
        }
    }
    Some(())
}

/// Writes the header of a `numeric`: the number of four-digit groups, the power of 10,000 of the first group, the sign
/// and the scale. The groups follow it. The server strips groups of zeros from both ends.
fn numeric_header(groups: usize, weight: i16, sign: u16, scale: usize, out: &mut Vec<u8>) -> Option<()> {
    let groups = u16::try_from(groups).ok()?;
    let scale = u16::try_from(scale).ok()?;
    let header = [
        u32::from(groups) * 2 + 8,
        u32::from(groups) << 16 | u32::from(weight.cast_unsigned()),
        u32::from(sign) << 16 | u32::from(scale),
    ];
    out.extend_from_slice(header.map(u32::to_be_bytes).as_flattened());
    Some(())
}

const NEGATIVE: u16 = 0x4000;

/// The fast path for a decimal that fits 64 bits. For a larger one, it writes nothing and returns `None`.
fn small_numeric(value: i128, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let fraction_groups = scale.div_ceil(4);
    let mut rest =
        u64::try_from(value.unsigned_abs()).ok()?.checked_mul(10u64.pow((fraction_groups * 4 - scale).into()))?;
    let mut groups = [[0; 2]; 5];
    let mut first = 5;
    while rest > 0 {
        first -= 1;
        groups[first] = ((rest % 10_000) as u16).to_be_bytes();
        rest /= 10_000;
    }
    let weight = 4 - first as i16 - i16::from(fraction_groups);
    numeric_header(5 - first, weight, if value < 0 { NEGATIVE } else { 0 }, scale.into(), out)?;
    out.extend_from_slice(groups[first..].as_flattened());
    Some(())
}

/// Writes a decimal that is given as text. `None` if the text is not a plain number, NaN or an infinity, or is too
/// long.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let Some(Number { negative, whole, fraction, exponent: None, .. }) = Number::parse(text) else {
        let sign = [("NaN", 0xC000), ("Infinity", 0xD000), ("-Infinity", 0xF000)]
            .into_iter()
            .find(|(name, _)| *name == text)?
            .1;
        return numeric_header(0, 0, sign, 0, out);
    };
    let whole_groups = whole.len().div_ceil(4);
    let fraction_groups = fraction.len().div_ceil(4);
    numeric_header(
        whole_groups + fraction_groups,
        i16::try_from(whole_groups).ok()? - 1,
        if negative { NEGATIVE } else { 0 },
        fraction.len(),
        out,
    )?;
    let value = |digits: &[u8]| digits.iter().fold(0u16, |value, digit| value * 10 + u16::from(digit - b'0'));
    for digits in whole.rchunks(4).rev() {
        out.extend_from_slice(&value(digits).to_be_bytes());
    }
    for digits in fraction.chunks(4) {
        out.extend_from_slice(&(value(digits) * [1000, 100, 10, 1][digits.len() - 1]).to_be_bytes());
    }
    Some(())
}

fn writers<'a>(bulk: &Bulk, records: &'a RecordBatch) -> Option<Vec<(&'a ArrayRef, Writer<'a>)>> {
    let columns = records.columns().iter().zip(&bulk.columns).map(|(array, column)| {
        Some((array, if column.stored.ty == ColumnType::Uuid { uuid_writer(array) } else { writer(array) }?))
    });
    columns.collect()
}

pub fn insert_text(bulk: &Bulk, rows: usize) -> String {
    let names = joined(&bulk.columns, ", ", |column| PostgresDialect.quote(&column.name));
    let width = bulk.columns.len();
    let rows =
        joined(0..rows, ", ", |row| format!("({})", joined(1..=width, ", ", |at| format!("${}", row * width + at))));
    format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE VALUES {rows}", bulk.table)
}

/// The rows as INSERT statements. The values are untyped, since a cast would silently truncate one that is too long for
/// its column.
pub fn inserts(bulk: &Bulk, records: &RecordBatch) -> Result<Vec<Statement>> {
    let columns = writers(bulk, records).ok_or_else(|| Error::internal("a batch does not have its columns' types"))?;
    let count = records.num_rows();
    let step = (2000 / columns.len().max(1)).max(1);
    let value = |row: usize, (array, write): &(&ArrayRef, Writer<'_>)| {
        Value::Untyped(array.is_valid(row).then(|| {
            let mut text = String::new();
            write(row, &mut text);
            text
        }))
    };
    let statement = |rows: std::ops::Range<usize>| Statement {
        sql: insert_text(bulk, rows.len()),
        values: rows.flat_map(|row| columns.iter().map(move |column| value(row, column))).collect(),
    };
    Ok((0..count).step_by(step).map(|start| statement(start..count.min(start + step))).collect())
}

fn text(bulk: &Bulk, records: &RecordBatch, out: &mut Vec<u8>) -> Option<()> {
    let columns = writers(bulk, records)?;
    let mut value = String::new();
    for row in 0..records.num_rows() {
        for (at, (array, write)) in columns.iter().enumerate() {
            value.clear();
            if array.is_null(row) {
                out.extend_from_slice(b"\\N");
            } else {
                write(row, &mut value);
            }
            for byte in value.bytes() {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    _ => out.push(byte),
                }
            }
            out.push(if at + 1 == columns.len() { b'\n' } else { b'\t' });
        }
    }
    Some(())
}
