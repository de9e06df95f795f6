//! Loading a range again.

use ashore_core::fault;
use serde_json::json;

use super::{Case, THREE_DAYS, daily, marked, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        chunks_align_and_each_is_a_load,
        an_interrupted_replay_resumes,
        the_watermark_moves_only_when_saved_and_never_back,
        an_append_needs_leave_to_make_duplicates,
        a_run_does_not_append_what_a_replay_has,
        windows_and_files_are_replayed,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";
const BY_DAY: &str = "replay t --start 2025-01-01 --end 2025-01-04 --chunk 1d";

fn last_windows(world: &World, count: usize) -> Vec<String> {
    let loads = world.status("")["last_loads"].as_array().unwrap()[..count].to_vec();
    loads.iter().rev().map(|load| load["window"].as_str().unwrap().to_owned()).collect()
}

fn chunks_align_and_each_is_a_load(world: &World) {
    source(world, "(249, '2025-01-14'), (250, '2025-01-15'), (719, '2025-04-09'), (720, '2025-04-10')");
    marked(world, "columns: at", UPSERT);
    world.run("replay t --start 2025-01-15 --end 2025-04-10 --chunk 1month").loads([4, 0, 0]);
    let months = [
        "[2025-01-15, 2025-02-01)",
        "[2025-02-01, 2025-03-01)",
        "[2025-03-01, 2025-04-01)",
        "[2025-04-01, 2025-04-10)",
    ];
    assert_eq!(last_windows(world, 4), months);
    world.app("UPDATE src SET v = 'b'");
    world.run("replay t --start 250 --end 720 --chunk 200 --chunk-column id").changed([0, 2, 0]);
    assert_eq!(last_windows(world, 3), ["[250, 400)", "[400, 600)", "[600, 720)"]);
    world.expect_ids("250 719");
    world.expect_query("SELECT count(DISTINCT load_id) FROM {z_ashore.receipts}", &["7"]);
}

fn an_interrupted_replay_resumes(world: &World) {
    source(world, THREE_DAYS);
    for (target, flag) in [("", ""), (UPSERT, "--save-watermark")] {
        marked(world, "columns: at", target);
        let replay = format!("{BY_DAY} {flag}");
        world.pause_at(fault::COMMITTED, &replay).kill();
        world.pause_at(fault::PREPARED, &replay).kill();
        assert_eq!(world.status("")["replays"], json!([{"since": "2025-01-02", "until": "2025-01-04"}]));
        world.run(&replay).loads([2, 0, 0]);
        world.expect_ids("1 2 3");
        if !target.is_empty() {
            world.run(&replay).loads([3, 0, 0]);
        }
        world.run("drop t --yes").succeeded();
    }
}

fn the_watermark_moves_only_when_saved_and_never_back(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at", UPSERT);
    world.run(BY_DAY).loads([3, 0, 0]);
    assert_eq!(world.status("")["watermark"], json!({}));
    for (end, expected) in [("03", "02"), ("02", "02"), ("04", "03")] {
        world.run(&format!("replay t --start 2025-01-01 --end 2025-01-{end} --save-watermark")).loads([1, 0, 0]);
        assert_eq!(world.status("")["watermark"]["at"], format!("2025-01-{expected} 08:00:00"));
    }
}

fn an_append_needs_leave_to_make_duplicates(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at, begin: 2025-01-03", "");
    world.run("run").changed([1, 0, 0]);
    world.run(BY_DAY).refused(&["--allow-duplicates"]);
    world.run("replay t --start 2025-01-01 --end 2025-01-03").changed([2, 0, 0]);
    world.run(&format!("{BY_DAY} --allow-duplicates")).changed([3, 0, 0]);
    world.expect_ids("1 1 2 2 3 3");
}

fn a_run_does_not_append_what_a_replay_has(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at", "");
    world.run("replay t --start 2 --end 3 --chunk-column id").changed([1, 0, 0]);
    world.run("run").changed([2, 0, 0]);
    world.expect_ids("1 2 3");
    world.models(
        "text: {source: {connection: app, query: \"select id, at || '' as at from src\", watermark: {columns: at}}}",
    );
    world.run("replay text --start 2025-01-01 --end 2025-01-02").changed([1, 0, 0]);
    world.run("replay text --start 2025-01-02 --end 2025-01-03").changed([1, 0, 0]);
    world.run("replay text --start 2025-01-02 --end 2025-01-04").refused(&["--allow-duplicates"]);
    daily(world, "", "name: u");
    world.run("replay t --start 2025-01-02 --end 2025-01-03").changed([1, 0, 0]);
    world.run("run --now 2025-01-04").loads([2, 0, 0]);
    world.expect_query("SELECT id FROM {u}", &["1", "2", "3"]);
}

fn windows_and_files_are_replayed(world: &World) {
    world.write("in/a.csv", "id,at\n1,2025-01-01\n2,2025-01-02\n3,2025-01-03\n");
    let windows = format!("windows: {{{}}}", super::DAILY);
    let marked = "source: {watermark: {columns: at}}";
    world.models(&format!(
        "t: {{{windows}}}, u: {{{windows}, target: {{write_mode: recreate_partition}}}}, v: {{{marked}}}"
    ));
    for model in ["t", "u", "v"] {
        world.run(&format!("replay {model} --start 2025-01-02 --end 2025-01-03")).changed([1, 0, 0]);
        world.run(&format!("run {model} --now 2025-01-04")).changed([2, 0, 0]);
        world.expect_query(&format!("SELECT id FROM {{{model}}}"), &["1", "2", "3"]);
    }
    world.run("replay u --start 2025-01-01 --end 2025-01-04").loads([3, 0, 0]).changed([3, 0, 3]);
}
