//! An append that reads some rows a second time. It leaves out the rows that the table already has.

use ashore_core::Result;
use ashore_core::destination::{Overlap, OverlapRange};
use ashore_core::layout::TableColumn;
use ashore_core::watermark::order_type;

use super::merge::{Merge, comparable};
use super::{Context, Role, Scope, Step};
use crate::statement::{Binder, Statement, joined};

struct Comparison<'a> {
    cx: &'a Context<'a>,
    merge: &'a Merge<'a>,
    range: &'a OverlapRange,
    window: Scope<'a>,
    column: &'a TableColumn,
    compared: Vec<&'a TableColumn>,
    by_key: bool,
}

pub fn steps(cx: &Context<'_>, merge: &Merge<'_>, overlap: &Overlap) -> Result<Vec<Step>> {
    let Some(column) = cx.write.overlap_column() else { return Ok(Vec::new()) };
    let key = [&merge.keys, &cx.write.source_key].into_iter().find(|key| overlap.trusts_keys && !key.is_empty());
    let mut compared = cx.sent(key.unwrap_or(&overlap.compared));
    let by_key = key.is_some();
    // The same key with a different watermark is another version of the row.
    if by_key && matches!(overlap.range, OverlapRange::Watermark { .. }) && !compared.contains(&column) {
        compared.push(column);
    }
    let (window, is_ordered) = match &overlap.range {
        OverlapRange::Window => (Scope::of_load(cx.write, cx.write.window)?, false),
        OverlapRange::Watermark { ty, .. } => (Scope::All, order_type(column.stored.ty) == Some(*ty)),
    };
    let mut steps = Vec::new();
    if !(is_ordered && cx.dialect.orders_any_form(column)) {
        steps.extend(comparable(cx, [column]));
    }
    if compared.is_empty() {
        return Ok(steps);
    }
    let comparison = Comparison { cx, merge, range: &overlap.range, window, column, compared, by_key };
    if !by_key {
        steps.extend(overlap.if_repeated.clone().map(|error| Role::Guard(error).of(comparison.repeats())));
        steps.extend(overlap.if_edited.clone().map(|error| Role::Guard(error).of(comparison.edits())));
    }
    steps.push(Role::Plain.of(comparison.drop_present()));
    Ok(steps)
}

impl Comparison<'_> {
    /// A condition that is true for the rows that take part in the comparison. `alias` is `s` for staging, or `t` for
    /// the table.
    fn inside(&self, alias: &str, bind: &mut Binder<'_>) -> String {
        let dialect = self.cx.dialect;
        let column = self.column;
        let OverlapRange::Watermark { from, through, ty } = self.range else {
            return self.window.holds(dialect, alias, bind);
        };
        let own = self.merge.as_staged(alias, &column.name);
        let mut conditions = Vec::new();
        // The bounds mean nothing in a column that orders its values in another way than the source does.
        let is_ordered = order_type(column.stored.ty) == Some(*ty);
        if is_ordered {
            // A padded column is compared without its spaces.
            let bounds = from.iter().map(|from| (">=", from.trim_end_matches(' '))).chain([("<=", &**through)]);
            let value = dialect.ordered(own.clone(), column);
            let within =
                |(operator, text)| format!("{value} {operator} {}", dialect.ordered(bind.typed(text, *ty), column));
            conditions.extend(bounds.map(within).map(|it| if from.is_some() { it } else { dialect.one_sided(it) }));
        }
        // Without a lower bound, this keeps most of the table out of the comparison.
        if alias == "t" && (!is_ordered || (from.is_none() && !self.by_key)) {
            conditions.push(format!("{own} IN (SELECT {} FROM {})", dialect.quote(&column.name), self.merge.source));
        }
        if conditions.is_empty() { "1 = 1".to_owned() } else { conditions.join(" AND ") }
    }

    /// The rows of both sides: the range's value `w`, the compared values `x`, and `side`, which is 1 in staging and else -1.
    fn both_sides(&self, bind: &mut Binder<'_>) -> String {
        let sides = [("s", &self.merge.source, 1), ("t", &self.merge.table, -1)];
        joined(sides, " UNION ALL ", |(alias, table, sign)| {
            let value = self.cx.dialect.text_of(&self.merge.as_staged(alias, &self.column.name));
            let row = self.cx.dialect.row_text(alias, &self.compared);
            let inside = self.inside(alias, bind);
            format!("SELECT {value} AS w, {row} AS x, {sign} AS side FROM {table} AS {alias} WHERE {inside}")
        })
    }

    /// A query for a value at which both sides have the same row.
    fn repeats(&self) -> Statement {
        Statement::build(self.cx.dialect, |bind| {
            let rows = self.both_sides(bind);
            self.cx
                .dialect
                .first(&format!("SELECT w FROM ({rows}) AS u GROUP BY w, x HAVING min(side) < 0 AND max(side) > 0"))
        })
    }

    /// A query for a value at which each side has a row that the other lacks.
    fn edits(&self) -> Statement {
        Statement::build(self.cx.dialect, |bind| {
            let surplus = format!("SELECT w, sum(side) AS side FROM ({}) AS u GROUP BY w, x", self.both_sides(bind));
            self.cx
                .dialect
                .first(&format!("SELECT w FROM ({surplus}) AS g GROUP BY w HAVING min(side) < 0 AND max(side) > 0"))
        })
    }

    fn drop_present(&self) -> Statement {
        let cx = self.cx;
        let Merge { source: staging, table, .. } = self.merge;
        let ordinal = cx.dialect.quote(&cx.ordinal().name);
        Statement::build(cx.dialect, |bind| {
            let [(own, in_own), (theirs, in_theirs)] =
                ["s", "t"].map(|alias| (cx.dialect.row_text(alias, &self.compared), self.inside(alias, bind)));
            let present = format!(
                "SELECT s.{ordinal} FROM (SELECT {ordinal}, x, row_number() OVER (PARTITION BY x ORDER BY {ordinal}) AS n \
                 FROM (SELECT {ordinal}, {own} AS x FROM {staging} AS s WHERE {in_own}) AS s) AS s JOIN (SELECT x, count(*) AS n \
                 FROM (SELECT {theirs} AS x FROM {table} AS t WHERE {in_theirs}) AS t GROUP BY x) AS t ON s.x = t.x AND s.n <= t.n"
            );
            cx.delete_places(staging, &present)
        })
    }
}
