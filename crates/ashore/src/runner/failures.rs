//! Counts a model's failed attempts, records them, and decides on another.

use super::Runner;
use ashore_core::model::Input;
use ashore_core::state::Failure;
use ashore_core::window::Window;
use ashore_core::{Error, ErrorKind, Result};
use std::time::Duration;

impl Runner<'_> {
    pub(super) fn can_try_again(&self) -> bool {
        self.job.can_reread() || !(self.has_read || matches!(self.job.request.model.source, Input::Function(_)))
    }

    /// The id of a window's load. It lasts until that load commits, so all attempts at it have the same.
    pub(super) fn load_id(&mut self, window: Option<Window>) -> String {
        self.ids.entry(window).or_insert_with(|| (self.job.load_id(), 0)).0.clone()
    }

    /// Keeps the error for the errors table, and gives the number of the attempt that it ended.
    pub(super) fn note_failure(&mut self, error: &Error) -> u32 {
        let current = self.current.take();
        let window = current.flatten();
        let load_id = self.load_id(current.flatten());
        let count =
            current.and_then(|window| self.ids.get_mut(&window)).map_or(&mut self.setup_failures, |(_, count)| count);
        *count += 1;
        // A run that was told to stop has not failed, and one that was asked wrongly has touched nothing.
        if !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Usage) {
            let texts = [
                load_id,
                self.job.run_id.clone(),
                error.kind().to_string(),
                // The ways out of a refusal are for whoever reads of it later.
                self.job.masked(&match error.hint().filter(|_| error.kind() == ErrorKind::State) {
                    Some(hint) => format!("{} ({hint})", error.without_values()),
                    None => error.without_values(),
                }),
                String::new(),
            ];
            self.failures.push(Failure::new(texts, (*count).into(), window));
        }
        *count
    }

    /// Waits before another attempt, or gives the error back if there is to be none.
    pub(super) async fn retry_after(&mut self, error: Error) -> Result<()> {
        let so_far =
            self.current.and_then(|window| self.ids.get(&window)).map_or(self.setup_failures, |(_, count)| *count);
        if error.kind() != ErrorKind::Transient || so_far >= self.job.request.model.retries || !self.can_try_again() {
            return Err(error);
        }
        let failures = self.note_failure(&error);
        self.notice(format!("trying again after: {}", error.message()));
        self.options.cancel.or(back_off(failures)).await
    }

    /// A failure to do so must not hide the error, so it is only tried again later.
    pub(super) async fn record_failures(&mut self) {
        if !self.failures.is_empty() {
            // A mistyped path should leave nothing behind in a database that ashore has never written to.
            let sets_up = self.has_read || self.job.is_database();
            let record = self.job.destination.admin().record_failures(&self.job.table, &self.failures, sets_up);
            if matches!(tokio::time::timeout(Duration::from_secs(5), record).await, Ok(Ok(()))) {
                self.failures.clear();
            }
        }
    }
}

/// Doubles from about a fifth of a second, up to a minute. The jitter keeps runs that collided from colliding again.
pub async fn back_off(failures: u32) -> Result<()> {
    let longest = (100 << failures.min(10)).min(60_000);
    let pause = Duration::from_millis(fastrand::u64(longest / 2..=longest));
    tracing::debug!("trying again in {:.1} s", pause.as_secs_f64());
    tokio::time::sleep(pause).await;
    Ok(())
}
