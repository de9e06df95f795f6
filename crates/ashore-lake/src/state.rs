//! A table's ledger. Each version of it is one immutable file, whose number is recorded in the table's commit.

use std::collections::BTreeMap;

use ashore_core::layout::TableColumn;
use ashore_core::schema::{SchemaColumn, fingerprint};
use ashore_core::state::{Progress, Receipt, Rows};
use ashore_core::window::Window;
use ashore_core::{Error, Result, rules};
use ashore_store::Folder;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::now_text;
use crate::segments::{Entries, Segment};
use crate::table::{OWN, TableSpec};
use crate::types::hive_type;

/// The format number that is stamped on each of ashore's own files. Format 2 only adds keys that have defaults, so a
/// file of format 1 is read as it is.
pub const FORMAT: u64 = 2;
/// How many receipts are kept. They settle in-doubt commits and show what a concurrent load has touched. Dropping old
/// ones loses no state, which is in `State::models`.
const RECEIPTS: usize = 200;
/// How many replaced ledger files are kept, for a reader or a copy of the table that is a little behind.
const EARLIER: usize = 5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Counts ashore's commits.
    pub version: u64,
    /// This ledger file's number. Of several files that are written for one version, at most one is committed.
    pub number: i64,
    /// The numbers of the earlier ledger files that are still kept, oldest first.
    pub earlier: Vec<i64>,
    /// The segment files that only those earlier ones refer to, each with the version that replaced it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<(u64, String)>,
    pub catalog: String,
    /// The schema of the ledger under which ashore has made the table, unless it has been loaded under another since.
    pub owner: Option<String>,
    pub columns: BTreeMap<String, Remembered>,
    pub schemas: Vec<StoredSchema>,
    pub models: BTreeMap<String, ModelState>,
    /// The most recent receipts, oldest first.
    pub receipts: Vec<Past>,
    /// The files of rejects that may not have reached the rejects table yet, oldest first.
    pub owed_rejects: Vec<String>,
    /// In the ledger of a rejects table, the last file of rejects that was delivered to it.
    pub absorbed: String,
}

/// What ashore knows about a column. It is valid only while the column's type in the table is still `stored`.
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
    /// The ledger's version at the model's last commit.
    pub version: u64,
    pub progress: Progress,
    #[serde(flatten)]
    pub recent: Entries,
    /// The files that have the older entries, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
    pub applied: u64,
}

impl ModelState {
    pub fn has_files(&self) -> bool {
        !self.recent.files.is_empty() || self.segments.iter().any(|segment| segment.has_files)
    }
}

/// The receipt of one commit, as the ledger stores it.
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
    /// The number of the ledger file that the receipt was committed with.
    pub number: i64,
    pub committed_at: String,
    pub milliseconds: u64,
}

pub fn file_name(number: i64) -> String {
    format!("{OWN}/state-{number}.json")
}

pub fn missing(file: &Folder) -> Error {
    Error::destination(format!("{file} is missing, so there is no telling what the table has been given"))
        .with_hint("restore that file, or drop the table with `ashore drop` and load it again")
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

/// Reads one of ashore's own JSON files, and checks its format. `None` if the file does not exist.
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
    /// This state with the next version and a new file number, for the next commit to modify.
    #[must_use]
    pub fn next(mut self) -> Self {
        if self.number != 0 {
            self.earlier.push(self.number);
        }
        self.version += 1;
        // The number grows with the version, as other tools expect of the version in a Delta `txn` action.
        self.number = (self.version << 32 | u64::from(fastrand::u32(..))).cast_signed();
        self
    }

    /// Removes and returns the numbers of the ledger files, and the names of the segments, that may be deleted once this
    /// one is committed.
    pub fn take_outdated(&mut self) -> (Vec<i64>, Vec<String>) {
        let segments = self.retired.extract_if(.., |(version, _)| *version + EARLIER as u64 <= self.version);
        let segments = segments.map(|(_, name)| name).collect();
        (self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER)).collect(), segments)
    }

    /// The state after the table is gone: only the version and the schema history remain.
    #[must_use]
    pub fn voided(self) -> Self {
        Self { version: self.version, schemas: self.schemas, ..Self::default() }
    }

    /// Applies `receipt` to the model's state, and stores `past`, which describes the load, as its receipt.
    pub fn record(&mut self, past: Past, receipt: &Receipt) {
        let model = self.models.entry(past.model.clone()).or_default();
        if receipt.resets {
            model.recent = Entries::default();
            self.retired.extend(model.segments.drain(..).map(|segment| (self.version, segment.name)));
        }
        model.recent.extend(Entries {
            files: receipt.files.clone(),
            named: past.is_named.then(|| past.load_id.clone()).into_iter().collect(),
            forgotten: receipt.forgets.iter().cloned().collect(),
        });
        if model.segments.is_empty() {
            model.recent.forgotten.clear();
        }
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

    /// Records the table's columns after a load, and adds them to the schema history if they have changed.
    pub fn describe(&mut self, columns: &[TableColumn], table_spec: &TableSpec, load_id: &str) {
        let remembered = |(column, field): (&TableColumn, &arrow_schema::FieldRef)| {
            let TableColumn { inferred, undecided, .. } = *column;
            (
                column.name.clone(),
                Remembered { stored: hive_type(field), ty: column.stored.native.clone(), inferred, undecided },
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
