//! The windows that a model has, and the range of them that a run takes.

use crate::calendar::Zone;
use crate::grid::Grid;
use crate::model::{Lookback, Windows};
use crate::names::shown;
use crate::watermark::LookbackSpan;
use crate::window::{Axis, Ranges, Window};
use crate::{Error, Result};

const MAX_WINDOWS_PER_RUN: usize = 1_000_000;

/// Where a model's windows begin, whatever a run asks.
pub fn begin_of(model: &crate::model::Model) -> Option<i64> {
    Schedule::new(model.windows.as_ref()?).ok()?.since
}

/// The times at which `--follow` runs a model, in the time zone of its windows.
pub fn run_times(model: &crate::model::Model) -> Result<Grid> {
    let zone = model.windows.as_ref().and_then(|windows| Zone::parse(windows.timezone.as_deref()?).ok());
    let text = model.schedule.as_deref().unwrap_or("1 minute");
    let grid = Grid::parse(text, &zone.unwrap_or_default(), None).ok().filter(|grid| grid.axis() == Axis::Time);
    grid.ok_or_else(|| {
        Error::usage(format!("{} is not a schedule", shown(text)))
            .with_hint("write one unit such as `15 minutes`, a word such as @daily, or a cron expression")
    })
}

/// A model's `windows`, narrowed by what the run asks.
#[derive(Debug, Clone, Default)]
pub struct Schedule {
    pub zone: Zone,
    /// `None` while nothing has said whether the windows are of time or of integers.
    pub axis: Option<Axis>,
    /// Without a grid, the whole range is one window.
    pub grid: Option<Grid>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Whether only the last complete window is wanted.
    pub latest: bool,
    /// How long after its end a window is complete, if the model says.
    pub delay: Option<LookbackSpan>,
}

impl Schedule {
    /// An error comes with the key under `windows` that it is about.
    pub fn new(windows: &Windows) -> Result<Self, (&'static str, Error)> {
        let zone = windows.timezone.as_deref().map(Zone::parse).transpose().map_err(|error| ("timezone", error))?;
        let mut this = Self { zone: zone.unwrap_or_default(), ..Self::default() };
        this.since = this.bound(windows.begin.as_deref()).map_err(|error| ("begin", error))?;
        this.until = this.bound(windows.end.as_deref()).map_err(|error| ("end", error))?;
        if this.since.zip(this.until).is_some_and(|(since, until)| since >= until) {
            return Err((
                "end",
                Error::usage("`begin` must come before `end`").with_hint("a window leaves its end out"),
            ));
        }
        this.step(windows.every.as_deref()).map_err(|error| ("every", error))?;
        if windows.timezone.is_some() && this.axis == Some(Axis::Integer) {
            return Err(("timezone", Error::usage("windows of integers have no time zone").with_hint("remove it")));
        }
        this.delay =
            windows.delay.as_ref().map(|text| this.parse_delay(text)).transpose().map_err(|error| ("delay", error))?;
        Ok(this)
    }

    fn parse_delay(&self, text: &str) -> Result<LookbackSpan> {
        match (LookbackSpan::new(&Lookback::Length(text.to_owned())), self.axis) {
            (Ok(delay @ LookbackSpan::Integer(0)), _)
            | (Ok(delay @ LookbackSpan::Integer(_)), None | Some(Axis::Integer))
            | (Ok(delay @ LookbackSpan::Time(_)), None | Some(Axis::Time)) => Ok(delay),
            _ => Err(Error::usage(format!("{} is not a delay for these windows", shown(text)))
                .with_hint("write a length such as `2 hours`, or an integer for windows of integers")),
        }
    }

    /// Subtracts the delay from `edge`, which is the clock or the source's greatest integer.
    pub fn delayed(&self, edge: i64) -> i64 {
        match self.delay {
            Some(LookbackSpan::Integer(count)) => edge.saturating_sub(count),
            delay => delay.and_then(|delay| delay.before(edge, edge)).unwrap_or(edge),
        }
    }

    /// Sets the axis, or fails if the schedule already has the other one.
    fn set_axis(&mut self, axis: Axis) -> Result<()> {
        match *self.axis.get_or_insert(axis) == axis {
            true => Ok(()),
            false => Err(Error::usage("the bounds and the step must all be of time, or all be integers")),
        }
    }

    /// Parses a bound, and sets the schedule's axis from it.
    pub fn bound(&mut self, text: Option<&str>) -> Result<Option<i64>> {
        let Some((axis, bound)) = text.map(|text| Axis::parse(text, &self.zone)).transpose()? else { return Ok(None) };
        self.set_axis(axis).map(|()| Some(bound))
    }

    pub fn step(&mut self, text: Option<&str>) -> Result<()> {
        self.grid = text.map(|text| Grid::parse(text, &self.zone, self.since)).transpose()?;
        self.grid.as_ref().map(Grid::axis).map_or(Ok(()), |axis| self.set_axis(axis))
    }

    pub fn narrow(&mut self, since: Option<&str>, until: Option<&str>) -> Result<()> {
        let since = self.bound(since)?;
        let until = self.bound(until)?;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(Error::usage("the start of a range must come before its end").with_hint("the end is left out"));
        }
        self.since = self.since.max(since);
        self.until = [self.until, until].into_iter().flatten().min();
        Ok(())
    }

    /// Whether only the source's greatest value can tell which windows are complete.
    pub fn ends_with_source(&self) -> bool {
        self.axis == Some(Axis::Integer) && self.until.is_none()
    }

    /// The range of the windows that are complete. `edge` is the clock, or the source's greatest integer.
    pub fn range(&self, edge: i64) -> Option<Window> {
        let (axis, Some(grid)) = (self.axis?, &self.grid) else {
            return Window::new(self.axis?, self.since?, self.until?);
        };
        let until =
            self.until.filter(|&until| until <= edge || axis == Axis::Integer).unwrap_or_else(|| grid.floor(edge));
        let last = self.latest.then(|| grid.floor(until.saturating_sub(1)));
        Window::new(axis, self.since.max(last)?, until)
    }

    /// The window of the range that holds this point.
    pub fn around(&self, point: i64, range: Window) -> Window {
        let whole =
            self.grid.as_ref().map(|grid| Window { since: grid.floor(point), until: grid.next(point), ..range });
        whole.and_then(|whole| whole.common(range)).unwrap_or(range)
    }

    /// The ranges, cut into windows.
    pub fn cut(&self, ranges: &Ranges) -> Result<Vec<Window>> {
        let windows: Vec<_> = match &self.grid {
            Some(grid) => ranges.iter().flat_map(|range| grid.cut(range)).take(MAX_WINDOWS_PER_RUN + 1).collect(),
            None => ranges.iter().collect(),
        };
        if windows.len() > MAX_WINDOWS_PER_RUN {
            return Err(Error::usage("more than 1,000,000 windows are due, which is the limit for a run")
                .with_hint("take a longer step, or narrow the range with --since and --until"));
        }
        Ok(windows)
    }

    /// How many windows the range has, up to the limit for a run.
    pub fn count(&self, range: Window) -> u64 {
        self.grid.as_ref().map_or(1, |grid| grid.cut(range).take(MAX_WINDOWS_PER_RUN).count() as u64)
    }

    /// The last `count` windows of the range that have been done, wholly or in part.
    pub fn last_done(&self, count: u32, range: Window, coverage: &Ranges) -> Ranges {
        let before = |until: i64| {
            let done = coverage.within(Window::new(range.axis, range.since, until)?).next_back()?;
            Some(self.around(done.until - 1, range))
        };
        std::iter::successors(before(range.until), |window| before(window.since)).take(count as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(text: &str) -> i64 {
        Axis::parse(text, &Zone::UTC).unwrap().1
    }

    fn daily() -> Schedule {
        Schedule::new(&Windows { every: Some("1 day".into()), begin: Some("2025-01-01".into()), ..Windows::new("at") })
            .unwrap()
    }

    #[test]
    fn only_complete_windows_are_in_range_however_far_the_run_asks() {
        let range = |since, until, latest| {
            let mut schedule = Schedule { latest, ..daily() };
            schedule.narrow(since, until).unwrap();
            schedule.range(day("2025-01-05 10:00")).map(|range| range.to_string())
        };
        assert_eq!(range(None, None, false).unwrap(), "[2025-01-01, 2025-01-05)");
        assert_eq!(range(Some("2024-01-01"), Some("2026-01-01"), false).unwrap(), "[2025-01-01, 2025-01-05)");
        assert_eq!(range(None, Some("2025-01-05 09:00"), false).unwrap(), "[2025-01-01, 2025-01-05 09:00:00+00:00)");
        assert_eq!(range(None, None, true).unwrap(), "[2025-01-04, 2025-01-05)");
        assert_eq!(range(Some("2025-01-05"), None, false), None);
    }

    #[test]
    fn the_look_back_takes_the_last_windows_that_were_done() {
        let window = |since, until| Window { axis: Axis::Time, since: day(since), until: day(until) };
        let coverage = [window("2025-01-01", "2025-01-03"), window("2025-01-05", "2025-01-06")].into_iter().collect();
        let again = daily().last_done(2, window("2025-01-01", "2025-01-09"), &coverage);
        assert!(again.iter().eq([window("2025-01-02", "2025-01-03"), window("2025-01-05", "2025-01-06")]));
    }

    #[test]
    fn a_run_has_at_most_a_million_windows() {
        let schedule = Schedule::new(&Windows { every: Some("1".into()), ..Windows::new("id") }).unwrap();
        let count = |until| schedule.cut(&Ranges::from_iter(Window::new(Axis::Integer, 0, until))).map(|all| all.len());
        assert_eq!(count(1_000_000).unwrap(), 1_000_000);
        assert!(count(i64::MAX).is_err());
    }
}
