//! The `read_options` of a source, and of its connection.

use std::rc::Rc;

use ashore_core::model::{Files, ReadOptions};

use super::decode::Decoder;
use super::document::{Entry, Node, Value};
use ashore_core::options::Options;

pub fn decode(decoder: &mut Decoder, node: &Node) -> ReadOptions {
    let mut options = ReadOptions::default();
    if decoder.keys(node, &ReadOptions::KEYS.names()) {
        decoder.options(node, &mut options);
    }
    options
}

/// A source's read options: its own, with `defaults` merged in, and the connection's for the keys that it does not set.
/// An inherited option is left out if it cannot apply to the source's files.
pub fn of_source(
    decoder: &mut Decoder,
    source: &Node,
    [defaults, connection]: [Option<&Node>; 2],
    files: &Files,
) -> ReadOptions {
    let own = source.get("read_options").filter(|own| decoder.map(own));
    let is_taken = |key: &str| own.is_none_or(|own| own.entry(key).is_none()) && ashore_files::has_effect(key, files);
    let shared = connection.map_or(&[][..], Node::entries).iter().filter(|entry| is_taken(&entry.key));
    let is_default = |entry: &Entry| {
        defaults.and_then(|it| it.entry(&entry.key)).is_some_and(|it| Rc::ptr_eq(&it.node.value, &entry.node.value))
    };
    let is_idle = |entry: &Entry| {
        is_default(entry)
            && ReadOptions::KEYS.names().contains(&&*entry.key)
            && !ashore_files::has_effect(&entry.key, files)
    };
    let entries =
        own.map_or(&[][..], Node::entries).iter().filter(|entry| !is_idle(entry)).chain(shared).cloned().collect();
    decode(decoder, &Node::new(Value::Map(entries), source.spot.clone()))
}
