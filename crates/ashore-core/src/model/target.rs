//! The table that a model writes.

use super::{
    Connection, Method, NewColumns, OnBadRow, ReplaceStrategy, Scd2Missing, TypeChanges, WriteMode, WriteOptions,
};
use crate::{Error, Result};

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
    /// Makes the partition columns part of the key.
    pub keys_include_partitions: bool,
    /// What to do with the rows already there.
    pub write_mode: WriteMode,
    /// Under `MergeOverwrite`, replaces the range that the watermark has read, and not the incoming keys.
    pub replace_by_watermark: bool,
    /// Under `Scd2`, a SQL expression for the time from which a row holds.
    pub scd2_effective_column: Option<String>,
    /// Under `Scd2`, the columns in which a row must differ to be a version. The default is that each row is one.
    pub scd2_track: Option<Scd2Track>,
    /// Under `Scd2`, what becomes of a key that a load does not have.
    pub scd2_missing: Scd2Missing,
    /// What to do with a column that the table lacks.
    pub new_columns: NewColumns,
    /// What to do when the source has outgrown an inferred type.
    pub type_changes: TypeChanges,
    /// What to do with a row that cannot be stored as it is.
    pub on_bad_row: OnBadRow,
    /// A load with more rejects than this fails. The default is no limit.
    pub max_rejects: Option<u64>,
    /// Reloads everything, and keeps the table's shape.
    pub truncate_table: bool,
    /// Reloads everything into a table that is made anew.
    pub recreate_table: bool,
    /// Appends a whole table, query or function again, or a file that repeats another.
    pub allow_duplicates: bool,
    /// Lets files or standard input that have no rows empty the table or a window, or close all of its keys.
    pub allow_empty: bool,
    /// Whether others may drain the table, so that finding it empty is no reason to refuse.
    pub external_deletes: bool,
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
    /// How rows get there.
    pub method: Method,
    /// For a table in a lake.
    pub write_options: WriteOptions,
    /// What a copied table has at its source.
    #[doc(hidden)]
    pub carried: Carried,
}

/// The constraints of a table that is copied, by the source's names for its columns.
#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct Carried {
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
            schema: None,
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
    /// These.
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
    /// Its value, in SQL. Without one, it is a column that the rows have.
    pub expression: Option<String>,
}

impl PartitionColumn {
    /// A layout by this column.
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
