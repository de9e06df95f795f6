//! What a run did, and what a plan found. Serialised, these are the command line's JSON output.

use std::collections::BTreeMap;

use ashore_core::destination::Explanation;
use ashore_core::schema::SchemaVersion;
use ashore_core::state::Rows;
use ashore_core::{Error, Result, error_fields};
use serde::Serialize;

/// The outcome of a run. One model's failure does not stop the others, so look at each, or call `into_result`.
#[derive(Debug, Clone, Serialize)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The run's id, which is also in each receipt that the run wrote.
    pub run_id: String,
    /// A report for each model, in dependency order.
    pub models: Vec<ModelReport>,
}

impl Report {
    /// The report, or the errors of the models that failed.
    pub fn into_result(self) -> Result<Self> {
        Error::all(self.models.iter().filter_map(|model| Some(model.error.clone()?.context(&model.model))))
            .map(|()| self)
    }
}

/// The outcome for one model.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// How it went.
    pub status: Status,
    /// Its loads, by outcome.
    pub loads: Loads,
    /// The rows of the loads that this run committed.
    pub rows: Rows,
    /// The rows of those loads in each child table, by the table's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub child_tables: BTreeMap<String, Rows>,
    /// `direct` or `staged`: how the last load that this run committed reached the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// How long it took.
    pub seconds: f64,
    /// What the user should know.
    pub notices: Vec<String>,
    /// Why it failed.
    #[serde(flatten, serialize_with = "error_fields")]
    pub error: Option<Error>,
}

/// How a model's run went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Every load that was due has been applied.
    Succeeded,
    /// Nothing was due.
    Skipped,
    /// Loads are left that wait for an upstream. The others have been applied.
    Blocked,
    /// A load failed. Others stay applied.
    Failed,
}

/// Counts of loads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Loads {
    /// Committed by this run.
    pub applied: u64,
    /// Asked for by window or by id, and done already.
    pub skipped: u64,
    /// Waiting for an upstream.
    pub blocked: u64,
    /// Rolled back after an error.
    pub failed: u64,
}

/// What a run would do now.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// A plan for each model, in the order they would run.
    pub models: Vec<ModelPlan>,
}

/// What a run would do for one model.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ModelPlan {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// `catalog.schema.name`, once the destination has been reached.
    pub full_name: Option<String>,
    /// Its write mode.
    pub write_mode: String,
    /// Whether its load replaces all rows.
    pub full_reload: bool,
    /// The SQL that runs first.
    pub before: Vec<String>,
    /// The loads that are due.
    pub loads: Vec<LoadPlan>,
    /// The SQL that runs last.
    pub after: Vec<String>,
    /// What the user should know.
    pub notices: Vec<String>,
    /// Why the run would fail.
    #[serde(flatten, serialize_with = "error_fields")]
    pub error: Option<Error>,
}

/// A load that is due.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LoadPlan {
    /// The files it reads.
    pub files: Vec<String>,
    /// Its window.
    pub window: Option<String>,
    /// Whether it waits for an upstream.
    pub blocked: bool,
    /// Its route and SQL. Only a model's first load has them, since the others depend on what it leaves.
    #[serde(flatten)]
    pub how: Option<Explanation>,
}

/// What a reset or a drop did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Changed {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// What happened, and what the user should know.
    pub notices: Vec<String>,
}

/// What a promotion or its rollback did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Promoted {
    /// What happened to each table.
    pub notices: Vec<String>,
}

/// The columns of a model's table, as the ledger has them.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Schema {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// The version that was asked for, or else the last.
    #[serde(flatten)]
    pub shown: SchemaVersion,
    /// All versions, oldest first.
    pub versions: Vec<SchemaVersion>,
}
