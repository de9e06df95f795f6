//! What a database must give to be a source.

use super::{BatchSink, Spec};
use crate::catalog::Relation;
use crate::statement::{Binder, Reply, Statement, Value};
use crate::syntax::Syntax;
use crate::tables::{self, SourceTable};
use crate::wait::Monitor;
use ashore_core::Result;
use ashore_core::source::OpenTransactions;
use ashore_core::types::{ColumnType, Native};
use ashore_core::window::Axis;
use async_trait::async_trait;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A database that can be read.
#[async_trait]
pub trait Server: Send + Sync {
    fn syntax(&self) -> &'static dyn SourceSyntax;

    /// Where it is, without credentials. It does no I/O.
    fn address(&self) -> Address;

    async fn reader(&self) -> Result<Box<dyn Reader>>;

    /// The wanted tables and views of this schema, or of the connection's own.
    async fn tables(&self, schema: Option<&str>, wanted: tables::Wanted<'_>) -> Result<Vec<SourceTable>>;
}

#[derive(Debug, Clone)]
pub enum Address {
    /// The host, the port and the database.
    Server(String),
    File(PathBuf),
}

/// What a source's queries need besides [`Syntax`]. `value` is a column of the source.
pub trait SourceSyntax: Syntax {
    /// The type of `{{ since }}` and `{{ until }}` when the window column does not tell.
    fn usual_moment(&self) -> ColumnType {
        ColumnType::Timestamp(6)
    }

    /// Binds `{{ since }}` or `{{ until }}`.
    fn bound(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        self.typed(bind, text, ty)
    }

    /// A NULL of this type.
    fn null(&self, _ty: ColumnType) -> String {
        "NULL".to_owned()
    }

    /// The column as the reader wants it sent.
    fn output(&self, value: String, _column: &DbColumn) -> String {
        value
    }

    /// The column and a watermark, in forms that can be compared and that let an index of the column be used.
    fn compared(&self, value: String, bound: String, column: &DbColumn) -> [String; 2] {
        [self.output(value, column), bound]
    }

    /// The same for a value that `Reader::key` has given.
    fn key_bound(&self, placeholder: String, _column: &DbColumn) -> String {
        placeholder
    }

    /// A key column as a value that `Reader::key` can give and the server takes back.
    fn key_output(&self, value: String) -> String {
        value
    }

    /// The number of characters in a text.
    fn length(&self, text: &str) -> String {
        format!("length({text})")
    }

    /// A query for a text that tells this running server from every other.
    fn instance(&self) -> Option<&'static str> {
        None
    }

    /// Whether `Reader::open_transactions` may list them.
    fn lists_transactions(&self) -> bool {
        false
    }

    /// Whether the ORDER BY of a subquery may be ignored.
    fn drops_inner_order(&self) -> bool {
        false
    }

    /// Whether the server orders the column's values as ashore does.
    fn can_compare(&self, _column: &DbColumn) -> bool {
        true
    }

    /// True for a value of a watermark column that no open transaction can still come before, where the server can tell.
    fn settled(&self, _value: &str, _column: &DbColumn) -> Option<String> {
        None
    }

    fn keeps_times_as_text(&self) -> bool {
        false
    }

    /// For a database whose times are text of any form: true for at least those from the first of these wall times
    /// or instants to the second.
    fn about(&self, _bind: &mut Binder<'_>, _value: &str, _since: i64, _until: Option<i64>) -> Option<String> {
        None
    }

    /// True for a value that is not NULL and that no filter would find, if the column can hold one.
    fn stray(&self, _value: &str, _column: &DbColumn, _axis: Axis) -> Option<String> {
        None
    }
}

/// One connection to a source. Any call may be cancelled, and then the reader is dropped.
#[async_trait]
pub trait Reader: Send {
    /// Starts a transaction that only reads, and from one snapshot. `zone` is the time zone for the user's query.
    async fn begin(&mut self, label: &str, zone: Option<&str>) -> Result<()>;

    /// What watches its calls. `None` if there is no server that could fall silent.
    fn monitor(&self) -> Option<Monitor> {
        None
    }

    /// Says, before `begin`, whether a query that row security would filter is to fail as `HiddenRows`.
    fn refuse_hidden_rows(&mut self, _refuses: bool) {}

    /// Has that transaction fail as `PoolExhausted` if a pooler gives it no connection to the server in this time.
    fn limit_wait(&mut self, _patience: Duration) {}

    /// Ends it, and says whether the connection can be used again.
    async fn end(&mut self) -> bool;

    /// What the user should know if this database cannot give that snapshot.
    async fn caveat(&mut self, _is_chunked: bool) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// As `Source::open_transactions`. It is the first call after `begin`.
    async fn open_transactions(&mut self) -> Result<OpenTransactions> {
        Ok(OpenTransactions::Hidden)
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>>;

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>>;

    async fn one(&mut self, statement: Statement) -> Result<Reply>;

    /// The first row of a query for keys, as values that can be bound again.
    async fn key(&mut self, statement: Statement) -> Result<Option<Vec<Value>>> {
        Ok(self.one(statement).await?.rows.pop().map(|row| row.0))
    }

    /// Sends the rows of a query for the `output` of these columns, as batches of bounded size.
    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()>;

    /// As `stream`, for a query that only `end` follows, so that the two may be sent together.
    async fn stream_last(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        self.stream(select, columns, sink).await
    }
}

/// What to describe.
#[derive(Debug, Clone)]
pub struct Probe {
    /// What follows FROM. Its alias is `q`.
    pub from: Statement,
    /// The same with NULL for each bound value.
    pub unbound: String,
    pub table: Option<Relation>,
    pub spec: Arc<Spec>,
}

/// A column of a source.
#[derive(Debug, Clone, Default)]
pub struct DbColumn {
    pub name: String,
    /// `None` if it has neither a type nor a value.
    pub ty: Option<ColumnType>,
    pub native: Option<Native>,
    pub is_key: bool,
    /// The reader's own code for how the values are sent.
    pub wire: u32,
    /// The server's code for its length or precision, where a reader must see that this still holds.
    pub modifier: Option<i32>,
    /// Where a bound value must be given it.
    pub collation: Option<String>,
}
