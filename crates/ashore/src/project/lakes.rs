//! The operations on a project's lake tables: locating, opening and maintaining them.

use ashore_core::destination::Lake;
use ashore_core::model::{Input, Maintained, Maintenance, Model, OpenTable, TableLocation};
use ashore_core::{Error, Result};

use super::Project;
use crate::RunOptions;
use crate::connectors::same_database;
use crate::job::Job;

fn lake<'j>(job: &'j Job<'_>) -> Result<&'j dyn Lake> {
    job.destination.admin().as_lake().ok_or_else(|| {
        Error::usage(format!(
            "{}: its table is in {}, and not in a lake",
            job.table.model,
            job.destination.limits().product
        ))
    })
}

/// Returns what identifies the job's table (its name in a catalog, or else its folder), and the table's location.
async fn identity(job: &mut Job<'_>) -> Result<(String, TableLocation)> {
    job.locate().await?;
    let location = lake(job)?.locate(&job.table).await?;
    Ok((location.catalog_name.clone().unwrap_or_else(|| location.url.clone()), location))
}

impl Project {
    /// Tells every connection to a lake which of its tables have a `location`, so that a source, a query or an upstream
    /// finds such a table by its name.
    pub(super) fn with_locations(mut self) -> Self {
        let mut located = Vec::new();
        for Model { name, target, .. } in &self.models {
            let table = (target.schema.clone(), target.name.clone().unwrap_or_else(|| name.clone()));
            located.extend(target.location.clone().map(|location| (target.connection.clone(), table, location)));
        }
        let mut connections = Vec::from_iter(self.connections.values_mut());
        for Model { source, target, .. } in &mut self.models {
            connections.push(&mut target.connection);
            if let Input::Database(input) = source {
                connections.push(&mut input.connection);
            }
        }
        for connection in connections {
            for (lake, table, location) in &located {
                if same_database(lake, connection) {
                    connection.locations.insert(table.clone(), location.clone());
                }
            }
        }
        self
    }

    /// Where a model's table in a lake is, or will be, and its format.
    pub async fn location(&self, model: &str, options: &RunOptions) -> Result<TableLocation> {
        let project = self.expanded_for(model, options).await?;
        Ok(options.cancel.or(identity(&mut project.read_only(model, options)?)).await?.1)
    }

    /// The last version of a model's table in a lake. `None` if there is no such table yet.
    pub async fn open_table(&self, model: &str, options: &RunOptions) -> Result<Option<OpenTable>> {
        let project = self.expanded_for(model, options).await?;
        let mut job = project.read_only(model, options)?;
        options.cancel.or(job.locate()).await?;
        options.cancel.or(lake(&job)?.open(&job.table)).await
    }

    /// Compacts and vacuums the selected models' tables that are in a lake, each once.
    ///
    /// An error means that the options are wrong and nothing was touched. A table that fails has the error in its
    /// report.
    pub async fn maintain(&self, how: &Maintenance, options: &RunOptions) -> Result<Vec<Maintained>> {
        let (project, options) = &self.expanded(options).await;
        let selected = project.jobs(options, false)?;
        Error::all(selected.iter().filter_map(|job| Some(self.unset.models.get(&job.table.model)?.error.clone())))?;
        Error::all(
            selected.iter().filter(|job| options.models.contains(&job.table.model)).filter_map(|job| lake(job).err()),
        )?;
        let selected: Vec<_> = selected.into_iter().filter(|job| lake(job).is_ok()).collect();
        if !how.dry_run {
            selected.iter().try_for_each(|job| self.require_suffix(job, options))?;
        }

        // A model that is not selected may share a table with a selected one, and have follow-ups for that table.
        let mut everything = options.clone();
        everything.models.clear();
        everything.tags = None;
        let mut tables = Vec::<(String, TableLocation, Vec<Job<'_>>)>::new();
        let mut reports = Vec::new();
        let is_selected = |job: &Job<'_>| selected.iter().any(|it| it.table.model == job.table.model);
        let may_share = |job: &Job<'_>| selected.iter().any(|it| it.table.name == job.table.name);
        for mut job in project.jobs(&everything, false)?.into_iter().filter(|job| lake(job).is_ok() && may_share(job)) {
            match options.cancel.or(identity(&mut job)).await {
                Ok((key, location)) => {
                    match tables.iter_mut().find(|(own, it, _)| *own == key && it.format == location.format) {
                        Some((.., jobs)) => jobs.push(job),
                        None => tables.push((key, location, vec![job])),
                    }
                }
                Err(error) if is_selected(&job) => {
                    let mut report = Maintained::default();
                    report.table = job.table.to_string();
                    report.models = vec![job.table.model];
                    report.error = Some(error);
                    reports.push(report);
                }
                Err(_) => {}
            }
        }
        for (_, location, jobs) in tables {
            let Some(first) = jobs.iter().find(|job| is_selected(job)) else { continue };
            let targets: Vec<_> = jobs.iter().map(|job| job.request.model.target.clone()).collect();
            let mut report = Maintained::default();
            match options.cancel.or(lake(first)?.maintain(&first.table, &targets, how)).await {
                Ok(done) => report = done,
                Err(error) => report.error = Some(error),
            }
            report.models = jobs.iter().filter(|job| is_selected(job)).map(|job| job.table.model.clone()).collect();
            report.table = first.table.to_string();
            report.location = location.url;
            reports.push(report);
        }
        Ok(reports)
    }
}
