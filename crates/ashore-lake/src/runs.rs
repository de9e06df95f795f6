//! How each model's last run went, as a file in its table's sidecar.

use ashore_core::Result;
use ashore_core::names::stable_hash;
use ashore_core::resolve::Resolved;
use ashore_core::state::LastRun;

use crate::lake::Lake;
use crate::state;

fn file_name(table: &Resolved) -> String {
    format!("runs/{:016x}.json", stable_hash(&table.model))
}

pub fn read(lake: &Lake, table: &Resolved) -> Result<Option<LastRun>> {
    state::read(&lake.sidecar(table), &file_name(table))
}

pub fn record(lake: &Lake, table: &Resolved, run: &LastRun, sets_up: bool) -> Result<()> {
    if !sets_up && lake.ledger(&table.ledger_schema).children()?.is_empty() {
        return Ok(());
    }
    lake.sidecar(table).write(&file_name(table), state::encode(run)?)
}
