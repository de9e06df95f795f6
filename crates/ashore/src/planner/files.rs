//! Which files are due, for a model whose loads are not windows.

use std::collections::{HashMap, HashSet};

use ashore_core::model::{Files, OnChangedFile, Scd2Missing, WriteMode};
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Part};
use ashore_core::state::{FileMark, State};
use ashore_core::system::FILE_MODIFIED;
use ashore_core::watermark::Reach;
use ashore_core::{Error, Result, counted};

use super::{Done, Due, Request, Work};

/// The files that a run takes, each with what it is to the ledger once `on_changed_file` has had its say.
pub struct Sorted {
    pub files: Vec<Found>,
    /// The files that were loaded before, and are too young to be read now.
    pub young: Vec<String>,
    /// Whether a file that is old enough waits for a young one, which may never grow old.
    pub is_held: bool,
    pub notices: Vec<String>,
}

pub fn no_files(spec: &Files) -> Error {
    Error::input(format!("no file matches {}", spec.path))
        .with_hint("check the path; to empty the table or the window, load a file that has no rows")
}

pub fn waits_for(young: &[String]) -> String {
    format!("the load needs every file, and waits for those younger than `min_age`: {}", listed(young))
}

impl Request<'_> {
    /// The earliest date folder to list, given those that have been loaded from.
    pub fn earliest_folder(&self, spec: &Files, loaded: &[i64]) -> Option<i64> {
        let lookback = spec.lookback.as_ref().or(self.model.watermark.as_ref().and_then(|it| it.lookback.as_ref()));
        // A folder with a date to come must not hide those before it.
        let last = loaded.iter().copied().filter(|date| *date <= self.clock()).max()?;
        let back = lookback.and_then(|lookback| Reach::new(lookback).ok()?.before(last, self.clock()));
        Some(back.unwrap_or(last)).filter(|_| !self.reload && self.replay.is_none())
    }

    /// Whether each file holds all keys, so that the last one loaded says which there are.
    fn takes_snapshots(&self) -> bool {
        self.model.target.scd2_missing == Scd2Missing::Close
    }

    /// Whether a watermark tells a file's old rows from its new ones. The file's time is new for all of them.
    fn marks_rows(&self) -> bool {
        self.model.watermark.iter().flat_map(|it| &it.columns).any(|column| self.cleaned(column) != FILE_MODIFIED)
    }

    fn is_young(&self, spec: &Files, found: &Found) -> bool {
        let age = found.file.modified.map(|modified| self.now.duration_since(modified).unwrap_or_default());
        spec.min_age.zip(age).is_some_and(|(least, age)| age < least)
    }

    /// Leaves out the files that are too young or are to be skipped, and refuses one that would double rows.
    pub fn sort(&self, spec: &Files, files: Vec<Found>, state: &State) -> Result<Sorted> {
        // A file that no row has been taken from yet can double none.
        let untouched = state.files.iter().filter(|mark| mark.windows.as_ref().is_some_and(|it| it.is_untouched));
        let untouched: HashSet<_> = untouched.map(|mark| &mark.path).collect();
        let doubles = self.appends() && !self.marks_rows();
        let again = self.reload || self.replay.is_some();
        let mut sorted = Sorted { files: Vec::new(), young: Vec::new(), is_held: false, notices: Vec::new() };
        let (mut left, mut refused, mut skipped, mut changed, mut first_young) =
            (Vec::new(), Vec::new(), Vec::new(), 0, None);
        for mut found in files {
            if matches!(found.change, Change::Changed) && untouched.contains(&found.file.path) {
                found.change = Change::New;
            }
            let (is_unchanged, label) = (matches!(found.change, Change::Unchanged(_)), found.file.label.clone());
            // Once a later date folder has been loaded, that of a young file would not be listed again.
            let is_held = first_young.zip(found.dated).is_some_and(|(young, own)| own > young)
                && matches!(found.change, Change::New);
            // A later file would also move the watermark past its rows.
            let keeps_order = self.takes_snapshots() || self.marks_rows();
            let is_behind = keeps_order && !left.is_empty() && !is_unchanged;
            sorted.is_held |= is_behind && !self.is_young(spec, &found);
            if is_held || is_behind || (self.is_young(spec, &found) && !is_unchanged) {
                first_young = first_young.or(found.dated);
                sorted.young.extend((!matches!(found.change, Change::New)).then(|| label.clone()));
                left.push(label);
                continue;
            }
            match (&found.change, spec.on_changed_file) {
                (Change::Changed, Some(OnChangedFile::Skip)) if !again => skipped.push(label),
                (Change::Changed, None) if doubles && !again => refused.push(label),
                _ => {
                    changed += usize::from(
                        matches!(found.change, Change::Changed)
                            || (self.reload && !matches!(found.change, Change::New)),
                    );
                    sorted.files.push(found);
                }
            }
        }
        if !refused.is_empty() {
            let message =
                format!("changed since it was loaded, so appending it could double rows: {}", listed(refused));
            return Err(Error::input(message).with_hint(
                "set `on_changed_file` (--on-changed-file) to `load` or `skip`, take all files again with --reload, \
                 or replace the table's rows with --truncate",
            ));
        }
        if let Some(first) = left.first().filter(|_| sorted.is_held) {
            sorted
                .notices
                .push(format!("waiting for {first}; if it is always being written, leave it out of the path"));
        }
        for (files, what) in [
            (left, "younger than `min_age` or after a file that is, and left for the next run"),
            (skipped, "changed, and skipped"),
        ] {
            sorted.notices.extend((!files.is_empty()).then(|| format!("{what}: {}", listed(files))));
        }
        if changed > 0 && (doubles || (self.appends() && self.reload)) {
            sorted.notices.push(format!("{} will be appended again, which duplicates rows", counted(changed, "file")));
        }
        Ok(sorted)
    }

    /// A load that replaces all rows, or all from a watermark on, reads every file, since the rows of one that it left out would be gone.
    pub fn all_files(&self, spec: &Files, files: Vec<Found>) -> Result<Due> {
        let young: Vec<_> =
            files.iter().filter(|found| self.is_young(spec, found)).map(|found| found.file.label.clone()).collect();
        if files.is_empty() {
            return Err(no_files(spec));
        } else if !young.is_empty() {
            return Ok(Due { notices: vec![waits_for(&young)], ..Due::default() });
        }
        let parts = files.into_iter().map(|found| Part { file: found.file, after: None }).collect();
        Ok(Due { loads: vec![Work { parts, ..Work::new(self.in_turn()) }], ..Due::default() })
    }

    pub fn new_files(&self, spec: &Files, mut files: Vec<Found>, state: &State, done: &Done) -> Result<Due> {
        // A file that the ledger has forgotten since went with a table that was dropped.
        files.retain(|found| {
            !done.files.contains(&found.file.path) || (self.model.state && matches!(found.change, Change::New))
        });
        for found in &mut files {
            // Only some rows were taken from a file that was loaded by window.
            if let Change::Unchanged(mark) | Change::Grown(mark) = &found.change
                && mark.windows.as_ref().is_some_and(|windows| !windows.pending.is_empty())
            {
                found.change = Change::Changed;
            }
        }
        let Sorted { files, is_held, mut notices, .. } = self.sort(spec, files, state)?;
        notices.extend(self.check_order(&files)?);
        // Half a file is no snapshot, may have half a key's group, and cannot tell how many rows tie at a watermark.
        let takes_whole = self.reload
            || self.takes_snapshots()
            || self.model.target.write_mode == WriteMode::MergeOverwrite
            || (self.appends() && self.marks_rows());
        let parts = files.into_iter().filter_map(|Found { file, change, .. }| match change {
            Change::Unchanged(_) if !self.reload => None,
            Change::Grown(mark) if !takes_whole => Some(Part { file, after: Some(mark) }),
            _ => Some(Part { file, after: None }),
        });
        let (parts, size) = (parts.collect::<Vec<_>>(), spec.files_per_load.map_or(usize::MAX, |size| size.get()));
        let size = if self.takes_snapshots() { 1 } else { size };
        let work = |parts: &[Part]| Work { parts: parts.to_vec(), is_last: false, ..Work::new(self.in_turn()) };
        let mut loads: Vec<_> = parts.chunks(size).map(work).collect();
        loads.last_mut().into_iter().for_each(|last| last.is_last = true);
        Ok(Due { loads, windows: 0, is_held, notices })
    }

    /// A file that is loaded after one that it comes before undoes that one. For snapshots that is refused.
    fn check_order(&self, files: &[Found]) -> Result<Option<String>> {
        let is_done = |found: &&Found| matches!(found.change, Change::Unchanged(_)) && !self.reload;
        let mut due = files.iter().skip_while(is_done);
        let Some(early) = due.next().filter(|_| self.takes_snapshots()) else {
            let mut grown = files.iter().skip_while(|found| !matches!(found.change, Change::Grown(_)));
            let pair = grown
                .next()
                .zip(grown.find(is_done))
                .filter(|_| self.model.target.write_mode == WriteMode::MergeOverwrite);
            let notice = |(early, later): (&Found, &Found)| {
                format!(
                    "{} has grown, and replaces all of its keys again, also any that {} has",
                    early.file.label, later.file.label
                )
            };
            return Ok(pair.map(notice));
        };
        let Some(later) = due.find(|found| !matches!(found.change, Change::New) || !self.model.state) else {
            return Ok(None);
        };
        let (early, later) = (&early.file.label, &later.file.label);
        Err(Error::input(format!(
            "{early} comes before {later}, and as a snapshot cannot be loaded once that has been"
        ))
        .with_hint("leave it out, or build the history anew from all files: `ashore drop`, and then run with state"))
    }

    /// Says which newly appended files have the content of one that was appended before, as a moved file does.
    pub fn copies(&self, state: &State, read: &[FileMark]) -> Option<String> {
        if !self.appends() || self.reload || self.model.watermark.is_some() {
            return None;
        }
        let known: HashMap<_, _> =
            state.files.iter().filter(|mark| mark.records > 0).map(|mark| (&mark.hash, &mark.path)).collect();
        let copies: Vec<_> =
            read.iter().filter_map(|mark| Some(format!("{} (as {})", mark.path, known.get(&mark.hash)?))).collect();
        (!copies.is_empty())
            .then(|| format!("the same content was appended before under another path: {}", listed(copies)))
    }
}
