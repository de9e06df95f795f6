//! Orders files by name, where the names differ only in a counter or a year-first date.

use std::collections::HashMap;

use ashore_files::plain_path;

/// The series that a file belongs to, and the file's place in that series.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rank {
    pub series: usize,
    pub place: Vec<u128>,
    /// The index in `place` of the counter that numbers the pieces of an export.
    pub piece: Option<usize>,
}

impl Rank {
    /// Whether the whole series is the pieces of one export, which may come again under the same names.
    pub fn is_piece(&self) -> bool {
        self.piece == Some(0)
    }

    /// The place of the export that the file belongs to, such as the date of `2025-01-31/part-1`.
    pub fn export(&self) -> &[u128] {
        &self.place[..self.piece.unwrap_or(self.place.len())]
    }
}

/// A path, split into its numbers and the texts around them. Folders without a digit are ignored.
struct Name {
    texts: Vec<String>,
    numbers: Vec<String>,
}

impl Name {
    fn new(path: &str) -> Self {
        let path = plain_path(path);
        let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
        let folders = folders.split('/').filter(|folder| folder.contains(|c: char| c.is_ascii_digit()));
        let path = Vec::from_iter(folders.chain([file])).join("/").to_lowercase();
        let mut name = Self { texts: vec![String::new()], numbers: Vec::new() };
        for run in path.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let text = String::from_utf8_lossy(run).into_owned();
            if run[0].is_ascii_digit() {
                name.numbers.push(text);
                name.texts.push(String::new());
            } else if let Some(last) = name.texts.last_mut() {
                *last = text;
            }
        }
        name
    }

    /// The words before this number.
    fn words(&self, at: usize) -> impl DoubleEndedIterator<Item = &str> {
        self.texts[at].split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
    }

    /// The first number from this one on that directly follows a word such as `part`.
    fn piece_from(&self, start: usize) -> Option<usize> {
        let is_piece = |at: &usize| self.words(*at).next_back().is_some_and(is_piece_word) && !self.starts_date(*at);
        (start..self.numbers.len()).find(is_piece)
    }

    /// Whether this number is a year, or starts with a year and a month.
    fn starts_date(&self, at: usize) -> bool {
        let number = &self.numbers[at];
        let has_month = number.get(4..6).is_some_and(|month| ("01"..="12").contains(&month));
        is_year(number) && (number.len() == 4 || has_month)
    }

    /// Whether one character separates the number at `first` from the next, and the number at `short` could be a day or
    /// a month.
    fn joins(&self, first: usize, short: usize) -> bool {
        self.numbers.get(short).is_some_and(|number| number.len() <= 2) && self.texts[first + 1].len() == 1
    }

    fn ends_date(&self, at: usize) -> bool {
        let has_month = at > 0 && self.joins(at - 1, at - 1);
        let has_day = at > 1 && self.joins(at - 2, at - 2);
        self.numbers[at].len() == 4 && has_month && (has_day || !self.joins(at, at + 1))
    }

    /// Whether this number could be a date that ends with its year, as `31012025` and `013125` could.
    fn is_compact_day_first(&self, at: usize) -> bool {
        let number = &self.numbers[at];
        let is_date = |day: &str, month: &str| ("01"..="31").contains(&day) && ("01"..="12").contains(&month);
        (number.len() == 6 || (number.len() == 8 && is_year(&number[4..])))
            && (is_date(&number[..2], &number[2..4]) || is_date(&number[2..4], &number[..2]))
            && !self.starts_date(at)
    }
}

fn is_piece_word(word: &str) -> bool {
    word == "part" || word == "chunk"
}

fn is_year(number: &str) -> bool {
    number.len() >= 4 && (number.starts_with("19") || number.starts_with("20"))
}

/// For names that differ only in their numbers, the index of the first number that orders them. The numbers before it
/// tell series apart. `None` if the names have no reliable order.
fn first_ranking(names: &[&Name]) -> Option<usize> {
    let first = names[0];
    let count = names[0].numbers.len();
    let varying = Vec::from_iter((0..count).filter(|at| names.iter().any(|it| it.numbers[*at] != first.numbers[*at])));
    let &earliest = varying.first()?;
    let &last = varying.last()?;
    let is_date = |at: &usize| names.iter().all(|name| name.starts_date(*at));
    if varying.iter().any(|at| names.iter().all(|name| name.is_compact_day_first(*at))) {
        return None;
    }
    let year = (earliest.saturating_sub(4)..=earliest).rev().find(is_date).or((earliest..count).find(is_date));
    match year.filter(|_| earliest < last) {
        Some(year) if year > earliest && first.ends_date(year) => None,
        Some(year) => Some(year.min(last)),
        None => Some(last),
    }
}

/// The rank of each path that has one.
pub fn ranks<'p>(paths: impl IntoIterator<Item = &'p str>) -> HashMap<String, Rank> {
    let names: HashMap<_, _> = paths.into_iter().map(|path| (path, Name::new(path))).collect();
    let mut alike = HashMap::<_, Vec<_>>::new();
    for (path, name) in &names {
        alike.entry(&name.texts).or_default().push((*path, name));
    }
    let mut series = HashMap::new();
    let mut ranks = HashMap::new();
    for (texts, members) in alike {
        let Some(start) = first_ranking(&Vec::from_iter(members.iter().map(|(_, name)| *name))) else { continue };
        let first = members[0].1;
        let varies_last = |at: &usize| members.iter().all(|(_, it)| it.numbers[at + 1..] == first.numbers[at + 1..]);
        let dated = || first.piece_from(start).filter(varies_last).map(|at| at - start);
        let piece = if first.words(start).any(is_piece_word) { Some(0) } else { dated() };
        for (path, name) in members {
            let count = series.len();
            let (before, own) = name.numbers.split_at(start);
            let place = own.iter().map(|number| number.parse().unwrap_or(u128::MAX)).collect();
            let series = *series.entry((texts, before)).or_insert(count);
            ranks.insert(path.to_owned(), Rank { series, place, piece });
        }
    }
    ranks
}

/// The year, the month and the numbers that follow them in a path, however they are separated. It leaves out the
/// counter of a piece.
pub fn date_in(path: &str) -> Option<Vec<u128>> {
    let name = Name::new(path);
    let has_month = |at: usize| name.numbers[at].len() > 4 || (name.joins(at, at + 1) && !name.ends_date(at));
    let year = (0..name.numbers.len()).find(|at| name.starts_date(*at) && has_month(*at))?;
    let (first, rest) = name.numbers[year].split_at(4);
    let later = name.numbers[year + 1..name.piece_from(year + 1).unwrap_or(name.numbers.len())].iter();
    let pairs = (0..rest.len()).step_by(2).map(|at| &rest[at..rest.len().min(at + 2)]);
    Some([first].into_iter().chain(pairs).chain(later.map(String::as_str)).map(|it| it.parse().unwrap_or(0)).collect())
}

/// The last number in a path, unless that counts pieces.
pub fn counter_in(path: &str) -> Option<u128> {
    let name = Name::new(path);
    name.numbers.last().filter(|_| name.piece_from(0).is_none())?.parse().ok()
}

/// Whether `path` could rank after `other`, whichever other names there are.
pub fn may_rank_after(path: &str, other: &str) -> bool {
    let [own, theirs] = [path, other].map(Name::new);
    let place = |name: &Name| Vec::from_iter(name.numbers.iter().map(|number| number.parse().unwrap_or(u128::MAX)));
    own.texts == theirs.texts && place(&own) > place(&theirs)
}

/// Sorts the members of each series by rank. One that is late moves up to just before those that rank after it, so no
/// item ever falls behind one of another series. Other items keep their order.
pub fn arrange<T>(items: Vec<T>, ranks: &HashMap<String, Rank>, path: impl Fn(&T) -> &str) -> Vec<T> {
    let mut members = HashMap::<_, Vec<_>>::new();
    for (at, rank) in items.iter().enumerate().filter_map(|(at, item)| Some((at, ranks.get(path(item))?))) {
        members.entry(rank.series).or_default().push((&rank.place, at));
    }
    let mut positions = Vec::from_iter((0..items.len()).map(|at| (at, 0)));
    for mut own in members.into_values() {
        own.sort();
        let mut first = usize::MAX;
        for (nth, (_, at)) in own.into_iter().enumerate().rev() {
            first = first.min(at);
            positions[at] = (first, nth);
        }
    }
    let mut placed = Vec::from_iter(positions.into_iter().zip(items));
    placed.sort_by_key(|(position, _)| *position);
    placed.into_iter().map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_ranked(paths: &[&str]) -> bool {
        let ranks = ranks(paths.iter().copied());
        let rises = |pair: &[&str]| {
            ranks.get(pair[0]).zip(ranks.get(pair[1])).is_some_and(|(a, b)| a.series == b.series && a.place < b.place)
        };
        paths.windows(2).all(rises)
    }

    #[test]
    fn counters_and_year_first_dates_rank() {
        for paths in [
            &["in/day9.csv", "in/day10.csv.gz", "done/DAY011.csv"][..],
            &["2024-12-31.csv", "2025-01-01.csv", "2025-2-1.csv"],
            &["s3_20241231_2359.csv", "s3_20250101_0000.csv"],
            &["2025/01/31/o.csv", "2025/02/01/o.csv"],
            &["day9_v2.csv", "day10_v2.csv"],
        ] {
            assert!(is_ranked(paths), "{paths:?}");
        }
    }

    #[test]
    fn other_names_do_not() {
        for paths in [
            &["a.csv", "b.csv"][..],
            &["01-02-2025.csv", "31-01-2025.csv"],
            &["01022025.csv", "31012025.csv"],
            &["o_010225.csv", "o_310125.csv"],
            &["eu_1.csv", "us_2.csv"],
            &["shop1_2025-01.csv", "shop2_2025-02.csv"],
        ] {
            assert!(!is_ranked(paths), "{paths:?}");
        }
    }

    #[test]
    fn a_date_is_the_same_however_it_is_written() {
        for path in ["eu_2025-01-02.csv", "s3_20250102.csv", "2025/1/2/us.csv", "day=2025-01-02/part-7.csv"] {
            assert_eq!(date_in(path), Some(vec![2025, 1, 2]), "{path}");
        }
        for path in ["day2025.csv", "02-01-2025.csv", "02-01-2025_10.csv", "a.csv"] {
            assert_eq!(date_in(path), None, "{path}");
        }
    }

    #[test]
    fn only_the_last_counter_after_a_date_numbers_pieces() {
        for (paths, piece) in [
            (["2025-01-01/part-0.csv", "2025-01-02/part-1.csv"], Some(3)),
            (["2025-01/part_prices_2025-01-01.csv", "2025-02/part_prices_2025-02-02.csv"], None),
            (["2025-01-01/part-1_0900.csv", "2025-01-02/part-1_1800.csv"], None),
        ] {
            assert_eq!(ranks(paths)[paths[0]].piece, piece, "{paths:?}");
        }
    }

    #[test]
    fn a_late_member_of_a_series_moves_up() {
        let paths = vec!["day10.csv", "a.csv", "day9.csv", "z.csv"];
        let ranks = ranks(paths.iter().copied());
        assert_eq!(arrange(paths, &ranks, |path| path), ["day9.csv", "day10.csv", "a.csv", "z.csv"]);
    }
}
