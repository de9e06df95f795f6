//! Creates what many loads share: schemas, types and the ledger. First runs race to do it.

use ashore_core::Result;
use ashore_core::types::StoredType;

use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::ledger::{Ledger, Opened};

/// Creates whatever is missing, and returns whether anything was. If so, the transaction holds the set-up lock, and
/// should commit soon.
pub async fn set_up(
    driver: &mut dyn Driver,
    ledger: &Ledger,
    opened: Option<&Opened>,
    mut schemas: Vec<String>,
    types: &[&StoredType],
) -> Result<bool> {
    let dialect = ledger.dialect;
    let needs_ledger = !opened.is_some_and(Opened::is_current);
    schemas.retain(|schema| *schema != ledger.schema);
    if needs_ledger {
        schemas.push(ledger.schema.clone());
    }
    if !needs_ledger && types.is_empty() && missing(driver, dialect, &schemas).await?.is_empty() {
        return Ok(false);
    }
    if opened.is_none() {
        driver.would_publish(&ledger.schema, &format!("ashore's ledger in {}", ledger.schema)).await?;
    }
    driver.run(dialect.lock_for_setup().as_slice()).await?;
    // `IF NOT EXISTS` alone would need the right to create schemas even when they are all there.
    for schema in missing(driver, dialect, &schemas).await? {
        driver.one(dialect.create_schema(&schema)).await?;
    }
    driver.run(&types.iter().filter_map(|stored| Some(stored.definition.clone()?.into())).collect::<Vec<_>>()).await?;
    ledger.migrate(driver).await.map(|()| true)
}

async fn missing(driver: &mut dyn Driver, dialect: &dyn Dialect, schemas: &[String]) -> Result<Vec<String>> {
    let (schemas, finds): (Vec<_>, Vec<_>) = schemas.iter().filter_map(|s| Some((s, dialect.find_schema(s)?))).unzip();
    let found = schemas.into_iter().zip(driver.run(&finds).await?);
    Ok(found.filter(|(_, reply)| reply.rows.is_empty()).map(|(schema, _)| schema.clone()).collect())
}
