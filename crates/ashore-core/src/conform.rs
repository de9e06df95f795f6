//! Converts a source's batch to the table's types, or reports the first row that does not fit.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field};

use crate::calendar::Zone;
use crate::layout::{Layout, TableColumn, Written};
use crate::limits::Limits;
use crate::names::shown;
use crate::row_filter::{IN_NO_WINDOW, RowFilter, RowStats};
use crate::source::Batch;
use crate::types::{ColumnType, StoredType};
use crate::value::array::{as_json, literals};
use crate::value::cast::{TypeMismatch, cast};
use crate::value::extended::{cast_extended, is_long_time};
use crate::value::infer::of_text;
use crate::value::number::{Number, non_finite};
use crate::value::parse::FINER;
use crate::value::text::value_text;
use crate::window::Window;
use crate::{Cause, Error, Result};

#[derive(Debug)]
pub struct Conformer {
    columns: Vec<Written>,
    row_filter: RowFilter,
    limits: Limits,
}

#[derive(Debug)]
pub struct Conformed {
    pub records: RecordBatch,
    /// Which of the batch's rows are in `records`. `None` if all are.
    pub kept: Option<BooleanArray>,
    pub row_stats: RowStats,
}

impl Conformer {
    pub fn new(layout: &Layout, row_filter: RowFilter, limits: Limits) -> Self {
        Self { columns: layout.sent().cloned().collect(), row_filter, limits }
    }

    pub fn apply(&self, batch: &Batch) -> Result<Conformed> {
        // Filter first, so that a bad value in a row that the load does not take cannot fail the load.
        let (kept, row_stats) = self.filter(batch)?;
        let records = match &kept {
            Some(kept) => arrow_select::filter::filter_record_batch(&batch.records, kept)?,
            None => batch.records.clone(),
        };

        let mut arrays = Vec::with_capacity(self.columns.len());
        let mut first: Option<(usize, TypeMismatch)> = None;
        for at in 0..self.columns.len() {
            match self.convert(&records, at).and_then(|array| self.check(array, at)) {
                Ok(array) => arrays.push(array),
                Err(mismatch) if first.as_ref().is_none_or(|(_, first)| mismatch.row < first.row) => {
                    first = Some((at, mismatch))
                }
                Err(_) => {}
            }
        }
        if let Some((at, mut mismatch)) = first {
            if let Some(kept) = kept {
                mismatch.row = kept.values().set_indices().nth(mismatch.row).unwrap_or_default();
            }
            return Err(self.refuse(batch, at, mismatch));
        }
        let named = |(written, array): (&Written, ArrayRef)| {
            (Field::new(&written.column.name, array.data_type().clone(), true), array)
        };
        Ok(Conformed {
            records: crate::batches::records(records.num_rows(), self.columns.iter().zip(arrays).map(named))?,
            kept,
            row_stats,
        })
    }

    /// Which rows the load takes (`None` for all), and the row stats.
    pub fn filter(&self, batch: &Batch) -> Result<(Option<BooleanArray>, RowStats)> {
        self.row_filter.apply(&batch.records).map_err(|(at, mismatch)| {
            unplaced(batch, at, &self.columns[at].column.name, mismatch).because(Cause::TypeMismatch)
        })
    }

    fn convert(&self, records: &RecordBatch, at: usize) -> Result<ArrayRef, TypeMismatch> {
        let written = &self.columns[at];
        let array = records.column(at);
        if written.verbatim {
            return Ok(array.clone());
        }
        let field = records.schema_ref().field(at);
        let stored = &written.column.stored;
        let strict = written.strict;
        if let Some((element, text)) = written.elements.zip(array.as_string_opt()) {
            return as_json(text, element, stored.native.matches('[').count() == 1);
        }
        let array = cast(array, field, stored.ty, strict).or_else(|mismatch| {
            cast_extended(array, field, (stored.ty, strict), &self.limits).unwrap_or(Err(mismatch))
        })?;
        if stored.is_short() && stored.ty != ColumnType::ShortNumeric && !has_few_digits(&array) {
            cast(&array, field, ColumnType::ShortNumeric, false)?;
        }
        if let Some((element, text)) = stored.element().zip(array.as_string_opt())
            && !written.copies
        {
            return literals(text, element);
        }
        Ok(array)
    }

    fn check(&self, array: ArrayRef, at: usize) -> Result<ArrayRef, TypeMismatch> {
        let written = &self.columns[at];
        if let Some(why) = written.required
            && array.null_count() > 0
        {
            return Err(TypeMismatch {
                row: (0..array.len()).position(|row| array.is_null(row)).unwrap_or_default(),
                why,
            });
        }
        if written.awaits_type
            && let Some(row) = (0..array.len()).find(|&row| array.is_valid(row))
        {
            return Err(TypeMismatch { row, why: "the column had no value when the source was first read" });
        }
        if let Some(text) = array.as_string_opt::<i32>()
            && !self.limits.text_takes_nul
            && !written.verbatim
        {
            let json = written.column.stored.ty == ColumnType::Json;
            let suspect = memchr::memchr(0, text.value_data()).is_some()
                || (json && memchr::memmem::find(text.value_data(), br"\u0000").is_some());
            let has_nul = |value: &str| value.contains('\0') || (json && value.replace(r"\\", "").contains(r"\u0000"));
            if suspect && let Some(row) = text.iter().position(|value| value.is_some_and(has_nul)) {
                return Err(TypeMismatch { row, why: "the destination cannot store a NUL character" });
            }
        }
        if !self.limits.floats_take_nan
            && let Some(row) = first_non_finite(&array)
        {
            return Err(TypeMismatch { row, why: "the destination stores only finite numbers" });
        }
        if let Some(text) = array.as_string_opt::<i32>()
            && is_interval_or_timetz(&written.column.stored)
            && let Some(row) = text.iter().position(|value| value.is_some_and(has_nanoseconds))
        {
            return Err(TypeMismatch { row, why: FINER });
        }
        Ok(array)
    }

    /// The bad-row error for a value of the column at `at`, with a hint and, if there is one, a type that would hold
    /// it.
    fn refuse(&self, batch: &Batch, at: usize, mismatch: TypeMismatch) -> Error {
        let column = &self.columns[at].column;
        let place = format!("{}, column {}", batch.origin.place(mismatch.row), shown(&column.name));
        let Some(value) = value_text(batch.records.column(at), mismatch.row) else {
            return Error::bad_row(format!("{place}: the value is NULL, and {}", mismatch.why))
                .with_hint("give the row a value, or remove it");
        };
        let ty = match column.stored.native.as_str() {
            "" => column.stored.ty.to_string(),
            native => native.to_lowercase(),
        };
        let error = Error::bad_row(format!("{place}: {} does not fit {ty}: {}", shown(&value), mismatch.why));
        let written = &self.columns[at];
        let array = batch.records.column(at);
        let field = batch.records.schema_ref().field(at);
        let own = array.slice(mismatch.row, 1);
        let as_text = if column.stored.ty == ColumnType::ShortNumeric { ColumnType::Numeric } else { column.stored.ty };
        if column.stored.is_short() && cast(&own, field, as_text, written.strict).is_ok() {
            let way = match column.inferred {
                true => "set `type_changes: widen_to_text` (--type-changes widen_to_text)".to_owned(),
                false => format!(
                    "declare it as {}, and reload with --recreate",
                    ty.replacen("decimal", "decimal_text", 1).replacen("numeric", "numeric_text", 1)
                ),
            };
            let hint = format!(
                "SQLite's numbers have too few digits; to keep the column as text, which compares as text, {way}"
            );
            return error.because(Cause::TypeMismatch).with_hint(hint).needing(&column.name, ColumnType::Numeric);
        }
        let name = &written.source;
        let cut = match mismatch.why == FINER && column.stored.ty.is_moment() && array.data_type().is_temporal() {
            true => format!(
                "; or to cut it short, set `additional_columns: [{{column: {name}, expression: \"date_trunc('microsecond', {name})\"}}]`"
            ),
            false => String::new(),
        };
        if !column.inferred {
            return error.with_hint(format!("mend the value, or give the column a type that holds it{cut}"));
        }
        let needed = match (column.stored.ty, of_text(&value)) {
            (ColumnType::Text(Some(_)), _) => ColumnType::TEXT,
            (ColumnType::Real, own) if own.is_number() => ColumnType::Double,
            (ColumnType::Decimal { .. }, own)
                if own.is_number() && (self.limits.decimals.is_some() || self.limits.short_decimals) =>
            {
                Number::parse(&value).as_ref().and_then(ColumnType::holding).unwrap_or(own)
            }
            (_, own) => own,
        };
        let kept = match array.data_type() {
            DataType::Binary => ColumnType::Bytes,
            _ if column.stored.ty.is_number() && self.limits.floats_take_nan && non_finite(&value).is_some() => {
                ColumnType::Double
            }
            _ if written.is_typed
                && cast(array, field, ColumnType::BigInt, true).is_ok()
                && !column.stored.ty.is_number() =>
            {
                ColumnType::BigInt
            }
            _ => ColumnType::TEXT,
        };
        let error = error.because(Cause::TypeMismatch).with_hint(format!(
            "the type was inferred; mend the value, or to keep it as it is, set `schema_hints: [{{column: {name}, type: {kept}}}]` \
             (--type {name}={kept}), with --recreate if the table exists{cut}"
        ));
        // If the source's type holds a value that the destination's type cannot, a new column becomes text.
        let is_time = matches!(column.stored.ty, ColumnType::Time(_)) && written.is_typed && is_long_time(&value, 6);
        let needs =
            if is_time || written.elements.is_some() { Some(ColumnType::TEXT) } else { column.stored.ty.wider(needed) };
        match needs {
            Some(ty) => error.needing(&column.name, ty),
            None => error,
        }
    }
}

/// Whether the array is of decimals that all have few enough digits for a 64-bit float to hold them exactly.
fn has_few_digits(array: &ArrayRef) -> bool {
    let decimals = array.as_primitive_opt::<Decimal128Type>();
    decimals.is_some_and(|all| all.values().iter().all(|value| value.unsigned_abs() < 10u128.pow(f64::DIGITS)))
}

/// Whether the type is an interval or a time with a zone, which Postgres reads from text and rounds to microseconds.
fn is_interval_or_timetz(stored: &StoredType) -> bool {
    stored.base.starts_with("interval") || (stored.ty == ColumnType::Other && stored.base.contains("with time zone"))
}

/// The first row that is NaN or infinite, if the array is of floats.
fn first_non_finite(array: &ArrayRef) -> Option<usize> {
    match array.as_primitive_opt::<Float64Type>() {
        Some(values) => values.iter().position(|value| value.is_some_and(|value| !value.is_finite())),
        None => array.as_primitive_opt::<Float32Type>()?.iter().position(|it| it.is_some_and(|it| !it.is_finite())),
    }
}

fn has_nanoseconds(period: &str) -> bool {
    let mut fractions = period.split('.').skip(1);
    fractions.any(|rest| rest.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0'))
}

/// The error for a row that the row filter cannot judge, because of its value in the window or watermark column.
pub fn unplaced(batch: &Batch, at: usize, name: &str, mismatch: TypeMismatch) -> Error {
    let value = value_text(batch.records.column(at), mismatch.row).map_or("NULL".to_owned(), |value| shown(&value));
    let place = batch.origin.place(mismatch.row);
    Error::bad_row(format!("{place}, column {}: the value is {value}, and {}", shown(name), mismatch.why))
        .with_hint("mend the value, or leave the row out of the source")
}

/// The error for the first of these rows, which all have NULL in the window column.
pub fn windowless(rows: &Batch, name: &str) -> Error {
    Error::bad_row(format!("{}, column {}: the value is NULL, and {IN_NO_WINDOW}", rows.origin.place(0), shown(name)))
        .with_hint("mend the value, or leave such rows out with the model's `filter` or query")
}

/// The window's bounds in the unit of the column. Fails if the column's type cannot be compared with the window.
pub fn window_units(window: Window, zone: &Zone, column: &TableColumn) -> Result<Range<i64>> {
    window.in_units_of(column.stored.ty, zone).ok_or_else(|| {
        let name = shown(&column.name);
        let ty = column.stored.ty;
        Error::destination(format!("the column {name} has the type {ty}, which cannot be compared with {window}"))
            .with_hint("a window of time needs a date or timestamp column, and one of integers an integer column")
    })
}
