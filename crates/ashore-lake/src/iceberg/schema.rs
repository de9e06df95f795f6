//! Converts Iceberg's columns and partitions to and from Arrow. A field's id is in its Arrow metadata, where the
//! Parquet writer finds it.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::*;
use ::iceberg::transform::create_transform_function;
use arrow_array::{
    ArrayRef, BinaryArray, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array, StringArray,
    Time64MicrosecondArray,
};
use arrow_schema::{DataType, Field, Schema as ArrowSchema, SchemaRef as ArrowSchemaRef, TimeUnit};
use ashore_core::value::time::DAY;
use ashore_core::watermark::Key;
use ashore_core::{Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::invalid;
use crate::convert::{OTHER_ID, OTHER_NAMES, converted};
use crate::partition::{level, text};
use crate::table::{Partition, Place, TableSpec};
use crate::types::{is_uuid, timestamp, uuid_field};

pub fn id_of(field: &Field) -> i32 {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()).unwrap_or_default()
}

fn with(mut field: Field, key: &str, value: String) -> Field {
    field.metadata_mut().insert(key.to_owned(), value);
    field
}

/// By a field's id, the names that it may have in a file without ids.
type Names = HashMap<i32, Vec<String>>;

fn field(own: &NestedField) -> Result<Field> {
    named_field(own, &Names::new())
}

fn named_field(own: &NestedField, names: &Names) -> Result<Field> {
    let field = |inner: &NestedField| named_field(inner, names);
    let known = |mut field: Field| {
        if let Some(others) = names.get(&own.id) {
            field = with(field, OTHER_NAMES, serde_json::Value::from(others.clone()).to_string());
        }
        with(field, PARQUET_FIELD_ID_META_KEY, own.id.to_string())
    };
    let data_type = match &*own.field_type {
        Type::Primitive(PrimitiveType::Boolean) => DataType::Boolean,
        Type::Primitive(PrimitiveType::Int) => DataType::Int32,
        Type::Primitive(PrimitiveType::Long) => DataType::Int64,
        Type::Primitive(PrimitiveType::Float) => DataType::Float32,
        Type::Primitive(PrimitiveType::Double) => DataType::Float64,
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        Type::Primitive(PrimitiveType::Date) => DataType::Date32,
        Type::Primitive(PrimitiveType::Time) => DataType::Time64(TimeUnit::Microsecond),
        Type::Primitive(PrimitiveType::Timestamp) => timestamp(false),
        Type::Primitive(PrimitiveType::Timestamptz) => timestamp(true),
        Type::Primitive(PrimitiveType::String) => DataType::Utf8,
        Type::Primitive(PrimitiveType::Binary) => DataType::Binary,
        Type::Primitive(PrimitiveType::Fixed(length)) => DataType::FixedSizeBinary(*length as i32),
        Type::Primitive(PrimitiveType::Uuid) => return Ok(known(uuid_field(&own.name, !own.required))),
        Type::Struct(members) => DataType::Struct(members.fields().iter().map(|it| field(it)).collect::<Result<_>>()?),
        Type::List(list) => DataType::List(Arc::new(field(&list.element_field)?)),
        Type::Map(map) => DataType::Map(
            Arc::new(Field::new_struct("key_value", vec![field(&map.key_field)?, field(&map.value_field)?], false)),
            false,
        ),
        other => return Err(Error::destination(format!("a column has the type {other}, which ashore does not read"))),
    };
    Ok(known(Field::new(&own.name, data_type, !own.required)))
}

pub fn primitive(field: &Field) -> PrimitiveType {
    match *field.data_type() {
        DataType::Boolean => PrimitiveType::Boolean,
        DataType::Int32 => PrimitiveType::Int,
        DataType::Int64 => PrimitiveType::Long,
        DataType::Float32 => PrimitiveType::Float,
        DataType::Float64 => PrimitiveType::Double,
        DataType::Decimal128(precision, scale) => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale as u32 }
        }
        DataType::Date32 => PrimitiveType::Date,
        DataType::Time64(_) => PrimitiveType::Time,
        DataType::Timestamp(_, None) => PrimitiveType::Timestamp,
        DataType::Timestamp(..) => PrimitiveType::Timestamptz,
        DataType::FixedSizeBinary(_) if is_uuid(field) => PrimitiveType::Uuid,
        DataType::FixedSizeBinary(length) => PrimitiveType::Fixed(length as u64),
        DataType::Binary => PrimitiveType::Binary,
        _ => PrimitiveType::String,
    }
}

/// The field names from the table's name mapping. Without a mapping, all the names that each renamed field has had.
fn names(metadata: &TableMetadata) -> Result<Names> {
    let mut names = Names::new();
    let Some(text) = metadata.properties().get("schema.name-mapping.default") else {
        for schema in metadata.schemas_iter() {
            for (id, field) in schema.field_id_to_fields() {
                let own = names.entry(*id).or_default();
                if !own.contains(&field.name) {
                    own.push(field.name.clone());
                }
            }
        }
        names.retain(|_, own| own.len() > 1);
        names.values_mut().for_each(|own| own.sort());
        return Ok(names);
    };
    let mapping: NameMapping = serde_json::from_str(text).map_err(invalid)?;
    let mut left: Vec<&MappedField> = mapping.fields().iter().collect();
    while let Some(mapped) = left.pop() {
        names.extend(mapped.field_id().map(|id| (id, mapped.names().to_vec())));
        left.extend(mapped.fields().iter().map(|inner| &**inner));
    }
    Ok(names)
}

pub fn table_spec(metadata: &TableMetadata) -> Result<TableSpec> {
    let schema = metadata.current_schema();
    let names = names(metadata)?;
    let column = |own: &NestedFieldRef| named_field(own, &names);
    let partition = |own: &PartitionField| {
        let column = schema.name_by_field_id(own.source_id).unwrap_or_default().to_owned();
        Partition { column, transform: (own.transform != Transform::Identity).then(|| own.transform.to_string()) }
    };
    Ok(TableSpec {
        schema: Arc::new(ArrowSchema::new(schema.as_struct().fields().iter().map(column).collect::<Result<Vec<_>>>()?)),
        partitions: metadata.default_partition_spec().fields().iter().map(partition).collect(),
        omits_partition_columns: false,
    })
}

/// Whether the column can keep its field id with the type of `new`. If the type change is no valid promotion, a reader
/// of an earlier snapshot would misread the column's bounds as the new type.
fn keeps_id(known: &NestedField, new: &Field, table: &TableMetadata) -> bool {
    let is_promoted = |old: Field| match (old.data_type(), new.data_type()) {
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(digits, scale), DataType::Decimal128(more, same)) => scale == same && digits <= more,
        (old_type, new_type) => old_type.equals_datatype(new_type) && is_uuid(&old) == is_uuid(new),
    };
    // A column that a partition spec, a sort order or the identifier refers to must keep its id, or the metadata would
    // be invalid.
    let partitions = table.partition_specs_iter().flat_map(|spec| spec.fields()).map(|it| it.source_id);
    let orders = table.sort_orders_iter().flat_map(|order| &order.fields).map(|it| it.source_id);
    field(known).is_ok_and(is_promoted)
        || partitions.chain(orders).chain(table.current_schema().identifier_field_ids()).any(|id| id == known.id)
}

/// Assigns a field id to each column. A load may call this again with other types, after it has written files. So the
/// id that a retyped column gets depends only on its position, and its other id is kept under `OTHER_ID`.
pub fn with_ids(fields: Vec<Field>, before: Option<&TableMetadata>) -> ArrowSchemaRef {
    let known = |field: &Field| {
        before.and_then(|table| Some((table, table.current_schema().as_struct().field_by_name(field.name())?)))
    };
    let mut last = before.map_or(0, TableMetadata::last_column_id);
    let spare = last + 1 + fields.iter().filter(|field| known(field).is_none()).count() as i32;
    let numbered = |(mut field, spare): (Field, i32)| {
        let (id, other) = match known(&field) {
            None => {
                last += 1;
                (last, None)
            }
            Some((table, own)) if keeps_id(own, &field, table) => {
                (own.id, field.metadata().contains_key(OTHER_ID).then_some(spare))
            }
            Some((_, own)) => (spare, Some(own.id)),
        };
        if let Some(other) = other {
            field = with(field, OTHER_ID, other.to_string());
        }
        with(field, PARQUET_FIELD_ID_META_KEY, id.to_string())
    };
    Arc::new(ArrowSchema::new(fields.into_iter().zip(spare..).map(numbered).collect::<Vec<_>>()))
}

pub fn columns(table_spec: &TableSpec, before: Option<&TableMetadata>) -> Result<Schema> {
    let old = before.map(TableMetadata::current_schema);
    let column = |own: &Field| {
        let known =
            old.and_then(|old| old.as_struct().field_by_name(own.name())).map(|known| NestedField::clone(known));
        let is_same = |known: &NestedField| {
            known.id == id_of(own)
                && field(known)
                    .is_ok_and(|it| it.data_type().equals_datatype(own.data_type()) && is_uuid(&it) == is_uuid(own))
        };
        let new = NestedField::optional(id_of(own), own.name(), primitive(own).into());
        let new = NestedField { doc: known.as_ref().and_then(|it| it.doc.clone()), ..new };
        Arc::new(NestedField { required: !own.is_nullable(), ..known.filter(is_same).unwrap_or(new) })
    };
    let fields: Vec<_> = table_spec.schema.fields().iter().map(|own| column(own)).collect();
    let identifiers: Vec<_> = old.into_iter().flat_map(|old| old.identifier_field_ids()).collect();
    let are_kept = identifiers.iter().all(|id| fields.iter().any(|field| field.id == *id && field.required));
    Schema::builder()
        .with_fields(fields)
        .with_identifier_field_ids(identifiers.into_iter().filter(|_| are_kept))
        .build()
        .map_err(invalid)
}

/// The partition spec to create. ashore creates only identity partitions.
pub fn spec(table_spec: &TableSpec) -> Result<UnboundPartitionSpec> {
    let mut fields =
        table_spec.partition_fields()?.into_iter().zip(&table_spec.partitions).filter(|(_, it)| it.transform.is_none());
    let spec = fields.try_fold(UnboundPartitionSpec::builder(), |spec, (field, _)| {
        spec.add_partition_field(id_of(field), field.name(), Transform::Identity)
    });
    Ok(spec.map_err(invalid)?.build())
}

pub fn key(literal: &PrimitiveLiteral) -> Option<Key> {
    match literal {
        PrimitiveLiteral::Boolean(flag) => Some(Key::Integer((*flag).into())),
        PrimitiveLiteral::Int(integer) => Some(Key::Integer((*integer).into())),
        PrimitiveLiteral::Long(integer) => Some(Key::Integer(*integer)),
        PrimitiveLiteral::String(text) => Some(Key::Text(text.clone())),
        _ => None,
    }
}

/// The value of an identity partition, as one row.
pub fn constant(literal: &PrimitiveLiteral, field: &Field) -> Result<ArrayRef> {
    let array: ArrayRef = match (literal, field.data_type()) {
        (PrimitiveLiteral::Float(value), _) => Arc::new(Float32Array::from(vec![value.0])),
        (PrimitiveLiteral::Double(value), _) => Arc::new(Float64Array::from(vec![value.0])),
        (PrimitiveLiteral::Long(micros), DataType::Time64(_)) => Arc::new(Time64MicrosecondArray::from(vec![*micros])),
        (PrimitiveLiteral::Int128(digits), ty @ DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from(vec![*digits]).with_data_type(ty.clone()))
        }
        (PrimitiveLiteral::UInt128(uuid), _) => {
            Arc::new(FixedSizeBinaryArray::try_from_iter([uuid.to_be_bytes()].iter())?)
        }
        (PrimitiveLiteral::Binary(bytes), DataType::Binary) => Arc::new(BinaryArray::from_iter_values([bytes])),
        (PrimitiveLiteral::Binary(bytes), DataType::FixedSizeBinary(_)) => {
            Arc::new(FixedSizeBinaryArray::try_from_iter([bytes].iter())?)
        }
        (_, ty) => {
            let value =
                key(literal).ok_or_else(|| invalid(format!("a partition of {} has another type", field.name())))?;
            Arc::new(StringArray::from(vec![text(&value, ty)]))
        }
    };
    converted(&array, field)
}

pub fn datum(key: &Key, ty: PrimitiveType) -> Result<Datum> {
    let bytes = match (key, &ty) {
        (Key::Text(text), _) => text.as_bytes().to_vec(),
        (Key::Integer(flag), PrimitiveType::Boolean) => vec![u8::from(*flag != 0)],
        (Key::Integer(integer), PrimitiveType::Int | PrimitiveType::Date) => (*integer as i32).to_le_bytes().into(),
        (Key::Integer(integer), _) => integer.to_le_bytes().into(),
        (Key::Decimal(..), _) => return Err(Error::internal("a decimal has bounds")),
    };
    Datum::try_from_bytes(&bytes, ty).map_err(invalid)
}

pub fn place(table_spec: &TableSpec, values: Vec<Option<Key>>) -> Result<Place> {
    let mut place = Place::default();
    for ((field, partition), mut value) in
        table_spec.partition_fields()?.into_iter().zip(&table_spec.partitions).zip(values)
    {
        let mut name = field.name().clone();
        let mut ty = field.data_type().clone();
        if let Some(transform) = &partition.transform {
            let function = create_transform_function(&transform.parse().map_err(invalid)?).map_err(invalid)?;
            value = match (value, &**transform, &ty) {
                // The crate's `day` transform is a day off for some times before 1970.
                (Some(Key::Integer(micros)), "day", DataType::Timestamp(..)) => {
                    Some(Key::Integer(micros.div_euclid(DAY)))
                }
                (Some(value), ..) => function
                    .transform_literal(&datum(&value, primitive(field))?)
                    .map_err(invalid)?
                    .and_then(|datum| key(datum.literal())),
                (None, ..) => None,
            };
            name = format!("{name}_{}", transform.split('[').next().unwrap_or_default());
            ty = if transform == "day" { DataType::Date32 } else { DataType::Int64 };
        }
        place.folder += &level(&name, value.as_ref().map(|value| text(value, &ty)).as_deref(), true);
        place.values.push(value);
    }
    Ok(place)
}

/// The table's columns, by field id.
pub fn by_id(table_spec: &TableSpec) -> HashMap<i32, &Field> {
    table_spec.schema.fields().iter().map(|field| (id_of(field), &**field)).collect()
}
