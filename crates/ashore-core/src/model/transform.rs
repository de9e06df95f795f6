//! The steps between source and target.

use super::{ColumnNames, HashColumn, MaskingRule, ValueRule};
use crate::names::{Naming, clean, is_pattern, matches};
use crate::options::Kind::{Block, List, Map, Text};
use crate::options::{Section, flag, key, options};

options! {
    /// The steps between source and target, in the order that they are taken.
    #[derive(Debug, Clone, PartialEq)]
    #[non_exhaustive]
    pub struct Transform as "Transform" {
        /// Adds `__file_name`, `__file_path` and `__file_modification_time`.
        pub file_columns: bool => key default "false" .see("transforms.md#system-columns"),
        /// Cleans values, one rule after another.
        pub value_rules: Vec<ValueRule> => custom .kind(List(&Block(&ValueRule::KEYS))),
        /// Gives columns other types than the source's own or the inferred ones.
        pub schema_hints: Vec<SchemaHint> => custom .kind(List(&Block(&SchemaHint::KEYS))),
        /// The IANA name of the time zone that zoneless timestamps are in. They become instants.
        pub convert_timestamp_ntz: Option<String> => key,
        /// Adds columns that hold a hash of others.
        pub hash_columns: Vec<HashColumn> => custom .kind(List(&Block(&HashColumn::KEYS))),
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
        /// Masks columns. A column takes the first rule that matches it.
        pub masking_rules: Vec<MaskingRule> => custom .kind(List(&Block(&MaskingRule::KEYS))),
        /// The columns to keep, in order.
        pub select_columns: Vec<String> => key default "all",
        /// The names or patterns of the columns to leave out.
        pub drop_columns: Vec<String> => key,
        /// Old column names with their new ones.
        pub rename_columns: Vec<(String, String)> => custom .kind(Map(&Text)),
        /// How the source's column names are spelt in the table.
        pub column_names: ColumnNames => key default "`lower`" .see("project-file.md#names") .flag(flag("STYLE")),
        /// Whether the source flattens objects, which a project finds out.
        #[doc(hidden)]
        pub has_paths: bool => hidden,
        /// The names in the rules and in `drop_columns` that this table may lack, since its model has other tables.
        #[doc(hidden)]
        pub optional_names: Vec<String> => hidden,
    }
}

impl Default for Transform {
    fn default() -> Self {
        Self {
            file_columns: false,
            value_rules: Vec::new(),
            hash_columns: Vec::new(),
            masking_rules: Vec::new(),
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
            optional_names: Vec::new(),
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

    /// Whether a name or a pattern in a rule means this column. The name of a flattened object means all of its columns.
    pub fn covers(&self, name: &str, column: &str) -> bool {
        let cleaned = clean(column, self.naming());
        self.is_same(name, column)
            || name.eq_ignore_ascii_case(column)
            || (self.has_paths && cleaned.starts_with(&format!("{}__", clean(name, self.naming()))))
            || (is_pattern(name) && (matches(name, column) || matches(name, &cleaned)))
    }

    /// The rule that masks this column, under its name before or after `rename_columns`.
    pub fn mask_of(&self, column: &str) -> Option<&MaskingRule> {
        let names = [column, self.name_before_rename(column), self.name_after_rename(column)];
        let is_meant = |name: &String| names.iter().any(|column| self.covers(name, column));
        self.masking_rules.iter().find(|rule| rule.columns.iter().any(is_meant))
    }

    /// The hint that names this column, or else the first whose pattern matches it.
    pub fn hint_of(&self, column: &str) -> Option<&SchemaHint> {
        let hints = || self.schema_hints.iter();
        let by_pattern = || hints().find(|hint| is_pattern(&hint.column) && self.covers(&hint.column, column));
        hints().find(|hint| self.is_same(&hint.column, column) && !is_pattern(&hint.column)).or_else(by_pattern)
    }

    /// The names and patterns in the rules and in `drop_columns`, each with its key.
    pub fn rule_names(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let values = self.value_rules.iter().flat_map(|rule| &rule.columns).map(|name| ("value_rules", name));
        let hashed = self.hash_columns.iter().flat_map(|hash| &hash.columns).map(|name| ("hash_columns", name));
        let masked = self.masking_rules.iter().flat_map(|rule| &rule.columns).map(|name| ("masking_rules", name));
        values.chain(hashed).chain(masked).chain(self.drop_columns.iter().map(|name| ("drop_columns", name)))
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
            key("column", Text, "", "The column, or a pattern for those that have no hint of their own"),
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
