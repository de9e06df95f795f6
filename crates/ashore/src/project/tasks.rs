//! What a run does, and what each part of it waits for.

use std::collections::{BTreeSet, HashMap};

use ashore_core::Result;
use ashore_core::model::Model;
use ashore_core::modes::is_windowed;
use ashore_sql::source::SharedSnapshot;

use super::{Project, check};
use crate::RunOptions;
use crate::connectors::{is_file, may_be_same};
use crate::job::Job;
use crate::scheduler::Task;

impl Project {
    /// Sets each job's `tied_to`. Copied tables are tied if they are fully reloaded and foreign keys in the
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
            job.tied_to = others.map(|other| names[other].clone()).collect();
        }
        jobs
    }

    /// The name of the copy that this model is loaded together with, from one snapshot.
    fn group_of(&self, model: &Model) -> Option<&str> {
        self.members
            .get(&model.name)
            .filter(|member| member.is_consistent && !is_windowed(model))
            .map(|member| &*member.copy)
    }

    /// Gives the jobs of each group their shared snapshot, and says whether they commit together.
    pub(super) fn share_snapshots<'a>(&self, mut jobs: Vec<Job<'a>>) -> Vec<Job<'a>> {
        let mut groups = HashMap::<&str, (SharedSnapshot, usize)>::new();
        jobs.iter()
            .filter_map(|job| self.group_of(job.request.model))
            .for_each(|name| groups.entry(name).or_default().1 += 1);
        for job in &mut jobs {
            let model = job.request.model;
            job.is_joint = !job.tied_to.is_empty();
            let (Some((snapshot, size)), Some(input)) =
                (self.group_of(model).map(|name| &groups[name]), model.source.database())
            else {
                continue;
            };
            job.is_joint = *size > 1 && job.destination.admin().as_lake().is_none();
            // Nobody else writes to a file while the load does.
            let is_locked = is_file(&input.connection) && may_be_same(&input.connection, &model.target.connection);
            if input.changes || (*size > 1 && !is_locked) {
                job.snapshot = Some(snapshot.clone());
            }
        }
        jobs
    }

    /// A task for each selected model, or for each group of tables that are loaded together.
    pub(super) fn tasks(&self, options: &RunOptions) -> Result<Vec<Task<'_>>> {
        let mut jobs = self.runnable(options)?;
        let resting = options.following.as_ref().map_or(&[][..], |following| &following.resting);
        jobs.retain(|job| !resting.contains(&job.request.model.name));
        let places: HashMap<_, _> = jobs.iter().map(|job| job.request.model.name.clone()).zip(0..).collect();
        // For each job, the position of the first job of its task.
        let mut firsts = HashMap::new();
        let first = |(at, job): (usize, &Job<'_>)| match self.group_of(job.request.model) {
            Some(group) => *firsts.entry(group).or_insert(at),
            None => job.tied_to.iter().filter_map(|name| places.get(name)).fold(at, |first, at| first.min(*at)),
        };
        let firsts: Vec<_> = jobs.iter().enumerate().map(first).collect();
        let is_grouped = |at: usize| firsts[at] != at || firsts[at + 1..].contains(&at);
        let ancestors = |job: &Job<'_>| -> Vec<usize> {
            let names = self.members.get(&job.request.model.name).into_iter().flat_map(|member| &member.ancestors);
            names.filter_map(|name| places.get(name).copied()).collect()
        };
        let ancestors: Vec<_> = jobs.iter().map(ancestors).collect();
        let waits_for_group = |at: usize| is_grouped(at) || ancestors[at].iter().any(|other| is_grouped(*other));

        let mut tasks: Vec<Task<'_>> = Vec::new();
        for (at, (after, job)) in self.dependencies(&jobs).into_iter().zip(jobs).enumerate() {
            // Ignore a foreign key if it could make a group wait for itself.
            let follows = ancestors[at].iter().copied().filter(|other| !(is_grouped(at) && waits_for_group(*other)));
            if firsts[at] == at {
                let copy = self.members.get(&job.request.model.name).map(|member| &*member.copy);
                let mut rest = options.clone();
                rest.tags = None;
                rest.models =
                    job.siblings.iter().map(|it| it.name.clone()).filter(|it| !places.contains_key(it)).collect();
                let others = if rest.models.is_empty() { Vec::new() } else { self.jobs(&rest, false)? };
                tasks.push(Task { jobs: vec![(at, job)], after, follows: follows.collect(), others, copy });
            } else if let Some(task) = tasks.iter_mut().find(|task| task.jobs[0].0 == firsts[at]) {
                task.after.extend(after);
                task.follows.extend(follows);
                task.jobs.push((at, job));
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
