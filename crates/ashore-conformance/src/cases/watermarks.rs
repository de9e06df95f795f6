//! Loading what is newer than a watermark.

use serde_json::json;

use super::{Case, FROM_APP, marked, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        a_late_tie_is_appended_once,
        identical_rows_at_the_watermark_are_counted,
        a_changed_row_at_the_watermark_is_known_by_its_key,
        ties_are_found_in_a_column_of_another_type,
        a_look_back_catches_a_row_that_committed_late,
        a_closing_day_reads_last_month_with_its_first_instant,
        numbers_in_a_file_are_compared_as_numbers,
        each_column_keeps_its_own_greatest_value,
        null_is_read_every_time_or_is_a_bad_row,
        the_newest_row_of_a_key_wins,
        begin_starts_the_first_load_and_a_full_reload_resets,
        text_is_ordered_by_its_bytes,
        a_source_without_a_watermark_is_read_whole,
    ]
}

const UPSERT: &str = "write_mode: upsert, keys: id";

fn a_late_tie_is_appended_once(world: &World) {
    source(world, "(1, '2025-01-01 09:00:00.000001')");
    marked(world, "columns: at", "");
    world.run("run").changed([1, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (2, '2025-01-01T09:00:00.000001'), (3, '2025-01-01 09:00')");
    world.run("run").changed([1, 0, 0]);
    world.run("run").changed([0, 0, 0]);
    world.expect_ids("1 2");
    assert_eq!(world.status("")["watermark"], json!({"at": "2025-01-01 09:00:00.000001"}));
}

fn identical_rows_at_the_watermark_are_counted(world: &World) {
    source(world, "(1, '2025-01-01'), (1, '2025-01-01'), (NULL, '2025-01-01')");
    marked(world, "columns: at", "");
    world.run("run").changed([3, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (1, '2025-01-01'), (1, '2025-01-02'), (1, '2025-01-02')");
    world.run("run").changed([3, 0, 0]);
    world.run("run").changed([0, 0, 0]);
    world.expect_ids("1 1 1 1 1 NULL");
}

fn a_changed_row_at_the_watermark_is_known_by_its_key(world: &World) {
    source(world, "(1, NULL), (2, NULL)");
    marked(world, "columns: id", "keys: id");
    world.run("run").changed([2, 0, 0]);
    world.app("UPDATE src SET v = 'b'; INSERT INTO src (id) VALUES (3)");
    world.run("run").changed([1, 0, 0]);

    world.app("CREATE TABLE keyed (id integer PRIMARY KEY, v); INSERT INTO keyed VALUES (1, 'a')");
    let load = "load sqlite:app.db URL --source-table keyed --watermark id";
    world.run(load).changed([1, 0, 0]);
    world.app("UPDATE keyed SET v = 'b'");
    world.run(load).changed([0, 0, 0]);
}

fn ties_are_found_in_a_column_of_another_type(world: &World) {
    source(world, "(2, NULL), (9, NULL), (12, NULL)");
    world.set_up("CREATE TABLE {t} (id text, at timestamp, v text)");
    marked(world, "columns: id", "");
    world.run("run").changed([3, 0, 0]);
    world.run("reset t").succeeded();
    world.app("INSERT INTO src (id) VALUES (12)");
    world.run("run").changed([1, 0, 0]);
}

fn a_look_back_catches_a_row_that_committed_late(world: &World) {
    source(world, "(1, '2025-01-01 10:01:00')");
    marked(world, "columns: at, lookback: 5 minutes", UPSERT);
    world.run("run").changed([1, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (2, '2025-01-01 10:00:00'), (3, '2025-01-01 09:56:00'), (4, '2025-01-01 09:55:59')");
    world.run("run").changed([2, 0, 0]);
    assert_eq!(world.status("")["watermark"]["at"], "2025-01-01 10:01:00");
    marked(world, "columns: at, lookback: 5 minutes", "");
    world.run("check").refused(&["look-back would double"]);
    marked(world, "columns: id, lookback: 5 minutes", UPSERT);
    world.run("run").failed(&["does not fit any watermark column"]);
}

fn a_closing_day_reads_last_month_with_its_first_instant(world: &World) {
    source(
        world,
        "(1, '2025-01-31 23:59:59'), (2, '2025-02-01 00:00:00'), (3, '2025-03-01 00:00:00'), (4, '2025-03-09')",
    );
    marked(world, "columns: at, lookback: {closing_day: 10}", UPSERT);
    world.run("run --now 2025-03-09").changed([4, 0, 0]);
    world.app("UPDATE src SET v = 'b'");
    world.run("run --now 2025-03-11").changed([0, 2, 0]);
    world.run("run --now 2025-03-10").changed([0, 1, 0]);
    world.expect_query("SELECT id FROM {t} WHERE v = 'a'", &["1"]);
}

fn numbers_in_a_file_are_compared_as_numbers(world: &World) {
    world.models("t: {source: {cumulative: true, watermark: {columns: ID}}}");
    world.write("in/a.csv", "ID\n9\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/a.csv", "ID\n8\n9\n10\n11\n");
    world.run("run").changed([2, 0, 0]).said(&["older than the watermark: 1 row"]);
    world.run("run").skipped();
    world.append("in/a.csv", "11\n");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("9 10 11 11");
}

fn each_column_keeps_its_own_greatest_value(world: &World) {
    world.app("CREATE TABLE src (id integer, t integer); INSERT INTO src VALUES (5, 5)");
    marked(world, "columns: [id, t]", UPSERT);
    world.run("run").changed([1, 0, 0]);
    world.app("INSERT INTO src VALUES (1, 6), (9, 1), (2, 2)");
    world.run("run").changed([2, 0, 0]);
    world.expect_ids("5 1 9");
    assert_eq!(world.status("")["watermark"], json!({"id": "9", "t": "6"}));
}

fn null_is_read_every_time_or_is_a_bad_row(world: &World) {
    source(world, "(1, '2025-01-01')");
    marked(world, "columns: at", "");
    world.run("run").changed([1, 0, 0]);
    world.app("INSERT INTO src (id) VALUES (2)");
    world.run("run").failed(&["column \"at\"", "needs a watermark"]);
    marked(world, "columns: at", UPSERT);
    world.run("run").changed([1, 0, 0]);
    world.app("UPDATE src SET v = 'b' WHERE id = 2");
    world.run("run").changed([0, 1, 0]);
}

fn the_newest_row_of_a_key_wins(world: &World) {
    // The staging table that upserts takes 50,000 rows at a time, so the last row comes in another chunk.
    let filler: String = (10..150_000).map(|id| format!("{id},1,filler\n")).collect();
    world.write("in/a.csv", format!("id,seq,v\n1,10,new\n1,9,old\n1,,none\n2,,none\n{filler}1,2,older\n2,1,some\n"));
    for (name, staging) in [("a", "auto"), ("b", "{write_mode: upsert_no_delete}"), ("c", "{keep_after_apply: true}")] {
        world.models(&format!(
            "{name}: {{source: {{watermark: {{columns: seq}}}}, target: {{{UPSERT}, staging: {staging}}}}}"
        ));
        world.run("run").succeeded();
        world.expect_query(&format!("SELECT v FROM {{{name}}} WHERE id < 10"), &["new", "some"]);
    }
}

fn begin_starts_the_first_load_and_a_full_reload_resets(world: &World) {
    source(world, super::THREE_DAYS);
    marked(world, "columns: at, begin: 2025-01-02", "");
    world.run("run").changed([2, 0, 0]);
    world.app("DELETE FROM src WHERE id = 3");
    marked(world, "columns: at, begin: 2025-01-02", "truncate_table: true");
    world.run("run").changed([2, 0, 2]);
    assert_eq!(world.status("")["watermark"]["at"], "2025-01-02 08:00:00");
}

fn text_is_ordered_by_its_bytes(world: &World) {
    world.app("CREATE TABLE src (id text COLLATE NOCASE); INSERT INTO src VALUES ('B')");
    marked(world, "columns: id", "");
    world.run("run").changed([1, 0, 0]);
    world.app("INSERT INTO src VALUES ('a'), ('A')");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("B a");
}

fn a_source_without_a_watermark_is_read_whole(world: &World) {
    source(world, "(3, NULL), (1, NULL), (1, NULL), (1, NULL), (NULL, NULL), (2, NULL)");
    world.models(&format!("t: {{source: {{{FROM_APP}, chunk_rows: 2}}}}"));
    world.run("run").failed(&["`chunk_rows` needs a key"]);
    world.run("load sqlite:app.db URL --source-table src --table s.t").changed([6, 0, 0]);
    world.run("load sqlite:app.db URL --source-table src --table s.t --allow-duplicates").changed([6, 0, 0]);
    world.app("DELETE FROM src WHERE id IS NULL");
    world
        .run("load sqlite:app.db URL --source-table src --table s.u --mode upsert --key id --chunk-rows 2")
        .changed([3, 0, 0]);
    world.run("load sqlite:missing.db URL --source-table src").failed(&["missing.db does not exist"]);
}
