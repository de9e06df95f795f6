//! `ashore env`.

use ashore::{Environment, Error, Project, Result, RunOptions};
use ashore_core::counted;
use ashore_core::model::ColumnNames;
use ashore_core::names::clean;
use ashore_core::value::time::Moment;
use indicatif::HumanBytes;
use serde_json::json;

use crate::args::Env;
use crate::commands::is_confirmed;
use crate::log::raw;
use crate::output::{Output, in_parts};

/// The seconds since a time that the ledger has.
pub fn seconds_since(time: &str, now: jiff::Timestamp) -> Option<i64> {
    Some((now.as_microsecond() - Moment::parse(time)?.micros) / 1_000_000)
}

pub fn age(seconds: i64) -> String {
    let units = [(2 * 86_400, 86_400, "day"), (2 * 3600, 3600, "hour"), (60, 60, "minute")];
    let unit = units.into_iter().find(|(least, ..)| seconds >= *least);
    unit.map_or("just now".to_owned(), |(_, size, name)| format!("{} ago", counted(seconds / size, name)))
}

fn table(all: &[Environment], now: jiff::Timestamp) -> Vec<String> {
    let ago =
        |time: &Option<String>| time.as_deref().and_then(|it| seconds_since(it, now)).map_or("never".to_owned(), age);
    let row = |it: &Environment| {
        let bytes = it.tables.iter().map(|table| table.bytes).sum::<Option<u64>>();
        let stamp = it.stamp.clone().unwrap_or_default();
        let size = bytes.map_or("?".to_owned(), |it| HumanBytes(it).to_string());
        [
            it.suffix.clone(),
            stamp,
            it.catalog.clone(),
            ago(&it.first_load),
            ago(&it.last_load),
            it.tables.len().to_string(),
            size,
        ]
    };
    let header = ["suffix", "stamp", "in", "first load", "last load", "tables", "size"].map(str::to_owned);
    let rows = Vec::from_iter([header].into_iter().chain(all.iter().map(row)));
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or_default();
    let cell = |(at, text): (usize, &String)| format!("{text:0$}  ", width(at));
    rows.iter().map(|row| String::from_iter(row.iter().enumerate().map(cell)).trim_end().to_owned()).collect()
}

fn drop_lines(own: &Environment, verb: &str) -> Vec<String> {
    let table_line = |table: &ashore::EnvironmentTable| match table.is_own {
        true => format!("{verb} {}", table.table),
        false => format!("left {}, which the environment has not made, or production loads", table.table),
    };
    let verb = if own.tables.iter().all(|table| table.is_own) { verb } else { "left" };
    own.tables.iter().map(table_line).chain([format!("{verb} the ledger {} in {}", own.ledger, own.catalog)]).collect()
}

/// Lists or drops environments. Returns `true` if an environment could not be dropped.
pub async fn execute(project: &Project, command: Env, options: &RunOptions, output: Output) -> Result<bool> {
    let now = options.now.and_then(|now| now.try_into().ok()).unwrap_or_else(jiff::Timestamp::now);
    let (Env::List { suffix } | Env::Drop { suffix, .. }) = &command;
    if suffix.as_ref().is_some_and(String::is_empty) {
        return Err(Error::usage("the suffix is empty").with_hint("is a variable unset?"));
    }
    let mut all = project.environments(suffix.as_deref(), options).await?;
    let is_sweep = suffix.is_none();
    let Env::Drop { older_than, dry_run, yes, .. } = command else {
        let lines = if all.is_empty() { vec!["there is no environment".to_owned()] } else { table(&all, now) };
        output.either(&json!({"environments": all}), lines);
        return Ok(false);
    };
    // An environment with no committed load is never idle, since its first load may be running.
    let idle = |it: &Environment| u64::try_from(seconds_since(it.last_load.as_deref()?, now)?).ok();
    all.retain(|it| older_than.is_none_or(|least| idle(it).is_some_and(|idle| idle > least.as_secs())));
    let mut spared = Vec::new();
    if is_sweep {
        // The suffix of the run's own environment may be production's too.
        let own = options.schema_suffix.as_deref().map(|suffix| clean(suffix, ColumnNames::Lower));
        let is_spared = |it: &mut Environment| it.is_protected || it.is_foreign || own.as_ref() == Some(&it.suffix);
        spared.extend(all.extract_if(.., is_spared).map(|it| format!("left {}, which may be a production", it.ledger)));
    }
    all.iter().try_for_each(Environment::check_droppable)?;
    if !dry_run && !yes && !all.is_empty() {
        all.iter().flat_map(|it| drop_lines(it, "to drop:")).for_each(raw);
        if !is_confirmed(&format!("Drop {}?", counted(all.len(), "environment"))) {
            return Err(Error::usage("nothing was dropped").with_hint("answer yes, or pass --yes"));
        }
    }
    let mut dropped = Vec::new();
    let mut errors = Vec::new();
    for own in &all {
        match if dry_run { Ok(()) } else { project.drop_environment(own, options).await } {
            Ok(()) => dropped.push(own),
            Err(error) => errors.push(error),
        }
    }
    let lines = dropped.iter().flat_map(|it| drop_lines(it, if dry_run { "would drop" } else { "dropped" }));
    let none = (all.is_empty() && spared.is_empty()).then(|| "there is no such environment".to_owned());
    let lines = lines.chain(spared).chain(none);
    let parts = Vec::from_iter(errors.iter().map(in_parts));
    output.either(&json!({"dry_run": dry_run, "environments": dropped, "errors": parts}), lines);
    errors.iter().for_each(|error| output.log.error(None, error));
    Ok(!errors.is_empty())
}
