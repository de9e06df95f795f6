//! Reads the manifests of a snapshot.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ::iceberg::spec::*;
use ashore_core::Result;

use super::catalog::Stored;
use super::invalid;
use crate::locked;

/// The most manifests whose entries are cached.
const CACHED: usize = 128;

/// A cache of the live entries of recently read manifests, by the manifest's path. A manifest never changes.
#[derive(Default)]
pub struct Manifests(Mutex<HashMap<String, Arc<Vec<Entry>>>>);

/// A live entry, with all that it inherits from its manifest.
#[derive(Clone)]
pub struct Entry {
    pub file: DataFile,
    pub spec: i32,
    pub snapshot_id: i64,
    /// The data sequence number, which decides the delete files that apply.
    pub sequence: i64,
    pub file_sequence: i64,
    pub first_row_id: Option<i64>,
}

fn read(stored: &Stored, path: &str) -> Result<bytes::Bytes> {
    let file = stored.locate(path)?;
    file.read("")?.ok_or_else(|| file.gone())
}

pub fn list(stored: &Stored, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let bytes = read(stored, snapshot.manifest_list())?;
    let list = ManifestList::parse_with_version(&bytes, stored.metadata.format_version());
    Ok(list.map_err(invalid)?.consume_entries().into_iter().collect())
}

/// The manifests of the current snapshot.
pub fn current(stored: &Stored) -> Result<Vec<ManifestFile>> {
    stored.metadata.current_snapshot().map_or(Ok(Vec::new()), |snapshot| list(stored, snapshot))
}

/// The manifest with the table's schema and spec in its header, where BigQuery leaves them out. An Avro header is a map
/// in blocks, so they become a first block, and the manifest's own keys override them.
fn with_header(stored: &Stored, manifest: &ManifestFile, bytes: &[u8]) -> Option<Vec<u8>> {
    let push_length = |length: usize, out: &mut Vec<u8>| {
        let mut zigzag = length << 1;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
    };
    let metadata = &stored.metadata;
    let spec = metadata.partition_spec_by_id(manifest.partition_spec_id)?;
    let keys = [
        ("schema", serde_json::to_string(metadata.current_schema()).ok()?),
        ("partition-spec", serde_json::to_string(spec.fields()).ok()?),
        ("format-version", serde_json::to_string(&metadata.format_version()).ok()?),
    ];
    let (magic, rest) = bytes.split_at_checked(4)?;
    let mut out = magic.to_vec();
    push_length(keys.len(), &mut out);
    for text in keys.iter().flat_map(|(key, value)| [*key, value]) {
        push_length(text.len(), &mut out);
        out.extend(text.as_bytes());
    }
    Some([&out, rest].concat())
}

pub fn entries(stored: &Stored, manifest: &ManifestFile) -> Result<Vec<Entry>> {
    let bytes = read(stored, &manifest.manifest_path)?;
    let again = |error| Manifest::parse_avro(&with_header(stored, manifest, &bytes).ok_or(error)?);
    let (entries, _) = Manifest::parse_avro(&bytes).or_else(again).map_err(invalid)?.into_parts();
    let mut next_row_id = manifest.first_row_id.map(u64::cast_signed);
    let mut all = Vec::new();
    for entry in entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone) {
        let file = entry.data_file;
        let first_row_id = file.first_row_id().or(next_row_id);
        if file.first_row_id().is_none() {
            next_row_id = next_row_id.map(|id| id + file.record_count().cast_signed());
        }
        all.push(Entry {
            file,
            spec: manifest.partition_spec_id,
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            sequence: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
            first_row_id,
        });
    }
    Ok(all)
}

impl Entry {
    pub fn is_data(&self) -> bool {
        self.file.content_type() == DataContentType::Data
    }

    /// Equal for two files of one partition, also if a partition column has been promoted between them.
    pub fn partition(&self) -> String {
        let value = |literal: Option<&Literal>| match literal.and_then(Literal::as_primitive_literal) {
            Some(PrimitiveLiteral::Int(integer)) => Some(PrimitiveLiteral::Long(integer.into())),
            Some(PrimitiveLiteral::Float(float)) => Some(PrimitiveLiteral::Double(f64::from(float.0).into())),
            other => other,
        };
        format!("{} {:?}", self.spec, Vec::from_iter(self.file.partition().iter().map(value)))
    }
}

impl Manifests {
    pub fn entries(&self, stored: &Stored, manifest: &ManifestFile) -> Result<Arc<Vec<Entry>>> {
        // A manifest from before format 3 gets its row ids in a later manifest list.
        let key = format!("{} {:?}", manifest.manifest_path, manifest.first_row_id);
        let known = locked(&self.0).get(&key).cloned();
        let entries = known.map_or_else(|| entries(stored, manifest).map(Arc::new), Ok)?;
        let mut known = locked(&self.0);
        if known.len() > CACHED {
            known.clear();
        }
        known.insert(key, entries.clone());
        Ok(entries)
    }
}
