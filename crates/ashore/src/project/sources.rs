//! The `source` of a model in a project file.

use ashore_core::Error;
use ashore_core::model::{
    ApiConnection, DatabaseInput, DatabaseRows, Files, Function, Input, Lookback, Model, Tables, Watermark, WriteMode,
};
use ashore_files::Records;

use super::apis::{self, REQUEST_KEYS};
use super::decode::Decoder;
use super::document::Node;
use super::keys;
use super::models::{ProjectContext, connection, database};

pub const FILE_KEYS: [&str; 7] =
    ["path", "exclude", "format", "read_options", "on_changed_file", "min_age", "files_per_load"];
const DATABASE_KEYS: [&str; 9] =
    ["table", "tables", "location", "query", "connection", "dsn_env_var", "chunk_rows", "row_security", "changes"];

pub fn lookback(decoder: &mut Decoder, parent: &Node) -> Option<Lookback> {
    let node = parent.get("lookback")?;
    if !node.is_map() {
        return decoder.text(node).map(Lookback::Length);
    }
    decoder.keys(node, &keys::LOOKBACK.names());
    decoder.required(node, "closing_day")?;
    decoder.number(node, "closing_day", "a day of the month").map(Lookback::ClosingDay)
}

/// Decodes `tables`. A plain pattern or a list of patterns is short for `include`.
fn tables(decoder: &mut Decoder, source: &Node) -> Tables {
    let Some(block) = source.get("tables").filter(|tables| tables.is_map()) else {
        return Tables::new(decoder.list(source, "tables", Decoder::text));
    };
    decoder.keys(block, &keys::TABLES.names());
    let included = block.get("include").map(|_| decoder.list(block, "include", Decoder::text));
    let mut tables = Tables::new(included.unwrap_or_else(|| vec!["*".to_owned()]));
    tables.exclude = decoder.list(block, "exclude", Decoder::text);
    tables.views = decoder.flag(block, "views");
    tables.consistent = decoder.flag(block, "consistent").unwrap_or(true);
    tables
}

fn function(decoder: &mut Decoder, source: &Node) -> Function {
    let is_dotted = |text: &str| {
        text.split('.').all(|name| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
    };
    let name = decoder.parsed(source, "python", |text| match text.split_once(':') {
        Some((module, function)) if is_dotted(module) && is_dotted(function) => Ok(text.to_owned()),
        _ => Err(Error::usage("expected `module:function`")),
    });
    let folder = source.get("python").map(|node| node.spot.folder()).unwrap_or_default();
    let options = source.get("read_options").filter(|options| decoder.keys(options, &["flatten"]));
    let flattens = options.and_then(|options| decoder.flag(options, "flatten")).unwrap_or_default();
    Function { name: name.unwrap_or_default(), folder, flattens, ..Function::default() }
}

/// Sets the model's source and watermark.
pub fn decode(decoder: &mut Decoder, node: &Node, project_context: &ProjectContext<'_>, model: &mut Model) {
    if !decoder.keys(node, &keys::SOURCE.names()) {
        return;
    }
    let block = node.get("watermark").filter(|block| decoder.keys(block, &keys::WATERMARK.names()));
    // The innermost block that has the key decides, so `lookback: null` turns off an outer setting.
    let own = block.into_iter().chain([node]).find(|place| place.entry("lookback").is_some());
    let mut lookback = own.and_then(|place| lookback(decoder, place));
    let kinds: Vec<_> = ["path", "table", "tables", "location", "query", "endpoint", "singer", "python"]
        .into_iter()
        .filter(|key| node.get(key).is_some())
        .collect();
    let [kind] = kinds[..] else {
        return decoder.report(
            &node.spot,
            Error::usage("a source needs one of `path`, `table`, `tables`, `location`, `query`, `endpoint`, `singer` and `python`"),
        );
    };
    let is_named = node.get("connection").or(node.get("dsn_env_var")).is_some();
    let named = is_named.then(|| connection(decoder, node, project_context)).flatten();
    let serves_files = kind == "path" && named.as_ref().is_none_or(|named| named.serves_files());
    let is_foreign = |key: &&&str| **key != "connection" || !serves_files;
    let of_apis = [&REQUEST_KEYS[..], &["for_each"]].concat();
    let (groups, own_keys): (&[&[&str]], &[&str]) = match kind {
        "path" => (&[&DATABASE_KEYS, &of_apis], &[]),
        "python" | "singer" => (&[&DATABASE_KEYS, &FILE_KEYS, &of_apis], &["read_options"]),
        "endpoint" => (&[&DATABASE_KEYS, &FILE_KEYS], &["read_options", "connection"]),
        _ => (&[&FILE_KEYS, &of_apis], &[]),
    };
    let foreign = Vec::from_iter(groups.concat().into_iter().filter(|key| !own_keys.contains(key)));
    for entry in
        foreign.iter().filter(is_foreign).filter(|key| node.get(key).is_some()).filter_map(|key| node.entry(key))
    {
        decoder.report(
            &entry.spot,
            Error::usage(format!("`{}` has no effect on a source with `{kind}`", entry.key)).with_hint("remove it"),
        );
    }

    let text = |decoder: &mut Decoder| decoder.required_text(node, kind).unwrap_or_else(|| "?".to_owned());
    let mut has_columns = block.is_some();
    if kind == "path" {
        let mut files = Files::new(text(decoder));
        let (folder, options) = named.map(|named| (named.folder, named.read_options)).unwrap_or_default();
        files.base = folder.or(node.get("path").map(|path| path.spot.folder()));
        files.root = Some(project_context.root.to_owned());
        files.format = decoder.word(node, "format");
        files.on_changed_file = decoder.word(node, "on_changed_file");
        files.read_options =
            super::read_options::of_source(decoder, node, [project_context.read_options, options.as_ref()], &files);
        files.exclude = decoder.list(node, "exclude", Decoder::text);
        files.min_age = decoder.parsed(node, "min_age", Files::parse_age);
        files.files_per_load = decoder.number(node, "files_per_load", "a number from 1 up");
        // Date folders act as a watermark. Their look-back cannot duplicate rows, since the ledger records each file.
        has_columns &= !files.has_date_folders() || block.is_some_and(|block| block.get("columns").is_some());
        if !has_columns || (files.has_date_folders() && model.target.write_mode == WriteMode::Append) {
            files.lookback = lookback.take();
        }
        model.source = Input::Files(files);
    } else {
        let shared = [project_context.read_options, named.as_ref().and_then(|named| named.read_options.as_ref())];
        let read_options = |decoder: &mut Decoder| {
            super::read_options::of_source(decoder, node, shared, &Records::spec(&Default::default()))
        };
        model.source = if kind == "python" {
            Input::Function(function(decoder, node))
        } else if let Some(tap) = node.get("singer") {
            let mut input = apis::singer(decoder, tap);
            input.read_options = read_options(decoder);
            Input::Singer(input)
        } else if kind == "endpoint" {
            let api = named.as_ref().and_then(|named| named.api.clone());
            if api.is_none() && (named.is_some() || !is_named) {
                decoder.report(
                    &node.spot,
                    Error::usage("an `endpoint` needs a `connection` whose `url` is http or https"),
                );
            }
            let mut input = apis::input(decoder, node, api.unwrap_or_else(|| ApiConnection::new("http://unknown")));
            input.read_options = read_options(decoder);
            Input::Api(Box::new(input))
        } else {
            let rows = match kind {
                "table" => DatabaseRows::Table(text(decoder)),
                "location" => DatabaseRows::Location(text(decoder)),
                "query" => DatabaseRows::Query(text(decoder)),
                _ => DatabaseRows::Tables(tables(decoder, node)),
            };
            let own_database = database(decoder, node, named.as_ref());
            let mut input = DatabaseInput::new(own_database.unwrap_or_else(|| model.target.connection.clone()), rows);
            input.chunk_rows = decoder.number(node, "chunk_rows", "a number from 1 up");
            let applies = decoder.parsed(node, "row_security", |word| match &*word.to_ascii_lowercase() {
                word @ ("apply" | "refuse") => Ok(word == "apply"),
                _ => Err(Error::usage("expected `refuse` or `apply`")),
            });
            input.applies_row_security = applies.unwrap_or_default();
            input.changes = decoder.flag(node, "changes").unwrap_or_default();
            Input::Database(input)
        };
        if let Some(entry) = node.entry("lookback").filter(|_| lookback.is_some() && !has_columns) {
            decoder.report(
                &entry.spot,
                Error::usage("`lookback` has no effect without a watermark")
                    .with_hint("for windows, set `windows.lookback`"),
            );
        }
        lookback = if own.is_some() { lookback } else { named.and_then(|named| named.lookback) };
    }
    let cumulative = decoder.flag(node, "cumulative").unwrap_or_default();
    if let Some(entry) = node.entry("cumulative").filter(|_| cumulative && !has_columns) {
        let error = Error::usage("`cumulative` has no effect without a watermark");
        decoder.report(&entry.spot, error.with_hint("name the column that tells new rows from old under `watermark`"));
    }
    if let Some(block) = block.filter(|_| has_columns) {
        let mut watermark = Watermark::new(decoder.list(block, "columns", Decoder::text));
        watermark.begin = decoder.list(block, "begin", Decoder::text);
        watermark.lookback = lookback;
        watermark.cumulative = cumulative;
        model.watermark = Some(watermark);
    }
}
