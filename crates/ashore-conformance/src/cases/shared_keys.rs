//! Files that have rows for the same key, where their names and times do not settle which rows the table keeps.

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
    world.target(GROUPS);
    write(world, "orders", 2, "1,new");
    write(world, "orders_20250101", 1, "1,old");
    world.run(RUN).failed(&["in/orders_20250101.csv comes after in/orders.csv by name"]);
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
