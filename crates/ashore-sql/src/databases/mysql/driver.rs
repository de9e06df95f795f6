//! A destination's connection to MySQL or MariaDB. Its named locks belong to the session, so the driver releases them
//! when the transaction ends.

use arrow_array::RecordBatch;
use ashore_core::destination::{Cell, Defaults, RowSink};
use ashore_core::types::StoredType;
use ashore_core::value::text::write_hex;
use ashore_core::{Cause, Error, Result, blocking_if_large};
use async_trait::async_trait;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::catalog::ROW_ID;
use super::dialect::{SETUP_LOCK, lock_name};
use super::feeder::Feeder;
use super::wire::{BEGIN_READ, IDLE_SECONDS, LONGEST_WAIT, execute, translate, values};
use super::{activity, bulk, catalog, replacement, types};
use crate::catalog::{LiveTable, Relation, Replacement};
use crate::driver::{Access, Bulk, Claim, CommitFailure, Driver};
use crate::statement::{Reply, Statement, Value};
use crate::wait::{Activity, Monitor};

/// Of the server's SQL modes, only those are kept that the user's SQL may rely on. Autocommit is off, so that a new
/// transaction starts after DDL has ended the last one. `max_sort_length` makes a sort compare the whole of any key.
const SETTINGS: &str = "SET SESSION sql_mode = concat('STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', \
    if(find_in_set('ANSI_QUOTES', @@sql_mode), ',ANSI_QUOTES', ''), \
    if(find_in_set('PIPES_AS_CONCAT', @@sql_mode), ',PIPES_AS_CONCAT', '')), \
    autocommit = 0, completion_type = 0, foreign_key_checks = 1, unique_checks = 1, sql_notes = 1, sql_safe_updates = 0, \
    max_sort_length = 16384, sort_buffer_size = cast(greatest(@@sort_buffer_size, 8388608) AS unsigned), \
    join_buffer_size = cast(greatest(@@join_buffer_size, 16777216) AS unsigned) /*M! , join_cache_level = 4 */; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub struct MySqlDriver {
    /// Each call takes the connection out and puts it back, so a cancelled call drops and closes it.
    connection: Option<Conn>,
    feeder: Option<Feeder>,
    defaults: Defaults,
    allows_local_infile: bool,
    monitor: Monitor,
}

impl MySqlDriver {
    pub async fn new(connection: Conn, monitor: Monitor, defaults: Defaults) -> Result<Self> {
        let mut this =
            Self { connection: Some(connection), feeder: None, defaults, allows_local_infile: false, monitor };
        this.batch(SETTINGS).await?;
        let facts = this
            .one("SELECT @@local_infile + 0, @@lower_case_table_names + 0".into())
            .await?
            .rows
            .pop()
            .unwrap_or_default();
        this.allows_local_infile = facts.flag(0);
        this.defaults.folds_names = facts.flag(1);
        Ok(this)
    }

    fn take(&mut self) -> Result<Conn> {
        self.connection.take().ok_or_else(|| Error::transient("the connection is closed"))
    }

    /// Waits for the feeder, takes the connection back from it, and returns the number of rows that the table took.
    async fn end_feeder(&mut self) -> Result<u64> {
        let Some(feeder) = self.feeder.take() else { return Ok(0) };
        let (connection, taken) = feeder.end().await?;
        self.connection = Some(connection);
        taken
    }

    async fn batch(&mut self, sql: &str) -> Result<()> {
        let mut connection = self.take()?;
        let result = connection.query_drop(sql).await;
        self.connection = Some(connection);
        result.map_err(|error| translate(&error))
    }
}

#[async_trait]
impl Driver for MySqlDriver {
    async fn begin(&mut self, access: Access) -> Result<()> {
        if access == Access::Write && self.defaults.schema.is_none() {
            return Err(Error::usage("the MySQL URL of a destination must name a database")
                .with_hint("write mysql://USER:PASSWORD@HOST:PORT/DATABASE"));
        }
        self.batch(if access == Access::Read { BEGIN_READ } else { "START TRANSACTION" }).await
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for statement in statements {
            let mut connection = self.take()?;
            let mut reply = execute(&mut connection, statement).await;
            if reply.as_ref().is_err_and(|error| error.is(Cause::NeedsPrimaryKey))
                && let Some((columns, options)) = statement.sql.rsplit_once(") ENGINE = ")
            {
                let key = format!("{ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY");
                reply = execute(&mut connection, &format!("{columns}, {key}) ENGINE = {options}").into()).await;
            }
            self.connection = Some(connection);
            replies.push(reply?);
        }
        Ok(replies)
    }

    /// DDL commits implicitly, so only the first statement is tried.
    async fn try_briefly(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let first = &statements[..statements.len().min(1)];
        if !first.iter().any(Statement::is_exclusive) {
            return self.run(first).await;
        }
        self.batch("SET SESSION lock_wait_timeout = 1").await?;
        let result = self.run(first).await;
        let reset = self.batch(&format!("SET SESSION lock_wait_timeout = {LONGEST_WAIT}")).await;
        result.and_then(|replies| reset.map(|()| replies))
    }

    fn monitor(&self) -> Option<Monitor> {
        Some(self.monitor.clone())
    }

    async fn activity(&mut self, session: &str, _sql: &str) -> Result<Activity> {
        activity::of(self, session).await
    }

    async fn commit(&mut self) -> Result<(), CommitFailure> {
        self.batch("COMMIT").await.map_err(CommitFailure::Unknown)
    }

    async fn rollback(&mut self) -> bool {
        self.feeder = None;
        let reset = format!("SET SESSION wait_timeout = {IDLE_SECONDS}, foreign_key_checks = 1");
        self.batch(&format!("ROLLBACK; DO release_all_locks(); {reset}")).await.is_ok()
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        Ok(self.defaults.clone())
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        catalog::describe(self, relation).await
    }

    async fn replacement(&mut self, relation: &Relation, copy: &Relation) -> Result<Replacement> {
        let role = self.monitor.role.clone();
        replacement::read(self, relation, copy, &role).await
    }

    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        Ok(types::in_catalog(&name.to_ascii_lowercase(), ""))
    }

    async fn retry_claim(&mut self, key: u64) -> Result<Claim> {
        let name = lock_name(key);
        let is_working = format!(
            "SELECT 1 FROM information_schema.processlist WHERE id = is_used_lock({name}) AND command <> 'Sleep'"
        );
        Ok(match self.one(format!("SELECT get_lock({name}, 0)").into()).await?.count() {
            1 => Claim::Taken,
            _ if self.one(is_working.into()).await?.rows.is_empty() => Claim::Idle,
            _ => Claim::Working,
        })
    }

    async fn publish(&mut self, attempt: u64) -> Result<()> {
        self.batch(&format!("DO get_lock({}, 60); COMMIT; DO release_lock({SETUP_LOCK})", lock_name(attempt))).await
    }

    async fn is_abandoned(&mut self, attempt: u64) -> Result<bool> {
        Ok(self.one(format!("SELECT get_lock({}, 0)", lock_name(attempt)).into()).await?.count() == 1)
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        if bulk.requires_bulk_protocol && !self.allows_local_infile {
            return Err(Error::destination("`method` is `bulk`, and the server forbids LOAD DATA LOCAL")
                .with_hint("set its `local_infile` to ON, or set `method: auto`"));
        }
        let replies = self.run(before).await?;
        let bulk_copy = bulk.clone();
        let lines = match blocking_if_large(records.get_array_memory_size(), move || bulk::encode(&bulk_copy, &records))
            .await
        {
            Ok(lines) => lines,
            Err(error) => return self.end_feeder().await.and(Err(error)),
        };
        let mut feeder = match self.feeder.take() {
            Some(feeder) => feeder,
            None => {
                Feeder::start(self.take()?, Bulk { inserts: bulk.inserts || !self.allows_local_infile, ..bulk.clone() })
            }
        };
        let is_alive = feeder.push(&lines).await;
        self.feeder = Some(feeder);
        if is_alive { Ok(replies) } else { self.end_feeder().await.and(Err(Error::internal("rows were not sent"))) }
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        Ok((self.end_feeder().await?, self.run(after).await?))
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        self.batch("SET SESSION autocommit = 1").await?;
        let mut connection = self.take()?;
        let mut result = connection.query_iter(sql).await.map_err(|error| translate(&error))?;
        while !result.is_empty() {
            let columns = result.columns_ref().to_vec();
            if !columns.is_empty() {
                sink.columns(columns.iter().map(|column| column.name_str().into_owned()).collect())?;
            }
            while let Some(row) = result.next().await.map_err(|error| translate(&error))? {
                sink.row(values(row).zip(&columns).map(cell).collect())?;
            }
        }
        result.drop_result().await.map_err(|error| translate(&error))?;
        self.connection = Some(connection);
        Ok(())
    }
}

fn cell((value, column): (Value, &mysql_async::Column)) -> Cell {
    let is_number = types::described(column).is_some_and(|ty| ty.is_number());
    match value {
        Value::Integer(integer) => Cell::Number(integer.to_string()),
        // ZEROFILL pads a number with leading zeros, which is not a valid JSON number.
        Value::Text(text) if is_number && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok() => {
            Cell::Number(text)
        }
        Value::Text(text) => Cell::Text(text),
        Value::Bytes(bytes) => {
            let mut text = String::new();
            write_hex(&bytes, &mut text);
            Cell::Text(text)
        }
        _ => Cell::Null,
    }
}
