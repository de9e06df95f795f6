//! Finds the backups that an export makes of its last file, before it writes that file again.

use std::collections::{HashMap, HashSet};

use ashore_core::Result;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::{FileDetails, FileMark};

use super::copies::{digits, is_named_after};
use super::moves::are_in_a_series;
use super::{FileComparer, folder_values, has_time_of, partition_count};
use crate::backup_names::is_called_backup_of;
use crate::rotation::Rotated;

/// Of the loaded files with one time, or with one length and the same digits, at most this many are tried.
const MOST_CANDIDATES: usize = 64;

/// What a backup shares with the mark of its original.
#[derive(PartialEq, Eq, Hash)]
enum Clue {
    Time(Option<i64>),
    Length(u64, String),
}

impl FileComparer<'_> {
    /// Finds two kinds of backup, and returns the path and the new mark of each:
    ///
    /// - A file with what another had when it was loaded, where that other has been written since.
    /// - A backup that was made again under its old name, and has kept its original's time.
    pub(super) fn match_older_versions(
        &self,
        files: &mut [Found],
        moves: &[(String, FileMark)],
    ) -> Result<Vec<(String, FileMark)>> {
        let is_written = |found: &Found| match &found.change {
            Change::Unchanged(mark) => mark.details.modified.is_some() && !has_time_of(&found.file, mark),
            Change::Changed | Change::Grown(_) => true,
            Change::New => false,
        };
        let is_due = |found: &Found| !matches!(found.change, Change::Unchanged(_));
        if self.usage.has_name_key || !files.iter().any(is_written) || !files.iter().any(is_due) {
            return Ok(Vec::new());
        }
        let moved = HashSet::<_>::from_iter(moves.iter().flat_map(|(old, new)| [old, &new.path]));
        let known = HashMap::<_, _>::from_iter(self.known.iter().map(|mark| (&mark.path, mark)));
        // Each mark comes with the time at which its file was written since, if it was.
        let mut candidates = HashMap::<_, Vec<_>>::new();
        for found in files.iter().filter(|found| !moved.contains(&found.file.path)) {
            let Some(mark) = known.get(&found.file.path).filter(|mark| mark.records > 0) else { continue };
            let written = found.file.modified_micros().filter(|_| is_written(found));
            let length = written.map(|_| Clue::Length(mark.bytes, digits(&mark.path).0));
            for clue in length.into_iter().chain([Clue::Time(mark.details.modified)]) {
                candidates.entry(clue).or_default().push((*mark, written));
            }
        }
        let mut backups = Vec::new();
        for found in files.iter_mut().filter(|found| !moved.contains(&found.file.path)) {
            let (file, own) = (&found.file, known.get(&found.file.path).filter(|mark| !mark.is_placeholder()));
            let lengths = [digits(&file.path).0, String::new()].map(|digits| Clue::Length(file.bytes, digits));
            let clues = [Clue::Time(file.modified_micros())].into_iter().chain(lengths);
            let similar = clues.filter_map(|clue| candidates.get(&clue)).flat_map(|it| it.iter().take(MOST_CANDIDATES));
            let mut by_hash = HashMap::<_, Vec<_>>::new();
            for (mark, _) in similar.filter(|(mark, written)| self.may_back_up(found, own.copied(), mark, *written)) {
                by_hash.entry(mark.content_hash()).or_default().push(*mark);
            }
            let mark = match &found.change {
                _ if by_hash.is_empty() => None,
                // It was loaded as a file of its own, and keeps its place.
                Change::Unchanged(own) => {
                    let originals = by_hash.get(own.content_hash()).filter(|_| own.details.backup_of.is_none());
                    let details =
                        |it: &FileMark| FileDetails { backup_of: Some(it.path.clone()), ..own.details.clone() };
                    originals.map(|originals| FileMark { details: details(originals[0]), ..own.clone() })
                }
                _ => {
                    let original = self.with_content(file, &[&by_hash])?.into_iter().next();
                    original.map(|original| self.renewed_mark(file, original, own.copied())).transpose()?
                }
            };
            if let Some(mark) = mark {
                backups.push((mark.path.clone(), mark.clone()));
                found.change = Change::Unchanged(mark);
            }
        }
        Ok(backups)
    }

    /// Whether a file is a backup of the one that has `mark`, if it has that mark's content. `own` is its own mark.
    fn may_back_up(&self, found: &Found, own: Option<&FileMark>, mark: &FileMark, written: Option<i64>) -> bool {
        let (file, time) = (&found.file, found.file.modified_micros());
        let is_named = is_named_after(&file.path, &mark.path);
        let is_outdated = written.is_some() && time <= written;
        // A file that is put back to what it had is no backup.
        let is_renewed = own.is_some_and(|own| own.details.modified < time) && has_time_of(file, mark);
        let is_dated = is_named && digits(&file.path) != digits(&mark.path);
        let was_backup = own.is_some_and(|own| own.details.backup_of.as_ref() == Some(&mark.path));
        // Without its original's time, a file may have the same content by chance.
        let is_hinted = was_backup || is_dated || is_called_backup_of(&file.path, &mark.path);
        let is_left_behind = (is_renewed || (own.is_none() && has_time_of(file, mark))) && time < written;
        let is_likely = (is_renewed && (is_named || was_backup))
            || (is_outdated && is_hinted)
            || (is_left_behind && Rotated::of(&file.path).is_none());
        let values = |path, partitions| folder_values(self.spec, path, partitions);
        is_likely
            && mark.path != file.path
            && mark.details.backup_of.as_ref() != Some(&file.path)
            && !are_in_a_series(&file.path, &mark.path)
            && values(&file.path, partition_count(self.spec, file)) == values(&mark.path, mark.details.partitions)
    }

    /// The mark of a backup that takes the place of whatever was loaded from its path.
    fn renewed_mark(&self, file: &File, original: &FileMark, own: Option<&FileMark>) -> Result<FileMark> {
        let mut mark = self.backup_mark(file, original)?;
        let is_kept = |own: &FileMark| original.details.earlier_hashes.iter().any(|hash| hash == own.content_hash());
        mark.details.was_rewritten |= own.is_some_and(|own| own.records > 0 && !is_kept(own));
        Ok(mark)
    }
}
