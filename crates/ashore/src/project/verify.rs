//! Compares a model's table with its source, and loads again what differs.

use ashore_core::model::{Input, Model, ReplaceStrategy, Scd2Missing, WriteMode};
use ashore_core::modes::{is_windowed, mirrors, reads_changes, reloads_fully};
use ashore_core::template::Piece;
use ashore_core::validate::{query, takes_bounds};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result};

use super::{Project, execute};
use crate::verify::{has_hooks, is_keyed, is_merged};
use crate::{Difference, Event, RunOptions, Verification, Verified};

fn refuse_unverifiable(model: &Model) -> Result<()> {
    let files = model.source.files();
    let has_groups = model.target.write_mode == WriteMode::MergeOverwrite && is_keyed(model);
    let refusals = [
        (model.materialization == crate::Materialization::View, "a view holds no rows"),
        (
            matches!(model.source, Input::Arrow(_)) || files.is_some_and(|it| it.is_stdin()),
            "its source cannot be read again",
        ),
        (
            query(model).is_some_and(|query| query.0.iter().any(|piece| matches!(piece, Piece::Name(None, _)))),
            "its query reads `{{ this }}`, so it no longer gives what it gave",
        ),
        (model.source.database().is_some_and(|input| input.logs_changes), "its source has no earlier changes"),
        (has_groups && files.is_some() && !is_windowed(model), "its groups depend on which files were loaded together"),
    ];
    let why = refusals.into_iter().find_map(|(applies, why)| applies.then_some(why));
    why.map_or(Ok(()), |why| Err(Error::usage(format!("{} cannot be verified: {why}", model.name))))
}

impl Project {
    fn changing(&self, name: &str, change: impl FnOnce(&mut Model)) -> Self {
        let mut project = self.clone();
        if let Some(model) = project.models.iter_mut().find(|model| model.name == name) {
            change(model);
        }
        project
    }

    /// Compares a model's table with what its source gives now, in the windows that are done. It writes nothing.
    pub async fn verify(&self, model: &str, options: &RunOptions) -> Result<Verification> {
        self.expanded_for(model, options).await?.verify_expanded(model, options).await
    }

    async fn verify_expanded(&self, model: &str, options: &RunOptions) -> Result<Verification> {
        // Compare in the table's current types, even if a load would recreate the table.
        let project = self.changing(model, |Model { target, .. }| {
            target.truncate_table = reloads_fully(target);
            target.recreate_table = false;
        });
        let mut job = project.read_only(model, options)?;
        refuse_unverifiable(job.request.model)?;
        job.request.reload = true;
        let result = options.cancel.or(job.verify(options)).await;
        result.map_err(|error| error.reworded(|text| job.masked(text)).context(model))
    }

    /// Verifies the selected models, or all of them, and each table of a model that stands for many. With `repairs`, it
    /// does [`repair`](Self::repair) instead. A model that cannot be verified is passed over with a notice, unless it was
    /// named.
    pub async fn verify_all(&self, repairs: bool, options: &RunOptions) -> Result<Vec<Verified>> {
        let (project, selection) = self.expanded(options).await;
        let mut one = options.clone();
        one.models.clear();
        one.tags = None;
        let mut all = Vec::new();
        for job in project.jobs(&selection, false)? {
            let model = job.request.model;
            let name = &model.name;
            let result = match refuse_unverifiable(model) {
                Err(error) if !options.models.contains(name) => {
                    options.emit(Event::Notice { model: name, text: error.message() });
                    continue;
                }
                _ if repairs => project.repair_expanded(name, &one).await,
                _ => project.verify_expanded(name, &one).await,
            };
            let unverified =
                Verification { model: name.clone(), table: job.table.to_string(), ..Verification::default() };
            all.push(Verified { error: result.as_ref().err().cloned(), verification: result.unwrap_or(unverified) });
        }
        Ok(all)
    }

    /// As [`verify`](Self::verify), but it loads the windows that differ again, and then compares once more.
    pub async fn repair(&self, model: &str, options: &RunOptions) -> Result<Verification> {
        self.expanded_for(model, options).await?.repair_expanded(model, options).await
    }

    async fn repair_expanded(&self, model: &str, options: &RunOptions) -> Result<Verification> {
        let mut job = self.one(model, options)?;
        let before = self.verify_expanded(model, options).await?;
        let own = job.request.model;
        if before.differences.is_empty() {
            return Ok(before);
        }
        let is_merged = is_merged(own);
        let is_full = reloads_fully(&own.target);
        let mut ranges: Ranges = before.differences.iter().filter_map(|it| it.range).filter(|_| !is_full).collect();
        // Reloading an old window must not overwrite a key's newer row, so all later windows are reloaded too.
        let first = ranges.iter().next().filter(|_| is_merged && (before.has_versions || before.files.has_new));
        if let Some(first) = first {
            job.locate().await?;
            let done = job.destination.inspect(&job.table, false).await?.state.progress.windows.coverage;
            ranges = done.within(Window { until: i64::MAX, ..first }).collect();
        }
        // The rest of a changed file would stay due, and the next run would append it. So one load covers all windows.
        let is_at_once = before.files.has_changed && own.target.write_mode == WriteMode::Append && !ranges.is_empty();
        if is_at_once {
            job.locate().await?;
            let done = job.destination.inspect(&job.table, false).await?.state.progress.windows.coverage;
            ranges = done.iter().reduce(Window::hull).into_iter().collect();
        }
        let is_whole = ranges.is_empty() && !is_full;
        let refusals = [
            (has_hooks(own), "its hooks would not run, and the table may depend on them"),
            (
                before.files.has_several && own.target.scd2_missing == Scd2Missing::Close,
                "a snapshot cannot be loaded again after a later one; drop the model to build its history anew",
            ),
            (
                is_at_once && (is_keyed(own) || !own.transform.deduplicate_columns.is_empty()),
                "a file has changed, and its windows cannot be deduplicated apart in one load",
            ),
            (
                is_whole && is_windowed(own) && takes_bounds(own),
                "the table lacks the window column, so no window can be replaced",
            ),
        ];
        if let Some((_, why)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(Error::usage(format!("{model} cannot be repaired: {why}")));
        }
        let follows_deletes = mirrors(&own.target) || reads_changes(own);
        let is_purged = |it: &Difference| {
            it.extra > 0 && !follows_deletes && (job.request.appends() || (it.source.rows == 0 && !is_full))
        };
        let losses = [
            (
                before.files.has_gone && !mirrors(&own.target),
                "files that were loaded are gone, and a repair would delete or undo their rows",
            ),
            (
                before.files.has_no_record && !is_full,
                "the ledger has no record of its files, and a repair would delete the rows of any that are gone",
            ),
            (before.differences.iter().any(is_purged), "a repair would delete rows that the source no longer has"),
        ];
        if let Some((_, why)) = losses.into_iter().find(|(applies, _)| *applies && !options.drop_history) {
            let hint = format!("to lose them: {}", job.request.command("verify", "--repair --drop-history"));
            return Err(Error::state(format!("{model} was not repaired: {why}"), hint));
        }
        // A repair must replace rows, so a model that appends is switched to a mode that replaces.
        let is_replicated = reads_changes(own);
        let project = self.changing(model, |Model { target, watermark, source, windows, .. }| {
            if let Some(windows) = windows.as_mut().filter(|_| is_at_once) {
                windows.every = None;
                windows.lookback = 0;
            }
            if let Input::Files(files) = source {
                files.on_changed_file = None;
            }
            if is_merged || is_full || target.replace_by_watermark || is_replicated {
                return;
            }
            if !is_whole {
                target.write_mode = WriteMode::RecreatePartition;
            } else if watermark.as_ref().is_some_and(|it| !it.begin.is_empty()) {
                target.write_mode = WriteMode::MergeOverwrite;
                target.replace_by_watermark = true;
            } else {
                let is_direct = matches!(target.staging, crate::Staging::Never);
                target.truncate_table = true;
                target.replace_strategy = is_direct.then_some(ReplaceStrategy::Truncate);
            }
        });
        let mut again = options.clone();
        again.models = vec![model.to_owned()];
        again.reload = true;
        again.helps = true;
        again.repairs = true;
        again.allow_empty = options.allow_empty || options.drop_history;
        again.needs_watermarks = job.request.appends();
        let ranges = if ranges.is_empty() { vec![None] } else { ranges.iter().map(Some).collect() };
        for range in ranges {
            (again.since, again.until) =
                range.map(|it| (it.axis.exact_text(it.since), it.axis.exact_text(it.until))).unzip();
            let result = execute(project.tasks(&again)?, &again).await.into_result();
            result.map(drop).map_err(|error| error.context("the repair is not finished, and must be run again"))?;
        }
        Ok(Verification { repaired: before.differences, ..self.verify_expanded(model, options).await? })
    }
}
