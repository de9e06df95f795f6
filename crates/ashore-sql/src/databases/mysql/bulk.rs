//! Rows as the text that LOAD DATA reads. Batched INSERTs bind the same text.

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use ashore_core::layout::TableColumn;
use ashore_core::types::ColumnType;
use ashore_core::value::text::{Writer, uuid_writer, write_float, writer};
use ashore_core::{Error, Result};
use mysql_async::Value;

use super::{MySqlDialect, validate_values};
use crate::driver::Bulk;
use crate::statement::joined;
use crate::syntax::Syntax;

/// The SQL that converts the text in `sent` to the column's value. `None` if the server converts the text by itself.
fn decoding(column: &TableColumn, sent: &str) -> Option<String> {
    match column.stored.ty {
        _ if column.stored.base.starts_with("bit") => Some(format!("CAST({sent} AS UNSIGNED)")),
        ColumnType::Bytes => Some(format!("unhex(substr({sent}, 3))")),
        _ => None,
    }
}

/// The LOAD DATA statement. Its file does not exist: the driver answers with rows, whatever name the server asks for.
pub fn load_data(bulk: &Bulk) -> String {
    let mut set = Vec::new();
    let fields = joined(bulk.columns.iter().enumerate(), ", ", |(at, column)| {
        let name = MySqlDialect.quote(&column.name);
        let variable = format!("@v{at}");
        match decoding(column, &variable) {
            Some(value) => {
                set.push(format!("{name} = {value}"));
                variable
            }
            None => name,
        }
    });
    let set = if set.is_empty() { String::new() } else { format!(" SET {}", set.join(", ")) };
    format!("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4 ({fields}){set}", bulk.table)
}

pub fn insert(bulk: &Bulk, rows: usize) -> String {
    let names = joined(&bulk.columns, ", ", |column| MySqlDialect.quote(&column.name));
    let row = joined(&bulk.columns, ", ", |column| decoding(column, "?").unwrap_or_else(|| "?".to_owned()));
    format!("INSERT INTO {} ({names}) VALUES {}", bulk.table, vec![format!("({row})"); rows].join(", "))
}

fn column_writer<'a>(array: &'a ArrayRef, column: &TableColumn) -> Option<Writer<'a>> {
    Some(match (column.stored.ty, array.as_boolean_opt(), array.as_primitive_opt::<Float32Type>()) {
        (_, Some(values), _) => Box::new(|row, out| out.push(if values.value(row) { '1' } else { '0' })),
        // The server parses a FLOAT as a double first, so the shortest digits of the `f32` could be rounded twice.
        (_, _, Some(values)) => Box::new(|row, out| write_float(f64::from(values.value(row)), out)),
        (ColumnType::Uuid, ..) => uuid_writer(array)?,
        (ColumnType::TimestampTz(_), ..) => {
            let write = writer(array)?;
            Box::new(move |row, out| {
                write(row, out);
                out.truncate(out.strip_suffix("+00:00").map_or(out.len(), str::len));
            })
        }
        (ColumnType::Text(_) | ColumnType::Json | ColumnType::Other | ColumnType::Bytes, ..) => {
            let write = writer(array)?;
            Box::new(move |row, out| {
                let start = out.len();
                write(row, out);
                if memchr::memchr3(b'\\', b'\t', b'\n', &out.as_bytes()[start..]).is_some() {
                    let text = out.split_off(start);
                    out.push_str(&text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n"));
                }
            })
        }
        _ => writer(array)?,
    })
}

/// Validates a batch, and encodes it as one line of tab-separated text for each row.
pub fn encode(bulk: &Bulk, records: &RecordBatch) -> Result<String> {
    let mut columns = Vec::new();
    for (array, column) in records.columns().iter().zip(&bulk.columns) {
        validate_values::check(array, column, bulk.keys.contains(&column.name))?;
        let write =
            column_writer(array, column).ok_or_else(|| Error::internal("a batch does not have its columns' types"))?;
        columns.push((array.nulls(), write));
    }
    let mut out = String::with_capacity(records.get_array_memory_size().min(1 << 22));
    for row in 0..records.num_rows() {
        for (at, (nulls, write)) in columns.iter().enumerate() {
            match nulls.is_some_and(|nulls| nulls.is_null(row)) {
                true => out.push_str(r"\N"),
                false => write(row, &mut out),
            }
            out.push(if at + 1 == columns.len() { '\n' } else { '\t' });
        }
    }
    Ok(out)
}

/// Splits a line from `encode` back into values, for an INSERT to bind.
pub fn values(line: &str) -> impl Iterator<Item = Value> {
    line.split('\t').map(|field| match field {
        r"\N" => Value::NULL,
        _ => joined(field.split(r"\\"), r"\", |part| part.replace(r"\t", "\t").replace(r"\n", "\n")).into(),
    })
}
