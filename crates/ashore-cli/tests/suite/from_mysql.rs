//! MariaDB as a source.

use ashore_conformance::World;
use ashore_core::fault;
use mysql_async::prelude::Queryable;

use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![
        values_arrive_exactly,
        seeded_values_arrive_as_the_server_shows_them,
        a_date_that_is_none_is_a_bad_row,
        windows_and_watermarks_are_bound_in_their_types,
        chunks_read_one_snapshot_in_key_order,
        a_killed_connection_is_retried,
        tls_is_checked_as_asked_and_no_secret_is_shown,
    ]
}

/// A database of its own, which goes with the server.
struct Source {
    url: String,
}

impl Source {
    fn new(sql: &str) -> Self {
        let (server, database) = (variable("ASHORE_TEST_MYSQL_URL"), format!("test_{:016x}", fastrand::u64(..)));
        let url = format!("{}/{database}", server.rsplit_once('/').unwrap().0);
        Self { url: server }.sql(&format!("CREATE DATABASE {database}"));
        let source = Self { url };
        source.sql(sql);
        source
    }

    /// The first column of the last statement's rows.
    fn sql(&self, sql: &str) -> Vec<String> {
        let run = async {
            let mut connection = mysql_async::Conn::from_url(format!("{}?prefer_socket=false", self.url)).await?;
            connection.query_drop("SET sql_mode = '', time_zone = '+02:00'").await?;
            let (mut result, mut rows) = (connection.query_iter(sql).await?, Vec::new());
            while !result.is_empty() {
                rows = result.collect().await?;
            }
            connection.disconnect().await.map(|()| rows)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(run).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    fn load(&self, flags: &str) -> String {
        format!("load {} URL --source-table src --table s.t {flags}", self.url)
    }
}

fn values_arrive_exactly(world: &World) {
    let columns = [
        ("int unsigned", "4294967295", "4294967295"),
        ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("tinyint(1)", "2", "2"),
        ("int(5) zerofill", "42", "42"),
        ("decimal(65,30)", "-0.142857142857142857142857142857", "-0.142857142857142857142857142857"),
        ("decimal(20,2) zerofill", "12.34", "12.34"),
        ("double", "0.30000000000000004e0", "0.30000000000000004"),
        ("float", "0.5", "0.5"),
        ("bit(9)", "b'100000001'", "257"),
        ("year", "2025", "2025"),
        ("varchar(9) character set latin1", "'Größe'", "Größe"),
        ("text", "'東京 😀'", "東京 😀"),
        ("enum('a', 'b')", "'b'", "b"),
        ("varbinary(9)", "'\\\\x41'", "\\x5c783431"),
        ("date", "'0001-01-01'", "0001-01-01"),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("time(6)", "'23:59:59.000001'", "23:59:59.000001"),
    ];
    let definitions: Vec<_> = columns.iter().enumerate().map(|(at, (ty, ..))| format!("c{at} {ty}")).collect();
    let [values, expected] = [columns.map(|(_, value, _)| value).join(", "), columns.map(|(.., text)| text).join("|")];
    let source = Source::new(&format!(
        "CREATE TABLE src ({}); INSERT INTO src VALUES ({values}), ({})",
        definitions.join(", "),
        columns.map(|_| "NULL").join(", ")
    ));
    world.run(&source.load("")).changed([2, 0, 0]);
    world.expect(&[&expected, &columns.map(|_| "NULL").join("|")]);
    let plan = world.run(&source.load("--recreate --plan")).succeeded().stdout.to_lowercase();
    assert!(plan.contains("\\\"c0\\\" bigint") && plan.contains("(20,0)"), "{plan}");
}

fn a_date_that_is_none_is_a_bad_row(world: &World) {
    for (ty, value) in [("date", "0000-00-00"), ("datetime", "2025-00-01 00:00:00")] {
        let source = Source::new(&format!("CREATE TABLE src (v {ty}); INSERT INTO src VALUES (NULL), ('{value}')"));
        world.run(&source.load("")).failed(&["src, row 2, column \"v\"", value]);
        if ty == "date" {
            world.run(&source.load("--window-column v --since 2025-01-01 --until 2025-01-02")).failed(&[value]);
        }
        crate::extremes::load_as_hinted(world, &source.load(""));
        world.expect(&["NULL", value]);
        world.sql("DROP TABLE {t}");
    }
}

fn windows_and_watermarks_are_bound_in_their_types(world: &World) {
    let source = Source::new(
        "CREATE TABLE src (id bigint unsigned, at timestamp(6) NULL, code varchar(9)); INSERT INTO src VALUES \
         (18446744073709551612, '2025-01-02 01:59:59.999999', 'A'), (18446744073709551613, '2025-01-02 02:00', 'B')",
    );
    world.run(&source.load("--window-column at --every 1d --since 2025-01-01 --until 2025-01-02")).changed([1, 0, 0]);
    world.expect_query("SELECT code FROM {t} WHERE at = '2025-01-01 23:59:59.999999+00:00'", &["A"]);
    let loads = ["id", "at", "code"]
        .map(|column| format!("load {} URL --source-table src --table s.{column} --watermark {column}", source.url));
    loads.iter().for_each(|load| drop(world.run(load).changed([2, 0, 0])));
    source.sql("INSERT INTO src VALUES (18446744073709551614, '2025-01-02 02:00', 'a')");
    for load in loads {
        world.run(&load).changed([1, 0, 0]);
    }

    let query =
        "select code from src where at >= {{ since }} and at < {{ until }} and at < {{ until }} order by id desc";
    let windows = "windows: {column: at, every: 1 day, begin: 2025-01-02, end: 2025-01-03}";
    let model = format!("q: {{source: {{dsn_env_var: APP, query: '{query}'}}, {windows}}}");
    world.models(&model);
    world.run_with("APP", &source.url, "run").changed([2, 0, 0]);
    world.models(&model.replace("q:", "r:").replace("every:", "timezone: Asia/Tokyo, every:"));
    world.run_with("APP", &source.url, "run").failed(&["select that column too"]);
}

const MANY: &str = "CREATE TABLE src (a varchar(9), b int, pad text, PRIMARY KEY (a, b)); \
                    INSERT INTO src SELECT seq % 7, seq, repeat('x', 1000) FROM seq_1_to_20000";

fn chunks_read_one_snapshot_in_key_order(world: &World) {
    let source = Source::new(MANY);
    let paused = world.pause_at(fault::WRITING, &source.load("--chunk-rows 900"));
    source.sql("UPDATE src SET a = 'z' WHERE a = '0'");
    paused.resume().changed([20000, 0, 0]);
    world.expect_query("SELECT count(DISTINCT b), count(DISTINCT a), max(a) FROM {t}", &["20000|7|6"]);
}

fn a_killed_connection_is_retried(world: &World) {
    let source = Source::new(MANY);
    let paused = world.pause_at(fault::WRITING, &source.load(""));
    let readers = source.sql("SELECT CAST(id AS char) FROM information_schema.processlist WHERE db = database() AND info LIKE '/* ashore % t */%'");
    source.sql(&format!("KILL {}", readers[0]));
    paused.resume().changed([20000, 0, 0]).said(&["trying again"]);
}

fn tls_is_checked_as_asked_and_no_secret_is_shown(world: &World) {
    let (source, certificates) = (Source::new("SELECT '1'"), variable("ASHORE_TEST_CERTIFICATES"));
    let load = |url: &str, options: &str| {
        let mut command = world.command(&format!("load {url}?{options} URL --table s.t --truncate --json --query"));
        command.arg("select variable_value <> '' as id from information_schema.session_status where variable_name = 'ssl_cipher'");
        world.spawn(command).wait()
    };
    let by_name = source.url.replace("127.0.0.1", "localhost");
    let verified = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={certificates}/ca.crt");
    for (url, options, is_encrypted) in [
        (&source.url, "", "1"),
        (&source.url, "ssl-mode=disabled", "0"),
        (&by_name, &*format!("ssl-ca={certificates}/ca.crt"), "1"),
        (&by_name, &verified, "1"),
    ] {
        load(url, options).succeeded();
        world.expect(&[is_encrypted]);
    }
    load(&source.url, &verified).failed(&["cannot connect to MySQL"]);
    load(&by_name, &format!("ssl-ca={certificates}/other-ca.crt")).failed(&["cannot connect to MySQL"]);
    load(&source.url, "sslmode=require").refused(&["unknown option `sslmode`"]);
    let ran = load(&source.url.replace("ashore:", "ashore:hunter2"), "").failed(&["Access denied"]);
    let stored = world.sql("SELECT message FROM {z_ashore.errors}");
    assert!(!format!("{ran:?}{stored:?}").contains("hunter2"));
}

fn seeded_values_arrive_as_the_server_shows_them(world: &World) {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut row = || {
        let digits = |rng: &mut fastrand::Rng, count| (0..count).map(|_| rng.digit(10)).collect::<String>();
        let (decimal, float) =
            (format!("-{}.{}", digits(&mut rng, 35), digits(&mut rng, 30)), f64::from_bits(rng.u64(..0x7ff << 52)));
        let at = format!(
            "timestamp('0001-01-01') + INTERVAL {} DAY + INTERVAL {} MICROSECOND",
            rng.u32(60..3_652_000),
            rng.u64(..86_400_000) * 1000 + 1
        );
        format!(
            "({}, {}, {}, {decimal}, {at}, {at}, x'{:032x}', {float:e})",
            rng.u64(..),
            rng.i64(..),
            rng.u32(..),
            rng.u128(..)
        )
    };
    let rows: Vec<_> = (0..300).map(|_| row()).collect();
    let source = Source::new(&format!(
        "CREATE TABLE t (a bigint unsigned, b bigint, c int unsigned, d decimal(65,30), e datetime(6), f date, g blob, h double); INSERT INTO t VALUES {}",
        rows.join(", ")
    ));
    world.run(&format!("load {} URL --source-table t --table s.t", source.url)).changed([300, 0, 0]);
    let split = |rows: Vec<String>| {
        let split = |row: &String| {
            row.rsplit_once('|').map(|(rest, float)| (rest.to_owned(), float.parse::<f64>().unwrap().to_bits()))
        };
        rows.iter().map(split).collect::<std::collections::BTreeSet<_>>()
    };
    let shown = source.sql("SELECT concat_ws('|', a, b, c, d, e, f, concat(char(92), 'x', lower(hex(g))), h) FROM t");
    assert_eq!(split(world.sql("SELECT * FROM {t}")), split(shown));
}
