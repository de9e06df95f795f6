//! A lake, as given by its URL: where its tables are, and a cache of their snapshots.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use ashore_core::destination::Continuity;
use ashore_core::model::{Connection, TableFormat, TableLocation};
use ashore_core::resolve::{LEDGER_SCHEMA, Resolved};
use ashore_core::{Error, Result};
use ashore_store::Folder;

use crate::locked;
use crate::snapshot::TableSnapshot;
use crate::state::{self, State};
use crate::table::{Catalog, Change, FoundBy, Name, Table};

pub const DEFAULT_SCHEMA: &str = "main";
/// How many times a commit is attempted when other commits keep coming first.
pub const TRIES: usize = 50;
/// In the sidecar of a table that has a `location`, the URL of that folder.
const LOCATION: &str = "location";

pub struct Lake {
    pub format: TableFormat,
    pub base: Folder,
    catalog: Box<dyn Catalog>,
    /// The folders of the tables that have a `location`, by their schema and name.
    locations: BTreeMap<(String, String), Folder>,
    /// The last snapshot that was read of each table, by the table's folder.
    known: Mutex<HashMap<String, TableSnapshot>>,
}

/// Encodes a name as one path segment. It escapes with `@`, since tools differ in how many times they decode `%`.
fn level(name: &str) -> String {
    let mut level = String::new();
    for c in name.chars() {
        if c.is_alphanumeric() || c == '_' || c == '-' {
            level.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                level.push_str(&format!("@{byte:02x}"));
            }
        }
    }
    level
}

/// Decodes a path segment that `level` has encoded.
pub fn decode_level(level: &str) -> String {
    percent_encoding::percent_decode_str(&level.replace('@', "%")).decode_utf8_lossy().into_owned()
}

impl Lake {
    /// The folder in which the ledger schema `schema` keeps its records of this format's tables.
    pub fn ledger(&self, schema: &str) -> Folder {
        self.base.join(&format!("{}/_{}", level(schema), self.format))
    }

    /// Checks the URL, and does no I/O.
    pub fn new(connection: &Connection) -> Result<Self> {
        let (scheme, rest) = connection.url.split_once(':').unwrap_or_default();
        let format = scheme.parse()?;
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        let base = Folder::new(base, connection.base.as_deref())?;
        let catalog: Box<dyn Catalog> = match format {
            #[cfg(feature = "iceberg")]
            TableFormat::Iceberg => Box::new(crate::iceberg::Iceberg::new(&base, query)?),
            _ if !query.is_empty() => {
                return Err(Error::usage(format!("a `{format}:` URL has no parameters"))
                    .with_hint("remove the `?` and what follows"));
            }
            #[cfg(feature = "delta")]
            TableFormat::Delta => Box::new(crate::delta::Delta),
            _ if format.is_folder() => Box::new(crate::folder::Folders(format)),
            _ => return Err(Error::usage(format!("this build has no `{format}:`"))),
        };
        let mut locations = BTreeMap::new();
        for ((schema, name), location) in &connection.locations {
            let schema = schema.as_deref().unwrap_or(DEFAULT_SCHEMA).to_owned();
            locations.insert((schema, name.clone()), Folder::new(location, connection.base.as_deref())?);
        }
        Ok(Self { format, base, catalog, locations, known: Mutex::default() })
    }

    pub fn name(&self, schema: Option<&str>, table: &str) -> Name {
        let schema = schema.unwrap_or(DEFAULT_SCHEMA);
        let (folder, found_by) = match self.locations.get(&(schema.to_owned(), table.to_owned())) {
            Some(folder) => (folder.clone(), FoundBy::TargetLocation),
            None => (self.base.join(&level(schema)).join(&level(table)), FoundBy::Name),
        };
        Name { schema: schema.to_owned(), table: table.to_owned(), folder, found_by }
    }

    pub fn name_of(&self, table: &Resolved) -> Name {
        self.name(table.schema.as_deref(), &table.name)
    }

    /// The folder outside a table that holds its failed attempts, its claims and the copy of its ledger.
    pub fn sidecar(&self, table: &Resolved) -> Folder {
        let Name { schema, table: name, .. } = self.name_of(table);
        let ledger = if table.ledger_schema.is_empty() { LEDGER_SCHEMA } else { &table.ledger_schema };
        self.ledger(ledger).join(&format!("{}/{}", level(&schema), level(&name)))
    }

    pub fn location(&self, name: &Name, table: &dyn Table) -> TableLocation {
        let folder = table.folder();
        // Two paths may lead to one folder.
        let real = folder.on_disk("").and_then(|path| Folder::new(path.canonicalize().ok()?.to_str()?, None).ok());
        TableLocation::new(self.format, real.as_ref().unwrap_or(folder).to_string(), self.catalog.full_name(name))
    }

    /// The current snapshot of a model's table.
    pub fn snapshot(&self, table: &Resolved) -> Result<TableSnapshot> {
        self.snapshot_by_name(&self.name_of(table), Some(self.sidecar(table)))
    }

    pub fn snapshot_by_name(&self, name: &Name, sidecar: Option<Folder>) -> Result<TableSnapshot> {
        let key = name.folder.to_string();
        // A cached snapshot is reused only if its ledger is in the table. Otherwise it also depends on the ledger copy,
        // which can change while the table does not.
        let known =
            locked(&self.known).get(&key).filter(|it| it.table.found().is_some_and(|it| it.state.is_some())).cloned();
        if let Some(known) = known
            && known.table.is_current()?
        {
            return Ok(TableSnapshot { sidecar, ..known });
        }
        for _ in 0..TRIES {
            if let Some(snapshot) = TableSnapshot::read(self.catalog.open(name)?, sidecar.clone())? {
                locked(&self.known).insert(key, snapshot.clone());
                return Ok(snapshot);
            }
        }
        Err(busy(name))
    }

    /// The snapshot that a load starts from. For a new table, the catalog first gets to choose the folder.
    pub fn snapshot_for_load(&self, table: &Resolved) -> Result<TableSnapshot> {
        let name = self.name_of(table);
        self.refuse_shared_folder(&name)?;
        if name.found_by == FoundBy::TargetLocation {
            let (sidecar, url) = (self.sidecar(table), name.folder.to_string());
            if sidecar.read(LOCATION)?.is_none_or(|known| known != url) {
                sidecar.write(LOCATION, url.into())?;
            }
        }
        let snapshot = self.snapshot(table)?;
        if snapshot.table_spec().is_some() {
            return Ok(snapshot);
        }
        snapshot.table.allow_writing(false)?;
        self.reserve(&name)?;
        self.snapshot(table)
    }

    /// Fails if the table only seems to have been dropped, since it is still in the folder that the model named before.
    pub fn refuse_other_location(&self, table: &Resolved, snapshot: &TableSnapshot) -> Result<()> {
        if snapshot.continuity != Continuity::Dropped || snapshot.table.found().is_some() {
            return Ok(());
        }
        let name = self.name_of(table);
        let before = match self.sidecar(table).read(LOCATION)? {
            Some(url) => Folder::new(&String::from_utf8_lossy(&url), None)?,
            None => self.base.join(&level(&name.schema)).join(&level(&name.table)),
        };
        if before == name.folder || before.look(&state::file_name(snapshot.state.number))?.is_none() {
            return Ok(());
        }
        Err(Error::state(
            format!("{table} is in {before}, and this load would start another table in {}", name.folder),
            "name the first folder in `location` (--location); or move that table to the second, or drop it",
        ))
    }

    /// Fails if a `location` holds another table or the lake itself, which dropping its table would delete.
    fn refuse_shared_folder(&self, name: &Name) -> Result<()> {
        let holds = |outer: &Folder, inner: &Folder| outer.name_of(&inner.join("x")).is_some();
        for ((schema, table), folder) in &self.locations {
            let is_own = (schema, table) == (&name.schema, &name.table);
            let inner = if is_own { &self.ledger(LEDGER_SCHEMA) } else { &name.folder };
            if holds(folder, inner) {
                return Err(Error::usage(format!("the `location` of {schema}.{table} would also hold {inner}"))
                    .with_hint("give each table a folder of its own, and the models of one table the same `name`"));
            }
        }
        Ok(())
    }

    pub fn reserve(&self, name: &Name) -> Result<()> {
        self.catalog.reserve(name)
    }

    /// Opens the table without its ledger, so this works even if the ledger cannot be read.
    pub fn open(&self, name: &Name) -> Result<Arc<dyn Table>> {
        self.catalog.open(name)
    }

    /// Commits the change that `make` returns, and calls `make` again if another commit comes first. Returns `false` if
    /// `make` returned `None`. A commit that was sent twice can seem to have lost although it succeeded, so `make` must
    /// check whether its change is in the snapshot already.
    pub fn change(
        &self,
        name: &Name,
        sidecar: Option<&Folder>,
        mut make: impl FnMut(&TableSnapshot) -> Result<Option<(Change, State)>>,
    ) -> Result<bool> {
        for _ in 0..TRIES {
            let snapshot = self.snapshot_by_name(name, sidecar.cloned())?;
            let Some((change, state)) = make(&snapshot)? else { return Ok(false) };
            let proposal = snapshot.propose(change, state)?;
            if proposal.send()? || proposal.is_in(&self.snapshot_by_name(name, sidecar.cloned())?)? {
                return Ok(true);
            }
        }
        Err(busy(name))
    }
}

pub fn busy(name: &Name) -> Error {
    Error::transient(format!("{} changed each time before ashore could", name.folder)).with_hint("run again")
}
