//! Where models stand. Serialised, this is the JSON output of `ashore status`.

use std::collections::BTreeMap;

use ashore_core::Error;
use ashore_core::state::{Failure, PastLoad};
use ashore_core::window::Window;
use serde::Serialize;

/// A model's status, according to its destination. Of sources, only local files and logs are inspected.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct ModelStatus {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// Whether the table is there.
    pub exists: bool,
    /// The state of its loads that most calls for attention.
    pub state: LoadState,
    /// Its loads, by state.
    pub loads: LoadStates,
    /// The ranges that its windows have covered.
    pub coverage: Vec<Range>,
    /// The ranges of complete windows that are not covered.
    pub gaps: Vec<Range>,
    /// The windows in those gaps, by state.
    pub windows: Vec<Stretch>,
    /// The stored value of each watermark column.
    pub watermark: BTreeMap<String, String>,
    /// Its child tables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub child_tables: Vec<String>,
    /// How far it has read its source's log, if it reads `changes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeStatus>,
    /// What interrupted replays have left to do.
    pub replays: Vec<Range>,
    /// Its last ten loads, newest first.
    pub last_loads: Vec<PastLoad>,
    /// Its last ten failed attempts, newest first.
    pub errors: Vec<Failure>,
    /// Why the next run would be refused, as far as that shows without reading rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// Why its last run failed, without any row's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// For a model with `freshness`, that length of time in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness_seconds: Option<u64>,
    /// For such a model, when its last successful run ended, in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success: Option<String>,
    /// Whether that is longer ago than its `freshness`, or has never happened.
    #[serde(rename = "stale")]
    pub is_stale: bool,
    /// Why its source could not be asked. The status is then only what the destination knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    /// Why the status could not be read.
    #[serde(flatten, serialize_with = "ashore_core::error_fields")]
    pub error: Option<Error>,
}

impl ModelStatus {
    /// Whether its status could be read, and it has not failed, is not refused and is not stale.
    pub fn is_healthy(&self) -> bool {
        self.error.is_none() && self.state != LoadState::Error && self.failure.is_none() && !self.is_stale
    }
}

/// How far a table has read its source's log.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct ChangeStatus {
    /// The table has all that the source had committed by this time, which is in UTC and by the source's clock.
    pub as_of: String,
    /// How long ago that was.
    pub lag_seconds: u64,
    /// The bytes that the source has logged since, for all of its tables, where it tells them.
    pub lag_bytes: Option<u64>,
    /// The name of the replication slot.
    pub slot: Option<String>,
    /// The bytes of log that the source keeps for that slot.
    pub retained_bytes: Option<u64>,
    /// Why the source could not be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
}

/// Why a run would be refused: the stored state does not match the source, the model or the table.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// What does not fit.
    pub message: String,
    /// The ways out.
    pub hint: String,
}

/// The state of a load.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LoadState {
    /// It has committed.
    #[default]
    Applied,
    /// It is due.
    Pending,
    /// It waits for an upstream.
    Blocked,
    /// A live run has claimed it.
    Running,
    /// Its last attempt failed.
    Error,
    /// The model's last successful run is older than its `freshness`. No single load has this state.
    Stale,
}

impl std::fmt::Display for LoadState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// How many loads are in each [`LoadState`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is a state")]
pub struct LoadStates {
    pub pending: u64,
    pub running: u64,
    pub applied: u64,
    pub blocked: u64,
    pub error: u64,
}

impl LoadStates {
    pub(crate) fn add(&mut self, state: LoadState) {
        *match state {
            LoadState::Applied => &mut self.applied,
            LoadState::Pending | LoadState::Stale => &mut self.pending,
            LoadState::Blocked => &mut self.blocked,
            LoadState::Running => &mut self.running,
            LoadState::Error => &mut self.error,
        } += 1;
    }
}

/// A range of integers, or of time in UTC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Range {
    /// Its start.
    pub since: String,
    /// Its end, which is left out.
    pub until: String,
}

impl Range {
    pub(crate) fn new(window: Window) -> Self {
        Self { since: window.axis.text(window.since), until: window.axis.text(window.until) }
    }
}

/// Consecutive windows that have the same state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stretch {
    /// From the start of the first to the end of the last.
    #[serde(flatten)]
    pub range: Range,
    /// Their state.
    pub state: LoadState,
    /// The number of windows.
    pub windows: u64,
}
