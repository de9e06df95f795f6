//! The table properties that ashore sets.

use std::collections::HashMap;

use super::schema::{MERGE_ON_READ, MODES};
use super::{IcebergTable, summary};
use crate::table::Change;

/// The number of the ledger file.
pub const STATE: &str = "ashore.state";
/// Marks an empty table that ashore has created only to learn which folder the catalog chooses for it.
pub const PLACEHOLDER: &str = "ashore.placeholder";
/// The age at which loads expire the table's snapshots. Without it, only `maintain` does.
pub const EXPIRE_AFTER: &str = "ashore.expire-after-ms";
pub const DELETES_METADATA: &str = "write.metadata.delete-after-commit.enabled";
const KEPT_METADATA: &str = "write.metadata.previous-versions-max";

impl IcebergTable {
    pub(super) fn setting(&self, key: &str) -> Option<&str> {
        self.metadata()?.properties().get(key).map(String::as_str)
    }

    /// The properties that the commit of this change sets.
    pub(super) fn new_properties(&self, change: &Change) -> HashMap<String, String> {
        let mut all = Vec::from_iter(change.state.map(|number| (STATE, number.to_string())));
        if change.table_spec.features.marks_deletes
            && self.found.as_ref().is_none_or(|it| !it.table_spec.features.marks_deletes)
        {
            all.extend(MODES.map(|mode| (mode, MERGE_ON_READ.to_owned())));
        }
        // Each metadata file lists every snapshot, so keeping them all takes space that grows with the square of the
        // commits. A table that others write too keeps Iceberg's default.
        let is_own = self.metadata().is_none_or(|metadata| {
            self.setting(STATE).is_some() && metadata.snapshots().all(|snapshot| summary::is_by_ashore(snapshot))
        });
        if is_own && self.setting(DELETES_METADATA).is_none() && self.setting(KEPT_METADATA).is_none() {
            all.extend([(DELETES_METADATA, "true".to_owned()), (KEPT_METADATA, "10".to_owned())]);
        }
        if self.stored.is_none() {
            all.push((EXPIRE_AFTER, crate::maintain::WEEK.as_millis().to_string()));
        }
        all.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}
