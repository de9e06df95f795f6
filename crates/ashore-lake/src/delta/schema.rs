//! A Delta table's columns, as its `schemaString` has them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::{Error, Result};
use serde_json::{Value, json};

use crate::types::{hive_type, timestamp};

fn members(metadata: &Value) -> Vec<Value> {
    let schema: Value =
        metadata["schemaString"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    schema["fields"].as_array().cloned().unwrap_or_default()
}

pub fn fields(metadata: &Value) -> Result<Vec<Field>> {
    members(metadata).iter().map(field).collect()
}

fn field(member: &Value) -> Result<Field> {
    Ok(Field::new(
        member["name"].as_str().unwrap_or_default(),
        data_type(&member["type"])?,
        member["nullable"] != false,
    ))
}

fn data_type(ty: &Value) -> Result<DataType> {
    let inner =
        |name: &str, key: &str, nullable: bool| Ok::<_, Error>(Field::new(name, data_type(&ty[key])?, nullable));
    Ok(match ty.as_str().or(ty["type"].as_str()).unwrap_or_default() {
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
        "struct" => DataType::Struct(ty["fields"].as_array().into_iter().flatten().map(field).collect::<Result<_>>()?),
        "array" => DataType::List(Arc::new(inner("element", "elementType", ty["containsNull"] != false)?)),
        "map" => {
            let both =
                vec![inner("key", "keyType", false)?, inner("value", "valueType", ty["valueContainsNull"] != false)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", both, false)), false)
        }
        name => match ColumnType::named(&Spelling::new(name)) {
            Some(ColumnType::Decimal { precision: precision @ ..=38, scale }) => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => {
                return Err(Error::destination(format!(
                    "it has a column of the type {name}, which ashore does not read"
                )));
            }
        },
    })
}

/// The `schemaString` for these columns. A column that is unchanged in the metadata `before` keeps its comment and its
/// settings. A changed one keeps only its comment.
pub fn text(schema: &Schema, before: Option<&Value>) -> String {
    let old = before.map(members).unwrap_or_default();
    let member = |own: &Field| {
        let name = match &*hive_type(own) {
            "tinyint" => "byte".to_owned(),
            "smallint" => "short".to_owned(),
            "int" => "integer".to_owned(),
            "bigint" => "long".to_owned(),
            name => name.to_owned(),
        };
        let same = old.iter().find(|it| it["name"] == **own.name());
        match same.filter(|it| field(it).is_ok_and(|it| it == *own)) {
            Some(kept) => kept.clone(),
            None => {
                let comment =
                    same.and_then(|it| it["metadata"].get("comment")).map(|comment| json!({"comment": comment}));
                json!({"name": own.name(), "type": name, "nullable": own.is_nullable(), "metadata": comment.unwrap_or(json!({}))})
            }
        }
    };
    json!({"type": "struct", "fields": schema.fields().iter().map(|it| member(it)).collect::<Vec<_>>()}).to_string()
}
