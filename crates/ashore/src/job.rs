//! One model with its connectors: finds what is due, and turns a piece of it into a load.

use std::collections::HashSet;
use std::sync::Arc;

use ashore_core::destination::{Basis, Defaults, Destination, Load, Snapshot};
use ashore_core::layout::{Layout, NewColumn};
use ashore_core::model::Staging;
use ashore_core::names::shown;
use ashore_core::resolve::{Environment, Resolved};
use ashore_core::source::{Depth, Part, Shape, Source};
use ashore_core::types::ColumnType;
use ashore_core::validate::{load_id, reloads_fully};
use ashore_core::{Result, new_id};

use crate::planner::{Due, Request, Work};
use crate::report::{LoadPlan, ModelPlan};

pub struct Job<'a> {
    pub request: Request<'a>,
    pub source: Box<dyn Source>,
    pub destination: Arc<dyn Destination>,
    /// Without the destination's defaults until `connect` has been called.
    pub table: Resolved,
    pub environment: Environment,
    pub run_id: String,
}

/// A load, with the source's columns as they were when it was made.
pub struct Prepared {
    pub load: Load,
    pub shape: Shape,
}

pub fn done_already(load_id: &str) -> String {
    format!("the load {} has been applied before", shown(load_id))
}

impl Job<'_> {
    pub async fn connect(&mut self) -> Result<()> {
        let defaults: Defaults = self.destination.defaults().await?;
        self.table = Resolved::new(self.request.model, &self.environment, &defaults, &self.destination.limits())?;
        Ok(())
    }

    pub async fn due(&self, done: &HashSet<String>) -> Result<(Snapshot, Due)> {
        let snapshot = self.destination.inspect(&self.table, self.request.model.state).await?;
        let survey = self.source.survey(self.request.known(&snapshot.state)).await?;
        let due = self.request.due(&snapshot, survey, done)?;
        Ok((snapshot, due))
    }

    /// The id that the user gave the load, or a new one.
    pub fn load_id(&self) -> String {
        load_id(self.request.model).map_or_else(new_id, str::to_owned)
    }

    /// Makes a load of `work`, which `later` follows. `None` if there is no table, and nothing to make one from.
    pub async fn prepare(
        &self,
        work: &Work,
        later: &[Work],
        basis: &Basis,
        depth: Depth,
        id: &str,
    ) -> Result<Option<Prepared>> {
        let (model, limits) = (self.request.model, self.destination.limits());
        let existing = basis.columns.as_ref().filter(|_| !model.target.recreate_table);
        let infers = match existing {
            Some(columns) => columns.iter().any(|column| column.stored.ty == ColumnType::Any),
            None => model.target.columns.is_empty(),
        };
        let shape = self.source.describe(&work.parts, if infers { depth } else { Depth::Names }).await?;

        let columns = match existing {
            Some(columns) => columns.clone(),
            None => {
                // The first load makes the table for all of them. A later file that is broken fails in its own turn.
                let mut whole = None;
                if infers && !later.is_empty() {
                    let parts: Vec<Part> =
                        [work].into_iter().chain(later).flat_map(|work| work.parts.clone()).collect();
                    whole = self.source.describe(&parts, Depth::Full).await.ok();
                }
                let mut columns = Vec::new();
                for column in NewColumn::all(model, whole.as_ref().unwrap_or(&shape), &limits)? {
                    let stored = self.destination.stored_type(&column.wanted).await?;
                    columns.push(column.stored_as(stored));
                }
                columns
            }
        };
        let columns = match &basis.columns {
            // An empty source has no shape to reset the table to, so it is made again as it is.
            Some(old) if columns.is_empty() => old.clone(),
            None if columns.is_empty() => return Ok(None),
            _ => columns,
        };
        let layout = Layout::new(model, &shape, columns, basis.fills_nulls && existing.is_some(), &limits)?;
        layout.refuse_uneven_files(&shape, model, existing.is_some())?;
        let gets_one_try = !self.source.can_reread() && !matches!(model.target.staging, Staging::Never);
        let load = Load {
            id: id.to_owned(),
            is_named: load_id(model).is_some(),
            run_id: self.run_id.clone(),
            table: self.table.clone(),
            target: model.target.clone(),
            layout,
            window: self.request.window,
            basis: basis.clone(),
            stateful: work.stateful,
            keys_may_repeat: gets_one_try.then_some("keys may repeat in a source that can be read only once"),
        };
        Ok(Some(Prepared { load, shape }))
    }

    pub async fn plan(mut self, cancel: &crate::Cancel) -> ModelPlan {
        let model = self.request.model;
        let mut plan = ModelPlan {
            model: model.name.clone(),
            table: self.table.to_string(),
            full_name: None,
            write_mode: model.target.write_mode.to_string(),
            full_reload: reloads_fully(&model.target),
            loads: Vec::new(),
            notices: Vec::new(),
            error: None,
        };
        plan.error = cancel.or(self.fill(&mut plan)).await.err();
        plan
    }

    async fn fill(&mut self, plan: &mut ModelPlan) -> Result<()> {
        self.connect().await?;
        (plan.table, plan.full_name) = (self.table.to_string(), Some(self.table.full_name()));
        let (snapshot, due) = self.due(&HashSet::new()).await?;
        plan.notices = due.notices;
        plan.loads.extend(due.loads.iter().map(|work| LoadPlan {
            files: work.parts.iter().map(|part| part.file.label.clone()).collect(),
            window: self.request.window.map(|window| window.to_string()),
            how: None,
        }));
        let id = self.load_id();
        if let [first, later @ ..] = &due.loads[..]
            && let Some(Prepared { load, shape }) =
                self.prepare(first, later, &snapshot.basis, Depth::Full, &id).await?
        {
            ashore_core::conform::Conformer::new(&load.layout, load.window, self.destination.limits())?;
            plan.loads[0].how = self.destination.explain(&load).await?;
            if plan.loads[0].how.is_none() {
                plan.loads.clear();
                plan.notices.push(done_already(&id));
            }
            plan.notices.extend(shape.notices.into_iter().chain(load.layout.notices));
        }
        Ok(())
    }
}
