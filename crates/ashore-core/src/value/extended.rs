//! Dates and times outside the portable ranges, for the destinations that hold them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow_schema::{DataType, Field};

use super::cast::{TypeMismatch, cast};
use super::text::{nanos_in, simplified, value_text};
use super::time::{DAY, DAYS, MICROS, clock};
use crate::limits::Limits;
use crate::types::ColumnType;

/// The last day of the year 5,874,897, where Postgres's dates end.
const LAST_DAY: i64 = 2_145_042_905;
const INFINITY: i64 = i64::MAX;

/// As `cast`, but it also accepts values outside the portable ranges. `None` if the destination has no such values of
/// this type.
pub fn cast_extended(
    array: &ArrayRef,
    field: &Field,
    (ty, strict): (ColumnType, bool),
    limits: &Limits,
) -> Option<Result<ArrayRef, TypeMismatch>> {
    let array = simplified(array).ok()?;
    // The other values fit by the usual rules.
    let usual = |is_extended: BooleanArray| {
        Some(cast(&arrow_select::nullif::nullif(&array, &is_extended).ok()?, field, ty, strict))
    };
    if let (ColumnType::Time(digits), true) = (ty, limits.long_times) {
        let texts = (0..array.len()).map(|row| value_text(&array, row).filter(|text| is_long_time(text, digits)));
        let long: Vec<_> = texts.collect();
        return Some(usual(long.iter().map(|text| Some(text.is_some())).collect())?.map(|usual| {
            let all = long.into_iter().enumerate().map(|(row, text)| text.or_else(|| value_text(&usual, row)));
            Arc::new(all.collect::<StringArray>()) as ArrayRef
        }));
    }
    let far = far_moments(&array, ty, limits.first_day.filter(|_| ty.is_moment())?.into())?;
    Some(usual(far.iter().map(|it| Some(it.is_some())).collect())?.map(|usual| -> ArrayRef {
        if let Some(days) = usual.as_primitive_opt::<Date32Type>() {
            let day = |far: i64| far.clamp(-i64::from(i32::MAX), i32::MAX.into()) as i32;
            let all = far.iter().zip(days).map(|(far, usual)| far.map(day).or(usual));
            return Arc::new(all.collect::<arrow_array::Date32Array>());
        }
        let all = far.iter().zip(usual.as_primitive::<TimestampMicrosecondType>()).map(|(far, usual)| far.or(usual));
        Arc::new(all.collect::<arrow_array::TimestampMicrosecondArray>().with_data_type(usual.data_type().clone()))
    }))
}

/// For each row, its value if that is infinite or outside the years 1 to 9999, and the destination holds it. The value
/// is in days for a date, and otherwise in microseconds.
fn far_moments(array: &ArrayRef, ty: ColumnType, first_day: i64) -> Option<Vec<Option<i64>>> {
    if let Some(text) = array.as_string_opt::<i32>() {
        let ends = [("infinity", INFINITY), ("-infinity", -INFINITY)];
        let end = |text: &str| Some(ends.iter().find(|(word, _)| text.eq_ignore_ascii_case(word))?.1);
        return Some(text.iter().map(|text| end(text?)).collect());
    }
    let ticks = arrow_cast::cast(array, &DataType::Int64).ok()?;
    let far = |tick: i64| match (array.data_type(), ty) {
        (DataType::Date32, _) if tick.abs() >= i32::MAX.into() => Some(tick.signum() * INFINITY),
        (DataType::Date32, ColumnType::Date) => {
            Some(tick).filter(|day| (first_day..=LAST_DAY).contains(day) && !DAYS.contains(day))
        }
        (DataType::Timestamp(unit, None), ColumnType::Timestamp(digits))
        | (DataType::Timestamp(unit, Some(_)), ColumnType::TimestampTz(digits)) => {
            let micros = tick.checked_mul(nanos_in(*unit) / 1000)?.max(-INFINITY);
            let is_exact = micros % 10i64.pow(6u32.saturating_sub(digits.into())) == 0;
            let fits = is_exact && micros.div_euclid(DAY) >= first_day && !MICROS.contains(&micros);
            (fits || micros.abs() == INFINITY).then_some(micros)
        }
        _ => None,
    };
    Some(ticks.as_primitive::<Int64Type>().iter().map(|tick| far(tick?)).collect())
}

/// Whether the text is a MySQL TIME that is not a time of day, such as `37:30:00`, with at most `digits` of fraction.
pub fn is_long_time(text: &str, digits: u8) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let Some((hours, rest)) = unsigned.split_once(':').filter(|_| !unsigned.starts_with('+')) else { return false };
    let rest = format!("00:{rest}");
    let (Ok(hours), Some((micros, false, []))) = (hours.parse::<u16>(), clock(rest.as_bytes())) else { return false };
    let is_in_range = i64::from(hours) * 3_600_000_000 + micros <= (839 * 3600 - 1) * 1_000_000;
    let is_exact = micros % 10i64.pow(6u32.saturating_sub(digits.into())) == 0;
    (hours >= 24 || unsigned != text) && is_in_range && is_exact
}

#[cfg(test)]
mod tests {
    use arrow_array::{TimestampMicrosecondArray, TimestampSecondArray};

    use super::*;

    fn texts(array: impl Array + 'static, ty: ColumnType) -> Result<Vec<String>, usize> {
        let limits = Limits { first_day: Some(-2_440_588), long_times: true, ..Limits::new("", 0, 0) };
        let (field, array): (_, ArrayRef) = (Field::new("", array.data_type().clone(), true), Arc::new(array));
        let array = cast_extended(&array, &field, (ty, false), &limits).unwrap().map_err(|mismatch| mismatch.row)?;
        Ok((0..array.len()).map(|row| value_text(&array, row).unwrap()).collect())
    }

    #[test]
    fn only_the_value_that_the_destination_lacks_is_a_type_mismatch() {
        let moments = TimestampMicrosecondArray::from(vec![i64::MIN, 0, 9_089_380_393_200_000_000]);
        let expected = ["-infinity", "1970-01-01 00:00:00", "290000-12-30 23:00:00"];
        assert_eq!(texts(moments, ColumnType::Timestamp(6)).unwrap(), expected);
        assert_eq!(texts(TimestampSecondArray::from(vec![1 << 40, -1 << 40]), ColumnType::Timestamp(0)), Err(1));
        assert_eq!(texts(StringArray::from(vec!["infinity", "2025-01-31", "soon"]), ColumnType::Date), Err(2));
        let times = |all: &[&str]| texts(StringArray::from(all.to_vec()), ColumnType::Time(0));
        assert_eq!(times(&["-838:59:59", "08:00", "37:30:00"]).unwrap(), ["-838:59:59", "08:00:00", "37:30:00"]);
        assert_eq!([times(&["24:00:00", "839:00:00"]), times(&["24:00:00", "24:00:00.5"])], [Err(1), Err(1)]);
    }
}
