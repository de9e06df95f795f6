//! `merge_overwrite`: deletes the rows of the staged keys, or those that the watermark has read, and inserts.

use ashore_core::layout::TableColumn;
use ashore_core::names::{listed, shown};
use ashore_core::system::{CREATED_AT, Purpose};
use ashore_core::types::ColumnType;
use ashore_core::watermark::order_type;
use ashore_core::{Error, Result};

use super::merge::{Merge, comparable};
use super::ranks::Ranks;
use super::{Context, Role, Scope, Step, rows};
use crate::route::Landing;
use crate::statement::joined;

pub fn steps(cx: &Context<'_>, merge: &Merge<'_>) -> Result<Vec<Step>> {
    let (load, layout, mut steps) = (cx.load, &cx.load.layout, Vec::new());
    let by_watermark = load.target.replace_by_watermark;
    // A row whose watermark has moved into the range has its old self outside it.
    let identity = if merge.keys.is_empty() { &load.source_key } else { &merge.keys };
    let keys = if by_watermark && !identity.is_empty() { identity } else { &layout.keys };
    let keys = if layout.written.is_empty() { &[][..] } else { keys };
    if !by_watermark && keys.is_empty() {
        return Ok(steps);
    }
    let staged = Scope::Staged { staging: &merge.source, keys };
    steps.extend(comparable(cx, cx.sent(keys)));
    steps.extend(Ranks::in_table(cx).map(|ranks| drop_older_groups(cx, merge, &ranks)));
    steps.extend(keep_creation(cx, merge, keys));

    let scope = if by_watermark { range(cx)? } else { staged.clone() };
    if cx.landing == Landing::DeleteByKey {
        steps.extend(merge.replace_by_key(&scope));
        return Ok(steps);
    }
    steps.extend(rows::clear(cx, &scope));
    if by_watermark && !keys.is_empty() {
        let rows = staged.statement(cx, if identity.is_empty() { "SELECT count(*)" } else { "DELETE" });
        let stay = format!("kept, older than the range that was read, although their {} came again", listed(keys));
        steps.push(if identity.is_empty() { Role::Notes(stay) } else { Role::Deletes }.of(rows));
    }
    steps.extend(merge.insert(""));
    Ok(steps)
}

/// The rows that the load has read: a replay's chunk, or all from the watermark on.
fn range<'a>(cx: &'a Context<'a>) -> Result<Scope<'a>> {
    let layout = &cx.load.layout;
    let (Some(from), None) = (&cx.load.from, cx.load.window) else { return Scope::replaced(cx.load) };
    let column = layout.watermark.first().and_then(|name| cx.sent([name]).pop().or_else(|| layout.column(name)));
    let column = column.ok_or_else(|| Error::internal("a watermark has no column"))?;
    let is_alike = |own| own == from.ty || (own == ColumnType::Numeric && from.ty.is_integer());
    if !order_type(column.stored.ty).is_some_and(is_alike) {
        let (name, own, theirs) = (shown(&column.name), column.stored.ty, from.ty);
        return Err(Error::destination(format!(
            "the watermark {name} is {theirs} in the source and {own} in the table"
        ))
        .with_hint("`replace_by_watermark` needs one type for both; convert the column in a query"));
    }
    Ok(Scope::From(column, from))
}

/// Leaves a key as it is if the table has a row of it that is newer than all that have come.
fn drop_older_groups(cx: &Context<'_>, merge: &Merge<'_>, ranks: &Ranks<'_>) -> Step {
    let (keys, table, staging) = (&cx.load.layout.keys, &merge.table, &merge.source);
    let (list, own) = (cx.list(keys), joined(keys, ", ", |key| format!("t.{}", cx.dialect.quote(key))));
    Role::Plain.of(format!(
        "DELETE FROM {staging} WHERE ({list}) IN (SELECT {own} FROM {table} AS t WHERE ({own}) IN (SELECT {list} FROM {staging}) \
         AND NOT EXISTS (SELECT 1 FROM {staging} AS s WHERE {} AND ({}) IS NOT TRUE))",
        merge.equal("t", keys),
        ranks.is_older("s", "t")
    ))
}

/// Gives the staged rows the time at which the first row of their key was created.
fn keep_creation(cx: &Context<'_>, merge: &Merge<'_>, keys: &[String]) -> Option<Step> {
    let kept: Vec<&TableColumn> =
        cx.serving(|purpose| purpose == Purpose::Created).into_iter().filter(|it| !keys.contains(&it.name)).collect();
    let created = cx.dialect.quote(&kept.iter().find(|column| column.name == CREATED_AT && !keys.is_empty())?.name);
    let (list, names, place) =
        (cx.list(keys), cx.list(kept.iter().map(|it| &it.name)), cx.dialect.quote(&cx.ordinal().name));
    let set = joined(&kept, ", ", |column| format!("{0} = t.{0}", cx.dialect.quote(&column.name)));
    let (table, staging) = (&merge.table, &merge.source);
    Some(Role::Plain.of(format!(
        "UPDATE {staging} AS s SET {set} FROM (SELECT {list}, {names}, \
         row_number() OVER (PARTITION BY {list} ORDER BY {created}) AS {place} FROM {table} \
         WHERE ({list}) IN (SELECT {list} FROM {staging}) AND {created} IS NOT NULL) AS t WHERE {} AND t.{place} = 1",
        merge.equal("t", keys)
    )))
}
