//! JSON over HTTP, for catalogs and identity services.

use ashore_core::secret::redact;
use ashore_core::{Error, Result};

use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use serde_json::Value;

use crate::wait;

pub struct Client {
    inner: HttpClient,
    /// The service's name in messages.
    title: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: String) -> Result<HttpRequest> {
    let builder = headers
        .iter()
        .fold(http::Request::builder().method(method).uri(url), |it, (name, value)| it.header(*name, *value));
    builder.body(body.into()).map_err(|error| Error::destination(format!("a request cannot be made: {error}")))
}

impl Client {
    pub fn new(title: String) -> Result<Self> {
        let inner = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        Ok(Self { inner: inner.map_err(|error| Error::destination(format!("{title}: {error}")))?, title })
    }

    /// Sends the request without retries, since a retry could be refused because the first attempt succeeded.
    pub fn send(&self, request: HttpRequest) -> Result<Reply> {
        let exchange = async {
            let response = self.inner.execute(request).await?;
            let status = response.status().as_u16();
            let bytes = response.into_body().bytes().await?;
            Ok(Reply { status, body: serde_json::from_slice(&bytes).unwrap_or_default() })
        };
        let lost = |error: object_store::client::HttpError| {
            Error::transient(format!("no reply from {}: {}", self.title, redact(&error.to_string())))
                .with_hint("check its address")
        };
        wait(async { exchange.await.map_err(lost) })
    }

    /// The body of a successful reply. Any other reply becomes an error with the service's reason.
    pub fn accepted(&self, Reply { status, body }: Reply) -> Result<Value> {
        let reasons = [
            &body["error"]["message"],
            &body["error_description"],
            &body["Message"],
            &body["message"],
            &body["__type"],
        ];
        let reason = redact(reasons.into_iter().find_map(Value::as_str).unwrap_or("it gave no reason"));
        let message = format!("{} answered {status}: {reason}", self.title);
        match status {
            200..300 => Ok(body),
            408 | 429 | 500.. => Err(Error::transient(message)),
            _ => Err(Error::destination(message).with_hint("check its address, the credentials and their rights")),
        }
    }
}
