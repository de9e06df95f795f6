//! What only a lake has: where its tables are, and their upkeep.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;
use serde::Serialize;

use super::TableFormat;

/// Where a table of a lake is, or will be.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableLocation {
    /// The table's format.
    pub format: TableFormat,
    /// The URL of the table's folder.
    pub url: String,
    /// The address of the REST catalog, followed by the table's name in it.
    pub catalog_name: Option<String>,
}

#[doc(hidden)]
impl TableLocation {
    pub fn new(format: TableFormat, url: String, catalog_name: Option<String>) -> Self {
        Self { format, url, catalog_name }
    }
}

type Rows = Box<dyn RecordBatchReader + Send>;

/// One version of a table in a lake.
#[derive(Clone)]
#[non_exhaustive]
pub struct OpenTable {
    /// Where the table is.
    pub location: TableLocation,
    /// The number of a Delta or Parquet table's version, or the URL of an Iceberg table's metadata file.
    pub version: String,
    /// The table's columns, in the types that its format has for them.
    pub schema: SchemaRef,
    /// The URLs of its data files.
    pub files: Vec<String>,
    /// The number of rows.
    pub rows: u64,
    read: Arc<dyn Fn() -> Rows + Send + Sync>,
}

impl OpenTable {
    #[doc(hidden)]
    pub fn new(
        (location, version): (TableLocation, String),
        schema: SchemaRef,
        (files, rows): (Vec<String>, u64),
        read: impl Fn() -> Rows + Send + Sync + 'static,
    ) -> Self {
        Self { location, version, schema, files, rows, read: Arc::new(read) }
    }

    /// Reads the table's rows. The reader blocks, so in async code it belongs in `spawn_blocking`.
    pub fn batches(&self) -> Box<dyn RecordBatchReader + Send> {
        (self.read)()
    }
}

impl fmt::Debug for OpenTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenTable").field("location", &self.location).field("version", &self.version).finish()
    }
}

/// The settings of `maintain`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Maintenance {
    /// How long old versions and unused files are kept. The default is a week, or the table's own setting if that is
    /// longer.
    pub retain: Option<Duration>,
    /// Allows a shorter time than that default. Readers and writers that are at work for longer may then lose files.
    pub force: bool,
    /// Counts, and changes nothing.
    pub dry_run: bool,
}

/// What `maintain` did to one table.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Maintained {
    /// The table.
    pub table: String,
    /// The URL of its folder.
    pub location: String,
    /// The selected models that write to it.
    pub models: Vec<String>,
    /// Small files that were merged.
    pub files_compacted: u64,
    /// The files that replaced the merged ones.
    pub files_written: u64,
    /// Iceberg snapshots, or files of a Delta log, that were too old to keep.
    pub versions_expired: u64,
    /// Files that were removed because no retained version uses them.
    pub files_removed: u64,
    /// What else the user should know.
    pub notices: Vec<String>,
    /// The error that stopped the maintenance of this table.
    #[serde(flatten, serialize_with = "crate::error_fields")]
    pub error: Option<crate::Error>,
}
