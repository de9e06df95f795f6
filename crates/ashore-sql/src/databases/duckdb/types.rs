//! Maps DuckDB's types to ashore's, and back.

use ashore_core::types::{ColumnType, Spelling, StoredType};

/// The DuckDB type for `ty`, spelt as the catalog spells it.
pub fn stored(ty: ColumnType) -> StoredType {
    described(match ty {
        ColumnType::Real => "FLOAT".to_owned(),
        ColumnType::Numeric | ColumnType::ShortNumeric => return stored(ty.bounded((38, 38), None)),
        ColumnType::Text(_) | ColumnType::Other | ColumnType::Any => "VARCHAR".to_owned(),
        ColumnType::Bytes => "BLOB".to_owned(),
        ColumnType::Time(_) => "TIME".to_owned(),
        ColumnType::Timestamp(_) => "TIMESTAMP".to_owned(),
        ColumnType::TimestampTz(_) => "TIMESTAMP WITH TIME ZONE".to_owned(),
        other => other.to_string().to_uppercase(),
    })
}

pub fn described(native: String) -> StoredType {
    let whole = |precision| ColumnType::Decimal { precision, scale: 0 };
    let is_nested =
        native.ends_with(']') || ["STRUCT(", "MAP(", "UNION("].iter().any(|start| native.starts_with(start));
    let ty = match &*native {
        _ if is_nested => ColumnType::Json,
        _ if native.starts_with("ENUM(") => ColumnType::TEXT,
        "FLOAT" => ColumnType::Real,
        "TINYINT" | "UTINYINT" => ColumnType::SmallInt,
        "USMALLINT" => ColumnType::Integer,
        "UINTEGER" => ColumnType::BigInt,
        "UBIGINT" => whole(20),
        "HUGEINT" | "UHUGEINT" => whole(39),
        "BIGNUM" => whole(1000),
        "TIMESTAMP_S" => ColumnType::Timestamp(0),
        "TIMESTAMP_MS" => ColumnType::Timestamp(3),
        "TIMESTAMP_NS" => ColumnType::Timestamp(6),
        "TIME_NS" => ColumnType::Time(6),
        _ => ColumnType::named(&Spelling::new(&native)).unwrap_or(ColumnType::Other),
    };
    // A nested value is staged as JSON, so that `changes` can check that the cast to its type loses nothing.
    let base = if is_nested { "JSON".to_owned() } else { native.clone() };
    StoredType { ty, native, base, definition: None }
}
