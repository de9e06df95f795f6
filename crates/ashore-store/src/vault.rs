//! Secrets from AWS Secrets Manager and Azure Key Vault.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ashore_core::names::shown;
use ashore_core::{Error, ErrorKind, Result};
use serde_json::json;
use serde_json::value::RawValue;

use crate::aws::Signer;
use crate::entra::Identity;
use crate::http::{Client, request};
use crate::wait;

/// Reading a project asks for each secret many times, so an answer is kept this long.
const KEPT: Duration = Duration::from_secs(60);

/// `reference` is `SECRET`, or `SECRET#KEY` for one key of a secret in JSON. `SECRET` is a name or an ARN.
pub fn from_aws(reference: &str) -> Result<String> {
    let (secret, key) = reference.split_once('#').map_or((reference, None), |(secret, key)| (secret, Some(key)));
    let text = cached(format!("aws:{secret}"), || {
        let signer = Signer::new("secretsmanager", secret.strip_prefix("arn:").and_then(|it| it.split(':').nth(2)))?;
        let headers =
            [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "secretsmanager.GetSecretValue")];
        let mut asking =
            request("POST", &(signer.endpoint()? + "/"), &headers, json!({"SecretId": secret}).to_string())?;
        wait(signer.authorize(&mut asking))?;
        let client = Client::new("Secrets Manager".to_owned())?;
        let reply = client.accepted(client.send(asking)?)?;
        reply["SecretString"].as_str().map(str::to_owned).ok_or_else(|| Error::usage("it is binary, and not text"))
    })?;
    let Some(key) = key else { return Ok(text) };
    let entries: BTreeMap<String, &RawValue> = serde_json::from_str(&text).map_err(|_| {
        Error::usage("it is no JSON object, so it has no keys").with_hint("leave out the `#` and the key")
    })?;
    let value = entries.get(key).ok_or_else(|| Error::usage(format!("it has no key {}", shown(key))))?.get();
    Ok(serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()))
}

/// `reference` is `VAULT/NAME`, where `VAULT` is the vault's name or its URL.
pub fn from_azure(reference: &str) -> Result<String> {
    let is_name = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    let parts = reference
        .rsplit_once('/')
        .filter(|(vault, name)| is_name(name) && (is_name(vault) || crate::web::is_web(vault)));
    let (vault, name) = parts.ok_or_else(|| Error::usage("it is not VAULT/NAME, in letters, digits and hyphens"))?;
    let url = if is_name(vault) { format!("https://{vault}.vault.azure.net") } else { vault.to_owned() };
    cached(format!("azure:{reference}"), || {
        // Each of Azure's clouds has its own domain.
        let domain = url.split_once(".vault.").map_or("azure.net", |(_, domain)| domain);
        let resource = format!("https://vault.{domain}");
        let token = format!("Bearer {}", Identity::from_variables().token(&resource)?.0);
        let url = format!("{url}/secrets/{name}?api-version=7.4");
        let client = Client::new("Key Vault".to_owned())?;
        let reply =
            client.accepted(client.send(request("GET", &url, &[("authorization", &token)], String::new())?)?)?;
        reply["value"].as_str().map(str::to_owned).ok_or_else(|| Error::usage("it has no value"))
    })
}

/// It fetches on a thread of its own, since the caller may be on an async one.
fn cached(id: String, fetch: impl Fn() -> Result<String> + Sync) -> Result<String> {
    static KNOWN: Mutex<BTreeMap<String, (Instant, Result<String>)>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.retain(|_, (since, _)| since.elapsed() < KEPT);
    let twice = || fetch().or_else(|error| if error.kind() == ErrorKind::Transient { fetch() } else { Err(error) });
    let (_, answer) = known.entry(id).or_insert_with(|| {
        let answer = std::thread::scope(|scope| scope.spawn(twice).join());
        (Instant::now(), answer.unwrap_or_else(|_| Err(Error::internal("a request ended without a result"))))
    });
    answer.clone()
}
