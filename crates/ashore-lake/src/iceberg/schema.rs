//! Converts Iceberg's columns and partitions to and from Arrow. A field's id is in its Arrow metadata, where the
//! Parquet writer finds it.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::*;
use ::iceberg::transform::create_transform_function;
use arrow_array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array, StringArray,
    Time64MicrosecondArray, TimestampNanosecondArray,
};
use arrow_schema::{DataType, Field, Schema as ArrowSchema, SchemaRef as ArrowSchemaRef, TimeUnit};
use ashore_core::value::text::value_text;
use ashore_core::value::time::DAY;
use ashore_core::watermark::Key;
use ashore_core::{Error, Result};

use super::invalid;
use crate::convert::converted;
use crate::field::{
    self, ID, INITIAL_DEFAULT, OTHER_ID, OTHER_NAMES, ROW_ID, ROW_VERSION, UNKNOWN_DEFAULT, WRITE_DEFAULT, id_of, with,
};
use crate::partition::{level, text};
use crate::table::{Features, Partition, Place, TableSpec};
use crate::types::{hive_type, is_uuid, timestamp, uuid_field};
use crate::{nested, variant};

/// The properties that say how each kind of statement changes rows.
pub const MODES: [&str; 3] = ["write.merge.mode", "write.update.mode", "write.delete.mode"];
pub const MERGE_ON_READ: &str = "merge-on-read";
/// The hidden columns of format 3, with their reserved ids.
const LINEAGE: [(&str, i32, &str); 2] =
    [("_row_id", i32::MAX - 107, ROW_ID), ("_last_updated_sequence_number", i32::MAX - 108, ROW_VERSION)];

/// By a field's id, the names that it may have in a file without ids.
type Names = HashMap<i32, Vec<String>>;

pub fn field(own: &NestedField) -> Result<Field> {
    named_field(own, &Names::new())
}

fn named_field(own: &NestedField, names: &Names) -> Result<Field> {
    let field = |inner: &NestedField| named_field(inner, names);
    let known = |field: Field| {
        let mut field = with(with_defaults(field, own)?, ID, own.id);
        if let Some(others) = names.get(&own.id) {
            field = with(field, OTHER_NAMES, serde_json::Value::from(others.clone()));
        }
        Ok(field)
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
        Type::Primitive(PrimitiveType::TimestampNs) => DataType::Timestamp(TimeUnit::Nanosecond, None),
        Type::Primitive(PrimitiveType::TimestamptzNs) => {
            DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into()))
        }
        Type::Primitive(PrimitiveType::String) => DataType::Utf8,
        Type::Primitive(PrimitiveType::Binary) => DataType::Binary,
        Type::Primitive(PrimitiveType::Fixed(length)) => DataType::FixedSizeBinary(*length as i32),
        Type::Primitive(PrimitiveType::Uuid) => return known(uuid_field(&own.name, !own.required)),
        Type::Variant(_) => return known(variant::field(&own.name, !own.required)),
        Type::Struct(members) => DataType::Struct(members.fields().iter().map(|it| field(it)).collect::<Result<_>>()?),
        Type::List(list) => DataType::List(Arc::new(field(&list.element_field)?)),
        Type::Map(map) => nested::map(field(&map.key_field)?, field(&map.value_field)?),
    };
    known(Field::new(&own.name, data_type, !own.required))
}

fn with_defaults(mut field: Field, own: &NestedField) -> Result<Field> {
    let text = |literal: &Literal, field: &Field| {
        let array = constant(&literal.as_primitive_literal()?, field).ok()?;
        let as_text = || converted(&array, &Field::new("", DataType::Utf8, true)).ok();
        value_text(&if is_uuid(field) { as_text()? } else { array.clone() }, 0)
    };
    if let Some(literal) = &own.initial_default {
        let text = text(literal, &field).ok_or_else(|| {
            Error::destination(format!("the field {} has a default that ashore does not read", own.name))
        })?;
        field = with(field, INITIAL_DEFAULT, text);
    }
    Ok(match own.write_default.as_ref().map(|literal| text(literal, &field)) {
        Some(Some(text)) => with(field, WRITE_DEFAULT, text),
        Some(None) => with(field, UNKNOWN_DEFAULT, ""),
        None => field,
    })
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
        DataType::Timestamp(TimeUnit::Nanosecond, None) => PrimitiveType::TimestampNs,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => PrimitiveType::TimestamptzNs,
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
        features: features(metadata),
    })
}

pub fn features(metadata: &TableMetadata) -> Features {
    let setting = |key: &str| metadata.properties().get(key);
    let hidden = |(name, id, marker)| Arc::new(with(with(Field::new(name, DataType::Int64, true), ID, id), marker, ""));
    Features {
        marks_deletes: setting(MODES[0]).is_some_and(|mode| mode.eq_ignore_ascii_case(MERGE_ON_READ)),
        lineage: if metadata.format_version() >= FormatVersion::V3 { LINEAGE.map(hidden).into() } else { Vec::new() },
        file_bytes: setting("write.target-file-size-bytes").and_then(|bytes| bytes.parse().ok()),
        ..Features::default()
    }
}

fn is_same_type(old: &Field, new: &Field) -> bool {
    old.data_type().equals_datatype(new.data_type()) && hive_type(old) == hive_type(new)
}

/// Whether the column can keep its field id with the type of `new`. If the type change is no valid promotion, a reader
/// of an earlier snapshot would misread the column's bounds as the new type.
fn keeps_id(known: &NestedField, new: &Field, table: &TableMetadata) -> bool {
    let is_promoted = |old: Field| match (old.data_type(), new.data_type()) {
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(digits, scale), DataType::Decimal128(more, same)) => scale == same && digits <= more,
        _ => is_same_type(&old, new),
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
    let mut last_inner = if before.is_some() { spare + fields.len() as i32 } else { spare - 1 };
    let numbered = |(mut field, spare): (Field, i32)| {
        let (id, other) = match known(&field) {
            None => {
                last += 1;
                (last, None)
            }
            Some((table, own)) if keeps_id(own, &field, table) => {
                (own.id, field::has(&field, OTHER_ID).then_some(spare))
            }
            Some((_, own)) => (spare, Some(own.id)),
        };
        if !field::has(&field, ID)
            && let Some((table, own)) = known(&field)
            && let Ok(old) = names(table).and_then(|names| named_field(own, &names))
        {
            field = inheriting(field, old);
        }
        if let Some(other) = other {
            field = with(field, OTHER_ID, other);
        }
        with_inner_ids(with(field, ID, id), &mut last_inner)
    };
    Arc::new(ArrowSchema::new(fields.into_iter().zip(spare..).map(numbered).collect::<Vec<_>>()))
}

/// A column that a load has made anew, with what is needed to read the files of the table's column `old`.
fn inheriting(mut new: Field, old: Field) -> Field {
    if is_same_type(&old, &new) {
        return old.with_nullable(new.is_nullable());
    }
    for key in [OTHER_NAMES, INITIAL_DEFAULT] {
        if let Some(value) = old.metadata().get(key) {
            new = with(new, key, value);
        }
    }
    new
}

/// Numbers the fields inside a column that have no id yet, in the order in which Iceberg numbers those of a new table.
fn with_inner_ids(own: Field, last: &mut i32) -> Field {
    let mut inner = Vec::from_iter(field::children(&own).iter().map(|child| Field::clone(child)));
    for child in inner.iter_mut().filter(|child| !field::has(child, ID)) {
        *last += 1;
        *child = with(child.clone(), ID, *last);
    }
    let inner = inner.into_iter().map(|child| with_inner_ids(child, last)).collect();
    field::with_children(own, inner)
}

fn nested_field(own: &Field) -> NestedField {
    let inner = Vec::from_iter(field::children(own).iter().map(|child| Arc::new(nested_field(child))));
    let ty = match (own.data_type(), &inner[..]) {
        (DataType::List(_), [element]) => Type::List(ListType::new(element.clone())),
        (DataType::Map(..), [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
        (DataType::Struct(_), _) => Type::Struct(StructType::new(inner)),
        _ => primitive(own).into(),
    };
    NestedField::new(id_of(own), own.name(), ty, !own.is_nullable())
}

pub fn columns(table_spec: &TableSpec, before: Option<&TableMetadata>) -> Result<Schema> {
    let old = before.map(TableMetadata::current_schema);
    let column = |own: &Field| {
        let known =
            old.and_then(|old| old.as_struct().field_by_name(own.name())).map(|known| NestedField::clone(known));
        let is_same =
            |known: &NestedField| known.id == id_of(own) && field(known).is_ok_and(|it| is_same_type(&it, own));
        let new = NestedField { doc: known.as_ref().and_then(|it| it.doc.clone()), ..nested_field(own) };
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

/// The value of an identity partition or of a default, as one row.
pub fn constant(literal: &PrimitiveLiteral, field: &Field) -> Result<ArrayRef> {
    let array: ArrayRef = match (literal, field.data_type()) {
        (PrimitiveLiteral::Float(value), _) => Arc::new(Float32Array::from(vec![value.0])),
        (PrimitiveLiteral::Double(value), _) => Arc::new(Float64Array::from(vec![value.0])),
        (PrimitiveLiteral::Long(micros), DataType::Time64(_)) => Arc::new(Time64MicrosecondArray::from(vec![*micros])),
        (PrimitiveLiteral::Long(nanos), ty @ DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            Arc::new(TimestampNanosecondArray::from(vec![*nanos]).with_data_type(ty.clone()))
        }
        // The column was a date when the file was written.
        (PrimitiveLiteral::Int(days), DataType::Timestamp(..)) => Arc::new(Date32Array::from(vec![*days])),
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
