//! Writes rows as a table's data files. They are not part of the table until a commit adds them.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::take::take_record_batch;
use ashore_core::destination::TableWrite;
use ashore_core::model::Compression;
use ashore_core::{Error, Result, batch_bytes, new_id};
use ashore_store::{Folder, NewFile};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression as Codec;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Stop;
use crate::constraints::Check;
use crate::convert::conform;
use crate::field;
use crate::spool::{Spool, scatter, spools};
use crate::stats::{Stat, keys};
use crate::table::{DataFile, Place, Table, TableSpec, discard};
use crate::text::TextFormat;

/// The size of a file, unless the table sets another or is merged into.
const FILE_BYTES: u64 = 128 << 20;
/// A merge rewrites a whole file for one row, so its files are a 64th of the table, and at least this size.
const MERGED_FILE_BYTES: u64 = 16 << 20;
/// The most values that are encoded at once, which counts when a batch lacks most of a wide table's columns.
const CELLS: usize = 1 << 20;
/// The most bytes of encoded rows that all open files together may buffer.
const HELD_BYTES: usize = 24 << 20;
const GROUP_ROWS: usize = 1 << 20;
/// The most columns that all open files together may have, since each column has buffers of its own.
const OPEN_COLUMNS: usize = 400;
const SPOOLS: usize = 16;

/// The size at which a file is ended. `merged_bytes` is the size of the table, if it is merged into.
pub fn file_bytes(table_spec: &TableSpec, merged_bytes: Option<u64>) -> u64 {
    let usual = merged_bytes.map_or(FILE_BYTES, |bytes| (bytes / 64).clamp(MERGED_FILE_BYTES, FILE_BYTES));
    table_spec.features.file_bytes.unwrap_or(usual)
}

/// Writes one or more files for each partition. Dropping the writer deletes the files that `finish` has not returned.
pub struct Writer {
    table: Arc<dyn Table>,
    table_spec: TableSpec,
    /// The table's columns and the hidden ones, and those of them that the files have.
    columns: SchemaRef,
    stored: SchemaRef,
    checks: Arc<Vec<Check>>,
    open: BTreeMap<Place, OpenFile>,
    /// The rows of partitions for which no more files could be opened.
    waiting: Vec<Spool>,
    /// How many times these rows have been put in `waiting` before. It seeds the hash that spreads them over the
    /// spools.
    round: u64,
    done: Vec<DataFile>,
    /// A prefix for the id in the name of each file.
    pub label: &'static str,
    /// A prefix for the path of each file.
    pub subfolder: &'static str,
    /// See `file_bytes`. It grows by the files that are written.
    pub merged_bytes: Option<u64>,
    pub compression: Option<Compression>,
    stop: Stop,
}

struct OpenFile {
    location: Folder,
    name: String,
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    /// The column writers of the row group that is being filled.
    columns: Vec<ArrowColumnWriter>,
    held_when_empty: usize,
    rows: usize,
}

/// Where a Parquet file's bytes go.
enum Sink {
    Parquet(NewFile),
    /// The rows of a text file are encoded as Parquet too, but only for their statistics. The number is the text's size.
    Text(TextFormat, NewFile, u64),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if let Self::Parquet(file) = self { file.write(bytes) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        if let Self::Parquet(file) = self { file.flush() } else { Ok(()) }
    }
}

impl Writer {
    pub fn new(table: Arc<dyn Table>, table_spec: TableSpec, stop: Stop) -> Result<Self> {
        let columns = table_spec.with_lineage();
        let is_stored = |at: &usize| {
            !table_spec.omits_partition_columns
                || table_spec.partitions.iter().all(|it| it.column != *columns.field(*at).name())
        };
        let stored = columns.project(&(0..columns.fields().len()).filter(is_stored).collect::<Vec<_>>())?.into();
        Ok(Self {
            table,
            table_spec,
            columns,
            stored,
            checks: Arc::default(),
            open: BTreeMap::new(),
            waiting: spools(SPOOLS),
            round: 0,
            done: Vec::new(),
            label: "",
            subfolder: "",
            merged_bytes: None,
            compression: None,
            stop,
        })
    }

    /// A writer of new rows, which fails at a row that breaks one of the table's constraints.
    pub fn checked(table: Arc<dyn Table>, table_spec: TableSpec, write: &TableWrite, stop: Stop) -> Result<Self> {
        let mut writer = Self::new(table, table_spec, stop)?;
        writer.compression = write.options.write_options.compression;
        writer.checks = Arc::new(Check::all(&writer.table_spec)?);
        Ok(writer)
    }

    /// Writes a batch, whose columns are matched with the table's by name.
    pub fn write(&mut self, records: &RecordBatch) -> Result<()> {
        let rows = records.num_rows();
        let step = (CELLS / self.columns.fields().len().max(1)).max(1);
        (0..rows).step_by(step).try_for_each(|first| self.write_slice(&records.slice(first, step.min(rows - first))))
    }

    fn write_slice(&mut self, records: &RecordBatch) -> Result<()> {
        self.stop.check()?;
        let records = conform(records, &self.columns)?;
        for check in self.checks.iter() {
            if !check.violations(&records)?.is_empty() {
                return Err(check.error());
            }
        }
        // In an object store, each open file also holds a part of its upload.
        let most = if self.table.folder().on_disk("").is_some() { 64 } else { 12 };
        let most = (OPEN_COLUMNS / self.stored.fields().len().max(1)).clamp(1, most);
        let mut waiting = Vec::new();
        for (place, rows) in self.places(&records)? {
            if self.open.len() >= most && !self.open.contains_key(&place) {
                let hash = xxh3_64_with_seed(format!("{place:?}").as_bytes(), self.round);
                waiting.extend(rows.into_iter().map(|row| (row as usize, hash)));
            } else if rows.len() == records.num_rows() || self.table_spec.partitions.is_empty() {
                self.add(place, &records)?;
            } else {
                self.add(place, &take_record_batch(&records, &UInt32Array::from(rows))?)?;
            }
        }
        scatter(&records, waiting.into_iter(), &mut self.waiting)?;
        // Empty column writers take memory too, which ending a row group does not give back.
        let allowed = HELD_BYTES + self.open.values().map(|file| file.held_when_empty).sum::<usize>();
        while self.open.values().map(OpenFile::held).sum::<usize>() > allowed {
            if let Some(fullest) = self.open.values_mut().max_by_key(|file| file.held()) {
                fullest.end_group()?;
            }
        }
        Ok(())
    }

    /// The row indices of each partition. An unpartitioned table gets one entry with an empty list, which means all
    /// rows.
    fn places(&self, records: &RecordBatch) -> Result<BTreeMap<Place, Vec<u32>>> {
        let mut places: BTreeMap<Place, Vec<u32>> = BTreeMap::new();
        if self.table_spec.partitions.is_empty() || records.num_rows() == 0 {
            if records.num_rows() > 0 {
                places.insert(Place::default(), Vec::new());
            }
            return Ok(places);
        }
        let columns =
            self.table_spec.partitions.iter().filter_map(|partition| records.column_by_name(&partition.column));
        let columns: Vec<ArrayRef> = columns.cloned().collect();
        let converter = RowConverter::new(columns.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
        let rows = converter.convert_columns(&columns)?;
        let mut alike = HashMap::<_, Vec<u32>>::new();
        rows.iter().zip(0..).for_each(|(values, row)| alike.entry(values).or_default().push(row));
        let values = columns.iter().map(keys).collect::<Option<Vec<_>>>();
        let values = values.ok_or_else(|| Error::internal("a partition column has no order"))?;
        for rows in alike.into_values() {
            let place =
                self.table.place(&self.table_spec, values.iter().map(|value| value(rows[0] as usize)).collect())?;
            places.entry(place).or_default().extend(rows);
        }
        places.values_mut().for_each(|rows: &mut Vec<u32>| rows.sort_unstable());
        Ok(places)
    }

    fn add(&mut self, place: Place, records: &RecordBatch) -> Result<()> {
        if !self.open.contains_key(&place) {
            let file = OpenFile::new(
                self.table.folder(),
                self.subfolder.to_owned() + &self.table.new_name(&place, &format!("{}{}", self.label, new_id())),
                &self.stored,
                (self.table.text_format(), self.compression),
            )?;
            self.open.insert(place.clone(), file);
        }
        let Some(file) = self.open.get_mut(&place) else { return Ok(()) };
        file.write(&conform(records, &self.stored)?)?;
        if file.estimated_bytes() >= file_bytes(&self.table_spec, self.merged_bytes) {
            self.close(&place)
        } else {
            Ok(())
        }
    }

    fn close(&mut self, place: &Place) -> Result<()> {
        let Some(open) = self.open.get_mut(place) else { return Ok(()) };
        let file = open.finish(&self.stored)?.placed(&self.table_spec, place)?;
        self.merged_bytes = self.merged_bytes.map(|bytes| bytes + file.bytes);
        self.done.push(file);
        self.open.remove(place);
        Ok(())
    }

    /// Closes every file, writes the rows that were waiting, and returns all files.
    pub fn finish(mut self) -> Result<Vec<DataFile>> {
        while let Some(place) = self.open.keys().next().cloned() {
            self.close(&place)?;
        }
        for spool in std::mem::take(&mut self.waiting).into_iter().filter(|spool| spool.rows > 0) {
            let mut next = Self::new(self.table.clone(), self.table_spec.clone(), self.stop.clone())?;
            next.round = self.round + 1;
            next.label = self.label;
            next.subfolder = self.subfolder;
            next.merged_bytes = self.merged_bytes;
            next.compression = self.compression;
            spool.batches().try_for_each(|records| next.write(&records?))?;
            self.done.extend(next.finish()?);
        }
        Ok(std::mem::take(&mut self.done))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        discard(&self.done);
        for file in self.open.values() {
            let _ = file.location.delete([""]);
        }
    }
}

fn write_error(location: &Folder, error: &ParquetError) -> Error {
    let of_store = || {
        let ParquetError::External(cause) = error else { return None };
        cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref::<Error>().cloned()
    };
    of_store().unwrap_or_else(|| {
        Error::destination(format!("cannot write {location}: {error}")).with_hint("check that its disk has room")
    })
}

impl OpenFile {
    fn new(
        folder: &Folder,
        name: String,
        schema: &SchemaRef,
        (text_format, compression): (Option<TextFormat>, Option<Compression>),
    ) -> Result<Self> {
        let codec = match compression {
            _ if text_format.is_some() => Codec::UNCOMPRESSED,
            Some(Compression::Uncompressed) => Codec::UNCOMPRESSED,
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Lz4) => Codec::LZ4_RAW,
            _ => Codec::SNAPPY,
        };
        // A column that outgrows a small dictionary gains little from a large one, and costs time and memory.
        let properties =
            WriterProperties::builder().set_compression(codec).set_dictionary_page_size_limit(256 << 10).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let location = folder.join(&name);
        let mut rename = |own: Field| own.clone().with_name(field::physical_name(&own));
        let physical = Schema::new(Vec::from_iter(schema.fields().iter().map(|own| field::changed(own, &mut rename))));
        let file = folder.start(&name)?;
        let sink = match text_format {
            Some(format) => Sink::Text(format, file, 0),
            None => Sink::Parquet(file),
        };
        let writer = ArrowWriter::try_new_with_options(sink, physical.into(), options);
        let (file, factory) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(|it| write_error(&location, &it))?;
        Ok(Self { location, name, file, factory, columns: Vec::new(), held_when_empty: 0, rows: 0 })
    }

    fn estimated_bytes(&self) -> u64 {
        if let Sink::Text(_, _, bytes) = self.file.inner() {
            return *bytes;
        }
        let open: usize = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        (self.file.bytes_written() + open) as u64
    }

    fn held(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn write(&mut self, records: &RecordBatch) -> Result<()> {
        if let Sink::Text(format, file, bytes) = self.file.inner_mut() {
            let text = format.lines(records, *bytes == 0)?;
            file.write_all(text.as_bytes()).map_err(|error| write_error(&self.location, &error.into()))?;
            *bytes += text.len() as u64;
        }
        let mut encode = || {
            if self.columns.is_empty() {
                self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
                self.held_when_empty = self.held();
            }
            let leaves = records.schema_ref().fields().iter().zip(records.columns());
            let leaves = leaves.map(|(field, array)| compute_leaves(field, array)).collect::<Result<Vec<_>, _>>()?;
            let work: Vec<_> = self.columns.iter_mut().zip(leaves.into_iter().flatten()).collect();
            match batch_bytes(records) < 64 << 10 {
                true => work.into_iter().try_for_each(|(column, leaf)| column.write(&leaf)),
                false => work.into_par_iter().with_max_len(1).try_for_each(|(column, leaf)| column.write(&leaf)),
            }
        };
        encode().map_err(|error| write_error(&self.location, &error))?;
        self.rows += records.num_rows();
        if self.rows >= GROUP_ROWS { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut end = || {
            let mut group = self.file.next_row_group()?;
            self.columns.drain(..).try_for_each(|column| column.close()?.append_to_row_group(&mut group))?;
            group.close().map(drop)
        };
        end().map_err(|error| write_error(&self.location, &error))
    }

    fn finish(&mut self, schema: &SchemaRef) -> Result<DataFile> {
        self.end_group()?;
        let metadata = self.file.finish().map_err(|error| write_error(&self.location, &error))?;
        let (bytes, text_format) = match self.file.inner_mut() {
            Sink::Parquet(file) => (file.finish()?, None),
            Sink::Text(format, file, _) => (file.finish()?, Some(*format)),
        };
        let rows = metadata.file_metadata().num_rows().cast_unsigned();
        let mut file = DataFile::new(self.location.clone(), self.name.clone(), bytes, Some(rows))?;
        file.text_format = text_format;
        let leaves = metadata.file_metadata().schema_descr();
        for (leaf, field) in
            (0..leaves.num_columns()).map(|leaf| (leaf, schema.field(leaves.get_column_root_idx(leaf))))
        {
            let groups = metadata.row_groups().iter();
            let parts =
                groups.map(|it| (Stat::of_chunk(it.column(leaf), field.data_type()), it.num_rows().cast_unsigned()));
            if !field.data_type().is_nested() {
                file.stats.insert(field.name().clone(), Stat::of_all(&parts.collect::<Vec<_>>()));
            }
        }
        Ok(file)
    }
}
