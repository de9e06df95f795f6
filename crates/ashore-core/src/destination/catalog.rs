//! Read-only questions that a destination answers.

use async_trait::async_trait;

use crate::Result;
use crate::calendar::Zone;
use crate::layout::TableColumn;
use crate::limits::Defaults;
use crate::resolve::Resolved;
use crate::schema::SchemaVersion;
use crate::state::{Address, History, Progress};
use crate::types::{ColumnType, StoredType, TypeName};
use crate::window::Window;

/// Read-only questions about a destination's tables, types and ledger.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// The default catalog and schema, as far as the URL tells them.
    fn likely_defaults(&self) -> Defaults;

    /// The default catalog and schema, as the server has them.
    async fn defaults(&self) -> Result<Defaults> {
        Ok(self.likely_defaults())
    }

    /// A table's name, quoted for SQL.
    fn quoted(&self, schema: Option<&str>, name: &str) -> String;

    /// How a new column of this table would store this type.
    async fn stored_type(&self, table: &Resolved, wanted: &TypeName) -> Result<StoredType>;

    /// The type that a new column must have instead of `ty` to be in an index. `None` if `ty` will do. `parts` is the
    /// number of the index's text and binary columns, and the number of its other columns.
    fn indexed_type(&self, _ty: ColumnType, _parts: [usize; 2]) -> Option<StoredType> {
        None
    }

    /// Whether the model has committed a load that the user gave this id.
    async fn has_load(&self, table: &Resolved, load_id: &str) -> Result<bool>;

    /// Looks a table up in the model library, whichever project loaded it. `None` if it is not there, or was dropped.
    async fn published(&self, address: &Address) -> Result<Option<Published>>;

    /// The model's past loads and failures, at most `most` of each.
    async fn history(&self, table: &Resolved, most: u64) -> Result<History>;

    /// The versions that the table's columns have had, oldest first.
    async fn schemas(&self, table: &Resolved) -> Result<Vec<SchemaVersion>>;

    /// The other tables that have a foreign key to this one, each as `quoted` gives it.
    async fn children(&self, _table: &Resolved) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// For each of these windows, whether a live run has claimed it. `None` stands for the claim on the whole model,
    /// whose loads then run one at a time.
    async fn claimed(&self, _table: &Resolved, windows: &[Option<Window>]) -> Result<Vec<bool>> {
        Ok(vec![false; windows.len()])
    }

    /// Whether the table has a row in this window of this column.
    async fn has_rows_in(&self, table: &Resolved, column: &TableColumn, window: Window, zone: &Zone) -> Result<bool>;
}

#[derive(Debug, Clone)]
pub struct Published {
    pub catalog: String,
    /// The progress of each model that the address stands for.
    pub progress: Vec<Progress>,
}
