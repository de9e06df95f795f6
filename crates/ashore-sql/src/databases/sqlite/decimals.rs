//! Adds a collation and a function for decimals that are stored as text. No table's definition depends on them.

use ashore_core::value::number::{Number, trim_zeros};
use ashore_core::value::text::write_float;
use ashore_core::watermark::decimal_key;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value, ValueRef};

/// The name of both the collation and the function. `ashore_decimal(value, places)` formats a number with at least
/// `places` decimal places, and no trailing zeros beyond those.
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
    let own_places = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if own_places == 0 && places > 0 {
        plain.push('.');
    }
    Some(plain + &"0".repeat(places.saturating_sub(own_places)))
}
