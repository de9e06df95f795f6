//! Writes rows as a table's Parquet files. They are not part of the table until a commit adds them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::SchemaRef;
use arrow_select::take::take_record_batch;
use ashore_core::{Error, Result, batch_bytes, new_id};
use ashore_store::{Folder, NewFile};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Stop;
use crate::convert::conform;
use crate::spool::{Spool, scatter, spools};
use crate::stats::{Stat, keys};
use crate::table::{DataFile, Place, Table, TableSpec, discard};

/// A file is ended once it has this many bytes.
pub const FILE_BYTES: u64 = 128 << 20;
/// The most bytes of encoded rows that all open files together may buffer.
const HELD_BYTES: usize = 24 << 20;
const GROUP_ROWS: usize = 1 << 20;
/// The most columns that all open files together may have, since each column has buffers of its own.
const OPEN_COLUMNS: usize = 400;
const SPOOLS: usize = 16;

/// Writes one or more files for each partition. Dropping the writer deletes the files that `finish` has not returned.
pub struct Writer {
    table: Arc<dyn Table>,
    table_spec: TableSpec,
    /// The columns that the files have.
    stored: SchemaRef,
    open: BTreeMap<Place, OpenFile>,
    /// The rows of partitions for which no more files could be opened.
    waiting: Vec<Spool>,
    /// How many times these rows have been put in `waiting` before. It seeds the hash that spreads them over the
    /// spools.
    round: u64,
    done: Vec<DataFile>,
    /// A prefix for the id in the name of each file.
    pub label: &'static str,
    stop: Stop,
}

struct OpenFile {
    location: Folder,
    name: String,
    file: SerializedFileWriter<NewFile>,
    factory: ArrowRowGroupWriterFactory,
    /// The column writers of the row group that is being filled.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl Writer {
    pub fn new(table: Arc<dyn Table>, table_spec: TableSpec, stop: Stop) -> Result<Self> {
        let is_stored = |at: &usize| {
            !table_spec.omits_partition_columns
                || table_spec.partitions.iter().all(|it| it.column != *table_spec.schema.field(*at).name())
        };
        let stored = table_spec
            .schema
            .project(&(0..table_spec.schema.fields().len()).filter(is_stored).collect::<Vec<_>>())?
            .into();
        Ok(Self {
            table,
            table_spec,
            stored,
            open: BTreeMap::new(),
            waiting: spools(SPOOLS),
            round: 0,
            done: Vec::new(),
            label: "",
            stop,
        })
    }

    /// Writes a batch, whose columns are matched with the table's by name.
    pub fn write(&mut self, records: &RecordBatch) -> Result<()> {
        self.stop.check()?;
        let records = conform(records, &self.table_spec.schema)?;
        let most = (OPEN_COLUMNS / self.stored.fields().len().max(1)).clamp(1, 64);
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
        while self.open.values().map(OpenFile::held).sum::<usize>() > HELD_BYTES {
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
                self.table.new_name(&place, &format!("{}{}", self.label, new_id())),
                &self.stored,
            )?;
            self.open.insert(place.clone(), file);
        }
        let Some(file) = self.open.get_mut(&place) else { return Ok(()) };
        file.write(&conform(records, &self.stored)?)?;
        if file.file.bytes_written() as u64 >= FILE_BYTES { self.close(&place) } else { Ok(()) }
    }

    fn close(&mut self, place: &Place) -> Result<()> {
        let Some(open) = self.open.get_mut(place) else { return Ok(()) };
        self.done.push(open.finish(&self.stored)?.placed(&self.table_spec, place)?);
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
    Error::destination(format!("cannot write {location}: {error}"))
        .with_hint("check that its disk and TMPDIR have room")
}

impl OpenFile {
    fn new(folder: &Folder, name: String, schema: &SchemaRef) -> Result<Self> {
        // A column that outgrows a small dictionary gains little from a large one, and costs time and memory.
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(256 << 10)
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let location = folder.join(&name);
        let writer = ArrowWriter::try_new_with_options(folder.start(&name)?, schema.clone(), options);
        let (file, factory) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(|it| write_error(&location, &it))?;
        Ok(Self { location, name, file, factory, columns: Vec::new(), rows: 0 })
    }

    fn held(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn write(&mut self, records: &RecordBatch) -> Result<()> {
        let mut encode = || {
            if self.columns.is_empty() {
                self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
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
        let bytes = self.file.inner_mut().finish()?;
        let rows = metadata.file_metadata().num_rows().cast_unsigned();
        let mut file = DataFile::new(self.location.clone(), self.name.clone(), bytes, Some(rows))?;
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
