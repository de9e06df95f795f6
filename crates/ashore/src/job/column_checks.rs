//! Refuses a source whose columns do not match the model, the table or each other.

use std::collections::HashMap;

use ashore_core::layout::{Finder, TableColumn};
use ashore_core::model::{Model, Scd2Track};
use ashore_core::modes::{key_columns, ranks_in_table, window_column};
use ashore_core::names::{clean, listed, nearest, shown};
use ashore_core::source::{Shape, SourceColumn};
use ashore_core::{Error, Result};

/// Refuses a model that names a column by a spelling which cleans to another column's name. For example, `@id` beside
/// `id` is loaded as `at_id`, and `@id` in the model would be cleaned to `id`.
pub fn refuse_aliased(model: &Model, shape: &Shape) -> Result<()> {
    let transform = &model.transform;
    let target = &model.target;
    let lists = [&transform.select_columns, &transform.drop_columns, &transform.deduplicate_columns];
    let names = (lists.into_iter().flatten().chain(&transform.latest_data_columns))
        .chain(model.watermark.iter().flat_map(|watermark| &watermark.columns))
        .chain(transform.rename_columns.iter().map(|(old, _)| old))
        .chain(transform.rule_names().map(|(_, name)| name))
        .chain(transform.schema_hints.iter().map(|hint| &hint.column))
        .chain(target.partition_columns.iter().map(|partition| &partition.column))
        .chain(target.columns.iter().map(|column| &column.name));
    let names = Vec::from_iter(names.map(String::as_str).chain(required(model)));
    let expressions = transform.additional_columns.iter().map(|added| &added.expression).chain(&transform.filter);
    for (spelling, alias) in &shape.aliases {
        let is_named = names.contains(&spelling.as_str())
            || expressions.clone().any(|sql| sql.contains(&format!("\"{spelling}\"")));
        // A name without symbols has an alias only if another column took that name first, and the model may mean that
        // one.
        if is_named && clean(spelling, transform.naming()) != *spelling {
            let alias = clean(alias, transform.naming());
            return Err(Error::usage(format!("{} would be taken for another column of the source", shown(spelling)))
                .with_hint(format!("call it {alias}")));
        }
    }
    Ok(())
}

/// Refuses a header that has none of the table's columns. It is far more likely a title or a data row than a list of
/// new columns.
pub fn refuse_unrelated_header(shape: &Shape, finder: &Finder<'_>, table: &[TableColumn]) -> Result<()> {
    let is_new = |column: &SourceColumn| column.untyped && finder.find(&column.spelling).is_none();
    if table.is_empty() || !shape.lists_columns() || !shape.columns.iter().all(is_new) {
        return Ok(());
    }
    let own = listed(shape.columns.iter().map(|it| &it.spelling));
    let theirs = listed(table.iter().map(|it| &it.name));
    Err(Error::input(format!("the source has the columns {own}, and none of the table's: {theirs}"))
        .with_hint("if that is not its header, set `skip_rows` (--skip-rows); if it is, add one of them to the table"))
}

/// Refuses a file that has no column in common with the table or with any other file of the load.
pub fn refuse_unrelated_files(shape: &Shape, finder: &Finder<'_>, model: &Model) -> Result<()> {
    let is_of_text = model.source.files().is_some() && shape.columns.iter().all(|column| column.untyped);
    if shape.column_sets.len() < 2 || shape.has_records || !is_of_text || !model.target.columns.is_empty() {
        return Ok(());
    }
    let mut uses = HashMap::<_, usize>::new();
    shape.column_sets.keys().flatten().for_each(|name| *uses.entry(name).or_default() += 1);
    let is_own = |name: &String| uses[name] == 1 && finder.find(name).is_none();
    let unrelated = shape.column_sets.iter().filter(|(names, _)| names.iter().all(is_own));
    let files = listed(unrelated.map(|(names, file)| format!("{file} ({})", listed(names))));
    if files.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!("a file has no column in common with the others: {files}"))
        .with_hint("give it a header if it lacks one; or leave it out with `exclude` (--exclude)"))
}

/// The columns that the model depends on, which its rows must have. Partition columns are not among them, since a table
/// may compute those itself.
pub fn required(model: &Model) -> impl Iterator<Item = &str> {
    let transform = &model.transform;
    let target = &model.target;
    let tracked = if let Some(Scd2Track::Columns(columns)) = &target.scd2_track { &columns[..] } else { &[] };
    let latest = transform.latest_data_columns.iter().filter(|_| ranks_in_table(target));
    key_columns(target).into_iter().chain(window_column(model)).chain(tracked.iter().chain(latest).map(String::as_str))
}

pub fn require_columns(model: &Model, shape: &Shape) -> Result<()> {
    let transform = &model.transform;
    let spellings = || shape.columns.iter().map(|column| &*column.spelling);
    let is_missing = |name: &&str| {
        let name = transform.name_after_rename(name);
        !shape.columns.is_empty()
            && !spellings().any(|own| transform.is_same(own, name) || own.eq_ignore_ascii_case(name))
    };
    Error::all(required(model).filter(is_missing).map(|name| {
        let hint = format!("the nearest is {}", shown(nearest(name, spellings()).unwrap_or_default()));
        Error::usage(format!("the source's rows have no column {}", shown(name))).with_hint(hint)
    }))
}
