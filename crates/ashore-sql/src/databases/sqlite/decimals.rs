//! Teaches a connection to order and write decimals that are stored as text. No table's definition depends on it.

use ashore_core::value::number::{Number, trim_zeros};
use ashore_core::value::text::write_float;
use ashore_core::watermark::decimal_key;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value, ValueRef};

/// A collation, and a function that gives a number as text with no fewer than so many places, and no needless ones.
pub const DECIMAL: &str = "ashore_decimal";

pub fn register(connection: &Connection) -> rusqlite::Result<()> {
    // As in Postgres, NaN is greater than infinity.
    let key = |text: &str| match decimal_key(text) {
        Some(key) => (0, Some(key), String::new()),
        None => (if text.starts_with('-') { -1 } else { 1 }, None, text.to_owned()),
    };
    connection.create_collation(DECIMAL, move |a, b| key(a).cmp(&key(b)))?;
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function(DECIMAL, 2, flags, |call| {
        match written(call.get_raw(0), call.get::<u8>(1)?.into()) {
            Some(text) => Ok(Value::Text(text)),
            None => call.get(0),
        }
    })
}

fn written(value: ValueRef<'_>, places: usize) -> Option<String> {
    let mut text = String::new();
    let mut plain = String::new();
    match value {
        ValueRef::Integer(integer) => text = integer.to_string(),
        ValueRef::Real(real) => write_float(real, &mut text),
        _ => text.push_str(value.as_str().ok()?),
    }
    Number::parse(&text)?.write_plain(&mut plain);
    trim_zeros(&mut plain);
    let own = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    plain.extend((own == 0 && places > 0).then_some('.'));
    Some(plain + &"0".repeat(places.saturating_sub(own)))
}
