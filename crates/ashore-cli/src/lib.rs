//! The `ashore` command, for a binary that adds destinations to it.

mod args;
mod commands;
mod environments;
#[doc(hidden)]
pub mod init;
mod load;
mod load_flags;
mod log;
mod metrics;
mod option_flags;
mod output;
mod progress;
mod query;
mod reference;
#[doc(hidden)]
pub mod report;
mod selftest;
#[doc(hidden)]
pub mod serve;
#[doc(hidden)]
pub mod settings;
mod status;
#[doc(hidden)]
pub mod trace;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use ashore::{Cancel, Error, ErrorKind};
use ashore_core::model::Caller;
use clap::error::ErrorKind::InvalidValue;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use crate::args::{Cli, Command, LogFormat};
use crate::log::{Level, Log};
use crate::output::Output;

/// How a command that ran to its end went. An `Err` is status 2 for wrong usage, and otherwise 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done = 0,
    Failed = 1,
    /// The destination showed that the command was wrong, before anything was touched.
    Refused = 2,
    /// Work is left that waits for an upstream.
    Blocked = 3,
}

/// Does what the process's arguments say, and gives the status to exit with.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect(), None).into()
}

/// Parses the arguments. An empty suffix variable counts as unset. An empty suffix flag is an error: it probably came
/// from an unset shell variable, and must not make the run write to production.
fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    let matches = Cli::command().try_get_matches_from(arguments)?;
    for id in ["schema_suffix", "table_suffix"] {
        let is_empty = matches.get_one::<String>(id).is_some_and(|suffix| suffix.trim().is_empty());
        if is_empty && matches.value_source(id) == Some(ValueSource::CommandLine) {
            let message = format!(
                "--{} is empty; is a variable unset? For no suffix, leave the flag out\n",
                id.replace('_', "-")
            );
            return Err(clap::Error::raw(InvalidValue, message));
        }
    }
    Cli::from_arg_matches(&matches)
}

/// Like [`main`], with explicit arguments, for a program that can call the functions that are sources.
#[doc(hidden)]
pub fn run(arguments: Vec<OsString>, caller: Option<Caller>) -> u8 {
    let parse = || parse(&arguments);
    // Parse twice: the arguments say where the `.env` file is, and its variables may supply more arguments.
    let variables = parse().map(|cli| {
        settings::read_env_file(
            cli.project.as_deref(),
            !matches!(cli.command, Command::Load(_) | Command::Init { .. } | Command::Import(_)),
        )
    });
    let (variables, cli) = match variables.and_then(|variables| Ok((variables, parse()?))) {
        Ok(both) => both,
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            let has = |word: &str| arguments.iter().any(|argument| argument == word);
            let is_json = has("--log-format=json")
                || arguments.windows(2).any(|pair| pair == ["--log-format", "json"])
                || std::env::var("ASHORE_LOG_FORMAT").is_ok_and(|format| format == "json");
            Output { json: has("--json"), log: Log { is_json, level: Level::Info } }
                .usage_error(&error.render().to_string());
            return 2;
        }
    };
    let level = if cli.quiet {
        Level::Error
    } else if cli.verbose {
        Level::Debug
    } else {
        Level::Info
    };
    let output = Output { json: cli.json, log: Log { is_json: cli.log_format == LogFormat::Json, level } };
    if let Err(error) = variables {
        output.error(&error);
        return 2;
    }
    let write = move |is_warning, message: String| {
        output.log.write(if is_warning { Level::Note } else { Level::Debug }, None, &message, serde_json::json!({}));
    };
    let _ = tracing::subscriber::set_global_default(trace::subscriber(level == Level::Debug, write));
    // A panic on a worker, such as the Parquet decoder's on a damaged file, is caught and reported as an error.
    let print = std::panic::take_hook();
    let main = std::thread::current().id();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() == main {
            print(panic)
        }
    }));
    // One thread serves the connections, since waking another costs more than a small load's own work. Large batches
    // are parsed and converted on others.
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let cancel = Cancel::default();
            let result = runtime.block_on(async {
                // These commands have no load to roll back and may block on input or output, so signals end them at
                // once.
                if !matches!(cli.command, Command::Query { .. } | Command::Drop { .. } | Command::Env(_)) {
                    cancel_on_signal(cancel.clone());
                }
                commands::execute(cli, output, cancel, caller).await
            });
            // A thread of an abandoned load has nothing left to save and may be blocked. But DuckDB aborts the process
            // if that exits during a call, so an interrupted call gets a moment to return.
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            result
        }
        Err(error) => Err(Error::new(ErrorKind::Internal, format!("cannot start threads: {error}"))),
    };
    match result {
        Ok(outcome) => outcome as u8,
        Err(error) => {
            output.error(&error);
            if error.kind() == ErrorKind::Usage { 2 } else { 1 }
        }
    }
}

/// The first Ctrl-C or SIGTERM rolls the open load back. A second does not wait for that, which is safe too: the
/// destination rolls back when the connection closes.
fn cancel_on_signal(cancel: Cancel) {
    #[cfg(unix)]
    let mut signals = {
        use tokio::signal::unix::{SignalKind, signal};
        let (Ok(interrupt), Ok(terminate)) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) else {
            return;
        };
        (interrupt, terminate)
    };
    tokio::spawn(async move {
        for _ in 0..2 {
            #[cfg(unix)]
            tokio::select! { _ = signals.0.recv() => {}, _ = signals.1.recv() => {} }
            #[cfg(not(unix))]
            let Ok(()) = tokio::signal::ctrl_c().await else { return };
            cancel.cancel();
        }
        std::process::exit(1);
    });
}
