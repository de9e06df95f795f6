//! Turns a piece of work into a load.

use ashore_core::conform::window_units;
use ashore_core::destination::{Basis, Load, Snapshot};
use ashore_core::layout::{Layout, NewColumn};
use ashore_core::model::{Input, Method, Staging, WriteMode};
use ashore_core::names::shown;
use ashore_core::sieve::{Sieve, WindowRule};
use ashore_core::source::{Depth, Extent, Filter, Pushdown, Shape, Wanted};
use ashore_core::types::{ColumnType, TypeName};
use ashore_core::validate::{load_id, query, replaces_windows};
use ashore_core::{Error, Result};

use super::Job;
use crate::connectors::{pushdown_obstacle, same_database};
use crate::planner::{Watermarks, Work};

/// A load, with what it reads.
pub struct Prepared {
    pub load: Load,
    /// The source's columns as they were when the load was made.
    pub shape: Shape,
    pub extent: Extent,
    pub columns: Vec<Wanted>,
    pub sieve: Sieve,
    pub watermarks: Watermarks,
}

impl Job<'_> {
    /// Whether the source's values decide any column's type.
    pub(super) fn infers(&self, basis: &Basis) -> bool {
        let target = &self.request.model.target;
        match basis.columns.as_ref().filter(|_| !target.recreate_table) {
            Some(columns) => columns.iter().any(|column| column.stored.ty == ColumnType::Any),
            None => target.columns.is_empty(),
        }
    }

    /// How `shape` meets the table, which is made from `whole` if it is new. `None` if there is neither.
    pub(super) async fn layout(
        &self,
        shape: &Shape,
        whole: &Shape,
        basis: &Basis,
        scope: Option<&str>,
    ) -> Result<Option<Layout>> {
        let (model, limits, mut notices) = (self.request.model, self.destination.limits(), Vec::new());
        let existing = basis.columns.as_ref().filter(|_| !model.target.recreate_table);
        let mut columns = existing.cloned().unwrap_or_default();
        for column in if existing.is_none() { NewColumn::all(model, whole, &limits)? } else { Vec::new() } {
            let (stored, wanted) =
                (self.destination.stored_type(&self.table, &column.wanted).await?, column.wanted.clone());
            let column = column.stored_as(stored);
            if let TypeName::Adopted(native) = wanted
                && native.labels.is_none()
                && native.stored.native != column.stored.native
            {
                let (name, lacking, taken) = (shown(&column.name), &native.stored.native, &column.stored.native);
                notices.push(format!("the destination has no type {lacking}, so the column {name} is {taken}"));
            }
            columns.push(column);
        }
        let columns = match &basis.columns {
            // An empty source has no shape to reset the table to, so it is made again as it is.
            Some(old) if columns.is_empty() => old.clone(),
            None if columns.is_empty() => return Ok(None),
            _ => columns,
        };
        let mut layout = Layout::new(model, scope, shape, columns, basis.fills_nulls && existing.is_some(), &limits)?;
        layout.notices.extend(notices);
        Ok(Some(layout))
    }

    /// Makes a load of `work`, which `later` follows. `None` if there is no table, and nothing to make one from.
    pub async fn prepare(
        &self,
        work: &Work,
        later: &[Work],
        snapshot: &Snapshot,
        depth: Depth,
        id: &str,
    ) -> Result<Option<Prepared>> {
        let (request, model, basis, zone) = (&self.request, self.request.model, &snapshot.basis, self.request.zone());
        let (window, mut scope) = (work.window(), request.scope_column());
        let (is_new, infers) = (basis.columns.is_none() || model.target.recreate_table, self.infers(basis));
        let filter = |windows: Vec<_>| match scope.clone().filter(|_| window.is_some()) {
            Some(column) => Filter::Windows { column, windows, zone: zone.clone() },
            None => Filter::All,
        };
        let mut extent = Extent { parts: work.parts.clone(), filter: filter(work.windows.clone()) };
        let (shape, mut whole);
        if let Some(spooled) = &self.spooled {
            shape = self.spooled_shape(spooled, window)?;
            whole = if is_new { Some(self.spooled_shape(spooled, None)?) } else { None };
        } else {
            // A database is described once a run, so for all of its windows.
            let all = Extent { parts: extent.parts.clone(), filter: filter(Vec::from_iter(self.range.or(window))) };
            (shape, whole) = (self.source.describe(&all, if infers { depth } else { Depth::Names }).await?, None);
            // The first load makes the table for all of them. A later file that is broken fails in its own turn.
            if is_new && infers && later.iter().any(|work| !work.parts.is_empty()) {
                let parts = [work].into_iter().chain(later).flat_map(|work| work.parts.clone()).collect();
                whole = self.source.describe(&Extent { parts, ..all }, Depth::Full).await.ok();
            }
        }

        // A query that takes the bounds need not give the column that it applies them to, unless rows are deleted by it.
        let takes_bounds = query(model).is_some_and(|query| query.has_bounds());
        let is_given = |name: &String| shape.columns.iter().any(|column| column.name == *name);
        scope = scope
            .filter(|name| window.is_some() && (is_given(name) || !takes_bounds || replaces_windows(&model.target)));
        let Some(layout) = self.layout(&shape, whole.as_ref().unwrap_or(&shape), basis, scope.as_deref()).await? else {
            return Ok(None);
        };
        layout.refuse_uneven_files(&shape, model, !is_new)?;
        let at = layout.scope_column.as_ref().and_then(|name| layout.position(name));
        if let Some((window, at)) = window.zip(at).filter(|_| replaces_windows(&model.target)) {
            window_units(window, &zone, &layout.written[at].column)?;
        }

        let watermarks = Watermarks::new(request, &layout, &shape, &snapshot.state.progress, self.is_database())?;
        extent.filter = watermarks.filter(&layout).unwrap_or(extent.filter);
        let sieve = Sieve {
            window: window.zip(at).map(|(window, at)| WindowRule {
                at,
                window,
                zone: zone.clone(),
                strict: takes_bounds,
            }),
            markers: watermarks.markers(),
            refuses_nulls: request.appends(),
        };
        let columns: Vec<_> =
            layout.written.iter().map(|it| Wanted { name: it.source.clone(), ty: it.column.stored.ty }).collect();
        let gets_one_try = !self.can_reread() && !matches!(model.target.staging, Staging::Never);
        let overlap = watermarks.overlap(request, &layout, &shape);
        let mut load = Load {
            id: id.to_owned(),
            is_named: load_id(model).is_some(),
            run_id: self.run_id.clone(),
            table: self.table.clone(),
            target: model.target.clone(),
            layout,
            window,
            zone,
            basis: basis.clone(),
            turn: work.turn,
            waits: true,
            spares_later: !work.again
                && model.target.write_mode == WriteMode::UpsertNoDelete
                && window.is_some_and(|it| snapshot.state.progress.coverage.iter().any(|done| done.until > it.until)),
            keys_may_repeat: gets_one_try.then_some("keys may repeat in a source that can be read only once"),
            overlap,
            reads_own_database: matches!(&model.source, Input::Database(input) if same_database(&input.connection, &model.target.connection)),
            pushdown: None,
        };
        self.push_down(&mut load, &extent, &columns)?;
        Ok(Some(Prepared { load, shape, extent, columns, sieve, watermarks }))
    }

    /// Leaves the rows in the database if the model allows that, and no value could change on the way.
    fn push_down(&self, load: &mut Load, extent: &Extent, columns: &[Wanted]) -> Result<()> {
        let target = &self.request.model.target;
        if !matches!(target.method, Method::Auto | Method::Pushdown) {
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
