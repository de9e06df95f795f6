//! A connection that loads, with its statements logged, its waits bounded, and its exclusive locks tried briefly.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow_array::RecordBatch;
use ashore_core::destination::{Cell, Defaults, RowSink};
use ashore_core::secret::log_sql;
use ashore_core::types::{Native, StoredType};
use ashore_core::{Cause, Error, Result};
use async_trait::async_trait;

use crate::catalog::{LiveTable, Relation, Replacement};
use crate::dialect::Dialect;
use crate::driver::{Access, Bulk, Claim, CommitFailure, Driver, Savepoint};
use crate::statement::{Reply, Statement, joined};
use crate::wait::{Activity, Call, LockWait, Monitor};

/// Shorter than one try for a lock, so that the monitor sees who holds the lock before the try ends.
const FIRST_LOOK: Duration = Duration::from_millis(300);

pub struct Watched {
    inner: Box<dyn Driver>,
    dialect: &'static dyn Dialect,
    monitor: Option<Monitor>,
    /// The table that the bulk path is writing.
    filling: Option<String>,
}

async fn watched<T>(monitor: &Option<Monitor>, sql: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(monitor) = monitor else { return work.await };
    monitor.watch(Call::of(sql), work, |_| {}).await.map_err(|error| monitor.explain(error, sql, false))
}

/// Logs the statements, and returns their SQL joined by newlines.
fn logged(statements: &[Statement]) -> String {
    for statement in statements {
        log_sql(&statement.sql);
    }
    joined(statements, "\n", |statement| statement.sql.clone())
}

impl Watched {
    pub fn new(inner: Box<dyn Driver>, dialect: &'static dyn Dialect) -> Self {
        Self { monitor: inner.monitor(), inner, dialect, filling: None }
    }

    /// Runs statements that need exclusive locks, in brief tries. Between two tries, the sessions that have queued
    /// behind the lock request can proceed.
    async fn run_exclusive(&mut self, mut statements: &[Statement], limit: Duration) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        let mut wait = LockWait::new(limit);
        while !statements.is_empty() {
            match self.try_briefly(statements).await {
                Ok(done) => {
                    statements = &statements[done.len()..];
                    replies.extend(done);
                }
                Err(error) if error.is(Cause::Locked) => {
                    wait.still_held_by(error.hint().unwrap_or_default())?;
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(700..1300))).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(replies)
    }
}

#[async_trait]
impl Driver for Watched {
    async fn begin(&mut self, access: Access) -> Result<()> {
        watched(&self.monitor, "", self.inner.begin(access)).await
    }

    async fn begin_with(&mut self, access: Access, statements: &[Statement]) -> Result<Vec<Reply>> {
        watched(&self.monitor, &logged(statements), self.inner.begin_with(access, statements)).await
    }

    async fn begin_later(&mut self) -> Result<()> {
        watched(&self.monitor, "", self.inner.begin_later()).await
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let limit = self.monitor.as_ref().map(|monitor| monitor.timeouts.lock);
        let Some((at, limit)) = statements.iter().position(Statement::is_exclusive).zip(limit) else {
            return watched(&self.monitor, &logged(statements), self.inner.run(statements)).await;
        };
        let mut replies = self.run(&statements[..at]).await?;
        replies.extend(self.run_exclusive(&statements[at..], limit).await?);
        Ok(replies)
    }

    async fn try_briefly(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let Some(monitor) = &self.monitor else { return self.run(statements).await };
        let sql = joined(statements, "\n", |statement| statement.sql.clone());
        let mut last = Activity::Silent;
        let call = Call { first_look: FIRST_LOOK, ..Call::of(&sql) };
        let note = |seen: &Activity| {
            if !matches!(seen, Activity::Silent | Activity::Working) {
                last = seen.clone();
            }
        };
        let result = monitor.watch(call, self.inner.try_briefly(statements), note).await;
        logged(&statements[..result.as_ref().map_or(1, Vec::len)]);
        result.map_err(|error| match last {
            _ if !error.is(Cause::Locked) => monitor.explain(error, &sql, false),
            Activity::Deadlocked => Error::transient("another run holds the table, and waits for this one"),
            Activity::Blocked { holder } | Activity::BlockedByAnotherLoad { holder } => error.with_hint(holder),
            _ => error.with_hint("another connection"),
        })
    }

    async fn savepoint(&mut self, mark: Savepoint, name: &str) -> Result<()> {
        watched(&self.monitor, "", self.inner.savepoint(mark, name)).await
    }

    async fn commit(&mut self) -> Result<(), CommitFailure> {
        log_sql("COMMIT");
        let commit = async { Ok(self.inner.commit().await) };
        watched(&self.monitor, "", commit).await.map_err(CommitFailure::Unknown)?
    }

    async fn rollback(&mut self) -> bool {
        self.filling = None;
        watched(&self.monitor, "", async { Ok(self.inner.rollback().await) }).await.unwrap_or(false)
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        watched(&self.monitor, "", self.inner.defaults()).await
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        watched(&self.monitor, "", self.inner.describe(relation)).await
    }

    async fn replacement(&mut self, relation: &Relation, copy: &Relation) -> Result<Replacement> {
        watched(&self.monitor, &self.dialect.table(relation), self.inner.replacement(relation, copy)).await
    }

    async fn would_publish(&mut self, schema: &str, what: &str) -> Result<bool> {
        watched(&self.monitor, "", self.inner.would_publish(schema, what)).await
    }

    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        watched(&self.monitor, "", self.inner.native_type(name)).await
    }

    async fn adopt(&mut self, native: &Native, schema: &str) -> Result<StoredType> {
        watched(&self.monitor, "", self.inner.adopt(native, schema)).await
    }

    async fn retry_claim(&mut self, key: u64) -> Result<Claim> {
        watched(&self.monitor, "", self.inner.retry_claim(key)).await
    }

    async fn publish(&mut self, attempt: u64) -> Result<()> {
        watched(&self.monitor, "", self.inner.publish(attempt)).await
    }

    async fn is_abandoned(&mut self, attempt: u64) -> Result<bool> {
        watched(&self.monitor, "", self.inner.is_abandoned(attempt)).await
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        let mut replies = if before.iter().any(Statement::is_exclusive) { self.run(before).await? } else { Vec::new() };
        let before = &before[replies.len()..];
        let sql = format!("{}\n{}", logged(before), bulk.table);
        if self.filling.replace(bulk.table.clone()).is_none() {
            log_sql(&self.dialect.bulk_text(bulk));
        }
        replies.extend(watched(&self.monitor, &sql, self.inner.write_bulk(before, bulk, records)).await?);
        Ok(replies)
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        let sql = format!("{}\n{}", logged(after), self.filling.take().unwrap_or_default());
        watched(&self.monitor, &sql, self.inner.end_bulk(after)).await
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        log_sql(sql);
        let Some(monitor) = &self.monitor else { return self.inner.query(sql, sink).await };
        let has_rows = AtomicBool::new(false);
        let mut sink = ProgressSink { sink, has_rows: &has_rows };
        let call = Call { has_progress: &|| has_rows.swap(false, Ordering::Relaxed), ..Call::of(sql) };
        monitor.watch(call, self.inner.query(sql, &mut sink), |_| {}).await
    }
}

/// A sink that records in `has_rows` that rows have arrived.
struct ProgressSink<'a> {
    sink: &'a mut dyn RowSink,
    has_rows: &'a AtomicBool,
}

impl RowSink for ProgressSink<'_> {
    fn wants_types(&self) -> bool {
        self.sink.wants_types()
    }

    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        self.sink.columns(names)
    }

    fn row(&mut self, cells: Vec<Cell>) -> Result<()> {
        self.has_rows.store(true, Ordering::Relaxed);
        self.sink.row(cells)
    }
}
