//! The vocabulary of ashore: models, names, types, exact values, receipts, and the traits that connectors implement.
//!
//! Programs that load tables use the `ashore` crate. This one is for connectors.

pub mod batches;
pub mod calendar;
pub mod conform;
pub mod destination;
mod error;
pub mod fault;
pub mod grid;
mod keywords;
pub mod layout;
mod limits;
pub mod model;
pub mod modes;
pub mod names;
pub mod operate;
pub mod options;
pub mod privacy;
pub mod reject;
pub mod resolve;
pub mod row_filter;
pub mod rules;
pub mod schedule;
pub mod schema;
pub mod secret;
pub mod sorter;
pub mod source;
pub mod spill;
pub mod state;
pub mod system;
pub mod tags;
pub mod template;
pub mod types;
pub mod validate;
pub mod value;
pub mod watermark;
pub mod window;

pub use error::{Cause, Error, ErrorKind, Place, Problem, Result, error_fields};

/// Runs CPU-bound or blocking work off the async threads. A panic in it becomes an error.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|error| Err(Error::internal(error.to_string()))) }
}

/// As `blocking`, for work on this many bytes. Small work runs inline, since waking a thread would take longer.
pub fn blocking_if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    use futures_util::future::{Either, ready};
    if bytes < 64 << 10 { Either::Left(ready(work())) } else { Either::Right(blocking(work)) }
}

/// How many batches a stage works on at once. The cap keeps memory flat on large machines.
pub fn parallelism() -> usize {
    static CORES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 6)))
}

/// A new id for a run or a load. Later ones sort after earlier ones.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

/// `1 file`, `2 files`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// The size of a batch's values, without the rest of any buffer that it is a slice of.
pub fn batch_bytes(records: &arrow_array::RecordBatch) -> usize {
    records.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}
