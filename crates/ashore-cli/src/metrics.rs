//! How the models stand, in the text format of Prometheus.

use std::fmt::Write;
use std::time::SystemTime;

use ashore::ModelHealth;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name, its help, and its value for a model. A name that ends in `_total` is a counter.
type Metric = (&'static str, &'static str, fn(&ModelHealth) -> Option<f64>);

const METRICS: [Metric; 13] = [
    ("model_failed", "Whether the model's last run has failed.", |it| Some(it.error.is_some().into())),
    ("model_stale", "Whether its last successful run is older than its freshness.", |it| Some(it.is_stale.into())),
    ("last_success_timestamp_seconds", "When its last successful run ended.", |it| {
        Some(it.last_success?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64())
    }),
    ("replica_lag_seconds", "The age of the oldest change that the table may lack.", |it| Some(it.lag?.as_secs_f64())),
    ("runs_total", "Runs that have ended.", |it| Some(it.runs as f64)),
    ("failed_runs_total", "Runs that have failed.", |it| Some(it.failed_runs as f64)),
    ("run_seconds_total", "Time that the runs have taken.", |it| Some(it.seconds)),
    ("loads_total", "Loads that have committed.", |it| Some(it.loads as f64)),
    ("rows_read_total", "Rows that those loads have read.", |it| Some(it.rows.read as f64)),
    ("rows_inserted_total", "Rows that they have inserted.", |it| Some(it.rows.inserted as f64)),
    ("rows_updated_total", "Rows that they have updated.", |it| Some(it.rows.updated as f64)),
    ("rows_deleted_total", "Rows that they have deleted.", |it| Some(it.rows.deleted as f64)),
    ("rows_rejected_total", "Rows that they have rejected.", |it| Some(it.rows.rejected as f64)),
];

pub fn text(models: &[ModelHealth]) -> String {
    let mut out = String::new();
    for (name, help, value) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(out, "# HELP ashore_{name} {help}\n# TYPE ashore_{name} {kind}");
        for (model, value) in models.iter().filter_map(|model| Some((&model.model, value(model)?))) {
            let label = model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let _ = writeln!(out, "ashore_{name}{{model=\"{label}\"}} {value}");
        }
    }
    out
}
