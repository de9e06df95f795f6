//! The steps between source and target.

use super::ColumnNames;
use crate::names::{Naming, clean};
use crate::options::Kind::{Block, List, Map, Text};
use crate::options::{Section, flag, key, options};

options! {
    /// The steps between source and target, in the order that they are taken.
    #[derive(Debug, Clone, PartialEq)]
    #[non_exhaustive]
    pub struct Transform as "Transform" {
        /// Adds `__file_name`, `__file_path` and `__file_modification_time`.
        pub file_columns: bool => key default "false" .see("transforms.md#system-columns"),
        /// Gives columns other types than the source's own or the inferred ones.
        pub schema_hints: Vec<SchemaHint> => custom .kind(List(&Block(&SchemaHint::KEYS))),
        /// The IANA name of the time zone that zoneless timestamps are in. They become instants.
        pub convert_timestamp_ntz: Option<String> => key,
        /// Of a load's rows that are equal in these columns, keeps one.
        pub deduplicate_columns: Vec<String> => key .see("transforms.md#deduplication"),
        /// Keeps all rows that tie for newest, and not only the last of them.
        pub deduplicate_by_rank: bool => key default "false",
        /// Of several rows for one key, the row with the greatest values in these columns wins.
        pub latest_data_columns: Vec<String> => key default "the watermark's columns"
            .see("../concepts/write-modes.md#several-rows-for-one-key"),
        /// Adds computed columns, or replaces columns with them.
        pub additional_columns: Vec<AdditionalColumn> => custom .kind(List(&Block(&AdditionalColumn::KEYS))),
        /// Keeps the rows for which this SQL condition is true.
        pub filter: Option<String> => key .see("transforms.md#expressions"),
        /// Adds `__created_at`, `__updated_at`, `__updated_by` and `__dataflow_run_id`.
        pub audit_columns: bool => key default "false" .see("transforms.md#system-columns"),
        /// The value of `__updated_by`.
        pub audit_author: Option<String> => key default "`ashore`",
        /// The columns to keep, in order.
        pub select_columns: Vec<String> => key default "all",
        /// The columns to leave out.
        pub drop_columns: Vec<String> => key,
        /// Old column names with their new ones.
        pub rename_columns: Vec<(String, String)> => custom .kind(Map(&Text)),
        /// How the source's column names are spelt in the table.
        pub column_names: ColumnNames => key default "`lower`" .see("project-file.md#names") .flag(flag("STYLE")),
        /// Whether the source flattens objects, which a project finds out.
        #[doc(hidden)]
        pub has_paths: bool => hidden,
    }
}

impl Default for Transform {
    fn default() -> Self {
        Self {
            file_columns: false,
            schema_hints: Vec::new(),
            convert_timestamp_ntz: None,
            deduplicate_columns: Vec::new(),
            deduplicate_by_rank: false,
            latest_data_columns: Vec::new(),
            additional_columns: Vec::new(),
            filter: None,
            audit_columns: false,
            audit_author: None,
            select_columns: Vec::new(),
            drop_columns: Vec::new(),
            rename_columns: Vec::new(),
            column_names: ColumnNames::Lower,
            has_paths: false,
        }
    }
}

#[doc(hidden)]
impl Transform {
    pub fn naming(&self) -> Naming {
        Naming { style: self.column_names, has_paths: self.has_paths }
    }

    /// Whether these are two spellings of one name.
    pub fn is_same(&self, a: &str, b: &str) -> bool {
        clean(a, self.naming()) == clean(b, self.naming())
    }

    /// A column's name after `rename_columns`, given its name before or after that step.
    pub fn name_after_rename<'a>(&'a self, name: &'a str) -> &'a str {
        let is_new = self.rename_columns.iter().any(|(_, new)| self.is_same(new, name));
        self.rename_columns.iter().find(|(old, _)| !is_new && self.is_same(old, name)).map_or(name, |(_, new)| new)
    }

    /// A column's name before `rename_columns`.
    pub fn name_before_rename<'a>(&'a self, name: &'a str) -> &'a str {
        self.rename_columns.iter().find(|(_, new)| self.is_same(new, name)).map_or(name, |(old, _)| old)
    }
}

/// A column's type, where the source's own or the inferred one will not do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaHint {
    /// The column.
    pub column: String,
    /// A portable type such as `decimal(12,2)`.
    pub data_type: String,
    /// How its dates or times are written, such as `%d/%m/%Y` or `dd/MM/yyyy`.
    pub format: Option<String>,
}

impl SchemaHint {
    #[doc(hidden)]
    pub const KEYS: Section = Section {
        name: "Schema hint",
        entries: &[
            key("column", Text, "", "The column"),
            key("type", Text, "", "A portable type such as `decimal(12,2)`").see("types.md#the-type-table"),
            key("format", Text, "", "The pattern of the column's dates or times").see("transforms.md#patterns"),
        ],
    };

    /// This type for this column.
    pub fn new(column: impl Into<String>, data_type: impl Into<String>) -> Self {
        Self { column: column.into(), data_type: data_type.into(), format: None }
    }
}

/// A column that is computed from others.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdditionalColumn {
    /// The column's name. An existing column of that name is replaced.
    pub column: String,
    /// The column's value, in SQL.
    pub expression: String,
}

impl AdditionalColumn {
    #[doc(hidden)]
    pub const KEYS: Section = Section {
        name: "Computed column",
        entries: &[
            key("column", Text, "", "The column's name"),
            key("expression", Text, "", "Its value, in SQL. A partition column may go without")
                .see("transforms.md#expressions"),
        ],
    };

    /// A column with this value.
    pub fn new(column: impl Into<String>, expression: impl Into<String>) -> Self {
        Self { column: column.into(), expression: expression.into() }
    }
}
