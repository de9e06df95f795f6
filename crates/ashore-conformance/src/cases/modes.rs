//! Upserts, windows, and the tables that they meet.

use super::{Case, numbered};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        an_upsert_updates_only_what_changed,
        the_last_row_of_a_key_wins,
        a_null_in_a_key_is_a_bad_row,
        an_upsert_works_on_a_table_of_only_keys,
        an_upserted_row_may_change_its_partition_value,
        an_upsert_leaves_other_columns_alone,
        a_duplicate_key_fails_an_append,
        a_new_index_is_held_to_the_new_rows,
        each_instant_is_in_exactly_one_window,
        a_window_is_deleted_once_however_many_batches_come,
        a_window_that_is_now_empty_loses_its_rows,
        a_late_file_reopens_its_window,
        a_failed_window_lands_nothing,
        a_windowed_model_with_a_full_reload_loads_all_once,
        files_loaded_by_window_are_not_taken_for_whole,
        replacing_a_window_forgets_no_appended_file,
        files_with_other_columns_never_null_each_other_s,
        an_existing_table_keeps_its_names_types_and_defaults if Constraints,
        a_column_that_the_table_lacks_is_refused,
        declared_columns_keys_and_indexes_are_made,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";
const BY_DAY: &str = "t: {windows: {column: at}, target: {write_mode: recreate_partition}}";
const MONDAY: &str = "run --since 2025-01-06 --until 2025-01-07";
const TUESDAY: &str = "run --since 2025-01-07 --until 2025-01-08";

fn an_upsert_updates_only_what_changed(world: &World) {
    world.target(UPSERT);
    world.write("in/a.csv", "id,v\n1,a\n2,b\n3,\n4,d\n5,e\n");
    world.run("run").changed([5, 0, 0]);
    world.write("in/b.csv", "id,v\n1,a\n2,B\n3,\n4,\n6,f\n");
    world.run("run").changed([1, 2, 0]);
    world.expect(&["1|a", "2|B", "3|NULL", "4|NULL", "5|e", "6|f"]);
}

fn the_last_row_of_a_key_wins(world: &World) {
    world.target(UPSERT);
    world.write("in/1.csv", "id,v,seq\n1,a,2\n1,b,1\n2,a,1\n");
    world.write("in/2.csv", "id,v,seq\n2,c,0\n");
    world.run("run").changed([2, 0, 0]);
    world.expect(&["1|b|1", "2|c|0"]);
    world.write("in/3.csv", "id,v,seq\n1,x,9\n3,y,9\n1,b,1\n3,z,0\n");
    world.run("run").changed([1, 0, 0]);
    world.sql("DELETE FROM {t}");
    world.run("run --reload").changed([3, 0, 0]);
    world.expect(&["1|b|1", "2|c|0", "3|z|0"]);
}

fn a_null_in_a_key_is_a_bad_row(world: &World) {
    world.target("write_mode: upsert, keys: [a, b]");
    world.write("in/a.csv", "a,b\n6,1\n7,\n");
    world.run("run").failed(&["in/a.csv, line 3, column \"b\"", "NULL", "key"]);
    assert!(world.tables().is_empty());
}

fn an_upsert_works_on_a_table_of_only_keys(world: &World) {
    world.target("write_mode: upsert, keys: [a, b]");
    world.write("in/a.csv", "a,b\n1,1\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "1,1\n1,2\n");
    world.run("run").changed([1, 0, 0]);
    world.expect(&["1|1", "1|2"]);
}

fn an_upserted_row_may_change_its_partition_value(world: &World) {
    world.target("write_mode: upsert, keys: id, partition_columns: [{column: day}]");
    world.write("in/a.csv", "id,day\n1,2025-01-06\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "1,2025-01-07\n");
    world.run("run").changed([0, 1, 0]);
    world.expect(&["1|2025-01-07"]);
    world.expect_indexes("t", &["t_day_idx", "t_uq"]);
}

fn an_upsert_leaves_other_columns_alone(world: &World) {
    let (default, note) = super::default(world, "new");
    world.set_up(&format!(
        "CREATE TABLE {{t}} (id bigint, v text, note text {default}); INSERT INTO {{t}} VALUES (1, 'a', 'mine')"
    ));
    world.target(UPSERT);
    world.write("in/a.csv", "id,v\n1,b\n2,c\n");
    world.run("run").changed([1, 1, 0]);
    world.expect(&["1|b|mine", &format!("2|c|{note}")]);
    world.expect_indexes("t", &["t_uq"]);
}

fn a_new_index_is_held_to_the_new_rows(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v varchar(9)); INSERT INTO {t} VALUES (1, 'a'), (2, 'a')");
    world.target(&format!("{UPSERT}, indexes: [{{columns: v, unique: true}}]"));
    world.write("in/a.csv", "id,v\n2,b\n");
    world.run("run").changed([0, 1, 0]);
    world.expect_indexes("t", &["t_uq", "t_v_idx"]);
}

fn a_duplicate_key_fails_an_append(world: &World) {
    world.target("keys: id");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/b.csv", "id\n2\n1\n");
    assert_eq!(world.run("run").failed(&[]).json()["models"][0]["error_kind"], "bad_row");
    world.expect(&["1"]);
}

fn each_instant_is_in_exactly_one_window(world: &World) {
    world.models(BY_DAY);
    let times =
        ["2025-01-06T00:00:00Z", "2025-01-06T23:59:59.999999Z", "2025-01-07T00:30:00+01:00", "2025-01-07T00:00:00Z"];
    world.write(
        "in/a.csv",
        times.iter().zip(1..).fold("id,at\n".to_owned(), |text, (at, id)| format!("{text}{id},{at}\n")),
    );
    world.run(MONDAY).changed([3, 0, 0]);
    world.run(TUESDAY).changed([1, 0, 0]);
    world.run(MONDAY).skipped();
    world.run("run --since 2025-01-06T12:00:00Z --until 2025-01-08").skipped();
    world.run(&format!("{MONDAY} --reload")).changed([3, 0, 3]);
    world.run(&format!("{TUESDAY} --reload")).changed([1, 0, 1]);
    world.expect_query("SELECT id FROM {t}", &["1", "2", "3", "4"]);
    world.expect_indexes("t", &["t_at_idx"]);
}

fn a_window_is_deleted_once_however_many_batches_come(world: &World) {
    world.models(BY_DAY);
    (1..=3).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id,at\n{id},2025-01-06\n")));
    world.run(MONDAY).changed([3, 0, 0]);
    world.run(&format!("{MONDAY} --reload")).changed([3, 0, 3]);
    world.expect_query("SELECT id FROM {t}", &["1", "2", "3"]);
}

fn a_window_that_is_now_empty_loses_its_rows(world: &World) {
    world.models(BY_DAY);
    world.write("in/a.csv", "id,at\n1,2025-01-06 10:00\n2,2025-01-07 10:00\n");
    world.run("run --since 2025-01-06 --until 2025-01-08").changed([2, 0, 0]);
    world.write("in/a.csv", "id,at\n");
    world.expect_refusal(MONDAY, &["in/a.csv has no rows now"]);
    world.run(&format!("{MONDAY} --allow-empty")).changed([0, 0, 1]);
    world.expect(&["2|2025-01-07 10:00:00"]);
    world.write("in/a.csv", "");
    world.run(TUESDAY).changed([0, 0, 1]);
}

fn a_late_file_reopens_its_window(world: &World) {
    world.models(BY_DAY);
    world.write("in/a.csv", "id,at\n1,2025-01-06\n");
    world.run(MONDAY).changed([1, 0, 0]);
    world.write("in/b.csv", "id,at\n2,2025-01-06\n");
    world.run(TUESDAY).changed([0, 0, 0]);
    world.run(MONDAY).changed([2, 0, 1]);
    world.expect(&["1|2025-01-06", "2|2025-01-06"]);
}

fn a_failed_window_lands_nothing(world: &World) {
    world.models(BY_DAY);
    world.set_up("CREATE TABLE {t} (id bigint, at date); INSERT INTO {t} VALUES (0, '2025-01-06')");
    world.write("in/a.csv", "id,at\n1,2025-01-06\n");
    world.write("in/b.csv", "id,at\n2,2025-01-07\nx,2025-01-06\n");
    world.run(MONDAY).failed(&["in/b.csv, line 3, column \"id\"", "\"x\""]);
    world.run(TUESDAY).changed([1, 0, 0]);
    world.expect(&["0|2025-01-06", "2|2025-01-07"]);
}

fn a_windowed_model_with_a_full_reload_loads_all_once(world: &World) {
    world.models("t: {windows: {column: id}, target: {write_mode: recreate_partition, truncate_table: true}}");
    world.write("in/a.csv", numbered(2));
    world.run("run --since 1 --until 2").refused(&["takes no range"]);
    world.run("run").changed([2, 0, 0]);
    world.run("run").changed([2, 0, 2]);
    world.expect(&["1|v", "2|v"]);
}

fn files_loaded_by_window_are_not_taken_for_whole(world: &World) {
    world.write("in/a.csv", numbered(2));
    world
        .run("load in URL --table s.t --mode recreate_partition --window-column id --since 1 --until 2")
        .changed([1, 0, 0]);
    world.run("load in URL --table s.t").failed(&["could double rows"]);
    world.run("load in URL --table s.t --mode upsert --key id").changed([1, 0, 0]);
}

fn replacing_a_window_forgets_no_appended_file(world: &World) {
    world.write("in/a.csv", numbered(2));
    world.write("fix.csv", "id,v\n2,fixed\n");
    world.run("load in URL --table s.t").changed([2, 0, 0]);
    for source in ["in", "fix.csv"] {
        let replace =
            format!("load {source} URL --table s.t --mode recreate_partition --window-column id --since 2 --until 3");
        world.run(&format!("{replace} --drop-history")).changed([1, 0, 1]);
        world.run(&replace).skipped();
        world.run("load in URL --table s.t").skipped();
    }
    world.expect(&["1|v", "2|fixed"]);
}

fn files_with_other_columns_never_null_each_other_s(world: &World) {
    let (default, _) = super::default(world, "new");
    world.set_up(&format!("CREATE TABLE {{t}} (id bigint, v text {default}); INSERT INTO {{t}} VALUES (1, 'old')"));
    world.write("in/a.csv", "id\n1\n");
    world.write("in/b.csv", "id,v\n2,b\n");
    // Without a default, an inserted row has NULL there in any case.
    for mode in ["upsert --key id", "append", "append --truncate"].iter().take(if default.is_empty() { 1 } else { 3 }) {
        world.run(&format!("load in URL --table s.t --mode {mode}")).failed(&["in/a.csv lacks the column \"v\""]);
    }
    world.run("load in URL --table s.t --mode upsert --key id --files-per-load 1").changed([1, 0, 0]);
    world.expect(&["1|old", "2|b"]);

    // In JSON Lines a missing key keeps its value, whether its line is read with the others or later.
    world.write("in/c.jsonl", "{\"id\": 2, \"v\": \"c\"}\n");
    world.run("load in URL --table s.t --mode upsert --key id").changed([0, 1, 0]);
    world.append("in/c.jsonl", "{\"id\": 2}\n");
    world.run("load in URL --table s.t --mode upsert --key id").changed([0, 0, 0]);
    world.expect(&["1|old", "2|c"]);
    world.sql("ALTER TABLE {t} DROP COLUMN v");
    world.append("in/c.jsonl", "{\"id\": 3}\n");
    // MySQL cannot tell that change from a restore.
    world.run("load in URL --table s.t --mode upsert --key id --keep-state").changed([1, 0, 0]);

    // A new table may get a column from a later file, but not lose a value to one.
    world.write("in/c.jsonl", "");
    world.write("in/d.csv", "id\n");
    world.run("load in URL --table s.u --mode upsert --key id").changed([2, 0, 0]);
    world.append("in/d.csv", "2\n");
    world.run("load in URL --table s.w --mode upsert --key id").failed(&["in/d.csv lacks"]);
}

fn an_existing_table_keeps_its_names_types_and_defaults(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (note text DEFAULT 'none', \"Zip Code\" text, \"ID\" integer, \
         twice integer GENERATED ALWAYS AS (\"ID\" * 2) STORED)",
    );
    world.write("in/a.csv", "id,zip-code,twice\n007,12345,0\n");
    for (staging, rows) in [("auto", 1), ("always", 2)] {
        world.target(&format!("staging: {staging}"));
        world.run("run --reload").changed([1, 0, 0]).said(&["computes \"twice\""]);
        world.expect(&vec!["none|12345|7|14"; rows]);
    }
}

fn a_column_that_the_table_lacks_is_refused(world: &World) {
    world.write("in/a.csv", numbered(1));
    world.target("columns: [{name: id, type: bigint}]");
    world.run("run").failed(&["\"v\"", "does not list"]);
    world.target("new_columns: error");
    world.set_up("CREATE TABLE {t} (id bigint)");
    world.run("run").failed(&["\"v\"", "the table lacks"]);
    world.expect(&[]);
}

fn declared_columns_keys_and_indexes_are_made(world: &World) {
    let columns = "columns: [{name: Day, type: date, partition_on: true}, {name: Order ID, type: integer, primary_key: true}, \
                   {name: code, type: text, unique: true, nullable: false}, {name: spare, type: uuid}]";
    world.target(&format!("{columns}, suffix: v2, write_mode: upsert"));
    world.write("in/a.csv", "code,order id,day\n12,1,2025-01-06\n");
    world.run("run").changed([1, 0, 0]);
    world.expect_indexes("t_v2", &["t_v2_code_idx", "t_v2_day_idx", "t_v2_pk"]);

    world.target(&format!("{columns}, suffix: v2, write_mode: upsert, indexes: [{{columns: [code, day]}}]"));
    world.append("in/a.csv", "13,1,2025-01-06\n");
    world.run("run").changed([0, 1, 0]);
    world.expect_indexes("t_v2", &["t_v2_code_day_idx", "t_v2_code_idx", "t_v2_day_idx", "t_v2_pk"]);
    world.append("in/a.csv", ",2,2025-01-06\n");
    world.run("run").failed(&["line 4, column \"code\"", "NOT NULL"]);
    world.expect_query("SELECT * FROM {t_v2}", &["2025-01-06|1|13|NULL"]);
}
