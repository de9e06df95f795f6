//! Windows over a source that cannot be asked for one: it is read once, into a spool.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::Array;
use ashore_core::conform::unplaced;
use ashore_core::destination::{Basis, Snapshot, Turn};
use ashore_core::model::Input;
use ashore_core::names::listed;
use ashore_core::schedule::Schedule;
use ashore_core::sieve::points;
use ashore_core::source::{Batch, Change, Depth, Extent, Found, Item, Origin, Part, Shape, Survey, Wanted};
use ashore_core::state::FileMark;
use ashore_core::types::ColumnType;
use ashore_core::validate::replaces_windows;
use ashore_core::window::{Ranges, Window};
use ashore_core::{Cause, Error, Result, blocking};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Job;
use super::due::windowless;
use crate::planner::{Done, Due, FileMarks, Scan, Sorted, Work, no_files, waits_for};
use crate::spool::{Piece, Spool, Unpacking};

/// One reading of one file.
struct Slot {
    label: Arc<str>,
    shape: Shape,
    depth: Depth,
    columns: Vec<Wanted>,
    has_lines: bool,
    /// The hash that the ledger had for the file when it was read.
    against: Option<String>,
    scan: Scan,
}

#[derive(Default)]
pub struct Spooled {
    spool: Spool,
    slots: Vec<Slot>,
    /// The last reading of each file, by its path.
    readings: HashMap<String, usize>,
    /// The slots that the last plan uses, each with its file's place in the source.
    used: HashMap<usize, usize>,
    /// The schedule, and the range whose rows are kept. That may reach past the run's, which can depend on the rows.
    cut: Option<(Schedule, Window)>,
    pub marks: FileMarks,
}

impl Spooled {
    /// Whether it has all rows of a source that is one stream.
    pub fn is_whole(&self) -> bool {
        self.readings.contains_key("")
    }

    fn pieces(&self, window: Window) -> Result<Vec<Piece>> {
        let Some((schedule, range)) = &self.cut else { return Ok(Vec::new()) };
        let mut pieces = self.spool.pieces(schedule.around(window.since, *range).since)?;
        pieces.retain(|piece| self.used.contains_key(&piece.slot));
        pieces.sort_by_key(|piece| self.used[&piece.slot]);
        Ok(pieces)
    }

    /// The slots that have rows in the window, in source order. Without a window, all.
    fn slots(&self, window: Option<Window>) -> Result<Vec<&Slot>> {
        let mut slots: Vec<_> = match window {
            Some(window) => self.pieces(window)?.iter().map(|piece| piece.slot).collect(),
            None => self.used.keys().copied().collect(),
        };
        slots.sort_by_key(|slot| self.used[slot]);
        slots.dedup();
        Ok(slots.into_iter().map(|slot| &self.slots[slot]).collect())
    }

    pub fn labels(&self, window: Window) -> Result<Vec<String>> {
        Ok(self
            .slots(Some(window))?
            .iter()
            .filter(|slot| slot.scan.mark.is_some())
            .map(|slot| slot.label.to_string())
            .collect())
    }

    pub fn read(&self, work: &Work, columns: &[Wanted], takes_all: bool) -> Result<BoxStream<'static, Result<Item>>> {
        let (mut pieces, mut ways) = (Vec::new(), HashMap::new());
        for piece in work.window().map_or(Ok(Vec::new()), |window| self.pieces(window))? {
            let slot = &self.slots[piece.slot];
            let way = ways.entry(piece.slot).or_insert_with(|| {
                let pending = slot.scan.mark.as_ref().and_then(|mark| self.marks.get(&mark.path));
                Arc::new(Unpacking {
                    label: slot.label.clone(),
                    has_lines: slot.has_lines,
                    places: columns
                        .iter()
                        .map(|wanted| slot.columns.iter().position(|own| own.name == wanted.name))
                        .collect(),
                    only: pending.filter(|_| !takes_all).cloned(),
                })
            });
            // Text for a JSON column is read with its quotes, and for any other without.
            let is_json = |wanted: &Wanted| wanted.ty == ColumnType::Json;
            if columns
                .iter()
                .zip(&way.places)
                .any(|(wanted, place)| place.is_some_and(|at| is_json(&slot.columns[at]) != is_json(wanted)))
            {
                return Err(Error::destination("a column became JSON, or stopped being so, during the run")
                    .with_hint("run again"));
            }
            pieces.push((piece, way.clone()));
        }
        let spool = self.spool.clone();
        let batches = stream::iter(pieces).then(move |(piece, way)| {
            let spool = spool.clone();
            blocking(move || spool.get(piece, &way).map(Item::Batch))
        });
        Ok(batches.boxed())
    }
}

/// Sorts the rows of one file into the spool.
struct Sorter {
    spool: Spool,
    slot: usize,
    schedule: Schedule,
    range: Window,
    /// The window column's position and name.
    column: Option<(usize, String)>,
    /// The records that the file's old mark speaks of, and those seen so far.
    old_records: u64,
    records: u64,
    /// The windows that have been met, by their ends.
    met: std::collections::BTreeMap<i64, Window>,
    scan: Scan,
}

impl Sorter {
    fn sort(&mut self, batch: &Batch) -> Result<()> {
        let (before, axis) = (self.records, self.range.axis);
        self.records += batch.records.num_rows() as u64;
        let Some((at, name)) = &self.column else { return Ok(()) };
        let points =
            points((batch.records.column(*at), batch.records.schema_ref().field(*at)), axis, &self.schedule.zone);
        let points = points.map_err(|misfit| unplaced(batch, *at, name, misfit))?;
        let mut groups: HashMap<Window, Vec<u64>> = HashMap::new();
        for (row, point) in points.values().iter().copied().enumerate() {
            let is_new = before + row as u64 >= self.old_records;
            if points.is_null(row) {
                self.scan.nulls += u64::from(is_new);
                continue;
            }
            let own = Window { axis, since: point.min(i64::MAX - 1), until: point.saturating_add(1) };
            self.scan.span = Some(self.scan.span.map_or(own, |span| span.hull(own)));
            if is_new {
                self.scan.new_span = Some(self.scan.new_span.map_or(own, |span| span.hull(own)));
            }
            if self.range.holds(point) {
                let met =
                    self.met.range(own.until..).next().map(|(_, window)| *window).filter(|window| window.holds(point));
                let window = met.unwrap_or_else(|| {
                    let window = self.schedule.around(point, self.range);
                    *self.met.entry(window.until).or_insert(window)
                });
                groups.entry(window).or_default().push(row as u64);
            }
        }
        for (window, rows) in groups {
            self.scan.touched.extend(rows.last().filter(|last| before + **last >= self.old_records).map(|_| window));
            self.spool.put(window.since, self.slot, batch, &points, before, rows)?;
        }
        Ok(())
    }
}

impl Job<'_> {
    /// The columns of the rows in a window, or of all that were read.
    pub(super) fn spooled_shape(&self, spooled: &Spooled, window: Option<Window>) -> Result<Shape> {
        let (style, mut shape) = (self.request.model.transform.column_names, Shape::default());
        spooled.slots(window)?.iter().try_for_each(|slot| shape.merge(&slot.label, style, &slot.shape)).map(|()| shape)
    }

    /// Reads the files that the spool does not have as they are, and gives each one's slot. `None` is a stream.
    async fn spool(
        &self,
        spooled: &mut Spooled,
        files: &[Option<&Found>],
        known: &Known<'_>,
        basis: &Basis,
    ) -> Result<Vec<usize>> {
        let (style, depth) =
            (self.request.model.transform.column_names, if self.infers(basis) { Depth::Full } else { Depth::Names });
        let path = |found: Option<&Found>| found.map(|found| found.file.path.clone()).unwrap_or_default();
        let against = |found: Option<&Found>| known.get(&*path(found)).map(|mark| mark.hash.clone());
        let is_fresh = |found: &Option<&Found>| {
            let Some(slot) = spooled.readings.get(&path(*found)).map(|slot| &spooled.slots[*slot]) else {
                return false;
            };
            let is_same = match found.map(|found| &found.change) {
                Some(Change::Unchanged(mark)) => slot.scan.mark.as_ref().is_some_and(|own| own.hash == mark.hash),
                _ => slot.against == against(*found),
            };
            found.is_none() || (is_same && (slot.depth == Depth::Full || depth == Depth::Names))
        };
        let (mut stale, mut all) = (Vec::new(), Shape::default());
        for &found in files.iter().filter(|found| !is_fresh(found)) {
            let parts = Vec::from_iter(found.map(|found| Part { file: found.file.clone(), after: None }));
            let extent = Extent { parts, ..Extent::default() };
            let shape = self.source.describe(&extent, depth).await?;
            all.merge(found.map_or("the stream", |found| &found.file.label), style, &shape)?;
            stale.push((found, extent, shape));
        }
        let scope = self.request.scope_column();
        let layout = if stale.is_empty() { None } else { self.layout(&all, &all, basis, scope.as_deref()).await? };
        for (found, extent, shape) in stale {
            let (schedule, range) = spooled.cut.clone().ok_or_else(|| Error::internal("a spool has no windows"))?;
            let written = layout.iter().flat_map(|layout| &layout.written);
            let written: Vec<_> =
                written.filter(|written| shape.columns.iter().any(|own| own.name == written.source)).collect();
            let columns: Vec<_> =
                written.iter().map(|it| Wanted { name: it.source.clone(), ty: it.column.stored.ty }).collect();
            let name = layout.as_ref().and_then(|layout| layout.scope_column.clone());
            let column = written.iter().position(|written| Some(&written.column.name) == name.as_ref()).zip(name);
            let old = found.and_then(|found| match &found.change {
                Change::Unchanged(mark) | Change::Grown(mark) => Some(mark),
                _ => None,
            });
            let (spool, slot, old_records) =
                (spooled.spool.clone(), spooled.slots.len(), old.map_or(0, |mark| mark.records));
            let mut sorter = Sorter {
                spool,
                slot,
                schedule,
                range,
                column,
                old_records,
                records: 0,
                met: Default::default(),
                scan: Scan::default(),
            };
            let label = found.map_or("the stream", |found| &found.file.label).into();
            let mut items = self.source.read(&extent, &shape, &columns, "");
            // It has its slot from the start, so that the pieces of a reading that fails are never taken for another's.
            spooled.slots.push(Slot {
                label,
                shape,
                depth,
                columns,
                has_lines: false,
                against: against(found),
                scan: Scan::default(),
            });
            let own = &mut spooled.slots[slot];
            while let Some(item) = items.try_next().await? {
                match item {
                    Item::Batch(batch) => {
                        (own.label, own.has_lines) =
                            (batch.origin.label().clone(), matches!(batch.origin, Origin::Lines(..)));
                        sorter = blocking(move || sorter.sort(&batch).map(|()| sorter)).await?;
                    }
                    Item::Mark(mark) => sorter.scan.mark = Some(mark),
                    Item::Notice(notice) => own.shape.notices.push(notice),
                }
            }
            sorter.scan.nulls += if sorter.column.is_none() { sorter.records.saturating_sub(old_records) } else { 0 };
            if let (Some(Change::Unchanged(old)), Some(new)) = (found.map(|found| &found.change), &sorter.scan.mark)
                && old.hash != new.hash
            {
                return Err(changed(&own.label));
            }
            own.scan = sorter.scan;
            spooled.readings.insert(path(found), slot);
        }
        Ok(files.iter().filter_map(|found| spooled.readings.get(&path(*found)).copied()).collect())
    }

    pub(super) async fn file_windows(
        &mut self,
        schedule: &Schedule,
        snapshot: &Snapshot,
        done: &mut Done,
    ) -> Result<Due> {
        let mut spooled = self.spooled.take().unwrap_or_default();
        let open = self.request.range(schedule, Some(i64::MAX), false);
        spooled.cut = open.map(|open| (schedule.clone(), open));
        let mut planned = Ok((None, Due::default()));
        if open.is_some() {
            planned = self.plan_files(&mut spooled, schedule, snapshot, done, false).await;
            if planned.as_ref().is_err_and(|error| error.is(Cause::NeedsOldFolders)) {
                planned = self.plan_files(&mut spooled, schedule, snapshot, done, true).await;
            }
        }
        self.spooled = Some(spooled);
        planned.map(|(range, due)| (self.range = range, due).1)
    }

    async fn plan_files(
        &self,
        spooled: &mut Spooled,
        schedule: &Schedule,
        snapshot: &Snapshot,
        done: &mut Done,
        lists_all: bool,
    ) -> Result<(Option<Window>, Due)> {
        let (request, basis, progress) = (&self.request, &snapshot.basis, &snapshot.state.progress);
        let known: Known<'_> = request.known(&snapshot.state).iter().map(|mark| (&*mark.path, mark)).collect();
        let (Survey::Files { files, mut notices, is_partial }, Input::Files(spec)) =
            (self.survey(snapshot, lists_all).await?, &request.model.source)
        else {
            let slots = self.spool(spooled, &[None], &known, basis).await?;
            spooled.used = slots.iter().map(|slot| (*slot, 0)).collect();
            let scan = slots.first().map(|slot| spooled.slots[*slot].scan.clone()).unwrap_or_default();
            let Some(range) = request.range(schedule, scan.span.map(|span| span.until - 1), false) else {
                return Ok(Default::default());
            };
            let due = request.windows(
                schedule,
                range,
                request.wanted(schedule, range, progress, done, false),
                done,
                Turn::Free,
            )?;
            return Ok((Some(range), Due { notices: Vec::from_iter(windowless(scan.nulls)), ..due }));
        };
        let (replaces, listed_paths) =
            (replaces_windows(&request.model.target), files.iter().map(|found| found.file.path.clone()));
        let listed_paths: HashSet<_> = listed_paths.collect();
        let Sorted { files, young, notices: more } = request.sort(spec, files)?;
        notices.extend(more);
        if replaces && !young.is_empty() {
            return Ok((None, Due { notices: vec![waits_for(&young)], ..Due::default() }));
        }

        // First the files with new rows, which say what is due. Then those others that have rows for it.
        let (unchanged, new): (Vec<_>, Vec<_>) =
            files.iter().map(Some).partition(|found| found.is_some_and(|it| matches!(it.change, Change::Unchanged(_))));
        let new_slots = self.spool(spooled, &new, &known, basis).await?;
        self.check_grown(spooled, &new, snapshot, lists_all).await?;
        let spans = new_slots
            .iter()
            .map(|slot| spooled.slots[*slot].scan.span)
            .chain(known.values().map(|mark| mark.windows.as_ref()?.span));
        let greatest = spans.flatten().filter(|span| span.until < i64::MAX).map(|span| span.until - 1).max();
        let Some(range) = request.range(schedule, greatest, false) else {
            return Ok((None, Due { notices, ..Due::default() }));
        };
        let settled: Ranges = spooled.cut.iter().flat_map(|(_, open)| progress.coverage.within(*open)).collect();
        spooled.marks = FileMarks::default();
        let note = |spooled: &mut Spooled, files: &[Option<&Found>], slots: &[usize]| {
            for (found, slot) in files.iter().flatten().zip(slots).filter(|_| request.covers()) {
                let mut scan = spooled.slots[*slot].scan.clone();
                // The ledger may have learnt of this reading since it was made.
                scan.new_span = scan.new_span.filter(|_| !matches!(found.change, Change::Unchanged(_)));
                spooled.marks.add(&scan, &found.change, known.get(&*found.file.path).copied(), &settled, replaces);
            }
        };
        note(spooled, &new, &new_slots);

        let [missing, again] = request.wanted(schedule, range, progress, done, request.model.state);
        let is_there = |mark: &&&FileMark| listed_paths.contains(&mark.path);
        let old = unchanged.iter().flatten().filter_map(|found| known.get(&*found.file.path));
        let unlisted: Vec<_> = known.values().filter(|mark| !is_there(mark)).collect();
        let old_pending =
            old.chain(unlisted.iter().copied().filter(|_| is_partial)).filter_map(|mark| mark.windows.as_ref());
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
            if request.model.state { Turn::Model } else { Turn::Free },
        )?;
        let windows: Ranges = due.loads.iter().filter_map(Work::window).collect();
        let takes_all = if replaces { &windows } else { &again };

        let mut gone: Vec<_> = unlisted
            .iter()
            .filter(|mark| FileMarks::is_needed(mark, &windows, takes_all))
            .map(|mark| &mark.path)
            .collect();
        if is_partial && !gone.is_empty() {
            return Err(Error::internal("old date folders are needed").because(Cause::NeedsOldFolders));
        } else if replaces && listed_paths.is_empty() && !due.loads.is_empty() {
            return Err(no_files(spec));
        } else if replaces && !gone.is_empty() {
            gone.sort();
            notices.push(format!("windows are replaced without the rows of files that are gone: {}", listed(gone)));
        }
        let is_needed = |found: &Option<&Found>| {
            found
                .and_then(|it| known.get(&*it.file.path))
                .is_some_and(|mark| FileMarks::is_needed(mark, &windows, takes_all))
        };
        let needed: Vec<_> = unchanged.into_iter().filter(is_needed).collect();
        let old_slots = self.spool(spooled, &needed, &known, basis).await?;
        note(spooled, &needed, &old_slots);

        let slots: HashSet<_> = new_slots.iter().chain(&old_slots).collect();
        let places = files
            .iter()
            .enumerate()
            .filter_map(|(place, found)| Some((*spooled.readings.get(&found.file.path)?, place)));
        spooled.used = places.filter(|(slot, _)| slots.contains(slot)).collect();
        notices.extend(windowless(new_slots.iter().map(|slot| spooled.slots[*slot].scan.nulls).sum()));
        due.notices = notices;
        Ok((Some(range), due))
    }

    /// A grown file is read whole, and its old rows are told by their number. That holds only if the old part was
    /// as the ledger has it both before and after.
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
        let Survey::Files { files: now, .. } = self.survey(snapshot, lists_all).await? else { return Ok(()) };
        let still: HashSet<_> = now.iter().filter(is_grown).map(|found| &found.file.path).collect();
        let Some(found) = grown.iter().find(|found| !still.contains(&found.file.path)) else { return Ok(()) };
        spooled.readings.clear();
        Err(changed(&found.file.label))
    }
}

type Known<'a> = HashMap<&'a str, &'a FileMark>;

fn changed(label: &str) -> Error {
    Error::transient(format!("{label} changed while it was being read"))
        .with_hint("set `min_age` (--min-age) to leave files alone until they are complete")
}
