//! What the formats that have types of their own have in common: each gives Arrow batches.

mod avro;
mod ipc;
mod parquet;
mod thrift;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, FieldRef, SchemaRef};
use ashore_core::Result;
use ashore_core::batches::pieces;
use ashore_core::names::PATH_SEPARATOR;
use ashore_core::source::{Batch, Item, Origin, Seen};
use ashore_core::types::ColumnType;
use ashore_core::value::extension::meaning;
use ashore_core::value::text::simplified;
pub use avro::AvroFile;
pub use ipc::ArrowFile;

pub use self::parquet::ParquetFile;
use crate::content::Content;
use crate::jobs::Jobs;
use crate::projection::Projection;

pub trait TypedFile {
    fn schema(&self) -> SchemaRef;

    fn has_rows(&self) -> bool;

    /// Gives each batch to `take`, with the share of the file that it stands for.
    fn batches(&self, take: &mut dyn FnMut(RecordBatch, f64) -> Result<()>) -> Result<()>;
}

/// Reads a zigzag varint, as Avro and Thrift write integers, and advances `bytes` past it.
fn take_integer(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = take_varint(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let (own, rest) = bytes.split_at(bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1);
    *bytes = rest;
    Some(own.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

pub fn columns(file: &dyn TypedFile, flattens: bool, label: &str) -> Result<Vec<Seen>> {
    let schema = file.schema();
    let types = |field: &FieldRef| ColumnType::from_arrow(field).map_err(|error| error.context(label));
    // This also refuses a depth that flattening could not get through.
    schema.fields().iter().try_for_each(|field| types(field).map(drop))?;
    let leaves = leaves(&RecordBatch::new_empty(schema), flattens)?;
    leaves.iter().map(|(field, _)| Ok(Seen::from((field.name().clone(), types(field)?)))).collect()
}

/// Queues each batch.
pub fn read(
    (file, content): (&dyn TypedFile, &Content),
    flattens: bool,
    projection: &Projection,
    jobs: &Jobs<Vec<Item>>,
) -> Result<()> {
    let mut before = 0;
    file.batches(&mut |all, share| {
        let bytes_a_row = content.len as f64 * share / all.num_rows().max(1) as f64;
        for records in pieces(all) {
            let rows = records.num_rows();
            let mut columns = Vec::new();
            for (field, array) in leaves(&records, flattens)? {
                let places = projection.places(field.name()).ok_or_else(|| content.changed())?;
                columns.extend(places.iter().map(|place| (*place, field.clone(), array.clone())));
            }
            let records = projection.batch(rows, columns)?;
            let origin = Origin::Rows(content.label.clone(), before);
            jobs.push(move || {
                Ok(vec![Item::Batch(Batch { records, origin, bytes: (bytes_a_row * rows as f64) as u64 })])
            })?;
            before += rows as u64;
        }
        Ok(())
    })
}

/// The batch with each struct replaced by its fields.
pub fn flattened(records: &RecordBatch) -> Result<RecordBatch> {
    records.schema_ref().fields().iter().try_for_each(|field| ColumnType::from_arrow(field).map(drop))?;
    let (fields, arrays): (Vec<_>, Vec<_>) = leaves(records, true)?.into_iter().unzip();
    let schema = arrow_schema::Schema::new(fields).with_metadata(records.schema_ref().metadata().clone());
    let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(records.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.into(), arrays, &options)?)
}

/// The batch's columns, with extension types converted to plain ones. With `flattens`, a struct is replaced by its
/// fields, which are NULL wherever the struct is.
fn leaves(records: &RecordBatch, flattens: bool) -> Result<Vec<(FieldRef, ArrayRef)>> {
    let own = records.schema_ref().fields().iter().cloned().zip(records.columns().iter().cloned());
    let (mut rest, mut leaves): (Vec<_>, _) = (own.rev().collect(), Vec::new());
    while let Some((field, array)) = rest.pop() {
        let (field, array) = match meaning(&field, &array)? {
            Some(plain) => (Arc::new(Field::new(field.name(), plain.data_type().clone(), true)), plain),
            None => (field, array),
        };
        let Some(parent) = array.as_struct_opt().filter(|parent| flattens && parent.num_columns() > 0) else {
            leaves.push((field, array));
            continue;
        };
        for (own, child) in parent.fields().iter().zip(parent.columns()).rev() {
            // A run-end encoded array has no null buffer of its own.
            let child = &if matches!(child.data_type(), DataType::RunEndEncoded(..)) {
                simplified(child)?
            } else {
                child.clone()
            };
            let own = own.as_ref().clone().with_data_type(child.data_type().clone()).with_name(format!(
                "{}{PATH_SEPARATOR}{}",
                field.name(),
                own.name()
            ));
            let nulls =
                NullBuffer::union(parent.nulls(), child.nulls()).filter(|_| *child.data_type() != DataType::Null);
            rest.push((
                Arc::new(own.with_nullable(true)),
                make_array(child.to_data().into_builder().nulls(nulls).build()?),
            ));
        }
    }
    Ok(leaves)
}
