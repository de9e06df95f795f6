//! Gathers a source's rows into batches.

use ashore_core::names::shown;
use ashore_core::{Error, Result};
use tokio_postgres::types::{FromSql, Type};

use super::decode::Column;
use crate::source::{BatchSink, DbColumn};

/// Set in `DbColumn::wire` for a column that is not sent as its own type.
pub const CONVERTED: u32 = 1 << 31;

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_ty: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_ty: &Type) -> bool {
        true
    }
}

/// The rows that have not been sent to the batch sink yet.
pub struct Pending<'a> {
    described: &'a [DbColumn],
    columns: Vec<Column>,
    pub rows: usize,
    pub bytes: usize,
}

impl<'a> Pending<'a> {
    pub fn new(described: &'a [DbColumn]) -> Self {
        let column = |column: &DbColumn| Column::new(column.wire & !CONVERTED, column.ty);
        Self { described, columns: described.iter().filter_map(column).collect(), rows: 0, bytes: 0 }
    }

    fn unreadable(&self, at: usize) -> Error {
        let name = self.described.get(at).map(|column| shown(&column.name)).unwrap_or_default();
        Error::bad_row(format!(
            "column {name} has a value that ashore cannot hold, such as a time after the year 294,246"
        ))
        .with_hint("read the column as text, through a query")
    }

    /// Takes one message of COPY data, which is one row.
    pub fn push_copied(&mut self, message: &[u8]) -> Result<()> {
        let rest = if message.starts_with(b"PGCOPY\n") { message.get(19..).unwrap_or_default() } else { message };
        let Some((_, mut rest)) = rest.split_first_chunk().filter(|(count, _)| **count != [0xff, 0xff]) else {
            return Ok(());
        };
        for at in 0..self.columns.len() {
            let pushed = rest.split_first_chunk().and_then(|(length, after)| {
                let length = usize::try_from(i32::from_be_bytes(*length)).ok();
                let (value, after) = after.split_at_checked(length.unwrap_or(0))?;
                rest = after;
                self.columns[at].push(length.map(|_| value))
            });
            pushed.ok_or_else(|| self.unreadable(at))?;
        }
        self.rows += 1;
        self.bytes += message.len();
        Ok(())
    }

    pub fn push_row(&mut self, row: &tokio_postgres::Row) -> Result<()> {
        for at in 0..self.columns.len() {
            let value = row.try_get::<_, Option<Raw<'_>>>(at).ok();
            value.and_then(|value| self.columns[at].push(value.map(|raw| raw.0))).ok_or_else(|| self.unreadable(at))?;
        }
        self.rows += 1;
        self.bytes += row.raw_size_bytes() + 2;
        Ok(())
    }

    pub async fn flush(&mut self, sink: &mut BatchSink) -> Result<()> {
        let Self { columns, rows, .. } = std::mem::replace(self, Self::new(self.described));
        let arrays =
            columns.into_iter().enumerate().map(|(at, column)| column.finish().ok_or_else(|| self.unreadable(at)));
        let arrays = arrays.collect::<Result<_>>()?;
        if rows == 0 { Ok(()) } else { sink.send(rows, arrays, self.described).await }
    }

    /// Fails if the columns that the server sends differ in type from the described ones. Binary values do not carry
    /// their type, so a column that was altered since it was described would be misread.
    pub fn check(&self, sent: &[tokio_postgres::Column]) -> Result<()> {
        let is_same = |(sent, column): (&tokio_postgres::Column, &DbColumn)| {
            sent.type_().oid() == column.wire & !CONVERTED
                && column.modifier.is_none_or(|modifier| modifier == sent.type_modifier())
        };
        match sent.iter().zip(self.described).all(is_same) {
            true => Ok(()),
            false => Err(Error::transient("the type of a column changed during the run")),
        }
    }
}
