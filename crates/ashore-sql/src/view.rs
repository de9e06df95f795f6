//! A table and its ledger rows, read together.

use ashore_core::Result;
use ashore_core::destination::{Basis, Committed, Continuity};

use crate::catalog::{LiveTable, Relation};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::ledger::{Entry, Head, ModelRow, Opened};

#[derive(Debug, Clone, Default)]
pub struct View {
    pub ledger: Option<Opened>,
    pub head: Head,
    pub models: Vec<ModelRow>,
    pub table: Option<LiveTable>,
    pub continuity: Continuity,
    /// The receipt of the load that was asked about. One from before the table was dropped does not count.
    pub receipt: Option<Committed>,
}

impl View {
    pub async fn read(driver: &mut dyn Driver, entry: &Entry, relation: &Relation, load_id: &str) -> Result<Self> {
        let mut view = Self::of_ledger(driver, entry, load_id).await?;
        view.table = driver.describe(relation).await?;
        if let Some((epoch, identity)) = view.head.identity.split_once(':') {
            let restored = view.ledger.as_ref().is_some_and(|ledger| ledger.epoch != epoch);
            view.continuity = match &view.table {
                None => Continuity::Dropped,
                Some(table) if !restored && table.identity == identity => Continuity::Intact,
                // Loading an empty table again can double nothing in it.
                Some(_) if !has_rows(driver, entry.ledger.dialect, relation).await? => Continuity::Dropped,
                Some(_) if restored => Continuity::Intact,
                Some(_) => Continuity::Replaced,
            };
        }
        if view.continuity == Continuity::Dropped {
            view.receipt = None;
            view.head.inferred.clear();
        }
        Ok(view)
    }

    /// Without a look at the table.
    pub async fn of_ledger(driver: &mut dyn Driver, entry: &Entry, load_id: &str) -> Result<Self> {
        let mut view = Self { ledger: entry.ledger.open(driver).await?, ..Self::default() };
        if view.ledger.is_some() {
            let selects = [entry.select_head(), entry.select_models(), entry.select_receipt(load_id)];
            let [head, models, receipt] = each(driver, selects).await?;
            (view.head, view.models, view.receipt) =
                (entry.head(&head)?, entry.models(&models)?, Entry::receipt(&receipt));
        }
        Ok(view)
    }

    pub fn model(&self, entry: &Entry) -> Option<&ModelRow> {
        self.models.iter().find(|row| row.model == entry.model)
    }

    /// The other models that have loaded files into the table.
    pub fn neighbours(&self, entry: &Entry) -> Vec<String> {
        let others = self.models.iter().filter(|row| row.model != entry.model && row.has_files);
        others.filter(|_| self.continuity != Continuity::Dropped).map(|row| row.model.clone()).collect()
    }

    pub fn version(&self, entry: &Entry) -> u64 {
        self.model(entry).map_or(0, |row| row.version)
    }

    pub fn basis(&self, entry: &Entry) -> Basis {
        let mut columns = self.table.as_ref().map(|table| table.columns.clone());
        for column in columns.iter_mut().flatten() {
            column.inferred = self.head.inferred.get(&column.name) == Some(&column.stored.native);
        }
        let fills_nulls = self.table.as_ref().is_some_and(|table| table.has_triggers || table.is_view);
        Basis { version: self.version(entry), columns, fills_nulls, continuity: self.continuity }
    }
}

pub async fn has_rows(driver: &mut dyn Driver, dialect: &dyn Dialect, relation: &Relation) -> Result<bool> {
    Ok(!driver.one(format!("SELECT 1 FROM {} LIMIT 1", dialect.table(relation)).into()).await?.rows.is_empty())
}
