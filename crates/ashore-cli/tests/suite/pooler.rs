//! A source and a destination that draw on one pool, which has four connections.

use std::time::Duration;

use ashore_conformance::{Store, World};
use ashore_core::fault;

use crate::Cases;
use crate::from_postgres::TYPES;
use crate::subjects::Postgres;

pub fn all() -> Cases {
    cases![
        one_connection_is_enough_for_every_type_and_window,
        a_bad_row_keeps_its_number_with_one_connection,
        rows_that_were_read_first_are_read_again_after_a_rival,
        a_stalled_stateless_load_reads_again_after_a_rival,
        a_locked_source_is_not_taken_for_a_full_pool,
    ]
}

const NOTICE: &str = "the pooler has no connection to spare, so its rows go through a temporary file";

/// Open transactions, which leave the pool one connection.
fn crowd(world: &World) -> [Box<dyn Store>; 3] {
    [(); 3].map(|()| {
        let store = Postgres::at(world.store.url());
        store.sql("BEGIN");
        store
    })
}

fn one_connection_is_enough_for_every_type_and_window(world: &World) {
    let values = TYPES.iter().enumerate().map(|(at, (ty, first, second))| {
        format!("(CASE id % 3 WHEN 0 THEN '{first}' WHEN 1 THEN '{second}' END)::{ty} AS c{at}")
    });
    world.store.create_schema("s");
    // Several batches.
    let columns = format!("id, repeat('x', 1000) AS v, {}", Vec::from_iter(values).join(", "));
    world.store.sql(&format!("CREATE TABLE s.src AS SELECT {columns} FROM generate_series(0, 2999) id"));
    let _crowd = crowd(world);
    for (windows, loads) in [("", 1), ("windows: {column: id, every: 1000, begin: 0, end: 4000},", 3)] {
        world.models(&format!("t: {{source: {{table: s.src}}, {windows} target: {{method: bulk}}}}"));
        world.run("run").said(&[NOTICE]).loads([loads, 0, 0]).changed([3000, 0, 0]);
        assert!(world.sql("SELECT * FROM {t} ORDER BY id") == world.sql("SELECT * FROM {src} ORDER BY id"));
        world.expect_query("SELECT count(*) FROM {z_ashore.errors}", &["0"]);
        world.run("drop t --yes").succeeded();
    }
}

fn a_bad_row_keeps_its_number_with_one_connection(world: &World) {
    world.set_up(
        "CREATE TABLE {src} AS SELECT id, repeat('x', 1000) AS v FROM generate_series(1, 3000) id; \
         CREATE TABLE {t} (id int CHECK (id <> 2900), v text)",
    );
    world.models("t: {source: {table: s.src}, target: {method: bulk, staging: always}}");
    let _crowd = crowd(world);
    world.run("run").failed(&[NOTICE, "s.src, row 2900"]);
    world.expect_ids("");
    assert_eq!(world.tables(), ["s.src", "s.t"]);
}

/// A model without state, whose query asks the table what is new.
fn follow_by_query(world: &World) {
    world.set_up("CREATE TABLE {src} AS SELECT generate_series(1, 3) AS id; CREATE TABLE {t} AS SELECT 1 AS id");
    let query = "SELECT id FROM s.src WHERE id > (SELECT max(id) FROM s.t)";
    world.models(&format!("t: {{state: false, source: {{query: '{query}'}}, target: {{method: bulk}}}}"));
}

fn a_stalled_stateless_load_reads_again_after_a_rival(world: &World) {
    follow_by_query(world);
    let stalled = world.pause_at(fault::WRITING, "run");
    world.run("run").changed([2, 0, 0]);
    stalled.resume().changed([0, 0, 0]);
    world.expect_ids("1 2 3");
}

fn rows_that_were_read_first_are_read_again_after_a_rival(world: &World) {
    follow_by_query(world);
    let crowd = crowd(world);
    let early = world.pause_at(fault::WRITING, "run");
    drop(crowd);
    world.run("run").changed([2, 0, 0]);
    early.resume().said(&[NOTICE]).changed([0, 0, 0]);
    world.expect_ids("1 2 3");
}

fn a_locked_source_is_not_taken_for_a_full_pool(world: &World) {
    world.set_up("CREATE TABLE {src} AS SELECT 1 AS id");
    world.models("t: {source: {table: s.src}, target: {method: bulk}}");
    let (run, locker) = (world.pause_at(fault::BEGUN, "run"), world.store.connect());
    locker.sql("BEGIN; LOCK s.src");
    let ran = std::thread::scope(|scope| {
        let run = scope.spawn(|| run.resume());
        let waiting = "SELECT 1 FROM pg_locks WHERE relation = 's.src'::regclass AND NOT granted";
        while locker.sql(waiting).is_empty() && !run.is_finished() {
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_secs(4));
        locker.sql("COMMIT");
        run.join().unwrap()
    });
    assert!(!ran.changed([1, 0, 0]).stderr.contains("pooler"));
}
