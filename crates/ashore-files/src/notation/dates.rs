//! Dates in other spellings than ISO 8601.

use std::fmt::Write;

use ashore_core::value::pattern::Pattern;
use ashore_core::value::time::Moment;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A quick check that the text is either ISO 8601 or not a date at all. It is false for some ISO 8601 dates.
pub fn is_iso(text: &str) -> bool {
    match text.as_bytes() {
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, b'0'..=b'9'] => true,
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, b'0'..=b'9', _, _, _, b':', .., last] => {
            last.is_ascii_digit() || *last == b'Z'
        }
        _ => false,
    }
}

/// The date in ISO 8601, with its time of day if it has one. `None` if the text is not a date. `out` is a buffer.
pub fn plain<'a>(text: &'a str, is_day_first: bool, pattern: Option<&Pattern>, out: &'a mut String) -> Option<&'a str> {
    out.clear();
    if let Some(read) = pattern.and_then(|pattern| pattern.read(text)).filter(|read| Moment::parse(read).is_some()) {
        out.push_str(&read);
        if !text.contains(':') && pattern.is_some_and(|pattern| !pattern.has_clock()) {
            out.truncate(10);
        }
        return Some(out);
    } else if Moment::parse(text).is_some() {
        return Some(text);
    }
    let (year, rest) = calendar(text, is_day_first, out)?;
    (year.len() == 4 && clock(rest, out).is_some() && Moment::parse(out).is_some()).then_some(out)
}

/// Whether the text is a date with a two-digit year. Neither the century nor the order of its parts is known then.
pub fn has_short_year(text: &str) -> bool {
    let is_one = |is_day_first| {
        let mut out = "20".to_owned();
        let (year, rest) = calendar(text, is_day_first, &mut out)?;
        (year.len() == 2 && clock(rest, &mut out).is_some()).then(|| Moment::parse(&out))?
    };
    // Versions and codes have dots and hyphens too.
    text.contains(|c: char| c == '/' || c.is_ascii_alphabetic()) && (is_one(true).is_some() || is_one(false).is_some())
}

/// Whether the text starts like `31.01.2025`, a style that no locale writes with the month first.
pub fn is_dotted(text: &str) -> bool {
    let (day, rest) = token(text.trim_start());
    day.len() <= 2 && rest.starts_with('.')
}

/// Splits the text after its leading digits, or after its leading letters.
fn token(text: &str) -> (&str, &str) {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic());
    let belongs = |c: char| if is_word { c.is_ascii_alphabetic() } else { c.is_ascii_digit() };
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn month(word: &str) -> Option<usize> {
    let is_it = |name: &&str| [name, &name[..3]].iter().any(|it| word.eq_ignore_ascii_case(it));
    MONTHS.iter().position(is_it).or(word.eq_ignore_ascii_case("sept").then_some(8)).map(|at| at + 1)
}

/// Appends the date at the start of `text` to `out`. Returns the year as it is written, and the rest of the text.
fn calendar<'t>(text: &'t str, is_day_first: bool, out: &mut String) -> Option<(&'t str, &'t str)> {
    let gap = |text: &'t str| text.split_at(text.bytes().take(2).take_while(|byte| b"/-., ".contains(byte)).count());
    let (first, rest) = token(text);
    let (one, rest) = gap(rest);
    let (second, rest) = token(rest);
    let (other, rest) = gap(rest);
    let (third, rest) = token(rest);
    let small = |text: &str| text.parse::<usize>().ok().filter(|_| text.len() <= 2);
    let is_numeric = one == other && matches!(one, "/" | "-" | "." | ". ");
    let (year, month, day) = match (month(first), month(second)) {
        _ if one.is_empty() || other.is_empty() => return None,
        (Some(month), _) => (third, month, second),
        (_, Some(month)) if first.len() == 4 => (first, month, third),
        (_, Some(month)) => (third, month, first),
        // `2024.1.5` is more likely a version.
        _ if !is_numeric || (first.len() == 4 && one == "." && second.len() + third.len() < 4) => return None,
        _ if first.len() == 4 => (first, small(second)?, third),
        _ if is_day_first => (third, small(second)?, first),
        _ => (third, small(first)?, second),
    };
    write!(out, "{year}-{month:02}-{:02}", small(day)?).ok().map(|()| (year, rest))
}

/// Appends a time such as `, 9:05 PM`, with whatever follows its minutes.
fn clock(text: &str, out: &mut String) -> Option<()> {
    if text.is_empty() {
        return Some(());
    }
    let text = [", ", " ", "T"].iter().find_map(|gap| text.strip_prefix(gap))?.trim_start();
    let (hour, rest) =
        text.split_once(':').filter(|(hour, _)| hour.len() <= 2 && hour.bytes().all(|it| it.is_ascii_digit()))?;
    let (minutes, zone) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(rest.len()));
    let hour = hour.parse::<u8>().ok()?;
    let (half, after) = token(zone.trim_start());
    let (hour, zone) = match ["am", "pm"].iter().position(|it| half.eq_ignore_ascii_case(it)) {
        Some(half) => ((1..=12).contains(&hour).then_some(hour % 12 + 12 * half as u8)?, after),
        None => (hour, zone),
    };
    write!(out, " {hour:02}:{minutes}{zone}").ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_order_reads_only_real_dates() {
        for (text, day_first, month_first) in [
            ("03/04/2025", Some("2025-04-03"), Some("2025-03-04")),
            ("31.01.2025 9:05", Some("2025-01-31 09:05"), None),
            ("1/31/2025 12:00:01 AM", None, Some("2025-01-31 00:00:01")),
            ("1/31/2025, 12:30\u{202f}pm +01:00", None, Some("2025-01-31 12:30 +01:00")),
            ("29/02/2025", None, None),
            ("1/31/2025 13:00 PM", None, None),
            ("1/2-2025", None, None),
            ("2024.1.5", None, None),
            ("31/01/25", None, None),
            ("31/01/2025 10:00 EST", None, None),
        ] {
            assert_eq!(plain(text, true, None, &mut String::new()), day_first, "{text}");
            assert_eq!(plain(text, false, None, &mut String::new()), month_first, "{text}");
        }
        for text in
            ["2025/03/04", "2025-3-4", "4 Mar 2025", "04-MAR-2025", "March 4, 2025", "2025.03.04", "2025-Mar-04"]
        {
            for order in [true, false] {
                assert_eq!(plain(text, order, None, &mut String::new()), Some("2025-03-04"), "{text}");
            }
        }
    }

    #[test]
    fn a_short_year_needs_a_pattern() {
        assert_eq!(
            ["1/31/25", "31-Jan-25", "1.2.10", "10-11-12", "40/40/25"].map(has_short_year),
            [true, true, false, false, false]
        );
        let pattern = Pattern::new("M/d/yy").unwrap();
        assert_eq!(plain("1/31/25", false, Some(&pattern), &mut String::new()), Some("2025-01-31"));
    }
}
