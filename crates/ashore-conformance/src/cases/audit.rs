//! The columns that say when, by what and from where a row came.

use super::{Case, FROM_APP, THREE_DAYS, day, load_at, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        an_upsert_stamps_only_what_it_changes,
        a_file_s_time_is_that_of_its_last_change,
        a_group_keeps_the_time_of_its_first_row,
        closing_a_version_keeps_its_id,
        the_id_is_the_load_s_over_retries_and_each_chunk_s_own,
        declared_columns_need_not_list_the_system_s,
    ]
}

/// `columns`, and the days on which the row was created and updated.
fn stamps(columns: &str) -> String {
    format!("SELECT {columns}, {}, {} FROM {{t}}", day("__created_at"), day("__updated_at"))
}

fn an_upsert_stamps_only_what_it_changes(world: &World) {
    let born = "partition_columns: [{column: born, expression: month(__created_at)}]";
    world.transform(
        "audit_columns: true, audit_author: etl, file_columns: true",
        &format!("write_mode: upsert, keys: id, {born}"),
    );
    load_at(world, "id,v\n1,a\n2,b\n", "2026-01-15").changed([2, 0, 0]);
    load_at(world, "id,v\n1,a\n2,B\n3,c\n", "2026-02-15").changed([1, 1, 0]);
    world.expect_query(
        &stamps("id, born, __updated_by, __file_name, __file_path"),
        &[
            "1|1|etl|000.csv|in/000.csv|2026-01-15|2026-01-15",
            "2|1|etl|001.csv|in/001.csv|2026-01-15|2026-02-15",
            "3|2|etl|001.csv|in/001.csv|2026-02-15|2026-02-15",
        ],
    );
    let last = world.status("")["last_loads"][0]["load_id"].take();
    world.expect_query(
        &format!("SELECT id FROM {{t}} WHERE __dataflow_run_id = '{}'", last.as_str().unwrap()),
        &["2", "3"],
    );
}

fn a_file_s_time_is_that_of_its_last_change(world: &World) {
    world.transform("file_columns: true", "");
    world.write("in/a.csv", "id\n1\n");
    let file = std::fs::File::options().write(true).open(world.path("in/a.csv")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400 * 31 + 43_200)).unwrap();
    world.run("run").changed([1, 0, 0]);
    world.expect_query(&format!("SELECT {} FROM {{t}}", day("__file_modification_time")), &["1970-02-01"]);
}

fn a_group_keeps_the_time_of_its_first_row(world: &World) {
    world.transform("audit_columns: true", "write_mode: merge_overwrite, keys: id");
    load_at(world, "id,v\n1,a\n", "2026-01-15").changed([1, 0, 0]);
    load_at(world, "id,v\n1,b\n1,c\n2,d\n", "2026-02-15").changed([3, 0, 1]);
    world
        .expect_query(&stamps("v"), &["b|2026-01-15|2026-02-15", "c|2026-01-15|2026-02-15", "d|2026-02-15|2026-02-15"]);
}

fn closing_a_version_keeps_its_id(world: &World) {
    world.transform("audit_columns: true", "write_mode: scd2, keys: id, scd2_effective_column: at");
    load_at(world, "id,at,v\n1,2025-01-01,a\n", "2026-01-15").changed([1, 0, 0]);
    let first = world.sql("SELECT __dataflow_run_id FROM {t}").remove(0);
    load_at(world, "id,at,v\n1,2025-01-02,b\n", "2026-02-15").changed([1, 1, 0]);
    load_at(world, "id,at,v\n1,2025-01-02,c\n", "2026-03-15").changed([0, 1, 0]);
    let is_first = format!("v, CASE __dataflow_run_id WHEN '{first}' THEN 1 ELSE 0 END");
    world.expect_query(&stamps(&is_first), &["a|1|2026-01-15|2026-02-15", "c|0|2026-02-15|2026-03-15"]);
}

fn the_id_is_the_load_s_over_retries_and_each_chunk_s_own(world: &World) {
    source(world, THREE_DAYS);
    world.models(&format!(
        "t: {{source: {{{FROM_APP}, watermark: {{columns: at}}}}, transform: {{audit_columns: true}}}}"
    ));
    let replay = "replay t --start 2025-01-01 --end 2025-01-04 --chunk @daily";
    world.run_with("ASHORE_FAULT", "lose_commit", replay).changed([3, 0, 0]).said(&["trying again"]);
    let status = world.status("");
    let ids: Vec<_> =
        status["last_loads"].as_array().unwrap().iter().map(|load| load["load_id"].as_str().unwrap()).collect();
    world.expect_query("SELECT __dataflow_run_id FROM {t}", &ids);
    world.expect_query(
        "SELECT __dataflow_run_id FROM {t} WHERE id = 1",
        &[status["errors"][0]["load_id"].as_str().unwrap()],
    );
}

fn declared_columns_need_not_list_the_system_s(world: &World) {
    let columns = "columns: [{name: id, type: int, primary_key: true}, {name: at, type: date}]";
    world.transform("audit_columns: true", &format!("write_mode: scd2, scd2_effective_column: at, {columns}"));
    load_at(world, "id,at\n1,2025-01-01\n1,2025-01-02\n", "2026-01-15").changed([2, 0, 0]);
    assert_eq!(world.columns().len(), 9);
}
