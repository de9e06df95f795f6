//! The way of a load's rows: straight into the table, or through a staging table `s`.

use ashore_core::layout::TableColumn;
use ashore_core::model::{StagingOptions, WriteMode};
use ashore_core::names::shown;
use ashore_core::source::Pushdown;
use ashore_core::types::ColumnType;
use ashore_core::validate::matches_keys;
use ashore_core::{Error, Result, share};

use super::merge::{Merge, comparable, scoped};
use super::ranks::Ranks;
use super::scd2::History;
use super::{Context, Role, Scope, Script, Step, omitted, overlap, overwrite, parents, plain};
use crate::catalog::Relation;
use crate::driver::Bulk;
use crate::phrases::{Join, Update, alike};
use crate::route::Landing;
use crate::staging::{self, Fate};
use crate::statement::{Statement, joined};

/// Removes the rows that the load replaces.
pub fn clear(cx: &Context<'_>, scope: &Scope<'_>) -> Vec<Step> {
    let table = cx.dialect.table(&cx.target);
    match cx.landing {
        Landing::Truncate => {
            vec![
                Role::CountsDeleted.of(format!("SELECT {} FROM {table}", cx.dialect.count_rows())),
                Role::Plain.of(cx.dialect.truncate(&table)),
            ]
        }
        Landing::Delete => scoped(cx, scope).chain([Role::Deletes.of(scope.delete(cx))]).collect(),
        _ => Vec::new(),
    }
}

/// The columns of a staging table.
fn columns(cx: &Context<'_>) -> Vec<TableColumn> {
    staging::columns(cx.dialect, cx.load)
}

fn create(cx: &Context<'_>, table: &str, logged: bool) -> String {
    staging::create(cx.dialect, table, &columns(cx), logged)
}

/// Points the bulk path at a staging table, and applies that table in the commit.
pub fn staged(cx: &Context<'_>, options: &StagingOptions, script: &mut Script) -> Result<()> {
    let (dialect, load) = (cx.dialect, cx.load);
    let relation = cx.attempt.staging(dialect, load);
    let (staging, ordinal) = (dialect.table(&relation), dialect.quote(&cx.ordinal().name));
    script.prelude.extend(plain([create(cx, &staging, options.logged.unwrap_or(options.keep_after_apply))]));
    script.bulk = Bulk {
        relation: relation.clone(),
        table: staging.clone(),
        columns: columns(cx),
        is_new: false,
        detects_duplicates: false,
        ..script.bulk.clone()
    };

    // A source with no columns has no rows either, and staging has no key columns to compare.
    let has_keys = !load.layout.written.is_empty();
    // If a row is refused, the one that it had beaten must still be there.
    let keeps_one = options.write_mode == WriteMode::UpsertNoDelete;
    let collapses = keeps_one && has_keys && !load.traces && load.layout.omissible.is_empty();
    if collapses {
        script.prelude.extend(plain(cx.staging_index(&relation, "_ashore_key_", cx.sent(&load.layout.unique_key))));
        collapse(cx, &relation, script);
    }
    // Where rows collapse, each key has the place of its last, so the last place of all is there if no chunk is lost.
    let count = if collapses { format!("max({ordinal})") } else { dialect.count_rows().to_owned() };
    script.finish.push(Role::CountsStaged.of(format!("SELECT {count} FROM {staging}")));
    script.finish.extend(check_pulled(cx, &staging)?);
    script.finish.extend(cx.written().filter_map(|column| check_cast(cx, &staging, column)));

    script.finish.extend(check_keys(cx, &staging));

    let (mode, mut source) = (load.target.write_mode, relation.clone());
    // A table that is kept shows what came, so a mode that changes its rows works on a copy.
    if options.keep_after_apply && (matches_keys(&load.target) || load.overwrites() || load.overlap.is_some()) {
        source = relation.sibling(cx.attempt.name("_ashore_work_"));
        let copy = dialect.table(&source);
        script.private(cx).extend(plain([create(cx, &copy, false)]));
        script.finish.extend(plain([format!("INSERT INTO {copy} SELECT * FROM {staging}")]));
    }
    let work = dialect.table(&source);
    if (keeps_one || matches!(mode, WriteMode::UpsertNoDelete | WriteMode::Scd2)) && has_keys && !collapses {
        let ties = || Role::Guard(share::tie(load)).of(Ranks::in_load(cx).ties(&work));
        script.finish.extend(load.share.as_ref().map(|_| ties()));
        script.finish.extend(omitted::from_other_rows(cx, &work));
        let repeats = match &cx.quoted(&load.layout.unique_key)[..] {
            [key] => dialect.repeats(&work, key).map(|repeats| format!(" AND {repeats}")),
            _ => None,
        };
        let delete = cx.delete_places(&work, &Ranks::in_load(cx).losers(&work));
        script.finish.extend(plain([delete + &repeats.unwrap_or_default()]));
    }
    let by_place = cx.staging_index(&source, "_ashore_row_", vec![&cx.ordinal()]).filter(|_| load.traces);
    script.private(cx).extend(plain(by_place));
    apply(cx, &source, script)?;
    let drop = (source != relation || !options.keep_after_apply).then(|| script.discard(cx, source)).flatten();
    match (options.keep_after_apply, &drop) {
        (true, _) => script.leaves(relation.clone(), Fate::Kept),
        (false, Some(_)) => script.leaves(relation.clone(), Fate::Settled),
        (false, None) => {}
    }
    script.apply.extend(drop);
    script.schemas.push(load.table.staging_schema.clone());
    script.staging = Some(relation);
    Ok(())
}

/// Sends each chunk of rows through a table of its own, and upserts it into staging from there.
fn collapse(cx: &Context<'_>, relation: &Relation, script: &mut Script) {
    let (dialect, ranks, own) = (cx.dialect, Ranks::in_load(cx), relation.sibling(cx.attempt.name("_ashore_chunk_")));
    let (staging, chunk, ordinal) = (dialect.table(relation), dialect.table(&own), dialect.quote(&cx.ordinal().name));
    let names = cx.quoted(cx.load.layout.sent().map(|written| &written.column.name));
    let (keys, list) = (cx.quoted(&cx.load.layout.unique_key), names.join(", "));
    let last = format!("max({ordinal}) OVER (PARTITION BY {}) AS _ashore_last", keys.join(", "));
    let newest = format!(
        "(SELECT {list}, _ashore_last FROM (SELECT c.*, {last}, {} AS _ashore_rank FROM {chunk} AS c) AS c \
         WHERE _ashore_rank = 1)",
        ranks.rank()
    );
    let update = |set, filter| {
        let join = Some(Join { source: &newest, alias: "c", on: alike("s", "c", &keys), leads: true });
        dialect.update(&Update { table: &staging, alias: "s", strict: "", set, join, filter })
    };
    let mut values: Vec<_> = names.iter().map(|name| (name.clone(), format!("c.{name}"))).collect();
    let place = (ordinal.clone(), "c._ashore_last".to_owned());
    let mut steps = match ranks.columns.is_empty() {
        true => vec![update(values.drain(..).chain([place]).collect(), Vec::new())],
        false => vec![update(values, vec![dialect.unless(&ranks.is_older("c", "s"))]), update(vec![place], Vec::new())],
    };
    steps.push(format!(
        "INSERT INTO {staging} ({list}, {ordinal}) SELECT {list}, _ashore_last FROM {newest} AS c \
         WHERE NOT EXISTS (SELECT 1 FROM {staging} AS s WHERE {}) ORDER BY _ashore_last",
        alike("s", "c", &keys)
    ));
    let first = if dialect.traits().ddl_commits { &mut script.prelude } else { &mut script.open };
    first.extend(plain([create(cx, &chunk, false)]));
    script.each_chunk.extend(plain(steps.into_iter().chain([dialect.truncate(&chunk)])));
    let drop = script.discard(cx, own.clone());
    script.finish.extend(drop);
    (script.bulk.relation, script.bulk.table) = (own, chunk);
}

/// Moves the staged rows into the table, as the write mode has it.
fn apply(cx: &Context<'_>, staging: &Relation, script: &mut Script) -> Result<()> {
    let (dialect, load, mode) = (cx.dialect, cx.load, cx.load.target.write_mode);
    let (merge, stays) = (Merge::new(cx, dialect.table(staging)), cx.landing == Landing::Keep);
    let overwrites = load.overwrites() && !cx.landing.makes_table();
    let upserts = stays && mode == WriteMode::UpsertNoDelete;
    let looks_up = cx.landing == Landing::DeleteByKey || mode == WriteMode::Scd2;
    let mut keys = Vec::new();
    keys.extend((upserts || looks_up).then_some((&merge.keys, looks_up)));
    keys.extend((overwrites && !load.layout.written.is_empty()).then_some((&load.layout.keys, false)));
    for (at, (keys, needs_index)) in keys.into_iter().enumerate().filter(|(_, (keys, _))| !keys.is_empty()) {
        let index = cx.staging_index(staging, &format!("_ashore_match{at}_"), cx.sent(keys));
        // Each step of `scd2` leaves the planner's statistics wrong for the next, so no join may be able to scan.
        let is_indexed = needs_index && (dialect.traits().joins_need_index || (mode == WriteMode::Scd2 && stays));
        script.private(cx).extend(plain(index.filter(|_| is_indexed)));
        script.finish.extend(plain(dialect.analyze(&merge.source, &cx.list(keys))));
    }
    if (upserts || looks_up) && (stays || cx.landing == Landing::DeleteByKey) {
        script.apply.extend(comparable(cx, cx.sent(&merge.keys)));
    }
    if let Some(latest) = Ranks::in_table(cx).filter(|_| stays || overwrites) {
        script.apply.extend(comparable(cx, latest.columns.into_iter().filter(|column| column.stored.ty.is_moment())));
    }
    if let Some(overlap) = load.overlap.as_ref().filter(|_| stays) {
        script.apply.extend(overlap::steps(cx, &merge, overlap)?);
    }
    if overwrites || upserts || (stays && mode == WriteMode::Scd2) {
        script.apply.extend(load.followed.iter().filter_map(|followed| merge.vacated(followed)));
    }
    if mode == WriteMode::Scd2 {
        if stays { &mut script.apply } else { &mut script.finish }.extend(History::new(cx, &merge, stays)?.steps());
    }
    match cx.landing {
        _ if overwrites => script.apply.extend(overwrite::steps(cx, &merge)?),
        _ if upserts => script.apply.extend(omitted::from_table(cx, &merge).into_iter().chain(merge.upsert())),
        Landing::DeleteByKey => script.apply.extend(parents::replace_by_key(cx, &merge, &Scope::replaced(load)?)),
        // Nobody else can see a new table, so it is filled before the lock is taken.
        landing if landing.makes_table() => script.finish.extend(merge.insert("")),
        _ => script.apply.extend(clear(cx, &Scope::replaced(load)?).into_iter().chain(merge.insert(""))),
    }
    Ok(())
}

/// Takes the place of the bulk path, for rows that are in this database already.
pub fn pull(cx: &Context<'_>, pushdown: &Pushdown, script: &Script) -> Vec<Step> {
    let (dialect, bulk) = (cx.dialect, &script.bulk);
    let strict = if bulk.overrules_table { dialect.traits().fail_on_conflict } else { "" };
    let rows = match script.route.staged {
        true => format!("SELECT p.*, row_number() OVER {} FROM ({}) AS p", dialect.as_they_come(), pushdown.sql),
        false => pushdown.sql.clone(),
    };
    let sql = dialect.insert(strict, &bulk.table, &Vec::from_iter(&bulk.columns), &rows);
    let zone = |zone| plain(pushdown.zone.as_ref().and_then(|_| dialect.set_zone(zone)));
    let pull = Role::Pulls.of(Statement { sql, values: pushdown.values.clone() });
    zone(pushdown.zone.as_deref()).chain([pull]).chain(zone(None)).collect()
}

/// What ashore checks in rows that pass through it, for those that have not.
fn check_pulled(cx: &Context<'_>, staging: &str) -> Result<Vec<Step>> {
    let (dialect, load, Some(pushdown), None) = (cx.dialect, cx.load, &cx.load.pushdown, &cx.load.share) else {
        return Ok(Vec::new());
    };
    let window = load.window.filter(|_| pushdown.has_bounds && load.layout.scope_column.is_some());
    let (scope, mut steps) = (Scope::of_load(load, window)?, Vec::new());
    if let Some((column, window)) = scope.column().zip(window) {
        let name = dialect.quote(&column.name);
        let select = Statement::build(dialect, |bind| {
            let (text, holds) = (dialect.text_of(&name), scope.holds(dialect, "s", bind));
            dialect.first(&format!("SELECT {text} FROM {staging} AS s WHERE NOT ({holds})"))
        });
        let error =
            Error::bad_row(format!("column {}: the query gave a row that is not in {window}", shown(&column.name)));
        steps.push(Role::Guard(error.with_hint("keep the query within {{ since }} and {{ until }}")).of(select));
    }
    for (column, why) in
        load.layout.written.iter().filter_map(|written| Some((&written.column.name, written.required?)))
    {
        let (ordinal, name) = (dialect.quote(&cx.ordinal().name), dialect.quote(column));
        let error = Error::bad_row(format!("column {}: the value is NULL, and {why}; the source's row", shown(column)));
        let select = dialect.first(&format!("SELECT {ordinal} FROM {staging} WHERE {name} IS NULL"));
        steps.push(Role::Guard(error.with_hint("give the row a value, or remove it")).of(select));
    }
    Ok(steps)
}

/// Refuses different keys that the database would take for one, by padding them or by a collation that may be its default.
fn check_keys(cx: &Context<'_>, staging: &str) -> Option<Step> {
    let (dialect, keys) = (cx.dialect, &cx.load.layout.keys);
    // A type of one length pads every value itself.
    let is_padded = |TableColumn { stored, .. }: &&TableColumn| {
        matches!(stored.ty, ColumnType::Text(_) | ColumnType::Bytes) && stored.native.contains("var")
    };
    let (columns, name) = (cx.sent(keys), |column: &TableColumn| dialect.quote(&column.name));
    let padded = columns.iter().copied().filter(is_padded);
    let lengths = padded.filter_map(|column| Some(format!("{}({})", dialect.traits().padded_length?, name(column))));
    let spellings = columns.iter().filter(|column| dialect.folds(column)).map(|column| dialect.bytewise(&name(column)));
    let differs = joined(lengths.chain(spellings), " OR ", |value| format!("min({value}) < max({value})"));
    let (list, table) = (cx.list(keys), dialect.table(&cx.target));
    let mut rows = format!("SELECT {list} FROM {staging}");
    if cx.landing == Landing::Keep || (cx.load.overwrites() && !cx.landing.makes_table()) {
        rows += &format!(" UNION ALL SELECT {list} FROM {table} AS t WHERE {}", cx.among("t", keys, staging));
    }
    let select = format!("SELECT {} FROM ({rows}) AS u GROUP BY {list} HAVING {differs}", cx.as_text("u", keys));
    let error = Error::bad_row(
        "two keys differ only by letter case, accents, or spaces or zero bytes at their end, and the database takes them for one",
    );
    let guard = Role::Guard(error.with_hint("give the column a binary collation, or make them one key in a transform"))
        .of(dialect.first(&select));
    ((matches_keys(&cx.load.target) || cx.load.overwrites()) && !differs.is_empty()).then_some(guard)
}

/// Finds the staged values that the column's own type would change.
fn check_cast(cx: &Context<'_>, staging: &str, column: &TableColumn) -> Option<Step> {
    let (dialect, value) = (cx.dialect, format!("s.{}", cx.dialect.quote(&column.name)));
    let rest = format!("{} FROM {staging} AS s WHERE {}", dialect.text_of(&value), dialect.changes(&value, column)?);
    let message = format!("column {}: its type {} would change a value", shown(&column.name), column.stored.native);
    let error = Error::refusal(message).with_hint("mend the value, or give the column a type that holds it");
    Some(match cx.load.traces {
        true => Role::Blames(error).of(format!("SELECT {}, {rest}", dialect.quote(&cx.ordinal().name))),
        false => Role::Guard(error).of(dialect.first(&format!("SELECT {rest}"))),
    })
}
