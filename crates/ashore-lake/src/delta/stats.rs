//! The statistics in an `add` action.

use arrow_schema::{DataType, Field, Schema};
use ashore_core::value::time::{DAY, MICROS, Moment};
use ashore_core::watermark::Key;
use serde_json::{Value, json};

use crate::field::physical_name;
use crate::partition;
use crate::stats::{Stat, Stats};
use crate::table::{DataFile, TableSpec};

/// The action's statistics, or null.
pub fn of_add(add: &Value) -> Value {
    add["stats"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn write(file: &DataFile, table_spec: &TableSpec) -> Value {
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
                stats[kind][physical_name(field)] = value;
            }
        }
    }
    stats
}

pub fn read(stats: &Value, schema: &Schema) -> Stats {
    let stat = |field: &Field| {
        let bound = |kind: &str, up: i64| match (&stats[kind][physical_name(field)], field.data_type()) {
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
        let nulls = stats["nullCount"][physical_name(field)].as_u64();
        (field.name().clone(), Stat { least: bound("minValues", 0), most: bound("maxValues", 999), nulls })
    };
    schema.fields().iter().map(|field| stat(field)).filter(|(_, stat)| *stat != Stat::default()).collect()
}
