//! What a load leaves in its model's state.

use std::collections::BTreeSet;

use ashore_core::destination::ConflictScope;
use ashore_core::modes::reloads_fully;
use ashore_core::new_id;
use ashore_core::row_filter::RowStats;
use ashore_core::schedule::begin_of;
use ashore_core::source::{Change, Part};
use ashore_core::state::{
    Availability, Changes, Detected, DetectedFormat, FileMark, KnownColumn, Lineage, LoadedWindow, Progress, Receipt,
    Replaying, WindowCursor,
};
use ashore_core::window::{Axis, Ranges, Window};

use super::{Request, Watermarks, Work};
use crate::transfer::Boundary;

/// What a load has read.
pub struct Read<'a> {
    pub files: Vec<FileMark>,
    pub watermarks: &'a Watermarks,
    pub row_stats: &'a RowStats,
    pub is_database: bool,
    /// The range of the whole run.
    pub range: Option<Window>,
    /// The ranges that the model's upstreams were ready for when the load began.
    pub ready: &'a [Ranges],
    /// The gaps that the upstreams had before their last windows.
    pub gaps: &'a [Window],
    /// The source's columns that the transform named, if it ran.
    pub met: Option<Vec<String>>,
    pub left_out: u64,
    pub started: std::time::Instant,
    pub added_later: &'a [String],
    pub formats: BTreeSet<DetectedFormat>,
    pub detected: Detected,
    /// Whether a downstream has time windows over one of the load's columns.
    pub is_dated: bool,
    pub lineage: Option<Lineage>,
    /// The load's rows with the greatest watermark values.
    pub boundary: Option<Boundary>,
    pub changes: Changes,
    /// The last position that the source has reported.
    pub position: Option<String>,
    pub source_columns: Vec<KnownColumn>,
}

impl Request<'_> {
    /// Gives the mark of a file that a load has read its place among the others, and what its old mark knew.
    /// `sequence` is the file's number if the load numbers its files in turn.
    fn note_arrival(&self, work: &Work, part: &Part, sequence: u64, mark: &mut FileMark) {
        // A reload that fails halfway must find the same order the next time.
        let keeps_numbers = self.reload && self.original.is_none();
        let numbered = work.precedence.numbered(&part.file, work.sequence).filter(|_| !keeps_numbers);
        let details = &mut mark.details;
        (details.sequence, details.stretches) = numbered.unwrap_or((sequence, Vec::new()));
        details.was_rewritten = work.rewritten.contains(&mark.path);
        details.backup_of = work.precedence.backup_of(&part.file);
        details.load = if self.keeps_loads() { work.sequence + 1 } else { 0 };
        match work.changes.get(&mark.path) {
            Some(Change::Unchanged(old)) => {
                details.earlier_hashes.clone_from(&old.details.earlier_hashes);
                if keeps_numbers {
                    details.sequence = old.details.sequence;
                    details.stretches.clone_from(&old.details.stretches);
                }
            }
            Some(Change::Grown(old)) => {
                details.earlier_hashes = old.hashes_before_growth();
                if self.keeps_stretches() && (keeps_numbers || part.after.is_some()) {
                    details.stretches = old.stretches_after_growth(details.sequence);
                }
            }
            _ => {}
        }
    }

    pub fn receipt(&self, work: &Work, before: &Progress, mut read: Read<'_>) -> Receipt {
        let resets = reloads_fully(&self.model.target);
        let mut progress = if resets { Progress::default() } else { before.clone() };
        progress.lineage = read.lineage;
        progress.seen = before.seen.clone();
        progress.child_tables.clone_from(&before.child_tables);
        // Only a full refresh starts a new epoch. A table that is reloaded at every run stays the same table.
        if self.original.is_none() {
            progress.revisions.clone_from(&before.revisions);
        }
        if progress.revisions.last.epoch.is_empty() {
            progress.revisions.last.epoch = new_id();
        }
        let window = work.window().filter(|_| self.has_own_windows());
        let covered = if read.is_database { window.and_then(|window| self.past(window)) } else { window };
        progress.windows.coverage.extend(covered);
        progress.files.has_other_rows |= !self.has_files();
        progress.added_later = if resets { Vec::new() } else { read.added_later.to_vec() };
        progress.met = read.met.take().unwrap_or_else(|| before.met.clone());
        progress.source_columns = read.source_columns;
        progress.files.formats = &before.files.formats | &read.formats;
        progress.files.detected =
            if read.detected == Detected::default() && !resets { before.files.detected.clone() } else { read.detected };
        if read.position.is_some() || !self.has_positions {
            progress.position = read.position;
        }
        let start = read.watermarks.advance(self, read.row_stats, &mut progress);
        if self.model.watermark.is_some() {
            progress.files.has_unmarked_rows =
                self.has_files() && (self.replay.is_some() || (progress.files.has_unmarked_rows && !work.is_last));
            progress.watermark.boundary_rows =
                read.boundary.and_then(|rows| rows.hashes(start.as_ref(), &progress.watermark.tied));
        }
        if let Some(watermark) = self.model.watermark.as_ref().filter(|_| self.replay.is_none()) {
            progress.watermark.columns = watermark.columns.iter().map(|column| self.cleaned(column)).collect();
            progress.watermark.values.retain(|column, _| progress.watermark.columns.contains(column));
            progress.windows = WindowCursor { outlived: progress.windows.outlived, ..WindowCursor::default() };
        }
        if window.is_some() {
            progress.windows.measure = self.scope_column().map(|column| (column, self.zone().name().to_owned()));
            progress.watermark.columns.clear();
            progress.watermark.values.clear();
            progress.watermark.ahead = None;
            progress.watermark.pending = None;
            progress.watermark.boundary_rows = None;
            progress.watermark.is_rewound = false;
        }
        progress.files.is_complete = work.ends_files;
        for ((mark, part), sequence) in read.files.iter_mut().zip(&work.parts).zip(work.sequence + 1..) {
            self.note_arrival(work, part, sequence, mark);
            progress.files.sequence = progress.files.sequence.max(mark.details.sequence).max(sequence);
        }
        read.files.extend(work.marks.iter().cloned());
        if self.replay.is_some()
            && work.conflict_scope != ConflictScope::Never
            && let Some((range, chunk)) = read.range.zip(work.window())
        {
            let column = self.scope_column().unwrap_or_default();
            let mut own = self.replaying(before).cloned().unwrap_or(Replaying {
                column,
                range: self.asked().unwrap_or(range),
                done: Ranges::default(),
            });
            progress.replays.retain(|other| *other != own);
            own.done.add(chunk);
            if !own.done.covers(range) {
                progress.replays.push(own);
            }
        }
        // Only a database is read in every run, and so keeps up with its upstreams.
        let mut within = if read.is_database { read.ready.to_vec() } else { Vec::new() };
        let is_timely = self.model.watermark.is_some() || (read.is_database && read.is_dated);
        if is_timely {
            within.push(Ranges::from_iter([Window { until: self.clock(), ..Axis::Time.everything() }]));
        }
        let keeps_availability = self.replay.is_some() || (self.model.watermark.is_some() && !work.is_last);
        if window.is_some() {
            progress.availability = Some(Availability::Coverage);
        } else if !keeps_availability {
            progress.availability = Some(Availability::Within(within));
        }
        progress.windows.begin = begin_of(self.model).filter(|_| progress.availability == Some(Availability::Coverage));
        // A model with its own windows inherits no gaps, since each window has waited for the upstreams.
        progress.lacked = if read.is_database && window.is_none() { read.gaps.to_vec() } else { Vec::new() };
        // A model without state still records what it has loaded, for its downstreams.
        let is_shared = work.conflict_scope != ConflictScope::Model && window.is_some() && !resets;
        let files = if work.conflict_scope == ConflictScope::Never { Vec::new() } else { read.files };
        Receipt {
            resets,
            left_out: read.left_out,
            started: Some(read.started),
            forgets: Vec::new(),
            files,
            window: window.map(|window| LoadedWindow { window, transactions: work.transactions.clone() }),
            joined: Vec::new(),
            changes: read.changes,
            progress,
            covers: is_shared.then(|| Ranges::from_iter(covered)),
        }
    }
}
