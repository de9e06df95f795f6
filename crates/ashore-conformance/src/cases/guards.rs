//! A table's rows are not replaced from an empty, cut, unrelated or unfinished file.

use ashore_core::fault;

use super::{Case, THREE_DAYS, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        an_empty_or_unrelated_file_replaces_nothing,
        a_query_may_empty_a_table,
        a_cut_file_replaces_nothing,
        whole_json_needs_no_last_line_end,
        one_emptied_file_of_several_is_refused,
        a_file_that_is_rewritten_meanwhile_is_not_committed,
        an_empty_snapshot_closes_nothing,
        empty_input_leaves_a_window,
    ]
}

const ROWS: &str = "id,v\n1,a\n2,b\n";

fn an_empty_or_unrelated_file_replaces_nothing(world: &World) {
    world.write("good.csv", ROWS);
    world.run("load good.csv URL --table s.t --truncate").changed([2, 0, 0]);
    for (name, text) in [
        ("empty.csv.gz", ""),
        ("header.csv", "id,v\n"),
        ("denied.csv", "Unauthorized"),
        ("limit.json", r#"{"error":"rate limit"}"#),
    ] {
        world.write(name, text);
        for how in ["--truncate", "--recreate"] {
            world.expect_late_refusal(&format!("load {name} URL --table s.t {how}"), &[]);
        }
    }
    world.expect_late_refusal("load limit.json URL --table s.t", &["none of the table's"]);
    world.expect_late_refusal("load - URL --table s.t --truncate", &["the same command with `--allow-empty`"]);
    world.run("load - URL --table s.t --truncate --allow-empty").changed([0, 0, 2]);
    // There is nothing left to lose.
    world.run("load header.csv URL --table s.t --truncate").changed([0, 0, 0]);
}

fn a_query_may_empty_a_table(world: &World) {
    source(world, THREE_DAYS);
    let copy = "load sqlite:app.db URL --source-table src --table s.t --truncate";
    world.run(copy).changed([3, 0, 0]);
    world.app("DELETE FROM src");
    world.run(copy).changed([0, 0, 3]);
}

fn a_cut_file_replaces_nothing(world: &World) {
    world.target("truncate_table: true");
    world.write("in/a.csv", "id,v\n1,apple\n2,banana\n");
    world.run("run").changed([2, 0, 0]);
    world.write("in/a.csv", "id,v\n1,app");
    world.expect_late_refusal("run", &["seems cut short"]);
    world.write("in/a.csv", "id,v\n1,apple\n");
    world.run("run").changed([1, 0, 2]);
    world.write("in/a.csv", "id,v\n1,apple");
    world.run("run").changed([1, 0, 1]);
}

fn whole_json_needs_no_last_line_end(world: &World) {
    let load = "load a.jsonl URL --table s.t --truncate";
    world.write("a.jsonl", "{\"id\":1}\n{\"id\":2}\n");
    world.run(load).changed([2, 0, 0]);
    world.write("a.jsonl", "{\"id\":3");
    assert_eq!(world.run(load).status, Some(1));
    world.write("a.jsonl", "{\"id\":34}");
    world.run(load).changed([1, 0, 2]);
}

fn one_emptied_file_of_several_is_refused(world: &World) {
    world.target("truncate_table: true");
    world.write("in/a.csv", ROWS);
    world.write("in/b.csv", "id,v\n3,c\n");
    world.run("run").changed([3, 0, 0]);
    world.write("in/a.csv", "");
    world.expect_late_refusal("run", &["in/a.csv has no rows now"]);
    world.target("truncate_table: true, allow_empty: true");
    world.run("run").changed([1, 0, 3]);
}

fn a_file_that_is_rewritten_meanwhile_is_not_committed(world: &World) {
    world.target("truncate_table: true");
    world.write("in/a.csv", ROWS);
    world.run("run").changed([2, 0, 0]);
    for point in [fault::BEGUN, fault::WRITING] {
        world.write("in/a.csv", "id,v\n3,c\n");
        let paused = world.pause_at(point, "run");
        world.append("in/a.csv", "4,d\n");
        paused.resume().failed(&["changed while it was being read"]);
        world.expect_ids("1 2");
    }
}

fn an_empty_snapshot_closes_nothing(world: &World) {
    world.target("write_mode: scd2, keys: id, scd2_effective_column: now(), scd2_track: all, scd2_missing: close");
    world.write("in/1.csv", ROWS);
    world.run("run --now 2025-01-01").changed([2, 0, 0]);
    world.write("in/2.csv", "id,v\n");
    world.expect_late_refusal("run --now 2025-01-02", &["has no rows", "target.allow_empty: true"]);
    world.run("run --now 2025-01-02 --allow-empty").changed([0, 2, 0]);
}

fn empty_input_leaves_a_window(world: &World) {
    let load = "load - URL --table s.t --mode recreate_partition --window-column id";
    world.write("a.csv", ROWS);
    world.run(&format!("{load} --since 0 --until 5 <a.csv")).changed([2, 0, 0]);
    world.expect_late_refusal(&format!("{load} --since 0 --until 5"), &["would lose those in [0, 5)"]);
    world.run(&format!("{load} --since 5 --until 9")).changed([0, 0, 0]);
}
