//! Turns a piece of work into a load.

use std::sync::Arc;

use ashore_core::conform::window_units;
use ashore_core::destination::share::fingerprint;
use ashore_core::destination::{ConflictScope, Overlap, OverlapRange, ReplaceScope, Snapshot, TableWrite, WriteOp};
use ashore_core::layout::{Finder, Layout, TableColumn};
use ashore_core::model::{Check, Connection, Method, Staging, WriteMode};
use ashore_core::modes::{calls_function, load_id, ranks_in_table, rejects, reloads_fully, replaces_windows};
use ashore_core::names::shown;
use ashore_core::reject::Recurrence;
use ashore_core::row_filter::{IN_NO_WINDOW, RowFilter, WindowRule};
use ashore_core::sorter::Sorter;
use ashore_core::source::{Depth, Filter, Pushdown, ReadRequest, Shape, Wanted};
use ashore_core::system::Purpose;
use ashore_core::types::ColumnType;
use ashore_core::validate::{audit_author, takes_bounds};
use ashore_core::window::Window;
use ashore_core::{Error, Result};
use ashore_transform::TransformPlan;

use super::layout::{LayoutInput, LayoutPlan};
use super::spooled::Spooled;
use super::{Assumptions, InferenceState, Job};
use crate::connectors::{keeps_times_as_text, pushdown_obstacle, shares_locks};
use crate::digest::Sum;
use crate::planner::{Reading, Redo, Rescan, Watermarks, Work, change_hash};
use crate::transfer::{Boundary, Items, KeyPlan, RowObserver, Steps};

/// The most rows from the watermark on whose hashes the state keeps. The second limit applies if the table cannot be
/// relied on to recognise those rows, or if downstreams must be told which rows are new.
const BOUNDARY_ROWS: [usize; 2] = [100, 10_000];

/// The columns that a load writes, and whose values are the same each time that a row is read.
pub fn stable_columns(layout: &Layout) -> Vec<TableColumn> {
    layout.written.iter().filter(|it| it.purpose == Purpose::Data).map(|it| it.column.clone()).collect()
}

/// A load, with what it reads.
pub struct WritePlan {
    pub write: TableWrite,
    /// The source's columns as they were when the load was made.
    pub shape: Shape,
    pub read_request: ReadRequest,
    pub columns: Vec<Wanted>,
    /// The transform plan, with the row filter that is applied before it.
    pub transform_plan: Option<Arc<(TransformPlan, RowFilter)>>,
    /// The row filter that is applied after any transform, as the rows go to the table.
    pub row_filter: RowFilter,
    pub steps: Arc<Steps>,
    pub watermarks: Watermarks,
    pub assumptions: Assumptions,
    /// Set if the load sends keys without rows.
    pub key_plan: Option<Arc<KeyPlan>>,
    /// Whether rows that were appended before are recognised by the state's hashes, and not by looking in the table.
    drops_known: bool,
}

impl Job<'_> {
    /// The position that a source with positions goes on from.
    fn position(&self, snapshot: &Snapshot) -> Option<String> {
        snapshot.state.progress.position.clone().filter(|_| self.request.resumes() && !self.is_verified)
    }

    pub(super) fn request_to_describe(
        &self,
        work: &Work,
        snapshot: &Snapshot,
        inference: &InferenceState,
    ) -> Result<ReadRequest> {
        let window = work.window();
        let zone = self.request.zone();
        let scope = self.request.scope_column().filter(|_| window.is_some());
        // A database is described once a run, so for all of its windows.
        let is_called = calls_function(self.request.model);
        let windows = if is_called { work.windows.clone() } else { Vec::from_iter(self.range.or(window)) };
        let foreseen =
            |rescan| if is_called { Watermarks::foreseen(&self.request, snapshot, rescan) } else { Ok(None) };
        let rescan = inference.rescan.or(self.rescan);
        let newer = foreseen(rescan)?;
        let goes_on = newer.is_some() && rescan.is_none() && !self.is_verified;
        let from_start = goes_on.then(|| foreseen(Some(Rescan::Behind))).transpose()?.map(Option::unwrap_or_default);
        let filter = newer
            .or(scope.map(|column| Filter::Windows { column, windows, zone, with_nulls: false }))
            .unwrap_or_default();
        Ok(ReadRequest {
            parts: work.parts.clone(),
            filter,
            from_start,
            after: self.position(snapshot),
            ..ReadRequest::default()
        })
    }

    /// Describes the source's columns for this work, and maps them to the table's.
    async fn shape(
        &self,
        work: &Work,
        later: &[Work],
        snapshot: &Snapshot,
        inference: &InferenceState,
        id: &str,
    ) -> Result<(Shape, Option<LayoutPlan>)> {
        let window = work.window();
        let precondition = &snapshot.precondition;
        let scope = self.request.scope_column().filter(|_| window.is_some());
        let (files, met) = match &self.spooled {
            Some(spooled) => (spooled.files(window)?, &spooled.met[..]),
            None => (work.parts.iter().map(|part| &part.file).collect(), &[][..]),
        };
        let may_sample_keys = inference.may_sample_keys && self.shared.is_none() && self.can_reread();
        let read_request = ReadRequest { may_sample_keys, ..self.request_to_describe(work, snapshot, inference)? };
        let mut makes_columns = precondition.columns.is_none() || self.request.model.target.recreate_table;
        let mut infers = self.infers(precondition);
        loop {
            let (mut shape, mut whole);
            if let Some(spooled) = &self.spooled {
                shape = self.spooled_shape(spooled, window)?;
                whole = makes_columns.then(|| self.spooled_shape(spooled, None)).transpose()?;
            } else {
                let depth = if infers || inference.depth == Depth::Full { inference.depth } else { Depth::Names };
                shape = self.source.describe(&read_request, depth).await?;
                whole = None;
                // The first load creates columns that fit all due files. A later file that is broken fails its own
                // load.
                if makes_columns && infers && later.iter().any(|work| !work.parts.is_empty()) {
                    let parts = [work].into_iter().chain(later).flat_map(|work| work.parts.clone()).collect();
                    whole =
                        self.source.describe(&ReadRequest { parts, ..ReadRequest::default() }, Depth::Full).await.ok();
                }
            }
            if !self.request.repairs && !self.is_verified {
                self.check_headers(whole.as_ref().unwrap_or(&shape), snapshot)?;
                self.check_columns(&shape, snapshot)?;
            }
            [&mut shape]
                .into_iter()
                .chain(&mut whole)
                .for_each(|shape| crate::nested::complete_shape(self.request.model, shape, snapshot));
            let scope = scope.as_deref();
            let forced = &inference.forced;
            let laid = self
                .lay_out(LayoutInput {
                    shape: &shape,
                    whole: whole.as_ref(),
                    snapshot,
                    scope,
                    forced,
                    files: &files,
                    met,
                    load_id: id,
                    is_spooled: false,
                    is_sorted: self.sorts_files(work),
                })
                .await?;
            if makes_columns || laid.as_ref().is_none_or(|laid| !laid.layout.chooses_types()) {
                return Ok((shape, laid));
            }
            makes_columns = true;
            infers = true;
        }
    }

    /// Turns `work` into a load. `later` is the work that follows it. `None` if there is no table, and nothing to
    /// create one from.
    pub async fn prepare(
        &self,
        work: &Work,
        later: &[Work],
        snapshot: &Snapshot,
        inference: &InferenceState,
        id: &str,
    ) -> Result<Option<WritePlan>> {
        let request = &self.request;
        let model = self.request.model;
        let precondition = &snapshot.precondition;
        let zone = self.request.zone();
        let (shape, Some(LayoutPlan { mut layout, transform_plan, columns })) =
            self.shape(work, later, snapshot, inference, id).await?
        else {
            return Ok(None);
        };
        let window = work.window();
        let landed = transform_plan.as_ref().map_or(&shape, |transform_plan| &transform_plan.shape);
        let has_old_rows = (precondition.columns.is_some() && !model.target.recreate_table) || work.precedence.reorders;
        layout.refuse_uneven_files(landed, model, has_old_rows, self.sorts_files(work))?;
        let at = layout.scope_column.as_ref().and_then(|name| layout.position(name));
        let replaces = replaces_windows(&model.target) || model.target.replace_by_watermark || work.redo.is_some();
        if let Some((window, at)) = window.zip(at).filter(|(_, at)| replaces && !layout.written[*at].column.undecided) {
            window_units(window, &zone, &layout.written[at].column)?;
        }
        let own =
            |name: &String| Some(layout.written.iter().find(|written| written.source == *name)?.column.name.clone());
        let source_key: Vec<_> = landed.primary_key.iter().map(own).collect::<Option<_>>().unwrap_or_default();
        // A source with one row for each key has that key's newest row, whichever range of it is read.
        let has_one_row_a_key = !source_key.is_empty() && source_key.iter().all(|name| layout.keys.contains(name));
        let may_be_older = !self.is_database()
            || (request.replay.is_some() && !has_one_row_a_key && model.target.write_mode != WriteMode::MergeOverwrite);
        let has_ranks = layout.watermark.iter().all(|name| layout.position(name).is_some());
        if may_be_older
            && has_ranks
            && layout.latest.is_empty()
            && ranks_in_table(&model.target)
            && !model.target.replace_by_watermark
        {
            layout.latest.clone_from(&layout.watermark);
        }

        if shape.is_from_start && model.target.replace_by_watermark {
            self.check_new_parent(snapshot)?;
        }
        let progress = &snapshot.state.progress;
        let reads_behind = shape.is_from_start && !model.target.replace_by_watermark;
        let reading = Reading {
            horizon: self.horizon.clone(),
            rescan: inference.rescan.or(self.rescan).or(reads_behind.then_some(Rescan::Behind)),
            is_shared: self.is_shared,
        };
        let watermarks = Watermarks::new(request, work, reading, (&layout, &shape), snapshot)?;
        let source_key = if self.is_shared { Vec::new() } else { source_key };
        let may_mislead = model.target.external_deletes || self.is_shared || snapshot.contents.has_rows == Some(false);
        let has_hashes = progress.watermark.boundary_rows.is_some() && watermarks.tied == progress.watermark.tied;
        let is_blind = model.target.external_deletes && !has_hashes && !request.allows_duplicates();
        let drops_known = may_mislead && request.appends() && watermarks.goes_on(request) && (has_hashes || is_blind);
        let is_told = drops_known && layout.keys.is_empty() && source_key.is_empty();
        let overlap = match work.redo {
            Some(Redo::TopUp) => Some(self.top_up(&layout, snapshot)),
            _ => watermarks.overlap(request, work, &layout, progress).filter(|_| !is_told),
        };
        let source_zone = transform_plan
            .as_ref()
            .and_then(|transform_plan| transform_plan.zone.clone())
            .unwrap_or_else(|| zone.clone());
        let with_nulls = self.reads_nulls();
        let strict = takes_bounds(model);
        let windows =
            |column| Filter::Windows { column, windows: work.windows.clone(), zone: source_zone.clone(), with_nulls };
        let filter = watermarks.filter().or(request.scope_column().filter(|_| window.is_some()).map(windows));
        let mut read_request = ReadRequest {
            parts: work.parts.clone(),
            filter: filter.unwrap_or_default(),
            formats: progress.files.formats.clone(),
            after: self.position(snapshot),
            ..ReadRequest::default()
        };
        // A key's new rows replace all of its old ones, so the watermark must not split the rows of a key.
        let takes_groups = model.target.write_mode == WriteMode::MergeOverwrite
            && !model.target.replace_by_watermark
            && !reloads_fully(&model.target)
            && matches!(read_request.filter, Filter::Newer(_));
        if takes_groups && let Some(input) = model.source.database() {
            match self.keys_in_source(&input.connection, &layout, &shape) {
                Some(keys) => read_request.group_by = keys,
                None => read_request.filter = Filter::All,
            }
        }
        // A database returns rows with NULL in the window column only when it is asked for them.
        let refuses_nulls = request.has_own_windows()
            && !self.is_verified
            && (with_nulls || strict || model.source.database().is_none());
        let rule = |at: Option<usize>, zone, strict| {
            window.zip(at).map(|(window, at)| WindowRule { at, window, zone, strict, refuses_nulls })
        };
        let mut row_filter = RowFilter {
            window: rule(at, zone.clone(), strict),
            markers: if takes_groups { watermarks.markers_of_groups() } else { watermarks.markers() },
            refuses_nulls: self.needs_watermarks,
        };
        let transform_plan = transform_plan.map(|transform_plan| {
            let last = RowFilter {
                window: rule(at.filter(|_| replaces && transform_plan.moves_windows), zone.clone(), true),
                ..RowFilter::default()
            };
            let mut first = std::mem::replace(&mut row_filter, last);
            first.window = rule(transform_plan.has_window().then_some(0), source_zone.clone(), strict);
            for (marker, at) in first.markers.iter_mut().zip(1..) {
                marker.at = at;
            }
            Arc::new((transform_plan, first))
        });

        let first_filter = transform_plan.as_ref().map_or(&row_filter, |it| &it.1);
        let keys_differ = has_one_row_a_key && model.transform.deduplicate_columns.is_empty();
        let steps = Arc::new(self.steps(work, &layout, first_filter, keys_differ)?);

        let gets_one_try = !self.can_reread() && !matches!(model.target.staging, Staging::Never);
        let mut write = TableWrite::new(self.table.clone(), &model.target, layout);
        let layout = &write.layout;
        write.load_id = id.to_owned();
        write.has_user_id = load_id(model).is_some() || self.shared.is_some();
        write.run_id.clone_from(&self.run_id);
        if work.redo == Some(Redo::Replace) {
            write.op = WriteOp::Replace(ReplaceScope::Window);
        }
        write.window = window;
        write.remaining_range =
            window.map(|window| later.last().and_then(Work::window).map_or(window, |last| window.hull(last)));
        write.zone = zone;
        if !takes_groups || calls_function(model) {
            write.watermark_start = watermarks.from();
        }
        if layout.latest.is_empty() {
            write.keeps_rows_after = self.keeps_rows_after(work, snapshot, has_one_row_a_key);
        }
        write.overlap = overlap;
        write.followed = self.followed(layout, work);
        write.source_key = source_key;
        write.deduplicates = !model.transform.deduplicate_columns.is_empty();
        write.added_later.clone_from(&progress.added_later);
        if layout.tracked.is_some() {
            write.added_later.extend(layout.added.iter().cloned());
        }
        write.author = audit_author(model);
        write.now = request.clock();
        write.precondition = precondition.clone();
        write.conflict_scope = work.conflict_scope;
        // The state lists the child tables.
        if model.target.child_tables {
            write.conflict_scope = ConflictScope::Model;
        }
        write.checks = self.checks(layout)?;
        write.is_joint = self.is_joint;
        write.keys_may_repeat = gets_one_try.then_some("keys may repeat in a source that can be read only once");
        write.reads_own_database =
            model.source.database().is_some_and(|input| shares_locks(&input.connection, &model.target.connection));
        write.isolates_bad_rows = inference.isolates_bad_rows || (rejects(&model.target) && !self.can_reread());
        if let Some(rejects) = &mut write.rejects {
            rejects.recurrence = self.recurrence(work);
        }
        write.share = self.shared.as_ref().map(|shared| shared.share.clone());
        if precondition.columns.is_some() && (write.replaces_table() || !layout.widened.is_empty()) {
            write.views = self.project_views().await?;
        }
        write.memory = self.memory;
        if let Some(shared) = &self.shared {
            write.keys_may_repeat = Some("several writers feed the load");
            if shared.fingerprint.is_some_and(|known| known != fingerprint(&write.layout)) {
                return Err(Error::destination(format!(
                    "the columns of {} have changed since the load began",
                    self.table
                ))
                .with_hint("run again"));
            }
        }
        // Rows that have to be inspected must pass through ashore, which rules out an automatic pushdown.
        let is_observed =
            with_nulls || self.compares_window(&write, work, snapshot) || !self.spans(&write, work).is_empty();
        // A statement of the destination's would not read the snapshot that the table shares with others.
        if (!is_observed && self.snapshot.is_none()) || model.target.method == Method::Pushdown {
            self.push_down(&mut write, &read_request, &columns, &steps)?;
        }
        if write.pushdown.is_some()
            && refuses_nulls
            && let Some(at) = at
        {
            write.layout.written[at].required.get_or_insert(IN_NO_WINDOW);
        }
        let assumptions = Assumptions {
            can_reread: self.can_reread(),
            is_sampled: inference.depth == Depth::Sample && shape.sampled,
            has_sampled_keys: shape.has_sampled_keys,
            has_guesses: shape.columns.iter().any(|column| column.ty.is_some())
                || !write.layout.watermark.is_empty()
                || write.layout.written.iter().any(|written| written.awaits_type),
            tried: inference.tried.clone(),
        };
        let mut plan = WritePlan {
            key_plan: None,
            write,
            shape,
            read_request,
            columns,
            transform_plan,
            row_filter,
            steps,
            watermarks,
            assumptions,
            drops_known,
        };
        let shape = plan.shape.clone();
        let files = Vec::from_iter(work.parts.iter().map(|part| &part.file));
        let given = LayoutInput {
            shape: &shape,
            whole: None,
            snapshot,
            scope: None,
            forced: &inference.forced,
            files: &files,
            met: &[],
            load_id: id,
            is_spooled: false,
            is_sorted: false,
        };
        self.plan_deletes(&mut plan, &given, inference)?;
        Ok(Some(plan))
    }

    fn recurrence(&self, work: &Work) -> Recurrence {
        if self.is_database() {
            Recurrence::Values
        } else if work.parts.is_empty() && self.spooled.as_ref().is_none_or(Spooled::is_whole) {
            Recurrence::Never
        } else {
            Recurrence::Place
        }
    }

    /// The source's names for the key columns. `None` if two distinct values in the source may become equal in the
    /// table.
    fn keys_in_source(&self, connection: &Connection, layout: &Layout, shape: &Shape) -> Option<Vec<String>> {
        let transform = &self.request.model.transform;
        let in_source = |key: &String| {
            let name =
                self.request.cleaned(transform.name_before_rename(&layout.written[layout.position(key)?].source));
            let is_computed = transform
                .additional_columns
                .iter()
                .any(|added| transform.is_same(&added.column, &name) || transform.is_same(&added.column, key));
            let is_cast = transform
                .schema_hints
                .iter()
                .any(|hint| [&name, key].iter().any(|it| transform.is_same(&hint.column, it)));
            let column = shape.column(&name).filter(|_| !is_computed && !is_cast)?;
            // SQLite stores times as text, so one time can have several spellings.
            let is_spelt = column.ty.is_some_and(ColumnType::is_moment) && keeps_times_as_text(connection);
            (!is_spelt).then(|| column.name.clone())
        };
        layout.keys.iter().map(in_source).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
    }

    /// See `TableWrite::keeps_rows_after`.
    fn keeps_rows_after(&self, work: &Work, snapshot: &Snapshot, has_one_row_a_key: bool) -> Option<Window> {
        let request = &self.request;
        let progress = &snapshot.state.progress;
        let merges = matches!(request.model.target.write_mode, WriteMode::UpsertNoDelete | WriteMode::MergeOverwrite);
        let window = match work.again {
            true if has_one_row_a_key || request.repairs => return None,
            // The run goes on to the end of its range, and a row there may have moved back.
            true if request.replay.is_none() => self.range?,
            _ => work.window()?,
        };
        let has_later = progress.windows.coverage.iter().any(|done| done.until > window.until);
        let is_upsert = request.model.target.write_mode == WriteMode::UpsertNoDelete;
        let is_by_watermark = is_upsert && request.replay.is_some() && !progress.watermark.values.is_empty();
        (merges && !request.model.target.replace_by_watermark && (has_later || is_by_watermark)).then_some(window)
    }

    /// The overlap for an append that adds only the late rows of a window.
    fn top_up(&self, layout: &Layout, snapshot: &Snapshot) -> Overlap {
        let request = &self.request;
        let hash = change_hash(&snapshot.state.progress.windows.provisional);
        let mut compared = Vec::from_iter(stable_columns(layout).into_iter().map(|column| column.name));
        compared.retain(|name| !layout.added.contains(name));
        if request.accepts(&hash) {
            compared = Vec::from_iter(layout.scope_column.clone());
        }
        let message =
            "the window may have late rows, and a row that was appended has changed in the source, at the value";
        let hint = format!(
            "to load the table anew: {}; to keep the table's row: {}",
            request.refresh(),
            request.keep_state(&hash)
        );
        let if_edited = Some(Error::state(message, hint));
        Overlap { range: OverlapRange::Window, compared, trusts_keys: true, if_repeated: None, if_edited }
    }

    /// Builds the observer that records what the state and the downstreams need to know about the load's rows.
    pub fn observer(&self, work: &Work, prepared: &WritePlan, snapshot: &Snapshot) -> RowObserver {
        let WritePlan { write, watermarks, drops_known, .. } = prepared;
        let request = &self.request;
        let model = request.model;
        let progress = &snapshot.state.progress;
        let stable_columns = stable_columns(&write.layout);
        let spans = if self.diffs(write, work) { Vec::new() } else { self.spans(write, work) };
        let is_append = model.target.write_mode == WriteMode::Append;
        let is_wanted = watermarks.filters() && request.replay.is_none() && (is_append || !spans.is_empty());
        let boundary = watermarks.markers().into_iter().next().filter(|_| is_wanted).map(|marker| {
            let limit =
                BOUNDARY_ROWS[usize::from(model.target.external_deletes || self.is_shared || !spans.is_empty())];
            let boundary = Boundary::new(marker, stable_columns.clone(), limit);
            let known = progress
                .watermark
                .boundary_rows
                .as_ref()
                .filter(|_| !is_append || watermarks.tied == progress.watermark.tied);
            match watermarks.reached().filter(|_| watermarks.goes_on(request) && (known.is_some() || *drops_known)) {
                Some(reached) => boundary.knowing(known, &progress.watermark.tied, reached.key.clone()),
                None => boundary,
            }
        });
        let may_repeat = is_append
            && request.marks_rows()
            && work.parts.len() > 1
            && !write.deduplicates
            && !request.allows_duplicates()
            && !request.reload;
        RowObserver {
            hashes: may_repeat.then(|| Sorter::new(self.memory / 2)),
            sum: (write.pushdown.is_none() && self.compares_window(write, work, snapshot)).then(Sum::default),
            drops_known: *drops_known,
            file: 0,
            windows: None,
            stable_columns,
            boundary,
            spans,
            diff: None,
        }
    }

    /// Begins to read the load's rows.
    pub fn read(&self, prepared: &WritePlan) -> Items {
        self.source.read(&prepared.read_request, &prepared.shape, &prepared.columns, &prepared.write.label())
    }

    pub fn checks(&self, layout: &Layout) -> Result<Vec<Check>> {
        let model = self.request.model;
        let limits = self.destination.limits();
        let names = |names: &[String]| {
            Finder::new(&layout.columns, &model.transform, &limits)
                .names("checked column", names.iter().map(String::as_str))
        };
        let named = |check: &Check| match check {
            Check::NotNull(columns) => names(columns).map(Check::NotNull),
            Check::Unique(columns) => names(columns).map(Check::Unique),
            Check::Sql(sql) => self.hook(sql).map(Check::Sql),
            other => Ok(other.clone()),
        };
        model.checks.iter().map(named).collect()
    }

    /// Sets `write.pushdown`, so that the rows stay in the database, if the model allows that and no value needs
    /// converting.
    fn push_down(
        &self,
        write: &mut TableWrite,
        read_request: &ReadRequest,
        columns: &[Wanted],
        steps: &Steps,
    ) -> Result<()> {
        let target = &self.request.model.target;
        if !matches!(target.method, Method::Auto | Method::Pushdown) || write.isolates_bad_rows {
            return Ok(());
        }
        let converted = write.layout.written.iter().find(|written| !written.copies);
        let found: Result<Pushdown, String> = match (pushdown_obstacle(self.request.model), converted) {
            (Some(obstacle), _) => Err(obstacle.to_owned()),
            _ if !steps.list.is_empty() => Err("a full refresh must find the last window of each key".to_owned()),
            (_, Some(written)) => {
                Err(format!("the values of {} must be converted or checked", shown(&written.column.name)))
            }
            _ => self
                .source
                .pushdown(read_request, columns)?
                .ok_or_else(|| "one statement cannot give just the load's rows".to_owned()),
        };
        match found {
            Err(why) if target.method == Method::Pushdown => {
                return Err(
                    Error::destination(format!("`method` is `pushdown`, and {why}")).with_hint("set `method: auto`")
                );
            }
            found => write.pushdown = found.ok().filter(|_| !columns.is_empty()),
        }
        if target.method == Method::Auto
            && matches!(target.staging, Staging::Never)
            && write.pushdown_stages().is_some()
        {
            write.pushdown = None;
        }
        Ok(())
    }
}
