//! Checks whether an Iceberg table has its folder to itself. Another catalog may have created a table there, or
//! registered this one.

use std::collections::{BTreeSet, HashSet};

use ::iceberg::spec::MetadataLog;
use ashore_core::{Error, Result};
use ashore_store::Entry;
use serde::Deserialize;

use super::IcebergTable;
use super::catalog::{Stored, is_numbered, unpacked};
use crate::table::file_name;

/// The parts of a metadata file that say whose it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Outline {
    table_uuid: String,
    metadata_log: Vec<MetadataLog>,
    current_snapshot_id: Option<i64>,
    snapshots: Vec<SnapshotOutline>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SnapshotOutline {
    snapshot_id: i64,
    summary: SummaryOutline,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SummaryOutline {
    engine_name: String,
}

impl IcebergTable {
    /// False if the table sets `gc.enabled=false`, which says that other tables may use its files.
    pub(super) fn may_delete_files(&self) -> bool {
        !self.setting("gc.enabled").is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// Fails if the folder has another catalog's metadata. A folder catalog cannot share the folder with another
    /// catalog.
    pub(super) fn refuse_other_catalogs(&self) -> Result<()> {
        if self.stored.is_some() && !self.catalog.is_folder() {
            return Ok(());
        }
        let mut foreign = self.folder.join("metadata").children()?;
        foreign.retain(|file| file.ends_with(".metadata.json") && is_numbered(file) != self.catalog.is_folder());
        if !foreign.is_empty()
            && let Some(stored) = &self.stored
        {
            let own = self.ancestors(stored)?;
            foreign.retain(|file| !own.contains(file));
        }
        let Some(file) = foreign.pop() else { return Ok(()) };
        Err(Error::destination(format!("{} has metadata/{file}, so it is a table of another catalog", self.folder))
            .with_hint("name that catalog in the URL, as in ?catalog=https://HOST, or load another table"))
    }

    fn metadata_file(&self, name: &str) -> Result<Option<Outline>> {
        self.folder.read(&format!("metadata/{name}"))?.map(|bytes| unpacked(&bytes)).transpose()
    }

    /// The names of this version's metadata file and of all that led to it, newest first. A metadata log lists only the
    /// last few, so the oldest file in each log is read for more.
    pub(super) fn ancestors(&self, stored: &Stored) -> Result<Vec<String>> {
        let mut all = vec![file_name(&stored.location).to_owned()];
        let mut log = stored.metadata.metadata_log().to_vec();
        let name = |entry: &MetadataLog| file_name(&entry.metadata_file).to_owned();
        while let Some(oldest) = log.first().map(name).filter(|oldest| !all.contains(oldest)) {
            all.extend(log.iter().rev().map(name));
            log = self.metadata_file(&oldest)?.map(|it| it.metadata_log).unwrap_or_default();
        }
        Ok(all)
    }

    pub(super) fn foreign_metadata(&self, entries: &[Entry]) -> Result<Option<String>> {
        self.stored.as_ref().map_or(Ok(None), |stored| self.foreign_metadata_for(stored, entries))
    }

    /// Returns one of `entries` that may be the current metadata of another catalog. The files of such a table cannot
    /// be told from orphans.
    pub(super) fn foreign_metadata_for(&self, stored: &Stored, entries: &[Entry]) -> Result<Option<String>> {
        let own = HashSet::<String>::from_iter(self.ancestors(stored)?);
        let identity = stored.metadata.uuid().to_string();
        let names = BTreeSet::from_iter(entries.iter().map(|entry| file_name(&entry.name)));
        for &name in names.iter().filter(|name| name.ends_with(".metadata.json") && !own.contains(**name)) {
            let Some(other) = self.metadata_file(name)? else { continue };
            let current = other.snapshots.iter().find(|it| Some(it.snapshot_id) == other.current_snapshot_id);
            let before = other.metadata_log.last().map(|entry| file_name(&entry.metadata_file));
            // The file may be from a load that was killed before the catalog accepted it. The file before it was then
            // this table's, and may have been deleted since.
            let is_abandoned = other.table_uuid == identity
                && before.is_some_and(|before| own.contains(before) || !names.contains(before))
                && current.is_some_and(|snapshot| {
                    let is_known = stored.metadata.snapshot_by_id(snapshot.snapshot_id).is_some();
                    snapshot.summary.engine_name == super::summary::ENGINE.1 && !is_known
                });
            if !is_abandoned {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }
}
