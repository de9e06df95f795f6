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
