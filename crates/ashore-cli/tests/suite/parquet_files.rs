//! Parquet and Arrow files into each destination.

use std::fs::File;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use ashore_conformance::World;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        every_flat_type_arrives_exactly,
        a_value_that_does_not_fit_names_its_row,
        int96_timestamps_neither_wrap_nor_lose_digits,
        a_damaged_file_is_refused,
        nested_values_become_json_or_columns,
        arrow_files_and_streams_load_whole_or_not_at_all,
        a_later_file_brings_a_column_and_wider_types,
        expressions_take_every_layout_of_a_type,
    ]
}

fn write(world: &World, columns: Vec<ArrayRef>) {
    let records =
        RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, array)| (format!("c{at}"), array)))
            .unwrap();
    save(world, "in/a.parquet", &records);
}

pub fn save(world: &World, name: &str, records: &RecordBatch) {
    let mut writer = ArrowWriter::try_new(File::create(world.path(name)).unwrap(), records.schema(), None).unwrap();
    writer.write(records).unwrap();
    writer.close().unwrap();
}

fn every_flat_type_arrives_exactly(world: &World) {
    let decimal = |value, precision, scale| {
        Decimal128Array::from(vec![Some(value), None]).with_precision_and_scale(precision, scale).unwrap()
    };
    let columns: Vec<(ArrayRef, &str)> = vec![
        (Arc::new(Int8Array::from(vec![Some(-128), None])), "-128"),
        (Arc::new(UInt32Array::from(vec![Some(u32::MAX), None])), "4294967295"),
        (Arc::new(UInt64Array::from(vec![Some(u64::MAX), None])), "18446744073709551615"),
        (Arc::new(Float32Array::from(vec![Some(0.25), None])), "0.25"),
        (Arc::new(Float64Array::from(vec![Some(0.1 + 0.2), None])), "0.30000000000000004"),
        (Arc::new(decimal(-5, 12, 2)), "-0.05"),
        (Arc::new(decimal(10i128.pow(38) - 1, 38, 10)), "9999999999999999999999999999.9999999999"),
        (Arc::new(LargeStringArray::from(vec![Some("東京"), None])), "東京"),
        (Arc::new([Some("007"), None].into_iter().collect::<DictionaryArray<Int32Type>>()), "007"),
        (Arc::new(BinaryArray::from(vec![Some(&[0, 255][..]), None])), "\\x00ff"),
        (Arc::new(Date32Array::from(vec![Some(-719_162), None])), "0001-01-01"),
        (Arc::new(Time64NanosecondArray::from(vec![Some(86_399_999_999_000), None])), "23:59:59.999999"),
        (Arc::new(TimestampNanosecondArray::from(vec![Some(-1000), None])), "1969-12-31 23:59:59.999999"),
        (
            Arc::new(TimestampMillisecondArray::from(vec![Some(0), None]).with_timezone("Europe/Stockholm")),
            "1970-01-01 00:00:00+00",
        ),
        (Arc::new(NullArray::new(2)), "NULL"),
    ];
    let (arrays, texts): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    write(world, arrays);
    for source in ["in", "- --staging always --truncate <in/a.parquet"] {
        world.run(&format!("load {source} URL --table s.t")).succeeded();
        let rows: Vec<_> = world
            .sql("SELECT * FROM {t} ORDER BY c0 NULLS LAST")
            .iter()
            .map(|row| row.replace("+00:00", "+00"))
            .collect();
        assert_eq!(rows, [texts.join("|"), vec!["NULL"; texts.len()].join("|")]);
    }
}

fn a_value_that_does_not_fit_names_its_row(world: &World) {
    let nanos = (0..20_000).map(|row| if row == 19_998 { 1 } else { 0 });
    write(world, vec![Arc::new(TimestampNanosecondArray::from_iter_values(nanos))]);
    world.run("load in URL --table s.t").failed(&["in/a.parquet, row 19999, column \"c0\"", "00:00:00.000000001"]);
}

fn int96_timestamps_neither_wrap_nor_lose_digits(world: &World) {
    let write = |nanos: u32, field: &str| {
        let schema =
            Arc::new(parquet::schema::parser::parse_message_type(&format!("message m {{ {field} }}")).unwrap());
        let mut writer =
            SerializedFileWriter::new(File::create(world.path("in/a.parquet")).unwrap(), schema, Arc::default())
                .unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        // The Julian day of 9999-12-31.
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![nanos, 0, 5_373_484])], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.close().unwrap();
    };
    for field in ["required int96 at;", "required group at { required int96 x; }"] {
        write(1001, field);
        world
            .run("load in URL --table s.t --recreate --keep-state")
            .failed(&["row 1, column \"at\"", "below the microsecond"]);
        write(1000, field);
        world.run("load in URL --table s.t --recreate --keep-state --flatten").succeeded();
        world.expect(&["9999-12-31 00:00:00.000001"]);
    }
}

fn a_damaged_file_is_refused(world: &World) {
    write(world, vec![Arc::new(Int32Array::from_iter_values(0..1000))]);
    let mut bytes = std::fs::read(world.path("in/a.parquet")).unwrap();
    world.write("in/a.parquet", &bytes[..bytes.len() / 2]);
    world.run("load in URL --table s.t").failed(&["cannot read in/a.parquet as Parquet"]);
    bytes[4..40].fill(0xff);
    world.write("in/a.parquet", &bytes);
    world.run("load in URL --table s.t").failed(&["cannot read in/a.parquet as Parquet"]);
    assert!(world.tables().is_empty());
}

fn a_later_file_brings_a_column_and_wider_types(world: &World) {
    let decimal = |value, precision, scale| {
        Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(precision, scale).unwrap())
    };
    world.target("");
    write(world, vec![Arc::new(Int16Array::from(vec![1])), decimal(125, 5, 2)]);
    world.run("run").changed([1, 0, 0]);
    std::fs::rename(world.path("in/a.parquet"), world.path("first.parquet")).unwrap();
    write(
        world,
        vec![
            Arc::new(Int64Array::from(vec![i64::MAX])),
            decimal(10_625, 20, 4),
            Arc::new(StringArray::from(vec!["new"])),
        ],
    );
    std::fs::rename(world.path("in/a.parquet"), world.path("in/b.parquet")).unwrap();
    world.run("run").changed([1, 0, 0]);
    let padded = if world.store.url().starts_with("sqlite") { "1|1.25|NULL" } else { "1|1.2500|NULL" };
    world.expect(&[padded, "9223372036854775807|1.0625|new"]);
}

fn expressions_take_every_layout_of_a_type(world: &World) {
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(Int8Array::from(vec![127, 127])),
        Arc::new(UInt64Array::from(vec![u64::MAX; 2])),
        Arc::new(["a", "a"].into_iter().collect::<DictionaryArray<Int32Type>>()),
        Arc::new(TimestampNanosecondArray::from(vec![1_500_000_001, 1_500_000_000]).with_timezone("Asia/Tokyo")),
        Arc::new(Float32Array::from(vec![0.1; 2])),
        Arc::new(NullArray::new(2)),
    ];
    write(world, arrays);
    let sql = "concat_ws(''|'', c0 * c0, c1 + 1, upper(c2), date_trunc(''second'', c3), c4 = 0.1, coalesce(c5, 7))";
    world.transform(&format!("deduplicate_columns: [c1, c2, c4, c5], latest_data_columns: c3, filter: c3 > '1970-01-01 00:00:01.5', additional_columns: {{column: x, expression: '{sql}'}}, select_columns: x"), "");
    world.run("run").changed([1, 0, 0]);
    world.expect(&["16129|18446744073709551616|A|1970-01-01 00:00:01+00:00|true|7"]);
}

fn nested_values_become_json_or_columns(world: &World) {
    let mut maps = builder::MapBuilder::new(None, builder::StringBuilder::new(), builder::UInt64Builder::new());
    maps.keys().append_value("k");
    maps.values().append_value(u64::MAX);
    [true, false].into_iter().for_each(|is_valid| maps.append(is_valid).unwrap());
    let money = Decimal128Array::from(vec![10i128.pow(30) + 10, 0]).with_precision_and_scale(38, 2).unwrap();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![])]);
    let parts: Vec<(&str, ArrayRef)> = vec![("d", Arc::new(Date32Array::from(vec![0, 0]))), ("n", Arc::new(money))];
    let (fields, arrays, _) = StructArray::try_from(parts).unwrap().into_parts();
    let structs = StructArray::new(fields, arrays, Some(vec![true, false].into()));
    write(world, vec![Arc::new(structs), Arc::new(lists), Arc::new(maps.finish())]);
    let (money, rest) = ("10000000000000000000000000000.10", r#"[1, null]|{"k": 18446744073709551615}"#);
    world.run("load in URL --table s.t").changed([2, 0, 0]);
    world.expect(&[&format!(r#"{{"d": "1970-01-01", "n": {money}}}|{rest}"#), "NULL|[]|NULL"]);
    world.run("load in URL --table s.u --flatten").changed([2, 0, 0]);
    world.expect_query(
        "SELECT c0__d, c0__n, c1, c2 FROM {u}",
        &[&format!("1970-01-01|{money}|{rest}"), "NULL|NULL|[]|NULL"],
    );
}

fn arrow_files_and_streams_load_whole_or_not_at_all(world: &World) {
    use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
    let columns: [(&str, ArrayRef); 2] = [
        ("v", Arc::new(["a", &"b".repeat(999)].into_iter().collect::<DictionaryArray<Int32Type>>())),
        ("took", Arc::new(DurationMillisecondArray::from(vec![Some(-1500), None]))),
    ];
    let records = RecordBatch::try_from_iter(columns).unwrap();
    let options = |codec| IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap();
    let (lz4, zstd) = (options(arrow_ipc::CompressionType::LZ4_FRAME), options(arrow_ipc::CompressionType::ZSTD));
    let mut file = FileWriter::try_new_with_options(Vec::new(), records.schema_ref(), lz4).unwrap();
    let mut stream = StreamWriter::try_new_with_options(Vec::new(), records.schema_ref(), zstd).unwrap();
    (0..2).for_each(|_| file.write(&records).and(stream.write(&records)).unwrap());
    for bytes in [file.into_inner().unwrap(), stream.into_inner().unwrap()] {
        world.write("a", &bytes[..bytes.len() - 20]);
        world.run("load - URL --table s.t --recreate <a").failed(&["as Arrow"]);
        // The length that a compressed buffer says it has comes before the codec's signature.
        let (mut huge, is_packed) =
            (bytes.clone(), |it: &[u8]| matches!(it, [0x04, 0x22, 0x4d, 0x18] | [0x28, 0xb5, 0x2f, 0xfd]));
        let at = bytes.windows(4).position(is_packed).unwrap();
        huge[at - 8..at].copy_from_slice(&(1u64 << 46).to_le_bytes());
        world.write("a", huge);
        world.run("load - URL --table s.t --recreate <a").failed(&["as Arrow"]);
        world.write("a", &bytes);
        world.run("load - URL --table s.t --recreate <a").succeeded();
        world.expect_query("SELECT length(v), took FROM {t}", &["1|PT-1.5S", "1|PT-1.5S", "999|NULL", "999|NULL"]);
    }
}
