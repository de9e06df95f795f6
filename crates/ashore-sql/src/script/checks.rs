//! The user's checks of the table as the load leaves it. They come last, when it has its name and nobody can commit.

use ashore_core::Error;
use ashore_core::destination::CHECK_HINT;
use ashore_core::model::Check;
use ashore_core::names::{listed, shown};

use super::{Context, Role, Step};
use crate::statement::joined;

pub fn steps(cx: &Context<'_>) -> Vec<Step> {
    let (dialect, table, mut steps) = (cx.dialect, cx.dialect.table(&cx.target), Vec::new());
    let mut guard = |failure: String, rows: String| {
        // The query may end in a comment.
        let select = format!("SELECT {} FROM (\n{rows}\n) AS c LIMIT 1", dialect.shown_row("c"));
        steps.push(Role::Guard(Error::bad_row(failure).with_hint(CHECK_HINT)).of(select));
    };
    for (at, check) in cx.load.checks.iter().enumerate() {
        match check {
            Check::NotNull(columns) => {
                for name in columns {
                    let keys = &cx.load.layout.keys;
                    let (list, which) = if keys.is_empty() {
                        ("*".to_owned(), "the row")
                    } else {
                        (cx.list(keys), "the row with the key")
                    };
                    guard(
                        format!("the check `not_null` failed: {} is NULL in {which}", shown(name)),
                        format!("SELECT {list} FROM {table} WHERE {} IS NULL", dialect.quote(name)),
                    );
                }
            }
            Check::Unique(columns) => {
                let known = joined(columns, " AND ", |name| format!("{} IS NOT NULL", dialect.quote(name)));
                let list = cx.list(columns);
                guard(
                    format!("the check `unique` failed: several rows have this {}", listed(columns)),
                    format!("SELECT {list} FROM {table} WHERE {known} GROUP BY {list} HAVING count(*) > 1"),
                );
            }
            Check::Sql(sql) => {
                guard(format!("the check `sql` (number {}) failed: its query gave the row", at + 1), sql.clone())
            }
            _ => {}
        }
    }
    steps
}
