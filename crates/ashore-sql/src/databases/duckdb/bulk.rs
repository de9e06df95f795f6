//! Writes Arrow batches to a table, a row group at a time. The next group is gathered while DuckDB takes the previous
//! one.

use std::sync::Arc;

use adbc_core::options::{IngestMode, OptionStatement};
use adbc_core::{Connection, Optionable, Statement as _};
use adbc_driver_manager::ManagedConnection;
use arrow_array::{RecordBatch, RecordBatchIterator};
use ashore_core::{Error, Result};
use futures_util::future::BoxFuture;

use super::session::Session;
use super::{DuckDbDialect, catalog, types};
use crate::databases::adbc::wire::{self, translate};
use crate::driver::{Bulk, Driver, each};
use crate::statement::joined;
use crate::syntax::Syntax;
use crate::values::portable;

const GROUP_ROWS: usize = 122_880;
const GROUP_BYTES: usize = 16 << 20;
const PASSAGE: &str = "_ashore_rows";

/// The INSERT that moves rows from the temporary table to the target.
pub fn insert(bulk: &Bulk) -> String {
    let names = joined(&bulk.columns, ", ", |column| DuckDbDialect.quote(&column.name));
    format!("INSERT INTO {} ({names}) SELECT * FROM temp.{PASSAGE}", bulk.table)
}

pub struct Ingest {
    bulk: Arc<Bulk>,
    /// Whether the rows are ingested straight into the table. An ADBC ingest fills all of a table's columns by
    /// position, and does not report a broken constraint. Where that matters, the rows go through a temporary table and
    /// an INSERT.
    is_direct: bool,
    held: Vec<RecordBatch>,
    running: Option<BoxFuture<'static, Result<()>>>,
    rows: u64,
}

impl Ingest {
    pub async fn new(driver: &mut dyn Driver, bulk: &Bulk) -> Result<Self> {
        let rules = "SELECT 1 FROM (SELECT database_name, schema_name, table_name FROM duckdb_indexes() UNION ALL \
                     SELECT database_name, schema_name, table_name FROM duckdb_constraints() WHERE constraint_type <> 'NOT NULL')";
        let finds = [catalog::columns(&bulk.relation), catalog::about(&bulk.relation, rules, "table_name", "1")];
        let [columns, rules] = each(driver, finds).await?;
        let is_whole = columns.rows.iter().map(|row| row.text(0)).eq(bulk.columns.iter().map(|it| it.name.clone()));
        let is_plain = bulk.columns.iter().all(|it| types::stored(it.stored.ty).native == it.stored.base);
        let is_direct = is_whole && is_plain && rules.rows.is_empty() && !bulk.inserts;
        Ok(Self { bulk: Arc::new(bulk.clone()), is_direct, held: Vec::new(), running: None, rows: 0 })
    }

    pub async fn push(&mut self, session: &Session, records: &RecordBatch) -> Result<()> {
        let records = portable(records)?;
        let (rows, bytes) =
            self.held.iter().fold((0, 0), |sum, it| (sum.0 + it.num_rows(), sum.1 + it.get_array_memory_size()));
        // A decimal may come as text in one batch, and as a number in the next.
        if rows >= GROUP_ROWS
            || bytes >= GROUP_BYTES
            || self.held.last().is_some_and(|it| it.schema() != records.schema())
        {
            self.flush(session).await?;
        }
        self.rows += records.num_rows() as u64;
        self.held.push(records);
        Ok(())
    }

    async fn flush(&mut self, session: &Session) -> Result<()> {
        if let Some(running) = self.running.take() {
            running.await?;
        }
        let bulk = self.bulk.clone();
        let is_direct = self.is_direct;
        let batches = std::mem::take(&mut self.held);
        let work = move |connection: &mut ManagedConnection| append(connection, &bulk, is_direct, batches);
        self.running = Some(Box::pin(session.start(work)));
        Ok(())
    }

    pub async fn end(mut self, session: &Session) -> Result<u64> {
        self.flush(session).await?;
        if let Some(running) = self.running {
            running.await?;
        }
        Ok(self.rows)
    }

    /// Waits for the rows that are still being written, so that they do not arrive after a rollback.
    pub async fn abandon(self) {
        if let Some(running) = self.running {
            let _ = running.await;
        }
    }
}

fn append(connection: &mut ManagedConnection, bulk: &Bulk, is_direct: bool, batches: Vec<RecordBatch>) -> Result<()> {
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
    let options = match is_direct {
        true => [
            (OptionStatement::TargetDbSchema, bulk.relation.schema.as_deref().unwrap_or("main").into()),
            (OptionStatement::TargetTable, bulk.relation.name.as_str().into()),
            (OptionStatement::IngestMode, IngestMode::Append.into()),
        ],
        false => [
            (OptionStatement::Temporary, "true".into()),
            (OptionStatement::TargetTable, PASSAGE.into()),
            (OptionStatement::IngestMode, IngestMode::Create.into()),
        ],
    };
    let sent = batches.iter().map(|it| it.num_rows() as u64).sum::<u64>();
    let table = &bulk.table;
    let count = |connection: &mut ManagedConnection, sql: String| {
        Ok::<_, Error>(wire::rows(connection, &sql.into())?.first().map_or(0, |row| row.count(0)))
    };
    let before = if is_direct { count(connection, format!("SELECT count(*) FROM {table}"))? } else { 0 };
    let mut statement = connection.new_statement().map_err(translate)?;
    options.into_iter().try_for_each(|(key, value)| statement.set_option(key, value)).map_err(translate)?;
    statement
        .bind_stream(Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)))
        .map_err(translate)?;
    statement.execute_update().map_err(translate)?;
    // An ingest that fails on its last rows reports success, so the rows are counted.
    let after = count(connection, if is_direct { format!("SELECT count(*) FROM {table}") } else { insert(bulk) })?;
    if after != before + sent {
        return Err(Error::destination(format!(
            "{} took {} of {sent} rows",
            bulk.relation.name,
            after.saturating_sub(before)
        )));
    }
    if !is_direct {
        count(connection, format!("DROP TABLE temp.{PASSAGE}"))?;
    }
    Ok(())
}
