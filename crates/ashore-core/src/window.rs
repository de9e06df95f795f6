//! Half-open ranges of time or of integers, and sets of them.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::calendar::Zone;
use crate::names::shown;
use crate::types::ColumnType;
use crate::value::time::{self, DAY, Moment};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Microseconds since 1970 in UTC.
    Time,
    Integer,
}

impl Axis {
    /// Parses a bound, and returns its axis and its point. A time without an offset is in `zone`.
    pub fn parse(text: &str, zone: &Zone) -> Result<(Self, i64)> {
        let instant = |moment: Moment| if moment.has_offset { moment.micros } else { zone.start_of(moment.micros) };
        let moment = || Moment::parse(text).filter(|moment| !moment.finer).map(|moment| (Self::Time, instant(moment)));
        text.parse().ok().map(|integer| (Self::Integer, integer)).or_else(moment).ok_or_else(|| {
            Error::usage(format!("{} is not a date, a timestamp or an integer", shown(text)))
                .with_hint("write it like 2025-01-31 or 2025-01-31T08:00:00+01:00")
        })
    }

    /// A point as text. A time is written in UTC, and as a date if it is midnight there.
    pub fn text(self, point: i64) -> String {
        let mut text = String::new();
        match self {
            Self::Integer => text = point.to_string(),
            Self::Time if point % DAY == 0 => time::write_date(point / DAY, &mut text),
            Self::Time => time::write_timestamp(i128::from(point) * 1000, true, &mut text),
        }
        text
    }

    /// A text that is read as this point in any time zone.
    pub fn exact_text(self, point: i64) -> String {
        self.text(point) + if self == Self::Time && point % DAY == 0 { " 00:00:00+00:00" } else { "" }
    }

    pub fn everything(self) -> Window {
        Window { axis: self, since: i64::MIN, until: i64::MAX }
    }
}

/// `[since, until)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Window {
    pub axis: Axis,
    pub since: i64,
    pub until: i64,
}

impl Window {
    /// `None` if it would be empty.
    pub fn new(axis: Axis, since: i64, until: i64) -> Option<Self> {
        (since < until).then_some(Self { axis, since, until })
    }

    /// The smallest window that holds this point.
    pub fn at(axis: Axis, point: i64) -> Self {
        Self { axis, since: point.min(i64::MAX - 1), until: point.saturating_add(1) }
    }

    pub fn holds(&self, point: i64) -> bool {
        (self.since..self.until).contains(&point)
    }

    /// The intersection of the two. `None` if it is empty, or if their axes differ.
    pub fn common(&self, other: Self) -> Option<Self> {
        Self::new(self.axis, self.since.max(other.since), self.until.min(other.until))
            .filter(|_| self.axis == other.axis)
    }

    /// The smallest window that holds both.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self { since: self.since.min(other.since), until: self.until.max(other.until), ..self }
    }

    /// The window in a column's own unit: days for a date, and the wall clock of `zone` for a zoneless column.
    /// `None` if the type is not on the window's axis.
    pub fn in_units_of(&self, ty: ColumnType, zone: &Zone) -> Option<Range<i64>> {
        let day = |bound: i64| (zone.wall_bound(bound) + DAY - 1).div_euclid(DAY);
        match (self.axis, ty) {
            (Axis::Time, ColumnType::Date) => Some(day(self.since)..day(self.until)),
            (Axis::Time, ColumnType::Timestamp(_)) => Some(zone.wall_bound(self.since)..zone.wall_bound(self.until)),
            (Axis::Time, ColumnType::TimestampTz(_)) => Some(self.since..self.until),
            (Axis::Integer, _) if ty.is_number() => Some(self.since..self.until),
            _ => None,
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", self.axis.text(self.since), self.axis.text(self.until))
    }
}

/// The two ends of a window as values of a column's type, and the type to bind them as.
pub fn window_bounds(window: Window, zone: &Zone, ty: ColumnType) -> Option<([String; 2], ColumnType)> {
    let range = window.in_units_of(ty, zone)?;
    let bounds = [range.start, range.end].map(|bound| {
        let mut text = String::new();
        match ty {
            ColumnType::Date => time::write_date(bound, &mut text),
            ColumnType::Timestamp(_) => time::write_timestamp(i128::from(bound) * 1000, false, &mut text),
            ColumnType::TimestampTz(_) => time::write_timestamp(i128::from(bound) * 1000, true, &mut text),
            _ => text = bound.to_string(),
        }
        text
    });
    Some((bounds, if ty.is_moment() { ty } else { ColumnType::BigInt }))
}

/// A set of points, as windows that are sorted, and neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<Window>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Window> + '_ {
        self.0.iter().copied()
    }

    /// The positions of the ranges that overlap or touch the window.
    fn near(&self, window: Window) -> Range<usize> {
        let start = self.0.partition_point(|range| (range.axis, range.until) < (window.axis, window.since));
        start..start + self.0[start..].partition_point(|range| (range.axis, range.since) <= (window.axis, window.until))
    }

    /// The parts of the window that are in the set.
    pub fn within(&self, window: Window) -> impl DoubleEndedIterator<Item = Window> + '_ {
        self.0[self.near(window)].iter().filter_map(move |range| range.common(window))
    }

    /// Whether the point is in the set. All ranges must be on the point's axis.
    pub fn holds(&self, point: i64) -> bool {
        self.0.get(self.0.partition_point(|range| range.until <= point)).is_some_and(|range| range.holds(point))
    }

    /// Whether any part of the window is in the set.
    pub fn meets(&self, window: Window) -> bool {
        self.within(window).next().is_some()
    }

    pub fn covers(&self, window: Window) -> bool {
        self.within(window).next() == Some(window)
    }

    /// The parts of the window that are not in the set.
    pub fn gaps(&self, window: Window) -> Self {
        let mut gaps = Self(vec![window]);
        for range in self.within(window) {
            gaps.remove(range);
        }
        gaps
    }

    pub fn add(&mut self, window: Window) {
        let near = self.near(window);
        let merged = self.0[near.clone()].iter().fold(window, |merged, range| merged.hull(*range));
        self.0.splice(near, [merged]);
    }

    pub fn remove(&mut self, window: Window) {
        let near = self.near(window);
        let rests = self.0[near.clone()].iter().flat_map(|range| {
            let before = Window::new(range.axis, range.since, range.until.min(window.since));
            [before, Window::new(range.axis, range.since.max(window.until), range.until)]
        });
        let rests: Vec<_> = rests.flatten().collect();
        self.0.splice(near, rests);
    }
}

impl Extend<Window> for Ranges {
    fn extend<T: IntoIterator<Item = Window>>(&mut self, windows: T) {
        for window in windows {
            self.add(window);
        }
    }
}

impl FromIterator<Window> for Ranges {
    fn from_iter<T: IntoIterator<Item = Window>>(windows: T) -> Self {
        let mut ranges = Self::default();
        ranges.extend(windows);
        ranges
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_date_belongs_to_the_window_that_holds_its_midnight() {
        let window = Window { axis: Axis::Time, since: -3 * DAY / 2, until: DAY + 1 };
        assert_eq!(window.in_units_of(ColumnType::Date, &Zone::UTC), Some(-1..2));
        assert_eq!(window.in_units_of(ColumnType::BigInt, &Zone::UTC), None);
    }

    proptest! {
        #![proptest_config(crate::value::seeded())]

        #[test]
        fn ranges_hold_exactly_what_was_added_and_not_removed(
            changes in prop::collection::vec((0..40i64, 1..8i64, prop::bool::weighted(0.7)), 0..12),
        ) {
            let window = |since, length| Window { axis: Axis::Integer, since, until: since + length };
            let (mut ranges, mut points) = (Ranges::default(), [false; 64]);
            for (since, length, adds) in changes {
                if adds { ranges.add(window(since, length)) } else { ranges.remove(window(since, length)) }
                points[since as usize..][..length as usize].fill(adds);
            }
            for (since, length) in (0..48).flat_map(|since| (1..10).map(move |length| (since, length))) {
                let (asked, inside) = (window(since, length), &points[since as usize..][..length as usize]);
                prop_assert_eq!(ranges.covers(asked), !inside.contains(&false));
                prop_assert_eq!(ranges.meets(asked), inside.contains(&true));
                let gaps: Vec<_> = ranges.gaps(asked).iter().flat_map(|gap| gap.since..gap.until).collect();
                prop_assert_eq!(gaps, (since..since + length).filter(|&at| !points[at as usize]).collect::<Vec<_>>());
            }
        }
    }
}
