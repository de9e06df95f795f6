//! Finds the tables that a query names. Nothing is listed: a name is looked up when it is used.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;
use ashore_core::blocking;
use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::error::{DataFusionError, Result};

use super::provider::Files;
use crate::lake::Lake;
use crate::locked;
use crate::table::{DataFile, Name};

pub struct Tables {
    lake: Arc<Lake>,
    seen: Mutex<HashMap<String, Arc<Files>>>,
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lake.base.fmt(f)
    }
}

impl Tables {
    pub fn new(lake: Arc<Lake>) -> Self {
        Self { lake, seen: Mutex::default() }
    }

    pub fn pin(&self, name: &Name, schema: SchemaRef, files: Vec<DataFile>) -> Arc<Files> {
        locked(&self.seen).entry(name.folder.to_string()).or_insert_with(|| Arc::new(Files::new(schema, files))).clone()
    }

    fn find(&self, name: &Name) -> ashore_core::Result<Option<Arc<Files>>> {
        if let Some(seen) = locked(&self.seen).get(&name.folder.to_string()) {
            return Ok(Some(seen.clone()));
        }
        let table = self.lake.open(name)?;
        table.found().map(|found| Ok(self.pin(name, found.table_spec.schema.clone(), table.files()?))).transpose()
    }
}

#[derive(Debug)]
pub struct Catalog(pub Arc<Tables>);

#[derive(Debug)]
struct Schema(Arc<Tables>, String);

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Schema(self.0.clone(), name.to_owned())))
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let tables = self.0.clone();
        let name = self.0.lake.name(Some(&self.1), name);
        let found =
            blocking(move || tables.find(&name)).await.map_err(|error| DataFusionError::External(error.into()))?;
        Ok(found.map(|files| files as _))
    }

    fn table_exist(&self, _name: &str) -> bool {
        false
    }
}
