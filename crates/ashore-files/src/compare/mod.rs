//! Compares files with what the ledger says was loaded from them. Content decides what has changed; a file's name and
//! time only tell a move from a repeat.

mod copies;
mod moves;
mod repeats;
mod versions;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use ashore_core::Result;
use ashore_core::model::Files;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::{FileDetails, FileMark};

use crate::compression::Compression;
use crate::content::{Content, Hash};
use crate::dated::Date;
use crate::first_lines::fingerprints;
use crate::open::{Opened, Opener, Reader};
use crate::rotation::file_name;
use crate::{partitions, remote, text};

/// What the model does with its files, as far as that decides how they are compared.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// Whether unreadable records are rejected instead of failing the load, so that the other records are described.
    pub tolerates: bool,
    /// Whether a file that repeats another would double rows, so that such files must be found.
    pub finds_repeats: bool,
    /// Whether to also find a file that starts with the whole of another, such as a log that grew and was then rotated.
    pub finds_extended: bool,
    /// Whether a copy of an old file would undo newer rows, so that its original must be found.
    pub finds_copies: bool,
    /// Whether a file's name is a column of its rows.
    pub has_name_column: bool,
    /// Whether the key has a file's name or path, so that a copy has rows of its own.
    pub has_name_key: bool,
}

pub struct FileComparer<'a> {
    pub spec: &'a Files,
    pub usage: Usage,
    pub opener: &'a Opener,
    pub known: &'a [FileMark],
    /// The latest date folder that has been loaded. A file in an earlier one is not read as long as its size and
    /// modification time match its mark.
    pub last_folder: Option<i64>,
}

/// The index of the listed file at the path of each mark that has one.
type Claims = HashMap<String, usize>;

/// How many `name=value` folders give a file's rows a column.
fn partition_count(spec: &Files, file: &File) -> usize {
    if spec.read_options.partitions == Some(false) { 0 } else { file.partitions.len() }
}

/// The date in a file's path, and this many of its `name=value` folders, from the innermost.
fn folder_values(spec: &Files, path: &str, partitions: usize) -> String {
    let date = Date::of(&spec.path, path).and_then(Date::start).map(|start| start.to_string());
    let folders = partitions::folders(path).into_iter().rev().take(partitions);
    date.into_iter().chain(folders).collect::<Vec<_>>().join("/")
}

/// See `FileDetails::path_values`.
pub fn path_values(spec: &Files, usage: Usage, path: &str, partitions: usize) -> String {
    folder_values(spec, path, partitions) + if usage.has_name_column { file_name(path) } else { "" }
}

/// Whether a mark's file is still where it was loaded from. Always false for an object in a store and for a member of a
/// zip archive, so those count as gone unless they are listed.
pub fn is_on_disk(spec: &Files, mark: &FileMark) -> bool {
    let in_project = spec.root.as_ref().is_some_and(|root| root.join(&mark.path).exists());
    in_project || Path::new(&mark.location).exists()
}

impl FileComparer<'_> {
    /// Sets `change`, `repeats` and `original` of each file. Returns the old path and the new mark of each file that has moved.
    /// A copy that needs no load is among them, with its own path.
    pub fn compare(&self, files: &mut [Found]) -> Result<Vec<(String, FileMark)>> {
        let claimed = self.match_paths(files)?;
        let mut moves = self.match_moves(files, &claimed)?;
        if self.usage.finds_repeats {
            self.find_repeats(files)?;
            self.find_refiled(files, &claimed)?;
            self.find_repacked(files, &claimed, &moves);
        }
        if self.usage.finds_extended {
            self.find_extended(files)?;
        }
        if self.usage.finds_copies {
            let backups = self.match_older_versions(files, &moves)?;
            moves.extend(backups);
            moves.extend(self.match_copies(files)?);
            self.find_continued(files)?;
        }
        Ok(moves)
    }

    /// Matches each mark to the file at its location, or failing that, to the file with its path.
    fn match_paths(&self, files: &mut [Found]) -> Result<Claims> {
        let by_path: HashMap<_, _> = self.known.iter().map(|mark| (mark.path.as_str(), mark)).collect();
        let by_location: HashMap<_, _> = self.known.iter().map(|mark| (mark.location.as_str(), mark)).collect();
        let at_location = |found: &Found| {
            let location = found.file.location.to_str()?;
            by_path
                .get(&*found.file.path)
                .filter(|mark| mark.location == location)
                .or(by_location.get(location))
                .copied()
        };
        let located: HashSet<_> = files.iter().filter_map(at_location).map(|mark| mark.path.as_str()).collect();
        let mut claimed = HashMap::new();
        for (at, found) in files.iter_mut().enumerate() {
            let mut mark = at_location(found);
            if mark.is_none() {
                // If a symlink points at a new file, the link's path in the ledger stays with the previous target.
                if located.contains(&*found.file.path) {
                    found.file.path = format!("{} -> {}", found.file.path, found.file.location.display());
                }
                mark = by_path.get(&*found.file.path).copied();
            }
            let Some(mark) = mark else { continue };
            found.file.path.clone_from(&mark.path);
            if mark.is_placeholder() {
                continue;
            }
            let is_in_old_folder = found.dated.is_some() && found.dated < self.last_folder;
            let looks_the_same = found.file.bytes == mark.bytes && has_time_of(&found.file, mark);
            found.change = match remote::is_same_object(&found.file, mark) || (is_in_old_folder && looks_the_same) {
                true => Change::Unchanged(mark.clone()),
                false => self.change(self.opener.content(&found.file)?, mark)?,
            };
            claimed.insert(mark.path.clone(), at);
        }
        Ok(claimed)
    }

    /// How a file's content compares with its mark.
    fn change(&self, content: Content, mark: &FileMark) -> Result<Change> {
        let stamp = content.stamp();
        let is_untouched = stamp.is_some() && stamp == mark.details.stamp && content.len == mark.bytes;
        let intact = is_untouched || (content.len >= mark.bytes && content.scan(mark.bytes)?.text() == mark.hash);
        let is_same = intact && content.len == mark.bytes;
        let mark = &FileMark {
            details: FileDetails { stamp: stamp.filter(|_| is_same), ..mark.details.clone() },
            ..mark.clone()
        };
        if is_same && mark.details.modified.is_some() {
            return Ok(Change::Unchanged(mark.clone()));
        }
        // A mark of ledger format 1 lacks these details, and a file may have been recompressed.
        let unpacked = Compression::of(&content)?.hash(&content)?;
        if is_same || unpacked.as_ref().is_some_and(|hash| hash.text() == mark.content_hash()) {
            let hash = if is_same { mark.hash.clone() } else { content.scan(content.len)?.text() };
            return self.described(mark, &content, hash, unpacked.as_ref()).map(Change::Unchanged);
        }
        if mark.records == 0 {
            // No row was loaded from the file, so none can be duplicated.
            return Ok(Change::New);
        }
        // A file that cannot be opened counts as changed. Reading it will report the error.
        let Some(Ok(Opened { reader: Reader::Text(file), .. })) =
            intact.then(|| self.opener.open_content(content, Some(mark)))
        else {
            return Ok(Change::Changed);
        };
        if !file.can_grow() || !file.text().has_line_end_at(mark.bytes, file.framing().newline)? {
            return Ok(Change::Changed);
        }
        let mut mark = mark.clone();
        // A mark of ledger format 1 lacks it.
        if mark.details.last_line == 0 {
            mark.details.last_line = text::last_line(&*file, &mark).unwrap_or(0);
        }
        Ok(Change::Grown(mark))
    }

    /// A mark with what its file shows now, given that the file still has the loaded content.
    fn described(&self, mark: &FileMark, content: &Content, hash: String, unpacked: Option<&Hash>) -> Result<FileMark> {
        let mut details = FileDetails {
            unpacked_hash: unpacked.map(Hash::text),
            ends_with_newline: unpacked.is_none() && content.bytes(content.len.saturating_sub(1), 1)? == b"\n",
            ..mark.details.clone()
        };
        if details.modified.is_none() {
            details.first_lines = fingerprints(content)?.pop();
            details.text_bytes = unpacked.map_or(content.len, |hash| hash.bytes);
            details.path_values = self.mark_values(mark);
        }
        Ok(FileMark { bytes: content.len, hash, details, ..mark.clone() })
    }

    fn mark_values(&self, mark: &FileMark) -> String {
        path_values(self.spec, self.usage, &mark.path, mark.details.partitions)
    }

    fn file_values(&self, file: &File) -> String {
        path_values(self.spec, self.usage, &file.path, partition_count(self.spec, file))
    }

    fn exists(&self, mark: &FileMark) -> bool {
        is_on_disk(self.spec, mark) || remote::exists(&mark.location)
    }
}

fn has_time_of(file: &File, mark: &FileMark) -> bool {
    mark.details.modified.is_some() && file.modified_micros() == mark.details.modified
}
