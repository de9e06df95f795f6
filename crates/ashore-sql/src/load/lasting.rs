//! The DDL that a database cannot have in a load's transaction, and that therefore comes just before or after it.

use ashore_core::Result;
use ashore_core::destination::{Commit, Continuity, Load};
use ashore_core::state::Progress;

use super::SqlLoad;
use crate::catalog::Relation;
use crate::driver::{Access, Driver};
use crate::ledger::{Definition, Entry, Head};
use crate::pool::{Pool, locked};
use crate::script::Script;
use crate::staging::{self, Attempt, Fate, Whose};
use crate::swap;
use crate::view::View;

impl SqlLoad {
    /// Changes the table's columns and indexes, unless the load is not to commit. No other load commits from here on.
    pub(super) async fn alter_ahead(&mut self) -> Result<Option<Commit>> {
        let now = match self.recheck().await? {
            Ok(now) => now,
            Err(outcome) => return Ok(Some(outcome)),
        };
        // A run that dies may leave a column with either type.
        let mut head = altering(&now);
        for (name, new) in self.inferred() {
            let types = head.inferred.entry(name).or_insert_with(|| new.clone());
            if !types.split('|').any(|known| known == new) {
                *types += &format!("|{new}");
            }
        }
        // The versions of `scd2` that are there now will not know their values in a new column.
        let progress = now
            .model(&self.entry)
            .map(|row| Progress { added_later: self.load.added_later.clone(), ..row.progress.clone() });
        let progress = progress.map(|progress| self.entry.set_progress(&progress));
        self.driver.run(&progress.into_iter().chain([self.entry.set_head(&head)]).collect::<Vec<_>>()).await?;
        let (target, steps) = (Relation::target(&self.load.table), std::mem::take(&mut self.script.ahead));
        let result = self.run(&steps).await;
        let restamped = async {
            restamp(&mut *self.driver, &self.entry, &target).await?;
            self.driver.publish(self.attempt.key()).await
        };
        result.and(restamped.await)?;
        self.begun = View::read(&mut *self.driver, &self.entry, &target, &self.load.id).await?;
        Ok(None)
    }
}

/// DDL may give a table another identity, and another time of creation. A head that was `Altering` gets those.
async fn restamp(driver: &mut dyn Driver, entry: &Entry, target: &Relation) -> Result<()> {
    let head = entry.lock_and_read(driver).await?;
    let Some((epoch, _)) = head.identity.split_once(':').filter(|_| head.definition == Definition::Altering) else {
        return Ok(());
    };
    let Some(table) = driver.describe(target).await? else { return Ok(()) };
    let (identity, definition) = (format!("{epoch}:{}", table.identity), Definition::of(Some(&table)));
    driver.one(entry.set_head(&Head { version: head.version + 1, identity, definition, ..head })).await.map(drop)
}

/// The head that stands while ashore alters the table. One that speaks of another table must go on saying so.
fn altering(view: &View) -> Head {
    let mut head = Head { version: view.head.version + 1, ..view.head.clone() };
    if view.continuity == Continuity::Intact && !head.identity.is_empty() {
        head.definition = Definition::Altering;
    }
    head
}

/// Does what a commit has left to do. The load stands whatever becomes of that: `Destination::follow_up` tells of a
/// name or an index that the table lacks, and the next clean-up tries again.
pub async fn follow(pool: &Pool, entry: &Entry, load: &Load, attempt: &Attempt, script: &Script) {
    let target = Relation::target(&load.table);
    if script.owed.is_some() && swap::finish(pool, entry, &target).await.is_err() {
        return;
    }
    if !script.views.is_empty() {
        let remake = async {
            let mut driver = pool.begin(Access::Write).await?;
            driver.run(&script.views).await?;
            pool.commit(driver).await
        };
        if let Err(error) = remake.await {
            locked(&pool.setbacks).insert(entry.table_claim_key(), error.context("a view cannot be made again"));
        }
    }
    if !script.after.is_empty() {
        match index(pool, entry, &target, script).await {
            Ok(()) => locked(&pool.setbacks).remove(&entry.table_claim_key()),
            Err(error) => {
                locked(&pool.setbacks).insert(entry.table_claim_key(), error.context("the table cannot be indexed"))
            }
        };
    }
    if script.scratch.iter().any(|scratch| scratch.fate == Fate::Removed) {
        let _ = staging::clean(pool, &entry.ledger, Whose::Committed(attempt)).await;
    }
}

async fn index(pool: &Pool, entry: &Entry, target: &Relation, script: &Script) -> Result<()> {
    let mut driver = pool.begin(Access::Write).await?;
    entry.lock_and_read(&mut *driver).await?;
    let view = View::read(&mut *driver, entry, target, "").await?;
    if let Some(table) = &view.table {
        driver.one(entry.set_head(&altering(&view))).await?;
        // Another run may have made them meanwhile.
        let missing = script.after.iter().filter(|(wanted, _)| !table.indexes.contains(wanted));
        let result = driver.run(&missing.map(|(_, create)| create.clone()).collect::<Vec<_>>()).await;
        restamp(&mut *driver, entry, target).await?;
        return pool.commit(driver).await.and(result.map(drop));
    }
    pool.commit(driver).await
}
