//! Runs statements on a connection, and translates the server's rows, errors and warnings.

use ashore_core::{Cause, Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Params};

use super::types;
use crate::statement::{Reply, Row, Statement, Value};

pub const BEGIN_READ: &str =
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// How long a connection may be idle, whatever the server's own `wait_timeout`.
pub const IDLE_SECONDS: u32 = 28_800;
/// The maximum of `lock_wait_timeout`, in seconds. ashore's own time-out fires first.
pub const LONGEST_WAIT: u32 = 31_536_000;

/// The warnings that are not about a value: deprecated syntax, and a statement that the binary log finds unsafe.
const HARMLESS: [u16; 3] = [1287, 1592, 1681];

fn of_code(code: u16, message: &str) -> Error {
    match code {
        1062 | 1586 => Error::refusal(message).because(Cause::DuplicateKey),
        1216 | 1217 | 1452 | 3776 => Error::refusal(message).because(Cause::MissingParent),
        1044 | 1142 | 1143 => Error::destination(message).because(Cause::Denied),
        1054 | 1146 => Error::destination(message).because(Cause::Undefined),
        1173 | 3750 => Error::destination(message).because(Cause::NeedsPrimaryKey),
        1205 => Error::transient(message).because(Cause::Locked),
        3819 | 4025 => Error::refusal(format!("a check constraint is broken: {message}")),
        // A NULL, a value that does not fit, a row that others point at, a view's CHECK OPTION, and a trigger's SIGNAL.
        1048 | 1263 | 1264 | 1265 | 1292 | 1300 | 1366 | 1406 | 1416 | 3140 | 3988 | 1451 | 1369 | 1644 => {
            Error::refusal(message)
        }
        // Too many connections, shutdown, deadlocks, a table that is newer than the snapshot, and a
        // connection that was killed or timed out.
        1040 | 1053 | 1213 | 3058 | 1412 | 1927 | 4031 => Error::transient(message),
        1071 | 1118 => {
            Error::destination(message).with_hint("declare shorter types in `columns`, or make the table yourself")
        }
        _ => Error::destination(message),
    }
}

pub fn translate(error: &mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(refusal) if refusal.state.starts_with("08") => Error::transient(&refusal.message),
        mysql_async::Error::Server(refusal) => of_code(refusal.code, &refusal.message),
        mysql_async::Error::Io(cause) => Error::transient(cause.to_string()),
        mysql_async::Error::Driver(cause @ DriverError::ConnectionClosed) => Error::transient(cause.to_string()),
        other => Error::destination(other.to_string()),
    }
}

pub fn parameters(statement: &Statement) -> Params {
    statement.values.iter().map(types::sent).collect::<Vec<_>>().into()
}

/// The values of a row, converted by the column types that the server sent with it.
pub fn values(row: mysql_async::Row) -> impl ExactSizeIterator<Item = Value> {
    let columns = row.columns();
    row.unwrap_raw().into_iter().enumerate().map(move |(at, value)| {
        let value = value.unwrap_or(mysql_async::Value::NULL);
        let column = &columns[at];
        types::value(value, types::described(column), types::is_bits(column))
    })
}

/// Converts a row, and parses its integers: a statement that is not prepared returns numbers as text.
fn row(row: mysql_async::Row) -> Row {
    let columns = row.columns();
    let is_number = |at: usize| types::described(&columns[at]).is_some_and(|ty| ty.is_number());
    let value = |(at, value)| match value {
        Value::Text(text) if is_number(at) => text.parse().map_or(Value::Text(text), Value::Integer),
        value => value,
    };
    Row(values(row).enumerate().map(value).collect())
}

pub async fn execute(connection: &mut Conn, statement: &Statement) -> Result<Reply> {
    let rows = match statement.values.is_empty() {
        true => connection.query_map(&statement.sql, row).await,
        false => connection.exec_map(&statement.sql, parameters(statement), row).await,
    };
    let reply = Reply { rows: rows.map_err(|error| translate(&error))?, affected: connection.affected_rows() };
    if ["INSERT", "UPDATE"].iter().any(|word| statement.sql.starts_with(word)) {
        check_warnings(connection).await?;
    }
    Ok(reply)
}

/// Fails if the last statement has truncated or coerced a value, or skipped a row.
pub async fn check_warnings(connection: &mut Conn) -> Result<()> {
    let count = usize::from(connection.get_warnings());
    if count == 0 {
        return Ok(());
    }
    let shown: Vec<(String, u16, Vec<u8>)> =
        connection.query("SHOW WARNINGS").await.map_err(|error| translate(&error))?;
    match shown.iter().find(|(_, code, _)| !HARMLESS.contains(code)) {
        Some((_, code, message)) => {
            // The server's row number counts within one statement and not in the source, so it is left out.
            let message = String::from_utf8_lossy(message);
            let message = message.rsplit_once(" at row ").map_or(&*message, |(start, _)| start);
            Err(of_code(*code, message))
        }
        None if shown.len() < count => Err(Error::refusal("the server gave warnings that it does not show")),
        None => Ok(()),
    }
}
