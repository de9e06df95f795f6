//! The SQL of SQL Server.

use ashore_core::destination::Limits;
use ashore_core::layout::TableColumn;
use ashore_core::types::{ColumnType, StoredType};
use ashore_core::value::time::Moment;

use super::catalog::about;
use super::{bulk, types};
use crate::catalog::Relation;
use crate::dialect::{Capabilities, Ddl, Dialect, IndexKind, Widening, plain_alter, plain_index, share};
use crate::dml::{DmlSyntax, Update, Upsert, alike, exists_among};
use crate::driver::Bulk;
use crate::statement::{Binder, Statement, Value, joined};
use crate::syntax::Syntax;

pub struct MsSqlDialect;

/// The maximum size of a clustered index key, over all its columns.
const KEY_BYTES: u32 = 900;

/// A collation under which `a` and `A` are two values.
const EXACT: &str = "Latin1_General_100_BIN2";

/// The error number that ashore throws for a lock that was not granted.
pub const NO_LOCK: u32 = 51205;

const CAPABILITIES: Capabilities = Capabilities {
    fills_under_temporary_name: true,
    replaces_views: true,
    blocks_readers: true,
    padded_length: Some("DATALENGTH"),
    caveat: Some("this connector has not yet been run against a live SQL Server"),
    readers_of_emptied: "wait from the first row until the commit",
    readers_of_altered: "wait for the change of columns, which waits for them",
    readers_of_swapped: "see the old rows until the swap in the commit, which waits for them",
    ..Capabilities::usual(
        Limits { floats_take_nan: false, decimals: Some(types::DECIMALS), ..Limits::new("SQL Server", 128, 1024) },
        "sysutcdatetime()",
        "see the old rows until the commit under READ_COMMITTED_SNAPSHOT, and otherwise wait for it",
    )
};

/// The name of a claim or of another lock, in SQL.
pub fn lock_name(key: u64) -> String {
    format!("N'ashore {}'", key.cast_signed())
}

/// SQL that asks for an application lock. It leaves a negative number in `@got` unless it gets the lock within `wait`
/// milliseconds.
fn lock(name: &str, owner: &str, wait: &str) -> String {
    format!(
        "DECLARE @got int; EXEC @got = sys.sp_getapplock @Resource = {name}, @LockMode = 'Exclusive', \
         @LockOwner = '{owner}', @LockTimeout = {wait};"
    )
}

pub fn wait_for_lock(name: &str, owner: &str) -> Statement {
    let lock = lock(name, owner, "@wait");
    format!(
        "DECLARE @wait int = @@LOCK_TIMEOUT; {lock} IF @got < 0 THROW {NO_LOCK}, 'a lock of ashore was not granted', 1"
    )
    .into()
}

pub fn try_lock(key: u64) -> Statement {
    format!("{} SELECT CASE WHEN @got < 0 THEN 0 ELSE 1 END", lock(&lock_name(key), "Transaction", "0")).into()
}

/// The filter that keeps rows with a NULL in these columns out of a unique index, as `sys.indexes` spells it.
pub fn not_null_filter<'a>(columns: impl IntoIterator<Item = &'a String>) -> String {
    format!("({})", joined(columns, " AND ", |name| format!("{} IS NOT NULL", MsSqlDialect.quote(name))))
}

/// The prefix that lets an INSERT write an identity column, or nothing if there is none among these columns. The
/// setting lasts for one call.
pub fn with_identity<'a>(table: &str, mut columns: impl Iterator<Item = &'a TableColumn>) -> String {
    if columns.any(|column| column.write_once) { format!("SET IDENTITY_INSERT {table} ON; ") } else { String::new() }
}

pub fn rename(name: &str, to: &str, kind: &str) -> String {
    let [name, to] = [name, to].map(|text| text.replace('\'', "''"));
    format!("EXEC sys.sp_rename N'{name}', N'{to}', '{kind}'")
}

fn is_text(stored: &StoredType) -> bool {
    matches!(stored.ty, ColumnType::Text(_))
}

impl MsSqlDialect {
    /// A column's value as the table would return it after storing it, in a type that can be compared.
    fn settled_value(&self, alias: &str, column: &TableColumn) -> String {
        let value = format!("{alias}.{}", self.quote(&column.name));
        let StoredType { native, base, .. } = &column.stored;
        if native == base { value } else { format!("CAST(CAST({value} AS {native}) AS {base})") }
    }

    /// A MERGE for the ledger, whose writers are serialised by `lock_for_commit`. HOLDLOCK would also block the loads
    /// of other tables.
    fn merge(&self, upsert: &Upsert<'_>, set: &str) -> String {
        let table = &upsert.table;
        let columns = upsert.columns();
        let keys: Vec<_> = upsert.keys.iter().map(ToString::to_string).collect();
        format!(
            "MERGE INTO {table} AS t USING (VALUES {}) AS s ({columns}) ON {} \
             WHEN MATCHED THEN UPDATE SET {set} WHEN NOT MATCHED THEN INSERT ({columns}) VALUES ({});",
            upsert.tuples(),
            alike("t", "s", &keys),
            joined(upsert.keys.iter().chain(upsert.values), ", ", |column| format!("s.{column}"))
        )
    }
}

impl Syntax for MsSqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn placeholder(&self, position: usize) -> String {
        format!("@P{position}")
    }

    fn first(&self, select: &str) -> String {
        select.replacen("SELECT ", "SELECT TOP (1) ", 1)
    }

    fn page(&self, skipped: u64, count: u64) -> String {
        format!(" OFFSET {skipped} ROWS FETCH NEXT {count} ROWS ONLY")
    }

    /// Times are cast to `datetime2` and the other newer types, since only those parse this text alike under every
    /// language setting.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let mut cast = |text: &str, name: &str| format!("CAST({} AS {name})", bind.text(text));
        match (ty, text.parse(), text.parse()) {
            (_, Ok(integer), _) if ty.is_integer() => bind.value(Value::Integer(integer)),
            (ColumnType::Real, _, Ok(real)) => format!("CAST({} AS real)", bind.value(Value::Real(real))),
            (ColumnType::Double, _, Ok(real)) => bind.value(Value::Real(real)),
            _ if ty.is_number() => {
                let (whole, places) = text.split_once('.').unwrap_or((text, ""));
                let digits = whole.trim_start_matches(['-', '0']).len() + places.len();
                cast(text, &format!("decimal({},{})", digits.max(1), places.len()))
            }
            _ if ty.is_moment() && Moment::parse(text).is_none() => {
                cast(if text.contains("BC") { "0001-01-01" } else { "9999-12-31 23:59:59.9999999" }, "datetime2(7)")
            }
            (ColumnType::Date, ..) => cast(text, "date"),
            (ColumnType::Time(_), ..) => cast(&seven_digits(text), "time(7)"),
            (ColumnType::Timestamp(_), ..) => cast(&seven_digits(text), "datetime2(7)"),
            (ColumnType::TimestampTz(_), ..) => cast(&seven_digits(text), "datetimeoffset(7)"),
            (ColumnType::Boolean, ..) => self.boolean(text == "true").to_owned(),
            (ColumnType::Uuid, ..) => cast(text, "uniqueidentifier"),
            (ColumnType::Bytes, ..) => {
                format!("CONVERT(varbinary(max), {}, 2)", bind.text(text.trim_start_matches("\\x")))
            }
            _ => bind.text(text),
        }
    }

    /// Orders by UTF-16. That differs from UTF-8 order only between characters above U+FFFF and those from U+E000 to
    /// U+FFFF.
    fn bytewise(&self, text: &str) -> String {
        format!("CAST({text} AS nvarchar(max)) COLLATE {EXACT}")
    }
}

/// Cuts a time's fraction to the seven digits that SQL Server takes. The two digits after those are zeros.
pub fn seven_digits(text: &str) -> String {
    let Some((whole, rest)) = text.split_once('.') else { return text.to_owned() };
    let (digits, zone) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    format!("{whole}.{digits:.7}{zone}")
}

impl DmlSyntax for MsSqlDialect {
    fn text_of(&self, value: &str) -> String {
        format!("CAST({value} AS nvarchar(4000))")
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "1" } else { "0" }
    }

    fn unless(&self, condition: &str) -> String {
        format!("CASE WHEN {condition} THEN 1 ELSE 0 END = 0")
    }

    fn descending(&self) -> &'static str {
        "DESC"
    }

    fn unordered_window(&self) -> &'static str {
        "(ORDER BY (SELECT NULL))"
    }

    fn among(&self, alias: &str, columns: &[String], table: &str) -> String {
        exists_among(alias, columns, table)
    }

    fn count_rows(&self) -> &'static str {
        "COUNT_BIG(*)"
    }

    fn range_lock_hint(&self) -> &'static str {
        " WITH (UPDLOCK, HOLDLOCK)"
    }

    fn insert(&self, _strict: &str, table: &str, columns: &[&TableColumn], select: &str) -> String {
        let names = joined(columns, ", ", |column| self.quote(&column.name));
        format!("{}INSERT INTO {table} ({names}) {select}", with_identity(table, columns.iter().copied()))
    }

    fn update(&self, update: &Update<'_>) -> String {
        let Update { table, alias, join, filter, .. } = update;
        let set = update.assignments("");
        let filter = joined(filter, "", |condition| format!(" AND ({condition})"));
        match join {
            Some(join) => format!(
                "MERGE INTO {table} WITH (HOLDLOCK) AS {alias} USING {} AS {} ON {} \
                 WHEN MATCHED{filter} THEN UPDATE SET {set};",
                join.source, join.alias, join.on
            ),
            None => format!("UPDATE {alias} SET {set} FROM {table} AS {alias}{}", filter.replacen("AND", "WHERE", 1)),
        }
    }

    fn delete(&self, table: &str, alias: &str, filter: &str) -> String {
        format!("DELETE {alias} FROM {table} AS {alias} WHERE {filter}")
    }

    fn delete_found(&self, table: &str, columns: &[String], select: &str) -> String {
        self.delete(table, "d", &exists_among("d", columns, &format!("({select})")))
    }

    fn upsert(&self, upsert: &Upsert<'_>) -> String {
        self.merge(upsert, &joined(upsert.values, ", ", |column| format!("{column} = s.{column}")))
    }

    fn insert_or_lock(&self, row: &Upsert<'_>) -> String {
        self.merge(row, &format!("{0} = t.{0}", row.values[0]))
    }
}

impl Dialect for MsSqlDialect {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn stored_type(&self, ty: ColumnType) -> StoredType {
        types::stored(ty)
    }

    fn indexed_type(&self, ty: ColumnType, parts: [usize; 2]) -> Option<StoredType> {
        let bytes = share(KEY_BYTES, parts);
        match ty {
            ColumnType::Text(None) => Some(types::stored(ColumnType::Text(Some(bytes / 2)))),
            ColumnType::Bytes => Some(types::named(&format!("varbinary({bytes})"))),
            _ => None,
        }
    }

    fn key_text(&self, length: u32) -> String {
        self.column_type(&types::stored(ColumnType::Text(Some(length))))
    }

    fn wide_primary_key(&self) -> &'static str {
        "PRIMARY KEY NONCLUSTERED"
    }

    fn column_type(&self, stored: &StoredType) -> String {
        if is_text(stored) { format!("{} COLLATE {EXACT}", stored.native) } else { stored.native.clone() }
    }

    fn staged_type(&self, column: &TableColumn) -> String {
        let base = &column.stored.base;
        let collation = column.collation.as_deref().unwrap_or(EXACT);
        if base.starts_with("nvarchar") { format!("{base} COLLATE {collation}") } else { base.clone() }
    }

    /// The history table of a temporal table is left out, as a part of that table. READUNCOMMITTED avoids waiting for a
    /// table that another session is creating.
    fn list_tables(&self, schema: Option<&str>) -> Statement {
        let sql = "SELECT o.name, 1 FROM sys.objects AS o WITH (READUNCOMMITTED) WHERE o.schema_id = SCHEMA_ID(@P1) AND o.type IN ('U', 'V') \
                   AND o.is_ms_shipped = 0 AND NOT EXISTS (SELECT 1 FROM sys.tables WITH (READUNCOMMITTED) WHERE history_table_id = o.object_id)";
        Statement::with_text(sql, [schema.unwrap_or_default()])
    }

    /// The identity includes the creation time, since the object id of a dropped table may be reused.
    fn find_table(&self, relation: &Relation) -> Statement {
        about(
            relation,
            "SELECT CONCAT(object_id, '-', CONVERT(nvarchar(30), create_date, 112), '-', \
             CONVERT(nvarchar(30), create_date, 114)) FROM sys.objects WHERE object_id = OBJECT_ID(@P1) AND type IN ('U', 'V')",
        )
    }

    fn try_claim(&self, key: u64, _label: &str) -> Option<Statement> {
        Some(try_lock(key))
    }

    fn find_claims(&self, keys: &[u64]) -> Option<Statement> {
        let keys = joined(keys, ", ", |key| format!("(CAST('{}' AS bigint))", key.cast_signed()));
        let is_held = "APPLOCK_TEST('public', CONCAT(N'ashore ', k), 'Shared', 'Session') = 0";
        Some(format!("SELECT k FROM (VALUES {keys}) AS c (k) WHERE {is_held}").into())
    }

    fn utc_text(&self, column: &str) -> String {
        format!("CONVERT(nvarchar(26), CAST(SWITCHOFFSET({column}, '+00:00') AS datetime2(6)), 121) + '+00:00'")
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        Some(Statement::with_text("SELECT 1 FROM sys.schemas WHERE name = @P1", [schema]))
    }

    fn create_schema(&self, schema: &str) -> Statement {
        format!("CREATE SCHEMA {}", self.quote(schema)).into()
    }

    /// Index names need only be unique within their table, but the name of a primary key must be unique in the schema.
    fn find_names(&self, relation: &Relation, prefix: &str) -> Statement {
        let sql = "SELECT name, 1 FROM sys.indexes WHERE object_id = OBJECT_ID(@P1) AND name IS NOT NULL UNION ALL \
                   SELECT name, CASE WHEN parent_object_id = OBJECT_ID(@P1) THEN 1 ELSE 0 END FROM sys.objects \
                   WITH (READUNCOMMITTED) WHERE schema_id = SCHEMA_ID(@P2) AND LEFT(name, LEN(@P3)) = @P3";
        Statement::with_text(sql, [&*self.table(relation), relation.schema.as_deref().unwrap_or_default(), prefix])
    }

    fn lock_for_setup(&self) -> Option<Statement> {
        Some(wait_for_lock("N'ashore set-up'", "Transaction"))
    }

    fn lock_for_commit(&self, key: u64) -> Option<Statement> {
        Some(wait_for_lock(&lock_name(key), "Transaction"))
    }

    fn can_index(&self, column: &TableColumn, _kind: IndexKind) -> bool {
        !column.stored.base.ends_with("(max)")
    }

    /// A unique index allows only one NULL, so on nullable columns it gets a filter that leaves such rows out.
    fn create_index(&self, relation: &Relation, name: &str, columns: &[&TableColumn], kind: IndexKind) -> String {
        let names = || columns.iter().map(|column| &column.name);
        let plain = plain_index(self, relation, name, columns, kind);
        let has_nulls = columns.iter().any(|it| it.nullable);
        match kind {
            IndexKind::PrimaryKey if !has_nulls => {
                let table = self.table(relation);
                let list = joined(names(), ", ", |name| self.quote(name));
                format!("ALTER TABLE {table} ADD CONSTRAINT {} PRIMARY KEY ({list})", self.quote(name))
            }
            _ if has_nulls && kind != IndexKind::Plain => format!("{plain} WHERE {}", not_null_filter(names())),
            _ => plain,
        }
    }

    fn rename_table(&self, table: &Relation, to: &str) -> Statement {
        rename(&self.table(table), to, "OBJECT").into()
    }

    fn rename_index(&self, table: &Relation, index: &str, to: &str) -> Statement {
        rename(&format!("{}.{}", self.table(table), self.quote(index)), to, "INDEX").into()
    }

    fn add_column(&self, table: &str, column: &str) -> String {
        format!("ALTER TABLE {table} ADD {column} NULL")
    }

    fn replace_view(&self, definition: &str) -> String {
        format!("ALTER {definition}")
    }

    fn collation_equates_texts(&self, column: &TableColumn) -> bool {
        column.collation.as_ref().is_some_and(|name| !name.contains("_BIN"))
    }

    /// Builds the GRANT from a message such as "The INSERT permission was denied on the object 't', database 'd',
    /// schema 's'."
    fn grant(&self, message: &str, _sql: &str, role: &str, _only_reads: bool) -> Option<String> {
        let named = |word: &str| Some(self.quote(message.split_once(&format!("{word} '"))?.1.split('\'').next()?));
        if let Some((_, rest)) = message.split_once("schema name \"") {
            return Some(format!("GRANT ALTER ON SCHEMA::{} TO {role}", self.quote(rest.split('"').next()?)));
        }
        let permission = message.trim_start_matches("The ").split_once(" permission ")?.0;
        let object = named("object").zip(named("schema")).map(|(object, schema)| format!(" ON {schema}.{object}"));
        Some(format!("GRANT {permission}{} TO {role}", object.unwrap_or_default()))
    }

    /// ALTER COLUMN drops the collation and NOT NULL unless the statement repeats them.
    fn alter(&self, relation: &Relation, ddl: Ddl<'_>) -> Option<Statement> {
        let table = self.table(relation);
        match ddl {
            Ddl::RenameColumn(from, to) => Some(rename(&format!("{table}.{}", self.quote(from)), to, "COLUMN").into()),
            Ddl::AllowNull(column) => {
                self.widen(relation, &TableColumn { nullable: true, ..column.clone() }, &column.stored).alter.pop()
            }
            Ddl::DropIndex(name) => Some(format!("DROP INDEX {} ON {table}", self.quote(name)).into()),
            _ => plain_alter(self, relation, ddl),
        }
    }

    fn widen(&self, relation: &Relation, column: &TableColumn, to: &StoredType) -> Widening {
        let with_collation =
            column.collation.as_ref().filter(|_| is_text(to)).map(|name| format!("{} COLLATE {name}", to.native));
        let ty = with_collation.unwrap_or_else(|| self.column_type(to));
        let not = if column.nullable { "" } else { " NOT" };
        let alter =
            format!("ALTER TABLE {} ALTER COLUMN {} {ty}{not} NULL", self.table(relation), self.quote(&column.name));
        Widening { lock: None, has_changed: None, alter: vec![alter.into()], rewrite: None }
    }

    /// Uses ROWCOUNT, since a subquery could have no WITH and no unnamed column. The setting lasts for one call.
    fn sample(&self, query: &str) -> String {
        format!("SET ROWCOUNT 1; {query}")
    }

    /// Compared with a newer time type, a `datetime` that shows as .007 is .0066667. GUIDs sort by their last bytes
    /// first.
    fn ordered(&self, value: String, column: &TableColumn) -> String {
        match &column.stored {
            stored if stored.native == "datetime" => format!("CAST({value} AS datetime2(3))"),
            stored if stored.ty == ColumnType::Uuid => format!("CAST({value} AS nchar(36)) COLLATE {EXACT}"),
            stored if is_text(stored) => self.bytewise(&value),
            _ => value,
        }
    }

    fn truncate(&self, table: &str) -> String {
        format!("TRUNCATE TABLE {table}")
    }

    /// Equality ignores trailing spaces in text and trailing zeros in bytes, so the lengths are compared too.
    fn differs(&self, columns: &[&TableColumn]) -> String {
        let [own, staged] = ["t", "s"].map(|alias| {
            joined(columns, ", ", |column| match (self.settled_value(alias, column), &column.stored.base) {
                (value, base) if base.starts_with("nvarchar") => {
                    format!("{value} COLLATE {EXACT}, DATALENGTH({value})")
                }
                (value, base) if base.starts_with("varbinary") => format!("{value}, DATALENGTH({value})"),
                (value, _) => value,
            })
        });
        format!("NOT EXISTS (SELECT {own} INTERSECT SELECT {staged})")
    }

    /// CONVERT's style 3 gives every distinct float a distinct text.
    fn row_text(&self, alias: &str, columns: &[&TableColumn]) -> String {
        let digests = joined(columns, " + ',' + ", |column| {
            let value = self.settled_value(alias, column);
            let value = match column.stored.ty {
                ColumnType::Bytes => value,
                ColumnType::Timestamp(_) => format!("CONVERT(nvarchar(50), {value}, 121)"),
                ColumnType::Real | ColumnType::Double => format!("CONVERT(nvarchar(50), CAST({value} AS float), 3)"),
                ColumnType::TimestampTz(_) => format!("CAST(SWITCHOFFSET({value}, '+00:00') AS nvarchar(50))"),
                _ => format!("CAST({value} AS nvarchar(max))"),
            };
            format!("ISNULL(CONVERT(varchar(64), HASHBYTES('SHA2_256', {value}), 2), '')")
        });
        format!("HASHBYTES('SHA2_256', CAST('' AS varchar(max)) + {digests})")
    }

    fn bulk_takes(&self, stored: &StoredType) -> bool {
        stored.native == stored.base
    }

    /// The server silently turns a character that a code page lacks into a question mark, and silently rounds a time.
    fn changes(&self, value: &str, column: &TableColumn) -> Option<String> {
        let StoredType { ty, native, base, .. } = Some(&column.stored).filter(|stored| !self.bulk_takes(stored))?;
        let back = format!("CAST(TRY_CAST({value} AS {native}) AS {base})");
        match ty {
            ColumnType::Text(_) => Some(format!("{back} COLLATE {EXACT} <> {value}")),
            ColumnType::Bytes => types::length(native).map(|length| format!("DATALENGTH({value}) <> {length}")),
            ColumnType::Json | ColumnType::Other => None,
            _ => Some(format!("{value} IS NOT NULL AND {}", self.unless(&format!("{back} = {value}")))),
        }
    }

    fn bulk_text(&self, bulk: &Bulk) -> String {
        bulk::shown(bulk)
    }
}
