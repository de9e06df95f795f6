//! Postgres types against ashore's.

use ashore_core::types::{ColumnType, Spelling, StoredType};

/// Stands in for `money`. It has a space so that it is never the catalog's name of a real numeric column.
pub const MONEY: &str = "numeric(19, 2)";

/// The names are those that `format_type` gives back, so that a column can be told to be unaltered.
pub fn stored(ty: ColumnType) -> StoredType {
    let digits = |digits: u8| if digits < 6 { format!("({digits})") } else { String::new() };
    let name = match ty {
        ColumnType::Double => "double precision".to_owned(),
        ColumnType::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        ColumnType::Text(Some(length)) => format!("character varying({length})"),
        ColumnType::Bytes => "bytea".to_owned(),
        ColumnType::Time(n) => format!("time{} without time zone", digits(n)),
        ColumnType::Timestamp(n) => format!("timestamp{} without time zone", digits(n)),
        ColumnType::TimestampTz(n) => format!("timestamp{} with time zone", digits(n)),
        ColumnType::Json => "jsonb".to_owned(),
        other => other.to_string(),
    };
    described(name.clone(), name, false)
}

/// For an interval or a zoned time with a limit, or an array of such, the type that has none. The server cuts a value
/// to the limit without a word.
pub fn unrounded(base: &str) -> Option<String> {
    let (element, brackets) = base.split_at(base.trim_end_matches("[]").len());
    match element {
        _ if element.starts_with("interval ") || element.starts_with("interval(") => {
            Some(format!("interval(6){brackets}"))
        }
        _ if element.starts_with("time(") && element.ends_with(") with time zone") => {
            Some(format!("time(6) with time zone{brackets}"))
        }
        _ => None,
    }
}

/// From the catalog's names for a type and for the one under its domains.
pub fn described(native: String, base: String, is_enum: bool) -> StoredType {
    // Both forms of `money` in COPY depend on the server's locale. The cast from a staged decimal does not.
    let base = if base == "money" { MONEY.to_owned() } else { unrounded(&base).unwrap_or(base) };
    let spelling = Spelling::new(&base);
    let ty = match (spelling.words.as_str(), spelling.numbers().as_deref()) {
        // Their binary form is their text.
        _ if is_enum => ColumnType::TEXT,
        ("citext" | "bpchar", _) => ColumnType::TEXT,
        ("character", Some(&[length])) => ColumnType::Text(length.try_into().ok()),
        ("name", _) => ColumnType::Text(Some(63)),
        ("\"char\"", _) => ColumnType::Text(Some(1)),
        // These are portable names, but here they can only be somebody's own type.
        ("string" | "bytes" | "blob" | "datetime" | "double", _) => ColumnType::Other,
        _ => ColumnType::named(&spelling).unwrap_or(ColumnType::Other),
    };
    StoredType { ty, native, base, definition: None }
}

/// The name of the type that holds every value of this one's kind.
pub fn widest(ty: ColumnType) -> String {
    stored(ashore_core::watermark::order_type(ty).unwrap_or(ty)).native
}
