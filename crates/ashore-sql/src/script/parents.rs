//! Replaces the rows of a table that others point at. `t` is the table, `s` is staging, and `c` is a child table.

use ashore_core::Error;
use ashore_core::names::{listed, shown};

use super::merge::{Merge, scoped};
use super::{Context, Role, Scope, Step};
use crate::catalog::ForeignKey;
use crate::statement::{Binder, Statement, joined};

/// Deletes only the rows that did not come again, and fails first if a child row points at one of those.
pub fn replace_by_key(cx: &Context<'_>, merge: &Merge<'_>, scope: &Scope<'_>) -> Vec<Step> {
    let (dialect, table) = (cx.dialect, &merge.table);
    let (own, others): (Vec<_>, Vec<_>) = merge.children.iter().partition(|key| key.is_own);
    let spares = cx.load.spares_parents && !others.is_empty();
    let gone = |alias: &str, also: &[String], bind: &mut Binder<'_>| {
        format!("{} AND {}", scope.holds(dialect, alias, bind), merge.absent(alias, also))
    };
    let build = |write: &dyn Fn(String) -> String| Statement::build(dialect, |bind| write(gone("t", &[], bind)));
    let guard = |key: &&ForeignKey| {
        let select = Statement::build(dialect, |bind| {
            let (texts, child) = (cx.as_text("t", &key.parent_columns), dialect.table(&key.child));
            let mut filter = vec![gone("t", &key.parent_columns, bind)];
            filter.extend(key.is_own.then(|| dialect.unless(&gone("c", &[], bind))));
            // A row that comes again with another value in those columns is not spared.
            filter.extend(spares.then(|| dialect.unless(&merge.absent("t", &[]))));
            let (on, filter, holding) = (points_at(cx, key), filter.join(" AND "), dialect.holding());
            dialect
                .first(&format!("SELECT {texts} FROM {child} AS c{holding} JOIN {table} AS t ON {on} WHERE {filter}"))
        });
        let (child, columns) = (shown(&key.child.name), listed(&key.parent_columns));
        let error =
            Error::bad_row(format!("a row of {child} points at a row that the load would delete, by {columns}"));
        Role::Guard(error.with_hint("keep that row in the source, or remove the rows that point at it first"))
            .of(select)
    };

    let mut steps: Vec<_> = scoped(cx, scope).chain(refuse_repeats(cx, merge)).collect();
    let lock = build(&|gone| dialect.lock_rows(table, &gone).unwrap_or_default());
    steps.extend((!lock.sql.is_empty()).then(|| Role::Plain.of(lock)));
    steps.extend(others.iter().map(guard));
    let is_unused = |key: &&ForeignKey| {
        format!(" AND NOT EXISTS (SELECT 1 FROM {} AS c WHERE {})", dialect.table(&key.child), points_at(cx, key))
    };
    let unused = if spares { joined(&others, "", is_unused) } else { String::new() };
    // A row that stays may point at any other, so none of those goes.
    let delete = (!spares || own.is_empty()).then(|| build(&|gone| dialect.delete(table, "t", &(gone + &unused))));
    let left = spares.then(|| build(&|gone| dialect.first(&format!("SELECT 1 FROM {table} AS t WHERE {gone}"))));
    let delete =
        own.iter().map(guard).chain(delete.map(|it| Role::Deletes.of(it))).chain(left.map(|it| Role::Spares.of(it)));
    // A row that is refused only because of a spared one is not bad, and must not be rejected.
    let unique = cx.facts.table.iter().flat_map(|table| &table.indexes).filter(|index| spares && index.unique);
    let unique = unique.filter(|it| it.columns != merge.keys && cx.sent(&it.columns).len() == it.columns.len());
    let is_spared = if own.is_empty() { dialect.unless(&format!("1 = 1{unused}")) } else { "1 = 1".to_owned() };
    steps.extend(unique.map(|index| {
        let (texts, on) = (cx.as_text("s", &index.columns), merge.equal("t", &index.columns));
        let select = format!("SELECT {texts} FROM {table} AS t JOIN {} AS s ON {on} WHERE {is_spared}", merge.source);
        let error = Error::bad_row(format!(
            "a row that the source no longer has stays while others point at it, and another row now has its {}",
            listed(&index.columns)
        ));
        let error = error.with_hint("delete the rows that point at the old row, and run again");
        Role::Guard(error).of(build(&|gone| dialect.first(&format!("{select} AND {gone}"))))
    }));
    let switch = |is_on| dialect.set_key_checks(is_on).filter(|_| checks_at_the_end(cx)).map(|sql| Role::Plain.of(sql));
    steps.extend(switch(false));
    if merge.points_at_itself() && !merge.keys.is_empty() {
        // Rows must be pointed at their new parents before the old ones go, or a cascade would take them too.
        steps.extend(merge.upsert().into_iter().chain(delete));
    } else {
        steps.extend(delete.chain(merge.upsert()));
    }
    steps.extend(switch(true));
    let parents = cx.facts.table.iter().flat_map(|table| &table.parents).filter(|_| checks_at_the_end(cx));
    steps.extend(parents.map(|key| refuse_orphans(cx, table, key)));
    steps
}

/// Whether the table points at itself, and the database would check that row by row, which no order of rows may pass.
pub fn checks_at_the_end(cx: &Context<'_>) -> bool {
    !cx.load.traces && cx.facts.table.iter().flat_map(|table| &table.parents).any(|key| key.is_own)
}

fn refuse_orphans(cx: &Context<'_>, table: &str, key: &ForeignKey) -> Step {
    let known = joined(cx.quoted(&key.columns), " AND ", |column| format!("c.{column} IS NOT NULL"));
    let (texts, parent, on) = (cx.as_text("c", &key.columns), cx.dialect.table(&key.child), points_at(cx, key));
    let select = format!(
        "SELECT {texts} FROM {table} AS c WHERE {known} AND NOT EXISTS (SELECT 1 FROM {parent} AS t WHERE {on} LOCK IN SHARE MODE)"
    );
    let message =
        format!("a foreign key is broken: {} has no row for a row's {}", shown(&key.child.name), listed(&key.columns));
    Role::Guard(Error::bad_row(message)).of(cx.dialect.first(&select))
}

fn points_at(cx: &Context<'_>, key: &ForeignKey) -> String {
    let pairs = cx.quoted(&key.parent_columns).into_iter().zip(cx.quoted(&key.columns));
    joined(pairs, " AND ", |(parent, own)| format!("t.{parent} = c.{own}"))
}

fn refuse_repeats(cx: &Context<'_>, merge: &Merge<'_>) -> Option<Step> {
    let (texts, keys) = (cx.as_text("s", &merge.keys), cx.list(&merge.keys));
    let known = joined(cx.quoted(&merge.keys), " AND ", |key| format!("{key} IS NOT NULL"));
    let (source, place) = (&merge.source, cx.dialect.quote(&cx.ordinal().name));
    let error = Error::refusal(format!("the source has several rows with one value of {}", listed(&merge.keys)))
        .with_hint("remove the duplicates, or upsert, which keeps the last");
    (!merge.keys.is_empty()).then(|| match cx.load.traces {
        true => Role::Blames(error).of(format!(
            "SELECT {place}, {texts} FROM (SELECT {keys}, {place}, row_number() OVER (PARTITION BY {keys} \
             ORDER BY {place}) AS __ashore_rank FROM {source} WHERE {known}) AS s WHERE __ashore_rank > 1"
        )),
        false => Role::Guard(error).of(cx
            .dialect
            .first(&format!("SELECT {texts} FROM {source} AS s WHERE {known} GROUP BY {keys} HAVING count(*) > 1"))),
    })
}
