//! Which windows are due, and which chunks of a replay.

use ashore_core::destination::{ConflictScope, Snapshot};
use ashore_core::model::WriteMode;
use ashore_core::modes::{is_queryable, reloads_fully, replaces_windows};
use ashore_core::schedule::Schedule;
use ashore_core::state::{Progress, Replaying};
use ashore_core::types::ColumnType;
use ashore_core::validate::takes_bounds;
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Ranges, Window};
use ashore_core::{Error, Result};

use super::{Done, Due, Request, Work};

impl Request<'_> {
    /// Fails if the window column or its time zone has changed. The stored coverage means nothing for another column,
    /// nor for a zoneless column in another time zone.
    pub(super) fn check_measure(&self, snapshot: &Snapshot) -> Result<()> {
        let progress = &snapshot.state.progress;
        let relies = self.covers() && !reloads_fully(&self.model.target) && !progress.windows.coverage.is_empty();
        let Some((column, zone)) = progress.windows.measure.as_ref().filter(|_| relies) else { return Ok(()) };
        let mut columns = snapshot.precondition.columns.iter().flatten();
        let is_zoned = columns
            .any(|own| self.cleaned(&own.name) == *column && matches!(own.stored.ty, ColumnType::TimestampTz(_)));
        if Some(column) == self.scope_column().as_ref() && (is_zoned || zone == self.zone().name()) {
            return Ok(());
        }
        Err(Error::state(
            format!("the windows that are done are of the column {column} in {zone}, and the model's are not"),
            format!("put that back; or to load the table anew: {}", self.refresh()),
        ))
    }

    /// The start of the day that contains `time`, in the schedule's time zone.
    pub fn midnight(&self, time: i64) -> i64 {
        let zone = self.zone();
        zone.start_of(zone.wall_bound(time).div_euclid(DAY) * DAY)
    }

    /// The end of the period that is complete at `time`: the last midnight for a date column, and otherwise `time`.
    fn edge(&self, time: i64) -> i64 {
        if self.goes_by_days { self.midnight(time) } else { time }
    }

    /// The clock, less the delay of the model's windows.
    pub fn delayed_clock(&self) -> i64 {
        self.schedule.as_ref().map_or(self.clock(), |schedule| schedule.delayed(self.clock()))
    }

    /// The range that the run loads. `greatest` is the source's greatest value, for windows of integers.
    pub fn range(&self, schedule: &Schedule, greatest: Option<i64>, is_database: bool) -> Option<Window> {
        let mut range = match (&self.replay, schedule.axis?) {
            (Some(_), _) => self.asked(),
            (None, Axis::Time) => schedule.range(self.edge(self.delayed_clock())),
            (None, Axis::Integer) => schedule.range(greatest.map(|it| schedule.delayed(it)).or(schedule.until)?),
        }?;
        if let Some(grid) = schedule.grid.as_ref().filter(|_| self.settled.is_some() && self.replay.is_none()) {
            let until = self.past(range)?.until;
            // No more integers will arrive below the greatest, so the last window need not be whole.
            let is_whole = until == range.until || range.axis == Axis::Integer;
            range = Window::new(range.axis, range.since, if is_whole { until } else { grid.floor(until) })?;
        }
        // An append cannot load a window again when the rest of its rows arrive, so it stops at the complete part.
        let appends = self.appends() || (self.original.is_some() && self.model.target.write_mode == WriteMode::Append);
        if is_database && appends && self.covers() { self.past(range) } else { Some(range) }
    }

    /// The part of a window in which the database will get no more rows.
    pub(super) fn past(&self, window: Window) -> Option<Window> {
        let settled = self.settled.unwrap_or(i64::MAX);
        let until = if window.axis == Axis::Time { self.edge(self.delayed_clock().min(settled)) } else { settled };
        window.common(Window { until, ..window.axis.everything() })
    }

    /// Widens the schedule of a full refresh to the range that the table has, plus the range that the run asks for.
    pub fn widen_for_refresh(&mut self, progress: &Progress) {
        let is_same_column = progress.windows.measure.as_ref().map(|(column, _)| column.clone()) == self.scope_column();
        let cannot_tell = takes_bounds(self.model) || self.model.source.api().is_some() || !is_queryable(self.model);
        let Some((model, schedule)) = self.original.zip(self.schedule.as_mut()) else { return };
        let own = model.windows.as_ref().and_then(|windows| Schedule::new(windows).ok()).unwrap_or_default();
        let done = progress.windows.coverage.iter().reduce(Window::hull);
        let done = done.filter(|done| is_same_column && schedule.axis.is_none_or(|axis| axis == done.axis));
        schedule.axis = schedule.axis.or(done.map(|done| done.axis));
        schedule.latest = false;
        schedule.since = own.since.or([schedule.since, done.map(|done| done.since)].into_iter().flatten().min());
        let needs_end =
            schedule.until.is_some() || schedule.grid.is_none() || (schedule.ends_with_source() && cannot_tell);
        let until = schedule.until.max(done.map(|done| done.until)).filter(|_| needs_end);
        schedule.until = [own.until, until].into_iter().flatten().min();
        self.schedule.take_if(|it| it.since.is_none() || (needs_end && it.until.is_none()));
    }

    /// The range that a replay was given, which identifies it in the ledger. The replay may load only part of that
    /// range.
    pub(super) fn asked(&self) -> Option<Window> {
        let schedule = self.schedule.as_ref().filter(|_| self.replay.is_some())?;
        Window::new(schedule.axis?, schedule.since?, schedule.until?)
    }

    pub(super) fn replaying<'p>(&self, progress: &'p Progress) -> Option<&'p Replaying> {
        progress
            .replays
            .iter()
            .find(|own| Some(&own.column) == self.scope_column().as_ref() && Some(own.range) == self.asked())
    }

    /// Returns two sets of ranges: the parts of `range` that have no receipt, and the parts to load although they have
    /// one.
    pub fn wanted(
        &self,
        schedule: &Schedule,
        range: Window,
        progress: &Progress,
        done: &mut Done,
        has_state: bool,
    ) -> [Ranges; 2] {
        let whole = Ranges::from_iter([range]);
        let lookback = self.model.windows.as_ref().map_or(0, |windows| windows.lookback);
        let mut missing = Ranges::default();
        let mut again = whole;
        if self.replay.is_some() {
            match self.replaying(progress) {
                Some(replaying) => {
                    again = replaying.done.gaps(range);
                    done.has_seen_replay = true;
                }
                None if done.has_seen_replay || (has_state && !done.applied.is_empty()) => again = Ranges::default(),
                None => {}
            }
        } else if has_state {
            missing = progress.windows.coverage.gaps(range);
            if !self.reload {
                again = done
                    .again
                    .get_or_insert_with(|| schedule.last_done(lookback, range, &progress.windows.coverage))
                    .clone();
            }
        }
        done.applied.iter().for_each(|window| again.remove(window));
        // A window that reaches past the clock is only partly covered after its load, but this run must not load it
        // again.
        done.applied
            .iter()
            .filter(|window| self.past(*window) != Some(*window))
            .for_each(|window| missing.remove(window));
        [missing, again]
    }

    /// Cuts the ranges that `wanted` has returned into loads, one for each window.
    pub fn windows(
        &self,
        schedule: &Schedule,
        range: Window,
        [mut due, again]: [Ranges; 2],
        done: &Done,
        conflict_scope: ConflictScope,
    ) -> Result<Due> {
        due.extend(again.iter());
        // Without a step, the range that the user gave is replaced in one load.
        if schedule.grid.is_none() && replaces_windows(&self.model.target) && !due.is_empty() {
            due.add(range);
        }
        done.failed.iter().for_each(|window| due.remove(window));
        let work =
            |window: Window| Work { windows: vec![window], again: again.meets(window), ..Work::new(conflict_scope) };
        Ok(Due {
            loads: schedule.cut(&due)?.into_iter().map(work).collect(),
            windows: schedule.count(range),
            ..Due::default()
        })
    }

    /// Plans the window loads of a database or a function. `reopened` are the windows that are done but due again,
    /// whatever the run's range.
    pub fn database_windows(
        &self,
        schedule: &Schedule,
        range: Option<Window>,
        progress: &Progress,
        reopened: &Ranges,
        done: &mut Done,
    ) -> Result<Due> {
        let conflict_scope = if self.model.state && self.replay.is_none() && !self.is_ordered() {
            ConflictScope::Window
        } else {
            self.serial_scope()
        };
        let mut due = Due::default();
        if let Some(range) = range {
            let wanted = self.wanted(schedule, range, progress, done, self.model.state);
            due = self.windows(schedule, range, wanted, done, conflict_scope)?;
            let doubles = self.appends() && self.reload && progress.windows.coverage.meets(range);
            if doubles {
                due.notices.push("windows that are done will be appended again, which duplicates rows".to_owned());
            }
        }
        let mut reopened = reopened.clone();
        due.loads.iter().filter_map(Work::window).chain(done.failed.iter()).for_each(|window| reopened.remove(window));
        let work = |window| Work { windows: vec![window], ..Work::new(self.serial_scope()) };
        due.loads.extend(schedule.cut(&reopened)?.into_iter().map(work));
        due.loads.sort_by_key(Work::window);
        Ok(due)
    }

    /// Whether a later load may change the rows of an earlier one, so that the loads must commit oldest first.
    pub fn is_ordered(&self) -> bool {
        let is_free = matches!(self.model.target.write_mode, WriteMode::Append | WriteMode::RecreatePartition);
        !is_free || self.schedule.is_none() || self.replay.is_some() || self.model.target.child_tables
    }

    /// Gives a full reload all of the model's windows. If no window is complete yet, the reload is not due.
    pub fn with_all_windows(&self, mut due: Due, range: Option<Window>) -> Result<Due> {
        let Some(schedule) = &self.schedule else { return Ok(due) };
        let windows = schedule.cut(&Ranges::from_iter(range))?;
        if windows.is_empty() {
            let notices = vec!["no window is complete yet".to_owned()];
            return Ok(Due { notices, is_held: self.original.is_some(), ..Due::default() });
        }
        due.loads.iter_mut().for_each(|work| work.windows.clone_from(&windows));
        let kept = due.loads.first().and_then(Work::window);
        if let Some(kept) = kept {
            due.notices.push(format!("the reload leaves only the rows in {kept}"));
        }
        Ok(due)
    }
}
