//! Values at the edge of a type: kept where the destination can hold them, and else refused with a way to load them.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, TimestampMicrosecondArray, TimestampNanosecondArray};
use ashore_conformance::{Subject, World};

use crate::Cases;
use crate::parquet_files::save;
use crate::subjects::Postgres;

pub fn into_sqlite() -> Cases {
    cases![
        decimals_compare_as_numbers,
        a_column_of_numbers_becomes_text_only_when_asked,
        a_hint_names_the_option_that_loads_the_value,
    ]
}

pub fn into_postgres() -> Cases {
    cases![a_far_year_is_kept, an_interval_or_a_zoned_time_is_not_cut, a_hint_names_the_option_that_loads_the_value,]
}

pub fn into_duckdb() -> Cases {
    cases![a_far_year_is_kept, infinities_and_arrays_are_kept,]
}

pub fn into_mysql() -> Cases {
    cases![a_time_longer_than_a_day_is_kept,]
}

fn postgres(world: &World, sql: &str) -> Box<dyn ashore_conformance::Store> {
    let source = Postgres { name: "postgres", variable: "ASHORE_TEST_POSTGRES_URL" }.create(&world.path(""));
    source.sql(sql);
    source
}

fn parquet(world: &World, values: ArrayRef) {
    save(world, "in/a.parquet", &RecordBatch::try_from_iter([("v", values)]).unwrap());
}

fn decimals_compare_as_numbers(world: &World) {
    let source = postgres(
        world,
        "CREATE TABLE t (a numeric(18,2), b numeric, c numeric(38,20)); INSERT INTO t SELECT n, n, n FROM unnest('{9.5,100,25}'::numeric[]) n",
    );
    world.run(&format!("load {} URL --source-table t --table s.t", source.url())).changed([3, 0, 0]);
    world.write("in/a.csv", "a\n9.5\n100\n25\n");
    world.models("declared: {target: {columns: [{name: a, type: 'decimal(18,2)'}]}}, hinted: {transform: {schema_hints: [{column: a, type: numeric}]}}");
    world.run("run").succeeded();
    for (table, column) in [("t", "a"), ("t", "b"), ("t", "c"), ("declared", "a"), ("hinted", "a")] {
        world.expect_query(
            &format!("SELECT max({column}), count(*) FILTER (WHERE {column} > 50) FROM {{{table}}}"),
            &["100|1"],
        );
    }
    // A new column is text if its first values leave no choice.
    source.sql("INSERT INTO t VALUES (1234567890123456.78, 'NaN', 1)");
    world
        .run(&format!("load {} URL --source-table t --table s.u", source.url()))
        .succeeded()
        .said(&["\"a\" needs more digits"]);
    world.expect_query("SELECT a, b, typeof(c) FROM {u} WHERE c = 1", &["1234567890123456.78|NaN|integer"]);
}

fn a_column_of_numbers_becomes_text_only_when_asked(world: &World) {
    for (table, first) in [("t", "9.5"), ("u", "9")] {
        world.write(&format!("{table}/a.csv"), format!("v\n{first}\n"));
        let load = format!("load {table} URL --table s.{table}");
        world.run(&load).succeeded();
        world.write(&format!("{table}/b.csv"), "v\n0.12345678901234567890\n");
        world.run(&load).failed(&["b.csv, line 2", "--type-changes widen_to_text"]);
        world.expect_query(&format!("SELECT v FROM {{{table}}} WHERE typeof(v) <> 'text'"), &[first]);
        world.run(&format!("{load} --type-changes widen_to_text")).changed([1, 0, 0]);
        world.expect_query(&format!("SELECT v FROM {{{table}}}"), &[first, "0.12345678901234567890"]);
    }
}

/// Runs the load, and again with the flag that its error names.
pub fn load_as_hinted(world: &World, load: &str) {
    let said = world.run(load).failed(&["schema_hints"]).stderr;
    let flag = said.split_once("(--type ").unwrap().1.split(')').next().unwrap();
    world.run(&format!("{load} --type {flag}")).succeeded();
}

fn a_hint_names_the_option_that_loads_the_value(world: &World) {
    let source = rusqlite::Connection::open(world.path("app.db")).unwrap();
    for (table, ty, value, kept) in [
        ("millis", "timestamp", "1735689600000", "1735689600000"),
        ("ids", "uuid", "x'ff0102030405060708090a0b0c0d0e0f'", "\\xff0102030405060708090a0b0c0d0e0f"),
    ] {
        source.execute_batch(&format!("CREATE TABLE {table} (v {ty}); INSERT INTO {table} VALUES ({value})")).unwrap();
        load_as_hinted(world, &format!("load sqlite:app.db URL --source-table {table} --schema s"));
        world.expect_query(&format!("SELECT v FROM {{{table}}}"), &[kept]);
    }
    parquet(world, Arc::new(TimestampNanosecondArray::from(vec![1001])));
    load_as_hinted(world, "load in URL --table s.nanos");
    world.expect_query("SELECT v FROM {nanos}", &["1970-01-01 00:00:00.000001001"]);
    world.target("");
    let said = world.run("run").failed(&["additional_columns"]).stderr;
    world.transform(said.rsplit('`').nth(1).unwrap(), "");
    world.run("run").succeeded();
    world.expect(&["1970-01-01 00:00:00.000001"]);
}

fn a_far_year_is_kept(world: &World) {
    parquet(world, Arc::new(TimestampMicrosecondArray::from(vec![9_089_380_393_200_000_000])));
    for method in ["bulk", "insert"] {
        world.run(&format!("load in URL --table s.t --truncate --method {method}")).succeeded();
        world.expect_query("SELECT CAST(v AS text) FROM {t}", &["290000-12-30 23:00:00"]);
    }
}

fn an_interval_or_a_zoned_time_is_not_cut(world: &World) {
    for (ty, good, bad) in [
        ("interval(0)", "00:00:01", "00:00:01.5"),
        ("interval year", "1 year", "1 year 2 mons"),
        ("timetz(0)", "08:00:00+02", "08:00:00.5+02"),
        ("timetz", "08:00:00.5+02", "08:00:00.0000005+02"),
        ("interval(0)[]", "{00:00:01}", "{00:00:01.5}"),
    ] {
        world.set_up(&format!("DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (v {ty})"));
        world.write("in/a.csv", format!("v\n{good}\n{bad}\n"));
        world.run("load in URL --table s.t").failed(&["a.csv, line 3"]);
        world.run("load in URL --table s.t --on-bad-row reject").changed([1, 0, 0]);
        world.expect(&[good]);
    }
}

fn infinities_and_arrays_are_kept(world: &World) {
    let source = postgres(
        world,
        r#"CREATE TABLE t (id int PRIMARY KEY, d date, at timestamptz, tags text[], flags bool[], grid int[]); INSERT INTO t VALUES
           (1, 'infinity', '-infinity', '{"a,\"b",NULL}', '{t}', '{{1},{2}}'), (2, '-infinity', 'infinity', '{}', NULL, '{3}')"#,
    );
    world.models("t: {source: {dsn_env_var: APP, table: t}, target: {write_mode: upsert, keys: id}}");
    for command in ["run", "run", "verify t"] {
        world.run_with("APP", &source.url(), command).succeeded();
    }
    world.expect_query(
        "SELECT CAST(d AS text), CAST(\"at\" AS text), len(tags), tags[1], CAST(flags[1] AS int), grid FROM {t}",
        &["infinity|-infinity|2|a,\"b|1|{{1},{2}}", "-infinity|infinity|0|NULL|NULL|{3}"],
    );
}

fn a_time_longer_than_a_day_is_kept(world: &World) {
    world.set_up(
        "CREATE TABLE {src} (v time(1)); INSERT INTO {src} VALUES ('37:30:00'), ('-838:59:59'), ('08:00:00.5')",
    );
    world.run("load URL URL --source-table s.src --table s.t --method bulk").changed([3, 0, 0]);
    world.expect_query("SELECT v FROM {t}", &["37:30:00", "-838:59:59", "08:00:00.5"]);
    world.run("load URL sqlite:app.db --source-table s.src").succeeded().said(&["is text"]);
    assert_eq!(world.app("SELECT v FROM src WHERE v > '3'"), ["37:30:00"]);
}
