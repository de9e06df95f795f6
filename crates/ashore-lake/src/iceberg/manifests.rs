//! The manifests of a snapshot: reading its data files from them, and writing the manifests of the next snapshot.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ::iceberg::io::FileIO;
use ::iceberg::spec::{self, *};
use ashore_core::{Error, Result, new_id};
use ashore_store::{Folder, wait};

use super::invalid;
use super::schema::{by_id, constant, datum, key, primitive};
use crate::stats::Stat;
use crate::table::{Change, DataFile, TableSpec};
use crate::{locked, now_millis};

/// Once a snapshot would have this many small manifests, they are merged into one.
const MERGE_THRESHOLD: usize = 32;
const SMALL_BYTES: i64 = 4 << 20;

/// A cache of the live entries of recently read manifests, by the manifest's path. A manifest never changes.
#[derive(Default)]
pub struct Manifests(Mutex<HashMap<String, Arc<Vec<ManifestEntry>>>>);

fn read(location: &str) -> Result<bytes::Bytes> {
    Folder::new(location, None)?.read("")?.ok_or_else(|| Error::transient(format!("{location} is gone")))
}

pub fn list(metadata: &TableMetadata, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let list = ManifestList::parse_with_version(&read(snapshot.manifest_list())?, metadata.format_version());
    Ok(list.map_err(invalid)?.consume_entries().into_iter().collect())
}

/// Reads a manifest's live entries, and fills in the snapshot id and sequence numbers that they inherit from it.
pub fn entries(manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    let (entries, _) = Manifest::parse_avro(&read(&manifest.manifest_path)?).map_err(invalid)?.into_parts();
    let whole = |entry: ManifestEntryRef| {
        let mut entry = Arc::unwrap_or_clone(entry);
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        entry.sequence_number.get_or_insert(manifest.sequence_number);
        entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        entry
    };
    Ok(entries.into_iter().filter(|entry| entry.is_alive()).map(whole).collect())
}

impl Manifests {
    fn entries(&self, manifest: &ManifestFile) -> Result<Arc<Vec<ManifestEntry>>> {
        let known = locked(&self.0).get(&manifest.manifest_path).cloned();
        let entries = known.map_or_else(|| entries(manifest).map(Arc::new), Ok)?;
        let mut known = locked(&self.0);
        if known.len() > 4 * MERGE_THRESHOLD {
            known.clear();
        }
        known.insert(manifest.manifest_path.clone(), entries.clone());
        Ok(entries)
    }

    pub fn files(&self, metadata: &TableMetadata, table_spec: &TableSpec) -> Result<Vec<DataFile>> {
        let fields = by_id(table_spec);
        let mut files = Vec::new();
        for manifest in metadata.current_snapshot().map(|it| list(metadata, it)).transpose()?.unwrap_or_default() {
            let spec = metadata
                .partition_spec_by_id(manifest.partition_spec_id)
                .ok_or_else(|| invalid("a spec is missing"))?;
            for entry in self.entries(&manifest)?.iter() {
                let own = entry.data_file();
                if own.content_type() != DataContentType::Data || own.file_format() != DataFileFormat::Parquet {
                    let what = if own.content_type() == DataContentType::Data {
                        "files that are not Parquet"
                    } else {
                        "delete files"
                    };
                    return Err(Error::destination(format!(
                        "{} has {what}, which ashore does not read",
                        metadata.location()
                    ))
                    .with_hint("rewrite its data files, and have its other writers use copy-on-write and Parquet"));
                }
                let location = Folder::new(own.file_path(), None)?;
                let mut file = DataFile::new(
                    location,
                    own.file_path().to_owned(),
                    own.file_size_in_bytes(),
                    Some(own.record_count()),
                )?;
                for (id, field) in &fields {
                    let [least, most] = [own.lower_bounds(), own.upper_bounds()]
                        .map(|all| all.get(id).and_then(|it| key(it.literal())));
                    file.stats.insert(
                        field.name().clone(),
                        Stat { least, most, nulls: own.null_value_counts().get(id).copied() },
                    );
                }
                // A file that was brought in from a Hive table lacks its partition columns.
                let values = spec
                    .fields()
                    .iter()
                    .zip(own.partition().iter())
                    .filter(|(it, _)| it.transform == Transform::Identity);
                for (field, value) in
                    values.filter_map(|(it, value)| Some((fields.get(&it.source_id)?, value?.as_primitive_literal()?)))
                {
                    file.constants.insert(field.name().clone(), constant(&value, field)?);
                    file.stats
                        .extend(key(&value).map(|key| (field.name().clone(), Stat::constant(Some(key), file.rows))));
                }
                file.place.folder = format!("{} {:?}", manifest.partition_spec_id, own.partition());
                files.push((entry.sequence_number, file));
            }
        }
        files.sort_by(|(first, a), (second, b)| (first, &a.key).cmp(&(second, &b.key)));
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// Writes the manifests of the snapshot that makes this change, and returns the snapshot. `after` has the columns
    /// and partitions that the table has after the change.
    pub fn snapshot(
        &self,
        folder: &Folder,
        (before, after): (Option<&TableMetadata>, &TableMetadata),
        change: &Change,
    ) -> Result<Snapshot> {
        let parent = before.and_then(|it| Some((it, it.current_snapshot()?)));
        let next = Next {
            folder,
            metadata: after,
            id: fastrand::i64(1..),
            sequence: after.next_sequence_number(),
            io: FileIO::new_with_memory(),
        };
        let old = parent.map(|(metadata, snapshot)| list(metadata, snapshot)).transpose()?.unwrap_or_default();
        let old: Vec<_> = old.into_iter().filter(|it| it.has_added_files() || it.has_existing_files()).collect();
        let is_small = |it: &ManifestFile| {
            it.content == ManifestContentType::Data
                && it.manifest_length < SMALL_BYTES
                && it.partition_spec_id == after.default_partition_spec_id()
        };
        let merges = old.iter().filter(|it| is_small(it)).count() >= MERGE_THRESHOLD;
        let mut removed = change.removed.iter().map(|it| &*it.key).collect::<HashSet<_>>();
        // The bounds of a file from before a column changed its type cannot be written under the new schema.
        let is_reshaped = before.is_some_and(|it| {
            let is_kept = |old: &NestedFieldRef| {
                after.current_schema().field_by_id(old.id).is_some_and(|new| new.field_type == old.field_type)
            };
            !it.current_schema().as_struct().fields().iter().all(is_kept)
        });
        let mut kept = Vec::new();
        let mut carried = HashMap::<i32, Vec<(ManifestEntry, bool)>>::new();
        for manifest in old {
            let is_merged = merges && is_small(&manifest);
            let entries = if is_merged || !removed.is_empty() { self.entries(&manifest)? } else { Arc::default() };
            if is_merged || entries.iter().any(|entry| removed.contains(entry.file_path())) {
                let marked = entries.iter().map(|entry| (entry.clone(), removed.remove(entry.file_path())));
                carried
                    .entry(manifest.partition_spec_id)
                    .or_default()
                    .extend(marked.filter(|(_, is_gone)| !(*is_gone && is_reshaped)));
            } else {
                kept.push(manifest);
            }
        }
        if !removed.is_empty() {
            return Err(Error::internal("a file that is to be removed is in no manifest"));
        }
        let added =
            change.added.iter().map(|file| next.data_file(file, &change.table_spec)).collect::<Result<Vec<_>>>()?;
        let mut all = Vec::new();
        if !added.is_empty() {
            all.push(next.manifest(after.default_partition_spec_id(), added, Vec::new())?);
        }
        for (spec, entries) in carried.into_iter().filter(|(_, entries)| !entries.is_empty()) {
            all.push(next.manifest(spec, Vec::new(), entries)?);
        }
        all.extend(kept);

        let parent = parent.map(|(_, snapshot)| &**snapshot);
        let name = format!("metadata/snap-{}-{}.avro", next.id, new_id());
        let location = folder.join(&name).to_string();
        let parent_id = parent.map(Snapshot::snapshot_id);
        let write = async {
            let mut writer = ManifestListWriter::v2(
                next.io.new_output(&location)?.writer().await?,
                next.id,
                parent_id,
                next.sequence,
            );
            writer.add_manifests(all.into_iter())?;
            writer.close().await?;
            next.io.new_input(&location)?.read().await
        };
        folder.write(&name, wait(async { write.await.map_err(invalid) })?)?;
        let builder = Snapshot::builder()
            .with_snapshot_id(next.id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(next.sequence);
        // Another writer's clock may be ahead, and time must not go back in the table's history.
        let builder = builder
            .with_timestamp_ms(now_millis().max(before.map_or(0, TableMetadata::last_updated_ms)))
            .with_manifest_list(location);
        Ok(builder.with_summary(summary(parent, change)).with_schema_id(after.current_schema_id()).build())
    }
}

/// The snapshot that is being built. The crate's writers write to memory, and the bytes are then copied to `folder`.
struct Next<'a> {
    folder: &'a Folder,
    metadata: &'a TableMetadata,
    id: i64,
    sequence: i64,
    io: FileIO,
}

impl Next<'_> {
    fn data_file(&self, file: &DataFile, table_spec: &TableSpec) -> Result<spec::DataFile> {
        let (mut values, mut nulls, mut lower, mut upper) =
            <(HashMap<_, _>, HashMap<_, _>, HashMap<_, _>, HashMap<_, _>)>::default();
        for (id, field) in by_id(table_spec) {
            let Some(stat) = file.stats.get(field.name()) else { continue };
            values.insert(id, file.rows);
            nulls.extend(stat.nulls.map(|count| (id, count)));
            for (bounds, key) in [(&mut lower, &stat.least), (&mut upper, &stat.most)] {
                if let Some(key) = key {
                    bounds.insert(id, datum(key, primitive(field))?);
                }
            }
        }
        let types =
            self.metadata.default_partition_type().fields().iter().map(|field| field.field_type.as_primitive_type());
        let literal = |(value, ty): (&Option<_>, Option<&PrimitiveType>)| {
            value.as_ref().zip(ty).map(|(value, ty)| datum(value, ty.clone()).map(Literal::from)).transpose()
        };
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(file.location.to_string())
            .file_format(DataFileFormat::Parquet)
            .partition(file.place.values.iter().zip(types).map(literal).collect::<Result<_>>()?)
            .partition_spec_id(self.metadata.default_partition_spec_id())
            .record_count(file.rows)
            .file_size_in_bytes(file.bytes)
            .value_counts(values)
            .null_value_counts(nulls)
            .lower_bounds(lower)
            .upper_bounds(upper)
            .build()
            .map_err(invalid)
    }

    /// Writes one manifest. `carried` has entries of earlier manifests, each with `true` if this snapshot removes its
    /// file.
    fn manifest(
        &self,
        spec: i32,
        added: Vec<spec::DataFile>,
        carried: Vec<(ManifestEntry, bool)>,
    ) -> Result<ManifestFile> {
        let name = format!("metadata/{}-m0.avro", new_id());
        let spec = self.metadata.partition_spec_by_id(spec);
        let location = self.folder.join(&name).to_string();
        let spec = spec.ok_or_else(|| invalid("a spec is missing"))?;
        let write = async {
            let output = self.io.new_output(&location)?;
            let schema = self.metadata.current_schema().clone();
            let mut writer =
                ManifestWriterBuilder::new(output, Some(self.id), schema, PartitionSpec::clone(spec)).build_v2_data();
            added.into_iter().try_for_each(|file| writer.add_file(file, self.sequence))?;
            for (ManifestEntry { data_file, snapshot_id, sequence_number, file_sequence_number, .. }, is_gone) in
                carried
            {
                let sequence = sequence_number.unwrap_or_default();
                match is_gone {
                    true => writer.add_delete_file(data_file, sequence, file_sequence_number)?,
                    false => writer.add_existing_file(
                        data_file,
                        snapshot_id.unwrap_or(self.id),
                        sequence,
                        file_sequence_number,
                    )?,
                }
            }
            Ok::<_, ::iceberg::Error>((
                writer.write_manifest_file().await?,
                self.io.new_input(&location)?.read().await?,
            ))
        };
        let (manifest, bytes) = wait(async { write.await.map_err(invalid) })?;
        self.folder.write(&name, bytes).map(|()| manifest)
    }
}

fn summary(parent: Option<&Snapshot>, change: &Change) -> Summary {
    let operation = match (change.state, change.added.is_empty(), change.removed.is_empty()) {
        (None, ..) => Operation::Replace,
        (_, _, true) => Operation::Append,
        (_, true, _) => Operation::Delete,
        _ => Operation::Overwrite,
    };
    let mut counts = HashMap::from([("engine-name".to_owned(), "ashore".to_owned())]);
    type Measure = fn(&DataFile) -> u64;
    let measures: [(&str, &str, Measure); 3] = [
        ("data-files", "deleted", |_| 1),
        ("records", "deleted", |file| file.rows),
        ("files-size", "removed", |file| file.bytes),
    ];
    for (what, word, of) in measures {
        let [added, removed] = [&change.added, &change.removed].map(|files| files.iter().map(of).sum::<u64>());
        let before =
            parent.map_or(Some(0), |it| it.summary().additional_properties.get(&format!("total-{what}"))?.parse().ok());
        let all = [
            ("added", Some(added)),
            (word, Some(removed)),
            ("total", before.and_then(|it: u64| (it + added).checked_sub(removed))),
        ];
        counts.extend(all.into_iter().filter_map(|(word, count)| Some((format!("{word}-{what}"), count?.to_string()))));
    }
    for total in ["total-delete-files", "total-position-deletes", "total-equality-deletes"].map(str::to_owned) {
        let before = parent.map_or(Some("0".to_owned()), |it| it.summary().additional_properties.get(&total).cloned());
        counts.extend(before.map(|count| (total, count)));
    }
    Summary { operation, additional_properties: counts }
}
