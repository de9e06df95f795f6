//! Reads DataCoolie's metadata from JSON, YAML or a workbook.

use std::path::Path;
use std::rc::Rc;

use ashore_core::{Error, Result};
use calamine::{Data, Reader};
use serde_json::{Map, Value, json};

use crate::project::document::{self, Node, SourceFile};

/// Settings that are taken one by one, so that those which nobody has taken can be listed.
#[derive(Debug, Clone, Default)]
pub struct Block {
    /// The keys that lead to it, each with a dot after it.
    path: String,
    entries: Map<String, Value>,
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        other => other.is_null(),
    }
}

fn text_of(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// A workbook has its lists and maps as JSON in a cell.
fn unpacked(value: Value) -> Value {
    let json = value.as_str().map(str::trim).filter(|text| text.starts_with(['[', '{']));
    json.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

impl Block {
    fn new(path: String, value: Value) -> Self {
        match unpacked(value) {
            Value::Object(entries) => Self { path, entries },
            // It is listed as a setting that nobody has taken.
            other => Self { path, entries: Map::from_iter([(String::new(), other)]) },
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| !is_blank(value))
    }

    /// The value as it is, even if it is empty text.
    pub fn exact(&mut self, key: &str) -> Option<Value> {
        self.entries.remove(key).filter(|value| !value.is_null())
    }

    pub fn value(&mut self, key: &str) -> Option<Value> {
        self.exact(key).map(unpacked).filter(|value| !is_blank(value))
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.exact(key).filter(|value| !is_blank(value)).map(|value| text_of(value).trim().to_owned())
    }

    pub fn word(&mut self, key: &str) -> Option<String> {
        self.text(key).map(|text| text.to_lowercase())
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.word(key).map(|word| ["true", "yes", "1", "on", "t", "y"].contains(&&*word))
    }

    /// One item may stand alone, and text has commas between its items.
    pub fn items(&mut self, key: &str) -> Vec<Value> {
        match self.value(key) {
            Some(Value::Array(items)) => items,
            Some(Value::String(text)) => {
                text.split(',').map(|it| it.trim().into()).filter(|it| !is_blank(it)).collect()
            }
            other => Vec::from_iter(other),
        }
    }

    pub fn texts(&mut self, key: &str) -> Vec<String> {
        self.items(key).into_iter().map(text_of).collect()
    }

    pub fn block(&mut self, key: &str) -> Self {
        let value = self.exact(key).unwrap_or_default();
        self.inner(key, value)
    }

    pub fn inner(&self, key: &str, value: Value) -> Self {
        Self::new(format!("{}{key}.", self.path), value)
    }

    pub fn blocks(&mut self, key: &str) -> Vec<Self> {
        self.items(key).into_iter().map(|item| self.inner(key, item)).collect()
    }

    pub fn put(&mut self, key: &str, value: impl Into<Value>) {
        self.entries.insert(key.to_owned(), value.into());
    }

    /// Adds the entries of `under` whose keys this block lacks.
    pub fn or(mut self, under: &Self) -> Self {
        for (key, value) in &under.entries {
            self.entries.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    pub fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// The path of each setting that has not been taken.
    pub fn left(self) -> impl Iterator<Item = String> {
        let left = self.entries.into_iter().filter(|(_, value)| !is_blank(value));
        left.map(move |(key, _)| format!("{}{key}", self.path).trim_end_matches('.').to_owned())
    }
}

/// The settings of all files, in their order.
#[derive(Default)]
pub struct Metadata {
    pub connections: Vec<Block>,
    pub dataflows: Vec<Block>,
    pub schema_hints: Vec<Block>,
    /// The `$schema` of a file, which has a version in it.
    pub schema: Option<String>,
    /// The other top-level keys.
    pub others: Vec<String>,
}

impl Metadata {
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let is_workbook =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("xlsx") || it.eq_ignore_ascii_case("xls"));
        let root = if is_workbook { workbook(path) } else { document(path) };
        let root = root.map_err(|why| Error::usage(format!("cannot read {}: {why}", path.display())))?;
        let mut root = Block::new(String::new(), escaped(root));
        let sections = ["connections", "dataflows", "schema_hints"];
        if !sections.iter().any(|key| root.entries.contains_key(*key)) {
            return Err(Error::usage(format!("{} has no connections, dataflows or schema_hints", path.display()))
                .with_hint("name DataCoolie's metadata files"));
        }
        for (key, all) in sections.into_iter().zip([&mut self.connections, &mut self.dataflows, &mut self.schema_hints])
        {
            all.extend(root.items(key).into_iter().map(|item| Block::new(String::new(), item)));
        }
        self.schema = root.text("$schema").or(self.schema.take());
        self.others.extend(root.left());
        Ok(())
    }
}

/// Keeps the project from taking the metadata's own text for a variable.
fn escaped(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("${", "$${").into(),
        Value::Array(items) => items.into_iter().map(escaped).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, value)| (key, escaped(value))).collect(),
        other => other,
    }
}

fn document(path: &Path) -> Result<Value, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let text = text.trim_start_matches('\u{feff}').to_owned();
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        return serde_json::from_str(&text).map_err(|error| error.to_string());
    }
    let mut mistakes = Vec::new();
    let root = document::parse(&Rc::new(SourceFile { path: path.to_owned(), text }), &mut mistakes);
    match mistakes.first() {
        Some((spot, error)) => Err(format!("line {}: {}", spot.line, error.message())),
        None => Ok(root.as_ref().map(of_node).unwrap_or_default()),
    }
}

fn of_node(node: &Node) -> Value {
    match &*node.value {
        document::Value::Null => Value::Null,
        document::Value::Text(text) => {
            let typed = serde_json::from_str(&text.to_lowercase()).ok().filter(|_| node.is_plain);
            typed.unwrap_or_else(|| text.as_str().into())
        }
        document::Value::List(nodes) => nodes.iter().map(of_node).collect(),
        document::Value::Map(entries) => entries.iter().map(|it| (it.key.clone(), of_node(&it.node))).collect(),
    }
}

/// Each sheet has a row for each item, and a column such as `source_table` for each key of a part.
fn workbook(path: &Path) -> Result<Value, String> {
    let mut book = calamine::open_workbook_auto(path).map_err(|error| error.to_string())?;
    let mut root = Map::new();
    for sheet in book.sheet_names() {
        let parts: &[&str] = match &*sheet {
            "connections" => &["configure"],
            "dataflows" => &["source", "destination", "transform"],
            "schema_hints" => &[],
            _ => {
                root.insert(format!("the sheet {sheet}"), true.into());
                continue;
            }
        };
        let cells = book.worksheet_range(&sheet).map_err(|error| error.to_string())?;
        let mut rows = cells.rows();
        let header =
            Vec::from_iter(rows.next().unwrap_or_default().iter().map(|cell| cell.to_string().trim().to_owned()));
        let items = rows.map(|row| item(&header, row, parts)).filter(|item| !item.is_empty());
        let items = items.map(|item| if parts.is_empty() { hint_group(item) } else { item.into() }).collect();
        root.insert(sheet, items);
    }
    Ok(root.into())
}

fn item(header: &[String], row: &[Data], parts: &[&str]) -> Map<String, Value> {
    let value = |cell: &Data| match cell {
        Data::Bool(flag) => Value::from(*flag),
        other => other.to_string().into(),
    };
    let cells = header.iter().cloned().zip(row.iter().map(value)).filter(|(_, value)| !is_blank(value));
    let mut item = Map::from_iter(cells);
    for part in parts {
        let mut own = Block::new(String::new(), item.remove(*part).unwrap_or_default()).entries;
        for key in header {
            let inner = key.strip_prefix(part).and_then(|rest| rest.strip_prefix('_'));
            own.extend(inner.and_then(|inner| Some((inner.to_owned(), item.remove(key)?))));
        }
        own.retain(|_, value| !value.is_null());
        item.extend((!own.is_empty()).then(|| ((*part).to_owned(), own.into())));
    }
    item
}

/// A row of the sheet of hints has one hint, beside the names of its table.
fn hint_group(mut hint: Map<String, Value>) -> Value {
    let keys = ["connection_name", "connection_id", "schema_name", "table_name"];
    let mut group = Map::from_iter(keys.into_iter().filter_map(|key| Some((key.to_owned(), hint.remove(key)?))));
    group.insert("hints".to_owned(), json!([hint]));
    group.into()
}
