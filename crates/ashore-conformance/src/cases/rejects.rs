//! Each bad row is named, or is in the rejects table exactly once, and each good row is in the table.

use ashore_core::fault;

use super::{Case, FROM_APP, load, numbered};
use crate::{Ran, World};

pub fn all() -> Vec<Case> {
    cases![
        each_kind_of_bad_row_keeps_its_place_reason_and_text,
        bad_json_records_are_rejected_and_bad_structure_is_not,
        rejects_commit_with_their_load_or_not_at_all,
        a_type_is_widened_before_a_row_is_rejected,
        a_row_that_the_database_refuses_is_named if Constraints,
        rows_that_the_database_refuses_are_rejected_on_every_route if Constraints,
        a_refused_row_leaves_its_key_as_it_was if Constraints,
        a_child_may_come_before_its_parent if Constraints,
        a_duplicate_in_a_new_table_is_rejected,
        transforms_reject_before_and_after_deduplication if Constraints,
        rows_of_no_window_are_rejected_once,
        a_database_s_row_is_kept_as_json if Constraints,
        a_reload_of_only_bad_rows_keeps_the_table,
        a_rejected_row_moves_no_watermark_and_is_recorded_once if Constraints,
        the_right_row_of_a_key_is_blamed_however_many_it_has if Constraints,
        a_window_is_not_emptied_by_bad_rows,
    ]
}

const TYPED: &str = "columns: [{name: id, type: integer}, {name: v, type: 'varchar(3)'}]";

#[track_caller]
fn rejected(ran: Ran, [read, inserted, rejected]: [u64; 3]) -> Ran {
    let rows = &ran.json()["models"][0]["rows"];
    assert_eq!(
        ["read", "inserted", "rejected"].map(|it| rows[it].as_u64().unwrap()),
        [read, inserted, rejected],
        "{ran:#?}"
    );
    ran.succeeded()
}

#[track_caller]
fn expect_rejects(world: &World, expected: &[&str]) {
    world.expect_query("SELECT line, raw FROM {t__rejects}", expected);
}

fn each_kind_of_bad_row_keeps_its_place_reason_and_text(world: &World) {
    world.target(&format!("{TYPED}, keys: [id], write_mode: upsert, on_bad_row: reject"));
    world.write(
        "in/a.csv",
        ["id,v\r\n1,é\r\n2,b,c\r\nx,\"d\ne\"\r\n,f\r\n5,\"g\"h\r\n6,long\r\n7,".as_bytes(), b"\xff\r\n8,ok"].concat(),
    );
    rejected(world.run("run"), [8, 2, 6]).said(&["t__rejects: 6 rows", "in/a.csv, line 3"]);
    world.expect(&["1|é", "8|ok"]);
    expect_rejects(world, &["3|2,b,c", "4|x,\"d\ne\"", "6|,f", "7|5,\"g\"h", "8|6,long", "9|7,\\xFF"]);
    let reasons = world.sql("SELECT source, reason FROM {t__rejects} ORDER BY line");
    let starts = [
        "3 fields",
        "column \"id\": \"x\"",
        "column \"id\": the value is NULL",
        "text follows",
        "column \"v\"",
        "the byte",
    ];
    for (reason, start) in reasons.iter().zip(starts) {
        assert!(reason.starts_with(&format!("in/a.csv|{start}")), "{reason}");
    }
    world.run("run").skipped();
    world.append("in/a.csv", "\r\n9\r\n");
    rejected(world.run("run"), [1, 0, 1]);
    world.expect_query("SELECT count(*), max(line), count(DISTINCT load_id) FROM {t__rejects}", &["7|11|2"]);
}

fn bad_json_records_are_rejected_and_bad_structure_is_not(world: &World) {
    world.target(&format!("{TYPED}, on_bad_row: reject"));
    rejected(load(world, "{\"id\": 1}\n{\"id\": \n[]\n{\"id\": 2, \"id\": 3}\n{\"id\": 4}\n"), [5, 2, 3]);
    world.write("in/b.json", r#"[{"id": 5}, {"id": "x"}, {"id": 6, "v": "long"}, null, {"id": 7}]"#);
    rejected(world.run("run"), [5, 2, 3]);
    let lines =
        ["2|{\"id\": ", "3|[]", "1|null", r#"4|{"id": 2, "id": 3}"#, r#"1|{"id": "x"}"#, r#"1|{"id": 6, "v": "long"}"#];
    expect_rejects(world, &lines);
    load(world, "id,v\n8,\"a\n9,b\n").failed(&["never closed"]);
    load(world, "id,v\n8,\"a\n9,b\n10,\"c\"\n").failed(&["line 2", "closing quote"]);
    world.expect_ids("1 4 5 7");
}

fn rejects_commit_with_their_load_or_not_at_all(world: &World) {
    world.target(&format!("{TYPED}, on_bad_row: reject, max_rejects: 1"));
    rejected(load(world, "id,v\n1,a\n"), [1, 1, 0]);
    world.write("in/b.csv", "id,v\nx,a\n2,b\ny,c\n");
    world.run("run").failed(&["max_rejects: 1", "in/b.csv, line 2"]);
    world.target(&format!("{TYPED}, on_bad_row: reject, max_rejects: 2, staging: always"));
    world.kill_at(fault::PREPARED, "run");
    world.expect_ids("1");
    expect_rejects(world, &[]);
    rejected(world.run_with("ASHORE_FAULT", fault::LOSE_REPLY, "run"), [3, 1, 2]);
    world.expect_ids("1 2");
    expect_rejects(world, &["2|x,a", "4|y,c"]);
    world.target("max_rejects: 1");
    world.run("run").refused(&["`max_rejects` has no effect"]);
}

fn a_type_is_widened_before_a_row_is_rejected(world: &World) {
    world.target("on_bad_row: reject");
    rejected(load(world, &format!("{}1\n0.5,late\n", numbered(300_000))), [300_002, 300_001, 1]);
    world.models("u: {source: {path: u.csv}, target: {on_bad_row: reject}}");
    world.write("u.csv", "n\n1\n");
    world.run("run").succeeded();
    world.append("u.csv", "x\n2.5\n007\n");
    rejected(world.run("run"), [3, 1, 2]);
    world.expect_query("SELECT n FROM {u}", &["1", "2.5"]);
}

const CHECKED: &str = "CREATE TABLE {t} (id integer PRIMARY KEY, v text CHECK (v <> 'bad'))";

fn a_row_that_the_database_refuses_is_named(world: &World) {
    world.set_up(&format!("{CHECKED}; INSERT INTO {{t}} VALUES (1, 'old')"));
    world.write("in/a.csv", numbered(20_000).replace("\n1,v\n", "\n\n").replace("\n12345,v", "\n12345,bad"));
    for keys in ["", "method: insert", "staging: always", "write_mode: upsert, keys: [id]", "truncate_table: true"] {
        world.target(keys);
        world.run("run").failed(&["in/a.csv, line 12346: ", "constraint"]);
    }
    world.expect(&["1|old"]);
    assert_eq!(world.tables(), ["s.t"]);
}

fn rows_that_the_database_refuses_are_rejected_on_every_route(world: &World) {
    world.set_up(CHECKED);
    let bad = |text: String, id: u32| text.replace(&format!("\n{id},v\n"), &format!("\n{id},bad\n"));
    world.write("in/a.csv", [1, 2, 777, 3000].into_iter().fold(numbered(3000), bad));
    for keys in [
        "",
        "method: insert",
        "staging: {keep_after_apply: true}, write_mode: upsert, keys: [id]",
        "staging: {write_mode: upsert}, write_mode: upsert, keys: [id]",
        "write_mode: merge_overwrite, keys: [id]",
        "truncate_table: true",
        "truncate_table: true, replace_strategy: truncate",
        "truncate_table: true, replace_strategy: swap",
    ] {
        world.sql("DELETE FROM {t}; INSERT INTO {t} VALUES (0, 'old'); DROP TABLE IF EXISTS {t__rejects}");
        world.models(&format!("t: {{state: false, target: {{on_bad_row: reject, {keys}}}}}"));
        rejected(world.run("run"), [3000, 2996, 4]);
        world.expect_query("SELECT count(*), sum(id) FROM {t} WHERE v = 'v'", &["2996|4497720"]);
        expect_rejects(world, &["2|1,bad", "3|2,bad", "778|777,bad", "3001|3000,bad"]);
    }
}

fn a_refused_row_leaves_its_key_as_it_was(world: &World) {
    world.set_up("CREATE TABLE {t} (id integer, v text CHECK (v <> 'bad'), at date, __valid_from date, __valid_to date, __is_current boolean)");
    world.target("on_bad_row: reject, write_mode: scd2, keys: [id], scd2_effective_column: at, scd2_track: [v]");
    load(world, "id,v,at\n1,a,2025-01-05\n2,a,2025-01-05\n3,a,2025-01-05\n").changed([3, 0, 0]);
    rejected(load(world, "id,v,at\n1,bad,2025-01-06\n2,b,2025-01-06\n3,late,2025-01-01\n"), [3, 1, 2]);
    world.expect_query("SELECT id, v, __valid_to FROM {t}", &["1|a|NULL", "2|a|2025-01-06", "2|b|NULL", "3|a|NULL"]);
    expect_rejects(world, &["2|1,bad,2025-01-06", "4|3,late,2025-01-01"]);

    world.sql(&format!("DROP TABLE {{t}}; {CHECKED}; INSERT INTO {{t}} VALUES (1, 'old'), (2, 'old')"));
    world.write("u.csv", "id,v\n1,bad\n2,new\n2,bad\n");
    for mode in ["upsert", "merge_overwrite"] {
        world
            .run(&format!("load u.csv URL --table s.t --mode {mode} --key id --no-state --on-bad-row reject"))
            .succeeded();
        world.expect(&["1|old", "2|new"]);
    }
}

fn a_child_may_come_before_its_parent(world: &World) {
    world.set_up("CREATE TABLE {t} (id integer PRIMARY KEY, parent integer REFERENCES {t} (id))");
    world.write("in/a.csv", "id,parent\n1,2\n2,3\n4,99\n5,4\n3,\n");
    world.target("");
    world.run("run").failed(&["in/a.csv, line 4: "]);
    world.target("on_bad_row: reject");
    rejected(world.run("run"), [5, 3, 2]);
    world.expect_ids("1 2 3");
    if !world.has(crate::Ability::SelfReferences) {
        return;
    }
    world.target("on_bad_row: reject, truncate_table: true, replace_strategy: truncate");
    world.write("in/a.csv", "id,parent\n1,2\n3,\n3,\n2,1\n");
    rejected(world.run("run"), [4, 3, 1]);
    world.expect(&["1|2", "2|1", "3|NULL"]);
}

fn a_duplicate_in_a_new_table_is_rejected(world: &World) {
    world.target("on_bad_row: reject, columns: [{name: id, type: integer, primary_key: true}, {name: v, type: text}]");
    rejected(load(world, "id,v\n1,a\n2,b\n1,c\n"), [3, 2, 1]);
    world.expect(&["1|a", "2|b"]);
    expect_rejects(world, &["4|1,c"]);
}

fn transforms_reject_before_and_after_deduplication(world: &World) {
    world.set_up("CREATE TABLE {t} (id integer, n integer CHECK (n <> 5), x integer)");
    let transform = "schema_hints: {column: id, type: integer}, deduplicate_columns: id, filter: id <> 4, \
                     additional_columns: {column: x, expression: 'cast(10 / n as integer)'}";
    world.transform(transform, "on_bad_row: reject");
    rejected(load(world, "id,n\n1,0\n1,1\nx,1\n2,0\n4,0\n6,5\n7,2\n"), [7, 2, 3]);
    world.expect(&["1|1|10", "7|2|5"]);
    expect_rejects(world, &["4|x,1", "5|2,0", "7|6,5"]);
}

fn rows_of_no_window_are_rejected_once(world: &World) {
    let columns = "columns: [{name: id, type: integer}, {name: at, type: date}]";
    let windows = "column: at, every: 1 day, begin: 2025-01-01";
    world.models(&format!(
        "t: {{windows: {{{windows}}}, target: {{{columns}, write_mode: recreate_partition, on_bad_row: reject}}}}"
    ));
    world.write("in/a.csv", "id,at\n1,2025-01-02\n2\n3,never\nx,2025-01-03\n5,2025-01-03\n6,2025-01-04\n");
    rejected(world.run("run --now 2025-01-04"), [5, 2, 3]);
    rejected(world.run("run --now 2025-01-05"), [1, 1, 0]);
    world.append("in/a.csv", "7\n8,2025-01-05\n");
    rejected(world.run("run --now 2025-01-06"), [2, 1, 1]);
    world.expect_ids("1 5 6 8");
    expect_rejects(world, &["3|2", "4|3,never", "5|x,2025-01-03", "8|7"]);
}

fn a_database_s_row_is_kept_as_json(world: &World) {
    world.app("CREATE TABLE src (id integer, v text); INSERT INTO src VALUES (1, 'a'), (2, 'l\"ong'), (3, 'bad')");
    world.set_up("CREATE TABLE {t} (id integer, v varchar(3) CHECK (v <> 'bad' AND v NOT LIKE '____%'))");
    world.models(&format!("t: {{source: {{{FROM_APP}}}, target: {{on_bad_row: reject}}}}"));
    rejected(world.run("run"), [3, 1, 2]);
    expect_rejects(world, &[r#"2|{"id": 2, "v": "l\"ong"}"#, r#"3|{"id": 3, "v": "bad"}"#]);
}

fn a_reload_of_only_bad_rows_keeps_the_table(world: &World) {
    world.target(&format!("{TYPED}, on_bad_row: reject, truncate_table: true"));
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").succeeded();
    world.write("in/a.csv", "id,v\n1;a\n2;b\n");
    world.run("run").failed(&["every row is bad", "line 2"]);
    world.expect(&["1|a"]);
}

fn a_rejected_row_moves_no_watermark_and_is_recorded_once(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id integer PRIMARY KEY, v varchar(3) CHECK (v <> 'bad' AND v NOT LIKE '____%'), at integer)",
    );
    for (transform, target) in [("", ""), ("", "write_mode: upsert, keys: [id]"), ("deduplicate_columns: id", "")] {
        world.app("DROP TABLE IF EXISTS src; CREATE TABLE src (id integer, v text, at integer)");
        world.app("INSERT INTO src VALUES (8, 'long', 8000), (1, 'a', 10), (9, 'bad', 9000), (2, 'b', 5)");
        let source = format!("{FROM_APP}, watermark: {{columns: at}}");
        world.models(&format!(
            "t: {{source: {{{source}}}, transform: {{{transform}}}, target: {{on_bad_row: reject, {target}}}}}"
        ));
        rejected(world.run("run"), [4, 2, 2]);
        assert_eq!(world.status("")["watermark"]["at"], "10");
        world.app("INSERT INTO src VALUES (3, 'c', 11)");
        rejected(world.run("run"), [4, 1, 2]).said(&["of which it had 2"]);
        world.expect_ids("1 2 3");
        world.expect_query("SELECT count(*) FROM {t__rejects}", &["2"]);
        world.run("reset t").succeeded();
        world.sql("DELETE FROM {t}; DELETE FROM {t__rejects}");
    }
}

fn the_right_row_of_a_key_is_blamed_however_many_it_has(world: &World) {
    world.set_up("CREATE TABLE {t} (id integer PRIMARY KEY, v text CHECK (v <> 'bad'), at integer)");
    let target = "on_bad_row: reject, write_mode: upsert, keys: [id], staging: {write_mode: upsert}";
    world.transform("latest_data_columns: at", target);
    rejected(load(world, "id,v,at\n1,bad,20\n1,good,10\n2,good,1\n2,bad,2\n"), [4, 2, 2]);
    expect_rejects(world, &["2|1,bad,20", "5|2,bad,2"]);
    rejected(load(world, &format!("id,v,at\n3,good,1\n{}", "0,bad,1\n".repeat(5000))), [5001, 1, 5000]);
    world.expect_ids("1 2 3");
}

fn a_window_is_not_emptied_by_bad_rows(world: &World) {
    let target = "columns: [{name: id, type: integer}, {name: at, type: date}], write_mode: recreate_partition, on_bad_row: reject";
    world.models(&format!(
        "t: {{windows: {{column: at, every: 1 day, begin: 2025-01-01, end: 2025-01-04}}, target: {{{target}}}}}"
    ));
    world.write("in/a.csv", "id,at\n1,2025-01-01\nx,2025-01-02\n3,2025-01-03\n");
    rejected(world.run("run"), [3, 2, 1]);
    world.append("in/a.csv", "4\n");
    world.run("run").skipped().said(&["once a window is due: 1 row"]);
    for rows in ["1,Mi 1.1.\n3,Fr 3.1.", "x,2025-01-01\nx,2025-01-03"] {
        world.write("in/a.csv", format!("id,at\n{rows}\n"));
        world.run("run").failed(&["every row"]);
    }
    world.expect_ids("1 3");
}
