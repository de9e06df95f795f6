//! The SQL of SQLite.

use ashore_core::destination::Limits;
use ashore_core::layout::{StoredType, TableColumn};
use ashore_core::types::ColumnType;

use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Dialect, Traits};
use crate::driver::Bulk;
use crate::statement::{Statement, joined};

pub struct SqliteDialect;

/// Starts the name of the trigger that gives a table its identity.
pub const MARK: &str = "z_ashore__mark_";

const READERS: &str = "see the old rows until the commit, and in WAL mode are never blocked";

const TRAITS: Traits = Traits {
    limits: Limits {
        product: "SQLite",
        name_bytes: 1 << 16,
        columns: 2000,
        case_sensitive: false,
        text_takes_nul: true,
    },
    builds_aside: false,
    insert_override: "",
    clock: "strftime('%Y-%m-%d %H:%M:%f000+00:00', 'now')",
    readers: READERS,
    readers_of_emptied: READERS,
    readers_of_swapped: READERS,
};

impl Dialect for SqliteDialect {
    fn traits(&self) -> &Traits {
        &TRAITS
    }

    fn physical(&self, relation: &Relation) -> Relation {
        Relation { schema: None, name: joined(relation.schema.iter().chain([&relation.name]), "__", Clone::clone) }
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    fn find_table(&self, relation: &Relation) -> Statement {
        let sql = format!(
            "SELECT (SELECT max(name) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = t.name COLLATE NOCASE \
             AND name GLOB '{MARK}*'), type, name FROM sqlite_schema t WHERE type IN ('table', 'view') AND name = ?1 COLLATE NOCASE"
        );
        Statement::with_text(sql, [&*self.physical(relation).name])
    }

    /// A table that is dropped and made again looks just like the old one, but has lost its triggers. This one
    /// names no real column, so it never runs.
    fn mark_table(&self, relation: &Relation, id: &str) -> Option<Statement> {
        let (name, table) = (self.quote(&format!("{MARK}{id}")), self.table(relation));
        Some(format!("CREATE TRIGGER {name} AFTER UPDATE OF ashore_mark ON {table} WHEN 0 BEGIN SELECT 1; END").into())
    }

    fn find_schema(&self, _schema: &str) -> Option<Statement> {
        None
    }

    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement {
        let sql = "SELECT name, type = 'index' AND tbl_name = ?1 COLLATE NOCASE FROM sqlite_schema \
                   WHERE substr(name, 1, length(?2)) = ?2 COLLATE NOCASE";
        Statement::with_text(sql, [&*self.physical(relation).name, prefix])
    }

    fn differs(&self, columns: &[&TableColumn]) -> String {
        let row = |alias: &str| {
            joined(columns, ", ", |column| format!("{alias}.{} COLLATE BINARY", self.quote(&column.name)))
        };
        format!("({}) IS NOT ({})", row("t"), row("s"))
    }

    /// Times are text here, and other programs write them in other forms.
    fn incomparable(&self, column: &TableColumn) -> Option<String> {
        let digits = |pattern: &str| pattern.replace('9', "[0-9]");
        let forms = match column.stored.ty {
            ColumnType::Date => vec![digits("9999-99-99")],
            ColumnType::Timestamp(_) => vec![digits("9999-99-99 99:99:99"), digits("9999-99-99 99:99:99.999999")],
            ColumnType::TimestampTz(_) => {
                vec![digits("9999-99-99 99:99:99+00:00"), digits("9999-99-99 99:99:99.999999+00:00")]
            }
            _ => return None,
        };
        let name = self.quote(&column.name);
        Some(format!(
            "NOT ({}) OR {name} GLOB '*.000000*'",
            joined(forms, " OR ", |form| format!("{name} GLOB '{form}'"))
        ))
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        bulk::statement(bulk, 1)
    }
}
