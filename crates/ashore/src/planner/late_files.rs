//! Handles a file that arrives out of order. In a keyed mode, the files that rank after it are loaded again.

use std::collections::{HashMap, HashSet};

use ashore_core::model::WriteMode;
use ashore_core::modes::{keeps_repeats, key_columns};
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Original, Part};
use ashore_core::state::{FileMark, Rotation, State};
use ashore_core::{Error, Result};

use super::order::Order;
use super::ways_out::change_hash;
use super::{Request, spare_backups};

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

    /// Returns the due files and the later files that must be loaded again after them, in load order. With them comes
    /// the sequence number from which their lines are loaded again.
    pub(super) fn with_later(
        &self,
        order: &Order,
        due: Vec<Part>,
        files: &[Found],
        young: &[String],
        state: &State,
    ) -> Result<(Vec<Part>, u64)> {
        let counts = |part: &&Part| part.after.is_none() || !self.ranks_by_value();
        let paths = Vec::from_iter(due.iter().filter(counts).map(|part| &*part.file.path));
        let whole: HashSet<_> = due.iter().filter(|part| part.after.is_none()).map(|part| &*part.file.path).collect();
        let mut later = order.later(&paths, &state.files);
        let spare = spare_backups(files, &state.files);
        later.retain(|(_, mark)| !whole.contains(&*mark.path) && !spare.contains(&*mark.path));
        let (late, mut again): (HashSet<_>, HashSet<_>) = later.iter().map(|(late, mark)| (*late, &*mark.path)).unzip();
        // Reloading the later files would undo what other files have written since, so those are reloaded too.
        let series: HashSet<_> = late.iter().filter_map(|path| Some(order.age(path)?.series)).collect();
        let first = later.iter().map(|(_, mark)| mark.first_sequence()).min();
        let is_undone = |mark: &FileMark| {
            first.is_some_and(|first| mark.details.sequence > first)
                && mark.details.rotation != Some(Rotation::Dropped)
                && order.age(&mark.path).is_none_or(|rank| !series.contains(&rank.series))
        };
        let to_reload =
            state.files.iter().filter(|mark| mark.records > 0 && (mark.details.must_reload || is_undone(mark)));
        again.extend(to_reload.map(|mark| &*mark.path).filter(|path| !whole.contains(path) && !spare.contains(*path)));

        let is_readable = |found: &&Found| {
            matches!(found.change, Change::Unchanged(_) | Change::Grown(_)) || young.contains(&found.file.label)
        };
        let readable: HashMap<_, _> = files.iter().filter(is_readable).map(|it| (&*it.file.path, &it.file)).collect();
        let mut marks = Vec::from_iter(state.files.iter().filter(|mark| again.contains(&*mark.path)));
        let since =
            marks.iter().map(|mark| mark.details.sequence).chain(first).min().filter(|_| !self.reload).unwrap_or(0);
        let grown = due.iter().filter(|part| part.after.is_some() && self.keeps_stretches());
        let grown = HashSet::<_>::from_iter(grown.map(|part| &part.file.path));
        marks.sort_by_key(|mark| (grown.contains(&mark.path), mark.details.sequence));
        let mut gone = Vec::from_iter(marks.iter().map(|mark| &*mark.path).filter(|path| !readable.contains_key(path)));
        // A live log that grew, and was then rotated and compressed, is among the due files under its new name.
        let rotated = files.iter().filter(|it| whole.contains(&*it.file.path)).filter_map(|it| match &it.original {
            Some(Original::Rotated(live)) => Some(&**live),
            _ => None,
        });
        let rotated = HashSet::<_>::from_iter(rotated);
        gone.retain(|path| !rotated.contains(path));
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
        Ok((order.arrange(parts, |part: &Part| &part.file.path), since))
    }

    /// Puts the copies of loaded files first, with those moved to another partition, in the order in which they were
    /// loaded. Fails if they would undo a newer file. Within a series the names decide instead, and a partition that is
    /// in the key has keys of its own.
    pub(super) fn order_copies(&self, order: &Order, files: &mut [Found], state: &State) -> Result<()> {
        if files.iter().all(|found| found.original.is_none()) {
            return Ok(());
        }
        let marks: HashMap<_, _> = self.known(state).iter().map(|mark| (&mark.path, mark)).collect();
        let original = |found: &Found| {
            let Some(Original::Refiled(path) | Original::Copied(path)) = &found.original else { return None };
            let [own, other] = [&found.file.path, path].map(|path| order.age(path).map(|rank| rank.series));
            let new_folders = found.file.partitions.iter().filter(|folder| !path.split('/').any(|old| old == *folder));
            let mut columns = new_folders.filter_map(|folder| Some(self.cleaned(folder.split_once('=')?.0)));
            let has_own_keys =
                columns.any(|name| key_columns(&self.model.target).iter().any(|key| self.cleaned(key) == name));
            marks.get(path).copied().filter(|_| !has_own_keys && (own.is_none() || own != other))
        };
        files.sort_by_cached_key(|found| original(found).map_or(u64::MAX, |mark| mark.details.sequence));
        let Some((first, oldest)) = files.first().and_then(|found| Some((found, original(found)?))) else {
            return Ok(());
        };
        let due = files.iter().filter_map(|found| Some((&original(found)?.path, found.file.modified_micros())));
        let due = HashSet::<_>::from_iter(due);
        let is_newer = |mark: &&FileMark| {
            mark.records > 0
                && mark.details.sequence >= oldest.details.sequence
                && mark.details.modified > first.file.modified_micros()
                && !due.contains(&(&mark.path, mark.details.modified))
        };
        let newer = listed(self.known(state).iter().filter(is_newer).map(|mark| &mark.path));
        let label = &first.file.label;
        let hash = change_hash(&(label, &newer));
        let is_refiled = matches!(first.original, Some(Original::Refiled(_)));
        let is_all_read = self.reload || self.replay.is_some();
        if newer.is_empty() || self.ranks_by_value() || self.accepts(&hash) || (is_all_read && is_refiled) {
            return Ok(());
        }
        let (is, undo) = match is_refiled {
            true => ("was loaded as", "put it back, or move those too"),
            false => ("is a copy of", "remove it or exclude it"),
        };
        Err(Error::state(
            format!("{label} {is} {}, and loading it again could undo newer files: {newer}", oldest.path),
            format!("{undo}; if its keys are its own, or to let its rows win: {}", self.keep_state(&hash)),
        ))
    }

    /// Where files are read again, puts them in the order in which they arrived, and before those that are new.
    pub(super) fn order_by_arrival(&self, files: &mut [Found], state: &State) {
        let known = self.known(state);
        if !self.merges() || !(self.reload || self.schedule.is_some() || known.iter().any(FileMark::is_placeholder)) {
            return;
        }
        let marks: HashMap<_, _> = known.iter().map(|mark| (&mark.path, mark)).collect();
        files.sort_by_cached_key(|found| {
            let mark = match (&found.change, &found.original) {
                (Change::Unchanged(mark), _) => Some(mark),
                (_, Some(Original::Refiled(path))) if self.reload => marks.get(path).copied(),
                _ => marks.get(&found.file.path).copied().filter(|mark| {
                    mark.is_placeholder()
                        && (mark.details.modified == found.file.modified_micros() || self.takes_dated_snapshots())
                }),
            };
            mark.map_or(u64::MAX, |mark| mark.details.sequence)
        });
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
