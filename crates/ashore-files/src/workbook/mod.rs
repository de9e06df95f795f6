//! Spreadsheets. A sheet is written out as delimited text, with quotes around its strings, and is then read as CSV is.

mod book;
mod cell;
mod choice;
mod container;
mod grid;
mod ods;

use ashore_core::model::Format;
use ashore_core::source::sheet_label;
use ashore_core::{Error, Result};
use book::Book;
use calamine::DataRef;
use grid::Grid;

use crate::content::Content;
use crate::csv::Syntax;
use crate::settings::Settings;

/// The ASCII unit and record separators. Cells hardly ever contain them, so each row is one line.
pub const SYNTAX: Syntax =
    Syntax { delimiter: 0x1f, long_delimiter: None, newline: 0x1e, quote: Some(b'"'), escape: None, is_padded: false };

/// The most cells that an xls or ods workbook may span. Their readers hold all sheets in memory, with every cell from a
/// sheet's first to its last.
const HELD_CELLS: usize = 5_000_000;

/// The sheets to load.
#[derive(Debug, Clone)]
pub struct Workbook {
    pub sheets: Vec<Sheet>,
    pub notices: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Sheet {
    /// The sheet as delimited text. It has only the columns with a value, so that a stray cell far to the right costs
    /// one field a row.
    pub text: Content,
    /// The number in the sheet of each of those columns, from 1.
    pub columns: Vec<usize>,
}

fn too_many_cells(label: &str) -> Error {
    Error::input(format!("{label}: its sheets span more than 5,000,000 cells, or hold more than 256 MiB of text"))
        .with_hint("save it as xlsx; or delete any stray cell that is far from the table")
}

pub fn read(content: &Content, format: Format, settings: &Settings) -> Result<Workbook> {
    let mut book = Book::open(content, format)?;
    let mut notices = Vec::new();
    let mut sheets = Vec::new();
    let is_1904 = book.has_1904_epoch();
    let is_pattern = settings.options.sheet_pattern().is_some();
    for name in choice::choose(&mut book, &content.label, settings, &mut notices)? {
        let label = if is_pattern { sheet_label(&content.label, &name) } else { content.label.to_string() };
        let mut grid = Grid::new(&label, &book.merged_cells(&name)?)?;
        let mut text = String::new();
        let mut is_large = false;
        book.cells(&name, &mut |position, value, is_formula| {
            if is_formula && *value == DataRef::Empty {
                return Err(Error::input(format!("{}: a formula has no stored result", grid::place(&label, position)))
                    .with_hint("open the workbook in a spreadsheet, and save it"));
            }
            is_large |= matches!(value, DataRef::Float(float) if float.abs() >= 9_007_199_254_740_992.0);
            text.clear();
            if cell::write_cell(value, is_1904, settings, &mut text) {
                grid.push(position, &text)?;
            }
            Ok(true)
        })?;
        if is_large {
            notices.push(format!(
                "{label} has numbers of 16 digits or more, whose last digits a spreadsheet does not keep"
            ));
        }
        sheets.push(grid.finish()?);
    }
    Ok(Workbook { sheets, notices })
}
