//! The rules that span a project's models, and the order that they run in.

use std::collections::HashMap;

use ashore_core::Error;
use ashore_core::Problem;
use ashore_core::destination::Defaults;
use ashore_core::model::{Input, Materialization, Method, Model};
use ashore_core::modes::owns_table;
use ashore_core::names::{dotted, shown};
use ashore_core::resolve::{Environment, Resolved};
use ashore_core::validate::{self, upstreams};

use super::copies::with_placeholder_key;
use super::unknown;
use crate::connectors;

/// Fills in the settings of a model that are derived from its other settings.
pub fn with_derived_settings(mut model: Model) -> Model {
    if model.target.child_tables {
        crate::nested::prepare_root(&mut model);
    }
    for key in model.transform.masking_rules.iter().filter_map(|rule| rule.key.as_ref()) {
        if !key.0.is_empty() && !model.secrets.contains(&key.0) {
            model.secrets.push(key.0.clone());
        }
    }
    let flattens = matches!(&model.source, Input::Function(function) if function.flattens);
    model.transform.has_paths |= flattens || model.read_options().is_some_and(|options| options.flatten);
    model
}

/// Every mistake in these models, with the position of the model that has it.
pub fn problems(models: &[Model]) -> Vec<(usize, Problem)> {
    problems_among(models, true)
}

/// Like `problems`. If `whole` is false, the models may name upstreams that are not among them.
pub fn problems_among(models: &[Model], whole: bool) -> Vec<(usize, Problem)> {
    let environment =
        Environment { now: jiff::Timestamp::now(), schema_suffix: None, table_suffix: None, staging_schema: None };
    let mut all = Vec::new();
    let mut names = HashMap::new();
    let mut tables = HashMap::new();
    let known: Vec<_> = models.iter().map(|model| &*model.name).collect();
    let copies: Vec<_> = models.iter().filter(|model| validate::tables(model).is_some()).map(|it| &it.name).collect();
    for (at, model) in models.iter().enumerate() {
        let is_copy = validate::tables(model).is_some();
        let mut found = match is_copy || super::members::is_derived(model) {
            true => validate::problems(&with_placeholder_key(model.clone())),
            false => validate::problems(model),
        };
        for (pattern, own) in validate::tables(model).iter().flat_map(|tables| &tables.overrides) {
            let own = with_placeholder_key(own.clone());
            let all = validate::problems(&own).into_iter().chain(ashore_transform::problems(&own));
            let is_new = |it: &Problem| found.iter().all(|old| old.error.message() != it.error.message());
            let new = Vec::from_iter(all.filter(|it| is_new(it) && it.key != "target.table_names"));
            found.extend(
                new.into_iter()
                    .map(|it| Problem { key: format!("source.tables.overrides.{pattern}.{}", it.key), ..it }),
            );
        }
        found.extend(ashore_transform::problems(model));
        if let Some(files) = model.source.files() {
            found.extend(ashore_files::problems(files));
        }
        found.extend(ashore_api::problems(model));
        found.extend(crate::nested::problems(model));
        if let Some(options) = model.read_options().filter(|_| model.source.files().is_none()) {
            found.extend(ashore_files::problems(&ashore_files::Records::spec(options)));
            let error = Error::usage("`read_options.records` is for files")
                .with_hint("for an API, set the source's own `records`");
            found.extend(
                options.records.is_some().then(|| Problem { key: "source.read_options.records".to_owned(), error }),
            );
        }
        let is_sound = found.is_empty();
        let destination = connectors::destination(&model.target.connection);
        found.extend(destination.iter().flat_map(|destination| destination.problems(model)));
        let mut add = |key: &str, error| found.push(Problem { key: key.to_owned(), error });
        if names.insert(&model.name, at).is_some() {
            add("", Error::usage(format!("two models are named {}", shown(&model.name))));
        }
        if let Err(error) = connectors::source(model, &|_| String::new(), None)
            && is_sound
        {
            add(if is_copy { "source.tables" } else { "source.path" }, error);
        }
        let mut bare = model.clone();
        bare.upstream.clear();
        for name in upstreams(&bare).iter().filter(|name| copies.contains(name)) {
            let error = Error::usage(format!("{} stands for many tables", shown(name)));
            add("source.query", error.with_hint(format!("refer to one, as `{name}.TABLE`")));
        }
        for name in upstreams(model)
            .iter()
            .filter(|name| whole && !known.contains(&&***name) && !(2..=3).contains(&dotted(name).len()))
        {
            add(
                if model.upstream.contains(name) { "upstream" } else { "source.query" },
                unknown("model", name, known.iter().copied()),
            );
        }
        if let Some(input) = model.source.database()
            && model.materialization == Materialization::View
            && !connectors::same_database(&input.connection, &model.target.connection)
        {
            add(
                "source.connection",
                Error::usage("a view reads the database that it is in").with_hint("remove the source's connection"),
            );
        }
        let is_lake = destination.as_ref().is_ok_and(|destination| destination.admin().as_lake().is_some());
        if let Some(why) = connectors::pushdown_obstacle(model)
            .filter(|_| is_sound && !is_lake && model.target.method == Method::Pushdown)
        {
            add(
                "target.method",
                Error::usage(format!("`method` is `pushdown`, and {why}")).with_hint("set `method: auto`"),
            );
        }
        let limits = destination.map(|destination| destination.limits());
        match limits.map(|limits| (Resolved::new(model, &environment, &Defaults::default(), &limits), limits)) {
            Err(error) => add("target.connection", error),
            Ok(_) if is_copy => {}
            Ok((Err(error), _)) if is_sound => add("target.name", error),
            Ok((Err(_), _)) => {}
            Ok((Ok(table), limits)) => {
                let name =
                    if limits.case_sensitive { table.to_string() } else { table.to_string().to_ascii_lowercase() };
                let first: &Model = tables.entry((&model.target.connection, name)).or_insert(model);
                let deletes =
                    |model: &Model| owns_table(&model.target) || model.materialization == Materialization::View;
                if first.name != model.name && (deletes(first) || deletes(model)) {
                    let error =
                        Error::usage(format!("the table {table} is also loaded by the model {}", shown(&first.name)));
                    add("target", error.with_hint("models that share a table may only append or upsert"));
                }
            }
        }
        all.extend(found.into_iter().map(|problem| (at, problem)));
    }
    if let Err(cycle) = order(&edges(models)) {
        let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|at| known[*at]).collect();
        let error = Error::usage(format!("models depend on each other: {}", names.join(" -> ")));
        let error = error.with_hint("remove a `ref` or an `upstream`; a model reads its own table as {{ this }}");
        all.push((cycle[0], Problem { key: "upstream".to_owned(), error }));
    }
    all
}

/// For each model, the positions of its upstreams in the project.
pub fn edges(models: &[Model]) -> Vec<Vec<usize>> {
    let places: HashMap<_, _> = models.iter().enumerate().map(|(at, model)| (&*model.name, at)).collect();
    // Until a `tables` model has been expanded, a reference to one of its tables points at the model itself.
    let copy = |name: &str| places.get(name.split_once('.')?.0).filter(|at| validate::tables(&models[**at]).is_some());
    let place = |name: &String| places.get(&**name).or_else(|| copy(name)).copied();
    models.iter().map(|model| upstreams(model).iter().filter_map(place).collect()).collect()
}

/// The models' positions in written order, except that each comes after its upstreams. `Err` holds a cycle's positions.
pub fn order(edges: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut order = Vec::new();
    let mut is_placed = vec![false; edges.len()];
    for start in 0..edges.len() {
        let mut path = vec![start];
        while let Some(&at) = path.last().filter(|_| !is_placed[start]) {
            match edges[at].iter().find(|next| !is_placed[**next]) {
                Some(next) => match path.iter().position(|on_path| on_path == next) {
                    Some(first) => return Err(path.split_off(first)),
                    None => path.push(*next),
                },
                None => {
                    is_placed[at] = true;
                    order.extend(path.pop());
                }
            }
        }
    }
    Ok(order)
}
