//! The module `ashore._native`. The package sends it requests as JSON, and gets the command's JSON back.

mod commands;
mod frames;
mod host;
mod request;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Handles a JSON request. Returns `{"result": ...}`, or `{"error": ..., "error_kind": ...}`.
#[pyfunction]
fn execute(request: String, host: &Bound<'_, PyAny>) -> PyResult<String> {
    let is_verbose = host.call_method0("is_verbose")?.extract()?;
    host::serve(host, move |host| {
        let own = host.clone();
        let write = move |is_warning, message| {
            own.tell(move |object| object.call_method1("log", (is_warning, message)).map(drop));
        };
        let subscriber = ashore_cli::trace::subscriber(is_verbose, write);
        tracing::subscriber::with_default(subscriber, || request::answer(&request, &host))
    })
}

/// Runs the `ashore` command with these arguments, and returns its exit status.
#[pyfunction]
fn command(arguments: Vec<OsString>, host: &Bound<'_, PyAny>) -> PyResult<u8> {
    host::serve(host, move |host| {
        let status = ashore_cli::run(arguments, Some(frames::caller(&host)));
        // After Ctrl-C, a function may hold the main thread for any length of time.
        if !host.is_free() {
            std::process::exit(status.into());
        }
        status
    })
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(execute, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
