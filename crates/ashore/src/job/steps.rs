//! Chooses the steps that hold a load's rows back.

use ashore_core::layout::Layout;
use ashore_core::model::WriteMode;
use ashore_core::modes::{matches_keys, reloads_fully};
use ashore_core::row_filter::RowFilter;
use ashore_transform::Ties;

use super::Job;
use crate::planner::Work;
use crate::transfer::{Step, Steps};

impl Job<'_> {
    /// `row_filter` is the one that the source's rows meet first, and `keys_differ` says whether no two of them have
    /// one key.
    pub(super) fn steps(&self, work: &Work, layout: &Layout, row_filter: &RowFilter, keys_differ: bool) -> Steps {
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
        let ties = if model.transform.deduplicate_by_rank { Ties::All } else { Ties::Last };
        let steps = [
            (Step::Sort, work.precedence.reorders || (may_meet_later && matches_keys(&model.target) && !has_groups)),
            (Step::Deduplicate(ties), deduplicates),
            (Step::KeepLastVersion, has_groups && work.precedence.has_versions),
            (Step::KeepLastWindow, has_groups && may_meet_later),
        ];
        let list = steps.into_iter().filter_map(|(step, is_needed)| is_needed.then_some(step)).collect();
        Steps::new(list, windows, work.precedence.clone(), layout)
    }
}
