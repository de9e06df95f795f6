//! Compares files with what the ledger says was loaded from them. Only content counts, never a file's times.

use std::collections::HashMap;

use ashore_core::Result;
use ashore_core::model::Format;
use ashore_core::source::{Change, Found};
use ashore_core::state::FileMark;

use crate::content::Content;
use crate::format::detect;

pub fn compare(files: &mut [Found], known: &[FileMark], format: Option<Format>) -> Result<()> {
    let by_path: HashMap<_, _> = known.iter().map(|mark| (mark.path.as_str(), mark)).collect();
    let by_location: HashMap<_, _> = known.iter().map(|mark| (mark.location.as_str(), mark)).collect();
    let listed: std::collections::HashSet<_> = files.iter().map(|found| found.file.path.clone()).collect();
    for found in files {
        let under_another_name = || by_location.get(found.file.location.to_str()?);
        let Some(&mark) = by_path.get(found.file.path.as_str()).or_else(under_another_name) else { continue };
        // It keeps the name that the ledger has, unless that name now belongs to another file.
        if !listed.contains(&mark.path) {
            found.file.path.clone_from(&mark.path);
        }
        found.change = change(&Content::open(&found.file.location, &found.file.label)?, mark, format)?;
    }
    Ok(())
}

fn change(content: &Content, mark: &FileMark, format: Option<Format>) -> Result<Change> {
    let mut has_line_feed = false;
    let intact = content.len >= mark.bytes
        && content.scan(mark.bytes, |bytes| has_line_feed = has_line_feed || bytes.contains(&b'\n'))?.text()
            == mark.hash;
    if intact && content.len == mark.bytes {
        return Ok(Change::Unchanged(mark.clone()));
    }
    if mark.records == 0 {
        // No row came from it, so none can be doubled.
        return Ok(Change::New);
    }
    // A last record without a line end was whole only if a line end is the next thing that was written.
    let on_boundary = match content.bytes(mark.bytes.saturating_sub(1), 2)?[..] {
        [b'\n', _] | [_, b'\n' | b'\r'] => true,
        [b'\r', _] => !has_line_feed,
        _ => false,
    };
    let grown = intact && on_boundary && detect(content, format)? != Format::Parquet;
    Ok(if grown { Change::Grown(mark.clone()) } else { Change::Changed })
}
