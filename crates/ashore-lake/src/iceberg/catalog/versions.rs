//! The catalog of a lake in an object store: numbered metadata files, as Iceberg's Hadoop catalog has them. The highest
//! is the current one, and a commit is a conditional put of the next.

use ashore_core::Result;
use ashore_store::Folder;

use super::{Commit, IcebergCatalog, Stored, read};
use crate::table::{Name, file_name};

pub struct Versions;

pub fn number(name: &str) -> Option<u64> {
    file_name(name).strip_prefix('v')?.strip_suffix(".metadata.json")?.trim_end_matches(".gz").parse().ok()
}

/// Oldest first.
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
        names(name)?.pop().map(|last| read(name.folder.with_account().join(&last).to_string())).transpose()
    }

    /// The same number may be that of a table that has been made again.
    fn is_current(&self, name: &Name, stored: Option<&Stored>) -> Result<bool> {
        let mark = |stored: &Stored| (stored.location.clone(), stored.metadata.uuid());
        Ok(self.load(name)?.as_ref().map(mark) == stored.map(mark))
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let next = commit.before.and_then(|stored| number(&stored.location)).unwrap_or(0) + 1;
        let file = format!("metadata/v{next}.metadata.json");
        let bytes = commit.bytes()?;
        // A put that was tried again may have been refused for its own first try.
        let has_committed = name.folder.create(&file, bytes.clone())? || name.folder.read(&file)? == Some(bytes);
        // The commit stands without it, and the end of the run tries again.
        let _ = has_committed.then(|| self.announce(name));
        Ok(has_committed)
    }

    /// Some readers go by the hint alone, so a run that is late must not set it back.
    fn announce(&self, name: &Name) -> Result<()> {
        let highest = || Ok(names(name)?.last().and_then(|last| number(last)).map(|last| last.to_string().into()));
        name.folder.update("metadata/version-hint.text", highest)
    }

    /// From the newest, so that a drop that is cut short leaves an earlier version, with its ledger.
    fn remove(&self, name: &Name) -> Result<()> {
        names(name)?.into_iter().rev().try_for_each(|file| name.folder.delete([file]))
    }
}
