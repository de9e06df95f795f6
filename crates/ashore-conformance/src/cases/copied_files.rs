//! A file that is copied, or moved to another partition, neither doubles its rows nor undoes newer ones.

use std::fs;

use super::Case;
use super::rotated_logs::{remove, set_day};
use crate::{World, gzip};

pub fn all() -> Vec<Case> {
    cases![
        a_log_that_grew_is_known_in_another_partition,
        a_refiled_file_is_known_though_its_path_is_taken,
        a_copy_undoes_no_upsert,
        a_copy_undoes_no_overwrite,
        a_copy_undoes_no_snapshot,
        a_copy_undoes_no_window,
        files_with_one_time_are_no_copies,
        a_copy_undoes_no_file_column,
        a_backup_outlives_its_original,
        a_partition_in_the_key_may_be_copied,
        a_copy_undoes_no_full_refresh,
        refiled_files_keep_their_order,
        a_reload_doubles_no_backup,
        a_reload_keeps_the_order_of_arrival,
        a_reload_puts_a_backup_before_what_overwrote_it,
        a_backup_that_was_left_out_stays_out,
        a_full_refresh_of_several_loads_keeps_the_order,
        a_full_refresh_adds_no_backup_to_its_original,
        pieces_with_long_numbers_are_no_backups,
        a_file_is_as_new_as_its_dated_backup,
        a_grown_file_may_come_with_its_backup,
        a_full_reload_leaves_backups_out,
        a_replaced_window_doubles_no_backup,
        a_look_back_keeps_the_order_of_arrival,
        a_backup_is_done_with_its_windows,
        a_late_file_doubles_no_backup,
        a_copy_under_another_name_is_refused,
        a_copy_in_one_load_is_refused,
        a_copy_has_its_own_keys_if_they_name_the_file,
    ]
}

fn a_log_that_grew_is_known_in_another_partition(world: &World) {
    world.target("");
    world.write("next/a.csv", "id\n1\n2\n3\n");
    world.write("in/state=open/a.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/state=open/a.csv", "2\n");
    let [open, done] = ["open", "done"].map(|state| world.path(format!("in/state={state}")));
    fs::rename(&open, &done).unwrap();
    if done.metadata().unwrap().created().is_ok() {
        world.expect_refusal("run", &["in/state=open/a.csv, at its start", "put it back"]);
    }
    fs::rename(&done, &open).unwrap();
    world.run("run").changed([1, 0, 0]);
    // Another export has rows of its own, though it was made before the last write.
    fs::remove_dir_all(open).unwrap();
    fs::rename(world.path("next"), world.path("in/state=next")).unwrap();
    world.run("run").changed([3, 0, 0]);
}

fn refile(world: &World, name: &str) {
    fs::create_dir_all(world.path("in/state=done")).unwrap();
    fs::rename(world.path(format!("in/state=open/{name}")), world.path(format!("in/state=done/{name}"))).unwrap();
}

fn a_refiled_file_is_known_though_its_path_is_taken(world: &World) {
    world.models("t: {source: {format: csv, on_changed_file: skip}}");
    world.write("in/state=open/app.log", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    refile(world, "app.log");
    for next in ["", "id\n2\n"] {
        world.write("in/state=open/app.log", next);
        world.expect_refusal("run", &["in/state=done/app.log (as in/state=open/app.log)"]);
    }
}

fn arrive(world: &World, path: &str, content: impl AsRef<[u8]>, day: u64) {
    world.write(path, content.as_ref());
    set_day(world, path, day);
}

/// Loads a file and a newer one, and then copies the first in several ways.
fn expect_copies_skipped(world: &World) {
    let rows = |v: &str| format!("id,v,day\n1,{v},2025-01-01\n");
    let run = || world.run("run --now 2025-01-03");
    for (day, name) in [(1, "old"), (2, "new")] {
        arrive(world, &format!("in/{name}.csv"), rows(name), day);
        run().succeeded();
    }
    arrive(world, "in/old.csv.gz", gzip(rows("old"), 1), 1);
    arrive(world, "in/z/old.csv", rows("old"), 1);
    arrive(world, "in/old_backup.csv", rows("old"), 1);
    run().succeeded().said(&["copied, and not loaded again: 3 files"]);
    remove(world, "in/old.csv.gz");
    set_day(world, "in/old.csv", 3);
    run().skipped();
    world.expect_query("SELECT v FROM {t}", &["new"]);
    // A file that was written anew has gone back to the old values.
    arrive(world, "in/old_again.csv", rows("old"), 4);
    run().succeeded();
    world.expect_query("SELECT v FROM {t}", &["old"]);
}

fn a_copy_undoes_no_upsert(world: &World) {
    world.target("write_mode: upsert, keys: id");
    expect_copies_skipped(world);
}

fn a_copy_undoes_no_overwrite(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    expect_copies_skipped(world);
}

fn a_copy_undoes_no_snapshot(world: &World) {
    world.target("write_mode: mirror, keys: id");
    expect_copies_skipped(world);
}

fn a_copy_undoes_no_window(world: &World) {
    world
        .models("t: {target: {write_mode: upsert, keys: id}, windows: {column: day, every: 1 day, begin: 2025-01-01}}");
    expect_copies_skipped(world);
}

fn a_copy_undoes_no_full_refresh(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (day, name) in [(1, "old"), (2, "new")] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n1,{name}\n"), day);
        world.run("run").succeeded();
    }
    arrive(world, "in/old.csv.gz", gzip("id,v\n1,old\n", 1), 1);
    world.run("run --full-refresh").succeeded();
    world.expect(&["1|new"]);
}

fn a_copy_undoes_no_file_column(world: &World) {
    world.models("t: {target: {write_mode: upsert, keys: id}, transform: {file_columns: true}}");
    expect_copies_skipped(world);
}

fn a_backup_outlives_its_original(world: &World) {
    world
        .models("t: {target: {write_mode: upsert, keys: id}, windows: {column: day, every: 1 day, begin: 2025-01-01}}");
    let old = "id,v,day\n1,old,2025-01-01\n2,old,2025-01-02\n";
    arrive(world, "in/export.csv", old, 1);
    arrive(world, "in/other.csv", "id,v,day\n3,x,2025-01-01\n", 2);
    world.run("run --now 2025-01-02T13:00").changed([2, 0, 0]);
    arrive(world, "in/export_old.csv", old, 1);
    world.run("run --now 2025-01-02T13:00").succeeded().said(&["copied"]);
    arrive(world, "in/export.csv", "id,v,day\n1,new,2025-01-01\n", 3);
    world.run("run --now 2025-01-04").succeeded();
    remove(world, "in/export_old.csv");
    arrive(world, "in/z/export_old.csv.gz", gzip(old, 1), 1);
    world.run("run --now 2025-01-04").succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|new", "2|old", "3|x"]);
}

fn a_partition_in_the_key_may_be_copied(world: &World) {
    world.target("write_mode: upsert, keys: [id, country]");
    for (country, v, day) in [("SE", "a", 1), ("DK", "b", 2), ("NO", "a", 1)] {
        arrive(world, &format!("in/country={country}/a.csv"), format!("id,v\n1,{v}\n"), day);
        world.run("run").changed([1, 0, 0]);
    }
}

fn files_with_one_time_are_no_copies(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (name, v) in [("lamp", "on"), ("lamp_off", "off"), ("lamp_on", "on")] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n1,{v}\n"), 1);
        world.run("run").succeeded();
        world.expect(&[&format!("1|{v}")]);
    }
}

fn refiled_files_keep_their_order(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (day, name, rows) in [(1, "z", "1,z\n2,z\n3,z"), (2, "m", "2,m\n3,m"), (3, "a", "3,a")] {
        arrive(world, &format!("in/state=open/{name}.csv"), format!("id,v\n{rows}\n"), day);
        world.run("run").succeeded();
    }
    refile(world, "z.csv");
    refile(world, "a.csv");
    world.expect_refusal("run", &["could undo newer files: in/state=open/m.csv"]);
    refile(world, "m.csv");
    world.run("run").succeeded();
    world.expect(&["1|z|done", "2|m|done", "3|a|done"]);

    for (day, name) in [(4, "b"), (5, "c")] {
        arrive(world, &format!("in/state=open/{name}.csv"), format!("id,v\n{day},{name}\n"), day);
    }
    world.run("run").succeeded();
    refile(world, "b.csv");
    world.expect_refusal("run", &["in/state=open/c.csv", "--keep-state"]);
    world.run("run --keep-state").changed([0, 1, 0]);
}

const DAILY: &str = "column: day, every: 1 day, begin: 2025-01-01";

fn a_reload_doubles_no_backup(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    for name in ["orders", "orders_old"] {
        arrive(world, &format!("in/{name}.csv"), "id,v\n1,a\n", 1);
        world.run("run").succeeded();
    }
    world.run("run --reload").succeeded();
    world.expect(&["1|a"]);
    arrive(world, "in/orders.csv", "id,v\n1,a\n1,b\n", 2);
    for run in ["run", "run --reload", "run --reload"] {
        world.run(run).succeeded();
        world.expect(&["1|a", "1|b"]);
    }
    for run in ["run --full-refresh", "run --reload"] {
        world.run(run).succeeded();
        world.expect(&["1|a", "1|b"]);
    }
}

fn a_reload_keeps_the_order_of_arrival(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (name, rows, day) in
        [("orders", "1,a\n2,a\n3,a", 1), ("orders_old", "1,a\n2,a\n3,a", 1), ("fix", "2,b", 2), ("orders", "1,c", 3)]
    {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n{rows}\n"), day);
        world.run("run").succeeded();
    }
    world.run("run --reload").succeeded();
    world.expect(&["1|c", "2|b", "3|a"]);
    world.models("t: {source: {exclude: [orders.csv]}, target: {write_mode: upsert, keys: id}}");
    world.run("run --reload").succeeded();
    world.target("write_mode: upsert, keys: id");
    world.run("run --reload").succeeded();
    world.expect(&["1|c", "2|b", "3|a"]);
}

fn a_reload_puts_a_backup_before_what_overwrote_it(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    for (name, rows, day) in [("orders", "1,a\n2,a", 1), ("orders_old", "1,a\n2,a", 1), ("orders", "1,b", 2)] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n{rows}\n"), day);
        world.run("run").succeeded();
    }
    for _ in 0..2 {
        world.run("run --reload").succeeded();
        world.expect(&["1|b", "2|a"]);
    }
}

fn a_backup_that_was_left_out_stays_out(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (name, v) in [("a", "old"), ("a_old", "old"), ("b", "new")] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n1,{v}\n"), 1);
    }
    arrive(world, "in/a.csv.gz", gzip("id,v\n1,old\n", 1), 1);
    for _ in 0..2 {
        world.run("run").succeeded();
        world.expect(&["1|new"]);
    }
}

fn a_full_reload_leaves_backups_out(world: &World) {
    arrive(world, "in/alpha.csv", "id,v\n1,a\n2,a\n", 1);
    arrive(world, "in/alpha.csv.gz", gzip("id,v\n1,a\n2,a\n", 1), 1);
    arrive(world, "in/old_alpha.csv", "id,v\n1,a\n2,a\n", 1);
    world.target("write_mode: merge_overwrite, keys: id");
    for run in ["run", "run --full-refresh"] {
        world.run(run).said(&["left out, as backups of other files: in/alpha.csv.gz"]).succeeded();
        world.run("run").succeeded().said(&["copied, and not loaded again: 2 files"]);
        world.expect(&["1|a", "2|a"]);
    }
    arrive(world, "in/bravo.csv", "id,v\n1,b\n", 2);
    world.target("write_mode: upsert, keys: id, truncate_table: true");
    world.run("run").succeeded();
    world.expect(&["1|b", "2|a"]);
}

fn a_replaced_window_doubles_no_backup(world: &World) {
    world.models(&format!("t: {{target: {{write_mode: merge_overwrite, keys: id}}, windows: {{{DAILY}}}}}"));
    let files = [("a", "1", 1), ("a_old", "1", 1), ("late", "2", 2), ("a", "1,2025-01-01\n3", 3), ("later", "4", 4)];
    for (name, id, day) in files {
        arrive(world, &format!("in/{name}.csv"), format!("id,day\n{id},2025-01-01\n"), day);
        world.run("run --now 2025-01-03").succeeded();
    }
    world.expect_query("SELECT id FROM {t}", &["1", "2", "3", "4"]);
    remove(world, "in/a_old.csv");
    arrive(world, "in/last.csv", "id,day\n5,2025-01-01\n", 5);
    world.run("run --now 2025-01-03").succeeded();
    arrive(world, "in/copy.csv", "id,day\n5,2025-01-01\n", 6);
    world.expect_refusal("run --now 2025-01-03", &["would double its rows: in/copy.csv (as in/last.csv)"]);
}

fn a_look_back_keeps_the_order_of_arrival(world: &World) {
    world.models(&format!("t: {{target: {{write_mode: upsert, keys: id}}, windows: {{{DAILY}, lookback: 2}}}}"));
    for (name, v, day) in [("zulu", "old", 1), ("alpha", "new", 2), ("zulu_old", "old", 1), ("zulu_old", "old", 1)] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v,day\n1,{v},2025-01-01\n"), day);
        world.run("run --now 2025-01-03").succeeded();
        world.expect_query("SELECT v FROM {t}", &[if name == "zulu" { "old" } else { "new" }]);
    }
}

fn a_backup_is_done_with_its_windows(world: &World) {
    world.models(&format!("t: {{target: {{write_mode: upsert, keys: id}}, windows: {{{DAILY}}}}}"));
    for (name, v, day, now) in [("a", "old", 1, 2), ("a_old", "old", 1, 2), ("b", "new", 2, 3)] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v,day\n1,{v},2025-01-01\n2,{v},2025-01-02\n"), day);
        world.run(&format!("run --now 2025-01-0{now}")).succeeded();
    }
    remove(world, "in/a.csv");
    world.run("run --now 2025-01-03").skipped();
    world.expect_query("SELECT v FROM {t}", &["new", "new"]);
}

fn a_late_file_doubles_no_backup(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    for (name, id, day) in [("day2", 2, 1), ("day3", 3, 2), ("fix", 4, 3), ("fix_old", 4, 3), ("day1", 1, 4)] {
        arrive(world, &format!("in/{name}.csv"), format!("id\n{id}\n"), day);
        world.run("run").succeeded();
    }
    remove(world, "in/fix_old.csv");
    arrive(world, "in/day0.csv", "id\n0\n", 5);
    world.run("run").succeeded();
    world.expect(&["0", "1", "2", "3", "4"]);
}

fn a_copy_under_another_name_is_refused(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (name, rows, day) in [("orders", "1,a", 1), ("fix", "1,b", 2), ("fix", "1,b\n1,c", 3)] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n{rows}\n"), day);
        world.run("run").succeeded();
    }
    for (name, v, day) in [("orders_2", "a", 1), ("fix_old", "b", 2), ("saved", "a", 1)] {
        let path = format!("in/{name}.csv");
        arrive(world, &path, format!("id,v\n1,{v}\n"), day);
        world.expect_refusal("run", &[&path, "could undo newer files: in/fix.csv", "--keep-state"]);
        remove(world, &path);
    }
    arrive(world, "in/saved.csv", "id,v\n1,a\n", 1);
    world.run("run --full-refresh").succeeded();
    world.expect(&["1|c"]);
    arrive(world, "in/orders_20250101.csv", "id,v\n1,a\n", 1);
    world.run("run").succeeded().said(&["copied"]);
    arrive(world, "in/good.csv", "id,v\n1,a\n", 1);
    world.run("run --keep-state").succeeded();
    world.expect(&["1|a"]);
}

fn a_copy_in_one_load_is_refused(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    arrive(world, "in/a.csv", "id\n1\n", 1);
    arrive(world, "in/b.csv", "id\n1\n", 2);
    world.run("run").failed(&["would double its rows: in/b.csv (as in/a.csv)"]);
    remove(world, "in/b.csv");
    world.run("run").succeeded();
    world.expect(&["1"]);
}

fn a_copy_has_its_own_keys_if_they_name_the_file(world: &World) {
    world.models("t: {target: {write_mode: upsert, keys: [id, __file_name]}, transform: {file_columns: true}}");
    for names in [&["a", "a_east"][..], &["a_west"]] {
        names.iter().for_each(|name| arrive(world, &format!("in/{name}.csv"), "id\n1\n", 1));
        world.run("run").changed([names.len() as u64, 0, 0]);
    }
}

fn a_full_refresh_of_several_loads_keeps_the_order(world: &World) {
    expect_last_day_after_refresh(world, "mirror");
}

fn a_full_refresh_adds_no_backup_to_its_original(world: &World) {
    expect_last_day_after_refresh(world, "merge_overwrite");
}

fn expect_last_day_after_refresh(world: &World, mode: &str) {
    world.target(&format!("write_mode: {mode}, keys: id"));
    for day in 1..=3 {
        if day > 1 {
            arrive(world, &format!("in/orders_2025010{}.csv", day - 1), format!("id,v\n1,{}\n", day - 1), day - 1);
        }
        arrive(world, "in/orders.csv", format!("id,v\n1,{day}\n"), day);
        world.run("run").succeeded();
    }
    world.run("run --full-refresh --drop-history").succeeded();
    world.expect(&["1|3"]);
    world.run("run").skipped();
}

fn a_file_is_as_new_as_its_dated_backup(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (name, day) in [("orders_20250101", 1), ("orders_20250102", 2), ("orders", 2)] {
        arrive(world, &format!("in/{name}.csv"), format!("id,v\n1,{day}\n"), day);
    }
    for run in ["run", "run", "run --reload", "run --full-refresh"] {
        world.run(run).succeeded();
        world.expect(&["1|2"]);
    }
}

fn a_grown_file_may_come_with_its_backup(world: &World) {
    world.models(&format!("t: {{target: {{write_mode: merge_overwrite, keys: id}}, windows: {{{DAILY}}}}}"));
    let mut rows = "id,day\n".to_owned();
    for day in 1..=3 {
        rows += &format!("{day},2025-01-01\n");
        arrive(world, "in/orders.csv", &rows, day);
        arrive(world, &format!("in/orders_2025010{day}.csv"), &rows, day);
        world.run("run --now 2025-01-03").succeeded();
    }
    world.expect_query("SELECT id FROM {t}", &["1", "2", "3"]);
}

fn pieces_with_long_numbers_are_no_backups(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    for (day, run) in [(1, "run"), (2, "run"), (2, "run --reload"), (2, "run --full-refresh --drop-history")] {
        arrive(world, "in/lines.csv", format!("id,v\n1,a{day}\n"), day);
        arrive(world, "in/lines_20250101.csv", format!("id,v\n1,b{day}\n"), day);
        world.run(run).succeeded();
        world.expect(&[&format!("1|a{day}"), &format!("1|b{day}")]);
    }
}
