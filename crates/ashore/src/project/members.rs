//! The model of one source table, as far as it follows from that table: its name, its key and its constraints.

use std::collections::BTreeMap;

use ashore_core::model::{
    Carried, DatabaseInput, DatabaseRows, Input, MaskMethod, Model, Scd2Track, Staging, Tables, WriteMode,
};
use ashore_core::modes::{mirrors, reads_changes, takes_source_key};
use ashore_core::names::{clean, matches, shown, table_name};
use ashore_core::system::{CHANGE, COMMITTED_AT, OP};
use ashore_core::{Error, ErrorKind, Result};
use ashore_sql::tables::SourceTable;

use crate::connectors;

/// The source's tables that the patterns choose.
pub async fn list(input: &DatabaseInput, tables: &Tables) -> Result<Vec<SourceTable>> {
    let server = connectors::server(&input.connection, "ashore")?;
    let mut all = Vec::<SourceTable>::new();
    let excluded = tables.exclude.iter().map(|pattern| table_name(pattern)).collect::<Result<Vec<_>>>()?;
    let mut schemas = vec![None];
    for pattern in &tables.include {
        let (schema, own) = table_name(pattern)?;
        let found = server.tables(schema.as_deref(), &|name| matches(&own, name)).await.map_err(|error| {
            let kind = if error.kind() == ErrorKind::Destination { ErrorKind::Source } else { error.kind() };
            error.with_kind(kind).context("the source's tables cannot be listed")
        })?;
        if found.is_empty() {
            let error = Error::input(format!("no table of the source matches {}", shown(pattern)));
            return Err(error.with_hint("check the pattern, and the letter case of its schema"));
        }
        for table in found {
            let relation = &table.relation;
            schemas.push(relation.schema.clone());
            let excludes = |(schema, name): &(Option<String>, String)| {
                (schema.is_none() || *schema == relation.schema) && matches(name, &relation.name)
            };
            let is_wanted = !table.is_view || tables.views.unwrap_or(!input.changes) || !own.contains(['*', '?']);
            let is_new =
                is_wanted && !excluded.iter().any(excludes) && all.iter().all(|other| other.relation != *relation);
            if is_new {
                all.push(table);
            }
        }
    }
    if let Some((Some(schema), _)) = excluded.iter().find(|(schema, _)| !schemas.contains(schema)) {
        let error = Error::input(format!(
            "tables are excluded from the schema {}, and none is included from it",
            shown(schema)
        ));
        return Err(error.with_hint("check its letter case, or leave the schema out"));
    }
    match all.is_empty() {
        true => Err(Error::input("every table that matches is excluded, or is a view").with_hint("check the patterns")),
        false => Ok(all),
    }
}

/// Fails if an override matches none of the tables. It may be misspelt, and be meant to keep a column out.
pub fn check_overrides(tables: &Tables, all: &[SourceTable]) -> Result<()> {
    for (pattern, _) in &tables.overrides {
        if !all.iter().any(|table| is_match(pattern, table)) {
            let error = Error::input(format!("the override for {} matches none of the tables", shown(pattern)));
            return Err(error.with_hint("check its name, or remove it"));
        }
    }
    Ok(())
}

/// Fails if a name in a rule or in `drop_columns` matches no column in any of the tables that it is for.
pub fn check_rules(models: &[Model], all: &[SourceTable]) -> Result<()> {
    let mut is_matched = BTreeMap::<_, bool>::new();
    for (Model { transform, target, .. }, table) in models.iter().zip(all) {
        let computed = (transform.additional_columns.iter().map(|it| &it.column))
            .chain(transform.hash_columns.iter().map(|it| &it.target_column))
            .chain(target.partition_columns.iter().map(|it| &it.column))
            .chain(transform.rename_columns.iter().map(|(_, new)| new));
        let columns = table.columns.iter().chain(computed);
        for (key, name) in transform.rule_names() {
            *is_matched.entry((key, name)).or_default() |= columns.clone().any(|it| transform.covers(name, it));
        }
    }
    Error::all(is_matched.into_iter().filter(|(_, is_matched)| !is_matched).map(|((key, name), _)| {
        Error::usage(format!("`{key}`: no column of any table matches {}", shown(name)))
            .with_hint("if the column has another name now, write that; or else remove it")
    }))
}

fn is_match(pattern: &str, table: &SourceTable) -> bool {
    let is_it = |(schema, name): (Option<String>, String)| {
        (schema.is_none() || schema == table.relation.schema) && matches(&name, &table.relation.name)
    };
    table_name(pattern).is_ok_and(is_it)
}

/// Whether the model of a table needs `complete` before it can run.
pub fn is_derived(model: &Model) -> bool {
    let has_server = model.source.database().is_some_and(|input| connectors::has_server(&input.connection));
    (has_server || matches!(model.source, Input::Singer(_))) && (takes_source_key(model) || reads_changes(model))
}

/// See `Member::seed`.
pub fn seed(model: &Model, rows: &DatabaseRows) -> String {
    let tables = match rows {
        DatabaseRows::Tables(tables) => tables.include.join(" "),
        DatabaseRows::Table(name) => name.clone(),
        _ => String::new(),
    };
    [&*model.name, &tables, model.target.schema.as_deref().unwrap_or_default()].join("\n")
}

/// The model that copies one of many tables.
pub fn member(copy: &Model, tables: &Tables, table: &SourceTable) -> Model {
    let own = tables.overrides.iter().find(|(pattern, _)| is_match(pattern, table));
    let mut model = own.map_or(copy, |(_, model)| model).clone();
    let name = &table.relation.name;
    // What the copy drops or masks stays so, whatever else an override says.
    let dropped =
        copy.transform.drop_columns.iter().filter(|_| own.is_some() && model.transform.select_columns.is_empty());
    let more = Vec::from_iter(dropped.filter(|it| !model.transform.drop_columns.contains(it)).cloned());
    model.transform.drop_columns.extend(more);
    let masks = Vec::from_iter(
        copy.transform.masking_rules.iter().filter(|it| !model.transform.masking_rules.contains(it)).cloned(),
    );
    model.transform.masking_rules.extend(masks);
    // See `check_rules`.
    model.transform.optional_names = model.transform.rule_names().map(|(_, name)| name.clone()).collect();
    model = super::check::with_derived_settings(model);
    if let Input::Database(input) = &mut model.source {
        let parts = table.relation.schema.iter().chain([name]).map(|part| format!("\"{part}\""));
        input.rows = DatabaseRows::Table(parts.collect::<Vec<_>>().join("."));
    }
    model.name = if tables.prefixed { format!("{}.{name}", copy.name) } else { name.clone() };
    let cleaned = model.target.table_names.take().map_or_else(|| name.clone(), |style| clean(name, style));
    model.target.name.get_or_insert(cleaned);
    model
}

/// Gives the model the table's primary key if it needs one, and the settings that its `changes` imply.
pub fn complete(model: &mut Model, primary_key: &[String]) -> Result<()> {
    let needs_key = takes_source_key(model);
    if matches!(model.source, Input::Singer(_)) {
        model.target.keys = primary_key.to_vec();
        let error = Error::input("the tap gives the stream no key, and it may give a record more than once");
        return if primary_key.is_empty() {
            Err(error.with_hint("set `keys`; or `truncate_table`; or `write_mode: append`"))
        } else {
            Ok(())
        };
    }
    let Model { source: Input::Database(input), target, transform, watermark, .. } = model else { return Ok(()) };
    if input.changes && target.write_mode == WriteMode::Append {
        input.logs_changes = true;
        // Under a filter, a delete has only its key, and so nothing to filter by. Without a key it has the whole row.
        let unfiltered = if primary_key.is_empty() { "" } else { ", 'delete'" };
        let passes =
            |sql| format!("\"{OP}\" IN ('truncate'{unfiltered}) OR coalesce((\n{sql}\n), \"{OP}\" = 'delete')");
        transform.filter = transform.filter.take().map(passes);
        if !transform.select_columns.is_empty() {
            transform.select_columns.extend(CHANGE.map(str::to_owned));
        }
    } else if input.changes && target.write_mode == WriteMode::Scd2 {
        target.scd2_effective_column = Some(COMMITTED_AT.to_owned());
        // A copy must add no version to a row that has not changed.
        target.scd2_track.get_or_insert(Scd2Track::All);
        if transform.select_columns.is_empty() {
            transform.drop_columns.push(COMMITTED_AT.to_owned());
        }
    }
    if !needs_key {
        return Ok(());
    } else if !primary_key.is_empty() {
        target.keys = primary_key.to_vec();
        return Ok(());
    } else if !mirrors(target) || target.soft_delete || matches!(target.staging, Staging::Never) {
        return Err(Error::input("the source table has no primary key, and the write mode needs a key")
            .with_hint("set `keys` (--key) for it, under `overrides` if it is one of many; or exclude it"));
    }
    // Without a key, the table stays equal to its source by being replaced.
    target.write_mode = WriteMode::Append;
    target.truncate_table = !input.changes;
    *watermark = None;
    Ok(())
}

/// The constraints of the source's table that hold for the model's rows too.
pub fn carried(model: &Model, table: &SourceTable, has_indexes: bool) -> Carried {
    let mut carried = Carried { is_copy: true, ..Carried::default() };
    let is_log = model.source.database().is_some_and(|input| input.logs_changes);
    let is_scd2 = model.target.write_mode == WriteMode::Scd2;
    // A delete has no values, and a version may be older than a constraint.
    if !(is_log || (is_scd2 && reads_changes(model))) {
        carried.not_null.clone_from(&table.not_null);
    }
    // The versions of a row repeat its key values.
    if has_indexes && !is_scd2 && !is_log {
        carried.primary_key.clone_from(&table.primary_key);
        carried.unique_keys.clone_from(&table.unique_keys);
    }
    // A rule may make values equal, or NULL.
    let transform = &model.transform;
    let is_changed = |column: &String| {
        transform.mask_of(column).is_some_and(|rule| rule.method != MaskMethod::Hmac)
            || transform.value_rules.iter().flat_map(|rule| &rule.columns).any(|name| transform.covers(name, column))
    };
    carried.not_null.retain(|column| !is_changed(column));
    carried.unique_keys.retain(|key| !key.iter().any(is_changed));
    if carried.primary_key.iter().any(is_changed) {
        carried.primary_key.clear();
    }
    carried
}
