//! Writes the deleted positions of one data file: a Parquet file in format 2, and a deletion vector in format 3.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, FormatVersion};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use ashore_core::{Error, Result, new_id};
use ashore_store::Folder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use roaring::RoaringTreemap;
use serde_json::json;

use super::deletes::{FILE_PATH_ID, position_columns};
use super::invalid;
use super::manifests::Entry;
use crate::deletes::vector;

const PUFFIN: &[u8] = b"PFA1";
/// The reserved id of the `_pos` column.
const POSITION_ID: i32 = i32::MAX - 2;

fn parquet(path: &str, positions: &RoaringTreemap) -> parquet::errors::Result<Vec<u8>> {
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_statistics_truncate_length(None);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), position_columns(), options)?;
    let mut rest = positions.iter().map(u64::cast_signed).peekable();
    while rest.peek().is_some() {
        let some = Int64Array::from_iter_values(rest.by_ref().take(4096));
        let paths: ArrayRef = Arc::new(StringArray::new_repeated(path, some.len()));
        writer.write(&RecordBatch::try_new(position_columns(), vec![paths, Arc::new(some)])?)?;
    }
    writer.into_inner()
}

/// A Puffin file whose only blob is this framed vector.
fn puffin(path: &str, count: u64, blob: &[u8]) -> Vec<u8> {
    // A vector is written before its snapshot has an id and a sequence number.
    let footer = json!({"blobs": [{
        "type": "deletion-vector-v1", "fields": [POSITION_ID], "snapshot-id": -1, "sequence-number": -1,
        "offset": PUFFIN.len(), "length": blob.len(),
        "properties": {"referenced-data-file": path, "cardinality": count.to_string()},
    }]})
    .to_string();
    let flags = [0; 4];
    [PUFFIN, blob, PUFFIN, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &flags, PUFFIN].concat()
}

pub fn write(folder: &Folder, format: FormatVersion, data: &Entry, positions: &RoaringTreemap) -> Result<DataFile> {
    let path = data.file.file_path();
    let mut file = DataFileBuilder::default();
    let (extension, bytes) = if format >= FormatVersion::V3 {
        let blob = vector::framed(positions)?;
        file.file_format(DataFileFormat::Puffin)
            .content_offset(Some(PUFFIN.len() as i64))
            .content_size_in_bytes(Some(blob.len() as i64));
        ("puffin", puffin(path, positions.len(), &blob))
    } else {
        // Older readers tell the one data file by these bounds.
        let bounds = HashMap::from([(FILE_PATH_ID, Datum::string(path))]);
        file.file_format(DataFileFormat::Parquet).lower_bounds(bounds.clone()).upper_bounds(bounds);
        ("parquet", parquet(path, positions).map_err(|error| Error::internal(error.to_string()))?)
    };
    let location = folder.join(&format!("data/{}-deletes.{extension}", new_id()));
    file.content(DataContentType::PositionDeletes)
        .file_path(location.to_string())
        .referenced_data_file(Some(path.to_owned()))
        .partition(data.file.partition().clone())
        .partition_spec_id(data.spec)
        .record_count(positions.len())
        .file_size_in_bytes(bytes.len() as u64);
    location.write("", bytes.into())?;
    file.build().map_err(invalid)
}
