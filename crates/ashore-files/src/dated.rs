//! Date folders: the parts of a path that are written `{year}`, `{month}`, `{day}` and `{hour}`.

use ashore_core::calendar::wall;
use jiff::civil::DateTime;

const PARTS: [&str; 4] = ["{year}", "{month}", "{day}", "{hour}"];

pub fn has_parts(name: &str) -> bool {
    PARTS.iter().any(|part| name.contains(part))
}

/// The year, month, day and hour, as far as the folder names so far have given them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Date([Option<i16>; 4]);

impl Date {
    /// This date plus the parts that `name` gives. `None` if `name` does not match `pattern`. A year has four digits,
    /// and the other parts one or two.
    pub fn with(mut self, pattern: &str, name: &str) -> Option<Self> {
        let first = PARTS.iter().enumerate().filter_map(|(at, part)| Some((pattern.find(part)?, at))).min();
        let matches =
            |pattern: &str, name: &str| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name));
        let Some((start, at)) = first else { return matches(pattern, name).then_some(self) };
        let before = &pattern[..start];
        let after = &pattern[start + PARTS[at].len()..];
        let places = name.char_indices().map(|(place, _)| place).filter(|&place| matches(before, &name[..place]));
        let lengths: &[usize] = if at == 0 { &[4] } else { &[2, 1] };
        places.flat_map(|place| lengths.iter().map(move |length| place..place + length)).find_map(|range| {
            let digits = name.get(range.clone()).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
            self.0[at] = digits.parse().ok();
            self.with(after, &name[range.end..]).filter(|date| date.start().is_some())
        })
    }

    /// The wall-clock time at which the date's period starts. `None` if the date has no year or is invalid.
    pub fn start(self) -> Option<i64> {
        let [year, month, day, hour] = self.0;
        let [month, day, hour] = [month.unwrap_or(1), day.unwrap_or(1), hour.unwrap_or(0)].map(|part| part as i8);
        DateTime::new(year?, month, day, hour, 0, 0, 0).ok().map(wall)
    }

    /// Whether the date's whole period is before `time`.
    pub fn is_before(self, time: i64) -> bool {
        let time = ashore_core::calendar::civil(time);
        let other = [time.year(), time.month().into(), time.day().into(), time.hour().into()];
        let known = self.0.iter().take_while(|part| part.is_some()).count();
        self.0[..known] < other.map(Some)[..known]
    }

    /// The date of a file that was found under the pattern `path`. `file` is the file's name in the ledger, which may
    /// start with more folders.
    pub fn of(path: &str, file: &str) -> Option<Self> {
        let (patterns, names): (Vec<_>, Vec<_>) = (path.split('/').collect(), file.split('/').collect());
        let patterns = &patterns
            [patterns.iter().position(|part| has_parts(part))?..=patterns.iter().rposition(|part| has_parts(part))?];
        names.windows(patterns.len()).rev().find_map(|names| {
            patterns.iter().zip(names).try_fold(Self::default(), |date, (pattern, name)| date.with(pattern, name))
        })
    }
}

#[cfg(test)]
mod tests {
    use ashore_core::window::Axis;

    use super::*;

    #[test]
    fn a_path_gives_its_date() {
        for (path, file, expected) in [
            ("e/{year}/{month}/{day}/*.csv", "/x/1999/e/2025/3/07/a.csv", Some("2025-03-07")),
            ("e/dt={year}-{month}-{day}", "e/dt=2025-12-31/part/a.csv", Some("2025-12-31")),
            ("e/{year}/*_{year}{month}.csv", "e/2025/sales_202502.csv", Some("2025-02-01")),
            ("e/{year}/{month}", "e/2025/13/a.csv", None),
        ] {
            let start = Date::of(path, file).and_then(Date::start);
            assert_eq!(start.map(|start| Axis::Time.text(start)).as_deref(), expected, "{file}");
        }
    }
}
