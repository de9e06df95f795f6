//! The `write_options` of a target, and of its connection.

use ashore_core::model::WriteOptions;

use super::decode::Decoder;
use super::document::{Node, Value};
use ashore_core::options::Options;

/// A target's write options: its own, and its connection's for the keys that it does not set.
pub fn decode(decoder: &mut Decoder, own: Option<&Node>, shared: Option<&Node>) -> WriteOptions {
    let mut options = WriteOptions::default();
    let own = own.filter(|own| decoder.keys(own, &WriteOptions::KEYS.names()));
    let Some(spot) = own.or(shared).map(|node| node.spot.clone()) else { return options };
    let is_own = |key: &str| own.is_some_and(|own| own.entry(key).is_some());
    let inherited = shared.into_iter().flat_map(Node::entries).filter(|entry| !is_own(&entry.key));
    let node =
        &Node::new(Value::Map(own.into_iter().flat_map(Node::entries).chain(inherited).cloned().collect()), spot);
    decoder.options(node, &mut options);
    // A target that opts out of the registration has no use for its connection's prefix.
    if !options.register_symlink_table && is_own("register_symlink_table") && !is_own("symlink_database_prefix") {
        options.symlink_database_prefix = None;
    }
    options
}
