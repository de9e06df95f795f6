//! Opens sources and destinations by their URLs, and compares the places that those name.

mod registry;
mod sources;

use std::sync::Arc;

use ashore_core::destination::Destination;
use ashore_core::model::{Connection, DatabaseRows, Input, Model, Target};
use ashore_core::modes::rejects;
use ashore_core::secret::redact;
use ashore_core::validate::shapes_rows;
use ashore_core::{Error, Result};
use ashore_sql::source::{Address, Server};
use ashore_store::is_remote;
pub use registry::{SourceSpec, register_destination, register_source};
use registry::{connector, find, scheme};
pub use sources::{is_local, loaded_table, log, source, table_source};

pub fn is_lake(url: &str) -> bool {
    connector(url).is_lake
}

/// Whether the database is a file, which has one writer at a time.
pub fn is_file(connection: &Connection) -> bool {
    connector(&connection.url).has_path
}

/// Whether it is a SQL database, whose tables can be listed.
pub fn has_server(connection: &Connection) -> bool {
    connector(&connection.url).server.is_some()
}

pub fn keeps_times_as_text(connection: &Connection) -> bool {
    connector(&connection.url).keeps_times_as_text
}

fn refuse_idle_keys(connection: &Connection) -> Result<()> {
    let connector = connector(&connection.url);
    let keys = [
        ("ledger_schema", connection.ledger_schema.is_some() && !connector.has_locks),
        ("lock_timeout", connection.lock_timeout.is_some() && !connector.has_locks),
        ("read_timeout", connection.read_timeout.is_some() && !connector.has_read_timeout),
    ];
    if let Some((key, _)) = keys.into_iter().find(|(_, is_idle)| *is_idle) {
        let scheme = scheme(&connection.url);
        return Err(Error::usage(format!("`{key}` has no effect on a `{scheme}:` URL")).with_hint("remove it"));
    }
    if connection.ledger_schema.as_ref().is_some_and(|name| name.trim().is_empty()) {
        return Err(Error::usage("`ledger_schema` is empty").with_hint("name a schema, or leave it out"));
    }
    Ok(())
}

/// Checks the URL, and does not connect.
pub fn destination(connection: &Connection) -> Result<Arc<dyn Destination>> {
    refuse_idle_keys(connection)?;
    find(&connection.url, "destination", |connector| connector.destination)?(connection)
}

/// Checks the URL, and does not connect. `label` is the application name to report to the server.
pub fn server(connection: &Connection, label: &str) -> Result<Arc<dyn Server>> {
    let what = if is_lake(&connection.url) { "a lake" } else { "this source" };
    let Some(open) = find(&connection.url, "source", |connector| connector.source.and(Some(connector.server)))? else {
        return Err(
            Error::usage(format!("the tables of {what} cannot be listed")).with_hint("give each a model of its own")
        );
    };
    open(connection, label)
}

/// Checks that the URL is valid for a source or for a destination.
pub fn check(connection: &Connection) -> Result<()> {
    refuse_idle_keys(connection)?;
    let Err(error) = destination(connection) else { return Ok(()) };
    let connector =
        find(&connection.url, "database", |it| (it.source.is_some() || it.destination.is_some()).then_some(*it))?;
    match (connector.server, connector.destination) {
        (Some(open), _) => open(connection, "").map(drop),
        (None, Some(_)) => Err(error),
        // Such a source checks its URL when a model reads it.
        (None, None) => Ok(()),
    }
}

pub fn same_database(a: &Connection, b: &Connection) -> bool {
    let folder =
        |connection: &Connection| std::path::absolute(connection.base.clone().unwrap_or_default().join(".")).ok();
    let has_path = match a.url.split_once(':') {
        Some((_, place)) if is_lake(&a.url) => !is_remote(place),
        _ => !a.url.contains("://") || connector(&a.url).has_path,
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
        None => match find(&connection.url, "source", |connector| connector.source.and(Some(connector.server))).ok()? {
            Some(open) => open(connection, "").ok().map(|server| server.address()),
            // Any option of such a source may be a secret.
            None => Some(Address::Server(redact(connection.url.split('?').next()?))),
        },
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
    let name = |connection| destination(connection).ok().map(|it| it.catalog().likely_defaults());
    name(a).zip(name(b)).is_some_and(|(a, b)| a.catalog == b.catalog && a.schema == b.schema)
}

/// Whether reading from `a` could block on a load into `b`. SQL Server's readers wait for any writer, so there it is
/// enough that the two may be the same database.
pub fn shares_locks(a: &Connection, b: &Connection) -> bool {
    same_database(a, b) || (connector(&a.url).blocks_readers && may_be_same(a, b))
}

/// Why the model's load cannot be pushed down, whatever its column types are. `None` if nothing prevents it.
pub fn pushdown_obstacle(model: &Model) -> Option<&'static str> {
    match &model.source {
        Input::Database(input) if !same_database(&input.connection, &model.target.connection) => {
            Some("source and target have different connections")
        }
        Input::Database(input) if is_lake(&input.connection.url) => Some("a lake has no server to run a query in"),
        Input::Database(input) if connector(&input.connection.url).server.is_none() => Some("the source runs no SQL"),
        Input::Database(input) if input.chunk_rows.is_some() => Some("the source is read in chunks"),
        Input::Database(_) if model.watermark.is_some() => Some("the watermark is taken from the rows as they pass"),
        Input::Database(_) if model.target.child_tables => Some("the rows are split into tables on their way"),
        Input::Database(_) if shapes_rows(model) => Some("the rows are transformed on their way"),
        Input::Database(_) if rejects(&model.target) => Some("bad rows are rejected on their way"),
        Input::Database(_) => None,
        _ => Some("the source is not a database"),
    }
}
