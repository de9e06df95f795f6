//! A table and its ledger rows, read together.

use ashore_core::Result;
use ashore_core::destination::{Basis, Continuity, Snapshot};
use ashore_core::state::{Progress, Rows, State};
use ashore_core::types::ColumnType;

use crate::catalog::{LiveTable, Relation};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::ledger::{Definition, Entry, Head, ModelRow, Opened};
use crate::statement::{Reply, Statement};
use crate::swap::Owed;

#[derive(Debug, Clone, Default)]
pub struct View {
    pub ledger: Option<Opened>,
    pub head: Head,
    pub models: Vec<ModelRow>,
    pub table: Option<LiveTable>,
    /// While the database gives this stamp for the table, `table` and `continuity` hold.
    pub stamp: Option<String>,
    pub continuity: Continuity,
    /// The counts of the load that was asked about. A receipt from before the table was dropped does not count.
    pub receipt: Option<Rows>,
}

impl View {
    pub async fn read(driver: &mut dyn Driver, entry: &Entry, relation: &Relation, load_id: &str) -> Result<Self> {
        let mut view = Self::of_ledger(driver, entry, load_id).await?;
        // The stamp comes first, so that a change in between makes it stale, and not the description.
        let stamp = stamp(&driver.one(entry.ledger.dialect.stamp_table(relation)).await?);
        view.table = driver.describe(relation).await?;
        if let Some(owed) = Owed::of(&view.head) {
            // The rename may come at any moment, so the name that the table goes to is looked at last.
            view.table = match driver.describe(&relation.sibling(owed.filled)).await? {
                None => {
                    driver.describe(relation).await?.filter(|table| Some(&table.identity) != owed.replaces.as_ref())
                }
                filled => filled,
            };
            view.continuity = if view.table.is_some() { Continuity::Intact } else { Continuity::Dropped };
        } else if let Some((epoch, identity)) = view.head.identity.split_once(':') {
            let restored = view.ledger.as_ref().is_some_and(|ledger| ledger.epoch != epoch);
            let traits = entry.ledger.dialect.traits();
            let definition = &view.head.definition;
            view.continuity = match &view.table {
                None => Continuity::Dropped,
                Some(table) if !restored && table.identity == identity && definition.is_outdated(table) => {
                    match has_rows(driver, entry.ledger.dialect, relation).await? {
                        true => Continuity::Replaced,
                        false => Continuity::Intact,
                    }
                }
                Some(table) if !restored && table.identity == identity => {
                    view.stamp = stamp.filter(|_| table.children.is_empty());
                    Continuity::Intact
                }
                // Loading an empty table again can double nothing in it.
                Some(_) if !has_rows(driver, entry.ledger.dialect, relation).await? => Continuity::Dropped,
                // A table that has kept an identity which a restore changes was not restored with its ledger.
                Some(table) if restored && !(table.identity == identity && traits.restore_changes_identity) => {
                    Continuity::Intact
                }
                Some(_) if *definition == Definition::Altering => Continuity::Intact,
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
        let view = Self { ledger: entry.ledger.open(driver).await?, ..Self::default() };
        if view.ledger.is_some() { view.with_rows(driver, entry, load_id).await } else { Ok(view) }
    }

    async fn with_rows(mut self, driver: &mut dyn Driver, entry: &Entry, load_id: &str) -> Result<Self> {
        let selects = [entry.select_head(), entry.select_models(), entry.select_receipt(load_id)];
        let [head, models, receipt] = each(driver, selects).await?;
        (self.head, self.models, self.receipt) = (entry.head(&head)?, entry.models(&models)?, Entry::receipt(&receipt));
        Ok(self)
    }

    /// This view of a table that is taken to be unchanged, with the ledger as it is under `head`. Every change to
    /// the table's ledger rows moves its head. `None` if the head now speaks of another table.
    pub async fn under(&self, head: &Head, driver: &mut dyn Driver, entry: &Entry, id: &str) -> Result<Option<Self>> {
        let view = match head.version == self.head.version {
            true => self.clone(),
            false => self.clone().with_rows(driver, entry, id).await?,
        };
        Ok(Some(view).filter(|view| [head, &view.head].iter().all(|head| head.identity == self.head.identity)))
    }

    pub fn model(&self, entry: &Entry) -> Option<&ModelRow> {
        self.models.iter().find(|row| row.model == entry.model)
    }

    /// The rows of the models whose state is not void.
    pub fn live_models(&self) -> impl Iterator<Item = &ModelRow> {
        self.models.iter().filter(|_| self.continuity != Continuity::Dropped)
    }

    pub fn progress(&self, entry: &Entry) -> Progress {
        self.live_models().find(|row| row.model == entry.model).map(|row| row.progress.clone()).unwrap_or_default()
    }

    /// The other models that rely on the rows that they have loaded into the table.
    pub fn neighbours(&self, entry: &Entry) -> Vec<String> {
        let others = self.live_models().filter(|row| row.model != entry.model);
        others.filter(|row| row.has_files || row.progress.is_incremental()).map(|row| row.model.clone()).collect()
    }

    pub fn version(&self, entry: &Entry) -> u64 {
        self.model(entry).map_or(0, |row| row.version)
    }

    pub fn basis(&self, entry: &Entry) -> Basis {
        let mut columns = self.table.as_ref().map(|table| table.columns.clone());
        for column in columns.iter_mut().flatten() {
            let chosen: Vec<_> = self.head.inferred.get(&column.name).iter().flat_map(|it| it.split('|')).collect();
            column.undecided = chosen.contains(&"") && matches!(column.stored.ty, ColumnType::Text(_));
            column.inferred = column.undecided || chosen.contains(&&*column.stored.native);
        }
        let fills_nulls = self.table.as_ref().is_some_and(|table| table.has_triggers || table.is_view);
        Basis { version: self.version(entry), columns, fills_nulls, continuity: self.continuity }
    }

    /// Without the files.
    pub fn snapshot(&self, entry: &Entry) -> Snapshot {
        let state = State { files: Vec::new(), progress: self.progress(entry) };
        Snapshot { basis: self.basis(entry), state, neighbours: self.neighbours(entry), ..Snapshot::default() }
    }

    /// What a head stores for a table of this identity.
    pub fn identity(&self, table: &str) -> String {
        format!("{}:{table}", self.ledger.as_ref().map_or("", |ledger| &ledger.epoch))
    }

    /// Whether ashore has made the table that is there now, or one that this is a copy of.
    pub fn is_made(&self) -> bool {
        let is_marked = self.table.as_ref().is_some_and(|table| self.head.identity == self.identity(&table.identity));
        self.head.made && (self.continuity == Continuity::Intact || is_marked)
    }

    /// What a commit must start with, if the table that the ledger speaks of was dropped.
    pub fn voiding(&self, entry: &Entry) -> Vec<Statement> {
        if self.continuity == Continuity::Dropped { entry.void().into() } else { Vec::new() }
    }
}

pub fn stamp(reply: &Reply) -> Option<String> {
    reply.rows.first().map(|row| row.text(0))
}

pub async fn has_rows(driver: &mut dyn Driver, dialect: &dyn Dialect, relation: &Relation) -> Result<bool> {
    Ok(!driver.one(dialect.first(&format!("SELECT 1 FROM {}", dialect.table(relation))).into()).await?.rows.is_empty())
}

/// `None` if there is no such table.
pub async fn identity_of(driver: &mut dyn Driver, dialect: &dyn Dialect, table: &Relation) -> Result<Option<String>> {
    Ok(stamp(&driver.one(dialect.find_table(table)).await?))
}

/// The identity of a table that exists. One that has none is given this one.
pub async fn identify(driver: &mut dyn Driver, dialect: &dyn Dialect, table: &Relation, id: &str) -> Result<String> {
    let found = driver.one(dialect.find_table(table)).await?.rows.pop().unwrap_or_default();
    match dialect.mark_table(table, id, &found.text(4)).filter(|_| found.text(0).is_empty()) {
        Some(mark) => {
            driver.one(mark).await?;
            Ok(identity_of(driver, dialect, table).await?.unwrap_or_default())
        }
        None => Ok(found.text(0)),
    }
}
