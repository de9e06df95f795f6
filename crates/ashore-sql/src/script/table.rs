//! Making the table, or one that takes its place.

use ashore_core::destination::Load;
use ashore_core::model::ReplaceStrategy;

use super::{Context, Role, Step, indexes, plain};
use crate::catalog::{LiveIndex, Part, Phase, Relation, Replacement};
use crate::dialect::{Dialect, IndexKind};
use crate::recreate;
use crate::route::Landing;
use crate::staging::Attempt;
use crate::statement::{Statement, joined};
use ashore_core::layout::TableColumn;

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
    let copy = own.unwrap_or_else(|| made_anew(cx, &filled, primary));
    if cx.landing != Landing::Create {
        let drop = if aside { &mut steps.take_over } else { &mut steps.create };
        drop.push(Role::CountsDeleted.of(format!("SELECT {} FROM {target}", dialect.count_rows())));
        drop.extend(plain(cx.facts.remade.before.clone()));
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
    steps.take_over.extend(plain(cx.facts.remade.after.clone()).filter(|_| !traits.ddl_commits));
    steps
}

/// A table with the load's columns, and with what it keeps of an old one.
fn made_anew(cx: &Context<'_>, table: &str, primary: Option<indexes::NewIndex>) -> Replacement {
    let mut kept = recreate::kept(cx.load, cx.facts);
    // A server that requires a primary key takes none later.
    let is_primary =
        |part: &mut &Part| part.index.as_ref().is_some_and(|(_, index)| index.primary && !index.columns.is_empty());
    let old = kept.extract_if(.., |part| cx.dialect.traits().ddl_commits && is_primary(part)).last();
    let primary = primary.map(|key| key.columns).or_else(|| Some(old?.index.clone()?.1.columns));
    let mut new = Replacement { create: vec![create_table(cx, table, primary)], ..Replacement::default() };
    new.create.extend(
        cx.dialect.identify_rows(table).filter(|_| cx.facts.is_published && cx.load.layout.primary_key.is_empty()),
    );
    for (phase, sql) in kept.into_iter().filter_map(|part| part.statement.clone()) {
        match phase {
            Phase::BeforeRows => &mut new.create,
            Phase::AfterRows => &mut new.index,
            // Under the table's own name, there is no new table yet.
            Phase::BeforeDrop if cx.filled == cx.target => &mut new.after_rename,
            Phase::BeforeDrop => &mut new.before_drop,
            Phase::AfterRename => &mut new.after_rename,
        }
        .push(sql);
    }
    new
}

fn create_table(cx: &Context<'_>, table: &str, primary: Option<Vec<String>>) -> String {
    let columns = joined(&cx.load.layout.columns, ", ", |column| {
        let required =
            if column.nullable && !recreate::stays_required(cx.load, cx.facts, column) { "" } else { " NOT NULL" };
        // An index must tell the same values apart as before, and may need its column's length.
        let ty = match recreate::indexed_text(cx.load, cx.facts, column) {
            Some(old) if !cx.dialect.can_index(column, IndexKind::Unique) => cx.dialect.staged_type(old),
            Some(old) if old.collation.is_some() => {
                cx.dialect.staged_type(&TableColumn { collation: old.collation.clone(), ..column.clone() })
            }
            _ => cx.dialect.column_type(&column.stored),
        };
        format!("{} {ty}{required}", cx.dialect.quote(&column.name))
    });
    let primary = primary.map(|key| format!(", PRIMARY KEY ({})", cx.list(&key))).unwrap_or_default();
    format!("CREATE TABLE {table} ({columns}{primary}){}", cx.dialect.traits().table_options)
}
