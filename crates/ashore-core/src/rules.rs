//! The refusals and checks that all destinations share, so that they word them alike.

use crate::destination::{CHECK_HINT, TableWrite};
use crate::layout::TableColumn;
use crate::model::Check;
use crate::names::{listed, shown};
use crate::system::{VALID_FROM, VALID_TO};
use crate::types::ColumnType;
use crate::watermark::{Scalar, order_type};
use crate::{Cause, Error};

/// For each of the user's checks of `table`: its error, and a query that returns the offending rows. The caller appends
/// such a row's values to the error.
pub fn checks(write: &TableWrite, table: &str, quote: &dyn Fn(&str) -> String) -> Vec<(Error, String)> {
    checks_of(&write.checks, &write.layout.keys, table, quote)
}

pub fn cannot_promote(product: &str, why: &str) -> Error {
    Error::usage(format!("{product} cannot promote a table atomically: {why}"))
        .with_hint("reload the live table with `truncate_table`, which is atomic and runs the same checks")
}

/// As `checks`, outside a load. An offending row is shown by its `keys`, if there are any.
pub fn checks_of(
    checks: &[Check],
    keys: &[String],
    table: &str,
    quote: &dyn Fn(&str) -> String,
) -> Vec<(Error, String)> {
    let list = |names: &[String], end: &str, between| {
        names.iter().map(|name| quote(name) + end).collect::<Vec<_>>().join(between)
    };
    let mut all = Vec::new();
    let mut add = |failure: String, rows: String| all.push((Error::bad_row(failure).with_hint(CHECK_HINT), rows));
    for (at, check) in checks.iter().enumerate() {
        match check {
            Check::NotNull(columns) => {
                let (shows, which) = match keys.is_empty() {
                    true => ("*".to_owned(), "the row"),
                    false => (list(keys, "", ", "), "the row with the key"),
                };
                for name in columns {
                    add(
                        format!("the check `not_null` failed: {} is NULL in {which}", shown(name)),
                        format!("SELECT {shows} FROM {table} WHERE {} IS NULL", quote(name)),
                    );
                }
            }
            Check::Unique(columns) => {
                let known = list(columns, " IS NOT NULL", " AND ");
                let names = list(columns, "", ", ");
                add(
                    format!("the check `unique` failed: several rows have this {}", listed(columns)),
                    format!("SELECT {names} FROM {table} WHERE {known} GROUP BY {names} HAVING count(*) > 1"),
                );
            }
            Check::Sql(sql) => {
                add(format!("the check `sql` (number {}) failed: its query gave the row", at + 1), sql.clone())
            }
            Check::MinRows(_) => {}
        }
    }
    all
}

/// The error for adding the column `name` to a table that has rows, if the load finds rows by that column. The old rows
/// would get NULL in it, and never be found. `None` if adding the column is safe.
pub fn missing_lookup_column(write: &TableWrite, name: &String) -> Option<Error> {
    let layout = &write.layout;
    let by_watermark = write.replaces_from_watermark();
    let finds = layout.keys.contains(name)
        || layout.unique_key.contains(name)
        || (write.replaced().is_some() && layout.scope_column.as_ref() == Some(name))
        || write.overlap_column().is_some_and(|column| column.name == *name)
        || (by_watermark && layout.watermark.contains(name));
    (finds && !write.is_full_reload).then(|| {
        Error::destination(format!(
            "the load finds rows by {}, and the table has rows without that column",
            shown(name)
        ))
        .with_hint("add the column and fill it, or run once with `recreate_table` (--recreate)")
    })
}

/// A note for the user on each column that a load widens or adds.
pub fn alterations(write: &TableWrite) -> impl Iterator<Item = String> {
    let layout = &write.layout;
    let native = |column: &TableColumn| column.stored.native.to_lowercase();
    let widened = layout.widened.iter().filter_map(move |old| {
        let what = if old.undecided { "has its first values, and changes" } else { "is widened" };
        let new = native(layout.column(&old.name)?);
        Some(format!("the column {} {what} from {} to {new}", shown(&old.name), native(old)))
    });
    let added = layout.added.iter().filter_map(|name| layout.column(name));
    widened.chain(added.map(move |it| format!("the table gets the column {} ({})", shown(&it.name), native(it))))
}

/// The error for a load that needs staging under `staging: never`.
pub fn needs_staging(reason: &str) -> Error {
    Error::destination(format!("the load needs staging, since {reason}, and `staging` is `never`"))
        .with_hint("set `staging: auto`")
}

/// The error under `merge_overwrite` when `what` leaves out some rows of a key. The caller appends the key's values.
pub fn cut_group(write: &TableWrite, what: &str) -> Error {
    let keys = listed(&write.layout.keys);
    Error::bad_row(format!("{what} cuts through the rows of a key, so the others would be lost; its {keys}")).with_hint(
        "use a column that is the same in all rows of a key, such as their greatest time, or upsert by the rows' own key",
    )
}

/// The error under `mirror` for a key that the source has, the table lacks, and the watermark has not read.
pub fn missed_key() -> Error {
    Error::input("the source has a key that the table lacks, behind the watermark").because(Cause::RowsBehindWatermark)
}

/// The note under `replace_by_watermark` on rows that stay although their key came again. The caller adds their number.
pub fn kept_outside(keys: &[String]) -> String {
    format!("kept, older than the range that was read, although their {} came again", listed(keys))
}

/// Whether the table's column sorts in the same way as the source's watermark.
pub fn is_comparable(column: &TableColumn, from: &Scalar) -> bool {
    order_type(column.stored.ty)
        .is_some_and(|own| own == from.ty || (own == ColumnType::Numeric && from.ty.is_integer()))
}

/// The error under `replace_by_watermark` for a column that is not `is_comparable`.
pub fn incomparable(column: &TableColumn, from: &Scalar) -> Error {
    let name = shown(&column.name);
    let own = column.stored.ty;
    let theirs = from.ty;
    Error::destination(format!("the watermark {name} is {theirs} in the source and {own} in the table"))
        .with_hint("`replace_by_watermark` needs one type for both; convert the column in a query")
}

/// The table's `__valid_from`, `__valid_to` and `__is_current` columns. Fails if one is missing, or if the first two
/// differ in type.
pub fn period(write: &TableWrite) -> Result<[&TableColumn; 3], Error> {
    let [from, to, current] = crate::system::SCD2.map(|name| {
        let found = write.layout.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::destination(format!("the table lacks the column {name}, which `scd2` needs")))
    });
    let current = current?;
    let from = from?;
    let to = to?;
    // `__valid_from` is part of a key, so as text it may have been given a length.
    if from.stored.ty != to.stored.ty
        && !matches!((from.stored.ty, to.stored.ty), (ColumnType::Text(_), ColumnType::Text(None)))
    {
        let first = from.stored.ty;
        let second = to.stored.ty;
        let message = format!("{VALID_FROM} is {first} and {VALID_TO} is {second}, so periods would not meet");
        return Err(Error::destination(message).with_hint("give the two one type"));
    }
    Ok([from, to, current])
}

/// The error under `scd2_track` for a row that arrives out of order. The caller appends the row's key and time.
pub fn late_version(write: &TableWrite) -> Error {
    Error::refusal(format!(
        "a row is older than the current version of its key, and differs from the one in force then; \
         its {} and effective time",
        listed(&write.layout.keys)
    ))
    .with_hint("under `scd2_track`, rows must come in time order; without it, they need not")
}

/// The error for a ledger that a later release has written.
pub fn newer_ledger(place: &str, format: u64, known: usize) -> Error {
    Error::destination(format!("the ledger in {place} has format {format}, and this ashore knows up to {known}"))
        .with_hint("upgrade ashore")
}
