//! Every key of the project file. The decoder knows them from here, and the reference and the JSON Schema are made from here.
#![expect(missing_docs, reason = "it is no part of the library's API")]

use Kind::{Block, Either, Flag, List, Map, Number, Text, Word};
use ashore_core::model::*;

pub struct Section {
    pub name: &'static str,
    pub keys: &'static [Key],
}

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// Both in Markdown, with links from the manual's folder.
    pub default: &'static str,
    pub about: &'static str,
}

pub enum Kind {
    Text,
    Flag,
    Number,
    Word(&'static [&'static str]),
    Block(&'static Section),
    /// One item may stand without brackets.
    List(&'static Kind),
    /// By names that the user chooses.
    Map(&'static Kind),
    Either(&'static Kind, &'static Kind),
}

impl Section {
    pub fn names(&self) -> Vec<&'static str> {
        self.keys.iter().map(|key| key.name).collect()
    }
}

const fn key(name: &'static str, kind: Kind, default: &'static str, about: &'static str) -> Key {
    Key { name, kind, default, about }
}

const TEXTS: Kind = List(&Text);
const REACH: Kind = Either(&Text, &Block(&LOOKBACK));

#[rustfmt::skip]
pub const PROJECT: Section = Section { name: "Project", keys: &[
    key("connections", Map(&Block(&CONNECTION)), "", "Named databases, lakes and folders"),
    key("defaults", Block(&MODEL), "", "Merged under every model, at every depth. `null` unsets a default. A source takes none that is for another kind of source"),
    key("models", Map(&Block(&MODEL)), "", "Named models"),
    key("include", TEXTS, "", "Globs of more project files. A name, or a key here but `connections` and `models`, may be in only one file"),
    key("require_suffix", Flag, "false", "A run needs a schema suffix or `--production`"),
    key("staging_schema", Text, "the ledger's", "The schema of [staging tables](writing.md#staging)"),
] };

#[rustfmt::skip]
pub const CONNECTION: Section = Section { name: "Connection", keys: &[
    key("url", Text, "", "A [database](destinations.md) or a [lake](lakes.md), or for files a folder such as `file:inbox` or `s3://inbox`"),
    key("type", Text, "", "In the place of `url`: `postgres`, `mysql`, `mssql`, `sqlite`, `duckdb`, `delta`, `iceberg`, `parquet` or `adbc`"),
    key("host", Text, "", "The server"),
    key("port", Number, "", "Its port"),
    key("database", Text, "", "Its database, the file of SQLite or DuckDB, or a lake's folder"),
    key("username", Text, "", "Who signs in"),
    key("password", Text, "", "Their password"),
    key("driver", Text, "", "An [ADBC driver](sources.md#adbc)"),
    key("options", Map(&Text), "", "That driver's options"),
    key("auth_type", Text, "`password`", "How to [sign in to SQL Server](sql-server.md#connecting): or `access_token`, `service_principal` or `managed_identity`"),
    key("token", Text, "", "For `access_token`"),
    key("tenant_id", Text, "", "For `service_principal`"),
    key("client_id", Text, "", "For `service_principal` or `managed_identity`"),
    key("client_secret", Text, "", "For `service_principal`"),
    key("staging_url", Text, "", "A [staging destination](destinations.md#staging-destination)"),
    key("layout", Text, "`{schema}/{table}`", "The folder of a load's files there"),
    key("keep_staged_files", Flag, "false", "Leaves them after the commit"),
    key("ledger_schema", Text, "`z_ashore`", "The schema of the [ledger](rights.md#the-ledger) in a database. It may be a target's own"),
    key("lock_timeout", Text, "`10 minutes`", "The longest [wait for a lock](rights.md#waits)"),
    key("read_timeout", Text, "`10 minutes`", "The longest wait for a silent server"),
    key("staging_schema", Text, "the project's", "The schema of its targets' staging tables"),
    key("lookback", REACH, "", "For its sources' [watermarks](due.md#watermarks)"),
    key("read_options", Block(&READ_OPTIONS), "", "For its files. A source overrides them key by key"),
    key("write_options", Block(&WRITE_OPTIONS), "", "For its tables. A target overrides them key by key"),
] };

#[rustfmt::skip]
pub const MODEL: Section = Section { name: "Model", keys: &[
    key("source", Block(&SOURCE), "", "Where the rows come from"),
    key("transform", Block(&TRANSFORM), "", "What [happens to them](transform.md)"),
    key("windows", Block(&WINDOWS), "", "Divides the source into [windows](due.md#windows), each loaded once"),
    key("target", Block(&TARGET), "", "Where they go"),
    key("state", Flag, "true", "If false, no file or window is remembered, and every run loads everything. Each load still leaves a receipt"),
    key("keep_state", TEXTS, "", "The hash that a [refusal](state.md#ways-out) has printed, to accept that change and go on from the stored state"),
    key("materialization", Word(Materialization::WORDS), "`table`", "Or a [view](models.md#views) of the source's query"),
    key("tags", TEXTS, "", "Words to [select it by](models.md#tags)"),
    key("upstream", TEXTS, "", "What it [waits for](models.md#dependencies), besides what its SQL refers to"),
    key("before", TEXTS, "", "SQL that [runs first](models.md#hooks)"),
    key("after", TEXTS, "", "SQL that runs last, on success"),
    key("checks", List(&Block(&CHECK)), "", "What each load [must pass](writing.md#checks)"),
    key("retries", Number, "5", "How often a load is tried again after a [transient failure](models.md#failures)"),
] };

#[rustfmt::skip]
pub const SOURCE: Section = Section { name: "Source", keys: &[
    key("path", Text, "", "A [file, folder or glob](files.md#paths), or [date folders](due.md#date-folders)"),
    key("exclude", TEXTS, "", "Globs of the files and folders to [leave out](files.md#what-is-left-out)"),
    key("format", Word(Format::WORDS), "by content and extension", "Their [format](files.md#formats)"),
    key("read_options", Block(&READ_OPTIONS), "detected", "[How they are read](reading.md#options)"),
    key("on_changed_file", Word(OnChangedFile::WORDS), "an error under `append`, else `load`", "What to do with a file that has changed since it was loaded"),
    key("min_age", Text, "", "Such as `5 minutes`. Younger files are left for the next run"),
    key("files_per_load", Number, "all", "Commits after this many files"),
    key("table", Text, "", "A [table or view](sources.md)"),
    key("tables", Either(&TEXTS, &Block(&TABLES)), "", "The patterns of [many tables](copies.md)"),
    key("query", Text, "", "SQL, which may use `ref`, `since` and `until`"),
    key("connection", Text, "the target's", "A connection's name"),
    key("dsn_env_var", Text, "", "Or the variable that holds a URL"),
    key("chunk_rows", Number, "", "Reads in key order, this many rows a statement"),
    key("row_security", Word(&["refuse", "apply"]), "`refuse`", "Or takes just the rows that [a policy shows the role](rights.md#row-security)"),
    key("python", Text, "", "A [function](python.md#functions-as-sources), as `module:function`"),
    key("watermark", Block(&WATERMARK), "", "Takes only [newer rows](due.md#watermarks)"),
    key("lookback", REACH, "the connection's", "For the watermark, or for date folders"),
    key("cumulative", Flag, "false", "Each new file repeats the earlier rows, so [the watermark filters it](due.md#watermarks-on-files)"),
] };

#[rustfmt::skip]
pub const TABLES: Section = Section { name: "Tables", keys: &[
    key("include", TEXTS, "`*`", "The patterns of the tables to take"),
    key("exclude", TEXTS, "", "Those of the tables to leave out"),
] };

#[rustfmt::skip]
pub const WATERMARK: Section = Section { name: "Watermark", keys: &[
    key("columns", TEXTS, "", "Each keeps its own greatest value, and a row is new if any is"),
    key("begin", TEXTS, "", "Where the first load starts: one value, or one for each column"),
    key("lookback", REACH, "the source's", "How far before the stored value a run starts, such as `36 hours`"),
] };

#[rustfmt::skip]
pub const LOOKBACK: Section = Section { name: "Lookback", keys: &[
    key("closing_day", Number, "", "Until this day of the month is over, reads from the 1st of last month, and then of this one"),
] };

#[rustfmt::skip]
pub const READ_OPTIONS: Section = Section { name: "Read options", keys: &[
    key("delimiter", Text, "detected", "Any text, or `tab`"),
    key("quote", Text, "`\"`", "One character, or `none`"),
    key("escape", Text, "", "One character"),
    key("header", Flag, "checked", "Whether the first line has the names"),
    key("header_rows", Number, "checked", "Joins that many rows into the names"),
    key("skip_rows", Number, "detected", "The lines above the header"),
    key("skip_footer", Number, "checked", "The lines below the table"),
    key("skip_empty_rows", Flag, "true", "Leaves out lines of bare delimiters"),
    key("encoding", Text, "detected", "Such as `shift_jis`"),
    key("null_values", TEXTS, "[some words](reading.md#missing-values)", "The words that are NULL"),
    key("decimal_comma", Flag, "detected", "True for `1.234,5`"),
    key("date_format", Text, "detected", "A [pattern](transform.md#patterns)"),
    key("first_year", Number, "", "The first of the hundred years that a year of two digits can mean"),
    key("sheet", Text, "the first table", "A name, a position from 1, or a pattern such as `*`"),
    key("records", Text, "", "The path of [the array of rows](files.md#json) in a JSON document"),
    key("partitions", Flag, "true", "Makes columns of [`name=value` folders](files.md#partition-folders)"),
    key("flatten", Flag, "false", "Makes [columns of objects](files.md#nested-values)"),
] };

#[rustfmt::skip]
pub const TRANSFORM: Section = Section { name: "Transform", keys: &[
    key("file_columns", Flag, "false", "Adds each row's [file name, path and time](transform.md#system-columns)"),
    key("schema_hints", List(&Block(&HINT)), "", "Gives columns other types"),
    key("convert_timestamp_ntz", Text, "", "The time zone that zoneless timestamps are in"),
    key("deduplicate_columns", TEXTS, "", "[Keeps one](transform.md#deduplication) of a load's rows that are equal in these"),
    key("deduplicate_by_rank", Flag, "false", "Keeps all that tie for newest"),
    key("latest_data_columns", TEXTS, "the watermark's", "Of [several rows for one key](writing.md#several-rows-for-one-key), the greatest in these wins"),
    key("additional_columns", List(&Block(&COMPUTED)), "", "Adds or replaces columns"),
    key("filter", Text, "", "Keeps the rows for which this [SQL](transform.md#expressions) is true"),
    key("audit_columns", Flag, "false", "Adds [when and by what](transform.md#system-columns) each row was written"),
    key("audit_author", Text, "`ashore`", "The value of `__updated_by`"),
    key("select_columns", TEXTS, "all", "The columns to keep"),
    key("drop_columns", TEXTS, "", "Or those to leave out"),
    key("rename_columns", Map(&Text), "", "Old names with their new ones"),
    key("column_names", Word(ColumnNames::WORDS), "`lower`", "How columns are [named](reference.md#names)"),
] };

#[rustfmt::skip]
pub const HINT: Section = Section { name: "Schema hint", keys: &[
    key("column", Text, "", "The column"),
    key("type", Text, "", "A [portable type](types.md#the-type-table)"),
    key("format", Text, "", "The [pattern](transform.md#patterns) of its dates or times"),
] };

#[rustfmt::skip]
pub const COMPUTED: Section = Section { name: "Computed column", keys: &[
    key("column", Text, "", "Its name"),
    key("expression", Text, "", "Its value, in [SQL](transform.md#expressions). A partition column may go without"),
] };

#[rustfmt::skip]
pub const WINDOWS: Section = Section { name: "Windows", keys: &[
    key("column", Text, "the `partition_on` column", "A date, timestamp or integer column"),
    key("every", Text, "", "A step such as `1 day`, a word such as `@daily`, a cron expression or an integer"),
    key("begin", Text, "", "Where the first window starts"),
    key("end", Text, "", "Where the last one ends"),
    key("timezone", Text, "UTC", "The calendar's time zone"),
    key("lookback", Number, "0", "How many finished windows each run does again"),
    key("delay", Text, "[by the source](due.md#late-rows)", "How long after its end a window counts as complete, such as `2 hours`, or an integer"),
] };

#[rustfmt::skip]
pub const CHECK: Section = Section { name: "Check", keys: &[
    key("min_rows", Number, "", "The load brings at least this many rows"),
    key("not_null", TEXTS, "", "The table has no NULL in these columns"),
    key("unique", TEXTS, "", "No two of its rows are equal in these"),
    key("sql", Text, "", "This query over `{{ this }}` gives no row"),
] };

/// The first nine say where the table is.
#[rustfmt::skip]
pub const TARGET: Section = Section { name: "Target", keys: &[
    key("connection", Text, "", "A connection's name"),
    key("dsn_env_var", Text, "", "Or the variable that holds a URL"),
    key("name", Text, "the model's", "The table"),
    key("schema", Text, "the destination's", "Its schema"),
    key("catalog", Text, "the database's name", "Starts its full name in `plan` and in the ledger. It is never in SQL"),
    key("suffix", Text, "", "[Follows](reference.md#suffixes) its name"),
    key("suffix_appendix", Text, "", "A stamp after that: `customers`, `v2` and `%g%V` give `customers_v2_2614`"),
    key("schema_suffix", Text, "", "Follows its schema's name"),
    key("schema_suffix_appendix", Text, "`%g%V`", "A stamp after that: `sales` and `pr1` give `sales_pr1_2614_`, or with `null` here `sales_pr1`"),
    key("columns", List(&Block(&COLUMN)), "inferred", "All of its columns"),
    key("keys", TEXTS, "the `primary_key` columns, else the `unique` ones", "Together they are one key"),
    key("write_mode", Word(WriteMode::WORDS), "`append`", "What a load does with [the rows that are there](writing.md#write-modes)"),
    key("truncate_table", Flag, "false", "A [full reload](writing.md#full-reloads) that keeps the table's shape"),
    key("recreate_table", Flag, "false", "One that makes the table anew"),
    key("allow_duplicates", Flag, "false", "Appends a whole table, query or function again, or a repeated file"),
    key("allow_empty", Flag, "false", "Lets files, standard input or a function with no rows empty the table"),
    key("external_deletes", Flag, "false", "Others may drain the table, so an empty one is no reason to refuse"),
    key("replace_strategy", Word(ReplaceStrategy::WORDS), "`from_staging`", "How a full reload replaces the rows"),
    key("staging", Either(&Word(&["auto", "always", "never"]), &Block(&STAGING)), "`auto`", "Whether rows go through [staging](writing.md#staging). A block means `always`"),
    key("staging_schema", Text, "the connection's", "The schema of its staging tables"),
    key("indexes", List(&Block(&INDEX)), "", "Indexes that it must have"),
    key("partition_columns", List(&Either(&Text, &Block(&COMPUTED))), "", "Together they get one index, or are a [lake table's partitions](lakes.md#writing)"),
    key("method", Word(Method::WORDS), "`auto`", "[How rows get there](sources.md#pushdown)"),
    key("keys_include_partitions", Flag, "false", "Makes the partition columns part of the key"),
    key("replace_by_watermark", Flag, "false", "Under `merge_overwrite`, [replaces the range](writing.md#replacing-a-range) that was read"),
    key("scd2_effective_column", Text, "", "SQL for the time from which a [version](history.md) holds"),
    key("scd2_track", TEXTS, "", "The columns in which a row must differ to be a version, or `all`"),
    key("scd2_missing", Word(Scd2Missing::WORDS), "`keep`", "What becomes of a key that a load lacks"),
    key("new_columns", Word(NewColumns::WORDS), "`add`", "What to do with [a column that the table lacks](schema.md)"),
    key("type_changes", Word(TypeChanges::WORDS), "`widen`", "What to do when the source outgrows an inferred type"),
    key("on_bad_row", Word(OnBadRow::WORDS), "`fail`", "What to do with a [bad row](rejects.md)"),
    key("max_rejects", Number, "no limit", "A load with more rejects fails"),
    key("write_options", Block(&WRITE_OPTIONS), "", "For its destination"),
] };

#[rustfmt::skip]
pub const COLUMN: Section = Section { name: "Column", keys: &[
    key("name", Text, "", "As the source or the table spells it"),
    key("type", Text, "", "A [portable type](types.md#the-type-table), or one of the destination's own"),
    key("nullable", Flag, "true", "Whether it may hold NULL"),
    key("unique", Flag, "false", "Whether it is part of the unique key"),
    key("primary_key", Flag, "false", "Whether it is part of the primary key"),
    key("partition_on", Flag, "false", "Whether it is the window column"),
] };

#[rustfmt::skip]
pub const INDEX: Section = Section { name: "Index", keys: &[
    key("columns", TEXTS, "", "In order"),
    key("unique", Flag, "false", "Whether it refuses duplicates"),
] };

#[rustfmt::skip]
pub const STAGING: Section = Section { name: "Staging", keys: &[
    key("write_mode", Word(&["append", "upsert_no_delete", "upsert", "merge_upsert"]), "`append`", "An upsert keeps one row of each key as rows arrive"),
    key("schema", Text, "the target's `staging_schema`", "`%s` stands for the target's schema"),
    key("table_prefix", Text, "the model's name and `_stg_`", "The start of the table's name"),
    key("keep_after_apply", Flag, "false", "Keeps each load's table"),
    key("logged", Flag, "only if it is kept", "Whether Postgres writes it to its log"),
] };

#[rustfmt::skip]
pub const WRITE_OPTIONS: Section = Section { name: "Write options", keys: &[
    key("streams", Number, "2", "The most [connections](destinations.md#several-streams) that fill a new or staging table on Postgres"),
    key("layout", Word(FolderLayout::WORDS), "`hive`", "The folders of a [Parquet table](lakes.md#parquet-folders)"),
    key("generate_manifest", Flag, "false", "Keeps a Delta table's [manifest](lakes.md#follow-ups) up to date"),
    key("register_symlink_table", Flag, "false", "Registers that in AWS Glue"),
    key("symlink_database_prefix", Text, "`symlink_`", "What comes before the schema in that database's name"),
    key("athena_output_location", Text, "", "Registers a Delta table through Athena, which writes its results here"),
] };
