//! The rules of windows, watermarks and date folders.

use super::{Check, load_id, reloads_fully};
use crate::model::{Lookback, WriteMode};
use crate::schedule::Schedule;
use crate::watermark::LookbackSpan;

impl Check<'_> {
    pub(super) fn schedule(&mut self) {
        let model = self.model;
        self.refuse(
            model.schedule.is_some() && crate::modes::reads_changes(model),
            "schedule",
            "`schedule` has no effect, since the model loads `changes` as they come",
            "remove it, or write `schedule: null` if it is a default",
        );
        if let Err(error) = crate::schedule::run_times(model) {
            self.add("schedule", error);
        }
    }

    pub(super) fn windows(&mut self) {
        let (model, Some(windows)) = (self.model, &self.model.windows) else { return };
        if let Err((key, error)) = Schedule::new(windows) {
            self.add(&format!("windows.{key}"), error);
        }
        let looks_back = windows.lookback > 0;
        let is_full = reloads_fully(&model.target);
        self.refuse(
            looks_back && model.target.write_mode == WriteMode::Append,
            "windows.lookback",
            "under `append`, a look-back would double the rows of each window that it does again",
            "use `recreate_partition` or `upsert`",
        );
        let no_effect = [(windows.every.is_none(), "there is no `every`"), (!model.state, "the model keeps no state")];
        for (_, why) in no_effect.into_iter().filter(|(applies, _)| *applies) {
            self.refuse(looks_back, "windows.lookback", &format!("`lookback` has no effect, since {why}"), "remove it");
        }
        self.refuse(
            is_full && windows.begin.is_none() && (windows.every.is_some() || self.takes_bounds()),
            "windows",
            "a full reload takes no range, so its windows need `begin`",
            "set `begin`",
        );
        self.refuse(
            is_full && windows.every.is_none() && windows.begin.is_some() != windows.end.is_some(),
            "windows",
            "without `every`, a full reload needs both `begin` and `end`, or neither",
            "set `every`",
        );
        self.refuse(
            windows.every.is_some() && load_id(model).is_some(),
            "windows.every",
            "a load id names one load, and `every` makes many",
            "remove one of the two",
        );
    }

    pub(super) fn watermark(&mut self) {
        let model = self.model;
        if let Some(files) = model.source.files() {
            self.lookback("source.lookback", files.lookback.as_ref(), true);
            let parts = ["{year}", "{month}", "{day}", "{hour}"].map(|part| files.path.find(part));
            let in_order = parts.windows(2).all(|pair| pair[1].is_none() || (pair[0].is_some() && pair[0] < pair[1]));
            let hint = "write them in that order, and leave out only the last ones";
            self.refuse(!in_order, "source.path", "date folders go by {year}, {month}, {day} and {hour}", hint);
        }
        let Some(watermark) = &model.watermark else { return };
        let key = "source.watermark";
        let mode = model.target.write_mode;
        let count = watermark.columns.len();
        self.lookback("source.watermark.lookback", watermark.lookback.as_ref(), false);
        let appends = mode == WriteMode::Append && !reloads_fully(&model.target);
        for (broken, message, hint) in [
            (count == 0, "a watermark has no columns", "list them under `columns`"),
            (model.windows.is_some(), "a model has either `windows` or a watermark", "remove one of the two"),
            (
                mode == WriteMode::RecreatePartition,
                "`recreate_partition` takes no watermark",
                "use `upsert` or `append`",
            ),
            (appends && count > 1, "under `append`, a watermark has one column", "use `upsert`, or keep one column"),
            (
                appends && watermark.lookback.is_some(),
                "under `append`, a look-back would double the rows that have changed since they were loaded",
                "use `upsert`, or set `lookback: null`",
            ),
            (
                ![0, 1, count].contains(&watermark.begin.len()),
                "`begin` needs one value, or one for each column",
                "list them in the order of `columns`",
            ),
            (
                count > 1 && super::calls_function(model),
                "a function or an API gets one `since`, so its watermark has one column",
                "keep one, or compute the greater of them in the function",
            ),
            (
                watermark.cumulative && super::is_queryable(model),
                "`cumulative` has no effect, since the watermark always filters a table, a query or a function",
                "remove it",
            ),
            (!model.state, "a watermark needs state", "remove it, or `state: false`"),
        ] {
            self.refuse(broken, key, message, hint);
        }
    }

    fn lookback(&mut self, key: &str, lookback: Option<&Lookback>, of_folders: bool) {
        match lookback.map(LookbackSpan::new) {
            Some(Err(error)) => self.add(key, error),
            Some(Ok(LookbackSpan::Integer(_))) => {
                self.refuse(of_folders, key, "the look-back of date folders needs a unit", "write it like `2 days`");
            }
            _ => {}
        }
    }
}
