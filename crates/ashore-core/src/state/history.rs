//! The ledger's account of past loads and failures.

use serde::Serialize;

use super::Rows;
use crate::window::Window;

/// A load that was applied, as the ledger remembers it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PastLoad {
    /// The load's id.
    pub load_id: String,
    /// The id of the run that did it.
    pub run_id: String,
    /// The load's write mode, `full_reload`, `view`, `promote` or `rollback`. A change of state alone is `reset` or
    /// `state`.
    pub kind: String,
    /// The window that it covered.
    pub window: Option<String>,
    /// Its row counts.
    pub rows: Rows,
    /// When it committed, by the destination's clock, in UTC.
    pub committed_at: String,
    /// How long it took, up to its commit.
    pub seconds: f64,
}

/// An attempt at a load that failed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The load's id.
    pub load_id: String,
    /// The id of the run.
    pub run_id: String,
    /// Which attempt under that id it was, from 1.
    pub attempt: u64,
    /// The window that it was to cover.
    pub window: Option<String>,
    /// The kind of error. Only `transient` ones are tried again.
    pub kind: String,
    /// What failed.
    pub message: String,
    /// When it was recorded, by the destination's clock, in UTC.
    pub failed_at: String,
    #[doc(hidden)]
    #[serde(skip)]
    pub range: Option<Window>,
}

#[doc(hidden)]
impl PastLoad {
    pub fn new(
        [load_id, run_id, kind, committed_at]: [String; 4],
        window: Option<Window>,
        rows: Rows,
        milliseconds: u64,
    ) -> Self {
        let window = window.map(|window| window.to_string());
        let seconds = milliseconds as f64 / 1000.0;
        Self { load_id, run_id, kind, window, rows, committed_at, seconds }
    }
}

#[doc(hidden)]
impl Failure {
    pub fn new([load_id, run_id, kind, message, failed_at]: [String; 5], attempt: u64, range: Option<Window>) -> Self {
        let window = range.map(|window| window.to_string());
        Self { load_id, run_id, attempt, window, kind, message, failed_at, range }
    }
}

/// What the ledger has on a model besides its state.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// How many loads the model has had.
    pub applied: u64,
    /// The last few loads, newest first.
    pub loads: Vec<PastLoad>,
    /// The last few failures, newest first.
    pub failures: Vec<Failure>,
    /// The window of each failure that nothing has made up for since, or `None` for one without a window.
    pub unmended: Vec<Option<Window>>,
}
