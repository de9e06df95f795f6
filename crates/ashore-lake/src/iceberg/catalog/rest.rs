//! A REST catalog. The client in Apache's crate cannot send a commit that removes files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ::iceberg::TableUpdate;
use ::iceberg::spec::PartitionSpec;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::invalid;
use super::super::properties::PLACEHOLDER;
use super::rest_session::{Connection, encoded};
use super::{Commit, IcebergCatalog, Stored, vended};
use crate::locked;
use crate::table::{FoundBy, Name};

pub struct Rest {
    connection: Arc<Connection>,
    /// The levels of each schema that has a dot in its name.
    levels: Mutex<HashMap<String, Vec<String>>>,
}

fn namespace_path(levels: &[String]) -> String {
    format!("/{}", encoded(&levels.join("\u{1f}")))
}

/// The request that creates a table whose only column is replaced by its first commit.
fn placeholder(name: &Name) -> Value {
    let column = json!({"id": 1, "name": "ashore_placeholder", "required": false, "type": "boolean"});
    json!({"name": name.table, "schema": {"type": "struct", "schema-id": 0, "fields": [column]}})
}

fn is_at(reply: &Value, location: &str) -> bool {
    reply["metadata"]["location"].as_str().is_none_or(|own| own.trim_end_matches('/') == location)
}

impl Rest {
    pub fn new(query: &str) -> Result<Self> {
        Ok(Self { connection: Arc::new(Connection::new(query)?), levels: Mutex::default() })
    }

    /// A dot parts the levels of a namespace, unless the catalog has one level with that whole name.
    fn levels(&self, name: &Name) -> Result<Vec<String>> {
        let whole = vec![name.schema.clone()];
        if !name.schema.contains('.') {
            return Ok(whole);
        } else if let Some(levels) = locked(&self.levels).get(&name.schema) {
            return Ok(levels.clone());
        }
        let found = self.connection.ask("GET", &namespace_path(&whole), None, &[400, 403, 404])?;
        let is_whole = found.is_some_and(|reply| reply["namespace"] == json!(whole));
        let levels = if is_whole { whole } else { name.schema.split('.').map(str::to_owned).collect() };
        locked(&self.levels).insert(name.schema.clone(), levels.clone());
        Ok(levels)
    }

    fn path(&self, name: &Name) -> Result<String> {
        Ok(format!("{}/tables/{}", namespace_path(&self.levels(name)?), encoded(&name.table)))
    }

    fn ensure_namespace(&self, levels: &[String]) -> Result<()> {
        let Some((_, parent)) = levels.split_last() else { return Ok(()) };
        if self.connection.ask("GET", &namespace_path(levels), None, &[404])?.is_none() {
            self.ensure_namespace(parent)?;
            self.connection.ask("POST", "", Some(&json!({"namespace": levels, "properties": {}})), &[409])?;
        }
        Ok(())
    }

    /// Makes sure that the table's namespace exists, and gives the path at which tables are created in it.
    fn tables_path(&self, name: &Name) -> Result<String> {
        let levels = self.levels(name)?;
        self.ensure_namespace(&levels).map(|()| format!("{}/tables", namespace_path(&levels)))
    }

    fn stage(&self, name: &Name, body: Value, expected: &[u16]) -> Result<Option<Value>> {
        vended::Request { connection: self.connection.clone(), path: self.tables_path(name)?, body: Some(body) }
            .send(expected)
    }
}

impl IcebergCatalog for Rest {
    fn address(&self) -> Option<String> {
        Some(self.connection.address())
    }

    fn may_own(&self, _name: &Name, _folder: &Folder) -> bool {
        true
    }

    fn writes_metadata(&self) -> bool {
        true
    }

    /// A staged create, which leaves no table, shows whether the catalog takes the folder. If it does not, or cannot
    /// stage, only a real table tells where its files must go.
    fn reserve(&self, name: &Name) -> Result<()> {
        if self.load(name)?.is_some() {
            return Ok(());
        }
        let location = name.folder.with_account().to_string();
        let mut staged = placeholder(name);
        staged["location"] = location.clone().into();
        staged["stage-create"] = true.into();
        if self.stage(name, staged, &[400, 403, 406, 409, 422, 501])?.is_some_and(|reply| is_at(&reply, &location)) {
            return Ok(());
        }
        let mut real = placeholder(name);
        real["stage-create"] = false.into();
        real["properties"] = json!({PLACEHOLDER: "true"});
        if name.found_by == FoundBy::TargetLocation {
            real["location"] = location.into();
        }
        self.connection.ask("POST", &self.tables_path(name)?, Some(&real), &[409]).map(drop)
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>> {
        let request = vended::Request { connection: self.connection.clone(), path: self.path(name)?, body: None };
        let Some(mut reply) = request.send(&[404])? else { return Ok(None) };
        let location = reply["metadata-location"].as_str().ok_or_else(|| invalid("it has no location"))?.to_owned();
        let json = reply["metadata"].take();
        Stored::new(location, Deserialize::deserialize(&json).map_err(invalid), || Ok(json)).map(Some)
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let metadata = &commit.metadata;
        let mut updates = commit.updates.clone();
        // The crate leaves the ids of a new spec's fields out, and a catalog wants them.
        for update in &mut updates {
            if let TableUpdate::AddSpec { spec } = update {
                *spec = PartitionSpec::clone(metadata.default_partition_spec()).into_unbound();
            }
        }
        if commit.before.is_none() {
            // A staged create does not make the table yet. The commit below creates it, together with its first rows.
            let staged = json!({"name": name.table, "location": metadata.location(), "schema": metadata.current_schema(), "stage-create": true});
            let Some(staged) = self.stage(name, staged, &[409])? else { return Ok(false) };
            if !is_at(&staged, metadata.location()) {
                return Err(Error::destination(format!(
                    "the catalog does not let a table be made in {}",
                    metadata.location()
                ))
                .with_hint("give the URL a BASE that it allows, or make the table there first"));
            }
            let uuid =
                staged["metadata"]["table-uuid"].as_str().and_then(|uuid| uuid.parse().ok()).unwrap_or(metadata.uuid());
            updates.retain(|update| {
                !matches!(update, TableUpdate::AssignUuid { .. } | TableUpdate::UpgradeFormatVersion { .. })
            });
            updates.splice(
                ..0,
                [
                    TableUpdate::AssignUuid { uuid },
                    TableUpdate::UpgradeFormatVersion { format_version: metadata.format_version() },
                ],
            );
        }
        let identifier = json!({"namespace": self.levels(name)?, "name": name.table});
        let body = json!({"identifier": identifier, "requirements": commit.requirements, "updates": updates});
        Ok(self.connection.ask("POST", &self.path(name)?, Some(&body), &[409])?.is_some())
    }

    fn remove(&self, name: &Name) -> Result<()> {
        // S3 Tables drops a table only together with its files.
        let path = self.path(name)?;
        let query = if self.connection.is_s3_tables() { "?purgeRequested=true" } else { "" };
        self.connection.ask("DELETE", &format!("{path}{query}"), None, &[404]).map(drop)
    }
}
