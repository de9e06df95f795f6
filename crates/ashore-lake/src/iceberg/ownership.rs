//! Checks whether an Iceberg table has its folder to itself. Another catalog may have created a table there, or
//! registered this one.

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
    /// False if the table sets `gc.enabled=false`, which says that other tables may use its files.
    pub(super) fn may_delete_files(&self) -> bool {
        let setting = self.metadata().and_then(|metadata| metadata.properties().get("gc.enabled"));
        !setting.is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// Fails if the folder has another catalog's metadata. A folder catalog cannot share the folder with another
    /// catalog.
    pub(super) fn refuse_other_catalogs(&self) -> Result<()> {
        if self.head.is_some() && !self.catalog.is_folder() {
            return Ok(());
        }
        let mut foreign = self.folder.join("metadata").children()?;
        foreign.retain(|file| file.ends_with(".metadata.json") && is_numbered(file) != self.catalog.is_folder());
        if !foreign.is_empty()
            && let Some((stored, _)) = &self.head
        {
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

    /// The names of this version's metadata file and of all that led to it. A metadata log lists only the last few, so
    /// the oldest file in each log is read for more.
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

    pub(super) fn foreign_metadata(&self, entries: &[Entry]) -> Result<Option<String>> {
        self.head.as_ref().map_or(Ok(None), |(stored, _)| self.foreign_metadata_for(stored, entries))
    }

    /// Returns one of `entries` that may be the current metadata of another catalog. The files of such a table cannot
    /// be told from orphans.
    pub(super) fn foreign_metadata_for(&self, stored: &Stored, entries: &[Entry]) -> Result<Option<String>> {
        let own = self.ancestors(stored)?;
        let identity = stored.metadata.uuid().to_string();
        let names = entries.iter().map(|entry| file_name(&entry.name));
        for name in names.filter(|name| name.ends_with(".metadata.json") && !own.contains(*name)) {
            let Some(other) = self.metadata_file(name)? else { continue };
            let mut snapshots = other["snapshots"].as_array().into_iter().flatten();
            let current = snapshots.find(|snapshot| snapshot["snapshot-id"] == other["current-snapshot-id"]);
            // The file may be from a load that was killed before the catalog accepted it.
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
