//! Works out which keys a load deletes, and where it gets the keys that say so.

use std::sync::Arc;

use ashore_core::conform::Conformer;
use ashore_core::destination::{Deletes, Snapshot};
use ashore_core::layout::Layout;
use ashore_core::modes::{mirrors, rejects};
use ashore_core::names::{listed, shown};
use ashore_core::source::{Filter, ReadRequest, Wanted};
use ashore_core::system::COMMITTED_AT;
use ashore_core::{Error, Result};
use ashore_sql::changes::Mode;

use super::layout::LayoutInput;
use super::{InferenceState, Job, WritePlan};
use crate::transfer::{KeyPlan, KeysOf};

impl Job<'_> {
    /// Sets the plan's `deletes` and its `key_plan`.
    pub(super) fn plan_deletes(
        &self,
        plan: &mut WritePlan,
        given: &LayoutInput<'_>,
        inference: &InferenceState,
    ) -> Result<()> {
        let model = self.request.model;
        if self.is_verified || (self.replica.is_none() && !mirrors(&model.target)) {
            return Ok(());
        }
        let (deletes, of_rows, request) = match self.replica.as_ref().map(|replica| replica.mode) {
            Some(Mode::Rows) => {
                plan.write.is_full_reload |= self.copies_whole(given.snapshot);
                return Ok(());
            }
            _ if plan.write.is_full_reload => return Ok(()),
            Some(Mode::Mirror | Mode::SoftMirror) if !self.copies_whole(given.snapshot) => {
                self.listed_deletes(given.snapshot)
            }
            Some(Mode::Versions) => self.listed_deletes(given.snapshot),
            _ if mirrors(&model.target) && !inference.keeps_missing_keys => self.missing_deletes(plan, inference)?,
            _ => return Ok(()),
        };
        let is_listed = matches!(deletes, Deletes::Listed { .. });
        let takes_keys = of_rows != KeysOf::None || request.is_some();
        plan.write.takes_keys = takes_keys || matches!(&deletes, Deletes::Listed { all_at } if !all_at.is_empty());
        plan.write.deletes = deletes;
        if let Some(captured) = self.captured().filter(|captured| !captured.key.is_empty()) {
            // A later load will have deletes, even if this one has none.
            let needed = self.key_plan(plan, given, false)?.columns;
            let is_logged = |it: &&Wanted| plan.shape.primary_key.contains(&it.name) || it.name == COMMITTED_AT;
            if let Some(other) = needed.iter().find(|it| !is_logged(it) && !captured.position.feed.is_empty()) {
                let known = listed(&plan.shape.primary_key);
                let message =
                    format!("the key needs {}, and the log identifies a deleted row by {known}", shown(&other.name));
                return Err(Error::usage(message).with_hint("use those columns as the key"));
            }
        }
        if takes_keys && !plan.write.layout.written.is_empty() {
            plan.key_plan = Some(Arc::new(KeyPlan { of_rows, request, ..self.key_plan(plan, given, !is_listed)? }));
        }
        Ok(())
    }

    /// For a read of the whole source, or of all that the watermark has not seen.
    fn missing_deletes(
        &self,
        plan: &WritePlan,
        inference: &InferenceState,
    ) -> Result<(Deletes, KeysOf, Option<ReadRequest>)> {
        let model = self.request.model;
        let may_reject = rejects(&model.target);
        if may_reject && self.shared.is_some() {
            return Err(Error::usage("several writers cannot tell a mirror the keys of their rejected rows")
                .with_hint("set `on_bad_row: fail`"));
        }
        let is_partial = plan.watermarks.markers().iter().any(|marker| marker.from.is_some());
        let starts_late = model.watermark.as_ref().is_some_and(|watermark| !watermark.begin.is_empty());
        let can_rescan = self.can_reread() && inference.rescan.or(self.rescan).is_none();
        let deletes = Deletes::Missing { expects_keys: is_partial && can_rescan && !may_reject && !starts_late };
        let of_rows = if may_reject { KeysOf::Rejected } else { KeysOf::None };
        Ok(match is_partial {
            true if self.is_database() => {
                (deletes, of_rows, Some(ReadRequest { filter: Filter::All, ..plan.read_request.clone() }))
            }
            true => (deletes, KeysOf::All, None),
            false => (deletes, of_rows, None),
        })
    }

    /// For a read of the log.
    fn listed_deletes(&self, snapshot: &Snapshot) -> (Deletes, KeysOf, Option<ReadRequest>) {
        let mut all_at = Vec::new();
        if let Some(captured) = self.captured() {
            all_at.extend(captured.events.truncations.iter().map(|(_, time)| *time));
            if captured.copies && snapshot.precondition.columns.is_some() {
                all_at.push(captured.position.time);
            }
        }
        let has_deletes = self.captured().is_none_or(|captured| captured.events.has_deletes);
        let request = has_deletes.then(|| ReadRequest { deleted_keys: true, ..ReadRequest::default() });
        let of_rows = if self.request.model.transform.filter.is_some() { KeysOf::Filtered } else { KeysOf::None };
        (Deletes::Listed { all_at }, of_rows, request)
    }

    /// A plan that gives keys of no rows yet. With `filters`, it leaves out those that the transform's `filter` drops.
    fn key_plan(&self, plan: &WritePlan, given: &LayoutInput<'_>, filters: bool) -> Result<KeyPlan> {
        let all = &plan.write.layout;
        let layout = Layout { written: all.key_columns(), ..Layout::default() };
        let mut transform_plan =
            self.transform_plan(given, &plan.shape, &all.columns, &given.snapshot.state.progress.met)?;
        let mut columns =
            Vec::from_iter(layout.written.iter().map(|it| Wanted::value(&it.source, it.column.stored.ty)));
        if let Some(transform_plan) = &mut transform_plan {
            transform_plan.bind_keys(&layout, &plan.shape, given.files.iter().copied(), filters);
            columns.clone_from(&transform_plan.inputs);
        }
        let conformer = Conformer::new(&layout, Default::default(), self.destination.limits());
        Ok(KeyPlan { transform_plan, columns, conformer, of_rows: KeysOf::None, request: None })
    }
}
