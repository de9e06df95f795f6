//! A Parquet file in an object store, as the Parquet crate reads it.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ashore_core::{Error, Result};
use ashore_store::{Folder, Ranges};
use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

/// A file of up to this size is fetched in one request.
const SMALL: u64 = 4 << 20;
/// How much of a larger file's end is fetched for its footer.
const FOOTER: u64 = 128 << 10;

#[derive(Clone)]
pub struct Object {
    location: Folder,
    length: u64,
    ranges: Arc<Ranges>,
    /// The store's error, which the Parquet crate passes on only as text.
    pub failure: Arc<OnceLock<Error>>,
}

impl Object {
    pub fn open(location: &Folder, length: u64) -> Result<Self> {
        let end = if length <= SMALL { 0 } else { length - FOOTER }..length;
        let ranges = Arc::new(Ranges::new(location.clone(), vec![end])?);
        Ok(Self { location: location.clone(), length, ranges, failure: Arc::default() })
    }

    /// The same file, for reading these column chunks side by side.
    pub fn for_chunks(&self, chunks: Vec<Range<u64>>) -> Result<Self> {
        if self.length <= SMALL {
            return Ok(self.clone());
        }
        Ok(Self { ranges: Arc::new(Ranges::new(self.location.clone(), chunks)?), ..self.clone() })
    }

    fn at(&self, start: u64, least: u64) -> io::Result<Bytes> {
        if start.saturating_add(least) > self.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.ranges.at(start, least).map_err(|error| io::Error::other(self.failure.get_or_init(|| error).clone()))
    }
}

pub struct Cursor {
    object: Object,
    /// The bytes that have been fetched and not read, and the position after them.
    ahead: Bytes,
    end: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && self.end < self.object.length {
            self.ahead = self.object.at(self.end, 1)?;
            self.end += self.ahead.len() as u64;
        }
        let bytes = self.ahead.split_to(buffer.len().min(self.ahead.len()));
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

impl Length for Object {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Object {
    type T = Cursor;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Cursor> {
        Ok(Cursor { object: self.clone(), ahead: Bytes::new(), end: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(if length == 0 { Bytes::new() } else { self.at(start, length as u64)?.slice(..length) })
    }
}
