//! Runs models side by side, each after those that it depends on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::job::Job;
use crate::report::{ModelReport, Status};
use crate::{RunOptions, runner};

/// How many of the tables that one model copies are loaded at a time, unless `RunOptions::jobs` is set.
pub const COPIES: usize = 4;

/// One model, or the tables of a copy that are loaded together.
pub struct Task<'a> {
    /// The jobs, each with its position among all jobs of the run. Parents come before their children.
    pub jobs: Vec<(usize, Job<'a>)>,
    /// The positions of the jobs that must end first.
    pub after: Vec<usize>,
    /// The positions of jobs that go first, and whose failure does not keep these from being tried.
    pub follows: Vec<usize>,
    /// See `runner::run`.
    pub others: Vec<Job<'a>>,
    /// The name of the `tables` model that these jobs were expanded from, if any.
    pub copy: Option<&'a str>,
}

impl<'a> Task<'a> {
    /// The only task of a run.
    pub fn of(job: Job<'a>) -> Self {
        Self { jobs: vec![(0, job)], after: Vec::new(), follows: Vec::new(), others: Vec::new(), copy: None }
    }
}

/// Gives a report for each job, in the order of their positions.
pub async fn run(mut waiting: Vec<Task<'_>>, options: &RunOptions) -> Vec<ModelReport> {
    let halt = AtomicBool::new(false);
    let mut reports = BTreeMap::<usize, ModelReport>::new();
    // For each job that a failure has kept from committing, keyed by position: the name of the model that failed.
    let mut failures = BTreeMap::<usize, String>::new();
    let mut running = FuturesUnordered::new();
    let mut last_copy = None;
    loop {
        let limit = |task: &Task<'_>| match options.jobs {
            Some(jobs) => jobs.get(),
            None if task.copy.is_some() && task.copy == last_copy => COPIES,
            None => 1,
        };
        let ready =
            waiting.iter().position(|task| task.after.iter().chain(&task.follows).all(|at| reports.contains_key(at)));
        let task = match ready {
            Some(ready) if running.len() < limit(&waiting[ready]) => waiting.remove(ready),
            _ => {
                let Some(ended): Option<Vec<(usize, ModelReport)>> = running.next().await else { break };
                if let Some((_, failed)) = ended.iter().find(|(_, report)| report.status == Status::Failed) {
                    let stopped = ended.iter().filter(|(_, it)| matches!(it.status, Status::Failed | Status::Blocked));
                    failures.extend(stopped.map(|(at, _)| (*at, failed.model.clone())));
                }
                reports.extend(ended);
                continue;
            }
        };

        let failed = task.after.iter().find_map(|at| failures.get(at)).cloned();
        if let Some(failed) = &failed {
            failures.extend(task.jobs.iter().map(|(at, _)| (*at, failed.clone())));
        }
        let obstacle = match failed {
            Some(failed) => Some(format!("not started, since its upstream {failed} has failed")),
            None if halt.load(Ordering::Relaxed) => Some("not started, since another model has failed".to_owned()),
            None => None,
        };
        match obstacle {
            Some(why) => {
                reports
                    .extend(task.jobs.iter().map(|(at, job)| (*at, runner::report_blocked(job, options, why.clone()))));
            }
            None => {
                last_copy = task.copy;
                running.push(run_task(task, options, &halt));
            }
        }
    }
    reports.into_values().collect()
}

async fn run_task<'a>(task: Task<'a>, options: &'a RunOptions, halt: &'a AtomicBool) -> Vec<(usize, ModelReport)> {
    let (positions, jobs): (Vec<_>, Vec<_>) = task.jobs.into_iter().unzip();
    positions.into_iter().zip(runner::run(jobs, task.others, options, halt).await).collect()
}
