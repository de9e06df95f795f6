//! A REST catalog. The client in Apache's crate cannot send a commit that removes files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ::iceberg::TableUpdate;
use ::iceberg::spec::PartitionSpec;
use ashore_core::names::listed;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::super::invalid;
use super::{Commit, IcebergCatalog, Stored};
use crate::locked;
use crate::table::Name;
use ashore_store::http::{Client, Reply, request};

const PARAMETERS: [&str; 7] = ["catalog", "warehouse", "token", "client_id", "client_secret", "scope", "oauth_url"];

pub struct Rest {
    url: String,
    parameters: HashMap<String, String>,
    /// `None` until the first request.
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    client: Client,
    /// What the paths of namespaces start with.
    root: String,
    authorization: Option<String>,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Session {
    fn send(&self, method: &str, url: &str, body: Option<&Value>) -> Result<Reply> {
        let authorization = self.authorization.as_deref().map(|value| ("authorization", value));
        let headers: Vec<_> = [("content-type", "application/json")].into_iter().chain(authorization).collect();
        self.client.send(request(method, url, &headers, body.map(Value::to_string).unwrap_or_default())?)
    }
}

impl Rest {
    pub fn new(query: &str) -> Result<Self> {
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let parameters: HashMap<_, _> = pairs
            .map(|(key, value)| (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()))
            .collect();
        let has = |key: &str| parameters.contains_key(key);
        let url = parameters.get("catalog").and_then(|url| url::Url::parse(url).ok());
        // An unknown parameter is not shown in the error, since it may be the rest of a secret.
        let is_bare =
            |url: &url::Url| url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
        let mistake = match url.filter(|url| matches!(url.scheme(), "http" | "https") && is_bare(url)) {
            _ if parameters.keys().any(|key| !PARAMETERS.contains(&&**key)) => {
                format!("its parameters are {}", listed(PARAMETERS))
            }
            _ if has("client_id") != has("client_secret") => "`client_id` and `client_secret` go together".to_owned(),
            _ if has("token") && has("client_id") => "it has `token` or `client_id`, and not both".to_owned(),
            _ if (has("scope") || has("oauth_url")) && !has("client_id") => {
                "`scope` and `oauth_url` need `client_id`".to_owned()
            }
            None => "`catalog` must be an http:// or https:// URL without a user, a password or parameters".to_owned(),
            Some(url) => {
                return Ok(Self {
                    url: url.as_str().trim_end_matches('/').to_owned(),
                    parameters,
                    session: Mutex::default(),
                });
            }
        };
        Err(Error::usage(format!("in an `iceberg:` URL, {mistake}"))
            .with_hint("write it like iceberg:s3://BUCKET/lake?catalog=https://HOST&token=TOKEN"))
    }

    fn connect(&self) -> Result<Arc<Session>> {
        let client = Client::new(format!("the catalog {}", self.url))?;
        let parameter = |key: &str| self.parameters.get(key);
        let mut token = parameter("token").cloned();
        if parameter("client_id").is_some() {
            let url = parameter("oauth_url").cloned().unwrap_or_else(|| format!("{}/v1/oauth/tokens", self.url));
            let value = |key: &str| format!("&{key}={}", encoded(parameter(key).map_or("catalog", String::as_str)));
            let form =
                format!("grant_type=client_credentials{}", ["client_id", "client_secret", "scope"].map(value).concat());
            let reply =
                client.send(request("POST", &url, &[("content-type", "application/x-www-form-urlencoded")], form)?)?;
            token = client.accepted(reply)?["access_token"].as_str().map(str::to_owned);
        }
        let mut session =
            Session { client, root: format!("{}/v1", self.url), authorization: token.map(|it| format!("Bearer {it}")) };
        let warehouse = parameter("warehouse").map(|name| format!("?warehouse={}", encoded(name))).unwrap_or_default();
        let config =
            session.client.accepted(session.send("GET", &format!("{}/config{warehouse}", session.root), None)?)?;
        let prefix = ["overrides", "defaults"].into_iter().find_map(|kind| config[kind]["prefix"].as_str());
        session.root.extend(prefix.filter(|prefix| !prefix.is_empty()).map(|prefix| format!("/{prefix}")));
        Ok(Arc::new(session))
    }

    /// Sends a request and returns the reply's body. Returns `None` if the reply has the status `expected`.
    fn ask(&self, method: &str, path: &str, body: Option<&Value>, expected: u16) -> Result<Option<Value>> {
        let known = locked(&self.session).clone();
        let mut may_renew = known.is_some();
        let mut session = known.map_or_else(|| self.connect(), Ok)?;
        loop {
            *locked(&self.session) = Some(session.clone());
            match session.send(method, &format!("{}/namespaces{path}", session.root), body)? {
                // An expired token is refused before the request has any effect, so it is safe to send the request
                // again.
                Reply { status: 401 | 419, .. } if std::mem::take(&mut may_renew) => session = self.connect()?,
                Reply { status, .. } if status == expected => return Ok(None),
                reply => return session.client.accepted(reply).map(Some),
            }
        }
    }
}

fn path(name: &Name) -> String {
    format!("/{}/tables/{}", encoded(&name.schema), encoded(&name.table))
}

impl IcebergCatalog for Rest {
    fn address(&self) -> Option<String> {
        Some(
            [Some(&self.url), self.parameters.get("warehouse")]
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    fn may_own(&self, _name: &Name, _folder: &Folder) -> bool {
        true
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>> {
        let Some(mut reply) = self.ask("GET", &path(name), None, 404)? else { return Ok(None) };
        let location = reply["metadata-location"].as_str().ok_or_else(|| invalid("it has no location"))?.to_owned();
        Ok(Some(Stored {
            metadata: Arc::new(serde_json::from_value(reply["metadata"].take()).map_err(invalid)?),
            location,
        }))
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let metadata = &commit.metadata;
        let mut updates = commit.updates.clone();
        // The crate leaves the ids of a new spec's fields out, and a catalog wants them.
        for update in &mut updates {
            if let TableUpdate::AddSpec { spec } = update {
                *spec = PartitionSpec::clone(metadata.default_partition_spec()).into_unbound();
            }
        }
        if commit.before.is_none() {
            let namespace = format!("/{}", encoded(&name.schema));
            if self.ask("GET", &namespace, None, 404)?.is_none() {
                self.ask("POST", "", Some(&json!({"namespace": [name.schema], "properties": {}})), 409)?;
            }
            // A staged create does not make the table yet. The commit below creates it, together with its first rows.
            let staged = json!({"name": name.table, "location": metadata.location(), "schema": metadata.current_schema(), "stage-create": true});
            let Some(staged) = self.ask("POST", &format!("{namespace}/tables"), Some(&staged), 409)? else {
                return Ok(false);
            };
            if staged["metadata"]["location"].as_str().is_some_and(|it| it.trim_end_matches('/') != metadata.location())
            {
                return Err(Error::destination(format!(
                    "the catalog does not let a table be made in {}",
                    metadata.location()
                ))
                .with_hint("give the URL a BASE that it allows, or make the table there first"));
            }
            let uuid =
                staged["metadata"]["table-uuid"].as_str().and_then(|uuid| uuid.parse().ok()).unwrap_or(metadata.uuid());
            updates.retain(|update| {
                !matches!(update, TableUpdate::AssignUuid { .. } | TableUpdate::UpgradeFormatVersion { .. })
            });
            updates.splice(
                ..0,
                [
                    TableUpdate::AssignUuid { uuid },
                    TableUpdate::UpgradeFormatVersion { format_version: metadata.format_version() },
                ],
            );
        }
        let identifier = json!({"namespace": [name.schema], "name": name.table});
        let body = json!({"identifier": identifier, "requirements": commit.requirements, "updates": updates});
        Ok(self.ask("POST", &path(name), Some(&body), 409)?.is_some())
    }

    fn remove(&self, name: &Name) -> Result<()> {
        self.ask("DELETE", &path(name), None, 404).map(drop)
    }
}
