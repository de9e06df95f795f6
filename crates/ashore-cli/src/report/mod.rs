//! `ashore report`: one page that needs no script, no server and no network.

mod calendar;
mod charts;
mod lineage;

use std::time::Duration;

use ashore::{Failure, LoadState, Overview};
use ashore_core::counted;
use ashore_core::names::prefix;
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use jiff::Timestamp;

use crate::environments::{age, seconds_since};

/// How many of a model's errors, and of its gaps, are listed.
const SHOWN: usize = 20;

/// The states, in ascending order of the attention that they need.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Applied,
    Missing,
    Blocked,
    Running,
    Stale,
    Failed,
}

impl State {
    const ALL: [Self; 6] = [Self::Applied, Self::Missing, Self::Blocked, Self::Running, Self::Stale, Self::Failed];

    fn of(state: LoadState) -> Self {
        match state {
            LoadState::Applied => Self::Applied,
            LoadState::Blocked => Self::Blocked,
            LoadState::Running => Self::Running,
            LoadState::Error => Self::Failed,
            _ => Self::Missing,
        }
    }

    fn of_model(model: &Overview) -> Self {
        let status = &model.status;
        let stale = if status.is_stale { Self::Stale } else { Self::Applied };
        if status.error.is_some() { Self::Failed } else { Self::of(status.state).max(stale) }
    }

    fn name(self) -> &'static str {
        ["applied", "missing", "blocked", "running", "stale", "failed"][self as usize]
    }

    fn badge(self, count: Option<usize>) -> String {
        format!(
            r#"<span class="state {0}">{1}{0}</span>"#,
            self.name(),
            count.map(|it| format!("{it} ")).unwrap_or_default()
        )
    }
}

/// All text that is not the page's own goes through here.
fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

fn clock(time: &str) -> String {
    escaped(prefix(time, 19))
}

/// The last cell of a row takes the width that is left.
fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell = |(at, text): (usize, String)| {
        format!("<td{}>{text}", if at + 1 == header.len() { r#" class="wide""# } else { "" })
    };
    let rows = rows.map(|row| format!("<tr>{}", String::from_iter(row.into_iter().enumerate().map(cell))));
    format!("<table><tr><th>{}{}</table>", header.join("<th>"), String::from_iter(rows))
}

fn freshness(model: &Overview, now: Timestamp) -> String {
    let last = model.status.last_loads.iter().find(|load| load.kind != "reset");
    last.and_then(|load| seconds_since(&load.committed_at, now)).map_or("never".to_owned(), age)
}

/// How far the model has loaded: the end of its covered windows, and its watermark.
fn loaded_up_to(model: &Overview) -> String {
    let marks = model.status.watermark.iter().map(|(column, value)| format!("{column} {}", prefix(value, 32)));
    let end = model.status.coverage.last().map(|range| prefix(&range.until, 19).to_owned());
    let log = model.status.changes.as_ref().map(|changes| format!("changes as of {}", prefix(&changes.as_of, 19)));
    escaped(&Vec::from_iter(end.into_iter().chain(marks).chain(log)).join(", "))
}

fn rejected(model: &Overview) -> u64 {
    model.status.last_loads.iter().map(|load| load.rows.rejected).sum()
}

fn summary(models: &[Overview], now: Timestamp) -> String {
    let mut order = Vec::from_iter(models.iter().enumerate());
    order.sort_by_key(|(_, model)| std::cmp::Reverse(State::of_model(model)));
    let span = calendar::span(models);
    let row = |(at, model): (usize, &Overview)| {
        let loads = model.status.loads;
        let name = escaped(&model.status.model);
        let counts = [loads.applied, loads.pending, loads.blocked, loads.error, rejected(model)];
        let counts = counts.map(|count| {
            if count == 0 { "<td>".to_owned() } else { format!(r#"<td class="number">{}"#, HumanCount(count)) }
        });
        format!(
            r##"<tr><td class="name"><a href="#m{at}">{name}</a><td>{}<td>{}<td class="name">{}{}<td>{}"##,
            State::of_model(model).badge(None),
            freshness(model, now),
            loaded_up_to(model),
            counts.concat(),
            calendar::strip(model, span, 220)
        )
    };
    let counts =
        ["Loads", "Missing", "Blocked", "Failed", "Rejects"].map(|name| format!(r#"<th class="number">{name}"#));
    let counts = counts.concat();
    let rows = String::from_iter(order.into_iter().map(row));
    format!("<table><tr><th>Model<th>State<th>Last load<th>Loaded up to{counts}<th>Windows{rows}</table>")
}

fn details(title: String, is_open: bool, body: String) -> String {
    format!("<details{}><summary>{title}</summary>{body}</details>", if is_open { " open" } else { "" })
}

fn shown(count: usize, what: &str) -> String {
    counted(count, what) + if count > SHOWN { ", of which some are shown" } else { "" }
}

fn card(at: usize, model: &Overview, now: Timestamp) -> String {
    let status = &model.status;
    let state = State::of_model(model);
    let mut facts = vec![escaped(&status.table), escaped(&model.kind), format!("last load {}", freshness(model, now))];
    if let Some(seconds) = status.freshness_seconds {
        let success = status.last_success.as_ref().and_then(|time| seconds_since(time, now));
        let freshness = HumanDuration(Duration::from_secs(seconds));
        facts.push(format!(
            "last successful run {}, and stale after {freshness}",
            success.map_or("never".to_owned(), age)
        ));
    }
    if let Some(changes) = &status.changes {
        let lag = changes.lag_bytes.map(|bytes| format!("{} of log behind", HumanBytes(bytes)));
        facts.push(format!("replica{}", lag.map(|lag| format!(", {lag}")).unwrap_or_default()));
        facts.extend(changes.retained_bytes.map(|bytes| format!("its slot keeps {}", HumanBytes(bytes))));
    }
    if !status.child_tables.is_empty() {
        facts.push(format!("with {}", escaped(&status.child_tables.join(", "))));
    }
    if !model.upstreams.is_empty() {
        facts.push(format!("after {}", escaped(&model.upstreams.join(", "))));
    }
    let mut parts = vec![format!(
        r#"<h3>{} {}</h3><p class="soft">{}</p>"#,
        escaped(&status.model),
        state.badge(None),
        facts.join(" · ")
    )];
    parts.extend(
        status.error.iter().map(|error| format!("<p>Its state cannot be read: {}</p>", escaped(&error.to_string()))),
    );
    let refusal = status.refusal.as_ref().map(|it| ("It is refused", &it.message));
    let source_error = status.changes.as_ref().and_then(|it| it.source_error.as_ref()).or(status.source_error.as_ref());
    let troubles = [
        refusal.or(status.failure.as_ref().map(|failure| ("Its last run has failed", failure))),
        source_error.map(|error| ("Its source cannot be asked", error)),
    ];
    parts.extend(troubles.into_iter().flatten().map(|(what, why)| format!("<p>{what}: {}</p>", escaped(why))));
    parts.extend([calendar::years(model), charts::of_loads(&status.last_loads)]);
    if !status.windows.is_empty() {
        let rows = status.windows.iter().take(SHOWN).map(|it| {
            vec![
                State::of(it.state).badge(None),
                clock(&it.range.since),
                clock(&it.range.until),
                counted(it.windows, "window"),
            ]
        });
        parts.push(details(
            shown(status.windows.len(), "gap"),
            false,
            table(&["State", "From", "Until", "Size"], rows),
        ));
    }
    if !status.errors.is_empty() {
        let row = |it: &Failure| {
            vec![
                clock(&it.failed_at),
                escaped(it.window.as_deref().unwrap_or_default()),
                escaped(&it.kind),
                escaped(&it.message),
            ]
        };
        let body = table(&["Time", "Window", "Kind", "Message"], status.errors.iter().take(SHOWN).map(row));
        parts.push(details(shown(status.errors.len(), "error"), state == State::Failed, body));
    }
    if rejected(model) > 0 {
        let row = |cells: &Vec<String>| {
            let cell = |at: usize| cells.get(at).map_or("", |text| prefix(text, 1000));
            vec![clock(cell(2)), escaped(prefix(cell(0), 60)), escaped(cell(1))]
        };
        let body = match &model.rejects {
            Ok(rows) => table(&["Time", "Source", "Line"], rows.iter().map(row)),
            Err(error) => format!("<p>They cannot be read: {}</p>", escaped(error.message())),
        };
        parts.push(details(shown(rejected(model) as usize, "rejected row"), false, body));
    }
    format!(r#"<section class="card" id="m{at}">{}</section>"#, parts.concat())
}

/// A page that `is_live` loads itself again from time to time.
pub fn page(models: &[Overview], now: Timestamp, is_live: bool) -> String {
    let refresh = if is_live { r#"<meta http-equiv="refresh" content="30">"# } else { "" };
    let count = |state: State| models.iter().filter(|model| State::of_model(model) == state).count();
    let legend = State::ALL.map(|state| state.badge(Some(count(state)))).concat();
    let cards = String::from_iter(models.iter().enumerate().map(|(at, model)| card(at, model, now)));
    format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{refresh}<title>ashore report</title><style>{}</style>
<h1>ashore report</h1><p class="soft">{}, at {}. Times are in UTC.</p><p>{legend}</p>
<h2>Models</h2><div class="card tall">{}</div>{}<h2>Each model</h2>{cards}</html>
"#,
        include_str!("style.css"),
        counted(models.len(), "model"),
        now.strftime("%Y-%m-%d %H:%M"),
        summary(models, now),
        lineage::graph(models)
    )
}
