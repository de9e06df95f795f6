//! Checks the zip container of an xlsx, xlsb or ods workbook.

use std::io::{BufReader, BufWriter, Read};

use ashore_core::{Error, Result};
use zip::result::ZipError;
use zip::{ZipArchive, ZipWriter};

use crate::content::{Content, Reader, no_room};
use crate::text::blocks::RECORD_LIMIT;

type Zip = ZipArchive<BufReader<Reader>>;

/// The workbook, repacked if calamine would refuse its headers. Fails if it needs too much memory.
pub fn checked(content: &Content, format: &str) -> Result<Content> {
    let mut zip = content.decoded(format, || ZipArchive::new(BufReader::new(content.reader(0))))?;
    check_sizes(content, &mut zip, format)?;
    // calamine refuses a part whose two headers differ, if only in their times. The checksums have just been checked.
    if zip.has_duplicate_names() || zip.validate_header_consistency().is_ok() {
        return Ok(content.clone());
    }
    let file = tempfile::tempfile().map_err(|error| no_room(&content.label, &error))?;
    content.decoded(format, || {
        let mut copy = ZipWriter::new(BufWriter::new(file));
        for at in 0..zip.len() {
            copy.raw_copy_file(zip.by_index_raw(at)?)?;
        }
        Ok::<_, ZipError>(Content::new(
            copy.finish()?.into_inner().map_err(|error| error.into_error())?,
            &content.label,
        )?)
    })
}

/// Fails if calamine would need too much memory. It holds one row of a sheet's XML and the whole of every other part.
/// The parts are unpacked to measure them, since an archive may understate their sizes.
fn check_sizes(content: &Content, zip: &mut Zip, format: &str) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut held = 0;
    for at in 0..zip.len() {
        let mut part = content.decoded(format, || zip.by_index(at))?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        let is_sheet = (name.contains("worksheets/") && !name.ends_with(".rels")) || name == "content.xml";
        // A binary sheet is read a cell at a time.
        let is_binary = name.ends_with(".bin");
        let mut own = 0;
        while is_sheet || is_binary || name.ends_with(".xml") || name.ends_with(".rels") {
            let count = content.decoded(format, || part.read(&mut buffer))?;
            let ends_row = is_sheet && (is_binary || memchr::memmem::find(&buffer[..count], b"row>").is_some());
            own = if ends_row { 0 } else { own + count };
            if held + own > RECORD_LIMIT {
                let label = &content.label;
                return Err(Error::input(format!(
                    "{label}: a row, or its strings and styles, unpack to more than 256 MiB"
                ))
                .with_hint("save the sheet as CSV"));
            } else if count == 0 {
                break;
            }
        }
        held += if is_sheet { 0 } else { own };
    }
    Ok(())
}
