//! The engine works on threads of its own. All Python code runs on the thread that has called it, where the user's
//! connections and context variables are at home and where signals arrive. That thread waits without the GIL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use ashore::{Cancel, Error, ErrorKind, Result};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

/// An error that it gives interrupts the run.
type Errand = Box<dyn FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send>;

/// The way to the package's `Host`.
#[derive(Clone)]
pub struct Host {
    /// `None` says that the work has ended.
    errands: Sender<Option<Errand>>,
    is_interrupted: Arc<AtomicBool>,
    pub cancel: Cancel,
}

/// Tells the calling thread when it is dropped, which it also is in a panic.
struct Ending(Sender<Option<Errand>>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.0.send(None);
    }
}

/// A signal's exception cancels the work, and is raised once that has rolled back. A second does not wait for that.
pub fn serve<T: Send + 'static>(
    object: &Bound<'_, PyAny>,
    work: impl FnOnce(Host) -> T + Send + 'static,
) -> PyResult<T> {
    let py = object.py();
    let (errands, mut inbox) = mpsc::channel();
    let host = Host { errands, is_interrupted: Arc::default(), cancel: Cancel::default() };
    let own = host.clone();
    let mut interruption = None;
    // The stack is that of a command's main thread.
    let worker = std::thread::Builder::new().name("ashore".to_owned()).stack_size(8 << 20).spawn(move || {
        let _ending = Ending(own.errands.clone());
        work(own)
    })?;
    loop {
        let inbox = &mut inbox;
        let done = match py.detach(move || inbox.recv_timeout(Duration::from_millis(50))) {
            Ok(Some(errand)) => errand(object),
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
    /// Does not wait.
    pub fn tell(&self, errand: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send + 'static) {
        let _ = self.errands.send(Some(Box::new(errand)));
    }

    /// Waits for the result. An exception is left with the host, and fails the load.
    pub fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        let is_interrupted = self.is_interrupted.clone();
        self.tell(move |object| {
            if is_interrupted.load(Ordering::Relaxed) {
                return Ok(());
            }
            let _ = reply.send(match errand(object) {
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

    /// Whether the calling thread comes to an errand within a moment.
    pub fn is_free(&self) -> bool {
        let (reply, answer) = mpsc::channel();
        self.tell(move |_| {
            let _ = reply.send(());
            Ok(())
        });
        answer.recv_timeout(Duration::from_secs(2)).is_ok()
    }
}
