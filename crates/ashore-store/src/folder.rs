//! A folder, and the small files in it. Names are relative to it, have `/` between their parts, and are not encoded.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::{Component, Path as DiskPath, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ashore_core::secret::redact;
use ashore_core::{Error, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use crate::{bucket, grants, is_remote, wait};

/// The most attempts that `Folder::update` makes.
const UPDATES: u32 = 20;
const DISK: &str = "file://";
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b' ').add(b'\\');

/// A folder on disk or in an object store. Creating this value does no I/O, and the folder need not exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder {
    /// `SCHEME://BUCKET`.
    root: String,
    /// Without a `/` at either end.
    path: String,
}

/// A file that has been listed.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    pub bytes: u64,
    pub modified: SystemTime,
    /// The ETag, which changes when the file is written again.
    pub tag: Option<String>,
}

impl Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.root, self.path)
    }
}

impl Folder {
    /// `text` is the URL of an object store, or a path. A relative path starts from `base`.
    pub fn new(text: &str, base: Option<&DiskPath>) -> Result<Self> {
        if let Some((scheme, rest)) = text.split_once("://").filter(|_| is_remote(text)) {
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
            if bucket.is_empty() || bucket.contains([':', '?']) || (bucket.contains('@') && !scheme.starts_with('a')) {
                return Err(Error::usage(format!("a URL that starts with {scheme}:// has a bucket, and then a path"))
                    .with_hint("give keys in the store's usual variables, and not in the URL"));
            }
            return Ok(Self { root: format!("{scheme}://{bucket}"), path: path.trim_matches('/').to_owned() });
        }
        let text = text.strip_prefix(DISK).or(text.strip_prefix("file:")).unwrap_or(text);
        if text.is_empty() || text.contains("://") {
            return Err(Error::usage("the place must be a folder, or a URL that starts with s3://, gs:// or az://"));
        }
        let path = std::path::absolute(base.unwrap_or(DiskPath::new("")).join(text));
        let path = path.map_err(|error| Error::usage(format!("{text}: {error}")))?;
        let mut parts = Vec::new();
        for component in path.components() {
            match component {
                Component::ParentDir => {
                    parts.pop();
                }
                Component::CurDir | Component::RootDir => {}
                part => parts.push(part.as_os_str().to_str().ok_or_else(|| Error::usage("the path is not UTF-8"))?),
            }
        }
        Ok(Self { root: DISK.to_owned(), path: parts.join("/") })
    }

    fn below(&self, name: &str) -> String {
        [&*self.path, name].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
    }

    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self { root: self.root.clone(), path: self.below(name) }
    }

    /// The path of `other` relative to this folder. `None` if `other` is not in this folder.
    pub fn name_of(&self, other: &Self) -> Option<String> {
        let alike = |root: &str| bucket::with_account(root).replacen("s3a:", "s3:", 1);
        let rest = other.path.strip_prefix(&self.path).filter(|_| alike(&self.root) == alike(&other.root))?;
        Some(if self.path.is_empty() { rest } else { rest.strip_prefix('/')? }.to_owned())
    }

    /// The same folder, by a URL that other engines can open.
    #[must_use]
    pub fn with_account(&self) -> Self {
        Self { root: bucket::with_account(&self.root), path: self.path.clone() }
    }

    /// `SCHEME://BUCKET`.
    pub fn root(&self) -> &str {
        &self.root
    }

    /// The path of a file on disk. `None` if the folder is in an object store.
    pub fn on_disk(&self, name: &str) -> Option<PathBuf> {
        (self.root == DISK).then(|| DiskPath::new(if cfg!(windows) { "" } else { "/" }).join(self.below(name)))
    }

    /// The folder's URL, percent-encoded and with a trailing `/`.
    pub fn url(&self) -> Result<Url> {
        let text = format!("{}/{}/", self.root, utf8_percent_encode(&self.path, NOT_IN_URLS));
        Url::parse(&text).map_err(|error| Error::usage(format!("{self} is no location: {error}")))
    }

    /// The whole store that the folder is in.
    pub fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        grants::store(self)?.map_or_else(|| bucket::open(&self.root), Ok)
    }

    pub(crate) fn key(&self, name: &str) -> Result<Path> {
        Path::parse(self.below(name)).map_err(|error| Error::destination(format!("{}: {error}", self.join(name))))
    }

    pub(crate) fn disk_error(&self, doing: &str, name: &str, error: &io::Error) -> Error {
        Error::destination(format!("cannot {doing} {}: {error}", self.join(name)))
            .with_hint("check the folder's permissions, and that its disk has room")
    }

    /// The error for a failed request. It is transient, unless the folder is on disk or the store has refused the
    /// request.
    pub fn failed(&self, doing: &str, name: &str, error: &impl Display) -> Error {
        let text = redact(&error.to_string());
        let message = format!("cannot {doing} {}: {text}", self.join(name));
        let is_refused =
            ["400", "401", "403", "404", "405", "501"].iter().any(|it| text.contains(&format!("code: {it}")));
        if self.root == DISK || is_refused {
            Error::destination(message).with_hint("check that the place exists, and the rights to it")
        } else {
            Error::transient(message).with_hint("check the store's address and its keys")
        }
    }

    /// Converts the result of a read. `None` if the file does not exist.
    pub(crate) fn found<T>(&self, name: &str, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            result => result.map(Some).map_err(|error| self.failed("read", name, &error)),
        }
    }

    fn entry(&self, meta: ObjectMeta) -> Entry {
        let name = meta.location.as_ref().get(self.path.len()..).unwrap_or_default().trim_start_matches('/').to_owned();
        Entry { name, bytes: meta.size, modified: meta.last_modified.into(), tag: meta.e_tag }
    }

    /// The whole of a file. `None` if it does not exist.
    pub fn read(&self, name: &str) -> Result<Option<Bytes>> {
        let store = self.store()?;
        let key = self.key(name)?;
        wait(async { self.found(name, async { store.get(&key).await?.bytes().await }.await) })
    }

    /// A file's metadata. `None` if the file does not exist.
    pub fn look(&self, name: &str) -> Result<Option<Entry>> {
        let store = self.store()?;
        let key = self.key(name)?;
        Ok(wait(async { self.found(name, store.head(&key).await) })?.map(|meta| self.entry(meta)))
    }

    /// Every file at any depth below `name`, in name order.
    pub fn list(&self, name: &str) -> Result<Vec<Entry>> {
        let store = self.store()?;
        let key = self.key(name)?;
        let all = store.list(Some(&key)).map_ok(|meta| self.entry(meta)).try_collect::<Vec<_>>();
        let mut entries = wait(async { all.await.map_err(|error| self.failed("list", name, &error)) })?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The names of the folders and files that are directly in this folder.
    pub fn children(&self) -> Result<Vec<String>> {
        let store = self.store()?;
        let key = self.key("")?;
        let listed = wait(async {
            store.list_with_delimiter(Some(&key)).await.map_err(|error| self.failed("list", "", &error))
        })?;
        let paths = listed.common_prefixes.iter().chain(listed.objects.iter().map(|meta| &meta.location));
        // An object that marks a folder is listed under the folder's own name, and may be listed in it.
        let names: BTreeSet<_> = paths.filter(|path| **path != key).filter_map(Path::filename).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    /// Writes a whole file. Returns false, and writes nothing, if the file exists. Of several concurrent callers,
    /// exactly one gets true.
    pub fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.put(name, bytes, PutMode::Create)
    }

    /// Writes a whole file, replacing any file of that name.
    pub fn write(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.put(name, bytes, PutMode::Overwrite).map(drop)
    }

    /// Writes the bytes that `content` returns, unless it returns `None` or the file already has those bytes. If
    /// another writer changes the file in the meantime, `content` is called again. On disk, the last writer wins.
    pub fn update(&self, name: &str, content: impl Fn() -> Result<Option<Bytes>>) -> Result<()> {
        let store = self.store()?;
        let key = self.key(name)?;
        for _ in 0..UPDATES {
            let (old, mode) = wait(async {
                let Some(file) = self.found(name, store.get(&key).await)? else { return Ok((None, PutMode::Create)) };
                let version = UpdateVersion { e_tag: file.meta.e_tag.clone(), version: file.meta.version.clone() };
                Ok((self.found(name, file.bytes().await)?, PutMode::Update(version)))
            })?;
            let Some(new) = content()?.filter(|new| Some(new) != old.as_ref()) else { return Ok(()) };
            match self.put(name, new.clone(), mode) {
                Ok(false) => {}
                Ok(true) => return Ok(()),
                // Some S3-compatible stores support conditional writes for new files, but not for existing ones.
                Err(_) => return self.write(name, new),
            }
        }
        Err(Error::transient(format!("others keep writing {}", self.join(name))).with_hint("run again"))
    }

    /// Returns false if the condition of `mode` does not hold.
    fn put(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        if let Some(path) = self.on_disk(name) {
            return put_durably(&path, &bytes, &mode).map_err(|error| self.disk_error("write", name, &error));
        }
        let store = self.store()?;
        let key = self.key(name)?;
        match wait(async { Ok(store.put_opts(&key, bytes.into(), mode.into()).await) })? {
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
            result => result.map(|_| true).map_err(|error| self.failed("write", name, &error)),
        }
    }

    /// Moves a file, and does nothing if it does not exist. The file appears whole under its new name.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let store = self.store()?;
        let keys = (self.key(from)?, self.key(to)?);
        wait(async { self.found(from, store.rename(&keys.0, &keys.1).await) })?;
        let folder = self.on_disk(to).and_then(|path| Some(path.parent()?.to_owned())).filter(|path| path.exists());
        folder.map_or(Ok(()), |folder| sync_folder(&folder)).map_err(|error| self.disk_error("write", to, &error))
    }

    /// Deletes the files, ignoring any that do not exist. On disk, a folder that becomes empty stays.
    pub fn delete(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let store = self.store()?;
        let keys = names.into_iter().map(|name| self.key(name.as_ref()));
        let mut deleted = store.delete_stream(stream::iter(keys.collect::<Result<Vec<_>>>()?).map(Ok).boxed());
        wait(async {
            while let Some(result) = deleted.next().await {
                match result {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(self.failed("delete from", "", &error)),
                }
            }
            Ok(())
        })
    }

    /// Deletes the folder and everything in it.
    pub fn clear(&self) -> Result<()> {
        match self.on_disk("").map(std::fs::remove_dir_all) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(self.disk_error("delete", "", &error)),
            Some(_) => Ok(()),
            None => self.delete(self.list("")?.into_iter().map(|entry| entry.name)),
        }
    }
}

pub(crate) fn sync_folder(folder: &DiskPath) -> io::Result<()> {
    if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Creates a file's parent folders and syncs them, so that they survive a power cut. Returns the parent.
pub(crate) fn make_parent(path: &DiskPath) -> io::Result<&DiskPath> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(folder)?;
    missing.into_iter().filter_map(DiskPath::parent).try_for_each(sync_folder).map(|()| folder)
}

fn put_durably(path: &DiskPath, bytes: &[u8], mode: &PutMode) -> io::Result<bool> {
    let folder = make_parent(path)?;
    // Created with `make_in`, since an ordinary temporary file would be readable only by its owner.
    let mut file =
        tempfile::Builder::new().prefix(".ashore-").make_in(folder, |path| std::fs::File::create_new(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    match if *mode == PutMode::Create { file.persist_noclobber(path) } else { file.persist(path) } {
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
        Ok(_) => sync_folder(folder).map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_who_create_one_file_exactly_one_succeeds() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder::new("a b/../100% ö", Some(temporary.path())).unwrap();
        let winners: Vec<_> = std::thread::scope(|scope| {
            let tries = [0, 1, 2, 3, 4, 5, 6, 7].map(|number: u8| {
                let folder = &folder;
                scope.spawn(move || folder.create("log/1", vec![number].into()).unwrap().then_some(number))
            });
            tries.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(std::fs::read(temporary.path().join("100% ö/log/1")).unwrap(), winners);
        assert_eq!(folder.list("").unwrap().into_iter().map(|entry| entry.name).collect::<Vec<_>>(), ["log/1"]);
    }

    #[test]
    fn a_url_with_keys_in_it_is_refused_unshown() {
        let error = Folder::new("s3://id:hunter2@bucket/x", None).unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
