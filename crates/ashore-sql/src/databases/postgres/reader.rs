//! Postgres as a source.

use std::pin::pin;
use std::time::Duration;

use ashore_core::source::OpenTransactions;
use ashore_core::state::Transactions;
use ashore_core::types::{ColumnType, Native};
use ashore_core::{Cause, Error, Result};
use async_trait::async_trait;
use futures_util::future::try_join3;
use futures_util::future::{join, try_join};
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use super::catalog::{base_type, names};
use super::decode::Column;
use super::dialect::set_label;
use super::driver::{BEGIN_READ, PostgresDriver, begin, note_backend};
use super::pending::{CONVERTED, Pending};
use super::wire::{bound, execute, translate};
use super::{PostgresDialect, types};
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::source::Split;
use crate::source::{BatchSink, DbColumn, Probe, Reader, SourceSyntax};
use crate::statement::{Reply, Statement, Value, joined};
use crate::syntax::Syntax;
use crate::wait::Monitor;

impl SourceSyntax for PostgresDialect {
    fn default_bound_type(&self) -> ColumnType {
        ColumnType::TimestampTz(6)
    }

    /// Uses the server's start time, since a cloned server has the same system identifier as its original.
    fn instance(&self) -> Option<&'static str> {
        Some("SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_database())")
    }

    fn lists_transactions(&self) -> bool {
        true
    }

    fn null(&self, ty: ColumnType) -> String {
        format!("NULL::{}", types::widest(ty))
    }

    fn output(&self, value: String, column: &DbColumn) -> String {
        match (column.wire & CONVERTED != 0, column.ty) {
            (false, _) => value,
            (true, Some(ColumnType::Decimal { .. })) => format!("{value}::numeric"),
            // A cast to text is not always the type's own output form, hence `concat`. IS NULL is true for a composite
            // value whose fields are all NULL, hence `num_nonnulls`.
            (true, _) => format!("CASE WHEN num_nonnulls({value}) = 1 THEN concat({value}) END"),
        }
    }

    fn key_output(&self, value: String) -> String {
        format!("{value}::text")
    }
}

pub struct PostgresReader {
    driver: PostgresDriver,
    /// The settings of a transaction that has not been started yet. Its BEGIN and these are sent with the first query.
    start: Option<Statement>,
    /// How long BEGIN may go unanswered. A server answers it at once, so any wait is for a pooler's connection.
    begin_timeout: Duration,
    refuses_hidden_rows: bool,
}

impl PostgresReader {
    pub fn new(driver: PostgresDriver) -> Self {
        Self { driver, start: None, begin_timeout: Duration::MAX, refuses_hidden_rows: true }
    }

    /// Runs `work`. If the transaction has not been started yet, its BEGIN and settings are pipelined before `work`.
    async fn started<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let client = &self.driver.client;
        let result = match &self.start {
            Some(settings) => {
                let pool_exhausted =
                    |_| Error::transient("the pooler has no connection to spare").because(Cause::PoolExhausted);
                let begin = async {
                    let messages = client.simple_query(&begin(BEGIN_READ)).await?;
                    Ok(note_backend(&self.driver.session, &messages))
                };
                let begin = tokio::time::timeout(self.begin_timeout, begin);
                let rest = join(execute(client, settings), work).map(Ok);
                let (begun, (set, result)) = try_join(begin, rest).await.map_err(pool_exhausted)?;
                begun.and(set).and(result)
            }
            None => work.await,
        };
        result.map_err(|error| translate(&error))
    }

    async fn copy(&self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let mut pending = Pending::new(columns);
        let copy = self.driver.client.copy_out(&format!("COPY ({}) TO STDOUT (FORMAT binary)", select.sql)).await;
        let mut messages = pin!(copy.map_err(|error| translate(&error))?);
        while let Some(message) = messages.try_next().await.map_err(|error| translate(&error))? {
            pending.push_copied(&message)?;
            if pending.bytes >= BatchSink::BATCH_BYTES {
                pending.flush(sink).await?;
            }
        }
        pending.flush(sink).await
    }

    /// Fails if a column's type has changed, and locks the tables so that no type changes afterwards. This must finish
    /// before the rows are requested. Otherwise the driver's lookup of an unknown type would queue behind the rows, and
    /// wait for ever.
    async fn check(&self, select: &Statement, columns: &[DbColumn]) -> Result<()> {
        let types: Vec<_> = bound(select).into_iter().map(|(_, ty)| ty).collect();
        Pending::new(columns)
            .check(self.started(self.driver.client.prepare_typed(&select.sql, &types)).await?.columns())
    }

    async fn rows(&self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let mut pending = Pending::new(columns);
        let rows = self.driver.client.query_typed_raw(&select.sql, bound(select)).await;
        let mut rows = pin!(rows.map_err(|error| translate(&error))?);
        while let Some(row) = rows.try_next().await.map_err(|error| translate(&error))? {
            pending.push_row(&row)?;
            if pending.bytes >= BatchSink::BATCH_BYTES {
                pending.flush(sink).await?;
            }
        }
        pending.flush(sink).await
    }

    /// Fails if a table that has been read was truncated, renamed or attached after the snapshot was taken, or gained
    /// or lost a child, or a view was replaced, as when the query has waited for such a transaction. Rows may then be
    /// missing or doubled.
    async fn check_tables(&self) -> Result<()> {
        // A rule or an inheritance has ended if its row's deletion is committed. The sum gives `xmax` its epoch. The
        // snapshot does not show a new inheritance, but it shows that the rows of the child's columns have ended.
        let sql = "SELECT 1 FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation \
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace \
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND pg_index_has_property(l.relation, 'index_scan') IS NULL \
AND (c.oid IS NULL OR c.relfilenode NOT IN (0, coalesce(pg_relation_filenode(l.relation), 0)) \
OR format('%I.%I', n.nspname, c.relname) <> (pg_identify_object(c.tableoid, c.oid, 0)).identity \
OR (NOT c.relispartition AND pg_partition_root(c.oid) <> c.oid) \
OR EXISTS (SELECT FROM (SELECT xmax AS ended FROM pg_rewrite WHERE ev_class = c.oid \
UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 \
UNION ALL SELECT xmax FROM pg_inherits WHERE inhparent = c.oid OR inhrelid = c.oid) r, \
txid_snapshot_xmax(txid_current_snapshot()) x \
WHERE txid_status(x + ((nullif(r.ended::text::bigint, 0) - x) << 32 >> 32)) = 'committed'))";
        match self.driver.client.query_typed(sql, &[]).await.map_err(|error| translate(&error))?[..] {
            [] => Ok(()),
            _ => Err(Error::transient("it was truncated or altered after the snapshot was taken")),
        }
    }

    /// The type modifier of each expression in `list`. All of them must have built-in types, since the driver leaves a
    /// named prepared statement behind when it looks up a type that it does not know.
    async fn modifiers(&mut self, list: String, from: &str) -> Result<Vec<i32>> {
        let prepared = self.driver.client.prepare(&format!("SELECT {list} FROM {from}")).await;
        Ok(prepared.map_err(|error| translate(&error))?.columns().iter().map(|column| column.type_modifier()).collect())
    }
}

#[async_trait]
impl Reader for PostgresReader {
    async fn begin(&mut self, label: &str, zone: Option<&str>) -> Result<()> {
        // Values that are read as text must be formatted so that any server parses them back unchanged.
        let settings =
            [("DateStyle", "ISO"), ("IntervalStyle", "postgres"), ("extra_float_digits", "3"), ("bytea_output", "hex")];
        self.start = Some(Statement::build(&PostgresDialect, |bind| {
            // With `row_security` off, the server refuses a query that a policy would filter.
            let policies = ("row_security", if self.refuses_hidden_rows { "off" } else { "on" });
            let settings = settings.into_iter().chain([policies]).chain(zone.map(|zone| ("TimeZone", zone)));
            let settings =
                joined(settings, ", ", |(name, value)| format!("set_config('{name}', {}, true)", bind.text(value)));
            format!("SELECT {settings}, {}", set_label(&bind.text(label)))
        }));
        // Until `end`, a reader that is dropped cuts its connection, which stops the server's work.
        self.driver.busy = true;
        self.begin_timeout = Duration::MAX;
        Ok(())
    }

    fn monitor(&self) -> Option<Monitor> {
        self.driver.monitor()
    }

    fn refuse_hidden_rows(&mut self, refuses: bool) {
        self.refuses_hidden_rows = refuses;
    }

    fn limit_wait(&mut self, begin_timeout: Duration) {
        self.begin_timeout = begin_timeout;
    }

    async fn share(&mut self) -> Result<()> {
        self.one("SELECT set_config('idle_in_transaction_session_timeout', '0', true)".into()).await?;
        self.one("SAVEPOINT shared".into()).await.map(drop)
    }

    /// Before version 14, a query for a range of pages reads them all.
    async fn split(&mut self, relation: &Relation) -> Result<Option<Split>> {
        let sql = "SELECT relpages::int8, current_setting('block_size')::int8, c.oid::int8 FROM pg_class c JOIN pg_am a ON a.oid = relam \
WHERE c.oid = to_regclass($1) AND relkind = 'r' AND NOT relhassubclass AND amname = 'heap' \
AND has_table_privilege(c.oid, 'SELECT') AND current_setting('enable_tidscan')::bool \
AND current_setting('server_version_num')::int >= 140000";
        let table = PostgresDialect.table(relation);
        let found = self.one(Statement::with_text(sql, [&*table])).await?.rows.pop().unwrap_or_default();
        let pages = found.count(0);
        let step = (Split::PART_BYTES / found.count(1).max(1)).max(1);
        if pages < step * Split::FEWEST_PARTS {
            return Ok(None);
        }
        // Otherwise this reader could queue behind an ALTER TABLE that waits for another, which waits for this one.
        self.one(format!("LOCK {table} IN ACCESS SHARE MODE").into()).await?;
        let snapshot = self.one("SELECT pg_export_snapshot()".into()).await?.rows.pop().unwrap_or_default().text(0);
        // The lock does not keep the table from getting a child.
        let start = |first: u64| format!("q.tableoid = {} AND q.ctid >= '({first},0)'::tid", found.count(2));
        // `relpages` is an estimate, so the last part has no end.
        let part = |first: u64| match first + step {
            end if end < pages => format!("{} AND q.ctid < '({end},0)'::tid", start(first)),
            _ => start(first),
        };
        Ok(Some(Split { snapshot, table, parts: (0..pages).step_by(step as usize).map(part).collect() }))
    }

    /// It must not wait for the lock. It would queue behind an ALTER TABLE that waits for the first reader.
    async fn join(&mut self, Split { snapshot, table, .. }: &Split) -> Result<()> {
        let snapshot = snapshot.replace('\'', "''");
        let start =
            format!("{BEGIN_READ}; SET TRANSACTION SNAPSHOT '{snapshot}'; LOCK {table} IN ACCESS SHARE MODE NOWAIT");
        let messages = self.driver.client.simple_query(&begin(&start)).await.map_err(|error| translate(&error))?;
        note_backend(&self.driver.session, &messages);
        let Some(settings) = self.start.take() else { return Err(Error::internal("the reader has not begun")) };
        self.one(settings).await.map(drop)
    }

    async fn release_locks(&mut self) -> Result<()> {
        self.one("ROLLBACK TO SAVEPOINT shared".into()).await.map(drop)
    }

    /// After TRUNCATE or a rewriting ALTER TABLE, an older snapshot sees no rows. The catalog's tables still show it
    /// the old files and partitions, while the functions give the current ones.
    async fn check_snapshot(&mut self, relation: &Relation) -> Result<()> {
        let sql = "WITH RECURSIVE h(id) AS (SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN h ON inhparent = id) \
SELECT 1 FROM h LEFT JOIN pg_class c ON c.oid = id WHERE c.oid IS NULL \
OR c.relfilenode NOT IN (0, coalesce(pg_relation_filenode(id), 0)) \
OR (c.relkind = 'p' AND id = to_regclass($1) \
AND ARRAY(SELECT id FROM h ORDER BY 1) <> ARRAY(SELECT relid::oid FROM pg_partition_tree(id) ORDER BY 1))";
        match self.one(Statement::with_text(sql, [&*PostgresDialect.table(relation)])).await?.rows[..] {
            [] => Ok(()),
            _ => Err(Error::transient("it was truncated or altered after the copy's snapshot was taken")),
        }
    }

    fn attributes(&self, relation: &Relation) -> Option<Statement> {
        let sql = "SELECT attname::text, concat(attrelid::int8, '.', attnum), attnotnull FROM pg_attribute \
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        Some(Statement::with_text(sql, [&*PostgresDialect.table(relation)]))
    }

    async fn end(&mut self) -> bool {
        let has_ended = !self.driver.busy
            || self.start.take().is_some()
            || self.driver.client.batch_execute("COMMIT").await.is_ok();
        self.driver.busy = !has_ended;
        has_ended
    }

    /// `pg_locks` shows every transaction's virtual id to any role, even before the transaction has written. ashore's
    /// own loads and reads are left out, or workers would wait for each other. So is autovacuum, which has no user.
    async fn open_transactions(&mut self) -> Result<OpenTransactions> {
        let sql = format!(
            "SELECT concat(l.pid, ' ', l.virtualxid) FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid \
             WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid() \
             AND a.datname = current_database() AND a.usesysid IS NOT NULL AND a.application_name NOT LIKE 'ashore %' \
             UNION ALL SELECT concat('{}', transaction) FROM pg_prepared_xacts WHERE database = current_database() \
             UNION ALL SELECT '' WHERE pg_is_in_recovery()",
            OpenTransactions::PREPARED
        );
        let ids: Transactions = self.one(sql.into()).await?.rows.iter().map(|row| row.text(0)).collect();
        // The empty id marks a standby, which does not see the primary's transactions.
        Ok(if ids.contains("") { OpenTransactions::Hidden } else { OpenTransactions::Listed(ids) })
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let from = &probe.unbound;
        let dialect = &PostgresDialect;
        let empty = format!("SELECT * FROM {from} LIMIT 0");
        let messages = self.started(self.driver.client.simple_query(&empty)).await?;
        self.start = None;
        let names = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::RowDescription(columns) => Some(columns.iter().map(|column| column.name().to_owned())),
            _ => None,
        });
        let names: Vec<_> = names.into_iter().flatten().collect();
        // Columns are referred to by position, since a query may give two of them the same name.
        let numbered = format!("({empty}) AS n({})", joined(0..names.len(), ", ", |at| format!("c{at}")));
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let oids = joined(0..names.len(), ", ", |at| format!("pg_typeof(c{at})::oid"));
        let oids = self
            .one(format!("SELECT ARRAY[{oids}]::text FROM (SELECT) AS one LEFT JOIN {numbered} ON true").into())
            .await?;
        let oids = oids.rows.first().map(|row| row.text(0)).unwrap_or_default();
        let is_built_in = |oid: &str| oid.parse().ok().and_then(Type::from_oid).is_some();
        let known = oids.trim_matches(['{', '}']).split(',').enumerate();
        let known = joined(known, ", ", |(at, oid)| if is_built_in(oid) { format!("c{at}") } else { "0".to_owned() });
        let modifiers = self.modifiers(known, &numbered).await?;

        let sql = format!(
            "SELECT format_type(u.oid, m), b.name, b.is_enum, b.oid::int8, e.typname::text, \
             (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid = e.oid), b.oid = u.oid \
             FROM unnest($1::oid[], $2::int[], ARRAY(SELECT json_array_elements_text($3::json))) WITH ORDINALITY u(oid, modifier, name, place), \
             LATERAL coalesce((SELECT atttypmod FROM pg_attribute WHERE attrelid = to_regclass(nullif($4, '')) AND attname = u.name), u.modifier) m, {} \
             LEFT JOIN pg_type e ON e.typtype = 'e' AND b.oid IN (e.oid, e.typarray) ORDER BY place",
            base_type("u.oid", "m")
        );
        let table = probe.table.as_ref().map(|table| dialect.table(table)).unwrap_or_default();
        let values = [
            oids,
            format!("{{{}}}", joined(&modifiers, ",", ToString::to_string)),
            crate::ledger::to_json(&names),
            table,
        ];
        let described = self.one(Statement::with_text(sql, values.iter().map(String::as_str))).await?;
        let columns = names.into_iter().zip(described.rows).zip(modifiers).map(|((name, row), modifier)| {
            let stored = types::described(row.text(0), row.text(1), row.flag(2));
            let oid = row.count(3) as u32;
            let is_money = oid == Type::MONEY.oid();
            let wire = match Column::new(oid, None) {
                Some(_) => oid,
                None => CONVERTED | if is_money { Type::NUMERIC } else { Type::TEXT }.oid(),
            };
            let ty = Some(stored.ty);
            let labels = Some((row.text(4), row.names(5))).filter(|(name, _)| !name.is_empty());
            let native = Native { product: dialect.capabilities().limits.product, stored, labels, verbatim: !is_money };
            DbColumn {
                collation: None,
                name,
                ty,
                native: Some(native),
                is_key: false,
                id: None,
                is_required: None,
                wire,
                modifier: (wire == oid && row.flag(6)).then_some(modifier),
            }
        });
        Ok(columns.collect())
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let columns = names("i.indrelid", "(i.indkey::int2[])[0:i.indnkeyatts - 1]");
        let sql = format!("SELECT {columns} FROM pg_index i WHERE indrelid = to_regclass($1) AND indisprimary");
        let found = self.one(Statement::with_text(sql, [&*PostgresDialect.table(relation)])).await?;
        Ok(found.rows.first().map(|row| row.names(0)).unwrap_or_default())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        let reply = self.started(execute(&self.driver.client, &statement)).await;
        self.start = None;
        reply
    }

    async fn key(&mut self, statement: Statement) -> Result<Option<Vec<Value>>> {
        let row = self.one(statement).await?.rows.pop();
        Ok(row.map(|row| (0..row.0.len()).map(|at| Value::Untyped(Some(row.text(at)))).collect()))
    }

    /// COPY takes no bound values. A query that has some is read as ordinary rows, which have the same binary values.
    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        self.check(select, columns).await?;
        self.start = None;
        if select.values.is_empty() {
            self.copy(select, columns, sink).await?;
        } else {
            self.rows(select, columns, sink).await?;
        }
        self.check_tables().await
    }

    async fn stream_last(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        if select.values.is_empty() {
            return self.stream(select, columns, sink).await;
        }
        self.check(select, columns).await?;
        // The COMMIT is pipelined, and its reply comes after the last row. If reading the rows fails, it is not
        // awaited.
        let commit = async { Ok(self.driver.client.batch_execute("COMMIT").await.is_ok()) };
        let ((), (), has_ended) = try_join3(self.rows(select, columns, sink), self.check_tables(), commit).await?;
        self.start = None;
        self.driver.busy = !has_ended;
        Ok(())
    }
}
