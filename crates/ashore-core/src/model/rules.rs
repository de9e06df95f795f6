//! The rules that clean, hash and mask columns. Each names its columns, or gives patterns such as `*email*`.

use std::fmt;

use crate::keywords::words;
use crate::options::Kind::{Map, Text};
use crate::options::{OptionValue, options};

words! {
    /// What a value rule does.
    Operation {
        /// Removes the spaces at both ends.
        Trim = "trim",
        /// Changes the letter case to the rule's `mode`.
        Case = "case",
        /// Replaces each match of `pattern` with `replacement`.
        RegexReplace = "regex_replace",
        /// Makes NULL of empty text.
        EmptyToNull = "empty_to_null",
        /// Puts `value` in the place of NULL.
        FillNull = "fill_null",
        /// Looks the text up in `mapping`.
        Map = "map",
    }
}

words! {
    /// A letter case.
    LetterCase {
        /// Small letters.
        Lower = "lower",
        /// Capitals.
        Upper = "upper",
    }
}

words! {
    /// What `map` does with a value that its mapping lacks.
    OnUnmapped {
        /// Leaves it as it is.
        Keep = "keep",
        /// Makes it NULL.
        SetNull = "set_null" | "null",
    }
}

words! {
    /// The function of a hash column.
    HashAlgorithm {
        /// SHA-256, as 64 hex digits.
        Sha256 = "sha256",
        /// XXH64 with the seed 42, as a `bigint`.
        Xxhash64 = "xxhash64",
    }
}

words! {
    /// How a value is masked. NULL stays NULL.
    MaskMethod {
        /// Replaces it with `value`.
        Redact = "redact",
        /// Makes it NULL.
        Nullify = "nullify",
        /// Keeps its first and last characters, with one `mask_char` between them.
        Partial = "partial",
        /// Rounds it down to a multiple of `bucket_size`.
        NumericBucket = "numeric_bucket",
        /// Cuts it to the start of its `unit`.
        DateTruncate = "date_truncate",
        /// Replaces it with its HMAC-SHA-256 under `key`, so that equal values stay equal.
        Hmac = "hmac",
    }
}

words! {
    /// A unit of the calendar.
    CalendarUnit {
        /// A year.
        Year = "year",
        /// A month.
        Month = "month",
        /// A day.
        Day = "day",
        /// An hour.
        Hour = "hour",
    }
}

/// The secret of an `hmac` rule. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
pub struct HmacKey(pub String);

impl fmt::Debug for HmacKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[doc(hidden)]
impl OptionValue for HmacKey {
    const KIND: crate::options::Kind = Text;

    fn parse(texts: &[String]) -> crate::Result<Self> {
        Ok(Self(texts.concat()))
    }
}

options! {
    /// A change to the values of some columns, before their types are settled.
    #[derive(Debug, Clone, PartialEq)]
    #[non_exhaustive]
    pub struct ValueRule as "Value rule" {
        /// What to do.
        pub operation: Operation => key .see("masking.md#value-rules"),
        /// The names or patterns of the columns.
        pub columns: Vec<String> => key,
        /// For `case`, the case to change to.
        pub mode: Option<LetterCase> => key,
        /// For `regex_replace`, the regular expression.
        pub pattern: Option<String> => key,
        /// For `regex_replace`, the plain text that replaces each match.
        pub replacement: Option<String> => key default "nothing",
        /// For `fill_null`, the value.
        pub value: Option<String> => key,
        /// For `map`, old values with their new ones.
        pub mapping: Vec<(String, String)> => custom .kind(Map(&Text)),
        /// For `map`, what becomes of any other value.
        pub on_unmapped: Option<OnUnmapped> => key default "`keep`",
    }
}

impl ValueRule {
    /// This operation on these columns.
    pub fn new(operation: Operation, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        let (mode, pattern, replacement, value, mapping, on_unmapped) = Default::default();
        Self { operation, columns, mode, pattern, replacement, value, mapping, on_unmapped }
    }
}

options! {
    /// A column that holds a hash of others.
    #[derive(Debug, Clone, PartialEq)]
    #[non_exhaustive]
    pub struct HashColumn as "Hash column" {
        /// The new column's name.
        pub target_column: String => key .see("masking.md#hash-columns"),
        /// The names or patterns of the columns to hash, in order.
        pub columns: Vec<String> => key,
        /// The hash function.
        pub algorithm: HashAlgorithm => key default "`sha256`",
    }
}

impl HashColumn {
    /// The SHA-256 of these columns.
    pub fn new(target_column: impl Into<String>, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self { target_column: target_column.into(), columns, algorithm: HashAlgorithm::Sha256 }
    }
}

options! {
    /// Keeps the values of some columns from the destination.
    #[derive(Debug, Clone, PartialEq)]
    #[non_exhaustive]
    pub struct MaskingRule as "Masking rule" {
        /// How to mask.
        pub method: MaskMethod => key .see("masking.md#masking-rules"),
        /// The names or patterns of the columns.
        pub columns: Vec<String> => key,
        /// For `redact`, what replaces each value.
        pub value: Option<String> => key default "`***`",
        /// For `partial`, how many characters are kept at the start.
        pub keep_start: Option<u32> => key default "0",
        /// For `partial`, how many characters are kept at the end.
        pub keep_end: Option<u32> => key default "0",
        /// For `partial`, the character that stands for the rest.
        pub mask_char: Option<String> => key default "`*`",
        /// For `numeric_bucket`, a number above zero.
        pub bucket_size: Option<String> => key,
        /// For `date_truncate`, the unit.
        pub unit: Option<CalendarUnit> => key,
        /// For `hmac`, the secret.
        pub key: Option<HmacKey> => key,
    }
}

impl MaskingRule {
    /// This method for these columns.
    pub fn new(method: MaskMethod, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        let (value, keep_start, keep_end, mask_char, bucket_size, unit, key) = Default::default();
        Self { method, columns, value, keep_start, keep_end, mask_char, bucket_size, unit, key }
    }
}
