//! Runs models whose tables commit together. Each has one load, a full reload, and the runners come parents first.

use ashore_core::{Error, Result};

use super::Runner;
use super::attempt::{self, Outcome};
use super::loader::TableLoader;
use super::pass::ends_the_pass;

/// The outcome of planning and loading all the models once.
enum Pass {
    /// Nothing more is due. Holds the positions of the tables whose commit reported `may_have_leftovers`.
    Done(Vec<usize>),
    Stale,
}

/// Loads the models in one commit, then reloads on its own each table that may have leftover rows. Returns each model's
/// result.
pub async fn load_all(runners: &mut [Runner<'_>]) -> Vec<Result<()>> {
    let leftovers = match load_together(runners).await {
        Ok(leftovers) => leftovers,
        Err(error) => return fail_all(runners, error),
    };
    let mut results = vec![Ok(()); runners.len()];
    for at in leftovers.into_iter().rev() {
        runners[at].job.commits_with.clear();
        results[at] = runners[at].load_all().await;
    }
    results
}

/// Makes the error the result of the table that caused it, and marks the other tables as blocked.
pub fn fail_all(runners: &mut [Runner<'_>], error: Error) -> Vec<Result<()>> {
    let failed = error.table();
    block_others(runners, failed, "has failed");
    let mut results = vec![Ok(()); runners.len()];
    results[failed] = Err(error);
    results
}

fn block_others(runners: &mut [Runner<'_>], cause: usize, what: &str) {
    let why = format!("not loaded, since it commits together with {}, which {what}", runners[cause].report.model);
    for (_, runner) in runners.iter_mut().enumerate().filter(|(at, _)| *at != cause) {
        runner.report.loads.blocked = 1;
        runner.notice(why.clone());
    }
}

async fn load_together(runners: &mut [Runner<'_>]) -> Result<Vec<usize>> {
    loop {
        let mut readiness = Vec::new();
        for at in 0..runners.len() {
            let Some(own) = runners[at].check_upstreams().await.map_err(|error| error.in_table(at))? else {
                block_others(runners, at, "is blocked");
                return Ok(Vec::new());
            };
            readiness.push(own);
        }
        match pass(runners, &readiness).await {
            Ok(Pass::Done(leftovers)) => return Ok(leftovers),
            Ok(Pass::Stale) => runners.iter_mut().try_for_each(Runner::allow_new_plan)?,
            Err(error) => runners[error.table()].retry_after(error).await?,
        }
    }
}

async fn pass(runners: &mut [Runner<'_>], readiness: &[crate::job::Readiness]) -> Result<Pass> {
    let mut plans = Vec::new();
    for (at, readiness) in readiness.iter().enumerate() {
        let (snapshot, mut due) = runners[at].plan(readiness).await.map_err(|error| error.in_table(at))?;
        runners[at].job.source.disconnect();
        if due.loads.len() > 1 {
            return Err(Error::internal("a full reload of a table has several loads").in_table(at));
        }
        let Some(work) = due.loads.pop() else { continue };
        if readiness.blocks(work.window()) {
            runners[at].report.loads.blocked = 1;
            runners[at].notice(readiness.notice(work.window()));
            block_others(runners, at, "is blocked");
            return Ok(Pass::Done(Vec::new()));
        }
        plans.push((at, work, snapshot));
    }
    if plans.is_empty() {
        return Ok(Pass::Done(Vec::new()));
    }

    let due = runners.iter_mut().enumerate().filter(|(at, _)| plans.iter().any(|(own, ..)| own == at));
    let loaders =
        due.zip(&plans).map(|((_, runner), (_, work, snapshot))| TableLoader::new(runner, work, &[], snapshot));
    let outcome = attempt::load(&mut loaders.collect::<Vec<_>>()).await;
    match outcome {
        Ok(Outcome::Applied(committed)) => {
            let mut leftovers = Vec::new();
            for ((at, work, snapshot), committed) in plans.iter_mut().zip(committed) {
                if committed.may_have_leftovers {
                    leftovers.push(*at);
                }
                runners[*at].record_commit(work, committed, true, snapshot).await?;
            }
            Ok(Pass::Done(leftovers))
        }
        Ok(Outcome::DoneAlready) => {
            plans.iter().for_each(|(at, work, _)| runners[*at].skip_done(work));
            Ok(Pass::Done(Vec::new()))
        }
        Ok(Outcome::Conflict | Outcome::Busy | Outcome::Nothing) => Ok(Pass::Stale),
        Err(error) => {
            let (at, work, snapshot) = &plans[error.table()];
            if !ends_the_pass(&error) && runners[*at].may_be_caused_by_other_run(work, snapshot).await {
                return Ok(Pass::Stale);
            }
            Err(error.without_table().in_table(*at))
        }
    }
}
