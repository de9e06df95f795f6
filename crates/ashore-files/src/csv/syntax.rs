//! Splits CSV text into fields. A quote opens a field only at its start, and is doubled or escaped inside one.

use std::sync::Arc;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memchr3_iter, memrchr};

use crate::text::blocks::count;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Syntax {
    /// The delimiter's first byte.
    pub delimiter: u8,
    /// The whole delimiter, if it has more than one byte.
    pub long_delimiter: Option<Arc<[u8]>>,
    /// `\n`, before which any `\r` is dropped, or another byte.
    pub newline: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether a space follows each delimiter and is not part of the next value.
    pub is_padded: bool,
}

impl Syntax {
    #[must_use]
    pub fn with_delimiter(&self, delimiter: &[u8]) -> Self {
        let long_delimiter = (delimiter.len() > 1).then(|| delimiter.into());
        Self { delimiter: delimiter.first().copied().unwrap_or(self.delimiter), long_delimiter, ..self.clone() }
    }

    #[inline]
    pub fn whole_delimiter(&self) -> &[u8] {
        self.long_delimiter.as_deref().unwrap_or(std::slice::from_ref(&self.delimiter))
    }

    #[inline]
    fn has_delimiter(&self, bytes: &[u8], at: usize) -> bool {
        bytes.get(at) == Some(&self.delimiter)
            && self.long_delimiter.as_ref().is_none_or(|whole| bytes[at..].starts_with(whole))
    }

    /// The end of the last whole record. It looks only at quotes, so it is much faster than parsing.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        let (Some(quote), None, None) = (self.quote, self.escape, &self.long_delimiter) else {
            return self.cut_slowly(bytes);
        };
        let mut outside = 0;
        let mut end = None;
        loop {
            let opens = |&at: &usize| match bytes[..at] {
                [.., before, b' '] if self.is_padded => before == self.delimiter,
                [.., before] => before == self.delimiter || before == self.newline,
                [] => true,
            };
            let open = memchr_iter(quote, &bytes[outside..]).map(|at| outside + at).find(opens);
            if let Some(at) = memrchr(self.newline, &bytes[outside..open.unwrap_or(bytes.len())]) {
                end = Some(outside + at + 1);
            }
            match open.and_then(|open| self.quoted(bytes, open, |_| ())) {
                Some(after) => outside = after,
                None => return end,
            }
        }
    }

    fn cut_slowly(&self, bytes: &[u8]) -> Option<usize> {
        if self.escape.is_none() && self.quote.is_none() {
            return memrchr(self.newline, bytes).map(|at| at + 1);
        }
        let mut cursor = Cursor::new(self, bytes, 0);
        let mut end = None;
        while let Some(field) = cursor.field(&mut |_| ())
            && cursor.at < bytes.len()
        {
            if !field.more {
                end = Some(cursor.at);
            }
        }
        end
    }

    /// Whether this byte can be escaped. Before any other byte, the escape character is plain text, as in `\N`.
    fn is_escapable(&self, byte: Option<&u8>) -> bool {
        byte.is_some_and(|&byte| {
            [self.quote, self.escape, Some(self.delimiter), Some(self.newline)].contains(&Some(byte))
        })
    }

    /// Passes the text of the quoted field at `open` to `piece`, in pieces. Returns the position after the closing
    /// quote, or `None` if the quote is never closed.
    #[inline]
    fn quoted(&self, bytes: &[u8], open: usize, mut piece: impl FnMut(&[u8])) -> Option<usize> {
        let quote = bytes[open];
        let mut start = open + 1;
        loop {
            let rest = &bytes[start..];
            let at = start + self.escape.map_or_else(|| memchr(quote, rest), |escape| memchr2(quote, escape, rest))?;
            piece(&bytes[start..at]);
            let is_pair = if bytes[at] == quote {
                bytes.get(at + 1) == Some(&quote)
            } else {
                self.is_escapable(bytes.get(at + 1))
            };
            if bytes[at] == quote && !is_pair {
                return Some(at + 1);
            }
            start = at + 1 + usize::from(is_pair);
            piece(&bytes[start - 1..start]);
        }
    }
}

pub struct Cursor<'a> {
    syntax: &'a Syntax,
    bytes: &'a [u8],
    pub at: usize,
    pub line: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Field {
    pub is_null: bool,
    pub is_quoted: bool,
    /// Whether text follows the field's closing quote.
    pub is_malformed: bool,
    /// Whether the record has another field.
    pub more: bool,
    /// Whether a padding space comes before that next field.
    pub pads_next: bool,
}

/// A line that has no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blank {
    Empty,
    Delimiters,
}

impl<'a> Cursor<'a> {
    pub fn new(syntax: &'a Syntax, bytes: &'a [u8], line: u64) -> Self {
        Self { syntax, bytes, at: 0, line }
    }

    /// Skips the line at the cursor if it is blank, and returns its kind. `None` if the line has a value. With
    /// `is_wide`, a line of only spaces and delimiters is blank too.
    #[inline]
    pub fn skip_blank_line(&mut self, is_wide: bool) -> Option<Blank> {
        let mut at = self.at;
        let mut blank = Blank::Empty;
        while let Some(&byte) = self.bytes.get(at) {
            at += 1;
            if byte == self.syntax.newline {
                break;
            } else if is_wide && self.syntax.has_delimiter(self.bytes, at - 1) {
                at += self.syntax.whole_delimiter().len() - 1;
                blank = Blank::Delimiters;
            } else if byte != b'\r' && !(is_wide && byte == b' ') {
                return None;
            }
        }
        self.at = at;
        self.line += 1;
        Some(blank)
    }

    /// Passes the next field's text to `piece`, in pieces. `None` if the field's quote is never closed.
    #[inline]
    pub fn field(&mut self, piece: &mut impl FnMut(&[u8])) -> Option<Field> {
        let first = self.bytes.get(self.at).copied();
        if first.is_none() || first != self.syntax.quote {
            return Some(self.bare_field(piece));
        }
        let end = self.syntax.quoted(self.bytes, self.at, &mut *piece)?;
        self.line += count(self.syntax.newline, &self.bytes[self.at..end]);
        self.at = end;
        let mut is_malformed = false;
        let rest = match self.syntax.has_delimiter(self.bytes, end) {
            true => self.end_field(end),
            false => self.bare_field(&mut |text: &[u8]| is_malformed |= text.iter().any(|byte| *byte != b' ')),
        };
        Some(Field { is_null: false, is_quoted: true, is_malformed, ..rest })
    }

    #[inline]
    fn bare_field(&mut self, piece: &mut impl FnMut(&[u8])) -> Field {
        let &Syntax { delimiter, newline, escape, .. } = self.syntax;
        let start = self.at;
        let syntax = self.syntax;
        let is_mark = |rest: &[u8], at: usize| rest[at] != delimiter || syntax.has_delimiter(rest, at);
        while let Some(escape) = escape {
            let rest = &self.bytes[self.at..];
            let mark = memchr3_iter(delimiter, newline, escape, rest).find(|at| is_mark(rest, *at));
            let Some(at) = mark.filter(|at| rest[*at] == escape) else { break };
            let end = at + 1 + usize::from(self.syntax.is_escapable(rest.get(at + 1)));
            piece(&rest[..at]);
            piece(&rest[end - 1..end]);
            self.at += end;
            self.line += u64::from(rest[end - 1] == newline);
        }
        let rest = &self.bytes[self.at..];
        let length = match syntax.long_delimiter {
            None => memchr2(delimiter, newline, rest),
            Some(_) => memchr2_iter(delimiter, newline, rest).find(|at| is_mark(rest, *at)),
        };
        let length = length.unwrap_or(rest.len());
        let mut text = &rest[..length];
        let is_first = self.at == start;
        let field = self.end_field(self.at + length);
        while let ([before @ .., b'\r'], false) = (text, field.more) {
            text = before;
        }
        piece(text);
        Field { is_null: is_first && text.is_empty(), ..field }
    }

    /// Moves past the delimiter or the line end at `end`.
    #[inline]
    fn end_field(&mut self, end: usize) -> Field {
        let more = self.syntax.has_delimiter(self.bytes, end);
        let length = if more { self.syntax.whole_delimiter().len() } else { 1 };
        let pads_next = self.syntax.is_padded && more && self.bytes.get(end + 1) == Some(&b' ');
        self.at = self.bytes.len().min(end + length + usize::from(pads_next));
        self.line += u64::from(!more);
        Field { more, pads_next, ..Field::default() }
    }
}
