//! Windows over a database.

use ashore_core::fault;
use serde_json::json;

use super::{Case, DAILY, FROM_APP, THREE_DAYS, daily, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
            a_run_does_each_complete_window_once,
            range_flags_narrow_and_the_step_may_change,
            days_follow_the_time_zone,
            a_look_back_redoes_the_last_windows_and_empties_one,
            a_failed_window_does_not_stop_the_next,
            keyed_windows_go_oldest_first_and_stop_at_a_failure,
            integer_windows_end_at_the_source_s_greatest_value,
            a_query_gets_its_bounds_and_must_keep_to_them,
            a_full_reload_takes_all_windows_once,
            an_append_never_covers_the_future,
            overlapping_ranges_of_two_runs_double_nothing,
            workers_load_different_windows_side_by_side if ConcurrentWriters,
            a_table_altered_between_windows_is_seen,
            another_window_column_is_refused,
            a_value_that_is_no_time_is_refused,
    a_date_is_complete_when_its_day_is_over,
    an_append_is_not_followed_in_another_way_than_it_was_loaded,
        ]
}

const DAY_4: &str = "run --now 2025-01-04T06:00";
const REPLACE: &str = "write_mode: recreate_partition";

fn a_run_does_each_complete_window_once(world: &World) {
    source(
        world,
        "(1, '2025-01-01 00:00:00'), (2, '2025-01-01 23:59:59.999999'), (3, '2025-01-02T00:00'), (4, '2025-01-04'), (6, '2024-12-31')",
    );
    daily(world, "", "");
    let plan = world.run("plan --now 2025-01-04T06:00").succeeded().json();
    assert_eq!(plan["models"][0]["loads"][2]["window"], "[2025-01-03, 2025-01-04)");
    assert!(world.store.tables().is_empty());
    world.run(DAY_4).loads([3, 0, 0]);
    world.expect_query("SELECT rows_read FROM {z_ashore.receipts}", &["2", "1", "0"]);
    assert_eq!(world.run(DAY_4).skipped().json()["models"][0]["loads"]["skipped"], 3);
    world.run("run --now 2025-01-05").loads([1, 0, 0]);
    world.expect_ids("1 2 3 4");
    world.run("run --now 2025-01-05 --since 2025-01-04 --reload").loads([1, 0, 0]).said(&["duplicates rows"]);
    world.expect_ids("1 2 3 4 4");
}

fn range_flags_narrow_and_the_step_may_change(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "", "");
    world.run(&format!("{DAY_4} --latest")).loads([1, 0, 0]);
    world.expect_ids("3");
    world.run(&format!("{DAY_4} --since 2025-01-01T07:00 --until 2025-01-02T07:00")).loads([2, 0, 0]);
    world.expect_ids("1 3");
    let gaps = json!([{"since": "2025-01-01", "until": "2025-01-01 07:00:00+00:00"}, {"since": "2025-01-02 07:00:00+00:00", "until": "2025-01-03"}]);
    assert_eq!(world.status("--now 2025-01-04")["gaps"], gaps);
    world.models(&format!(
        "t: {{source: {{{FROM_APP}}}, windows: {{column: at, every: '0 */12 * * *', begin: 2025-01-01}}}}"
    ));
    world.run(DAY_4).loads([3, 0, 0]);
    world.expect_ids("1 2 3");
}

fn days_follow_the_time_zone(world: &World) {
    // Each half hour of the days around both changes, as an instant and on the zone's clock.
    world.app(
        "CREATE TABLE src AS WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 143) \
         SELECT id, datetime(day, (id * 30) || ' minutes') || 'Z' AS at, datetime(day, (id * 30) || ' minutes') AS wall \
         FROM n, (SELECT '2024-03-30' AS day UNION SELECT '2024-10-26')",
    );
    let model = |name, column, every| {
        let windows = format!("column: {column}, every: {every}, begin: 2024-01-01, timezone: Europe/Stockholm");
        format!("{name}: {{source: {{{FROM_APP}}}, windows: {{{windows}}}, target: {{{REPLACE}}}}}")
    };
    world.models(&[model("t", "at", "1 day"), model("u", "wall", "'@hourly'")].join(", "));
    for (since, until, hours) in [("2024-03-31", "2024-04-01", 23), ("2024-10-27", "2024-10-28", 25)] {
        world.run(&format!("run t --since {since} --until {until}")).loads([1, 0, 0]).changed([hours * 2, 0, 0]);
        world.run(&format!("run u --since {since} --until {until}")).loads([hours, 0, 0]).changed([48, 0, 0]);
        world.run(&format!("run u --since {since} --until {until} --reload")).changed([48, 0, 48]);
    }
    world.expect_query("SELECT count(*), count(DISTINCT wall) FROM {u}", &["96|96"]);
}

fn a_look_back_redoes_the_last_windows_and_empties_one(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "lookback: 2", REPLACE);
    world.run(DAY_4).loads([3, 0, 0]);
    world.app("DELETE FROM src WHERE id < 3; INSERT INTO src (id, at) VALUES (4, '2025-01-03'), (5, '2025-01-04')");
    world.run("run --now 2025-01-05").loads([3, 0, 0]).changed([3, 0, 2]);
    world.expect_ids("1 3 4 5");
    daily(world, "lookback: 2", "");
    world.run("check").refused(&["look-back would double"]);
}

fn with_a_bad_second_day(world: &World, target: &str) {
    source(world, &format!("{THREE_DAYS}, (2, '2025-01-02 09:00:00')"));
    world.app("UPDATE src SET v = NULL WHERE at LIKE '%09:00:00'");
    world.set_up("CREATE TABLE {t} (id bigint, at timestamp, v text NOT NULL)");
    daily(world, "", target);
}

fn a_failed_window_does_not_stop_the_next(world: &World) {
    with_a_bad_second_day(world, "");
    world.run(DAY_4).loads([2, 0, 1]).said(&["[2025-01-02, 2025-01-03)", "src, row 2", "NOT NULL"]);
    world.expect_ids("1 3");
    let status = world.status("--now 2025-01-05");
    assert_eq!(status["loads"], json!({"pending": 1, "running": 0, "applied": 2, "blocked": 0, "error": 1}));
    assert_eq!(
        (&status["errors"][0]["kind"], &status["errors"][0]["window"]),
        (&json!("bad_row"), &json!("[2025-01-02, 2025-01-03)"))
    );
    world.app("UPDATE src SET v = 'b'");
    world.run(DAY_4).loads([1, 0, 0]);
    assert_eq!(world.status("--now 2025-01-04")["state"], "applied");
}

fn keyed_windows_go_oldest_first_and_stop_at_a_failure(world: &World) {
    with_a_bad_second_day(world, "write_mode: upsert, keys: id");
    world.run(DAY_4).loads([1, 0, 1]);
    world.expect_ids("1");
    world.app("UPDATE src SET id = 1, v = substr(at, 9, 2)");
    let runs = [DAY_4; 3].map(|run| world.start(run));
    let applied = runs.map(|run| run.wait().succeeded().json()["models"][0]["loads"]["applied"].as_u64().unwrap());
    assert_eq!(applied.iter().sum::<u64>(), 2);
    world.expect_query("SELECT id, v FROM {t}", &["1|03"]);
}

fn integer_windows_end_at_the_source_s_greatest_value(world: &World) {
    source(world, "(5, NULL), (10, NULL), (19, NULL), (25, NULL)");
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{column: id, every: 10, begin: 1}}}}"));
    world.run("run").loads([2, 0, 0]);
    world.expect_ids("5 10 19");
    world.app("INSERT INTO src (id) VALUES (26), (30)");
    world.run("run").loads([1, 0, 0]);
    world.run("run --until 31").loads([1, 0, 0]);
    world.expect_ids("5 10 19 25 26 30");
    world.app("INSERT INTO src (id) VALUES (35)");
    world.run("replay t --start 31 --end 100").changed([1, 0, 0]);
    world.app("INSERT INTO src (id) VALUES (36)");
    world.run("run --until 50").changed([1, 0, 0]);
    world.app("INSERT INTO src (id) VALUES (37)");
    world.run("run --until 50").changed([1, 0, 0]);
}

fn a_query_gets_its_bounds_and_must_keep_to_them(world: &World) {
    source(world, THREE_DAYS);
    let project = |query: &str, target: &str| {
        world.models(&format!(
            "t: {{source: {{connection: app, query: \"{query}\"}}, windows: {{{DAILY}}}, target: {{{target}}}}}"
        ));
    };
    project("select id, at from src where at >= {{ since }} or at < {{ until }}", REPLACE);
    world.run(DAY_4).loads([0, 0, 3]).said(&["a window that it is not in"]);
    project("select sum(id) as id from src where at >= {{ since }} and at < '{{ until }}';", "");
    world.run(DAY_4).loads([3, 0, 0]);
    world.expect_ids("1 2 3");
    project(
        "select sum(id) as id from src where at >= {{ since }} and at < {{ until }} -- each day",
        "truncate_table: true",
    );
    world.run(DAY_4).loads([1, 0, 0]).changed([3, 0, 3]);
}

fn a_full_reload_takes_all_windows_once(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "", "truncate_table: true");
    world.run("run --now 2025-01-03T12:00").changed([2, 0, 0]);
    world.run("run --now 2025-01-03T12:00").loads([1, 0, 0]).changed([2, 0, 2]);
    world.run("replay t --start 2025-01-01 --end 2025-01-02").refused(&["cannot be replayed"]);
    daily(world, "", "");
    world.run(DAY_4).loads([1, 0, 0]);
    world.expect_ids("1 2 3");
}

fn an_append_never_covers_the_future(world: &World) {
    source(world, THREE_DAYS);
    let load = "load sqlite:app.db URL --source-table src --table s.t --window-column at --since 2025-01-01 --until 2026-01-01 --delay 0";
    world.run(&format!("{load} --now 2025-01-02T12:00")).changed([2, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-02 13:00')");
    world.run(&format!("{load} --now 2025-01-09")).changed([2, 0, 0]);
    world.expect_ids("1 2 3 4");
}

fn overlapping_ranges_of_two_runs_double_nothing(world: &World) {
    source(world, &format!("{THREE_DAYS}, (4, '2025-01-02 20:00:00')"));
    for target in ["", REPLACE, "staging: always"] {
        daily(world, "", target);
        world.run(&format!("{DAY_4} --until 2025-01-02")).loads([1, 0, 0]);
        let stalled = world.pause_at(fault::WRITTEN, DAY_4);
        let rival = world.start(&format!("{DAY_4} --since 2025-01-02T12:00"));
        super::races::let_finish(world, stalled, rival);
        world.expect_ids("1 2 3 4");
        assert_eq!(world.tables(), ["s.t"]);
        world.run("drop t --yes").succeeded();
    }
}

fn workers_load_different_windows_side_by_side(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "", REPLACE);
    world.run(&format!("{DAY_4} --until 2025-01-02")).loads([1, 0, 0]);
    let first = world.pause_at(fault::WRITTEN, DAY_4);
    let second = world.pause_at(fault::COMMITTED, DAY_4);
    world.expect_ids("1 3");
    assert_eq!(world.status("--now 2025-01-04")["windows"][0]["state"], "running");
    first.resume().loads([1, 0, 0]);
    second.resume().loads([1, 0, 0]);
    world.expect_ids("1 2 3");
}

fn a_table_altered_between_windows_is_seen(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "", "");
    world.run(&format!("{DAY_4} --until 2025-01-02")).loads([1, 0, 0]);
    let paused = world.pause_at(fault::COMMITTED, DAY_4);
    world.sql("DROP TABLE {t}; CREATE TABLE {t} (id bigint, at timestamp, v text)");
    paused.resume().succeeded().said(&["was dropped"]);
    world.expect_ids("1 2 3");
}

fn another_window_column_is_refused(world: &World) {
    source(world, THREE_DAYS);
    daily(world, "", "");
    world.run(DAY_4).loads([3, 0, 0]);
    world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{{}}}}}", super::DAILY.replace("UTC", "Asia/Tokyo")));
    world.run(DAY_4).refused_for_state(&["of the column at in UTC"]);
}

fn a_value_that_is_no_time_is_refused(world: &World) {
    source(world, &format!("{THREE_DAYS}, (4, '01/02/2025')"));
    daily(world, "", "");
    world.run(DAY_4).failed(&["01/02/2025", "no load would find its row"]);
}

fn a_date_is_complete_when_its_day_is_over(world: &World) {
    world.app("CREATE TABLE src (id integer, at date); INSERT INTO src VALUES (1, '2025-01-01'), (2, '2025-01-02')");
    world.models(&format!(
        "t: {{source: {{{FROM_APP}}}, windows: {{column: at, every: 6 hours, begin: 2025-01-01, timezone: UTC}}}}"
    ));
    world.run("run --now 2025-01-02T07:00").changed([1, 0, 0]);
    world.run("replay t --start 2025-01-02 --end 2025-01-03 --now 2025-01-02T07:00").skipped();
    world.app("INSERT INTO src VALUES (3, '2025-01-02')");
    world.run("run --now 2025-01-03").changed([2, 0, 0]);
}

fn an_append_is_not_followed_in_another_way_than_it_was_loaded(world: &World) {
    source(world, THREE_DAYS);
    let load = "load sqlite:app.db URL --source-table src --table s.t --now 2025-01-09";
    let ways = ["", "--watermark id", "--watermark at", "--window-column at --every 1d --since 2025-01-01"];
    for (first, second) in [(0, 1), (1, 2), (2, 3), (3, 1)] {
        world.run(&format!("{load} {}", ways[first])).succeeded();
        world.run(&format!("{load} {}", ways[second])).failed(&["would double its rows"]);
        world.expect_ids("1 2 3");
        world.sql("DROP TABLE {t}");
    }
}
