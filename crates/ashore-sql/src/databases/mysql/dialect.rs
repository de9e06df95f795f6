//! The SQL of MySQL and MariaDB.

use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::types::{ColumnType, StoredType};
use ashore_core::value::time::Moment;
use ashore_core::window::Axis;

use super::catalog::{OF_TABLE, about};
use super::{bulk, types};
use crate::catalog::LiveTable;
use crate::catalog::Relation;
use crate::dialect::{Capabilities, CommitStrategy, Ddl, Dialect, IndexKind, KeyChecks, Widening, plain_alter, share};
use crate::dml::{DmlSyntax, Join, Update, Upsert, alike};
use crate::driver::Bulk;
use crate::source::{DbColumn, SourceSyntax};
use crate::statement::{Binder, Statement, Value, joined};
use crate::syntax::Syntax;
use ashore_core::resolve::Resolved;

pub struct MySqlDialect;

/// The maximum size of an index key, over all its columns. A character takes four bytes.
pub const KEY_BYTES: u32 = 3072;

/// A collation under which `a`, `A` and `a ` are three values. MySQL and MariaDB each execute only their own comment.
const EXACT: &str = "CHARACTER SET utf8mb4 /*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */";

pub const SETUP_LOCK: &str = "'ashore set-up'";

const CAPABILITIES: Capabilities = Capabilities {
    fills_under_temporary_name: true,
    commit: CommitStrategy::AutocommitDdl,
    identity_is_a_time: true,
    key_checks: Some(KeyChecks {
        off: "SET SESSION foreign_key_checks = 0",
        on: "SET SESSION foreign_key_checks = 1",
        share_lock: "LOCK IN SHARE MODE",
    }),
    declares_primary_key: true,
    table_options: " ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
    joins_need_index: true,
    replaces_views: true,
    readers_of_altered: "see the old rows until the commit, and wait for the change of columns, which waits for them",
    readers_of_swapped: "see the old rows until the swap after the commit, which waits for them",
    ..Capabilities::usual(
        Limits {
            case_sensitive: true,
            floats_take_nan: false,
            decimals: Some((65, 30)),
            long_times: true,
            ..Limits::new("MySQL", 64, 1017)
        },
        "utc_timestamp(6)",
        "are never blocked, and see the old rows until the commit",
    )
};

/// The name of a claim or of another lock, in SQL.
pub fn lock_name(key: u64) -> String {
    format!("'ashore {}'", key.cast_signed())
}

fn is_long(stored: &StoredType) -> bool {
    stored.base.ends_with("text") || stored.base.ends_with("blob")
}

impl Syntax for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn placeholder(&self, _position: usize) -> String {
        "?".to_owned()
    }

    fn is_positional(&self) -> bool {
        true
    }

    /// The server compares text with a number as a float, so each value is cast to its type.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let mut cast = |text: &str, name: &str| format!("CAST({} AS {name})", bind.text(text));
        match (ty, text.parse(), text.parse()) {
            (_, Ok(integer), _) if ty.is_integer() => bind.value(Value::Integer(integer)),
            (ColumnType::Real | ColumnType::Double, _, Ok(real)) => bind.value(Value::Real(real)),
            _ if ty.is_number() => {
                cast(text, &format!("DECIMAL(65, {})", text.split_once('.').map_or(0, |(_, it)| it.len())))
            }
            _ if ty.is_moment() && Moment::parse(text).is_none() => {
                cast(if text.contains("BC") { "0001-01-01" } else { "9999-12-31 23:59:59.999999" }, "DATETIME(6)")
            }
            (ColumnType::Date, ..) => cast(text, "DATE"),
            _ if ty.is_moment() => cast(text.trim_end_matches("+00:00"), "DATETIME(6)"),
            (ColumnType::Boolean, ..) => self.boolean(text == "true").to_owned(),
            (ColumnType::Time(_), ..) => cast(text, "TIME(6)"),
            (ColumnType::Bytes, ..) => format!("UNHEX({})", bind.text(text.trim_start_matches("\\x"))),
            _ => bind.text(text),
        }
    }

    fn bytewise(&self, text: &str) -> String {
        format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
    }
}

impl SourceSyntax for MySqlDialect {
    fn length(&self, text: &str) -> String {
        format!("char_length({text})")
    }

    fn instance(&self) -> Option<&'static str> {
        Some("SELECT concat_ws(' ', @@hostname, @@port, @@server_id, @@datadir, database())")
    }

    fn lists_transactions(&self) -> bool {
        true
    }

    fn drops_inner_order(&self) -> bool {
        true
    }

    /// A zero date is before every window.
    fn stray(&self, value: &str, column: &DbColumn, _axis: Axis) -> Option<String> {
        column.ty.is_some_and(ColumnType::is_moment).then(|| format!("{value} < '0001-01-01'"))
    }
}

impl DmlSyntax for MySqlDialect {
    fn text_of(&self, value: &str) -> String {
        format!("CAST({value} AS CHAR)")
    }

    fn descending(&self) -> &'static str {
        "DESC"
    }

    /// DISTINCT keeps the server from merging the subquery into the outer statement.
    fn snapshot_subquery(&self, table: &str, columns: &str) -> String {
        format!("(SELECT DISTINCT {columns} FROM {table})")
    }

    fn update(&self, update: &Update<'_>) -> String {
        let Update { table, alias, join, filter, .. } = update;
        // The optimizer takes a table that has just been filled to be one page, so without a hint it would scan that
        // table for each row.
        let tables = match join {
            Some(Join { source, alias: own, on, leads: true }) => {
                format!("/*+ INDEX({alias}) */ {source} AS {own} STRAIGHT_JOIN {table} AS {alias} ON {on}")
            }
            Some(Join { source, alias: own, on, .. }) => format!("{table} AS {alias} JOIN {source} AS {own} ON {on}"),
            None => format!("{table} AS {alias}"),
        };
        let filter = if filter.is_empty() { String::new() } else { format!(" WHERE {}", filter.join(" AND ")) };
        format!("UPDATE {tables} SET {}{filter}", update.assignments(&format!("{alias}.")))
    }

    fn delete(&self, table: &str, alias: &str, filter: &str) -> String {
        format!("DELETE {alias} FROM {table} AS {alias} WHERE {filter}")
    }

    fn delete_found(&self, table: &str, columns: &[String], select: &str) -> String {
        let on = alike("d", "f", columns);
        format!("DELETE d FROM {table} AS d JOIN (SELECT DISTINCT * FROM ({select}) AS f) AS f ON {on}")
    }

    fn upsert(&self, upsert: &Upsert<'_>) -> String {
        let set = joined(upsert.values, ", ", |column| format!("{column} = VALUES({column})"));
        format!("{} ON DUPLICATE KEY UPDATE {set}", upsert.insert())
    }

    fn insert_or_lock(&self, row: &Upsert<'_>) -> String {
        format!("{} ON DUPLICATE KEY UPDATE {1} = {1}", row.insert(), row.values[0])
    }
}

impl Dialect for MySqlDialect {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    fn indexed_type(&self, ty: ColumnType, parts: [usize; 2]) -> Option<StoredType> {
        let bytes = share(KEY_BYTES, parts);
        match ty {
            ColumnType::Text(length) if length.is_none_or(|it| it > bytes / 4) => {
                Some(types::stored(ColumnType::Text(Some(bytes / 4))))
            }
            ColumnType::Bytes => Some(types::in_catalog(&format!("varbinary({bytes})"), "")),
            _ => None,
        }
    }

    fn analyze_new(&self, table: &str) -> Option<String> {
        Some(format!("ANALYZE LOCAL TABLE {table}"))
    }

    fn key_text(&self, length: u32) -> String {
        format!("varbinary({})", length * 2)
    }

    fn column_type(&self, stored: &StoredType) -> String {
        let is_ashore_type = *stored == types::stored(stored.ty);
        let comment =
            joined(types::mark(stored.ty).filter(|_| is_ashore_type), "", |mark| format!(" COMMENT '{mark}'"));
        let is_text = ["char", "text", "enum(", "set("].iter().any(|word| stored.native.contains(word));
        format!("{}{}{comment}", stored.native, if is_text { format!(" {EXACT}") } else { String::new() })
    }

    fn staged_type(&self, column: &TableColumn) -> String {
        let base = types::in_catalog(&column.stored.base, "");
        column
            .collation
            .as_ref()
            .map_or_else(|| self.column_type(&base), |name| format!("{} COLLATE {name}", base.native))
    }

    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let sql =
            "SELECT table_name, 1 FROM information_schema.tables WHERE table_schema = ? AND table_type <> 'SEQUENCE'";
        Statement::with_text(sql, [schema.unwrap_or_default()])
    }

    /// `create_time` is only precise to the second, and ALTER TABLE may change it. So a table that ashore has created
    /// is identified by its comment alone.
    fn find_table(&self, relation: &Relation) -> Statement {
        let created = "date_format(create_time, '%Y%m%d%H%i%s')";
        let identity =
            format!("concat_ws('-', crc32(table_comment), if(table_comment LIKE '%ashore %', NULL, {created}))");
        let columns = format!(
            "if(table_type = 'VIEW', '', {identity}), table_type, engine, create_options, table_comment, {created}"
        );
        about(relation, format!("SELECT {columns} FROM information_schema.tables WHERE {OF_TABLE}"))
    }

    fn mark_table(&self, relation: &Relation, id: &str, _comment: &str) -> Option<Statement> {
        Some(format!("ALTER TABLE {} COMMENT = 'ashore {id}'", self.table(relation)).into())
    }

    fn find_mark(&self, relation: &Relation) -> Option<Statement> {
        let is_marked = "table_comment REGEXP '(^| )ashore [0-9a-z_-]{12,}$'";
        Some(about(relation, format!("SELECT 1 FROM information_schema.tables WHERE {OF_TABLE} AND {is_marked}")))
    }

    fn try_claim(&self, key: u64, _label: &str) -> Option<Statement> {
        Some(format!("SELECT get_lock({}, 0)", lock_name(key)).into())
    }

    fn find_claims(&self, keys: &[u64]) -> Option<Statement> {
        let keys = joined(keys, " UNION ALL ", |key| format!("SELECT {} AS k", key.cast_signed()));
        Some(format!("SELECT k FROM ({keys}) AS c WHERE is_used_lock(concat('ashore ', k)) IS NOT NULL").into())
    }

    fn utc_text(&self, column: &str) -> String {
        format!("date_format({column}, '%Y-%m-%d %H:%i:%s.%f+00:00')")
    }

    fn table_bytes(&self, relation: &Relation) -> Option<Statement> {
        let sql = "SELECT CAST(data_length + index_length AS SIGNED) FROM information_schema.tables \
                   WHERE table_schema = ? AND table_name = ?";
        Some(Statement::with_text(sql, [relation.schema.as_deref()?, &relation.name]))
    }

    fn find_contents(&self, schema: &str) -> Option<Statement> {
        let sql = "SELECT 1 FROM information_schema.routines WHERE routine_schema = ? \
                   UNION ALL SELECT 1 FROM information_schema.events WHERE event_schema = ?";
        Some(Statement::with_text(sql, [schema, schema]))
    }

    /// Index names need only be unique within their table.
    fn find_names(&self, relation: &Relation, _prefix: &str) -> Statement {
        about(relation, format!("SELECT DISTINCT index_name, 1 FROM information_schema.statistics WHERE {OF_TABLE}"))
    }

    fn lock_for_setup(&self) -> Option<Statement> {
        Some(format!("DO get_lock({SETUP_LOCK}, 86400)").into())
    }

    fn lock_for_commit(&self, key: u64) -> Option<Statement> {
        Some(format!("DO get_lock({}, 31536000)", lock_name(key)).into())
    }

    fn limit_stall(&self) -> Option<Statement> {
        Some("SET SESSION wait_timeout = 30".into())
    }

    fn probe_hidden_children(
        &self,
        table: &LiveTable,
        name: &Resolved,
    ) -> ashore_core::Result<Option<(String, ashore_core::Error)>> {
        super::cascades::probe(table, name, &self.table(&Relation::target(name)))
    }

    fn collation_equates_texts(&self, column: &TableColumn) -> bool {
        column.collation.as_ref().is_some_and(|name| !name.contains("nopad_bin") && !name.contains("0900_bin"))
    }

    fn grant(&self, message: &str, sql: &str, role: &str, only_reads: bool) -> Option<String> {
        super::rights::grant(message, sql, role, only_reads)
    }

    /// An index holds only a prefix of a long text, so it cannot enforce uniqueness.
    fn can_index(&self, column: &TableColumn, kind: IndexKind) -> bool {
        column.stored.base != "json" && (kind == IndexKind::Plain || !is_long(&column.stored))
    }

    fn create_index(&self, relation: &Relation, name: &str, columns: &[&TableColumn], kind: IndexKind) -> String {
        let share = KEY_BYTES / 4 / columns.len().max(1) as u32;
        let parts = joined(columns, ", ", |column| {
            let is_cut = is_long(&column.stored) || matches!(column.stored.ty, ColumnType::Text(Some(n)) if n > share);
            let is_cut = is_cut && kind == IndexKind::Plain && !column.stored.native.starts_with(['e', 's']);
            self.quote(&column.name) + &if is_cut { format!("({})", share.min(63)) } else { String::new() }
        });
        let unique = if kind == IndexKind::Plain { "" } else { "UNIQUE " };
        format!("CREATE {unique}INDEX {} ON {} ({parts})", self.quote(name), self.table(relation))
    }

    /// MODIFY drops every attribute of the column that the statement does not repeat.
    fn alter(&self, relation: &Relation, ddl: Ddl<'_>) -> Option<Statement> {
        let table = self.table(relation);
        match ddl {
            Ddl::AllowNull(column) => {
                self.widen(relation, &TableColumn { nullable: true, ..column.clone() }, &column.stored).alter.pop()
            }
            Ddl::DropIndex(name) => Some(format!("DROP INDEX {} ON {table}", self.quote(name)).into()),
            _ => plain_alter(self, relation, ddl),
        }
    }

    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let mut has_changed = about(
            relation,
            format!(
                "SELECT 1 FROM information_schema.columns WHERE {OF_TABLE} AND column_name = ? AND (column_default <> 'NULL' \
             OR extra <> '' OR (column_comment <> '' AND column_comment NOT LIKE 'ashore: %'))"
            ),
        );
        has_changed.values.push(Value::Text(column.name.clone()));
        let ty = match (&column.collation, to.ty) {
            (Some(name), ColumnType::Text(_)) => format!("{} COLLATE {name}", to.native),
            _ => self.column_type(to),
        };
        let name = self.quote(&column.name);
        let required = if column.nullable { "" } else { " NOT NULL" };
        let alter = vec![format!("ALTER TABLE {} MODIFY {name} {ty}{required}", self.table(relation)).into()];
        Widening { lock: None, has_changed: Some(has_changed), alter, rewrite: None }
    }

    fn lock_rows(&self, table: &str, filter: &str) -> Option<String> {
        Some(format!("SELECT count(*) FROM {table} AS t WHERE {filter} FOR UPDATE"))
    }

    fn differs(&self, columns: &[&TableColumn]) -> String {
        let same = joined(columns, " AND ", |column| {
            let value = |alias| format!("{alias}.{}", self.quote(&column.name));
            match column.stored.ty {
                ColumnType::Text(_) | ColumnType::Json => {
                    format!("CAST({} AS BINARY) <=> CAST({} AS BINARY)", value("t"), value("s"))
                }
                _ => format!("{} <=> {}", value("t"), value("s")),
            }
        });
        format!("NOT ({same})")
    }

    /// A hash, since the server sorts long text by a prefix only. A FLOAT is widened to a double first, since its own
    /// text has only six digits.
    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        let values = joined(columns, ", ", |column| {
            let value = format!("{alias}.{}", self.quote(&column.name));
            let value = if column.stored.ty == ColumnType::Real { format!("{value} + 0e0") } else { value };
            format!("coalesce(sha2(CAST({value} AS BINARY), 256), '')")
        });
        format!("sha2(concat_ws(',', {values}), 256)")
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        if bulk.inserts { bulk::insert(bulk, 1) } else { bulk::load_data(bulk) }
    }
}
