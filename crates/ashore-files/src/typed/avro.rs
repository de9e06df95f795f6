//! Avro container files. The decoder would take a file that ends inside a block for a whole one, so the blocks are
//! checked and their rows counted first.

use std::io::{BufReader, Read};
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_avro::reader::{ReaderBuilder, read_header_info};
use arrow_schema::SchemaRef;
use ashore_core::Result;

use super::{TypedFile, take_integer};
use crate::content::Content;

const FORMAT: &str = "Avro";

/// A run of blocks ends with the block that brings it to this many stored bytes.
const RUN_BYTES: u64 = 64 << 10;

pub struct AvroFile {
    content: Content,
    header: Vec<u8>,
    schema: SchemaRef,
    /// Runs of whole blocks, each with its number of rows.
    runs: Vec<(Range<u64>, u64)>,
}

impl AvroFile {
    pub fn open(content: Content) -> Result<Self> {
        let info = content.decoded(FORMAT, || read_header_info(BufReader::new(content.reader(0).take(content.len))))?;
        let header = content.bytes(0, info.header_len() as usize)?;
        let schema = content.decoded(FORMAT, || ReaderBuilder::new().build(&header[..]))?.schema();
        let mut start = info.header_len();
        let mut runs = Vec::<(Range<u64>, u64)>::new();
        let cut_short = || content.damaged(FORMAT, "a block is damaged or cut short");
        while start < content.len {
            let bytes = content.bytes(start, 20)?;
            let mut rest = &bytes[..];
            let mut count =
                || take_integer(&mut rest).and_then(|count| u64::try_from(count).ok()).ok_or_else(cut_short);
            let rows = count()?;
            let size = count()?;
            let sync = (start + (bytes.len() - rest.len()) as u64).saturating_add(size);
            if sync > content.len || content.bytes(sync, 16)? != info.sync() {
                return Err(cut_short());
            }
            match runs.last_mut().filter(|(range, _)| range.end - range.start < RUN_BYTES) {
                Some((range, count)) => {
                    range.end = sync + 16;
                    *count = count.saturating_add(rows);
                }
                None => runs.push((start..sync + 16, rows)),
            }
            start = sync + 16;
        }
        Ok(Self { content, header, schema, runs })
    }
}

impl TypedFile for AvroFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn has_rows(&self) -> bool {
        self.runs.iter().any(|(_, rows)| *rows > 0)
    }

    fn batches(&self, take: &mut dyn FnMut(RecordBatch, f64) -> Result<()>) -> Result<()> {
        let content = &self.content;
        for (range, expected) in &self.runs {
            let length = range.end - range.start;
            let mut rows = 0;
            let bytes = BufReader::new(self.header.as_slice().chain(content.reader(range.start).take(length)));
            let mut batches = content.decoded(FORMAT, || ReaderBuilder::new().with_batch_size(8192).build(bytes))?;
            while let Some(records) = content.decoded(FORMAT, || batches.next().transpose())? {
                let share = records.num_rows() as f64 / *expected as f64 * length as f64 / content.len as f64;
                rows += records.num_rows() as u64;
                take(records, share)?;
            }
            if rows != *expected {
                return Err(content.damaged(FORMAT, format!("a block should have {expected} rows, and has {rows}")));
            }
        }
        Ok(())
    }
}
