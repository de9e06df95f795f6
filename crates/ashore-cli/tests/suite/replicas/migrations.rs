//! Copies of a source that is migrated, and that is written while it is read.

use std::collections::BTreeSet;

use ashore_conformance::{Ability, World};
use ashore_core::fault;

use super::{Cases, Source};

pub fn all() -> Cases {
    with_source![
        a_copy_of_changes_survives_migrations,
        a_mirror_survives_migrations,
        a_reloaded_copy_survives_migrations,
        a_unique_value_is_used_again,
        a_column_that_comes_back_has_no_old_values,
        a_column_that_is_kept_out_stays_out_under_a_new_name,
        a_new_type_or_a_lost_key_has_a_way_out,
        a_migrated_table_keeps_its_indexes,
        a_copy_beside_a_writer_has_no_child_without_its_parent,
        tables_have_their_own_settings_and_names,
    ]
}

fn survives(world: &World, source: &Source<'_>) {
    if source.is_postgres() {
        source.sql("CREATE TYPE mood AS ENUM ('sad', 'ok')");
    }
    source.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(9) NOT NULL, b int NOT NULL, c int NOT NULL, mood {}); \
         INSERT INTO t VALUES (1, 'one', 1, 1, 'ok'), (2, 'two', 2, 2, 'sad')",
        source.either("mood", "enum('sad', 'ok')")
    ));
    world.run("run").succeeded();
    for (migration, row, columns) in [
        ("ALTER TABLE t RENAME COLUMN a TO name", "3, 'three', 3, 3, 'ok'", "id, name, b, c, mood"),
        ("ALTER TABLE t DROP COLUMN b", "4, 'four', 4, 'ok'", "id, name, c, mood"),
        (
            source.either("ALTER TABLE t ALTER c DROP NOT NULL", "ALTER TABLE t MODIFY c int"),
            "5, 'five', NULL, 'ok'",
            "id, c",
        ),
        (
            source.either(
                "ALTER TYPE mood ADD VALUE 'glad' BEFORE 'ok'",
                "ALTER TABLE t MODIFY mood enum('sad', 'glad', 'ok')",
            ),
            "6, 'six', 6, 'glad'",
            "id, mood",
        ),
        ("ALTER TABLE t ADD d int NOT NULL DEFAULT 7", "7, 'seven', 7, 'ok', 8", "id, d"),
        ("ALTER TABLE t ADD e int", "8, 'eight', 8, 'ok', 8, 8", "id, name, c, mood, d, e"),
        (
            source
                .either("ALTER TABLE t ALTER name TYPE varchar(30)", "ALTER TABLE t MODIFY name varchar(30) NOT NULL"),
            "9, 'longer than it was', 9, 'ok', 9, 9",
            "id, name, c, mood, d, e",
        ),
    ] {
        // The log has changes from both sides of the migration.
        source.sql("UPDATE t SET c = c + 1 WHERE id = 1");
        source.sql(migration);
        source.change(&format!("INSERT INTO t VALUES ({row})"), columns);
    }
    world.run("verify").succeeded();
    if source.is_postgres() {
        assert!(!world.run("schema app.t").succeeded().json()["columns"].to_string().contains("\"a\""));
        source.change("ALTER TABLE t RENAME COLUMN id TO number; DELETE FROM t WHERE number = 2", "number, name");
    }
}

fn a_copy_of_changes_survives_migrations(world: &World, source: &Source<'_>) {
    source.replicate("");
    survives(world, source);
}

fn a_mirror_survives_migrations(world: &World, source: &Source<'_>) {
    source.models("app: {source: {tables: '*'}, target: {write_mode: mirror}}");
    survives(world, source);
}

fn a_reloaded_copy_survives_migrations(world: &World, source: &Source<'_>) {
    source.models("app: {source: {tables: '*'}, target: {truncate_table: true}}");
    survives(world, source);
}

fn a_migrated_table_keeps_its_indexes(world: &World, source: &Source<'_>) {
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, login varchar(9) NOT NULL UNIQUE, a int NOT NULL); \
         INSERT INTO t VALUES (1, 'ann', 1)",
    );
    source.replicate("");
    world.run("run").succeeded();
    if world.has(Ability::Indexes) {
        world.sql("CREATE INDEX own ON {t} (a)");
    }
    let indexes = || BTreeSet::from_iter(world.store.indexes("s", "t"));
    let before = indexes();
    source.sql(source.either("ALTER TABLE t ALTER a DROP NOT NULL", "ALTER TABLE t MODIFY a int"));
    source.change("INSERT INTO t VALUES (2, 'bo', NULL)", "id, login, a");
    if source.is_postgres() {
        source.change("ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (3, 'cy', 3)", "id, login, b");
        source.change("ALTER TABLE t RENAME login TO name; DELETE FROM t WHERE id = 1", "id, name, b");
    }
    if world.store.url().starts_with("duckdb") {
        world.sql("CREATE INDEX computed ON {t} ((b + 1))");
        source.sql("ALTER TABLE t RENAME b TO c");
        world.run("run").failed(&["index computed has it in an expression"]);
        world.sql("DROP INDEX s.computed; CREATE TABLE s.child (id int REFERENCES {t} (id))");
        world.run("run").failed(&["points at it", "DROP it, CREATE it without the foreign key"]);
        world.sql("DROP TABLE s.child; CREATE TABLE s.child (id int)");
        source.change("UPDATE t SET c = 4", "id, name, c");
    }
    assert_eq!(indexes(), before);
    source.stream("UPDATE t SET id = 4 WHERE id = 2", "id");
}

fn a_unique_value_is_used_again(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int PRIMARY KEY, login varchar(9) NOT NULL UNIQUE); INSERT INTO t VALUES (1, 'ann'), (2, 'bo')");
    source.models(
        "app: {source: {tables: '*', changes: true}}, \
         m: {source: {tables: '*'}, target: {write_mode: mirror, schema: m}}, \
         u: {source: {tables: '*'}, target: {write_mode: upsert, schema: u}}",
    );
    world.run("run").succeeded();
    source.stream("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'ann')", "id, login");
    world.expect_query("SELECT * FROM {m.t}", &["2|bo", "3|ann"]);
    world.expect_query("SELECT * FROM {u.t}", &["1|ann", "2|bo", "3|ann"]);
    let swap = "UPDATE t SET login = 'x' WHERE id = 2; UPDATE t SET login = 'bo' WHERE id = 3; UPDATE t SET login = 'ann' WHERE id = 2";
    source.stream(swap, "id, login");
    world.expect_query("SELECT * FROM {m.t}", &["2|ann", "3|bo"]);
    source.sql(source.either("ALTER TABLE t DROP CONSTRAINT t_login_key", "ALTER TABLE t DROP INDEX login"));
    source.change("INSERT INTO t VALUES (4, 'ann')", "id, login");
}

fn a_copy_beside_a_writer_has_no_child_without_its_parent(world: &World, source: &Source<'_>) {
    source.sql(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1); \
         CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id)); INSERT INTO child VALUES (1)",
    );
    source.models("app: {source: {tables: '*'}, target: {write_mode: mirror}}");
    let both = "SELECT id FROM {parent} UNION ALL SELECT id + 10 FROM {child}";
    let paused = world.pause_at(fault::WRITING, "run");
    source.sql("INSERT INTO parent VALUES (2); INSERT INTO child VALUES (2)");
    paused.resume().succeeded();
    world.expect_query(both, &["1", "11"]);

    world.kill_at(fault::COMMITTED, "run");
    let is_joint = world.has(Ability::Statements);
    world.expect_query(both, if is_joint { &["1", "2", "11", "12"] } else { &["1", "2", "11"] });
}

fn tables_have_their_own_settings_and_names(world: &World, source: &Source<'_>) {
    source.sql(
        r#"CREATE TABLE "OrderItems" (id int PRIMARY KEY, secret int); INSERT INTO "OrderItems" VALUES (1, 2);
           CREATE TABLE audit (id int); INSERT INTO audit VALUES (1); CREATE VIEW w AS SELECT id FROM audit"#,
    );
    let copy = |overrides: &str| {
        let tables = format!("{{views: false, overrides: {{{overrides}}}}}");
        source.models(&format!(
            "app: {{source: {{tables: {tables}}}, target: {{write_mode: mirror, table_names: snake}}}}"
        ));
        world.run("run")
    };
    copy("audits: {target: {write_mode: append}}").failed(&["the override for \"audits\" matches none"]);
    let overrides = "audit: {source: {watermark: {columns: id}}, target: {write_mode: append}}, 'order*': {transform: {drop_columns: secret}}";
    copy(overrides).succeeded();
    source.sql("DELETE FROM audit; INSERT INTO audit VALUES (2)");
    copy(overrides).succeeded();
    assert_eq!(world.tables(), ["s.audit", "s.order_items"]);
    world.expect_query("SELECT * FROM {audit}", &["1", "2"]);
    world.expect_query("SELECT * FROM {order_items}", &["1"]);
}

fn a_column_that_comes_back_has_no_old_values(world: &World, source: &Source<'_>) {
    source.sql(super::PEOPLE);
    source.replicate("");
    world.run("run").succeeded();
    source.change("ALTER TABLE t DROP COLUMN v", "id");
    source.change("ALTER TABLE t ADD v varchar(20)", "id, v");
    source.stream("UPDATE t SET v = 'new'", "id, v");
    if world.has(Ability::Statements) && !world.store.url().starts_with("duckdb") {
        world.sql("ALTER TABLE {t} DROP COLUMN v");
        world.run("run --keep-state").succeeded();
        source.expect_equal("t", "id, v");
    }
}

fn a_column_that_is_kept_out_stays_out_under_a_new_name(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int PRIMARY KEY, pin int, token int); INSERT INTO t VALUES (1, 2, 3)");
    let copy = |pin: &str| {
        let tables = format!("{{overrides: {{t: {{transform: {{drop_columns: {pin}}}}}}}}}");
        source.models(&format!(
            "app: {{source: {{tables: {tables}, changes: true}}, transform: {{drop_columns: token}}}}"
        ));
    };
    copy("pin");
    world.run("run").succeeded();
    source.sql("ALTER TABLE t RENAME COLUMN pin TO code");
    world.run("run").refused(&["no column of any table matches \"pin\""]);
    copy("code");
    source.change("INSERT INTO t VALUES (4, 5, 6)", "id");
    world.expect(&["1", "4"]);
}

fn a_new_type_or_a_lost_key_has_a_way_out(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    source.replicate("");
    world.run("run").succeeded();
    source.each(source.either(
        "ALTER TABLE t ALTER v TYPE text; UPDATE t SET v = 'x'",
        "ALTER TABLE t MODIFY v text; UPDATE t SET v = 'x'",
    ));
    world.run("run").failed(&["--recreate"]);
    source.replicate("recreate_table: true");
    source.change("INSERT INTO t VALUES (2, 'y')", "id, v");
    source.replicate("");
    source.stream("DELETE FROM t WHERE id = 2", "id, v");

    source.sql(source.either("ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t DROP PRIMARY KEY"));
    if world.has(Ability::Indexes) {
        world.run("run").refused_for_state(&["no longer does", "ashore drop app.t --yes"]);
        world.run("drop app.t --yes").succeeded();
    }
    source.change("INSERT INTO t VALUES (1, 'twin')", "id, v");
}
