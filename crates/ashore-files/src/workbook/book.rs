//! One interface to calamine's readers of xlsx, xlsb, xls and ods.

use std::collections::HashMap;
use std::io::BufReader;

use ashore_core::model::Format;
use ashore_core::{Error, Result};
use calamine::{Data, DataRef, Dimensions, Ods, Reader as _, SheetType, Sheets, Xls, XlsError, XlsOptions, Xlsb, Xlsx};

use super::grid::Position;
use super::{HELD_CELLS, container, ods, too_many_cells};
use crate::content::{Content, Reader};

pub struct Book {
    content: Content,
    format: String,
    sheets: Sheets<BufReader<Reader>>,
    /// The merged cells of each sheet. Only for ods, where calamine does not report them.
    merged_cells: HashMap<String, Vec<Dimensions>>,
}

/// A callback that gets a cell's position, its value and whether it is a formula. It returns false to stop.
type Visit<'a> = &'a mut dyn FnMut(Position, &DataRef<'_>, bool) -> Result<bool>;

impl Book {
    pub fn open(content: &Content, format: Format) -> Result<Self> {
        let name = format.to_string();
        let content = if format == Format::Xls { content.clone() } else { container::checked(content, &name)? };
        let bytes = BufReader::new(content.reader(0));
        let mut merged_cells = HashMap::new();
        let sheets = match format {
            Format::Xlsb => Sheets::Xlsb(content.decoded(&name, || Xlsb::new(bytes))?),
            Format::Xls => Sheets::Xls(open_xls(&content, bytes)?),
            Format::Ods => {
                merged_cells = ods::scan(&content)?;
                Sheets::Ods(content.decoded(&name, || Ods::new(bytes))?)
            }
            _ => Sheets::Xlsx(content.decoded(&name, || Xlsx::new(bytes))?),
        };
        Ok(Self { content, format: name, sheets, merged_cells })
    }

    /// The sheets that are not charts or macros.
    pub fn worksheets(&self) -> Vec<calamine::Sheet> {
        self.sheets.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect()
    }

    pub fn has_1904_epoch(&self) -> bool {
        match &self.sheets {
            Sheets::Xlsx(book) => book.has_1904_epoch(),
            Sheets::Xlsb(book) => book.has_1904_epoch(),
            Sheets::Xls(book) => book.has_1904_epoch(),
            // ods stores dates as text.
            Sheets::Ods(_) => false,
        }
    }

    pub fn merged_cells(&mut self, sheet: &str) -> Result<Vec<Dimensions>> {
        let Self { content, format, sheets, merged_cells } = self;
        match sheets {
            Sheets::Xlsx(book) => content.decoded(format, || book.merge_cells_by_sheet_name(sheet)),
            Sheets::Xlsb(book) => content.decoded(format, || book.merge_cells_by_sheet_name(sheet)),
            Sheets::Xls(book) => content.decoded(format, || book.merge_cells_by_sheet_name(sheet)),
            Sheets::Ods(_) => Ok(merged_cells.remove(sheet).unwrap_or_default()),
        }
    }

    /// Goes through a sheet row by row. Empty cells may be left out.
    pub fn cells(&mut self, sheet: &str, visit: Visit<'_>) -> Result<()> {
        let Self { content, format, sheets, .. } = self;
        match sheets {
            Sheets::Xlsx(book) => {
                let mut cells = content.decoded(format, || book.worksheet_cells_reader(sheet))?;
                while let Some(cell) = content.decoded(format, || cells.next_cell_with_formula_metadata())?
                    && visit(cell.pos, &cell.value, cell.formula.is_some())?
                {}
            }
            Sheets::Xlsb(book) => {
                let mut cells = content.decoded(format, || book.worksheet_cells_reader(sheet))?;
                while let Some(cell) = content.decoded(format, || cells.next_cell())?
                    && visit(cell.get_position(), cell.get_value(), false)?
                {}
            }
            held => {
                let range = content.decoded(format, || held.worksheet_range(sheet))?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, value) in range.used_cells() {
                    if !visit((top + row as u32, left + column as u32), &borrowed(value), false)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

fn open_xls(content: &Content, bytes: BufReader<Reader>) -> Result<Xls<BufReader<Reader>>> {
    let mut options = XlsOptions::default();
    options.max_cells = HELD_CELLS;
    // A password-protected xlsx workbook has the same container format as xls.
    match content.decoded("xls", || Ok::<_, XlsError>(Xls::new_with_options(bytes, options)))? {
        Ok(book) => Ok(book),
        Err(XlsError::CellLimitExceeded { .. }) => Err(too_many_cells(&content.label)),
        Err(_) if content.was_touched() => Err(content.changed()),
        Err(error) => Err(Error::input(format!("cannot read {} as xls, or it has a password: {error}", content.label))
            .with_hint("open it in a spreadsheet, and save it as xlsx with no password")),
    }
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Int(integer) => DataRef::Int(*integer),
        Data::Float(float) => DataRef::Float(*float),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(moment) => DataRef::DateTime(*moment),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}
