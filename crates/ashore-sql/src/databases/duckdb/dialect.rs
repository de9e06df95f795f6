//! The SQL of DuckDB.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::names::shown;
use ashore_core::types::{ColumnType, StoredType};
use ashore_core::value::time::{Moment, seventh_digit};
use ashore_core::{Error, Result};

use super::catalog::{about, comment_on, in_schema, is_named, unmarked};
use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Capabilities, Dialect, Widening};
use crate::dml::{DmlSyntax, Upsert, alike, exists_among};
use crate::driver::Bulk;
use crate::source::{DbColumn, SourceSyntax};
use crate::statement::{Binder, Statement, joined};
use crate::syntax::Syntax;

pub struct DuckDbDialect;

const CAPABILITIES: Capabilities = Capabilities {
    caveat: Some("DuckDB's own memory grows with a load, and is part of ashore's"),
    defers_indexes: true,
    alters_by_copy: true,
    updates_by_delete: true,
    deletes_parent_after_child: false,
    declares_primary_key: true,
    indexes_staging: false,
    has_savepoints: false,
    replaces_views: true,
    ..Capabilities::usual(
        Limits {
            keeps_lengths: false,
            decimals: Some((38, 38)),
            first_day: Some(-106_751_990),
            has_lists: true,
            ..Limits::new("DuckDB", 1 << 16, 1 << 14)
        },
        "current_timestamp",
        "cannot open the file from another process until the load has ended",
    )
};

/// Tables and views, with the columns that `find_table` gives.
const TABLES: &str = "(SELECT database_name, schema_name, table_name, false AS is_view, sql, comment FROM duckdb_tables() \
    UNION ALL SELECT database_name, schema_name, view_name, true, sql, NULL FROM duckdb_views() WHERE NOT internal)";

impl Syntax for DuckDbDialect {
    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        let places = text.split('.').nth(1).map_or(0, str::len);
        let name = match ty {
            ColumnType::Bytes => return format!("unhex({})", bind.text(text.trim_start_matches("\\x"))),
            ColumnType::Decimal { .. } | ColumnType::Numeric if digits > 38 && places == 0 => "BIGNUM".to_owned(),
            ColumnType::Decimal { .. } | ColumnType::Numeric => format!("DECIMAL({}, {places})", digits.clamp(1, 38)),
            _ => types::stored(ashore_core::watermark::order_type(ty).unwrap_or(ty)).native,
        };
        let is_far = ty.is_moment() && Moment::parse(text).is_none();
        let text = if !is_far {
            text
        } else if text.contains("BC") || text.starts_with('-') {
            "-infinity"
        } else {
            "infinity"
        };
        format!("CAST({} AS {name})", bind.text(text))
    }

    fn bytewise(&self, text: &str) -> String {
        format!("(CAST({text} AS VARCHAR) COLLATE \"C\")")
    }

    /// DuckDB would answer the bare comparison from an index, which may have lost rows: see `file::settings`. A range
    /// with two ends needs no such guard, since DuckDB scans the table for it.
    fn one_sided(&self, comparison: String) -> String {
        format!("coalesce({comparison}, false)")
    }
}

impl SourceSyntax for DuckDbDialect {
    fn null(&self, ty: ColumnType) -> String {
        format!("CAST(NULL AS {})", types::stored(ty).native)
    }

    /// Casts a column to text if Arrow has no type for it, or one that is too narrow.
    fn output(&self, value: String, column: &DbColumn) -> String {
        if is_read_as_text(column) { format!("CAST({value} AS VARCHAR)") } else { value }
    }

    fn key_output(&self, value: String) -> String {
        format!("CAST({value} AS VARCHAR)")
    }

    fn can_compare(&self, column: &DbColumn) -> bool {
        !is_read_as_text(column)
    }
}

fn is_read_as_text(column: &DbColumn) -> bool {
    let is_odd = |stored: &StoredType| {
        matches!(stored.ty, ColumnType::Other | ColumnType::Decimal { precision: 39.., .. })
            || stored.base.starts_with("ENUM(")
    };
    column.native.as_ref().is_some_and(|native| is_odd(&native.stored))
}

impl DmlSyntax for DuckDbDialect {
    fn among(&self, alias: &str, columns: &[String], table: &str) -> String {
        exists_among(alias, columns, table)
    }

    fn delete_found(&self, table: &str, columns: &[String], select: &str) -> String {
        format!(
            "DELETE FROM {table} AS d WHERE EXISTS (SELECT 1 FROM ({select}) AS f WHERE {})",
            alike("d", "f", columns)
        )
    }

    /// There is one writer at a time, so no row needs a lock.
    fn insert_or_lock(&self, row: &Upsert<'_>) -> String {
        format!("{} ON CONFLICT DO NOTHING", row.insert())
    }
}

impl DuckDbDialect {
    /// A column's value as text, which tells -0 from 0, and `a` from `A` under any collation.
    fn shown(&self, alias: &str, column: &TableColumn) -> String {
        let value = format!("{alias}.{}", self.quote(&column.name));
        self.bytewise(&if self.bulk_takes(&column.stored) { value } else { format!("CAST({value} AS JSON)") })
    }
}

impl Dialect for DuckDbDialect {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    /// DuckDB loads an index when it is first needed. If a DELETE comes before that, the index keeps the deleted keys
    /// for the rest of the transaction, and refuses them. An UPDATE of an indexed column deletes and inserts too.
    fn prepare_to_delete(&self, table: &str, column: &str) -> Option<String> {
        Some(format!("INSERT INTO {table} ({column}) SELECT {column} FROM {table} LIMIT 0"))
    }

    /// An index may have lost rows: see `file::checkpoint`. Until the commit, DuckDB numbers new rows from just below
    /// 2^55, also those whose indexed column was updated. A column named `rowid` hides that number.
    fn rows_to_recheck(&self, alias: &str, columns: &[TableColumn]) -> Option<String> {
        let is_hidden = columns.iter().any(|column| column.name.eq_ignore_ascii_case("rowid"));
        Some(if is_hidden { "true".to_owned() } else { format!("{alias}.rowid >= {}", 1_u64 << 54) })
    }

    fn disambiguate_aliases(&self, sql: String) -> String {
        crate::aliases::lengthened(&sql)
    }

    fn list_tables(&self, schema: Option<&str>) -> Statement {
        Statement::with_text(
            format!("SELECT table_name, 1 FROM {TABLES} WHERE {}", in_schema()),
            [schema.unwrap_or("main")],
        )
    }

    /// The catalog's own ids change each time that the file is opened, so the identity is the end of the table's comment.
    fn find_table(&self, relation: &Relation) -> Statement {
        let select =
            format!("SELECT regexp_extract(comment, 'ashore (\\S+)$', 1), is_view, sql, NULL, comment FROM {TABLES}");
        about(relation, &select, "table_name", "1")
    }

    fn mark_table(&self, relation: &Relation, id: &str, comment: &str) -> Option<Statement> {
        let comment = format!("{} ashore {id}", unmarked(comment));
        Some(comment_on(&format!("TABLE {}", self.table(relation)), comment.trim_start()).into())
    }

    fn utc_text(&self, column: &str) -> String {
        format!("strftime({column}, '%Y-%m-%d %H:%M:%S.%f+00:00')")
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        Some(Statement::with_text(format!("SELECT 1 FROM duckdb_schemas() WHERE {}", in_schema()), [schema]))
    }

    fn find_names(&self, relation: &Relation, _prefix: &str) -> Statement {
        let sql =
            format!("SELECT index_name, {} FROM duckdb_indexes() WHERE {}", is_named("table_name", 2), in_schema());
        Statement::with_text(sql, [relation.schema.as_deref().unwrap_or("main"), &relation.name])
    }

    /// Needs no lock or check: there is one writer, so the column cannot have changed since it was described.
    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let table = self.table(relation);
        let name = self.quote(&column.name);
        let alter = vec![format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {}", to.native).into()];
        Widening { lock: None, has_changed: None, alter, rewrite: None }
    }

    fn differs(&self, columns: &[&TableColumn]) -> String {
        let differs = joined(columns, " OR ", |column| match column.stored.ty {
            ty if ty.is_integer() || ty.is_moment() => {
                format!("t.{0} IS DISTINCT FROM s.{0}", self.quote(&column.name))
            }
            _ => format!("{} IS DISTINCT FROM {}", self.shown("t", column), self.shown("s", column)),
        });
        format!("({differs})")
    }

    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        format!("CAST(to_json([{}]) AS VARCHAR)", joined(columns, ", ", |column| self.shown(alias, column)))
    }

    fn bulk_takes(&self, stored: &StoredType) -> bool {
        stored.native == stored.base
    }

    /// A cast rounds the numbers in a nested value, and drops the fields that its type lacks.
    fn changes(&self, value: &str, column: &TableColumn) -> Option<String> {
        let native = &column.stored.native;
        if ["FLOAT[", "DOUBLE["].iter().any(|start| native.starts_with(start)) && native.matches('[').count() == 1 {
            // A float may be spelt with its own few digits, or with those of the double that equals it.
            let given = format!("TRY_CAST({value} AS DOUBLE[])");
            let kept = format!("TRY_CAST({value} AS {native})");
            let is_kept = |ty: &str| format!("{given} IS NOT DISTINCT FROM CAST(CAST({kept} AS {ty}[]) AS DOUBLE[])");
            let short = is_kept("VARCHAR");
            let long = is_kept("DOUBLE");
            return Some(format!("{value} IS NOT NULL AND NOT ({kept} IS NOT NULL AND ({short} OR {long}))"));
        }
        let plain = |json: String| format!(r"regexp_replace(json({json}), '\.0+([,}}\]])', '\1', 'g')");
        let kept = format!("to_json(TRY_CAST({value} AS {}))", column.stored.native);
        (!self.bulk_takes(&column.stored))
            .then(|| format!("{} IS DISTINCT FROM {}", plain(value.to_owned()), plain(kept)))
    }

    fn validate_values(&self, values: &ArrayRef, column: &TableColumn) -> Result<()> {
        let cuts_to_micros = ["INTERVAL", "TIME WITH TIME ZONE"].contains(&&*column.stored.native);
        if !cuts_to_micros {
            return Ok(());
        }
        let mut texts = values.as_string_opt::<i32>().into_iter().flatten().flatten();
        let Some(text) = texts.find(|text| seventh_digit(text) != Some(0)) else { return Ok(()) };
        Err(Error::refusal(format!("column {}: {} is finer than a microsecond", shown(&column.name), shown(text))))
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        if bulk.inserts { bulk::insert(bulk) } else { format!("-- Arrow batches are appended to {}", bulk.table) }
    }

    fn copy_files(&self, bulk: &Bulk, files: &[String]) -> Option<Statement> {
        let names = joined(&bulk.columns, ", ", |column| self.quote(&column.name));
        Some(Statement::build(self, |bind| {
            // Each file is read separately, since their types may differ. DuckDB takes a path for a glob, so it is
            // escaped.
            let select = |file: &String| {
                let path = joined(file.chars(), "", |c| if "[*?".contains(c) { format!("[{c}]") } else { c.into() });
                let values = joined(bulk.columns.iter().enumerate(), ", ", |(at, it)| {
                    format!("CAST(c{at} AS {})", it.stored.base)
                });
                format!("SELECT {values} FROM read_parquet({}, hive_partitioning = false)", bind.text(path))
            };
            format!("INSERT INTO {} ({names}) {}", bulk.table, joined(files, " UNION ALL ", select))
        }))
    }
}
