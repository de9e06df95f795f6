//! gzip, zstd, bzip2 and xz, told by their first bytes.

use std::io::{self, BufReader, Read};

use ashore_core::{Error, Result};

use crate::content::{Content, Hash};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

/// What may follow a compressed file's own extension.
pub const SUFFIXES: [&str; 6] = ["gz", "gzip", "zst", "zstd", "bz2", "xz"];

/// Four times what the strongest preset of xz needs.
const XZ_MEMORY: u64 = 260 << 20;

impl Compression {
    pub fn of(content: &Content) -> Result<Self> {
        Ok(match content.bytes(0, 10)?[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a frame to be skipped, which some writers put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            // The mark of a block follows, or that of the end.
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => {
                Self::Bzip2
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            _ => Self::None,
        })
    }

    /// It reads all members or frames, checks their sums, and fails if the last is cut short.
    pub fn reader(self, raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(raw),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(64 << 10, raw))),
            Self::Zstd => Box::new(zstd::Decoder::new(raw)?),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(raw)),
            Self::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY, liblzma::stream::CONCATENATED)?;
                Box::new(liblzma::read::XzDecoder::new_stream(raw, stream))
            }
        })
    }

    pub fn failed(self, content: &Content, error: &io::Error) -> Error {
        let name = match self {
            _ if content.was_touched() => return content.changed(),
            Self::None => return crate::content::unreadable(&content.label, error),
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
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
        Content::unpack(reader, &content.label, |error| self.failed(content, error))
    }
}
