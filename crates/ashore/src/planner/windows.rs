//! Which windows are due, and which chunks of a replay.

use ashore_core::destination::{Snapshot, Turn};
use ashore_core::model::WriteMode;
use ashore_core::schedule::Schedule;
use ashore_core::state::{Progress, Replaying};
use ashore_core::types::ColumnType;
use ashore_core::validate::{reloads_fully, replaces_windows};
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Ranges, Window};
use ashore_core::{Error, Result};

use super::{Done, Due, Request, Work};

impl Request<'_> {
    /// Coverage means nothing for another column, nor for a zoneless column in another time zone.
    pub(super) fn check_measure(&self, snapshot: &Snapshot) -> Result<()> {
        let progress = &snapshot.state.progress;
        let relies = self.covers() && !reloads_fully(&self.model.target) && !progress.coverage.is_empty();
        let Some((column, zone)) = progress.measure.as_ref().filter(|_| relies) else { return Ok(()) };
        let mut columns = snapshot.basis.columns.iter().flatten();
        let is_zoned = columns
            .any(|own| self.cleaned(&own.name) == *column && matches!(own.stored.ty, ColumnType::TimestampTz(_)));
        if Some(column) == self.scope_column().as_ref() && (is_zoned || zone == self.zone().name()) {
            return Ok(());
        }
        Err(Error::destination(format!(
            "the windows that are done are of the column {column} in {zone}, and the model's are not"
        ))
        .with_hint("put that back, or start again with a full reload or `ashore drop`"))
    }

    /// When the run's day began.
    pub fn midnight(&self) -> i64 {
        let zone = self.zone();
        zone.start_of(zone.wall_bound(self.clock()).div_euclid(DAY) * DAY)
    }

    /// The end of the time that gets no more rows.
    fn edge(&self) -> i64 {
        if self.goes_by_days { self.midnight() } else { self.clock() }
    }

    /// The range that the run takes. `greatest` is the source's, for windows of integers.
    pub fn range(&self, schedule: &Schedule, greatest: Option<i64>, is_database: bool) -> Option<Window> {
        let range = match (&self.replay, schedule.axis?) {
            (Some(_), _) => self.asked(),
            (None, Axis::Time) => schedule.range(self.edge()),
            (None, Axis::Integer) => schedule.range(greatest.or(schedule.until)?),
        }?;
        // What is appended now cannot be appended again when the rest of it has come.
        if is_database && self.appends() && self.covers() { self.past(range) } else { Some(range) }
    }

    /// The part of a window to which a database gets no more rows.
    pub(super) fn past(&self, window: Window) -> Option<Window> {
        let until = if window.axis == Axis::Time {
            self.edge()
        } else {
            self.replay.as_ref().and_then(|it| it.edge).unwrap_or(i64::MAX)
        };
        window.common(Window { until, ..window.axis.everything() })
    }

    /// The range that a replay was given, which is how it is known. It may load less of it.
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

    /// The parts of the range that have no receipt, and those to load although they have one.
    pub fn wanted(
        &self,
        schedule: &Schedule,
        range: Window,
        progress: &Progress,
        done: &mut Done,
        has_state: bool,
    ) -> [Ranges; 2] {
        let (whole, lookback) =
            (Ranges::from_iter([range]), self.model.windows.as_ref().map_or(0, |windows| windows.lookback));
        let (mut missing, mut again) = (Ranges::default(), whole);
        if self.replay.is_some() {
            match self.replaying(progress) {
                Some(replaying) => (again, done.has_seen_replay) = (replaying.done.gaps(range), true),
                None if done.has_seen_replay || (has_state && !done.applied.is_empty()) => again = Ranges::default(),
                None => {}
            }
        } else if has_state {
            missing = progress.coverage.gaps(range);
            if !self.reload {
                again =
                    done.again.get_or_insert_with(|| schedule.last_done(lookback, range, &progress.coverage)).clone();
            }
        }
        done.applied.iter().for_each(|window| again.remove(window));
        // A window that reaches past the clock is not all covered once it is loaded.
        done.applied
            .iter()
            .filter(|window| self.past(*window) != Some(*window))
            .for_each(|window| missing.remove(window));
        [missing, again]
    }

    /// The loads for these ranges.
    pub fn windows(
        &self,
        schedule: &Schedule,
        range: Window,
        [mut due, again]: [Ranges; 2],
        done: &Done,
        turn: Turn,
    ) -> Result<Due> {
        due.extend(again.iter());
        // Without a step, the range that the user gave is replaced in one load.
        if schedule.grid.is_none() && replaces_windows(&self.model.target) && !due.is_empty() {
            due.add(range);
        }
        done.failed.iter().for_each(|window| due.remove(window));
        let work = |window: Window| Work { windows: vec![window], again: again.meets(window), ..Work::new(turn) };
        Ok(Due {
            loads: schedule.cut(&due)?.into_iter().map(work).collect(),
            windows: schedule.count(range),
            ..Due::default()
        })
    }

    pub fn database_windows(
        &self,
        schedule: &Schedule,
        range: Window,
        progress: &Progress,
        done: &mut Done,
    ) -> Result<Due> {
        let wanted = self.wanted(schedule, range, progress, done, self.model.state);
        let doubles = self.appends() && self.reload && progress.coverage.meets(range);
        let turn =
            if self.model.state && self.replay.is_none() && !self.is_ordered() { Turn::Window } else { self.in_turn() };
        let mut due = self.windows(schedule, range, wanted, done, turn)?;
        due.notices
            .extend(doubles.then(|| "windows that are done will be appended again, which duplicates rows".to_owned()));
        Ok(due)
    }

    /// Whether a later load may change the rows of an earlier one, so that they must land oldest first.
    pub fn is_ordered(&self) -> bool {
        let is_free = matches!(self.model.target.write_mode, WriteMode::Append | WriteMode::RecreatePartition);
        !is_free || self.schedule.is_none() || self.replay.is_some()
    }

    /// Gives a full reload all of the model's windows. With none, it is not due.
    pub fn with_all_windows(&self, mut due: Due, range: Option<Window>) -> Result<Due> {
        let Some(schedule) = &self.schedule else { return Ok(due) };
        let windows = schedule.cut(&Ranges::from_iter(range))?;
        if windows.is_empty() {
            return Ok(Due { notices: vec!["no window is complete yet".to_owned()], ..Due::default() });
        }
        due.loads.iter_mut().for_each(|work| work.windows.clone_from(&windows));
        let kept = due.loads.first().and_then(Work::window);
        due.notices.extend(kept.map(|kept| format!("the reload leaves only the rows in {kept}")));
        Ok(due)
    }
}
