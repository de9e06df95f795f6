//! A temporary file for what does not fit in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;

use crate::{Error, Result, batch_bytes};

pub fn no_room(error: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot keep rows in a temporary file: {error}"))
        .with_hint("point TMPDIR at a folder with room for them")
}

/// A temporary file that is only appended to, and is read by byte range. Clones share the file.
///
/// The file is made at the first write. It has no name, so a crash leaves nothing behind.
#[derive(Clone, Default)]
pub struct SpillFile(Arc<Mutex<(Option<File>, u64)>>);

impl SpillFile {
    /// The number of bytes written so far.
    pub fn end(&self) -> u64 {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1
    }

    fn with<T>(&self, work: impl FnOnce(&mut File, &mut u64) -> io::Result<T>) -> io::Result<T> {
        let (file, end) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match file {
            Some(file) => work(file, end),
            None => work(file.insert(tempfile::tempfile()?), end),
        }
    }

    fn put(&self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.with(|file, end| {
            let start = file.seek(SeekFrom::Start(*end))?;
            file.write_all(bytes)?;
            *end += bytes.len() as u64;
            Ok(start..*end)
        })
    }

    /// Appends the bytes, and returns their range in the file.
    pub fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        self.put(bytes).map_err(no_room)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.reader(range).read_exact(&mut bytes).map_err(no_room)?;
        Ok(bytes)
    }

    /// A reader for a range that is too long to read at once.
    pub fn reader(&self, range: Range<u64>) -> impl Read + Send + use<> {
        Reader { file: self.clone(), left: range }
    }

    /// Each batch is kept with its own schema, since a source's batches may differ in their types.
    pub fn append_batch(&self, records: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::with_capacity(batch_bytes(records) + 4096), records.schema_ref())?;
        writer.write(records)?;
        self.append(&writer.into_inner()?)
    }

    pub fn read_batch(&self, range: Range<u64>) -> Result<RecordBatch> {
        let mut bytes = Buffer::from_vec(self.read(range)?);
        StreamDecoder::new().decode(&mut bytes)?.ok_or_else(|| no_room("a batch was cut short"))
    }
}

impl Write for SpillFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    file: SpillFile,
    left: Range<u64>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.left;
        if start == end {
            return Ok(0);
        }
        let count = self.file.with(|file, _| {
            file.seek(SeekFrom::Start(start))?;
            file.take(end - start).read(buffer)
        })?;
        self.left.start += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int8Type;
    use arrow_array::{ArrayRef, DictionaryArray};

    use super::*;

    #[test]
    fn batches_and_bytes_come_back_in_any_order_between_writes() {
        let words: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["a", "b", "a"]));
        let batch = RecordBatch::try_from_iter([("word", words)]).unwrap();
        let (file, batches) = (SpillFile::default(), [batch.slice(0, 0), batch.slice(1, 2), batch]);
        let first = file.append(b"first").unwrap();
        let mut ranges = Vec::new();
        for batch in &batches {
            assert_eq!(file.read(first.clone()).unwrap(), b"first");
            ranges.push(file.append_batch(batch).unwrap());
        }
        for (batch, range) in batches.iter().zip(ranges).rev() {
            assert_eq!(&file.read_batch(range).unwrap(), batch);
        }
    }
}
