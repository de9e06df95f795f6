//! Chooses a type for text without changing any value.

use super::number::Number;
use super::time::Moment;
use crate::types::{ColumnType, USUAL_PLACES};

/// The narrowest type that holds this text as it is.
pub fn of_text(text: &str) -> ColumnType {
    if let Some(number) = Number::parse(text).filter(|number| number.usual) {
        of_number(&number, text)
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        ColumnType::Boolean
    } else {
        of_string(text)
    }
}

pub fn of_number(number: &Number<'_>, text: &str) -> ColumnType {
    if number.is_integer() && number.to_i64().is_some() {
        ColumnType::BigInt
    } else if number.whole.len() + number.fraction.len() > 5000 {
        ColumnType::TEXT
    } else if number.is_short(text) {
        ColumnType::ShortNumeric
    } else {
        ColumnType::Numeric
    }
}

impl ColumnType {
    /// A decimal type that holds this number. Each change of scale rewrites a table, so the scale grows in few, large
    /// steps.
    pub fn holding(number: &Number<'_>) -> Option<Self> {
        let (whole, places) = number.reach()?;
        let scale = [USUAL_PLACES.into(), 18].into_iter().find(|scale| *scale >= places).unwrap_or(places);
        let precision = u16::try_from(whole.max(0) + scale).ok().filter(|precision| *precision <= 1000)?;
        Some(Self::Decimal { precision, scale: scale as i16 })
    }
}

/// As `of_text`, for text that its format marks as a string, and that is therefore never a number or a boolean.
pub fn of_string(text: &str) -> ColumnType {
    match Moment::parse(text) {
        Some(Moment { finer: true, .. }) | None => ColumnType::TEXT,
        Some(Moment { has_offset: true, .. }) => ColumnType::TimestampTz(6),
        Some(Moment { has_time: true, .. }) => ColumnType::Timestamp(6),
        Some(_) => ColumnType::Date,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, StringArray};
    use arrow_schema::{DataType, Field};
    use proptest::prelude::*;

    use super::*;
    use crate::value::cast::cast;

    #[test]
    fn codes_stay_text_and_long_numbers_keep_their_digits() {
        for text in ["00420", "+4670123", "12E3", "1.", " 1", "", "NULL", "NaN", "2024-01-01 00:00:00.0000001"] {
            assert_eq!(of_text(text), ColumnType::TEXT, "{text}");
        }
        assert_eq!(of_text("12.30"), ColumnType::ShortNumeric);
        assert_eq!(of_text("-9223372036854775808"), ColumnType::BigInt);
        assert_eq!(of_text("9223372036854775808"), ColumnType::Numeric);
        assert_eq!([of_text("1.5e+18"), of_text("4e+96")], [ColumnType::ShortNumeric, ColumnType::Numeric]);
    }

    const VALUE: &str = "[-+ ]?[0-9]{0,20}(\\.[0-9]{0,3})?(e-?[0-9])?|[0-9]{1,3}|true|FALSE|t|\
                         2024-0[1-3]-[0-3]1([T ]0[0-9]:00(:00(\\.[01]{1,8})?)?(Z|\\+01)?)?";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::value::seeded() })]

        /// This is why a type guessed from a sample is safe: a later value either agrees with it or is a type mismatch.
        #[test]
        fn an_inferred_column_takes_exactly_the_values_that_would_not_widen_it(first in VALUE, later in VALUE) {
            let ty = of_text(&first);
            let array: ArrayRef = Arc::new(StringArray::from(vec![first.as_str(), later.as_str()]));
            let fits = |ty| cast(&array, &Field::new("x", DataType::Utf8, true), ty, true).is_ok();
            let widened = ty.widen(of_text(&later));
            prop_assert!(fits(widened));
            prop_assert_eq!(fits(ty), widened == ty);
        }
    }
}
