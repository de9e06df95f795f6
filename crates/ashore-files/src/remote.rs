//! Files in an object store: finds them by the rules for those on disk, and copies them to temporary files.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use ashore_core::model::Files;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::FileMark;
use ashore_core::{Error, ErrorKind, Result};
use ashore_store::{Entry, Folder, is_remote};
use glob::{MatchOptions, Pattern};

use crate::content::{Content, no_room};
use crate::dated::{Date, has_parts};
use crate::format::by_extension;
use crate::listing::{Listing, Remarks, WILDCARDS, is_hidden, is_passed_over, refuse_table};

/// How many copies are kept between describing and reading, and how many bytes of them besides the last.
const KEPT: (usize, u64) = (64, 1 << 30);

/// The source's URL, if it is in an object store.
pub fn url(spec: &Files) -> Option<String> {
    let base = spec.base.as_deref().and_then(|base| base.to_str()).filter(|base| is_remote(base));
    match base {
        _ if is_remote(&spec.path) => Some(spec.path.clone()),
        Some(base) if !spec.is_stdin() => {
            let parts = spec.path.split('/').filter(|part| !["", "."].contains(part));
            Some([base.trim_end_matches('/')].into_iter().chain(parts).collect::<Vec<_>>().join("/"))
        }
        _ => None,
    }
}

/// The store speaks of destinations.
fn of_input(error: Error) -> Error {
    if error.kind() == ErrorKind::Destination { error.with_kind(ErrorKind::Source) } else { error }
}

/// An object's location is `URL#TAG`, and its tag changes whenever it is written.
fn parts(file: &File) -> Option<(&str, Option<&str>)> {
    let (url, tag) = file.location.to_str().filter(|text| is_remote(text))?.rsplit_once('#')?;
    Some((url, Some(tag).filter(|tag| !tag.is_empty())))
}

/// Whether the file is the very object that was loaded, which spares downloading it to compare.
pub fn is_same_object(file: &File, mark: &FileMark) -> bool {
    parts(file).is_some_and(|(_, tag)| tag.is_some())
        && file.location.to_str() == Some(&mark.location)
        && file.bytes == mark.bytes
}

/// Whether there is an object at a mark's location. One that cannot be asked for counts as there.
pub fn exists(location: &str) -> bool {
    let url = location.rsplit_once('#').map(|(url, _)| url).filter(|url| is_remote(url));
    url.is_some_and(|url| !matches!(Folder::new(url, None).and_then(|object| object.look("")), Ok(None)))
}

/// Date folders that end before `earliest` are not listed.
pub fn list(url: &str, spec: &Files, earliest: Option<i64>) -> Result<Listing> {
    let mut search = Search { any_extension: spec.format.is_some(), earliest, ..Search::default() };
    search.run(&Folder::new(url, None)?).map_err(of_input)?;
    let Search { mut listing, remarks, .. } = search;
    let key = |found: &Found| (found.dated, PathBuf::from(&found.file.path));
    listing.files.sort_by_cached_key(key);
    listing.files.dedup_by(|a, b| a.file.path == b.file.path);
    Ok(Listing { notices: remarks.notices(), ..listing })
}

#[derive(Default)]
struct Search {
    any_extension: bool,
    earliest: Option<i64>,
    listing: Listing,
    remarks: Remarks,
}

impl Search {
    fn run(&mut self, place: &Folder) -> Result<()> {
        let root = Folder::new(place.root(), None)?;
        let path = root.name_of(place).unwrap_or_default();
        // An object that exists is taken as it is, even if its name has `[` or `*` in it.
        if let Some(entry) = if path.is_empty() { None } else { file_at(&root, &path)? } {
            self.take(&root, entry, None);
            return Ok(());
        }
        // A store has no empty folders, so there is no telling a typing mistake from one.
        self.listing.is_glob = true;
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let (fixed, wild) =
            parts.split_at(parts.iter().take_while(|it| !it.contains(WILDCARDS) && !has_parts(it)).count());
        for depth in 1..=fixed.len() {
            refuse_lake(&root.join(&fixed[..depth].join("/")))?;
        }
        let (levels, rest) = wild.split_at(wild.iter().rposition(|part| has_parts(part)).map_or(0, |last| last + 1));
        if levels.contains(&"**") {
            return Err(Error::input("`**` cannot come before a date folder").with_hint("write `*` for each level"));
        }
        let mut found = vec![(root.join(&fixed.join("/")), Date::default())];
        for level in levels {
            for (folder, date) in std::mem::take(&mut found) {
                let names = folder.children()?;
                if names.iter().any(|name| ["_delta_log", "metadata"].contains(&&**name)) {
                    refuse_lake(&folder)?;
                }
                for name in names {
                    match date.with(level, &name) {
                        _ if name.starts_with(['.', '_']) && name.get(..1) != level.get(..1) => {
                            self.remarks.pass_over(&name)
                        }
                        Some(date) if self.earliest.is_some_and(|it| date.is_before(it)) => {
                            self.listing.is_partial = true
                        }
                        Some(date) => found.push((folder.join(&name), date)),
                        None => {}
                    }
                }
            }
        }
        for (folder, date) in found {
            // The last date may be in a file's name.
            match if rest.is_empty() && !levels.is_empty() { file_at(&folder, "")? } else { None } {
                Some(entry) => self.take(&folder, entry, date.start()),
                None => self.below(&folder, rest, date.start())?,
            }
        }
        Ok(())
    }

    /// Takes what matches `pattern` in a folder, and the data files in each folder that does.
    fn below(&mut self, folder: &Folder, pattern: &[&str], dated: Option<i64>) -> Result<()> {
        let glob = Pattern::new(&pattern.join("/"))
            .map_err(|error| Error::input(format!("{} is not a valid glob: {}", pattern.join("/"), error.msg)))?;
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let (entries, mut tables) = (folder.list("")?, Vec::new());
        for entry in &entries {
            let iceberg = entry.name.rsplit_once("metadata/").filter(|(_, name)| name.ends_with(".metadata.json"));
            tables.extend(entry.name.split_once("_delta_log/").or(iceberg).map(|(table, _)| table.to_owned()));
        }
        tables.dedup();
        for entry in entries {
            let names: Vec<_> = entry.name.split('/').collect();
            let matches = |depth: &usize| glob.matches_with(&names[..*depth].join("/"), options);
            let Some(depth) = (if pattern.is_empty() { Some(0) } else { (1..=names.len()).rev().find(matches) }) else {
                continue;
            };
            let is_odd = |&(at, name): &(usize, &&str)| match (at < depth, at + 1 < names.len()) {
                (true, is_folder) => is_passed_over(name, || is_folder, pattern),
                (false, is_folder) => {
                    is_hidden(name)
                        || name.starts_with('_')
                        || !(is_folder || self.any_extension || by_extension(name).is_some())
                }
            };
            if let Some((_, name)) = names.iter().enumerate().find(is_odd) {
                self.remarks.pass_over(name);
                continue;
            }
            tables
                .iter()
                .filter(|table| entry.name.starts_with(*table))
                .try_for_each(|it| refuse_lake(&folder.join(it.trim_end_matches('/'))))?;
            if entry.bytes > 0 || (by_extension(&entry.name).is_some() && file_at(folder, &entry.name)?.is_some()) {
                names[..names.len() - 1].iter().for_each(|name| self.remarks.enter(name));
                self.take(folder, entry, dated);
            }
        }
        Ok(())
    }

    fn take(&mut self, folder: &Folder, entry: Entry, dated: Option<i64>) {
        let path = folder.join(&entry.name).to_string();
        let location =
            format!("{path}#{}", entry.tag.filter(|tag| !tag.contains('#')).unwrap_or_default().trim_matches('"'))
                .into();
        let file = File { label: path.clone(), path, location, bytes: entry.bytes, modified: Some(entry.modified) };
        self.listing.files.push(Found { file, dated, change: Change::New, repeats: None });
    }
}

/// Some tools mark a folder with an empty object of its name, which is no file.
fn file_at(folder: &Folder, name: &str) -> Result<Option<Entry>> {
    match folder.look(name)? {
        Some(entry) if entry.bytes == 0 && !folder.join(name).children()?.is_empty() => Ok(None),
        entry => Ok(entry),
    }
}

fn refuse_lake(folder: &Folder) -> Result<()> {
    refuse_table(&folder.to_string(), |name| folder.join(name).children())
}

/// The last few objects that were downloaded.
#[derive(Default)]
pub struct Copies(Mutex<VecDeque<(PathBuf, Content)>>);

impl Copies {
    /// `None` for a file on disk.
    pub fn open(&self, file: &File) -> Option<Result<Content>> {
        let ((url, tag), kept) = (parts(file)?, || self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, content)) = kept().iter().find(|(location, _)| *location == file.location && tag.is_some()) {
            return Some(Ok(content.clone()));
        }
        let download = || {
            let copy = Folder::new(url, None)?.open("", tag).map_err(of_input)?.ok_or_else(|| {
                Error::transient(format!("{url} changed or went after it was listed"))
                    .with_hint("set `min_age` (--min-age) to leave files alone until they are complete")
            })?;
            let (content, mut kept) = (Content::new(copy, &file.label).map_err(|error| no_room(url, &error))?, kept());
            while kept.len() >= KEPT.0 || kept.iter().map(|(_, it)| it.len).sum::<u64>() > KEPT.1 {
                kept.pop_front();
            }
            kept.push_back((file.location.clone(), content.clone()));
            Ok(content)
        };
        Some(download())
    }
}
