//! Makes the source of a model.

use ashore_core::model::{Caller, ColumnNames, Connection, DatabaseInput, DatabaseRows, Input, Method, Model, Target};
use ashore_core::modes::{is_windowed, keeps_repeats, key_columns, rejects, window_column};
use ashore_core::names::table_name;
use ashore_core::source::Source;
use ashore_core::system::{FILE_NAME, FILE_PATH};
use ashore_core::template::Template;
use ashore_core::{Error, Result};
use ashore_files::{FileSource, Usage};
use ashore_sql::catalog::Relation;
use ashore_sql::changes::Log;
use ashore_sql::source::{DbSource, Rows, Spec};
use ashore_store::is_remote;

use super::registry::{SourceSpec, connector, find};
use super::{pushdown_obstacle, server};
use crate::arrow::ArrowSource;
use crate::function::FunctionSource;
use crate::job::doubles_repeats;

/// Creates the model's source. `name` returns the SQL name for each `ref` in a query, and for `this` when given `None`.
pub fn source(
    model: &Model,
    name: &dyn Fn(Option<&str>) -> String,
    caller: Option<&Caller>,
) -> Result<Box<dyn Source>> {
    let naming = model.transform.naming();
    match &model.source {
        Input::Files(files) => {
            if !is_remote(&files.path)
                && !ashore_store::web::is_web(&files.path)
                && (files.path.contains("://") || connector(&files.path).has_path)
            {
                let message = "the source is a URL, and a path must be a file, a folder, a glob, `-`, on the web or in an object store";
                return Err(Error::usage(message)
                    .with_hint("to read a database, name a table (--source-table) or a query (--query)"));
            }
            let finds_repeats = doubles_repeats(model);
            let usage = Usage {
                tolerates: rejects(&model.target),
                finds_repeats,
                // With a watermark, the repeated rows of an extended file are identified exactly, so no check is
                // needed.
                finds_extended: finds_repeats && model.watermark.is_none(),
                finds_copies: !keeps_repeats(&model.target),
                has_name_column: model.transform.file_columns,
                has_name_key: key_columns(&model.target).iter().any(|key| [FILE_NAME, FILE_PATH].contains(&&**key)),
            };
            Ok(Box::new(FileSource::new(files.clone(), naming, usage)?))
        }
        Input::Arrow(input) => Ok(Box::new(ArrowSource::new(input.clone(), naming))),
        Input::Function(function) => Ok(Box::new(FunctionSource::new(function.clone(), caller.cloned(), naming))),
        Input::Database(input) => by_url(model, input, name),
        Input::Api(input) => ashore_api::rest_source(model, input, None),
        Input::Singer(input) => Ok(ashore_api::singer_source(model, input)),
        _ => Err(Error::internal("a source has no connector")),
    }
}

fn by_url(model: &Model, input: &DatabaseInput, name: &dyn Fn(Option<&str>) -> String) -> Result<Box<dyn Source>> {
    let mut query = None;
    match &input.rows {
        DatabaseRows::Table(_) => {}
        DatabaseRows::Location(_) if connector(&input.connection.url).is_lake => {}
        DatabaseRows::Location(_) => {
            return Err(Error::usage("only a table of a lake has a `location`")
                .with_hint("give the source a connection such as `delta:.` or `iceberg:.`"));
        }
        DatabaseRows::Query(sql) => query = Some(Template::parse(sql)?.with_names(name)),
        // Only a server can list its tables.
        _ => drop(server(&input.connection, "")?),
    }
    if input.changes {
        log(model)?;
    }
    let connector = connector(&input.connection.url);
    if input.applies_row_security && !connector.has_row_security {
        let message = "`row_security` has no effect on a source that is not Postgres or SQL Server";
        return Err(Error::usage(message).with_hint("remove it"));
    }
    if let (Some(_), Some(message)) = (input.chunk_rows, connector.refuses_chunks) {
        return Err(Error::usage(message).with_hint("remove it"));
    }
    find(&input.connection.url, "source", |connector| connector.source)?(SourceSpec { model, input, query })
}

fn rows(spec: &mut SourceSpec<'_>) -> Result<Rows> {
    match (spec.query.take(), &spec.input.rows) {
        (Some(query), _) => Ok(Rows::Query(query)),
        (None, DatabaseRows::Table(table)) => {
            table_name(table).map(|(schema, name)| Rows::Table(Relation { schema, name }))
        }
        // Nothing is read through a model that stands for many tables.
        (None, _) => Ok(Rows::Table(Relation::default())),
    }
}

#[cfg(feature = "parquet")]
pub(super) fn lake(mut spec: SourceSpec<'_>) -> Result<Box<dyn Source>> {
    use ashore_lake::LakeSource;
    let connection = &spec.input.connection;
    let naming = spec.model.transform.naming();
    if let DatabaseRows::Location(location) = &spec.input.rows {
        let source = LakeSource::at(connection, location, naming)?;
        let Model { name, target, .. } = spec.model;
        let name = target.name.as_ref().unwrap_or(name);
        if super::is_lake(&target.connection.url)
            && source.is_table(&target.connection, target.schema.as_deref(), name)?
        {
            return Err(
                Error::usage(format!("{name} is both the source and the target")).with_hint("name another table")
            );
        }
        return Ok(Box::new(source));
    }
    Ok(Box::new(match rows(&mut spec)? {
        Rows::Table(table) => LakeSource::of_table(connection, table.schema.as_deref(), &table.name, naming)?,
        Rows::Query(query) => LakeSource::of_query(connection, query, naming)?,
    }))
}

#[allow(dead_code, reason = "a build may have no database")]
pub(super) fn sql(spec: SourceSpec<'_>) -> Result<Box<dyn Source>> {
    Ok(Box::new(database_source(spec)?))
}

/// The source of a model that reads one table of a SQL database.
pub fn table_source(model: &Model) -> Result<DbSource> {
    let input = model.source.database().ok_or_else(|| Error::internal("a table has no database"))?;
    database_source(SourceSpec { model, input, query: None })
}

/// A table that a model has loaded, as a source whose columns have the table's own names.
pub fn loaded_table(connection: &Connection, schema: Option<&str>, name: &str) -> Result<Box<dyn Source>> {
    let parts = Vec::from_iter(schema.into_iter().chain([name]).map(|part| format!("\"{part}\"")));
    let mut input = DatabaseInput::new(connection.clone(), DatabaseRows::Table(parts.join(".")));
    // Row security is allowed here, since the destination refuses a load that hidden rows would make wrong.
    input.applies_row_security = connector(&connection.url).has_row_security;
    let mut model = Model::new(name, Input::Database(input), Target::new(connection.clone()));
    model.transform.column_names = ColumnNames::Preserve;
    model.target.method = Method::Bulk;
    source(&model, &|_| String::new(), None)
}

/// The log of the model's source. It does no I/O.
pub fn log(model: &Model) -> Result<Box<dyn Log>> {
    let server = model.source.database().and_then(|input| server(&input.connection, "ashore").ok());
    server.and_then(|server| server.log()).ok_or_else(|| {
        Error::usage("changes are read only from Postgres, MySQL and MariaDB")
            .with_hint("use `write_mode: mirror` without `changes`")
    })
}

fn database_source(mut spec: SourceSpec<'_>) -> Result<DbSource> {
    let SourceSpec { model, input, .. } = spec;
    let zone = model.windows.as_ref().and_then(|windows| windows.timezone.clone());
    let sourced = |name: &str| model.transform.name_before_rename(name).to_owned();
    let spec = Spec {
        hides_values: ashore_core::privacy::hides(&model.transform),
        rows: rows(&mut spec)?,
        style: model.transform.naming(),
        applies_row_security: input.applies_row_security,
        excluded_child_tables: input.excluded_child_tables.clone(),
        chunk_rows: input.chunk_rows.map(Into::into),
        keys: key_columns(&model.target).into_iter().map(sourced).collect(),
        watermark: model.watermark.iter().flat_map(|it| &it.columns).map(|name| sourced(name)).collect(),
        window_column: window_column(model).map(sourced),
        zone: (model.windows.is_some() || is_windowed(model)).then(|| zone.unwrap_or_else(|| "UTC".to_owned())),
        may_push_down: matches!(model.target.method, Method::Auto | Method::Pushdown)
            && pushdown_obstacle(model).is_none(),
        label: format!("ashore {}", model.name),
    };
    Ok(DbSource::new(server(&input.connection, &spec.label)?, spec))
}

/// Whether the model's source can be described without a server, and without consuming its rows.
pub fn is_local(model: &Model) -> bool {
    match &model.source {
        Input::Files(files) => FileSource::new(files.clone(), model.transform.naming(), Usage::default())
            .is_ok_and(|source| source.is_on_disk()),
        Input::Arrow(_) => true,
        _ => false,
    }
}
