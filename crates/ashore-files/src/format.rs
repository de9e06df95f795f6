//! Detects a file's format.

use std::path::Path;

use ashore_core::model::Format;
use ashore_core::{Error, Result};

use crate::compression::{Compression, SUFFIXES};
use crate::content::Content;

pub fn by_extension(name: impl AsRef<Path>) -> Option<Format> {
    let name = name.as_ref();
    match name.extension()?.to_ascii_lowercase().to_str()? {
        suffix if SUFFIXES.contains(&suffix) => by_extension(name.file_stem()?),
        "csv" => Some(Format::Csv),
        "tsv" | "tab" => Some(Format::Tsv),
        "jsonl" | "ndjson" => Some(Format::JsonLines),
        "json" => Some(Format::Json),
        "parquet" | "pq" => Some(Format::Parquet),
        "arrow" | "arrows" | "feather" | "ipc" => Some(Format::Arrow),
        "xlsx" | "xlsm" => Some(Format::Xlsx),
        "xls" => Some(Format::Xls),
        "xlsb" => Some(Format::Xlsb),
        "ods" => Some(Format::Ods),
        "avro" => Some(Format::Avro),
        _ => None,
    }
}

pub fn is_workbook(format: Format) -> bool {
    matches!(format, Format::Xlsx | Format::Xls | Format::Xlsb | Format::Ods)
}

/// The file's format, from the first of these that applies: the user's choice, the magic bytes, the extension, and a
/// guess from the text.
pub fn detect(content: &Content, compression: Compression, chosen: Option<Format>) -> Result<Format> {
    let start = compression.start(content, 1024)?;
    let refuse = |what, hint| Err(Error::input(format!("{} {what}", content.label)).with_hint(hint));
    let signed = match start[..] {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some(Format::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Format::Arrow),
        [b'P', b'K', 3, 4, ..] => match crate::archive::workbook_format(&compression.unpacked(content)?)? {
            Some(format) => Some(format),
            None => return refuse("is a zip archive", "unpack it, or if it is in no other archive, name it *.zip"),
        },
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Some(Format::Xls),
        [b'O', b'b', b'j', 1, ..] => Some(Format::Avro),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] | [_, 0, 0, 0, _, 0, 0, 0, ..] => {
            return refuse("is UTF-32", "save it as UTF-8");
        }
        [0x1f, 0x8b, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'7', b'z', 0xbc, 0xaf, ..]
        | [0x04, 0x22, 0x4d, 0x18, ..] => {
            return refuse(
                "is compressed, and not just once by gzip, zstd, bzip2 or xz",
                "decompress it, or pipe it in with `-`",
            );
        }
        _ if start.get(257..262) == Some(b"ustar") && start.contains(&0) => {
            return refuse("is a tar archive", "unpack it, and load the folder");
        }
        _ => None,
    };
    let is_text = !start.contains(&0) || encoding_rs::Encoding::for_bom(&start).is_some();
    // The first visible ASCII characters, which skips white space, a byte-order mark and the zeros of UTF-16.
    let marks: Vec<_> =
        start.into_iter().filter(u8::is_ascii_graphic).take(9).map(|it| it.to_ascii_lowercase()).collect();
    let suggested = match marks[..] {
        [b'{', b'"' | b'}', ..] | [b'[', b'{' | b']', ..] => Format::Json,
        _ if chosen.is_none() && [&b"<!doctype"[..], b"<html", b"<?xml"].iter().any(|it| marks.starts_with(it)) => {
            return refuse(
                "is HTML or XML",
                "is it an error page? If a spreadsheet opens it as a table, save that as xlsx",
            );
        }
        _ => Format::Csv,
    };
    Ok(match (chosen, signed, by_extension(&*content.label)) {
        (Some(Format::Csv | Format::Tsv), Some(signed), _) => {
            return refuse(&format!("is a file of the format {signed}"), "remove `format` (--format)");
        }
        // One source may have workbooks of several kinds.
        (Some(chosen), Some(signed), _) if is_workbook(chosen) && is_workbook(signed) => signed,
        // Many programs export text with the extension `.xls`, so that Excel opens it.
        (None, None, Some(Format::Xls)) if is_text => suggested,
        (Some(format), ..) | (_, Some(format), _) => format,
        (_, _, Some(Format::Csv)) | (_, _, None) => suggested,
        (_, _, Some(format)) => format,
    })
}
