//! The SQL text, types and limits of one database. Nothing here does I/O.

use arrow_array::ArrayRef;
use ashore_core::layout::TableColumn;
use ashore_core::resolve::Resolved;
use ashore_core::types::{ColumnType, StoredType};
use ashore_core::{Error, Result};

pub use crate::capabilities::{Capabilities, KeyChecks, Streaming};
use crate::catalog::{LiveTable, Relation};
pub use crate::commit::CommitStrategy;
use crate::dml::DmlSyntax;
use crate::driver::Bulk;
use crate::promote::Renamer;
use crate::statement::{Statement, joined};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    Plain,
    Unique,
    /// The unique key of a new table.
    Key,
    /// The primary key of a new table.
    PrimaryKey,
}

#[derive(Debug, Clone)]
pub struct Routine {
    /// Gives a row if it exists.
    pub find: Statement,
    pub create: Statement,
    /// Gives one row, with a text for each statement: a query's one value, or the number of rows that another changed.
    pub call: Statement,
}

/// How a column gets a wider type.
#[derive(Debug, Clone)]
pub struct Widening {
    pub lock: Option<String>,
    /// Gives a row unless the column is as it was described, so that nobody's later change is undone.
    pub has_changed: Option<Statement>,
    pub alter: Vec<Statement>,
    /// An UPDATE, where the new type stores the old values in another form.
    pub rewrite: Option<String>,
}

/// A method with a body gives standard SQL, or nothing where most databases need nothing.
pub trait Dialect: DmlSyntax {
    fn capabilities(&self) -> &Capabilities;

    fn stored_type(&self, ty: ColumnType) -> StoredType;

    /// See `Destination::indexed_type`.
    fn indexed_type(&self, _ty: ColumnType, _parts: [usize; 2]) -> Option<StoredType> {
        None
    }

    /// The type of a text of at most so many characters in a key of the ledger.
    fn key_text(&self, _length: u32) -> String {
        self.column_type(&self.stored_type(ColumnType::TEXT))
    }

    /// The words that start a primary key that has a path in it.
    fn wide_primary_key(&self) -> &'static str {
        "PRIMARY KEY"
    }

    /// The type of a new column in DDL.
    fn column_type(&self, stored: &StoredType) -> String {
        stored.native.clone()
    }

    /// A column of a staging table in DDL, after its name. It compares as the table's column does.
    fn staged_type(&self, column: &TableColumn) -> String {
        column.collation.iter().fold(column.stored.base.clone(), |ty, name| format!("{ty} COLLATE {name}"))
    }

    /// A query for the name of each table and view in a schema, and whether `Driver::describe` knows its kind.
    /// Where tables inherit, a third value has `SourceTable::family`.
    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let select = "SELECT concat(table_name, ''), 1 FROM information_schema.tables WHERE table_schema =";
        Statement::with_text(format!("{select} {}", self.placeholder(1)), [schema.unwrap_or_default()])
    }

    /// A query that gives the identity of this table in one row, or no row if there is no such table.
    fn find_table(&self, relation: &Relation) -> Statement;

    /// A query for a text that changes whenever the table's description does, and is cheaper to get. It gives no row
    /// for a table whose description depends on other objects.
    fn stamp_table(&self, _relation: &Relation) -> Statement {
        "SELECT 1 FROM (SELECT 1 AS x) AS n WHERE 1 = 0".into()
    }

    /// Shows `label` to the server's administrators, and gives 1 if it could take the claim at once. Both last until
    /// the transaction ends. `None` where the transaction is its own claim.
    fn try_claim(&self, _key: u64, _label: &str) -> Option<Statement> {
        None
    }

    /// These statements as a routine in this schema, where calling one costs less than sending them.
    fn routine(&self, _schema: &str, _statements: &[Statement]) -> Option<Routine> {
        None
    }

    /// A query for the keys of the claims that are held, or of those among these.
    fn find_claims(&self, _keys: &[u64]) -> Option<Statement> {
        None
    }

    /// Sets the time zone until the transaction ends, or puts the session's own back.
    fn set_zone(&self, _zone: Option<&str>) -> Option<Statement> {
        None
    }

    /// A column of timestamps as text in UTC, in the form that ashore writes.
    fn utc_text(&self, column: &str) -> String {
        column.to_owned()
    }

    /// Gives a table an identity, where tables have none of their own. `comment` is the fifth value that
    /// `find_table` has given.
    fn mark_table(&self, _relation: &Relation, _id: &str, _comment: &str) -> Option<Statement> {
        None
    }

    /// Where a table's identity does not survive a dump: says in a way that does that ashore has made the table.
    fn sign_table(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query that gives a row if `sign_table` would overwrite nothing, and the role may run it.
    fn find_unsigned(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query that gives a row if the table has the mark of `mark_table` or `sign_table`. `None` if having an identity
    /// says that, or if tables have no mark.
    fn find_mark(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query for the schemas that have a table `ledger_format`.
    fn list_ledgers(&self) -> Statement {
        "SELECT concat(TABLE_SCHEMA, '') FROM INFORMATION_SCHEMA.TABLES \
         WHERE TABLE_NAME IN ('ledger_format', 'z_ashore__ledger_format')"
            .into()
    }

    /// A query for the bytes that a table and its indexes take.
    fn table_bytes(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query for the statements that drop the routines which ashore has made in a ledger's schema.
    fn drop_routines(&self, _schema: &str) -> Option<Statement> {
        None
    }

    /// A query that gives a row if dropping a schema without tables would take something else along.
    fn find_contents(&self, _schema: &str) -> Option<Statement> {
        None
    }

    /// How tables change names inside a transaction, or why they do not.
    fn renamer(&self) -> Result<&dyn Renamer, &'static str> {
        let capabilities = self.capabilities();
        Err(match capabilities.commit.protocol().reason_not_to_promote() {
            Some(reason) => reason,
            None if capabilities.alters_by_copy => "a table that has an index cannot be renamed",
            None => "ashore cannot move its grants and views to another table",
        })
    }

    /// A query that gives a row if the schema exists. `None` where there are no schemas.
    fn find_schema(&self, schema: &str) -> Option<Statement> {
        let select = "SELECT 1 FROM information_schema.schemata WHERE schema_name =";
        Some(Statement::with_text(format!("{select} {}", self.placeholder(1)), [schema]))
    }

    /// Makes the schema, if nobody has just done so.
    fn create_schema(&self, schema: &str) -> Statement {
        format!("CREATE SCHEMA IF NOT EXISTS {}", self.quote(schema)).into()
    }

    /// A query for the names that a new index of this table cannot have, among those that start with `prefix`, each
    /// with whether it is an index of that table.
    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement;

    /// Makes racing first runs take turns at creating schemas and the ledger, until the transaction ends.
    fn lock_for_setup(&self) -> Option<Statement> {
        None
    }

    /// Makes the commits to a table take turns, where the lock on its head's row needs help. Where DDL commits, this
    /// lock outlives that, and lasts until the driver commits or rolls back.
    fn lock_for_commit(&self, _key: u64) -> Option<Statement> {
        None
    }

    /// Makes the server end the transaction if its client stalls, for when it takes locks that others need.
    fn limit_stall(&self) -> Option<Statement> {
        None
    }

    /// For a load that removes rows of a table which foreign keys that the role cannot see may point at. It gives a
    /// statement that always fails, changes nothing and ends the transaction. If that fails as `MissingParent`, the load
    /// fails with the error.
    fn probe_hidden_children(&self, _table: &LiveTable, _name: &Resolved) -> Result<Option<(String, Error)>> {
        Ok(None)
    }

    /// Ashore's own SQL, with other aliases for its tables if the database could take one for a column.
    fn disambiguate_aliases(&self, sql: String) -> String {
        sql
    }

    /// Whether two different texts can be equal in this column, by a collation that nobody need have chosen.
    fn folds(&self, _column: &TableColumn) -> bool {
        false
    }

    /// Lets a table without a primary key be updated and deleted from while it is published.
    fn identify_rows(&self, _table: &str) -> Option<String> {
        None
    }

    /// The statement that gives `role` what this message says it lacks for `sql`.
    fn grant(&self, _message: &str, _sql: &str, _role: &str, _only_reads: bool) -> Option<String> {
        None
    }

    /// The words that start the DDL of a staging table.
    fn create_staging(&self, _logged: bool) -> &'static str {
        "CREATE TABLE"
    }

    /// Whether an index of this kind can have this column.
    fn can_index(&self, _column: &TableColumn, _kind: IndexKind) -> bool {
        true
    }

    /// `name` is as the database knows it.
    fn create_index(&self, relation: &Relation, name: &str, columns: &[&TableColumn], kind: IndexKind) -> String {
        plain_index(self, relation, name, columns, kind)
    }

    /// Runs the checks that were put off until the commit, where a table that has some cannot be indexed.
    fn check_deferred(&self) -> Option<String> {
        None
    }

    fn rename_table(&self, table: &Relation, to: &str) -> Statement {
        format!("ALTER TABLE {} RENAME TO {}", self.table(table), self.quote(to)).into()
    }

    /// Needed only under `fills_under_temporary_name`, and only where the rename is in the transaction.
    fn rename_index(&self, table: &Relation, index: &str, to: &str) -> Statement {
        format!("ALTER INDEX {} RENAME TO {}", self.table(&table.sibling(index)), self.quote(to)).into()
    }

    /// Where DDL commits: gives `new` the name of `target` in one step, and that table the name `retired`.
    fn exchange(&self, new: &Relation, target: &Relation, retired: Option<&Relation>) -> String {
        let moves = retired.map(|retired| (target, retired)).into_iter().chain([(new, target)]);
        format!(
            "RENAME TABLE {}",
            joined(moves, ", ", |(from, to)| format!("{} TO {}", self.table(from), self.table(to)))
        )
    }

    /// `column` is its quoted name and its type.
    fn add_column(&self, table: &str, column: &str) -> String {
        format!("ALTER TABLE {table} ADD COLUMN {column}")
    }

    /// Replaces a view in place, with `replaces_views`. `definition` is what would follow CREATE.
    fn replace_view(&self, definition: &str) -> String {
        format!("CREATE OR REPLACE {definition}")
    }

    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening;

    /// The first row of any query, to be shown in a message. The query may end in a comment.
    fn sample(&self, query: &str) -> String {
        self.first(&format!("SELECT * FROM (\n{query}\n) AS c"))
    }

    /// The fastest way to empty a table inside a transaction.
    fn truncate(&self, table: &str) -> String {
        format!("DELETE FROM {table}")
    }

    /// Gathers what the planner needs to join a staging table on these columns.
    fn analyze(&self, _table: &str, _columns: &str) -> Option<String> {
        None
    }

    /// Counts the rows of a table that has just been filled aside, where the planner would go on taking it for empty.
    fn analyze_new(&self, _table: &str) -> Option<String> {
        None
    }

    /// Locks the rows of the table `t` that pass a filter, so that no child row can come to point at one.
    fn lock_rows(&self, _table: &str, _filter: &str) -> Option<String> {
        None
    }

    /// True when any of these columns is stored differently in the rows `t` and `s`.
    fn differs(&self, columns: &[&TableColumn]) -> String;

    /// An expression that is the same for two rows just when these columns have the same values. 1.5 is 1.50.
    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String;

    /// A value of this column, in a form that sorts as ashore orders its type.
    fn ordered(&self, value: String, column: &TableColumn) -> String {
        if matches!(column.stored.ty, ColumnType::Text(_)) { self.bytewise(&value) } else { value }
    }

    /// Whether `ordered` and `row_text` go by this column's values, however they are spelt.
    fn orders_any_form(&self, _column: &TableColumn) -> bool {
        false
    }

    /// True for a stored value that ashore's values cannot be compared with, if the column can hold one.
    fn incomparable(&self, _column: &TableColumn) -> Option<String> {
        None
    }

    /// Whether the bulk path can write this type. If not, it is staged as its `base`, and cast from there.
    fn bulk_takes(&self, _stored: &StoredType) -> bool {
        true
    }

    /// True for a staged value that this column's type would change without an error, if there can be one.
    fn changes(&self, _value: &str, _column: &TableColumn) -> Option<String> {
        None
    }

    /// Refuses a value that the database would change without a word, on any way in.
    fn validate_values(&self, _values: &ArrayRef, _column: &TableColumn) -> Result<()> {
        Ok(())
    }

    /// How the bulk path is shown in a plan.
    fn bulk_text(&self, bulk: &Bulk) -> String;

    /// Copies Parquet files, given by their paths or URLs, to where the bulk path writes. Their columns are `c0`, `c1`
    /// and so on, and a UUID is text. `None` for a database that takes no staging destination.
    fn copy_files(&self, _bulk: &Bulk, _files: &[String]) -> Option<Statement> {
        None
    }
}

pub fn plain_index<D: Dialect + ?Sized>(
    dialect: &D,
    relation: &Relation,
    name: &str,
    columns: &[&TableColumn],
    kind: IndexKind,
) -> String {
    let unique = if kind == IndexKind::Plain { "" } else { "UNIQUE " };
    let columns = joined(columns, ", ", |column| dialect.quote(&column.name));
    format!("CREATE {unique}INDEX {} ON {} ({columns})", dialect.quote(name), dialect.table(relation))
}

/// The bytes that each text in an index gets. No column of another type needs more than 32.
pub fn share(bytes: u32, [texts, others]: [usize; 2]) -> u32 {
    (bytes.saturating_sub(32 * others as u32) / texts.max(1) as u32).max(4)
}
