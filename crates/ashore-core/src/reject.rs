//! Bad rows that go to the rejects table, and how they are found among good ones.
//!
//! Under `on_bad_row: reject`, a load asks any source but a database for two more columns after its own: each row's
//! [`Aspect::Record`] and its [`Aspect::Fault`].

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, StringArray};
use serde::{Deserialize, Serialize};

use crate::source::{Aspect, Batch, Origin, Wanted};
use crate::spill::{SpillFile, no_room};
use crate::value::json::{to_json, write_string};
use crate::{Error, ErrorKind, Result};

/// The suffix that turns a table's name into the name of its rejects table.
pub const REJECTS_SUFFIX: &str = "__rejects";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reject {
    pub source: String,
    /// The row's line, or its number in a source that has no lines.
    pub line: u64,
    pub has_lines: bool,
    pub reason: String,
    pub raw: String,
}

impl Reject {
    /// The reason is `message`, without the row's place if it starts with that.
    pub fn new(origin: &Origin, row: usize, message: &str, raw: String) -> Self {
        let reason = message.strip_prefix(&origin.place(row)).filter(|rest| rest.starts_with([',', ':']));
        Self {
            source: origin.label().to_string(),
            line: origin.number(row),
            has_lines: origin.has_lines(),
            reason: reason.map_or(message, |rest| rest[1..].trim_start()).to_owned(),
            raw,
        }
    }

    /// The same row, with the reason that this message gives.
    #[must_use]
    pub fn because(self, message: &str) -> Self {
        Self { reason: message.to_owned(), ..self }
    }

    /// The row's place and the reason, as one message.
    pub fn message(&self) -> String {
        format!("{}, {} {}: {}", self.source, if self.has_lines { "line" } else { "row" }, self.line, self.reason)
    }
}

/// A `RejectBuffer` holds this many bytes in memory, and spills the rest.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;

/// Rejects in the order that they were added.
#[derive(Default)]
pub struct RejectBuffer {
    /// The earlier rows, each a line of JSON.
    spilled: SpillFile,
    /// The later rows, in the same form.
    held: Vec<u8>,
    pub count: u64,
}

impl RejectBuffer {
    pub fn extend(&mut self, rows: impl IntoIterator<Item = Reject>) -> Result<()> {
        for row in rows {
            serde_json::to_writer(&mut self.held, &row).map_err(no_room)?;
            self.held.push(b'\n');
            self.count += 1;
        }
        if self.held.len() > MAX_BYTES_IN_MEMORY {
            self.spilled.append(&std::mem::take(&mut self.held))?;
        }
        Ok(())
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Reject>> + Send {
        let lines = BufReader::new(self.spilled.reader(0..self.spilled.end())).chain(&self.held[..]).split(b'\n');
        lines.map(|line| serde_json::from_slice(&line.map_err(no_room)?).map_err(no_room))
    }
}

/// How to recognise a bad row when it is read again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recurrence {
    /// A stream is never read again.
    Never,
    /// By its file, its line and its text.
    Place,
    /// By its table and its values.
    Values,
}

/// Where the rows that go to a destination came from.
#[derive(Debug)]
pub struct Provenance {
    pub origin: Origin,
    /// The raw text of each row. Empty unless the load keeps rejects.
    pub raw: Vec<String>,
}

impl Provenance {
    pub fn reject(&self, row: usize, message: &str) -> Reject {
        Reject::new(&self.origin, row, message, self.raw.get(row).cloned().unwrap_or_default())
    }
}

fn text_column<'b>(batch: &'b Batch, columns: &[Wanted], aspect: Aspect) -> Option<&'b StringArray> {
    batch.records.column(columns.iter().position(|wanted| wanted.aspect == aspect)?).as_string_opt()
}

/// The column that says why each row could not be read. `None` if all could be. `columns` describes the batch.
pub fn faults<'b>(batch: &'b Batch, columns: &[Wanted]) -> Option<&'b StringArray> {
    text_column(batch, columns, Aspect::Fault).filter(|faults| faults.null_count() < faults.len())
}

/// Each row as its file has it, or else as a JSON object of the values that were read. If the source has `private`
/// columns, it is always that object, without them.
pub fn raw_texts(batch: &Batch, columns: &[Wanted], private: &BTreeSet<String>) -> Result<Vec<String>> {
    if let Some(records) = text_column(batch, columns, Aspect::Record).filter(|_| private.is_empty()) {
        return Ok(records.iter().map(|record| record.unwrap_or_default().to_owned()).collect());
    }
    let mut texts = vec!["{".to_owned(); batch.records.num_rows()];
    let is_first = |at: usize| columns[..at].iter().all(|other| other.name != columns[at].name);
    let is_shown = |(at, it): &(usize, &Wanted)| !it.name.is_empty() && is_first(*at) && !private.contains(&it.name);
    for (at, wanted) in columns.iter().enumerate().filter(is_shown) {
        let values = to_json(batch.records.column(at), batch.records.schema_ref().field(at))?;
        for (text, value) in texts.iter_mut().zip(&values) {
            text.push_str(if text.len() > 1 { ", " } else { "" });
            write_string(&wanted.name, text);
            text.extend([": ", value.unwrap_or("null")]);
        }
    }
    Ok(texts.into_iter().map(|text| text + "}").collect())
}

/// Finds bad rows by bisection: runs `work` on the batch and, where that fails with a bad row, on each half. `outcome`
/// gets each part in order, with its result, and a part that has an error is a single row. Any other kind of error, or
/// one that `is_final` does not accept, ends the search and is returned.
pub fn isolate<T>(
    batch: Batch,
    work: &impl Fn(&Batch) -> Result<T>,
    is_final: &impl Fn(&Error) -> bool,
    outcome: &mut impl FnMut(Batch, Result<T>) -> Result<()>,
) -> Result<()> {
    let rows = batch.records.num_rows();
    match work(&batch) {
        Err(error) if error.kind() != ErrorKind::BadRow || rows == 0 || !is_final(&error) => Err(error),
        Err(_) if rows > 1 => {
            for is_first in [true, false] {
                let half = BooleanArray::from_iter((0..rows).map(|row| Some((row < rows / 2) == is_first)));
                isolate(batch.only(&half)?, work, is_final, outcome)?;
            }
            Ok(())
        }
        result => outcome(batch, result),
    }
}
