//! SQLite as a source. A column may hold any value whatever its declared type, and its times are text of any form.

use ashore_core::Result;
use ashore_core::layout::TableColumn;
use ashore_core::source::OpenTransactions;
use ashore_core::types::{ColumnType, Native};
use ashore_core::value::infer::of_string;
use ashore_core::value::time::{DAY, DAYS, write_date};
use ashore_core::window::Axis;
use async_trait::async_trait;
use rusqlite::Connection;

use super::driver::{SqliteDriver, bound, execute, translate, value};
use super::{SqliteDialect, types};
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::{Access, Driver};
use crate::source::{BatchSink, Cells, DbColumn, Probe, Reader, SourceSyntax};
use crate::statement::{Binder, Reply, Statement, Value, joined};
use crate::syntax::Syntax;

impl SourceSyntax for SqliteDialect {
    /// Binds the shortest text for the time, since that sorts before every longer way to write the same time.
    fn bound(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        self.typed(bind, text.trim_end_matches("+00:00").trim_end_matches(" 00:00:00"), ty)
    }

    fn can_compare(&self, column: &DbColumn) -> bool {
        column.wire != MIXED
            && column.ty.is_some_and(|ty| {
                ty.is_integer()
                    || ty.is_moment()
                    || matches!(ty, ColumnType::Double | ColumnType::Text(_) | ColumnType::Bytes)
            })
    }

    fn keeps_times_as_text(&self) -> bool {
        true
    }

    /// Compares the text with the dates around the range, so that an index can help, with a day to spare for a UTC
    /// offset. Where SQLite can parse the time, `unixepoch` narrows the range further.
    fn about(&self, bind: &mut Binder<'_>, value: &str, since: i64, until: Option<i64>) -> Option<String> {
        let ends = [Some((">=", since, -1)), until.map(|until| ("<=", until, 2))].into_iter().flatten();
        Some(joined(ends, " AND ", |(operator, end, spare)| {
            let mut day = String::new();
            write_date((end.div_euclid(DAY) + spare).clamp(DAYS.start, DAYS.end), &mut day);
            let day = bind.typed(&day, ColumnType::Date);
            let second = bind.value(Value::Integer(end.div_euclid(1_000_000) + spare));
            format!("{value} {operator} {day} AND coalesce(unixepoch({value}) {operator} {second}, 1)")
        }))
    }

    fn stray(&self, value: &str, _column: &DbColumn, axis: Axis) -> Option<String> {
        Some(match axis {
            Axis::Time => format!(
                "{value} NOT GLOB '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*' OR {value} < '0001-' OR typeof({value}) = 'blob'"
            ),
            Axis::Integer => format!("typeof({value}) IN ('text', 'blob')"),
        })
    }
}

pub struct SqliteReader(pub SqliteDriver);

#[async_trait]
impl Reader for SqliteReader {
    async fn begin(&mut self, _label: &str, _zone: Option<&str>) -> Result<()> {
        self.0.begin(Access::Read).await
    }

    async fn end(&mut self) -> bool {
        self.0.rollback().await
    }

    async fn open_transactions(&mut self) -> Result<OpenTransactions> {
        Ok(OpenTransactions::Impossible)
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let probe = probe.clone();
        self.0.sql(move |connection| describe(connection, &probe)).await
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let indexes = self.0.describe(relation).await?.map(|table| table.indexes).unwrap_or_default();
        Ok(indexes.into_iter().find(|index| index.primary).map(|index| index.columns).unwrap_or_default())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        self.0.one(statement).await
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let select = select.clone();
        let columns = columns.to_vec();
        let mut sink_copy = sink.clone();
        let read = self.0.call(move |connection| {
            let failed = |error| translate(&error);
            let mut prepared = connection.prepare(&select.sql).map_err(failed)?;
            let mut cells = Cells::default();
            let mut rows = prepared.query(bound(&select)).map_err(failed)?;
            loop {
                let row = rows.next().map_err(failed)?;
                if let Some(row) = row {
                    cells.push((0..columns.len()).map(|at| row.get_ref(at).map_or(Value::Null, value)));
                }
                if cells.is_full() || (row.is_none() && cells.rows > 0) {
                    let (count, arrays) = cells.take(&columns);
                    sink_copy.send_blocking(count, arrays, &columns)?;
                }
                if row.is_none() {
                    return Ok(sink_copy);
                }
            }
        });
        *sink = read.await?;
        Ok(())
    }
}

/// The `DbColumn::wire` of an untyped column that has values of several kinds. SQLite sorts numbers before all text.
const MIXED: u32 = 1;

/// The kinds of value that a column has, as bits.
const INTEGERS: u64 = 1;
const REALS: u64 = 2;
const TEXTS: u64 = 4;
const BLOBS: u64 = 8;
const NUMBERS: u64 = INTEGERS | REALS;

fn describe(connection: &Connection, probe: &Probe) -> rusqlite::Result<Vec<DbColumn>> {
    let dialect = &SqliteDialect;
    let from = &probe.from;
    let select = |list: &str, end: &str| {
        let statement = Statement { sql: format!("SELECT {list} FROM {}{end}", from.sql), values: from.values.clone() };
        execute(connection, &statement).map(|mut reply| reply.rows.pop().unwrap_or_default())
    };
    let prepared = connection.prepare(&format!("SELECT * FROM {}", from.sql))?;
    let declared = prepared.columns().map(|column| {
        let ty = match types::described(column.decl_type().unwrap_or_default().to_owned()).ty {
            ColumnType::Any | ColumnType::Other => None,
            // SQLite does not enforce a declared length.
            ColumnType::Text(_) => Some(ColumnType::TEXT),
            ty => Some(ty),
        };
        DbColumn { name: column.name().to_owned(), ty, ..DbColumn::default() }
    });
    let mut columns: Vec<_> = declared.collect();

    // Only the values can tell the type of an expression, and whether a column could be copied as it is.
    let mut kinds = vec![0; columns.len()];
    if probe.spec.may_push_down || columns.iter().any(|column| column.ty.is_none()) {
        let list = joined(&columns, ", ", |column| {
            let ty = format!("typeof(q.{})", dialect.quote(&column.name));
            format!(
                "sum(DISTINCT CASE {ty} WHEN 'integer' THEN {INTEGERS} WHEN 'real' THEN {REALS} WHEN 'text' THEN {TEXTS} WHEN 'blob' THEN {BLOBS} END)"
            )
        });
        let row = select(&list, "")?;
        kinds = (0..columns.len()).map(|at| row.count(at)).collect();
    }
    for (column, kinds) in columns.iter_mut().zip(kinds) {
        column.wire = if column.ty.is_none() && kinds > TEXTS { MIXED } else { 0 };
        column.ty = column.ty.or(match kinds {
            0 => None,
            INTEGERS => Some(ColumnType::BigInt),
            REALS => Some(ColumnType::Double),
            NUMBERS => Some(ColumnType::ShortNumeric),
            BLOBS.. => Some(ColumnType::Bytes),
            _ => Some(ColumnType::TEXT),
        });
        let name = dialect.quote(&column.name);
        // The first value with a time of day decides whether the column's times have offsets, and whether a window
        // column of text holds times.
        let is_window = probe.spec.window_column.as_ref().is_some_and(|window| probe.spec.is_named(column, window));
        let is_timestamp = matches!(column.ty, Some(ColumnType::Timestamp(_)));
        if is_timestamp || (is_window && column.ty == Some(ColumnType::TEXT)) {
            let mut first = select(&name, &format!(" WHERE {name} IS NOT NULL LIMIT 1"))?;
            if of_string(&first.text(0)) == ColumnType::Date {
                first = Some(select(&name, &format!(" WHERE length({name}) > 10 LIMIT 1"))?)
                    .filter(|row| !row.0.is_empty())
                    .unwrap_or(first);
            }
            column.ty = match of_string(&first.text(0)) {
                zoned @ ColumnType::TimestampTz(_) => Some(zoned),
                ty if ty.is_moment() && !is_timestamp => Some(ty),
                _ => column.ty,
            };
        }
        if probe.spec.may_push_down {
            column.native =
                as_stored(column, kinds, |condition| Ok(select("1", &format!(" WHERE {condition} LIMIT 1"))?.flag(0)))?;
        }
    }
    Ok(columns)
}

/// The column's native type, if all its values are exactly as ashore would write them in a column of that type.
/// `exists` tells whether any row meets a condition.
fn as_stored(
    column: &DbColumn,
    kinds: u64,
    exists: impl Fn(&str) -> rusqlite::Result<bool>,
) -> rusqlite::Result<Option<Native>> {
    let dialect = &SqliteDialect;
    let ty = column.ty.unwrap_or(ColumnType::TEXT);
    let is_number = matches!(ty, ColumnType::Decimal { precision, .. } if precision <= 15 || kinds & TEXTS == 0);
    let stored = if is_number { types::described(ty.to_string().to_uppercase()) } else { types::stored(ty) };
    let name = dialect.quote(&column.name);
    let (allowed, unfit) = match ty {
        ColumnType::BigInt => (INTEGERS, None),
        ColumnType::Boolean => (INTEGERS, Some(format!("{name} NOT IN (0, 1)"))),
        ColumnType::Double => (REALS, None),
        ColumnType::ShortNumeric => (INTEGERS | REALS, None),
        ColumnType::Decimal { precision, scale } if is_number => {
            let limit = i32::from(precision) - i32::from(scale);
            (INTEGERS | REALS, Some(format!("round({name}, {scale}) <> {name} OR abs({name} + 0.0) >= 1e{limit}")))
        }
        ColumnType::Bytes => (BLOBS, None),
        ColumnType::Text(_) => (TEXTS, None),
        ColumnType::Json => (TEXTS, Some(format!("NOT json_valid({name})"))),
        ColumnType::Numeric | ColumnType::Decimal { .. } => {
            (TEXTS, Some(format!("{name} NOT GLOB '[-0-9]*' OR {name} GLOB '*[^-.0-9]*'")))
        }
        _ => {
            let like = TableColumn::new(column.name.clone(), stored.clone());
            (TEXTS, Some(dialect.incomparable(&like).unwrap_or_else(|| "1".to_owned())))
        }
    };
    let fits = kinds & !allowed == 0 && !unfit.map_or(Ok(false), |unfit| exists(&unfit))?;
    Ok(fits.then_some(Native { product: dialect.capabilities().limits.product, stored, labels: None, verbatim: false }))
}
