//! What a load checks and writes in the ledger, under the lock on its table's head.

use std::time::Instant;

use ashore_core::Result;
use ashore_core::destination::{Commit, Committed, Load, Turn};
use ashore_core::schema::fingerprint;
use ashore_core::state::{Receipt, Rows};
use ashore_core::validate::{owns_table, reloads_fully};

use super::SqlLoad;
use super::quick::MOMENT;
use crate::catalog::Relation;
use crate::driver::Driver;
use crate::ledger::{Definition, Entry, Head, ModelRow, Record};
use crate::pool::Known;
use crate::route::Landing;
use crate::script::fill_name;
use crate::statement::Statement;
use crate::swap::Owed;
use crate::view::{View, identify, stamp};

impl SqlLoad {
    /// Locks the head, then looks again at everything that the load relied on.
    pub(super) async fn recheck(&mut self) -> Result<Result<View, Commit>> {
        let (driver, target) = (&mut *self.driver, Relation::target(&self.load.table));
        let (entry, load, begun) = (&self.entry, &self.load, &self.begun);
        let mut statements = entry.lock_head();
        statements.push(entry.ledger.dialect.stamp_table(&target));
        let replies = driver.run(&statements).await?;
        let unchanged = match &replies[..] {
            [.., head, now] if begun.stamp.is_some() && stamp(now) == begun.stamp => {
                begun.under(&entry.head(head)?, driver, entry, &load.id).await?
            }
            _ => None,
        };
        let mut now;
        if let Some(unchanged) = unchanged {
            now = unchanged;
        } else if self.script.replaces_at_once || self.script.alters_at_once {
            // The table that the load began with is gone or changed, but only for this transaction.
            now = View::of_ledger(driver, entry, &load.id).await?;
            (now.table, now.continuity) = (begun.table.clone(), begun.continuity);
            now.receipt = now.receipt.filter(|_| now.head.version != begun.head.version);
        } else {
            now = View::read(driver, entry, &target, &load.id).await?;
            if self.script.staging.is_none() && now.head.identity == begun.head.identity {
                // Whether a table was dropped turns on whether it is empty, and this load has just changed that.
                now.continuity = begun.continuity;
                now.receipt = now.receipt.filter(|_| now.head.version != begun.head.version);
            }
        }
        if now.receipt.is_some() {
            return Ok(Err(Commit::AlreadyCommitted));
        }
        let rows_have_changed = self.script.exclusive
            && now.head.version != begun.head.version
            && match load.replaced().filter(|_| !self.script.replaces_at_once && !self.script.alters_at_once) {
                Some(window) => entry.was_touched(driver, begun.head.version, window, false).await?,
                None => true,
            };
        let mut holds = now.table == begun.table
            && Owed::of(&now.head).is_none()
            && now.continuity == begun.continuity
            && !rows_have_changed
            && !is_overtaken(driver, load, &now, entry).await?;
        if holds && self.facts.replacement.is_some() && !self.script.replaces_at_once {
            let copy = fill_name(self.pool.dialect(), &self.load, true, &self.attempt);
            // Several streams have committed since the copy was made, which let go of the table.
            let streaming = self.pool.dialect().traits().streaming.filter(|_| self.script.streams > 1);
            driver.run(streaming.map(|sql| (sql.hold)(&self.pool.dialect().table(&target)).into()).as_slice()).await?;
            holds = Some(driver.replacement(&target, &copy).await?) == self.facts.replacement;
        }
        Ok(if holds { Ok(now) } else { Err(Commit::Conflict) })
    }

    /// The receipt, and the state that it leaves, in a commit that follows `now`.
    pub(super) fn record(&self, receipt: &Receipt, now: &View, rows: Rows) -> Vec<Statement> {
        let (load, is_full) = (&self.load, reloads_fully(&self.load.target));
        let record = Record {
            load_id: &load.id,
            is_named: load.is_named,
            run_id: &load.run_id,
            kind: load.kind(),
            window: load.window.filter(|_| !is_full),
            rows: receipt.reported(rows),
        };
        let progress = receipt.revising(&self.vacated).progress_after(&now.progress(&self.entry), rows);
        self.entry.record(record, receipt, &progress, now.head.version + 1)
    }

    /// Notes that only the commit is left, and what it will leave.
    pub(super) fn prepared(&mut self, receipt: &Receipt, mut now: View, head: Head) {
        let version = head.version;
        if now.stamp.is_some() && !self.changes_columns() && !self.script.makes_indexes {
            let had_files = now.model(&self.entry).is_some_and(|row| row.has_files && !receipt.resets);
            let (model, has_files) = (self.entry.model.clone(), had_files || !receipt.files.is_empty());
            let (progress, is_quiet) = (
                receipt.revising(&self.vacated).progress_after(&now.progress(&self.entry), self.rows),
                now.head.version == self.load.basis.version,
            );
            let was_quick = self.quiet_since.is_some_and(|since| since.elapsed() < MOMENT);
            now.models.retain(|row| row.model != model);
            now.models.push(ModelRow { model, version, progress, has_files });
            self.after = Some(Known { view: View { head, ..now }, at: Instant::now(), is_quiet, was_quick });
        }
        let after = self.after.as_ref().map(|known| Box::new(known.view.snapshot(&self.entry)));
        let (rows, spared_none) = (receipt.reported(self.rows), !self.has_spared);
        self.outcome = Some(Commit::Committed(Committed { rows, version: Some(version), after, spared_none }));
    }

    /// The columns whose types ashore has chosen, as the head has them after the load.
    pub(super) fn inferred(&self) -> impl Iterator<Item = (String, String)> {
        let inferred = self.load.layout.columns.iter().filter(|column| column.inferred);
        inferred.map(|it| (it.name.clone(), if it.undecided { String::new() } else { it.stored.native.clone() }))
    }

    pub(super) fn changes_columns(&self) -> bool {
        self.script.route.landing.makes_table() || self.load.layout.alters()
    }

    /// The head that the commit leaves, and what stores it, with the table's columns if they are new to the ledger.
    pub(super) async fn next_head(&mut self, now: &View) -> Result<(Head, Vec<Statement>)> {
        let (dialect, target, landing) =
            (self.pool.dialect(), Relation::target(&self.load.table), self.script.route.landing);
        let is_made = landing.makes_table() || self.facts.rebuild.is_some();
        let kept = now.table.as_ref().filter(|table| !is_made && (table.is_view || !table.identity.is_empty()));
        let identity = match (kept, &self.script.owed) {
            (Some(table), _) => table.identity.clone(),
            (_, Some(new)) => {
                Owed { filled: new.name.clone(), replaces: now.table.as_ref().map(|it| it.identity.clone()) }.note()
            }
            _ => identify(&mut *self.driver, dialect, &target, &self.attempt.id).await?,
        };
        let filled = self.script.owed.as_ref().unwrap_or(&target);
        let made = if self.changes_columns() { self.driver.describe(filled).await? } else { None };
        let columns = made.as_ref().or(now.table.as_ref()).map_or(&[][..], |table| &table.columns);
        let (schema_hash, columns) = fingerprint(columns);
        let head = Head {
            schema_hash,
            made: landing == Landing::Create || now.is_made(),
            version: now.head.version + 1,
            catalog: self.load.table.catalog.clone(),
            identity: now.identity(&identity),
            definition: Definition::of(now.table.as_ref().filter(|_| self.script.owed.is_none())),
            inferred: self.inferred().collect(),
        };
        let schema =
            (head.schema_hash != now.head.schema_hash).then(|| self.entry.add_schema(&head, &columns, &self.load.id));
        let statements = schema.into_iter().chain([self.entry.set_head(&head)]).collect();
        Ok((head, statements))
    }
}

/// Whether a commit since the load was planned has made it wrong: one of its own model that it had to come before, or
/// the first of another model, whose rows it would delete.
pub async fn is_overtaken(driver: &mut dyn Driver, load: &Load, view: &View, entry: &Entry) -> Result<bool> {
    if owns_table(&load.target) && !view.neighbours(entry).is_empty() {
        return Ok(true);
    }
    match (load.turn, load.window) {
        _ if view.version(entry) == load.basis.version => Ok(false),
        (Turn::Free, _) => Ok(false),
        (Turn::Window, Some(window)) => entry.was_touched(driver, load.basis.version, window, true).await,
        _ => Ok(true),
    }
}
