//! Checks that the row taken for the header really is a header, and that the header has no second row. The `records` of
//! each function are the sample from that row on.

use std::collections::HashSet;
use std::net::IpAddr;

use ashore_core::value::number::non_finite;

use super::sample::{Record, heads_values, is_year, typed_columns};
use crate::notation::{Kind, is_missing, kind_of, truth};

/// Units and types that are written under a name, besides those with a symbol or in brackets.
const UNITS: &str = "m cm mm km mi ft g kg mg lb lbs t l ml s ms sec min h hr hours days years yrs deg degc degrees \
                     hpa kpa mbar psi ppm ppb mv kw mw kwh mwh gwh hz m2 m3 usd eur gbp pct percent count pcs utc \
                     int integer float double decimal number numeric date datetime timestamp";

/// What people write where they have no number.
const NO_VALUE: &str = "absent unknown none nil missing pending tbd tba n/d n/k n.a. n.d.";

/// What survey tools write under a question.
const ANSWERS: [&str; 2] = ["Response", "Open-Ended Response"];

/// The pattern of a value that is not a number or a date, and is unlikely as a column name, such as a URL or a code.
/// `None` for other text.
fn pattern(text: &str) -> Option<String> {
    let is_address = text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    if text.contains(' ') && !text.starts_with(['+', '(']) {
        None
    } else if is_address {
        Some("address".to_owned())
    } else if text.contains("://") {
        Some("URL".to_owned())
    } else if text.parse::<IpAddr>().is_ok() {
        Some("IP address".to_owned())
    } else if text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        Some("hash".to_owned())
    } else if digits >= 3 {
        // A code such as `A-1001`, a time or an amount of money.
        Some(text.replace(|c: char| c.is_ascii_digit(), "9"))
    } else {
        None
    }
}

/// Whether a cell of the first record is like the text below it.
fn continues_below(records: &[Record], at: usize) -> bool {
    let own = records[0].text(at);
    let rows = records[1..].iter().filter(|record| record.fields != records[0].fields);
    let below = Vec::from_iter(rows.map(|record| record.text(at)).filter(|text| !text.is_empty()));
    let repeats = below.iter().filter(|text| **text == own).count();
    let has_pattern = |own: String| below.iter().take(10).all(|text| pattern(text).as_ref() == Some(&own));
    !below.is_empty()
        && kind_of(own).is_none()
        && (repeats >= 2.max(below.len() / 5) || pattern(own).is_some_and(has_pattern))
}

/// Whether the first record looks like values, as those below it do. Years above other numbers count as names, and so
/// does `0,1,2`.
pub fn starts_with_values(records: &[Record]) -> bool {
    let first = &records[0];
    let from_zero = first.texts().zip(0..).all(|(text, at): (_, usize)| text == at.to_string());
    if from_zero || first.texts().all(is_year) && first.width > 1 {
        return false;
    } else if records.len() == 1 {
        return !first.has_names();
    }
    let is_truth = |at: usize| records.iter().take(10).all(|record| truth(record.text(at)).is_some());
    if first.texts().any(|text| text == r"\N") || (records.len() > 2 && (0..first.fields.len()).any(is_truth)) {
        return !heads_values(records);
    }
    let is_value = |&(at, kind, text): &(usize, Kind, &str)| {
        kind_of(text) == Some(kind) && (!is_year(text) || is_year(records[1].text(at)) || (at == 0 && first.width > 1))
    };
    // One word among numbers does not outweigh a first column that goes on as it starts.
    let leftmost = typed_columns(records).next();
    if leftmost.is_some_and(|column| column.0 == 0 && is_value(&column)) {
        return true;
    }
    // pandas leaves only its first column without a name, and a stray cell has few others below it.
    let is_gap = |&(at, _, text): &(usize, Kind, &str)| {
        let filled = records[1..].iter().filter(|record| !record.text(at).is_empty()).count();
        is_missing(text) || (text.is_empty() && at > 0 && filled * 2 >= records.len())
    };
    !heads_values(records)
        && (typed_columns(records).any(|column| is_value(&column) || is_gap(&column))
            || (0..first.fields.len()).any(|at| continues_below(records, at)))
}

/// Whether a one-column header has only numbers or dates below it, ignoring repeats of the header.
pub fn has_values_below(records: &[Record]) -> bool {
    let mut below = records[1..].iter().map(|record| record.text(0)).filter(|text| *text != records[0].text(0));
    below.clone().next().is_some() && below.all(|text| kind_of(text).is_some())
}

fn is_unit(text: &str) -> bool {
    let is_symbolic = text.contains(['°', '%', '/', 'µ', '²', '³', '$', '€', '£']) || text.starts_with(['(', '[']);
    // A capital alone is more likely a grade or a size.
    is_symbolic || UNITS.split(' ').any(|unit| unit == text || (unit.len() > 1 && unit.eq_ignore_ascii_case(text)))
}

/// Whether the text could be a name or a unit. `<5`, `12%` and `-` are values.
fn is_label(text: &str) -> bool {
    let is_amount = text.trim_start_matches(|c: char| !c.is_alphanumeric()).starts_with(|c: char| c.is_ascii_digit());
    (text.contains(char::is_alphabetic) || is_unit(text))
        && !is_amount
        && !is_missing(text)
        && !NO_VALUE.split(' ').any(|word| word.eq_ignore_ascii_case(text))
        && non_finite(text).is_none()
}

/// Whether the second record has units, or names that go with those above them. One word such as `absent` above a
/// column of numbers is a value.
pub fn has_second_header(records: &[Record]) -> bool {
    let [first, second, below @ ..] = records else { return false };
    if below.is_empty() || second.width != first.width || second.fields == first.fields {
        return false;
    }
    let is_new =
        |at: usize| !second.text(at).is_empty() && below.iter().all(|record| record.text(at) != second.text(at));
    let answers = (0..first.fields.len()).filter(|at| ANSWERS.contains(&second.text(*at)) && is_new(*at)).count();
    // A survey's options may be numbers.
    if answers > 1 || !second.has_names() {
        return answers > 1;
    }
    let typed = Vec::from_iter(typed_columns(&records[1..]));
    let labels = Vec::from_iter(typed.iter().map(|(_, _, text)| *text).filter(|text| is_label(text)));
    let mut columns = 0..first.fields.len();
    // A name that is merged downwards is in both rows.
    let lacks_first = ["", "-", first.text(0)].contains(&second.text(0))
        && below.iter().all(|record| record.text(0) != second.text(0));

    // A name that stands above several columns is written over the first, or over each.
    let is_spanned = |at: usize| first.text(at).is_empty() || first.text(at) == first.text(at - 1);
    let has_spans = (1..first.fields.len()).any(|at| is_spanned(at) && is_new(at));
    let repeats_a_name = columns.clone().any(|at| is_new(at) && first.text(at).eq_ignore_ascii_case(second.text(at)));
    let has_labels = match labels[..] {
        [] => false,
        _ if lacks_first || has_spans || repeats_a_name || labels.iter().any(|label| is_unit(label)) => true,
        _ => below.len() > 1 && HashSet::<_>::from_iter(&labels).len() > 1,
    };
    let is_twice = |at: usize| is_new(at) && second.texts().filter(|text| *text == second.text(at)).count() > 1;
    let has_ids = typed.first().is_some_and(|column| column.0 == 0);
    has_labels
        || (has_spans && answers > 0)
        || (lacks_first && (has_spans || answers > 0 || (has_ids && columns.any(is_twice))))
}
