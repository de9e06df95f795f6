//! What the text formats have in common: each is cut into blocks, and each block is parsed on its own.

use std::sync::Arc;

use ashore_core::Result;
use ashore_core::source::{Batch, Item};
use ashore_core::state::FileMark;
use ashore_core::types::ColumnType;

use crate::blocks::{Block, Blocks};
use crate::content::Content;
use crate::jobs::Jobs;
use crate::projection::Projection;

pub const BLOCK_BYTES: usize = 1 << 20;

/// Column names as a file spells them, each with the type of its values if it has any.
pub type Columns = Vec<(String, Option<ColumnType>)>;

/// One open file of a text format.
pub trait TextFile: Send + Sync {
    fn content(&self) -> &Content;

    /// Where the first record starts, and the byte that ends a line.
    fn framing(&self) -> (u64, u8);

    /// The end of the last whole record in bytes that start with a record.
    fn cut(&self, bytes: &[u8]) -> Option<usize>;

    fn infer(&self, block: &Block) -> Result<Columns>;

    /// The block's rows, and what the user should know about them.
    fn parse(&self, block: &Block, projection: &Projection) -> Result<(Batch, Option<String>)>;
}

pub fn blocks(file: &dyn TextFile, after: Option<&FileMark>, size: usize) -> Result<Blocks> {
    let (start, newline) = file.framing();
    Blocks::new(file.content(), start, after, newline, size)
}

/// Queues the parsing of each block, and returns the file's hash.
pub fn read(
    file: &Arc<dyn TextFile>,
    after: Option<&FileMark>,
    projection: &Arc<Projection>,
    jobs: &Jobs<Vec<Item>>,
) -> Result<String> {
    // Every row takes room in every column, however short its line is.
    let size = ((16 << 20) / projection.types.len().max(1)).clamp(16 << 10, BLOCK_BYTES);
    let mut blocks = blocks(&**file, after, size)?;
    while let Some(block) = blocks.next(|bytes| file.cut(bytes))? {
        let (file, projection) = (file.clone(), projection.clone());
        jobs.push(move || {
            let (batch, notice) = file.parse(&block, &projection)?;
            Ok(notice.map(Item::Notice).into_iter().chain([Item::Batch(batch)]).collect())
        })?;
    }
    blocks.finish()
}
