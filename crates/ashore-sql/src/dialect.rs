//! The SQL text, types and limits of one database. Nothing here does I/O.

use arrow_array::ArrayRef;
use ashore_core::Result;
use ashore_core::destination::Limits;
use ashore_core::layout::{StoredType, TableColumn};
use ashore_core::types::ColumnType;

use crate::catalog::Relation;
use crate::driver::Bulk;
use crate::phrases::Phrases;
use crate::promote::Renamer;
use crate::statement::{Statement, joined};

/// The facts about a database that need no code.
#[derive(Debug, Clone, Copy)]
pub struct Traits {
    pub limits: Limits,
    /// Whether a new table is filled under another name and renamed in the commit. Where DDL blocks nobody who is
    /// not blocked anyway, it is made under its own.
    pub builds_aside: bool,
    /// Whether DDL ends the transaction. All of a load's DDL then comes before or after that, and it must build aside.
    pub ddl_commits: bool,
    /// Whether a table that has rows gets an index only after the commit.
    pub defers_indexes: bool,
    /// Whether a column changes its type only in a table without indexes, so that one with some is made anew.
    pub alters_by_copy: bool,
    /// Whether a primary key is part of CREATE TABLE, and has no name of its own.
    pub declares_primary_key: bool,
    /// Whether an index on a staging table can help.
    pub indexes_staging: bool,
    /// Without savepoints, the driver undoes statements in another way, and refused rows are looked for in staging.
    pub has_savepoints: bool,
    /// What follows the columns in CREATE TABLE.
    pub table_options: &'static str,
    /// Whether others may wait to read the rows and the tables that a transaction has written or made.
    pub blocks_readers: bool,
    /// Whether setting an indexed column, even to its own value, counts as deleting the row.
    pub updates_by_delete: bool,
    /// Whether `s.a` may be read as the field `a` of a column `s`, where the table `s` is in an outer query.
    pub confuses_aliases: bool,
    /// The function for the length of a text, where two that differ only by spaces at their end are equal.
    pub padded_length: Option<&'static str>,
    /// If several connections fill a table sooner than one.
    pub streaming: Option<Streaming>,
    /// Whether a table that is restored from a dump gets another identity.
    pub restore_changes_identity: bool,
    /// What every plan says.
    pub caveat: Option<&'static str>,
    /// After INSERT or UPDATE, so that a table's own rule for conflicts cannot drop or delete a row.
    pub fail_on_conflict: &'static str,
    /// Whether looking rows up in a table without an index takes a scan for each.
    pub joins_need_index: bool,
    /// Whether it has CREATE OR REPLACE VIEW.
    pub replaces_views: bool,
    /// Whether a view is tied to its tables, and not to their names.
    pub views_follow_tables: bool,
    /// The default of a column that records when a row was written.
    pub clock: &'static str,
    /// What readers see during a load that only changes rows.
    pub readers: &'static str,
    /// What they see when the table is emptied or dropped at the start of the load.
    pub readers_of_emptied: &'static str,
    /// What they see when its columns change.
    pub readers_of_altered: &'static str,
    /// What they see when it is swapped in the commit.
    pub readers_of_swapped: &'static str,
}

impl Traits {
    /// Those of a database with transactional DDL and standard SQL. `readers` is what they see in every case.
    pub const fn usual(limits: Limits, clock: &'static str, readers: &'static str) -> Self {
        Self {
            limits,
            builds_aside: false,
            ddl_commits: false,
            defers_indexes: false,
            alters_by_copy: false,
            declares_primary_key: false,
            indexes_staging: true,
            has_savepoints: true,
            table_options: "",
            blocks_readers: false,
            updates_by_delete: false,
            confuses_aliases: false,
            padded_length: None,
            streaming: None,
            restore_changes_identity: false,
            caveat: None,
            fail_on_conflict: "",
            joins_need_index: false,
            replaces_views: false,
            views_follow_tables: false,
            clock,
            readers,
            readers_of_emptied: readers,
            readers_of_altered: readers,
            readers_of_swapped: readers,
        }
    }
}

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

/// What it takes to fill one table over several connections.
#[derive(Debug, Clone, Copy)]
pub struct Streaming {
    /// Gives a row if a new table should have one stream.
    pub obstacles: &'static str,
    /// Lets a transaction wait for its first rows, as it would for later ones in the bulk path.
    pub patience: &'static str,
    /// Keeps others from altering this table.
    pub hold: fn(&str) -> String,
    /// What another connection starts with, for this table. It fails where it would wait.
    pub enter: fn(&str) -> Vec<Statement>,
    /// Gives the process and the id of each open transaction.
    pub all: &'static str,
    /// Gives each other process that has a snapshot of this database, as of the last `refresh`.
    pub readers: &'static str,
    pub refresh: &'static str,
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
pub trait Dialect: Phrases {
    fn traits(&self) -> &Traits;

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
    fn list_tables(&self, schema: Option<&str>) -> Statement;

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
        Err(match self.traits() {
            traits if traits.ddl_commits => "a rename commits at once, apart from the table's state",
            traits if traits.alters_by_copy => "a table that has an index cannot be renamed",
            _ => "ashore cannot move its grants and views to another table",
        })
    }

    /// A query that gives a row if the schema exists. `None` where there are no schemas.
    fn find_schema(&self, schema: &str) -> Option<Statement>;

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

    /// Turns the checks and the cascades of foreign keys off or on, until the transaction ends.
    fn set_key_checks(&self, _are_on: bool) -> Option<String> {
        None
    }

    /// A statement that always fails and changes nothing. It fails as `MissingParent` if the table has a part in any
    /// foreign key, also one that the role cannot see. It ends the transaction.
    fn probe_keys(&self, _table: &str) -> Option<String> {
        None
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

    /// Needed only under `builds_aside`, and only where the rename is in the transaction.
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
    fn vet(&self, _values: &ArrayRef, _column: &TableColumn) -> Result<()> {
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
