//! Maps ashore's column types to the types that each format stores.

use arrow_schema::extension::{EXTENSION_TYPE_NAME_KEY, Uuid};
use arrow_schema::{DataType, Field, TimeUnit};
use ashore_core::layout::TableColumn;
use ashore_core::model::TableFormat;
use ashore_core::names::shown;
use ashore_core::types::{ColumnType, StoredType, TypeName};
use ashore_core::{Error, Result};

use crate::field::{self, VARIANT};
use crate::nested;

/// The most digits that a decimal has in any of the formats.
pub const DIGITS: i64 = 38;
/// The default scale of a `numeric` column, used unless its values need another.
pub const USUAL_SCALE: i8 = 9;

pub fn timestamp(is_instant: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_instant.then(|| "+00:00".into()))
}

pub fn stored(ty: ColumnType) -> StoredType {
    let ty = match ty {
        ColumnType::ShortNumeric => ColumnType::Numeric,
        ColumnType::Other | ColumnType::Any => ColumnType::TEXT,
        ty => ty,
    };
    StoredType { ty, native: ty.to_string(), base: ty.to_string(), definition: None }
}

pub fn named(wanted: &TypeName) -> Result<StoredType> {
    match wanted {
        TypeName::Portable(ty) => Ok(stored(*ty)),
        TypeName::Adopted(native) => Ok(stored(native.stored.ty)),
        TypeName::Native(name) => match &*name.to_lowercase() {
            "long" => Ok(stored(ColumnType::BigInt)),
            "short" => Ok(stored(ColumnType::SmallInt)),
            "timestamp_ntz" => Ok(stored(ColumnType::Timestamp(6))),
            _ if name.contains('<')
                && nested::parse("", name, &|name, ty| plain_field(TableFormat::Delta, name, ty)).is_some() =>
            {
                Ok(StoredType { ty: ColumnType::Other, native: name.clone(), base: name.clone(), definition: None })
            }
            _ => Err(Error::destination(format!("a lake has no type {}", shown(name))).with_hint(
                "use a portable type such as text or json, or one like array<text>, map<text, bigint> or \
                 struct<id: bigint, price: decimal(12,2)>",
            )),
        },
    }
}

/// Whether this is a decimal type that no format can store as declared, so that the column's values decide its scale.
pub fn has_dynamic_scale(ty: ColumnType) -> bool {
    match ty {
        ColumnType::Decimal { precision, scale } => {
            i64::from(precision) > DIGITS || !(0..=precision as i16).contains(&scale)
        }
        ty => ty == ColumnType::Numeric,
    }
}

pub fn new_field(format: TableFormat, column: &TableColumn) -> Field {
    let StoredType { ty, native, .. } = &column.stored;
    let leaf = |name: &str, ty| plain_field(format, name, ty);
    let declared = if *ty == ColumnType::Other { nested::parse(&column.name, native, &leaf) } else { None };
    declared.unwrap_or_else(|| leaf(&column.name, *ty)).with_nullable(column.nullable)
}

/// A nullable field of a portable type.
pub fn plain_field(format: TableFormat, name: &str, ty: ColumnType) -> Field {
    let is_delta = format == TableFormat::Delta;
    let data_type = match ty {
        _ if has_dynamic_scale(ty) => DataType::Decimal128(DIGITS as u8, USUAL_SCALE),
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::SmallInt if format != TableFormat::Iceberg => DataType::Int16,
        ColumnType::SmallInt | ColumnType::Integer => DataType::Int32,
        ColumnType::BigInt => DataType::Int64,
        ColumnType::Real => DataType::Float32,
        ColumnType::Double => DataType::Float64,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(precision as u8, scale as i8),
        ColumnType::Bytes => DataType::Binary,
        ColumnType::Date => DataType::Date32,
        ColumnType::Time(_) if !is_delta => DataType::Time64(TimeUnit::Microsecond),
        ColumnType::Timestamp(_) => timestamp(false),
        ColumnType::TimestampTz(_) => timestamp(true),
        ColumnType::Uuid if !is_delta => return uuid_field(name, true),
        _ => DataType::Utf8,
    };
    Field::new(name, data_type, true)
}

pub fn uuid_field(name: &str, nullable: bool) -> Field {
    Field::new(name, DataType::FixedSizeBinary(16), nullable).with_extension_type(Uuid)
}

pub fn is_uuid(field: &Field) -> bool {
    field.metadata().get(EXTENSION_TYPE_NAME_KEY).is_some_and(|name| name == "arrow.uuid")
}

/// The type of a column of which the ledger says nothing.
pub fn of_field(field: &Field) -> StoredType {
    match ColumnType::from_arrow(field) {
        Ok(Some(ty)) if !field.data_type().is_nested() => stored(ty),
        _ => StoredType { ty: ColumnType::Other, native: hive_type(field), base: hive_type(field), definition: None },
    }
}

/// The Hive name of a field's type, which Athena takes and most users know.
pub fn hive_type(field: &Field) -> String {
    match field.data_type() {
        _ if field::has(field, VARIANT) => "variant".to_owned(),
        DataType::Boolean => "boolean".to_owned(),
        DataType::Int8 => "tinyint".to_owned(),
        DataType::Int16 => "smallint".to_owned(),
        DataType::Int32 => "int".to_owned(),
        DataType::Int64 => "bigint".to_owned(),
        DataType::Float32 => "float".to_owned(),
        DataType::Float64 => "double".to_owned(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Date32 => "date".to_owned(),
        DataType::Time64(_) => "time".to_owned(),
        DataType::Timestamp(TimeUnit::Nanosecond, None) => "timestamp_ns".to_owned(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "timestamptz_ns".to_owned(),
        DataType::Timestamp(_, None) => "timestamp_ntz".to_owned(),
        DataType::Timestamp(..) => "timestamp".to_owned(),
        DataType::FixedSizeBinary(_) if is_uuid(field) => "uuid".to_owned(),
        DataType::Binary | DataType::FixedSizeBinary(_) => "binary".to_owned(),
        DataType::List(item) => format!("array<{}>", hive_type(item)),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields.iter().map(|field| format!("{}:{}", field.name(), hive_type(field))).collect();
            format!("struct<{}>", fields.join(","))
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(both) => {
                format!("map<{}>", both.iter().map(|it| hive_type(it)).collect::<Vec<_>>().join(","))
            }
            _ => "map".to_owned(),
        },
        _ => "string".to_owned(),
    }
}
