//! Sorts the rows of one file into the spool.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use arrow_schema::{DataType, Field};
use ashore_core::Result;
use ashore_core::batches::records;
use ashore_core::conform::{unplaced, windowless};
use ashore_core::reject::{faults, isolate, raw_texts};
use ashore_core::row_filter::points;
use ashore_core::schedule::Schedule;
use ashore_core::source::{Batch, Wanted};
use ashore_core::window::Window;
use ashore_transform::TransformPlan;

use crate::planner::Scan;
use crate::spool::Spool;

/// The spool key of the bad rows that are in no window. No window starts at this value.
pub const STRAYS: i64 = i64::MAX;

pub struct Sorter {
    pub spool: Spool,
    pub slot: usize,
    pub schedule: Schedule,
    pub range: Window,
    /// The window column's position and name.
    pub column: Option<(usize, String)>,
    /// The transform that computes the window column, if there is one.
    pub transform_plan: Option<Arc<TransformPlan>>,
    /// The number of records that the file's old mark covers.
    pub old_records: u64,
    /// The number of records seen so far.
    pub records: u64,
    /// The windows seen so far, keyed by their ends.
    pub met: BTreeMap<i64, Window>,
    /// The batches' columns, if bad rows are rejected.
    pub rejects: Option<Arc<[Wanted]>>,
    /// The window column's name, if NULL in it makes a bad row.
    pub required: Option<String>,
    /// How many of the new rows are bad, and in no window.
    pub strays: u64,
    pub scan: Scan,
}

impl Sorter {
    /// Each row's value on the window axis. Fails for a row that is in no window, unless the filter drops that row or
    /// it is among the first `old` rows.
    fn points(&self, batch: &Batch, old: u64) -> Result<Int64Array> {
        let points = self.all_points(batch)?;
        let Some(name) = self.required.as_ref().filter(|_| points.null_count() > 0) else { return Ok(points) };
        let is_stray = (0..points.len()).map(|row| Some(points.is_null(row) && row as u64 >= old));
        let strays = batch.only(&is_stray.collect())?;
        let strays =
            self.transform_plan.iter().try_fold(strays, |strays, transform_plan| transform_plan.filtered(strays))?;
        if strays.records.num_rows() == 0 { Ok(points) } else { Err(windowless(&strays, name)) }
    }

    fn all_points(&self, batch: &Batch) -> Result<Int64Array> {
        let Some((at, name)) = &self.column else { return Ok(Int64Array::new_null(batch.records.num_rows())) };
        let computed = self.transform_plan.as_ref().map(|transform_plan| transform_plan.window(batch)).transpose()?;
        let own = computed.as_ref().unwrap_or(batch);
        let column = (own.records.column(*at), own.records.schema_ref().field(*at));
        points(column, self.range.axis, &self.schedule.zone).map_err(|mismatch| unplaced(own, *at, name, mismatch))
    }

    /// Like `points`, but a bad row gets NULL. The bad rows that are new are spooled under `STRAYS`, with their
    /// reasons. `before` is the number of the file's records before this batch.
    fn points_or_strays(&mut self, batch: &Batch, columns: &[Wanted], before: u64) -> Result<Int64Array> {
        let mut points = Vec::new();
        let mut reasons = vec![None; batch.records.num_rows()];
        isolate(batch.clone(), &|part| self.points(part, 0), &|_| true, &mut |_, result| {
            if let Some(reason) = reasons.get_mut(points.len()) {
                *reason = result.as_ref().err().map(|error| error.message().to_owned());
            }
            points.extend(&result.unwrap_or_else(|_| Int64Array::new_null(1)));
            Ok(())
        })?;
        for (row, fault) in faults(batch, columns).into_iter().flatten().enumerate().filter(|(_, it)| it.is_some()) {
            points[row] = None;
            reasons[row] = fault.map(str::to_owned);
        }
        let is_stray = |row: &u64| reasons[*row as usize].is_some() && before + row >= self.old_records;
        let strays: Vec<_> = (0..points.len() as u64).filter(is_stray).collect();
        let points = Int64Array::from(points);
        if !strays.is_empty() {
            let own = batch.records.schema_ref().fields().iter().zip(batch.records.columns()).take(columns.len() - 2);
            let texts =
                [StringArray::from(raw_texts(batch, columns, &Default::default())?), StringArray::from(reasons)];
            let texts = texts.map(|texts| (Field::new("", DataType::Utf8, true), Arc::new(texts) as ArrayRef));
            let own = own.map(|(field, array)| (field.as_ref().clone(), array.clone())).chain(texts);
            let marked = Batch { records: records(points.len(), own)?, ..batch.clone() };
            self.strays += strays.len() as u64;
            self.spool.put(STRAYS, self.slot, &marked, &points, before, strays)?;
        }
        Ok(points)
    }

    pub fn sort(&mut self, batch: &Batch) -> Result<()> {
        let before = self.records;
        let axis = self.range.axis;
        self.records += batch.records.num_rows() as u64;
        let points = match self.rejects.clone() {
            Some(columns) => self.points_or_strays(batch, &columns, before)?,
            None => self.points(batch, self.old_records.saturating_sub(before))?,
        };
        let mut groups: HashMap<Window, Vec<u64>> = HashMap::new();
        for (row, point) in points.values().iter().copied().enumerate() {
            let is_new = before + row as u64 >= self.old_records;
            if points.is_null(row) {
                continue;
            }
            let own = Window::at(axis, point);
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
            if rows.last().is_some_and(|last| before + *last >= self.old_records) {
                self.scan.touched.add(window);
            }
            self.spool.put(window.since, self.slot, batch, &points, before, rows)?;
        }
        Ok(())
    }
}
