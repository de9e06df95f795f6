//! Windows over files. Each file's mark says which of its rows are still to be loaded, so a late file reopens just
//! the windows that it has rows in, and an append adds just those rows.

use std::collections::{BTreeMap, HashSet};

use ashore_core::schedule::Schedule;
use ashore_core::source::Change;
use ashore_core::state::{FileMark, FileWindows};
use ashore_core::window::{Ranges, Window};

/// What reading a file showed.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// Without its windows. A stream has none.
    pub mark: Option<FileMark>,
    /// Holds all of its rows.
    pub span: Option<Window>,
    /// Holds the rows that its old mark does not speak of.
    pub new_span: Option<Window>,
    /// The windows of the run's range that those rows are in.
    pub touched: Ranges,
}

/// The marks of the files that the run has read, as they will be once the loads so far have committed.
#[derive(Debug, Default)]
pub struct FileMarks {
    marks: BTreeMap<String, FileMark>,
    /// Those that the ledger does not have like this. The next commit brings them.
    unwritten: HashSet<String>,
}

impl FileMarks {
    /// `old` is the file's mark in the ledger. `settled` are the windows that only a row of this file can make due.
    pub fn add(&mut self, scan: &Scan, change: &Change, old: Option<&FileMark>, settled: &Ranges, replaces: bool) {
        let Some(mut mark) = scan.mark.clone() else { return };
        let is_untouched = old.is_none_or(|old| old.windows.as_ref().is_some_and(|it| it.is_untouched));
        let mut windows = FileWindows { span: scan.span, pending: Vec::new(), is_untouched };
        let before = old.and_then(|old| old.windows.as_ref());
        let mut first = 0;
        let mut new = Ranges::from_iter(scan.new_span);
        settled
            .iter()
            .flat_map(|range| scan.touched.gaps(range).iter().collect::<Vec<_>>())
            .for_each(|untouched| new.remove(untouched));
        match (change, old) {
            (Change::Unchanged(old) | Change::Grown(old), _) => {
                first = old.records;
                let pending = before.iter().flat_map(|before| &before.pending);
                let pending = pending
                    .map(|(first, ranges)| (*first, scan.span.iter().flat_map(|span| ranges.within(*span)).collect()));
                windows.pending.extend(pending);
            }
            // Its old rows may be in windows in which it has none now.
            (_, Some(_)) if replaces => match before {
                Some(before) => new.extend(before.span.into_iter().chain(before.unloaded())),
                None => new.extend(settled.iter()),
            },
            _ => {}
        }
        // What is pending from an earlier record on needs no second entry.
        windows.unloaded().for_each(|range| new.remove(range));
        windows.pending.push((first, new));
        windows.pending.retain(|(_, ranges)| !ranges.is_empty());
        if let (Change::Unchanged(_) | Change::Grown(_), Some(before), true) = (change, before, replaces) {
            // Windows that are owed the removal of an earlier version's rows stay owed.
            let owed = before.unloaded().chain(windows.unloaded());
            windows.pending = Vec::from_iter(Some((0, owed.collect::<Ranges>())).filter(|(_, owed)| !owed.is_empty()));
        }
        mark.windows = Some(windows);
        if let Some(old) = old.filter(|old| old.hash == mark.hash) {
            mark.details.clone_from(&old.details);
        }
        if old != Some(&mark) {
            self.unwritten.insert(mark.path.clone());
        }
        self.marks.insert(mark.path.clone(), mark);
    }

    pub fn get(&self, path: &str) -> Option<&FileWindows> {
        self.marks.get(path)?.windows.as_ref()
    }

    pub fn pending(&self) -> impl Iterator<Item = Window> {
        self.marks.values().filter_map(|mark| mark.windows.as_ref()).flat_map(FileWindows::unloaded)
    }

    /// The marks that a load of this window commits.
    pub fn after(&self, window: Window) -> Vec<FileMark> {
        let is_touched =
            |mark: &FileMark| mark.windows.iter().flat_map(|it| &it.pending).any(|(_, ranges)| ranges.meets(window));
        let mut marks: Vec<_> = self
            .marks
            .values()
            .filter(|mark| is_touched(mark) || self.unwritten.contains(&mark.path))
            .cloned()
            .collect();
        marks.iter_mut().filter_map(|mark| mark.windows.as_mut()).for_each(|windows| windows.loaded(window));
        marks
    }

    /// Those that the ledger does not have like this.
    pub fn unwritten(&self) -> Vec<FileMark> {
        self.marks.values().filter(|mark| self.unwritten.contains(&mark.path)).cloned().collect()
    }

    pub fn committed(&mut self, window: Window) {
        self.marks.extend(self.after(window).into_iter().map(|mark| (mark.path.clone(), mark)).collect::<Vec<_>>());
        self.unwritten.clear();
    }

    /// Whether a load of these windows needs a file that has not changed. Without `takes_all`, it takes only the rows
    /// that are pending.
    pub fn is_needed(mark: &FileMark, windows: &Ranges, takes_all: &Ranges) -> bool {
        match &mark.windows {
            Some(own) => {
                own.span.is_some_and(|span| takes_all.meets(span)) || own.unloaded().any(|range| windows.meets(range))
            }
            None => !takes_all.is_empty(),
        }
    }

    /// The whole windows of the range that meet any of these.
    pub fn widened(schedule: &Schedule, range: Window, parts: impl IntoIterator<Item = Window>) -> Ranges {
        let inside = parts.into_iter().collect::<Ranges>();
        inside
            .within(range)
            .map(|part| schedule.around(part.since, range).hull(schedule.around(part.until - 1, range)))
            .collect()
    }
}
