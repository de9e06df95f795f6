//! What is particular to Delta and Iceberg: their files, their upkeep, and other tools at work on the same tables.

use ashore_conformance::{Ran, World};
use ashore_core::fault;
use serde_json::json;

use crate::Cases;
use crate::lakes::{data_files, python};

pub fn all() -> Cases {
    cases![
        each_load_is_one_commit,
        a_merge_rewrites_only_the_files_that_change,
        a_merge_larger_than_memory_gives_the_same_rows,
        odd_partition_values_are_found_by_other_readers,
        a_rival_tool_s_commit_is_merged_with,
        nothing_loads_twice_after_another_tool_s_upkeep,
        maintain_changes_no_row_and_takes_each_table_once,
        maintain_keeps_what_is_young_and_a_load_outlives_a_hasty_one,
        a_source_skips_the_files_outside_its_window_or_watermark,
        another_tool_s_table_is_a_source,
        a_decimal_is_exact_or_refused,
        rejects_outlive_a_kill_after_the_commit,
        a_refused_row_moves_no_watermark_and_leaves_its_key_alone,
        an_upsert_stages_and_an_append_does_not,
        a_table_is_not_read_as_a_folder_of_files,
        what_a_lake_cannot_do_is_refused,
        the_library_opens_a_model_s_table,
        a_refused_row_takes_no_unique_value_from_a_later_one,
        floats_are_keys_by_their_value,
        earlier_versions_keep_their_types,
        periods_have_the_places_of_their_times,
        a_source_needs_no_ledger_and_pads_no_number,
        a_query_may_be_long_and_ask_the_time,
        a_folder_that_holds_something_else_is_left_alone,
    ]
}

pub fn delta() -> Cases {
    cases![
        checkpoints_carry_the_ledger,
        a_manifest_is_owed_until_it_is_written,
        a_table_with_rules_of_its_own_is_not_written,
        a_table_s_own_retention_holds_however_it_is_spelt,
    ]
}

pub fn iceberg() -> Cases {
    cases![
        hidden_partitions_and_renamed_columns_are_honoured,
        many_commits_merge_their_manifests,
        a_copy_of_a_lake_leaves_the_original_alone,
        nothing_is_deleted_where_the_table_forbids_it,
    ]
}

pub fn rest() -> Cases {
    cases![a_catalog_s_credentials_are_used_and_never_shown, hidden_partitions_and_renamed_columns_are_honoured,]
}

pub fn is_delta(world: &World) -> bool {
    world.store.url().starts_with("delta")
}

/// Writes the next file of `in`, and runs.
#[track_caller]
pub fn load(world: &World, text: &str) -> Ran {
    let count = std::fs::read_dir(world.path("in")).unwrap().count();
    world.write(&format!("in/{count:03}.csv"), text);
    world.run("run")
}

fn commits(world: &World) -> usize {
    let code =
        if is_delta(world) { "lake.open(T).version() + 1" } else { "len(lake.open(T).metadata.metadata_log) + 1" };
    python(world, &format!("print({code})"))[0].parse().unwrap()
}

pub fn live_files(world: &World) -> Vec<String> {
    let all = if is_delta(world) {
        "lake.open(T).file_uris()"
    } else {
        "[it.file.file_path for it in lake.open(T).scan().plan_files()]"
    };
    python(world, &format!("[print(it) for it in sorted({all})]"))
}

fn each_load_is_one_commit(world: &World) {
    let modes = [
        "",
        "write_mode: upsert, keys: id",
        "write_mode: merge_overwrite, keys: id",
        "truncate_table: true",
        "recreate_table: true, partition_columns: id",
    ];
    for (mode, count) in modes.into_iter().zip(1..) {
        world.target(mode);
        world.write("in/a.csv", format!("id,c{count}\n1,{count}\n"));
        world.run("run").succeeded();
        assert_eq!(commits(world), count, "{mode}");
    }
    world.expect(&["1|5"]);
}

fn a_merge_rewrites_only_the_files_that_change(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for first in [10, 20, 30] {
        load(world, &format!("id,v\n{first},a\n{},a\n", first + 5)).changed([2, 0, 0]);
    }
    let (before, hidden) = (live_files(world), world.path("lake/s/t").join(&data_files(world)[0]));
    // The first file can hold none of these keys, so it is not even opened.
    std::fs::rename(&hidden, world.path("hidden")).unwrap();
    load(world, "id,v\n20,b\n30,a\n32,new\n").changed([1, 1, 0]);
    std::fs::rename(world.path("hidden"), &hidden).unwrap();
    assert_eq!(live_files(world).iter().filter(|file| before.contains(file)).count(), 2);
    world.expect(&["10|a", "15|a", "20|b", "25|a", "30|a", "32|new", "35|a"]);
}

fn a_merge_larger_than_memory_gives_the_same_rows(world: &World) {
    let file = |name: &str, ids: &mut dyn Iterator<Item = u32>, value: &str| {
        world.write(name, ids.fold("id,at,v\n".to_owned(), |text, id| text + &format!("k{id},{value},{value}\n")));
    };
    file("a.csv", &mut (0..30_000), "1");
    file("b.csv", &mut (15_000..45_000).rev().step_by(3).chain([44_999]), "2");
    for (table, mode, counts, sums) in [
        ("u", "upsert", [5000, 5000, 0], "35000|45000"),
        ("m", "merge_overwrite", [10_001, 0, 5000], "35001|45002"),
        ("h", "scd2 --scd2-effective-column at", [10_000, 5000, 0], "40000|50000"),
    ] {
        let load = |file| format!("load {file} URL --table s.{table} --key id --mode {mode} --memory-limit 1MiB");
        world.run(&load("a.csv")).changed([30_000, 0, 0]);
        world.run(&load("b.csv")).changed(counts);
        world.expect_query(&format!("SELECT count(*), sum(v) FROM {{{table}}}"), &[sums]);
    }
}

fn odd_partition_values_are_found_by_other_readers(world: &World) {
    world.target("write_mode: upsert, keys: id, partition_columns: [p, day, at, flag]");
    let values = ["a b", "100%", "%20", "a/b", "a=b", "..", "ö#?+", "x:y", &"long".repeat(100)];
    let rows = |v: &str| {
        let row = |(p, id)| format!("{id},{v},{p},2025-01-0{id},2025-01-01 10:00:00.00000{id}+01,{}\n", id > 4);
        format!("id,v,p,day,at,flag\n{}0,{v},,,,\n", values.iter().zip(1..).map(row).collect::<String>())
    };
    load(world, &rows("a")).changed([10, 0, 0]);
    load(world, &rows("b")).changed([0, 10, 0]);
    world.run("maintain --retain 0s --force").succeeded();
    assert_eq!(data_files(world).len(), 10);
    world.expect_query("SELECT p FROM {t} WHERE v = 'b'", &[&values[..], &["NULL"]].concat());
    world.expect_query(
        "SELECT id, day, at, flag FROM {t} WHERE p = '%20'",
        &["3|2025-01-03|2025-01-01 09:00:00.000003+00|f"],
    );
    let filtered = match is_delta(world) {
        true => "lake.open(T).to_pyarrow_table(filters=[('p', '=', 'a/b'), ('id', '>=', 4)])",
        false => "lake.open(T).scan(\"p = 'a/b' and id >= 4 and day = '2025-01-04'\").to_arrow()",
    };
    assert_eq!(python(world, &format!("print({filtered}['id'].to_pylist())")), ["[4]"]);

    // More partitions than there may be open files.
    world.write("many.csv", (0..450).fold("id,p\n".to_owned(), |text, id| text + &format!("{id},{}\n", id % 150)));
    world.run("load many.csv URL --table s.many --partition-by p").changed([450, 0, 0]);
    world.expect_query("SELECT count(DISTINCT id), count(*) FROM {many} WHERE p = id % 150", &["450|450"]);
}

fn a_rival_tool_s_commit_is_merged_with(world: &World) {
    world.target("write_mode: upsert, keys: id");
    load(world, "id,v\n1,a\n").changed([1, 0, 0]);
    world.write("in/b.csv", "id,v\n1,b\n2,b\n");
    let paused = world.pause_at(fault::PREPARED, "run");
    world.sql("INSERT INTO {t} VALUES (2, 'theirs'), (3, 'theirs')");
    paused.resume().changed([0, 2, 0]);
    world.expect(&["1|b", "2|b", "3|theirs"]);
    world.run("run").skipped();
}

fn nothing_loads_twice_after_another_tool_s_upkeep(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    (1..=3).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    world.run("run").changed([3, 0, 0]);
    let delta = [
        "lake.open(T).optimize.compact()",
        "lake.open(T).alter.set_table_properties({'delta.logRetentionDuration': 'interval 0 seconds'})",
        "lake.open(T).create_checkpoint()",
        "lake.open(T).cleanup_metadata(); assert not any(it.endswith('0.json') for it in lake.files('s/t/_delta_log'))",
        "lake.vacuum(T); assert sum(it.endswith('.parquet') and '_log' not in it for it in lake.files('s/t')) == 1",
    ];
    let iceberg = ["lake.overwrite(T, lake.read(T))", "lake.vacuum(T); assert len(lake.open(T).snapshots()) == 1"];
    for step in if is_delta(world) { &delta[..] } else { &iceberg } {
        python(world, step);
        assert_eq!(world.run("run").skipped().stderr, "", "{step}");
    }
    load(world, "id\n4\n").changed([1, 0, 0]);
    world.expect_ids("1 2 3 4");
    assert_eq!(world.status("")["loads"]["applied"], 4);
}

fn maintain_changes_no_row_and_takes_each_table_once(world: &World) {
    let other = world.store.url().replacen("/lake", "/in/../lake", 1);
    world.write(
        "ashore.yaml",
        format!(
            "connections: {{a: {{url: '${{URL}}'}}, b: {{url: '{other}'}}, app: {{url: 'sqlite:app.db'}}}}
models:
  t: {{source: {{path: in, files_per_load: 1}}, target: {{connection: a, schema: s, partition_columns: p}}}}
  u: {{source: {{path: u.csv}}, target: {{connection: b, schema: s, name: t}}}}
  w: {{source: {{path: u.csv}}, target: {{connection: app}}}}"
        ),
    );
    (1..=3).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id,p\n{id},{}\n", id / 3)));
    world.write("u.csv", "id,p\n4,0\n");
    world.run("run").succeeded();
    let maintain = |flags: &str| {
        let tables = world.run(&format!("maintain {flags}")).succeeded().json()["tables"].take();
        assert_eq!((tables.as_array().unwrap().len(), &tables[0]["models"]), (1, &json!(["t", "u"])));
        ["files_compacted", "files_written"].map(|count| tables[0][count].as_u64().unwrap())
    };
    assert_eq!((maintain("--dry-run"), live_files(world).len()), ([3, 0], 4));
    assert_eq!((maintain(""), live_files(world).len(), data_files(world).len()), ([3, 1], 2, 5));
    assert_eq!((maintain("--retain 0s --force"), data_files(world).len()), ([0, 0], 2));
    world.expect(&["1|0", "2|0", "3|1", "4|0"]);
    world.run("run").skipped();
    world.run("maintain w").refused(&["not in a lake"]);
}

fn maintain_keeps_what_is_young_and_a_load_outlives_a_hasty_one(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    world.write("in/b.csv", "id\n2\n");
    world.kill_at(fault::PREPARED, "run");
    let paused = world.pause_at(fault::PREPARED, "run");
    world.run("maintain --retain 1h").refused(&["168 hours", "--force"]);
    world.run("maintain").succeeded();
    assert_eq!(data_files(world).len(), 3);
    world.run("maintain --retain 0s --force").succeeded();
    assert_eq!(data_files(world).len(), 1);
    paused.resume().changed([1, 0, 0]);
    world.expect_ids("1 2");
}

fn a_source_skips_the_files_outside_its_window_or_watermark(world: &World) {
    world.target("");
    load(world, "id,at\n1,2025-01-01 08:00\n").changed([1, 0, 0]);
    let copy = |source: &str, more: &str| world.run(&format!("load URL sqlite:app.db --source-table {source} {more}"));
    let query = |sql: &str, more: &str| {
        let mut command = world.command(&format!("load URL sqlite:app.db --json {more} --query"));
        command.arg(sql);
        world.spawn(command).wait()
    };
    copy("s.t", "--table marked --watermark at").changed([1, 0, 0]);
    load(world, "id,at\n2,2025-01-02 08:00\n").changed([1, 0, 0]);
    copy("s.t", "--table marked --watermark at").changed([1, 0, 0]);
    load(world, "id,at\n3,2025-01-03 08:00\n4,2025-01-04 00:00\n").changed([2, 0, 0]);

    std::fs::remove_file(world.path("lake/s/t").join(&data_files(world)[0])).unwrap();
    copy("s.t", "--table marked --watermark at").changed([2, 0, 0]);
    let window = "--window-column at --since 2025-01-02 --until 2025-01-04";
    copy("s.t", &format!("--table windowed {window}")).changed([2, 0, 0]);
    query("select id * 2 as id, at from s.t", &format!("--table queried {window}")).changed([2, 0, 0]);
    assert_eq!(
        world.app("SELECT (SELECT sum(id) FROM marked), (SELECT sum(id) FROM windowed), sum(id) FROM queried"),
        ["10|5|10"]
    );
    copy("s.t", "--table whole").failed(&["is gone"]);
    copy("s.nope", "").failed(&["s.nope", "there is none"]);
}

fn another_tool_s_table_is_a_source(world: &World) {
    python(
        world,
        "
        import decimal
        rows = pa.table({'id': [1, 2, 3], 'd': [decimal.Decimal('1.10'), None, None], 'l': [[1, 2], [], None], 's': [{'a': 'x'}] * 3})
        lake.create(T, rows.schema)
        lake.overwrite(T, rows)
        lake.open(T).delete('id = 3')",
    );
    world.run("load URL sqlite:app.db --source-table s.t").changed([2, 0, 0]);
    assert_eq!(world.app("SELECT id, d, l ->> 1, s ->> 'a' FROM t"), ["1|1.1|2|x", "2|||x"]);
    // Its nested values stay when their files are written again.
    world.write("in/a.csv", "id,d\n2,2.25\n");
    world.run("load in URL --table s.t --mode upsert --key id").changed([0, 1, 0]);
    world.expect(&["1|1.1|[1, 2]|{'a': 'x'}", "2|2.25|[]|{'a': 'x'}"]);
}

fn a_decimal_is_exact_or_refused(world: &World) {
    world.target("columns: [{name: n, type: numeric}]");
    load(world, "n\n123.5\n").changed([1, 0, 0]);
    load(world, "n\n0.142857142857142857142857\n").changed([1, 0, 0]).said(&["decimal(38,28)"]);
    let wide = "1".repeat(39);
    for (value, reason) in [("NaN", "finite"), (&wide, "38 digits"), (&wide[..20], "20 digits before the point and 24")]
    {
        world.write("in/bad.csv", format!("n\n{value}\n"));
        world.run("run").failed(&[reason]);
    }
    world.expect(&["123.5", "0.142857142857142857142857"]);
}

fn rejects_outlive_a_kill_after_the_commit(world: &World) {
    world.target("on_bad_row: reject, keys: id, columns: [{name: id, type: integer}, {name: n, type: numeric}]");
    load(world, "id,n\n1,1\n").changed([1, 0, 0]);
    world.write("in/b.csv", "id,n\nx,1\n1,2\n2,NaN\n3,3\n3,4\n");
    world.kill_at(fault::COMMITTED, "run");
    for _ in 0..2 {
        world.run("run").skipped();
        world.expect_query("SELECT line, raw FROM {t__rejects}", &["2|x,1", "3|1,2", "4|2,NaN", "6|3,4"]);
    }
    world.expect(&["1|1", "3|3"]);
}

fn a_refused_row_moves_no_watermark_and_leaves_its_key_alone(world: &World) {
    let target = "write_mode: upsert, keys: id, indexes: {columns: v, unique: true}";
    let model = |more: &str| {
        world.models(&format!(
            "t: {{source: {{connection: app, table: src, watermark: {{columns: at}}}}, target: {{{target}, {more}}}}}"
        ))
    };
    world.app("CREATE TABLE src (id integer, v text, at integer); INSERT INTO src VALUES (1, 'a', 1), (2, 'b', 2)");
    model("");
    world.run("run").changed([2, 0, 0]);
    world.app("UPDATE src SET v = 'a', at = 900 WHERE id = 2; INSERT INTO src VALUES (3, 'c', 3)");
    world.run("run").failed(&["row 1", "must be unique"]);
    model("on_bad_row: reject");
    world.run("run").changed([1, 0, 0]);
    assert_eq!(world.status("")["watermark"]["at"], "3");
    world.run("run").changed([0, 0, 0]).said(&["of which it had 1"]);
    world.expect(&["1|a|1", "2|b|2", "3|c|3"]);
    world.expect_query("SELECT raw FROM {t__rejects}", &[r#"{"id": 2, "v": "a", "at": 900}"#]);
}

fn an_upsert_stages_and_an_append_does_not(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    for (target, route) in
        [("truncate_table: true", "direct"), ("write_mode: upsert, keys: id", "staged"), ("keys: id", "staged")]
    {
        world.target(target);
        assert!(world.route("").starts_with(route), "{target}");
    }
    world.target("keys: id, staging: never");
    world.run("run").failed(&["needs staging"]);
    assert!(world.tables().is_empty());
}

fn a_table_is_not_read_as_a_folder_of_files(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    for path in ["lake/s/t", "lake/s", "lake/s/t/**/*.parquet"] {
        world.run(&format!("load {path} sqlite:app.db --table t")).failed(&["deleted rows", "--source-table"]);
    }
    world.run("load URL sqlite:app.db --table t").failed(&["--source-table"]);
}

fn what_a_lake_cannot_do_is_refused(world: &World) {
    for (model, reason) in [
        ("materialization: view, source: {query: select 1}", "no views"),
        ("target: {method: insert}", "written as files"),
        ("target: {write_options: {layout: date}}", "is for a `parquet:`, `csv:` or `jsonl:` folder"),
        ("target: {connection: app, write_options: {generate_manifest: true}}", "no effect on SQLite"),
        ("source: {table: s.u, chunk_rows: 5}", "`chunk_rows` has no effect"),
    ] {
        world.models(&format!("t: {{{model}}}"));
        world.run("check").refused(&[reason]);
    }
    world.models("t: {after: 'delete from {{ this }}'}");
    load(world, "id\n1\n").failed(&["can only read"]);
    world.expect_ids("1");
}

fn the_library_opens_a_model_s_table(world: &World) {
    world.write("in/a.csv", "id\n1\n2\n");
    let mut target = ashore::Target::new(ashore::Connection::new(world.store.url()));
    target.schema = Some("s".to_owned());
    let files = ashore::Input::Files(ashore::Files::new(world.path("in").to_str().unwrap()));
    let (project, options) =
        (ashore::Project::new([ashore::Model::new("t", files, target)]).unwrap(), Default::default());
    let (before, location, table) = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (before, location) = (project.open_table("t", &options).await, project.location("t", &options).await);
        assert_eq!(project.run(&options).await.unwrap().models[0].rows.inserted, 2);
        (before.unwrap(), location.unwrap(), project.open_table("t", &options).await.unwrap().unwrap())
    });
    assert!(
        before.is_none()
            && location.url.ends_with("/lake/s/t")
            && world.store.url().starts_with(&location.format.to_string())
    );
    assert_eq!(
        (table.rows, table.files.len(), table.batches().map(|it| it.unwrap().num_rows()).sum::<usize>()),
        (2, 1, 2)
    );
}

fn checkpoints_carry_the_ledger(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    world.set_up("CREATE TABLE {t} (id bigint)");
    python(world, "lake.open(T).alter.set_table_properties({'delta.checkpointInterval': '4'})");
    (1..=3).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    world.run("run").changed([3, 0, 0]);
    for version in 0..4 {
        std::fs::remove_file(world.path(format!("lake/s/t/_delta_log/{version:020}.json"))).unwrap();
    }
    world.run("run").skipped();
    load(world, "id\n4\n").changed([1, 0, 0]);
    world.expect_ids("1 2 3 4");
}

fn a_manifest_is_owed_until_it_is_written(world: &World) {
    let expect_manifest = || {
        let code =
            "[print(it) for it in sorted(''.join(map(lake.text, lake.files('s/t/_symlink_format_manifest'))).split())]";
        assert_eq!(python(world, code), live_files(world).iter().map(|it| format!("file://{it}")).collect::<Vec<_>>());
    };
    world.target("write_mode: upsert, keys: id, partition_columns: p, write_options: {generate_manifest: true}");
    load(world, "id,p\n1,a\n2,b\n").changed([2, 0, 0]);
    expect_manifest();
    world.write("in/b.csv", "id,p\n1,b\n");
    world.kill_at(fault::COMMITTED, "run");
    world.run("run").skipped();
    expect_manifest();
    world.run("maintain --retain 0s --force").succeeded();
    expect_manifest();

    // A file has the name of the folder that the manifest needs.
    world.write("lake/s/t/_symlink_format_manifest/p=c/manifest/in the way", "");
    load(world, "id,p\n3,c\n").failed(&["is committed", "manifest"]);
    std::fs::remove_dir_all(world.path("lake/s/t/_symlink_format_manifest/p=c")).unwrap();
    world.run("run").skipped();
    expect_manifest();
    world.expect_ids("1 2 3");
}

fn a_table_with_rules_of_its_own_is_not_written(world: &World) {
    world.target("write_mode: upsert, keys: id");
    load(world, "id,v\n1,a\n").changed([1, 0, 0]);
    python(world, "lake.open(T).alter.set_table_properties({'delta.appendOnly': 'true'})");
    load(world, "id,v\n2,a\n").changed([1, 0, 0]);
    load(world, "id,v\n2,b\n").failed(&["append-only"]);
    python(world, "lake.open(T).alter.add_constraint({'positive': 'id / 2 >= 0'})");
    world.run("run").failed(&["constraint positive", "\"/\""]);
    world.expect(&["1|a", "2|a"]);
}

fn a_folder_that_holds_something_else_is_left_alone(world: &World) {
    world.target("allow_duplicates: true");
    for name in ["mine.parquet", "delta-2025.parquet", "data/iceberg-2025.parquet"] {
        world.write(&format!("lake/s/t/{name}"), "mine");
        load(world, "id\n1\n").failed(&[&format!("holds {name}")]);
        for command in ["maintain --retain 0s --force", "drop t --yes"] {
            world.run(command).succeeded();
        }
        std::fs::remove_file(world.path("lake/s/t").join(name)).unwrap();
    }
}

fn hidden_partitions_and_renamed_columns_are_honoured(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, at timestamp, v text); INSERT INTO {t} VALUES (1, '2025-01-01', 'old')");
    python(
        world,
        "
        from pyiceberg.transforms import BucketTransform, DayTransform
        lake.open(T).update_spec().add_field('at', DayTransform()).add_field('id', BucketTransform(4)).commit()
        lake.open(T).update_schema().rename_column('v', 'w').commit()",
    );
    world.target("write_mode: upsert, keys: id");
    load(world, "id,at\n1,1969-12-30 23:59:59.5\n2,2025-01-02 10:00\n").changed([1, 1, 0]);
    let find =
        |filter: &str| python(world, &format!("print(lake.open(T).scan(\"{filter}\").to_arrow()['w'].to_pylist())"));
    assert_eq!(find("id = 1 and at = '1969-12-30T23:59:59.500000'"), ["['old']"]);
    assert_eq!(find("id = 2 and at >= '2025-01-02T00:00:00'"), ["[None]"]);
}

fn many_commits_merge_their_manifests(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    (1..=40).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    world.run("run").changed([40, 0, 0]);
    assert_eq!(
        python(world, "own = lake.open(T); print(len(own.current_snapshot().manifests(own.io)) < 20)"),
        ["True"]
    );
    world.expect_query("SELECT count(*), sum(id) FROM {t}", &["40|820"]);
}

fn a_catalog_s_credentials_are_used_and_never_shown(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    let load =
        |keys: &str| world.run(&format!("load in {} --table s.t", world.store.url().replace("token=open", keys)));
    for keys in [
        "token=hunter2",
        "client_id=a&client_secret=hunter2",
        "tokn=hunter2",
        "catalog=http://127.0.0.1%3Ftoken=hunter2",
    ] {
        let ran = load(keys);
        assert!(ran.status != Some(0) && !format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
    load("client_id=a&client_secret=sesame").changed([1, 0, 0]);
    world.expect_ids("1");
}

fn a_refused_row_takes_no_unique_value_from_a_later_one(world: &World) {
    world.target("on_bad_row: reject, keys: id, indexes: {columns: v, unique: true}");
    load(world, "id,v\n1,a\n2,a\n2,b\n3,b\n3,c\n").changed([3, 0, 0]);
    world.expect(&["1|a", "2|b", "3|c"]);
    world.expect_query("SELECT raw FROM {t__rejects}", &["2,a", "3,b"]);
}

fn floats_are_keys_by_their_value(world: &World) {
    world.target("write_mode: upsert, keys: k, columns: [{name: k, type: double}, {name: v, type: text}]");
    load(world, "k,v\n0.0,a\n").changed([1, 0, 0]);
    load(world, "k,v\n-0.0,b\n").changed([0, 1, 0]);
    world.expect_query("SELECT v FROM {t}", &["b"]);
}

fn earlier_versions_keep_their_types(world: &World) {
    world.target("");
    load(world, "id,v\n1,10\n2,9\n").changed([2, 0, 0]);
    load(world, "id,v,w\n3,0.5,new\n").changed([1, 0, 0]);
    world.expect(&["1|10|NULL", "2|9|NULL", "3|0.5|new"]);
    let first = match is_delta(world) {
        true => "own.load_as_version(0); rows = own.to_pyarrow_table()",
        false => "rows = own.scan('id = 1 or id = 2', snapshot_id=own.history()[0].snapshot_id).to_arrow()",
    };
    assert_eq!(python(world, &format!("own = lake.open(T); {first}; print(rows['v'].to_pylist())")), ["[10, 9]"]);
    if !is_delta(world) {
        let ids = "print(len({it.find_field('v').field_id for it in lake.open(T).schemas().values()}))";
        assert_eq!(python(world, ids), ["2"]);
    }
}

fn periods_have_the_places_of_their_times(world: &World) {
    let columns = "[{name: id, type: integer}, {name: at, type: numeric}, {name: v, type: text}]";
    world.target(&format!("write_mode: scd2, keys: id, scd2_effective_column: at, columns: {columns}"));
    load(world, "id,at,v\n1,1.5,a\n").changed([1, 0, 0]);
    load(world, "id,at,v\n1,2.00000000001,b\n").changed([1, 1, 0]);
    world.expect_query("SELECT v, __valid_from, __valid_to FROM {t}", &["a|1.5|2.00000000001", "b|2.00000000001|NULL"]);
}

fn a_source_needs_no_ledger_and_pads_no_number(world: &World) {
    world.target("columns: [{name: n, type: numeric}]");
    load(world, "n\n1.5\n100\n0\n").changed([3, 0, 0]);
    world.run("load URL sqlite:app.db --source-table s.t").changed([3, 0, 0]);
    assert_eq!(world.app("SELECT group_concat(n, ' ') FROM t"), ["1.5 100 0"]);
    std::fs::remove_dir_all(world.path("lake/s/t/_ashore")).unwrap();
    world.run("load URL sqlite:app.db --source-table s.t --table u").changed([3, 0, 0]);
    std::fs::remove_dir_all(world.path("lake/z_ashore")).unwrap();
    world.run("run").failed(&["is missing"]);
}

fn a_query_may_be_long_and_ask_the_time(world: &World) {
    world.target("");
    load(world, "id\n1\n2\n").changed([2, 0, 0]);
    let copy = |sql: &str| {
        let mut command = world.command("load URL sqlite:app.db --table t --truncate --json --query");
        command.arg(format!("select id, now() as at from s.t where {sql}"));
        world.spawn(command).wait()
    };
    let any_of = |count: u32| (2..count).fold("false".to_owned(), |sql, id| format!("{sql} or id = {id}"));
    copy(&any_of(1000)).changed([1, 0, 0]);
    copy(&any_of(5000)).failed(&["operators", "IN (...)"]);
}

fn a_table_s_own_retention_holds_however_it_is_spelt(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    let log = world.path(format!("lake/s/t/_delta_log/{:020}.json", 0));
    let first = std::fs::read_to_string(&log).unwrap();
    let set = |key: &str, age: &str| {
        let own = format!(r#""configuration":{{"delta.{key}RetentionDuration":"{age}"}}"#);
        std::fs::write(&log, first.replace(r#""configuration":{}"#, &own)).unwrap();
    };
    for age in ["30 days", "INTERVAL 4 WEEKS 2 DAYS"] {
        set("deletedFile", age);
        world.run("maintain --retain 10d").refused(&["720 hours"]);
    }
    set("log", "a while");
    world.run("maintain").failed(&["a while", "no length of time"]);
}

fn a_copy_of_a_lake_leaves_the_original_alone(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    python(world, "import shutil; shutil.copytree(lake.base, lake.base + '2')");
    load(world, "id\n2\n").changed([1, 0, 0]);
    for command in ["run", "maintain --retain 0s --force"] {
        world.run_with("URL", &(world.store.url() + "2"), command).failed(&["could damage", "a copy"]);
    }
    world.run_with("URL", &(world.store.url() + "2"), "drop t --yes").succeeded();
    world.run("run").skipped();
    world.expect_ids("1 2");
}

fn nothing_is_deleted_where_the_table_forbids_it(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    python(world, "lake.open(T).transaction().set_properties({'gc.enabled': 'false'}).commit_transaction()");
    world.write("lake/s/t/_ashore/state-1.json", "another table's");
    assert_eq!(world.run("maintain --retain 0s --force").succeeded().json()["tables"][0]["files_removed"], 0);
}
