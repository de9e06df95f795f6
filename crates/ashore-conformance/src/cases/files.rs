//! Which files, and which parts of them, are due.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{Case, numbered};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        an_unchanged_file_is_skipped_whatever_its_time,
        a_change_is_seen_although_size_and_time_are_the_same,
        a_grown_file_gives_only_its_new_lines,
        half_a_line_is_not_continued_as_a_row,
        a_changed_file_under_append_needs_a_decision,
        a_changed_file_under_upsert_is_loaded_again,
        a_file_that_had_no_rows_may_change,
        young_files_wait,
        a_watermark_does_not_pass_a_young_file,
        a_file_s_time_does_not_make_its_old_rows_new,
        files_per_load_commits_in_name_order,
        files_match_by_column_name_across_formats,
        a_file_is_known_by_any_path_to_it,
        a_moved_project_keeps_its_state,
        standard_input_is_loaded_every_time_unless_it_has_an_id,
        a_missing_file_is_an_error_and_an_emptied_inbox_is_not,
    ]
}

fn set_time(world: &World, name: &str, time: SystemTime) {
    File::options().write(true).open(world.path(name)).unwrap().set_modified(time).unwrap();
}

fn loaded(world: &World, target: &str, text: &str) {
    world.target(target);
    world.write("in/a.csv", text);
    world.run("run").succeeded();
}

fn an_unchanged_file_is_skipped_whatever_its_time(world: &World) {
    loaded(world, "", &numbered(2));
    set_time(world, "in/a.csv", SystemTime::now() + Duration::from_secs(60));
    world.run("run").skipped();
    world.write("in/b.csv", numbered(2));
    world.expect_refusal("run", &["in/b.csv (as in/a.csv)"]);
    world.run("run --allow-duplicates").changed([2, 0, 0]);
    world.expect(&["1|v", "1|v", "2|v", "2|v"]);
}

fn a_change_is_seen_although_size_and_time_are_the_same(world: &World) {
    loaded(world, "write_mode: upsert, keys: id", "id,v\n1,a\n");
    let time = fs::metadata(world.path("in/a.csv")).unwrap().modified().unwrap();
    world.write("in/a.csv", "id,v\n1,b\n");
    set_time(world, "in/a.csv", time);
    world.run("run").changed([0, 1, 0]);
}

fn a_grown_file_gives_only_its_new_lines(world: &World) {
    world.write("in/b.jsonl", "{\"id\": 7}\n");
    loaded(world, "", "id,v\r\n1,a");
    world.append("in/a.csv", "\r\n2,\"b\nb\"\r\n");
    world.append("in/b.jsonl", "{\"id\": 8, \"v\": \"j\"}");
    world.run("run").changed([2, 0, 0]);
    world.run("run").skipped();
    world.append("in/a.csv", "x,c\r\n");
    world.run("run").failed(&["in/a.csv, line 5"]);
    world.expect(&["1|a", "2|b\nb", "7|NULL", "8|j"]);
}

fn half_a_line_is_not_continued_as_a_row(world: &World) {
    loaded(world, "", "id,v\n7,12");
    world.append("in/a.csv", "34\n8,5\n");
    world.run("run").failed(&["in/a.csv", "changed"]);
    world.expect(&["7|12"]);
    world.target("write_mode: upsert, keys: id");
    world.run("run").changed([1, 1, 0]);
    world.expect(&["7|1234", "8|5"]);
}

fn a_changed_file_under_append_needs_a_decision(world: &World) {
    loaded(world, "", "id\n1\n");
    world.write("in/a.csv", "id\n2\n");
    world.write("in/b.csv", "id\n3\n");
    world.run("run").refused_for_state(&["in/a.csv", "on_changed_file", "--full-refresh"]);
    world.expect(&["1"]);
    world.models("t: {source: {on_changed_file: skip}}");
    world.run("run").changed([1, 0, 0]).said(&["skipped: in/a.csv"]);
    world.models("t: {source: {on_changed_file: load}}");
    world.run("run").changed([1, 0, 0]);
    world.expect(&["1", "2", "3"]);
    world.target("");
    world.run("run --reload").changed([2, 0, 0]).said(&["duplicates rows"]);
    world.run("run").skipped();
}

fn a_changed_file_under_upsert_is_loaded_again(world: &World) {
    loaded(world, "write_mode: upsert, keys: id", "id,v\n1,a\n2,b\n");
    world.write("in/a.csv", "id,v\n2,c\n");
    world.run("run").changed([0, 1, 0]);
    world.expect(&["1|a", "2|c"]);
}

fn a_file_that_had_no_rows_may_change(world: &World) {
    loaded(world, "", "");
    assert!(world.tables().is_empty());
    world.write("in/b.csv", "id,v\n1,a\n");
    world.write("in/c.csv", "id");
    world.run("run").changed([1, 0, 0]);
    world.write("in/a.csv", "id,v\n2,b\n");
    world.append("in/c.csv", ",v\n3,c\n");
    world.run("run").changed([2, 0, 0]);
    world.expect(&["1|a", "2|b", "3|c"]);
}

fn young_files_wait(world: &World) {
    world.models("t: {source: {min_age: 1 hour}}, whole: {source: {min_age: 1 hour}, target: {truncate_table: true}}");
    world.write("in/old.csv", "id\n1\n");
    world.write("in/young.csv", "id\n2\n");
    set_time(world, "in/old.csv", SystemTime::now() - Duration::from_secs(4000));
    world.run("run t").changed([1, 0, 0]).said(&["in/young.csv"]);
    world.run("run whole").skipped().said(&["in/young.csv"]);
    world.run("run t --now 2999-01-01").changed([1, 0, 0]);
    world.expect(&["1", "2"]);
}

fn a_watermark_does_not_pass_a_young_file(world: &World) {
    world.models("t: {source: {min_age: 1 hour, cumulative: true, watermark: {columns: id}}}");
    for (name, id) in [("a", 1), ("b", 2), ("c", 3)] {
        world.write(&format!("in/{name}.csv"), format!("id\n{id}\n"));
    }
    for old in ["in/a.csv", "in/c.csv"] {
        set_time(world, old, SystemTime::now() - Duration::from_secs(4000));
    }
    world.run("run").loads([1, 1, 0]).said(&["waiting for in/b.csv", "in/c.csv"]);
    world.run("run").loads([0, 1, 0]);
    world.expect_ids("1");
    world.run("run --now 2999-01-01").changed([2, 0, 0]);
    world.expect_ids("1 2 3");
}

fn a_file_s_time_does_not_make_its_old_rows_new(world: &World) {
    let copied = "additional_columns: [{column: seen, expression: __file_modification_time}]";
    world.models(&format!(
        "t: {{source: {{watermark: {{columns: id}}}}, transform: {{file_columns: true, {copied}}}}}, \
         u: {{source: {{watermark: {{columns: __file_modification_time}}}}, transform: {{file_columns: true}}}}"
    ));
    world.write("in/a.csv", "id,__file_name\n1,mine\n");
    set_time(world, "in/a.csv", SystemTime::now() - Duration::from_secs(4000));
    world.run("run").succeeded().said(&["the source's column __file_name is replaced"]);
    world.append("in/a.csv", "2,mine\n");
    world.run("run").succeeded();
    world.expect_ids("1 2");
    world.expect_query("SELECT id FROM {u}", &["1", "2"]);
    // A coarse clock gives the same time again.
    let time = std::fs::metadata(world.path("in/a.csv")).and_then(|file| file.modified()).expect("the file has a time");
    world.append("in/a.csv", "2,mine\n");
    set_time(world, "in/a.csv", time);
    world.run("run u").changed([1, 0, 0]);
}

fn files_per_load_commits_in_name_order(world: &World) {
    world.models("t: {source: {files_per_load: 2}}");
    for (name, value) in [("a", "1"), ("b", "2"), ("c", "2.5"), ("d", "4"), ("e", "5")] {
        world.write(&format!("in/{name}.csv"), format!("id\n{value}\n"));
    }
    assert_eq!(world.run("run").changed([5, 0, 0]).json()["models"][0]["loads"]["applied"], 3);
    for (name, value) in [("f", "6"), ("g", "7"), ("h", "8"), ("i", "9,9")] {
        world.write(&format!("in/{name}.csv"), format!("id\n{value}\n"));
    }
    world.run("run").failed(&["in/i.csv, line 2"]);
    world.expect(&["1", "2", "2.5", "4", "5", "6", "7"]);
}

fn files_match_by_column_name_across_formats(world: &World) {
    world.write("in/b.csv", "V,ID,Extra\nb,2,x\n");
    world.write("in/c.jsonl", "{\"id\": 3}\n\n{\"v\": \"d\", \"id\": 4}\n");
    loaded(world, "", "id,v\n1,a\n");
    world.expect(&["1|a|NULL", "2|b|x", "3|NULL|NULL", "4|d|NULL"]);
}

fn a_file_is_known_by_any_path_to_it(world: &World) {
    loaded(world, "", &numbered(1));
    for path in ["in/a.csv", "./in/../in", "in/*.csv", world.path("in/a.csv").to_str().unwrap()] {
        world.run(&format!("load {path} URL --table s.t")).skipped();
    }
    world.append("in/a.csv", "2,v\n");
    world.run("load in URL --table s.t").changed([1, 0, 0]);
    world.run("run").skipped();
}

fn a_moved_project_keeps_its_state(world: &World) {
    loaded(world, "", &numbered(1));
    fs::create_dir(world.path("moved")).unwrap();
    for name in ["in", "ashore.yaml"] {
        fs::rename(world.path(name), world.path("moved").join(name)).unwrap();
    }
    world.run("run -p moved").skipped();
}

fn standard_input_is_loaded_every_time_unless_it_has_an_id(world: &World) {
    world.write("a", "id\n1\n");
    world.write("b", "{\"id\": 2}\n");
    world.run("load - URL --table s.t <a").changed([1, 0, 0]);
    world.run("load - URL --table s.t <a").changed([1, 0, 0]);
    world.run("load - URL --table s.t --load-id monday <b").changed([1, 0, 0]);
    world.run("load - URL --table s.t --load-id monday <b").skipped().said(&["applied before"]);
    assert!(
        world.run("load - URL --table s.t --load-id monday --plan <b").succeeded().json()["models"][0]["loads"][0]
            .is_null()
    );
    world.expect(&["1", "1", "2"]);
    world.run("load - URL --table s.t --truncate <a").changed([1, 0, 3]);
    world.run("load - URL --table s.t --load-id monday <b").changed([1, 0, 0]);
}

fn a_missing_file_is_an_error_and_an_emptied_inbox_is_not(world: &World) {
    world.run("load in/*.csv URL --table s.t").failed(&["no file matches in/*.csv"]);
    world.write("in/a.csv", numbered(1));
    world.run("load in/*.csv URL --table s.t").changed([1, 0, 0]);
    fs::remove_file(world.path("in/a.csv")).unwrap();
    world.run("load in/*.csv URL --table s.t").skipped().said(&["no file matches"]);
    world.run("load typo/*.csv URL --table s.t").failed(&["cannot read typo"]);
    world.run("load in/a.csv URL --table s.t").failed(&["cannot read in/a.csv"]);
    for path in ["in", "in/*.csv"] {
        world.run(&format!("load {path} URL --table s.t --truncate")).failed(&["no file matches"]);
    }
    world.expect(&["1|v"]);
}
