//! APIs, files on the web and Singer taps as sources.

mod calls;
mod gitea;
pub mod mock;
mod nested;
mod pages;
mod real_apis;
mod sign_ins;
mod taps;
mod web_files;

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    [
        pages::all(),
        sign_ins::all(),
        calls::all(),
        web_files::all(),
        taps::all(),
        nested::all(),
        real_apis::all(),
        gitea::all(),
    ]
    .concat()
}

pub fn on_postgres() -> Cases {
    [calls::on_postgres(), taps::on_postgres(), nested::on_postgres()].concat()
}

/// Writes a project with these models, whose sources have the connection `api`, which has this URL and these keys.
fn models(world: &World, url: &str, connection: &str, models: &str) {
    let connections = format!("connections: {{main: {{url: '${{URL}}'}}, api: {{url: '{url}', {connection}}}}}");
    let defaults = "defaults: {source: {connection: api}, target: {connection: main, schema: s}}";
    world.write("ashore.yaml", format!("{connections}\n{defaults}\nmodels: {{{models}}}\n"));
}

/// As `models`, for the one model `t`, an upsert by `id` whose source has these keys.
fn project(world: &World, url: &str, connection: &str, source: &str) {
    models(world, url, connection, &format!("t: {{source: {{{source}}}, target: {{write_mode: upsert, keys: id}}}}"));
}

#[track_caller]
fn expect_count(world: &World, count: usize) {
    world.expect_query("SELECT count(*), count(DISTINCT id) FROM {t}", &[&format!("{count}|{count}")]);
}

/// Asserts that a run fails with these words, and lands nothing.
#[track_caller]
fn expect_failure(world: &World, parts: &[&str]) -> ashore_conformance::Ran {
    let ran = world.run("run").failed(parts);
    assert_eq!(world.tables(), [""; 0]);
    ran
}
