//! Prints the rows of `ashore query` as they arrive.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use ashore::{Cell, Error, ErrorKind, Result, RowSink};
use unicode_width::UnicodeWidthStr;

use crate::Outcome;
use crate::args::RowFormat;
use crate::log::printable;

/// A table's columns are as wide as its first rows need, so that memory does not grow with the result.
const ROWS_FOR_WIDTHS: usize = 1000;

pub struct Printer {
    format: RowFormat,
    /// Whether the JSON array goes inside an object, as `--json` promises.
    wrapped: bool,
    /// Whether CSV has each text as it is, even if a spreadsheet or a terminal would act on it.
    is_exact: bool,
    is_terminal: bool,
    out: BufWriter<Stdout>,
    names: Vec<String>,
    held: Vec<Vec<Cell>>,
    widths: Option<Vec<usize>>,
    has_rows: bool,
    reader_left: bool,
}

impl Printer {
    pub fn new(format: RowFormat, wrapped: bool, is_exact: bool) -> Self {
        let format = if wrapped { RowFormat::Json } else { format };
        let out = BufWriter::new(io::stdout());
        Self {
            format,
            wrapped,
            is_exact,
            is_terminal: io::stdout().is_terminal(),
            out,
            names: Vec::new(),
            held: Vec::new(),
            widths: None,
            has_rows: false,
            reader_left: false,
        }
    }

    pub fn finish(mut self, result: Result<()>) -> Result<Outcome> {
        let ended = match (self.format, &result) {
            (RowFormat::Json, Err(error)) if self.wrapped && self.has_rows => {
                let text = serde_json::json!(error.to_string());
                let kind = serde_json::json!(error.kind());
                let _ = writeln!(self.out, "\n], \"error\": {text}, \"error_kind\": {kind}}}");
                return Ok(Outcome::Failed);
            }
            (RowFormat::Json, Ok(())) => {
                let start = if self.has_rows { "\n" } else { self.json_start() };
                writeln!(self.out, "{start}]{}", if self.wrapped { "}" } else { "" })
            }
            _ => self.print_held(),
        };
        let flushed = ended.and_then(|()| self.out.flush());
        let result = result.and(self.written(flushed));
        if self.reader_left { Ok(Outcome::Done) } else { result.map(|()| Outcome::Done) }
    }

    fn written(&mut self, result: io::Result<()>) -> Result<()> {
        result.map_err(|error| {
            self.reader_left = error.kind() == io::ErrorKind::BrokenPipe;
            Error::new(ErrorKind::Destination, format!("cannot write the result: {error}"))
        })
    }

    fn json_start(&self) -> &'static str {
        if self.wrapped { "{\"rows\": [" } else { "[" }
    }

    fn json_row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let fields = self.names.iter().zip(cells).map(|(name, cell)| {
            let value = match cell {
                Cell::Null => "null".to_owned(),
                Cell::Text(text) => serde_json::json!(text).to_string(),
                other => text(other),
            };
            format!("{}: {value}", serde_json::json!(name))
        });
        let start = if std::mem::replace(&mut self.has_rows, true) { "," } else { self.json_start() };
        write!(self.out, "{start}\n  {{{}}}", fields.collect::<Vec<_>>().join(", "))
    }

    /// NULL is nothing, and empty text is two quotes, which is how ashore reads them back.
    fn csv_row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let fields = cells.iter().map(|cell| match cell {
            Cell::Null => String::new(),
            Cell::Text(text) => {
                let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
                let text = if is_formula && !self.is_exact { format!("'{text}") } else { text.clone() };
                let text = if self.is_terminal && !self.is_exact { printable(&text) } else { text };
                // Some spreadsheets split cells at a semicolon or a tab.
                match text.is_empty() || text.contains([',', ';', '\t', '"', '\r', '\n']) {
                    true => format!("\"{}\"", text.replace('"', "\"\"")),
                    false => text,
                }
            }
            other => text(other),
        });
        writeln!(self.out, "{}", fields.collect::<Vec<_>>().join(","))
    }

    fn table_row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let fields = cells.iter().zip(self.widths.iter().flatten()).map(|(cell, width)| {
            let text = one_line(cell);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if matches!(cell, Cell::Number(_)) { padding + &text } else { text + &padding }
        });
        writeln!(self.out, "{}", fields.collect::<Vec<_>>().join("  ").trim_end())
    }

    fn print_held(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let Some((header, rows)) = held.split_first() else { return Ok(()) };
        let width =
            |at: usize| held.iter().filter_map(|row| row.get(at)).map(|cell| one_line(cell).width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..header.len()).map(width).collect();
        let rule = widths.iter().map(|&width| Cell::Text("-".repeat(width))).collect();
        self.widths = Some(widths);
        [header, &rule].into_iter().chain(rows).try_for_each(|row| self.table_row(row))
    }
}

fn text(cell: &Cell) -> String {
    match cell {
        Cell::Boolean(flag) => flag.to_string(),
        Cell::Number(text) | Cell::Text(text) => text.clone(),
        _ => "NULL".to_owned(),
    }
}

/// Control characters would break the table, or act on the terminal.
fn one_line(cell: &Cell) -> String {
    text(cell).chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

impl RowSink for Printer {
    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        let header: Vec<_> = names.iter().cloned().map(Cell::Text).collect();
        self.names = names;
        let result = match self.format {
            RowFormat::Json => Ok(()),
            RowFormat::Csv => self.csv_row(&header),
            RowFormat::Table => self.print_held().map(|()| {
                self.held = vec![header];
                self.widths = None;
            }),
        };
        self.written(result)
    }

    fn row(&mut self, cells: Vec<Cell>) -> Result<()> {
        let result = match self.format {
            RowFormat::Json => self.json_row(&cells),
            RowFormat::Csv => self.csv_row(&cells),
            RowFormat::Table if self.widths.is_some() => self.table_row(&cells),
            RowFormat::Table => {
                self.held.push(cells);
                if self.held.len() > ROWS_FOR_WIDTHS { self.print_held() } else { Ok(()) }
            }
        };
        self.written(result)
    }
}
