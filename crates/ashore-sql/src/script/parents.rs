//! Replaces the rows of a table that others point at. `t` is the table, `s` is staging, and `c` is a child table.

use ashore_core::Error;
use ashore_core::names::{listed, shown};

use super::merge::{Merge, scoped};
use super::{Context, Role, Scope, Step};
use crate::catalog::{ForeignKey, LiveIndex};
use crate::statement::{Binder, Statement, joined};

/// The parts of the SQL. A row is *gone* if it is in the replaced scope, and staging has no row with its key.
struct Parent<'a> {
    cx: &'a Context<'a>,
    merge: &'a Merge<'a>,
    scope: &'a Scope<'a>,
    /// The foreign keys by which the table points at itself.
    own_keys: Vec<&'a ForeignKey>,
    /// The foreign keys by which other tables point at the table.
    other_keys: Vec<&'a ForeignKey>,
}

/// Deletes only the rows whose keys are not in the load, and fails first if a child row points at one of those.
///
/// In a joint load the children are about to be replaced too. So a gone row that one of them points at stays until
/// `Script::delete_orphans`.
pub fn replace_by_key(
    cx: &Context<'_>,
    merge: &Merge<'_>,
    scope: &Scope<'_>,
    delete_orphans: &mut Vec<Step>,
) -> Vec<Step> {
    let (own_keys, other_keys) = merge.children.iter().partition(|key| key.is_own);
    let parent = Parent { cx, merge, scope, own_keys, other_keys };
    // Where such a row must wait for a second load, a merge would not come back to it.
    let can_wait = cx.dialect.capabilities().deletes_parent_after_child || cx.write.is_full_reload;
    let keeps_referenced = cx.write.is_joint && can_wait && !parent.other_keys.is_empty();

    let mut steps = Vec::new();
    steps.extend(scoped(cx, scope));
    steps.extend(refuse_repeats(cx, merge));
    steps.extend(parent.lock_gone());
    steps.extend(parent.other_keys.iter().map(|key| parent.refuse_referenced(key, keeps_referenced)));
    let mut delete: Vec<_> =
        parent.own_keys.iter().map(|key| parent.refuse_referenced(key, keeps_referenced)).collect();
    if !keeps_referenced {
        delete.push(parent.delete_gone(""));
    } else {
        steps.extend(parent.refuse_reused_values());
        // A row that stays may point at any other row of its table, so a self-referencing table deletes no row yet.
        if parent.own_keys.is_empty() {
            delete.push(parent.delete_gone(&parent.and_unreferenced()));
        }
        let deletes_later = cx.dialect.capabilities().deletes_parent_after_child;
        if deletes_later {
            *delete_orphans = parent.delete_orphans();
        }
        if !deletes_later || cx.write.isolates_bad_rows {
            let any = |gone| cx.dialect.first(&format!("SELECT 1 FROM {} AS t WHERE {gone}", merge.table));
            let before_upsert = if parent.own_keys.is_empty() { &mut delete } else { &mut steps };
            before_upsert.push(Role::FindsKeptRows.of(parent.about_gone(any)));
        }
    }
    // Rows must be pointed at their new parents before the old ones go, or a cascade would take them too.
    let upserts_first = merge.points_at_itself() && !merge.keys.is_empty();
    let changes = if upserts_first { [merge.upsert(), delete] } else { [delete, merge.upsert()] };
    steps.extend(parent.with_keys_checked_last(changes.concat()));
    steps
}

impl Parent<'_> {
    /// True for a gone row. `also` names more columns in which its staged successor must be equal.
    fn is_gone(&self, alias: &str, also: &[String], bind: &mut Binder<'_>) -> String {
        format!("{} AND {}", self.scope.holds(self.cx.dialect, alias, bind), self.merge.absent(alias, also))
    }

    /// A statement around the condition that the row `t` is gone.
    fn about_gone(&self, sql: impl FnOnce(String) -> String) -> Statement {
        Statement::build(self.cx.dialect, |bind| sql(self.is_gone("t", &[], bind)))
    }

    fn lock_gone(&self) -> Option<Step> {
        let lock = self.about_gone(|gone| self.cx.dialect.lock_rows(&self.merge.table, &gone).unwrap_or_default());
        (!lock.sql.is_empty()).then(|| Role::Plain.of(lock))
    }

    fn delete_gone(&self, and: &str) -> Step {
        Role::Deletes.of(self.about_gone(|gone| self.cx.dialect.delete(&self.merge.table, "t", &(gone + and))))
    }

    /// More conditions, true if no other table points at the row `t`.
    fn and_unreferenced(&self) -> String {
        joined(&self.other_keys, "", |key| {
            let child = self.cx.dialect.table(&key.child);
            format!(" AND NOT EXISTS (SELECT 1 FROM {child} AS c WHERE {})", points_at(self.cx, key))
        })
    }

    /// Fails if a child row points at a row that is gone, or whose referenced columns the load changes. With
    /// `keeps_gone`, only the second case fails.
    fn refuse_referenced(&self, key: &ForeignKey, keeps_gone: bool) -> Step {
        let Self { cx, merge, .. } = self;
        let dialect = cx.dialect;
        let select = Statement::build(dialect, |bind| {
            let mut filter = vec![self.is_gone("t", &key.parent_columns, bind)];
            if key.is_own {
                filter.push(dialect.unless(&self.is_gone("c", &[], bind)));
            }
            if keeps_gone {
                filter.push(dialect.unless(&merge.absent("t", &[])));
            }
            dialect.first(&format!(
                "SELECT {} FROM {} AS c{} JOIN {} AS t ON {} WHERE {}",
                cx.as_text("t", &key.parent_columns),
                dialect.table(&key.child),
                dialect.range_lock_hint(),
                merge.table,
                points_at(cx, key),
                filter.join(" AND ")
            ))
        });
        let child = shown(&key.child.name);
        let columns = listed(&key.parent_columns);
        let error =
            Error::bad_row(format!("a row of {child} points at a row that the load would delete, by {columns}"))
                .with_hint("keep that row in the source, or remove the rows that point at it first");
        Role::Guard(error).of(select)
    }

    /// Fails if an incoming row has a unique value of a gone row that is kept for now. The database would refuse the
    /// incoming row, which is not bad and must not be rejected.
    fn refuse_reused_values(&self) -> Vec<Step> {
        let Self { cx, merge, .. } = self;
        let is_kept = if self.own_keys.is_empty() {
            cx.dialect.unless(&format!("1 = 1{}", self.and_unreferenced()))
        } else {
            "1 = 1".to_owned()
        };
        let mut steps = Vec::new();
        for LiveIndex { columns, unique, .. } in cx.facts.table.iter().flat_map(|table| &table.indexes) {
            if !unique || *columns == merge.keys || cx.sent(columns).len() != columns.len() {
                continue;
            }
            let select = format!(
                "SELECT {} FROM {} AS t JOIN {} AS s ON {} WHERE {is_kept}",
                cx.as_text("s", columns),
                merge.table,
                merge.source,
                merge.equal("t", columns)
            );
            let error = Error::bad_row(format!(
                "a row that the source no longer has stays while others point at it, and another row now has its {}",
                listed(columns)
            ))
            .with_hint("delete the rows that point at the old row, and run again");
            steps
                .push(Role::Guard(error).of(self.about_gone(|gone| cx.dialect.first(&format!("{select} AND {gone}")))));
        }
        steps
    }

    fn delete_orphans(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self.other_keys.iter().map(|key| self.refuse_referenced(key, false)).collect();
        let mut delete: Vec<_> = self.own_keys.iter().map(|key| self.refuse_referenced(key, false)).collect();
        delete.push(self.delete_gone(""));
        steps.extend(self.with_keys_checked_last(delete));
        steps
    }

    /// A database that checks foreign keys row by row may accept no order of the rows of a table that points at itself. The
    /// checks are then switched off around the changes, and made by queries afterwards.
    fn with_keys_checked_last(&self, changes: Vec<Step>) -> Vec<Step> {
        let cx = self.cx;
        let parents = cx.facts.table.as_ref().map_or(&[][..], |table| &table.parents);
        let is_needed = !cx.write.isolates_bad_rows && parents.iter().any(|key| key.is_own);
        let Some(switch) = cx.dialect.capabilities().key_checks.filter(|_| is_needed) else { return changes };
        let mut steps = vec![Role::Plain.of(switch.off)];
        steps.extend(changes);
        steps.push(Role::Plain.of(switch.on));
        steps.extend(parents.iter().map(|key| refuse_orphans(cx, &self.merge.table, key, switch.share_lock)));
        steps
    }
}

fn refuse_orphans(cx: &Context<'_>, table: &str, key: &ForeignKey, share_lock: &str) -> Step {
    let known = joined(cx.quoted(&key.columns), " AND ", |column| format!("c.{column} IS NOT NULL"));
    let texts = cx.as_text("c", &key.columns);
    let parent = cx.dialect.table(&key.child);
    let on = points_at(cx, key);
    let select = format!(
        "SELECT {texts} FROM {table} AS c WHERE {known} AND NOT EXISTS (SELECT 1 FROM {parent} AS t WHERE {on} {share_lock})"
    );
    let message =
        format!("a foreign key is broken: {} has no row for a row's {}", shown(&key.child.name), listed(&key.columns));
    Role::Guard(Error::bad_row(message)).of(cx.dialect.first(&select))
}

fn points_at(cx: &Context<'_>, key: &ForeignKey) -> String {
    let pairs = cx.quoted(&key.parent_columns).into_iter().zip(cx.quoted(&key.columns));
    joined(pairs, " AND ", |(parent, own)| format!("t.{parent} = c.{own}"))
}

fn refuse_repeats(cx: &Context<'_>, merge: &Merge<'_>) -> Option<Step> {
    let texts = cx.as_text("s", &merge.keys);
    let keys = cx.list(&merge.keys);
    let known = joined(cx.quoted(&merge.keys), " AND ", |key| format!("{key} IS NOT NULL"));
    let source = &merge.source;
    let place = cx.dialect.quote(&cx.ordinal().name);
    let error = Error::refusal(format!("the source has several rows with one value of {}", listed(&merge.keys)))
        .with_hint("remove the duplicates, or upsert, which keeps the last");
    (!merge.keys.is_empty()).then(|| match cx.write.isolates_bad_rows {
        true => Role::Blames(error).of(format!(
            "SELECT {place}, {texts} FROM (SELECT {keys}, {place}, row_number() OVER (PARTITION BY {keys} \
             ORDER BY {place}) AS __ashore_rank FROM {source} WHERE {known}) AS s WHERE __ashore_rank > 1"
        )),
        false => Role::Guard(error).of(cx
            .dialect
            .first(&format!("SELECT {texts} FROM {source} AS s WHERE {known} GROUP BY {keys} HAVING count(*) > 1"))),
    })
}
