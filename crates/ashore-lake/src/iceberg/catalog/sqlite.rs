//! The catalog of a lake on disk: a SQLite file with the tables of Iceberg's JDBC catalog, which pyiceberg opens too.

use std::path::PathBuf;
use std::time::Duration;

use ashore_core::{Error, Result};
use ashore_store::Folder;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};

use super::{Commit, IcebergCatalog, Stored, read};
use crate::table::Name;

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL, PRIMARY KEY (catalog_name, namespace, property_key))";
const WHICH: &str = "catalog_name = 'ashore' AND table_namespace = ?1 AND table_name = ?2";

pub struct Sqlite(pub PathBuf);

impl Sqlite {
    fn with<T>(&self, flags: OpenFlags, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let run = || {
            let mut connection = Connection::open_with_flags(&self.0, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(Duration::from_secs(30))?;
            work(&mut connection)
        };
        run().map_err(|error| {
            let message = format!("the catalog {}: {error}", self.0.display());
            if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) {
                Error::transient(message)
            } else {
                Error::destination(message)
            }
        })
    }

    fn location(&self, name: &Name) -> Result<Option<String>> {
        let find = |connection: &mut Connection| match connection.table_exists(None::<&str>, "iceberg_tables")? {
            true => {
                let sql = format!("SELECT metadata_location FROM iceberg_tables WHERE {WHICH}");
                connection.query_row(&sql, [&name.schema, &name.table], |row| row.get(0)).optional()
            }
            false => Ok(None),
        };
        if self.0.exists() { self.with(OpenFlags::empty(), find) } else { Ok(None) }
    }

    /// The current metadata file of every table, under any catalog name.
    pub fn all_locations(&self) -> Result<Vec<String>> {
        self.with(OpenFlags::empty(), |connection| match connection.table_exists(None::<&str>, "iceberg_tables")? {
            true => {
                let sql = "SELECT metadata_location FROM iceberg_tables WHERE metadata_location IS NOT NULL";
                connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
            }
            false => Ok(Vec::new()),
        })
    }
}

impl IcebergCatalog for Sqlite {
    /// Compares canonical paths, since a symlink may lead from the lake to another disk, or from elsewhere to the lake.
    fn may_own(&self, name: &Name, folder: &Folder) -> bool {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let homes = [self.0.parent().map(PathBuf::from), name.folder.on_disk("")];
        folder
            .on_disk("")
            .map(real)
            .is_some_and(|path| homes.into_iter().flatten().any(|it| path.starts_with(real(it))))
    }

    fn sharing(&self, name: &Name, folder: &Folder) -> Result<Vec<(String, String)>> {
        let find = |connection: &mut Connection| match connection.table_exists(None::<&str>, "iceberg_tables")? {
            true => {
                let sql = format!(
                    "SELECT catalog_name, table_namespace || '.' || table_name, metadata_location FROM iceberg_tables \
                     WHERE metadata_location IS NOT NULL AND NOT ({WHICH})"
                );
                connection.prepare(&sql)?.query_map([&name.schema, &name.table], |row| row.try_into())?.collect()
            }
            false => Ok(Vec::new()),
        };
        let all: Vec<(String, String, String)> =
            if self.0.exists() { self.with(OpenFlags::empty(), find)? } else { Vec::new() };
        let is_inside = |location: &str| Folder::new(location, None).is_ok_and(|file| folder.name_of(&file).is_some());
        Ok(all.into_iter().filter(|it| is_inside(&it.2)).map(|(catalog, table, _)| (catalog, table)).collect())
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>> {
        read(|| self.location(name))
    }

    fn is_current(&self, name: &Name, stored: Option<&Stored>) -> Result<bool> {
        Ok(self.location(name)?.as_ref() == stored.map(|stored| &stored.location))
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let before = commit.before.map(|stored| &stored.location);
        let file = commit.write_file()?;
        let has_committed = self.with(OpenFlags::SQLITE_OPEN_CREATE, |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let location = file.to_string();
            let changed = if let Some(before) = before {
                let set = "SET metadata_location = ?3, previous_metadata_location = ?4";
                let sql = format!("UPDATE iceberg_tables {set} WHERE {WHICH} AND metadata_location = ?4");
                transaction.execute(&sql, [&name.schema, &name.table, &location, before])?
            } else {
                transaction.execute_batch(CREATE)?;
                transaction.execute("INSERT OR IGNORE INTO iceberg_namespace_properties VALUES ('ashore', ?1, 'exists', 'true')", [&name.schema])?;
                let sql = "INSERT OR IGNORE INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) \
                           VALUES ('ashore', ?1, ?2, ?3)";
                transaction.execute(sql, [&name.schema, &name.table, &location])?
            };
            transaction.commit().map(|()| changed == 1)
        })?;
        if has_committed { Ok(true) } else { file.delete([""]).map(|()| false) }
    }

    fn remove(&self, name: &Name) -> Result<()> {
        let sql = format!("DELETE FROM iceberg_tables WHERE {WHICH}");
        self.with(OpenFlags::empty(), |connection| connection.execute(&sql, [&name.schema, &name.table]).map(drop))
    }
}
