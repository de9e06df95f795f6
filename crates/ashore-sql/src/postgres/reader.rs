//! Postgres as a source.

use std::pin::pin;

use ashore_core::names::shown;
use ashore_core::source::Native;
use ashore_core::types::ColumnType;
use ashore_core::{Error, Result};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::future::join3;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{FromSql, Type};

use super::catalog::{base_type, names};
use super::decode::Column;
use super::dialect::set_label;
use super::driver::{BEGIN_READ, PostgresDriver, bound, execute, translate};
use super::{PostgresDialect, types};
use crate::catalog::Relation;
use crate::dialect::Dialect;

use crate::source::{DbColumn, Outlet, Probe, Reader, SourceSyntax};
use crate::statement::{Reply, Statement, Value, joined};
use crate::syntax::Syntax;

/// Set in `DbColumn::wire` for a column that is not sent as its own type.
const CONVERTED: u32 = 1 << 31;

impl SourceSyntax for PostgresDialect {
    fn usual_moment(&self) -> ColumnType {
        ColumnType::TimestampTz(6)
    }

    fn null(&self, ty: ColumnType) -> String {
        format!("NULL::{}", types::widest(ty))
    }

    fn output(&self, value: String, column: &DbColumn) -> String {
        match (column.wire & CONVERTED != 0, column.ty) {
            (false, _) => value,
            (true, Some(ColumnType::Decimal { .. })) => format!("{value}::numeric"),
            // A cast to text is not always the type's own output, and IS NULL is true for a row of NULLs.
            (true, _) => format!("CASE WHEN num_nonnulls({value}) = 1 THEN concat({value}) END"),
        }
    }

    fn key_output(&self, value: String) -> String {
        format!("{value}::text")
    }
}

pub struct PostgresReader {
    driver: PostgresDriver,
    /// What starts the transaction. It is sent together with the first query.
    start: Option<Statement>,
}

impl PostgresReader {
    pub fn new(driver: PostgresDriver) -> Self {
        Self { driver, start: None }
    }

    /// The result of `work`, which is sent right after the start of the transaction if that is still to do.
    async fn started<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let client = &self.driver.client;
        let result = match &self.start {
            Some(settings) => {
                let (begun, set, result) =
                    join3(client.batch_execute(BEGIN_READ), execute(client, settings), work).await;
                begun.and(set).and(result)
            }
            None => work.await,
        };
        result.map_err(|error| translate(&error))
    }

    /// The modifier of each of these expressions' types. Asked for a type that it does not know, the driver would
    /// leave a named statement behind, so all of them must have built-in ones.
    async fn modifiers(&mut self, list: String, from: &str) -> Result<Vec<i32>> {
        let prepared = self.driver.client.prepare(&format!("SELECT {list} FROM {from}")).await;
        Ok(prepared.map_err(|error| translate(&error))?.columns().iter().map(|column| column.type_modifier()).collect())
    }
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_ty: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_ty: &Type) -> bool {
        true
    }
}

/// The rows that have not been sent on yet.
struct Pending<'a> {
    described: &'a [DbColumn],
    columns: Vec<Column>,
    rows: usize,
    bytes: usize,
}

impl<'a> Pending<'a> {
    fn new(described: &'a [DbColumn]) -> Self {
        let column = |column: &DbColumn| Column::new(column.wire & !CONVERTED, column.ty);
        Self { described, columns: described.iter().filter_map(column).collect(), rows: 0, bytes: 0 }
    }

    fn unreadable(&self, at: usize) -> Error {
        let name = self.described.get(at).map(|column| shown(&column.name)).unwrap_or_default();
        Error::bad_row(format!(
            "column {name} has a value that ashore cannot hold, such as a time after the year 294,246"
        ))
        .with_hint("read the column as text, through a query")
    }

    /// Takes one message of COPY data, which is one row.
    fn push_copied(&mut self, message: &[u8]) -> Result<()> {
        let rest = if message.starts_with(b"PGCOPY\n") { message.get(19..).unwrap_or_default() } else { message };
        let Some((_, mut rest)) = rest.split_first_chunk().filter(|(count, _)| **count != [0xff, 0xff]) else {
            return Ok(());
        };
        for at in 0..self.columns.len() {
            let pushed = rest.split_first_chunk().and_then(|(length, after)| {
                let length = usize::try_from(i32::from_be_bytes(*length)).ok();
                let (value, after) = after.split_at_checked(length.unwrap_or(0))?;
                rest = after;
                self.columns[at].push(length.map(|_| value))
            });
            pushed.ok_or_else(|| self.unreadable(at))?;
        }
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + message.len());
        Ok(())
    }

    fn push_row(&mut self, row: &tokio_postgres::Row) -> Result<()> {
        for at in 0..self.columns.len() {
            let value = row.try_get::<_, Option<Raw<'_>>>(at).ok();
            value.and_then(|value| self.columns[at].push(value.map(|raw| raw.0))).ok_or_else(|| self.unreadable(at))?;
        }
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.raw_size_bytes() + 2);
        Ok(())
    }

    async fn flush(&mut self, outlet: &mut Outlet) -> Result<()> {
        let Self { columns, rows, .. } = std::mem::replace(self, Self::new(self.described));
        let arrays =
            columns.into_iter().enumerate().map(|(at, column)| column.finish().ok_or_else(|| self.unreadable(at)));
        let arrays = arrays.collect::<Result<_>>()?;
        if rows == 0 { Ok(()) } else { outlet.send(rows, arrays, self.described).await }
    }

    /// Bytes say nothing of their type, so a column that was altered since it was described would be misread.
    fn check(&self, sent: &[tokio_postgres::Column]) -> Result<()> {
        let is_same = |(sent, column): (&tokio_postgres::Column, &DbColumn)| {
            sent.type_().oid() == column.wire & !CONVERTED
                && column.modifier.is_none_or(|modifier| modifier == sent.type_modifier())
        };
        match sent.iter().zip(self.described).all(is_same) {
            true => Ok(()),
            false => Err(Error::transient("the type of a column changed during the run")),
        }
    }
}

#[async_trait]
impl Reader for PostgresReader {
    async fn begin(&mut self, label: &str, zone: Option<&str>) -> Result<()> {
        // The types that are sent as text must be written so that any server reads them back the same.
        let settings =
            [("DateStyle", "ISO"), ("IntervalStyle", "postgres"), ("extra_float_digits", "3"), ("bytea_output", "hex")];
        self.start = Some(Statement::build(&PostgresDialect, |bind| {
            let settings = settings.into_iter().chain(zone.map(|zone| ("TimeZone", zone)));
            let settings =
                joined(settings, ", ", |(name, value)| format!("set_config('{name}', {}, true)", bind.text(value)));
            format!("SELECT {settings}, {}", set_label(&bind.text(label)))
        }));
        // Until `end`, a reader that is dropped cuts its connection, which stops the server's work.
        self.driver.busy = true;
        Ok(())
    }

    async fn end(&mut self) -> bool {
        let has_ended = self.start.take().is_some() || self.driver.client.batch_execute("COMMIT").await.is_ok();
        self.driver.busy = !has_ended;
        has_ended
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let (from, dialect) = (&probe.unbound, &PostgresDialect);
        let empty = format!("SELECT * FROM {from} LIMIT 0");
        let messages = self.started(self.driver.client.simple_query(&empty)).await?;
        self.start = None;
        let names = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::RowDescription(columns) => Some(columns.iter().map(|column| column.name().to_owned())),
            _ => None,
        });
        let names: Vec<_> = names.into_iter().flatten().collect();
        // Columns go by their places, since a query may give two the same name.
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
            let (stored, oid) = (types::described(row.text(0), row.text(1), row.flag(2)), row.count(3) as u32);
            let is_money = oid == Type::MONEY.oid();
            let wire = match Column::new(oid, None) {
                Some(_) => oid,
                None => CONVERTED | if is_money { Type::NUMERIC } else { Type::TEXT }.oid(),
            };
            let (ty, labels) =
                (Some(stored.ty), Some((row.text(4), row.names(5))).filter(|(name, _)| !name.is_empty()));
            let native = Native { product: dialect.traits().limits.product, stored, labels, verbatim: !is_money };
            DbColumn {
                name,
                ty,
                native: Some(native),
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

    /// COPY takes no bound values. A query that has some gets the same bytes as rows.
    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], outlet: &mut Outlet) -> Result<()> {
        let mut pending = Pending::new(columns);
        if select.values.is_empty() {
            // This also locks the tables, so that their types hold.
            let prepared = self.started(self.driver.client.prepare(&select.sql)).await?;
            self.start = None;
            pending.check(prepared.columns())?;
            let copy = self.driver.client.copy_out(&format!("COPY ({}) TO STDOUT (FORMAT binary)", select.sql)).await;
            let mut messages = pin!(copy.map_err(|error| translate(&error))?);
            while let Some(message) = messages.try_next().await.map_err(|error| translate(&error))? {
                pending.push_copied(&message)?;
                if pending.bytes >= Outlet::BATCH_BYTES {
                    pending.flush(outlet).await?;
                }
            }
        } else {
            let mut rows = pin!(self.started(self.driver.client.query_typed_raw(&select.sql, bound(select))).await?);
            self.start = None;
            while let Some(row) = rows.try_next().await.map_err(|error| translate(&error))? {
                if pending.rows == 0 {
                    pending.check(row.columns())?;
                }
                pending.push_row(&row)?;
                if pending.bytes >= Outlet::BATCH_BYTES {
                    pending.flush(outlet).await?;
                }
            }
        }
        pending.flush(outlet).await
    }
}
