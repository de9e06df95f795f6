//! Does the work of a unique index that may have lost rows, and so would let their keys in again.

use ashore_core::Error;
use ashore_core::destination::WriteOp;
use ashore_core::layout::same_set;
use ashore_core::names::listed;
use ashore_core::types::ColumnType;

use super::{Context, Role, Step};
use crate::catalog::LiveIndex;
use crate::dml::alike;
use crate::statement::joined;

/// The steps that fail a load which has repeated a key. They run after its last change to the table.
pub fn checks(cx: &Context<'_>) -> Vec<Step> {
    let Context { dialect, write, facts, landing, .. } = *cx;
    let keeps_rows = !landing.makes_table() && (!write.is_full_reload || write.replaced().is_some());
    let Some(live) = facts.table.as_ref().filter(|_| keeps_rows) else { return Vec::new() };
    let Some(is_new) = dialect.rows_to_recheck("s", &write.layout.columns) else { return Vec::new() };
    let table = dialect.table(&cx.target);
    let check = |LiveIndex { columns, .. }: &LiveIndex| {
        let value = |name: &String| format!("t.{}", dialect.quote(name));
        // An index ignores its column's collation.
        let compared = joined(columns, ", ", |name| match write.layout.column(name).map(|it| it.stored.ty) {
            Some(ColumnType::Text(_)) => dialect.bytewise(&value(name)),
            _ => value(name),
        });
        let select = format!(
            "SELECT {} FROM {table} AS t WHERE EXISTS (SELECT 1 FROM {table} AS s WHERE {is_new} AND {}) \
             GROUP BY {compared} HAVING count(*) > 1",
            joined(columns, ", ", |name| format!("min({})", dialect.text_of(&value(name)))),
            alike("s", "t", &cx.quoted(columns))
        );
        let message = format!("a unique index has lost rows, and two rows would have a duplicate {}", listed(columns));
        let hint = "drop the index and create it again; then remove one of the rows, or load with `write_mode: upsert`";
        let guard = Role::Guard(Error::destination(message).with_hint(hint));
        guard.of(dialect.disambiguate_aliases(dialect.first(&select)))
    };
    // A merge finds the rows of its own key without the index.
    let is_merged = |index: &LiveIndex| {
        matches!(write.op, WriteOp::Merge | WriteOp::Scd2) && same_set(&index.columns, &write.layout.unique_key)
    };
    live.indexes.iter().filter(|index| index.unique && !index.primary && !is_merged(index)).map(check).collect()
}
