//! What is particular to DuckDB, to its staging destination, and to other ADBC drivers.

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![
        a_first_load_onto_a_full_disk_leaves_no_broken_file,
        a_missing_library_is_explained,
        a_file_of_another_kind_is_no_database,
        its_own_types_take_only_what_they_keep,
        its_own_types_are_read_exactly_or_refused,
        a_json_column_is_not_taken_for_a_table,
        a_query_that_fails_late_loads_nothing,
        an_index_has_the_rows_that_a_killed_process_left_in_the_log,
        an_upsert_finds_a_row_that_its_index_has_lost,
        a_watermark_finds_a_row_that_its_index_has_lost,
        a_query_finds_a_row_that_its_index_has_lost,
        an_append_cannot_repeat_a_key_that_its_index_has_lost,
        an_update_cannot_repeat_a_value_that_its_index_has_lost,
        a_unique_index_tells_apart_what_its_collation_does_not,
        a_wider_column_of_a_table_that_points_at_itself_has_a_way_out,
        a_delete_of_a_row_that_its_index_has_lost_has_a_way_out,
        repeated_keys_in_a_first_load_leave_the_ledger_whole,
        a_mirror_updates_an_indexed_column,
        rows_go_through_a_staging_folder,
        any_adbc_driver_is_a_source_and_its_options_are_secrets,
    ]
}

fn repeated_keys_in_a_first_load_leave_the_ledger_whole(world: &World) {
    world.write("in/a.csv", "id,v\n1,old\n1,new\n");
    world.run("load in URL --table s.t").changed([2, 0, 0]);
    let upsert = "load in URL --table s.u --mode upsert --key id";
    world.run(upsert).changed([1, 0, 0]);
    world.expect_query("SELECT table_name FROM {z_ashore.models}", &["t", "u"]);
    world.run(upsert).skipped();
}

fn a_missing_library_is_explained(world: &World) {
    world.run_with("ASHORE_DUCKDB_LIBRARY", "none.so", "query URL x").failed(&["none.so", "libduckdb"]);
}

fn a_file_of_another_kind_is_no_database(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.run("load in duckdb:in/a.csv --table t").failed(&["it is a file of another kind"]);
}

fn an_index_has_the_rows_that_a_killed_process_left_in_the_log(world: &World) {
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").succeeded();
    world.sql("PRAGMA disable_checkpoint_on_shutdown; INSERT INTO {t} VALUES (2, 'b')");
    world.run("run").skipped();
    world.expect_query("SELECT v FROM {t} WHERE id = 2", &["b"]);
    world.write("in/b.csv", "id,v\n2,c\n");
    world.run("run").changed([0, 1, 0]);
}

/// Adds the row `2, b` to `t`, and leaves it out of the index on `id`.
fn insert_past_index(world: &World) {
    world.sql("PRAGMA disable_checkpoint_on_shutdown; INSERT INTO {t} VALUES (2, 'b')");
    crate::duckdb::open_and_close(&world.store.url());
    world.expect_query("SELECT v FROM {t} WHERE id = 2", &[]);
}

fn a_watermark_finds_a_row_that_its_index_has_lost(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint, v text); CREATE INDEX own ON {t} (id); INSERT INTO {t} VALUES (0, ''), (1, 'a')",
    );
    let load = "load URL sqlite:app.db --source-table s.t --table t --watermark id";
    world.run(load).changed([2, 0, 0]);
    insert_past_index(world);
    world.run(load).changed([1, 0, 0]);
    assert_eq!(world.app("SELECT v FROM t WHERE id = 2"), ["b"]);
    world
        .run("load URL sqlite:app.db --source-table s.t --table u --mode upsert --key id --chunk-rows 2")
        .changed([3, 0, 0]);
}

fn a_query_finds_a_row_that_its_index_has_lost(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint, v text); CREATE INDEX own ON {t} (id); INSERT INTO {t} VALUES (0, ''), (1, 'a')",
    );
    insert_past_index(world);
    let source = format!("{}&Disabled_Optimizers=top_n", world.store.url());
    let copied = |table: &str, query: &str| {
        let mut command = world.command(&format!("load {source} sqlite:app.db --json --table {table} --query"));
        command.arg(query);
        world.spawn(command).wait().succeeded();
        world.app(&format!("SELECT v FROM {table} ORDER BY v"))
    };
    assert_eq!(copied("filtered", "SELECT * FROM s.t WHERE id > 0"), ["a", "b"]);
    assert_eq!(copied("joined", "SELECT t.* FROM s.t JOIN (SELECT max(id) AS id FROM s.t) USING (id)"), ["b"]);
}

fn an_append_cannot_repeat_a_key_that_its_index_has_lost(world: &World) {
    world.target("keys: id");
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").succeeded();
    insert_past_index(world);
    world.write("in/b.csv", "id,v\n3,c\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/c.csv", "id,v\n4,d\n2,e\n");
    for more in ["", ", staging: always", ", on_bad_row: reject"] {
        world.target(&format!("keys: id{more}"));
        world.run("run").failed(&["a unique index has lost rows", "duplicate id: \"2\""]);
    }
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|b", "3|c"]);
    world.sql("DROP INDEX s.t_uq; CREATE UNIQUE INDEX t_uq ON {t} (id)");
    world.target("keys: id, write_mode: upsert");
    world.run("run").changed([1, 1, 0]);
}

fn an_update_cannot_repeat_a_value_that_its_index_has_lost(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); CREATE UNIQUE INDEX own ON {t} (v)");
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").succeeded();
    world.sql("PRAGMA disable_checkpoint_on_shutdown; INSERT INTO {t} VALUES (2, 'b')");
    crate::duckdb::open_and_close(&world.store.url());
    for rows in ["id,v\n1,b\n", "id,v,rowid\n1,b,0\n"] {
        world.write("in/b.csv", rows);
        world.run("run").failed(&["a unique index has lost rows", "duplicate v"]);
    }
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|b"]);
}

fn a_wider_column_of_a_table_that_points_at_itself_has_a_way_out(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint PRIMARY KEY, parent bigint REFERENCES {t} (id)); CREATE INDEX own ON {t} (id)",
    );
    world.target("write_mode: append");
    world.write("in/a.csv", "id,n\n1,1\n");
    world.run("run").succeeded();
    world.write("in/b.csv", "id,n\n2,1.5\n");
    world.run("run").failed(&["points at it", "drop the table's indexes"]);
    world.sql("DROP INDEX s.own");
    world.run("run").changed([1, 0, 0]);
}

fn a_unique_index_tells_apart_what_its_collation_does_not(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text COLLATE NOCASE); CREATE UNIQUE INDEX own ON {t} (v)");
    world.target("write_mode: append");
    world.write("in/a.csv", "id,v\n1,a\n2,A\n3,\n4,\n");
    world.run("run").changed([4, 0, 0]);
}

fn a_delete_of_a_row_that_its_index_has_lost_has_a_way_out(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); CREATE INDEX own ON {t} (id)");
    world.app("CREATE TABLE t (id integer, v text); INSERT INTO t VALUES (0, ''), (1, 'a')");
    world.models(
        "t: {source: {connection: app, table: t, watermark: {columns: id, lookback: 1}}, \
         target: {write_mode: merge_overwrite, replace_by_watermark: true}}",
    );
    world.run("run").changed([2, 0, 0]);
    insert_past_index(world);
    world.app("INSERT INTO t VALUES (2, 'c')");
    world.run("run").failed(&["an index of the table has lost rows", "drop each and create it again"]);
    world.sql("DROP INDEX s.own; CREATE INDEX own ON {t} (id)");
    world.run("run").succeeded();
    world.expect_query("SELECT id, v FROM {t} WHERE id > 0", &["1|a", "2|c"]);
}

fn an_upsert_finds_a_row_that_its_index_has_lost(world: &World) {
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").succeeded();
    insert_past_index(world);
    world.write("in/b.csv", "id,v\n2,c\n");
    world.run("run").changed([0, 1, 0]);
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|c"]);
}

fn a_json_column_is_not_taken_for_a_table(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint, s JSON, t JSON);
         INSERT INTO {t} VALUES (1, json_object('id', 2), json_object('id', 2))",
    );
    world.write("in/a.jsonl", r#"{"id": 1, "s": {"id": 3}, "t": {"id": 3}}"#);
    world.run("load in URL --table s.t --mode upsert --key id").changed([0, 1, 0]);
    world.run("load in URL --table s.t --mode merge_overwrite --key id --reload").changed([1, 0, 1]);
    world.expect_ids("1");
}

fn its_own_types_take_only_what_they_keep(world: &World) {
    for (ty, good, bad) in [
        ("INTERVAL", "1.5 seconds", "1.0000005 seconds"),
        ("ENUM('a')", "a", "c"),
        ("UTINYINT", "255", "-1"),
        ("FLOAT[]", "[0.1]", "[0.123456789012]"),
    ] {
        world.set_up(&format!("CREATE OR REPLACE TABLE {{t}} (v {ty})"));
        world.write("in/a.csv", format!("v\n{good}\n{bad}\n"));
        world.run("load in URL --table s.t").failed(&["a.csv, line 3"]);
        world.run("load in URL --table s.t --on-bad-row reject").changed([1, 0, 0]);
    }
}

fn its_own_types_are_read_exactly_or_refused(world: &World) {
    let load = |table: &str, values: &str| {
        world.set_up(&format!("CREATE TABLE {{{table}}} AS SELECT {values}"));
        world.run(&format!("load URL sqlite:app.db --source-table s.{table}"))
    };
    let values = "'-170141183460469231731687303715884105728'::HUGEINT a, 18446744073709551615::UBIGINT b, [1, NULL] c, \
                  'x'::ENUM('x') d, '01020304-0506-0708-090a-0b0c0d0e0f10'::UUID e, '2025-01-01 10:00:00+02'::TIMESTAMPTZ f";
    load("a", values).changed([1, 0, 0]);
    let numbers = "-170141183460469231731687303715884105728|18446744073709551615";
    let row = format!("{numbers}|[1 null]|x|01020304-0506-0708-090a-0b0c0d0e0f10|2025-01-01 08:00:00+00:00");
    assert_eq!(world.app("SELECT a, b, replace(c, ',', ''), d, e, f FROM a"), [row]);
    load("n", "['10:00:00+05'::TIMETZ] v").failed(&["Arrow cannot hold"]);
    load("b", "'infinity'::DATE v").failed(&["infinity"]);
    load("c", "'2025-01-01 00:00:00.000000001'::TIMESTAMP_NS v").failed(&["00:00:00.000000001"]);
}

fn a_query_that_fails_late_loads_nothing(world: &World) {
    let mut command = world.command("load URL sqlite:app.db --table t --query");
    command.arg("SELECT CASE WHEN range < 300000 THEN range ELSE error('too far') END AS id FROM range(400000)");
    let ran = world.spawn(command).wait();
    assert!(ran.stderr.contains("too far"), "{ran:#?}");
    assert!(world.app("SELECT name FROM sqlite_schema WHERE name = 't'").is_empty());
}

fn files(folder: &std::path::Path) -> Vec<String> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path.display().to_string()] }).collect()
}

fn rows_go_through_a_staging_folder(world: &World) {
    let project = |keys: &str| {
        let model = "{source: {path: in}, target: {connection: main, schema: s, write_mode: upsert, keys: id}}";
        world.write("ashore.yaml", format!("connections: {{main: {{{keys}}}}}\nmodels: {{t: {model}}}"));
    };
    let (staged, start) = (|| files(&world.path("it's")), "url: '${URL}', staging_url: \"it's\"");
    project(start);
    world.write("in/a.csv", "id,v,n\n1,a,1.50\n2,\"\",\n");
    assert!(world.run("plan").stdout.contains("read_parquet"));
    world.kill_at(fault::WRITTEN, "run");
    assert_eq!(staged().len(), 1);
    world.run("run").changed([2, 0, 0]);
    assert_eq!(staged(), [""; 0]);

    project(&format!("{start}, layout: 'day={{date}}/{{table}}', keep_staged_files: true"));
    world.write("in/b.csv", "id,v,n\n2,b,\n3,,-1\n");
    world.run("run --now 2025-01-31").changed([1, 1, 0]);
    world.run("gc").succeeded();
    world.expect(&["1|a|1.5", "2|b|NULL", "3|NULL|-1"]);
    assert!(matches!(&staged()[..], [file] if file.contains("it's/day=2025-01-31/t/") && file.ends_with(".parquet")));

    project("url: 'sqlite:x.db', staging_url: x");
    world.run("check").refused(&["SQLite does not copy rows in from a `staging_url`"]);
    project("url: '${URL}', layout: x");
    world.run("check").refused(&["`layout` has no effect"]);
}

fn any_adbc_driver_is_a_source_and_its_options_are_secrets(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); INSERT INTO {t} VALUES (1, 'a'), (2, NULL)");
    let project = |options: &str, source: &str| {
        let driver = format!("driver: '{}'", variable("ASHORE_DUCKDB_LIBRARY"));
        let own = "entrypoint: duckdb_adbc_init, autoinstall_known_extensions: false";
        let connections =
            format!("{{far: {{type: adbc, {driver}, options: {{{own}, {options}}}}}, app: {{url: 'sqlite:app.db'}}}}");
        let model = format!("{{source: {{connection: far, {source}}}, target: {{connection: app}}}}");
        world.write("ashore.yaml", format!("connections: {connections}\nmodels: {{m: {model}}}"));
    };
    project("path: test.duckdb", "tables: 's.*', watermark: {columns: id}");
    world.run("run").changed([2, 0, 0]);
    world.sql("INSERT INTO {t} VALUES (3, 'c')");
    world.run("run").changed([1, 0, 0]);
    assert_eq!(world.app("SELECT * FROM t"), ["1|a", "2|", "3|c"]);
    project("path: 'no/hunter2/x.duckdb'", "table: s.t");
    let ran = world.run("run").failed(&["the ADBC driver cannot connect"]);
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
}

fn a_first_load_onto_a_full_disk_leaves_no_broken_file(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    // In blocks of 512 bytes: within the header, and just after it.
    for limit in [9, 24] {
        let load = format!("load in duckdb:{limit}.duckdb --table t");
        let (ashore, mut limited) = (world.command(&load), std::process::Command::new("sh"));
        limited.args(["-c", &format!("trap '' XFSZ; ulimit -f {limit}; exec \"$@\""), "-"]).current_dir(world.path(""));
        limited.arg(ashore.get_program()).args(ashore.get_args());
        assert!(world.spawn(limited).wait().status == Some(1) || limit > 9);
        world.run(&load).succeeded();
        world
            .run(&format!("load duckdb:{limit}.duckdb sqlite:app.db --source-table t --table t{limit}"))
            .changed([1, 0, 0]);
    }
}

fn a_mirror_updates_an_indexed_column(world: &World) {
    world.target("write_mode: mirror, keys: id, indexes: [{columns: v}]");
    for rows in ["1,a\n2,b\n", "1,c\n"] {
        world.write("in/a.csv", format!("id,v\n{rows}"));
        world.run("run").succeeded();
    }
    world.expect(&["1|c"]);
}
