//! Keeps track of how each model's last run went: stores that in the ledger, and posts an alert when it changes.
//!
//! None of it can fail a run. What could not be stored or posted is tried again by the next run.

mod health;
mod notify;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ashore_core::destination::Destination;
use ashore_core::model::{Alert, Connection, Model};
use ashore_core::modes::reads_changes;
use ashore_core::names::prefix;
use ashore_core::resolve::Resolved;
use ashore_core::state::LastRun;
use ashore_core::{Error, ErrorKind, Result};
use ashore_sql::catalog::Relation;
pub use health::ModelHealth;
pub use notify::Notify;
use tokio::sync::Mutex;

use crate::{Event, ModelReport, RunOptions, Status, connectors};

/// How long a destination is waited for.
const PATIENCE: Duration = Duration::from_secs(10);
/// A model that runs all the time stores the time of its success only this often.
const BETWEEN_WRITES: Duration = Duration::from_secs(10);
/// How long a webhook or a destination that has failed is left alone.
const REST: Duration = Duration::from_secs(30);

/// A model of a run.
pub struct Watch<'a> {
    pub model: &'a Model,
    /// `None` if an unset variable hides it.
    pub destination: Option<Arc<dyn Destination>>,
    /// The name of the copy that the model is a table of.
    pub copy: Option<&'a str>,
    /// For a copy, its tables by the names of their models. It is empty if they could not be listed.
    pub tables: Option<BTreeMap<String, Relation>>,
}

#[derive(Default)]
struct Watched {
    health: ModelHealth,
    freshness: Option<Duration>,
    /// Whether it is a copy, whose tables stand for it while they can be listed.
    is_copy: bool,
    copy: Option<String>,
    /// For a model with `changes`, when its last successful run began.
    as_of: Option<SystemTime>,
    run: LastRun,
    /// Where the record is kept, and what it is there. `None` until that has been read.
    stored: Option<(Connection, Resolved, Option<LastRun>)>,
    has_tried_to_read: bool,
    /// Whether a run of this process has succeeded.
    has_succeeded: bool,
}

#[derive(Default)]
struct State {
    models: BTreeMap<String, Watched>,
    posts_resume: Option<Instant>,
    writes_resume: Option<Instant>,
}

pub struct Monitor {
    notify: Option<Notify>,
    /// Why the project's webhook is not known.
    unset: Option<Error>,
    options: RunOptions,
    /// When the monitor began, by the run's clock and by the machine's.
    began: (SystemTime, Instant),
    /// The time from which a model that has never succeeded grows stale.
    waits_since: SystemTime,
    state: Mutex<State>,
}

pub async fn resolve(model: &Model, destination: &dyn Destination, options: &RunOptions) -> Result<Resolved> {
    let defaults = destination.catalog().defaults().await?;
    Resolved::new(model, &options.environment(options.clock())?, &defaults, &destination.limits())
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(Error::transient("it did not answer")))
}

/// The table of each watch, with its stored record. `None` where the destination cannot be read.
pub async fn read_last_runs(watches: &[&Watch<'_>], options: &RunOptions) -> Vec<Option<(Resolved, Option<LastRun>)>> {
    let mut all = vec![None; watches.len()];
    let mut groups = HashMap::<_, (_, Vec<usize>)>::new();
    for (at, destination) in watches.iter().enumerate().filter_map(|(at, it)| Some((at, it.destination.as_ref()?))) {
        groups.entry(Arc::as_ptr(destination).addr()).or_insert((destination, Vec::new())).1.push(at);
    }
    for (destination, places) in groups.into_values() {
        let read = async {
            let (defaults, limits) = (destination.catalog().defaults().await?, destination.limits());
            let environment = options.environment(options.clock())?;
            let table =
                |at: usize| Some((at, Resolved::new(watches[at].model, &environment, &defaults, &limits).ok()?));
            let (places, tables): (Vec<_>, Vec<_>) = places.into_iter().filter_map(table).unzip();
            let runs = destination.admin().last_runs(&tables).await?;
            Ok(places.into_iter().zip(tables.into_iter().zip(runs)))
        };
        options.cancel.or(patiently(read)).await.into_iter().flatten().for_each(|(at, found)| all[at] = Some(found));
    }
    all
}

fn micros(time: SystemTime) -> Option<i64> {
    jiff::Timestamp::try_from(time).ok().map(jiff::Timestamp::as_microsecond)
}

impl Watched {
    fn is_shown(&self) -> bool {
        !self.is_copy || self.run.error.is_some()
    }

    /// Takes the stored record for what this process has not seen for itself.
    fn adopt(&mut self, stored: LastRun) {
        if self.health.runs == 0 {
            self.run.error = stored.error;
        }
        if self.run.tables.is_empty() {
            self.run.tables = stored.tables;
        }
        self.run.succeeded_at = self.run.succeeded_at.max(stored.succeeded_at);
        self.run.alerts.extend(stored.alerts);
        self.run.alerts.sort();
        self.run.alerts.dedup();
        let time = self.run.succeeded_at.and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
        self.health.last_success = self.health.last_success.or(time.and_then(|time| time.try_into().ok()));
    }

    fn succeed(&mut self, now: SystemTime) {
        self.run.error = None;
        self.run.succeeded_at = self.freshness.and_then(|_| micros(now));
        self.health.last_success = Some(now);
        self.has_succeeded = true;
    }

    fn count(&mut self, report: &ModelReport) {
        let health = &mut self.health;
        health.table.clone_from(&report.table);
        health.runs += 1;
        health.failed_runs += u64::from(report.status == Status::Failed);
        health.loads += report.loads.applied;
        health.rows += report.rows;
        health.seconds += report.seconds;
    }

    fn is_due(&self, alert: Alert) -> bool {
        let is_new = !self.run.alerts.contains(&alert.to_string());
        match alert {
            Alert::Failure => self.run.error.is_some() && self.health.runs > 0 && is_new,
            Alert::Stale => self.health.is_stale && is_new,
            _ => self.has_succeeded && self.run.error.is_none() && !self.health.is_stale && !self.run.alerts.is_empty(),
        }
    }

    /// Whether the record says something that the ledger should have.
    fn has_news(&self) -> bool {
        let Some((_, _, stored)) = &self.stored else { return false };
        let stored = stored.clone().unwrap_or_default();
        let least = self.freshness.unwrap_or_default().div_f64(10.0).min(BETWEEN_WRITES).as_micros();
        let is_recent = |(old, new): (i64, i64)| u128::from(old.abs_diff(new)) < least;
        let is_same_time = stored.succeeded_at.zip(self.run.succeeded_at).is_some_and(is_recent);
        self.run
            != LastRun {
                succeeded_at: if is_same_time { self.run.succeeded_at } else { stored.succeeded_at },
                ..stored
            }
    }
}

impl Monitor {
    pub fn new(notify: Option<Notify>, unset: Option<Error>, options: &RunOptions) -> Self {
        let now = options.clock();
        let options = options.clone();
        Self { notify, unset, options, began: (now, Instant::now()), waits_since: now, state: Mutex::default() }
    }

    /// A monitor for which a model that has never succeeded is stale at once.
    pub fn of_stale_models(notify: Option<Notify>, options: &RunOptions) -> Self {
        Self { waits_since: SystemTime::UNIX_EPOCH, ..Self::new(notify, None, options) }
    }

    /// The run's clock. One that the user has set goes on from there.
    pub fn now(&self) -> SystemTime {
        self.options.now.map_or_else(SystemTime::now, |_| self.began.0 + self.began.1.elapsed())
    }

    /// Notes the reports of a run that began at `started`. Without reports, it only learns of the models.
    pub async fn observe(&self, watches: &[Watch<'_>], reports: &[ModelReport], started: SystemTime) {
        let mut state = self.state.lock().await;
        let reports = HashMap::<_, _>::from_iter(reports.iter().map(|report| (&report.model, report)));
        // A destination that has just failed a run is not waited for once more.
        let is_worth_reading = |watch: &&Watch<'_>| match state.models.get(&watch.model.name) {
            Some(own) if own.stored.is_some() => false,
            Some(own) if own.has_tried_to_read => reports.get(&watch.model.name).is_some_and(|it| it.error.is_none()),
            _ => true,
        };
        let unread = Vec::from_iter(watches.iter().filter(is_worth_reading));
        for (watch, found) in unread.iter().zip(read_last_runs(&unread, &self.options).await) {
            let own = state.models.entry(watch.model.name.clone()).or_default();
            own.has_tried_to_read = true;
            own.health.model.clone_from(&watch.model.name);
            own.freshness = watch.model.freshness;
            own.is_copy = watch.tables.is_some();
            own.copy = watch.copy.map(str::to_owned);
            let Some((table, stored)) = found else { continue };
            own.health.table = table.to_string();
            own.adopt(stored.clone().unwrap_or_default());
            own.stored = Some((watch.model.target.connection.clone(), table, stored));
        }
        let now = self.now();
        for watch in watches.iter().filter(|_| !reports.is_empty()) {
            let name = &watch.model.name;
            let listed = watch.tables.as_ref().filter(|tables| !tables.is_empty());
            if let Some(tables) = listed {
                state.models.retain(|own, it| it.copy.as_ref() != Some(name) || tables.contains_key(own));
            }
            let Some(own) = state.models.get_mut(name) else { continue };
            if let Some(tables) = listed {
                own.run.tables = tables.values().map(|table| (table.schema.clone(), table.name.clone())).collect();
                own.succeed(now);
            }
            let Some(report) = reports.get(name) else { continue };
            match &report.error {
                Some(error) if error.kind() == ErrorKind::Interrupted => continue,
                Some(error) => own.run.error = Some(prefix(&error.without_values(), 1000).replace('\0', "\\0")),
                None if report.status == Status::Blocked => {}
                None => {
                    own.succeed(now);
                    own.as_of = reads_changes(watch.model).then_some(started);
                }
            }
            own.count(report);
        }
        // Before its first run, a model that has been stale is given the chance to run.
        if !reports.is_empty() || self.waits_since == SystemTime::UNIX_EPOCH {
            self.settle(&mut state, watches).await;
        }
    }

    /// Looks for models that have become stale, between runs or during one.
    pub async fn tick(&self) {
        self.settle(&mut *self.state.lock().await, &[]).await;
    }

    async fn settle(&self, state: &mut State, watches: &[Watch<'_>]) {
        let now = self.now();
        for own in state.models.values_mut() {
            let age = now.duration_since(own.health.last_success.unwrap_or(self.waits_since)).unwrap_or_default();
            own.health.is_stale = own.is_shown() && own.freshness.is_some_and(|most| age > most);
            own.health.error.clone_from(&own.run.error);
            own.health.lag = own.as_of.map(|as_of| now.duration_since(as_of).unwrap_or_default());
        }
        if self.options.following.is_some() {
            let shown = state.models.values().filter(|own| own.is_shown());
            self.options.emit(Event::Health { models: &Vec::from_iter(shown.map(|own| own.health.clone())) });
        }
        for alert in [Alert::Failure, Alert::Stale, Alert::Recovery] {
            self.alert(state, alert).await;
        }
        if state.writes_resume.is_none_or(|time| Instant::now() >= time) {
            self.store(state, watches).await;
        }
    }

    async fn alert(&self, state: &mut State, alert: Alert) {
        let mut due = Vec::from_iter(state.models.values_mut().filter(|own| own.is_due(alert)));
        let Some(first) = due.first().filter(|_| state.posts_resume.is_none_or(|time| Instant::now() >= time)) else {
            return;
        };
        let posted = match (&self.notify, &self.unset) {
            (_, Some(error)) => Err(error.clone()),
            (Some(notify), _) if notify.on.contains(&alert) => {
                notify.post(alert, &Vec::from_iter(due.iter().map(|own| own.health.clone()))).await
            }
            (Some(_), _) => Ok(()),
            (None, None) => return,
        };
        if let Err(error) = posted {
            let text = format!("the {alert} alert could not be posted: {}", error.message());
            self.options.emit(Event::Notice { model: &first.health.model, text: &text });
            state.posts_resume = Some(Instant::now() + REST);
            return;
        }
        for own in &mut due {
            if alert == Alert::Recovery { own.run.alerts.clear() } else { own.run.alerts.push(alert.to_string()) }
        }
    }

    async fn store(&self, state: &mut State, watches: &[Watch<'_>]) {
        for own in state.models.values_mut().filter(|own| own.has_news()) {
            let Some((connection, table, stored)) = &mut own.stored else { continue };
            let watch = watches.iter().find(|watch| watch.model.name == own.health.model);
            let sets_up = own.freshness.is_some() || !own.run.alerts.is_empty();
            let runs = [(table.clone(), own.run.clone())];
            let write = async {
                let open = watch.and_then(|watch| watch.destination.clone());
                open.map_or_else(|| connectors::destination(connection), Ok)?.admin().record_runs(&runs, sets_up).await
            };
            if let Err(error) = patiently(write).await {
                if own.run.error.is_none() {
                    let text = format!("the run could not be recorded for `status`: {}", error.message());
                    self.options.emit(Event::Notice { model: &own.health.model, text: &text });
                }
                state.writes_resume = Some(Instant::now() + REST);
                return;
            }
            *stored = Some(own.run.clone());
        }
    }
}
