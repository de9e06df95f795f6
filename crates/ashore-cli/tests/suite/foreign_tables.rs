//! Tables in a lake that other engines have made, changed or cleaned.

use ashore_conformance::World;

use crate::Cases;
use crate::in_lakes::load;
use crate::lakes::{data_files, python};

pub fn delta() -> Cases {
    cases![
        a_required_column_comes_with_the_feature_for_it,
        a_later_protocol_is_not_written,
        a_vacuumed_ledger_is_restored,
        sparks_old_calendar_is_not_misread,
    ]
}

pub fn iceberg() -> Cases {
    cases![
        a_renamed_field_of_files_without_ids_keeps_its_values,
        partition_values_that_the_files_lack_are_kept,
        a_vacuumed_ledger_is_restored,
        the_main_branch_s_retention_holds,
        a_drop_leaves_the_files_that_others_may_use,
        nothing_is_deleted_once_another_catalog_has_written,
    ]
}

pub fn in_buckets() -> Cases {
    cases![another_catalog_s_table_is_not_written,]
}

const MAINTAIN: &str = "maintain --retain 0s --force";

fn a_required_column_comes_with_the_feature_for_it(world: &World) {
    let has_it = || python(world, "print('invariants' in lake.open(T).protocol().writer_features)");
    world.target("write_mode: upsert, keys: id");
    load(world, "id,at\n1,2025-01-01 08:00:00\n").succeeded();
    assert_eq!(has_it(), ["True"]);
    let log = world.path(format!("lake/s/t/_delta_log/{:020}.json", 0));
    std::fs::write(&log, std::fs::read_to_string(&log).unwrap().replace("\"invariants\",", "")).unwrap();
    assert_eq!(has_it(), ["False"]);
    load(world, "id,at\n2,2025-01-01 08:00:00\n").succeeded();
    assert_eq!(has_it(), ["True"]);
}

fn a_later_protocol_is_not_written(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    world.write(
        &format!("lake/s/t/_delta_log/{:020}.json", 1),
        r#"{"protocol":{"minReaderVersion":1,"minWriterVersion":8}}"#,
    );
    load(world, "id\n2\n").failed(&["protocol"]);
    world.run(MAINTAIN).failed(&["protocol"]);
    assert!(!world.path(format!("lake/s/t/_delta_log/{:020}.json", 2)).exists());
}

fn a_vacuumed_ledger_is_restored(world: &World) {
    let (own, copy) = (world.path("lake/s/t/_ashore"), world.path("copy"));
    let last = world.path(format!("lake/z_ashore/_{}/s/t/last.json", world.store.url().split(':').next().unwrap()));
    world.target("");
    load(world, "id\n1\n").succeeded();
    std::fs::copy(&last, &copy).unwrap();
    std::fs::remove_dir_all(&own).unwrap();
    world.run("run").skipped();
    assert_eq!(std::fs::read_dir(&own).unwrap().count(), 1);
    std::fs::remove_dir_all(&own).unwrap();
    load(world, "id\n2\n").changed([1, 0, 0]);
    // An older copy would load the second file again.
    std::fs::remove_dir_all(&own).unwrap();
    std::fs::copy(&copy, &last).unwrap();
    world.run("run").failed(&["is missing"]);
    world.expect_ids("1 2");
}

fn sparks_old_calendar_is_not_misread(world: &World) {
    let write = |day: &str, footer: &str| {
        let code = format!(
            "
            import datetime, deltalake, pyarrow.parquet
            rows = pa.table({{'d': [datetime.date.fromisoformat('{day}')]}})
            deltalake.write_deltalake(lake.url(T), rows, mode='overwrite')
            for path in [*lake.open(T).file_uris(), '{}']:
                pyarrow.parquet.write_table(rows.replace_schema_metadata({footer}), path)",
            world.path("in/a.parquet").display()
        );
        python(world, &code);
        ["in", "URL --source-table s.t"]
            .map(|source| world.run(&format!("load {source} sqlite:app.db --table t --truncate --keep-state")))
    };
    let legacy = "{'org.apache.spark.version': '3.5.1', 'org.apache.spark.legacyDateTime': ''}";
    for footer in [legacy, "{'org.apache.spark.version': '2.4.8'}"] {
        drop(write("1500-06-11", footer).map(|ran| ran.failed(&["column \"d\"", "legacy calendar"])));
    }
    for (day, footer) in [("1582-10-15", legacy), ("1500-06-01", "{'org.apache.spark.version': '3.5.1'}")] {
        drop(write(day, footer).map(ashore_conformance::Ran::succeeded));
        assert_eq!(world.app("SELECT d FROM t"), [day]);
    }
}

fn a_renamed_field_of_files_without_ids_keeps_its_values(world: &World) {
    let code = "
        import pyarrow.parquet
        files = [pa.table({'id': [id], 'p': [{'x': id * 10, 'l': [{'y': 'a'}]}]}) for id in (1, 2)]
        lake.create(T, files[0].schema)
        for at, rows in enumerate(files):
            pyarrow.parquet.write_table(rows, f'{lake.base}/{at}.parquet')
            lake.open(T).add_files([f'file://{lake.base}/{at}.parquet'])
        lake.open(T).update_schema().rename_column('p.x', 'z').rename_column('p.l.element.y', 'w').commit()";
    python(world, code);
    let rows = [r#"{"z": 10, "l": [{"w": "a"}]}"#, r#"{"z": 20, "l": [{"w": "a"}]}"#];
    world.run("load URL sqlite:app.db --source-table s.t").succeeded();
    assert_eq!(world.app("SELECT id FROM t ORDER BY id"), ["1", "2"]);
    assert_eq!(world.app(&format!("SELECT count(*) FROM t WHERE p IN ('{}')", rows.join("', '"))), ["2"]);
    world.target("write_mode: upsert, keys: id");
    assert_eq!(world.run(MAINTAIN).succeeded().json()["tables"][0]["files_compacted"], 2);
    load(world, "id\n3\n").changed([1, 0, 0]);
    world.expect_query("SELECT p.z, p.l[1].w FROM {t}", &["10|a", "20|a", "NULL|NULL"]);
}

fn partition_values_that_the_files_lack_are_kept(world: &World) {
    let code = "
        import datetime, decimal, pyarrow.parquet
        values = {'d': decimal.Decimal('-1.50'), 'f': 0.5, 'b': b'\\xff', 't': datetime.time(8)}
        rows = pa.Table.from_pylist([{'id': 1, **values}])
        lake.create(T, rows.schema)
        with lake.open(T).update_spec() as spec:
            for name in values:
                spec.add_identity(name)
        for id in (1, 2):
            lake.open(T).append(pa.Table.from_pylist([{'id': id, **values}], rows.schema))
        for task in lake.open(T).scan().plan_files():
            path = task.file.file_path.removeprefix('file://')
            pyarrow.parquet.write_table(pyarrow.parquet.ParquetFile(path).read(['id']), path)
        with lake.open(T).update_spec() as spec:
            for name in values:
                spec.remove_field(name)";
    python(world, code);
    world.run("load URL sqlite:app.db --source-table s.t").succeeded();
    assert_eq!(world.app("SELECT d, f, hex(b), t FROM t"), ["-1.5|0.5|FF|08:00:00"; 2]);
    world.target("");
    assert_eq!(world.run(MAINTAIN).succeeded().json()["tables"][0]["files_compacted"], 2);
    world.expect(&["1|-1.5|0.5|\\xff|08:00:00", "2|-1.5|0.5|\\xff|08:00:00"]);
}

fn the_main_branch_s_retention_holds(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    let code = "
        table = lake.open(T)
        table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, 'main', max_snapshot_age_ms=90 * 86_400_000).commit()";
    python(world, code);
    load(world, "id\n2\n").succeeded();
    world.run("maintain --retain 30d").refused(&["shorter than 2160 hours"]);
}

fn a_drop_leaves_the_files_that_others_may_use(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    python(world, "lake.open(T).transaction().set_properties({'gc.enabled': 'false'}).commit_transaction()");
    world.run("drop t --yes").succeeded();
    assert_eq!((world.tables().len(), data_files(world).len()), (0, 1));
}

/// Leaves `other`, the table as a second catalog has it after one more row.
const FORK: &str = "
    from pyiceberg.catalog.memory import InMemoryCatalog
    catalog = InMemoryCatalog('other', **lake.properties)
    catalog.create_namespace('s')
    other = catalog.register_table(T, lake.open(T).metadata_location)
    other.append(pa.table({'id': [9]}))
    print(other.metadata_location)";

fn ids_at(world: &World, location: &str) -> Vec<String> {
    let table = format!("StaticTable.from_metadata({location:?}, lake.properties)");
    python(
        world,
        &format!(
            "from pyiceberg.table import StaticTable; print(*sorted({table}.scan().to_arrow()['id'].to_pylist()))"
        ),
    )
}

fn nothing_is_deleted_once_another_catalog_has_written(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    let location = python(world, FORK).remove(0);
    load(world, "id\n2\n").succeeded();
    assert!(world.run(MAINTAIN).succeeded().stdout.contains("no file is deleted"));
    world.run("drop t --yes").succeeded();
    assert_eq!(ids_at(world, &location), ["1 9"]);
}

fn another_catalog_s_table_is_not_written(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    let location = python(world, FORK).remove(0);
    load(world, "id\n2\n").failed(&["another catalog"]);
    world.run(MAINTAIN).failed(&["another catalog"]);
    python(
        world,
        "[lake.fs.delete_file(f'{lake.root}/s/t/metadata/{it}') for it in ('v1.metadata.json', 'version-hint.text')]",
    );
    world.run("load in URL --table s.t --recreate").failed(&["another catalog"]);
    assert_eq!(ids_at(world, &location), ["1 9"]);
}
