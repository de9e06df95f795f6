//! The commit protocol: one transaction that holds a load's rows and its receipt.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use ashore_core::destination::{Basis, Begin, Commit, Committed, Continuity, Load, OpenLoad};
use ashore_core::state::{Receipt, Rows};
use ashore_core::validate::reloads_fully;
use ashore_core::{Cause, Error, Result, fault};
use async_trait::async_trait;

use crate::catalog::Relation;
use crate::destination::facts;
use crate::driver::{Access, Claim, CommitFailure, Driver};
use crate::ledger::{Entry, Head};
use crate::pool::Pool;
use crate::route::{Facts, Landing};
use crate::script::{Role, Script, Step, fill_name};
use crate::staging::{self, Attempt};
use crate::statement::{Statement, joined};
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
    /// The rows sent since the bulk path was last ended.
    in_flight: u64,
    /// What `prepare` found.
    outcome: Option<Commit>,
}

impl SqlLoad {
    pub async fn begin(pool: Arc<Pool>, load: Load) -> Result<Begin> {
        let (dialect, mut driver) = (pool.dialect(), pool.begin(Access::Write).await?);
        let (entry, attempt) = (Entry::new(dialect, &load.table), Attempt::new(&load.run_id));
        // Only one run can create a table, so different models take turns at that too.
        let claim_key = entry.claim_key(load.basis.columns.is_none());
        let claim = driver.claim(claim_key).await?;
        let begun = View::read(&mut *driver, &entry, &Relation::target(&load.table), &load.id).await?;
        let basis = begun.basis(&entry);
        let version = if load.stateful { basis.version } else { load.basis.version };
        if begun.receipt.is_some()
            || (Basis { version, ..basis }) != load.basis
            || endangers_neighbour(&load, &begun, &entry)
        {
            pool.give_back(driver).await;
            return Ok(if begun.receipt.is_some() { Begin::AlreadyCommitted } else { Begin::Conflict });
        }
        let facts = facts(&mut *driver, dialect, &load, begun.table.clone(), &attempt).await?;
        let script = Script::new(dialect, &load, &facts, &attempt)?;
        let (rows, in_flight, outcome) = (Rows::default(), 0, None);
        let mut this =
            Box::new(Self { pool, driver, load, entry, attempt, script, begun, facts, rows, in_flight, outcome });
        match this.open((claim != Claim::Forgone).then_some(claim_key)).await {
            Ok(true) => Ok(Begin::Open(this)),
            outcome => {
                this.abort().await;
                outcome.map(|_| Begin::Conflict)
            }
        }
    }

    /// False if another run got in between.
    async fn open(&mut self, held_claim: Option<u64>) -> Result<bool> {
        if self.set_up().await? {
            self.driver.publish(self.attempt.key()).await?;
            if let Some(key) = held_claim
                && self.driver.claim(key).await? == Claim::TakenAfterWaiting
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs the script's first steps, unless that is done. They may wait for a lock, so they are not part of `begin`,
    /// where a cancelled load could not stop them.
    async fn start(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.script.open);
        self.run(&steps).await
    }

    /// Creates the ledger, the schemas and the staging table, and says whether any was needed.
    async fn set_up(&mut self) -> Result<bool> {
        let (ledger, dialect) = (self.entry.ledger.clone(), self.pool.dialect());
        let needs_ledger = !self.begun.ledger.as_ref().is_some_and(|ledger| ledger.is_current());
        let mut schemas = self.script.schemas.clone();
        schemas.retain(|schema| *schema != ledger.schema);
        schemas.extend(needs_ledger.then(|| ledger.schema.clone()));

        let changes_shared = needs_ledger || !self.missing(&schemas).await?.is_empty();
        if changes_shared {
            self.driver.run(dialect.lock_for_setup().as_slice()).await?;
            // `IF NOT EXISTS` alone would need the right to create schemas even when they are all there.
            for schema in self.missing(&schemas).await? {
                self.driver.one(format!("CREATE SCHEMA IF NOT EXISTS {}", dialect.quote(&schema)).into()).await?;
            }
            ledger.migrate(&mut *self.driver).await?;
        }
        let Some(staging) = self.script.staging.clone() else { return Ok(changes_shared) };
        let create = staging.create.iter().map(|step| step.statement.clone());
        let statements: Vec<_> = create.chain([self.attempt.register(&self.entry, &self.load, &staging)]).collect();
        self.driver.run(&statements).await.map(|_| true)
    }

    async fn missing(&mut self, schemas: &[String]) -> Result<Vec<String>> {
        let dialect = self.pool.dialect();
        let (schemas, finds): (Vec<_>, Vec<_>) =
            schemas.iter().filter_map(|s| Some((s, dialect.find_schema(s)?))).unzip();
        let found = schemas.into_iter().zip(self.driver.run(&finds).await?);
        Ok(found.filter(|(_, reply)| reply.rows.is_empty()).map(|(schema, _)| schema.clone()).collect())
    }

    /// Runs steps in as few round trips as their checks allow: nothing is sent after a check that may fail.
    async fn run(&mut self, steps: &[Step]) -> Result<()> {
        for group in steps.split_inclusive(|step| matches!(step.role, Role::Guard(_) | Role::CountsStaged)) {
            let statements: Vec<Statement> = group.iter().map(|step| step.statement.clone()).collect();
            let replies = self.driver.run(&statements).await.map_err(|error| explained(&self.script, error))?;
            for (step, reply) in group.iter().zip(replies) {
                match (&step.role, reply.rows.first()) {
                    (Role::Inserts, _) => self.rows.inserted += reply.affected,
                    (Role::Updates, _) => self.rows.updated += reply.affected,
                    (Role::Deletes, _) => self.rows.deleted += reply.affected,
                    (Role::CountsDeleted, _) => self.rows.deleted += reply.count(),
                    (Role::CountsStaged, _) if reply.count() != self.rows.read => {
                        return Err(self.lost_rows(reply.count(), self.rows.read));
                    }
                    (Role::Guard(error), Some(row)) => {
                        let message = format!("{}: {}", error.message(), joined(&row.0, ", ", ToString::to_string));
                        return Err(Error::new(error.kind(), message).with_hint(error.hint().unwrap_or_default()));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn lost_rows(&self, held: u64, written: u64) -> Error {
        Error::destination(format!("the staging table holds {held} rows, and {written} were written to it"))
            .with_hint("something else changed it; run again")
    }

    async fn end_bulk(&mut self) -> Result<()> {
        let sent = std::mem::take(&mut self.in_flight);
        if sent == 0 {
            return Ok(());
        }
        let taken = self.driver.end_bulk().await.map_err(|error| explained(&self.script, error))?;
        if self.script.staging.is_none() {
            self.rows.inserted += taken;
        } else if taken != sent {
            return Err(self.lost_rows(taken, sent));
        }
        self.run(&self.script.each_chunk.clone()).await
    }

    /// Locks the head, then looks again at everything that the load relied on.
    async fn recheck(&mut self) -> Result<Result<View, Commit>> {
        let (driver, target) = (&mut *self.driver, Relation::target(&self.load.table));
        driver.run(&self.entry.lock_head()).await?;
        let mut now;
        if self.script.replaces_at_once {
            // The table that the load began with is gone, but only for this transaction.
            now = View::of_ledger(driver, &self.entry, &self.load.id).await?;
            (now.table, now.continuity) = (self.begun.table.clone(), self.begun.continuity);
            now.receipt = now.receipt.filter(|_| now.head.version != self.begun.head.version);
        } else {
            now = View::read(driver, &self.entry, &target, &self.load.id).await?;
            if self.script.staging.is_none() && now.head.identity == self.begun.head.identity {
                // Whether a table was dropped turns on whether it is empty, and this load has just changed that.
                now.continuity = self.begun.continuity;
                now.receipt = now.receipt.filter(|_| now.head.version != self.begun.head.version);
            }
        }
        if now.receipt.is_some() {
            return Ok(Err(Commit::AlreadyCommitted));
        }
        let mut holds = now.table == self.begun.table
            && now.continuity == self.begun.continuity
            && !endangers_neighbour(&self.load, &now, &self.entry)
            && (!self.load.stateful || now.version(&self.entry) == self.load.basis.version)
            && (!self.script.exclusive || now.head.version == self.begun.head.version);
        if holds && self.script.route.landing == Landing::Swap && !self.script.replaces_at_once {
            let copy = fill_name(self.pool.dialect(), &self.load, true, &self.attempt);
            holds = Some(driver.replacement(&target, &copy).await?) == self.facts.replacement;
        }
        Ok(if holds { Ok(now) } else { Err(Commit::Conflict) })
    }

    async fn next_head(&mut self, now: &View) -> Result<Head> {
        let (dialect, target, landing) =
            (self.pool.dialect(), Relation::target(&self.load.table), self.script.route.landing);
        let kept =
            now.table.as_ref().filter(|table| !landing.makes_table() && (table.is_view || !table.identity.is_empty()));
        let identity = match kept {
            Some(table) => table.identity.clone(),
            None => {
                let mark = dialect.mark_table(&target, &self.attempt.id);
                let replies =
                    self.driver.run(&mark.into_iter().chain([dialect.find_table(&target)]).collect::<Vec<_>>()).await?;
                replies.last().and_then(|reply| reply.rows.first()).map(|row| row.text(0)).unwrap_or_default()
            }
        };
        let inferred = self.load.layout.columns.iter().filter(|column| column.inferred);
        Ok(Head {
            version: now.head.version + 1,
            identity: format!("{}:{identity}", now.ledger.as_ref().map_or("", |ledger| &ledger.epoch)),
            inferred: inferred.map(|column| (column.name.clone(), column.stored.native.clone())).collect(),
        })
    }
}

/// Whether the load deletes rows from a table that another model has begun to load since it was planned.
fn endangers_neighbour(load: &Load, view: &View, entry: &Entry) -> bool {
    (load.window.is_some() || reloads_fully(&load.target)) && !view.neighbours(entry).is_empty()
}

/// A duplicate key in an upsert that went direct is no failure: staging will keep the last row of each key.
fn explained(script: &Script, error: Error) -> Error {
    if script.bulk.detects_duplicates && error.is(Cause::DuplicateKey) {
        error.because(Cause::NeedsStaging)
    } else {
        error
    }
}

#[async_trait]
impl OpenLoad for SqlLoad {
    async fn write(&mut self, mut records: RecordBatch) -> Result<()> {
        let count = records.num_rows() as u64;
        if count == 0 {
            return Ok(());
        }
        if records.num_columns() == 0 {
            return Err(Error::input("the source has rows, but no column that the table takes"));
        }
        self.start().await?;
        if self.script.staging.is_some() {
            let places = Int64Array::from_iter_values((1..=count).map(|row| (self.rows.read + row).cast_signed()));
            let arrays = records.columns().iter().cloned().chain([Arc::new(places) as ArrayRef]);
            records =
                RecordBatch::try_from_iter(self.script.bulk.columns.iter().map(|column| &column.name).zip(arrays))?;
        }
        self.driver.write_bulk(&self.script.bulk, records).await.map_err(|error| explained(&self.script, error))?;
        self.rows.read += count;
        self.in_flight += count;
        if self.in_flight >= CHUNK_ROWS && !self.script.each_chunk.is_empty() {
            self.end_bulk().await?;
        }
        Ok(())
    }

    async fn prepare(&mut self, receipt: &Receipt) -> Result<()> {
        self.start().await?;
        self.end_bulk().await?;
        self.run(&self.script.finish.clone()).await?;
        fault::pause(fault::WRITTEN).await;
        let now = match self.recheck().await? {
            Ok(now) => now,
            Err(outcome) => {
                self.outcome = Some(outcome);
                return Ok(());
            }
        };
        self.run(&self.script.apply.clone()).await?;
        fault::pause(fault::APPLIED).await;

        let head = self.next_head(&now).await?;
        let mut statements = if now.continuity == Continuity::Dropped { self.entry.void().into() } else { Vec::new() };
        statements.extend(self.entry.record(&self.load, receipt, self.rows, &head));
        statements.extend(
            self.script
                .staging
                .iter()
                .filter(|staging| !staging.kept)
                .map(|_| self.attempt.unregister(&self.entry.ledger)),
        );
        self.driver.run(&statements).await?;
        self.outcome = Some(Commit::Committed(Committed { rows: self.rows, version: head.version }));
        Ok(())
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
                self.pool.give_back(self.driver).await;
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
        let Self { pool, driver, entry, attempt, script, .. } = *self;
        pool.give_back(driver).await;
        // The server may take a moment to end a cancelled transaction. What is left after that, the next run drops.
        let clean = async {
            while staging::clean(&pool, &entry.ledger, Some(&attempt))
                .await
                .is_ok_and(|cleaned| !cleaned.live.is_empty())
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if script.staging.is_some() {
            let _ = tokio::time::timeout(Duration::from_secs(3), clean).await;
        }
    }
}
