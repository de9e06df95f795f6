//! CSV files, and sheets that have been converted to CSV. Values stay text until their column's type is known.

mod footer;
mod header;
mod header_checks;
mod names;
mod quotes;
mod records;
mod sample;
mod syntax;

use std::sync::Arc;

use arrow_array::Array;
use ashore_core::model::Format;
use ashore_core::state::FileMark;
use ashore_core::{Error, Result, counted};
use footer::Tail;
use header::{Header, LayoutHint};
use records::{Records, Table};
use syntax::Blank;
pub use syntax::Syntax;

use crate::notation::{Guess, Kind, ValueStyle};
use crate::projection::Projection;
use crate::settings::Settings;
use crate::text::blocks::{Block, Framing};
use crate::text::{Guesses, Parsed, Text, TextFile, with_nulls};
use crate::workbook::Sheet;

pub struct CsvFile {
    text: Text,
    header: Header,
    settings: Arc<Settings>,
    is_sheet: bool,
}

impl CsvFile {
    pub fn open(
        text: Text,
        loaded: Option<&FileMark>,
        settings: Arc<Settings>,
        format: Format,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let hint = LayoutHint::Suggestion(if format == Format::Tsv { b'\t' } else { b',' });
        let start = text.first(loaded.map_or(u64::MAX, |mark| mark.bytes));
        Ok(Self { header: Header::read(&start, hint, &settings, notices)?, text, settings, is_sheet: false })
    }

    pub fn of_sheet(sheet: &Sheet, settings: Arc<Settings>, notices: &mut Vec<String>) -> Result<Self> {
        let text = Text::derived(sheet.text.clone());
        let header = Header::read(&text, LayoutHint::Sheet(&sheet.columns), &settings, notices)?;
        Ok(Self { header, text, settings, is_sheet: true })
    }

    fn records(&self, block: &Block, tolerates: bool) -> Result<Records> {
        let syntax = &self.header.syntax;
        let label = &*self.text.content.label;
        let footer = self.settings.options.skip_footer;
        let lines = footer.filter(|_| block.is_last).unwrap_or(0);
        let bytes = footer::without_lines(&block.bytes, lines, syntax);
        let bytes = match bytes {
            Some(bytes) => bytes,
            None if block.is_first => &[],
            None => {
                return Err(Error::input(format!("{label}: the footer is longer than 16 KiB"))
                    .with_hint("take it out of the file"));
            }
        };
        let skips_empty_rows = self.settings.options.skip_empty_rows != Some(false);
        let has_nulls = self.settings.options.null_values.is_some() && !self.is_sheet;
        let table = Table {
            syntax,
            width: self.header.names.len(),
            padding: self.header.padding,
            header: &self.header.rows,
            checks_stray_quotes: self.settings.options.quote.is_none() && !self.is_sheet,
            is_sheet: self.is_sheet,
            skips_empty_rows,
            notes_quotes: self.is_sheet || has_nulls,
            label,
        };
        let mut records = table.records(block, bytes, tolerates)?;
        if has_nulls {
            // R and MySQL put quotes around a word to say that it is text.
            for (at, column) in records.columns.iter_mut().enumerate() {
                let is_marked = |row: usize| records.quoted[row * table.width + at] && !self.header.quotes_all;
                *column = with_nulls(column, |row, text| {
                    self.settings.is_null(text) && (text.is_empty() || !is_marked(row))
                })?;
            }
        }
        if block.is_last && footer.is_none() {
            self.refuse_footer(block, &records)?;
        }
        Ok(records)
    }

    /// Fails if the last rows look like totals or notes.
    fn refuse_footer(&self, block: &Block, records: &Records) -> Result<()> {
        // When only the new part of a grown file is read, the first block does not start at the file's first row.
        let is_whole = block.first_line == self.header.lines.saturating_add(1);
        let Some(row) = Tail::new(&records.columns, &records.after_blanks, is_whole).footer() else {
            return Ok(());
        };
        let line = records.lines[row];
        let syntax = &self.header.syntax;
        let mut starts = memchr::memchr_iter(syntax.newline, &block.bytes).map(|end| end + 1);
        let start = (line - block.first_line).checked_sub(1).and_then(|before| starts.nth(before as usize));
        let lines = footer::count_lines(&block.bytes[start.unwrap_or(0)..], syntax);
        let label = &self.text.content.label;
        let what = counted(lines, "line");
        Err(Error::input(format!("{label}, line {line}: the table seems to end here, above {what} of totals or notes"))
            .with_hint(format!("set `skip_footer` (--skip-footer) to {lines} to leave that out, or to 0 to load it")))
    }
}

impl TextFile for CsvFile {
    fn text(&self) -> &Text {
        &self.text
    }

    fn framing(&self) -> Framing {
        Framing { lines: self.header.lines, bytes: 0, newline: self.header.syntax.newline }
    }

    fn style(&self) -> ValueStyle {
        let delimiter = (!self.is_sheet).then_some(self.header.syntax.delimiter);
        ValueStyle { delimiter, quotes_nulls: self.header.quotes_all || self.header.names.len() == 1 }
    }

    fn can_grow(&self) -> bool {
        self.settings.options.skip_footer.unwrap_or(0) == 0
    }

    fn header(&self) -> Option<&[(String, bool)]> {
        Some(&self.header.names)
    }

    fn cut(&self, bytes: &[u8]) -> Option<usize> {
        self.header.syntax.cut(bytes)
    }

    fn infer(&self, block: &Block) -> Result<Guesses> {
        let Records { columns, lines, quoted, .. } = self.records(block, self.settings.tolerates)?;
        let style = self.style();
        let guesses = columns.iter().enumerate().map(|(at, column)| {
            let mut guess = Guess::default();
            for (row, value) in column.iter().enumerate().filter_map(|(row, value)| Some((row, value?))) {
                let kind = if self.is_sheet && quoted[row * columns.len() + at] { Kind::String } else { Kind::Bare };
                guess.see(value, kind, lines[row], style, &self.settings);
            }
            guess
        });
        Ok(self.header.names.iter().map(|(name, _)| name.clone()).zip(guesses).collect())
    }

    fn parse(&self, block: &Block, projection: &Projection) -> Result<Parsed> {
        let Records { columns: own, lines, blanks, has_header_again, raw_records, .. } =
            self.records(block, projection.tolerates)?;
        let mut columns = vec![None; projection.wanted.len()];
        for ((name, is_spare), column) in self.header.names.iter().zip(own) {
            let no_places = (*is_spare && column.null_count() == column.len()).then_some(&[][..]);
            let places = projection.places(name).or(no_places).ok_or_else(|| self.text.content.changed())?;
            for place in places {
                columns[*place] = Some(column.clone());
            }
        }
        if let Some(raw_records) = raw_records {
            raw_records.place(projection, &mut columns);
        }
        let label = &self.text.content.label;
        let is_narrow = self.header.names.len() == 1;
        let notices = blanks.into_iter().filter_map(|blank| match blank {
            Blank::Delimiters => Some(format!(
                "{label} has rows of bare delimiters, which were skipped; `skip_empty_rows: false` keeps them"
            )),
            Blank::Empty if is_narrow => Some(format!(
                "{label} has one column, and its blank lines were skipped; `skip_empty_rows: false` reads them as NULL"
            )),
            Blank::Empty => None,
        });
        let again = has_header_again.then(|| format!("{label} has its header again further down, which was skipped"));
        Ok(Parsed { columns, lines, notices: notices.chain(again).collect() })
    }
}
