//! Reads and writes large files. For an object store they pass through a temporary file, so they take no memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use ashore_core::{Error, Result};
use object_store::{GetOptions, ObjectStoreExt};

use crate::folder::{make_parent, sync_folder};
use crate::{Entry, Folder, wait};

/// The size of one ranged read, or of one part of an upload.
const PART: u64 = 8 << 20;

fn no_room(error: io::Error) -> Error {
    Error::destination(format!("cannot use a temporary file: {error}")).with_hint("point TMPDIR at a folder with room")
}

/// A file that is being written. On disk it is visible at once, and in an object store only after `finish`.
pub struct NewFile {
    folder: Folder,
    name: String,
    file: File,
}

impl Folder {
    /// Starts writing a new file. The name must be unique, so that no other writer would choose it.
    pub fn start(&self, name: &str) -> Result<NewFile> {
        let file = match self.on_disk(name) {
            Some(path) => make_parent(&path)
                .and_then(|_| File::create_new(&path))
                .map_err(|error| self.disk_error("write", name, &error))?,
            None => tempfile::tempfile().map_err(no_room)?,
        };
        Ok(NewFile { folder: self.clone(), name: name.to_owned(), file })
    }

    /// Opens a file on disk, or downloads an object to a temporary file. `None` if there is no such file, or if the
    /// object does not have this `tag`.
    pub fn open(&self, name: &str, tag: Option<&str>) -> Result<Option<File>> {
        match self.on_disk(name).map(File::open) {
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Some(opened) => return opened.map(Some).map_err(|error| self.disk_error("read", name, &error)),
            None => {}
        }
        // A listing and an object's own headers may differ in whether a tag has quotes around it.
        let has_tag = |it: &Entry| tag.is_none() || it.tag.as_deref().map(|own| own.trim_matches('"')) == tag;
        let Some(entry) = self.look(name)?.filter(has_tag) else {
            return Ok(None);
        };
        let store = self.store()?;
        let key = self.key(name)?;
        let mut copy = tempfile::tempfile().map_err(no_room)?;
        for start in (0..entry.bytes).step_by(PART as usize) {
            let range = Some((start..entry.bytes.min(start + PART)).into());
            let options = GetOptions { range, if_match: entry.tag.clone(), ..GetOptions::default() };
            let part = match wait(async { Ok(async { store.get_opts(&key, options).await?.bytes().await }.await) })? {
                Err(object_store::Error::Precondition { .. }) => None,
                result => self.found(name, result)?,
            };
            let Some(part) = part else { return Ok(None) };
            copy.write_all(&part).map_err(no_room)?;
        }
        Ok(Some(copy))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl NewFile {
    /// Makes the file durable, by syncing or uploading it, and returns its length.
    pub fn finish(&mut self) -> Result<u64> {
        let folder = &self.folder;
        let name = &self.name;
        let file = &mut self.file;
        let length = file.stream_position().map_err(no_room)?;
        if let Some(path) = folder.on_disk(name) {
            let synced = file.sync_all().and_then(|()| path.parent().map_or(Ok(()), sync_folder));
            return synced.map(|()| length).map_err(|error| folder.disk_error("write", name, &error));
        }
        file.rewind().map_err(no_room)?;
        let mut part = || {
            let mut bytes = Vec::new();
            Read::by_ref(file).take(PART).read_to_end(&mut bytes).map(|_| bytes).map_err(no_room)
        };
        if length <= PART {
            return folder.write(name, part()?.into()).map(|()| length);
        }
        let store = folder.store()?;
        let key = folder.key(name)?;
        let failed = |error| folder.failed("write", name, &error);
        wait(async {
            let mut upload = store.put_multipart(&key).await.map_err(failed)?;
            let sent = async {
                for _ in 0..length.div_ceil(PART) {
                    upload.put_part(part()?.into()).await.map_err(failed)?;
                }
                upload.complete().await.map_err(failed)
            };
            let sent = sent.await;
            if sent.is_err() {
                // Abandoned parts cost money until the bucket's lifecycle rules remove them.
                let _ = upload.abort().await;
            }
            sent.map(|_| length)
        })
    }
}
