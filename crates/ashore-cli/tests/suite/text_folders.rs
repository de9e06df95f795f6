//! Folders of CSV and JSON Lines as destinations, and the codec of Parquet files.

use std::path::{Path, PathBuf};

use ashore_conformance::World;
use ashore_core::fault;
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_folder_of_text_holds_exact_values,
        a_folder_of_text_replaces_windows_and_outlasts_a_kill,
        a_table_s_files_have_the_chosen_codec,
    ]
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let own = paths.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('_'));
    let all = own.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn texts(world: &World, format: &str) -> Vec<String> {
    let all = files(&world.path(format!("{format}/s/t")), format);
    let mut texts = Vec::from_iter(all.iter().map(|path| std::fs::read_to_string(path).unwrap()));
    texts.sort();
    texts
}

fn a_folder_of_text_holds_exact_values(world: &World) {
    let types =
        ["id=bigint", "v=text", "n=decimal(20,2)", "f=double", "ok=boolean", "at=timestamptz", "b=binary", "u=uuid"];
    let columns = types.map(|it| format!("{{name: {}'}}", it.replace('=', ", type: '"))).join(", ");
    world.target(&format!("columns: [{columns}]"));
    let uuid = "00000000-0000-0000-0000-0000000000ab";
    world.write(
        "in/a.csv",
        format!("id,v,n,f,ok,at,b,u\n1,\"a,\"\"b\"\"\r\nc\",123456789012345678.90,NaN,true,2025-01-01T01:00:00+01:00,\\x00ff,{uuid}\n2,\"\",,,,,,\n3,,,,,,,\n"),
    );
    let csv = format!(
        "\"id\",\"v\",\"n\",\"f\",\"ok\",\"at\",\"b\",\"u\"\n1,\"a,\"\"b\"\"\r\nc\",123456789012345678.90,NaN,true,2025-01-01 00:00:00+00:00,\\x00ff,{uuid}\n2,\"\",,,,,,\n3,,,,,,,\n"
    );
    let first = format!(
        r#"{{"id":1,"v":"a,\"b\"\r\nc","n":123456789012345678.90,"f":"NaN","ok":true,"at":"2025-01-01 00:00:00+00:00","b":"\\x00ff","u":"{uuid}"}}"#
    );
    let nulls = r#""n":null,"f":null,"ok":null,"at":null,"b":null,"u":null}"#;
    let jsonl = format!("{first}\n{{\"id\":2,\"v\":\"\",{nulls}\n{{\"id\":3,\"v\":null,{nulls}\n");
    for (format, expected) in [("csv", csv), ("jsonl", jsonl)] {
        let run = |command| world.run_with("URL", &format!("{format}:{format}"), command);
        run("run").changed([3, 0, 0]);
        run("run").skipped();
        assert_eq!(texts(world, format), [expected]);
        run("verify t").succeeded();
        world.run(&format!("load in parquet:{format} --table s.t")).failed(&[&format!("a table of {format} files")]);
        world.run(&format!("load in {format}:x --table t --mode upsert --key id")).refused(&["a plain folder takes"]);
        world.run(&format!("load in {format}:x --table t --compression zstd")).refused(&["is for Parquet files"]);
    }
}

fn a_folder_of_text_replaces_windows_and_outlasts_a_kill(world: &World) {
    world.app("CREATE TABLE u (day integer, v text); INSERT INTO u VALUES (1, 'a'), (2, 'b')");
    let load = "load sqlite:app.db csv:csv --source-table u --table s.t --mode recreate_partition --window-column day";
    world.run(&format!("{load} --since 1 --until 3")).changed([2, 0, 0]);
    world.app("UPDATE u SET v = 'c'; ALTER TABLE u ADD COLUMN w integer DEFAULT 5");
    world.kill_at(fault::COMMITTED, &format!("{load} --since 2 --until 3 --reload"));
    world.run(&format!("{load} --since 1 --until 3")).skipped();
    let mut lines = Vec::from_iter(texts(world, "csv").concat().lines().map(str::to_owned));
    lines.sort();
    lines.dedup();
    assert_eq!(lines, ["\"day\",\"v\",\"w\"", "1,\"a\",", "2,\"c\",5"]);
    world.write("csv/s/t/stray.csv", "day\n1,2\n");
    world.run(&format!("{load} --since 2 --until 3 --reload")).failed(&["stray.csv is not as ashore writes it"]);
}

fn a_table_s_files_have_the_chosen_codec(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    let cases = [
        ("parquet", "zstd", "ZSTD"),
        ("delta", "gzip", "GZIP"),
        ("iceberg", "none", "UNCOMPRESSED"),
        ("parquet", "lz4", "LZ4_RAW"),
    ];
    for (format, codec, name) in cases {
        world.run(&format!("load in {format}:{codec} --table t --compression {codec}")).changed([1, 0, 0]);
        let [file] = &files(&world.path(format!("{codec}/main/t")), "parquet")[..] else { panic!("not one file") };
        let reader = SerializedFileReader::new(std::fs::File::open(file).unwrap()).unwrap();
        assert!(format!("{:?}", reader.metadata().row_group(0).column(0).compression()).starts_with(name));
    }
    world.run("load in URL --table t --compression zstd").refused(&["`compression`"]);
}
