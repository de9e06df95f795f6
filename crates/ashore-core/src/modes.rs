//! What a model's write mode and source imply.

use crate::model::{DatabaseRows, Input, Model, OnBadRow, Staging, Target, WriteMode};

/// Whether each run replaces all rows of the table.
pub fn reloads_fully(target: &Target) -> bool {
    target.truncate_table || target.recreate_table
}

/// Whether bad rows go to the rejects table.
pub fn rejects(target: &Target) -> bool {
    target.on_bad_row == OnBadRow::Reject
}

/// Whether a key that the source lacks is deleted from the table.
pub fn mirrors(target: &Target) -> bool {
    target.write_mode == WriteMode::Mirror
}

/// Whether the model reads its database's log.
pub fn reads_changes(model: &Model) -> bool {
    model.source.database().is_some_and(|input| input.changes)
}

/// Whether the model needs a key, and takes that of its source table or stream since it names none.
pub fn takes_source_key(model: &Model) -> bool {
    let is_of_tables = model.source.database().is_some_and(|input| !matches!(input.rows, DatabaseRows::Query(_)));
    (is_of_tables || matches!(model.source, Input::Singer(_)))
        && matches_keys(&model.target)
        && key_columns(&model.target).is_empty()
}

/// Whether each load replaces one window.
pub fn replaces_windows(target: &Target) -> bool {
    target.write_mode == WriteMode::RecreatePartition && !reloads_fully(target)
}

/// Whether an incoming row replaces other rows that have its key.
pub fn matches_keys(target: &Target) -> bool {
    use WriteMode::*;
    let collapses = matches!(&target.staging, Staging::Always(options) if options.write_mode == UpsertNoDelete);
    collapses
        || (matches!(target.write_mode, UpsertNoDelete | Mirror | MergeOverwrite | Scd2)
            && !target.replace_by_watermark)
}

/// Whether a row that the source gives twice ends up in the table twice.
pub fn keeps_repeats(target: &Target) -> bool {
    matches!(target.write_mode, WriteMode::Append | WriteMode::RecreatePartition)
}

/// Whether each load takes a key's rows from all files, where otherwise a later file could replace an earlier one's.
pub fn adds_up_files(model: &Model) -> bool {
    let target = &model.target;
    target.write_mode == WriteMode::MergeOverwrite
        && !target.replace_by_watermark
        && model.source.files().is_some()
        && (model.windows.is_some() || reloads_fully(target))
}

/// Whether `latest_data_columns` are compared with the table's.
pub fn ranks_in_table(target: &Target) -> bool {
    (matches_keys(target) && !mirrors(target)) || target.replace_by_watermark
}

/// Whether a load could delete or end the rows of another model.
pub fn owns_table(target: &Target) -> bool {
    !matches!(target.write_mode, WriteMode::Append | WriteMode::UpsertNoDelete) || reloads_fully(target)
}

/// Whether a load of a window needs all of its rows, and not only the new ones.
pub fn rereads_windows(target: &Target) -> bool {
    matches!(target.write_mode, WriteMode::RecreatePartition | WriteMode::MergeOverwrite) && !reloads_fully(target)
}

/// Whether each load of the model is one window.
pub fn is_windowed(model: &Model) -> bool {
    replaces_windows(&model.target) || (model.windows.is_some() && !reloads_fully(&model.target))
}

/// The window column, as the user spelt it.
pub fn window_column(model: &Model) -> Option<&str> {
    let flagged = || model.target.columns.iter().find(|column| column.partition_on).map(|column| &column.name);
    model.windows.as_ref().map(|windows| &windows.column).or_else(flagged).map(String::as_str)
}

/// The id that the user gave the model's load.
pub fn load_id(model: &Model) -> Option<&str> {
    match &model.source {
        Input::Files(files) => files.load_id.as_deref(),
        Input::Arrow(input) => input.load_id.as_deref(),
        Input::Function(function) => function.load_id.as_deref(),
        Input::Database(_) | Input::Api(_) | Input::Singer(_) => None,
    }
}

/// Whether the source is a function or an API that is told which rows are due, and that gives them before the load begins.
pub fn calls_function(model: &Model) -> bool {
    matches!(&model.source, Input::Function(function) if !function.is_given) || model.source.api().is_some()
}

/// Whether the source can be asked for the rows of a window, or for those after a watermark.
pub fn is_queryable(model: &Model) -> bool {
    calls_function(model) || matches!(model.source, Input::Database(_) | Input::Singer(_))
}

/// The key's columns, as the user spelt them.
pub fn key_columns(target: &Target) -> Vec<&str> {
    if !target.keys.is_empty() {
        return target.keys.iter().map(String::as_str).collect();
    }
    let primary = target.columns.iter().any(|column| column.primary_key);
    let flagged = target.columns.iter().filter(|column| if primary { column.primary_key } else { column.unique });
    flagged.map(|column| column.name.as_str()).collect()
}
