//! Makes a table follow its source's migrations, under the lock on its head row.

use ashore_core::Result;
use ashore_core::layout::{TableColumn, same_set};
use ashore_core::state::Alteration;

use crate::catalog::{LiveIndex, LiveTable, Relation};
use crate::dialect::{Ddl, Dialect, IndexKind};
use crate::driver::Driver;
use crate::ledger::Head;
use crate::statement::Statement;

/// Whether the index has the name that a load gives to a key which it copies from the source.
fn is_copied_key(name: &str, index: &LiveIndex) -> bool {
    index.unique && !index.primary && name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("_idx")
}

/// Makes the alterations, and updates `head` for them.
pub async fn alter(
    driver: &mut dyn Driver,
    dialect: &dyn Dialect,
    (relation, table): (&Relation, &LiveTable),
    alterations: &[Alteration],
    head: &mut Head,
) -> Result<()> {
    let mut columns = table.columns.clone();
    let mut renames = Vec::new();
    let mut relaxed = None;
    let mut statements: Vec<Statement> = Vec::new();
    for alteration in alterations {
        let place = |name: &String| columns.iter().position(|column| column.name == *name);
        match alteration {
            Alteration::Rename { from, to } => {
                let (Some(at), None) = (place(from), place(to)) else { continue };
                statements.extend(dialect.alter(relation, Ddl::RenameColumn(from, to)));
                columns[at].name.clone_from(to);
                renames.push((from, to));
                if let Some(ty) = head.inferred.remove(from) {
                    head.inferred.insert(to.clone(), ty);
                }
            }
            Alteration::AllowNull(name) => {
                let column = place(name).map(|at| &columns[at]).filter(|column| !column.nullable);
                statements.extend(column.and_then(|column| dialect.alter(relation, Ddl::AllowNull(column))));
            }
            Alteration::AddLabels { column, labels } => {
                let column = place(column).map(|at| &columns[at]);
                statements.extend(column.and_then(|column| dialect.alter(relation, Ddl::AddLabels(column, labels))));
            }
            Alteration::RelaxUnique { except } => relaxed = Some(except),
        }
    }

    // The indexes to make again: those that are relaxed, and all if they are in the way of an ALTER TABLE.
    let are_in_the_way = dialect.capabilities().alters_by_copy && !statements.is_empty();
    let mut parts = Vec::new();
    if are_in_the_way || relaxed.is_some() {
        parts =
            Vec::from_iter(driver.replacement(relation, relation).await?.parts.into_iter().filter_map(|it| it.index));
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        parts.dedup_by(|a, b| a.0 == b.0);
    }
    let mut drops = Vec::new();
    for (name, index) in parts.iter().filter(|(name, index)| !name.is_empty() && !index.columns.is_empty()) {
        let is_relaxed = is_copied_key(name, index)
            && relaxed.is_some_and(|except| except.iter().all(|key| !same_set(key, &index.columns)));
        if !is_relaxed && !are_in_the_way {
            continue;
        }
        let column = |old: &String| {
            let name = renames.iter().find(|(from, _)| *from == old).map_or(old, |(_, to)| *to);
            columns.iter().find(|column| column.name == *name)
        };
        let indexed: Vec<&TableColumn> = index.columns.iter().filter_map(column).collect();
        let kind = if index.unique && !is_relaxed { IndexKind::Unique } else { IndexKind::Plain };
        drops.extend(dialect.alter(relation, Ddl::DropIndex(name)));
        // DuckDB does not free an index's name before the commit.
        let name = if is_relaxed { name.replace("_idx", "_ix") } else { name.clone() };
        statements.push(dialect.create_index(relation, &name, &indexed, kind).into());
    }
    for statement in drops.into_iter().chain(statements) {
        driver.one(statement).await?;
    }
    Ok(())
}
