//! The flags of `ashore load`.

use crate::args::{Range, WaysOut};
use crate::read_flags::ReadFlags;
use ashore::{
    ColumnNames, Files, Format, Method, NewColumns, OnBadRow, OnChangedFile, ReplaceStrategy, SchemaHint, Staging,
    TypeChanges, WriteMode,
};
use clap::Args;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

const FILE_FLAGS: [&str; 6] = ["read", "format", "on_changed_file", "min_age", "files_per_load", "load_id"];

fn schema_hint(text: &str) -> Result<SchemaHint, &'static str> {
    let (column, ty) = text.rsplit_once('=').ok_or("write it like zip=text")?;
    Ok(SchemaHint::new(column.trim(), ty.trim()))
}

#[derive(Args)]
pub struct Load {
    /// A file, a folder, a glob in quotes, any of those in s3://, gs:// or az://, - for standard input, or a URL as for DEST
    pub source: String,

    /// sqlite:PATH, duckdb:PATH, USER@HOST/DATABASE after postgres://, mysql:// or mssql://, or a folder or bucket after delta:, iceberg: or parquet:
    pub dest: String,

    /// The table; put double quotes around a part that has a dot in it [default: the name of --source-table]
    #[arg(long, value_name = "[SCHEMA.]NAME", required_unless_present = "source_table")]
    pub table: Option<String>,

    /// The schema that the table goes to, or the tables [default: the destination's own]
    #[arg(long, value_name = "NAME")]
    pub schema: Option<String>,

    /// The table to read in the source database; with * or ? in the name, as in 'public.*', all that match
    #[arg(long, value_name = "[SCHEMA.]NAME", group = "rows", conflicts_with_all = FILE_FLAGS)]
    pub source_table: Option<String>,

    /// Leave out the files, or the tables, that match one of these patterns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub exclude: Vec<String>,

    /// How many tables are copied at a time [default: 4]
    #[arg(short, long, value_name = "N", requires = "source_table")]
    pub jobs: Option<NonZeroUsize>,

    /// The query to run in the source database
    #[arg(long, value_name = "SQL", group = "rows", conflicts_with_all = FILE_FLAGS, allow_hyphen_values = true)]
    pub query: Option<String>,

    /// Read the source database in key order, this many rows a statement
    #[arg(long, value_name = "N", requires = "rows")]
    pub chunk_rows: Option<NonZeroU64>,

    /// Take just the rows that the source's row security shows the role [default: refuse]
    #[arg(long, value_name = "WORD", requires = "rows", value_parser = ["refuse", "apply"])]
    pub row_security: Option<String>,

    /// Keep the ledger in this schema, which may be the table's own [default: z_ashore]
    #[arg(long, value_name = "NAME")]
    pub ledger_schema: Option<String>,

    /// The longest wait for a lock in the destination [default: 10 minutes]
    #[arg(long, value_name = "LENGTH", value_parser = Files::parse_timeout)]
    pub lock_timeout: Option<Duration>,

    /// The longest wait for a silent server [default: 10 minutes]
    #[arg(long, value_name = "LENGTH", value_parser = Files::parse_timeout)]
    pub read_timeout: Option<Duration>,

    /// Take only the rows that are newer in one of these columns than those loaded before
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub watermark: Vec<String>,

    /// Start each run this far before the stored watermark, such as "36 hours" or 1000
    #[arg(long, value_name = "LENGTH")]
    pub lookback: Option<String>,

    /// Each new file repeats the earlier rows, so the watermark filters it
    #[arg(long, requires = "watermark")]
    pub cumulative: bool,

    /// The name that the state is kept under, so that two sources can feed one table [default: the table's]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,

    /// append, upsert, recreate_partition, merge_overwrite or scd2
    #[arg(long, default_value = "append")]
    pub mode: WriteMode,

    /// The key's columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The columns that a new table in a lake is partitioned by, and that a database gets an index on
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub partition_by: Vec<String>,
    /// Under scd2, a column or a SQL expression for the time from which a row holds
    #[arg(long, value_name = "SQL")]
    pub scd2_effective_column: Option<String>,
    /// Gives a column a portable type, such as text or "decimal(12,2)"; may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = schema_hint)]
    pub types: Vec<SchemaHint>,
    /// What to do with a column that the table lacks: add, error or ignore
    #[arg(long, default_value = "add", value_name = "ACTION")]
    pub new_columns: NewColumns,
    /// What to do when the source has outgrown an inferred type: widen, error, or for long decimals in SQLite widen_to_text
    #[arg(long, default_value = "widen", value_name = "ACTION")]
    pub type_changes: TypeChanges,

    /// What to do with a row that cannot be stored as it is: fail, or reject it into TABLE__rejects
    #[arg(long, default_value = "fail", value_name = "ACTION")]
    pub on_bad_row: OnBadRow,
    /// Fail if more rows than this are rejected [default: no limit]
    #[arg(long, value_name = "N")]
    pub max_rejects: Option<u64>,

    /// Replace all rows, and keep the table's shape
    #[arg(long, conflicts_with = "recreate")]
    pub truncate: bool,

    /// Replace the table with one made from the source
    #[arg(long)]
    pub recreate: bool,

    /// How to replace: from_staging (the default), truncate or swap
    #[arg(long, value_name = "STRATEGY")]
    pub replace_strategy: Option<ReplaceStrategy>,

    /// The column that --since and --until apply to
    #[arg(long, value_name = "COLUMN")]
    pub window_column: Option<String>,

    /// Cut the range into windows of this step, such as "1 day"
    #[arg(long, value_name = "STEP", requires = "window_column")]
    pub every: Option<String>,

    /// How long after its end a window counts as complete, such as "2 hours"
    #[arg(long, value_name = "LENGTH", requires = "window_column")]
    pub delay: Option<String>,

    #[command(flatten)]
    pub range: Range,

    #[command(flatten)]
    pub ways_out: WaysOut,

    /// Others may drain the table, so an empty one is no reason to refuse
    #[arg(long)]
    pub external_deletes: bool,

    /// auto, bulk, insert or pushdown
    #[arg(long, default_value = "auto")]
    pub method: Method,

    /// auto, always or never
    #[arg(long, default_value = "auto", value_name = "WHEN", value_parser = Staging::from_word)]
    pub staging: Staging,

    /// lower, snake or preserve
    #[arg(long, default_value = "lower", value_name = "STYLE")]
    pub column_names: ColumnNames,

    /// csv, tsv, jsonl, json, parquet, arrow, avro, xlsx, xls, xlsb or ods [default: by content and extension]
    #[arg(long)]
    pub format: Option<Format>,

    /// load or skip [default: an error under append, else load]
    #[arg(long, value_name = "ACTION")]
    pub on_changed_file: Option<OnChangedFile>,

    /// Leave files younger than this for the next run, such as "5 minutes"
    #[arg(long, value_name = "AGE", value_parser = Files::parse_age)]
    pub min_age: Option<Duration>,

    /// Commit after this many files [default: all in one load]
    #[arg(long, value_name = "N")]
    pub files_per_load: Option<NonZeroUsize>,

    /// Name a load from standard input, so that doing it again changes nothing
    #[arg(long, value_name = "ID")]
    pub load_id: Option<String>,

    /// Remember no files and no windows: load all of them every time
    #[arg(long)]
    pub no_state: bool,

    /// Show what would be done, and write nothing
    #[arg(long)]
    pub plan: bool,

    #[command(flatten)]
    pub read: ReadFlags,
}
