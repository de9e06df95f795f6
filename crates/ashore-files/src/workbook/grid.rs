//! Lays a sheet's cells out as lines of text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufReader, Read};

use ashore_core::{Error, Result};
use calamine::Dimensions;

use super::{SYNTAX, Sheet};
use crate::content::{Scratch, no_room};
use crate::text::blocks::RECORD_LIMIT;

/// A row and a column, from 0.
pub type Position = (u32, u32);

const LAST_CELL: Position = (1_048_575, 16_383);

pub fn place(label: &str, (row, column): Position) -> String {
    format!("{label}, line {}, column {}", u64::from(row) + 1, u64::from(column) + 1)
}

pub struct Grid {
    label: String,
    /// Each cell's row, column and length, followed by its text. The cells wait here because a cell's field index is
    /// not known until all columns have been seen.
    cells: Scratch,
    count: u64,
    columns: BTreeSet<u32>,
    /// The current row, its cells by column, and their total length.
    row: u32,
    own: BTreeMap<u32, String>,
    bytes: usize,
    /// The last row of each vertically merged cell, by the position of its top cell.
    merges: HashMap<Position, u32>,
    /// The text and last row of each vertically merged cell that has been reached, by column.
    merged: BTreeMap<u32, (String, u32)>,
}

impl Grid {
    pub fn new(label: &str, merged_cells: &[Dimensions]) -> Result<Self> {
        let downwards = merged_cells.iter().filter(|range| range.end.0 > range.start.0);
        Ok(Self {
            label: label.to_owned(),
            cells: Scratch::new(label)?,
            count: 0,
            columns: BTreeSet::new(),
            row: 0,
            own: BTreeMap::new(),
            bytes: 0,
            merges: downwards.map(|range| (range.start, range.end.0)).collect(),
            merged: BTreeMap::new(),
        })
    }

    /// Adds a cell that has a value. Cells must come row by row.
    pub fn push(&mut self, (row, column): Position, text: &str) -> Result<()> {
        if row > self.row {
            self.end_row()?;
            self.row = row;
        }
        self.bytes += text.len();
        let is_again = self.own.insert(column, text.to_owned()).is_some();
        if is_again || row < self.row || row > LAST_CELL.0 || column > LAST_CELL.1 || self.bytes > RECORD_LIMIT {
            let place = place(&self.label, (row, column));
            return Err(Error::input(format!("{place}: the cell is out of order, out of range or too large"))
                .with_hint("open the workbook in a spreadsheet, and save it"));
        }
        if let Some(last) = self.merges.get(&(row, column)) {
            self.merged.insert(column, (text.to_owned(), *last));
        }
        Ok(())
    }

    /// Writes out the current row. A merged cell's value is copied only to rows that have a value of their own, since
    /// any other row would be a mere duplicate.
    fn end_row(&mut self) -> Result<()> {
        self.merged.retain(|_, (_, last)| *last >= self.row);
        for (column, (text, _)) in &self.merged {
            self.own.entry(*column).or_insert_with(|| text.clone());
        }
        for (column, text) in std::mem::take(&mut self.own) {
            self.cells.write([self.row, column, text.len() as u32].map(u32::to_le_bytes).as_flattened())?;
            self.cells.write(text.as_bytes())?;
            self.columns.insert(column);
            self.count += 1;
        }
        self.bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sheet> {
        self.end_row()?;
        let columns = Vec::from_iter(self.columns);
        let failed = |error| no_room(&self.label, &error);
        let mut cells = BufReader::new(self.cells.finish()?.reader(0));
        let mut out = Scratch::new(&self.label)?;
        let mut line = 0;
        let mut field = 0;
        let mut text = Vec::new();
        for _ in 0..self.count {
            let mut head = [[0; 4]; 3];
            cells.read_exact(head.as_flattened_mut()).map_err(failed)?;
            let [row, column, length] = head.map(u32::from_le_bytes);
            if row > line {
                out.write(&vec![SYNTAX.newline; (row - line) as usize])?;
                line = row;
                field = 0;
            }
            let own = columns.partition_point(|other| *other < column);
            out.write(&vec![SYNTAX.delimiter; own - field])?;
            field = own;
            text.resize(length as usize, 0);
            cells.read_exact(&mut text).map_err(failed)?;
            out.write(&text)?;
        }
        Ok(Sheet { text: out.finish()?, columns: columns.iter().map(|column| *column as usize + 1).collect() })
    }
}
