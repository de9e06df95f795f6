//! Making the table, or one that takes its place.

use ashore_core::destination::Load;
use ashore_core::model::ReplaceStrategy;

use super::{Context, Role, Step, indexes, plain};
use crate::catalog::{Relation, Replacement};
use crate::dialect::{Dialect, IndexKind};
use crate::route::Landing;
use crate::staging::Attempt;
use crate::statement::joined;

#[derive(Default)]
pub struct TableSteps {
    pub create: Vec<Step>,
    /// Once the rows are in: building an index then is faster than keeping it up.
    pub index: Vec<Step>,
    /// Indexes that an existing table needs for its rows to be matched.
    pub before_merge: Vec<Step>,
    pub take_over: Vec<Step>,
    pub notices: Vec<String>,
}

/// The name under which a new table is filled. It is in the target's schema, to get that schema's default grants.
pub fn fill_name(dialect: &dyn Dialect, load: &Load, replaces: bool, attempt: &Attempt) -> Relation {
    let target = Relation::target(&load.table);
    let in_place = replaces && load.target.replace_strategy == Some(ReplaceStrategy::Truncate);
    if dialect.traits().builds_aside && !in_place { target.sibling(attempt.name("_ashore_new_")) } else { target }
}

pub fn steps(cx: &Context<'_>, staged: bool) -> TableSteps {
    let (dialect, mut steps) = (cx.dialect, TableSteps::default());
    let wanted = indexes::missing(cx);
    if !cx.landing.makes_table() {
        let create =
            |index: &&indexes::NewIndex| dialect.create_index(&cx.target, &index.name, &index.columns, index.kind);
        // The old rows may break an index that the new ones keep, so only what the merge needs comes before it.
        let merges = staged && matches!(cx.landing, Landing::Keep | Landing::DeleteByKey);
        let (early, late): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|index| merges && index.columns == cx.load.layout.unique_key);
        steps.before_merge.extend(plain(early.iter().map(create)));
        steps.take_over.extend(plain(
            dialect.check_deferred().filter(|_| !late.is_empty()).into_iter().chain(late.iter().map(create)),
        ));
        let unique = |index: &indexes::NewIndex| if index.kind == IndexKind::Plain { "" } else { "unique " };
        steps
            .notices
            .extend(wanted.iter().map(|index| format!("the table gets the {}index {}", unique(index), index.name)));
        return steps;
    }

    let (target, filled, aside) = (dialect.table(&cx.target), dialect.table(&cx.filled), cx.filled != cx.target);
    let copy = cx.facts.replacement.clone().filter(|_| cx.landing == Landing::Swap);
    let copy =
        copy.unwrap_or_else(|| Replacement { create: vec![create_table(cx, &filled)], ..Replacement::default() });
    if cx.landing != Landing::Create {
        let drop = if aside { &mut steps.take_over } else { &mut steps.create };
        drop.push(Role::CountsDeleted.of(format!("SELECT count(*) FROM {target}")));
        drop.extend(plain(copy.before_drop.into_iter().chain([format!("DROP TABLE {target}")])));
    }
    steps.create.extend(plain(copy.create));
    steps.index.extend(plain(copy.index));
    if aside {
        steps.take_over.extend(plain([format!("ALTER TABLE {filled} RENAME TO {}", dialect.quote(&cx.target.name))]));
    }
    for (at, index) in wanted.iter().enumerate() {
        let name = if aside { format!("{}_{at}", cx.filled.name) } else { index.name.clone() };
        steps.index.extend(plain([dialect.create_index(&cx.filled, &name, &index.columns, index.kind)]));
        steps.take_over.extend(plain(aside.then(|| dialect.rename_index(&cx.target.sibling(name), &index.name))));
    }
    steps.take_over.extend(plain(copy.after_rename));
    steps
}

fn create_table(cx: &Context<'_>, table: &str) -> String {
    let columns = joined(&cx.load.layout.columns, ", ", |column| {
        let required = if column.nullable { "" } else { " NOT NULL" };
        format!("{} {}{required}", cx.dialect.quote(&column.name), column.stored.native)
    });
    format!("CREATE TABLE {table} ({columns})")
}
