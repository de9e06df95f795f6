//! Connects a project's runs and its status with the record of each model's last run.

use std::collections::HashMap;
use std::sync::Arc;

use ashore_core::Result;
use ashore_core::state::LastRun;
use ashore_core::validate::tables;

use super::{Project, execute};
use crate::job::Job;
use crate::monitor::{Monitor, Watch, read_last_runs};
use crate::{ModelStatus, Report, RunOptions};

impl Project {
    /// A watch for each job, and one for each copy that some of them are tables of.
    fn watches<'a, 'j: 'a>(&self, jobs: impl Iterator<Item = &'a Job<'j>>) -> Vec<Watch<'_>> {
        let mut all = Vec::<Watch<'_>>::new();
        let models = HashMap::<_, _>::from_iter(self.models.iter().map(|model| (&model.name, model)));
        for job in jobs {
            let name = &job.table.model;
            let Some(&model) = models.get(name) else { continue };
            let stopped = self.unset.models.get(name);
            let has_table = stopped.is_none_or(|stopped| stopped.has_table);
            let copy = self.members.get(name).and_then(|member| self.copies.iter().find(|it| it.name == member.copy));
            let watch = |model, copy, tables| Watch {
                model,
                destination: has_table.then(|| Arc::clone(&job.destination)),
                copy,
                tables,
            };
            if let Some(copy) = copy.filter(|copy| all.iter().all(|watch| watch.copy != Some(&*copy.name))) {
                let own = self.members.iter().filter(|(_, member)| member.copy == copy.name);
                let own = own.filter_map(|(name, member)| Some((name.clone(), member.table.clone()?)));
                all.push(watch(copy, None, Some(own.collect())));
            }
            all.push(watch(model, copy.map(|copy| &*copy.name), tables(model).map(|_| Default::default())));
        }
        all
    }

    /// Runs the selected models of an expanded project, and has the monitor note how they went.
    pub(super) async fn run_watched(&self, options: &RunOptions, monitor: &Monitor) -> Result<Report> {
        let tasks = self.tasks(options)?;
        // A watch shares the job's destination, and so its connections.
        let watches = self.watches(tasks.iter().flat_map(|task| &task.jobs).map(|(_, job)| job));
        if options.following.is_some() {
            monitor.observe(&watches, &[], options.clock()).await;
        }
        let started = options.clock();
        let report = execute(tasks, options).await;
        if !options.helps {
            monitor.observe(&watches, &report.models, started).await;
        }
        Ok(report)
    }

    pub(super) async fn expanded_for_status(&self, options: &RunOptions) -> (Self, RunOptions) {
        let mut options = options.clone();
        options.is_status = true;
        self.expanded(&options).await
    }

    /// The selected jobs, each with its model's last run. A table of a copy has failed too if its copy has.
    pub(super) async fn with_last_runs(&self, options: &RunOptions) -> Result<Vec<(Job<'_>, Option<LastRun>)>> {
        let jobs = self.jobs(options, false)?;
        let watches = self.watches(jobs.iter());
        // A destination that cannot be read fails its models' status anyway.
        let runs = read_last_runs(&Vec::from_iter(&watches), options).await;
        let runs = HashMap::<_, _>::from_iter(watches.iter().map(|watch| &*watch.model.name).zip(runs));
        let run_of = |name: &str| runs.get(name)?.as_ref()?.1.clone();
        let run_of_job = |job: &Job<'_>| {
            let mut run = run_of(&job.table.model);
            let copy = self.members.get(&job.table.model).and_then(|member| run_of(&member.copy));
            if let Some(error) = copy.and_then(|copy| copy.error) {
                run.get_or_insert_default().error = Some(error);
            }
            run
        };
        let runs = Vec::from_iter(jobs.iter().map(run_of_job));
        Ok(jobs.into_iter().zip(runs).collect())
    }

    /// Posts the alert for the models that [`status`](Self::status) has found to be stale, unless it has been posted.
    /// That notices a run which never starts.
    pub async fn notify_stale(&self, statuses: &[ModelStatus], options: &RunOptions) -> Result<()> {
        if self.notify.is_none() || !statuses.iter().any(|status| status.is_stale) {
            return Ok(());
        }
        let (project, options) = &self.expanded_for_status(options).await;
        let jobs = project.jobs(options, false)?;
        let is_stale = |job: &&Job<'_>| statuses.iter().any(|it| it.model == job.table.model && it.is_stale);
        let watches = project.watches(jobs.iter().filter(is_stale));
        Monitor::of_stale_models(self.notify.clone(), options).observe(&watches, &[], options.clock()).await;
        Ok(())
    }
}
