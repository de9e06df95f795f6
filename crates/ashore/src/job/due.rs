//! Asks the destination and the source what the planner needs to know.

use ashore_core::destination::Snapshot;
use ashore_core::model::Input;
use ashore_core::modes::reloads_fully;
use ashore_core::names::{listed, shown};
use ashore_core::schedule::Schedule;
use ashore_core::source::Watched;
use ashore_core::source::{Change, ColumnStats, Listing, OpenTransactions};
use ashore_core::state::Cursor;
use ashore_core::validate::takes_bounds;
use ashore_core::window::{Axis, Ranges};
use ashore_core::{Error, ErrorKind, Result};

use super::{Job, Reach, Readiness};
use crate::planner::{Done, Due, Rescan, TransactionHorizon, Work};

const LOOKS_BACK: &str =
    "the source does not show its open transactions, so each run looks back by 1 hour, or by 10,000 in a number";
const AWAITS: &str = "a transaction has been open in the source since an earlier run, and the watermark waits for it";

impl Job<'_> {
    pub async fn due(&mut self, done: &mut Done, readiness: &Readiness) -> Result<(Snapshot, Due)> {
        let mut result = self.due_now(done, readiness).await;
        // The ledger and the table are not read at one instant, and another run may have committed in between.
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::State) {
            result = self.due_now(done, readiness).await;
        }
        if let Ok((snapshot, due)) = &mut result
            && let Some(receipt) = due.amendment.take()
            && self.amend(snapshot, receipt).await?
        {
            self.notices.append(&mut due.notices);
            result = self.due_now(done, readiness).await;
        }
        // A table that is read from the log follows its source's columns once the capture has fixed them.
        while let Ok((snapshot, due)) = &mut result
            && !due.loads.is_empty()
            && (self.replica.is_none() || self.is_planned)
            && self.migrate(snapshot).await?
        {
            result = self.due_now(done, readiness).await;
        }
        if self.must_reread && self.request.merges() && self.request.model.watermark.is_some() {
            self.rescan = Some(Rescan::Behind);
            self.notices.push("the source's columns have changed, so all of it is read".to_owned());
        }
        match result {
            Err(error) => Err(self.advise(error).await),
            found => found,
        }
    }

    async fn due_now(&mut self, done: &mut Done, readiness: &Readiness) -> Result<(Snapshot, Due)> {
        self.reach = self.first_reach();
        let plan = Box::pin(self.plan_once(done, readiness)).await;
        let stands = self.has_reached(&plan);
        self.reach = Reach::All;
        if stands { plan } else { Box::pin(self.plan_once(done, readiness)).await }
    }

    async fn plan_once(&mut self, done: &mut Done, readiness: &Readiness) -> Result<(Snapshot, Due)> {
        let snapshot = self.reconciled(readiness).await?;
        self.request.widen_for_refresh(&snapshot.state.progress);
        let notice = self.request.check(&snapshot)?;
        self.check_refresh(&snapshot).await?;
        self.source.clear_row_cache();
        let mut due = match self.request.schedule.clone() {
            _ if self.shared.is_some() => Due { loads: vec![self.request.shared()], ..Due::default() },
            Some(schedule) if self.is_database() => self.database_windows(&schedule, &snapshot, done).await?,
            Some(schedule) if reloads_fully(&self.request.model.target) => {
                let all = self.unwindowed(&snapshot, done).await?;
                let range = self.request.range(&schedule, None, false);
                self.request.with_all_windows(all, range)?
            }
            Some(schedule) => self.file_windows(&schedule, &snapshot, done).await?,
            None => self.unwindowed(&snapshot, done).await?,
        };
        if self.request.replay.is_some() {
            self.check_replay(&snapshot, &mut due).await?;
        }
        if !due.loads.is_empty() && !self.is_planned {
            self.column_stats(self.request.schedule.is_some()).await?;
            if let Some(mut lineage) = self.lineage.clone().filter(|it| it.source == self.own_lineage().source)
                && self.replica.is_none()
            {
                self.add_instance(&mut lineage).await?;
                self.lineage = Some(lineage);
            }
        }
        due.notices.extend(notice);
        if self.replica.is_none() && !self.is_planned && !due.loads.is_empty() {
            due.notices.extend(self.leave_feed(&snapshot).await?);
        }
        Ok((snapshot, due))
    }

    pub async fn list(&self, snapshot: &Snapshot, lists_all: bool) -> Result<Listing> {
        let request = &self.request;
        let lists_all = lists_all || request.known(&snapshot.state).iter().any(|mark| mark.details.must_reload);
        let folders = |loaded: &[i64]| match &request.model.source {
            Input::Files(spec) if !lists_all => request.earliest_folder(spec, loaded),
            _ => None,
        };
        let mut detected = snapshot.state.progress.files.detected.clone();
        if reloads_fully(&request.model.target) {
            detected.key_places.clear();
        }
        self.source.restore_detected(&detected, Watched::new(&request.model.transform, self.inferred_keys(snapshot)));
        let listing = self.source.list(Cursor::Files(request.known(&snapshot.state)), &folders).await?;
        self.check_private_folders(&listing).map(|()| listing)
    }

    pub(super) async fn unwindowed(&mut self, snapshot: &Snapshot, done: &Done) -> Result<Due> {
        let request = &self.request.clone();
        if !self.awaits_upstream_tables {
            for column in request.model.watermark.iter().flat_map(|watermark| &watermark.columns) {
                self.source.column_stats(&request.cleaned(column), Axis::Time, false).await?;
            }
        }
        let is_full = reloads_fully(&request.model.target);
        let by_range = request.model.target.replace_by_watermark;
        let listing = match self.listing.take() {
            Some(listing) => listing,
            None => self.list(snapshot, by_range).await?,
        };
        match (listing, &request.model.source) {
            (Listing::Files { files, mut notices, .. }, Input::Files(spec)) => {
                let is_new = request.reload || files.iter().any(|found| !matches!(found.change, Change::Unchanged(_)));
                let due = match is_full || (by_range && is_new) {
                    true => {
                        let past = self.recall(&files, snapshot).await?;
                        request.all_files(spec, files, &snapshot.state, &past)?
                    }
                    false => request.new_files(spec, files, &snapshot.state, done)?,
                };
                notices.extend(due.notices);
                Ok(Due { notices, ..due })
            }
            _ => {
                let mut due = request.whole(&snapshot.state, self.is_database());
                self.horizon = self.horizon(&snapshot.state.progress).await?;
                let is_guess = request.model.watermark.as_ref().is_some_and(|it| it.lookback.is_none())
                    && snapshot.precondition.columns.is_none();
                due.notices.extend(match &self.horizon {
                    TransactionHorizon::Hidden if is_guess && !is_full => Some(LOOKS_BACK.to_owned()),
                    TransactionHorizon::Listed { awaited, .. } if !awaited.is_empty() => Some(AWAITS.to_owned()),
                    _ => None,
                });
                Ok(due)
            }
        }
    }

    async fn column_stats(&mut self, is_needed: bool) -> Result<ColumnStats> {
        let axis = self.request.schedule.as_ref().and_then(|schedule| schedule.axis);
        if is_needed
            && self.column_stats.is_none()
            && !self.awaits_upstream_tables
            && let Some((column, axis)) = self.request.scope_column().zip(axis)
        {
            self.column_stats = Some(self.source.column_stats(&column, axis, true).await?);
        }
        Ok(self.column_stats.unwrap_or_default())
    }

    async fn database_windows(&mut self, schedule: &Schedule, snapshot: &Snapshot, done: &mut Done) -> Result<Due> {
        let model = self.request.model;
        let progress = &snapshot.state.progress;
        let is_relied_on = self.request.covers() && (!reloads_fully(&model.target) || self.request.original.is_some());
        let counts = schedule.axis == Some(Axis::Integer) && is_relied_on;
        let greatest = self.column_stats(counts || schedule.ends_with_source()).await?.greatest;
        // An integer beyond the source's greatest is still to come.
        let reached = greatest.map(|greatest| schedule.delayed(greatest).saturating_add(1));
        let reached =
            reached.max(progress.windows.coverage.iter().next_back().map(|done| done.until)).unwrap_or(i64::MIN);
        self.request.settled =
            (counts && !takes_bounds(model) && model.source.api().is_none() && !self.awaits_upstream_tables)
                .then_some(reached);
        let all = if reloads_fully(&model.target) { Some(self.unwindowed(snapshot, done).await?.loads) } else { None };
        let plan = |job: &mut Self, reopened: &Ranges, done: &mut Done| {
            job.range = job.request.range(schedule, greatest, true);
            match all.clone() {
                Some(loads) => job.request.with_all_windows(Due { loads, ..Due::default() }, job.range),
                None => job.request.database_windows(schedule, job.range, progress, reopened, done),
            }
        };
        let end = |due: &Due| due.loads.last().and_then(Work::window);
        let last = end(&plan(self, &Ranges::default(), &mut done.clone())?);
        let asks = is_relied_on && (last.is_some() || !progress.windows.provisional.is_empty());
        let open = if asks { self.open_transactions().await? } else { OpenTransactions::Impossible };
        let why = match last {
            Some(last) => self.find_settled_time(last, &open, snapshot).await?,
            None => None,
        };
        let mut due = plan(self, &self.request.reopened_windows(schedule, progress, &open, done), done)?;
        if let Some((last, why)) = last.zip(why).filter(|(last, _)| end(&due).is_none_or(|own| own.until < last.until))
        {
            // The next run asks for another window, and this one would never be loaded.
            due.is_held = schedule.latest || (self.request.command.has_range && schedule.until.is_some());
            due.notices.push(format!("{last} is not complete yet: {why}"));
        }
        let is_quiet =
            matches!(&open, OpenTransactions::Listed(open) if open.is_empty()) || open == OpenTransactions::Impossible;
        let is_plain = is_quiet && progress.windows.provisional.is_empty() && progress.windows.stale.is_empty();
        if is_relied_on
            && !is_plain
            && let Some(window) = end(&due)
        {
            self.request.place_late_rows(&mut due, progress, &open, self.remedies(window).await?)?;
        }
        Ok(due)
    }

    /// Whether the source has rows with NULL in the window column, which the next load must read too.
    pub(super) fn reads_nulls(&self) -> bool {
        !self.has_met_nulls
            && self.request.has_own_windows()
            && self.column_stats.is_some_and(|column_stats| column_stats.nulls > 0)
    }

    /// Fails if an `append` replay overlaps rows that the table has, unless duplicates are allowed. Also warns if
    /// saving the replay's watermark would skip rows.
    async fn check_replay(&self, snapshot: &Snapshot, due: &mut Due) -> Result<()> {
        let (request, Some(replay)) = (&self.request, &self.request.replay) else { return Ok(()) };
        let chunks: Ranges = due.loads.iter().filter_map(|work| work.window()).collect();
        let name = request.cleaned(&replay.column);
        if let Some((first, stored)) = chunks.iter().next().zip(snapshot.state.progress.watermark.values.get(&name))
            && replay.saves_watermark
            && Axis::parse(stored, &request.zone()).is_ok_and(|(_, stored)| stored < first.since)
            && snapshot.state.progress.replays.is_empty()
        {
            due.notices.push(format!(
                "the watermark is at {stored}, so saving it passes over any rows between that and the replay"
            ));
        }
        let others =
            request.model.watermark.iter().flat_map(|it| &it.columns).filter(|column| request.cleaned(column) != name);
        let others = listed(others);
        if replay.saves_watermark && !others.is_empty() {
            due.notices.push(format!(
                "saving the watermark of {others} passes over any rows outside the replay that are older in it"
            ));
        }
        let column =
            snapshot.precondition.columns.iter().flatten().find(|column| request.cleaned(&column.name) == name);
        let Some(column) = column.filter(|_| request.appends()) else { return Ok(()) };
        for chunk in chunks.iter() {
            if self.destination.catalog().has_rows_in(&self.table, column, chunk, &request.zone()).await? {
                let message = format!(
                    "the table has rows with {} in {chunk}, which appending again duplicates",
                    shown(&column.name)
                );
                if !replay.allows_duplicates {
                    // Another run of this replay may have added those rows since the state was read.
                    let has_moved = self.destination.inspect(&self.table, false).await?.precondition.version
                        != snapshot.precondition.version;
                    let error = if has_moved { Error::transient(message) } else { Error::usage(message) };
                    return Err(error.with_hint("pass --allow-duplicates, or delete those rows first"));
                }
                due.notices.push(message);
                break;
            }
        }
        Ok(())
    }
}
