//! The `models` of a project file.

use std::collections::BTreeMap;
use std::path::Path;

use ashore_core::model::*;
use ashore_core::names::shown;
use ashore_core::{Error, Result};

use super::connections::{NamedConnection, checked};
use super::decode::Decoder;
use super::document::{Entry, Location, Node, Value};
use super::expand::{expand, masks, secrets};
use super::keys;
use super::sources::FILE_KEYS;
use super::{sources, transform, unknown};
use ashore_core::model::{DatabaseInput, DatabaseRows, WriteMode};
use ashore_core::modes::{reads_changes, reloads_fully};
use ashore_core::options::Options;

/// The keys of a target that say where its table is.
const PLACE_KEYS: [&str; 9] = [
    "connection",
    "dsn_env_var",
    "name",
    "schema",
    "catalog",
    "suffix",
    "suffix_appendix",
    "schema_suffix",
    "schema_suffix_appendix",
];

/// The keys of a source that have the texts of its requests.
const REQUEST_TEXTS: [&str; 6] = ["endpoint", "params", "headers", "body", "for_each", "singer"];

/// What a model takes from the rest of the project.
pub struct ProjectContext<'a> {
    /// The connections by name. `None` for a connection that has a mistake.
    pub connections: &'a BTreeMap<String, Option<NamedConnection>>,
    pub staging_schema: Option<String>,
    /// The folder of the main project file.
    pub root: &'a Path,
    /// The `read_options` under `defaults.source`.
    pub read_options: Option<&'a Node>,
}

/// `over`, with what it lacks taken from `under`, at every depth.
fn merged(over: &Node, under: &Node, project_context: &ProjectContext<'_>) -> Node {
    match (&*over.value, under.is_map()) {
        (Value::Map(_), true) => {}
        _ => return over.clone(),
    }
    let mut entries: Vec<Entry> = over.entries().to_vec();
    // Some keys are alternatives, such as `table` and `query`. A model that sets one inherits none of the others.
    let mut of_files = FILE_KEYS.to_vec();
    let mut of_databases = vec!["table", "tables", "query", "query_file", "chunk_rows", "dsn_env_var", "changes"];
    let named = over.get("connection").or(under.get("connection")).and_then(|name| match &*name.value {
        Value::Text(name) => project_context.connections.get(name)?.as_ref(),
        _ => None,
    });
    match named.map(|named| (named.serves_files(), named.connection.is_some())) {
        Some((true, true)) => {}
        Some((true, false)) => of_files.push("connection"),
        _ => of_databases.push("connection"),
    }
    let of_others = [&of_files[..], &of_databases].concat();
    let of_apis = [&super::apis::REQUEST_KEYS[..], &["for_each"]].concat();
    let of_no_api =
        Vec::from_iter(of_others.iter().copied().filter(|key| !["connection", "read_options"].contains(key)));
    let choices: [&[&[&str]]; 7] = [
        &[&["python"], &of_others],
        &[&["python"], &["singer"], &of_apis, &of_no_api],
        &[&["singer"], &["connection"]],
        &[&["select_columns"], &["drop_columns"]],
        &[&["connection"], &["dsn_env_var"]],
        &[&["table"], &["tables"], &["query"], &["query_file"]],
        &[&of_files, &of_databases],
    ];
    let is_overruled = |key: &str| {
        let is_chosen = |way: &[&str]| way.iter().any(|key| over.get(key).is_some());
        // An API has read options too, so they do not say that the source is files.
        let keeps_connection = key == "connection" && over.get("endpoint").is_some();
        !keeps_connection
            && choices.iter().any(|ways| {
                ways.iter().any(|way| way.contains(&key))
                    && ways.iter().any(|way| !way.contains(&key) && is_chosen(way))
            })
    };
    for default in under.entries() {
        match entries.iter_mut().find(|entry| entry.key == default.key) {
            Some(entry) => entry.node = merged(&entry.node, &default.node, project_context),
            None if is_overruled(&default.key) => {}
            None => entries.push(default.clone()),
        }
    }
    Node::new(Value::Map(entries), over.spot.clone())
}

/// A model's node with the defaults merged in. A view inherits none of the defaults that are about loading rows.
pub fn with_defaults(own: &Node, defaults: &Node, project_context: &ProjectContext<'_>) -> Node {
    let all = merged(own, defaults, project_context);
    let is_view = |node: &Node| matches!(&*node.value, Value::Text(word) if word.eq_ignore_ascii_case("view"));
    if !all.get("materialization").is_some_and(is_view) {
        return all;
    }
    let only = |node: &Node, is_kept: &dyn Fn(&str) -> bool| {
        Node::new(
            Value::Map(node.entries().iter().filter(|entry| is_kept(&entry.key)).cloned().collect()),
            node.spot.clone(),
        )
    };
    let entries = only(defaults, &|key| !["windows", "state", "keep_state", "transform", "checks"].contains(&key))
        .entries()
        .to_vec()
        .into_iter()
        .map(|entry| {
            let node = match &*entry.key {
                "target" => only(&entry.node, &|key| PLACE_KEYS.contains(&key)),
                "source" => only(&entry.node, &|key| key.starts_with("query")),
                _ => entry.node.clone(),
            };
            Entry { node, ..entry }
        });
    merged(own, &Node::new(Value::Map(entries.collect()), defaults.spot.clone()), project_context)
}

/// Returns a model even after a mistake, with placeholders for the bad parts, so that the other rules can still be
/// checked. Returns `None` only if the node is not a map.
pub fn decode(decoder: &mut Decoder, name: &str, node: &Node, project_context: &ProjectContext<'_>) -> Option<Model> {
    if !decoder.keys(node, &keys::MODEL.names()) {
        return None;
    }
    let node = &with_query_file(decoder, node);
    let target = decoder.required(node, "target").and_then(|node| target(decoder, node, project_context));
    let mut model = Model::new(name, Input::Files(Files::new("?")), target.unwrap_or_else(|| placeholder_target(name)));
    if let Some(source) = decoder.required(node, "source") {
        sources::decode(decoder, source, project_context, &mut model);
    }
    set(&mut model.transform, node.get("transform").and_then(|node| transform::decode(decoder, node)));
    model.checks = decoder.list(node, "checks", transform::check);
    if let Some(node) = node.get("windows").filter(|node| decoder.keys(node, &Windows::KEYS.names())) {
        let flagged = model.target.columns.iter().find(|column| column.partition_on && node.get("column").is_none());
        let column = flagged.map(|column| column.name.clone()).or_else(|| decoder.required_text(node, "column"));
        let mut windows = Windows::new(column.unwrap_or_else(|| "?".to_owned()));
        decoder.options(node, &mut windows);
        model.windows = Some(windows);
    }
    [model.tags, model.upstream, model.before, model.after, model.keep_state] =
        ["tags", "upstream", "before", "after", "keep_state"].map(|key| decoder.list(node, key, Decoder::text));
    let query = node.get("source").and_then(|source| source.get("query"));
    let partitions = node.get("target").and_then(|target| target.get("partition_columns"));
    let sql = ["before", "after", "checks", "transform"].iter().filter_map(|key| node.get(key));
    let effective = node.get("target").and_then(|target| target.get("scd2_effective_column"));
    let request = REQUEST_TEXTS.iter().filter_map(|key| node.get("source")?.get(key));
    for (text, spot) in sql.chain(request).chain(query).chain(partitions).chain(effective).flat_map(Node::texts) {
        model.secrets.extend(secrets(text, &spot.folder(), &decoder.secret_variables));
        model.masks.extend(masks(text, &spot.folder()));
    }
    model.unexpanded = unexpanded(node);
    set(&mut model.materialization, decoder.word(node, "materialization"));
    set(&mut model.retries, decoder.number(node, "retries", "a number"));
    set(&mut model.state, decoder.flag(node, "state"));
    model.schedule = decoder.optional(node, "schedule");
    model.freshness = decoder.parsed(node, "freshness", Files::parse_age);
    let has_mode = node.get("target").is_some_and(|target| target.get("write_mode").is_some());
    if reads_changes(&model) && !has_mode {
        model.target.write_mode = WriteMode::Mirror;
    } else if matches!(model.source, Input::Singer(_)) && !has_mode && !reloads_fully(&model.target) {
        // A tap may give a record more than once.
        model.target.write_mode = WriteMode::UpsertNoDelete;
    }
    if let Input::Database(DatabaseInput { rows: DatabaseRows::Tables(tables), .. }) = &mut model.source {
        tables.overrides = overrides(decoder, name, node, project_context);
    }
    Some(model)
}

/// The model with the text of its `query_file` as its `query`.
fn with_query_file(decoder: &mut Decoder, model: &Node) -> Node {
    let Some((source, entry)) = model.get("source").and_then(|it| Some((it, it.entry("query_file")?))) else {
        return model.clone();
    };
    if source.get("query").is_some() && source.get("query_file").is_some() {
        decoder.report(
            &entry.spot,
            Error::usage("`query` and `query_file` are both set").with_hint("keep one of the two"),
        );
    }
    let read = |path: &str| {
        let text = std::fs::read_to_string(entry.node.spot.folder().join(path));
        text.map_err(|error| Error::usage(format!("cannot read {}: {error}", shown(path))))
    };
    let mut entries = Vec::from_iter(source.entries().iter().filter(|it| it.key != entry.key).cloned());
    if source.get("query_file").is_some() {
        let sql = decoder.parsed(source, "query_file", read).unwrap_or_else(|| "SELECT 1".to_owned());
        let node = Node::new(Value::Text(sql.trim_start_matches('\u{feff}').to_owned()), entry.node.spot.clone());
        entries.retain(|it| it.key != "query");
        entries.push(Entry { key: "query".to_owned(), node, spot: entry.spot.clone() });
    }
    let source = Node::new(Value::Map(entries), source.spot.clone());
    let own =
        |it: &Entry| Entry { node: if it.key == "source" { source.clone() } else { it.node.clone() }, ..it.clone() };
    Node::new(Value::Map(model.entries().iter().map(own).collect()), model.spot.clone())
}

/// The settings that all tables of a copy share, by the section that has them.
const SHARED_KEYS: [(&str, &[&str]); 3] = [
    ("", &["upstream", "state", "materialization"]),
    (
        "source",
        &[
            "table",
            "tables",
            "query",
            "query_file",
            "path",
            "python",
            "connection",
            "dsn_env_var",
            "changes",
            "row_security",
        ],
    ),
    ("target", &["connection", "dsn_env_var", "schema_suffix", "schema_suffix_appendix"]),
];

/// See `Tables::overrides`. Each model reads a table that has its pattern for a name.
fn overrides(
    decoder: &mut Decoder,
    name: &str,
    copy: &Node,
    project_context: &ProjectContext<'_>,
) -> Vec<(String, Model)> {
    let Some(all) = copy.get("source").and_then(|source| source.get("tables")?.get("overrides")) else {
        return Vec::new();
    };
    if !all.is_map() {
        decoder.report(&all.spot, Error::usage("expected the names of tables, each with its own settings"));
    }
    let mut found = Vec::new();
    for Entry { key: pattern, node, spot } in all.entries() {
        for (section, keys) in SHARED_KEYS {
            let section = if section.is_empty() { Some(node) } else { node.get(section) };
            for entry in keys.iter().filter_map(|key| section?.entry(key)) {
                let error = Error::usage(format!("`{}` is the same for all tables of a copy", entry.key));
                decoder.report(&entry.spot, error.with_hint("exclude the table, and give it a model of its own"));
            }
        }
        let under = |key: &str, node| {
            Node::new(Value::Map(vec![Entry { key: key.to_owned(), node, spot: spot.clone() }]), spot.clone())
        };
        let table = under("source", under("table", Node::new(Value::Text("table".to_owned()), spot.clone())));
        let own = merged(&table, &merged(node, copy, project_context), project_context);
        if !node.is_map() {
            decoder.report(&node.spot, Error::usage("expected a model's settings, such as `target`"));
        } else if let Some(model) = decode(decoder, name, &own, project_context) {
            found.push((pattern.clone(), model));
        }
    }
    found
}

/// See `Model::unexpanded`. A value that is just `${file:PATH}` counts as if the file's text were written in its place.
fn unexpanded(node: &Node) -> Vec<(String, String)> {
    let within = |outer: &str, key: &str| node.get(outer)?.get(key);
    let of_source =
        ["query", "read_options", "watermark"].iter().chain(&REQUEST_TEXTS).map(|key| within("source", key));
    let nodes = of_source.chain([node.get("transform"), within("target", "scd2_effective_column")]);
    let is_file = |text: &str| text.trim().strip_prefix("${file:").is_some_and(|rest| rest.ends_with('}'));
    let texts = nodes.flatten().flat_map(Node::texts).filter(|(text, _)| text.contains("${") && !is_file(text));
    let expanded = |(text, spot): (&str, &Location)| {
        Some((expand(text, &spot.folder(), &|name| std::env::var(name).ok()).ok()?, text.to_owned()))
    };
    texts.filter_map(expanded).collect()
}

pub fn set<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

fn placeholder_target(name: &str) -> Target {
    Target::new(Connection::new(format!("sqlite:{}", ashore_core::names::stable_hash(name))))
}

pub fn target(decoder: &mut Decoder, node: &Node, project_context: &ProjectContext<'_>) -> Option<Target> {
    if !decoder.keys(node, &Target::KEYS.names()) {
        return None;
    }
    let named = connection(decoder, node, project_context);
    let mut target = database(decoder, node, named.as_ref())
        .map_or_else(|| placeholder_target(&format!("{:?}", (node.spot.line, node.spot.column))), Target::new);
    decoder.options(node, &mut target);
    target.columns = decoder.list(node, "columns", column);
    target.indexes = decoder.list(node, "indexes", index);
    target.partition_columns = decoder.list(node, "partition_columns", partition_column);
    let shared = named.as_ref().and_then(|named| named.write_options.as_ref());
    target.write_options = super::write_options::decode(decoder, node.get("write_options"), shared);
    target.scd2_track =
        node.get("scd2_track").map(|track| match (&*track.value, decoder.list(node, "scd2_track", Decoder::text)) {
            (Value::Text(_), words) if words.iter().any(|word| word.eq_ignore_ascii_case("all")) => Scd2Track::All,
            (_, columns) => Scd2Track::Columns(columns),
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
        .chain([named.and_then(|named| named.staging_schema), project_context.staging_schema.clone()])
        .flatten()
        .next();
    Some(target)
}

/// The database that a source or a target names. Reports a mistake if the connection is only for files.
pub fn database(decoder: &mut Decoder, node: &Node, named: Option<&NamedConnection>) -> Option<Connection> {
    if named?.connection.is_none() {
        let error = Error::usage("this connection is for files or for an API, and a database is needed")
            .with_hint("name another");
        decoder.report(&node.get("connection").unwrap_or(node).spot, error);
    }
    named?.connection.clone()
}

pub fn connection(
    decoder: &mut Decoder,
    target: &Node,
    project_context: &ProjectContext<'_>,
) -> Option<NamedConnection> {
    let (node, found): (_, Result<_>) = match (target.get("connection"), target.get("dsn_env_var")) {
        (Some(node), None) => {
            let name = decoder.text(node)?;
            let known = project_context.connections.keys().map(String::as_str);
            let found = project_context.connections.get(&name).ok_or_else(|| unknown("connection", &name, known));
            (
                node,
                found.and_then(|named| named.as_ref().and_then(|it| it.unset.clone()).map_or(Ok(named.clone()), Err)),
            )
        }
        (None, Some(node)) => {
            let url = std::env::var(decoder.text(node)?).map_err(|_| {
                Error::usage("the variable that `dsn_env_var` names is not set")
                    .with_hint("set it to the database's URL")
                    .because(ashore_core::Cause::Unset)
            });
            let connection = url.map(|url| checked(decoder, node, Connection::new(url)));
            (
                node,
                connection.map(|connection| {
                    Some(NamedConnection { connection: Some(connection?), ..NamedConnection::default() })
                }),
            )
        }
        _ => (target, Err(Error::usage("either `connection` or `dsn_env_var` is needed here"))),
    };
    found.map_err(|error| decoder.report(&node.spot, error)).ok()?
}

fn column(decoder: &mut Decoder, node: &Node) -> Option<Column> {
    if !decoder.keys(node, &Column::KEYS.names()) {
        return None;
    }
    let name = decoder.required_text(node, "name");
    let ty = decoder.required_text(node, "type");
    let mut column = Column::new(name?, ty.unwrap_or_else(|| "text".to_owned()));
    set(&mut column.nullable, decoder.flag(node, "nullable"));
    set(&mut column.unique, decoder.flag(node, "unique"));
    set(&mut column.primary_key, decoder.flag(node, "primary_key"));
    set(&mut column.partition_on, decoder.flag(node, "partition_on"));
    Some(column)
}

fn partition_column(decoder: &mut Decoder, node: &Node) -> Option<PartitionColumn> {
    if !node.is_map() {
        return decoder.text(node).map(PartitionColumn::new);
    }
    decoder.keys(node, &AdditionalColumn::KEYS.names());
    let mut column = PartitionColumn::new(decoder.required_text(node, "column")?);
    column.expression = decoder.optional(node, "expression");
    Some(column)
}

fn index(decoder: &mut Decoder, node: &Node) -> Option<Index> {
    decoder.keys(node, &Index::KEYS.names()).then(|| {
        let mut index = Index::new(decoder.list(node, "columns", Decoder::text));
        set(&mut index.unique, decoder.flag(node, "unique"));
        index
    })
}

fn staging_options(decoder: &mut Decoder, node: &Node) -> StagingOptions {
    decoder.keys(node, &StagingOptions::KEYS.names());
    let mut options = StagingOptions::default();
    decoder.options(node, &mut options);
    options
}
