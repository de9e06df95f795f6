//! The log's values, which are in each type's text form, as the arrays that a copy gives.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use ashore_core::names::shown;
use ashore_core::{Error, Result};
use tokio_postgres::types::Type;

use super::super::PostgresDialect;
use super::super::bulk::EPOCH_DAYS;
use super::super::decode::Column;
use super::super::pending::CONVERTED;
use crate::catalog::Relation;
use crate::changes::CellFormat;
use crate::ledger::to_json;
use crate::source::DbColumn;
use crate::statement::{Statement, joined};
use crate::syntax::Syntax;

pub struct TextCells {
    /// How many of the digits of a `money` are a fraction. The server's locale decides.
    pub money_scale: usize,
}

/// The days from 2000-01-01 to a date such as `0044-03-15`.
fn days(date: &str, is_bc: bool) -> Option<i64> {
    let mut parts = date.splitn(3, '-');
    let year: i64 = parts.next()?.parse().ok()?;
    let year = if is_bc { 1 - year } else { year };
    // The calendar repeats every 400 years, and the library's ends at 9999.
    let like = jiff::civil::Date::new(
        2000 + year.rem_euclid(400) as i16,
        parts.next()?.parse().ok()?,
        parts.next()?.parse().ok()?,
    );
    let within = like.ok()?.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() / 86_400;
    Some(within - i64::from(EPOCH_DAYS) + (year.div_euclid(400) - 5) * 146_097)
}

/// The microseconds in `HH`, `HH:MM` or `HH:MM:SS.ffffff`.
fn micros(clock: &str) -> Option<i64> {
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let mut total = 0;
    for (part, unit) in whole.split(':').zip([3_600_000_000, 60_000_000, 1_000_000]) {
        total += part.parse::<i64>().ok()? * unit;
    }
    for (digit, unit) in fraction.bytes().zip([100_000, 10_000, 1000, 100, 10, 1]) {
        total += i64::from(digit.checked_sub(b'0')?) * unit;
    }
    Some(total)
}

fn timestamp(text: &str, is_bc: bool) -> Option<i64> {
    let (date, rest) = text.split_once(' ')?;
    let (clock, offset) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
    let offset = match offset.split_at_checked(1) {
        Some(("-", length)) => -micros(length)?,
        Some((_, length)) => micros(length)?,
        None => 0,
    };
    days(date, is_bc)?.checked_mul(86_400_000_000)?.checked_add(micros(clock)? - offset)
}

fn unhex(digits: impl Iterator<Item = char>, out: &mut Vec<u8>) -> Option<()> {
    let mut digits = digits.map(|digit| digit.to_digit(16));
    while let Some(high) = digits.next() {
        out.push((high? << 4 | digits.next()??) as u8);
    }
    Some(())
}

/// Writes the binary form of a value of the column's type, given its text.
fn binary(column: &Column, text: &str, out: &mut Vec<u8>) -> Option<()> {
    let plain = text.strip_suffix(" BC");
    let is_bc = plain.is_some();
    let plain = plain.unwrap_or(text);
    match (column, text) {
        (Column::Boolean(_), _) => out.push((text == "t").into()),
        (Column::SmallInt(_), _) => out.extend(text.parse::<i16>().ok()?.to_be_bytes()),
        (Column::Integer(_), _) => out.extend(text.parse::<i32>().ok()?.to_be_bytes()),
        (Column::BigInt(_), _) => out.extend(text.parse::<i64>().ok()?.to_be_bytes()),
        (Column::Real(_), _) => out.extend(text.parse::<f32>().ok()?.to_be_bytes()),
        (Column::Double(_), _) => out.extend(text.parse::<f64>().ok()?.to_be_bytes()),
        (Column::Date(_), "infinity") => out.extend(i32::MAX.to_be_bytes()),
        (Column::Date(_), "-infinity") => out.extend(i32::MIN.to_be_bytes()),
        (Column::Date(_), _) => out.extend(i32::try_from(days(plain, is_bc)?).ok()?.to_be_bytes()),
        (Column::Time(_), _) => out.extend(micros(text)?.to_be_bytes()),
        (Column::Timestamp(_), "infinity") => out.extend(i64::MAX.to_be_bytes()),
        (Column::Timestamp(_), "-infinity") => out.extend(i64::MIN.to_be_bytes()),
        (Column::Timestamp(_), _) => out.extend(timestamp(plain, is_bc)?.to_be_bytes()),
        (Column::Uuid(_), _) => unhex(text.chars().filter(|c| *c != '-'), out)?,
        (Column::Bytes(_), _) => unhex(text.strip_prefix("\\x")?.chars(), out)?,
        (Column::Text(..) | Column::Numeric(..), _) => return None,
    }
    Some(())
}

impl TextCells {
    /// A `money` has its locale's symbol and separators.
    fn money(&self, text: &str) -> String {
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(self.money_scale));
        let sign = if text.contains(['-', '(']) { "-" } else { "" };
        format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." })
    }
}

impl CellFormat for TextCells {
    fn array(&self, column: &DbColumn, cells: &mut dyn Iterator<Item = Option<&[u8]>>) -> Result<ArrayRef> {
        let unreadable = || {
            Error::bad_row(format!("column {} has a value in the log that ashore cannot hold", shown(&column.name)))
                .with_hint("list it in `drop_columns`, or mend the value and pass --reload")
        };
        let texts = cells.map(|cell| cell.map(str::from_utf8).transpose().map_err(|_| unreadable()));
        let mut builder = Column::new(column.wire & !CONVERTED, column.ty).ok_or_else(unreadable)?;
        if column.wire == CONVERTED | Type::NUMERIC.oid() {
            let amounts = texts.map(|text| Ok(text?.map(|text| self.money(text))));
            return Ok(Arc::new(amounts.collect::<Result<StringArray>>()?));
        } else if matches!(builder, Column::Text(..) | Column::Numeric(..)) {
            return Ok(Arc::new(texts.collect::<Result<StringArray>>()?));
        }
        let mut bytes = Vec::new();
        for text in texts {
            bytes.clear();
            let value = text?.map(|text| binary(&builder, text, &mut bytes).ok_or_else(unreadable)).transpose()?;
            builder.push(value.map(|()| &bytes[..])).ok_or_else(unreadable)?;
        }
        builder.finish().ok_or_else(unreadable)
    }

    fn look_up(
        &self,
        table: &Relation,
        key: &[&DbColumn],
        wanted: &[&DbColumn],
        keys: &[Vec<String>],
    ) -> Option<Statement> {
        let value = |column: &DbColumn| format!("q.{}", PostgresDialect.quote(&column.name));
        let list =
            joined(wanted, "", |it| format!(", CASE WHEN num_nonnulls({0}) = 1 THEN concat({0}) END", value(it)));
        let on = joined(key.iter().enumerate(), " AND ", |(at, column)| {
            let ty = column.native.as_ref().map_or("text", |native| &native.stored.native);
            format!("{} = (k.key ->> {at})::{ty}", value(column))
        });
        let table = PostgresDialect.table(table);
        let sql = format!(
            "SELECT k.number{list} FROM json_array_elements($1::json) WITH ORDINALITY k(key, number) JOIN {table} q ON {on} \
WHERE q.tableoid = $2::regclass OR EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = $2::regclass)"
        );
        Some(Statement::with_text(sql, [&*to_json(&keys), &table]))
    }
}
