//! Makes a table follow its source's migrations, under the lock on its head row.

use ashore_core::layout::{TableColumn, same_set};
use ashore_core::names::shown;
use ashore_core::state::Alteration;
use ashore_core::{Error, Result, new_id};

use crate::catalog::{LiveIndex, LiveTable, Relation, Replacement};
use crate::dialect::{Ddl, Dialect, IndexKind};
use crate::driver::Driver;
use crate::ledger::Head;
use crate::script::alter::without_indexes;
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

    let are_in_the_way = dialect.capabilities().alters_by_copy && !statements.is_empty();
    let mut replacement = Replacement::default();
    if are_in_the_way || relaxed.is_some() {
        replacement = driver.replacement(relation, relation).await?;
    }
    let indexes = replacement.parts.iter().filter_map(|part| Some((part.index.as_ref()?, part)));
    let mut indexes = Vec::from_iter(indexes.filter(|((name, _), _)| !name.is_empty()));
    indexes.sort_by_key(|((name, _), _)| name);
    indexes.dedup_by_key(|((name, _), _)| name);

    // DuckDB alters no table that has an index. It also refuses an index with the name of one that was dropped in the
    // same transaction, or aborts the process. So the table is made again, and not only its indexes.
    let rebuilds = are_in_the_way && !indexes.is_empty();
    let mut first: Vec<Statement> = Vec::new();
    if rebuilds {
        let comment = driver.one(dialect.find_table(relation)).await?.rows.pop().unwrap_or_default().text(4);
        let bare = without_indexes(dialect, (relation, table), &replacement, format!("_ashore_copy_{}", new_id()))?;
        first.extend(bare.into_iter().map(Statement::from));
        first.extend(dialect.mark_table(relation, &table.identity, &comment));
    }
    for ((name, index), part) in indexes {
        let is_relaxed = is_copied_key(name, index)
            && relaxed.is_some_and(|except| except.iter().all(|key| !same_set(key, &index.columns)));
        if index.columns.is_empty() && rebuilds {
            if let Some((from, _)) = renames.iter().find(|(from, _)| part.columns.contains(from)) {
                let message =
                    format!("cannot rename the column {}: {} has it in an expression", shown(from), part.title);
                return Err(Error::destination(message).with_hint("drop the index, and create it again after the run"));
            }
            statements.extend(part.statement.iter().map(|(_, sql)| sql.clone().into()));
        } else if !index.columns.is_empty() && (is_relaxed || rebuilds) {
            let column = |old: &String| {
                let name = renames.iter().find(|(from, _)| *from == old).map_or(old, |(_, to)| *to);
                columns.iter().find(|column| column.name == *name)
            };
            let indexed: Vec<&TableColumn> = index.columns.iter().filter_map(column).collect();
            let kind = if index.unique && !is_relaxed { IndexKind::Unique } else { IndexKind::Plain };
            first.extend(dialect.alter(relation, Ddl::DropIndex(name)).filter(|_| !rebuilds));
            let name = if is_relaxed { name.replace("_idx", "_ix") } else { name.clone() };
            statements.push(dialect.create_index(relation, &name, &indexed, kind).into());
        }
    }
    for statement in first.into_iter().chain(statements) {
        driver.one(statement).await?;
    }
    Ok(())
}
