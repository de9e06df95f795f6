//! Adds columns to the table, and widens them.

use ashore_core::layout::TableColumn;
use ashore_core::names::shown;
use ashore_core::types::ColumnType;
use ashore_core::{Cause, Error, Result, rules};

use super::{Context, Role, Step, plain};
use crate::catalog::{LiveTable, Relation, Replacement};
use crate::dialect::Dialect;
use crate::route::Landing;
use crate::statement::joined;

pub fn steps(cx: &Context<'_>, notices: &mut Vec<String>) -> Result<Vec<Step>> {
    let layout = &cx.write.layout;
    let mut steps = Vec::new();
    let rebuild = cx.facts.rebuild.as_ref().zip(cx.facts.table.as_ref());
    let rebuild = rebuild.map(|(replacement, table)| rebuilding(cx, table, replacement)).transpose()?;
    let [before, after] = rebuild.unwrap_or_default();
    steps.extend(plain(before));
    let remade = Some(&cx.facts.remade).filter(|_| cx.facts.replacement.is_none());
    steps.extend(plain(remade.iter().flat_map(|remade| &remade.before)));
    for (old, new) in layout.widened.iter().filter_map(|old| Some((old, layout.column(&old.name)?))) {
        steps.extend(widen(cx, old, new)?);
    }
    for column in layout.added.iter().filter_map(|name| layout.column(name)) {
        let table = cx.dialect.table(&cx.filled);
        let name = cx.dialect.quote(&column.name);
        let any = cx.dialect.first(&format!("SELECT 1 FROM {}", cx.dialect.table(&cx.target)));
        steps.extend(rules::missing_lookup_column(cx.write, &column.name).map(|error| Role::Refuses(error).of(any)));
        steps.extend(plain([cx
            .dialect
            .add_column(&table, &format!("{name} {}", cx.dialect.column_type(&column.stored)))]));
    }
    steps.extend(plain(remade.iter().flat_map(|remade| &remade.after)));
    notices.extend(rules::alterations(cx.write));
    Ok(steps.into_iter().chain(plain(after)).collect())
}

/// The statements that rebuild the table without its indexes, and the statements that restore the indexes.
fn rebuilding(cx: &Context<'_>, table: &LiveTable, replacement: &Replacement) -> Result<[Vec<String>; 2]> {
    let bare = without_indexes(cx.dialect, (&cx.target, table), replacement, cx.attempt.name("_ashore_copy_"))?;
    Ok([bare, [&replacement.index[..], &replacement.after_rename].concat()])
}

/// The statements that make the table again with its rows, by way of a table named `copy`.
pub fn without_indexes(
    dialect: &dyn Dialect,
    (relation, table): (&Relation, &LiveTable),
    replacement: &Replacement,
    copy: String,
) -> Result<Vec<String>> {
    if let Some(key) = table.children.first() {
        let child = shown(&key.child.name);
        let message = format!("a change of its columns needs the table to be made anew, and {child} points at it");
        // `CREATE OR REPLACE` would leave DuckDB believing in the key.
        let hint = match key.is_own {
            true => "drop the table's indexes, and create them again after the run".to_owned(),
            false => format!(
                "copy the rows of {child} aside, DROP it, CREATE it without the foreign key, and copy them back; \
                 a table that points at {child} needs the same"
            ),
        };
        return Err(Error::destination(message).with_hint(hint));
    }
    let names = joined(table.columns.iter().filter(|it| !it.generated), ", ", |column| dialect.quote(&column.name));
    let [table, copy] = [relation, &relation.sibling(copy)].map(|it| dialect.table(it));
    let save = [format!("CREATE TABLE {copy} AS SELECT {names} FROM {table}"), format!("DROP TABLE {table}")];
    let fill = [format!("INSERT INTO {table} ({names}) SELECT {names} FROM {copy}"), format!("DROP TABLE {copy}")];
    Ok([&save[..], &replacement.create, &fill].concat())
}

fn widen(cx: &Context<'_>, old: &TableColumn, new: &TableColumn) -> Result<Vec<Step>> {
    let widening = cx.dialect.widen(&cx.filled, old, &new.stored);
    let name = shown(&old.name);
    let refuse = |why: &str| {
        Error::destination(format!("cannot widen the column {name} to {}: {why}", new.stored.native.to_lowercase()))
            .with_hint("alter it yourself, or reload with `recreate_table` (--recreate)")
    };
    let mut indexes = cx.facts.table.iter().flat_map(|table| &table.indexes);
    if cx.dialect.capabilities().alters_by_copy && indexes.any(|it| it.primary && it.columns.contains(&old.name)) {
        return Err(refuse("the database cannot change the type of a primary key"));
    }
    // The copy that a swap fills is empty.
    let rewrite = widening.rewrite.filter(|_| cx.landing != Landing::Swap && !old.undecided);
    let is_tied = cx.facts.table.as_ref().is_some_and(|table| {
        table.has_triggers || table.children.iter().any(|key| key.parent_columns.contains(&old.name))
    });
    if rewrite.is_some() && is_tied {
        return Err(refuse(
            "its values must be written again, which a trigger or a foreign key would take for a change",
        ));
    }
    let guard =
        widening.has_changed.map(|it| Role::Refuses(refuse("its definition is not the one that ashore wrote")).of(it));
    let mut steps: Vec<_> = plain(widening.lock).chain(guard).collect();
    if !old.undecided {
        steps.extend(plain(widening.alter).chain(plain(rewrite)));
        return Ok(steps);
    }
    // The column has had no value so far. The next attempt keeps it as text if it has values after all, may have hidden
    // ones, or is needed as text by a view or an index.
    let stays = |why| refuse(why).because(Cause::TypeMismatch).needing(&old.name, ColumnType::TEXT);
    if let Some(why) = cx.facts.table.as_ref().and_then(|table| table.refuses_bulk) {
        return Err(stays(why));
    }
    let table = cx.dialect.table(&cx.filled);
    let column = cx.dialect.quote(&old.name);
    steps.push(
        Role::Refuses(stays("it has values now"))
            .of(cx.dialect.first(&format!("SELECT 1 FROM {table} WHERE {column} IS NOT NULL"))),
    );
    steps.extend(widening.alter.into_iter().map(|alter| Role::Tries(stays("the database refuses")).of(alter)));
    Ok(steps)
}
