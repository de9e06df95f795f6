//! Large loads into Postgres, which fill their table over several connections.

use std::thread::sleep;
use std::time::Duration;

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_large_load_uses_several_and_lands_whole,
        a_kill_leaves_the_old_table_and_nothing_that_lasts,
        a_snapshot_from_between_the_streams_is_waited_for,
        a_row_that_goes_missing_fails_the_load,
        a_row_that_the_server_refuses_is_named,
        a_trigger_gets_the_rows_in_their_order,
        a_check_that_is_added_meanwhile_stays,
        a_connection_without_rows_yet_is_not_ended_as_idle,
    ]
}

const ROWS: u64 = 20_000;
const SWAP: &str = "truncate_table: true, replace_strategy: swap";

/// Sixteen megabytes, in ids from 1.
fn large(world: &World, value: &str) {
    let value = value.repeat(800);
    world.write("in/a.csv", format!("id,v\n{}", String::from_iter((1..=ROWS).map(|id| format!("{id},{value}\n")))));
}

#[track_caller]
fn expect_whole(world: &World, transactions: u64) {
    let found = "SELECT count(*), count(DISTINCT id), sum(id), min(length(v)), count(DISTINCT xmin::text) FROM {t}";
    world.expect_query(found, &[&format!("{ROWS}|{ROWS}|{}|800|{transactions}", ROWS * (ROWS + 1) / 2)]);
    assert_eq!(world.tables(), ["s.t"]);
    world.expect_query("SELECT count(*) FROM {z_ashore.attempts}", &["0"]);
}

fn a_large_load_uses_several_and_lands_whole(world: &World) {
    large(world, "a");
    world.target("write_mode: upsert, keys: id");
    // Only a load with several streams gets there.
    world.pause_at(fault::STREAMED, "run").resume().changed([ROWS, 0, 0]);
    expect_whole(world, 2);
    large(world, "b");
    world.append("in/a.csv", &format!("1,{}\n", "c".repeat(800)));
    world.pause_at(fault::STREAMED, "run").resume().changed([0, ROWS, 0]);
    world.expect_query("SELECT left(v, 1), count(*) FROM {t} GROUP BY 1", &["c|1", &format!("b|{}", ROWS - 1)]);

    large(world, "a");
    world.target(&format!("{SWAP}, write_options: {{streams: 1}}"));
    world.run("run").changed([ROWS, 0, ROWS]);
    expect_whole(world, 1);
    world.sql("ALTER TABLE {t} ADD n serial");
    world.target(SWAP);
    world.run("run").changed([ROWS, 0, ROWS]);
    world.expect_query("SELECT count(*) FROM {t} WHERE id <> n - 20000", &["0"]);
    for url in ["sqlite:x.db", "delta:lake"] {
        world.target("write_options: {streams: 2}");
        world.run_with("URL", url, "check").refused(&["`streams`"]);
    }
}

fn a_kill_leaves_the_old_table_and_nothing_that_lasts(world: &World) {
    world.set_up("CREATE TABLE {t} (id int PRIMARY KEY, v text); INSERT INTO {t} VALUES (0, 'old')");
    large(world, "a");
    world.target(SWAP);
    for point in [fault::STREAMED, fault::WRITTEN, fault::PREPARED] {
        let paused = world.pause_at(point, "run");
        assert_eq!(world.run("gc").succeeded().json()["live"].as_array().unwrap().len(), 1, "{point}");
        paused.kill();
        world.expect(&["0|old"]);
        // The server takes a moment to notice.
        assert!((0..100).any(|_| world.run("gc").status == Some(0) && world.tables() == ["s.t"]), "{point}");
    }
    world.run("run").changed([ROWS, 0, 1]);
    expect_whole(world, 2);
}

fn a_snapshot_from_between_the_streams_is_waited_for(world: &World) {
    world.set_up("CREATE TABLE {t} (id int, v text); INSERT INTO {t} VALUES (0, 'old')");
    large(world, "a");
    world.target(SWAP);
    let (earlier, between) = (world.store.connect(), world.store.connect());
    earlier.begin_snapshot();
    earlier.sql("SELECT 1");
    let paused = world.pause_at(fault::STREAMED, "run");
    between.begin_snapshot();
    between.sql("SELECT 1");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| paused.resume());
        sleep(Duration::from_secs(1));
        assert_eq!(world.sql_on(&*between, "SELECT count(*) FROM {t}; COMMIT"), ["1"]);
        run.join().unwrap().changed([ROWS, 0, 1]);
    });
    assert_eq!(world.sql_on(&*earlier, "SELECT count(*) FROM {t}; COMMIT"), ["0"]);
    expect_whole(world, 2);
}

fn a_row_that_goes_missing_fails_the_load(world: &World) {
    large(world, "a");
    world.target("");
    let paused = world.pause_at(fault::STREAMED, "run");
    let hidden = world.tables().remove(0);
    world.sql(&format!("DELETE FROM {hidden} WHERE id = (SELECT min(id) FROM {hidden})"));
    paused.resume().failed(&["holds 19999 rows, and 20000 were written"]);
    assert_eq!(world.tables(), [""; 0]);
}

fn a_row_that_the_server_refuses_is_named(world: &World) {
    // Each stream meets some.
    world.set_up("CREATE TABLE {t} (id int CHECK (id % 1000 <> 500), v text); INSERT INTO {t} VALUES (0, 'old')");
    large(world, "a");
    world.target(SWAP);
    world.run("run").failed(&["in/a.csv", "line 501"]);
    world.expect(&["0|old"]);
    assert_eq!(world.tables(), ["s.t"]);
}

fn a_trigger_gets_the_rows_in_their_order(world: &World) {
    world.set_up("CREATE TABLE {t} (id int, v text, n int)");
    world.sql(
        "CREATE SEQUENCE {s.places}; \
         CREATE FUNCTION {s.number}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.n = nextval('{s.places}'); RETURN NEW; END $$; \
         CREATE TRIGGER number BEFORE INSERT ON {t} FOR EACH ROW EXECUTE FUNCTION {s.number}()",
    );
    large(world, "a");
    world.target("staging: always");
    world.pause_at(fault::STREAMED, "run").resume().changed([ROWS, 0, 0]);
    world.expect_query("SELECT count(*) FROM {t} WHERE id = n", &[&ROWS.to_string()]);
}

fn a_check_that_is_added_meanwhile_stays(world: &World) {
    world.set_up("CREATE TABLE {t} (id int, v text); INSERT INTO {t} VALUES (1, 'old')");
    large(world, "a");
    world.target(SWAP);
    let paused = world.pause_at(fault::WRITTEN, "run");
    world.sql("ALTER TABLE {t} ADD CONSTRAINT positive CHECK (id > 0)");
    paused.resume().changed([ROWS, 0, 1]);
    world.expect_query("SELECT conname FROM pg_constraint WHERE conrelid = '{t}'::regclass", &["positive"]);
    expect_whole(world, 2);
}

fn a_connection_without_rows_yet_is_not_ended_as_idle(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.models("t: {retries: 0}");
    let limit = "idle_in_transaction_session_timeout = '1s'";
    world.sql(&format!(
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET %s', current_database(), $l${limit}$l$); END $$"
    ));
    let paused = world.pause_at(fault::WRITING, "run");
    sleep(Duration::from_secs(2));
    paused.resume().changed([1, 0, 0]);
}
