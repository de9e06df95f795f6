//! Access tokens from Microsoft Entra.

use std::time::{Duration, SystemTime};

use ashore_core::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::http::{Client, request};

pub enum Identity {
    Principal {
        tenant: String,
        client: String,
        secret: String,
    },
    /// A managed identity, with its client id if it is user-assigned.
    Managed(Option<String>),
}

fn form(pairs: &[(&str, &str)]) -> String {
    let pair = |(key, value): &(&str, &str)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
    Vec::from_iter(pairs.iter().map(pair)).join("&")
}

fn endpoint(name: &str) -> Option<String> {
    crate::variable(name).map(|value| value.trim_end_matches('/').to_owned())
}

impl Identity {
    /// The service principal that Azure's usual variables name, or else the machine's managed identity.
    pub fn from_variables() -> Self {
        match ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"].map(crate::variable) {
            [Some(tenant), Some(client), Some(secret)] => Self::Principal { tenant, client, secret },
            [_, client, _] => Self::Managed(client),
        }
    }

    /// A token for the service whose URL is `resource`, and when it expires. It blocks.
    pub fn token(&self, resource: &str) -> Result<(String, Option<SystemTime>)> {
        let token_request = match self {
            Self::Principal { tenant, client, secret } => {
                let host =
                    endpoint("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "https://login.microsoftonline.com".into());
                let host = if host.contains("://") { host } else { format!("https://{host}") };
                let tenant =
                    utf8_percent_encode(tenant, NON_ALPHANUMERIC).to_string().replace("%2D", "-").replace("%2E", ".");
                let grant = ("grant_type", "client_credentials");
                let scope = format!("{}/.default", resource.trim_end_matches('/'));
                let body = form(&[grant, ("client_id", client), ("client_secret", secret), ("scope", &scope)]);
                let headers = [("content-type", "application/x-www-form-urlencoded")];
                request("POST", &format!("{host}/{tenant}/oauth2/v2.0/token"), &headers, body)
            }
            Self::Managed(client) => {
                // App Service, Functions and Container Apps have their own identity endpoint.
                let (url, version, header) = match endpoint("IDENTITY_ENDPOINT").zip(crate::variable("IDENTITY_HEADER"))
                {
                    Some((url, secret)) => (url, "2019-08-01", ("x-identity-header", secret)),
                    None => {
                        let host = endpoint("AZURE_POD_IDENTITY_AUTHORITY_HOST")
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
                    Vec::from_iter([("api-version", version), ("resource", resource)].into_iter().chain(client));
                request("GET", &format!("{url}?{}", form(&query)), &[(header.0, &header.1)], String::new())
            }
        };
        let service = Client::new("the identity service".to_owned())?;
        let now = SystemTime::now();
        let reply =
            service.send(token_request?).and_then(|reply| service.accepted(reply)).map_err(|error| match self {
                Self::Principal { secret, .. } if !secret.is_empty() => {
                    error.reworded(|text| text.replace(secret, "***"))
                }
                _ => error,
            })?;
        let token =
            reply["access_token"].as_str().ok_or_else(|| Error::destination("the identity service gave no token"))?;
        let seconds = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs);
        let ends = seconds(&reply["expires_on"]).and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        Ok((token.to_owned(), ends.or_else(|| now.checked_add(seconds(&reply["expires_in"])?))))
    }
}
