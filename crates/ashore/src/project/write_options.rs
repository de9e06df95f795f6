//! The `write_options` of a target, and of its connection.

use ashore_core::model::WriteOptions;

use super::decode::Decoder;
use super::document::{Node, Value};
use super::keys;

/// A target's own, and those of its connection that it does not set.
pub fn decode(decoder: &mut Decoder, own: Option<&Node>, shared: Option<&Node>) -> WriteOptions {
    let (mut options, own) =
        (WriteOptions::default(), own.filter(|own| decoder.keys(own, &keys::WRITE_OPTIONS.names())));
    let Some(spot) = own.or(shared).map(|node| node.spot.clone()) else { return options };
    let is_own = |key: &str| own.is_some_and(|own| own.entry(key).is_some());
    let inherited = shared.into_iter().flat_map(Node::entries).filter(|entry| !is_own(&entry.key));
    let node =
        &Node::new(Value::Map(own.into_iter().flat_map(Node::entries).chain(inherited).cloned().collect()), spot);
    options.streams = decoder.number(node, "streams", "a number of connections, from 1");
    options.layout = decoder.word(node, "layout");
    [options.generate_manifest, options.register_symlink_table] =
        ["generate_manifest", "register_symlink_table"].map(|key| decoder.flag(node, key).unwrap_or_default());
    [options.symlink_database_prefix, options.athena_output_location] =
        ["symlink_database_prefix", "athena_output_location"].map(|key| decoder.optional(node, key));
    // A target that opts out of the registration has no use for its connection's prefix.
    options.symlink_database_prefix.take_if(|_| {
        !options.register_symlink_table && is_own("register_symlink_table") && !is_own("symlink_database_prefix")
    });
    options
}
