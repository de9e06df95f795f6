//! Rows that a watermark or a window would pass over.

use super::{Case, FROM_APP, THREE_DAYS, daily, marked, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        a_zoneless_column_behind_utc_gets_its_evening_rows,
        a_window_waits_for_its_delay,
        integers_beyond_the_source_are_still_to_come,
        a_row_in_the_future_does_not_hide_later_ones,
        a_source_that_is_seeded_anew_is_loaded,
        a_deleted_newest_row_doubles_nothing,
        a_longer_text_comes_after_a_shorter_one,
        random_uuids_are_no_order,
        an_edited_newest_row_is_not_doubled,
        a_replay_leaves_newer_rows,
        a_null_in_the_window_column_is_a_bad_row,
        a_null_in_a_files_window_column_is_a_bad_row,
    ]
}

fn add(world: &World, rows: &str) {
    world.app(&format!("INSERT INTO src (id, at) VALUES {rows}"));
}

fn a_zoneless_column_behind_utc_gets_its_evening_rows(world: &World) {
    source(world, "(1, '2025-01-01 09:00:00')");
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{column: at, every: 1 day, begin: 2025-01-01}}}}"));
    // It is five in the afternoon there.
    world.run("run --now 2025-01-02T01:00").skipped().said(&["not complete yet", "windows.timezone"]);
    world.run("run --now 2025-01-02T01:00 --latest").loads([0, 1, 0]);
    add(world, "(2, '2025-01-01 22:00:00'), (3, '2025-01-02 00:10:00')");
    world.run("run --now 2025-01-02T08:30").changed([2, 0, 0]);
    world.run("run --now 2025-01-03T11:59").skipped();
    world.run("run --now 2025-01-03T12:00").changed([1, 0, 0]);
}

fn a_window_waits_for_its_delay(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "delay: 2 hours", "");
    world.run("run --now 2025-01-03T01:59").changed([1, 0, 0]);
    world.run("run --now 2025-01-03T02:00").changed([1, 0, 0]);
}

fn integers_beyond_the_source_are_still_to_come(world: &World) {
    source(world, THREE_DAYS);
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{column: id, every: 10, begin: 0, end: 1000}}}}"));
    world.run("run").changed([3, 0, 0]).loads([1, 0, 0]);
    add(world, "(4, NULL), (25, NULL)");
    world.run("run").changed([2, 0, 0]);
    world.run("run").skipped();
}

fn a_row_in_the_future_does_not_hide_later_ones(world: &World) {
    world.app("CREATE TABLE src (id integer PRIMARY KEY, at timestamp)");
    add(world, "(1, '2025-01-01 08:00:00'), (2, '2205-01-01 08:00:00')");
    marked(world, "columns: at", "");
    world.run("run").changed([2, 0, 0]);
    add(world, "(3, '2025-01-02 08:00:00')");
    world.run("run").changed([1, 0, 0]);
    world.app("UPDATE src SET at = '2025-01-03 08:00:00' WHERE id = 1");
    world.run("run").changed([1, 0, 0]);
    world.run("run").changed([0, 0, 0]);
    world.expect_ids("1 1 2 3");
}

fn a_source_that_is_seeded_anew_is_loaded(world: &World) {
    source(world, THREE_DAYS);
    let by = |column: &str| format!("source: {{{FROM_APP}, watermark: {{columns: {column}}}}}");
    world.models(&format!(
        "t: {{{}}}, u: {{{}, target: {{write_mode: upsert, keys: id}}}}, w: {{{}}}",
        by("id"),
        by("id"),
        by("at")
    ));
    world.run("run").changed([3, 0, 0]);
    world.app("DELETE FROM src; INSERT INTO src VALUES (1, '2024-01-01 08:00:00', 'new')");
    world.expect_late_refusal("run t", &["another has taken its place"]);
    world.run("run u w").changed([0, 1, 0]).said(&["no longer reaches the watermark"]);
    add(world, "(2, '2024-01-02 08:00:00')");
    world.run("run u w").changed([0, 1, 0]);
    world.expect_query("SELECT id FROM {w}", &["1", "1", "2", "2", "3"]);
}

fn a_deleted_newest_row_doubles_nothing(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: id", "");
    world.run("run").changed([3, 0, 0]);
    world.app("DELETE FROM src WHERE id = 3");
    world.run("run").changed([0, 0, 0]);
    add(world, "(4, '2025-01-04 08:00:00')");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("1 2 3 4");
}

fn text_watermark_takes_each_of(world: &World, values: &[&str]) {
    world.app("CREATE TABLE src (id integer, v text)");
    marked(world, "columns: v", "");
    for (id, value) in values.iter().enumerate() {
        world.app(&format!("INSERT INTO src VALUES ({id}, '{value}')"));
        world.run("run").changed([1, 0, 0]);
    }
}

fn a_longer_text_comes_after_a_shorter_one(world: &World) {
    text_watermark_takes_each_of(world, &["INV-8", "INV-9", "INV-10", "INV-11"]);
}

fn random_uuids_are_no_order(world: &World) {
    text_watermark_takes_each_of(
        world,
        &["f47ac10b-58cc-4372-a567-0e02b2c3d479", "047ac10b-58cc-4372-a567-0e02b2c3d479"],
    );
}

fn an_edited_newest_row_is_not_doubled(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at", "");
    world.run("run").changed([3, 0, 0]);
    world.app("UPDATE src SET v = 'edited' WHERE id = 3");
    world.expect_late_refusal("run", &["has changed in the source", "`ashore run t --keep-state`"]);
    assert!(world.status("")["errors"][0]["message"].to_string().contains("--keep-state"));
    world.run("run t --keep-state").changed([0, 0, 0]);
    add(world, "(4, '2025-01-04 08:00:00')");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("1 2 3 4");
}

fn a_replay_leaves_newer_rows(world: &World) {
    source(world, "(1, '2025-01-05 08:00:00'), (1, '2025-02-05 08:00:00'), (2, '2025-01-06 08:00:00')");
    let (target, months) = ("target: {write_mode: upsert, keys: id}", "column: at, every: 1 month, begin: 2025-01-01");
    world.models(&format!(
        "t: {{source: {{{FROM_APP}, watermark: {{columns: at}}}}, {target}}}, u: {{source: {{{FROM_APP}}}, windows: {{{months}}}, {target}}}"
    ));
    world.run("run --now 2025-03-05").succeeded();
    world.app("UPDATE src SET v = 'mended' WHERE at < '2025-02-01'");
    for model in ["t", "u"] {
        world.run(&format!("replay {model} --start 2025-01-01 --end 2025-02-01")).changed([0, 1, 0]);
    }
    world.run("run u --reload --until 2025-02-01").changed([0, 0, 0]);
    for table in ["t", "u"] {
        world.expect_query(&format!("SELECT id, v FROM {{{table}}}"), &["1|a", "2|mended"]);
    }
}

fn null_is_bad_unless_filtered(world: &World, source: &str) {
    let model =
        |name: &str, keys: &str| format!("{name}: {{source: {{{source}}}, windows: {{{}}}, {keys}}}", super::DAILY);
    let models =
        [model("t", ""), model("u", "transform: {filter: at IS NOT NULL}"), model("w", "target: {on_bad_row: reject}")];
    world.models(&models.join(", "));
    world.run("run t --now 2025-01-02").failed(&["the row is then in no window"]);
    for now in ["2025-01-02", "2025-01-04"] {
        world.run(&format!("run u w --now {now}")).succeeded();
    }
    for table in ["u", "w"] {
        world.expect_query(&format!("SELECT id FROM {{{table}}}"), &["1", "3"]);
    }
    world.expect_query("SELECT count(*) FROM {w__rejects}", &["1"]);
}

fn a_null_in_the_window_column_is_a_bad_row(world: &World) {
    source(world, "(1, '2025-01-01 08:00:00'), (2, NULL), (3, '2025-01-03 08:00:00')");
    null_is_bad_unless_filtered(world, FROM_APP);
}

fn a_null_in_a_files_window_column_is_a_bad_row(world: &World) {
    world.write("in/a.csv", "id,at\n1,2025-01-01 08:00:00\n2,\n3,2025-01-03 08:00:00\n");
    null_is_bad_unless_filtered(world, "");
}
