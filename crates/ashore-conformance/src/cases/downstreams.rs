//! A change to an upstream's rows reaches the models that have read them.

use super::{Case, DAILY, FROM_APP, THREE_DAYS, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        a_late_file_makes_a_window_due_downstream if Source,
        a_window_that_is_loaded_again_unchanged_does_not if Source,
        a_repair_makes_a_window_due_downstream if Source,
        a_refresh_makes_all_windows_due_downstream if Source,
        a_row_that_moves_leaves_its_old_window_downstream if Source,
        an_edit_in_a_source_that_is_read_whole_makes_its_window_due if Source,
        a_row_that_a_reload_drops_goes_only_from_a_window_that_is_recreated if Source,
        a_reload_of_the_last_days_takes_no_history_from_its_downstream if Source,
        a_row_without_a_key_that_moves_is_not_doubled if Source,
        a_window_that_is_cut_by_a_purge_keeps_its_rows if Source,
        a_version_that_ends_makes_its_window_due if Source,
        a_replaced_range_makes_the_windows_of_its_old_rows_due if Source,
        a_late_file_reaches_a_watermark_downstream if Source,
        a_reloaded_upstream_is_ready_only_for_the_past if Source,
        an_append_that_cannot_replace_its_window_is_refused if Source,
        a_repair_deletes_no_purged_rows_unasked if Source,
    ]
}

const NOW: &str = "--now 2025-01-04";
const REPLACING: &str = "target: {write_mode: recreate_partition}";

/// The model `t`, which appends the rows of `up` by day.
fn with_downstream(world: &World, up: &str) {
    let source = "{connection: main, query: \"SELECT * FROM {{ ref('up') }}\"}";
    world.models(&format!("up: {{{up}}}, t: {{source: {source}, windows: {{{DAILY}}}}}"));
}

/// How many loads `t` has had in a run.
#[track_caller]
fn run(world: &World) -> u64 {
    world.run(&format!("run {NOW}")).succeeded().json()["models"][1]["loads"]["applied"].as_u64().unwrap()
}

fn write_days(world: &World) {
    world.write("in/a.csv", "id,at\n1,2025-01-01 08:00:00\n2,2025-01-02 08:00:00\n3,2025-01-03 08:00:00\n");
}

fn a_late_file_makes_a_window_due_downstream(world: &World) {
    write_days(world);
    for up in [format!("windows: {{{DAILY}}}"), String::new()] {
        with_downstream(world, &up);
        assert_eq!(run(world), 3);
        world.write("in/b.csv", "id,at\n4,2025-01-02 09:00:00\n");
        world.run(&format!("run up {NOW}")).changed([1, 0, 0]);
        assert_eq!(world.status(&format!("t {NOW}"))["gaps"][0]["since"], "2025-01-02");
        assert_eq!([run(world), run(world)], [1, 0]);
        world.expect_ids("1 2 3 4");
        std::fs::remove_file(world.path("in/b.csv")).unwrap();
        for model in ["t", "up"] {
            world.run(&format!("drop {model} --yes")).succeeded();
        }
    }
}

fn a_window_that_is_loaded_again_unchanged_does_not(world: &World) {
    source(world, THREE_DAYS);
    with_downstream(world, &format!("source: {{{FROM_APP}}}, windows: {{{DAILY}, lookback: 2}}, {REPLACING}"));
    assert_eq!([run(world), run(world)], [3, 0]);
    world.app("UPDATE src SET v = 'b' WHERE id = 2");
    assert_eq!(run(world), 1);
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|b", "3|a"]);
}

fn a_repair_makes_a_window_due_downstream(world: &World) {
    source(world, THREE_DAYS);
    with_downstream(world, &format!("source: {{{FROM_APP}}}, windows: {{{DAILY}}}, {REPLACING}"));
    assert_eq!(run(world), 3);
    world.app("UPDATE src SET v = 'b' WHERE id = 1");
    world.run(&format!("verify up --repair {NOW}")).succeeded();
    assert_eq!(run(world), 1);
    world.expect_query("SELECT id, v FROM {t}", &["1|b", "2|a", "3|a"]);
}

fn a_refresh_makes_all_windows_due_downstream(world: &World) {
    source(world, THREE_DAYS);
    with_downstream(world, &format!("source: {{{FROM_APP}}}, windows: {{{DAILY}}}"));
    assert_eq!(run(world), 3);
    world.app("UPDATE src SET v = 'b'");
    world.run(&format!("run up --full-refresh {NOW}")).changed([3, 0, 3]);
    assert_eq!([run(world), run(world)], [3, 0]);
    world.expect_query("SELECT v FROM {t}", &["b", "b", "b"]);
}

fn a_row_that_moves_leaves_its_old_window_downstream(world: &World) {
    for mode in ["upsert", "merge_overwrite"] {
        write_days(world);
        with_downstream(world, &format!("target: {{write_mode: {mode}, keys: id}}"));
        assert_eq!(run(world), 3);
        world.write("in/a.csv", "id,at\n1,2025-01-03 09:00:00\n");
        assert_eq!(run(world), 2);
        world.expect_ids("1 2 3");
        world.run(&format!("run up --full-refresh --drop-history {NOW}")).succeeded();
        assert_eq!(run(world), 3);
        world.expect_ids("1");
        for model in ["t", "up"] {
            world.run(&format!("drop {model} --yes")).succeeded();
        }
    }
}

fn drop_both(world: &World) {
    for model in ["t", "up"] {
        world.run(&format!("drop {model} --yes")).succeeded();
    }
    world.app("DROP TABLE src");
}

fn an_edit_in_a_source_that_is_read_whole_makes_its_window_due(world: &World) {
    for target in ["truncate_table: true", "write_mode: upsert, keys: id", "write_mode: merge_overwrite, keys: id"] {
        source(world, THREE_DAYS);
        with_downstream(world, &format!("source: {{{FROM_APP}}}, target: {{{target}}}"));
        assert_eq!([run(world), run(world)], [3, 0]);
        world.app("UPDATE src SET v = 'b' WHERE id = 1");
        assert_eq!([run(world), run(world)], [1, 0]);
        world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-02 09:00:00')");
        assert_eq!(run(world), 1);
        world.expect_query("SELECT id, v FROM {t}", &["1|b", "2|a", "3|a", "4|a"]);
        drop_both(world);
    }
}

/// The model `t`, with these target keys, over a full reload of `src`.
fn over_a_reload(world: &World, target: &str) {
    let source = "{connection: main, query: \"SELECT * FROM {{ ref('up') }}\"}";
    let up = format!("up: {{source: {{{FROM_APP}}}, target: {{truncate_table: true}}}}");
    world.models(&format!("{up}, t: {{source: {source}, windows: {{{DAILY}}}, target: {{{target}}}}}"));
}

fn a_row_that_a_reload_drops_goes_only_from_a_window_that_is_recreated(world: &World) {
    for (target, left) in [("write_mode: recreate_partition", "1 3"), ("", "1 2 3")] {
        source(world, THREE_DAYS);
        over_a_reload(world, target);
        run(world);
        world.app("DELETE FROM src WHERE id = 2");
        run(world);
        world.expect_ids(left);
        drop_both(world);
    }
}

fn a_reload_of_the_last_days_takes_no_history_from_its_downstream(world: &World) {
    for (target, way_out, left) in
        [("write_mode: recreate_partition", "--drop-history", "2 3 4"), ("", "--keep-state", "1 2 3")]
    {
        source(world, THREE_DAYS);
        over_a_reload(world, target);
        run(world);
        world.app("DELETE FROM src WHERE id = 1");
        assert_eq!(run(world), 0);
        world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-01 09:00:00')");
        world.run(&format!("run up {NOW}")).succeeded();
        world.expect_refusal(&format!("run t {NOW}"), &["no longer have all of the rows", way_out]);
        world.run(&format!("run t {NOW} {way_out}")).succeeded();
        assert_eq!(run(world), 0);
        world.expect_ids(left);
        drop_both(world);
    }
}

fn a_row_without_a_key_that_moves_is_not_doubled(world: &World) {
    for (change, is_sure) in [("WHERE id = 2", true), (", v = 'b' WHERE id = 2", false), ("WHERE id = 1", false)] {
        source(world, THREE_DAYS);
        over_a_reload(world, "");
        run(world);
        world.app(&format!("UPDATE src SET at = '2025-01-03 07:00:00' {change}"));
        if !is_sure {
            world.run(&format!("run {NOW}")).failed(&["--drop-history"]);
        }
        world.run(&format!("run {NOW} {}", if is_sure { "" } else { "--drop-history" })).succeeded();
        world.expect_ids("1 2 3");
        drop_both(world);
    }
}

fn a_window_that_is_cut_by_a_purge_keeps_its_rows(world: &World) {
    source(world, &format!("{THREE_DAYS}, (4, '2025-01-01 12:00:00')"));
    over_a_reload(world, "write_mode: recreate_partition");
    run(world);
    world.app("DELETE FROM src WHERE id = 1; INSERT INTO src (id, at) VALUES (5, '2025-01-01 23:00:00')");
    for before in ["run up", "drop up --yes"] {
        world.run(&format!("{before} {NOW}")).succeeded();
        world.run(&format!("run {NOW}")).failed(&["--drop-history"]);
        world.expect_ids("1 2 3 4");
    }
}

fn a_version_that_ends_makes_its_window_due(world: &World) {
    let history = "write_mode: scd2, keys: id, scd2_effective_column: at";
    let downstream =
        "{connection: main, query: \"SELECT id, v, u.at FROM {{ ref('up') }} AS u WHERE __valid_to IS NULL\"}";
    for (watermark, closes, left) in
        [(", watermark: {columns: at}", "", "1 2 3"), ("", "", "1 2 3"), ("", ", scd2_missing: close", "1 3")]
    {
        source(world, THREE_DAYS);
        let up = format!("up: {{source: {{{FROM_APP}{watermark}}}, target: {{{history}{closes}}}}}");
        world.models(&format!("{up}, t: {{source: {downstream}, windows: {{{DAILY}}}}}"));
        assert_eq!([run(world), run(world)], [3, 0]);
        world.app("UPDATE src SET at = '2025-01-03 09:00:00' WHERE id = 1; DELETE FROM src WHERE id = 2");
        run(world);
        world.expect_ids(left);
        assert_eq!(run(world), 0);
        drop_both(world);
    }
}

fn a_replaced_range_makes_the_windows_of_its_old_rows_due(world: &World) {
    world.app(
        "CREATE TABLE src (id integer PRIMARY KEY, at timestamp, n integer); INSERT INTO src VALUES \
         (1, '2025-01-01 08:00:00', 1), (2, '2025-01-02 08:00:00', 20), (3, '2025-01-03 08:00:00', 21)",
    );
    let source = format!("source: {{{FROM_APP}, watermark: {{columns: n, lookback: 5}}}}");
    with_downstream(world, &format!("{source}, target: {{write_mode: merge_overwrite, replace_by_watermark: true}}"));
    assert_eq!([run(world), run(world)], [3, 0]);
    world.app("DELETE FROM src WHERE id = 2");
    assert_eq!(run(world), 1);
    world.app("UPDATE src SET at = '2025-01-03 09:00:00', n = 22 WHERE id = 1");
    assert_eq!([run(world), run(world)], [2, 0]);
    world.expect_ids("1 3");
}

fn a_late_file_reaches_a_watermark_downstream(world: &World) {
    write_days(world);
    let source = "{connection: main, query: \"SELECT * FROM {{ ref('up') }}\", watermark: {columns: at}}";
    world.models(&format!("up: {{}}, t: {{source: {source}}}"));
    run(world);
    world.write("in/b.csv", "id,at\n4,2025-01-02 09:00:00\n");
    run(world);
    world.expect_ids("1 2 3 4");
}

fn a_reloaded_upstream_is_ready_only_for_the_past(world: &World) {
    source(world, THREE_DAYS);
    with_downstream(world, &format!("source: {{{FROM_APP}}}, target: {{truncate_table: true}}"));
    world.run("run up --now 2025-01-03T23:00").succeeded();
    world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-03 23:30:00')");
    world.run(&format!("run t {NOW}")).loads([2, 1, 0]);
    assert_eq!(run(world), 1);
    world.expect_ids("1 2 3 4");
}

fn an_append_that_cannot_replace_its_window_is_refused(world: &World) {
    write_days(world);
    let query = "SELECT id FROM {{ ref('up') }} AS u WHERE u.at >= {{ since }} AND u.at < {{ until }}";
    let downstream = format!("source: {{connection: main, query: \"{query}\"}}, windows: {{{DAILY}}}");
    world.models(&format!("up: {{windows: {{{DAILY}}}}}, t: {{{downstream}}}"));
    assert_eq!(run(world), 3);
    world.write("in/b.csv", "id,at\n4,2025-01-02 09:00:00\n");
    world.expect_late_refusal(&format!("run {NOW}"), &["an upstream has changed [2025-01-02, 2025-01-03)"]);
    world.run(&format!("run t --full-refresh {NOW}")).changed([4, 0, 3]);
    assert_eq!(run(world), 0);
}

fn a_repair_deletes_no_purged_rows_unasked(world: &World) {
    source(world, THREE_DAYS);
    super::marked(world, "columns: at", "");
    world.run("run").changed([3, 0, 0]);
    world.app("DELETE FROM src WHERE id = 1");
    world.expect_late_refusal("verify t --repair", &["`ashore verify t --repair --drop-history`"]);
    world.run("verify t --repair --drop-history").succeeded();
    world.expect_ids("2 3");
}
