//! The wire to one database.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use ashore_core::destination::{Defaults, RowSink};
use ashore_core::layout::TableColumn;
use ashore_core::types::{Native, StoredType};
use ashore_core::{Error, Result};
use async_trait::async_trait;

use crate::catalog::{LiveTable, Relation, Replacement};
use crate::dialect::Dialect;
use crate::statement::{Reply, Statement};
use crate::wait::{Activity, LockWait, Monitor, Timeouts};

/// How long a claim's holder may leave its connection waiting before others go on without the claim.
const PATIENCE: Duration = Duration::from_secs(5);

/// A database that can be connected to.
#[async_trait]
pub trait Database: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    /// As far as the URL tells them.
    fn likely_defaults(&self) -> Defaults;

    async fn connect(&self) -> Result<Box<dyn Driver>>;

    fn timeouts(&self) -> Timeouts {
        Timeouts::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// One snapshot. It changes nothing, not even by creating a database file.
    Read,
    /// Each statement sees all that was committed before it.
    Write,
}

#[derive(Debug)]
pub enum CommitFailure {
    /// The database said no, and rolled back.
    Refused(Error),
    /// The database did not say.
    Unknown(Error),
}

/// Where the bulk path writes.
#[derive(Debug, Clone, Default)]
pub struct Bulk {
    pub relation: Relation,
    /// The same, quoted.
    pub table: String,
    pub columns: Vec<TableColumn>,
    /// The columns in which equal values must be stored alike.
    pub keys: Vec<String>,
    /// Whether this transaction made the table.
    pub is_new: bool,
    /// Whether a duplicate key means that the rows must be staged.
    pub detects_duplicates: bool,
    /// Whether the table may be declared to pass over or replace a row that breaks a constraint, which must fail.
    pub overrules_table: bool,
    /// Whether rows go as INSERT statements, although the database has a bulk protocol.
    pub inserts: bool,
    /// Whether it is an error if the server allows only those.
    pub insists: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Taken,
    /// The server is running a statement of its holder's.
    Working,
    Idle,
}

/// What to do with a savepoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Savepoint {
    Set,
    /// As `Set`, when the transaction has written only to staging, so that it may as well commit that.
    SetInStaging,
    Release,
    /// Goes back to it, and releases it.
    Return,
}

/// One connection. Nothing that it sets or locks may outlive a transaction, so that it works through a pooler.
///
/// Any call may be cancelled by dropping its future. Only `rollback` or dropping the driver may follow that.
#[async_trait]
pub trait Driver: Send {
    async fn begin(&mut self, access: Access) -> Result<()>;

    /// As `begin` and then `run`, in one round trip where the protocol allows it. The statements must not wait.
    async fn begin_with(&mut self, access: Access, statements: &[Statement]) -> Result<Vec<Reply>> {
        self.begin(access).await?;
        self.run(statements).await
    }

    /// As `begin` for writing, but it need not be sent before the next `run` or `write_bulk` is.
    async fn begin_later(&mut self) -> Result<()> {
        self.begin(Access::Write).await
    }

    /// Runs the statements in order, in one round trip where the protocol allows it.
    async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Reply>>;

    /// Runs the first of the statements or more, and gives their replies. If a lock is not granted within a second, it
    /// fails as `Locked`, with none of them done and the transaction still open.
    async fn try_briefly(&mut self, statements: &[Statement]) -> Result<Vec<Reply>> {
        self.run(statements).await
    }

    /// What watches its calls. `None` if there is no server that could fall silent.
    fn monitor(&self) -> Option<Monitor> {
        None
    }

    /// What the server shows of another connection of this role, by its session or else by the SQL that it was sent.
    async fn activity(&mut self, _session: &str, _sql: &str) -> Result<Activity> {
        Ok(Activity::Silent)
    }

    /// Whether logical replication would take the rows of a new table in this schema. It fails if that could halt a
    /// subscriber. `what` is the table in the message.
    async fn would_publish(&mut self, _schema: &str, _what: &str) -> Result<bool> {
        Ok(false)
    }

    async fn savepoint(&mut self, mark: Savepoint, name: &str) -> Result<()> {
        let words: &[_] = match mark {
            Savepoint::Set | Savepoint::SetInStaging => &["SAVEPOINT"],
            Savepoint::Release => &["RELEASE SAVEPOINT"],
            Savepoint::Return => &["ROLLBACK TO SAVEPOINT", "RELEASE SAVEPOINT"],
        };
        self.run(&words.iter().map(|word| format!("{word} ashore_{name}").into()).collect::<Vec<_>>()).await.map(drop)
    }

    async fn commit(&mut self) -> Result<(), CommitFailure>;

    /// Ends the transaction if one is open, and says whether the connection can be used again.
    async fn rollback(&mut self) -> bool;

    async fn defaults(&mut self) -> Result<Defaults>;

    async fn describe(&mut self, relation: &Relation) -> Result<Option<LiveTable>>;

    /// How to replace `relation` with `copy`, which is its own name unless the dialect builds aside.
    async fn replacement(&mut self, relation: &Relation, copy: &Relation) -> Result<Replacement>;

    /// One of the database's own types.
    async fn native_type(&mut self, name: &str) -> Result<StoredType>;

    /// The type that another database of this kind has, or the nearest to it that a table in this schema can have.
    async fn adopt(&mut self, native: &Native, _schema: &str) -> Result<StoredType> {
        Ok(native.stored.clone())
    }

    /// Tries again for a claim that the dialect's `try_claim` did not get.
    async fn retry_claim(&mut self, _key: u64) -> Result<Claim> {
        Ok(Claim::Taken)
    }

    /// Commits the DDL so far and begins again, so that others can see it and need not wait for it. From before that
    /// commit until the new transaction ends, `is_abandoned(attempt)` is false for everyone else.
    ///
    /// A database with one writer at a time does nothing, so that DDL stays in the load's transaction. One with more must
    /// implement this, `is_abandoned` and `Dialect::try_claim`.
    async fn publish(&mut self, _attempt: u64) -> Result<()> {
        Ok(())
    }

    /// Whether the transaction of this attempt has ended. With one writer at a time it has, since the caller is that writer.
    async fn is_abandoned(&mut self, _attempt: u64) -> Result<bool> {
        Ok(true)
    }

    /// Runs `before`, which only the first call may have, and sends rows. Until `end_bulk`, every call has the same
    /// `bulk`, and no other call is made.
    async fn write_bulk(&mut self, before: &[Statement], bulk: &Bulk, records: RecordBatch) -> Result<Vec<Reply>>;

    /// Gives the number of rows that the table took, and runs `after`.
    async fn end_bulk(&mut self, after: &[Statement]) -> Result<(u64, Vec<Reply>)>;

    /// Runs the user's SQL outside any transaction.
    async fn query(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()>;

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        Ok(self.run(&[statement]).await?.pop().unwrap_or_default())
    }
}

/// The replies to exactly these statements.
pub async fn each<const N: usize>(driver: &mut dyn Driver, statements: [Statement; N]) -> Result<[Reply; N]> {
    driver.run(&statements).await?.try_into().map_err(|_| Error::internal("a statement got no reply"))
}

/// Waits for a claim. False if its holder has stalled, and the load goes on without it.
pub async fn wait_for_claim(driver: &mut dyn Driver, key: u64) -> Result<bool> {
    let mut last_worked = Instant::now();
    let mut wait = LockWait::new(Duration::MAX);
    loop {
        wait.still_held_by("another run of this model")?;
        match driver.retry_claim(key).await? {
            Claim::Taken => return Ok(true),
            Claim::Working => last_worked = Instant::now(),
            Claim::Idle if last_worked.elapsed() > PATIENCE => return Ok(false),
            Claim::Idle => {}
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
