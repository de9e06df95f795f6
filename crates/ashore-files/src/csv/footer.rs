//! Detects and removes footers: the totals and notes that spreadsheets put below a table.

use arrow_array::{Array, StringArray};

use super::Syntax;
use crate::notation::{approximate, is_missing, kind_of};

fn is_filler(byte: u8, syntax: &Syntax) -> bool {
    [syntax.newline, b'\r', b' '].contains(&byte) || syntax.whole_delimiter().contains(&byte)
}

/// Removes the last `lines` lines that have a value. `None` if `bytes` has fewer such lines.
pub fn without_lines<'b>(mut bytes: &'b [u8], mut lines: u32, syntax: &Syntax) -> Option<&'b [u8]> {
    while lines > 0 {
        let last = bytes.iter().rposition(|byte| !is_filler(*byte, syntax))?;
        bytes = &bytes[..memchr::memrchr(syntax.newline, &bytes[..last]).map_or(0, |end| end + 1)];
        lines -= 1;
    }
    Some(bytes)
}

/// Labels of total rows, as people, Excel and LibreOffice write them.
const TOTALS: &str = "total,totals,subtotal,grand total,total result,sum,summe,gesamt,gesamtsumme,gesamtergebnis,total général,\
                      total general,total geral,totale,totale complessivo,totaal,eindtotaal";

/// The most rows that a detected footer can have.
const LONGEST: usize = 20;

/// How many of the rows above a possible footer it is compared with.
const COMPARED: usize = 50;

/// The end of a table.
pub struct Tail<'a> {
    /// The columns that have at least one value.
    columns: Vec<&'a StringArray>,
    /// The rows that follow a blank line.
    after_blanks: &'a [usize],
    /// Whether `columns` has all of the file's rows.
    is_whole: bool,
}

fn cell(column: &StringArray, row: usize) -> &str {
    if column.is_valid(row) { column.value(row).trim() } else { "" }
}

fn cells_above(column: &StringArray, row: usize) -> impl Iterator<Item = &str> + Clone {
    (row.saturating_sub(COMPARED)..row).rev().map(move |above| cell(column, above))
}

fn is_word(text: &str) -> bool {
    text.contains(char::is_alphabetic) && !is_missing(text) && kind_of(text).is_none()
}

/// Whether the row has a word in a column that has only numbers or dates above `start`.
fn breaks_type(column: &StringArray, start: usize, row: usize) -> bool {
    let mut above = cells_above(column, start).filter(|text| !text.is_empty() && !is_missing(text)).peekable();
    is_word(cell(column, row)) && above.peek().is_some() && above.all(|text| kind_of(text).is_some())
}

/// Whether the row lacks a value that each row above `start` has.
fn leaves_gap(column: &StringArray, start: usize, row: usize) -> bool {
    cell(column, row).is_empty() && cells_above(column, start).all(|text| !text.is_empty())
}

impl<'a> Tail<'a> {
    pub fn new(columns: &'a [StringArray], after_blanks: &'a [usize], is_whole: bool) -> Self {
        Self {
            columns: columns.iter().filter(|column| column.null_count() < column.len()).collect(),
            after_blanks,
            is_whole,
        }
    }

    /// The first row of the footer. `None` if the last rows do not look like totals or notes.
    pub fn footer(&self) -> Option<usize> {
        let rows = self.columns.first()?.len();
        let is_no_row = |start: usize, row: usize| {
            self.columns.iter().any(|column| breaks_type(column, start, row) || leaves_gap(column, start, row))
        };
        let is_footer =
            |start: &usize| self.starts_footer(*start) && (start + 1..rows).all(|row| is_no_row(*start, row));
        (rows.saturating_sub(LONGEST).max(self.is_whole.into())..rows).find(is_footer)
    }

    fn starts_footer(&self, row: usize) -> bool {
        let first = self.columns[0];
        let label = cell(first, row);
        // A row without values is a bad one that has been rejected.
        let is_empty = self.columns.iter().all(|column| cell(column, row).is_empty());
        if kind_of(label).is_some() || is_empty {
            return false;
        }
        let has_gap = || self.columns.iter().any(|column| leaves_gap(column, row, row));
        let is_odd = || self.columns.iter().any(|column| breaks_type(column, row, row));
        let follows_blank = self.after_blanks.contains(&row) && !self.after_blanks.contains(&row.wrapping_sub(1));
        match self.total_label(row) {
            Some(Total::Word) => {
                return has_gap() || is_odd() || self.has_sum(row, true) || (row == 0 && !self.is_whole);
            }
            Some(Total::Phrase) if row > 0 && self.has_sum(row, true) => return true,
            _ if row < 2 => return follows_blank && breaks_type(first, row, row) && has_gap(),
            _ if follows_blank => return has_gap() || is_odd() || self.has_sum(row, false),
            _ => {}
        }
        let is_note = || label.contains([' ', ':']) && (self.columns.len() == 1 || has_gap());
        (leaves_gap(first, row, row) && self.has_sum(row, false))
            || (breaks_type(first, row, row) && (is_note() || self.has_sum(row, false)))
    }

    /// Whether the row is labelled as a total, and how. Its first value must contain a word for a total and appear in
    /// no row above, and the row must have an amount.
    fn total_label(&self, row: usize) -> Option<Total> {
        let column = self.columns.iter().find(|column| !cell(column, row).is_empty())?;
        let own = cell(column, row);
        let label = own.trim_end_matches(':').to_lowercase();
        let is_total = |text: &str| TOTALS.split(',').any(|total| total == text);
        let kind =
            if is_total(&label) { Total::Word } else { label.split(' ').any(is_total).then_some(Total::Phrase)? };
        let has_amount = self.columns.iter().any(|column| amount(cell(column, row)).is_some());
        (has_amount && (0..row).all(|above| cell(column, above) != own)).then_some(kind)
    }

    /// Whether the row's amounts are the sums of the amounts above them, or could be if no rows were missing.
    fn has_sum(&self, row: usize, is_labelled: bool) -> bool {
        let is_rejected = |above: usize| self.columns.iter().all(|column| column.is_null(above));
        let lacks_rows = match is_labelled {
            true => !self.is_whole || (0..row).any(is_rejected),
            false => !self.is_whole && row > COMPARED,
        };
        let sums = Vec::from_iter(self.columns.iter().filter_map(|column| {
            let text = cell(column, row);
            let own = amount(text).filter(|own| *own != 0.0)?;
            let sum = column.iter().take(row).flatten().filter_map(amount).sum::<f64>();
            // Rounded rows need not add up to their rounded total.
            let slack = if is_labelled || text.contains(['.', ',']) { 1e-3 } else { 1e-9 };
            let is = |total: f64| (total - own).abs() <= own.abs() * slack;
            // Subtotals count each row twice.
            Some(is(sum) || (is_labelled && is(sum / 2.0)) || (lacks_rows && own.abs() > sum.abs()))
        }));
        // Among many small numbers, one is a sum by chance.
        let count = sums.iter().filter(|is_sum| **is_sum).count();
        count > 0 && (is_labelled || count * 2 >= sums.len())
    }
}

enum Total {
    /// `Total` alone.
    Word,
    /// `Total sales`, which may as well be `Total Recall`.
    Phrase,
}

/// A number, with or without a currency or a percent sign.
fn amount(text: &str) -> Option<f64> {
    approximate(text.trim_matches([' ', '$', '€', '£', '¥', '₹', '%']))
}

/// How many lines have a value, as `without_lines` counts them.
pub fn count_lines(bytes: &[u8], syntax: &Syntax) -> usize {
    bytes.split(|byte| *byte == syntax.newline).filter(|line| !line.iter().all(|byte| is_filler(*byte, syntax))).count()
}
