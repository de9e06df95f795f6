//! A table's ledger: one file that is never changed, whose number each commit carries.

use std::collections::{BTreeMap, BTreeSet};

use ashore_core::layout::TableColumn;
use ashore_core::schema::{SchemaColumn, fingerprint};
use ashore_core::state::{FileMark, Progress, Receipt, Rows};
use ashore_core::window::Window;
use ashore_core::{Error, Result, rules};
use ashore_store::Folder;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::now_text;
use crate::table::{OWN, TableSpec};
use crate::types::spelt;

/// Each of ashore's own files says which format it has. Format 2 only adds keys that have defaults, so 1 is read as it is.
pub const FORMAT: u64 = 2;
/// How many receipts are kept. They settle commits and tell what a rival has touched; the state is in the models.
const RECEIPTS: usize = 200;
/// How many ledger files stay after they have been replaced, for a reader or a copy of the table that is a little behind.
const EARLIER: usize = 5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Counts ashore's commits.
    pub version: u64,
    /// This file's number. Of several that are written for one version, at most one is committed.
    pub number: i64,
    pub earlier: Vec<i64>,
    pub catalog: String,
    /// The schema of the ledger under which ashore has made the table, unless it has been loaded under another since.
    pub owner: Option<String>,
    pub columns: BTreeMap<String, Remembered>,
    pub schemas: Vec<StoredSchema>,
    pub models: BTreeMap<String, ModelState>,
    /// The last few, oldest first.
    pub receipts: Vec<Past>,
    /// The files of rejects that may not have reached the rejects table yet, oldest first.
    pub owed_rejects: Vec<String>,
    /// In a rejects table, the last such file that has.
    pub absorbed: String,
}

/// What a column is to ashore, for as long as the table has it as `stored`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remembered {
    pub stored: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub inferred: bool,
    pub undecided: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredSchema {
    pub hash: String,
    pub load_id: String,
    pub stored_at: String,
    pub columns: Vec<SchemaColumn>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ModelState {
    /// The version of its last commit.
    pub version: u64,
    pub progress: Progress,
    pub files: Vec<FileMark>,
    /// The ids that the user has given its loads.
    pub named: BTreeSet<String>,
    pub applied: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Past {
    pub model: String,
    pub load_id: String,
    pub is_named: bool,
    pub run_id: String,
    pub kind: String,
    pub window: Option<Window>,
    pub rows: Rows,
    pub version: u64,
    /// That of the ledger file that it was committed with.
    pub number: i64,
    pub committed_at: String,
    pub milliseconds: u64,
}

pub fn file_name(number: i64) -> String {
    format!("{OWN}/state-{number}.json")
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(&Stamped { format: FORMAT, content })
        .map(Bytes::from)
        .map_err(|it| Error::internal(it.to_string()))
}

/// One of ashore's own files.
pub fn read<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<Option<T>> {
    let Some(bytes) = folder.read(name)? else { return Ok(None) };
    let damaged = |error| Error::destination(format!("{} is damaged: {error}", folder.join(name)));
    #[derive(Deserialize)]
    struct Stamp {
        format: u64,
    }
    match serde_json::from_slice::<Stamp>(&bytes).map_err(damaged)?.format {
        1..=FORMAT => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
        format => Err(rules::newer_ledger(&folder.to_string(), format, FORMAT as usize)),
    }
}

impl State {
    /// The start of the next version.
    #[must_use]
    pub fn next(mut self) -> Self {
        self.earlier.extend((self.number != 0).then_some(self.number));
        self.version += 1;
        // It grows with the version, as other tools expect of a `txn` action.
        self.number = (self.version << 32 | u64::from(fastrand::u32(..))).cast_signed();
        self
    }

    /// Takes the numbers of the files that may go once this one is committed.
    pub fn take_outdated(&mut self) -> Vec<i64> {
        self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER)).collect()
    }

    /// Without what was loaded into a table that is gone.
    #[must_use]
    pub fn voided(self) -> Self {
        Self { version: self.version, schemas: self.schemas, ..Self::default() }
    }

    /// `past` says what the load was.
    pub fn record(&mut self, past: Past, receipt: &Receipt) {
        let model = self.models.entry(past.model.clone()).or_default();
        if receipt.resets {
            (model.files, model.named) = Default::default();
        }
        let replaced: BTreeSet<_> = receipt.files.iter().map(|mark| &mark.path).chain(&receipt.forgets).collect();
        model.files.retain(|mark| !replaced.contains(&mark.path));
        model.files.extend(receipt.files.iter().cloned());
        model.named.extend(past.is_named.then(|| past.load_id.clone()));
        model.applied += u64::from(!["reset", "state"].contains(&&*past.kind));
        model.version = self.version;
        model.progress = receipt.progress_after(&model.progress, past.rows);
        self.receipts.push(Past {
            version: self.version,
            number: self.number,
            committed_at: now_text(),
            milliseconds: receipt.milliseconds(),
            ..past
        });
        self.receipts.drain(..self.receipts.len().saturating_sub(RECEIPTS));
    }

    /// Gives one model the state and the receipts of another.
    pub fn take_over(&mut self, model: &str, from: &str) {
        if let Some(theirs) = self.models.remove(from) {
            self.models.insert(model.to_owned(), theirs);
        }
        self.receipts.iter_mut().filter(|past| past.model == from).for_each(|past| past.model = model.to_owned());
    }

    /// Notes the columns that a load leaves.
    pub fn describe(&mut self, columns: &[TableColumn], table_spec: &TableSpec, load_id: &str) {
        let remembered = |(column, field): (&TableColumn, &arrow_schema::FieldRef)| {
            let TableColumn { inferred, undecided, .. } = *column;
            (
                column.name.clone(),
                Remembered { stored: spelt(field), ty: column.stored.native.clone(), inferred, undecided },
            )
        };
        self.columns = columns.iter().zip(table_spec.schema.fields()).map(remembered).collect();
        let (hash, columns) = fingerprint(columns);
        if self.schemas.last().is_none_or(|last| last.hash != hash) {
            let columns = serde_json::from_str(&columns).unwrap_or_default();
            self.schemas.push(StoredSchema { hash, load_id: load_id.to_owned(), stored_at: now_text(), columns });
        }
    }

    /// The receipts of every commit after `version`. `None` if some are no longer kept.
    pub fn since(&self, version: u64) -> Option<impl Iterator<Item = &Past>> {
        let is_whole =
            self.receipts.len() < RECEIPTS || self.receipts.first().is_some_and(|it| it.version <= version + 1);
        is_whole.then(|| self.receipts.iter().filter(move |past| past.version > version))
    }
}
