//! What a table says about a column besides its name and type. It is kept in the metadata of the Arrow field.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// The field's id.
pub const ID: &str = PARQUET_FIELD_ID_META_KEY;
/// The id that the field has in files that were written before a load changed its type.
pub const OTHER_ID: &str = "ashore.id";
/// The names that the field has in files without field ids, as a JSON array.
pub const OTHER_NAMES: &str = "ashore.names";
/// The name that the field has in files and statistics, under Delta's column mapping.
pub const PHYSICAL_NAME: &str = "ashore.physical_name";
/// Set if files are matched by the physical name, whatever ids they have.
pub const BY_NAME: &str = "ashore.by_name";
/// As text, the value of the rows that were written before the field was added.
pub const INITIAL_DEFAULT: &str = "ashore.initial_default";
/// As text, the value of a new row that has none.
pub const WRITE_DEFAULT: &str = "ashore.write_default";
/// Set if a new row that has no value needs a default which ashore cannot compute.
pub const UNKNOWN_DEFAULT: &str = "ashore.unknown_default";
/// Marks a hidden column that holds each row's lasting id.
pub const ROW_ID: &str = "ashore.row_id";
/// Marks a hidden column that holds the version in which each row last changed.
pub const ROW_VERSION: &str = "ashore.row_version";
/// Marks a struct that holds variant values.
pub const VARIANT: &str = "ashore.variant";

pub fn has(field: &Field, key: &str) -> bool {
    field.metadata().contains_key(key)
}

pub fn with(mut field: Field, key: &str, value: impl ToString) -> Field {
    field.metadata_mut().insert(key.to_owned(), value.to_string());
    field
}

#[cfg(any(feature = "delta", feature = "iceberg"))]
pub fn id_of(field: &Field) -> i32 {
    field.metadata().get(ID).and_then(|id| id.parse().ok()).unwrap_or_default()
}

pub fn physical_name(field: &Field) -> &str {
    field.metadata().get(PHYSICAL_NAME).unwrap_or(field.name())
}

/// The members of a struct, the element of a list, or the key and the value of a map.
pub fn children(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(_) if has(field, VARIANT) => &[],
        DataType::Struct(fields) => fields,
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Map(entry, _) => children(entry),
        _ => &[],
    }
}

/// The field with these `children` in the place of its own.
pub fn with_children(field: Field, mut children: Vec<Field>) -> Field {
    let data_type = match field.data_type() {
        _ if children.is_empty() => return field,
        DataType::List(_) => DataType::List(Arc::new(children.remove(0))),
        DataType::Map(entry, sorted) => DataType::Map(Arc::new(with_children(Field::clone(entry), children)), *sorted),
        _ => DataType::Struct(children.into()),
    };
    field.with_data_type(data_type)
}

/// The field after `change` has been applied to it and to every field inside it.
pub fn changed(field: &Field, change: &mut impl FnMut(Field) -> Field) -> Field {
    let field = change(field.clone());
    let inner = children(&field).iter().map(|child| changed(child, change)).collect();
    with_children(field, inner)
}

/// The field without what its table says about it.
pub fn bare(mut field: Field) -> Field {
    field.metadata_mut().retain(|key, _| key.starts_with("ARROW:extension:"));
    field
}

/// Whether the field, or one inside it, passes the test.
pub fn any(field: &Field, test: &impl Fn(&Field) -> bool) -> bool {
    test(field) || children(field).iter().any(|child| any(child, test))
}

/// The index of `wanted` among the fields of a file. A table that can rename columns matches them by id.
pub fn position(fields: &Fields, wanted: &Field) -> Option<usize> {
    if has(wanted, ID) && !has(wanted, BY_NAME) && fields.iter().any(|field| has(field, ID)) {
        let mut ids = [ID, OTHER_ID].into_iter().filter_map(|key| wanted.metadata().get(key));
        return ids.find_map(|own| fields.iter().position(|field| field.metadata().get(ID) == Some(own)));
    }
    let own = physical_name(wanted);
    let others = wanted.metadata().get(OTHER_NAMES).and_then(|names| serde_json::from_str(names).ok());
    let names: Vec<String> = others.unwrap_or_else(|| vec![own.to_owned()]);
    // The fields of rows in memory have both names.
    let name_of: fn(&Field) -> &str = if has(wanted, PHYSICAL_NAME) { physical_name } else { |field| field.name() };
    let exact = fields.iter().position(|field| names.iter().any(|name| name == name_of(field)));
    exact.or_else(|| fields.iter().position(|field| name_of(field).eq_ignore_ascii_case(own)))
}
