//! Hashes of rows that are the same in every database that holds them.

use std::collections::BTreeMap;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::Field;
use ashore_core::layout::TableColumn;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::value::text::writer;
use ashore_core::watermark::{Key, Keys, decimal_key, order_type};
use ashore_core::{Error, Result};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

/// The row count and checksum of a set of rows. It does not depend on their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sum {
    pub rows: u64,
    pub hash: u128,
}

impl Sum {
    pub fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.hash = self.hash.wrapping_add(other.hash);
    }
}

pub fn column<'r>(records: &'r RecordBatch, name: &str) -> Result<&'r ArrayRef> {
    records.column_by_name(name).ok_or_else(|| Error::internal("a column that is compared has not been read"))
}

pub fn row_hashes(records: &RecordBatch, columns: &[TableColumn]) -> Result<Vec<u128>> {
    let mut hashes = vec![0; records.num_rows()];
    for own in columns {
        mix(&mut hashes, column(records, &own.name)?, own)?;
    }
    Ok(hashes)
}

/// The sort key of each value in a column. `None` for a NULL, and for a value that has no order.
pub fn sort_keys(records: &RecordBatch, own: &TableColumn) -> Result<Vec<Option<Key>>> {
    let array = column(records, &own.name)?;
    let ty = order_type(own.stored.ty).unwrap_or(ColumnType::TEXT);
    let array = cast(array, &Field::new("", array.data_type().clone(), true), ty, false).ok();
    let keys = array.as_ref().and_then(|array| Keys::new(array, ty));
    Ok((0..records.num_rows()).map(|row| keys.as_ref()?.get(row).ok()?).collect())
}

/// Appends an encoding of the key that sorts as the keys do, even when more bytes follow it. `None` sorts first.
pub fn write_key(key: Option<&Key>, out: &mut Vec<u8>) {
    let integer = |integer: i64| (integer.cast_unsigned() ^ 1 << 63).to_be_bytes();
    out.push(key.is_some().into());
    match key {
        Some(Key::Integer(own)) => out.extend(integer(*own)),
        Some(Key::Decimal(sign, place, digits)) => {
            out.extend(
                [(sign + 1).cast_unsigned()].into_iter().chain(integer(*place)).chain(digits.clone()).chain([0]),
            );
        }
        Some(Key::Text(text)) => out.extend(text.bytes().map(|byte| byte + 1).chain([0])),
        None => {}
    }
}

fn write_number(text: &str, out: &mut Vec<u8>) {
    match decimal_key(text) {
        Some(key) => write_key(Some(&key), out),
        None => out.extend(text.bytes()),
    }
}

/// Appends a canonical form of the JSON, which ignores what a database may change: spaces, escapes, the order of keys
/// and the spelling of numbers.
fn write_json(text: &str, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut nested = |start: u8, name: &str, value: &RawValue| {
        out.extend([start].into_iter().chain(name.len().to_le_bytes()).chain(name.bytes()));
        write_json(value.get(), out).map(|()| out.push(b';'))
    };
    match text.trim().as_bytes().first() {
        Some(b'{') => serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?
            .iter()
            .try_for_each(|(name, it)| nested(b'{', name, it))?,
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)?.iter().try_for_each(|it| nested(b'[', "", it))?,
        Some(b'"') => out.extend(format!("{:?}", serde_json::from_str::<String>(text)?).bytes()),
        _ => write_number(text.trim(), out),
    }
    out.extend(text.trim().bytes().next().filter(|start| b"{[".contains(start)));
    Ok(())
}

/// Mixes a column's values into the hash of each row.
fn mix(hashes: &mut [u128], array: &ArrayRef, column: &TableColumn) -> Result<()> {
    let write = writer(array).ok_or_else(|| Error::internal("a column has no text"))?;
    let base = column.stored.base.to_ascii_lowercase();
    let is_padded = ["character(", "char(", "nchar(", "bpchar"].iter().any(|start| base.starts_with(start));
    let mut text = String::new();
    let mut bytes = Vec::new();
    let nulls = array.logical_nulls();
    for (row, hash) in hashes.iter_mut().enumerate() {
        text.clear();
        bytes.clear();
        bytes.extend(hash.to_le_bytes());
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut text);
            bytes.push(1);
            match column.stored.ty {
                ty if ty.is_number() && !ty.is_integer() => write_number(&text, &mut bytes),
                ColumnType::Json if write_json(&text, &mut bytes).is_ok() => {}
                _ => bytes.extend(if is_padded { text.trim_end_matches(' ') } else { &text }.bytes()),
            }
        }
        *hash = xxh3_128(&bytes);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_is_the_same_just_when_its_values_are() {
        let bytes = |text: &str| {
            let mut out = Vec::new();
            super::write_json(text, &mut out).map(|()| out).unwrap()
        };
        assert_eq!(bytes(r#"{"b": [1.0, "\u00e9"], "a": 1e2}"#), bytes(r#"{"a":100,"b":[1,"é"]}"#));
        let texts = [
            "{}",
            "[]",
            "[[]]",
            "[[],[]]",
            "[[[]]]",
            "null",
            "\"null\"",
            "1",
            "\"1\"",
            "1.000000000000000000001",
            "[1,2]",
            "[2,1]",
        ];
        assert_eq!(std::collections::HashSet::<Vec<u8>>::from_iter(texts.map(bytes)).len(), texts.len());
    }
}
