//! Opens a database file. DuckDB's lock keeps out other processes but not this one, and two instances of one file would
//! corrupt it. So all connections of this process share one instance for each file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use adbc_core::{Database, Driver};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedDriver};
use ashore_core::{Error, Result, new_id};
use tempfile::TempPath;

use super::DuckDb;
use crate::databases::adbc::wire::{self, translate};
use crate::pool::locked;

const LIBRARY: &str = "ASHORE_DUCKDB_LIBRARY";

#[derive(Default)]
pub struct File {
    instance: Mutex<Instance>,
    /// Held by the one transaction that writes.
    pub writer: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Instance {
    /// The open database, and whether it is read-only.
    open: Option<(ManagedDatabase, bool)>,
    connections: usize,
    /// Whether the file is a destination in this process.
    is_written: bool,
}

/// A connection to a file's shared instance. The file closes when its last `Link` is dropped.
pub struct Link {
    pub connection: ManagedConnection,
    /// `None` for the empty database in memory that stands in for a missing file. It is dropped after the connection.
    share: Option<Share>,
}

/// Counts as one connection to the file, until it is dropped.
struct Share(Arc<File>);

impl Drop for Share {
    fn drop(&mut self) {
        let mut instance = locked(&self.0.instance);
        instance.connections -= 1;
        if instance.connections == 0 {
            instance.open = None;
        }
    }
}

fn driver() -> Result<ManagedDriver> {
    let load = |name: OsString| wire::load(&name, Some("duckdb_adbc_init"));
    let name = format!("{}duckdb{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
    let of_conda = || std::env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib").join(&name));
    let driver = match std::env::var_os(LIBRARY) {
        Some(path) => load(path),
        None => load("duckdb".into())
            .or_else(|why| of_conda().filter(|it| it.exists()).map_or(Err(why), |it| load(it.into()))),
    };
    driver.map_err(|why| {
        Error::destination(format!("DuckDB's library cannot be loaded: {why}")).with_hint(format!(
            "get {name} from https://duckdb.org/install (C/C++) or with `conda install -c conda-forge libduckdb`, \
             and set {LIBRARY} to its path"
        ))
    })
}

/// The path with its symbolic links resolved, even for a file that does not exist yet.
fn real_path(path: &Path) -> PathBuf {
    let of_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    match (path.canonicalize(), path.read_link()) {
        (Ok(path), _) => path,
        (Err(error), Ok(target)) if error.kind() == std::io::ErrorKind::NotFound => {
            real_path(&path.with_file_name("").join(target))
        }
        _ => of_folder().unwrap_or_else(|| path.to_owned()),
    }
}

/// Whether the file is not a DuckDB database. DuckDB would open a CSV or Parquet file as a database in memory, whose
/// changes are lost. Call this only while the database is closed: closing any handle to a file gives up this process's
/// lock on it.
fn is_foreign(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(12).read_to_end(&mut start));
    read.is_ok() && start.get(8..) != Some(b"DUCK") && (!start.is_empty() || !path.to_string_lossy().ends_with("db"))
}

/// Checkpoints the write-ahead log that a killed process has left. The checkpoint that DuckDB makes as it closes would
/// leave the log's rows out of the indexes that nothing has used, and lookups would then miss them.
fn checkpoint(opened: &ManagedDatabase) -> Result<()> {
    wire::rows(&mut opened.new_connection().map_err(translate)?, &"CHECKPOINT".into()).map(drop)
}

/// The URL's settings, and those against lookups in an index, since another program may have closed the file without a
/// `checkpoint`. Joins then look up no key, and a filter scans the table as soon as the index has one match. Only
/// turning off `filter_pushdown` would stop the last lookups, but some joins then take quadratic time. So ashore's own
/// filters use `one_sided`.
fn settings(database: &DuckDb) -> BTreeMap<String, String> {
    let mut all = BTreeMap::from_iter(database.options.iter().map(|(key, value)| (key.to_lowercase(), value.clone())));
    all.entry("disabled_optimizers".to_owned()).or_default().push_str(",join_filter_pushdown");
    all.extend(["index_scan_max_count", "index_scan_percentage"].map(|key| (key.to_owned(), "0".to_owned())));
    all
}

impl File {
    pub fn at(path: &Path) -> Arc<Self> {
        static FILES: Mutex<BTreeMap<PathBuf, Arc<File>>> = Mutex::new(BTreeMap::new());
        locked(&FILES).entry(real_path(path)).or_default().clone()
    }
}

impl Link {
    /// The error is transient while another process or a reader has the file. A missing file is created only if
    /// `writes` is set.
    pub fn open(database: &DuckDb, writes: bool) -> Result<Self> {
        let mut driver = driver()?;
        let file = File::at(&database.path);
        let path = real_path(&database.path);
        let mut instance = locked(&file.instance);
        instance.is_written |= database.is_written;
        if !writes && !path.exists() {
            let connection = driver.new_database().and_then(|database| database.new_connection());
            return Ok(Self { connection: connection.map_err(translate)?, share: None });
        }
        let mut open_at = |path: &Path, reads_only: bool| {
            let path = path.to_string_lossy();
            let mode = reads_only.then_some(("access_mode", "READ_ONLY"));
            let settings = settings(database);
            let given = settings.iter().map(|(key, value)| (&**key, &**value));
            let options = given.chain(mode).chain([("path", &*path)]).map(|(key, value)| (key.into(), value.into()));
            driver.new_database_with_opts(options).map(|opened| (opened, reads_only))
        };
        // A file whose header was cut short by a full disk would never open again, so a new file is created under a
        // temporary name and then renamed.
        if instance.open.is_none() && !path.exists() {
            let new = TempPath::try_from_path(path.with_file_name(format!(".ashore-{}.duckdb", new_id())));
            let new = new.map_err(|error| unopened(&database.path, &error.to_string()))?;
            open_at(&new, false).map_err(|error| unopened(&database.path, &error.message))?;
            match new.persist_noclobber(&path) {
                Err(failure) if !path.exists() => return Err(unopened(&database.path, &failure.error.to_string())),
                _ => {}
            }
        }
        let mut open = |reads_only| open_at(&path, reads_only);
        let (opened, reads_only) = match instance.open.take() {
            Some(open) => open,
            None if is_foreign(&path) => return Err(unopened(&database.path, "it is a file of another kind")),
            None => {
                let (opened, reads_only) = match open(!instance.is_written) {
                    Err(_) if instance.is_written && !writes => open(true),
                    result => result,
                }
                .map_err(|error| unopened(&database.path, &error.message))?;
                if !reads_only {
                    checkpoint(&opened)?;
                }
                (opened, reads_only)
            }
        };
        let connection = match writes && reads_only {
            true => Err(Error::transient(format!("{} is being read", database.path.display()))),
            false => opened.new_connection().map_err(translate),
        };
        instance.connections += usize::from(connection.is_ok());
        instance.open = Some((opened, reads_only)).filter(|_| instance.connections > 0);
        drop(instance);
        connection.map(|connection| Self { connection, share: Some(Share(file)) })
    }

    /// Whether the connection is to the file, and the file is open for writing.
    pub fn can_write(&self) -> bool {
        self.share.as_ref().is_some_and(|share| locked(&share.0.instance).open.as_ref().is_some_and(|open| !open.1))
    }

    pub fn has_file(&self) -> bool {
        self.share.is_some()
    }
}

fn unopened(path: &Path, why: &str) -> Error {
    let message = format!("cannot open the DuckDB database {}: {why}", path.display());
    match ["Could not set lock", "used by another process"].iter().any(|words| why.contains(words)) {
        true => Error::transient(message).with_hint("only one process can have the file open; close the other"),
        false => Error::destination(message).with_hint("check the URL's settings, and that the folder exists"),
    }
}
