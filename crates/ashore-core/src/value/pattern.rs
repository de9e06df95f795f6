//! Patterns for dates and times, in the three notations that users bring: `%d/%m/%Y`, `dd/MM/yyyy` and `DD/MM/YYYY`.

use crate::calendar::{civil, wall};
use crate::names::shown;
use crate::value::time::{DAY, write_time, write_timestamp};
use crate::{Error, Result};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

/// Letter fields, each with its `strftime` field. Of two fields that start alike, the longer comes first.
const LETTERS: &[(&str, &str)] = &[
    ("yyyy YYYY", "%Y"),
    ("yy YY", "%y"),
    ("MMMM Month", "%B"),
    ("MMM Mon", "%b"),
    ("MM", "%m"),
    ("MI mm", "%M"),
    ("SSSSSS US", "%6f"),
    ("SSS MS", "%3f"),
    ("M", "%-m"),
    ("DDD", "%j"),
    ("dd DD", "%d"),
    ("EEEE Day", "%A"),
    ("EEE Dy", "%a"),
    ("d", "%-d"),
    ("HH12 hh", "%I"),
    ("HH24 HH", "%H"),
    ("H", "%-H"),
    ("h", "%-I"),
    ("ss SS", "%S"),
    ("AM PM a", "%p"),
    ("XXX", "%:z"),
    ("Z", "%z"),
    ("T", "T"),
];

/// 1987-11-23, whose parts all differ.
const SAMPLE: i64 = 6535 * DAY;

const MINUTE: &str = "mm is the minute, and MM the month";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    fields: String,
    has_short_year: bool,
    /// The first of the hundred years that a year of two digits can mean. Without it, they start in 1969.
    first_year: Option<i16>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::usage(format!("{} is not a pattern for a date or a time: {why}", shown(text)))
                .with_hint("write it like %d/%m/%Y %H:%M:%S, or like dd/MM/yyyy HH:mm:ss")
        };
        let fields = if text.contains('%') { text.to_owned() } else { translated(text).map_err(refuse)? };
        let pattern = Self { fields, has_short_year: false, first_year: None };
        if pattern.fields.contains("%Q") || pattern.fields.contains("%:Q") {
            return Err(refuse("it can have an offset, and not a zone's name"));
        }
        match pattern.write(SAMPLE) {
            Ok(sample) if !text.is_empty() => {
                Ok(Self { has_short_year: sample.contains("87") && !sample.contains("1987"), ..pattern })
            }
            _ => Err(refuse("it is empty, or has an unknown field")),
        }
    }

    #[must_use]
    pub fn with_first_year(self, year: Option<u16>) -> Self {
        let first_year = year.and_then(|year| year.try_into().ok()).filter(|_| self.has_short_year());
        Self { first_year, ..self }
    }

    /// Whether it has a year without its century.
    pub fn has_short_year(&self) -> bool {
        self.has_short_year
    }

    /// Whether a result of `read` is a future date that rests on a guessed century, as a birthday in `47` would be.
    pub fn has_doubtful_century(&self, iso: &str) -> bool {
        // It may already be tomorrow where the file was written.
        let tomorrow = || (jiff::Timestamp::now().as_second() + 86_400) / 86_400;
        let day = || iso.get(..10)?.parse::<jiff::civil::Date>().ok().map(|date| wall(date.into()) / DAY);
        self.has_short_year && self.first_year.is_none() && day().is_some_and(|day| day > tomorrow())
    }

    pub fn has_offset(&self) -> bool {
        self.fields.split('%').skip(1).any(|field| field.trim_start_matches(':').starts_with(['z', 's']))
    }

    /// Whether it has a time of day.
    pub fn has_clock(&self) -> bool {
        self.write(0).ok() != self.write(13 * 3_600_000_000).ok()
    }

    /// Whether the day comes before the month. `None` unless both are numbers and the year is not first.
    pub fn is_day_first(&self) -> Option<bool> {
        let text = self.write(SAMPLE).ok()?;
        let day = text.find("23")?;
        let month = text.find("11")?;
        text.find("87").is_none_or(|year| year > day.min(month)).then_some(day < month)
    }

    /// Formats a time in UTC with this pattern.
    pub fn write(&self, micros: i64) -> Result<String, jiff::Error> {
        let mut time = BrokenDownTime::from(civil(micros));
        time.set_offset(Some(Offset::UTC));
        time.to_string(&self.fields)
    }

    /// Parses text in this pattern, and returns it as ISO 8601. `None` if it does not match.
    pub fn read(&self, text: &str) -> Option<String> {
        let mut time = BrokenDownTime::parse(&self.fields, text.trim_ascii()).ok()?;
        let mut iso = String::new();
        // jiff reads `25` as the year 25, and lets adjacent fields have too few digits. Both are refused here.
        let has_year = time.year().is_none_or(|year| year >= 1000 || text.contains(&format!("{year:04}")));
        let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        let touches = ["%m%", "%d%", "%H%", "%M%", "%Y%", "%y%"].iter().any(|field| self.fields.contains(field));
        if !has_year || (touches && time.to_string(&self.fields).is_ok_and(|whole| digits(text) < digits(&whole))) {
            return None;
        }
        if let Some((first, year)) = self.first_year.zip(time.year()) {
            time.set_year(Some(first.checked_add((year - first).rem_euclid(100))?)).ok()?;
        }
        if let Some(instant) = time.timestamp() {
            write_timestamp(instant.as_nanosecond(), true, &mut iso);
        } else if time.year().is_none() && time.month().is_none() && time.hour().is_some() {
            write_time(time.to_time().ok()?.duration_since(jiff::civil::Time::midnight()).as_nanos(), &mut iso);
        } else {
            if time.day().is_none() && time.month().is_some() {
                time.set_day(Some(1)).ok()?;
            }
            let local = time.to_datetime().ok()?;
            let offset = time.offset().map_or(0, |offset| i64::from(offset.seconds()));
            let nanos = i128::from(wall(local.with().subsec_nanosecond(0).build().ok()?) - offset * 1_000_000) * 1000;
            write_timestamp(nanos + i128::from(local.subsec_nanosecond()), time.offset().is_some(), &mut iso);
        }
        Some(iso)
    }
}

/// The error for a date that `Pattern::has_doubtful_century`. It is not a bad row, since other rows may be wrong too.
pub fn doubtful_century(iso: &str) -> Error {
    Error::input(format!("a year of two digits gives {}, which is in the future", iso.get(..10).unwrap_or(iso)))
        .with_hint("set `first_year` (--first-year) to the earliest year that it can mean, such as 1930 or 2000")
}

/// Translates a pattern in letters, such as `dd/MM/yyyy`, to a `strftime` pattern.
fn translated(text: &str) -> Result<String, &'static str> {
    let mut rest = text;
    let mut out = String::new();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let field =
            LETTERS.iter().find_map(|(all, own)| Some((*own, all.split(' ').find_map(|it| rest.strip_prefix(it))?)));
        let piece;
        (piece, rest) = match field {
            Some(("%S", _)) if out.contains("%S") => return Err("a fraction of a second is SSS or SSSSSS"),
            Some(("%m" | "%M", _)) if field.is_some_and(|(own, _)| out.contains(own)) => return Err(MINUTE),
            Some(field) => field,
            None if matches!(first, '\'' | '"') => after.split_once(first).ok_or("a quote is not closed")?,
            None if first.is_ascii_alphabetic() => return Err("a letter stands for no field; put quotes around it"),
            None => (&rest[..first.len_utf8()], after),
        };
        out.push_str(piece);
    }
    // `yyyy-mm-dd` would give minutes, and is never meant so.
    match out.contains("%M") && !["H", "I", "%S"].iter().any(|field| out.contains(field)) {
        true => Err(MINUTE),
        false => Ok(out),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_notations_read_alike() {
        for pattern in ["%d/%m/%Y %H:%M", "dd/MM/yyyy HH:mm", "DD/MM/YYYY HH24:MI", "d/M/yyyy H:mm"] {
            assert_eq!(
                Pattern::new(pattern).unwrap().read("03/04/2025 17:05").unwrap(),
                "2025-04-03 17:05:00",
                "{pattern}"
            );
        }
        let read = |pattern, text| Pattern::new(pattern).unwrap().read(text);
        assert_eq!(read("yyyyMMdd'T'HHmmssXXX", "20250403T010000+02:00").unwrap(), "2025-04-02 23:00:00+00:00");
        assert_eq!(read("%Y-%m-%d %T%.f", "1969-12-31 23:59:59.000000001").unwrap(), "1969-12-31 23:59:59.000000001");
        assert_eq!([read("dd/MM/yyyy", "01/02/25"), read("yyyyMMdd", "2025111")], [None, None]);
        assert_eq!(read("dd/MM/yy", "01/02/25").unwrap(), "2025-02-01 00:00:00");
        assert_eq!(read("h:mm a", "1:05 PM").unwrap(), "13:05:00");
        assert_eq!(read("MMM yyyy", "Feb 2025").unwrap(), "2025-02-01 00:00:00");
        assert_eq!([read("%d/%m/%Y", "30/02/2025"), read("%d/%m/%Y", "01/02/2025 10:00")], [None, None]);
    }

    #[test]
    fn a_first_year_gives_the_century() {
        let read = |year, text| Pattern::new("M/d/yy").unwrap().with_first_year(Some(year)).read(text);
        assert_eq!(read(1930, "6/17/47").unwrap(), "1947-06-17 00:00:00");
        assert_eq!(read(1930, "6/17/29").unwrap(), "2029-06-17 00:00:00");
        assert_eq!([read(1900, "2/29/00").is_some(), read(1901, "2/29/00").is_some()], [false, true]);
    }

    #[test]
    fn a_pattern_tells_its_order_and_whether_it_has_a_clock() {
        let patterns = ["dd.MM.yy", "%m/%d/%Y %I:%M %p", "yyyyMMdd", "%s"].map(|it| Pattern::new(it).unwrap());
        let told = patterns.map(|pattern| (pattern.is_day_first(), pattern.has_clock()));
        assert_eq!(told, [(Some(true), false), (Some(false), true), (None, false), (None, true)]);
    }

    #[test]
    fn a_pattern_that_would_mislead_is_refused() {
        for pattern in [
            "yyyy-mm-dd",
            "yyyy-QQ",
            "YYYY-MM-DD HH:MM:SS",
            "yyyy-mm-dd HH:mm:ss",
            "%F %Q",
            "",
            "%Y-%",
            "HH:mm:ss.SS",
            "yyyy 'at",
        ] {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
