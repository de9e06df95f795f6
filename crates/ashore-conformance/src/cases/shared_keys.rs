//! Files that have rows for the same key, where their names and times do not settle which rows the table keeps.

use ashore_core::fault;

use super::rotated_logs::set_day;
use super::{Case, DAILY};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        a_window_does_not_guess_whether_a_series_adds_up,
        a_truncate_does_not_guess_whether_a_series_adds_up,
        a_window_does_not_guess_whether_a_fix_adds_up,
        several_series_add_up_by_date,
        a_reload_keeps_a_file_with_its_series,
        an_older_file_does_not_win_by_its_name,
        an_older_file_does_not_win_in_a_later_window,
        an_older_file_does_not_win_in_a_later_load,
        an_unknown_dated_backup_adds_to_no_group,
        names_decide_where_times_say_nothing,
        series_meet_by_their_names,
        unrelated_counters_do_not_meet,
        a_correction_does_not_join_its_date,
        two_exports_of_one_run_add_up,
        the_next_run_ends_a_killed_reload,
        the_next_run_ends_a_refused_reload,
        the_pieces_of_a_dated_export_add_up,
        a_changed_file_still_adds_up_in_its_window,
        only_files_in_doubt_must_share_no_key,
        an_older_file_does_not_undo_new_lines,
        an_older_file_does_not_start_a_later_version,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";
const GROUPS: &str = "write_mode: merge_overwrite, keys: id";
const RUN: &str = "run --now 2025-01-04";
const REFRESH: &str = "run --now 2025-01-04 --full-refresh --drop-history";
const RELOAD: &str = "run --now 2025-01-04 --reload";

/// Writes rows of `id,v` for the second day. The file's time is on `day`.
fn write(world: &World, name: &str, day: u64, rows: &str) {
    let path = format!("in/{name}.csv");
    world.write(
        &path,
        format!("id,v,at\n{}", String::from_iter(rows.split(' ').map(|it| format!("{it},2025-01-02\n")))),
    );
    set_day(world, &path, day);
}

#[track_caller]
fn expect_after_each(world: &World, runs: &[&str], rows: &[&str]) {
    for run in runs {
        world.run(run).succeeded();
        world.expect_query("SELECT id, v FROM {t}", rows);
    }
}

fn expect_series_refused(world: &World, target: &str, windows: &str) {
    world.models(&format!("t: {{target: {{{target}}}, {windows}}}"));
    write(world, "day1", 1, "1,a 1,b");
    write(world, "day2", 2, "2,c");
    expect_after_each(world, &[RUN], &["1|a", "1|b", "2|c"]);
    write(world, "day3", 3, "1,d");
    for run in [RUN, REFRESH] {
        world.expect_late_refusal(run, &["in/day1.csv shares a key", "allow_duplicates"]);
    }
    world.models(&format!("t: {{target: {{{target}, allow_duplicates: true}}, {windows}}}"));
    expect_after_each(world, &[RUN, REFRESH], &["1|a", "1|b", "1|d", "2|c"]);
}

fn a_window_does_not_guess_whether_a_series_adds_up(world: &World) {
    expect_series_refused(world, GROUPS, &format!("windows: {{{DAILY}}}"));
}

fn a_truncate_does_not_guess_whether_a_series_adds_up(world: &World) {
    expect_series_refused(world, &format!("{GROUPS}, truncate_table: true"), "");
}

fn a_window_does_not_guess_whether_a_fix_adds_up(world: &World) {
    world.models(&format!("t: {{target: {{{GROUPS}}}, windows: {{{DAILY}}}}}"));
    write(world, "eu", 1, "1,a");
    write(world, "us", 1, "1,b");
    expect_after_each(world, &[RUN, RELOAD], &["1|a", "1|b"]);
    // The first window commits the file's mark, and the second is still refused in the next run.
    world.write("in/fix.csv", "id,v,at\n2,c,2025-01-01\n1,d,2025-01-02\n");
    for _ in 0..2 {
        world.run(RUN).failed(&["shares a key"]);
        world.expect_query("SELECT id, v FROM {t}", &["1|a", "1|b", "2|c"]);
    }
}

fn several_series_add_up_by_date(world: &World) {
    world.target(GROUPS);
    for (name, row) in [("us_0", "0,a"), ("eu_1", "1,b"), ("us_1", "1,c"), ("eu_2", "2,d"), ("us_2", "2,e")] {
        write(world, name, 1, row);
    }
    expect_after_each(world, &[RUN, RELOAD, REFRESH], &["0|a", "1|b", "1|c", "2|d", "2|e"]);
}

fn a_reload_keeps_a_file_with_its_series(world: &World) {
    world.target(GROUPS);
    write(world, "day1", 1, "1,a");
    world.run(RUN).succeeded();
    write(world, "b", 2, "2,b");
    write(world, "day2", 2, "2,c");
    expect_after_each(world, &[RUN, RELOAD, REFRESH], &["1|a", "2|b", "2|c"]);
}

const IS_OLDER: [&str; 2] = ["in/yesterday.csv comes after in/today.csv by name, but is older", "--keep-state"];

fn an_older_file_does_not_win_by_its_name(world: &World) {
    write(world, "today", 2, "1,new");
    for more in ["", "state: false", "transform: {deduplicate_columns: [id]}"] {
        world.models(&format!("t: {{target: {{{UPSERT}}}, {more}}}"));
        write(world, "yesterday", 1, "1,old");
        for run in [RUN, REFRESH] {
            world.run(run).failed(&IS_OLDER);
        }
        expect_after_each(world, &["run --keep-state"], &["1|old"]);
        world.run("drop t --yes").succeeded();
        write(world, "yesterday", 1, "2,old");
        expect_after_each(world, &[RUN], &["1|new", "2|old"]);
        world.run("drop t --yes").succeeded();
    }
}

fn an_older_file_does_not_win_in_a_later_window(world: &World) {
    world.models(&format!("t: {{target: {{{UPSERT}}}, windows: {{{DAILY}}}}}"));
    write(world, "today", 2, "1,new");
    world.write("in/yesterday.csv", "id,v,at\n2,a,2025-01-01\n1,old,2025-01-02\n");
    set_day(world, "in/yesterday.csv", 1);
    for _ in 0..2 {
        world.run(RUN).failed(&IS_OLDER);
        world.expect_query("SELECT id, v FROM {t}", &["2|a"]);
    }
}

fn an_older_file_does_not_win_in_a_later_load(world: &World) {
    write(world, "today", 2, "1,new");
    write(world, "yesterday", 1, "1,old");
    for target in [UPSERT, GROUPS] {
        world.models(&format!("t: {{source: {{files_per_load: 1}}, target: {{{target}}}}}"));
        for run in [RUN, REFRESH] {
            world.run(run).failed(&IS_OLDER);
        }
    }
    // The way out: the older file in a run of its own.
    world.models(&format!("t: {{source: {{exclude: [today.csv]}}, target: {{{UPSERT}}}}}"));
    world.run(RUN).succeeded();
    world.target(UPSERT);
    expect_after_each(world, &[RUN, RELOAD, REFRESH], &["1|new"]);
}

fn an_unknown_dated_backup_adds_to_no_group(world: &World) {
    write(world, "orders", 2, "1,new");
    write(world, "orders_20250101", 1, "1,old");
    for more in ["", "transform: {latest_data_columns: [at]}"] {
        world.models(&format!("t: {{target: {{{GROUPS}}}, {more}}}"));
        world.run(RUN).failed(&["in/orders_20250101.csv comes after in/orders.csv by name"]);
    }
    world.models(&format!("t: {{source: {{exclude: ['orders_*']}}, target: {{{GROUPS}}}}}"));
    expect_after_each(world, &[RUN], &["1|new"]);
}

fn names_decide_where_times_say_nothing(world: &World) {
    world.target(UPSERT);
    // A series goes by its names, and these two were written within an hour.
    write(world, "day1", 3, "1,old");
    write(world, "day2", 1, "1,new");
    world.write("in/z.csv", "id,v,at\n2,z,2025-01-02\n");
    world.write("in/y.csv", "id,v,at\n2,y,2025-01-02\n");
    expect_after_each(world, &[RUN], &["1|new", "2|z"]);
}

fn write_each(world: &World, files: &[(&str, u64, &str)]) {
    files.iter().for_each(|(name, day, rows)| write(world, name, *day, rows));
}

fn series_meet_by_their_names(world: &World) {
    world.target(GROUPS);
    // A series may have only one file so far, and dates may be written in two ways.
    write_each(world, &[("us_1", 1, "1,a"), ("eu_2", 1, "1,b"), ("us_2", 1, "1,c")]);
    expect_after_each(world, &[RUN], &["1|b", "1|c"]);
    write_each(world, &[("a_2024-12-31", 2, "2,d"), ("a_2025-01-02", 2, "2,e")]);
    write_each(world, &[("b_20250101", 2, "2,f"), ("b_20250102", 2, "2,g")]);
    world.run(RUN).succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|b", "1|c", "2|e", "2|g"]);
}

fn unrelated_counters_do_not_meet(world: &World) {
    world.target(GROUPS);
    write_each(world, &[("export_41", 1, "9,a"), ("export_42", 2, "1,old"), ("orders_1", 3, "8,b")]);
    write(world, "orders_2", 4, "1,new");
    expect_after_each(world, &[RUN, REFRESH], &["1|new", "8|b", "9|a"]);
    // By name, the newest of these would be replaced by an older one.
    write_each(world, &[("ap_7", 7, "2,new"), ("eu_5", 5, "3,c"), ("eu_6", 6, "2,old")]);
    world.run(RUN).failed(&["in/eu_6.csv comes after in/ap_7.csv by name, but is older"]);
}

fn the_pieces_of_a_dated_export_add_up(world: &World) {
    world.target(GROUPS);
    write_each(world, &[("2025-01-01/part-0", 1, "1,a 2,a"), ("2025-01-01/part-1", 1, "1,b 2,b")]);
    expect_after_each(world, &[RUN], &["1|a", "1|b", "2|a", "2|b"]);
    write_each(world, &[("2025-01-02/part-0", 2, "2,c"), ("2025-01-02/part-1", 2, "2,d")]);
    expect_after_each(world, &[RUN, RELOAD, REFRESH], &["1|a", "1|b", "2|c", "2|d"]);
    write(world, "2025-01-02/part-2", 3, "2,e");
    world.run(RUN).succeeded();
    expect_after_each(world, &[RELOAD, REFRESH], &["1|a", "1|b", "2|c", "2|d", "2|e"]);
}

fn a_correction_does_not_join_its_date(world: &World) {
    world.target(GROUPS);
    write_each(world, &[("orders_2025-01-01", 1, "1,old"), ("orders_2025-01-02", 1, "2,a")]);
    write(world, "revised_2025-01-01", 1, "1,new");
    expect_after_each(world, &[RUN], &["1|new", "2|a"]);
    write_each(world, &[("orders_2025-01-03", 3, "3,old"), ("orders_2025-01-04", 4, "4,old")]);
    write_each(world, &[("revised_2025-01-03", 8, "3,new"), ("revised_2025-01-04", 9, "4,new")]);
    world.run(RUN).failed(&["in/orders_2025-01-04.csv comes after in/revised_2025-01-03.csv"]);
}

fn two_exports_of_one_run_add_up(world: &World) {
    world.target(GROUPS);
    write_each(world, &[("eu_part-1", 1, "1,a"), ("eu_part-2", 1, "1,b"), ("us_part-1", 1, "1,c")]);
    write(world, "us_part-2", 1, "1,d");
    expect_after_each(world, &[RUN, RELOAD], &["1|a", "1|b", "1|c", "1|d"]);
}

fn the_next_run_ends_a_killed_reload(world: &World) {
    write_each(
        world,
        &[("2024/12/01/a", 1, "1,old"), ("2024/12/02/b", 2, "1,b 2,old"), ("2025/01/02/c", 3, "1,b 2,c")],
    );
    let folders = "path: 'in/{year}/{month}/{day}/*.csv', lookback: 1 day";
    for (source, target) in [("", UPSERT), ("", GROUPS), (folders, UPSERT), ("", "write_mode: mirror, keys: id")] {
        world.models(&format!("t: {{source: {{files_per_load: 1, {source}}}, target: {{{target}}}}}"));
        world.run(RUN).succeeded();
        world.pause_at(fault::COMMITTED, RELOAD).kill();
        world.store.outlive_runs();
        world.expect_query("SELECT v FROM {t} WHERE id = 1", &["old"]);
        expect_after_each(world, &[RUN], &["1|b", "2|c"]);
        world.run(RUN).skipped();
        world.run("drop t --yes").succeeded();
    }
}

fn the_next_run_ends_a_refused_reload(world: &World) {
    world.target(GROUPS);
    for (day, (name, row)) in (1..).zip([("day1", "1,old"), ("day2", "1,a 2,old"), ("fix", "2,b")]) {
        write(world, name, day, row);
        world.run(RUN).succeeded();
    }
    world.run(RELOAD).failed(&["shares a key"]);
    expect_after_each(world, &[RUN], &["1|a", "2|b"]);
}

fn a_changed_file_still_adds_up_in_its_window(world: &World) {
    world.models(&format!("t: {{target: {{{GROUPS}}}, windows: {{{DAILY}}}}}"));
    write_each(world, &[("eu", 1, "1,a"), ("us", 1, "1,b")]);
    world.run(RUN).succeeded();
    write(world, "us", 2, "1,b 2,c");
    expect_after_each(world, &[RUN, RELOAD], &["1|a", "1|b", "2|c"]);
    write(world, "us", 3, "1,d");
    expect_after_each(world, &[REFRESH, RELOAD], &["1|a", "1|d"]);
}

fn only_files_in_doubt_must_share_no_key(world: &World) {
    world.target(UPSERT);
    write_each(world, &[("a", 1, "1,a"), ("b", 4, "9,b"), ("c", 2, "1,c"), ("d", 3, "1,d"), ("e", 5, "1,e 9,e")]);
    expect_after_each(world, &[RUN], &["1|e", "9|e"]);
    write_each(world, &[("f", 9, "8,f"), ("g", 7, "2,new"), ("h", 6, "2,old")]);
    world.run(RUN).failed(&["in/h.csv comes after in/g.csv by name"]);
}

fn an_older_file_does_not_undo_new_lines(world: &World) {
    world.target(UPSERT);
    write(world, "today", 1, "5,a");
    world.run(RUN).succeeded();
    write_each(world, &[("today", 3, "5,a 1,new"), ("yesterday", 2, "1,old")]);
    world.expect_late_refusal(RUN, &IS_OLDER);
}

fn an_older_file_does_not_start_a_later_version(world: &World) {
    world.target("write_mode: scd2, keys: id, scd2_effective_column: now(), scd2_track: all");
    write_each(world, &[("today", 2, "1,new"), ("yesterday", 1, "1,old")]);
    world.run(RUN).failed(&IS_OLDER);
}
