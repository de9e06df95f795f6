//! The columns that ashore adds to a table.

pub const FILE_NAME: &str = "__file_name";
pub const FILE_PATH: &str = "__file_path";
pub const FILE_MODIFIED: &str = "__file_modification_time";
pub const SHEET: &str = "__sheet";
pub const VALID_FROM: &str = "__valid_from";
pub const VALID_TO: &str = "__valid_to";
pub const IS_CURRENT: &str = "__is_current";
pub const DELETED_AT: &str = "__deleted_at";
pub const OP: &str = "__op";
pub const POSITION: &str = "__position";
pub const COMMITTED_AT: &str = "__committed_at";
pub const CREATED_AT: &str = "__created_at";
pub const UPDATED_AT: &str = "__updated_at";
pub const UPDATED_BY: &str = "__updated_by";
pub const RUN_ID: &str = "__dataflow_run_id";
pub const ID: &str = "__id";
/// A hash of a root row's lists.
pub const CHILDREN: &str = "__children";
pub const PARENT_ID: &str = "__parent_id";
pub const ROOT_ID: &str = "__root_id";
pub const INDEX: &str = "__index";

pub const FILE: [&str; 3] = [FILE_NAME, FILE_PATH, FILE_MODIFIED];
pub const SCD2: [&str; 3] = [VALID_FROM, VALID_TO, IS_CURRENT];
pub const CHANGE: [&str; 3] = [OP, POSITION, COMMITTED_AT];
pub const ROOT: [&str; 2] = [ID, CHILDREN];
pub const CHILD: [&str; 4] = [ID, PARENT_ID, ROOT_ID, INDEX];
pub const AUDIT: [&str; 4] = [CREATED_AT, UPDATED_AT, UPDATED_BY, RUN_ID];

/// The system columns that this model's table gets.
pub fn columns(model: &crate::model::Model) -> Vec<&'static str> {
    let transform = &model.transform;
    let is_scd2 = model.target.write_mode == crate::model::WriteMode::Scd2;
    let logs_changes = model.source.database().is_some_and(|input| input.logs_changes);
    let groups = [
        (transform.file_columns, &FILE[..]),
        (has_sheet_column(model), &[SHEET]),
        (is_scd2, &SCD2),
        (model.target.soft_delete, &[DELETED_AT]),
        (logs_changes, &CHANGE),
        (model.target.child_tables, &ROOT),
        (model.target.is_child, &CHILD),
        (transform.audit_columns, &AUDIT),
    ];
    groups.into_iter().filter(|(is_on, _)| *is_on).flat_map(|(_, names)| names).copied().collect()
}

pub fn has_sheet_column(model: &crate::model::Model) -> bool {
    model.transform.file_columns && model.read_options().is_some_and(|options| options.sheet_pattern().is_some())
}

/// The name in staging of the watermark column at this position, if that does not reach the table.
pub fn carried(position: usize) -> String {
    format!("__ashore_watermark_{position}")
}

/// The name in staging of the column that lists the keys which each JSON record sets to null. It distinguishes an
/// explicit null, which overwrites, from a key that the record leaves out.
pub const NULL_KEYS: &str = "__ashore_null_keys";

/// The token that stands in a `NULL_KEYS` list for the source's column of this cleaned name.
pub fn null_token(name: &str) -> String {
    format!("<{:x}>", crate::names::stable_hash(name))
}

/// A column's role in a merge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Data,
    /// Data that can differ when one row is read twice, as the clock does.
    Volatile,
    /// A value that is written with each change of a row, and never counts as a change itself.
    Stamp,
    /// A value that is set when the row is inserted, and never updated.
    Created,
    /// A column that says when an `scd2` version holds.
    Period,
    /// A column that exists only in staging, for example to rank the staged rows.
    Carried,
}

impl Purpose {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::Volatile)
    }
}
