//! Reads a query, with its window or its watermark as a filter that the tables under it can use.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::Field;
use ashore_core::names::shown;
use ashore_core::source::{Filter, ReadRequest};
use ashore_core::template::Template;
use ashore_core::types::ColumnType;
use ashore_core::window::{Axis, Window, window_bounds};
use ashore_core::{Error, Result, batch_bytes};
use datafusion::common::ScalarValue;
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::groups::Groups;
use super::{Column, LakeSource, Records, picked};
use crate::convert::convert;
use crate::query::{Engine, rows, translate};
use crate::stats::is_integer_backed;

fn described(frame: &DataFrame) -> Result<Vec<Column>> {
    frame.schema().fields().iter().map(|field| Ok((field.name().clone(), ColumnType::from_arrow(field)?))).collect()
}

/// SQL for a bound. DataFusion's own timestamps are nanoseconds, which end in 2262.
fn literal(text: &str, ty: ColumnType) -> String {
    let name = match ty {
        ColumnType::Date => "Date32",
        ColumnType::Timestamp(_) => "Timestamp(Microsecond, None)",
        ColumnType::TimestampTz(_) => "Timestamp(Microsecond, Some(\"+00:00\"))",
        _ => "Int64",
    };
    format!("arrow_cast('{text}', '{name}')")
}

/// `text` as a literal of the column's type. `None` if it does not convert, or DataFusion may order that type
/// differently from ashore.
fn value(field: &Field, text: &str) -> Option<Expr> {
    let array: ArrayRef = Arc::new(StringArray::from(vec![text]));
    let array = convert(&array, field).ok().filter(|_| is_integer_backed(field.data_type()))?;
    ScalarValue::try_from_array(&array, 0).ok().map(lit)
}

impl LakeSource {
    /// Plans the query, with this window's bounds if it takes any. The bounds have the type of the window column.
    async fn frame(
        &self,
        engine: &Engine,
        query: &Template,
        filter: &Filter,
        window: Option<Window>,
    ) -> Result<DataFrame> {
        let (Filter::Windows { column, zone, .. }, Some(window), true) = (filter, window, query.has_bounds()) else {
            return engine.plan(&query.sql(|_| "NULL".to_owned())).await;
        };
        let sql = |ty| window_bounds(window, zone, ty).map(|(texts, ty)| query.sql(|at| literal(&texts[at], ty)));
        let usual = if window.axis == Axis::Time { ColumnType::Timestamp(6) } else { ColumnType::BigInt };
        let first = engine.plan(&sql(usual).unwrap_or_default()).await?;
        match self.find(&described(&first)?, column).map(|(_, ty)| ty.filter(|ty| *ty != usual).and_then(sql)) {
            Ok(Some(sql)) => engine.plan(&sql).await,
            Err(_) if window.axis == Axis::Time && zone.name() != "UTC" => Err(Error::input(format!(
                "the query does not give {}, which says whether its bounds are in UTC or in {}",
                shown(column),
                zone.name()
            ))
            .with_hint("select that column too")),
            _ => Ok(first),
        }
    }

    pub(super) async fn query_columns(
        &self,
        engine: &Engine,
        query: &Template,
        filter: &Filter,
    ) -> Result<Vec<Column>> {
        let first = if let Filter::Windows { windows, .. } = filter { windows.first().copied() } else { None };
        described(&self.frame(engine, query, filter, first).await?)
    }

    /// A predicate that keeps at least the rows that `filter` wants. `None` if all rows must be read.
    fn condition(&self, frame: &DataFrame, filter: &Filter) -> Result<Option<Expr>> {
        let columns = described(frame)?;
        // Called only for its error, if the column's type cannot have such a window.
        self.ranges(&columns, filter)?;
        let column = |name: &str| {
            let (name, ty) = self.find(&columns, name).ok()?;
            Some((ident(name), frame.schema().field_with_unqualified_name(name).ok()?, (*ty)?))
        };
        Ok(match filter {
            Filter::All | Filter::Windows { with_nulls: true, .. } => None,
            Filter::Windows { column: name, windows, zone, .. } => column(name).and_then(|(column, field, ty)| {
                let ([since, until], _) = window_bounds(windows.first()?.hull(*windows.last()?), zone, ty)?;
                Some(column.clone().gt_eq(value(field, &since)?).and(column.lt(value(field, &until)?)))
            }),
            Filter::Newer(all) => {
                let newer = all.iter().map(|(name, from)| {
                    let (column, field, _) = column(name).filter(|_| from.counter_length().is_none())?;
                    Some(column.clone().gt_eq(value(field, &from.text)?).or(column.is_null()))
                });
                newer.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().reduce(Expr::or))
            }
        })
    }

    pub(super) async fn read_query(
        &self,
        query: &Template,
        request: &ReadRequest,
        wanted: &[String],
    ) -> Result<Records> {
        // A query that takes bounds may depend on them in any way, so it runs once for each window.
        let passes = match &request.filter {
            Filter::Windows { windows, .. } if query.has_bounds() => windows.iter().copied().map(Some).collect(),
            _ => vec![None],
        };
        let all = Arc::new((self.clone(), self.engine()?, query.clone(), request.clone(), wanted.to_vec()));
        let pass = move |window| {
            let all = all.clone();
            async move {
                let (this, engine, query, ReadRequest { filter, group_by, .. }, wanted) = &*all;
                let mut frame = this.frame(engine, query, filter, window).await?;
                let columns = described(&frame)?;
                let place = |name: &String| {
                    this.find(&columns, name).map(|found| columns.iter().position(|it| it == found).unwrap_or(0))
                };
                let places = wanted.iter().map(place).collect::<Result<Vec<_>>>()?;
                let mut groups = None;
                match window.map_or_else(|| this.condition(&frame, filter), |_| Ok(None))? {
                    Some(condition) if group_by.is_empty() => frame = frame.filter(condition).map_err(translate)?,
                    Some(condition) => {
                        let groups = groups.insert(Groups::new(group_by.iter().map(place).collect::<Result<_>>()?));
                        let mut newer = rows(frame.clone().filter(condition).map_err(translate)?)?;
                        while let Some(records) = newer.try_next().await? {
                            groups.add(&records)?;
                        }
                    }
                    None => {}
                }
                let taken = rows(frame)?.map(move |all| match &groups {
                    Some(groups) => groups.rows_among(&all?),
                    None => all,
                });
                Ok::<_, Error>(taken.map_ok(move |all| stream::iter(slices(&all, &places))).try_flatten())
            }
        };
        Ok(stream::iter(passes).then(pass).try_flatten().boxed())
    }
}

/// Splits a batch and picks its columns. DataFusion limits its batches by rows, but a source must limit them by bytes.
fn slices(all: &RecordBatch, places: &[usize]) -> Vec<Result<RecordBatch>> {
    let rows = all.num_rows();
    let step = (all.num_rows() / (batch_bytes(all) / (2 << 20) + 1)).max(1);
    (0..rows).step_by(step).map(|first| picked(&all.slice(first, step.min(rows - first)), places)).collect()
}
