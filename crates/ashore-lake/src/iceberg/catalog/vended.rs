//! The storage credentials that a REST catalog sends with a table.

use std::sync::Arc;

use ashore_core::Result;
use ashore_store::{Folder, Grant, Renew, grant};
use serde_json::Value;

use super::rest_session::Connection;

/// A request whose reply describes a table, and that can be sent again without any effect.
#[derive(Clone)]
pub struct Request {
    pub connection: Arc<Connection>,
    pub path: String,
    /// The body of a staged create. Without one, the request loads the table.
    pub body: Option<Value>,
}

impl Request {
    /// Sends the request, and takes the credentials in its reply. See `Connection::ask` for the result.
    pub fn send(&self, expected: &[u16]) -> Result<Option<Value>> {
        let method = if self.body.is_some() { "POST" } else { "GET" };
        let reply = self.connection.ask(method, &self.path, self.body.as_ref(), expected)?;
        let again = self.clone();
        Ok(reply.inspect(|reply| adopt(reply, Arc::new(move || drop(again.send(&[]))))))
    }
}

/// From now on, the table's folder is reached with the credentials in this reply, if it has any.
fn adopt(reply: &Value, renew: Renew) {
    let Some(location) = reply["metadata"]["location"].as_str() else { return };
    let Ok(folder) = Folder::new(location, None) else { return };
    let covering = reply["storage-credentials"].as_array().into_iter().flatten().filter_map(|entry| {
        let prefix = entry["prefix"].as_str()?.trim_end_matches('/');
        location.starts_with(prefix).then_some((prefix.len(), &entry["config"]))
    });
    let narrowest = covering.max_by_key(|(length, _)| *length).map(|(_, config)| config);
    let settings = || narrowest.into_iter().chain([&reply["config"]]).filter_map(Value::as_object).flatten();
    let starting = |start: &str| Some(settings().find(|(key, _)| key.starts_with(start))?.1.as_str()?.to_owned());
    let setting = |name: &str| Some(settings().find(|(key, _)| *key == name)?.1.as_str()?.to_owned());
    let granted = match folder.root().as_bytes().first() {
        Some(b's') => {
            setting("s3.access-key-id").zip(setting("s3.secret-access-key")).map(|(key_id, secret_key)| Grant::S3 {
                key_id,
                secret_key,
                token: setting("s3.session-token"),
                region: setting("s3.region").or(setting("client.region")),
                endpoint: setting("s3.endpoint"),
            })
        }
        Some(b'a') => starting("adls.sas-token.").or(setting("adls.sas-token")).map(Grant::Azure),
        Some(b'g') => setting("gcs.oauth2.token").map(Grant::Google),
        _ => None,
    };
    if let Some(granted) = granted {
        grant(folder, granted, renew);
    }
}
