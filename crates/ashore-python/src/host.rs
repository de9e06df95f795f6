//! The engine works on threads of its own. All Python code runs on the calling thread, which owns the user's
//! connections and context variables, and receives signals. That thread releases the GIL while it waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use ashore::{Cancel, Error, ErrorKind, Result};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

/// A callback to run on the calling Python thread. If it returns an error, the run is interrupted.
type Callback = Box<dyn FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send>;

/// The engine's handle to the Python package's `Host` object.
#[derive(Clone)]
pub struct Host {
    /// `None` says that the work has ended.
    callbacks: Sender<Option<Callback>>,
    is_interrupted: Arc<AtomicBool>,
    pub cancel: Cancel,
}

/// Tells the calling thread that the work has ended. It does so when dropped, so that a panic is covered too.
struct EndGuard(Sender<Option<Callback>>);

impl Drop for EndGuard {
    fn drop(&mut self) {
        let _ = self.0.send(None);
    }
}

/// Runs `work` on a new thread, and runs its callbacks on this one. An exception from a signal cancels the work, and is
/// raised once the work has rolled back. A second such exception is raised at once.
pub fn serve<T: Send + 'static>(
    object: &Bound<'_, PyAny>,
    work: impl FnOnce(Host) -> T + Send + 'static,
) -> PyResult<T> {
    let py = object.py();
    let (callbacks, mut inbox) = mpsc::channel();
    let host = Host { callbacks, is_interrupted: Arc::default(), cancel: Cancel::default() };
    let own = host.clone();
    let mut interruption = None;
    // The stack is as large as that of the command's main thread.
    let worker = std::thread::Builder::new().name("ashore".to_owned()).stack_size(8 << 20).spawn(move || {
        let _end_guard = EndGuard(own.callbacks.clone());
        work(own)
    })?;
    loop {
        let inbox = &mut inbox;
        let done = match py.detach(move || inbox.recv_timeout(Duration::from_millis(50))) {
            Ok(Some(callback)) => callback(object),
            Ok(None) => break,
            Err(_) => Ok(()),
        };
        if let Err(error) = done.and_then(|()| py.check_signals()) {
            host.cancel.cancel();
            if host.is_interrupted.swap(true, Ordering::Relaxed) {
                return Err(error);
            }
            interruption = Some(error);
        }
    }
    let result = py.detach(move || worker.join());
    interruption.map_or_else(|| result.map_err(|_| PyRuntimeError::new_err("ashore has failed; this is a bug")), Err)
}

impl Host {
    /// Queues a callback for the calling thread, and does not wait for it.
    pub fn tell(&self, callback: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send + 'static) {
        let _ = self.callbacks.send(Some(Box::new(callback)));
    }

    /// Runs a callback on the calling thread, and waits for its result. An exception is handed to the Python host
    /// object, and fails the load.
    pub fn ask<T: Send + 'static>(
        &self,
        callback: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        let is_interrupted = self.is_interrupted.clone();
        self.tell(move |object| {
            if is_interrupted.load(Ordering::Relaxed) {
                return Ok(());
            }
            let _ = reply.send(match callback(object) {
                Ok(value) => Ok(value),
                Err(error) if !error.is_instance_of::<PyException>(object.py()) => return Err(error),
                Err(error) => {
                    let (kind, message): (String, String) =
                        object.call_method1("caught", (error.into_value(object.py()),))?.extract()?;
                    Err(if kind == "bad_row" { Error::bad_row(message) } else { Error::input(message) })
                }
            });
            Ok(())
        });
        answer.recv().unwrap_or_else(|_| Err(Error::new(ErrorKind::Interrupted, "the run was interrupted")))
    }

    /// Whether the calling thread runs a callback within two seconds.
    pub fn is_free(&self) -> bool {
        let (reply, answer) = mpsc::channel();
        self.tell(move |_| {
            let _ = reply.send(());
            Ok(())
        });
        answer.recv_timeout(Duration::from_secs(2)).is_ok()
    }
}
