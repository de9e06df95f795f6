//! A range of one column's values: which rows are in it, and which files can have such rows.

use std::ops::{Bound, RangeBounds};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampNanosecondType;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, TimeUnit};
use ashore_core::calendar::Zone;
use ashore_core::conform::window_units;
use ashore_core::destination::TableWrite;
use ashore_core::layout::TableColumn;
use ashore_core::names::shown;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::watermark::{Key, Keys, Scalar, order_type};
use ashore_core::window::Window;
use ashore_core::{Error, Result};

use crate::stats::Stats;

#[derive(Debug, Clone)]
pub struct Range {
    pub column: String,
    /// The order type that the bounds are in.
    ty: ColumnType,
    since: Bound<Key>,
    until: Bound<Key>,
    takes_null: bool,
}

impl Range {
    pub fn new(column: &str, ty: ColumnType, keys: std::ops::Range<Key>) -> Self {
        Self {
            column: column.to_owned(),
            ty,
            since: Bound::Included(keys.start),
            until: Bound::Excluded(keys.end),
            takes_null: false,
        }
    }

    pub fn window(column: &TableColumn, window: Window, zone: &Zone) -> Result<Self> {
        let ty = order_type(column.stored.ty).unwrap_or(ColumnType::TEXT);
        let key = |bound: i64| match ty {
            ColumnType::Double => Scalar::parse(&format!("{:e}", bound as f64), ty).map(|it| it.key),
            ColumnType::Numeric => Scalar::parse(&bound.to_string(), ty).map(|it| it.key),
            _ => Ok(Key::Integer(bound)),
        };
        // A column that has had no value has no row in any window.
        let units = if column.undecided { 0..0 } else { window_units(window, zone, column)? };
        Ok(Self::new(&column.name, ty, key(units.start)?..key(units.end)?))
    }

    /// The range of `window` in the load's scope column.
    pub fn of_load(write: &TableWrite, window: Window) -> Result<Self> {
        let column = write.layout.scope_column.as_ref().and_then(|name| write.layout.column(name));
        Self::window(column.ok_or_else(|| Error::internal("a window has no column"))?, window, &write.zone)
    }

    /// The values from one text through another, both read as the order type `ty`.
    pub fn between(column: &str, ty: ColumnType, [from, through]: [Option<&str>; 2]) -> Result<Self> {
        let bound = |text: Option<&str>| {
            text.map_or(Ok(Bound::Unbounded), |it| Scalar::parse(it, ty).map(|it| Bound::Included(it.key)))
        };
        Ok(Self { column: column.to_owned(), ty, since: bound(from)?, until: bound(through)?, takes_null: false })
    }

    /// The values from the watermark `from` on, and NULL.
    pub fn newer(column: &TableColumn, from: &Scalar) -> Result<Self> {
        let ty = order_type(column.stored.ty).unwrap_or(from.ty);
        Ok(Self { takes_null: true, ..Self::between(&column.name, ty, [Some(&from.text), None])? })
    }

    /// The range of all values after this range.
    #[must_use]
    pub fn later(self) -> Self {
        let since = if let Bound::Excluded(until) = self.until { Bound::Included(until) } else { self.until };
        Self { since, until: Bound::Unbounded, ..self }
    }

    /// The column's value in each row, as a key that can be compared with the bounds.
    pub fn keys(&self, records: &RecordBatch) -> Result<Vec<Option<Key>>> {
        let unordered =
            || Error::destination(format!("the column {} cannot be read as {}", shown(&self.column), self.ty));
        let mut array = records.column_by_name(&self.column).ok_or_else(unordered)?.clone();
        if array.null_count() == array.len() {
            return Ok(vec![None; array.len()]);
        } else if let DataType::Timestamp(TimeUnit::Nanosecond, _) = array.data_type() {
            let nanos = array.as_primitive::<TimestampNanosecondType>();
            return Ok(nanos.iter().map(|nanos| Some(Key::Integer(nanos?.div_euclid(1000)))).collect());
        } else if !array.data_type().is_temporal() {
            array = cast(&array, &Field::new("", array.data_type().clone(), true), self.ty, false)
                .map_err(|_| unordered())?;
        }
        let keys = Keys::new(&array, self.ty).ok_or_else(unordered)?;
        // A value that cannot be ordered as a number, such as NaN, sorts after all numbers.
        Ok((0..array.len()).map(|row| keys.get(row).unwrap_or(Some(Key::Text(String::new())))).collect())
    }

    pub fn has(&self, key: Option<&Key>) -> bool {
        key.map_or(self.takes_null, |key| (self.since.as_ref(), self.until.as_ref()).contains(key))
    }

    pub fn holds(&self, records: &RecordBatch) -> Result<BooleanArray> {
        Ok(self.keys(records)?.iter().map(|key| self.has(key.as_ref())).collect::<Vec<_>>().into())
    }

    /// Whether the range's bounds can be compared with the minimum and maximum in a file's statistics.
    fn has_bounds(&self) -> bool {
        self.ty.is_moment() || matches!(self.ty, ColumnType::BigInt | ColumnType::TEXT)
    }

    pub fn may_hold_any(&self, stats: &Stats, rows: u64) -> bool {
        let Some(stat) = stats.get(&self.column) else { return true };
        let is_before = matches!(&self.since, Bound::Included(since) if stat.is_below(since));
        let is_after = match &self.until {
            Bound::Included(until) => stat.is_above(until, false),
            Bound::Excluded(until) => stat.is_above(until, true),
            Bound::Unbounded => false,
        };
        let has_values = stat.nulls != Some(rows) && !(self.has_bounds() && (is_before || is_after));
        has_values || (self.takes_null && stat.nulls != Some(0))
    }

    pub fn holds_all(&self, stats: &Stats) -> bool {
        stats.get(&self.column).is_some_and(|stat| {
            let is_inside = |bound: &Option<Key>| matches!(bound, Some(Key::Integer(_))) && self.has(bound.as_ref());
            self.has_bounds()
                && is_inside(&stat.least)
                && is_inside(&stat.most)
                && (self.takes_null || stat.nulls == Some(0))
        })
    }
}
