//! One attempt at a load. Its files are written first, and one commit names them together with the ledger.

mod apply;
mod commit;
mod digits;
pub mod feed;
mod route;
mod rows;
pub mod share;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::Field;
use ashore_core::destination::{
    Begin, Commit, ConflictScope, PendingChanges, RefusedRow, TableCommit, TableWrite, Transaction, check_count,
};
use ashore_core::{Error, Result, blocking, fault};
use async_trait::async_trait;
pub use commit::InDoubtCommits;
use roaring::RoaringTreemap;
pub use route::Route;

use crate::claim::{self, Claim};
use crate::constraints::Check;
use crate::lake::Lake;
use crate::snapshot::TableSnapshot;
use crate::spool::Spool;
use crate::table::{DataFile, TableSpec, discard};
use crate::types::{has_dynamic_scale, new_field};
use crate::write::Writer;
use crate::{Stop, locked};

struct Attempt {
    lake: Arc<Lake>,
    in_doubt: Arc<InDoubtCommits>,
    write: Arc<TableWrite>,
    initial_snapshot: TableSnapshot,
    stages: bool,
    table_spec: TableSpec,
    checks: Vec<Check>,
    carried: Vec<Field>,
    digits: HashMap<String, digits::Digits>,
    writer: Option<Writer>,
    /// The finished files of rows that were not staged.
    direct: Vec<DataFile>,
    /// Files of such rows that were written before a column's scale changed, and must be rewritten.
    outdated: Vec<DataFile>,
    direct_rows: u64,
    staged: Spool,
    /// The keys that came without rows.
    keys: Spool,
    /// The positions in staging of the bad rows.
    bad_rows: RoaringTreemap,
    /// The position and the error of each bad staged row that has not been reported to the engine yet.
    bad_row_errors: Vec<(u64, Error)>,
    /// How many rows have been written, refused or not.
    written: u64,
    /// The numbers of the rows that were refused before staging, in order.
    refused_at_once: Vec<u64>,
    /// The result of applying the load to the last version seen. `Err` has the outcome of a load that cannot commit.
    applied: Option<Result<apply::Applied, Commit>>,
    commit: TableCommit,
    notices: Vec<String>,
    stop: Stop,
    _claim: Claim,
}

impl Attempt {
    /// Deletes the files that the attempt has written. Call it only if no commit refers to them, or ever will.
    fn discard(&mut self) {
        self.discard_applied();
        self.writer = None;
        discard(std::mem::take(&mut self.direct).iter().chain(&std::mem::take(&mut self.outdated)));
    }
}

/// The lock is held by the thread that works on the attempt, which may go on for a moment after its future is dropped.
struct LakeLoad {
    attempt: Arc<Mutex<Attempt>>,
    stop: Stop,
    stages: bool,
}

pub fn begin(
    lake: Arc<Lake>,
    in_doubt: Arc<InDoubtCommits>,
    write: TableWrite,
    waits_for_claim: bool,
) -> Result<Begin> {
    let window =
        write.window.filter(|_| write.conflict_scope == ConflictScope::Window && write.precondition.columns.is_some());
    let Some(claim) = claim::take(&lake.sidecar(&write.table), &write.table.model, window, waits_for_claim) else {
        return Ok(Begin::Busy);
    };
    let initial_snapshot = lake.snapshot_for_load(&write.table)?;
    if initial_snapshot.receipt(&write)?.is_some() {
        return Ok(Begin::AlreadyCommitted);
    } else if initial_snapshot.is_stale(&write) {
        return Ok(Begin::Conflict);
    }
    let Route { stages, table_spec, notices } = Route::new(lake.format, &write, &initial_snapshot)?;
    let stop = Stop::default();
    let carried = write.layout.carried.iter().map(|written| new_field(lake.format, &written.column)).collect();
    let write = Arc::new(write);
    let mut attempt = Attempt {
        lake,
        in_doubt,
        write: write.clone(),
        initial_snapshot,
        stages: stages.is_some(),
        checks: Check::all(&table_spec)?,
        table_spec,
        carried,
        digits: HashMap::new(),
        writer: None,
        direct: Vec::new(),
        outdated: Vec::new(),
        direct_rows: 0,
        staged: Spool::default(),
        keys: Spool::default(),
        bad_rows: RoaringTreemap::new(),
        bad_row_errors: Vec::new(),
        written: 0,
        refused_at_once: Vec::new(),
        applied: None,
        commit: TableCommit::default(),
        notices,
        stop: stop.clone(),
        _claim: claim,
    };
    for old in write.layout.widened.iter().filter(|old| !old.undecided) {
        if write.layout.column(&old.name).is_some_and(|new| has_dynamic_scale(new.stored.ty)) {
            attempt.observe_table(&old.name)?;
            attempt.adjust_scale(&old.name)?;
        }
    }
    Ok(Begin::Open(Box::new(LakeLoad { stages: attempt.stages, attempt: Arc::new(Mutex::new(attempt)), stop })))
}

impl LakeLoad {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Attempt) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.attempt.clone();
        blocking(move || work(&mut locked(&attempt))).await
    }

    async fn apply(&self) -> Result<()> {
        if locked(&self.attempt).applied.is_none() {
            self.with(|it| {
                it.take_writer_rows()?;
                it.finish()?;
                check_count(&it.write.checks, it.rows_read())
            })
            .await?;
            fault::pause(fault::WRITTEN).await;
            self.with(Attempt::apply).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Transaction for LakeLoad {
    fn is_staged(&self, _table: usize) -> bool {
        self.stages
    }

    async fn write(&mut self, _table: usize, records: RecordBatch) -> Result<Vec<RefusedRow>> {
        self.with(|attempt| attempt.write(records)).await
    }

    async fn write_keys(&mut self, _table: usize, keys: RecordBatch) -> Result<()> {
        self.with(move |attempt| attempt.write_keys(&keys)).await
    }

    async fn end_rows(&mut self) -> Result<Vec<Vec<RefusedRow>>> {
        self.apply().await?;
        let attempt = &mut *locked(&self.attempt);
        attempt.bad_row_errors.sort_by_key(|(place, _)| *place);
        // Turn positions in staging into row numbers: the rows that were refused at once never reached staging.
        let mut missing = 0;
        let mut refused = Vec::new();
        for (place, error) in std::mem::take(&mut attempt.bad_row_errors) {
            while attempt.refused_at_once.get(missing).is_some_and(|early| *early <= place + missing as u64) {
                missing += 1;
            }
            refused.push(RefusedRow { number: place + missing as u64, error });
        }
        Ok(vec![refused])
    }

    async fn prepare(&mut self, commits: &[TableCommit]) -> Result<Vec<PendingChanges>> {
        self.apply().await?;
        let commit = commits.first().cloned().ok_or_else(|| Error::internal("a load has no receipt"))?;
        let prepared = self.with(|attempt| {
            attempt.commit = commit;
            let rejects = attempt.complete()?;
            attempt.keep_staged()?;
            attempt.reserve_writer_files()?;
            let mut prepared =
                PendingChanges { rejects, notices: attempt.notices.clone(), ..PendingChanges::default() };
            if let Some(Ok(applied)) = &attempt.applied {
                prepared.rows = applied.rows;
                prepared.notices.extend(applied.notices.iter().cloned());
            }
            Ok(prepared)
        });
        let prepared = prepared.await?;
        fault::pause(fault::APPLIED).await;
        Ok(vec![prepared])
    }

    async fn commit(self: Box<Self>) -> Result<Commit> {
        self.with(Attempt::commit).await
    }

    async fn abort(self: Box<Self>) {
        self.stop.set();
        let _ = self
            .with(|attempt| {
                attempt.discard();
                Ok(())
            })
            .await;
    }
}
