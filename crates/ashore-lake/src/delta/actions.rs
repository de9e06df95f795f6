//! The actions of a commit.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_schema::Field;
use ashore_core::watermark::Key;
use ashore_core::{Error, Result, new_id};
use ashore_store::{Folder, wait};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::schema::{self, Mapping};
use super::{APPLICATION, Head, LAST_COLUMN_ID, log_name, protocol, stats, vectors};
use crate::field::physical_name;
use crate::table::{Change, DataFile, TableSpec};
use crate::{now_millis, partition};

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');
const ROW_TRACKING: &str = "delta.rowTracking";
const LAST_ROW_ID: &str = "rowIdHighWaterMark";

/// The text of the log file that commits `change`, with one JSON action on each line. It writes the deletion vectors
/// that those actions name.
pub fn of_change(folder: &Folder, head: Option<&Head>, change: &Change) -> Result<String> {
    let now = now_millis();
    let table_spec = &change.table_spec;
    let changes_rows = change.state.is_some();
    let mut actions = vec![json!({"commitInfo": commit_info(folder, head, change, now)?})];
    actions.extend(protocol::needed(table_spec, head.map(|it| &it.rules.protocol)).map(|it| json!({"protocol": it})));
    if head.is_none_or(|head| head.found.table_spec != *table_spec) {
        actions.push(json!({"metaData": metadata(head, table_spec, now)}));
    }
    // A `txn` action without `lastUpdated` never expires.
    actions.extend(change.state.map(|number| json!({"txn": {"appId": APPLICATION, "version": number}})));
    if let Some(head) = head.filter(|_| change.takes_rows_away()) {
        actions.extend(removals(folder, head, change, now)?);
    }
    let mut adds = Vec::new();
    for file in &change.added {
        let mut add = new_file(file, table_spec, changes_rows)?;
        add["modificationTime"] = now.into();
        add["stats"] = stats::write(file, table_spec).to_string().into();
        adds.push(add);
    }
    if let Some(head) = head.filter(|head| head.rules.assigns_row_ids() && !adds.is_empty()) {
        let mut last = last_row_id(folder, head)?;
        for (add, file) in adds.iter_mut().zip(&change.added) {
            add["baseRowId"] = (last + 1).into();
            add["defaultRowCommitVersion"] = (head.version + 1).into();
            last += file.rows.cast_signed();
        }
        let configuration = json!({LAST_ROW_ID: last}).to_string();
        actions.push(
            json!({"domainMetadata": {"domain": ROW_TRACKING, "configuration": configuration, "removed": false}}),
        );
    }
    actions.extend(adds.into_iter().map(|add| json!({"add": add})));
    for file in &change.feed {
        actions.push(json!({"cdc": new_file(file, table_spec, false)?}));
    }
    Ok(actions.iter().map(|action| format!("{action}\n")).collect())
}

fn commit_info(folder: &Folder, head: Option<&Head>, change: &Change, now: i64) -> Result<Value> {
    let (operation, parameters) = match change.state {
        None => ("OPTIMIZE", json!({})),
        Some(_) if !change.marked.is_empty() || !change.feed.is_empty() => ("MERGE", json!({})),
        Some(_) => ("WRITE", json!({"mode": if change.removed.is_empty() { "Append" } else { "Overwrite" }})),
    };
    let engine = concat!("ashore/", env!("CARGO_PKG_VERSION"));
    let mut info = json!({"timestamp": now, "operation": operation, "operationParameters": parameters, "engineInfo": engine, "txnId": new_id()});
    if !change.table_spec.features.lineage.is_empty() {
        info["tags"] = json!({"delta.rowTracking.preserved": "true"});
    }
    let is_stamped =
        |head: &&Head| head.rules.supports("inCommitTimestamp") && head.rules.is_on("delta.enableInCommitTimestamps");
    if let Some(head) = head.filter(is_stamped) {
        // Time must go forward, even if the last writer's clock is ahead.
        let last = folder.read(&log_name(head.version))?.unwrap_or_default();
        let mut actions = serde_json::Deserializer::from_slice(&last).into_iter::<Value>().map_while(Result::ok);
        let before = actions.find_map(|action| action["commitInfo"]["inCommitTimestamp"].as_i64());
        info["inCommitTimestamp"] = before.map_or(now, |before| now.max(before + 1)).into();
    }
    Ok(info)
}

fn metadata(head: Option<&Head>, table_spec: &TableSpec, now: i64) -> Value {
    let before = head.map(|head| &head.rules.metadata);
    let mapping = head.map_or(Mapping::None, |head| head.rules.mapping());
    let new = || json!({"id": new_id(), "format": {"provider": "parquet", "options": {}}, "configuration": {}, "createdTime": now});
    let mut metadata = before.map_or_else(new, Value::clone);
    metadata["schemaString"] = schema::text(&table_spec.schema, before, mapping).into();
    metadata["partitionColumns"] = table_spec.partitions.iter().map(|it| &*it.column).collect();
    if table_spec.features.marks_deletes {
        metadata["configuration"][protocol::ENABLES_VECTORS] = "true".into();
    }
    if let Some(head) = head.filter(|_| mapping != Mapping::None) {
        let last = head.found.last_field_id.max(schema::highest_id(table_spec.schema.fields()));
        metadata["configuration"][LAST_COLUMN_ID] = last.to_string().into();
    }
    metadata
}

/// A `remove` action for each removed or marked file, and for a marked one also an `add` with its new vector.
fn removals(folder: &Folder, head: &Head, change: &Change, now: i64) -> Result<Vec<Value>> {
    let files = || change.removed.iter().chain(change.marked.iter().map(|(file, _)| file));
    let keys: HashSet<_> = files().map(|file| &*file.key).collect();
    let mut adds = HashMap::new();
    for add in head.adds(folder)? {
        let add = add?;
        if let Some(key) = add["path"].as_str().and_then(|path| keys.get(path)) {
            adds.insert(*key, add);
        }
    }
    let add_of =
        |file: &DataFile| adds.get(&*file.key).ok_or_else(|| Error::internal("a file to remove is not in the log"));
    let mut actions = Vec::new();
    for file in files() {
        let add = add_of(file)?;
        let mut remove =
            json!({"deletionTimestamp": now, "dataChange": change.state.is_some(), "extendedFileMetadata": true});
        for key in ["path", "size", "partitionValues", "tags", "deletionVector", "baseRowId", "defaultRowCommitVersion"]
        {
            if let Some(value) = add.get(key) {
                remove[key] = value.clone();
            }
        }
        actions.push(json!({"remove": remove}));
    }
    let descriptors = vectors::write(folder, change.marked.iter().map(|(_, positions)| positions))?;
    for ((file, _), descriptor) in change.marked.iter().zip(descriptors) {
        let mut add = add_of(file)?.clone();
        add["stats"] = loosened_stats(&add, file.rows).into();
        add["deletionVector"] = descriptor;
        actions.push(json!({"add": add}));
    }
    Ok(actions)
}

/// The file's statistics, marked as those of rows of which some are deleted. The bounds keep their digits.
fn loosened_stats(add: &Value, rows: u64) -> String {
    let old: BTreeMap<String, &RawValue> =
        add["stats"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let kept =
        ["minValues", "maxValues", "nullCount"].map(|key| old.get(key).map(|value| format!(",\"{key}\":{value}")));
    format!("{{\"numRecords\":{rows},\"tightBounds\":false{}}}", String::from_iter(kept.into_iter().flatten()))
}

/// The keys that `add` and `cdc` actions share.
fn new_file(file: &DataFile, table_spec: &TableSpec, changes_rows: bool) -> Result<Value> {
    let value = |(field, value): (&Field, &Option<Key>)| {
        (physical_name(field).to_owned(), value.as_ref().map(|value| partition::text(value, field.data_type())).into())
    };
    let values: Map<_, _> = table_spec.partition_fields()?.into_iter().zip(&file.place.values).map(value).collect();
    let path = utf8_percent_encode(&file.key, IN_PATHS).to_string();
    Ok(json!({"path": path, "partitionValues": values, "size": file.bytes, "dataChange": changes_rows}))
}

/// The highest row id that the table has given out, or -1. delta-rs does not show Delta's own domains.
fn last_row_id(folder: &Folder, head: &Head) -> Result<i64> {
    let url = folder.url()?;
    let store = head.log.log_store();
    let version = head.version;
    let read = move || {
        let engine = store.engine(None);
        let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(&*engine)?;
        snapshot.get_domain_metadata_internal(ROW_TRACKING, &*engine)
    };
    let found = wait(async { tokio::task::spawn_blocking(read).await.map_err(|it| Error::internal(it.to_string())) })?;
    let Some(text) = found.map_err(|error| folder.failed("read", super::LOG, &error))? else { return Ok(-1) };
    let last = serde_json::from_str::<Value>(&text).ok().and_then(|domain| domain[LAST_ROW_ID].as_i64());
    last.ok_or_else(|| Error::destination(format!("{folder} tracks rows, and has no {LAST_ROW_ID}")))
}
