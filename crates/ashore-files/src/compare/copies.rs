//! Finds the loaded file that a new one comes from, where the order of files decides which row wins.

use std::collections::{BTreeMap, HashMap, HashSet};

use ashore_core::Result;
use ashore_core::model::OnChangedFile;
use ashore_core::names::listed;
use ashore_core::source::{Change, File, Found, Original};
use ashore_core::state::{FileDetails, FileMark};

use super::moves::{are_in_a_series, live_name};
use super::repeats::{ByHash, is_new};
use super::{FileComparer, folder_values, partition_count};
use crate::compression::Compression;
use crate::first_lines::fingerprints;
use crate::rotation::{Rotated, file_name, plain_name, plain_path};

/// More new files than this with one modification time are from an archive that keeps no times.
const MOST_OF_ONE_TIME: usize = 64;

/// The digits of a file's name, and whether they are enough for a date.
pub(super) fn digits(path: &str) -> (String, bool) {
    let digits = String::from_iter(plain_name(path).matches(|c: char| c.is_ascii_digit()));
    let is_date = digits.len() >= 6;
    (digits, is_date)
}

/// Whether a name is that of a backup: it has the other's stem, and adds no digits, except a date to a name without any.
pub(super) fn is_named_after(copy: &str, original: &str) -> bool {
    let stem = |path| plain_name(path).rsplit_once('.').map_or(plain_name(path), |(stem, _)| stem);
    let ((own, is_date), (other, _)) = (digits(copy), digits(original));
    stem(copy).contains(stem(original)) && (own == other || (is_date && other.is_empty()))
}

impl FileComparer<'_> {
    /// Finds new files with the content and the modification time of a loaded one, as `cp -p` and `gzip -k` leave them.
    /// A backup has nothing to add and could undo a newer file, so it gets a mark like the original's, which is returned
    /// with its path. Any other copy only gets its `original`.
    pub(super) fn match_copies(&self, files: &mut [Found]) -> Result<Vec<(String, FileMark)>> {
        if self.usage.has_name_key {
            return Ok(Vec::new());
        }
        let times = files.iter().filter(|it| is_new(it)).filter_map(|it| it.file.modified_micros());
        let times = HashSet::<_>::from_iter(times);
        let mut by_time = HashMap::<_, ByHash<'_>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            let Some(time) = mark.details.modified.filter(|time| times.contains(time)) else { continue };
            by_time.entry(time).or_default().entry(mark.content_hash()).or_default().push(mark);
        }
        let loaded = self.known.iter().map(|mark| mark.details.modified);
        let newest = loaded.chain(files.iter().map(|found| found.file.modified_micros())).max().flatten();
        let last = self.known.iter().max_by_key(|mark| mark.details.sequence);
        // The times of files with different contents.
        let mut shared = HashSet::<_>::from_iter(by_time.iter().filter(|(_, it)| it.len() > 1).map(|(time, _)| *time));
        let mut matched = Vec::new();
        for found in files.iter_mut().filter(|found| is_new(found)) {
            let file = &found.file;
            let Some((time, index)) = file.modified_micros().and_then(|time| by_time.get_key_value(&time)) else {
                continue;
            };
            let originals = self.with_content(file, &[index])?.into_iter().filter(|mark| mark.path != file.path);
            match originals.max_by_key(|mark| (is_named_after(&file.path, &mark.path), mark.details.sequence)) {
                Some(original) => matched.push((found, original, *time)),
                None => shared.extend([*time]),
            }
        }
        let mut copies = Vec::new();
        for (found, original, time) in matched {
            let file = &found.file;
            // Where all files have one time, as in some archives, it does not show that a file is a copy.
            let is_copy = !shared.contains(&time)
                || Some(time) < newest
                || last.is_some_and(|last| last.details.modified != Some(time))
                || plain_path(&file.path) == plain_path(&original.path);
            let is_in_series = are_in_a_series(&file.path, &original.path);
            let values = folder_values(self.spec, &file.path, partition_count(self.spec, file));
            if !is_named_after(&file.path, &original.path) {
                found.original = (!is_in_series).then(|| Original::Copied(original.path.clone()));
            } else if values != folder_values(self.spec, &original.path, original.details.partitions) {
                found.original = Some(Original::Refiled(original.path.clone()));
            } else if is_copy && !is_in_series {
                let mark = self.backup_mark(file, original)?;
                copies.push((mark.path.clone(), mark.clone()));
                found.change = Change::Unchanged(mark);
            }
        }
        self.find_outgrown(files)?;
        Ok(copies)
    }

    pub(super) fn backup_mark(&self, file: &File, original: &FileMark) -> Result<FileMark> {
        let content = self.opener.content(file)?;
        let details = FileDetails {
            stamp: None,
            identity: None,
            rotation: None,
            was_gone: false,
            modified: file.modified_micros(),
            backup_of: original.details.backup_of.clone().or_else(|| Some(original.path.clone())),
            ..original.details.clone()
        };
        let (path, location) = (file.path.clone(), file.location.to_string_lossy().into());
        let mark = FileMark { path, location, details, ..original.clone() };
        let unpacked = Compression::of(&content)?.hash(&content)?;
        self.described(&mark, &content, content.scan(content.len)?.text(), unpacked.as_ref())
    }

    /// Finds new files with what a loaded file held before it grew, and which are older than that file.
    fn find_outgrown(&self, files: &mut [Found]) -> Result<()> {
        let mut earlier = ByHash::new();
        let mut newest = None;
        for mark in self.known {
            for hash in &mark.details.earlier_hashes {
                earlier.entry(hash).or_default().push(mark);
                newest = newest.max(mark.details.modified);
            }
        }
        for found in files.iter_mut().filter(|found| is_new(found) && found.original.is_none()) {
            let time = found.file.modified_micros();
            if time.is_some() && time < newest {
                let is_newer =
                    |mark: &&FileMark| mark.details.modified > time && !are_in_a_series(&mark.path, &found.file.path);
                let original = self.with_content(&found.file, &[&earlier])?.into_iter().find(is_newer);
                found.original = original.map(|mark| Original::Copied(mark.path.clone()));
            }
        }
        Ok(())
    }

    /// Removes the backups of files that are due themselves, as all are in a full reload. Returns a notice if there
    /// were any. A file takes the place of a backup that has a date, since the date says how new both are.
    pub fn leave_out_new_backups(&self, files: &mut Vec<Found>) -> Result<Option<String>> {
        if !self.usage.finds_copies || self.usage.has_name_key {
            return Ok(None);
        }
        let skips = self.spec.on_changed_file == Some(OnChangedFile::Skip);
        let mut counts = BTreeMap::<_, usize>::new();
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (at, Found { file, change, .. }) in files.iter().enumerate() {
            let Some(time) = file.modified_micros() else { continue };
            *counts.entry(time).or_default() += 1;
            if matches!((change, skips), (Change::New | Change::Grown(_), _) | (Change::Changed, false)) {
                let values = folder_values(self.spec, &file.path, partition_count(self.spec, file));
                alike.entry((time, values)).or_default().push(at);
            }
        }
        let path = |at: usize| &*files[at].file.path;
        let mut places = Vec::from_iter((0..files.len()).map(Some));
        for ((time, _), mut group) in alike.into_iter().filter(|(_, it)| (2..=MOST_OF_ONE_TIME).contains(&it.len())) {
            group.sort_by_key(|at| (plain_name(path(*at)).len(), path(*at).len(), *at));
            while !group.is_empty() {
                let original = group.remove(0);
                let is_namesake = |at: &mut usize| {
                    is_new(&files[*at])
                        && is_named_after(path(*at), path(original))
                        && !are_in_a_series(path(*at), path(original))
                };
                let mut backups = Vec::from_iter(group.extract_if(.., is_namesake));
                // The next run must take the same files for backups, when their originals have marks.
                if counts[&time] > backups.len() + 1 && counts.keys().next_back() == Some(&time) {
                    backups.retain(|at| plain_path(path(*at)) == plain_path(path(original)));
                }
                if !backups.is_empty()
                    && self.have_content_of(backups.iter().map(|at| &files[*at].file), &files[original].file)
                {
                    let dated = backups.iter().filter(|at| digits(path(**at)) != digits(path(original)));
                    places[original] = dated.copied().chain([original]).max();
                    backups.iter().for_each(|at| places[*at] = None);
                }
            }
        }
        let mut placed = Vec::from_iter(places.into_iter().zip(files.drain(..)));
        let backups = listed(Vec::from_iter(placed.extract_if(.., |it| it.0.is_none()).map(|it| it.1.file.label)));
        placed.sort_by_key(|(place, _)| *place);
        files.extend(placed.into_iter().map(|(_, found)| found));
        Ok((!backups.is_empty()).then(|| format!("left out, as backups of other files: {backups}")))
    }

    /// False if a file cannot be read. It fails later, in its load.
    fn have_content_of<'f>(&self, mut copies: impl Iterator<Item = &'f File>, original: &File) -> bool {
        let hash = |file: &File| -> Result<String> {
            let content = self.opener.content(file)?;
            let unpacked = Compression::of(&content)?.hash(&content)?;
            Ok(unpacked.map_or_else(|| content.scan(content.len), Ok)?.text())
        };
        hash(original).is_ok_and(|own| copies.all(|copy| hash(copy).is_ok_and(|hash| hash == own)))
    }

    /// Finds new rotated logs that start as the live log did when it was loaded.
    pub(super) fn find_continued(&self, files: &mut [Found]) -> Result<()> {
        let is_log = |found: &Found| is_new(found) && Rotated::of(&found.file.path).is_some();
        let names = HashSet::<_>::from_iter(files.iter().filter(|it| is_log(it)).map(|it| live_name(&it.file.path)));
        let live = self.known.iter().filter(|mark| names.contains(file_name(&mark.path)));
        let live = live.filter_map(|it| Some(((file_name(&it.path).to_owned(), it.details.first_lines.clone()?), it)));
        let live = HashMap::<_, _>::from_iter(live);
        for found in files.iter_mut().filter(|found| !live.is_empty() && found.original.is_none() && is_log(found)) {
            // A file that cannot be read fails later, in its load.
            let starts = fingerprints(&self.opener.content(&found.file)?).unwrap_or_default();
            let mark = starts.into_iter().find_map(|start| live.get(&(live_name(&found.file.path), start)));
            found.original = mark.map(|mark| Original::Rotated(mark.path.clone()));
        }
        Ok(())
    }
}
