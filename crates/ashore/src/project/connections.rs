//! The `connections` of a project file.

use std::path::PathBuf;

use ashore_core::Error;
use ashore_core::model::{ApiConnection, Connection, Files, Lookback, StagingDestination, TableFormat};
use ashore_core::secret::redact;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::decode::Decoder;
use super::document::{Entry, Node};
use super::expand::variables;
use super::keys;
use crate::connectors;

const PARTS: [&str; 8] = ["type", "host", "port", "database", "username", "password", "driver", "options"];
/// The sign-in keys, which become options in the URL.
const SIGN_IN: [&str; 5] = ["auth_type", "token", "tenant_id", "client_id", "client_secret"];
const CREDENTIALS: [&str; 6] = ["password", "token", "client_secret", "api_key", "refresh_token", "headers"];
const OF_APIS: [&str; 10] = [
    "token_url",
    "scope",
    "refresh_token",
    "api_key",
    "api_key_header",
    "api_key_param",
    "region",
    "service",
    "headers",
    "rate_limit",
];
const SERVER: [&str; 3] = ["ledger_schema", "lock_timeout", "read_timeout"];
const STAGING: [&str; 3] = ["staging_url", "layout", "keep_staged_files"];

#[derive(Debug, Clone, Default)]
pub struct NamedConnection {
    /// The database or lake. `None` if the connection is only for files.
    pub connection: Option<Connection>,
    pub api: Option<ApiConnection>,
    /// The folder that the paths of this connection's sources are relative to.
    pub folder: Option<PathBuf>,
    pub read_options: Option<Node>,
    /// Defaults for this connection's targets, key by key.
    pub write_options: Option<Node>,
    pub staging_schema: Option<String>,
    /// The default look-back for the watermarks of this connection's sources.
    pub lookback: Option<Lookback>,
    /// Set if it uses a variable that is not set. Nothing else of it is known then.
    pub unset: Option<Error>,
}

impl NamedConnection {
    pub fn serves_files(&self) -> bool {
        self.api.is_none() && (self.folder.is_some() || self.read_options.is_some())
    }
}

/// `None` after a mistake, which has been reported.
pub fn decode(decoder: &mut Decoder, node: &Node) -> Option<NamedConnection> {
    let known = keys::CONNECTION.names();
    // The value of an unknown key may be a password under a misspelt name.
    let is_secret = |key: &str| CREDENTIALS.contains(&key) || !known.contains(&key);
    let options = node.get("options").into_iter().flat_map(Node::entries);
    let entries = node.entries().iter().filter(|entry| is_secret(&entry.key)).chain(options);
    for text in entries.flat_map(|entry| entry.node.texts()).map(|(text, _)| text) {
        let written = text.lines().filter(|line| !line.is_empty() && !line.starts_with("${"));
        decoder.secrets.extend(written.map(str::to_owned));
    }
    for (text, _) in CREDENTIALS.iter().chain(&["options"]).filter_map(|key| node.get(key)).flat_map(Node::texts) {
        decoder.secret_variables.extend(variables(text).map(str::to_owned));
    }
    for (url, _) in node.get("url").into_iter().flat_map(Node::texts) {
        // Any option of an ADBC driver may be a credential.
        let shown = if url.starts_with("adbc:") { String::new() } else { redact(url) };
        let is_hidden = |name: &&str| variables(&shown).all(|own| own != *name);
        decoder.secret_variables.extend(variables(url).filter(is_hidden).map(str::to_owned));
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
    let read_options = node.get("read_options").cloned();
    if let Some(options) = &read_options {
        let mut files = Files::new("*");
        files.read_options = super::read_options::decode(decoder, options);
        if let Some(problem) = ashore_files::problems(&files).pop() {
            let entry = problem.key.rsplit('.').next().and_then(|key| options.entry(key));
            decoder.report(entry.map_or(&options.spot, |entry| &entry.spot), problem.error);
            return None;
        }
    }
    let write_options = node.get("write_options").cloned();
    super::write_options::decode(decoder, write_options.as_ref(), None);
    let named = NamedConnection { staging_schema, lookback, read_options, write_options, ..NamedConnection::default() };
    if let Some(url) = decoder.optional(node, "url").filter(|url| ashore_store::web::is_web(url)) {
        return Some(NamedConnection { api: Some(super::apis::connection(decoder, node, url)), ..named });
    }
    refuse_parts(decoder, node, &OF_APIS, "the URL is not one of an API");
    let no_database = |decoder: &mut Decoder| {
        refuse_parts(decoder, node, &[&SIGN_IN[..], &STAGING, &SERVER].concat(), "the connection is for files");
    };
    if named.serves_files() && PARTS.iter().chain(&["url"]).all(|key| node.get(key).is_none()) {
        no_database(decoder);
        return Some(named);
    }
    let url = match node.get("url") {
        Some(url) => {
            refuse_parts(decoder, node, &PARTS, "`url` says it all");
            decoder.text(url)?
        }
        None => from_parts(decoder, node)?,
    };
    let place = node.get("url").unwrap_or(node);
    let is_path = named.serves_files() && !url.contains(':');
    if ashore_store::is_remote(&url) {
        ashore_store::Folder::new(&url, None).map_err(|error| decoder.report(&place.spot, error)).ok()?;
        no_database(decoder);
        return Some(NamedConnection { folder: Some(url.into()), ..named });
    } else if let Some(folder) = url.strip_prefix("file://").or(url.strip_prefix("file:")).or(is_path.then_some(&url)) {
        no_database(decoder);
        return Some(NamedConnection { folder: Some(place.spot.folder().join(folder)), ..named });
    }
    let signs_in = url.to_ascii_lowercase().starts_with("mssql:");
    let by_password = decoder.optional(node, "auth_type").is_some_and(|kind| kind.eq_ignore_ascii_case("password"));
    let idle = if signs_in { &[] } else { &SIGN_IN[usize::from(by_password)..] };
    refuse_parts(decoder, node, idle, "only SQL Server and APIs sign in with tokens");
    let sign_in = SIGN_IN.iter().filter(|_| signs_in).filter_map(|key| Some((*key, decoder.optional(node, key)?)));
    let mut connection = Connection::new(sign_in.fold(url, with_option));
    connection.staging = staging(decoder, node);
    connection.ledger_schema = decoder.optional(node, "ledger_schema");
    connection.lock_timeout = decoder.parsed(node, "lock_timeout", Files::parse_timeout);
    connection.read_timeout = decoder.parsed(node, "read_timeout", Files::parse_timeout);
    Some(NamedConnection { connection: Some(checked(decoder, place, connection)?), ..named })
}

fn with_option(url: String, (key, value): (&str, String)) -> String {
    let start = if url.contains('?') { '&' } else { '?' };
    let value = utf8_percent_encode(&value, NON_ALPHANUMERIC);
    format!("{url}{start}{}={value}", key.replace('%', "%25").replace('&', "%26").replace('=', "%3D"))
}

fn staging(decoder: &mut Decoder, node: &Node) -> Option<StagingDestination> {
    let Some(url) = decoder.optional(node, "staging_url") else {
        refuse_parts(decoder, node, &STAGING[1..], "there is no `staging_url`");
        return None;
    };
    let mut staging = StagingDestination::new(url);
    staging.layout = decoder.optional(node, "layout");
    staging.keep_staged_files = decoder.flag(node, "keep_staged_files").unwrap_or_default();
    Some(staging)
}

/// Returns the connection, with its paths relative to the node's file. Reports an invalid URL, and returns `None`.
pub fn checked(decoder: &mut Decoder, node: &Node, mut connection: Connection) -> Option<Connection> {
    connection.base = Some(node.spot.folder());
    connectors::check(&connection).map_err(|error| decoder.report(&node.spot, error)).ok().map(|_| connection)
}

pub fn refuse_parts(decoder: &mut Decoder, node: &Node, parts: &[&str], why: &str) {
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
    if scheme == "adbc" {
        refuse_parts(decoder, node, &PARTS[1..6], "a driver takes only its own `options`");
        let mut url = format!("adbc:{}", decoder.required_text(node, "driver")?);
        for entry in node.get("options").filter(|options| decoder.map(options)).into_iter().flat_map(Node::entries) {
            url = with_option(url, (&entry.key, decoder.text(&entry.node)?));
        }
        return Some(url);
    }
    refuse_parts(decoder, node, &PARTS[6..], "`type` is not `adbc`");
    if ["sqlite", "duckdb"].contains(&&*scheme) || scheme.parse::<TableFormat>().is_ok() {
        refuse_parts(decoder, node, &["host", "port", "username", "password"], "`database` is a path");
        return Some(format!("{scheme}:{}", decoder.required_text(node, "database")?));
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
