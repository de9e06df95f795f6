//! A checked set of models, and what can be done with it.

mod connections;
mod decode;
mod document;
mod expand;
mod file;
mod models;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ashore_core::destination::{Cleaned, Defaults, Destination};
use ashore_core::model::{Connection, Input, Model};
use ashore_core::names::{listed, nearest, shown};
use ashore_core::resolve::{Environment, Resolved, schema_suffix};
use ashore_core::secret::redact;
use ashore_core::validate::{self, Problem, is_windowed, reloads_fully};
use ashore_core::{Error, Result, new_id};

use crate::job::Job;
use crate::planner::Request;
use crate::{Plan, Report, RunOptions, connectors, runner};

/// Models that have been checked.
#[derive(Debug, Clone)]
pub struct Project {
    models: Vec<Model>,
    connections: BTreeMap<String, Connection>,
    require_suffix: bool,
}

impl Project {
    /// Checks the models, without any I/O. The error carries every mistake.
    pub fn new(models: impl IntoIterator<Item = Model>) -> Result<Self> {
        let models: Vec<_> = models.into_iter().collect();
        let named = |(at, problem): (usize, Problem)| match models.len() {
            1 => problem.error,
            _ => problem.error.context(&models[at].name),
        };
        Error::all(problems(&models).into_iter().map(named))?;
        Ok(Self { models, connections: BTreeMap::new(), require_suffix: false })
    }

    /// Reads a project file, or the one in a folder. The error carries every mistake, each with its place.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        file::read(&file::locate(path.as_ref())?)
    }

    /// Reads the project file in the working directory, or in the nearest folder above it that has one.
    pub fn discover() -> Result<Self> {
        file::read(&file::discover()?)
    }

    /// The models, in the order they run.
    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// The connection that the project file gives this name.
    pub fn connection(&self, name: &str) -> Result<&Connection> {
        self.connections
            .get(name)
            .ok_or_else(|| unknown("connection", name, self.connections.keys().map(String::as_str)))
    }

    /// Checks that the names are usable under these suffixes, without any I/O.
    pub fn check(&self, options: &RunOptions) -> Result<()> {
        self.jobs(options).map(drop)
    }

    /// What [`Project::run`] would do now. It writes nothing.
    pub async fn plan(&self, options: &RunOptions) -> Result<Plan> {
        let mut models = Vec::new();
        for job in self.runnable(options)? {
            models.push(job.plan(&options.cancel).await);
        }
        Ok(Plan { models })
    }

    /// Does the loads that are due, one model after another.
    ///
    /// An error means that the options are wrong and nothing was touched. A load that fails is in the report.
    pub async fn run(&self, options: &RunOptions) -> Result<Report> {
        let jobs = self.runnable(options)?;
        let mut report =
            Report { run_id: jobs.first().map_or_else(new_id, |job| job.run_id.clone()), models: Vec::new() };
        for job in jobs {
            report.models.push(runner::run(job, options).await);
        }
        Ok(report)
    }

    /// Drops the staging tables that dead runs left in the ledgers of these models. Every run does this too.
    pub async fn gc(&self, options: &RunOptions) -> Result<Cleaned> {
        let (mut all, mut seen) = (Cleaned::default(), Vec::new());
        for job in self.jobs(options)? {
            let ledger = (&job.request.model.target.connection, job.table.ledger_schema.clone());
            if !seen.contains(&ledger) {
                let cleaned = options.cancel.or(job.destination.clean(&ledger.1)).await?;
                all.dropped.extend(cleaned.dropped);
                all.live.extend(cleaned.live);
                all.left.extend(cleaned.left);
                seen.push(ledger);
            }
        }
        Ok(all)
    }

    fn jobs(&self, options: &RunOptions) -> Result<Vec<Job<'_>>> {
        let names = || self.models.iter().map(|model| model.name.as_str());
        Error::all(
            options
                .models
                .iter()
                .filter(|name| !names().any(|known| known == *name))
                .map(|name| unknown("model", name, names())),
        )?;
        let (environment, window, run_id) = (options.environment()?, options.window()?, new_id());
        let now = options.now.unwrap_or_else(SystemTime::now);
        let mut destinations: HashMap<&Connection, Arc<dyn Destination>> = HashMap::new();
        let selected =
            self.models.iter().filter(|model| options.models.is_empty() || options.models.contains(&model.name));
        let jobs = selected.map(|model| {
            let destination = match destinations.entry(&model.target.connection) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(connectors::destination(&model.target.connection)?).clone(),
            };
            Ok(Job {
                request: Request { model, window: window.filter(|_| is_windowed(model)), reload: options.reload, now },
                source: connectors::source(model)?,
                table: Resolved::new(model, &environment, &Defaults::default(), &destination.limits())?,
                destination,
                environment: environment.clone(),
                run_id: run_id.clone(),
            })
        });
        let jobs: Vec<Result<Job<'_>>> = jobs.collect();
        Error::all(jobs.iter().filter_map(|job| job.as_ref().err().cloned()))?;
        jobs.into_iter().collect()
    }

    /// The jobs, if the options suit every one of them.
    fn runnable(&self, options: &RunOptions) -> Result<Vec<Job<'_>>> {
        let (jobs, has_range) = (self.jobs(options)?, options.since.is_some());
        let mut errors = Vec::new();
        let mut refuse = |applies: &dyn Fn(&Job<'_>) -> bool, what: &str, hint: &str| {
            let names: Vec<_> = jobs.iter().filter(|job| applies(job)).map(|job| &job.table.model).collect();
            errors.extend(
                (!names.is_empty()).then(|| Error::usage(format!("{}: {what}", listed(names))).with_hint(hint)),
            );
        };
        refuse(
            &|job| {
                self.require_suffix
                    && !options.production
                    && schema_suffix(job.request.model, &job.environment).is_none()
            },
            "this project requires a schema suffix",
            "pass --schema-suffix, or --production to write the real tables",
        );
        refuse(
            &|job| is_windowed(job.request.model) && !has_range,
            "`recreate_partition` needs a window",
            "pass --since and --until",
        );
        refuse(
            &|job| has_range && reloads_fully(&job.request.model.target),
            "a full reload reads the whole source, and takes no range",
            "leave out --since and --until, or name only the models that have windows",
        );
        refuse(
            &|job| options.reload && validate::load_id(job.request.model).is_some(),
            "--reload cannot redo a load that has an id",
            "give it a new id",
        );
        let reads_stdin = |job: &Job<'_>| matches!(&job.request.model.source, Input::Files(files) if files.is_stdin());
        let readers = jobs.iter().filter(|job| reads_stdin(job)).count();
        refuse(
            &|job| readers > 1 && reads_stdin(job),
            "only one model in a run can read standard input",
            "name one of them",
        );
        let takes_range =
            jobs.iter().any(|job| is_windowed(job.request.model) || reloads_fully(&job.request.model.target));
        refuse(
            &|_| has_range && !takes_range,
            "--since and --until apply only to `recreate_partition`",
            "leave them out",
        );
        Error::all(errors).map(|()| jobs)
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let error = Error::usage(format!("the project has no {what} {}", shown(&redact(name))));
    match nearest(name, known) {
        Some(nearest) => error.with_hint(format!("the nearest is `{nearest}`")),
        None => error,
    }
}

/// Every mistake in these models, with the position of the model that has it.
fn problems(models: &[Model]) -> Vec<(usize, Problem)> {
    let environment =
        Environment { now: jiff::Timestamp::now(), schema_suffix: None, table_suffix: None, staging_schema: None };
    let (mut all, mut names, mut tables) = (Vec::new(), HashMap::new(), HashMap::new());
    for (at, model) in models.iter().enumerate() {
        let mut found = validate::problems(model);
        let is_sound = found.is_empty();
        let mut add = |key: &str, error| found.push(Problem { key: key.to_owned(), error });
        if names.insert(&model.name, at).is_some() {
            add("", Error::usage(format!("two models are named {}", shown(&model.name))));
        }
        connectors::source(model).err().into_iter().for_each(|error| add("source.path", error));
        let limits = connectors::destination(&model.target.connection).map(|destination| destination.limits());
        match limits.map(|limits| (Resolved::new(model, &environment, &Defaults::default(), &limits), limits)) {
            Err(error) => add("target.connection", error),
            Ok((Err(error), _)) if is_sound => add("target.name", error),
            Ok((Err(_), _)) => {}
            Ok((Ok(table), limits)) => {
                let name =
                    if limits.case_sensitive { table.to_string() } else { table.to_string().to_ascii_lowercase() };
                let first: &Model = tables.entry((&model.target.connection, name)).or_insert(model);
                let deletes = |model: &Model| is_windowed(model) || reloads_fully(&model.target);
                if first.name != model.name && (deletes(first) || deletes(model)) {
                    let error =
                        Error::usage(format!("the table {table} is also loaded by the model {}", shown(&first.name)));
                    add("target", error.with_hint("models that share a table may only append or upsert"));
                }
            }
        }
        all.extend(found.into_iter().map(|problem| (at, problem)));
    }
    all
}
