//! A ledger that has had many loads.

use ashore_conformance::{World, gzip};
use ashore_core::fault;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_log_with_a_mark_of_format_1_is_known_after_its_rotation,
        a_mark_of_format_1_is_completed_once_its_file_is_seen,
        a_compressed_file_of_format_1_is_known_once_it_is_unpacked,
        a_table_with_another_tool_s_audit_columns_is_not_doubled,
        archived_files_are_still_known,
        a_late_file_is_seen_among_archived_ones,
        a_file_that_changes_after_the_search_is_searched_for_again,
        pruning_keeps_what_loads_rely_on,
        a_window_that_was_planned_before_pruned_receipts_is_stale,
    ]
}

/// More than a run fetches without a search.
const FILES: usize = 600;

fn archive(world: &World, target: &str) {
    world.target(target);
    (1..=FILES).for_each(|id| world.write(&format!("in/day{id}.csv"), format!("id\n{id}\n")));
    world.run("run").succeeded();
    std::fs::rename(world.path("in"), world.path("archive")).unwrap();
    std::fs::create_dir(world.path("in")).unwrap();
}

fn archived_files_are_still_known(world: &World) {
    archive(world, "");
    world.run("run").skipped();
    world.write("in/day601.csv", "id\n601\n");
    assert!(world.run("run -v").changed([1, 0, 0]).stderr.contains("details LIKE"));
    assert!(!world.run("run -v").succeeded().stderr.contains("details LIKE"));
    for (name, text, why) in [
        ("in/copy.csv", "id\n99\n", "as in/day99.csv"),
        ("in/longer.csv", "id\n98\n700\n", "in/day98.csv, at its start"),
        ("in/day97.csv", "id\n701\n", "changed since it was loaded"),
    ] {
        world.write(name, text);
        world.run("run").failed(&[why]);
        std::fs::remove_file(world.path(name)).unwrap();
    }
    std::fs::rename(world.path("archive/day96.csv"), world.path("in/back.csv")).unwrap();
    world.run("run").succeeded().said(&["moved, and not loaded again"]);
    world.write("in/open.csv", "id\n800");
    world.run("run").changed([1, 0, 0]);
    std::fs::remove_file(world.path("in/open.csv")).unwrap();
    world.write("in/rotated.csv", "id\n800\n801");
    world.run("run").failed(&["in/open.csv, at its start"]);
    world.expect_query("SELECT count(*), count(DISTINCT id) FROM {t}", &["602|602"]);
}

fn a_late_file_is_seen_among_archived_ones(world: &World) {
    archive(world, "write_mode: upsert, keys: id");
    world.run("run").skipped();
    for (name, is_late) in
        [("day602", false), ("day601", true), ("Day603", false), ("day700", false), ("Day699", true), ("day0", true)]
    {
        let path = format!("in/{name}.csv");
        world.write(&path, "id\n0\n");
        match is_late {
            true => world.run("run").failed(&["has come late"]),
            false => world.run("run").succeeded(),
        };
        std::fs::remove_file(world.path(path)).unwrap();
    }
}

fn a_file_that_changes_after_the_search_is_searched_for_again(world: &World) {
    archive(world, "");
    world.write("in/copy.csv", "id\n");
    let paused = world.pause_at(fault::PLANNED, "run");
    world.write("in/copy.csv", "id\n99\n");
    paused.resume().failed(&["as in/day99.csv"]);
}

fn backdate(world: &World) {
    world.sql("UPDATE {z_ashore.receipts} SET committed_at = '2020-01-01 00:00:00'");
    world.sql("UPDATE {z_ashore.errors} SET failed_at = '2020-01-01 00:00:00'");
}

fn pruning_keeps_what_loads_rely_on(world: &World) {
    world.target("");
    world.write("rows.csv", "id\n9\n");
    let named = "load - URL --table s.u --format csv --load-id monday <rows.csv";
    world.run(named).changed([1, 0, 0]);
    for id in 1..=4 {
        if id == 3 {
            world.write("in/3.csv", "id\nx\n");
            world.run("run").failed(&["3.csv"]);
        }
        world.write(&format!("in/{id}.csv"), format!("id\n{id}\n"));
        world.run("run").changed([1, 0, 0]);
        if id == 3 {
            backdate(world);
        }
    }
    world.run("gc --retain 1d").refused(&["at least 7 days"]);
    let prune = || {
        let stdout = world.run("gc --retain 90d").succeeded().stdout;
        serde_json::from_str::<serde_json::Value>(&stdout).unwrap()["pruned"].take()
    };
    assert_eq!(prune(), 3);
    world.expect_query("SELECT count(*) FROM {z_ashore.receipts} WHERE table_name LIKE '%t'", &["2"]);
    world.expect_query("SELECT count(*) FROM {z_ashore.errors}", &["0"]);
    assert_eq!(prune(), 0);
    world.run("run").skipped();
    world.run(named).succeeded();
    world.expect_ids("1 2 3 4");
    world.expect_query("SELECT id FROM {u}", &["9"]);
}

fn a_window_that_was_planned_before_pruned_receipts_is_stale(world: &World) {
    world.write("in/a.csv", "id\n1\n2\n3\n4\n");
    world.models("t: {windows: {column: id, every: 1, begin: 1}}");
    world.run("run --until 2").succeeded();
    let paused = world.pause_at(fault::PLANNED, "run --until 3");
    world.run("run --until 4").succeeded();
    backdate(world);
    world.run("run --until 5").succeeded();
    world.run("gc --retain 90d").succeeded();
    paused.resume().succeeded();
    world.expect_ids("1 2 3 4");
}

/// Loads a file, and leaves its mark as ledger format 1 has it.
fn load_as_format_1(world: &World, path: &str, content: &[u8]) {
    world.write(path, content);
    world.run("run").changed([1, 0, 0]);
    world.sql("UPDATE {z_ashore.files} SET details = NULL");
}

/// Puts a longer file under another name in the place of this one, and expects a refusal.
fn expect_rotation_refused(world: &World, path: &str, longer: &[u8]) {
    let rotated = path.replace("log", "log-1");
    std::fs::remove_file(world.path(path)).unwrap();
    world.write(&rotated, longer);
    world.run("run").refused_for_state(&[&format!("{path}, at its start")]);
    std::fs::remove_file(world.path(rotated)).unwrap();
}

fn a_log_with_a_mark_of_format_1_is_known_after_its_rotation(world: &World) {
    world.target("");
    let members = [gzip("id\n3\n", 1), gzip("9\n", 1)];
    for (path, first, longer) in
        [("in/a/log.csv", &b"id\n1\n"[..], &b"id\n1\n9\n"[..]), ("in/c/log.csv.gz", &members[0], &members.concat())]
    {
        load_as_format_1(world, path, first);
        expect_rotation_refused(world, path, longer);
    }
    world.expect_ids("1 3");
}

fn a_mark_of_format_1_is_completed_once_its_file_is_seen(world: &World) {
    world.target("");
    load_as_format_1(world, "in/a/log.csv.gz", &gzip("id\n1\n", 1));
    world.write("in/other.csv", "id\n2\n");
    world.run("run").changed([1, 0, 0]);
    expect_rotation_refused(world, "in/a/log.csv.gz", &gzip("id\n1\n9\n", 9));

    load_as_format_1(world, "in/b/log.csv.gz", &gzip("id\n3\n", 1));
    std::fs::rename(world.path("in/b"), world.path("in/c")).unwrap();
    world.run("run").succeeded().said(&["moved, and not loaded again"]);
    expect_rotation_refused(world, "in/c/log.csv.gz", &gzip("id\n3\n9\n", 9));
    world.expect_ids("1 2 3");
}

fn a_compressed_file_of_format_1_is_known_once_it_is_unpacked(world: &World) {
    world.target("");
    load_as_format_1(world, "in/1/a.csv.gz", &gzip("id\n1\n", 1));
    std::fs::remove_file(world.path("in/1/a.csv.gz")).unwrap();
    for path in ["in/1/a.csv", "in/done/a.csv"] {
        world.write(path, "id\n1\n");
        world.run("run").refused_for_state(&["in/1/a.csv.gz, going by its name"]);
        std::fs::remove_file(world.path(path)).unwrap();
    }
    world.write("in/2/a.csv", "id\n2\n");
    world.run("run").changed([1, 0, 0]);
}

fn a_table_with_another_tool_s_audit_columns_is_not_doubled(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, __created_at timestamp NULL); INSERT INTO {t} (id) VALUES (1)");
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").refused_for_state(&["another tool has filled the table"]);
    std::fs::remove_file(world.path("in/a.csv")).unwrap();
    world.run("run --keep-state").succeeded();
    world.write("in/b.csv", "id\n2\n");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("1 2");
}
