//! Postgres as a source. The destination is another database.

use ashore_conformance::{Store, Subject, World};
use ashore_core::fault;

use crate::Cases;
use crate::subjects::Postgres;

pub fn all() -> Cases {
    cases![
        every_type_arrives_as_itself,
        the_users_own_types_are_found_made_or_stood_in_for,
        values_reach_sqlite_exactly_or_are_refused,
        numerics_keep_every_digit,
        bounds_are_typed_values_in_the_window_s_zone,
        watermarks_of_every_kind_lose_no_tie,
        chunks_read_one_snapshot,
        a_large_table_is_read_in_parts_of_one_snapshot,
        a_read_that_has_waited_for_a_truncate_has_the_new_rows,
        a_read_that_has_waited_for_a_swap_has_the_new_rows,
        a_column_that_changes_type_is_not_misread,
        connections_say_who_is_writing,
        a_source_that_fails_halfway_lands_nothing,
    ]
}

/// A database on the server or the pooler that the destination is on.
fn source(world: &World, sql: &str) -> Box<dyn Store> {
    let pooler = crate::subjects::variable("ASHORE_TEST_PGBOUNCER_URL");
    let is_pooled = world.store.url().starts_with(pooler.trim_end_matches("postgres"));
    let variable = if is_pooled { "ASHORE_TEST_PGBOUNCER_URL" } else { "ASHORE_TEST_POSTGRES_URL" };
    let source = Postgres { name: "source", variable }.create(&world.path(""));
    source.sql(sql);
    source
}

fn project(world: &World, source: &dyn Store, model: &str) {
    let connections = format!("connections: {{main: {{url: '${{URL}}'}}, app: {{url: '{}'}}}}", source.url());
    let defaults = "defaults: {source: {connection: app}, target: {connection: main, schema: s}}";
    world.write("ashore.yaml", format!("{connections}\n{defaults}\nmodels: {{t: {{{model}}}}}"));
}

fn types(store: &dyn Store, table: &str) -> Vec<Vec<Option<String>>> {
    store.sql(&format!("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"))
}

/// Each type with two values. Those before `interval` go in binary, so long as no other is among them.
pub const TYPES: &[(&str, &str, &str)] = &[
    ("boolean", "true", "false"),
    ("smallint", "-32768", "32767"),
    ("integer", "-2147483648", "2147483647"),
    ("bigint", "-9223372036854775808", "9223372036854775807"),
    ("real", "NaN", "1.17549435e-38"),
    ("double precision", "-0", "0.30000000000000004"),
    ("numeric", "0.142857142857142857142857000", "NaN"),
    ("numeric(12,2)", "-12.30", "NaN"),
    ("numeric(38,38)", "-0.99999999999999999999999999999999999999", "0"),
    ("numeric(60,10)", "1e49", "-1e-10"),
    ("money", "-92233720368547758.08", "0.01"),
    ("text", "tab\t, \\N and 東京", ""),
    ("varchar(3)", "ab ", "東京都"),
    ("char(3)", "a", ""),
    ("name", "n", ""),
    ("bytea", "\\x00ff", ""),
    ("date", "infinity", "0044-03-15 BC"),
    ("date", "-infinity", "5874897-12-31"),
    ("time", "24:00:00", "00:00:00.000001"),
    ("time(0)", "12:00:01", "00:00"),
    ("timestamp", "-infinity", "20000-01-01 00:00:00.000001"),
    ("timestamp(3) with time zone", "infinity", "0044-03-15 12:00:00.001+00 BC"),
    ("uuid", "01020304-0506-0708-090a-0b0c0d0e0f10", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    ("json", "{\"b\":  1.10, \"a\": \"\\u0000\", \"b\": 2}", "null"),
    ("jsonb", "{\"k\": [1]}", "\"text\""),
    ("interval", "-1 year 2 mons -3 days 04:05:06.000007", "0"),
    ("interval day to second(2)", "1 day 00:00:00.01", "-1 day"),
    ("\"char\"", "c", ""),
    ("time with time zone", "12:00+05:45", "00:00-12"),
    ("inet", "10.0.0.1", "::1/64"),
    ("cidr", "10.0.0.0/8", "::/0"),
    ("macaddr", "08:00:2b:01:02:03", "00:00:00:00:00:00"),
    ("bit(3)", "101", "000"),
    ("bit varying(5)", "1", ""),
    ("xml", "<a>b</a>", "text"),
    ("point", "(0.1,0.30000000000000004)", "(0,0)"),
    ("tsvector", "a:1 b:2", ""),
    ("oid", "4294967295", "0"),
    ("pg_lsn", "16/B374D848", "0/0"),
    ("int4range", "[1,5)", "empty"),
    ("tstzrange", "[2025-01-02 03:04+00,)", "(,)"),
    ("uuid[]", "{01020304-0506-0708-090a-0b0c0d0e0f10,NULL}", "{}"),
    ("numeric(5,2)[]", "[2:3]={1.10,2}", "{{1},{2}}"),
    ("text[]", "{\"a,b\",\"NULL\",NULL,\"\\\\\"}", "{\"\"}"),
    ("date[]", "{2025-01-02}", "{infinity}"),
    ("bytea[]", "{\"\\\\x00\"}", "{}"),
];

fn every_type_arrives_as_itself(world: &World) {
    let source = source(world, "SELECT");
    // Settings that would change the text of a value must not reach the copy.
    let database = source.sql("SELECT current_database()")[0][0].clone().unwrap();
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = 0",
        "TimeZone = 'Asia/Kathmandu'",
    ] {
        source.sql(&format!("ALTER DATABASE {database} SET {setting}"));
    }
    let binary = TYPES.iter().position(|(ty, ..)| *ty == "interval").unwrap();
    for (name, columns) in [("narrow", &TYPES[..binary]), ("wide", TYPES)] {
        let list = |each: &dyn Fn(usize, [&str; 3]) -> String| {
            columns.iter().enumerate().map(|(at, column)| each(at, (*column).into())).collect::<Vec<_>>().join(", ")
        };
        source
            .sql(&format!("CREATE TABLE {name} (id int PRIMARY KEY, {})", list(&|at, [ty, ..]| format!("c{at} {ty}"))));
        let [first, second] = [1, 2].map(|value| list(&|_, column| format!("'{}'", column[value])));
        source
            .sql(&format!("INSERT INTO {name} VALUES (1, {first}), (2, {second}); INSERT INTO {name} (id) VALUES (3)"));
        let ways = ["", "--chunk-rows 2 --staging always", "--method insert", "--watermark id"];
        for (table, flags) in ways.iter().enumerate().map(|(at, flags)| (format!("{name}{at}"), flags)) {
            let load = format!("load {} URL --source-table public.{name} --table {table} {flags}", source.url());
            world.run(&load).changed([3, 0, 0]);
            if flags.contains("watermark") {
                source.sql(&format!("DELETE FROM {name} WHERE id = 3"));
                world.store.sql(&format!("DELETE FROM {table} WHERE id = 3; UPDATE z_ashore.models SET progress = replace(progress, '\"3\"', '\"2\"')"));
                world.run(&load).changed([0, 0, 0]);
            }
            assert_eq!(types(&*world.store, &table), types(&*source, name));
            assert_eq!(
                world.store.sql(&format!("SELECT * FROM {table} ORDER BY id")),
                source.sql(&format!("SELECT * FROM {name} ORDER BY id")),
                "{flags}"
            );
        }
    }
    project(world, &*source, "source: {query: 'select * from wide'}");
    world.run("run").changed([2, 0, 0]);
    assert_eq!(types(&*world.store, "s.t"), types(&*source, "wide"));

    // A column that no step touches passes through a transform as it is, and is added to a table as its own type.
    let all = (0..TYPES.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
    for (target, again) in [
        ("write_mode: merge_overwrite", [2, 0, 2]),
        ("write_mode: scd2, scd2_effective_column: id, scd2_track: all", [0; 3]),
    ] {
        world.run("drop t --yes").succeeded();
        world.set_up("CREATE TABLE {t} (id int)");
        let transform = "deduplicate_columns: id, filter: (c13 = 'a' or c13 = '') and id > 0, audit_columns: true";
        project(
            world,
            &*source,
            &format!("source: {{table: wide}}, transform: {{{transform}}}, target: {{keys: id, {target}}}"),
        );
        world.run("run").changed([2, 0, 0]);
        world.run("run").changed(again);
        assert!(types(&*world.store, "s.t").starts_with(&types(&*source, "wide")));
        let rows = |table: &str| format!("SELECT {all} FROM {table} ORDER BY id");
        assert_eq!(world.store.sql(&rows("s.t")), source.sql(&rows("wide")));
    }
}

fn the_users_own_types_are_found_made_or_stood_in_for(world: &World) {
    let both = "CREATE TYPE pair AS (a int, b text); CREATE DOMAIN code AS varchar(2) CHECK (VALUE <> 'no')";
    let own = "CREATE TYPE mood AS ENUM ('so-so', 'it''s \\ok'); CREATE DOMAIN price AS numeric(5,2); CREATE TYPE spot AS (x int)";
    let table = "CREATE TABLE src (p pair, c code, m mood, n mood, ms mood[], d price, s spot); \
                 INSERT INTO src VALUES (ROW(NULL, NULL), 'ok', 'it''s \\ok', NULL, '{so-so}', 1.5, ROW(1))";
    let source = source(world, &format!("{both}; {own}; {table}"));
    world.sql(both);
    project(world, &*source, "source: {table: src}, target: {recreate_table: true}");
    for deleted in [0, 1] {
        world.run("run").changed([1, 0, deleted]).said(&["no type price", "no type spot"]);
        let found = types(&*world.store, "s.t").into_iter().flatten().flatten().collect::<Vec<_>>();
        assert_eq!(found, ["pair", "code", "s.mood", "s.mood", "s.mood[]", "numeric(5,2)", "text"]);
        assert_eq!(world.store.sql("SELECT * FROM s.t"), source.sql("SELECT * FROM src"));
    }
}

fn values_reach_sqlite_exactly_or_are_refused(world: &World) {
    let source = source(
        world,
        "CREATE TABLE src AS SELECT 12.30::numeric(12,2) a, 'NaN'::numeric b, '{\"k\":[1]}'::jsonb c, '10.0.0.1'::inet d, \
         '2025-01-02 03:04+01'::timestamptz e, '{1,2}'::int[] f, '01020304-0506-0708-090a-0b0c0d0e0f10'::uuid g, date '9999-12-31' h",
    );
    let load = format!("load {} sqlite:app.db --source-table src --truncate", source.url());
    world.run(&load).changed([1, 0, 0]);
    let row = "12.3|NaN|\"{\"\"k\"\": [1]}\"|10.0.0.1|2025-01-02 02:04:00+00:00|\"{1|2}\"|01020304-0506-0708-090a-0b0c0d0e0f10|9999-12-31";
    assert_eq!(world.app("SELECT * FROM src"), [row]);
    source.sql("UPDATE src SET h = 'infinity'");
    world.run(&load).failed(&["src, row 1", "column \"h\"", "\"infinity\""]);
}

fn numerics_keep_every_digit(world: &World) {
    let columns = [(38, 0), (38, 1), (38, 2), (38, 3), (38, 4), (38, 19), (38, 37)].map(|(precision, scale)| {
        format!(
            "trunc(v * 10::numeric ^ (id % {} - {scale}), {scale})::numeric({precision},{scale}) AS c{scale}",
            precision + 1
        )
    });
    let random = "SELECT id, ('0.' || translate(md5(id::text) || md5((-id)::text), 'abcdef', '000099'))::numeric * (id % 2 * 2 - 1) AS v FROM generate_series(1, 3000) id";
    let source = source(
        world,
        &format!(
            "CREATE TABLE src AS SELECT id, {}, round(v * 10::numeric ^ (id % 90 - 45), id % 70) AS free FROM ({random}) r",
            columns.join(", ")
        ),
    );
    world.run(&format!("load {} URL --source-table src", source.url())).changed([3000, 0, 0]);
    assert_eq!(world.store.sql("SELECT * FROM src ORDER BY id"), source.sql("SELECT * FROM src ORDER BY id"));
}

fn bounds_are_typed_values_in_the_window_s_zone(world: &World) {
    let source = source(
        world,
        "CREATE TABLE src AS SELECT at FROM generate_series(timestamptz '2024-10-25 00:00+00', '2024-10-30', '1 hour') at",
    );
    let query = "select at::date as day, count(*) as id from src where at >= {{ since }} and at < {{ until }} - interval '0' group by 1";
    let windows =
        "windows: {column: day, every: '@daily', begin: 2024-10-26, end: 2024-10-28, timezone: Europe/Stockholm}";
    project(
        world,
        &*source,
        &format!("source: {{query: \"{query}\"}}, {windows}, target: {{write_mode: recreate_partition}}"),
    );
    world.run("run").loads([2, 0, 0]);
    world.expect(&["2024-10-26|24", "2024-10-27|25"]);
    project(world, &*source, &format!("source: {{table: src}}, {}, target: {{name: u}}", windows.replace("day", "at")));
    world.run("run").changed([49, 0, 0]);
}

fn watermarks_of_every_kind_lose_no_tie(world: &World) {
    let kinds = [
        ("numeric", "9.50", "10"),
        ("real", "0.7", "0.8"),
        ("money", "9.50", "10"),
        ("timestamptz", "2025-01-01 00:00:00.000007+02", "2025-01-01 00:00:00.000008+02"),
        ("date", "2025-01-01", "2025-01-02"),
        ("uuid", "0fffffff-0000-0000-0000-000000000000", "a0000000-0000-0000-0000-000000000000"),
        ("char(9)", "it''s", "z"),
        ("bytea", "\\x09", "\\xa0"),
    ];
    let source = source(world, "SELECT");
    for (at, (ty, first, later)) in kinds.into_iter().enumerate() {
        source.sql(&format!("CREATE TABLE t{at} (id int, w {ty}); INSERT INTO t{at} VALUES (1, '{first}')"));
        let load = format!("load {} URL --source-table t{at} --watermark w", source.url());
        world.run(&load).changed([1, 0, 0]);
        source.sql(&format!("INSERT INTO t{at} VALUES (2, '{first}'), (3, '{later}')"));
        world.run(&load).changed([2, 0, 0]);
        assert_eq!(world.run(&load).changed([0, 0, 0]).json()["models"][0]["rows"]["read"], 1, "{ty}");
    }
    source.sql("INSERT INTO t3 VALUES (4, 'infinity')");
    world.run(&format!("load {} URL --source-table t3 --watermark w", source.url())).failed(&["infinity"]);
}

fn chunks_read_one_snapshot(world: &World) {
    let source = source(
        world,
        "CREATE TABLE src (a text, b int, PRIMARY KEY (a, b)); INSERT INTO src SELECT n % 7, n FROM generate_series(1, 1000) n",
    );
    project(world, &*source, "source: {table: src, chunk_rows: 30}");
    let paused = world.pause_at(fault::WRITING, "run");
    source.sql("UPDATE src SET a = 'z' WHERE a = '0'; DELETE FROM src WHERE a = '6'");
    paused.resume().changed([1000, 0, 0]);
    world.expect_query("SELECT count(DISTINCT b), count(*) FILTER (WHERE a = 'z') FROM {t}", &["1000|0"]);
}

fn a_column_that_changes_type_is_not_misread(world: &World) {
    let source = source(world, "CREATE TABLE src AS SELECT id, 7 AS v FROM generate_series(0, 1) id");
    project(world, &*source, "source: {table: src}, windows: {column: id, every: 1, begin: 0, end: 2}");
    let paused = world.pause_at(fault::COMMITTED, "run");
    source.sql("ALTER TABLE src ALTER v TYPE real");
    paused.resume().loads([2, 0, 0]);
    world.expect(&["0|7", "1|7"]);
}

fn connections_say_who_is_writing(world: &World) {
    let source = source(world, "CREATE TABLE src AS SELECT id, repeat('x', 1000) FROM generate_series(1, 20000) id");
    project(world, &*source, "source: {table: src}, target: {staging: always}");
    let paused = world.pause_at(fault::WRITING, "run");
    let names = "SELECT application_name FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'ashore %'";
    let (writer, reader) = (world.sql(names), world.sql_on(&*source, names));
    paused.resume().succeeded();
    let expected = world.sql("SELECT 'ashore ' || load_id || ' t' FROM z_ashore.receipts");
    assert_eq!((&writer, &reader), (&expected, &expected));
}

fn a_source_that_fails_halfway_lands_nothing(world: &World) {
    let source = source(world, "SELECT");
    project(world, &*source, "source: {query: 'select 1 / (200000 - n) as id from generate_series(1, 200000) n'}");
    assert_eq!(
        world.run("run").failed(&["the source query", "division by zero"]).json()["models"][0]["error_kind"],
        "source"
    );
    assert!(world.tables().is_empty());
    source.sql("CREATE TABLE src (id int)");
    project(world, &*source, "source: {query: 'with gone as (delete from src returning *) select * from gone'}");
    world.run("run").failed(&["the source query"]);
}

fn a_large_table_is_read_in_parts_of_one_snapshot(world: &World) {
    // Few rows on each page make it large at little cost. The last ones are not in its statistics.
    let rows = |range: &str| format!("INSERT INTO big SELECT n, repeat('x', 900) FROM generate_series({range}) n");
    let source =
        source(world, &format!("CREATE TABLE big (id int, v text) WITH (fillfactor = 10); {}", rows("1, 9000")));
    source.sql("ANALYZE big");
    source.sql(&rows("9001, 10000"));
    project(world, &*source, "source: {table: big}, target: {truncate_table: true}");
    let paused = world.pause_at(fault::WRITING, "run -v");
    source.sql("UPDATE big SET id = -id");
    let has_page_ranges = world.sql("SELECT current_setting('server_version_num')::int >= 140000") == ["t"];
    assert_eq!(paused.resume().changed([10_000, 0, 0]).stderr.contains("q.ctid >= '(512,0)'"), has_page_ranges);
    world.expect_query("SELECT count(DISTINCT id), min(id), max(id) FROM {t}", &["10000|1|10000"]);
}

fn a_read_that_has_waited_for_a_truncate_has_the_new_rows(world: &World) {
    let source = source(world, "CREATE TABLE a (id int); INSERT INTO a VALUES (1)");
    let windows = "windows: {column: id, every: 10, begin: 0}, target: {write_mode: recreate_partition}";
    let whole = "target: {truncate_table: true}";
    let cases =
        [("table: a", whole, ""), ("query: 'SELECT id FROM a'", whole, ""), ("table: a", windows, "--until 10")];
    for (at, (rows, keys, flags)) in cases.into_iter().enumerate() {
        project(world, &*source, &format!("source: {{{rows}}}, {keys}"));
        let paused = world.pause_at(fault::BEGUN, &format!("run {flags} --schema-suffix x{at}"));
        let writer = source.connect();
        writer.sql("BEGIN; TRUNCATE a; INSERT INTO a VALUES (2)");
        paused.release();
        let waiters = "SELECT 1 FROM pg_locks WHERE relation = 'a'::regclass AND NOT granted";
        crate::replicas::eventually(|| !writer.sql(waiters).is_empty());
        writer.sql("COMMIT");
        paused.wait().changed([1, 0, 0]).said(&["truncated or altered"]);
    }
}

fn a_read_that_has_waited_for_a_swap_has_the_new_rows(world: &World) {
    let tables = "CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE p (id int) PARTITION BY LIST (id)";
    let source = source(world, &format!("{tables}; CREATE TABLE d (id int); CREATE VIEW v AS SELECT 1 AS id"));
    source.sql("BEGIN; CREATE OR REPLACE VIEW v AS SELECT 3 AS id; ROLLBACK");
    source.sql(
        "CREATE TABLE e (id int); CREATE TABLE e1 () INHERITS (e); CREATE TABLE f (id int) PARTITION BY LIST (id)",
    );
    source.sql("CREATE TABLE f1 PARTITION OF f FOR VALUES IN (1); CREATE TABLE f2 PARTITION OF f DEFAULT");
    source.sql("INSERT INTO f VALUES (1)");
    source.sql("CREATE TABLE g AS SELECT 1 AS id; CREATE TABLE g1 AS SELECT 2 AS id");
    project(world, &*source, "source: {table: v}, target: {truncate_table: true}");
    world.run("run").changed([1, 0, 0]);
    let swaps = [
        ("v", "INSERT INTO d VALUES (2); CREATE OR REPLACE VIEW v AS TABLE d"),
        ("a", "INSERT INTO b VALUES (2); ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a"),
        ("p", "LOCK p; INSERT INTO c VALUES (2); ALTER TABLE p ATTACH PARTITION c DEFAULT"),
        ("e", "LOCK e; CREATE TABLE e2 () INHERITS (e); INSERT INTO e2 VALUES (2); DROP TABLE e1"),
        ("f", "ALTER TABLE f DETACH PARTITION f1; INSERT INTO f TABLE f1; DROP TABLE f1"),
        ("g", "LOCK g; DELETE FROM g; ALTER TABLE g1 INHERIT g"),
    ];
    for (table, swap) in swaps {
        project(world, &*source, &format!("source: {{table: {table}}}, target: {{truncate_table: true}}"));
        let paused = world.pause_at(fault::BEGUN, &format!("run --schema-suffix {table}"));
        let writer = source.connect();
        writer.sql(&format!("BEGIN; {swap}"));
        paused.release();
        let waiters = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        crate::replicas::eventually(|| !writer.sql(waiters).is_empty());
        writer.sql("COMMIT");
        paused.wait().changed([1, 0, 0]).said(&["truncated or altered"]);
    }
}
