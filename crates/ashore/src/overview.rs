//! The data that `ashore report` shows for a model. It is not part of the library's API.

use ashore_core::calendar::Zone;
use ashore_core::destination::{Cell, RowSink};
use ashore_core::modes::{is_windowed, reloads_fully};
use ashore_core::names::fit;
use ashore_core::reject::REJECTS_SUFFIX;
use ashore_core::state::LastRun;
use ashore_core::validate::upstreams;
use ashore_core::{Error, Result};

use crate::job::Job;
use crate::{Cancel, ModelStatus};

/// How many past loads are read: more than two years of hourly loads.
const LOADS: u64 = 20_000;
const REJECTS: usize = 20;

#[expect(missing_docs, reason = "it is no part of the library's API")]
pub struct Overview {
    pub status: ModelStatus,
    pub kind: String,
    pub upstreams: Vec<String>,
    /// The time zone of the model's windows, if it has windows.
    pub zone: Option<Zone>,
    /// The source, line and time of the latest rejected rows, or the error in reading them. The reason for each
    /// rejection is left out, since it would quote the row.
    pub rejects: Result<Vec<Vec<String>>>,
}

/// Collects the first `REJECTS` rows of a query, and then ends the query with an error.
struct FirstRows(Vec<Vec<String>>);

impl RowSink for FirstRows {
    fn columns(&mut self, _names: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, cells: Vec<Cell>) -> Result<()> {
        let text = |cell| if let Cell::Text(text) | Cell::Number(text) = cell { text } else { String::new() };
        self.0.push(cells.into_iter().map(text).collect());
        if self.0.len() < REJECTS { Ok(()) } else { Err(Error::internal("enough")) }
    }
}

impl Overview {
    pub(crate) async fn of(mut job: Job<'_>, last_run: Option<LastRun>, cancel: &Cancel) -> Self {
        let status = job.status(LOADS, last_run, cancel).await;
        let model = job.request.model;
        let mut first = FirstRows(Vec::new());
        let mut read = Ok(());
        if status.last_loads.iter().any(|load| load.rows.rejected > 0) {
            let name = fit(&job.table.name, REJECTS_SUFFIX, job.destination.limits().name_bytes);
            let table = job.destination.catalog().quoted(job.table.schema.as_deref(), &name);
            let select = format!("SELECT source, line, rejected_at FROM {table} ORDER BY rejected_at DESC, line");
            read = cancel.or(job.destination.admin().query(&[select], &mut first)).await;
        }
        let kind = if job.is_view() {
            "view".to_owned()
        } else if reloads_fully(&model.target) {
            "full reload".to_owned()
        } else {
            model.target.write_mode.to_string()
        };
        let rejects = if first.0.len() == REJECTS { Ok(first.0) } else { read.map(|()| first.0) };
        Self {
            status,
            kind,
            upstreams: upstreams(model),
            zone: is_windowed(model).then(|| job.request.zone()),
            rejects,
        }
    }
}
