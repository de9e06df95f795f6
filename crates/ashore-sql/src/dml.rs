//! The few pieces of SQL that the ledger and the write modes are made of, and that databases spell differently.

use ashore_core::layout::TableColumn;

use crate::statement::{Statement, joined};
use crate::syntax::Syntax;

/// Every name in it is quoted.
pub struct Update<'a> {
    pub table: &'a str,
    pub alias: &'a str,
    /// See `Capabilities::fail_on_conflict`.
    pub strict: &'a str,
    /// Each column with its value.
    pub set: Vec<(String, String)>,
    pub join: Option<Join<'a>>,
    pub filter: Vec<String>,
}

/// No row of the updated table has more than one partner in it.
pub struct Join<'a> {
    pub source: &'a str,
    pub alias: &'a str,
    pub on: String,
    /// Whether the updated table has an index for the join, and the source cannot have one.
    pub leads: bool,
}

/// Rows for one of the ledger's tables, which take the place of those with their key.
pub struct Upsert<'a> {
    pub table: String,
    pub keys: &'a [&'a str],
    pub values: &'a [&'a str],
    /// Each has the keys, and then the values.
    pub rows: Vec<String>,
}

impl Update<'_> {
    /// `prefix` goes before each column.
    pub fn assignments(&self, prefix: &str) -> String {
        joined(&self.set, ", ", |(column, value)| format!("{prefix}{column} = {value}"))
    }
}

impl Upsert<'_> {
    pub fn columns(&self) -> String {
        [self.keys, self.values].concat().join(", ")
    }

    pub fn insert(&self) -> String {
        format!("INSERT INTO {} ({}) VALUES {}", self.table, self.columns(), self.tuples())
    }

    pub fn tuples(&self) -> String {
        joined(&self.rows, ", ", |row| format!("({row})"))
    }
}

/// A method with a body gives the SQL of Postgres. Names come quoted.
pub trait DmlSyntax: Syntax {
    /// A value as text, to be shown in a message.
    fn text_of(&self, value: &str) -> String {
        format!("CAST({value} AS TEXT)")
    }

    fn concatenated(&self, first: &str, second: &str) -> String {
        format!("concat({first}, {second})")
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }

    /// True when the condition is false or unknown.
    fn unless(&self, condition: &str) -> String {
        format!("({condition}) IS NOT TRUE")
    }

    /// Follows a value in an ORDER BY, to put the greatest first and NULL last.
    fn descending(&self) -> &'static str {
        "DESC NULLS LAST"
    }

    /// A window in which rows keep the order that they come in.
    fn unordered_window(&self) -> &'static str {
        "()"
    }

    /// True when a row of `table` has the values that `alias` has in these columns.
    fn among(&self, alias: &str, columns: &[String], table: &str) -> String {
        format!(
            "({}) IN (SELECT {} FROM {table})",
            joined(columns, ", ", |it| format!("{alias}.{it}")),
            columns.join(", ")
        )
    }

    /// These columns of a table, for a subquery of a statement that changes that table.
    fn snapshot_subquery(&self, table: &str, _columns: &str) -> String {
        table.to_owned()
    }

    /// Counts any number of rows.
    fn count_rows(&self) -> &'static str {
        "count(*)"
    }

    /// Follows a table's alias, so that nobody adds a row that the statement has found missing.
    fn holding(&self) -> &'static str {
        ""
    }

    /// An INSERT of these columns of a table, whose rows a SELECT gives. Its values are used for identity columns too.
    fn insert(&self, strict: &str, table: &str, columns: &[&TableColumn], select: &str) -> String {
        format!("INSERT{strict} INTO {table} ({}) {select}", joined(columns, ", ", |column| self.quote(&column.name)))
    }

    fn update(&self, update: &Update<'_>) -> String {
        let Update { table, alias, strict, join, filter, .. } = update;
        let from = join.as_ref().map(|join| format!(" FROM {} AS {}", join.source, join.alias)).unwrap_or_default();
        let filter = joined(join.iter().map(|join| &join.on).chain(filter), " AND ", Clone::clone);
        format!("UPDATE{strict} {table} AS {alias} SET {}{from} WHERE {filter}", update.assignments(""))
    }

    /// A staging table as the source of a join with a large table, on these columns.
    fn joined_on(&self, table: &str, _columns: &str) -> String {
        table.to_owned()
    }

    /// True if two rows of the table have one value in this column, where that is found out sooner than which they are.
    fn repeats(&self, _table: &str, _column: &str) -> Option<String> {
        None
    }

    /// Does an update, and in the same statement inserts these columns of the joined rows that have no partner. It is used
    /// only where `LiveTable::merges` is set, together with `count_inserts`. The default only updates.
    fn merge(&self, update: &Update<'_>, _columns: &[String]) -> String {
        self.update(update)
    }

    /// A query for a number that goes up with each row that this transaction inserts into the table. `None` if the
    /// database has none, and then `merge` is not used.
    fn count_inserts(&self, _table: &str) -> Option<Statement> {
        None
    }

    fn delete(&self, table: &str, alias: &str, filter: &str) -> String {
        format!("DELETE FROM {table} AS {alias} WHERE {filter}")
    }

    /// Deletes the rows whose values in these columns a query gives, under the same names. It may read the table.
    fn delete_found(&self, table: &str, columns: &[String], select: &str) -> String {
        format!("DELETE FROM {table} WHERE ({}) IN ({select})", columns.join(", "))
    }

    fn upsert(&self, upsert: &Upsert<'_>) -> String {
        let set = joined(upsert.values, ", ", |column| format!("{column} = excluded.{column}"));
        format!("{} ON CONFLICT ({}) DO UPDATE SET {set}", upsert.insert(), upsert.keys.join(", "))
    }

    /// Inserts one row unless its key is there, and locks the row of that key, also against one that is in flight.
    fn insert_or_lock(&self, row: &Upsert<'_>) -> String {
        let table = &row.table;
        let columns = row.columns();
        let tuple = row.tuples();
        let any = row.values[0];
        format!(
            "INSERT INTO {table} AS h ({columns}) VALUES {tuple} ON CONFLICT ({}) DO UPDATE SET {any} = h.{any}",
            row.keys.join(", ")
        )
    }
}

/// `DmlSyntax::among`, for a database that does not compare rows.
pub fn exists_among(alias: &str, columns: &[String], table: &str) -> String {
    format!("EXISTS (SELECT 1 FROM {table} AS among WHERE {})", alike("among", alias, columns))
}

/// True when two rows are equal in these columns.
pub fn alike(a: &str, b: &str, columns: &[String]) -> String {
    joined(columns, " AND ", |column| format!("{a}.{column} = {b}.{column}"))
}
