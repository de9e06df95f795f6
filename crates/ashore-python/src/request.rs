//! Turns a request of the package into calls to the library.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow_array::RecordBatchReader;
use ashore::{
    ArrowInput, Error, Event, Input, Interface, Model, Part, Project, Replay, Result, RunOptions, SharedLoad, Ticket,
};
use ashore_cli::settings::{clock, memory};
use ashore_core::model::Function;
use ashore_core::names::table_name;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::Command;
use crate::frames;
use crate::host::Host;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    action: Action,
    /// The project file, or the folder that the paths of a `document` start from. The default is to look for a file.
    path: Option<PathBuf>,
    document: Option<String>,
    #[serde(default)]
    options: Options,
    /// Set if the caller has passed data to the host, to be loaded in place of the only model's source.
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    Split(String),
    Problems,
    Tables,
    Run,
    Plan,
    Follow(Option<String>),
    Status,
    Replay(Replayed),
    Command(Command),
    Begin(Option<NonZeroU32>),
    Write(Ticket, Option<NonZeroU32>),
    Commit(Ticket, Vec<Part>),
    Abandon(Ticket),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replayed {
    model: String,
    start: String,
    end: String,
    chunk: Option<String>,
    chunk_column: Option<String>,
    save_watermark: bool,
    allow_duplicates: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    load_id: Option<String>,
    is_stream: bool,
    is_in_memory: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    models: Vec<String>,
    tags: Option<String>,
    since: Option<String>,
    until: Option<String>,
    latest: bool,
    jobs: Option<NonZeroUsize>,
    fail_fast: bool,
    defer: bool,
    reload: bool,
    full_refresh: bool,
    drop_history: bool,
    keep_state: bool,
    allow_duplicates: bool,
    allow_empty: bool,
    allow_slot: bool,
    now: Option<String>,
    schema_suffix: Option<String>,
    table_suffix: Option<String>,
    production: bool,
    staging_schema: Option<String>,
    memory_limit: Option<String>,
    has_helpers: bool,
    helps: bool,
}

pub fn json(value: impl serde::Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| Error::internal(error.to_string()))
}

fn log(host: &Host, event: Event<'_>) {
    let (kind, model, detail) = match event {
        Event::LoadStarted { model, window, .. } => ("started", model, json!(window)),
        Event::Progress { model, rows, .. } => ("progress", model, json!(rows)),
        Event::Notice { model, text, .. } => ("notice", model, json!(text)),
        Event::ModelEnded { report, .. } => ("ended", &*report.model, json(report).unwrap_or_default()),
        _ => return,
    };
    tell(host, kind, model, &detail);
}

fn tell(host: &Host, kind: &'static str, model: &str, detail: &Value) {
    let arguments = (kind, model.to_owned(), detail.to_string());
    host.tell(move |object| object.call_method1("event", arguments).map(drop));
}

impl Options {
    fn of_run(self, host: &Host) -> Result<RunOptions> {
        let mut options = RunOptions::default();
        options.models = self.models;
        options.tags = self.tags;
        options.jobs = self.jobs;
        options.since = self.since;
        options.until = self.until;
        options.latest = self.latest;
        options.defer = self.defer;
        options.interface = Interface::Python;
        options.full_refresh = self.full_refresh;
        options.drop_history = self.drop_history;
        options.keep_state = self.keep_state;
        options.allow_duplicates = self.allow_duplicates;
        options.allow_empty = self.allow_empty;
        options.allow_slot = self.allow_slot;
        options.fail_fast = self.fail_fast;
        options.reload = self.reload;
        options.production = self.production;
        options.schema_suffix = self.schema_suffix;
        options.table_suffix = self.table_suffix;
        options.now = clock(self.now.as_deref())?;
        options.memory_limit = memory(self.memory_limit.as_deref())?;
        options.staging_schema = self.staging_schema;
        options.helps = self.helps;
        options.cancel = host.cancel.clone();
        options.caller = Some(frames::caller(host));
        let listener = host.clone();
        let asker = host.clone();
        options.on_event(move |event| log(&listener, event));
        if self.has_helpers {
            options.helpers = Some(Arc::new(move |model, windows| {
                let helped: String = asker.ask(|object| object.call_method1("spread", (model, windows))?.extract())?;
                serde_json::from_str(&helped).map_err(|error| Error::internal(error.to_string()))
            }));
        }
        Ok(options)
    }
}

/// Lakes and object stores are served by long-lived threads, which a forked process does not inherit.
fn refuse_after_fork(project: &Project) -> Result<()> {
    static FIRST: OnceLock<u32> = OnceLock::new();
    let is_lake = |url: &str| ashore::TableFormat::of_url(url).is_some();
    let needs_threads = |model: &Model| match &model.source {
        _ if is_lake(&model.target.connection.url) || model.target.connection.staging.is_some() => true,
        Input::Database(input) => is_lake(&input.connection.url),
        Input::Files(files) => {
            files.path.contains("://") || files.base.iter().any(|it| it.to_string_lossy().contains("://"))
        }
        _ => false,
    };
    if project.models().iter().any(needs_threads) && *FIRST.get_or_init(std::process::id) != std::process::id() {
        return Err(Error::usage("this process was forked from one that had used a lake or an object store")
            .with_hint("start it with the `spawn` or `forkserver` method"));
    }
    Ok(())
}

async fn act(request: Request, host: &Host) -> Result<Value> {
    let Request { action, path, document, options, data } = request;
    let mut rows = None;
    let options = options.of_run(host)?;
    let mut models = document.map(|json| Project::models_of(&json, &path.clone().unwrap_or_default())).transpose()?;
    if let Some((model, Data { load_id, is_stream, is_in_memory })) = models.iter_mut().flatten().next().zip(data) {
        model.source = if is_stream {
            let reader = frames::reader(host)?;
            let mut input = ArrowInput::empty(reader.schema());
            match action {
                Action::Run => input = ArrowInput::new(reader),
                _ => rows = Some(reader),
            }
            input.load_id = load_id;
            Input::Arrow(input)
        } else {
            Input::Function(Function { is_given: true, is_in_memory, load_id, ..Function::default() })
        };
    }
    let project = || {
        let project = match (&models, &path) {
            (Some(models), _) => Project::new(models.clone()),
            (None, Some(path)) => Project::open(path),
            (None, None) => Project::discover(),
        }?;
        if matches!(action, Action::Tables) { Ok(project) } else { refuse_after_fork(&project).map(|()| project) }
    };
    let model = || project()?.models().first().cloned().ok_or_else(|| Error::internal("a request has no model"));
    match &action {
        Action::Split(table) => json(table_name(table)?),
        Action::Problems => {
            let problems = models.iter().flatten().cloned().flat_map(Project::problems_of);
            json(Vec::from_iter(problems.map(|problem| (problem.key, problem.error.to_string()))))
        }
        Action::Tables => {
            let tables = project()?.tables(&options)?;
            json(Vec::from_iter(tables.iter().map(|table| (&table.schema, &table.name, table.full_name()))))
        }
        Action::Run => {
            let project = project()?;
            for (model, notice) in project.left_out(&options, std::env::var("TAGS").ok().as_deref()) {
                tell(host, "notice", &model, &json!(notice));
            }
            json(project.run(&options).await?)
        }
        Action::Follow(Some(address)) => json(ashore_cli::serve::follow(&project()?, address, options).await?),
        Action::Follow(None) => json(project()?.follow(&options).await?),
        Action::Command(command) => command.run(project, options).await,
        Action::Plan => json(project()?.plan(&options).await?),
        Action::Status => json(project()?.status(&options).await?),
        Action::Replay(asked) => {
            let mut replay = Replay::new(&asked.start, &asked.end);
            replay.chunk = asked.chunk.clone();
            replay.chunk_column = asked.chunk_column.clone();
            replay.save_watermark = asked.save_watermark;
            replay.allow_duplicates = asked.allow_duplicates;
            json(project()?.replay(&asked.model, &replay, &options).await?)
        }
        Action::Begin(most) => {
            let mut load = SharedLoad::begin(model()?, &options).await?;
            match most.map_or(Ok(()), |most| load.limit_writers(most)) {
                Ok(()) => json(load.ticket()),
                Err(error) => load.abandon().await.and(Err(error)),
            }
        }
        Action::Write(ticket, most) => {
            let mut load = SharedLoad::join(model()?, ticket.clone(), &options)?;
            if let Some(most) = most {
                load.limit_writers(*most)?;
            }
            json(load.write(rows.ok_or_else(|| Error::internal("a writer has no rows"))?).await?)
        }
        Action::Commit(ticket, parts) => {
            json(SharedLoad::join(model()?, ticket.clone(), &options)?.commit(parts.clone()).await?)
        }
        Action::Abandon(ticket) => json(SharedLoad::join(model()?, ticket.clone(), &options)?.abandon().await?),
    }
}

pub fn answer(request: &str, host: &Host) -> String {
    let result = || {
        let wrong =
            |error: serde_json::Error| Error::usage(error.to_string().split(" at line ").next().unwrap_or_default());
        let request = serde_json::from_str(request).map_err(wrong)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::internal(format!("cannot start threads: {error}")))?;
        let result = runtime.block_on(act(request, host));
        // A reader of an abandoned load may still be blocked.
        runtime.shutdown_timeout(Duration::from_secs(1));
        result
    };
    let failed = |error: Error| json!({"error": error.to_string(), "error_kind": error.kind()});
    result().map_or_else(failed, |result| json!({"result": result})).to_string()
}
