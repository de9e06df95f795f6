//! What the user asks for: a source, a table, and how the one lands in the other.
#![warn(missing_docs)]

mod api;
mod connection;
mod function;
mod input;
mod lake;
mod read;
mod rules;
mod target;
mod transform;
mod words;
mod write;

pub use api::*;
pub use connection::*;
pub use function::*;
pub use input::*;
pub use lake::*;
pub use read::*;
pub use rules::*;
pub use target::*;
pub use transform::*;
pub use words::*;
pub use write::*;

use crate::options::{Flag, flag, options};

/// One source landing in one table. State belongs to the model and its resolved table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Model {
    /// The model's name, and the table's unless the target has its own.
    pub name: String,
    /// Where the rows come from.
    pub source: Input,
    /// What happens to the rows on the way.
    pub transform: Transform,
    /// Where the rows go.
    pub target: Target,
    /// Divides the source into windows, each loaded once.
    pub windows: Option<Windows>,
    /// Takes only the rows that are newer than those loaded before.
    pub watermark: Option<Watermark>,
    /// Whether to remember what was loaded. Without state, every run loads everything.
    pub state: bool,
    /// A table, or a view.
    pub materialization: Materialization,
    /// Words that a run can select the model by.
    pub tags: Vec<String>,
    /// What the model waits for besides the models that its SQL refers to: other models, or another project's
    /// `catalog.schema.name`.
    pub upstream: Vec<String>,
    /// SQL that runs on the target's connection before the model's loads, once a run.
    pub before: Vec<String>,
    /// SQL that runs on the target's connection after the model's loads, if none failed or is blocked.
    pub after: Vec<String>,
    /// What each load must pass before it commits.
    pub checks: Vec<Check>,
    /// How often a load is tried again after a transient failure.
    pub retries: u32,
    /// When `Project::follow` runs the model: a step such as `15 minutes`, or a cron expression. The default is a minute.
    pub schedule: Option<String>,
    /// The greatest age of the model's last successful run. After that, it is stale.
    pub freshness: Option<std::time::Duration>,
    /// The hashes that refusals have printed, for changes after which the model is to go on from its stored state.
    pub keep_state: Vec<String>,
    /// Each text in the definition that has variables: the expanded text, and the text as it was written.
    #[doc(hidden)]
    pub unexpanded: Vec<(String, String)>,
    /// The values of variables that look like credentials. A change of one does not change the model's definition.
    #[doc(hidden)]
    pub secrets: Vec<String>,
    /// A mask for the value of every variable in the model's SQL, which no plan, log or error may show.
    #[doc(hidden)]
    pub masks: Vec<crate::secret::Mask>,
}

impl Model {
    /// The source's read options, if it has any.
    #[doc(hidden)]
    pub fn read_options(&self) -> Option<&ReadOptions> {
        match &self.source {
            Input::Files(files) => Some(&files.read_options),
            Input::Api(input) => Some(&input.read_options),
            Input::Singer(input) => Some(&input.read_options),
            _ => None,
        }
    }

    /// A model with the default settings.
    pub fn new(name: impl Into<String>, source: Input, target: Target) -> Self {
        Self {
            name: name.into(),
            source,
            transform: Transform::default(),
            target,
            windows: None,
            watermark: None,
            state: true,
            materialization: Materialization::Table,
            tags: Vec::new(),
            upstream: Vec::new(),
            before: Vec::new(),
            after: Vec::new(),
            checks: Vec::new(),
            retries: 5,
            schedule: None,
            freshness: None,
            keep_state: Vec::new(),
            unexpanded: Vec::new(),
            secrets: Vec::new(),
            masks: Vec::new(),
        }
    }
}

/// A condition that a load must meet, or be rolled back.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Check {
    /// The load brings at least this many rows.
    MinRows(u64),
    /// The load leaves no NULL in any of these columns.
    NotNull(Vec<String>),
    /// The load leaves no two rows that are equal in these columns.
    Unique(Vec<String>),
    /// This query, which may use `{{ this }}` and `ref`, returns no row after the load.
    Sql(String),
}

options! {
    /// How a table divides into windows.
    #[derive(Debug, Clone, Default)]
    #[non_exhaustive]
    pub struct Windows as "Windows" {
        /// The date, timestamp or integer column that the windows are ranges of.
        pub column: String => custom default "the `partition_on` column",
        /// The length of a window: a step such as `1 day`, a word such as `@daily`, a cron expression or an
        /// integer. Without it, a run's range is its one window.
        pub every: Option<String> => key .flag(Flag { requires: "window_column", ..flag("STEP") }),
        /// Where the first window starts.
        pub begin: Option<String> => key,
        /// Where the last window ends.
        pub end: Option<String> => key,
        /// The IANA name of the calendar's time zone.
        pub timezone: Option<String> => key default "UTC",
        /// How many of the last finished windows each run loads again.
        pub lookback: u32 => key default "0" .expects("a number of windows"),
        /// How long after its end a window counts as complete: a length of time such as `2 hours`, or an integer.
        pub delay: Option<String> => key default "by the kind of source"
            .see("../concepts/what-is-due.md#late-rows")
            .flag(Flag { requires: "window_column", ..flag("LENGTH") }),
    }
}

impl Windows {
    /// Windows over this column.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into(), ..Self::default() }
    }
}

/// Columns that grow as rows are added or changed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Watermark {
    /// Each column keeps its own greatest value, and a row is new if it is new in any of the columns.
    pub columns: Vec<String>,
    /// Where the first load starts: one value for all columns, or one for each. When empty, it reads everything.
    pub begin: Vec<String>,
    /// How far before the stored value each run starts.
    pub lookback: Option<Lookback>,
    /// Whether each new file or stream repeats the earlier rows, so that the watermark filters it.
    pub cumulative: bool,
}

impl Watermark {
    /// A watermark over these columns.
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            columns: columns.into_iter().map(Into::into).collect(),
            begin: Vec::new(),
            lookback: None,
            cumulative: false,
        }
    }
}

/// How far back a run reads again, to catch rows that came late.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Lookback {
    /// A length of time such as `36 hours` or `1 month 7 days`, or an integer.
    Length(String),
    /// From the 1st of last month until this day of the month is over, and then from the 1st of this month.
    ClosingDay(u8),
}
