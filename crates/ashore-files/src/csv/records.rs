//! Splits CSV text into fields. A quote opens a field only at its start, and is doubled inside one.

use arrow_array::StringArray;
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use ashore_core::names::shown;
use ashore_core::{Error, Result, counted};
use memchr::{memchr, memchr_iter, memrchr};

use crate::blocks::{Block, count};

#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    /// `\n`, before which any `\r` is dropped, or `\r`.
    pub newline: u8,
}

pub struct Records {
    /// An unquoted empty field is NULL.
    pub columns: Vec<StringArray>,
    /// The line that each record starts on.
    pub lines: Vec<u64>,
    pub has_blank_line: bool,
}

impl Syntax {
    /// The end of the last whole record. It looks only at quotes, so it is much faster than parsing.
    pub fn cut(self, bytes: &[u8]) -> Option<usize> {
        let (mut outside, mut end) = (0, None);
        loop {
            let opens = |&at: &usize| at == 0 || bytes[at - 1] == self.delimiter || bytes[at - 1] == self.newline;
            let open = memchr_iter(b'"', &bytes[outside..]).map(|at| outside + at).find(opens);
            if let Some(at) = memrchr(self.newline, &bytes[outside..open.unwrap_or(bytes.len())]) {
                end = Some(outside + at + 1);
            }
            match open.and_then(|open| quoted(bytes, open, |_| ())) {
                Some(after) => outside = after,
                None => return end,
            }
        }
    }

    /// The fields of the one record in this block.
    pub fn fields(self, block: &Block, label: &str) -> Result<Vec<String>> {
        block.text(label, self.newline)?;
        let (mut cursor, mut fields) = (Cursor::new(self, block, label), Vec::new());
        let mut more = !block.bytes.is_empty();
        while more {
            let mut field = Vec::new();
            more = cursor.field(&mut field)?.more;
            fields.push(String::from_utf8_lossy(&field).into_owned());
        }
        Ok(fields)
    }

    pub fn records(self, block: &Block, width: usize, label: &str) -> Result<Records> {
        let mut cursor = Cursor::new(self, block, label);
        let rows = (count(self.newline, &block.bytes) as usize).min(block.bytes.len() / width.max(1)) + 1;
        let mut columns: Vec<_> = (0..width).map(|_| Column::new(rows, block.bytes.len() / width)).collect();
        let (mut lines, mut has_blank_line) = (Vec::with_capacity(rows), false);
        while cursor.at < block.bytes.len() {
            // In a file of one column, spaces are a value.
            if cursor.skip_blank_line(width > 1) {
                has_blank_line = true;
                continue;
            }
            let (start, line) = (cursor.at, cursor.line);
            if block.bytes[start] == b'\n' {
                return Err(Error::bad_row(format!(
                    "{label}, line {line}: the line before ends in CRLF, and the header in CR"
                ))
                .with_hint("save the file with one kind of line end"));
            }
            let (mut found, mut more) = (0, true);
            while more {
                more = match columns.get_mut(found) {
                    Some(column) => column.push(&mut cursor)?,
                    None => cursor.field(&mut Vec::new())?.more,
                };
                found += 1;
            }
            if found != width {
                let (found, text) = (counted(found, "field"), String::from_utf8_lossy(&block.bytes[start..cursor.at]));
                let text = shown(text.trim_end_matches(['\r', '\n']));
                return Err(Error::bad_row(format!(
                    "{label}, line {line}: {found} where the header has {width}: {text}"
                ))
                .with_hint(match width {
                    1 => "if the first line is a title, remove the lines above the column names",
                    _ => "put quotes around a value that holds the delimiter or a line break",
                }));
            }
            lines.push(line);
        }
        let columns = columns.into_iter().map(Column::finish).collect::<Result<_>>();
        // Arrow checks each column's UTF-8. Only when that fails is the block searched for the line.
        let columns = columns.map_err(|error| block.text(label, self.newline).err().unwrap_or(error))?;
        Ok(Records { columns, lines, has_blank_line })
    }
}

/// Gives the pieces of the field that opens at `open`, and the position after its closing quote.
fn quoted(bytes: &[u8], open: usize, mut piece: impl FnMut(&[u8])) -> Option<usize> {
    let mut start = open + 1;
    loop {
        let quote = start + memchr(b'"', &bytes[start..])?;
        let doubled = bytes.get(quote + 1) == Some(&b'"');
        piece(&bytes[start..quote + usize::from(doubled)]);
        if !doubled {
            return Some(quote + 1);
        }
        start = quote + 2;
    }
}

struct Cursor<'a> {
    syntax: Syntax,
    bytes: &'a [u8],
    label: &'a str,
    at: usize,
    line: u64,
}

struct Field {
    is_null: bool,
    /// Whether the record goes on.
    more: bool,
}

impl<'a> Cursor<'a> {
    fn new(syntax: Syntax, block: &'a Block, label: &'a str) -> Self {
        Self { syntax, bytes: &block.bytes, label, at: 0, line: block.first_line }
    }

    /// Moves past a line end, or to the end of the block, if nothing else comes first, or only `spaces`.
    #[inline]
    fn skip_blank_line(&mut self, spaces: bool) -> bool {
        let mut at = self.at;
        while let Some(&byte) = self.bytes.get(at) {
            at += 1;
            if byte == self.syntax.newline {
                break;
            } else if byte != b'\r' && !(spaces && byte == b' ') {
                return false;
            }
        }
        (self.at, self.line) = (at, self.line + 1);
        true
    }

    /// Appends the next field's text.
    #[inline]
    fn field(&mut self, out: &mut Vec<u8>) -> Result<Field> {
        let rest = &self.bytes[self.at..];
        if rest.first() == Some(&b'"') {
            return self.quoted_field(out);
        }
        let end = memchr::memchr2(self.syntax.delimiter, self.syntax.newline, rest).unwrap_or(rest.len());
        let more = rest.get(end) == Some(&self.syntax.delimiter);
        let mut text = &rest[..end];
        if !more {
            while let [before @ .., b'\r'] = text {
                text = before;
            }
            self.line += 1;
        }
        out.extend_from_slice(text);
        self.at += rest.len().min(end + 1);
        Ok(Field { is_null: text.is_empty(), more })
    }

    fn quoted_field(&mut self, out: &mut Vec<u8>) -> Result<Field> {
        let refuse = |cursor: &Self, what: &str| {
            Error::bad_row(format!("{}, line {}: {what}", cursor.label, cursor.line))
                .with_hint("inside a quoted field, write a quote twice")
        };
        let end = quoted(self.bytes, self.at, |piece| out.extend_from_slice(piece))
            .ok_or_else(|| refuse(self, "a quote is never closed"))?;
        self.line += count(self.syntax.newline, &self.bytes[self.at..end]);
        let more = self.bytes.get(end) == Some(&self.syntax.delimiter);
        self.at = end + usize::from(more);
        if !more && !self.skip_blank_line(false) {
            return Err(refuse(self, "text follows a closing quote"));
        }
        Ok(Field { is_null: false, more })
    }
}

struct Column {
    text: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Column {
    fn new(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { text: Vec::with_capacity(bytes), offsets, nulls: NullBufferBuilder::new(rows) }
    }

    #[inline]
    fn push(&mut self, cursor: &mut Cursor<'_>) -> Result<bool> {
        let field = cursor.field(&mut self.text)?;
        // The record limit keeps a block far below 2 GiB.
        self.offsets.push(self.text.len() as i32);
        self.nulls.append(!field.is_null);
        Ok(field.more)
    }

    fn finish(mut self) -> Result<StringArray> {
        Ok(StringArray::try_new(OffsetBuffer::new(self.offsets.into()), self.text.into(), self.nulls.finish())?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const COMMAS: Syntax = Syntax { delimiter: b',', newline: b'\n' };

    fn rows(text: &[u8], width: usize) -> Result<Vec<Vec<Option<String>>>> {
        let records = COMMAS.records(&Block { bytes: text.to_vec(), first_line: 2 }, width, "x.csv")?;
        let row =
            |row| records.columns.iter().map(|column| column.iter().nth(row).unwrap().map(str::to_owned)).collect();
        Ok((0..records.lines.len()).map(row).collect())
    }

    #[test]
    fn a_bad_record_is_refused_with_its_line() {
        for (text, message) in [
            (&b"\"1\n\",2\n\n1,2,3\n"[..], "x.csv, line 5: 3 fields where the header has 2: \"1,2,3\""),
            (b"1,2\n  \n3", "x.csv, line 4: 1 field where the header has 2: \"3\""),
            (b"1,2\n3,\"4\n5,6\n", "x.csv, line 3: a quote is never closed"),
            (b"1,\"6\\\" pipe\"\n", "x.csv, line 2: text follows a closing quote"),
            (b"1,2\n3,Gr\xF6\xDFe\n", "x.csv, line 3: the byte 0xF6 is not UTF-8"),
        ] {
            assert_eq!(rows(text, 2).unwrap_err().message(), message);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn written_rows_read_back(
            table in prop::collection::vec(prop::collection::vec(prop::option::of("[a\"ö,\r\n ]{0,4}"), 3), 0..6),
            line_end in "\r?\n",
        ) {
            let field = |value: &Option<String>| match value.as_deref() {
                None => String::new(),
                Some(text) if text.is_empty() || text.starts_with('"') || text.contains([',', '\r', '\n']) => {
                    format!("\"{}\"", text.replace('"', "\"\""))
                }
                Some(text) => text.to_owned(),
            };
            let lines: Vec<_> = table.iter().map(|row| row.iter().map(field).collect::<Vec<_>>().join(",")).collect();
            prop_assert_eq!(rows(lines.join(&line_end).as_bytes(), 3).unwrap(), table);
        }

        #[test]
        fn cutting_any_text_anywhere_changes_no_record(text in "(a|\"|\"\"|,|\r|\n|a,a\n|\"a\n\",){0,12}", seen in 0..40usize) {
            let bytes = text.as_bytes();
            let (before, after) = bytes.split_at(COMMAS.cut(&bytes[..seen.min(bytes.len())]).unwrap_or(0));
            let pieces = rows(before, 2).and_then(|before| Ok([before, rows(after, 2)?].concat()));
            prop_assert_eq!(pieces.ok(), rows(bytes, 2).ok());
        }
    }
}
