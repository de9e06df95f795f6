//! Plain folders of Parquet files.

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;
use crate::in_lakes::load;
use crate::lakes::{data_files, python};

pub fn all() -> Cases {
    cases![
        hive_folders_take_appends_and_reloads,
        date_folders_take_windows,
        a_killed_run_is_repaired_by_the_next,
        racing_runs_load_each_file_once,
        a_file_that_is_put_back_stays,
        a_value_too_long_for_a_folder_is_a_bad_row,
        a_new_column_is_in_every_file,
        plan_warns_of_readers_and_merges_are_refused,
    ]
}

fn folders(world: &World) -> Vec<String> {
    data_files(world).iter().map(|file| file.rsplit_once('/').unwrap().0.to_owned()).collect()
}

fn a_new_column_is_in_every_file(world: &World) {
    world.target("");
    load(world, "id\n1\n").succeeded();
    load(world, "id,v\n2,b\n").changed([1, 0, 0]);
    let code = "[print(*pa.parquet.read_schema(f'{lake.root}/{it}', filesystem=lake.fs).names) for it in lake.files('s/t') if it.endswith('.parquet')]";
    let columns = python(world, &format!("import pyarrow.parquet; {code}"));
    assert!(!columns.is_empty() && columns.iter().all(|names| names == "id v"), "{columns:?}");
    world.expect(&["1|NULL", "2|b"]);
}

fn hive_folders_take_appends_and_reloads(world: &World) {
    world.target("partition_columns: p");
    load(world, "id,p\n1,a b\n2,x/y\n").changed([2, 0, 0]);
    load(world, "id,p\n3,a b\n").changed([1, 0, 0]);
    world.run("run").skipped();
    assert_eq!(folders(world), ["p=a%20b", "p=a%20b", "p=x%2Fy"]);
    world.expect(&["1|a b", "2|x/y", "3|a b"]);
    world.run("load URL sqlite:app.db --source-table s.t").changed([3, 0, 0]);
    assert_eq!(world.app("SELECT p FROM t WHERE id = 2"), ["x/y"]);
    world.run("load in/001.csv URL --table s.t --truncate").changed([1, 0, 3]);
    world.expect(&["3|a b"]);
    world.run("drop t --yes").succeeded();
    assert!(data_files(world).is_empty());
}

fn date_folders_take_windows(world: &World) {
    let target = "write_mode: recreate_partition, write_options: {layout: date}";
    world.models(&format!("t: {{windows: {{column: at, every: 12 hours, begin: 2025-01-31}}, target: {{{target}}}}}"));
    world.write("in/a.csv", "id,at\n1,2025-01-31 08:00\n2,2025-01-31 20:00\n3,2025-02-01 08:00\n");
    world.run("run --now 2025-02-02").changed([3, 0, 0]);
    assert_eq!(folders(world), ["2025/01/31", "2025/01/31", "2025/02/01"]);
    world.write("in/a.csv", "id,at\n4,2025-01-31 09:00\n2,2025-01-31 20:00\n");
    world.run("run --now 2025-02-02").succeeded();
    world.expect(&["4|2025-01-31 09:00:00", "2|2025-01-31 20:00:00"]);
    let source = format!("{}/s/t/{{year}}/{{month}}/{{day}}", &world.store.url()["parquet:".len()..]);
    world.run(&format!("load {source} sqlite:app.db --table t")).changed([2, 0, 0]);
}

fn a_killed_run_is_repaired_by_the_next(world: &World) {
    world.models("t: {windows: {column: id}, target: {write_mode: recreate_partition}}");
    world.write("in/a.csv", "id,v\n1,a\n2,0\n");
    world.run("run --since 0 --until 9").changed([2, 0, 0]);
    for (point, number) in fault::POINTS.into_iter().zip(1..) {
        world.write("in/a.csv", format!("id,v\n2,{number}\n"));
        world.pause_at(point, "run --since 2 --until 9").kill();
        world.expect(&["1|a", &format!("2|{}", number - 1)]);
        world.run("run --since 2 --until 9").succeeded();
        world.expect(&["1|a", &format!("2|{number}")]);
    }
    world.run("maintain --retain 0s --force").succeeded();
    assert_eq!(python(world, "print(lake.files('s/t/_ashore/new'))"), ["[]"]);
    world.expect_ids("1 2");
}

fn racing_runs_load_each_file_once(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    (1..=6).for_each(|id| world.write(&format!("in/{id}.csv"), format!("id\n{id}\n")));
    for run in [(); 3].map(|()| world.start("run")) {
        run.wait().succeeded();
    }
    world.expect_ids("1 2 3 4 5 6");
}

fn plan_warns_of_readers_and_merges_are_refused(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.target("");
    assert!(world.run("plan").succeeded().stdout.contains("cannot give readers an atomic view"));
    world.target("write_mode: upsert, keys: id");
    world.run("run").refused(&["`delta:` or `iceberg:`"]);
}

fn a_file_that_is_put_back_stays(world: &World) {
    world.target("");
    load(world, "id\n1\n").changed([1, 0, 0]);
    let path = format!("f'{{lake.root}}/s/t/{}'", data_files(world)[0]);
    python(world, &format!("lake.fs.copy_file({path}, lake.root + '/saved')"));
    world.write("b.csv", "id\n2\n");
    world.run("load b.csv URL --table s.t --truncate").changed([1, 0, 1]);
    python(world, &format!("lake.fs.copy_file(lake.root + '/saved', {path})"));
    world.run("maintain").succeeded();
    world.expect_ids("1 2");
    world.run("load URL sqlite:app.db --source-table s.t").changed([2, 0, 0]);
}

fn a_value_too_long_for_a_folder_is_a_bad_row(world: &World) {
    world.target("partition_columns: p, on_bad_row: reject");
    load(world, &format!("id,p\n1,{}\n2,{}\n", "ö".repeat(43), "o".repeat(253))).changed([1, 0, 0]);
    world.expect_query("SELECT id FROM {t}", &["2"]);
}
