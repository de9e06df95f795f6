//! Compares files with what the ledger says was loaded from them. Content decides what has changed; a file's name and
//! time only tell a move from a repeat.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufReader, Read};
use std::path::Path;

use ashore_core::Result;
use ashore_core::model::Files;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::{FileDetails, FileMark};

use crate::compression::{Compression, SUFFIXES};
use crate::content::{Content, Hash};
use crate::dated::Date;
use crate::first_lines::fingerprints;
use crate::open::{Opened, Opener, Reader};
use crate::remote;

/// What the model does with its files, as far as that decides how they are compared.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// Whether unreadable records are rejected instead of failing the load, so that the other records are described.
    pub tolerates: bool,
    /// Whether a file that repeats another would double rows, so that such files must be found.
    pub finds_repeats: bool,
    /// Whether to also find a file that starts with the whole of another, such as a log that grew and was then rotated.
    pub finds_extended: bool,
    /// Whether a file's name is a column of its rows.
    pub has_name_column: bool,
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

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A file's name without the suffix of its compression.
pub fn plain_name(path: &str) -> &str {
    let name = file_name(path);
    let suffix = name.rsplit_once('.').filter(|(_, suffix)| SUFFIXES.contains(&&*suffix.to_lowercase()));
    suffix.map_or(name, |(stem, _)| stem)
}

/// The date and the `name=value` folders in a file's path.
fn folder_values(spec: &Files, path: &str) -> String {
    let date = Date::of(&spec.path, path).and_then(Date::start).map(|start| start.to_string());
    let folders = path.rsplit('/').skip(1).filter(|folder| folder.contains('=')).map(str::to_owned);
    date.into_iter().chain(folders).collect::<Vec<_>>().join("/")
}

/// See `FileDetails::path_values`.
pub fn path_values(spec: &Files, usage: Usage, path: &str) -> String {
    folder_values(spec, path) + if usage.has_name_column { file_name(path) } else { "" }
}

/// Whether a mark's file is still where it was loaded from. Always false for an object in a store and for a member of a
/// zip archive, so those count as gone unless they are listed.
pub fn is_on_disk(spec: &Files, mark: &FileMark) -> bool {
    let in_project = spec.root.as_ref().is_some_and(|root| root.join(&mark.path).exists());
    in_project || Path::new(&mark.location).exists()
}

impl FileComparer<'_> {
    /// Sets `change` and `repeats` of each file. Returns the old path and the new mark of each file that has moved.
    pub fn compare(&self, files: &mut [Found]) -> Result<Vec<(String, FileMark)>> {
        let claimed = self.match_paths(files)?;
        let moves = self.match_moves(files, &claimed)?;
        if self.usage.finds_repeats {
            self.find_repeats(files)?;
            self.find_refiled(files, &claimed)?;
        }
        if self.usage.finds_extended {
            self.find_extended(files)?;
        }
        Ok(moves)
    }

    /// Matches each mark to the file at its location, or failing that, to the file with its path. Returns a map from
    /// the path of each matched mark to the index of its file.
    fn match_paths(&self, files: &mut [Found]) -> Result<HashMap<String, usize>> {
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
        let grown = match intact.then(|| self.opener.open_content(content, Some(mark))) {
            Some(Ok(Opened { reader: Reader::Text(file), .. })) if file.can_grow() => {
                file.text().has_line_end_at(mark.bytes, file.framing().newline)?
            }
            _ => false,
        };
        Ok(if grown { Change::Grown(mark.clone()) } else { Change::Changed })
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
            details.path_values = path_values(self.spec, self.usage, &mark.path);
        }
        Ok(FileMark { bytes: content.len, hash, details, ..mark.clone() })
    }

    /// Detects moves. A new file takes over the mark of a file that has left its path, if the content is the same and
    /// so is either the name or the modification time. Returns the old path and the new mark of each moved file.
    fn match_moves(&self, files: &mut [Found], claimed: &HashMap<String, usize>) -> Result<Vec<(String, FileMark)>> {
        let is_unknown = |at: &usize| !claimed.contains_key(&files[*at].file.path);
        let unknown: Vec<_> = (0..files.len()).filter(is_unknown).collect();
        if unknown.is_empty() {
            return Ok(Vec::new());
        }
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let mut by_hash = HashMap::<_, Vec<_>>::new();
        let mut times = HashSet::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            if claimed.get(&mark.path).is_none_or(|at| matches!(files[*at].change, Change::Changed)) {
                let values = folder_values(self.spec, &mark.path);
                by_name.entry((plain_name(&mark.path), values.clone())).or_default().push(mark);
                for hash in HashSet::from([&*mark.hash, mark.content_hash()]) {
                    by_hash.entry((hash.to_owned(), values.clone())).or_default().push(mark);
                }
                times.insert((mark.details.modified, mark.bytes));
            }
        }
        let mut moves = Vec::new();
        let mut taken = HashSet::new();
        for at in unknown {
            let file = files[at].file.clone();
            let values = folder_values(self.spec, &file.path);
            let named = by_name.get(&(plain_name(&file.path), values.clone())).map_or(&[][..], Vec::as_slice);
            if named.is_empty() && !times.contains(&(file.modified_micros(), file.bytes)) {
                continue;
            }
            let content = self.opener.content(&file)?;
            let (hash, unpacked) = (content.scan(content.len)?.text(), Compression::of(&content)?.hash(&content)?);
            let hashes = [Some(hash.clone()), unpacked.as_ref().map(Hash::text)];
            let is_same =
                |mark: &FileMark| hashes.iter().flatten().any(|hash| hash == &mark.hash || hash == mark.content_hash());
            let same =
                hashes.iter().flatten().filter_map(|hash| by_hash.get(&(hash.clone(), values.clone()))).flatten();
            let timed = same.clone().filter(|mark| has_time_of(&file, mark));
            // Each check for a file that has moved and grown reads it again, so only an unambiguous name is tried.
            let shorter = named.first().filter(|mark| named.len() == 1 && mark.bytes < content.len);
            let candidates =
                timed.chain(same.filter(|mark| plain_name(&mark.path) == plain_name(&file.path))).chain(shorter);
            let mut candidates = candidates.copied().filter(|mark| !taken.contains(&mark.path));
            let has_left = |mark: &&FileMark| claimed.contains_key(&mark.path) || !self.exists(mark);
            let Some(old) = candidates.find(has_left) else { continue };
            let mut mark =
                FileMark { path: file.path.clone(), location: file.location.to_string_lossy().into(), ..old.clone() };
            mark.details.was_gone = false;
            mark.details.stamp = None;
            files[at].change = if is_same(old) {
                mark = self.described(&mark, &content, hash, unpacked.as_ref())?;
                mark.details.modified = file.modified_micros();
                Change::Unchanged(mark.clone())
            } else {
                // A mark of ledger format 1 gets no time without its other details.
                mark.details.modified = mark.details.modified.and(file.modified_micros());
                match self.change(content, &mark)? {
                    grown @ Change::Grown(_) => grown,
                    _ => continue,
                }
            };
            // The file that is now at the old path has never been loaded.
            if let Some(successor) = claimed.get(&old.path) {
                files[*successor].change = Change::New;
            }
            taken.insert(&old.path);
            moves.push((old.path.clone(), mark));
        }
        Ok(moves)
    }

    fn exists(&self, mark: &FileMark) -> bool {
        is_on_disk(self.spec, mark) || remote::exists(&mark.location)
    }

    /// Finds new or changed files with the same content as another file. Only files with another's size are hashed.
    fn find_repeats(&self, files: &mut [Found]) -> Result<()> {
        let is_due = |found: &Found| matches!(found.change, Change::New | Change::Changed);
        if !files.iter().any(is_due) {
            return Ok(());
        }
        let loaded = || self.known.iter().filter(|mark| mark.records > 0);
        let values = |path: &str| path_values(self.spec, self.usage, path);
        let mut sizes = HashMap::<_, usize>::new();
        let is_grown = |found: &Found| matches!(found.change, Change::Grown(_));
        let due = files.iter().filter(|it| is_due(it) || is_grown(it)).map(|it| (it.file.bytes, &it.file.path));
        for (bytes, path) in loaded().map(|mark| (mark.bytes, &mark.path)).chain(due) {
            *sizes.entry((bytes, values(path))).or_default() += 1;
        }
        let mut contents: HashMap<_, _> =
            loaded().map(|mark| ((mark.hash.clone(), values(&mark.path)), mark.path.clone())).collect();
        let has_peer = |found: &Found| sizes[&(found.file.bytes, values(&found.file.path))] > 1;
        for Found { file, .. } in files.iter().filter(|found| is_grown(found) && has_peer(found)) {
            let content = self.opener.content(file)?;
            contents.insert((content.scan(content.len)?.text(), values(&file.path)), file.label.clone());
        }
        for found in files.iter_mut().filter(|found| is_due(found) && has_peer(found)) {
            let content = self.opener.content(&found.file)?;
            let key = (content.scan(content.len)?.text(), values(&found.file.path));
            match contents.get(&key) {
                // A file that cannot be opened fails later, when it is read.
                Some(first) if self.opener.has_rows(content).unwrap_or(false) => found.repeats = Some(first.clone()),
                Some(_) => {}
                None => {
                    contents.insert(key, found.file.label.clone());
                }
            }
        }
        Ok(())
    }

    /// Finds loaded files that were moved to partition folders with other values. That does not count as a move, but
    /// the file's rows are already in the table. The modification time distinguishes such a file from one that happens
    /// to have the same content.
    fn find_refiled(&self, files: &mut [Found], claimed: &HashMap<String, usize>) -> Result<()> {
        let mut unlisted = HashMap::<_, Vec<_>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0 && !claimed.contains_key(&mark.path)) {
            unlisted.entry((mark.details.modified, mark.bytes, file_name(&mark.path))).or_default().push(mark);
        }
        for found in files.iter_mut().filter(|found| matches!(found.change, Change::New) && found.repeats.is_none()) {
            let file = &found.file;
            let Some(marks) = unlisted.get(&(file.modified_micros(), file.bytes, file_name(&file.path))) else {
                continue;
            };
            let content = self.opener.content(file)?;
            let hash = content.scan(content.len)?.text();
            let has_values = |mark: &FileMark| mark.details.partitions > 0 || !file.partitions.is_empty();
            let first = marks.iter().find(|mark| mark.hash == hash && has_values(mark) && !self.exists(mark));
            found.repeats = first.map(|mark| mark.path.clone());
        }
        Ok(())
    }

    /// Finds new files that start with the whole of a loaded text file. The loaded file must have left its path, or
    /// have the new file's name.
    fn find_extended(&self, files: &mut [Found]) -> Result<()> {
        let intact = files.iter().filter_map(|found| match &found.change {
            Change::Unchanged(mark) | Change::Grown(mark) => Some((mark.path.clone(), mark.hash.clone())),
            _ => None,
        });
        let (paths, hashes): (HashSet<_>, HashSet<_>) = intact.unzip();
        let is_new = |found: &Found| matches!(found.change, Change::New) && found.repeats.is_none();
        if !files.iter().any(is_new) {
            return Ok(());
        }
        // By how they start, and then by length and hash.
        let mut loaded = HashMap::<_, BTreeMap<_, HashMap<_, Vec<_>>>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            let FileDetails { first_lines, text_bytes, modified, .. } = &mark.details;
            let (length, values) = match (first_lines, modified) {
                (Some(_), _) => (*text_bytes, mark.details.path_values.clone()),
                // A mark of ledger format 1 does not say how its file starts, so every new file is compared with it.
                (None, None) => (mark.bytes, path_values(self.spec, self.usage, &mark.path)),
                (None, Some(_)) => continue,
            };
            let by_length = loaded.entry((first_lines.clone(), values)).or_default();
            by_length.entry(length).or_default().entry(mark.content_hash()).or_default().push(mark);
        }
        for found in files.iter_mut().filter(|found| !loaded.is_empty() && is_new(found)) {
            let content = self.opener.content(&found.file)?;
            let values = path_values(self.spec, self.usage, &found.file.path);
            let name = plain_name(&found.file.path);
            let is_predecessor = |mark: &&&FileMark| {
                !(paths.contains(&mark.path) || hashes.contains(&mark.hash)) || plain_name(&mark.path) == name
            };
            // A file that cannot be read fails later, in its load.
            let starts = fingerprints(&content).unwrap_or_default().into_iter().map(Some).chain([None]);
            let compression = Compression::of(&content)?;
            // Ledger format 1 hashed a compressed file as it was stored.
            let as_stored = (compression != Compression::None).then_some((None, Compression::None));
            'starts: for (start, compression) in starts.map(|start| (start, compression)).chain(as_stored) {
                let Some(by_length) = loaded.get(&(start, values.clone())) else { continue };
                let Ok(text) = compression.reader(content.reader(0).take(content.len)) else { break };
                let mut text = BufReader::new(text);
                let mut hash = Hash::default();
                for (length, marks) in by_length {
                    let rest = length - hash.bytes;
                    if io::copy(&mut text.by_ref().take(rest), &mut hash).ok() != Some(rest) {
                        break;
                    }
                    if let Some(mark) = marks.get(&*hash.text()).and_then(|marks| marks.iter().find(is_predecessor)) {
                        found.repeats = Some(format!("{}, at its start", mark.path));
                        break 'starts;
                    }
                }
            }
            content.check_reads()?;
        }
        Ok(())
    }
}

fn has_time_of(file: &File, mark: &FileMark) -> bool {
    mark.details.modified.is_some() && file.modified_micros() == mark.details.modified
}
