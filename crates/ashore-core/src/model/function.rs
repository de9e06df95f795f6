//! A source whose rows the host program, which is the Python package, produces on request.
#![doc(hidden)]

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::Result;
use crate::types::ColumnType;

/// The key of a field's metadata that names the portable type of a column that is sent as text.
pub const TYPE_KEY: &str = "ashore:type";

/// The key of a schema's metadata which says that a missing column means NULL.
pub const SPARSE_KEY: &str = "ashore:sparse";

#[derive(Debug, Clone, Default)]
pub struct Function {
    /// The name by which the `Caller` looks the function up.
    pub name: String,
    /// The folder of the project file that names the function.
    pub folder: PathBuf,
    /// Whether this stands for rows that were passed in directly, so that it takes no bounds and is called once.
    pub is_given: bool,
    /// Whether the batches are in memory anyway, so that keeping them costs no extra memory.
    pub is_in_memory: bool,
    /// Whether the keys of nested objects become columns.
    pub flattens: bool,
    pub load_id: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub function: Function,
    /// `since` and `until`, as ashore writes them.
    pub bounds: [Option<(String, ColumnType)>; 2],
    /// The time zone of the windows.
    pub zone: Option<String>,
}

/// Batches whose columns may differ. Getting one may block.
pub type Frames = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Calls a function in the host program. It may block.
pub type Caller = Arc<dyn Fn(Call) -> Result<Frames> + Send + Sync>;
