//! Reads a table's Parquet files as the table's columns.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{FieldRef, Schema, SchemaRef, TimeUnit};
use ashore_core::names::shown;
use ashore_core::value::legacy::{OLD_CALENDAR, OldCalendar, in_unit};
use ashore_core::{Error, Result};
use ashore_store::Folder;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::convert::{batch, converted, position};
use crate::stats::{Stat, Stats};
use crate::table::DataFile;

const BATCH_BYTES: u64 = 1 << 20;

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// An open data file.
pub struct Reader {
    about: DataFile,
    file: File,
    metadata: ArrowReaderMetadata,
}

/// A row group of a data file.
#[derive(Debug, Clone, Copy)]
pub struct Group {
    index: usize,
    /// The position in the file of the group's first row.
    pub first: u64,
    pub rows: u64,
}

/// The decoder can panic on a damaged file, so a panic is treated like any of its errors.
fn decoded<T, E: Display>(location: &Folder, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(|| decode().map_err(|error| error.to_string())));
    let result = result.unwrap_or_else(|_| Err("it is damaged".to_owned()));
    result.map_err(|why| Error::destination(format!("cannot read {location} as Parquet: {why}")))
}

impl DataFile {
    /// A file without a partition or statistics. If `rows` is `None`, the count is read from the file's footer.
    pub fn new(location: Folder, key: String, bytes: u64, rows: Option<u64>) -> Result<Self> {
        let (place, stats, constants, is_borrowed) = Default::default();
        let mut file = Self { location, key, bytes, rows: rows.unwrap_or(0), place, stats, constants, is_borrowed };
        if rows.is_none() {
            file.rows = Reader::open_unchecked(&file)?.groups().map(|group| group.rows).sum();
        }
        Ok(file)
    }
}

impl Reader {
    pub fn open(about: &DataFile) -> Result<Self> {
        let reader = Self::open_unchecked(about)?;
        match reader.groups().map(|group| group.rows).sum::<u64>() {
            rows if rows == about.rows => Ok(reader),
            rows => Err(Error::destination(format!(
                "{} has {rows} rows, and its table says {}",
                about.location, about.rows
            ))
            .with_hint("something has changed the file; restore it, or reload the table")),
        }
    }

    fn open_unchecked(about: &DataFile) -> Result<Self> {
        let location = &about.location;
        let file = location.open("", None)?.ok_or_else(|| {
            Error::transient(format!("{location} is gone"))
                .with_hint("if the table still lists it, repair or reload the table")
        })?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let mut metadata = decoded(location, || ArrowReaderMetadata::load(&file, options.clone()))?;
        // Spark writes times as INT96, which as nanoseconds would end in 2262.
        let legacy = || metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
        if legacy().any(|is_legacy| is_legacy) {
            let mut leaves = legacy();
            let fields = metadata.schema().fields().iter().map(|it| in_unit(it, TimeUnit::Microsecond, &mut leaves));
            let options = options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            metadata = decoded(location, || ArrowReaderMetadata::try_new(metadata.metadata().clone(), options))?;
        }
        Ok(Self { about: about.clone(), file, metadata })
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> + use<> {
        let sizes: Vec<_> =
            self.metadata.metadata().row_groups().iter().map(|it| it.num_rows().cast_unsigned()).collect();
        sizes.into_iter().enumerate().scan(0, |first, (index, rows)| {
            *first += rows;
            Some(Group { index, first: *first - rows, rows })
        })
    }

    fn root(&self, field: &FieldRef) -> Option<usize> {
        position(self.metadata.schema().fields(), field).filter(|_| !self.about.constants.contains_key(field.name()))
    }

    fn chunks(&self, group: Group, root: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let chunks = self.metadata.metadata().row_group(group.index).columns().iter().enumerate();
        chunks
            .filter(move |(leaf, _)| self.metadata.parquet_schema().get_column_root_idx(*leaf) == root)
            .map(|(_, it)| it)
    }

    /// A row group's statistics, for those columns of `schema` that the file stores in the table's own type.
    pub fn stats(&self, group: Group, schema: &Schema) -> Stats {
        let stat = |field: &FieldRef| {
            let root = self.root(field).filter(|_| !field.data_type().is_nested())?;
            let is_same = match (self.metadata.schema().field(root).data_type(), field.data_type()) {
                (arrow_schema::DataType::Timestamp(own, _), arrow_schema::DataType::Timestamp(unit, _)) => own == unit,
                (own, ty) => own == ty,
            };
            let chunk = self.chunks(group, root).next().filter(|_| is_same)?;
            Some((field.name().clone(), Stat::of_chunk(chunk, field.data_type())))
        };
        schema.fields().iter().filter_map(stat).collect()
    }

    /// Reads a row group as the columns of `schema`. A column that the file lacks is NULL.
    pub fn read(&self, group: Group, schema: &SchemaRef) -> Result<Batches<'static>> {
        let roots: Vec<_> = schema.fields().iter().map(|field| self.root(field)).collect();
        let mut read: Vec<_> = roots.iter().flatten().copied().collect();
        read.sort_unstable();
        read.dedup();
        let size = |chunk: &ColumnChunkMetaData| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()).cast_unsigned()
        };
        let bytes: u64 = read.iter().flat_map(|root| self.chunks(group, *root)).map(size).sum();
        let width = bytes / group.rows.max(1) + 4 * schema.fields().len() as u64 + 1;
        let about = self.about.clone();
        let schema = schema.clone();
        let mut reader = decoded(&about.location, || {
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, self.metadata.clone())
                .with_row_groups(vec![group.index])
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), read.iter().copied()))
                .with_batch_size((BATCH_BYTES / width).clamp(1, 1 << 15) as usize)
                .build()
        })?;
        let footer = self.metadata.metadata().file_metadata().key_value_metadata();
        let calendar =
            OldCalendar::of(|key| Some(footer?.iter().find(|it| it.key == key)?.value.as_deref().unwrap_or_default()));
        let has_int96 = |root: &usize| self.chunks(group, *root).any(|chunk| chunk.column_type() == Type::INT96);
        let int96: Vec<_> = read.iter().map(has_int96).collect();
        let mut next = move || {
            let Some(records) = decoded(&about.location, || reader.next().transpose())? else { return Ok(None) };
            if let Some(at) =
                (0..read.len()).find(|&at| calendar.first_misread(records.column(at), int96[at]).is_some())
            {
                let name = shown(records.schema_ref().field(at).name());
                let [why, hint] = OLD_CALENDAR;
                return Err(Error::destination(format!("{}, column {name}: {why}", about.location)).with_hint(hint));
            }
            let rows = records.num_rows();
            let column = |(field, root): (&FieldRef, &Option<usize>)| match (
                root.and_then(|root| read.binary_search(&root).ok()),
                about.constants.get(field.name()),
            ) {
                (Some(at), _) => converted(records.column(at), field),
                (_, Some(value)) => {
                    Ok(arrow_select::take::take(&converted(value, field)?, &UInt32Array::from_value(0, rows), None)?)
                }
                _ => Ok(new_null_array(field.data_type(), rows)),
            };
            batch(&schema, schema.fields().iter().zip(&roots).map(column).collect::<Result<_>>()?, rows).map(Some)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// The batches, or an iterator that yields only the error.
pub fn flattened<'a>(batches: Result<Batches<'a>>) -> Batches<'a> {
    batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

/// Reads the columns of `schema` from the files. It skips each file and row group for which `may_hold`, given the
/// statistics and the row count, returns false.
pub fn scan(
    files: Vec<DataFile>,
    schema: SchemaRef,
    may_hold: impl Fn(&Stats, u64) -> bool + Clone + Send + 'static,
) -> Batches<'static> {
    let is_wanted = may_hold.clone();
    Box::new(files.into_iter().filter(move |file| is_wanted(&file.stats, file.rows)).flat_map(move |file| {
        let schema = schema.clone();
        let may_hold = may_hold.clone();
        flattened(Reader::open(&file).map(|reader| -> Batches<'static> {
            let groups: Vec<_> = reader.groups().filter(|it| may_hold(&reader.stats(*it, &schema), it.rows)).collect();
            Box::new(groups.into_iter().flat_map(move |group| flattened(reader.read(group, &schema))))
        }))
    }))
}

/// Hands the batches to `take`, while another thread makes the next.
pub fn pipe(batches: Batches<'_>, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::sync_channel(2);
        scope.spawn(move || {
            for batch in batches {
                let has_failed = batch.is_err();
                if sender.send(batch).is_err() || has_failed {
                    break;
                }
            }
        });
        receiver.into_iter().try_for_each(|batch| take(batch?))
    })
}
