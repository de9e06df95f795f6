//! Spark and Trino, as the writers of tables that ashore changes, and as the readers of what it writes.

use ashore_conformance::World;

use crate::Cases;
use crate::in_lakes::{is_delta, load};
use crate::lakes::{engine, python};

pub fn all() -> Cases {
    cases![every_mode_gives_every_engine_the_same_rows,]
}

pub fn iceberg() -> Cases {
    cases![spark_s_deletes_and_renames_are_read_and_merged_into,]
}

/// The rows of `SELECT columns FROM s.t`, by each engine that reads the format.
fn read_by_each(world: &World, columns: &str) -> Vec<Vec<String>> {
    let format = if is_delta(world) { "delta" } else { "iceberg" };
    let table = format!("t{}", fastrand::u64(..));
    let mut arguments = format!("'s', '{table}', 'file://{}'", world.path("lake/s/t").display());
    let mut all = Vec::new();
    if format == "iceberg" {
        let file = python(world, "print(lake.open(T).metadata_location)").remove(0);
        arguments += &format!(", '{}'", file.rsplit('/').next().unwrap());
        all.push(engine("spark", &[&format!("OPEN {file}"), &format!("SELECT {columns} FROM t")]));
    }
    let statements = [
        &*format!("CREATE SCHEMA IF NOT EXISTS {format}.s"),
        &format!("CALL {format}.system.register_table({arguments})"),
        &format!("SELECT {columns} FROM {format}.s.{table}"),
    ];
    all.push(engine("trino", &statements));
    all
}

fn every_mode_gives_every_engine_the_same_rows(world: &World) {
    let first = "id,day,v\n1,2025-01-01,a\n2,2025-01-01,a\n3,2025-01-01,a\n4,2025-01-02,a\n";
    let second = "id,day,v\n1,2025-01-02,b\n3,2025-01-01,a\n5,2025-01-02,b\n";
    let merged = "1|b 2|a 3|a 4|a 5|b";
    let modes = [
        ("", "id, v", "1|a 1|b 2|a 3|a 3|a 4|a 5|b"),
        ("truncate_table: true", "id, v", "1|a 1|b 2|a 3|a 3|a 4|a 5|b"),
        ("write_mode: upsert, keys: id", "id, v", merged),
        ("write_mode: merge_overwrite, keys: id", "id, v", merged),
        ("write_mode: mirror, keys: id", "id, v", "1|b 3|a 5|b"),
        (
            "write_mode: mirror, keys: id, soft_delete: true",
            "id, CASE WHEN __deleted_at IS NULL THEN v END",
            "1|b 2|NULL 3|a 4|NULL 5|b",
        ),
        (
            "write_mode: scd2, keys: id, scd2_effective_column: day",
            "id, v, __valid_to",
            "1|a|2025-01-02 1|b|NULL 2|a|NULL 3|a|NULL 4|a|NULL 5|b|NULL",
        ),
    ];
    for marks in [false, true] {
        let options = format!("write_options: {{deletion_vectors: {marks}}}");
        let expect = |world: &World, columns: &str, rows: &str, mode: &str| {
            for found in read_by_each(world, columns) {
                assert_eq!(found.join(" "), rows, "{mode}, {options}");
            }
        };
        for (mode, columns, rows) in modes {
            let world = &world.another();
            world.target(&format!("partition_columns: day, {options}, {mode}"));
            load(world, first).succeeded();
            load(world, second).succeeded();
            expect(world, columns, rows, mode);
        }
        let world = &world.another();
        let flags = format!("--table s.t --model t {}", if marks { "--deletion-vectors" } else { "" });
        world.write("all.csv", first);
        world.write("day.csv", "id,day,v\n9,2025-01-02,b\n");
        world.run(&format!("load all.csv URL {flags} --no-state")).succeeded();
        let window = "--mode recreate_partition --window-column day --since 2025-01-02 --until 2025-01-03";
        world.run(&format!("load day.csv URL {flags} --no-state {window}")).changed([1, 0, 1]);
        expect(world, "id, v", "1|a 2|a 3|a 9|b", "recreate_partition");
    }
}

fn spark_s_deletes_and_renames_are_read_and_merged_into(world: &World) {
    let warehouse = format!("USE {}", world.path("warehouse").display());
    let spark = |statements: &[&str]| engine("spark", &[&[&*warehouse], statements].concat());
    for (format, granularity) in [(2, "partition"), (2, "file"), (3, "file")] {
        let world = &world.another();
        let name = format!("orders_{format}_{granularity}");
        let location = format!("{}/sales.db/{name}", warehouse.trim_start_matches("USE "));
        let table = format!("`sales.db`.{name}");
        let modes = ["merge", "update", "delete"].map(|it| format!("'write.{it}.mode' = 'merge-on-read'")).join(", ");
        let properties =
            format!("'format-version' = '{format}', 'write.delete.granularity' = '{granularity}', {modes}");
        let rows =
            |range: &str| format!("INSERT INTO {table} SELECT id, 'a', named_struct('x', id) FROM range({range})");
        spark(&[
            &format!(
                "CREATE TABLE {table} (id int, v string, s struct<x: int>) USING iceberg \
                 PARTITIONED BY (truncate(10, id)) TBLPROPERTIES ({properties})"
            ),
            &rows("1, 5"),
            &rows("5, 8"),
            &format!("DELETE FROM {table} WHERE id IN (1, 5)"),
            &format!("ALTER TABLE {table} RENAME COLUMN v TO w"),
            &format!("ALTER TABLE {table} RENAME COLUMN s.x TO y"),
            &format!("ALTER TABLE {table} ALTER COLUMN id TYPE bigint"),
            &format!("UPDATE {table} SET w = 'b' WHERE id = 2"),
        ]);
        let expect = |rows: &str| {
            assert_eq!(spark(&[&format!("SELECT id, w, s.y FROM {table}")]).join(" "), rows, "{name}");
            world.run(&format!("load iceberg:{location} sqlite:app.db --table t --truncate")).succeeded();
            assert_eq!(world.app("SELECT id, w, s ->> 'y' FROM t ORDER BY id").join(" "), rows, "{name}");
        };
        expect("2|b|2 3|a|3 4|a|4 6|a|6 7|a|7");

        world.target(&format!("location: '{location}', write_mode: upsert, keys: id"));
        let rows = [r#"{"id": 1, "w": "c", "s": {"y": 0}}"#, r#"{"id": 3, "w": "c"}"#, r#"{"id": 6, "w": "c"}"#];
        world.write("in/a.jsonl", rows.join("\n"));
        world.run("run").changed([1, 2, 0]);
        expect("1|c|0 2|b|2 3|c|3 4|a|4 6|c|6 7|a|7");
        spark(&[&format!("DELETE FROM {table} WHERE id = 4")]);
        expect("1|c|0 2|b|2 3|c|3 6|c|6 7|a|7");
        world.run("maintain --retain 0s --force").succeeded();
        expect("1|c|0 2|b|2 3|c|3 6|c|6 7|a|7");
        assert_eq!(spark(&[&format!("SELECT count(*) FROM {table}.delete_files")]), ["0"]);
        world.run("run").skipped();
    }
}
