//! Reads a large object by ranges, so that it is never whole in memory or on disk.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use ashore_core::{Error, Result};
use bytes::Bytes;

use crate::{Folder, wait};

/// The bytes that the windows of one reader hold together, unless it has very many spans.
const HELD: u64 = 32 << 20;
const WINDOW: Range<u64> = 64 << 10..8 << 20;

/// Some spans of an object that never changes, such as the columns of a row group. Each is read from its start to its
/// end, and has one window in memory.
pub struct Ranges {
    object: Folder,
    window: u64,
    /// The spans, in order.
    spans: Vec<(Range<u64>, Mutex<Window>)>,
}

/// The position of some bytes in the object, and those bytes.
type Window = (u64, Bytes);

impl Folder {
    /// These parts of a file. Parts that lie close together take one request.
    pub fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let store = self.store()?;
        let key = self.key("")?;
        let parts = wait(async { self.found("", store.get_ranges(&key, ranges).await) })?;
        let parts = parts.ok_or_else(|| self.gone())?;
        match parts.iter().zip(ranges).all(|(part, range)| part.len() as u64 == range.end - range.start) {
            true => Ok(parts),
            false => Err(Error::destination(format!("{self} is shorter than its table says"))),
        }
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(&[range])?.pop().unwrap_or_default())
    }

    /// The error for a file that a table names, and that does not exist.
    pub fn gone(&self) -> Error {
        Error::transient(format!("{self} is gone")).with_hint("if the table still lists it, repair or reload the table")
    }
}

impl Ranges {
    /// Fetches the first window of every span.
    pub fn new(object: Folder, mut spans: Vec<Range<u64>>) -> Result<Self> {
        spans.retain(|span| !span.is_empty());
        spans.sort_by_key(|span| span.start);
        let window = (HELD / spans.len().max(1) as u64).clamp(WINDOW.start, WINDOW.end);
        let firsts = Vec::from_iter(spans.iter().map(|span| span.start..span.end.min(span.start + window)));
        // A copy, since the store's reply also holds the gaps between the windows.
        let firsts = object.read_ranges(&firsts)?.into_iter().map(|bytes| Bytes::copy_from_slice(&bytes));
        let spans = spans.into_iter().zip(firsts).map(|(span, bytes)| (span.clone(), Mutex::new((span.start, bytes))));
        Ok(Self { object, window, spans: spans.collect() })
    }

    /// The bytes from `start` on, and at least `least` of them.
    pub fn at(&self, start: u64, least: u64) -> Result<Bytes> {
        let end = start.saturating_add(least);
        let nearest = self.spans[..self.spans.partition_point(|(span, _)| span.start <= start)].last();
        let Some((span, window)) = nearest.filter(|(span, _)| end <= span.end) else {
            return self.object.read_range(start..end);
        };
        let (first, bytes) = &mut *window.lock().unwrap_or_else(PoisonError::into_inner);
        if start < *first || end > *first + bytes.len() as u64 {
            *bytes = self.object.read_range(start..span.end.min(start + self.window).max(end))?;
            *first = start;
        }
        Ok(bytes.slice((start - *first) as usize..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_read_gives_the_object_s_own_bytes() {
        let temporary = tempfile::tempdir().unwrap();
        let object = Folder::new("object", Some(temporary.path())).unwrap();
        let all = Bytes::from_iter((0..200u8).map(|at| at.wrapping_mul(7)));
        object.write("", all.clone()).unwrap();
        let mut ranges = Ranges::new(object, vec![120..190, 10..100]).unwrap();
        ranges.window = 16;
        ranges.spans.iter_mut().for_each(|(_, window)| window.get_mut().unwrap().1.truncate(16));
        for (start, least) in (0..190).step_by(7).chain([11, 10]).flat_map(|start| [(start, 1), (start, 10)]) {
            let bytes = ranges.at(start, least).unwrap();
            assert!(bytes.len() as u64 >= least && all[start as usize..].starts_with(&bytes), "{start} {least}");
        }
        assert!(ranges.at(195, 10).is_err());
    }
}
