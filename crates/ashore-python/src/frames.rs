//! Arrow batches from Python: a frame's own, or made of the columns of dicts.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ffi_stream::ArrowArrayStreamReader;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, NullArray, RecordBatch, RecordBatchOptions,
    RecordBatchReader, StringArray,
};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use ashore::{Error, Result};
use ashore_core::model::{Call, Caller, Frames, SPARSE_KEY, TYPE_KEY};
use ashore_core::types::{ColumnType, Spelling};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyList};

use crate::host::Host;

enum Frame {
    /// An Arrow stream, with the positions of the columns that have no type.
    Stream(ArrowArrayStreamReader, Vec<usize>),
    Batch(RecordBatch),
}

fn unreadable(error: ArrowError) -> Error {
    Error::input(format!("the data cannot be read as Arrow: {error}"))
}

#[expect(unsafe_code, reason = "the C stream interface has no other way in")]
fn stream(capsule: &Bound<'_, PyCapsule>) -> PyResult<Result<ArrowArrayStreamReader, ArrowError>> {
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`. It is moved out, and a released one left in its
    // place.
    Ok(unsafe { ArrowArrayStreamReader::from_raw(pointer.as_ptr().cast()) })
}

/// Builds a column from Python values, whose portable types are `kinds`. The values are text, unless they all have one
/// type that Arrow represents as Python does.
fn column(name: String, kinds: &[String], values: &Bound<'_, PyList>) -> PyResult<(Field, ArrayRef)> {
    let array: ArrayRef = match Vec::from_iter(kinds.iter().map(String::as_str))[..] {
        [] => Arc::new(NullArray::new(values.len())),
        ["boolean"] => Arc::new(BooleanArray::from(values.extract::<Vec<Option<bool>>>()?)),
        ["bigint"] => Arc::new(Int64Array::from(values.extract::<Vec<Option<i64>>>()?)),
        ["double"] => Arc::new(Float64Array::from(values.extract::<Vec<Option<f64>>>()?)),
        ["binary"] => {
            let all: Vec<Option<Bound<'_, PyBytes>>> = values.extract()?;
            Arc::new(BinaryArray::from_iter(all.iter().map(|value| value.as_ref().map(|it| it.as_bytes()))))
        }
        _ => Arc::new(StringArray::from(values.extract::<Vec<Option<String>>>()?)),
    };
    let ty = kinds.iter().filter_map(|kind| ColumnType::named(&Spelling::new(kind))).reduce(ColumnType::widen);
    let metadata = HashMap::from_iter(ty.map(|ty| (TYPE_KEY.to_owned(), ty.to_string())));
    Ok((Field::new(name, array.data_type().clone(), true).with_metadata(metadata), array))
}

/// The package gives a stream's capsule with its untyped columns, or a number of rows with their columns.
fn frame(item: &Bound<'_, PyAny>) -> PyResult<Result<Frame, ArrowError>> {
    if let Ok((capsule, untyped)) = item.extract::<(Bound<'_, PyCapsule>, Vec<usize>)>() {
        return Ok(stream(&capsule)?.map(|stream| Frame::Stream(stream, untyped)));
    }
    let (rows, columns): (usize, Vec<Bound<'_, PyAny>>) = item.extract()?;
    let column = |item: &Bound<'_, PyAny>| {
        let (name, kinds, values): (String, Vec<String>, Bound<'_, PyList>) = item.extract()?;
        column(name, &kinds, &values)
    };
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.iter().map(column).collect::<PyResult<_>>()?;
    let schema = Schema::new(fields).with_metadata([(SPARSE_KEY.to_owned(), String::new())].into());
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.into(), arrays, &options).map(Frame::Batch))
}

fn without_types(records: &RecordBatch, untyped: &[usize]) -> Result<RecordBatch> {
    let columns = records.schema_ref().fields().iter().zip(records.columns()).enumerate();
    let columns = columns.map(|(at, (field, array))| match untyped.contains(&at) {
        true => (Field::new(field.name(), DataType::Null, true), Arc::new(NullArray::new(array.len())) as ArrayRef),
        false => (field.as_ref().clone(), array.clone()),
    });
    ashore_core::batches::records(records.num_rows(), columns)
}

/// Each stream starts with a batch that has no rows, so that an empty one still has columns.
pub fn open(host: &Host, call: Call) -> Result<Frames> {
    let Call { function, bounds, zone } = call;
    let bounds = Vec::from(bounds.map(|bound| bound.map(|(text, ty)| (text, ty.to_string()))));
    let arguments = (function.name, function.folder.into_os_string(), bounds, zone, function.flattens);
    let number: usize = host.ask(move |object| object.call_method1("open", arguments)?.extract())?;
    let host = host.clone();
    let mut current = None::<(ArrowArrayStreamReader, Vec<usize>)>;
    let mut next = move || {
        if let Some((stream, untyped)) = &mut current
            && let Some(records) = stream.next()
        {
            // The producer's error message may hold a secret, so the caller gets it and the errors table does not.
            let records = records.or_else(|error| {
                let text = error.to_string();
                host.ask(|object| object.call_method1("fail", (text,)).map(drop)).and(Err(unreadable(error)))
            });
            return without_types(&records?, untyped).map(Some);
        }
        current = None;
        let item = host.ask(move |object| {
            let item = object.call_method1("next", (number,))?;
            (!item.is_none()).then(|| frame(&item)).transpose()
        })?;
        let first = item.transpose().map_err(unreadable)?.map(|frame| match frame {
            Frame::Batch(records) => Ok(records),
            Frame::Stream(stream, untyped) => {
                let (stream, untyped) = current.insert((stream, untyped));
                without_types(&RecordBatch::new_empty(stream.schema()), untyped)
            }
        });
        first.transpose()
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

pub fn caller(host: &Host) -> Caller {
    let host = host.clone();
    Arc::new(move |call| open(&host, call))
}

/// The data that the host has been given, if all of it has one schema.
pub fn reader(host: &Host) -> Result<impl RecordBatchReader + Send + use<>> {
    let mut frames = open(host, Call { function: Default::default(), bounds: [None, None], zone: None })?;
    let schema = frames.next().ok_or_else(|| Error::internal("a stream has no schema"))??.schema();
    let batches = frames.map(|records| records.map_err(|error| ArrowError::ExternalError(error.into())));
    Ok(arrow_array::RecordBatchIterator::new(batches, schema))
}
