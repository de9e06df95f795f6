//! Compares each child table with the lists that the source has for the root's rows.

use std::collections::HashSet;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use ashore_core::destination::Snapshot;
use ashore_core::source::Filter;
use ashore_core::system::{CHILDREN, ID, ROOT_ID};
use ashore_core::{Error, Result, blocking};
use futures_util::TryStreamExt;

use super::marks::Marks;
use super::{Difference, Reader, compare, side};
use crate::RunOptions;
use crate::job::Job;
use crate::nested::{Splitter, ids_of, read_ids};
use crate::transfer::{Output, RowObserver, transfer};

impl Job<'_> {
    /// It follows a read of the source. The children of a root row whose lists the source does not have are passed over,
    /// since the root's own comparison says whether that row is right.
    pub(super) async fn verify_children(&self, root: &Snapshot, options: &RunOptions) -> Result<Vec<Difference>> {
        let known = &root.state.progress.child_tables.paths;
        let mut pairs = Vec::new();
        read_ids(self, [ID, CHILDREN], |id, hash| pairs.push((id, hash))).await?;
        let mut splitter = Splitter::new(self.request.model, false, known)?;
        let lists = self.lists.clone();
        let split = blocking(move || {
            let mut passed_over = HashSet::new();
            for (id, hash) in pairs {
                match lists.get(hash)? {
                    Some(lists) => splitter.add(id, hash, &lists)?,
                    None => drop(passed_over.insert(id)),
                }
            }
            Ok((splitter.finish()?, passed_over))
        });
        let (tables, passed_over) = split.await?;

        let mut differences = Vec::new();
        for (path, records) in tables.iter().filter(|(path, _)| known.contains(path)) {
            let model = self.child_model(path);
            let mut child = self.child_job(&model).await?;
            child.is_verified = true;
            let snapshot = self.destination.inspect(&child.table, false).await?;
            child.give(records, &snapshot)?;
            let work = child.request.shared();
            let prepared = child
                .read_source(&work, &snapshot)
                .await?
                .ok_or_else(|| Error::internal("a child table has no columns"))?;
            let mut plan = child.plan_for(&prepared.write, &snapshot, Vec::new());
            plan.keeps_keys = false;
            let mut reader = Reader { marks: Some(Marks::new(plan, self.memory)), rejected: 0 };
            transfer(&child, &work, &prepared, None, RowObserver::default(), Output::Writer(&mut reader), options)
                .await?;
            if snapshot.precondition.columns.is_some() {
                let mut batches = child.read_table(&prepared.write, Filter::All).await?;
                while let Some(records) = batches.try_next().await? {
                    let roots = ids_of(&records, records.schema_ref().index_of(ROOT_ID)?);
                    let kept = BooleanArray::from_iter(roots.iter().map(|root| Some(!passed_over.contains(root))));
                    reader.add(filter_record_batch(&records, &kept)?, true).await?;
                }
            }
            let marks = reader.marks.ok_or_else(|| Error::internal("no row was marked"))?;
            for (_, counts) in blocking(move || compare::compare(marks)).await?.windows {
                let [source, target] = counts.sums.map(side);
                let compare::Counts { missing, extra, changed, keys, .. } = counts;
                let window = Some(child.table.to_string());
                let difference = Difference { window, source, target, missing, extra, changed, keys, range: None };
                differences.extend(Some(difference).filter(|it| !it.keys.is_empty()));
            }
        }
        Ok(differences)
    }
}
