//! Making the table, or one that takes its place.

use ashore_core::destination::Load;
use ashore_core::model::ReplaceStrategy;

use super::{Context, Role, Step, indexes, plain};
use crate::catalog::{LiveIndex, Relation, Replacement};
use crate::dialect::{Dialect, IndexKind};
use crate::route::Landing;
use crate::staging::Attempt;
use crate::statement::{Statement, joined};

#[derive(Default)]
pub struct TableSteps {
    pub create: Vec<Step>,
    /// Once the rows are in: building an index then is faster than keeping it up.
    pub index: Vec<Step>,
    /// Indexes that an existing table needs for its rows to be matched.
    pub before_merge: Vec<Step>,
    pub take_over: Vec<Step>,
    pub after_commit: Vec<(LiveIndex, Statement)>,
    pub notices: Vec<String>,
}

/// The name under which a new table is filled. It is in the target's schema, to get that schema's default grants.
pub fn fill_name(dialect: &dyn Dialect, load: &Load, replaces: bool, attempt: &Attempt) -> Relation {
    let target = Relation::target(&load.table);
    let in_place = replaces && load.target.replace_strategy == Some(ReplaceStrategy::Truncate);
    let traits = dialect.traits();
    if traits.ddl_commits || (traits.builds_aside && !in_place) {
        target.sibling(attempt.name("_ashore_new_"))
    } else {
        target
    }
}

pub fn steps(cx: &Context<'_>, staged: bool) -> TableSteps {
    let (dialect, mut steps) = (cx.dialect, TableSteps::default());
    let (traits, mut wanted) = (dialect.traits(), indexes::missing(cx));
    if !cx.landing.makes_table() {
        let create = |index: &&indexes::NewIndex| index.create(cx, &cx.target, &index.name);
        // The old rows may break an index that the new ones keep, so only what the merge needs comes before it.
        let merges = staged && !traits.defers_indexes && matches!(cx.landing, Landing::Keep | Landing::DeleteByKey);
        let (early, late): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|index| merges && index.columns == cx.load.layout.unique_key);
        steps.before_merge.extend(plain(early.iter().map(create)));
        if traits.defers_indexes || traits.ddl_commits {
            steps.take_over.extend(late.iter().filter_map(|index| index.guard(cx)));
            steps.after_commit.extend(late.iter().map(|index| {
                let unique = index.kind != IndexKind::Plain;
                (LiveIndex { columns: index.columns.clone(), unique, primary: false }, create(index).into())
            }));
        } else if !late.is_empty() {
            steps.take_over.extend(plain(dialect.check_deferred().into_iter().chain(late.iter().map(create))));
        }
        let unique = |index: &indexes::NewIndex| if index.kind == IndexKind::Plain { "" } else { "unique " };
        steps
            .notices
            .extend(wanted.iter().map(|index| format!("the table gets the {}index {}", unique(index), index.name)));
        return steps;
    }

    let (target, filled, aside) = (dialect.table(&cx.target), dialect.table(&cx.filled), cx.filled != cx.target);
    let renames = aside && !traits.ddl_commits;
    let primary = wanted.extract_if(.., |it| traits.declares_primary_key && it.kind == IndexKind::PrimaryKey).last();
    let own = cx.facts.replacement.clone().filter(|_| cx.landing == Landing::Swap);
    let mark = dialect.mark_table(&cx.filled, &cx.attempt.id, "").filter(|_| traits.ddl_commits && own.is_none());
    let signature = dialect.sign_table(&cx.filled).filter(|_| own.is_none());
    let copy = own
        .unwrap_or_else(|| Replacement { create: vec![create_table(cx, &filled, primary)], ..Replacement::default() });
    if cx.landing != Landing::Create {
        let drop = if aside { &mut steps.take_over } else { &mut steps.create };
        drop.push(Role::CountsDeleted.of(format!("SELECT count(*) FROM {target}")));
        drop.extend(plain(
            copy.before_drop.into_iter().chain((!traits.ddl_commits).then(|| format!("DROP TABLE {target}"))),
        ));
    }
    steps.create.extend(plain(copy.create).chain(plain(mark)).chain(plain(signature)));
    steps.index.extend(plain(copy.index));
    steps.take_over.extend(plain(renames.then(|| dialect.rename_table(&cx.filled, &cx.target.name))));
    for (at, index) in wanted.iter().enumerate() {
        let name = if renames { format!("{}_{at}", cx.filled.name) } else { index.name.clone() };
        // DuckDB would find a duplicate only in the commit, and one that fails there garbles the text of later rows.
        steps.index.extend(index.guard(cx).filter(|_| traits.defers_indexes));
        steps.index.extend(plain([index.create(cx, &cx.filled, &name)]));
        steps.take_over.extend(plain(renames.then(|| dialect.rename_index(&cx.target, &name, &index.name))));
    }
    steps.take_over.extend(plain(copy.after_rename));
    steps
}

fn create_table(cx: &Context<'_>, table: &str, primary: Option<indexes::NewIndex>) -> String {
    let columns = joined(&cx.load.layout.columns, ", ", |column| {
        let required = if column.nullable { "" } else { " NOT NULL" };
        format!("{} {}{required}", cx.dialect.quote(&column.name), cx.dialect.column_type(&column.stored))
    });
    let primary = primary.map(|key| format!(", PRIMARY KEY ({})", cx.list(&key.columns))).unwrap_or_default();
    format!("CREATE TABLE {table} ({columns}{primary}){}", cx.dialect.traits().table_options)
}
