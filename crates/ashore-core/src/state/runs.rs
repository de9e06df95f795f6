//! How a model's last run went. A run with nothing to do leaves no receipt, so the receipts cannot say.

use serde::{Deserialize, Serialize};

/// No load depends on it, so it is stored outside the commits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastRun {
    /// When the last successful run ended, in microseconds by that run's clock. Only for a model with `freshness`.
    pub succeeded_at: Option<i64>,
    /// Why the last run failed, without any row's values.
    pub error: Option<String>,
    /// The events that have been posted, and that no recovery has followed.
    pub alerts: Vec<String>,
    /// For a model of many tables, the schema and the name of each table that its source had.
    pub tables: Vec<(Option<String>, String)>,
}
