//! Four workers backfill a year while they are killed and their connections are cut.

use std::time::{Duration, Instant};

use ashore_conformance::{Running, World};

use crate::Cases;

pub fn anywhere() -> Cases {
    cases![killed_workers_backfill_a_year_once,]
}

pub fn on_postgres() -> Cases {
    cases![
        quick_commits_see_a_table_that_changes_under_them,
        killed_and_cut_off_workers_backfill_a_year_once,
        killed_and_cut_off_workers_leave_no_staging,
    ]
}

/// Ten rows on each day of 2025.
const IDS: &str = "WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 3649)";

/// `cut` ends some of the server's connections, and says how many.
fn backfill(world: &World, target: &str, seed: u64, cut: impl Fn() -> usize) -> usize {
    let windows = "windows: {column: day, every: 1 day, begin: 2025-01-01, timezone: UTC}";
    world.models(&format!("t: {{source: {{table: s.src}}, {windows}, target: {{method: bulk, {target}}}}}"));
    let (mut random, started, start) =
        (fastrand::Rng::with_seed(seed), Instant::now(), || world.start("run --now 2026-01-01"));
    let mut workers: Vec<Running> = (0..4).map(|_| start()).collect();
    let loaded = || match world.store.tables().contains(&"s.t".to_owned()) {
        true => world.sql("SELECT count(*) FROM {t}")[0].parse().unwrap(),
        false => 0,
    };
    // Faults go by progress and not by time, so that a slow machine gets as many as a fast one.
    let (mut next_fault, mut kills, mut cuts) = (0, 0, 0);
    while let rows @ ..3650 = loaded() {
        assert!(rows % 10 == 0, "a reader saw part of a window");
        if started.elapsed() > Duration::from_secs(300) {
            for worker in &mut workers {
                if !worker.has_ended() {
                    worker.signal("INT");
                }
            }
            panic!(
                "the backfill is stuck at {rows} rows: {:#?}",
                Vec::from_iter(workers.into_iter().map(Running::wait))
            );
        }
        if rows >= next_fault {
            next_fault = rows + random.usize(20..160);
            std::thread::sleep(Duration::from_micros(random.u64(..5000)));
            cuts += if random.u8(..3) == 0 { cut() } else { 0 };
            (workers[random.usize(..4)], kills) = (start(), kills + 1);
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    for worker in workers {
        worker.wait().succeeded();
    }
    assert!(kills >= 5, "only {kills} workers were killed");
    // A worker that was killed after the others had tidied up leaves its staging table to the next run.
    world.run("run --now 2026-01-01").skipped();
    assert_eq!(world.sql("SELECT * FROM {t} ORDER BY id"), world.sql("SELECT * FROM {src} ORDER BY id"));
    world.expect_query("SELECT count(*) FROM {z_ashore.receipts}", &["365"]);
    assert_eq!(world.tables(), ["s.src", "s.t"]);
    cuts
}

fn killed_workers_backfill_a_year_once(world: &World) {
    world.set_up(&format!("CREATE TABLE {{src}} (id bigint, day date); {IDS} INSERT INTO {{src}} SELECT id, date('2025-01-01', (id / 10) || ' days') FROM n"));
    backfill(world, "", 1, || 0);
}

fn with_cuts(world: &World, target: &str, seed: u64) {
    world.set_up(&format!(
        "CREATE TABLE {{src}} AS {IDS} SELECT id, date '2025-01-01' + id / 10 AS day, md5(id::text) AS v FROM n"
    ));
    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() \
               AND application_name LIKE 'ashore%' AND (xact_start IS NOT NULL OR pid % 2 = 0)";
    assert!(backfill(world, target, seed, || world.sql(cut).len()) > 0, "no connection was cut");
}

fn killed_and_cut_off_workers_backfill_a_year_once(world: &World) {
    with_cuts(world, "", 2);
}

fn killed_and_cut_off_workers_leave_no_staging(world: &World) {
    with_cuts(world, "staging: always", 3);
}

/// A run that is alone checks the table only as it commits, and in the end through a function.
fn quick_commits_see_a_table_that_changes_under_them(world: &World) {
    world.set_up("CREATE TABLE {src} AS SELECT id, CASE WHEN id < 2000 THEN 1 ELSE 1.005 END::numeric(9,3) AS v FROM generate_series(0, 2000) id");
    world.models(
        "t: {source: {table: s.src}, windows: {column: id, every: 1, begin: 0, end: 2001}, target: {method: bulk}}",
    );
    let mut run = world.start("run");
    while world.sql("SELECT 1 FROM pg_proc WHERE proname LIKE 'commit\\_%'").is_empty() {
        assert!(!run.has_ended(), "the run never made its function");
        std::thread::sleep(Duration::from_millis(5));
    }
    world.sql("ALTER TABLE {t} ALTER v TYPE numeric(9,2)");
    run.wait().loads([2000, 0, 1]).said(&["1.005", "rounded"]);
    world.expect_query("SELECT count(*), count(DISTINCT id), sum(v) FROM {t}", &["2000|2000|2000.00"]);
}
