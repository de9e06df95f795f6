//! Delta tables with the features that Databricks turns on. `deltalake` reads what ashore writes.

use ashore_conformance::World;
use serde_json::{Value, json};

use crate::Cases;
use crate::in_lakes::load;
use crate::lakes::python;

pub fn all() -> Cases {
    cases![
        mapped_columns_are_renamed_dropped_and_added,
        the_change_feed_has_each_change_once,
        constraints_make_bad_rows,
        rows_keep_their_ids_and_time_goes_forward,
        a_widened_column_is_read_in_its_new_type,
        a_variant_is_read_as_json_and_kept,
        what_is_not_supported_is_refused_by_name,
    ]
}

fn log_file(version: usize) -> String {
    format!("lake/s/t/_delta_log/{version:020}.json")
}

fn versions(world: &World) -> usize {
    (0..).find(|version| !world.path(log_file(*version)).exists()).unwrap()
}

/// The actions of this kind in all commits, oldest first.
fn actions(world: &World, kind: &str) -> Vec<Value> {
    let all = String::from_iter(
        (0..versions(world)).map(|it| std::fs::read_to_string(world.path(log_file(it))).unwrap() + "\n"),
    );
    let all = serde_json::Deserializer::from_str(&all).into_iter::<Value>();
    all.filter_map(|action| action.unwrap().get(kind).cloned()).collect()
}

/// Commits as another engine would: with these features, settings and columns.
fn commit(world: &World, [readers, writers]: [&[&str]; 2], settings: Value, columns: &[Value]) {
    let protocol = json!({
        "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers,
        "writerFeatures": ([readers, writers].concat()),
    });
    let schema = json!({"type": "struct", "fields": columns}).to_string();
    let partitions = Vec::from_iter(columns.iter().map(|it| &it["name"]).filter(|name| *name == "p"));
    let metadata = json!({
        "id": "0e0c5a1e-6e0b-4d0c-9d3a-1f2b3c4d5e6f", "format": {"provider": "parquet", "options": {}},
        "schemaString": schema, "partitionColumns": partitions, "configuration": settings,
    });
    let info = json!({"inCommitTimestamp": 4_000_000_000_000i64});
    let actions = [json!({"commitInfo": info}), json!({"protocol": protocol}), json!({"metaData": metadata})];
    world.write(&log_file(versions(world)), actions.map(|action| format!("{action}\n")).concat());
}

fn column(name: &str, ty: impl Into<Value>, metadata: Value) -> Value {
    json!({"name": name, "type": ty.into(), "nullable": true, "metadata": metadata})
}

fn id_and_v() -> [Value; 2] {
    [column("id", "long", json!({})), column("v", "string", json!({}))]
}

fn mapped_columns_are_renamed_dropped_and_added(world: &World) {
    let mapped = |name: &str, ty: Value, id: u32| {
        column(name, ty, json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}")}))
    };
    let columns = |text: &str, member: &str, id: u32| {
        let members = json!({"type": "struct", "fields": [mapped(member, "long".into(), 5)]});
        [
            mapped("id", "long".into(), 1),
            mapped("p", "string".into(), 2),
            mapped(text, "string".into(), id),
            mapped("s", members, 4),
        ]
    };
    for mode in ["name", "id"] {
        let world = &world.another();
        let settings =
            |last: u32| json!({"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": last.to_string()});
        commit(world, [&["columnMapping"], &[]], settings(5), &columns("v", "x", 3));
        world.target("write_mode: upsert, keys: id");
        world.write(
            "in/a.jsonl",
            "{\"id\": 1, \"p\": \"a\", \"v\": \"old\", \"s\": {\"x\": 7}}\n{\"id\": 2, \"p\": \"a\"}",
        );
        world.run("run").changed([2, 0, 0]);
        commit(world, [&["columnMapping"], &[]], settings(5), &columns("w", "y", 3));
        load(world, "id,p,v\n2,b,new\n").changed([0, 1, 0]);
        let rows = ["1|a|old|7|NULL", "2|b|NULL|NULL|new"];
        world.expect_query("SELECT id, p, w, s.y, v FROM {t}", &rows);
        assert_eq!(actions(world, "metaData").pop().unwrap()["configuration"], settings(6));
        // A column that is dropped and added again has none of its old values.
        commit(world, [&["columnMapping"], &[]], settings(7), &columns("w", "y", 7));
        world.run("load URL sqlite:app.db --source-table s.t").changed([2, 0, 0]);
        assert_eq!(world.app("SELECT id, p, w, s ->> 'y' FROM t ORDER BY id"), ["1|a||7", "2|b||"]);
    }
}

fn the_change_feed_has_each_change_once(world: &World) {
    for marks in ["false", "true"] {
        let world = &world.another();
        let settings = json!({"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": marks});
        let columns = [&id_and_v()[..], &[column("p", "string", json!({}))]].concat();
        commit(world, [&["deletionVectors"], &["changeDataFeed"]], settings, &columns);
        world.target("write_mode: mirror, keys: id");
        load(world, "id,v,p\n1,a,x\n2,a,x\n3,a,x\n").changed([3, 0, 0]);
        load(world, "id,v,p\n1,a,x\n2,b,y\n4,a,x\n").changed([1, 1, 1]);
        world.run("maintain").succeeded();
        let code = "
            rows = pa.table(lake.open(T).load_cdf(starting_version=2).read_all()).to_pylist()
            [print(it) for it in sorted(f\"{it['id']} {it['v']} {it['p']} {it['_change_type']}\" for it in rows)]";
        assert_eq!(
            python(world, code),
            ["2 a x update_preimage", "2 b y update_postimage", "3 a x delete", "4 a x insert"]
        );
        world.run("maintain --retain 0s --force").succeeded();
        assert_eq!(python(world, "print(len(lake.files('s/t/_change_data')))"), ["0"]);
        world.expect(&["1|a|x", "2|b|y", "4|a|x"]);
    }
}

fn constraints_make_bad_rows(world: &World) {
    let columns = [
        column("id", "long", json!({})),
        column("v", "string", json!({"__CHAR_VARCHAR_TYPE_STRING": "varchar(2)"})),
        column("most", "long", json!({})),
    ];
    commit(world, [&[], &["checkConstraints"]], json!({"delta.constraints.small": "ID <= most"}), &columns);
    world.target("write_mode: upsert, keys: id, on_bad_row: reject");
    load(world, "id,v,most\n1,öö,1\n2,abc,2\n3,a,2\n4,a,\n").changed([1, 0, 0]);
    world.expect_query("SELECT line FROM {t__rejects} WHERE reason LIKE '%constraint%'", &["3", "4", "5"]);
    // An update takes the other column from the table's row, and a new row has NULL there.
    load(world, "id,v\n1,b\n").changed([0, 1, 0]);
    load(world, "id,v\n5,b\n").failed(&["constraint small"]);
    world.write("more.csv", "id,most\n9,1\n");
    world.run("load more.csv URL --table s.t --model more").failed(&["more.csv", "constraint small"]);
    world.expect(&["1|b|1"]);
}

fn rows_keep_their_ids_and_time_goes_forward(world: &World) {
    for marks in ["false", "true"] {
        let world = &world.another();
        let settings = json!({
            "delta.enableInCommitTimestamps": "true", "delta.enableDeletionVectors": marks, "delta.enableRowTracking": "true",
            "delta.rowTracking.materializedRowIdColumnName": "_id", "delta.rowTracking.materializedRowCommitVersionColumnName": "_version",
            "delta.checkpointInterval": "2",
        });
        commit(
            world,
            [&["deletionVectors"], &["inCommitTimestamp", "rowTracking", "domainMetadata"]],
            settings,
            &id_and_v(),
        );
        world.target("write_mode: upsert, keys: id");
        load(world, "id,v\n1,a\n2,a\n").changed([2, 0, 0]);
        load(world, "id,v\n2,b\n").changed([0, 1, 0]);
        load(world, "id,v\n3,a\n").changed([1, 0, 0]);
        world.run("maintain").succeeded();
        let adds = actions(world, "add");
        let (third, compacted) = (&adds[adds.len() - 2], &adds[adds.len() - 1]);
        let code = format!(
            "import pyarrow.parquet; [print(*it.values()) for it in pyarrow.parquet.read_table(lake.url(T) + '/' + {}).sort_by('id').to_pylist()]",
            compacted["path"]
        );
        assert_eq!(python(world, &code), ["1 a 0 1", "2 b 1 2", &format!("3 a {} 3", third["baseRowId"])]);
        let last = compacted["baseRowId"].as_u64().unwrap() + 2;
        assert_eq!(compacted["baseRowId"], third["baseRowId"].as_u64().unwrap() + 1);
        assert_eq!(
            actions(world, "domainMetadata").pop().unwrap()["configuration"],
            json!({"rowIdHighWaterMark": last}).to_string()
        );
        let times = actions(world, "commitInfo").into_iter().map(|it| it["inCommitTimestamp"].as_i64().unwrap());
        assert!(times.eq(4_000_000_000_000..4_000_000_000_005));
        world.expect(&["1|a", "2|b", "3|a"]);
    }
}

fn a_widened_column_is_read_in_its_new_type(world: &World) {
    let with_types = |types: [&str; 3]| {
        let columns = Vec::from_iter(["id", "f", "d"].iter().zip(types).map(|(name, ty)| column(name, ty, json!({}))));
        commit(world, [&["typeWidening", "timestampNtz"], &[]], json!({"delta.enableTypeWidening": "true"}), &columns);
    };
    with_types(["short", "float", "date"]);
    world.target("write_mode: upsert, keys: id");
    load(world, "id,f,d\n1,0.5,2025-01-31\n2,0.25,2025-01-31\n").changed([2, 0, 0]);
    with_types(["decimal(12,1)", "double", "timestamp_ntz"]);
    load(world, "id,f,d\n2.0,0.1,2025-01-31 08:00:00\n").changed([0, 1, 0]);
    world.run("load URL sqlite:app.db --source-table s.t").changed([2, 0, 0]);
    assert_eq!(
        world.app("SELECT id, f, d FROM t ORDER BY id"),
        ["1|0.5|2025-01-31 00:00:00", "2|0.1|2025-01-31 08:00:00"]
    );
}

fn a_variant_is_read_as_json_and_kept(world: &World) {
    commit(
        world,
        [&["variantType"], &[]],
        json!({}),
        &[column("id", "long", json!({})), column("v", "variant", json!({})), column("w", "string", json!({}))],
    );
    // By the Variant specification: an empty dictionary, and the decimal 12.34 in 4 bytes.
    let code = r#"
        import json, os, pyarrow.parquet
        value = {'metadata': bytes([1, 0, 0]), 'value': bytes([8 << 2, 2]) + (1234).to_bytes(4, 'little')}
        pyarrow.parquet.write_table(pa.table({'id': [1, 2], 'v': [value, None]}), path := lake.url(T) + '/a.parquet')
        add = {'path': 'a.parquet', 'partitionValues': {}, 'size': os.path.getsize(path), 'modificationTime': 0, 'dataChange': True}
        lake.write(f's/t/_delta_log/{1:020}.json', json.dumps({'add': add}))"#;
    python(world, code);
    world.target("write_mode: upsert, keys: id");
    load(world, "id,w\n1,x\n2,y\n").changed([0, 2, 0]);
    world.run("load URL sqlite:app.db --source-table s.t").changed([2, 0, 0]);
    assert_eq!(world.app("SELECT id, v, w FROM t ORDER BY id"), ["1|12.34|x", "2||y"]);
    load(world, "id,v\n1,5\n").failed(&["variant", "drop_columns"]);
}

fn what_is_not_supported_is_refused_by_name(world: &World) {
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    for (feature, about, part) in [
        ("icebergCompatV2", json!({}), "icebergCompatV2"),
        ("allowColumnDefaults", json!({"CURRENT_DEFAULT": "current_user()"}), "default"),
        ("generatedColumns", json!({"delta.generationExpression": "id"}), "generated"),
        ("invariants", json!({"__CHAR_VARCHAR_TYPE_STRING": "char(3)"}), "CHAR"),
    ] {
        let _ = std::fs::remove_dir_all(world.path("lake/s/t"));
        commit(world, [&[], &[feature]], json!({}), &[column("id", "long", json!({})), column("v", "string", about)]);
        world.run("run").failed(&[part]);
        assert_eq!(versions(world), 1);
    }
}
