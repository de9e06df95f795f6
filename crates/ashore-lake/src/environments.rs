//! Lists a lake's ledgers and the tables that each has a record of, and drops a ledger.

use std::collections::BTreeSet;

use ashore_core::Result;
use ashore_core::destination::Continuity;
use ashore_core::operate::Holding;
use ashore_core::resolve::{LEDGER_SCHEMA, Resolved};
use ashore_core::state::Address;

use crate::lake::{Lake, decode_level};

pub fn ledgers(lake: &Lake) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for schema in lake.base.children()?.iter().map(|name| decode_level(name)).filter(|it| it.starts_with(LEDGER_SCHEMA))
    {
        if !lake.ledger(&schema).list("")?.is_empty() {
            all.push(schema);
        }
    }
    Ok(all)
}

pub fn holdings(lake: &Lake, ledger: &str) -> Result<Vec<Holding>> {
    let place = |path: &str| Some((decode_level(path.split('/').next()?), decode_level(path.split('/').nth(1)?)));
    let places = lake.ledger(ledger).list("")?;
    let mut all = Vec::new();
    for (schema, name) in BTreeSet::from_iter(places.iter().filter_map(|entry| place(&entry.name))) {
        let table =
            Resolved::at(&Address { ledger_schema: ledger.to_owned(), schema: Some(schema), name, model: None });
        let snapshot = lake.snapshot(&table)?;
        if snapshot.table_spec().is_none() {
            continue;
        }
        let receipts = &snapshot.state.receipts;
        let Some((first, last)) = receipts.first().zip(receipts.last()) else { continue };
        let loaded = [first, last].map(|it| it.committed_at.clone());
        let bytes = snapshot.table.folder().list("")?;
        let is_own = snapshot.state.owner.as_deref() == Some(ledger) && snapshot.continuity == Continuity::Intact;
        let bytes = bytes.iter().map(|it| it.bytes);
        all.push(Holding { table, is_own, bytes: Some(bytes.sum()), loaded: Some(loaded) });
    }
    Ok(all)
}

/// Drops a ledger, and those of `schemas` that are empty. Any tables in the ledger's schema are staging tables that
/// were kept, and are dropped too.
pub fn drop_ledger(lake: &Lake, ledger: &str, schemas: &[String]) -> Result<()> {
    let folder = |schema: &str| lake.name(Some(schema), "").folder;
    for name in folder(ledger).children()?.iter().filter(|name| !name.starts_with('_')) {
        let table = lake.open(&lake.name(Some(ledger), &decode_level(name)))?;
        if table.found().is_some() {
            table.remove()?;
        }
    }
    lake.ledger(ledger).clear()?;
    for folder in schemas.iter().map(String::as_str).chain([ledger]).map(folder) {
        if folder.list("")?.is_empty() {
            folder.clear()?;
        }
    }
    Ok(())
}
