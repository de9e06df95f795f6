//! Runs models side by side, each after those that it depends on.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::job::Job;
use crate::report::{ModelReport, Status};
use crate::{RunOptions, runner};

/// Each job comes with the positions of the earlier ones that it depends on, directly or not.
pub async fn run(jobs: Vec<(Job<'_>, Vec<usize>)>, options: &RunOptions) -> Vec<ModelReport> {
    let (halt, limit) = (AtomicBool::new(false), options.jobs.map_or(1, Into::into));
    let mut reports: Vec<Option<ModelReport>> = vec![None; jobs.len()];
    let (mut waiting, mut running) = (jobs.into_iter().enumerate().collect::<Vec<_>>(), FuturesUnordered::new());
    loop {
        let ready = waiting.iter().position(|(_, (_, after))| after.iter().all(|at| reports[*at].is_some()));
        let Some(ready) = ready.filter(|_| running.len() < limit) else {
            let Some((at, report)) = running.next().await else { break };
            reports[at] = Some(report);
            continue;
        };
        let (at, (job, after)) = waiting.remove(ready);
        let failed = after.iter().filter_map(|at| reports[*at].as_ref()).find(|report| report.status == Status::Failed);
        let why = match failed {
            Some(failed) => Some(format!("not started, since its upstream {} has failed", failed.model)),
            None => halt.load(Ordering::Relaxed).then(|| "not started, since another model has failed".to_owned()),
        };
        match why {
            Some(why) => reports[at] = Some(runner::hold_back(&job, options, why)),
            None => running.push(numbered(at, runner::run(job, options, &halt))),
        }
    }
    reports.into_iter().flatten().collect()
}

async fn numbered<T>(at: usize, work: impl Future<Output = T>) -> (usize, T) {
    (at, work.await)
}
