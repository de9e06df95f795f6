//! Blue-green deployment: a table that was built under a suffix becomes the live one.

use std::collections::BTreeSet;
use std::sync::Arc;

use ashore_core::layout::Layout;
use ashore_core::modes::reads_changes;
use ashore_core::operate::Promotion;
use ashore_core::resolve::Resolved;
use ashore_core::{Error, Result};

use super::Project;
use crate::connectors::same_database;
use crate::job::Job;
use crate::{Promoted, RunOptions};

impl Project {
    /// Checks the tables that these models have loaded under a table suffix, and gives them the live names with their
    /// state, all in one transaction. The old tables are kept.
    pub async fn promote(&self, from: &str, options: &RunOptions) -> Result<Promoted> {
        self.swap(Some(from), options).await
    }

    /// Exchanges these models' live tables with those that their last promotion has kept.
    pub async fn roll_back(&self, options: &RunOptions) -> Result<Promoted> {
        self.swap(None, options).await
    }

    async fn swap(&self, from: Option<&str>, options: &RunOptions) -> Result<Promoted> {
        if options.models.is_empty() || options.tags.is_some() || from == Some("") {
            return Err(Error::usage("a promotion needs the names of its models, and a suffix that is not empty"));
        }
        let (project, options) = &self.expanded(options).await;
        let mut suffixed = options.clone();
        suffixed.table_suffix = from.map(str::to_owned);
        let jobs = project.jobs(options, false)?;
        let mut promotions = Vec::new();
        let first = jobs.first().ok_or_else(|| Error::usage("no table is selected"))?;
        let destination = first.destination.clone();
        let run_id = first.run_id.clone();
        for (mut live, mut new) in jobs.into_iter().zip(project.jobs(&suffixed, false)?) {
            let model = live.request.model;
            if reads_changes(model) {
                return Err(Error::usage(format!("{}: a table that follows a log cannot be promoted", model.name))
                    .with_hint("reload the live table with --full-refresh, which is atomic"));
            }
            let has_suffix =
                [&options.table_suffix, &model.target.suffix].into_iter().flatten().any(|it| !it.is_empty());
            let refusals = [
                (
                    live.is_view(),
                    "a view holds no rows to promote",
                    "promote the tables under it; a run replaces a view",
                ),
                (
                    has_suffix,
                    "its live table would have a table suffix",
                    "unset TABLE_SUFFIX, and the target's `suffix`",
                ),
                (
                    !Arc::ptr_eq(&live.destination, &destination),
                    "one transaction cannot span two connections",
                    "promote it apart",
                ),
            ];
            if let Some((_, what, hint)) = refusals.into_iter().find(|(applies, ..)| *applies) {
                return Err(Error::usage(format!("{}: {what}", model.name)).with_hint(hint));
            }
            project.require_suffix(&live, options)?;
            let find = async {
                live.locate().await?;
                new.connect().await?;
                let columns =
                    new.destination.inspect(&new.table, false).await?.precondition.columns.filter(|_| from.is_some());
                columns.map_or(Ok(Vec::new()), |columns| new.checks(&Layout { columns, ..Layout::default() }))
            };
            let checks = options.cancel.or(find).await.map_err(|error| error.context(&model.name))?;
            let others = project.models.iter().filter(|it| it.name != model.name);
            let defaults = destination.catalog().defaults();
            let defaults = options.cancel.or(defaults).await?;
            let limits = destination.limits();
            let is_same = |it: Resolved| (&it.schema, &it.name) == (&live.table.schema, &live.table.name);
            let mut others = others.filter(|it| same_database(&it.target.connection, &model.target.connection));
            if let Some(other) =
                others.find(|it| Resolved::new(it, &live.environment, &defaults, &limits).is_ok_and(is_same))
            {
                return Err(Error::usage(format!("{} is also loaded by {}", live.table, other.name))
                    .with_hint("a table that models share cannot be promoted"));
            }
            if from.is_some()
                && !options.drop_history
                && let Some(history) = options.cancel.or(live.history_beyond(&new)).await?
            {
                let message = format!("{} lacks history that {} has: {history}", new.table, live.table);
                return Err(Error::state(
                    message,
                    "to promote it all the same: the same command with `--drop-history`",
                ));
            }
            promotions.extend(options.cancel.or(child_promotions(&live, from.map(|_| &new))).await?);
            promotions.push(Promotion { live: live.table, from: from.map(|_| new.table), checks, is_child: false });
        }
        let masked =
            |text: &str| ashore_core::secret::masked(text, project.models.iter().flat_map(|model| &model.masks));
        let notices = options.cancel.or(destination.admin().promote(&promotions, &run_id)).await;
        Ok(Promoted { notices: notices.map_err(|error| error.reworded(masked))? })
    }
}

/// The promotions of the child tables that `live` or `new` has, or without `new`, their rollbacks.
async fn child_promotions(live: &Job<'_>, new: Option<&Job<'_>>) -> Result<Vec<Promotion>> {
    let promotion = |live, from| Promotion { live, from, checks: Vec::new(), is_child: true };
    let kept = || promotion(live.table.clone(), None).kept(live.destination.limits().name_bytes);
    let mut paths = BTreeSet::new();
    for root in [live.table.clone(), new.map_or_else(kept, |new| new.table.clone())] {
        paths.extend(live.destination.inspect(&root, false).await?.state.progress.child_tables.paths);
    }
    let mut promotions = Vec::new();
    for model in paths.iter().map(|path| live.child_model(path)) {
        let from = match new {
            Some(new) => Some(new.child_job(&model).await?.table),
            None => None,
        };
        promotions.push(promotion(live.child_job(&model).await?.table, from));
    }
    Ok(promotions)
}
