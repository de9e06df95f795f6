//! The catalogs that say which metadata is a table's current one.

mod rest;
mod sqlite;
mod versions;

use std::io::Read;
use std::sync::Arc;

use ::iceberg::spec::TableMetadata;
use ::iceberg::{TableRequirement, TableUpdate};
use ashore_core::{Error, Result};
use ashore_store::Folder;
use serde::de::DeserializeOwned;

use super::invalid;
use crate::table::Name;

#[derive(Clone)]
pub struct Stored {
    pub metadata: Arc<TableMetadata>,
    /// The location of the metadata file.
    pub location: String,
}

/// One change to a table: the resulting metadata, and the updates and requirements that a REST catalog wants instead.
pub struct Commit<'a> {
    pub before: Option<&'a Stored>,
    pub metadata: TableMetadata,
    pub updates: Vec<TableUpdate>,
    pub requirements: Vec<TableRequirement>,
}

pub trait IcebergCatalog: Send + Sync {
    /// The address of an external catalog, whose tables may be anywhere. `None` for a catalog that is stored in the
    /// lake.
    fn address(&self) -> Option<String> {
        None
    }

    /// Whether the table `name` may have its files in `folder`. A copy of a lake still refers to the original's files.
    fn may_own(&self, name: &Name, folder: &Folder) -> bool;

    /// Whether the catalog consists only of the numbered metadata files in each table's folder.
    fn is_folder(&self) -> bool {
        false
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>>;

    fn is_current(&self, name: &Name, stored: Option<&Stored>) -> Result<bool> {
        Ok(self.load(name)?.map(|now| now.location) == stored.map(|stored| stored.location.clone()))
    }

    /// Commits the change. Returns `false` if the table is no longer at `commit.before`.
    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool>;

    /// Tells readers which version is current, for a catalog whose commit does not do so by itself.
    fn announce(&self, _name: &Name) -> Result<()> {
        Ok(())
    }

    /// Removes the table from the catalog, and leaves its data files.
    fn remove(&self, name: &Name) -> Result<()>;
}

pub fn choose(base: &Folder, query: &str) -> Result<Arc<dyn IcebergCatalog>> {
    Ok(match base.on_disk("catalog.db") {
        _ if !query.is_empty() => Arc::new(rest::Rest::new(query)?),
        Some(path) => Arc::new(sqlite::Sqlite(path)),
        None => Arc::new(versions::Versions),
    })
}

/// Whether `file` is named like the metadata files of a folder catalog: `vN.metadata.json`.
pub fn is_numbered(file: &str) -> bool {
    versions::number(file).is_some()
}

/// Parses a metadata file, which may be compressed with gzip.
pub fn unpacked<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut plain = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).map_err(invalid)?;
    }
    serde_json::from_slice(if plain.is_empty() { bytes } else { &plain }).map_err(invalid)
}

fn read(location: String) -> Result<Stored> {
    let bytes = Folder::new(&location, None)?.read("")?.ok_or_else(|| {
        Error::destination(format!("{location} is gone, and the catalog still names it"))
            .with_hint("restore that file, or drop the table from the catalog")
    })?;
    Ok(Stored { metadata: Arc::new(unpacked(&bytes)?), location })
}

impl Commit<'_> {
    fn bytes(&self) -> Result<bytes::Bytes> {
        serde_json::to_vec(&self.metadata).map(Into::into).map_err(invalid)
    }
}
