//! What a format must provide: a table as a set of Parquet files that changes in one step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::ArrayRef;
use arrow_schema::{Field, SchemaRef};
use ashore_core::model::Maintained;
use ashore_core::watermark::Key;
use ashore_core::{Error, Result};
use ashore_store::Folder;

use crate::stats::Stats;

/// The folder in a table that holds ashore's own files. Other tools pass over a name that starts with `_`.
pub const OWN: &str = "_ashore";

#[derive(Debug, Clone)]
pub struct Name {
    pub schema: String,
    pub table: String,
    /// Where the table is made.
    pub folder: Folder,
}

pub trait Catalog: Send + Sync {
    /// The table as it is now, which may be that there is none. It writes nothing.
    fn open(&self, name: &Name) -> Result<Arc<dyn Table>>;

    /// What names the table apart from its folder, if anything does.
    fn full_name(&self, _name: &Name) -> Option<String> {
        None
    }
}

/// One version of a table, or the lack of a table.
pub trait Table: Send + Sync {
    fn folder(&self) -> &Folder;

    fn found(&self) -> Option<&Found>;

    /// Whether it is still the last version. It costs less than opening the table again.
    fn is_current(&self) -> Result<bool>;

    /// Fails if the files alone would not give the table's rows.
    fn files(&self) -> Result<Vec<DataFile>>;

    /// Whether somebody has put it back to a version before ashore's last commit, which leaves its ledger as it was.
    fn is_rolled_back(&self) -> Result<bool> {
        Ok(false)
    }

    /// Fails if the table has a rule that ashore would break by adding files, or by removing some too.
    fn allow_writing(&self, removes: bool) -> Result<()>;

    /// The form that the table would have with these columns. It keeps its partitions unless others are given.
    fn table_spec(&self, fields: Vec<Field>, partitions: Option<Vec<Partition>>) -> Result<TableSpec>;

    /// The partition of a row that has these values in the partition columns.
    fn place(&self, table_spec: &TableSpec, values: Vec<Option<Key>>) -> Result<Place>;

    /// The name to write a new file under. `id` is new.
    fn new_name(&self, place: &Place, id: &str) -> String;

    /// Makes the next version. False if that exists. After an error it may exist or not, and it is safe to call again.
    fn commit(&self, change: &Change) -> Result<bool>;

    /// What a commit is conditional on. One that was made for another value can no longer happen.
    fn condition(&self) -> Option<String> {
        self.found().map(|found| format!("{} {}", found.identity, found.version))
    }

    /// Does what the last commit has left to do.
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// How long the table itself wants old versions kept.
    fn retention(&self) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Forgets the versions that were replaced before `cutoff`, and gives the files that no other has a use for. `None`
    /// if nothing in the table's folder may be deleted.
    fn expire(&self, cutoff: SystemTime, dry_run: bool, report: &mut Maintained) -> Result<Option<Vec<String>>>;

    fn remove(&self) -> Result<()>;
}

/// A table that exists.
#[derive(Debug, Clone)]
pub struct Found {
    /// Another table of the same name has another.
    pub identity: String,
    pub version: String,
    /// The number of its ledger file, unless ashore has never committed to it.
    pub state: Option<i64>,
    pub table_spec: TableSpec,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TableSpec {
    pub schema: SchemaRef,
    pub partitions: Vec<Partition>,
    /// Whether the partition columns are left out of the files, so that their values are kept as text.
    pub omits: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Partition {
    pub column: String,
    /// Its name in Iceberg, unless the column's values are taken as they are.
    pub transform: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Place {
    /// Empty, or with a `/` at its end.
    pub folder: String,
    pub values: Vec<Option<Key>>,
}

#[derive(Debug, Clone)]
pub struct DataFile {
    pub location: Folder,
    /// What the format knows it by.
    pub key: String,
    pub bytes: u64,
    pub rows: u64,
    pub place: Place,
    pub stats: Stats,
    /// The one value of each column that is not read from the file.
    pub constants: HashMap<String, ArrayRef>,
    /// Whether another process has written it for the load, so that an attempt which fails must leave it to the next.
    pub is_borrowed: bool,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub table_spec: TableSpec,
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    /// The number of the new ledger file. `None` in a compaction, which changes neither rows nor state.
    pub state: Option<i64>,
}

/// Deletes files that no commit has named. Any that is left goes with the next vacuum.
pub fn discard<'a>(files: impl IntoIterator<Item = &'a DataFile>) {
    files.into_iter().filter(|file| !file.is_borrowed).for_each(|file| drop(file.location.delete([""])));
}

/// Fails if a table is to be made in a folder that holds something else, which a vacuum would delete.
pub fn refuse_strangers(folder: &Folder, is_own: impl Fn(&str) -> bool) -> Result<()> {
    let is_strange = |name: &str| !name.starts_with(OWN) && !file_name(name).starts_with('.') && !is_own(name);
    match folder.list("")?.into_iter().find(|entry| entry.bytes > 0 && is_strange(&entry.name)) {
        Some(entry) => Err(Error::destination(format!("{folder} holds {}, and is no table of this kind", entry.name))
            .with_hint("check the URL's scheme, or name another table")),
        None => Ok(()),
    }
}

/// Whether it has the name that ashore gives a data file of this format. A killed first load leaves such files.
pub fn is_written_as(path: &str, format: &str) -> bool {
    let id = file_name(path).strip_prefix(format).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".parquet"));
    id.is_some_and(|id| id.split('-').map(str::len).eq([8, 4, 4, 4, 12]))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Whether readers of a folder take this for one of its data files.
pub fn is_data(name: &str) -> bool {
    let is_hidden = |part: &str| part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
    name.ends_with(".parquet") && !name.split('/').any(is_hidden)
}
