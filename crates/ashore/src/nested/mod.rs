//! Child tables: each list of a row becomes rows of a table of its own.
//!
//! The source takes the lists out of a row, and leaves their hash in `__children`. The row then goes its usual way, and
//! whatever the write mode makes of it, a child table has the lists of exactly those pairs of `__id` and `__children`
//! that the root's table has.

mod jobs;
mod nulls;
mod source;
mod split;

use ashore_core::Error;
use ashore_core::Problem;
use ashore_core::destination::Snapshot;
use ashore_core::model::{Index, Input, Model, SchemaHint, TableFormat, Transform, WriteMode};
use ashore_core::modes::reloads_fully;
use ashore_core::names::{clean, is_pattern, shown};
use ashore_core::privacy::hides_items;
use ashore_core::source::{Shape, SourceColumn};
use ashore_core::system::{self, CHILDREN, ID, INDEX, Purpose, ROOT};
use ashore_core::types::ColumnType;
pub use jobs::{ids_of, read_ids};
pub use nulls::with_nested_nulls;
pub use source::{ListStore, with_key_ids, with_lists};
pub use split::{Splitter, Tables};

use crate::connectors;

/// An `__id` or a `__children`, which a table has as 32 hex digits.
pub type Id = u128;

pub const ID_TYPE: ColumnType = ColumnType::Text(Some(32));

/// In a hint, it stands between a list and a column of its items.
const IN_LIST: &str = "[].";

pub fn id_text(id: Id) -> String {
    format!("{id:032x}")
}

/// Gives a model with `child_tables` the settings that follow from that.
pub fn prepare_root(model: &mut Model) {
    model.transform.has_paths = true;
    match &mut model.source {
        Input::Files(files) => files.read_options.flatten |= ashore_files::has_effect("flatten", files),
        Input::Api(input) => input.read_options.flatten = true,
        Input::Singer(input) => input.read_options.flatten = true,
        _ => {}
    }
    let hints = Vec::from_iter(model.transform.schema_hints.extract_if(.., |hint| hint.column.contains(IN_LIST)));
    model.target.child_hints.extend(hints);
    let (own, of_lists) = (&mut model.transform, &mut model.target.child_transform);
    let is_of_list = |name: &&String| name.contains(IN_LIST);
    of_lists.drop_columns.extend(own.drop_columns.iter().filter(is_of_list).cloned());
    for rule in &own.masking_rules {
        let mut moved = rule.clone();
        moved.columns.retain(|name| is_of_list(&name));
        of_lists.masking_rules.extend(Some(moved).filter(|moved| !moved.columns.is_empty()));
    }
    // A row may have one object in the place of a list, whose columns are then the root's own.
    let masked = own.masking_rules.iter_mut().flat_map(|rule| &mut rule.columns);
    for name in masked.chain(&mut own.drop_columns).filter(|name| name.contains(IN_LIST)) {
        *name = name.replace(IN_LIST, "__");
        own.optional_names.push(name.clone());
    }
    if !own.select_columns.is_empty() {
        own.drop_columns.retain(|name| !own.optional_names.contains(name));
    }
    let selected = &mut model.transform.select_columns;
    if !selected.is_empty() && selected.iter().all(|name| name != ID) {
        selected.extend(ROOT.map(str::to_owned));
    }
    let target = &mut model.target;
    if !connectors::is_lake(&target.connection.url) && target.indexes.iter().all(|index| index.columns != [ID]) {
        target.indexes.push(Index::new([ID]));
    }
}

/// Each hint for the items of a list, with the path of their table and their own name for the column.
fn child_hints(root: &Model) -> impl Iterator<Item = (String, SchemaHint)> {
    root.target.child_hints.iter().filter_map(|hint| {
        let (lists, column) = hint.column.rsplit_once(IN_LIST)?;
        let mut own = hint.clone();
        own.column = clean(column, root.transform.naming());
        Some((clean(&lists.replace(IN_LIST, "__"), root.transform.naming()), own))
    })
}

/// Gives the child table at `path` the root's masks and dropped columns. A name with this list before it must match a
/// column. A mask's other names and patterns apply too, if they match.
fn inherit_rules(root: &Model, path: &str, child: &mut Transform) {
    let own = |name: &String| {
        let (lists, column) = name.rsplit_once(IN_LIST)?;
        (clean(&lists.replace(IN_LIST, "__"), root.transform.naming()) == path).then(|| column.to_owned())
    };
    let of_lists = &root.target.child_transform;
    child.drop_columns.extend(of_lists.drop_columns.iter().filter_map(own));
    for rule in &of_lists.masking_rules {
        let mut rule = rule.clone();
        rule.columns = rule.columns.iter().filter_map(own).collect();
        child.masking_rules.extend(Some(rule).filter(|rule| !rule.columns.is_empty()));
    }
    let patterns = root.transform.drop_columns.iter().filter(|name| is_pattern(name));
    child.drop_columns.extend(patterns.clone().cloned());
    child.masking_rules.extend(root.transform.masking_rules.iter().cloned());
    child.optional_names =
        root.transform.masking_rules.iter().flat_map(|rule| &rule.columns).chain(patterns).cloned().collect();
}

/// The paths of the lists whose items a rule names.
fn private_paths(root: &Model) -> impl Iterator<Item = String> {
    let lists = root.target.child_transform.rule_names().filter_map(|(_, name)| Some(name.rsplit_once(IN_LIST)?.0));
    lists.map(|lists| clean(&lists.replace(IN_LIST, "__"), root.transform.naming()))
}

/// Fails if a rule for the items of a list names a list that the source does not have.
pub fn check_rules(model: &Model, shape: &Shape, snapshot: &Snapshot) -> Result<(), Error> {
    let known = &snapshot.state.progress.child_tables.paths;
    let is_list =
        |name: &str| shape.columns.iter().map(|it| &it.name).chain(known).any(|own| model.transform.is_same(own, name));
    for (key, name) in model.target.child_transform.rule_names().filter(|_| !shape.columns.is_empty()) {
        if let Some((list, _)) = name.split_once(IN_LIST).filter(|(list, _)| !is_list(list)) {
            return Err(Error::usage(format!("`{key}`: there is no list {}", shown(list))).with_hint("check its name"));
        }
    }
    Ok(())
}

pub fn problems(model: &Model) -> Vec<Problem> {
    let Model { target, transform, .. } = model;
    let only_adds = target.write_mode == WriteMode::Append && model.watermark.is_none() && model.windows.is_none();
    let is_folder = TableFormat::of_url(&target.connection.url).is_some_and(TableFormat::is_folder);
    let mut expressions = transform.additional_columns.iter().map(|it| &it.expression).chain(&transform.filter);
    let is_random = |sql: &String| {
        ["random(", "rand(", "uuid("].iter().any(|call| sql.to_lowercase().replace(' ', "").contains(call))
    };
    let mistakes = [
        (
            hides_items(model) && connectors::is_lake(&target.connection.url),
            "in a lake, the items of lists wait in a file for their tables, and they would not be masked there",
            "load a database, or go without child tables and mask each list whole",
        ),
        (
            is_folder && !only_adds && !reloads_fully(target),
            "in a plain folder, child tables can only be appended to or fully reloaded",
            "use Delta or Iceberg",
        ),
        (
            expressions.any(is_random),
            "with child tables a row is transformed twice, so its transform cannot be random",
            "for an id, use `__id`",
        ),
    ];
    let problem = |(_, message, hint)| Problem {
        key: "target.child_tables".to_owned(),
        error: Error::usage(message).with_hint(hint),
    };
    mistakes.into_iter().filter(|it| it.0 && target.child_tables).map(problem).collect()
}

fn column(name: &str) -> SourceColumn {
    SourceColumn { name: name.to_owned(), spelling: name.to_owned(), is_never_kept: true, ..SourceColumn::default() }
}

/// Adds to a shape what its rows say of nested columns that they do not name.
pub fn complete_shape(model: &Model, shape: &mut Shape, snapshot: &Snapshot) {
    if model.target.is_child || (model.target.child_tables && !shape.columns.is_empty()) {
        complete_for_child_tables(model, shape, snapshot);
    } else {
        nulls::add_columns_of_null_objects(model, shape, snapshot);
    }
    nulls::spare_null_objects(model, shape);
}

/// Gives the system columns of a root or of a child table their types. A row's nested parts are replaced with it, so it
/// also adds those that only the table has.
fn complete_for_child_tables(model: &Model, shape: &mut Shape, snapshot: &Snapshot) {
    let target = &model.target;
    let transform = &model.transform;
    let is_nested = |name: &str| target.is_child || name.trim_start_matches('_').contains("__");
    let is_sourced = |name: &str| {
        transform.name_before_rename(name) == name
            && transform.additional_columns.iter().all(|it| !transform.is_same(&it.column, name))
    };
    let stored = snapshot
        .precondition
        .columns
        .iter()
        .flatten()
        .filter(|it| it.inferred && is_nested(&it.name) && is_sourced(&it.name));
    let own = system::columns(model).into_iter().filter(|name| target.is_child || ROOT.contains(name));
    // In a database, the rows of a merge say which version of their root they are of.
    let follows_root = target.is_child
        && target.write_mode != WriteMode::Append
        && (shape.column(CHILDREN).is_some() || shape.columns.is_empty());
    let own =
        Vec::from_iter(own.chain((follows_root && !connectors::is_lake(&target.connection.url)).then_some(CHILDREN)));
    let hinted = transform.schema_hints.iter().filter(|_| target.is_child).map(|hint| &*hint.column);
    for name in own.iter().copied().chain(stored.map(|it| &*it.name)).chain(hinted) {
        // The table's name for a long one is cut short, and ends in a hash.
        let is_it = |it: &SourceColumn| {
            transform.is_same(&it.name, name) || name.get(..50).is_some_and(|start| it.name.starts_with(start))
        };
        if !shape.columns.iter().any(is_it) {
            shape.columns.push(SourceColumn { is_spare: true, ..column(name) });
        }
    }
    for it in &mut shape.columns {
        it.is_never_kept |= is_nested(&it.name)
            || it.is_spare && it.ty.is_none() && shape.lists.iter().any(|list| list.name == it.name);
        if own.contains(&&*it.name) {
            let purpose = match (&*it.name, target.is_child) {
                (CHILDREN, true) => Purpose::Carried,
                (ID, false) => Purpose::Stamp,
                _ => Purpose::Data,
            };
            let ty = if it.name == INDEX { ColumnType::BigInt } else { ID_TYPE };
            *it = SourceColumn { ty: Some(ty), fixed: true, declared: true, purpose, ..column(&it.name) };
        }
    }
}
