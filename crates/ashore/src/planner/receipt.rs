//! What a load leaves in its model's state.

use std::collections::BTreeSet;

use ashore_core::destination::Turn;
use ashore_core::schedule::begin_of;
use ashore_core::sieve::Tally;
use ashore_core::state::{FileMark, FileWindows, Habit, Offer, Progress, Receipt, Replaying};
use ashore_core::validate::reloads_fully;
use ashore_core::window::{Axis, Ranges, Window};

use super::{Request, Watermarks, Work};

/// What a load has read.
pub struct Read<'a> {
    pub files: Vec<FileMark>,
    pub watermarks: &'a Watermarks,
    pub tally: &'a Tally,
    pub is_database: bool,
    /// The range of the whole run.
    pub range: Option<Window>,
    /// What the model's upstreams were ready for before it began.
    pub ready: &'a [Ranges],
    /// What they lacked before their last windows.
    pub gaps: &'a [Window],
    /// The source's columns that the transform named, if it ran.
    pub met: Option<Vec<String>>,
    pub left_out: u64,
    pub started: std::time::Instant,
    pub added_later: &'a [String],
    pub habits: BTreeSet<Habit>,
}

impl Request<'_> {
    pub fn receipt(&self, work: &Work, before: &Progress, mut read: Read<'_>) -> Receipt {
        let resets = reloads_fully(&self.model.target);
        let mut progress = if resets { Progress::default() } else { before.clone() };
        let window = work.window().filter(|_| self.has_own_windows());
        let covered = if read.is_database { window.and_then(|window| self.past(window)) } else { window };
        progress.coverage.extend(covered);
        progress.added_later = if resets { Vec::new() } else { read.added_later.to_vec() };
        progress.met = read.met.take().unwrap_or_else(|| before.met.clone());
        progress.habits = &before.habits | &read.habits;
        read.watermarks.advance(self, read.tally, &mut progress);
        if let Some(watermark) = self.model.watermark.as_ref().filter(|_| self.replay.is_none()) {
            progress.marked = watermark.columns.iter().map(|column| self.cleaned(column)).collect();
            progress.watermark.retain(|column, _| progress.marked.contains(column));
            (progress.coverage, progress.measure) = Default::default();
        }
        if let Some(window) = window {
            progress.measure = self.scope_column().map(|column| (column, self.zone().name().to_owned()));
            (progress.marked, progress.watermark, progress.ahead) = Default::default();
            // A full reload does not note where a file's rows lie. Any outside its windows are still to be loaded.
            let everything = window.axis.everything();
            let rest = FileWindows {
                span: Some(everything),
                is_untouched: false,
                pending: vec![(0, Ranges::from_iter([window]).gaps(everything))],
            };
            read.files.iter_mut().filter(|_| resets).for_each(|mark| mark.windows = Some(rest.clone()));
        }
        if let Some((range, chunk)) =
            read.range.zip(work.window()).filter(|_| self.replay.is_some() && work.turn != Turn::Free)
        {
            let column = self.scope_column().unwrap_or_default();
            let mut own = self.replaying(before).cloned().unwrap_or(Replaying {
                column,
                range: self.asked().unwrap_or(range),
                done: Ranges::default(),
            });
            progress.replays.retain(|other| *other != own);
            own.done.add(chunk);
            progress.replays.extend(Some(own).filter(|own| !own.done.covers(range)));
        }
        // Only a database is read in every run, and so keeps up with its upstreams.
        let mut within = if read.is_database { read.ready.to_vec() } else { Vec::new() };
        within.extend(
            self.model
                .watermark
                .iter()
                .map(|_| Ranges::from_iter([Window { until: self.clock(), ..Axis::Time.everything() }])),
        );
        progress.offer = match () {
            () if window.is_some() => Some(Offer::Coverage),
            () if self.replay.is_some() || (self.model.watermark.is_some() && !work.is_last) => progress.offer,
            () => Some(Offer::Within(within)),
        };
        progress.begin = begin_of(self.model).filter(|_| progress.offer == Some(Offer::Coverage));
        // Its own windows have waited for what they need.
        progress.lacked = if read.is_database && window.is_none() { read.gaps.to_vec() } else { Vec::new() };
        // A model without state still says what it has loaded, for its downstreams.
        let is_shared = work.turn != Turn::Model && window.is_some() && !resets;
        let files = if work.turn == Turn::Free { Vec::new() } else { read.files };
        Receipt {
            resets,
            left_out: read.left_out,
            started: Some(read.started),
            files,
            progress,
            covers: is_shared.then(|| Ranges::from_iter(covered)),
        }
    }
}
