//! Singer taps: a script that says what a case wants, and a real one.

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![the_state_commits_with_the_rows, a_tap_that_fails_lands_nothing, a_stream_without_a_key_needs_a_decision,]
}

pub fn on_postgres() -> Cases {
    cases![a_real_tap_goes_on_from_its_state,]
}

/// The tap prints the file `messages`, copies its state to `given`, and then runs `end`.
fn tap(world: &World, key: &str, messages: &[String], end: &str) {
    let catalog = format!(r#"{{"streams": [{{"stream": "t", "key_properties": [{key}]}}, {{"stream": "other"}}]}}"#);
    let script = format!(
        "[ \"$3\" = --discover ] && echo '{catalog}' && exit\ncat \"${{6:-/dev/null}}\" > given\ncat messages\n{end}"
    );
    world.write("tap.sh", script);
    world.write("messages", messages.join("\n"));
}

fn model(world: &World, target: &str) {
    world.models(&format!("t: {{source: {{singer: {{command: sh tap.sh, stream: t, config: {{password: s3cret}}}}}}, target: {{{target}}}}}"));
}

fn record(stream: &str, id: u32) -> String {
    format!(
        r#"{{"type": "RECORD", "stream": "{stream}", "record": {{"id": {id}, "price": 0.1234567890123456789012}}}}"#
    )
}

fn state(at: u32) -> String {
    format!(r#"{{"type": "STATE", "value": {{"at": {at}}}}}"#)
}

fn given(world: &World) -> String {
    std::fs::read_to_string(world.path("given")).unwrap()
}

fn the_state_commits_with_the_rows(world: &World) {
    model(world, "");
    tap(world, "\"id\"", &[record("t", 1), state(1), record("other", 9), record("t", 2), state(2)], "");
    world.run("run").changed([2, 0, 0]);
    assert_eq!(given(world), "");
    tap(world, "\"id\"", &[record("t", 2), record("t", 3), state(3)], "");
    world.kill_at(fault::PREPARED, "run");
    world.run("run").changed([1, 0, 0]);
    assert_eq!(given(world), r#"{"at": 2}"#);
    world.expect_ids("1 2 3");
    world.expect_query("SELECT DISTINCT price FROM {t}", &["0.1234567890123456789012"]);

    tap(world, "\"id\"", &[state(4)], "");
    world.run("run").succeeded();
    world.run("run").succeeded();
    assert_eq!(given(world), r#"{"at": 4}"#);
    world.models("t: {source: {singer: {command: sh tap.sh, stream: t, config: {account: other}}}}");
    world.expect_refusal("run", &["`config`"]);
    tap(world, "\"id\"", &[record("t", 5), state(5)], "");
    world.run("run --full-refresh --drop-history").succeeded();
    assert_eq!(given(world), "");
    world.expect_ids("5");
}

fn a_tap_that_fails_lands_nothing(world: &World) {
    model(world, "");
    for (last, end, part) in [
        (state(1), "echo bad password s3cret >&2; exit 3", "bad password"),
        (state(1), "kill -9 $$", "signal"),
        ("INFO done".to_owned(), "", "line 2"),
    ] {
        tap(world, "\"id\"", &[record("t", 1), last], end);
        assert!(!format!("{:?}", super::expect_failure(world, &[part])).contains("s3cret"));
    }
    world.models("t: {source: {singer: {command: sh tap.sh, stream: wrong}}}");
    super::expect_failure(world, &["wrong", "other"]);
    world.models("t: {source: {singer: {command: ./absent, stream: t}}}");
    super::expect_failure(world, &["cannot start"]);
}

fn a_stream_without_a_key_needs_a_decision(world: &World) {
    model(world, "");
    tap(world, "", &[record("t", 1)], "");
    super::expect_failure(world, &["no key", "append"]);
    model(world, "write_mode: append");
    world.run("run").changed([1, 0, 0]);
    world.expect_late_refusal("run", &["has not moved"]);
}

fn a_real_tap_goes_on_from_its_state(world: &World) {
    world.set_up(
        "CREATE TABLE {src} (id int PRIMARY KEY, at timestamptz, price numeric); CREATE TABLE {other} (id int)",
    );
    world.sql("INSERT INTO {src} VALUES (1, '2025-01-01', 1.5), (2, '2025-01-02', 12345678901234567890.123456789)");
    let url = world.store.url().replace("postgres://", "postgresql+psycopg2://");
    let command = format!("{}/tap-postgres", variable("ASHORE_TEST_API_TOOLS"));
    let config = format!("{{sqlalchemy_url: '{url}', filter_schemas: [s]}}");
    world.models(&format!(
        "t: {{source: {{singer: {{command: ['{command}'], stream: s-src, replication_key: at, config: {config}}}}}}}"
    ));
    world.run("run").changed([2, 0, 0]);
    world.sql("UPDATE {src} SET price = 9 WHERE id = 1; INSERT INTO {src} VALUES (3, '2025-01-03', 3)");
    world.run("run").changed([1, 0, 0]);
    world.expect_query("SELECT id, price FROM {t}", &["1|1.5", "2|12345678901234567890.123456789", "3|3"]);
}
