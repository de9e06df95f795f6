//! Under `--follow`, runs each model that reads no log whenever its schedule says.

use std::time::Duration;

use ashore_core::Result;
use ashore_core::grid::Grid;
use ashore_core::model::Model;
use ashore_core::schedule::run_times;
use futures_util::FutureExt;

use super::Project;
use super::follow::add;
use crate::monitor::Monitor;
use crate::{ModelReport, RunOptions, Status};

/// A model that has failed or is blocked runs again after this many microseconds, and then after twice as many, unless
/// its schedule comes first.
const FIRST_RETRY: i64 = 60_000_000;
/// The clock is looked at this often, since it may be set while the process sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

struct Scheduled {
    name: String,
    times: Grid,
    next: i64,
    /// How many runs in a row have not succeeded.
    setbacks: u32,
    has_run: bool,
}

impl Scheduled {
    fn note(&mut self, has_succeeded: bool, now: i64) {
        self.has_run = true;
        self.setbacks = if has_succeeded { 0 } else { self.setbacks + 1 };
        let retry = self.setbacks.checked_sub(1).map_or(i64::MAX, |earlier| now + (FIRST_RETRY << earlier.min(16)));
        self.next = self.times.next(now).min(retry);
    }
}

impl Project {
    pub(super) async fn follow_schedules(
        &self,
        models: Vec<(String, &Model)>,
        options: &RunOptions,
        monitor: &Monitor,
    ) -> Result<Vec<ModelReport>> {
        let clock = || jiff::Timestamp::try_from(monitor.now()).map_or(0, jiff::Timestamp::as_microsecond);
        let mut all = Vec::new();
        for (name, model) in models {
            let model = self.unset.models.get(&model.name).map_or(model, |stopped| &stopped.stand_in);
            all.push(Scheduled { name, times: run_times(model)?, next: i64::MIN, setbacks: 0, has_run: false });
        }
        let mut reports = Vec::new();
        while !options.cancel.is_cancelled() {
            let now = clock();
            if all.iter().all(|it| it.next > now) {
                let wait = all.iter().map(|it| Duration::from_micros(it.next.abs_diff(now))).min();
                let _ = options
                    .cancel
                    .or(tokio::time::sleep(wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)).map(Ok))
                    .await;
                continue;
            }
            let due = Vec::from_iter(all.iter_mut().filter(|it| it.next <= now));
            let mut own = options.clone();
            own.models = due.iter().map(|it| it.name.clone()).collect();
            // What the user has asked for once is not done again.
            if due.iter().any(|it| it.has_run) {
                (own.full_refresh, own.reload, own.keep_state) = (false, false, false);
            }
            let round = self.round(&own, monitor).await?;
            let is_done = |report: &ModelReport| matches!(report.status, Status::Succeeded | Status::Skipped);
            for it in due {
                let is_own = |report: &&ModelReport| {
                    report.model == it.name || report.model.starts_with(&format!("{}.", it.name))
                };
                it.note(round.iter().filter(is_own).all(is_done), clock());
                // A copy whose tables could not be listed has had a report under its own name.
                reports
                    .retain(|old: &ModelReport| old.model != it.name || round.iter().any(|new| new.model == it.name));
            }
            let has_failed = round.iter().any(|report| report.status == Status::Failed);
            round.into_iter().for_each(|report| add(&mut reports, report, options.cancel.is_cancelled()));
            if has_failed && options.fail_fast {
                break;
            }
        }
        Ok(reports)
    }
}
