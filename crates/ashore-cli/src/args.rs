//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ashore::Files;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::load_flags::Load;

/// Loads tables atomically, exactly once, with exact values.
#[derive(Parser)]
#[command(name = "ashore", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The project file, or its folder [default: ashore.yaml, .yml or .json, here or in a folder above]
    #[arg(short, long, global = true, value_name = "FILE|DIR", help_heading = GLOBAL)]
    pub project: Option<PathBuf>,

    /// Print one JSON object on standard output, also on failure
    #[arg(long, global = true, help_heading = GLOBAL)]
    pub json: bool,

    /// How notes and errors are written to standard error: json is one object a line
    #[arg(long, global = true, env = "ASHORE_LOG_FORMAT", default_value = "text", value_name = "FORMAT", ignore_case = true, help_heading = GLOBAL)]
    pub log_format: LogFormat,

    /// Also show each load, statement, retry and wait
    #[arg(short, long, global = true, conflicts_with = "quiet", help_heading = GLOBAL)]
    pub verbose: bool,

    /// Leave out notes, progress bars, and the summaries of models that have not failed
    #[arg(short, long, global = true, help_heading = GLOBAL)]
    pub quiet: bool,

    /// The clock, for windows, stamps and file ages: a date or a timestamp, in UTC unless it has an offset
    #[arg(long, global = true, env = "ASHORE_NOW", value_name = "T", help_heading = GLOBAL)]
    pub now: Option<String>,

    /// Write to schemas with this suffix, which have their own state
    #[arg(long, global = true, env = "SCHEMA_SUFFIX", value_name = "SUFFIX", help_heading = GLOBAL)]
    pub schema_suffix: Option<String>,

    /// Write to tables with this suffix, which have their own state
    #[arg(long, global = true, env = "TABLE_SUFFIX", value_name = "SUFFIX", help_heading = GLOBAL)]
    pub table_suffix: Option<String>,
    /// A size such as 512MiB; deduplication and merges in a lake spill to TMPDIR to keep within it [default: 256MiB]
    #[arg(long, global = true, env = "ASHORE_MEMORY_LIMIT", value_name = "SIZE", help_heading = GLOBAL)]
    pub memory_limit: Option<String>,
}

const GLOBAL: &str = "Global options";

#[derive(Subcommand)]
pub enum Command {
    /// Load files, a table or a query into a table, with no project file
    #[command(
        after_help = "Examples:\n  ashore load orders.csv sqlite:warehouse.db --table orders\n  ashore load 'exports/*.parquet' $WAREHOUSE_URL --table sales.orders --mode upsert --key order_id\n  ashore load $APP_URL $WAREHOUSE_URL --source-table 'public.*' --schema app --truncate"
    )]
    Load(Box<Load>),
    /// Do the project's loads that are due
    #[command(
        after_help = "Examples:\n  ashore run\n  ashore run orders --since 2025-01-01 --until 2025-02-01\n  ashore run revenue --schema-suffix pr12 --defer"
    )]
    Run(Run),
    /// Show the loads that are due, with their route and SQL, and write nothing
    #[command(after_help = "Examples:\n  ashore plan orders")]
    Plan(Run),
    /// Load a range of one model again, in chunks; if it is interrupted, the same command goes on
    #[command(after_help = "Examples:\n  ashore replay orders --start 2025-01-01 --end 2025-07-01 --chunk '1 month'")]
    Replay(Replay),
    /// Show each model's coverage, gaps, watermark, last loads and errors
    #[command(after_help = "Examples:\n  ashore status --tags daily\n  ashore status --check")]
    Status {
        #[command(flatten)]
        selection: Selection,
        /// Exit with status 1 if a model has failed, is refused or is stale
        #[arg(long)]
        check: bool,
    },
    /// Forget or set a model's state, and leave its rows alone
    #[command(after_help = "Examples:\n  ashore reset customers --watermark 2025-01-01")]
    Reset {
        #[command(flatten)]
        one: One,
        /// Forget only the windows from here on
        #[arg(long, value_name = "T", allow_negative_numbers = true)]
        since: Option<String>,
        /// Forget only the windows before this
        #[arg(long, value_name = "T", allow_negative_numbers = true)]
        until: Option<String>,
        /// Set the watermark; with several columns, give COLUMN=VALUE once for each
        #[arg(long, value_name = "V", allow_negative_numbers = true)]
        watermark: Vec<String>,
    },
    /// Drop a model's table and its state
    #[command(after_help = "Examples:\n  ashore drop orders --table-suffix v2 --yes")]
    Drop {
        #[command(flatten)]
        one: One,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Show the columns of a model's table, and the versions that they have had
    #[command(after_help = "Examples:\n  ashore schema orders")]
    Schema {
        /// The model's name
        model: String,
        /// Show the version whose hash starts with this [default: the last]
        #[arg(long, value_name = "H")]
        hash: Option<String>,
    },
    /// Compare a model's table with its source, window by window
    #[command(after_help = "Examples:\n  ashore verify orders\n  ashore verify orders --repair")]
    Verify {
        #[command(flatten)]
        selection: Selection,
        /// Repair without a schema suffix although the project has `require_suffix`
        #[arg(long)]
        production: bool,
        /// Load the windows that differ again
        #[arg(long)]
        repair: bool,
        /// Let the repair delete rows that the source no longer has
        #[arg(long, requires = "repair")]
        drop_history: bool,
    },
    /// Make the tables that were built under a table suffix the live ones, all in one transaction
    #[command(
        after_help = "Examples:\n  ashore run orders customers --table-suffix v2\n  ashore promote orders customers --from v2\n  ashore promote orders customers --rollback"
    )]
    Promote {
        /// The models
        #[arg(value_name = "MODEL", required = true)]
        models: Vec<String>,
        /// The table suffix that they were built under
        #[arg(long, value_name = "SUFFIX", required_unless_present = "rollback", conflicts_with = "rollback")]
        from: Option<String>,
        /// Put back the tables that the last promotion replaced
        #[arg(long)]
        rollback: bool,
        /// Go on although the new tables lack old versions, or the rows of files that are gone
        #[arg(long, conflicts_with = "rollback")]
        drop_history: bool,
        /// Go on without a schema suffix although the project has `require_suffix`
        #[arg(long)]
        production: bool,
    },
    /// List or drop what runs under schema suffixes have left
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  ashore env list\n  ashore env drop pr12\n  ashore env drop --older-than '30 days' --dry-run"
    )]
    Env(Env),
    /// Write one HTML page with the models' lineage, windows, loads and errors
    #[command(after_help = "Examples:\n  ashore report -o report.html")]
    Report {
        #[command(flatten)]
        selection: Selection,
        /// The page to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Check the project file and its expressions
    #[command(after_help = "Examples:\n  ashore check --connect")]
    Check {
        /// Also see that each destination and source answers; without this, no database is touched
        #[arg(long)]
        connect: bool,
    },
    /// Write a small project that runs as it is
    #[command(after_help = "Examples:\n  ashore init shop")]
    Init {
        /// The folder to write it in
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Write a project from another tool's settings
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  ashore import datacoolie metadata.json -o project")]
    Import(Import),
    /// Run SQL on a destination and print the result
    #[command(after_help = "Examples:\n  ashore query warehouse 'select * from orders' --format csv")]
    Query {
        /// A URL, or the name of one of the project's connections
        dest: String,
        /// One or more statements
        #[arg(allow_hyphen_values = true)]
        sql: String,
        /// How to print the rows [default: table]
        #[arg(long, ignore_case = true)]
        format: Option<RowFormat>,
        /// Write CSV for a program: put no apostrophe before text that a spreadsheet would take for a formula
        #[arg(long)]
        exact: bool,
    },
    /// Try every write mode, type and failure on a destination, in a scratch schema that is then removed
    #[command(after_help = "Examples:\n  ashore selftest $WAREHOUSE_URL")]
    Selftest {
        /// A URL, or the name of a connection in the project
        dest: String,
    },
    /// Drop the staging tables that dead runs left
    #[command(after_help = "Examples:\n  ashore gc")]
    Gc {
        /// Look in the destinations of these models [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        /// Also delete the receipts and errors that are older than this, such as "90 days", of every table in those ledgers
        #[arg(long, value_name = "AGE", value_parser = Files::parse_age)]
        retain: Option<Duration>,
    },
    /// Merge the small files of tables in a lake, forget old versions, and delete the files that no version uses
    #[command(after_help = "Examples:\n  ashore maintain --retain '30 days' --dry-run")]
    Maintain {
        #[command(flatten)]
        selection: Selection,
        /// Keep versions and unused files for this long, such as "30 days" [default: 7 days, or the table's setting]
        #[arg(long, value_name = "AGE", value_parser = Files::parse_age)]
        retain: Option<Duration>,
        /// Allow a --retain that is shorter than the default, although a running reader or load may lose its files
        #[arg(long, requires = "retain")]
        force: bool,
        /// Count what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Go on without a schema suffix although the project has `require_suffix`
        #[arg(long)]
        production: bool,
    },
    /// Print the script that completes commands and flags in a shell
    #[command(after_help = "Examples:\n  ashore completions fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the reference of the commands or of the project file, or that file's JSON Schema
    #[command(after_help = "Examples:\n  ashore reference schema")]
    Reference {
        /// Which reference to print
        topic: Topic,
    },
}

#[derive(Subcommand)]
pub enum Env {
    /// Show each environment's suffix, age, tables and size
    List {
        /// Only the stamps of this suffix
        suffix: Option<String>,
    },
    /// Drop the tables that an environment has made, and its state
    Drop {
        /// Its suffix, with all of its stamps
        #[arg(required_unless_present = "older_than")]
        suffix: Option<String>,
        /// Only the environments whose last load is older than this, such as "30 days"
        #[arg(long, value_name = "AGE", value_parser = Files::parse_age)]
        older_than: Option<Duration>,
        /// Show what would be dropped, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Subcommand)]
pub enum Import {
    /// Write a project from DataCoolie's metadata, and list what has no counterpart or will differ
    #[command(disable_version_flag = true)]
    #[command(after_help = "Examples:\n  ashore import datacoolie metadata.xlsx --version 0.1 -o project")]
    Datacoolie {
        /// JSON, YAML or xlsx files with connections, dataflows and schema hints
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// The folder to write the project in
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// The version of DataCoolie whose defaults apply [default: the one in `$schema`, else 0.2]
        #[arg(long, value_name = "VERSION", value_parser = ["0.1", "0.2"])]
        version: Option<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Topic {
    Commands,
    Project,
    Schema,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub struct Selection {
    /// The models to take; +MODEL takes its upstreams too, and MODEL+ its downstreams [default: all]
    #[arg(value_name = "MODEL")]
    pub models: Vec<String>,

    /// Take only the models with these tags: [a & b] both, [a|b] or [a][b] either, not: negates, r: reloads
    #[arg(long, env = "TAGS", value_name = "EXPR")]
    pub tags: Option<String>,
}

#[derive(Args)]
pub struct One {
    /// The model's name
    pub model: String,

    /// Go on without a schema suffix although the project has `require_suffix`
    #[arg(long)]
    pub production: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub range: Range,

    #[command(flatten)]
    pub ways_out: WaysOut,

    /// How many models run at a time [default: 1, or 4 tables of a copy that is not `consistent`]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,

    /// Under a schema suffix, read production's tables for the upstreams that this environment has not built
    #[arg(long)]
    pub defer: bool,

    #[command(flatten)]
    pub following: Following,

    /// Start no further load after a load has failed
    #[arg(long)]
    pub fail_fast: bool,

    /// Run without a schema suffix although the project has `require_suffix`
    #[arg(long)]
    pub production: bool,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    pub one: One,

    /// Where the range starts: a date, a timestamp or an integer
    #[arg(long, value_name = "A", allow_negative_numbers = true)]
    pub start: String,

    /// Where the range ends; the end itself is excluded
    #[arg(long, value_name = "B", allow_negative_numbers = true)]
    pub end: String,

    /// The step between chunks, such as "1 month" or 10000 [default: the model's windows, else one chunk]
    #[arg(long, value_name = "STEP")]
    pub chunk: Option<String>,

    /// The column that the range applies to [default: the first watermark column, or the window column]
    #[arg(long, value_name = "C")]
    pub chunk_column: Option<String>,

    /// Move the watermark forward with each chunk
    #[arg(long)]
    pub save_watermark: bool,

    /// Under append, replay a range in which the table already has rows
    #[arg(long)]
    pub allow_duplicates: bool,
}

#[derive(Args)]
pub struct Range {
    /// Take only the windows from here on: a date, a timestamp or an integer
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub since: Option<String>,

    /// Take only the windows before this
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub until: Option<String>,

    /// Take only the last complete window
    #[arg(long)]
    pub latest: bool,

    /// Load files and windows again although they are already loaded; under append that duplicates rows
    #[arg(long)]
    pub reload: bool,
}

#[derive(Args)]
pub struct WaysOut {
    /// Reload the table in one commit, and start its state afresh
    #[arg(long, conflicts_with = "reload")]
    pub full_refresh: bool,

    /// Allow losing old scd2 versions, or the rows of files that are gone
    #[arg(long)]
    pub drop_history: bool,

    /// Accept a changed source, definition or table, and go on from the stored state
    #[arg(long)]
    pub keep_state: bool,

    /// Append a whole table, query or function again, or a repeated file. Under merge_overwrite, let files add up
    #[arg(long)]
    pub allow_duplicates: bool,

    /// Let files, standard input or a function with no rows empty the table
    #[arg(long)]
    pub allow_empty: bool,
}

#[derive(Args)]
pub struct Following {
    /// Keep running until Ctrl-C or SIGTERM: load changes as they come, and other models by their schedule
    #[arg(long)]
    pub follow: bool,

    /// With --follow, serve /metrics, /health and the report on this address; a port alone means loopback
    #[arg(long, value_name = "ADDRESS", requires = "follow")]
    pub listen: Option<String>,

    /// Under a suffix, make a replication slot for changes, instead of reading the tables whole
    #[arg(long)]
    pub allow_slot: bool,
}
