//! Passes changes downstream. A load records where it changes rows that a downstream may have read, and a model reads
//! those records from its upstreams.

use ashore_core::destination::{Deletes, Followed, Snapshot, TableWrite};
use ashore_core::destination::{ReplaceScope, WriteOp};
use ashore_core::layout::Layout;
use ashore_core::model::{Model, Scd2Missing, WriteMode};
use ashore_core::modes::{is_queryable, is_windowed, mirrors, reloads_fully, window_column};
use ashore_core::schedule::Schedule;
use ashore_core::state::{Changes, Progress, Revision};
use ashore_core::system::VALID_FROM;
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Window};
use ashore_core::{Result, blocking};
use futures_util::TryStreamExt;

use super::{Job, Readiness};
use crate::digest::{Sum, row_hashes};
use crate::planner::{Rescan, Work};
use crate::transfer::{Diff, Others, Spans};

/// Whether the model reads only some of its upstreams' rows, and so must be told of changes to the others.
pub fn is_incremental(model: &Model) -> bool {
    let has_position = is_windowed(model) || model.watermark.is_some();
    is_queryable(model) && model.state && has_position && !reloads_fully(&model.target)
}

/// Whether the load's rows pass through this process, where they can be observed.
fn is_observable(write: &TableWrite) -> bool {
    write.pushdown.is_none() && write.share.is_none()
}

impl Job<'_> {
    /// Applies the upstreams' changes to `progress`. Returns whether the result must be stored before any load.
    pub(super) fn follow_upstreams(&mut self, progress: &mut Progress, readiness: &Readiness) -> bool {
        self.rescan = None;
        self.inherited = Default::default();
        if !self.is_database() || self.request.replay.is_some() || self.request.repairs {
            return false;
        }
        let before = progress.seen.clone();
        let mut is_behind = false;
        progress.seen.clear();
        for (table, upstream) in &readiness.progress {
            let last = &upstream.revisions.last;
            let has_windows = !upstream.windows.coverage.is_empty();
            let seen = before.get(table).cloned().unwrap_or_default();
            let is_same_table = seen.epoch.is_empty() || seen.epoch == last.epoch;
            let Changes { revised: mut changed, deleted, expired } =
                upstream.revisions.since(if is_same_table { seen.number } else { 0 });
            if !is_same_table {
                changed.extend(upstream.windows.coverage.iter().map(|done| done.axis.everything()));
            }
            // An append keeps the rows that its source deletes.
            let mut outlived = expired;
            match self.request.model.target.write_mode {
                WriteMode::RecreatePartition | WriteMode::MergeOverwrite if self.request.covers() => {
                    changed.extend(deleted.iter())
                }
                _ => outlived.extend(deleted.iter()),
            }
            let outlived = Vec::from_iter(outlived.iter().flat_map(|it| progress.windows.coverage.within(it)));
            progress.windows.outlived.extend(outlived);
            // An upstream without windows records values of the watermark column itself, so they can be compared.
            let is_before = |window: Window, stored: &String| {
                Axis::parse(stored, &self.request.zone())
                    .is_ok_and(|(axis, at)| axis == window.axis && window.since < at)
            };
            is_behind |= changed
                .iter()
                .any(|it| has_windows || progress.watermark.values.values().any(|own| is_before(it, own)));
            // Windows on one axis say nothing of where the rows lie on another.
            let is_across =
                |window: &Window| has_windows && progress.windows.coverage.iter().any(|own| own.axis != window.axis);
            let everything = changed.iter().find(is_across).into_iter().flat_map(|_| progress.windows.coverage.iter());
            self.inherited.extend(changed.iter().chain(everything));
            if *last != Revision::default() {
                progress.seen.insert(table.clone(), last.clone());
            }
        }
        if !is_incremental(self.request.model) {
            return false;
        } else if !self.request.covers() {
            self.rescan = (is_behind && !self.request.model.target.replace_by_watermark).then_some(Rescan::Behind);
            return false;
        }
        let stale = Vec::from_iter(
            std::mem::take(&mut self.inherited).iter().flat_map(|it| progress.windows.coverage.within(it)),
        );
        progress.windows.stale.extend(stale);
        progress.availability.is_some() && progress.seen != before
    }

    /// Whether a load reads rows that the table already has, so that only a comparison shows what it changes.
    fn rereads(&self, work: &Work) -> bool {
        let model = self.request.model;
        let target = &self.request.model.target;
        if let Some(replica) = self.replica.as_ref().filter(|_| !reloads_fully(target)) {
            return !replica.mode.is_history() && self.captured().is_some_and(|captured| captured.copies);
        }
        let reads_all = is_queryable(model) && model.watermark.is_none() && work.windows.is_empty();
        reloads_fully(target)
            || target.replace_by_watermark
            || target.scd2_missing == Scd2Missing::Close
            || (mirrors(target) && model.watermark.is_none())
            || (reads_all && target.write_mode != WriteMode::Append)
    }

    /// One `Spans` for each downstream that has windows or a watermark over a column of the load. Empty under a full
    /// refresh, or if the load's own window says where its changes lie.
    pub(super) fn spans(&self, write: &TableWrite, work: &Work) -> Vec<Spans> {
        let has_window = self.request.has_own_windows() && !work.windows.is_empty() && !write.is_full_reload;
        if has_window || self.request.original.is_some() {
            return Vec::new();
        }
        let spans = |downstream: &&Model| {
            let (at, schedule, axis) = self.column_of(downstream, &write.layout)?;
            let until = if axis == Axis::Time { self.request.clock().saturating_add(DAY) } else { i64::MAX };
            let range = Window::new(axis, schedule.since.unwrap_or(i64::MIN), until)?;
            Some(Spans::new(write.layout.written[at].column.name.clone(), schedule, range))
        };
        self.downstreams.iter().filter_map(spans).collect()
    }

    /// Whether the load's rows are compared with the table's, to tell downstreams what has changed.
    pub fn diffs(&self, write: &TableWrite, work: &Work) -> bool {
        self.rereads(work) && is_observable(write) && !self.spans(write, work).is_empty()
    }

    /// Starts the comparison of the load's rows with the table's, by reading the table's rows into it.
    pub async fn diff(&self, write: &TableWrite, work: &Work) -> Result<Diff> {
        let layout = &write.layout;
        let others = match write.op {
            _ if write.is_full_reload => Others::Dropped,
            WriteOp::Replace(ReplaceScope::FromWatermark) => Others::Deleted,
            WriteOp::Replace(ReplaceScope::Keys) => Others::Overwritten,
            _ if write.options.closes_missing_keys || write.deletes != Deletes::None => Others::Closed,
            _ => Others::Updated,
        };
        let sent = |names: &[String]| {
            Vec::from_iter(names.iter().filter_map(|name| Some(layout.written[layout.position(name)?].column.clone())))
        };
        // An added column does not count as a change. Without `scd2_track`, each effective time makes a version.
        let mut compared = super::prepare::stable_columns(layout);
        compared.retain(|column| !layout.added.contains(&column.name));
        if write.op == WriteOp::Scd2 && layout.tracked.is_none() {
            compared.extend(sent(&[VALID_FROM.to_owned()]));
        }
        let keys = sent(if layout.keys.is_empty() { &write.source_key } else { &layout.keys });
        let mut diff =
            Diff::new([keys, compared], (others, layout.tracked.is_some()), self.spans(write, work), self.memory / 2);
        if write.precondition.columns.is_none() {
            return Ok(diff);
        }
        let read = async {
            let from = if write.replaces_from_watermark() { write.watermark_start.clone() } else { None };
            let mut batches = self.read_range(write, write.replaced(), from).await?;
            while let Some(records) = batches.try_next().await? {
                diff = blocking(move || diff.add_stored(&records).map(|()| diff)).await?;
            }
            Result::<_>::Ok(diff)
        };
        read.await.map_err(|error| error.context("cannot read the table to tell its downstreams what changes"))
    }

    /// The changes that a load reports to its downstreams, given those `seen` in its rows. A full reload whose rows
    /// were not observed reports none of its own: it may have dropped old rows, which downstreams must not lose.
    pub fn changes(&self, mut seen: Changes, write: &TableWrite, work: &Work) -> Changes {
        let is_unseen = !is_observable(write) && !write.is_full_reload && !self.spans(write, work).is_empty();
        if self.request.original.is_some() || is_unseen {
            let columns = self.downstreams.iter().filter_map(|downstream| self.column_of(downstream, &write.layout));
            seen.revised.extend(columns.map(|(.., axis)| axis.everything()));
        }
        seen.revised.extend(self.inherited.iter());
        seen
    }

    /// Finds a downstream's window or watermark column. Returns its position among the written columns, the
    /// downstream's schedule, and the axis.
    fn column_of(&self, downstream: &Model, layout: &Layout) -> Option<(usize, Schedule, Axis)> {
        let marked = downstream.watermark.as_ref().and_then(|it| it.columns.first()).map(String::as_str);
        let name = downstream.transform.name_before_rename(window_column(downstream).or(marked)?);
        let at = layout.written.iter().position(|it| self.request.model.transform.is_same(&it.column.name, name))?;
        let schedule = downstream.windows.as_ref().and_then(|it| Schedule::new(it).ok()).unwrap_or_default();
        let is_number = layout.written[at].column.stored.ty.is_number();
        let axis = schedule.axis.unwrap_or(if is_number { Axis::Integer } else { Axis::Time });
        Some((at, schedule, axis))
    }

    /// See `TableWrite::followed`. A column that says when a row was changed is left out if the downstream does not
    /// replace its windows: every update moves a row in that column, and the downstream may be keeping the old versions
    /// on purpose. That does not apply under `scd2`, where the table keeps the old versions itself.
    pub(super) fn followed(&self, layout: &Layout, work: &Work) -> Vec<Followed> {
        let target = &self.request.model.target;
        let followed = |downstream: &&Model| {
            let (at, schedule, axis) = self.column_of(downstream, layout).filter(|_| is_windowed(downstream))?;
            let column = layout.written[at].column.name.clone();
            let is_of_change = layout.watermark.iter().chain(&layout.window_column).any(|name| *name == column);
            let is_log = is_of_change
                && target.write_mode != WriteMode::Scd2
                && downstream.target.write_mode != WriteMode::RecreatePartition;
            let is_fixed = layout.keys.contains(&column) || layout.added.contains(&column);
            let only_deletes = is_fixed || is_log;
            let has_deletes = mirrors(target) && !layout.added.contains(&column);
            (!only_deletes || has_deletes).then_some(Followed { column, axis, zone: schedule.zone, only_deletes })
        };
        let merges = match target.write_mode {
            _ if reloads_fully(target) => false,
            // If an update moves a row into the replaced range, its old version is removed from outside that range.
            _ if target.replace_by_watermark => true,
            WriteMode::UpsertNoDelete | WriteMode::Mirror | WriteMode::MergeOverwrite | WriteMode::Scd2 => {
                !self.rereads(work)
            }
            _ => false,
        };
        if merges { self.downstreams.iter().filter_map(followed).collect() } else { Vec::new() }
    }

    /// Whether a downstream has windows over a column of the load, so that the table may be more than a lookup table to
    /// it.
    pub fn is_dated(&self, write: &TableWrite) -> bool {
        let mut names =
            self.downstreams.iter().filter_map(|it| Some(it.transform.name_before_rename(window_column(it)?)));
        names.any(|name| write.layout.columns.iter().any(|own| self.request.model.transform.is_same(&own.name, name)))
    }

    /// The load's window, if it overlaps one that was loaded before and that downstreams may have read.
    pub fn revised(&self, work: &Work, snapshot: &Snapshot) -> Option<Window> {
        let is_own = self.request.has_own_windows() && !reloads_fully(&self.request.model.target);
        work.window().filter(|window| is_own && snapshot.state.progress.windows.coverage.meets(*window))
    }

    /// Whether the window's rows are compared by checksum. The load deletes and inserts them all, so its row counts
    /// cannot show whether anything has changed.
    pub(super) fn compares_window(&self, write: &TableWrite, work: &Work, snapshot: &Snapshot) -> bool {
        let replaces = write.replaced().is_some()
            || matches!(write.op, WriteOp::Replace(ReplaceScope::Keys | ReplaceScope::FromWatermark));
        replaces && !self.downstreams.is_empty() && self.revised(work, snapshot).is_some() && !write.layout.alters()
    }

    /// The checksum of the table's rows in the load's window. `None` if they cannot be read.
    pub async fn sum_of_window(&self, write: &TableWrite) -> Option<Sum> {
        let stable_columns = super::prepare::stable_columns(&write.layout);
        let mut sum = Sum::default();
        let read = async {
            let mut batches = self.read_range(write, write.window, None).await?;
            while let Some(records) = batches.try_next().await? {
                row_hashes(&records, &stable_columns)?.into_iter().for_each(|hash| sum.add(Sum { rows: 1, hash }));
            }
            Result::<_>::Ok(sum)
        };
        read.await.ok()
    }
}
