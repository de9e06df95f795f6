//! Turns each command into calls to the library.

use std::path::Path;

use ashore::{Cancel, Connection, Error, Project, Result, RunOptions};

use crate::args::{Cli, Command, Range, RowFormat, Run};
use crate::output::Output;
use crate::query::Printer;
use crate::{Outcome, init, load, progress};

pub async fn execute(cli: Cli, output: Output, cancel: Cancel) -> Result<Outcome> {
    let mut options = RunOptions::default();
    (options.now, options.cancel) = (cli.clock()?, cancel);
    (options.schema_suffix, options.table_suffix) = (cli.schema_suffix, cli.table_suffix);
    options.staging_schema = std::env::var("ASHORE_STAGING_SCHEMA").ok();
    let path = cli.project.as_deref();
    if path.is_some() && matches!(cli.command, Command::Init { .. } | Command::Load(_)) {
        return Err(Error::usage("this command reads no project").with_hint("leave out -p"));
    }

    let plans = matches!(cli.command, Command::Plan(_));
    match cli.command {
        Command::Load(arguments) => {
            let project = Project::new([load::model(&arguments, Connection::new(&arguments.dest))?])?;
            run(&project, options, arguments.range, arguments.plan, output).await
        }
        Command::Run(Run { models, range, production }) | Command::Plan(Run { models, range, production }) => {
            (options.models, options.production) = (models, production);
            run(&project(path)?, options, range, plans, output).await
        }
        Command::Check => {
            let project = project(path)?;
            project.check(&options)?;
            output.checked(&project);
            Ok(Outcome::Done)
        }
        Command::Init { dir } => {
            output.initialised(&dir, &init::write(&dir)?);
            Ok(Outcome::Done)
        }
        Command::Query { dest, sql, format } => {
            if output.json && format.is_some_and(|format| format != RowFormat::Json) {
                return Err(Error::usage("--json and --format ask for different output"));
            }
            let mut printer = Printer::new(format.unwrap_or(RowFormat::Table), output.json);
            let result = ashore::query(&destination(&dest, path)?, &sql, &mut printer).await;
            printer.finish(result)
        }
        Command::Gc { models } => {
            options.models = models;
            let cleaned = project(path)?.gc(&options).await?;
            output.cleaned(&cleaned);
            Ok(outcome(!cleaned.left.is_empty()))
        }
    }
}

fn project(path: Option<&Path>) -> Result<Project> {
    path.map_or_else(Project::discover, Project::open)
}

/// A URL, or the name of a connection in the project.
fn destination(dest: &str, path: Option<&Path>) -> Result<Connection> {
    // A name has none of these, and what has one must not be repeated in an error, since it may hold a password.
    if dest.contains([':', '/', '.', '=', '@']) {
        return Ok(Connection::new(dest));
    }
    project(path)?.connection(dest).cloned()
}

fn outcome(failed: bool) -> Outcome {
    if failed { Outcome::Failed } else { Outcome::Done }
}

async fn run(project: &Project, mut options: RunOptions, range: Range, plans: bool, output: Output) -> Result<Outcome> {
    (options.since, options.until, options.reload) = (range.since, range.until, range.reload);
    if plans {
        let plan = project.plan(&options).await?;
        output.plan(&plan);
        return Ok(outcome(plan.models.iter().any(|model| model.error.is_some())));
    }
    options.on_event(progress::listener(output));
    let report = project.run(&options).await?;
    output.report(&report);
    Ok(outcome(report.models.iter().any(|model| model.error.is_some())))
}
