//! Says which of a source's files is the newer, by their names and their rotation.

use std::collections::{HashMap, HashSet};

use ashore_core::source::{Change, Found};
use ashore_core::state::{FileMark, Rotation};
use ashore_files::DROPPED;

use super::log_rank::{LIVE, rank_logs};
use super::rank::{Rank, arrange, ranks};

/// The ranks of a source's files, and of the files in the ledger, by path.
pub struct Order {
    ranks: HashMap<String, Rank>,
    backups: HashMap<String, String>,
}

impl Order {
    pub fn new(files: &[Found], marks: &[FileMark]) -> Self {
        let loaded = marks.iter().map(|mark| (&*mark.path, mark.details.modified));
        let all = loaded.chain(files.iter().map(|found| (&*found.file.path, found.file.modified_micros())));
        let mut ranks = ranks(all.clone().map(|(path, _)| path));
        let seen = marks.iter().filter_map(|mark| match mark.details.rotation? {
            Rotation::Dropped => Some((mark.path.rsplit_once(DROPPED)?.0, Rotation::Shifted)),
            rotation => Some((&*mark.path, rotation)),
        });
        let seen = seen.collect();
        rank_logs(&mut ranks, &all.filter_map(|(path, time)| Some((path, time?))).collect(), &seen);
        // A piece that has been loaded keeps the place that it got then.
        for found in files {
            let is_placed = matches!(&found.change, Change::Unchanged(mark) if mark.details.sequence > 0);
            if is_placed && ranks.get(&found.file.path).is_some_and(|rank| rank.is_piece) {
                ranks.remove(&found.file.path);
            }
        }
        Self { ranks, backups: HashMap::new() }.with_backups(files, marks)
    }

    /// Notes the backups among `marks` whose originals are listed.
    pub fn with_backups<'m>(self, files: &[Found], marks: impl IntoIterator<Item = &'m FileMark>) -> Self {
        let listed = HashSet::<_>::from_iter(files.iter().map(|found| &found.file.path));
        let backups = marks.into_iter().filter_map(|mark| Some((mark.path.clone(), mark.details.backup_of.clone()?)));
        Self { backups: backups.filter(|(_, original)| listed.contains(original)).collect(), ..self }
    }

    /// The listed file of which this one is an older state.
    pub fn original_of(&self, path: &str) -> Option<&String> {
        self.backups.get(path)
    }

    pub fn arrange<T>(&self, items: Vec<T>, path: impl Fn(&T) -> &str) -> Vec<T> {
        arrange(items, &self.ranks, path)
    }

    /// The file's rank, if that says how new the file is. The pieces of one export have an order, but none is newer
    /// than another, so they get `None`.
    pub fn age(&self, path: &str) -> Option<&Rank> {
        self.ranks.get(path).filter(|rank| !rank.is_piece)
    }

    /// Whether a file that is written again under this name is newer than all files before it.
    pub fn is_for_latest(&self, path: &str) -> bool {
        self.age(path).is_none_or(|rank| rank.place == LIVE)
    }

    /// Finds the marks that have rows and rank after one of `paths`. Each comes with the earliest such path.
    pub fn later<'a>(&self, paths: &[&'a str], marks: &'a [FileMark]) -> Vec<(&'a str, &'a FileMark)> {
        let mut earliest = HashMap::new();
        for (path, rank) in paths.iter().filter_map(|path| Some((*path, self.age(path)?))) {
            let own = (&rank.place, path);
            earliest.entry(rank.series).and_modify(|first| *first = own.min(*first)).or_insert(own);
        }
        let late = |mark: &'a FileMark| {
            let rank = self.age(&mark.path).filter(|_| mark.records > 0)?;
            earliest.get(&rank.series).filter(|(place, _)| **place < rank.place).map(|(_, path)| (*path, mark))
        };
        marks.iter().filter_map(late).collect()
    }
}
