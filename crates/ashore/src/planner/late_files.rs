//! Handles a file that arrives out of order. In a keyed mode, the files that rank after it are loaded again.

use std::collections::{HashMap, HashSet};

use ashore_core::model::WriteMode;
use ashore_core::modes::keeps_repeats;
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Part};
use ashore_core::state::{FileMark, Rotation, State};
use ashore_core::{Error, Result};

use super::Request;
use super::log_rank::{LIVE, rank_logs};
use super::rank::{Rank, arrange, ranks};
use super::ways_out::change_hash;

/// The ranks of a source's files, and of the files in the ledger, by path.
pub struct Order(HashMap<String, Rank>);

impl Order {
    pub fn new(files: &[Found], marks: &[FileMark]) -> Self {
        let loaded = marks.iter().map(|mark| (&*mark.path, mark.details.modified));
        let all = loaded.chain(files.iter().map(|found| (&*found.file.path, found.file.modified_micros())));
        let mut ranks = ranks(all.clone().map(|(path, _)| path));
        let seen = marks.iter().filter_map(|mark| Some((&*mark.path, mark.details.rotation?))).collect();
        rank_logs(&mut ranks, &all.filter_map(|(path, time)| Some((path, time?))).collect(), &seen);
        Self(ranks)
    }

    pub fn arrange<T>(&self, items: Vec<T>, path: impl Fn(&T) -> &str) -> Vec<T> {
        arrange(items, &self.0, path)
    }

    /// The file's rank, if that says how new the file is. The pieces of one export have an order, but none is newer
    /// than another, so they get `None`.
    pub fn age(&self, path: &str) -> Option<&Rank> {
        self.0.get(path).filter(|rank| !rank.is_piece)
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
        let gone = Vec::from_iter(marks.iter().map(|mark| &*mark.path).filter(|path| !readable.contains_key(path)));
        if !gone.is_empty() && !self.ranks_by_value() {
            self.check_gone_later(late.iter().min().copied(), &gone, state)?;
        }
        let reread = marks.iter().filter_map(|mark| readable.get(&*mark.path));
        let reread = reread.map(|file| Part { file: (*file).clone(), after: None });
        let own = |is_late: bool| {
            let late = &late;
            let again = &again;
            due.iter().filter(move |it| late.contains(&*it.file.path) == is_late && !again.contains(&*it.file.path))
        };
        let parts = own(true).cloned().chain(reread).chain(own(false).cloned()).collect();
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
