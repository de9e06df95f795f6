//! The way of a load's rows: straight into the table, or through a staging table `s`.

use ashore_core::model::{ColumnNames, StagingOptions, WriteMode};
use ashore_core::names::{clean, fit, prefix, shown};
use ashore_core::source::Pushdown;
use ashore_core::{Error, Result};

use super::merge::{Merge, comparable};
use super::{Context, Role, Scope, Script, StagingTable, Step, plain};
use crate::catalog::Relation;
use crate::dialect::IndexKind;
use crate::driver::Bulk;
use crate::route::Landing;
use crate::statement::{Statement, joined};

/// Removes the rows that the load replaces.
pub fn clear(cx: &Context<'_>) -> Result<Vec<Step>> {
    let (table, scope) = (cx.dialect.table(&cx.target), Scope::replaced(cx.load)?);
    Ok(match cx.landing {
        Landing::Truncate => {
            vec![
                Role::CountsDeleted.of(format!("SELECT count(*) FROM {table}")),
                Role::Plain.of(cx.dialect.truncate(&table)),
            ]
        }
        Landing::Delete => {
            let delete = Statement::build(cx.dialect, |bind| {
                format!("DELETE FROM {table} AS t WHERE {}", scope.holds(cx.dialect, "t", bind))
            });
            comparable(cx, scope.column()).chain([Role::Deletes.of(delete)]).collect()
        }
        _ => Vec::new(),
    })
}

/// Points the bulk path at a staging table, and applies that table in the commit.
pub fn staged(cx: &Context<'_>, options: &StagingOptions, script: &mut Script) -> Result<()> {
    let (dialect, load, keys) = (cx.dialect, cx.load, &cx.load.layout.keys);
    let stem = || format!("{}_stg_", prefix(&clean(&load.table.model, ColumnNames::Lower), 24));
    let (start, limit) = (options.table_prefix.clone().unwrap_or_else(stem), dialect.traits().limits.name_bytes);
    let relation = Relation::new(&load.table.staging_schema, fit(&start, &cx.attempt.name(""), limit));
    let (staging, ordinal) = (dialect.table(&relation), dialect.quote(&cx.ordinal().name));
    let columns: Vec<_> = cx.written().cloned().chain([cx.ordinal()]).collect();
    let create = |table: &str, logged| {
        let columns = joined(&columns, ", ", |column| {
            let collation = column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            format!("{} {}{collation}", dialect.quote(&column.name), column.stored.base)
        });
        format!("{} {table} ({columns})", dialect.create_staging(logged))
    };
    let mut ddl = vec![create(&staging, options.logged.unwrap_or(options.keep_after_apply))];
    script.bulk = Bulk {
        table: staging.clone(),
        columns: columns.clone(),
        is_new: false,
        detects_duplicates: false,
        ..script.bulk.clone()
    };

    // A source with no columns has no rows either, and staging has no key columns to compare.
    let has_keys = !load.layout.written.is_empty();
    // Of the rows for one key, the newest by the watermark wins, and of those the last.
    let ranks: Vec<_> = cx.written().filter(|column| load.layout.watermark.contains(&column.name)).collect();
    let ranks: Vec<_> =
        load.layout.watermark.iter().filter_map(|name| ranks.iter().find(|c| c.name == *name)).collect();
    let rank =
        |alias: &str, at: usize| dialect.ordered(format!("{alias}{}", dialect.quote(&ranks[at].name)), ranks[at]);
    let ranked = |table: &str, which: &str| {
        let newest: String = (0..ranks.len()).map(|at| rank("", at) + " DESC NULLS LAST, ").collect();
        let place = format!("row_number() OVER (PARTITION BY {} ORDER BY {newest}{ordinal} DESC)", cx.list(keys));
        format!("SELECT {ordinal} FROM (SELECT {ordinal}, {place} AS n FROM {table}) AS r WHERE n {which}")
    };
    let mut source = staging.clone();
    if options.write_mode == WriteMode::UpsertNoDelete && has_keys {
        let chunk = dialect.table(&relation.sibling(cx.attempt.name("_ashore_chunk_")));
        ddl.push(dialect.create_index(&relation, &cx.attempt.name("_ashore_key_"), keys, IndexKind::Unique));
        script.open.extend(plain([create(&chunk, false)]));
        let is_older = (0..ranks.len()).rev().fold("1 = 0".to_owned(), |tie, at| {
            let (new, old) = (rank("excluded.", at), rank("s.", at));
            format!("({new} < {old} OR ({new} IS NULL AND {old} IS NOT NULL) OR ({new} IS NOT DISTINCT FROM {old} AND {tie}))")
        });
        let set = joined(cx.written(), "", |column| match (dialect.quote(&column.name), ranks.is_empty()) {
            (name, true) => format!("{name} = excluded.{name}, "),
            (name, false) => format!("{name} = CASE WHEN {is_older} THEN s.{name} ELSE excluded.{name} END, "),
        });
        let (keys, names) = (cx.list(keys), cx.list(cx.written().map(|column| &column.name)));
        let last = format!("max({ordinal}) OVER (PARTITION BY {keys}) AS _ashore_last");
        let upsert = format!(
            "INSERT INTO {staging} AS s ({names}, {ordinal}) SELECT {names}, _ashore_last FROM (SELECT *, {last} FROM {chunk}) AS c \
             WHERE {ordinal} IN ({}) ON CONFLICT ({keys}) DO UPDATE SET {set}{ordinal} = excluded.{ordinal}",
            ranked(&chunk, "= 1")
        );
        script.each_chunk.extend(plain([upsert, dialect.truncate(&chunk)]));
        script.finish.extend(plain([format!("DROP TABLE {chunk}")]));
        // Each key has the place of its last row, so the last place of all is there if the chunks before it arrived.
        script.finish.push(Role::CountsStaged.of(format!("SELECT max({ordinal}) FROM {staging}")));
        script.finish.extend(check_pulled(cx, &staging)?);
        script.bulk.table = chunk;
    } else {
        script.finish.push(Role::CountsStaged.of(format!("SELECT count(*) FROM {staging}")));
        script.finish.extend(check_pulled(cx, &staging)?);
        if load.target.write_mode == WriteMode::UpsertNoDelete && has_keys {
            if options.keep_after_apply {
                source = format!("(SELECT * FROM {staging} WHERE {ordinal} IN ({}))", ranked(&staging, "= 1"));
            } else {
                script
                    .finish
                    .extend(plain([format!("DELETE FROM {staging} WHERE {ordinal} IN ({})", ranked(&staging, "> 1"))]));
            }
        }
    }

    let merge = Merge::new(cx, source);
    let matches_rows = match cx.landing {
        Landing::Keep => load.target.write_mode == WriteMode::UpsertNoDelete && has_keys,
        landing => landing == Landing::DeleteByKey,
    };
    if matches_rows && !merge.keys.is_empty() {
        if cx.landing == Landing::DeleteByKey && dialect.traits().joins_need_index {
            let name = cx.attempt.name("_ashore_match_");
            script.finish.extend(plain([dialect.create_index(&relation, &name, &merge.keys, IndexKind::Plain)]));
        }
        script.finish.extend(plain(dialect.analyze(&staging, &cx.list(&merge.keys))));
        script.apply.extend(comparable(cx, cx.written().filter(|column| merge.keys.contains(&column.name))));
    }
    if let Some(overlap) = load.overlap.as_ref().filter(|_| cx.landing == Landing::Keep) {
        script.apply.extend(comparable(cx, ranks.iter().map(|column| **column)).chain(merge.drop_present(overlap)));
    }
    match cx.landing {
        Landing::DeleteByKey => script.apply.extend(merge.replace_by_key()?),
        _ if matches_rows => script.apply.extend(merge.upsert()),
        // Nobody else can see a new table, so it is filled before the lock is taken.
        landing if landing.makes_table() => script.finish.extend(merge.insert("")),
        _ => script.apply.extend(clear(cx)?.into_iter().chain(merge.insert(""))),
    }
    script.apply.extend(plain((!options.keep_after_apply).then(|| format!("DROP TABLE {staging}"))));
    script.schemas.push(load.table.staging_schema.clone());
    script.staging = Some(StagingTable { relation, kept: options.keep_after_apply, create: plain(ddl).collect() });
    Ok(())
}

/// Takes the place of the bulk path, for rows that are in this database already.
pub fn pull(cx: &Context<'_>, pushdown: &Pushdown, script: &Script) -> Vec<Step> {
    let (dialect, bulk) = (cx.dialect, &script.bulk);
    let strict = if bulk.detects_duplicates { dialect.traits().fail_on_conflict } else { "" };
    let rows = match script.route.staged {
        true => format!("SELECT p.*, row_number() OVER () FROM ({}) AS p", pushdown.sql),
        false => pushdown.sql.clone(),
    };
    let (names, insert_override) =
        (cx.list(bulk.columns.iter().map(|column| &column.name)), dialect.traits().insert_override);
    let sql = format!("INSERT{strict} INTO {} ({names}){insert_override} {rows}", bulk.table);
    let zone = |zone| plain(pushdown.zone.as_ref().and_then(|_| dialect.set_zone(zone)));
    let pull = Role::Pulls.of(Statement { sql, values: pushdown.values.clone() });
    zone(pushdown.zone.as_deref()).chain([pull]).chain(zone(None)).collect()
}

/// What ashore checks in rows that pass through it, for those that have not.
fn check_pulled(cx: &Context<'_>, staging: &str) -> Result<Vec<Step>> {
    let (dialect, load, Some(pushdown)) = (cx.dialect, cx.load, &cx.load.pushdown) else { return Ok(Vec::new()) };
    let window = load.window.filter(|_| pushdown.has_bounds && load.layout.scope_column.is_some());
    let (scope, mut steps) = (Scope::of_load(load, window)?, Vec::new());
    if let Some((column, window)) = scope.column().zip(window) {
        let name = dialect.quote(&column.name);
        let select = Statement::build(dialect, |bind| {
            format!(
                "SELECT CAST({name} AS TEXT) FROM {staging} AS s WHERE NOT ({}) LIMIT 1",
                scope.holds(dialect, "s", bind)
            )
        });
        let error =
            Error::bad_row(format!("column {}: the query gave a row that is not in {window}", shown(&column.name)));
        steps.push(Role::DropsWindowless.of(format!("DELETE FROM {staging} WHERE {name} IS NULL")));
        steps.push(Role::Guard(error.with_hint("keep the query within {{ since }} and {{ until }}")).of(select));
    }
    for (column, why) in
        load.layout.written.iter().filter_map(|written| Some((&written.column.name, written.required?)))
    {
        let (ordinal, name) = (dialect.quote(&cx.ordinal().name), dialect.quote(column));
        let error = Error::bad_row(format!("column {}: the value is NULL, and {why}; the source's row", shown(column)));
        let select = format!("SELECT {ordinal} FROM {staging} WHERE {name} IS NULL LIMIT 1");
        steps.push(Role::Guard(error.with_hint("give the row a value, or remove it")).of(select));
    }
    Ok(steps)
}
