//! The cases. Each is named for what must hold.

use crate::{Ability, World};

/// The functions of a module as cases, each followed by the abilities it needs.
macro_rules! cases {
    ($($name:ident $(if $($needs:ident)&&+)?,)+) => {
        vec![$(super::Case {
            name: format!("{}::{}", module_path!().rsplit("::").next().unwrap_or_default(), stringify!($name)),
            needs: &[$($(crate::Ability::$needs),+)?],
            body: Box::new($name),
        }),+]
    };
}

mod arrivals;
mod audit;
mod checks;
mod children;
mod copied_files;
mod crashes;
mod dimensions;
mod downstreams;
mod file_windows;
mod files;
mod formats;
mod guards;
mod histories;
mod known_files;
mod late_rows;
mod lineage;
mod merges;
mod mirrors;
mod models;
mod modes;
mod names;
mod notations;
mod operations;
mod properties;
mod races;
mod rejects;
mod reloads;
mod replays;
mod rotated_logs;
mod schemas;
mod shared_keys;
mod staging;
mod state;
mod transforms;
mod values;
mod watermarks;
mod windows;

pub struct Case {
    pub name: String,
    pub needs: &'static [Ability],
    pub body: Box<dyn FnOnce(&World) + Send>,
}

pub fn all() -> Vec<Case> {
    [
        crashes::all,
        races::all,
        files::all,
        state::all,
        lineage::all,
        known_files::all,
        rotated_logs::all,
        copied_files::all,
        arrivals::all,
        shared_keys::all,
        late_rows::all,
        guards::all,
        downstreams::all,
        modes::all,
        reloads::all,
        staging::all,
        names::all,
        values::all,
        formats::all,
        notations::all,
        rejects::all,
        windows::all,
        file_windows::all,
        watermarks::all,
        replays::all,
        models::all,
        operations::all,
        histories::all,
        transforms::all,
        audit::all,
        merges::all,
        mirrors::all,
        children::all,
        dimensions::all,
        schemas::all,
        checks::all,
        properties::all,
    ]
    .into_iter()
    .flat_map(|all| all())
    .collect()
}

/// A CSV file of the rows `1,v` to `count,v`, large enough for several batches when `count` is in the hundred thousands.
fn numbered(count: u32) -> String {
    (1..=count).fold("id,v\n".to_owned(), |text, id| text + &id.to_string() + ",v\n")
}

/// Gives `app` the table `src`, with these rows of `(id, at)` and the value `a`.
fn source(world: &World, rows: &str) {
    world.app(&format!(
        "CREATE TABLE src (id integer, at timestamp, v text DEFAULT 'a'); INSERT INTO src (id, at) VALUES {rows}"
    ));
}

/// One row on each of the first three days of 2025.
const THREE_DAYS: &str = "(1, '2025-01-01 08:00:00'), (2, '2025-01-02 08:00:00'), (3, '2025-01-03 08:00:00')";
const FROM_APP: &str = "connection: app, table: src";
const DAILY: &str = "column: at, every: 1 day, begin: 2025-01-01, timezone: UTC";

/// A project whose model `t` loads `src` by day. `windows` and `target` are more keys for those two.
fn daily(world: &World, windows: &str, target: &str) {
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{{DAILY}, {windows}}}, target: {{{target}}}}}"));
}

/// A project whose model `t` loads `src` by a watermark with these keys.
fn marked(world: &World, watermark: &str, target: &str) {
    world.models(&format!("t: {{source: {{{FROM_APP}, watermark: {{{watermark}}}}}, target: {{{target}}}}}"));
}

/// Writes the next file of `in`, and runs.
#[track_caller]
fn load(world: &World, text: &str) -> crate::Ran {
    load_at(world, text, "2026-01-01")
}

/// As `load`, at this time.
#[track_caller]
fn load_at(world: &World, text: &str, now: &str) -> crate::Ran {
    let count = std::fs::read_dir(world.path("in")).unwrap().count();
    let (name, format) = (world.path(format!("in/{count:03}")), if text.starts_with('{') { "jsonl" } else { "csv" });
    let name = name.with_extension(format);
    std::fs::write(&name, text).unwrap();
    let ran = world.run(&format!("run --now {now}"));
    // A file that fails is taken away, as its owner would.
    if ran.status != Some(0) {
        std::fs::remove_file(name).unwrap();
    }
    ran
}

/// The clause that gives a column of text this default, and the value of a row that lacks the column.
fn default(world: &World, value: &'static str) -> (String, &'static str) {
    if world.has(Ability::Constraints) { (format!("DEFAULT '{value}'"), value) } else { (String::new(), "NULL") }
}

/// SQL for the day of a time, which every destination writes alike.
fn day(column: &str) -> String {
    format!("substr(CAST({column} AS text), 1, 10)")
}
