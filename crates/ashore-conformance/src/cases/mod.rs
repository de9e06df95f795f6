//! The cases. Each is named for what must hold.

use crate::{Ability, World};

/// The functions of a module as cases, each followed by the ability it needs, if any.
macro_rules! cases {
    ($($name:ident $(if $needs:ident)?,)+) => {
        vec![$(super::Case {
            name: format!("{}::{}", module_path!().rsplit("::").next().unwrap_or_default(), stringify!($name)),
            needs: None $(.or(Some(crate::Ability::$needs)))?,
            body: Box::new($name),
        }),+]
    };
}

mod crashes;
mod file_windows;
mod files;
mod histories;
mod models;
mod modes;
mod names;
mod operations;
mod races;
mod reloads;
mod replays;
mod staging;
mod state;
mod values;
mod watermarks;
mod windows;

pub struct Case {
    pub name: String,
    pub needs: Option<Ability>,
    pub body: Box<dyn FnOnce(&World) + Send>,
}

pub fn all() -> Vec<Case> {
    [
        crashes::all,
        races::all,
        files::all,
        state::all,
        modes::all,
        reloads::all,
        staging::all,
        names::all,
        values::all,
        windows::all,
        file_windows::all,
        watermarks::all,
        replays::all,
        models::all,
        operations::all,
        histories::all,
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
const DAILY: &str = "column: at, every: 1 day, begin: 2025-01-01";

/// A project whose model `t` loads `src` by day. `windows` and `target` are more keys for those two.
fn daily(world: &World, windows: &str, target: &str) {
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{{DAILY}, {windows}}}, target: {{{target}}}}}"));
}

/// A project whose model `t` loads `src` by a watermark with these keys.
fn marked(world: &World, watermark: &str, target: &str) {
    world.models(&format!("t: {{source: {{{FROM_APP}, watermark: {{{watermark}}}}}, target: {{{target}}}}}"));
}
