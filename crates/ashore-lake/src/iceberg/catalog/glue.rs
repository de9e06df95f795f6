//! AWS Glue as a catalog. A table's parameters name its metadata file, and an update is conditional on its version.

use std::sync::OnceLock;

use ashore_core::names::shown;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use serde_json::{Value, json};

use super::super::schema;
use super::{Commit, IcebergCatalog, Stored, read};
use crate::aws::{Service, column};
use crate::field::id_of;
use crate::table::Name;

const LOCATION: &str = "metadata_location";
const NOT_FOUND: &str = "EntityNotFoundException";

#[derive(Default)]
pub struct Glue(OnceLock<Result<Service>>);

fn named(name: &Name) -> Result<Value> {
    // Glue folds names, so two tables that differ in case would be one.
    if let Some(odd) = [&name.schema, &name.table].into_iter().find(|part| **part != part.to_lowercase()) {
        return Err(Error::destination(format!("Glue has only lower-case names, and {} is not one", shown(odd)))
            .with_hint("write the name in lower case"));
    }
    Ok(json!({"DatabaseName": name.schema, "Name": name.table}))
}

impl Glue {
    fn service(&self) -> Result<&Service> {
        self.0.get_or_init(Service::glue).as_ref().map_err(Error::clone)
    }

    /// Glue's description of the table, and the location of its metadata file.
    fn table(&self, name: &Name) -> Result<Option<(Value, String)>> {
        let Some(mut reply) = self.service()?.ask("GetTable", &named(name)?, NOT_FOUND)? else { return Ok(None) };
        let table = reply["Table"].take();
        let is_iceberg =
            table["Parameters"]["table_type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("iceberg"));
        match table["Parameters"][LOCATION].as_str().map(str::to_owned) {
            Some(location) if is_iceberg => Ok(Some((table, location))),
            _ => Err(Error::destination(format!("Glue's table {}.{} is no Iceberg table", name.schema, name.table))
                .with_hint("name another table")),
        }
    }
}

/// The `TableInput` for a commit. It keeps what others have set in Glue's description `old`.
fn table_input(name: &Name, commit: &Commit<'_>, file: &Folder, old: &Value) -> Result<Value> {
    let mut input = json!({"Name": name.table, "TableType": "EXTERNAL_TABLE"});
    for key in ["Description", "Owner", "Retention", "Parameters", "StorageDescriptor"] {
        if let Some(value) = old.get(key).filter(|value| !value.is_null()) {
            input[key] = value.clone();
        }
    }
    input["Parameters"]["table_type"] = "ICEBERG".into();
    input["Parameters"][LOCATION] = file.to_string().into();
    if let Some(before) = commit.before {
        input["Parameters"]["previous_metadata_location"] = before.location.clone().into();
    }
    let mut columns = Vec::new();
    for field in schema::table_spec(&commit.metadata)?.schema.fields() {
        let mut own = column(field);
        own["Parameters"] = json!({
            "iceberg.field.id": id_of(field).to_string(), "iceberg.field.optional": field.is_nullable().to_string(),
            "iceberg.field.current": "true",
        });
        let mut known = old["StorageDescriptor"]["Columns"].as_array().into_iter().flatten();
        if let Some(comment) = known.find(|it| it["Name"] == own["Name"]).and_then(|it| it.get("Comment")) {
            own["Comment"] = comment.clone();
        }
        columns.push(own);
    }
    input["StorageDescriptor"]["Columns"] = columns.into();
    input["StorageDescriptor"]["Location"] = commit.metadata.location().into();
    Ok(input)
}

impl IcebergCatalog for Glue {
    fn address(&self) -> Option<String> {
        Some("glue".to_owned())
    }

    fn may_own(&self, _name: &Name, _folder: &Folder) -> bool {
        true
    }

    fn load(&self, name: &Name) -> Result<Option<Stored>> {
        read(|| Ok(self.table(name)?.map(|(_, location)| location)))
    }

    fn is_current(&self, name: &Name, stored: Option<&Stored>) -> Result<bool> {
        Ok(self.table(name)?.as_ref().map(|(_, location)| location) == stored.map(|stored| &stored.location))
    }

    fn commit(&self, name: &Name, commit: &Commit<'_>) -> Result<bool> {
        let glue = self.service()?;
        let (old, location) = self.table(name)?.unzip();
        if location.as_ref() != commit.before.map(|stored| &stored.location) {
            return Ok(false);
        }
        let file = commit.write_file()?;
        let old = old.unwrap_or_default();
        let mut request = json!({"DatabaseName": name.schema, "TableInput": table_input(name, commit, &file, &old)?});
        let reply = if commit.before.is_some() {
            let version =
                old["VersionId"].as_str().ok_or_else(|| Error::destination("Glue gives the table no version"))?;
            request["VersionId"] = version.into();
            // Glue would otherwise keep every version, up to a quota.
            request["SkipArchive"] = true.into();
            glue.ask("UpdateTable", &request, "ConcurrentModificationException")?
        } else {
            glue.ensure_database(&name.schema)?;
            glue.ask("CreateTable", &request, "AlreadyExistsException")?
        };
        // A request is sent only once, so a refusal means that nothing names the file.
        if reply.is_some() { Ok(true) } else { file.delete([""]).map(|()| false) }
    }

    fn remove(&self, name: &Name) -> Result<()> {
        self.service()?.ask("DeleteTable", &named(name)?, NOT_FOUND).map(drop)
    }
}
