//! Windows over files. Each file's mark says which of its rows are still to be loaded, so a late file reopens just
//! the windows that it has rows in, and an append adds just those rows.

use std::collections::{BTreeMap, HashSet};

use ashore_core::schedule::Schedule;
use ashore_core::source::Change;
use ashore_core::state::{FileMark, FileWindows};
use ashore_core::window::{Ranges, Window};

use super::Request;

/// What reading a file showed.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// The file's mark, without its `windows`. `None` for a stream.
    pub mark: Option<FileMark>,
    /// The range that holds all of the file's rows.
    pub span: Option<Window>,
    /// The range that holds the rows which the file's old mark does not cover.
    pub new_span: Option<Window>,
    /// The windows of the run's range that those new rows are in.
    pub touched: Ranges,
}

/// The marks of the files that the run has read, as they will be once the loads so far have committed.
#[derive(Debug, Default)]
pub struct FileMarks {
    marks: BTreeMap<String, FileMark>,
    /// The paths whose marks differ from the ledger's. The next commit writes them.
    unwritten: HashSet<String>,
    /// The sequence number of the last file to arrive. `None` if the order of files does not matter.
    sequence: Option<u64>,
    keeps_stretches: bool,
    /// The `FileDetails::load` of the files that arrive in this run.
    load: u64,
}

impl FileMarks {
    /// Starts with the marks of the spare backups. They are never read, and their windows are done with their originals'.
    pub fn new(request: &Request<'_>, sequence: u64, spare: impl Iterator<Item = FileMark>) -> Self {
        Self {
            marks: spare.map(|mark| (mark.path.clone(), mark)).collect(),
            unwritten: HashSet::new(),
            sequence: request.merges().then_some(sequence),
            keeps_stretches: request.keeps_stretches(),
            load: if request.keeps_loads() { sequence + 1 } else { 0 },
        }
    }

    /// Records a file's new mark, with the ranges in which it has rows still to load. `old` is the file's mark in the
    /// ledger. `settled` are the windows that are done, which this file reopens only if it has a new row in them.
    /// `replaces` says whether a load reads its whole window again and replaces it. Files must be added in load order.
    pub fn add(&mut self, scan: &Scan, change: &Change, old: Option<&FileMark>, settled: &Ranges, replaces: bool) {
        let Some(mut mark) = scan.mark.clone() else { return };
        let is_untouched = old.is_none_or(|old| old.windows.as_ref().is_some_and(|it| it.is_untouched));
        let mut windows = FileWindows { span: scan.span, pending: Vec::new(), is_untouched };
        let before = old.and_then(|old| old.windows.as_ref());
        let mut first = 0;
        let mut new = Ranges::from_iter(scan.new_span);
        for range in settled.iter() {
            for untouched in scan.touched.gaps(range).iter() {
                new.remove(untouched);
            }
        }
        match (change, old) {
            (Change::Unchanged(old) | Change::Grown(old), _) => {
                first = old.records;
                let pending = before.iter().flat_map(|before| &before.pending);
                let pending = pending
                    .map(|(first, ranges)| (*first, scan.span.iter().flat_map(|span| ranges.within(*span)).collect()));
                windows.pending.extend(pending);
            }
            // The file's old rows may be in windows in which its new content has none.
            (_, Some(_)) if replaces => match before {
                Some(before) => new.extend(before.span.into_iter().chain(before.unloaded())),
                None => new.extend(settled.iter()),
            },
            _ => {}
        }
        // A range that is pending from an earlier record onwards needs no second entry.
        windows.unloaded().for_each(|range| new.remove(range));
        windows.pending.push((first, new));
        windows.pending.retain(|(_, ranges)| !ranges.is_empty());
        if let (Change::Unchanged(_) | Change::Grown(_), Some(before), true) = (change, before, replaces) {
            // A window stays pending until the rows of the file's earlier version have been removed from it.
            let unloaded: Ranges = before.unloaded().chain(windows.unloaded()).collect();
            windows.pending = if unloaded.is_empty() { Vec::new() } else { vec![(0, unloaded)] };
        }
        mark.windows = Some(windows);
        if let Some(old) = old.filter(|old| old.hash == mark.hash) {
            mark.details.clone_from(&old.details);
        } else if let Some(sequence) = &mut self.sequence {
            match change {
                Change::Unchanged(old) => mark.details.clone_from(&old.details),
                _ => {
                    *sequence += 1;
                    mark.details.sequence = *sequence;
                    mark.details.load = old.map_or(self.load, |old| old.details.load);
                }
            }
            if let Change::Grown(old) = change {
                mark.details.earlier_hashes = old.hashes_before_growth();
                if self.keeps_stretches {
                    mark.details.stretches = old.stretches_after_growth(*sequence);
                }
            }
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

    /// The marks that differ from the ledger's.
    pub fn unwritten(&self) -> Vec<FileMark> {
        self.marks.values().filter(|mark| self.unwritten.contains(&mark.path)).cloned().collect()
    }

    pub fn committed(&mut self, window: Window) {
        self.marks.extend(self.after(window).into_iter().map(|mark| (mark.path.clone(), mark)).collect::<Vec<_>>());
        self.unwritten.clear();
    }

    /// Whether a load of `windows` must read an unchanged file. In the ranges of `takes_all` the load takes all of the
    /// file's rows, and elsewhere only the pending ones.
    pub fn is_needed(mark: &FileMark, windows: &Ranges, takes_all: &Ranges) -> bool {
        match &mark.windows {
            Some(own) => {
                own.span.is_some_and(|span| takes_all.meets(span)) || own.unloaded().any(|range| windows.meets(range))
            }
            None => !takes_all.is_empty(),
        }
    }

    /// The whole windows of `range` that overlap any of `parts`.
    pub fn widened(schedule: &Schedule, range: Window, parts: impl IntoIterator<Item = Window>) -> Ranges {
        let inside = parts.into_iter().collect::<Ranges>();
        inside
            .within(range)
            .map(|part| schedule.around(part.since, range).hull(schedule.around(part.until - 1, range)))
            .collect()
    }
}
