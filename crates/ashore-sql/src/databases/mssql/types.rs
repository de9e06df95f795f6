//! Maps SQL Server's types to ashore's, and back. A type's `base` is the type that its values are sent as. If that
//! differs from `native`, the server converts the values on their way from the staging table.

use ashore_core::types::{ColumnType, Spelling, StoredType};

/// The driver declares a longer nvarchar to the server as `nvarchar(max)`, but then encodes it as one with a length.
const LONGEST_NVARCHAR: u32 = 2000;

pub const DECIMALS: (u16, i16) = (38, 38);
pub const TEXT: &str = "nvarchar(max)";

pub fn stored(ty: ColumnType) -> StoredType {
    // The bulk path can write `time` and `datetimeoffset` only with all seven fractional digits.
    let fine = |name: &str, digits: u8| format!("{name}({})", if digits < 6 { digits } else { 7 });
    named(&match ty {
        ColumnType::Boolean => "bit".to_owned(),
        ColumnType::Integer => "int".to_owned(),
        ColumnType::Double => "float".to_owned(),
        ColumnType::Numeric | ColumnType::ShortNumeric => return stored(ty.bounded(DECIMALS, None)),
        ColumnType::Text(Some(length @ ..=LONGEST_NVARCHAR)) => format!("nvarchar({length})"),
        ColumnType::Text(_) | ColumnType::Json | ColumnType::Other | ColumnType::Any => TEXT.to_owned(),
        ColumnType::Bytes => "varbinary(max)".to_owned(),
        ColumnType::Time(digits) => fine("time", digits),
        ColumnType::Timestamp(digits) => format!("datetime2({digits})"),
        ColumnType::TimestampTz(digits) => fine("datetimeoffset", digits),
        ColumnType::Uuid => "uniqueidentifier".to_owned(),
        other => other.to_string(),
    })
}

/// The name that a type has in DDL, from its row in `sys.columns`.
pub fn spelt(word: &str, bytes: i64, precision: u64, scale: u64) -> String {
    match word {
        "varchar" | "nvarchar" | "varbinary" if bytes < 0 => format!("{word}(max)"),
        "char" | "varchar" | "binary" | "varbinary" => format!("{word}({bytes})"),
        "nchar" | "nvarchar" => format!("{word}({})", bytes / 2),
        "decimal" | "numeric" => format!("{word}({precision},{scale})"),
        "time" | "datetime2" | "datetimeoffset" => format!("{word}({scale})"),
        _ => word.to_owned(),
    }
}

/// The length in a type's name, if it has one.
pub fn length(name: &str) -> Option<u32> {
    Spelling::new(name).numbers()?.first().and_then(|length| u32::try_from(*length).ok())
}

pub fn named(name: &str) -> StoredType {
    let spelling = Spelling::new(name);
    let length = length(name);
    let digits = length.map_or(7, |digits| digits.min(7) as u8);
    let decimal = |precision: i32, scale: i32| ColumnType::Decimal { precision: precision as u16, scale: scale as i16 };
    let text = || length.filter(|it| *it <= LONGEST_NVARCHAR).map_or(TEXT.to_owned(), |it| format!("nvarchar({it})"));
    let (ty, base) = match (&*spelling.words, &spelling.numbers().unwrap_or_default()[..]) {
        ("bit", _) => (ColumnType::Boolean, None),
        ("tinyint", _) => (ColumnType::SmallInt, Some("smallint".to_owned())),
        ("smallint", _) => (ColumnType::SmallInt, None),
        ("int", _) => (ColumnType::Integer, None),
        ("bigint", _) => (ColumnType::BigInt, None),
        ("real", _) | ("float", [..=24]) => (ColumnType::Real, None),
        ("float", _) => (ColumnType::Double, None),
        // The driver counts a zero before the point as a digit, and would send more bytes than the type has.
        ("decimal" | "numeric", &[precision @ ..38, scale]) if precision == scale => {
            (decimal(precision, scale), Some(format!("decimal(38,{scale})")))
        }
        ("decimal" | "numeric", &[precision, scale]) => (decimal(precision, scale), None),
        ("money", _) => (decimal(19, 4), Some("decimal(19,4)".to_owned())),
        ("smallmoney", _) => (decimal(10, 4), Some("decimal(10,4)".to_owned())),
        ("char" | "varchar" | "nchar" | "nvarchar" | "text" | "ntext", _) => (ColumnType::Text(length), Some(text())),
        ("varbinary", _) => (ColumnType::Bytes, None),
        ("binary", [length]) => (ColumnType::Bytes, Some(format!("varbinary({length})"))),
        ("image" | "geography" | "geometry" | "timestamp" | "rowversion", _) => {
            (ColumnType::Bytes, Some("varbinary(max)".to_owned()))
        }
        ("date", _) => (ColumnType::Date, None),
        ("time", _) => (ColumnType::Time(digits), Some("time(7)".to_owned())),
        ("datetime2", _) => (ColumnType::Timestamp(digits), Some(format!("datetime2({digits})"))),
        ("datetime", _) => (ColumnType::Timestamp(3), None),
        ("smalldatetime", _) => (ColumnType::Timestamp(0), Some("datetime2(0)".to_owned())),
        ("datetimeoffset", _) => (ColumnType::TimestampTz(digits), Some("datetimeoffset(7)".to_owned())),
        ("uniqueidentifier", _) => (ColumnType::Uuid, None),
        ("json", _) => (ColumnType::Json, Some(TEXT.to_owned())),
        ("sql_variant", _) => (ColumnType::Other, Some(format!("nvarchar({LONGEST_NVARCHAR})"))),
        _ => (ColumnType::Other, Some(TEXT.to_owned())),
    };
    let has_digits = ["time", "datetime2", "datetimeoffset"].contains(&&*spelling.words);
    let native = if has_digits { format!("{}({digits})", spelling.words) } else { name.to_owned() };
    StoredType { ty, base: base.unwrap_or_else(|| native.clone()), native, definition: None }
}
