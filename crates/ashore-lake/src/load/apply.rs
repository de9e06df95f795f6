//! Works out what a load does to one version of its table, and writes the files for that.

use std::sync::Arc;

use arrow_schema::Schema;
use ashore_core::destination::{Commit, StoredRejects, WriteOp, check_count};
use ashore_core::model::{ColumnNames, Staging};
use ashore_core::names::{clean, prefix, shown};
use ashore_core::state::Rows;
use ashore_core::types::ColumnType;
use ashore_core::{Cause, Error, Result, new_id, rules};
use roaring::RoaringTreemap;

use super::Attempt;
use crate::convert::conform;
use crate::deletes::{has_rows, live_rows};
use crate::field;
use crate::merge::{Merge, without};
use crate::query::{self, Engine};
use crate::read::{pipe, scan};
use crate::snapshot::TableSnapshot;
use crate::table::{Change, DataFile, discard};
use crate::types::hive_type;
use crate::write::Writer;

pub struct Applied {
    pub snapshot: TableSnapshot,
    /// The files to add and remove, except for `Attempt::direct`.
    pub change: Change,
    /// The table's files that stay. `None` for a blind append, which does not list them.
    kept: Option<Vec<DataFile>>,
    pub rows: Rows,
    collapsed: RoaringTreemap,
    /// The name of the file with the load's rejects, if it has any new ones.
    pub rejects: Option<String>,
    pub notices: Vec<String>,
    pub vacated: Vec<ashore_core::window::Window>,
}

impl Attempt {
    /// The number of rows received, not counting bad rows.
    pub(super) fn rows_read(&self) -> u64 {
        self.direct_rows + self.staged.rows - self.bad_rows.len()
    }

    /// The table's files whose rows may survive the load. A full reload has none.
    pub(super) fn existing_files(&self, snapshot: &TableSnapshot) -> Result<Vec<DataFile>> {
        if self.write.is_full_reload { Ok(Vec::new()) } else { snapshot.table.files() }
    }

    /// Deletes the files that `apply` has written.
    pub(super) fn discard_applied(&mut self) {
        if let Some(Ok(applied)) = self.applied.take() {
            discard(applied.change.new_files());
            let _ = applied.snapshot.table.folder().delete(applied.rejects);
        }
    }

    /// Reads the ledger again and merges the load into the current version, unless the load is committed already or
    /// stale.
    pub(super) fn apply(&mut self) -> Result<()> {
        self.discard_applied();
        let now = self.lake.snapshot(&self.write.table)?;
        let write = self.write.clone();
        let identity = |snapshot: &TableSnapshot| {
            snapshot.table.found().map(|found| (found.identity.clone(), found.table_spec.clone(), found.last_field_id))
        };
        let is_moved = now.table.folder() != self.initial_snapshot.table.folder();
        let applied = if now.receipt(&write)?.is_some() {
            Err(Commit::AlreadyCommitted)
        } else if now.is_stale(&write) || is_moved || identity(&now) != identity(&self.initial_snapshot) {
            Err(Commit::Conflict)
        } else {
            self.merge(now)?
        };
        self.applied = Some(applied);
        Ok(())
    }

    /// The columns whose type changes, as (name, old type, new type). Any such change rewrites every file.
    fn retyped(&self) -> Vec<(&str, String, String)> {
        let old = self
            .initial_snapshot
            .table_spec()
            .filter(|_| !self.write.options.recreate_table)
            .into_iter()
            .flat_map(|it| it.schema.fields());
        let both = old.filter_map(|old| Some((old, self.table_spec.schema.field_with_name(old.name()).ok()?)));
        both.filter(|(old, new)| old.data_type() != new.data_type())
            .map(|(old, new)| (&**old.name(), hive_type(old), hive_type(new)))
            .collect()
    }

    /// Fails if the table's rows do not allow the change of its columns.
    fn allow_alterations(&self, files: &[DataFile]) -> Result<()> {
        let layout = &self.write.layout;
        if let Some(error) = layout.added.iter().find_map(|name| rules::missing_lookup_column(&self.write, name))
            && has_rows(files)?
        {
            return Err(error);
        }
        for old in layout.widened.iter().filter(|old| old.undecided) {
            let field = self
                .initial_snapshot
                .table_spec()
                .and_then(|table_spec| table_spec.schema.field_with_name(&old.name).ok())
                .cloned();
            let name = old.name.clone();
            let schema = Arc::new(Schema::new(Vec::from_iter(field)));
            for records in scan(files.to_vec(), schema, move |stats, rows| {
                stats.get(&name).is_none_or(|it| it.nulls != Some(rows))
            }) {
                // The next attempt keeps the column as text.
                if records?.columns().iter().any(|array| array.null_count() < array.len()) {
                    let error = Error::destination(format!("the column {} has values now", shown(&old.name)));
                    return Err(error.because(Cause::TypeMismatch).needing(&old.name, ColumnType::TEXT));
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, snapshot: TableSnapshot) -> Result<Result<Applied, Commit>> {
        // Readers of a plain folder take its columns from any one file, so a new column must be added to all files.
        let grows = self.lake.format.is_folder() && !self.write.layout.added.is_empty();
        let write = self.write.clone();
        let rewrites_all = grows || !self.retyped().is_empty();
        let is_blind = !self.stages && !rewrites_all && !write.layout.alters() && write.replaced().is_none();
        let mut files = if is_blind { Vec::new() } else { self.existing_files(&snapshot)? };
        self.allow_alterations(&files)?;
        // The bounds of a retyped column are in its old type, so they cannot be used.
        for (name, ..) in self.retyped() {
            for file in &mut files {
                file.stats.remove(name);
            }
        }
        let features = self.table_spec.features.clone();
        let tracks_rows = features.has_change_feed || !features.lineage.is_empty();
        let merge = loop {
            let merge = Merge::run(
                &write,
                (self.schema(), tracks_rows),
                (&files, &self.staged, &self.keys),
                &self.bad_rows,
                &self.stop,
            )?;
            let Some(first) = merge.bad_rows.values().next() else { break merge };
            if !write.isolates_bad_rows {
                return Err(first.clone());
            }
            self.bad_rows.extend(merge.bad_rows.keys().copied());
            self.bad_row_errors.extend(merge.bad_rows);
            // The engine is about to fail the load, so no merge is needed.
            if write.has_too_many_bad_rows(self.bad_rows.len() as usize) {
                return Ok(Err(Commit::Conflict));
            }
            check_count(&write.checks, self.rows_read())?;
        };

        // The readers of a manifest see whole files.
        let options = &write.options.write_options;
        let marks = features.marks_deletes && !options.generate_manifest && !options.register_symlink_table;
        let mut change = Change::new(self.table_spec.clone());
        let mut rewritten = Vec::new();
        let mut kept = Vec::new();
        for (at, file) in files.iter().enumerate() {
            if !rewrites_all && merge.dropped_from(at) == 0 {
                kept.push(file.clone());
            } else if rewrites_all || !marks || merge.empties(at)? {
                change.removed.push(file.clone());
                rewritten.push(at);
            } else {
                let deleted = merge.dropped_positions(at) | &*file.deleted()?;
                kept.push(file.with_deleted(deleted.clone()));
                change.marked.push((file.clone(), deleted));
            }
        }
        let needs_feed = features.has_change_feed && change.takes_rows_away();
        let mut rows = merge.rows();
        if write.is_full_reload {
            change.removed = snapshot.table.files()?;
            rows.deleted = live_rows(&change.removed)?;
        }
        snapshot.table.allow_writing(change.takes_rows_away())?;
        rows.read = self.rows_read();
        rows.inserted += self.direct_rows;
        let mut writer =
            Writer::checked(snapshot.table.clone(), self.table_spec.clone(), &self.write, self.stop.clone())?;
        if write.op != WriteOp::Append && self.stages {
            writer.merged_bytes = Some(kept.iter().map(|file| file.bytes).sum());
        }
        let columns = self.table_spec.with_lineage();
        let surviving_rows = rewritten.iter().flat_map(|at| merge.kept(*at, &columns));
        pipe(Box::new(surviving_rows.chain(merge.rows_to_write())), |records| writer.write(&records))?;
        if needs_feed {
            change.feed = self.write_feed(&merge)?;
        }

        let moved =
            self.retyped().into_iter().filter(|(name, ..)| write.layout.widened.iter().all(|it| it.name != *name));
        let moved = moved.map(|(name, old, new)| {
            format!("the column {} is stored as {new}, since {old} does not hold its values", shown(name))
        });
        let notices = rules::alterations(&write).chain(moved).chain(merge.notices.iter().cloned()).collect();
        let kept = (!is_blind || write.is_full_reload).then_some(kept);
        change.added = writer.finish()?;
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

    /// After the merge, writes the rejects file and runs the user's checks against the table as the commit would leave
    /// it. Returns `None` if the load keeps no rejects, or will not commit.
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
            if let Some(row) = row {
                return Err(error.ending(&format!(": {row}")));
            }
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
            let fields = self.write.layout.sent().filter_map(|it| schema.field_with_name(&it.column.name).ok());
            let fields = Vec::from_iter(fields.map(|own| field::changed(own, &mut field::bare)));
            // The staged rows have the field ids of the load's table, and not those of this one.
            let bare = Arc::new(Schema::new(fields.clone()));
            let table_spec = snapshot.table.table_spec(fields, Some(Vec::new()))?;
            let mut writer = Writer::new(snapshot.table.clone(), table_spec.clone(), self.stop.clone())?;
            for records in self.staged.batches() {
                writer.write(&conform(&without(records?, &applied.collapsed)?, &bare)?)?;
            }
            Ok(Some((Change { added: writer.finish()?, ..Change::new(table_spec) }, snapshot.next_state())))
        };
        let name = self.lake.name(Some(&self.write.table.staging_schema), &table);
        self.lake.reserve(&name)?;
        self.lake.change(&name, None, make)?;
        self.lake.open(&name)?.finish()
    }
}
