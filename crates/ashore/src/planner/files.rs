//! Which files are due, for a model whose loads are not windows.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ashore_core::model::{Files, OnChangedFile, Scd2Missing, WriteMode};
use ashore_core::modes::mirrors;
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Part};
use ashore_core::state::{FileDetails, FileMark, Receipt, State};
use ashore_core::system::FILE_MODIFIED;
use ashore_core::watermark::LookbackSpan;
use ashore_core::{Error, Result, counted};
use ashore_files::plain_name;

use super::batches::Grouping;
use super::{Arrival, Done, Due, Order, Past, Request, Work, spare_backups};

/// The files that a run takes, each with its change since the last load, after `on_changed_file` has been applied.
pub struct Sorted {
    pub files: Vec<Found>,
    /// The files that were loaded before, and that must wait because of `min_age`.
    pub young: Vec<String>,
    /// Whether a file that is old enough waits behind one that is younger than `min_age`, and may always be.
    pub is_held: bool,
    pub notices: Vec<String>,
}

pub fn no_files(spec: &Files) -> Error {
    Error::input(format!("no file matches {}", spec.path))
        .with_hint("check the path; to empty the table or the window, load a file that has no rows with --allow-empty")
}

pub fn waits_for(young: &[String]) -> String {
    format!("the load needs every file, and waits for those younger than `min_age`: {}", listed(young))
}

impl Request<'_> {
    fn folder_reach(&self, spec: &Files) -> Option<LookbackSpan> {
        LookbackSpan::new(spec.lookback.as_ref().or_else(|| self.model.watermark.as_ref()?.lookback.as_ref())?).ok()
    }

    /// The earliest date folder to list, given the dates of the folders already loaded. `None` means all folders, as
    /// when there is no look-back.
    pub fn earliest_folder(&self, spec: &Files, loaded: &[i64]) -> Option<i64> {
        // A folder dated in the future must not hide the folders before it.
        let last = loaded.iter().copied().filter(|date| *date <= self.clock()).max()?;
        self.folder_reach(spec)?.before(last, self.clock()).filter(|_| !self.reload && self.replay.is_none())
    }

    /// Whether each file is a snapshot of all keys, so that the last file loaded decides which keys exist.
    pub fn takes_snapshots(&self) -> bool {
        self.model.target.scd2_missing == Scd2Missing::Close || mirrors(&self.model.target)
    }

    /// Whether each file is a snapshot of its own time, so that it keeps its place in the history if it is mended.
    pub(super) fn takes_dated_snapshots(&self) -> bool {
        self.original.unwrap_or(self.model).target.scd2_missing == Scd2Missing::Close
    }

    /// Whether the watermark can tell a file's old rows from its new ones. The file's modification time cannot, since
    /// it changes for all rows at once.
    pub fn marks_rows(&self) -> bool {
        self.model.watermark.iter().flat_map(|it| &it.columns).any(|column| self.cleaned(column) != FILE_MODIFIED)
    }

    /// Whether each file must be loaded on its own, after those before it.
    pub(super) fn goes_file_by_file(&self) -> bool {
        self.takes_snapshots() || (self.is_cumulative() && !self.merges())
    }

    fn is_young(&self, spec: &Files, found: &Found) -> bool {
        let age = found.file.modified.map(|modified| self.now.duration_since(modified).unwrap_or_default());
        spec.min_age.zip(age).is_some_and(|(least, age)| age < least)
    }

    /// Puts the files in load order, and leaves out those that are too young or are to be skipped. Fails for a file
    /// that would duplicate rows.
    pub fn sort(&self, spec: &Files, mut files: Vec<Found>, state: &State) -> Result<Sorted> {
        self.refuse_other_partitions(spec, &files)?;
        // A file from which no row has been loaded yet cannot duplicate any.
        let untouched = state.files.iter().filter(|mark| mark.windows.as_ref().is_some_and(|it| it.is_untouched));
        let untouched: HashSet<_> = untouched.map(|mark| &mark.path).collect();
        let half_loaded = state.files.iter().filter(|mark| mark.windows.iter().any(|it| it.unloaded().count() > 0));
        let half_loaded: HashSet<_> = half_loaded.map(|mark| &mark.path).collect();
        let doubles = self.appends() && !self.marks_rows();
        let again = self.reload || self.replay.is_some();
        let mut sorted = Sorted { files: Vec::new(), young: Vec::new(), is_held: false, notices: Vec::new() };
        let mut left = Vec::new();
        let mut refused = Vec::new();
        let mut is_half_loaded = false;
        let mut skipped = Vec::new();
        let mut changed = 0;
        let mut first_young = None;
        let order = self.order(&files, &state.files);
        self.order_copies(&order, &mut files, state)?;
        self.order_by_arrival(&mut files, state);
        for mut found in order.arrange(files, |found| &found.file.path) {
            if matches!(found.change, Change::Changed) && untouched.contains(&found.file.path) {
                found.change = Change::New;
            }
            let is_unchanged = matches!(found.change, Change::Unchanged(_));
            let label = found.file.label.clone();
            // Once a later date folder has been loaded, the young file's folder would not be listed again.
            let is_held = first_young.zip(found.dated).is_some_and(|(young, own)| own > young)
                && self.folder_reach(spec).is_some()
                && matches!(found.change, Change::New);
            // A later file would also move the watermark past the rows of the file that waits.
            let keeps_order = self.takes_snapshots() || self.is_cumulative();
            let is_behind = keeps_order && !left.is_empty() && !is_unchanged;
            sorted.is_held |= is_behind && !self.is_young(spec, &found);
            if is_held || is_behind || (self.is_young(spec, &found) && !is_unchanged) {
                first_young = first_young.or(found.dated);
                if !matches!(found.change, Change::New) {
                    sorted.young.push(label.clone());
                }
                left.push(label);
                continue;
            }
            match (&found.change, spec.on_changed_file) {
                (Change::Changed, Some(OnChangedFile::Skip)) if !again => skipped.push(label),
                (Change::Changed, None) if doubles && !again && !self.allows_duplicates() => {
                    is_half_loaded |= half_loaded.contains(&found.file.path);
                    refused.push(label);
                }
                _ => {
                    if matches!(found.change, Change::Changed) || (self.reload && !matches!(found.change, Change::New))
                    {
                        changed += 1;
                    }
                    sorted.files.push(found);
                }
            }
        }
        if !refused.is_empty() {
            let message =
                format!("changed since it was loaded, so appending it could double rows: {}", listed(refused));
            let mut hint = format!(
                "to load the table anew, without the rows that the file no longer has: {}; to append it again: {}; to leave it out: {}",
                self.refresh(),
                self.allow_duplicates(),
                self.setting("--on-changed-file skip", "source.on_changed_file: skip")
            );
            if is_half_loaded {
                let reject = self.setting("--on-bad-row reject", "target.on_bad_row: reject");
                hint += &format!(
                    "; if it was mended for a window that failed, put it back as it was, add the mended rows in a new file, and {reject}"
                );
            }
            return Err(Error::state(message, hint));
        }
        self.refuse_repeats(sorted.files.iter().filter_map(|it| Some((&*it.file.label, it.repeats.as_deref()?))))?;
        if sorted.is_held
            && let Some(first) = left.first()
        {
            sorted
                .notices
                .push(format!("waiting for {first}; if it is always being written, leave it out of the path"));
        }
        for (files, what) in [
            (left, "younger than `min_age` or after a file that is, and left for the next run"),
            (skipped, "changed, and skipped"),
        ] {
            if !files.is_empty() {
                sorted.notices.push(format!("{what}: {}", listed(files)));
            }
        }
        if changed > 0 && (doubles || (self.appends() && self.reload)) {
            sorted.notices.push(format!("{} will be appended again, which duplicates rows", counted(changed, "file")));
        }
        Ok(sorted)
    }

    /// Fails if a file is due, and the table's rows were loaded with different `name=value` folders as columns. Either
    /// the old rows or the new ones would be NULL in those columns.
    fn refuse_other_partitions(&self, spec: &Files, files: &[Found]) -> Result<()> {
        let is_due = files.iter().any(|found| !matches!(found.change, Change::Unchanged(_)));
        if !is_due || self.reload || spec.read_options.partitions == Some(false) {
            return Ok(());
        }
        let differs = |found: &&Found| match &found.change {
            Change::Unchanged(mark) | Change::Grown(mark) => {
                mark.records > 0 && mark.details.partitions != found.file.partitions.len()
            }
            _ => false,
        };
        let Some(Found { file, .. }) = files.iter().find(differs) else { return Ok(()) };
        let without = self.setting("--partitions false", "source.read_options.partitions: false");
        Err(Error::state(
            format!("{} was loaded with other `name=value` folders as columns than the path gives it now", file.label),
            format!("to load the table anew with them: {}; to go on without any: {without}", self.refresh()),
        ))
    }

    /// Fails if a file has the same content as another, unless duplicates are allowed or the run is a reload or a
    /// replay. Each pair is such a file and the first file with that content.
    pub fn refuse_repeats<'n>(&self, repeats: impl Iterator<Item = (&'n str, &'n str)>) -> Result<()> {
        let repeats = listed(repeats.map(|(file, first)| format!("{file} (as {first})")));
        if repeats.is_empty() || self.allows_duplicates() || self.reload || self.replay.is_some() {
            return Ok(());
        }
        Err(Error::state(
            format!("the same content under another name would double its rows: {repeats}"),
            format!(
                "remove it, or if it is the loaded file and has gained rows, put it back as that one for a run; \
                 to load all of it too: {}",
                self.allow_duplicates()
            ),
        ))
    }

    /// Plans a load that replaces all rows, or all rows from a watermark on. It reads every file, since the rows of a
    /// file that it left out would be lost.
    pub fn all_files(&self, spec: &Files, mut files: Vec<Found>, state: &State, past: &Past) -> Result<Due> {
        let young: Vec<_> =
            files.iter().filter(|found| self.is_young(spec, found)).map(|found| found.file.label.clone()).collect();
        if files.is_empty() {
            return Err(no_files(spec));
        } else if !young.is_empty() {
            // A full refresh that had to wait must not be reported as done.
            return Ok(Due { notices: vec![waits_for(&young)], is_held: self.original.is_some(), ..Due::default() });
        }
        self.refuse_repeats(files.iter().filter_map(|it| Some((&*it.file.label, it.repeats.as_deref()?))))?;
        let spare = spare_backups(&files, self.known(state));
        files.retain(|found| !spare.contains(&*found.file.path));
        // A full refresh keeps the order in which the files first arrived.
        let all_marks = || state.files.iter().chain(past.unchanged());
        let marks: HashMap<_, _> = all_marks().map(|mark| (&mark.path, mark)).collect();
        let arrival = |found: &Found| {
            let is_same = |mark: &FileMark| mark.bytes == found.file.bytes && !past.has_changed(found);
            marks.get(&found.file.path).filter(|mark| is_same(mark) || self.takes_dated_snapshots())
        };
        let mut placed = HashSet::new();
        if self.original.is_some() {
            // A file that was moved or copied since is as old as the one with its time, and its name or its length.
            let keys = |path: &str, bytes: u64, time: Option<i64>| {
                time.map(|time| [(time, Some(plain_name(path).to_owned()), 0), (time, None, bytes)])
                    .into_iter()
                    .flatten()
            };
            let alike = state.files.iter().flat_map(|it| keys(&it.path, it.bytes, it.details.modified).zip([it; 2]));
            let alike = HashMap::<_, _>::from_iter(alike);
            files.sort_by_cached_key(|found @ Found { file, .. }| {
                let mut keys = keys(&file.path, file.bytes, file.modified_micros());
                let mark = arrival(found).or_else(|| keys.find_map(|key| alike.get(&key)));
                placed.extend(mark.map(|_| file.path.clone()));
                mark.map_or((u64::MAX, true), |mark| (mark.details.sequence, mark.details.backup_of.is_none()))
            });
            past.recall(&mut files);
        } else {
            past.recall_backups(&mut files);
        }
        let logs = Vec::from_iter(state.files.iter().filter(|mark| mark.details.rotation.is_some()).cloned());
        let mut order = Order::new(&files, &logs);
        if self.merges() {
            order = order.with_backups(&files, all_marks());
        }
        let files = order.arrange(files, |found| &found.file.path);
        let mut all = Vec::from_iter(files.iter().map(|found| Part { file: found.file.clone(), after: None }));
        let changes = HashMap::<_, _>::from_iter(files.iter().map(|found| (&found.file.path, &found.change)));
        let load = |Part { file, .. }: &Part| Arrival::new(file, changes[&file.path]).load;
        self.interleave(&mut all, &order, &load);
        let arrivals = |range: Range<usize>| {
            Vec::from_iter(all[range].iter().map(|Part { file, .. }| {
                let mut arrival = Arrival::new(file, changes[&file.path]);
                arrival.is_new &= !placed.contains(&file.path);
                if self.schedule.is_some() {
                    arrival.keep_load(marks.get(&file.path).copied());
                }
                arrival
            }))
        };
        let mut read = 0..all.len();
        let mut places = Vec::new();
        match self.original.filter(|_| self.schedule.is_none()) {
            // A full refresh takes only the first batch. The model's ordinary loads take the other files.
            Some(model) => {
                let changed = &HashSet::new();
                let grouping =
                    Grouping { order: &order, changed, load: &load, repeats_loads: false, prefers_one: true };
                let batches = Self { model, ..self.clone() }.batches(spec, &all, &grouping);
                read.end = batches[0].len();
                self.refuse_inversions(&order, &arrivals(0..all.len()), batches.iter().map(|it| it.len()))?;
                // Date folders have an order of their own, and a mark would keep the earlier ones from being listed.
                if self.merges() && !spec.has_date_folders() {
                    for (part @ Part { file, .. }, sequence) in all.iter().zip(1..).skip(read.end) {
                        let backup_of = order.backup_of(&file.path).cloned();
                        let modified = file.modified_micros();
                        let details = FileDetails {
                            sequence,
                            load: load(part).unwrap_or(0),
                            modified,
                            backup_of,
                            ..FileDetails::default()
                        };
                        let location = file.location.to_string_lossy().into();
                        places.push(FileMark { path: file.path.clone(), location, details, ..FileMark::default() });
                    }
                }
            }
            None if self.goes_file_by_file() => {
                read.start = all.len() - 1;
                self.refuse_inversions(&order, &arrivals(0..all.len()), all.iter().map(|_| 1))?;
            }
            None => {}
        }
        let (parts, is_last) = (all[read.clone()].to_vec(), read.end == all.len());
        let precedence = self.precedence(&order, arrivals(read), 0);
        Ok(Due {
            loads: vec![Work { parts, is_last, precedence, marks: places, ..Work::new(self.serial_scope()) }],
            ..Due::default()
        })
    }

    /// Plans the loads of the files that are new, have grown or have changed.
    pub fn new_files(&self, spec: &Files, mut files: Vec<Found>, state: &State, done: &Done) -> Result<Due> {
        let order = self.order(&files, &state.files);
        let listed_files = files.clone();
        let spare = spare_backups(&files, self.known(state));
        files.retain(|found| !spare.contains(&*found.file.path));
        // Skip the files that this run has loaded, unless the ledger has forgotten them since: the table was dropped.
        files.retain(|found| {
            !done.files.contains(&found.file.path) || (self.model.state && matches!(found.change, Change::New))
        });
        for found in &mut files {
            let (Change::Unchanged(mark) | Change::Grown(mark)) = &found.change else { continue };
            // Only some rows were taken from a file that was loaded by window.
            let is_partly_loaded = mark.windows.as_ref().is_some_and(|windows| !windows.pending.is_empty());
            let is_written_anew = mark.details.was_gone && mark.details.modified != found.file.modified_micros();
            if is_partly_loaded {
                found.change = Change::Changed;
            } else if is_written_anew && self.merges() && order.is_for_latest(&mark.path) {
                found.change = Change::New;
            }
        }
        let Sorted { files, is_held, mut notices, young } = self.sort(spec, files, state)?;
        let is_changed = |found: &&Found| matches!(found.change, Change::Changed);
        let changed: HashSet<_> = files.iter().filter(is_changed).map(|found| &*found.file.path).collect();
        // Some loads need all of a grown file. Part of a file is not a snapshot, may have only some of a key's rows,
        // and cannot show how many rows tie at a watermark.
        let takes_whole =
            self.reload || self.goes_file_by_file() || self.model.target.write_mode == WriteMode::MergeOverwrite;
        let parts = files.iter().cloned().filter_map(|Found { file, change, .. }| match change {
            Change::Unchanged(mark) if mark.details.must_reload && self.takes_snapshots() => {
                Some(Part { file, after: None })
            }
            Change::Unchanged(_) if !self.reload => None,
            Change::Grown(mark) if !takes_whole => Some(Part { file, after: Some(mark) }),
            _ => Some(Part { file, after: None }),
        });
        let mut parts = Vec::from_iter(parts);
        let mut since = 0;
        if self.appends() && self.marks_rows() && !self.is_cumulative() {
            // Changed files go first, since their loads may be refused.
            parts.sort_by_key(|part| (!changed.contains(&*part.file.path), part.after.is_some()));
        } else if mirrors(&self.model.target) {
            // A snapshot that ranks before one that has been loaded has nothing to add.
            let is_late = |part: &Part| !order.later(&[&*part.file.path], self.known(state)).is_empty();
            let late = listed(Vec::from_iter(parts.extract_if(.., |part| is_late(part)).map(|part| part.file.label)));
            if !late.is_empty() {
                notices.push(format!("passed over, since a later snapshot has been loaded: {late}"));
            }
            if parts.len() > 1 {
                notices.push("each file is a whole snapshot, so the table ends with the rows of the last".to_owned());
            }
        } else if self.takes_snapshots() {
            self.refuse_late_snapshot(&order, &parts, &files, state)?;
        } else if self.merges() && self.model.state && !self.is_cumulative() {
            (parts, since) = self.with_later(&order, parts, &listed_files, &young, state)?;
            if parts.iter().any(|part| young.contains(&part.file.label)) {
                return Ok(Due { notices: vec![waits_for(&young)], is_held: true, ..Due::default() });
            }
        }

        let known: HashMap<_, _> = state.files.iter().map(|mark| (&*mark.path, mark)).collect();
        let mut sequence =
            state.files.iter().map(|mark| mark.details.sequence).fold(state.progress.files.sequence, u64::max);
        let changes: HashMap<_, _> = listed_files.iter().map(|found| (&*found.file.path, &found.change)).collect();
        let change = |path: &str| Some((path.to_owned(), (*changes.get(path).filter(|_| self.merges())?).clone()));
        let mut loads = Vec::new();
        let load = |Part { file, .. }: &Part| match (changes.get(&*file.path), known.get(&*file.path)) {
            (Some(Change::Unchanged(mark)), _) => Some(mark.details.load),
            (_, Some(mark)) if mark.is_placeholder() && mark.details.modified == file.modified_micros() => {
                Some(mark.details.load)
            }
            _ => None,
        };
        self.interleave(&mut parts, &order, &load);
        let arrivals = |range: Range<usize>| {
            Vec::from_iter(parts[range].iter().map(|part @ Part { file, after }| {
                let change = changes.get(&*file.path).copied().filter(|_| after.is_none());
                let mut arrival = Arrival::new(file, change.unwrap_or(&Change::New));
                arrival.load = load(part);
                arrival.is_new &= after.is_none() && arrival.load.is_none();
                arrival.has_grown |= after.is_some();
                arrival
            }))
        };
        let precedence = |range| self.precedence(&order, arrivals(range), since);
        // The files that follow a late one are loaded as they were before. A reload and a full refresh group them anew.
        let repeats_loads = self.keeps_loads() && !self.reload && !state.files.iter().any(FileMark::is_placeholder);
        // Only one load can put the lines of several files in their order.
        let prefers_one = precedence(0..parts.len()).reorders;
        let grouping = Grouping { order: &order, changed: &changed, load: &load, repeats_loads, prefers_one };
        let batches = self.batches(spec, &parts, &grouping);
        self.refuse_inversions(&order, &arrivals(0..parts.len()), batches.iter().map(|it| it.len()))?;
        let mut start = 0;
        for parts in batches {
            let paths = || parts.iter().map(|part| &*part.file.path);
            let was_rewritten =
                |path: &&str| changed.contains(path) || known.get(path).is_some_and(|it| it.details.was_rewritten);
            loads.push(Work {
                parts: parts.to_vec(),
                is_last: false,
                is_changed: paths().all(|path| changed.contains(path)),
                rewritten: paths().filter(was_rewritten).map(str::to_owned).collect(),
                changes: paths().filter_map(change).collect(),
                precedence: precedence(start..start + parts.len()),
                sequence,
                ..Work::new(self.serial_scope())
            });
            sequence += parts.len() as u64;
            start += parts.len();
        }
        let mut amendment = None;
        if let Some((first, later)) = loads.split_first_mut() {
            first.marks = self.updated_marks(spec, &listed_files, state, [std::slice::from_ref(first), later]);
        } else if state.files.iter().any(|mark| mark.details.must_reload) {
            let files = self.updated_marks(spec, &listed_files, state, [&[], &[]]);
            amendment = Some(Receipt { files, progress: state.progress.clone(), ..Receipt::default() });
        }
        if let Some(last) = loads.last_mut() {
            last.is_last = true;
            last.ends_files = self.merges() && self.replay.is_none();
        }
        Ok(Due { loads, is_held, notices, amendment, windows: 0 })
    }

    /// The marks that the first load updates for files that it does not read. `loads` is that load, then the later
    /// loads.
    fn updated_marks(&self, spec: &Files, files: &[Found], state: &State, loads: [&[Work]; 2]) -> Vec<FileMark> {
        let [now, later]: [HashSet<_>; 2] =
            loads.map(|loads| loads.iter().flat_map(|work| &work.parts).map(|part| &part.file.path).collect());
        let files: HashMap<_, _> = files.iter().map(|found| (&found.file.path, found)).collect();
        let updated = |old: &FileMark| {
            let mut mark = old.clone();
            let found = files.get(&old.path);
            mark.details.must_reload = later.contains(&old.path) && self.merges() && !self.takes_dated_snapshots();
            match found {
                Some(Found { change: Change::Unchanged(now), file, .. }) if !later.contains(&old.path) => {
                    mark.bytes = now.bytes;
                    mark.hash = now.hash.clone();
                    let (modified, must_reload) = (file.modified_micros(), mark.details.must_reload);
                    mark.details = FileDetails { modified, must_reload, was_gone: false, ..now.details.clone() };
                }
                None if self.merges() && !old.details.was_gone => {
                    mark.details.was_gone = !ashore_files::is_on_disk(spec, old);
                }
                _ => {}
            }
            (mark != *old).then_some(mark)
        };
        self.known(state).iter().filter(|mark| !now.contains(&mark.path)).filter_map(updated).collect()
    }
}
