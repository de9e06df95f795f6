//! Compares files with what the ledger says was loaded from them. Only content counts, never a file's times.

use std::collections::{HashMap, HashSet};

use ashore_core::Result;
use ashore_core::model::Format;
use ashore_core::source::{Change, Found};
use ashore_core::state::FileMark;

use crate::content::Content;
use crate::format::detect;

/// A mark belongs to the file at its location, and failing that to the file with its name.
pub fn compare(files: &mut [Found], known: &[FileMark], format: Option<Format>) -> Result<()> {
    let by_path: HashMap<_, _> = known.iter().map(|mark| (mark.path.as_str(), mark)).collect();
    let by_location: HashMap<_, _> = known.iter().map(|mark| (mark.location.as_str(), mark)).collect();
    let at_location = |found: &Found| {
        let location = found.file.location.to_str()?;
        by_path.get(&*found.file.path).filter(|mark| mark.location == location).or(by_location.get(location)).copied()
    };
    let claimed: HashSet<_> = files.iter().filter_map(at_location).map(|mark| mark.path.as_str()).collect();
    for found in files {
        let mut mark = at_location(found);
        if mark.is_none() {
            // A link that has moved on leaves its name in the ledger to the file that it used to point at.
            if claimed.contains(&*found.file.path) {
                found.file.path = format!("{} -> {}", found.file.path, found.file.location.display());
            }
            mark = by_path.get(&*found.file.path).copied();
        }
        if let Some(mark) = mark {
            found.file.path.clone_from(&mark.path);
            found.change = change(&Content::open(&found.file.location, &found.file.label)?, mark, format)?;
        }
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
