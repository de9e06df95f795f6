//! The rows that a load replaces, as a condition.

use ashore_core::calendar::Zone;
use ashore_core::conform::window_units;
use ashore_core::destination::TableWrite;
use ashore_core::layout::TableColumn;
use ashore_core::types::ColumnType;
use ashore_core::watermark::Scalar;
use ashore_core::window::{Window, window_bounds};
use ashore_core::{Error, Result};

use super::Context;
use crate::dialect::Dialect;
use crate::dml::alike;
use crate::statement::{Binder, Statement};
use crate::syntax::within;

#[derive(Clone)]
pub enum Scope<'a> {
    All,
    /// No rows: the window is over a column that has no values yet.
    None,
    Window(&'a TableColumn, ([String; 2], ColumnType)),
    /// The rows at or after a watermark, and the rows whose watermark is NULL.
    From(&'a TableColumn, &'a Scalar),
    /// The rows whose key is in a staging table.
    Staged {
        staging: &'a str,
        keys: &'a [String],
    },
    /// The rows whose key is not in a staging table.
    Unlisted {
        staging: &'a str,
        keys: &'a [String],
    },
}

impl<'a> Scope<'a> {
    pub fn of(column: &'a TableColumn, window: Window, zone: &Zone, by_day: bool) -> Result<Self> {
        if column.undecided {
            return Ok(Self::None);
        }
        // SQLite sources keep times as text, which a replay can tell apart by the day.
        if let (ColumnType::Text(_), Some((days, _))) =
            (column.stored.ty, window_bounds(window, zone, ColumnType::Date).filter(|_| by_day))
        {
            return Ok(Self::Window(column, (days, ColumnType::TEXT)));
        }
        window_units(window, zone, column)?;
        Ok(window_bounds(window, zone, column.stored.ty).map_or(Self::All, |bounds| Self::Window(column, bounds)))
    }

    pub fn of_load(write: &'a TableWrite, window: Option<Window>) -> Result<Self> {
        let (layout, Some(window)) = (&write.layout, window) else { return Ok(Self::All) };
        let name = layout.scope_column.as_ref().ok_or_else(|| Error::internal("a window has no column"))?;
        let column = layout.position(name).map(|at| &layout.written[at].column).or_else(|| layout.column(name));
        Self::of(column.ok_or_else(|| Error::internal("a window has no column"))?, window, &write.zone, false)
    }

    /// The rows of the window that a load replaces, or else all.
    pub fn replaced(write: &'a TableWrite) -> Result<Self> {
        Self::of_load(write, write.replaced())
    }

    pub fn column(&self) -> Option<&'a TableColumn> {
        match self {
            Self::Window(column, _) | Self::From(column, _) => Some(column),
            _ => None,
        }
    }

    pub fn is_later(&self, dialect: &dyn Dialect, alias: &str, bind: &mut Binder<'_>) -> Option<String> {
        let Self::Window(column, ([_, until], ty)) = self else { return None };
        Some(dialect.one_sided(format!("{alias}.{} >= {}", dialect.quote(&column.name), bind.typed(until, *ty))))
    }

    pub fn holds(&self, dialect: &dyn Dialect, alias: &str, bind: &mut Binder<'_>) -> String {
        let value = |name: &String| format!("{alias}.{}", dialect.quote(name));
        match self {
            Self::All => "1 = 1".to_owned(),
            Self::None => "1 = 0".to_owned(),
            Self::Unlisted { staging, keys } => {
                let keys = Vec::from_iter(keys.iter().map(|name| dialect.quote(name)));
                format!("NOT EXISTS (SELECT 1 FROM {staging} AS s WHERE {})", alike("s", alias, &keys))
            }
            Self::Window(column, bounds) => {
                // A number may be stored as text.
                let own = if column.stored.ty.is_number() {
                    dialect.ordered(value(&column.name), column)
                } else {
                    value(&column.name)
                };
                within(bind, &own, bounds)
            }
            Self::From(column, from) => {
                let own = value(&column.name);
                let from = dialect.ordered(bind.typed(&from.text, from.ty), column);
                let is_newer = dialect.one_sided(format!("{} >= {from}", dialect.ordered(own.clone(), column)));
                format!("({is_newer} OR {own} IS NULL)")
            }
            Self::Staged { staging, keys } => {
                dialect.among(alias, &keys.iter().map(|key| dialect.quote(key)).collect::<Vec<_>>(), staging)
            }
        }
    }

    pub(super) fn delete(&self, cx: &Context<'_>) -> Statement {
        let table = cx.dialect.table(&cx.target);
        Statement::build(cx.dialect, |bind| cx.dialect.delete(&table, "t", &self.holds(cx.dialect, "t", bind)))
    }

    pub(super) fn count_outside(&self, cx: &Context<'_>, other: &Self) -> Statement {
        let dialect = cx.dialect;
        let table = dialect.table(&cx.target);
        Statement::build(dialect, |bind| {
            let [own, other] = [self, other].map(|scope| scope.holds(dialect, "t", bind));
            format!("SELECT {} FROM {table} AS t WHERE {own} AND {}", dialect.count_rows(), dialect.unless(&other))
        })
    }
}
