//! Checks that a model's destination and source can be reached.

use ashore_core::Result;
use ashore_core::model::{DatabaseRows, Input};
use ashore_core::source::{Depth, ReadRequest};
use ashore_core::validate::{tables, takes_bounds};

use super::Job;
use crate::connectors;

impl Job<'_> {
    /// Connects to the destination and the source. It reads no rows, and writes nothing. Returns what the user
    /// should know of the source's log.
    pub async fn check_connection(&mut self) -> Result<Vec<String>> {
        let model = self.request.model;
        let own = async { self.connect().await.and(self.destination.inspect(&self.table, false).await) };
        let snapshot = own.await.map_err(|error| error.context("the destination"))?;
        let source = async {
            let mut plain = model.clone();
            match &mut plain.source {
                // Such a query cannot be described before a run, so a trivial query stands in for it.
                Input::Database(input)
                    if takes_bounds(model) || !self.upstreams.is_empty() || tables(model).is_some() =>
                {
                    input.rows = DatabaseRows::Query("SELECT 1 AS one".to_owned());
                    input.chunk_rows = None;
                    plain.watermark = None;
                    plain.windows = None;
                    let source = connectors::source(&plain, &|_| String::new(), None)?;
                    source.describe(&ReadRequest::default(), Depth::Names).await.map(drop)
                }
                Input::Database(_) => self.source.describe(&ReadRequest::default(), Depth::Names).await.map(drop),
                Input::Files(files) if !files.is_stdin() => self.list(&snapshot, false).await.map(drop),
                _ => self.source.check_connection().await,
            }
        };
        source.await.map_err(|error| error.context("the source"))?;
        Ok(self.health(&snapshot).await?.map(|(_, health)| health.notices).unwrap_or_default())
    }
}
