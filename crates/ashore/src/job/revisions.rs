//! Passes changes on: notes where a load changes rows that a downstream may have read, and follows the upstreams' notes.

use ashore_core::Result;
use ashore_core::destination::{Followed, Load, Snapshot};
use ashore_core::layout::Layout;
use ashore_core::model::{Model, WriteMode};
use ashore_core::schedule::Schedule;
use ashore_core::sieve::points;
use ashore_core::source::Filter;
use ashore_core::state::{Progress, Revision};
use ashore_core::validate::{is_asked, is_windowed, reloads_fully, window_column};
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Ranges, Window};
use futures_util::TryStreamExt;

use super::{Gate, Job};
use crate::digest::{Sum, row_hashes};
use crate::planner::{Rescan, Work};
use crate::transfer::Spans;

/// Whether it reads only some of its upstreams' rows, and must be told of changes to the others.
pub fn is_incremental(model: &Model) -> bool {
    let has_position = is_windowed(model) || model.watermark.is_some();
    is_asked(model) && model.state && has_position && !reloads_fully(&model.target)
}

impl Job<'_> {
    /// Takes in what the upstreams have changed. True if that must be stored before any load.
    pub(super) fn follow_upstreams(&mut self, progress: &mut Progress, gate: &Gate) -> bool {
        (self.rescan, self.inherited) = Default::default();
        if !self.is_database() || self.request.replay.is_some() || self.request.repairs {
            return false;
        }
        let (before, mut is_behind) = (progress.seen.clone(), false);
        progress.seen.clear();
        for (table, upstream) in &gate.progress {
            let (last, has_windows) = (&upstream.revisions.last, !upstream.coverage.is_empty());
            let seen = before.get(table).cloned().unwrap_or_default();
            let changed: Ranges = match seen.epoch.is_empty() || seen.epoch == last.epoch {
                true => upstream.revisions.since(seen.number).collect(),
                // It was built anew.
                false => upstream
                    .coverage
                    .iter()
                    .map(|done| done.axis.everything())
                    .chain(upstream.revisions.since(0))
                    .collect(),
            };
            // An upstream without windows has noted the values of the very column.
            let is_before = |window: Window, stored: &String| {
                Axis::parse(stored, &self.request.zone())
                    .is_ok_and(|(axis, at)| axis == window.axis && window.since < at)
            };
            is_behind |=
                changed.iter().any(|it| has_windows || progress.watermark.values().any(|own| is_before(it, own)));
            // Windows on one axis say nothing of where the rows lie on another.
            let is_across =
                |window: &Window| has_windows && progress.coverage.iter().any(|own| own.axis != window.axis);
            let everything = changed.iter().find(is_across).into_iter().flat_map(|_| progress.coverage.iter());
            self.inherited.extend(changed.iter().chain(everything));
            progress.seen.extend((*last != Revision::default()).then(|| (table.clone(), last.clone())));
        }
        if !is_incremental(self.request.model) {
            return false;
        } else if !self.request.covers() {
            self.rescan = (is_behind && !self.request.model.target.replace_by_watermark).then_some(Rescan::Behind);
            return false;
        }
        let stale =
            Vec::from_iter(std::mem::take(&mut self.inherited).iter().flat_map(|it| progress.coverage.within(it)));
        progress.stale.extend(stale);
        progress.offer.is_some() && progress.seen != before
    }

    /// For a load without windows that reads only new rows: each of its columns that a downstream goes by.
    pub(super) fn spans(&self, load: &Load, work: &Work) -> Vec<Spans> {
        let model = self.request.model;
        let reads_all =
            reloads_fully(&model.target) || (is_asked(model) && model.watermark.is_none() && work.windows.is_empty());
        if reads_all || (self.request.has_own_windows() && !work.windows.is_empty()) {
            return Vec::new();
        }
        let spans = |downstream: &&Model| {
            let (at, schedule, axis) = self.column_of(downstream, &load.layout)?;
            let until = if axis == Axis::Time { self.request.clock().saturating_add(DAY) } else { i64::MAX };
            let range = Window::new(axis, schedule.since.unwrap_or(i64::MIN), until)?;
            Some(Spans::new(at, schedule, range))
        };
        self.downstreams.iter().filter_map(spans).collect()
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

    /// See `Load::followed`. A column that says when a row was changed moves with each change, and is left out.
    pub(super) fn followed(&self, layout: &Layout) -> Vec<Followed> {
        let target = &self.request.model.target;
        let merges = matches!(target.write_mode, WriteMode::UpsertNoDelete | WriteMode::MergeOverwrite);
        let followed = |downstream: &&Model| {
            let (at, schedule, axis) = self.column_of(downstream, layout).filter(|_| is_windowed(downstream))?;
            let column = layout.written[at].column.name.clone();
            let mut fixed =
                layout.keys.iter().chain(&layout.watermark).chain(&layout.window_column).chain(&layout.added);
            fixed.all(|name| *name != column).then_some(Followed { column, axis, zone: schedule.zone })
        };
        let is_keyed = merges && !layout.keys.is_empty() && !reloads_fully(target);
        self.downstreams.iter().filter(|_| is_keyed).filter_map(followed).collect()
    }

    /// What a refresh has changed in a table whose column a downstream goes by.
    pub fn refreshed(&self, load: &Load) -> impl Iterator<Item = Window> {
        let columns = self.downstreams.iter().filter_map(|downstream| self.column_of(downstream, &load.layout));
        columns.filter(|_| self.request.original.is_some()).map(|(.., axis)| axis.everything())
    }

    /// Whether a downstream has windows over a column of the load, so that the table may not be a mere lookup to it.
    pub fn is_dated(&self, load: &Load) -> bool {
        let mut names = self.downstreams.iter().filter_map(|it| Some(it.transform.sourced(window_column(it)?)));
        names.any(|name| load.layout.columns.iter().any(|own| self.request.model.transform.is_same(&own.name, name)))
    }

    /// The window of a load that downstreams may have read before.
    pub fn revised(&self, work: &Work, snapshot: &Snapshot) -> Option<Window> {
        let is_own = self.request.has_own_windows() && !reloads_fully(&self.request.model.target);
        work.window().filter(|window| is_own && snapshot.state.progress.coverage.meets(*window))
    }

    /// Whether the load deletes and inserts a revised window's rows, so that its counts do not show a change.
    pub(super) fn compares_window(&self, load: &Load, work: &Work, snapshot: &Snapshot) -> bool {
        let replaces = load.replaced().is_some() || load.target.write_mode == WriteMode::MergeOverwrite;
        replaces && !self.downstreams.is_empty() && self.revised(work, snapshot).is_some() && !load.layout.alters()
    }

    /// The sum of the table's rows in the load's window. `None` if they cannot be read.
    pub async fn sum_of_window(&self, load: &Load) -> Option<Sum> {
        let (column, window) = (load.layout.scope_column.clone()?, load.window?);
        let filter = Filter::Windows {
            column: column.clone(),
            windows: vec![window],
            zone: load.zone.clone(),
            with_nulls: false,
        };
        let (steady, mut sum) = (super::prepare::steady(&load.layout), Sum::default());
        let read = async {
            let mut batches = self.read_table(load, filter).await?;
            while let Some(records) = batches.try_next().await? {
                let Some((at, field)) = records.schema_ref().column_with_name(&column) else { return Ok(None) };
                let Ok(points) = points((records.column(at), field), window.axis, &load.zone) else { return Ok(None) };
                let inside = row_hashes(&records, &steady)?.into_iter().zip(&points);
                inside
                    .filter(|(_, at)| at.is_some_and(|at| window.holds(at)))
                    .for_each(|(hash, _)| sum.add(Sum { rows: 1, hash }));
            }
            Result::<_>::Ok(Some(sum))
        };
        read.await.ok().flatten()
    }
}
