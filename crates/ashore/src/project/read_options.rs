//! The `read_options` of a source, and of its connection.

use std::rc::Rc;

use ashore_core::model::{Files, ReadOptions};

use super::decode::Decoder;
use super::document::{Entry, Node, Value};
use super::keys;

pub fn decode(decoder: &mut Decoder, node: &Node) -> ReadOptions {
    let mut options = ReadOptions::default();
    if !decoder.keys(node, &keys::READ_OPTIONS.names()) {
        return options;
    }
    [options.delimiter, options.quote, options.escape, options.encoding, options.date_format, options.sheet] =
        ["delimiter", "quote", "escape", "encoding", "date_format", "sheet"].map(|key| decoder.optional(node, key));
    [options.header, options.decimal_comma, options.skip_empty_rows] =
        ["header", "decimal_comma", "skip_empty_rows"].map(|key| decoder.flag(node, key));
    [options.skip_rows, options.skip_footer] =
        ["skip_rows", "skip_footer"].map(|key| decoder.number(node, key, "a number of lines"));
    options.header_rows = decoder.number(node, "header_rows", "a number of rows");
    options.first_year = decoder.number(node, "first_year", "a year");
    options.records = decoder.optional(node, "records");
    options.partitions = decoder.flag(node, "partitions");
    options.flatten = decoder.flag(node, "flatten").unwrap_or_default();
    let word = |decoder: &mut Decoder, word: &Node| {
        // YAML takes the commonest of these words for no value at all.
        let error = ashore_core::Error::usage("this is YAML's null, and not a word").with_hint("put quotes around it");
        if matches!(*word.value, Value::Null) {
            (decoder.report(&word.spot, error), None).1
        } else {
            decoder.text(word)
        }
    };
    options.null_values = node.get("null_values").map(|_| decoder.list(node, "null_values", word));
    options
}

/// The source's own, with its `defaults` merged in, and those of its connection that it does not set. What it shares with
/// other sources is left out unless it can apply to its files.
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
            && keys::READ_OPTIONS.names().contains(&&*entry.key)
            && !ashore_files::has_effect(&entry.key, files)
    };
    let entries =
        own.map_or(&[][..], Node::entries).iter().filter(|entry| !is_idle(entry)).chain(shared).cloned().collect();
    decode(decoder, &Node::new(Value::Map(entries), source.spot.clone()))
}
