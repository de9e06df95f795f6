//! What a run does, and what each part of it waits for.

use std::collections::{BTreeSet, HashMap};

use ashore_core::Result;

use super::{Project, check};
use crate::RunOptions;
use crate::job::Job;
use crate::scheduler::Task;

impl Project {
    /// Sets each job's `commits_with`. Copied tables commit together if they are fully reloaded and foreign keys in the
    /// destination connect them, directly or indirectly.
    pub(super) fn group_by_foreign_keys<'a>(&self, mut jobs: Vec<Job<'a>>) -> Vec<Job<'a>> {
        let names: Vec<_> = jobs.iter().map(|job| job.request.model.name.clone()).collect();
        let places: HashMap<_, _> = names.iter().zip(0..).collect();
        // Each job starts in a group of its own, and a foreign key between two groups merges them.
        let mut groups: Vec<usize> = (0..jobs.len()).collect();
        for (parent, name) in names.iter().enumerate() {
            let children = self.members.get(name).into_iter().flat_map(|member| &member.children);
            for child in children.filter_map(|child| places.get(child)) {
                let old = groups[*child];
                let new = groups[parent];
                groups.iter_mut().filter(|group| **group == old).for_each(|group| *group = new);
            }
        }
        for (at, job) in jobs.iter_mut().enumerate() {
            let others = (0..names.len()).filter(|other| *other != at && groups[*other] == groups[at]);
            job.commits_with = others.map(|other| names[other].clone()).collect();
        }
        jobs
    }

    /// A task for each selected model, or for each group of models that commit together.
    pub(super) fn tasks(&self, options: &RunOptions) -> Result<Vec<Task<'_>>> {
        let jobs = self.runnable(options)?;
        let places: HashMap<_, _> = jobs.iter().map(|job| job.request.model.name.clone()).zip(0..).collect();
        let is_joint: Vec<_> = jobs.iter().map(|job| !job.commits_with.is_empty()).collect();
        let ancestors = |job: &Job<'_>| -> Vec<usize> {
            let names = self.members.get(&job.request.model.name).into_iter().flat_map(|member| &member.ancestors);
            names.filter_map(|name| places.get(name).copied()).collect()
        };
        let ancestors: Vec<_> = jobs.iter().map(ancestors).collect();
        let waits_for_group = |at: usize| is_joint[at] || ancestors[at].iter().any(|other| is_joint[*other]);

        let mut tasks: Vec<Task<'_>> = Vec::new();
        for (at, (mut after, job)) in self.dependencies(&jobs).into_iter().zip(jobs).enumerate() {
            // Ignore a foreign key that exists only in the source if it could make a group wait for itself.
            after.extend(ancestors[at].iter().filter(|other| !(is_joint[at] && waits_for_group(**other))));
            let first = job.commits_with.first().map(|name| places[name]);
            match first.and_then(|first| tasks.iter_mut().find(|task| task.jobs[0].0 == first)) {
                Some(task) => {
                    task.after.extend(after);
                    task.jobs.push((at, job));
                }
                None => {
                    let copy = self.members.get(&job.request.model.name).map(|member| &*member.copy);
                    tasks.push(Task { jobs: vec![(at, job)], after, copy });
                }
            }
        }
        Ok(tasks)
    }

    /// For each job, the positions of the jobs that it depends on, including through models that are not selected.
    fn dependencies(&self, jobs: &[Job<'_>]) -> Vec<Vec<usize>> {
        let places: HashMap<_, _> = jobs.iter().enumerate().map(|(at, job)| (&job.request.model.name, at)).collect();
        let mut all: Vec<BTreeSet<usize>> = Vec::new();
        for edges in check::edges(&self.models) {
            let through =
                |at: &usize| all[*at].iter().chain(places.get(&self.models[*at].name)).copied().collect::<Vec<_>>();
            all.push(edges.iter().flat_map(through).collect());
        }
        let own = self.models.iter().zip(all).filter(|(model, _)| places.contains_key(&model.name));
        own.map(|(_, after)| after.into_iter().collect()).collect()
    }
}
