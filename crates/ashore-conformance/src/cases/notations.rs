//! Numbers, dates, booleans and missing values, as people write them.

use super::{Case, load};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        what_is_ambiguous_names_its_column_and_option,
        one_late_value_settles_a_column,
        a_value_against_the_notation_is_never_passed_over,
        next_week_s_file_reads_as_this_week_s_did,
        files_that_come_together_settle_each_other,
        words_are_null_or_booleans_only_among_their_kind,
        what_only_looks_like_a_number_stays_text,
        the_table_s_types_say_what_is_respelt,
        a_transform_says_which_spelling_it_means,
        one_odd_value_never_multiplies_a_column,
        windows_go_by_dates_in_any_spelling,
    ]
}

fn what_is_ambiguous_names_its_column_and_option(world: &World) {
    world.target("");
    for (text, option) in [
        ("id,v\n1,03/04/2025\n2,05/04/2025\n", "date_format"),
        ("{\"v\": \"03/04/2025 10:00\"}", "date_format"),
        ("id,v\n1,\"1,234\"\n", "decimal_comma"),
        ("id;v\n1;1,234\n", "decimal_comma"),
        ("id;v\n1;1.234\n2;15\n", "decimal_comma"),
        ("day\tv\n31.01.2025\t1.234\n", "decimal_comma"),
    ] {
        load(world, text).failed(&["column \"v\"", option]);
    }
    load(world, "a,b,c,d\n1.234,03.04.2025,04/04/2025,1 234.5\n").changed([1, 0, 0]);
    world.expect(&["1.234|2025-04-03|2025-04-04|1234.5"]);
}

fn one_late_value_settles_a_column(world: &World) {
    let rows = "1;03/04/2025;1.234\n".repeat(150_000);
    world.write("a.csv", format!("id;day;n\n{rows}2;04/13/2025;0,5\n"));
    world.run("load - URL --table s.t <a.csv").changed([150_001, 0, 0]);
    world.expect_query("SELECT DISTINCT * FROM {t}", &["1|2025-03-04|1234", "2|2025-04-13|0.5"]);
    world.write("a.csv", format!("id;day;n\n{rows}2;soon;few\n"));
    world.run("load a.csv URL --table s.u").changed([150_001, 0, 0]).said(&["\"day\" is text, because of \"soon\""]);
    world.expect_query("SELECT DISTINCT * FROM {u}", &["1|03/04/2025|1.234", "2|soon|few"]);
}

fn a_value_against_the_notation_is_never_passed_over(world: &World) {
    world.target("on_bad_row: reject, columns: [{name: d, type: date}, {name: n, type: numeric}]");
    load(world, "d;n\n13/01/2025;1\n02/03/2025;1\n01/14/2025;1\n").failed(&["line 4, column \"d\"", "month first"]);
    load(world, "d;n\n;1,5\n;1.234\n;2.5\n").failed(&["line 4, column \"n\"", "decimal point"]);
    load(world, "d;n\n;2.5\n;1.234\n;1.234.567\n").failed(&["line 4, column \"n\"", "decimal comma"]);
    assert_eq!(world.tables(), if world.has(Ability::UndoneDdl) { &[][..] } else { &["s.t__rejects"] });
}

fn next_week_s_file_reads_as_this_week_s_did(world: &World) {
    world.target("");
    load(world, "id;day;n;ok\n1;31/01/2025;1,5;ja\n").changed([1, 0, 0]);
    load(world, "id;day;n;ok\n2;03/02/2025;1.234;7\n").changed([1, 0, 0]).said(&["as in the source's other files"]);
    world.expect(&["1|2025-01-31|1.5|ja", "2|2025-02-03|1234|7"]);
    load(world, "id;day;other\n3;04/02/2025;01/31/2025\n").failed(&["column \"day\"", "date_format"]);
    // Another delimiter means another program, and a source that has used both orders may use either.
    load(world, "id,day\n3,04/02/2025\n").failed(&["date_format"]);
    load(world, "id;day\n3;02/14/2025\n").changed([1, 0, 0]).said(&["month first"]);
    load(world, "id;day\n4;04/02/2025\n").failed(&["date_format"]);
}

fn files_that_come_together_settle_each_other(world: &World) {
    world.models("t: {source: {files_per_load: 1}}");
    world.write("in/a.csv", "a,b,c\n03/02/2025,NA,NA\n");
    world.write("in/b.csv", "a,b,c\n13/02/2025,7,x\n");
    world.run("run").changed([2, 0, 0]);
    world.expect(&["2025-02-03|NULL|NA", "2025-02-13|7|x"]);
}

fn words_are_null_or_booleans_only_among_their_kind(world: &World) {
    world.target("");
    let text = "n,d,country,sex,only,a,b,x\n1,N/A,NO,F,NA,Yes,WAHR,NaN\nNULL,2025-01-31,NA,F,NULL,no,falsch,-inf\n\\N,#N/A,NO,F,NA,NA,,1.5\n";
    if !world.has(Ability::NumericNaN) {
        load(world, text).failed(&["\"NaN\"", if world.has(Ability::FloatNaN) { "double" } else { "text" }]);
        world.transform("schema_hints: {column: x, type: double}", "");
    }
    if !world.has(Ability::FloatNaN) {
        load(world, text).failed(&["\"NaN\"", "only finite"]);
        return;
    }
    load(world, text).changed([3, 0, 0]).said(&["\"NULL\" is read as NULL in the column \"n\""]);
    let rows = ["1|NULL|NO|F|NA|NaN", "NULL|2025-01-31|NA|F|NULL|-Infinity", "NULL|NULL|NO|F|NA|1.5"];
    world.expect_query("SELECT n, d, country, sex, \"only\", x FROM {t}", &rows);
    world.expect_query("SELECT count(*) FROM {t} WHERE (a AND b AND n = 1) OR (NOT a AND NOT b)", &["2"]);
    assert_eq!(world.columns()[5..7], ["a boolean", "b boolean"]);
}

fn what_only_looks_like_a_number_stays_text(world: &World) {
    let values =
        ["1,2", "123 456 789", "192.168.100.200", "2024.1.5", "1.2.10", "0,123,456", "$5.00", "+4670123", "nan"];
    let fields = values.map(|value| if value.contains(',') { format!("\"{value}\"") } else { value.to_owned() });
    world.target("");
    load(world, &format!("a,b,c,d,e,f,g,h,i\n{}\n", fields.join(",")))
        .changed([1, 0, 0])
        .said(&["may be lists", "$5.00"]);
    world.expect(&[&values.join("|")]);
}

fn the_table_s_types_say_what_is_respelt(world: &World) {
    world.set_up("CREATE TABLE {t} (a text, b text, c text, n numeric, d timestamp)");
    world.target("");
    load(world, "a,b,c,n,d\n03/04/2025,\"1,234\",NA,\"1,5\",1/31/2025 1:05 PM\n").changed([1, 0, 0]);
    load(world, "n,d\nNA,null\n").changed([1, 0, 0]);
    world.expect(&["03/04/2025|1,234|NA|1.5|2025-01-31 13:05:00", "NULL|NULL|NULL|NULL|NULL"]);
    load(world, "n\nmany\n").failed(&["line 2, column \"n\"", "\"many\""]);
}

fn one_odd_value_never_multiplies_a_column(world: &World) {
    world.target("");
    load(world, "weight,id,ids\n1.250,12.345.678,\"101,102\"\n2.5,23.456.789,\"103,104,105\"\n").changed([2, 0, 0]);
    world.expect_query(
        "SELECT id, ids FROM {t} WHERE weight IN (1.25, 2.5)",
        &["12.345.678|101,102", "23.456.789|103,104,105"],
    );
    load(world, "weight\n1.500\n\"1,5\"\n").failed(&["line 2", "decimal_comma"]);
    load(world, "weight,other\n1.500,\"0,5\"\n").failed(&["line 2", "decimal_comma"]);
    // What makes a column text does so however late it comes.
    for late in ["123 456", "\"1,5\""] {
        world.write("a.csv", format!("id,v\n{}2,{late}\n", "1,100000\n".repeat(250_000)));
        world.run("load a.csv URL --table s.u --recreate").succeeded();
        world.expect_query("SELECT v FROM {u} WHERE id = 2", &[late.trim_matches('"')]);
    }
}

fn a_transform_says_which_spelling_it_means(world: &World) {
    world.transform(
        "schema_hints: [{column: a, type: text}, {column: b, type: date, format: MM/dd/yyyy}], additional_columns: [
         {column: own, expression: \"cast(replace(a, ',', '.') as decimal(9,1))\"}, {column: c, expression: \"to_date(c, 'dd/MM/yyyy')\"},
         {column: tried, expression: 'try_cast(n as decimal(9,1))'}, {column: twice, expression: 'cast(n * 2 as bigint)'}]",
        "",
    );
    load(
        world,
        "a;b;c;n
1,50;03/04/2025;03/04/2025;1.234,5
2,5;NA;NA;NA
",
    )
    .changed([2, 0, 0]);
    world.expect(&["1,50|2025-03-04|2025-04-03|1234.5|1.5|1234.5|2469", "2,5|NULL|NULL|NULL|2.5|NULL|NULL"]);

    let model = |hints: &str| {
        world.models(&format!(
            "u: {{source: {{path: u.csv}}, transform: {{filter: \"d like '2025%' or concat(d) = ''\", {hints}}}}}"
        ));
        world.run("run")
    };
    world.write(
        "u.csv",
        "id,d
1,31/01/2025
2,NA
3,31/01/2024
",
    );
    model("").failed(&["line 2, column \"d\"", "schema_hints"]);
    model("schema_hints: {column: d, type: date}").changed([2, 0, 0]);
    world.append(
        "u.csv",
        "4,NA
5,2025-02-01
",
    );
    model("").changed([2, 0, 0]);
}

fn windows_go_by_dates_in_any_spelling(world: &World) {
    world.models("t: {windows: {column: day, every: 1 month, begin: 2025-01-01, end: 2025-04-01}, target: {write_mode: recreate_partition}}");
    load(world, "id,day\n1,02/01/2025\n2,13/02/2025\n").changed([2, 0, 0]);
    load(world, "id,day\n3,01/03/2025\n").changed([1, 0, 0]);
    world.expect(&["1|2025-01-02", "2|2025-02-13", "3|2025-03-01"]);
}
