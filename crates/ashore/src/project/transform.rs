//! The `transform` and the `checks` of a model in a project file.

use ashore_core::Error;
use ashore_core::model::{
    AdditionalColumn, Check, HashColumn, MaskMethod, MaskingRule, OnUnmapped, Operation, SchemaHint, Transform,
    ValueRule,
};

use super::decode::Decoder;
use super::document::Node;
use super::keys;
use ashore_core::options::Options;

pub fn decode(decoder: &mut Decoder, node: &Node) -> Option<Transform> {
    let mut transform = decoder.keys(node, &Transform::KEYS.names()).then(Transform::default)?;
    decoder.options(node, &mut transform);
    transform.schema_hints = decoder.list(node, "schema_hints", hint);
    transform.additional_columns = decoder.list(node, "additional_columns", additional_column);
    transform.rename_columns = pairs(decoder, node, "rename_columns");
    transform.value_rules = decoder.list(node, "value_rules", value_rule);
    transform.hash_columns =
        decoder.list(node, "hash_columns", |decoder, node| rule(decoder, node, HashColumn::new("", [""; 0])));
    transform.masking_rules = decoder.list(node, "masking_rules", |decoder, node| {
        decoder.secrets.extend(node.get("key").iter().flat_map(|key| key.texts()).map(|(text, _)| text.to_owned()));
        rule(decoder, node, MaskingRule::new(MaskMethod::Nullify, [""; 0]))
    });
    Some(transform)
}

fn pairs(decoder: &mut Decoder, parent: &Node, key: &str) -> Vec<(String, String)> {
    let entries = parent.get(key).filter(|node| decoder.map(node)).map_or(&[][..], Node::entries);
    entries.iter().filter_map(|entry| Some((entry.key.clone(), decoder.text(&entry.node)?))).collect()
}

/// Fills in a rule, whose first key is required. `None` after a mistake.
fn rule<T: Options>(decoder: &mut Decoder, node: &Node, mut rule: T) -> Option<T> {
    let names = T::KEYS.names();
    let mistakes = decoder.mistakes.len();
    if decoder.keys(node, &names) && decoder.required(node, names[0]).is_some() {
        decoder.options(node, &mut rule);
    }
    (decoder.mistakes.len() == mistakes).then_some(rule)
}

fn value_rule(decoder: &mut Decoder, node: &Node) -> Option<ValueRule> {
    let mut rule = rule(decoder, node, ValueRule::new(Operation::Trim, [""; 0]))?;
    rule.mapping = pairs(decoder, node, "mapping");
    // Without quotes, the word is YAML's own null.
    if node.entry("on_unmapped").is_some() {
        rule.on_unmapped.get_or_insert(OnUnmapped::SetNull);
    }
    Some(rule)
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
