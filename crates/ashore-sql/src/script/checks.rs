//! The user's checks of the table as the load leaves it. They run last, when the table has its name and no other load
//! can commit.

use ashore_core::rules;

use super::{Context, Role, Step};

pub fn steps(cx: &Context<'_>) -> Vec<Step> {
    let dialect = cx.dialect;
    let table = cx.dialect.table(&cx.target);
    let guard = |(error, rows): (_, String)| {
        let rows = rows.replace(&table, &dialect.table(cx.protocol.name_at_checks(cx)));
        Role::Guard(error).of(dialect.sample(&rows))
    };
    rules::checks(cx.write, &table, &|name| dialect.quote(name)).into_iter().map(guard).collect()
}
