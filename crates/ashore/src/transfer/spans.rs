//! Where a load's changes lie in a column that a downstream goes by, summed up by that downstream's windows.

use std::collections::BTreeMap;

use arrow_array::{Int64Array, RecordBatch};
use ashore_core::schedule::Schedule;
use ashore_core::sieve::points;
use ashore_core::state::Changes;
use ashore_core::window::Window;

pub struct Spans {
    /// The table's name for the column.
    column: String,
    schedule: Schedule,
    range: Window,
    /// By their ends.
    windows: BTreeMap<i64, Span>,
    /// The least value of a row that the table has both before and after the load.
    oldest_kept: Option<i64>,
}

/// The changes in one window.
struct Span {
    window: Window,
    /// The least ranges that hold the rows which were added or edited, and those which are gone.
    revised: Option<Window>,
    gone: Option<Window>,
    /// The rows that were added, less those that are gone.
    balance: i64,
}

/// What a load does with a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Kept,
    Added,
    /// Another row of its key takes its place, or ends it.
    Replaced,
    Gone,
}

impl Spans {
    pub fn new(column: String, schedule: Schedule, range: Window) -> Self {
        Self { column, schedule, range, windows: BTreeMap::new(), oldest_kept: None }
    }

    /// Each row's place on the axis. A column that has the name and no such values is not the downstream's.
    pub fn points(&self, records: &RecordBatch) -> Option<Int64Array> {
        let (at, field) = records.schema_ref().column_with_name(&self.column)?;
        points((records.column(at), field), self.range.axis, &self.schedule.zone).ok()
    }

    pub fn see(&mut self, new: &RecordBatch) {
        self.points(new).iter().flatten().flatten().for_each(|point| self.note(point, Fate::Added));
    }

    pub fn note(&mut self, point: i64, fate: Fate) {
        if !self.range.holds(point) {
            return;
        } else if fate == Fate::Kept {
            self.oldest_kept = Some(self.oldest_kept.map_or(point, |oldest| oldest.min(point)));
            return;
        }
        let own = Window::at(self.range.axis, point);
        let known = self.windows.range(own.until..).next().map(|(_, span)| span.window);
        let window = known.filter(|it| it.holds(point)).unwrap_or_else(|| self.schedule.around(point, self.range));
        let span = self.windows.entry(window.until).or_insert(Span { window, revised: None, gone: None, balance: 0 });
        let hull = if fate == Fate::Gone { &mut span.gone } else { &mut span.revised };
        *hull = Some(hull.map_or(own, |hull| hull.hull(own)));
        span.balance += if fate == Fate::Added { 1 } else { -1 };
    }

    /// Holds all changes.
    pub fn revised(&self) -> impl Iterator<Item = Window> {
        self.windows.values().flat_map(|span| span.revised.into_iter().chain(span.gone))
    }

    /// Those of a full reload. Without a key an edited row is one that is gone and one that is added, so only a
    /// window that is left with fewer rows has lost any.
    pub fn add_reload(&self, changes: &mut Changes) {
        for span in self.windows.values() {
            changes.revised.extend(span.revised);
            match span.gone {
                Some(gone) if span.balance >= 0 => changes.revised.add(gone),
                Some(gone) if self.oldest_kept.is_some_and(|kept| kept < gone.since) => {
                    changes.deleted.add(span.window)
                }
                Some(_) => changes.expired.add(span.window),
                None => {}
            }
        }
    }
}
