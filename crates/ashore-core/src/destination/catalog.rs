//! What a destination can be asked without being changed.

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
    /// The defaults as far as the URL tells them.
    fn likely_defaults(&self) -> Defaults;

    /// The same as the server has them.
    async fn defaults(&self) -> Result<Defaults> {
        Ok(self.likely_defaults())
    }

    /// A table's name as SQL has it.
    fn quoted(&self, schema: Option<&str>, name: &str) -> String;

    /// How a new column of this table would store this type.
    async fn stored_type(&self, table: &Resolved, wanted: &TypeName) -> Result<StoredType>;

    /// The type that a new column of this type must have to be in an index, if that is another. `parts` counts
    /// the index's texts and bytes, and its other columns.
    fn indexed_type(&self, _ty: ColumnType, _parts: [usize; 2]) -> Option<StoredType> {
        None
    }

    /// Whether the model has committed a load that the user gave this id.
    async fn has_load(&self, table: &Resolved, load_id: &str) -> Result<bool>;

    /// What the model library says of a table, whichever project loaded it. `None` if it is not there, or was dropped.
    async fn published(&self, address: &Address) -> Result<Option<Published>>;

    /// With at most this many loads, and failures.
    async fn history(&self, table: &Resolved, most: u64) -> Result<History>;

    /// The versions that the table's columns have had, oldest first.
    async fn schemas(&self, table: &Resolved) -> Result<Vec<SchemaVersion>>;

    /// The other tables that have a foreign key to this one, each as `quoted` gives it.
    async fn children(&self, _table: &Resolved) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Which of these windows a live run has claimed. `None` stands for the model's loads that take turns.
    async fn claimed(&self, _table: &Resolved, windows: &[Option<Window>]) -> Result<Vec<bool>> {
        Ok(vec![false; windows.len()])
    }

    /// Whether the table has a row in this window of this column.
    async fn has_rows_in(&self, table: &Resolved, column: &TableColumn, window: Window, zone: &Zone) -> Result<bool>;
}

#[derive(Debug, Clone)]
pub struct Published {
    pub catalog: String,
    /// That of each model that the address stands for.
    pub progress: Vec<Progress>,
}
