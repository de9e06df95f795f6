//! A value from the log is the one that a copy gives.

use ashore_conformance::World;

use super::{Cases, Source};

pub fn all() -> Cases {
    with_source![each_type_arrives_as_in_a_copy,]
}

/// Each type, and some of its values.
const POSTGRES: &[(&str, &[&str])] = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("real", &["0.1", "'NaN'", "'-Infinity'", "1e-45"]),
    ("float8", &["0.30000000000000004", "'Infinity'", "'-0'", "5e-324"]),
    ("numeric", &["1.500", "'NaN'", "1e60", "-0.000000000000000000000000000000000000000001"]),
    ("numeric(12,2)", &["-12.30"]),
    ("money", &["-1234567.89", "0.05"]),
    ("char(4)", &["'a'"]),
    ("text", &["''", "E'東京\\n\\\\ 😀'"]),
    ("bytea", &["'\\x00ff5c'", "''"]),
    ("uuid", &["'0a0b0c0d-0e0f-1011-1213-141516171819'"]),
    ("date", &["'0044-03-15 BC'", "'infinity'", "'12345-06-07'", "'2024-02-29'"]),
    ("time", &["'23:59:59.999999'", "'00:00:00.01'"]),
    ("timetz", &["'01:02:03+05:30'"]),
    ("timestamp", &["'0001-01-01 00:00:00.5'", "'-infinity'", "'0010-01-01 12:00 BC'"]),
    ("timestamptz", &["'1883-11-18 12:00 America/New_York'", "'2025-03-30 02:30:00.000001+02'"]),
    ("interval", &["'1 year -2 days 03:04:05.6'"]),
    ("json", &["(chr(123) || '\"b\": 1.10,  \"a\": 1' || chr(125))::json"]),
    ("jsonb", &["'[1.10, \"é\"]'"]),
    ("int[]", &["ARRAY[[1, NULL], [3, 4]]"]),
    ("timestamptz[]", &["ARRAY['2025-01-01 00:00+09'::timestamptz]"]),
    ("inet", &["'10.0.0.1'", "'10.0.0.0/8'"]),
    ("bit(3)", &["B'101'"]),
    ("point", &["'(0.1,2)'"]),
    ("int4range", &["'[1,5]'"]),
    ("oid", &["4294967295"]),
    ("xml", &["'<a>é</a>'"]),
    ("positive", &["5"]),
];

const MYSQL: &[(&str, &[&str])] = &[
    ("tinyint", &["-128", "127"]),
    ("tinyint unsigned", &["255"]),
    ("smallint", &["-32768"]),
    ("mediumint", &["-8388608", "-1"]),
    ("mediumint unsigned", &["16777215"]),
    ("int unsigned", &["4294967295"]),
    ("bigint", &["-9223372036854775808"]),
    ("bigint unsigned", &["18446744073709551615"]),
    ("float", &["0.1", "-3.4e38"]),
    ("float(7,2)", &["12.34"]),
    ("double", &["0.30000000000000004e0", "5e-324"]),
    ("decimal(65,30)", &["-0.142857142857142857142857142857", "99999999999999999999999999999999999.5", "0"]),
    ("decimal(5,0)", &["-12345"]),
    ("decimal(11,2) zerofill", &["100000000.01"]),
    ("bit(9)", &["b'100000001'"]),
    ("bit(64)", &["~0"]),
    ("year", &["2155", "0"]),
    ("date", &["'1000-01-01'", "'9999-12-31'"]),
    ("time", &["'23:59:59'", "'00:00:00'"]),
    ("time(2)", &["'01:02:03.04'"]),
    ("time(6)", &["'23:59:59.000001'"]),
    ("datetime(0)", &["'1000-01-01 00:00:00'"]),
    ("datetime(3)", &["'9999-12-31 23:59:59.999'"]),
    ("TIMESTAMP(5) NULL", &["'2038-01-19 03:14:07.12345'", "'1970-01-01 00:00:01'"]),
    ("char(100)", &["'a  '", "repeat('😀', 100)"]),
    ("varchar(9) character set latin1", &["'Größe €'"]),
    ("varchar(300)", &["'東京 '", "''"]),
    ("mediumtext", &["repeat('é', 70000)"]),
    ("binary(4)", &["x'6100'"]),
    ("varbinary(9)", &["x'00ff00'"]),
    ("blob", &["x'5c'"]),
    ("enum('a', 'it''s', 'é,\\')", &["2", "3"]),
    ("set('a', 'b', 'c')", &["'c,a'", "''"]),
    ("point", &["point(1.5, 2)"]),
    (
        "json",
        &[
            "json_object('b', 1.5e0, 'aa', json_array(1, -70000, 18446744073709551615, true, NULL, 'é\"\n', 1e15, 1e-7, 100e0, 1e300, 123456789012345678e0))",
            "json_array(repeat('x', 70000), json_object())",
            "json_array(1.50, date '2025-01-02', time '03:04:05', now() - interval 1 day)",
            "'null'",
        ],
    ),
];

fn each_type_arrives_as_in_a_copy(world: &World, source: &Source<'_>) {
    let types = if source.is_postgres() { POSTGRES } else { MYSQL };
    if source.is_postgres() {
        let name = source.url.rsplit_once('/').unwrap().1;
        source.sql("CREATE DOMAIN positive AS int CHECK (VALUE > 0)");
        for setting in
            ["datestyle = 'SQL, DMY'", "timezone = 'Asia/Kolkata'", "bytea_output = escape", "extra_float_digits = -3"]
        {
            source.sql(&format!("ALTER DATABASE {name} SET {setting}"));
        }
    }
    let columns = String::from_iter(types.iter().enumerate().map(|(at, (ty, _))| format!(", c{at} {ty}")));
    source.sql(&format!("CREATE TABLE t (id int PRIMARY KEY{columns})"));
    source.models("t: {source: {table: t, changes: true}}, copy: {source: {table: t}, target: {truncate_table: true}}");
    world.run("run").succeeded();
    for row in 0..5 {
        let values =
            String::from_iter(types.iter().map(|(_, values)| format!(", {}", values.get(row).unwrap_or(&"NULL"))));
        source.sql(&format!("INSERT INTO t VALUES ({row}{values})"));
    }
    for change in ["SELECT 1", "UPDATE t SET id = id + 10"] {
        source.sql(change);
        assert_eq!(world.run("run").succeeded().stderr, "");
        for (at, (ty, _)) in types.iter().enumerate() {
            let values = |table: &str| world.sql(&format!("SELECT id, c{at} FROM {{{table}}} ORDER BY id"));
            assert_eq!((values("t").len(), values("t")), (5, values("copy")), "{ty}");
        }
    }
}
