//! Chooses the steps that hold a load's rows back.

use ashore_core::layout::Layout;
use ashore_core::model::WriteMode;
use ashore_core::modes::{matches_keys, reloads_fully};
use ashore_core::row_filter::RowFilter;
use ashore_core::{Error, Result};
use ashore_transform::Ties;

use super::Job;
use crate::planner::Work;
use crate::transfer::{Step, Steps};

impl Job<'_> {
    /// Whether a load reads its files in one go, and sorts their rows into each other.
    pub(super) fn sorts_files(&self, work: &Work) -> bool {
        let is_refreshed = self.request.original.is_some() && work.windows.len() > 1;
        (work.precedence.reorders || is_refreshed) && self.spooled.is_none() && !self.is_verified
    }

    /// `row_filter` is the one that the source's rows meet first, and `keys_differ` says whether no two of them have
    /// one key.
    pub(super) fn steps(
        &self,
        work: &Work,
        layout: &Layout,
        row_filter: &RowFilter,
        keys_differ: bool,
    ) -> Result<Steps> {
        let model = self.request.model;
        let deduplicates = !model.transform.deduplicate_columns.is_empty();
        // A full refresh is one load, but must give the table that a load of each window would.
        let is_split = self.request.original.is_some() || (self.is_verified && !reloads_fully(&model.target));
        let windows = if is_split && row_filter.window.is_some() && work.windows.len() > 1 {
            work.windows.clone()
        } else {
            Vec::new()
        };
        let may_meet_later = self.request.original.is_some() && !windows.is_empty() && !keys_differ;
        let has_groups = model.target.write_mode == WriteMode::MergeOverwrite && !layout.keys.is_empty();
        let is_blind = row_filter.window.is_none() && work.windows.len() > 1 && !layout.written.is_empty();
        if is_blind && self.request.original.is_some() && (deduplicates || (has_groups && !keys_differ)) {
            return Err(Error::state(
                "a full refresh must know each row's window, and the source does not give the window column",
                format!("have it give that column; or to load each window in turn: {}", self.request.rebuild()),
            ));
        }
        let ties = if model.transform.deduplicate_by_rank { Ties::All } else { Ties::Last };
        let checks = !self.is_verified;
        let steps = [
            (Step::Sort, work.precedence.reorders || (may_meet_later && matches_keys(&model.target) && !has_groups)),
            (Step::CheckOrder, checks && !layout.keys.is_empty() && work.precedence.has_inversion),
            (Step::Deduplicate(ties), deduplicates),
            (Step::KeepLastVersion, has_groups && work.precedence.has_versions),
            (Step::CheckLoads, checks && has_groups && work.precedence.loads_hint.is_some()),
            (Step::KeepLastWindow, has_groups && may_meet_later),
        ];
        let list = steps.into_iter().filter_map(|(step, is_needed)| is_needed.then_some(step)).collect();
        Ok(Steps::new(list, windows, work.precedence.clone(), layout))
    }
}
