//! Opens a file with the reader of its format.

use std::sync::{Arc, Mutex, PoisonError};

use ashore_core::Result;
use ashore_core::model::Format;
use ashore_core::source::{File, Part};
use ashore_core::state::FileMark;

use crate::compression::Compression;
use crate::content::Content;
use crate::csv::CsvFile;
use crate::json::JsonFile;
use crate::remote::Copies;
use crate::settings::Settings;
use crate::text::{Text, TextFile};
use crate::typed::{ArrowFile, ParquetFile, TypedFile};
use crate::xlsx::Sheet;
use crate::{format, xlsx};

/// A file to open, or a pipe that has been read.
#[derive(Clone)]
pub enum Entry {
    File(Box<Part>),
    Spooled(Content),
}

impl Entry {
    pub fn part(&self) -> Option<&Part> {
        match self {
            Self::File(part) => Some(part),
            Self::Spooled(_) => None,
        }
    }

    pub fn after(&self) -> Option<&FileMark> {
        self.part()?.after.as_ref()
    }
}

pub enum Reader {
    Text(Arc<dyn TextFile>),
    /// Text that has been made from the file.
    Sheet(Arc<dyn TextFile>),
    Typed(Box<dyn TypedFile>),
}

pub struct Opened {
    pub content: Content,
    pub reader: Reader,
    /// What was detected.
    pub notices: Vec<String>,
}

pub struct Opener {
    pub settings: Arc<Settings>,
    /// The workbook that was opened last. A file is opened to be described, and again to be read.
    last: Mutex<Option<(String, Sheet)>>,
    copies: Copies,
}

impl Opener {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), last: Mutex::default(), copies: Copies::default() }
    }

    pub fn content(&self, file: &File) -> Result<Content> {
        self.copies.open(file).unwrap_or_else(|| Content::open(&file.location, &file.label))
    }

    pub fn open(&self, entry: &Entry) -> Result<Opened> {
        let content = match entry {
            Entry::File(part) => self.content(&part.file)?,
            Entry::Spooled(content) => content.clone(),
        };
        self.open_content(content, entry.after())
    }

    /// What has been loaded of a file says how the rest is laid out.
    pub fn open_content(&self, content: Content, loaded: Option<&FileMark>) -> Result<Opened> {
        let (settings, compression) = (self.settings.clone(), Compression::of(&content)?);
        let format = format::detect(&content, compression, settings.format)?;
        let idle = settings.idle(format).into_iter();
        let mut notices: Vec<_> = idle.map(|key| format!("`{key}` has no effect on {format} files")).collect();
        let text = Text { content: content.clone(), compression, encoding: settings.encoding };
        let reader = match format {
            Format::Parquet => Reader::Typed(Box::new(ParquetFile::open(compression.unpacked(&content)?)?)),
            Format::Arrow => Reader::Typed(Box::new(ArrowFile::open(compression.unpacked(&content)?, &mut notices)?)),
            Format::Xlsx => {
                let sheet = self.sheet(&content, compression)?;
                notices.extend(sheet.notices.iter().cloned());
                Reader::Sheet(Arc::new(CsvFile::of_sheet(&sheet, settings, &mut notices)?))
            }
            Format::Json | Format::JsonLines => Reader::Text(Arc::new(JsonFile::open(text, settings, format)?)),
            _ => Reader::Text(Arc::new(CsvFile::open(text, loaded, settings, format, &mut notices)?)),
        };
        Ok(Opened { content, reader, notices })
    }

    pub fn has_rows(&self, content: Content) -> Result<bool> {
        match self.open_content(content, None)?.reader {
            Reader::Text(file) | Reader::Sheet(file) => crate::text::has_rows(&*file),
            Reader::Typed(file) => Ok(file.has_rows()),
        }
    }

    fn sheet(&self, content: &Content, compression: Compression) -> Result<Sheet> {
        let key = format!("{} {}", content.label, content.hash()?);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, sheet)) = last.as_ref().filter(|(own, _)| *own == key) {
            return Ok(sheet.clone());
        }
        let sheet = xlsx::read(&compression.unpacked(content)?, &self.settings)?;
        Ok(last.insert((key, sheet)).1.clone())
    }
}
