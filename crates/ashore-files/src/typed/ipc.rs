//! Arrow IPC, as a file or as a stream. Every length in the file is checked before it is trusted.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::convert::fb_to_schema;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::{Block, MessageHeader, MetadataVersion, root_as_footer, root_as_message};
use arrow_schema::{Schema, SchemaRef};
use ashore_core::Result;

use super::TypedFile;
use crate::content::Content;

const FORMAT: &str = "Arrow";
const CONTINUATION: [u8; 4] = [0xff; 4];

pub struct ArrowFile {
    content: Content,
    schema: SchemaRef,
    version: MetadataVersion,
    /// The blocks in reading order, each with whether it is a dictionary.
    blocks: Vec<(Block, bool)>,
}

fn schema(schema: Option<arrow_ipc::Schema<'_>>) -> Result<Schema, &'static str> {
    let schema = schema.filter(|schema| schema.endianness().equals_to_target_endianness());
    schema.map(fb_to_schema).ok_or("it has no schema in this machine's byte order")
}

impl ArrowFile {
    pub fn open(content: Content, notices: &mut Vec<String>) -> Result<Self> {
        if content.bytes(0, 6)? != b"ARROW1" {
            return Self::of_stream(content, notices);
        }
        let end = content.len.saturating_sub(10);
        let trailer = content.bytes(end, 10)?.try_into().unwrap_or_default();
        let length = content.decoded(FORMAT, || read_footer_length(trailer))?;
        let bytes = content.bytes(end.saturating_sub(length as u64), length)?;
        content.decoded(FORMAT, || {
            let footer = root_as_footer(&bytes).map_err(|_| "its footer is damaged")?;
            let kinds = [(footer.dictionaries(), true), (footer.recordBatches(), false)];
            let blocks =
                kinds.iter().flat_map(|(blocks, kind)| blocks.iter().flatten().map(|block| (*block, *kind))).collect();
            let schema = Arc::new(schema(footer.schema())?);
            let version = footer.version();
            Ok::<_, &str>(Self { content: content.clone(), schema, version, blocks })
        })
    }

    fn of_stream(content: Content, notices: &mut Vec<String>) -> Result<Self> {
        let mut start = 0;
        let mut blocks = Vec::new();
        let mut first = None;
        let cut_short = || content.damaged(FORMAT, "it ends in the middle of a message");
        loop {
            let prefix = content.bytes(start, 8)?;
            let length = match prefix.strip_prefix(&CONTINUATION).and_then(|length| <[u8; 4]>::try_from(length).ok()) {
                _ if prefix.is_empty() && start == content.len => {
                    notices.push(format!("{} {}", content.label, ashore_core::source::NO_END));
                    break;
                }
                Some([0, 0, 0, 0]) if start + 8 == content.len => break,
                Some([0, 0, 0, 0]) => return Err(content.damaged(FORMAT, "something follows its end")),
                length => length
                    .map(i32::from_le_bytes)
                    .and_then(|it| it.checked_add(8))
                    .filter(|it| *it > 8)
                    .ok_or_else(cut_short)?,
            };
            let bytes = content.bytes(start + 8, length as usize - 8)?;
            let message = content.decoded(FORMAT, || root_as_message(&bytes).map_err(|_| "a message is damaged"))?;
            let block = Block::new(start.cast_signed(), length, message.bodyLength());
            let kind = message.header_type();
            match first {
                None => {
                    first = Some((content.decoded(FORMAT, || schema(message.header_as_schema()))?, message.version()))
                }
                Some(_) => blocks.push((block, kind == MessageHeader::DictionaryBatch)),
            }
            start = (start + length as u64).saturating_add(message.bodyLength().try_into().map_err(|_| cut_short())?);
        }
        let (schema, version) = first.ok_or_else(|| content.damaged(FORMAT, "it has no schema"))?;
        Ok(Self { content, schema: Arc::new(schema), version, blocks })
    }

    fn block(&self, block: &Block) -> Result<Buffer> {
        let length = block.bodyLength().saturating_add(block.metaDataLength().into());
        let range = u64::try_from(block.offset()).ok().zip(usize::try_from(length).ok());
        let range = range.filter(|(start, length)| start.saturating_add(*length as u64) <= self.content.len);
        let (start, length) = range.ok_or_else(|| self.content.damaged(FORMAT, "a batch is outside the file"))?;
        let bytes = self.content.bytes(start, length)?;
        let has_room = |size| Vec::<u8>::new().try_reserve_exact(size).is_ok();
        match unpacked_size(&bytes, block.metaDataLength()).filter(|size| has_room(*size)) {
            Some(_) => Ok(Buffer::from_vec(bytes)),
            None => Err(self.content.damaged(FORMAT, "a batch is damaged, or too large for memory")),
        }
    }
}

/// The total size that a message's compressed buffers claim to unpack to. `None` if the message is damaged or the claim
/// is implausible. The decoder would allocate that size without a check.
fn unpacked_size(bytes: &[u8], metadata: i32) -> Option<usize> {
    /// A compression ratio beyond what LZ4 or zstd can reach.
    const RATIO: i64 = 1 << 16;
    let (metadata, body) = bytes.split_at_checked(metadata.try_into().ok()?)?;
    let message = root_as_message(metadata.strip_prefix(&CONTINUATION).unwrap_or(metadata).get(4..)?).ok()?;
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())?;
    let mut buffers = batch.buffers()?.iter().filter(|buffer| batch.compression().is_some() && buffer.length() != 0);
    buffers.try_fold(0usize, |sum, buffer| {
        let size = i64::from_le_bytes(*body.get(usize::try_from(buffer.offset()).ok()?..)?.first_chunk()?);
        sum.checked_add(Some(size.max(0)).filter(|size| size / RATIO <= buffer.length())?.try_into().ok()?)
    })
}

impl TypedFile for ArrowFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn has_rows(&self) -> bool {
        self.blocks.iter().any(|(_, is_dictionary)| !is_dictionary)
    }

    fn batches(&self, take: &mut dyn FnMut(RecordBatch, f64) -> Result<()>) -> Result<()> {
        let content = &self.content;
        let mut decoder = FileDecoder::new(self.schema.clone(), self.version);
        for (block, is_dictionary) in &self.blocks {
            let buffer = self.block(block)?;
            if *is_dictionary {
                content.decoded(FORMAT, || decoder.read_dictionary(block, &buffer))?;
                continue;
            }
            let records = content.decoded(FORMAT, || decoder.read_record_batch(block, &buffer))?;
            take(
                records.ok_or_else(|| content.damaged(FORMAT, "a batch is empty"))?,
                buffer.len() as f64 / content.len as f64,
            )?;
        }
        Ok(())
    }
}
