//! What a load leaves in its model's state.

use ashore_core::destination::Turn;
use ashore_core::sieve::Tally;
use ashore_core::state::{FileMark, FileWindows, Offer, Progress, Receipt, Replaying};
use ashore_core::validate::reloads_fully;
use ashore_core::window::{Ranges, Window};

use super::{Request, Watermarks, Work};

/// What a load has read.
pub struct Read<'a> {
    pub files: Vec<FileMark>,
    pub watermarks: &'a Watermarks,
    pub tally: &'a Tally,
    pub is_database: bool,
    /// The range of the whole run.
    pub range: Option<Window>,
}

impl Request<'_> {
    pub fn receipt(&self, work: &Work, before: &Progress, mut read: Read<'_>) -> Receipt {
        let resets = reloads_fully(&self.model.target);
        let mut progress = if resets { Progress::default() } else { before.clone() };
        if work.turn == Turn::Free {
            progress.offer = progress.offer.or(Some(Offer::All));
            return Receipt { resets, progress, ..Receipt::default() };
        }
        read.watermarks.advance(self, read.tally, &mut progress);

        let window = work.window().filter(|_| self.covers());
        let covered = if read.is_database { window.and_then(|window| self.past(window)) } else { window };
        progress.coverage.extend(covered);
        if let Some(window) = window {
            progress.measure = self.scope_column().map(|column| (column, self.zone().name().to_owned()));
            // A full reload does not note where a file's rows lie. Any outside its windows are still to be loaded.
            let everything = window.axis.everything();
            let rest = FileWindows {
                span: Some(everything),
                pending: vec![(0, Ranges::from_iter([window]).gaps(everything))],
            };
            read.files.iter_mut().filter(|_| resets).for_each(|mark| mark.windows = Some(rest.clone()));
        }
        if let Some((range, chunk)) = read.range.zip(work.window()).filter(|_| self.replay.is_some()) {
            let column = self.scope_column().unwrap_or_default();
            let mut own =
                self.replaying(before, range).cloned().unwrap_or(Replaying { column, range, done: Ranges::default() });
            progress.replays.retain(|other| *other != own);
            own.done.add(chunk);
            progress.replays.extend(Some(own).filter(|own| !own.done.covers(range)));
        }
        progress.offer = match &self.model.watermark {
            _ if window.is_some() => Some(Offer::Coverage),
            Some(_) if self.replay.is_some() || !work.is_last => progress.offer,
            Some(_) => Some(Offer::Until(self.clock())),
            None => Some(Offer::All),
        };
        let shared = (work.turn == Turn::Window).then(|| Ranges::from_iter(covered));
        Receipt { resets, files: read.files, progress, covers: shared }
    }
}
