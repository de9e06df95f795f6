//! Making the table, or one that takes its place.

use ashore_core::destination::TableWrite;
use ashore_core::model::ReplaceStrategy;

use super::indexes::{self, NewIndex};
use super::{Context, Role, Script, Step, plain};
use crate::catalog::{LiveIndex, Part, Phase, Relation, Replacement};
use crate::dialect::{Dialect, IndexKind};
use crate::recreate;
use crate::route::Landing;
use crate::staging::Attempt;
use crate::statement::joined;
use ashore_core::layout::TableColumn;

/// The name under which a new table is filled. It is in the target's schema, to get that schema's default grants.
pub fn fill_name(dialect: &dyn Dialect, write: &TableWrite, replaces: bool, attempt: &Attempt) -> Relation {
    let target = Relation::target(&write.table);
    let capabilities = dialect.capabilities();
    let empties_first = replaces && write.options.replace_strategy == Some(ReplaceStrategy::Truncate);
    if capabilities.commit.protocol().uses_temporary_name(empties_first || !capabilities.fills_under_temporary_name) {
        target.sibling(attempt.name("_ashore_new_"))
    } else {
        target
    }
}

/// The indexes that an existing table should have, and lacks.
pub struct MissingIndexes {
    /// The indexes that the merge needs to match rows. Any other index waits, since the old rows may violate it
    /// although the new rows do not.
    early: Vec<NewIndex>,
    late: Vec<NewIndex>,
}

impl MissingIndexes {
    /// Finds the missing indexes, and adds a notice for each to the script.
    pub fn of(cx: &Context<'_>, script: &mut Script) -> Self {
        let wanted = indexes::missing(cx);
        for index in &wanted {
            let unique = if index.kind == IndexKind::Plain { "" } else { "unique " };
            script.notices.push(format!("the table gets the {unique}index {}", index.name));
        }
        let merges = script.route.staged
            && !cx.dialect.capabilities().defers_indexes
            && matches!(cx.landing, Landing::Keep | Landing::DeleteByKey);
        let (early, late) = wanted.into_iter().partition(|index| merges && index.columns == cx.write.layout.unique_key);
        Self { early, late }
    }

    pub fn for_merge(&self, cx: &Context<'_>) -> Vec<Step> {
        plain(self.early.iter().map(|index| index.create(cx, &cx.target, &index.name))).collect()
    }

    /// The steps that create the `late` indexes, once the rows are in.
    pub fn others(&self, cx: &Context<'_>) -> Vec<Step> {
        if self.late.is_empty() {
            return Vec::new();
        }
        let creates = self.late.iter().map(|index| index.create(cx, &cx.target, &index.name));
        plain(cx.dialect.check_deferred().into_iter().chain(creates)).collect()
    }

    /// Postpones the `late` indexes until after the commit. The returned steps fail the load if one of them could not
    /// be created then.
    pub fn defer(&self, cx: &Context<'_>, script: &mut Script) -> Vec<Step> {
        for index in &self.late {
            let unique = index.kind != IndexKind::Plain;
            let described = LiveIndex { columns: index.columns.clone(), unique, primary: false };
            script.later_indexes.push((described, index.create(cx, &cx.target, &index.name).into()));
        }
        self.late.iter().filter_map(|index| index.guard(cx)).collect()
    }
}

/// The DDL of a table that the load makes, in parts for the commit strategy to place.
pub struct NewTable {
    /// Counts the rows of the table that it replaces, and removes what would keep that table from being dropped.
    pub retire_old: Vec<Step>,
    create: Vec<Step>,
    /// The steps that create indexes once the rows are in, which is faster than maintaining them. At first it has only
    /// the old table's indexes.
    pub index: Vec<Step>,
    /// The indexes that the model asks for.
    pub indexes: Vec<NewIndex>,
    /// The steps that restore the rest of the old table's parts, once the new table has its name.
    pub after_rename: Vec<Step>,
}

impl NewTable {
    /// `is_committed_empty` says that the table is committed before it has rows or a name. It then needs its identity and
    /// its primary key from the start.
    pub fn of(cx: &Context<'_>, is_committed_empty: bool) -> Self {
        let dialect = cx.dialect;
        let mut indexes = indexes::missing(cx);
        let is_inline =
            |index: &mut NewIndex| dialect.capabilities().declares_primary_key && index.kind == IndexKind::PrimaryKey;
        let primary = indexes.extract_if(.., is_inline).last();
        let mut marks = Vec::new();
        let definition = match &cx.facts.replacement {
            Some(copy) if cx.landing == Landing::Swap => copy.clone(),
            _ => {
                if is_committed_empty {
                    marks.extend(dialect.mark_table(&cx.filled, &cx.attempt.tag(), ""));
                }
                marks.extend(dialect.sign_table(&cx.filled));
                made_anew(cx, primary, is_committed_empty)
            }
        };
        let mut retire_old = Vec::new();
        if cx.landing != Landing::Create {
            let count = format!("SELECT {} FROM {}", dialect.count_rows(), dialect.table(&cx.target));
            retire_old.push(Role::CountsDeleted.of(count));
            retire_old.extend(plain(&cx.facts.remade.before));
            retire_old.extend(plain(definition.before_drop));
        }
        Self {
            retire_old,
            create: plain(definition.create).chain(plain(marks)).collect(),
            index: plain(definition.index).collect(),
            indexes,
            after_rename: plain(definition.after_rename).collect(),
        }
    }

    /// Removes and returns the steps that run before the first row.
    pub fn before_rows(&mut self, cx: &Context<'_>) -> Vec<Step> {
        // A row that breaks a unique index can be found only if the index is there first.
        if cx.write.isolates_bad_rows {
            self.create.append(&mut self.index);
        }
        std::mem::take(&mut self.create)
    }
}

/// A table with the load's columns, and with what it keeps of an old one.
fn made_anew(cx: &Context<'_>, primary: Option<NewIndex>, declares_old_key: bool) -> Replacement {
    let table = &cx.dialect.table(&cx.filled);
    let mut kept = recreate::kept(cx.write, cx.facts);
    // A server that requires a primary key does not allow it to be added later.
    let is_primary =
        |part: &mut &Part| part.index.as_ref().is_some_and(|(_, index)| index.primary && !index.columns.is_empty());
    let old = kept.extract_if(.., |part| declares_old_key && is_primary(part)).last();
    let primary = primary.map(|key| key.columns).or_else(|| Some(old?.index.clone()?.1.columns));
    let mut new = Replacement { create: vec![create_table(cx, table, primary)], ..Replacement::default() };
    if cx.facts.is_published && cx.write.layout.primary_key.is_empty() {
        new.create.extend(cx.dialect.identify_rows(table));
    }
    for (phase, sql) in kept.into_iter().filter_map(|part| part.statement.clone()) {
        match phase {
            Phase::BeforeRows => &mut new.create,
            Phase::AfterRows => &mut new.index,
            // If the new table is created under the final name, it does not exist before the old one is dropped.
            Phase::BeforeDrop if cx.filled == cx.target => &mut new.after_rename,
            Phase::BeforeDrop => &mut new.before_drop,
            Phase::AfterRename => &mut new.after_rename,
        }
        .push(sql);
    }
    new
}

fn create_table(cx: &Context<'_>, table: &str, primary: Option<Vec<String>>) -> String {
    let columns = joined(&cx.write.layout.columns, ", ", |column| {
        let required =
            if column.nullable && !recreate::stays_required(cx.write, cx.facts, column) { "" } else { " NOT NULL" };
        // An index must tell the same values apart as before, and may need its column's length.
        let ty = match recreate::indexed_text(cx.write, cx.facts, column) {
            Some(old) if !cx.dialect.can_index(column, IndexKind::Unique) => cx.dialect.staged_type(old),
            Some(old) if old.collation.is_some() => {
                cx.dialect.staged_type(&TableColumn { collation: old.collation.clone(), ..column.clone() })
            }
            _ => cx.dialect.column_type(&column.stored),
        };
        format!("{} {ty}{required}", cx.dialect.quote(&column.name))
    });
    let primary = primary.map(|key| format!(", PRIMARY KEY ({})", cx.list(&key))).unwrap_or_default();
    format!("CREATE TABLE {table} ({columns}{primary}){}", cx.dialect.capabilities().table_options)
}
