//! The `transform` and the `checks` of a model in a project file.

use ashore_core::Error;
use ashore_core::model::{AdditionalColumn, Check, SchemaHint, Transform};

use super::decode::Decoder;
use super::document::Node;
use super::keys;
use ashore_core::options::Options;

pub fn decode(decoder: &mut Decoder, node: &Node) -> Option<Transform> {
    let mut transform = decoder.keys(node, &Transform::KEYS.names()).then(Transform::default)?;
    decoder.options(node, &mut transform);
    transform.schema_hints = decoder.list(node, "schema_hints", hint);
    transform.additional_columns = decoder.list(node, "additional_columns", additional_column);
    if let Some(renames) = node.get("rename_columns").filter(|node| decoder.map(node)) {
        let entries =
            renames.entries().iter().filter_map(|entry| Some((entry.key.clone(), decoder.text(&entry.node)?)));
        transform.rename_columns = entries.collect();
    }
    Some(transform)
}

fn hint(decoder: &mut Decoder, node: &Node) -> Option<SchemaHint> {
    let [column, ty] = decoder
        .keys(node, &SchemaHint::KEYS.names())
        .then(|| ["column", "type"].map(|key| decoder.required_text(node, key)))?;
    let mut hint = SchemaHint::new(column?, ty?);
    hint.format = decoder.optional(node, "format");
    Some(hint)
}

fn additional_column(decoder: &mut Decoder, node: &Node) -> Option<AdditionalColumn> {
    let names = ["column", "expression"];
    let [column, expression] = decoder
        .keys(node, &AdditionalColumn::KEYS.names())
        .then(|| names.map(|key| decoder.required_text(node, key)))?;
    Some(AdditionalColumn::new(column?, expression?))
}

pub fn check(decoder: &mut Decoder, node: &Node) -> Option<Check> {
    let [entry] = decoder.keys(node, &keys::CHECK.names()).then(|| node.entries())? else {
        let error = Error::usage("a check is one of `min_rows`, `not_null`, `unique` and `sql`");
        decoder.report(&node.spot, error.with_hint("list each on its own, as in [{min_rows: 1}, {unique: [id]}]"));
        return None;
    };
    let key = &*entry.key;
    decoder.required(node, key)?;
    match key {
        "min_rows" => decoder.number(node, key, "a number of rows").map(Check::MinRows),
        "not_null" => Some(Check::NotNull(decoder.list(node, key, Decoder::text))),
        "unique" => Some(Check::Unique(decoder.list(node, key, Decoder::text))),
        "sql" => decoder.optional(node, key).map(Check::Sql),
        _ => None,
    }
}
