//! The actions of a commit, and the statistics in them.

use arrow_schema::{DataType, Field, Schema};
use ashore_core::value::time::{DAY, MICROS, Moment};
use ashore_core::watermark::Key;
use ashore_core::{Result, new_id};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::{APPLICATION, Head, protocol, schema};
use crate::stats::{Stat, Stats};
use crate::table::{Change, DataFile, TableSpec};
use crate::{now_millis, partition};

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

/// The text of the log file that commits `change`, with one JSON action on each line.
pub fn of_change(head: Option<&Head>, change: &Change) -> Result<String> {
    let now = now_millis();
    let table_spec = &change.table_spec;
    let changes_rows = change.state.is_some();
    let (operation, mode) = match (changes_rows, change.removed.is_empty()) {
        (false, _) => ("OPTIMIZE", json!({})),
        (true, appends) => ("WRITE", json!({"mode": if appends { "Append" } else { "Overwrite" }})),
    };
    let engine = concat!("ashore/", env!("CARGO_PKG_VERSION"));
    let info = json!({"timestamp": now, "operation": operation, "operationParameters": mode, "engineInfo": engine, "txnId": new_id()});
    let mut actions = vec![json!({"commitInfo": info})];
    actions.extend(
        protocol::needed(&table_spec.schema, head.map(|head| &head.protocol)).map(|it| json!({"protocol": it})),
    );
    if head.is_none_or(|head| head.found.table_spec != *table_spec) {
        let new = || json!({"id": new_id(), "format": {"provider": "parquet", "options": {}}, "configuration": {}, "createdTime": now});
        let mut metadata = head.map_or_else(new, |head| head.metadata.clone());
        metadata["schemaString"] = schema::text(&table_spec.schema, head.map(|head| &head.metadata)).into();
        metadata["partitionColumns"] = table_spec.partitions.iter().map(|it| &*it.column).collect();
        actions.push(json!({"metaData": metadata}));
    }
    // A `txn` action without `lastUpdated` never expires.
    actions.extend(change.state.map(|number| json!({"txn": {"appId": APPLICATION, "version": number}})));
    for file in &change.removed {
        actions.push(json!({"remove": {"path": file.key, "deletionTimestamp": now, "dataChange": changes_rows, "size": file.bytes}}));
    }
    for file in &change.added {
        let path = utf8_percent_encode(&file.key, IN_PATHS).to_string();
        actions.push(json!({"add": {
            "path": path, "partitionValues": partition_values(file, table_spec)?, "size": file.bytes, "modificationTime": now,
            "dataChange": changes_rows, "stats": write_stats(file, table_spec).to_string(),
        }}));
    }
    Ok(actions.iter().map(|action| format!("{action}\n")).collect())
}

fn partition_values(file: &DataFile, table_spec: &TableSpec) -> Result<Map<String, Value>> {
    let value = |(field, value): (&Field, &Option<Key>)| {
        (field.name().clone(), value.as_ref().map(|value| partition::text(value, field.data_type())).into())
    };
    Ok(table_spec.partition_fields()?.into_iter().zip(&file.place.values).map(value).collect())
}

fn write_stats(file: &DataFile, table_spec: &TableSpec) -> Value {
    let mut stats = json!({"numRecords": file.rows, "minValues": {}, "maxValues": {}, "nullCount": {}});
    for field in table_spec.schema.fields().iter().filter(|field| !file.constants.contains_key(field.name())) {
        let (Some(stat), ty) = (file.stats.get(field.name()), field.data_type()) else { continue };
        // Times are kept to the millisecond, so they are rounded outwards.
        let bound = |key: &Option<Key>, up: i64| match (key.as_ref()?, ty) {
            (Key::Integer(micros), DataType::Timestamp(..)) => {
                let rounded = Some((micros + up).div_euclid(1000) * 1000).filter(|micros| MICROS.contains(micros))?;
                Some(partition::text(&Key::Integer(rounded), ty).replace(' ', "T").into())
            }
            (Key::Integer(integer), ty) if ty.is_integer() => Some(Value::from(*integer)),
            (key, ty) => Some(partition::text(key, ty).into()),
        };
        let all = [
            ("minValues", bound(&stat.least, 0)),
            ("maxValues", bound(&stat.most, 999)),
            ("nullCount", stat.nulls.map(Into::into)),
        ];
        for (kind, value) in all {
            if let Some(value) = value {
                stats[kind][field.name()] = value;
            }
        }
    }
    stats
}

pub fn read_stats(stats: &Value, schema: &Schema) -> Stats {
    let stat = |field: &Field| {
        let bound = |kind: &str, up: i64| match (&stats[kind][field.name()], field.data_type()) {
            (value, ty) if ty.is_integer() => value.as_i64().map(Key::Integer),
            (Value::String(text), DataType::Utf8) => Some(Key::Text(text.clone())),
            (Value::String(text), DataType::Date32) => {
                Moment::parse(text).map(|it| Key::Integer(it.micros.div_euclid(DAY)))
            }
            // Other writers truncate the maximum to the millisecond, so it is rounded up.
            (Value::String(text), DataType::Timestamp(_, zone)) => {
                Moment::parse(text).filter(|it| it.has_offset == zone.is_some()).map(|it| Key::Integer(it.micros + up))
            }
            _ => None,
        };
        let nulls = stats["nullCount"][field.name()].as_u64();
        (field.name().clone(), Stat { least: bound("minValues", 0), most: bound("maxValues", 999), nulls })
    };
    schema.fields().iter().map(|field| stat(field)).filter(|(_, stat)| *stat != Stat::default()).collect()
}
