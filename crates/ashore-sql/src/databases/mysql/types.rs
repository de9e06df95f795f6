//! Maps MySQL's types and values to ashore's, and back.

use ashore_core::types::{ColumnType, Spelling, StoredType};
use mysql_async::Column;
use mysql_async::consts::{ColumnFlags, ColumnType::*};

use crate::statement::Value;

const BINARY_CHARACTER_SET: u16 = 63;

/// A longer VARCHAR would take much of the 65,535 bytes that all columns of a row share.
const LONGEST_VARCHAR: u32 = 2000;

pub fn stored(ty: ColumnType) -> StoredType {
    let digits =
        |name: &str, digits: u8| if digits == 0 { name.to_owned() } else { format!("{name}({})", digits.min(6)) };
    let name = match ty {
        ColumnType::Boolean => "tinyint(1)".to_owned(),
        ColumnType::Integer => "int".to_owned(),
        ColumnType::Real => "float".to_owned(),
        ColumnType::Numeric | ColumnType::ShortNumeric => return stored(ty.bounded((65, 30), None)),
        ColumnType::Text(Some(length @ ..=LONGEST_VARCHAR)) => format!("varchar({length})"),
        ColumnType::Text(_) | ColumnType::Json | ColumnType::Other | ColumnType::Any => "longtext".to_owned(),
        ColumnType::Bytes => "longblob".to_owned(),
        ColumnType::Time(n) => digits("time", n),
        ColumnType::Timestamp(n) | ColumnType::TimestampTz(n) => digits("datetime", n),
        ColumnType::Uuid => "char(36)".to_owned(),
        other => other.to_string(),
    };
    in_catalog(&name, mark(ty).unwrap_or_default())
}

/// The column comment that records a type which MySQL does not have. `None` for a type that needs no comment.
pub fn mark(ty: ColumnType) -> Option<&'static str> {
    match ty {
        ColumnType::Boolean => Some("ashore: boolean"),
        ColumnType::TimestampTz(_) => Some("ashore: in UTC"),
        ColumnType::Uuid => Some("ashore: uuid"),
        ColumnType::Json => Some("ashore: json"),
        _ => None,
    }
}

/// The type of a column, from its type name and a comment written by `mark`. `None` if it has no such comment.
pub fn marked(name: &str, comment: &str) -> Option<ColumnType> {
    if name.starts_with("datetime")
        && let ColumnType::Timestamp(digits) = plain(&Spelling::new(name))
    {
        return Some(ColumnType::TimestampTz(digits)).filter(|ty| mark(*ty) == Some(comment));
    }
    let known = [("tinyint(1)", ColumnType::Boolean), ("char(36)", ColumnType::Uuid), ("longtext", ColumnType::Json)];
    known.into_iter().find(|it| it.0 == name && mark(it.1) == Some(comment)).map(|it| it.1)
}

/// The stored type of a column, from its type name and comment in `information_schema`.
pub fn in_catalog(name: &str, comment: &str) -> StoredType {
    let spelling = Spelling::new(name);
    let ty = marked(name, comment).unwrap_or_else(|| plain(&spelling));
    // MariaDB shows a display width with each integer type, which is dropped here.
    let is_integer = spelling.words.split(' ').next().is_some_and(|word| word.ends_with("int") && word != "point");
    let native = if is_integer && ty != ColumnType::Boolean { spelling.words } else { name.to_owned() };
    let base = if native.starts_with("enum(") || native.starts_with("set(") { "longtext" } else { &native }.to_owned();
    StoredType { ty, native, base, definition: None }
}

fn plain(spelling: &Spelling) -> ColumnType {
    let mut words = spelling.words.split(' ');
    let numbers = spelling.numbers().unwrap_or_default();
    let (word, unsigned) = (words.next().unwrap_or_default(), words.any(|word| word == "unsigned"));
    let digits = numbers.first().map_or(0, |digits| *digits as u8);
    match (word, &numbers[..], unsigned) {
        ("tinyint" | "bit", [1], false) | ("bit", [], _) => ColumnType::Boolean,
        ("tinyint" | "year", ..) | ("smallint", _, false) => ColumnType::SmallInt,
        ("smallint" | "mediumint", ..) | ("int" | "integer", _, false) => ColumnType::Integer,
        ("int" | "integer", ..) | ("bigint", _, false) | ("bit", [..64], _) => ColumnType::BigInt,
        ("bigint" | "bit", ..) => ColumnType::Decimal { precision: 20, scale: 0 },
        // A float that is declared with decimal places rounds to them, so it is treated as a decimal.
        ("decimal" | "float" | "double", &[precision, scale], _) => {
            ColumnType::Decimal { precision: precision as u16, scale: scale as i16 }
        }
        ("float", ..) => ColumnType::Real,
        ("double", ..) => ColumnType::Double,
        ("char" | "varchar", &[length], _) => ColumnType::Text(length.try_into().ok()),
        ("tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set", ..) => ColumnType::TEXT,
        ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", ..) => ColumnType::Bytes,
        ("date", ..) => ColumnType::Date,
        ("time", ..) => ColumnType::Time(digits),
        ("datetime", ..) => ColumnType::Timestamp(digits),
        ("timestamp", ..) => ColumnType::TimestampTz(digits),
        ("json", ..) => ColumnType::Json,
        ("uuid", ..) => ColumnType::Uuid,
        _ => ColumnType::Other,
    }
}

/// The type that holds every value of a result column. `None` if the column has the type of NULL.
pub fn described(column: &Column) -> Option<ColumnType> {
    let unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let digits = column.decimals();
    Some(match column.column_type() {
        MYSQL_TYPE_NULL => return None,
        MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => ColumnType::SmallInt,
        MYSQL_TYPE_SHORT if !unsigned => ColumnType::SmallInt,
        MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 => ColumnType::Integer,
        MYSQL_TYPE_LONG if !unsigned => ColumnType::Integer,
        MYSQL_TYPE_LONG => ColumnType::BigInt,
        MYSQL_TYPE_LONGLONG if !unsigned => ColumnType::BigInt,
        MYSQL_TYPE_BIT if column.column_length() == 1 => ColumnType::Boolean,
        MYSQL_TYPE_BIT if column.column_length() < 64 => ColumnType::BigInt,
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_BIT => ColumnType::Decimal { precision: 20, scale: 0 },
        MYSQL_TYPE_FLOAT => ColumnType::Real,
        MYSQL_TYPE_DOUBLE => ColumnType::Double,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The reported length includes the sign and the decimal point.
            let precision = column.column_length().saturating_sub(u32::from(!unsigned) + u32::from(digits > 0));
            ColumnType::Decimal { precision: precision.clamp(digits.max(1).into(), 1000) as u16, scale: digits.into() }
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => ColumnType::Date,
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => ColumnType::Time(6),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => ColumnType::Timestamp(6),
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => ColumnType::TimestampTz(6),
        MYSQL_TYPE_JSON => ColumnType::Json,
        _ if column.character_set() == BINARY_CHARACTER_SET => ColumnType::Bytes,
        _ => ColumnType::TEXT,
    })
}

/// Dates and times become text, so that one that is no real date, such as `0000-00-00`, is refused with its row.
pub fn value(value: mysql_async::Value, ty: Option<ColumnType>, is_bits: bool) -> Value {
    use mysql_async::Value as Sent;
    let unsigned = |number: u64| i64::try_from(number).map_or_else(|_| Value::Text(number.to_string()), Value::Integer);
    let fraction = |micros: u32| if micros == 0 { String::new() } else { format!(".{micros:06}") };
    match value {
        Sent::NULL => Value::Null,
        Sent::Int(integer) => Value::Integer(integer),
        Sent::UInt(number) => unsigned(number),
        Sent::Float(real) => Value::Real(real.into()),
        Sent::Double(real) => Value::Real(real),
        Sent::Bytes(bytes) if is_bits => unsigned(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))),
        Sent::Bytes(bytes) if ty == Some(ColumnType::Bytes) => Value::Bytes(bytes),
        Sent::Bytes(bytes) => {
            String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
        }
        Sent::Date(year, month, day, ..) if ty == Some(ColumnType::Date) => {
            Value::Text(format!("{year:04}-{month:02}-{day:02}"))
        }
        Sent::Date(year, month, day, hour, minute, second, micros) => {
            let zone = if matches!(ty, Some(ColumnType::TimestampTz(_))) { "+00:00" } else { "" };
            Value::Text(format!(
                "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}{zone}",
                fraction(micros)
            ))
        }
        Sent::Time(negative, days, hour, minute, second, micros) => {
            let sign = if negative { "-" } else { "" };
            let hours = u64::from(days) * 24 + u64::from(hour);
            Value::Text(format!("{sign}{hours:02}:{minute:02}:{second:02}{}", fraction(micros)))
        }
    }
}

pub fn is_bits(column: &Column) -> bool {
    column.column_type() == MYSQL_TYPE_BIT
}

pub fn sent(value: &Value) -> mysql_async::Value {
    match value {
        Value::Null | Value::Untyped(None) => mysql_async::Value::NULL,
        Value::Integer(integer) => (*integer).into(),
        Value::Real(real) => (*real).into(),
        Value::Text(text) | Value::Untyped(Some(text)) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
    }
}
