//! Turns a source's batch into the table's types, or names the first row that will not go.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};

use crate::destination::Limits;
use crate::layout::{Layout, Written};
use crate::names::shown;
use crate::source::Batch;
use crate::types::ColumnType;
use crate::value::cast::{Misfit, cast};
use crate::value::text::value_text;
use crate::window::Window;
use crate::{Cause, Error, Result};

#[derive(Debug)]
pub struct Conformer {
    columns: Vec<Written>,
    /// The window column's position, and the window in its unit.
    window: Option<(usize, Range<i64>)>,
    limits: Limits,
}

#[derive(Debug)]
pub struct Conformed {
    pub records: RecordBatch,
    /// Rows left out because their window column is NULL.
    pub windowless: u64,
}

impl Conformer {
    pub fn new(layout: &Layout, window: Option<Window>, limits: Limits) -> Result<Self> {
        let position = layout.window_column.as_ref().and_then(|name| layout.position(name));
        let window = match window.zip(position) {
            Some((window, at)) => Some((at, window_units(window, &layout.written[at].column)?)),
            None => None,
        };
        Ok(Self { columns: layout.written.clone(), window, limits })
    }

    pub fn apply(&self, batch: &Batch) -> Result<Conformed> {
        let (mut records, mut windowless, mut kept) = (batch.records.clone(), 0, None);
        // Rows of other windows go first, so that a bad value in one of them does not fail this window.
        if let Some((at, range)) = &self.window {
            let values = self.convert(&records, *at).map_err(|misfit| self.refuse(batch, *at, misfit))?;
            let values = arrow_cast::cast(&values, &DataType::Int64)?;
            let inside =
                values.as_primitive::<Int64Type>().iter().map(|value| value.is_some_and(|v| range.contains(&v)));
            let inside = BooleanArray::from(inside.collect::<Vec<_>>());
            windowless = values.null_count() as u64;
            records = arrow_select::filter::filter_record_batch(&records, &inside)?;
            kept = Some(inside);
        }

        let mut arrays = Vec::with_capacity(self.columns.len());
        let mut first: Option<(usize, Misfit)> = None;
        for at in 0..self.columns.len() {
            match self.convert(&records, at).and_then(|array| self.check(array, at)) {
                Ok(array) => arrays.push(array),
                Err(misfit) if first.as_ref().is_none_or(|(_, first)| misfit.row < first.row) => {
                    first = Some((at, misfit))
                }
                Err(_) => {}
            }
        }
        if let Some((at, mut misfit)) = first {
            if let Some(kept) = kept {
                misfit.row = kept.values().set_indices().nth(misfit.row).unwrap_or_default();
            }
            return Err(self.refuse(batch, at, misfit));
        }
        let fields = self.columns.iter().zip(&arrays);
        let fields = fields.map(|(written, array)| Field::new(&written.column.name, array.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(records.num_rows()));
        Ok(Conformed { records: RecordBatch::try_new_with_options(schema, arrays, &options)?, windowless })
    }

    fn convert(&self, records: &RecordBatch, at: usize) -> Result<ArrayRef, Misfit> {
        let column = &self.columns[at].column;
        cast(records.column(at), records.schema_ref().field(at), column.stored.ty, column.inferred)
    }

    fn check(&self, array: ArrayRef, at: usize) -> Result<ArrayRef, Misfit> {
        let written = &self.columns[at];
        if let (Some(why), true) = (written.required, array.null_count() > 0) {
            return Err(Misfit { row: (0..array.len()).position(|row| array.is_null(row)).unwrap_or_default(), why });
        }
        if let (Some(text), false) = (array.as_string_opt::<i32>(), self.limits.text_takes_nul) {
            let json = written.column.stored.ty == ColumnType::Json;
            let suspect = memchr::memchr(0, text.value_data()).is_some()
                || (json && memchr::memmem::find(text.value_data(), br"\u0000").is_some());
            let has_nul = |value: &str| value.contains('\0') || (json && value.replace(r"\\", "").contains(r"\u0000"));
            if let Some(row) = suspect.then(|| text.iter().position(|value| value.is_some_and(has_nul))).flatten() {
                return Err(Misfit { row, why: "the destination cannot store a NUL character" });
            }
        }
        Ok(array)
    }

    fn refuse(&self, batch: &Batch, at: usize, misfit: Misfit) -> Error {
        let column = &self.columns[at].column;
        let place = format!("{}, column {}", batch.origin.place(misfit.row), shown(&column.name));
        let Some(value) = value_text(batch.records.column(at), misfit.row) else {
            return Error::bad_row(format!("{place}: the value is NULL, and {}", misfit.why))
                .with_hint("give the row a value, or remove it");
        };
        let ty = match column.stored.native.as_str() {
            "" => column.stored.ty.to_string(),
            native => native.to_lowercase(),
        };
        let error = Error::bad_row(format!("{place}: {} does not fit {ty}: {}", shown(&value), misfit.why));
        match column.inferred {
            true => error.because(Cause::Misfit).with_hint(
                "the type was inferred; mend the value, alter the column, or declare `columns` and reload with --recreate",
            ),
            false => error.with_hint("mend the value, or give the column a type that holds it"),
        }
    }
}

/// The window in the unit of its column, or why that column cannot have it.
pub fn window_units(window: Window, column: &crate::layout::TableColumn) -> Result<Range<i64>> {
    window.in_units_of(column.stored.ty).ok_or_else(|| {
        let (name, ty) = (shown(&column.name), column.stored.ty);
        Error::destination(format!(
            "the window column {name} has the type {ty}, which cannot be compared with {window}"
        ))
        .with_hint("a window of time needs a date or timestamp column, and one of integers an integer column")
    })
}
