//! SQL over a lake's tables, on DataFusion. It only reads.

mod catalog;
mod provider;

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Schema, SchemaRef};
use ashore_core::destination::{Cell, RowSink};
use ashore_core::names::shown;
use ashore_core::value::number::Number;
use ashore_core::value::text::{simplified, value_text};
use ashore_core::{Error, Result};
use ashore_store::{runtime, wait};
use catalog::Tables;
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::Stop;
use crate::lake::{DEFAULT_SCHEMA, Lake};
use crate::table::{DataFile, Name};
use crate::types::{is_uuid, uuid_field};

/// A query's memory limit where no run sets one. Sorts and aggregations spill beyond it, and a join that needs more
/// fails.
pub const MEMORY: usize = 1 << 30;
/// The most operators that one SQL text may have.
const OPERATORS: usize = 2500;

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quoted(schema: Option<&str>, name: &str) -> String {
    format!("{}.{}", quote(schema.unwrap_or(DEFAULT_SCHEMA)), quote(name))
}

/// The schema without field ids or other metadata, except for the UUID extension type.
pub fn plain(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| match is_uuid(field) {
        true => uuid_field(field.name(), field.is_nullable()),
        false => field.as_ref().clone().with_metadata(Default::default()),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn translate(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(inner) if let Some(own) = inner.downcast_ref::<Error>() => own.clone(),
        DataFusionError::SQL(error, _) => Error::destination(format!("syntax error: {error}")),
        DataFusionError::ResourcesExhausted(_) => Error::destination("the query needs more memory than it may take")
            .with_hint("raise --memory-limit, or put the smaller table first in a join"),
        root => Error::destination(root.message()),
    }
}

pub fn settings() -> SessionConfig {
    // One stream keeps the order of rows, and the memory low. A literal such as 1.10 is exact.
    let mut config =
        SessionConfig::new().with_target_partitions(1).with_default_catalog_and_schema("lake", DEFAULT_SCHEMA);
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    config.options_mut().execution.time_zone = Some("+00:00".to_owned());
    config
}

/// A query session, which sees one fixed version of each table.
#[derive(Clone)]
pub struct Engine {
    context: SessionContext,
    tables: Arc<Tables>,
}

impl Engine {
    pub fn new(lake: Arc<Lake>, memory: usize) -> Result<Self> {
        let config = settings();
        let pool = Arc::new(FairSpillPool::new(memory.max(64 << 20)));
        let environment = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().map_err(translate)?;
        let context = SessionContext::new_with_config_rt(config, environment);
        let tables = Arc::new(Tables::new(lake));
        context.register_catalog("lake", Arc::new(catalog::Catalog(tables.clone())));
        Ok(Self { context, tables })
    }

    /// Makes the session read the table `name` as these files.
    pub fn pin(&self, name: &Name, schema: SchemaRef, files: Vec<DataFile>) {
        self.tables.pin(name, schema, files);
    }

    /// Plans a read-only query. Planning runs in its own task, since a deeply nested query needs more stack than the
    /// caller's thread has to spare.
    pub async fn plan(&self, sql: &str) -> Result<DataFrame> {
        let context = self.context.clone();
        let sql = sql.to_owned();
        let options = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        let plan = async move {
            check_operator_count(&sql)?;
            let mut state = context.state();
            // No timestamp column holds the nanoseconds of `now()`.
            if let Some(now) = &mut state.execution_props_mut().query_execution_start_time {
                *now -= Duration::from_nanos((now.timestamp_subsec_nanos() % 1000).into());
            }
            let plan = state.create_logical_plan(&sql).await.map_err(translate)?;
            options.verify_plan(&plan).map_err(|_| {
                Error::destination("SQL on a lake can only read, so this syntax is refused")
                    .with_hint("change a table through a model, or with the format's own tools")
            })?;
            Ok(DataFrame::new(state, plan))
        };
        runtime()?.spawn(plan).await.map_err(|error| Error::internal(error.to_string()))?
    }

    /// The values of the first row as text, if there is a row. It blocks.
    pub fn first_row(&self, sql: &str, stop: &Stop) -> Result<Option<String>> {
        wait(async {
            let mut batches = rows(self.plan(sql).await?.limit(0, Some(1)).map_err(translate)?)?;
            loop {
                match tokio::time::timeout(Duration::from_millis(50), batches.try_next()).await {
                    Err(_) => stop.check()?,
                    Ok(records) => {
                        let values = |records: RecordBatch| {
                            let values = records.columns().iter().take(20).map(|array| value_text(array, 0));
                            values
                                .map(|it| it.map_or("NULL".to_owned(), |text| shown(&text)))
                                .collect::<Vec<_>>()
                                .join(", ")
                        };
                        return Ok(records?.map(values));
                    }
                }
            }
        })
    }

    pub async fn print(&self, sql: &[String], sink: &mut dyn RowSink) -> Result<()> {
        for statement in sql.iter().map(|sql| split(sql)).collect::<Result<Vec<_>>>()?.concat() {
            let frame = self.plan(&statement).await?;
            sink.columns(frame.schema().fields().iter().map(|field| field.name().clone()).collect())?;
            let mut batches = rows(frame)?;
            while let Some(records) = batches.try_next().await? {
                let columns = records.columns().iter().zip(records.schema_ref().fields());
                let mut columns = columns
                    .map(|(array, field)| Ok(cells(array, is_uuid(field))?.into_iter()))
                    .collect::<Result<Vec<_>>>()?;
                (0..records.num_rows())
                    .try_for_each(|_| sink.row(columns.iter_mut().filter_map(Iterator::next).collect()))?;
            }
        }
        Ok(())
    }
}

/// Fails if the SQL has too many operators. A chain of operators parses into a tree as deep as the chain is long, and a
/// stack overflow would abort the process.
pub fn check_operator_count(sql: &str) -> Result<()> {
    let is_operator = |token: &&Token| match token {
        Token::Word(word) => {
            ["and", "or", "union", "except", "intersect", "join", "is", "in", "like", "ilike", "between", "at"]
                .iter()
                .any(|it| word.value.eq_ignore_ascii_case(it))
        }
        Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) => false,
        token => !matches!(token, Token::Comma | Token::Period | Token::LParen | Token::RParen),
    };
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    match tokens.iter().filter(is_operator).count() {
        count if count > OPERATORS => {
            Err(Error::destination(format!("the query has {count} operators, and may have {OPERATORS}"))
                .with_hint("write a long chain of OR as IN (...), or join a table of the values"))
        }
        _ => Ok(()),
    }
}

fn split(sql: &str) -> Result<Vec<String>> {
    check_operator_count(sql)?;
    let statements = DFParser::parse_sql(sql).map_err(translate)?;
    Ok(if statements.len() == 1 { vec![sql.to_owned()] } else { statements.iter().map(ToString::to_string).collect() })
}

/// Runs a query on other threads than the caller's, for as long as its rows are wanted. No batch is empty.
pub fn rows(frame: DataFrame) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let run = async move {
        let mut batches = frame.execute_stream().await.map_err(translate)?;
        while let Some(records) = batches.try_next().await.map_err(translate)? {
            if records.num_rows() > 0 && sender.send(Ok(records)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let task = tokio_util::task::AbortOnDropHandle::new(runtime()?.spawn(run));
    // The task's error ends the stream, so a query that stops early is never mistaken for one that finished.
    let end = async { task.await.unwrap_or_else(|error| Err(Error::internal(error.to_string()))).err().map(Err) };
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context))
        .chain(stream::once(end).filter_map(async |end| end))
        .boxed())
}

fn cells(array: &arrow_array::ArrayRef, is_uuid: bool) -> Result<Vec<Cell>> {
    let array = match is_uuid {
        true => crate::convert::converted(array, &arrow_schema::Field::new("", DataType::Utf8, true))?,
        false => simplified(array)?,
    };
    let other = ArrayFormatter::try_new(&array, &FormatOptions::new()).ok();
    let cell = |row| match value_text(&array, row).or_else(|| Some(other.as_ref()?.value(row).to_string())) {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => Cell::Null,
        Some(text) if *array.data_type() == DataType::Boolean => Cell::Boolean(text == "true"),
        Some(text) if array.data_type().is_numeric() && Number::parse(&text).is_some() => Cell::Number(text),
        text => text.map_or(Cell::Null, Cell::Text),
    };
    Ok((0..array.len()).map(cell).collect())
}
