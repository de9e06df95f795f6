//! Delta tables. delta-rs reads the log, writes its checkpoints and cleans it up.
//!
//! A commit is written here, as one conditional put of the next log file. delta-rs would retry a commit at a later
//! version without checking the ledger. It would also re-encode the path of another writer's file, after which a
//! `remove` does not match its `add`.

mod actions;
mod protocol;
mod schema;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow_array::cast::AsArray;
use arrow_schema::{Field, Schema};
use ashore_core::model::{Files, Maintained};
use ashore_core::names::shown;
use ashore_core::watermark::Key;
use ashore_core::{Error, Result};
use ashore_store::{Entry, Folder, wait};
use deltalake_core::checkpoints::{cleanup_expired_logs_for, create_checkpoint};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::table::config::TablePropertiesExt;
use deltalake_core::table::state::DeltaTableState;
use deltalake_core::{DeltaTable as Log, DeltaTableError};
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::now_millis;
use crate::partition::hive;
use crate::table::*;

const LOG: &str = "_delta_log";
/// The `appId` of the `txn` action whose version is the number of the ledger file.
const APPLICATION: &str = "ashore";
/// How long the log is kept unless the table says otherwise.
const LOG_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Delta;

struct DeltaTable {
    folder: Folder,
    head: Option<Head>,
}

struct Head {
    log: Log,
    version: u64,
    /// The log file of that version, unless it has been cleaned up.
    entry: Option<Entry>,
    /// The `metaData` and `protocol` actions.
    metadata: Value,
    protocol: Value,
    found: Found,
}

fn log_name(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

fn failed(folder: &Folder, error: &DeltaTableError) -> Error {
    match error {
        DeltaTableError::ObjectStore { .. } => folder.failed("read", LOG, error),
        _ if folder.on_disk("").is_none() && error.to_string().contains("request") => folder.failed("read", LOG, error),
        _ => Error::destination(format!("cannot read the Delta table {folder}: {error}")),
    }
}

fn has_log(folder: &Folder) -> Result<bool> {
    Ok(folder.join(LOG).children()?.iter().any(|name| name.starts_with(|c: char| c.is_ascii_digit())))
}

fn load(folder: &Folder) -> Result<Log> {
    let url = folder.url()?;
    let store = folder.store()?;
    let prefix = Path::from_url_path(url.path()).map_err(|error| Error::destination(format!("{folder}: {error}")))?;
    let mut log = Log::new(default_logstore(
        Arc::new(PrefixStore::new(store.clone(), prefix)),
        store,
        &url,
        &StorageConfig::default(),
    ));
    wait(async { log.load().await.map_err(|error| failed(folder, &error)) }).map(|()| log)
}

impl Catalog for Delta {
    fn open(&self, name: &Name) -> Result<Arc<dyn Table>> {
        let mut table = DeltaTable { folder: name.folder.clone(), head: None };
        if !has_log(&name.folder)? {
            return Ok(Arc::new(table));
        }
        let log = load(&name.folder)?;
        let failed = |error| failed(&name.folder, &error);
        let snapshot = log.snapshot().map_err(failed)?;
        let state = wait(async { snapshot.transaction_version(&*log.log_store(), APPLICATION).await.map_err(failed) })?;
        let [metadata, protocol] =
            [serde_json::to_value(snapshot.metadata()), serde_json::to_value(snapshot.protocol())]
                .map(Result::unwrap_or_default);
        protocol::allow_reading(&protocol, &metadata).map_err(|error| error.context(&name.folder))?;
        let columns = metadata["partitionColumns"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let fields = schema::fields(&metadata).map_err(|error| error.context(&name.folder))?;
        let table_spec = table.table_spec(
            fields,
            Some(columns.map(|it| Partition { column: it.to_owned(), transform: None }).collect()),
        )?;
        let version = snapshot.version();
        let identity = snapshot.metadata().id().to_owned();
        let found = Found { identity, version: version.to_string(), state, table_spec };
        let entry = name.folder.look(&log_name(version))?;
        table.head = Some(Head { version, entry, metadata, protocol, found, log });
        Ok(Arc::new(table))
    }
}

impl DeltaTable {
    fn snapshot(&self) -> Option<&DeltaTableState> {
        self.head.as_ref()?.log.snapshot().ok()
    }

    /// Parses a table property such as `interval 30 days`. `None` if it is not set. delta-rs falls back to the default
    /// for most of the spellings that Spark accepts, and would then delete files too soon.
    fn duration(&self, key: &str) -> Result<Option<Duration>> {
        let parse = |text: &str| {
            Files::parse_age(text.to_lowercase().trim().trim_start_matches("interval").trim()).map_err(|_| {
                Error::destination(format!("{} has {key} = {}, which is no length of time", self.folder, shown(text)))
                    .with_hint("write it like `interval 30 days`")
            })
        };
        self.head.as_ref().and_then(|head| head.metadata["configuration"][key].as_str()).map(parse).transpose()
    }

    /// The location of a file, given the percent-decoded path from its action. That path may be relative or a full URL.
    fn locate(&self, path: &str) -> Result<Folder> {
        match path.split_once(":/").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
            true => Folder::new(path, None),
            false => Ok(self.folder.join(path)),
        }
    }

    /// The names of the files that were removed after `cutoff`. A checkpoint forgets them sooner than the log does.
    fn removed_since(&self, head: &Head, cutoff: SystemTime) -> Result<HashSet<String>> {
        let store = head.log.log_store();
        let mut names = HashSet::new();
        let all = async { head.log.snapshot()?.all_tombstones(&*store).try_collect::<Vec<_>>().await };
        for tombstone in wait(async { all.await.map_err(|error| failed(&self.folder, &error)) })? {
            let time =
                tombstone.deletion_timestamp().map(|millis| UNIX_EPOCH + Duration::from_millis(millis.cast_unsigned()));
            if time.is_none_or(|time| time >= cutoff) {
                names.insert(file_name(&tombstone.path()).to_owned());
            }
        }
        for entry in self.folder.list(LOG)?.into_iter().filter(|it| it.modified >= cutoff && it.name.ends_with(".json"))
        {
            let bytes = self.folder.read(&entry.name)?.unwrap_or_default();
            for action in serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map_while(Result::ok) {
                let paths = ["add", "remove"].into_iter().filter_map(|kind| action[kind]["path"].as_str());
                names.extend(paths.map(|path| file_name(&percent_decode_str(path).decode_utf8_lossy()).to_owned()));
            }
        }
        Ok(names)
    }
}

impl Table for DeltaTable {
    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn found(&self) -> Option<&Found> {
        self.head.as_ref().map(|head| &head.found)
    }

    /// Log cleanup deletes the oldest files first, so while this version's file exists, any later one exists too.
    fn is_current(&self) -> Result<bool> {
        let Some(head) = &self.head else { return Ok(!has_log(&self.folder)?) };
        let next = self.folder.look(&log_name(head.version + 1))?;
        let own = self.folder.look(&log_name(head.version))?;
        Ok(match own.zip(head.entry.as_ref()) {
            _ if next.is_some() => false,
            Some((now, then)) => now.tag == then.tag,
            None => {
                has_log(&self.folder)?
                    && load(&self.folder)?
                        .snapshot()
                        .is_ok_and(|now| now.version() == head.version && now.metadata().id() == head.found.identity)
            }
        })
    }

    fn files(&self) -> Result<Vec<DataFile>> {
        let Some((snapshot, found)) = self.snapshot().zip(self.found()) else { return Ok(Vec::new()) };
        let batches = snapshot.add_actions_batches(false).map_err(|error| failed(&self.folder, &error))?;
        let mut encoded_paths = HashMap::new();
        for paths in batches.iter().filter_map(|batch| batch.column_by_name("path")?.as_string_opt::<i32>()) {
            encoded_paths
                .extend(paths.iter().flatten().map(|path| (percent_decode_str(path).decode_utf8_lossy(), path)));
        }
        let file = |view: deltalake_core::kernel::LogicalFileView| {
            if view.deletion_vector_descriptor().is_some() {
                return Err(Error::destination(format!(
                    "{} has deletion vectors, which ashore does not read",
                    self.folder
                ))
                .with_hint("run REORG TABLE ... APPLY (PURGE), and set delta.enableDeletionVectors to false"));
            }
            let key = encoded_paths.get(&view.path()).ok_or_else(|| Error::internal("a file has no path"))?.to_string();
            let stats: Value = view.stats().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
            let mut file = DataFile::new(
                self.locate(&view.path())?,
                key,
                view.size().cast_unsigned(),
                stats["numRecords"].as_u64(),
            )?;
            file.stats = actions::read_stats(&stats, &found.table_spec.schema);
            let values = view.partition_values_map();
            file.with_partition(&found.table_spec, |name| {
                values.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?.1.clone()
            })
        };
        let mut files = snapshot
            .log_data()
            .iter()
            .map(|view| Ok((view.modification_time(), file(view)?)))
            .collect::<Result<Vec<_>>>()?;
        // The log gives the newest first, and a source's rows should come in the order they were written.
        files.sort_by(|(first, a), (second, b)| (first, &a.key).cmp(&(second, &b.key)));
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// Walks back through the log to ashore's last commit. After a RESTORE, the history continues from the restored
    /// version.
    fn is_rolled_back(&self) -> Result<bool> {
        let Some(head) = &self.head else { return Ok(false) };
        let mut restored = None;
        for version in (0..=head.version).rev() {
            let Some(bytes) = self.folder.read(&log_name(version))? else { break };
            // Most lines of a commit add or remove files, and are not worth parsing.
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.lines().filter(|line| line.contains("\"txn\"") || line.contains("\"commitInfo\""));
            for action in lines.filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
                if action["txn"]["appId"] == APPLICATION {
                    return Ok(restored.is_some_and(|restored| restored < version));
                }
                let info = &action["commitInfo"];
                if info["operation"] == "RESTORE" && restored.is_none_or(|restored| version <= restored) {
                    // A RESTORE to a timestamp does not name its version, so assume version 0.
                    let to = &info["operationParameters"]["version"];
                    restored = to.as_u64().or_else(|| to.as_str()?.parse().ok()).or(Some(0));
                }
            }
        }
        Ok(restored == Some(0))
    }

    fn allow_writing(&self, removes: bool) -> Result<()> {
        match &self.head {
            Some(head) => {
                protocol::allow_writing(&head.protocol, &head.metadata, removes).map_err(|it| it.context(&self.folder))
            }
            None => {
                refuse_foreign_files(&self.folder, |name| name.starts_with(LOG) || is_ashore_data_file(name, "delta"))
            }
        }
    }

    fn table_spec(&self, fields: Vec<Field>, partitions: Option<Vec<Partition>>) -> Result<TableSpec> {
        let partitions = partitions.or_else(|| Some(self.found()?.table_spec.partitions.clone())).unwrap_or_default();
        Ok(TableSpec { schema: Arc::new(Schema::new(fields)), partitions, omits_partition_columns: true })
    }

    fn place(&self, table_spec: &TableSpec, values: Vec<Option<Key>>) -> Result<Place> {
        hive(table_spec, values, true)
    }

    fn new_name(&self, place: &Place, id: &str) -> String {
        format!("{}delta-{id}.parquet", place.folder)
    }

    fn commit(&self, change: &Change) -> Result<bool> {
        let version = self.head.as_ref().map_or(0, |head| head.version + 1);
        let bytes = bytes::Bytes::from(actions::of_change(self.head.as_ref(), change)?);
        // A retried put may have been refused because its own first try succeeded.
        if !self.folder.create(&log_name(version), bytes.clone())?
            && self.folder.read(&log_name(version))? != Some(bytes)
        {
            return Ok(false);
        }
        // If this checkpoint fails, the next one or `maintain` makes up for it.
        if self.snapshot().is_some_and(|it| version.is_multiple_of(it.table_config().checkpoint_interval().get())) {
            let _ = load(&self.folder).and_then(|log| wait(async { Ok(create_checkpoint(&log, None).await) }));
        }
        Ok(true)
    }

    fn retention(&self) -> Result<Option<Duration>> {
        self.duration("delta.deletedFileRetentionDuration")
    }

    fn expire(&self, cutoff: SystemTime, dry_run: bool, report: &mut Maintained) -> Result<Option<Vec<String>>> {
        let Some(head) = &self.head else { return Ok(None) };
        let log_age = self.duration("delta.logRetentionDuration")?.unwrap_or(LOG_AGE);
        let listed = self.folder.list("")?;
        // Files are compared by base name, so that a different spelling of its path cannot make a file look unused.
        let mut used = self.removed_since(head, cutoff)?;
        used.extend(self.files()?.iter().map(|file| file_name(&file.location.to_string()).to_owned()));
        if !dry_run {
            let cleans = self.snapshot().is_some_and(|it| it.table_config().enable_expired_log_cleanup());
            let clean = async {
                create_checkpoint(&head.log, None).await?;
                let before = now_millis().saturating_sub(log_age.as_millis().try_into().unwrap_or(i64::MAX)).max(0);
                if cleans {
                    cleanup_expired_logs_for(head.version, &*head.log.log_store(), before, None).await
                } else {
                    Ok(0)
                }
            };
            report.versions_expired = wait(async { clean.await.map_err(|error| failed(&self.folder, &error)) })? as u64;
        }
        let inner: Vec<_> =
            listed.iter().filter_map(|it| Some(it.name.split_once(&format!("/{LOG}/"))?.0.to_owned() + "/")).collect();
        let is_unused = |it: &Entry| is_data(&it.name) && it.modified < cutoff && !used.contains(file_name(&it.name));
        Ok(Some(
            listed
                .into_iter()
                .filter(|it| is_unused(it) && !inner.iter().any(|table| it.name.starts_with(table)))
                .map(|it| it.name)
                .collect(),
        ))
    }

    /// Deletes the newest log files first, so an interrupted drop leaves an earlier version, with its ledger.
    fn remove(&self) -> Result<()> {
        self.folder.list(LOG)?.into_iter().rev().try_for_each(|entry| self.folder.delete([entry.name]))?;
        self.folder.clear()
    }
}
