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

/// A token that has less than this left is not used again.
const MARGIN: Duration = Duration::from_secs(300);

enum Way {
    Password(String, String),
    Token(String),
    Principal {
        tenant: String,
        client: String,
        secret: String,
    },
    /// With the client id of one that a user has assigned.
    Managed(Option<String>),
}

pub struct SignIn {
    way: Way,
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
    /// `take` removes an option from the URL's. An error says what is wrong with those.
    pub fn new(user: String, password: String, take: &mut dyn FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let kind = take("auth_type").map_or_else(|| "password".to_owned(), |kind| kind.to_ascii_lowercase());
        let has_user = !user.is_empty();
        let has_password = !password.is_empty();
        let mut need = |key: &str| take(key).ok_or_else(|| format!("needs `{key}` for the `auth_type` {kind}"));
        let way = match &*kind {
            "password" if has_user => Way::Password(user, password),
            "password" => return Err("needs a user, or another `auth_type`".to_owned()),
            "access_token" => Way::Token(need("token")?),
            "service_principal" => Way::Principal {
                tenant: need("tenant_id")?,
                client: need("client_id")?,
                secret: need("client_secret")?,
            },
            "managed_identity" => Way::Managed(need("client_id").ok()),
            _ => {
                return Err(
                    "must have an `auth_type` of password, access_token, service_principal or managed_identity".into(),
                );
            }
        };
        let idle = ["token", "tenant_id", "client_id", "client_secret"].into_iter().find(|key| take(key).is_some());
        match idle.or((kind != "password" && (has_user || has_password)).then_some("username")) {
            Some(key) => Err(format!("has `{key}`, which the `auth_type` {kind} does not use")),
            None => Ok(Self { way, token: Mutex::default() }),
        }
    }

    /// What a new connection signs in with. It may block.
    pub fn method(&self) -> Result<AuthMethod> {
        let mut known = locked(&self.token);
        let ask = match (&self.way, &*known) {
            (Way::Password(user, password), _) => return Ok(AuthMethod::sql_server(user, password)),
            (Way::Token(token), _) => return Ok(AuthMethod::aad_token(token)),
            (_, Some((token, end))) if SystemTime::now() + MARGIN < *end => return Ok(AuthMethod::aad_token(token)),
            (Way::Principal { tenant, client, secret }, _) => {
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
            (Way::Managed(client), _) => {
                // App Service, Functions and Container Apps have a service of their own.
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
        let reply = service.send(ask?).and_then(|reply| service.accepted(reply)).map_err(|error| match &self.way {
            Way::Principal { secret, .. } if !secret.is_empty() => error.reworded(|text| text.replace(secret, "***")),
            _ => error,
        })?;
        let token =
            reply["access_token"].as_str().ok_or_else(|| Error::destination("the identity service gave no token"))?;
        let seconds = |value: &Json| value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs);
        let ends = seconds(&reply["expires_on"]).and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        let ends = ends.or_else(|| now.checked_add(seconds(&reply["expires_in"])?));
        *known = ends.map(|ends| (token.to_owned(), ends));
        Ok(AuthMethod::aad_token(token))
    }
}
