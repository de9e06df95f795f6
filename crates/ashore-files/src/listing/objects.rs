//! Finds the objects that a URL stands for, by the rules for files on disk.

use std::path::PathBuf;

use ashore_core::source::{Change, File, Found};
use ashore_core::{Error, Result};
use ashore_store::{Entry, Folder};

use super::selection::{Glob, Selection};
use super::{FileList, WILDCARDS, refuse_table};
use crate::dated::{Date, has_parts};
use crate::partitions;
use crate::remote::of_input;

/// Lists the objects that a URL stands for. Date folders that end before `earliest` are not listed.
pub fn list(url: &str, selection: &mut Selection, earliest: Option<i64>) -> Result<FileList> {
    let mut search = Search { selection, earliest, listing: FileList::default(), start: None };
    search.run(&Folder::new(url, None)?).map_err(of_input)?;
    let mut listing = search.listing;
    listing.files.sort_by_cached_key(|found| (found.dated, PathBuf::from(&found.file.path)));
    listing.files.dedup_by(|a, b| a.file.path == b.file.path);
    Ok(listing)
}

struct Search<'a> {
    selection: &'a mut Selection,
    earliest: Option<i64>,
    listing: FileList,
    /// The part of the URL before its first wildcard or date.
    start: Option<Folder>,
}

impl Search<'_> {
    fn run(&mut self, place: &Folder) -> Result<()> {
        let root = Folder::new(place.root(), None)?;
        let path = root.name_of(place).unwrap_or_default();
        // An object that exists is taken as it is, even if its name has `[` or `*` in it.
        if !path.is_empty()
            && let Some(entry) = file_at(&root, &path)?
        {
            self.take(&root, entry, None);
            return Ok(());
        }
        // An object store has no empty folders, so an empty listing may be a typing mistake, as with a glob.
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
        let start = self.start.insert(root.join(&fixed.join("/"))).clone();
        let mut found = vec![(start, Date::default())];
        for (depth, level) in levels.iter().enumerate() {
            let is_last = depth + 1 == levels.len() && rest.is_empty();
            for (folder, date) in std::mem::take(&mut found) {
                let names = folder.children()?;
                if names.iter().any(|name| ["_delta_log", "metadata"].contains(&&**name)) {
                    refuse_lake(&folder)?;
                }
                for name in names {
                    match date.with(level, &name) {
                        _ if self.selection.skips_level(&folder.join(&name).to_string(), level) => {}
                        Some(date) if self.earliest.is_some_and(|it| date.is_before(it)) => {
                            self.listing.is_partial = true
                        }
                        Some(date) => found.push((folder.join(&name), date)),
                        None if has_parts(level) && !is_last => self.selection.pass_over(&name),
                        None => {}
                    }
                }
            }
        }
        for (folder, date) in found {
            // The last date may be in a file's name.
            let object = if rest.is_empty() && !levels.is_empty() { file_at(&folder, "")? } else { None };
            match object {
                Some(entry) if self.selection.takes_dated(&folder.to_string(), levels, entry.bytes == 0) => {
                    self.take(&folder, entry, date.start())
                }
                Some(_) => {}
                None => self.below(&folder, rest, date.start())?,
            }
        }
        Ok(())
    }

    /// Adds the objects in `folder` that match `pattern`, and the data files in each subfolder that matches it.
    fn below(&mut self, folder: &Folder, pattern: &[&str], dated: Option<i64>) -> Result<()> {
        let glob = Glob::new(pattern)?;
        let label = folder.to_string();
        let entries = folder.list("")?;
        let mut tables = Vec::new();
        for entry in &entries {
            let iceberg = entry.name.rsplit_once("metadata/").filter(|(_, name)| name.ends_with(".metadata.json"));
            tables.extend(entry.name.split_once("_delta_log/").or(iceberg).map(|(table, _)| table.to_owned()));
        }
        tables.dedup();
        for entry in entries {
            if !self.selection.takes_listed(&label, &entry.name, &glob, entry.bytes == 0) {
                continue;
            }
            tables
                .iter()
                .filter(|table| entry.name.starts_with(*table))
                .try_for_each(|it| refuse_lake(&folder.join(it.trim_end_matches('/'))))?;
            if entry.bytes > 0 || file_at(folder, &entry.name)?.is_some() {
                self.take(folder, entry, dated);
            }
        }
        Ok(())
    }

    fn take(&mut self, folder: &Folder, entry: Entry, dated: Option<i64>) {
        let object = folder.join(&entry.name);
        let path = object.to_string();
        let location =
            format!("{path}#{}", entry.tag.filter(|tag| !tag.contains('#')).unwrap_or_default().trim_matches('"'))
                .into();
        let below = self.start.as_ref().and_then(|start| start.name_of(&object)).unwrap_or_default();
        let file = File {
            label: path.clone(),
            path,
            location,
            member: None,
            partitions: partitions::folders(&below),
            bytes: entry.bytes,
            modified: Some(entry.modified),
        };
        self.listing.files.push(Found { file, dated, change: Change::New, repeats: None, original: None });
    }
}

/// The object with this name. `None` if there is none, or if it is an empty object that only marks a folder.
fn file_at(folder: &Folder, name: &str) -> Result<Option<Entry>> {
    match folder.look(name)? {
        Some(entry) if entry.bytes == 0 && !folder.join(name).children()?.is_empty() => Ok(None),
        entry => Ok(entry),
    }
}

fn refuse_lake(folder: &Folder) -> Result<()> {
    refuse_table(&folder.to_string(), |name| folder.join(name).children())
}
