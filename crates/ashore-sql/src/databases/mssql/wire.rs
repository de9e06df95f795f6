//! Runs statements on a connection, and translates the server's values and errors.

use std::borrow::Cow;

use ashore_core::value::text::write_hex;
use ashore_core::value::time::{write_date, write_time, write_timestamp};
use ashore_core::{Cause, Error, Result};
use futures_util::TryStreamExt;
use tiberius::error::Error as Failure;
use tiberius::time::{DateTime2, Time};
use tiberius::{ColumnData, QueryItem, ToSql};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use super::dialect::NO_LOCK;
use crate::statement::{Reply, Row, Statement, Value};

pub type Client = tiberius::Client<Compat<TcpStream>>;

/// The days from the year 1 to 1970, and from 1900 to 1970.
pub const EPOCH: i64 = 719_162;
pub const OLD_EPOCH: i64 = 25_567;
const DAY_NANOS: i128 = 86_400_000_000_000;

pub fn translate(failure: Failure) -> Error {
    let refusal = match failure {
        Failure::Server(refusal) => refusal,
        Failure::Io { message, .. } => return Error::transient(message),
        other => return Error::destination(other.to_string()),
    };
    let message = refusal.message();
    match refusal.code() {
        1505 | 2601 | 2627 => Error::refusal(message).because(Cause::DuplicateKey),
        547 if message.contains("FOREIGN KEY") => Error::refusal(message).because(Cause::MissingParent),
        1222 => Error::transient(message).because(Cause::Locked),
        229 | 230 | 262 | 2760 => Error::destination(message).because(Cause::Denied),
        // Deadlocks, conflicts with a snapshot, a session that was killed, shutdown, and Azure's
        // failovers and throttling.
        1205 | 3960 | 3961 | 596 | 6005 | 4221 | 10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920 | NO_LOCK => {
            Error::transient(message)
        }
        // A constraint, a NULL, a view's CHECK OPTION, a value that does not fit, and a trigger's own error.
        547 | 515 | 550 | 220 | 232 | 241 | 242 | 245 | 1946 | 2628 | 8114 | 8115 | 8152 | 50000.. => {
            Error::refusal(message)
        }
        // A row of a temporal table has changed since the transaction began.
        13535 => Error::transient(message),
        681 => Error::destination(message)
            .with_hint("MERGE fails so if a history table has a nonclustered index; drop that"),
        4922 | 5074 => {
            Error::destination(message).with_hint("drop that index or constraint, or alter the column yourself")
        }
        _ if refusal.class() >= 20 => Error::transient(message),
        _ => Error::destination(message),
    }
}

pub fn lock_timeout(limit: std::time::Duration) -> String {
    format!("SET LOCK_TIMEOUT {}", limit.as_millis().min(i32::MAX as u128))
}

pub fn sent(value: &Value) -> ColumnData<'_> {
    match value {
        Value::Null | Value::Untyped(None) => ColumnData::String(None),
        Value::Integer(integer) => ColumnData::I64(Some(*integer)),
        Value::Real(real) => ColumnData::F64(Some(*real)),
        Value::Text(text) | Value::Untyped(Some(text)) => ColumnData::String(Some(Cow::Borrowed(text))),
        Value::Bytes(bytes) => ColumnData::Binary(Some(Cow::Borrowed(bytes))),
    }
}

pub fn bound<'a>(values: &'a [ColumnData<'a>]) -> Vec<&'a dyn ToSql> {
    values.iter().map(|value| value as &dyn ToSql).collect()
}

/// Converts a value from the driver. Decimals, times and GUIDs become exact text.
pub fn value(data: ColumnData<'_>) -> Value {
    let text = |write: &dyn Fn(&mut String)| {
        let mut text = String::new();
        write(&mut text);
        Value::Text(text)
    };
    let nanos = |time: Time| i128::from(time.increments()) * 10i128.pow(9u32.saturating_sub(time.scale().into()));
    let moment =
        |days: i64, nanos: i128, utc| text(&|out| write_timestamp(i128::from(days) * DAY_NANOS + nanos, utc, out));
    let newer = |it: DateTime2, utc| moment(i64::from(it.date().days()) - EPOCH, nanos(it.time()), utc);
    let value = match data {
        ColumnData::Bit(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::U8(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I16(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I32(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I64(it) => it.map(Value::Integer),
        ColumnData::F32(it) => it.map(|it| Value::Real(it.into())),
        ColumnData::F64(it) => it.map(Value::Real),
        ColumnData::String(it) => it.map(|it| Value::Text(it.into_owned())),
        ColumnData::Xml(it) => it.map(|it| Value::Text(it.into_owned().into_string())),
        ColumnData::Binary(it) => it.map(|it| Value::Bytes(it.into_owned())),
        ColumnData::Guid(it) => it.map(|it| Value::Text(it.to_string())),
        ColumnData::Numeric(it) => it.map(|it| Value::Text(decimal_text(it.value(), it.scale().into()))),
        ColumnData::Date(it) => it.map(|it| text(&|out| write_date(i64::from(it.days()) - EPOCH, out))),
        ColumnData::Time(it) => it.map(|it| text(&|out| write_time(nanos(it), out))),
        ColumnData::DateTime2(it) => it.map(|it| newer(it, false)),
        // The protocol sends the time in UTC, with the offset beside it.
        ColumnData::DateTimeOffset(it) => it.map(|it| newer(it.datetime2(), true)),
        ColumnData::DateTime(it) => it.map(|it| {
            moment(
                i64::from(it.days()) - OLD_EPOCH,
                i128::from(milliseconds(it.seconds_fragments())) * 1_000_000,
                false,
            )
        }),
        ColumnData::SmallDateTime(it) => it.map(|it| {
            moment(i64::from(it.days()) - OLD_EPOCH, i128::from(it.seconds_fragments()) * 60_000_000_000, false)
        }),
    };
    value.unwrap_or(Value::Null)
}

/// A `datetime` counts in 300ths of a second, which the server shows to the nearest millisecond.
pub fn milliseconds(parts: u32) -> i64 {
    (i64::from(parts) * 10 + 1) / 3
}

pub fn decimal_text(units: i128, scale: usize) -> String {
    let digits = format!("{:0>1$}", units.unsigned_abs(), scale + 1);
    let (whole, places) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{places}", if units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

pub fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    write_hex(bytes, &mut text);
    text
}

/// A connection that is closed if a call on it is cancelled, which makes the server roll back.
pub struct Session(Option<Client>);

impl Session {
    pub fn new(client: Client) -> Self {
        Self(Some(client))
    }

    pub fn take(&mut self) -> Result<Client> {
        self.0.take().ok_or_else(|| Error::transient("the connection is closed"))
    }

    /// Runs SQL as a plain batch, so that its settings and transactions outlast the call. Those of a statement with
    /// parameters do not.
    pub async fn batch(&mut self, sql: &str) -> Result<()> {
        let mut client = self.take()?;
        let result = async { client.simple_query(sql).await?.into_results().await }.await;
        self.0 = Some(client);
        result.map(drop).map_err(translate)
    }

    pub async fn run(&mut self, statement: &Statement) -> Result<Reply> {
        // These statements must be the first in their batch, and `sp_executesql` puts its parameter list first, even an
        // empty one.
        if ["CREATE SCHEMA ", "CREATE VIEW ", "ALTER VIEW "].iter().any(|start| statement.sql.starts_with(start)) {
            return self.batch(&statement.sql).await.map(|()| Reply::default());
        }
        self.run_with(&statement.sql, &statement.values.iter().map(sent).collect::<Vec<_>>()).await
    }

    /// The protocol's row counts include what triggers did, so a statement that changes rows selects `ROWCOUNT_BIG()`.
    pub async fn run_with(&mut self, sql: &str, values: &[ColumnData<'_>]) -> Result<Reply> {
        let counts =
            ["INSERT ", "UPDATE ", "DELETE ", "MERGE ", "SET IDENTITY_INSERT "].iter().any(|it| sql.starts_with(it));
        let sql =
            if counts { format!("{};\nSELECT ROWCOUNT_BIG()", sql.trim_end_matches(';')) } else { sql.to_owned() };
        let mut client = self.take()?;
        let mut reply = Reply::default();
        let values = bound(values);
        let read = async {
            let mut items = client.query(sql, &values).await?;
            while let Some(item) = items.try_next().await? {
                match item {
                    QueryItem::Metadata(_) => reply.rows.clear(),
                    QueryItem::Row(row) => reply.rows.push(Row(row.into_iter().map(value).collect())),
                }
            }
            Ok(())
        };
        let result = read.await.map_err(translate);
        self.0 = Some(client);
        result.map(|()| if counts { Reply { affected: reply.count(), rows: Vec::new() } } else { reply })
    }
}
