//! Opens a file with the reader of its format.

use std::sync::{Arc, Mutex, PoisonError};

use ashore_core::Result;
use ashore_core::model::Format;
use ashore_core::source::{File, Part};
use ashore_core::state::FileMark;

use crate::archive::{self, Archive};
use crate::compression::Compression;
use crate::content::Content;
use crate::copies::Copies;
use crate::csv::CsvFile;
use crate::json::JsonFile;
use crate::partitions::{self, Partition};
use crate::settings::Settings;
use crate::text::{Text, TextFile};
use crate::typed::{ArrowFile, AvroFile, ParquetFile, TypedFile};
use crate::workbook::{self, Workbook};
use crate::{format, remote};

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

    /// The mark of the part that has been loaded, if only the rest of a grown file is to be read.
    pub fn after(&self) -> Option<&FileMark> {
        self.part()?.after.as_ref()
    }
}

pub enum Reader {
    Text(Arc<dyn TextFile>),
    /// Texts that have been made from the file: its sheets, or the rows of its JSON documents.
    Derived(Vec<Arc<dyn TextFile>>),
    Typed(Box<dyn TypedFile>),
}

impl Reader {
    pub fn texts(&self) -> &[Arc<dyn TextFile>] {
        match self {
            Self::Text(file) => std::slice::from_ref(file),
            Self::Derived(files) => files,
            Self::Typed(_) => &[],
        }
    }
}

pub struct Opened {
    pub content: Content,
    pub reader: Reader,
    /// Notices about what was detected while opening the file.
    pub notices: Vec<String>,
}

pub struct Opener {
    pub settings: Arc<Settings>,
    /// The workbook that was opened last. A file is opened to be described, and again to be read.
    last_workbook: Mutex<Option<(String, Workbook)>>,
    /// The zip archive that was opened last, so that its list of members is read only once for all of them.
    last_archive: Mutex<Option<(File, Archive)>>,
    copies: Copies,
    /// Set if the source is an HTTP URL.
    pub web: Option<crate::web::WebFile>,
}

impl Opener {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            last_workbook: Mutex::default(),
            last_archive: Mutex::default(),
            copies: Copies::default(),
            web: None,
        }
    }

    pub fn content(&self, file: &File) -> Result<Content> {
        match archive::split(file) {
            Some((archive, member)) => self.copies.get(file, || self.unpack(archive, member)),
            None if let Some(web) = &self.web => web.content(),
            None => remote::open(file, &self.copies).unwrap_or_else(|| Content::open(&file.location, &file.label)),
        }
    }

    fn unpack(&self, file: File, member: &str) -> Result<Content> {
        let last = &mut *self.last_archive.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(own, _)| own.location != file.location || own.modified != file.modified);
        let (_, archive) = match last {
            Some(last) => last,
            None => last.insert((file.clone(), Archive::open(self.content(&file)?)?)),
        };
        archive.unpack(member)
    }

    /// The columns that a file's folders give its rows.
    pub fn partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        match entry.part() {
            Some(part) if self.settings.options.partitions != Some(false) => partitions::of(&part.file),
            _ => Ok(Vec::new()),
        }
    }

    pub fn open(&self, entry: &Entry) -> Result<Opened> {
        let content = match entry {
            Entry::File(part) => self.content(&part.file)?,
            Entry::Spooled(content) => content.clone(),
        };
        self.open_content(content, entry.after())
    }

    /// Opens content with the reader of its format. For a grown CSV file, the layout is detected from the part that
    /// `loaded` covers, so that the new rows are read as the old ones were.
    pub fn open_content(&self, content: Content, loaded: Option<&FileMark>) -> Result<Opened> {
        let settings = self.settings.clone();
        let compression = Compression::of(&content)?;
        let format = format::detect(&content, compression, settings.format)?;
        let idle = settings.inapplicable_options(format).into_iter();
        let mut notices: Vec<_> = idle.map(|key| format!("`{key}` has no effect on {format} files")).collect();
        let text = Text::new(content.clone(), compression, &settings);
        let reader = match format {
            Format::Parquet => Reader::Typed(Box::new(ParquetFile::open(compression.unpacked(&content)?)?)),
            Format::Arrow => Reader::Typed(Box::new(ArrowFile::open(compression.unpacked(&content)?, &mut notices)?)),
            Format::Avro => Reader::Typed(Box::new(AvroFile::open(compression.unpacked(&content)?)?)),
            _ if format::is_workbook(format) => {
                let workbook = self.workbook(&content, compression, format)?;
                notices.extend(workbook.notices);
                let mut sheets = Vec::<Arc<dyn TextFile>>::new();
                for sheet in &workbook.sheets {
                    sheets.push(Arc::new(CsvFile::of_sheet(sheet, settings.clone(), &mut notices)?));
                }
                Reader::Derived(sheets)
            }
            Format::Json | Format::JsonLines if settings.records.is_some() => {
                Reader::Derived(vec![Arc::new(JsonFile::of_documents(&text, settings)?)])
            }
            Format::Json | Format::JsonLines => Reader::Text(Arc::new(JsonFile::open(text, settings, format)?)),
            _ => Reader::Text(Arc::new(CsvFile::open(text, loaded, settings, format, &mut notices)?)),
        };
        Ok(Opened { content, reader, notices })
    }

    pub fn has_rows(&self, content: Content) -> Result<bool> {
        match self.open_content(content, None)?.reader {
            Reader::Typed(file) => Ok(file.has_rows()),
            reader => reader.texts().iter().try_fold(false, |any, file| Ok(any || crate::text::has_rows(&**file)?)),
        }
    }

    fn workbook(&self, content: &Content, compression: Compression, format: Format) -> Result<Workbook> {
        let key = format!("{} {}", content.label, content.hash()?);
        let mut last = self.last_workbook.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, workbook)) = last.as_ref().filter(|(own, _)| *own == key) {
            return Ok(workbook.clone());
        }
        let workbook = workbook::read(&compression.unpacked(content)?, format, &self.settings)?;
        Ok(last.insert((key, workbook)).1.clone())
    }
}
