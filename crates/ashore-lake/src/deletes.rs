//! The rows of a data file that its table has deleted without rewriting the file.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ashore_core::Result;
use roaring::RoaringTreemap;

use crate::table::DataFile;

/// It is given the data file without its deletes.
type Find = Box<dyn Fn(&DataFile) -> Result<RoaringTreemap> + Send + Sync>;

/// The deleted positions are found when they are first needed.
pub struct Deletes {
    /// Differs between two versions of the table if the file's deletes may differ.
    pub id: String,
    /// The number of deleted rows, if the table's metadata has it.
    count: Option<u64>,
    find: Find,
    found: OnceLock<Arc<RoaringTreemap>>,
}

impl fmt::Debug for Deletes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

impl Deletes {
    pub fn new(id: String, count: Option<u64>, find: Find) -> Arc<Self> {
        Arc::new(Self { id, count, find, found: OnceLock::new() })
    }
}

impl DataFile {
    /// The positions of the deleted rows.
    pub fn deleted(&self) -> Result<Arc<RoaringTreemap>> {
        let Some(deletes) = &self.deletes else { return Ok(Arc::default()) };
        if let Some(found) = deletes.found.get() {
            return Ok(found.clone());
        }
        let mut positions = (deletes.find)(&Self { deletes: None, ..self.clone() })?;
        positions.remove_range(self.rows..);
        if deletes.count.is_some_and(|count| count != positions.len()) {
            let what = format!("the deletion vector of {} does not have the rows that its table says", self.location);
            return Err(ashore_core::Error::destination(what));
        }
        Ok(deletes.found.get_or_init(|| Arc::new(positions)).clone())
    }

    /// The file as it will be once these are its deleted rows.
    pub fn with_deleted(&self, positions: RoaringTreemap) -> Self {
        let deletes = Deletes::new(String::new(), None, Box::new(move |_| Ok(positions.clone())));
        Self { deletes: Some(deletes), ..self.clone() }
    }

    /// The number of rows that are not deleted.
    pub fn live_rows(&self) -> Result<u64> {
        match self.deletes.as_ref().and_then(|deletes| deletes.count) {
            Some(count) => Ok(self.rows.saturating_sub(count)),
            None => Ok(self.rows - self.deleted()?.len()),
        }
    }

    /// Equal in two versions of the table only if the file has the same rows in both.
    pub fn identity(&self) -> (&str, Option<&str>) {
        (&self.key, self.deletes.as_ref().map(|deletes| &*deletes.id))
    }
}

pub fn live_rows(files: &[DataFile]) -> Result<u64> {
    files.iter().map(DataFile::live_rows).sum()
}

pub fn has_rows(files: &[DataFile]) -> Result<bool> {
    if files.iter().any(|file| file.rows > 0 && file.deletes.is_none()) {
        return Ok(true);
    }
    for file in files {
        if file.live_rows()? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A deletion vector, as Delta and Iceberg both store it: a magic number and a portable 64-bit Roaring bitmap. In a
/// file, it is framed by its length and its CRC-32.
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub mod vector {
    use ashore_core::{Error, Result};
    use ashore_store::Folder;
    use roaring::RoaringTreemap;

    const MAGIC: [u8; 4] = 1_681_511_377u32.to_le_bytes();
    /// The bytes that the frame adds.
    pub const FRAME: u64 = 8;

    pub fn decode(bytes: &[u8]) -> Option<RoaringTreemap> {
        RoaringTreemap::deserialize_from(bytes.strip_prefix(&MAGIC)?).ok()
    }

    fn unframed(bytes: &[u8]) -> Option<RoaringTreemap> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (body, checksum) = rest.split_last_chunk()?;
        let is_whole = u32::from_be_bytes(*length) as usize == body.len();
        if is_whole && crc32fast::hash(body) == u32::from_be_bytes(*checksum) { decode(body) } else { None }
    }

    /// Reads the vector whose frame starts at `offset` and has `length` bytes.
    pub fn read(file: &Folder, offset: u64, length: u64) -> Result<RoaringTreemap> {
        unframed(&file.read_range(offset..offset.saturating_add(length))?)
            .ok_or_else(|| Error::destination(format!("the deletion vector in {file} is damaged")))
    }

    pub fn framed(positions: &RoaringTreemap) -> Result<Vec<u8>> {
        let mut body = MAGIC.to_vec();
        positions.serialize_into(&mut body).map_err(|error| Error::internal(error.to_string()))?;
        Ok([&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat())
    }

    #[cfg(test)]
    #[test]
    fn a_vector_with_any_byte_changed_is_refused() {
        let positions = RoaringTreemap::from_iter([3, 4, 70_000, 1 << 33]);
        let bytes = framed(&positions).unwrap();
        assert_eq!(unframed(&bytes), Some(positions));
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1;
            assert_eq!(unframed(&damaged), None, "{at}");
        }
    }
}
