//! Delta tables, Iceberg tables and plain folders of Parquet, CSV or JSON Lines.
//!
//! Reading and writing Parquet, the write modes and the ledger are implemented once, on top of the `Table` trait, which
//! each format implements. This code does blocking I/O, so it runs on threads that may block.

mod alter;
mod aws;
mod claim;
mod constraints;
mod convert;
mod deletes;
#[cfg(feature = "delta")]
mod delta;
mod destination;
mod environments;
mod failures;
mod field;
mod folder;
mod follow;
#[cfg(feature = "iceberg")]
mod iceberg;
mod lake;
mod load;
mod maintain;
mod merge;
mod nested;
mod object;
mod partition;
mod query;
mod range;
mod read;
mod rejects;
mod runs;
mod segments;
mod snapshot;
mod source;
mod spool;
mod state;
mod stats;
mod table;
mod text;
mod types;
mod variant;
mod write;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ashore_core::value::time::write_timestamp;
use ashore_core::{Error, ErrorKind, Result};
pub use destination::LakeDestination;
pub use source::LakeSource;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The current time, in the ledger's text format.
fn now_text() -> String {
    let mut text = String::new();
    write_timestamp(i128::from(now_millis()) * 1_000_000, false, &mut text);
    text
}

/// A cancellation flag. Work on another thread checks it before each batch.
#[derive(Debug, Clone, Default)]
struct Stop(Arc<AtomicBool>);

impl Stop {
    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Interrupted, "the load was abandoned")),
            false => Ok(()),
        }
    }
}
