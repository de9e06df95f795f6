//! The database's wire and catalog.

use arrow_array::RecordBatch;
use ashore_core::destination::{Cell, Defaults, RowSink};
use ashore_core::layout::TableColumn;
use ashore_core::types::StoredType;
use ashore_core::value::text::value_text;
use ashore_core::{Cause, Error, Result};
use ashore_sql::catalog::{LiveIndex, LiveTable, Part, Relation, Replacement};
use ashore_sql::dialect::Dialect;
use ashore_sql::driver::{Access, Bulk, CommitFailure, Database, Driver, each};
use ashore_sql::statement::{Reply, Row, Statement, Value};
use ashore_sql::syntax::Syntax;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::dialect::{PlainSql, described};

pub struct Plain(Config);

impl Plain {
    pub fn new(url: &str) -> Result<Self> {
        let config = url.replacen("plain:", "postgres:", 1).parse();
        config.map(Self).map_err(|_| Error::usage("the URL is not plain://USER:PASSWORD@HOST:PORT/DATABASE"))
    }
}

#[async_trait]
impl Database for Plain {
    fn dialect(&self) -> &'static dyn Dialect {
        &PlainSql
    }

    fn likely_defaults(&self) -> Defaults {
        Defaults::new(self.0.get_dbname().unwrap_or_default().to_owned(), Some("public".to_owned()))
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        let unreachable = |error| translate(error).because(Cause::Unreachable);
        let (client, connection) = self.0.connect(NoTls).await.map_err(unreachable)?;
        tokio::spawn(connection);
        client.batch_execute("SET timezone = 'UTC'").await.map_err(translate)?;
        Ok(Box::new(PlainDriver { client, defaults: self.likely_defaults(), taken: 0 }))
    }
}

/// The kind of an error decides whether the load is tried again, looks for a bad row, or fails.
fn translate(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return Error::transient(error.to_string()) };
    let message = format!("{} {}", refusal.message(), refusal.detail().unwrap_or_default());
    let code = refusal.code().code();
    match &code[..2] {
        _ if code == "23505" => Error::refusal(message).because(Cause::DuplicateKey),
        "22" | "23" => Error::refusal(message),
        "08" | "40" | "57" => Error::transient(message),
        _ => Error::destination(message),
    }
}

struct PlainDriver {
    client: Client,
    defaults: Defaults,
    taken: u64,
}

impl PlainDriver {
    async fn call(&self, sql: &str, values: Vec<(&(dyn ToSql + Sync), Type)>) -> Result<Reply> {
        let mut stream = Box::pin(self.client.query_typed_raw(sql, values).await.map_err(translate)?);
        let mut rows = Vec::new();
        while let Some(row) = stream.try_next().await.map_err(translate)? {
            let value = |at| {
                let narrow = || row.try_get::<_, i32>(at).or_else(|_| row.try_get::<_, bool>(at).map(i32::from));
                let integer = row.try_get(at).or_else(|_| narrow().map(i64::from));
                integer.map(Value::Integer).or_else(|_| row.try_get(at).map(Value::Text)).unwrap_or(Value::Null)
            };
            rows.push(Row((0..row.len()).map(value).collect()));
        }
        Ok(Reply { rows, affected: stream.rows_affected().unwrap_or(0) })
    }
}

#[async_trait]
impl Driver for PlainDriver {
    /// With one writer at a time, a transaction is its own claim.
    async fn begin(&mut self, access: Access) -> Result<()> {
        let sql = match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Access::Write => "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1)",
        };
        self.client.batch_execute(sql).await.map_err(translate)
    }

    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for statement in statements {
            let values = statement.values.iter().map(|value| match value {
                Value::Integer(integer) => Ok((integer as _, Type::INT8)),
                Value::Text(text) => Ok((text as _, Type::TEXT)),
                _ => Err(Error::internal("this dialect binds only integers and text")),
            });
            replies.push(self.call(&statement.sql, values.collect::<Result<_>>()?).await?);
        }
        Ok(replies)
    }

    /// `Unknown` is always safe: the ledger is then asked what became of the commit.
    async fn commit(&mut self) -> Result<(), CommitFailure> {
        self.client.batch_execute("COMMIT").await.map_err(|error| CommitFailure::Unknown(translate(error)))
    }

    async fn rollback(&mut self) -> bool {
        self.taken = 0;
        self.client.batch_execute("ROLLBACK").await.is_ok()
    }

    async fn defaults(&mut self) -> Result<Defaults> {
        Ok(self.defaults.clone())
    }

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>> {
        let queries = [
            "SELECT oid::text, relkind <> 'r' OR relhastriggers FROM pg_class WHERE oid = to_regclass($1)",
            "SELECT attname::text, format_type(atttypid, atttypmod), attnotnull, atthasdef FROM pg_attribute \
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            "SELECT json_agg(attname ORDER BY array_position(indkey, attnum))::text, indisunique, indisprimary \
             FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = to_regclass($1) \
             AND indpred IS NULL AND indexprs IS NULL GROUP BY indexrelid, 2, 3 ORDER BY indexrelid",
        ];
        let [table, columns, indexes] =
            each(self, queries.map(|sql| Statement::with_text(sql, [&*PlainSql.table(relation)]))).await?;
        let column = |row: &Row| {
            let plain = TableColumn::new(row.text(0), described(row.text(1)));
            TableColumn { nullable: !row.flag(2), defaulted: row.flag(3), ..plain }
        };
        let index = |row: &Row| LiveIndex { columns: row.names(0), unique: row.flag(1), primary: row.flag(2) };
        Ok(table.rows.first().map(|table| LiveTable {
            identity: table.text(0),
            columns: columns.rows.iter().map(column).collect(),
            indexes: indexes.rows.iter().map(index).collect(),
            refuses_loads: table.flag(1).then_some("it is no plain table, or has triggers or foreign keys"),
            may_index: true,
            may_key: true,
            ..LiveTable::default()
        }))
    }

    /// The new table has the old one's name from the start, so a copy of its shape is kept while that is dropped.
    async fn replacement(&mut self, relation: &Relation, _copy: &Relation) -> Result<Replacement> {
        let table = PlainSql.table(relation);
        let grants = Statement::with_text(
            "SELECT 'its grants' FROM pg_class WHERE oid = to_regclass($1) AND relacl IS NOT NULL",
            [&*table],
        );
        let indexes = Statement::with_text(
            "SELECT coalesce('ALTER TABLE ' || $1 || ' ADD CONSTRAINT ' || quote_ident(conname) || ' ' || \
             pg_get_constraintdef(c.oid), pg_get_indexdef(indexrelid)), relname::text, indisunique, indisprimary, \
             (SELECT json_agg(attname ORDER BY array_position(indkey, attnum))::text FROM pg_attribute \
             WHERE attrelid = indrelid AND attnum = ANY (indkey)) \
             FROM pg_index JOIN pg_class i ON i.oid = indexrelid LEFT JOIN pg_constraint c ON conindid = indexrelid \
             WHERE indrelid = to_regclass($1)",
            [&*table],
        );
        let indexes = self.one(indexes).await?.rows;
        let mut create = vec![format!("CREATE TABLE {table} (LIKE pg_temp.shape INCLUDING ALL EXCLUDING INDEXES)")];
        create.extend(indexes.iter().map(|row| row.text(0)));
        let part = |row: &Row| {
            let index = LiveIndex { columns: row.names(4), unique: row.flag(2), primary: row.flag(3) };
            Part::of_index(&row.text(1), index, Some(row.text(0)), &[])
        };
        Ok(Replacement {
            parts: indexes.iter().map(part).collect(),
            uncopied: self.one(grants).await?.rows.iter().map(|row| row.text(0)).collect(),
            before_drop: vec![format!("CREATE TEMPORARY TABLE shape (LIKE {table} INCLUDING ALL) ON COMMIT DROP")],
            create,
            ..Replacement::default()
        })
    }

    async fn native_type(&mut self, name: &str) -> Result<StoredType> {
        Ok(described(name.to_owned()))
    }

    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>> {
        let replies = self.run(before).await?;
        let so_far = std::mem::take(&mut self.taken);
        let records = ashore_sql::values::portable(&records)?;
        let texts = |array| Vec::from_iter((0..records.num_rows()).map(|row| value_text(array, row)));
        let columns: Vec<_> = records.columns().iter().map(texts).collect();
        let values = columns.iter().map(|texts| (texts as _, Type::TEXT_ARRAY)).collect();
        self.taken = so_far + self.call(&PlainSql.bulk_text(bulk), values).await?.affected;
        Ok(replies)
    }

    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)> {
        Ok((std::mem::take(&mut self.taken), self.run(after).await?))
    }

    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        for message in self.client.simple_query(sql).await.map_err(translate)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    sink.columns(columns.iter().map(|it| it.name().into()).collect())?
                }
                SimpleQueryMessage::Row(row) => {
                    sink.row(
                        (0..row.len()).map(|at| row.get(at).map_or(Cell::Null, |it| Cell::Text(it.into()))).collect(),
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
