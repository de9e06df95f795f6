//! The contract of a source.

mod shape;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::{BooleanArray, RecordBatch};
use async_trait::async_trait;
use futures_util::stream::BoxStream;
pub use shape::{NO_END, Seen, Shape, SourceColumn, collision};

use crate::Result;
use crate::calendar::Zone;
use crate::model::Transform;
use crate::names::shown;
use crate::state::MarkSearch;
use crate::state::{Cursor, Detected, DetectedFormat, FileMark, Transactions};
use crate::types::ColumnType;
use crate::watermark::Scalar;
use crate::window::{Axis, Window};

/// Somewhere that rows come from. A source reports and reads; the planner decides what is due.
///
/// Only `describe` and `read` must be written. The other methods are for files, for databases and for logs.
#[async_trait]
pub trait Source: Send + Sync {
    /// The columns of the rows that `read` would give for this request.
    async fn describe(&self, request: &ReadRequest, depth: Depth) -> Result<Shape>;

    /// Streams the requested rows in order, as batches of bounded size that have exactly these columns. `label`
    /// identifies the load, for a server that can show it.
    ///
    /// A file's mark follows its rows, and describes the very bytes that they came from. A column that `shape` lacks
    /// is an error, since its values would be lost.
    fn read(
        &self,
        request: &ReadRequest,
        shape: &Shape,
        columns: &[Wanted],
        label: &str,
    ) -> BoxStream<'static, Result<Item>>;

    /// Whether `read` can be called again, which a retry needs.
    fn can_reread(&self) -> bool {
        true
    }

    /// Whether `read` reports an `Item::Position`, and goes on from `ReadRequest::after`. The position commits with the
    /// rows, so such a source is loaded exactly once without a watermark or windows.
    fn has_positions(&self) -> bool {
        false
    }

    /// Says that the destination has committed all rows up to this cursor, so that the source may forget them.
    ///
    /// It is never called before the commit. A crash can come in between, so a cursor may be skipped. A `Cursor::Files`
    /// has only the files of this one load. Runs under a suffix, and models that read everything each time, never call it.
    async fn acknowledge(&self, _cursor: Cursor<'_>) -> Result<()> {
        Ok(())
    }

    /// Lists the source's files in name order, and compares each with its mark in the cursor.
    async fn list(&self, _cursor: Cursor<'_>, _folders: Folders<'_>) -> Result<Listing> {
        Ok(Listing::Queryable)
    }

    /// The paths of the files that `list` would give. `None` if that depends on the marks, or costs much.
    async fn paths(&self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// A search for every mark that could show one of these files to be moved, repeated or extended. `None` if it
    /// would cost more than reading all marks.
    async fn search_for(&self, _files: Vec<File>) -> Result<Option<MarkSearch>> {
        Ok(None)
    }

    /// Tells a source of files what earlier loads detected, and what to watch for.
    fn restore_detected(&self, _earlier: &Detected, _watched: Watched) {}

    /// What was passed to `restore_detected`, together with what has been detected since.
    fn detected(&self) -> Detected {
        Detected::default()
    }

    /// Drops the rows that the source has cached. The run is planning again, and they may be older than the table's.
    fn clear_row_cache(&self) {}

    /// Closes idle connections, since other sources are to be read before this one is used again.
    fn disconnect(&self) {}

    /// Fails if the column has a value that is not a valid time or integer, which a filter would skip. If `counts` is set,
    /// it also counts the NULLs and finds the greatest value. A source that does not filter returns the default.
    async fn column_stats(&self, _column: &str, _axis: Axis, _counts: bool) -> Result<ColumnStats> {
        Ok(ColumnStats::default())
    }

    /// An id that is unique to the running server and its database. `None` if there is no server.
    async fn instance(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// The greatest value that the column has now. `None` if it has none, or if the source cannot list its
    /// transactions.
    async fn greatest(&self, _column: &str) -> Result<Option<Scalar>> {
        Ok(None)
    }

    /// The transactions of other sessions that are open now, and so could still commit a row behind the visible ones.
    async fn open_transactions(&self) -> Result<OpenTransactions> {
        Ok(OpenTransactions::Impossible)
    }

    /// What the source would first do for this request, if describing it costs as much as reading it. `plan` then shows
    /// this, and does not describe it.
    fn explain(&self, _request: &ReadRequest) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fails if such a source does not answer.
    async fn check_connection(&self) -> Result<()> {
        Ok(())
    }

    /// The query for what `read` would give, for a destination in the same database to run. `None` if it is not exact.
    fn pushdown(&self, _request: &ReadRequest, _columns: &[Wanted]) -> Result<Option<Pushdown>> {
        Ok(None)
    }
}

/// The columns of which a source of files must notice more than their types.
#[derive(Debug, Clone, Default)]
pub struct Watched {
    /// The cleaned names of the key columns that get their types from their values.
    pub inferred_keys: Vec<String>,
    /// The transform, if it masks or drops columns. See `SourceColumn::beside`.
    pub hiding: Option<Arc<Transform>>,
}

impl Watched {
    pub fn new(transform: &Transform, inferred_keys: Vec<String>) -> Self {
        Self { inferred_keys, hiding: crate::privacy::hides(transform).then(|| Arc::new(transform.clone())) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum OpenTransactions {
    /// The source has one writer at a time, or no transactions.
    #[default]
    Impossible,
    /// The role cannot see other sessions' transactions.
    Hidden,
    Listed(Transactions),
}

impl OpenTransactions {
    /// The prefix of the id of a transaction that is prepared for a two-phase commit. It had another id before.
    pub const PREPARED: &str = "prepared ";

    /// The `earlier` transactions that may still be open. If one of them is gone, it may have become a prepared
    /// transaction, so all of those are included.
    pub fn among(&self, earlier: &Transactions) -> Transactions {
        let Self::Listed(open) = self else { return Transactions::new() };
        let mut left = open & earlier;
        if left.len() < earlier.len() {
            left.extend(open.iter().filter(|id| id.starts_with(Self::PREPARED)).cloned());
        }
        left
    }
}

/// A callback that takes the times of the date folders that have marks, and returns the earliest time to list.
pub type Folders<'a> = &'a (dyn Fn(&[i64]) -> Option<i64> + Sync);

/// What to read. A source that is not made of files gets no parts.
#[derive(Debug, Clone, Default)]
pub struct ReadRequest {
    pub parts: Vec<Part>,
    /// A source may give more rows than this asks for, and never fewer.
    pub filter: Filter,
    /// If a stored watermark has narrowed `filter`, the filter without it. A source that finds a part of itself which was
    /// never read may go by this, and then sets `Shape::is_from_start`.
    pub from_start: Option<Filter>,
    /// With `Filter::Newer`, the columns of a key whose rows belong together. For each key, a database returns all rows
    /// or none.
    pub group_by: Vec<String>,
    /// How the files of earlier loads wrote their values.
    pub formats: BTreeSet<DetectedFormat>,
    /// For a source that `has_positions`: the position that the last load committed. `None` reads from the start.
    pub after: Option<String>,
    /// For a source of changes: asks for the keys that were deleted, and not for rows.
    pub deleted_keys: bool,
    /// Whether `describe` may take the keys of JSON records from a sample. See `Shape::has_sampled_keys`.
    pub may_sample_keys: bool,
    /// How long `read` may wait in a pooler's queue before it fails as `PoolExhausted`.
    pub patience: Option<std::time::Duration>,
}

/// The rows that a source is asked for. Columns have their cleaned names.
#[derive(Debug, Clone, Default)]
pub enum Filter {
    #[default]
    All,
    /// The rows in these adjacent windows. A query that takes bounds is run once for each window. `with_nulls` adds the
    /// rows with NULL in the column.
    Windows { column: String, windows: Vec<Window>, zone: Zone, with_nulls: bool },
    /// The rows in which any of these columns is NULL, is at least the given value, or is a longer text than a value
    /// that has a `Scalar::counter_length`.
    Newer(Vec<(String, Scalar)>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ColumnStats {
    /// The rows that have NULL in the column.
    pub nulls: u64,
    /// The column's greatest value, on an axis of integers.
    pub greatest: Option<i64>,
}

/// A value bound to a statement.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// Text that the server reads as the type that its place in the statement calls for.
    Untyped(Option<String>),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null | Self::Untyped(None) => f.write_str("NULL"),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Real(real) => write!(f, "{real}"),
            Self::Text(text) | Self::Untyped(Some(text)) => f.write_str(&shown(text)),
            Self::Bytes(bytes) => write!(f, "{bytes:02x?}"),
        }
    }
}

/// A query in the dialect of the database that source and destination share.
#[derive(Debug, Clone)]
pub struct Pushdown {
    pub sql: String,
    pub values: Vec<Value>,
    /// Whether the user's query does the filtering, so that its rows must be checked against the window.
    pub has_bounds: bool,
    /// The time zone that the query runs in. `None` for the server's own.
    pub zone: Option<String>,
}

#[derive(Debug)]
pub enum Listing {
    /// The source has no identity from run to run, so all of it is always due.
    Stream,
    /// The source is not made of files, and can be read again: a database, a function or a log.
    Queryable,
    Files {
        files: Vec<Found>,
        notices: Vec<String>,
        /// Whether old date folders were left out.
        is_partial: bool,
        /// The old path of each file that has moved, with its mark under the new one.
        moves: Vec<(String, FileMark)>,
    },
}

#[derive(Debug, Clone)]
pub struct Found {
    pub file: File,
    /// The time that the file's date folders spell.
    pub dated: Option<i64>,
    pub change: Change,
    /// For a new file, another file with the same content. It is looked for only where loading both would double rows.
    pub repeats: Option<String>,
    /// For a new file. It is looked for only where a later file's rows replace an earlier one's.
    pub original: Option<Original>,
}

/// The path of the loaded file that a new one comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Original {
    /// That file, moved or copied to a path that gives its rows other values.
    Refiled(String),
    /// That file as it is or once was, copied to a name that does not show it to be a backup.
    Copied(String),
    /// The live log that this one was rotated from.
    Rotated(String),
}

#[derive(Debug, Clone)]
pub struct File {
    /// The file's name in the ledger.
    pub path: String,
    /// Where to open the file.
    pub location: PathBuf,
    /// The file's name inside a zip archive. `location` is then the archive's path, a `/` and this name.
    pub member: Option<String>,
    /// The file's name in messages.
    pub label: String,
    /// The `name=value` folders between the source's path and the file.
    pub partitions: Vec<String>,
    pub bytes: u64,
    pub modified: Option<SystemTime>,
}

/// The label of one of several sheets that are read from a workbook. A sheet's name has no brackets.
pub fn sheet_label(file: &str, sheet: &str) -> String {
    format!("{file}[{sheet}]")
}

/// The file's label and the sheet's name in a `sheet_label`.
pub fn split_sheet_label(label: &str) -> Option<(&str, &str)> {
    label.strip_suffix(']')?.rsplit_once('[')
}

impl File {
    /// The modification time as the ledger keeps it.
    pub fn modified_micros(&self) -> Option<i64> {
        Some(jiff::Timestamp::try_from(self.modified?).ok()?.as_microsecond())
    }
}

/// How a file compares with its mark.
#[derive(Debug, Clone)]
pub enum Change {
    New,
    Unchanged(FileMark),
    /// The loaded part is unchanged, and whole records follow it.
    Grown(FileMark),
    Changed,
}

/// A file to read: all of it, or what follows a mark.
#[derive(Debug, Clone)]
pub struct Part {
    pub file: File,
    pub after: Option<FileMark>,
}

impl Part {
    pub fn bytes(&self) -> u64 {
        self.file.bytes.saturating_sub(self.after.as_ref().map_or(0, |mark| mark.bytes))
    }
}

/// How much of the data `describe` looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the names are needed.
    Names,
    /// Types may be guessed from the start of the data.
    Sample,
    /// Types must hold every value.
    Full,
}

/// A column to read, and the type that it will be converted to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wanted {
    pub name: String,
    pub ty: ColumnType,
    pub aspect: Aspect,
}

/// What a column of a batch shows. Only a source of files is asked for anything but values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aspect {
    /// The values. A text format spells them as ashore reads their type, whatever the file's notation.
    Value,
    /// The values, as the file spells them. Words for a missing value are NULL, unless the wanted type is text.
    Spelling,
    /// As `Spelling`, but a value in a special notation is an error, since the caller cannot know which spelling it
    /// gets.
    Unaltered,
    /// The whole of each row as the file has it, if the file is text.
    Record,
    /// Why a row cannot be read, in which case its values are NULL. Without this column, such a row is an error.
    Fault,
    /// The keys that a JSON record sets to null, as `system::null_token` gives them. For a row of another format,
    /// all of its file's columns, or NULL if that file lacks none.
    NullKeys,
}

impl Aspect {
    /// Whether the aspect shows one column's values, rather than something about the whole row.
    pub fn is_of_values(self) -> bool {
        !matches!(self, Self::Record | Self::Fault | Self::NullKeys)
    }
}

impl Wanted {
    pub fn value(name: impl Into<String>, ty: ColumnType) -> Self {
        Self { name: name.into(), ty, aspect: Aspect::Value }
    }

    pub fn text(name: impl Into<String>, aspect: Aspect) -> Self {
        Self { name: name.into(), ty: ColumnType::TEXT, aspect }
    }

    /// Whether both are the same column of the source, in whatever type.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.aspect == other.aspect
    }
}

#[derive(Debug, Clone)]
pub enum Item {
    Batch(Batch),
    Mark(Box<FileMark>),
    /// Where the next load is to go on from, once the rows before this item are committed.
    Position(String),
    Notice(String),
    DetectedFormat(DetectedFormat),
}

/// Rows as the source has them: a text format gives text columns.
#[derive(Debug, Clone)]
pub struct Batch {
    pub records: RecordBatch,
    pub origin: Origin,
    /// How many bytes of the source this stands for, to show progress.
    pub bytes: u64,
}

impl Batch {
    /// The rows for which `kept` is true. Each keeps its line or row number.
    pub fn only(&self, kept: &BooleanArray) -> Result<Self> {
        let numbers = kept.values().set_indices().map(|row| self.origin.number(row)).collect();
        let origin = Origin::numbered(self.origin.label().clone(), self.origin.has_lines(), numbers);
        Ok(Self { records: arrow_select::filter::filter_record_batch(&self.records, kept)?, origin, bytes: self.bytes })
    }
}

/// Where the rows of a batch came from.
#[derive(Debug, Clone)]
pub enum Origin {
    /// The line that each row starts on.
    Lines(Arc<str>, Vec<u64>),
    /// How many rows came before the batch.
    Rows(Arc<str>, u64),
    /// The number of each row, where the rows are not consecutive.
    Picked(Arc<str>, Vec<u64>),
}

impl Origin {
    pub fn numbered(label: Arc<str>, has_lines: bool, numbers: Vec<u64>) -> Self {
        if has_lines { Self::Lines(label, numbers) } else { Self::Picked(label, numbers) }
    }

    pub fn has_lines(&self) -> bool {
        matches!(self, Self::Lines(..))
    }

    pub fn label(&self) -> &Arc<str> {
        let (Self::Lines(label, _) | Self::Rows(label, _) | Self::Picked(label, _)) = self;
        label
    }

    /// The row's line or number.
    pub fn number(&self, row: usize) -> u64 {
        match self {
            Self::Lines(_, numbers) | Self::Picked(_, numbers) => numbers.get(row).copied().unwrap_or_default(),
            Self::Rows(_, before) => before + row as u64 + 1,
        }
    }

    pub fn place(&self, row: usize) -> String {
        format!("{}, {} {}", self.label(), if self.has_lines() { "line" } else { "row" }, self.number(row))
    }
}
