//! The SQL of Postgres.

use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::names::stable_hash;
use ashore_core::types::{ColumnType, StoredType};

use super::catalog::{TABLE, about};
use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Capabilities, Ddl, Dialect, IndexKind, Routine, Streaming, Widening, plain_alter, plain_index};
use crate::dml::{DmlSyntax, Update};
use crate::driver::Bulk;
use crate::promote::Renamer;
use crate::statement::{Binder, Statement, Value, joined};
use crate::syntax::Syntax;

pub struct PostgresDialect;

fn hold(table: &str) -> String {
    format!("LOCK TABLE {table} IN ROW EXCLUSIVE MODE")
}

const STREAMING: Streaming = Streaming {
    // ashore cannot wait for the readers on a standby. Under `wal_level = minimal`, a single stream writes no WAL.
    obstacles: "SELECT 1 WHERE EXISTS (SELECT FROM pg_stat_replication) OR current_setting('wal_level') = 'minimal'",
    patience: "SET LOCAL idle_in_transaction_session_timeout = 0",
    hold,
    // The load's own commit comes later in the WAL, and so makes these asynchronous commits durable.
    enter: |table| vec![format!("{} NOWAIT", hold(table)).into(), "SET LOCAL synchronous_commit = off".into()],
    all: "SELECT pid, virtualxid FROM pg_locks WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND granted",
    readers: "SELECT pid FROM pg_stat_activity WHERE backend_xmin IS NOT NULL AND usesysid IS NOT NULL \
              AND datname = current_database() AND pid <> pg_backend_pid()",
    refresh: "SELECT pg_stat_clear_snapshot()",
};

const CAPABILITIES: Capabilities = Capabilities {
    streaming: Some(STREAMING),
    fills_under_temporary_name: true,
    restore_changes_identity: true,
    replaces_views: true,
    views_follow_tables: true,
    readers_of_emptied: "wait until the commit; one whose snapshot is older may then find the table empty",
    readers_of_altered: "see the old rows during the load, and wait for the change of columns, which waits for them; \
        one whose snapshot is older may find the table empty if a type was widened",
    readers_of_swapped: "see the old rows during the load, and wait for the swap, which waits for them; \
                         one whose snapshot is older may then see the new rows, or none if they were staged or came in several streams",
    ..Capabilities::usual(
        Limits {
            case_sensitive: true,
            text_takes_nul: false,
            first_day: Some(-2_440_588),
            ..Limits::new("Postgres", 63, 1600)
        },
        "clock_timestamp()",
        "are never blocked, and see the old rows until the commit",
    )
};

impl Syntax for PostgresDialect {
    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    /// The server parses an untyped value once, and plans with it. A text value would be cast again for each row.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        format!("{}::{}", bind.value(Value::Untyped(Some(text.to_owned()))), types::widest(ty))
    }

    fn bytewise(&self, text: &str) -> String {
        format!("{text}::text COLLATE \"C\"")
    }
}

impl DmlSyntax for PostgresDialect {
    fn merge(&self, update: &Update<'_>, columns: &[String]) -> String {
        let Update { table, alias, join, filter, .. } = update;
        let (source, other, on) = join.as_ref().map_or(("", "", ""), |join| (join.source, join.alias, &*join.on));
        format!(
            "MERGE INTO {table} AS {alias} USING {source} AS {other} ON {on} WHEN MATCHED AND {} THEN UPDATE SET {} \
             WHEN NOT MATCHED THEN INSERT ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
            filter.join(" AND "),
            update.assignments(""),
            columns.join(", "),
            joined(columns, ", ", |column| format!("{other}.{column}"))
        )
    }

    fn count_inserts(&self, table: &str) -> Option<Statement> {
        Some(Statement::with_text("SELECT pg_stat_get_xact_tuples_inserted($1::regclass)", [table]))
    }

    /// With sorted input the server visits the table in key order. A hash join would change its pages in random order.
    fn joined_on(&self, table: &str, columns: &str) -> String {
        format!("(SELECT * FROM {table} ORDER BY {columns})")
    }

    fn repeats(&self, table: &str, column: &str) -> Option<String> {
        Some(format!("(SELECT count(*) > count(DISTINCT {column}) FROM {table})"))
    }

    fn insert(&self, _strict: &str, table: &str, columns: &[&TableColumn], select: &str) -> String {
        let names = joined(columns, ", ", |column| self.quote(&column.name));
        format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE {select}")
    }
}

impl Dialect for PostgresDialect {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    /// Partitions are left out, since they are read through their parent table.
    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let sql = "SELECT c.relname::text, c.relkind IN ('r', 'p', 'v'), \
                   (WITH RECURSIVE h(id) AS (SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN h ON inhparent = id) \
                   SELECT json_agg(id::text ORDER BY id <> c.oid)::text FROM h) FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace \
                   WHERE s.nspname = $1::name AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition";
        Statement::with_text(sql, [schema.unwrap_or_default()])
    }

    fn find_table(&self, relation: &Relation) -> Statement {
        about(relation, format!("SELECT c.oid::text FROM {TABLE}"), [])
    }

    fn sign_table(&self, relation: &Relation) -> Option<Statement> {
        Some(format!("COMMENT ON TABLE {} IS '{SIGNATURE}'", self.table(relation)).into())
    }

    fn find_unsigned(&self, relation: &Relation) -> Option<Statement> {
        let may_sign =
            "c.relkind = 'r' AND pg_has_role(c.relowner, 'USAGE') AND obj_description(c.oid, 'pg_class') IS NULL";
        Some(about(relation, format!("SELECT 1 FROM {TABLE} WHERE {may_sign}"), []))
    }

    fn find_mark(&self, relation: &Relation) -> Option<Statement> {
        let is_signed = format!("obj_description(c.oid, 'pg_class') LIKE '%{SIGNATURE}%'");
        Some(about(relation, format!("SELECT 1 FROM {TABLE} WHERE {is_signed}"), []))
    }

    /// The stamp holds the `xmin` of the table's catalog rows. All DDL writes a new version of one of those rows,
    /// except adding or dropping an index, which no load's rows depend on. A table's first trigger or foreign key
    /// changes the stamp but later ones would not, so a table that has any gets no stamp.
    fn stamp_table(&self, relation: &Relation) -> Statement {
        let sql = "SELECT concat(oid, ' ', xmin, ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0)) \
                   FROM pg_class WHERE oid = to_regclass($1) AND relkind = 'r' AND NOT (relhassubclass OR relhastriggers)";
        Statement::with_text(sql, [&*self.table(relation)])
    }

    fn try_claim(&self, key: u64, label: &str) -> Option<Statement> {
        Some(Statement::build(self, |bind| {
            format!("SELECT pg_try_advisory_xact_lock({}), {}", bind.count(key), set_label(&bind.text(label)))
        }))
    }

    fn routine(&self, schema: &str, statements: &[Statement]) -> Option<Routine> {
        super::routine::routine(schema, statements)
    }

    fn find_claims(&self, _keys: &[u64]) -> Option<Statement> {
        let sql = "SELECT classid::int8 << 32 | objid::int8 FROM pg_locks l JOIN pg_database d ON d.oid = l.database \
                   WHERE locktype = 'advisory' AND granted AND datname = current_database()";
        Some(sql.into())
    }

    fn set_zone(&self, zone: Option<&str>) -> Option<Statement> {
        let set = |zone| Statement::with_text("SELECT set_config('TimeZone', $1, true)", [zone]);
        Some(zone.map_or_else(|| "SET LOCAL TimeZone TO DEFAULT".into(), set))
    }

    fn utc_text(&self, column: &str) -> String {
        format!("to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US+00:00')")
    }

    fn table_bytes(&self, relation: &Relation) -> Option<Statement> {
        Some(about(relation, format!("SELECT pg_total_relation_size(c.oid) FROM {TABLE}"), []))
    }

    fn drop_routines(&self, schema: &str) -> Option<Statement> {
        let sql = "SELECT 'DROP FUNCTION ' || p.oid::regprocedure FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
                   WHERE nspname = $1::name AND proname ~ '^commit_[0-9a-f]{16}$'";
        Some(Statement::with_text(sql, [schema]))
    }

    fn renamer(&self) -> Result<&dyn Renamer, &'static str> {
        Ok(self)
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

    fn identify_rows(&self, table: &str) -> Option<String> {
        Some(format!("ALTER TABLE {table} REPLICA IDENTITY FULL"))
    }

    fn grant(&self, message: &str, sql: &str, role: &str, only_reads: bool) -> Option<String> {
        super::grants::grant(message, sql, role, only_reads)
    }

    fn create_staging(&self, logged: bool) -> &'static str {
        if logged { "CREATE TABLE" } else { "CREATE UNLOGGED TABLE" }
    }

    fn create_index(&self, relation: &Relation, name: &str, columns: &[&TableColumn], kind: IndexKind) -> String {
        let constraint = match kind {
            IndexKind::Key => "UNIQUE",
            IndexKind::PrimaryKey => "PRIMARY KEY",
            _ => return plain_index(self, relation, name, columns, kind),
        };
        let columns = joined(columns, ", ", |column| self.quote(&column.name));
        format!("ALTER TABLE {} ADD CONSTRAINT {} {constraint} ({columns})", self.table(relation), self.quote(name))
    }

    fn check_deferred(&self) -> Option<String> {
        Some("SET CONSTRAINTS ALL IMMEDIATE".to_owned())
    }

    fn alter(&self, relation: &Relation, ddl: Ddl<'_>) -> Option<Statement> {
        match ddl {
            Ddl::AddLabels(column, labels) => Some(super::user_types::add_labels(&column.stored, labels).into()),
            _ => plain_alter(self, relation, ddl),
        }
    }

    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let table = self.table(relation);
        let name = self.quote(&column.name);
        let collation = column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        let rest = if column.undecided { " USING NULL".to_owned() } else { collation };
        let has_changed = format!(
            "SELECT 1 FROM {TABLE} JOIN pg_attribute a ON a.attrelid = c.oid \
             WHERE a.attname = $3::name AND format_type(a.atttypid, a.atttypmod) <> $4"
        );
        Widening {
            lock: Some(format!("LOCK TABLE {table}")),
            has_changed: Some(about(relation, has_changed, [&*column.name, &column.stored.native])),
            alter: vec![format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {}{rest}", to.native).into()],
            rewrite: None,
        }
    }

    fn sample(&self, query: &str) -> String {
        format!("SELECT ROW(c.*)::text FROM (\n{query}\n) AS c LIMIT 1")
    }

    fn truncate(&self, table: &str) -> String {
        format!("TRUNCATE {table}")
    }

    fn analyze(&self, table: &str, columns: &str) -> Option<String> {
        Some(format!("ANALYZE {table} ({columns})"))
    }

    fn lock_rows(&self, table: &str, filter: &str) -> Option<String> {
        Some(format!("SELECT count(*) FROM (SELECT 1 FROM {table} AS t WHERE {filter} FOR UPDATE OF t) AS locked"))
    }

    /// Compares the stored bytes. `IS DISTINCT FROM` is not defined for `json`, and treats 1.0 and 1.00 as equal.
    fn differs(&self, columns: &[&TableColumn]) -> String {
        format!("{}::record *<> {}::record", self.row("t", columns, false), self.row("s", columns, false))
    }

    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        format!("{}::text", self.row(alias, columns, true))
    }

    fn bulk_takes(&self, stored: &StoredType) -> bool {
        stored.base != types::MONEY && types::unrounded(&stored.base).is_none()
    }

    fn changes(&self, value: &str, column: &TableColumn) -> Option<String> {
        let native = &column.stored.native;
        let base = types::unrounded(&column.stored.base)?;
        Some(format!("CAST(CAST({value} AS {native}) AS {base}) <> {value}"))
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        if bulk.inserts { bulk::insert_text(bulk, 1) } else { bulk::statement(bulk) }
    }
}

impl PostgresDialect {
    /// A `ROW(...)` of these columns, cast to the types that a staging table has. With `by_value`, numerics lose their
    /// trailing zeros.
    fn row(&self, alias: &str, columns: &[&TableColumn], by_value: bool) -> String {
        let values = joined(columns, ", ", |TableColumn { name, stored, .. }| {
            let cast = if stored.native == stored.base { String::new() } else { format!("::{}", stored.base) };
            let value = format!("{alias}.{}{cast}", self.quote(name));
            if by_value && stored.ty == ColumnType::Numeric { format!("trim_scale({value})") } else { value }
        });
        format!("ROW({values})")
    }
}

/// The comment that marks a table as created by ashore.
const SIGNATURE: &str = "Loaded by ashore";

/// An expression that sets `application_name` to `label` until the transaction ends, unless the URL has set a name.
pub fn set_label(label: &str) -> String {
    format!(
        "CASE current_setting('application_name') WHEN 'ashore' THEN set_config('application_name', {label}, true) END"
    )
}
