//! Asks the destination and the source what the planner needs to know.

use ashore_core::destination::Snapshot;
use ashore_core::model::Input;
use ashore_core::names::{listed, shown};
use ashore_core::schedule::Schedule;
use ashore_core::source::{Census, Change, Depth, Extent, Filter, Survey};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::validate::{calls_function, reloads_fully};
use ashore_core::window::{Axis, Ranges, Window};
use ashore_core::{Error, Result, counted};

use super::Job;
use crate::planner::{Done, Due};

pub fn windowless(rows: u64) -> Option<String> {
    (rows > 0).then(|| format!("left out, with NULL in the window column: {}", counted(rows, "row")))
}

impl Job<'_> {
    pub async fn due(&mut self, done: &mut Done) -> Result<(Snapshot, Due)> {
        let snapshot = self.destination.inspect(&self.table, self.request.model.state).await?;
        if self.shared.is_some() {
            let notices = Vec::from_iter(self.request.check(&snapshot)?);
            return Ok((snapshot, Due { loads: vec![self.request.shared()], notices, ..Due::default() }));
        }
        self.source.forget();
        let mut due = self.due_after(&snapshot, done).await?;
        // A window that reaches into today is not complete if its column holds dates.
        let reaches = due
            .loads
            .last()
            .and_then(|work| work.window())
            .filter(|it| it.axis == Axis::Time && it.until > self.request.midnight() && !self.request.goes_by_days);
        if let Some((window, column)) =
            reaches.zip(self.request.scope_column()).filter(|_| self.is_database() && !self.is_early)
            && self.may_hold_dates(&column, window, &snapshot).await?
        {
            (self.request.goes_by_days, done.again) = (true, None);
            due = self.due_after(&snapshot, done).await?;
        }
        Ok((snapshot, due))
    }

    /// A function is asked only if neither the table nor the model says, and then for one window.
    async fn may_hold_dates(&self, column: &str, window: Window, snapshot: &Snapshot) -> Result<bool> {
        let (model, is_it) = (self.request.model, |name: &str| self.request.cleaned(name) == column);
        let is_called = calls_function(model);
        let stored = snapshot.basis.columns.iter().flatten().find(|own| is_it(&own.name) && !own.undecided);
        let declared = model.target.columns.iter().map(|it| (&it.name, &it.data_type));
        let mut declared = declared.chain(model.transform.schema_hints.iter().map(|it| (&it.column, &it.data_type)));
        let declared = declared.find(|(name, _)| is_it(name)).and_then(|(_, ty)| ColumnType::named(&Spelling::new(ty)));
        if let Some(ty) = stored.map(|own| own.stored.ty).or(declared).filter(|_| is_called) {
            return Ok(ty == ColumnType::Date);
        }
        let windows = vec![self.range.filter(|_| !is_called).unwrap_or(window)];
        let filter = Filter::Windows { column: column.to_owned(), windows, zone: self.request.zone() };
        let shape = self.source.describe(&Extent { filter, ..Extent::default() }, Depth::Names).await?;
        let ty = shape.column(column).and_then(|own| own.ty);
        Ok(ty == Some(ColumnType::Date) || (is_called && shape.columns.is_empty() && snapshot.basis.columns.is_none()))
    }

    async fn due_after(&mut self, snapshot: &Snapshot, done: &mut Done) -> Result<Due> {
        let (request, model) = (self.request.clone(), self.request.model);
        let notice = request.check(snapshot)?;
        let mut due = match &request.schedule {
            Some(schedule) if reloads_fully(&model.target) => {
                let census = self.census(schedule.ends_with_source()).await?;
                let range = request.range(schedule, census.greatest, self.is_database());
                request.with_all_windows(self.unwindowed(snapshot, done).await?, range)?
            }
            Some(schedule) if self.is_database() => self.database_windows(schedule, snapshot, done).await?,
            Some(schedule) => self.file_windows(schedule, snapshot, done).await?,
            None => self.unwindowed(snapshot, done).await?,
        };
        if request.replay.is_some() {
            self.check_replay(snapshot, &mut due).await?;
        }
        if request.schedule.is_some() && !due.loads.is_empty() {
            due.notices.extend(windowless(self.census(true).await?.nulls));
        }
        due.notices.extend(notice);
        Ok(due)
    }

    pub async fn survey(&self, snapshot: &Snapshot, lists_all: bool) -> Result<Survey> {
        let request = &self.request;
        let folders = |loaded: &[i64]| match &request.model.source {
            Input::Files(spec) if !lists_all => request.earliest_folder(spec, loaded),
            _ => None,
        };
        self.source.survey(request.known(&snapshot.state), &folders).await
    }

    async fn unwindowed(&self, snapshot: &Snapshot, done: &Done) -> Result<Due> {
        let request = &self.request;
        for column in request.model.watermark.iter().filter(|_| !self.is_early).flat_map(|watermark| &watermark.columns)
        {
            self.source.census(&request.cleaned(column), Axis::Time, false).await?;
        }
        let (is_full, by_range) = (reloads_fully(&request.model.target), request.model.target.replace_by_watermark);
        match (self.survey(snapshot, by_range).await?, &request.model.source) {
            (Survey::Files { files, mut notices, .. }, Input::Files(spec)) => {
                let is_new = request.reload || files.iter().any(|found| !matches!(found.change, Change::Unchanged(_)));
                let due = match is_full || (by_range && is_new) {
                    true => request.all_files(spec, files)?,
                    false => request.new_files(spec, files, &snapshot.state, done)?,
                };
                notices.extend(due.notices);
                Ok(Due { notices, ..due })
            }
            _ => Ok(request.whole(&snapshot.state, self.is_database())),
        }
    }

    async fn census(&mut self, is_needed: bool) -> Result<Census> {
        let axis = self.request.schedule.as_ref().and_then(|schedule| schedule.axis);
        if let Some((column, axis)) =
            self.request.scope_column().zip(axis).filter(|_| is_needed && self.census.is_none() && !self.is_early)
        {
            self.census = Some(self.source.census(&column, axis, true).await?);
        }
        Ok(self.census.unwrap_or_default())
    }

    async fn database_windows(&mut self, schedule: &Schedule, snapshot: &Snapshot, done: &mut Done) -> Result<Due> {
        let counts = schedule.axis == Some(Axis::Integer) && self.request.covers();
        let greatest = self.census(counts || schedule.ends_with_source()).await?.greatest;
        let edge = greatest.map(|greatest| greatest.saturating_add(1));
        self.request.replay.iter_mut().for_each(|replay| replay.edge = edge);
        self.range = self.request.range(schedule, greatest, true);
        let Some(range) = self.range else { return Ok(Due::default()) };
        let mut due = self.request.database_windows(schedule, range, &snapshot.state.progress, done)?;
        let beyond = edge.and_then(|edge| Window::new(Axis::Integer, edge, due.loads.last()?.window()?.until));
        let notice = |beyond| {
            format!(
                "the source has nothing in {beyond} yet, and rows that come there later will be behind a finished window"
            )
        };
        due.notices.extend(beyond.filter(|_| counts && self.request.replay.is_none()).map(notice));
        Ok(due)
    }

    /// Under `append`, a replay may only fill a range that the table has nothing in.
    async fn check_replay(&self, snapshot: &Snapshot, due: &mut Due) -> Result<()> {
        let (request, Some(replay)) = (&self.request, &self.request.replay) else { return Ok(()) };
        let chunks: Ranges = due.loads.iter().filter_map(|work| work.window()).collect();
        let name = request.cleaned(&replay.column);
        if let Some((first, stored)) = chunks.iter().next().zip(snapshot.state.progress.watermark.get(&name))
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
        if let Some(others) = Some(listed(others)).filter(|others| replay.saves_watermark && !others.is_empty()) {
            due.notices.push(format!(
                "saving the watermark of {others} passes over any rows outside the replay that are older in it"
            ));
        }
        let column = snapshot.basis.columns.iter().flatten().find(|column| request.cleaned(&column.name) == name);
        let Some(column) = column.filter(|_| request.appends()) else { return Ok(()) };
        for chunk in chunks.iter() {
            if self.destination.has_rows_in(&self.table, column, chunk, &request.zone()).await? {
                let message = format!(
                    "the table has rows with {} in {chunk}, which appending again duplicates",
                    shown(&column.name)
                );
                if !replay.allows_duplicates {
                    // Another run of this replay may have added them since the state was read.
                    let has_moved =
                        self.destination.inspect(&self.table, false).await?.basis.version != snapshot.basis.version;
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
