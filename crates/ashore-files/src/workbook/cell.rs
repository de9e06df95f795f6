//! A cell's value as a field of delimited text. Only a string gets quotes.

use std::fmt::Write;

use ashore_core::state::Notation;
use ashore_core::value::time::{write_date, write_time, write_timestamp};
use calamine::{DataRef, ExcelDateTime};

use crate::settings::Settings;

/// Writes the cell's value to `out`, which must be empty. Returns false for an empty cell.
pub fn write_cell(value: &DataRef<'_>, is_1904: bool, settings: &Settings, out: &mut String) -> bool {
    let mut string = |text: &str| {
        if !text.is_empty() {
            out.push_str(&format!("\"{}\"", text.replace('"', "\"\"")));
        }
        Ok(())
    };
    let _ = match value {
        DataRef::Empty => Ok(()),
        DataRef::String(text) => string(text),
        DataRef::DateTimeIso(text) => string(&text.replacen('T', " ", 1)),
        DataRef::DurationIso(text) => match text.parse::<jiff::SignedDuration>() {
            Ok(duration) => {
                if duration.is_negative() {
                    out.push('-');
                }
                write_time(duration.as_nanos().abs(), out);
                Ok(())
            }
            Err(_) => string(text),
        },
        DataRef::SharedString(text) => string(text),
        DataRef::Error(error) => string(&error.to_string()),
        DataRef::Bool(truth) => write!(out, "{truth}"),
        DataRef::Int(integer) => write!(out, "{integer}"),
        DataRef::Float(float) => {
            // The shortest digits that round-trip. A large float gets an exponent, or it would look like an integer.
            let digits = if float.abs() < 1e16 { float.to_string() } else { format!("{float:e}").replace('e', "e+") };
            // With `decimal_comma`, string cells have a comma, and numbers in the same column must match them.
            out.write_str(&if settings.decimal == Some(Notation::DecimalComma) {
                digits.replace('.', ",")
            } else {
                digits
            })
        }
        DataRef::DateTime(moment) => write_moment(moment, is_1904, out).map(|()| {
            // The user's `date_format` is meant for string cells, and must not read this text as another date.
            if settings
                .pattern
                .as_ref()
                .is_some_and(|pattern| pattern.read(out).is_some_and(|read| !read.starts_with(&**out)))
            {
                *out = out.replacen('-', "/", 2);
            }
        }),
    };
    !out.is_empty()
}

/// A serial number of days is a float, and a spreadsheet shows it to the millisecond.
fn write_moment(moment: &ExcelDateTime, is_1904: bool, out: &mut String) -> std::fmt::Result {
    const DAY: i64 = 86_400_000;
    let serial = moment.as_f64();
    let nanos = |millis: i64| i128::from(millis) * 1_000_000;
    let millis = (serial * DAY as f64).round() as i64;
    // The 1900 date system counts a 29 February 1900, which did not exist. Excel has no dates before 1900, but other
    // programs do.
    let epoch = match millis / DAY {
        _ if !(-693_593.0..2_958_466.0).contains(&serial) => return write!(out, "{serial}"),
        _ if moment.is_duration() || (0.0..1.0).contains(&serial) => {
            if serial < 0.0 {
                out.push('-');
            }
            // A float this small is precise to the microsecond.
            write_time((serial.abs() * DAY as f64 * 1000.0).round() as i128 * 1000, out);
            return Ok(());
        }
        _ if is_1904 => -24_107,
        60 => return out.write_str("1900-02-29"),
        1..60 => -25_568,
        _ => -25_569,
    };
    match millis % DAY {
        0 => write_date(millis / DAY + epoch, out),
        _ => write_timestamp(nanos(millis + epoch * DAY), false, out),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use calamine::ExcelDateTimeType;

    use super::*;

    #[test]
    fn serial_numbers_are_the_dates_that_a_spreadsheet_shows() {
        for (serial, is_1904, expected) in [
            (1.0, false, "1900-01-01"),
            (59.0, false, "1900-02-28"),
            (61.0, false, "1900-03-01"),
            (45_688.395_833_333_336, false, "2025-01-31 09:30:00"),
            (45_688.999_999_999_99, false, "2025-02-01"),
            (44_226.0, true, "2025-01-31"),
            (2_958_465.0, false, "9999-12-31"),
            (0.5, false, "12:00:00"),
            (0.999_999_998_842_592_6, false, "23:59:59.999900"),
            (-18_260.0, false, "1850-01-01"),
        ] {
            let mut text = String::new();
            write_moment(&ExcelDateTime::new(serial, ExcelDateTimeType::DateTime, is_1904), is_1904, &mut text)
                .unwrap();
            assert_eq!(text, expected);
        }
    }
}
