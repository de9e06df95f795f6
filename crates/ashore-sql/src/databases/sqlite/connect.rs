//! Reads a `sqlite:` URL, and opens the file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ashore_core::destination::Defaults;
use ashore_core::model::Connection;
use ashore_core::{Error, Result};
use async_trait::async_trait;
use rusqlite::OpenFlags;
use rusqlite::config::DbConfig;

use super::SqliteDialect;
use super::driver::{SqliteDriver, translate};
use super::reader::SqliteReader;
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::tables::{self, SourceTable, Wanted};
use crate::wait::Timeouts;

#[derive(Debug, Clone)]
pub struct Sqlite {
    pub(super) path: PathBuf,
    /// Whether a load switches the file to write-ahead logging, in which readers are not blocked.
    pub(super) wal: bool,
    pub(super) timeouts: Timeouts,
}

impl Sqlite {
    pub fn new(connection: &Connection) -> Result<Self> {
        let rest = connection.url.split_once(':').map_or("", |(_, rest)| rest.strip_prefix("//").unwrap_or(rest));
        let (path, wal) = match rest.split_once('?') {
            None => (rest, true),
            Some((path, "wal=true")) => (path, true),
            Some((path, "wal=false")) => (path, false),
            Some(_) => return Err(Error::usage("a SQLite URL takes only the option `?wal=false`")),
        };
        if path.is_empty() || path == ":memory:" {
            return Err(
                Error::usage("a SQLite URL needs the path of a file").with_hint("write it like sqlite:warehouse.db")
            );
        }
        // A path that starts with `./` is never taken for a URI.
        let base = connection.base.as_deref().unwrap_or(Path::new(""));
        Ok(Self { path: Path::new(".").join(base).join(path), wal, timeouts: Timeouts::of(connection) })
    }

    /// When the file or its log was last written to.
    pub(super) fn written(&self) -> Option<std::time::SystemTime> {
        let log = self.path.with_file_name(format!("{}-wal", self.path.file_name()?.to_string_lossy()));
        [&self.path, &log].into_iter().filter_map(|path| path.metadata().ok()?.modified().ok()).max()
    }

    pub(super) fn open(&self) -> Result<rusqlite::Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = || {
            let connection = rusqlite::Connection::open_with_flags(&self.path, flags)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
            connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -32768")?;
            super::decimals::register(&connection).map(|()| connection)
        };
        open().map_err(|error| {
            let error = translate(&error).context(format!("cannot open the SQLite database {}", self.path.display()));
            error.with_hint("check that its folder exists and may be written to")
        })
    }
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteDialect
    }

    fn likely_defaults(&self) -> Defaults {
        Defaults::new(self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), None)
    }

    fn timeouts(&self) -> Timeouts {
        self.timeouts
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(Box::new(SqliteDriver::new(self.clone())?))
    }
}

#[async_trait]
impl Server for Sqlite {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &SqliteDialect
    }

    fn address(&self) -> Address {
        Address::File(self.path.clone())
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        if !self.path.exists() {
            return Err(Error::input(format!("the SQLite database {} does not exist", self.path.display()))
                .with_hint("check the path"));
        }
        Ok(Box::new(SqliteReader(SqliteDriver::new(self.clone())?)))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        self.reader().await?;
        tables::list(self, schema, wanted).await
    }
}
