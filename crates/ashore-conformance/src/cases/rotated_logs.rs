//! Each line of a log is loaded once, and in its order, however the log is rotated.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use super::Case;
use crate::{World, gzip};

pub fn all() -> Vec<Case> {
    cases![
        a_rotated_log_is_not_doubled,
        a_rotated_log_is_known_however_it_was_saved,
        shifted_logs_are_appended_once,
        the_newest_log_wins,
        a_copy_before_its_truncation_waits,
        a_live_log_may_be_empty,
        a_backup_is_no_rotation,
        a_later_export_is_no_rotation,
        a_log_is_known_beside_a_twin_and_with_an_unfinished_row,
        a_log_with_identical_lines_has_a_way_out,
        a_quiet_log_may_be_compressed_at_once,
        a_rotation_is_remembered_once_its_logs_are_gone,
    ]
}

pub(super) fn remove(world: &World, name: &str) {
    fs::remove_file(world.path(name)).unwrap();
}

pub(super) fn set_day(world: &World, name: &str, day: u64) {
    fs::File::open(world.path(name)).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(day * 86_400)).unwrap();
}

/// Shifts the logs as logrotate does with `delaycompress`, keeps `count` of them, and starts the next day's.
fn rotate(world: &World, count: usize, day: u64, text: &str) {
    let name = |at: usize| match at {
        0 => "in/app.log".to_owned(),
        1 => "in/app.log.1".to_owned(),
        _ => format!("in/app.log.{at}.gz"),
    };
    for at in (0..count).rev().filter(|at| world.path(name(*at)).exists()) {
        if at == 1 {
            let time = world.path(name(1)).metadata().unwrap().modified().unwrap();
            world.write(&name(1), gzip(fs::read(world.path(name(1))).unwrap(), 1));
            fs::File::open(world.path(name(1))).unwrap().set_modified(time).unwrap();
        }
        fs::rename(world.path(name(at)), world.path(name(at + 1))).unwrap();
    }
    world.write("in/app.log", text);
    set_day(world, "in/app.log", day);
}

fn shifted_logs_are_appended_once(world: &World) {
    const KEPT: u64 = 30;
    world.models("t: {source: {format: csv}}");
    for day in 1..=KEPT + 4 {
        rotate(world, KEPT as usize, day, &format!("id\n{day}\n"));
        if day >= KEPT {
            assert!(!world.run("run").succeeded().stderr.contains("another run"));
            // A log gains a line between the run and its rotation.
            world.append("in/app.log", &format!("{}\n", 100 + day));
            set_day(world, "in/app.log", day);
        }
    }
    world.run("run").changed([1, 0, 0]);
    world.expect_query("SELECT count(*), count(DISTINCT id) FROM {t}", &["39|39"]);
    // The logs that were deleted are still known.
    world.write("in/copy.log", "id\n1\n");
    world.expect_refusal("run", &["in/copy.log (as in/app.log.30.gz (earlier"]);
}

fn the_newest_log_wins(world: &World) {
    world.models("t: {source: {format: csv}, target: {write_mode: upsert, keys: id}}");
    for day in 1..=7 {
        rotate(world, 3, day, &format!("id,v\n1,{day}\n"));
        // The first run finds three logs, and a later one finds that it has missed one.
        if ![1, 2, 6].contains(&day) {
            world.run("run").succeeded();
            world.expect_query("SELECT v FROM {t} WHERE id = 1", &[&day.to_string()]);
        }
        world.append("in/app.log", &format!("1,0\n2,{day}\n"));
        set_day(world, "in/app.log", day);
    }
    world.expect(&["1|7", "2|6"]);
}

fn a_copy_before_its_truncation_waits(world: &World) {
    world.target("");
    world.write("in/log.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/log-1.csv", "id\n1\n2\n");
    world.append("in/log.csv", "2\n3\n");
    world.expect_refusal("run", &["in/log-1.csv (as in/log.csv, at its start)"]);
    world.write("in/log.csv", "id\n4\n");
    world.run("run").succeeded();
    world.expect_ids("1 2 4");
}

fn a_live_log_may_be_empty(world: &World) {
    world.models("t: {source: {format: jsonl}}");
    world.write("in/app.log", "");
    for day in 1..=5 {
        // Nothing is written on the third day.
        for id in [day, 10 + day].into_iter().filter(|_| day != 3) {
            world.append("in/app.log", &format!("{{\"id\": {id}}}\n"));
            set_day(world, "in/app.log", day);
            if id == day {
                world.run("run").changed([1, 0, 0]);
            }
        }
        rotate(world, 3, day, "");
        world.run("run").succeeded();
    }
    world.expect_ids("1 2 4 5 11 12 14 15");
}

fn a_backup_is_no_rotation(world: &World) {
    world.target("");
    world.write("in/o.csv", "id\n1\n2\n");
    set_day(world, "in/o.csv", 1);
    world.run("run").changed([2, 0, 0]);
    world.write("in/o_20250101.csv", "id\n1\n2\n");
    world.write("in/o.csv", "id\n3\n2\n");
    world.expect_refusal("run", &["changed since it was loaded"]);
    // A backup that was made by a rename has the old time.
    set_day(world, "in/o_20250101.csv", 1);
    world.expect_refusal("run", &["changed since it was loaded"]);
    remove(world, "in/o_20250101.csv");
    world.run("run --full-refresh --drop-history").succeeded();
    world.expect_ids("2 3");
}

fn a_later_export_is_no_rotation(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for (day, name, v) in [(1, "o", "a"), (2, "o", "b"), (3, "o_20250103", "a")] {
        world.write(&format!("in/{name}.csv"), format!("id,v\n1,{v}\n"));
        set_day(world, &format!("in/{name}.csv"), day);
        if day != 2 {
            world.run("run").succeeded();
            world.expect(&["1|a"]);
        }
    }
}

fn a_log_is_known_beside_a_twin_and_with_an_unfinished_row(world: &World) {
    world.target("");
    for host in ["a", "b"] {
        world.write(&format!("in/host={host}/log.csv"), "id,v\n1,start\n");
    }
    world.write("in/host=c/log.csv", "id,v\n1,st");
    world.run("run").changed([3, 0, 0]);
    for host in ["a", "c"] {
        let [old, new] = ["log", "log-1"].map(|name| format!("in/host={host}/{name}.csv"));
        remove(world, &old);
        world.write(&new, "id,v\n1,start\n2,x\n");
        world.expect_refusal("run", &[&format!("{old}, at its start")]);
        remove(world, &new);
    }
}

fn a_quiet_log_may_be_compressed_at_once(world: &World) {
    world.models("t: {source: {format: csv}, target: {write_mode: upsert, keys: id}}");
    world.write("in/app.log", "id,v\n1,a\n");
    set_day(world, "in/app.log", 1);
    world.run("run").succeeded();
    world.write("in/app.log", "");
    // A log from an archive is not the one that has gone.
    world.write("in/app.log.3.gz", gzip("id,v\n1,z\n", 1));
    world.expect_refusal("run", &["has come late"]);
    remove(world, "in/app.log.3.gz");
    world.write("in/app.log.1.gz", gzip("id,v\n1,a\n1,b\n", 1));
    set_day(world, "in/app.log.1.gz", 2);
    world.run("run").succeeded();
    world.expect(&["1|b"]);
    world.write("in/app.log", "id,v\n1,c\n");
    world.run("run").succeeded();
    world.expect(&["1|c"]);
}

fn a_rotation_is_remembered_once_its_logs_are_gone(world: &World) {
    world.target("write_mode: upsert, keys: id");
    let [live, first, second] = ["in/app.jsonl", "in/old/app.1.jsonl", "in/old/app.2.jsonl"];
    let row = |v: u8| format!("{{\"id\": 1, \"v\": {v}}}\n");
    let shift = |next: &str| {
        fs::rename(world.path(first), world.path(second)).unwrap();
        fs::rename(world.path(live), world.path(first)).unwrap();
        world.write(live, next);
        world.run("run").succeeded();
    };
    world.write(first, "");
    world.write(live, row(1));
    world.run("run").succeeded();
    (0..3).for_each(|_| shift(""));
    world.append(live, &row(2));
    shift(&row(3));
    world.expect(&["1|3"]);
}

fn a_log_with_identical_lines_has_a_way_out(world: &World) {
    world.models("t: {source: {format: csv}}");
    rotate(world, 3, 1, "id\n0\n1\n");
    world.run("run").changed([2, 0, 0]);
    world.append("in/app.log", "2\n");
    rotate(world, 3, 2, "id\n0\n3\n");
    world.expect_refusal("run", &["in/app.log"]);
    fs::rename(world.path("in/app.log"), world.path("aside")).unwrap();
    world.write("in/app.log", "");
    world.run("run").changed([1, 0, 0]);
    fs::rename(world.path("aside"), world.path("in/app.log")).unwrap();
    world.run("run").changed([2, 0, 0]);
    world.expect_ids("0 0 1 2 3");
}

fn a_rotated_log_is_not_doubled(world: &World) {
    world.target("");
    world.write("in/log.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/log.csv", "2\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/backup.csv", "id\n1\n");
    world.expect_late_refusal("run", &["in/backup.csv (as in/log.csv)"]);
    remove(world, "in/backup.csv");

    remove(world, "in/log.csv");
    world.write("in/log.1.csv.gz", gzip("id\n1\n2\n3\n", 9));
    world.expect_refusal("run", &["in/log.csv, at its start"]);
    world.run("run --full-refresh --drop-history").changed([3, 0, 2]);
    world.write("in/log.1.csv.gz", gzip("id\n1\n2\n3\n", 0));
    world.run("run").skipped();
}

fn a_rotated_log_is_known_however_it_was_saved(world: &World) {
    world.target("");
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let saved: [(&str, Vec<u8>, Vec<u8>); 7] = [
        ("csv.gz", gzip("id\n1\n2\n", 9), gzip("id\n1\n2\n3\n", 9)),
        ("csv", "id\n11".into(), "id\n11\n12".into()),
        ("csv", "id\r21\r".into(), "id\r21\r22\r".into()),
        ("csv", utf16("id\r\n31\r\n"), utf16("id\r\n31\r\n32\r\n")),
        ("csv", utf16("id\n41"), utf16("id\n41\n42")),
        ("csv", "id\n51\n5".into(), "id\n51\n52\n".into()),
        ("jsonl", r#"{"id":61}"#.into(), "{\"id\":61}\n{\"id\":62}".into()),
    ];
    for (at, (suffix, old, new)) in saved.into_iter().enumerate() {
        let [old_path, new_path] = ["old", "new"].map(|name| format!("in/{name}{at}.{suffix}"));
        world.write(&old_path, old);
        world.run("run").succeeded();
        remove(world, &old_path);
        world.write(&new_path, new);
        world.expect_refusal("run", &[&format!("{old_path}, at its start")]);
        remove(world, &new_path);
    }
    // No whole record is repeated.
    world.write("in/other.csv", "id\n110\n");
    world.run("run").changed([1, 0, 0]);
}
