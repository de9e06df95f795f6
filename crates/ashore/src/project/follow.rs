//! Keeps running: the models that read a log in one run after another, and beside them the others by their schedules.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ashore_core::model::{Input, Model};
use ashore_core::modes::{reads_changes, reloads_fully};
use ashore_core::{Error, ErrorKind, Result, new_id};
use futures_util::FutureExt;

use super::Project;
use crate::monitor::Monitor;
use crate::options::Following;
use crate::{Event, ModelReport, Report, RunOptions, Status, connectors};

/// The shortest pause after a round that has loaded something, and after one that has not.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// The longest pause after a round that could not reach the source or the destination.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a table that has failed is left out.
const REST: Duration = Duration::from_secs(30);
const BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(10);
/// How often it looks for stale models.
const TICK: Duration = Duration::from_secs(1);

fn is_transient(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Transient | ErrorKind::Unsettled)
}

/// The options of each round. Its listener hears a notice once in a while, and nothing of a model that had nothing to do.
fn quietened(options: &RunOptions) -> RunOptions {
    let mut own = options.clone();
    let outer = options.clone();
    let said = Mutex::new((Instant::now(), HashSet::new()));
    own.on_event(move |event| {
        let is_new = |model: &str, text: &str| {
            let Ok(mut said) = said.lock() else { return true };
            if said.0.elapsed() > Duration::from_secs(3600) {
                *said = (Instant::now(), HashSet::new());
            }
            said.1.insert(format!("{model} {text}"))
        };
        let is_wanted = match &event {
            Event::Notice { model, text } => !outer.cancel.is_cancelled() && is_new(model, text),
            Event::ModelEnded { report } => {
                report.loads.applied > 0 || (report.status == Status::Failed && !outer.cancel.is_cancelled())
            }
            _ => true,
        };
        if is_wanted {
            outer.emit(event);
        }
    });
    own
}

/// Adds a round's report to those of the earlier rounds. A round that was stopped does not change how a model stands.
pub(super) fn add(all: &mut Vec<ModelReport>, mut new: ModelReport, is_stopped: bool) {
    let at = all.iter().position(|old| old.model == new.model);
    let old = at.map(|at| &all[at]);
    if is_stopped && new.loads.applied == 0 {
        new.status = old.map_or(Status::Skipped, |old| old.status);
        new.error = old.and_then(|old| old.error.clone());
        new.loads = Default::default();
    }
    if let Some(old) = old {
        new.rows += old.rows;
        new.loads.applied += old.loads.applied;
        new.loads.failed += old.loads.failed;
        new.seconds += old.seconds;
        new.route = new.route.or(old.route.clone());
    }
    if new.status == Status::Skipped && new.loads.applied > 0 {
        new.status = Status::Succeeded;
    }
    match at {
        Some(at) => all[at] = new,
        None => all.push(new),
    }
}

impl Project {
    /// Keeps the selected models loaded, until [`RunOptions::cancel`] stops it. A model with `changes` loads them as they
    /// come. Any other runs at once, and then by its `schedule`.
    ///
    /// It waits out a source or a destination that is away, and tries a failing model again from time to time. It ends
    /// by itself only if all models read `changes` and none can be loaded, for a reason that waiting will not mend. The
    /// report has the rows of all rounds, and how each model stood at the end.
    pub async fn follow(&self, options: &RunOptions) -> Result<Report> {
        let mut options = self.with_relatives(options).into_owned();
        options.cancel = options.cancel.child();
        options.following = Some(Following::default());
        let options = quietened(&options);
        let (logging, scheduled) = self.followed(&options).await?;
        let monitor = Monitor::new(self.notify.clone(), self.unset.notify.clone(), &options);
        let stopping = |result| {
            options.cancel.cancel();
            result
        };
        let ticks = async {
            while options.cancel.or(tokio::time::sleep(TICK).map(Ok)).await.is_ok() {
                monitor.tick().await;
            }
        };
        let may_end = scheduled.is_empty();
        let (first, second, ()) = tokio::join!(
            self.follow_logs(logging, may_end, &options, &monitor).map(stopping),
            self.follow_schedules(scheduled, &options, &monitor).map(stopping),
            ticks
        );
        Ok(Report { run_id: new_id(), models: [first?, second?].concat() })
    }

    /// The names of the selected models that read a log, and the others, each with its model in this project.
    async fn followed(&self, options: &RunOptions) -> Result<(Vec<String>, Vec<(String, &Model)>)> {
        if options.has_range() {
            return Err(Error::usage("--follow loads whatever becomes due, and takes no range")
                .with_hint("leave out --since, --until and --latest"));
        }
        let (project, selection) = &self.expanded(options).await;
        let (mut logging, mut scheduled) = (Vec::new(), Vec::new());
        for job in project.runnable(selection)? {
            let own = &job.table.model;
            let root = project.members.get(own).map_or(own, |member| &member.copy);
            let Some(model) = self.models.iter().find(|model| model.name == *root) else { continue };
            let is_stream =
                model.source.files().is_some_and(|it| it.is_stdin()) || matches!(model.source, Input::Arrow(_));
            let refusals = [
                (
                    reads_changes(model) && reloads_fully(&model.target),
                    "--follow would make the table anew in each run",
                    "run it once without --follow, and then without `recreate_table` (--recreate)",
                ),
                (
                    job.request.reload && !options.reload,
                    "--follow would reload it in each run",
                    "leave `r:` out of the tags",
                ),
                (is_stream, "its source can be read only once", "leave out --follow"),
            ];
            if let Some((_, what, hint)) = refusals.into_iter().find(|(applies, ..)| *applies) {
                return Err(Error::usage(format!("{root}: {what}")).with_hint(hint));
            }
            // A copy is listed anew in each round, unless only some of its tables were named.
            let name = if options.models.contains(own) { own } else { root };
            if reads_changes(model) && !logging.contains(name) {
                logging.push(name.clone());
            } else if !reads_changes(model) && scheduled.iter().all(|(other, _)| other != name) {
                scheduled.push((name.clone(), model));
            }
        }
        Ok((logging, scheduled))
    }

    async fn follow_logs(
        &self,
        names: Vec<String>,
        may_end: bool,
        options: &RunOptions,
        monitor: &Monitor,
    ) -> Result<Vec<ModelReport>> {
        let mut all = Vec::new();
        let mut options = options.clone();
        options.models = names;
        if options.models.is_empty() {
            return options.cancel.or(std::future::pending()).await.or(Ok(all));
        }
        let mut resting = HashMap::<String, Instant>::new();
        let mut checkpoint_due = Instant::now();
        let mut has_worked = false;
        let mut failures = 0;
        while !options.cancel.is_cancelled() {
            let started = Instant::now();
            resting.retain(|_, since| since.elapsed() < REST);
            let checkpoints = started >= checkpoint_due;
            options.following = Some(Following { checkpoints, resting: resting.keys().cloned().collect() });
            let models = self.round(&options, monitor).await?;
            if checkpoints {
                self.protect_writes(&options).await;
            }

            let is_stopped = options.cancel.is_cancelled();
            let errors = || models.iter().filter_map(|model| Some((&model.model, model.error.as_ref()?)));
            let is_away = errors().any(|(_, error)| is_transient(error));
            let has_gone_on = models.iter().any(|model| matches!(model.status, Status::Succeeded | Status::Skipped));
            let is_hopeless = errors().next().is_some() && !has_gone_on && (!is_away || !has_worked);
            let has_loaded = models.iter().any(|model| model.loads.applied > 0);
            resting.extend(errors().filter(|(_, error)| !is_transient(error)).map(|(name, _)| (name.clone(), started)));
            failures = if is_away { failures + 1 } else { 0 };
            // A copy whose tables could not be listed has had a report under its own name.
            all.retain(|old: &ModelReport| {
                is_stopped
                    || is_away
                    || old.error.is_none()
                    || resting.contains_key(&old.model)
                    || models.iter().any(|new| new.model == old.model)
            });
            let ends = (is_hopeless && may_end) || (options.fail_fast && errors().next().is_some());
            models.into_iter().for_each(|model| add(&mut all, model, is_stopped));
            if ends {
                break;
            }
            // What the user has asked for once is not done again, and accepts no later loss.
            if has_gone_on && !is_away {
                has_worked = true;
                options.full_refresh = false;
                options.reload = false;
                options.keep_state = false;
            }
            if checkpoints {
                checkpoint_due = Instant::now() + BETWEEN_CHECKPOINTS;
            }
            let pause = match failures {
                0 if has_loaded => PAUSES[0],
                0 => PAUSES[1].max(started.elapsed()).min(LONGEST_PAUSE),
                _ => (Duration::from_millis(250) * (1 << failures.min(8))).min(LONGEST_PAUSE),
            };
            let _ = options.cancel.or(tokio::time::sleep(pause).map(Ok)).await;
        }
        Ok(all)
    }

    /// The models that read a log, and that the options may select.
    fn logging<'a>(&'a self, options: &'a RunOptions) -> impl Iterator<Item = &'a Model> {
        let is_named =
            |model: &Model| options.models.iter().any(|name| name.split('.').next() == model.name.split('.').next());
        let usable = self.models.iter().filter(|model| !self.unset.models.contains_key(&model.name));
        usable.filter(move |model| reads_changes(model) && (options.models.is_empty() || is_named(model)))
    }

    /// See `Log::protect_writes`. It must be done however the tables' loads have ended, and a source that is away has
    /// failed those already.
    pub(super) async fn protect_writes(&self, options: &RunOptions) {
        let options = &self.with_relatives(options);
        for mut log in self.logging(options).filter_map(|model| connectors::log(model).ok()) {
            let _ = options.cancel.or(log.protect_writes()).await;
        }
    }

    pub(super) async fn round(&self, options: &RunOptions, monitor: &Monitor) -> Result<Vec<ModelReport>> {
        let mut options = options.clone();
        options.now = options.now.map(|_| monitor.now());
        let (project, options) = &self.expanded(&options).await;
        Ok(project.run_watched(options, monitor).await?.models)
    }
}
