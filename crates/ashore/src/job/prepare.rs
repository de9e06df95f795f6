//! Turns a piece of work into a load.

use std::sync::Arc;

use ashore_core::conform::window_units;
use ashore_core::destination::{Load, Snapshot};
use ashore_core::layout::{Finder, Layout};
use ashore_core::model::{Check, Input, Method, Staging, WriteMode};
use ashore_core::names::shown;
use ashore_core::reject::Recurrence;
use ashore_core::share::fingerprint;
use ashore_core::sieve::{Sieve, WindowRule};
use ashore_core::source::{Depth, Extent, Filter, Pushdown, Shape, Wanted};
use ashore_core::validate::{audit_author, calls_function, load_id, rejects, replaces_windows, takes_bounds};
use ashore_core::{Error, Result};
use ashore_transform::Recipe;

use super::layout::{Given, Laid};
use super::spooled::Spooled;
use super::{Doubts, Effort, Job};
use crate::connectors::{pushdown_obstacle, shares_locks};
use crate::planner::{Watermarks, Work};
use crate::transfer::Items;

/// A load, with what it reads.
pub struct Prepared {
    pub load: Load,
    /// The source's columns as they were when the load was made.
    pub shape: Shape,
    pub extent: Extent,
    pub columns: Vec<Wanted>,
    /// The transform, with the sieve for the rows as they come to it.
    pub recipe: Option<Arc<(Recipe, Sieve)>>,
    /// For the rows as they go to the table.
    pub sieve: Sieve,
    pub watermarks: Watermarks,
    pub doubts: Doubts,
}

impl Job<'_> {
    /// The columns of the work, and how they meet the table's.
    async fn shape(
        &self,
        work: &Work,
        later: &[Work],
        snapshot: &Snapshot,
        effort: &Effort,
        id: &str,
    ) -> Result<(Shape, Option<Laid>)> {
        let (window, basis, zone) = (work.window(), &snapshot.basis, self.request.zone());
        let scope = self.request.scope_column().filter(|_| window.is_some());
        // A database is described once a run, so for all of its windows.
        let is_called = calls_function(self.request.model);
        let windows = if is_called { work.windows.clone() } else { Vec::from_iter(self.range.or(window)) };
        let newer = if is_called { Watermarks::foreseen(&self.request, snapshot)? } else { None };
        let filter =
            newer.or(scope.clone().map(|column| Filter::Windows { column, windows, zone })).unwrap_or_default();
        let (files, met) = match &self.spooled {
            Some(spooled) => (spooled.files(window)?, &spooled.met[..]),
            None => (work.parts.iter().map(|part| &part.file).collect(), &[][..]),
        };
        let extent = Extent { parts: work.parts.clone(), filter, ..Extent::default() };
        let mut makes_columns = basis.columns.is_none() || self.request.model.target.recreate_table;
        let mut infers = self.infers(basis);
        loop {
            let (shape, mut whole);
            if let Some(spooled) = &self.spooled {
                shape = self.spooled_shape(spooled, window)?;
                whole = makes_columns.then(|| self.spooled_shape(spooled, None)).transpose()?;
            } else {
                let depth = if infers || effort.depth == Depth::Full { effort.depth } else { Depth::Names };
                (shape, whole) = (self.source.describe(&extent, depth).await?, None);
                // The first load makes a column for all of them. A later file that is broken fails in its own turn.
                if makes_columns && infers && later.iter().any(|work| !work.parts.is_empty()) {
                    let parts = [work].into_iter().chain(later).flat_map(|work| work.parts.clone()).collect();
                    whole = self.source.describe(&Extent { parts, ..Extent::default() }, Depth::Full).await.ok();
                }
            }
            let (scope, forced) = (scope.as_deref(), &effort.forced);
            let laid = self
                .lay_out(Given {
                    shape: &shape,
                    whole: whole.as_ref(),
                    snapshot,
                    scope,
                    forced,
                    files: &files,
                    met,
                    load_id: id,
                })
                .await?;
            if makes_columns || laid.as_ref().is_none_or(|laid| !laid.layout.chooses_types()) {
                return Ok((shape, laid));
            }
            (makes_columns, infers) = (true, true);
        }
    }

    /// Makes a load of `work`, which `later` follows. `None` if there is no table, and nothing to make one from.
    pub async fn prepare(
        &self,
        work: &Work,
        later: &[Work],
        snapshot: &Snapshot,
        effort: &Effort,
        id: &str,
    ) -> Result<Option<Prepared>> {
        let (request, model, basis, zone) = (&self.request, self.request.model, &snapshot.basis, self.request.zone());
        let (shape, Some(Laid { layout, recipe, columns })) = self.shape(work, later, snapshot, effort, id).await?
        else {
            return Ok(None);
        };
        let (window, landed) = (work.window(), recipe.as_ref().map_or(&shape, |recipe| &recipe.shape));
        layout.refuse_uneven_files(landed, model, basis.columns.is_some() && !model.target.recreate_table)?;
        let at = layout.scope_column.as_ref().and_then(|name| layout.position(name));
        let replaces = replaces_windows(&model.target) || model.target.replace_by_watermark;
        if let Some((window, at)) = window.zip(at).filter(|(_, at)| replaces && !layout.written[*at].column.undecided) {
            window_units(window, &zone, &layout.written[at].column)?;
        }
        let own =
            |name: &String| Some(layout.written.iter().find(|written| written.source == *name)?.column.name.clone());
        let source_key = landed.primary_key.iter().map(own).collect::<Option<_>>().unwrap_or_default();

        let is_declared = matches!(model.source, Input::Database(_));
        let watermarks = Watermarks::new(request, &layout, &shape, &snapshot.state.progress, is_declared)?;
        let source_zone = recipe.as_ref().and_then(|recipe| recipe.zone.clone()).unwrap_or_else(|| zone.clone());
        let windows = |column| Filter::Windows { column, windows: work.windows.clone(), zone: source_zone.clone() };
        let filter = watermarks.filter().or(request.scope_column().filter(|_| window.is_some()).map(windows));
        let habits = snapshot.state.progress.habits.clone();
        let extent = Extent { parts: work.parts.clone(), filter: filter.unwrap_or_default(), habits, patience: None };
        let strict = takes_bounds(model);
        let rule = |at: Option<usize>, zone, strict| {
            window.zip(at).map(|(window, at)| WindowRule { at, window, zone, strict })
        };
        let mut sieve = Sieve {
            window: rule(at, zone.clone(), strict),
            markers: watermarks.markers(),
            refuses_nulls: self.needs_watermarks,
        };
        let recipe = recipe.map(|recipe| {
            let last = Sieve {
                window: rule(at.filter(|_| replaces && recipe.moves_windows), zone.clone(), true),
                ..Sieve::default()
            };
            let mut first = std::mem::replace(&mut sieve, last);
            first.window = rule(recipe.has_window().then_some(0), source_zone.clone(), strict);
            first.markers.iter_mut().zip(1..).for_each(|(marker, at)| marker.at = at);
            Arc::new((recipe, first))
        });

        let gets_one_try = !self.can_reread() && !matches!(model.target.staging, Staging::Never);
        let mut load = Load {
            id: id.to_owned(),
            is_named: load_id(model).is_some() || self.shared.is_some(),
            run_id: self.run_id.clone(),
            table: self.table.clone(),
            target: model.target.clone(),
            checks: self.checks(&layout)?,
            rest: window.map(|window| later.last().and_then(Work::window).map_or(window, |last| window.hull(last))),
            deduplicates: !model.transform.deduplicate_columns.is_empty(),
            added_later: snapshot
                .state
                .progress
                .added_later
                .iter()
                .chain(layout.added.iter().filter(|_| layout.tracked.is_some()))
                .cloned()
                .collect(),
            window,
            zone,
            basis: basis.clone(),
            turn: work.turn,
            waits: true,
            spares_parents: self.spares_parents,
            spares_later: !work.again
                && matches!(model.target.write_mode, WriteMode::UpsertNoDelete | WriteMode::MergeOverwrite)
                && layout.latest.is_empty()
                && window.is_some_and(|it| snapshot.state.progress.coverage.iter().any(|done| done.until > it.until)),
            layout,
            keys_may_repeat: gets_one_try.then_some("keys may repeat in a source that can be read only once"),
            // The table cannot have lines that were added to a file since it was loaded.
            overlap: watermarks
                .overlap(request)
                .filter(|_| work.parts.is_empty() || work.parts.iter().any(|part| part.after.is_none())),
            from: watermarks.from(),
            source_key,
            memory: self.memory,
            now: request.clock(),
            author: audit_author(model),
            reads_own_database: matches!(&model.source, Input::Database(input) if shares_locks(&input.connection, &model.target.connection)),
            may_share_pool: false,
            recurrence: match () {
                () if self.is_database() => Recurrence::Values,
                () if work.parts.is_empty() && self.spooled.as_ref().is_none_or(Spooled::is_whole) => Recurrence::Never,
                () => Recurrence::Place,
            },
            traces: effort.traces || (rejects(&model.target) && !self.can_reread()),
            pushdown: None,
            share: self.shared.as_ref().map(|shared| shared.share.clone()),
        };
        if let Some(shared) = &self.shared {
            load.keys_may_repeat = Some("several writers feed the load");
            if shared.fingerprint.is_some_and(|known| known != fingerprint(&load.layout)) {
                return Err(Error::destination(format!(
                    "the columns of {} have changed since the load began",
                    self.table
                ))
                .with_hint("run again"));
            }
        }
        self.push_down(&mut load, &extent, &columns)?;
        let doubts = Doubts {
            can_reread: self.can_reread(),
            is_sampled: effort.depth == Depth::Sample && shape.sampled,
            has_guesses: shape.columns.iter().any(|column| column.ty.is_some())
                || !load.layout.watermark.is_empty()
                || load.layout.written.iter().any(|written| written.awaits_type),
            tried: effort.tried.clone(),
        };
        Ok(Some(Prepared { load, shape, extent, columns, recipe, sieve, watermarks, doubts }))
    }

    /// Begins to read the load's rows.
    pub fn read(&self, prepared: &Prepared) -> Items {
        self.source.read(&prepared.extent, &prepared.shape, &prepared.columns, &prepared.load.label())
    }

    pub fn checks(&self, layout: &Layout) -> Result<Vec<Check>> {
        let (model, limits) = (self.request.model, self.destination.limits());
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

    /// Leaves the rows in the database if the model allows that, and no value could change on the way.
    fn push_down(&self, load: &mut Load, extent: &Extent, columns: &[Wanted]) -> Result<()> {
        let target = &self.request.model.target;
        if !matches!(target.method, Method::Auto | Method::Pushdown) || load.traces {
            return Ok(());
        }
        let converted = load.layout.written.iter().find(|written| !written.copies);
        let found: Result<Pushdown, String> = match (pushdown_obstacle(self.request.model), converted) {
            (Some(obstacle), _) => Err(obstacle.to_owned()),
            (_, Some(written)) => {
                Err(format!("the values of {} must be converted or checked", shown(&written.column.name)))
            }
            _ => self
                .source
                .pushdown(extent, columns)?
                .ok_or_else(|| "one statement cannot give just the load's rows".to_owned()),
        };
        match found {
            Err(why) if target.method == Method::Pushdown => {
                return Err(
                    Error::destination(format!("`method` is `pushdown`, and {why}")).with_hint("set `method: auto`")
                );
            }
            found => load.pushdown = found.ok().filter(|_| !columns.is_empty()),
        }
        if target.method == Method::Auto && matches!(target.staging, Staging::Never) && load.pushdown_stages().is_some()
        {
            load.pushdown = None;
        }
        Ok(())
    }
}
