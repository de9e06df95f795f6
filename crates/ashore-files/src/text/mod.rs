//! What the text formats have in common: each is cut into blocks, and each block is parsed on its own.

pub mod blocks;
mod encoding;
pub mod scan;
mod stream;

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, StringArray};
use ashore_core::source::{Aspect, Batch, Item, Origin};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result};
use blocks::{Block, Blocks, Framing};
pub use stream::{Stream, Text};

use crate::content::Hash;
use crate::jobs::Jobs;
use crate::notation::{Guess, ValueNormalizer, ValueStyle};
use crate::projection::Projection;

pub const BLOCK_BYTES: usize = 1 << 20;

/// Far more than any destination takes, so that a transform can still pick from a wide file.
pub const COLUMN_LIMIT: usize = 20_000;

pub fn too_wide(label: &str) -> Error {
    Error::input(format!("{label} has more than 20,000 columns, and no destination allows that many"))
        .with_hint("if it is JSON whose keys are data, put them inside one value, and do not flatten it")
}

/// Column names as a file spells them, each with what its values could be.
pub type Guesses = Vec<(String, Guess)>;

/// One open file of a text format.
pub trait TextFile: Send + Sync {
    fn text(&self) -> &Text;

    fn framing(&self) -> Framing;

    fn style(&self) -> ValueStyle;

    /// Whether bytes appended to the file are only more records, and change none of the earlier ones.
    fn can_grow(&self) -> bool;

    /// Each column's name, and whether the column is spare unless it has a value. `None` for JSON, where any record may
    /// bring new columns.
    fn header(&self) -> Option<&[(String, bool)]>;

    /// The end of the last whole record in bytes that start with a record.
    fn cut(&self, bytes: &[u8]) -> Option<usize>;

    fn infer(&self, block: &Block) -> Result<Guesses>;

    fn parse(&self, block: &Block, projection: &Projection) -> Result<Parsed>;
}

/// A block's rows, as the file spells them.
pub struct Parsed {
    /// The values of each column of the projection. `None` for a column that the file lacks.
    pub columns: Vec<Option<StringArray>>,
    /// The line that each row starts on.
    pub lines: Vec<u64>,
    pub notices: Vec<String>,
}

/// Each record's original text and its fault, if any, for a load that rejects bad rows.
#[derive(Default)]
pub struct RawRecords {
    records: StringBuilder,
    faults: StringBuilder,
}

impl RawRecords {
    /// Adds a record. A byte that is not valid text is stored as an escape, such as `\xE9`.
    pub fn push(&mut self, block: &Block, record: &[u8], fault: Option<&Error>) {
        let mut text = Vec::with_capacity(record.len());
        for chunk in record.utf8_chunks() {
            text.extend_from_slice(chunk.valid().as_bytes());
            // For other encodings, the decoder has already written the escapes, after an invalid marker byte.
            if block.encoding == encoding_rs::UTF_8 {
                encoding::write_escaped(chunk.invalid(), &mut text);
            }
        }
        self.records.append_value(String::from_utf8_lossy(&text).trim_end_matches(['\r', '\n']));
        self.faults.append_option(fault.map(Error::message));
    }

    /// Fills the columns that ask for `Aspect::Record` and `Aspect::Fault`.
    pub fn place(mut self, projection: &Projection, columns: &mut [Option<StringArray>]) {
        for (wanted, column) in projection.wanted.iter().zip(columns) {
            match wanted.aspect {
                Aspect::Record => *column = Some(self.records.finish()),
                Aspect::Fault => *column = Some(self.faults.finish()),
                _ => {}
            }
        }
    }
}

/// The values, with NULL in place of each one for which `is_null(row, text)` is true.
pub fn with_nulls(values: &StringArray, is_null: impl Fn(usize, &str) -> bool) -> Result<StringArray> {
    let valid = values.iter().enumerate().map(|(row, value)| value.is_some_and(|text| !is_null(row, text)));
    Ok(StringArray::try_new(values.offsets().clone(), values.values().clone(), Some(valid.collect()))?)
}

pub fn blocks(file: &dyn TextFile, after: Option<&FileMark>, size: usize) -> Result<Blocks> {
    Blocks::new(file.text(), file.framing(), after, size)
}

/// The last line that a mark covers, of a file that has grown. `None` if what follows cannot be read.
pub fn last_line(file: &dyn TextFile, mark: &FileMark) -> Option<u64> {
    let next = blocks(file, Some(mark), 1).ok()?.next(|_| Some(1)).ok()??;
    Some(next.first_line - u64::from(!matches!(next.bytes.first(), Some(b'\r' | b'\n'))))
}

pub fn has_rows(file: &dyn TextFile) -> Result<bool> {
    let block = blocks(file, None, 1)?.next(|_| Some(1))?;
    Ok(block.is_some_and(|block| !block.is_last || !matches!(block.bytes.trim_ascii(), b"" | b"]")))
}

/// The size of a block. Every row takes room in every column, however short its line is.
pub fn block_size(columns: usize) -> usize {
    ((16 << 20) / columns.max(1)).clamp(16 << 10, BLOCK_BYTES)
}

/// Blocks sized for batches of `columns` columns. Wide rows are mostly long, and a batch of only a few would be all
/// overhead, so a block may grow up to a limit on its records.
pub fn blocks_for(file: &dyn TextFile, after: Option<&FileMark>, columns: usize, tolerates: bool) -> Result<Blocks> {
    let mut blocks = blocks(file, after, block_size(columns))?;
    // A bad item of a JSON array has no `{` or line end to count, so the records could not be limited.
    blocks.records = (file.header().is_some() || !tolerates).then_some((1 << 20) / columns.max(1));
    Ok(blocks)
}

/// Queues the parsing of each block, and returns the hashes of the text's file, as `Blocks::finish` does.
pub fn read(
    normalizer: ValueNormalizer,
    after: Option<&FileMark>,
    jobs: &Jobs<Vec<Item>>,
) -> Result<(String, Option<Hash>)> {
    let file = normalizer.file.clone();
    let normalizer = Arc::new(normalizer);
    let mut blocks = blocks_for(&*file, after, normalizer.projection.wanted.len(), normalizer.projection.tolerates)?;
    while let Some(block) = blocks.next(|bytes| file.cut(bytes))? {
        let normalizer = normalizer.clone();
        jobs.push(move || items(&normalizer, &block))?;
    }
    blocks.finish()
}

fn items(normalizer: &ValueNormalizer, block: &Block) -> Result<Vec<Item>> {
    let text = normalizer.file.text();
    let projection = &normalizer.projection;
    let Parsed { columns, lines, notices } = normalizer.file.parse(block, projection)?;
    let mut items: Vec<_> = notices.into_iter().map(Item::Notice).collect();
    if block.encoding != encoding_rs::UTF_8 && Some(block.encoding) != text.encoding {
        items.push(Item::Notice(format!("text is read as {}", block.encoding.name())));
    }
    let rows = lines.len();
    let origin = Origin::Lines(text.content.label.clone(), lines);
    let mut arrays = Vec::new();
    for (at, column) in columns.into_iter().enumerate().filter_map(|(at, column)| Some((at, column?))) {
        arrays.push((at, Arc::new(normalizer.normalize(at, column, &origin, &mut items)?) as ArrayRef));
    }
    let records = projection.text_batch(rows, arrays)?;
    if rows > 0 {
        items.push(Item::Batch(Batch { records, origin, bytes: block.stored }));
    }
    Ok(items)
}
