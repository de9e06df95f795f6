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

    /// The id of a window's load. It is kept until that load commits, so all attempts share one id.
    pub(super) fn load_id(&mut self, window: Option<Window>) -> String {
        self.ids.entry(window).or_insert_with(|| (self.job.load_id(), 0)).0.clone()
    }

    /// Queues the error for the errors table, and returns the number of the attempt that failed.
    pub(super) fn note_failure(&mut self, error: &Error) -> u32 {
        let current = self.current.take();
        let window = current.flatten();
        let load_id = self.load_id(current.flatten());
        let count =
            current.and_then(|window| self.ids.get_mut(&window)).map_or(&mut self.setup_failures, |(_, count)| count);
        *count += 1;
        // Neither is recorded: an interrupted run has not failed, and a usage error has touched nothing.
        if !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Usage) {
            let texts = [
                load_id,
                self.job.run_id.clone(),
                error.kind().to_string(),
                // A refusal's hint lists the ways out, which someone who reads the errors table later needs too.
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

    /// Waits before a retry. Returns the error if it is not transient, or if no retry is left or possible.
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

    /// Writes the queued failures to the errors table. A failed write must not hide the original error, so the failures
    /// then stay queued for a later call.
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

/// Sleeps before a retry. The pause doubles from about a fifth of a second, up to a minute. The jitter keeps runs that
/// collided from colliding again.
pub async fn back_off(failures: u32) -> Result<()> {
    let longest = (100 << failures.min(10)).min(60_000);
    let pause = Duration::from_millis(fastrand::u64(longest / 2..=longest));
    tracing::debug!("trying again in {:.1} s", pause.as_secs_f64());
    tokio::time::sleep(pause).await;
    Ok(())
}
