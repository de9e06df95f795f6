//! Where a load's changes lie in a column that a downstream goes by, summed up by that downstream's windows.

use std::collections::BTreeMap;

use arrow_array::{Int64Array, RecordBatch};
use ashore_core::row_filter::points;
use ashore_core::schedule::Schedule;
use ashore_core::state::Changes;
use ashore_core::window::Window;

pub struct Spans {
    /// The table's name for the column.
    pub column: String,
    schedule: Schedule,
    range: Window,
    /// By their ends.
    windows: BTreeMap<i64, Span>,
    /// The least value of a row that the table has both before and after the load.
    oldest_kept: Option<i64>,
    /// The greatest value that the table had.
    newest_stored: Option<i64>,
}

/// The changes in one window.
struct Span {
    window: Window,
    /// The least ranges that hold the rows which were added or edited, and those which are gone.
    revised: Option<Window>,
    gone: Option<Window>,
    /// The rows that were added, less those that are gone.
    balance: i64,
    /// How many of the latter may have moved.
    moved: i64,
}

/// What a load does with a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowOutcome {
    Kept,
    Added,
    /// Another row of its key takes its place, or ends it.
    Replaced,
    Gone,
    /// It is gone, and a row that differs only in the columns of spans is added.
    Moved,
}

impl Spans {
    pub fn new(column: String, schedule: Schedule, range: Window) -> Self {
        Self { column, schedule, range, windows: BTreeMap::new(), oldest_kept: None, newest_stored: None }
    }

    /// Each row's place on the axis. A column that has the name and no such values is not the downstream's.
    pub fn points(&self, records: &RecordBatch) -> Option<Int64Array> {
        let (at, field) = records.schema_ref().column_with_name(&self.column)?;
        points((records.column(at), field), self.range.axis, &self.schedule.zone).ok()
    }

    pub fn see(&mut self, new: &RecordBatch) {
        self.points(new).iter().flatten().flatten().for_each(|point| self.note(point, RowOutcome::Added));
    }

    pub fn note(&mut self, point: i64, outcome: RowOutcome) {
        if !self.range.holds(point) {
            return;
        } else if outcome != RowOutcome::Added {
            self.newest_stored = self.newest_stored.max(Some(point));
        }
        if outcome == RowOutcome::Kept {
            self.oldest_kept = Some(self.oldest_kept.map_or(point, |oldest| oldest.min(point)));
            return;
        }
        let own = Window::at(self.range.axis, point);
        let known = self.windows.range(own.until..).next().map(|(_, span)| span.window);
        let window = known.filter(|it| it.holds(point)).unwrap_or_else(|| self.schedule.around(point, self.range));
        let span = self.windows.entry(window.until).or_insert(Span {
            window,
            revised: None,
            gone: None,
            balance: 0,
            moved: 0,
        });
        let hull =
            if matches!(outcome, RowOutcome::Gone | RowOutcome::Moved) { &mut span.gone } else { &mut span.revised };
        *hull = Some(hull.map_or(own, |hull| hull.hull(own)));
        span.moved += i64::from(outcome == RowOutcome::Moved);
        span.balance += if outcome == RowOutcome::Added { 1 } else { -1 };
    }

    /// Holds all changes.
    pub fn revised(&self) -> impl Iterator<Item = Window> {
        self.windows.values().flat_map(|span| span.revised.into_iter().chain(span.gone))
    }

    /// Those of a full reload, which may hold only the last days. Without a key, an edited row is one that is gone and
    /// one that is added.
    pub fn add_reload(&self, changes: &mut Changes, has_keys: bool) {
        let Some(newest) = self.newest_stored else {
            // Nothing tells whether the table had more rows once.
            changes.revised.extend(self.revised());
            return changes.expired.extend(self.windows.values().map(|span| span.window));
        };
        let has_late_rows = self.windows.values().any(|span| span.revised.is_some() && span.window.since <= newest);
        let mut is_rolling = false;
        for span in self.windows.values() {
            let Some(gone) = span.gone else {
                changes.revised.extend(span.revised);
                continue;
            };
            let is_old_end = self.oldest_kept.is_none_or(|kept| gone.since <= kept);
            let is_cut = is_old_end && span.revised.is_none_or(|revised| gone.since < revised.since);
            let is_edited = !has_keys && span.balance >= 0 && !is_cut;
            if is_edited && !(is_old_end && std::mem::take(&mut is_rolling) && self.oldest_kept.is_some()) {
                changes.revised.extend(span.revised.into_iter().chain([gone]));
            } else if is_old_end {
                // After a window that has expired, an edit is what the same cut does to a summary.
                is_rolling = span.revised.is_none();
                changes.expired.add(span.window);
                changes.revised.extend(span.revised.filter(|_| !is_edited));
                changes.revised.extend((span.moved > 0 && self.oldest_kept.is_some()).then_some(gone));
            } else if span.moved > 0 && span.balance + span.moved >= 0 {
                changes.revised.extend(span.revised.into_iter().chain([gone]));
            } else {
                // With another value too, a row that has moved cannot be told from one that was deleted.
                changes.deleted.add(span.window);
                changes.revised.extend(span.revised.into_iter().chain((!has_keys && has_late_rows).then_some(gone)));
            }
        }
    }
}
