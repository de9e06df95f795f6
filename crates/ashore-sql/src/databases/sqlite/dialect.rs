//! The SQL of SQLite.

use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::types::{ColumnType, StoredType};
use ashore_core::value::time::Moment;

use super::decimals::DECIMAL;
use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Capabilities, Dialect, Widening};
use crate::dml::DmlSyntax;
use crate::driver::Bulk;
use crate::promote::Renamer;
use crate::statement::{Binder, Statement, Value, joined};
use crate::syntax::Syntax;

pub struct SqliteDialect;

/// The name prefix of the trigger that gives a table its identity.
pub const MARK: &str = "z_ashore__mark_";

const CAPABILITIES: Capabilities = Capabilities {
    fail_on_conflict: " OR ABORT",
    joins_need_index: true,
    ..Capabilities::usual(
        Limits { short_decimals: true, ..Limits::new("SQLite", 1 << 16, 2000) },
        "strftime('%Y-%m-%d %H:%M:%f000+00:00', 'now')",
        "see the old rows until the commit, and in WAL mode are never blocked",
    )
};

impl Syntax for SqliteDialect {
    fn physical(&self, relation: &Relation) -> Relation {
        Relation { schema: None, name: joined(relation.schema.iter().chain([&relation.name]), "__", Clone::clone) }
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }

    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let hex = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
        let value = match ty {
            _ if ty.is_integer() => text.parse().ok().map(Value::Integer),
            ColumnType::Real | ColumnType::Double => text.parse().ok().map(Value::Real),
            ColumnType::Bytes => text.as_bytes().chunks(2).skip(1).map(hex).collect::<Option<_>>().map(Value::Bytes),
            // As text, the years after 9999 and before 1 would sort among the others.
            _ if ty.is_moment() && Moment::parse(text).is_none() => Some(Value::Text(
                if text.contains("BC") || text.starts_with('-') { "0000-00" } else { "9999-99" }.to_owned(),
            )),
            _ => None,
        };
        bind.value(value.unwrap_or_else(|| Value::Text(text.to_owned())))
    }

    fn bytewise(&self, text: &str) -> String {
        format!("{text} COLLATE BINARY")
    }
}

impl DmlSyntax for SqliteDialect {}

impl Dialect for SqliteDialect {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn stamp_table(&self, _relation: &Relation) -> Statement {
        "PRAGMA schema_version".into()
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    /// SQLite has no schemas, so a schema's tables are those whose names start with `SCHEMA__`. Without a schema, all
    /// tables are listed.
    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let sql = "SELECT substr(name, length(?1) + 1), 1 FROM pragma_table_list WHERE schema = 'main' AND type <> 'shadow' \
                   AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND substr(name, 1, length(?1)) = ?1 COLLATE NOCASE";
        Statement::with_text(sql, [&*schema.map(|schema| format!("{schema}__")).unwrap_or_default()])
    }

    fn find_table(&self, relation: &Relation) -> Statement {
        // A virtual table cannot have the trigger that marks it, so all virtual tables have the same identity.
        let sql = format!(
            "SELECT iif(is_virtual, 'virtual', (SELECT max(name) FROM sqlite_schema WHERE type = 'trigger' \
             AND tbl_name = t.name COLLATE NOCASE AND name GLOB '{MARK}*')), type, name, is_virtual \
             FROM (SELECT *, sql LIKE 'CREATE VIRTUAL%' AS is_virtual FROM sqlite_schema) t \
             WHERE type IN ('table', 'view') AND name = ?1 COLLATE NOCASE"
        );
        Statement::with_text(sql, [&*self.physical(relation).name])
    }

    /// A table that is dropped and recreated looks just like the old one, but has lost its triggers, so a trigger
    /// serves as the mark. This trigger names no real column, so it never runs.
    fn mark_table(&self, relation: &Relation, id: &str, _comment: &str) -> Option<Statement> {
        let name = self.quote(&format!("{MARK}{id}"));
        let table = self.table(relation);
        Some(format!("CREATE TRIGGER {name} AFTER UPDATE OF ashore_mark ON {table} WHEN 0 BEGIN SELECT 1; END").into())
    }

    fn list_ledgers(&self) -> Statement {
        "SELECT substr(name, 1, length(name) - iif(name GLOB '*__z_ashore__ledger_format', 25, 15)) FROM sqlite_schema \
         WHERE type = 'table' AND name GLOB '*__ledger_format'"
            .into()
    }

    fn table_bytes(&self, relation: &Relation) -> Option<Statement> {
        let sql = "SELECT sum((SELECT pgsize FROM dbstat('main', 1) WHERE name = s.name)) FROM sqlite_schema s \
                   WHERE tbl_name = ?1 COLLATE NOCASE AND rootpage > 0";
        Some(Statement::with_text(sql, [&*self.physical(relation).name]))
    }

    fn renamer(&self) -> Result<&dyn Renamer, &'static str> {
        Ok(self)
    }

    fn find_schema(&self, _schema: &str) -> Option<Statement> {
        None
    }

    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement {
        let sql = "SELECT name, type = 'index' AND tbl_name = ?1 COLLATE NOCASE FROM sqlite_schema \
                   WHERE substr(name, 1, length(?2)) = ?2 COLLATE NOCASE";
        Statement::with_text(sql, [&*self.physical(relation).name, prefix])
    }

    /// SQLite has no ALTER COLUMN. A declared type is only text in `sqlite_schema`, which is edited as SQLite's manual
    /// describes. Creating and dropping a view makes every connection read the schema again.
    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let table = self.physical(relation).name;
        let name = self.quote(&column.name);
        let from = &column.stored;
        let [old, new] = [from, to].map(|stored| format!("{name} {}", stored.native));
        let own = "type = 'table' AND name = ?1 COLLATE NOCASE";
        let has_changed = format!(
            "SELECT 1 FROM sqlite_schema WHERE {own} AND length(sql) - length(replace(sql, ?2, '')) <> length(?2)"
        );
        let alter = vec![
            "CREATE VIEW z_ashore__altering AS SELECT 1".into(),
            "DROP VIEW z_ashore__altering".into(),
            "PRAGMA writable_schema = ON".into(),
            Statement::with_text(
                format!("UPDATE sqlite_schema SET sql = replace(sql, ?2, ?3) WHERE {own}"),
                [&*table, &old, &new],
            ),
            "PRAGMA writable_schema = RESET".into(),
        ];
        let value = match (from.ty, to.ty) {
            (ColumnType::Date, _) => Some(format!("iif(length({name}) = 10, {name} || ' 00:00:00', {name})")),
            _ if to.base != "TEXT" => None,
            (_, ColumnType::Decimal { precision: 16..=38, scale }) => Some(format!("{DECIMAL}({name}, {scale})")),
            (_, ty) => types::keeps_any_scale(ty).then(|| format!("{DECIMAL}({name}, 0)")),
        };
        let rewrite = value.map(|value| {
            format!("UPDATE OR ABORT {} SET {name} = {value} WHERE {name} IS NOT NULL", self.table(relation))
        });
        Widening { lock: None, has_changed: Some(Statement::with_text(has_changed, [&*table, &old])), alter, rewrite }
    }

    fn differs(&self, columns: &[&TableColumn]) -> String {
        let row = |alias: &str| {
            joined(columns, ", ", |column| format!("{alias}.{} COLLATE BINARY", self.quote(&column.name)))
        };
        format!("({}) IS NOT ({})", row("t"), row("s"))
    }

    /// Text goes through `hex`, since `quote` cuts it at a NUL. The brackets keep a wide row within the limit on an
    /// expression's depth.
    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        let value = |column: &&TableColumn| {
            let value = format!("{alias}.{}", self.quote(&column.name));
            match types::keeps_any_scale(column.stored.ty) {
                true => format!("quote({DECIMAL}({value}, 0))"),
                false => format!("iif(typeof({value}) = 'text', 't' || hex({value}), quote({value}))"),
            }
        };
        joined(columns.chunks(50), " || ',' || ", |columns| format!("({})", joined(columns, " || ',' || ", value)))
    }

    fn ordered(&self, value: String, column: &TableColumn) -> String {
        match column.stored.ty.is_number() && column.stored.base == "TEXT" {
            true => format!("{value} COLLATE {DECIMAL}"),
            false => self.bytewise(&value),
        }
    }

    fn orders_any_form(&self, column: &TableColumn) -> bool {
        types::keeps_any_scale(column.stored.ty) && column.stored.base == "TEXT"
    }

    /// Times, UUIDs and long decimals are stored as text, which other programs may write in other forms. Also, in a
    /// column without a type, the number 1 and the text `1` are different values.
    fn incomparable(&self, column: &TableColumn) -> Option<String> {
        let name = self.quote(&column.name);
        let ty = column.stored.ty;
        let is_untyped = types::described(column.stored.native.clone()).ty == ColumnType::Any;
        let forms: &[&str] = match ty {
            _ if types::keeps_any_scale(ty) && column.stored.base != "NUMERIC" => {
                return Some(format!("typeof({name}) IN ('integer', 'real') OR {name} GLOB '*.*0' OR {name} = '-0'"));
            }
            _ if column.inferred && !is_untyped => return None,
            ColumnType::Date => &["9999-99-99"],
            ColumnType::Time(_) => &["99:99:99", "99:99:99.999999"],
            ColumnType::Timestamp(_) => &["9999-99-99 99:99:99", "9999-99-99 99:99:99.999999"],
            ColumnType::TimestampTz(_) => &["9999-99-99 99:99:99+00:00", "9999-99-99 99:99:99.999999+00:00"],
            ColumnType::Uuid => return Some(format!("length({name}) <> 36 OR {name} GLOB '*[A-F]*'")),
            _ if !is_untyped => return None,
            ColumnType::Text(_) | ColumnType::Json | ColumnType::Decimal { .. } | ColumnType::Bytes => {
                return Some(format!("typeof({name}) IN ('integer', 'real')"));
            }
            _ => return Some(format!("typeof({name}) IN ('text', 'blob')")),
        };
        let known = joined(forms, " OR ", |form| format!("{name} GLOB '{}'", form.replace('9', "[0-9]")));
        Some(format!("NOT ({known}) OR {name} GLOB '*.000000*'"))
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        bulk::statement(bulk, 1)
    }
}
