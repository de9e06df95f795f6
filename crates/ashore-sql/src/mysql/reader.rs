//! One connection to MySQL or MariaDB, read through prepared statements, which send values in binary.

use ashore_core::types::ColumnType;
use ashore_core::{Error, ErrorKind, Result};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Params};

use super::types;
use crate::catalog::Relation;
use crate::source::{Cells, DbColumn, Outlet, Probe, Reader};
use crate::statement::{Reply, Row, Statement, Value};

pub struct MySqlReader {
    connection: Conn,
    /// A comment that starts each query, since the list of processes shows that and not a connection's attributes.
    comment: String,
}

pub fn translate(error: &mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(refusal) => {
            // Too many connections, shutdown, lock timeout, deadlock, and a connection that was killed or timed out.
            let is_transient =
                [1040, 1053, 1205, 1213, 1927, 4031].contains(&refusal.code) || refusal.state.starts_with("08");
            Error::new(if is_transient { ErrorKind::Transient } else { ErrorKind::Destination }, &refusal.message)
        }
        mysql_async::Error::Io(cause) => Error::transient(cause.to_string()),
        mysql_async::Error::Driver(cause @ DriverError::ConnectionClosed) => Error::transient(cause.to_string()),
        other => Error::destination(other.to_string()),
    }
}

fn parameters(statement: &Statement) -> Params {
    statement.values.iter().map(types::sent).collect::<Vec<_>>().into()
}

/// The values of a row, by the types that it came with.
fn values(row: mysql_async::Row) -> impl ExactSizeIterator<Item = Value> {
    let columns = row.columns();
    row.unwrap_raw().into_iter().enumerate().map(move |(at, value)| {
        types::value(
            value.unwrap_or(mysql_async::Value::NULL),
            types::described(&columns[at]),
            types::is_bits(&columns[at]),
        )
    })
}

impl MySqlReader {
    pub fn new(connection: Conn) -> Self {
        Self { connection, comment: String::new() }
    }
}

#[async_trait]
impl Reader for MySqlReader {
    async fn begin(&mut self, label: &str, _zone: Option<&str>) -> Result<()> {
        let plain = label.chars().map(|c| if c.is_alphanumeric() || " -_.".contains(c) { c } else { '_' });
        self.comment = format!("/* {} */ ", plain.collect::<String>());
        self.connection
            .query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            .await
            .map_err(|error| translate(&error))
    }

    async fn end(&mut self) -> bool {
        self.connection.query_drop("COMMIT").await.is_ok()
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let sql = format!("SELECT * FROM {} LIMIT 0", probe.from.sql);
        let result =
            self.connection.exec_iter(sql, parameters(&probe.from)).await.map_err(|error| translate(&error))?;
        let columns = result.columns_ref().iter().map(|column| DbColumn {
            name: column.name_str().into_owned(),
            ty: types::described(column),
            ..DbColumn::default()
        });
        let columns = columns.collect();
        result.drop_result().await.map(|()| columns).map_err(|error| translate(&error))
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let sql = "SELECT column_name FROM information_schema.statistics WHERE table_schema = coalesce(nullif(?, ''), database()) \
                   AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index";
        let found = self
            .one(Statement::with_text(sql, [relation.schema.as_deref().unwrap_or_default(), &relation.name]))
            .await?;
        Ok(found.rows.iter().map(|row| row.text(0)).collect())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        let rows =
            self.connection.exec_map(&statement.sql, parameters(&statement), |row| Row(values(row).collect())).await;
        Ok(Reply { rows: rows.map_err(|error| translate(&error))?, affected: 0 })
    }

    async fn key(&mut self, statement: Statement) -> Result<Option<Vec<Value>>> {
        let row: Option<mysql_async::Row> = self
            .connection
            .exec_first(&statement.sql, parameters(&statement))
            .await
            .map_err(|error| translate(&error))?;
        Ok(row.map(|row| {
            // The session's zone is UTC, and MariaDB takes no offset.
            let columns = row.columns();
            let key = values(row).zip(columns.iter()).map(|(value, column)| match (value, types::described(column)) {
                (Value::Text(text), Some(ColumnType::TimestampTz(_))) => Value::Text(text.replace("+00:00", "")),
                (value, _) => value,
            });
            key.collect()
        }))
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], outlet: &mut Outlet) -> Result<()> {
        let (sql, mut cells) = (format!("{}{}", self.comment, select.sql), Cells::default());
        let mut result = self.connection.exec_iter(sql, parameters(select)).await.map_err(|error| translate(&error))?;
        // A query that is sent as it is gives its columns by place.
        if !result.columns_ref().iter().map(|sent| sent.name_str()).eq(columns.iter().map(|column| &*column.name)) {
            return Err(Error::transient("its columns changed during the run"));
        }
        loop {
            let row = result.next().await.map_err(|error| translate(&error))?;
            let is_last = row.map(|row| cells.push(values(row))).is_none();
            if cells.is_full() || (is_last && cells.rows > 0) {
                let (count, arrays) = cells.take(columns);
                outlet.send(count, arrays, columns).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
