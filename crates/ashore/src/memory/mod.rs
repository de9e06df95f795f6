//! A source and a destination in memory, for tests that need no server and no process.
//!
//! Each is also the shortest example of its contract. They are registered under `memory:NAME`.

mod destination;
mod source;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use ashore_core::model::{Connection, DatabaseInput, DatabaseRows, Input, Model, Target};
use ashore_core::new_id;
pub use destination::{Fault, Table};

use crate::{ModelReport, Project, RunOptions, register_destination, register_source};

/// The source's rows have the columns `id` and `value`.
pub type Row = (i64, i64);

#[derive(Default)]
pub struct Contents {
    /// By its name, each table of the source. One whose name starts with `log` has positions.
    pub source: BTreeMap<String, Vec<Row>>,
    /// The positions that a log has been told of.
    pub acknowledged: Vec<String>,
    pub tables: BTreeMap<String, Table>,
    /// What goes wrong in the next commits, one entry for each.
    pub faults: Vec<Fault>,
    /// The destination refuses a row that has this value.
    pub refused_value: Option<i64>,
    pub commits: u64,
}

#[derive(Clone)]
pub struct Memory {
    url: String,
    contents: Arc<Mutex<Contents>>,
}

static ALL: Mutex<Vec<Memory>> = Mutex::new(Vec::new());

impl Memory {
    pub fn new() -> Self {
        register_source("memory", |spec| Ok(Box::new(source::MemorySource::new(&spec))));
        register_destination("memory", |connection| Ok(Arc::new(Self::at(connection))));
        let this = Self { url: format!("memory:{}", new_id()), contents: Arc::default() };
        ALL.lock().unwrap().push(this.clone());
        this
    }

    fn at(connection: &Connection) -> Self {
        ALL.lock().unwrap().iter().find(|memory| memory.url == connection.url).unwrap().clone()
    }

    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    pub fn add(&self, table: &str, rows: impl IntoIterator<Item = Row>) {
        self.lock().source.entry(table.to_owned()).or_default().extend(rows);
    }

    /// A model that loads this table of the source into the table `t`.
    pub fn model(&self, table: &str) -> Model {
        let input = DatabaseInput::new(Connection::new(&self.url), DatabaseRows::Table(table.to_owned()));
        Model::new("t", Input::Database(input), Target::new(Connection::new(&self.url)))
    }

    /// The rows of `t`, in order.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.lock().tables.get("t").map(|table| table.rows.clone()).unwrap_or_default();
        rows.sort_unstable();
        rows
    }
}

pub async fn run(model: &Model, options: &RunOptions) -> ModelReport {
    Project::new([model.clone()]).unwrap().run(options).await.unwrap().models.remove(0)
}
