//! OneLake, which speaks Azure's blob protocol without its batch delete.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::azure::{AzureAuthorizer, AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::*;
use url::Url;

/// How many deletes are under way at a time.
const DELETES: usize = 16;

#[derive(Debug, Clone)]
struct OneLake {
    inner: Arc<MicrosoftAzure>,
    client: HttpClient,
    account: String,
    /// The URL of the workspace, which takes the place of a container.
    workspace: Url,
}

fn failed(why: impl ToString) -> Error {
    Error::Generic { store: "OneLake", source: why.to_string().into() }
}

/// The store itself, unless `root` or the settings say that it is OneLake.
pub fn adapted(store: MicrosoftAzure, settings: &MicrosoftAzureBuilder, root: &str) -> Result<Arc<dyn ObjectStore>> {
    let setting = |key| settings.get_config_value(&key);
    let place = root.split_once("://").map_or(root, |(_, place)| place);
    let (workspace, host) = place.split_once('@').unwrap_or((place, ""));
    let is_fabric = host.ends_with(".fabric.microsoft.com")
        || setting(AzureConfigKey::UseFabricEndpoint).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    if !is_fabric {
        return Ok(Arc::new(store));
    }
    let named = host.split_once('.').map(|(account, _)| account.to_owned());
    let account = named.or(setting(AzureConfigKey::AccountName)).unwrap_or_default();
    let endpoint =
        setting(AzureConfigKey::Endpoint).unwrap_or_else(|| format!("https://{account}.blob.fabric.microsoft.com"));
    let workspace = Url::parse(&format!("{}/{workspace}", endpoint.trim_end_matches('/'))).map_err(failed)?;
    let client = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true))?;
    Ok(Arc::new(OneLake { inner: Arc::new(store), client, account, workspace }))
}

impl OneLake {
    async fn delete_one(self, path: Path) -> Result<Path> {
        let mut url = self.workspace;
        url.path_segments_mut().map_err(|()| failed("the endpoint has no path"))?.extend(path.parts());
        let mut request = ::http::Request::delete(url.as_str()).body(HttpRequestBody::empty()).map_err(failed)?;
        let credential = self.inner.credentials().get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).authorize(&mut request);
        match self.client.execute(request).await.map_err(failed)?.status().as_u16() {
            200..300 | 404 => Ok(path),
            status => Err(failed(format!("the delete of {path} got status code: {status}"))),
        }
    }
}

impl fmt::Display for OneLake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for OneLake {
    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        paths.map_ok(move |path| this.clone().delete_one(path)).try_buffered(DELETES).boxed()
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
