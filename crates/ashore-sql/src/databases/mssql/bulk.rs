//! Sends rows by the bulk protocol, or as the values of INSERT statements.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use ashore_core::layout::TableColumn;
use ashore_core::names::shown as shown_name;
use ashore_core::types::ColumnType;
use ashore_core::value::time::ticks;
use ashore_core::{Error, Result};
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, Time};
use tiberius::{ColumnData, SqlBulkCopyOption, TokenRow, Uuid};

use super::dialect::with_identity;
use super::wire::{EPOCH, OLD_EPOCH, Session, decimal_text, milliseconds, translate};
use super::{MsSqlDialect, types};
use crate::driver::Bulk;
use crate::statement::joined;
use crate::syntax::Syntax;

/// The length of a day in ticks, which are tenths of a microsecond.
const DAY: i64 = 864_000_000_000;

/// The longest value, in bytes, that the driver's bulk path takes.
const LONGEST_VALUE: usize = 65_535;

/// The server allows 2,100 parameters in a call, and 1,000 rows in an INSERT.
const MOST_VALUES: usize = 2000;
const MOST_ROWS: usize = 1000;

fn names(bulk: &Bulk) -> Vec<String> {
    bulk.columns.iter().map(|column| MsSqlDialect.quote(&column.name)).collect()
}

fn insert(bulk: &Bulk, rows: &str) -> String {
    let first = with_identity(&bulk.table, bulk.columns.iter());
    format!("{first}INSERT INTO {} ({}) VALUES {rows}", bulk.table, names(bulk).join(", "))
}

pub fn shown(bulk: &Bulk) -> String {
    if bulk.inserts {
        return insert(bulk, &format!("({})", joined(1..=bulk.columns.len(), ", ", |at| format!("@P{at}"))));
    }
    let columns = joined(&bulk.columns, ", ", |it| format!("{} {}", MsSqlDialect.quote(&it.name), it.stored.base));
    let lock = if bulk.is_new { " TABLOCK," } else { "" };
    format!("INSERT BULK {} ({columns}) WITH (CHECK_CONSTRAINTS,{lock} KEEP_NULLS, FIRE_TRIGGERS)", bulk.table)
}

/// Parses a decimal to an integer in units of 10^-`scale`. `None` if it has more decimal places than that.
fn units(text: &str, scale: usize) -> Option<i128> {
    let (whole, places) = text.split_once('.').unwrap_or((text, ""));
    let places = Some(places.trim_end_matches('0')).filter(|places| places.len() <= scale)?;
    format!("{whole}{places:0<scale$}").parse().ok()
}

/// Converts an array to the driver's values. `None` if a value does not fit the column's type exactly.
fn encode<'a>(array: &'a ArrayRef, column: &TableColumn) -> Option<Vec<ColumnData<'a>>> {
    fn all<'a, T>(
        values: impl IntoIterator<Item = Option<T>>,
        wrap: fn(Option<T>) -> ColumnData<'a>,
    ) -> Vec<ColumnData<'a>> {
        values.into_iter().map(wrap).collect()
    }
    fn each<T, U>(values: impl IntoIterator<Item = Option<T>>, to: impl Fn(T) -> Option<U>) -> Option<Vec<Option<U>>> {
        values.into_iter().map(|value| value.map_or(Some(None), |value| to(value).map(Some))).collect()
    }
    let in_ticks = || match array.data_type() {
        DataType::Time64(_) => each(array.as_primitive_opt::<Time64MicrosecondType>()?, |it| it.checked_mul(10)),
        DataType::Timestamp(..) => each(array.as_primitive_opt::<TimestampMicrosecondType>()?, |it| it.checked_mul(10)),
        _ => each(array.as_string_opt::<i32>()?, ticks),
    };
    let date = |days: i64| u32::try_from(days + EPOCH).ok().filter(|days| *days <= 3_652_058).map(Date::new);
    let time = |ticks: i64, digits: u8| {
        let unit = 10i64.pow(7 - u32::from(digits));
        (ticks % unit == 0 && (0..DAY).contains(&ticks)).then(|| Time::new((ticks / unit).cast_unsigned(), digits))
    };
    let moment =
        |ticks: i64, digits| Some(DateTime2::new(date(ticks.div_euclid(DAY))?, time(ticks.rem_euclid(DAY), digits)?));
    // A declared type may be narrower than the one that the column is sent as.
    let sent = types::named(&column.stored.base).ty;
    let integers = || match array.data_type() {
        DataType::Int16 => each(array.as_primitive::<Int16Type>(), |it| Some(i64::from(it))),
        DataType::Int32 => each(array.as_primitive::<Int32Type>(), |it| Some(i64::from(it))),
        _ => each(array.as_primitive_opt::<Int64Type>()?, Some),
    };
    Some(match sent {
        ColumnType::Boolean => all(array.as_boolean_opt()?, ColumnData::Bit),
        ColumnType::SmallInt => all(each(integers()?, |it| it.try_into().ok())?, ColumnData::I16),
        ColumnType::Integer => all(each(integers()?, |it| it.try_into().ok())?, ColumnData::I32),
        ColumnType::BigInt => all(integers()?, ColumnData::I64),
        ColumnType::Real => all(array.as_primitive_opt::<Float32Type>()?, ColumnData::F32),
        ColumnType::Double => all(array.as_primitive_opt::<Float64Type>()?, ColumnData::F64),
        ColumnType::Decimal { scale: scale @ 0..=38, .. } => {
            let scale = scale as usize;
            let units = match *array.data_type() {
                DataType::Decimal128(_, own) => each(array.as_primitive::<Decimal128Type>(), |it| {
                    if own as usize == scale { Some(it) } else { units(&decimal_text(it, own as usize), scale) }
                }),
                _ => each(array.as_string_opt::<i32>()?, |text| units(text, scale)),
            };
            all(each(units?, |it| Some(Numeric::new_with_scale(it, scale as u8)))?, ColumnData::Numeric)
        }
        ColumnType::Bytes => all(array.as_binary_opt::<i32>()?, |it| ColumnData::Binary(it.map(Cow::Borrowed))),
        ColumnType::Date => all(each(array.as_primitive_opt::<Date32Type>()?, |it| date(it.into()))?, ColumnData::Date),
        ColumnType::Time(digits) => all(each(in_ticks()?, |it| time(it, digits))?, ColumnData::Time),
        // A `datetime` starts in 1753, and counts in 300ths of a second.
        ColumnType::Timestamp(_) if column.stored.base == "datetime" => {
            let legacy = |ticks: i64| {
                let days = ticks.div_euclid(DAY) + OLD_EPOCH;
                let rest = ticks.rem_euclid(DAY);
                let parts = u32::try_from((rest * 3 + 50_000) / 100_000).ok()?;
                let is_kept = milliseconds(parts) * 10_000 == rest && (-53_690..=2_958_463).contains(&days);
                is_kept.then(|| DateTime::new(days as i32, parts))
            };
            all(each(in_ticks()?, legacy)?, ColumnData::DateTime)
        }
        ColumnType::Timestamp(digits) => all(each(in_ticks()?, |it| moment(it, digits))?, ColumnData::DateTime2),
        ColumnType::TimestampTz(digits) => {
            all(each(in_ticks()?, |it| Some(DateTimeOffset::new(moment(it, digits)?, 0)))?, ColumnData::DateTimeOffset)
        }
        ColumnType::Uuid => {
            all(each(array.as_fixed_size_binary_opt()?, |it| Uuid::from_slice(it).ok())?, ColumnData::Guid)
        }
        _ => all(array.as_string_opt::<i32>()?, |it| ColumnData::String(it.map(Cow::Borrowed))),
    })
}

/// The size in bytes of a text or binary value as it is sent. Zero for other values.
fn size(value: &ColumnData<'_>) -> usize {
    match value {
        ColumnData::String(Some(text)) if text.is_ascii() => text.len() * 2,
        ColumnData::String(Some(text)) => text.encode_utf16().count() * 2,
        ColumnData::Binary(Some(bytes)) => bytes.len(),
        _ => 0,
    }
}

/// Sends a batch, and returns the number of rows that the table took.
pub async fn send(session: &mut Session, bulk: &Bulk, records: &RecordBatch) -> Result<u64> {
    let mut columns = Vec::new();
    let mut inserts = bulk.inserts;
    for (array, column) in records.columns().iter().zip(&bulk.columns) {
        let name = shown_name(&column.name);
        let native = &column.stored.native;
        let refuse = |why: &str| Error::refusal(format!("column {name}: a value is {why} its type {native}"));
        let values = encode(array, column).ok_or_else(|| refuse("too fine or too large for"))?;
        let longest = values.iter().map(size).max().unwrap_or(0);
        let base = &column.stored.base;
        // A character above U+FFFF counts as two.
        let room = types::length(base).map(|length| length as usize * if base.starts_with("nvarchar") { 2 } else { 1 });
        if room.is_some_and(|room| longest > room) {
            return Err(refuse("too long for"));
        }
        inserts |= longest > LONGEST_VALUE;
        columns.push(values.into_iter());
    }
    let rows = (0..records.num_rows()).map(|_| columns.iter_mut().filter_map(Iterator::next).collect());
    if inserts {
        return insert_all(session, bulk, records, rows.collect()).await;
    }
    let mut client = session.take()?;
    let names = names(bulk);
    let mut failure = None;
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut options = SqlBulkCopyOption::CheckConstraints | SqlBulkCopyOption::FireTriggers;
    options |= SqlBulkCopyOption::KeepNulls | SqlBulkCopyOption::KeepIdentity;
    options.set(SqlBulkCopyOption::TableLock, bulk.is_new);
    let copy = async {
        let mut request = client.bulk_insert_with_options(&bulk.table, &names, options, &[]).await?;
        for values in rows {
            let mut row = TokenRow::with_capacity(names.len());
            Vec::into_iter(values).for_each(|value| row.push(value));
            // After a failure the request is still finalized, to keep the connection in step with the server.
            if let Err(error) = request.send(row).await {
                failure = Some(error);
                break;
            }
        }
        request.finalize().await
    };
    let result = copy.await;
    *session = Session::new(client);
    let counts = failure.map_or(result, Err).map_err(translate)?;
    // The counts of triggers come first, and the table's own count last.
    Ok(counts.rows_affected().last().copied().unwrap_or(0))
}

async fn insert_all(
    session: &mut Session,
    bulk: &Bulk,
    records: &RecordBatch,
    rows: Vec<Vec<ColumnData<'_>>>,
) -> Result<u64> {
    let mut taken = 0;
    let step = (MOST_VALUES / bulk.columns.len().max(1)).clamp(1, MOST_ROWS);
    for (chunk, first) in rows.chunks(step).zip((0..).step_by(step)) {
        let mut values = Vec::new();
        let tuples = joined(chunk.iter().zip(first..), ", ", |(row, at)| {
            let cells =
                joined(row.iter().zip(&bulk.columns).zip(records.columns()), ", ", |((value, column), array)| {
                    let base = &column.stored.base;
                    match value {
                        _ if array.is_null(at) => return format!("CAST(NULL AS {base})"),
                        // The driver would give each decimal its own precision, and some an invalid precision of 39.
                        ColumnData::Numeric(Some(it)) => {
                            values.push(ColumnData::String(Some(decimal_text(it.value(), it.scale().into()).into())));
                            return format!("CAST(@P{} AS {base})", values.len());
                        }
                        value => values.push(value.clone()),
                    }
                    format!("@P{}", values.len())
                });
            format!("({cells})")
        });
        taken += session.run_with(&insert(bulk, &tuples), &values).await?.affected;
    }
    Ok(taken)
}
