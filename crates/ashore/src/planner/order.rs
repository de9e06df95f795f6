//! Says which of a source's files is the newer, by their names and their rotation.

use std::collections::{HashMap, HashSet};

use ashore_core::source::{Change, Found};
use ashore_core::state::{FileMark, Rotation};
use ashore_files::DROPPED;

use super::Request;
use super::log_rank::{LIVE, rank_logs};
use super::rank::{Rank, arrange, ranks};
use super::versions::originals;

/// The ranks of a source's files, and of the files in the ledger, by path.
pub struct Order {
    ranks: HashMap<String, Rank>,
    /// The series of each file that is a piece of an export.
    pieces: HashMap<String, usize>,
    /// The original of each listed backup.
    originals: HashMap<String, String>,
    /// The ranks among the versions of one file. A backup's place is its modification time.
    versions: HashMap<String, Rank>,
    /// The originals that still have what was loaded from them.
    intact: HashSet<String>,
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
        let pieces = ranks.iter().filter(|(_, rank)| rank.is_piece()).map(|(path, rank)| (path.clone(), rank.series));
        let pieces = pieces.collect();
        // A piece that has been loaded keeps the place that it got then.
        let placed = files.iter().filter_map(|found| match &found.change {
            Change::Unchanged(mark) if mark.details.sequence > 0 => Some(mark),
            _ => None,
        });
        for mark in placed.chain(marks.iter().filter(|mark| mark.is_placeholder())) {
            if ranks.get(&mark.path).is_some_and(|rank| rank.is_piece()) {
                ranks.remove(&mark.path);
            }
        }
        Self { ranks, pieces, originals: HashMap::new(), versions: HashMap::new(), intact: HashSet::new() }
    }

    /// Also puts each backup before its original.
    pub fn with_backups<'m>(mut self, files: &[Found], marks: impl IntoIterator<Item = &'m FileMark>) -> Self {
        self.originals = originals(files, marks);
        let mut families = HashMap::new();
        for (path, original) in &self.originals {
            let count = families.len();
            families.entry(original).or_insert(count);
            self.versions.insert(path.clone(), Rank { series: families[original], place: Vec::new(), piece: None });
        }
        for Found { file, change, .. } in files {
            if let Some(rank) = self.versions.get_mut(&file.path) {
                rank.place = vec![file.modified_micros().unwrap_or(0).abs_diff(i64::MIN).into()];
            } else if let Some(&series) = families.get(&file.path) {
                self.versions.insert(file.path.clone(), Rank { series, place: LIVE.into(), piece: None });
                if matches!(change, Change::Unchanged(_) | Change::Grown(_)) {
                    self.intact.insert(file.path.clone());
                }
            }
        }
        self
    }

    /// If the file is a piece of an export, a number that it shares with the others.
    pub fn export(&self, path: &str) -> Option<usize> {
        self.pieces.get(path).copied()
    }

    /// The file of which this one is an older version, listed or not.
    pub fn backup_of(&self, path: &str) -> Option<&String> {
        self.originals.get(path)
    }

    /// The listed file of which this one is an older version.
    pub fn original_of(&self, path: &str) -> Option<&String> {
        self.backup_of(path).filter(|original| self.versions.contains_key(*original))
    }

    pub fn arrange<T>(&self, items: Vec<T>, path: impl Fn(&T) -> &str) -> Vec<T> {
        arrange(arrange(items, &self.ranks, &path), &self.versions, path)
    }

    /// The file's rank, if that says how new the file is. The pieces of one export have an order, but none is newer
    /// than another, so they get `None`.
    pub fn age(&self, path: &str) -> Option<&Rank> {
        self.ranks.get(path).filter(|rank| !rank.is_piece())
    }

    /// Whether a file that is written again under this name is newer than all files before it.
    pub fn is_for_latest(&self, path: &str) -> bool {
        self.age(path).is_none_or(|rank| rank.place == LIVE)
    }

    /// Finds the marks that have rows and rank after one of `paths`, or are the intact original of one. Each comes with
    /// the earliest such path.
    pub fn later<'a>(&self, paths: &[&'a str], marks: &'a [FileMark]) -> Vec<(&'a str, &'a FileMark)> {
        let mut earliest = HashMap::new();
        for (path, rank) in paths.iter().filter_map(|path| Some((*path, self.age(path)?))) {
            let own = (&rank.place, path);
            earliest.entry(rank.series).and_modify(|first| *first = own.min(*first)).or_insert(own);
        }
        let backups = paths.iter().filter_map(|path| Some((self.backup_of(path)?, *path)));
        let backups = HashMap::<_, _>::from_iter(backups.filter(|(original, _)| self.intact.contains(*original)));
        let late = |mark: &'a FileMark| {
            let in_series =
                self.age(&mark.path).and_then(|rank| earliest.get(&rank.series).filter(|it| *it.0 < rank.place));
            in_series.map(|(_, path)| path).or(backups.get(&mark.path)).map(|path| (*path, mark))
        };
        marks.iter().filter(|mark| mark.records > 0).filter_map(late).collect()
    }
}

impl Request<'_> {
    /// The order of the listed files. Only under a key is a backup told from its original.
    pub fn order(&self, files: &[Found], marks: &[FileMark]) -> Order {
        let order = Order::new(files, marks);
        if self.merges() { order.with_backups(files, marks) } else { order }
    }
}
