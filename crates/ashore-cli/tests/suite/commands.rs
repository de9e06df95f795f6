//! The command line: its output, its exit statuses and its mistakes.

use ashore_conformance::World;
use serde_json::json;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        init_writes_a_project_that_runs_and_never_overwrites,
        the_json_summary_has_its_fixed_keys,
        one_failing_model_does_not_stop_the_others,
        wrong_usage_is_status_2_with_json_and_touches_nothing,
        a_project_that_requires_a_suffix_needs_one_or_production,
        query_prints_tables_csv_and_json,
        files_that_would_be_misread_are_refused_with_the_cause,
        a_named_pipe_is_read_like_standard_input,
        a_link_that_moves_on_loads_each_file_once,
        other_writers_folders_are_not_misread,
    ]
}

fn init_writes_a_project_that_runs_and_never_overwrites(world: &World) {
    world.run("init shop").succeeded();
    world.run("check -p shop").succeeded();
    assert!(!world.path("shop/warehouse.db").exists());
    let mut from_below = world.command("run");
    from_below.current_dir(world.path("shop/data/orders"));
    let ran = world.spawn(from_below).wait().succeeded();
    assert!(
        ran.stdout.starts_with("customers: 5 read, 4 inserted (1 load, staged, ") && ran.stderr.is_empty(),
        "{ran:#?}"
    );
    world.run("run -p shop/ashore.yaml").skipped();
    let mut query = world.command("query -p shop warehouse --format csv");
    query.arg(
        "select order_id, amount, postcode from orders join customers using (customer_id) \
         where ordered_at >= __valid_from and (ordered_at < __valid_to or __is_current) order by 1",
    );
    let orders =
        "order_id,amount,postcode\n1001,120.5,00420\n1002,18.25,11120\n1003,64,00530\n1004,9.75,\n1005,42.5,11120\n";
    assert_eq!(world.spawn(query).wait().succeeded().stdout, orders);
    world.run("init shop").refused(&["already exists"]);
}

fn the_json_summary_has_its_fixed_keys(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    let mut report = world.run("load in URL --table sales.orders").succeeded().json();
    assert!(report["run_id"].take().is_string() && report["models"][0]["seconds"].take().is_number());
    let model = json!({
        "model": "orders", "table": "sales.orders", "status": "succeeded", "route": "direct", "seconds": null,
        "loads": {"applied": 1, "skipped": 0, "blocked": 0, "failed": 0},
        "rows": {"read": 1, "inserted": 1, "updated": 0, "deleted": 0, "rejected": 0}, "notices": [],
    });
    assert_eq!(report, json!({"run_id": null, "models": [model]}));
}

fn one_failing_model_does_not_stop_the_others(world: &World) {
    world.models("bad: {source: {path: missing.csv}}, t: {}");
    world.write("in/a.csv", "id\n1\n");
    let report = world.run("run").failed(&["bad: cannot read missing.csv"]).json();
    let (bad, good) = (&report["models"][0], &report["models"][1]);
    assert_eq!(
        (&bad["status"], &bad["loads"]["failed"], &good["status"]),
        (&json!("failed"), &json!(1), &json!("succeeded"))
    );
    assert!(bad["error"].as_str().unwrap().contains("missing.csv"));
}

fn wrong_usage_is_status_2_with_json_and_touches_nothing(world: &World) {
    world.run("run").refused(&["no ashore.yaml", "ashore init"]);
    world.models("t: {}, w: {windows: {column: id}, target: {write_mode: recreate_partition}}");
    world.write("in/a.csv", "id\n1\n");
    for (arguments, error) in [
        ("run --bogus", "--bogus"),
        ("run tt", "no model \"tt\""),
        ("run", "w: without `windows.every`, a run needs a window"),
        ("run t --since 1 --until 2", "apply only to"),
        ("run w --since 1", "together"),
        ("run w --since 2 --until 2", "before"),
        ("run w --since 1 --until 2025-01-01", "all be integers"),
        ("run t --tags [ops]&[hr]", "--tags:1:6"),
        ("run t --tags nightly", "match no model"),
        ("replay t --start 1 --end 2", "--chunk-column"),
        ("replay w --start 1 --end 2 --chunk soon", "is not a step"),
        ("reset t --since 1", "has no windows"),
        ("reset t --watermark 1", "has no watermark"),
        ("drop t", "--yes"),
        ("load URL URL --table t", "--source-table"),
        ("load in URL --table t --method pushdown", "not a database"),
        ("run t --now soon", "--now"),
        ("load in URL", "--table"),
        ("load in URL --table t --mode upsert", "needs a key"),
        ("load in URL --table t --mode scd9", "expected one of"),
        ("load in URL --table t --truncate --recreate", "cannot be used with"),
        ("load in URL --table t --replace-strategy swap", "only to a full reload"),
        ("load in URL --table t --truncate --files-per-load 2", "no effect"),
        ("load in URL --table z_ashore.files", "ashore's own"),
        ("load - URL --table t --load-id=", "1 to 500 bytes"),
        ("load - URL --table t --load-id a --reload", "cannot redo"),
        ("load in URL --table t -p .", "reads no project"),
        ("load in oracle://db --table t", "`sqlite:`"),
    ] {
        assert!(world.run(arguments).refused(&[error]).json()["error"].is_string(), "{arguments}");
    }
    world.models("a: {source: {path: '-'}}, b: {source: {path: '-'}}");
    world.run("run").refused(&["only one model"]);
    assert!(world.store.tables().is_empty());
}

fn a_project_that_requires_a_suffix_needs_one_or_production(world: &World) {
    world.target("schema_suffix_appendix: null");
    world.append("ashore.yaml", "require_suffix: true\n");
    world.write("in/a.csv", "id\n1\n");
    world.run("check").succeeded();
    world.run_with("SCHEMA_SUFFIX", "", "run --table-suffix v2").refused(&["--production"]);
    world.run("run --schema-suffix dev").changed([1, 0, 0]);
    world.run("run --production").changed([1, 0, 0]);
    assert_eq!(world.tables(), ["s.t", "s_dev.t"]);
}

fn query_prints_tables_csv_and_json(world: &World) {
    let print = |format: &str| {
        let mut command = world.command(&format!("query URL --format {format}"));
        command
            .arg("SELECT 1.5 AS n, '東京, \"x\"' AS t UNION ALL SELECT NULL, '' UNION ALL SELECT 100, 'a' || char(10)");
        world.spawn(command).wait().succeeded()
    };
    assert_eq!(print("table").stdout, "n     t\n----  ---------\n 1.5  東京, \"x\"\nNULL\n 100  a\\n\n");
    assert_eq!(print("csv").stdout, "n,t\n1.5,\"東京, \"\"x\"\"\"\n,\"\"\n100,\"a\n\"\n");
    assert_eq!(
        print("json").json(),
        json!([{"n": 1.5, "t": "東京, \"x\""}, {"n": null, "t": ""}, {"n": 100, "t": "a\n"}])
    );
    assert!(world.run("query URL nonsense").failed(&["syntax error"]).json()["error"].is_string());
}

fn files_that_would_be_misread_are_refused_with_the_cause(world: &World) {
    for (bytes, cause) in [
        (&b"7z\xbc\xaf"[..], "compressed"),
        (b"PK\x03\x04", "as zip"),
        (b"\xd0\xcf\x11\xe0", "as xls"),
        (b"\xff\xfe\0\0i\0\0\0", "UTF-32"),
        (b"a,b\rq,x\r\nr,y", "CRLF"),
    ] {
        world.write("a.csv", bytes);
        world.run("load a.csv URL --table s.t").failed(&["a.csv", cause]);
    }
}

fn a_link_that_moves_on_loads_each_file_once(world: &World) {
    for day in 1..=3 {
        world.write(&format!("in/day{day}.csv"), format!("id\n{day}\n"));
        let _ = std::fs::remove_file(world.path("in/current.csv"));
        std::os::unix::fs::symlink(format!("day{day}.csv"), world.path("in/current.csv")).unwrap();
        let path = if day == 1 { "in/current.csv" } else { "in" };
        world.run(&format!("load {path} URL --table s.t")).changed([1, 0, 0]);
        world.run("load in URL --table s.t").skipped();
    }
    for day in 4..=6 {
        world.write(&format!("in/d{day}/f.csv"), format!("id\n{day}\n"));
        let _ = std::fs::remove_file(world.path("in/current"));
        let _ = std::fs::remove_dir_all(world.path(format!("in/d{}", day - 2)));
        std::os::unix::fs::symlink(format!("d{day}"), world.path("in/current")).unwrap();
        world.run("load in URL --table s.t").changed([1, 0, 0]);
    }
    world.expect(&["1", "2", "3", "4", "5", "6"]);
}

fn other_writers_folders_are_not_misread(world: &World) {
    world.write("in/year=2025/a.csv", "id\n1\n");
    world.write("in/_temporary/0/a.csv", "id\n1\n");
    for (at, path) in ["in", "in/*", "in/**/*.csv"].into_iter().enumerate() {
        world.run(&format!("load {path} URL --table t{at}")).changed([1, 0, 0]).said(&["_temporary"]);
    }
    world.write("in/_delta_log/0.json", "{}");
    for path in ["in", "in/*/*.csv", "**/a.csv", "in/year=2025/*.csv"] {
        world.run(&format!("load {path} URL --table t")).failed(&["in is a Delta table"]);
    }
}

fn a_named_pipe_is_read_like_standard_input(world: &World) {
    let pipe = world.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let running = world.start("load pipe URL --table s.t");
    std::fs::write(pipe, "id;v\n1;a,b\n").unwrap();
    running.wait().changed([1, 0, 0]).said(&["separated by ';'"]);
    world.expect(&["1|a,b"]);
}
