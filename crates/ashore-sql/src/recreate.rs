//! What a table that is made from a load's columns keeps of the one that it replaces. What ashore has made may go, and
//! so may what belongs to a column that is gone.

use ashore_core::destination::TableWrite;
use ashore_core::layout::{TableColumn, same_set};
use ashore_core::system::Purpose;
use ashore_core::types::ColumnType;

use crate::catalog::{LiveIndex, Part};
use crate::route::TableFacts;

/// Whether ashore gives a key of the table this name. It gives a primary key only to a table that it makes.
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

/// The parts that the new table must have, whether it can be given them or not.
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

/// The text column of the old table that a kept index compares, if the new table has it as text too.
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

/// Whether somebody else has made this column of the old table NOT NULL.
pub fn stays_required(write: &TableWrite, facts: &TableFacts, column: &TableColumn) -> bool {
    let Some(table) = &facts.table else { return false };
    let options = &write.options;
    let is_key = table.indexes.iter().any(|index| index.unique && index.columns.contains(&column.name));
    let is_system = write.layout.written.iter().any(|it| it.column.name == column.name && it.purpose != Purpose::Data);
    let is_declared = options.declared_columns.iter().any(|declared| declared.eq_ignore_ascii_case(&column.name));
    let is_own = is_declared || (facts.is_made && (is_key || is_system || options.copies_not_null));
    !is_own && table.columns.iter().any(|old| old.name == column.name && !old.nullable)
}
