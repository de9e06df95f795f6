//! Sorts more records than fit in memory. A record is a number and some bytes, and they sort in that order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Write};
use std::ops::Range;

use crate::spill::SpillFile;

/// A record's number, and the start and the end of its bytes in `Sorter::bytes`.
type Entry = (u64, u32, u32);

pub struct Sorter {
    budget: usize,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Holds sorted runs, one after the other.
    file: SpillFile,
    /// The byte range of each sorted run in the file, and its number of records.
    runs: Vec<(Range<u64>, usize)>,
}

impl Sorter {
    pub fn new(budget: usize) -> Self {
        Self {
            budget: budget.min(1 << 30),
            bytes: Vec::new(),
            entries: Vec::new(),
            file: SpillFile::default(),
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, number: u64, parts: &[&[u8]]) -> io::Result<()> {
        if self.bytes.len() + size_of_val(&*self.entries) > self.budget {
            self.spill()?;
        }
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.entries.push((number, start as u32, self.bytes.len().try_into().map_err(io::Error::other)?));
        Ok(())
    }

    /// Writes out the records that are in memory, sorted, and returns how many there were.
    fn drain(&mut self, out: &mut impl Write) -> io::Result<usize> {
        let bytes = |entry: &Entry| &self.bytes[entry.1 as usize..entry.2 as usize];
        self.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| bytes(a).cmp(bytes(b))));
        for entry in &self.entries {
            out.write_all(&entry.0.to_le_bytes())?;
            out.write_all(&(entry.2 - entry.1).to_le_bytes())?;
            out.write_all(bytes(entry))?;
        }
        self.bytes.clear();
        out.flush()?;
        let count = self.entries.len();
        self.entries.clear();
        Ok(count)
    }

    fn spill(&mut self) -> io::Result<()> {
        let start = self.file.end();
        let count = self.drain(&mut BufWriter::with_capacity(1 << 18, self.file.clone()))?;
        self.runs.push((start..self.file.end(), count));
        Ok(())
    }

    pub fn sorted(mut self) -> io::Result<Sorted> {
        let mut runs: Vec<(Box<dyn Read + Send>, usize)> = Vec::new();
        if self.runs.is_empty() && self.bytes.len() + size_of_val(&*self.entries) < self.budget / 2 {
            let mut all = Vec::new();
            let count = self.drain(&mut all)?;
            runs.push((Box::new(Cursor::new(all)), count));
        } else {
            self.spill()?;
            let buffer = (self.budget / 4 / self.runs.len()).clamp(1 << 12, 1 << 18);
            for (range, count) in self.runs {
                runs.push((Box::new(BufReader::with_capacity(buffer, self.file.reader(range))), count));
            }
        }
        let mut sorted = Sorted { heap: BinaryHeap::new(), runs };
        for run in 0..sorted.runs.len() {
            sorted.refill(run, Vec::new())?;
        }
        Ok(sorted)
    }
}

pub struct Sorted {
    /// The next record of each run.
    heap: BinaryHeap<Reverse<(u64, Vec<u8>, usize)>>,
    /// The reader of each run, with the number of records that are left in the run.
    runs: Vec<(Box<dyn Read + Send>, usize)>,
}

impl Sorted {
    fn refill(&mut self, run: usize, mut bytes: Vec<u8>) -> io::Result<()> {
        let (reader, left @ 1..) = &mut self.runs[run] else { return Ok(()) };
        let mut number = [0; 8];
        let mut length = [0; 4];
        reader.read_exact(&mut number)?;
        reader.read_exact(&mut length)?;
        bytes.resize(u32::from_le_bytes(length) as usize, 0);
        reader.read_exact(&mut bytes)?;
        *left -= 1;
        self.heap.push(Reverse((u64::from_le_bytes(number), bytes, run)));
        Ok(())
    }

    /// Returns the next record's number, and puts its bytes in `bytes`. `None` after the last record.
    pub fn next(&mut self, bytes: &mut Vec<u8>) -> io::Result<Option<u64>> {
        let Some(Reverse((number, own, run))) = self.heap.pop() else { return Ok(None) };
        self.refill(run, std::mem::replace(bytes, own)).map(|()| Some(number))
    }
}
