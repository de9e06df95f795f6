//! The write modes as SQL, once for every dialect. `t` is the table, `s` is staging, and `c` is a child table.

use ashore_core::conform::window_units;
use ashore_core::layout::TableColumn;
use ashore_core::model::{ColumnNames, StagingOptions, WriteMode};
use ashore_core::names::{clean, fit, listed, prefix, shown};
use ashore_core::types::ColumnType;
use ashore_core::value::time::{write_date, write_timestamp};
use ashore_core::{Error, Result};

use super::{Context, Role, Script, StagingTable, Step, plain};
use crate::catalog::{ForeignKey, Relation};
use crate::dialect::IndexKind;
use crate::driver::Bulk;
use crate::route::Landing;
use crate::statement::{Binder, Statement, Value, joined};

/// Removes the rows that the load replaces.
pub fn clear(cx: &Context<'_>) -> Result<Vec<Step>> {
    let (table, scope) = (cx.dialect.table(&cx.target), Scope::new(cx)?);
    Ok(match cx.landing {
        Landing::Truncate => {
            vec![
                Role::CountsDeleted.of(format!("SELECT count(*) FROM {table}")),
                Role::Plain.of(cx.dialect.truncate(&table)),
            ]
        }
        Landing::Delete => {
            let delete = Statement::build(cx.dialect, |bind| {
                format!("DELETE FROM {table} AS t WHERE {}", scope.holds("t", bind))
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
    let last_of_each_key = |table: &str| {
        format!("{table} WHERE {ordinal} IN (SELECT max({ordinal}) FROM {table} GROUP BY {})", cx.list(keys))
    };
    let mut source = staging.clone();
    if options.write_mode == WriteMode::UpsertNoDelete && has_keys {
        let (chunk, all) =
            (dialect.table(&relation.sibling(cx.attempt.name("_ashore_chunk_"))), columns.iter().map(|c| &c.name));
        ddl.push(dialect.create_index(&relation, &cx.attempt.name("_ashore_key_"), keys, IndexKind::Unique));
        script.open.extend(plain([create(&chunk, false)]));
        let (rows, keys, names) = (last_of_each_key(&chunk), cx.list(keys), cx.list(all.clone()));
        let set = joined(all, ", ", |name| format!("{0} = excluded.{0}", dialect.quote(name)));
        let upsert = format!(
            "INSERT INTO {staging} ({names}) SELECT {names} FROM {rows} ON CONFLICT ({keys}) DO UPDATE SET {set}"
        );
        script.each_chunk.extend(plain([upsert, dialect.truncate(&chunk)]));
        script.finish.extend(plain([format!("DROP TABLE {chunk}")]));
        // The last row of all is the last of its key, so it is there if the chunks before it arrived.
        script.finish.push(Role::CountsStaged.of(format!("SELECT max({ordinal}) FROM {staging}")));
        script.bulk.table = chunk;
    } else {
        script.finish.push(Role::CountsStaged.of(format!("SELECT count(*) FROM {staging}")));
        if load.target.write_mode == WriteMode::UpsertNoDelete && has_keys {
            if options.keep_after_apply {
                source = format!("(SELECT * FROM {})", last_of_each_key(&staging));
            } else {
                let place = format!("row_number() OVER (PARTITION BY {} ORDER BY {ordinal} DESC)", cx.list(keys));
                let older =
                    format!("SELECT {ordinal} FROM (SELECT {ordinal}, {place} AS n FROM {staging}) AS r WHERE n > 1");
                script.finish.extend(plain([format!("DELETE FROM {staging} WHERE {ordinal} IN ({older})")]));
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

/// Refuses to match on a column whose stored values cannot be compared with ashore's, since rows would be missed.
fn comparable<'a>(
    cx: &'a Context<'_>,
    columns: impl IntoIterator<Item = &'a TableColumn>,
) -> impl Iterator<Item = Step> {
    columns.into_iter().filter_map(|column| {
        let (name, table) = (cx.dialect.quote(&column.name), cx.dialect.table(&cx.target));
        let select =
            format!("SELECT CAST({name} AS TEXT) FROM {table} WHERE {} LIMIT 1", cx.dialect.incomparable(column)?);
        let message = format!("the column {} holds a value in another form than this load writes", shown(&column.name));
        let hint = "rewrite its values in the form that ashore documents, or empty the table and reload it";
        Some(Role::Guard(Error::destination(message).with_hint(hint)).of(select))
    })
}

/// The rows that a load replaces: those of its window, or all.
struct Scope<'a> {
    cx: &'a Context<'a>,
    window: Option<(&'a TableColumn, [Value; 2])>,
}

impl<'a> Scope<'a> {
    fn new(cx: &'a Context<'a>) -> Result<Self> {
        let Some(window) = cx.load.window else { return Ok(Self { cx, window: None }) };
        let layout = &cx.load.layout;
        let column = layout
            .window_column
            .as_ref()
            .and_then(|name| cx.written().find(|column| &column.name == name).or_else(|| layout.column(name)));
        let column = column.ok_or_else(|| Error::internal("a window has no column"))?;
        let range = window_units(window, column)?;
        let bounds = [range.start, range.end].map(|bound| {
            let mut text = String::new();
            match column.stored.ty {
                ColumnType::Date => write_date(bound, &mut text),
                ColumnType::Timestamp(_) => write_timestamp(i128::from(bound) * 1000, false, &mut text),
                ColumnType::TimestampTz(_) => write_timestamp(i128::from(bound) * 1000, true, &mut text),
                _ => return Value::Integer(bound),
            }
            Value::Text(text)
        });
        Ok(Self { cx, window: Some((column, bounds)) })
    }

    fn column(&self) -> Option<&'a TableColumn> {
        self.window.as_ref().map(|(column, _)| *column)
    }

    fn holds(&self, alias: &str, bind: &mut Binder<'_>) -> String {
        let Some((column, bounds)) = &self.window else { return "1 = 1".to_owned() };
        let [since, until] = bounds.clone().map(|bound| self.cx.dialect.typed(bind.value(bound), column.stored.ty));
        format!("{alias}.{0} >= {since} AND {alias}.{0} < {until}", self.cx.dialect.quote(&column.name))
    }
}

/// Moves staged rows into the table.
struct Merge<'a> {
    cx: &'a Context<'a>,
    table: String,
    source: String,
    keys: Vec<String>,
    children: &'a [ForeignKey],
}

impl<'a> Merge<'a> {
    fn new(cx: &'a Context<'a>, source: String) -> Self {
        let layout = &cx.load.layout;
        let (indexes, children) =
            cx.facts.table.as_ref().map_or((&[][..], &[][..]), |t| (&t.indexes[..], &t.children[..]));
        // A parent whose model has no key is matched by its primary key, or by what its children point at.
        let primary = indexes.iter().filter(|index| index.primary).map(|index| &index.columns);
        let mut candidates =
            [&layout.keys].into_iter().chain(primary).chain(children.iter().map(|key| &key.parent_columns));
        let keys = candidates.find(|keys| !keys.is_empty() && keys.iter().all(|key| layout.position(key).is_some()));
        Self { cx, table: cx.dialect.table(&cx.filled), source, keys: keys.cloned().unwrap_or_default(), children }
    }

    fn equal<'n>(&self, alias: &str, columns: impl IntoIterator<Item = &'n String>) -> String {
        joined(columns, " AND ", |name| {
            let (dialect, stored) = (self.cx.dialect, self.cx.load.layout.column(name).map(|column| &column.stored));
            match stored.filter(|stored| !dialect.bulk_takes(stored)) {
                Some(stored) => format!("CAST({alias}.{0} AS {1}) = s.{0}", dialect.quote(name), stored.base),
                None => format!("{alias}.{0} = s.{0}", dialect.quote(name)),
            }
        })
    }

    /// True when no staged row has this row's key and its values in `also`.
    fn absent(&self, alias: &str, also: &[String]) -> String {
        if self.keys.is_empty() {
            return "1 = 1".to_owned();
        }
        let also = also.iter().filter(|name| !self.keys.contains(name) && self.cx.load.layout.position(name).is_some());
        format!(
            "NOT EXISTS (SELECT 1 FROM {} AS s WHERE {})",
            self.source,
            self.equal(alias, self.keys.iter().chain(also))
        )
    }

    fn insert(&self, filter: &str) -> Option<Step> {
        let (cx, layout) = (self.cx, &self.cx.load.layout);
        let names = cx.list(cx.written().map(|column| &column.name));
        // Rows are sorted when the table may number them. A sort also ends the filter's reading of the table before
        // the first row is written, without which a plan made for a small table can scan a growing one for each row.
        let numbers_rows =
            layout.columns.iter().any(|column| column.defaulted && layout.position(&column.name).is_none());
        let order = if numbers_rows || !filter.is_empty() {
            format!(" ORDER BY {}", cx.dialect.quote(&cx.ordinal().name))
        } else {
            String::new()
        };
        let (table, source, insert_override) = (&self.table, &self.source, cx.dialect.traits().insert_override);
        let strict = self.strict();
        let insert = format!(
            "INSERT{strict} INTO {table} ({names}){insert_override} SELECT {names} FROM {source} AS s{filter}{order}"
        );
        (!names.is_empty()).then(|| Role::Inserts.of(insert))
    }

    fn upsert(&self) -> Vec<Step> {
        if self.keys.is_empty() {
            return self.insert("").into_iter().collect();
        }
        let (dialect, table, same_key) = (self.cx.dialect, &self.table, self.equal("t", &self.keys));
        let (fixed, values): (Vec<_>, Vec<_>) =
            self.cx.written().filter(|column| !self.keys.contains(&column.name)).partition(|column| column.write_once);
        let guard = (!fixed.is_empty()).then(|| {
            let (texts, source, differs) = (self.as_text("s", &self.keys), &self.source, dialect.differs(&fixed));
            let (names, keys) = (listed(fixed.iter().map(|column| &column.name)), listed(&self.keys));
            let error = Error::bad_row(format!(
                "{names} cannot be updated, and the source has another value for the row with this {keys}"
            ));
            let select =
                format!("SELECT {texts} FROM {table} AS t JOIN {source} AS s ON {same_key} WHERE {differs} LIMIT 1");
            Role::Guard(error.with_hint("mend the value, or make the identity column GENERATED BY DEFAULT")).of(select)
        });
        let update = (!values.is_empty()).then(|| {
            let set = joined(&values, ", ", |column| format!("{0} = s.{0}", dialect.quote(&column.name)));
            let (strict, source, differs) = (self.strict(), &self.source, dialect.differs(&values));
            Role::Updates
                .of(format!("UPDATE{strict} {table} AS t SET {set} FROM {source} AS s WHERE {same_key} AND {differs}"))
        });
        let insert = self.insert(&format!(" WHERE NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {same_key})"));
        // Updating first frees unique values for new rows, but where rows point at each other, they must exist first.
        let steps = if self.points_at_itself() { [insert, update] } else { [update, insert] };
        guard.into_iter().chain(steps.into_iter().flatten()).collect()
    }

    /// An upsert deletes and drops nothing, whatever the table says. The words overrule its triggers too, so they
    /// are used only where they are needed.
    fn strict(&self) -> &'static str {
        let has_rule = self.cx.facts.table.as_ref().is_some_and(|table| table.has_conflict_rule);
        let is_keyed =
            self.cx.load.target.write_mode == WriteMode::UpsertNoDelete || self.cx.landing == Landing::DeleteByKey;
        if is_keyed && has_rule { self.cx.dialect.traits().fail_on_conflict } else { "" }
    }

    fn points_at_itself(&self) -> bool {
        self.children.iter().any(|key| key.is_own)
    }

    /// Deletes only the rows that did not come again, and fails first if a child row points at one of those.
    fn replace_by_key(&self) -> Result<Vec<Step>> {
        let (cx, scope, table) = (self.cx, Scope::new(self.cx)?, &self.table);
        let gone = |alias: &str, also: &[String], bind: &mut Binder<'_>| {
            format!("{} AND {}", scope.holds(alias, bind), self.absent(alias, also))
        };
        let mut steps: Vec<_> = comparable(cx, scope.column()).collect();
        if !self.keys.is_empty() {
            let (texts, keys) = (self.as_text("s", &self.keys), cx.list(&self.keys));
            let known = joined(&self.keys, " AND ", |key| format!("{} IS NOT NULL", cx.dialect.quote(key)));
            let select = format!(
                "SELECT {texts} FROM {} AS s WHERE {known} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1",
                self.source
            );
            let error = Error::bad_row(format!("the source has several rows with one value of {}", listed(&self.keys)));
            steps.push(
                Role::Guard(error.with_hint("remove the duplicates, or upsert, which keeps the last")).of(select),
            );
        }
        let rows = Statement::build(cx.dialect, |bind| format!("FROM {table} AS t WHERE {}", gone("t", &[], bind)));
        steps.extend(plain(cx.dialect.lock_rows(&rows.sql).map(|sql| Statement { sql, values: rows.values.clone() })));

        let guard = |key: &ForeignKey| {
            let select = Statement::build(cx.dialect, |bind| {
                let pairs = key.columns.iter().zip(&key.parent_columns);
                let on = joined(pairs, " AND ", |(own, parent)| {
                    format!("t.{} = c.{}", cx.dialect.quote(parent), cx.dialect.quote(own))
                });
                let (texts, child) = (self.as_text("t", &key.parent_columns), cx.dialect.table(&key.child));
                let parent_goes = gone("t", &key.parent_columns, bind);
                let child_stays =
                    if key.is_own { format!(" AND ({}) IS NOT TRUE", gone("c", &[], bind)) } else { String::new() };
                format!(
                    "SELECT {texts} FROM {child} AS c JOIN {table} AS t ON {on} WHERE {parent_goes}{child_stays} LIMIT 1"
                )
            });
            let (child, columns) = (shown(&key.child.name), listed(&key.parent_columns));
            let error =
                Error::bad_row(format!("a row of {child} points at a row that the load would delete, by {columns}"));
            Role::Guard(error.with_hint("keep that row in the source, or remove the rows that point at it first"))
                .of(select)
        };
        steps.extend(self.children.iter().filter(|key| !key.is_own).map(guard));
        let delete = Role::Deletes.of(Statement { sql: format!("DELETE {}", rows.sql), values: rows.values.clone() });
        if self.points_at_itself() && !self.keys.is_empty() {
            // Rows must be pointed at their new parents before the old ones go, or a cascade would take them too.
            steps.extend(
                self.upsert()
                    .into_iter()
                    .chain(self.children.iter().filter(|key| key.is_own).map(guard))
                    .chain([delete]),
            );
        } else {
            steps.extend(self.children.iter().filter(|key| key.is_own).map(guard).chain([delete]).chain(self.upsert()));
        }
        Ok(steps)
    }

    fn as_text(&self, alias: &str, columns: &[String]) -> String {
        joined(columns, ", ", |name| format!("CAST({alias}.{} AS TEXT)", self.cx.dialect.quote(name)))
    }
}
