//! What a recreated table keeps from the table that it replaces. It may lose the parts that ashore created, and the
//! parts that belong to a column that is gone.

use ashore_core::destination::TableWrite;
use ashore_core::layout::{TableColumn, same_set};
use ashore_core::system::Purpose;
use ashore_core::types::ColumnType;

use crate::catalog::{LiveIndex, Part};
use crate::route::TableFacts;

/// Whether `name` is one that ashore would give a key of this table. It adds primary keys only to tables that it
/// created.
fn is_key_name(name: &str, write: &TableWrite, facts: &TableFacts) -> bool {
    let Some(at) = name.rfind('_') else { return false };
    let start = name[..at].to_lowercase();
    let ending = name[at..].trim_end_matches(|c: char| c.is_ascii_digit());
    let table = write.table.name.to_lowercase();
    // A long name is shortened, and in SQLite it starts with the schema.
    let is_named_after =
        start == table || start.ends_with(&format!("__{table}")) || (name.len() >= 60 && table.len() >= 55);
    is_named_after && (ending == "_uq" || (ending == "_pk" && facts.is_made))
}

/// Whether the new table gets such an index anyway.
fn is_wanted(write: &TableWrite, index: &LiveIndex) -> bool {
    let layout = &write.layout;
    let is_key = [&layout.primary_key, &layout.unique_key].iter().any(|key| same_set(key, &index.columns));
    let is_listed = layout.indexes.iter().any(|own| own.columns == index.columns && own.unique >= index.unique);
    !index.columns.is_empty() && (is_key || is_listed)
}

/// The parts of the old table that the new one must have, including any that ashore cannot recreate.
pub fn kept<'a>(write: &TableWrite, facts: &'a TableFacts) -> Vec<&'a Part> {
    let stays = |part: &&Part| {
        let is_replaced = part.index.as_ref().is_some_and(|(name, index)| {
            let is_own = if name.is_empty() { facts.is_made } else { is_key_name(name, write, facts) };
            let is_other_primary = index.primary && !write.layout.primary_key.is_empty();
            is_own || ((part.statement.is_none() || is_other_primary) && is_wanted(write, index))
        });
        !is_replaced && part.columns.iter().all(|name| write.layout.column(name).is_some())
    };
    facts.replacement.iter().filter(|_| write.options.recreate_table).flat_map(|it| &it.parts).filter(stays).collect()
}

/// The old table's version of `column`, if a kept index covers it and it is text in both tables.
pub fn indexed_text<'a>(write: &TableWrite, facts: &'a TableFacts, column: &TableColumn) -> Option<&'a TableColumn> {
    let is_text = |column: &TableColumn| matches!(column.stored.ty, ColumnType::Text(_));
    let is_indexed = kept(write, facts).iter().any(|part| part.index.is_some() && part.columns.contains(&column.name));
    facts
        .table
        .as_ref()?
        .columns
        .iter()
        .find(|old| old.name == column.name && is_indexed && is_text(old) && is_text(column))
}

/// Whether somebody other than ashore made this column NOT NULL in the old table, so that it must stay so.
pub fn stays_required(write: &TableWrite, facts: &TableFacts, column: &TableColumn) -> bool {
    let Some(table) = &facts.table else { return false };
    let options = &write.options;
    let is_key = table.indexes.iter().any(|index| index.unique && index.columns.contains(&column.name));
    let is_system = write.layout.written.iter().any(|it| it.column.name == column.name && it.purpose != Purpose::Data);
    let is_declared = options.declared_columns.iter().any(|declared| declared.eq_ignore_ascii_case(&column.name));
    let is_own = is_declared || (facts.is_made && (is_key || is_system || options.copies_not_null));
    !is_own && table.columns.iter().any(|old| old.name == column.name && !old.nullable)
}
