//! Opens the store that a URL names, configured by its provider's usual environment variables.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ashore_core::secret::redact;
use ashore_core::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, S3ConditionalPut};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::{aws, one_lake};

const SCHEMES: [&str; 7] = ["s3", "s3a", "az", "azure", "abfs", "abfss", "gs"];

/// Whether the text is the URL of an object store.
pub fn is_remote(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| SCHEMES.contains(&scheme))
}

/// A run retries a whole load, so a single request is retried only briefly.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() }
}

pub fn amazon(builder: AmazonS3Builder, root: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
    let mut builder = builder.with_url(root).with_retry(retries()).with_conditional_put(S3ConditionalPut::ETagMatch);
    if endpoint.is_some_and(|url| url.starts_with("http:")) {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    Ok(Arc::new(builder.build()?))
}

pub fn azure(builder: MicrosoftAzureBuilder, root: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let store = builder.clone().with_url(root).with_retry(retries()).build()?;
    one_lake::adapted(store, &builder, root)
}

pub fn google(builder: GoogleCloudStorageBuilder, root: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(builder.with_url(root).with_retry(retries()).build()?))
}

pub fn unopened(root: &str, error: &object_store::Error) -> Error {
    Error::destination(format!("cannot open {root}: {}", redact(&error.to_string())))
        .with_hint("check the URL, and the variables that hold the store's account and keys")
}

/// Adds the account to the URL of an Azure container, since other engines need it there. Any other root is returned
/// unchanged.
pub fn with_account(root: &str) -> String {
    let container = root.split_once("://").filter(|(scheme, rest)| scheme.starts_with('a') && !rest.contains('@'));
    let account = |_| MicrosoftAzureBuilder::from_env().get_config_value(&AzureConfigKey::AccountName);
    match container.zip(container.and_then(account)) {
        Some(((_, container), account)) => format!("abfss://{container}@{account}.dfs.core.windows.net"),
        None => root.to_owned(),
    }
}

/// The store for `SCHEME://BUCKET`, which is cached for the process. Opening it makes no request.
pub fn open(root: &str) -> Result<Arc<dyn ObjectStore>> {
    static OPEN: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = open.get(root) {
        return Ok(store.clone());
    }
    let store = match root.as_bytes().first() {
        Some(b's') => amazon(aws::settings()?, root),
        Some(b'g') => google(GoogleCloudStorageBuilder::from_env(), root),
        Some(b'a') => azure(MicrosoftAzureBuilder::from_env(), root),
        _ => Ok(Arc::new(object_store::local::LocalFileSystem::new()) as _),
    };
    let store = store.map_err(|error| unopened(root, &error))?;
    Ok(open.entry(root.to_owned()).or_insert(store).clone())
}
