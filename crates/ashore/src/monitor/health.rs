//! How a model stands in a process that keeps running.

use std::time::{Duration, SystemTime};

use ashore_core::state::Rows;

/// How a model stands, and what its runs have done since this process began.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ModelHealth {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// Why its last run failed, without any row's values.
    pub error: Option<String>,
    /// Whether its last successful run is older than its `freshness`.
    pub is_stale: bool,
    /// When its last successful run ended, if that is known.
    pub last_success: Option<SystemTime>,
    /// For a model with `changes`, how long ago its last successful run began. It has all changes from before that.
    pub lag: Option<Duration>,
    /// How many runs have ended.
    pub runs: u64,
    /// How many of those have failed.
    pub failed_runs: u64,
    /// How many loads they have committed.
    pub loads: u64,
    /// The rows of those loads.
    pub rows: Rows,
    /// How long the runs took.
    pub seconds: f64,
}
