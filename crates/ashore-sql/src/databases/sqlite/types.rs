//! Maps SQLite's declared types to ashore's, and back.
//!
//! SQLite converts what it is given by a column's affinity, which it reads from the declared type. A number keeps only
//! 15 digits that way, so decimals that need more, and JSON, are declared with names that have text affinity.

use ashore_core::types::{ColumnType, Spelling, StoredType};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    Integer,
    Text,
    None,
    Real,
    Numeric,
}

impl Affinity {
    /// The affinity of a declared type, by SQLite's own rules in their order.
    pub fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        if has(&["INT"]) {
            Self::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Self::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }

    /// A declared type that has this affinity.
    fn name(self) -> &'static str {
        match self {
            Self::Integer => "INTEGER",
            Self::Text => "TEXT",
            Self::None => "BLOB",
            Self::Real => "REAL",
            Self::Numeric => "NUMERIC",
        }
    }
}

/// Whether one value of this type can come as `1.5` and as `1.50`.
pub fn keeps_any_scale(ty: ColumnType) -> bool {
    matches!(ty, ColumnType::Numeric | ColumnType::Decimal { precision: 39.., .. })
}

pub fn stored(ty: ColumnType) -> StoredType {
    described(match ty {
        ColumnType::Decimal { precision: precision @ 16.., scale } => format!("DECIMAL_TEXT({precision},{scale})"),
        ColumnType::Numeric => "NUMERIC_TEXT".to_owned(),
        ColumnType::Json => "JSON_TEXT".to_owned(),
        ColumnType::Bytes => "BLOB".to_owned(),
        other => other.to_string().to_uppercase(),
    })
}

pub fn described(native: String) -> StoredType {
    let mut spelling = Spelling::new(&native);
    let affinity = Affinity::of(&native);
    spelling.words = spelling.words.trim_end_matches("_text").to_owned();
    let ty = match (ColumnType::named(&spelling), affinity) {
        // Whatever their declared size, integers and floats have 64 bits.
        (_, Affinity::Integer) if !spelling.words.contains("interval") && !spelling.words.contains("point") => {
            ColumnType::BigInt
        }
        (_, Affinity::Real) => ColumnType::Double,
        (Some(ColumnType::Numeric), Affinity::Numeric) => ColumnType::ShortNumeric,
        (Some(ty), _) => ty,
        (None, Affinity::Text) => ColumnType::TEXT,
        _ if matches!(&*spelling.words, "" | "any") => ColumnType::Any,
        _ => ColumnType::Other,
    };
    // A staging table is not STRICT, so there `ANY` would convert text to numbers.
    let base = if ty == ColumnType::Any { Affinity::None } else { affinity }.name().to_owned();
    StoredType { ty, native, base, definition: None }
}
