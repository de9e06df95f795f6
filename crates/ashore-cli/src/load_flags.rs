//! The flags of `ashore load`.

use crate::args::{Following, Range, WaysOut};
use crate::option_flags::OptionFlags;
use ashore::{
    Files, Format, OnChangedFile, ReadOptions, SchemaHint, Staging, Target, Transform, Windows, WriteOptions,
};
use ashore_core::options::Options;
use clap::Args;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

const FILE_FLAGS: [&str; 7] =
    [ReadOptions::KEYS.name, "no_header", "format", "on_changed_file", "min_age", "files_per_load", "load_id"];

fn schema_hint(text: &str) -> Result<SchemaHint, &'static str> {
    let (column, ty) = text.rsplit_once('=').ok_or("write it like zip=text")?;
    Ok(SchemaHint::new(column.trim(), ty.trim()))
}

#[derive(Args)]
pub struct Load {
    /// A file, a folder, a glob in quotes, any of those in s3://, gs:// or az://, - for standard input, a URL as for DEST, or the folder of one table after delta: or iceberg:
    pub source: String,

    /// sqlite:PATH, duckdb:PATH, USER@HOST/DATABASE after postgres://, mysql://, mssql:// or snowflake://, bigquery://PROJECT, or a folder or bucket after delta:, iceberg:, parquet:, csv: or jsonl:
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

    /// Whether a pattern takes views too [default: true, or false with --changes]
    #[arg(long, value_name = "BOOL", requires = "source_table")]
    pub views: Option<bool>,

    /// Copy this many tables at a time, each from its own snapshot and in its own commit [default: all as one]
    #[arg(short, long, value_name = "N", requires = "source_table", conflicts_with = "changes")]
    pub jobs: Option<NonZeroUsize>,

    /// After a first copy, read the source database's log: inserts, updates and deletes
    #[arg(long, requires = "source_table")]
    pub changes: bool,

    #[command(flatten)]
    pub following: Following,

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

    #[command(flatten)]
    pub target: OptionFlags<Target>,

    #[command(flatten)]
    pub write_options: OptionFlags<WriteOptions>,

    /// The columns that a new table in a lake is partitioned by, and that a database gets an index on
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub partition_by: Vec<String>,
    /// Gives a column a portable type, such as text or "decimal(12,2)"; may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = schema_hint)]
    pub types: Vec<SchemaHint>,

    /// The column that --since and --until apply to
    #[arg(long, value_name = "COLUMN")]
    pub window_column: Option<String>,

    #[command(flatten)]
    pub windows: OptionFlags<Windows>,

    #[command(flatten)]
    pub range: Range,

    #[command(flatten)]
    pub ways_out: WaysOut,

    /// auto, always or never
    #[arg(long, default_value = "auto", value_name = "WHEN", value_parser = Staging::from_word)]
    pub staging: Staging,

    #[command(flatten)]
    pub transform: OptionFlags<Transform>,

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

    #[command(flatten, next_help_heading = "Reading files")]
    pub read: OptionFlags<ReadOptions>,
    /// The same as --header false
    #[arg(long, conflicts_with = "header")]
    pub no_header: bool,
}

impl Load {
    pub fn has_file_flags(&self) -> bool {
        let flags = [
            self.read.is_given(),
            self.no_header,
            self.format.is_some(),
            self.on_changed_file.is_some(),
            self.min_age.is_some(),
            self.files_per_load.is_some(),
            self.load_id.is_some(),
            !self.exclude.is_empty(),
            self.lookback.is_some() && self.watermark.is_empty(),
        ];
        flags.contains(&true)
    }
}
