//! One load, and every way that an attempt at it can end.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ashore_core::destination::{Begin, Commit, Committed, Load, Snapshot, Turn, check_count, label};
use ashore_core::model::{Input, Method, Staging};
use ashore_core::source::{Depth, Extent, Filter, Wanted};
use ashore_core::window::Window;
use ashore_core::{Cause, Error, ErrorKind, Result, blocking, fault};

use super::Runner;

use crate::connectors::may_be_same;
use crate::job::{Effort, Prepared};
use crate::planner::{Read, Rescan, Work};
use crate::transfer::{Items, Transferred, find_repeat, read_whole, transfer};

/// How often the destination is asked again what became of a commit.
const QUESTIONS: u32 = 7;

/// The rows of a window whose commit is over soon enough for the next one's snapshot to be held open meanwhile.
const SMALL_WINDOW: u64 = 10_000;

/// How long a load keeps its connection while its source waits for one from what may be the same pool. Loads that have
/// taken all of a pool's connections would else wait for each other.
const SECOND_CONNECTION: Duration = Duration::from_secs(3);

/// The rows of the next load, on their way.
pub struct Ahead {
    window: Option<Window>,
    columns: Vec<Wanted>,
    /// The lock only lets a runner be shared between threads.
    items: Mutex<Items>,
}

/// How a load ended without an error.
pub enum Outcome {
    Applied(Committed),
    DoneAlready,
    /// The source has no columns, and there is no table.
    Nothing,
    /// Another run has its window.
    Busy,
    Conflict,
}

impl Runner<'_> {
    /// Starts with the cheap guesses, that a sample shows the types, that keys are distinct and that the destination
    /// takes every row, and drops each that turns out wrong.
    pub(super) async fn load(&mut self, work: &Work, later: &[Work], snapshot: &Snapshot) -> Result<Outcome> {
        self.started = Instant::now();
        let (id, mut effort, mut keys_repeat) = (self.load_id(work.window()), Effort::new(Depth::Sample), false);
        // Rows that stay in the database cannot be traced.
        let (job, model) = (&self.job, self.job.request.model);
        let insists = model.target.method == Method::Pushdown || job.shared.is_some();
        // A function gives its columns only with all of its rows, and writers' columns may have changed in their commit.
        let asks = job.shared.is_some() || matches!(&model.source, Input::Function(it) if it.load_id.is_some());
        if job.shared.as_ref().is_some_and(|shared| shared.is_done)
            || (asks && self.options.cancel.or(job.destination.has_load(&job.table, &id)).await?)
        {
            return Ok(Outcome::DoneAlready);
        }
        loop {
            let prepared = self.job.prepare(work, later, snapshot, &effort, &id);
            let Some(mut prepared) = self.options.cancel.or(prepared).await? else {
                return check_count(&self.job.request.model.checks, 0).map(|()| Outcome::Nothing);
            };
            prepared.load.waits = work.turn != Turn::Window || self.is_patient || snapshot.basis.columns.is_none();
            if keys_repeat {
                prepared.load.keys_may_repeat = Some("the source has several rows for one key");
            }
            prepared.load.may_share_pool = !self.reads_first && self.reads_own_database();
            prepared.extent.patience = prepared.load.may_share_pool.then_some(SECOND_CONNECTION);
            if work.turn == Turn::Free && (self.reads_own_database() || self.job.diffs(&prepared.load, work)) {
                // Its rows or its changes may depend on the table's, and it has no claim if it reads first or has outwaited a rival.
                prepared.load.turn = Turn::Model;
            }
            match self.attempt(work, later.first(), &prepared, snapshot).await {
                Err(error) if error.is(Cause::Crowded) && !self.reads_first => {
                    self.reads_first = true;
                    self.notice(format!("{}, so its rows go through a temporary file", error.message()));
                }
                Err(error) if error.is(Cause::Overtaken) => return Ok(Outcome::Conflict),
                Err(error) if error.is(Cause::SourceRewound) || error.is(Cause::RowsBehindWatermark) => {
                    effort.rescan = Some(if error.is(Cause::SourceRewound) { Rescan::Rewound } else { Rescan::Behind });
                    if !self.job.can_reread() {
                        return Err(
                            Error::input(error.message()).with_hint("pad the numbers in it, or use another column")
                        );
                    }
                    self.notice(format!("{}, so all of the source is read", error.message()));
                }
                Err(error) if prepared.doubts.may_mend(&error) => effort.look_closer(&prepared.doubts, &error),
                Err(error)
                    if error.is(Cause::NeedsStaging) && matches!(prepared.load.target.staging, Staging::Never) =>
                {
                    return Err(
                        error.with_hint("to keep the last row of each key, the load must stage; set `staging: auto`")
                    );
                }
                Err(error) if error.is(Cause::NeedsStaging) && !keys_repeat => keys_repeat = true,
                Err(error) if error.is_refusal() && !prepared.load.traces && self.job.can_reread() && !insists => {
                    effort.traces = true;
                }
                Err(error) => return Err(self.job.advise(error).await),
                outcome => return outcome,
            }
        }
    }

    /// Whether the source may be in the destination's database.
    fn reads_own_database(&self) -> bool {
        let model = self.job.request.model;
        matches!(&model.source, Input::Database(input) if may_be_same(&input.connection, &model.target.connection))
    }

    /// Begins to read the next of a database's windows, so that a run of small ones never waits for the source.
    fn read_ahead(&mut self, next: Option<&Work>, prepared: &Prepared, rows: u64) {
        let (Some(next), Filter::Windows { column, zone, .. }) = (next, &prepared.extent.filter) else { return };
        // A source in the destination's database may read what this load commits, or hold that up.
        let model = self.job.request.model;
        let is_apart = model.state && matches!(model.source, Input::Database(_)) && !self.reads_own_database();
        // A window of a model that waits for others must not be read before it is known to be ready.
        if is_apart && rows < SMALL_WINDOW && self.is_alone && self.job.upstreams.is_empty() {
            let filter = Filter::Windows {
                column: column.clone(),
                windows: next.windows.clone(),
                zone: zone.clone(),
                with_nulls: false,
            };
            let label = label(&self.load_id(next.window()), &model.name);
            let items = self.job.source.read(
                &Extent { filter, ..Extent::default() },
                &prepared.shape,
                &prepared.columns,
                &label,
            );
            self.ahead =
                Some(Ahead { window: next.window(), columns: prepared.columns.clone(), items: Mutex::new(items) });
        }
    }

    async fn attempt(
        &mut self,
        work: &Work,
        next: Option<&Work>,
        prepared: &Prepared,
        snapshot: &Snapshot,
    ) -> Result<Outcome> {
        let (load, options) = (&prepared.load, self.options);
        let cancel = &options.cancel;
        let is_own = |it: &Ahead| it.window == work.window() && it.columns == prepared.columns && self.is_alone;
        let mut ahead = self.ahead.take().filter(is_own).and_then(|ahead| ahead.items.into_inner().ok());
        if self.reads_first && load.pushdown.is_none() {
            ahead = Some(cancel.or(read_whole(self.job.read(prepared))).await?);
        }
        cancel.or(self.job.check_window(prepared, snapshot)).await?;
        let mut watch = self.job.watch(work, prepared, snapshot);
        if self.job.diffs(load, work) {
            watch.diff = Some(cancel.or(self.job.diff(load, work)).await?);
        }
        let sum_before =
            if watch.sum.is_some() { cancel.or(async { Ok(self.job.sum_of_window(load).await) }).await? } else { None };
        let mut open = match cancel.or(self.job.destination.begin(load)).await? {
            Begin::Open(open) => open,
            Begin::AlreadyCommitted => return Ok(Outcome::DoneAlready),
            Begin::Conflict => return Ok(Outcome::Conflict),
            Begin::Busy => return Ok(Outcome::Busy),
        };
        prepared.shape.notices.iter().chain(&load.layout.notices).for_each(|notice| self.notice(notice.clone()));
        self.has_read = true;
        self.route = if open.is_staged() || load.share.is_some() { "staged" } else { "direct" };
        let filled = cancel.or(async {
            fault::pause(fault::BEGUN).await;
            let mut transferred = transfer(&self.job, work, prepared, ahead, watch, &mut *open, self.options).await?;
            self.read_ahead(next, prepared, transferred.rows + transferred.left_out);
            self.check(work, prepared, &mut transferred, snapshot).await?;
            let job = &self.job;
            let is_same = sum_before.is_some() && sum_before == transferred.watch.sum;
            let mut changes = job.changes(transferred.watch.changes().await?, load, work);
            changes.revised.extend(job.revised(work, snapshot).filter(|_| !is_same));
            let (watermarks, tally) = (&prepared.watermarks, &transferred.tally);
            let read = Read {
                files: transferred.marks,
                watermarks,
                tally,
                is_database: job.is_database(),
                range: job.range,
                ready: &self.ready,
                gaps: &self.gaps,
                met: prepared.recipe.as_ref().map(|it| it.0.met.iter().cloned().collect()),
                left_out: transferred.left_out,
                started: self.started,
                added_later: &load.added_later,
                habits: transferred.habits,
                detected: job.source.detected(),
                is_dated: job.is_dated(load),
                lineage: job.lineage.clone(),
                boundary: transferred.watch.boundary,
                changes,
            };
            open.prepare(&job.request.receipt(work, &snapshot.state.progress, read)).await?;
            transferred.notices.extend(open.notices());
            fault::pause(fault::PREPARED).await;
            job.check_before_commit(work)?;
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
            Commit::Unknown(error) => self.settle(work, load).await?.map(Outcome::Applied).ok_or(error),
        }
    }

    /// Fails if what has been read must not be committed.
    async fn check(
        &mut self,
        work: &Work,
        prepared: &Prepared,
        read: &mut Transferred,
        snapshot: &Snapshot,
    ) -> Result<()> {
        if self.job.shared.is_some() {
            return Ok(());
        }
        // An unfinished file may also be an empty one, or a cut one.
        self.job.check_before_commit(work)?;
        self.job.check_read(prepared, read, snapshot)?;
        self.job.check_repeats(read.marks.iter().filter(|_| !work.parts.is_empty()))?;
        let request = &self.job.request;
        if let Some(hashes) = read.watch.hashes.take()
            && let Some(pair) = blocking(move || find_repeat(hashes)).await?
        {
            let [first, second] = pair.map(|at| work.parts.get(at).map_or("a file", |part| &part.file.label));
            return Err(request.repeated(&format!("{second} repeats a row of {first}")));
        }
        if let Some(rows) = read.watch.boundary.as_ref().filter(|rows| read.watch.drops_known && rows.has_unknown_row) {
            // Where the table has a key, that tells an edit.
            let misses_rows = rows.misses_rows() && prepared.load.overlap.is_none();
            prepared.watermarks.check_unknown_row(request, !rows.is_blind, misses_rows)?;
        }
        prepared.watermarks.check(request, &prepared.load.layout, &read.tally, &snapshot.state.progress)
    }

    /// Finds out whether a commit whose reply was lost took place.
    async fn settle(&mut self, work: &Work, load: &Load) -> Result<Option<Committed>> {
        let (mut failures, cancel) = (0, &self.options.cancel);
        let ask = async {
            loop {
                match self.job.destination.settle(load).await {
                    Err(error) if error.kind() == ErrorKind::Transient && failures < QUESTIONS => failures += 1,
                    result => return result,
                }
                back_off(failures).await?;
            }
        };
        cancel.or(ask).await.map_err(|error| {
            let why = if error.kind() == ErrorKind::Interrupted { "the run was interrupted" } else { error.message() };
            let request = &self.job.request;
            let is_repeatable = work.turn != Turn::Free && !(request.appends_whole() && request.allows_duplicates());
            let hint = match is_repeatable {
                true => "run again: the load is done only if it is missing".to_owned(),
                false => format!("it did if the table {}.receipts has that load id", load.table.ledger_schema),
            };
            Error::new(ErrorKind::Unsettled, format!("cannot tell whether load {} committed: {why}", load.id))
                .with_hint(hint)
        })
    }
}

/// Doubles from about a fifth of a second, up to a minute. The jitter keeps runs that collided from colliding again.
pub async fn back_off(failures: u32) -> Result<()> {
    let longest = (100 << failures.min(10)).min(60_000);
    let pause = Duration::from_millis(fastrand::u64(longest / 2..=longest));
    tracing::debug!("trying again in {:.1} s", pause.as_secs_f64());
    tokio::time::sleep(pause).await;
    Ok(())
}
