//! The ledger's row for the last run of each model.

use std::collections::{BTreeSet, HashMap};

use ashore_core::Result;
use ashore_core::state::LastRun;

use crate::admin::with_ledger;
use crate::dml::Upsert;
use crate::driver::Driver;
use crate::ledger::{LedgerEntry, to_json};
use crate::pool::Pool;

pub async fn read(driver: &mut dyn Driver, entries: &[LedgerEntry]) -> Result<Vec<Option<LastRun>>> {
    let mut found = HashMap::new();
    let mut seen = BTreeSet::new();
    for entry in entries.iter().filter(|entry| seen.insert(&entry.ledger.schema)) {
        if !entry.ledger.open(driver).await?.is_some_and(|opened| opened.is_current()) {
            continue;
        }
        let select = format!("SELECT schema_name, table_name, model, outcome FROM {}", entry.ledger.table("runs"));
        for row in driver.one(select.into()).await?.rows {
            let own = LedgerEntry::stored(&entry.ledger, row.text(0), row.text(1)).for_model(&row.text(2));
            found.insert(own.claim_key(None), entry.json(&row, 3)?);
        }
    }
    Ok(entries.iter().map(|entry| found.get(&entry.claim_key(None)).cloned()).collect())
}

pub async fn record(pool: &Pool, entry: &LedgerEntry, run: &LastRun) -> Result<()> {
    let mut driver = with_ledger(pool, entry, Vec::new()).await?;
    let table = entry.ledger.table("runs");
    let lock = entry.statement(|bind| {
        entry.ledger.dialect.insert_or_lock(&Upsert {
            table: table.clone(),
            keys: &["schema_name", "table_name", "model"],
            values: &["outcome"],
            rows: vec![format!("{}, '{{}}'", entry.key(bind))],
        })
    });
    let update = entry.statement(|bind| {
        let outcome = bind.text(to_json(run));
        format!("UPDATE {table} SET outcome = {outcome} WHERE {}", entry.of_model(bind))
    });
    driver.run(&[lock, update]).await?;
    pool.commit(driver).await
}
