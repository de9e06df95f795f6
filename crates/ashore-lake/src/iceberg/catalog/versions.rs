//! The catalog of a lake in an object store, or of a table at a `location`: numbered metadata files, as Iceberg's Hadoop catalog has them. The highest
//! is the current one, and a commit is a conditional put of the next.

use ::iceberg::spec::MetadataLog;
use ashore_core::Result;
use ashore_store::Folder;

use super::{Commit, IcebergCatalog, Stored, read};
use crate::table::{Name, file_name};

pub struct Versions;

pub fn number(name: &str) -> Option<u64> {
    file_name(name).strip_prefix('v')?.strip_suffix(".metadata.json")?.trim_end_matches(".gz").parse().ok()
}

/// The paths of the table's numbered metadata files, oldest first.
fn names(name: &Name) -> Result<Vec<String>> {
    let mut names: Vec<_> =
        name.folder.join("metadata").children()?.into_iter().filter(|it| number(it).is_some()).collect();
    names.sort_by_key(|name| number(name));
    Ok(names.into_iter().map(|name| format!("metadata/{name}")).collect())
}

impl IcebergCatalog for Versions {
    fn may_own(&self, name: &Name, folder: &Folder) -> bool {
        name.folder.name_of(&folder.join("metadata")).is_some_and(|name| name == "metadata")
    }

    fn is_folder(&self) -> bool {
        true
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>> {
        read(|| Ok(names(name)?.pop().map(|last| name.folder.with_account().join(&last).to_string())))
    }

    /// Compares the UUID too, since a table that was dropped and created again may have reached the same number.
    fn is_current(&self, name: &Name, stored: Option<&Stored>) -> Result<bool> {
        let mark = |stored: &Stored| (stored.location.clone(), stored.metadata.uuid());
        Ok(self.load(name)?.as_ref().map(mark) == stored.map(mark))
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let next = commit.before.and_then(|stored| number(&stored.location)).unwrap_or(0) + 1;
        let file = format!("metadata/v{next}.metadata.json");
        let bytes = commit.bytes()?;
        // A retried put may have been refused because its own first try succeeded.
        let has_committed = name.folder.create(&file, bytes.clone())? || name.folder.read(&file)? == Some(bytes);
        if !has_committed {
            return Ok(false);
        }
        // A writer that has stalled for many commits can create a file that those commits have deleted as old.
        if names(name)?.last().and_then(|last| number(last)) > Some(next) {
            let is_own = |entry: &MetadataLog| number(&entry.metadata_file) == Some(next);
            let has_own = |now: Stored| now.metadata.metadata_log().iter().any(is_own);
            if !self.load(name)?.is_some_and(has_own) {
                return name.folder.delete([file]).map(|()| false);
            }
        }
        // The commit is valid without the version hint, and the end of the run tries to write the hint again.
        let _ = self.announce(name);
        Ok(true)
    }

    /// Writes `version-hint.text`. Some readers rely on that hint alone, so a slow run must not set it back.
    fn announce(&self, name: &Name) -> Result<()> {
        let highest = || Ok(names(name)?.last().and_then(|last| number(last)).map(|last| last.to_string().into()));
        // Hadoop keeps a checksum beside each file on disk, which the new hint would not match.
        if name.folder.on_disk("").is_some() {
            name.folder.delete(["metadata/.version-hint.text.crc"])?;
        }
        name.folder.update("metadata/version-hint.text", highest)
    }

    /// Deletes the newest files first, so that an interrupted drop leaves an earlier version, with its ledger.
    fn remove(&self, name: &Name) -> Result<()> {
        names(name)?.into_iter().rev().try_for_each(|file| name.folder.delete([file]))
    }
}
