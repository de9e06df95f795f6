//! The commit protocol: one transaction that holds a load's rows and its receipt.

mod head;
mod lasting;
mod quick;
mod shipment;
mod steps;
mod streams;
mod trace;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use ashore_core::destination::{Basis, Begin, CHECK_HINT, Commit, Intake, Load, OpenLoad, Turn, check_count};
use ashore_core::model::WriteMode;
use ashore_core::reject::{Provenance, Reject};
use ashore_core::state::{Receipt, Rows};
use ashore_core::validate::{rejects, reloads_fully};
use ashore_core::{Error, Result, fault};
use async_trait::async_trait;
use head::is_overtaken;
use quick::MOMENT;
use shipment::Shipment;
pub use shipment::laid_out;
use steps::explained;
use streams::Streams;
use trace::BadRows;

use crate::catalog::Relation;
use crate::destination::script;
use crate::dialect::Routine;
use crate::driver::{Access, CommitFailure, Driver, Mark, wait_for_claim};
use crate::ledger::Entry;
use crate::pool::{Known, Pool, locked};
use crate::route::Facts;
use crate::script::{Role, Script};
use crate::setup::set_up;
use crate::staging::{self, Attempt, Fate, Place, Scratch, Whose};
use crate::statement::Statement;
use crate::swap::{self, Owed};
use crate::view::View;

/// How many rows a staging table that upserts takes at a time.
const CHUNK_ROWS: u64 = 50_000;

pub struct SqlLoad {
    pool: Arc<Pool>,
    driver: Box<dyn Driver>,
    load: Load,
    entry: Entry,
    attempt: Attempt,
    script: Script,
    /// What the script was written from.
    begun: View,
    facts: Facts,
    rows: Rows,
    bad: BadRows,
    /// What takes the place of the bulk path, if the connection has a staging destination.
    shipment: Option<Shipment>,
    /// If the bulk path may use other connections too.
    streams: Option<Streams>,
    /// What takes the load's claim, which a commit of DDL gives up.
    claim: Option<Statement>,
    has_spared: bool,
    /// See `Load::followed`.
    vacated: Vec<ashore_core::window::Window>,
    /// The rows sent since the bulk path was last ended.
    in_flight: u64,
    /// What `apply` found, if that was done before `prepare`.
    applied: Option<Result<View, Commit>>,
    /// What `prepare` found.
    outcome: Option<Commit>,
    /// What the commit leaves, if the load does not change the table's description.
    after: Option<Known>,
    /// When the last commit was, if nobody else seems to be loading the table.
    quiet_since: Option<Instant>,
    /// What would have made this commit cheaper, and is to be made after it.
    wanted: Option<Routine>,
}

impl SqlLoad {
    pub async fn begin(pool: Arc<Pool>, mut load: Load) -> Result<Begin> {
        load.pushdown = crate::share::pushdown(pool.dialect(), &load).or(load.pushdown);
        let (dialect, mut driver, target) = (pool.dialect(), pool.take().await?, Relation::target(&load.table));
        let (entry, attempt) = (Entry::new(dialect, &load.table), Attempt::new(&load.run_id));
        let claim_key = match load.basis.columns {
            // Only one run can create a table, so different models take turns at that too.
            None => entry.table_claim_key(),
            Some(_) => entry.claim_key(load.window.filter(|_| load.turn == Turn::Window)),
        };
        // The table is taken to be as the last load left it. The commit checks that.
        let known = locked(&pool.known).get(&entry.claim_key(None)).filter(|_| !load.is_named).cloned();
        let try_claim = dialect.try_claim(claim_key, &load.label());
        let quiet_since =
            known.as_ref().filter(|known| known.is_quiet && known.at.elapsed() < MOMENT).map(|known| known.at);
        let head = known.as_ref().filter(|_| quiet_since.is_none()).map(|_| entry.select_head());
        let first: Vec<_> = try_claim.iter().cloned().chain(head).collect();
        // After a small load, the next is likely to be small too. It takes its claim as it sends its first rows, which
        // stay unconfirmed until it has heard back. A statement that writes would not wait for that.
        let only_copies = load.target.write_mode == WriteMode::Append
            && !reloads_fully(&load.target)
            && load.pushdown.is_none()
            && !load.traces
            && load.target.connection.staging.is_none()
            && !load.layout.alters();
        let is_quick = quiet_since.is_some() && known.as_ref().is_some_and(|known| known.was_quick);
        let is_deferred = only_copies && is_quick && !load.may_share_pool;
        let mut replies = match is_deferred {
            true => driver.begin_later().await.map(|()| Vec::new())?,
            false => driver.begin_with(Access::Write, &first).await?,
        };
        let at_once = try_claim.is_none() || is_deferred || replies.first().is_some_and(|reply| reply.count() == 1);
        if !at_once && !load.waits {
            pool.give_back(driver).await;
            return Ok(Begin::Busy);
        }
        let holds_claim = at_once || wait_for_claim(&mut *driver, claim_key).await?;
        let begun = match (known.filter(|_| at_once), replies.pop()) {
            (Some(known), _) if quiet_since.is_some() => Some(known.view),
            (Some(known), Some(head)) => known.view.under(&entry.head(&head)?, &mut *driver, &entry, &load.id).await?,
            _ => None,
        };
        let quiet_since = quiet_since.filter(|_| at_once);
        let begun = match begun {
            Some(begun) => begun,
            None => View::read(&mut *driver, &entry, &target, &load.id).await?,
        };
        if Owed::of(&begun.head).is_some() {
            pool.give_back(driver).await;
            return swap::finish(&pool, &entry, &target).await.map(|()| Begin::Conflict);
        }
        let is_stale = (Basis { version: load.basis.version, ..begun.basis(&entry) }) != load.basis
            || is_overtaken(&mut *driver, &load, &begun, &entry).await?;
        if begun.receipt.is_some() || is_stale {
            pool.give_back(driver).await;
            return Ok(if begun.receipt.is_some() { Begin::AlreadyCommitted } else { Begin::Conflict });
        }
        let (mut script, facts) = script(&mut *driver, dialect, &load, &begun, &attempt).await?;
        let claim = try_claim.clone().filter(|_| is_deferred && script.staging.is_none());
        script.open.splice(..0, claim.map(|statement| Role::Claims.of(statement)));
        let folder = shipment::folder(&load, &attempt)?;
        let is_kept = load.target.connection.staging.as_ref().is_some_and(|staging| staging.keep_staged_files);
        let fate = if is_kept { Fate::Kept } else { Fate::Removed };
        script.scratch.extend(folder.clone().map(|folder| Scratch { place: Place::Files(folder), fate }));
        let (rows, in_flight, outcome, after) = (Rows::default(), 0, None, None);
        let streams = dialect.traits().streaming.filter(|_| script.streams > 1).map(Streams::new);
        let mut this = Box::new(Self {
            streams,
            claim: try_claim,
            pool,
            driver,
            load,
            entry,
            attempt,
            script,
            begun,
            facts,
            rows,
            bad: BadRows::default(),
            shipment: folder.map(Shipment::new),
            has_spared: false,
            vacated: Vec::new(),
            applied: None,
            in_flight,
            outcome,
            after,
            quiet_since,
            wanted: None,
        });
        match this.open(holds_claim).await {
            Ok(true) => Ok(Begin::Open(this)),
            outcome => {
                this.abort().await;
                outcome.map(|_| Begin::Conflict)
            }
        }
    }

    /// Creates and commits what must exist first. False if another run took the claim in between.
    async fn open(&mut self, held_claim: bool) -> Result<bool> {
        let types = self.load.layout.columns.iter().map(|column| &column.stored);
        let types: Vec<_> = types.filter(|stored| stored.definition.is_some()).collect();
        let (ledger, schemas) = (&self.entry.ledger, self.script.schemas.clone());
        let has_set_up = set_up(&mut *self.driver, ledger, self.begun.ledger.as_ref(), schemas, &types).await?;
        let (dialect, prelude) = (self.pool.dialect(), std::mem::take(&mut self.script.prelude));
        let (ddl_commits, scratch) = (dialect.traits().ddl_commits, self.script.scratch.iter().enumerate());
        if ddl_commits && rejects(&self.load.target) {
            crate::rejects::provide(&mut *self.driver, dialect, &self.load).await?;
        }
        let entries: Vec<_> = scratch.map(|(at, it)| self.attempt.register(&self.entry, &self.load, at, it)).collect();
        if entries.is_empty() && prelude.is_empty() && !has_set_up {
            return Ok(true);
        }
        self.driver.run(&entries).await?;
        let (within, beyond) = prelude.split_at(if ddl_commits { 0 } else { prelude.len() });
        self.run(within).await?;
        self.driver.publish(self.attempt.key()).await?;
        self.run(beyond).await?;
        let replies = self.driver.run(self.claim.as_slice()).await?;
        Ok(!held_claim || replies.iter().all(|reply| reply.count() == 1))
    }

    /// Does the steps from the last row to the checks. If they blame staged rows, all are undone and done again
    /// without those, since an earlier step may have deleted or closed rows to make room for them.
    async fn apply(&mut self) -> Result<Result<View, Commit>> {
        self.start().await?;
        self.end_bulk().await?;
        let (finish, apply) = (self.script.finish.clone(), self.script.apply.clone());
        let may_blame = self.load.traces && self.script.staging.is_some();
        let has_ahead = !self.script.ahead.is_empty();
        let counted =
            finish.iter().position(|step| (may_blame || has_ahead) && matches!(step.role, Role::CountsStaged));
        let (once, finish) = finish.split_at(counted.map_or(0, |at| at + 1));
        self.run(once).await?;
        if has_ahead {
            check_count(&self.load.checks, self.rows.read)?;
            fault::pause(fault::WRITTEN).await;
            if let Some(outcome) = self.alter_ahead().await? {
                return Ok(Err(outcome));
            }
        }
        loop {
            let before = (self.rows, self.script.notices.len());
            if may_blame {
                self.driver.mark(Mark::Set, "load").await?;
            }
            self.run(finish).await?;
            if self.bad.blamed.is_empty() {
                check_count(&self.load.checks, self.rows.read)?;
                if !has_ahead {
                    fault::pause(fault::WRITTEN).await;
                }
                let now = self.recheck().await?;
                self.run(if now.is_ok() { &apply } else { &[] }).await?;
                if self.bad.blamed.is_empty() {
                    return Ok(now);
                }
            }
            self.driver.mark(Mark::Return, "load").await?;
            self.rows = before.0;
            self.script.notices.truncate(before.1);
            self.drop_blamed().await?;
        }
    }
}

#[async_trait]
impl Intake for SqlLoad {
    async fn write(&mut self, records: RecordBatch, provenance: Option<Provenance>) -> Result<()> {
        if records.num_rows() == 0 {
            return Ok(());
        }
        if records.num_columns() == 0 {
            return Err(Error::input("the source has rows, but no column that the table takes"));
        }
        if let Some(provenance) = provenance {
            return self.write_traced(records, &provenance).await;
        }
        self.send(records).await?;
        if self.in_flight >= CHUNK_ROWS && !self.script.each_chunk.is_empty() {
            self.end_bulk().await?;
        }
        Ok(())
    }

    fn reject(&mut self, rejects: Vec<Reject>, are_own: bool) -> Result<()> {
        self.set_aside(rejects, are_own)
    }

    async fn refused(&mut self) -> Result<Vec<u64>> {
        if self.load.traces && self.applied.is_none() {
            self.applied = Some(self.apply().await?);
        }
        self.bad.refused.sort_unstable();
        Ok(self.bad.refused.clone())
    }
}

#[async_trait]
impl OpenLoad for SqlLoad {
    async fn prepare(&mut self, receipt: &Receipt) -> Result<()> {
        self.start().await?;
        if self.may_hurry() {
            check_count(&self.load.checks, self.rows.read)?;
            return self.hurry(receipt).await;
        }
        let applied = match self.applied.take() {
            Some(applied) => applied,
            None => self.apply().await?,
        };
        let now = match applied {
            Ok(now) => now,
            Err(outcome) => {
                self.outcome = Some(outcome);
                return Ok(());
            }
        };
        self.store_rejects().await?;
        let is_failure = |error: &Error| error.hint() == Some(CHECK_HINT);
        self.run(&self.script.checks.clone())
            .await
            .map_err(|error| if is_failure(&error) { error } else { error.context("a check cannot run") })?;
        if fault::splits_commit() {
            self.driver.run(&["COMMIT".into(), "BEGIN".into()]).await?;
        }
        fault::pause(fault::APPLIED).await;

        let (head, stores) = self.next_head(&now).await?;
        let mut statements = now.voiding(&self.entry);
        statements.extend(stores);
        statements.extend(self.record(receipt, &now, self.rows));
        let settled = self.script.scratch.iter().enumerate().filter(|(_, scratch)| scratch.fate == Fate::Settled);
        statements.extend(settled.map(|(at, _)| self.attempt.unregister(&self.entry.ledger, at)));
        self.driver.run(&statements).await?;
        self.prepared(receipt, now, head);
        Ok(())
    }

    fn is_staged(&self) -> bool {
        self.script.route.staged
    }

    fn notices(&self) -> Vec<String> {
        self.script.notices.clone()
    }

    async fn commit(mut self: Box<Self>) -> Result<Commit> {
        let outcome = self.outcome.take().ok_or_else(|| Error::internal("a load was committed before it was prepared"));
        let failure = match outcome {
            Ok(Commit::Committed(_)) => self.driver.commit().await.err(),
            _ => {
                self.abort().await;
                return outcome;
            }
        };
        match failure {
            None => {
                let key = self.entry.claim_key(None);
                match self.after.take() {
                    Some(known) => locked(&self.pool.known).insert(key, Known { at: Instant::now(), ..known }),
                    None => locked(&self.pool.known).remove(&key),
                };
                self.pool.give_back(self.driver).await;
                fault::pause(fault::OWED).await;
                lasting::follow(&self.pool, &self.entry, &self.load, &self.attempt, &self.script).await;
                if let Some(routine) = self.wanted {
                    quick::provide(&self.pool, routine).await;
                }
                outcome
            }
            // Dropping the connection ends the transaction if the commit never reached the server.
            Some(CommitFailure::Unknown(error)) => Ok(Commit::Unknown(error)),
            Some(CommitFailure::Refused(error)) => {
                let error = explained(&self.script, error);
                self.abort().await;
                Err(error)
            }
        }
    }

    async fn abort(self: Box<Self>) {
        let Self { pool, driver, entry, attempt, script, streams, .. } = *self;
        drop(streams);
        pool.give_back(driver).await;
        // The server may take a moment to end a cancelled transaction. What is left after that, the next run drops.
        let clean = async {
            while staging::clean(&pool, &entry.ledger, Whose::Failed(&attempt))
                .await
                .is_ok_and(|cleaned| !cleaned.live.is_empty())
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if !script.scratch.is_empty() {
            let _ = tokio::time::timeout(Duration::from_secs(3), clean).await;
        }
    }
}
