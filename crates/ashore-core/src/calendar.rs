//! Time zones and wall times.
//!
//! An instant is microseconds since 1970 in UTC. A wall time is the same count on a zone's clock.

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::names::shown;
use crate::{Error, Result};

/// The length of a day, in microseconds.
pub const DAY: i64 = 86_400_000_000;
/// The years 1 to 9999, in days since 1970.
pub const DAYS: Range<i64> = -719_162..2_932_897;
/// The same years in microseconds.
pub const MICROS: Range<i64> = DAYS.start * DAY..DAYS.end * DAY;
pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Converts a wall time to a date and time. A value outside the years 1 to 9999 is clamped to them.
pub fn civil(wall: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(wall.clamp(MICROS.start, MICROS.end - 1)))
}

pub fn wall(civil: DateTime) -> i64 {
    civil.duration_since(EPOCH).as_micros() as i64
}

/// The wall time of midnight on the 1st of a month. Months are counted from January of the year 0.
pub fn month_start(month: i64) -> Option<i64> {
    DateTime::new(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as i8 + 1, 1, 0, 0, 0, 0).ok().map(wall)
}

/// The month of a wall time, counted from January of the year 0.
pub fn month_of(wall: i64) -> i64 {
    let civil = civil(wall);
    i64::from(civil.year()) * 12 + i64::from(civil.month()) - 1
}

#[derive(Debug, Clone, Default)]
pub struct Zone(Option<TimeZone>);

impl Zone {
    pub const UTC: Self = Self(None);

    pub fn parse(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("utc") {
            return Ok(Self::UTC);
        }
        TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).map(|zone| Self(Some(zone))).ok_or_else(
            || {
                Error::usage(format!("there is no time zone {}", shown(name)))
                    .with_hint("write its IANA name, such as Europe/Stockholm")
            },
        )
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().and_then(TimeZone::iana_name).unwrap_or("UTC")
    }

    pub(crate) fn offset(&self, instant: i64) -> i64 {
        self.0.as_ref().map_or(0, |zone| micros(zone.to_offset(timestamp(instant))))
    }

    /// The first instant after this one at which the zone's rules change.
    pub(crate) fn next_change(&self, instant: i64) -> Option<i64> {
        let second = instant - instant.rem_euclid(SECOND);
        let changes = self.0.as_ref()?.following(timestamp(second)).map(|change| change.timestamp().as_microsecond());
        changes.take(2).find(|&change| change > instant)
    }

    /// The first and the last instant at which the clock shows a wall time. If the clock skips that time, both are the
    /// instant of the skip.
    fn instants(&self, wall: i64) -> (i64, i64) {
        match self.0.as_ref().map(|zone| zone.to_ambiguous_timestamp(civil(wall)).offset()) {
            None => (wall, wall),
            Some(AmbiguousOffset::Unambiguous { offset }) => [wall.saturating_sub(micros(offset)); 2].into(),
            Some(AmbiguousOffset::Fold { before, after }) => (wall - micros(before), wall - micros(after)),
            Some(AmbiguousOffset::Gap { after, .. }) => {
                [self.next_change(wall - micros(after)).unwrap_or(wall); 2].into()
            }
        }
    }

    /// When the clock first reaches a wall time.
    pub fn start_of(&self, wall: i64) -> i64 {
        self.instants(wall).0
    }

    /// The instant that a zoneless value stands for. In an hour that comes twice it is the later instant, so that the
    /// value's window is not complete before all such values can have been written.
    pub fn instant(&self, wall: i64) -> i64 {
        self.instants(wall).1
    }

    /// What the clock shows at an instant.
    pub fn wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset(instant))
    }

    /// The least wall time whose `instant` is not before `bound`. Windows that leave no gap and do not overlap as
    /// instants then keep that property as wall times.
    pub fn wall_bound(&self, bound: i64) -> i64 {
        let repeated = self.next_change(bound).map_or(i64::MAX, |change| change + self.offset(change));
        bound.saturating_add(self.offset(bound).min(self.offset(bound.saturating_sub(1)))).min(repeated)
    }
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// Converts an instant, rounded down to the second, since an offset holds for whole seconds.
fn timestamp(instant: i64) -> Timestamp {
    Timestamp::from_second(instant.div_euclid(SECOND)).unwrap_or(if instant < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}
