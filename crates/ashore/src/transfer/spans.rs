//! Where a load's changes lie in a downstream's window or watermark column, grouped by that downstream's windows.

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
    /// The changes in each window, keyed by the window's end.
    windows: BTreeMap<i64, Span>,
    /// The least value of a row that the table has both before and after the load.
    oldest_kept: Option<i64>,
    /// The greatest value that the table had.
    newest_stored: Option<i64>,
}

/// The changes in one window.
struct Span {
    window: Window,
    /// The smallest range that holds the rows which were added or edited.
    revised: Option<Window>,
    /// The smallest range that holds the rows which are gone.
    gone: Option<Window>,
    /// The number of rows that were added, less the number that were replaced or are gone.
    balance: i64,
    /// How many of the rows that are gone may have moved to another window.
    moved: i64,
}

/// What a load does with a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowOutcome {
    Kept,
    Added,
    /// Another row with the same key replaces or ends this row.
    Replaced,
    Gone,
    /// The row is gone, and a row that differs only in the downstreams' columns is added.
    Moved,
}

impl Spans {
    pub fn new(column: String, schedule: Schedule, range: Window) -> Self {
        Self { column, schedule, range, windows: BTreeMap::new(), oldest_kept: None, newest_stored: None }
    }

    /// Each row's point on the axis. `None` if the column is missing, or has values that do not fit the axis and so is
    /// not the downstream's column.
    pub fn points(&self, records: &RecordBatch) -> Option<Int64Array> {
        let (at, field) = records.schema_ref().column_with_name(&self.column)?;
        points((records.column(at), field), self.range.axis, &self.schedule.zone).ok()
    }

    pub fn see(&mut self, new: &RecordBatch) {
        let Some(points) = self.points(new) else { return };
        for point in points.iter().flatten() {
            self.note(point, RowOutcome::Added);
        }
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

    /// The ranges that together hold all changes.
    pub fn revised(&self) -> impl Iterator<Item = Window> {
        self.windows.values().flat_map(|span| span.revised.into_iter().chain(span.gone))
    }

    /// Adds the changes of a full reload to `changes`. The source may hold only the last few days, so rows that are
    /// gone from the old end count as expired. Without a key, an edit shows as one row gone and one row added.
    pub fn add_reload(&self, changes: &mut Changes, has_keys: bool) {
        let Some(newest) = self.newest_stored else {
            // The table had no rows in the range, and nothing shows whether it once had more.
            changes.revised.extend(self.revised());
            changes.expired.extend(self.windows.values().map(|span| span.window));
            return;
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
                // Just after an expired window, what looks like an edit is the same expiry changing an aggregate.
                is_rolling = span.revised.is_none();
                changes.expired.add(span.window);
                if !is_edited {
                    changes.revised.extend(span.revised);
                }
                if span.moved > 0 && self.oldest_kept.is_some() {
                    changes.revised.add(gone);
                }
            } else if span.moved > 0 && span.balance + span.moved >= 0 {
                changes.revised.extend(span.revised.into_iter().chain([gone]));
            } else {
                // A row that has moved and also changed another value cannot be told from a deleted row.
                changes.deleted.add(span.window);
                changes.revised.extend(span.revised);
                if !has_keys && has_late_rows {
                    changes.revised.add(gone);
                }
            }
        }
    }
}
