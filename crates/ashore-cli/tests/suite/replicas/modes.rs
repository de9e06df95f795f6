//! What each write mode keeps of a source's changes.

use ashore_conformance::World;

use super::{Cases, PEOPLE, Source, large};

pub fn all() -> Cases {
    with_source![
        an_upsert_ignores_deletes,
        a_soft_delete_keeps_the_row,
        scd2_keeps_each_committed_version,
        append_is_a_log_of_changes,
        a_delete_carries_no_row_past_a_filter,
        a_history_has_the_large_value_of_each_version,
        transforms_checks_and_rejects_apply,
    ]
}

fn start(world: &World, source: &Source<'_>, keys: &str) {
    source.sql(PEOPLE);
    source.models(&format!("t: {{source: {{table: t, changes: true}}, {keys}}}"));
    world.run("run").succeeded();
}

fn an_upsert_ignores_deletes(world: &World, source: &Source<'_>) {
    start(world, source, "target: {write_mode: upsert}");
    source.each("UPDATE t SET v = 'last' WHERE id = 1; DELETE FROM t WHERE id < 3; UPDATE t SET id = 4");
    world.run("run").changed([1, 1, 0]);
    world.expect(&["1|last", "2|b", "3|c", "4|c"]);
}

fn a_soft_delete_keeps_the_row(world: &World, source: &Source<'_>) {
    start(world, source, "target: {soft_delete: true}");
    let rows = "SELECT id, v, CASE WHEN __deleted_at IS NULL THEN 'live' ELSE 'gone' END FROM {t}";
    source.each("INSERT INTO t VALUES (4, 'd'); UPDATE t SET v = 'last' WHERE id = 1; DELETE FROM t WHERE id <> 3");
    world.run("run").succeeded();
    world.expect_query(rows, &["1|last|gone", "2|b|gone", "3|c|live", "4|d|gone"]);
    source.each("UPDATE t SET v = 'cut' WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (2, 'b')");
    world.run("run").succeeded();
    world.expect_query(rows, &["1|last|gone", "2|b|live", "3|cut|gone", "4|d|gone"]);
    world.run("verify").succeeded();
    source.models("t: {source: {table: t, changes: true}}");
    world.expect_refusal("run", &["`soft_delete`"]);
    source.models("t: {source: {table: t, changes: true}, target: {write_mode: append}}");
    world.run("run --keep-state").refused_for_state(&["not made as a log"]);
}

/// Each version, and whether it is current, is followed at once by another, or has ended with none.
const VERSIONS: &str = "SELECT id, v, CASE WHEN __valid_to IS NULL THEN 'current' \
    WHEN EXISTS (SELECT 1 FROM {t} AS n WHERE n.id = o.id AND n.__valid_from = o.__valid_to) THEN 'replaced' \
    ELSE 'ended' END FROM {t} AS o ORDER BY id, __valid_from";

fn scd2_keeps_each_committed_version(world: &World, source: &Source<'_>) {
    start(world, source, "target: {write_mode: scd2}");
    source.each("UPDATE t SET v = 'a2' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 'b')");
    source.sql("BEGIN; UPDATE t SET v = 'unseen' WHERE id = 1; UPDATE t SET v = 'a3' WHERE id = 1; COMMIT");
    source.each("DELETE FROM t WHERE id = 3");
    world.run("run").succeeded();
    let mut expected = vec!["1|a|replaced", "1|a2|replaced", "1|a3|current", "2|b|ended", "2|b|current", "3|c|ended"];
    assert_eq!(world.sql(VERSIONS), expected);
    world.run("run --reload").succeeded();
    assert_eq!(world.sql(VERSIONS), expected);

    source.each("TRUNCATE t; INSERT INTO t VALUES (3, 'c')");
    world.run("run").succeeded();
    (expected[2], expected[4]) = ("1|a3|ended", "2|b|ended");
    expected.push("3|c|current");
    assert_eq!(world.sql(VERSIONS), expected);
    world.run("verify").succeeded();
}

fn append_is_a_log_of_changes(world: &World, source: &Source<'_>) {
    start(world, source, "target: {write_mode: append}");
    source.each("UPDATE t SET v = 'z' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET id = 4 WHERE id = 3");
    world.run("run").changed([4, 0, 0]);
    source.each("TRUNCATE t; INSERT INTO t VALUES (1, 'a')");
    world.run("run").changed([2, 0, 0]);
    let log =
        world.sql("SELECT __position, __op, id FROM {t} WHERE __op <> 'read' ORDER BY __committed_at, __position");
    assert_eq!(log, ["4|update|1", "5|delete|2", "6|delete|3", "7|insert|4", "8|truncate|NULL", "9|insert|1"]);
    world.expect_query("SELECT id, v FROM {t} WHERE __op = 'read'", &["1|a", "2|b", "3|c"]);
    world.run("run").skipped();
}

fn a_history_has_the_large_value_of_each_version(world: &World, source: &Source<'_>) {
    let [first, second] = [1, 2].map(large);
    source
        .sql(&format!("CREATE TABLE t (id int PRIMARY KEY, n int, doc text); INSERT INTO t VALUES (1, 0, '{first}')"));
    source.models("t: {source: {table: t, changes: true}, target: {write_mode: scd2}}");
    world.run("run").succeeded();
    source.each("UPDATE t SET n = 1; UPDATE t SET n = 2");
    world.run("run").succeeded();
    source.each(&format!("UPDATE t SET n = 3, doc = '{second}'; UPDATE t SET n = 4; UPDATE t SET n = 5, doc = NULL"));
    world.run("run").succeeded();
    let docs = world.sql("SELECT doc FROM {t} ORDER BY n");
    assert!(docs == [&*first, &first, &first, &second, &second, "NULL"]);
}

fn transforms_checks_and_rejects_apply(world: &World, source: &Source<'_>) {
    start(
        world,
        source,
        "transform: {filter: \"v <> 'hidden'\", rename_columns: {id: number}, additional_columns: {column: n, expression: 'CAST(replace(replace(replace(v, ''a'', ''1''), ''b'', ''2''), ''c'', ''3'') AS integer)'}}, \
         target: {on_bad_row: reject}, checks: [{sql: 'SELECT 1 FROM {{ this }} WHERE n = 99'}]",
    );
    source.each(
        "UPDATE t SET v = 'bad' WHERE id = 1; UPDATE t SET v = 'hidden' WHERE id = 2; INSERT INTO t VALUES (4, '44')",
    );
    assert_eq!(world.run("run").succeeded().json()["models"][0]["rows"]["rejected"], 1);
    world.expect(&["1|a|1", "3|c|3", "4|44|44"]);

    source.each("UPDATE t SET v = '99' WHERE id = 4; DELETE FROM t WHERE id = 3");
    world.run("run").failed(&["check"]);
    world.expect(&["1|a|1", "3|c|3", "4|44|44"]);
    source.each("UPDATE t SET v = '5'");
    world.run("run").succeeded();
    world.expect(&["1|5|5", "2|5|5", "4|5|5"]);
}

fn a_delete_carries_no_row_past_a_filter(world: &World, source: &Source<'_>) {
    start(world, source, "transform: {filter: \"v = 'a'\"}, target: {write_mode: append}");
    if source.is_postgres() {
        source.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    source.sql("DELETE FROM t WHERE id < 3");
    world.run("run").succeeded();
    world.expect_query("SELECT __op, id, v FROM {t}", &["read|1|a", "delete|1|NULL", "delete|2|NULL"]);
}
