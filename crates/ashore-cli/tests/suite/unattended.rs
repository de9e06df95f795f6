//! Runs that nobody watches: their status, their alerts, their schedules and their server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ashore_conformance::{Running, World};
use serde_json::Value;

use crate::Cases;
use crate::apis::mock::{Mock, ok, reply};
use crate::replicas::eventually;

pub fn anywhere() -> Cases {
    cases![status_check_sees_a_failed_run_and_a_stale_model,]
}

pub fn once() -> Cases {
    cases![
        an_alert_is_posted_once_and_again_if_the_webhook_was_away,
        following_runs_each_model_by_its_schedule_and_serves_its_health,
        status_and_report_work_with_the_source_down,
        a_plus_selects_upstreams_or_downstreams,
    ]
}

pub fn on_postgres() -> Cases {
    cases![many_rounds_leave_no_connection_open,]
}

fn status_check_sees_a_failed_run_and_a_stale_model(world: &World) {
    world.models("t: {freshness: 2 hours}");
    world.run("status --check").failed(&["t: it is stale"]);
    world.write("in/a.csv", "id\n1\n");
    world.run("run --now 2030-01-01T00:00").changed([1, 0, 0]);
    world.run("status --check --now 2030-01-01T01:59").succeeded();
    world.run("status --check --now 2030-01-01T02:01").failed(&["stale"]);
    assert_eq!(world.status("--now 2030-01-01T02:01")["state"], "stale");
    // A run with nothing to do is successful too.
    world.run("run --now 2030-01-01T03:00").skipped();
    world.run("status --check --now 2030-01-01T04:00").succeeded();

    for wrong in ["source: {path: nowhere.csv}", "before: SELECT nothing"] {
        world.models(&format!("t: {{{wrong}}}"));
        world.run("run").failed(&[]);
        world.target("");
        world.run("status --check").failed(&["its last run has failed"]);
        world.run("run").skipped();
        world.run("status --check").succeeded();
    }
    world.transform("filter: id > 1", "");
    world.run("status --check").failed(&["it is refused"]);
}

fn with_webhook(world: &World, hook: &Mock) {
    world.append("ashore.yaml", &format!("notify: {{url: '{}/T0/secret-path'}}\n", hook.url));
}

fn events(hook: &Mock) -> Vec<String> {
    let event = |body: &str| {
        let json: Value = serde_json::from_str(body).unwrap();
        let names = json["models"].as_array().unwrap().iter().map(|it| it["model"].as_str().unwrap());
        format!("{} {}", json["event"].as_str().unwrap(), Vec::from_iter(names).join(" "))
    };
    hook.requests().iter().map(|request| event(&request.body)).collect()
}

fn an_alert_is_posted_once_and_again_if_the_webhook_was_away(world: &World) {
    let hook = Mock::start(|request| if request.number == 0 { reply(500, "") } else { ok("") });
    world.models("t: {freshness: 1 day, target: {columns: {name: id, type: integer}}}, u: {upstream: t}");
    with_webhook(world, &hook);
    world.write("in/<b>.csv", "id\nprivate\n");
    let ran = world.run("run").failed(&["the failure alert could not be posted", "500"]);
    assert!(!ran.stderr.contains("secret-path"));
    for _ in 0..2 {
        world.run("run").failed(&[]);
    }
    let text = serde_json::from_str::<Value>(&hook.requests()[1].body).unwrap()["text"].take();
    assert!(text.as_str().unwrap().starts_with("ashore: t has failed: in/&lt;b&gt;.csv, line 2"), "{text}");
    assert!(!hook.requests()[1].body.contains("private"));
    world.write("in/<b>.csv", "id\n1\n");
    for _ in 0..2 {
        world.run("run").succeeded();
    }
    for _ in 0..2 {
        world.run("status --check --now 2099-01-01").failed(&["stale"]);
    }
    world.run("run").succeeded();
    assert_eq!(events(&hook), ["failure t", "failure t", "recovery t", "stale t", "recovery t"]);
}

fn get(port: u16, path: &str) -> String {
    let ask = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    ask().unwrap_or_default()
}

fn follow(world: &World) -> (Running, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    (world.start(&format!("run --follow --listen {port}")), port)
}

fn metric(port: u16, name: &str, model: &str) -> f64 {
    let start = format!("ashore_{name}{{model=\"{model}\"}} ");
    get(port, "/metrics").lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap_or_default()
}

fn following_runs_each_model_by_its_schedule_and_serves_its_health(world: &World) {
    let hook = Mock::start(|_| ok(""));
    world.models(
        "bad: {schedule: 1 second, source: {path: late.csv}}, t: {schedule: 1 second},
         yearly: {schedule: '0 0 29 2 *', freshness: 2 seconds}",
    );
    with_webhook(world, &hook);
    world.write("in/a.csv", "id\n1\n");
    let (following, port) = follow(world);
    eventually(|| get(port, "/health").contains(r#""failed":["bad"],"healthy":false,"stale":["yearly"]"#));
    assert!(get(port, "/health").starts_with("HTTP/1.1 503") && get(port, "/other").starts_with("HTTP/1.1 404"));
    // A client that says nothing holds up nobody.
    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    world.write("in/b.csv", "id\n2\n");
    world.write("late.csv", "id\n3\n");
    eventually(|| metric(port, "rows_inserted_total", "t") == 2.0 && events(&hook).len() == 3);
    assert_eq!(events(&hook), ["failure bad", "stale yearly", "recovery bad"]);
    assert_eq!(metric(port, "runs_total", "yearly"), 1.0);
    assert!(get(port, "/").contains("1 stale"));
    world.run(&format!("run --follow --listen {port}")).refused(&["cannot listen on"]);
    following.signal("TERM");
    following.wait().succeeded();
    world.expect_ids("1 2");

    for (flags, says) in [("--latest", "takes no range"), ("--tags r:all", "would reload it in each run")] {
        world.run(&format!("run --follow {flags}")).refused(&[says]);
    }
    world.models("t: {schedule: 5}");
    world.run("check").refused(&["is not a schedule"]);
}

fn many_rounds_leave_no_connection_open(world: &World) {
    world.set_up("CREATE TABLE {u} (id int PRIMARY KEY); INSERT INTO {u} VALUES (1)");
    world.models(
        "t: {schedule: 1 second, freshness: 1 second, source: {table: s.u}, target: {write_mode: mirror}},
         bad: {schedule: 1 second, source: {query: SELECT 1 / 0 AS n}}",
    );
    let (following, port) = follow(world);
    eventually(|| get(port, "/").contains("ashore report") && metric(port, "runs_total", "t") >= 5.0);
    let open =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'ashore%'";
    eventually(|| world.sql(open) == ["0"]);
    following.signal("TERM");
    following.wait().failed(&["division by zero"]);
}

fn status_and_report_work_with_the_source_down(world: &World) {
    world.app(
        "CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (id integer PRIMARY KEY); INSERT INTO a VALUES (1)",
    );
    world.models(
        "app: {source: {connection: app, tables: '*'}, target: {write_mode: mirror}},
         t: {source: {connection: app, table: a}, target: {write_mode: mirror}}",
    );
    world.run("run").succeeded();
    std::fs::rename(world.path("app.db"), world.path("away.db")).unwrap();
    let status = world.run("status --check").succeeded().json();
    let brief = |it: &Value| format!("{} {} {}", it["model"], it["state"], it["source_error"].is_string());
    let expected = [r#""app.a" "applied" true"#, r#""app.b" "applied" true"#, r#""t" "applied" true"#];
    assert_eq!(Vec::from_iter(status["models"].as_array().unwrap().iter().map(brief)), expected);
    world.run("report -o report.html").succeeded();
    world.run("run").failed(&[]);
    std::fs::rename(world.path("away.db"), world.path("app.db")).unwrap();
    world.run("status --check").failed(&["app.a: its last run has failed", "t: its last run has failed"]);
    world.run("run").succeeded();
    world.run("status --check").succeeded();
}

fn a_plus_selects_upstreams_or_downstreams(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.write("c.sql", "\u{feff}-- A comment.\nSELECT * FROM {{ ref('b') }};\n");
    world.models("a: {}, b: {upstream: a}, c: {source: {query_file: c.sql}}, d: {upstream: a}, e: {}");
    for (selection, expected) in
        [("+c", "a b c"), ("b+", "b c"), ("+b+", "a b c"), ("a+", "a b c d"), ("e +d", "a d e")]
    {
        let plan = world.run(&format!("plan {selection}")).succeeded().json();
        let mut names =
            Vec::from_iter(plan["models"].as_array().unwrap().iter().map(|it| it["model"].as_str().unwrap()));
        names.sort_unstable();
        assert_eq!(names.join(" "), expected);
    }
    world.run("run +x").refused(&["no model \"x\""]);
    world.run("run +c").succeeded();
    world.expect_query("SELECT * FROM {c}", &["1"]);
    std::fs::remove_file(world.path("c.sql")).unwrap();
    world.run("check").refused(&["cannot read \"c.sql\""]);
}
