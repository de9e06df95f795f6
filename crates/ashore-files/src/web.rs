//! A file by its HTTP URL. Its name leaves out the URL's user and query, which may be secret.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ashore_core::source::{Change, File, Found};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result};
use ashore_store::web::{Download, download, parse, shown};

use crate::content::{Content, no_room};

pub struct WebFile {
    url: String,
    /// The file as it was last listed, and its content if that has been downloaded.
    listed: Mutex<Option<(File, Option<Content>)>>,
}

impl WebFile {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), listed: Mutex::default() }
    }

    fn listed(&self) -> MutexGuard<'_, Option<(File, Option<Content>)>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Downloads the file, unless it has the ETag that it had at the last listing, or that its mark has.
    pub fn list(&self, known: &[FileMark]) -> Result<()> {
        let url = parse(&self.url)?;
        let name = shown(&url);
        let file = |location: String, bytes, modified| File {
            path: name.clone(),
            label: name.clone(),
            location: location.into(),
            member: None,
            partitions: Vec::new(),
            bytes,
            modified,
        };
        let marked = known.iter().find(|mark| mark.path == name).map(|mark| {
            let modified = mark.details.modified.and_then(|it| u64::try_from(it).ok()).map(Duration::from_micros);
            (file(mark.location.clone(), mark.bytes, modified.map(|it| SystemTime::UNIX_EPOCH + it)), None)
        });
        let last = self.listed().clone().or(marked);
        // An ETag says nothing of a URL with another query.
        let start = format!("{name}#{:x} ", ashore_core::names::stable_hash(url.query().unwrap_or_default()));
        let tag = last.as_ref().and_then(|(file, _)| file.location.to_str()?.strip_prefix(&start));
        *self.listed() = match download(&url, tag)? {
            None => last,
            Some(Download { file: copy, tag, modified }) => {
                let content = Content::new(copy, &name).map_err(|error| no_room(&name, &error))?;
                let location = tag.filter(|tag| !tag.contains('#')).map_or(format!("{name}#"), |tag| start + &tag);
                Some((file(location, content.len, modified.or(Some(SystemTime::now()))), Some(content)))
            }
        };
        Ok(())
    }

    pub fn found(&self) -> Vec<Found> {
        let found = |(file, _): &(File, _)| Found {
            file: file.clone(),
            dated: None,
            change: Change::New,
            repeats: None,
            original: None,
        };
        self.listed().iter().map(found).collect()
    }

    pub fn content(&self) -> Result<Content> {
        let Some((file, content)) = self.listed().clone() else { return Err(Error::internal("a file was not listed")) };
        if let Some(content) = content {
            return Ok(content);
        }
        self.listed().take();
        self.list(&[])?;
        match self.listed().clone() {
            Some((now, Some(content))) if now.location == file.location => Ok(content),
            _ => Err(Error::transient(format!("{} changed after it was listed", file.label))),
        }
    }
}
