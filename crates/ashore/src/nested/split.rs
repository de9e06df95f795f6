//! Turns the lists of root rows into the records of each child table.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use ashore_core::model::Model;
use ashore_core::names::{Naming, clean, shown};
use ashore_core::system::{CHILDREN, ID, INDEX, PARENT_ID, ROOT_ID};
use ashore_core::{Error, Result};
use ashore_files::{RecordWriter, Records, json_entries};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::Id;

/// Keys that are data, such as ids, would otherwise make a table each.
const MOST_TABLES: usize = 200;

/// The records of each child table, by its path. A parent sorts before its children.
pub type Tables = BTreeMap<String, Records>;

pub struct Splitter {
    naming: Naming,
    /// Whether each record also gets the `__children` of its root.
    has_hashes: bool,
    /// Each key as a part of a path.
    names: HashMap<String, String>,
    /// The paths that have a hint. A list at one of them stays a column.
    hinted: Vec<String>,
    files: BTreeMap<String, RecordWriter>,
    /// The entries that all records of the current root start with, apart from their own ids.
    of_root: String,
}

impl Splitter {
    /// There will be records, perhaps none, for each of the `known` paths.
    pub fn new(root: &Model, has_hashes: bool, known: &[String]) -> Result<Self> {
        let naming = root.transform.naming();
        let hinted = super::child_hints(root).map(|(path, hint)| format!("{path}__{}", hint.column)).collect();
        let mut this =
            Self { naming, has_hashes, hinted, names: HashMap::new(), files: BTreeMap::new(), of_root: String::new() };
        known.iter().try_for_each(|path| this.file(path).map(drop))?;
        Ok(this)
    }

    fn file(&mut self, path: &str) -> Result<&mut RecordWriter> {
        if !self.files.contains_key(path) {
            if self.files.len() == MOST_TABLES {
                return Err(Error::input(format!(
                    "the rows have more than {MOST_TABLES} different lists, such as {}",
                    shown(path)
                ))
                .with_hint("keep the outermost as a column, with the type json in `schema_hints`"));
            }
            self.files.insert(path.to_owned(), RecordWriter::new(&format!("the items of {}", shown(path)))?);
        }
        self.files.get_mut(path).ok_or_else(|| Error::internal("a list has no file"))
    }

    /// Takes a root's lists, as `ListStore` has them.
    pub fn add(&mut self, root: Id, hash: Id, lists: &[u8]) -> Result<()> {
        self.of_root = format!("\"{ROOT_ID}\":\"{root:032x}\"");
        if self.has_hashes {
            let _ = write!(self.of_root, ",\"{CHILDREN}\":\"{hash:032x}\"");
        }
        let lists = String::from_utf8_lossy(lists);
        for (path, list) in
            json_entries(&lists, false).map_err(|why| Error::bad_row(format!("a list cannot be read: {why}")))?
        {
            self.list(&path, root, list)?;
        }
        Ok(())
    }

    fn list(&mut self, path: &str, parent: Id, list: &str) -> Result<()> {
        let refuse = |why: String| Error::bad_row(format!("an item of {}: {why}", shown(path))).with_hint("mend it");
        let items: Vec<&RawValue> = serde_json::from_str(list).map_err(|error| refuse(error.to_string()))?;
        let mut line = String::new();
        for (index, item) in items.into_iter().map(RawValue::get).enumerate() {
            let id = xxh3_128(&[&parent.to_le_bytes()[..], &(index as u64).to_le_bytes(), path.as_bytes()].concat());
            line.clear();
            let _ = write!(
                line,
                "{{\"{ID}\":\"{id:032x}\",\"{PARENT_ID}\":\"{parent:032x}\",{},\"{INDEX}\":{index}",
                self.of_root
            );
            let entries = match item.as_bytes().first() {
                Some(b'{') => json_entries(item, true).map_err(refuse)?,
                Some(b'n') => Vec::new(),
                _ => vec![("value".into(), item)],
            };
            let mut inner_paths = Vec::new();
            for (key, value) in entries {
                let naming = self.naming;
                let inner = value.starts_with('[').then(|| {
                    format!("{path}__{}", self.names.entry(key.to_string()).or_insert_with(|| clean(&key, naming)))
                });
                let Some(inner) = inner.filter(|inner| !self.hinted.contains(inner)) else {
                    match key.bytes().any(|byte| byte < b' ' || b"\"\\".contains(&byte)) {
                        true => line.extend([",", &serde_json::Value::from(&*key).to_string(), ":", value]),
                        false => line.extend([",\"", &key, "\":", value]),
                    }
                    continue;
                };
                if inner_paths.contains(&inner) {
                    return Err(refuse(format!("two lists would both be {}", shown(&inner))));
                }
                self.list(&inner, id, value)?;
                inner_paths.push(inner);
            }
            line.push_str("}\n");
            self.file(path)?.write(line.as_bytes())?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Tables> {
        self.files.into_iter().map(|(path, file)| Ok((path, file.finish()?))).collect()
    }
}
