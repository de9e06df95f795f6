//! The rules of child tables, and of the sources that give nested records.

use super::Check;
use crate::model::{Input, Materialization, Scd2Missing, Staging};
use crate::modes::{mirrors, reads_changes};

impl Check<'_> {
    pub(super) fn child_tables(&mut self) {
        let model = self.model;
        let target = &model.target;
        for (applies, why) in [
            (model.materialization == Materialization::View, "a view holds no rows"),
            (super::tables(model).is_some() || reads_changes(model), "a copy keeps its source's tables as they are"),
            (matches!(target.staging, Staging::Never), "tables that commit together are staged"),
        ] {
            let message = format!("this model cannot have child tables, since {why}");
            self.refuse(target.child_tables && applies, "target.child_tables", &message, "remove one of the two");
        }
    }

    pub(super) fn tap(&mut self) {
        let model = self.model;
        let Input::Singer(input) = &model.source else { return };
        self.refuse(input.command.is_empty(), "source.singer", "the tap has no `command`", "name its program");
        self.refuse(
            model.state && (mirrors(&model.target) || model.target.scd2_missing == Scd2Missing::Close),
            "target.write_mode",
            "a tap that goes on from its state gives only some of the keys, so a missing one is not deleted",
            "set `state: false`, so that it reads all in each run; or use `upsert`",
        );
    }
}
