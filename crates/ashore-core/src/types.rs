//! Column types, apart from any destination.

use std::fmt;

use crate::names::shown;
use crate::{Error, Result};

/// The levels of nesting that a value may have.
pub const DEPTH_LIMIT: usize = 128;

/// The scale of a decimal that stands in for one of any length, until a value needs more.
pub(crate) const USUAL_PLACES: i16 = 9;

/// The values that a column can hold. Times carry their number of fractional digits: at most 6, or 7 for a column of
/// SQL Server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    Decimal {
        precision: u16,
        scale: i16,
    },
    /// Decimals of any length.
    Numeric,
    /// Decimals that come back unchanged from a 64-bit integer or float, which is how SQLite stores numbers.
    ShortNumeric,
    /// Text of at most this many characters.
    Text(Option<u32>),
    Bytes,
    Date,
    Time(u8),
    Timestamp(u8),
    TimestampTz(u8),
    Uuid,
    Json,
    /// A type that only the destination knows. It parses the values from text.
    Other,
    /// A column that takes whatever the source has.
    Any,
}

impl ColumnType {
    pub const TEXT: Self = Self::Text(None);

    /// The narrowest type that holds the values of both.
    #[must_use]
    pub fn widen(self, other: Self) -> Self {
        use ColumnType::*;
        let rank = |ty| [SmallInt, Integer, BigInt, ShortNumeric].iter().position(|&known| known == ty);
        match (self, other) {
            _ if self == other => self,
            _ if rank(self).is_some() && rank(other).is_some() => std::cmp::max_by_key(self, other, |&ty| rank(ty)),
            (Real | Double, Real | Double) => Double,
            _ if self.is_number() && other.is_number() => Numeric,
            (Date, Timestamp(digits)) | (Timestamp(digits), Date) => Timestamp(digits),
            _ => Self::TEXT,
        }
    }

    /// The wider type of the same kind that a table's column must get to hold `other` too. `None` if the column holds
    /// it already, or if there is no such type: a column of numbers never becomes text, and only a double holds a
    /// double.
    pub fn wider(self, other: Self) -> Option<Self> {
        use ColumnType::*;
        // The digits before and after the point.
        let digit_counts = |ty| match ty {
            SmallInt => Some((5, 0)),
            Integer => Some((10, 0)),
            BigInt => Some((19, 0)),
            Decimal { precision, scale } => Some((i32::from(precision) - i32::from(scale), i32::from(scale))),
            _ => None,
        };
        let wider = match (self, other) {
            (Real, Double) => Double,
            (Real | Double, _) | (_, Real | Double) | (ShortNumeric, Decimal { precision: ..=15, .. }) => self,
            _ if self.is_integer() && other.is_integer() => self.widen(other),
            _ if self.is_number() && other.is_number() => match digit_counts(self).zip(digit_counts(other)) {
                Some(((own, _), (whole, ..=0))) if self.is_integer() && whole < own => self,
                Some((own, theirs)) if own.0.max(theirs.0) + own.1.max(theirs.1) <= 1000 => {
                    let scale = own.1.max(theirs.1);
                    Decimal { precision: (own.0.max(theirs.0) + scale) as u16, scale: scale as i16 }
                }
                _ => self.widen(other),
            },
            (Text(Some(own)), Text(length)) => Text(length.map(|length| own.max(length))),
            (Date, Timestamp(_)) => other,
            (Time(own), Time(digits))
            | (Timestamp(own), Timestamp(digits))
            | (TimestampTz(own), TimestampTz(digits))
                if digits > own =>
            {
                other
            }
            _ => self,
        };
        (wider != self).then_some(wider)
    }

    /// The type that stands in for this one where decimals have at most this precision and scale. Its scale is no less
    /// than that of any of `others`, so that a column that changes to it is never rounded.
    #[must_use]
    pub fn bounded(self, (digits, most): (u16, i16), others: impl IntoIterator<Item = Self>) -> Self {
        let digit_counts = |ty| match ty {
            Self::Decimal { precision, scale } => Some((precision as i16 - scale, scale.max(0))),
            _ => None,
        };
        let own = match self {
            Self::Numeric | Self::ShortNumeric => (38 - USUAL_PLACES, USUAL_PLACES),
            Self::Decimal { precision, scale }
                if precision <= digits && (0..=most.min(precision as i16)).contains(&scale) =>
            {
                return self;
            }
            _ => match digit_counts(self) {
                Some(own) => own,
                None => return self,
            },
        };
        let (whole, places) =
            others.into_iter().filter_map(digit_counts).fold(own, |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let scale = places.min(most);
        Self::Decimal { precision: ((whole.max(0) + scale) as u16).clamp(1, digits), scale }
    }

    /// Whether the type has digits below the microsecond.
    pub fn is_fine(self) -> bool {
        matches!(self, Self::Time(7) | Self::Timestamp(7) | Self::TimestampTz(7))
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    pub fn is_moment(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::TimestampTz(_))
    }

    pub fn is_number(self) -> bool {
        use ColumnType::*;
        self.is_integer() || matches!(self, Real | Double | Decimal { .. } | Numeric | ShortNumeric)
    }

    /// The type that a portable name, or a usual SQL spelling of one, stands for.
    pub fn named(spelling: &Spelling) -> Option<Self> {
        let digits = || match spelling.numbers()?[..] {
            [] => Some(6),
            [digits @ 0..=6] => u8::try_from(digits).ok(),
            _ => None,
        };
        Some(match (spelling.words.as_str(), &spelling.numbers()?[..]) {
            ("boolean" | "bool", []) => Self::Boolean,
            ("smallint" | "int2", []) => Self::SmallInt,
            ("integer" | "int" | "int4", []) => Self::Integer,
            ("bigint" | "int8", []) => Self::BigInt,
            ("real" | "float4", []) => Self::Real,
            ("double" | "double precision" | "float8" | "float", []) => Self::Double,
            ("decimal" | "numeric", []) => Self::Numeric,
            ("decimal" | "numeric", &[precision @ 1..=1000, ref scale @ ..]) if scale.len() <= 1 => {
                let scale = scale.first().copied().unwrap_or(0).try_into().ok()?;
                Self::Decimal { precision: precision.try_into().ok()?, scale }
            }
            ("text" | "string" | "varchar" | "character varying", []) => Self::TEXT,
            ("varchar" | "character varying", &[length @ 1..=i32::MAX]) => Self::Text(length.try_into().ok()),
            ("binary" | "bytes" | "bytea" | "blob", []) => Self::Bytes,
            ("date", []) => Self::Date,
            ("time" | "time without time zone", _) => Self::Time(digits()?),
            ("timestamp" | "datetime" | "timestamp without time zone", _) => Self::Timestamp(digits()?),
            ("timestamptz" | "timestamp with time zone", _) => Self::TimestampTz(digits()?),
            ("uuid", []) => Self::Uuid,
            ("json" | "jsonb", []) => Self::Json,
            _ => return None,
        })
    }
}

/// The portable name.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, argument) = match *self {
            Self::Boolean => ("boolean", None),
            Self::SmallInt => ("smallint", None),
            Self::Integer => ("integer", None),
            Self::BigInt => ("bigint", None),
            Self::Real => ("real", None),
            Self::Double => ("double", None),
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Numeric | Self::ShortNumeric => ("numeric", None),
            Self::Text(None) | Self::Other | Self::Any => ("text", None),
            Self::Text(length) => ("varchar", length),
            Self::Bytes => ("binary", None),
            Self::Date => ("date", None),
            Self::Time(digits) => ("time", (digits < 6).then_some(digits.into())),
            Self::Timestamp(digits) => ("timestamp", (digits < 6).then_some(digits.into())),
            Self::TimestampTz(digits) => ("timestamptz", (digits < 6).then_some(digits.into())),
            Self::Uuid => ("uuid", None),
            Self::Json => ("json", None),
        };
        f.write_str(name)?;
        argument.iter().try_for_each(|argument| write!(f, "({argument})"))
    }
}

/// A type name taken apart: `TIMESTAMP(3) WITH TIME ZONE` has the words `timestamp with time zone` and one argument.
#[derive(Debug)]
pub struct Spelling {
    pub words: String,
    arguments: String,
}

impl Spelling {
    pub fn new(text: &str) -> Self {
        let (before, rest) = text.split_once('(').unwrap_or((text, ""));
        let (arguments, after) = rest.split_once(')').unwrap_or((rest, ""));
        let words = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
        Self { words: words.to_lowercase(), arguments: arguments.trim().to_owned() }
    }

    /// The arguments, if all are integers.
    pub fn numbers(&self) -> Option<Vec<i32>> {
        self.arguments.split_terminator(',').map(|argument| argument.trim().parse().ok()).collect()
    }
}

/// A type that a column is asked to have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TypeName {
    Portable(ColumnType),
    /// A type of the destination's own. It has the form of a type name, so it is safe to put in DDL.
    Native(String),
    /// The source column's type, where the source is the same kind of database as the destination.
    Adopted(Box<Native>),
}

impl TypeName {
    pub fn parse(text: &str) -> Result<Self> {
        let spelling = Spelling::new(text);
        if !has_the_form_of_a_type(text, &spelling) && !is_nested_type(text) {
            return Err(Error::usage(format!("{} is not a type", shown(text))).with_hint(
                "write a type such as bigint, text or \"decimal(12,2)\"; inside {...} a type with a comma needs quotes",
            ));
        }
        Ok(ColumnType::named(&spelling).map_or_else(|| Self::Native(text.trim().to_owned()), Self::Portable))
    }
}

/// A type as one destination stores it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredType {
    pub ty: ColumnType,
    /// The type's name in DDL.
    pub native: String,
    /// The built-in type under `native`, which differs for a domain.
    pub base: String,
    /// The DDL that makes the type in the table's schema, if the database does not have it yet.
    pub definition: Option<String>,
}

impl StoredType {
    /// The type of the elements, if this is an array type.
    pub fn element(&self) -> Option<ColumnType> {
        let element = self.base.strip_suffix("[]").filter(|_| self.ty == ColumnType::Other)?;
        let spelling = Spelling::new(element.trim_end_matches("[]"));
        Some(ColumnType::named(&spelling).unwrap_or(ColumnType::Other))
    }

    /// Whether the column takes its values as JSON text, as a lake's struct, list or map does.
    pub fn takes_json(&self) -> bool {
        self.ty == ColumnType::Json || (self.ty == ColumnType::Other && self.base.ends_with('>'))
    }

    /// Whether this is a SQLite number, which holds fewer digits than its declared type allows.
    pub fn is_short(&self) -> bool {
        self.base == "NUMERIC"
            && matches!(self.ty, ColumnType::ShortNumeric | ColumnType::Decimal { precision: 16.., .. })
    }
}

/// A column's type as its own database has it, which a database of the same kind can have too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Native {
    pub product: &'static str,
    pub stored: StoredType,
    /// For an enum, its unquoted name and its labels.
    pub labels: Option<(String, Vec<String>)>,
    /// Whether the source's Arrow arrays are exactly what such a database takes for this type. They may have values
    /// that ashore's own types lack, such as an infinite date.
    pub verbatim: bool,
}

/// Whether the text has the form of a lake's struct, list or map, such as `map<text, array<decimal(5,2)>>`.
fn is_nested_type(text: &str) -> bool {
    let Some((kind, inner)) = text.trim().strip_suffix('>').and_then(|text| text.split_once('<')) else { return false };
    let mut open = Vec::new();
    let is_balanced = inner.chars().all(|c| match c {
        '<' | '(' => {
            open.push(c);
            open.len() < DEPTH_LIMIT
        }
        '>' => open.pop() == Some('<'),
        ')' => open.pop() == Some('('),
        _ => c.is_alphanumeric() || matches!(c, '_' | ',' | ':' | ' '),
    });
    ["struct", "array", "map"].contains(&&*kind.trim().to_lowercase()) && is_balanced && open.is_empty()
}

/// Whether the text is a name, with at most one list of plain arguments and only such further words as SQL's type names
/// have.
fn has_the_form_of_a_type(text: &str, spelling: &Spelling) -> bool {
    const LATER_WORDS: [&str; 15] = [
        "precision",
        "varying",
        "with",
        "without",
        "time",
        "zone",
        "year",
        "month",
        "day",
        "hour",
        "minute",
        "second",
        "to",
        "unsigned",
        "[]",
    ];
    let is_name = |word: &str| {
        word.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let mut words = spelling.words.trim_end_matches("[]").split_whitespace();
    let brackets: String = text.chars().filter(|c| matches!(c, '(' | ')')).collect();
    matches!(brackets.as_str(), "" | "()")
        && words.next().is_some_and(|first| first.split('.').all(is_name))
        && words.all(|word| LATER_WORDS.contains(&word))
        && !spelling.arguments.contains("--")
        && spelling.arguments.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, ',' | ' ' | '-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_decimal_gives_up_whole_digits_and_never_places() {
        let decimal = |precision, scale| ColumnType::Decimal { precision, scale };
        assert_eq!(ColumnType::Numeric.bounded((38, 38), None), decimal(38, 9));
        assert_eq!(ColumnType::Numeric.bounded((38, 38), [decimal(38, 19)]), decimal(38, 19));
        assert_eq!(ColumnType::Numeric.bounded((65, 30), [decimal(47, 18)]), decimal(47, 18));
        assert_eq!(decimal(40, 4).bounded((38, 38), None), decimal(38, 4));
        assert_eq!(decimal(5, -2).bounded((38, 38), None), decimal(7, 0));
        assert_eq!(decimal(12, 2).bounded((38, 38), None), decimal(12, 2));
    }

    #[test]
    fn type_names_are_portable_native_or_refused() {
        let portable = |text| TypeName::parse(text).unwrap();
        assert_eq!(portable("DECIMAL( 12, 2 )"), TypeName::Portable(ColumnType::Decimal { precision: 12, scale: 2 }));
        assert_eq!(portable("timestamp(3) with time zone"), TypeName::Portable(ColumnType::TimestampTz(3)));
        for native in ["inet", "app.mood", "numeric(5,2)[]", "text[]", "geometry(Point,4326)", "interval day to second"]
        {
            assert_eq!(TypeName::parse(native).unwrap(), TypeName::Native(native.to_owned()));
        }
        for text in [
            "",
            "decimal(12",
            "int, b int",
            "text); drop table x --",
            "int primary key",
            "a(--)",
            "a)b(",
            "map<a>, b array<c>",
        ] {
            assert!(TypeName::parse(text).is_err(), "{text}");
        }
    }
}
