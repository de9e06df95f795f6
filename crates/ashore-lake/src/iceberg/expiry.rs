//! Expires an Iceberg table's old snapshots, and finds the files that no remaining snapshot needs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ::iceberg::spec::TableMetadata;
use ashore_core::Result;
use ashore_core::model::Maintained;

use super::properties::{DELETES_METADATA, EXPIRE_AFTER};
use super::{IcebergTable, invalid, manifests};
use crate::lake::busy;
use crate::table::inner_table;
use crate::table::{Table, file_name};

/// The snapshots that stopped being current before `cutoff`. Those that a branch or a tag names are kept, and so is the
/// history of a branch other than the main one.
fn expired(metadata: &TableMetadata, cutoff: i64) -> Result<Vec<i64>> {
    let json = serde_json::to_value(metadata).map_err(invalid)?;
    let least =
        metadata.properties().get("history.expire.min-snapshots-to-keep").and_then(|it| it.parse().ok()).unwrap_or(1);
    let mut kept: HashSet<_> = metadata.current_snapshot_id().into_iter().collect();
    for (name, own) in json["refs"].as_object().into_iter().flatten() {
        let count = match (&**name, own["type"].as_str()) {
            ("main", _) => own["min-snapshots-to-keep"].as_u64().map_or(least, |count| count as usize),
            (_, Some("tag")) => 1,
            _ => usize::MAX,
        };
        let line =
            std::iter::successors(own["snapshot-id"].as_i64(), |id| metadata.snapshot_by_id(*id)?.parent_snapshot_id());
        kept.extend(line.take(count.clamp(1, metadata.snapshots().len().max(1))));
    }
    kept.extend(
        metadata.history().windows(2).filter(|pair| pair[1].timestamp_ms >= cutoff).map(|pair| pair[0].snapshot_id),
    );
    Ok(metadata
        .snapshots()
        .filter(|it| it.timestamp_ms() < cutoff)
        .map(|it| it.snapshot_id())
        .filter(|id| !kept.contains(id))
        .collect())
}

fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

impl IcebergTable {
    fn expires_after(&self) -> Option<Duration> {
        self.setting(EXPIRE_AFTER)?.parse().ok().map(Duration::from_millis)
    }

    /// See `Table::overdue_cutoff`. Expiring reads every manifest, so it waits for a seventh of the retention more.
    pub(super) fn due_cutoff(&self) -> Result<Option<SystemTime>> {
        let Some((metadata, own)) = self.metadata().zip(self.expires_after()) else { return Ok(None) };
        let ago = |age: Duration| SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH);
        let has_older = |cutoff: i64| metadata.snapshots().any(|snapshot| snapshot.timestamp_ms() < cutoff);
        if !has_older(millis(ago(own))) || !self.may_delete_files() {
            return Ok(None);
        }
        let age = self.retention()?.map_or(own, |of_table| of_table.max(own));
        Ok((!expired(metadata, millis(ago(age.saturating_add(age / 7))))?.is_empty()).then(|| ago(age)))
    }

    pub(super) fn expire_no_sooner(&self, age: Duration) -> Result<()> {
        let Some(builder) = self.builder().filter(|_| self.expires_after().is_some_and(|own| own < age)) else {
            return Ok(());
        };
        let property = HashMap::from([(EXPIRE_AFTER.to_owned(), age.as_millis().to_string())]);
        if self.send(builder.set_properties(property).map_err(invalid)?)? { Ok(()) } else { Err(busy(&self.name)) }
    }

    /// After the commit of `now`, deletes the metadata files that its log no longer lists. The oldest go first, so that
    /// `ancestors` still finds those that an interrupted run leaves.
    pub(super) fn delete_old_metadata(&self, now: &TableMetadata) -> Result<()> {
        let is_on = now.properties().get(DELETES_METADATA).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let Some(before) = self.stored.as_ref().filter(|_| is_on && self.may_delete_files()) else { return Ok(()) };
        if self.catalog.writes_metadata() || now.metadata_log().len() > before.metadata.metadata_log().len() {
            return Ok(());
        }
        let kept: HashSet<_> = now.metadata_log().iter().map(|it| file_name(&it.metadata_file)).collect();
        let old = self.ancestors(before)?.into_iter().rev().filter(|name| !kept.contains(&**name));
        self.folder.join("metadata").delete(old)
    }

    pub(super) fn expire_snapshots(
        &self,
        cutoff: SystemTime,
        dry_run: bool,
        report: &mut Maintained,
    ) -> Result<Option<Vec<String>>> {
        let Some((stored, builder)) = self.stored.as_ref().zip(self.builder()) else { return Ok(None) };
        let metadata = &stored.metadata;
        if !self.may_delete_files() {
            report.notices.push("nothing is expired, since the table has gc.enabled=false".to_owned());
            return Ok(None);
        }
        let gone = expired(metadata, millis(cutoff))?;
        if !dry_run && !gone.is_empty() && !self.send(builder.remove_snapshots(&gone))? {
            return Err(busy(&self.name));
        }
        report.versions_expired = gone.len() as u64;

        // Load the metadata again: the catalog may not have applied the request exactly as it was sent.
        let now = self
            .catalog
            .load(&self.name)?
            .filter(|now| now.metadata.uuid() == metadata.uuid())
            .ok_or_else(|| busy(&self.name))?;
        let metadata = &now.metadata;
        let mut used = HashSet::new();
        // Files are compared by base name, so that a different spelling of its path cannot make a file look unused.
        let mut note = |path: &str| used.extend([file_name(path).to_owned()]);
        let statistics = metadata
            .statistics_iter()
            .map(|it| &it.statistics_path)
            .chain(metadata.partition_statistics_iter().map(|it| &it.statistics_path));
        metadata
            .metadata_log()
            .iter()
            .map(|it| &it.metadata_file)
            .chain([&now.location])
            .chain(statistics)
            .for_each(|path| note(path));
        let mut seen = HashSet::new();
        for snapshot in metadata.snapshots().filter(|it| !(dry_run && gone.contains(&it.snapshot_id()))) {
            note(snapshot.manifest_list());
            for manifest in manifests::list(&now, snapshot)?.iter().filter(|it| seen.insert(it.manifest_path.clone())) {
                note(&manifest.manifest_path);
                manifests::entries(&now, manifest)?.iter().for_each(|entry| note(entry.file.file_path()));
            }
        }
        let mut listed = self.folder.list("metadata")?;
        let mut data = self.folder.list("data")?;
        let inner: HashSet<_> = data.iter().filter_map(|it| inner_table(&it.name)).map(str::to_owned).collect();
        data.retain(|it| !inner.iter().any(|folder| it.name.starts_with(folder)));
        if let Some(file) = self.foreign_metadata_for(&now, &listed)? {
            report.notices.push(format!(
                "no file is deleted, since the folder also has another table's metadata: {file}; if no catalog names that, delete it"
            ));
            return Ok(None);
        }
        listed.retain(|it| it.name.ends_with(".avro") || it.name.ends_with(".metadata.json"));
        listed.extend(data.into_iter().filter(|it| it.name.ends_with(".parquet") || it.name.ends_with(".puffin")));
        Ok(Some(
            listed
                .into_iter()
                .filter(|it| it.modified < cutoff && !used.contains(file_name(&it.name)))
                .map(|it| it.name)
                .collect(),
        ))
    }
}
