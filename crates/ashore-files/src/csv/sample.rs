//! A file's first records, read leniently, and which of them is its header.

use super::syntax::{Cursor, Syntax};
use crate::notation::{Kind, is_missing, kind_of};
use crate::text::COLUMN_LIMIT;

const RECORDS: usize = 100;

#[derive(Debug, Default)]
pub struct Record {
    pub line: u64,
    /// The line after the record's last line.
    pub next_line: u64,
    /// Truncated if the record has too many fields.
    pub fields: Vec<Vec<u8>>,
    pub width: usize,
    pub is_malformed: bool,
    pub is_all_quoted: bool,
    /// `.0`: every field but the first is quoted or follows a padding space. `.1`: some field follows a padding space.
    pub is_padded: (bool, bool),
    follows_blank: bool,
}

/// The first records that have a value. `width` is the least width of a record, which is zero except in a sheet.
pub fn records(syntax: &Syntax, bytes: &[u8], line: u64, width: usize) -> Vec<Record> {
    let mut cursor = Cursor::new(syntax, bytes, line);
    let mut records = Vec::new();
    let mut follows_blank = false;
    while cursor.at < bytes.len() && records.len() < RECORDS {
        if cursor.skip_blank_line(true).is_some() {
            follows_blank = true;
            continue;
        }
        let mut record =
            Record { line: cursor.line, is_all_quoted: true, is_padded: (true, false), ..Record::default() };
        let mut more = true;
        let mut is_padded = true;
        while more && record.width <= COLUMN_LIMIT {
            let mut text = Vec::new();
            // No name and no number is this long.
            let field =
                cursor.field(&mut |piece| text.extend(piece.iter().take((64usize << 10).saturating_sub(text.len()))));
            let Some(field) = field else {
                records.push(Record { is_malformed: true, width: record.width + 1, ..record });
                return records;
            };
            record.fields.push(text);
            record.is_padded =
                (record.is_padded.0 && (is_padded || field.is_quoted), record.is_padded.1 || field.pads_next);
            record.is_all_quoted &= field.is_quoted;
            record.is_malformed |= field.is_malformed;
            record.width += 1;
            more = field.more;
            is_padded = field.pads_next;
        }
        record.width = record.width.max(width);
        record.next_line = cursor.line;
        record.follows_blank = std::mem::take(&mut follows_blank);
        if record.filled() > 0 || records.is_empty() {
            records.push(record);
        }
        if more {
            break;
        }
    }
    records
}

fn usual_width(records: &[Record]) -> usize {
    let count_of = |width: usize| records.iter().filter(|record| record.width == width).count();
    records.iter().map(|record| record.width).max_by_key(|width| count_of(*width)).unwrap_or_default()
}

/// Some programs end each row with a delimiter but not the header, or the other way round. This removes those empty
/// fields, and returns how many a record had.
pub fn trim_padding(records: &mut [Record]) -> usize {
    let usual = usual_width(records);
    let first_row = records.iter().position(|record| record.width == usual).unwrap_or_default();
    let Some(header) = records[..first_row].last() else { return 0 };
    let narrow = header.width.min(usual);
    let wide = header.width.max(usual);
    let padded = Vec::from_iter(records.iter().filter(|record| record.width == wide));
    let is_padded = |record: &&Record| record.fields.iter().skip(narrow).all(|field| field.trim_ascii().is_empty());
    // `1,Smith, John,` alone may as well be a row with a comma too many.
    let is_lone_sentence = wide == usual && padded.len() == 1 && padded[0].is_prose();
    if narrow < 2 || header.filled() * 2 <= narrow || is_lone_sentence || !padded.iter().all(is_padded) {
        return 0;
    }
    for record in records.iter_mut().filter(|record| record.width == wide) {
        record.width = narrow;
        record.fields.truncate(narrow);
    }
    wide - narrow
}

impl Record {
    pub fn text(&self, at: usize) -> &str {
        self.fields.get(at).map_or("", |field| std::str::from_utf8(field).unwrap_or("?").trim())
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        (0..self.fields.len()).map(|at| self.text(at)).filter(|text| !text.is_empty())
    }

    fn filled(&self) -> usize {
        self.texts().count()
    }

    /// Whether every field is digits, with or without minus signs and points.
    pub fn is_digits(&self) -> bool {
        self.fields.iter().all(|field| {
            field.last().is_some_and(u8::is_ascii_digit)
                && field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))
        })
    }

    fn is_comment(&self) -> bool {
        self.text(0).starts_with('#')
    }

    fn is_title(&self) -> bool {
        self.filled() <= 1 || self.is_comment()
    }

    /// Whether some field has several words.
    fn has_words(&self) -> bool {
        self.texts().any(|text| text.contains(' '))
    }

    /// Whether the record has a space after a delimiter, as a sentence does.
    fn is_prose(&self) -> bool {
        self.is_padded.1 || self.fields.iter().skip(1).any(|field| field.starts_with(b" "))
    }

    /// Whether the record could be column names: it has no number or date, other than a year.
    pub fn has_names(&self) -> bool {
        !self.is_malformed && self.texts().all(|text| is_year(text) || kind_of(text).is_none())
    }
}

pub fn is_year(text: &str) -> bool {
    text.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
}

/// The columns whose values below the first record are all numbers or all dates. Each item has the column's index, that
/// kind, and the column's text in the first record.
pub fn typed_columns(records: &[Record]) -> impl Iterator<Item = (usize, Kind, &str)> {
    let first = &records[0];
    (0..first.fields.len()).filter_map(move |at| {
        let below = records[1..].iter().filter(|record| record.width == first.width).map(|record| record.text(at));
        let mut kinds = below.filter(|text| !text.is_empty() && !is_missing(text)).take(10).map(kind_of);
        let kind = kinds.next()??;
        kinds.all(|other| other == Some(kind)).then(|| (at, kind, first.text(at)))
    })
}

/// Whether the first record has a word above a column of numbers or dates, as only a header has.
pub fn heads_values(records: &[Record]) -> bool {
    typed_columns(records).any(|(_, kind, text)| !text.is_empty() && !is_missing(text) && kind_of(text) != Some(kind))
}

/// The most records that are skipped as a preamble unless the user sets `skip_rows`.
const PREAMBLE: usize = 20;

/// The index of the header among the records. `Err(at)` if it is unclear whether the header is record 0 or `at`.
pub fn header(records: &[Record]) -> Result<usize, usize> {
    let usual = usual_width(records);
    let mut fills: Vec<_> = records.iter().filter(|record| record.width == usual).map(Record::filled).collect();
    // A wide row far down is a note below the table, unless most rows are that wide.
    let early = fills.iter().take(PREAMBLE).max().copied();
    fills.sort_unstable();
    let most = early.max(fills.get(fills.len() / 2).copied()).unwrap_or_default();
    let is_full = |record: &Record| record.width == usual && record.filled() * 2 > most;
    // Labels with their values may fill half of a narrow table's columns.
    let is_below_labels = |&at: &usize| {
        let own = &records[at];
        let is_fullest = records[..at].iter().all(|it| it.filled() < records[at].filled());
        own.follows_blank && is_fullest && is_full(own) && own.has_names() && heads_values(&records[at..])
    };
    let at =
        (1..records.len().min(PREAMBLE)).find(is_below_labels).or(records.iter().position(is_full)).unwrap_or_default();
    let (above, rest) = records.split_at(at);
    let Some(first) = above.first() else { return competing_header(records).map_or(Ok(0), Err) };

    let are_titles = above.iter().all(Record::is_title);
    let are_comments = above.iter().all(Record::is_comment);
    let is_set_apart = rest[0].follows_blank || are_comments;
    let is_sentence = most > 2 && first.has_words();
    let are_few = are_comments || (are_titles && at <= 3);
    let may_be_table = !are_comments && (at > PREAMBLE || (at > 2 && heads_values(above)));
    let is_no_header = |record: &Record| record.is_title() || (record.width < usual && !record.has_names());
    match (rest[0].has_names(), heads_values(rest)) {
        (true, true) if !may_be_table && (is_set_apart || above.iter().all(is_no_header)) => Ok(at),
        (true, true) => Err(at),
        (true, false) if rest[0].is_prose() && !are_comments => Ok(0),
        (true, false) if are_few && (is_set_apart || (is_sentence && rest.len() > 1)) => Ok(at),
        (true, false)
            if is_set_apart
                || (are_titles && rest.len() > 1 && (first.width < usual || usual > 2 || first.has_words())) =>
        {
            Err(at)
        }
        (false, heads) if are_titles && most > 1 && first.width == usual && (is_sentence || heads) => Err(at),
        (false, _) if are_titles && most > 1 && is_set_apart => Err(at),
        _ => Ok(0),
    }
}

/// The index of an early record that has names above values and looks more like a header than the first record does,
/// although the first fits the table too.
fn competing_header(records: &[Record]) -> Option<usize> {
    let first = records.first()?;
    // Above one column, a title has as many fields as the header.
    if let [_, second, _, ..] = records
        && records.iter().all(|record| record.filled() == 1)
        && first.has_words()
        && second.has_names()
        && (second.follows_blank || heads_values(&records[1..]))
    {
        return Some(1);
    }
    (1..records.len().saturating_sub(1).min(6)).find(|&at| {
        let own = &records[at];
        let stands_out = own.filled() > first.filled()
            || (own.filled() == first.filled()
                && (own.follows_blank || first.is_comment() || (first.is_prose() && !own.is_prose())));
        stands_out && own.has_names() && heads_values(&records[at..]) && (at == 1 || own.follows_blank)
    })
}
