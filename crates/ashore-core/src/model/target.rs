//! The table that a model writes.

use super::{
    AdditionalColumn, ColumnNames, Connection, Method, NewColumns, OnBadRow, ReplaceStrategy, Scd2Missing, TypeChanges,
    WriteMode, WriteOptions,
};
use crate::options::Kind::{Block, Boolean, Either, List, Text, Word};
use crate::options::{Flag, Section, TEXTS, flag, key, options};
use crate::{Error, Result};

options! {
    /// The table that a model writes, and how.
    #[derive(Debug, Clone)]
    #[non_exhaustive]
    pub struct Target as "Target" also [
        key("dsn_env_var", Text, "", "In the place of `connection`, the variable that holds the destination's URL"),
    ] {
        /// The destination. In a project file, the name of a connection.
        pub connection: Connection => custom,
        /// The table's name.
        pub name: Option<String> => key default "the model's",
        /// How the names of many tables are cleaned.
        pub table_names: Option<ColumnNames> => key default "`preserve`" .see("sources.md#many-tables") .flag(flag("STYLE")),
        /// The table's schema.
        pub schema: Option<String> => key default "the destination's",
        /// In a lake, the table's folder, wherever that is.
        pub location: Option<String> => key default "`BASE/SCHEMA/NAME`" .see("lakes.md#locations") .flag(flag("FOLDER")),
        /// The first part of the table's full name, in `plan` and in the ledger. It never appears in SQL.
        pub catalog: Option<String> => key default "the database's name",
        /// Is added to the table's name.
        pub suffix: Option<String> => key .see("project-file.md#suffixes"),
        /// A `strftime` pattern for a stamp that follows `suffix`: `customers`, `v2` and `%g%V` give
        /// `customers_v2_2614`.
        pub suffix_appendix: Option<String> => key,
        /// Is added to the schema's name, and gives the run a ledger of its own.
        pub schema_suffix: Option<String> => key,
        /// A `strftime` pattern for a stamp that follows `schema_suffix`: `sales` and `pr1` give `sales_pr1_2614_`,
        /// or `sales_pr1` if this is null.
        pub schema_suffix_appendix: Option<String> => key default "`%g%V`, the ISO year and week",
        /// Every column of the table.
        pub columns: Vec<Column> => custom default "inferred from the source" .kind(List(&Block(&Column::KEYS))),
        /// The columns that together are the key.
        pub keys: Vec<String> => key default "the `primary_key` columns, else the `unique` ones, else a source table's primary key"
            .flag(Flag { name: "key", ..flag("A,B") }),
        /// Makes the partition columns part of the key.
        pub keys_include_partitions: bool => key default "false",
        /// What a load does with the rows that the table already has.
        pub write_mode: WriteMode => key default "`append`, or `mirror` under `changes`"
            .see("../concepts/write-modes.md")
            .flag(Flag { name: "mode", ..flag("MODE") }),
        /// Under `mirror`, keeps a deleted row, and sets its `__deleted_at`.
        pub soft_delete: bool => key default "false" .see("../concepts/write-modes.md#mirror") .flag(flag("")),
        /// Makes columns of nested objects, and a table of each list.
        pub child_tables: bool => key default "false" .see("nested-data.md") .flag(flag("")),
        /// Whether this is one of those tables.
        #[doc(hidden)]
        pub is_child: bool => hidden,
        /// The hints for the columns of those tables, which the root's transform has been relieved of.
        #[doc(hidden)]
        pub child_hints: Vec<super::SchemaHint> => hidden,
        /// The masking rules and the dropped columns of the items of lists.
        #[doc(hidden)]
        pub child_transform: super::Transform => hidden,
        /// Under `merge_overwrite`, replaces the range that the watermark has read, and not the incoming keys.
        pub replace_by_watermark: bool => key default "false" .see("../concepts/write-modes.md#replacing-a-range"),
        /// Under `scd2`, a column or a SQL expression for the time from which a row holds.
        pub scd2_effective_column: Option<String> => key .see("scd2.md") .flag(flag("SQL")),
        /// Under `scd2`, the columns in which a row must differ to be a new version, or `all`.
        pub scd2_track: Option<Scd2Track> => custom default "each row is a version" .kind(TEXTS),
        /// Under `scd2`, what becomes of a key that a load does not have.
        pub scd2_missing: Scd2Missing => key default "`keep`",
        /// What to do with a source column that the table lacks.
        pub new_columns: NewColumns => key default "`add`" .see("../concepts/schema-changes.md") .flag(flag("ACTION")),
        /// What to do when the source has outgrown an inferred type. `widen_to_text` is for long decimals in
        /// SQLite.
        pub type_changes: TypeChanges => key default "`widen`" .flag(flag("ACTION")),
        /// What to do with a row that cannot be stored as it is. `reject` puts it in `TABLE__rejects`.
        pub on_bad_row: OnBadRow => key default "`fail`" .see("../concepts/bad-rows.md") .flag(flag("ACTION")),
        /// Fails a load that rejects more rows than this.
        pub max_rejects: Option<u64> => key default "no limit" .expects("a number of rows") .flag(flag("N")),
        /// Replaces all rows at each run, and keeps the table's shape.
        pub truncate_table: bool => key default "false"
            .see("../concepts/write-modes.md#full-reloads")
            .flag(Flag { name: "truncate", excludes: "recreate_table", ..flag("") }),
        /// Replaces the table at each run with one made from the source.
        pub recreate_table: bool => key default "false" .flag(Flag { name: "recreate", ..flag("") }),
        /// How a full reload replaces the rows.
        pub replace_strategy: Option<ReplaceStrategy> => key default "`from_staging`" .flag(flag("STRATEGY")),
        /// Allows appending a whole table, query or function again, or a file that repeats another. Under
        /// `merge_overwrite`, lets several files add up a key's rows in a window or a full reload.
        pub allow_duplicates: bool => key default "false",
        /// Lets files, standard input or a function with no rows empty the table or a window, or close all of its
        /// keys.
        pub allow_empty: bool => key default "false",
        /// Says that other programs delete the table's rows, so that finding it empty is no reason to refuse a run.
        pub external_deletes: bool => key default "false" .flag(flag("")),
        /// Whether rows go through a staging table. A block of settings means `always`.
        pub staging: Staging => custom default "`auto`"
            .kind(Either(&Word(&["auto", "always", "never"]), &Block(&StagingOptions::KEYS)))
            .see("staging.md"),
        /// The schema of staging tables, where `%s` stands for the target's schema.
        pub staging_schema: Option<String> => custom default "the connection's, the project's, or else the ledger's",
        /// Indexes that the table must have.
        pub indexes: Vec<Index> => custom .kind(List(&Block(&Index::KEYS))),
        /// The columns that a table in a lake is partitioned by. In a database they get one index together.
        pub partition_columns: Vec<PartitionColumn> => custom
            .kind(List(&Either(&Text, &Block(&AdditionalColumn::KEYS))))
            .see("lakes.md#writing"),
        /// How rows get from the source to the table.
        pub method: Method => key default "`auto`" .see("sources.md#pushdown") .flag(flag("METHOD")),
        /// The options that only some destinations have.
        pub write_options: WriteOptions => custom .kind(Block(&WriteOptions::KEYS)),
        /// The constraints that a copied table has at its source.
        #[doc(hidden)]
        pub carried: Carried => hidden,
    }
}

/// The constraints of a table that is copied, by the source's names for its columns.
#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct Carried {
    /// Whether the table is one of the many that a model copies.
    pub is_copy: bool,
    pub primary_key: Vec<String>,
    pub unique_keys: Vec<Vec<String>>,
    pub not_null: Vec<String>,
}

impl Target {
    /// A table in this destination, appended to.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            name: None,
            table_names: None,
            schema: None,
            location: None,
            catalog: None,
            suffix: None,
            suffix_appendix: None,
            schema_suffix: None,
            schema_suffix_appendix: Some("%g%V".to_owned()),
            columns: Vec::new(),
            keys: Vec::new(),
            keys_include_partitions: false,
            write_mode: WriteMode::Append,
            replace_by_watermark: false,
            soft_delete: false,
            child_tables: false,
            is_child: false,
            child_hints: Vec::new(),
            child_transform: super::Transform::default(),
            scd2_effective_column: None,
            scd2_track: None,
            scd2_missing: Scd2Missing::Keep,
            new_columns: NewColumns::Add,
            type_changes: TypeChanges::Widen,
            on_bad_row: OnBadRow::Fail,
            max_rejects: None,
            truncate_table: false,
            recreate_table: false,
            allow_duplicates: false,
            allow_empty: false,
            external_deletes: false,
            replace_strategy: None,
            staging: Staging::Auto,
            staging_schema: None,
            indexes: Vec::new(),
            partition_columns: Vec::new(),
            method: Method::Auto,
            write_options: WriteOptions::default(),
            carried: Carried::default(),
        }
    }
}

/// The columns whose changes make versions.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Scd2Track {
    /// All but the key, the system columns and those that give the effective time.
    All,
    /// Only these columns.
    Columns(Vec<String>),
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
    #[doc(hidden)]
    pub const KEYS: Section = Section {
        name: "Column",
        entries: &[
            key("name", Text, "", "The column's name, as the source or the table spells it"),
            key("type", Text, "", "A portable type, or one of the destination's own").see("types.md#the-type-table"),
            key("nullable", Boolean, "true", "Whether the column may hold NULL"),
            key("unique", Boolean, "false", "Whether the column is part of the unique key"),
            key("primary_key", Boolean, "false", "Whether the column is part of the primary key"),
            key("partition_on", Boolean, "false", "Whether this is the window column"),
        ],
    };

    /// A nullable column.
    pub fn new(name: impl Into<String>, data_type: impl Into<String>) -> Self {
        let name = name.into();
        let data_type = data_type.into();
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
    #[doc(hidden)]
    pub const KEYS: Section = Section {
        name: "Index",
        entries: &[
            key("columns", TEXTS, "", "The index's columns, in order"),
            key("unique", Boolean, "false", "Whether the index refuses duplicates"),
        ],
    };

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
    /// The column's value, in SQL. `None` for a column that the rows already have.
    pub expression: Option<String>,
}

impl PartitionColumn {
    /// Partitioning by this column.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into(), expression: None }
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

options! {
    /// The settings of a staging table.
    #[derive(Debug, Clone)]
    #[non_exhaustive]
    pub struct StagingOptions as "Staging" also [
        key("schema", Text, "the target's `staging_schema`", "The staging table's schema, where `%s` stands for the target's"),
    ] {
        /// An upsert keeps only the newest row of each key in staging, as rows arrive.
        pub write_mode: WriteMode => key default "`append`"
            .kind(Word(&["append", "upsert_no_delete", "upsert", "merge_upsert"])),
        /// The start of the staging table's name.
        pub table_prefix: Option<String> => key default "the model's name and `_stg_`",
        /// Keeps each load's staging table.
        pub keep_after_apply: bool => key default "false",
        /// Whether Postgres writes the staging table to its log.
        pub logged: Option<bool> => key default "only if it is kept",
    }
}

impl Default for StagingOptions {
    fn default() -> Self {
        Self { write_mode: WriteMode::Append, table_prefix: None, keep_after_apply: false, logged: None }
    }
}
