//! Several writers, one commit.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::time::SystemTime;

use arrow_array::RecordBatchReader;
use ashore_core::destination::share::{Share, Sharing, fingerprint};
use ashore_core::model::{ArrowInput, Input, Method, Model, Staging, WriteMode};
use ashore_core::modes::{load_id, rejects, reloads_fully};
use ashore_core::names::{run_tag, stable_hash};
use ashore_core::source::Depth;
use ashore_core::{Error, ErrorKind, Result, new_id};
use serde::{Deserialize, Serialize};

use crate::job::{InferenceState, Job, Shared, WritePlan};
use crate::project::execute;
use crate::scheduler::Task;
use crate::transfer::{Output, RowObserver, transfer};
use crate::{Project, Report, RunOptions, connectors};

/// One load that several writers feed, from any number of processes and machines.
///
/// One process calls [`begin`](Self::begin) and sends the [`Ticket`] to the writers. Each of those
/// [`join`](Self::join)s, [`write`](Self::write)s its rows to staging in the destination, and sends its [`Part`] back.
/// [`commit`](Self::commit) then makes the rows of the parts that it is given visible, together with the load's
/// receipt. A writer that fails or is run twice adds nothing, as long as only one of its parts is given.
///
/// ```
/// use std::sync::Arc;
///
/// use ashore::arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
/// use ashore::{ArrowInput, Connection, Input, Model, RunOptions, SharedLoad, Target};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
/// let source = Input::Arrow(ArrowInput::empty(rows.schema()));
/// let model = Model::new("ids", source, Target::new(Connection::new("sqlite:warehouse.db")));
/// let load = SharedLoad::begin(model.clone(), &RunOptions::default()).await?;
///
/// let writer = SharedLoad::join(model, load.ticket().clone(), &RunOptions::default())?;
/// let reader = || RecordBatchIterator::new([Ok(rows.clone())], rows.schema());
/// let (_first_try, second_try) = (writer.write(reader()).await?, writer.write(reader()).await?);
///
/// let report = load.commit([second_try]).await?.into_result()?;
/// assert_eq!(report.models[0].rows.inserted, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct SharedLoad {
    project: Project,
    options: RunOptions,
    ticket: Ticket,
    most_writers: Option<NonZeroU32>,
}

/// What a process needs, besides the model, to take part in a [`SharedLoad`]. It holds no secret. Only the version of
/// ashore that has serialised it can read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    id: String,
    run_id: String,
    load_id: String,
    is_done: bool,
    fingerprint: Option<u64>,
    now: SystemTime,
    /// The run's `since`, `until`, suffixes and staging schema.
    settings: [Option<String>; 5],
    production: bool,
}

/// The rows that one call of [`SharedLoad::write`] has staged. It is serialised as a [`Ticket`] is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    share: String,
    writer: i64,
    rows: u64,
    left_out: u64,
}

/// Uses the system's randomness, since a forked process would repeat the numbers of a seeded generator.
fn random() -> u64 {
    stable_hash(&new_id())
}

fn settings(options: &mut RunOptions) -> [&mut Option<String>; 5] {
    let RunOptions { since, until, schema_suffix, table_suffix, staging_schema, .. } = options;
    [since, until, schema_suffix, table_suffix, staging_schema]
}

/// Refuses the settings that need all rows in one place before the commit.
fn refuse_unshareable(model: &Model) -> Result<()> {
    let target = &model.target;
    let collapses = matches!(&target.staging, Staging::Always(options) if options.write_mode != WriteMode::Append);
    let refusals = [
        (model.target.child_tables, "`child_tables`"),
        (!matches!(model.source, Input::Arrow(_)), "a source that is not `Input::Arrow`"),
        (model.watermark.is_some(), "a watermark"),
        (model.windows.as_ref().is_some_and(|it| it.every.is_some() || reloads_fully(target)), "more than one window"),
        (!model.transform.deduplicate_columns.is_empty(), "`deduplicate_columns`"),
        (rejects(target), "`on_bad_row: reject`"),
        (matches!(target.staging, Staging::Never), "`staging: never`"),
        (collapses, "an upsert into staging"),
        (target.connection.staging.is_some(), "a `staging_url`"),
        (target.method == Method::Pushdown, "`method: pushdown`"),
    ];
    let refusal = |what| Error::usage(format!("a load that several writers feed cannot have {what}"));
    Error::all(refusals.into_iter().filter(|(applies, _)| *applies).map(|(_, what)| refusal(what)))
}

fn sharing<'a>(job: &'a Job<'_>) -> Result<&'a dyn Sharing> {
    let product = job.destination.limits().product;
    job.destination.admin().as_sharing().ok_or_else(|| Error::usage(format!("{product} takes one writer for a load")))
}

impl SharedLoad {
    /// Checks the model against its table, and makes the place where writers stage. The model's source is an
    /// [`ArrowInput`], of which only the columns and the `load_id` count.
    pub async fn begin(model: Model, options: &RunOptions) -> Result<Self> {
        let ticket = Ticket {
            id: format!("{}{:010x}", run_tag(&new_id()), random() >> 24),
            run_id: new_id(),
            load_id: load_id(&model).map_or_else(new_id, str::to_owned),
            is_done: false,
            fingerprint: None,
            now: options.now.unwrap_or_else(SystemTime::now),
            settings: settings(&mut options.clone()).map(|setting| setting.take()),
            production: options.production,
        };
        let mut this = Self::join(model, ticket, options)?;
        let open = async {
            let mut job = this.job(None)?;
            job.connect().await?;
            if job.destination.catalog().has_load(&job.table, &this.ticket.load_id).await? {
                return Ok(None);
            }
            let WritePlan { write, .. } = this.prepare(&job).await?;
            // A load that cannot commit should fail before its rows are made.
            job.destination.explain(&write).await?;
            sharing(&job)?.open_share(&write).await.map(|()| Some(fingerprint(&write.layout)))
        };
        this.ticket.fingerprint = options.cancel.or(open).await?;
        this.ticket.is_done = this.ticket.fingerprint.is_none();
        Ok(this)
    }

    /// Joins a load that another process has begun with the same model. The clock, the range and the suffixes come from
    /// the ticket, whatever the options say. It does no I/O.
    pub fn join(model: Model, ticket: Ticket, options: &RunOptions) -> Result<Self> {
        refuse_unshareable(&model)?;
        let mut options = options.clone();
        options.now = Some(ticket.now);
        options.production = ticket.production;
        settings(&mut options).into_iter().zip(&ticket.settings).for_each(|(own, theirs)| own.clone_from(theirs));
        Ok(Self { project: Project::new([model])?, options, ticket, most_writers: None })
    }

    /// The ticket to send to the writers.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Whether a load with this `load_id` had been committed when it was begun. Writers then read nothing, and the
    /// commit changes nothing.
    pub fn is_done(&self) -> bool {
        self.ticket.is_done
    }

    /// Makes [`write`](Self::write) wait, without a connection, while this many writers that have set the same limit
    /// are at work. It is an error for a lake.
    pub fn limit_writers(&mut self, most: NonZeroU32) -> Result<()> {
        if self.job(None)?.destination.admin().as_lake().is_some() {
            return Err(Error::usage("a lake has no connections to limit").with_hint("leave the limit out"));
        }
        self.most_writers = Some(most);
        Ok(())
    }

    /// Stages these rows, which have the columns of the model's source. After an error, call it again with all of them.
    pub async fn write(&self, rows: impl RecordBatchReader + Send + 'static) -> Result<Part> {
        let mut part =
            Part { share: self.ticket.id.clone(), writer: (random() >> 1).cast_signed(), rows: 0, left_out: 0 };
        if self.ticket.is_done {
            return Ok(part);
        }
        let write = async {
            let mut job = self.job(None)?;
            let mut model = job.request.model.clone();
            let rows = ArrowInput::new(rows);
            let names = |input: &ArrowInput| Vec::from_iter(input.schema().fields().iter().map(|it| it.name().clone()));
            if !matches!(&model.source, Input::Arrow(own) if names(own) == names(&rows)) {
                return Err(Error::input("a writer's rows have other columns than the load"));
            }
            job.connect().await?;
            let prepared = self.prepare(&job).await?;
            model.source = Input::Arrow(rows);
            job.source = connectors::source(&model, &|_| String::new(), None)?;
            let mut open = sharing(&job)?.begin_part(&prepared.write, part.writer).await?;
            let sent = transfer(
                &job,
                &job.request.shared(),
                &prepared,
                None,
                RowObserver::default(),
                Output::Writer(&mut open),
                &self.options,
            )
            .await?;
            open.finish().await.map(|()| (sent.rows, sent.left_out))
        };
        (part.rows, part.left_out) = self.options.cancel.or(write).await?;
        Ok(part)
    }

    /// Applies the rows of these parts in one commit, and removes all that has been staged. A load that fails is in
    /// the report. If its error is `Transient` or `Unsettled`, the staging stays, and the same call is safe to repeat.
    pub async fn commit(&self, parts: impl IntoIterator<Item = Part>) -> Result<Report> {
        let parts = Vec::from_iter(parts);
        let mut seen = HashSet::new();
        if !parts.iter().all(|part| part.share == self.ticket.id && seen.insert(part.writer)) {
            return Err(Error::usage("a part is of another load, or is given twice"));
        }
        let task = Task::of(self.job(Some(&parts))?);
        let mut report = execute(vec![task], &self.options).await;
        for model in &mut report.models {
            let kind = model.error.as_ref().map(Error::kind);
            if !matches!(kind, Some(ErrorKind::Transient | ErrorKind::Unsettled))
                && let Err(error) = self.abandon().await
            {
                model.notices.push(format!("the writers' staging is left for a clean-up: {}", error.message()));
            }
        }
        Ok(report)
    }

    /// Removes all that has been staged. Do not call it while a commit is running.
    pub async fn abandon(&self) -> Result<()> {
        let mut job = self.job(None)?;
        job.locate().await?;
        sharing(&job)?.release_share(&job.table, &self.ticket.id).await
    }

    fn job(&self, parts: Option<&[Part]>) -> Result<Job<'_>> {
        let mut job =
            self.project.runnable(&self.options)?.pop().ok_or_else(|| Error::internal("a model has no job"))?;
        let share = Share {
            id: self.ticket.id.clone(),
            most_writers: self.most_writers.map(Into::into),
            parts: parts.map(|all| all.iter().filter(|it| it.rows > 0).map(|it| (it.writer, it.rows)).collect()),
        };
        let Ticket { load_id, run_id, fingerprint, is_done, .. } = self.ticket.clone();
        let left_out = parts.into_iter().flatten().map(|part| part.left_out).sum();
        job.shared = Some(Shared { load_id, share, fingerprint, is_done, left_out });
        job.run_id = run_id;
        Ok(job)
    }

    async fn prepare(&self, job: &Job<'_>) -> Result<WritePlan> {
        let snapshot = job.destination.inspect(&job.table, false).await?;
        let inference = InferenceState::new(Depth::Full);
        job.request.check(&snapshot)?;
        let prepared = job.prepare(&job.request.shared(), &[], &snapshot, &inference, &self.ticket.load_id).await?;
        prepared
            .filter(|it| !it.write.layout.written.is_empty())
            .ok_or_else(|| Error::input("the source has no columns"))
    }
}
