//! `ashore verify`.

use ashore_conformance::World;
use serde_json::{Value, json};

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_repair_replaces_just_the_windows_that_differ,
        a_repair_doubles_nothing_in_any_mode,
        values_compare_alike_across_databases_and_after_a_transform,
        rows_beyond_the_watermark_and_keys_that_are_kept_are_no_difference,
        an_old_window_does_not_undo_a_later_one,
        the_rows_of_files_that_are_gone_are_not_repaired_away,
    ]
}

/// Those that depend little on the destination.
pub fn thorough() -> Cases {
    let own = cases![
        the_run_after_the_repair_of_a_grown_file_doubles_nothing,
        a_new_file_does_not_bring_back_an_old_version,
        a_repair_is_refused_where_the_source_does_not_tell_all,
        a_key_of_staging_counts_within_its_window,
        a_column_that_the_table_lacks_is_a_difference,
        a_history_is_compared_by_its_current_rows,
        a_repair_loads_no_row_that_a_run_rejects,
    ];
    [all(), own].concat()
}

pub fn large() -> Cases {
    cases![one_changed_value_in_a_million_rows_is_found,]
}

const APP: &str = "source: {connection: app, table: src}";
const DAYS: &str = "windows: {column: day, every: 1 day, begin: 2025-01-01, end: 2025-01-04}";

fn fill(world: &World) {
    world.app("CREATE TABLE src (id integer, v text, day date)");
    world.app("INSERT INTO src VALUES (1, 'a', '2025-01-01'), (2, 'b', '2025-01-02'), (3, 'c', '2025-01-03')");
}

#[track_caller]
fn differences(world: &World) -> Value {
    let ran = world.run("verify t");
    assert_eq!(ran.status, Some(1), "{ran:#?}");
    let each = |it: &Value| json!([it["window"], it["missing"], it["extra"], it["changed"], it["keys"]]);
    ran.json()["differences"].as_array().unwrap_or_else(|| panic!("{ran:#?}")).iter().map(each).collect()
}

fn a_repair_replaces_just_the_windows_that_differ(world: &World) {
    fill(world);
    world.models(&format!("t: {{{APP}, {DAYS}, transform: {{audit_columns: true}}}}"));
    world.run("run --now 2025-02-01").succeeded();
    let found = world.run("verify t").succeeded().json();
    assert!(found["windows"] == 3 && found["source"] == found["target"] && found["source"]["rows"] == 3, "{found}");
    world.run("run --reload --since 2025-01-03 --now 2025-02-01").succeeded();
    world.app("UPDATE src SET v = 'A' WHERE id = 1");
    let found = differences(world);
    assert_eq!((&found[0][0], &found[0][1], &found[0][2]), (&json!("[2025-01-01, 2025-01-02)"), &json!(1), &json!(1)));
    assert_eq!(found[1], json!(["[2025-01-03, 2025-01-04)", 0, 1, 0, ["3, c, 2025-01-03"]]));
    assert_eq!(
        world.run("verify t --repair --drop-history --now 2025-03-01").succeeded().json()["repaired"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    world.expect_query("SELECT id, v FROM {t}", &["1|A", "2|b", "3|c"]);
    world.expect_query("SELECT id FROM {t} WHERE __updated_at < '2025-02-15'", &["2"]);
    world.run("run").skipped();
}

fn a_repair_doubles_nothing_in_any_mode(world: &World) {
    fill(world);
    let marked = "source: {connection: app, table: src, watermark: {columns: day}}";
    let begun = "source: {connection: app, table: src, watermark: {columns: day, begin: 2025-01-01}}";
    let scd2 = "write_mode: scd2, keys: id, scd2_effective_column: day";
    for (model, target) in [
        (APP.to_owned(), "truncate_table: true"),
        (APP.to_owned(), "recreate_table: true"),
        (marked.to_owned(), ""),
        (begun.to_owned(), ""),
        (marked.to_owned(), "write_mode: upsert, keys: id"),
        (marked.to_owned(), scd2),
        (format!("{APP}, {DAYS}"), "write_mode: recreate_partition"),
        (format!("{APP}, {DAYS}"), "write_mode: merge_overwrite, keys: id"),
        ("source: {path: in}".to_owned(), ""),
        (format!("source: {{path: in}}, {DAYS}"), ""),
    ] {
        let put = |value: &str| {
            world.app(&format!("UPDATE src SET v = '{value}' WHERE id = 2"));
            world.write("in/a.csv", format!("id,v,day\n1,a,2025-01-01\n2,{value},2025-01-02\n3,c,2025-01-03\n"));
        };
        world.models(&format!("t: {{{model}, target: {{{target}}}}}"));
        put("b");
        world.run("run").changed([3, 0, 0]);
        world.run("verify t").succeeded();
        put("B");
        assert_eq!(differences(world).as_array().unwrap().len(), 1, "{model} {target}");
        world.run("verify t --repair --drop-history").succeeded();
        world.run("run").succeeded();
        world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|B", "3|c"]);
        world.run("drop t --yes").succeeded();
    }
}

fn values_compare_alike_across_databases_and_after_a_transform(world: &World) {
    let types =
        ["real", "double", "'decimal(12,2)'", "numeric", "json", "uuid", "timestamptz", "time", "boolean", "text"];
    let columns = String::from_iter(types.iter().enumerate().map(|(at, ty)| format!("{{name: c{at}, type: {ty}}}, ")));
    let transform = "additional_columns: [{column: c9, expression: upper(c9)}], filter: c8, deduplicate_columns: c5";
    world.transform(transform, &format!("columns: [{columns}]"));
    let row = |json: &str, flag: bool| {
        format!(
            r#"{{"c0": 0.1, "c1": 1e-300, "c2": 1.5, "c3": 12.50, "c4": {json}, "c5": "0A020304-0506-0708-090a-0b0c0d0e0f1{}", "c6": "2025-01-01T10:00:00.5+02:00", "c7": "01:02:03", "c8": {flag}, "c9": "é "}}"#,
            u8::from(flag)
        ) + "\n"
    };
    let write = |last: &str| world.write("in/a.jsonl", [row("[]", true), row(last, true), row("[]", false)].concat());
    write(r#"{"b": [1.0, null], "a": "x"}"#);
    world.run("run").changed([1, 0, 0]);
    let ran = world.run("verify t").succeeded();
    assert!(ran.stderr.is_empty() && ran.json()["target"]["rows"] == 1, "{ran:#?}");
    write(r#"{"b": [1.0, null], "a": "y"}"#);
    assert_eq!(differences(world)[0][1], 1);
}

fn rows_beyond_the_watermark_and_keys_that_are_kept_are_no_difference(world: &World) {
    fill(world);
    world.models(
        "t: {source: {connection: app, table: src, watermark: {columns: day}}, target: {write_mode: upsert, keys: id}}",
    );
    world.run("run").succeeded();
    world.app("DELETE FROM src WHERE id = 1; UPDATE src SET v = 'B', day = '2025-02-01' WHERE id = 2");
    let found = world.run("verify t").succeeded().json();
    assert_eq!([&found["pending"], &found["kept"], &found["target"]["rows"]], [1, 1, 1]);
    world.app("INSERT INTO src VALUES (4, 'late', '2025-01-01')");
    assert_eq!(differences(world), json!([[null, 1, 0, 0, ["4"]]]));
    world.run("verify t --repair").succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "2|B", "3|c", "4|late"]);
}

fn an_old_window_does_not_undo_a_later_one(world: &World) {
    fill(world);
    world.app("INSERT INTO src VALUES (9, 'old', '2025-01-01'), (9, 'new', '2025-01-03')");
    world.models(&format!("t: {{{APP}, {DAYS}, target: {{write_mode: upsert, keys: id}}}}"));
    world.run("run").succeeded();
    world.run("verify t").succeeded();
    world.app("UPDATE src SET v = 'A' WHERE id = 1");
    assert_eq!(differences(world), json!([["[2025-01-01, 2025-01-02)", 0, 0, 1, ["1"]]]));
    world.run("verify t --repair").succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|A", "2|b", "3|c", "9|new"]);
}

fn the_rows_of_files_that_are_gone_are_not_repaired_away(world: &World) {
    world.models("t: {}");
    world.run("verify t").failed(&["does not exist"]);
    ["1", "2"].iter().for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    world.run("run").succeeded();
    world.write("in/3.csv", "id\n3\n");
    world.run("verify t").succeeded().said(&["no run has loaded them: 1 file"]);
    std::fs::remove_file(world.path("in/1.csv")).unwrap();
    assert_eq!(differences(world), json!([[null, 0, 1, 0, ["1"]]]));
    world.run("verify t --repair").refused_for_state(&["would delete or undo their rows"]);
    world.expect_ids("1 2");
}

fn the_run_after_the_repair_of_a_grown_file_doubles_nothing(world: &World) {
    world.models("t: {windows: {column: day, every: 1 day, begin: 2025-01-01}}");
    world.write("in/a.csv", "id,day\n1,2025-01-01\n2,2025-01-02\n3,2025-01-03\n");
    world.run("run --now 2025-01-04").succeeded();
    world.append("in/a.csv", "4,2025-01-01\n5,2025-01-04\n");
    world.run("verify t --repair --now 2025-01-05").succeeded();
    world.run("run --now 2025-01-05").succeeded();
    world.expect_ids("1 2 3 4 5");
}

fn a_new_file_does_not_bring_back_an_old_version(world: &World) {
    world.models(&format!("t: {{{DAYS}, target: {{write_mode: upsert, keys: id}}}}"));
    world.write("in/a.csv", "id,v,day\n1,a,2025-01-01\n9,new,2025-01-03\n");
    world.run("run").succeeded();
    world.sql("UPDATE {t} SET v = 'x' WHERE id = 1");
    world.write("in/b.csv", "id,v,day\n9,old,2025-01-01\n");
    world.run("verify t --repair").succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|a", "9|new"]);
}

fn a_repair_is_refused_where_the_source_does_not_tell_all(world: &World) {
    for (model, why) in [
        ("state: false", "no record of its files"),
        ("target: {write_mode: upsert, keys: id}", "are gone"),
        ("after: 'delete from {{ this }} where id = 0'", "hooks"),
    ] {
        world.models(&format!("t: {{{model}}}"));
        world.write("in/a.csv", "id,v\n1,old\n");
        world.write("in/b.csv", "id,v\n1,new\n");
        world.run("run").succeeded();
        std::fs::remove_file(world.path("in/b.csv")).unwrap();
        assert_ne!(world.run("verify t --repair").said(&[why]).status, Some(0));
        world.expect_query("SELECT v FROM {t} WHERE v = 'new'", &["new"]);
        world.run("drop t --yes").succeeded();
    }
    world.models("t: {source: {query: 'select max(id) + 1 as id from {{ this }}'}}");
    world.run("verify t --repair").refused(&["reads `{{ this }}`"]);
}

fn a_key_of_staging_counts_within_its_window(world: &World) {
    fill(world);
    let target = "write_mode: recreate_partition, keys: [id, day], staging: {write_mode: upsert_no_delete}";
    world.models(&format!("t: {{{APP}, {DAYS}, target: {{{target}}}}}"));
    world.app("INSERT INTO src VALUES (1, 'a', '2025-01-01')");
    world.run("run").succeeded();
    world.run("verify t").succeeded();
    world.app("DELETE FROM src WHERE id = 2");
    assert_eq!(differences(world), json!([["[2025-01-02, 2025-01-03)", 0, 1, 0, ["2, 2025-01-02"]]]));
    world.run("verify t --repair --drop-history").succeeded();
    world.expect_ids("1 3");
}

fn a_column_that_the_table_lacks_is_a_difference(world: &World) {
    fill(world);
    world.models(&format!("t: {{{APP}, target: {{write_mode: upsert, keys: id}}}}"));
    world.run("run").succeeded();
    world.app("ALTER TABLE src ADD COLUMN more integer");
    world.run("verify t").succeeded().said(&["taken as NULL: ", "more"]);
    world.app("UPDATE src SET more = 7 WHERE id = 2");
    assert_eq!(differences(world), json!([[null, 0, 0, 1, ["2"]]]));
    world.run("verify t --repair").succeeded();
    world.expect_query("SELECT id FROM {t} WHERE more = 7", &["2"]);
}

fn a_history_is_compared_by_its_current_rows(world: &World) {
    world.models("t: {target: {write_mode: scd2, keys: id, scd2_effective_column: day, scd2_missing: close}}");
    world.write("in/a.csv", "id,day\n1,2025-01-01\n2,2025-01-01\n");
    world.write("in/b.csv", "id,day\n1,2025-01-02\n");
    world.run("run").succeeded();
    world.run("verify t").succeeded();
    world.sql("UPDATE {t} SET __is_current = (id = 2)");
    let found = differences(world);
    assert_eq!([&found[0][1], &found[0][2]], [1, 1]);
    world.run("verify t --repair").refused(&["build its history anew"]);
    world.models("t: {}, copy: {source: {query: 'select * from {{ ref(''t'') }}'}, target: {truncate_table: true}}");
    world.run("run copy").succeeded();
    assert_eq!(world.run("verify copy").succeeded().json()["target"]["rows"], 3);
}

fn a_repair_loads_no_row_that_a_run_rejects(world: &World) {
    fill(world);
    world.app("INSERT INTO src VALUES (4, 'd', NULL)");
    world.models("t: {source: {connection: app, table: src, watermark: {columns: day}}, target: {on_bad_row: reject}}");
    world.run("run").succeeded();
    world.app("UPDATE src SET v = 'A' WHERE id = 1");
    world.run("verify t --repair --drop-history").succeeded();
    world.expect_query("SELECT id, v FROM {t}", &["1|A", "2|b", "3|c"]);
}

fn one_changed_value_in_a_million_rows_is_found(world: &World) {
    world.app(
        "CREATE TABLE src (id integer, v integer); \
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000000) INSERT INTO src SELECT id, id % 7 FROM n",
    );
    let windows = "windows: {column: id, every: 500000, begin: 1, end: 1000001}";
    world.models(&format!("t: {{{APP}, {windows}, target: {{write_mode: recreate_partition, keys: id}}}}"));
    world.run("run").changed([1_000_000, 0, 0]);
    world.sql("UPDATE {t} SET v = v + 1 WHERE id = 765432");
    let ran = world.run("verify t --memory-limit 16MiB");
    let (found, all) = (ran.json()["differences"].clone(), ran.json()["source"]["rows"].clone());
    assert!(ran.status == Some(1) && all == 1_000_000 && found.as_array().unwrap().len() == 1, "{ran:#?}");
    assert_eq!(found[0]["keys"], json!(["765432"]));
}
