//! Runs that overlap in time.

use ashore_core::fault;

use super::{Case, numbered};
use crate::{Ability, Ran, Running, World};

pub fn all() -> Vec<Case> {
    cases![
        racing_first_runs_load_once,
        racing_runs_share_files_and_load_each_once,
        a_stalled_first_load_wakes_and_adds_nothing,
        a_stalled_append_wakes_and_adds_nothing,
        racing_upserts_of_two_models_both_land_once,
        an_upsert_into_an_empty_table_sees_a_rival_s_rows,
        overlapping_windows_without_state_double_nothing,
        a_run_spares_a_live_run_s_staging_table if ConcurrentWriters && StagingTables,
        a_table_altered_during_a_load_is_planned_again if ConcurrentWriters,
        a_reload_spares_a_model_that_arrives_meanwhile if ConcurrentWriters,
        a_table_dropped_between_two_loads_gets_all_files,
    ]
}

/// Runs `rival` while `stalled` is paused, as far as the destination lets it get, and then lets both finish.
fn overtake(world: &World, stalled: Running, rival: &str) -> [Ran; 2] {
    let_finish(world, stalled, world.start(rival))
}

pub fn let_finish(world: &World, stalled: Running, rival: Running) -> [Ran; 2] {
    if world.has(Ability::ConcurrentWriters) {
        let rival = rival.wait();
        [stalled.resume().succeeded(), rival.succeeded()]
    } else {
        [stalled.resume().succeeded(), rival.wait().succeeded()]
    }
}

fn inserted(runs: impl IntoIterator<Item = Ran>) -> u64 {
    runs.into_iter().map(|ran| ran.succeeded().json()["models"][0]["rows"]["inserted"].as_u64().unwrap()).sum()
}

fn racing_first_runs_load_once(world: &World) {
    world.target("");
    world.write("in/a.csv", numbered(3000));
    let runs: Vec<_> = (0..6).map(|_| world.start("run")).collect();
    assert_eq!(inserted(runs.into_iter().map(Running::wait)), 3000);
    world.expect_query("SELECT count(*), count(DISTINCT id) FROM {t}", &["3000|3000"]);
    assert_eq!(world.tables(), ["s.t"]);
}

fn racing_runs_share_files_and_load_each_once(world: &World) {
    world.models("t: {source: {files_per_load: 1}, target: {staging: always}}");
    (0..12).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    let runs: Vec<_> = (0..4).map(|_| world.start("run")).collect();
    assert_eq!(inserted(runs.into_iter().map(Running::wait)), 12);
    world.expect_query("SELECT count(*), count(DISTINCT id) FROM {t}", &["12|12"]);
    assert_eq!(world.tables(), ["s.t"]);
}

fn a_stalled_first_load_wakes_and_adds_nothing(world: &World) {
    world.target("keys: id");
    world.write("in/a.csv", numbered(3));
    assert_eq!(inserted(overtake(world, world.pause_at(fault::WRITTEN, "run"), "run")), 3);
    world.expect(&["1|v", "2|v", "3|v"]);
    assert_eq!(world.tables(), ["s.t"]);
}

fn a_stalled_append_wakes_and_adds_nothing(world: &World) {
    world.target("");
    world.write("in/a.csv", numbered(1));
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "2,v\n3,v\n");
    assert_eq!(inserted(overtake(world, world.pause_at(fault::WRITTEN, "run"), "run")), 2);
    world.expect(&["1|v", "2|v", "3|v"]);
}

fn two_upserts(world: &World) {
    let model =
        |name| format!("{name}: {{source: {{path: {name}.csv}}, target: {{name: t, write_mode: upsert, keys: id}}}}");
    world.models(&["a", "b"].map(model).join(", "));
    world.write("a.csv", "id,v\n1,x\n2,x\n");
    world.write("b.csv", "id,v\n2,x\n1,x\n3,x\n");
}

fn racing_upserts_of_two_models_both_land_once(world: &World) {
    two_upserts(world);
    let runs = ["run a", "run b", "run a", "run b"].map(|run| world.start(run));
    assert_eq!(inserted(runs.map(Running::wait)), 3);
    world.expect(&["1|x", "2|x", "3|x"]);
}

fn an_upsert_into_an_empty_table_sees_a_rival_s_rows(world: &World) {
    two_upserts(world);
    world.set_up("CREATE TABLE {t} (id bigint PRIMARY KEY, v text)");
    assert_eq!(inserted(overtake(world, world.pause_at(fault::BEGUN, "run a"), "run b")), 3);
    world.expect(&["1|x", "2|x", "3|x"]);
}

fn overlapping_windows_without_state_double_nothing(world: &World) {
    world.models("t: {state: false, windows: {column: id}, target: {write_mode: recreate_partition}}");
    world.write("in/a.csv", numbered(5));
    world.run("run --since 1 --until 2").changed([1, 0, 0]);
    overtake(world, world.pause_at(fault::WRITTEN, "run --since 2 --until 5"), "run --since 3 --until 6");
    world.expect(&["1|v", "2|v", "3|v", "4|v", "5|v"]);
}

fn a_run_spares_a_live_run_s_staging_table(world: &World) {
    world.models("t: {target: {staging: always}}, u: {target: {staging: always}}");
    world.write("in/a.csv", numbered(2));
    let live = world.pause_at(fault::WRITING, "run t");
    world.run("run u").changed([2, 0, 0]);
    let cleaned = world.run("gc").succeeded().json();
    assert_eq!(
        (cleaned["dropped"].as_array().unwrap().len(), cleaned["live"].to_string().matches("_stg_").count()),
        (0, 1)
    );
    live.resume().changed([2, 0, 0]);
    assert_eq!(world.tables(), ["s.t", "s.u"]);
}

fn a_reload_spares_a_model_that_arrives_meanwhile(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); INSERT INTO {t} VALUES (9, 'old')");
    world.models("other: {target: {name: t}}");
    world.write("in/a.csv", numbered(1));
    world.write("b.csv", numbered(2));
    let reload = world.pause_at(fault::WRITTEN, "load b.csv URL --table s.t --truncate");
    world.run("run").changed([1, 0, 0]);
    reload.resume().failed(&["also loaded by other"]);
    world.expect(&["9|old", "1|v"]);
}

fn a_table_dropped_between_two_loads_gets_all_files(world: &World) {
    (1..=3).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    let paused = world.pause_at(fault::COMMITTED, "load in URL --table s.t --files-per-load 1");
    world.sql("DROP TABLE {t}");
    paused.resume().succeeded().said(&["was dropped"]);
    world.expect(&["1", "2", "3"]);
}

fn a_table_altered_during_a_load_is_planned_again(world: &World) {
    world.target("staging: always");
    world.set_up("CREATE TABLE {t} (v decimal(9,3))");
    world.write("in/a.csv", "v\n1.005\n");
    let paused = world.pause_at(fault::WRITTEN, "run");
    world.sql("DROP TABLE {t}; CREATE TABLE {t} (v decimal(9,2))");
    paused.resume().failed(&["1.005", "rounded"]);
    world.expect(&[]);
}
