//! The contract of a destination.

mod answers;
mod load;

pub use answers::*;
use arrow_array::RecordBatch;
use async_trait::async_trait;
pub use load::*;

use crate::calendar::Zone;
use crate::layout::{StoredType, TableColumn};
use crate::model::{Check, Maintained, Maintenance, Model, OpenTable, TableLocation, Target};
use crate::operate::{Holding, Promotion};
use crate::reject::{Provenance, Reject};
use crate::resolve::Resolved;
use crate::schema::SchemaVersion;
use crate::share::Sharing;
use crate::state::{Address, Amendment, Failure, History, Progress, Receipt, State};
use crate::types::{ColumnType, TypeName};
use crate::validate::Problem;
use crate::window::Window;
use crate::{Error, Result, rules};

/// Somewhere that tables live, with the ledger that says what is in them.
///
/// Creating one does no I/O. The methods up to `explain` do not write.
#[async_trait]
pub trait Destination: Send + Sync {
    fn limits(&self) -> Limits;

    /// The defaults as far as the URL tells them.
    fn likely_defaults(&self) -> Defaults;

    /// A table's name as SQL has it.
    fn quoted(&self, schema: Option<&str>, name: &str) -> String;

    /// What this destination cannot do of what the model asks.
    fn problems(&self, model: &Model) -> Vec<Problem> {
        let (product, key) = (self.limits().product, "target.connection".to_owned());
        let staging = model.target.connection.staging.as_ref().map(|_| Problem { key, error: idle_staging(product) });
        idle_write_options(model, product).into_iter().chain(staging).collect()
    }

    /// What a plan says that this destination does not promise for this load.
    fn caveats(&self, _load: &Load) -> Vec<String> {
        Vec::new()
    }

    /// The type that a new column of this type must have to be in an index, if that is another. `parts` counts
    /// the index's texts and bytes, and its other columns.
    fn indexed_type(&self, _ty: ColumnType, _parts: [usize; 2]) -> Option<StoredType> {
        None
    }

    /// What else it has if it is a lake.
    fn as_lake(&self) -> Option<&dyn Lake> {
        None
    }

    /// What else it has if several writers can feed one load.
    fn as_sharing(&self) -> Option<&dyn Sharing> {
        None
    }

    async fn defaults(&self) -> Result<Defaults>;

    /// Whether the model has committed a load that the user gave this id.
    async fn has_load(&self, table: &Resolved, load_id: &str) -> Result<bool>;

    /// The table and the model's state as they are now. The files, `others` and `contents` are left out unless it is
    /// `thorough`.
    async fn inspect(&self, table: &Resolved, thorough: bool) -> Result<Snapshot>;

    /// What the model library says of a table, whichever project loaded it. `None` if it is not there, or was dropped.
    async fn published(&self, address: &Address) -> Result<Option<Published>>;

    /// With at most this many loads, and failures.
    async fn history(&self, table: &Resolved, most: u64) -> Result<History>;

    /// The versions that the table's columns have had, oldest first.
    async fn schemas(&self, table: &Resolved) -> Result<Vec<SchemaVersion>>;

    /// The other tables that have a foreign key to this one, each as `quoted` gives it.
    async fn children(&self, _table: &Resolved) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Which of these windows a live run has claimed. `None` stands for the model's loads that take turns.
    async fn claimed(&self, table: &Resolved, windows: &[Option<Window>]) -> Result<Vec<bool>>;

    /// Whether the table has a row in this window of this column.
    async fn has_rows_in(&self, table: &Resolved, column: &TableColumn, window: Window, zone: &Zone) -> Result<bool>;

    /// How a new column of this table would store this type.
    async fn stored_type(&self, table: &Resolved, wanted: &TypeName) -> Result<StoredType>;

    /// What `begin` and the commit would do. `None` if a load with this id has been committed.
    async fn explain(&self, load: &Load) -> Result<Option<Explanation>>;

    /// Takes the load's claim, and checks under it that the load's basis still holds.
    ///
    /// The claim dies with its holder and only saves wasted work: a load must be safe without it.
    async fn begin(&self, load: &Load) -> Result<Begin>;

    /// Waits until no attempt at this load can commit any more, and returns its counts if one did.
    async fn settle(&self, load: &Load) -> Result<Option<Committed>>;

    /// Does what is owed after the table's commits, of whichever run. It may be called again at any time.
    async fn follow_up(&self, _table: &Resolved, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// Creates or replaces a view, and commits the receipt with it.
    async fn replace_view(&self, view: &ViewLoad) -> Result<()>;

    /// Changes a model's state alone, in a way that makes its open loads stale. False if a version that it was
    /// worked out from is outdated.
    async fn amend(&self, table: &Resolved, run_id: &str, amendment: &Amendment) -> Result<bool>;

    /// Drops the table or view, and the state of every model that loads it. False if there was neither.
    async fn drop_table(&self, table: &Resolved) -> Result<bool>;

    /// Does all of these in one transaction, with the tables' state, or none. Returns what the user should know.
    async fn promote(&self, _promotions: &[Promotion], _run_id: &str) -> Result<Vec<String>> {
        Err(rules::cannot_promote(
            self.limits().product,
            "a table is known by its folder, and cannot take another's name in one step",
        ))
    }

    /// The schemas that hold a ledger.
    async fn ledgers(&self) -> Result<Vec<String>>;

    /// `production` is the schema of production's ledger, whose tables are no environment's own.
    async fn holdings(&self, ledger_schema: &str, production: &str) -> Result<Vec<Holding>>;

    /// Drops a ledger with its staging, and those of these schemas that are empty. It fails while a run is staging.
    async fn drop_ledger(&self, ledger_schema: &str, schemas: &[String]) -> Result<()>;

    /// Adds to the errors table. Where there is no ledger yet, it makes one only if `sets_up` is true.
    async fn record_failures(&self, table: &Resolved, failures: &[Failure], sets_up: bool) -> Result<()>;

    /// Drops the staging that dead runs left under this ledger, and never a live run's.
    async fn clean(&self, ledger_schema: &str) -> Result<Cleaned>;

    /// Runs each of these pieces of the user's SQL on one connection, and streams what they return.
    async fn query(&self, sql: &[String], sink: &mut dyn RowSink) -> Result<()>;
}

/// A destination whose tables are files.
#[async_trait]
pub trait Lake: Send + Sync {
    async fn locate(&self, table: &Resolved) -> Result<TableLocation>;

    /// `None` if there is no such table.
    async fn open(&self, table: &Resolved) -> Result<Option<OpenTable>>;

    /// `targets` are those of the models that write to the table.
    async fn maintain(&self, table: &Resolved, targets: &[Target], how: &Maintenance) -> Result<Maintained>;
}

/// What takes a load's rows.
#[async_trait]
pub trait Intake: Send {
    /// Takes rows that have the columns that the layout sends, in the Arrow types of [`crate::value::cast`]. A load that is
    /// pushed down gets none, and only one that `traces` gets their provenance.
    async fn write(&mut self, records: RecordBatch, provenance: Option<Provenance>) -> Result<()>;

    /// Takes bad rows, to commit with the others. It fails at more than `max_rejects`. `are_own` is false for rows
    /// that are in no window, and only come along.
    fn reject(&mut self, _rejects: Vec<Reject>, _are_own: bool) -> Result<()> {
        Err(Error::internal("rows were rejected where none can be kept"))
    }

    /// After the last row, gives the numbers of the written rows that it has refused, in order and from 0.
    async fn refused(&mut self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}

/// One attempt at a load. Nothing it does is visible before `commit`, and dropping it abandons it.
#[async_trait]
pub trait OpenLoad: Intake {
    /// Does all that is left but the step that makes the load visible. It may be cancelled.
    async fn prepare(&mut self, receipt: &Receipt) -> Result<()>;

    /// Whether its rows go through staging.
    fn is_staged(&self) -> bool;

    /// What the user should know about the way the load changes the table.
    fn notices(&self) -> Vec<String>;

    /// Makes rows and receipt visible together. After an error, neither is.
    async fn commit(self: Box<Self>) -> Result<Commit>;

    /// Rolls back, and removes the attempt's staging if it can.
    async fn abort(self: Box<Self>);
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The destination's name in messages.
    pub product: &'static str,
    pub name_bytes: usize,
    pub columns: usize,
    /// Whether `A` and `a` are different names.
    pub case_sensitive: bool,
    pub text_takes_nul: bool,
    /// Whether a float can be NaN or infinite.
    pub floats_take_nan: bool,
    /// Whether a column keeps the length of a text and the digits of a time that it was declared with.
    pub keeps_lengths: bool,
    /// The most digits and the most places that a decimal has, where there is none of any length.
    pub decimals: Option<(u16, i16)>,
    /// Whether a decimal is a 64-bit integer or float, so that a column with longer values must be text.
    pub short_decimals: bool,
    /// Its first day, counted from 1970, if it has infinite dates and those outside the years 1 to 9999.
    pub first_day: Option<i32>,
    /// Whether a time can be negative, or longer than a day.
    pub long_times: bool,
    /// Whether it has lists, which it reads from JSON.
    pub has_lists: bool,
}

impl Limits {
    /// Those of a destination that takes every value, and tells no names apart by their letter case.
    pub const fn new(product: &'static str, name_bytes: usize, columns: usize) -> Self {
        Self {
            product,
            name_bytes,
            columns,
            case_sensitive: false,
            text_takes_nul: true,
            floats_take_nan: true,
            keeps_lengths: true,
            decimals: None,
            short_decimals: false,
            first_day: None,
            long_times: false,
            has_lists: false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Defaults {
    pub catalog: String,
    pub schema: Option<String>,
    /// Whether the server keeps the names of schemas and tables in lower case, however they are quoted.
    pub folds_names: bool,
}

impl Defaults {
    pub fn new(catalog: String, schema: Option<String>) -> Self {
        Self { catalog, schema, folds_names: false }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub basis: Basis,
    /// Empty when the table was dropped.
    pub state: State,
    /// The other models that have state for this table.
    pub neighbours: Vec<String>,
    /// Every other model that has loaded it.
    pub others: Vec<OtherModel>,
    pub contents: Contents,
}

#[derive(Debug, Clone)]
pub struct OtherModel {
    pub name: String,
    pub version: u64,
    pub state: State,
}

/// What a look at the table itself shows, to hold against the ledger.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// `None` if the role cannot tell.
    pub has_rows: Option<bool>,
    /// Its rows. They are counted only if it was `Replaced`.
    pub count: Option<u64>,
    /// Whether an ALTER TABLE looks the same as a replacement does.
    pub may_be_altered: bool,
    /// Whether no load has updated or deleted a row of such a table, so that an earlier copy has fewer rows.
    pub has_only_gained: bool,
    /// Whether it was put back to a version before ashore's last commit.
    pub is_rolled_back: bool,
    /// Whether it has rows and ashore's mark, and the ledger knows nothing of it.
    pub is_orphaned: bool,
    /// The name that the ledger has it under, if it was renamed. The snapshot has that state, and `amend` moves it here.
    pub renamed_from: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Published {
    pub catalog: String,
    /// That of each model that the address stands for.
    pub progress: Vec<Progress>,
}

/// What a load was planned against.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Basis {
    /// Changes with each commit of the model to the table.
    pub version: u64,
    /// `None` if there is no table.
    pub columns: Option<Vec<TableColumn>>,
    /// Whether the table can put a value in the place of a NULL, as a trigger can.
    pub fills_nulls: bool,
    pub continuity: Continuity,
}

/// Whether the table is still the one that the ledger speaks of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Continuity {
    #[default]
    Intact,
    /// It is gone, or an empty one has its name. The state is void.
    Dropped,
    /// Another table, with rows, has its name, as after a restore or a rebuild.
    Replaced,
}

/// Fails if a `min_rows` check wants more rows than these.
pub fn check_count(checks: &[Check], rows: u64) -> Result<()> {
    let least = checks.iter().filter_map(|check| if let Check::MinRows(least) = check { Some(*least) } else { None });
    match least.max().filter(|least| rows < *least) {
        Some(least) => {
            let message = format!("the check `min_rows: {least}` failed: the load has {}", crate::counted(rows, "row"));
            Err(Error::bad_row(message).with_hint(CHECK_HINT))
        }
        None => Ok(()),
    }
}

pub const CHECK_HINT: &str = "the load was rolled back; mend the source or the check, and run again";

/// For a destination that takes no `write_options`.
pub fn idle_write_options(model: &Model, product: &str) -> Vec<Problem> {
    let idle = |key| Problem {
        key: format!("target.write_options.{key}"),
        error: Error::usage(format!("`{key}` has no effect on {product}")).with_hint("remove it"),
    };
    model.target.write_options.keys().map(idle).collect()
}

/// For one that takes no staging destination.
pub fn idle_staging(product: &str) -> Error {
    Error::usage(format!("{product} does not copy rows in from a `staging_url`")).with_hint("remove it")
}
