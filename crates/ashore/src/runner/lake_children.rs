//! Child tables in a lake, which has no commit over several tables.
//!
//! The root's lists are left in a file, which its commit names. Each child table is then loaded from that file, by this
//! run or the next, and keeps the id of the root's load as its position.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use ashore_core::destination::{Begin, Commit, Deletes, Load};
use ashore_core::model::Model;
use ashore_core::source::Depth;
use ashore_core::spill::no_room;
use ashore_core::state::{ChildUpdate, Rows, lists_file};
use ashore_core::system::{CHILDREN, ID, ROOT_ID};
use ashore_core::{Error, ErrorKind, Result, blocking};
use ashore_files::Records;
use ashore_store::Folder;
use async_trait::async_trait;

use super::Runner;
use super::children::{ChildLoad, models, of_child};
use crate::job::InferenceState;
use crate::nested::{Id, Splitter, Tables, read_ids};
use crate::transfer::{Output, RowWriter};

struct Discard;

#[async_trait]
impl RowWriter for Discard {
    async fn write(&mut self, _records: RecordBatch) -> Result<()> {
        Ok(())
    }
}

fn overtaken() -> Error {
    Error::transient("another run has changed a child table first").with_hint("run again")
}

impl Runner<'_> {
    async fn own_folder(&self) -> Result<Folder> {
        let lake =
            self.job.destination.admin().as_lake().ok_or_else(|| Error::internal("the destination is no lake"))?;
        Folder::new(&lake.own_folder(&self.job.table).await?, None)
    }

    fn lacks_loads(&self) -> Error {
        Error::state(
            "a child table is gone, or lacks loads of its root",
            format!("to load them anew: {}", self.job.request.refresh()),
        )
    }

    /// A child's load, with types that all of its values fit.
    async fn fitting<'c>(&self, model: &'c Model, records: &Records, id: &str) -> Result<ChildLoad<'c>> {
        let mut inference = InferenceState::new(Depth::Full);
        loop {
            let child = ChildLoad::new(&self.job, model, records, id, &inference)
                .await
                .map_err(|error| error.context(&model.name))?;
            match child.transfer(Output::Writer(&mut Discard), self.options).await {
                Ok(_) => return Ok(child),
                Err(error) if child.plan.assumptions.may_be_wrong(&error) => {
                    inference.learn_from(&child.plan.assumptions, &error)
                }
                Err(error) => return Err(of_child(&error, &model.name)),
            }
        }
    }

    /// Makes sure that the child tables can take these rows, and writes the file that they will be loaded from.
    pub(super) async fn leave_lists(
        &self,
        id: &str,
        pairs: &Arc<Vec<[Id; 2]>>,
        models: &[Model],
        tables: &Tables,
    ) -> Result<()> {
        for (model, records) in models.iter().zip(tables.values()) {
            self.fitting(model, records, id).await?;
        }
        let (folder, name) = (self.own_folder().await?, lists_file(id));
        let (lists, pairs) = (self.job.lists.clone(), pairs.clone());
        blocking(move || {
            folder.delete([&name])?;
            let mut file = folder.start(&name)?;
            let mut out = BufWriter::new(&mut file);
            for [id, hash] in &*pairs {
                let line = [
                    format!("{id:032x} {hash:032x} ").into_bytes(),
                    lists.get(*hash)?.unwrap_or_default(),
                    vec![b'\n'],
                ];
                out.write_all(&line.concat()).map_err(no_room)?;
            }
            out.into_inner().map_err(|error| no_room(error.error()))?.finish().map(drop)
        })
        .await
    }

    /// Loads the child tables that lack the root's last load. Returns whether there were any.
    pub(super) async fn catch_up_children(&mut self) -> Result<bool> {
        let destination = self.job.destination.clone();
        let known = destination.inspect(&self.job.table, false).await?.state.progress.child_tables;
        let Some((id, update)) = known.last_load else { return Ok(false) };
        let mut behind = Vec::new();
        for path in known.paths {
            let model = self.job.child_model(&path);
            let child = destination.inspect(&self.job.child_job(&model).await?.table, false).await?;
            let position = child.state.progress.position.as_ref();
            if position == Some(&id) {
                continue;
            } else if known
                .load_before
                .as_ref()
                .is_some_and(|(before, paths)| paths.contains(&path) && position != Some(before))
            {
                return Err(self.lacks_loads());
            }
            behind.push(path);
        }
        if behind.is_empty() {
            return Ok(false);
        }

        let mut in_table = HashSet::new();
        if update != ChildUpdate::Append {
            read_ids(&self.job, [ID, CHILDREN], |id, hash| in_table.extend([[id, hash]])).await?;
        }
        let live: Option<HashSet<Id>> =
            (update == ChildUpdate::MergeAndSweep).then(|| in_table.iter().map(|[id, _]| *id).collect());
        let (folder, name) = (self.own_folder().await?, lists_file(&id));
        let mut splitter = Splitter::new(self.job.request.model, false, &behind)?;
        let split = blocking(move || {
            let Some(file) = folder.open(&name, None)? else { return Ok(None) };
            let mut landed = HashSet::new();
            for line in BufReader::new(file).lines() {
                let line = line.map_err(no_room)?;
                let mut parts = line.splitn(3, ' ');
                let pair =
                    [(); 2].map(|()| parts.next().and_then(|it| Id::from_str_radix(it, 16).ok()).unwrap_or_default());
                if update == ChildUpdate::Append || in_table.contains(&pair) {
                    splitter.add(pair[0], pair[1], parts.next().unwrap_or_default().as_bytes())?;
                    landed.insert(pair[0]);
                }
            }
            Ok(Some((splitter.finish()?, landed)))
        });
        let (mut tables, landed) = split.await?.ok_or_else(|| self.lacks_loads())?;
        tables.retain(|path, _| behind.contains(path));

        for (model, records) in models(&self.job, &tables, update).iter().zip(tables.values()) {
            let mut stale = Vec::new();
            let mut child = self.fitting(model, records, &id).await?;
            if matches!(update, ChildUpdate::Merge | ChildUpdate::MergeAndSweep)
                && child.snapshot.precondition.columns.is_some()
            {
                let is_stale =
                    |root: &Id| landed.contains(root) || live.as_ref().is_some_and(|live| !live.contains(root));
                read_ids(&child.job, [ID, ROOT_ID], |id, root| stale.extend(is_stale(&root).then_some([id, root])))
                    .await?;
                child.plan.write.takes_keys = true;
                child.plan.write.deletes = Deletes::Listed { all_at: Vec::new() };
                child.keys = (&[ID], &stale);
            }
            // Another run may have done all this since, and the root's next load too.
            let now = destination.inspect(&self.job.table, false).await?.state.progress.child_tables.last_load;
            if now.is_none_or(|(last, _)| last != id) {
                return Err(overtaken());
            } else if child.snapshot.state.progress.position.as_ref() != Some(&id) {
                let rows = self.commit_alone(&child).await.map_err(|error| error.context(&model.name))?;
                self.count_child(&child, rows);
            }
        }
        Ok(true)
    }

    /// As `catch_up_children`, after the root's commit. Its load must not be tried again, so no error is left transient.
    pub(super) async fn catch_up_patiently(&mut self) -> Result<()> {
        let owed = "the root is committed, and the next run loads its child tables";
        let options = self.options;
        let mut failures = 0;
        loop {
            match options.cancel.or(self.catch_up_children()).await {
                Ok(_) => return Ok(()),
                Err(error) if error.kind() != ErrorKind::Transient => return Err(error.context(owed)),
                Err(error) if failures >= self.job.request.model.retries => {
                    return Err(error.with_kind(ErrorKind::Destination).context(owed));
                }
                Err(_) => failures += 1,
            }
            options.cancel.or(super::back_off(failures)).await?;
        }
    }

    async fn commit_alone(&mut self, child: &ChildLoad<'_>) -> Result<Rows> {
        let load = Load { tables: vec![child.plan.write.clone()], waits_for_claim: true, may_share_pool: false };
        let mut transaction = match self.job.destination.begin(&load).await? {
            Begin::Open(transaction) => transaction,
            Begin::AlreadyCommitted => return Ok(Rows::default()),
            Begin::Conflict | Begin::Busy => return Err(overtaken()),
        };
        let prepare = async {
            let read = child.fill(&mut *transaction, 0, self.options).await?;
            let pending = transaction.prepare(&[child.commit(&read)]).await?;
            Ok(Vec::from_iter(read.notices.into_iter().chain(pending.into_iter().flat_map(|it| it.notices))))
        };
        match prepare.await {
            Ok(notices) => notices.iter().for_each(|notice| self.notice(child.of_table(notice))),
            Err(error) => {
                transaction.abort().await;
                return Err(error);
            }
        }
        match transaction.commit().await? {
            Commit::Committed(committed) => Ok(committed.first().map(|it| it.rows).unwrap_or_default()),
            Commit::AlreadyCommitted => Ok(Rows::default()),
            Commit::Conflict => Err(overtaken()),
            Commit::Unknown(error) => Err(error),
        }
    }
}
