//! Finds the delete files that apply to each data file of an Iceberg table, and reads them.
//!
//! Position deletes apply to the data files whose sequence number is at most their own, and equality deletes to those
//! whose number is less. Both are limited to their partition, except for equality deletes of an unpartitioned spec.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use ::iceberg::spec::{DataContentType, DataFileFormat, PrimitiveLiteral};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use ashore_core::{Error, Result};
use ashore_store::Folder;
use roaring::RoaringTreemap;

use super::catalog::Stored;
use super::files::plain_file;
use super::manifests::Entry;
use super::{invalid, schema};
use crate::deletes::{Deletes, vector};
use crate::field::{self, ID};
use crate::locked;
use crate::merge::numbers;
use crate::read::{Reader, scan};
use crate::table::DataFile;

/// The reserved id of the `file_path` column of a position delete file.
pub const FILE_PATH_ID: i32 = i32::MAX - 101;

pub fn position_columns() -> SchemaRef {
    let column = |name, ty, id| field::with(Field::new(name, ty, false), ID, id);
    Arc::new(Schema::new(vec![
        column("file_path", DataType::Utf8, FILE_PATH_ID),
        column("pos", DataType::Int64, i32::MAX - 102),
    ]))
}

/// The data files that a delete file may apply to.
#[derive(PartialEq, Eq, Hash)]
pub enum Scope {
    /// The one with this path.
    File(String),
    /// See `Entry::partition`.
    Partition(String),
    Table,
}

impl Scope {
    pub fn of_delete(stored: &Stored, entry: &Entry) -> Self {
        let own = &entry.file;
        if own.content_type() == DataContentType::EqualityDeletes {
            let spec = stored.metadata.partition_spec_by_id(entry.spec);
            let is_global = spec.is_none_or(|spec| spec.is_unpartitioned());
            return if is_global { Self::Table } else { Self::Partition(entry.partition()) };
        }
        let [least, most] = [own.lower_bounds(), own.upper_bounds()].map(|all| all.get(&FILE_PATH_ID));
        match (own.referenced_data_file(), least.map(|bound| bound.literal())) {
            (Some(path), _) => Self::File(path),
            (_, Some(PrimitiveLiteral::String(path))) if least == most => Self::File(path.clone()),
            _ => Self::Partition(entry.partition()),
        }
    }

    /// The scopes that a data file is in.
    pub fn of_data(entry: &Entry) -> [Self; 3] {
        [Self::File(entry.file.file_path().to_owned()), Self::Partition(entry.partition()), Self::Table]
    }
}

/// The highest sequence number of a data file that this delete file applies to.
pub fn last_sequence(delete: &Entry) -> i64 {
    delete.sequence - i64::from(delete.file.content_type() == DataContentType::EqualityDeletes)
}

/// A value that is computed once, by the first data file that needs it.
struct Shared<T>(Mutex<Option<Arc<T>>>);

impl<T> Shared<T> {
    fn get(&self, compute: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut known = locked(&self.0);
        match &*known {
            Some(value) => Ok(value.clone()),
            None => Ok(known.insert(Arc::new(compute()?)).clone()),
        }
    }
}

enum Source {
    /// A deletion vector: its file, its offset and its length.
    Vector(Folder, u64, u64),
    /// A position delete file, and its positions by the path of each data file.
    Positions(DataFile, Shared<HashMap<String, RoaringTreemap>>),
    Equalities(Equalities),
}

/// The equality delete files of one scope that compare the same columns, each with its `last_sequence`.
struct Equalities {
    columns: SchemaRef,
    converter: RowConverter,
    files: Vec<(DataFile, i64)>,
    /// The highest `last_sequence` for each deleted key.
    keys: Shared<HashMap<Box<[u8]>, i64>>,
}

struct Applying {
    source: Source,
    last_sequence: i64,
    /// The path of the newest delete file.
    path: String,
    /// For a deletion vector, its number of rows.
    count: Option<u64>,
}

pub struct DeleteIndex(HashMap<Scope, Vec<Arc<Applying>>>);

/// The column that an equality delete compares. The table may have dropped it since.
fn compared(stored: &Stored, fields: &HashMap<i32, &Field>, id: i32) -> Result<Field> {
    if let Some(field) = fields.get(&id) {
        return Ok(Field::clone(field).with_nullable(true));
    }
    let schemas =
        stored.metadata.schemas_iter().filter_map(|it| Some((it.schema_id(), it.as_struct().field_by_id(id)?)));
    let (_, dropped) = schemas.max_by_key(|(schema_id, _)| *schema_id).ok_or_else(|| {
        Error::destination("the table has equality deletes on a nested field, which ashore does not read")
            .with_hint("rewrite its data files")
    })?;
    schema::field(dropped).map(|field| field.with_nullable(true))
}

impl DeleteIndex {
    pub fn new(stored: &Stored, fields: &HashMap<i32, &Field>, deletes: &[&Entry]) -> Result<Self> {
        let mut index = HashMap::<_, Vec<_>>::new();
        let mut equalities = HashMap::<Scope, BTreeMap<Vec<i32>, Vec<&Entry>>>::new();
        for entry in deletes {
            let own = &entry.file;
            let scope = Scope::of_delete(stored, entry);
            let (source, count) = if own.content_type() == DataContentType::EqualityDeletes {
                let ids = own.equality_ids().filter(|ids| !ids.is_empty());
                let ids = ids.ok_or_else(|| invalid("an equality delete file names no column"))?;
                equalities.entry(scope).or_default().entry(ids).or_default().push(entry);
                continue;
            } else if own.file_format() == DataFileFormat::Puffin {
                let place =
                    own.content_offset().zip(own.content_size_in_bytes()).filter(|_| matches!(scope, Scope::File(_)));
                let (offset, length) =
                    place.ok_or_else(|| invalid("a deletion vector has no offset or no data file"))?;
                let file = stored.locate(own.file_path())?;
                (Source::Vector(file, offset.cast_unsigned(), length.cast_unsigned()), Some(own.record_count()))
            } else {
                (Source::Positions(plain_file(stored, entry)?, Shared(Mutex::default())), None)
            };
            let path = own.file_path().to_owned();
            index.entry(scope).or_default().push(Arc::new(Applying {
                source,
                last_sequence: last_sequence(entry),
                path,
                count,
            }));
        }
        for (scope, groups) in equalities {
            let all = index.entry(scope).or_default();
            for (ids, entries) in groups {
                let columns = ids.iter().map(|id| compared(stored, fields, *id)).collect::<Result<Vec<_>>>()?;
                let converter =
                    RowConverter::new(columns.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
                let files = entries.iter().map(|entry| Ok((plain_file(stored, entry)?, last_sequence(entry))));
                let files = files.collect::<Result<Vec<_>>>()?;
                let newest = files.iter().map(|(file, last)| (*last, file.key.clone())).max();
                let (last_sequence, path) = newest.unwrap_or_default();
                let columns = Arc::new(Schema::new(columns));
                let source =
                    Source::Equalities(Equalities { columns, converter, files, keys: Shared(Mutex::default()) });
                all.push(Arc::new(Applying { source, last_sequence, path, count: None }));
            }
        }
        Ok(Self(index))
    }

    /// The deletes of a data file. `None` if no delete file applies to it.
    pub fn of(&self, data: &Entry) -> Option<Arc<Deletes>> {
        if self.0.is_empty() {
            return None;
        }
        let scopes = Scope::of_data(data);
        let all = scopes.iter().filter_map(|scope| self.0.get(scope)).flatten();
        let mut all = Vec::from_iter(all.filter(|it| data.sequence <= it.last_sequence).cloned());
        // A deletion vector includes the file's earlier position deletes.
        if all.iter().any(|it| matches!(it.source, Source::Vector(..))) {
            all.retain(|it| !matches!(it.source, Source::Positions(..)));
        }
        let count = match &all[..] {
            [] => return None,
            [only] => only.count,
            _ => None,
        };
        let mut paths = Vec::from_iter(all.iter().map(|it| &*it.path));
        paths.sort_unstable();
        let id = format!("{:x}", xxhash_rust::xxh3::xxh3_128(paths.join("\n").as_bytes()));
        let sequence = data.sequence;
        let find = move |file: &DataFile| {
            all.iter().try_fold(RoaringTreemap::new(), |found, it| Ok(found | it.source.positions(file, sequence)?))
        };
        Some(Deletes::new(id, count, Box::new(find)))
    }
}

impl Source {
    /// The positions that it deletes in a data file with this sequence number.
    fn positions(&self, data: &DataFile, sequence: i64) -> Result<RoaringTreemap> {
        match self {
            Self::Vector(file, offset, length) => vector::read(file, *offset, *length),
            Self::Positions(file, all) => {
                Ok(all.get(|| read_positions(file))?.get(&data.key).cloned().unwrap_or_default())
            }
            Self::Equalities(equalities) => equalities.positions(data, sequence),
        }
    }
}

fn read_positions(file: &DataFile) -> Result<HashMap<String, RoaringTreemap>> {
    let mut all = HashMap::<String, RoaringTreemap>::new();
    for records in scan(vec![file.clone()], position_columns(), |_, _| true) {
        let records = records?;
        let paths = records.column(0).as_string::<i32>().iter().flatten();
        for (path, position) in paths.zip(records.column(1).as_primitive::<Int64Type>().values()) {
            match all.get_mut(path) {
                Some(positions) => drop(positions.insert(position.cast_unsigned())),
                None => drop(all.insert(path.to_owned(), RoaringTreemap::from_iter([position.cast_unsigned()]))),
            }
        }
    }
    Ok(all)
}

impl Equalities {
    fn read_keys(&self) -> Result<HashMap<Box<[u8]>, i64>> {
        let mut keys = HashMap::new();
        for (file, last_sequence) in &self.files {
            let reader = Reader::open(file)?;
            if let Some(column) = self.columns.fields().iter().find(|column| reader.root(column).is_none()) {
                return Err(invalid(format!("the delete file {} lacks the column {}", file.location, column.name())));
            }
            for group in reader.groups() {
                for records in reader.read(group, &self.columns)? {
                    for key in &self.converter.convert_columns(records?.columns())? {
                        let known = keys.entry(key.data().into()).or_insert(*last_sequence);
                        *known = (*known).max(*last_sequence);
                    }
                }
            }
        }
        Ok(keys)
    }

    fn positions(&self, data: &DataFile, sequence: i64) -> Result<RoaringTreemap> {
        let deleted = self.keys.get(|| self.read_keys())?;
        let reader = Reader::open(data)?;
        let mut positions = RoaringTreemap::new();
        for group in reader.groups() {
            for records in reader.read_numbered(group, &self.columns, 0, None)? {
                let records = records?;
                let keys = self.converter.convert_columns(&records.columns()[..self.columns.fields().len()])?;
                let is_deleted = |row: &usize| deleted.get(keys.row(*row).data()).is_some_and(|last| sequence <= *last);
                positions.extend((0..records.num_rows()).filter(is_deleted).map(|row| numbers(&records)[row]));
            }
        }
        Ok(positions)
    }
}
