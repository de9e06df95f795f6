//! Runs the tables of a copy that are loaded together. Each has one load, and the runners come parents first.
//!
//! All tables are planned, and then read from one snapshot. In a database they commit as one, and in a lake one after
//! the other. A table that fails leaves the group, and the rest go on.

use ashore_core::destination::Snapshot;
use ashore_core::{Error, Result};

use super::Runner;
use super::attempt::{self, Outcome};
use super::feed::FeedState;
use super::loader::TableLoader;
use super::pass::ends_the_pass;
use crate::job::{Job, Readiness};
use crate::planner::Work;

pub struct Group<'g, 'a> {
    pub(super) runners: &'g mut [Runner<'a>],
    /// `None` while the table is still to be loaded.
    pub(super) results: Vec<Option<Result<()>>>,
    /// The tables whose commit has reported `may_have_leftovers`.
    leftovers: Vec<usize>,
}

/// The load that is due for the table at this position.
pub(super) struct TablePlan {
    pub at: usize,
    pub work: Work,
    pub snapshot: Snapshot,
    pub readiness: Readiness,
}

impl<'g, 'a> Group<'g, 'a> {
    pub fn new(runners: &'g mut [Runner<'a>]) -> Self {
        Self { results: vec![None; runners.len()], runners, leftovers: Vec::new() }
    }

    /// Returns each table's result. See `runner::run` for `others`.
    pub async fn load_all(mut self, others: Vec<Job<'a>>) -> Vec<Result<()>> {
        for at in 0..self.runners.len() {
            if self.results[at].is_none()
                && let Err(error) = self.runners[at].connect().await
            {
                self.fail(at, error);
            }
        }
        let mut feed = FeedState::of(&self.runners[0].job, others);
        let snapshot = self.runners[0].job.snapshot.clone().unwrap_or_default();
        while let Some(first) = self.open().first().copied() {
            let result = self.pass(feed.as_mut()).await;
            snapshot.release().await;
            let (at, result) = match result {
                Ok(()) if self.results[first].is_some() => continue,
                Ok(()) => (first, self.runners[first].allow_new_plan()),
                Err(error) => (error.table(), self.runners[error.table()].retry_after(error).await),
            };
            if let Err(error) = result {
                self.fail_all(at, error);
            }
        }
        if let Some(feed) = &mut feed {
            self.checkpoint(feed).await;
        }
        // Such a table is reloaded once more, now that nothing points at its old rows.
        for at in std::mem::take(&mut self.leftovers).into_iter().rev().filter(|_| feed.is_none()) {
            self.runners[at].job.is_joint = false;
            self.results[at] = Some(self.runners[at].load_all().await);
            snapshot.release().await;
        }
        self.results.into_iter().flatten().collect()
    }

    fn open(&self) -> Vec<usize> {
        (0..self.results.len()).filter(|at| self.results[*at].is_none()).collect()
    }

    /// Blocks the open tables that `is_meant` accepts, for what has happened to the one at `cause`.
    fn block(&mut self, cause: usize, what: &str, is_meant: impl Fn(&Runner<'_>) -> bool) {
        let why =
            format!("not loaded, since it commits together with {}, which {what}", self.runners[cause].report.model);
        for at in self.open() {
            if is_meant(&self.runners[at]) {
                self.runners[at].report.loads.blocked = 1;
                self.runners[at].notice(why.clone());
                self.results[at] = Some(Ok(()));
            }
        }
    }

    /// Ends one table's run, and blocks those that cannot commit without it.
    fn end(&mut self, at: usize, result: Result<()>) {
        let what = if result.is_ok() { "is blocked" } else { "has failed" };
        let stops_all = result.as_ref().is_err_and(|error| ends_the_pass(error) || self.runners[at].options.fail_fast);
        self.results[at] = Some(result);
        let name = self.runners[at].report.model.clone();
        self.block(at, what, |runner| stops_all || runner.job.tied_to.contains(&name));
    }

    pub(super) fn fail(&mut self, at: usize, error: Error) {
        self.end(at, Err(error));
    }

    fn fail_all(&mut self, at: usize, error: Error) {
        self.results[at] = Some(Err(error));
        self.block(at, "has failed", |_| true);
    }

    /// Fails one table, unless the error concerns them all, in which case it is returned.
    pub(super) fn fail_alone(&mut self, at: usize, error: Error) -> Result<()> {
        if ends_the_pass(&error) {
            return Err(error.without_table().in_table(at));
        }
        self.fail(at, error);
        Ok(())
    }

    /// Plans one table. `None` if it has no load now.
    async fn plan(&mut self, at: usize) -> Result<Option<TablePlan>> {
        let runner = &mut self.runners[at];
        runner.job.forget_capture();
        let Some(readiness) = runner.check_upstreams().await? else {
            self.end(at, Ok(()));
            return Ok(None);
        };
        let (snapshot, mut due) = runner.plan(&readiness).await?;
        runner.job.source.disconnect();
        match due.loads.pop() {
            Some(_) if !due.loads.is_empty() => return Err(Error::internal("a table of a copy has several loads")),
            Some(work) if !readiness.blocks(work.window()) => {
                return Ok(Some(TablePlan { at, work, snapshot, readiness }));
            }
            Some(work) => {
                runner.report.loads.blocked = 1;
                runner.notice(readiness.notice(work.window()));
                self.end(at, Ok(()));
            }
            None => self.results[at] = Some(Ok(())),
        }
        Ok(None)
    }

    /// Plans and loads the open tables once. Those that are still open afterwards must be planned again.
    async fn pass(&mut self, mut feed: Option<&mut FeedState<'a>>) -> Result<()> {
        let mut plans = Vec::new();
        for at in self.open() {
            if self.results[at].is_none() {
                match self.plan(at).await {
                    Ok(plan) => plans.extend(plan),
                    Err(error) => self.fail_alone(at, error)?,
                }
            }
        }
        plans.retain(|plan| self.results[plan.at].is_none());
        if let Some(feed) = feed.as_deref_mut().filter(|_| !plans.is_empty()) {
            plans = self.capture(feed, plans).await?;
            if plans.is_empty() {
                return Ok(());
            }
        }
        let is_lake = self.runners[0].job.destination.admin().as_lake().is_some();
        loop {
            plans.retain(|plan| self.results[plan.at].is_none());
            let count = if is_lake { plans.len().min(1) } else { plans.len() };
            if count == 0 {
                break;
            } else if !self.load(&mut plans[..count]).await? {
                return Ok(());
            }
        }
        if let Some(feed) = feed {
            self.close_idle(feed);
        }
        Ok(())
    }

    /// Loads these tables in one commit, or fails one of them. Returns `false` if the plans are stale.
    async fn load(&mut self, plans: &mut [TablePlan]) -> Result<bool> {
        let due = self.runners.iter_mut().enumerate().filter(|(at, _)| plans.iter().any(|plan| plan.at == *at));
        let loaders = due.zip(&*plans).map(|((_, runner), plan)| {
            runner.job.is_joint = plans.len() > 1;
            TableLoader::new(runner, &plan.work, &[], &plan.snapshot)
        });
        match attempt::load(&mut loaders.collect::<Vec<_>>()).await {
            Ok(Outcome::Applied(committed)) => {
                for (plan, committed) in plans.iter_mut().zip(committed) {
                    if committed.may_have_leftovers {
                        self.leftovers.push(plan.at);
                    }
                    let recorded =
                        self.runners[plan.at].record_commit(&plan.work, committed, true, &mut plan.snapshot).await;
                    self.results[plan.at] = Some(recorded.map(drop));
                }
            }
            Ok(Outcome::DoneAlready) => {
                // The commit of an earlier attempt need not have had all of these tables.
                plans.iter().for_each(|plan| self.runners[plan.at].ids.clear());
                return Ok(false);
            }
            Ok(Outcome::Nothing(at)) => {
                let at = plans[at].at;
                self.runners[at].notice(super::pass::NO_COLUMNS.to_owned());
                self.results[at] = Some(Ok(()));
            }
            Ok(Outcome::Conflict | Outcome::Busy) => return Ok(false),
            Err(error) => {
                let TablePlan { at, work, snapshot, .. } = &plans[error.table()];
                if !ends_the_pass(&error) && self.runners[*at].may_be_caused_by_other_run(work, snapshot).await {
                    return Ok(false);
                }
                self.fail_alone(*at, error)?;
            }
        }
        Ok(true)
    }
}
