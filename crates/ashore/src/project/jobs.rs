//! Selects a project's models, and checks that the run's options suit them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use ashore_core::destination::{Defaults, Destination, Limits};
use ashore_core::model::{Connection, Input, Materialization, Model, ReplaceStrategy, Scd2Missing, Staging, WriteMode};
use ashore_core::modes::{
    is_windowed, load_id, mirrors, reads_changes, reloads_fully, replaces_windows, window_column,
};
use ashore_core::names::listed;
use ashore_core::resolve::{Environment, Resolved, schema_suffix};
use ashore_core::schedule::Schedule;
use ashore_core::tags::Selector;
use ashore_core::validate::{takes_bounds, upstreams};
use ashore_core::{Error, Result, new_id};

use super::{Project, check, unknown};
use crate::function::NEEDS_PYTHON;
use crate::job::{Job, Upstream, is_incremental};
use crate::planner::{Command, Consent, Replayed, Request};
use crate::scheduler::COPIES;
use crate::{Replay, RunOptions, connectors};

/// A model's tags: those that it lists, `all`, and the parts of its table's name without suffixes, alone and dotted.
fn tags(model: &Model, destination: &dyn Destination) -> Vec<String> {
    let target = &model.target;
    let defaults = destination.catalog().likely_defaults();
    let catalog = Some(target.catalog.clone().unwrap_or(defaults.catalog));
    let parts = [
        catalog,
        target.schema.clone().or(defaults.schema),
        Some(target.name.clone().unwrap_or_else(|| model.name.clone())),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let dotted = (1..=parts.len()).flat_map(|length| parts.windows(length)).map(|parts| parts.join("."));
    model.tags.iter().cloned().chain(["all".to_owned()]).chain(dotted).collect()
}

/// The model's schedule, narrowed to the run's range. `None` if no window limits the model's loads.
fn schedule(model: &Model, options: &RunOptions) -> Result<Option<Schedule>> {
    let mut schedule =
        model.windows.as_ref().map_or_else(|| Ok(Schedule::default()), Schedule::new).map_err(|(_, error)| error)?;
    if !is_windowed(model) {
        return Ok(Some(schedule).filter(|schedule| schedule.since.is_some()));
    }
    schedule.latest = options.latest;
    schedule.narrow(options.since.as_deref(), options.until.as_deref()).map_err(|error| error.context(&model.name))?;
    Ok(Some(schedule))
}

impl Project {
    /// A job for each selected model, in dependency order. `builds` says whether the jobs are about to be run.
    pub(super) fn jobs<'a>(&'a self, options: &RunOptions, builds: bool) -> Result<Vec<Job<'a>>> {
        let options = &*self.with_relatives(options);
        let models: HashMap<_, _> = self.models.iter().map(|model| (&*model.name, model)).collect();
        let names = || self.models.iter().map(|model| &*model.name);
        Error::all(
            options
                .models
                .iter()
                .filter(|name| !models.contains_key(&***name))
                .map(|name| unknown("model", name, names())),
        )?;
        // An empty expression counts as absent, since that is how a scheduler passes an unset variable.
        let selector =
            options.tags.as_deref().filter(|tags| !tags.trim().is_empty()).map(Selector::parse).transpose()?;
        let now = options.now.unwrap_or_else(SystemTime::now);
        let run_id = new_id();
        let environment = options.environment(now)?;
        let mut destinations: Vec<(&Connection, Arc<dyn Destination>)> = Vec::new();
        let mut destination = |connection| {
            let settings = |it: &Connection| (it.ledger_schema.clone(), it.lock_timeout, it.read_timeout);
            if let Some((_, known)) = destinations.iter().find(|(known, _)| {
                connectors::same_database(known, connection) && settings(known) == settings(connection)
            }) {
                return Ok::<_, Error>(known.clone());
            }
            let new = connectors::destination(connection)?;
            destinations.push((connection, new.clone()));
            Ok(new)
        };

        self.models.iter().for_each(|model| ashore_core::secret::hide_in_logs(&model.masks));
        let mut selected = Vec::new();
        for model in
            self.models.iter().filter(|model| options.models.is_empty() || options.models.contains(&model.name))
        {
            let model = self.unset.models.get(&model.name).map_or(model, |stopped| &stopped.stand_in);
            let own = destination(&model.target.connection)?;
            let reloads = selector.as_ref().map_or(Some(false), |selector| selector.select(&tags(model, &*own)));
            if let Some(reloads) = reloads {
                selected.push((model, own, reloads || options.reload));
            }
        }
        if selected.is_empty() && selector.is_some() {
            return Err(Error::usage("the tags match no model").with_hint("check --tags and the variable TAGS"));
        }
        if builds {
            self.refuse_merged(&environment)?;
        }
        let built: BTreeSet<_> = selected.iter().filter(|_| builds).map(|(model, ..)| &model.name).collect();
        let keeps_state = options.keep_state;
        let drops_history = options.drop_history;
        let consent =
            Consent { keeps_state, drops_history, duplicates: options.allow_duplicates, empty: options.allow_empty };
        let command = Command::new(options);
        let downstreams = self.downstreams(is_incremental, |_| true);
        let is_view = |model: &Model| model.materialization == Materialization::View;
        let mut views = self.downstreams(is_view, is_view);
        views.values_mut().for_each(|own| own.retain(|at| !self.unset.models.contains_key(&self.models[*at].name)));
        let jobs = selected.into_iter().map(|(model, own, reload)| {
            let stopped = self.unset.models.get(&model.name);
            let refresh = self.refreshes.get(&model.name).filter(|_| stopped.is_none());
            let request = Request {
                model: refresh.unwrap_or(model),
                original: refresh.map(|_| model),
                schedule: schedule(model, options)?,
                reload,
                now,
                replay: None,
                goes_by_days: false,
                settled: None,
                repairs: options.repairs,
                has_positions: false,
                consent,
                command: command.clone(),
            };
            let member = self.members.get(&model.name);
            let shares = if options.jobs.is_none() && member.is_some_and(|it| !it.is_consistent) { COPIES } else { 1 };
            let memory = options.memory() / shares;
            let caller = options.caller.as_ref();
            let mut job = Job::new(request, own.clone(), &environment, &run_id, memory, caller)?;
            job.needs_watermarks |= options.needs_watermarks;
            job.project = &self.models;
            if let Some(member) = member.filter(|_| reads_changes(model)) {
                job.replicate(&member.copy, &member.seed, options.allow_slot)?;
                let is_sibling = |it: &&Model| {
                    it.name != model.name && self.members.get(&it.name).is_some_and(|it| it.copy == member.copy)
                };
                job.siblings = self.models.iter().filter(is_sibling).collect();
            }
            job.downstreams = downstreams.get(&*model.name).into_iter().flatten().map(|at| &self.models[*at]).collect();
            job.obstacle = self.obstacles.get(&model.name).or(stopped.map(|it| &it.error)).cloned();
            job.source_error = self.unreachable.get(&model.name).cloned();
            let mut upstreams_of = |model: &'a Model| {
                let one = |name: String| {
                    let upstream = models.get(&*name).copied();
                    let places = match (upstream, &model.source) {
                        (Some(upstream), _) => vec![destination(&upstream.target.connection)?],
                        (None, Input::Database(input)) => {
                            destination(&input.connection).into_iter().chain([own.clone()]).collect()
                        }
                        (None, _) => vec![own.clone()],
                    };
                    let mut upstream = Upstream::new(name.clone(), upstream, built.contains(&name), places);
                    upstream.defers = options.defer;
                    Ok(upstream)
                };
                upstreams(model).into_iter().map(one).collect::<Result<Vec<_>>>()
            };
            job.upstreams = upstreams_of(model)?;
            for view in views.get(&*model.name).into_iter().flatten().map(|at| &self.models[*at]) {
                job.views.push((view, upstreams_of(view)?));
            }
            Ok(job)
        });
        let jobs: Vec<Result<Job<'_>>> = jobs.collect();
        Error::all(jobs.iter().filter_map(|job| job.as_ref().err().cloned()))?;
        jobs.into_iter().collect()
    }

    /// For each model's name, the positions of the `is_wanted` models that read it, either directly or through models
    /// for which `passes_on` holds.
    fn downstreams(
        &self,
        is_wanted: fn(&Model) -> bool,
        passes_on: fn(&Model) -> bool,
    ) -> HashMap<&str, BTreeSet<usize>> {
        let mut all = vec![BTreeSet::new(); self.models.len()];
        for (at, upstreams) in check::edges(&self.models).into_iter().enumerate().rev() {
            let mut own = if passes_on(&self.models[at]) { all[at].clone() } else { BTreeSet::new() };
            if is_wanted(&self.models[at]) {
                own.insert(at);
            }
            upstreams.into_iter().for_each(|upstream| all[upstream].extend(&own));
        }
        self.models.iter().map(|model| &*model.name).zip(all).collect()
    }

    /// Under `full_refresh`, adds a full-reload variant of each model that is neither a view nor a full reload already.
    pub(super) fn refreshing(mut self, options: &RunOptions) -> Self {
        if !options.full_refresh {
            return self;
        }
        let has_rows = |model: &&Model| model.materialization != Materialization::View && !reloads_fully(&model.target);
        for model in self.models.iter().filter(has_rows) {
            let mut refresh = model.clone();
            let target = &mut refresh.target;
            target.truncate_table = true;
            target.replace_by_watermark = false;
            target.scd2_missing = Scd2Missing::Keep;
            target.replace_strategy = matches!(target.staging, Staging::Never).then_some(ReplaceStrategy::Truncate);
            self.refreshes.insert(model.name.clone(), refresh);
        }
        self
    }

    /// Fails if the run's suffix, which replaces a target's own, would give two different tables the same name.
    fn refuse_merged(&self, environment: &Environment) -> Result<()> {
        let plain = Environment { schema_suffix: None, table_suffix: None, ..environment.clone() };
        let limits = Limits::new("", usize::MAX, 0);
        let mut tables = HashMap::new();
        for model in &self.models {
            let name = |environment| Resolved::new(model, environment, &Defaults::default(), &limits);
            let (Ok(own), Ok(table)) = (name(&plain), name(environment)) else { continue };
            let (first, first_own) =
                tables.entry((&model.target.connection, table.to_string())).or_insert((&model.name, own.to_string()));
            if *first_own != own.to_string() {
                let models = listed([*first, &model.name]);
                let tables = listed([&*first_own, &own.to_string()]);
                return Err(Error::usage(format!("{models}: the run's suffix would make one table of {tables}"))
                    .with_hint("it takes the place of a target's own suffix; put that in the target's name"));
            }
        }
        Ok(())
    }

    fn lacks_suffix(&self, job: &Job<'_>, options: &RunOptions) -> bool {
        self.require_suffix && !options.production && schema_suffix(job.request.model, &job.environment).is_none()
    }

    /// The job of a command that changes one model.
    pub(super) fn one(&self, model: &str, options: &RunOptions) -> Result<Job<'_>> {
        if options.has_range()
            || options.reload
            || options.full_refresh
            || !options.models.is_empty()
            || options.tags.is_some()
        {
            return Err(Error::usage("the options that select models and windows for a run do not apply here"));
        }
        let mut options = options.clone();
        options.models = vec![model.to_owned()];
        let job = self.jobs(&options, false)?.pop().ok_or_else(|| Error::internal("a model has no job"))?;
        self.require_suffix(&job, &options).map(|()| job)
    }

    /// The job of a command that only reads, and so needs no suffix.
    pub(super) fn read_only(&self, model: &str, options: &RunOptions) -> Result<Job<'_>> {
        let mut options = options.clone();
        options.production = true;
        self.one(model, &options)
    }

    pub(super) fn require_suffix(&self, job: &Job<'_>, options: &RunOptions) -> Result<()> {
        match self.lacks_suffix(job, options) {
            true => Err(Error::usage(format!("{}: {}", job.table.model, SUFFIX.0)).with_hint(SUFFIX.1)),
            false => Ok(()),
        }
    }

    pub(super) fn replaying(&self, model: &str, replay: &Replay, options: &RunOptions) -> Result<Job<'_>> {
        let mut job = self.one(model, options)?;
        let request = &job.request;
        let model = job.request.model;
        let watermark = model.watermark.as_ref().and_then(|it| it.columns.first());
        let windows = window_column(model).filter(|_| is_windowed(model));
        let column = replay.chunk_column.as_deref().or(watermark.map(String::as_str)).or(windows).unwrap_or_default();
        let is_other = windows.is_some_and(|own| request.cleaned(own) != request.cleaned(column));
        let is_tied = replaces_windows(&model.target) || request.appends() || takes_bounds(model);
        let is_untracked = model.source.files().is_some() && watermark.is_none() && windows.is_none();
        let refusals = [
            (model.materialization == Materialization::View, "a view holds no rows to replay", "replay its upstreams"),
            (
                reloads_fully(&model.target),
                "a full reload reads the whole source, and cannot be replayed",
                "use `ashore run`",
            ),
            (
                model.target.scd2_missing == Scd2Missing::Close,
                "a chunk is no snapshot, so it would close keys that are there",
                "use `ashore run`",
            ),
            (
                mirrors(&model.target) || reads_changes(model),
                "a chunk is only a part of what the table follows",
                "use `ashore run --reload`",
            ),
            (column.is_empty(), "the model has no column to replay by", "pass --chunk-column"),
            (is_other && is_tied, "this model can be replayed only by its window column", "leave out --chunk-column"),
            (
                replay.save_watermark && watermark.is_none(),
                "the model has no watermark to save",
                "leave out --save-watermark",
            ),
            (
                replay.allow_duplicates && model.target.write_mode != WriteMode::Append,
                "only `append` makes duplicates",
                "leave out --allow-duplicates",
            ),
            (
                is_untracked && request.appends() && !replay.allow_duplicates,
                "a run would append the replayed rows again with their files",
                "pass --allow-duplicates",
            ),
            (load_id(model).is_some(), "a load id names one load, and a replay makes many", "remove it"),
        ];
        if let Some((_, what, hint)) = refusals.into_iter().find(|(applies, ..)| *applies) {
            return Err(Error::usage(format!("{}: {what}", model.name)).with_hint(hint));
        }
        let own = request.schedule.clone().filter(|_| !is_other).unwrap_or_default();
        let mut schedule = Schedule { zone: request.zone(), axis: own.axis, grid: own.grid, ..Schedule::default() };
        schedule.narrow(Some(&replay.start), Some(&replay.end))?;
        if let Some(chunk) = &replay.chunk {
            schedule.step(Some(chunk)).map_err(|error| error.context("--chunk"))?;
        }
        let replayed = Replayed {
            column: column.to_owned(),
            saves_watermark: replay.save_watermark,
            allows_duplicates: replay.allow_duplicates,
        };
        job.request.schedule = Some(schedule);
        job.request.replay = Some(replayed);
        Ok(job)
    }

    /// The jobs of a run. Fails if the options do not suit every one of them.
    pub(crate) fn runnable(&self, options: &RunOptions) -> Result<Vec<Job<'_>>> {
        let jobs = self.jobs(options, true)?;
        let has_range = options.has_range();
        let is_stopped = |job: &&Job<'_>| self.unset.models.contains_key(&job.table.model);
        if jobs.iter().all(|job| is_stopped(&job)) {
            return Ok(jobs);
        }
        let mut errors = Vec::new();
        let mut refuse = |applies: &dyn Fn(&Job<'_>) -> bool, what: &str, hint: &str| {
            let names: Vec<_> = jobs.iter().filter(|job| applies(job)).map(|job| &job.table.model).collect();
            if !names.is_empty() {
                errors.push(Error::usage(format!("{}: {what}", listed(names))).with_hint(hint));
            }
        };
        let windows = |job: &Job<'_>, applies: &dyn Fn(&Schedule) -> bool| {
            job.request.original.is_none() && job.request.schedule.as_ref().is_some_and(applies)
        };
        refuse(&|job| self.lacks_suffix(job, options), SUFFIX.0, SUFFIX.1);
        refuse(
            &|job| {
                windows(job, &|own| own.grid.is_none() && (own.since.is_none() || own.until.is_none() || own.latest))
            },
            "without `windows.every`, a run needs a window",
            "pass --since and --until together",
        );
        refuse(
            &|job| windows(job, &|own| own.grid.is_some() && own.since.is_none() && !own.latest),
            "the windows have no start",
            "set `windows.begin`, or pass --since or --latest",
        );
        let cannot_tell = |job: &Job<'_>| {
            let model = job.request.model;
            takes_bounds(model) || model.source.api().is_some() || (reloads_fully(&model.target) && !job.is_database())
        };
        refuse(
            &|job| windows(job, &|own| own.grid.is_some() && own.ends_with_source()) && cannot_tell(job),
            "these windows of integers have no end, and the source cannot be asked for its greatest value",
            "set `windows.end`, or pass --until",
        );
        refuse(
            &|job| has_range && reloads_fully(&job.request.original.unwrap_or(job.request.model).target),
            "a full reload reads the whole source, and takes no range",
            "leave out --since, --until and --latest, or name only the models that have windows",
        );
        refuse(
            &|job| job.request.reload && load_id(job.request.model).is_some(),
            "--reload cannot redo a load that has an id",
            "give it a new id",
        );
        refuse(
            &|job| options.caller.is_none() && matches!(job.request.model.source, Input::Function(_)),
            NEEDS_PYTHON.0,
            NEEDS_PYTHON.1,
        );
        refuse(
            &|job| options.defer && schema_suffix(job.request.model, &job.environment).is_none(),
            "--defer has no effect without a schema suffix",
            "pass --schema-suffix, or leave it out",
        );
        let reads_stdin = |job: &Job<'_>| job.request.model.source.files().is_some_and(|files| files.is_stdin());
        let readers = jobs.iter().filter(|job| reads_stdin(job)).count();
        refuse(
            &|job| readers > 1 && reads_stdin(job),
            "only one model in a run can read standard input",
            "name one of them",
        );
        let takes_range = jobs
            .iter()
            .map(|job| job.request.original.unwrap_or(job.request.model))
            .any(|it| is_windowed(it) || reloads_fully(&it.target));
        refuse(
            &|_| has_range && !takes_range,
            "--since, --until and --latest apply only to windows",
            "leave them out; `ashore replay` loads a range of any model",
        );
        Error::all(errors)?;
        Ok(self.share_snapshots(self.group_by_foreign_keys(jobs)))
    }
}

const SUFFIX: (&str, &str) =
    ("this project requires a schema suffix", "pass --schema-suffix, or --production to write the real tables");
