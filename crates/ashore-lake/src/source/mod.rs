//! A lake's table, or a query over its tables, as a source. A load reads one version of each.

mod groups;
mod query;
mod table;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Field;
use ashore_core::model::Connection;
use ashore_core::names::{Naming, clean, listed, shown};
use ashore_core::source::*;
use ashore_core::template::Template;
use ashore_core::types::ColumnType;
use ashore_core::value::text::value_text;
use ashore_core::window::Axis;
use ashore_core::{Error, ErrorKind, Result, blocking};
use ashore_store::Folder;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::lake::Lake;
use crate::query::{Engine, MEMORY, quote, quoted, rows};
use crate::table::{FoundBy, Name};

const SOURCE: &str = "source";

#[derive(Clone)]
enum Rows {
    Table(Name),
    /// A query whose table names have been filled in.
    Query(Template),
}

#[derive(Clone)]
pub struct LakeSource {
    lake: Arc<Lake>,
    rows: Rows,
    naming: Naming,
}

/// A column as the source spells it, with its type if it has one.
type Column = (String, Option<ColumnType>);
type Records = BoxStream<'static, Result<RecordBatch>>;

impl LakeSource {
    pub fn of_table(connection: &Connection, schema: Option<&str>, name: &str, naming: Naming) -> Result<Self> {
        let lake = Arc::new(Lake::new(connection)?);
        Ok(Self { rows: Rows::Table(lake.name(schema, name)), lake, naming })
    }

    /// The table in the folder `location`, or in the URL's own folder if that is empty.
    pub fn at(connection: &Connection, location: &str, naming: Naming) -> Result<Self> {
        let lake = Arc::new(Lake::new(connection)?);
        let folder =
            if location.is_empty() { lake.base.clone() } else { Folder::new(location, connection.base.as_deref())? };
        let name = Name { schema: String::new(), table: String::new(), folder, found_by: FoundBy::SourceLocation };
        Ok(Self { rows: Rows::Table(name), lake, naming })
    }

    /// Whether this source reads the table that `connection` has under this name.
    pub fn is_table(&self, connection: &Connection, schema: Option<&str>, name: &str) -> Result<bool> {
        let real = |folder: &Folder| folder.on_disk("").and_then(|path| path.canonicalize().ok());
        let other = Lake::new(connection)?.name(schema, name).folder;
        let Rows::Table(Name { folder, .. }) = &self.rows else { return Ok(false) };
        Ok(*folder == other || real(folder).is_some_and(|path| Some(path) == real(&other)))
    }

    pub fn of_query(connection: &Connection, query: Template, naming: Naming) -> Result<Self> {
        Ok(Self { lake: Arc::new(Lake::new(connection)?), rows: Rows::Query(query), naming })
    }

    fn title(&self) -> String {
        match &self.rows {
            Rows::Table(Name { found_by: FoundBy::SourceLocation, .. }) => "the source table".to_owned(),
            Rows::Table(name) => format!("the source table {}.{}", name.schema, name.table),
            Rows::Query(_) => "the source query".to_owned(),
        }
    }

    /// Turns an error into a source error, since the rest of the crate reports its errors as a destination's.
    fn failed(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Destination | ErrorKind::BadRow => error.with_kind(ErrorKind::Source).context(self.title()),
            _ => error,
        }
    }

    fn find<'c>(&self, columns: &'c [Column], name: &str) -> Result<&'c Column> {
        columns.iter().find(|(own, _)| clean(own, self.naming) == clean(name, self.naming)).ok_or_else(|| {
            Error::input(format!("{} has no column {}", self.title(), shown(name)))
                .with_hint(format!("it has {}", listed(columns.iter().map(|(name, _)| name))))
        })
    }

    async fn columns(&self, filter: &Filter) -> Result<Vec<Column>> {
        let this = self.clone();
        let columns = match self.rows.clone() {
            Rows::Table(name) => blocking(move || Ok(table::open(&this.lake, &name)?.1)).await,
            Rows::Query(query) => self.query_columns(&self.engine()?, &query, filter).await,
        };
        columns.map_err(|error| self.failed(error))
    }

    fn engine(&self) -> Result<Engine> {
        Engine::new(self.lake.clone(), MEMORY)
    }

    /// An engine that knows the source's table as `SOURCE`, since a table that is given by its location has no name.
    async fn pinned_engine(&self) -> Result<Engine> {
        let engine = self.engine()?;
        let Rows::Table(name) = self.rows.clone() else { return Ok(engine) };
        let lake = self.lake.clone();
        blocking(move || {
            let table = table::open(&lake, &name)?.0.table;
            if let Some(found) = table.found() {
                engine.pin(&lake.name(None, SOURCE), found.table_spec.schema.clone(), table.files()?);
            }
            Ok(engine)
        })
        .await
    }
}

#[async_trait]
impl Source for LakeSource {
    async fn describe(&self, request: &ReadRequest, _depth: Depth) -> Result<Shape> {
        let mut shape = Shape::default();
        shape.add(&self.title(), true, self.naming, self.columns(&request.filter).await?)?;
        shape
            .columns
            .iter_mut()
            .for_each(|it| it.declared = it.ty.is_some_and(|ty| !matches!(ty, ColumnType::Text(_))));
        Ok(shape)
    }

    fn read(
        &self,
        request: &ReadRequest,
        _shape: &Shape,
        columns: &[Wanted],
        _label: &str,
    ) -> BoxStream<'static, Result<Item>> {
        let this = self.clone();
        let request = request.clone();
        let names = columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let open = async move {
            match this.rows.clone() {
                Rows::Table(name) => blocking(move || this.read_table(&name, &request, &names)).await,
                Rows::Query(query) => this.read_query(&query, &request, &names).await,
            }
        };
        let this = self.clone();
        let title = Arc::<str>::from(self.title());
        let mut count = 0;
        let item = move |records: RecordBatch| {
            let origin = Origin::Rows(title.clone(), count);
            count += records.num_rows() as u64;
            Item::Batch(Batch { records, origin, bytes: 0 })
        };
        stream::once(open).try_flatten().map_ok(item).map_err(move |error| this.failed(error)).boxed()
    }

    async fn column_stats(&self, name: &str, axis: Axis, counts: bool) -> Result<ColumnStats> {
        let from = match &self.rows {
            Rows::Table(_) if counts => quoted(None, SOURCE),
            Rows::Query(query) if counts && !query.has_bounds() => format!("(\n{}\n)", query.sql(|_| String::new())),
            _ => return Ok(ColumnStats::default()),
        };
        let (name, ty) = self.find(&self.columns(&Filter::All).await?, name)?.clone();
        let is_number = axis == Axis::Integer && ty.is_some_and(ColumnType::is_number);
        let ask = async |sql: String| {
            let first = async { rows(self.pinned_engine().await?.plan(&sql).await?)?.try_next().await };
            let answer = first.await.map_err(|error| self.failed(error))?;
            Ok::<_, Error>(answer.and_then(|it| value_text(it.column(0), 0)?.split('.').next()?.parse::<i64>().ok()))
        };
        // With `IS NULL` as a filter, the scan skips each file that is known to have no NULL.
        let nulls = ask(format!("SELECT count(*) FROM {from} WHERE {} IS NULL", quote(&name))).await?;
        let greatest = if is_number { ask(format!("SELECT max({}) FROM {from}", quote(&name))).await? } else { None };
        Ok(ColumnStats { nulls: nulls.unwrap_or(0).cast_unsigned(), greatest })
    }
}

/// The columns of a batch at these positions, all made nullable.
fn picked(all: &RecordBatch, places: &[usize]) -> Result<RecordBatch> {
    let column = |at: &usize| (Field::clone(all.schema_ref().field(*at)).with_nullable(true), all.column(*at).clone());
    ashore_core::batches::records(all.num_rows(), places.iter().map(column))
}
