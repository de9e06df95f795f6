//! Converts arrays to the types of a table's files, without ever changing a value.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::*;
use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef};
use ashore_core::names::shown;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::{TypeMismatch, cast};
use ashore_core::value::number::Number;
use ashore_core::value::text::{simplified, value_text};
use ashore_core::{Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::types::{hive_type, uuid_field};

/// The field metadata key for the names that the field has in files without field ids, as a JSON array.
pub const OTHER_NAMES: &str = "ashore.names";
/// The field metadata key for the id that the field has in files that were written before a load changed its type.
pub const OTHER_ID: &str = "ashore.id";

const UNREADABLE: TypeMismatch = TypeMismatch { row: 0, why: "its type cannot be converted" };

/// The index of `wanted` among the fields of a file. Iceberg matches a column by its id, so that it can be renamed.
pub fn position(fields: &Fields, wanted: &Field) -> Option<usize> {
    let id = |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY).cloned();
    if id(wanted).is_some() && fields.iter().any(|field| id(field).is_some()) {
        let mut ids = [PARQUET_FIELD_ID_META_KEY, OTHER_ID].into_iter().filter_map(|key| wanted.metadata().get(key));
        return ids.find_map(|own| fields.iter().position(|field| id(field).as_ref() == Some(own)));
    }
    let others = wanted.metadata().get(OTHER_NAMES).and_then(|names| serde_json::from_str(names).ok());
    let names: Vec<String> = others.unwrap_or_else(|| vec![wanted.name().clone()]);
    let exact = fields.iter().position(|field| names.contains(field.name()));
    exact.or_else(|| fields.iter().position(|field| field.name().eq_ignore_ascii_case(wanted.name())))
}

pub fn convert(array: &ArrayRef, to: &Field) -> Result<ArrayRef, TypeMismatch> {
    let ty = to.data_type();
    if array.data_type() == ty {
        return Ok(array.clone());
    } else if array.logical_null_count() == array.len() {
        return Ok(new_null_array(ty, array.len()));
    } else if ty.is_nested() {
        return nested(array, ty).ok_or(UNREADABLE)?;
    }
    let array = simplified(array).map_err(|_| UNREADABLE)?;
    let exact = match (array.data_type(), ty) {
        (DataType::Decimal128(..), &DataType::Decimal128(precision, scale)) => {
            return decimals(&array, precision, scale);
        }
        (DataType::Utf8, &DataType::Decimal128(precision, scale)) => return decimals(&array, precision, scale),
        // INT96 does not say whether it is an instant, and the table does.
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            let data = array.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone()));
            make_array(data.build().map_err(|_| UNREADABLE)?)
        }
        _ => array,
    };
    let from = match exact.data_type() {
        DataType::FixedSizeBinary(16) if *ty == DataType::Utf8 => uuid_field("", true),
        own => Field::new("", own.clone(), true),
    };
    if exact.data_type() == ty {
        return Ok(exact);
    }
    let portable = ColumnType::from_arrow(to).ok().flatten().ok_or(UNREADABLE)?;
    let exact = cast(&exact, &from, portable, false)?;
    if let &DataType::Decimal128(precision, scale) = ty {
        return decimals(&exact, precision, scale);
    }
    // Only narrow types, which other tools create, get here. Arrow's cast turns a value that does not fit into NULL.
    let narrow = arrow_cast::cast(&exact, ty).map_err(|_| UNREADABLE)?;
    match (0..exact.len())
        .find(|row| narrow.null_count() > exact.null_count() && exact.is_valid(*row) && narrow.is_null(*row))
    {
        Some(row) => Err(TypeMismatch { row, why: "it is out of range" }),
        None => Ok(narrow),
    }
}

fn decimals(array: &ArrayRef, precision: u8, scale: i8) -> Result<ArrayRef, TypeMismatch> {
    let limit = 10u128.pow(precision.into());
    let fit = |row: usize, value: Option<i128>| {
        value.filter(|value| value.unsigned_abs() < limit).ok_or(TypeMismatch { row, why: "it has too many digits" })
    };
    let values: Result<Decimal128Array, TypeMismatch> = match array.data_type() {
        DataType::Decimal128(_, own) => {
            let values = array.as_primitive::<Decimal128Type>();
            let power = 10i128.checked_pow(own.abs_diff(scale).into());
            if *own == scale && values.values().iter().all(|value| value.unsigned_abs() < limit) {
                Ok(values.clone())
            } else {
                let moved = |value: i128| match power? {
                    power if *own <= scale => value.checked_mul(power),
                    power => (value % power == 0).then(|| value / power),
                };
                values.iter().enumerate().map(|(row, it)| it.map(|it| fit(row, moved(it))).transpose()).collect()
            }
        }
        _ => {
            let texts = array.as_string_opt::<i32>().ok_or(UNREADABLE)?.iter().enumerate();
            texts
                .map(|(row, it)| {
                    it.map(|it| fit(row, Number::parse(it).and_then(|it| it.scaled(scale.into())))).transpose()
                })
                .collect()
        }
    };
    Ok(Arc::new(values?.with_data_type(DataType::Decimal128(precision, scale))))
}

/// Converts a struct, list or map array to `ty`. Returns `None` if the array and `ty` are not of the same kind.
fn nested(array: &ArrayRef, ty: &DataType) -> Option<Result<ArrayRef, TypeMismatch>> {
    let members = |own: &StructArray, fields: &Fields, by_place: bool| {
        let member =
            |(at, field): (usize, &FieldRef)| match if by_place { Some(at) } else { position(own.fields(), field) } {
                Some(at) => convert(own.column(at), field),
                None => Ok(new_null_array(field.data_type(), own.len())),
            };
        let members = fields.iter().enumerate().map(member).collect::<Result<_, _>>()?;
        StructArray::try_new(fields.clone(), members, own.nulls().cloned()).map_err(|_| UNREADABLE)
    };
    let shared = |array: Result<ArrayRef, arrow_schema::ArrowError>| array.map_err(|_| UNREADABLE);
    Some(match ty {
        DataType::Struct(fields) => members(array.as_struct_opt()?, fields, false).map(|it| Arc::new(it) as ArrayRef),
        DataType::List(item) => {
            let own = array.as_list_opt::<i32>()?;
            convert(own.values(), item).and_then(|items| {
                shared(
                    ListArray::try_new(item.clone(), own.offsets().clone(), items, own.nulls().cloned())
                        .map(|it| Arc::new(it) as _),
                )
            })
        }
        DataType::Map(entry, sorted) => {
            let (own, DataType::Struct(fields)) = (array.as_map_opt()?, entry.data_type()) else { return None };
            members(own.entries(), fields, true).and_then(|entries| {
                let map =
                    MapArray::try_new(entry.clone(), own.offsets().clone(), entries, own.nulls().cloned(), *sorted);
                shared(map.map(|it| Arc::new(it) as _))
            })
        }
        _ => return None,
    })
}

/// Like `convert`, for values that are already in the table or the load. A mismatch is then a destination error.
pub fn converted(array: &ArrayRef, to: &Field) -> Result<ArrayRef> {
    convert(array, to).map_err(|mismatch| {
        let name = shown(to.name());
        let value = shown(&value_text(array, mismatch.row).unwrap_or_default());
        Error::destination(format!(
            "the column {name} has {value}, which does not fit {}: {}",
            hive_type(to),
            mismatch.why
        ))
        .with_hint("give the column a type that holds all of its values, and reload with --recreate")
    })
}

/// Converts the batch to exactly these columns, matched by name. A column that the batch lacks is filled with NULL.
pub fn conform(records: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &FieldRef| match records.column_by_name(field.name()) {
        Some(array) => converted(array, field),
        None => Ok(new_null_array(field.data_type(), records.num_rows())),
    };
    batch(schema, schema.fields().iter().map(column).collect::<Result<_>>()?, records.num_rows())
}

pub fn batch(schema: &SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    if let Some((field, _)) =
        schema.fields().iter().zip(&arrays).find(|(field, it)| !field.is_nullable() && it.null_count() > 0)
    {
        return Err(Error::bad_row(format!(
            "the column {} is NOT NULL, and a row has no value for it",
            shown(field.name())
        ))
        .with_hint("give the source that column"));
    }
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
