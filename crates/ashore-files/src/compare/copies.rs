//! Finds the loaded file that a new one comes from, where the order of files decides which row wins.

use std::collections::{HashMap, HashSet};

use ashore_core::Result;
use ashore_core::source::{Change, Found, Original};
use ashore_core::state::{FileDetails, FileMark};

use super::moves::{are_in_a_series, live_name};
use super::repeats::{ByHash, is_new};
use super::{FileComparer, folder_values, partition_count};
use crate::compression::Compression;
use crate::first_lines::fingerprints;
use crate::rotation::{Rotated, file_name, plain_name};

/// Whether a name is that of a backup: it has the other's stem, and no counter or date of its own.
fn is_named_after(copy: &str, original: &str) -> bool {
    let [copy, original] = [copy, original].map(plain_name);
    let digits = |name: &str| String::from_iter(name.matches(|c: char| c.is_ascii_digit()));
    copy.contains(original.rsplit_once('.').map_or(original, |(stem, _)| stem)) && digits(copy) == digits(original)
}

impl FileComparer<'_> {
    /// Finds new files with the content, the modification time and the name of a loaded one, as `cp -p` and `gzip -k`
    /// leave them. Such a copy has nothing to add and could undo a newer file, so it gets a mark like the original's,
    /// which is returned with its path. In another partition its rows differ, so there it only gets its `original`.
    pub(super) fn match_copies(&self, files: &mut [Found]) -> Result<Vec<(String, FileMark)>> {
        let times = files.iter().filter(|it| is_new(it)).filter_map(|it| it.file.modified_micros());
        let times = HashSet::<_>::from_iter(times);
        let mut by_time = HashMap::<_, ByHash<'_>>::new();
        for mark in self.known.iter().filter(|mark| mark.records > 0) {
            let Some(time) = mark.details.modified.filter(|time| times.contains(time)) else { continue };
            by_time.entry(time).or_default().entry(mark.content_hash()).or_default().push(mark);
        }
        // Where all files have one time, as in some archives, it does not show that a file is a copy.
        let loaded = self.known.iter().map(|mark| mark.details.modified);
        let newest = loaded.chain(files.iter().map(|found| found.file.modified_micros())).max().flatten();
        let last = self.known.iter().max_by_key(|mark| mark.details.sequence);
        let mut copies = Vec::new();
        for found in files.iter_mut().filter(|found| is_new(found)) {
            let file = &found.file;
            let index = file.modified_micros().and_then(|time| by_time.get(&time));
            let mut originals = self.with_content(file, index.as_slice())?;
            originals.retain(|mark| mark.path != file.path && is_named_after(&file.path, &mark.path));
            let Some(original) = originals.into_iter().max_by_key(|mark| mark.details.sequence) else { continue };
            let may_undo = original.details.modified < newest
                || last.is_some_and(|last| last.details.modified != original.details.modified);
            let values = folder_values(self.spec, &file.path, partition_count(self.spec, file));
            if values != folder_values(self.spec, &original.path, original.details.partitions) {
                found.original = Some(Original::Refiled(original.path.clone()));
            } else if may_undo && !are_in_a_series(&file.path, &original.path) {
                let content = self.opener.content(file)?;
                let details = FileDetails {
                    stamp: None,
                    identity: None,
                    rotation: None,
                    was_gone: false,
                    ..original.details.clone()
                };
                let (path, location) = (file.path.clone(), file.location.to_string_lossy().into());
                let mark = FileMark { path, location, details, ..original.clone() };
                let unpacked = Compression::of(&content)?.hash(&content)?;
                let mark = self.described(&mark, &content, content.scan(content.len)?.text(), unpacked.as_ref())?;
                copies.push((mark.path.clone(), mark.clone()));
                found.change = Change::Unchanged(mark);
            }
        }
        Ok(copies)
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
