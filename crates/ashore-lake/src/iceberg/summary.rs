//! The summary of a snapshot: its operation, and its counts of files and rows.

use std::collections::HashMap;

use ::iceberg::spec::{DataContentType, DataFile, Operation, Snapshot, Summary};

use super::snapshot::Draft;
use crate::table::Change;

pub const ENGINE: (&str, &str) = ("engine-name", "ashore");

pub fn is_by_ashore(snapshot: &Snapshot) -> bool {
    snapshot.summary().additional_properties.get(ENGINE.0).is_some_and(|name| name == ENGINE.1)
}

/// What one file adds to a count.
type Measure = fn(&DataFile) -> u64;

fn rows_if(file: &DataFile, content: DataContentType) -> u64 {
    if file.content_type() == content { file.record_count() } else { 0 }
}

/// Each count's name, the word for what a snapshot takes from it, and its measure.
const COUNTS: [(&str, &str, Measure); 6] = [
    ("data-files", "deleted", |file| u64::from(file.content_type() == DataContentType::Data)),
    ("records", "deleted", |file| rows_if(file, DataContentType::Data)),
    ("files-size", "removed", DataFile::file_size_in_bytes),
    ("delete-files", "removed", |file| u64::from(file.content_type() != DataContentType::Data)),
    ("position-deletes", "removed", |file| rows_if(file, DataContentType::PositionDeletes)),
    ("equality-deletes", "removed", |file| rows_if(file, DataContentType::EqualityDeletes)),
];

pub fn of<'a>(parent: Option<&Snapshot>, change: &Change, drafts: impl Iterator<Item = &'a Draft> + Clone) -> Summary {
    let operation = match change.state {
        None => Operation::Replace,
        Some(_) if !change.takes_rows_away() => Operation::Append,
        Some(_) if change.added.is_empty() => Operation::Delete,
        Some(_) => Operation::Overwrite,
    };
    let mut counts = HashMap::from([(ENGINE.0.to_owned(), ENGINE.1.to_owned())]);
    for (name, taken, measure) in COUNTS {
        let added: u64 = drafts.clone().flat_map(|draft| &draft.added).map(measure).sum();
        let removed: u64 = drafts.clone().flat_map(|draft| &draft.removed).map(|entry| measure(&entry.file)).sum();
        let total = format!("total-{name}");
        let before = parent.map_or(Some(0), |it| it.summary().additional_properties.get(&total)?.parse::<u64>().ok());
        counts.extend(before.and_then(|it| (it + added).checked_sub(removed)).map(|count| (total, count.to_string())));
        for (word, count) in [("added", added), (taken, removed)].into_iter().filter(|(_, count)| *count > 0) {
            counts.insert(format!("{word}-{name}"), count.to_string());
        }
    }
    Summary { operation, additional_properties: counts }
}
