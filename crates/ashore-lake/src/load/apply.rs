//! Works out what a load does to one version of its table, and writes the files for that.

use std::sync::Arc;

use arrow_schema::Schema;
use ashore_core::destination::{Commit, check_count};
use ashore_core::model::{ColumnNames, Staging, TableFormat};
use ashore_core::names::{clean, prefix, shown};
use ashore_core::reject::Reject;
use ashore_core::state::Rows;
use ashore_core::types::ColumnType;
use ashore_core::validate::{rejects, reloads_fully};
use ashore_core::{Cause, Error, Result, new_id, rules};
use roaring::RoaringTreemap;

use super::Attempt;
use crate::merge::{Merge, without};
use crate::query::{self, Engine};
use crate::read::{pipe, scan};
use crate::table::{Change, DataFile, discard};
use crate::types::spelt;
use crate::view::View;
use crate::write::Writer;

pub struct Applied {
    pub view: View,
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
    pub(super) fn standing(&self, view: &View) -> Result<Vec<DataFile>> {
        if reloads_fully(&self.load.target) { Ok(Vec::new()) } else { view.table.files() }
    }

    /// Deletes the files that `apply` has written.
    pub(super) fn unapply(&mut self) {
        if let Some(Ok(applied)) = self.applied.take() {
            discard(&applied.change.added);
            let _ = applied.view.table.folder().delete(applied.rejects);
        }
    }

    /// Reads the ledger again, and unless that ends the load, merges.
    pub(super) fn apply(&mut self) -> Result<()> {
        self.unapply();
        let (now, load) = (self.lake.view(&self.load.table)?, self.load.clone());
        let identity = |view: &View| view.table.found().map(|found| (found.identity.clone(), found.form.clone()));
        self.applied = Some(match () {
            () if now.receipt(&load).is_some() => Err(Commit::AlreadyCommitted),
            () if now.is_stale(&load) || identity(&now) != identity(&self.begun) => Err(Commit::Conflict),
            () => Ok(self.merge(now)?),
        });
        Ok(())
    }

    /// The columns that keep their name and get another type, for which every file is written again.
    fn retyped(&self) -> Vec<(&str, String, String)> {
        let old = self
            .begun
            .form()
            .filter(|_| !self.load.target.recreate_table)
            .into_iter()
            .flat_map(|it| it.schema.fields());
        let both = old.filter_map(|old| Some((old, self.form.schema.field_with_name(old.name()).ok()?)));
        both.filter(|(old, new)| old.data_type() != new.data_type())
            .map(|(old, new)| (&**old.name(), spelt(old), spelt(new)))
            .collect()
    }

    /// Fails if the table's rows do not allow the change of its columns.
    fn allow_alterations(&self, files: &[DataFile]) -> Result<()> {
        let layout = &self.load.layout;
        if let Some(error) = layout.added.iter().find_map(|name| rules::unfindable(&self.load, name))
            && files.iter().any(|file| file.rows > 0)
        {
            return Err(error);
        }
        for old in layout.widened.iter().filter(|old| old.undecided) {
            let field = self.begun.form().and_then(|form| form.schema.field_with_name(&old.name).ok()).cloned();
            let (name, schema) = (old.name.clone(), Arc::new(Schema::new(Vec::from_iter(field))));
            for records in scan(files.to_vec(), schema, move |stats, rows| {
                stats.get(&name).is_none_or(|it| it.nulls != Some(rows))
            }) {
                // The next attempt leaves it text.
                if records?.columns().iter().any(|array| array.null_count() < array.len()) {
                    let error = Error::destination(format!("the column {} has values now", shown(&old.name)));
                    return Err(error.because(Cause::Misfit).needing(&old.name, ColumnType::TEXT));
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, view: View) -> Result<Applied> {
        // A folder's readers take its columns from one of its files.
        let grows = self.lake.format == TableFormat::Parquet && !self.load.layout.added.is_empty();
        let (load, rewrites_all) = (self.load.clone(), grows || !self.retyped().is_empty());
        let is_blind = !self.stages && !rewrites_all && !load.layout.alters() && load.replaced().is_none();
        let mut files = if is_blind { Vec::new() } else { self.standing(&view)? };
        self.allow_alterations(&files)?;
        // The bounds of a column are in its old type.
        self.retyped().iter().for_each(|(name, ..)| files.iter_mut().for_each(|file| drop(file.stats.remove(*name))));
        let merge = loop {
            let merge = Merge::run(&load, self.schema(), (&files, &self.staged), &self.blamed, &self.stop)?;
            let Some(first) = merge.blamed.values().next() else { break merge };
            if !load.traces {
                return Err(first.clone());
            }
            let mut blamed = merge.blamed;
            self.blamed.extend(blamed.keys().copied());
            for (place, number) in self.places.rows()?.zip(0..) {
                if let Some(error) = blamed.remove(&number) {
                    self.aside.refuse(Reject { reason: error.message().to_owned(), ..place? }, &error, &load.target)?;
                }
            }
            check_count(&load.checks, self.read())?;
        };

        let (touched, kept): (Vec<_>, Vec<_>) =
            (0..files.len()).partition(|at| rewrites_all || merge.dropped_from(*at) > 0);
        let (mut rows, mut removed) = (merge.rows(), touched.iter().map(|at| files[*at].clone()).collect::<Vec<_>>());
        if reloads_fully(&load.target) {
            removed = view.table.files()?;
            rows.deleted = removed.iter().map(|file| file.rows).sum();
        }
        view.table.allow_writing(!removed.is_empty())?;
        (rows.read, rows.inserted, rows.rejected) =
            (self.read(), rows.inserted + self.direct_rows, self.aside.shelf.count);
        let mut writer = Writer::new(view.table.clone(), self.form.clone(), self.stop.clone())?;
        let staying = touched.iter().flat_map(|at| merge.kept(*at, &self.form.schema));
        pipe(Box::new(staying.chain(merge.landing())), |records| writer.write(&records))?;

        let moved =
            self.retyped().into_iter().filter(|(name, ..)| load.layout.widened.iter().all(|it| it.name != *name));
        let moved = moved.map(|(name, old, new)| {
            format!("the column {} is stored as {new}, since {old} does not hold its values", shown(name))
        });
        let notices = rules::alterations(&load).chain(moved).chain(merge.notices.iter().cloned()).collect();
        let kept =
            (!is_blind || reloads_fully(&load.target)).then(|| kept.into_iter().map(|at| files[at].clone()).collect());
        let change = Change { form: self.form.clone(), added: writer.finish()?, removed, state: None };
        Ok(Applied {
            view,
            change,
            kept,
            rows,
            collapsed: merge.collapsed,
            rejects: None,
            notices,
            vacated: merge.vacated,
        })
    }

    /// Does what follows the merge: the rejects, and the user's checks of the table as it would be.
    pub(super) fn complete(&mut self) -> Result<()> {
        let (Some(Ok(applied)), load) = (&mut self.applied, &*self.load) else { return Ok(()) };
        let name = self.lake.name_of(&load.table);
        if rejects(&load.target) {
            self.aside.check(load, applied.rows)?;
            let repeats;
            (applied.rejects, repeats) =
                crate::rejects::set_down(&self.lake, &applied.view, load, &mut self.aside.shelf)?;
            applied.notices.extend(self.aside.notices(
                load,
                applied.rows,
                &crate::rejects::name(&self.lake, &name).table,
                repeats,
            ));
        }
        let checks = rules::checks(load, &query::quoted(Some(&name.schema), &name.table), &query::quote);
        if checks.is_empty() {
            return Ok(());
        }
        let mut files = applied.kept.clone().map_or_else(|| applied.view.table.files(), Ok)?;
        files.extend(applied.change.added.iter().chain(&self.direct).cloned());
        let engine = Engine::new(self.lake.clone(), load.memory)?;
        engine.pin(&name, self.form.schema.clone(), files);
        for (error, sql) in checks {
            let row = engine.first_row(&sql, &self.stop).map_err(|error| error.context("a check cannot run"))?;
            row.map_or(Ok(()), |row| Err(error.ending(&format!(": {row}"))))?;
        }
        Ok(())
    }

    /// Under `keep_after_apply`, makes a table of the staged rows.
    pub(super) fn keep_staged(&self) -> Result<()> {
        let (Staging::Always(options), Some(Ok(applied))) = (&self.load.target.staging, &self.applied) else {
            return Ok(());
        };
        if !options.keep_after_apply || self.load.layout.written.is_empty() {
            return Ok(());
        }
        let stem = || format!("{}_stg_", prefix(&clean(&self.load.table.model, ColumnNames::Lower), 24));
        let table = options.table_prefix.clone().unwrap_or_else(stem) + &new_id().replace('-', "");
        let make = |view: &View| {
            if view.form().is_some() {
                return Ok(None);
            }
            let schema = self.schema();
            let fields = self.load.layout.sent().filter_map(|it| schema.field_with_name(&it.column.name).ok()).cloned();
            let form = view.table.form(fields.collect(), Some(Vec::new()))?;
            let mut writer = Writer::new(view.table.clone(), form.clone(), self.stop.clone())?;
            self.staged.batches().try_for_each(|records| writer.write(&without(records?, &applied.collapsed)?))?;
            Ok(Some((Change { form, added: writer.finish()?, removed: Vec::new(), state: None }, view.next_state())))
        };
        let name = self.lake.name(Some(&self.load.table.staging_schema), &table);
        self.lake.change(&name, None, make)?;
        self.lake.open(&name)?.finish()
    }
}
