//! Folders on disk and in object stores, behind one blocking interface.
//!
//! All requests run on this crate's own runtime. A caller needs no runtime, and must not be on an async thread.

mod bucket;
mod folder;
pub mod http;
mod transfer;
pub mod web;

use std::sync::OnceLock;

use ashore_core::{Error, Result};
pub use bucket::{amazon, is_remote};
pub use folder::{Entry, Folder};
use tokio::runtime::{Builder, Runtime};
pub use transfer::NewFile;

/// The runtime that serves object stores, and the libraries that read through them.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    // Planning a long query recurses deeply. Stack that is not used takes no memory.
    let build = || {
        Builder::new_multi_thread()
            .worker_threads(ashore_core::parallelism())
            .thread_stack_size(256 << 20)
            .enable_all()
            .build()
    };
    RUNTIME.get_or_init(build).as_ref().map_err(|error| Error::internal(format!("cannot start threads: {error}")))
}

/// Blocks until the future has its result.
pub fn wait<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(future)
}
