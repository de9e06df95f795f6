//! The ways to sign in: a password, a token, or tokens that Microsoft Entra gives.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ashore_core::{Error, Result};
use ashore_store::http::{Client, request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use tiberius::AuthMethod;

use crate::pool::locked;
use crate::statement::joined;

const RESOURCE: &str = "https://database.windows.net/";

/// A cached token that expires within this time is not reused.
const MARGIN: Duration = Duration::from_secs(300);

enum Credentials {
    Password(String, String),
    Token(String),
    Principal {
        tenant: String,
        client: String,
        secret: String,
    },
    /// A managed identity, with its client id if it is user-assigned.
    Managed(Option<String>),
}

pub struct SignIn {
    credentials: Credentials,
    /// The last token, and when it expires.
    token: Mutex<Option<(String, SystemTime)>>,
}

fn form(pairs: &[(&str, &str)]) -> String {
    joined(pairs, "&", |(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.trim_end_matches('/').to_owned())
}

impl SignIn {
    /// `take` removes an option from the URL and returns its value. An error says what is wrong with the URL's options.
    pub fn new(user: String, password: String, take: &mut dyn FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let kind = take("auth_type").map_or_else(|| "password".to_owned(), |kind| kind.to_ascii_lowercase());
        let has_user = !user.is_empty();
        let has_password = !password.is_empty();
        let mut need = |key: &str| take(key).ok_or_else(|| format!("needs `{key}` for the `auth_type` {kind}"));
        let credentials = match &*kind {
            "password" if has_user => Credentials::Password(user, password),
            "password" => return Err("needs a user, or another `auth_type`".to_owned()),
            "access_token" => Credentials::Token(need("token")?),
            "service_principal" => Credentials::Principal {
                tenant: need("tenant_id")?,
                client: need("client_id")?,
                secret: need("client_secret")?,
            },
            "managed_identity" => Credentials::Managed(need("client_id").ok()),
            _ => {
                return Err(
                    "must have an `auth_type` of password, access_token, service_principal or managed_identity".into(),
                );
            }
        };
        let unused = ["token", "tenant_id", "client_id", "client_secret"].into_iter().find(|key| take(key).is_some());
        match unused.or((kind != "password" && (has_user || has_password)).then_some("username")) {
            Some(key) => Err(format!("has `{key}`, which the `auth_type` {kind} does not use")),
            None => Ok(Self { credentials, token: Mutex::default() }),
        }
    }

    /// The credentials for a new connection. This may block to fetch a token.
    pub fn method(&self) -> Result<AuthMethod> {
        let mut cached = locked(&self.token);
        let token_request = match (&self.credentials, &*cached) {
            (Credentials::Password(user, password), _) => return Ok(AuthMethod::sql_server(user, password)),
            (Credentials::Token(token), _) => return Ok(AuthMethod::aad_token(token)),
            (_, Some((token, end))) if SystemTime::now() + MARGIN < *end => return Ok(AuthMethod::aad_token(token)),
            (Credentials::Principal { tenant, client, secret }, _) => {
                let host =
                    variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "https://login.microsoftonline.com".into());
                let host = if host.contains("://") { host } else { format!("https://{host}") };
                let tenant =
                    utf8_percent_encode(tenant, NON_ALPHANUMERIC).to_string().replace("%2D", "-").replace("%2E", ".");
                let grant = ("grant_type", "client_credentials");
                let scope = format!("{RESOURCE}.default");
                let body = form(&[grant, ("client_id", client), ("client_secret", secret), ("scope", &scope)]);
                let headers = [("content-type", "application/x-www-form-urlencoded")];
                request("POST", &format!("{host}/{tenant}/oauth2/v2.0/token"), &headers, body)
            }
            (Credentials::Managed(client), _) => {
                // App Service, Functions and Container Apps have their own identity endpoint.
                let (url, version, header) = match variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
                    Some((url, secret)) => (url, "2019-08-01", ("x-identity-header", secret)),
                    None => {
                        let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST")
                            .unwrap_or_else(|| "http://169.254.169.254".into());
                        (
                            format!("{host}/metadata/identity/oauth2/token"),
                            "2018-02-01",
                            ("metadata", "true".to_owned()),
                        )
                    }
                };
                let client = client.as_deref().map(|client| ("client_id", client));
                let query =
                    Vec::from_iter([("api-version", version), ("resource", RESOURCE)].into_iter().chain(client));
                request("GET", &format!("{url}?{}", form(&query)), &[(header.0, &header.1)], String::new())
            }
        };
        let service = Client::new("the identity service".to_owned())?;
        let now = SystemTime::now();
        let reply =
            service.send(token_request?).and_then(|reply| service.accepted(reply)).map_err(|error| {
                match &self.credentials {
                    Credentials::Principal { secret, .. } if !secret.is_empty() => {
                        error.reworded(|text| text.replace(secret, "***"))
                    }
                    _ => error,
                }
            })?;
        let token =
            reply["access_token"].as_str().ok_or_else(|| Error::destination("the identity service gave no token"))?;
        let seconds = |value: &Json| value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs);
        let ends = seconds(&reply["expires_on"]).and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        let ends = ends.or_else(|| now.checked_add(seconds(&reply["expires_in"])?));
        *cached = ends.map(|ends| (token.to_owned(), ends));
        Ok(AuthMethod::aad_token(token))
    }
}
