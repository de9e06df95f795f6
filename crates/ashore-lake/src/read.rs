//! Reads a table's Parquet files as the table's columns.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef, TimeUnit};
use ashore_core::names::shown;
use ashore_core::value::legacy::{OLD_CALENDAR, OldCalendar, in_unit};
use ashore_core::{Error, Result};
use ashore_store::Folder;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use roaring::RoaringTreemap;

use crate::convert::{Absent, batch, converted};
use crate::field::{self, INITIAL_DEFAULT, ROW_ID, ROW_VERSION, position};
use crate::merge::with_numbers;
use crate::object::Object;
use crate::stats::{Stat, Stats};
use crate::table::DataFile;

const BATCH_BYTES: u64 = 1 << 20;

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// An open data file.
pub struct Reader {
    about: DataFile,
    content: Content,
    metadata: ArrowReaderMetadata,
}

enum Content {
    Disk(File),
    Object(Object),
}

/// A row group of a data file.
#[derive(Debug, Clone, Copy)]
pub struct Group {
    index: usize,
    /// The position in the file of the group's first row.
    pub first: u64,
    pub rows: u64,
}

impl Group {
    pub fn positions(self) -> std::ops::Range<u64> {
        self.first..self.first + self.rows
    }
}

/// Turns the decoder's failures into errors.
#[derive(Clone)]
struct Guard {
    location: Folder,
    /// See `Object::failure`.
    failure: Arc<OnceLock<Error>>,
}

impl Guard {
    fn new(about: &DataFile, content: &Content) -> Self {
        let failure = if let Content::Object(object) = content { object.failure.clone() } else { Arc::default() };
        Self { location: about.location.clone(), failure }
    }

    /// The decoder can panic on a damaged file, so a panic is treated like any of its errors.
    fn run<T, E: Display>(&self, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(|| decode().map_err(|error| error.to_string())));
        result.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(|why| match self.failure.get() {
            Some(failure) => failure.clone(),
            None => Error::destination(format!("cannot read {} as Parquet: {why}", self.location)),
        })
    }
}

impl DataFile {
    /// A file without a partition or statistics. If `rows` is `None`, the count is read from the file's footer.
    pub fn new(location: Folder, key: String, bytes: u64, rows: Option<u64>) -> Result<Self> {
        let (deletes, lineage, place, stats, constants, is_borrowed, text_format) = Default::default();
        let mut file = Self {
            location,
            key,
            bytes,
            rows: rows.unwrap_or(0),
            deletes,
            lineage,
            place,
            stats,
            constants,
            is_borrowed,
            text_format,
        };
        if rows.is_none() {
            file.rows = file.count_rows()?;
        }
        Ok(file)
    }

    pub fn count_rows(&self) -> Result<u64> {
        Ok(Reader::open_unchecked(self)?.groups().map(|group| group.rows).sum())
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
        let content = match location.on_disk("") {
            _ if let Some(format) = about.text_format => Content::Disk(format.as_parquet(location)?),
            Some(_) => Content::Disk(location.open("", None)?.ok_or_else(|| location.gone())?),
            None => Content::Object(Object::open(location, about.bytes)?),
        };
        let guard = Guard::new(about, &content);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let mut metadata = guard.run(|| match &content {
            Content::Disk(file) => ArrowReaderMetadata::load(file, options.clone()),
            Content::Object(object) => ArrowReaderMetadata::load(object, options.clone()),
        })?;
        // Spark writes times as INT96, which as nanoseconds would end in 2262.
        let legacy = || metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
        if legacy().any(|is_legacy| is_legacy) {
            let mut leaves = legacy();
            let fields = metadata.schema().fields().iter().map(|it| in_unit(it, TimeUnit::Microsecond, &mut leaves));
            let options = options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            metadata = guard.run(|| ArrowReaderMetadata::try_new(metadata.metadata().clone(), options))?;
        }
        Ok(Self { about: about.clone(), content, metadata })
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> + use<> {
        let sizes: Vec<_> =
            self.metadata.metadata().row_groups().iter().map(|it| it.num_rows().cast_unsigned()).collect();
        sizes.into_iter().enumerate().scan(0, |first, (index, rows)| {
            *first += rows;
            Some(Group { index, first: *first - rows, rows })
        })
    }

    /// The position of a column among those that the file has. `None` if its values come from elsewhere.
    pub fn root(&self, field: &FieldRef) -> Option<usize> {
        position(self.metadata.schema().fields(), field).filter(|_| !self.about.constants.contains_key(field.name()))
    }

    /// Each column chunk of a row group, with the position of the top-level column that it belongs to.
    fn chunks(&self, group: Group) -> impl Iterator<Item = (usize, &ColumnChunkMetaData)> {
        let chunks = self.metadata.metadata().row_group(group.index).columns().iter().enumerate();
        chunks.map(|(leaf, chunk)| (self.metadata.parquet_schema().get_column_root_idx(leaf), chunk))
    }

    /// The chunks of these top-level columns, which must be sorted.
    fn leaves(&self, group: Group, roots: &[usize]) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.chunks(group).filter(|(root, _)| roots.binary_search(root).is_ok()).map(|(_, chunk)| chunk)
    }

    /// A row group's statistics, for those columns of `schema` that the file stores in the table's own type.
    pub fn stats(&self, group: Group, schema: &Schema) -> Stats {
        let stat = |field: &FieldRef| {
            let root = self.root(field).filter(|_| !field.data_type().is_nested())?;
            let is_same = match (self.metadata.schema().field(root).data_type(), field.data_type()) {
                (arrow_schema::DataType::Timestamp(own, _), arrow_schema::DataType::Timestamp(unit, _)) => own == unit,
                (own, ty) => own == ty,
            };
            let (_, chunk) = self.chunks(group).find(|(own, _)| *own == root).filter(|_| is_same)?;
            Some((field.name().clone(), Stat::of_chunk(chunk, field.data_type())))
        };
        schema.fields().iter().filter_map(stat).collect()
    }

    /// Reads the live rows of a row group as the columns of `schema`. A column that the file lacks has its default.
    pub fn read(&self, group: Group, schema: &SchemaRef) -> Result<Batches<'static>> {
        self.read_rows(group, schema, None, None)
    }

    /// Like `read`, with a last column of row numbers, where `first` is the number of the file's first row. If `only`
    /// is given, just the rows at those positions of the file are decoded.
    pub fn read_numbered(
        &self,
        group: Group,
        schema: &Schema,
        first: u64,
        only: Option<&RoaringTreemap>,
    ) -> Result<Batches<'static>> {
        self.read_rows(group, &with_numbers(schema), Some(first), only)
    }

    /// The positions of the rows to read. `None` if that is the whole group.
    fn chosen(&self, group: Group, only: Option<&RoaringTreemap>) -> Result<Option<RoaringTreemap>> {
        if only.is_none() && self.about.deletes.is_none() {
            return Ok(None);
        }
        let mut chosen = RoaringTreemap::new();
        chosen.insert_range(group.positions());
        chosen -= &*self.about.deleted()?;
        if let Some(only) = only {
            chosen &= only;
        }
        Ok((chosen.len() < group.rows).then_some(chosen))
    }

    fn decoder<T: ChunkReader + 'static>(
        &self,
        content: T,
        (group, chosen): (Group, Option<&RoaringTreemap>),
        roots: &[usize],
        columns: usize,
    ) -> parquet::errors::Result<ParquetRecordBatchReader> {
        let size = |chunk: &ColumnChunkMetaData| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()).cast_unsigned()
        };
        let width = self.leaves(group, roots).map(size).sum::<u64>() / group.rows.max(1) + 4 * columns as u64 + 1;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(content, self.metadata.clone())
            .with_row_groups(vec![group.index])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied()))
            .with_batch_size((BATCH_BYTES / width).clamp(1, 1 << 15) as usize);
        if let Some(chosen) = chosen {
            let rows = chosen.iter().map(|position| (position - group.first) as usize).map(|row| row..row + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(rows, group.rows as usize));
        }
        builder.build()
    }

    fn read_rows(
        &self,
        group: Group,
        schema: &SchemaRef,
        first: Option<u64>,
        only: Option<&RoaringTreemap>,
    ) -> Result<Batches<'static>> {
        let chosen = self.chosen(group, only)?;
        if chosen.as_ref().is_some_and(RoaringTreemap::is_empty) {
            return Ok(Box::new(std::iter::empty()));
        }
        let fields = schema.fields()[..schema.fields().len() - usize::from(first.is_some())].to_vec();
        let roots: Vec<_> = fields.iter().map(|field| self.root(field)).collect();
        let mut read: Vec<_> = roots.iter().flatten().copied().collect();
        read.sort_unstable();
        read.dedup();
        let guard = Guard::new(&self.about, &self.content);
        let rows = (group, chosen.as_ref());
        let mut reader = match &self.content {
            Content::Disk(file) => guard.run(|| self.decoder(file.try_clone()?, rows, &read, fields.len()))?,
            Content::Object(object) => {
                let span = |(start, length): (u64, u64)| start..start + length;
                let spans = || Ok::<_, Error>(self.leaves(group, &read).map(|it| span(it.byte_range())).collect());
                let object = object.for_chunks(guard.run(spans)?)?;
                guard.run(|| self.decoder(object, rows, &read, fields.len()))?
            }
        };
        let footer = self.metadata.metadata().file_metadata().key_value_metadata();
        let calendar =
            OldCalendar::of(|key| Some(footer?.iter().find(|it| it.key == key)?.value.as_deref().unwrap_or_default()));
        let mut int96 = vec![false; read.len()];
        for (root, chunk) in self.chunks(group) {
            if let Ok(at) = read.binary_search(&root) {
                int96[at] |= chunk.column_type() == Type::INT96;
            }
        }
        let needs_positions = first.is_some() || fields.iter().any(|field| field::has(field, ROW_ID));
        let mut positions: Box<dyn Iterator<Item = u64> + Send> = match chosen {
            Some(chosen) => Box::new(chosen.into_iter()),
            None => Box::new(group.positions()),
        };
        let about = self.about.clone();
        let schema = schema.clone();
        let mut next = move || {
            let Some(records) = guard.run(|| reader.next().transpose())? else { return Ok(None) };
            if let Some(at) =
                (0..read.len()).find(|&at| calendar.first_misread(records.column(at), int96[at]).is_some())
            {
                let name = shown(records.schema_ref().field(at).name());
                let [why, hint] = OLD_CALENDAR;
                return Err(Error::destination(format!("{}, column {name}: {why}", about.location)).with_hint(hint));
            }
            let rows = records.num_rows();
            let positions = Vec::from_iter(positions.by_ref().take(if needs_positions { rows } else { 0 }));
            let mut absent = Absent::new(INITIAL_DEFAULT, rows);
            let mut arrays = Vec::new();
            for (field, root) in fields.iter().zip(&roots) {
                let array = match (root.and_then(|it| read.binary_search(&it).ok()), about.constants.get(field.name()))
                {
                    (Some(at), _) => converted(records.column(at), field)?,
                    (_, Some(value)) => {
                        arrow_select::take::take(&converted(value, field)?, &UInt32Array::from_value(0, rows), None)?
                    }
                    _ => absent.column(field)?,
                };
                arrays.push(with_lineage(array, field, &about, &positions));
            }
            if let Some(first) = first {
                arrays.push(Arc::new(UInt64Array::from_iter_values(positions.iter().map(|at| first + at))));
            }
            batch(&schema, arrays, rows).map(Some)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// If this is a hidden column, gives the rows without a value of their own the one that they inherit from the file.
fn with_lineage(array: ArrayRef, field: &Field, file: &DataFile, positions: &[u64]) -> ArrayRef {
    let is_id = field::has(field, ROW_ID);
    let Some((first_id, version)) = file.lineage.filter(|_| is_id || field::has(field, ROW_VERSION)) else {
        return array;
    };
    let inherited = |row: usize| if is_id { first_id + positions[row].cast_signed() } else { version };
    let values = array.as_primitive::<Int64Type>().iter().enumerate();
    Arc::new(Int64Array::from_iter_values(values.map(|(row, own)| own.unwrap_or_else(|| inherited(row)))))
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
