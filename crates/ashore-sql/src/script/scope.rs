//! The rows of one window, or all rows, as a condition.

use ashore_core::calendar::Zone;
use ashore_core::conform::window_units;
use ashore_core::destination::Load;
use ashore_core::layout::TableColumn;
use ashore_core::types::ColumnType;
use ashore_core::window::Window;
use ashore_core::{Error, Result};

use crate::dialect::Dialect;
use crate::statement::Binder;
use crate::syntax::{window_bounds, within};

pub struct Scope<'a>(Option<(&'a TableColumn, ([String; 2], ColumnType))>);

impl<'a> Scope<'a> {
    pub fn of(column: &'a TableColumn, window: Window, zone: &Zone, by_day: bool) -> Result<Self> {
        // SQLite sources keep times as text, which a replay can tell apart by the day.
        if let (ColumnType::Text(_), Some((days, _))) =
            (column.stored.ty, window_bounds(window, zone, ColumnType::Date).filter(|_| by_day))
        {
            return Ok(Self(Some((column, (days, ColumnType::TEXT)))));
        }
        window_units(window, zone, column)?;
        Ok(Self(window_bounds(window, zone, column.stored.ty).map(|bounds| (column, bounds))))
    }

    pub fn of_load(load: &'a Load, window: Option<Window>) -> Result<Self> {
        let (layout, Some(window)) = (&load.layout, window) else { return Ok(Self(None)) };
        let name = layout.scope_column.as_ref().ok_or_else(|| Error::internal("a window has no column"))?;
        let column = layout.position(name).map(|at| &layout.written[at].column).or_else(|| layout.column(name));
        Self::of(column.ok_or_else(|| Error::internal("a window has no column"))?, window, &load.zone, false)
    }

    /// The rows that a load deletes, if it deletes any.
    pub fn replaced(load: &'a Load) -> Result<Self> {
        Self::of_load(load, load.replaced())
    }

    pub fn column(&self) -> Option<&'a TableColumn> {
        self.0.as_ref().map(|(column, _)| *column)
    }

    pub fn is_later(&self, dialect: &dyn Dialect, alias: &str, bind: &mut Binder<'_>) -> Option<String> {
        let (column, ([_, until], ty)) = self.0.as_ref()?;
        Some(format!("{alias}.{} >= {}", dialect.quote(&column.name), bind.typed(until, *ty)))
    }

    pub fn holds(&self, dialect: &dyn Dialect, alias: &str, bind: &mut Binder<'_>) -> String {
        let Some((column, bounds)) = &self.0 else { return "1 = 1".to_owned() };
        within(bind, &format!("{alias}.{}", dialect.quote(&column.name)), bounds)
    }
}
