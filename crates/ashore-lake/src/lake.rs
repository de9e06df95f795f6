//! A lake as its URL names it: where its tables are, and what is known of them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ashore_core::model::{Connection, TableFormat, TableLocation};
use ashore_core::resolve::{LEDGER_SCHEMA, Resolved};
use ashore_core::{Error, Result};
use ashore_store::Folder;

use crate::locked;
use crate::snapshot::TableSnapshot;
use crate::state::State;
use crate::table::{Catalog, Change, Name, Table};

pub const DEFAULT_SCHEMA: &str = "main";
/// How often a commit is made anew because another came first.
pub const TRIES: usize = 50;

pub struct Lake {
    pub format: TableFormat,
    pub base: Folder,
    catalog: Box<dyn Catalog>,
    /// The last view of each table.
    known: Mutex<HashMap<String, TableSnapshot>>,
}

/// A name as one level of folders. It has no `%`, which tools decode a different number of times.
fn level(name: &str) -> String {
    name.chars().fold(String::new(), |mut level, c| {
        match c.is_alphanumeric() || c == '_' || c == '-' {
            true => level.push(c),
            false => c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| level.push_str(&format!("@{byte:02x}"))),
        }
        level
    })
}

/// The name that such a level stands for.
pub fn named_by(level: &str) -> String {
    percent_encoding::percent_decode_str(&level.replace('@', "%")).decode_utf8_lossy().into_owned()
}

impl Lake {
    /// The folder of a ledger's records of this format's tables.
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
            TableFormat::Parquet => Box::new(crate::folder::Folders),
            _ => return Err(Error::usage(format!("this build has no `{format}:`"))),
        };
        Ok(Self { format, base, catalog, known: Mutex::default() })
    }

    pub fn name(&self, schema: Option<&str>, table: &str) -> Name {
        let schema = schema.unwrap_or(DEFAULT_SCHEMA);
        let folder = self.base.join(&level(schema)).join(&level(table));
        Name { schema: schema.to_owned(), table: table.to_owned(), folder }
    }

    pub fn name_of(&self, table: &Resolved) -> Name {
        self.name(table.schema.as_deref(), &table.name)
    }

    /// The folder of what ashore keeps on a table outside it.
    pub fn side(&self, table: &Resolved) -> Folder {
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

    /// A model's table as it is now.
    pub fn snapshot(&self, table: &Resolved) -> Result<TableSnapshot> {
        self.look(&self.name_of(table), Some(self.side(table)))
    }

    pub fn look(&self, name: &Name, side: Option<Folder>) -> Result<TableSnapshot> {
        let key = name.folder.to_string();
        // Only a view whose ledger is in the table depends on nothing else.
        let known =
            locked(&self.known).get(&key).filter(|it| it.table.found().is_some_and(|it| it.state.is_some())).cloned();
        if let Some(known) = known
            && known.table.is_current()?
        {
            return Ok(TableSnapshot { side, ..known });
        }
        for _ in 0..TRIES {
            if let Some(snapshot) = TableSnapshot::read(self.catalog.open(name)?, side.clone())? {
                locked(&self.known).insert(key, snapshot.clone());
                return Ok(snapshot);
            }
        }
        Err(busy(name))
    }

    /// The table alone, also if its ledger cannot be read.
    pub fn open(&self, name: &Name) -> Result<Arc<dyn Table>> {
        self.catalog.open(name)
    }

    /// Commits what `make` gives, and asks again if another commit comes first. False if it gave nothing. A commit that
    /// was sent twice can seem to have lost, so `make` must see for itself whether its work is done.
    pub fn change(
        &self,
        name: &Name,
        side: Option<&Folder>,
        mut make: impl FnMut(&TableSnapshot) -> Result<Option<(Change, State)>>,
    ) -> Result<bool> {
        for _ in 0..TRIES {
            let snapshot = self.look(name, side.cloned())?;
            let Some((change, state)) = make(&snapshot)? else { return Ok(false) };
            let proposal = snapshot.propose(change, state)?;
            if proposal.send()? || proposal.is_in(&self.look(name, side.cloned())?)? {
                return Ok(true);
            }
        }
        Err(busy(name))
    }
}

pub fn busy(name: &Name) -> Error {
    Error::transient(format!("{} changed each time before ashore could", name.folder)).with_hint("run again")
}
