//! Parquet files.

use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_schema::{DataType, Schema, TimeUnit};
use ashore_core::names::shown;
use ashore_core::source::{Batch, Item, Origin};
use ashore_core::types::ColumnType;
use ashore_core::{Error, Result};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::content::{Content, Reader};
use crate::jobs::Jobs;
use crate::projection::Projection;
use crate::text::{BLOCK_BYTES, Columns};

pub struct ParquetFile {
    content: Content,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(content: Content) -> Result<Self> {
        let metadata = decoded(&content, || ArrowReaderMetadata::load(&content, ArrowReaderOptions::new()))?;
        Ok(Self { content, metadata })
    }

    pub fn has_rows(&self) -> bool {
        self.metadata.metadata().row_groups().iter().any(|group| group.num_rows() > 0)
    }

    pub fn columns(&self) -> Result<Columns> {
        let fields = self.metadata.schema().fields().iter();
        let columns = fields.map(|field| Ok((field.name().clone(), ColumnType::from_arrow(field)?)));
        columns.collect::<Result<_>>().map_err(|error| error.context(&self.content.label))
    }

    /// Queues each batch, and returns the file's hash.
    pub fn read(&self, projection: &Projection, jobs: &Jobs<Vec<Item>>) -> Result<String> {
        let fields = self.metadata.schema().fields().iter();
        let places = fields.map(|field| projection.place(field.name(), &self.content)).collect::<Result<Vec<_>>>()?;
        let legacy = LegacyTimestamps::new(self)?;
        let total = self.metadata.metadata().file_metadata().num_rows();
        let mut before = 0;
        for (at, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            let mut batches = self.batches(&legacy.in_micros, at, group, ProjectionMask::all())?;
            let mut nanos =
                legacy.mask.clone().map(|mask| self.batches(&legacy.in_nanos, at, group, mask)).transpose()?;
            while let Some(records) = decoded(&self.content, || batches.next().transpose())? {
                let (rows, origin) = (records.num_rows(), Origin::Rows(self.content.label.clone(), before));
                if let Some(nanos) = decoded(&self.content, || nanos.as_mut().and_then(Iterator::next).transpose())? {
                    legacy.check(&records, &nanos, &origin)?;
                }
                let columns = places.iter().zip(records.schema_ref().fields()).zip(records.columns());
                let records =
                    projection.batch(rows, columns.map(|((&at, field), array)| (at, field.clone(), array.clone())))?;
                let bytes = self.content.len.saturating_mul(rows as u64) / total.max(1).unsigned_abs();
                jobs.push(move || Ok(vec![Item::Batch(Batch { records, origin, bytes })]))?;
                before += rows as u64;
            }
        }
        let hash = self.content.scan(self.content.len, |_| ())?.text();
        if self.content.was_touched() {
            return Err(self.content.changed());
        }
        let expected: i128 =
            self.metadata.metadata().row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
        if i128::from(before) != expected {
            return Err(damaged(&self.content, format!("it should have {expected} rows, and has {before}")));
        }
        Ok(hash)
    }

    fn batches(
        &self,
        metadata: &ArrowReaderMetadata,
        at: usize,
        group: &RowGroupMetaData,
        mask: ProjectionMask,
    ) -> Result<ParquetRecordBatchReader> {
        let rows = group.num_rows().max(1);
        // A dictionary can make text far smaller in the file than it is in memory.
        let sizes =
            group.columns().iter().map(|c| c.unencoded_byte_array_data_bytes().unwrap_or(0).max(c.uncompressed_size()));
        let row_bytes = sizes.fold(0i64, |sum, size| sum.saturating_add((size / rows).max(8))).max(1);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.content.clone(), metadata.clone());
        let builder = builder.with_batch_size((BLOCK_BYTES as i64 / row_bytes).clamp(1, 8192) as usize);
        decoded(&self.content, || builder.with_row_groups(vec![at]).with_projection(mask).build())
    }
}

/// INT96 timestamps, as Spark and Hive write them. Read as nanoseconds they wrap outside the years 1677 to 2262, and
/// read as microseconds they lose digits, both without an error. So they are read both ways and compared.
struct LegacyTimestamps {
    columns: Vec<usize>,
    mask: Option<ProjectionMask>,
    in_micros: ArrowReaderMetadata,
    in_nanos: ArrowReaderMetadata,
}

impl LegacyTimestamps {
    fn new(file: &ParquetFile) -> Result<Self> {
        let schema = file.metadata.parquet_schema();
        let roots = schema.root_schema().get_fields().iter().enumerate();
        let legacy = roots.filter(|(_, root)| root.is_primitive() && root.get_physical_type() == Type::INT96);
        let columns: Vec<_> = legacy.map(|(at, _)| at).collect();
        let read_as = |unit| {
            if columns.is_empty() {
                return Ok(file.metadata.clone());
            }
            let fields =
                file.metadata.schema().fields().iter().enumerate().map(|(at, field)| match field.data_type() {
                    DataType::Timestamp(_, zone) if columns.contains(&at) => {
                        Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(unit, zone.clone())))
                    }
                    _ => field.clone(),
                });
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            decoded(&file.content, || ArrowReaderMetadata::try_new(file.metadata.metadata().clone(), options))
        };
        let (in_micros, in_nanos) = (read_as(TimeUnit::Microsecond)?, read_as(TimeUnit::Nanosecond)?);
        let mask = (!columns.is_empty()).then(|| ProjectionMask::roots(schema, columns.iter().copied()));
        Ok(Self { columns, mask, in_micros, in_nanos })
    }

    fn check(&self, records: &RecordBatch, nanos: &RecordBatch, origin: &Origin) -> Result<()> {
        for (&at, nanos) in self.columns.iter().zip(nanos.columns()) {
            let micros = records.column(at).as_primitive_opt::<TimestampMicrosecondType>().into_iter().flatten();
            let nanos = nanos.as_primitive_opt::<TimestampNanosecondType>().into_iter().flatten();
            if let Some(row) =
                micros.zip(nanos).position(|(micros, nanos)| micros.map(|m| m.wrapping_mul(1000)) != nanos)
            {
                let (place, name) = (origin.place(row), shown(records.schema_ref().field(at).name()));
                return Err(Error::bad_row(format!(
                    "{place}, column {name}: the timestamp has digits below the microsecond"
                ))
                .with_hint("write the file with timestamps in microseconds"));
            }
        }
        Ok(())
    }
}

/// The decoder can panic on a damaged file, so a panic is treated like any of its errors.
fn decoded<T, E: std::fmt::Display>(content: &Content, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(Ok(value)) => Ok(value),
        _ if content.was_touched() => Err(content.changed()),
        Ok(Err(error)) => Err(damaged(content, error)),
        Err(_) => Err(damaged(content, "its data is damaged")),
    }
}

fn damaged(content: &Content, reason: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read {} as Parquet: {reason}", content.label))
        .with_hint("if files are loaded while they are being written, set `min_age` (--min-age)")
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
