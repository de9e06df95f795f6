//! Runs one model's loads, and deals with every way that an attempt can end.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use ashore_core::destination::{Begin, Commit, Committed, Continuity, Load, Snapshot};
use ashore_core::model::Staging;
use ashore_core::source::Depth;
use ashore_core::{Cause, Error, ErrorKind, Result, fault};

use crate::job::{Job, Prepared, done_already};
use crate::options::{Event, RunOptions};
use crate::planner::Work;
use crate::report::{ModelReport, Status};
use crate::transfer::transfer;

/// How often a load is tried again after a transient failure.
const RETRIES: u32 = 5;
/// How often in a row a load may lose to other runs. Each time one of them got something done.
const CONFLICTS: u32 = 200;

/// How a load ended without an error.
enum Outcome {
    Applied(Committed),
    DoneAlready,
    /// The source has no columns, and there is no table.
    Nothing,
    Conflict,
}

pub struct Runner<'a> {
    job: Job<'a>,
    options: &'a RunOptions,
    report: ModelReport,
    /// The files that this run has loaded.
    done: HashSet<String>,
    /// The id of the next load. It lasts until a load commits, so all attempts at one have the same.
    load_id: String,
    /// The failures and the conflicts since the last commit.
    failures: u32,
    conflicts: u32,
    has_read: bool,
}

pub async fn run(job: Job<'_>, options: &RunOptions) -> ModelReport {
    let started = Instant::now();
    let report = ModelReport {
        model: job.table.model.clone(),
        table: job.table.to_string(),
        status: Status::Skipped,
        loads: Default::default(),
        rows: Default::default(),
        seconds: 0.0,
        notices: Vec::new(),
        error: None,
    };
    let (load_id, done) = (job.load_id(), HashSet::new());
    let mut runner = Runner { job, options, report, done, load_id, failures: 0, conflicts: 0, has_read: false };
    let mut result = options.cancel.or(runner.job.connect()).await;
    if result.is_ok() {
        runner.report.table = runner.job.table.to_string();
        result = runner.run().await;
        runner.clean().await;
    }
    let mut report = runner.report;
    report.status = match &result {
        Err(_) => Status::Failed,
        Ok(()) if report.loads.applied > 0 => Status::Succeeded,
        Ok(()) => Status::Skipped,
    };
    (report.loads.failed, report.error) = (result.is_err().into(), result.err());
    report.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
    options.emit(Event::ModelEnded { report: &report });
    report
}

impl Runner<'_> {
    fn notice(&mut self, text: String) {
        if !self.report.notices.contains(&text) {
            self.options.emit(Event::Notice { model: &self.report.model, text: &text });
            self.report.notices.push(text);
        }
    }

    fn can_try_again(&self) -> bool {
        !self.has_read || self.job.source.can_reread()
    }

    async fn run(&mut self) -> Result<()> {
        loop {
            match self.pass().await {
                Ok(true) => return Ok(()),
                Ok(false) if self.conflicts < CONFLICTS && self.can_try_again() => self.conflicts += 1,
                Ok(false) => return Err(Error::transient("another run changed the table first").with_hint("run again")),
                Err(error)
                    if error.kind() == ErrorKind::Transient && self.failures < RETRIES && self.can_try_again() =>
                {
                    self.failures += 1;
                    self.notice(format!("trying again after: {}", error.message()));
                    self.options.cancel.or(back_off(self.failures)).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Plans, and does what is due. False if the plan went stale on the way.
    async fn pass(&mut self) -> Result<bool> {
        let cancel = &self.options.cancel;
        let (mut snapshot, due) = cancel.or(self.job.due(&self.done)).await?;
        self.report.loads.skipped = due.skipped;
        due.notices.into_iter().for_each(|notice| self.notice(notice));
        for (at, work) in due.loads.iter().enumerate() {
            let later = &due.loads[at + 1..];
            let committed = match self.load(work, later, &snapshot).await {
                Ok(Outcome::Applied(committed)) => committed,
                Ok(Outcome::DoneAlready) => {
                    self.report.loads.skipped += 1;
                    self.notice(done_already(&self.load_id));
                    return Ok(true);
                }
                Ok(Outcome::Nothing) => {
                    self.notice("the source is empty, so there are no columns to make a table from".to_owned());
                    continue;
                }
                Ok(Outcome::Conflict) => return Ok(false),
                // A load that a racing run has done first can break a key before it gets as far as its own commit.
                Err(error) if error.is(Cause::DuplicateKey) && work.stateful && self.is_stale(&snapshot).await => {
                    return Ok(false);
                }
                Err(error) => return Err(error),
            };
            self.report.loads.applied += 1;
            self.report.rows += committed.rows;
            self.done.extend(work.parts.iter().map(|part| part.file.path.clone()));
            (self.load_id, self.failures, self.conflicts) = (self.job.load_id(), 0, 0);
            if !later.is_empty() {
                snapshot = cancel.or(self.job.destination.inspect(&self.job.table, false)).await?;
                if work.stateful
                    && (snapshot.basis.version != committed.version || snapshot.basis.continuity == Continuity::Dropped)
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    async fn is_stale(&self, snapshot: &Snapshot) -> bool {
        let now = self.options.cancel.or(self.job.destination.inspect(&self.job.table, false)).await;
        now.is_ok_and(|now| now.basis.version != snapshot.basis.version)
    }

    /// Starts with the cheap guesses, that a sample shows the types and that keys are distinct, and drops each that
    /// turns out wrong.
    async fn load(&mut self, work: &Work, later: &[Work], snapshot: &Snapshot) -> Result<Outcome> {
        let (mut depth, mut keys_repeat) = (Depth::Sample, false);
        loop {
            let prepared = self.job.prepare(work, later, &snapshot.basis, depth, &self.load_id);
            let Some(mut prepared) = self.options.cancel.or(prepared).await? else { return Ok(Outcome::Nothing) };
            if keys_repeat {
                prepared.load.keys_may_repeat = Some("the source has several rows for one key");
            }
            let guessed = prepared.shape.sampled && prepared.shape.columns.iter().any(|column| column.ty.is_some());
            match self.attempt(work, &prepared, snapshot).await {
                Err(error) if error.is(Cause::Misfit) && guessed && depth == Depth::Sample => depth = Depth::Full,
                Err(error)
                    if error.is(Cause::NeedsStaging) && matches!(prepared.load.target.staging, Staging::Never) =>
                {
                    return Err(
                        error.with_hint("to keep the last row of each key, the load must stage; set `staging: auto`")
                    );
                }
                Err(error) if error.is(Cause::NeedsStaging) && !keys_repeat => keys_repeat = true,
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&mut self, work: &Work, prepared: &Prepared, snapshot: &Snapshot) -> Result<Outcome> {
        let (load, cancel) = (&prepared.load, &self.options.cancel);
        let mut open = match cancel.or(self.job.destination.begin(load)).await? {
            Begin::Open(open) => open,
            Begin::AlreadyCommitted => return Ok(Outcome::DoneAlready),
            Begin::Conflict => return Ok(Outcome::Conflict),
        };
        prepared.shape.notices.iter().chain(&load.layout.notices).for_each(|notice| self.notice(notice.clone()));
        self.has_read = true;
        let filled = cancel.or(async {
            fault::pause(fault::BEGUN).await;
            let mut transferred = transfer(&self.job, work, prepared, &mut *open, self.options).await?;
            transferred.notices.extend(self.job.request.copies(&snapshot.state, &transferred.marks));
            open.prepare(&self.job.request.receipt(work, &snapshot.state, transferred.marks)).await?;
            transferred.notices.extend(open.notices());
            fault::pause(fault::PREPARED).await;
            // The last moment at which a cancellation counts.
            cancel.or(async { Ok(transferred.notices) }).await
        });
        match filled.await {
            Ok(notices) => notices.into_iter().for_each(|notice| self.notice(notice)),
            Err(error) => {
                open.abort().await;
                return Err(error);
            }
        }

        let lost = || Commit::Unknown(Error::transient("the connection was lost in the commit"));
        let mut commit =
            if fault::fire(fault::LOSE_COMMIT).is_some() { (drop(open), lost()).1 } else { open.commit().await? };
        if fault::fire(fault::LOSE_REPLY).is_some() {
            commit = lost();
        }
        fault::pause(fault::COMMITTED).await;
        match commit {
            Commit::Committed(committed) => Ok(Outcome::Applied(committed)),
            Commit::AlreadyCommitted => Ok(Outcome::DoneAlready),
            Commit::Conflict => Ok(Outcome::Conflict),
            Commit::Unknown(error) => self.settle(load).await?.map(Outcome::Applied).ok_or(error),
        }
    }

    /// Finds out whether a commit whose reply was lost took place.
    async fn settle(&mut self, load: &Load) -> Result<Option<Committed>> {
        let (mut failures, cancel) = (0, &self.options.cancel);
        let ask = async {
            loop {
                match self.job.destination.settle(load).await {
                    Err(error) if error.kind() == ErrorKind::Transient && failures < RETRIES + 2 => failures += 1,
                    result => return result,
                }
                back_off(failures).await?;
            }
        };
        cancel.or(ask).await.map_err(|error| {
            let why = if error.kind() == ErrorKind::Interrupted { "the run was interrupted" } else { error.message() };
            let hint = match load.stateful {
                true => "run again: the load is done only if it is missing".to_owned(),
                false => format!("it did if the table {}.receipts has that load id", load.table.ledger_schema),
            };
            Error::new(ErrorKind::Unsettled, format!("cannot tell whether load {} committed: {why}", load.id))
                .with_hint(hint)
        })
    }

    /// Drops what dead runs left. It comes last, since by then a run that died just before this one is surely gone.
    async fn clean(&mut self) {
        let limit = Duration::from_secs(if self.options.cancel.is_cancelled() { 1 } else { 60 });
        let cleaned = tokio::time::timeout(limit, self.job.destination.clean(&self.job.table.ledger_schema)).await;
        let Ok(Ok(cleaned)) = cleaned else { return };
        let dropped = cleaned.dropped.into_iter().map(|table| format!("dropped {table}, which a dead run left"));
        let left = cleaned.left.into_iter().map(|reason| format!("cannot drop a dead run's staging table {reason}"));
        dropped.chain(left).for_each(|notice| self.notice(notice));
    }
}

/// Doubles from about a fifth of a second. The jitter keeps runs that collided from colliding again.
async fn back_off(failures: u32) -> Result<()> {
    let longest = 100 << failures;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
    Ok(())
}
