//! The list of a Delta table's files, for engines that read Hive tables and no Delta log.

use std::collections::BTreeMap;

use ashore_core::{Error, Result};

use crate::field::{self, PHYSICAL_NAME};
use crate::table::{Place, Table};

pub const FOLDER: &str = "_symlink_format_manifest";

/// The text of each partition's manifest.
pub fn contents(table: &dyn Table) -> Result<BTreeMap<Place, String>> {
    // An unpartitioned table without rows has an empty manifest.
    let is_flat = table.found().is_some_and(|found| found.table_spec.partitions.is_empty());
    let mut all: BTreeMap<Place, String> = BTreeMap::new();
    if is_flat {
        all.insert(Place::default(), String::new());
    }
    let schema = table.found().map(|found| &found.table_spec.schema);
    if schema.is_some_and(|schema| schema.fields().iter().any(|own| field::has(own, PHYSICAL_NAME))) {
        return Err(Error::destination("the table has column mapping, which the readers of a manifest do not know")
            .with_hint("remove `generate_manifest` and `register_symlink_table`"));
    }
    for file in table.files()? {
        if file.deletes.is_some() {
            return Err(Error::destination("the table has deletion vectors, so a manifest would show deleted rows")
                .with_hint("run `ashore maintain`, which rewrites those files"));
        }
        all.entry(file.place).or_default().push_str(&format!("{}\n", file.location));
    }
    Ok(all)
}

/// Writes the manifests and deletes stale ones. The update is atomic for each partition, but not for the whole table.
pub fn write(table: &dyn Table) -> Result<()> {
    let folder = table.folder().join(FOLDER);
    let all: BTreeMap<_, _> =
        contents(table)?.into_iter().map(|(place, text)| (format!("{}manifest", place.folder), text)).collect();
    let (kept, stale): (Vec<_>, Vec<_>) = folder.list("")?.into_iter().partition(|entry| all.contains_key(&entry.name));
    for (name, text) in all {
        let may_be_same =
            kept.binary_search_by(|entry| entry.name.cmp(&name)).is_ok_and(|at| kept[at].bytes == text.len() as u64);
        if !may_be_same || folder.read(&name)?.is_none_or(|old| old != text.as_bytes()) {
            folder.write(&name, text.into())?;
        }
    }
    folder.delete(stale.into_iter().map(|entry| entry.name))
}
