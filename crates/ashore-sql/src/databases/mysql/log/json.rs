//! MySQL's binary JSON, as the text that the server would send for it.

use std::fmt::Write;

use super::bytes::Bytes;
use super::values::decimal;

/// The server allows no deeper document.
const DEEPEST: usize = 101;

/// `None` if the bytes are damaged, or have a value of a type that is not known here.
pub fn text(document: &[u8]) -> Option<String> {
    let Some((kind, data)) = document.split_first() else { return Some("null".to_owned()) };
    let mut out = String::new();
    write_value(*kind, data, 0, &mut out).map(|()| out)
}

fn write_value(kind: u8, data: &[u8], depth: usize, out: &mut String) -> Option<()> {
    let mut bytes = Bytes(data);
    match kind {
        0..=3 if depth < DEEPEST => write_container(kind, data, depth, out)?,
        4 => out.push_str(["null", "true", "false"].get(bytes.little(1)? as usize)?),
        5 | 7 | 9 => write!(out, "{}", bytes.signed(1 << ((kind - 3) / 2))?).ok()?,
        6 | 8 | 10 => write!(out, "{}", bytes.little(1 << ((kind - 4) / 2))?).ok()?,
        11 => write_double(f64::from_bits(bytes.little(8)?), out)?,
        12 => write_string(variable(&mut bytes)?, out)?,
        15 => write_opaque(bytes.little(1)?, variable(&mut bytes)?, out)?,
        _ => return None,
    }
    Some(())
}

/// The bytes that follow their length, which has seven bits in each byte.
fn variable<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = bytes.little(1)?;
        length |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.take(length as usize);
        }
    }
    None
}

/// An object or an array has a count, a size, an entry for each key, an entry for each value, and then what those point at.
fn write_container(kind: u8, data: &[u8], depth: usize, out: &mut String) -> Option<()> {
    let is_object = kind < 2;
    let width = if kind % 2 == 1 { 4 } else { 2 };
    let mut values = Bytes(data);
    let count = values.little(width)? as usize;
    values.take(width)?;
    let mut keys = Bytes(values.take(if is_object { count * (width + 2) } else { 0 })?);
    out.push(if is_object { '{' } else { '[' });
    for at in 0..count {
        if at > 0 {
            out.push_str(", ");
        }
        if is_object {
            let start = keys.little(width)? as usize;
            write_string(data.get(start..start + keys.little(2)? as usize)?, out)?;
            out.push_str(": ");
        }
        let kind = values.little(1)? as u8;
        let entry = values.take(width)?;
        let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
        let value = if is_inline { entry } else { data.get(Bytes(entry).little(width)? as usize..)? };
        write_value(kind, value, depth + 1, out)?;
    }
    out.push(if is_object { '}' } else { ']' });
    Some(())
}

fn write_string(bytes: &[u8], out: &mut String) -> Option<()> {
    out.push_str(&serde_json::to_string(str::from_utf8(bytes).ok()?).ok()?);
    Some(())
}

/// The server uses an exponent only for a very large or a very small number, and marks a whole one with `.0`.
fn write_double(number: f64, out: &mut String) -> Option<()> {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let point = exponent.parse::<i32>().ok()? + 1;
    let count = digits.bytes().filter(u8::is_ascii_digit).count() as i32;
    match point >= -14 && (point <= 15 || count > point) {
        true if count <= point || number == 0.0 => write!(out, "{number}.0").ok(),
        true => write!(out, "{number}").ok(),
        false => write!(out, "{scientific}").ok(),
    }
}

/// A value of one of SQL's types, given that type's number in the protocol.
fn write_opaque(ty: u64, data: &[u8], out: &mut String) -> Option<()> {
    let mut bytes = Bytes(data);
    if ty == 246 {
        let precision = bytes.little(1)? as usize;
        let scale = bytes.little(1)? as usize;
        out.push_str(&decimal(bytes.0, precision, scale)?);
        return Some(());
    }
    let packed = bytes.signed(8)?;
    let micros = packed.unsigned_abs() & 0xff_ffff;
    let whole = packed.unsigned_abs() >> 24;
    let months = whole >> 22;
    let date = format!("{:04}-{:02}-{:02}", months / 13, months % 13, whole >> 17 & 31);
    let clock = |hours: u64| format!("{hours:02}:{:02}:{:02}.{micros:06}", whole >> 6 & 63, whole & 63);
    match ty {
        10 => write!(out, "\"{date}\"").ok(),
        11 => write!(out, "\"{}{}\"", if packed < 0 { "-" } else { "" }, clock(whole >> 12 & 1023)).ok(),
        7 | 12 => write!(out, "\"{date} {}\"", clock(whole >> 12 & 31)).ok(),
        _ => None,
    }
}
