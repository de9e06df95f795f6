//! The boundaries that a step or a cron expression puts on an axis.

use croner::Cron;
use jiff::Span;

use crate::calendar::*;
use crate::names::shown;
use crate::value::time::{DAY, MICROS};
use crate::window::{Axis, Window};
use crate::{Error, Result};

#[derive(Debug, Clone)]
enum Step {
    Integer(i64),
    /// A step's length on the wall clock, and any one of its boundaries.
    Fixed(i64, i64),
    /// A step's length in months, and any one month in which a step starts.
    Months(i64, i64),
    Cron(Box<Cron>),
}

/// The boundaries between windows.
#[derive(Debug, Clone)]
pub struct Grid {
    step: Step,
    zone: Zone,
}

impl Grid {
    /// A step that does not divide a day or a year, such as `5 days`, counts from the day, week or month of `begin`.
    pub fn parse(text: &str, zone: &Zone, begin: Option<i64>) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let words =
            [("hourly", "hour"), ("daily", "day"), ("weekly", "week"), ("monthly", "month"), ("yearly", "year")];
        let word = words.iter().find(|(word, _)| lower.strip_prefix('@') == Some(word));
        let length = word.map_or_else(|| lower.clone(), |(_, unit)| format!("1 {unit}"));
        let begin = begin.map_or(0, |begin| begin.saturating_add(zone.offset(begin)).clamp(MICROS.start, MICROS.end));
        let step = match (length.parse::<i64>(), length.parse::<Span>()) {
            (Ok(step), _) => (step > 0).then_some(Step::Integer(step)),
            (_, Ok(span)) => calendar_step(span, begin),
            _ => {
                let cron = text.parse::<Cron>().ok().filter(|cron| cron.find_next_occurrence(&EPOCH, false).is_ok());
                cron.map(|cron| Step::Cron(Box::new(cron)))
            }
        };
        step.map(|step| Self { step, zone: zone.clone() }).ok_or_else(|| {
            Error::usage(format!("{} is not a step", shown(text))).with_hint(
                "write one unit such as `15 minutes`, `1 day` or `3 months`, a word such as @daily, a cron expression \
                 or a positive integer",
            )
        })
    }

    pub fn axis(&self) -> Axis {
        if matches!(self.step, Step::Integer(_)) { Axis::Integer } else { Axis::Time }
    }

    /// The first boundary after this value, ignoring clock changes. `None` if there is none.
    fn after(&self, value: i64) -> Option<i64> {
        let next = |length: i64, anchor: i64, value: i64| {
            value.checked_add(length - (i128::from(value) - i128::from(anchor)).rem_euclid(length.into()) as i64)
        };
        match self.step {
            Step::Integer(length) => next(length, 0, value),
            _ if value >= MICROS.end - 1 => None,
            Step::Fixed(length, anchor) => next(length, anchor, value),
            Step::Months(count, anchor) => month_start(next(count, anchor, month_of(value))?),
            Step::Cron(ref cron) => {
                let found = cron.find_next_occurrence(&civil(value - value.rem_euclid(SECOND)), false);
                found.ok().map(wall).filter(|&found| found > value)
            }
        }
    }

    /// The first boundary after this point, or the end of the axis.
    pub fn next(&self, point: i64) -> i64 {
        let found = match self.step {
            Step::Integer(_) => self.after(point),
            Step::Fixed(length, _) if length <= 3600 * SECOND => self.next_in_every_hour(point),
            _ => {
                let walls =
                    std::iter::successors(self.after(point + self.zone.offset(point)), |&wall| self.after(wall));
                walls.map(|wall| self.zone.start_of(wall)).find(|&boundary| boundary > point)
            }
        };
        found.unwrap_or(i64::MAX)
    }

    /// `next` for a step of at most an hour. Such a step has boundaries in both passes of an hour that comes twice,
    /// while a longer step has them only in the first.
    fn next_in_every_hour(&self, mut point: i64) -> Option<i64> {
        loop {
            let offset = self.zone.offset(point);
            let wall = self.after(point + offset)?;
            let Some(change) = self.zone.next_change(point).filter(|&change| change <= wall - offset) else {
                return Some(wall - offset);
            };
            let shown = change + self.zone.offset(change);
            if shown >= wall || self.after(shown - 1) == Some(shown) {
                return Some(change);
            }
            point = change;
        }
    }

    /// The last boundary that is not after this point, or the start of the axis.
    pub fn floor(&self, point: i64) -> i64 {
        let mut distance = match self.step {
            Step::Integer(length) => return point.saturating_sub(point.rem_euclid(length)),
            Step::Fixed(length, _) => length,
            _ => 60 * SECOND,
        };
        loop {
            let start = point.saturating_sub(distance).max(MICROS.start - DAY);
            let boundaries = std::iter::successors(Some(self.next(start)), |&at| (at < point).then(|| self.next(at)));
            match boundaries.take_while(|&boundary| boundary <= point).last() {
                Some(boundary) => return boundary,
                None if start < MICROS.start => return i64::MIN,
                None => distance = distance.saturating_mul(2),
            }
        }
    }

    /// The range, cut at every boundary in it.
    pub fn cut(&self, range: Window) -> impl Iterator<Item = Window> + '_ {
        let from = move |since: i64| {
            (since < range.until).then(|| Window { since, until: self.next(since).min(range.until), ..range })
        };
        std::iter::successors(from(range.since), move |window| from(window.until))
    }
}

fn calendar_step(span: Span, begin: i64) -> Option<Step> {
    let months = i64::from(span.get_years()) * 12 + i64::from(span.get_months());
    let rest = span.years(0).months(0).to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    let length = i64::try_from(rest.as_micros()).ok()?;
    let day = begin.div_euclid(DAY);
    Some(match (months, length) {
        (1.., 0) if 12 % months == 0 || months % 12 == 0 => Step::Months(months, month_of(begin) / 12 * 12),
        (1.., 0) => Step::Months(months, month_of(begin)),
        // Day 4 since 1970 was a Monday.
        (0, 1..) if span.get_weeks() > 0 => Step::Fixed(length, (day - (day - 4).rem_euclid(7)) * DAY),
        (0, SECOND..) => Step::Fixed(length, day * DAY),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bounds(every: &str, zone: &str, since: &str, until: &str) -> Vec<String> {
        let zone = Zone::parse(zone).unwrap();
        let [(axis, since), (_, until)] = [since, until].map(|text| Axis::parse(text, &zone).unwrap());
        let grid = Grid::parse(every, &zone, Some(since)).unwrap();
        let ends = grid.cut(Window { axis, since, until }).map(|window| window.until);
        [since].into_iter().chain(ends).map(|bound| axis.text(bound).replace(":00+00:00", "")).collect()
    }

    #[test]
    fn steps_align_to_the_calendar_or_to_their_multiples() {
        let utc = |every, since, until| bounds(every, "UTC", since, until).join(" ");
        assert_eq!(
            utc("1 month", "2025-01-15", "2025-04-10"),
            "2025-01-15 2025-02-01 2025-03-01 2025-04-01 2025-04-10"
        );
        assert_eq!(utc("200", "250", "720"), "250 400 600 720");
        assert_eq!(utc("200", "-250", "1"), "-250 -200 0 1");
        assert_eq!(utc("3 months", "2025-02-01", "2025-08-01"), "2025-02-01 2025-04-01 2025-07-01 2025-08-01");
        assert_eq!(utc("@WEEKLY", "2025-01-01", "2025-01-14"), "2025-01-01 2025-01-06 2025-01-13 2025-01-14");
        assert_eq!(utc("5 days", "2025-01-02", "2025-01-13"), "2025-01-02 2025-01-07 2025-01-12 2025-01-13");
        assert_eq!(utc("0 6 * * MON", "2025-01-01", "2025-01-08"), "2025-01-01 2025-01-06 06:00 2025-01-08");
        for text in ["0", "-1 day", "1 month 7 days", "1 millisecond", "often", "0 0 30 2 *", ""] {
            assert!(Grid::parse(text, &Zone::UTC, None).is_err(), "{text}");
        }
    }

    #[test]
    fn a_day_has_23_or_25_hours_when_the_clock_changes() {
        let local = |every, since, until| bounds(every, "Europe/Stockholm", since, until);
        assert_eq!(local("1 day", "2024-03-31", "2024-04-01"), ["2024-03-30 23:00", "2024-03-31 22:00"]);
        assert_eq!(local("1 day", "2024-10-27", "2024-10-28"), ["2024-10-26 22:00", "2024-10-27 23:00"]);
        assert_eq!(local("@hourly", "2024-03-31", "2024-04-01").len(), 23 + 1);
        assert_eq!(local("@hourly", "2024-10-27", "2024-10-28").len(), 25 + 1);
        assert_eq!(local("30 2 * * *", "2024-03-31", "2024-04-01")[1], "2024-03-31 01:00");
    }

    /// These include zones that skip midnight, repeat it, move by half an hour, and have skipped a whole day.
    const ZONES: [&str; 8] = [
        "UTC",
        "Europe/Stockholm",
        "America/Sao_Paulo",
        "America/Havana",
        "Australia/Lord_Howe",
        "Pacific/Apia",
        "Asia/Kathmandu",
        "Antarctica/Troll",
    ];
    const STEPS: [&str; 9] = [
        "15 minutes",
        "7 minutes",
        "@hourly",
        "6 hours",
        "1 day",
        "@weekly",
        "1 month",
        "30 2 * * *",
        "*/20 0-3 * * *",
    ];

    fn zones() -> impl Strategy<Value = Zone> {
        let all: Vec<_> = jiff::tz::db().available().map(|name| name.as_str().to_owned()).collect();
        let odd: Vec<_> = ZONES.map(str::to_owned).into();
        prop_oneof![prop::sample::select(all), prop::sample::select(odd)]
            .prop_filter_map("not a zone", |name| Zone::parse(&name).ok())
    }

    proptest! {
        #![proptest_config(crate::value::seeded())]

        #[test]
        fn windows_tile_any_range_in_any_zone(
            zone in zones(),
            every in prop::sample::select(&STEPS[..]),
            near in -20_000 * DAY..24_000 * DAY,
            (before, after) in (1..DAY, 1..DAY),
        ) {
            let middle = zone.next_change(near).unwrap_or(near);
            let range = Window { axis: Axis::Time, since: middle - before, until: middle + after };
            let grid = Grid::parse(every, &zone, Some(0)).unwrap();
            let windows: Vec<_> = grid.cut(range).collect();
            prop_assert_eq!((windows[0].since, windows[windows.len() - 1].until), (range.since, range.until));
            for pair in windows.windows(2) {
                prop_assert!(pair[0].since < pair[0].until && pair[0].until == pair[1].since);
                // A boundary is the same wherever a run starts.
                prop_assert_eq!(grid.floor(pair[1].until - 1), pair[1].since);
                prop_assert_eq!(grid.next(pair[0].until - 1), pair[0].until);
            }
            // A zoneless value is inside a window's wall bounds exactly when its instant is inside the window.
            for window in windows {
                let bound = zone.wall_bound(window.since);
                prop_assert!(zone.instant(bound) >= window.since && zone.instant(bound - 1) < window.since);
            }
        }
    }
}
