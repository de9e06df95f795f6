//! A source's `read_options`, checked and parsed.

use std::sync::Arc;

use ashore_core::model::{Files, Format, ReadOptions};
use ashore_core::names::{Naming, dotted, shown};
use ashore_core::state::Notation;
use ashore_core::value::pattern::Pattern;
use ashore_core::{Error, ErrorKind, Problem, Result};
use encoding_rs::Encoding;

use crate::format::{by_extension, is_workbook};
use crate::listing::exclusion;
use crate::memory::Memory;

#[derive(Debug)]
pub struct Settings {
    pub naming: Naming,
    pub format: Option<Format>,
    /// Whether a record that cannot be read is a row with a fault, and not an error.
    pub tolerates: bool,
    /// Whether the records are known to be rows, so that a single one is not taken for a document.
    pub has_only_rows: bool,
    pub options: ReadOptions,
    pub delimiter: Option<String>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    pub decimal: Option<Notation>,
    pub pattern: Option<Pattern>,
    /// The keys on the way to a JSON document's rows.
    pub records: Option<Vec<String>>,
    pub memory: Arc<Memory>,
}

impl Settings {
    pub fn new(files: &Files, naming: Naming, tolerates: bool) -> Result<Self> {
        let (settings, problems) = Self::parse(files, naming, tolerates);
        Error::all(problems.into_iter().map(|problem| problem.error)).map(|()| settings)
    }

    fn parse(files: &Files, naming: Naming, tolerates: bool) -> (Self, Vec<Problem>) {
        fn read<T>(
            found: &mut Vec<Problem>,
            key: &str,
            text: &Option<String>,
            parse: fn(&str) -> Result<T>,
        ) -> Option<T> {
            let add = |error: Error| found.push(problem(key, error.context(format!("`{key}`"))));
            parse(text.as_deref()?).map_err(add).ok()
        }
        let options = &files.read_options;
        let mut found = Vec::new();
        let settings = Self {
            naming,
            format: files.format,
            tolerates,
            has_only_rows: false,
            options: options.clone(),
            delimiter: read(&mut found, "delimiter", &options.delimiter, delimiter),
            quote: read(&mut found, "quote", &options.quote, optional_character).unwrap_or(Some(b'"')),
            escape: read(&mut found, "escape", &options.escape, optional_character).flatten(),
            encoding: read(&mut found, "encoding", &options.encoding, encoding),
            decimal: options.decimal_comma.map(|is| if is { Notation::DecimalComma } else { Notation::DecimalPoint }),
            pattern: read(&mut found, "date_format", &options.date_format, Pattern::new)
                .map(|pattern| pattern.with_first_year(options.first_year)),
            records: read(&mut found, "records", &options.records, records),
            memory: Arc::default(),
        };
        let mut delimiter = settings.delimiter.iter().flat_map(|text| text.bytes());
        let checks = [
            (
                "delimiter",
                delimiter.any(|byte| [settings.quote, settings.escape].contains(&Some(byte))),
                "has the quote or the escape in it",
                "choose another, or set `quote` to none",
            ),
            (
                "header_rows",
                options.header_rows.is_some_and(|rows| !(1..=20).contains(&rows)),
                "is not from 1 to 20",
                "for a file without names, set `header` to false",
            ),
            (
                "header_rows",
                options.header_rows.is_some() && options.header == Some(false),
                "has no effect, since `header` is false",
                "remove one of them",
            ),
            (
                "first_year",
                options.first_year.is_some_and(|year| !(1000..=9900).contains(&year)),
                "is not from 1000 to 9900",
                "write all four digits, as in 1930",
            ),
        ];
        for (key, fails, what, hint) in checks {
            if fails {
                found.push(problem(key, Error::usage(format!("`{key}` {what}")).with_hint(hint)));
            }
        }
        for error in files.exclude.iter().filter_map(|text| exclusion(text).err()) {
            let error = error.context("`exclude`").with_kind(ErrorKind::Usage);
            found.push(Problem { key: "source.exclude".to_owned(), error });
        }
        // An escape that equals the quote means doubled quotes, which the parser handles without an escape.
        (Self { escape: settings.escape.filter(|escape| Some(*escape) != settings.quote), ..settings }, found)
    }

    /// The options that are set but have no effect on this format.
    pub fn inapplicable_options(&self, format: Format) -> Vec<&'static str> {
        let options = &self.options;
        let keys = [
            ("delimiter", options.delimiter.is_some()),
            ("quote", options.quote.is_some()),
            ("escape", options.escape.is_some()),
            ("header", options.header.is_some()),
            ("header_rows", options.header_rows.is_some()),
            ("skip_rows", options.skip_rows.is_some()),
            ("skip_footer", options.skip_footer.is_some()),
            ("skip_empty_rows", options.skip_empty_rows.is_some()),
            ("encoding", options.encoding.is_some()),
            ("null_values", options.null_values.is_some()),
            ("decimal_comma", options.decimal_comma.is_some()),
            ("date_format", options.date_format.is_some()),
            ("first_year", options.first_year.is_some()),
            ("records", options.records.is_some()),
            ("sheet", options.sheet.is_some()),
            ("flatten", options.flatten),
        ];
        keys.into_iter().filter(|(key, is_set)| *is_set && !applies(key, format)).map(|(key, _)| key).collect()
    }

    /// Whether this is one of the words that the user says are NULL.
    pub fn is_null(&self, text: &str) -> bool {
        self.options.null_values.iter().flatten().any(|word| word == text || word == text.trim_ascii())
    }
}

fn problem(key: &str, error: Error) -> Problem {
    Problem { key: format!("source.read_options.{key}"), error }
}

fn applies(key: &str, format: Format) -> bool {
    let is_csv = matches!(format, Format::Csv | Format::Tsv);
    let is_json = matches!(format, Format::Json | Format::JsonLines);
    match key {
        "delimiter" | "quote" | "escape" => is_csv,
        "header" | "header_rows" | "skip_rows" | "skip_footer" | "skip_empty_rows" => is_csv || is_workbook(format),
        "records" => is_json,
        "partitions" => true,
        "encoding" => is_csv || is_json,
        "sheet" => is_workbook(format),
        "flatten" => !is_csv && !is_workbook(format),
        _ => is_csv || is_json || is_workbook(format),
    }
}

fn known_format(files: &Files) -> Option<Format> {
    files.format.or_else(|| by_extension(&files.path))
}

/// Whether an option can have an effect on these files, judging by their `format` or their path.
pub fn has_effect(key: &str, files: &Files) -> bool {
    // A file that is named `.xls` may be text.
    let may_be_text = |format| format == Format::Xls && files.format.is_none() && applies(key, Format::Csv);
    known_format(files).is_none_or(|format| applies(key, format) || may_be_text(format))
}

/// The problems with the options that can be found without opening a file.
pub fn problems(files: &Files) -> Vec<Problem> {
    let (settings, mut found) = Settings::parse(files, ashore_core::model::ColumnNames::Lower.into(), false);
    if let Some(format) = known_format(files) {
        let idle = |key| Error::usage(format!("`{key}` has no effect on {format} files")).with_hint("remove it");
        found.extend(
            settings
                .inapplicable_options(format)
                .into_iter()
                .filter(|key| !has_effect(key, files))
                .map(|key| problem(key, idle(key))),
        );
    }
    found
}

fn delimiter(text: &str) -> Result<String> {
    let text = if text == "tab" { "\t".to_owned() } else { text.replace(r"\t", "\t") };
    if text.is_empty() || text.contains(['\r', '\n', '\0']) {
        return Err(Error::usage(format!("{} is empty, or has a line end in it", shown(&text)))
            .with_hint("write it in quotes, such as \";\" or \"::\", or write `tab`"));
    }
    Ok(text)
}

fn records(text: &str) -> Result<Vec<String>> {
    let keys = dotted(text.strip_prefix("$.").unwrap_or(text));
    if keys.iter().any(String::is_empty) {
        return Err(
            Error::usage(format!("{} is not a path of keys", shown(text))).with_hint("write it like data.items")
        );
    }
    Ok(keys)
}

fn character(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'\r' | b'\n' | 0) => Ok(byte),
        _ => Err(Error::usage(format!("{} is not one ASCII character, other than a letter or a digit", shown(text)))
            .with_hint("write it in quotes, such as \";\", or write `tab`")),
    }
}

fn optional_character(text: &str) -> Result<Option<u8>> {
    if text.is_empty() || text.eq_ignore_ascii_case("none") { Ok(None) } else { character(text).map(Some) }
}

fn encoding(name: &str) -> Result<&'static Encoding> {
    let lower = name.to_ascii_lowercase();
    // Python's names are as common as the web's.
    let label = match &*lower.replace(['-', '_'], "") {
        "utf8sig" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "latin1" => "windows-1252",
        "macroman" => "macintosh",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        _ => &lower,
    };
    let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    known(label).or_else(|| known(&label.replace('_', "-"))).ok_or_else(|| {
        Error::usage(format!("{} is not an encoding that ashore knows", shown(name)))
            .with_hint("write a name such as utf-8, utf-16, windows-1252, windows-1251, macintosh, shift_jis or gbk")
    })
}
