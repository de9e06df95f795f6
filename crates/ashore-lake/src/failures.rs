//! A table's failed attempts. They are stored outside the table, since a failure commits nothing and the table may not
//! exist.

use ashore_core::names::prefix;
use ashore_core::state::{Failure, History, PastLoad};
use ashore_core::window::Window;
use ashore_core::{Result, new_id};
use ashore_store::Folder;
use serde::{Deserialize, Serialize};

use crate::now_text;
use crate::snapshot::TableSnapshot;
use crate::state::{self, Past};

/// How many files of failures are kept.
const KEPT: usize = 200;

#[derive(Serialize, Deserialize)]
struct Recorded {
    model: String,
    /// The ledger's version at the time of the failure.
    version: u64,
    failed_at: String,
    failures: Vec<Attempt>,
}

#[derive(Serialize, Deserialize)]
struct Attempt {
    load_id: String,
    run_id: String,
    attempt: u64,
    window: Option<Window>,
    kind: String,
    message: String,
}

pub fn record(sidecar: &Folder, model: &str, version: u64, failures: &[Failure]) -> Result<()> {
    let attempt = |it: &Failure| {
        let [load_id, run_id, kind] = [&it.load_id, &it.run_id, &it.kind].map(String::clone);
        Attempt {
            load_id,
            run_id,
            attempt: it.attempt,
            window: it.range,
            kind,
            message: prefix(&it.message, 4000).to_owned(),
        }
    };
    let failures = failures.iter().map(attempt).collect();
    let recorded = Recorded { model: model.to_owned(), version, failed_at: now_text(), failures };
    sidecar.write(&format!("errors/{}.json", new_id()), state::encode(&recorded)?)?;
    sidecar.delete(sidecar.list("errors")?.into_iter().rev().skip(KEPT).map(|entry| entry.name))
}

pub fn history(sidecar: &Folder, snapshot: &TableSnapshot, model: &str, most: usize) -> Result<History> {
    let state = &snapshot.state;
    let own = snapshot.state.models.get(model);
    let receipts = || state.receipts.iter().filter(|past| past.model == model);
    let past_load = |it: &Past| {
        PastLoad::new(
            [&it.load_id, &it.run_id, &it.kind, &it.committed_at].map(String::clone),
            it.window,
            it.rows,
            it.milliseconds,
        )
    };
    let mut history = History {
        applied: own.map_or(0, |own| own.applied),
        loads: receipts().rev().take(most).map(past_load).collect(),
        ..History::default()
    };
    for entry in sidecar.list("errors")?.into_iter().rev() {
        let Some(recorded) = state::read::<Recorded>(sidecar, &entry.name)?.filter(|it| it.model == model) else {
            continue;
        };
        for Attempt { load_id, run_id, attempt, window, kind, message } in recorded.failures.into_iter().rev() {
            let mends = |past: &Past| {
                past.load_id == load_id
                    || (past.version > recorded.version && past.window.is_none_or(|own| Some(own) == window))
            };
            let is_overtaken = own.filter(|own| own.version > recorded.version).is_some_and(|own| {
                window.is_none_or(|window| {
                    state.since(recorded.version).is_none() && own.progress.windows.coverage.meets(window)
                })
            });
            if !is_overtaken && !receipts().any(mends) && !history.unmended.contains(&window) {
                history.unmended.push(window);
            }
            history.failures.push(Failure::new(
                [load_id, run_id, kind, message, recorded.failed_at.clone()],
                attempt,
                window,
            ));
        }
    }
    history.failures.truncate(most);
    Ok(history)
}
