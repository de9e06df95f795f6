//! The `connections` of a project file.

use ashore_core::Error;
use ashore_core::model::{Connection, Lookback};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::decode::Decoder;
use super::document::{Entry, Node, Value};
use crate::connectors;

const PARTS: [&str; 6] = ["type", "host", "port", "database", "username", "password"];

#[derive(Debug, Clone)]
pub struct Named {
    pub connection: Connection,
    pub staging_schema: Option<String>,
    /// For the watermarks of its sources that have none of their own.
    pub lookback: Option<Lookback>,
}

/// `None` after a mistake, which has been reported.
pub fn decode(decoder: &mut Decoder, node: &Node) -> Option<Named> {
    let known: Vec<_> = ["url"].into_iter().chain(PARTS).chain(["staging_schema", "lookback"]).collect();
    // The value of an unknown key may be a password under a misspelt name.
    for entry in node.entries().iter().filter(|entry| entry.key == "password" || !known.contains(&&*entry.key)) {
        if let Value::Text(text) = &*entry.node.value {
            decoder
                .secrets
                .extend(text.lines().filter(|line| !line.is_empty() && !line.starts_with("${")).map(str::to_owned));
        }
    }
    // Inside {...}, the part of a password after a comma is read as a key of its own, which must not be shown.
    let is_stray =
        |entry: &&Entry| !known.contains(&&*entry.key) && (node.get(&entry.key).is_none() || entry.key.contains('@'));
    if let Some(entry) = node.entries().iter().find(is_stray) {
        decoder.secrets.extend(node.entries().iter().filter(is_stray).map(|entry| entry.key.clone()));
        decoder.report(
            &entry.spot,
            Error::usage("an unknown key has no value").with_hint("put quotes around a value that has a comma in it"),
        );
        return None;
    }
    if !decoder.keys(node, &known) {
        return None;
    }
    let staging_schema = decoder.optional(node, "staging_schema");
    let lookback = super::sources::lookback(decoder, node);
    let url = match node.get("url") {
        Some(url) => {
            refuse_parts(decoder, node, &PARTS, "`url` says it all");
            decoder.text(url)?
        }
        None => from_parts(decoder, node)?,
    };
    let connection = Connection::new(url);
    Some(Named { connection: checked(decoder, node.get("url").unwrap_or(node), connection)?, staging_schema, lookback })
}

/// The connection, with paths relative to the node's file, if its URL is valid.
pub fn checked(decoder: &mut Decoder, node: &Node, mut connection: Connection) -> Option<Connection> {
    connection.base = Some(node.spot.folder());
    connectors::check(&connection).map_err(|error| decoder.report(&node.spot, error)).ok().map(|_| connection)
}

fn refuse_parts(decoder: &mut Decoder, node: &Node, parts: &[&str], why: &str) {
    for entry in node.entries().iter().filter(|entry| parts.contains(&&*entry.key)) {
        decoder.report(
            &entry.spot,
            Error::usage(format!("`{}` has no effect, since {why}", entry.key)).with_hint("remove it"),
        );
    }
}

fn from_parts(decoder: &mut Decoder, node: &Node) -> Option<String> {
    if node.get("type").is_none() {
        decoder.report(&node.spot, Error::usage("a connection needs `url`, or `type` and the parts of one"));
    }
    let scheme = decoder.optional(node, "type")?.to_ascii_lowercase();
    if scheme == "sqlite" {
        refuse_parts(decoder, node, &["host", "port", "username", "password"], "SQLite is a file");
        return Some(format!("sqlite:{}", decoder.required_text(node, "database")?));
    }
    let port = decoder
        .parsed(node, "port", |text| text.parse::<u16>().map_err(|_| Error::usage("expected a number up to 65535")));
    let [host, database, username, password] = ["host", "database", "username", "password"]
        .map(|key| utf8_percent_encode(&decoder.optional(node, key).unwrap_or_default(), NON_ALPHANUMERIC).to_string());
    let host = if host.is_empty() && port.is_some() { "localhost".to_owned() } else { host };
    Some(format!(
        "{scheme}://{username}:{password}@{host}{}/{database}",
        port.map(|port| format!(":{port}")).unwrap_or_default()
    ))
}
