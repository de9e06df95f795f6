//! Inserts rows into SQLite, many in each prepared INSERT.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use ashore_core::layout::TableColumn;
use ashore_core::names::shown;
use ashore_core::types::ColumnType;
use ashore_core::value::number::{Number, trim_zeros};
use ashore_core::value::text::{Writer, uuid_writer, writer};
use ashore_core::{Cause, Error, Result};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::SqliteDialect;
use super::types::{Affinity, keeps_any_scale};
use crate::driver::Bulk;
use crate::statement::joined;
use crate::syntax::Syntax;

/// The number of values to bind in one statement. Many rows in a statement share its fixed cost.
const VALUES: usize = 1000;

pub fn statement(bulk: &Bulk, rows: usize) -> String {
    let names = joined(&bulk.columns, ", ", |column| SqliteDialect.quote(&column.name));
    let row = format!("({})", vec!["?"; bulk.columns.len()].join(", "));
    let conflict = if bulk.overrides_conflict_rule { " OR ABORT" } else { "" };
    format!("INSERT{conflict} INTO {} ({names}) VALUES {}", bulk.table, vec![row; rows].join(", "))
}

/// A value as it is bound. Text and bytes are a range of `Cells::bytes`.
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Range<u32>),
    Blob(Range<u32>),
}

/// A batch's values, row by row. They are converted while the connection inserts the previous batch.
pub struct Cells {
    bulk: Bulk,
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Cells {
    pub fn new(bulk: Bulk, records: &RecordBatch) -> Result<Self> {
        let columns = records.columns().iter().zip(&bulk.columns);
        let columns = columns.map(|(array, column)| Values::new(array, column, bulk.keys.contains(&column.name)));
        let columns = columns
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::internal("a batch does not have its columns' types"))?;
        let mut cells = Vec::with_capacity(records.num_rows() * columns.len());
        let mut bytes = Vec::new();
        let mut scratch = String::new();
        let mut keep = |value: &[u8]| {
            let start = bytes.len() as u32;
            bytes.extend_from_slice(value);
            u32::try_from(bytes.len()).map(|end| start..end).map_err(|_| Error::input("a batch has more than 4 GiB"))
        };
        for row in 0..records.num_rows() {
            for values in &columns {
                cells.push(match values.get(row, &mut scratch)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Integer(integer) => Cell::Integer(integer),
                    ValueRef::Real(real) => Cell::Real(real),
                    ValueRef::Text(text) => Cell::Text(keep(text)?),
                    ValueRef::Blob(blob) => Cell::Blob(keep(blob)?),
                });
            }
        }
        drop(columns);
        Ok(Self { bulk, cells, bytes })
    }

    /// Inserts the rows, and returns the number that the table took.
    pub fn insert(&self, connection: &Connection) -> rusqlite::Result<u64> {
        let width = self.bulk.columns.len().max(1);
        let mut rest = &self.cells[..];
        let mut taken = 0;
        let slice = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        for rows in [(VALUES / width).max(1), 1] {
            let groups = rest.chunks_exact(rows * width);
            rest = groups.remainder();
            if groups.len() == 0 {
                continue;
            }
            let mut prepared = connection.prepare_cached(&statement(&self.bulk, rows))?;
            for group in groups {
                for (at, cell) in group.iter().enumerate() {
                    let value = match cell {
                        Cell::Null => ValueRef::Null,
                        Cell::Integer(integer) => ValueRef::Integer(*integer),
                        Cell::Real(real) => ValueRef::Real(*real),
                        Cell::Text(range) => ValueRef::Text(slice(range)),
                        Cell::Blob(range) => ValueRef::Blob(slice(range)),
                    };
                    prepared.raw_bind_parameter(at + 1, value)?;
                }
                taken += prepared.raw_execute()? as u64;
            }
        }
        Ok(taken)
    }
}

/// Wraps a writer to trim a decimal's trailing zeros. As text, `1.5` and `1.50` would be two keys.
fn without_trailing_zeros(write: Writer<'_>) -> Writer<'_> {
    Box::new(move |row, out| {
        write(row, out);
        trim_zeros(out);
    })
}

struct Values<'a> {
    array: &'a dyn Array,
    column: &'a TableColumn,
    nulls: Option<&'a arrow_buffer::NullBuffer>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Integer(Box<dyn Fn(usize) -> i64 + 'a>),
    Float(Box<dyn Fn(usize) -> f64 + 'a>),
    Bytes,
    Text(&'a arrow_array::StringArray),
    /// Written as text that SQLite leaves alone.
    Formatted(Writer<'a>),
    /// Written as text for a column whose affinity turns numeric text into a number.
    Converted(Writer<'a>),
}

impl<'a> Values<'a> {
    fn new(array: &'a dyn Array, column: &'a TableColumn, is_key: bool) -> Option<Self> {
        fn widened<'a, T: Copy + Into<U>, U>(values: &'a [T]) -> Box<dyn Fn(usize) -> U + 'a> {
            Box::new(|row| values[row].into())
        }
        let ty = column.stored.ty;
        let affinity = Affinity::of(&column.stored.base);
        let converts = match affinity {
            Affinity::Text => false,
            Affinity::None => ty == ColumnType::ShortNumeric,
            _ => true,
        };

        let kind = match array.data_type() {
            DataType::Boolean => {
                array.as_boolean_opt().map(|values| Kind::Integer(Box::new(|row| values.value(row).into())))?
            }
            DataType::Int16 => Kind::Integer(widened(array.as_primitive_opt::<Int16Type>()?.values())),
            DataType::Int32 => Kind::Integer(widened(array.as_primitive_opt::<Int32Type>()?.values())),
            DataType::Int64 => Kind::Integer(widened(array.as_primitive_opt::<Int64Type>()?.values())),
            DataType::Float32 => Kind::Float(widened(array.as_primitive_opt::<Float32Type>()?.values())),
            DataType::Float64 => Kind::Float(widened(array.as_primitive_opt::<Float64Type>()?.values())),
            DataType::Binary => Kind::Bytes,
            DataType::FixedSizeBinary(_) => Kind::Formatted(uuid_writer(array)?),
            DataType::Utf8 | DataType::Decimal128(..) if converts => Kind::Converted(writer(array)?),
            DataType::Utf8 | DataType::Decimal128(..) if is_key && keeps_any_scale(ty) => {
                Kind::Formatted(without_trailing_zeros(writer(array)?))
            }
            DataType::Utf8 => Kind::Text(array.as_string_opt()?),
            _ => Kind::Formatted(writer(array)?),
        };
        Some(Self { array, column, nulls: array.nulls(), kind })
    }

    #[inline]
    fn get<'s>(&'s self, row: usize, scratch: &'s mut String) -> Result<ValueRef<'s>> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(ValueRef::Null);
        }
        Ok(match &self.kind {
            Kind::Integer(value) => ValueRef::Integer(value(row)),
            // SQLite turns a NaN into NULL.
            Kind::Float(value) => {
                Some(value(row)).filter(|value| !value.is_nan()).map_or(ValueRef::Text(b"NaN"), ValueRef::Real)
            }
            Kind::Bytes => ValueRef::Blob(self.array.as_binary::<i32>().value(row)),
            Kind::Text(values) => ValueRef::Text(values.value(row).as_bytes()),
            Kind::Formatted(write) | Kind::Converted(write) => {
                scratch.clear();
                write(row, scratch);
                match self.kind {
                    Kind::Converted(_) => self.converted(scratch)?,
                    _ => ValueRef::Text(scratch.as_bytes()),
                }
            }
        })
    }

    /// Converts numeric text to a number as SQLite would, but fails if the number would not read back the same.
    fn converted<'s>(&self, text: &'s str) -> Result<ValueRef<'s>> {
        let Some(number) = Number::parse(text.trim_ascii()) else { return Ok(ValueRef::Text(text.as_bytes())) };
        let keeps_spelling = self.column.stored.ty.is_number()
            || (number.is_plain() && !number.fraction.ends_with(b"0") && text.trim_ascii() == text);
        if keeps_spelling && let Some(integer) = number.to_i64() {
            return Ok(ValueRef::Integer(integer));
        }
        if let Ok(real) = text.parse::<f64>()
            && keeps_spelling
            && number.is_short(text)
        {
            return Ok(ValueRef::Real(real));
        }
        let value = shown(text);
        let name = shown(&self.column.name);
        let ty = &self.column.stored.native;
        Err(Error::refusal(format!(
            "column {name}: SQLite would turn {value} into another number, since the column is {ty}"
        ))
        .with_hint("declare the column with a type that has TEXT in its name")
        .because(Cause::TypeMismatch))
    }
}
