//! Half-open ranges of time or of integers, and sets of them.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::names::shown;
use crate::types::ColumnType;
use crate::value::time::{self, DAY, Moment};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Microseconds since 1970 in UTC. A zoneless value is read as UTC.
    Time,
    Integer,
}

/// `[since, until)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Window {
    pub axis: Axis,
    pub since: i64,
    pub until: i64,
}

impl Window {
    pub fn parse(since: &str, until: &str) -> Result<Self> {
        let ((axis, since), (until_axis, until)) = (bound(since)?, bound(until)?);
        if axis != until_axis {
            return Err(Error::usage("--since and --until must both be times, or both be integers"));
        }
        if since >= until {
            return Err(Error::usage("--since must come before --until").with_hint("a window leaves its end out"));
        }
        Ok(Self { axis, since, until })
    }

    /// The window in a column's own unit: days for a date. `None` if the type is not on the window's axis.
    pub fn in_units_of(&self, ty: ColumnType) -> Option<Range<i64>> {
        let day = |micros: i64| (micros + DAY - 1).div_euclid(DAY);
        match (self.axis, ty) {
            (Axis::Time, ColumnType::Date) => Some(day(self.since)..day(self.until)),
            (Axis::Time, ColumnType::Timestamp(_) | ColumnType::TimestampTz(_)) => Some(self.since..self.until),
            (Axis::Integer, _) if ty.is_integer() => Some(self.since..self.until),
            _ => None,
        }
    }
}

fn bound(text: &str) -> Result<(Axis, i64)> {
    let moment = || Moment::parse(text).filter(|moment| !moment.finer).map(|moment| (Axis::Time, moment.micros));
    text.parse().ok().map(|integer| (Axis::Integer, integer)).or_else(moment).ok_or_else(|| {
        Error::usage(format!("{} is not a date, a timestamp or an integer", shown(text)))
            .with_hint("write it like 2025-01-31 or 2025-01-31T08:00:00+01:00")
    })
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |bound: i64| {
            let mut text = String::new();
            match self.axis {
                Axis::Integer => text = bound.to_string(),
                Axis::Time if bound % DAY == 0 => time::write_date(bound / DAY, &mut text),
                Axis::Time => time::write_timestamp(i128::from(bound) * 1000, true, &mut text),
            }
            text
        };
        write!(f, "[{}, {})", text(self.since), text(self.until))
    }
}

/// The windows that a model has loaded from one state of its source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// A fingerprint of that state.
    source: String,
    /// Sorted, and they neither overlap nor touch.
    ranges: Vec<Window>,
}

impl Coverage {
    /// What is covered for a source with this fingerprint: all of this, or nothing if the source has changed.
    #[must_use]
    pub fn of_source(&self, source: String) -> Self {
        Self { ranges: if source == self.source { self.ranges.clone() } else { Vec::new() }, source }
    }
    pub fn covers(&self, window: Window) -> bool {
        self.ranges
            .iter()
            .any(|range| range.axis == window.axis && range.since <= window.since && window.until <= range.until)
    }

    #[must_use]
    pub fn with(mut self, mut window: Window) -> Self {
        self.ranges.retain(|range| {
            let apart = range.axis != window.axis || range.until < window.since || window.until < range.since;
            if !apart {
                (window.since, window.until) = (window.since.min(range.since), window.until.max(range.until));
            }
            apart
        });
        self.ranges.push(window);
        self.ranges.sort();
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_date_belongs_to_the_window_that_holds_its_midnight() {
        let window = Window::parse("1969-12-30T12:00:00Z", "1970-01-02T00:00:01Z").unwrap();
        assert_eq!(window.in_units_of(ColumnType::Date), Some(-1..2));
        assert_eq!(window.in_units_of(ColumnType::BigInt), None);
    }

    proptest! {
        #![proptest_config(crate::value::seeded())]

        #[test]
        fn coverage_holds_exactly_what_was_added(added in prop::collection::vec((0..40i64, 1..8i64), 0..10)) {
            let window = |since, length| Window { axis: Axis::Integer, since, until: since + length };
            let coverage = added.iter().fold(Coverage::default(), |all, &(since, length)| all.with(window(since, length)));
            let has = |point| added.iter().any(|&(since, length)| (since..since + length).contains(&point));
            for (since, length) in (0..48).flat_map(|since| (1..10).map(move |length| (since, length))) {
                prop_assert_eq!(coverage.covers(window(since, length)), (since..since + length).all(has));
            }
        }
    }
}
