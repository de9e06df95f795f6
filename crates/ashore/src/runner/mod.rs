//! Runs one model: its hooks, and its loads in order, planning again whenever the plan goes stale.

mod attempt;
mod failures;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ashore_core::destination::{Cell, Committed, Continuity, RowSink, Snapshot, Turn, ViewLoad};
use ashore_core::names::run_tag;
use ashore_core::state::{Failure, Offer, Progress, Receipt};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, ErrorKind, Result, blocking, counted};
use attempt::{Ahead, Outcome, back_off};

use crate::job::{Job, done_already};
use crate::options::{Event, RunOptions};
use crate::planner::{Done, Work};
use crate::report::{ModelReport, Status};

/// How often in a row a plan may go stale although nobody commits.
const CONFLICTS: u32 = 200;
/// After this many windows that follow each other have failed with one message, the rest would too.
const ALIKE: usize = 20;

pub struct Runner<'a> {
    job: Job<'a>,
    options: &'a RunOptions,
    /// Set when a load of any model has failed, and the run is to stop at that.
    halt: &'a AtomicBool,
    report: ModelReport,
    done: Done,
    /// The id of each load that has been tried and has not committed, and how many of its attempts have failed.
    ids: HashMap<Option<Window>, (String, u32)>,
    /// The load that is being tried. `None` between loads.
    current: Option<Option<Window>>,
    /// The failures in a row that were not of a load.
    setbacks: u32,
    /// Whether it waits for a window that another run has claimed. It does once no other is left.
    is_patient: bool,
    has_read: bool,
    has_followed_up: bool,
    /// Whether nobody else committed to the table before its last load did.
    is_alone: bool,
    ahead: Option<Ahead>,
    /// Whether a pooler has had no second connection for it, so that it reads each load's rows before it begins.
    reads_first: bool,
    /// What the upstreams were ready for at the last plan.
    ready: Vec<Ranges>,
    /// What they lacked then.
    gaps: Vec<Window>,
    /// The errors of the windows that it has gone on from.
    errors: Vec<Error>,
    /// What is still to go into the errors table.
    failures: Vec<Failure>,
    /// The model's version at the last plan, and how many plans in a row have had it.
    stale: (u64, u32),
    /// That of the last attempt.
    route: &'static str,
    /// Whether its full reload may have left rows that others pointed at.
    has_spared: bool,
    /// Whether other processes have had their turn at its windows.
    was_helped: bool,
    /// When it turned to its current load.
    started: Instant,
}

/// What a model's run has come to.
pub enum Ended {
    Wholly(ModelReport),
    /// It is to run again once the tables that point at its own have been reloaded.
    Partly(ModelReport),
}

fn report(job: &Job<'_>) -> ModelReport {
    ModelReport {
        model: job.table.model.clone(),
        table: job.table.to_string(),
        status: Status::Skipped,
        loads: Default::default(),
        rows: Default::default(),
        route: None,
        seconds: 0.0,
        notices: Vec::new(),
        error: None,
    }
}

/// The report of a model that is not started, or not again after `earlier`.
pub fn hold_back(job: &Job<'_>, earlier: Option<ModelReport>, options: &RunOptions, why: String) -> ModelReport {
    let mut report = ModelReport { status: Status::Blocked, ..earlier.unwrap_or_else(|| report(job)) };
    options.emit(Event::Notice { model: &report.model, text: &why });
    report.loads.blocked = 1;
    report.notices.push(why);
    options.emit(Event::ModelEnded { report: &report });
    report
}

/// `earlier` is the report of a run that ended partly.
pub async fn run<'a>(
    job: Job<'a>,
    earlier: Option<ModelReport>,
    options: &'a RunOptions,
    halt: &'a AtomicBool,
) -> Ended {
    let (started, report) = (Instant::now(), earlier.unwrap_or_else(|| report(&job)));
    let (done, ids, current, setbacks, is_patient, has_read, errors, failures, stale) = Default::default();
    let mut runner = Runner {
        has_followed_up: false,
        route: "",
        has_spared: false,
        was_helped: false,
        started,
        is_alone: false,
        ahead: None,
        reads_first: false,
        ready: Vec::new(),
        gaps: Vec::new(),
        job,
        options,
        halt,
        report,
        done,
        ids,
        current,
        setbacks,
        is_patient,
        has_read,
        errors,
        failures,
        stale,
    };
    runner.done.again = options.helps.then(Ranges::default);
    let mut result = runner.connect().await;
    if result.is_ok() {
        runner.report.table = runner.job.table.to_string();
        runner.job.deferred().into_iter().for_each(|notice| runner.notice(notice));
        result = runner.run().await;
        runner.ahead = None;
        // The loads before a failure have committed too.
        if result.is_err() && !runner.has_followed_up && runner.report.loads.applied > 0 {
            let _ = runner.follow_up().await.map_err(|error| runner.notice(error.message().to_owned()));
        }
        if let Err(error) = &result {
            runner.note_failure(error);
        }
        runner.tidy().await;
    }
    let (mut report, mut errors) = (runner.report, runner.errors);
    errors.extend(result.err());
    report.loads.failed = errors.len() as u64;
    report.status = match () {
        () if !errors.is_empty() => Status::Failed,
        () if report.loads.blocked > 0 => Status::Blocked,
        () if report.loads.applied > 0 => Status::Succeeded,
        () => Status::Skipped,
    };
    halt.fetch_or(options.fail_fast && !errors.is_empty(), Ordering::Relaxed);
    // The errors table has them all.
    let more = errors.split_off(errors.len().min(10)).len();
    errors.extend((more > 0).then(|| Error::destination(format!("and {}", counted(more, "more failed window")))));
    report.error = Error::all(errors.into_iter().map(|error| error.reworded(|text| runner.job.masked(text)))).err();
    report.seconds = ((report.seconds + started.elapsed().as_secs_f64()) * 1000.0).round() / 1000.0;
    if runner.has_spared && report.status == Status::Succeeded {
        return Ended::Partly(report);
    }
    options.emit(Event::ModelEnded { report: &report });
    Ended::Wholly(report)
}

struct Discard;

impl RowSink for Discard {
    fn wants_types(&self) -> bool {
        false
    }
    fn columns(&mut self, _names: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, _cells: Vec<Cell>) -> Result<()> {
        Ok(())
    }
}

impl Runner<'_> {
    fn notice(&mut self, text: String) {
        let text = self.job.masked(&text);
        if !self.report.notices.contains(&text) {
            self.options.emit(Event::Notice { model: &self.report.model, text: &text });
            self.report.notices.push(text);
        }
    }

    async fn connect(&mut self) -> Result<()> {
        while let Err(error) = self.options.cancel.or(self.job.connect()).await {
            self.retry_after(error).await?;
        }
        Ok(())
    }

    /// A hook may not be safe to repeat, so it is never tried again.
    async fn hooks(&self, key: &str, hooks: &[String]) -> Result<()> {
        if hooks.is_empty() || self.options.helps {
            return Ok(());
        }
        let (sql, mut rows) = (hooks.iter().map(|sql| self.job.own_hook(sql)).collect::<Result<Vec<_>>>()?, Discard);
        self.options
            .cancel
            .or(self.job.destination.query(&sql, &mut rows))
            .await
            .map_err(|error| error.context(format!("`{key}`")))
    }

    async fn run(&mut self) -> Result<()> {
        let (model, mut has_started) = (self.job.request.model, self.report.loads.applied > 0);
        loop {
            let gate = match self.options.cancel.or(self.job.gate(&HashMap::new())).await {
                Ok(gate) if gate.blocks(None) => {
                    self.report.loads.blocked = 1;
                    self.notice(gate.notice(None));
                    return self.follow_up().await;
                }
                Ok(gate) => gate,
                Err(error) => {
                    self.retry_after(error).await?;
                    continue;
                }
            };
            if !std::mem::replace(&mut has_started, true) {
                self.hooks("before", &model.before).await?;
            }
            match if self.job.is_view() { self.replace_view().await } else { self.pass(&gate).await } {
                Ok(true) => break,
                Ok(false) if self.stale.1 < CONFLICTS && self.can_try_again() => self.current = None,
                Ok(false) => return Err(Error::transient("another run changed the table first").with_hint("run again")),
                Err(error) => self.retry_after(error).await?,
            }
        }
        self.follow_up().await?;
        if self.errors.is_empty() && self.report.loads.blocked == 0 && !self.has_spared {
            self.hooks("after", &model.after).await
        } else {
            Ok(())
        }
    }

    /// Does what is owed after the table's commits, also those of a run that died.
    async fn follow_up(&mut self) -> Result<()> {
        (self.current, self.has_followed_up) = (None, true);
        let (job, cancel, mut failures) = (&self.job, &self.options.cancel, 0);
        let attempts = async {
            loop {
                match job.destination.follow_up(&job.table, &job.request.model.target).await {
                    Err(error) if error.kind() == ErrorKind::Transient && failures < job.request.model.retries => {
                        failures += 1
                    }
                    result => return result,
                }
                back_off(failures).await?;
            }
        };
        let owed = "what has been loaded is committed, and the next run does what is to follow it";
        match cancel.or(attempts).await {
            Err(error) if error.kind() == ErrorKind::Interrupted && job.destination.as_lake().is_none() => Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                Err(Error::new(ErrorKind::Interrupted, format!("the run was interrupted: {owed}")))
            }
            result => result.map_err(|error| error.context(owed)),
        }
    }

    async fn replace_view(&mut self) -> Result<bool> {
        self.current = Some(None);
        let progress = Progress { offer: Some(Offer::Upstreams(self.job.addresses())), ..Progress::default() };
        let view = ViewLoad {
            id: self.load_id(None),
            run_id: self.job.run_id.clone(),
            table: self.job.table.clone(),
            sql: self.job.view_sql(),
            views: self.options.cancel.or(self.job.project_views()).await?,
            receipt: Receipt { resets: true, progress, ..Receipt::default() },
        };
        self.options.cancel.or(self.job.destination.replace_view(&view)).await?;
        self.report.loads.applied += 1;
        Ok(true)
    }

    /// Hands out the windows that are safe to load in any order and to try twice. False if it has no reason to.
    async fn call_helpers(&mut self, due: &[Work], gate: &crate::job::Gate) -> Result<bool> {
        let Some(helpers) = self.options.helpers.clone().filter(|_| !self.was_helped) else { return Ok(false) };
        let free = due.iter().filter(|work| {
            work.turn == Turn::Window && !work.again && work.transactions.is_empty() && !gate.blocks(work.window())
        });
        let text = |window: Window| [window.since, window.until].map(|bound| window.axis.exact_text(bound));
        let (model, windows) = (self.report.model.clone(), Vec::from_iter(free.filter_map(Work::window).map(text)));
        if windows.is_empty() {
            return Ok(false);
        }
        self.was_helped = true;
        let helped = self.options.cancel.or(blocking(move || helpers(model, windows))).await?;
        helped.add_to(&mut self.report).into_iter().for_each(|notice| self.notice(notice));
        Ok(true)
    }

    /// Plans, and does what is due. False if it must plan again.
    async fn pass(&mut self, gate: &crate::job::Gate) -> Result<bool> {
        let found = self.options.cancel.or(self.job.due(&mut self.done, gate)).await;
        std::mem::take(&mut self.job.notices).into_iter().for_each(|notice| self.notice(notice));
        let (mut snapshot, due) = found?;
        (self.is_alone, self.ahead, self.ready, self.gaps) = (false, None, gate.ready(), gate.gaps.clone());
        let (version, loads) = (snapshot.basis.version, &mut self.report.loads);
        (self.setbacks, self.stale) = (0, (version, if version == self.stale.0 { self.stale.1 + 1 } else { 0 }));
        (loads.skipped, loads.blocked) = (
            due.windows.saturating_sub((due.loads.len() + self.errors.len()) as u64 + loads.applied),
            due.is_held.into(),
        );
        due.notices.into_iter().for_each(|notice| self.notice(notice));
        if self.call_helpers(&due.loads, gate).await? {
            return Ok(false);
        }
        let (is_ordered, mut has_rivals, mut alike) = (self.job.request.is_ordered(), false, 0);
        for (at, work) in due.loads.iter().enumerate() {
            let (window, later) = (work.window(), &due.loads[at + 1..]);
            if self.halt.load(Ordering::Relaxed) {
                self.notice("stopped, since another load has failed".to_owned());
                self.report.loads.blocked += (later.len() + 1) as u64;
                return Ok(true);
            } else if gate.blocks(window) {
                if self.report.loads.blocked == 0 {
                    self.notice(gate.notice(window));
                }
                self.report.loads.blocked += if is_ordered { later.len() as u64 + 1 } else { 1 };
                if is_ordered { break } else { continue }
            }
            // The load is checked only against commits after its snapshot, so this is where those before are seen.
            if work.turn == Turn::Window
                && !work.again
                && window.is_some_and(|window| snapshot.state.progress.coverage.meets(window))
                && at > 0
            {
                has_rivals = true;
                continue;
            }
            self.current = Some(window);
            let committed = match self.load(work, later, &snapshot).await {
                Ok(Outcome::Applied(committed)) => committed,
                Ok(Outcome::DoneAlready) => {
                    let id = self.load_id(window);
                    self.report.loads.skipped += 1;
                    self.notice(done_already(&id));
                    return Ok(true);
                }
                Ok(Outcome::Nothing) => {
                    self.notice("the source is empty, so there are no columns to make a table from".to_owned());
                    continue;
                }
                Ok(Outcome::Busy) => {
                    (has_rivals, self.current) = (true, None);
                    self.ids.retain(|own, (_, failures)| *own != window || *failures > 0);
                    continue;
                }
                Ok(Outcome::Conflict) => return Ok(false),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Interrupted | ErrorKind::Unsettled) =>
                {
                    return Err(error);
                }
                // Before it gets to its commit, a load can fail on a rival's rows, or on a table that has changed.
                Err(_) if self.can_try_again() && self.is_stale(work, &snapshot).await => return Ok(false),
                Err(error) => {
                    let follows =
                        window.is_some_and(|window| self.done.failed.iter().any(|failed| failed.until == window.since));
                    let is_alike = self.errors.last().is_some_and(|other| other.message().ends_with(error.message()));
                    alike = if follows && is_alike { alike + 1 } else { 1 };
                    let error = window.iter().filter(|_| due.windows > 1).fold(error, Error::context);
                    if is_ordered || self.options.fail_fast || alike == ALIKE || error.kind() == ErrorKind::Usage {
                        if !later.is_empty() {
                            self.notice(format!("not tried after that failure: {}", counted(later.len(), "load")));
                        }
                        return Err(error);
                    }
                    self.note_failure(&error);
                    self.record_failures().await;
                    self.errors.push(error);
                    self.done.failed.extend(window);
                    continue;
                }
            };
            if !self.applied(work, committed, later.is_empty(), &mut snapshot).await? {
                return Ok(false);
            }
        }
        // Others' windows are looked at again: a run that had one may have died.
        self.is_patient |= has_rivals;
        Ok(!has_rivals)
    }

    /// Notes a commit, and brings the snapshot up to it. False if the plan does not hold beyond it.
    async fn applied(
        &mut self,
        work: &Work,
        committed: Committed,
        is_last: bool,
        snapshot: &mut Snapshot,
    ) -> Result<bool> {
        self.report.loads.applied += 1;
        self.report.rows += committed.rows;
        self.report.route = Some(self.route.to_owned());
        self.has_spared |= self.job.spares_parents && !committed.spared_none;
        self.is_alone = committed.version == Some(snapshot.basis.version + 1);
        self.done.files.extend(work.parts.iter().map(|part| part.file.path.clone()));
        self.done.applied.extend(work.window());
        self.ids.remove(&work.window());
        self.current = None;
        self.job.spooled.iter_mut().zip(work.window()).for_each(|(spooled, window)| spooled.committed(window));
        self.record_failures().await;
        self.job.has_met_nulls = true;
        // A refresh has made way for the loads of the files that it has left.
        if let Some(model) = self.job.request.original.filter(|_| !work.is_last) {
            (self.job.request.model, self.job.request.original) = (model, None);
            return Ok(false);
        } else if is_last {
            return Ok(true);
        }
        *snapshot = match committed.after {
            Some(after) => *after,
            None => self.options.cancel.or(self.job.destination.inspect(&self.job.table, false)).await?,
        };
        let is_own =
            Some(snapshot.basis.version) == committed.version && snapshot.basis.continuity != Continuity::Dropped;
        Ok(is_own || work.turn == Turn::Free)
    }

    async fn is_stale(&self, work: &Work, snapshot: &Snapshot) -> bool {
        let Ok(now) = self.options.cancel.or(self.job.destination.inspect(&self.job.table, false)).await else {
            return false;
        };
        let is_overtaken = match (work.turn, work.window()) {
            (Turn::Free, _) => false,
            (Turn::Window, Some(window)) => !work.again && now.state.progress.coverage.meets(window),
            _ => now.basis.version != snapshot.basis.version,
        };
        is_overtaken || now.basis.columns != snapshot.basis.columns
    }

    /// Drops what dead runs left. It comes last, since by then a run that died just before this one is surely gone.
    async fn tidy(&mut self) {
        self.record_failures().await;
        let limit = Duration::from_secs(if self.options.cancel.is_cancelled() { 1 } else { 60 });
        let (destination, ledger) = (&self.job.destination, &self.job.table.ledger_schema);
        // The connection may have been cut while it was idle.
        let clean = async {
            if let Ok(cleaned) = destination.clean(ledger).await {
                Ok(cleaned)
            } else {
                destination.clean(ledger).await
            }
        };
        let Ok(Ok(cleaned)) = tokio::time::timeout(limit, clean).await else { return };
        // Another model of this run may have been about to drop its own.
        let own = run_tag(&self.job.run_id);
        let dropped = cleaned
            .dropped
            .into_iter()
            .filter(|table| !table.contains(&own))
            .map(|table| format!("dropped {table}, which another run had left"));
        let left = cleaned.left.into_iter().map(|reason| format!("cannot drop a dead run's staging table {reason}"));
        dropped.chain(left).for_each(|notice| self.notice(notice));
    }
}
