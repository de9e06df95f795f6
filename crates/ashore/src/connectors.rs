//! Picks a connector by URL. A new destination is one line here.

use std::sync::Arc;

use ashore_core::destination::Destination;
use ashore_core::model::{Connection, Input, Model};
use ashore_core::names::listed;
use ashore_core::source::Source;
use ashore_core::{Error, Result};
use ashore_files::FileSource;

use crate::arrow::ArrowSource;

type Open = fn(&Connection) -> Result<Arc<dyn Destination>>;

const DESTINATIONS: &[(&[&str], Open)] = &[
    #[cfg(feature = "sqlite")]
    (&["sqlite"], |url| Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::sqlite::Sqlite::new(url)?)))),
    #[cfg(feature = "postgres")]
    (&["postgres", "postgresql"], |url| {
        Ok(Arc::new(ashore_sql::SqlDestination::new(ashore_sql::postgres::Postgres::new(url)?)))
    }),
];

/// Checks the URL, and does not connect.
pub fn destination(connection: &Connection) -> Result<Arc<dyn Destination>> {
    let scheme = connection.url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    match DESTINATIONS.iter().find(|(schemes, _)| schemes.contains(&&*scheme)) {
        Some((_, open)) => open(connection),
        None => {
            let known =
                listed(DESTINATIONS.iter().flat_map(|(schemes, _)| *schemes).map(|scheme| format!("`{scheme}:`")));
            Err(Error::usage(format!("the destination's URL must start with one of {known}"))
                .with_hint("write it like sqlite:warehouse.db or postgres://USER@HOST/DATABASE"))
        }
    }
}

pub fn source(model: &Model) -> Result<Box<dyn Source>> {
    let style = model.transform.column_names;
    match &model.source {
        Input::Files(files) if files.path.contains("://") => {
            Err(Error::usage("the source is a URL, and must be a file, a folder, a glob or `-`"))
        }
        Input::Files(files) => Ok(Box::new(FileSource::new(files.clone(), style))),
        Input::Arrow(input) => Ok(Box::new(ArrowSource::new(input.clone(), style))),
        _ => Err(Error::internal("a source has no connector")),
    }
}
