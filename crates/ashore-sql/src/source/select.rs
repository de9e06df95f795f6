//! The queries that read a source. `q` is its table, or the user's query.

use std::sync::Arc;

use ashore_core::calendar::Zone;
use ashore_core::names::shown;
use ashore_core::source::Filter;
use ashore_core::types::ColumnType;
use ashore_core::value::time::Moment;
use ashore_core::watermark::Scalar;
use ashore_core::window::{Axis, Window, window_bounds};
use ashore_core::{Error, Result};

use super::{DbColumn, Probe, Rows, SourceSyntax, Spec};
use crate::statement::{Binder, Statement, joined};
use crate::syntax::within;

pub struct Select<'a> {
    pub syntax: &'static dyn SourceSyntax,
    pub spec: &'a Arc<Spec>,
    /// All columns of the source.
    pub columns: &'a [DbColumn],
}

/// Returns further conditions for a WHERE clause.
pub type More<'a> = &'a (dyn Fn(&mut Binder<'_>) -> Vec<String> + Sync);

/// The column, the smallest window that covers all of the filter's windows, and the zone. `None` for other filters.
fn hull(filter: &Filter) -> Option<(&str, Window, &Zone)> {
    let Filter::Windows { column, windows, zone, .. } = filter else { return None };
    Some((column, windows.first()?.hull(*windows.last()?), zone))
}

impl Select<'_> {
    pub fn has_bounds(&self) -> bool {
        matches!(&self.spec.rows, Rows::Query(query) if query.has_bounds())
    }

    pub fn value(&self, name: &str) -> String {
        format!("q.{}", self.syntax.quote(name))
    }

    /// Splits a filter into one for each statement to run. A query that takes bounds may depend on them in any way, so
    /// it runs once for each window.
    pub fn passes(&self, filter: &Filter) -> Vec<Filter> {
        match filter {
            Filter::Windows { column, windows, zone, with_nulls } if self.has_bounds() => {
                let one = |window: &Window| Filter::Windows {
                    column: column.clone(),
                    windows: vec![*window],
                    zone: zone.clone(),
                    with_nulls: *with_nulls,
                };
                windows.iter().map(one).collect()
            }
            _ => vec![filter.clone()],
        }
    }

    fn bounds(&self, filter: &Filter) -> Result<Option<([String; 2], ColumnType)>> {
        let Some((name, window, zone)) = hull(filter).filter(|_| self.has_bounds()) else {
            return if self.has_bounds() { Err(Error::internal("a query got no bounds")) } else { Ok(None) };
        };
        let own = self.spec.find(self.columns, name).ok().and_then(|column| window_bounds(window, zone, column.ty?));
        let usual = if window.axis == Axis::Time { self.syntax.default_bound_type() } else { ColumnType::BigInt };
        let is_unknown = !self.columns.is_empty() && self.spec.find(self.columns, name).is_err();
        if is_unknown && matches!(usual, ColumnType::Timestamp(_)) && zone.name() != "UTC" {
            return Err(Error::input(format!(
                "the query does not give {}, so there is no telling whether its bounds are in UTC or in {}",
                shown(name),
                zone.name()
            ))
            .with_hint("select that column too"));
        }
        Ok(own.or_else(|| window_bounds(window, zone, usual)))
    }

    fn from(&self, mut bound: impl FnMut(usize) -> String) -> String {
        match &self.spec.rows {
            Rows::Table(relation) if !self.spec.excluded_child_tables.is_empty() => {
                let table = self.syntax.table(relation);
                let ids = joined(&self.spec.excluded_child_tables, ", ", |id| format!("'{id}'"));
                format!("(SELECT * FROM {table} WHERE tableoid NOT IN ({ids})) q")
            }
            Rows::Table(relation) => format!("{} q", self.syntax.table(relation)),
            // The query may end in a comment.
            Rows::Query(query) => format!("(\n{}\n) q", query.sql(&mut bound)),
        }
    }

    fn bound(&self, bind: &mut Binder<'_>, bounds: &Option<([String; 2], ColumnType)>, at: usize) -> String {
        bounds.as_ref().map_or_else(String::new, |(texts, ty)| self.syntax.bound(bind, &texts[at], *ty))
    }

    pub fn probe(&self, filter: &Filter) -> Result<Probe> {
        let bounds = self.bounds(filter)?;
        Ok(Probe {
            from: Statement::build(self.syntax, |bind| self.from(|at| self.bound(bind, &bounds, at))),
            unbound: self.from(|_| bounds.as_ref().map_or_else(String::new, |(_, ty)| self.syntax.null(*ty))),
            table: if let Rows::Table(relation) = &self.spec.rows { Some(relation.clone()) } else { None },
            spec: self.spec.clone(),
        })
    }

    /// The window column, if the server can filter by it.
    fn window_column(&self, name: &str, window: Window, zone: &Zone) -> Result<Option<&DbColumn>> {
        let column = self.spec.find(self.columns, name)?;
        let Some(ty) = column.ty else { return Ok(None) };
        let is_text_time =
            matches!(ty, ColumnType::Text(_)) && window.axis == Axis::Time && self.syntax.keeps_times_as_text();
        if window.in_units_of(ty, zone).is_none() && !is_text_time {
            let name = shown(&column.name);
            return Err(Error::input(format!(
                "the source's column {name} has the type {ty}, which cannot be compared with {window}"
            ))
            .with_hint("a window of time needs a date or timestamp column, and one of integers an integer column"));
        }
        Ok(Some(column).filter(|column| self.syntax.can_compare(column)))
    }

    fn in_window(
        &self,
        bind: &mut Binder<'_>,
        column: &DbColumn,
        window: Window,
        zone: &Zone,
        exact: bool,
    ) -> Option<String> {
        let value = self.value(&column.name);
        if window.axis == Axis::Time && !exact {
            let since = zone.wall_bound(window.since);
            let until = zone.wall_bound(window.until);
            let about = self.syntax.about(bind, &value, since.min(window.since), Some(until.max(window.until)));
            if about.is_some() {
                return about;
            }
        }
        Some(within(bind, &value, &window_bounds(window, zone, column.ty?)?))
    }

    fn at_least(&self, bind: &mut Binder<'_>, column: &DbColumn, from: &Scalar) -> String {
        let value = self.value(&column.name);
        let moment = Moment::parse(&from.text).filter(|_| from.ty.is_moment());
        let newer = match moment.and_then(|moment| self.syntax.about(bind, &value, moment.micros, None)) {
            Some(about) => about,
            // A padded column is compared without its spaces.
            None if from.ty == ColumnType::TEXT => {
                let [value, from] = [value.clone(), bind.typed(from.text.trim_end_matches(' '), from.ty)];
                format!("{} >= {}", self.syntax.bytewise(&value), self.syntax.bytewise(&from))
            }
            None => self.syntax.compared(value.clone(), bind.typed(&from.text, from.ty), column).join(" >= "),
        };
        let longer = from.counter_length().map(|length| format!(" OR {} > {length}", self.syntax.length(&value)));
        format!("{}{} OR {value} IS NULL", self.syntax.one_sided(newer), longer.unwrap_or_default())
    }

    /// The watermark's columns with their bounds, if the server can filter by them.
    fn newer<'f>(&self, filter: &'f Filter) -> Result<Vec<(&DbColumn, &'f Scalar)>> {
        let mut newer = Vec::new();
        if let Filter::Newer(columns) = filter {
            for (name, from) in columns {
                newer.push((self.spec.find(self.columns, name)?, from));
            }
        }
        if !newer.iter().all(|(column, _)| column.ty.is_some() && self.syntax.can_compare(column)) {
            newer.clear();
        }
        Ok(newer)
    }

    fn is_newer(&self, bind: &mut Binder<'_>, newer: &[(&DbColumn, &Scalar)]) -> String {
        joined(newer, " OR ", |(column, from)| self.at_least(bind, column, from))
    }

    /// A query for the rows that the filter leaves out, but that share their key with a row that it selects. `None` if
    /// there can be no such rows.
    pub fn rest_of_groups(&self, filter: &Filter, keys: &[String], columns: &[DbColumn]) -> Result<Option<Statement>> {
        let newer = self.newer(filter)?;
        if newer.is_empty() || keys.is_empty() {
            return Ok(None);
        }
        let value = |key: &String| Ok(self.value(&self.spec.find(self.columns, key)?.name));
        let keys = keys.iter().map(value).collect::<Result<Vec<_>>>()?;
        let list = joined(columns, ", ", |column| self.syntax.output(self.value(&column.name), column));
        let named = joined(keys.iter().enumerate(), ", ", |(at, key)| format!("{key} AS ashore_key{at}"));
        let on = joined(keys.iter().enumerate(), " AND ", |(at, key)| format!("{key} = g.ashore_key{at}"));
        let from = self.from(|_| String::new());
        Ok(Some(Statement::build(self.syntax, |bind| {
            let [is_taken, is_own_taken] = [(); 2].map(|()| self.is_newer(bind, &newer));
            format!(
                "SELECT {list} FROM {from} JOIN (SELECT DISTINCT {named} FROM {from} WHERE {is_taken}) g ON {on} \
                 WHERE CASE WHEN {is_own_taken} THEN 1 ELSE 0 END = 0"
            )
        })))
    }

    fn statement(&self, filter: &Filter, list: String, exact: bool, more: More<'_>, end: &str) -> Result<Statement> {
        let bounds = self.bounds(filter)?;
        let window = match hull(filter).filter(|_| bounds.is_none()) {
            Some((name, window, zone)) => self.window_column(name, window, zone)?.map(|column| (column, window, zone)),
            None => None,
        };
        let newer = self.newer(filter)?;
        Ok(Statement::build(self.syntax, |bind| {
            let from = self.from(|at| self.bound(bind, &bounds, at));
            let mut conditions = Vec::from_iter(window.and_then(|(column, window, zone)| {
                let inside = self.in_window(bind, column, window, zone, exact)?;
                Some(match filter {
                    Filter::Windows { with_nulls: true, .. } => {
                        format!("{inside} OR {} IS NULL", self.value(&column.name))
                    }
                    _ => inside,
                })
            }));
            if !newer.is_empty() {
                conditions.push(self.is_newer(bind, &newer));
            }
            let marked = self.spec.watermark.iter().filter_map(|name| self.spec.find(self.columns, name).ok());
            conditions.extend(marked.filter_map(|column| self.syntax.settled(&self.value(&column.name), column)));
            conditions.extend(more(bind));
            let filter = joined(&conditions, " AND ", |condition| format!("({condition})"));
            format!("SELECT {list} FROM {from}{}{filter}{end}", if filter.is_empty() { "" } else { " WHERE " })
        }))
    }

    /// A query for the reader that returns the rows of the filter, and possibly more.
    pub fn rows(&self, filter: &Filter, columns: &[DbColumn], more: More<'_>, end: &str) -> Result<Statement> {
        let list = joined(columns, ", ", |column| self.syntax.output(self.value(&column.name), column));
        let mut statement = self.statement(filter, list.clone(), false, more, end)?;
        // A database may drop the ORDER BY of a subquery, so a query that needs nothing added is sent as it is.
        let plain = joined(self.columns, ", ", |column| self.value(&column.name));
        let inner =
            statement.sql.strip_prefix(&format!("SELECT {plain} FROM (\n")).and_then(|sql| sql.strip_suffix("\n) q"));
        if let Some(inner) = inner.filter(|_| self.syntax.drops_inner_order()) {
            statement.sql = inner.to_owned();
        }
        Ok(statement)
    }

    pub fn keys(&self, filter: &Filter, keys: &[String], more: More<'_>, end: &str) -> Result<Statement> {
        self.statement(filter, joined(keys, ", ", |key| self.syntax.key_output(self.value(key))), false, more, end)
    }

    /// A query for exactly the rows of the filter, with their values as stored. `None` if one statement cannot do that.
    pub fn exact(&self, filter: &Filter, columns: &[DbColumn]) -> Result<Option<Statement>> {
        let is_exact = match (filter, hull(filter)) {
            (Filter::All, _) => true,
            (Filter::Windows { windows, .. }, _) if self.has_bounds() => windows.len() == 1,
            (Filter::Windows { with_nulls: true, .. }, _) => false,
            (_, Some((name, window, zone))) => self.window_column(name, window, zone)?.is_some_and(|column| {
                column.native.is_some() && column.ty.is_some_and(|ty| ty.is_moment() || ty.is_integer())
            }),
            _ => false,
        };
        let list = joined(columns, ", ", |column| self.value(&column.name));
        is_exact.then(|| self.statement(filter, list, true, &|_| Vec::new(), "")).transpose()
    }

    /// A query for the reader that returns the greatest value of a watermark column.
    pub fn greatest(&self, column: &DbColumn) -> Statement {
        let value = self.value(&column.name);
        let from = self.from(|_| String::new());
        let output = self.syntax.output(value.clone(), column);
        let order =
            if matches!(column.ty, Some(ColumnType::Text(_))) { self.syntax.bytewise(&value) } else { output.clone() };
        self.syntax
            .first(&format!("SELECT {output} FROM {from} WHERE {value} IS NOT NULL ORDER BY {order} DESC"))
            .into()
    }

    /// Three queries: for the number of NULLs in a column, for its greatest integer, and for a value that is in no
    /// window. Each is `None` if it is not needed.
    pub fn column_stats(&self, column: &DbColumn, axis: Axis, counts: bool) -> [Option<Statement>; 3] {
        let value = self.value(&column.name);
        let from = self.from(|_| String::new());
        let is_number = counts && axis == Axis::Integer && column.ty.is_some_and(ColumnType::is_number);
        let stray =
            self.syntax.stray(&value, column, axis).filter(|_| counts || column.ty.is_some_and(ColumnType::is_moment));
        [
            counts.then(|| format!("SELECT count(*) FROM {from} WHERE {value} IS NULL")),
            is_number.then(|| format!("SELECT {} FROM {from}", self.syntax.key_output(format!("max({value})")))),
            stray.map(|stray| self.syntax.first(&format!("SELECT {value} FROM {from} WHERE {stray}"))),
        ]
        .map(|sql| sql.map(Statement::from))
    }
}
