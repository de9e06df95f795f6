//! The SQL of Postgres.

use ashore_core::destination::Limits;
use ashore_core::layout::{StoredType, TableColumn};
use ashore_core::names::stable_hash;
use ashore_core::types::ColumnType;

use super::catalog::{TABLE, about};
use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Dialect, IndexKind, Traits, plain_index};
use crate::driver::Bulk;
use crate::statement::{Statement, joined};

pub struct PostgresDialect;

const TRAITS: Traits = Traits {
    limits: Limits { product: "Postgres", name_bytes: 63, columns: 1600, case_sensitive: true, text_takes_nul: false },
    builds_aside: true,
    insert_override: " OVERRIDING SYSTEM VALUE",
    fail_on_conflict: "",
    joins_need_index: false,
    clock: "clock_timestamp()",
    readers: "are never blocked, and see the old rows until the commit",
    readers_of_emptied: "wait until the commit; one whose snapshot is older may then find the table empty",
    readers_of_swapped: "see the old rows during the load, and wait for the swap, which waits for them; \
                         one whose snapshot is older may then see the new rows, or none if they were staged",
};

impl Dialect for PostgresDialect {
    fn traits(&self) -> &Traits {
        &TRAITS
    }

    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn typed(&self, placeholder: String, ty: ColumnType) -> String {
        match ty {
            ColumnType::Date => format!("{placeholder}::date"),
            ColumnType::Timestamp(_) => format!("{placeholder}::timestamp"),
            ColumnType::TimestampTz(_) => format!("{placeholder}::timestamptz"),
            _ => placeholder,
        }
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    fn find_table(&self, relation: &Relation) -> Statement {
        about(relation, format!("SELECT c.oid::text FROM {TABLE}"), [])
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        Some(Statement::with_text("SELECT 1 FROM pg_namespace WHERE nspname = $1::name", [schema]))
    }

    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement {
        let sql = format!(
            "SELECT o.relname::text, (SELECT indrelid FROM pg_index WHERE indexrelid = o.oid) = (SELECT c.oid FROM {TABLE}) \
             FROM pg_class o JOIN pg_namespace s ON s.oid = o.relnamespace \
             WHERE s.nspname = $1::name AND o.relname >= $3::name AND starts_with(o.relname::text, $3)"
        );
        about(relation, sql, [prefix])
    }

    fn lock_for_setup(&self) -> Option<Statement> {
        Some(format!("SELECT 1 FROM pg_advisory_xact_lock({})", stable_hash("ashore set-up").cast_signed()).into())
    }

    fn limit_stall(&self) -> Option<Statement> {
        Some("SET LOCAL idle_in_transaction_session_timeout = '30s'".into())
    }

    fn create_staging(&self, logged: bool) -> &'static str {
        if logged { "CREATE TABLE" } else { "CREATE UNLOGGED TABLE" }
    }

    fn create_index(&self, relation: &Relation, name: &str, columns: &[String], kind: IndexKind) -> String {
        let constraint = match kind {
            IndexKind::Key => "UNIQUE",
            IndexKind::PrimaryKey => "PRIMARY KEY",
            _ => return plain_index(self, relation, name, columns, kind),
        };
        let columns = joined(columns, ", ", |column| self.quote(column));
        format!("ALTER TABLE {} ADD CONSTRAINT {} {constraint} ({columns})", self.table(relation), self.quote(name))
    }

    fn check_deferred(&self) -> Option<String> {
        Some("SET CONSTRAINTS ALL IMMEDIATE".to_owned())
    }

    fn truncate(&self, table: &str) -> String {
        format!("TRUNCATE {table}")
    }

    fn analyze(&self, table: &str, columns: &str) -> Option<String> {
        Some(format!("ANALYZE {table} ({columns})"))
    }

    fn lock_rows(&self, from_where: &str) -> Option<String> {
        Some(format!("SELECT count(*) FROM (SELECT 1 {from_where} FOR UPDATE OF t) AS locked"))
    }

    /// Compares stored bytes. `IS DISTINCT FROM` has no meaning for json, and finds 1.0 and 1.00 the same.
    fn differs(&self, columns: &[&TableColumn]) -> String {
        let row = |alias: &str| {
            joined(columns, ", ", |TableColumn { name, stored, .. }| match stored.native == stored.base {
                true => format!("{alias}.{}", self.quote(name)),
                false => format!("{alias}.{}::{}", self.quote(name), stored.base),
            })
        };
        format!("ROW({})::record *<> ROW({})::record", row("t"), row("s"))
    }

    fn bulk_takes(&self, stored: &StoredType) -> bool {
        stored.base != types::MONEY
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        bulk::statement(bulk)
    }
}
