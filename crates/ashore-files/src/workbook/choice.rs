//! Which sheets of a workbook to load.

use ashore_core::names::{listed, shown};
use ashore_core::{Error, Result};
use calamine::{DataRef, SheetVisible};
use glob::{MatchOptions, Pattern};

use super::book::Book;
use crate::settings::Settings;

/// The names of the sheets to load. Notices about the choice are appended to `notices`.
pub fn choose(book: &mut Book, label: &str, settings: &Settings, notices: &mut Vec<String>) -> Result<Vec<String>> {
    let sheets = book.worksheets();
    let names = || sheets.iter().map(|sheet| &sheet.name);
    let Some(wanted) = &settings.options.sheet else {
        let visible = sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| &sheet.name);
        let first = first_table(book, visible, label, settings, notices)?.or(names().next().cloned());
        return Ok(Vec::from_iter(first));
    };
    let found = if settings.options.sheet_pattern().is_some() {
        // A sheet name cannot contain brackets, so they need no escaping, and `**` means the same as `*`.
        let mut text = Vec::from_iter(wanted.to_lowercase().chars());
        text.dedup_by(|a, b| *a == '*' && *b == '*');
        let pattern =
            Pattern::new(&String::from_iter(text)).map_err(|error| Error::usage(format!("`sheet`: {}", error.msg)))?;
        let matches =
            sheets.iter().filter(|sheet| pattern.matches_with(&sheet.name.to_lowercase(), MatchOptions::new()));
        let (visible, hidden): (Vec<_>, Vec<_>) = matches.partition(|sheet| sheet.visible == SheetVisible::Visible);
        if !hidden.is_empty() {
            notices
                .push(format!("hidden sheets are left out: {}", listed(hidden.iter().map(|sheet| shown(&sheet.name)))));
        }
        Vec::from_iter(visible.into_iter().map(|sheet| sheet.name.clone()))
    } else {
        let numbered = || names().nth(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        Vec::from_iter(names().find(|name| name.to_lowercase() == wanted.to_lowercase()).or_else(numbered).cloned())
    };
    if found.is_empty() {
        return Err(Error::input(format!("{label} has no sheet {}", shown(wanted)))
            .with_hint(format!("it has {}", listed(names()))));
    }
    Ok(found)
}

/// The first sheet with two values in one row, which a sheet of notes lacks, or else the first sheet with any value.
/// `None` if all visible sheets are empty.
fn first_table<'n>(
    book: &mut Book,
    visible: impl Iterator<Item = &'n String>,
    label: &str,
    settings: &Settings,
    notices: &mut Vec<String>,
) -> Result<Option<String>> {
    let mut filled = Vec::new();
    let mut tables = Vec::new();
    for name in visible {
        let mut rows = Vec::new();
        book.cells(name, &mut |(row, _), value, _| {
            if *value != DataRef::Empty {
                rows.push(row);
            }
            Ok(rows.len() < 200)
        })?;
        if !rows.is_empty() {
            filled.push(name);
        }
        if rows.windows(2).any(|pair| pair[0] == pair[1]) {
            tables.push(name);
        }
    }
    let Some((&name, other_tables)) = (if tables.is_empty() { &filled } else { &tables }).split_first() else {
        return Ok(None);
    };

    // A sheet that was inserted in front must not silently replace the one read from the source's other workbooks.
    let known = &mut *settings.memory.lock();
    let is_new = !known.chosen_sheets.contains(name);
    let earlier = filled.iter().copied().find(|other| *other != name && known.chosen_sheets.contains(*other));
    let has_choice = !other_tables.is_empty() || known.other_sheets.contains(name);
    if let Some(earlier) = earlier.or(known.detected.sheet.as_ref().filter(|_| is_new && has_choice)) {
        let name = shown(name);
        let earlier = shown(earlier);
        return Err(Error::input(format!(
            "{label}: its first table is on the sheet {name}, and that of an earlier workbook on {earlier}"
        ))
        .with_hint(format!(
            "set `sheet` (--sheet) to {earlier}; or to another name or a position, once with --keep-state"
        )));
    }
    known.chosen_sheets.insert(name.clone());
    known.other_sheets.extend(other_tables.iter().map(|table| (*table).clone()));
    known.detected.sheet = Some(name.clone());

    let others = listed(filled.iter().filter(|other| **other != name).map(|other| shown(other)));
    if !others.is_empty() {
        notices.push(format!("the sheet {} is read, and not {others}; `sheet` (--sheet) chooses", shown(name)));
    }
    Ok(Some(name.clone()))
}
