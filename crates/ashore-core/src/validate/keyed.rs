//! The rules of the write modes that go by a key.

use super::{Check, key_columns, matches_keys, reloads_fully};
use crate::model::{Scd2Missing, Scd2Track, WriteMode};
use crate::modes::{calls_function, is_queryable, reads_changes};

impl Check<'_> {
    pub(super) fn keyed(&mut self) {
        let model = self.model;
        let target = &self.model.target;
        let mode = self.model.target.write_mode;
        let has_key = !key_columns(target).is_empty();
        let needs_key = matches_keys(target) && !matches!(mode, WriteMode::Append | WriteMode::RecreatePartition);
        let name = if mode == WriteMode::UpsertNoDelete { "an upsert".to_owned() } else { format!("`{mode}`") };
        let hint = "set `keys` (--key), or mark columns `primary_key` or `unique`";
        self.refuse(needs_key && !has_key, "target.write_mode", &format!("{name} needs a key"), hint);

        let has_partitions = !target.partition_columns.is_empty() || target.columns.iter().any(|it| it.partition_on);
        self.refuse(
            target.keys_include_partitions && !(has_key && has_partitions),
            "target.keys_include_partitions",
            "`keys_include_partitions` needs a key and a partition column",
            "set `keys` and `partition_columns`, or remove it",
        );
        for (key, is_set, own) in [
            ("soft_delete", target.soft_delete, WriteMode::Mirror),
            ("replace_by_watermark", target.replace_by_watermark, WriteMode::MergeOverwrite),
            ("scd2_effective_column", target.scd2_effective_column.is_some(), WriteMode::Scd2),
            ("scd2_track", target.scd2_track.is_some(), WriteMode::Scd2),
            ("scd2_missing", target.scd2_missing != Scd2Missing::Keep, WriteMode::Scd2),
        ] {
            let message = format!("`{key}` applies only to `{own}`");
            self.refuse(is_set && mode != own, &format!("target.{key}"), &message, "remove it, or change `write_mode`");
        }
        if target.replace_by_watermark {
            let key = "target.replace_by_watermark";
            self.refuse(
                !model.watermark.as_ref().is_some_and(|it| it.columns.len() == 1 && it.lookback.is_some()),
                key,
                "`replace_by_watermark` needs a watermark with one column and a look-back",
                "set `source.watermark: {columns: [NAME], lookback: LENGTH}`",
            );
            self.refuse(
                reloads_fully(target),
                key,
                "a full reload replaces all rows, and not a range",
                "remove one of the two",
            );
        }
        if mode == WriteMode::Scd2 && !reads_changes(model) {
            self.scd2();
        } else if mode == WriteMode::Mirror {
            self.mirror();
        }
    }

    fn mirror(&mut self) {
        let model = self.model;
        let files = model.source.files();
        let is_batched = files.is_some_and(|files| files.files_per_load.is_some_and(|it| it.get() > 1));
        let filters_files = model.watermark.as_ref().is_some_and(|it| !it.cumulative) && !is_queryable(model);
        for (applies, what) in [
            (model.windows.is_some(), "a window is only a part of it"),
            (is_batched, "`files_per_load` would mix several files"),
            (filters_files, "a watermark that is not `cumulative` says that a file has only a part of it"),
            (
                calls_function(model) && model.watermark.is_some(),
                "a function or an API with a watermark gives only a part of it",
            ),
            (model.target.truncate_table, "a full reload leaves no key to delete"),
        ] {
            let message = format!("`mirror` compares the table with the whole source, and {what}");
            self.refuse(applies, "target.write_mode", &message, "remove one of the two");
        }
    }

    fn scd2(&mut self) {
        let model = self.model;
        let target = &self.model.target;
        self.refuse(
            target.scd2_effective_column.is_none(),
            "target.write_mode",
            "`scd2` needs the time from which each row holds",
            "set `scd2_effective_column` (--scd2-effective-column) to a column, or to `now()` with `scd2_track: all`",
        );
        let is_empty = matches!(&target.scd2_track, Some(Scd2Track::Columns(columns)) if columns.is_empty());
        self.refuse(is_empty, "target.scd2_track", "`scd2_track` names no column", "list them, or write `all`");
        let is_batched = model.source.files().is_some_and(|files| files.files_per_load.is_some_and(|it| it.get() > 1));
        for (applies, what) in [
            (model.windows.is_some(), "a window is only a part of one"),
            (model.watermark.is_some(), "a watermark reads only a part of one"),
            (is_batched, "`files_per_load` would mix several"),
            (reloads_fully(target), "a full reload leaves no key to close"),
        ] {
            let message = format!("`scd2_missing: close` takes each load as a snapshot, and {what}");
            self.refuse(
                applies && target.scd2_missing == Scd2Missing::Close,
                "target.scd2_missing",
                &message,
                "remove one of the two",
            );
        }
    }
}
