//! A table that is loaded again ends with the rows that its ordinary loads gave it.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;

use super::rotated_logs::set_day;
use super::{Case, DAILY};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        a_refresh_keeps_a_key_s_last_window,
        a_refresh_keeps_a_key_s_last_group,
        a_refresh_ranks_groups_by_their_newest_row,
        a_refresh_deduplicates_each_window,
        a_refresh_orders_a_table_s_windows,
        a_refresh_of_windows_is_not_pushed_down if Statements && Source,
        a_truncate_is_one_load_of_all_windows,
        early_lines_undo_no_later_file,
        early_lines_undo_no_later_file_in_a_window,
        a_late_file_brings_back_no_early_lines,
        a_late_file_moves_no_other_behind_a_fix,
        growing_files_end_with_their_last_lines,
        a_renewed_backup_undoes_no_upsert,
        a_renewed_backup_adds_to_no_group,
        a_renewed_backup_adds_to_no_window,
        a_renewed_backup_undoes_no_truncate,
        a_renewed_backup_adds_to_no_truncate,
        a_renewed_backup_undoes_no_fix,
        a_backup_may_be_put_back,
        a_backup_is_known_by_its_name_and_age,
        a_late_backup_undoes_nothing,
        a_touch_makes_no_backup,
        files_of_different_loads_add_to_no_group,
        a_reload_does_not_guess_whether_files_add_up,
        a_dated_copy_is_a_backup_once_it_is_outdated,
        an_export_may_return_to_its_rows_unseen,
        a_renewed_backup_is_no_later_snapshot,
        the_same_content_by_chance_is_no_backup,
        a_sorted_file_keeps_the_columns_that_it_lacks,
        a_refresh_keeps_the_columns_that_a_file_lacks,
        a_refresh_needs_the_window_of_each_row,
        a_refresh_keeps_the_order_of_pieces,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";
const GROUPS: &str = "write_mode: merge_overwrite, keys: id";
const RUN: &str = "run --now 2025-01-04";
const REFRESH: &str = "run --now 2025-01-04 --full-refresh --drop-history";
const RELOAD: &str = "run --now 2025-01-04 --reload";

fn by_day(world: &World, target: &str, more: &str) {
    world.models(&format!("t: {{target: {{{target}}}, windows: {{{DAILY}}}, {more}}}"));
}

#[track_caller]
fn expect_after(world: &World, runs: &[&str], rows: &[&str]) {
    for run in runs {
        world.run(run).succeeded();
        world.expect_query("SELECT id, v FROM {t}", rows);
    }
}

#[track_caller]
fn verify(world: &World) {
    if world.has(Ability::Source) {
        world.run("verify t").succeeded();
    }
}

/// Two files, of which the first has the later day.
fn write_days(world: &World) {
    world.write("in/a.csv", "id,v,at\n1,b,2025-01-02\n1,c,2025-01-02\n2,x,2025-01-01\n");
    world.write("in/b.csv", "id,v,at\n1,a,2025-01-01\n1,d,2025-01-01\n2,y,2025-01-01\n");
}

fn a_refresh_keeps_a_key_s_last_window(world: &World) {
    write_days(world);
    by_day(world, UPSERT, "");
    expect_after(world, &[RUN, REFRESH], &["1|c", "2|y"]);
    verify(world);
}

fn a_refresh_keeps_a_key_s_last_group(world: &World) {
    write_days(world);
    by_day(world, GROUPS, "");
    expect_after(world, &[RUN, REFRESH], &["1|b", "1|c", "2|x", "2|y"]);
    verify(world);
    // The marks know the files' windows, although the rows were held back.
    world.write("in/c.csv", "id,v,at\n3,z,2025-01-02\n");
    expect_after(world, &[RUN], &["1|b", "1|c", "2|x", "2|y", "3|z"]);
}

fn a_refresh_ranks_groups_by_their_newest_row(world: &World) {
    write_days(world);
    by_day(world, GROUPS, "transform: {latest_data_columns: [v]}");
    expect_after(world, &[RUN, REFRESH], &["1|a", "1|d", "2|x", "2|y"]);
    verify(world);
}

fn a_refresh_deduplicates_each_window(world: &World) {
    write_days(world);
    by_day(world, "write_mode: recreate_partition", "transform: {deduplicate_columns: [id]}");
    expect_after(world, &[RUN, REFRESH], &["1|c", "1|d", "2|y"]);
    verify(world);
}

const TWO_DAYS: &str = "(1, 'new', '2025-01-02'), (1, 'old', '2025-01-01')";

fn a_refresh_orders_a_table_s_windows(world: &World) {
    world.app(&format!("CREATE TABLE src (id integer, v text, at date); INSERT INTO src VALUES {TWO_DAYS}"));
    by_day(world, UPSERT, "source: {connection: app, table: src}");
    expect_after(world, &[RUN, REFRESH], &["1|new"]);
}

fn a_refresh_of_windows_is_not_pushed_down(world: &World) {
    world
        .set_up(&format!("CREATE TABLE {{src}} (id integer, v text, day date); INSERT INTO {{src}} VALUES {TWO_DAYS}"));
    let source = "source: {connection: main, table: s.src}";
    let windows = "windows: {column: day, every: 1 day, begin: 2025-01-01, delay: 1 hour}";
    world.models(&format!("t: {{{source}, {windows}, target: {{{GROUPS}}}}}"));
    expect_after(world, &[REFRESH], &["1|new"]);
}

fn a_truncate_is_one_load_of_all_windows(world: &World) {
    write_days(world);
    by_day(world, &format!("{UPSERT}, truncate_table: true"), "");
    expect_after(world, &[RUN], &["1|d", "2|y"]);
    verify(world);
}

/// Adds rows of `id,v` on the first day to a file, which need not exist.
fn add(world: &World, name: &str, rows: &str) {
    let path = format!("in/{name}.csv");
    if !world.path(&path).exists() {
        world.write(&path, "id,v,at\n");
    }
    world.append(&path, &String::from_iter(rows.split(' ').map(|row| format!("{row},2025-01-01\n"))));
}

fn add_each(world: &World, files: &[(&str, &str)]) {
    for (name, rows) in files {
        add(world, name, rows);
        world.run(RUN).succeeded();
    }
}

fn expect_fix_kept(world: &World) {
    add_each(world, &[("log", "1,old 2,old"), ("fix", "1,fixed 2,fixed"), ("log", "2,new")]);
    expect_after(world, &[RELOAD, REFRESH, RELOAD], &["1|fixed", "2|new"]);
    verify(world);
    for (run, v) in [(REFRESH, "a"), (RELOAD, "b")] {
        add(world, "log", &format!("3,{v}"));
        expect_after(world, &[run], &["1|fixed", "2|new", &format!("3|{v}")]);
    }
}

fn early_lines_undo_no_later_file(world: &World) {
    world.models(&format!("t: {{source: {{files_per_load: 1}}, target: {{{UPSERT}}}}}"));
    expect_fix_kept(world);
}

fn early_lines_undo_no_later_file_in_a_window(world: &World) {
    world.models(&format!("t: {{target: {{{UPSERT}}}, windows: {{{DAILY}, lookback: 3}}}}"));
    expect_fix_kept(world);
}

fn a_late_file_brings_back_no_early_lines(world: &World) {
    world.target(UPSERT);
    add_each(world, &[("log", "1,old"), ("fix", "1,fixed"), ("day2", "2,b"), ("log", "3,c"), ("day1", "2,a 3,a")]);
    expect_after(world, &[RUN, RELOAD], &["1|fixed", "2|b", "3|c"]);
}

fn a_late_file_moves_no_other_behind_a_fix(world: &World) {
    by_day(world, UPSERT, "");
    add_each(world, &[("day2", "1,old"), ("fix", "1,fixed"), ("day1", "2,a")]);
    expect_after(world, &[RUN, RELOAD], &["1|fixed", "2|a"]);
    verify(world);
}

fn growing_files_end_with_their_last_lines(world: &World) {
    let mut random = Rng::with_seed(7);
    let mut last = BTreeMap::new();
    world.target(UPSERT);
    for v in 0..9 {
        let ids = [random.u8(..8), random.u8(..8)];
        let name = random.choice(["zulu", "alpha", "part-2", "part-10"]).unwrap();
        add(world, name, &ids.map(|id| format!("{id},{v}")).join(" "));
        last.extend(ids.map(|id| (id, format!("{id}|{v}"))));
        expect_after(world, &[[RUN, RUN, RELOAD, RUN, REFRESH][v % 5]], &Vec::from_iter(last.values().map(|it| &**it)));
    }
    expect_after(world, &[RELOAD], &Vec::from_iter(last.values().map(|it| &**it)));
}

/// Writes `orders.csv` on this day. If it has a backup, that gets what it had, with its time or a new one.
fn export(world: &World, day: u64, backup: Option<(&str, bool)>) {
    if let Some((name, keeps_time)) = backup {
        fs::copy(world.path("in/orders.csv"), world.path(name)).unwrap();
        set_day(world, name, if keeps_time { day - 1 } else { day });
    }
    world.write("in/orders.csv", format!("id,v,at\n1,v{day},2025-01-01\n"));
    set_day(world, "in/orders.csv", day);
}

fn expect_last_export(world: &World) {
    export(world, 1, None);
    world.run(RUN).succeeded();
    let backups =
        [("orders_old", false), ("orders_old", true), ("orders_old", false), ("prior", true), ("prior", true)];
    for ((name, keeps_time), day) in backups.into_iter().zip(2..) {
        export(world, day, Some((&format!("in/{name}.csv"), keeps_time)));
        expect_after(world, &[RUN], &[&format!("1|v{day}")]);
    }
    // No run sees the first of these.
    [7, 8].into_iter().for_each(|day| export(world, day, Some(("in/prior.csv", true))));
    expect_after(world, &[RUN, RELOAD, REFRESH, RELOAD], &["1|v8"]);
}

fn a_renewed_backup_undoes_no_upsert(world: &World) {
    world.target(UPSERT);
    expect_last_export(world);
}

fn a_renewed_backup_adds_to_no_group(world: &World) {
    world.target(GROUPS);
    expect_last_export(world);
}

fn a_renewed_backup_adds_to_no_window(world: &World) {
    by_day(world, GROUPS, "");
    expect_last_export(world);
    verify(world);
}

fn a_renewed_backup_undoes_no_truncate(world: &World) {
    world.target(&format!("{UPSERT}, truncate_table: true"));
    expect_last_export(world);
    verify(world);
}

fn a_renewed_backup_adds_to_no_truncate(world: &World) {
    world.target(&format!("{GROUPS}, truncate_table: true"));
    expect_last_export(world);
}

fn a_renewed_backup_undoes_no_fix(world: &World) {
    world.target(UPSERT);
    for day in [1, 2] {
        export(world, day, (day > 1).then_some(("in/orders_old.csv", true)));
        world.run(RUN).succeeded();
    }
    add_each(world, &[("fix", "1,fixed")]);
    fs::copy(world.path("in/orders.csv"), world.path("in/orders_old.csv")).unwrap();
    set_day(world, "in/orders_old.csv", 2);
    expect_after(world, &[RUN], &["1|fixed"]);
}

fn a_backup_may_be_put_back(world: &World) {
    world.target(UPSERT);
    for day in [1, 2] {
        export(world, day, (day > 1).then_some(("in/orders_old.csv", true)));
        world.run(RUN).succeeded();
    }
    export(world, 1, None);
    expect_after(world, &[RUN, RELOAD], &["1|v1"]);
}

fn a_backup_is_known_by_its_name_and_age(world: &World) {
    world.models(&format!("t: {{state: false, target: {{{GROUPS}}}}}"));
    export(world, 1, None);
    export(world, 2, Some(("in/orders_old.csv", false)));
    expect_after(world, &[RUN], &["1|v2"]);
}

fn a_dated_copy_is_a_backup_once_it_is_outdated(world: &World) {
    world.target(&format!("{UPSERT}, truncate_table: true"));
    export(world, 1, None);
    world.write("in/orders_20250101.csv", fs::read(world.path("in/orders.csv")).unwrap());
    set_day(world, "in/orders_20250101.csv", 2);
    world.run(RUN).succeeded();
    export(world, 3, None);
    expect_after(world, &[RUN, RUN], &["1|v3"]);
}

fn a_touch_makes_no_backup(world: &World) {
    world.target(UPSERT);
    export(world, 1, None);
    world.run(RUN).succeeded();
    export(world, 2, Some(("in/orders_20250101.csv", true)));
    world.run(RUN).succeeded();
    add_each(world, &[("old_orders", "1,later")]);
    set_day(world, "in/old_orders.csv", 3);
    set_day(world, "in/orders.csv", 5);
    expect_after(world, &[RELOAD, REFRESH], &["1|later"]);
    set_day(world, "in/orders.csv", 6);
    add(world, "orders_20250104", "1,delta");
    set_day(world, "in/orders_20250104.csv", 4);
    expect_after(world, &[RUN, RELOAD], &["1|delta"]);
}

fn files_of_different_loads_add_to_no_group(world: &World) {
    world.target(GROUPS);
    add_each(world, &[("day2", "1,a"), ("fix", "1,b"), ("day1", "2,c")]);
    expect_after(world, &[RUN], &["1|b", "2|c"]);
    for (size, rows) in [(1, &["1|b", "2|c"][..]), (9, &["1|a", "1|b", "2|c"])] {
        world.models(&format!("t: {{source: {{files_per_load: {size}}}, target: {{{GROUPS}}}}}"));
        expect_after(world, &[REFRESH], rows);
    }
}

fn a_reload_does_not_guess_whether_files_add_up(world: &World) {
    world.target(GROUPS);
    add_each(world, &[("part-1", "1,p"), ("a", "2,a"), ("part-2", "1,q")]);
    expect_after(world, &[RELOAD], &["1|p", "1|q", "2|a"]);
    add_each(world, &[("b", "2,b")]);
    for run in [RELOAD, REFRESH] {
        world.expect_late_refusal(run, &["in/a.csv shares a key with a newer or an older file", "files_per_load"]);
    }
}

fn a_late_backup_undoes_nothing(world: &World) {
    world.target(UPSERT);
    export(world, 2, None);
    world.run(RUN).succeeded();
    add(world, "old_orders", "1,old 2,old");
    set_day(world, "in/old_orders.csv", 1);
    expect_after(world, &[RUN, RELOAD], &["1|v2", "2|old"]);
}

fn an_export_may_return_to_its_rows_unseen(world: &World) {
    world.target(UPSERT);
    export(world, 1, None);
    world.run(RUN).succeeded();
    export(world, 2, None);
    export(world, 1, Some(("in/orders_old.csv", false)));
    set_day(world, "in/orders.csv", 3);
    expect_after(world, &[RUN], &["1|v1"]);
}

fn a_renewed_backup_is_no_later_snapshot(world: &World) {
    world.target("write_mode: scd2, keys: id, scd2_effective_column: now(), scd2_track: all, scd2_missing: close");
    for day in 1..=3 {
        export(world, day, (day > 1).then_some(("in/orders_old.csv", true)));
        world.run(&format!("run --now 2025-01-0{day}")).succeeded();
    }
    world.expect_query("SELECT v FROM {t}", &["v1", "v2", "v3"]);
}

fn the_same_content_by_chance_is_no_backup(world: &World) {
    world.target(UPSERT);
    for (day, rows) in [(1, ["1,a", "1,x"]), (2, ["2,b", "1,a"])] {
        for (name, row) in ["in/orders.csv", "in/orders_eu.csv"].into_iter().zip(rows) {
            world.write(name, format!("id,v\n{row}\n"));
            set_day(world, name, day);
        }
        world.run(RUN).succeeded();
    }
    world.expect(&["1|a", "2|b"]);
}

fn a_sorted_file_keeps_the_columns_that_it_lacks(world: &World) {
    world.models(&format!("t: {{source: {{files_per_load: 1}}, target: {{{UPSERT}}}}}"));
    add_each(world, &[("log", "1,old 2,old")]);
    world.write("in/fix.csv", "id,at\n1,\n");
    world.run(RUN).succeeded();
    add_each(world, &[("log", "2,new")]);
    for run in [RELOAD, REFRESH] {
        world.run(run).succeeded();
        world.expect_query("SELECT id, v FROM {t} WHERE at IS NULL", &["1|old"]);
    }
}

fn a_refresh_keeps_the_columns_that_a_file_lacks(world: &World) {
    world.write("in/a.csv", "id,at\n1,2025-01-02\n");
    add(world, "b", "1,kept");
    by_day(world, UPSERT, "");
    expect_after(world, &[RUN, REFRESH], &["1|kept"]);
}

fn a_refresh_needs_the_window_of_each_row(world: &World) {
    world.app(&format!("CREATE TABLE src (id integer, v text, at date); INSERT INTO src VALUES {TWO_DAYS}"));
    let query = "SELECT id, v FROM src WHERE date(at) >= date({{ since }}) AND date(at) < date({{ until }})";
    let source = format!("source: {{connection: app, query: '{query}'}}");
    by_day(world, UPSERT, &source);
    expect_after(world, &[RUN, REFRESH], &["1|new"]);
    world.run("drop t --yes").succeeded();
    by_day(world, GROUPS, &source);
    expect_after(world, &[RUN], &["1|new"]);
    verify(world);
    world.expect_refusal(REFRESH, &["does not give the window column"]);
}

fn a_refresh_keeps_the_order_of_pieces(world: &World) {
    world.models(&format!("t: {{source: {{files_per_load: 1}}, target: {{{GROUPS}}}}}"));
    add_each(world, &[("base", "2,a"), ("part-2", "1,old"), ("part-1", "1,new")]);
    expect_after(world, &[REFRESH], &["1|new", "2|a"]);
}
