//! What is particular to SQLite.

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_watermark_may_end_in_zeros,
        numbers_are_numbers_until_they_are_too_long,
        affinity_never_changes_a_value,
        times_in_another_form_are_not_matched_blindly,
        keys_in_another_form_are_never_doubled,
        a_virtual_table_is_loaded,
        names_ignore_letter_case,
        a_table_s_own_conflict_rule_costs_an_upsert_no_row,
        a_key_s_collation_decides_what_a_duplicate_is,
        a_swap_keeps_the_last_id_and_refuses_a_trigger,
        only_a_load_creates_or_changes_the_file,
    ]
}

fn load(world: &World, text: &str, flags: &str) -> ashore_conformance::Ran {
    world.write("a.csv", text);
    world.run(&format!("load - URL --table s.t {flags} <a.csv"))
}

fn numbers_are_numbers_until_they_are_too_long(world: &World) {
    load(world, "a,b,c\n12.30,0.30000000000000004,0.12345678901234567891\n", "").changed([1, 0, 0]);
    world.expect_query(
        "SELECT typeof(a), typeof(b), typeof(c), * FROM {t}",
        &["real|real|text|12.3|0.30000000000000004|0.12345678901234567891"],
    );
    load(world, "a\n0.12345678901234567891\n", "--type-changes error").failed(&["widen_to_text"]);
    world.sql("CREATE INDEX by_a ON {t} (a); CREATE VIEW all_a AS SELECT a FROM {t}");
    load(world, "a\n0.12345678901234567891\n", "--type-changes widen_to_text").changed([1, 0, 0]);
    world.expect_query("SELECT typeof(a), a FROM all_a", &["text|12.3", "text|0.12345678901234567891"]);
    world.expect_query("SELECT count(*) FROM {t} INDEXED BY by_a WHERE a = '12.3'", &["1"]);
    world.expect_query("PRAGMA integrity_check", &["ok"]);

    // A trigger would take the rewriting of the old values for an update.
    world.sql("CREATE TRIGGER watch AFTER UPDATE ON {t} BEGIN SELECT 1; END");
    load(world, "b\n0.12345678901234567891\n", "--type-changes widen_to_text").failed(&["cannot widen", "a trigger"]);
}

fn affinity_never_changes_a_value(world: &World) {
    world.sql("CREATE TABLE {t} (a STRING, b DECIMAL(30,2), c)");
    load(world, "a,b,c\nx,1.25,007\n42,9007199254740993,x\n", "--staging always").changed([2, 0, 0]);
    load(world, "a\n007\n", "").failed(&["\"007\""]);
    load(world, "b\n12345678901234567890.25\n", "").failed(&["12345678901234567890.25"]);
    world.expect(&["x|1.25|007", "42|9007199254740993|x"]);
}

fn times_in_another_form_are_not_matched_blindly(world: &World) {
    world.sql("CREATE TABLE {t} (at DATETIME); INSERT INTO {t} VALUES ('2025-01-06T10:00:00')");
    for flags in [
        "--mode upsert --key at",
        "--mode recreate_partition --window-column at --since 2025-01-06 --until 2025-01-06T12:00",
    ] {
        load(world, "at\n2025-01-06T10:00:00\n", flags).failed(&["another form", "2025-01-06T10:00:00"]);
    }
}

fn keys_in_another_form_are_never_doubled(world: &World) {
    let uuid = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11";
    for (ty, stored, incoming) in
        [("", "1", "1\nX"), ("", "'1'", "1"), ("UUID", &format!("'{uuid}'"), uuid), ("TIME", "'10:00'", "10:00")]
    {
        world.sql(&format!(
            "DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (id {ty} PRIMARY KEY); INSERT INTO {{t}} VALUES ({stored})"
        ));
        load(world, &format!("id\n{incoming}\n"), "--mode upsert --key id").failed(&["another form"]);
    }
    world.sql("DROP TABLE {t}");
    let long = "id\n1.50\n0.123456789012345678901\n";
    load(world, long, "").changed([2, 0, 0]);
    load(world, long, "--mode upsert --key id --decimal-comma false").failed(&["another form", "1.50"]);
    load(world, long, "--mode upsert --key id --decimal-comma false --truncate").changed([2, 0, 2]);
    load(world, "id\n1.5\n", "--mode upsert --key id --decimal-comma false").changed([0, 0, 0]);
    load(world, "id\n1.50\n", "--mode upsert --key id --decimal-comma false").changed([0, 0, 0]);
}

fn a_virtual_table_is_loaded(world: &World) {
    world.sql("CREATE VIRTUAL TABLE {t} USING fts5(body)");
    world.write("a.csv", "body\nlow tide\n");
    world.run("load a.csv URL --table s.t").changed([1, 0, 0]);
    world.run("load a.csv URL --table s.t").skipped();
    world.expect_query("SELECT * FROM {t}('tide')", &["low tide"]);
}

fn names_ignore_letter_case(world: &World) {
    world.write("a.csv", "id\n1\n");
    world.run("load a.csv URL --table Sales.Orders").changed([1, 0, 0]);
    world.run("load a.csv URL --table sales.orders").skipped();
    load(world, "a,A\n1,2\n", "--column-names preserve").failed(&["\"a\"", "\"A\""]);
}

fn a_table_s_own_conflict_rule_costs_an_upsert_no_row(world: &World) {
    world.sql("CREATE TABLE {t} (id INTEGER PRIMARY KEY ON CONFLICT IGNORE, v TEXT UNIQUE ON CONFLICT REPLACE)");
    load(world, "id,v\n1,a\n1,b\n", "--mode upsert --key id").changed([1, 0, 0]);
    world.sql("CREATE TRIGGER idle AFTER DELETE ON {t} BEGIN SELECT 1; END");
    load(world, "id,v\n2,b\n", "--mode upsert --key id").failed(&["UNIQUE"]);
    world.expect(&["1|b"]);
}

fn a_key_s_collation_decides_what_a_duplicate_is(world: &World) {
    world.sql(
        "CREATE TABLE {t} (k TEXT COLLATE NOCASE UNIQUE, v TEXT COLLATE NOCASE); INSERT INTO {t} VALUES ('a', 'x')",
    );
    load(world, "k,v\na,X\nb,1\nB,2\n", "--mode upsert --key k").changed([1, 1, 0]);
    world.expect(&["a|X", "B|2"]);
}

fn a_swap_keeps_the_last_id_and_refuses_a_trigger(world: &World) {
    world.sql("CREATE TABLE {t} (id INTEGER PRIMARY KEY AUTOINCREMENT, v TEXT); INSERT INTO {t} VALUES (41, 'old')");
    load(world, "v\nnew\n", "--truncate --replace-strategy swap").changed([1, 0, 1]);
    world.expect(&["42|new"]);
    world.sql("CREATE TRIGGER shout AFTER INSERT ON {t} BEGIN UPDATE {t} SET v = upper(v); END");
    load(world, "v\nnewer\n", "--truncate --replace-strategy swap").failed(&["trigger shout"]);
    load(world, "v\nnewer\n", "--truncate").changed([1, 0, 1]);
    world.expect(&["43|NEWER"]);
}

fn only_a_load_creates_or_changes_the_file(world: &World) {
    world.write("a.csv", "id\n1\n");
    world.run("load a.csv sqlite:new.db --table t --plan").succeeded();
    world.run("load missing.csv sqlite:new.db --table t").failed(&["missing.csv"]);
    world.run("query sqlite:new.db select*from[t]").failed(&["does not exist"]);
    assert!(!world.path("new.db").exists());
    world.run("load a.csv sqlite:no/folder.db --table t").failed(&["no/folder.db"]);

    world.run(&format!("load a.csv {}?wal=false --table s.t", world.store.url())).changed([1, 0, 0]);
    world.expect_query("SELECT journal_mode FROM {t}, pragma_journal_mode", &["delete"]);
    world.run("load a.csv URL --table s.u").changed([1, 0, 0]);
    world.expect_query("SELECT journal_mode FROM {t}, pragma_journal_mode", &["wal"]);
}

fn a_watermark_may_end_in_zeros(world: &World) {
    world.app("CREATE TABLE src (id integer, at numeric_text); INSERT INTO src VALUES (1, '1.50')");
    let load = || world.run("load sqlite:app.db URL --source-table src --table s.t --watermark at");
    load().changed([1, 0, 0]);
    world.app("INSERT INTO src VALUES (2, '1.50'), (3, '10.0')");
    load().changed([2, 0, 0]);
    world.expect_ids("1 2 3");
}
