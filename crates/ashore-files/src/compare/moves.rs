//! Finds the loaded files that have moved to another path.

use std::collections::{HashMap, HashSet};

use ashore_core::Result;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::{FileMark, Rotation};

use super::copies::is_named_after;
use super::{Claims, FileComparer, folder_values, has_time_of, partition_count};
use crate::compression::Compression;
use crate::content::Hash;
use crate::rotation::{DROPPED, Rotated, file_name, plain_name};

/// How much of a live log is compared with the one that was rotated from it.
const COMPARED_BYTES: u64 = 1 << 20;

/// Marks by a name or a hash, and by the values of their folders.
type Index<'a> = HashMap<(String, String), Vec<&'a FileMark>>;

/// The marks whose files may have left their paths.
#[derive(Default)]
struct Leavers<'a> {
    by_path: HashMap<&'a str, &'a FileMark>,
    by_name: Index<'a>,
    by_hash: Index<'a>,
    times: HashSet<i64>,
}

fn look_up<'i, 'a>(index: &'i Index<'a>, key: &str, values: &[String]) -> &'i [&'a FileMark] {
    values.iter().find_map(|values| index.get(&(key.to_owned(), values.clone()))).map_or(&[], Vec::as_slice)
}

/// The name under which a log is written, whether or not this path is a rotated one.
pub(super) fn live_name(path: &str) -> String {
    Rotated::of(path).map_or_else(|| plain_name(path).to_owned(), |it| file_name(&it.live).to_owned())
}

/// The mark of a rotated log that was deleted, under a path of its own, since another file has taken its place.
fn retired(mark: &FileMark) -> FileMark {
    let tag = String::from_iter(mark.hash.chars().rev().take(8));
    let [path, location] = [&mark.path, &mark.location].map(|name| format!("{name}{DROPPED}{tag})"));
    let mut mark = FileMark { path, location, ..mark.clone() };
    mark.details.rotation = Some(Rotation::Dropped);
    mark
}

/// Whether a mark's file is empty now. Such a file is not listed unless its name shows its format.
pub(super) fn is_emptied(mark: &FileMark) -> bool {
    std::fs::metadata(&mark.location).is_ok_and(|file| file.len() == 0)
}

/// Whether the paths are in sibling folders of a series, such as `2025-01-30` and `2025-01-31`, or `host=a` and `host=b`.
pub(super) fn are_in_a_series(one: &str, other: &str) -> bool {
    let kind = |folder: &str| match folder.split_once('=') {
        Some((name, _)) => format!("{name}="),
        None => folder.replace(|c: char| c.is_ascii_digit(), ""),
    };
    one.rsplit('/').zip(other.rsplit('/')).skip(1).any(|(one, other)| one != other && kind(one) == kind(other))
}

impl<'a> FileComparer<'a> {
    /// A file takes over the mark of one that has left its path. Returns the old path and the new mark of each.
    pub(super) fn match_moves(&self, files: &mut [Found], claimed: &Claims) -> Result<Vec<(String, FileMark)>> {
        // A rotation shifts each log to the path of the one before it.
        let has_arrived = |found: &Found| {
            matches!(found.change, Change::New | Change::Changed)
                && (!claimed.contains_key(&found.file.path) || Rotated::of(&found.file.path).is_some())
        };
        let arrived = Vec::from_iter((0..files.len()).filter(|at| has_arrived(&files[*at])));
        if arrived.is_empty() {
            return Ok(Vec::new());
        }
        let leavers = self.leavers(files, claimed);
        let mut moves = Vec::new();
        let mut taken = HashSet::new();
        for at in arrived {
            let Some((old, change)) = self.origin(&files[at].file, &leavers, (files, claimed), &taken)? else {
                continue;
            };
            if let Change::Unchanged(mark) | Change::Grown(mark) = &change {
                moves.push((old.path.clone(), mark.clone()));
            }
            files[at].change = change;
            taken.insert(&*old.path);
        }
        for (path, mark) in leavers.by_path {
            let Some(at) = claimed.get(path) else { continue };
            match (&files[*at].change, taken.contains(path)) {
                // The file that is now at the old path has never been loaded.
                (Change::Changed, true) => files[*at].change = Change::New,
                (Change::Unchanged(_) | Change::Grown(_), false) => moves.push((mark.path.clone(), retired(mark))),
                (Change::Changed, false) if self.is_empty_log(&files[*at].file, mark)? => {
                    files[*at].change = Change::New;
                    moves.push((mark.path.clone(), retired(mark)));
                }
                _ => {}
            }
        }
        Ok(moves)
    }

    /// Whether the file is a rotated log without rows, which has no mark to bring to this one's path.
    fn is_empty_log(&self, file: &File, mark: &FileMark) -> Result<bool> {
        let is_log = Rotated::of(&file.path).is_some_and(|name| name.is_suffix || mark.details.rotation.is_some());
        Ok(is_log && self.opener.has_rows(self.opener.content(file)?).is_ok_and(|has_rows| !has_rows))
    }

    /// The values of the folders that are columns, and those of all folders, which may be columns under another path.
    fn both_values(&self, path: &str, partitions: usize) -> Vec<String> {
        let mut values = Vec::from([partitions, usize::MAX].map(|count| folder_values(self.spec, path, count)));
        values.dedup();
        values
    }

    fn leavers(&self, files: &[Found], claimed: &Claims) -> Leavers<'a> {
        let mut leavers = Leavers::default();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            if claimed.get(&mark.path).is_some_and(|at| !matches!(files[*at].change, Change::Changed)) {
                continue;
            }
            leavers.by_path.insert(&mark.path, mark);
            for values in self.both_values(&mark.path, mark.details.partitions) {
                leavers.by_name.entry((plain_name(&mark.path).to_owned(), values.clone())).or_default().push(mark);
                for hash in HashSet::from([&*mark.hash, mark.content_hash()]) {
                    leavers.by_hash.entry((hash.to_owned(), values.clone())).or_default().push(mark);
                }
            }
            leavers.times.extend(mark.details.modified);
        }
        leavers
    }

    /// The mark that a file had under another path, and how the file compares with it. The content must be the same,
    /// and so must the name or the modification time. A file that has kept its name may have grown. So may a rotated
    /// log, if another file has taken its live name.
    fn origin(
        &self,
        file: &File,
        leavers: &Leavers<'a>,
        (files, claimed): (&[Found], &Claims),
        taken: &HashSet<&str>,
    ) -> Result<Option<(&'a FileMark, Change)>> {
        let values = self.both_values(&file.path, partition_count(self.spec, file));
        let is_shifted = claimed.contains_key(&file.path);
        let named = if is_shifted { &[] } else { look_up(&leavers.by_name, plain_name(&file.path), &values) };
        let live = Rotated::of(&file.path).and_then(|Rotated { live, .. }| {
            let elsewhere = || match *look_up(&leavers.by_name, file_name(&live), &values) {
                [only] if !are_in_a_series(&only.path, &file.path) => Some(only),
                _ => None,
            };
            leavers.by_path.get(&*live).copied().or_else(elsewhere)
        });
        let is_replaced = |mark: &FileMark| claimed.contains_key(&mark.path) || is_emptied(mark);
        let live = live.filter(|mark| is_replaced(mark) && !taken.contains(&*mark.path));
        let has_time = file.modified_micros().is_some_and(|time| leavers.times.contains(&time));
        if named.is_empty() && live.is_none() && !has_time {
            return Ok(None);
        }
        let content = self.opener.content(file)?;
        let (hash, unpacked) = (content.scan(content.len)?.text(), Compression::of(&content)?.hash(&content)?);
        let hashes = Vec::from_iter([hash.clone()].into_iter().chain(unpacked.as_ref().map(Hash::text)));
        let is_same = |mark: &FileMark| hashes.iter().any(|hash| hash == &mark.hash || hash == mark.content_hash());
        let same = hashes.iter().flat_map(|hash| look_up(&leavers.by_hash, hash, &values));
        let is_sibling = |mark: &FileMark| !is_shifted || live_name(&mark.path) == live_name(&file.path);
        let timed = same.clone().filter(|mark| has_time_of(file, mark) && is_sibling(mark));
        // Each check for a file that has moved and grown reads it again, so only an unambiguous name is tried.
        let shorter = named.first().filter(|mark| named.len() == 1 && mark.bytes < content.len);
        let kept_name = same.filter(|mark| !is_shifted && plain_name(&mark.path) == plain_name(&file.path));
        let kept_name = kept_name.chain(shorter).filter(|mark| !are_in_a_series(&mark.path, &file.path));
        let has_left = |mark: &&FileMark| {
            !taken.contains(&*mark.path) && mark.path != file.path && (is_replaced(mark) || !self.exists(mark))
        };
        let has_ended = |mark: &&FileMark| {
            claimed.get(&mark.path).is_none_or(|at| self.starts_anew(&files[*at].file, file, mark).unwrap_or(false))
        };
        // A file that was renamed to keep it as a backup has many of its rows in the one that took its place.
        let is_backup = |mark: &&FileMark| {
            let successor = claimed.get(&mark.path).filter(|_| self.usage.finds_extended && !is_shifted);
            let is_shift = Rotated::of(&mark.path).is_some() && live_name(&mark.path) == live_name(&file.path);
            !is_shift
                && plain_name(&mark.path) != plain_name(&file.path)
                && successor.is_some_and(|at| self.share_a_row(&files[*at].file, file, mark).unwrap_or(false))
        };
        let moved = timed.chain(kept_name).copied().find(|mark| has_left(mark) && !is_backup(mark));
        let Some(old) = moved.or_else(|| live.filter(has_ended)) else {
            return Ok(None);
        };
        let mut mark =
            FileMark { path: file.path.clone(), location: file.location.to_string_lossy().into(), ..old.clone() };
        mark.details.was_gone = false;
        mark.details.stamp = None;
        if let Some(new) = Rotated::of(&file.path).filter(|_| live_name(&old.path) == live_name(&file.path)) {
            match Rotated::of(&old.path) {
                None if is_replaced(old) => mark.details.rotation = Some(Rotation::Numbered),
                Some(old) if old.number.parse::<u16>().ok() < new.number.parse().ok() => {
                    mark.details.rotation = Some(Rotation::Shifted)
                }
                _ => {}
            }
        }
        if is_same(old) {
            mark = self.described(&mark, &content, hash, unpacked.as_ref())?;
            mark.details.modified = file.modified_micros();
            let is_older_version = is_named_after(&file.path, &old.path) || Rotated::of(&file.path).is_none();
            if self.usage.finds_copies && is_replaced(old) && is_older_version {
                mark.details.backup_of.get_or_insert_with(|| old.path.clone());
            }
            mark.details.backup_of.take_if(|original| *original == file.path);
            return Ok(Some((old, Change::Unchanged(mark))));
        }
        // A mark of ledger format 1 gets no time without its other details.
        mark.details.modified = mark.details.modified.and(file.modified_micros());
        let change = self.change(content, &mark)?;
        Ok(matches!(change, Change::Grown(_)).then_some((old, change)))
    }

    /// Whether a text that has changed was started anew after a rotation. If it is older than the numbered file, or
    /// has one of its first rows, then that file may be a backup or a later export.
    fn starts_anew(&self, live: &File, rotated: &File, mark: &FileMark) -> Result<bool> {
        let is_text = mark.details.first_lines.is_some();
        Ok(is_text && live.modified >= rotated.modified && !self.share_a_row(live, rotated, mark)?)
    }

    /// Whether the starts of two texts have a line in common, other than a header. False for other formats.
    fn share_a_row(&self, one: &File, other: &File, mark: &FileMark) -> Result<bool> {
        let rows = |file: &File| -> Result<HashSet<Vec<u8>>> {
            let content = self.opener.content(file)?;
            let start = Compression::of(&content)?.start(&content, COMPARED_BYTES)?;
            let lines = start.split(|byte| matches!(byte, b'\n' | b'\r'));
            let lines = lines.filter(|line| line.iter().any(|byte| *byte != 0));
            Ok(lines.skip(usize::from(!mark.details.is_json)).map(<[u8]>::to_vec).collect())
        };
        Ok(mark.details.first_lines.is_some() && !rows(one)?.is_disjoint(&rows(other)?))
    }
}
