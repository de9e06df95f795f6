//! Loads a root together with its child tables.
//!
//! Which child tables there are, and their columns, shows only in the rows. So the root's rows are read into a file and
//! go through the pipeline twice: first to find the lists of those that land, and then into the table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use ashore_core::destination::{ConflictScope, Deletes, Root, Snapshot, TableCommit, TableWrite, Transaction, WriteOp};
use ashore_core::model::{Model, NewColumns, WriteMode};
use ashore_core::names::shown;
use ashore_core::reject::REJECTS_SUFFIX;
use ashore_core::source::Depth;
use ashore_core::state::{ChildTables, ChildUpdate, Receipt, Rows};
use ashore_core::system::{CHILDREN, ID, ROOT_ID};
use ashore_core::types::ColumnType;
use ashore_core::{Error, Result, blocking};
use ashore_files::Records;
use async_trait::async_trait;

use super::Runner;
use super::attempt::{Outcome, attempt};
use super::loader::TableLoader;
use crate::RunOptions;
use crate::job::{InferenceState, Job, WritePlan};
use crate::nested::{Id, Splitter, Tables, id_text, ids_of};
use crate::transfer::{Output, Recording, RowObserver, RowWriter, Transferred, transfer};

/// How many keys are sent at a time.
const KEY_ROWS: usize = 16_384;

/// The `__id` and the `__children` of each distinct incoming row of a root.
#[derive(Default)]
struct Roots {
    pairs: Vec<[Id; 2]>,
}

#[async_trait]
impl RowWriter for Roots {
    async fn write(&mut self, records: RecordBatch) -> Result<()> {
        let ids = |name| records.schema_ref().index_of(name).map(|at| ids_of(&records, at));
        self.pairs.extend(ids(ID)?.into_iter().zip(ids(CHILDREN)?).map(<[Id; 2]>::from));
        Ok(())
    }
}

/// One child table's part of a load.
pub struct ChildLoad<'c> {
    pub job: Job<'c>,
    pub plan: WritePlan,
    pub snapshot: Snapshot,
    /// The names and the values of the keys that it sends without rows.
    pub keys: (&'c [&'c str], &'c [[Id; 2]]),
}

/// The options for a transfer that the user is not shown the progress of.
pub(super) fn unwatched(options: &RunOptions) -> RunOptions {
    let mut own = options.clone();
    own.on_event(|_| {});
    own
}

impl<'c> ChildLoad<'c> {
    pub async fn new(
        root: &Job<'_>,
        model: &'c Model,
        records: &Records,
        id: &str,
        inference: &InferenceState,
    ) -> Result<Self> {
        let mut job = root.child_job(model).await?;
        let snapshot = job.destination.inspect(&job.table, false).await?;
        let is_foreign =
            snapshot.precondition.columns.iter().any(|columns| columns.iter().all(|it| it.name != ROOT_ID));
        if is_foreign || !snapshot.neighbours.is_empty() || model.name.ends_with(REJECTS_SUFFIX) {
            return Err(Error::destination(format!("a list would be the table {}, whose name is taken", job.table))
                .with_hint(
                    "give the root another `name`, or keep the list as a column with the type json in `schema_hints`",
                ));
        }
        job.give(records, &snapshot)?;
        let plan = job.prepare(&job.request.shared(), &[], &snapshot, inference, id).await?;
        let mut plan = plan.ok_or_else(|| Error::internal("a child table has no columns"))?;
        plan.write.conflict_scope = ConflictScope::Model;
        plan.write.has_user_id = false;
        Ok(Self { job, plan, snapshot, keys: (&[], &[]) })
    }

    pub async fn transfer(&self, output: Output<'_>, options: &RunOptions) -> Result<Transferred> {
        let work = self.job.request.shared();
        transfer(&self.job, &work, &self.plan, None, RowObserver::default(), output, &unwatched(options)).await
    }

    pub async fn fill(
        &self,
        transaction: &mut dyn Transaction,
        at: usize,
        options: &RunOptions,
    ) -> Result<Transferred> {
        let mut read = self.transfer(Output::Table(&mut *transaction, at), options).await?;
        let (names, keys) = self.keys;
        for chunk in keys.chunks(KEY_ROWS) {
            let column = |at: usize| {
                Arc::new(StringArray::from_iter_values(chunk.iter().map(|key| id_text(key[at])))) as ArrayRef
            };
            transaction.write_keys(at, RecordBatch::try_from_iter(names.iter().zip((0..).map(column)))?).await?;
        }
        read.notices.extend(self.plan.shape.notices.iter().chain(&self.plan.write.layout.notices).cloned());
        Ok(read)
    }

    pub fn commit(&self, read: &Transferred) -> TableCommit {
        let mut progress = self.snapshot.state.progress.clone();
        progress.position = Some(self.plan.write.load_id.clone());
        progress.files.formats.extend(read.formats.iter().cloned());
        progress.files.detected = self.job.source.detected();
        if self.plan.write.is_full_reload {
            progress.rows = 0;
        }
        let receipt = Receipt { resets: self.plan.write.is_full_reload, progress, ..Receipt::default() };
        TableCommit { receipt, ..TableCommit::default() }
    }

    /// Says which table a notice or an error is of.
    pub fn of_table(&self, text: &str) -> String {
        format!("{}: {text}", self.job.table.name)
    }
}

/// An error in a child table's rows, as one that no further attempt is made for.
pub(super) fn of_child(error: &Error, table: &str) -> Error {
    let mut hint = error.hint().unwrap_or("mend the item").to_owned();
    if hint.contains("schema_hints") {
        hint += "; a hint names a column of a list's items as \"LIST[].COLUMN\"";
    }
    Error::new(error.kind(), error.message()).with_hint(hint).context(table)
}

/// What the root's load does to its child tables. `has_repeats` says whether two incoming rows have one id.
fn update_of(job: &Job<'_>, write: &TableWrite, has_repeats: bool, has_mixed_ids: bool) -> ChildUpdate {
    let is_lake = job.destination.admin().as_lake().is_some();
    let takes_each_row =
        matches!(write.op, WriteOp::Append | WriteOp::Merge) || write.replaced().is_some() && !write.overwrites();
    let may_drop_rows = !takes_each_row || has_repeats || write.isolates_bad_rows;
    let replaces_all = write.is_full_reload || write.precondition.columns.is_none();
    // A key of another type may be spelt differently from one load to the next, and so get another id.
    let mut keys = write.layout.unique_key.iter().filter_map(|name| write.layout.column(name)).map(|it| it.stored.ty);
    let has_stable_ids = keys.all(|ty| ty.is_integer() || matches!(ty, ColumnType::Text(_) | ColumnType::Uuid));
    let keeps_rows = matches!(write.op, WriteOp::Append | WriteOp::Merge)
        && write.deletes == Deletes::None
        && has_stable_ids
        && !has_mixed_ids;
    match write.op {
        _ if replaces_all && (is_lake || !may_drop_rows) => ChildUpdate::ReplaceAll,
        _ if replaces_all || !keeps_rows || job.request.repairs => ChildUpdate::MergeAndSweep,
        WriteOp::Append if write.overlap.is_none() && !may_drop_rows && !job.request.model.target.external_deletes => {
            ChildUpdate::Append
        }
        _ => ChildUpdate::Merge,
    }
}

/// The model of each of these tables, for a load that does this to it.
pub(super) fn models(root: &Job<'_>, tables: &Tables, update: ChildUpdate) -> Vec<Model> {
    let model = |(path, records): (&String, &Records)| {
        let mut model = root.child_model(path);
        let target = &mut model.target;
        if matches!(update, ChildUpdate::ReplaceAll | ChildUpdate::Append) {
            target.write_mode = WriteMode::Append;
        }
        if update == ChildUpdate::ReplaceAll {
            target.recreate_table = root.request.model.target.recreate_table && !records.is_empty();
            target.truncate_table = !target.recreate_table;
        }
        model
    };
    tables.iter().map(model).collect()
}

/// Leaves out or refuses the tables that are new, if `new_columns` says so.
fn check_new(runner: &mut Runner<'_>, tables: &mut Tables, snapshot: &Snapshot) -> Result<()> {
    let target = &runner.job.request.model.target;
    if target.new_columns == NewColumns::Add || target.recreate_table || snapshot.precondition.columns.is_none() {
        return Ok(());
    }
    let known = &snapshot.state.progress.child_tables.paths;
    for (path, _) in tables.extract_if(.., |path, _| !known.contains(path)) {
        if target.new_columns != NewColumns::Ignore {
            return Err(Error::input(format!("the list {} has no table", shown(&path)))
                .with_hint("set `new_columns` to `add` or `ignore`"));
        }
        runner.notice(format!("the list {} is left out, since `new_columns` is `ignore`", shown(&path)));
    }
    Ok(())
}

impl Runner<'_> {
    pub(super) fn count_child(&mut self, child: &ChildLoad<'_>, rows: Rows) {
        *self.report.child_tables.entry(child.job.table.to_string()).or_default() += rows;
    }
}

/// One attempt at the root's load. It tries again by itself while only a child table's types turn out wrong.
pub async fn load(loader: &mut TableLoader<'_, '_>, prepared: &mut WritePlan) -> Result<Outcome> {
    let options = loader.runner.options;
    let cancel = &options.cancel;
    if !loader.snapshot.neighbours.is_empty() {
        return Err(Error::usage("a table that models share cannot have child tables")
            .with_hint("give this model a table of its own"));
    }
    let mut ready = cancel.or(loader.read_before_begin(prepared)).await?;
    let job = &loader.runner.job;
    let recording = match job.spooled.is_some() && loader.work.window().is_some() {
        true => None,
        false => Some(cancel.or(Recording::of(ready.items.take().unwrap_or_else(|| job.read(prepared)))).await?),
    };
    loader.runner.has_read = true;

    let job = &loader.runner.job;
    let replay = || recording.as_ref().map(Recording::replay);
    let observer = job.observer(loader.work, prepared, loader.snapshot);
    let mut roots = Roots::default();
    cancel
        .or(transfer(job, loader.work, prepared, replay(), observer, Output::Writer(&mut roots), &unwatched(options)))
        .await?;
    let mut seen = HashSet::new();
    let has_repeats = !roots.pairs.iter().all(|[id, _]| seen.insert(*id));
    drop(seen);
    if has_repeats {
        let mut seen = HashSet::new();
        roots.pairs.retain(|pair| seen.insert(*pair));
    }
    let pairs = Arc::new(roots.pairs);

    let before = &loader.snapshot.state.progress.child_tables;
    let key = prepared.write.layout.unique_key.clone();
    let keeps_rows = !prepared.write.is_full_reload && prepared.write.precondition.columns.is_some();
    let has_mixed_ids = keeps_rows && (before.has_mixed_ids || before.key != key);
    let update = update_of(job, &prepared.write, has_repeats, has_mixed_ids);
    let is_lake = job.destination.admin().as_lake().is_some();
    let follows_root = !is_lake && matches!(update, ChildUpdate::Merge | ChildUpdate::MergeAndSweep);
    let mut splitter = Splitter::new(job.request.model, follows_root, &before.paths)?;
    let (lists, own_pairs) = (job.lists.clone(), pairs.clone());
    let split = blocking(move || {
        for [id, hash] in &*own_pairs {
            splitter.add(*id, *hash, &lists.get(*hash)?.ok_or_else(|| Error::internal("a row has lost its lists"))?)?;
        }
        splitter.finish()
    });
    let mut tables = cancel.or(split).await?;
    check_new(loader.runner, &mut tables, loader.snapshot)?;
    loader.runner.job.check_new_lists(&tables, loader.snapshot)?;
    let id = prepared.write.load_id.clone();
    let last_load = is_lake.then(|| (id.clone(), update));
    let load_before = before.last_load.clone().filter(|_| keeps_rows).map(|(id, _)| (id, before.paths.clone()));
    loader.child_tables =
        Some(ChildTables { paths: tables.keys().cloned().collect(), key, has_mixed_ids, load_before, last_load });
    let models = models(&loader.runner.job, &tables, update);
    if is_lake {
        cancel.or(loader.runner.leave_lists(&id, &pairs, &models, &tables)).await?;
        ready.items = replay();
        return attempt(std::slice::from_mut(loader), std::slice::from_ref(prepared), vec![ready], &[]).await;
    }

    prepared.write.is_joint = !tables.is_empty();
    let root = Arc::new(Root { write: prepared.write.clone(), sweeps: update == ChildUpdate::MergeAndSweep });
    let mut inferences = HashMap::new();
    loop {
        let mut children = Vec::new();
        for (model, records) in models.iter().zip(tables.values()) {
            let inference = inferences.entry(model.name.clone()).or_insert_with(|| InferenceState::new(Depth::Full));
            inference.isolates_bad_rows = prepared.write.isolates_bad_rows;
            let child = cancel.or(ChildLoad::new(&loader.runner.job, model, records, &id, inference)).await;
            let mut child = child.map_err(|error| error.context(&model.name))?;
            child.plan.write.is_joint = true;
            if follows_root {
                child.plan.write.root = Some(root.clone());
                child.plan.write.takes_keys = true;
                child.plan.write.deletes = Deletes::Listed { all_at: Vec::new() };
                child.keys = (&[ROOT_ID, CHILDREN], &pairs);
            }
            children.push(child);
        }
        ready.items = replay();
        let error =
            match attempt(std::slice::from_mut(loader), std::slice::from_ref(prepared), vec![ready], &children).await {
                Ok(Outcome::Applied(mut committed)) => {
                    children
                        .iter()
                        .zip(committed.split_off(1))
                        .for_each(|(child, own)| loader.runner.count_child(child, own.rows));
                    return Ok(Outcome::Applied(committed));
                }
                Err(error) if error.table() > 0 => error,
                outcome => return outcome,
            };
        let ChildLoad { job, plan, .. } = &children[error.table() - 1];
        match inferences.get_mut(&job.request.model.name).filter(|_| plan.assumptions.may_be_wrong(&error)) {
            Some(inference) => inference.learn_from(&plan.assumptions, &error),
            None if error.is(ashore_core::Cause::Conflict) => return Ok(Outcome::Conflict),
            // The root's next attempt could not mend it.
            None => return Err(of_child(&error, &job.table.name)),
        }
        ready = cancel.or(loader.read_before_begin(prepared)).await?;
    }
}
