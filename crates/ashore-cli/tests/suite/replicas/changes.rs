//! A mirror of any source's log.

use ashore_conformance::{Ability, World};
use ashore_core::fault;

use super::{Cases, PEOPLE, Source, eventually, large};

pub fn all() -> Cases {
    let own: Cases = with_source![
        inserts_updates_deletes_and_key_changes_arrive,
        a_transaction_counts_by_its_outcome,
        a_large_value_stays_intact,
        a_table_without_a_key_is_copied_and_its_updates_work,
        a_table_that_comes_later_is_copied,
        a_key_that_has_only_just_become_unique_loses_no_row,
        a_variable_in_a_filter_is_followed,
        a_stuck_table_stops_no_other_and_is_copied_again,
        a_generated_column_and_a_cascade_arrive,
        a_transaction_larger_than_memory_arrives,
        following_survives_cut_connections_and_stops_cleanly,
        verify_finds_and_repairs_what_the_log_cannot_know,
    ];
    [own, hand_over()].concat()
}

pub fn hand_over() -> Cases {
    with_source![each_change_arrives_once_around_a_first_copy_and_kills,]
}

fn inserts_updates_deletes_and_key_changes_arrive(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.sql("CREATE TABLE u (a int, b varchar(9), n int, PRIMARY KEY (a, b)); CREATE VIEW w AS SELECT id FROM t");
    let load = format!("load {} URL --source-table * --schema s --changes", source.url);
    world.run(&load).changed([3, 0, 0]);
    assert_eq!(world.tables(), ["s.t", "s.u"]);
    world.run(&load).skipped();

    source.each(
        "INSERT INTO t VALUES (4, NULL); UPDATE t SET v = 'Ä' WHERE id = 1; DELETE FROM t WHERE id = 2; \
         UPDATE t SET id = 5 WHERE id = 3; INSERT INTO u VALUES (1, 'x', 1), (1, 'y', 2); DELETE FROM u WHERE b = 'x'",
    );
    source.sql("BEGIN; DELETE FROM t; ROLLBACK");
    assert_eq!(world.run(&load).changed([2, 1, 2]).stderr, "");
    world.expect(&["1|Ä", "4|NULL", "5|c"]);
    source.expect_equal("u", "a, b, n");
    world.run(&load).skipped();
}

fn a_transaction_counts_by_its_outcome(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.replicate("");
    world.run("run").succeeded();
    let swap = "UPDATE t SET id = -id WHERE id < 3; UPDATE t SET id = 3 + id WHERE id < 0";
    source.stream(&format!("BEGIN; {swap}; COMMIT"), "id, v");
    source.stream("BEGIN; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'again'); COMMIT", "id, v");
    source.stream("BEGIN; INSERT INTO t VALUES (9, 'gone'); DELETE FROM t WHERE id = 9; COMMIT", "id, v");
    source.stream("BEGIN; DELETE FROM t WHERE id = 3; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT", "id, v");
    source.change("BEGIN; UPDATE t SET v = 'z'; TRUNCATE t; INSERT INTO t VALUES (2, 'only'); COMMIT", "id, v");
    source.stream("DELETE FROM t", "id, v");
    source.stream("INSERT INTO t VALUES (1, 'a')", "id, v");
    source.change("TRUNCATE t", "id, v");
}

fn a_large_value_stays_intact(world: &World, source: &Source<'_>) {
    source.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); INSERT INTO t VALUES (1, 0, '{}')",
        large(1)
    ));
    source.replicate("");
    world.run("run").succeeded();
    source.stream("UPDATE t SET n = 1", "id, n, doc");
    source.stream(&format!("INSERT INTO t VALUES (2, 0, '{}'); UPDATE t SET n = 2", large(2)), "id, n, doc");
    source.stream("UPDATE t SET id = id + 10", "id, n, doc");
    source.stream("UPDATE t SET n = 3; UPDATE t SET id = 1 WHERE id = 12; DELETE FROM t WHERE id = 11", "id, n, doc");

    // The value is the one that the row had when the log was read.
    source.sql("UPDATE t SET n = 4");
    let paused = world.pause_at(fault::CAPTURED, "run");
    source.sql("UPDATE t SET n = 5, doc = 'short'");
    paused.resume().succeeded();
    world.expect(&[&format!("1|4|{}", large(2))]);
}

fn each_change_arrives_once_around_a_first_copy_and_kills(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.sql("CREATE TABLE log (id int PRIMARY KEY); INSERT INTO log VALUES (0)");
    source.models("app: {source: {tables: {overrides: {log: {target: {write_mode: append}}}}, changes: true}}");
    let write =
        |id: usize| source.sql(&format!("BEGIN; INSERT INTO log VALUES ({id}); UPDATE t SET v = '{id}'; COMMIT"));
    world.kill_at(fault::WRITING, "run");
    let first = world.pause_at(fault::CAPTURED, "run");
    write(1);
    first.resume().succeeded();
    world.expect(&["1|a", "2|b", "3|c"]);

    let points = fault::POINTS.into_iter().chain([fault::CAPTURED, fault::CHECKPOINTED]);
    for (id, point) in (2..).zip(points) {
        write(id);
        world.kill_at(point, "run");
        if world.has(Ability::Statements) {
            let both = world.sql("SELECT max(id) FROM {log} UNION ALL SELECT count(*) - 1 FROM {log}");
            let v = world.sql("SELECT DISTINCT v FROM {t} WHERE id = 1").remove(0).replace('a', "0");
            assert_eq!(both, [&*v, &*v], "after {point}");
        }
    }
    for (id, lost) in [(10, fault::LOSE_COMMIT), (11, fault::LOSE_REPLY)] {
        write(id);
        world.run_with("ASHORE_FAULT", lost, "run").succeeded();
    }
    source.expect_equal("t", "id, v");
    source.expect_equal("log", "id");
}

fn a_table_without_a_key_is_copied_and_its_updates_work(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int, v varchar(9)); INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'b')");
    source.replicate("");
    world.run("run").succeeded();
    source.change("UPDATE t SET v = 'z' WHERE id = 2", "id, v");
    source.change("INSERT INTO t VALUES (1, 'a')", "id, v");
    if source.is_postgres() {
        source.change("ALTER TABLE t REPLICA IDENTITY FULL", "id, v");
    }
    source.stream("INSERT INTO t VALUES (1, 'a')", "id, v");
    source.change("DELETE FROM t WHERE id = 1", "id, v");
}

fn a_table_that_comes_later_is_copied(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    source.replicate("");
    world.run("run").succeeded();
    source.change(&format!("{PEOPLE}; INSERT INTO u VALUES (2)"), "id, v");
    source.stream("DELETE FROM t WHERE id = 1; DELETE FROM u WHERE id = 1", "id, v");
    source.expect_equal("u", "id");

    // One that is made anew has other rows, of which the log says nothing.
    source.sql("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v varchar(20))");
    source.change("INSERT INTO t VALUES (7, 'new')", "id, v");
    source.sql("DROP TABLE u");
    source.stream("INSERT INTO t VALUES (8, 'new')", "id, v");
}

fn a_stuck_table_stops_no_other_and_is_copied_again(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.sql("CREATE TABLE a (id int PRIMARY KEY, n varchar(9)); INSERT INTO a VALUES (1, '1'), (2, '2')");
    source.sql("ALTER TABLE t ADD a int, ADD FOREIGN KEY (a) REFERENCES a (id)");
    let own = "{a: {transform: {schema_hints: {column: n, type: integer}}}}";
    source.models(&format!("app: {{source: {{tables: {{overrides: {own}}}, changes: true}}}}"));
    world.run("run").succeeded();
    source.each("DELETE FROM a WHERE id = 2; UPDATE a SET n = 'one'; UPDATE t SET v = 'z'");
    let end = source.is_postgres().then(|| source.sql("SELECT pg_current_wal_lsn()").remove(0));
    world.run("run").failed(&["\"one\""]);
    source.expect_equal("t", "id, v");
    world.expect_query("SELECT * FROM {a}", &["1|1", "2|2"]);
    if let Some(end) = end {
        let is_past = format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE database = current_database()"
        );
        assert_eq!(source.sql(&is_past), ["t"]);
    }
    source.change("UPDATE a SET n = '5'; DELETE FROM t WHERE id = 1", "id, v");
    source.expect_equal("a", "id, n");
}

fn a_generated_column_and_a_cascade_arrive(world: &World, source: &Source<'_>) {
    source.sql(
        "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2); \
         CREATE TABLE t (id int PRIMARY KEY, p int, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, \
         FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE); \
         INSERT INTO t (id, p, n) VALUES (1, 1, 1), (2, 2, 2)",
    );
    source.replicate("");
    world.run("run").succeeded();
    source.stream("UPDATE t SET n = n + 1; INSERT INTO t (id, p, n) VALUES (3, 2, 7)", "id, p, n, twice");
    source.change("DELETE FROM p WHERE id = 1", "id, p, n, twice");
    source.change("UPDATE p SET id = 5", "id, p, n, twice");
    source.change("DELETE FROM p; ALTER TABLE p RENAME TO q", "id, p, n, twice");
}

fn a_transaction_larger_than_memory_arrives(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, repeat('x', 1000))");
    source.replicate("");
    world.run("run").succeeded();
    let doubles = (0..15).map(|at| format!("INSERT INTO t SELECT id + {}, v FROM t;", 1 << at));
    source.sql(&format!("BEGIN; {} DELETE FROM t WHERE id % 4 = 0; COMMIT", String::from_iter(doubles)));
    world.run("run --memory-limit 16MiB").changed([24576, 0, 1]);
    source.expect_equal("t", "count(*), min(id), max(id), min(length(v))");
}

fn following_survives_cut_connections_and_stops_cleanly(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.replicate("");
    world.run("run").succeeded();
    let mut following = world.start("run --follow");
    let reader = world.store.connect();
    if reader.url().starts_with("sqlite") {
        reader.sql("PRAGMA busy_timeout = 60000");
    }
    for v in ["x", "y"] {
        source.sql(&format!("UPDATE t SET v = '{v}'"));
        eventually(|| world.sql_on(&*reader, "SELECT DISTINCT v FROM {t}") == [v]);
        if source.is_postgres() {
            source.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()");
        }
    }
    assert!(!following.has_ended());
    following.signal("TERM");
    assert_eq!(following.wait().succeeded().json()["models"][0]["rows"]["updated"], 6);
}

fn verify_finds_and_repairs_what_the_log_cannot_know(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.sql("CREATE TABLE u (id int PRIMARY KEY)");
    source.replicate("");
    world.run("run").succeeded();
    assert_eq!(world.run("verify").succeeded().json()["models"].as_array().unwrap().len(), 2);
    world.sql("UPDATE {t} SET v = 'wrong' WHERE id = 1; INSERT INTO {t} VALUES (9, 'extra')");
    let found = &world.run("verify app").failed(&[]).json()["models"][0]["differences"][0];
    assert_eq!([&found["changed"], &found["extra"]], [1, 1]);
    world.run("verify app --repair").succeeded();
    source.expect_equal("t", "id, v");
    source.stream("DELETE FROM t WHERE id = 2", "id, v");
}

fn a_key_that_has_only_just_become_unique_loses_no_row(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int, v varchar(9)); INSERT INTO t VALUES (1, 'a')");
    if source.is_postgres() {
        source.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    source.replicate("keys: id");
    world.run("run").succeeded();
    source.each("INSERT INTO t VALUES (1, 'twin'); DELETE FROM t WHERE v = 'twin'");
    source.change("CREATE UNIQUE INDEX one ON t (id)", "id, v");
}

fn a_variable_in_a_filter_is_followed(world: &World, source: &Source<'_>) {
    source.sql(PEOPLE);
    source.models("t: {source: {table: t, changes: true}, transform: {filter: \"v = '${V}'\"}}");
    for (v, ids) in [("a", "1"), ("b", "2")] {
        world.run_with("V", v, "run").succeeded();
        world.expect_ids(ids);
    }
}
