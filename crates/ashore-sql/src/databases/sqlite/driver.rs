//! One SQLite connection. Its calls block, so each runs on a blocking thread.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow_array::RecordBatch;
use ashore_core::destination::{Cell, Defaults, RowSink};
use ashore_core::types::StoredType;
use ashore_core::value::text::{write_float, write_hex};
use ashore_core::{Cause, Error, ErrorKind, Result, batch_bytes, blocking, blocking_if_large};
use async_trait::async_trait;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, ErrorCode, InterruptHandle, ffi};
use tokio::sync::mpsc;

use super::bulk::Cells;
use super::{Sqlite, catalog, types};
use crate::catalog::{LiveTable, Relation, Replacement};
use crate::driver::{Access, Bulk, CommitFailure, Database, Driver};
use crate::statement::{Reply, Row, Statement, Value};
use crate::wait::LockWait;

pub struct SqliteDriver {
    database: Sqlite,
    connection: Arc<Mutex<Connection>>,
    interrupt: InterruptHandle,
    /// Until a file is needed or found, the connection is to an empty database in memory.
    has_file: bool,
    /// Set while a call runs, so it stays set if that call is cancelled.
    busy: bool,
    /// The rows of the last `write_bulk`, which the next call inserts.
    waiting: Option<Cells>,
    /// The number of rows that the table has taken since the last `end_bulk`.
    taken: u64,
}

impl Drop for SqliteDriver {
    fn drop(&mut self) {
        if self.busy {
            self.interrupt.interrupt();
        }
    }
}

pub fn translate(error: &rusqlite::Error) -> Error {
    let (code, message) = match error {
        rusqlite::Error::SqliteFailure(code, _) => (code, error.to_string()),
        rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg.clone()),
        _ => return Error::destination(error.to_string()),
    };
    match (code.code, code.extended_code.get()) {
        (_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => {
            Error::refusal(message).because(Cause::DuplicateKey)
        }
        (_, ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => Error::refusal(message).because(Cause::MissingParent),
        (ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch, _) => Error::refusal(message),
        (ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed, _) => {
            Error::transient(message)
        }
        _ => Error::destination(message),
    }
}

pub fn bound(statement: &Statement) -> impl rusqlite::Params + '_ {
    rusqlite::params_from_iter(statement.values.iter().map(|value| match value {
        Value::Null | Value::Untyped(None) => ValueRef::Null,
        Value::Integer(integer) => ValueRef::Integer(*integer),
        Value::Real(real) => ValueRef::Real(*real),
        Value::Text(text) | Value::Untyped(Some(text)) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }))
}

/// Text that is not UTF-8 is given as bytes.
pub fn value(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => Value::Integer(integer),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(text) => {
            String::from_utf8(text.to_vec()).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
        }
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
    }
}

pub fn execute(connection: &Connection, statement: &Statement) -> rusqlite::Result<Reply> {
    let mut prepared = connection.prepare(&statement.sql)?;
    let width = prepared.column_count();
    let rows = prepared.query_map(bound(statement), |row| {
        (0..width).map(|at| row.get_ref(at).map(value)).collect::<rusqlite::Result<_>>().map(Row)
    })?;
    Ok(Reply { rows: rows.collect::<rusqlite::Result<_>>()?, affected: connection.changes() })
}

impl SqliteDriver {
    pub fn new(database: Sqlite) -> Result<Self> {
        let connection = Connection::open_in_memory().map_err(|error| translate(&error))?;
        let interrupt = connection.get_interrupt_handle();
        let connection = Arc::new(Mutex::new(connection));
        Ok(Self { database, connection, interrupt, has_file: false, busy: false, waiting: None, taken: 0 })
    }

    pub async fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        self.busy = true;
        let result = blocking(move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner))).await;
        self.busy = false;
        result
    }

    pub async fn sql<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(|connection| work(connection).map_err(|error| translate(&error))).await
    }

    async fn insert_waiting(&mut self) -> Result<()> {
        if let Some(cells) = self.waiting.take() {
            self.taken += self.sql(move |connection| cells.insert(connection)).await?;
        }
        Ok(())
    }

    async fn open(&mut self, create: bool) -> Result<()> {
        if !self.has_file && (create || self.database.path.exists()) {
            let database = self.database.clone();
            let connection = blocking(move || database.open()).await?;
            self.interrupt = connection.get_interrupt_handle();
            self.has_file = true;
            self.connection = Arc::new(Mutex::new(connection));
        }
        Ok(())
    }

    fn holder(&self) -> String {
        format!("another connection to {}", self.database.path.display())
    }

    /// Runs SQL that takes a lock, and retries while another connection holds it. The time-out restarts whenever the
    /// holder writes to the file.
    async fn when_free(&mut self, sql: &'static str) -> Result<()> {
        let mut wait = LockWait::new(self.database.timeouts.lock);
        let mut written = None;
        loop {
            let result = self.sql(move |connection| {
                connection.busy_timeout(Duration::from_millis(100))?;
                let result = connection.execute_batch(sql);
                connection.busy_timeout(Duration::from_secs(5)).and(result)
            });
            match result.await {
                Err(error) if error.kind() == ErrorKind::Transient => {
                    let last_write = self.database.written();
                    if last_write != written {
                        written = last_write;
                        wait.excuse();
                    }
                    wait.still_held_by(&self.holder())?;
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                result => return result,
            }
        }
    }
}

#[async_trait]
impl Driver for SqliteDriver {
    async fn begin(&mut self, access: Access) -> Result<()> {
        let mut wait = LockWait::new(self.database.timeouts.lock);
        while let Err(error) = self.open(access == Access::Write).await {
            if error.kind() != ErrorKind::Transient {
                return Err(error);
            }
            wait.still_held_by(&self.holder())?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        match access {
            Access::Read => {
                self.when_free("BEGIN").await?;
                self.when_free("SELECT count(*) FROM sqlite_schema").await
            }
            Access::Write if self.database.wal => self.when_free("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE").await,
            Access::Write => self.when_free("BEGIN IMMEDIATE").await,
        }
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let statements = statements.to_vec();
        self.sql(move |connection| statements.iter().map(|statement| execute(connection, statement)).collect()).await
    }

    async fn commit(&mut self) -> Result<(), CommitFailure> {
        self.sql(|connection| connection.execute_batch("COMMIT")).await.map_err(|error| match error.kind() {
            ErrorKind::BadRow | ErrorKind::Transient => CommitFailure::Refused(error),
            // After a failed write, only reading the file can tell whether the commit happened.
            _ => CommitFailure::Unknown(error),
        })
    }

    async fn rollback(&mut self) -> bool {
        let cancelled = self.busy;
        if cancelled {
            self.interrupt.interrupt();
        }
        self.waiting = None;
        self.taken = 0;
        let ended = self
            .sql(|connection| if connection.is_autocommit() { Ok(()) } else { connection.execute_batch("ROLLBACK") });
        ended.await.is_ok() && !cancelled
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        Ok(self.database.likely_defaults())
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        let relation = relation.clone();
        self.sql(move |connection| catalog::describe(connection, &relation)).await
    }

    async fn replacement(&mut self, relation: &Relation, _copy: &Relation) -> Result<Replacement> {
        let relation = relation.clone();
        self.sql(move |connection| catalog::replacement(connection, &relation)).await
    }

    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        Ok(types::described(name.to_owned()))
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        let replies = self.run(before).await?;
        let bulk = bulk.clone();
        let next = blocking_if_large(batch_bytes(&records), move || Cells::new(bulk, &records));
        self.insert_waiting().await?;
        self.waiting = Some(next.await?);
        Ok(replies)
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        self.insert_waiting().await?;
        Ok((std::mem::take(&mut self.taken), self.run(after).await?))
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        // A missing file is created only for SQL that writes, so that a mistyped path does not leave one behind.
        let first = sql.to_owned();
        let writes = self
            .sql(move |connection| Ok(Batch::new(connection, &first).next()?.is_some_and(|it| !it.readonly())))
            .await;
        self.open(matches!(writes, Ok(true))).await?;
        let missing = (!self.has_file).then(|| format!("{} does not exist", self.database.path.display()));

        let sql = sql.to_owned();
        let (sender, mut receiver) = mpsc::channel(256);
        let produce = self.sql(move |connection| stream(connection, &sql, &sender));
        let consume = async move {
            while let Some(output) = receiver.recv().await {
                match output {
                    Output::Columns(names) => sink.columns(names)?,
                    Output::Row(cells) => sink.row(cells)?,
                }
            }
            Ok(())
        };
        let (produced, consumed) = tokio::join!(produce, consume);
        consumed.and(produced.map_err(|error| match missing {
            Some(hint) => error.with_hint(hint),
            None => error,
        }))
    }
}

enum Output {
    Columns(Vec<String>),
    Row(Vec<Cell>),
}

/// Runs each statement of the SQL, and sends its columns and rows. Stops early if the receiver is dropped.
fn stream(connection: &Connection, sql: &str, sender: &mpsc::Sender<Output>) -> rusqlite::Result<()> {
    let mut statements = Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let width = names.len();
        if width > 0 && sender.blocking_send(Output::Columns(names)).is_err() {
            break;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let cells = (0..width).map(|at| row.get_ref(at).map(cell)).collect::<rusqlite::Result<_>>()?;
            if sender.blocking_send(Output::Row(cells)).is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn cell(value: ValueRef<'_>) -> Cell {
    let mut text = String::new();
    match value {
        ValueRef::Null => return Cell::Null,
        ValueRef::Integer(integer) => return Cell::Number(integer.to_string()),
        ValueRef::Real(float) => write_float(float, &mut text),
        ValueRef::Text(bytes) => text = String::from_utf8_lossy(bytes).into_owned(),
        ValueRef::Blob(bytes) => write_hex(bytes, &mut text),
    }
    if matches!(value, ValueRef::Real(float) if float.is_finite()) { Cell::Number(text) } else { Cell::Text(text) }
}
