//! Finds the new files whose names and modification times disagree about which is the newer. Either can mislead:
//! `feb.csv` sorts before `jan.csv`, and a copy or a small edit gives old rows a new time.

use std::collections::HashMap;
use std::time::Duration;

use ashore_core::model::WriteMode;
use ashore_core::modes::reloads_fully;
use ashore_core::source::File;
use ashore_core::{Error, Result};
use ashore_files::{Rotated, plain_path};

use super::rank::date_in;
use super::{Arrival, Order, Request, change_hash};

/// Files that are uploaded or copied together get their times in any order, so a smaller difference says nothing.
const SLACK: Duration = Duration::from_secs(3600);

/// What a file has to do with an inversion: it is older than a file before it, or newer than one after it.
#[derive(Debug)]
pub struct Inversion {
    /// A number from 1 up that it shares only with files whose order is not in doubt.
    pub group: u32,
    /// For a key that it shares with a file of another group.
    pub error: Error,
}

/// A set of files among which the names decide.
#[derive(Clone, Copy, PartialEq)]
enum Names {
    Numbered,
    Series(usize),
}

/// The files so far.
#[derive(Default)]
struct Earlier<'a> {
    /// The newest, and the newest of those with other `Names`.
    newest: Vec<(&'a File, Option<Names>)>,
    by_path: HashMap<&'a str, &'a File>,
}

impl<'a> Earlier<'a> {
    fn add_time(&mut self, file: &'a File, names: Option<Names>) {
        self.newest.push((file, names));
        self.newest.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified));
        self.newest.dedup_by_key(|(_, names)| *names);
        self.newest.truncate(2);
    }

    fn add_name(&mut self, file: &'a File) {
        self.by_path.insert(plain_path(&file.path), file);
    }

    fn newer_than(&self, file: &File, names: Option<Names>) -> Option<&'a File> {
        let limit = file.modified?.checked_add(SLACK)?;
        // An export may make a dated backup just before it writes its file again.
        let live = Rotated::of(&file.path).and_then(|it| self.by_path.get(&*it.live).copied());
        let live = live.filter(|it| it.modified > file.modified && date_in(&file.path).is_some());
        let other = self.newest.iter().find(|(_, theirs)| names.is_none() || *theirs != names);
        live.or(other.map(|(other, _)| *other).filter(|it| it.modified > Some(limit)))
    }
}

fn hash(older: &File) -> String {
    change_hash(&("order by name", &older.path))
}

impl Request<'_> {
    /// Whether the rows that files of one load have for a key add up, unless `files_per_load` was set to say so.
    fn adds_up_unasked(&self) -> bool {
        self.adds_within_a_load()
            && self.original.unwrap_or(self.model).source.files().is_some_and(|it| it.files_per_load.is_none())
    }

    fn goes_by_order(&self) -> bool {
        let model = self.model;
        let starts_now = model.target.scd2_effective_column.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("now()"));
        let is_unranked = starts_now && model.transform.latest_data_columns.is_empty() && model.watermark.is_none();
        self.merges() && (!self.ranks_by_value() || is_unranked || self.takes_dated_snapshots())
    }

    fn names(&self, order: &Order, file: &File) -> Option<Names> {
        let series = order.age(&file.path).map(|rank| rank.series).or(order.export(&file.path));
        series.map(|series| if self.adds_up_unasked() { Names::Series(series) } else { Names::Numbered })
    }

    /// For each file of these loads in turn, a newer file that comes before it. Files that add up have no order.
    fn newer_files<'a>(&self, order: &Order, loads: &[&[Arrival<'a>]]) -> Vec<Option<&'a File>> {
        let (adds_up, goes_by_order) = (self.adds_up_unasked(), self.goes_by_order());
        if !adds_up && !goes_by_order {
            return Vec::new();
        }
        let counts = |it: &&Arrival<'_>| (it.is_new || it.has_grown) && order.backup_of(&it.file.path).is_none();
        let mut earlier = Earlier::default();
        let mut found = Vec::new();
        for load in loads {
            for arrival @ &Arrival { file, is_new, .. } in *load {
                let names = self.names(order, file);
                let newer = earlier.newer_than(file, names).filter(|_| is_new && counts(&arrival));
                found.push(newer.filter(|_| !self.accepts(&hash(file))));
                if counts(&arrival) {
                    earlier.add_name(file);
                    if !adds_up {
                        earlier.add_time(file, names);
                    }
                }
            }
            for arrival in load.iter().filter(|it| adds_up && goes_by_order && counts(it)) {
                earlier.add_time(arrival.file, self.names(order, arrival.file));
            }
        }
        found
    }

    /// The inversion of each file of one load. Empty if none has one.
    pub(super) fn inversions<'a>(&self, order: &Order, arrivals: &[Arrival<'a>]) -> Vec<Option<Inversion>> {
        let newer = self.newer_files(order, &[arrivals]);
        if newer.iter().all(Option::is_none) {
            return Vec::new();
        }
        // From the last file back, with the oldest so far of those that come after a newer one.
        let mut oldest = None::<&File>;
        let mut errors = Vec::from_iter(arrivals.iter().zip(newer).rev().map(|(arrival, newer)| {
            let file = arrival.file;
            let older = oldest.filter(|it| it.modified < file.modified);
            let pair = older.filter(|_| arrival.is_new || arrival.has_grown).map(|older| (older, file));
            oldest = older.or(newer.map(|_| file)).or(oldest);
            pair.or(newer.map(|newer| (file, newer))).map(|(older, newer)| self.inversion_error(older, newer, false))
        }));
        errors.reverse();
        let (mut group, mut members) = (1, Earlier::default());
        let inversion = |(&Arrival { file, .. }, error): (&Arrival<'a>, Option<Error>)| {
            let (error, names) = (error?, self.names(order, file));
            if members.newer_than(file, names).is_some() {
                (group, members) = (group + 1, Earlier::default());
            }
            members.add_name(file);
            if !self.adds_up_unasked() {
                members.add_time(file, names);
            }
            Some(Inversion { group, error })
        };
        arrivals.iter().zip(errors).map(inversion).collect()
    }

    /// Fails for any inversion if the files go into several loads of these sizes, since no load can then see whether
    /// they share a key.
    pub(super) fn refuse_inversions(
        &self,
        order: &Order,
        arrivals: &[Arrival<'_>],
        sizes: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let mut rest = arrivals;
        let loads = Vec::from_iter(sizes.map_while(|size| rest.split_off(..size)));
        if loads.len() < 2 {
            return Ok(());
        }
        let mut files = arrivals.iter().zip(self.newer_files(order, &loads));
        files.find_map(|(older, newer)| Some(self.inversion_error(older.file, newer?, true))).map_or(Ok(()), Err)
    }

    fn inversion_error(&self, older: &File, newer: &File, has_several_loads: bool) -> Error {
        let model = self.original.unwrap_or(self.model);
        let adds_up = self.adds_up_unasked();
        let has_groups = model.target.write_mode == WriteMode::MergeOverwrite;
        let is_ordered = self.takes_snapshots() || self.adds_within_a_load();
        let reads_once = model.state && self.schedule.is_none() && !reloads_fully(&model.target);
        let ways = [
            (true, "if it is a backup, exclude it"),
            (reads_once, "to have the newer file win, load the older ones in a run of their own"),
            (!reads_once && !adds_up && self.schedule.is_none(), "to have the newer file win, give it a later name"),
            (!is_ordered, "to let a column decide, set `latest_data_columns`"),
            (
                has_several_loads && !is_ordered && !has_groups,
                "if the files share no keys, leave out `files_per_load` (--files-per-load)",
            ),
        ];
        let ways = String::from_iter(ways.into_iter().filter(|(works, _)| *works).flat_map(|(_, way)| [way, "; "]));
        let effect = if adds_up { "replace newer ones, or be added to them" } else { "replace newer ones" };
        Error::state(
            format!("{} comes after {} by name, but is older, so its rows could {effect}", older.label, newer.label),
            format!("{ways}to load the files as they are: {}", self.keep_state(&hash(older))),
        )
    }
}
