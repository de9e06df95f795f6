//! Tells a file's format.

use std::path::Path;

use ashore_core::model::Format;
use ashore_core::{Error, Result};

use crate::content::Content;

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

pub fn by_extension(name: impl AsRef<Path>) -> Option<Format> {
    match name.as_ref().extension()?.to_ascii_lowercase().to_str()? {
        "csv" | "tsv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::JsonLines),
        "parquet" | "pq" => Some(Format::Parquet),
        _ => None,
    }
}

/// The chosen format, else the extension's, else what the first bytes suggest.
pub fn detect(content: &Content, chosen: Option<Format>) -> Result<Format> {
    let start = content.bytes(0, 256)?;
    let other = match start[..] {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Some(("is compressed", "decompress it, or pipe it in with `-`"))
        }
        [b'P', b'K', 3, 4, ..] => Some(("is a zip archive or a spreadsheet", "save it as CSV")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0, ..] | [0, _, 0, _, ..] => {
            Some(("is UTF-16 or UTF-32", "save it as UTF-8"))
        }
        _ => None,
    };
    if let Some((what, hint)) = other {
        return Err(Error::input(format!("{} {what}", content.label)).with_hint(hint));
    }
    let sniffed = match start.strip_prefix(BOM).unwrap_or(&start).trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
        [b'{', ..] | [b'[', b'{' | b'\n' | b'\r', ..] => Format::JsonLines,
        _ => Format::Csv,
    };
    Ok(chosen.or_else(|| by_extension(&*content.label)).unwrap_or(sniffed))
}
