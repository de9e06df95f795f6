//! Maps Postgres types to ashore's, and back.

use ashore_core::types::{ColumnType, Spelling, StoredType};

/// Stands in for `money`. It has a space so that it is never the catalog's name of a real numeric column.
pub const MONEY: &str = "numeric(19, 2)";

/// The Postgres type for `ty`, spelt as `format_type` spells it, so that comparing names shows whether a column was
/// altered.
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

/// For an `interval` or a `timetz` with limited precision or fields, or an array of those, the same type without the
/// limit. `None` for other types. The server silently cuts a value to the limit.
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

/// The stored type of a column, from the catalog's names for its declared type (`native`) and for the type under its
/// domains (`base`).
pub fn described(native: String, base: String, is_enum: bool) -> StoredType {
    // Both forms of `money` in COPY depend on the server's locale. The cast from a staged decimal does not.
    let base = if base == "money" { MONEY.to_owned() } else { unrounded(&base).unwrap_or(base) };
    let spelling = Spelling::new(&base);
    let ty = match (spelling.words.as_str(), spelling.numbers().as_deref()) {
        // The binary form of an enum or a `citext` is its text.
        _ if is_enum => ColumnType::TEXT,
        ("citext" | "bpchar", _) => ColumnType::TEXT,
        ("character", Some(&[length])) => ColumnType::Text(length.try_into().ok()),
        ("name", _) => ColumnType::Text(Some(63)),
        ("\"char\"", _) => ColumnType::Text(Some(1)),
        // These are portable type names, but in Postgres they can only be user-defined types.
        ("string" | "bytes" | "blob" | "datetime" | "double", _) => ColumnType::Other,
        _ => ColumnType::named(&spelling).unwrap_or(ColumnType::Other),
    };
    StoredType { ty, native, base, definition: None }
}

/// The name of the widest type of the same kind as `ty`, which holds every value of that kind.
pub fn widest(ty: ColumnType) -> String {
    stored(ashore_core::watermark::order_type(ty).unwrap_or(ty)).native
}
