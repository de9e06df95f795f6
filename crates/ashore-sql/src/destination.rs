//! A SQL database as a destination.

use std::sync::Arc;

use ashore_core::Result;
use ashore_core::destination::*;
use ashore_core::layout::StoredType;
use ashore_core::model::WriteMode;
use ashore_core::names::prefix;
use ashore_core::resolve::Resolved;
use ashore_core::types::TypeName;
use ashore_core::validate::reloads_fully;
use async_trait::async_trait;

use crate::catalog::{LiveTable, Relation};
use crate::dialect::Dialect;
use crate::driver::{Access, Database, Driver};
use crate::ledger::{Entry, Ledger};
use crate::load::SqlLoad;
use crate::pool::Pool;
use crate::route::{Facts, replaces_table};
use crate::script::{Script, fill_name};
use crate::staging::{self, Attempt};
use crate::view::{View, has_rows};

pub struct SqlDestination {
    pool: Arc<Pool>,
}

impl SqlDestination {
    pub fn new(database: impl Database + 'static) -> Self {
        Self { pool: Arc::new(Pool::new(Box::new(database))) }
    }
}

/// Asks the database only what this load's script depends on, so that an append needs no right to read the table.
pub(crate) async fn facts(
    driver: &mut dyn Driver,
    dialect: &dyn Dialect,
    load: &Load,
    table: Option<LiveTable>,
    attempt: &Attempt,
) -> Result<Facts> {
    let (target, layout, mut facts) =
        (Relation::target(&load.table), &load.layout, Facts { table, ..Facts::default() });
    if let Some(table) = &facts.table {
        if replaces_table(&load.target) && !table.is_view {
            facts.replacement = Some(driver.replacement(&target, &fill_name(dialect, load, true, attempt)).await?);
        } else if load.target.write_mode != WriteMode::Append || reloads_fully(&load.target) {
            facts.has_rows = has_rows(driver, dialect, &target).await?;
        }
    }
    if !(layout.keys.is_empty() && layout.primary_key.is_empty() && layout.indexes.is_empty()) {
        let names = driver.one(dialect.find_names(&target, prefix(&dialect.physical(&target).name, 32))).await?;
        let kept = names.rows.iter().filter(|row| !(row.flag(1) && load.target.recreate_table));
        facts.taken_names = kept.map(|row| row.text(0)).collect();
    }
    Ok(facts)
}

#[async_trait]
impl Destination for SqlDestination {
    fn limits(&self) -> Limits {
        self.pool.dialect().traits().limits
    }

    async fn defaults(&self) -> Result<Defaults> {
        let mut driver = self.pool.take().await?;
        let defaults = driver.defaults().await?;
        self.pool.give_back(driver).await;
        Ok(defaults)
    }

    async fn inspect(&self, table: &Resolved, with_files: bool) -> Result<Snapshot> {
        let (entry, mut driver) = (Entry::new(self.pool.dialect(), table), self.pool.begin(Access::Read).await?);
        let view = View::read(&mut *driver, &entry, &Relation::target(table), "").await?;
        let mut snapshot =
            Snapshot { basis: view.basis(&entry), neighbours: view.neighbours(&entry), ..Snapshot::default() };
        if let Some(model) = view.model(&entry).filter(|_| view.continuity != Continuity::Dropped) {
            snapshot.state.coverage = model.coverage.clone();
            if with_files && model.has_files {
                snapshot.state.files = entry.files(&mut *driver).await?;
            }
        }
        self.pool.give_back(driver).await;
        Ok(snapshot)
    }

    async fn stored_type(&self, wanted: &TypeName) -> Result<StoredType> {
        match wanted {
            TypeName::Portable(ty) => Ok(self.pool.dialect().stored_type(*ty)),
            TypeName::Native(name) => {
                let mut driver = self.pool.begin(Access::Read).await?;
                let stored = driver.native_type(name).await?;
                self.pool.give_back(driver).await;
                Ok(stored)
            }
        }
    }

    async fn explain(&self, load: &Load) -> Result<Option<Explanation>> {
        let (dialect, attempt) = (self.pool.dialect(), Attempt::new(&load.run_id));
        let mut driver = self.pool.begin(Access::Read).await?;
        let view =
            View::read(&mut *driver, &Entry::new(dialect, &load.table), &Relation::target(&load.table), &load.id)
                .await?;
        let facts = facts(&mut *driver, dialect, load, view.table, &attempt).await?;
        self.pool.give_back(driver).await;
        view.receipt.is_none().then(|| Ok(Script::new(dialect, load, &facts, &attempt)?.explain(dialect))).transpose()
    }

    async fn begin(&self, load: &Load) -> Result<Begin> {
        SqlLoad::begin(self.pool.clone(), load.clone()).await
    }

    async fn settle(&self, load: &Load) -> Result<Option<Committed>> {
        let (entry, mut driver) = (Entry::new(self.pool.dialect(), &load.table), self.pool.begin(Access::Write).await?);
        let mut receipt = None;
        if entry.ledger.open(&mut *driver).await?.is_some() {
            // The attempt held the head when it sent its commit. Once the lock is ours, that transaction is over.
            let statements: Vec<_> = entry.lock_head().into_iter().chain([entry.select_receipt(&load.id)]).collect();
            receipt = driver.run(&statements).await?.last().and_then(Entry::receipt);
        }
        self.pool.give_back(driver).await;
        Ok(receipt)
    }

    async fn clean(&self, ledger_schema: &str) -> Result<Cleaned> {
        staging::clean(&self.pool, &Ledger { dialect: self.pool.dialect(), schema: ledger_schema.to_owned() }, None)
            .await
    }

    async fn query(&self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        // The user's SQL may change the session, so its connection is not used again.
        self.pool.take().await?.query(sql, sink).await
    }
}
