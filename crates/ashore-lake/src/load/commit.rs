//! Commits a load, and finds out what became of a commit whose reply was lost.
//!
//! A commit is prepared against one version of the table, and succeeds only while that version is the latest. If
//! another commit comes first, the load reads the ledger again and is applied to the new version.

use std::collections::HashMap;
use std::sync::Mutex;

use ashore_core::destination::{Commit, Committed, Continuity, TableWrite};
use ashore_core::state::Rows;
use ashore_core::{Error, ErrorKind, Result};

use super::Attempt;
use crate::lake::{Lake, TRIES};
use crate::snapshot::Proposal;
use crate::state::Past;
use crate::table::discard;
use crate::{locked, rejects};

/// The commits that have been sent without an answer, by their load's id.
#[derive(Default)]
pub struct InDoubtCommits(Mutex<HashMap<String, (Proposal, Rows)>>);

fn pending() -> Error {
    Error::transient("the commit was refused, and no other has taken its place")
}

impl InDoubtCommits {
    /// Finds out whether the load has committed, by sending its in-doubt commit again. Returns the load's row counts if
    /// it has, and `None` if the table has moved on without it. After an error the commit stays in doubt.
    pub fn settle(&self, lake: &Lake, write: &TableWrite) -> Result<Option<Rows>> {
        let Some((proposal, rows)) = locked(&self.0).remove(&write.load_id) else {
            return lake.snapshot(&write.table)?.receipt(write);
        };
        let decide = || {
            if proposal.send()? {
                return Ok(true);
            }
            let now = lake.snapshot(&write.table)?;
            let has_landed = proposal.is_in(&now)?;
            if !has_landed && proposal.is_overtaken(&now) {
                proposal.withdraw();
                discard(proposal.change.new_files());
            } else if !has_landed && proposal.before.table.is_current()? {
                return Err(pending());
            }
            // If the commit has not landed and still might, its files are left to `maintain`. Whichever of it and the
            // next attempt comes first excludes the other.
            Ok(has_landed)
        };
        match decide() {
            Ok(has_landed) => Ok(has_landed.then_some(rows)),
            Err(error) => {
                locked(&self.0).insert(write.load_id.clone(), (proposal, rows));
                Err(error)
            }
        }
    }
}

impl Attempt {
    pub(super) fn commit(&mut self) -> Result<Commit> {
        let outcome = self.try_commits();
        if !matches!(outcome, Ok(Commit::Committed(_) | Commit::Unknown(_))) {
            self.discard();
        }
        outcome
    }

    fn try_commits(&mut self) -> Result<Commit> {
        let write = self.write.clone();
        let bad_rows = self.bad_rows.len();
        for _ in 0..TRIES {
            let (proposal, rows) = match self.propose()? {
                Ok(proposed) => proposed,
                Err(outcome) => return Ok(outcome),
            };
            let sent = proposal.send();
            let now = self.lake.snapshot(&write.table);
            let has_landed = match (&sent, &now) {
                (Ok(true), _) => Ok(true),
                (Err(error), _) if error.kind() == ErrorKind::Transient => Err(error.clone()),
                (Ok(false), Ok(now)) if !proposal.is_overtaken(now) => Err(pending()),
                (_, Ok(now)) => proposal.is_in(now),
                (_, Err(error)) => Err(error.clone()),
            };
            match has_landed {
                Ok(true) => {
                    // If the ledger copy cannot be written here, the follow-ups write it.
                    if let Ok(now) = &now {
                        let _ = now.write_ledger_copy();
                    }
                    let after = now.ok().map(|now| Box::new(now.for_model(&write.table.model)));
                    return Ok(Commit::Committed(vec![Committed {
                        rows,
                        version: Some(proposal.version),
                        after,
                        may_have_leftovers: false,
                    }]));
                }
                Ok(false) => proposal.withdraw(),
                Err(error) => {
                    locked(&self.in_doubt.0).insert(write.load_id.clone(), (proposal, rows));
                    return Ok(Commit::Unknown(error));
                }
            }
            sent?;
            self.apply()?;
            // The new merge found more bad rows, but the receipt's watermark was computed with those rows.
            if self.bad_rows.len() != bad_rows {
                break;
            }
            // A load with only bad rows must not remove rows from the table. The engine has checked that only for the
            // version that the load was prepared against.
            if self.rows_read() == 0 && self.commit.rejects.count > 0 && write.expected().owns_table {
                break;
            }
            self.complete()?;
        }
        Ok(Commit::Conflict)
    }

    /// Builds the commit of the applied change, with its row counts. The inner `Err` is the outcome of a load that
    /// cannot commit.
    fn propose(&self) -> Result<Result<(Proposal, Rows), Commit>> {
        let applied = match self
            .applied
            .as_ref()
            .ok_or_else(|| Error::internal("a load was committed before it was prepared"))?
        {
            Ok(applied) => applied,
            Err(outcome) => return Ok(Err(outcome.clone())),
        };
        let write = &self.write;
        let snapshot = &applied.snapshot;
        let mut change = applied.change.clone();
        change.added.extend(self.direct.iter().cloned());
        // A drop, or a vacuum with a short retention, may have deleted a file that no commit referred to yet.
        for file in change
            .new_files()
            .map(|file| file.location.clone())
            .chain(applied.rejects.iter().map(|it| snapshot.table.folder().join(it)))
        {
            if file.look("")?.is_none() {
                return Ok(Err(Commit::Conflict));
            }
        }
        let mut state = snapshot.next_state();
        let rows = self.commit.receipt.reported(applied.rows);
        let past = Past {
            model: write.table.model.clone(),
            load_id: write.load_id.clone(),
            is_named: write.has_user_id,
            run_id: write.run_id.clone(),
            kind: write.kind(),
            window: write.window.filter(|_| !write.is_full_reload),
            rows,
            ..Past::default()
        };
        state.record(past, &self.commit.receipt.revising(&applied.vacated));
        state.describe(&write.layout.columns, &self.table_spec, &write.load_id);
        let is_kept =
            state.owner.as_ref() == Some(&write.table.ledger_schema) && snapshot.continuity == Continuity::Intact;
        state.owner = (snapshot.table_spec().is_none() || is_kept).then(|| write.table.ledger_schema.clone());
        state.catalog.clone_from(&write.table.catalog);
        state.owed_rejects = rejects::pending_files(snapshot)?.into_iter().chain(applied.rejects.clone()).collect();
        Ok(Ok((snapshot.propose(change, state)?, rows)))
    }
}
