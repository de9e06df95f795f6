//! What the user asks for: a source, a table, and how the one lands in the other.
#![warn(missing_docs)]

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;

use crate::names::{listed, shown};
use crate::secret::redact;
use crate::{Error, Result};

/// Declares an enum that users spell as a word, in any letter case. The first word of a variant is its name.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)+ }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(word: &str) -> Result<Self> {
                match word.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(Error::usage(format!("expected one of {}", listed([$($word),+])))),
                }
            }
        }
    };
}

words! {
    /// What a load does with the rows that the table already has.
    WriteMode {
        /// Inserts every row.
        Append = "append",
        /// Updates by key, inserts the rest, and deletes nothing.
        UpsertNoDelete = "upsert_no_delete" | "upsert" | "merge_upsert",
        /// Replaces the rows of one window.
        RecreatePartition = "recreate_partition",
    }
}

words! {
    /// How a full reload takes the place of the old rows.
    ReplaceStrategy {
        /// Stages, then deletes and inserts. No reader is blocked.
        FromStaging = "from_staging",
        /// Empties the table and writes into it. Readers wait.
        Truncate = "truncate",
        /// Fills a new table and gives it the old one's name.
        Swap = "swap",
    }
}

words! {
    /// How source column names become table column names.
    ColumnNames {
        /// `Order Date` becomes `order_date`, and `CustomerID` becomes `customerid`.
        Lower = "lower",
        /// As `Lower`, but `CustomerID` becomes `customer_id`.
        Snake = "snake",
        /// Names stay as they are.
        Preserve = "preserve",
    }
}

words! {
    /// A file format.
    Format {
        /// Delimited text with a header.
        Csv = "csv",
        /// One JSON object a line.
        JsonLines = "jsonl" | "ndjson",
        /// Apache Parquet.
        Parquet = "parquet",
    }
}

words! {
    /// What to do with a file that has changed since it was loaded.
    OnChangedFile {
        /// Load all of it again.
        Load = "load",
        /// Leave it out.
        Skip = "skip",
    }
}

/// One source landing in one table. State belongs to the model's name and its resolved table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Model {
    /// The model's name, and the table's unless the target has its own.
    pub name: String,
    /// Where the rows come from.
    pub source: Input,
    /// What happens to them on the way.
    pub transform: Transform,
    /// Where they go.
    pub target: Target,
    /// The windows of `recreate_partition`.
    pub windows: Option<Windows>,
    /// Whether to remember what was loaded. Without state, every run loads everything.
    pub state: bool,
}

impl Model {
    /// A model with the default settings.
    pub fn new(name: impl Into<String>, source: Input, target: Target) -> Self {
        let transform = Transform { column_names: ColumnNames::Lower };
        Self { name: name.into(), source, transform, target, windows: None, state: true }
    }
}

/// The steps between source and target.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Transform {
    /// How columns are named.
    pub column_names: ColumnNames,
}

/// How a table divides into windows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Windows {
    /// A date, timestamp or integer column.
    pub column: String,
}

impl Windows {
    /// Windows over this column.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into() }
    }
}

/// Where a model's rows come from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Input {
    /// Files, or standard input.
    Files(Files),
    /// Arrow batches from the calling program.
    Arrow(ArrowInput),
}

/// A file, a folder, a glob, or `-` for standard input.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Files {
    /// The path as the user wrote it.
    pub path: String,
    /// The folder that a relative path starts from. The default is the working directory.
    pub base: Option<PathBuf>,
    /// The ledger names files relative to this folder, so that it can move. The default is absolute names.
    pub root: Option<PathBuf>,
    /// The default goes by each file's extension, then by its first bytes.
    pub format: Option<Format>,
    /// The default is an error under `append`, and to load the file again in the other modes.
    pub on_changed_file: Option<OnChangedFile>,
    /// Files modified more recently than this are left for the next run.
    pub min_age: Option<Duration>,
    /// The most files in one load. The default is all that are due.
    pub files_per_load: Option<NonZeroUsize>,
    /// Names the load from standard input, so that doing it again changes nothing.
    pub load_id: Option<String>,
}

impl Files {
    /// The files at this path.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Whether the path stands for standard input.
    pub fn is_stdin(&self) -> bool {
        self.path == "-"
    }

    /// Reads a `min_age` such as `90 seconds`, `5m` or `1 day`.
    #[doc(hidden)]
    pub fn parse_age(text: &str) -> Result<Duration> {
        let span =
            text.parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        span.ok()
            .and_then(|age| age.try_into().ok())
            .ok_or_else(|| Error::usage("expected a length of time such as `5 minutes`"))
    }
}

/// A stream of Arrow batches. It is read once, and its clones share it.
#[derive(Clone)]
#[non_exhaustive]
pub struct ArrowInput {
    /// Names the load, so that doing it again changes nothing.
    pub load_id: Option<String>,
    schema: SchemaRef,
    reader: Arc<Mutex<Option<Box<dyn RecordBatchReader + Send>>>>,
}

impl ArrowInput {
    /// The batches of this reader.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self { load_id: None, schema: reader.schema(), reader: Arc::new(Mutex::new(Some(Box::new(reader)))) }
    }

    #[doc(hidden)]
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    #[doc(hidden)]
    pub fn take(&self) -> Option<Box<dyn RecordBatchReader + Send>> {
        self.reader.lock().ok()?.take()
    }
}

impl fmt::Debug for ArrowInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowInput").field("load_id", &self.load_id).field("schema", &self.schema).finish()
    }
}

/// The way to a destination. Its `Debug` form hides the password.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Connection {
    /// `sqlite:PATH`, or a `postgres://` URL.
    pub url: String,
    /// The folder that a relative path in the URL starts from. The default is the working directory.
    pub base: Option<PathBuf>,
}

impl Connection {
    /// The destination at this URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), base: None }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", shown(&redact(&self.url)))
    }
}

/// The table that a model writes, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Target {
    /// The destination.
    pub connection: Connection,
    /// The table's name. The default is the model's.
    pub name: Option<String>,
    /// The table's schema. The default is the destination's.
    pub schema: Option<String>,
    /// The first part of the table's full name. It never appears in SQL. The default is the connection's database.
    pub catalog: Option<String>,
    /// Follows the table's name.
    pub suffix: Option<String>,
    /// A `strftime` pattern for a stamp that follows `suffix`.
    pub suffix_appendix: Option<String>,
    /// Follows the schema's name, and gives the run a ledger of its own.
    pub schema_suffix: Option<String>,
    /// A `strftime` pattern for a stamp that follows `schema_suffix`. The default is `%g%V`, the ISO year and week.
    pub schema_suffix_appendix: Option<String>,
    /// Every column of the table. When empty, they are inferred from the source.
    pub columns: Vec<Column>,
    /// The columns that together are the key. The default is the `primary_key` columns, else the `unique` ones.
    pub keys: Vec<String>,
    /// What to do with the rows already there.
    pub write_mode: WriteMode,
    /// Reloads everything, and keeps the table's shape.
    pub truncate_table: bool,
    /// Reloads everything into a table that is made anew.
    pub recreate_table: bool,
    /// How a full reload replaces the rows. The default is `FromStaging`.
    pub replace_strategy: Option<ReplaceStrategy>,
    /// Whether rows go through a staging table.
    pub staging: Staging,
    /// The schema of staging tables, where `%s` stands for the target's. The default is the ledger's.
    pub staging_schema: Option<String>,
    /// Indexes that the table must have.
    pub indexes: Vec<Index>,
    /// Columns that the table is laid out by. On a database they get an index.
    pub partition_columns: Vec<PartitionColumn>,
}

impl Target {
    /// A table in this destination, appended to.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            name: None,
            schema: None,
            catalog: None,
            suffix: None,
            suffix_appendix: None,
            schema_suffix: None,
            schema_suffix_appendix: Some("%g%V".to_owned()),
            columns: Vec::new(),
            keys: Vec::new(),
            write_mode: WriteMode::Append,
            truncate_table: false,
            recreate_table: false,
            replace_strategy: None,
            staging: Staging::Auto,
            staging_schema: None,
            indexes: Vec::new(),
            partition_columns: Vec::new(),
        }
    }
}

/// A declared column.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Column {
    /// The name, as the source or the table spells it.
    pub name: String,
    /// A portable type such as `decimal(12,2)`, or one of the destination's own.
    pub data_type: String,
    /// Whether it may hold NULL.
    pub nullable: bool,
    /// Whether it is part of the unique key.
    pub unique: bool,
    /// Whether it is part of the primary key.
    pub primary_key: bool,
    /// Whether it is the window column.
    pub partition_on: bool,
}

impl Column {
    /// A nullable column.
    pub fn new(name: impl Into<String>, data_type: impl Into<String>) -> Self {
        let (name, data_type) = (name.into(), data_type.into());
        Self { name, data_type, nullable: true, unique: false, primary_key: false, partition_on: false }
    }
}

/// An index.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Index {
    /// Its columns, in order.
    pub columns: Vec<String>,
    /// Whether it refuses duplicates.
    pub unique: bool,
}

impl Index {
    /// An index that allows duplicates.
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), unique: false }
    }
}

/// A column that the table is laid out by.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionColumn {
    /// Its name.
    pub column: String,
}

impl PartitionColumn {
    /// A layout by this column.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into() }
    }
}

/// Whether rows go through a staging table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Staging {
    /// Only when writing straight into the table is not safe.
    Auto,
    /// Always, with these settings.
    Always(StagingOptions),
    /// Never. A load that needs staging fails.
    Never,
}

impl Staging {
    /// Reads `auto`, `always` or `never`.
    #[doc(hidden)]
    pub fn from_word(word: &str) -> Result<Self> {
        match word.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "always" => Ok(Self::Always(StagingOptions::default())),
            "never" => Ok(Self::Never),
            _ => Err(Error::usage("expected one of auto, always, never")),
        }
    }
}

/// The settings of a staging table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StagingOptions {
    /// `Append`, or `UpsertNoDelete` to keep only the last row of each key as rows arrive.
    pub write_mode: WriteMode,
    /// The start of the table's name. The default is the model's name and `_stg_`.
    pub table_prefix: Option<String>,
    /// Keeps each load's staging table.
    pub keep_after_apply: bool,
    /// Whether Postgres writes the table to its log. The default is only when it is kept.
    pub logged: Option<bool>,
}

impl Default for StagingOptions {
    fn default() -> Self {
        Self { write_mode: WriteMode::Append, table_prefix: None, keep_after_apply: false, logged: None }
    }
}
