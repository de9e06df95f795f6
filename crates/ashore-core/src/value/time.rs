//! Dates and times as ISO 8601 text.

use jiff::SignedDuration;
use jiff::civil::Date;

pub use crate::calendar::{DAY, DAYS, MICROS};

const EPOCH: Date = Date::constant(1970, 1, 1);

/// A date, with or without a time of day and an offset.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// Since 1970: in UTC if there is an offset, else on the wall clock.
    pub micros: i64,
    pub has_time: bool,
    pub has_offset: bool,
    /// Whether digits below the microsecond were not zero.
    pub finer: bool,
}

fn two_digits(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| i64::from(tens - b'0') * 10 + i64::from(ones - b'0'))
}

impl Moment {
    pub fn parse(text: &str) -> Option<Self> {
        let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text.as_bytes() else { return None };
        let year = two_digits(y1, y2)? * 100 + two_digits(y3, y4)?;
        let date = Date::new(year as i16, two_digits(m1, m2)? as i8, two_digits(d1, d2)? as i8).ok()?;
        let midnight = date.duration_since(EPOCH).as_secs() * 1_000_000;
        let moment = match rest {
            [] => Self { micros: midnight, has_time: false, has_offset: false, finer: false },
            [b' ' | b'T' | b't', rest @ ..] => {
                let (clock, finer, rest) = clock(rest)?;
                let offset = if rest.is_empty() { 0 } else { offset(rest.strip_prefix(b" ").unwrap_or(rest))? };
                Self { micros: midnight + clock - offset, has_time: true, has_offset: !rest.is_empty(), finer }
            }
            _ => return None,
        };
        MICROS.contains(&moment.micros).then_some(moment)
    }
}

/// Reads `HH:MM[:SS[.fraction]]`: its microseconds, whether it has finer digits, and what follows it.
pub fn clock(text: &[u8]) -> Option<(i64, bool, &[u8])> {
    let &[h1, h2, b':', m1, m2, ref rest @ ..] = text else { return None };
    let minutes =
        two_digits(h1, h2).filter(|&hour| hour < 24)? * 60 + two_digits(m1, m2).filter(|&minute| minute < 60)?;
    let &[b':', s1, s2, ref rest @ ..] = rest else { return Some((minutes * 60_000_000, false, rest)) };
    let micros = (minutes * 60 + two_digits(s1, s2).filter(|&second| second < 60)?) * 1_000_000;
    let [b'.', rest @ ..] = rest else { return Some((micros, false, rest)) };
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(rest.len()));
    let fraction = (0..6).fold(0, |value, at| value * 10 + digits.get(at).map_or(0, |digit| i64::from(digit - b'0')));
    (!digits.is_empty()).then(|| (micros + fraction, digits.iter().skip(6).any(|&digit| digit != b'0'), rest))
}

/// The seventh digit of a time's fraction of a second. `None` if a later one is not zero.
pub fn seventh_digit(text: &str) -> Option<i64> {
    let mut finer = text.split_once('.').map_or("", |(_, rest)| rest).bytes().take_while(u8::is_ascii_digit).skip(6);
    let digit = finer.next().map_or(0, |digit| i64::from(digit - b'0'));
    finer.all(|digit| digit == b'0').then_some(digit)
}

/// A time of day or a moment, in tenths of a microsecond.
pub fn ticks(text: &str) -> Option<i64> {
    let micros = Moment::parse(text).map(|it| it.micros).or_else(|| clock(text.as_bytes()).map(|it| it.0))?;
    Some(micros * 10 + seventh_digit(text)?)
}

fn offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, rest) = match *text {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] => return Some(0),
        [sign @ (b'+' | b'-'), h1, h2, ref rest @ ..] => (sign, two_digits(h1, h2).filter(|&hours| hours < 24)?, rest),
        _ => return None,
    };
    let (minutes, seconds) = match *rest {
        [] => (0, 0),
        [b':', m1, m2] | [m1, m2] => (two_digits(m1, m2)?, 0),
        [b':', m1, m2, b':', s1, s2] => (two_digits(m1, m2)?, two_digits(s1, s2)?),
        _ => return None,
    };
    let micros = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000;
    (minutes < 60 && seconds < 60).then_some(if sign == b'-' { -micros } else { micros })
}

fn write_padded(value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

/// Writes a date. A day outside the years 1 to 9999 is written as Postgres does, which `Moment` cannot parse. The ends
/// of the `i32` range stand for infinity.
pub fn write_date(days: i64, out: &mut String) {
    if [i32::MAX, -i32::MAX, i32::MIN].map(i64::from).contains(&days) {
        return out.push_str(if days > 0 { "infinity" } else { "-infinity" });
    }
    // The calendar repeats every 400 years.
    const CYCLE: i64 = 146_097;
    let date = EPOCH.saturating_add(SignedDuration::from_hours(days.rem_euclid(CYCLE) * 24));
    let year = i64::from(date.year()) + days.div_euclid(CYCLE) * 400;
    write_padded(if year > 0 { year } else { 1 - year }, 4, out);
    out.push('-');
    write_padded(date.month().into(), 2, out);
    out.push('-');
    write_padded(date.day().into(), 2, out);
    if year < 1 {
        out.push_str(" BC");
    }
}

/// Writes a time. The fraction has no digits, six or nine, so that equal times are equal text, and text order is time
/// order.
pub fn write_time(nanos: i128, out: &mut String) {
    let (seconds, fraction) = match i64::try_from(nanos) {
        Ok(nanos) => (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000)),
        Err(_) => (i64::MAX, 0),
    };
    write_padded(seconds.div_euclid(3600), 2, out);
    out.push(':');
    write_padded(seconds.div_euclid(60).rem_euclid(60), 2, out);
    out.push(':');
    write_padded(seconds.rem_euclid(60), 2, out);
    if fraction != 0 {
        out.push('.');
        if fraction % 1000 == 0 { write_padded(fraction / 1000, 6, out) } else { write_padded(fraction, 9, out) }
    }
}

pub fn write_timestamp(nanos: i128, utc: bool, out: &mut String) {
    if [i64::MAX, -i64::MAX, i64::MIN].iter().any(|&end| nanos == i128::from(end) * 1000) {
        return out.push_str(if nanos > 0 { "infinity" } else { "-infinity" });
    }
    let day = i128::from(DAY) * 1000;
    let days = nanos.div_euclid(day);
    write_date(days.try_into().unwrap_or(i64::MAX), out);
    out.push(' ');
    write_time(nanos - days * day, out);
    if utc {
        out.push_str("+00:00");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_range_is_the_years_1_to_9999() {
        assert_eq!(Moment::parse("0001-01-01").unwrap().micros, MICROS.start);
        assert_eq!(Moment::parse("9999-12-31 23:59:59.999999").unwrap().micros, MICROS.end - 1);
        for text in ["0000-12-31", "2023-02-29", "2024-01-01 24:00", "2024-01-01 00:00:60", "2024-01-01Z", "2024-1-1"] {
            assert!(Moment::parse(text).is_none(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::value::seeded())]

        #[test]
        fn an_instant_written_at_any_offset_reads_back(micros in 0..MICROS.end - 3 * DAY, minutes in -900..900i32) {
            let offset = jiff::tz::Offset::from_seconds(minutes * 60).unwrap();
            let text = jiff::Timestamp::from_microsecond(micros).unwrap().display_with_offset(offset).to_string();
            prop_assert_eq!(Moment::parse(&text).unwrap().micros, micros);
        }

        #[test]
        fn text_order_is_time_order(a in MICROS, step in 0..2_000_000i64) {
            let text = |micros: i64| {
                let mut text = String::new();
                write_timestamp(i128::from(micros) * 1000, true, &mut text);
                text
            };
            let whole = a - a.rem_euclid(1_000_000);
            prop_assert_eq!(Moment::parse(&text(a)).unwrap().micros, a);
            prop_assert_eq!(text(whole).cmp(&text(whole + step)), 0.cmp(&step));
        }
    }
}
