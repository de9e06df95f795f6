//! Finds the files on disk that a path stands for. An unreadable folder is an error.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use ashore_core::model::Files;
use ashore_core::secret::redact;
use ashore_core::source::{Change, File, Found};
use ashore_core::{Error, Result};

use super::selection::{Glob, Selection};
use super::{FileList, WILDCARDS, full_path, refuse_table};
use crate::content::unreadable;
use crate::dated::{Date, has_parts};
use crate::partitions;

/// Lists the files on disk. Date folders that end before `earliest` are not opened.
pub fn list(spec: &Files, selection: &mut Selection, earliest: Option<i64>) -> Result<FileList> {
    let path = full_path(spec);
    // A file that exists is taken as it is, even if its name has `[` or `*` in it.
    let is_glob = !path.exists() && (spec.path.contains(WILDCARDS) || spec.has_date_folders());
    let parts = Vec::from_iter(Path::new(&spec.path).components().filter_map(|part| part.as_os_str().to_str()));
    let is_fixed = |part: &&&str| !is_glob || !(part.contains(WILDCARDS) || has_parts(part));
    let (fixed, wild) = parts.split_at(parts.iter().take_while(is_fixed).count());
    let start = fixed.iter().fold(spec.base.clone().unwrap_or_default(), |start, part| start.join(part));

    let mut walk = Walk::new(start, Glob::new(wild)?, selection);
    if !fs::metadata(here(&walk.start)).map_err(|error| failed(&walk.start, &error))?.is_dir() && !is_glob {
        walk.files.push(path);
    } else if is_glob && spec.has_date_folders() {
        walk.dated(wild, earliest)?;
    } else {
        if is_glob {
            walk.start.ancestors().try_for_each(refuse_lake)?;
        }
        walk.visit(&walk.start.clone(), 0)?;
        walk.follow_links()?;
    }
    Ok(FileList { is_glob, is_partial: walk.is_partial, files: walk.found(spec)?, notices: Vec::new() })
}

/// The path with `./` in front if it is relative, so that an empty path means the working directory.
fn here(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

fn failed(path: &Path, error: &io::Error) -> Error {
    unreadable(&redact(&path.display().to_string()), error)
}

/// The error for a path that the walk has found, as opposed to one that the user has named.
fn failed_below(path: &Path, error: &io::Error) -> Error {
    failed(path, error).with_hint("check it and its permissions, or leave it out with `exclude` (--exclude)")
}

/// The paths in a folder, in name order.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(here(folder))
        .and_then(|entries| entries.map(|entry| Ok(folder.join(entry?.file_name()))).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| failed_below(folder, &error))?;
    paths.sort();
    Ok(paths)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

struct Walk<'a> {
    /// The part of the path before its first wildcard or date.
    start: PathBuf,
    /// The rest of the path.
    glob: Glob,
    selection: &'a mut Selection,
    files: Vec<PathBuf>,
    /// The canonical path of each visited folder, with the glob level it was searched for. This breaks symlink loops.
    visited: HashSet<(PathBuf, usize)>,
    /// Symlinks to folders, with their glob levels. They are walked last, so that a folder's real path is preferred.
    linked_folders: Vec<(PathBuf, usize)>,
    is_partial: bool,
    /// The time that each file's date folders stand for.
    dates: HashMap<PathBuf, i64>,
}

impl<'a> Walk<'a> {
    fn new(start: PathBuf, glob: Glob, selection: &'a mut Selection) -> Self {
        let (files, visited, linked_folders, dates) = Default::default();
        Self { start, glob, selection, files, visited, linked_folders, is_partial: false, dates }
    }

    /// Searches a folder for one level of the glob. Past the last level, everything in the folder is considered.
    fn visit(&mut self, folder: &Path, level: usize) -> Result<()> {
        let location = fs::canonicalize(here(folder)).map_err(|error| failed_below(folder, &error))?;
        if !self.visited.insert((location, level)) {
            return Ok(());
        }
        refuse_lake(folder)?;
        let Some(part) = self.glob.parts.get(level).cloned() else {
            return entries(folder)?.into_iter().try_for_each(|path| self.visit_entry(path, level, false));
        };
        if part.as_str() == "**" {
            self.visit(folder, level + 1)?;
            let mut paths = entries(folder)?.into_iter().filter(|path| !path.is_file());
            return paths.try_for_each(|path| self.visit_entry(path, level, false));
        } else if !part.as_str().contains(WILDCARDS) {
            // A folder's permissions may allow opening a known name, but not listing.
            let path = folder.join(part.as_str());
            return match fs::symlink_metadata(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                _ => self.visit_entry(path, level + 1, true),
            };
        }
        for path in entries(folder)? {
            if part.matches(&name(&path)) {
                self.visit_entry(path, level + 1, true)?;
            } else if level + 1 == self.glob.parts.len() {
                self.selection.note_mismatch(&text(&path), &self.glob);
            }
        }
        Ok(())
    }

    /// Adds a file or enters a folder. `next` is the glob level that is still to be matched, and `is_matched` says
    /// whether the glob has matched the entry's own name.
    fn visit_entry(&mut self, path: PathBuf, next: usize, is_matched: bool) -> Result<()> {
        let label = text(&path);
        if self.selection.is_excluded(&label) {
            return Ok(());
        }
        let metadata = fs::metadata(&path);
        if metadata.as_ref().is_ok_and(fs::Metadata::is_dir) {
            if self.selection.skips_folder(&name(&path), &self.glob) {
                return Ok(());
            } else if path.is_symlink() {
                self.linked_folders.push((path, next));
                return Ok(());
            }
            return self.visit(&path, next);
        }
        let metadata = match metadata {
            Ok(_) if next < self.glob.parts.len() => return Ok(()),
            Ok(metadata) => metadata,
            // An upload may have been renamed since the listing, and an editor's lock file is a dangling symlink.
            Err(_) if self.selection.holds_no_rows(&name(&path), &self.glob, is_matched) => return Ok(()),
            Err(error) => return Err(failed_below(&path, &error)),
        };
        let below = text(path.strip_prefix(&self.start).unwrap_or(&path));
        let is_empty = metadata.is_file() && metadata.len() == 0;
        if !self.selection.takes(&label, &below, &self.glob, is_matched, is_empty) {
            return Ok(());
        } else if !metadata.is_file() {
            return Err(Error::input(format!(
                "{label} is a pipe or a device, which is read only if the path names it"
            ))
            .with_hint("leave it out with `exclude` (--exclude)"));
        }
        self.files.push(path);
        Ok(())
    }

    fn follow_links(&mut self) -> Result<()> {
        while let Some((link, level)) = self.linked_folders.pop() {
            self.visit(&link, level)?;
        }
        Ok(())
    }

    /// Goes down the date folders a level at a time, and takes the rest of the path as a glob below each.
    fn dated(&mut self, wild: &[&str], earliest: Option<i64>) -> Result<()> {
        let levels = &wild[..wild.iter().rposition(|part| has_parts(part)).map_or(0, |last| last + 1)];
        if levels.contains(&"**") {
            return Err(Error::input("`**` cannot come before a date folder").with_hint("write `*` for each level"));
        }
        let mut found = vec![(self.start.clone(), Date::default())];
        for (depth, level) in levels.iter().enumerate() {
            let is_last = depth + 1 == wild.len();
            for (folder, date) in std::mem::take(&mut found) {
                refuse_lake(&folder)?;
                for path in entries(&folder)? {
                    match date.with(level, &name(&path)).filter(|_| is_last || !path.is_file()) {
                        _ if self.selection.skips_level(&text(&path), level) => {}
                        Some(date) if earliest.is_some_and(|earliest| date.is_before(earliest)) => {
                            self.is_partial = true
                        }
                        Some(date) => found.push((path, date)),
                        None if has_parts(level) && !is_last => self.selection.pass_over(&name(&path)),
                        None => {}
                    }
                }
            }
        }
        for (path, date) in found {
            let before = self.files.len();
            self.visit_entry(path, levels.len(), true)?;
            self.follow_links()?;
            self.dates.extend(self.files[before..].iter().filter_map(|file| Some((file.clone(), date.start()?))));
        }
        Ok(())
    }

    /// The files that were found, without duplicates, ordered by date and then by path.
    fn found(mut self, spec: &Files) -> Result<Vec<Found>> {
        let absolute = |path: &Path| std::path::absolute(path).map(normalised).map_err(|error| failed(path, &error));
        let root = spec.root.as_deref().filter(|_| Path::new(&spec.path).is_relative()).map(absolute).transpose()?;
        let mut files = Vec::new();
        let mut seen = HashSet::new();
        // Prefer a file's real path to a symlink, which may point elsewhere later.
        self.files.sort_by_cached_key(|path| (path.ancestors().filter(|part| part.is_symlink()).count(), path.clone()));
        for path in self.files {
            let location = fs::canonicalize(&path).map_err(|error| failed(&path, &error))?;
            let metadata = fs::metadata(&location).map_err(|error| failed(&path, &error))?;
            let name = absolute(&path)?;
            let name = root.as_ref().map_or_else(|| name.clone(), |root| relative(&name, root));
            if name.to_str().is_none() || location.to_str().is_none() {
                return Err(
                    Error::input(format!("the path {} is not UTF-8", path.display())).with_hint("rename the file")
                );
            }
            // A link to a file that is already listed would load it twice.
            if !seen.insert(location.clone()) {
                continue;
            }
            let file = File {
                path: text(&name),
                location,
                member: None,
                label: if root.is_some() { text(&name) } else { path.display().to_string() },
                partitions: partitions::folders(&path.strip_prefix(&self.start).map(text).unwrap_or_default()),
                bytes: metadata.len(),
                modified: metadata.modified().ok(),
            };
            let dated = self.dates.get(&path).copied();
            files.push((path, Found { file, dated, change: Change::New, repeats: None, original: None }));
        }
        files.sort_by(|(a, first), (b, second)| (first.dated, a).cmp(&(second.dated, b)));
        Ok(files.into_iter().map(|(_, found)| found).collect())
    }
}

/// Fails if the folder is a Delta or Iceberg table.
fn refuse_lake(folder: &Path) -> Result<()> {
    refuse_table(&here(folder).display().to_string(), |name| {
        let entries = fs::read_dir(folder.join(name)).into_iter().flatten().flatten();
        Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    })
}

/// Removes `.` and `..` without following links.
fn normalised(path: PathBuf) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => {
                result.pop();
            }
            other => result.push(other),
        }
    }
    result
}

fn relative(path: &Path, root: &Path) -> PathBuf {
    let shared = path.components().zip(root.components()).take_while(|(a, b)| a == b).count();
    root.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}
