//! The CSV and JSON Lines files of a plain folder.
//!
//! In CSV, all text is in quotes, and NULL is an empty field without them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use ashore_core::model::TableFormat;
use ashore_core::spill::no_room;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::value::json::{to_json, write_string};
use ashore_core::value::text::hex_if_bytes;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::value::RawValue;

/// How much text goes into one row group of the Parquet file that stands in for a text file.
const GROUP_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextFormat {
    Csv,
    Jsonl,
}

type Row = Vec<Option<String>>;

impl TextFormat {
    pub fn of(format: TableFormat) -> Option<Self> {
        format.is_text().then_some(if format == TableFormat::Csv { Self::Csv } else { Self::Jsonl })
    }

    /// The text of these rows. The first rows of a CSV file get its header.
    pub fn lines(self, records: &RecordBatch, is_first: bool) -> Result<String> {
        let fields = records.schema_ref().fields();
        let text = |(array, field): (&ArrayRef, &Arc<Field>)| match self == Self::Jsonl || field.data_type().is_nested()
        {
            true => Ok(to_json(array, field)?),
            false => cast(&hex_if_bytes(array), field, ColumnType::TEXT, false)
                .map(|texts| texts.as_string::<i32>().clone())
                .map_err(|mismatch| Error::internal(mismatch.why)),
        };
        let columns = records.columns().iter().zip(fields).map(text).collect::<Result<Vec<StringArray>>>()?;
        let mut out = String::new();
        if is_first && self == Self::Csv {
            for (at, field) in fields.iter().enumerate() {
                out.push_str(if at > 0 { "," } else { "" });
                write_quoted(field.name(), &mut out);
            }
            out.push('\n');
        }
        for row in 0..records.num_rows() {
            out.push_str(if self == Self::Jsonl { "{" } else { "" });
            for (at, (values, field)) in columns.iter().zip(fields).enumerate() {
                out.push_str(if at > 0 { "," } else { "" });
                let value = values.is_valid(row).then(|| values.value(row));
                let is_text = *field.data_type() == DataType::Utf8 || field.data_type().is_nested();
                match (self, value) {
                    (Self::Jsonl, _) => {
                        write_string(field.name(), &mut out);
                        out.extend([":", value.unwrap_or("null")]);
                    }
                    (Self::Csv, Some(value)) if is_text => write_quoted(value, &mut out),
                    (Self::Csv, _) => out.push_str(value.unwrap_or_default()),
                }
            }
            out.push_str(if self == Self::Jsonl { "}\n" } else { "\n" });
        }
        Ok(out)
    }

    /// The file's rows as a temporary Parquet file with columns of text, which the one reader takes like any other.
    pub fn as_parquet(self, location: &Folder) -> Result<File> {
        let mut file = BufReader::new(location.open("", None)?.ok_or_else(|| location.gone())?);
        let mut names = Vec::new();
        let mut next = |names: &mut Vec<String>| {
            self.next_row(&mut file, names).map_err(|why| {
                Error::destination(format!("{location} is not as ashore writes it: {why}"))
                    .with_hint("move it out of the table's folder, and load it as a file")
            })
        };
        let mut row = next(&mut names)?;
        let schema = Arc::new(Schema::new(Vec::from_iter(names.iter().map(|it| Field::new(it, DataType::Utf8, true)))));
        // The bounds of text say nothing of the numbers that it spells.
        let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
        let temporary = tempfile::tempfile().map_err(no_room)?;
        let mut writer = ArrowWriter::try_new(temporary, schema.clone(), Some(properties)).map_err(no_room)?;
        while row.is_some() {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while let Some(own) = row.take_if(|_| bytes < GROUP_BYTES) {
                bytes += own.iter().map(|value| 24 + value.as_ref().map_or(0, String::len)).sum::<usize>();
                rows.push(own);
                row = next(&mut names)?;
            }
            let column = |at: usize| Arc::new(StringArray::from_iter(rows.iter().map(|row| row[at].as_deref()))) as _;
            let records = RecordBatch::try_new(schema.clone(), (0..names.len()).map(column).collect())?;
            writer.write(&records).and_then(|()| writer.flush()).map_err(no_room)?;
        }
        writer.into_inner().map_err(no_room)
    }

    /// The values of the next row, in the order of `names`. It fills those in if they are empty.
    fn next_row(self, file: &mut impl BufRead, names: &mut Vec<String>) -> Result<Option<Row>, String> {
        let mut line = String::new();
        let mut is_open = false;
        loop {
            let start = line.len();
            let length = file.read_line(&mut line).map_err(|error| error.to_string())?;
            is_open ^= self == Self::Csv && line[start..].matches('"').count() % 2 == 1;
            if length == 0 || !is_open {
                break;
            }
        }
        if line.is_empty() {
            return Ok(None);
        }
        let line = line.trim_end_matches(['\r', '\n']);
        let row = match self {
            Self::Csv => csv_fields(line),
            Self::Jsonl => json_fields(line, names),
        };
        match row {
            Some(header) if names.is_empty() && self == Self::Csv => {
                names.extend(header.into_iter().map(Option::unwrap_or_default));
                self.next_row(file, names)
            }
            Some(row) if row.len() == names.len() && !row.is_empty() => Ok(Some(row)),
            _ => Err("a line is malformed, or does not have the first line's columns".to_owned()),
        }
    }
}

fn write_quoted(text: &str, out: &mut String) {
    out.extend(["\"", &text.replace('"', "\"\""), "\""]);
}

fn csv_fields(line: &str) -> Option<Row> {
    let mut is_open = false;
    let fields = line.split(|c| {
        is_open ^= c == '"';
        c == ',' && !is_open
    });
    let value = |field: &str| match field.strip_prefix('"') {
        Some(rest) => Some(Some(rest.strip_suffix('"')?.replace("\"\"", "\""))),
        None => Some((!field.is_empty()).then(|| field.to_owned())),
    };
    fields.map(value).collect()
}

fn json_fields(line: &str, names: &mut Vec<String>) -> Option<Row> {
    let mut entries: BTreeMap<String, Option<&RawValue>> = serde_json::from_str(line).ok()?;
    if names.is_empty() {
        names.extend(entries.keys().cloned());
    }
    let text = |json: &RawValue| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
    let row = names.iter().map(|name| entries.remove(name).flatten().map(text)).collect();
    entries.is_empty().then_some(row)
}
