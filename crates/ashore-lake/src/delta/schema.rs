//! A Delta table's columns, as its `schemaString` has them.

use arrow_schema::{DataType, Field, Schema};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::{Error, Result};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use crate::field::{self, BY_NAME, ID, PHYSICAL_NAME, UNKNOWN_DEFAULT, id_of};
use crate::types::{hive_type, timestamp};
use crate::{nested, variant};

const MAPPED_ID: &str = "delta.columnMapping.id";
const MAPPED_NAME: &str = "delta.columnMapping.physicalName";

/// How the table's columns are found in its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mapping {
    None,
    Name,
    Id,
}

impl Mapping {
    fn apply(self, own: Field, id: impl ToString, physical_name: &str) -> Field {
        let own = field::with(field::with(own, ID, id), PHYSICAL_NAME, physical_name);
        if self == Self::Name { field::with(own, BY_NAME, "") } else { own }
    }
}

pub fn members(metadata: &Value) -> Vec<Value> {
    let schema: Value =
        metadata["schemaString"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    schema["fields"].as_array().cloned().unwrap_or_default()
}

pub fn fields(metadata: &Value, mapping: Mapping) -> Result<Vec<Field>> {
    members(metadata).iter().map(|member| from_member(member, mapping)).collect()
}

fn from_member(member: &Value, mapping: Mapping) -> Result<Field> {
    let name = member["name"].as_str().unwrap_or_default();
    let about = &member["metadata"];
    let mut own = from_type(name, &member["type"], member["nullable"] != false, mapping)?;
    if about.get("CURRENT_DEFAULT").is_some() {
        own = field::with(own, UNKNOWN_DEFAULT, "");
    }
    match (mapping, about[MAPPED_ID].as_i64().zip(about[MAPPED_NAME].as_str())) {
        (Mapping::None, _) => Ok(own),
        (_, Some((id, physical_name))) => Ok(mapping.apply(own, id, physical_name)),
        (_, None) => Err(Error::destination(format!("it has column mapping, and no physical name for {name}"))),
    }
}

fn from_type(name: &str, ty: &Value, nullable: bool, mapping: Mapping) -> Result<Field> {
    let inner = |key: &str, nullable: &str| from_type("", &ty[key], ty[nullable] != false, mapping);
    let data_type = match ty.as_str().or(ty["type"].as_str()).unwrap_or_default() {
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => timestamp(true),
        "timestamp_ntz" => timestamp(false),
        "void" => DataType::Null,
        "variant" => return Ok(variant::field(name, nullable)),
        "struct" => {
            let members = ty["fields"].as_array().into_iter().flatten();
            DataType::Struct(members.map(|member| from_member(member, mapping)).collect::<Result<_>>()?)
        }
        "array" => nested::list(inner("elementType", "containsNull")?),
        "map" => nested::map(inner("keyType", "")?, inner("valueType", "valueContainsNull")?),
        other => match ColumnType::named(&Spelling::new(other)) {
            Some(ColumnType::Decimal { precision: precision @ ..=38, scale }) => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => {
                let message = format!("it has a column of the type {other}, which ashore does not read");
                return Err(Error::destination(message));
            }
        },
    };
    Ok(Field::new(name, data_type, nullable))
}

/// Gives each new column and struct member an id above `last_id`, and a physical name. A column of `before` keeps
/// both. The result depends only on the arguments, since several writers of one load must agree on it.
pub fn mapped(
    fields: Vec<Field>,
    before: &Schema,
    mapping: Mapping,
    (table_id, mut last_id): (&str, i32),
) -> Vec<Field> {
    fn walk(own: Field, is_member: bool, assign: &mut impl FnMut(Field) -> Field) -> Field {
        let own = if is_member && !field::has(&own, PHYSICAL_NAME) { assign(own) } else { own };
        let is_struct = matches!(own.data_type(), DataType::Struct(_));
        let inner = field::children(&own).iter().map(|child| walk(Field::clone(child), is_struct, assign)).collect();
        field::with_children(own, inner)
    }
    let mut assign = |own: Field| {
        last_id += 1;
        let unique = uuid::Uuid::from_u128(xxh3_128(format!("{table_id} {last_id}").as_bytes()));
        mapping.apply(own, last_id, &format!("col-{unique}"))
    };
    let inherited = |own: Field| match before.field_with_name(own.name()) {
        _ if field::has(&own, PHYSICAL_NAME) => own,
        Ok(old) if hive_type(old) == hive_type(&own) => old.clone().with_nullable(own.is_nullable()),
        Ok(old) => mapping.apply(own, id_of(old), field::physical_name(old)),
        Err(_) => own,
    };
    fields.into_iter().map(|own| walk(inherited(own), true, &mut assign)).collect()
}

pub fn highest_id(fields: &[arrow_schema::FieldRef]) -> i32 {
    fields.iter().map(|own| id_of(own).max(highest_id(field::children(own)))).max().unwrap_or(0)
}

fn to_type(own: &Field) -> Value {
    match (own.data_type(), field::children(own)) {
        (DataType::List(_), [element]) => {
            json!({"type": "array", "elementType": to_type(element), "containsNull": element.is_nullable()})
        }
        (DataType::Map(..), [key, value]) => json!({
            "type": "map", "keyType": to_type(key), "valueType": to_type(value), "valueContainsNull": value.is_nullable(),
        }),
        (DataType::Struct(_), members @ [_, ..]) => {
            json!({"type": "struct", "fields": Vec::from_iter(members.iter().map(|member| to_member(member)))})
        }
        _ => match &*hive_type(own) {
            "tinyint" => "byte".into(),
            "smallint" => "short".into(),
            "int" => "integer".into(),
            "bigint" => "long".into(),
            name => name.into(),
        },
    }
}

fn to_member(own: &Field) -> Value {
    let about = match field::has(own, PHYSICAL_NAME) {
        true => json!({MAPPED_ID: id_of(own), MAPPED_NAME: field::physical_name(own)}),
        false => json!({}),
    };
    json!({"name": own.name(), "type": to_type(own), "nullable": own.is_nullable(), "metadata": about})
}

/// The `schemaString` for these columns. A column that has its type from the metadata `before` keeps its comment and
/// its settings. A changed one keeps only its comment.
pub fn text(schema: &Schema, before: Option<&Value>, mapping: Mapping) -> String {
    let old = before.map(members).unwrap_or_default();
    let member = |own: &Field| {
        let Some(same) = old.iter().find(|it| it["name"] == **own.name()) else { return to_member(own) };
        let is_kept = |it: Field| it.data_type() == own.data_type() && id_of(&it) == id_of(own);
        if from_member(same, mapping).is_ok_and(is_kept) {
            let mut kept = same.clone();
            kept["nullable"] = own.is_nullable().into();
            return kept;
        }
        let mut new = to_member(own);
        if let Some(comment) = same["metadata"].get("comment") {
            new["metadata"]["comment"] = comment.clone();
        }
        new
    };
    json!({"type": "struct", "fields": schema.fields().iter().map(|it| member(it)).collect::<Vec<_>>()}).to_string()
}
