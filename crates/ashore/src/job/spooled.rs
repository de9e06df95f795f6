//! Windows over a source that cannot be asked for one: it is read once, into a spool.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::Array;
use ashore_core::conform::unplaced;
use ashore_core::destination::Basis;
use ashore_core::schedule::Schedule;
use ashore_core::sieve::points;
use ashore_core::source::{Batch, Change, Depth, Extent, Found, Item, Origin, Part, Shape, Wanted};
use ashore_core::state::FileMark;
use ashore_core::types::ColumnType;
use ashore_core::window::Window;
use ashore_core::{Error, Result, blocking, blocking_if_large};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Job;
use crate::planner::{FileMarks, Scan, Work};
use crate::spool::{Piece, Spool, Unpacking};

/// One reading of one file.
pub struct Slot {
    label: Arc<str>,
    shape: Shape,
    depth: Depth,
    columns: Vec<Wanted>,
    has_lines: bool,
    /// The hash that the ledger had for the file when it was read.
    against: Option<String>,
    pub scan: Scan,
}

#[derive(Default)]
pub struct Spooled {
    spool: Spool,
    pub(super) slots: Vec<Slot>,
    /// The last reading of each file, by its path.
    pub(super) readings: HashMap<String, usize>,
    /// The slots that the last plan uses, each with its file's place in the source.
    pub(super) used: HashMap<usize, usize>,
    /// The schedule, and the range whose rows are kept. That may reach past the run's, which can depend on the rows.
    pub(super) cut: Option<(Schedule, Window)>,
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
            blocking_if_large(piece.length, move || spool.get(piece, &way).map(Item::Batch))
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
    pub(super) async fn spool(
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
}

/// The ledger's marks, by path.
pub type Known<'a> = HashMap<&'a str, &'a FileMark>;

pub fn changed(label: &str) -> Error {
    Error::transient(format!("{label} changed while it was being read"))
        .with_hint("set `min_age` (--min-age) to leave files alone until they are complete")
}
