//! Writes the manifests and the manifest list of an Iceberg table's next snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ::iceberg::io::FileIO;
use ::iceberg::spec::{self, *};
use ashore_core::{Error, Result, new_id};
use ashore_store::{Folder, wait};

use super::catalog::Stored;
use super::deletes::{Scope, last_sequence};
use super::manifests::{self, Entry, Manifests};
use super::schema::{by_id, datum, primitive};
use super::{delete_files, invalid, summary};
use crate::now_millis;
use crate::table::{Change, DataFile, TableSpec};

/// Once a snapshot would have this many small manifests, they are merged.
const MERGE_THRESHOLD: usize = 32;
const SMALL_BYTES: i64 = 4 << 20;

/// The snapshot that is being built. The crate's writers write to memory, and the bytes are then copied to `folder`.
pub struct Next<'a> {
    folder: &'a Folder,
    before: Option<&'a Stored>,
    /// It has the columns and partitions that the table has after the change.
    metadata: &'a TableMetadata,
    id: i64,
    sequence: i64,
    io: FileIO,
}

/// The entries of one new manifest.
#[derive(Default)]
pub struct Draft {
    pub added: Vec<spec::DataFile>,
    pub removed: Vec<Entry>,
    existing: Vec<Entry>,
}

/// The new manifests, by their spec's id and by whether they hold data files.
type Drafts = BTreeMap<(i32, bool), Draft>;

/// Tells which entries a change takes out of the table.
struct Removal<'a> {
    stored: &'a Stored,
    removed: HashSet<&'a str>,
    marked: HashSet<&'a str>,
    /// The lowest sequence number among the data files that stay in each scope.
    oldest: HashMap<Scope, i64>,
}

impl<'a> Removal<'a> {
    fn new(stored: &'a Stored, change: &'a Change, entries: &[Arc<Vec<Entry>>]) -> Self {
        let removed: HashSet<_> = change.removed.iter().map(|file| &*file.key).collect();
        let mut oldest = HashMap::new();
        let all = || entries.iter().flat_map(|it| it.iter());
        if all().any(|entry| !entry.is_data()) {
            for entry in all().filter(|entry| entry.is_data() && !removed.contains(entry.file.file_path())) {
                for scope in Scope::of_data(entry) {
                    let known = oldest.entry(scope).or_insert(entry.sequence);
                    *known = entry.sequence.min(*known);
                }
            }
        }
        Self { stored, removed, marked: change.marked.iter().map(|(file, _)| &*file.key).collect(), oldest }
    }

    /// A delete file goes once it applies to no data file, or once the change has written its positions again.
    fn takes(&self, entry: &Entry) -> bool {
        if entry.is_data() {
            return self.removed.contains(entry.file.file_path());
        }
        match Scope::of_delete(self.stored, entry) {
            Scope::File(path) if self.marked.contains(&*path) => true,
            scope => self.oldest.get(&scope).is_none_or(|oldest| *oldest > last_sequence(entry)),
        }
    }
}

/// A file as a new manifest must have it: with the row id that it has inherited, and with its partition in the types
/// that the columns have now.
fn relisted(
    file: spec::DataFile,
    first_row_id: Option<i64>,
    (spec, types): (i32, &StructType),
) -> Result<spec::DataFile> {
    let promoted = |(value, field): (Option<&Literal>, &NestedFieldRef)| match (
        value?.as_primitive_literal(),
        field.field_type.as_primitive_type(),
    ) {
        (Some(PrimitiveLiteral::Int(integer)), Some(PrimitiveType::Long)) => Some(Literal::long(integer)),
        (Some(PrimitiveLiteral::Float(float)), Some(PrimitiveType::Double)) => Some(Literal::double(float.0)),
        _ => value.cloned(),
    };
    let partition: Struct = file.partition().iter().zip(types.fields()).map(promoted).collect();
    if file.first_row_id() == first_row_id && *file.partition() == partition {
        return Ok(file);
    }
    let mut copy = DataFileBuilder::default();
    if let Some(order) = file.sort_order_id() {
        copy.sort_order_id(order);
    }
    copy.first_row_id(first_row_id)
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(partition)
        .partition_spec_id(spec)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .equality_ids(file.equality_ids())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .build()
        .map_err(invalid)
}

impl<'a> Next<'a> {
    pub fn new(folder: &'a Folder, before: Option<&'a Stored>, metadata: &'a TableMetadata) -> Self {
        let sequence = metadata.next_sequence_number();
        Self { folder, before, metadata, id: fastrand::i64(1..), sequence, io: FileIO::new_with_memory() }
    }

    /// Writes the files of the snapshot that makes this change, and returns the snapshot.
    pub fn write(&self, cache: &Manifests, change: &Change) -> Result<Snapshot> {
        let mut drafts = Drafts::new();
        let kept = self.before.map(|stored| self.carry(stored, cache, change, &mut drafts)).transpose()?;
        for file in &change.added {
            let draft = drafts.entry((self.metadata.default_partition_spec_id(), true)).or_default();
            draft.added.push(self.data_file(file, &change.table_spec)?);
        }
        let parent = self.before.and_then(|stored| stored.metadata.current_snapshot());
        let summary = summary::of(parent.map(|it| &**it), change, drafts.values());
        let mut all = Vec::new();
        for (kind, mut draft) in drafts {
            // The bounds of a file from before a column changed its type cannot be written under the new schema.
            if self.is_retyped() {
                draft.removed.clear();
            }
            if draft.added.len() + draft.removed.len() + draft.existing.len() > 0 {
                all.push(self.manifest(kind, draft)?);
            }
        }
        all.extend(kept.into_iter().flatten());

        let location = self.folder.join(&format!("metadata/snap-{}-{}.avro", self.id, new_id()));
        let parent_id = parent.map(|it| it.snapshot_id());
        let next_row_id = self.manifest_list(&location, parent_id, all)?;
        // Another writer's clock may be ahead, and time must not go back in the table's history.
        let time = now_millis().max(self.before.map_or(0, |stored| stored.metadata.last_updated_ms()));
        let builder = Snapshot::builder()
            .with_snapshot_id(self.id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(self.sequence)
            .with_timestamp_ms(time)
            .with_manifest_list(location.to_string())
            .with_summary(summary)
            .with_schema_id(self.metadata.current_schema_id());
        let first_row_id = self.metadata.next_row_id();
        Ok(match next_row_id {
            Some(next) => builder.with_row_range(first_row_id, next - first_row_id).build(),
            None => builder.build(),
        })
    }

    fn is_retyped(&self) -> bool {
        let schema = self.metadata.current_schema();
        let is_kept =
            |old: &NestedFieldRef| schema.field_by_id(old.id).is_some_and(|it| it.field_type == old.field_type);
        self.before.is_some_and(|it| !it.metadata.current_schema().as_struct().fields().iter().all(is_kept))
    }

    /// Puts into `drafts` the entries of the manifests that change or are merged, and the new delete files. Returns the
    /// manifests that stay as they are.
    fn carry(
        &self,
        stored: &Stored,
        cache: &Manifests,
        change: &Change,
        drafts: &mut Drafts,
    ) -> Result<Vec<ManifestFile>> {
        let mut old = manifests::current(stored)?;
        old.retain(|it| it.has_added_files() || it.has_existing_files());
        let is_small = |it: &ManifestFile| {
            it.manifest_length < SMALL_BYTES && it.partition_spec_id == self.metadata.default_partition_spec_id()
        };
        let merges = old.iter().filter(|it| is_small(it)).count() >= MERGE_THRESHOLD;
        let is_read = |it: &ManifestFile| change.takes_rows_away() || (merges && is_small(it));
        let read = |it: &ManifestFile| if is_read(it) { cache.entries(stored, it) } else { Ok(Arc::default()) };
        let entries = old.iter().map(read).collect::<Result<Vec<_>>>()?;
        let removal = change.takes_rows_away().then(|| Removal::new(stored, change, &entries));
        let is_taken = |entry: &Entry| removal.as_ref().is_some_and(|removal| removal.takes(entry));

        let data = entries.iter().flat_map(|it| it.iter()).filter(|entry| entry.is_data());
        let data: HashMap<_, _> = data.map(|entry| (entry.file.file_path(), entry)).collect();
        let entry_of =
            |file: &DataFile| data.get(&*file.key).ok_or_else(|| Error::internal("a file is in no manifest"));
        change.removed.iter().try_for_each(|file| entry_of(file).map(drop))?;
        for (file, positions) in &change.marked {
            let entry = entry_of(file)?;
            let file = delete_files::write(self.folder, self.metadata.format_version(), entry, positions)?;
            drafts.entry((entry.spec, false)).or_default().added.push(file);
        }

        let mut kept = Vec::new();
        for (manifest, entries) in old.into_iter().zip(&entries) {
            let is_merged = merges && is_small(&manifest);
            if !is_merged && !entries.iter().any(is_taken) {
                kept.push(manifest);
                continue;
            }
            for entry in entries.iter() {
                let draft = drafts.entry((entry.spec, entry.is_data())).or_default();
                if is_taken(entry) { &mut draft.removed } else { &mut draft.existing }.push(entry.clone());
            }
        }
        Ok(kept)
    }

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

    fn manifest(&self, (spec, is_data): (i32, bool), draft: Draft) -> Result<ManifestFile> {
        let location = self.folder.join(&format!("metadata/{}-m0.avro", new_id()));
        let spec = self.metadata.partition_spec_by_id(spec).ok_or_else(|| invalid("a spec is missing"))?;
        let output = self.io.new_output(location.to_string()).map_err(invalid)?;
        let schema = self.metadata.current_schema().clone();
        let builder = ManifestWriterBuilder::new(output, Some(self.id), schema, PartitionSpec::clone(spec));
        let mut writer = match (self.metadata.format_version() >= FormatVersion::V3, is_data) {
            (false, true) => builder.build_v2_data(),
            (false, false) => builder.build_v2_deletes(),
            (true, true) => builder.build_v3_data(),
            (true, false) => builder.build_v3_deletes(),
        };
        let types = spec.partition_type(self.metadata.current_schema()).map_err(invalid)?;
        let relisted = |file, first_row_id| relisted(file, first_row_id, (spec.spec_id(), &types));
        for file in draft.added {
            writer.add_file(relisted(file, None)?, self.sequence).map_err(invalid)?;
        }
        for Entry { file, first_row_id, sequence, file_sequence, .. } in draft.removed {
            writer.add_delete_file(relisted(file, first_row_id)?, sequence, Some(file_sequence)).map_err(invalid)?;
        }
        for Entry { file, first_row_id, snapshot_id, sequence, file_sequence, .. } in draft.existing {
            let file = relisted(file, first_row_id)?;
            writer.add_existing_file(file, snapshot_id, sequence, Some(file_sequence)).map_err(invalid)?;
        }
        let manifest = wait(async { writer.write_manifest_file().await.map_err(invalid) })?;
        self.store(&location).map(|()| manifest)
    }

    /// Writes the manifest list. In format 3, returns the first row id that it has not given out.
    fn manifest_list(&self, location: &Folder, parent: Option<i64>, all: Vec<ManifestFile>) -> Result<Option<u64>> {
        let write = async {
            let output = self.io.new_output(location.to_string())?.writer().await?;
            let mut writer = match self.metadata.format_version() {
                FormatVersion::V3 => {
                    ManifestListWriter::v3(output, self.id, parent, self.sequence, Some(self.metadata.next_row_id()))
                }
                _ => ManifestListWriter::v2(output, self.id, parent, self.sequence),
            };
            writer.add_manifests(all.into_iter())?;
            let next_row_id = writer.next_row_id();
            writer.close().await.map(|_| next_row_id)
        };
        let next_row_id = wait(async { write.await.map_err(invalid) })?;
        self.store(location).map(|()| next_row_id)
    }

    /// Copies a file from memory to its place.
    fn store(&self, location: &Folder) -> Result<()> {
        let input = self.io.new_input(location.to_string()).map_err(invalid)?;
        location.write("", wait(async { input.read().await.map_err(invalid) })?)
    }
}
