//! Whether an Iceberg table's folder is its own. Another catalog may have made a table there, or registered this one.

use std::collections::HashSet;

use ashore_core::{Error, Result};
use ashore_store::Entry;
use serde_json::Value;

use super::IcebergTable;
use super::catalog::{Stored, is_numbered, unpacked};
use crate::table::file_name;

/// The names of the metadata files that came before this one.
fn log(metadata: &Value) -> impl Iterator<Item = String> {
    let entries = metadata["metadata-log"].as_array().into_iter().flatten();
    entries.filter_map(|entry| Some(file_name(entry["metadata-file"].as_str()?).to_owned()))
}

impl IcebergTable {
    /// A table whose files others may use says so.
    pub(super) fn may_delete_files(&self) -> bool {
        let setting = self.metadata().and_then(|metadata| metadata.properties().get("gc.enabled"));
        !setting.is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// A catalog that is the folder itself cannot share it with another.
    pub(super) fn refuse_other_catalogs(&self) -> Result<()> {
        if self.head.is_some() && !self.catalog.is_folder() {
            return Ok(());
        }
        let mut foreign = self.folder.join("metadata").children()?;
        foreign.retain(|file| file.ends_with(".metadata.json") && is_numbered(file) != self.catalog.is_folder());
        if let Some((stored, _)) = self.head.as_ref().filter(|_| !foreign.is_empty()) {
            let own = self.ancestors(stored)?;
            foreign.retain(|file| !own.contains(file));
        }
        let Some(file) = foreign.pop() else { return Ok(()) };
        Err(Error::destination(format!("{} has metadata/{file}, so it is a table of another catalog", self.folder))
            .with_hint("name that catalog in the URL, as in ?catalog=https://HOST, or load another table"))
    }

    fn metadata_file(&self, name: &str) -> Result<Option<Value>> {
        self.folder.read(&format!("metadata/{name}"))?.map(|bytes| unpacked(&bytes)).transpose()
    }

    /// The names of this version's file and of those that led to it. A log has only the last few, so the oldest of them is
    /// asked for more.
    fn ancestors(&self, stored: &Stored) -> Result<HashSet<String>> {
        let recent = stored.metadata.metadata_log().iter().map(|it| file_name(&it.metadata_file).to_owned());
        let (mut next, mut all): (Vec<_>, _) =
            (recent.collect(), HashSet::from([file_name(&stored.location).to_owned()]));
        while let Some(oldest) = next.first().filter(|oldest| !all.contains(*oldest)).cloned() {
            all.extend(next);
            next = self.metadata_file(&oldest)?.iter().flat_map(log).collect();
        }
        Ok(all)
    }

    pub(super) fn stranger(&self, entries: &[Entry]) -> Result<Option<String>> {
        self.head.as_ref().map_or(Ok(None), |(stored, _)| self.stranger_to(stored, entries))
    }

    /// One of these files that may be the current metadata of another catalog, whose files cannot be told from orphans.
    pub(super) fn stranger_to(&self, stored: &Stored, entries: &[Entry]) -> Result<Option<String>> {
        let own = self.ancestors(stored)?;
        let identity = stored.metadata.uuid().to_string();
        let names = entries.iter().map(|entry| file_name(&entry.name));
        for name in names.filter(|name| name.ends_with(".metadata.json") && !own.contains(*name)) {
            let Some(other) = self.metadata_file(name)? else { continue };
            let mut snapshots = other["snapshots"].as_array().into_iter().flatten();
            let current = snapshots.find(|snapshot| snapshot["snapshot-id"] == other["current-snapshot-id"]);
            // A load that was killed before the catalog had taken its file.
            let is_abandoned = other["table-uuid"] == *identity
                && log(&other).last().is_some_and(|before| own.contains(&before))
                && current.is_some_and(|snapshot| {
                    let is_known =
                        snapshot["snapshot-id"].as_i64().and_then(|id| stored.metadata.snapshot_by_id(id)).is_some();
                    snapshot["summary"]["engine-name"] == "ashore" && !is_known
                });
            if !is_abandoned {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }
}
