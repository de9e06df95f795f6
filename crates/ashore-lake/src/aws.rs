//! The JSON protocol of AWS Glue and Athena.

use arrow_schema::Field;
use ashore_core::{Error, Result};
use ashore_store::aws::Signer;
use ashore_store::http::{Client, Reply, request};
use ashore_store::wait;
use serde_json::{Value, json};

use crate::types::hive_type;

pub struct Service {
    name: &'static str,
    /// The prefix of an operation's name in the `x-amz-target` header.
    target: &'static str,
    url: String,
    signer: Signer,
    client: Client,
}

impl Service {
    /// A client for the service, with the region and the credentials that S3 has.
    pub fn new(name: &'static str, target: &'static str) -> Result<Self> {
        let signer = Signer::new(name, None)?;
        Ok(Self { name, target, url: signer.endpoint()? + "/", signer, client: Client::new(format!("AWS {name}"))? })
    }

    pub fn glue() -> Result<Self> {
        Self::new("glue", "AWSGlue")
    }

    /// Calls an operation and returns the reply's body. Returns `None` if the call fails with the exception `expected`.
    pub fn ask(&self, operation: &str, body: &Value, expected: &str) -> Result<Option<Value>> {
        let headers =
            [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &format!("{}.{operation}", self.target))];
        let mut request = request("POST", &self.url, &headers, body.to_string())?;
        wait(self.signer.authorize(&mut request))?;
        let reply: Reply = self.client.send(request)?;
        match reply.body["__type"].as_str().filter(|_| reply.status >= 400).and_then(|name| name.rsplit('#').next()) {
            Some(name) if name == expected => Ok(None),
            Some(name @ ("ThrottlingException" | "TooManyRequestsException" | "ConcurrentModificationException")) => {
                Err(Error::transient(format!("{operation}: AWS {} answered {name}", self.name)))
            }
            _ => self.client.accepted(reply).map(Some).map_err(|error| error.context(operation)),
        }
    }

    pub fn call(&self, operation: &str, body: &Value) -> Result<Value> {
        self.ask(operation, body, "").map(Option::unwrap_or_default)
    }

    /// Creates a database in Glue, unless it exists.
    pub fn ensure_database(&self, name: &str) -> Result<()> {
        if self.ask("GetDatabase", &json!({"Name": name}), "EntityNotFoundException")?.is_none() {
            self.ask("CreateDatabase", &json!({"DatabaseInput": {"Name": name}}), "AlreadyExistsException")?;
        }
        Ok(())
    }
}

/// A column as Glue describes it.
pub fn column(field: &Field) -> Value {
    let ty = match &*hive_type(field) {
        "uuid" | "time" => "string".to_owned(),
        ty => ty.replace("timestamp_ntz", "timestamp"),
    };
    json!({"Name": field.name().to_lowercase(), "Type": ty})
}
