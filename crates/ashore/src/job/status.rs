//! Where one model stands, by the destination and local files alone.

use std::collections::HashMap;

use ashore_core::destination::Snapshot;
use ashore_core::validate::is_windowed;
use ashore_core::window::{Ranges, Window};
use ashore_core::{ErrorKind, Result};

use super::{Gate, Job};
use crate::Cancel;
use crate::planner::{Done, FileMarks};
use crate::status::{LoadState, ModelStatus, Range, Refusal, Stretch};

impl Job<'_> {
    /// With at most this many of its last loads, and of its errors.
    pub async fn status(&mut self, most: u64, cancel: &Cancel) -> ModelStatus {
        let mut status =
            ModelStatus { model: self.table.model.clone(), table: self.table.to_string(), ..ModelStatus::default() };
        status.error = cancel.or(self.fill_status(&mut status, most)).await.err();
        status
    }

    /// The state as the next run would find it, or that run's refusal.
    async fn foresee(&mut self, gate: &Gate) -> Result<Snapshot> {
        (self.is_planned, self.is_status) = (true, true);
        if self.is_view() {
            return self.destination.inspect(&self.table, false).await;
        }
        let snapshot = self.reconciled(gate).await?;
        self.request.check(&snapshot)?;
        if self.surveyed.is_some() && self.request.schedule.is_none() {
            self.unwindowed(&snapshot, &Done::default()).await?;
        }
        Ok(snapshot)
    }

    async fn fill_status(&mut self, status: &mut ModelStatus, most: u64) -> Result<()> {
        self.connect().await?;
        let gate = self.gate(&HashMap::new()).await?;
        let (snapshot, refusal) = match self.foresee(&gate).await {
            Ok(snapshot) => (snapshot, None),
            // A source that cannot be read is the run's to report.
            Err(error) => (
                self.destination.inspect(&self.table, false).await?,
                Some(error).filter(|it| it.kind() == ErrorKind::State),
            ),
        };
        if let Some(error) = refusal {
            let error = self.advise(error).await.reworded(|text| self.masked(text));
            status.refusal = Some(Refusal {
                message: error.message().to_owned(),
                hint: error.hint().unwrap_or_default().to_owned(),
            });
        }
        let (destination, table, model) = (&self.destination, &self.table, self.request.model);
        let (progress, history) = (snapshot.state.progress, destination.history(table, most).await?);
        (status.table, status.exists) = (table.to_string(), snapshot.basis.columns.is_some());
        (status.coverage, status.watermark) = (progress.coverage.iter().map(Range::new).collect(), progress.watermark);
        status.replays = progress
            .replays
            .iter()
            .flat_map(|own| own.done.gaps(own.range).iter().map(Range::new).collect::<Vec<_>>())
            .collect();
        (status.loads.applied, status.last_loads, status.errors) = (history.applied, history.loads, history.failures);

        // Where only the source or a run's range could say which windows there are, those between the done ones count.
        let schedule = self.request.schedule.as_ref().filter(|_| is_windowed(model) && model.state);
        let hull = progress.coverage.iter().reduce(Window::hull);
        let range = schedule.and_then(|schedule| {
            let mut known = schedule.clone();
            (known.axis, known.since) =
                (known.axis.or(hull.map(|hull| hull.axis)), known.since.or(hull.map(|hull| hull.since)));
            self.request.range(&known, hull.map(|hull| hull.until), false).or(hull)
        });
        let mut gaps = range.map(|range| progress.coverage.gaps(range)).unwrap_or_default();
        gaps.extend(
            schedule.zip(hull).iter().flat_map(|(own, hull)| {
                FileMarks::widened(own, *hull, progress.stale.iter()).iter().collect::<Vec<_>>()
            }),
        );
        status.gaps = gaps.iter().map(Range::new).collect();
        let mut due: Vec<_> =
            schedule.map_or(Ok(Vec::new()), |schedule| schedule.cut(&gaps))?.into_iter().map(Some).collect();
        due.push(None);
        let mut claimed = destination.claimed(table, &due).await?;
        let (_, takes_turn) = (due.pop(), claimed.pop().unwrap_or_default());
        let (failed, has_failed) = (
            history.unmended.iter().flatten().copied().collect::<Ranges>(),
            history.unmended.contains(&None) || status.refusal.is_some(),
        );
        let is_due = has_failed || takes_turn || progress.offer.is_none();
        if due.is_empty() && is_due {
            (due, claimed) = (vec![None], vec![false]);
        }
        for (at, (window, is_claimed)) in due.into_iter().zip(claimed).enumerate() {
            // A run that takes turns, and a failure before any load was made, are at the oldest.
            let state = match () {
                () if is_claimed || (at == 0 && takes_turn) => LoadState::Running,
                () if window.is_some_and(|window| failed.meets(window)) || (at == 0 && has_failed) => LoadState::Error,
                () if gate.blocks(window) => LoadState::Blocked,
                () => LoadState::Pending,
            };
            status.loads.add(state);
            let by_urgency = [LoadState::Error, LoadState::Running, LoadState::Blocked];
            status.state = by_urgency.into_iter().find(|it| [status.state, state].contains(it)).unwrap_or(state);
            match (status.windows.last_mut(), window.map(Range::new)) {
                (Some(last), Some(range)) if last.state == state && last.range.until == range.since => {
                    (last.range.until, last.windows) = (range.until, last.windows + 1);
                }
                (_, range) => status.windows.extend(range.map(|range| Stretch { range, state, windows: 1 })),
            }
        }
        Ok(())
    }
}
