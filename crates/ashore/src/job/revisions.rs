//! Passes changes on: notes where a load changes rows that a downstream may have read, and follows the upstreams' notes.

use ashore_core::destination::{Followed, Snapshot, TableWrite};
use ashore_core::destination::{ReplaceScope, WriteOp};
use ashore_core::layout::Layout;
use ashore_core::model::{Model, Scd2Missing, WriteMode};
use ashore_core::modes::{is_asked, is_windowed, reloads_fully, window_column};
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

/// Whether it reads only some of its upstreams' rows, and must be told of changes to the others.
pub fn is_incremental(model: &Model) -> bool {
    let has_position = is_windowed(model) || model.watermark.is_some();
    is_asked(model) && model.state && has_position && !reloads_fully(&model.target)
}

fn passes_here(write: &TableWrite) -> bool {
    write.pushdown.is_none() && write.share.is_none()
}

impl Job<'_> {
    /// Takes in what the upstreams have changed. True if that must be stored before any load.
    pub(super) fn follow_upstreams(&mut self, progress: &mut Progress, readiness: &Readiness) -> bool {
        (self.rescan, self.inherited) = Default::default();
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
            // An upstream without windows has noted the values of the very column.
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
            progress.seen.extend((*last != Revision::default()).then(|| (table.clone(), last.clone())));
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

    /// Whether a load brings again rows that the table has, so that only a comparison shows what it changes.
    fn rereads(&self, work: &Work) -> bool {
        let model = self.request.model;
        let target = &self.request.model.target;
        let reads_all = is_asked(model) && model.watermark.is_none() && work.windows.is_empty();
        reloads_fully(target)
            || target.replace_by_watermark
            || target.scd2_missing == Scd2Missing::Close
            || (reads_all && target.write_mode != WriteMode::Append)
    }

    /// Each of a load's columns that a downstream goes by. None if the load's own window says where its changes lie.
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
        self.rereads(work) && passes_here(write) && !self.spans(write, work).is_empty()
    }

    /// That comparison, with the table's side.
    pub async fn diff(&self, write: &TableWrite, work: &Work) -> Result<Diff> {
        let layout = &write.layout;
        let others = match write.op {
            _ if write.is_full_reload => Others::Dropped,
            WriteOp::Replace(ReplaceScope::FromWatermark) => Others::Deleted,
            WriteOp::Replace(ReplaceScope::Keys) => Others::Overwritten,
            _ if write.options.closes_missing_keys => Others::Closed,
            _ => Others::Updated,
        };
        let sent = |names: &[String]| {
            Vec::from_iter(names.iter().filter_map(|name| Some(layout.written[layout.position(name)?].column.clone())))
        };
        // An added column is no change. Without `scd2_track`, each effective time makes a version.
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
            let from = if write.replaces_from_watermark() { write.from.clone() } else { None };
            let mut batches = self.read_range(write, write.replaced(), from).await?;
            while let Some(records) = batches.try_next().await? {
                diff = blocking(move || diff.add_stored(&records).map(|()| diff)).await?;
            }
            Result::<_>::Ok(diff)
        };
        read.await.map_err(|error| error.context("cannot read the table to tell its downstreams what changes"))
    }

    /// What a load tells its downstreams, given what was seen of its rows. A full reload whose rows do not pass
    /// through here may have dropped old ones, which downstreams must not lose, so it says nothing of its own.
    pub fn changes(&self, mut seen: Changes, write: &TableWrite, work: &Work) -> Changes {
        let is_unseen = !passes_here(write) && !write.is_full_reload && !self.spans(write, work).is_empty();
        if self.request.original.is_some() || is_unseen {
            let columns = self.downstreams.iter().filter_map(|downstream| self.column_of(downstream, &write.layout));
            seen.revised.extend(columns.map(|(.., axis)| axis.everything()));
        }
        seen.revised.extend(self.inherited.iter());
        seen
    }

    /// The position of the column that a downstream goes by, with that one's windows and their axis.
    fn column_of(&self, downstream: &Model, layout: &Layout) -> Option<(usize, Schedule, Axis)> {
        let marked = downstream.watermark.as_ref().and_then(|it| it.columns.first()).map(String::as_str);
        let name = downstream.transform.sourced(window_column(downstream).or(marked)?);
        let at = layout.written.iter().position(|it| self.request.model.transform.is_same(&it.column.name, name))?;
        let schedule = downstream.windows.as_ref().and_then(|it| Schedule::new(it).ok()).unwrap_or_default();
        let is_number = layout.written[at].column.stored.ty.is_number();
        let axis = schedule.axis.unwrap_or(if is_number { Axis::Integer } else { Axis::Time });
        Some((at, schedule, axis))
    }

    /// See `TableWrite::followed`. An update moves a row in a column that says when it was changed, and a downstream that
    /// appends may be keeping the rows that it replaces. Under `scd2` the table keeps them itself.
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
            (!is_fixed && !is_log).then_some(Followed { column, axis, zone: schedule.zone })
        };
        let merges = match target.write_mode {
            _ if reloads_fully(target) => false,
            // A row that moves into the range takes its old self from outside it.
            _ if target.replace_by_watermark => true,
            WriteMode::UpsertNoDelete | WriteMode::MergeOverwrite | WriteMode::Scd2 => !self.rereads(work),
            _ => false,
        };
        self.downstreams.iter().filter(|_| merges).filter_map(followed).collect()
    }

    /// Whether a downstream has windows over a column of the load, so that the table may not be a mere lookup to it.
    pub fn is_dated(&self, write: &TableWrite) -> bool {
        let mut names = self.downstreams.iter().filter_map(|it| Some(it.transform.sourced(window_column(it)?)));
        names.any(|name| write.layout.columns.iter().any(|own| self.request.model.transform.is_same(&own.name, name)))
    }

    /// The window of a load that downstreams may have read before.
    pub fn revised(&self, work: &Work, snapshot: &Snapshot) -> Option<Window> {
        let is_own = self.request.has_own_windows() && !reloads_fully(&self.request.model.target);
        work.window().filter(|window| is_own && snapshot.state.progress.windows.coverage.meets(*window))
    }

    /// Whether the load deletes and inserts a revised window's rows, so that its counts do not show a change.
    pub(super) fn compares_window(&self, write: &TableWrite, work: &Work, snapshot: &Snapshot) -> bool {
        let replaces = write.replaced().is_some()
            || matches!(write.op, WriteOp::Replace(ReplaceScope::Keys | ReplaceScope::FromWatermark));
        replaces && !self.downstreams.is_empty() && self.revised(work, snapshot).is_some() && !write.layout.alters()
    }

    /// The sum of the table's rows in the load's window. `None` if they cannot be read.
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
