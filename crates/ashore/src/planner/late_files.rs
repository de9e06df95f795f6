//! Handles a file that arrives out of order. In a keyed mode, the files that rank after it are loaded again.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use ashore_core::model::WriteMode;
use ashore_core::modes::keeps_repeats;
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Part};
use ashore_core::state::{FileMark, Rotation, State};
use ashore_core::{Error, Result};
use ashore_files::DROPPED;

use super::Request;
use super::log_rank::{LIVE, rank_logs};
use super::rank::{Rank, arrange, ranks};
use super::ways_out::change_hash;

/// The ranks of a source's files, and of the files in the ledger, by path.
pub struct Order {
    ranks: HashMap<String, Rank>,
    /// For each new file that is a copy of a loaded one, and whose name does not rank it against that one, the
    /// original's sequence number and time. Such a file is as old as its original.
    copies: HashMap<String, (u64, Option<i64>)>,
    /// The marks for which a copy stands in, new or loaded.
    copied: HashSet<String>,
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
        let mut order = Self { ranks, copies: HashMap::new(), copied: HashSet::new() };
        if files.iter().any(|found| found.copy_of.is_some()) {
            order.add_copies(files, marks);
        }
        order
    }

    fn add_copies(&mut self, files: &[Found], marks: &[FileMark]) {
        let by_path: HashMap<_, _> = marks.iter().map(|mark| (&mark.path, mark)).collect();
        for Found { file, copy_of, .. } in files {
            let Some(original) = copy_of.as_ref().and_then(|path| by_path.get(path)) else { continue };
            let [own, other] = [&file.path, &original.path].map(|path| self.age(path).map(|rank| rank.series));
            if own.is_none() || own != other {
                self.copies.insert(file.path.clone(), (original.details.sequence, original.details.modified));
                self.copied.insert(original.path.clone());
            }
        }
        let mut twins = Vec::from_iter(marks.iter().filter(|mark| mark.details.modified.is_some()));
        twins.sort_by_key(|mark| Reverse(mark.details.sequence));
        let mut met = HashSet::new();
        twins.retain(|mark| !met.insert((mark.content_hash(), mark.details.modified)));
        self.copied.extend(twins.into_iter().map(|mark| mark.path.clone()));
    }

    /// The sequence number of the file that this one is a copy of.
    pub fn original(&self, path: &str) -> Option<u64> {
        self.copies.get(path).map(|(sequence, _)| *sequence)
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

    /// Finds the marks that have rows and rank after one of `paths`, or were loaded after its original. Each comes with
    /// the earliest such path.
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
        let oldest_copy = paths.iter().filter_map(|path| Some((self.copies.get(*path)?, *path))).min();
        let copy = |mark: &'a FileMark| {
            let ((sequence, time), path) = oldest_copy?;
            // Where all files have one time, as in some archives, it does not show that a file is a copy.
            let is_newer = mark.records > 0 && mark.details.sequence > *sequence && mark.details.modified != *time;
            (is_newer && !self.copied.contains(&mark.path)).then_some((path, mark))
        };
        marks.iter().filter_map(|mark| late(mark).or_else(|| copy(mark))).collect()
    }
}

impl Request<'_> {
    /// Whether a later file's rows take the place of an earlier one's.
    pub fn merges(&self) -> bool {
        !keeps_repeats(&self.model.target)
    }

    /// Whether column values decide which row is newer, so that the order of files only breaks ties.
    pub fn ranks_by_value(&self) -> bool {
        let model = self.model;
        !model.transform.latest_data_columns.is_empty()
            || model.watermark.is_some()
            || model.target.write_mode == WriteMode::Scd2
    }

    /// Fails if a snapshot file is due after a later snapshot has been loaded. `files` are in load order, in which a
    /// new file without a rank comes last.
    pub(super) fn refuse_late_snapshot(
        &self,
        order: &Order,
        due: &[Part],
        files: &[Found],
        state: &State,
    ) -> Result<()> {
        let paths = Vec::from_iter(due.iter().map(|part| &*part.file.path));
        let ranked = order.later(&paths, self.known(state)).into_iter().next().map(|(late, mark)| (late, &mark.path));
        let mut loaded = files.iter().filter(|found| !matches!(found.change, Change::New) || !self.model.state);
        let again = loaded.find(|found| paths.contains(&&*found.file.path)).zip(loaded.next());
        let Some((late, later)) = ranked.or(again.map(|(late, later)| (&*late.file.path, &later.file.path))) else {
            return Ok(());
        };
        Err(Error::state(
            format!("{late} comes before {later}, and as a snapshot cannot be loaded once that has been"),
            format!("leave it out; or to build the history anew from the files that are there: {}", self.refresh()),
        ))
    }

    /// Returns the due files and the later files that must be loaded again after them, in load order.
    pub(super) fn with_later(
        &self,
        order: &Order,
        due: Vec<Part>,
        files: &[Found],
        young: &[String],
        state: &State,
    ) -> Result<Vec<Part>> {
        let counts = |part: &&Part| part.after.is_none() || !self.ranks_by_value();
        let paths = Vec::from_iter(due.iter().filter(counts).map(|part| &*part.file.path));
        let whole: HashSet<_> = due.iter().filter(|part| part.after.is_none()).map(|part| &*part.file.path).collect();
        let mut later = order.later(&paths, &state.files);
        later.retain(|(_, mark)| !whole.contains(&*mark.path));
        let (late, mut again): (HashSet<_>, HashSet<_>) = later.iter().map(|(late, mark)| (*late, &*mark.path)).unzip();
        // Reloading the later files would undo what other files have written since, so those are reloaded too.
        let series: HashSet<_> = late.iter().filter_map(|path| Some(order.age(path)?.series)).collect();
        let first = later.iter().map(|(_, mark)| mark.details.sequence).min();
        let is_undone = |mark: &FileMark| {
            first.is_some_and(|first| mark.details.sequence > first)
                && mark.details.rotation != Some(Rotation::Dropped)
                && !order.copied.contains(&mark.path)
                && order.age(&mark.path).is_none_or(|rank| !series.contains(&rank.series))
        };
        let to_reload =
            state.files.iter().filter(|mark| mark.records > 0 && (mark.details.must_reload || is_undone(mark)));
        again.extend(to_reload.map(|mark| &*mark.path).filter(|path| !whole.contains(path)));

        let is_readable = |found: &&Found| {
            matches!(found.change, Change::Unchanged(_) | Change::Grown(_)) || young.contains(&found.file.label)
        };
        let readable: HashMap<_, _> = files.iter().filter(is_readable).map(|it| (&*it.file.path, &it.file)).collect();
        let mut marks = Vec::from_iter(state.files.iter().filter(|mark| again.contains(&*mark.path)));
        marks.sort_by_key(|mark| mark.details.sequence);
        // A live log that grew, and was then rotated and compressed, is among the due files under its new name.
        let is_rotated = |mark: &FileMark| {
            order.age(&mark.path).filter(|rank| rank.place == LIVE).is_some_and(|live| {
                let is_log = |part: &&Part| order.age(&part.file.path).is_some_and(|rank| rank.series == live.series);
                due.iter().filter(is_log).any(|part| part.file.modified_micros() >= mark.details.modified)
            })
        };
        let gone = marks.iter().filter(|mark| !readable.contains_key(&*mark.path) && !is_rotated(mark));
        let gone = Vec::from_iter(gone.map(|mark| &*mark.path));
        if !gone.is_empty() && !self.ranks_by_value() {
            self.check_gone_later(late.iter().min().copied(), &gone, state)?;
        }
        // The late files come first, and the files that are read again keep their order, as do copies among them.
        let reread = marks.iter().filter_map(|mark| Some((mark.details.sequence, *readable.get(&*mark.path)?)));
        let mut parts = Vec::from_iter(reread.map(|(at, file)| (Some(at), Part { file: file.clone(), after: None })));
        parts.extend(due.iter().filter(|part| !again.contains(&*part.file.path)).map(|part| {
            let path = &*part.file.path;
            (order.original(path).or((!late.contains(path)).then_some(u64::MAX)), part.clone())
        }));
        parts.sort_by_key(|(sequence, _)| *sequence);
        let parts = parts.into_iter().map(|(_, part)| part).collect();
        Ok(order.arrange(parts, |part: &Part| &part.file.path))
    }

    fn check_gone_later(&self, late: Option<&str>, gone: &[&str], state: &State) -> Result<()> {
        let hash = change_hash(&(late, state.files.iter().map(|mark| mark.details.sequence).max()));
        if self.accepts(&hash) {
            return Ok(());
        }
        let late = late.unwrap_or("a file that was loaded");
        Err(Error::state(
            format!("{late} has come late, and would undo newer files that the path no longer has: {}", listed(gone)),
            format!(
                "put those back, or leave it out; to let its rows win: {}; to load the table anew: {}",
                self.keep_state(&hash),
                self.refresh()
            ),
        ))
    }
}
