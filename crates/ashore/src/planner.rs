//! Decides which loads are due, from a model, its state and a survey of its source. It does no I/O.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use ashore_core::destination::{Continuity, Snapshot};
use ashore_core::model::{Files, Input, Model, OnChangedFile, WriteMode};
use ashore_core::names::{listed, stable_hash};
use ashore_core::source::{Change, Found, Part, Survey};
use ashore_core::state::{FileMark, Receipt, State};
use ashore_core::validate::reloads_fully;
use ashore_core::window::Window;
use ashore_core::{Error, Result, counted};

/// What the run asks of one model.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a Model,
    pub window: Option<Window>,
    pub reload: bool,
    pub now: SystemTime,
}

#[derive(Debug, Default)]
pub struct Due {
    pub loads: Vec<Work>,
    /// Loads that were asked for and are done already.
    pub skipped: u64,
    pub notices: Vec<String>,
}

/// What one load reads.
#[derive(Debug, Clone)]
pub struct Work {
    pub parts: Vec<Part>,
    /// Whether it was chosen by the model's state, and adds to it.
    pub stateful: bool,
}

impl Request<'_> {
    /// The marks that the survey compares files with.
    pub fn known<'s>(&self, state: &'s State) -> &'s [FileMark] {
        if self.model.state && !reloads_fully(&self.model.target) { &state.files } else { &[] }
    }

    /// `done` has the files that this run has already loaded, which `--reload` must not take again after a new plan.
    pub fn due(&self, snapshot: &Snapshot, survey: Survey, done: &HashSet<String>) -> Result<Due> {
        let replaces = reloads_fully(&self.model.target) || self.window.is_some();
        if replaces && !snapshot.neighbours.is_empty() {
            let message = format!(
                "the table is also loaded by {}, whose rows this load would delete",
                listed(&snapshot.neighbours)
            );
            return Err(Error::destination(message).with_hint(
                "models that share a table may only append or upsert; to hand the table over, drop it first",
            ));
        }
        // A file that the ledger has forgotten since went with a table that was dropped.
        let is_done = |found: &Found| {
            done.contains(&found.file.path) && !(self.model.state && matches!(found.change, Change::New))
        };
        let mut due = match (survey, &self.model.source) {
            (Survey::Files { files, notices }, Input::Files(spec)) => {
                let mut due = Due { notices, ..Due::default() };
                match replaces {
                    true => self.all_files(spec, files, &snapshot.state, &mut due)?,
                    false => self.new_files(spec, files.into_iter().filter(|found| !is_done(found)), &mut due)?,
                }
                due
            }
            _ => Due { loads: vec![Work { parts: Vec::new(), stateful: false }], ..Due::default() },
        };
        due.notices.extend(match snapshot.basis.continuity {
            _ if !self.model.state => None,
            Continuity::Intact => None,
            Continuity::Dropped => {
                Some("the table was dropped, so its state is void and everything is loaded again".to_owned())
            }
            Continuity::Replaced => Some(
                "another table has taken this one's name; it has rows, so the state is kept (a full reload resets it)"
                    .to_owned(),
            ),
        });
        Ok(due)
    }

    fn is_young(&self, spec: &Files, found: &Found) -> bool {
        let age = found.modified.map(|modified| self.now.duration_since(modified).unwrap_or_default());
        spec.min_age.zip(age).is_some_and(|(least, age)| age < least)
    }

    /// A load that deletes rows reads every file, since the rows of one that it left out would be gone.
    fn all_files(&self, spec: &Files, files: Vec<Found>, state: &State, due: &mut Due) -> Result<()> {
        if files.is_empty() {
            return Err(Error::input(format!("no file matches {}", spec.path))
                .with_hint("check the path; to empty the table or the window, load a file that has no rows"));
        }
        let unchanged =
            files.iter().map(|found| if let Change::Unchanged(mark) = &found.change { Some(mark) } else { None });
        let covered = unchanged.collect::<Option<Vec<_>>>().map(|marks| state.coverage.of_source(fingerprint(marks)));
        let young: Vec<_> =
            files.iter().filter(|found| self.is_young(spec, found)).map(|found| &found.file.label).collect();
        if !self.reload && covered.zip(self.window).is_some_and(|(covered, window)| covered.covers(window)) {
            due.skipped = 1;
        } else if young.is_empty() {
            let parts = files.into_iter().map(|found| Part { file: found.file, after: None }).collect();
            due.loads.push(Work { parts, stateful: self.model.state });
        } else {
            due.notices.push(format!(
                "the load needs every file, and waits for those younger than `min_age`: {}",
                listed(young)
            ));
        }
        Ok(())
    }

    fn new_files(&self, spec: &Files, files: impl Iterator<Item = Found>, due: &mut Due) -> Result<()> {
        let appends = self.model.target.write_mode == WriteMode::Append;
        let (mut parts, mut young, mut refused, mut skipped, mut again) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new(), 0);
        for found in files {
            let is_young = self.is_young(spec, &found);
            let Found { file, change, .. } = found;
            // Only some rows were taken from a file that was loaded by window, and nobody knows which are missing.
            let change = match change {
                Change::Unchanged(mark) | Change::Grown(mark) if mark.windowed => Change::Changed,
                change => change,
            };
            match change {
                Change::Unchanged(_) if !self.reload => {}
                _ if is_young => young.push(file.label),
                Change::New => parts.push(Part { file, after: None }),
                Change::Grown(mark) if !self.reload => parts.push(Part { file, after: Some(mark) }),
                _ => match spec.on_changed_file.filter(|_| !self.reload) {
                    Some(OnChangedFile::Skip) => skipped.push(file.label),
                    None if appends && !self.reload => refused.push(file.label),
                    _ => {
                        again += 1;
                        parts.push(Part { file, after: None });
                    }
                },
            }
        }
        if !refused.is_empty() {
            return Err(Error::input(format!(
                "changed since it was loaded, so appending it could double rows: {}",
                listed(refused)
            ))
            .with_hint(
                "set `on_changed_file` (--on-changed-file) to `load` or `skip`, take all files again with --reload, \
                     or replace the table's rows with --truncate",
            ));
        }
        for (files, what) in
            [(young, "younger than `min_age`, and left for the next run"), (skipped, "changed, and skipped")]
        {
            due.notices.extend((!files.is_empty()).then(|| format!("{what}: {}", listed(files))));
        }
        if again > 0 && appends {
            due.notices.push(format!("{} will be appended again, which duplicates rows", counted(again, "file")));
        }
        let size = spec.files_per_load.map_or(usize::MAX, |size| size.get());
        due.loads.extend(parts.chunks(size).map(|parts| Work { parts: parts.to_vec(), stateful: self.model.state }));
        Ok(())
    }

    /// The receipt of a load that has read these files.
    pub fn receipt(&self, work: &Work, state: &State, mut files: Vec<FileMark>) -> Receipt {
        let mut receipt = Receipt { resets: reloads_fully(&self.model.target), ..Receipt::default() };
        if !work.stateful {
            return receipt;
        }
        if let Some(window) = self.window {
            receipt.coverage = state.coverage.of_source(fingerprint(&files)).with(window);
            // A file that was loaded whole and has not changed still has all its rows in the table.
            let whole: HashSet<_> =
                state.files.iter().filter(|mark| !mark.windowed).map(|mark| (&mark.path, &mark.hash)).collect();
            files.iter_mut().for_each(|mark| mark.windowed = !whole.contains(&(&mark.path, &mark.hash)));
        }
        Receipt { files, ..receipt }
    }

    /// Says which newly appended files have the content of one that was appended before, as a moved file does.
    pub fn copies(&self, state: &State, read: &[FileMark]) -> Option<String> {
        let target = &self.model.target;
        if target.write_mode != WriteMode::Append || reloads_fully(target) || self.reload {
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

/// Stands for the content of these files.
fn fingerprint<'a>(marks: impl IntoIterator<Item = &'a FileMark>) -> String {
    let text: String = marks.into_iter().flat_map(|mark| [&mark.path, "\0", &mark.hash, "\0"]).collect();
    format!("{:016x}", stable_hash(&text))
}
