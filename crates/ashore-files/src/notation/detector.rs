//! Finds a column's notation by the first value that can be read in only one: `13/01/2025`, or `12,5`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::StringArray;
use ashore_core::Result;
use ashore_core::source::{Aspect, Wanted};
use ashore_core::state::{DetectedFormat, Notation};
use ashore_core::types::ColumnType;

use super::{dates, is_missing, is_of_numbers, notation_pair, plain};
use crate::open::{Entry, Opener};
use crate::projection::Projection;
use crate::settings::Settings;
use crate::text::blocks::Blocks;
use crate::text::{self, TextFile};

/// Searches one file for the notations of its columns, and reads only as far as it must.
#[derive(Default)]
pub struct FormatDetector {
    blocks: Option<Blocks>,
    /// The notation of each column, by its index in the projection, and whether that counts as evidence about other
    /// columns. `12.345.678` does not, since it may be an id.
    found: HashMap<usize, (Notation, bool)>,
    /// The columns that have had a value with a comma.
    with_commas: HashSet<usize>,
    /// Whether the file has a column that is text only because values such as `19,47` may be lists.
    has_comma_text: bool,
    /// Whether the file has dates such as `31.01.2025`, which are usual in locales with a decimal comma.
    pub has_dotted_dates: bool,
}

/// What a file says of a column's notation.
#[derive(Debug, Clone, Copy)]
pub enum Finding {
    /// A value of the column can be read in this notation only.
    Own(Notation),
    /// The file has commas as delimiters and points in other numbers, so a decimal point is assumed. Making sure is not
    /// worth reading a large file twice.
    Usual,
    /// No value of the column shows its notation.
    Silent,
}

impl FormatDetector {
    pub fn find(
        &mut self,
        file: &dyn TextFile,
        projection: &Projection,
        settings: &Settings,
        at: usize,
    ) -> Result<Finding> {
        let is_number = projection.wanted[at].ty.is_number();
        let lenient = projection.for_detection();
        loop {
            if let Some((own, _)) = self.found.get(&at) {
                return Ok(Finding::Own(*own));
            }
            let has_only_points = self.has(Notation::DecimalPoint) && !self.has(Notation::DecimalComma);
            if is_number && has_only_points && file.style().delimiter == Some(b',') && !self.with_commas.contains(&at) {
                return Ok(Finding::Usual);
            } else if !self.advance(file, &lenient, settings)? {
                return Ok(Finding::Silent);
            }
        }
    }

    /// Whether some column has been seen in this notation. That never gives another column its notation, but it forbids
    /// assuming the opposite one.
    pub fn has(&self, notation: Notation) -> bool {
        self.found.values().any(|found| *found == (notation, true))
            || (notation == Notation::DecimalComma && self.has_comma_text)
    }

    /// Examines the next block. Returns false at the end of the file.
    fn advance(&mut self, file: &dyn TextFile, projection: &Projection, settings: &Settings) -> Result<bool> {
        let blocks = match &mut self.blocks {
            Some(blocks) => blocks,
            none => none.insert(text::blocks(file, None, text::block_size(projection.wanted.len()) / 16)?),
        };
        let Some(block) = blocks.next(|bytes| file.cut(bytes))? else { return Ok(false) };
        let columns = file.parse(&block, projection)?.columns;
        let out = &mut String::new();
        for (at, (wanted, column)) in projection.wanted.iter().zip(&columns).enumerate() {
            if block.is_first && matches!(wanted.ty, ColumnType::Text(_)) && wanted.aspect.is_of_values() {
                self.has_comma_text |= column.as_ref().is_some_and(|column| has_decimal_commas(column, settings));
            }
            let (Some(notations), Some(column), Aspect::Value | Aspect::Unaltered) =
                (notation_pair(wanted.ty), column, wanted.aspect)
            else {
                continue;
            };
            let mut values = column.iter().flatten().filter(|value| !settings.is_null(value));
            self.has_dotted_dates |= wanted.ty.is_moment() && values.clone().next().is_some_and(dates::is_dotted);
            if self.found.contains_key(&at) {
                continue;
            }
            if column.value_data().contains(&b',') {
                self.with_commas.insert(at);
            }
            let only = |value: &str| match notations.map(|notation| plain(value, notation, settings, out).is_some()) {
                [true, false] => Some((notations[0], wanted.ty.is_moment() || value.contains('.'))),
                [false, true] => Some((notations[1], wanted.ty.is_moment() || value.contains(','))),
                _ => None,
            };
            if let Some(notation) = values.find_map(only) {
                self.found.insert(at, notation);
            }
        }
        Ok(true)
    }
}

/// Whether all values are numbers with a decimal comma, and at least one cannot be read with a decimal point.
fn has_decimal_commas(column: &StringArray, settings: &Settings) -> bool {
    let is_number = |value: &str, notation| plain(value, notation, settings, &mut String::new()).is_some();
    let mut values = column.iter().flatten().filter(|value| !is_missing(value));
    values.clone().all(|value| is_number(value, Notation::DecimalComma))
        && values.any(|value| value.contains(',') && !is_number(value, Notation::DecimalPoint))
}

/// Notations, each with the delimiter of a file that has it.
type Findings = BTreeSet<(Option<u8>, Notation)>;

/// How the source's other files write a column: those that were loaded before, and those that are due.
pub struct KnownFormats {
    earlier: BTreeSet<DetectedFormat>,
    due: Arc<[Entry]>,
    opener: Arc<Opener>,
    /// The notations found in the due files, for each column that has been asked about.
    found: Mutex<HashMap<usize, Findings>>,
}

impl KnownFormats {
    pub fn new(earlier: BTreeSet<DetectedFormat>, due: Arc<[Entry]>, opener: Arc<Opener>) -> Self {
        Self { earlier, due, opener, found: Mutex::default() }
    }

    /// The notations that the column at index `at` has in the source's files with this delimiter.
    pub fn of(&self, projection: &Projection, at: usize, delimiter: Option<u8>) -> BTreeSet<Notation> {
        // A file that cannot be read is skipped here, and fails when it is loaded.
        let texts =
            |entry: &Entry| self.opener.open(entry).map(|opened| opened.reader.texts().to_vec()).unwrap_or_default();
        let finding = |file: Arc<dyn TextFile>| match FormatDetector::default()
            .find(&*file, projection, &self.opener.settings, at)
            .ok()?
        {
            Finding::Own(notation) => Some((file.style().delimiter, notation)),
            _ => None,
        };
        let wanted = &projection.wanted[at];
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let due = found.entry(at).or_insert_with(|| self.due.iter().flat_map(texts).filter_map(finding).collect());
        let due = due.iter().filter(|(own, _)| *own == delimiter).map(|(_, notation)| *notation);
        self.earlier(wanted, delimiter).chain(due).collect()
    }

    /// The notations that the ledger has for the column, in files with this delimiter.
    fn earlier(&self, wanted: &Wanted, delimiter: Option<u8>) -> impl Iterator<Item = Notation> {
        let own =
            self.earlier.iter().filter(move |it| it.column == wanted.name && it.delimiter == delimiter.map(char::from));
        own.map(|detected| detected.notation).filter(|notation| is_of_numbers(*notation) == wanted.ty.is_number())
    }
}
