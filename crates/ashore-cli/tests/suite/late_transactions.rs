//! A transaction that commits behind a watermark or a window that a run has passed.

use ashore_conformance::World;

use crate::Cases;

pub fn on_servers() -> Cases {
    cases![
        a_late_commit_arrives_once,
        a_busy_server_still_moves_on,
        a_window_that_cannot_be_topped_up_waits,
        a_late_row_mends_a_summary,
        a_role_that_sees_no_transactions_looks_back,
        a_table_is_not_its_own_source_under_another_user,
    ]
}

const DAYS: &str = "windows: {column: at, every: 1 day, begin: 2025-01-01, timezone: UTC}";
const RUN: &str = "run --now 2025-01-02T05:00";

fn set_up(world: &World) {
    world.set_up("CREATE TABLE {src} (id integer, at timestamp)");
    world.sql(&insert(0));
}

fn insert(id: u32) -> String {
    format!("INSERT INTO {{src}} VALUES ({id}, '2025-01-01 23:30:{id:02}')")
}

/// A transaction that has inserted this row.
fn begin(world: &World, id: u32) -> Box<dyn ashore_conformance::Store> {
    let connection = world.store.connect();
    world.sql_on(&*connection, &format!("BEGIN; {}", insert(id)));
    connection
}

fn expect_in_each(world: &World, tables: &[&str], ids: &[&str]) {
    tables.iter().for_each(|table| world.expect_query(&format!("SELECT id FROM {{{table}}}"), ids));
}

fn a_late_commit_arrives_once(world: &World) {
    set_up(world);
    let (source, upsert) = ("connection: main, table: s.src", "target: {write_mode: upsert, keys: id}");
    world.models(&format!(
        "by_time: {{source: {{{source}, watermark: {{columns: at}}}}}}, by_id: {{source: {{{source}, watermark: {{columns: id}}}}}},
         upserted: {{source: {{{source}, watermark: {{columns: at}}}}, {upsert}}}, by_day: {{source: {{{source}}}, {DAYS}}},
         replaced: {{source: {{{source}}}, {DAYS}, target: {{write_mode: recreate_partition}}}},
         by_step: {{source: {{{source}}}, windows: {{column: id, every: 3, begin: 0, end: 9}}}}"
    ));
    let tables = ["by_time", "by_id", "upserted", "by_day", "replaced", "by_step"];
    let first = begin(world, 1);
    world.sql(&insert(2));
    world.run(RUN).succeeded();
    expect_in_each(world, &tables, &["0", "2"]);
    first.sql("COMMIT");
    for _ in 0..2 {
        world.run(RUN).succeeded();
        expect_in_each(world, &tables, &["0", "1", "2"]);
    }
    world.run(&format!("{RUN} by_day")).skipped();
}

fn a_busy_server_still_moves_on(world: &World) {
    set_up(world);
    world.models("t: {source: {connection: main, table: s.src, watermark: {columns: id}}}");
    let mut open = begin(world, 1);
    for id in [2, 4, 6] {
        world.sql(&insert(id));
        world.run("run").succeeded();
        std::mem::replace(&mut open, begin(world, id + 1)).sql("COMMIT");
    }
    assert_eq!(world.status("")["watermark"]["id"], "4");
    open.sql("COMMIT");
    world.run("run").succeeded();
    world.expect_ids("0 1 2 3 4 5 6 7");
}

fn queried(world: &World, columns: &str, rest: &str) {
    let (table, bounds) = (world.store.quoted("s", "src"), "at >= {{ since }} AND at < {{ until }}");
    world.models(&format!(
        "t: {{source: {{connection: main, query: 'SELECT {columns} FROM {table} WHERE {bounds} {rest}'}}, {DAYS}}}"
    ));
}

fn a_window_that_cannot_be_topped_up_waits(world: &World) {
    set_up(world);
    queried(world, "id", "");
    let first = begin(world, 1);
    world.run(RUN).loads([0, 1, 0]).said(&["waiting for transactions"]);
    let _later = begin(world, 59);
    first.sql("COMMIT");
    world.run(RUN).changed([2, 0, 0]);
}

fn a_late_row_mends_a_summary(world: &World) {
    set_up(world);
    queried(world, "min(at) AS at, count(*) AS n", "");
    let first = begin(world, 1);
    world.run(RUN).changed([1, 0, 0]);
    first.sql("COMMIT");
    world.run(RUN).changed([1, 0, 1]);
    world.expect_query("SELECT n FROM {t}", &["2"]);
}

/// The URL of a new user who may read `s.src`, with the server's other name.
fn reader(world: &World) -> String {
    let (url, name) = (world.store.url(), format!("reader{}", fastrand::u32(..)));
    world.sql(&match url.starts_with("postgres") {
        true => format!("CREATE ROLE {name} LOGIN PASSWORD 'open'; GRANT USAGE ON SCHEMA s TO {name}; GRANT SELECT ON {{src}} TO {name}"),
        false => format!("CREATE USER {name} IDENTIFIED BY 'open'; GRANT SELECT ON s.* TO {name}; GRANT SELECT ON main.* TO {name}"),
    });
    let (scheme, place) = (url.split_once("://").unwrap().0, url.split_once('@').unwrap().1);
    format!("{scheme}://{name}:open@{}", place.replace("127.0.0.1", "localhost"))
}

/// On Postgres every role sees them, and the result is the same.
fn a_role_that_sees_no_transactions_looks_back(world: &World) {
    set_up(world);
    let load = |url: &str| format!("load {url} URL --source-table s.src --table s.t --watermark at");
    let (url, first) = (reader(world), begin(world, 1));
    world.sql(&insert(2));
    world.run(&load(&url)).changed([2, 0, 0]);
    first.sql("COMMIT");
    world.run(&load(&url)).changed([1, 0, 0]);
    // Another user, password and host name are no other source.
    world.run(&load("URL")).changed([0, 0, 0]);
    let ledger = world.sql("SELECT * FROM {z_ashore.models}").concat();
    assert!(!ledger.contains("reader") && !ledger.contains(":open"), "{ledger}");
}

fn a_table_is_not_its_own_source_under_another_user(world: &World) {
    set_up(world);
    world
        .run(&format!("load {} URL --source-table s.src --table s.src", reader(world)))
        .refused(&["both the source and the target"]);
    world.expect_query("SELECT id FROM {src}", &["0"]);
}
