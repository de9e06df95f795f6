//! One Postgres connection.

use std::pin::{Pin, pin};
use std::time::Duration;

use arrow_array::RecordBatch;
use ashore_core::destination::{Defaults, RowSink};
use ashore_core::types::{Native, StoredType};
use ashore_core::{Cause, Error, Result, batch_bytes, blocking_if_large};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{join, join3};
use futures_util::{SinkExt, TryStreamExt};
use tokio::task::JoinHandle;
use tokio_postgres::error::Severity;
use tokio_postgres::{Client, CopyInSink, SimpleQueryMessage};

use super::wire::{GROUP, cell, pipeline, translate};
use super::{Postgres, bulk, catalog, publications, user_types};
use crate::catalog::{LiveTable, Relation, Replacement};
use crate::driver::{Access, Bulk, Claim, CommitFailure, Database, Driver, Savepoint, each};
use crate::pool::locked;
use crate::statement::{Reply, Statement};
use crate::wait::{Activity, Monitor, SessionId};

/// The commit protocol needs each statement to see what was committed before it, whatever the server's default.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

pub const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const SERVER_START: &str = "extract(epoch FROM pg_postmaster_start_time())::text";

/// Shorter than the server's default `deadlock_timeout`, so that in a deadlock ashore gives up and not a reader.
const BRIEF_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = 800";

/// SQL that starts a transaction, and selects its backend's process id and the server's start time. A load takes as
/// long as its source does, so the role's time-outs are lifted, and ashore's own apply. `transaction_timeout` exists
/// only from Postgres 17 on.
pub fn begin(start: &str) -> String {
    format!(
        "{start}; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; \
         SET LOCAL lock_timeout = 0; SELECT pg_backend_pid(), {SERVER_START}, \
         CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END"
    )
}

/// Stores the process id from the reply to `begin` in `session`. Returns that id and the server's start time.
pub fn note_backend(session: &SessionId, messages: &[SimpleQueryMessage]) -> Option<[String; 2]> {
    let backend = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some([row.get(0)?.to_owned(), row.get(1)?.to_owned()]),
        _ => None,
    })?;
    locked(session).clone_from(&backend[0]);
    Some(backend)
}

type Sink = Pin<Box<CopyInSink<Bytes>>>;

pub struct PostgresDriver {
    pub(super) client: Client,
    connection: JoinHandle<()>,
    server: Postgres,
    pub(super) session: SessionId,
    /// The process id of the open write transaction's backend, and the server's start time.
    backend: Option<[String; 2]>,
    copy: Option<Sink>,
    in_transaction: bool,
    /// The SQL that starts the transaction, if it has not been sent yet.
    unsent_begin: Option<String>,
    /// Set while a call waits for the server, so it stays set if that call is cancelled.
    pub(super) busy: bool,
    /// The number of rows that batched INSERTs have added.
    inserted: u64,
}

impl Drop for PostgresDriver {
    fn drop(&mut self) {
        // An idle connection closes cleanly by itself. A busy one would wait for its reply, so it is aborted.
        if self.busy || self.copy.is_some() {
            self.connection.abort();
        }
    }
}

impl PostgresDriver {
    pub fn new<F: Future<Output: Send> + Send + 'static>(client: Client, connection: F, server: Postgres) -> Self {
        // When the connection fails, so does the next call on the client.
        let connection = tokio::spawn(async { drop(connection.await) });
        Self {
            client,
            connection,
            server,
            session: SessionId::default(),
            backend: None,
            copy: None,
            in_transaction: false,
            unsent_begin: None,
            busy: false,
            inserted: 0,
        }
    }

    /// Stops the running statement, from another connection. The protocol's own cancel request is not used: the
    /// driver hangs up as soon as it has sent one, and that can crash PgBouncer 1.18.
    async fn cancel(&mut self) -> Result<()> {
        let Some(backend) = self.backend.take() else { return Ok(()) };
        let sql = format!("SELECT pg_cancel_backend($1::int) WHERE {SERVER_START} = $2");
        self.server.connect().await?.one(Statement::with_text(sql, backend.iter().map(String::as_str))).await.map(drop)
    }

    async fn simple(&mut self, sql: &str) -> Result<Vec<SimpleQueryMessage>, tokio_postgres::Error> {
        self.busy = true;
        let result = self.client.simple_query(sql).await;
        self.busy = false;
        result
    }

    /// Pipelines the transaction's BEGIN (if it is still unsent), the statements and any COPY data, without waiting for
    /// replies in between.
    async fn run_with(&mut self, statements: &[Statement], copy: Option<(&Bulk, Vec<u8>)>) -> Result<Vec<Reply>> {
        let start = self.unsent_begin.take();
        let client = &self.client;
        self.busy = true;
        self.in_transaction = self.in_transaction || start.is_some();
        let begin = async {
            if let Some(sql) = &start {
                self.backend = note_backend(&self.session, &client.simple_query(sql).await?);
            }
            Ok(())
        };
        let send = async {
            let Some((bulk, data)) = copy else { return Ok(()) };
            let sink = match &mut self.copy {
                Some(copy) => copy,
                none => none.insert(Box::pin(client.copy_in(&bulk::statement(bulk)).await?)),
            };
            sink.send(data.into()).await
        };
        let (begun, replies, sent) = join3(begin, pipeline(client, statements), send).await;
        self.busy = false;
        begun.map_err(|error| translate(&error))?;
        replies.and_then(|replies| sent.map(|()| replies).map_err(|error| translate(&error)))
    }

    async fn try_lock(&mut self, key: u64) -> Result<bool> {
        Ok(self.one(format!("SELECT pg_try_advisory_xact_lock({})", key.cast_signed()).into()).await?.count() == 1)
    }
}

#[async_trait]
impl Driver for PostgresDriver {
    async fn begin(&mut self, access: Access) -> Result<()> {
        self.begin_with(access, &[]).await.map(drop)
    }

    async fn begin_with(&mut self, access: Access, statements: &[Statement]) -> Result<Vec<Reply>> {
        self.unsent_begin = Some(begin(if access == Access::Read { BEGIN_READ } else { BEGIN_WRITE }));
        self.run_with(statements, None).await
    }

    async fn begin_later(&mut self) -> Result<()> {
        self.unsent_begin = Some(begin(BEGIN_WRITE));
        Ok(())
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        if statements.is_empty() { Ok(Vec::new()) } else { self.run_with(statements, None).await }
    }

    /// After a lock time-out all the statements are undone, so that no lock is held while waiting for another.
    async fn try_briefly(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let [start, end] =
            [["SAVEPOINT ashore_lock", BRIEF_LOCK_TIMEOUT], ["SET LOCAL lock_timeout = 0", "RELEASE ashore_lock"]]
                .map(|statements| statements.map(Statement::from));
        match self.run(&[&start, statements, &end].concat()).await {
            Ok(replies) => Ok(replies.into_iter().skip(start.len()).take(statements.len()).collect()),
            Err(error) if error.is(Cause::Locked) => self.savepoint(Savepoint::RollBack, "lock").await.and(Err(error)),
            Err(error) => Err(error),
        }
    }

    fn monitor(&self) -> Option<Monitor> {
        Some(self.server.monitor(self.session.clone()))
    }

    async fn activity(&mut self, session: &str, sql: &str) -> Result<Activity> {
        let found = self.one(Statement::with_text(include_str!("activity.sql"), [session, sql])).await?;
        let Some(row) = found.rows.first() else { return Ok(Activity::Silent) };
        Ok(match row.text(1) {
            _ if row.flag(3) => Activity::Deadlocked,
            holder if row.flag(2) => Activity::BlockedByAnotherLoad { holder },
            holder if !holder.is_empty() => Activity::Blocked { holder },
            _ if row.flag(0) => Activity::Working,
            _ => Activity::Silent,
        })
    }

    async fn would_publish(&mut self, schema: &str, what: &str) -> Result<bool> {
        let allows = self.server.allows_published;
        publications::would_publish(self, schema, what, allows).await
    }

    async fn commit(&mut self) -> Result<(), CommitFailure> {
        // A COMMIT in a failed transaction rolls back and reports success. The SELECT makes it an error.
        let result = self.simple("SELECT; COMMIT").await;
        self.in_transaction = result.is_err();
        self.backend = None;
        result.map(drop).map_err(|error| match error.as_db_error() {
            Some(refusal)
                if refusal.parsed_severity() == Some(Severity::Error) && !refusal.code().code().starts_with("08") =>
            {
                CommitFailure::Refused(translate(&error))
            }
            _ => CommitFailure::Unknown(translate(&error)),
        })
    }

    async fn rollback(&mut self) -> bool {
        let limit = Duration::from_secs(2);
        if self.busy {
            // The signal may arrive late and hit another statement, so the connection is not used again.
            let _ = tokio::time::timeout(limit, self.cancel()).await;
            return false;
        }
        self.copy = None;
        self.backend = None;
        self.unsent_begin = None;
        self.inserted = 0;
        if std::mem::take(&mut self.in_transaction) {
            return matches!(tokio::time::timeout(limit, self.simple("ROLLBACK")).await, Ok(Ok(_)));
        }
        !self.client.is_closed()
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        let sql = "SELECT current_database()::text, coalesce(current_schema(), 'public')::text, \
                   current_setting('server_version_num')::int, current_setting('server_version')";
        let row = self.one(sql.into()).await?.rows.pop().unwrap_or_default();
        if row.count(2) < 130_000 {
            return Err(Error::destination(format!(
                "the server is Postgres {}, and ashore needs 13 or later",
                row.text(3)
            )));
        }
        Ok(Defaults::new(row.text(0), Some(row.text(1))))
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        catalog::describe(self, relation).await
    }

    async fn replacement(&mut self, relation: &Relation, copy: &Relation) -> Result<Replacement> {
        catalog::replacement(self, relation, copy).await
    }

    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        catalog::native_type(self, name).await
    }

    async fn adopt(&mut self, native: &Native, schema: &str) -> Result<StoredType> {
        user_types::adopt(self, native, schema).await
    }

    async fn retry_claim(&mut self, key: u64) -> Result<Claim> {
        if self.try_lock(key).await? {
            return Ok(Claim::Taken);
        }
        let holder_is_working = format!(
            "SELECT 1 FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid \
             WHERE l.locktype = 'advisory' AND l.granted AND l.classid::int8 = {} AND l.objid::int8 = {} \
             AND a.datname = current_database() AND a.state = 'active' AND a.wait_event IS DISTINCT FROM 'ClientRead'",
            key >> 32,
            key & 0xffff_ffff
        );
        let [_, working] =
            each(self, ["SELECT pg_stat_clear_snapshot()", &holder_is_working].map(Statement::from)).await?;
        Ok(if working.rows.is_empty() { Claim::Idle } else { Claim::Working })
    }

    async fn publish(&mut self, attempt: u64) -> Result<()> {
        // The session lock only bridges the gap between the two transactions. All of this is one message, so a pooler
        // cannot hand the connection to another client while that lock is held.
        let key = attempt.cast_signed();
        let sql = format!(
            "SELECT pg_advisory_lock({key}); COMMIT; {}; \
             SELECT pg_advisory_xact_lock({key}); SELECT pg_advisory_unlock({key})",
            begin(BEGIN_WRITE)
        );
        self.simple(&sql).await.map(drop).map_err(|error| translate(&error))
    }

    async fn is_abandoned(&mut self, attempt: u64) -> Result<bool> {
        self.try_lock(attempt).await
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        if bulk.inserts {
            let first = self.run(before).await?;
            let inserts = self.run(&bulk::inserts(bulk, &records)?).await?;
            self.inserted += inserts.iter().map(|reply| reply.affected).sum::<u64>();
            return Ok(first);
        }
        let head = if self.copy.is_none() { bulk::header(bulk) } else { &[] };
        let bulk_copy = bulk.clone();
        let data = blocking_if_large(batch_bytes(&records), move || bulk::encode(&bulk_copy, &records, head)).await?;
        // `pipeline` sends one group at a time, so with several groups the COPY would start between them.
        let mut replies = if before.len() > GROUP { self.run(before).await? } else { Vec::new() };
        replies.extend(self.run_with(&before[replies.len()..], Some((bulk, data))).await?);
        Ok(replies)
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        let Some(mut sink) = self.copy.take() else {
            return Ok((std::mem::take(&mut self.inserted), self.run(after).await?));
        };
        self.busy = true;
        let (taken, replies) = join(sink.as_mut().finish(), pipeline(&self.client, after)).await;
        self.busy = false;
        Ok((taken.map_err(|error| translate(&error))?, replies?))
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        // A simple query returns text without types, so the types come from preparing the SQL first. That works only
        // for a single statement.
        let mut types = Vec::new();
        if sink.wants_types() {
            self.begin(Access::Read).await?;
            let prepared = self.client.prepare(sql).await;
            types = prepared.map(|it| it.columns().iter().map(|c| c.type_().clone()).collect()).unwrap_or_default();
            self.rollback().await;
        }

        // Outside a transaction, a pooler may run the query on any backend, so the noted process id is no longer valid.
        locked(&self.session).clear();
        self.busy = true;
        let mut messages = pin!(self.client.simple_query_raw(sql).await.map_err(|error| translate(&error))?);
        while let Some(message) = messages.try_next().await.map_err(|error| translate(&error))? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    sink.columns(columns.iter().map(|c| c.name().to_owned()).collect())?
                }
                SimpleQueryMessage::Row(row) => {
                    sink.row((0..row.len()).map(|at| cell(row.try_get(at).ok().flatten(), types.get(at))).collect())?
                }
                _ => {}
            }
        }
        self.busy = false;
        Ok(())
    }
}
