//! SQL Server as a source: the reader, and the syntax of its queries.

use ashore_core::names::shown;
use ashore_core::types::{ColumnType, Native, Spelling};
use ashore_core::{Cause, Error, Result};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use tiberius::{ColumnData, QueryItem};

use super::dialect::seven_digits;
use super::wire::{Session, bound, sent, translate, value};
use super::{MsSqlDialect, catalog, types};
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::source::{BatchSink, Cells, DbColumn, Probe, Reader, SourceSyntax};
use crate::statement::{Reply, Statement, Value};
use crate::syntax::Syntax;
use crate::wait::Monitor;

/// The oldest active rowversion is saved before the snapshot is taken, since its transaction may end in between.
const BEGIN: &str = "DECLARE @oldest bigint = CAST(MIN_ACTIVE_ROWVERSION() AS bigint); \
    EXEC sys.sp_set_session_context N'ashore_rowversion', @oldest; \
    IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND snapshot_isolation_state = 1) \
    SET TRANSACTION ISOLATION LEVEL SNAPSHOT ELSE SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN TRANSACTION";

/// The type that a column is cast to, indexed by `DbColumn::wire`; 0 means no cast. Without the cast, the driver would
/// round the value, decode its code page itself, or not know its type.
const CASTS: [&str; 7] =
    ["", "bigint", "decimal(19,4)", "datetime2(3)", "nvarchar(4000)", types::TEXT, "varbinary(max)"];
const ROWVERSION: u32 = 1;
const MONEY: u32 = 2;
const DATETIME: u32 = 3;
const CODE_PAGE: u32 = 4;
const LONG_TEXT: u32 = 5;
const LONG_BYTES: u32 = 6;

impl SourceSyntax for MsSqlDialect {
    fn length(&self, text: &str) -> String {
        format!("len({text})")
    }

    fn null(&self, ty: ColumnType) -> String {
        format!("CAST(NULL AS {})", types::stored(ty).native)
    }

    fn output(&self, value: String, column: &DbColumn) -> String {
        let cast = CASTS.get(column.wire as usize).filter(|cast| !cast.is_empty());
        cast.map_or_else(|| value.clone(), |cast| format!("CAST({value} AS {cast})"))
    }

    /// The server pads text and bytes to compare them, and orders GUIDs by their last bytes first.
    fn can_compare(&self, column: &DbColumn) -> bool {
        column.ty.is_some_and(|ty| ty.is_number() || ty.is_moment() || matches!(ty, ColumnType::Time(_)))
    }

    fn compared(&self, value: String, bound: String, column: &DbColumn) -> [String; 2] {
        match column.wire {
            // A look-back can make the bound negative, and as bytes that would sort above every rowversion.
            ROWVERSION => {
                [value, format!("CAST(CASE WHEN {bound} < 0 THEN CAST(0 AS bigint) ELSE {bound} END AS binary(8))")]
            }
            _ => [self.output(value, column), bound],
        }
    }

    fn key_bound(&self, placeholder: String, column: &DbColumn) -> String {
        // Without the collation, the cast would be to the database's code page.
        match column.collation.as_ref().filter(|_| column.wire == CODE_PAGE) {
            Some(collation) => format!("CAST({placeholder} COLLATE {collation} AS varchar(8000))"),
            None => placeholder,
        }
    }

    fn settled(&self, value: &str, column: &DbColumn) -> Option<String> {
        let oldest = "CAST(CAST(SESSION_CONTEXT(N'ashore_rowversion') AS bigint) AS binary(8))";
        (column.wire == ROWVERSION).then(|| format!("{value} < {oldest} OR {value} IS NULL"))
    }
}

/// The name, the type and the collation of each column that the SQL would return. The SQL is not run.
pub async fn describe(session: &mut Session, sql: &str) -> Result<Vec<[String; 3]>> {
    let describe = "SELECT name, ISNULL(system_type_name, user_type_name), error_message, collation_name \
                    FROM sys.dm_exec_describe_first_result_set(@P1, NULL, 0) ORDER BY column_ordinal";
    let rows = session.run(&Statement::with_text(describe, [sql])).await?.rows;
    match rows.iter().map(|row| row.text(2)).find(|message| !message.is_empty()) {
        Some(message) => Err(Error::destination(message)),
        None => Ok(rows.iter().map(|row| [row.text(0), row.text(1), row.text(3)]).collect()),
    }
}

fn column([name, type_name, collation]: [String; 3]) -> Result<DbColumn> {
    let declared = types::named(&type_name);
    let (ty, wire) = match (&*Spelling::new(&type_name).words, declared.ty) {
        ("sql_variant", _) => {
            let error =
                Error::input(format!("the column {} is a sql_variant, whose values have no one type", shown(&name)));
            return Err(error.with_hint("read the table through a query that casts it, or leaves it out"));
        }
        ("timestamp" | "rowversion", _) => (ColumnType::BigInt, ROWVERSION),
        ("money" | "smallmoney", ty) => (ty, MONEY),
        ("datetime", ty) => (ty, DATETIME),
        ("nchar" | "nvarchar" | "binary" | "varbinary", ty) => (ty, 0),
        (_, ty @ ColumnType::Text(Some(..=4000))) => (ty, CODE_PAGE),
        (_, ty @ (ColumnType::Text(_) | ColumnType::Json)) => (ty, LONG_TEXT),
        (_, ColumnType::Other) => (ColumnType::TEXT, LONG_TEXT),
        (_, ty @ ColumnType::Bytes) => (ty, LONG_BYTES),
        (_, ty) => (ty, 0),
    };
    // The destination database may have another code page, so a copy of a text column is Unicode.
    let stored = if matches!(ty, ColumnType::Text(_)) { types::stored(ty) } else { declared.clone() };
    let native = Native { product: MsSqlDialect.capabilities().limits.product, stored, labels: None, verbatim: false };
    let collation = Some(collation).filter(|name| !name.is_empty());
    Ok(DbColumn {
        name,
        ty: Some(ty),
        native: Some(native).filter(|_| ty == declared.ty),
        wire,
        collation,
        ..DbColumn::default()
    })
}

pub struct MsSqlReader {
    pub session: Session,
    pub monitor: Monitor,
    pub refuses_hidden_rows: bool,
}

/// Three numbers: the row filters on the table `@P1`, its masked columns, and 1 if the user lacks the right to see
/// them. For a view or a query, the filters and masks of all tables count.
const HIDING: &str = "SELECT (SELECT count(*) FROM sys.security_predicates AS p JOIN sys.security_policies AS y ON y.object_id = p.object_id \
    WHERE p.predicate_type = 0 AND y.is_enabled = 1 AND p.target_object_id = ISNULL(OBJECT_ID(@P1, 'U'), p.target_object_id)), \
    (SELECT count(*) FROM sys.masked_columns AS c WHERE c.object_id = ISNULL(OBJECT_ID(@P1, 'U'), c.object_id) \
    AND HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 0), \
    1 - HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') AS is_blind";

impl MsSqlReader {
    async fn refuse_hiding(&mut self, probe: &Probe) -> Result<()> {
        let table = probe.table.as_ref().map(|table| MsSqlDialect.table(table)).unwrap_or_default();
        let found = self.one(Statement::with_text(HIDING, [&*table])).await?.rows.pop().unwrap_or_default();
        let reasons = [
            "a security policy may filter its rows".to_owned(),
            format!("its values may be masked, short of GRANT UNMASK TO {}", self.monitor.role),
            format!("a security policy could not be seen, short of GRANT VIEW DEFINITION TO {}", self.monitor.role),
        ];
        match reasons.into_iter().enumerate().find(|(at, _)| found.count(*at) > 0) {
            Some((_, why)) => Err(Error::input(why).because(Cause::HiddenRows)),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Reader for MsSqlReader {
    async fn begin(&mut self, _label: &str, _zone: Option<&str>) -> Result<()> {
        self.session.batch(BEGIN).await
    }

    fn monitor(&self) -> Option<Monitor> {
        Some(self.monitor.clone())
    }

    fn refuse_hidden_rows(&mut self, refuses: bool) {
        self.refuses_hidden_rows = refuses;
    }

    async fn end(&mut self) -> bool {
        self.session.batch("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION").await.is_ok()
    }

    async fn caveat(&mut self, is_chunked: bool) -> Result<Option<&'static str>> {
        let sql =
            "SELECT snapshot_isolation_state, is_read_committed_snapshot_on FROM sys.databases WHERE name = DB_NAME()";
        let row = self.one(sql.into()).await?.rows.pop().unwrap_or_default();
        let caveat = "the source database has no ALLOW_SNAPSHOT_ISOLATION, so a row that changes while it is read may be \
                      missed or read twice";
        Ok((row.count(0) != 1 && (is_chunked || !row.flag(1))).then_some(caveat))
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        if self.refuses_hidden_rows {
            self.refuse_hiding(probe).await?;
        }
        let described = describe(&mut self.session, &format!("SELECT * FROM {}", probe.unbound)).await;
        let hint = "the query is read as a subquery, where it can have no WITH, and ORDER BY only with TOP or OFFSET";
        let described = described.map_err(|error| if probe.table.is_none() { error.with_hint(hint) } else { error })?;
        described.into_iter().map(column).collect()
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let found = self.one(catalog::about(relation, catalog::INDEXES)).await?;
        Ok(catalog::indexes(&found.rows).filter(|index| index.primary).flat_map(|index| index.columns).collect())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        self.session.run(&statement).await
    }

    async fn key(&mut self, statement: Statement) -> Result<Option<Vec<Value>>> {
        let mut client = self.session.take()?;
        let values = Vec::from_iter(statement.values.iter().map(sent));
        let row = async { client.query(&*statement.sql, &bound(&values)).await?.into_row().await }
            .await
            .map_err(translate)?;
        self.session = Session::new(client);
        Ok(row.map(|row| row.into_iter().map(key_part).collect()))
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let mut client = self.session.take()?;
        let values = Vec::from_iter(select.values.iter().map(sent));
        let mut cells = Cells::default();
        let values = bound(&values);
        let mut items = client.query(&*select.sql, &values).await.map_err(translate)?;
        loop {
            let item = items.try_next().await.map_err(translate)?;
            let is_last = item.is_none();
            if let Some(QueryItem::Row(row)) = item {
                cells.push(row.into_iter().map(value));
            }
            if cells.is_full() || (is_last && cells.rows > 0) {
                let (count, arrays) = cells.take(columns);
                sink.send(count, arrays, columns).await?;
            }
            if is_last {
                break;
            }
        }
        drop(items);
        self.session = Session::new(client);
        Ok(())
    }
}

/// Converts a key's value. Times become text that the server parses back unchanged under every language setting.
fn key_part(data: ColumnData<'_>) -> Value {
    let is_legacy_datetime = matches!(data, ColumnData::DateTime(_) | ColumnData::SmallDateTime(_));
    let is_time = matches!(data, ColumnData::Time(_) | ColumnData::DateTime2(_) | ColumnData::DateTimeOffset(_));
    match value(data) {
        Value::Text(text) if is_legacy_datetime => Value::Text(format!("{text:.23}").replace(' ', "T")),
        Value::Text(text) if is_time => Value::Text(seven_digits(&text)),
        value => value,
    }
}
