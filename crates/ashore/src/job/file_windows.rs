//! Finds the windows that are due from files. A file is read only if it is new or changed, or has rows for a due
//! window.

use std::collections::HashSet;

use ashore_core::destination::{ConflictScope, Snapshot};
use ashore_core::model::Input;
use ashore_core::modes::rereads_windows;
use ashore_core::names::listed;
use ashore_core::schedule::Schedule;
use ashore_core::source::{Change, Found, Listing};
use ashore_core::state::{FileMark, FileWindows, Receipt};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Cause, Error, Result, counted};
use ashore_files::is_on_disk;

use super::Job;
use super::spooled::{Known, Spooled, changed};
use crate::planner::{Arrival, Done, Due, FileMarks, Sorted, Work, no_files, spare_backups, waits_for};

impl Job<'_> {
    pub(super) async fn file_windows(
        &mut self,
        schedule: &Schedule,
        snapshot: &Snapshot,
        done: &mut Done,
    ) -> Result<Due> {
        let mut spooled = self.spooled.take().unwrap_or_default();
        // Which integer is the last is known only once the rows have been read.
        let wide = Schedule { latest: schedule.latest && !schedule.ends_with_source(), ..schedule.clone() };
        let open = self.request.range(&wide, Some(i64::MAX), false);
        spooled.cut = open.map(|open| (schedule.clone(), open));
        let mut planned = Ok((None, Due::default()));
        if open.is_some() {
            planned = self.plan_files(&mut spooled, schedule, snapshot, done, false).await;
            if planned.as_ref().is_err_and(|error| error.is(Cause::NeedsOldFolders)) {
                planned = self.plan_files(&mut spooled, schedule, snapshot, done, true).await;
            }
        }
        self.spooled = Some(spooled);
        let (range, due) = planned?;
        self.range = range;
        Ok(due)
    }

    async fn plan_files(
        &mut self,
        spooled: &mut Spooled,
        schedule: &Schedule,
        snapshot: &Snapshot,
        done: &mut Done,
        lists_all: bool,
    ) -> Result<(Option<Window>, Due)> {
        let request = &self.request.clone();
        let progress = &snapshot.state.progress;
        let known: Known<'_> = request.known(&snapshot.state).iter().map(|mark| (&*mark.path, mark)).collect();
        let listing = match self.listing.take() {
            Some(listing) => listing,
            None => self.list(snapshot, lists_all).await?,
        };
        let (Listing::Files { mut files, mut notices, is_partial, .. }, Input::Files(spec)) =
            (listing, &request.model.source)
        else {
            let slots = self.spool(spooled, &[None], &known, snapshot).await?;
            spooled.used = slots.iter().map(|slot| (*slot, 0)).collect();
            spooled.rejects_due = slots.iter().copied().collect();
            let scan = slots.first().map(|slot| spooled.slots[*slot].scan.clone()).unwrap_or_default();
            let Some(range) = request.range(schedule, scan.span.map(|span| span.until - 1), false) else {
                return Ok(Default::default());
            };
            let due = request.windows(
                schedule,
                range,
                request.wanted(schedule, range, progress, done, false),
                done,
                ConflictScope::Never,
            )?;
            return Ok((Some(range), due));
        };
        let replaces = rereads_windows(&request.model.target);
        let listed_paths = files.iter().map(|found| found.file.path.clone());
        let listed_paths: HashSet<_> = listed_paths.collect();
        let spare = spare_backups(&files, request.known(&snapshot.state));
        files.retain(|found| !spare.contains(&*found.file.path));
        let Sorted { files, young, notices: more, .. } = request.sort(spec, files, &snapshot.state)?;
        notices.extend(more);
        if replaces && !young.is_empty() {
            return Ok((None, Due { notices: vec![waits_for(&young)], ..Due::default() }));
        }

        // First read the files with new rows, which decide what is due. Then read the unchanged files that have rows in
        // the due windows.
        let (unchanged, new): (Vec<_>, Vec<_>) =
            files.iter().map(Some).partition(|found| found.is_some_and(|it| matches!(it.change, Change::Unchanged(_))));
        let new_slots = self.spool(spooled, &new, &known, snapshot).await?;
        spooled.rejects_due = new_slots.iter().copied().collect();
        self.check_grown(spooled, &new, snapshot, lists_all).await?;
        let spans = new_slots
            .iter()
            .map(|slot| spooled.slots[*slot].scan.span)
            .chain(known.values().map(|mark| mark.windows.as_ref()?.span));
        let greatest = spans.flatten().filter(|span| span.until < i64::MAX).map(|span| span.until - 1).max();
        let Some(range) = request.range(schedule, greatest, false) else {
            return Ok((None, Due { notices, ..Due::default() }));
        };
        let settled: Ranges =
            spooled.cut.iter().flat_map(|(_, open)| progress.windows.coverage.within(*open)).collect();
        let sequence = known.values().map(|mark| mark.details.sequence).fold(progress.files.sequence, u64::max);
        let spare_marks =
            spare.iter().filter(|_| request.covers()).filter_map(|path| known.get(&**path).copied().cloned());
        let order = request.merges().then(|| request.order(&files, &snapshot.state.files));
        spooled.marks = FileMarks::new(request, sequence, spare_marks);
        let note = |spooled: &mut Spooled, files: &[Option<&Found>], slots: &[usize]| {
            if !request.covers() {
                return;
            }
            for (found, slot) in files.iter().flatten().zip(slots) {
                let mut scan = spooled.slots[*slot].scan.clone();
                // The ledger may have recorded this scan since it was made, in which case none of its rows are new.
                scan.new_span = scan.new_span.filter(|_| !matches!(found.change, Change::Unchanged(_)));
                if let Some((mark, order)) = scan.mark.as_mut().zip(order.as_ref()) {
                    mark.details.backup_of = order.backup_of(&mark.path).cloned();
                }
                spooled.marks.add(&scan, &found.change, known.get(&*found.file.path).copied(), &settled, replaces);
            }
        };
        note(spooled, &new, &new_slots);
        let arrived = || new_slots.iter().filter_map(|slot| spooled.slots[*slot].scan.mark.as_ref());
        self.check_repeats(arrived())?;
        if replaces {
            for mark in arrived() {
                self.check_successor_file(mark, snapshot)?;
            }
        }

        let [missing, mut again] = request.wanted(schedule, range, progress, done, request.model.state);
        let is_there = |mark: &&&FileMark| listed_paths.contains(&mark.path) || spare.contains(&*mark.path);
        let old = unchanged.iter().flatten().filter_map(|found| known.get(&*found.file.path));
        let unlisted: Vec<_> = known.values().filter(|mark| !is_there(mark)).copied().collect();
        if !request.reload && request.replay.is_none() && !is_partial {
            // A look-back has nothing to add to a window whose files were archived.
            let spans = unlisted.iter().filter_map(|mark| mark.windows.as_ref()?.span);
            FileMarks::widened(schedule, range, spans).iter().for_each(|window| again.remove(window));
        }
        let old_pending = old
            .copied()
            .chain(unlisted.iter().copied().filter(|_| is_partial))
            .filter_map(|mark| mark.windows.as_ref());
        let reopened = old_pending
            .flat_map(|windows| windows.unloaded())
            .chain(spooled.marks.pending())
            .filter(|_| request.replay.is_none());
        let missing = FileMarks::widened(schedule, range, missing.iter().chain(reopened));
        let mut due = request.windows(
            schedule,
            range,
            [missing, again.clone()],
            done,
            if request.model.state { ConflictScope::Model } else { ConflictScope::Never },
        )?;
        let windows: Ranges = due.loads.iter().filter_map(Work::window).collect();
        let mut takes_all = if replaces { windows.clone() } else { again };
        // Unless the files that rank after a late file are read too, the late file's rows would win for its keys.
        if let Some(order) = order.as_ref().filter(|_| !request.ranks_by_value()) {
            let paths = Vec::from_iter(new.iter().flatten().map(|found| &*found.file.path));
            let later = order.later(&paths, request.known(&snapshot.state));
            let span = |mark: &FileMark| mark.windows.as_ref()?.span;
            let spans: Ranges = later.iter().filter_map(|(_, mark)| span(mark)).collect();
            // It is then also older than the files that have come since. Those are read where all files still can be.
            let first = later.iter().map(|(_, mark)| mark.first_sequence()).min();
            let since = known.values().copied().filter(|mark| first.is_some_and(|it| mark.details.sequence > it));
            let since: Ranges = since.filter_map(span).collect();
            let gone: Ranges = unlisted.iter().copied().filter_map(span).collect();
            for work in &mut due.loads {
                work.takes_all =
                    work.window().is_some_and(|it| spans.meets(it) || (since.meets(it) && !gone.meets(it)));
                if work.takes_all {
                    takes_all.extend(work.window());
                }
            }
        }
        let takes_all = &takes_all;

        let is_needed = |mark: &&FileMark| FileMarks::is_needed(mark, &windows, takes_all);
        if is_partial && unlisted.iter().any(is_needed) {
            return Err(Error::internal("old date folders are needed").because(Cause::NeedsOldFolders));
        } else if replaces && listed_paths.is_empty() && !due.loads.is_empty() && known.is_empty() {
            return Err(no_files(spec));
        }
        // If a file is gone, its rows for a window that is still open would never be loaded.
        let to_come = schedule
            .grid
            .as_ref()
            .and_then(|_| Window::new(range.axis, range.until, schedule.until.unwrap_or(i64::MAX)));
        let is_awaited = |mark: &&FileMark| {
            let mut unloaded = mark.windows.iter().flat_map(|windows| windows.unloaded());
            !is_partial
                && unloaded.any(|own| to_come.and_then(|it| it.common(own)).is_some())
                && !is_on_disk(spec, mark)
        };
        let gone = Vec::from_iter(
            unlisted.iter().copied().filter(|mark| mark.records > 0 && (is_needed(mark) || is_awaited(mark))),
        );
        let mut files_to_note = self.forget_gone_files(&gone, &windows, &mut notices)?;
        let is_needed = |found: &Option<&Found>| {
            found
                .and_then(|it| known.get(&*it.file.path))
                .is_some_and(|mark| FileMarks::is_needed(mark, &windows, takes_all))
        };
        let needed: Vec<_> = unchanged.into_iter().filter(is_needed).collect();
        let old_slots = self.spool(spooled, &needed, &known, snapshot).await?;
        note(spooled, &needed, &old_slots);
        let arrivals = || {
            Vec::from_iter(files.iter().map(|found| {
                let mut arrival = Arrival::new(&found.file, &found.change);
                arrival.keep_load(known.get(&*found.file.path).copied());
                arrival
            }))
        };
        let precedence = order.map(|order| request.precedence(&order, arrivals(), 0)).unwrap_or_default();
        due.loads.iter_mut().for_each(|work| work.precedence = precedence.clone());
        let read = old_slots.iter().chain(&new_slots).map(|slot| &spooled.slots[*slot]);
        request.refuse_twins(read.filter_map(|slot| slot.file.as_ref().zip(slot.scan.mark.as_ref())), &precedence)?;

        let slots: HashSet<_> = new_slots.iter().chain(&old_slots).collect();
        let places = files
            .iter()
            .enumerate()
            .filter_map(|(place, found)| Some((*spooled.readings.get(&found.file.path)?, place)));
        spooled.used = places.filter(|(slot, _)| slots.contains(slot)).collect();
        let strays: u64 = new_slots.iter().map(|slot| spooled.slots[*slot].strays).sum();
        if strays > 0 && due.loads.is_empty() {
            notices.push(format!("bad, and to be rejected once a window is due: {}", counted(strays, "row")));
        }
        // No load will commit the new marks, so write them here. Otherwise nothing would notice if these files
        // vanished.
        if strays == 0 && due.loads.is_empty() {
            files_to_note.extend(spooled.marks.unwritten());
        }
        due.amendment = if files_to_note.is_empty() {
            None
        } else {
            Some(Receipt { files: files_to_note, progress: progress.clone(), ..Receipt::default() })
        };
        due.notices = notices;
        Ok((Some(range), due))
    }

    /// Fails if needed files are gone, unless the user has agreed to lose their rows. Returns those files' updated
    /// marks.
    fn forget_gone_files(&self, gone: &[&FileMark], due: &Ranges, notices: &mut Vec<String>) -> Result<Vec<FileMark>> {
        let mut paths = Vec::from_iter(gone.iter().map(|mark| &mark.path));
        paths.sort();
        if gone.is_empty() {
            return Ok(Vec::new());
        } else if !self.request.consent.drops_history {
            return Err(Error::state(
                format!("a window would lack the rows of files that the path no longer has: {}", listed(paths)),
                format!("put them back; or to do without their rows: {}", self.request.again_with("--drop-history")),
            ));
        }
        notices.push(format!("windows are loaded without the rows of files that are gone: {}", listed(paths)));
        let replaces = rereads_windows(&self.request.model.target);
        let forgotten = |mark: &&FileMark| {
            let span = mark.windows.as_ref()?.span.filter(|span| !(replaces && due.covers(*span)));
            let new = FileMark { windows: Some(FileWindows { span, ..FileWindows::default() }), ..(*mark).clone() };
            (new != **mark).then_some(new)
        };
        Ok(gone.iter().filter_map(forgotten).collect())
    }

    /// A grown file is read whole, and its old rows are recognised by their record numbers. That works only if the old
    /// part matched the ledger both before and after the read, so this lists the files again.
    async fn check_grown(
        &self,
        spooled: &mut Spooled,
        files: &[Option<&Found>],
        snapshot: &Snapshot,
        lists_all: bool,
    ) -> Result<()> {
        let is_grown = |found: &&Found| matches!(found.change, Change::Grown(_));
        let grown: Vec<_> = files.iter().flatten().copied().filter(is_grown).collect();
        if grown.is_empty() {
            return Ok(());
        }
        let Listing::Files { files: now, .. } = self.list(snapshot, lists_all).await? else { return Ok(()) };
        let still: HashSet<_> = now.iter().filter(is_grown).map(|found| &found.file.path).collect();
        let Some(found) = grown.iter().find(|found| !still.contains(&found.file.path)) else { return Ok(()) };
        spooled.readings.clear();
        Err(changed(&found.file.label))
    }
}
