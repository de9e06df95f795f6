//! The database's SQL, where it has no standard form.

use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::types::{ColumnType, Spelling, StoredType};
use ashore_core::watermark::order_type;
use ashore_sql::catalog::Relation;
use ashore_sql::dialect::{Capabilities, Dialect, Widening};
use ashore_sql::dml::DmlSyntax;
use ashore_sql::driver::Bulk;
use ashore_sql::statement::{Binder, Statement, joined};
use ashore_sql::syntax::Syntax;

pub struct PlainSql;

const CAPABILITIES: Capabilities = Capabilities::usual(
    Limits { case_sensitive: true, text_takes_nul: false, ..Limits::new("Plain", 63, 1600) },
    "clock_timestamp()",
    "see the old rows until the commit, or wait for it if the table is emptied, changed or replaced",
);

/// From the catalog's name for a type.
pub fn described(name: String) -> StoredType {
    let ty = ColumnType::named(&Spelling::new(&name)).unwrap_or(ColumnType::Other);
    StoredType { ty, base: name.clone(), native: name, definition: None }
}

impl PlainSql {
    fn row(&self, alias: &str, columns: &[&TableColumn], trims: bool) -> String {
        let value = |column: &&TableColumn| {
            let function = if trims && column.stored.ty == ColumnType::Numeric { "trim_scale" } else { "" };
            format!("{function}({alias}.{})", self.quote(&column.name))
        };
        format!("ROW({})::text", joined(columns, ", ", value))
    }
}

impl Syntax for PlainSql {
    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        format!("{}::{}", bind.text(text), self.stored_type(order_type(ty).unwrap_or(ty)).native)
    }

    fn bytewise(&self, text: &str) -> String {
        format!("{text}::text COLLATE \"C\"")
    }
}

impl DmlSyntax for PlainSql {}

impl Dialect for PlainSql {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    /// Spelt as the catalog gives it back.
    fn stored_type(&self, ty: ColumnType) -> StoredType {
        let portable = ty.to_string();
        described(match ty {
            ColumnType::Double => "double precision".to_owned(),
            ColumnType::Bytes => "bytea".to_owned(),
            ColumnType::Time(_) | ColumnType::Timestamp(_) => format!("{portable} without time zone"),
            ColumnType::TimestampTz(_) => format!("{} with time zone", portable.replace("tz", "")),
            _ => portable.replace("decimal", "numeric").replace("varchar", "character varying"),
        })
    }

    fn find_table(&self, relation: &Relation) -> Statement {
        Statement::with_text("SELECT oid::text FROM pg_class WHERE oid = to_regclass($1)", [&*self.table(relation)])
    }

    fn utc_text(&self, column: &str) -> String {
        format!("to_char({column}, 'YYYY-MM-DD HH24:MI:SS.US+00:00')")
    }

    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement {
        let sql = "SELECT relname::text, indrelid = to_regclass($1) FROM pg_class LEFT JOIN pg_index ON indexrelid = oid \
                   WHERE relnamespace = to_regnamespace(quote_ident($2)) AND starts_with(relname, $3)";
        Statement::with_text(sql, [&*self.table(relation), relation.schema.as_deref().unwrap_or_default(), prefix])
    }

    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let name = self.quote(&column.name);
        let ty = &to.native;
        let alter = format!("ALTER TABLE {} ALTER {name} TYPE {ty} USING {name}::{ty}", self.table(relation));
        Widening { lock: None, has_changed: None, alter: vec![alter.into()], rewrite: None }
    }

    fn sample(&self, query: &str) -> String {
        format!("SELECT ROW(c.*)::text FROM (\n{query}\n) AS c LIMIT 1")
    }

    fn analyze(&self, table: &str, columns: &str) -> Option<String> {
        Some(format!("ANALYZE {table} ({columns})"))
    }

    fn differs(&self, columns: &[&TableColumn]) -> String {
        format!("{} <> {}", self.row("t", columns, false), self.row("s", columns, false))
    }

    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        self.row(alias, columns, true)
    }

    /// Each column comes as an array of texts.
    fn bulk_text(&self, bulk: &Bulk) -> String {
        let names = joined(&bulk.columns, ", ", |column| self.quote(&column.name));
        let values =
            joined(bulk.columns.iter().zip(1..), ", ", |(it, at)| format!("unnest(${at})::{}", it.stored.base));
        format!("INSERT INTO {} ({names}) SELECT {values}", bulk.table)
    }
}
