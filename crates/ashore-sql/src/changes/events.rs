//! One table's changes, in the order of their commits. They wait in a temporary file.

use std::ops::Range;

use ashore_core::spill::SpillFile;
use ashore_core::{Error, Result};

/// Changes are written and read in blocks of about this many bytes.
const BLOCK_BYTES: usize = 256 << 10;
/// The lengths that stand for a cell without bytes.
const NULL: u32 = u32::MAX;
const UNCHANGED: u32 = u32::MAX - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    /// The insert that completes a change of key. It directly follows the delete of the old key.
    Rekey,
    Truncate,
}

impl Op {
    const ALL: [Self; 5] = [Self::Insert, Self::Update, Self::Delete, Self::Rekey, Self::Truncate];

    /// Whether the event has a row that the table had afterwards.
    pub fn has_row(self) -> bool {
        !matches!(self, Self::Delete | Self::Truncate)
    }

    /// The value of `__op`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Insert | Self::Rekey => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// The log has left the value out.
    Unchanged,
    Value(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Value(bytes) = self { Some(bytes) } else { None }
    }
}

#[derive(Debug)]
pub struct Event<'a> {
    /// How many of the table's events come before it.
    pub number: u64,
    pub op: Op,
    /// The commit time in microseconds. Two events have the same time exactly if they are of one transaction.
    pub time: i64,
    /// A cell for each of the table's columns.
    pub cells: Vec<Cell<'a>>,
}

impl Event<'_> {
    pub fn key_hash(&self, key: &[usize]) -> u128 {
        let hash = |seed: u128, at: &usize| {
            let bytes = self.cells[*at].bytes().unwrap_or_default();
            xxhash_rust::xxh3::xxh3_128_with_seed(bytes, seed as u64) ^ seed.rotate_left(64)
        };
        key.iter().fold(0, hash)
    }
}

/// Some events, as they were read from the file.
pub struct Block {
    bytes: Vec<u8>,
    /// Where the bytes start in the file.
    start: u64,
    first: u64,
    width: usize,
}

impl Block {
    pub fn events(&self) -> Result<Vec<Event<'_>>> {
        let mut events = Vec::new();
        let mut rest = &self.bytes[..];
        while !rest.is_empty() {
            let event = self.parse(&mut rest, self.first + events.len() as u64);
            events.push(event.ok_or_else(|| Error::internal("a change in the temporary file is cut short"))?);
        }
        Ok(events)
    }

    fn parse<'a>(&self, rest: &mut &'a [u8], number: u64) -> Option<Event<'a>> {
        let op = *Op::ALL.get(usize::from(*rest.split_off_first()?))?;
        let time = i64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        let mut cells = Vec::with_capacity(self.width);
        for _ in 0..self.width {
            cells.push(match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) {
                NULL => Cell::Null,
                UNCHANGED => Cell::Unchanged,
                length => Cell::Value(rest.split_off(..length as usize)?),
            });
        }
        Some(Event { number, op, time, cells })
    }

    /// The range in the file of a value of one of this block's events.
    pub fn range_of(&self, value: &[u8]) -> Range<u64> {
        let start = self.start + (value.as_ptr().addr() - self.bytes.as_ptr().addr()) as u64;
        start..start + value.len() as u64
    }
}

#[derive(Default)]
pub struct Events {
    pub file: SpillFile,
    width: usize,
    /// The range of each block in the file, and the number of its first event.
    blocks: Vec<(Range<u64>, u64)>,
    buffer: Vec<u8>,
    /// The number of the first event in `buffer`.
    flushed: u64,
    pub count: u64,
    pub has_updates: bool,
    /// Whether a row was deleted, or has changed its key.
    pub has_deletes: bool,
    /// The number and the time of each truncation.
    pub truncations: Vec<(u64, i64)>,
    /// The time of the last event.
    pub time: i64,
    transaction: Option<u64>,
}

impl Events {
    /// No events yet, of a table with `width` columns. All will be later than `time`.
    pub fn new(file: SpillFile, width: usize, time: i64) -> Self {
        Self { file, width, time, ..Self::default() }
    }

    /// Says which transaction the next events are of, and when it has committed.
    pub fn enter(&mut self, transaction: u64, time: i64) {
        if self.transaction.replace(transaction) != Some(transaction) {
            self.time = time.max(self.time + 1);
        }
    }

    pub fn push(&mut self, op: Op, cells: &[Cell<'_>]) -> Result<()> {
        self.has_updates |= op == Op::Update;
        self.has_deletes |= op == Op::Delete;
        if op == Op::Truncate {
            self.truncations.push((self.count, self.time));
        }
        self.count += 1;
        self.buffer.push(op as u8);
        self.buffer.extend(self.time.to_le_bytes());
        for at in 0..self.width {
            let cell = cells.get(at).copied().unwrap_or(Cell::Null);
            let length = match cell {
                Cell::Null => NULL,
                Cell::Unchanged => UNCHANGED,
                Cell::Value(bytes) => bytes.len() as u32,
            };
            self.buffer.extend(length.to_le_bytes());
            self.buffer.extend_from_slice(cell.bytes().unwrap_or_default());
        }
        if self.buffer.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Adds an update, or a delete and an insert if the update changes the `key`. `old` is the row before it, as far as
    /// the log has that.
    pub fn push_update(&mut self, old: Option<&[Cell<'_>]>, new: &[Cell<'_>], key: &[usize]) -> Result<()> {
        match old.filter(|old| key.iter().any(|at| old[*at] != new[*at])) {
            Some(old) => {
                self.push(Op::Delete, old)?;
                self.push(Op::Rekey, new)
            }
            None => self.push(Op::Update, new),
        }
    }

    /// It must be called after the last event.
    pub fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            let range = self.file.append(&std::mem::take(&mut self.buffer))?;
            self.blocks.push((range, self.flushed));
            self.flushed = self.count;
        }
        Ok(())
    }

    pub fn blocks(&self) -> impl Iterator<Item = Result<Block>> + Send {
        self.blocks.iter().map(|(range, first)| {
            Ok(Block { bytes: self.file.read(range.clone())?, start: range.start, first: *first, width: self.width })
        })
    }
}
