//! The rules of a model that reads its database's log.

use super::Check;
use crate::model::{DatabaseRows, Method, Scd2Missing, Staging, WriteMode};

use crate::system::COMMITTED_AT;

impl Check<'_> {
    pub(super) fn changes(&mut self) {
        let model = self.model;
        let target = &model.target;
        let Some(input) = model.source.database().filter(|input| input.changes) else { return };
        self.refuse(
            matches!(input.rows, DatabaseRows::Query(_)),
            "source.changes",
            "the log has the changes of tables, and not of a query",
            "name a `table` or `tables`, and shape the rows with a `transform`",
        );
        self.refuse(
            matches!(target.write_mode, WriteMode::RecreatePartition | WriteMode::MergeOverwrite),
            "target.write_mode",
            &format!("changes cannot be written with `{}`", target.write_mode),
            "use `mirror`, `upsert`, `scd2` or `append`",
        );
        let collapses = matches!(&target.staging, Staging::Always(it) if it.write_mode != WriteMode::Append);
        let is_timed = target.scd2_effective_column.as_ref().is_some_and(|sql| sql != COMMITTED_AT);
        let transform = &model.transform;
        for (key, is_set, why) in [
            ("source.watermark", model.watermark.is_some(), "the log says what is new"),
            ("windows", model.windows.is_some(), "the log says what is new"),
            ("state", !model.state, "the position in the log is state"),
            ("source.row_security", input.applies_row_security, "the log has every row, whatever the policy"),
            ("source.chunk_rows", input.chunk_rows.is_some(), "the first copy reads one snapshot"),
            ("target", target.truncate_table, "a full reload needs no log; for a single one, pass --full-refresh"),
            (
                "source.tables.consistent",
                super::tables(model).is_some_and(|it| !it.consistent),
                "the tables commit as one",
            ),
            ("target.method", target.method == Method::Pushdown, "the changes pass through ashore"),
            ("target.staging.write_mode", collapses, "the changes are folded by key already"),
            ("target.allow_duplicates", target.allow_duplicates, "each change is loaded once"),
            ("target.scd2_effective_column", is_timed, "a version starts when its transaction commits"),
            ("target.scd2_missing", target.scd2_missing == Scd2Missing::Close, "a deleted key is always closed"),
            ("transform.deduplicate_columns", !transform.deduplicate_columns.is_empty(), "a load has only some rows"),
            ("transform.latest_data_columns", !transform.latest_data_columns.is_empty(), "the log orders the rows"),
        ] {
            self.refuse(is_set, key, &format!("this does not go with `changes`: {why}"), "remove one of the two");
        }
    }
}
