//! Windows over a source that cannot be asked for a single window. The source is read once, into a spool.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ashore_core::destination::Snapshot;
use ashore_core::layout::Forced;
use ashore_core::modes::{rejects, rereads_windows};
use ashore_core::schedule::Schedule;
use ashore_core::source::{Change, Depth, File, Found, Item, Part, ReadRequest, Shape, Wanted};
use ashore_core::state::{DetectedFormat, FileMark};
use ashore_core::types::ColumnType;
use ashore_core::window::Window;
use ashore_core::{Error, Result, blocking, blocking_if_large};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Job;
use super::layout::{LayoutInput, LayoutPlan};
use super::sorter::{STRAYS, Sorter};
use crate::planner::{FileMarks, Scan, Work};
use crate::spool::{Piece, Spool, Unpacking};

/// What the spool knows about one read of one file.
pub struct Slot {
    label: Arc<str>,
    pub file: Option<File>,
    shape: Shape,
    depth: Depth,
    columns: Vec<Wanted>,
    has_lines: bool,
    /// The hash that the ledger had for the file when it was read.
    ledger_hash: Option<String>,
    pub scan: Scan,
    /// How many of its new rows are bad, and in no window.
    pub strays: u64,
}

#[derive(Default)]
pub struct Spooled {
    spool: Spool,
    pub(super) slots: Vec<Slot>,
    /// The slot of each file's latest read, by the file's path. A stream has the empty path.
    pub(super) readings: HashMap<String, usize>,
    /// The slots that the last plan uses, each with its file's place in the source.
    pub(super) used: HashMap<usize, usize>,
    /// The schedule, and the range whose rows are kept. It may reach past the run's range, which can depend on the
    /// rows.
    pub(super) cut: Option<(Schedule, Window)>,
    pub marks: FileMarks,
    /// The columns that the transform names, and that some file has.
    pub(super) met: Vec<String>,
    pub formats: BTreeSet<DetectedFormat>,
    /// The slots whose bad rows must be committed. Those rows go with the next load, as their files' marks do.
    pub(super) rejects_due: HashSet<usize>,
    /// The slots whose bad rows have been committed.
    rejects_committed: HashSet<usize>,
}

impl Spooled {
    /// Whether the source is a single stream, and the spool has all of its rows.
    pub fn is_whole(&self) -> bool {
        self.readings.contains_key("")
    }

    pub fn committed(&mut self, window: Window) {
        self.marks.committed(window);
        self.rejects_committed.extend(&self.rejects_due);
    }

    fn pieces(&self, window: Window) -> Result<Vec<Piece>> {
        let Some((schedule, range)) = &self.cut else { return Ok(Vec::new()) };
        let mut own = schedule.around(window.since, *range);
        let mut pieces = self.spool.pieces(own.since)?;
        while own.until < window.until.min(range.until) {
            own = schedule.around(own.until, *range);
            pieces.extend(self.spool.pieces(own.since)?);
        }
        pieces.retain(|piece| self.used.contains_key(&piece.slot));
        pieces.sort_by_key(|piece| self.used[&piece.slot]);
        Ok(pieces)
    }

    /// The slots that have rows in the window, in source order. Without a window, all slots that the plan uses.
    fn slots(&self, window: Option<Window>) -> Result<Vec<&Slot>> {
        let mut slots: Vec<_> = match window {
            Some(window) => self.pieces(window)?.iter().map(|piece| piece.slot).collect(),
            None => self.used.keys().copied().collect(),
        };
        slots.sort_by_key(|slot| self.used[slot]);
        slots.dedup();
        Ok(slots.into_iter().map(|slot| &self.slots[slot]).collect())
    }

    pub(super) fn files(&self, window: Option<Window>) -> Result<Vec<&File>> {
        Ok(self.slots(window)?.into_iter().filter_map(|slot| slot.file.as_ref()).collect())
    }

    /// How many of these windows, from the first on, have their rows from files with the same columns and types.
    pub fn count_alike(&self, windows: &[Window]) -> Result<usize> {
        let mut first = None;
        for (at, window) in windows.iter().enumerate() {
            for slot in self.slots(Some(*window))? {
                let columns = Vec::from_iter(slot.shape.columns.iter().map(|it| (&it.name, it.ty, it.is_spare)));
                if *first.get_or_insert_with(|| columns.clone()) != columns {
                    return Ok(at);
                }
            }
        }
        Ok(windows.len())
    }

    pub fn labels(&self, window: Window) -> Result<Vec<String>> {
        Ok(self.files(Some(window))?.into_iter().map(|file| file.label.clone()).collect())
    }

    pub fn read(&self, work: &Work, columns: &[Wanted], takes_all: bool) -> Result<BoxStream<'static, Result<Item>>> {
        let mut pieces = Vec::new();
        let mut unpackings = HashMap::new();
        let strays =
            if self.rejects_due.is_subset(&self.rejects_committed) { Vec::new() } else { self.spool.pieces(STRAYS)? };
        let strays = strays
            .into_iter()
            .filter(|piece| self.rejects_due.contains(&piece.slot) && !self.rejects_committed.contains(&piece.slot));
        let own = work.window().map_or(Ok(Vec::new()), |window| self.pieces(window))?;
        for (piece, is_stray) in strays.map(|piece| (piece, true)).chain(own.into_iter().map(|piece| (piece, false))) {
            let slot = &self.slots[piece.slot];
            let unpacking = unpackings.entry((piece.slot, is_stray)).or_insert_with(|| {
                let pending = slot.scan.mark.as_ref().and_then(|mark| self.marks.get(&mark.path));
                Arc::new(Unpacking {
                    has_lines: slot.has_lines,
                    places: columns
                        .iter()
                        .map(|wanted| slot.columns.iter().position(|own| own.is_same(wanted)))
                        .collect(),
                    only: pending.filter(|_| !takes_all && !is_stray).cloned(),
                })
            });
            // Text for a JSON column is read with its quotes, and for any other without.
            let is_json = |wanted: &Wanted| wanted.ty == ColumnType::Json;
            if !is_stray
                && columns
                    .iter()
                    .zip(&unpacking.places)
                    .any(|(wanted, place)| place.is_some_and(|at| is_json(&slot.columns[at]) != is_json(wanted)))
            {
                return Err(Error::destination("a column became JSON, or stopped being so, during the run")
                    .with_hint("run again"));
            }
            pieces.push((piece, unpacking.clone()));
        }
        let spool = self.spool.clone();
        let batches = stream::iter(pieces).then(move |(piece, unpacking)| {
            let spool = spool.clone();
            blocking_if_large(piece.length, move || spool.get(piece, &unpacking).map(Item::Batch))
        });
        Ok(batches.boxed())
    }
}

impl Job<'_> {
    /// The columns of the rows in a window, or of all that were read.
    pub(super) fn spooled_shape(&self, spooled: &Spooled, window: Option<Window>) -> Result<Shape> {
        let style = self.request.model.transform.naming();
        let mut shape = Shape::default();
        for slot in spooled.slots(window)? {
            shape.merge(&slot.label, style, &slot.shape)?;
        }
        Ok(shape)
    }

    /// Returns the shape of each file, and the layout that maps all of their columns to the table's.
    async fn describe_files(
        &self,
        spooled: &Spooled,
        files: &[Option<&Found>],
        snapshot: &Snapshot,
        depth: Depth,
    ) -> Result<(Vec<Shape>, Option<LayoutPlan>)> {
        let mut shapes = Vec::new();
        let mut all = Shape::default();
        for found in files {
            let shape = self.source.describe(&whole(*found), depth).await?;
            all.merge(
                found.map_or("the stream", |found| &found.file.label),
                self.request.model.transform.naming(),
                &shape,
            )?;
            shapes.push(shape);
        }
        if shapes.is_empty() {
            return Ok((shapes, None));
        }
        self.check_columns(&all, snapshot)?;
        let scope = self.request.scope_column();
        let files: Vec<_> = files.iter().flatten().map(|found| &found.file).collect();
        let scope = scope.as_deref();
        let forced = &Forced::default();
        let met = &spooled.met;
        Ok((
            shapes,
            self.lay_out(LayoutInput {
                shape: &all,
                whole: None,
                snapshot,
                scope,
                forced,
                files: &files,
                met,
                load_id: "",
                is_spooled: true,
                is_sorted: false,
            })
            .await?,
        ))
    }

    /// Reads the files whose current content is not in the spool yet, and returns the slot of each of `files`. A `None`
    /// among `files` stands for a stream.
    pub(super) async fn spool(
        &self,
        spooled: &mut Spooled,
        files: &[Option<&Found>],
        known: &Known<'_>,
        snapshot: &Snapshot,
    ) -> Result<Vec<usize>> {
        let depth = if self.infers(&snapshot.precondition) || self.is_planned { Depth::Full } else { Depth::Names };
        let path = |found: Option<&Found>| found.map(|found| found.file.path.clone()).unwrap_or_default();
        let ledger_hash = |found: Option<&Found>| known.get(&*path(found)).map(|mark| mark.hash.clone());
        let is_fresh = |found: &Option<&Found>| {
            let Some(slot) = spooled.readings.get(&path(*found)).map(|slot| &spooled.slots[*slot]) else {
                return false;
            };
            let is_same = match found.map(|found| &found.change) {
                Some(Change::Unchanged(mark)) => slot.scan.mark.as_ref().is_some_and(|own| own.hash == mark.hash),
                _ => slot.ledger_hash == ledger_hash(*found),
            };
            found.is_none() || (is_same && (slot.depth == Depth::Full || depth == Depth::Names))
        };
        let stale: Vec<_> = files.iter().copied().filter(|found| !is_fresh(found)).collect();
        let mut depth = depth;
        let (mut shapes, mut laid) = self.describe_files(spooled, &stale, snapshot, depth).await?;
        if depth == Depth::Names && laid.as_ref().is_some_and(|laid| !laid.layout.added.is_empty()) {
            depth = Depth::Full;
            (shapes, laid) = self.describe_files(spooled, &stale, snapshot, depth).await?;
        }
        let (layout, transform_plan, all) =
            laid.map(|it| (it.layout, it.transform_plan.map(Arc::new), it.columns)).unwrap_or_default();
        spooled.met.extend(transform_plan.iter().flat_map(|transform_plan| transform_plan.met.clone()));
        for (found, shape) in stale.into_iter().zip(shapes) {
            let (schedule, range) = spooled.cut.clone().ok_or_else(|| Error::internal("a spool has no windows"))?;
            let columns: Vec<_> = all
                .iter()
                .filter(|it| transform_plan.is_some() || it.name.is_empty() || shape.column(&it.name).is_some())
                .cloned()
                .collect();
            let column = match &transform_plan {
                Some(transform_plan) => {
                    self.request.scope_column().filter(|_| transform_plan.has_window()).map(|name| (0, name))
                }
                None => layout.scope_column.as_ref().and_then(|name| {
                    let source = &layout.written[layout.position(name)?].source;
                    Some((columns.iter().position(|it| it.name == *source)?, name.clone()))
                }),
            };
            let old = found.and_then(|found| match &found.change {
                Change::Unchanged(mark) | Change::Grown(mark) => Some(mark),
                _ => None,
            });
            let spool = spooled.spool.clone();
            let slot = spooled.slots.len();
            let old_records = old.map_or(0, |mark| mark.records);
            let mut sorter = Sorter {
                spool,
                slot,
                schedule,
                range,
                column,
                transform_plan: transform_plan.clone(),
                old_records,
                records: 0,
                met: Default::default(),
                rejects: (rejects(&self.request.model.target) && !columns.is_empty()).then(|| columns.clone().into()),
                required: self.request.scope_column().filter(|_| self.request.has_own_windows()),
                strays: 0,
                scan: Scan::default(),
            };
            let label = found.map_or("the stream", |found| &found.file.label).into();
            let mut items = self.source.read(
                &ReadRequest { formats: snapshot.state.progress.files.formats.clone(), ..whole(found) },
                &shape,
                &columns,
                "",
            );
            // The slot is taken before the read, so that the pieces of a failed read are never mistaken for another's.
            spooled.slots.push(Slot {
                label,
                file: found.map(|found| found.file.clone()),
                shape,
                depth,
                columns,
                has_lines: false,
                ledger_hash: ledger_hash(found),
                strays: 0,
                scan: Scan::default(),
            });
            let own = &mut spooled.slots[slot];
            while let Some(item) = items.try_next().await? {
                match item {
                    Item::Batch(batch) => {
                        own.has_lines = batch.origin.has_lines();
                        if found.is_none() {
                            own.label = batch.origin.label().clone();
                        }
                        sorter = blocking(move || sorter.sort(&batch).map(|()| sorter)).await?;
                    }
                    Item::Mark(mark) => sorter.scan.mark = Some(*mark),
                    Item::DetectedFormat(format) => {
                        spooled.formats.insert(format);
                    }
                    Item::Position(_) => return Err(Error::internal("a source with positions was spooled")),
                    Item::Notice(notice) if own.shape.notices.contains(&notice) => {}
                    Item::Notice(notice) => own.shape.notices.push(notice),
                }
            }
            own.strays = sorter.strays;
            let is_changed = found.is_some_and(|found| matches!(found.change, Change::Changed));
            if is_changed && own.strays > 0 && sorter.scan.span.is_none() && rereads_windows(&self.request.model.target)
            {
                let message = format!("every row of {} is bad, so its windows would only lose their rows", own.label);
                return Err(Error::bad_row(message).with_hint("mend the file; `on_bad_row: fail` names the first"));
            }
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
}

fn whole(found: Option<&Found>) -> ReadRequest {
    ReadRequest {
        parts: Vec::from_iter(found.map(|found| Part { file: found.file.clone(), after: None })),
        ..ReadRequest::default()
    }
}

/// The ledger's marks, by path.
pub type Known<'a> = HashMap<&'a str, &'a FileMark>;

pub fn changed(label: &str) -> Error {
    Error::transient(format!("{label} changed while it was being read"))
        .with_hint("set `min_age` (--min-age) to leave files alone until they are complete")
}
