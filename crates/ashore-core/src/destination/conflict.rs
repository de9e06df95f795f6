//! The rule for a stale load. Exactly-once rests on it, so it is written once, and does no I/O.
//!
//! A destination applies it when a load begins, and again in the commit, where no rival can come in between.

use crate::window::Window;

/// Which commits of its model make a load stale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConflictScope {
    /// No commit of its model makes it stale, because it was not planned from the model's state.
    Never,
    /// Any commit since the version in the load's precondition.
    Model,
    /// Any commit since that version, except the commits of other windows, which may be loaded concurrently.
    Window,
}

/// What a load assumes of its model's state.
#[derive(Debug, Clone, Copy)]
pub struct Expected {
    /// The model's version when the load was planned.
    pub version: u64,
    pub scope: ConflictScope,
    pub window: Option<Window>,
    /// Whether the load could delete or end the rows of another model.
    pub owns_table: bool,
}

/// What the ledger has now.
#[derive(Debug, Clone, Copy)]
pub struct Current {
    /// The model's version.
    pub version: u64,
    /// Whether another model has state for the table.
    pub has_neighbours: bool,
}

impl Expected {
    /// Whether `conflicts` will look at the receipts, which may cost a statement to fetch.
    pub fn needs_receipts(&self, now: Current) -> bool {
        now.version != self.version && self.scope == ConflictScope::Window && self.window.is_some()
    }
}

/// Whether a commit since the load was planned has made the load stale. `receipts` has the window of each commit of the
/// model since then, or `None` for a commit without a window.
pub fn conflicts(load: Expected, now: Current, receipts: &[Option<Window>]) -> bool {
    if load.owns_table && now.has_neighbours {
        return true;
    }
    if now.version == load.version {
        return false;
    }
    match (load.scope, load.window) {
        (ConflictScope::Never, _) => false,
        (ConflictScope::Window, Some(window)) => may_have_touched(receipts, window),
        (ConflictScope::Window, None) | (ConflictScope::Model, _) => true,
    }
}

/// Whether the commits with these receipts may have changed rows of the window, given that there has been a commit.
pub fn may_have_touched(receipts: &[Option<Window>], window: Window) -> bool {
    // A commit without a receipt means that the table was dropped, or that the receipts have been pruned.
    receipts.is_empty() || receipts.iter().any(|covered| covered.is_none_or(|other| other.common(window).is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::Axis;

    fn window(since: i64, until: i64) -> Option<Window> {
        Some(Window { axis: Axis::Time, since, until })
    }

    const MOVED: Current = Current { version: 4, has_neighbours: false };

    fn load(scope: ConflictScope, window: Option<Window>) -> Expected {
        Expected { version: 3, scope, window, owns_table: false }
    }

    #[test]
    fn a_later_commit_counts_only_for_a_load_that_the_state_has_chosen() {
        for (scope, is_stale) in
            [(ConflictScope::Never, false), (ConflictScope::Model, true), (ConflictScope::Window, true)]
        {
            assert_eq!(conflicts(load(scope, None), MOVED, &[window(0, 1)]), is_stale, "{scope:?}");
            assert!(!conflicts(load(scope, None), Current { version: 3, ..MOVED }, &[]));
        }
    }

    #[test]
    fn a_window_is_safe_only_beside_receipts_of_other_windows() {
        let load = load(ConflictScope::Window, window(10, 20));
        assert!(load.needs_receipts(MOVED));
        assert!(!conflicts(load, MOVED, &[window(0, 10), window(20, 30)]));
        for receipts in [&[window(0, 10), window(19, 30)][..], &[window(0, 10), None], &[]] {
            assert!(conflicts(load, MOVED, receipts), "{receipts:?}");
        }
    }

    #[test]
    fn another_model_stops_only_a_load_that_could_delete_its_rows() {
        let (load, shared) = (load(ConflictScope::Never, None), Current { version: 3, has_neighbours: true });
        assert!(!conflicts(load, shared, &[]));
        assert!(conflicts(Expected { owns_table: true, ..load }, shared, &[]));
    }
}
