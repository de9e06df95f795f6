//! Parquet files.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use ashore_core::names::shown;
use ashore_core::source::Origin;
use ashore_core::value::json::{DEPTH_LIMIT, TOO_DEEP};
use ashore_core::value::legacy::{self, OldCalendar};
use ashore_core::{Error, Result};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::{TypedFile, thrift};
use crate::content::{Content, Reader};
use crate::text::BLOCK_BYTES;

const FORMAT: &str = "Parquet";

/// A batch ends after a page larger than this, so that it never holds the values of many large pages.
const LARGE_PAGE: u64 = 8 << 20;

pub struct ParquetFile {
    content: Content,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(content: Content) -> Result<Self> {
        let end = content.len.saturating_sub(8);
        let length = content.bytes(end, 4)?.try_into().map_or(0, u32::from_le_bytes);
        let footer = end.checked_sub(length.into()).map(|start| content.bytes(start, length as usize)).transpose()?;
        // A list takes two groups, and the root is one.
        if footer.is_some_and(|footer| thrift::schema_depth(&footer) > 2 * DEPTH_LIMIT + 1) {
            return Err(Error::input(format!("{}: a column cannot be loaded: {TOO_DEEP}", content.label))
                .with_hint("write the column as text in the source"));
        }
        let metadata = content.decoded(FORMAT, || ArrowReaderMetadata::load(&content, ArrowReaderOptions::new()))?;
        Ok(Self { content, metadata })
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// The indexes, in order, of the top-level columns that have a leaf for which `holds` is true.
    fn roots(&self, holds: impl Fn(usize) -> bool) -> Vec<usize> {
        let schema = self.metadata.parquet_schema();
        let mut roots: Vec<_> = (0..schema.num_columns())
            .filter(|leaf| holds(*leaf))
            .map(|leaf| schema.get_column_root_idx(leaf))
            .collect();
        roots.dedup();
        roots
    }

    fn is_legacy(&self, leaf: usize) -> bool {
        self.metadata.parquet_schema().column(leaf).physical_type() == Type::INT96
    }

    /// Reader metadata that reads INT96 in this unit. Dictionary-encoded text of unknown size is read as views, so that
    /// rows share the dictionary's values.
    fn read_as(&self, unit: TimeUnit) -> Result<ArrowReaderMetadata> {
        let may_swell = |chunk: &ColumnChunkMetaData| {
            chunk.dictionary_page_offset().is_some()
                && chunk.unencoded_byte_array_data_bytes().is_none()
                && chunk.uncompressed_size() > 16 << 10
        };
        let shared =
            self.roots(|leaf| self.groups().iter().any(|group| group.columns().get(leaf).is_some_and(may_swell)));
        let mut leaves = (0..self.metadata.parquet_schema().num_columns()).map(|leaf| self.is_legacy(leaf));
        let retyped = |(at, field): (usize, &FieldRef)| {
            let field = legacy::in_unit(field, unit, &mut leaves).as_ref().clone();
            match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 if shared.contains(&at) => {
                    field.with_data_type(DataType::Utf8View)
                }
                DataType::Binary | DataType::LargeBinary if shared.contains(&at) => {
                    field.with_data_type(DataType::BinaryView)
                }
                _ => field,
            }
        };
        let schema = Schema::new(self.metadata.schema().fields().iter().enumerate().map(retyped).collect::<Vec<_>>());
        if schema.fields() == self.metadata.schema().fields() {
            return Ok(self.metadata.clone());
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        self.content.decoded(FORMAT, || ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options))
    }

    /// The rows, with each INT96 column in the unit that loses nothing. `micros` has all columns, `nanos` only those
    /// that `int96` lists, and `before` is the number of rows before this batch.
    fn exact(
        &self,
        micros: RecordBatch,
        nanos: Option<RecordBatch>,
        int96: &[usize],
        before: u64,
    ) -> Result<RecordBatch> {
        let footer = self.metadata.metadata().file_metadata().key_value_metadata();
        let calendar =
            OldCalendar::of(|key| Some(footer?.iter().find(|it| it.key == key)?.value.as_deref().unwrap_or_default()));
        let mut columns = Vec::new();
        for (at, (field, array)) in micros.schema_ref().fields().iter().zip(micros.columns()).enumerate() {
            let refuse = |row, [why, hint]: [&str; 2]| {
                let place = Origin::Rows(self.content.label.clone(), before).place(row);
                Err(Error::bad_row(format!("{place}, column {}: {why}", shown(field.name()))).with_hint(hint))
            };
            let finer = nanos.as_ref().zip(int96.binary_search(&at).ok()).map(|(nanos, at)| nanos.column(at));
            if let Some(row) = calendar.first_misread(array, finer.is_some()) {
                return refuse(row, legacy::OLD_CALENDAR);
            }
            let array = match finer.and_then(|finer| Some((finer, legacy::first_loss(array, finer)?))) {
                None => array,
                Some((finer, _)) if legacy::fits_nanos(array) => finer,
                Some((_, row)) => {
                    let why =
                        "the timestamp has digits below the microsecond, beside one outside the years 1677 to 2262";
                    return refuse(row, [why, "write the file with timestamps in microseconds"]);
                }
            };
            columns.push((field.as_ref().clone().with_data_type(array.data_type().clone()), array.clone()));
        }
        if nanos.is_none() { Ok(micros) } else { ashore_core::batches::records(micros.num_rows(), columns) }
    }

    /// The row ranges of a row group, split after each large page. The batch size is based on the average row, which a
    /// few huge rows hardly change.
    fn spans(&self, group: &RowGroupMetaData) -> Result<Vec<Range<usize>>> {
        let rows = usize::try_from(group.num_rows()).unwrap_or_default();
        let mut ends = BTreeSet::from([rows]);
        for chunk in group.columns() {
            // A page of a list column counts items, not rows.
            if chunk.uncompressed_size() < 4 * LARGE_PAGE as i64 || chunk.column_descr().max_rep_level() > 0 {
                continue;
            }
            let first = chunk.dictionary_page_offset().filter(|offset| *offset > 0).unwrap_or(chunk.data_page_offset());
            let mut start = u64::try_from(first).unwrap_or_default();
            let mut row = 0usize;
            while row < rows
                && let Some(page) = thrift::page(&self.content.bytes(start, 16 << 10)?)
            {
                start = start.saturating_add(page.stored);
                row = row.saturating_add(page.values as usize).min(rows);
                if page.unpacked > LARGE_PAGE && row > 0 {
                    ends.insert(row);
                }
            }
        }
        let starts = [0].into_iter().chain(ends.iter().copied());
        Ok(starts.zip(&ends).map(|(start, end)| start..*end).collect())
    }

    fn reader(
        &self,
        metadata: &ArrowReaderMetadata,
        (at, span): (usize, &Range<usize>),
        mask: ProjectionMask,
    ) -> Result<ParquetRecordBatchReader> {
        let group = &self.groups()[at];
        let rows = group.num_rows().max(1);
        // A dictionary can make text far smaller in the file than it is in memory, and so can repeats in a list.
        let sizes = group.columns().iter().map(|chunk| {
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            text.max(chunk.uncompressed_size()).max(chunk.num_values().saturating_mul(8))
        });
        let row_bytes = sizes.fold(0i64, |sum, size| sum.saturating_add((size / rows).max(8))).max(1);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.content.clone(), metadata.clone());
        let builder = builder.with_batch_size((BLOCK_BYTES as i64 / row_bytes).clamp(1, 8192) as usize);
        let is_whole = span.len() as i64 == group.num_rows();
        let builder = if is_whole { builder } else { builder.with_offset(span.start).with_limit(span.len()) };
        self.content.decoded(FORMAT, || builder.with_row_groups(vec![at]).with_projection(mask).build())
    }
}

impl TypedFile for ParquetFile {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn has_rows(&self) -> bool {
        self.groups().iter().any(|group| group.num_rows() > 0)
    }

    fn batches(&self, take: &mut dyn FnMut(RecordBatch, f64) -> Result<()>) -> Result<()> {
        let content = &self.content;
        let legacy = self.roots(|leaf| self.is_legacy(leaf));
        let in_micros = self.read_as(TimeUnit::Microsecond)?;
        let in_nanos = self.read_as(TimeUnit::Nanosecond)?;
        let mask = (!legacy.is_empty()).then(|| ProjectionMask::roots(self.metadata.parquet_schema(), legacy.clone()));
        let expected: i128 = self.groups().iter().map(|group| i128::from(group.num_rows())).sum();
        let mut before = 0;
        let mut spans = Vec::new();
        for (at, group) in self.groups().iter().enumerate() {
            spans.extend(self.spans(group)?.into_iter().map(|span| (at, span)));
        }
        for (at, span) in spans {
            let at = (at, &span);
            let mut batches = self.reader(&in_micros, at, ProjectionMask::all())?;
            let mut nanos = mask.clone().map(|mask| self.reader(&in_nanos, at, mask)).transpose()?;
            while let Some(records) = content.decoded(FORMAT, || batches.next().transpose())? {
                let nanos = content.decoded(FORMAT, || nanos.as_mut().and_then(Iterator::next).transpose())?;
                let records = self.exact(records, nanos, &legacy, before)?;
                let rows = records.num_rows();
                before += rows as u64;
                take(records, rows as f64 / expected.max(1) as f64)?;
            }
        }
        if i128::from(before) != expected {
            return Err(content.damaged(FORMAT, format!("it should have {expected} rows, and has {before}")));
        }
        Ok(())
    }
}

impl Length for Content {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Content {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.bytes(start, length).map_err(|error| ParquetError::General(error.message().to_owned()))?;
        if bytes.len() < length {
            return Err(ParquetError::EOF("the file ends too early".to_owned()));
        }
        Ok(bytes.into())
    }
}
