//! Keeps loads from reading the same rows in two files. A backup is read only in the place of an original that is gone
//! or was overwritten.

use std::collections::{HashMap, HashSet};

use ashore_core::model::WriteMode;
use ashore_core::names::listed;
use ashore_core::source::{Change, File, Found};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result};

use super::{Precedence, Request};

/// The paths of the backups, listed or among `marks`, whose rows another listed file has.
pub fn spare_backups(files: &[Found], marks: &[FileMark]) -> HashSet<String> {
    let intact = files.iter().filter_map(|found| match &found.change {
        Change::Unchanged(mark) | Change::Grown(mark) => Some(mark),
        _ => None,
    });
    let mut spare = covered_backups(intact.clone(), intact.chain(marks));
    // A backup that has been written to is a file of its own.
    for found in files.iter().filter(|found| !matches!(found.change, Change::Unchanged(_))) {
        spare.remove(&*found.file.path);
    }
    spare
}

/// The paths of the backups among `marks` whose content another of the `intact` files has, or starts with.
fn covered_backups<'m>(
    intact: impl Iterator<Item = &'m FileMark>,
    marks: impl Iterator<Item = &'m FileMark>,
) -> HashSet<String> {
    let backups = Vec::from_iter(marks.filter(|mark| mark.details.backup_of.is_some()));
    if backups.is_empty() {
        return HashSet::new();
    }
    // Of the files with one content, the one to read is the longest, then the latest, then one that is no backup.
    let mut intact = Vec::from_iter(intact);
    intact.sort_by_key(|mark| (mark.records, mark.details.sequence, mark.details.backup_of.is_none()));
    let holders = intact.into_iter().flat_map(|mark| {
        let hashes = mark.details.earlier_hashes.iter().map(String::as_str).chain([mark.content_hash()]);
        hashes.map(|hash| ((hash, &mark.details.path_values), &mark.path))
    });
    let holders = HashMap::<_, _>::from_iter(holders);
    let is_covered = |mark: &&FileMark| {
        holders.get(&(mark.content_hash(), &mark.details.path_values)).is_some_and(|path| **path != mark.path)
    };
    backups.into_iter().filter(is_covered).map(|mark| mark.path.clone()).collect()
}

/// How the files of a full reload compare with the marks that it ignores, by label. Empty if that cannot matter.
#[derive(Default)]
pub struct Past(HashMap<String, Change>);

impl Past {
    pub fn new(files: Vec<Found>) -> Self {
        Self(files.into_iter().map(|found| (found.file.label, found.change)).collect())
    }

    pub(super) fn has_changed(&self, found: &Found) -> bool {
        matches!(self.0.get(&found.file.label), Some(Change::Changed))
    }

    pub(super) fn unchanged(&self) -> impl Iterator<Item = &FileMark> {
        self.0.values().filter_map(|change| if let Change::Unchanged(mark) = change { Some(mark) } else { None })
    }

    /// Gives the files the changes that they have against their marks.
    pub(super) fn recall(&self, files: &mut [Found]) {
        for found in files {
            self.0.get(&found.file.label).into_iter().for_each(|change| found.change = change.clone());
        }
    }

    /// As `recall`, for only the backups and their originals, where those are unchanged.
    pub fn recall_backups(&self, files: &mut [Found]) {
        let pairs = self.unchanged().filter_map(|mark| Some([&mark.path, mark.details.backup_of.as_ref()?]));
        let paths = HashSet::<_>::from_iter(pairs.flatten());
        let is_wanted = |it: &&Change| matches!(it, Change::Unchanged(mark) if paths.contains(&mark.path));
        for found in files {
            self.0.get(&found.file.label).filter(is_wanted).into_iter().for_each(|it| found.change = it.clone());
        }
    }
}

impl Request<'_> {
    /// Whether the rows that two files of one load have for a key are all kept, although a later load replaces them.
    pub(super) fn adds_within_a_load(&self) -> bool {
        self.model.target.write_mode == WriteMode::MergeOverwrite
            && self.model.transform.deduplicate_columns.is_empty()
            && !self.is_cumulative()
    }

    /// Fails if two of the files that one load reads have the same content, and its rows would be doubled.
    pub fn refuse_twins<'m>(
        &self,
        files: impl Iterator<Item = (&'m File, &'m FileMark)>,
        precedence: &Precedence,
    ) -> Result<()> {
        let mut firsts = HashMap::new();
        let twins =
            files.filter(|(_, mark)| mark.records > 0 && self.adds_within_a_load()).filter_map(|(file, mark)| {
                let first = *firsts.entry((mark.content_hash(), &mark.details.path_values)).or_insert(file);
                let is_twin = first.path != file.path && !precedence.are_versions([first, file]);
                is_twin.then(|| format!("{} (as {})", file.path, first.path))
            });
        let twins = listed(twins);
        if twins.is_empty() {
            return Ok(());
        }
        Err(Error::state(
            format!("the same content under another name would double its rows: {twins}"),
            "remove it or exclude it; to have those rows twice, put them all in one file",
        ))
    }
}
