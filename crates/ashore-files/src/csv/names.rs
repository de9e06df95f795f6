//! Builds column names from a header of one or more rows, and recognises the header where it repeats.

use std::collections::{HashMap, HashSet};

use ashore_core::{Error, Result};

use crate::notation::kind_of;

/// Joins the rows into one name for each column. A name above several columns is written only over the first.
pub fn joined(rows: &[Vec<String>], width: usize) -> Vec<String> {
    let mut spanning = vec![""; rows.len()];
    let name = |at: usize| {
        let cells = Vec::from_iter(rows.iter().map(|row| row.get(at).map_or("", String::as_str)));
        if let Some(highest) = cells.iter().position(|cell| !cell.is_empty()) {
            spanning[highest..].copy_from_slice(&cells[highest..]);
            let mut parts = Vec::from_iter(spanning.iter().copied().filter(|part| !part.is_empty()));
            parts.dedup();
            return parts.join(" ");
        }
        String::new()
    };
    (0..width).map(name).collect()
}

/// Makes the names distinct. An empty name becomes `column_N`, and a repeated name gets a numeric suffix.
pub fn distinct(fields: Vec<String>, number: impl Fn(usize) -> usize) -> Vec<String> {
    let given: HashSet<_> = fields.iter().cloned().collect();
    let mut used = HashSet::new();
    let mut numbers = HashMap::new();
    let names = fields.into_iter().enumerate().map(|(at, field)| {
        let stem = if field.is_empty() { format!("column_{}", number(at)) } else { field.clone() };
        let mut name = stem.clone();
        let repeats = numbers.entry(stem.clone()).or_insert(1);
        while used.contains(&name) || (name != field && given.contains(&name)) {
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        used.insert(name.clone());
        name
    });
    names.collect()
}

/// The header as the file writes it, to recognise repeats of it in concatenated exports and printed pages.
#[derive(Debug, Default)]
pub struct HeaderRows {
    rows: Vec<Vec<Vec<u8>>>,
    cells: HashSet<Vec<u8>>,
    /// A bit set of the first bytes of `cells`. It is a quick test that rules out nearly all records.
    starts: [u64; 4],
}

/// A cell without surrounding white space or a byte-order mark. A concatenated export brings its own mark, which also
/// stops the parser from removing the quotes after it.
fn bare(cell: &[u8]) -> &[u8] {
    match cell.strip_prefix("\u{feff}".as_bytes()) {
        Some([b'"', name @ .., b'"']) | Some(name) => name.trim_ascii(),
        None => cell.trim_ascii(),
    }
}

impl HeaderRows {
    /// A row of numbers, such as years, is left out, since a row of values may be the same.
    pub fn new(rows: &[Vec<String>]) -> Self {
        let has_word = |row: &&Vec<String>| row.iter().any(|cell| !cell.is_empty() && kind_of(cell).is_none());
        let rows = rows.iter().filter(has_word).map(|row| without_empty_end(row.iter().map(|cell| cell.as_bytes())));
        let mut this = Self { rows: rows.collect(), ..Self::default() };
        for cell in this.rows.iter().flatten() {
            for byte in [cell.first().copied().unwrap_or(0), b' ', 0xef] {
                this.starts[usize::from(byte / 64)] |= 1 << (byte % 64);
            }
            this.cells.insert(cell.clone());
        }
        this
    }

    #[inline]
    pub fn may_start_with(&self, value: &[u8]) -> bool {
        let byte = value.first().copied().unwrap_or(0);
        self.starts[usize::from(byte / 64)] & (1 << (byte % 64)) != 0 && self.cells.contains(bare(value))
    }

    /// Whether a record repeats a row of the header. Fails if it has the names in another order, since the rows below
    /// it would be in that order too.
    pub fn is_again<'v>(&self, values: impl Iterator<Item = &'v [u8]>) -> Result<bool> {
        let mut own = without_empty_end(values.map(bare));
        if self.rows.contains(&own) {
            return Ok(true);
        }
        own.sort_unstable();
        let is_reordered = |row: &Vec<Vec<u8>>| {
            let mut row = row.clone();
            row.sort_unstable();
            row == own
        };
        if own.len() > 1 && self.rows.first().is_some_and(is_reordered) {
            return Err(Error::input("the header comes again, with its names in another order")
                .with_hint("split the file there, and load the folder"));
        }
        Ok(false)
    }
}

fn without_empty_end<'v>(cells: impl Iterator<Item = &'v [u8]>) -> Vec<Vec<u8>> {
    let mut cells = Vec::from_iter(cells.map(<[u8]>::to_vec));
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upper_name_reaches_as_far_as_the_next() {
        let rows =
            ["Region,Sales,,Costs,,", "Region,Q1,Q2,,Q2,"].map(|row| Vec::from_iter(row.split(',').map(String::from)));
        assert_eq!(joined(&rows, 6), ["Region", "Sales Q1", "Sales Q2", "Costs", "Costs Q2", ""]);
    }
}
