//! A YAML or JSON file as a tree in which every node knows its line.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use ashore_core::Error;
use ashore_core::names::shown;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

/// The largest size of a project. Aliases can make a small file expand to a huge one, so they count as expanded.
pub const SIZE_LIMIT: usize = 16 << 20;
/// The stand-in file name of a project that a program has generated, and that the user has never seen.
pub const GENERATED_FILE: &str = "<program>";
const DEPTH_LIMIT: usize = 128;

#[derive(Debug)]
pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

#[derive(Debug, Clone)]
pub struct Location {
    pub file: Rc<SourceFile>,
    /// The line and the column both count from 1.
    pub line: usize,
    pub column: usize,
}

impl Location {
    /// The folder that relative paths in this file start from.
    pub fn folder(&self) -> PathBuf {
        self.file.path.parent().map(Into::into).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Rc<Value>,
    pub spot: Location,
    /// Whether it is a scalar without quotes.
    pub is_plain: bool,
    size: usize,
    depth: usize,
}

#[derive(Debug)]
pub enum Value {
    Null,
    /// A scalar is kept as the text that was written. Its key decides how it is parsed.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub spot: Location,
    pub node: Node,
}

impl Node {
    pub fn new(value: Value, spot: Location) -> Self {
        let add = |(size, depth): (usize, usize), extra: usize, node: &Node| {
            (size + extra + node.size, depth.max(node.depth + 1))
        };
        let (size, depth) = match &value {
            Value::Null => (1, 0),
            Value::Text(text) => (text.len() + 1, 0),
            Value::List(nodes) => nodes.iter().fold((1, 1), |all, node| add(all, 0, node)),
            Value::Map(entries) => entries.iter().fold((1, 1), |all, entry| add(all, entry.key.len(), &entry.node)),
        };
        Self { value: Rc::new(value), spot, is_plain: false, size, depth }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &*self.value { entries } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// The value of a key, unless it is missing or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.node).filter(|node| !matches!(*node.value, Value::Null))
    }

    /// Every scalar in this node, at any depth, with its position in the file.
    pub fn texts(&self) -> Vec<(&str, &Location)> {
        match &*self.value {
            Value::Text(text) => vec![(text, &self.spot)],
            Value::List(nodes) => nodes.iter().flat_map(Self::texts).collect(),
            _ => self.entries().iter().flat_map(|entry| entry.node.texts()).collect(),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }
}

pub type Mistakes = Vec<(Location, Error)>;

/// A list or a map that is being read. A map's keys and values alternate.
struct Open {
    spot: Location,
    anchor: usize,
    nodes: Vec<Node>,
}

/// Parses the file, and adds its errors to `mistakes`. Returns `None` if no tree can be built.
pub fn parse(file: &Rc<SourceFile>, mistakes: &mut Mistakes) -> Option<Node> {
    let spot = |marker: &Marker| Location { file: file.clone(), line: marker.line(), column: marker.col() + 1 };
    let mut open = Vec::<Open>::new();
    let mut anchors = HashMap::new();
    let mut root = None;
    for event in Parser::new_from_str(&file.text) {
        let mut fail = |spot, message: &str| mistakes.push((spot, Error::usage(message)));
        let (event, span) = event
            .map_err(|error| fail(spot(error.marker()), &format!("this is not valid YAML: {}", error.info())))
            .ok()?;
        let here = spot(&span.start);
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let node = Node::new(if is_null { Value::Null } else { Value::Text(text.into_owned()) }, here);
                (Node { is_plain: style == ScalarStyle::Plain, ..node }, anchor)
            }
            Event::Alias(anchor) => {
                (anchors.get(&anchor).cloned().ok_or_else(|| fail(here, "an alias refers to itself")).ok()?, 0)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) if open.len() < DEPTH_LIMIT => {
                open.push(Open { spot: here, anchor, nodes: Vec::new() });
                continue;
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                fail(here, "the file is nested more than 128 levels deep");
                return None;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { spot, anchor, nodes } = open.pop()?;
                let value =
                    if event == Event::MappingEnd { Value::Map(entries(nodes, mistakes)) } else { Value::List(nodes) };
                (Node::new(value, spot), anchor)
            }
            _ => continue,
        };
        let refusal = [
            (node.size > SIZE_LIMIT, "the file is larger than 16 MiB once its aliases are expanded"),
            (node.depth > DEPTH_LIMIT, "the file is nested more than 128 levels deep"),
            (open.is_empty() && root.is_some(), "the file has more than one YAML document"),
        ];
        if let Some((_, message)) = refusal.into_iter().find(|(applies, _)| *applies) {
            mistakes.push((node.spot, Error::usage(message)));
            return None;
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.nodes.push(node),
            None => root = Some(node),
        }
    }
    Some(root.unwrap_or_else(|| Node::new(Value::Null, Location { file: file.clone(), line: 1, column: 1 })))
}

fn entries(nodes: Vec<Node>, mistakes: &mut Mistakes) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    let mut seen = HashSet::new();
    let mut nodes = nodes.into_iter();
    while let (Some(key), Some(node)) = (nodes.next(), nodes.next()) {
        match (&*key.value, &*node.value) {
            (Value::Text(text), Value::Map(_)) if text == "<<" => merged.push(node),
            (Value::Text(text), Value::List(maps)) if text == "<<" && maps.iter().all(Node::is_map) => {
                merged.extend(maps.clone())
            }
            (Value::Text(text), _) if seen.insert(text.clone()) => {
                entries.push(Entry { key: text.clone(), spot: key.spot, node })
            }
            (Value::Text(text), _) => {
                mistakes.push((key.spot, Error::usage(format!("the key {} is given twice", shown(text)))))
            }
            _ => mistakes.push((
                key.spot,
                Error::usage("a key must be text").with_hint("put quotes around a value that starts with `{` or `[`"),
            )),
        }
    }
    entries.extend(merged.iter().flat_map(Node::entries).filter(|entry| seen.insert(entry.key.clone())).cloned());
    entries
}
