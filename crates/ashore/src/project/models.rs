//! The `models` of a project file.

use std::collections::BTreeMap;
use std::path::Path;

use ashore_core::model::*;
use ashore_core::{Error, Result};

use super::connections::{Named, checked};
use super::decode::Decoder;
use super::document::{Entry, Node, Value};
use super::unknown;

/// What a model takes from the rest of the project.
pub struct Surroundings<'a> {
    /// `None` for one that has a mistake.
    pub connections: &'a BTreeMap<String, Option<Named>>,
    pub staging_schema: Option<String>,
    /// The folder of the main project file.
    pub root: &'a Path,
}

/// `over`, with what it lacks taken from `under`, at every depth.
pub fn merged(over: &Node, under: &Node) -> Node {
    match (&*over.value, under.is_map()) {
        (Value::Map(_), true) => {}
        _ => return over.clone(),
    }
    let mut entries: Vec<Entry> = over.entries().to_vec();
    // These are two ways to say one thing, so either takes the place of both.
    let ways = ["connection", "dsn_env_var"];
    for default in under.entries() {
        match entries.iter_mut().find(|entry| entry.key == default.key) {
            Some(entry) => entry.node = merged(&entry.node, &default.node),
            None if ways.contains(&&*default.key) && ways.iter().any(|way| over.get(way).is_some()) => {}
            None => entries.push(default.clone()),
        }
    }
    Node::new(Value::Map(entries), over.spot.clone())
}

/// A model even after a mistake, with stand-ins for what is wrong, so that its other rules can still be checked.
pub fn decode(decoder: &mut Decoder, name: &str, node: &Node, around: &Surroundings<'_>) -> Option<Model> {
    if !decoder.keys(node, &["source", "transform", "windows", "target", "state"]) {
        return None;
    }
    let source = decoder.required(node, "source").and_then(|node| source(decoder, node, around.root));
    let target = decoder.required(node, "target").and_then(|node| target(decoder, node, around));
    let mut model = Model::new(
        name,
        Input::Files(source.unwrap_or_else(|| Files::new("?"))),
        target.unwrap_or_else(|| stand_in(name)),
    );
    if let Some(transform) = node.get("transform").filter(|node| decoder.keys(node, &["column_names"])) {
        set(&mut model.transform.column_names, decoder.word(transform, "column_names"));
    }
    if let Some(windows) = node.get("windows").filter(|node| decoder.keys(node, &["column"])) {
        model.windows = decoder.required_text(windows, "column").map(Windows::new);
    }
    set(&mut model.state, decoder.flag(node, "state"));
    Some(model)
}

fn set<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

fn stand_in(name: &str) -> Target {
    Target::new(Connection::new(format!("sqlite:{}", ashore_core::names::stable_hash(name))))
}

fn source(decoder: &mut Decoder, node: &Node, root: &Path) -> Option<Files> {
    if !decoder.keys(node, &["path", "format", "on_changed_file", "min_age", "files_per_load"]) {
        return None;
    }
    let mut files = Files::new(decoder.required_text(node, "path").unwrap_or_else(|| "?".to_owned()));
    (files.base, files.root) = (node.get("path").map(|path| path.spot.folder()), Some(root.to_owned()));
    files.format = decoder.word(node, "format");
    files.on_changed_file = decoder.word(node, "on_changed_file");
    files.min_age = decoder.parsed(node, "min_age", Files::parse_age);
    files.files_per_load = decoder
        .parsed(node, "files_per_load", |text| text.parse().map_err(|_| Error::usage("expected a number from 1 up")));
    Some(files)
}

const TARGET_KEYS: [&str; 19] = [
    "connection",
    "dsn_env_var",
    "name",
    "schema",
    "catalog",
    "suffix",
    "suffix_appendix",
    "schema_suffix",
    "schema_suffix_appendix",
    "columns",
    "keys",
    "write_mode",
    "truncate_table",
    "recreate_table",
    "replace_strategy",
    "staging",
    "staging_schema",
    "indexes",
    "partition_columns",
];

fn target(decoder: &mut Decoder, node: &Node, around: &Surroundings<'_>) -> Option<Target> {
    if !decoder.keys(node, &TARGET_KEYS) {
        return None;
    }
    let named = connection(decoder, node, around);
    let mut target = named.clone().map_or_else(
        || stand_in(&format!("{:?}", (node.spot.line, node.spot.column))),
        |named| Target::new(named.connection),
    );
    [target.name, target.schema, target.catalog, target.suffix, target.suffix_appendix, target.schema_suffix] =
        ["name", "schema", "catalog", "suffix", "suffix_appendix", "schema_suffix"]
            .map(|key| decoder.optional(node, key));
    if node.entry("schema_suffix_appendix").is_some() {
        target.schema_suffix_appendix = decoder.optional(node, "schema_suffix_appendix");
    }
    target.columns = decoder.list(node, "columns", column);
    target.keys = decoder.list(node, "keys", Decoder::text);
    set(&mut target.write_mode, decoder.word(node, "write_mode"));
    set(&mut target.truncate_table, decoder.flag(node, "truncate_table"));
    set(&mut target.recreate_table, decoder.flag(node, "recreate_table"));
    target.replace_strategy = decoder.word(node, "replace_strategy");
    target.indexes = decoder.list(node, "indexes", index);
    target.partition_columns = decoder.list(node, "partition_columns", |decoder, node| {
        match node.is_map() && decoder.keys(node, &["column"]) {
            true => decoder.required_text(node, "column").map(PartitionColumn::new),
            false => decoder.text(node).map(PartitionColumn::new),
        }
    });

    let block = node.get("staging").filter(|staging| staging.is_map());
    let staging = match block {
        Some(block) => Some(Staging::Always(staging_options(decoder, block))),
        None => decoder.parsed(node, "staging", Staging::from_word),
    };
    set(&mut target.staging, staging);
    let narrow = [block.and_then(|block| decoder.optional(block, "schema")), decoder.optional(node, "staging_schema")];
    target.staging_schema = narrow
        .into_iter()
        .chain([named.and_then(|named| named.staging_schema), around.staging_schema.clone()])
        .flatten()
        .next();
    Some(target)
}

fn connection(decoder: &mut Decoder, target: &Node, around: &Surroundings<'_>) -> Option<Named> {
    let (node, found): (_, Result<_>) = match (target.get("connection"), target.get("dsn_env_var")) {
        (Some(node), None) => {
            let name = decoder.text(node)?;
            let known = around.connections.keys().map(String::as_str);
            (node, around.connections.get(&name).cloned().ok_or_else(|| unknown("connection", &name, known)))
        }
        (None, Some(node)) => {
            let url = std::env::var(decoder.text(node)?).map_err(|_| {
                Error::usage("the variable that `dsn_env_var` names is not set")
                    .with_hint("set it to the destination's URL")
            });
            let connection = url.map(|url| checked(decoder, node, Connection::new(url)));
            (node, connection.map(|connection| Some(Named { connection: connection?, staging_schema: None })))
        }
        _ => (target, Err(Error::usage("a target needs either `connection` or `dsn_env_var`"))),
    };
    found.map_err(|error| decoder.report(&node.spot, error)).ok()?
}

fn column(decoder: &mut Decoder, node: &Node) -> Option<Column> {
    if !decoder.keys(node, &["name", "type", "nullable", "unique", "primary_key", "partition_on"]) {
        return None;
    }
    let (name, ty) = (decoder.required_text(node, "name"), decoder.required_text(node, "type"));
    let mut column = Column::new(name?, ty.unwrap_or_else(|| "text".to_owned()));
    set(&mut column.nullable, decoder.flag(node, "nullable"));
    set(&mut column.unique, decoder.flag(node, "unique"));
    set(&mut column.primary_key, decoder.flag(node, "primary_key"));
    set(&mut column.partition_on, decoder.flag(node, "partition_on"));
    Some(column)
}

fn index(decoder: &mut Decoder, node: &Node) -> Option<Index> {
    decoder.keys(node, &["columns", "unique"]).then(|| {
        let mut index = Index::new(decoder.list(node, "columns", Decoder::text));
        set(&mut index.unique, decoder.flag(node, "unique"));
        index
    })
}

fn staging_options(decoder: &mut Decoder, node: &Node) -> StagingOptions {
    decoder.keys(node, &["write_mode", "schema", "table_prefix", "keep_after_apply", "logged"]);
    let mut options = StagingOptions::default();
    set(&mut options.write_mode, decoder.word(node, "write_mode"));
    options.table_prefix = decoder.optional(node, "table_prefix");
    set(&mut options.keep_after_apply, decoder.flag(node, "keep_after_apply"));
    options.logged = decoder.flag(node, "logged");
    options
}
