//! All that one ledger's folder has a record of, and the end of that folder.

use std::collections::BTreeSet;

use ashore_core::Result;
use ashore_core::destination::Continuity;
use ashore_core::operate::Holding;
use ashore_core::resolve::{LEDGER_SCHEMA, Resolved};
use ashore_core::state::Address;

use crate::lake::{Lake, named_by};

pub fn ledgers(lake: &Lake) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for schema in lake.base.children()?.iter().map(|name| named_by(name)).filter(|it| it.starts_with(LEDGER_SCHEMA)) {
        all.extend((!lake.ledger(&schema).list("")?.is_empty()).then_some(schema));
    }
    Ok(all)
}

pub fn holdings(lake: &Lake, ledger: &str) -> Result<Vec<Holding>> {
    let place = |path: &str| Some((named_by(path.split('/').next()?), named_by(path.split('/').nth(1)?)));
    let places = lake.ledger(ledger).list("")?;
    let mut all = Vec::new();
    for (schema, name) in BTreeSet::from_iter(places.iter().filter_map(|entry| place(&entry.name))) {
        let table =
            Resolved::at(&Address { ledger_schema: ledger.to_owned(), schema: Some(schema), name, model: None });
        let snapshot = lake.snapshot(&table)?;
        let Some((first, last)) = snapshot
            .state
            .receipts
            .first()
            .zip(snapshot.state.receipts.last())
            .filter(|_| snapshot.table_spec().is_some())
        else {
            continue;
        };
        let loaded = [first, last].map(|it| it.committed_at.clone());
        let bytes = snapshot.table.folder().list("")?;
        let is_own = snapshot.state.owner.as_deref() == Some(ledger) && snapshot.continuity == Continuity::Intact;
        let bytes = bytes.iter().map(|it| it.bytes);
        all.push(Holding { table, is_own, bytes: Some(bytes.sum()), loaded: Some(loaded) });
    }
    Ok(all)
}

/// The tables beside the ledger's folder are staging that was kept.
pub fn drop_ledger(lake: &Lake, ledger: &str, schemas: &[String]) -> Result<()> {
    let folder = |schema: &str| lake.name(Some(schema), "").folder;
    for name in folder(ledger).children()?.iter().filter(|name| !name.starts_with('_')) {
        let table = lake.open(&lake.name(Some(ledger), &named_by(name)))?;
        table.found().map_or(Ok(()), |_| table.remove())?;
    }
    lake.ledger(ledger).clear()?;
    for folder in schemas.iter().map(String::as_str).chain([ledger]).map(folder) {
        if folder.list("")?.is_empty() {
            folder.clear()?;
        }
    }
    Ok(())
}
