//! What a run of one model would do.

use std::collections::HashMap;

use ashore_core::Result;
use ashore_core::destination::Explanation;
use ashore_core::model::{Input, Method};
use ashore_core::modes::reloads_fully;
use ashore_core::names::listed;
use ashore_core::source::Depth;
use ashore_core::validate::shapes_rows;
use ashore_core::window::Ranges;

use super::{InferenceState, Job, WritePlan, done_already};
use crate::Cancel;
use crate::planner::{Done, Work};
use crate::report::{LoadPlan, ModelPlan};

/// Once its loads are done, a model would be ready for the windows inside all of these.
pub type Planned = Vec<Ranges>;

impl Job<'_> {
    pub async fn plan(mut self, cancel: &Cancel, planned: &mut HashMap<String, Planned>) -> ModelPlan {
        let model = self.request.model;
        let mut plan = ModelPlan {
            model: model.name.clone(),
            table: self.table.to_string(),
            full_name: None,
            write_mode: if self.is_view() { "view".to_owned() } else { model.target.write_mode.to_string() },
            full_reload: reloads_fully(&model.target),
            before: Vec::new(),
            loads: Vec::new(),
            after: Vec::new(),
            notices: Vec::new(),
            error: None,
        };
        plan.error =
            cancel.or(self.fill(&mut plan, planned)).await.err().map(|error| error.reworded(|text| self.masked(text)));
        plan.notices.append(&mut self.notices);
        let statements = plan.loads.iter_mut().filter_map(|load| load.how.as_mut()).flat_map(|how| &mut how.statements);
        for text in statements.chain(&mut plan.before).chain(&mut plan.after).chain(&mut plan.notices) {
            *text = self.masked(text);
        }
        plan
    }

    async fn fill(&mut self, plan: &mut ModelPlan, planned: &mut HashMap<String, Planned>) -> Result<()> {
        self.connect().await?;
        let model = self.request.model;
        plan.table = self.table.to_string();
        plan.full_name = Some(self.table.full_name());
        plan.before = model.before.iter().map(|sql| self.own_hook(sql)).collect::<Result<_>>()?;
        plan.after = model.after.iter().map(|sql| self.own_hook(sql)).collect::<Result<_>>()?;
        plan.notices.extend(self.deferred());
        if !self.tied_to.is_empty() {
            plan.notices.push(format!("foreign keys tie it to {}, so they commit together", listed(&self.tied_to)));
        }
        let readiness = self.readiness(planned).await?;
        let now = self.readiness(&HashMap::new()).await?;
        let load = |blocked, how| LoadPlan { files: Vec::new(), window: None, blocked, how };
        if readiness.blocks(None) {
            plan.loads.push(load(true, None));
            plan.notices.push(readiness.notice(None));
            return Ok(());
        }
        if self.is_view() {
            let statements = vec![format!("CREATE VIEW {} AS {}", self.name(None), self.view_sql())];
            let how = Explanation::new(
                "view",
                Method::Pushdown,
                "a view holds no rows".to_owned(),
                "wait while it is replaced",
                statements,
            );
            plan.loads.push(load(false, Some(how)));
            planned.insert(model.name.clone(), readiness.ready());
            return Ok(());
        }
        // A query cannot be described before the tables that it reads exist.
        let awaits_upstream_tables = self.is_database() && now.blocks(None);
        if awaits_upstream_tables {
            plan.notices
                .push(format!("its route and SQL are known once {} has been built", listed(now.blockers(None))));
            self.awaits_upstream_tables = true;
        }
        self.is_planned = true;
        let is_gathered = matches!(model.source, Input::Api(_) | Input::Singer(_));
        self.awaits_upstream_tables |= is_gathered;
        let (snapshot, due) = self.due(&mut Done::default(), &now).await?;
        plan.notices.extend(due.notices);
        plan.notices.extend(self.child_tables_notice(&snapshot));
        plan.notices.extend(self.health(&snapshot).await?.into_iter().flat_map(|(_, health)| health.notices));
        let mut is_blocked = false;
        for work in &due.loads {
            is_blocked = readiness.blocks(work.window()) || (is_blocked && self.request.is_ordered());
            let files = match self.spooled.as_ref().zip(work.window()) {
                Some((spooled, window)) => spooled.labels(window)?,
                None => work.parts.iter().map(|part| part.file.label.clone()).collect(),
            };
            plan.loads.push(LoadPlan {
                files,
                window: work.window().map(|window| window.to_string()),
                ..load(is_blocked, None)
            });
        }
        if let Some(window) = due.loads.iter().map(Work::window).find(|window| readiness.blocks(*window)) {
            plan.notices.push(readiness.notice(window));
        }
        let Some(at) = plan.loads.iter().position(|load| !load.blocked) else {
            return if shapes_rows(model) { self.examine(&snapshot).await } else { Ok(()) };
        };

        let id = self.load_id();
        let request = self.request_to_describe(&due.loads[at], &snapshot, &InferenceState::new(Depth::Full))?;
        plan.notices.extend(self.source.explain(&request)?);
        if !awaits_upstream_tables
            && !is_gathered
            && let Some(WritePlan { write, shape, .. }) = self
                .prepare(&due.loads[at], &due.loads[at + 1..], &snapshot, &InferenceState::new(Depth::Full), &id)
                .await?
        {
            let how = self.destination.explain(&write).await?;
            plan.loads[at].how.clone_from(&how);
            if how.is_none() {
                plan.loads.clear();
                plan.notices.push(done_already(&id));
            }
            plan.notices.extend(how.iter().flat_map(|how| how.caveats.clone()));
            plan.notices.extend(shape.notices.into_iter().chain(write.layout.notices));
        }
        let windows =
            due.loads.iter().zip(&plan.loads).filter(|(_, load)| !load.blocked).filter_map(|(work, _)| work.window());
        let ready = match self.request.schedule {
            Some(_) => vec![snapshot.state.progress.windows.coverage.iter().chain(windows).collect()],
            None if self.is_database() => readiness.ready(),
            None => Vec::new(),
        };
        planned.insert(model.name.clone(), ready);
        Ok(())
    }
}
