//! What the value rules, the hash columns and the masking rules make of one value. All of them work on exact text.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use ashore_core::model::{
    CalendarUnit, HashAlgorithm, HmacKey, LetterCase, MaskMethod, MaskingRule, OnUnmapped, Operation, ValueRule,
};
use ashore_core::privacy::WITHHELD;
use ashore_core::types::ColumnType;
use ashore_core::value::number::{Number, trim_zeros, write_scaled};
use ashore_core::value::text::write_float;
use ashore_core::value::time::{Moment, write_timestamp};
use ashore_core::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use regex::{NoExpand, Regex};
use sha2::{Digest, Sha256};

/// Gives a value's new text, or says why it has none. `None` is NULL.
pub type Rewrite = Arc<dyn Fn(Option<&str>) -> Result<Option<String>, &'static str> + Send + Sync>;

/// A rewrite that leaves NULL as it is.
fn of_values(change: impl Fn(&str) -> Result<Option<String>, &'static str> + Send + Sync + 'static) -> Rewrite {
    Arc::new(move |value| value.map_or(Ok(None), &change))
}

fn of_text(change: impl Fn(&str) -> String + Send + Sync + 'static) -> Rewrite {
    of_values(move |text| Ok(Some(change(text))))
}

pub fn value_rule(rule: &ValueRule) -> Result<Rewrite> {
    Ok(match rule.operation {
        Operation::Trim => of_text(|text| text.trim_matches(' ').to_owned()),
        Operation::Case if rule.mode == Some(LetterCase::Upper) => of_text(str::to_uppercase),
        Operation::Case => of_text(str::to_lowercase),
        Operation::EmptyToNull => of_values(|text| Ok((!text.is_empty()).then(|| text.to_owned()))),
        Operation::RegexReplace => {
            let regex = Regex::new(rule.pattern.as_deref().unwrap_or_default()).map_err(|error| {
                let why = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                Error::usage(format!("`pattern` is not a regular expression: {why}"))
            })?;
            let replacement = rule.replacement.clone().unwrap_or_default();
            of_text(move |text| regex.replace_all(text, NoExpand(&replacement)).into_owned())
        }
        Operation::FillNull => {
            let filler = rule.value.clone();
            Arc::new(move |value| Ok(value.map(str::to_owned).or_else(|| filler.clone())))
        }
        _ => {
            let mapping: HashMap<_, _> = rule.mapping.iter().cloned().collect();
            let keeps = rule.on_unmapped != Some(OnUnmapped::SetNull);
            of_values(move |text| Ok(mapping.get(text).cloned().or_else(|| keeps.then(|| text.to_owned()))))
        }
    })
}

/// `ty` is the type of the column's values.
pub fn mask(rule: &MaskingRule, ty: Option<ColumnType>) -> Result<Rewrite> {
    Ok(match rule.method {
        MaskMethod::Redact => {
            let value = redaction(rule).to_owned();
            of_text(move |_| value.clone())
        }
        MaskMethod::Partial => {
            let [start, end] = [rule.keep_start, rule.keep_end].map(|count| count.unwrap_or(0) as usize);
            let mark = rule.mask_char.clone().unwrap_or_else(|| "*".to_owned());
            of_text(move |text| partial(text, start, end, &mark))
        }
        MaskMethod::NumericBucket => {
            let size = rule.bucket_size.clone().unwrap_or_default();
            let bucket = if matches!(ty, Some(ColumnType::Real | ColumnType::Double)) { float_bucket } else { bucket };
            of_values(move |text| {
                bucket(text.trim_ascii(), &size).map(Some).ok_or("it is no number of up to 38 digits")
            })
        }
        MaskMethod::DateTruncate => {
            let unit = rule.unit.unwrap_or(CalendarUnit::Year);
            of_values(move |text| truncated(text.trim_ascii(), unit).map(Some).ok_or("it is no date and no timestamp"))
        }
        MaskMethod::Hmac => {
            let keyed = keyed(rule.key.as_ref().ok_or_else(|| Error::internal("an HMAC has no key"))?)?;
            of_text(move |text| hex(&keyed.clone().chain_update(text).finalize().into_bytes()))
        }
        _ => Arc::new(|_| Ok(None)),
    })
}

pub fn redaction(rule: &MaskingRule) -> &str {
    rule.value.as_deref().unwrap_or(WITHHELD)
}

fn keyed(key: &HmacKey) -> Result<Hmac<Sha256>> {
    Hmac::new_from_slice(key.0.as_bytes()).map_err(|error| Error::internal(error.to_string()))
}

/// Tells one key from another. It gives away no more of the key than a masked value does.
pub fn key_fingerprint(key: &HmacKey) -> String {
    keyed(key).map(|keyed| hex(&keyed.chain_update("ashore").finalize().into_bytes())).unwrap_or_default()
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// One mark stands for all that is hidden, so the length does not show. A short value is hidden whole.
fn partial(text: &str, start: usize, end: usize, mark: &str) -> String {
    match text.chars().count() {
        0 => String::new(),
        length if length <= start + end => mark.to_owned(),
        length => text.chars().take(start).chain(mark.chars()).chain(text.chars().skip(length - end)).collect(),
    }
}

fn bucket(value: &str, size: &str) -> Option<String> {
    let numbers = [Number::parse(value)?, Number::parse(size)?];
    let scale = numbers.iter().filter_map(Number::reach).map(|(_, after)| after).max()?.max(0);
    let scale = i8::try_from(scale).ok()?;
    let [value, size] = [numbers[0].scaled(scale.into())?, numbers[1].scaled(scale.into())?];
    let mut text = String::new();
    write_scaled(&value.checked_div_euclid(size)?.checked_mul(size)?.to_string(), scale, &mut text);
    trim_zeros(&mut text);
    Some(text)
}

fn float_bucket(value: &str, size: &str) -> Option<String> {
    let (value, size) = (value.parse::<f64>().ok()?, size.parse::<f64>().ok()?);
    let mut text = String::new();
    write_float((value / size).floor() * size, &mut text);
    Some(text)
}

/// An instant is cut in UTC.
fn truncated(text: &str, unit: CalendarUnit) -> Option<String> {
    const START: &str = "0001-01-01 00:00:00";
    let moment = Moment::parse(text)?;
    let mut whole = String::new();
    write_timestamp(i128::from(moment.micros) * 1000, false, &mut whole);
    let kept = match unit {
        CalendarUnit::Year => 4,
        CalendarUnit::Month => 7,
        CalendarUnit::Day => 10,
        _ => 13,
    };
    let mut cut = format!("{}{}", whole.get(..kept)?, &START[kept..]);
    if text.len() <= 10 {
        cut.truncate(10);
    }
    Some(if moment.has_offset { cut + "+00:00" } else { cut })
}

/// The letter that marks a value of this type in the text that is hashed.
pub fn type_letter(ty: Option<ColumnType>) -> char {
    match ty {
        Some(ty) if ty.is_integer() => 'I',
        Some(ColumnType::Boolean) => 'B',
        Some(ColumnType::Date) => 'D',
        _ => 'S',
    }
}

/// Hashes each row. Every value goes in with its type and its length, so that no two rows give the same text.
pub fn hashes(algorithm: HashAlgorithm, columns: &[(char, &StringArray)], rows: usize) -> ArrayRef {
    let text = |row| {
        let mut text = "DCH1;".to_owned();
        for (letter, values) in columns {
            let _ = match values.is_valid(row).then(|| values.value(row)) {
                Some(value) => write!(text, "{letter}{}:{value};", value.len()),
                None => write!(text, "{letter}N;"),
            };
        }
        text
    };
    let texts = (0..rows).map(text);
    match algorithm {
        HashAlgorithm::Xxhash64 => {
            let hash = |text: String| xxhash_rust::xxh64::xxh64(text.as_bytes(), 42).cast_signed();
            Arc::new(Int64Array::from_iter_values(texts.map(hash)))
        }
        _ => Arc::new(StringArray::from_iter_values(texts.map(|text| hex(&Sha256::digest(text))))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_exact_and_rounds_down() {
        for (value, size, expected) in
            [("37", "10", "30"), ("-0.01", "10", "-10"), ("0.3", "0.1", "0.3"), ("0", "5", "0"), ("1e3", "300", "900")]
        {
            assert_eq!(bucket(value, size).unwrap(), expected, "{value} {size}");
        }
        assert_eq!(bucket("1e999", "10"), None);
    }

    #[test]
    fn a_time_keeps_its_kind() {
        for (value, unit, expected) in [
            ("1984-07-23", CalendarUnit::Year, "1984-01-01"),
            ("1984-07-23", CalendarUnit::Hour, "1984-07-23"),
            ("1969-12-31T23:59:59.5", CalendarUnit::Hour, "1969-12-31 23:00:00"),
            ("2025-03-01 00:30:00+02:00", CalendarUnit::Month, "2025-02-01 00:00:00+00:00"),
        ] {
            assert_eq!(truncated(value, unit).unwrap(), expected);
        }
    }

    /// The second test case of RFC 4231.
    #[test]
    fn an_hmac_is_the_standard_one() {
        let mut rule = MaskingRule::new(MaskMethod::Hmac, ["a"]);
        rule.key = Some(HmacKey("Jefe".to_owned()));
        let masked = mask(&rule, None).unwrap()(Some("what do ya want for nothing?")).unwrap().unwrap();
        assert_eq!(masked, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }
}
