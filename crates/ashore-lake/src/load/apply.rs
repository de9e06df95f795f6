//! Works out what a load does to one version of its table, and writes the files for that.

use std::sync::Arc;

use arrow_schema::Schema;
use ashore_core::destination::{Commit, StoredRejects, check_count};
use ashore_core::model::{ColumnNames, Staging, TableFormat};
use ashore_core::names::{clean, prefix, shown};
use ashore_core::state::Rows;
use ashore_core::types::ColumnType;
use ashore_core::{Cause, Error, Result, new_id, rules};
use roaring::RoaringTreemap;

use super::Attempt;
use crate::merge::{Merge, without};
use crate::query::{self, Engine};
use crate::read::{pipe, scan};
use crate::snapshot::TableSnapshot;
use crate::table::{Change, DataFile, discard};
use crate::types::spelt;
use crate::write::Writer;

pub struct Applied {
    pub snapshot: TableSnapshot,
    /// Without the files of rows that were not staged.
    pub change: Change,
    /// The table's files that stay. They are listed only if something has needed them.
    kept: Option<Vec<DataFile>>,
    pub rows: Rows,
    collapsed: RoaringTreemap,
    /// The file of its rejects.
    pub rejects: Option<String>,
    pub notices: Vec<String>,
    pub vacated: Vec<ashore_core::window::Window>,
}

impl Attempt {
    /// The rows that have come, and are not bad.
    pub(super) fn read(&self) -> u64 {
        self.direct_rows + self.staged.rows - self.blamed.len()
    }

    /// The files whose rows the load may leave in the table.
    pub(super) fn standing(&self, snapshot: &TableSnapshot) -> Result<Vec<DataFile>> {
        if self.write.is_full_reload { Ok(Vec::new()) } else { snapshot.table.files() }
    }

    /// Deletes the files that `apply` has written.
    pub(super) fn unapply(&mut self) {
        if let Some(Ok(applied)) = self.applied.take() {
            discard(&applied.change.added);
            let _ = applied.snapshot.table.folder().delete(applied.rejects);
        }
    }

    /// Reads the ledger again, and unless that ends the load, merges.
    pub(super) fn apply(&mut self) -> Result<()> {
        self.unapply();
        let now = self.lake.snapshot(&self.write.table)?;
        let write = self.write.clone();
        let identity = |snapshot: &TableSnapshot| {
            snapshot.table.found().map(|found| (found.identity.clone(), found.table_spec.clone()))
        };
        self.applied = Some(match () {
            () if now.receipt(&write).is_some() => Err(Commit::AlreadyCommitted),
            () if now.is_stale(&write) || identity(&now) != identity(&self.begun) => Err(Commit::Conflict),
            () => self.merge(now)?,
        });
        Ok(())
    }

    /// The columns that keep their name and get another type, for which every file is written again.
    fn retyped(&self) -> Vec<(&str, String, String)> {
        let old = self
            .begun
            .table_spec()
            .filter(|_| !self.write.options.recreate_table)
            .into_iter()
            .flat_map(|it| it.schema.fields());
        let both = old.filter_map(|old| Some((old, self.table_spec.schema.field_with_name(old.name()).ok()?)));
        both.filter(|(old, new)| old.data_type() != new.data_type())
            .map(|(old, new)| (&**old.name(), spelt(old), spelt(new)))
            .collect()
    }

    /// Fails if the table's rows do not allow the change of its columns.
    fn allow_alterations(&self, files: &[DataFile]) -> Result<()> {
        let layout = &self.write.layout;
        if let Some(error) = layout.added.iter().find_map(|name| rules::unfindable(&self.write, name))
            && files.iter().any(|file| file.rows > 0)
        {
            return Err(error);
        }
        for old in layout.widened.iter().filter(|old| old.undecided) {
            let field = self
                .begun
                .table_spec()
                .and_then(|table_spec| table_spec.schema.field_with_name(&old.name).ok())
                .cloned();
            let name = old.name.clone();
            let schema = Arc::new(Schema::new(Vec::from_iter(field)));
            for records in scan(files.to_vec(), schema, move |stats, rows| {
                stats.get(&name).is_none_or(|it| it.nulls != Some(rows))
            }) {
                // The next attempt leaves it text.
                if records?.columns().iter().any(|array| array.null_count() < array.len()) {
                    let error = Error::destination(format!("the column {} has values now", shown(&old.name)));
                    return Err(error.because(Cause::TypeMismatch).needing(&old.name, ColumnType::TEXT));
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, snapshot: TableSnapshot) -> Result<Result<Applied, Commit>> {
        // A folder's readers take its columns from one of its files.
        let grows = self.lake.format == TableFormat::Parquet && !self.write.layout.added.is_empty();
        let write = self.write.clone();
        let rewrites_all = grows || !self.retyped().is_empty();
        let is_blind = !self.stages && !rewrites_all && !write.layout.alters() && write.replaced().is_none();
        let mut files = if is_blind { Vec::new() } else { self.standing(&snapshot)? };
        self.allow_alterations(&files)?;
        // The bounds of a column are in its old type.
        self.retyped().iter().for_each(|(name, ..)| files.iter_mut().for_each(|file| drop(file.stats.remove(*name))));
        let merge = loop {
            let merge = Merge::run(&write, self.schema(), (&files, &self.staged), &self.blamed, &self.stop)?;
            let Some(first) = merge.blamed.values().next() else { break merge };
            if !write.isolates_bad_rows {
                return Err(first.clone());
            }
            self.blamed.extend(merge.blamed.keys().copied());
            self.blamed_for.extend(merge.blamed);
            // The engine is about to fail the load, so no merge is needed.
            if write.has_too_many_bad_rows(self.blamed.len() as usize) {
                return Ok(Err(Commit::Conflict));
            }
            check_count(&write.checks, self.read())?;
        };

        let (touched, kept): (Vec<_>, Vec<_>) =
            (0..files.len()).partition(|at| rewrites_all || merge.dropped_from(*at) > 0);
        let mut rows = merge.rows();
        let mut removed = touched.iter().map(|at| files[*at].clone()).collect::<Vec<_>>();
        if write.is_full_reload {
            removed = snapshot.table.files()?;
            rows.deleted = removed.iter().map(|file| file.rows).sum();
        }
        snapshot.table.allow_writing(!removed.is_empty())?;
        rows.read = self.read();
        rows.inserted += self.direct_rows;
        let mut writer = Writer::new(snapshot.table.clone(), self.table_spec.clone(), self.stop.clone())?;
        let staying = touched.iter().flat_map(|at| merge.kept(*at, &self.table_spec.schema));
        pipe(Box::new(staying.chain(merge.landing())), |records| writer.write(&records))?;

        let moved =
            self.retyped().into_iter().filter(|(name, ..)| write.layout.widened.iter().all(|it| it.name != *name));
        let moved = moved.map(|(name, old, new)| {
            format!("the column {} is stored as {new}, since {old} does not hold its values", shown(name))
        });
        let notices = rules::alterations(&write).chain(moved).chain(merge.notices.iter().cloned()).collect();
        let kept = (!is_blind || write.is_full_reload).then(|| kept.into_iter().map(|at| files[at].clone()).collect());
        let change = Change { table_spec: self.table_spec.clone(), added: writer.finish()?, removed, state: None };
        Ok(Ok(Applied {
            snapshot,
            change,
            kept,
            rows,
            collapsed: merge.collapsed,
            rejects: None,
            notices,
            vacated: merge.vacated,
        }))
    }

    /// Does what follows the merge: the rejects, and the user's checks of the table as it would be.
    pub(super) fn complete(&mut self) -> Result<Option<StoredRejects>> {
        let Some(Ok(applied)) = &mut self.applied else { return Ok(None) };
        let write = &*self.write;
        let name = self.lake.name_of(&write.table);
        let mut stored = None;
        if let Some(rejects) = write.rejects {
            let rows = &self.commit.rejects;
            let (file, repeats) =
                crate::rejects::write_file(&self.lake, &applied.snapshot, write, rejects.recurrence, rows)?;
            applied.rejects = file;
            applied.rows.rejected = rows.count;
            stored = Some(StoredRejects { table: crate::rejects::name(&self.lake, &name).table, repeats });
        }
        let checks = rules::checks(write, &query::quoted(Some(&name.schema), &name.table), &query::quote);
        if checks.is_empty() {
            return Ok(stored);
        }
        let mut files = applied.kept.clone().map_or_else(|| applied.snapshot.table.files(), Ok)?;
        files.extend(applied.change.added.iter().chain(&self.direct).cloned());
        let engine = Engine::new(self.lake.clone(), write.memory)?;
        engine.pin(&name, self.table_spec.schema.clone(), files);
        for (error, sql) in checks {
            let row = engine.first_row(&sql, &self.stop).map_err(|error| error.context("a check cannot run"))?;
            row.map_or(Ok(()), |row| Err(error.ending(&format!(": {row}"))))?;
        }
        Ok(stored)
    }

    /// Under `keep_after_apply`, makes a table of the staged rows.
    pub(super) fn keep_staged(&self) -> Result<()> {
        let (Staging::Always(options), Some(Ok(applied))) = (&self.write.options.staging, &self.applied) else {
            return Ok(());
        };
        if !options.keep_after_apply || self.write.layout.written.is_empty() {
            return Ok(());
        }
        let stem = || format!("{}_stg_", prefix(&clean(&self.write.table.model, ColumnNames::Lower), 24));
        let table = options.table_prefix.clone().unwrap_or_else(stem) + &new_id().replace('-', "");
        let make = |snapshot: &TableSnapshot| {
            if snapshot.table_spec().is_some() {
                return Ok(None);
            }
            let schema = self.schema();
            let fields =
                self.write.layout.sent().filter_map(|it| schema.field_with_name(&it.column.name).ok()).cloned();
            let table_spec = snapshot.table.table_spec(fields.collect(), Some(Vec::new()))?;
            let mut writer = Writer::new(snapshot.table.clone(), table_spec.clone(), self.stop.clone())?;
            self.staged.batches().try_for_each(|records| writer.write(&without(records?, &applied.collapsed)?))?;
            Ok(Some((
                Change { table_spec, added: writer.finish()?, removed: Vec::new(), state: None },
                snapshot.next_state(),
            )))
        };
        let name = self.lake.name(Some(&self.write.table.staging_schema), &table);
        self.lake.change(&name, None, make)?;
        self.lake.open(&name)?.finish()
    }
}
