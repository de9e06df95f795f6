//! The values of watermark columns: their order, and where a run starts to read.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::{DataType, Field};
use jiff::Span;

use crate::calendar::{civil, month_of, month_start, wall};
use crate::model::Lookback;
use crate::names::shown;
use crate::types::ColumnType;
use crate::value::cast::{TypeMismatch, cast};
use crate::value::number::Number;
use crate::value::text::{Writer, uuid_writer, writer};
use crate::value::time::{DAY, MICROS, Moment, seventh_digit, ticks, write_date, write_timestamp};
use crate::{Error, Result};

/// A column's order type: the widest type of its kind, in which its values are compared. `None` if they have no order.
pub fn order_type(ty: ColumnType) -> Option<ColumnType> {
    use ColumnType::*;
    Some(match ty {
        SmallInt | Integer | BigInt => BigInt,
        Real | Double => Double,
        Decimal { .. } | Numeric | ShortNumeric => Numeric,
        Text(_) | Any => ColumnType::TEXT,
        _ if ty.is_fine() => ty,
        Time(_) => Time(6),
        Timestamp(_) => Timestamp(6),
        TimestampTz(_) => TimestampTz(6),
        Date | Uuid | Bytes => ty,
        Boolean | Json | Other => return None,
    })
}

/// A sort key for the values of one type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Key {
    Integer(i64),
    /// The sign, the place of the first digit, and the digits. The last two are inverted for a negative number.
    Decimal(i8, i64, Vec<u8>),
    /// Text is in the order of its bytes, whatever a database's collation says.
    Text(String),
}

/// Reads sort keys from an array of an order type.
pub struct Keys<'a> {
    array: &'a dyn Array,
    ty: ColumnType,
    integers: Option<ArrayRef>,
    write: Writer<'a>,
}

impl<'a> Keys<'a> {
    pub fn new(array: &'a ArrayRef, ty: ColumnType) -> Option<Self> {
        let counts = ty == ColumnType::BigInt || array.data_type().is_temporal();
        let integers = if counts { Some(arrow_cast::cast(array, &DataType::Int64).ok()?) } else { None };
        let write = if ty == ColumnType::Uuid { uuid_writer(array) } else { writer(array) }?;
        Some(Self { array, ty, integers, write })
    }

    fn text(&self, row: usize) -> String {
        let mut text = String::new();
        (self.write)(row, &mut text);
        text
    }

    /// The sort key of a row, or `None` for a NULL.
    pub fn get(&self, row: usize) -> Result<Option<Key>, TypeMismatch> {
        let not_finite = TypeMismatch { row, why: "a watermark must be finite, or no later row would be new" };
        Ok(Some(match (&self.integers, self.ty) {
            _ if self.array.is_null(row) => return Ok(None),
            (_, ty) if ty.is_fine() => Key::Integer(ticks(&self.text(row)).ok_or(not_finite)?),
            (Some(integers), _) => Key::Integer(integers.as_primitive::<Int64Type>().value(row)),
            (_, ColumnType::Double) => {
                let value = Some(self.array.as_primitive::<Float64Type>().value(row)).filter(|value| value.is_finite());
                let magnitude = value.ok_or(not_finite)?.abs().to_bits().cast_signed();
                Key::Integer(if value < Some(0.0) { -magnitude } else { magnitude })
            }
            (_, ColumnType::Numeric) => decimal_key(&self.text(row)).ok_or(not_finite)?,
            _ => Key::Text(self.text(row)),
        }))
    }

    pub fn scalar(&self, row: usize, key: Key) -> Scalar {
        Scalar { key, ty: self.ty, text: self.text(row) }
    }
}

pub fn decimal_key(text: &str) -> Option<Key> {
    let number = Number::parse(text)?;
    let Some((place, _)) = number.reach() else { return Some(Key::Decimal(0, 0, Vec::new())) };
    let digits = number.significant_digits();
    Some(match number.negative {
        false => Key::Decimal(1, place, digits.collect()),
        true => Key::Decimal(-1, -place, digits.map(|digit| !digit).chain([u8::MAX]).collect()),
    })
}

/// One value of a watermark column. The ledger keeps its text.
#[derive(Debug, Clone)]
pub struct Scalar {
    pub key: Key,
    /// An order type.
    pub ty: ColumnType,
    pub text: String,
}

impl Scalar {
    /// Parses a value of an order type. A time without an offset is in UTC, and a date column takes the day of a time.
    pub fn parse(text: &str, ty: ColumnType) -> Result<Self> {
        let refuse = || Error::usage(format!("{} is not a value of the type {ty}", shown(text)));
        if ty.is_moment() {
            let finer = seventh_digit(text).filter(|_| ty.is_fine()).unwrap_or(0);
            return Moment::parse(text).map(|moment| Self::at(moment.micros, finer, ty)).ok_or_else(refuse);
        }
        let array: ArrayRef = Arc::new(StringArray::from(vec![text]));
        Self::first_of(&array, &Field::new("", DataType::Utf8, true), ty).ok_or_else(refuse)
    }

    /// The first value of an array, in an order type. `None` if it is NULL or has no place in that type.
    pub fn first_of(array: &ArrayRef, field: &Field, ty: ColumnType) -> Option<Self> {
        let array = cast(array, field, ty, false).ok().filter(|array| !array.is_empty())?;
        let keys = Keys::new(&array, ty)?;
        Some(keys.scalar(0, keys.get(0).ok()??))
    }

    fn at(micros: i64, finer: i64, ty: ColumnType) -> Self {
        let micros = micros.max(MICROS.start);
        let mut text = String::new();
        if matches!(ty, ColumnType::Timestamp(_) | ColumnType::TimestampTz(_)) {
            write_timestamp(i128::from(micros * 10 + finer) * 100, matches!(ty, ColumnType::TimestampTz(_)), &mut text);
            return Self { key: Key::Integer(if ty.is_fine() { micros * 10 + finer } else { micros }), ty, text };
        }
        write_date(micros.div_euclid(DAY), &mut text);
        let key = if ty == ColumnType::Date { Key::Integer(micros.div_euclid(DAY)) } else { Key::Text(text.clone()) };
        Self { key, ty, text }
    }

    /// The greater of the two. On a tie, `self`.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        if other.key > self.key { other } else { self }
    }

    /// The lesser of the two. On a tie, `self`.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        if other.key < self.key { other } else { self }
    }

    /// The number of characters, if the value is text that has a digit and is not a time, such as `INV-9`. A later
    /// value may be longer, and yet sort before it.
    pub fn counter_length(&self) -> Option<usize> {
        let is_counter = self.ty == ColumnType::TEXT
            && self.text.contains(|c: char| c.is_ascii_digit())
            && Moment::parse(&self.text).is_none();
        is_counter.then(|| self.text.trim_end_matches(' ').chars().count())
    }

    /// Whether the value is a UUID of a version that does not start with its time, so that later ones sort anywhere.
    pub fn is_random(&self) -> bool {
        let version = uuid::Uuid::try_parse(&self.text).map(|id| id.get_version_num());
        self.ty != ColumnType::Bytes && matches!(version, Ok(1..=5))
    }
}

/// Returns a test of whether a key of the order type `ty` is a time after `micros`. A time without an offset counts as
/// UTC.
pub fn is_after(micros: i64, ty: ColumnType) -> impl Fn(&Key) -> bool {
    let bound = ty.is_moment().then(|| Scalar::at(micros, 0, ty).key);
    move |key| match (key, &bound) {
        (_, Some(bound)) => key > bound,
        (Key::Text(text), None) => Moment::parse(text).is_some_and(|moment| moment.micros > micros),
        _ => false,
    }
}

/// A look-back that has been checked.
#[derive(Debug, Clone, Copy)]
pub enum LookbackSpan {
    Time(Span),
    Integer(i64),
    ClosingDay(u8),
}

impl LookbackSpan {
    pub fn new(lookback: &Lookback) -> Result<Self> {
        match lookback {
            &Lookback::ClosingDay(day @ 1..=31) => Ok(Self::ClosingDay(day)),
            Lookback::ClosingDay(_) => Err(Error::usage("`closing_day` must be a day of the month, from 1 to 31")),
            Lookback::Length(text) => match (text.parse(), text.parse::<Span>()) {
                (Ok(count @ 0..), _) => Ok(Self::Integer(count)),
                (_, Ok(span)) if !span.is_negative() => Ok(Self::Time(span)),
                _ => Err(Error::usage(format!("{} is not a look-back", shown(text))).with_hint(
                    "write a length such as `36 hours` or `1 month 7 days`, an integer, or {closing_day: 10}",
                )),
            },
        }
    }

    /// The time to start reading at, given the stored time and the run's clock. `None` for an integer look-back.
    pub fn before(self, stored: i64, now: i64) -> Option<i64> {
        match self {
            Self::Time(span) => Some(wall(civil(stored).saturating_sub(span))),
            Self::ClosingDay(day) => {
                let is_open = civil(now).day().cast_unsigned() <= day;
                Some(month_start(month_of(now) - i64::from(is_open))?.min(stored))
            }
            Self::Integer(_) => None,
        }
    }

    /// The value to start reading at, given the stored one. `None` if the look-back is of another kind than the column.
    ///
    /// SQLite keeps times in text columns. Such a value goes back to the start of a day, since any way to write a time
    /// of that day sorts after the date alone.
    pub fn from(self, stored: &Scalar, now: i64) -> Option<Scalar> {
        match (self, stored.ty) {
            (Self::Integer(count), ty) if ty.is_number() => {
                let number = Number::parse(&stored.text)?;
                let whole = number.scaled(0).or_else(|| Some(stored.text.parse::<f64>().ok()?.floor() as i128))?;
                Scalar::parse(&whole.saturating_sub(count.into()).max(i64::MIN.into()).to_string(), ty).ok()
            }
            (_, ty) if ty.is_moment() => {
                Some(Scalar::at(self.before(Moment::parse(&stored.text)?.micros, now)?, 0, ty))
            }
            (_, ty @ ColumnType::Text(_)) => {
                let local =
                    [stored.text.get(..19), stored.text.get(..10)].into_iter().flatten().find_map(Moment::parse);
                Some(Scalar::at(self.before(local?.micros, now)?, 0, ty))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn start(lookback: Lookback, stored: &str, ty: ColumnType, now: &str) -> Option<String> {
        let (stored, now) = (Scalar::parse(stored, ty).unwrap(), Moment::parse(now).unwrap().micros);
        LookbackSpan::new(&lookback).unwrap().from(&stored, now).map(|start| start.text)
    }

    #[test]
    fn a_length_goes_back_by_the_calendar() {
        let back = |length: &str, stored, ty| start(Lookback::Length(length.into()), stored, ty, "2030-01-01");
        assert_eq!(back("1 month", "2025-03-01", ColumnType::Date).unwrap(), "2025-02-01");
        assert_eq!(back("1 month", "2026-03-31", ColumnType::Date).unwrap(), "2026-02-28");
        assert_eq!(back("1 month 7 days", "2025-03-08", ColumnType::Date).unwrap(), "2025-02-01");
        assert_eq!(
            back("36 hours", "2025-01-03 00:00:00.5", ColumnType::Timestamp(6)).unwrap(),
            "2025-01-01 12:00:00.500000"
        );
        assert_eq!(back("5 minutes", "2025-01-03T00:01:00Z", ColumnType::TEXT).unwrap(), "2025-01-02");
        assert_eq!(back("9999 years", "2025-01-03", ColumnType::Date).unwrap(), "0001-01-01");
        assert_eq!(back("100", "42", ColumnType::BigInt).unwrap(), "-58");
        assert_eq!(back("1 day", "42", ColumnType::BigInt), None);
    }

    #[test]
    fn a_closing_day_keeps_last_month_open() {
        let closing = |stored, now| start(Lookback::ClosingDay(10), stored, ColumnType::Date, now).unwrap();
        assert_eq!(closing("2025-03-09", "2025-03-10 23:59"), "2025-02-01");
        assert_eq!(closing("2025-03-09", "2025-03-11"), "2025-03-01");
        assert_eq!(closing("2025-01-04", "2025-01-05"), "2024-12-01");
        assert_eq!(closing("2025-01-20", "2025-03-11"), "2025-01-20");
    }

    #[test]
    fn a_value_without_an_end_is_no_watermark() {
        for (text, ty) in [("NaN", ColumnType::Double), ("Infinity", ColumnType::Numeric), ("x", ColumnType::BigInt)] {
            assert!(Scalar::parse(text, ty).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::value::seeded())]

        #[test]
        fn numbers_are_ordered_by_value_and_read_back(a in -3000..3000i32, b in -3000..3000i32, shift in 0..4u32) {
            let b = b * 10i32.pow(shift);
            for ty in [ColumnType::Numeric, ColumnType::Double] {
                let [x, y] = [a, b].map(|value| Scalar::parse(&format!("{value}e-2"), ty).unwrap());
                prop_assert_eq!(x.key.cmp(&y.key), a.cmp(&b));
                prop_assert_eq!(Scalar::parse(&x.text, ty).unwrap().key, x.key);
            }
        }
    }
}
