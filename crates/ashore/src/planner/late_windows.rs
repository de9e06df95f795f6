//! Windows that are done but may lack rows, because a source transaction was open or an upstream has changed.

use ashore_core::model::WriteMode;
use ashore_core::modes::reloads_fully;
use ashore_core::schedule::Schedule;
use ashore_core::source::OpenTransactions;
use ashore_core::state::{Progress, Receipt, Transactions};
use ashore_core::window::{Axis, Ranges, Window};
use ashore_core::{Error, Result};

use super::ways_out::change_hash;
use super::{Done, Due, FileMarks, Request};

/// A placeholder transaction for a source that does not show its open ones. It counts as ended at the next run.
const UNSEEN: &str = "unseen";

/// How an append loads a window that is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Redo {
    /// Adds only the rows that the table lacks.
    TopUp,
    Replace,
}

/// The ways in which an append can redo a window that is done.
#[derive(Debug, Clone, Copy, Default)]
pub struct Remedies {
    /// How to load late rows. `None` if the window's rows cannot be told apart from the table's other rows.
    pub late: Option<Redo>,
    pub can_replace: bool,
}

impl Request<'_> {
    /// The windows that are done but due again: a transaction that they waited for has ended, or they are stale.
    pub fn reopened_windows(
        &self,
        schedule: &Schedule,
        progress: &Progress,
        open: &OpenTransactions,
        done: &Done,
    ) -> Ranges {
        let Some(hull) = progress.windows.coverage.iter().reduce(Window::hull) else { return Ranges::default() };
        if !self.covers() || self.replay.is_some() || self.repairs || reloads_fully(&self.model.target) {
            return Ranges::default();
        }
        let ended = progress.windows.provisional.iter().filter(|it| open.among(&it.transactions) != it.transactions);
        let mut late: Ranges = ended.flat_map(|it| it.windows.iter()).collect();
        done.applied.iter().for_each(|window| late.remove(window));
        late.extend(FileMarks::widened(schedule, hull, progress.windows.stale.iter()).iter());
        late.iter().flat_map(|window| progress.windows.coverage.within(window)).collect()
    }

    /// Sets, for each load, how it redoes a window that is done, and which open transactions may still add rows to its
    /// window. Removes the loads that must wait, and those that the user has chosen to skip.
    pub fn place_late_rows(
        &self,
        due: &mut Due,
        progress: &Progress,
        open: &OpenTransactions,
        remedies: Remedies,
    ) -> Result<()> {
        let appends = self.appends();
        let last = due.loads.last().and_then(|work| work.window());
        let is_asked_again = self.reload || self.replay.is_some();
        let mut after = progress.clone();
        let mut held = Ranges::default();
        let mut skipped = Ranges::default();
        for work in &mut due.loads {
            let Some(window) = work.window() else { continue };
            let is_done = progress.windows.coverage.covers(window) && !reloads_fully(&self.model.target);
            let earlier = progress.windows.provisional.iter().filter(|entry| entry.windows.meets(window));
            let is_known = is_done || earlier.clone().any(|entry| entry.windows.covers(window));
            work.transactions = match open {
                _ if is_known => earlier.flat_map(|entry| open.among(&entry.transactions)).collect(),
                OpenTransactions::Listed(open) => open.clone(),
                OpenTransactions::Hidden if window.axis == Axis::Integer && Some(window) == last => {
                    let has_delay = self.schedule.as_ref().is_some_and(|schedule| schedule.delay.is_some());
                    let guesses = !has_delay && (!appends || remedies.late.is_some());
                    Transactions::from_iter(guesses.then(|| UNSEEN.to_owned()))
                }
                _ => Transactions::new(),
            };
            let is_stale = progress.windows.stale.meets(window);
            if is_stale && !is_asked_again && self.keeps_outlived(window, progress)? {
                skipped.add(window);
                after.windows.stale.remove(window);
                continue;
            } else if !appends || is_asked_again {
                continue;
            }
            work.redo = if !is_done {
                None
            } else if is_stale {
                remedies.can_replace.then_some(Redo::Replace)
            } else {
                remedies.late
            };
            if is_done && work.redo.is_none() {
                self.check_unmendable(window, is_stale, progress)?;
                skipped.add(window);
                after.windows.stale.remove(window);
                after.windows.set_provisional(window, &Transactions::new());
            } else if !work.transactions.is_empty() && remedies.late.is_none() {
                held.add(window);
                after.windows.set_provisional(window, &work.transactions);
            }
        }
        due.loads.retain(|work| !work.window().is_some_and(|window| held.meets(window) || skipped.meets(window)));
        if let Some(first) = held.iter().next() {
            due.notices.push(format!("waiting for transactions of the source that may still add rows to {first}"));
            due.is_held = true;
        }
        // A held window keeps waiting for the same transactions, and not for newer ones, or a busy server would hold it
        // for ever.
        due.amendment = (after != *progress).then(|| Receipt { progress: after, ..Receipt::default() });
        Ok(())
    }

    /// Whether to leave a stale window as it is, since loading it again would lose rows that the upstream no longer
    /// has. Fails if the user has yet to choose.
    fn keeps_outlived(&self, window: Window, progress: &Progress) -> Result<bool> {
        let replaces = self.appends() || self.model.target.write_mode == WriteMode::RecreatePartition;
        if !replaces || !progress.windows.outlived.meets(window) || self.consent.drops_history {
            return Ok(false);
        }
        let hash = change_hash(&(&progress.seen, &progress.windows.provisional));
        if self.accepts(&hash) {
            return Ok(true);
        }
        Err(Error::state(
            format!(
                "an upstream has changed {window}, and may no longer have all of the rows that the table has in it"
            ),
            format!(
                "to replace the window all the same: {}; to leave the window as it is: {}",
                self.again_with("--drop-history"),
                self.keep_state(&hash)
            ),
        ))
    }

    /// Fails for a window that an append cannot redo, unless the user has agreed to leave it as it is.
    fn check_unmendable(&self, window: Window, is_stale: bool, progress: &Progress) -> Result<()> {
        let hash = change_hash(&(&progress.seen, &progress.windows.provisional));
        if self.accepts(&hash) {
            return Ok(());
        }
        let why = if is_stale { "an upstream has changed" } else { "the source may have late rows for" };
        Err(Error::state(
            format!("{why} {window}, and the rows that were appended for it cannot be told from the table's others"),
            format!(
                "to load the table anew: {}; to leave the window as it is: {}",
                self.refresh(),
                self.keep_state(&hash)
            ),
        ))
    }
}
