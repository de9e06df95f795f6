//! gzip and zstd, told by their first bytes.

use std::io::{self, BufReader, Read};

use ashore_core::{Error, Result};

use crate::content::{Content, Hash};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(content: &Content) -> Result<Self> {
        Ok(match content.bytes(0, 4)?[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a frame to be skipped, which some writers put first.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Self::Zstd,
            _ => Self::None,
        })
    }

    /// It reads all members or frames, checks their sums, and fails if the last is cut short.
    pub fn reader(self, raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(raw),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(64 << 10, raw))),
            Self::Zstd => Box::new(zstd::Decoder::new(raw)?),
        })
    }

    pub fn failed(self, content: &Content, error: &io::Error) -> Error {
        let name = match self {
            _ if content.was_touched() => return content.changed(),
            Self::None => return crate::content::unreadable(&content.label, error),
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        content.damaged(name, error)
    }

    /// The first bytes of what the content holds.
    pub fn start(self, content: &Content, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read =
            self.reader(content.reader(0).take(content.len)).and_then(|it| it.take(count).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| self.failed(content, &error))
    }

    /// The hash of what compressed content holds. `None` if it is not compressed, or is damaged.
    pub fn hash(self, content: &Content) -> Option<String> {
        if self == Self::None {
            return None;
        }
        let mut hash = Hash::default();
        io::copy(&mut self.reader(content.reader(0).take(content.len)).ok()?, &mut hash).ok()?;
        Some(hash.text())
    }

    /// All that it holds, for a format that is not read from start to end.
    pub fn unpacked(self, content: &Content) -> Result<Content> {
        if self == Self::None {
            return Ok(content.clone());
        }
        let reader = self.reader(content.reader(0).take(content.len)).map_err(|error| self.failed(content, &error))?;
        Content::spool(reader, &content.label)
    }
}
