//! Cuts a text file into blocks of whole records, hashing it on the way.

use ashore_core::state::FileMark;
use ashore_core::{Error, Result};

use crate::content::{Content, Hash};

pub const RECORD_LIMIT: usize = 256 << 20;

#[derive(Debug)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

pub struct Blocks {
    content: Content,
    newline: u8,
    size: usize,
    position: u64,
    line: u64,
    carried: Vec<u8>,
    hash: Hash,
}

impl Blocks {
    /// Starts at the end of the mark if there is one, else at `start`.
    pub fn new(content: &Content, start: u64, after: Option<&FileMark>, newline: u8, size: usize) -> Result<Self> {
        let position = after.map_or(start, |mark| mark.bytes);
        let mut line = 1;
        let hash = content.scan(position, |bytes| line += count(newline, bytes))?;
        if after.is_some_and(|mark| mark.hash != hash.text()) {
            return Err(content.changed());
        }
        Ok(Self { content: content.clone(), newline, size, position, line, carried: Vec::new(), hash })
    }

    /// `cut` gives the end of the last whole record in bytes that start with a record.
    pub fn next(&mut self, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.carried);
        while self.position < self.content.len {
            let before = bytes.len();
            if before > RECORD_LIMIT {
                return Err(too_long(&self.content, self.line));
            }
            // Doubling keeps the search for the end of a long record linear.
            let wanted = self.size.max(before).min(RECORD_LIMIT + 1 - before);
            self.content.read(self.position, wanted, &mut bytes)?;
            self.hash.update(&bytes[before..]);
            self.position += (bytes.len() - before) as u64;
            if let Some(end) = (self.position < self.content.len).then(|| cut(&bytes)).flatten() {
                self.carried = bytes.split_off(end);
                break;
            }
        }
        let first_line = self.line;
        self.line += count(self.newline, &bytes);
        Ok((!bytes.is_empty()).then_some(Block { bytes, first_line }))
    }

    /// The hash of all that was read. A file may grow meanwhile, but those bytes must still be in it.
    pub fn finish(self) -> Result<String> {
        let hash = self.hash.text();
        if self.content.was_touched() && self.content.scan(self.content.len, |_| ())?.text() != hash {
            return Err(self.content.changed());
        }
        Ok(hash)
    }
}

pub fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}

pub fn too_long(content: &Content, line: u64) -> Error {
    Error::bad_row(format!("{}, line {line}: the record is longer than 256 MiB", content.label))
        .with_hint("look for a quote that is never closed")
}

impl Block {
    /// The block as text, or the line of the first byte that is not UTF-8.
    pub fn text(&self, label: &str, newline: u8) -> Result<&str> {
        std::str::from_utf8(&self.bytes).map_err(|error| {
            let (valid, rest) = self.bytes.split_at(error.valid_up_to());
            let (line, byte) = (self.first_line + count(newline, valid), rest.first().copied().unwrap_or_default());
            Error::bad_row(format!("{label}, line {line}: the byte 0x{byte:02X} is not UTF-8"))
                .with_hint("save the file as UTF-8")
        })
    }
}
