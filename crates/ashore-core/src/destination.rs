//! The contract of a destination.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use serde::Serialize;

use crate::layout::{Layout, StoredType, TableColumn};
use crate::model::Target;
use crate::resolve::Resolved;
use crate::state::{Receipt, Rows, State};
use crate::types::TypeName;
use crate::window::Window;
use crate::{Error, Result};

/// Somewhere that tables live, with the ledger that says what is in them.
///
/// Creating one does no I/O. Only `begin`, `settle`, `clean` and `query` may write.
#[async_trait]
pub trait Destination: Send + Sync {
    fn limits(&self) -> Limits;

    async fn defaults(&self) -> Result<Defaults>;

    /// The table and the model's state as they are now. The files are left out unless `with_files` is set.
    async fn inspect(&self, table: &Resolved, with_files: bool) -> Result<Snapshot>;

    /// How a new column of this type would be stored.
    async fn stored_type(&self, wanted: &TypeName) -> Result<StoredType>;

    /// What `begin` and the commit would do. `None` if a load with this id has been committed.
    async fn explain(&self, load: &Load) -> Result<Option<Explanation>>;

    /// Takes the load's claim, and checks under it that the load's basis still holds.
    ///
    /// The claim dies with its holder and only saves wasted work: a load must be safe without it.
    async fn begin(&self, load: &Load) -> Result<Begin>;

    /// Waits until no attempt at this load can commit any more, and returns its counts if one did.
    async fn settle(&self, load: &Load) -> Result<Option<Committed>>;

    /// Drops the staging that dead runs left under this ledger, and never a live run's.
    async fn clean(&self, ledger_schema: &str) -> Result<Cleaned>;

    /// Runs the user's SQL, and streams what it returns.
    async fn query(&self, sql: &str, sink: &mut dyn RowSink) -> Result<()>;
}

/// One attempt at a load. Nothing it does is visible before `commit`, and dropping it abandons it.
#[async_trait]
pub trait OpenLoad: Send {
    /// Takes rows that have the layout's written columns, in the Arrow types of [`crate::value::cast`].
    async fn write(&mut self, records: RecordBatch) -> Result<()>;

    /// Does all that is left but the step that makes the load visible. It may be cancelled.
    async fn prepare(&mut self, receipt: &Receipt) -> Result<()>;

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
}

#[derive(Debug, Clone, Default)]
pub struct Defaults {
    pub catalog: String,
    pub schema: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub basis: Basis,
    /// Empty when the table was dropped.
    pub state: State,
    /// The other models that have state for this table.
    pub neighbours: Vec<String>,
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
    /// Another table, with rows, has its name. That is what a restore looks like, so the state is kept.
    Replaced,
}

/// One unit of work for one table.
#[derive(Debug, Clone)]
pub struct Load {
    /// The same over all attempts.
    pub id: String,
    /// Whether the user chose the id.
    pub is_named: bool,
    pub run_id: String,
    pub table: Resolved,
    pub target: Target,
    pub layout: Layout,
    pub window: Option<Window>,
    pub basis: Basis,
    /// Whether the load was chosen by the model's state, so that it is stale once `basis.version` is.
    pub stateful: bool,
    /// Why the load may not go direct in the hope that its keys are distinct.
    pub keys_may_repeat: Option<&'static str>,
}

#[must_use]
pub enum Begin {
    Open(Box<dyn OpenLoad>),
    AlreadyCommitted,
    /// The load's basis no longer holds. Plan again.
    Conflict,
}

#[derive(Debug, Clone)]
#[must_use]
pub enum Commit {
    Committed(Committed),
    AlreadyCommitted,
    /// Another commit came first, and this one was rolled back. Plan again.
    Conflict,
    /// The reply was lost. Settle it.
    Unknown(Error),
}

#[derive(Debug, Clone, Copy)]
pub struct Committed {
    pub rows: Rows,
    /// The model's version after this commit.
    pub version: u64,
}

/// How a load would be done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// `direct` or `staged`.
    pub route: &'static str,
    /// Why that route.
    pub reason: String,
    /// What readers of the table see meanwhile.
    pub readers: &'static str,
    /// The DDL and SQL, in order, without the ledger's.
    pub statements: Vec<String>,
}

impl Explanation {
    #[doc(hidden)]
    pub fn new(staged: bool, reason: String, readers: &'static str, statements: Vec<String>) -> Self {
        Self { route: if staged { "staged" } else { "direct" }, reason, readers, statements }
    }
}

/// What a clean-up did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Cleaned {
    /// Staging tables of dead runs, now gone.
    pub dropped: Vec<String>,
    /// Staging tables that live runs are using.
    pub live: Vec<String>,
    /// Staging tables of dead runs that could not be dropped, each with the reason.
    pub left: Vec<String>,
}

/// One value of a query's result, in the destination's own text form.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cell {
    /// NULL.
    Null,
    /// A boolean.
    Boolean(bool),
    /// A finite number, written as JSON writes numbers.
    Number(String),
    /// Anything else.
    Text(String),
}

/// Takes the result of a query.
pub trait RowSink: Send {
    /// A result begins, with these columns.
    fn columns(&mut self, names: Vec<String>) -> Result<()>;

    /// Its next row.
    fn row(&mut self, cells: Vec<Cell>) -> Result<()>;
}
