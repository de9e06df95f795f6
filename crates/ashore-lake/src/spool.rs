//! A buffer of batches, which spills to a temporary file once it outgrows a small amount of memory.

use std::ops::Range;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use ashore_core::spill::SpillFile;
use ashore_core::{Result, batch_bytes};

use crate::convert::conform;

/// Smaller batches are joined before they are written.
const PIECE: usize = 128 << 10;

#[derive(Default)]
pub struct Spool {
    file: SpillFile,
    /// The byte range of each spilled piece in `file`.
    pieces: Vec<Range<u64>>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    pub rows: u64,
    pub bytes: u64,
    /// If set, `batches` adds the columns of this schema that the rows lack.
    pub widened_to: Option<SchemaRef>,
}

impl Spool {
    pub fn push(&mut self, records: RecordBatch) -> Result<()> {
        if records.num_rows() == 0 {
            return Ok(());
        } else if self.held.last().is_some_and(|last| last.schema_ref() != records.schema_ref()) {
            self.spill()?;
        }
        let bytes = batch_bytes(&records);
        self.rows += records.num_rows() as u64;
        self.bytes += bytes as u64;
        // Each array has a cost of its own, which counts when a batch has few rows.
        self.held_bytes += bytes + 200 * records.num_columns();
        self.held.push(records);
        if self.held_bytes >= PIECE { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.held_bytes = 0;
        if let Some(first) = held.first() {
            self.pieces.push(self.file.append_batch(&concat_batches(first.schema_ref(), &held)?)?);
        }
        Ok(())
    }

    /// The rows in the order they came.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let spilled = self.pieces.iter().map(|piece| self.file.read_batch(piece.clone()));
        spilled.chain(self.held.iter().cloned().map(Ok)).map(|records| match &self.widened_to {
            Some(schema) => conform(&records?, schema),
            None => records,
        })
    }
}

/// Puts each of these rows into the spool that its hash chooses.
pub fn scatter(records: &RecordBatch, rows: impl Iterator<Item = (usize, u64)>, spools: &mut [Spool]) -> Result<()> {
    let mut chosen = vec![Vec::new(); spools.len()];
    rows.for_each(|(row, hash)| chosen[(hash % spools.len() as u64) as usize].push(row as u32));
    for (spool, rows) in spools.iter_mut().zip(chosen).filter(|(_, rows)| !rows.is_empty()) {
        let is_all = rows.len() == records.num_rows();
        spool.push(if is_all { records.clone() } else { take_record_batch(records, &UInt32Array::from(rows))? })?;
    }
    Ok(())
}

pub fn spools(count: usize) -> Vec<Spool> {
    std::iter::repeat_with(Spool::default).take(count).collect()
}
