//! The connection to a REST catalog: its URL's parameters, the sign-in, and one request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ashore_core::names::listed;
use ashore_core::{Error, Result};
use ashore_store::aws::Signer;
use ashore_store::http::{Client, Reply, request};
use ashore_store::wait;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::locked;

const PARAMETERS: [&str; 9] = [
    "catalog",
    "warehouse",
    "token",
    "client_id",
    "client_secret",
    "scope",
    "oauth_url",
    "signing_name",
    "signing_region",
];

pub struct Connection {
    url: String,
    parameters: HashMap<String, String>,
    /// `None` until the first request.
    session: Mutex<Option<Arc<Session>>>,
    /// Set once the catalog has refused a request for vended credentials, and taken the same request without that.
    uses_own_credentials: AtomicBool,
}

struct Session {
    client: Client,
    /// What the paths of namespaces start with.
    root: String,
    authorization: Option<String>,
    signer: Option<Signer>,
}

pub fn encoded(text: &str) -> String {
    // A signature covers the path in its canonical form, in which these are not encoded.
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Session {
    fn send(&self, method: &str, url: &str, body: Option<&Value>, asks_for_credentials: bool) -> Result<Reply> {
        let mut headers = vec![("content-type", "application/json")];
        headers.extend(self.authorization.as_deref().map(|value| ("authorization", value)));
        if asks_for_credentials {
            headers.push(("x-iceberg-access-delegation", "vended-credentials"));
        }
        let mut request = request(method, url, &headers, body.map(Value::to_string).unwrap_or_default())?;
        if let Some(signer) = &self.signer {
            wait(signer.authorize(&mut request))?;
        }
        self.client.send(request)
    }
}

impl Connection {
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
            _ if parameters.get("catalog").is_some_and(|it| it == "glue") => {
                "`catalog=glue` takes no other parameter".to_owned()
            }
            _ if has("signing_name") && (has("token") || has("client_id")) => {
                "`signing_name` goes with neither `token` nor `client_id`".to_owned()
            }
            _ if has("signing_region") && !has("signing_name") => "`signing_region` needs `signing_name`".to_owned(),
            _ if has("client_id") != has("client_secret") => "`client_id` and `client_secret` go together".to_owned(),
            _ if has("token") && has("client_id") => "it has `token` or `client_id`, and not both".to_owned(),
            _ if (has("scope") || has("oauth_url")) && !has("client_id") => {
                "`scope` and `oauth_url` need `client_id`".to_owned()
            }
            None => "`catalog` must be glue, or an http:// or https:// URL without a user, a password or parameters"
                .to_owned(),
            Some(url) => {
                return Ok(Self {
                    url: url.as_str().trim_end_matches('/').to_owned(),
                    parameters,
                    session: Mutex::default(),
                    uses_own_credentials: AtomicBool::new(false),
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
        let signer = self.signing().map(|(service, region)| Signer::new(service, region)).transpose()?;
        let mut session = Session {
            client,
            root: format!("{}/v1", self.url),
            authorization: token.map(|it| format!("Bearer {it}")),
            signer,
        };
        let warehouse = parameter("warehouse").map(|name| format!("?warehouse={}", encoded(name))).unwrap_or_default();
        let config = session.client.accepted(session.send(
            "GET",
            &format!("{}/config{warehouse}", session.root),
            None,
            false,
        )?)?;
        let prefix = ["overrides", "defaults"].into_iter().find_map(|kind| config[kind]["prefix"].as_str());
        session.root.extend(prefix.filter(|prefix| !prefix.is_empty()).map(|prefix| format!("/{prefix}")));
        Ok(Arc::new(session))
    }

    pub fn address(&self) -> String {
        self.parameters.get("warehouse").map_or(self.url.clone(), |warehouse| format!("{} {warehouse}", self.url))
    }

    /// The service and the region that requests are signed for: those of the URL's parameters, or else those of a host
    /// that is named `SERVICE.REGION.amazonaws.com`.
    fn signing(&self) -> Option<(&str, Option<&str>)> {
        let host = self.url.split('/').nth(2).and_then(|host| host.strip_suffix(".amazonaws.com")?.split_once('.'));
        let (service, region) = host.filter(|(service, _)| ["s3tables", "glue"].contains(service)).unzip();
        let parameter = |key: &str| self.parameters.get(key).map(String::as_str);
        Some((parameter("signing_name").or(service)?, parameter("signing_region").or(region)))
    }

    pub fn is_s3_tables(&self) -> bool {
        self.signing().is_some_and(|(service, _)| service == "s3tables")
    }

    /// Sends a request and returns the reply's body. Returns `None` if the reply has one of the `expected` statuses.
    pub fn ask(&self, method: &str, path: &str, body: Option<&Value>, expected: &[u16]) -> Result<Option<Value>> {
        let known = locked(&self.session).clone();
        let mut may_renew = known.is_some();
        let mut session = known.map_or_else(|| self.connect(), Ok)?;
        let gives_a_table = path.ends_with("/tables") || (method == "GET" && path.contains("/tables/"));
        let wants_credentials = gives_a_table && !self.uses_own_credentials.load(Ordering::Relaxed);
        let mut asks_for_credentials = wants_credentials;
        loop {
            *locked(&self.session) = Some(session.clone());
            // Both requests that are sent again have been refused before they had any effect.
            match session.send(method, &format!("{}/namespaces{path}", session.root), body, asks_for_credentials)? {
                Reply { status: 401 | 419, .. } if std::mem::take(&mut may_renew) => session = self.connect()?,
                Reply { status: 400 | 403, .. } if asks_for_credentials => asks_for_credentials = false,
                Reply { status, .. } if expected.contains(&status) => return Ok(None),
                reply => {
                    let body = session.client.accepted(reply)?;
                    self.uses_own_credentials.fetch_or(wants_credentials && !asks_for_credentials, Ordering::Relaxed);
                    return Ok(Some(body));
                }
            }
        }
    }
}
