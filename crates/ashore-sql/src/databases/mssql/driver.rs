//! A destination's connection to SQL Server.

use std::time::Duration;

use arrow_array::RecordBatch;
use ashore_core::destination::{Cell, Defaults, RowSink};
use ashore_core::types::StoredType;
use ashore_core::value::text::write_float;
use ashore_core::{Cause, Error, Result};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use tiberius::{ColumnData, QueryItem};

use super::dialect::{NO_LOCK, lock_name, try_lock, wait_for_lock};
use super::wire::{Session, hex, lock_timeout, translate, value};
use super::{bulk, catalog, types};
use crate::catalog::{LiveTable, Relation, Replacement};
use crate::driver::{Access, Bulk, Claim, CommitFailure, Driver, Savepoint};
use crate::statement::{Reply, Statement, Value};
use crate::wait::{Activity, Monitor};

const BEGIN: &str = "SET XACT_ABORT ON; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN TRANSACTION";

pub struct MsSqlDriver {
    session: Session,
    /// Set after an error, which may have ended the transaction. Each further statement would then commit by itself.
    has_failed: bool,
    /// The attempt whose lock the session holds.
    published: Option<u64>,
    /// The number of rows that the table has taken since the last `end_bulk`.
    taken: u64,
    monitor: Monitor,
    /// Whether a savepoint has turned XACT_ABORT off.
    has_savepoint: bool,
}

impl MsSqlDriver {
    pub fn new(session: Session, monitor: Monitor) -> Self {
        Self { session, has_failed: false, published: None, taken: 0, monitor, has_savepoint: false }
    }

    /// Returns the session for one call, unless the transaction has failed. The transaction counts as failed until
    /// `end_call`, so it stays failed if the call is cancelled.
    fn start_call(&mut self) -> Result<&mut Session> {
        if self.has_failed {
            return Err(Error::transient("the transaction has failed"));
        }
        self.has_failed = true;
        Ok(&mut self.session)
    }

    /// Records whether the call that `start_call` began has failed, and passes its result on.
    fn end_call<T>(&mut self, result: Result<T>) -> Result<T> {
        self.has_failed = result.is_err();
        result
    }

    async fn batch(&mut self, sql: &str) -> Result<()> {
        let result = self.start_call()?.batch(sql).await;
        self.end_call(result)
    }
}

#[async_trait]
impl Driver for MsSqlDriver {
    /// Reads use READ COMMITTED too, since snapshot isolation would fail on any concurrent DDL. What a load has read
    /// from the ledger is checked again in its commit.
    async fn begin(&mut self, _access: Access) -> Result<()> {
        self.has_savepoint = false;
        self.batch(BEGIN).await
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for statement in statements {
            let reply = self.start_call()?.run(statement).await;
            replies.push(self.end_call(reply)?);
        }
        Ok(replies)
    }

    /// Without XACT_ABORT, a lock that is not granted ends only its statement.
    async fn try_briefly(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let first = &statements[..statements.len().min(1)];
        if !first.iter().any(Statement::is_exclusive) {
            return self.run(first).await;
        }
        self.batch(&format!("SET XACT_ABORT OFF; {}", lock_timeout(Duration::from_secs(1)))).await?;
        let result = self.run(first).await;
        if result.as_ref().is_err_and(|error| !error.is(Cause::Locked)) {
            return result;
        }
        self.has_failed = false;
        let aborts = if self.has_savepoint { "OFF" } else { "ON" };
        let is_open =
            format!("IF XACT_STATE() <> 1 THROW {NO_LOCK}, 'a lock was not granted, and the transaction has ended', 1");
        self.batch(&format!("SET XACT_ABORT {aborts}; {}; {is_open}", lock_timeout(self.monitor.timeouts.lock)))
            .await
            .and(result)
    }

    fn monitor(&self) -> Option<Monitor> {
        Some(self.monitor.clone())
    }

    /// Without VIEW SERVER STATE a session sees only itself. The other session then counts as working if the server
    /// answers.
    async fn activity(&mut self, session: &str, _sql: &str) -> Result<Activity> {
        let sql = "SELECT r.wait_type, CASE WHEN r.wait_type LIKE 'LCK%' AND r.blocking_session_id > 0 THEN r.blocking_session_id ELSE 0 END, \
                   b.login_name, b.program_name, r.session_id FROM sys.dm_exec_sessions AS s \
                   LEFT JOIN sys.dm_exec_requests AS r ON r.session_id = s.session_id \
                   LEFT JOIN sys.dm_exec_sessions AS b ON b.session_id = r.blocking_session_id WHERE s.session_id = CAST(@P1 AS int)";
        let Some(row) = self.one(Statement::with_text(sql, [session])).await?.rows.pop() else {
            return Ok(Activity::Working);
        };
        Ok(match row.count(1) {
            0 if !row.flag(4) || row.text(0) == "ASYNC_NETWORK_IO" => Activity::Silent,
            0 => Activity::Working,
            id => Activity::Blocked { holder: format!("session {id} ({}, {})", row.text(2), row.text(3)) },
        })
    }

    /// Turns XACT_ABORT off, since under it an error rolls back the whole transaction with its savepoints. Some errors
    /// do that anyway, and fail the load.
    async fn savepoint(&mut self, mark: Savepoint, name: &str) -> Result<()> {
        match mark {
            Savepoint::Set | Savepoint::SetInStaging => {
                self.has_savepoint = true;
                self.batch(&format!("SET XACT_ABORT OFF; SAVE TRANSACTION ashore_{name}")).await
            }
            Savepoint::Release => Ok(()),
            Savepoint::RollBack => {
                self.has_failed = false;
                self.batch(&format!("ROLLBACK TRANSACTION ashore_{name}")).await
            }
        }
    }

    async fn commit(&mut self) -> Result<(), CommitFailure> {
        // A trigger that has begun a transaction of its own would leave this one open.
        let commit = "IF @@TRANCOUNT <> 1 THROW 50000, 'the transaction is not the one that ashore began', 1; COMMIT TRANSACTION";
        self.batch(commit).await.map_err(CommitFailure::Unknown)
    }

    async fn rollback(&mut self) -> bool {
        let release =
            |key| format!("; EXEC sys.sp_releaseapplock @Resource = {}, @LockOwner = 'Session'", lock_name(key));
        let release = self.published.take().map(release).unwrap_or_default();
        self.has_failed = false;
        self.taken = 0;
        self.batch(&format!(
            "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION; {}{release}",
            lock_timeout(self.monitor.timeouts.lock)
        ))
        .await
        .is_ok()
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        let row =
            self.one("SELECT DB_NAME(), ISNULL(SCHEMA_NAME(), 'dbo')".into()).await?.rows.pop().unwrap_or_default();
        Ok(Defaults::new(row.text(0), Some(row.text(1))))
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        catalog::describe(self, relation).await
    }

    async fn replacement(&mut self, relation: &Relation, copy: &Relation) -> Result<Replacement> {
        let role = self.monitor.role.clone();
        catalog::replacement(self, relation, copy, &role).await
    }

    /// Asks the server, which knows what a type name leaves out (such as the length of an `nchar`) and what an alias
    /// stands for.
    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        // A variable cannot be declared with these types.
        if ["ntext", "image"].contains(&&*name.to_ascii_lowercase()) {
            return Ok(types::named(name));
        }
        let described =
            super::reader::describe(&mut self.session, &format!("DECLARE @v {name}; SELECT @v AS v")).await?;
        Ok(types::named(described.first().map_or(name, |[_, ty, _]| ty)))
    }

    /// A held claim is reported as idle, since only an administrator can see whether its holder is working.
    async fn retry_claim(&mut self, key: u64) -> Result<Claim> {
        Ok(if self.one(try_lock(key)).await?.count() == 1 { Claim::Taken } else { Claim::Idle })
    }

    async fn publish(&mut self, attempt: u64) -> Result<()> {
        self.one(wait_for_lock(&lock_name(attempt), "Session")).await?;
        self.published = Some(attempt);
        self.batch(&format!("COMMIT TRANSACTION; {BEGIN}")).await
    }

    async fn is_abandoned(&mut self, attempt: u64) -> Result<bool> {
        Ok(self.one(try_lock(attempt)).await?.count() == 1)
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        let replies = self.run(before).await?;
        let so_far = std::mem::take(&mut self.taken);
        let taken = bulk::send(self.start_call()?, bulk, &records).await;
        self.taken = so_far + self.end_call(taken)?;
        Ok(replies)
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        Ok((std::mem::take(&mut self.taken), self.run(after).await?))
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        let mut client = self.session.take()?;
        let mut items = client.simple_query(sql).await.map_err(translate)?;
        while let Some(item) = items.try_next().await.map_err(translate)? {
            match item {
                QueryItem::Metadata(result) => {
                    sink.columns(result.columns().iter().map(|it| it.name().to_owned()).collect())?
                }
                QueryItem::Row(row) => sink.row(row.into_iter().map(cell).collect())?,
            }
        }
        drop(items);
        self.session = Session::new(client);
        Ok(())
    }
}

fn cell(data: ColumnData<'_>) -> Cell {
    let mut text = String::new();
    let is_number = matches!(data, ColumnData::Numeric(_));
    match data {
        ColumnData::Bit(Some(flag)) => return Cell::Boolean(flag),
        ColumnData::F32(Some(real)) => write_float(real, &mut text),
        data => match value(data) {
            Value::Integer(integer) => text = integer.to_string(),
            Value::Real(real) => write_float(real, &mut text),
            Value::Text(number) if is_number => text = number,
            Value::Text(text) => return Cell::Text(text),
            Value::Bytes(bytes) => return Cell::Text(hex(&bytes)),
            _ => return Cell::Null,
        },
    }
    Cell::Number(text)
}
