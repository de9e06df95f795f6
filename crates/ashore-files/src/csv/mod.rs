//! CSV files: a header, then records. Values stay text until their column's type is known.

mod header;
mod records;

use std::sync::Arc;

use arrow_array::ArrayRef;
use ashore_core::Result;
use ashore_core::source::{Batch, Origin};
use ashore_core::value::infer::widen_over;

use self::header::Header;
use self::records::Records;
use crate::blocks::Block;
use crate::content::Content;
use crate::projection::Projection;
use crate::text::{Columns, TextFile};

pub struct CsvFile {
    content: Content,
    header: Header,
}

impl CsvFile {
    pub fn open(content: Content) -> Result<Self> {
        Ok(Self { header: Header::read(&content)?, content })
    }

    pub fn columns(&self) -> Columns {
        self.header.names.iter().map(|name| (name.clone(), None)).collect()
    }

    pub fn notice(&self) -> Option<String> {
        let delimiter = char::from(self.header.syntax.delimiter);
        (delimiter != ',').then(|| format!("fields are read as separated by {delimiter:?}"))
    }

    fn records(&self, block: &Block) -> Result<Records> {
        self.header.syntax.records(block, self.header.names.len(), &self.content.label)
    }
}

impl TextFile for CsvFile {
    fn content(&self) -> &Content {
        &self.content
    }

    fn framing(&self) -> (u64, u8) {
        (self.header.end, self.header.syntax.newline)
    }

    fn cut(&self, bytes: &[u8]) -> Option<usize> {
        self.header.syntax.cut(bytes)
    }

    fn infer(&self, block: &Block) -> Result<Columns> {
        let types = self.records(block)?.columns.into_iter().map(|column| widen_over(None, column.iter().flatten()));
        Ok(self.header.names.iter().cloned().zip(types).collect())
    }

    fn parse(&self, block: &Block, projection: &Projection) -> Result<(Batch, Option<String>)> {
        let Records { columns, lines, has_blank_line } = self.records(block)?;
        let places = self.header.names.iter().map(|name| projection.place(name, &self.content));
        let arrays = columns.into_iter().map(|column| Arc::new(column) as ArrayRef);
        let records =
            projection.text_batch(lines.len(), places.collect::<Result<Vec<_>>>()?.into_iter().zip(arrays))?;
        let label = self.content.label.clone();
        let notice = (has_blank_line && self.header.names.len() == 1)
            .then(|| format!("{label} has one column, and its blank lines were skipped rather than read as NULL"));
        Ok((Batch { records, origin: Origin::Lines(label, lines), bytes: block.bytes.len() as u64 }, notice))
    }
}
