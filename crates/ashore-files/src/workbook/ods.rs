//! Scans an ods workbook for what calamine does not report: its merged cells, and the memory needed to read it.

use std::collections::HashMap;
use std::io::BufReader;

use ashore_core::{Error, Result};
use calamine::Dimensions;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::{HELD_CELLS, too_many_cells};
use crate::content::Content;
use crate::text::blocks::RECORD_LIMIT;

const FORMAT: &str = "ods";

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let raw = tag.try_get_attribute(name).ok()??.value;
    Some(quick_xml::escape::unescape(&raw).ok()?.into_owned())
}

fn count(tag: &BytesStart<'_>, name: &str) -> usize {
    attribute(tag, name).and_then(|text| text.parse().ok()).unwrap_or(1)
}

/// How far a sheet has been read. A row or a cell may stand for many that are alike.
#[derive(Default)]
struct Sheet {
    name: String,
    /// The current row, and the row after its repeats.
    row: usize,
    next_row: usize,
    next_column: usize,
    /// How many cells the current cell stands for.
    copies: usize,
    /// The number of rows and of columns up to the sheet's last value.
    height: usize,
    width: usize,
}

/// The merged cells of each sheet. Fails as soon as the workbook proves too large to hold in memory.
pub fn scan(content: &Content) -> Result<HashMap<String, Vec<Dimensions>>> {
    let mut zip = content.decoded(FORMAT, || ZipArchive::new(BufReader::new(content.reader(0))))?;
    let mut xml =
        quick_xml::Reader::from_reader(BufReader::new(content.decoded(FORMAT, || zip.by_name("content.xml"))?));
    let mut merged = HashMap::<_, Vec<_>>::new();
    let mut buffer = Vec::new();
    let mut sheet = Sheet::default();
    let mut earlier_cells = 0usize;
    let mut bytes = 0usize;
    loop {
        buffer.clear();
        let event = xml.read_event_into(&mut buffer).map_err(|error| {
            Error::input(format!("cannot read {} as ods, or it has a password: {error}", content.label))
                .with_hint("open it in a spreadsheet, and save it with no password")
        })?;
        let mut length = 0;
        match &event {
            Event::Eof => return Ok(merged),
            Event::Text(text) => length = text.trim_ascii().len(),
            Event::Start(tag) | Event::Empty(tag) => match tag.name().0 {
                "table:table" => {
                    earlier_cells += sheet.height * sheet.width;
                    sheet = Sheet { name: attribute(tag, "table:name").unwrap_or_default(), ..Sheet::default() };
                }
                "table:table-row" => {
                    sheet.row = sheet.next_row;
                    sheet.next_row = sheet.row.saturating_add(count(tag, "table:number-rows-repeated"));
                    sheet.next_column = 0;
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let column = sheet.next_column;
                    let repeats = count(tag, "table:number-columns-repeated");
                    sheet.next_column = column.saturating_add(repeats);
                    sheet.copies = repeats.saturating_mul(sheet.next_row - sheet.row);
                    let is_value = |key: &str| key.starts_with("office:") || key == "table:formula";
                    for value in tag.attributes().flatten().filter(|attribute| is_value(attribute.key.0)) {
                        sheet.height = sheet.next_row;
                        sheet.width = sheet.width.max(sheet.next_column);
                        length += value.value.len();
                    }
                    let rows = count(tag, "table:number-rows-spanned");
                    if rows > 1 && length > 0 {
                        let start = (sheet.row as u32, column as u32);
                        let end = (start.0.saturating_add(u32::try_from(rows - 1).unwrap_or(u32::MAX)), start.1);
                        merged.entry(sheet.name.clone()).or_default().push(Dimensions::new(start, end));
                    }
                }
                "text:s" => length = count(tag, "text:c"),
                _ => {}
            },
            _ => {}
        }
        bytes = bytes.saturating_add(length.saturating_mul(sheet.copies));
        if earlier_cells.saturating_add(sheet.height.saturating_mul(sheet.width)) > HELD_CELLS || bytes > RECORD_LIMIT {
            return Err(too_many_cells(&content.label));
        }
    }
}
