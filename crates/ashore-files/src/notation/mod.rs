//! The ways that people write numbers, dates, booleans and missing values, and how a file's own is found.
//!
//! A [`Guess`] finds the type that some notation gives all of a column's values. A [`ValueNormalizer`] knows the type that a
//! column is bound for, finds its notation, and writes the values as the rest of ashore reads them.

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
pub use guess::{Guess, Kind, settle};
pub use normalizer::ValueNormalizer;
pub use words::{is_missing, truth};

use crate::settings::Settings;

/// What a format says about its values besides their text.
#[derive(Debug, Clone, Copy, Default)]
pub struct Manner {
    /// `None` in a format that tells numbers from strings.
    pub delimiter: Option<u8>,
    /// Whether `""` is how a number is left out: every field is in quotes, or a line with nothing would be no row.
    pub quotes_nulls: bool,
}

/// The two notations that values of this type come in.
fn rivals(ty: ColumnType) -> Option<[Notation; 2]> {
    match ty {
        _ if ty.is_number() => Some([Notation::DecimalPoint, Notation::DecimalComma]),
        _ if ty.is_moment() => Some([Notation::DayFirst, Notation::MonthFirst]),
        _ => None,
    }
}

fn is_of_numbers(notation: Notation) -> bool {
    matches!(notation, Notation::DecimalPoint | Notation::DecimalComma)
}

/// The value as ashore writes it, if it is one in this notation. `out` is room to write it in.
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

/// `decimal comma`, for a message.
fn title(notation: Notation) -> &'static str {
    match notation {
        Notation::DecimalPoint => "a decimal point",
        Notation::DecimalComma => "a decimal comma",
        Notation::DayFirst => "the day first",
        Notation::MonthFirst => "the month first",
    }
}

/// Whether the text is a number or a date in any notation, which a column's name seldom is.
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
