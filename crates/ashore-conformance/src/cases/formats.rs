//! A file loads the same however it was saved, or fails with the cause.

use super::{Case, load, numbered};
use crate::{World, gzip};

pub fn all() -> Vec<Case> {
    cases![
        every_way_of_saving_gives_one_table,
        a_late_byte_settles_the_encoding_and_a_mix_is_refused,
        options_say_what_cannot_be_detected,
        a_connection_has_options_that_a_source_overrides,
        what_would_be_misread_is_refused_with_its_option,
        a_column_beside_the_table_counts_once_it_has_a_value,
        compressed_and_utf16_files_can_grow,
        a_file_that_is_cut_short_loads_nothing,
        a_json_array_spans_blocks_and_brings_late_keys,
        a_late_record_that_is_unlike_the_sample_counts_as_an_early_one_does,
        objects_are_flattened_on_request,
    ]
}

const CLEAN: &str = "id,name,price,day\n1,Größe,1234.5,2025-01-31\n2,\"a, \"\"b\"\"\",,2025-02-01\n";
const ROWS: [&str; 2] = ["1|Größe|1234.5|2025-01-31", "2|a, \"b\"|NULL|2025-02-01"];

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn latin(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn every_way_of_saving_gives_one_table(world: &World) {
    let german = "Umsatz 2025;;;\r\n;;;\r\nID ;Name;Price;Day\r\n1;Größe;1.234,5;31.01.2025\r\n\r\n2;\"a, \"\"b\"\"\";#N/A;01.02.2025\r\n;;;\r\n";
    let tabs = "\u{feff}id\tname\tprice\tday\r\n1\tGröße\t1,234.5\t1/31/2025\r\n2\t\"a, \"\"b\"\"\"\t\\N\t2/1/2025";
    let objects = [
        r#"{"id": 1, "name": "Gr\u00f6\u00dfe", "price": 1234.5, "day": "31 Jan 2025"}"#,
        r#"{"id": 2, "name": "a, \"b\"", "day": "2025\/02\/01"}"#,
    ];
    let quoted = "\"id\",\"name\",\"price\",\"day\"\n\"1\",\"Größe\",\"1234.5\",\"2025-01-31\"\n\"2\",\"a, \"\"b\"\"\",\"\",\"2025-02-01\"\n";
    let padded = "id, name, price, day\n1, Größe, 1234.5, 2025-01-31\n2, \"a, \"\"b\"\"\", , 2025-02-01\n";
    let files: [(&str, Vec<u8>, &[&str]); 12] = [
        ("a.csv", CLEAN.replace('\n', "\r").into(), &[]),
        (
            "a.csv",
            latin(german),
            &["';'", "line 3 is taken", "windows-1252", "decimal comma", "day first", "\"#N/A\" is read as NULL"],
        ),
        ("a.txt", utf16(tabs), &["'\\t'", "UTF-16LE", "thousands", "month first"]),
        ("a.csv", CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect(), &["UTF-16BE"]),
        ("a.csv", format!("sep=,\n{}", CLEAN.replace('\n', ",\n")).into(), &[]),
        ("a.csv", quoted.into(), &["\"\" is read as NULL in the column \"price\""]),
        ("a.csv", padded.into(), &["space after each delimiter"]),
        ("a.csv.gz", [gzip(&CLEAN.as_bytes()[..23], 1), gzip(&CLEAN.as_bytes()[23..], 1)].concat(), &[]),
        ("a.tsv.zst", zstd(&utf16(tabs)), &[]),
        ("a.json", format!("\u{feff}[\n{}\n]\n", objects.join(",\n")).into(), &[]),
        ("a.json", objects.join("").replace(", \"", ",\n  \"").into(), &[]),
        ("a", gzip(objects.join("\r\n"), 1), &[]),
    ];
    for (name, bytes, notes) in files {
        world.write(name, bytes);
        for source in [name.to_owned(), format!("- <{name}")] {
            world.run(&format!("load {source} URL --table s.t --recreate")).succeeded().said(notes);
            world.expect(&ROWS);
            world.expect_query("SELECT id, name FROM {t} WHERE price > 999 AND day < '2025-02-01'", &["1|Größe"]);
        }
    }
}

fn a_late_byte_settles_the_encoding_and_a_mix_is_refused(world: &World) {
    let start = numbered(300_000);
    world.write("a.csv", latin(&format!("{start}0,café\n")));
    world.run("load a.csv URL --table s.t").changed([300_001, 0, 0]).said(&["windows-1252"]);
    world.expect_query("SELECT v FROM {t} WHERE id = 0", &["café"]);
    let (western, utf8, many) = (latin("0,café\n"), "0,café\n".as_bytes(), &start.as_bytes()[5..]);
    for (first, last) in [(&western[..], utf8), (utf8, &western[..])] {
        world.write("b.csv", [b"id,v\n", first, many, last].concat());
        world.run("load b.csv URL --table s.u").failed(&["b.csv, line", "--encoding"]);
    }
    world.write("c.csv", b"id,v\n1,\xcc\xee\xf1\xea\xe2\xe0\n");
    world.run("load c.csv URL --table s.u").failed(&["c.csv, line 2", "--encoding"]);
    world.run("load c.csv URL --table s.u --encoding cp1251").changed([1, 0, 0]);
    world.expect_query("SELECT v FROM {u}", &["Москва"]);
}

fn options_say_what_cannot_be_detected(world: &World) {
    for (text, flags, rows) in [
        ("id,v\n1,\"6\\\" pipe\"\n", "--escape \\", &["1|6\" pipe"][..]),
        ("id\tv\n1\t\"a\" b\n", "--quote none", &["1|\"a\" b"]),
        ("id:v\n1:'a:b'\n", "--delimiter : --quote '", &["1|a:b"]),
        ("1,a\n2,b\n", "--header false", &["1|a", "2|b"]),
        ("x,y\n\nid,v\n1,a\nTotal,\n\nend\n", "--skip-rows 2 --skip-footer 2", &["1|a"]),
        ("id,v\n-999,-\n1,NA\n", "--null-values -999,-", &["NULL|NULL", "1|NA"]),
        ("id,v\n1,a\n,\n\n", "--skip-empty-rows false", &["1|a", "NULL|NULL"]),
        ("id\n1\n\n", "--skip-empty-rows false", &["1", "NULL"]),
        ("\"id\",\"v\"\n1,\"NA\"\n\"NA\",NA\n", "--null-values NA", &["1|NA", "NULL|NULL"]),
        ("v\n1.234,5\n", "--decimal-comma", &["1234.5"]),
        ("v\n1\n\"\"\n", "", &["1", "NULL"]),
        ("id;v\n1;1.234\n", "--decimal-comma", &["1|1234"]),
        ("id;v\n1;1.234\n", "--decimal-comma false", &["1|1.234"]),
        ("a,b\n03/04/25,2025-01-02\n", "--date-format dd/MM/yy", &["2025-04-03|2025-01-02"]),
        ("a,b\n20250403,20251399\n", "--date-format %Y%m%d", &["2025-04-03|20251399"]),
    ] {
        world.write("a.csv", text);
        world.run(&format!("load a.csv URL --table s.t --recreate --keep-state {flags}")).succeeded();
        world.expect(rows);
    }
    world.run("load a.csv URL --table s.t --sheet 1").refused(&["`sheet` has no effect on csv"]);
    world.run("load a.csv URL --table s.t --delimiter a\" --encoding klingon").refused(&["`delimiter`", "`encoding`"]);
}

fn a_connection_has_options_that_a_source_overrides(world: &World) {
    world.write("in/a.csv", "id:v\n1:-\n");
    world.write("in/b.csv", "id/v\n2/-\n");
    world.write(
        "ashore.yaml",
        "connections: {main: {url: '${URL}'}, inbox: {url: 'file:in', read_options: {delimiter: ':', null_values: '-', sheet: x}}}
defaults: {source: {connection: inbox, read_options: {flatten: true}}, target: {connection: main, schema: s, name: t}}
models: {a: {source: {path: a.csv}}, b: {source: {path: b.csv, read_options: {delimiter: /}}}}",
    );
    world.run("run").succeeded();
    world.expect(&["1|NULL", "2|NULL"]);
    world.models("t: {source: {read_options: {delimeter: ';', date_format: yyyy-mm-dd}}}");
    world.run("check").refused(&["`delimiter`", "mm is the minute"]);
}

fn what_would_be_misread_is_refused_with_its_option(world: &World) {
    world.target("");
    for (text, parts) in [
        ("1,Ada\n2,Bob\n", ["line 1", "--header"]),
        ("id,n\n1,2\n2,3\nTotal,5\n", ["line 4", "--skip-footer"]),
        (&format!("k,n\n{}Total,300000\n", "k,1\n".repeat(300_000)), ["line 300002", "--skip-footer"]),
        ("k;n\nA;1\nB;2\nA Total;3\nTotal général;3\n", ["line 5", "--skip-footer"]),
        ("a\nx\ry\r", ["line 2", "one kind of line end"]),
        ("Who,What,\nid,name,price\n1,a,2\n", ["line 1 or line 2", "--skip-rows"]),
        ("a;b,c\nx;y,z\n", ["','", "--delimiter"]),
        ("id,v\n1,\"6\\\" pipe\"\n", ["line 2", "--escape"]),
        ("<!DOCTYPE html>\n<p>404</p>\n", ["HTML", "error page"]),
    ] {
        load(world, text).failed(&parts);
    }
    assert!(world.tables().is_empty());
    load(world, "name,city\nAda,Rome\n").changed([1, 0, 0]);
    load(world, "Bob,Oslo\nCy,Bern\n").failed(&["none of the table's", "--skip-rows"]);
}

fn a_column_beside_the_table_counts_once_it_has_a_value(world: &World) {
    world.target("");
    let rows = numbered(300_000).replace('\n', ",,\n");
    load(world, &format!("{rows}0,v,,late\n")).changed([300_001, 0, 0]);
    assert_eq!(world.columns(), ["id bigint", "v text", "column_4 text"]);
    world.expect_query("SELECT id FROM {t} WHERE column_4 = 'late'", &["0"]);
}

fn compressed_and_utf16_files_can_grow(world: &World) {
    type Pack = fn(&str) -> Vec<u8>;
    let packs: [(&str, Pack); 3] =
        [("a.csv.gz", |it| gzip(it, 1)), ("b.csv.zst", |it| zstd(it.as_bytes())), ("c.csv", utf16)];
    for (name, pack) in packs {
        let (mut bytes, run) = (Vec::new(), || world.run(&format!("load {name} URL --table s.{}", &name[..1])));
        for (more, count) in [("id,v\n1,a\n", 1), ("2,b\n3,c", 2), ("\n4,d", 1)] {
            bytes.extend(pack(more));
            world.write(name, &bytes);
            run().changed([count, 0, 0]);
        }
        run().skipped();
        world.write(name, [bytes, pack("d\n")].concat());
        run().failed(&["changed since it was loaded"]);
        world.expect_query(&format!("SELECT * FROM {{{}}}", &name[..1]), &["1|a", "2|b", "3|c", "4|d"]);
    }
}

fn a_file_that_is_cut_short_loads_nothing(world: &World) {
    let text = numbered(100_000);
    for (bytes, cut, cause) in [
        (gzip(&text, 1), 4, "as gzip"),
        (zstd(text.as_bytes()), 4, "as zstd"),
        (utf16(&text), 1, "UTF-16LE"),
        (b"[{\"id\": 1}, {\"id\": 2}]".to_vec(), 1, "never closed"),
        (b"{\n\"id\": 1}{\"id\": 2}".to_vec(), 1, "never closed"),
    ] {
        world.write("a", &bytes[..bytes.len() - cut]);
        world.run("load a URL --table s.t").failed(&[cause]);
    }
    assert!(world.tables().is_empty());
}

fn a_json_array_spans_blocks_and_brings_late_keys(world: &World) {
    let items: String =
        (0..40_000).map(|id| format!("{{\"id\":{id},\"v\":\"}}],{{\\\"{}\"}},", "x".repeat(40))).collect();
    let last = r#"{"id": 12345678901234567890123456789.5, "late": {"n": 1.10000000000000000000001}}"#;
    world.write("a.json", format!("[{items}\n{last}]"));
    world.run("load a.json URL --table s.t").changed([40_001, 0, 0]);
    let expected = r#"12345678901234567890123456789.5|{"n": 1.10000000000000000000001}"#;
    world.expect_query("SELECT id, late FROM {t} WHERE v IS NULL", &[expected]);
    for (rest, cause) in
        [("]", "should be an object"), ("7]", "expected an object"), ("{}{}]", "comma"), ("{}]{}", "follows")]
    {
        world.write("b.json", format!("[{items}\n{rest}"));
        world.run("load b.json URL --table s.u").failed(&["b.json, line 2", cause]);
    }
}

fn a_late_record_that_is_unlike_the_sample_counts_as_an_early_one_does(world: &World) {
    let pad = "x".repeat(4000);
    let usual = |id| format!(r#"{{"id": {id}, "n": 1, "f": 0.5, "b": true, "d": "2025-01-01", "v": "{pad}"}}"#) + "\n";
    let usuals = String::from_iter((1..800).map(usual));
    let edits = [
        (r#""n": 1"#, r#""n": "007""#),
        (r#""n": 1"#, r#""n": 1.0"#),
        (r#""n": 1"#, r#""N": 1"#),
        (r#""n": 1"#, r#""f": 1"#),
        (r#""n": 1, "#, ""),
        (r#""n": 1"#, r#""n": 1, "late": 2"#),
        ("0.5", "NaN"),
        ("0.5", "0.12345678901234567890123"),
        ("true", r#""true""#),
        ("2025-01-01", "2025-01-01 00:00:00"),
        (&format!("\"{pad}\""), "[1]"),
    ];
    for (at, (old, new)) in edits.into_iter().enumerate() {
        let odd = usual(0).replace(old, new);
        let [early, late] = [usual(800) + &odd + &usuals, usual(800) + &usuals + &odd].map(|text| {
            let world = world.another();
            world.target(if at == 5 { "indexes: [{columns: [late]}]" } else { "" });
            world.write("in/a.jsonl", text);
            let has_loaded = world.run("run").status == Some(0);
            has_loaded.then(|| (world.columns(), world.sql("SELECT * FROM {t} WHERE id = 0")))
        });
        assert_eq!(early, late, "{new}");
        // A lake has no exact type for NaN.
        assert!(late.is_none() == [2, 3].contains(&at) || new == "NaN", "{new}");
    }
}

fn objects_are_flattened_on_request(world: &World) {
    world.models("t: {source: {read_options: {flatten: true}}, target: {write_mode: upsert, keys: [user__id]}}");
    let lines = r#"{"user": {"ID": 1, "home": {"Post Code": "00420"}}, "user_id": 7, "tags": [{"a": 1}]}
{"user": {"ID": 2, "home": null}, "none": {}}"#;
    load(world, lines).changed([2, 0, 0]);
    let names: Vec<_> = world.columns().iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(names, ["user__id", "user__home__post_code", "user_id", "tags"]);
    world.expect(&["1|00420|7|[{\"a\": 1}]", "2|NULL|NULL|NULL"]);
    load(world, r#"{"user": {"ID": 1}, "user__ID": 2}"#).failed(&["line 1", "twice"]);
    load(world, r#"{"user": {"ID": 1}, "tags": [{"a": 1, "a": 2}]}"#).failed(&["line 1", "a key twice"]);
}
