//! Tells a value with line breaks from rows that two stray quotes have joined, as in `"Heroes` and `Vinyl 12"`.

use ashore_core::Error;

use super::syntax::Syntax;
use crate::notation::{is_missing, kind_of};

/// Whether each line of a multi-line record would be a similar row if the quotes were plain text. `width` and `values`
/// describe the record as it was parsed.
pub fn may_be_lines<'v>(record: &[u8], syntax: &Syntax, width: usize, values: impl Iterator<Item = &'v [u8]>) -> bool {
    let (Ok(text), Ok(delimiter)) = (std::str::from_utf8(record), std::str::from_utf8(syntax.whole_delimiter())) else {
        return false;
    };
    let lines = text.split(char::from(syntax.newline)).filter(|line| !line.trim().is_empty());
    let fits = |line: &str| line.split(delimiter).count() == width;
    if width < 2 || !lines.clone().all(fits) || lines.clone().count() < 2 {
        return false;
    }
    let agrees = |at: usize, kind| {
        let mut fields = lines.clone().filter_map(|line| line.split(delimiter).nth(at)).map(str::trim);
        fields.all(|field| field.is_empty() || is_missing(field) || kind_of(field) == Some(kind))
    };
    let kinds = values.map(|value| kind_of(std::str::from_utf8(value).ok()?));
    let agreements = Vec::from_iter(kinds.enumerate().filter_map(|(at, kind)| Some(agrees(at, kind?))));
    match delimiter {
        // Addresses and sentences have a space after these, and only a writer that quotes properly doubles a quote.
        "," | ";" if text.contains(&format!("{delimiter} ")) || text.contains("\"\"") => false,
        "," | ";" if agreements.is_empty() => lines.count() > 2,
        "," | ";" => !agreements.contains(&false),
        _ => agreements.first() != Some(&false),
    }
}

/// The error for lines that a stray quote may have joined. It is not a bad row, since the lines may be good rows.
pub fn stray(label: &str, first: u64, last: u64) -> Error {
    Error::input(format!(
        "{label}, line {first}: a quote joins the lines up to {last} into one row, and each could be a row of its own"
    ))
    .with_hint("set `quote` (--quote) to none if each is a row, or to '\"' if they are one")
}
