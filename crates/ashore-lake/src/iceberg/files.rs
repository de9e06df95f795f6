//! The data files of an Iceberg table's current snapshot.

use std::collections::HashMap;

use ::iceberg::spec::{DataFileFormat, Datum, PrimitiveType, Transform};
use arrow_schema::{DataType, Field, TimeUnit};
use ashore_core::{Error, Result};

use super::catalog::Stored;
use super::deletes::DeleteIndex;
use super::invalid;
use super::manifests::{self, Entry, Manifests};
use super::schema::{by_id, constant, key};
use crate::stats::{Stat, keys};
use crate::table::{DataFile, TableSpec};

/// An entry's Parquet file, without its partition or its statistics.
pub fn plain_file(stored: &Stored, entry: &Entry) -> Result<DataFile> {
    let own = &entry.file;
    if own.file_format() != DataFileFormat::Parquet {
        let message =
            format!("{} has {} files, which ashore does not read", stored.metadata.location(), own.file_format());
        return Err(Error::destination(message).with_hint("rewrite its files, and have its other writers use Parquet"));
    }
    let path = own.file_path();
    DataFile::new(stored.locate(path)?, path.to_owned(), own.file_size_in_bytes(), Some(own.record_count()))
}

/// Whether a bound is in the unit of the column's keys. A date may have been promoted to a timestamp since.
fn is_usable(bound: &Datum, field: &Field) -> bool {
    match field.data_type() {
        DataType::Timestamp(unit, _) => *unit == TimeUnit::Microsecond && *bound.data_type() != PrimitiveType::Date,
        _ => true,
    }
}

fn data_file(stored: &Stored, entry: &Entry, fields: &HashMap<i32, &Field>) -> Result<DataFile> {
    let own = &entry.file;
    let mut file = plain_file(stored, entry)?;
    for (id, field) in fields.iter().filter(|(_, field)| !field.data_type().is_nested()) {
        let [least, most] = [own.lower_bounds(), own.upper_bounds()]
            .map(|all| all.get(id).filter(|bound| is_usable(bound, field)).and_then(|bound| key(bound.literal())));
        file.stats.insert(field.name().clone(), Stat { least, most, nulls: own.null_value_counts().get(id).copied() });
    }
    // A file that was brought in from a Hive table lacks its partition columns.
    let spec = stored.metadata.partition_spec_by_id(entry.spec).ok_or_else(|| invalid("a spec is missing"))?;
    let values = spec.fields().iter().zip(own.partition().iter()).filter(|(it, _)| it.transform == Transform::Identity);
    for (field, value) in
        values.filter_map(|(it, value)| Some((fields.get(&it.source_id)?, value?.as_primitive_literal()?)))
    {
        let array = constant(&value, field)?;
        file.stats.extend(keys(&array).map(|keys| (field.name().clone(), Stat::constant(keys(0), file.rows))));
        file.constants.insert(field.name().clone(), array);
    }
    file.place.folder = entry.partition();
    file.lineage = entry.first_row_id.map(|first| (first, entry.sequence));
    Ok(file)
}

impl Manifests {
    pub fn files(&self, stored: &Stored, table_spec: &TableSpec) -> Result<Vec<DataFile>> {
        let manifests = manifests::current(stored)?;
        let all = manifests.iter().map(|manifest| self.entries(stored, manifest)).collect::<Result<Vec<_>>>()?;
        let (mut data, deletes): (Vec<_>, Vec<_>) = all.iter().flat_map(|it| it.iter()).partition(|it| it.is_data());
        data.sort_by_key(|entry| (entry.sequence, entry.file.file_path()));
        let fields = by_id(table_spec);
        let index = DeleteIndex::new(stored, &fields, &deletes)?;
        let file = |entry: &Entry| Ok(DataFile { deletes: index.of(entry), ..data_file(stored, entry, &fields)? });
        data.into_iter().map(file).collect()
    }
}
