//! Input that is too large is refused, and large rows are loaded, both under a cap on memory.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, RecordBatch, StringArray};
use ashore_conformance::{Ran, World};

use crate::Cases;
use crate::subjects::python;

pub fn all() -> Cases {
    cases![
        a_record_may_not_pass_256_mib,
        a_workbook_may_not_unpack_to_more,
        nesting_may_not_pass_128_levels,
        columns_may_not_pass_the_destination_s_count,
        projects_and_windows_have_limits_too,
        a_wide_file_of_long_and_short_lines_loses_no_row,
        rows_of_a_megabyte_take_little_memory,
        a_stray_cell_costs_little,
        deep_parquet_is_refused,
        short_rows_after_a_huge_one_take_little_memory,
        huge_rows_among_small_ones_in_parquet_take_little_memory,
    ]
}

const MIB: usize = 1 << 20;

fn capped(world: &World, mib: usize, arguments: &str) -> Ran {
    let (own, mut command) = (world.command(&format!("{arguments} --json")), Command::new("sh"));
    command
        .args(["-c", &format!("ulimit -d {} && exec \"$@\"", mib * 1024), "sh"])
        .arg(own.get_program())
        .args(own.get_args());
    command.current_dir(world.path("")).env("URL", world.store.url());
    world.spawn(command).wait()
}

/// `start`, and then `piece` so many times, in a few bytes of zstd.
fn repeated(world: &World, name: &str, start: &str, piece: &str, times: usize) {
    let pack = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    world.write(name, [pack(start), pack(piece).repeat(times)].concat());
}

fn a_record_may_not_pass_256_mib(world: &World) {
    for (name, start, line) in [("a.csv", "id,v\n1,a\n2,\"", 3), ("b.csv", "", 1), ("c.jsonl", "{}\n{\"v\": \"", 2)] {
        repeated(world, name, start, &"x".repeat(MIB), 4096);
        capped(world, 1024, &format!("load {name} URL --table s.t --on-bad-row reject"))
            .failed(&[&format!("{name}, line {line}: the record is longer than 256 MiB")]);
    }
}

fn a_workbook_may_not_unpack_to_more(world: &World) {
    let mut archive = zip::ZipWriter::new(File::create(world.path("a.xlsx")).unwrap());
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    archive.start_file("xl/sharedStrings.xml", stored).unwrap();
    (0..257).for_each(|_| archive.write_all(&vec![b' '; MIB]).unwrap());
    for name in ["xl/workbook.xml", "_rels/.rels"] {
        archive.start_file(name, stored).unwrap();
    }
    archive.finish().unwrap();
    capped(world, 200, "load a.xlsx URL --table s.t").failed(&["more than 256 MiB"]);
}

fn nesting_may_not_pass_128_levels(world: &World) {
    let nested = |depth: usize| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    for flags in ["", "--flatten"] {
        for depth in [130, 1_000_000] {
            world.write("a.json", format!("[{}]", nested(depth)));
            capped(world, 200, &format!("load a.json URL --table s.t {flags}")).failed(&["line 1", "128 levels"]);
        }
    }
    world.write("a.json", nested(129));
    world.run("load a.json URL --table s.t").changed([1, 0, 0]);
    world.write("a.csv", format!("a\n{}\n", "[".repeat(1_000_000)));
    capped(world, 200, "load a.csv URL --table s.t").failed(&["line 2", "128 levels"]);
}

fn columns_may_not_pass_the_destination_s_count(world: &World) {
    let keys = |count: usize| (0..count).map(|at| format!("{{\"k{at}\": 1}}\n")).collect::<String>();
    for (name, text, cause) in [
        ("a.csv", ",".repeat(2500).replace(',', "a,") + "a\n", "2501 columns, and SQLite allows 2000"),
        ("b.csv", "a,".repeat(10 * MIB), "more than 20,000 columns"),
        ("c.jsonl", keys(2001), "2001 columns, and SQLite allows 2000"),
        ("d.jsonl", keys(1_000_000), "more than 20,000 columns"),
    ] {
        world.write(name, text);
        capped(world, 300, &format!("load {name} URL --table s.t")).failed(&[cause]);
    }
}

fn projects_and_windows_have_limits_too(world: &World) {
    let aliases = (1..30).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}, *a{0}]\n", at - 1));
    world.write("ashore.yaml", format!("a0: &a0 x\n{}", aliases.collect::<String>()));
    capped(world, 200, "check").refused(&["16 MiB"]);
    world.write("in/a.csv", "at\n2025-01-01\n");
    world.models("t: {windows: {column: at, every: 1 minute, begin: 1900-01-01}}");
    let ran = capped(world, 200, "run").said(&["1,000,000 windows"]);
    assert!(matches!(ran.status, Some(1 | 2)), "{ran:#?}");
}

fn a_wide_file_of_long_and_short_lines_loses_no_row(world: &World) {
    let header = String::from_iter((1..400).map(|at| format!(",c{at}")));
    let long = |id: u32| format!("{id}{}\n", ",\"a\n{\"".repeat(399));
    let rows = (1..=4000).map(|id| if id <= 500 { long(id) } else { format!("{id}{}\n", ",".repeat(399)) });
    world.write("a.csv", format!("id{header}\n{}x\n", String::from_iter(rows)));
    world.run("load a.csv URL --table s.t --on-bad-row reject").changed([4000, 0, 0]);
    world.expect_query("SELECT sum(id), count(c399) FROM {t}", &["8002000|500"]);
    world.run("load a.csv URL --table s.u").failed(&["line 203502"]);
}

fn rows_of_a_megabyte_take_little_memory(world: &World) {
    let (long, rows) = ("x".repeat(MIB), 400);
    repeated(world, "a.csv", "id,v\n", &format!("1,{long}\n"), rows);
    let shared = DictionaryArray::<Int32Type>::new(vec![0; rows].into(), Arc::new(StringArray::from(vec![&*long])));
    let records = RecordBatch::try_from_iter([("v", Arc::new(shared) as ArrayRef)]).unwrap();
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(File::create(world.path("a.arrow")).unwrap(), records.schema_ref())
            .unwrap();
    writer.write(&records).and_then(|()| writer.finish()).unwrap();
    for name in ["a.csv", "a.arrow"] {
        capped(world, 250, &format!("load {name} URL --table s.t --recreate")).succeeded();
        world.expect_query("SELECT count(*), min(length(v)) FROM {t}", &[&format!("{rows}|{MIB}")]);
    }
}

fn a_stray_cell_costs_little(world: &World) {
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["id", "n"]).unwrap();
    sheet
        .write_column(1, 0, 1..=10_000)
        .unwrap()
        .write_column(1, 1, 1..=10_000)
        .unwrap()
        .write(5, 16_383, "x")
        .unwrap();
    book.save(world.path("a.xlsx")).unwrap();
    capped(world, 200, "load a.xlsx URL --table s.t").changed([10_000, 0, 0]);
    world.expect_query("SELECT * FROM {t} WHERE column_16384 IS NOT NULL", &["5|5|x"]);

    python(
        world,
        "import xlwt
from odf import opendocument, table
book = xlwt.Workbook(); sheet = book.add_sheet('A'); sheet.write(0, 0, 'id'); sheet.write(65535, 255, 1); book.save('a.xls')
book, sheet, row = opendocument.OpenDocumentSpreadsheet(), table.Table(name='A'), table.TableRow(numberrowsrepeated=5000)
row.addElement(table.TableCell(valuetype='float', value=1, numbercolumnsrepeated=16384))
sheet.addElement(row); book.spreadsheet.addElement(sheet); book.save('a.ods')",
    );
    for name in ["a.xls", "a.ods"] {
        capped(world, 200, &format!("load {name} URL --table s.u")).failed(&["5,000,000 cells", "save it as xlsx"]);
    }
}

fn deep_parquet_is_refused(world: &World) {
    for depth in [130, 3000, 1_000_000] {
        // In Thrift's compact form: an optional group named `a` with one child, and at last an optional int32.
        let groups = b"\x35\x02\x18\x01a\x15\x02\x00".repeat(depth);
        let count = depth + 1;
        let list = [0xfc, count as u8 | 0x80, (count >> 7) as u8 | 0x80, (count >> 14) as u8];
        let footer =
            [b"\x15\x02\x19", &list[..], &groups, b"\x15\x02\x25\x02\x18\x01a\x00\x16\x00\x19\x0c\x00"].concat();
        world.write("a.parquet", [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat());
        capped(world, 200, "load a.parquet URL --table s.t").failed(&["128 levels"]);
    }
}

fn short_rows_after_a_huge_one_take_little_memory(world: &World) {
    let keys = String::from_iter((0..200).map(|at| format!("\"k{at}\":1,")));
    let start = format!("{{{keys}\"v\":\"{}\"}}\n", "x".repeat(8 * MIB + 100));
    repeated(world, "a.jsonl", &start, &"{\"k0\":2}\n".repeat(1000), 400);
    world.models("t: {source: {path: a.jsonl}, transform: {filter: k0 = 1}}");
    capped(world, 450, "run").changed([1, 0, 0]);
}

fn huge_rows_among_small_ones_in_parquet_take_little_memory(world: &World) {
    python(
        world,
        "import pyarrow as pa, pyarrow.parquet as pq
values = pa.chunked_array([[''] * 200_000, *([f'{at}' + 'x' * (9 << 20)] for at in range(10, 50)), ['end']])
table = pa.table({'id': range(200_041), 'v': values})
pq.write_table(table, 'a.parquet', use_dictionary=False, compression='zstd', write_batch_size=1, write_statistics=False)",
    );
    let transform = "additional_columns: {column: v, expression: 'left(v, 3)'}, filter: id >= 199999";
    world.models(&format!("t: {{source: {{path: a.parquet}}, transform: {{{transform}}}}}"));
    capped(world, 300, "run").changed([42, 0, 0]);
    world.expect_query(
        "SELECT * FROM {t} WHERE id IN (199999, 200000, 200039, 200040)",
        &["199999|", "200000|10x", "200039|49x", "200040|end"],
    );
}
