//! The names that a file gets when it is compressed or rotated.

use crate::compression::SUFFIXES;

/// What follows the path in the mark of a log that was deleted, and whose path another has taken.
pub const DROPPED: &str = " (earlier, ";

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A path without the suffix of its compression.
pub fn plain_path(path: &str) -> &str {
    let suffix = path.rsplit_once('.').filter(|(_, suffix)| SUFFIXES.contains(&&*suffix.to_lowercase()));
    suffix.map_or(path, |(stem, _)| stem)
}

pub fn plain_name(path: &str) -> &str {
    file_name(plain_path(path))
}

/// A name that could be that of a rotated log, such as `app.log.1`, `app-2.csv` or `app.log-2025-01-31.gz`.
pub struct Rotated<'a> {
    /// The path without the number, where the log is written.
    pub live: String,
    /// The counter or the date.
    pub number: &'a str,
    /// Whether the number follows an extension, and is not padded as that of a split file's piece is.
    pub is_suffix: bool,
}

impl<'a> Rotated<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        const SEPARATORS: [char; 3] = ['.', '-', '_'];
        let (path, name) = (plain_path(path), plain_name(path));
        let (numbered, rest) = name.split_at(name.rfind(|c: char| c.is_ascii_digit())? + 1);
        let word = numbered.trim_end_matches(|c: char| c.is_ascii_digit() || SEPARATORS.contains(&c));
        let (stem, number) = numbered.split_at(word.len() + numbered[word.len()..].find(SEPARATORS)?);
        let folder = &path[..path.len() - name.len()];
        (!word.is_empty() && (rest.is_empty() || rest.starts_with('.'))).then(|| Self {
            live: format!("{folder}{stem}{rest}"),
            number: &number[1..],
            is_suffix: rest.is_empty() && stem.contains('.') && !number[1..].starts_with('0'),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_live_name_lacks_the_number() {
        for (path, live) in [
            ("in/app.log.1", Some("in/app.log")),
            ("in/app2.log.10.GZ", Some("in/app2.log")),
            ("a-1/é-2.csv.bz2", Some("a-1/é.csv")),
            ("app.log-2025-01-31", Some("app.log")),
            ("s3_20250131.jsonl", Some("s3.jsonl")),
            ("a-1/app.log", None),
            ("day10.csv", None),
            ("2025-01-31.csv", None),
            ("a_1b.csv", None),
        ] {
            assert_eq!(Rotated::of(path).map(|it| it.live).as_deref(), live, "{path}");
        }
    }
}
