//! The close look at a table and its ledger that a plan starts from.

use ashore_core::destination::{Basis, Continuity, OtherModel, Snapshot};
use ashore_core::state::State;
use ashore_core::{ErrorKind, Result};

use crate::catalog::{LiveTable, Relation};
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::ledger::Entry;
use crate::swap::Owed;
use crate::view::{View, has_rows, identity_of};

/// With the files, the other models and the table's contents. The transaction is of no use afterwards.
pub async fn thoroughly(driver: &mut dyn Driver, entry: &Entry, relation: &Relation) -> Result<Snapshot> {
    let (dialect, view) = (entry.ledger.dialect, View::read(driver, entry, relation, "").await?);
    let mut snapshot = match former_name(driver, entry, &view).await? {
        Some(former) => {
            let old = View { table: view.table.clone(), ..View::of_ledger(driver, &former, "").await? };
            let mut snapshot = with_files(driver, &former, &old).await?;
            snapshot.basis = Basis { version: snapshot.basis.version, ..view.basis(entry) };
            snapshot.contents.renamed_from = Some(former.relation().name);
            snapshot
        }
        None => with_files(driver, entry, &view).await?,
    };
    // Rules, row security or a view's own query may hide the rows that a load has written.
    let is_plain =
        |table: &&LiveTable| !table.is_view && table.refuses_bulk.is_none() && Owed::of(&view.head).is_none();
    let Some(table) = view.table.as_ref().filter(is_plain) else { return Ok(snapshot) };
    let (contents, is_replaced) = (&mut snapshot.contents, view.continuity == Continuity::Replaced);
    let is_unknown = is_unknown(&view) && contents.renamed_from.is_none();
    let is_marked = is_unknown && is_marked(driver, dialect, relation, table).await?;
    contents.may_be_altered = is_replaced && dialect.traits().ddl_commits;
    if contents.may_be_altered {
        let changed = entry.statement(|bind| {
            let (receipts, own) = (entry.ledger.table("receipts"), entry.of_table(bind));
            dialect.first(&format!("SELECT 1 FROM {receipts} WHERE {own} AND rows_updated + rows_deleted > 0"))
        });
        contents.has_only_gained = driver.one(changed).await?.rows.is_empty();
    }
    // An append needs no right to read its table.
    contents.has_rows = match has_rows(driver, dialect, relation).await {
        Err(error) if error.kind() == ErrorKind::Destination => None,
        found => Some(found?),
    };
    contents.is_orphaned = is_marked && contents.has_rows != Some(false);
    if is_replaced && contents.has_rows.is_some() {
        contents.count = Some(
            driver
                .one(format!("SELECT {} FROM {}", dialect.count_rows(), dialect.table(relation)).into())
                .await?
                .count(),
        );
    }
    Ok(snapshot)
}

fn is_unknown(view: &View) -> bool {
    view.head.identity.is_empty() && view.models.is_empty()
}

async fn is_marked(
    driver: &mut dyn Driver,
    dialect: &dyn Dialect,
    relation: &Relation,
    table: &LiveTable,
) -> Result<bool> {
    match dialect.find_mark(relation) {
        Some(find) => Ok(!driver.one(find).await?.rows.is_empty()),
        // SQLite's virtual tables cannot be marked, and share one identity.
        None => Ok(dialect.mark_table(relation, "", "").is_some() && !["", "virtual"].contains(&&*table.identity)),
    }
}

async fn with_files(driver: &mut dyn Driver, entry: &Entry, view: &View) -> Result<Snapshot> {
    let mut snapshot = view.snapshot(entry);
    for row in view.live_models() {
        let files = match view.ledger.as_ref().filter(|_| row.has_files) {
            Some(opened) => entry.for_model(&row.model).files(driver, opened).await?,
            None => Vec::new(),
        };
        if row.model == entry.model {
            snapshot.state.files = files;
        } else {
            let state = State { files, progress: row.progress.clone() };
            snapshot.others.push(OtherModel { name: row.model.clone(), version: row.version, state });
        }
    }
    Ok(snapshot)
}

/// The ledger's rows of this very table, if it has them under a name that the table no longer has.
pub async fn former_name(driver: &mut dyn Driver, entry: &Entry, view: &View) -> Result<Option<Entry>> {
    let is_candidate = |table: &&LiveTable| !table.is_view && !table.identity.is_empty();
    let Some(table) = view.table.as_ref().filter(is_candidate).filter(|_| is_unknown(view) && view.ledger.is_some())
    else {
        return Ok(None);
    };
    for former in entry.with_identity(driver, &view.identity(&table.identity)).await? {
        // A copy may have the identity too, and on MySQL so may two tables that were made in one second.
        let is_gone = identity_of(driver, entry.ledger.dialect, &former.relation()).await?.is_none();
        let is_distinct = !entry.ledger.dialect.traits().ddl_commits
            || is_marked(driver, entry.ledger.dialect, &entry.relation(), table).await?;
        // A server that folds names had state under each spelling before format 2.
        let [old, new] = [&former, entry].map(|entry| entry.ledger.dialect.table(&entry.relation()));
        if (is_gone && is_distinct) || (old != new && old.to_lowercase() == new && driver.defaults().await?.folds_names)
        {
            return Ok(Some(former));
        }
    }
    Ok(None)
}
