//! Finds the new files whose names and modification times disagree about which is the newer. Either can mislead:
//! `feb.csv` sorts before `jan.csv`, and a copy or a small edit gives old rows a new time.

use std::collections::HashMap;
use std::time::Duration;

use ashore_core::model::WriteMode;
use ashore_core::source::File;
use ashore_core::{Error, Result};
use ashore_files::{Rotated, plain_path};

use super::{Arrival, Order, Request, change_hash};

/// Files that are uploaded or copied together get their times in any order, so a smaller difference says nothing.
const SLACK: Duration = Duration::from_secs(3600);

/// A file that is loaded after a newer one.
pub struct Inversion<'a> {
    /// The older file's index in the load.
    pub at: usize,
    older: &'a File,
    newer: &'a File,
}

fn hash() -> String {
    change_hash(&"order by name")
}

impl Request<'_> {
    /// The inversions among these files, which are in load order. Between two files with a counter or a date, the names
    /// decide.
    pub(super) fn inversions<'a>(&self, order: &Order, arrivals: &[Arrival<'a>]) -> Vec<Inversion<'a>> {
        let goes_by_order = self.merges() && (!self.ranks_by_value() || self.takes_dated_snapshots());
        if !goes_by_order || self.accepts(&hash()) {
            return Vec::new();
        }
        let adds_up = self.model.target.write_mode == WriteMode::MergeOverwrite
            && self.model.transform.deduplicate_columns.is_empty()
            && self.original.unwrap_or(self.model).source.files().is_some_and(|it| it.files_per_load.is_none());
        let mut inversions = Vec::new();
        let mut by_path = HashMap::<_, &File>::new();
        // The newest so far of all files, and of those that their names do not order.
        let mut newest = [None::<&File>; 2];
        for (at, file) in arrivals.iter().enumerate().filter(|(_, it)| it.is_new).map(|(at, it)| (at, it.file)) {
            let Some(time) = file.modified.filter(|_| order.backup_of(&file.path).is_none()) else { continue };
            let is_numbered = order.age(&file.path).is_some() || order.export(&file.path).is_some();
            let far = newest[usize::from(is_numbered)].filter(|it| !adds_up && it.modified > time.checked_add(SLACK));
            // An export may make a dated backup just before it writes its file again.
            let live = Rotated::of(&file.path).and_then(|it| by_path.get(&*it.live).copied());
            let newer = live.filter(|it| it.modified > file.modified).or(far);
            inversions.extend(newer.map(|newer| Inversion { at, older: file, newer }));
            by_path.insert(plain_path(&file.path), file);
            for newest in &mut newest[..2 - usize::from(is_numbered)] {
                *newest = newest.filter(|it| it.modified > file.modified).or(Some(file));
            }
        }
        inversions
    }

    pub(super) fn inversion_error(&self, Inversion { older, newer, .. }: &Inversion<'_>) -> Error {
        let (older, newer) = (&older.label, &newer.label);
        Error::state(
            format!("{older} comes after {newer} by name, but is older, so its rows could replace newer ones"),
            format!(
                "if it is a backup, exclude it; otherwise load the older files in a run of their own, \
                 or set `latest_data_columns`; to let the names decide: {}",
                self.keep_state(&hash())
            ),
        )
    }

    /// For files that go into several loads, so that no load can see whether they share a key.
    pub(super) fn refuse_inversions(&self, order: &Order, arrivals: &[Arrival<'_>]) -> Result<()> {
        self.inversions(order, arrivals).first().map_or(Ok(()), |first| Err(self.inversion_error(first)))
    }
}
