//! Zip archives. Each member is a file of its own, unless the archive is a workbook.

use std::io::BufReader;

use ashore_core::model::Format;
use ashore_core::source::File;
use ashore_core::{Error, Result};
use zip::ZipArchive;

use crate::content::{Content, Reader};

const FORMAT: &str = "zip";

pub struct Archive {
    content: Content,
    zip: ZipArchive<BufReader<Reader>>,
}

pub fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("zip"))
}

/// The workbook format of a zip file. `None` if it is not a workbook.
pub fn workbook_format(content: &Content) -> Result<Option<Format>> {
    Ok(Archive::open(content.clone())?.workbook_format())
}

/// Splits an archive member into the archive's file and the member's name. `None` if `file` is not in an archive.
pub fn split(file: &File) -> Option<(File, &str)> {
    let member = file.member.as_deref()?;
    let outer = |text: &str| Some(text.strip_suffix(member)?.strip_suffix('/')?.to_owned());
    let location = outer(file.location.to_str()?)?.into();
    let label = outer(&file.label)?;
    Some((File { location, label, member: None, ..file.clone() }, member))
}

impl Archive {
    pub fn open(content: Content) -> Result<Self> {
        let zip = content.decoded(FORMAT, || ZipArchive::new(BufReader::new(content.reader(0))))?;
        Ok(Self { content, zip })
    }

    /// Opens the content as an archive of data files. `None` if it is a workbook, or is not a zip file.
    pub fn of_files(content: Content) -> Result<Option<Self>> {
        if !matches!(content.bytes(0, 4)?[..], [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6]) {
            return Ok(None);
        }
        Ok(Some(Self::open(content)?).filter(|archive| archive.workbook_format().is_none()))
    }

    fn workbook_format(&self) -> Option<Format> {
        let has = |test: fn(&str) -> bool| {
            self.zip.file_names_raw().any(|name| test(&String::from_utf8_lossy(name).to_ascii_lowercase()))
        };
        if has(|name| name == "content.xml") && has(|name| name == "mimetype") {
            Some(Format::Ods)
        } else if has(|name| name.ends_with("workbook.bin")) {
            Some(Format::Xlsb)
        } else if has(|name| name.contains("workbook") && name.ends_with(".xml")) && has(|name| name.ends_with(".rels"))
        {
            Some(Format::Xlsx)
        } else {
            None
        }
    }

    /// The name and the unpacked size of each file, in the order of their paths.
    pub fn members(&self) -> Result<Vec<(String, u64)>> {
        let label = &self.content.label;
        if self.zip.has_duplicate_names() {
            return Err(Error::input(format!("{label} has two files of one name"))
                .with_hint("unpack it, giving each a name of its own, and load the folder"));
        }
        let mut members = Vec::new();
        for at in 0..self.zip.len() {
            let entry = self.content.decoded(FORMAT, || self.zip.by_index_data(at))?;
            let name = self.content.decoded(FORMAT, || entry.name())?.into_owned();
            if entry.is_symlink() {
                return Err(
                    Error::input(format!("{label}/{name} is a link")).with_hint("unpack it, and load the folder")
                );
            } else if !entry.is_dir() {
                members.push((name, entry.size()));
            }
        }
        members.sort_by(|(a, _), (b, _)| a.split('/').cmp(b.split('/')));
        Ok(members)
    }

    /// Unpacks a member into a temporary file, and verifies its checksum.
    pub fn unpack(&mut self, name: &str) -> Result<Content> {
        let content = &self.content;
        let label = format!("{}/{name}", self.content.label);
        let at = self.zip.index_for_name(name).ok_or_else(|| content.changed())?;
        let member = self.zip.by_index(at).map_err(|error| {
            Error::input(format!("cannot unpack {label}: {error}")).with_hint("unpack it yourself, and load the folder")
        })?;
        Content::unpack(member, &label, |error| match content.was_touched() {
            true => content.changed(),
            false => content.damaged(FORMAT, format!("{name}: {error}")),
        })
    }
}
