//! Iceberg tables with delete files and format 3, and the metadata of a table that takes many loads.

use ashore_conformance::World;

use crate::Cases;
use crate::in_lakes::load;
use crate::lakes::python;

pub fn all() -> Cases {
    cases![
        a_folder_that_the_catalog_lists_twice_is_neither_taken_nor_deleted,
        equality_deletes_take_only_older_rows,
        format_3_has_vectors_row_ids_and_defaults,
        a_promoted_partition_column_is_merged_into,
        a_folder_of_two_tables_is_not_guessed_at,
        old_metadata_files_go_and_maintain_still_knows_the_folder,
        loads_expire_the_snapshots_that_are_past_the_retention,
    ]
}

/// Runs Python that edits `metadata`, the JSON of the table's current metadata file.
fn edit_metadata(world: &World, code: &str) {
    let path = "path = lake.open(T).metadata_location.removeprefix('file://')";
    let save = "with open(path, 'w') as file: json.dump(metadata, file)";
    python(world, &format!("import json\n{path}\nmetadata = json.load(open(path))\n{code}\n{save}"));
}

/// Commits a file of equality deletes on `id`, as Flink does. pyiceberg writes the manifests.
fn delete_ids(world: &World, ids: &str) {
    let code = "
        import os, uuid, pyarrow.parquet
        from pyiceberg import manifest
        from pyiceberg.table.snapshots import Operation, Snapshot, Summary
        from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
        from pyiceberg.typedef import Record
        table = lake.open(T)
        parent, number, stem = table.current_snapshot(), table.metadata.next_sequence_number(), f'{lake.url(T)}/%s/{uuid.uuid4()}'
        ids = pa.table([IDS], pa.schema([pa.field('any_name', pa.int64(), metadata={'PARQUET:field_id': '1'})]))
        pyarrow.parquet.write_table(ids, path := stem % 'data' + '.parquet')
        file = manifest.DataFile.from_args(content=manifest.DataFileContent.EQUALITY_DELETES, file_path=path, equality_ids=[1],
            file_format=manifest.FileFormat.PARQUET, partition=Record(), record_count=len(ids), file_size_in_bytes=os.path.getsize(path))
        class Deletes(manifest.ManifestWriterV2):
            content = lambda _: manifest.ManifestContent.DELETES
            _meta = property(lambda self: {**manifest.ManifestWriterV2._meta.fget(self), 'content': 'deletes'})
        with Deletes(table.spec(), table.schema(), table.io.new_output(stem % 'metadata' + '-m.avro'), number, 'null') as writer:
            writer.add(manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, snapshot_id=number, data_file=file))
        with manifest.write_manifest_list(2, table.io.new_output(path := stem % 'metadata' + '.avro'), number, parent.snapshot_id, number, 'null') as whole:
            whole.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
        snapshot = Snapshot(snapshot_id=number, parent_snapshot_id=parent.snapshot_id, sequence_number=number, manifest_list=path, summary=Summary(Operation.DELETE))
        lake.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate(ref_name='main', type='branch', snapshot_id=number)))";
    python(world, &code.replace("IDS", ids));
}

fn copied(world: &World, columns: &str) -> Vec<String> {
    world.run("load URL sqlite:app.db --source-table s.t --recreate").succeeded();
    world.app(&format!("SELECT {columns} FROM t ORDER BY id"))
}

fn equality_deletes_take_only_older_rows(world: &World) {
    world.target("write_mode: upsert, keys: id");
    load(world, "id,v\n1,a\n2,a\n3,a\n4,a\n").changed([4, 0, 0]);
    delete_ids(world, "[1, 2, 9]");
    assert_eq!(copied(world, "*"), ["3|a", "4|a"]);
    load(world, "id,v\n1,b\n9,b\n").changed([2, 0, 0]);
    delete_ids(world, "[9]");
    assert_eq!(copied(world, "*"), ["1|b", "3|a", "4|a"]);
    load(world, "id,v\n3,c\n").changed([0, 1, 0]);
    // pyiceberg reads no table that still has equality deletes.
    world.run("maintain --retain 0s --force").succeeded();
    world.expect(&["1|b", "3|c", "4|a"]);
}

fn format_3_has_vectors_row_ids_and_defaults(world: &World) {
    world.target("write_mode: upsert, keys: id, write_options: {deletion_vectors: true}");
    load(world, "id,v\n1,a\n2,a\n3,a\n4,a\n").changed([4, 0, 0]);
    load(world, "id,v\n1,b\n").changed([0, 1, 0]);
    let added = "{'id': 3, 'name': 'n', 'required': False, 'type': 'decimal(5, 2)', 'initial-default': '1.50', 'write-default': '2.50'}";
    let upgrade = "{'format-version': 3, 'next-row-id': 0, 'last-column-id': 3}";
    edit_metadata(world, &format!("metadata.update({upgrade}); metadata['schemas'][0]['fields'].append({added})"));
    load(world, "id,v\n5,a\n").changed([1, 0, 0]);
    load(world, "id,v\n2,c\n").changed([0, 1, 0]);
    let rows = ["1|b|1.5", "2|c|1.5", "3|a|1.5", "4|a|1.5", "5|a|2.5"];
    world.expect(&rows);
    assert_eq!(copied(world, "*"), rows);
    // The vector has taken the place of the position delete file.
    let formats =
        "print(*{it.file_format.name for task in lake.open(T).scan().plan_files() for it in task.delete_files})";
    assert_eq!(python(world, formats), ["PUFFIN"]);

    let lineage = || {
        world.run("maintain --retain 0s --force").succeeded();
        let code = "
            import pyarrow.parquet
            [task] = lake.open(T).scan().plan_files()
            rows = pyarrow.parquet.read_table(task.file.file_path.removeprefix('file://')).sort_by('id')
            print(*rows['_row_id'].to_pylist())
            print(*rows['_last_updated_sequence_number'].to_pylist())";
        python(world, code)
    };
    let first = lineage();
    assert_eq!(first[0].split(' ').collect::<std::collections::HashSet<_>>().len(), 5);
    assert_eq!(first[1], "2 4 1 1 3");
    load(world, "id,v\n3,d\n").changed([0, 1, 0]);
    assert_eq!(lineage(), [&first[0], "2 4 6 1 3"]);
}

fn a_promoted_partition_column_is_merged_into(world: &World) {
    let flags = "URL --table s.t --mode upsert --key id --partition-by p --deletion-vectors";
    world.write("in/a.csv", "id,p,v\n1,7,a\n2,7,a\n3,8,a\n");
    world.run(&format!("load in {flags} --type p=integer")).changed([3, 0, 0]);
    python(
        world,
        "from pyiceberg.types import LongType; lake.open(T).update_schema().update_column('p', LongType()).commit()",
    );
    world.write("in/b.csv", "id,p,v\n1,7,b\n3,8,b\n");
    world.run(&format!("load in {flags}")).changed([0, 2, 0]);
    assert_eq!(copied(world, "*"), ["1|7|b", "2|7|a", "3|8|b"]);
    world.expect(&["1|7|b", "2|7|a", "3|8|b"]);
}

fn a_folder_of_two_tables_is_not_guessed_at(world: &World) {
    let code = "
        from pyiceberg.catalog.memory import InMemoryCatalog
        catalog = InMemoryCatalog('other', warehouse=lake.base)
        catalog.create_namespace('s')
        for ids in [[1, 2, 3], [4]]:
            table = catalog.create_table(T, pa.schema({'id': pa.int64()}))
            [table.append(pa.table({'id': [id]})) for id in ids]
            catalog.drop_table(T)
        print(table.metadata_location)";
    let file = python(world, code).remove(0);
    world.run("load iceberg:lake/s/t sqlite:app.db --table t").failed(&["which metadata file is current"]);
    world.run(&format!("load iceberg:{file} sqlite:app.db --table t")).changed([1, 0, 0]);
}

fn count(world: &World, suffix: &str) -> usize {
    python(world, &format!("[print(it) for it in lake.files('s/t/metadata') if it.endswith('{suffix}')]")).len()
}

fn old_metadata_files_go_and_maintain_still_knows_the_folder(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    let load_more = |ids: std::ops::Range<u32>| {
        ids.for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
        world.run("run").succeeded();
    };
    load_more(0..1);
    let set = |value: &str| {
        edit_metadata(
            world,
            &format!("metadata['properties']['write.metadata.delete-after-commit.enabled'] = '{value}'"),
        );
    };
    set("false");
    load_more(1..25);
    assert_eq!(count(world, ".metadata.json"), 25);
    set("true");
    load_more(25..27);
    assert_eq!(count(world, ".metadata.json"), 11);
    assert!(!world.run("maintain --retain 0s --force").succeeded().stdout.contains("no file is deleted"));
    world.expect_query("SELECT count(*) FROM {t}", &["27"]);
}

fn loads_expire_the_snapshots_that_are_past_the_retention(world: &World) {
    let age_by = |days: u32| {
        let all = "metadata['snapshots'] + metadata['snapshot-log'] + metadata.get('metadata-log', [])";
        edit_metadata(world, &format!("for it in {all}: it['timestamp-ms'] -= {days} * 86_400_000"));
    };
    let snapshots = || python(world, "print(len(lake.open(T).snapshots()))");
    world.target("");
    (1..=3).for_each(|id| drop(load(world, &format!("id\n{id}\n")).succeeded()));
    age_by(7);
    world.run("run").skipped();
    assert_eq!(snapshots(), ["3"]);
    age_by(2);
    load(world, "id\n4\n").succeeded();
    // The third was current until now.
    assert_eq!(snapshots(), ["2"]);

    world.run("maintain --retain 30d").succeeded();
    age_by(15);
    world.run("run").skipped();
    assert_eq!(snapshots(), ["3"]);
    world.expect_ids("1 2 3 4");
}

fn a_folder_that_the_catalog_lists_twice_is_neither_taken_nor_deleted(world: &World) {
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    let catalog = rusqlite::Connection::open(world.path("lake/catalog.db")).unwrap();
    let copy = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) \
                SELECT 'prod', table_namespace, table_name, metadata_location FROM iceberg_tables";
    catalog.execute(copy, []).unwrap();
    world.run("drop t --yes").succeeded();
    world.run("run").failed(&["s.t of the catalog \"prod\""]);
    world.run("load iceberg:lake/s/t sqlite:app.db --table t").changed([1, 0, 0]);
}
