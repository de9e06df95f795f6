//! `name=value` folders, whose values are columns of the files below them.

use ashore_core::names::shown;
use ashore_core::source::{File, Seen};
use ashore_core::types::ColumnType;
use ashore_core::value::infer::of_text;
use ashore_core::{Error, Result};
use percent_encoding::percent_decode_str;

/// What Hive, Spark and ashore write for NULL.
const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";

/// These values are zero-padded to two digits, and `month=09` must have the same type as `month=10`.
const CALENDAR_PARTS: [&str; 6] = ["month", "week", "day", "hour", "minute", "quarter"];

/// The `name=value` folders in a file's relative path.
pub fn folders(path: &str) -> Vec<String> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    folders.filter(|folder| folder.find('=').is_some_and(|at| at > 0)).map(str::to_owned).collect()
}

#[derive(Debug, Clone)]
pub struct Partition {
    pub name: String,
    value: Option<String>,
}

pub fn of(file: &File) -> Result<Vec<Partition>> {
    let refuse = |what: String| {
        Error::input(format!("{}: {what}", file.label))
            .with_hint("rename the folder, or set `partitions: false` (--partitions false)")
    };
    let decoded = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(refuse(format!("the escapes in {} are not UTF-8", shown(text)))),
    };
    let mut partitions = Vec::<Partition>::new();
    for (name, value) in file.partitions.iter().filter_map(|folder| folder.split_once('=')) {
        let name = decoded(name)?;
        let value = if value.is_empty() || value == MISSING { None } else { Some(decoded(value)?) };
        if partitions.iter().any(|outer| outer.name == name) {
            return Err(refuse(format!("two of its folders give the column {}", shown(&name))));
        }
        partitions.push(Partition { name, value });
    }
    Ok(partitions)
}

impl Partition {
    /// The partition's value in a column of this type. `None` for NULL, which DuckDB has written as `NULL`.
    pub fn value(&self, ty: ColumnType) -> Option<&str> {
        let value = self.value.as_deref()?;
        let is_calendar_part = CALENDAR_PARTS.iter().any(|part| self.name.eq_ignore_ascii_case(part));
        match value.as_bytes() {
            _ if matches!(ty, ColumnType::Text(_)) => Some(value),
            b"NULL" => None,
            [b'0', b'0'..=b'9'] if is_calendar_part => Some(&value[1..]),
            _ => Some(value),
        }
    }

    pub fn column(&self) -> Seen {
        // A folder's `1.10` is more likely a version than an amount.
        let is_decimal = |ty: &ColumnType| ty.is_number() && !ty.is_integer();
        let ty =
            self.value(ColumnType::BigInt).map(of_text).map(|ty| if is_decimal(&ty) { ColumnType::TEXT } else { ty });
        let has_words = ty.is_none() && self.value.is_some();
        Seen { spelling: self.name.clone(), ty, has_words, untyped: true, ..Seen::default() }
    }
}
