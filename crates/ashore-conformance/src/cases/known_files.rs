//! Files are known by their content, and have their place among the others.

use std::fs;
use std::io::Write;

use super::Case;
use crate::{World, gzip};

pub fn all() -> Vec<Case> {
    cases![
        a_moved_file_is_not_loaded_again,
        an_edit_that_keeps_the_size_and_the_time_is_seen,
        a_repeated_file_is_refused_under_append,
        a_refresh_keeps_the_order_of_arrival,
        a_late_file_waits_for_a_later_one_that_is_being_written,
        an_old_record_gives_no_value_to_a_newer_one,
        an_emptied_inbox_needs_no_option,
        a_day_that_repeats_an_archived_one_is_no_move,
        a_late_file_is_put_in_its_place if Source,
        a_late_file_is_put_in_its_place_across_a_kill,
        a_late_file_whose_successor_is_gone_is_refused,
        a_late_group_is_put_in_its_place,
        a_watermark_ranks_and_does_not_filter_new_files,
        a_new_file_in_an_old_date_folder_is_loaded,
        a_copy_of_a_file_that_has_just_grown_is_named,
        repeated_rows_are_not_doubled,
        a_changed_file_adds_only_its_new_rows,
        a_window_needs_the_files_that_it_came_from,
        a_file_for_an_open_window_must_stay,
        a_late_file_in_a_window_does_not_win,
        a_key_that_a_record_leaves_out_keeps_its_value,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";
const BY_DAY: &str = "windows: {column: day, every: 1 day, begin: 2025-01-01}";

fn rename(world: &World, old: &str, new: &str) {
    fs::create_dir_all(world.path(new).parent().unwrap()).unwrap();
    fs::rename(world.path(old), world.path(new)).unwrap();
}

fn remove(world: &World, name: &str) {
    fs::remove_file(world.path(name)).unwrap();
}

fn an_edit_that_keeps_the_size_and_the_time_is_seen(world: &World) {
    // Only a large file that has settled is known by its stamp.
    let settle = || std::thread::sleep(std::time::Duration::from_millis(3100));
    world.target(UPSERT);
    world.write("in/a.csv", format!("id,v\n1,a\n{}", "\n".repeat(64 << 10)));
    let modified = world.path("in/a.csv").metadata().unwrap().modified().unwrap();
    settle();
    world.run("run").changed([1, 0, 0]);
    world.run("run").skipped();
    let mut file = fs::File::options().write(true).open(world.path("in/a.csv")).unwrap();
    file.write_all(b"id,v\n1,b\n").and_then(|()| file.set_modified(modified)).unwrap();
    settle();
    world.run("run").changed([0, 1, 0]);
}

fn a_moved_file_is_not_loaded_again(world: &World) {
    let both = |path: &str| {
        world
            .models(&format!("t: {{source: {{path: {path}}}}}, u: {{source: {{path: {path}}}, target: {{{UPSERT}}}}}"));
    };
    let is_idle = || {
        let ran = world.run("run").skipped();
        assert_eq!(ran.json()["models"][1]["status"], "skipped");
    };
    both("in");
    world.write("in/a.csv", "id,v\n1,old\n");
    world.write("in/b.csv", "id,v\n1,new\n");
    world.run("run").changed([2, 0, 0]);
    rename(world, "in/a.csv", "in/done/a.csv");
    is_idle();
    rename(world, "in", "inbox");
    both("inbox");
    is_idle();
    rename(world, "inbox/done/a.csv", "inbox/other name.csv");
    is_idle();
    world.write("inbox/b.csv.gz", gzip("id,v\n1,new\n", 1));
    remove(world, "inbox/b.csv");
    is_idle();
    world.expect_query("SELECT v FROM {u}", &["new"]);
}

fn a_repeated_file_is_refused_under_append(world: &World) {
    world.target("");
    world.write("in/o.csv", "id\n1\n");
    world.write("in/o (1).csv", "id\n1\n");
    world.run("run").refused_for_state(&["the same content under another name"]);
    remove(world, "in/o (1).csv");
    // Files without rows are all alike.
    world.write("in/x.csv", "id\n");
    world.write("in/y.csv", "id\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/o (1).csv", "id\n1\n");
    world.expect_refusal("run", &["o (1).csv", "`ashore run t --allow-duplicates`"]);
    assert_eq!(world.status("")["state"], "error");
    world.run("run t --allow-duplicates").changed([1, 0, 0]);
    world.run("run").skipped();
    world.expect_refusal("run --full-refresh", &["`ashore run t --full-refresh --allow-duplicates`"]);
}

fn a_refresh_keeps_the_order_of_arrival(world: &World) {
    world.target(UPSERT);
    for name in ["b", "a"] {
        world.write(&format!("in/{name}.csv"), format!("id,v\n1,{name}\n"));
        world.run("run").succeeded();
    }
    world.run("run --full-refresh").succeeded();
    world.expect(&["1|a"]);
    world.write("in/a.csv", "id,v\n2,a\n");
    world.run("run").succeeded();
    world.expect_refusal("run --full-refresh", &["were overwritten: in/a.csv"]);
}

fn a_late_file_waits_for_a_later_one_that_is_being_written(world: &World) {
    world.models(&format!("t: {{source: {{min_age: 1 hour}}, target: {{{UPSERT}}}}}"));
    world.write("in/2.csv", "id,n\n1,1\n");
    world.run("run --now 2999-01-01").changed([1, 0, 0]);
    world.append("in/2.csv", "1,12");
    world.write("in/1.csv", "id,n\n1,0\n");
    fs::File::open(world.path("in/1.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    world.run("run").loads([0, 1, 0]);
    world.append("in/2.csv", "3\n");
    world.run("run --now 2999-01-01").succeeded();
    world.expect(&["1|123"]);
}

fn an_old_record_gives_no_value_to_a_newer_one(world: &World) {
    world.models(&format!("t: {{source: {{watermark: {{columns: n}}}}, target: {{{UPSERT}}}}}"));
    world.write("in/a.jsonl", r#"{"id": 1, "n": 5, "v": "new"}"#);
    world.run("run").changed([1, 0, 0]);
    world.write("in/b.jsonl", "{\"id\": 1, \"n\": 3, \"v\": \"old\"}\n{\"id\": 1, \"n\": 7}\n");
    world.run("run").changed([0, 1, 0]);
    world.expect(&["1|7|new"]);
}

fn an_emptied_inbox_needs_no_option(world: &World) {
    world.target(UPSERT);
    for (name, status) in [("c", "open"), ("b", "closed"), ("a", "open"), ("b", "closed")] {
        let path = format!("in/{name}.csv");
        world.write(&path, format!("id,status\n1,{status}\n"));
        world.run("run").loads([1, 0, 0]);
        world.expect(&[&format!("1|{status}")]);
        remove(world, &path);
        world.run("run").skipped();
    }
}

fn a_day_that_repeats_an_archived_one_is_no_move(world: &World) {
    world.target(UPSERT);
    for (day, status) in [(1, "open"), (2, "closed"), (3, "open")] {
        let path = format!("in/2025-01-0{day}/o.csv");
        world.write(&path, format!("id,status\n1,{status}\n"));
        world.run("run").loads([1, 0, 0]);
        world.expect(&[&format!("1|{status}")]);
        remove(world, &path);
    }
}

fn a_late_file_is_put_in_its_place(world: &World) {
    world.target(UPSERT);
    world.write("in/2025-02.csv", "id,v\n1,feb\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/2025-01.csv", "id,v\n1,jan\n2,jan\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/fix.csv", "id,v\n1,fix\n");
    world.run("run").changed([0, 1, 0]);
    world.write("in/2025-01.csv", "id,v\n1,saved\n2,saved\n");
    world.run("run").changed([0, 1, 0]);
    world.expect(&["1|fix", "2|saved"]);

    world.write("in/day9.csv", "id,v\n3,nine\n");
    world.write("in/day10.csv", "id,v\n3,ten\n");
    world.run("run").changed([1, 0, 0]);
    world.expect(&["1|fix", "2|saved", "3|ten"]);
    world.run("verify t").succeeded();
}

fn a_late_file_is_put_in_its_place_across_a_kill(world: &World) {
    world.models(&format!("t: {{source: {{files_per_load: 1}}, target: {{{UPSERT}}}}}"));
    world.write("in/2.csv", "id,v\n1,new\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/1.csv", "id,v\n1,old\n");
    world.kill_at(ashore_core::fault::COMMITTED, "run");
    world.run("run").changed([0, 1, 0]);
    world.expect(&["1|new"]);
    world.run("run").skipped();
}

fn a_late_file_whose_successor_is_gone_is_refused(world: &World) {
    world.target(UPSERT);
    world.write("in/2025-02.csv", "id,v\n1,feb\n");
    world.run("run").changed([1, 0, 0]);
    rename(world, "in/2025-02.csv", "archive/2025-02.csv");
    world.write("in/2025-01.csv", "id,v\n1,jan\n2,jan\n");
    world.expect_refusal("run", &["has come late", "in/2025-02.csv", "put those back"]);
    rename(world, "archive/2025-02.csv", "in/2025-02.csv");
    world.run("run").changed([1, 0, 0]);
    world.expect(&["1|feb", "2|jan"]);
}

fn a_late_group_is_put_in_its_place(world: &World) {
    world.target("write_mode: merge_overwrite, keys: id");
    world.write("in/1.csv", "id,v\n1,a\n1,b\n");
    world.write("in/3.csv", "id,v\n1,e\n");
    world.run("run").succeeded();
    world.write("in/2.csv", "id,v\n1,c\n2,c\n2,d\n");
    for run in ["run", "run --full-refresh"] {
        world.run(run).succeeded();
        world.expect(&["1|e", "2|c", "2|d"]);
    }
}

fn a_watermark_ranks_and_does_not_filter_new_files(world: &World) {
    let source = "source: {watermark: {columns: n}}";
    world.models(&format!("t: {{{source}}}, u: {{{source}, target: {{{UPSERT}}}}}"));
    world.write("in/a.csv", "id,n\n1,5\n");
    world.run("run").changed([1, 0, 0]);
    remove(world, "in/a.csv");
    world.write("in/b.csv", "id,n\n1,3\n2,3\n");
    world.run("run").changed([2, 0, 0]);
    world.expect_query("SELECT * FROM {u}", &["1|5", "2|3"]);
}

fn a_new_file_in_an_old_date_folder_is_loaded(world: &World) {
    world.models("t: {source: {path: 'in/{year}/{month}/{day}'}}");
    world.write("in/2025/01/01/a.csv", "id\n1\n");
    // A file whose folder gives it a date is no repeat of another day's.
    world.write("in/2025/01/09/a.csv", "id\n1\n");
    world.run("run").changed([2, 0, 0]);
    world.write("in/2025/01/01/b.csv", "id\n2\n");
    world.run("run").changed([1, 0, 0]);
}

fn a_copy_of_a_file_that_has_just_grown_is_named(world: &World) {
    world.models("t: {source: {watermark: {columns: n}}}");
    world.write("in/b.csv", "id,n\n1,1\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/b.csv", "2,2\n");
    fs::copy(world.path("in/b.csv"), world.path("in/a.csv")).unwrap();
    world.run("run").refused_for_state(&["in/a.csv (as in/b.csv)", "remove it"]);
    fs::remove_file(world.path("in/a.csv")).unwrap();
    world.run("run").changed([1, 0, 0]);
}

fn repeated_rows_are_not_doubled(world: &World) {
    world.models("t: {source: {watermark: {columns: n}}}");
    world.write("in/1.csv", "id,n\n1,1\n2,2\n");
    world.write("in/2.csv", "id,n\n1,1\n2,2\n3,3\n");
    world.run("run").refused_for_state(&["repeats a row of", "source.cumulative: true"]);
    rename(world, "in/2.csv", "2.csv");
    world.run("run").changed([2, 0, 0]);
    rename(world, "2.csv", "in/2.csv");
    world.expect_late_refusal("run", &["repeats a row that the table has", "source.cumulative: true"]);

    world.models("t: {source: {watermark: {columns: n}, cumulative: true}}");
    world.write("in/3.csv", "id,n\n1,1\n2,2\n3,3\n3,3\n4,4\n");
    for run in ["run", "run --full-refresh"] {
        world.run(run).succeeded();
        world.expect_ids("1 2 3 3 4");
    }
}

fn a_changed_file_adds_only_its_new_rows(world: &World) {
    world.models("t: {source: {watermark: {columns: n}}}");
    world.write("in/a.csv", "id,n\n2,2\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/a.csv", "id,n\n1,1\n2,2\n3,3\n");
    world.run("run").changed([2, 0, 0]);
    world.write("in/a.csv", "id,n\n1,1\n2,2\n9,3\n");
    world.expect_late_refusal("run", &["has changed in the source", "`ashore run t --full-refresh"]);
}

fn a_window_needs_the_files_that_it_came_from(world: &World) {
    world.models(&format!("t: {{{BY_DAY}, target: {{write_mode: recreate_partition}}}}"));
    world.write("in/a.csv", "id,day\n1,2025-01-01\n");
    world.run("run --now 2025-01-02").changed([1, 0, 0]);
    remove(world, "in/a.csv");
    world.write("in/b.csv", "id,day\n2,2025-01-02\n");
    world.run("run --now 2025-01-03").changed([1, 0, 0]);
    world.write("in/c.csv", "id,day\n3,2025-01-01\n");
    world.expect_refusal("run --now 2025-01-03", &["in/a.csv", "`ashore run t --drop-history`"]);
    world.run("run t --drop-history --now 2025-01-03").changed([1, 0, 1]);
    world.run("run --now 2025-01-03").skipped();
}

fn a_file_for_an_open_window_must_stay(world: &World) {
    world.models(&format!("t: {{{BY_DAY}}}"));
    world.write("in/a.csv", "id,day\n1,2025-01-01\n");
    world.run("run --now 2025-01-02").changed([1, 0, 0]);
    world.write("in/b.csv", "id,day\n2,2025-01-02\n");
    world.run("run --now 2025-01-02T09:00").skipped();
    rename(world, "in/b.csv", "b.csv");
    for now in ["2025-01-02T10:00", "2025-01-03"] {
        world.expect_refusal(&format!("run --now {now}"), &["in/b.csv", "put them back"]);
    }
    rename(world, "b.csv", "in/b.csv");
    world.run("run --now 2025-01-03").changed([1, 0, 0]);
}

fn a_late_file_in_a_window_does_not_win(world: &World) {
    world.models(&format!("t: {{{BY_DAY}, target: {{{UPSERT}}}}}"));
    world.write("in/2.csv", "id,day,v\n1,2025-01-01,new\n");
    world.run("run --now 2025-01-02").changed([1, 0, 0]);
    world.write("in/1.csv", "id,day,v\n1,2025-01-01,old\n2,2025-01-01,old\n");
    world.run("run --now 2025-01-02").changed([1, 0, 0]);
    world.expect_query("SELECT id, v FROM {t}", &["1|new", "2|old"]);
}

fn a_key_that_a_record_leaves_out_keeps_its_value(world: &World) {
    let windows = "windows: {column: id, every: 10, begin: 0, end: 10}";
    world.models(&format!(
        "t: {{target: {{{UPSERT}}}}}, u: {{transform: {{filter: id > 0}}, target: {{{UPSERT}}}}}, w: {{{windows}, target: {{{UPSERT}}}}}"
    ));
    let first = (1..=4).map(|id| format!("{{\"id\": {id}, \"a\": \"x\", \"b\": \"y\"}}\n"));
    world.write("in/1.jsonl", String::from_iter(first));
    world.run("run").changed([4, 0, 0]);
    let records = [
        r#""id": 1, "a": "p""#,
        r#""id": 2, "b": "q""#,
        r#""id": 3, "b": null"#,
        r#""id": 4, "a": "r""#,
        r#""id": 4, "b": "s""#,
        r#""id": 5"#,
    ];
    world.write("in/2.jsonl", String::from_iter(records.map(|record| format!("{{{record}}}\n"))));
    world.run("run").changed([1, 4, 0]);
    for table in ["t", "u", "w"] {
        world.expect_query(
            &format!("SELECT * FROM {{{table}}}"),
            &["1|p|y", "2|x|q", "3|x|NULL", "4|r|s", "5|NULL|NULL"],
        );
    }
}
