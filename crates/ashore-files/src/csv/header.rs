//! Reads a CSV file's header, which also settles its delimiter and its line end.

use std::collections::{HashMap, HashSet};

use ashore_core::{Error, Result};

use super::records::Syntax;
use crate::blocks::{Block, RECORD_LIMIT, count, too_long};
use crate::content::Content;
use crate::format::BOM;

#[derive(Debug)]
pub struct Header {
    /// None in an empty file.
    pub names: Vec<String>,
    pub syntax: Syntax,
    /// Where the records start.
    pub end: u64,
}

/// A header with none of them gets the last.
const DELIMITERS: [u8; 4] = *b"|\t;,";

impl Header {
    pub fn read(content: &Content) -> Result<Self> {
        let mut size = 16 << 10;
        loop {
            let bytes = content.bytes(0, size)?;
            if let Some(header) = Self::parse(&bytes, bytes.len() as u64 == content.len, &content.label)? {
                return Ok(header);
            }
            if size >= RECORD_LIMIT {
                return Err(too_long(content, 1));
            }
            size *= 4;
        }
    }

    /// `None` if more bytes are needed.
    fn parse(bytes: &[u8], is_all: bool, label: &str) -> Result<Option<Self>> {
        let text = bytes.strip_prefix(BOM).unwrap_or(bytes);
        let start = bytes.len() - text.len() + text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let (length, counts) = first_line(&bytes[start..]);
        let end = start + length;
        let newline = match bytes[end..].iter().find(|&&byte| byte != b'\r') {
            None if !is_all => return Ok(None),
            Some(b'\n') | None => b'\n',
            Some(_) => b'\r',
        };
        let most = DELIMITERS.into_iter().zip(counts).max_by_key(|&(_, count)| count).map_or(b',', |(byte, _)| byte);
        let is_tsv = label.to_ascii_lowercase().ends_with(".tsv");
        let tied = counts.iter().filter(|&&count| count > 0 && Some(&count) == counts.iter().max()).count() > 1;
        if tied && !is_tsv {
            return Err(Error::input(format!("{label}: the header has two delimiters equally often"))
                .with_hint("put quotes around the names that have a comma, a semicolon, a tab or `|` in them"));
        }
        let syntax = Syntax { delimiter: if is_tsv { b'\t' } else { most }, newline };

        let block = Block { bytes: bytes[start..end].to_vec(), first_line: 1 + count(newline, &bytes[..start]) };
        let fields = syntax.fields(&block, label)?;
        let is_title = fields.len() > 2 && fields[1..].iter().all(|field| field.trim().is_empty());
        if is_title || (length == 5 && block.bytes.starts_with(b"sep=")) {
            return Err(Error::input(format!("{label}, line {}: this does not look like a header", block.first_line))
                .with_hint("remove the lines above the column names"));
        }
        let end = memchr::memchr(newline, &bytes[end..]).map_or(bytes.len(), |at| end + at + 1);
        Ok(Some(Self { names: distinct(fields), syntax, end: end as u64 }))
    }
}

/// The length of the first line, and how often each delimiter is in it, both outside quotes.
fn first_line(bytes: &[u8]) -> (usize, [usize; 4]) {
    let (mut quoted, mut may_open, mut counts) = (false, true, [0; 4]);
    for (at, &byte) in bytes.iter().enumerate() {
        let delimiter = DELIMITERS.iter().position(|&delimiter| delimiter == byte);
        match (byte, delimiter) {
            // A doubled quote closes and opens again.
            (b'"', _) if quoted || may_open => (quoted, may_open) = (!quoted, true),
            _ if quoted => {}
            (b'\r' | b'\n', _) => return (at, counts),
            (_, Some(delimiter)) => (counts[delimiter], may_open) = (counts[delimiter] + 1, true),
            _ => may_open = false,
        }
    }
    (bytes.len(), counts)
}

/// Gives an empty header its position for a name, and numbers the repeats of one.
fn distinct(fields: Vec<String>) -> Vec<String> {
    let given: HashSet<_> = fields.iter().cloned().collect();
    let (mut used, mut numbers) = (HashSet::new(), HashMap::new());
    let names = fields.into_iter().enumerate().map(|(at, field)| {
        let stem = if field.trim().is_empty() { format!("column_{}", at + 1) } else { field.clone() };
        let (mut name, number) = (stem.clone(), numbers.entry(stem.clone()).or_insert(1));
        while used.contains(&name) || (name != field && given.contains(&name)) {
            *number += 1;
            name = format!("{stem}_{number}");
        }
        used.insert(name.clone());
        name
    });
    names.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(text: &str) -> Header {
        Header::parse(text.as_bytes(), true, "x.csv").unwrap().unwrap()
    }

    #[test]
    fn the_header_settles_delimiter_and_line_end() {
        let found = header("\u{feff}\r\n\"a,b\";\"c\n\"\"d\";5\"\r\n1;2;3\r\n");
        assert_eq!(found.names, ["a,b", "c\n\"d", "5\""]);
        assert_eq!((found.syntax.delimiter, found.syntax.newline, found.end), (b';', b'\n', 23));
        assert_eq!(header("a,b\r1,2\r").syntax.newline, b'\r');
        assert!(header("").names.is_empty());
    }

    #[test]
    fn repeated_and_empty_headers_get_names_of_their_own() {
        assert_eq!(header("a,,a,a_2,a\n").names, ["a", "column_2", "a_3", "a_2", "a_4"]);
    }
}
