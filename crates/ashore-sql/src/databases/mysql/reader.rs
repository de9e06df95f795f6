//! One connection to MySQL or MariaDB, read through prepared statements, which send values in binary.

use std::time::Duration;

use ashore_core::source::OpenTransactions;
use ashore_core::types::{ColumnType, Native};
use ashore_core::{Error, ErrorKind, Result, new_id};
use async_trait::async_trait;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::catalog::{ROW_ID, about};
use super::wire::{execute, parameters, translate, values};
use super::{MySqlDialect, types};
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::source::{BatchSink, Cells, DbColumn, Probe, Reader};
use crate::statement::{Reply, Statement, Value};
use crate::syntax::Syntax;
use crate::wait::Monitor;

pub struct MySqlReader {
    connection: Conn,
    /// An SQL comment that starts each query, since the process list shows queries but not connection attributes.
    comment: String,
    monitor: Monitor,
}

/// Adds the UTC offset to a `timestamptz` value, which ashore stores as a DATETIME in UTC.
pub(super) fn zoned((value, column): (Value, &DbColumn)) -> Value {
    match (value, column.ty) {
        (Value::Text(text), Some(ColumnType::TimestampTz(_))) if !text.ends_with("+00:00") => {
            Value::Text(text + "+00:00")
        }
        (value, _) => value,
    }
}

impl MySqlReader {
    pub fn new(connection: Conn, monitor: Monitor) -> Self {
        Self { connection, comment: String::new(), monitor }
    }

    /// The select list for all columns. It names a table's invisible columns, which `*` leaves out.
    async fn all_columns(&mut self, table: Option<&Relation>) -> Result<String> {
        let Some(table) = table else { return Ok("*".to_owned()) };
        let sql = format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = coalesce(nullif(?, ''), database()) \
             AND table_name = ? AND extra LIKE '%INVISIBLE%' AND extra NOT LIKE '%ROW %' AND column_name <> '{ROW_ID}' ORDER BY ordinal_position"
        );
        let invisible = self.one(about(table, sql)).await?.rows;
        Ok(invisible
            .iter()
            .fold("q.*".to_owned(), |list, row| format!("{list}, q.{}", MySqlDialect.quote(&row.text(0)))))
    }
}

#[async_trait]
impl Reader for MySqlReader {
    async fn begin(&mut self, label: &str, _zone: Option<&str>) -> Result<()> {
        let plain = label.chars().map(|c| if c.is_alphanumeric() || " -_.".contains(c) { c } else { '_' });
        self.comment = format!("/* {} */ ", plain.collect::<String>());
        self.connection.query_drop(super::wire::BEGIN_READ).await.map_err(|error| translate(&error))
    }

    fn monitor(&self) -> Option<Monitor> {
        Some(self.monitor.clone())
    }

    async fn share(&mut self) -> Result<()> {
        self.one("SAVEPOINT shared".into()).await.map(drop)
    }

    async fn release_locks(&mut self) -> Result<()> {
        self.one("ROLLBACK TO SAVEPOINT shared".into()).await.map(drop)
    }

    fn attributes(&self, relation: &Relation) -> Option<Statement> {
        let sql = "SELECT column_name, '', is_nullable = 'NO' FROM information_schema.columns \
WHERE table_schema = coalesce(nullif(?, ''), database()) AND table_name = ?";
        Some(about(relation, sql))
    }

    /// After a COMMIT, MariaDB would log the savepoint as a transaction, with a GTID of its own.
    async fn end(&mut self) -> bool {
        self.connection.query_drop("ROLLBACK").await.is_ok()
    }

    /// InnoDB serves `innodb_trx` from a cache, which it refreshes only when nobody has read it for 100 ms. The answer
    /// is fresh if it shows this very query. A read-only server is assumed to be a replica, which does not see the
    /// primary's transactions.
    async fn open_transactions(&mut self) -> Result<OpenTransactions> {
        for attempt in 1..=8 {
            let nonce = new_id();
            let sql = format!(
                "SELECT /* {nonce} */ concat(trx_mysql_thread_id, ' ', trx_started), \
                 trx_mysql_thread_id = connection_id() AND trx_query LIKE '%{nonce}%', \
                 trx_is_read_only OR trx_autocommit_non_locking, @@read_only <> 0 FROM information_schema.innodb_trx"
            );
            let rows = match self.connection.query::<(String, Option<bool>, bool, bool), _>(sql).await {
                Ok(rows) if rows.iter().any(|(.., is_replica)| *is_replica) => break,
                Ok(rows) => rows,
                Err(error) if translate(&error).kind() == ErrorKind::Transient => return Err(translate(&error)),
                // The query needs the PROCESS privilege.
                Err(_) => break,
            };
            if rows.iter().any(|(_, is_fresh, ..)| *is_fresh == Some(true)) {
                let writers = rows.into_iter().filter(|(_, _, only_reads, _)| !only_reads);
                return Ok(OpenTransactions::Listed(writers.map(|(id, ..)| id).collect()));
            }
            // Other runs may be asking too, so the pauses grow.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(105..200 * attempt))).await;
        }
        Ok(OpenTransactions::Hidden)
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let sql = format!("SELECT {} FROM {} LIMIT 0", self.all_columns(probe.table.as_ref()).await?, probe.from.sql);
        let result =
            self.connection.exec_iter(sql, parameters(&probe.from)).await.map_err(|error| translate(&error))?;
        let sent = result.columns_ref().to_vec();
        result.drop_result().await.map_err(|error| translate(&error))?;
        let mut tables: Vec<_> = sent.iter().map(|column| [column.schema_str(), column.org_table_str()]).collect();
        tables.sort();
        tables.dedup();
        let sql = "SELECT table_schema, table_name, column_name, column_type, column_comment FROM information_schema.columns \
                   WHERE table_schema = ? AND table_name = ? AND column_comment LIKE 'ashore: %'";
        let mut marked = Vec::new();
        for [schema, table] in tables.iter().filter(|[_, table]| !table.is_empty()) {
            marked.extend(self.one(Statement::with_text(sql, [&**schema, table])).await?.rows);
        }
        let column = |column: &mysql_async::Column| {
            let origin = [column.schema_str(), column.org_table_str(), column.org_name_str()];
            let row = marked.iter().find(|row| [0, 1, 2].map(|at| row.text(at)) == origin);
            let ty = row.and_then(|row| types::marked(&row.text(3), &row.text(4))).or(types::described(column));
            let product = MySqlDialect.capabilities().limits.product;
            let labels = None;
            let native = ty.map(|ty| Native { product, stored: types::stored(ty), labels, verbatim: false });
            DbColumn { name: column.name_str().into_owned(), ty, native, ..DbColumn::default() }
        };
        Ok(sent.iter().map(column).collect())
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let sql = "SELECT column_name FROM information_schema.statistics WHERE table_schema = coalesce(nullif(?, ''), database()) \
                   AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index";
        let found = self
            .one(Statement::with_text(sql, [relation.schema.as_deref().unwrap_or_default(), &relation.name]))
            .await?;
        Ok(found.rows.iter().map(|row| row.text(0)).filter(|name| name != ROW_ID).collect())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        execute(&mut self.connection, &statement).await
    }

    async fn key(&mut self, statement: Statement) -> Result<Option<Vec<Value>>> {
        let row: Option<mysql_async::Row> = self
            .connection
            .exec_first(&statement.sql, parameters(&statement))
            .await
            .map_err(|error| translate(&error))?;
        Ok(row.map(|row| {
            // The session's time zone is UTC, and MariaDB accepts no offset in a timestamp.
            let columns = row.columns();
            let key = values(row).zip(columns.iter()).map(|(value, column)| match (value, types::described(column)) {
                (Value::Text(text), Some(ColumnType::TimestampTz(_))) => Value::Text(text.replace("+00:00", "")),
                (value, _) => value,
            });
            key.collect()
        }))
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let sql = format!("{}{}", self.comment, select.sql);
        let mut cells = Cells::default();
        let mut result = self.connection.exec_iter(sql, parameters(select)).await.map_err(|error| translate(&error))?;
        // The user's query may be sent unwrapped, and its columns are then matched by position.
        if !result.columns_ref().iter().map(|sent| sent.name_str()).eq(columns.iter().map(|column| &*column.name)) {
            return Err(Error::transient("its columns changed during the run"));
        }
        loop {
            let row = result.next().await.map_err(|error| translate(&error))?;
            let is_last = row.is_none();
            if let Some(row) = row {
                cells.push(values(row).zip(columns).map(zoned));
            }
            if cells.is_full() || (is_last && cells.rows > 0) {
                let (count, arrays) = cells.take(columns);
                sink.send(count, arrays, columns).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
