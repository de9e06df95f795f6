//! Reads a `duckdb:` URL.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ashore_core::destination::Defaults;
use ashore_core::model::Connection;
use ashore_core::{Error, Result};
use async_trait::async_trait;

use super::DuckDbDialect;
use super::driver::DuckDbDriver;
use super::reader::DuckDbReader;
use super::session::Session;
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::tables::{self, SourceTable, Wanted};
use crate::url::file_and_options;

#[derive(Clone)]
pub struct DuckDb {
    pub(super) path: PathBuf,
    /// The URL's options, which are passed to DuckDB as settings.
    pub(super) options: Arc<[(String, String)]>,
    /// Whether the file is a destination. A file that is only a source is opened read-only, so other processes can
    /// share it.
    pub(super) is_written: bool,
    pub(super) timeouts: crate::wait::Timeouts,
}

impl DuckDb {
    pub fn new(connection: &Connection, is_written: bool) -> Result<Self> {
        let is_file = |path: &str| !path.is_empty() && !path.starts_with(":memory:");
        let (path, options) = file_and_options(&connection.url).filter(|(path, _)| is_file(path)).ok_or_else(|| {
            Error::usage("a DuckDB URL has the path of a file, and then any settings")
                .with_hint("write it like duckdb:warehouse.duckdb?memory_limit=2GB")
        })?;
        let path = Path::new(".").join(connection.base.as_deref().unwrap_or(Path::new(""))).join(path);
        Ok(Self { path, options: options.into(), is_written, timeouts: crate::wait::Timeouts::of(connection) })
    }

    fn require_file(&self) -> Result<()> {
        let missing = || Error::input(format!("the DuckDB database {} does not exist", self.path.display()));
        if self.path.exists() { Ok(()) } else { Err(missing().with_hint("check the path")) }
    }
}

#[async_trait]
impl Database for DuckDb {
    fn dialect(&self) -> &'static dyn Dialect {
        &DuckDbDialect
    }

    fn likely_defaults(&self) -> Defaults {
        let catalog = self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Defaults::new(catalog, Some("main".to_owned()))
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(Box::new(DuckDbDriver::new(Session::new(self.clone()))))
    }
}

#[async_trait]
impl Server for DuckDb {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &DuckDbDialect
    }

    fn address(&self) -> Address {
        Address::File(self.path.clone())
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        self.require_file().map(|()| Box::new(DuckDbReader(DuckDbDriver::new(Session::new(self.clone())))) as _)
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        self.require_file()?;
        tables::list(self, schema, wanted).await
    }
}
