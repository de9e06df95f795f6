//! The life of staging tables: their names, their entries in the ledger, and the clean-up after dead runs.

use ashore_core::destination::{Cleaned, Load};
use ashore_core::names::stable_hash;
use ashore_core::{Result, new_id};

use crate::catalog::Relation;
use crate::driver::Access;
use crate::ledger::{Entry, Ledger};
use crate::pool::Pool;
use crate::script::StagingTable;
use crate::statement::{Statement, joined};

/// One try at a load. Everything that it makes has its id in the name, so no two tries ever meet.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub id: String,
}

impl Attempt {
    pub fn new(run_id: &str) -> Self {
        Self { id: format!("{:06x}_{:010x}", stable_hash(run_id) >> 40, stable_hash(&new_id()) >> 24) }
    }

    pub fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.id)
    }

    pub fn key(&self) -> u64 {
        stable_hash(&self.id)
    }

    /// Goes in the transaction that creates the table, so that clean-up knows every staging table and no other.
    pub fn register(&self, entry: &Entry, load: &Load, staging: &StagingTable) -> Statement {
        entry.statement(|bind| {
            let (key, texts) = (entry.key(bind), [&self.id, &load.id, &load.table.staging_schema, &staging.relation.name]);
            let (texts, kept) = (joined(texts, ", ", |text| bind.text(text)), bind.count(staging.kept));
            format!(
                "INSERT INTO {} (schema_name, table_name, model, attempt_id, load_id, staging_schema, staging_table, kept) \
                 VALUES ({key}, {texts}, {kept})",
                entry.ledger.table("attempts")
            )
        })
    }

    pub fn unregister(&self, ledger: &Ledger) -> Statement {
        Statement::build(ledger.dialect, |bind| {
            format!("DELETE FROM {} WHERE attempt_id = {}", ledger.table("attempts"), bind.text(&self.id))
        })
    }
}

/// Drops the staging tables of dead attempts: those of `only`, or else all that are not to be kept.
pub async fn clean(pool: &Pool, ledger: &Ledger, only: Option<&Attempt>) -> Result<Cleaned> {
    let mut driver = pool.begin(Access::Read).await?;
    let mut found = Vec::new();
    if ledger.open(&mut *driver).await?.is_some() {
        let select = Statement::build(ledger.dialect, |bind| {
            let which =
                only.map_or_else(|| "kept = 0".to_owned(), |only| format!("attempt_id = {}", bind.text(&only.id)));
            format!("SELECT attempt_id, staging_schema, staging_table FROM {} WHERE {which}", ledger.table("attempts"))
        });
        found = driver.one(select).await?.rows;
    }
    pool.give_back(driver).await;

    let mut cleaned = Cleaned::default();
    for row in found {
        let name = format!("{}.{}", row.text(1), row.text(2));
        match drop_if_abandoned(pool, ledger, &Attempt { id: row.text(0) }, &Relation::new(&row.text(1), row.text(2)))
            .await
        {
            Ok(None) => cleaned.live.push(name),
            Ok(Some(true)) => cleaned.dropped.push(name),
            Ok(Some(false)) => {}
            Err(error) => cleaned.left.push(format!("{name}: {}", error.message())),
        }
    }
    Ok(cleaned)
}

/// `None` if the attempt is alive, else whether its table was still there.
async fn drop_if_abandoned(pool: &Pool, ledger: &Ledger, attempt: &Attempt, table: &Relation) -> Result<Option<bool>> {
    let mut driver = pool.begin(Access::Write).await?;

    if driver.is_abandoned(attempt.key()).await? {
        let drop = format!("DROP TABLE IF EXISTS {}", ledger.dialect.table(table));
        let replies = driver.run(&[drop.into(), attempt.unregister(ledger)]).await?;
        return pool.commit(driver).await.map(|()| Some(replies.last().is_some_and(|reply| reply.affected > 0)));
    }
    pool.give_back(driver).await;
    Ok(None)
}
