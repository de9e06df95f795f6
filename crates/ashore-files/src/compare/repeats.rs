//! Finds the files that would put rows in the table a second time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufReader, Read};

use ashore_core::Result;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::{FileDetails, FileMark};

use super::moves::{are_in_a_series, is_emptied};
use super::{Claims, FileComparer, partition_count};
use crate::compression::Compression;
use crate::content::Hash;
use crate::first_lines::fingerprints;
use crate::rotation::{Rotated, file_name, plain_name, plain_path};
use crate::stamp;

/// What suggests that a mark is of a file, before the file is read.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Clue {
    Time(i64),
    Name(String),
    FirstLines(String),
    /// A mark of ledger format 1 does not say how its file starts.
    None,
}

pub(super) type ByHash<'a> = HashMap<&'a str, Vec<&'a FileMark>>;

pub(super) fn is_new(found: &Found) -> bool {
    matches!(found.change, Change::New) && found.repeats.is_none()
}

impl FileComparer<'_> {
    /// Finds new or changed files with the same content as another file. Only files with another's size are hashed.
    pub(super) fn find_repeats(&self, files: &mut [Found]) -> Result<()> {
        let is_due = |found: &Found| matches!(found.change, Change::New | Change::Changed);
        if !files.iter().any(is_due) {
            return Ok(());
        }
        let loaded = || self.known.iter().filter(|mark| mark.records > 0);
        let size = |file: &File| (file.bytes, self.file_values(file));
        let mut sizes = HashMap::<_, usize>::new();
        let is_grown = |found: &Found| matches!(found.change, Change::Grown(_));
        let due = files.iter().filter(|it| is_due(it) || is_grown(it)).map(|it| size(&it.file));
        for size in loaded().map(|mark| (mark.bytes, self.mark_values(mark))).chain(due) {
            *sizes.entry(size).or_default() += 1;
        }
        let mut contents: HashMap<_, _> =
            loaded().map(|mark| ((mark.hash.clone(), self.mark_values(mark)), mark.path.clone())).collect();
        let has_peer = |found: &Found| sizes[&size(&found.file)] > 1;
        for Found { file, .. } in files.iter().filter(|found| is_grown(found) && has_peer(found)) {
            let content = self.opener.content(file)?;
            contents.insert((content.scan(content.len)?.text(), self.file_values(file)), file.label.clone());
        }
        for found in files.iter_mut().filter(|found| is_due(found) && has_peer(found)) {
            let content = self.opener.content(&found.file)?;
            let key = (content.scan(content.len)?.text(), self.file_values(&found.file));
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

    /// The marks whose whole content a file has, packed or not, among those of some indexes.
    pub(super) fn with_content<'m>(&self, file: &File, indexes: &[&ByHash<'m>]) -> Result<Vec<&'m FileMark>> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let content = self.opener.content(file)?;
        let hashes = [Some(content.scan(content.len)?), Compression::of(&content)?.hash(&content)?];
        let same = hashes.iter().flatten().flat_map(|hash| indexes.iter().filter_map(|it| it.get(&*hash.text())));
        Ok(same.flatten().copied().collect())
    }

    /// Finds loaded files that were moved to partition folders with other values. That does not count as a move, but
    /// the file's rows are already in the table. The modification time distinguishes such a file from one that happens
    /// to have the same content. A mark of ledger format 1 has no time, so there the name does. If the file has grown,
    /// only its identity distinguishes it from a later export.
    pub(super) fn find_refiled(&self, files: &mut [Found], claimed: &Claims) -> Result<()> {
        if !files.iter().any(is_new) {
            return Ok(());
        }
        let name = |path: &str| Clue::Name(plain_name(path).to_owned());
        let is_in_place = |at: &usize| !matches!(files[*at].change, Change::Changed);
        let mut leavers = HashMap::<_, ByHash<'_>>::new();
        let mut by_identity = HashMap::new();
        for mark in self.known.iter().filter(|it| it.records > 0 && !claimed.get(&it.path).is_some_and(is_in_place)) {
            let clue = mark.details.modified.map_or_else(|| name(&mark.path), Clue::Time);
            leavers.entry(clue).or_default().entry(mark.content_hash()).or_default().push(mark);
            by_identity.extend(mark.details.identity.as_ref().map(|identity| (identity, mark)));
        }
        let has_left = |mark: &FileMark| claimed.contains_key(&mark.path) || is_emptied(mark) || !self.exists(mark);
        for found in files.iter_mut().filter(|found| is_new(found)) {
            let file = &found.file;
            let clues = file.modified_micros().map(Clue::Time).into_iter().chain([name(&file.path)]);
            let same = self.with_content(file, &Vec::from_iter(clues.filter_map(|clue| leavers.get(&clue))))?;
            let has_values = |mark: &FileMark| mark.details.partitions + partition_count(self.spec, file) > 0;
            let first = same.into_iter().find(|mark| has_values(mark) && has_left(mark));
            found.repeats = first.map(|mark| mark.path.clone());
            if first.is_none()
                && !by_identity.is_empty()
                && let Some(mark) = stamp::identity(&file.location).and_then(|it| by_identity.get(&it))
                && self.mark_values(mark) != self.file_values(file)
                && has_left(mark)
                && let content = self.opener.content(file)?
                && content.len >= mark.bytes
                && content.scan(mark.bytes)?.text() == mark.hash
            {
                found.repeats = Some(format!("{}, at its start", mark.path));
            }
        }
        Ok(())
    }

    /// Finds compressed files of ledger format 1 that were unpacked, or compressed another way. Their marks have no
    /// hash of the text, so only the name tells.
    pub(super) fn find_repacked(&self, files: &mut [Found], claimed: &Claims, moves: &[(String, FileMark)]) {
        let moved = HashSet::<_>::from_iter(moves.iter().map(|(path, _)| path));
        let mut packed = HashMap::<_, Vec<_>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0 && mark.details.modified.is_none()) {
            let is_unseen = mark.details.unpacked_hash.is_none() && !claimed.contains_key(&mark.path);
            if is_unseen && plain_path(&mark.path) != mark.path && !moved.contains(&mark.path) {
                packed.entry(plain_name(&mark.path)).or_default().push(mark);
            }
        }
        for found in files.iter_mut().filter(|found| is_new(found)) {
            let path = &found.file.path;
            let is_repacked = |mark: &&&FileMark| {
                file_name(&mark.path) != file_name(path) && !are_in_a_series(&mark.path, path) && !self.exists(mark)
            };
            let first = packed.get(plain_name(path)).and_then(|marks| marks.iter().find(is_repacked));
            found.repeats = first.map(|mark| format!("{}, going by its name", mark.path));
        }
    }

    /// Finds new files that start with the whole of a loaded text file. The loaded file must have left its path, or
    /// have the new file's name, or the name that the new file would have been rotated from.
    pub(super) fn find_extended(&self, files: &mut [Found]) -> Result<()> {
        if !files.iter().any(is_new) {
            return Ok(());
        }
        let intact = files.iter().filter_map(|found| match &found.change {
            Change::Unchanged(mark) | Change::Grown(mark) => Some((mark.hash.clone(), self.mark_values(mark))),
            _ => None,
        });
        let intact = HashSet::<_>::from_iter(intact);
        // By how they start, and then by length and hash.
        let mut loaded = HashMap::<_, BTreeMap<_, HashMap<_, Vec<_>>>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            let FileDetails { first_lines, text_bytes, modified, ends_with_newline, .. } = &mark.details;
            let (clue, length) = match (first_lines, modified) {
                (Some(lines), _) => (Clue::FirstLines(lines.clone()), *text_bytes),
                (None, None) => (Clue::None, mark.bytes),
                (None, Some(_)) => continue,
            };
            // If its first row was unfinished, a log no longer starts with the same lines.
            let name = (!ends_with_newline).then(|| Clue::Name(file_name(&mark.path).to_owned()));
            for clue in name.into_iter().chain([clue]) {
                let by_length = loaded.entry((clue, self.mark_values(mark))).or_default();
                by_length.entry(length).or_default().entry(mark.content_hash()).or_default().push(mark);
            }
        }
        for found in files.iter_mut().filter(|found| !loaded.is_empty() && is_new(found)) {
            let content = self.opener.content(&found.file)?;
            let values = self.file_values(&found.file);
            let live = Rotated::of(&found.file.path).map(|it| file_name(&it.live).to_owned());
            let names = [Some(plain_name(&found.file.path)), live.as_deref()];
            let is_predecessor = |mark: &&&FileMark| {
                names.contains(&Some(plain_name(&mark.path))) || !intact.contains(&(mark.hash.clone(), values.clone()))
            };
            // A file that cannot be read fails later, in its load.
            let starts = fingerprints(&content).unwrap_or_default().into_iter().map(Clue::FirstLines);
            let clues = starts.chain(live.clone().map(Clue::Name)).chain([Clue::None]);
            let compression = Compression::of(&content)?;
            // Ledger format 1 hashed a compressed file as it was stored.
            let as_stored = (compression != Compression::None).then_some((Clue::None, Compression::None));
            'clues: for (clue, compression) in clues.map(|clue| (clue, compression)).chain(as_stored) {
                let Some(by_length) = loaded.get(&(clue, values.clone())) else { continue };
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
                        break 'clues;
                    }
                }
            }
            content.check_reads()?;
        }
        Ok(())
    }
}
