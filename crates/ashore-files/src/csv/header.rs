//! Finds how a CSV file is laid out: its line ends, its delimiter, and where its header is.

use std::cmp::Reverse;

use ashore_core::names::shown;
use ashore_core::state::Notation;
use ashore_core::{Error, Result, counted};

use super::header_checks;
use super::names::{self, HeaderRows};
use super::sample::{self, Record};
use super::syntax::Syntax;
use crate::settings::Settings;
use crate::text::blocks::{Block, Blocks, Framing};
use crate::text::{COLUMN_LIMIT, Stream, Text, too_wide};
use crate::workbook;

#[derive(Debug)]
pub struct Header {
    /// Each column's name, and whether the column is spare (not worth creating) unless it has a value. Empty for an
    /// empty file.
    pub names: Vec<(String, bool)>,
    pub rows: HeaderRows,
    pub syntax: Syntax,
    /// How many empty fields a record may have after its last column.
    pub padding: usize,
    /// The number of lines before the first record.
    pub lines: u64,
    /// Whether every field of the sampled records is quoted.
    pub quotes_all: bool,
}

/// What is known about a file's layout before it is read.
#[derive(Clone, Copy)]
pub enum LayoutHint<'a> {
    /// The delimiter that the file's format or extension suggests.
    Suggestion(u8),
    /// The file is a sheet. These are the numbers of its columns that have values.
    Sheet(&'a [usize]),
}

const DELIMITERS: [u8; 4] = *b",;\t|";

impl Header {
    pub fn read(text: &Text, hint: LayoutHint<'_>, settings: &Settings, notices: &mut Vec<String>) -> Result<Self> {
        let label = &*text.content.label;
        let options = &settings.options;
        let (mut syntax, width) = match hint {
            LayoutHint::Sheet(columns) => (workbook::SYNTAX, columns.len().max(1)),
            LayoutHint::Suggestion(delimiter) => {
                let quote = settings.quote;
                let escape = settings.escape;
                let newline = newline(text, settings)?;
                let syntax = Syntax { delimiter, long_delimiter: None, newline, quote, escape, is_padded: false };
                (settings.delimiter.as_ref().map_or(syntax.clone(), |own| syntax.with_delimiter(own.as_bytes())), 0)
            }
        };
        let mut block = start(text, &syntax, options.skip_rows.unwrap_or(0))?;
        let mut is_known = width > 0 || settings.delimiter.is_some();
        // Excel's way to name the delimiter.
        if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = block.bytes[..] {
            if !is_known {
                syntax.delimiter = delimiter;
            }
            is_known = true;
            block = start(text, &syntax, options.skip_rows.unwrap_or(0).saturating_add(1))?;
        }
        let is_first = options.skip_rows.is_some()
            || options.header == Some(false)
            || options.header_rows.is_some_and(|rows| rows > 1);
        let candidate =
            |delimiter| Candidate::new(Syntax { delimiter, ..syntax.clone() }, &block, width, settings, is_first);
        let Candidate { syntax: mut found, mut records, mut header, mut padding } = match is_known {
            true => candidate(syntax.delimiter),
            false => choose(
                DELIMITERS.into_iter().filter(|it| *it == syntax.delimiter || block.bytes.contains(it)).map(candidate),
                &syntax,
                label,
            )?,
        };
        // A spreadsheet that writes decimal commas has semicolons between its columns, even if there is only one.
        let is_fraction = |record: &Record| record.width <= 2 && record.is_digits();
        let has_commas = settings.decimal == Some(Notation::DecimalComma)
            || (settings.decimal.is_none()
                && records.len() > 2
                && records[1..].iter().all(is_fraction)
                && records.iter().any(|it| it.width == 2));
        if !is_known && has_commas && header == Ok(0) && records.first().is_some_and(|first| first.width == 1) {
            Candidate { syntax: found, records, header, padding } = candidate(b';');
        }
        let at = header.map_err(|at| {
            let first = records[0].line;
            let other = records[at].line;
            let both = if at == 1 { "; if both lines have names, set `header_rows` (--header-rows) to 2" } else { "" };
            Error::input(format!("{label}: the header may be line {first} or line {other}")).with_hint(format!(
                "set `skip_rows` (--skip-rows) to the number of lines above it: {} or {}{both}",
                first - 1,
                other - 1
            ))
        })?;
        let Some(first) = records.get(at) else {
            let empty = Self {
                names: Vec::new(),
                rows: HeaderRows::default(),
                syntax: found,
                padding,
                lines: u64::MAX,
                quotes_all: false,
            };
            if block.is_last {
                return Ok(empty);
            }
            return Err(Error::input(format!("{label} starts with thousands of blank lines"))
                .with_hint("set `skip_rows` (--skip-rows)"));
        };
        let table = &records[at..];
        let rows = header_rows(table, &block, &found, settings, label)?;
        let names = column_names(&rows, first.width, hint);

        let delimiter = char::from(found.delimiter);
        let is_other = settings.delimiter.is_none() && width == 0 && names.len() > 1 && delimiter != ',';
        if is_other {
            notices.push(format!("fields are read as separated by {delimiter:?}"));
        }
        if found.is_padded {
            notices.push("the space after each delimiter is left out".to_owned());
        }
        if at > 0 {
            notices.push(format!(
                "line {} is taken for the header, and {} above it left out",
                first.line,
                counted(first.line - 1, "line")
            ));
        }
        let lines = rows.len().checked_sub(1).map_or(first.line, |last| table[last].next_line) - 1;
        let quotes_all =
            width == 0 && records.len() > at + 1 && records[at..].iter().all(|record| record.is_all_quoted);
        // In a single column of words, a value may equal the header, so repeats of the header are not looked for.
        let is_distinctive = first.width > 1 || header_checks::has_values_below(table);
        let rows = if is_distinctive { HeaderRows::new(&rows) } else { HeaderRows::default() };
        Ok(Self { names, rows, syntax: found, padding, lines, quotes_all })
    }
}

/// The byte that ends the file's lines, judging by the first line end outside quotes.
fn newline(text: &Text, settings: &Settings) -> Result<u8> {
    let quote = settings.quote;
    let last_of_delimiter = settings.delimiter.as_ref().and_then(|own| own.bytes().last());
    let mut stream = Stream::new(text, text.content.len)?;
    let mut bytes = Vec::new();
    let mut total = 0;
    let mut is_quoted = false;
    let mut may_open = true;
    let mut has_return = false;
    while stream.fill(&mut bytes)? {
        total += bytes.len();
        for byte in bytes.drain(..) {
            match byte {
                b'\n' if !is_quoted => return Ok(b'\n'),
                b'\r' if !is_quoted => has_return = true,
                _ if has_return => return Ok(b'\r'),
                // A doubled quote closes and opens again.
                _ if Some(byte) == quote && (is_quoted || may_open) => {
                    is_quoted = !is_quoted;
                    may_open = true;
                }
                _ => may_open = DELIMITERS.contains(&byte) || Some(byte) == last_of_delimiter,
            }
        }
        // Either the line is too long, or the file is not from an old spreadsheet, which ends lines in a bare CR.
        if total > 1 << 20 {
            break;
        }
    }
    Ok(b'\n')
}

/// The first block of whole records, after skipping `lines` lines.
fn start(text: &Text, syntax: &Syntax, lines: u32) -> Result<Block> {
    let framing = Framing { lines: lines.into(), bytes: 0, newline: syntax.newline };
    let block = Blocks::new(text, framing, None, 48 << 10)?.next(|bytes| syntax.cut(bytes))?;
    block.ok_or_else(|| Error::internal("a text has no block"))
}

/// The sample, parsed with one possible delimiter.
struct Candidate {
    syntax: Syntax,
    records: Vec<Record>,
    /// The result of `sample::header`.
    header: Result<usize, usize>,
    padding: usize,
}

impl Candidate {
    fn new(syntax: Syntax, block: &Block, width: usize, settings: &Settings, is_first: bool) -> Self {
        let read = |syntax| {
            let mut records = sample::records(&syntax, &block.bytes, block.first_line, width);
            let padding = sample::trim_padding(&mut records);
            Self { syntax, header: if is_first { Ok(0) } else { sample::header(&records) }, records, padding }
        };
        let may_pad = width == 0 && settings.delimiter.is_none() && syntax.delimiter != b'\t';
        let padded = (may_pad && memchr::memmem::find(&block.bytes, &[syntax.delimiter, b' ']).is_some())
            .then(|| read(Syntax { is_padded: true, ..syntax.clone() }))
            .filter(|it| {
                it.table().first().is_some_and(|first| first.is_padded.1) && it.table().iter().all(|it| it.is_padded.0)
            });
        padded.unwrap_or_else(|| read(syntax))
    }

    fn table(&self) -> &[Record] {
        &self.records[self.header.unwrap_or_else(|at| at)..]
    }

    /// How well the delimiter fits; greater is better. `None` if it does not split the header into fields.
    fn score(&self) -> Option<impl Ord + use<>> {
        let (first, rest) = self.table().split_first().filter(|(first, _)| first.width > 1 && !first.is_malformed)?;
        let fitting = rest.iter().filter(|record| record.width == first.width && !record.is_malformed).count();
        // A header further down is a guess, so a delimiter that splits the first line scores higher.
        let is_sure = self.header.is_ok();
        // Any delimiter may also occur inside values. The right one gives more columns of numbers and dates.
        let typed = sample::typed_columns(self.table()).count();
        let width = if rest.is_empty() { first.width } else { 0 };
        Some((is_sure && fitting == rest.len(), fitting * 2 > rest.len(), Reverse(first.line), typed, width))
    }
}

/// The candidate with the best score. Fails if the best two are tied.
fn choose(candidates: impl Iterator<Item = Candidate>, suggested: &Syntax, label: &str) -> Result<Candidate> {
    let mut all: Vec<_> = candidates.collect();
    let is_suggested = |it: &Candidate| it.syntax.delimiter == suggested.delimiter;
    let is_tsv = |it: &Candidate| is_suggested(it) && it.syntax.delimiter == b'\t' && it.score().is_some();
    all.sort_by_cached_key(|it| (is_tsv(it), it.score(), is_suggested(it)));
    match (all.pop(), all.pop()) {
        (Some(best), Some(next)) if !is_tsv(&best) && best.score().is_some() && best.score() == next.score() => {
            let [one, other] = [best, next].map(|it| char::from(it.syntax.delimiter));
            Err(Error::input(format!("{label}: its fields may be separated by {one:?} or by {other:?}"))
                .with_hint("set `delimiter` (--delimiter)"))
        }
        (best, _) => best.ok_or_else(|| Error::internal("no delimiter was tried")),
    }
}

/// The cells of each header row. Empty if the option `header` is false.
fn header_rows(
    table: &[Record],
    block: &Block,
    syntax: &Syntax,
    settings: &Settings,
    label: &str,
) -> Result<Vec<Vec<String>>> {
    let first = &table[0];
    let options = &settings.options;
    let refuse = |record: &Record, what: &str| Error::input(format!("{label}, line {}: {what}", record.line));
    let count = if options.header == Some(false) { 0 } else { options.header_rows.unwrap_or(1) as usize };
    if first.width > COLUMN_LIMIT {
        return Err(too_wide(label));
    } else if let Some(record) = table.iter().take(count.max(1)).find(|record| record.is_malformed) {
        return Err(refuse(record, "a quote is out of place, or is never closed")
            .with_hint("set `delimiter` (--delimiter), `quote` (--quote) or `escape` (--escape)"));
    } else if let Some(record) = table.iter().take(count).find(|record| record.width != first.width) {
        return Err(refuse(
            record,
            &format!("{} where line {} has {}", counted(record.width, "field"), first.line, first.width),
        )
        .with_hint("if a title is above the header, set `skip_rows` (--skip-rows)"));
    }
    let cells = |record: &Record| {
        let cell = |field: &Vec<u8>| Ok(block.text(field, label, record.line, syntax.newline)?.trim().to_owned());
        record.fields.iter().map(cell).collect::<Result<Vec<_>>>()
    };
    let rows = table.iter().take(count).map(cells).collect::<Result<Vec<_>>>()?;
    if options.header_rows.is_some() || options.header == Some(false) {
        return Ok(rows);
    } else if options.header.is_none() && header_checks::starts_with_values(table) {
        return Err(refuse(
            first,
            &format!("{} looks like a row of values, and not like a header", shown(&rows[0].join(", "))),
        )
        .with_hint("set `header` (--header) to false if it is one, or else to true"));
    } else if header_checks::has_second_header(table) {
        let above = if first.line > 1 {
            format!(", with `skip_rows` (--skip-rows) at {}", first.line - 1)
        } else {
            String::new()
        };
        return Err(refuse(&table[1], "it looks like units or a second row of names, and not like a row of values")
            .with_hint(format!(
                "set `header_rows` (--header-rows) to 2 to join it to the names{above}; or to 1 to load it"
            )));
    }
    Ok(rows)
}

/// Each column's name, and whether the column is spare unless it has a value.
fn column_names(rows: &[Vec<String>], width: usize, hint: LayoutHint<'_>) -> Vec<(String, bool)> {
    let fields = names::joined(rows, width);
    // Spreadsheets write empty columns beside a table.
    let named = fields.iter().position(|it| !it.is_empty()).zip(fields.iter().rposition(|it| !it.is_empty()));
    let is_beside = |at: usize| named.is_some_and(|(first, last)| at < first || at > last);
    let is_spare = |at: usize| fields[at].is_empty() && (matches!(hint, LayoutHint::Sheet(_)) || is_beside(at));
    let spare = Vec::from_iter((0..width).map(is_spare));
    let number = |at: usize| match hint {
        LayoutHint::Sheet(columns) => columns.get(at).copied().unwrap_or(at + 1),
        LayoutHint::Suggestion(_) => at + 1,
    };
    names::distinct(fields, number).into_iter().zip(spare).collect()
}

#[cfg(test)]
mod tests {
    use ashore_core::model::{ColumnNames, Files};

    use super::*;
    use crate::compression::Compression;
    use crate::content::Content;

    /// The delimiter, the lines before the first record, and the names.
    fn layout(text: &str) -> String {
        let content = Content::spool(text.as_bytes(), "x").unwrap();
        let settings = Settings::new(&Files::new("x"), ColumnNames::Lower.into(), false).unwrap();
        let text = Text::new(content, Compression::None, &settings);
        Header::read(&text, LayoutHint::Suggestion(b','), &settings, &mut Vec::new()).map_or_else(
            |error| error.message().to_owned(),
            |it| {
                let names: Vec<_> = it.names.into_iter().map(|(name, _)| name).collect();
                format!("{} {} {}", char::from(it.syntax.delimiter), it.lines, names.join("/"))
            },
        )
    }

    #[test]
    fn the_header_and_its_delimiter_are_found() {
        for (text, expected) in [
            ("\u{feff}\r\n\"a,b\";\"c\n\"\"d\";5\"\r\n1;2;3\r\n", "; 3 a,b/c\n\"d/5\""),
            ("a,\"b\nc\"\r1,2\r", ", 1 a/b\nc"),
            ("a,,a,a_2,a \n", ", 1 a/column_2/a_3/a_2/a_4"),
            ("sep=:\na:b\n", ": 2 a/b"),
            ("Name;Preis, netto\nx;1,5\ny;2\n", "; 1 Name/Preis, netto"),
            ("id,tags\n1,a;b;c\n2,d;e;f\n", ", 1 id/tags"),
            ("a, \"b,c\"\n1, 2\n", ", 1 a/b,c"),
            ("Sales, March\n\na;b\n1;2,5\n2;3,5\n", "; 3 a/b"),
            ("Sales\nid,name\n1,Ada\n", ", 2 id/name"),
            ("Sales,,\n,,\nx,y,z\na,b,c\n", ", 3 x/y/z"),
            ("# From: here\n# To: there\nx,y\na,b\n", ", 3 x/y"),
            ("Account,7\nDate,2025-01-31\n\nx,y,z\na,b,1\nd,e,2\n", ", 4 x/y/z"),
            ("country,2024,2025\nSE,1,2\n", ", 1 country/2024/2025"),
            ("id,tags|labels|x\n1,a|b|c\n2,d|e|f\n", ", 1 id/tags|labels|x"),
            ("Umsatz;;\nAm:;15.01.2025;\n;;\nname;x;y\na;1,5;2\n", "; 4 name/x/y"),
            ("Betrag\n12,5\n13\n", "; 1 Betrag"),
            (",0\n0,1.5\n1,2.5\n", ", 1 column_1/0"),
            ("0,1\n5,6\n", ", 1 0/1"),
        ] {
            assert_eq!(layout(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_row_of_values_is_never_taken_for_a_header() {
        for (text, expected) in [
            ("a,b\n1,2,3\n", ", 1 a/b"),
            ("a,b\nx,y,z\nu,v,w\n", ", 1 a/b"),
            ("a,,\n1,2,3\n", ", 1 a/column_2/column_3"),
            ("full name\nSmith, John\nDoe, Jane\n", ", 1 full name"),
            ("full name\n\nSmith, John\nDoe, Jane\n", ", 1 full name"),
            ("name,note\nAda,hi\n\nBob,a,b\nCy,c,d\nDi,e,f\n", "x: the header may be line 1 or line 4"),
            ("name,city\n\nAda,London,\nBob,Paris,\n", ", 1 name/city"),
            ("name,score\nAda,absent,x\nBo,7,y\nCy,9,z\n", "x: the header may be line 1 or line 2"),
            ("Customer list,\nname,city\nAda,Rome\n", "x: the header may be line 1 or line 2"),
            ("Customer list\n\nemail\na@x\n", "x: the header may be line 1 or line 3"),
            ("2001,a\n2102,b\n", "x, line 1: \"2001, a\" looks like a row of values, and not like a header"),
            ("a,\\N\nb,3\n", "x, line 1: \"a, \\N\" looks like a row of values, and not like a header"),
            ("a,t\nb,f\nc,t\n", "x, line 1: \"a, t\" looks like a row of values, and not like a header"),
            ("Sales, March\nx,y\n1,2\n3,4\n", "x: the header may be line 1 or line 2"),
            (
                &format!("sku,n,,,\n{}\nSeen by,Ada,Signed by,Bob,Sales\n", "a,1,,,\n".repeat(60)),
                ", 1 sku/n/column_3/column_4/column_5",
            ),
            (
                &format!("sku,n,,,\n{}\nSeen by,Ada,Signed by,Bob,Sales\n", "a,1,,,\n".repeat(6)),
                "x: the header may be line 1 or line 9",
            ),
            ("2,y\n", "x, line 1: \"2, y\" looks like a row of values, and not like a header"),
            ("2020,a\n2021,b\n", "x, line 1: \"2020, a\" looks like a row of values, and not like a header"),
            ("1,no\n2,3\n", "x, line 1: \"1, no\" looks like a row of values, and not like a header"),
            ("tags\na;b\nc;d\n", "x: the header may be line 1 or line 2"),
            ("Who,What,\nid,name,price\n1,a,2\n", "x: the header may be line 1 or line 2"),
            ("Sales report,,\nname,2025-01-01,2025-01-02\na,1,2\n", "x: the header may be line 1 or line 2"),
            ("a;b,c\nx;y,z\n", "x: its fields may be separated by ',' or by ';'"),
            ("1,Ada\n2,Bob\n", "x, line 1: \"1, Ada\" looks like a row of values, and not like a header"),
            ("0,Ada\n1,Bob\n", "x, line 1: \"0, Ada\" looks like a row of values, and not like a header"),
        ] {
            assert_eq!(layout(text), expected, "{text:?}");
        }
    }
}
