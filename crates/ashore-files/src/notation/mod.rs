//! The ways that people write numbers, dates, booleans and missing values, and how a file's own is found.
//!
//! A [`Guess`] finds a type that fits all of a column's values in some notation. A [`ValueNormalizer`] is given the
//! column's target type, detects its notation, and rewrites the values as the rest of ashore reads them.

mod dates;
mod decimals;
mod detector;
mod guess;
mod normalizer;
mod numbers;
mod words;

use ashore_core::state::Notation;
use ashore_core::types::ColumnType;
pub use decimals::Decimals;
pub use detector::KnownFormats;
pub use guess::{Guess, Kind, resolve_types};
pub use normalizer::ValueNormalizer;
pub use words::{is_missing, truth};

use crate::settings::Settings;

/// What a format says about its values besides their text.
#[derive(Debug, Clone, Copy, Default)]
pub struct ValueStyle {
    /// `None` in a format that tells numbers from strings.
    pub delimiter: Option<u8>,
    /// Whether `""` means a missing number. It does if every field is quoted, or if the file has one column, where an
    /// empty line would not be a row.
    pub quotes_nulls: bool,
}

/// The two notations that values of this type can have. `None` for types other than numbers, dates and timestamps.
fn notation_pair(ty: ColumnType) -> Option<[Notation; 2]> {
    match ty {
        _ if ty.is_number() => Some([Notation::DecimalPoint, Notation::DecimalComma]),
        _ if ty.is_moment() => Some([Notation::DayFirst, Notation::MonthFirst]),
        _ => None,
    }
}

fn is_of_numbers(notation: Notation) -> bool {
    matches!(notation, Notation::DecimalPoint | Notation::DecimalComma)
}

/// The value in ashore's standard spelling. `None` if it is not valid in this notation. `out` is a scratch buffer.
fn plain<'a>(text: &'a str, notation: Notation, settings: &Settings, out: &'a mut String) -> Option<&'a str> {
    let text = text.trim();
    match notation {
        Notation::DecimalPoint => numbers::plain(text, '.', out),
        Notation::DecimalComma => numbers::plain(text, ',', out),
        _ => dates::plain(text, notation == Notation::DayFirst, settings.pattern.as_ref(), out),
    }
}

/// The notation that the user has chosen for values of this type.
fn chosen(ty: ColumnType, settings: &Settings) -> Option<Notation> {
    let order = |is_day_first| if is_day_first { Notation::DayFirst } else { Notation::MonthFirst };
    if ty.is_number() { settings.decimal } else { settings.pattern.as_ref()?.is_day_first().map(order) }
}

/// The notation's name in a message.
fn title(notation: Notation) -> &'static str {
    match notation {
        Notation::DecimalPoint => "a decimal point",
        Notation::DecimalComma => "a decimal comma",
        Notation::DayFirst => "the day first",
        Notation::MonthFirst => "the month first",
    }
}

/// Whether the text is a number or a date in any notation, which a column name seldom is. `None` if it is neither.
pub fn kind_of(text: &str) -> Option<Kind> {
    let text = text.trim();
    let out = &mut String::new();
    if ['.', ','].into_iter().any(|mark| numbers::plain(text, mark, out).is_some()) {
        return Some(Kind::Number);
    }
    let is_date =
        dates::has_short_year(text) || [true, false].into_iter().any(|it| dates::plain(text, it, None, out).is_some());
    is_date.then_some(Kind::Date)
}

/// The nearest float, in whichever notation reads the text.
pub fn approximate(text: &str) -> Option<f64> {
    ['.', ','].into_iter().find_map(|mark| numbers::plain(text.trim(), mark, &mut String::new())?.parse().ok())
}
