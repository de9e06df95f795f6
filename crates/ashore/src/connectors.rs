//! Picks a connector by URL. A new database is one line here for each of its roles.

use std::sync::{Arc, PoisonError, RwLock};

use ashore_core::destination::Destination;
use ashore_core::model::{Caller, Connection, DatabaseRows, Input, Method, Model, Target};
use ashore_core::names::table_name;
use ashore_core::secret::redact;
use ashore_core::source::Source;
use ashore_core::template::Template;
use ashore_core::validate::{is_windowed, key_columns, rejects, shapes_rows, window_column};
use ashore_core::{Error, Result};
use ashore_files::{FileSource, Usage};
use ashore_sql::catalog::Relation;
use ashore_sql::source::{Address, DbSource, Rows, Server, Spec};
use ashore_store::is_remote;

use crate::arrow::ArrowSource;
use crate::function::FunctionSource;
use crate::job::doubles_repeats;

type Open = fn(&Connection) -> Result<Arc<dyn Destination>>;

const DESTINATIONS: &[(&[&str], Open)] = &[
    #[cfg(feature = "sqlite")]
    (&["sqlite"], |url| Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::sqlite::Sqlite::new(url)?)))),
    #[cfg(feature = "postgres")]
    (&["postgres", "postgresql"], |url| {
        Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::postgres::Postgres::new(url)?)))
    }),
    #[cfg(feature = "mysql")]
    (&["mysql", "mariadb"], |url| {
        Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::mysql::MySql::new(url, "ashore")?)))
    }),
    #[cfg(feature = "mssql")]
    (&["mssql"], |url| Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::mssql::MsSql::new(url, "ashore")?)))),
    #[cfg(feature = "duckdb")]
    (&["duckdb"], |url| Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::duckdb::DuckDb::new(url, true)?)))),
    #[cfg(feature = "parquet")]
    (LAKES, |url| Ok(Arc::new(ashore_lake::LakeDestination::new(url)?))),
];

static REGISTERED: RwLock<Vec<(String, Open)>> = RwLock::new(Vec::new());

/// Makes `open` the destination for the URLs that start with `scheme` and a colon, in this process.
///
/// `open` checks the URL and does no I/O. "Writing a destination" in the manual has the rest.
#[doc(hidden)]
pub fn register_destination(scheme: &str, open: fn(&Connection) -> Result<Arc<dyn Destination>>) {
    REGISTERED.write().unwrap_or_else(PoisonError::into_inner).push((scheme.to_ascii_lowercase(), open));
}

const LAKES: &[&str] = &["delta", "iceberg", "parquet"];

/// The schemes that a path follows, besides those.
const OF_FILES: &[&str] = &["sqlite", "duckdb", "adbc"];

/// Takes the connection, and the program's name to the server.
type OpenServer = fn(&Connection, &str) -> Result<Arc<dyn Server>>;

const SERVERS: &[(&[&str], OpenServer)] = &[
    #[cfg(feature = "sqlite")]
    (&["sqlite"], |url, _| Ok(Arc::new(ashore_sql::sqlite::Sqlite::new(url)?))),
    #[cfg(feature = "postgres")]
    (&["postgres", "postgresql"], |url, _| Ok(Arc::new(ashore_sql::postgres::Postgres::new(url)?))),
    #[cfg(feature = "mysql")]
    (&["mysql", "mariadb"], |url, label| Ok(Arc::new(ashore_sql::mysql::MySql::new(url, label)?))),
    #[cfg(feature = "duckdb")]
    (&["duckdb"], |url, _| Ok(Arc::new(ashore_sql::duckdb::DuckDb::new(url, false)?))),
    #[cfg(feature = "mssql")]
    (&["mssql"], |url, label| Ok(Arc::new(ashore_sql::mssql::MsSql::new(url, label)?))),
    #[cfg(feature = "adbc")]
    (&["adbc"], |url, _| Ok(Arc::new(ashore_sql::adbc::Adbc::new(url)?))),
];

fn scheme(url: &str) -> String {
    if ["server=", "data source=", "driver="].iter().any(|start| url.to_ascii_lowercase().starts_with(start)) {
        return "mssql".to_owned();
    }
    // SQLAlchemy has its own driver's name after a plus.
    let scheme = url.split_once(':').and_then(|(scheme, _)| scheme.split('+').next());
    scheme.unwrap_or_default().to_ascii_lowercase()
}

fn is_lake(url: &str) -> bool {
    LAKES.contains(&&*scheme(url))
}

pub fn has_row_security(connection: &Connection) -> bool {
    ["postgres", "postgresql", "mssql"].contains(&&*scheme(&connection.url))
}

pub fn is_sqlite(connection: &Connection) -> bool {
    scheme(&connection.url) == "sqlite"
}

fn pick<'a, T>(all: &'a [(&[&str], T)], connection: &Connection, role: &str) -> Result<&'a T> {
    let scheme = scheme(&connection.url);
    all.iter().find(|(schemes, _)| schemes.contains(&&*scheme)).map(|(_, open)| open).ok_or_else(|| {
        let own = all.iter().flat_map(|(schemes, _)| *schemes).filter(|scheme| !LAKES.contains(scheme));
        let known: Vec<_> = own
            .chain(LAKES.iter().filter(|_| cfg!(feature = "parquet")))
            .map(|scheme| format!("`{scheme}:`"))
            .collect();
        let known = known.join(", ");
        Error::usage(format!("the {role}'s URL must start with one of {known}"))
            .with_hint("write it like sqlite:warehouse.db, postgres://USER@HOST/DATABASE or delta:FOLDER")
    })
}

fn refuse_idle_keys(connection: &Connection) -> Result<()> {
    let (scheme, is_lake) = (scheme(&connection.url), is_lake(&connection.url));
    let has_no_locks = is_lake || scheme == "adbc";
    let keys = [
        ("ledger_schema", connection.ledger_schema.is_some() && has_no_locks),
        ("lock_timeout", connection.lock_timeout.is_some() && has_no_locks),
        ("read_timeout", connection.read_timeout.is_some() && (is_lake || ["sqlite", "duckdb"].contains(&&*scheme))),
    ];
    match keys.into_iter().find(|(_, is_idle)| *is_idle) {
        Some((key, _)) => {
            Err(Error::usage(format!("`{key}` has no effect on a `{scheme}:` URL")).with_hint("remove it"))
        }
        None if connection.ledger_schema.as_ref().is_some_and(|name| name.trim().is_empty()) => {
            Err(Error::usage("`ledger_schema` is empty").with_hint("name a schema, or leave it out"))
        }
        None => Ok(()),
    }
}

/// Checks the URL, and does not connect.
pub fn destination(connection: &Connection) -> Result<Arc<dyn Destination>> {
    refuse_idle_keys(connection)?;
    let (all, scheme) = (REGISTERED.read().unwrap_or_else(PoisonError::into_inner).clone(), scheme(&connection.url));
    match all.iter().rfind(|(own, _)| *own == scheme) {
        Some((_, open)) => open(connection),
        None => pick(DESTINATIONS, connection, "destination")?(connection),
    }
}

/// Checks the URL, and does not connect. `label` is the program's name to the server.
pub fn server(connection: &Connection, label: &str) -> Result<Arc<dyn Server>> {
    if is_lake(&connection.url) {
        return Err(Error::usage("the tables of a lake cannot be listed").with_hint("give each a model of its own"));
    }
    pick(SERVERS, connection, "source")?(connection, label)
}

/// Checks that the URL is one of a source or of a destination.
pub fn check(connection: &Connection) -> Result<()> {
    refuse_idle_keys(connection)?;
    destination(connection).map(drop).or_else(|_| pick(SERVERS, connection, "database")?(connection, "").map(drop))
}

pub fn same_database(a: &Connection, b: &Connection) -> bool {
    let folder =
        |connection: &Connection| std::path::absolute(connection.base.clone().unwrap_or_default().join(".")).ok();
    let has_path = match a.url.split_once(':') {
        Some((_, place)) if is_lake(&a.url) => !is_remote(place),
        _ => !a.url.contains("://") || OF_FILES.contains(&&*scheme(&a.url)),
    };
    a.url == b.url && (!has_path || folder(a) == folder(b))
}

/// Where a database or a lake is, without credentials. It does no I/O.
pub fn address(connection: &Connection) -> Option<Address> {
    match connection.url.split_once(':').filter(|_| is_lake(&connection.url)) {
        Some((_, place)) if place.contains("://") => Some(Address::Server(redact(&connection.url))),
        Some((_, place)) => {
            Some(Address::File(connection.base.clone().unwrap_or_default().join(place.split('?').next()?)))
        }
        None => server(connection, "").ok().map(|server| server.address()),
    }
}

/// See `Source::instance`.
pub async fn instance(connection: &Connection) -> Result<Option<String>> {
    let input = ashore_core::model::DatabaseInput::new(connection.clone(), DatabaseRows::Query("SELECT 1".to_owned()));
    let model = Model::new("", Input::Database(input), Target::new(connection.clone()));
    source(&model, &|_| String::new(), None)?.instance().await
}

/// Whether two URLs could lead to one database, by another host name or as another user.
pub fn may_be_same(a: &Connection, b: &Connection) -> bool {
    let name = |connection| destination(connection).ok().map(|it| it.likely_defaults());
    name(a).zip(name(b)).is_some_and(|(a, b)| a.catalog == b.catalog && a.schema == b.schema)
}

/// Whether reading the first could wait for a load into the second. SQL Server's readers wait for any writer, so there
/// a doubt is enough.
pub fn shares_locks(a: &Connection, b: &Connection) -> bool {
    same_database(a, b) || (scheme(&a.url) == "mssql" && may_be_same(a, b))
}

/// Why the model's rows cannot stay in the database, whatever their types.
pub fn pushdown_obstacle(model: &Model) -> Option<&'static str> {
    match &model.source {
        Input::Database(input) if !same_database(&input.connection, &model.target.connection) => {
            Some("source and target have different connections")
        }
        Input::Database(input) if is_lake(&input.connection.url) => Some("a lake has no server to run a query in"),
        Input::Database(input) if input.chunk_rows.is_some() => Some("the source is read in chunks"),
        Input::Database(_) if model.watermark.is_some() => Some("the watermark is taken from the rows as they pass"),
        Input::Database(_) if shapes_rows(model) => Some("the rows are transformed on their way"),
        Input::Database(_) if rejects(&model.target) => Some("bad rows are rejected on their way"),
        Input::Database(_) => None,
        _ => Some("the source is not a database"),
    }
}

fn is_database(path: &str) -> bool {
    !is_remote(path) && (path.contains("://") || OF_FILES.contains(&&*scheme(path)) || is_lake(path))
}

#[cfg(feature = "parquet")]
fn lake_source(
    input: &ashore_core::model::DatabaseInput,
    rows: Rows,
    naming: ashore_core::names::Naming,
) -> Result<Box<dyn Source>> {
    use ashore_lake::LakeSource;
    if input.chunk_rows.is_some() {
        return Err(
            Error::usage("`chunk_rows` has no effect on a lake, whose readers hold no lock").with_hint("remove it")
        );
    }
    Ok(Box::new(match rows {
        Rows::Table(table) => LakeSource::of_table(&input.connection, table.schema.as_deref(), &table.name, naming)?,
        Rows::Query(query) => LakeSource::of_query(&input.connection, query, naming)?,
    }))
}

/// `name` gives the SQL for each `ref` in a query, and for `this` as `None`.
pub fn source(
    model: &Model,
    name: &dyn Fn(Option<&str>) -> String,
    caller: Option<&Caller>,
) -> Result<Box<dyn Source>> {
    let style = model.transform.naming();
    match &model.source {
        Input::Files(files) if is_database(&files.path) => Err(Error::usage(
            "the source is a URL, and a path must be a file, a folder, a glob, `-` or in an object store",
        )
        .with_hint("to read a database or a lake, name a table (--source-table) or a query (--query)")),
        Input::Files(files) => {
            let (tolerates, has_name_column) = (rejects(&model.target), model.transform.file_columns);
            let finds_repeats = doubles_repeats(model);
            // A watermark finds the very rows.
            let finds_extended = finds_repeats && model.watermark.is_none();
            let usage = Usage { tolerates, finds_repeats, finds_extended, has_name_column };
            Ok(Box::new(FileSource::new(files.clone(), style, usage)?))
        }
        Input::Arrow(input) => Ok(Box::new(ArrowSource::new(input.clone(), style))),
        Input::Function(function) => Ok(Box::new(FunctionSource::new(function.clone(), caller.cloned(), style))),
        Input::Database(input) => {
            let rows = match &input.rows {
                DatabaseRows::Table(table) => {
                    table_name(table).map(|(schema, name)| Rows::Table(Relation { schema, name }))?
                }
                DatabaseRows::Query(sql) => Rows::Query(Template::parse(sql)?.with_names(name)),
                // Nothing is read through the model that stands for them.
                _ => server(&input.connection, "").map(|_| Rows::Table(Relation::default()))?,
            };
            if input.applies_row_security && !has_row_security(&input.connection) {
                return Err(Error::usage(
                    "`row_security` has no effect on a source that is not Postgres or SQL Server",
                )
                .with_hint("remove it"));
            }
            #[cfg(feature = "parquet")]
            if is_lake(&input.connection.url) {
                return lake_source(input, rows, style);
            }
            if input.chunk_rows.is_some() && scheme(&input.connection.url) == "adbc" {
                return Err(
                    Error::usage("`chunk_rows` needs SQL that an ADBC source may not have").with_hint("remove it")
                );
            }
            let zone = model.windows.as_ref().and_then(|windows| windows.timezone.clone());
            let sourced = |name: &str| model.transform.sourced(name).to_owned();
            let spec = Spec {
                rows,
                style,
                applies_row_security: input.applies_row_security,
                without_heirs: input.without_heirs.clone(),
                chunk_rows: input.chunk_rows.map(Into::into),
                keys: key_columns(&model.target).into_iter().map(sourced).collect(),
                watermark: model.watermark.iter().flat_map(|it| &it.columns).map(|name| sourced(name)).collect(),
                window_column: window_column(model).map(sourced),
                zone: (model.windows.is_some() || is_windowed(model)).then(|| zone.unwrap_or_else(|| "UTC".to_owned())),
                may_push_down: matches!(model.target.method, Method::Auto | Method::Pushdown)
                    && pushdown_obstacle(model).is_none(),
                label: format!("ashore {}", model.name),
            };
            Ok(Box::new(DbSource::new(server(&input.connection, &spec.label)?, spec)))
        }
        _ => Err(Error::internal("a source has no connector")),
    }
}

/// Whether the model's source can be described with no server, and is not used up by that.
pub fn is_local(model: &Model) -> bool {
    match &model.source {
        Input::Files(files) => FileSource::new(files.clone(), model.transform.naming(), Usage::default())
            .is_ok_and(|source| source.is_on_disk()),
        Input::Arrow(_) => true,
        _ => false,
    }
}
