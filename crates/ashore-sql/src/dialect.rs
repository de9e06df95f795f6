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

/// A stored routine that runs a fixed list of statements in one call. See `Dialect::routine`.
#[derive(Debug, Clone)]
pub struct Routine {
    /// A query that returns a row if the routine exists.
    pub find: Statement,
    pub create: Statement,
    /// Calls the routine. It returns one row with a text for each statement: the single value of a query, or the number
    /// of rows that any other statement changed.
    pub call: Statement,
}

/// The statements that give a column a wider type, in the order in which they run.
#[derive(Debug, Clone)]
pub struct Widening {
    /// Locks the table, so that the column cannot change between `has_changed` and `alter`.
    pub lock: Option<String>,
    /// A query that returns a row if the column is no longer as it was described. The load then fails, so that it does
    /// not undo somebody else's change.
    pub has_changed: Option<Statement>,
    pub alter: Vec<Statement>,
    /// An UPDATE, where the new type stores the old values in another form.
    pub rewrite: Option<String>,
}

/// A change by which a table follows its source. Names are not quoted.
#[derive(Debug, Clone, Copy)]
pub enum Ddl<'a> {
    /// From the first name to the second.
    RenameColumn(&'a str, &'a str),
    AllowNull(&'a TableColumn),
    DropIndex(&'a str),
    /// If the column is an enum, adds the labels that it lacks, in this order.
    AddLabels(&'a TableColumn, &'a [String]),
}

/// The SQL text, types and limits that a database needs to be a destination. No method does I/O.
///
/// The default of a method is standard SQL, or `None` where most databases need no statement. A table passed as `&str`
/// is already quoted. A `Relation`, a schema name and the name in a `TableColumn` are not.
pub trait Dialect: DmlSyntax {
    fn capabilities(&self) -> &Capabilities;

    /// The database's type for a new column of this portable type.
    fn stored_type(&self, ty: ColumnType) -> StoredType;

    /// The type for a new column that is part of an index, if its usual type is too long for one. `None` keeps the
    /// usual type. `parts` counts the columns of the index as [`share`] takes them. See `Catalog::indexed_type`.
    fn indexed_type(&self, _ty: ColumnType, _parts: [usize; 2]) -> Option<StoredType> {
        None
    }

    /// The DDL type of a ledger key column that holds text of at most `length` characters.
    fn key_text(&self, _length: u32) -> String {
        self.column_type(&self.stored_type(ColumnType::TEXT))
    }

    /// The keywords that declare the ledger's primary key that includes a file path. That key can be too wide for a
    /// clustered index.
    fn wide_primary_key(&self) -> &'static str {
        "PRIMARY KEY"
    }

    /// The type of a new column in DDL.
    fn column_type(&self, stored: &StoredType) -> String {
        stored.native.clone()
    }

    /// The DDL type, with collation, of the staging column for `column`. Values must compare in it as they do in
    /// `column`.
    fn staged_type(&self, column: &TableColumn) -> String {
        column.collation.iter().fold(column.stored.base.clone(), |ty, name| format!("{ty} COLLATE {name}"))
    }

    /// A query with a row for each table and view in a schema. A row has the name, and a flag for whether
    /// `Driver::describe` supports that kind of object. Where tables inherit, a third value has `SourceTable::family`
    /// as a JSON array of strings.
    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let select = "SELECT concat(table_name, ''), 1 FROM information_schema.tables WHERE table_schema =";
        Statement::with_text(format!("{select} {}", self.placeholder(1)), [schema.unwrap_or_default()])
    }

    /// A query that returns one row if this table or view exists, and no row otherwise.
    ///
    /// The first value is the table's identity: a text that differs after the table is dropped and created again. It is
    /// empty if the table has none until `mark_table` gives it one. The fifth value, if any, is the table's comment.
    fn find_table(&self, relation: &Relation) -> Statement;

    /// A query for the table's stamp: a text that changes whenever the result of `Driver::describe` does, and is
    /// cheaper to get. It returns no row for a table whose description depends on other objects. Without a stamp, which
    /// is the default, the table is described again each time.
    fn stamp_table(&self, _relation: &Relation) -> Statement {
        "SELECT 1 FROM (SELECT 1 AS x) AS n WHERE 1 = 0".into()
    }

    /// A query that tries to take the claim `key` without waiting, and returns 1 if it got it. A claim is an advisory
    /// lock that keeps two runs from doing the same work. Where it can, the query also shows `label` to the server's
    /// administrators. The claim and the label last until the transaction ends.
    ///
    /// `None` for a database with one writer at a time, where the write transaction itself keeps other runs out.
    fn try_claim(&self, _key: u64, _label: &str) -> Option<Statement> {
        None
    }

    /// Wraps these statements in a stored routine in `schema`. `None` unless calling a routine costs less than sending
    /// the statements.
    fn routine(&self, _schema: &str, _statements: &[Statement]) -> Option<Routine> {
        None
    }

    /// A query with a row for each claim that is held, whose only value is the key as a signed integer. It must cover
    /// `keys`, and may list other claims too. `None` if the database has no claims.
    fn find_claims(&self, _keys: &[u64]) -> Option<Statement> {
        None
    }

    /// A statement that sets the time zone until the transaction ends. A `zone` of `None` restores the session's own.
    fn set_zone(&self, _zone: Option<&str>) -> Option<Statement> {
        None
    }

    /// An expression for a timestamp column as UTC text, in the form `2025-01-06 12:00:00.000000+00:00`.
    fn utc_text(&self, column: &str) -> String {
        column.to_owned()
    }

    /// A statement that gives a table an identity made from `id`, for `find_table` to return. `comment` is the table's
    /// current comment, the fifth value from `find_table`. `None` if every table has an identity already.
    fn mark_table(&self, _relation: &Relation, _id: &str, _comment: &str) -> Option<Statement> {
        None
    }

    /// A statement that records on the table that ashore created it, in a way that survives a dump and restore. Needed
    /// only where the table's identity does not survive one.
    fn sign_table(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query that gives a row if `sign_table` would overwrite nothing, and the role may run it.
    fn find_unsigned(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query that returns a row if the table has the mark of `mark_table` or `sign_table`. `None` if tables are never
    /// marked, or if only a marked table has an identity.
    fn find_mark(&self, _relation: &Relation) -> Option<Statement> {
        None
    }

    /// A query for the names of the schemas that hold a ledger, which is recognised by its table `ledger_format`.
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

    /// A query that returns a row if the schema holds objects other than tables, which DROP SCHEMA would drop with it.
    /// `None` if DROP SCHEMA fails in that case.
    fn find_contents(&self, _schema: &str) -> Option<Statement> {
        None
    }

    /// The `Renamer` that renames tables inside a transaction, for promotion. The error is the reason, shown to the
    /// user, why this database cannot promote tables.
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

    /// A statement that creates the schema. It runs under `lock_for_setup`, after `find_schema` has returned no row.
    fn create_schema(&self, schema: &str) -> Statement {
        format!("CREATE SCHEMA IF NOT EXISTS {}", self.quote(schema)).into()
    }

    /// A query for the names that are taken, and so cannot be used for a new index of this table. It may leave out
    /// names that do not start with `prefix`. A row has the name, and a flag for whether it is an index of this table.
    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement;

    /// A statement that waits for the set-up lock, and holds it until the transaction ends. The lock makes concurrent
    /// first runs create schemas and the ledger one at a time.
    fn lock_for_setup(&self) -> Option<Statement> {
        None
    }

    /// A statement that waits for the lock `key`, which serialises the commits to one table. `None` if locking the
    /// table's head row in the ledger is enough. Where DDL commits implicitly, this lock must survive those commits,
    /// and last until the driver commits or rolls back.
    fn lock_for_commit(&self, _key: u64) -> Option<Statement> {
        None
    }

    /// A statement that makes the server end the transaction if its client stalls. It runs before the transaction takes
    /// locks that other runs need.
    fn limit_stall(&self) -> Option<Statement> {
        None
    }

    /// Checks for foreign keys that point at `table` from tables that the role cannot see. It is called for a load that
    /// removes rows.
    ///
    /// It returns a probe statement and an error, or `None` if no probe is needed. The probe always fails, changes
    /// nothing and ends the transaction. If it fails with `Cause::MissingParent`, the load fails with the returned
    /// error.
    fn probe_hidden_children(&self, _table: &LiveTable, _name: &Resolved) -> Result<Option<(String, Error)>> {
        Ok(None)
    }

    /// What must run before a transaction's first DELETE from a table with a unique index, if it may also add rows.
    /// `column` is one that can be written.
    fn prepare_to_delete(&self, _table: &str, _column: &str) -> Option<String> {
        None
    }

    /// A condition that is true at least for the rows that this transaction has added to a table with these columns.
    /// `None` if the database's unique indexes can be trusted to have checked those rows.
    fn rows_to_recheck(&self, _alias: &str, _columns: &[TableColumn]) -> Option<String> {
        None
    }

    /// Renames the table aliases in SQL that ashore has generated, if the database could mistake an alias for a column
    /// of the same name.
    fn disambiguate_aliases(&self, sql: String) -> String {
        sql
    }

    /// Whether this column's collation can treat two different texts as equal, and may be a default that the user never
    /// chose. A load then checks that its keys do not collide.
    fn collation_equates_texts(&self, _column: &TableColumn) -> bool {
        false
    }

    /// A statement that allows updates and deletes on a table without a primary key while logical replication publishes
    /// it.
    fn identify_rows(&self, _table: &str) -> Option<String> {
        None
    }

    /// The GRANT statement that gives `role` the privilege whose lack made `sql` fail with `message`. It is shown as a
    /// hint, and never run. `only_reads` is set for a source. `None` if the privilege cannot be worked out.
    fn grant(&self, _message: &str, _sql: &str, _role: &str, _only_reads: bool) -> Option<String> {
        None
    }

    /// The keywords that create a staging table. Unless `logged` is set, the table need not survive a crash.
    fn create_staging(&self, _logged: bool) -> &'static str {
        "CREATE TABLE"
    }

    /// The clause after a new table's columns that partitions or clusters it by these columns. It starts with a space.
    /// Needed only under `CommitStrategy::Staged`.
    fn arrange(&self, _columns: &[&TableColumn]) -> String {
        String::new()
    }

    /// Whether an index of this kind can have this column.
    fn can_index(&self, _column: &TableColumn, _kind: IndexKind) -> bool {
        true
    }

    /// The DDL that creates an index. `name` is not quoted, and is already the physical name (see `Syntax::physical`).
    fn create_index(&self, relation: &Relation, name: &str, columns: &[&TableColumn], kind: IndexKind) -> String {
        plain_index(self, relation, name, columns, kind)
    }

    /// A statement that runs the deferred constraint checks at once. It is used before a table is indexed, which
    /// pending checks would prevent, and in the search for bad rows.
    fn check_deferred(&self) -> Option<String> {
        None
    }

    /// A statement that renames a table within its schema. `to` is not quoted.
    fn rename_table(&self, table: &Relation, to: &str) -> Statement {
        format!("ALTER TABLE {} RENAME TO {}", self.table(table), self.quote(to)).into()
    }

    /// A statement that renames an index of `table`. Needed only with `Capabilities::fills_under_temporary_name` under
    /// `CommitStrategy::Transactional`.
    fn rename_index(&self, table: &Relation, index: &str, to: &str) -> Statement {
        format!("ALTER INDEX {} RENAME TO {}", self.table(&table.sibling(index)), self.quote(to)).into()
    }

    /// One atomic statement that renames `target` to `retired`, and `new` to `target`. `retired` is `None` if `target`
    /// does not exist. Needed only where DDL commits.
    fn swap_tables(&self, new: &Relation, target: &Relation, retired: Option<&Relation>) -> String {
        let moves = retired.map(|retired| (target, retired)).into_iter().chain([(new, target)]);
        format!(
            "RENAME TABLE {}",
            joined(moves, ", ", |(from, to)| format!("{} TO {}", self.table(from), self.table(to)))
        )
    }

    /// The DDL that adds a column. `column` is the quoted name followed by the type.
    fn add_column(&self, table: &str, column: &str) -> String {
        format!("ALTER TABLE {table} ADD COLUMN {column}")
    }

    /// The statement for a change of a table. `None` if there is nothing to do.
    fn alter(&self, relation: &Relation, ddl: Ddl<'_>) -> Option<Statement> {
        plain_alter(self, relation, ddl)
    }

    /// The DDL that replaces a view without dropping it. `definition` is the text that would follow CREATE. Needed only
    /// with `Capabilities::replaces_views`.
    fn replace_view(&self, definition: &str) -> String {
        format!("CREATE OR REPLACE {definition}")
    }

    /// The statements that change the type of `column` to `to`.
    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening;

    /// A query for the first row of `query`, to be shown in a message. `query` may be the user's, and may end in a
    /// comment.
    fn sample(&self, query: &str) -> String {
        self.first(&format!("SELECT * FROM (\n{query}\n) AS c"))
    }

    /// The fastest way to empty a table inside a transaction.
    fn truncate(&self, table: &str) -> String {
        format!("DELETE FROM {table}")
    }

    /// A statement that gathers the planner's statistics for a join on these columns of a staging table. `columns` is a
    /// comma-separated list of quoted names.
    fn analyze(&self, _table: &str, _columns: &str) -> Option<String> {
        None
    }

    /// A statement that refreshes the statistics of a table that has just been filled under a temporary name. Needed
    /// where the planner would otherwise still treat the table as empty. It runs just before `exchange`.
    fn analyze_new(&self, _table: &str) -> Option<String> {
        None
    }

    /// A statement that locks the rows of `table` that pass `filter`, so that no new child row can point at one of
    /// them. The filter calls the table `t`.
    fn lock_rows(&self, _table: &str, _filter: &str) -> Option<String> {
        None
    }

    /// A condition that is true if any of these columns is stored differently in the rows `t` and `s`. Two NULLs are
    /// equal.
    fn differs(&self, columns: &[&TableColumn]) -> String;

    /// An expression over the row `alias` that is equal for two rows exactly when these columns have equal values.
    /// Numbers compare by value, so 1.5 equals 1.50.
    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String;

    /// Wraps `value`, an expression of this column's type, so that it sorts as ashore orders that type.
    fn ordered(&self, value: String, column: &TableColumn) -> String {
        if matches!(column.stored.ty, ColumnType::Text(_)) { self.bytewise(&value) } else { value }
    }

    /// Whether `ordered` and `row_text` compare this column by value, in whatever form the value is stored. Comparisons
    /// that use only those two can then skip the `incomparable` check.
    fn orders_any_form(&self, _column: &TableColumn) -> bool {
        false
    }

    /// A condition that is true for a stored value in a form that cannot be compared with the values ashore writes,
    /// such as a timestamp in another text format. `None` if the column cannot hold such a value.
    fn incomparable(&self, _column: &TableColumn) -> Option<String> {
        None
    }

    /// Whether the bulk path can write this type. If not, the values are staged as `StoredType::base`, and cast from
    /// there.
    fn bulk_takes(&self, _stored: &StoredType) -> bool {
        true
    }

    /// A condition that is true if the cast to this column's type would silently change the staged `value`, for example
    /// by rounding it. `None` if that cannot happen.
    fn changes(&self, _value: &str, _column: &TableColumn) -> Option<String> {
        None
    }

    /// Fails if the database would silently change one of these values. It is called for every batch before it is sent,
    /// whether to the table or to staging.
    fn validate_values(&self, _values: &ArrayRef, _column: &TableColumn) -> Result<()> {
        Ok(())
    }

    /// The text that stands for the bulk path in a plan and in the SQL log, such as its COPY statement.
    fn bulk_text(&self, bulk: &Bulk) -> String;

    /// A statement that copies Parquet files, given by their paths or URLs, into the table of `bulk`. The files'
    /// columns are named `c0`, `c1` and so on, and UUIDs are stored as text. `None` if the database does not support a
    /// `staging_url`.
    fn copy_files(&self, _bulk: &Bulk, _files: &[String]) -> Option<Statement> {
        None
    }
}

/// The default of `Dialect::alter`.
pub fn plain_alter<D: Dialect + ?Sized>(dialect: &D, relation: &Relation, ddl: Ddl<'_>) -> Option<Statement> {
    let table = dialect.table(relation);
    let sql = match ddl {
        Ddl::RenameColumn(from, to) => {
            format!("ALTER TABLE {table} RENAME COLUMN {} TO {}", dialect.quote(from), dialect.quote(to))
        }
        Ddl::AllowNull(column) => {
            format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", dialect.quote(&column.name))
        }
        Ddl::DropIndex(name) => format!("DROP INDEX {}", dialect.table(&dialect.physical(relation).sibling(name))),
        Ddl::AddLabels(..) => return None,
    };
    Some(sql.into())
}

/// The standard CREATE INDEX statement, which is the default of `Dialect::create_index`.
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

/// The bytes that each text or binary column gets in an index key of at most `bytes`. The index has `texts` such
/// columns and `others` of other types, none of which needs more than 32 bytes.
pub fn share(bytes: u32, [texts, others]: [usize; 2]) -> u32 {
    (bytes.saturating_sub(32 * others as u32) / texts.max(1) as u32).max(4)
}
