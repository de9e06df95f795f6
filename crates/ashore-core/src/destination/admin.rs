//! What a destination does besides loading.

use async_trait::async_trait;

use super::share::Sharing;
use super::{Cleaned, RowSink, ViewLoad};
use crate::model::{Maintained, Maintenance, OpenTable, TableLocation, Target};
use crate::operate::{Holding, Promotion};
use crate::resolve::Resolved;
use crate::state::{Amendment, Failure};
use crate::{Error, Result};

fn lacks(what: &str) -> Error {
    Error::usage(format!("this destination has no {what}"))
}

/// What changes a destination apart from loads: state, views, environments and clean-up.
#[async_trait]
pub trait Admin: Send + Sync {
    /// Changes a model's state alone, in a way that makes its open loads stale. False if a version that it was
    /// worked out from is outdated.
    async fn amend(&self, table: &Resolved, run_id: &str, amendment: &Amendment) -> Result<bool>;

    /// Adds to the errors table. Where there is no ledger yet, it makes one only if `sets_up` is true.
    async fn record_failures(&self, table: &Resolved, failures: &[Failure], sets_up: bool) -> Result<()>;

    /// Does what is owed after the table's commits, of whichever run. It may be called again at any time.
    async fn follow_up(&self, _table: &Resolved, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// Creates or replaces a view, and commits the receipt with it.
    async fn replace_view(&self, _view: &ViewLoad) -> Result<()> {
        Err(lacks("views"))
    }

    /// Drops the table or view, and the state of every model that loads it. False if there was neither.
    async fn drop_table(&self, table: &Resolved) -> Result<bool>;

    /// Does all of these in one transaction, with the tables' state, or none. Returns what the user should know.
    async fn promote(&self, _promotions: &[Promotion], _run_id: &str) -> Result<Vec<String>> {
        Err(lacks("way to promote a table"))
    }

    /// The schemas that hold a ledger.
    async fn ledgers(&self) -> Result<Vec<String>> {
        Err(lacks("list of environments"))
    }

    /// `production` is the schema of production's ledger, whose tables are no environment's own.
    async fn holdings(&self, _ledger_schema: &str, _production: &str) -> Result<Vec<Holding>> {
        Err(lacks("list of environments"))
    }

    /// Drops a ledger with its staging, and those of these schemas that are empty. It fails while a run is staging.
    async fn drop_ledger(&self, _ledger_schema: &str, _schemas: &[String]) -> Result<()> {
        Err(lacks("way to drop an environment"))
    }

    /// Drops the staging that dead runs left under this ledger, and never a live run's. The default is for staging that goes
    /// with its process.
    async fn clean(&self, _ledger_schema: &str) -> Result<Cleaned> {
        Ok(Cleaned::default())
    }

    /// Runs each of these pieces of the user's SQL on one connection, and streams what they return.
    async fn query(&self, _sql: &[String], _sink: &mut dyn RowSink) -> Result<()> {
        Err(lacks("SQL"))
    }

    /// What else it has if it is a lake.
    fn as_lake(&self) -> Option<&dyn Lake> {
        None
    }

    /// What else it has if several writers can feed one load.
    fn as_sharing(&self) -> Option<&dyn Sharing> {
        None
    }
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
