//! Expands a model with a `tables` source into one model for each table, by listing the source's tables.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use ashore_core::model::{Input, Model, Tables};
use ashore_core::modes::{key_columns, matches_keys, reads_changes, reloads_fully, takes_source_key};
use ashore_core::names::shown;
use ashore_core::resolve::Resolved;
use ashore_core::source::{Depth, ReadRequest, Source};
use ashore_core::validate::{tables, upstreams};
use ashore_core::{Error, ErrorKind, Result};
use ashore_sql::catalog::Relation;
use ashore_sql::tables::SourceTable;

use super::members::{carried, check_overrides, check_rules, complete, is_derived, list, member, seed};
use super::{Project, check};
use crate::{RunOptions, connectors};

/// What is known of a model that copies one of many tables.
#[derive(Debug, Clone, Default)]
pub struct Member {
    /// The name of the model that this one was expanded from.
    pub copy: String,
    /// The source's table, if that model has many.
    pub table: Option<Relation>,
    /// What that model reads, and where it puts it. It tells the model from another of its name.
    pub seed: String,
    /// See `Tables::consistent`.
    pub is_consistent: bool,
    /// The members that must load first: the parents of this table by foreign key, their parents and so on.
    pub ancestors: BTreeSet<String>,
    /// The members whose tables have a foreign key to this table in the destination. Empty unless it is fully reloaded.
    pub children: BTreeSet<String>,
}

/// Gives a keyed model a placeholder key, so that it can be validated while its table's key is unknown.
pub fn with_placeholder_key(mut model: Model) -> Model {
    if matches_keys(&model.target) && key_columns(&model.target).is_empty() {
        // No pattern of a rule is likely to match it.
        let key = "0".to_owned();
        let selected = &mut model.transform.select_columns;
        selected.extend((!selected.is_empty()).then(|| key.clone()));
        model.target.keys = vec![key];
    }
    model
}

impl Project {
    /// Expands each `tables` model that the options may select into one model for each table. Returns that project, and
    /// the options with the new models' names. A model whose tables cannot be listed stays, and fails when it is run.
    pub(super) async fn expanded(&self, options: &RunOptions) -> (Self, RunOptions) {
        let mut project = self.clone();
        let mut options = self.with_relatives(options).into_owned();
        let is_usable = |model: &&Model| !self.unset.models.contains_key(&model.name);
        let named = self.models.iter().filter(|model| options.models.contains(&model.name));
        let needed: Vec<_> = named.flat_map(upstreams).chain(options.models.clone()).collect();
        for model in self.models.iter().filter(is_usable).filter(|model| tables(model).is_none() && is_derived(model)) {
            if options.models.is_empty() || options.models.contains(&model.name) {
                project.derive(model, &options).await;
            }
        }
        for (model, tables) in self.models.iter().filter(is_usable).filter_map(|model| Some((model, tables(model)?))) {
            let is_own = |name: &String| *name == model.name || name.starts_with(&format!("{}.", model.name));
            if !needed.is_empty() && tables.prefixed && !needed.iter().any(is_own) {
                continue;
            }
            let names = match patiently(model, &options, || project.with_members(&model.name, tables, &options)).await {
                Ok((expanded, names)) => {
                    project = expanded;
                    names
                }
                Err(error)
                    if options.is_status
                        && let Some(names) = project.recall(model, &error, &options).await =>
                {
                    names
                }
                Err(error) => {
                    project.obstacles.insert(model.name.clone(), error);
                    let is_lost = |name: &str| name.starts_with(&format!("{}.", model.name));
                    options.models.iter_mut().filter(|name| is_lost(name)).for_each(|it| it.clone_from(&model.name));
                    continue;
                }
            };
            replace(&mut options.models, &model.name, &names);
        }
        (project.refreshing(&options), options)
    }

    /// Completes the model of one table with what only its source can say.
    async fn derive(&mut self, model: &Model, options: &RunOptions) {
        let primary_key = || async {
            let mut key = Vec::new();
            if let Input::Singer(input) = &model.source {
                key = ashore_api::stream_key(input).await?;
            } else if takes_source_key(model) || (reads_changes(model) && model.transform.filter.is_some()) {
                let source = connectors::table_source(model)?;
                let shape = source.describe(&ReadRequest::default(), Depth::Names).await?;
                key.extend(shape.primary_key.iter().filter_map(|name| Some(shape.column(name)?.spelling.clone())));
            }
            Ok(key)
        };
        let mut own = model.clone();
        if let Err(error) = patiently(model, options, primary_key).await.and_then(|key| complete(&mut own, &key)) {
            own = with_placeholder_key(own);
            if options.is_status { &mut self.unreachable } else { &mut self.obstacles }
                .insert(model.name.clone(), error);
        }
        if let Some(input) = model.source.database().filter(|input| input.changes) {
            let member = Member {
                copy: model.name.clone(),
                seed: seed(model, &input.rows),
                is_consistent: true,
                ..Member::default()
            };
            self.members.insert(model.name.clone(), member);
        }
        self.models.iter_mut().filter(|it| it.name == model.name).for_each(|it| it.clone_from(&own));
    }

    /// For `status`, expands a copy whose source cannot be asked into the tables that its last run found.
    async fn recall(&mut self, copy: &Model, error: &Error, options: &RunOptions) -> Option<Vec<String>> {
        let destination = connectors::destination(&copy.target.connection).ok()?;
        let own = crate::monitor::resolve(copy, &*destination, options).await.ok()?;
        let known = destination.admin().last_runs(&[own]).await.ok()?.pop()??.tables;
        let table = |(schema, name)| SourceTable::plain(Relation { schema, name });
        let found = Vec::from_iter(known.into_iter().map(table));
        let own = |table| Some(with_placeholder_key(member(copy, tables(copy)?, table)));
        let models = found.iter().map(own).collect::<Option<Vec<_>>>().filter(|models| !models.is_empty())?;
        let names = Vec::from_iter(models.iter().map(|model| model.name.clone()));
        for (name, table) in names.iter().zip(found) {
            self.unreachable.insert(name.clone(), error.clone());
            let member = Member { copy: copy.name.clone(), table: Some(table.relation), ..Member::default() };
            self.members.insert(name.clone(), member);
        }
        let place = self.models.iter().position(|model| model.name == copy.name)?;
        self.models.splice(place..=place, models);
        self.models.iter_mut().for_each(|model| replace(&mut model.upstream, &copy.name, &names));
        self.copies.push(copy.clone());
        Some(names)
    }

    /// Like `expanded`, for a command that takes one model. Fails if the name stands for many tables.
    pub(super) async fn expanded_for(&self, name: &str, options: &RunOptions) -> Result<Self> {
        let mut options = options.clone();
        options.models = vec![name.to_owned()];
        let (project, options) = self.expanded(&options).await;
        match &options.models[..] {
            [own] if own == name => Ok(project),
            [first, ..] => Err(project.obstacles.get(first).cloned().unwrap_or_else(|| {
                Error::usage(format!("{} stands for many tables", shown(name)))
                    .with_hint(format!("name one, such as {first}"))
            })),
            [] => Ok(project),
        }
    }

    /// Returns the project with the model `name` replaced by one model for each of its tables, and the new models'
    /// names.
    async fn with_members(&self, name: &str, tables: &Tables, options: &RunOptions) -> Result<(Self, Vec<String>)> {
        let place = self.models.iter().position(|model| model.name == name).unwrap_or_default();
        let copy = &self.models[place];
        let mut project = self.clone();
        let Some(input) = copy.source.database() else { return Err(Error::internal("tables have no database")) };
        let mut found = list(input, tables).await?;
        let destination = connectors::destination(&copy.target.connection)?;
        let mut models: Vec<_> = found.iter().map(|table| member(copy, tables, table)).collect();
        for (model, table) in models.iter().zip(&mut found) {
            if table.columns.is_empty() && model.transform.rule_names().next().is_some() {
                let shape = connectors::table_source(model)?.describe(&ReadRequest::default(), Depth::Names).await?;
                table.columns = shape.columns.into_iter().map(|column| column.spelling).collect();
            }
        }
        if !options.is_dropping {
            check_overrides(tables, &found)?;
            check_rules(&models, &found)?;
        }
        for (model, table) in models.iter_mut().zip(&found) {
            let is_heir = |other: &&SourceTable| other.family.first().is_some_and(|id| table.family[1..].contains(id));
            if let (Input::Database(input), true) = (&mut model.source, table.family.len() > 1) {
                input.excluded_child_tables =
                    found.iter().filter(is_heir).flat_map(|heir| heir.family.clone()).collect();
            }
        }
        for (model, table) in models.iter_mut().zip(&found) {
            if let Err(error) = complete(model, &table.primary_key) {
                project.obstacles.insert(model.name.clone(), error);
                *model = with_placeholder_key(model.clone());
            }
            model.target.carried = carried(model, table, destination.admin().as_lake().is_none());
        }

        // A foreign key in either the source or the destination makes a table a parent.
        let defaults = destination.catalog().defaults().await?;
        let limits = destination.limits();
        let environment = options.environment(options.now.unwrap_or_else(SystemTime::now))?;
        let folded = |name: String| if limits.case_sensitive { name } else { name.to_ascii_lowercase() };
        let resolved = models.iter().map(|model| Resolved::new(model, &environment, &defaults, &limits));
        let resolved = resolved.collect::<Result<Vec<_>>>()?;
        let quoted =
            resolved.iter().map(|table| folded(destination.catalog().quoted(table.schema.as_deref(), &table.name)));
        let mut places = HashMap::new();
        for (at, name) in quoted.enumerate() {
            if let Some(other) = places.insert(name, at) {
                let [first, second] = [other, at].map(|at| shown(&found[at].relation.name));
                let error =
                    Error::input(format!("the source's tables {first} and {second} would both be {}", resolved[at]));
                return Err(error.with_hint("copy them with models of their own"));
            }
        }
        let member = Member {
            copy: name.to_owned(),
            seed: seed(copy, &input.rows),
            is_consistent: tables.consistent,
            ..Member::default()
        };
        let mut members = vec![member; models.len()];
        let mut parents = vec![Vec::new(); models.len()];
        for (at, table) in found.iter().enumerate() {
            members[at].table = Some(table.relation.clone());
            let theirs = destination.catalog().children(&resolved[at]).await?;
            let theirs: Vec<usize> = theirs.into_iter().filter_map(|it| places.get(&folded(it)).copied()).collect();
            let own = (0..found.len()).filter(|child| table.children.contains(&found[*child].relation.name));
            theirs.iter().for_each(|child| parents[*child].push((at, true)));
            own.for_each(|child| parents[child].push((at, false)));
            let reloads = |at: usize| reloads_fully(&models[at].target) || options.full_refresh;
            let tied = theirs.iter().filter(|child| reloads(at) && reloads(**child));
            members[at].children = tied.map(|child| models[*child].name.clone()).collect();
        }
        let (order, parents) = parents_first(parents);
        for at in order.iter().copied() {
            let through = |parent: &usize| members[*parent].ancestors.iter().chain([&models[*parent].name]).cloned();
            members[at].ancestors = parents[at].iter().flat_map(through).collect();
        }

        let names: Vec<_> = order.iter().map(|at| models[*at].name.clone()).collect();
        project.members.extend(models.iter().map(|model| model.name.clone()).zip(members));
        project.copies.push(copy.clone());
        project.models.splice(place..=place, order.iter().map(|at| models[*at].clone()));
        project.models.iter_mut().for_each(|model| replace(&mut model.upstream, name, &names));
        let is_usable = |(at, _): &(usize, _)| !self.unset.models.contains_key(&project.models[*at].name);
        let problems = check::problems(&project.models).into_iter().filter(is_usable);
        Error::all(problems.map(|(at, problem)| problem.error.context(&project.models[at].name)))?;
        Ok((project.ordered(), names))
    }
}

/// Asks the model's source, and again after a transient failure, as its loads would.
async fn patiently<T, F: Future<Output = Result<T>>>(
    model: &Model,
    options: &RunOptions,
    ask: impl Fn() -> F,
) -> Result<T> {
    let mut failures = if options.is_status { model.retries } else { 0 };
    loop {
        match options.cancel.or(ask()).await {
            Err(error) if error.kind() == ErrorKind::Transient && failures < model.retries => failures += 1,
            result => return result,
        }
        options.cancel.or(crate::runner::back_off(failures)).await?;
    }
}

fn replace(names: &mut Vec<String>, old: &str, new: &[String]) {
    *names = names.drain(..).flat_map(|name| if name == old { new.to_vec() } else { vec![name] }).collect();
}

/// Orders tables so that parents come first. Returns the order, and each table's remaining parents. In the argument,
/// each parent comes with whether the destination enforces its foreign key. A cycle is broken at a key that is not
/// enforced, if the cycle has one.
fn parents_first(mut parents: Vec<Vec<(usize, bool)>>) -> (Vec<usize>, Vec<Vec<usize>>) {
    loop {
        let edges: Vec<Vec<_>> = parents.iter().map(|own| own.iter().map(|(parent, _)| *parent).collect()).collect();
        let cycle = match check::order(&edges) {
            Ok(order) => return (order, edges),
            Err(cycle) => cycle,
        };
        let links = cycle.iter().copied().zip(cycle.iter().copied().cycle().skip(1));
        let weakest = links.min_by_key(|(child, parent)| parents[*child].contains(&(*parent, true)));
        if let Some((child, parent)) = weakest {
            parents[child].retain(|own| own.0 != parent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parents_first;

    #[test]
    fn a_cycle_is_broken_where_the_destination_has_no_key() {
        let (order, parents) = parents_first(vec![vec![(1, true)], vec![(2, false)], vec![(0, true)]]);
        assert_eq!((order, parents), (vec![1, 0, 2], vec![vec![1], vec![], vec![0]]));
    }
}
