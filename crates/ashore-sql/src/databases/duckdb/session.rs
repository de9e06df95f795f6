//! A connection that keeps the file open only while it is in use, so that other processes can open it in between.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use adbc_core::{CancelHandle, Connection};
use adbc_driver_manager::ManagedConnection;
use ashore_core::{Cause, Error, ErrorKind, Result, blocking};
use tokio_util::task::AbortOnDropHandle;

use super::DuckDb;
use super::file::Link;
use crate::databases::adbc::wire;
use crate::pool::locked;
use crate::wait::LockWait;

/// How long the file stays open for the next transaction. Closing it writes a checkpoint.
const LINGER: Duration = Duration::from_millis(200);

const DAMAGED_INDEX: &str = "Failed to delete all rows from index";

#[derive(Default)]
struct State {
    link: Option<Link>,
    is_in_use: bool,
}

pub struct Session {
    pub database: DuckDb,
    state: Arc<Mutex<State>>,
    cancel: Option<Box<dyn CancelHandle>>,
    closer: Option<AbortOnDropHandle<()>>,
    /// Set while a call runs, so it stays set if that call is cancelled.
    pub busy: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.interrupt();
        // This waits for a closer that is at work. DuckDB aborts the process if that exits while it closes a file.
        if self.closer.take().is_some() {
            locked(&self.state).link = None;
        }
    }
}

/// DuckDB tells the kind of an error only by the start of its message.
fn classified(error: Error) -> Error {
    let message = error.message().split("\n\nLINE ").next().unwrap_or_default().trim_end().to_owned();
    let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
    match error.kind() {
        // The rest of this message is a dump of the rows.
        ErrorKind::Destination | ErrorKind::Transient if has(&[DAMAGED_INDEX]) => {
            Error::destination(format!("an index of the table has lost rows, and DuckDB says: {DAMAGED_INDEX}"))
                .with_hint(
                    "find the table's indexes in `duckdb_indexes()`, and drop each and create it again; no row is lost",
                )
        }
        ErrorKind::Destination | ErrorKind::Transient
            if has(&["Duplicate key", "duplicate key", "contains duplicates"]) =>
        {
            Error::refusal(message).because(Cause::DuplicateKey)
        }
        ErrorKind::Destination if has(&["does not exist in the referenced table"]) => {
            Error::refusal(message).because(Cause::MissingParent)
        }
        ErrorKind::Destination
            if has(&[
                "Constraint Error",
                "constraint fail",
                "Conversion Error",
                "Out of Range Error",
                "Could not convert",
                "can't be cast",
            ]) =>
        {
            Error::refusal(message)
        }
        ErrorKind::Destination if has(&["Ambiguous reference to catalog or schema"]) => Error::destination(message)
            .with_hint("DuckDB names a database after its file; give the file or the schema another name"),
        ErrorKind::Destination => Error::destination(message),
        _ => error,
    }
}

impl Session {
    pub fn new(database: DuckDb) -> Self {
        Self { database, state: Arc::default(), cancel: None, closer: None, busy: false }
    }

    pub fn interrupt(&self) {
        if let Some(cancel) = self.cancel.as_ref().filter(|_| self.busy) {
            let _ = cancel.try_cancel();
        }
    }

    /// Opens the file, and keeps it open until `release`. Returns false if the file does not exist and `writes` is not
    /// set.
    pub async fn acquire(&mut self, writes: bool) -> Result<bool> {
        let mut wait = LockWait::new(self.database.timeouts.lock);
        self.closer = None;
        loop {
            let state = self.state.clone();
            let database = self.database.clone();
            let open = blocking(move || {
                let mut state = locked(&state);
                state.is_in_use = true;
                let link =
                    match state.link.take().filter(|link| if writes { link.can_write() } else { link.has_file() }) {
                        Some(link) => link,
                        None => {
                            let mut link = Link::open(&database, writes)?;
                            wire::rows(&mut link.connection, &"SET TimeZone = 'UTC'".into()).map(|_| link)?
                        }
                    };
                let link = state.link.insert(link);
                Ok((link.connection.get_cancel_handle(), link.has_file()))
            });
            match open.await {
                Err(error) if error.kind() == ErrorKind::Transient => {
                    let pid = error.message().split_once("(PID ").and_then(|(_, rest)| rest.split(')').next());
                    let holder = pid.map_or("another process".to_owned(), |pid| format!("process {pid}"));
                    wait.still_held_by(&format!("{holder}, which has {} open", self.database.path.display()))?;
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Err(error) => return Err(error.with_kind(ErrorKind::Destination)),
                Ok((cancel, has_file)) => {
                    self.cancel = Some(cancel);
                    return Ok(has_file);
                }
            }
        }
    }

    /// Lets the file close after `LINGER`. No transaction may be open, and no call may be running.
    pub fn release(&mut self) {
        self.cancel = None;
        locked(&self.state).is_in_use = false;
        let state = self.state.clone();
        self.closer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            tokio::task::spawn_blocking(move || {
                let mut state = locked(&state);
                if !state.is_in_use {
                    state.link = None;
                }
            });
        })));
    }

    /// Starts the work at once, on a blocking thread. The calls of one session run one at a time.
    pub fn start<T: Send + 'static, W: FnOnce(&mut ManagedConnection) -> Result<T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<T, W> {
        let state = self.state.clone();
        blocking(move || match &mut locked(&state).link {
            Some(link) => work(&mut link.connection).map_err(classified),
            None => Err(Error::internal("the DuckDB database is not open")),
        })
    }

    pub async fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut ManagedConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.busy = true;
        let result = self.start(work).await;
        self.busy = false;
        result
    }
}
