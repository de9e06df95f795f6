//! What a caller sets for one run, and what it hears while the run goes on.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use ashore_core::resolve::Environment;
use ashore_core::window::Window;
use ashore_core::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

type Listener = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// The settings of one run, plan or clean-up. The library reads none of them from the environment.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The models to take. When empty, all of them.
    pub models: Vec<String>,
    /// The start of the window that `recreate_partition` replaces: a date, a timestamp or an integer.
    pub since: Option<String>,
    /// The end of that window, which is left out.
    pub until: Option<String>,
    /// Loads files and windows again although they are done.
    pub reload: bool,
    /// The clock, for stamps and file ages. The default is the time at which the run starts.
    pub now: Option<SystemTime>,
    /// Takes the place of each target's `schema_suffix`.
    pub schema_suffix: Option<String>,
    /// Takes the place of each target's `suffix`.
    pub table_suffix: Option<String>,
    /// Allows a run without a schema suffix in a project that requires one.
    pub production: bool,
    /// The staging schema of targets for which the project names none.
    pub staging_schema: Option<String>,
    /// Stops the run.
    pub cancel: Cancel,
    listener: Option<Listener>,
}

impl RunOptions {
    /// Calls `listener` with each event. It must not block.
    pub fn on_event(&mut self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) {
        self.listener = Some(Arc::new(listener));
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        self.listener.iter().for_each(|listener| listener(event));
    }

    pub(crate) fn environment(&self) -> Result<Environment> {
        let now = self
            .now
            .unwrap_or_else(SystemTime::now)
            .try_into()
            .map_err(|_| Error::usage("the clock is out of range"))?;
        let staging_schema = self.staging_schema.clone().filter(|schema| !schema.is_empty());
        Ok(Environment {
            now,
            schema_suffix: self.schema_suffix.clone(),
            table_suffix: self.table_suffix.clone(),
            staging_schema,
        })
    }

    pub(crate) fn window(&self) -> Result<Option<Window>> {
        match (&self.since, &self.until) {
            (Some(since), Some(until)) => Window::parse(since, until).map(Some),
            (None, None) => Ok(None),
            _ => Err(Error::usage("--since and --until must be given together")),
        }
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions").field("models", &self.models).finish_non_exhaustive()
    }
}

/// Stops a run from another task or thread. Its clones are the same switch.
#[derive(Debug, Clone, Default)]
pub struct Cancel(CancellationToken);

impl Cancel {
    /// Rolls back the open load, and starts no other. A commit that has been sent is seen through.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// The result of `work`, unless the run is cancelled first.
    pub(crate) async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.0.cancelled() => Err(Error::new(ErrorKind::Interrupted, "the run was interrupted before this load committed")),
            result = work => result,
        }
    }
}

/// Something that happens during a run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An attempt at a load has begun to read.
    #[non_exhaustive]
    LoadStarted {
        /// The model's name.
        model: &'a str,
        /// The size of what it reads, if that is known.
        bytes: Option<u64>,
    },
    /// The attempt has written more rows.
    #[non_exhaustive]
    Progress {
        /// The model's name.
        model: &'a str,
        /// Its rows so far.
        rows: u64,
        /// The bytes that they came from.
        bytes: u64,
    },
    /// Something that the user should know. It is in the report too.
    #[non_exhaustive]
    Notice {
        /// The model's name.
        model: &'a str,
        /// What there is to know.
        text: &'a str,
    },
    /// A model is done, however it went.
    #[non_exhaustive]
    ModelEnded {
        /// How it went.
        report: &'a crate::ModelReport,
    },
}
