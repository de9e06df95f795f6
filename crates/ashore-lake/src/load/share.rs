//! A load that several writers feed. If rows are only added, each writer writes final data files, which the commit adds
//! to the table. Otherwise each writer stages Arrow batches, which the committing process reads as its own rows.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::Field;
use ashore_core::destination::TableWrite;
use ashore_core::destination::share::{self, OpenPart, Share};
use ashore_core::model::TableFormat;
use ashore_core::names::stable_hash;
use ashore_core::{Error, Result, blocking};
use ashore_store::{Folder, NewFile};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::rows::mismatches;
use super::{Attempt, Route};
use crate::field;
use crate::lake::Lake;
use crate::snapshot::TableSnapshot;
use crate::stats::Stats;
use crate::table::{DataFile, OWN, Place, TableSpec};
use crate::types::{has_dynamic_scale, hive_type};
use crate::write::Writer;
use crate::{Stop, locked};

/// A marker file that exists from the start of the load to its end.
const OPEN: &str = "open";
/// A file that lists the writers whose data files a commit may refer to.
const RESERVED: &str = "pledged";

/// What a writer leaves as `WRITER.json` once its rows are safe.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// The fingerprint of the table spec that the writer's files have. `None` if its rows are in `WRITER.arrows`.
    table_spec: Option<u64>,
    files: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    key: String,
    bytes: u64,
    rows: u64,
    place: Place,
    stats: Stats,
}

fn folder(snapshot: &TableSnapshot, id: &str) -> Folder {
    snapshot.table.folder().join(&format!("{OWN}/shared-{id}"))
}

fn read<T: serde::de::DeserializeOwned>(folder: &Folder, name: &str) -> Result<Option<T>> {
    let parse = |bytes: bytes::Bytes| serde_json::from_slice(&bytes).map_err(|it| folder.failed("read", name, &it));
    folder.read(name)?.map(parse).transpose()
}

fn write(folder: &Folder, name: &str, value: &impl Serialize) -> Result<()> {
    folder.write(name, serde_json::to_vec(value).map_err(|error| Error::internal(error.to_string()))?.into())
}

/// A hash of the spec's file layout, which is the same in every process.
fn fingerprint(table_spec: &TableSpec) -> u64 {
    let mut fields = Vec::new();
    let mut note = |own: Field| {
        let metadata = BTreeMap::from_iter(own.metadata().clone());
        fields.push((own.name().clone(), hive_type(&own), own.is_nullable(), metadata));
        own
    };
    table_spec.with_lineage().fields().iter().for_each(|own| drop(field::changed(own, &mut note)));
    let TableSpec { partitions, omits_partition_columns, features, .. } = table_spec;
    stable_hash(&format!("{:?}", (fields, partitions, omits_partition_columns, &features.constraints)))
}

pub fn open(snapshot: &TableSnapshot, id: &str) -> Result<()> {
    write(&folder(snapshot, id), OPEN, &id)
}

pub fn release(snapshot: &TableSnapshot, id: &str) -> Result<()> {
    let folder = folder(snapshot, id);
    folder.delete([OPEN])?;
    let reserved: Vec<i64> = read(&folder, RESERVED)?.unwrap_or_default();
    for name in folder.list("")?.into_iter().map(|entry| entry.name) {
        let Some(writer) = name.strip_suffix(".json").and_then(|it| it.parse().ok()) else { continue };
        if !reserved.contains(&writer) {
            let files = read::<Manifest>(&folder, &name)?.unwrap_or_default().files;
            snapshot.table.folder().delete(files.into_iter().map(|file| file.key))?;
        }
        // Delete the manifest before the `RESERVED` file, or a second release would delete this writer's files as
        // unreserved.
        folder.delete([name])?;
    }
    folder.clear()
}

enum Sink {
    Files(Writer),
    Staged(NewFile),
}

struct Part {
    write: TableWrite,
    format: TableFormat,
    table_spec: TableSpec,
    /// The table's folder and the share's folder.
    folders: [Folder; 2],
    writer: i64,
    sink: Option<Sink>,
}

struct LakePart(Arc<Mutex<Part>>);

pub fn begin_part(lake: &Lake, write: TableWrite, writer: i64) -> Result<Box<dyn OpenPart>> {
    let snapshot = lake.snapshot(&write.table)?;
    let format = lake.format;
    let Route { stages, table_spec, .. } = Route::new(format, &write, &snapshot)?;
    let folder = folder(&snapshot, &Share::of(&write)?.id);
    folder.look(OPEN)?.ok_or_else(share::gone)?;
    // The scale of an unbounded decimal depends on all rows, and a plain folder's commit moves its files.
    let is_final = stages.is_none()
        && !format.is_folder()
        && !write.layout.sent().any(|written| has_dynamic_scale(written.column.stored.ty));
    let sink = match is_final {
        true => Sink::Files(Writer::checked(snapshot.table.clone(), table_spec.clone(), &write, Stop::default())?),
        false => Sink::Staged(folder.start(&format!("{writer}.arrows"))?),
    };
    let folders = [snapshot.table.folder().clone(), folder];
    Ok(Box::new(LakePart(Arc::new(Mutex::new(Part { write, format, table_spec, folders, writer, sink: Some(sink) })))))
}

impl Part {
    fn write(&mut self, records: &RecordBatch) -> Result<()> {
        let bad = mismatches((&self.write, self.format, &self.table_spec), records, (&self.table_spec.schema, &[]))?;
        match (&mut self.sink, bad.into_values().next()) {
            (_, Some(error)) => Err(error),
            (Some(Sink::Files(writer)), _) => writer.write(records),
            // Each batch is a stream, since a column's Arrow type depends on its values.
            (Some(Sink::Staged(file)), _) => {
                let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
                let mut stream = StreamWriter::try_new_with_options(Vec::new(), records.schema_ref(), options)?;
                stream.write(records)?;
                file.write_all(&stream.into_inner()?).map_err(|error| self.folders[1].failed("write", "", &error))
            }
            (None, _) => Err(Error::internal("a writer got rows after its end")),
        }
    }

    fn finish(&mut self) -> Result<()> {
        let [table, folder] = &self.folders;
        let mut manifest = Manifest::default();
        match self.sink.take() {
            Some(Sink::Files(writer)) => {
                let listed =
                    |DataFile { key, bytes, rows, place, stats, .. }| Listed { key, bytes, rows, place, stats };
                manifest.files.extend(writer.finish()?.into_iter().map(listed));
                manifest.table_spec = Some(fingerprint(&self.table_spec));
            }
            Some(Sink::Staged(mut file)) => drop(file.finish()?),
            None => {}
        }
        let names = ["json", "arrows"].map(|extension| format!("{}.{extension}", self.writer));
        // A writer that has lost its race may end after the load.
        if folder.look(OPEN)?.is_none() {
            table.delete(manifest.files.into_iter().map(|file| file.key))?;
            return folder.delete(names).and(Err(share::gone()));
        }
        write(folder, &names[0], &manifest)
    }
}

impl Drop for LakePart {
    /// Deleting a writer's files blocks, which the thread of an async task may not.
    fn drop(&mut self) {
        let _ = std::thread::scope(|scope| scope.spawn(|| locked(&self.0).sink = None).join());
    }
}

#[async_trait]
impl OpenPart for LakePart {
    async fn write(&mut self, records: RecordBatch) -> Result<()> {
        let part = self.0.clone();
        blocking(move || locked(&part).write(&records)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        blocking(move || locked(&self.0).finish()).await
    }
}

impl Attempt {
    /// Takes in the rows of a shared load's writers. Does nothing if the load is not shared.
    pub(super) fn take_writer_rows(&mut self) -> Result<()> {
        let Some(share) = self.write.share.clone() else { return Ok(()) };
        let folder = folder(&self.initial_snapshot, &share.id);
        folder.look(OPEN)?.ok_or_else(share::gone)?;
        for (writer, _) in share.parts.iter().flatten() {
            self.stop.check()?;
            match read(&folder, &format!("{writer}.json"))?.ok_or_else(share::gone)? {
                Manifest { table_spec: None, .. } => self.take_staged(&folder, &format!("{writer}.arrows"))?,
                Manifest { table_spec, files } if table_spec == Some(fingerprint(&self.table_spec)) && !self.stages => {
                    files.into_iter().try_for_each(|file| self.borrow(file))?;
                }
                _ => {
                    let message =
                        format!("{} has changed its columns or partitions since the load began", self.write.table);
                    return Err(Error::destination(message).with_hint("run again"));
                }
            }
        }
        if self.rows_read() == share.rows() { Ok(()) } else { Err(share::lost(self.rows_read(), share.rows())) }
    }

    fn take_staged(&mut self, folder: &Folder, name: &str) -> Result<()> {
        let mut file = BufReader::new(folder.open(name, None)?.ok_or_else(share::gone)?);
        let unread =
            |error: &dyn std::fmt::Display| Error::destination(format!("cannot read {name} in {folder}: {error}"));
        while !file.fill_buf().map_err(|error| unread(&error))?.is_empty() {
            self.stop.check()?;
            for records in StreamReader::try_new(&mut file, None).map_err(|error| unread(&error))? {
                self.write(records.map_err(|error| unread(&error))?)?;
            }
        }
        Ok(())
    }

    fn borrow(&mut self, Listed { key, bytes, rows, place, stats }: Listed) -> Result<()> {
        let location = self.initial_snapshot.table.folder().join(&key);
        location.look("")?.filter(|found| found.bytes == bytes).ok_or_else(share::gone)?;
        let file = DataFile { stats, is_borrowed: true, ..DataFile::new(location, key, bytes, Some(rows))? };
        self.direct.push(file.placed(&self.table_spec, &place)?);
        self.direct_rows += rows;
        Ok(())
    }

    /// Records that the commit is about to refer to the writers' files. From here on only a vacuum may delete them.
    pub(super) fn reserve_writer_files(&self) -> Result<()> {
        let (Some(share), Some(Ok(_))) = (&self.write.share, &self.applied) else { return Ok(()) };
        let folder = folder(&self.initial_snapshot, &share.id);
        let mut writers: Vec<i64> = read(&folder, RESERVED)?.unwrap_or_default();
        writers.extend(share.parts.iter().flatten().map(|(writer, _)| writer));
        write(&folder, RESERVED, &writers)
    }
}
