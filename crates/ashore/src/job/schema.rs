//! The stored schema versions of a model's table.

use ashore_core::names::{listed, shown};
use ashore_core::{Error, Result};

use super::Job;
use crate::report::Schema;

impl Job<'_> {
    pub async fn schema(mut self, hash: Option<&str>) -> Result<Schema> {
        self.locate().await?;
        let model = self.table.model.clone();
        let table = self.table.to_string();
        let versions = self.destination.catalog().schemas(&self.table).await?;
        let start = hash.unwrap_or_default().to_ascii_lowercase();
        let mut meant = versions.iter().rev().filter(|version| version.hash.starts_with(&start));
        let found = meant.next().filter(|last| hash.is_none() || meant.all(|other| other.hash == last.hash)).cloned();
        match (found, hash) {
            (Some(shown), _) => Ok(Schema { model, table, shown, versions }),
            (None, Some(hash)) if !versions.is_empty() => {
                Err(Error::usage(format!("{} is not the start of one hash of {table}", shown(hash)))
                    .with_hint(format!("it has {}", listed(versions.iter().rev().map(|version| &version.hash)))))
            }
            _ if self.is_view() => Err(Error::usage(format!("{model} is a view, which has no stored schema"))),
            _ => {
                Err(Error::destination(format!("{table} has no stored schema")).with_hint("its first load stores one"))
            }
        }
    }
}
