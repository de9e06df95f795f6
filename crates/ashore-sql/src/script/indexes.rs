//! The keys and indexes that a table should have and does not, with their names.

use ashore_core::layout::same_set;
use ashore_core::names::{fit, listed};
use ashore_core::{Cause, Error};

use super::{Context, Role, Step};
use crate::catalog::Relation;
use crate::dialect::IndexKind;
use crate::route::{Landing, is_keyable};
use crate::statement::joined;

pub struct NewIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub kind: IndexKind,
}

impl NewIndex {
    pub fn create(&self, cx: &Context<'_>, table: &Relation, name: &str) -> String {
        let columns: Vec<_> = self.columns.iter().filter_map(|name| cx.write.layout.column(name)).collect();
        cx.dialect.create_index(table, name, &columns, self.kind)
    }

    /// A step that fails on the duplicates that would make creating this index fail, so that they are found before the
    /// commit. `None` if the index is not unique.
    pub fn guard(&self, cx: &Context<'_>) -> Option<Step> {
        let texts = cx.as_text("t", &self.columns);
        let list = cx.list(&self.columns);
        let table = cx.dialect.table(&cx.target);
        let known = joined(cx.quoted(&self.columns), " AND ", |column| format!("{column} IS NOT NULL"));
        let select = format!("SELECT {texts} FROM {table} AS t WHERE {known} GROUP BY {list} HAVING count(*) > 1");
        let select = cx.dialect.disambiguate_aliases(select);
        let name = &self.name;
        let columns = listed(&self.columns);
        let error =
            Error::bad_row(format!("the unique index {name} cannot be made, since rows have a duplicate {columns}"));
        (self.kind != IndexKind::Plain)
            .then(|| Role::Guard(error.because(Cause::DuplicateKey)).of(cx.dialect.first(&select)))
    }
}

pub fn missing(cx: &Context<'_>) -> Vec<NewIndex> {
    let layout = &cx.write.layout;
    let existing = cx.facts.table.as_ref().filter(|_| cx.landing != Landing::Recreate);
    let own_key = (!same_set(&layout.unique_key, &layout.primary_key)).then_some(&layout.unique_key);
    let keys = [(Some(&layout.primary_key), IndexKind::PrimaryKey, "_pk"), (own_key, IndexKind::Key, "_uq")];
    // A key only backs what the write mode does anyway, so a table that cannot be given one goes without.
    let may_key =
        |columns: &[String]| existing.is_none_or(|it| it.may_key && is_keyable(cx.dialect, cx.write, columns));
    let keys = keys.into_iter().filter(|(columns, ..)| columns.is_some_and(|columns| may_key(columns))).filter_map(
        |(columns, kind, ending)| {
            Some((columns?, if existing.is_some() { IndexKind::Unique } else { kind }, String::new(), ending))
        },
    );
    // The same holds for the index on the window column, or on the keys of `merge_overwrite`. An index that the user
    // listed is always tried, and may fail.
    let is_implied = |columns: &[String]| {
        columns == layout.window_column.as_slice() || (cx.write.overwrites() && columns == layout.keys)
    };
    let may_index = |columns: &[String]| {
        let mut columns = columns.iter().filter_map(|name| layout.column(name));
        existing.is_none_or(|table| table.may_index) && columns.all(|it| cx.dialect.can_index(it, IndexKind::Plain))
    };
    let others = layout.indexes.iter().filter(|it| it.unique || !is_implied(&it.columns) || may_index(&it.columns));
    let others = others.map(|index| {
        let kind = if index.unique { IndexKind::Unique } else { IndexKind::Plain };
        (&index.columns, kind, format!("_{}", index.columns.join("_")), "_idx")
    });

    let table = cx.dialect.physical(&cx.target).name;
    let limit = cx.dialect.capabilities().limits.name_bytes;
    let mut missing = Vec::<NewIndex>::new();
    let kept = crate::recreate::kept(cx.write, cx.facts);
    for (columns, kind, middle, ending) in keys.chain(others) {
        let kept = kept.iter().filter_map(|part| Some(&part.index.as_ref()?.1));
        let present = existing.into_iter().flat_map(|table| &table.indexes).chain(kept).any(|index| match kind {
            IndexKind::PrimaryKey => index.primary && same_set(&index.columns, columns),
            IndexKind::Plain => index.columns.starts_with(columns),
            _ => index.unique && same_set(&index.columns, columns),
        });
        if present || columns.is_empty() {
            continue;
        }
        let is_taken = |name: &String| {
            let mut taken = cx.facts.taken_names.iter().chain(missing.iter().map(|index| &index.name));
            taken.any(|taken| taken.eq_ignore_ascii_case(name))
        };
        let numbered = (2..).map(|number| format!("{ending}{number}"));
        let mut names =
            [ending.to_owned()].into_iter().chain(numbered).map(|end| fit(&format!("{table}{middle}"), &end, limit));
        let name = names.find(|name| !is_taken(name)).unwrap_or_default();
        missing.push(NewIndex { name, columns: columns.clone(), kind });
    }
    missing
}

/// A hint for a duplicate key error, if the table has a unique index that is too narrow for the several rows of one
/// key. Another write mode may have created it.
pub fn too_narrow(cx: &Context<'_>) -> Option<String> {
    let layout = &cx.write.layout;
    let is_narrow = |columns: &[String]| {
        columns.iter().all(|name| layout.keys.contains(name)) && !same_set(columns, &layout.unique_key)
    };
    let table = cx.facts.table.as_ref().filter(|_| cx.landing != Landing::Recreate)?;
    let index = table.indexes.iter().find(|index| index.unique && is_narrow(&index.columns))?;
    let columns = listed(&index.columns);
    Some(format!(
        "the table allows one row for each {columns}; drop that unique index, or run once with `recreate_table` (--recreate)"
    ))
}
