//! Partition values as text, and the folders that are named by them.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, Field};
use ashore_core::names::{prefix, shown};
use ashore_core::value::time::{Moment, write_date, write_timestamp};
use ashore_core::watermark::Key;
use ashore_core::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::convert::converted;
use crate::stats::{Stat, is_integer_backed, keys};
use crate::table::{DataFile, Place, TableSpec};
use crate::types::hive_type;

/// The value in a folder's name that stands for NULL.
pub const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";

/// The most bytes that a disk allows in the name of a folder.
pub const LONGEST_LEVEL: usize = 255;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

impl TableSpec {
    pub fn partition_fields(&self) -> Result<Vec<&Field>> {
        self.partitions.iter().map(|partition| Ok(self.schema.field_with_name(&partition.column)?)).collect()
    }

    /// Fails if ashore cannot write rows with this partitioning.
    pub fn check(&self) -> Result<()> {
        let fields = self.partition_fields()?;
        let is_plain = |ty: &DataType| is_integer_backed(ty) || matches!(ty, DataType::Utf8 | DataType::Boolean);
        if let Some(field) = fields.iter().find(|field| !is_plain(field.data_type())) {
            let name = shown(field.name());
            let ty = hive_type(field);
            return Err(Error::destination(format!("ashore cannot partition by {name}, which is {ty}"))
                .with_hint("partition by an integer, a date, a timestamp, a boolean or text"));
        }
        match self.omits_partition_columns && fields.len() == self.schema.fields().len() {
            true => Err(Error::destination("every column is a partition column, so the files would have none")
                .with_hint("partition by fewer")),
            false => Ok(()),
        }
    }
}

pub fn text(value: &Key, ty: &DataType) -> String {
    let mut text = String::new();
    match (value, ty) {
        (Key::Text(own), _) => text.clone_from(own),
        (Key::Integer(flag), DataType::Boolean) => text = (*flag != 0).to_string(),
        (Key::Integer(days), DataType::Date32) => write_date(*days, &mut text),
        (Key::Integer(micros), DataType::Timestamp(_, zone)) => {
            write_timestamp(i128::from(*micros) * 1000, false, &mut text);
            // Without its offset, an instant would be read in the zone of whoever reads it.
            if zone.is_some() {
                text = text.replace(' ', "T") + "Z";
            }
        }
        (Key::Integer(integer), _) => text = integer.to_string(),
        (Key::Decimal(..), _) => {}
    }
    text
}

/// The path segment `NAME=VALUE/`. Where the table's metadata holds the value, the segment is only for people to read,
/// and `may_cut` lets a long value be truncated.
pub fn level(name: &str, value: Option<&str>, may_cut: bool) -> String {
    let value = value.map_or(MISSING, |value| if may_cut { prefix(value, 50) } else { value });
    let level = format!("{}={}/", utf8_percent_encode(name, ESCAPED), utf8_percent_encode(value, ESCAPED));
    // Readers would pass over a hidden folder.
    level.strip_prefix('.').map(|rest| format!("%2E{rest}")).unwrap_or(level)
}

/// The partition with these values, in Hive-style folders named `COLUMN=VALUE`.
pub fn hive(table_spec: &TableSpec, values: Vec<Option<Key>>, may_cut: bool) -> Result<Place> {
    let level = |(field, value): (&Field, &Option<Key>)| {
        level(field.name(), value.as_ref().map(|value| text(value, field.data_type())).as_deref(), may_cut)
    };
    Ok(Place { folder: table_spec.partition_fields()?.into_iter().zip(&values).map(level).collect(), values })
}

impl DataFile {
    /// Assigns a newly written file to the partition `place`.
    pub fn placed(mut self, table_spec: &TableSpec, place: &Place) -> Result<Self> {
        if table_spec.omits_partition_columns {
            let texts = table_spec.partition_fields()?.into_iter().zip(&place.values);
            let texts: std::collections::HashMap<_, _> = texts
                .filter_map(|(field, it)| Some((&**field.name(), text(it.as_ref()?, field.data_type()))))
                .collect();
            self = self.with_partition(table_spec, |name| texts.get(name).cloned())?;
        }
        Ok(Self { place: place.clone(), ..self })
    }

    /// Sets the file's partition values. `value` returns the value of a partition column as text, given its name.
    pub fn with_partition(mut self, table_spec: &TableSpec, value: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut values = Vec::new();
        for field in table_spec.partition_fields()? {
            let mut own = value(field.name()).filter(|text| !text.is_empty());
            if let (DataType::Timestamp(_, Some(_)), Some(text)) = (field.data_type(), &mut own)
                && Moment::parse(text).is_some_and(|moment| !moment.has_offset)
            {
                text.push('Z');
            }
            let array = converted(&(Arc::new(StringArray::from(vec![own])) as ArrayRef), field)?;
            let key = keys(&array).map(|keys| keys(0));
            self.stats.extend(key.clone().map(|key| (field.name().clone(), Stat::constant(key, self.rows))));
            values.push(key.flatten());
            self.constants.insert(field.name().clone(), array);
        }
        Ok(Self { place: hive(table_spec, values, false)?, ..self })
    }
}
