//! What a folder, a glob or a zip archive holds is loaded, excluded or an error.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use ashore_conformance::{World, gzip};

use crate::Cases;
use crate::subjects::python;

pub fn all() -> Cases {
    cases![
        a_file_that_may_hold_rows_is_never_passed_over,
        a_glob_neither_skips_nor_hangs,
        each_member_of_a_zip_is_a_file,
        a_bad_zip_loads_nothing,
        partition_folders_are_typed_columns,
        ashore_s_own_folders_are_read_back,
        other_partitions_neither_double_rows_nor_leave_nulls,
        a_file_in_another_partition_is_known_by_its_time,
        a_folder_that_is_no_column_hides_no_move,
    ]
}

fn row(world: &World, name: &str, id: u32) {
    world.write(name, format!("id\n{id}\n"));
}

fn zip(world: &World, name: &str, members: &[(&str, &str)]) {
    let mut archive = zip::ZipWriter::new(File::create(world.path(name)).unwrap());
    for (name, text) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
}

fn a_file_that_may_hold_rows_is_never_passed_over(world: &World) {
    let load = |path: &str, flags: &str| world.run(&format!("load {path} URL --table s.t --recreate {flags}"));
    row(world, "in/a.csv", 1);
    for other in
        ["README.txt", "logo.PNG", "c.csv.part", "d.tmp", "a.csv.md5", "_SUCCESS", ".a.csv.crc", "_temporary/e.csv"]
    {
        row(world, &format!("in/{other}"), 99);
    }
    world.write("in/upload.finished", "");
    for (path, flags) in [("in", ""), ("in", "--format csv"), ("in/*", "")] {
        load(path, flags).succeeded().said(&["README.txt", "logo.PNG", "c.csv.part"]);
        world.expect_ids("1");
    }

    row(world, "texts/licenses_2024.txt", 7);
    load("texts/*.txt", "").succeeded();
    world.expect_ids("7");

    row(world, "in/b.txt", 2);
    row(world, "in/sub/part-00000", 3);
    load("in", "").failed(&["in/b.txt, in/sub/part-00000", "--exclude", "--format"]);
    for (flags, ids) in
        [("--format csv", "1 2 3"), ("--exclude *.txt,sub", "1"), ("--format csv --exclude sub/part-*", "1 2")]
    {
        load("in", flags).succeeded();
        world.expect_ids(ids);
    }

    row(world, "old/_2024/a.csv", 4);
    row(world, "old/2025/a.csv", 5);
    row(world, "old/2025/B.CSV", 6);
    load("old", "").failed(&["old/_2024/a.csv", "starts with `_`"]);
    load("old/*/*.csv", "--exclude _2024").failed(&["old/2025/B.CSV", "*.[cC][sS][vV]"]);
    load("old/*/*.[cC][sS][vV]", "--exclude _2024").succeeded();
    world.expect_ids("5 6");

    world.models("u: {source: {exclude: ['*.txt', 'in/sub']}}");
    world.run("run").changed([1, 0, 0]);
    load("in", "--exclude [").refused(&["`exclude`", "not a valid glob"]);
}

fn a_glob_neither_skips_nor_hangs(world: &World) {
    let load = |flags: &str| world.run(&format!("load in/**/*.csv URL --table s.t --recreate {flags}"));
    row(world, "in/a/1.csv", 1);
    for link in ["in/a/up", "in/a/again"] {
        symlink("..", world.path(link)).unwrap();
    }
    load("").changed([1, 0, 0]);

    symlink("ring", world.path("in/ring")).unwrap();
    load("").failed(&["cannot read in/ring", "--exclude"]);
    load("--exclude ring").succeeded();

    python(world, "import os; os.mkfifo('in/pipe.csv')");
    load("--exclude ring").failed(&["in/pipe.csv is a pipe", "--exclude"]);
    world.run("load in URL --table s.t --exclude ring").failed(&["in/pipe.csv is a pipe"]);
    load("--exclude ring,pipe.csv").succeeded();

    std::fs::write(world.path(std::ffi::OsStr::from_bytes(b"in/a/caf\xe9.csv")), "id\n2\n").unwrap();
    load("--exclude ring,pipe.csv").failed(&["is not UTF-8", "rename"]);
    world.expect_ids("1");
}

fn each_member_of_a_zip_is_a_file(world: &World) {
    let members = [
        ("b.csv", "v;id\nb;2\n"),
        ("x/a.jsonl", "{\"id\": 1, \"v\": \"a\"}"),
        ("README.md", "# Hi"),
        ("__MACOSX/._b.csv", "?"),
    ];
    zip(world, "in/a.zip", &members);
    world.transform("file_columns: true", "");
    world.run("run").changed([2, 0, 0]);
    world.expect_query(
        "SELECT id, v, __file_name, __file_path FROM {t}",
        &["1|a|a.jsonl|in/a.zip/x/a.jsonl", "2|b|b.csv|in/a.zip/b.csv"],
    );
    world.run("run").skipped();

    // Sent again with one more member, and then archived.
    zip(world, "in/a.zip", &[&members[..], &[("c.csv", "id,v\n3,c\n")]].concat());
    world.run("run").changed([1, 0, 0]);
    std::fs::rename(world.path("in/a.zip"), world.path("in/done.zip")).unwrap();
    world.run("run").skipped();
    zip(world, "in/done.zip", &[("c.csv", "id,v\n4,d\n")]);
    world.run("run").failed(&["changed since it was loaded", "in/done.zip/c.csv"]);
    world.expect_ids("1 2 3");

    zip(world, "two.zip", &[("orders.csv", "id\n1\n"), ("notes.txt", "id\n2\n")]);
    zip(world, "one.zip", &[("EXPORT", "id\n1\n")]);
    world.run("load two.zip URL --table s.u").failed(&["two.zip/notes.txt", "--exclude"]);
    for source in ["two.zip --exclude notes.*", "two.zip/orders.csv", "t*.zip/*.csv", "one.zip", "- <one.zip"] {
        world.run(&format!("load --table s.u --recreate {source} URL")).succeeded();
        world.expect_query("SELECT id FROM {u}", &["1"]);
    }
    world.run("load two.zip/typo.csv URL --table s.v").failed(&["no file matches"]);
}

fn a_bad_zip_loads_nothing(world: &World) {
    python(
        world,
        "import zipfile
with zipfile.ZipFile('a.zip', 'w') as z: z.writestr('a.csv', 'id\\n12345\\n')
whole = open('a.zip', 'rb').read()
open('flipped.zip', 'wb').write(whole.replace(b'12345', b'12346'))
open('cut.zip', 'wb').write(whole[:-10])
with zipfile.ZipFile('twice.zip', 'w') as z: z.writestr('a.csv', 'id\\n1\\n'); z.writestr('a.csv', 'id\\n2\\n')
with zipfile.ZipFile('nested.zip', 'w') as z: z.write('a.zip')",
    );
    for (name, cause) in
        [("flipped", "as zip"), ("cut", "as zip"), ("twice", "two files of one name"), ("nested", "is a zip archive")]
    {
        world.run(&format!("load {name}.zip URL --table s.t")).failed(&[cause]);
    }
    assert!(world.tables().is_empty());
}

fn partition_folders_are_typed_columns(world: &World) {
    world.write("in/country=SE/month=10/day=2025-10-31/a.csv", "id\n1\n");
    world.write("in/country=C%C3%B4te%2FX/month=11/day=__HIVE_DEFAULT_PARTITION__/a.jsonl", "{\"id\": 2}\n");
    world.target("");
    world.run("run").changed([2, 0, 0]);
    assert_eq!(world.columns(), ["id bigint", "country text", "month bigint", "day date"]);
    // The same rows under other values are no repeat, and a file's own column comes first.
    world.write("in/country=NO/month=01/day=2026-01-31/a.csv", "id\n1\n");
    world.write("in/country=XX/month=02/b.csv", "id,country\n3,FI\n");
    world.run("run").changed([2, 0, 0]).said(&["\"country\" is read from the files"]);
    world.expect(&["1|SE|10|2025-10-31", "2|Côte/X|11|NULL", "1|NO|1|2026-01-31", "3|FI|2|NULL"]);

    for (source, row) in [
        ("in/country=SE", "1|10|2025-10-31"),
        ("in/country=S*/*/*/*.csv", "1|SE|10|2025-10-31"),
        ("in/country=SE --partitions false", "1"),
    ] {
        world.run(&format!("load --table s.u --recreate {source} URL")).succeeded();
        world.expect_query("SELECT * FROM {u}", &[row]);
    }
    world.write("v/version=1.10/zip=00420/a.csv", "id\n1\n");
    world.run("load v URL --table s.v").succeeded();
    world.expect_query("SELECT * FROM {v}", &["1|1.10|00420"]);
}

fn ashore_s_own_folders_are_read_back(world: &World) {
    world.write("a.csv", "id,country,day\n1,SE,2025-01-31\n2,a/b=c %,\n");
    world.run("load a.csv parquet:lake --table s.t --partition-by country,day").succeeded();
    world.write("lake/s/t/_SUCCESS", "");
    world.run("load lake/s/t URL --table s.t").changed([2, 0, 0]);
    world.expect(&["1|SE|2025-01-31", "2|a/b=c %|NULL"]);
}

fn other_partitions_neither_double_rows_nor_leave_nulls(world: &World) {
    row(world, "in/year=2024/a.csv", 1);
    for table in ["t", "u"] {
        world.run(&format!("load in/year=2024 URL --table s.{table}")).succeeded();
    }
    row(world, "in/year=2025/a.csv", 2);
    world.run("load in URL --table s.t").refused_for_state(&[
        "in/year=2024/a.csv",
        "--full-refresh",
        "--partitions false",
    ]);
    world.run("load in URL --table s.u --partitions false").succeeded();
    world.expect_query("SELECT * FROM {u}", &["1", "2"]);
    world.run("load in URL --table s.t --full-refresh").succeeded();

    std::fs::rename(world.path("in/year=2025"), world.path("in/done")).unwrap();
    world.run("load in URL --table s.t").refused_for_state(&["would double its rows", "in/done/a.csv"]);
    world.expect(&["1|2024", "2|2025"]);
}

fn a_file_in_another_partition_is_known_by_its_time(world: &World) {
    row(world, "in/state=new/a.csv", 1);
    world.run("load in URL --table s.t").changed([1, 0, 0]);
    let time = world.path("in/state=new/a.csv").metadata().unwrap().modified().unwrap();
    std::fs::remove_dir_all(world.path("in/state=new")).unwrap();
    world.write("in/state=done/b.csv.gz", gzip("id\n1\n", 1));
    let file = File::open(world.path("in/state=done/b.csv.gz")).unwrap();
    file.set_modified(time).unwrap();
    world.run("load in URL --table s.t").refused_for_state(&["would double its rows", "in/state=new/a.csv"]);
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    world.run("load in URL --table s.t").changed([1, 0, 0]);
}

fn a_folder_that_is_no_column_hides_no_move(world: &World) {
    row(world, "env=prod/in/host=a/a.csv", 1);
    world.run("load env=prod/in URL --table s.t").changed([1, 0, 0]);
    world.run("load env=prod/in URL --table s.u --partitions false").changed([1, 0, 0]);
    std::fs::rename(world.path("env=prod"), world.path("prod")).unwrap();
    world.run("load prod/in URL --table s.t").skipped();
    std::fs::rename(world.path("prod/in/host=a"), world.path("prod/in/done")).unwrap();
    world.run("load prod/in URL --table s.u --partitions false").skipped();
}
