//! Loads one table, over all attempts at a load.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ashore_core::destination::{ConflictScope, Snapshot, Transaction, label};
use ashore_core::layout::Layout;
use ashore_core::model::{Input, Method, Staging};
use ashore_core::modes::reloads_fully;
use ashore_core::resolve::schema_suffix;
use ashore_core::source::{Depth, Filter, ReadRequest, Wanted};
use ashore_core::state::{ChildTables, Receipt};
use ashore_core::window::Window;
use ashore_core::{Cause, Error, ErrorKind, Result, blocking};

use super::Runner;
use crate::connectors::may_be_same;
use crate::digest::Sum;
use crate::job::{InferenceState, WritePlan};
use crate::planner::{Read, Rescan, Work};
use crate::transfer::{
    Items, KeyBuffer, Output, Recording, RowObserver, Transferred, WindowCounts, find_repeat, transfer,
};

/// After a window with fewer rows than this, the next window is prefetched. Such a window commits quickly, so the
/// source's snapshot for the next one is not held open for long.
const SMALL_WINDOW_ROWS: u64 = 10_000;

/// How long a load keeps its destination connection while its source waits for a connection from what may be the same
/// pool. Without a limit, loads that hold all of a pool's connections would deadlock.
const SECOND_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

/// The rows of the next load, which the source has already begun to read.
pub struct Prefetched {
    window: Option<Window>,
    columns: Vec<Wanted>,
    /// The lock is there only to make `Runner` `Sync`.
    items: Mutex<Items>,
}

/// Loads one model's table, and remembers what failed attempts have shown. Only a joint load has more than one.
pub struct TableLoader<'m, 'a> {
    pub runner: &'m mut Runner<'a>,
    pub work: &'m Work,
    /// The model's loads that follow this one in the run.
    later: &'m [Work],
    pub snapshot: &'m Snapshot,
    /// The child tables that the load leaves, if it has looked for any.
    pub child_tables: Option<ChildTables>,
    pub inference: InferenceState,
    /// Whether an attempt has shown that the source has several rows for one key.
    keys_repeat: bool,
}

/// What a loader has done before the transaction begins.
pub struct PreRead {
    /// The rows, if reading them has begun.
    pub items: Option<Items>,
    observer: RowObserver,
    /// The keys that have had a read of their own.
    keys: KeyBuffer,
    /// The checksum of the rows that the table has in the window, if the new rows are compared with that.
    pub sum_before: Option<Sum>,
}

impl<'m, 'a> TableLoader<'m, 'a> {
    pub fn new(runner: &'m mut Runner<'a>, work: &'m Work, later: &'m [Work], snapshot: &'m Snapshot) -> Self {
        runner.current = Some(work.window());
        runner.started = Instant::now();
        Self {
            runner,
            work,
            later,
            snapshot,
            inference: InferenceState::new(Depth::Sample),
            keys_repeat: false,
            child_tables: None,
        }
    }

    /// An early look for the load's receipt, only for shared loads and for functions with a `load_id`. Describing such a
    /// source is costly, or may no longer match the table. `Destination::begin` looks for the receipts of all other loads.
    pub async fn is_known_committed(&self, id: &str) -> Result<bool> {
        let Runner { job, options, .. } = &*self.runner;
        if job.shared.as_ref().is_some_and(|shared| shared.is_done) {
            return Ok(true);
        }
        let is_named_function = matches!(&job.request.model.source, Input::Function(it) if it.load_id.is_some());
        if job.shared.is_none() && !is_named_function {
            return Ok(false);
        }
        options.cancel.or(job.destination.catalog().has_load(&job.table, id)).await
    }

    /// Plans the write to the table. Returns `None` if there is no table, and the source has no columns to create it
    /// from.
    pub async fn prepare(&mut self, id: &str) -> Result<Option<WritePlan>> {
        let runner = &*self.runner;
        let mut result = runner
            .options
            .cancel
            .or(runner.job.prepare(self.work, self.later, self.snapshot, &self.inference, id))
            .await;
        // The model may name a key that only later records have.
        if result.is_err()
            && runner.job.request.model.source.files().is_some()
            && std::mem::take(&mut self.inference.may_sample_keys)
        {
            result = runner
                .options
                .cancel
                .or(Box::pin(runner.job.prepare(self.work, self.later, self.snapshot, &self.inference, id)))
                .await;
        }
        let Some(mut prepared) = result? else { return Ok(None) };
        if prepared.write.is_joint || runner.job.snapshot.is_some() {
            runner.job.source.disconnect();
        }
        if self.keys_repeat {
            prepared.write.keys_may_repeat = Some("the source has several rows for one key");
        }
        if self.may_share_pool() {
            prepared.read_request.patience = Some(SECOND_CONNECTION_TIMEOUT);
        }
        // The load's rows or its change set may depend on the table's current rows. A claim does not protect them if
        // the load reads before it begins, or has stopped waiting for another run, so any other commit must conflict.
        let depends_on_table = runner.reads_own_database() || runner.job.diffs(&prepared.write, self.work);
        if self.work.conflict_scope == ConflictScope::Never && depends_on_table {
            prepared.write.conflict_scope = ConflictScope::Model;
        }
        Ok(Some(prepared))
    }

    /// See `Load::waits_for_claim`.
    pub fn waits_for_claim(&self) -> bool {
        self.work.conflict_scope != ConflictScope::Window
            || self.runner.waits_for_claims
            || self.snapshot.precondition.columns.is_none()
    }

    /// See `Load::may_share_pool`.
    pub fn may_share_pool(&self) -> bool {
        !self.runner.reads_first && self.runner.reads_own_database()
    }

    /// Drops the assumption that this error has disproved, so that another attempt can follow. Returns the error if no
    /// assumption explains it.
    pub async fn learn_from(&mut self, error: Error, prepared: &WritePlan) -> Result<()> {
        let runner = &mut *self.runner;
        // Rows that are pushed down, or that other writers have staged, cannot be traced back to a source position.
        let can_isolate = runner.job.can_reread()
            && runner.job.request.model.target.method != Method::Pushdown
            && runner.job.shared.is_none();
        if error.is(Cause::PoolExhausted) && !runner.reads_first {
            runner.reads_first = true;
            runner.notice(format!("{}, so its rows go through a temporary file", error.message()));
        } else if error.is(Cause::SourceRewound) || error.is(Cause::RowsBehindWatermark) {
            if !runner.job.can_reread() {
                return Err(Error::input(error.message()).with_hint("pad the numbers in it, or use another column"));
            }
            self.inference.rescan = Some(if error.is(Cause::SourceRewound) { Rescan::Rewound } else { Rescan::Behind });
            runner.notice(format!("{}, so all of the source is read", error.message()));
        } else if error.is(Cause::UnreadableKey) && runner.job.can_reread() {
            self.inference.keeps_missing_keys = true;
            runner.notice(format!("{}, so no row is deleted", error.message()));
        } else if error.is(Cause::DuplicateKey)
            && runner.relaxes_unique_keys(self.snapshot, &prepared.write.layout).await?
        {
            return Err(Error::transient("the table has changed").because(Cause::Conflict));
        } else if prepared.assumptions.may_be_wrong(&error) {
            self.inference.learn_from(&prepared.assumptions, &error);
        } else if error.is(Cause::NeedsStaging) && matches!(prepared.write.options.staging, Staging::Never) {
            return Err(error.with_hint("to keep the last row of each key, the load must stage; set `staging: auto`"));
        } else if error.is(Cause::NeedsStaging) && !self.keys_repeat {
            self.keys_repeat = true;
        } else if error.is_refusal() && !prepared.write.isolates_bad_rows && can_isolate {
            self.inference.isolates_bad_rows = true;
        } else {
            return Err(runner.job.advise(error).await);
        }
        Ok(())
    }

    /// Does the reading that must come before the transaction.
    pub async fn read_before_begin(&mut self, prepared: &WritePlan) -> Result<PreRead> {
        let runner = &mut *self.runner;
        let write = &prepared.write;
        let mut items = None;
        if let Some(prefetched) = runner.prefetched.take()
            && prefetched.window == self.work.window()
            && prefetched.columns == prepared.columns
            && runner.is_alone
        {
            items = prefetched.items.into_inner().ok();
        }
        let job = &runner.job;
        let keys = KeyBuffer::read(job, prepared).await?;
        if runner.reads_first && write.pushdown.is_none() {
            items = Some(Recording::of(job.read(prepared)).await?.replay());
        }
        job.check_window(prepared, self.snapshot).await?;
        let mut observer = job.observer(self.work, prepared, self.snapshot);
        let rule = prepared.row_filter.window.clone().filter(|_| !self.work.joined.is_empty());
        observer.windows = rule.map(|rule| WindowCounts::new(rule, &self.work.joined));
        if job.diffs(write, self.work) {
            observer.diff = Some(job.diff(write, self.work).await?);
        }
        let sum_before = if observer.sum.is_some() { job.sum_of_window(write).await } else { None };
        Ok(PreRead { items, observer, keys, sum_before })
    }

    /// Notes that the transaction has begun.
    pub fn begun(&mut self, prepared: &WritePlan, is_staged: bool) {
        for notice in prepared.shape.notices.iter().chain(&prepared.write.layout.notices) {
            self.runner.notice(notice.clone());
        }
        self.runner.has_read = true;
        self.runner.route = if is_staged || prepared.write.share.is_some() { "staged" } else { "direct" };
    }

    /// Writes the source's rows to the table at this position.
    pub async fn fill(
        &mut self,
        prepared: &WritePlan,
        ready: PreRead,
        transaction: &mut dyn Transaction,
        table: usize,
    ) -> Result<Transferred> {
        let Runner { job, options, .. } = &*self.runner;
        let output = Output::Table(&mut *transaction, table);
        let mut transferred = transfer(job, self.work, prepared, ready.items, ready.observer, output, options).await?;
        for keys in [ready.keys, std::mem::take(&mut transferred.keys)] {
            keys.send(transaction, table).await?;
        }
        if prepared.write.is_joint {
            job.source.disconnect();
        }
        self.runner.joiner.note(prepared, transferred.rows);
        self.runner.prefetch(self.later.first(), prepared, transferred.rows + transferred.left_out);
        Ok(transferred)
    }

    /// Checks the rows that have been read, and builds the receipt with the model's new state.
    pub async fn receipt(
        &mut self,
        prepared: &WritePlan,
        read: &mut Transferred,
        sum_before: Option<Sum>,
    ) -> Result<Receipt> {
        self.runner.check(self.work, prepared, read, self.snapshot).await?;
        let runner = &*self.runner;
        let job = &runner.job;
        let write = &prepared.write;
        let mut changes = job.changes(read.observer.changes().await?, write, self.work);
        let is_unchanged = sum_before.is_some() && sum_before == read.observer.sum;
        if !is_unchanged {
            changes.revised.extend(job.revised(self.work, self.snapshot));
        }
        let uncounted = || Vec::from_iter(self.work.joined.iter().map(|window| (*window, 0)));
        let joined = read.observer.windows.take().map_or_else(uncounted, |windows| windows.counts);
        let read = Read {
            files: std::mem::take(&mut read.marks),
            watermarks: &prepared.watermarks,
            row_stats: &read.row_stats,
            is_database: job.is_database(),
            range: job.range,
            ready: &runner.ready,
            gaps: &runner.gaps,
            met: prepared.transform_plan.as_ref().map(|it| it.0.met.iter().cloned().collect()),
            left_out: read.left_out,
            started: runner.started,
            added_later: &write.added_later,
            formats: std::mem::take(&mut read.formats),
            detected: job.source.detected(),
            is_dated: job.is_dated(write),
            lineage: job.lineage.clone(),
            boundary: read.observer.boundary.take(),
            changes,
            position: read.position.take(),
            source_columns: job.known_columns(&prepared.shape),
        };
        let mut receipt = job.request.receipt(self.work, &self.snapshot.state.progress, read);
        receipt.joined = joined;
        if let Some(child_tables) = &self.child_tables {
            receipt.progress.child_tables.clone_from(child_tables);
        }
        Ok(receipt)
    }

    /// Tells the source about a commit. The load stays committed if that fails, and the next load tells the source
    /// again.
    pub async fn acknowledge(&mut self, receipt: &Receipt) {
        // The source may forget what it is told of. A test environment, or a model that reads everything each time, must
        // not cause that.
        let job = &self.runner.job;
        let model = job.request.original.unwrap_or(job.request.model);
        let has_suffix = schema_suffix(model, &job.environment).is_some()
            || job.environment.table_suffix.as_ref().is_some_and(|suffix| !suffix.is_empty());
        if has_suffix || !model.state || reloads_fully(&model.target) {
            return;
        }
        let acknowledge = self.runner.job.source.acknowledge(receipt.progress.cursor(&receipt.files));
        if let Err(error) = self.runner.options.cancel.or(acknowledge).await
            && error.kind() != ErrorKind::Interrupted
        {
            self.runner.notice(format!("the source could not be told of the commit: {}", error.message()));
        }
    }
}

impl Runner<'_> {
    /// Once a run, after a duplicate key: see `Job::relax_unique_keys`.
    async fn relaxes_unique_keys(&mut self, snapshot: &Snapshot, layout: &Layout) -> Result<bool> {
        let own = layout.indexes.iter().filter(|index| index.unique).map(|index| index.columns.clone());
        let own = own.chain([layout.unique_key.clone(), layout.primary_key.clone()]).collect();
        let is_first = !std::mem::replace(&mut self.has_relaxed, true);
        Ok(is_first && self.job.relax_unique_keys(snapshot, own).await?)
    }

    /// Whether the source may be in the destination's database.
    pub(super) fn reads_own_database(&self) -> bool {
        let model = self.job.request.model;
        model.source.database().is_some_and(|input| may_be_same(&input.connection, &model.target.connection))
    }

    /// Starts to read the next window of a database source, so that a run of small windows never waits for the source.
    fn prefetch(&mut self, next: Option<&Work>, prepared: &WritePlan, rows: u64) {
        let (Some(next), Filter::Windows { column, zone, .. }) = (next, &prepared.read_request.filter) else { return };
        // A source in the destination's database may read what this load commits, or block the commit.
        let model = self.job.request.model;
        let is_apart = model.state && model.source.database().is_some() && !self.reads_own_database();
        // If the model has upstreams, a window must not be read before it is known to be ready.
        if is_apart && rows < SMALL_WINDOW_ROWS && self.is_alone && self.job.upstreams.is_empty() {
            let filter = Filter::Windows {
                column: column.clone(),
                windows: next.windows.clone(),
                zone: zone.clone(),
                with_nulls: false,
            };
            let label = label(&self.load_id(next.window()), &model.name);
            let items = self.job.source.read(
                &ReadRequest { filter, ..ReadRequest::default() },
                &prepared.shape,
                &prepared.columns,
                &label,
            );
            self.prefetched =
                Some(Prefetched { window: next.window(), columns: prepared.columns.clone(), items: Mutex::new(items) });
        }
    }

    /// Fails if what has been read must not be committed.
    async fn check(
        &mut self,
        work: &Work,
        prepared: &WritePlan,
        read: &mut Transferred,
        snapshot: &Snapshot,
    ) -> Result<()> {
        if self.job.shared.is_some() {
            return Ok(());
        }
        // This check comes first, since a file that is still being written may also look empty or truncated.
        self.job.check_before_commit(work)?;
        self.job.check_read(prepared, read, snapshot)?;
        self.job.check_repeats(read.marks.iter().filter(|_| !work.parts.is_empty()))?;
        let request = &self.job.request;
        request.refuse_twins(work.parts.iter().map(|part| &part.file).zip(&read.marks), &work.precedence)?;
        if let Some(hashes) = read.observer.hashes.take()
            && let Some(pair) = blocking(move || find_repeat(hashes)).await?
        {
            let [first, second] = pair.map(|at| work.parts.get(at).map_or("a file", |part| &part.file.label));
            return Err(request.repeated(&format!("{second} repeats a row of {first}")));
        }
        if let Some(rows) =
            read.observer.boundary.as_ref().filter(|rows| read.observer.drops_known && rows.has_unknown_row)
        {
            // If the table has a key, the destination uses the key to detect an edited row.
            let misses_rows = rows.misses_rows() && prepared.write.overlap.is_none();
            prepared.watermarks.check_unknown_row(request, !rows.is_blind, misses_rows)?;
        }
        prepared.watermarks.check(request, &prepared.write.layout, &read.row_stats, &snapshot.state.progress)
    }
}
