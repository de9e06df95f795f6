//! Delta's deletion vectors: the descriptors in the log, and the files that they point at.

use std::sync::Arc;

use ashore_core::{Error, Result};
use ashore_store::Folder;
use percent_encoding::percent_decode_str;
use roaring::RoaringTreemap;
use serde_json::{Value, json};
use uuid::Uuid;

use super::locate;
use crate::deletes::{Deletes, vector};

pub const PREFIX: &str = "deletion_vector_";
/// The first byte of a file of vectors.
const FILE_VERSION: u8 = 1;
/// The length of a UUID in Z85.
const ENCODED_UUID: usize = 20;

fn file_name(id: Uuid) -> String {
    format!("{PREFIX}{id}.bin")
}

/// The file that a descriptor points at. `None` for a vector that is inline, or for no descriptor.
pub fn file(table: &Folder, descriptor: &Value) -> Option<Folder> {
    let text = descriptor["pathOrInlineDv"].as_str()?;
    match descriptor["storageType"].as_str()? {
        "p" => locate(table, &percent_decode_str(text).decode_utf8_lossy()).ok(),
        "u" => {
            let (folder, id) = text.split_at_checked(text.len().checked_sub(ENCODED_UUID)?)?;
            Some(table.join(folder).join(&file_name(Uuid::from_slice(&z85::decode(id).ok()?).ok()?)))
        }
        _ => None,
    }
}

pub fn deletes(table: &Folder, descriptor: &Value) -> Arc<Deletes> {
    let file = file(table, descriptor);
    let text = descriptor["pathOrInlineDv"].as_str().unwrap_or_default().to_owned();
    let offset = descriptor["offset"].as_u64().unwrap_or(1);
    let size = descriptor["sizeInBytes"].as_u64().unwrap_or_default();
    let find = move |data: &crate::table::DataFile| match &file {
        Some(file) => vector::read(file, offset, size + vector::FRAME),
        None => z85::decode(&text)
            .ok()
            .and_then(|bytes| vector::decode(&bytes))
            .ok_or_else(|| Error::destination(format!("the log's deletion vector for {} is damaged", data.location))),
    };
    Deletes::new(descriptor.to_string(), descriptor["cardinality"].as_u64(), Box::new(find))
}

/// Writes these vectors to one new file, and returns their descriptors.
pub fn write<'a>(table: &Folder, all: impl Iterator<Item = &'a RoaringTreemap>) -> Result<Vec<Value>> {
    let id = Uuid::new_v4();
    let mut bytes = vec![FILE_VERSION];
    let mut descriptors = Vec::new();
    for positions in all {
        let framed = vector::framed(positions)?;
        descriptors.push(json!({
            "storageType": "u", "pathOrInlineDv": z85::encode(id.as_bytes()), "offset": bytes.len(),
            "sizeInBytes": framed.len() as u64 - vector::FRAME, "cardinality": positions.len(),
        }));
        bytes.extend(framed);
    }
    if !descriptors.is_empty() {
        table.write(&file_name(id), bytes.into())?;
    }
    Ok(descriptors)
}
