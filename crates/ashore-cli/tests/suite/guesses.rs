//! A file that has two readings is refused, and each way out that the error names gives the rows that it should.

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        stray_quotes_never_join_rows,
        a_first_row_of_values_is_no_header,
        a_second_header_is_no_row,
        a_footer_is_no_row,
        clean_files_that_resemble_those_are_loaded,
        odd_line_ends_and_delimiters_change_no_value,
        no_notation_is_borrowed_from_another_column,
        a_short_year_is_text_until_its_century_is_known,
        versions_are_not_numbers,
        a_key_never_takes_one_version_for_another,
        text_is_never_garbled,
        the_ledger_knows_a_source_s_encoding,
        a_rejected_row_keeps_its_bytes,
        names_that_differ_in_a_symbol_keep_their_columns,
        a_json_document_gives_its_records,
        python_s_nan_is_a_number,
    ]
}

/// Loads the text into a new `s.t`.
fn load(world: &World, text: impl AsRef<[u8]>, flags: &str) -> ashore_conformance::Ran {
    world.write("a", text);
    if world.tables().contains(&"s.t".to_owned()) {
        world.sql("DELETE FROM {t}");
    }
    world.run(&format!("load a URL --table s.t --recreate --keep-state {flags}"))
}

/// The text is refused with these words, and each of the flags, which they name, then gives its rows.
#[track_caller]
fn two_readings(world: &World, text: &str, words: &str, ways: &[(&str, &[&str])]) {
    let refused = load(world, text, "").failed(&[words]);
    for (flags, rows) in ways {
        assert!(refused.stderr.contains(flags.split(' ').next().unwrap()), "{flags}: {}", refused.stderr);
        load(world, text, flags).succeeded();
        world.expect(rows);
    }
}

fn names(world: &World) -> String {
    world.sql("SELECT name FROM pragma_table_info('s__t')").join(",")
}

fn stray_quotes_never_join_rows(world: &World) {
    for delimiter in ["\t", ",", "|"] {
        let text = "id,title,n\n1,\"Heroes,2\n2,plain,3\n3,Vinyl 12\",4\n".replace(',', delimiter);
        let joined = format!("1|{}|4", "Heroes,2\n2,plain,3\n3,Vinyl 12".replace(',', delimiter));
        let ways =
            [("--quote none", &["1|\"Heroes|2", "2|plain|3", "3|Vinyl 12\"|4"][..]), ("--quote \"", &[&*joined])];
        two_readings(world, &text, "line 2: a quote joins the lines up to 4", &ways);
        load(world, &text, "--on-bad-row reject").failed(&["--quote"]);
    }
    for text in [
        "id,title,n\n1,\"Heroes,2\n2,plain,\n3,Vinyl 12\",4\n",
        "sku,title\nA,\"Heroes\nB,plain\nC,Vinyl 12\"\n",
        "id\ttitle\n1\t\"Heroes\n2\ta \"\" b\n3\tVinyl 12\"\n",
    ] {
        load(world, text, "").failed(&["--quote"]);
        load(world, text, "--quote none").changed([3, 0, 0]);
    }
}

fn a_first_row_of_values_is_no_header(world: &World) {
    for (text, rows) in [
        ("ada@x.org,Ada\nbo@x.org,Bo\n", &["ada@x.org|Ada", "bo@x.org|Bo"][..]),
        ("Ada,,London\nBob,31,Paris\n", &["Ada|NULL|London", "Bob|31|Paris"]),
        ("Ada,NA\nBob,31\n", &["Ada|NULL", "Bob|31"]),
        ("A-1001,nuts\nA-1002,bolts\n", &["A-1001|nuts", "A-1002|bolts"]),
        ("Ada,Rome\nBo,Rome\nCy,Rome\n", &["Ada|Rome", "Bo|Rome", "Cy|Rome"]),
    ] {
        two_readings(world, text, "looks like a row of values", &[("--header false", rows)]);
    }
    load(world, "Ada,,London\nBob,31,Paris\n", "--header true").changed([1, 0, 0]);

    world.write("in/a.csv", "name,city\nAda,London\n");
    world.write("in/b.csv", "Bo,Paris\nCy,Rome\n");
    world.run("load in URL --table s.u").failed(&["in/b.csv (bo, paris)", "--exclude"]);
    world.run("load in URL --table s.u --exclude b.csv").changed([1, 0, 0]);
}

fn a_second_header_is_no_row(world: &World) {
    let survey = "RespondentID,Do you smoke?,Age\n,Response,Response\n101,Yes,30-44\n";
    let ways = [
        ("--header-rows 1", &["NULL|Response|Response", "101|Yes|30-44"][..]),
        ("--header-rows 2", &["101|Yes|30-44"]),
    ];
    two_readings(world, survey, "line 2: it looks like units", &ways);
    assert_eq!(names(world), "respondentid,do_you_smoke_response,age_response");
    for (text, row, joined) in [
        ("time,temp\ns,°C\n1,20.5\n", "1|20.5", "time_s,temp_c"),
        ("site,depth\nname,(ft)\nA,3\n", "A|3", "site_name,depth_ft"),
        ("Who?,Smoke?\nResponse,Response\nAda,Yes\n", "Ada|Yes", "who_response,smoke_response"),
        ("Region,Sales,\nRegion,2023,2024\nN,1,2\n", "N|1|2", "region,sales_2023,sales_2024"),
        ("site,no2\n-,ug m-3\nA,2.5\n", "A|2.5", "site,no2_ug_m_3"),
        ("Region,Sales,\n,Q1,Q2\nNorth,1,2\n", "North|1|2", "region,sales_q1,sales_q2"),
        ("land,pop,pop\n,2020,2021\nSE,10,11\n", "SE|10|11", "land,pop_2020,pop_2021"),
        ("Sales,,Costs,\nQ1,Q2,Q1,Q2\n1,2,3,4\n", "1|2|3|4", "sales_q1,sales_q2,costs_q1,costs_q2"),
    ] {
        two_readings(world, text, "line 2", &[("--header-rows 2", &[row])]);
        assert_eq!(names(world), joined);
    }
    let titled = "Weather report,\n\nday,rain\n,mm\n2025-01-31,3\n";
    two_readings(world, titled, "(--skip-rows) at 2", &[("--header-rows 2 --skip-rows 2", &["2025-01-31|3"])]);

    for again in ["id,v\n", "\u{feff}\"id\",\"v\"\r\n"] {
        load(world, format!("id,v\n1,a\n{again}2,b\n"), "").changed([2, 0, 0]).said(&["its header again"]);
        world.expect_query("SELECT sum(id), max(typeof(id)) FROM {t}", &["3|integer"]);
    }
    load(world, "id\n1\nid\n2\n", "").changed([2, 0, 0]);
    load(world, "id,v\n1,a\nv,id\nb,2\n", "").failed(&["line 3", "in another order"]);
}

fn a_footer_is_no_row(world: &World) {
    let bank = "Date;Text;Amount\n21.03.2024;Rent;100,25\n22.03.2024;Tea;7,25\n";
    let rows = ["2024-03-21|Rent|100.25", "2024-03-22|Tea|7.25"];
    for (footer, lines) in [
        ("\nClosing balance;;107,50\n", 1),
        (";;\nClosing balance;;2007,50\n", 1),
        ("Closing balance;;2007,50\n", 1),
        (";;107,50\n", 1),
        ("Total;;107,50\n\nSource: the bank;;\n", 2),
    ] {
        let flags = format!("--skip-footer {lines}");
        two_readings(world, &format!("{bank}{footer}"), &format!("(--skip-footer) to {lines} "), &[(&flags, &rows)]);
    }
    for text in [
        "name,n\nA,10.33\nB,21.66\nTotal,32.00\n",
        "name,n\nA,$10.00\nB,$20.00\nTotal,$30.00\n",
        "name,n\nA,10\nB,20\nTotal sales,30\n",
        "name,n\nA,10\nB,20\nC, Inc,5\nTotal,35\n",
        "day;text;n\n2024-01-01;a;10,50\n\nClosing balance;;107,50\n",
    ] {
        load(world, text, "--on-bad-row reject").failed(&["(--skip-footer) to 1 "]);
    }
    world.write("grows.csv", "name,n\nA,10\nB,20\n");
    world.run("load grows.csv URL --table s.u").succeeded();
    world.append("grows.csv", "Total,30\n");
    world.run("load grows.csv URL --table s.u").failed(&["line 4", "--skip-footer"]);

    let ways = [("--skip-footer 1", &["a|10", "b|20"][..]), ("--skip-footer 0", &["a|10", "b|20", "NULL|30"])];
    two_readings(world, "name,n\na,10\nb,20\n,30\n", "line 4", &ways);
    load(world, format!("k,n\n{},300000\n", "k,1\n".repeat(300_000)), "").failed(&["line 300002", "--skip-footer"]);
}

fn clean_files_that_resemble_those_are_loaded(world: &World) {
    for (text, rows) in [
        ("id,address\n1,\"Main St\nSpringfield, IL\"\n", 1),
        ("name,address\nAda,\"Main St\nSpringfield,IL\"\n", 1),
        ("id\tnote\n1\t\"a\nb\tc\"\n", 1),
        ("id,v\n1,a\n2,b\n3,\n", 3),
        ("id,v\n1,a\n2,b\n\n3,\n", 3),
        ("id,name\n,Ada\n2,Bo\n", 2),
        ("name,n\na,10\nb,20\nc,30\n", 3),
        ("name,n\na,10\nb,20\n,31\n", 3),
        ("name,maths,art\nAda,absent,absent\nBo,7,8\nCy,9,6\n", 3),
        ("firm,sales\nBP,200\nShell,300\nTotal,180\n", 3),
        ("film,year\nAlien,1979\nTotal Recall,1990\n", 2),
        ("student,grade\nAda,F\nBo,7\nCy,9\n", 3),
        ("name,age,score\nAda,unknown,N/D\nBo,31,7\nCy,33,9\n", 3),
        ("name,score\nAda,<5\nBo,7\n", 2),
        (",name\n0,Ada\n1,Bo\n", 2),
        ("col1,col2\nval1,val2\n", 1),
        ("word\napple\nword\n", 2),
        ("0,1\n5,6\n0,1\n", 2),
    ] {
        load(world, text, "").changed([rows, 0, 0]);
    }
}

fn odd_line_ends_and_delimiters_change_no_value(world: &World) {
    for (text, flags, header, rows) in [
        ("name,score\nAda,absent,\nBo,7,\nCy,9,\n", "", "name,score", &["Ada|absent", "Bo|7", "Cy|9"][..]),
        ("Date,Amount,\n21/03/2024,4.50\n", "", "date,amount", &["2024-03-21|4.5"]),
        ("id,v\r1,a\r2,b\n", "", "id,v", &["1|a", "2|b"]),
        ("id,v\r\n1,a\r\n\x1a", "", "id,v", &["1|a"]),
        ("a::b\n1::2\n", "--delimiter ::", "a,b", &["1|2"]),
        ("a§b\n\"x§§\ny\"§£\n", "--delimiter §", "a,b", &["x§§\ny|£"]),
        ("a;b\n2,5;7\n(1,1);1-\n１２;(30)\n", "", "a,b", &["2.5|7", "-1.1|-1", "12|-30"]),
        ("a,note\n1.5,(1)\n1.1-,(2)\n", "", "a,note", &["1.5|(1)", "-1.1|(2)"]),
    ] {
        load(world, text, flags).succeeded();
        world.expect(rows);
        assert_eq!(names(world), header);
    }
    load(world, format!("a,b\n{}x,y,z\n", "x,y,\n".repeat(200)), "").failed(&["line 202", "3 fields"]);
    load(world, "id,v\n1,a\r2,b\r", "").failed(&["line 2", "one kind of line end"]);
    load(world, "id,name,note\n1,Smith, John,\n", "").failed(&["line 2", "4 fields"]);
    // A number's minus may come late, and after the column has its type.
    load(world, "n\n1.5\n", "").succeeded();
    world.write("b", "n\n2.5-\n");
    world.run("load b URL --table s.t").succeeded();
    world.expect(&["1.5", "-2.5"]);
}

fn no_notation_is_borrowed_from_another_column(world: &World) {
    let ways = [("--decimal-comma true", &["1|12.5|59329"][..]), ("--decimal-comma false", &["1|12,5|59.329"])];
    two_readings(world, "id;price;lat\n1;12,5;59.329\n", "column \"lat\"", &ways);
    let ways = [("--decimal-comma true", &["A|2155|19.47"][..]), ("--decimal-comma false", &["A|2.155|19,47"])];
    two_readings(world, "state,cases,rate\nA,2.155,\"19,47\"\n", "column \"cases\"", &ways);
    let ways = [("--date-format %d/%m/%Y", &["2025-04-13|2025-04-03"][..])];
    two_readings(world, "a,b\n13/04/2025,03/04/2025\n", "column \"b\"", &ways);
}

fn a_short_year_is_text_until_its_century_is_known(world: &World) {
    let text = "id,day\n1,6/17/67\n";
    load(world, text, "").succeeded().said(&["\"day\" is text", "--date-format", "--first-year"]);
    world.expect(&["1|6/17/67"]);
    load(world, text, "--date-format %m/%d/%y --on-bad-row reject").failed(&["line 2", "2067-06-17", "--first-year"]);
    for (year, row) in [(1930, "1|1967-06-17"), (2000, "1|2067-06-17")] {
        load(world, text, &format!("--date-format %m/%d/%y --first-year {year}")).succeeded();
        world.expect(&[row]);
    }
    load(world, text, "--first-year 1930").refused(&["`read_options.first_year` has no effect"]);

    world.write("in/a.csv", text);
    let hint = "transform: {schema_hints: {column: day, type: date, format: M/d/yy}}";
    world.models(&format!("u: {{{hint}}}"));
    world.run("run").failed(&["2067-06-17", "first_year"]);
    world.models(&format!("u: {{source: {{read_options: {{first_year: 1930}}}}, {hint}}}"));
    world.run("run").succeeded();
    world.expect_query("SELECT day FROM {u}", &["1967-06-17"]);
}

fn versions_are_not_numbers(world: &World) {
    let text = "python,users\n3.1,5\n3.10,900\n";
    for flags in ["", "--mode upsert --key python"] {
        load(world, text, flags).succeeded().said(&["both 3.1 and 3.10", "--type python=numeric"]);
        world.expect(&["3.1|5", "3.10|900"]);
    }
    load(world, text, "--type python=numeric").succeeded();
    world.expect(&["3.1|5", "3.1|900"]);
    load(world, format!("python,users\n{}3.10,900\n", "3.1,500000\n".repeat(250_000)), "").succeeded();
    world.expect_query("SELECT DISTINCT python FROM {t}", &["3.1", "3.10"]);

    load(world, "price\n1.25\n7.5\n3.10\n", "").succeeded();
    world.write("b", "price\n12.5\n12.50\n");
    world.run("load b URL --table s.t").succeeded();
    world.expect(&["1.25", "7.5", "3.1", "12.5", "12.5"]);
}

fn a_key_never_takes_one_version_for_another(world: &World) {
    let run = |flags: &str| world.run(&format!("load in URL --table s.t --mode upsert --key k {flags}"));
    world.write("in/a.csv", "k,n\n3.1,5\n3.9,7\n");
    run("").changed([2, 0, 0]);
    world.write("in/b.csv", "k,n\n3.10,900\n");
    run("").failed(&["line 2, column \"k\"", "--type k=text", "--type k=numeric"]);
    run("--type k=numeric").changed([0, 1, 0]);
    run("--type k=text --recreate").succeeded();
    world.expect(&["3.1|5", "3.9|7", "3.10|900"]);

    // With the same places in all, a number has one spelling.
    for (name, key) in [("a", "59.330"), ("b", "59.300"), ("c", "59.000")] {
        world.write(&format!("fixed/{name}.csv"), format!("k\n{key}\n"));
        world.run("load fixed URL --table s.u --mode upsert --key k").changed([1, 0, 0]);
    }
    world.expect_query("SELECT k FROM {u}", &["59.33", "59.3", "59"]);
}

fn text_is_never_garbled(world: &World) {
    for (bytes, encoding, text) in [
        (&b"Dvo\xf8\xe1k"[..], "windows-1250", "Dvořák"),
        (b"\xa35.20", "windows-1252", "£5.20"),
        (b"\xcc\xee\xf1\xea\xe2\xe0", "windows-1251", "Москва"),
        (b"\x83e\x83X\x83g", "shift_jis", "テスト"),
    ] {
        let file = [b"id,v\n1,", bytes, b"\n"].concat();
        let world = &world.another();
        load(world, &file, "--on-bad-row reject").failed(&["a, line 2", "--encoding", "which may be"]);
        load(world, &file, &format!("--encoding {encoding}")).succeeded();
        world.expect(&[&format!("1|{text}")]);
    }
}

fn the_ledger_knows_a_source_s_encoding(world: &World) {
    let add = |folder: &str, id: u8, text: &[u8], flags: &str| {
        world.write(&format!("{folder}/{id}.csv"), [b"v\n", text, b"\n"].concat());
        world.run(&format!("load {folder} URL --table s.{folder} {flags}"))
    };
    add("t", 1, b"Gr\xf6\xdfe", "").succeeded().said(&["windows-1252"]);
    add("t", 2, b"\xa35.20", "").succeeded();
    add("t", 3, "café".as_bytes(), "").succeeded();
    add("t", 4, b"Dvo\xf8\xe1k", "").failed(&["--encoding", "windows-1250"]);
    world.expect(&["Größe", "£5.20", "café"]);

    add("u", 1, b"Dvo\xf8\xe1k", "--encoding windows-1250").succeeded();
    add("u", 2, b"\xe8aj", "").succeeded();
    world.expect_query("SELECT v FROM {u}", &["Dvořák", "čaj"]);
}

fn a_rejected_row_keeps_its_bytes(world: &World) {
    let text = [&b"id,v\n1,caf\xe9 \x82\n"[..], "2,Größe\n".as_bytes()].concat();
    load(world, text, "--on-bad-row reject").changed([1, 0, 0]);
    world.expect(&["2|Größe"]);
    load(world, b"id,v\n3,\x83e\x83\n4,\x83e\n", "--on-bad-row reject --encoding shift_jis").changed([1, 0, 0]);
    world.expect_query("SELECT raw FROM {t__rejects}", &[r"1,caf\xE9 \x82", r"3,テ\x83"]);
}

fn names_that_differ_in_a_symbol_keep_their_columns(world: &World) {
    for (name, text) in [("a", "team,3P,3P%\nA,9,0.5\n"), ("b", "3P%,3P,team\n0.25,8,B\n"), ("c", "team,3P%\nC,0.75\n")]
    {
        world.write(&format!("in/{name}.csv"), text);
        world.run("load in URL --table s.t").succeeded().said(&["\"3P%\" is named _3p_pct"]);
    }
    world.expect_query("SELECT team, _3p, _3p_pct FROM {t}", &["A|9|0.5", "B|8|0.25", "C|NULL|0.75"]);

    world.write("a.jsonl", "{\"@id\": \"x\", \"id\": 1}\n{\"@id\": \"y\", \"id\": 1}\n");
    world.run("load a.jsonl URL --table s.u --mode upsert --key @id").said(&["call it at_id"]);
    world.run("load a.jsonl URL --table s.u --mode upsert --key at_id").changed([2, 0, 0]);
    world.expect_query("SELECT at_id, id FROM {u}", &["x|1", "y|1"]);
}

fn a_json_document_gives_its_records(world: &World) {
    let page = "{\"count\": 2,\n\"results\": [{\"id\": 1},\n{\"id\": 2}], \"next\": null}";
    load(world, page, "").changed([1, 0, 0]).said(&["\"results\"", "--records", "--recreate --keep-state"]);
    world.run("load a URL --table s.t --records results --recreate --keep-state").succeeded();
    world.expect(&["1", "2"]);
    load(world, page.replace("{\"id\": 2}", "7"), "--records results").failed(&["a, line 3"]);
    load(world, format!("{page}\n{{\"error\": 429}}"), "--records results")
        .failed(&["line 4", "no array at \"results\""]);
    let items = Vec::from_iter((0..100_000).map(|id| format!("{{\"id\": {id}, \"v\": \"]}}\"}}"))).join(",");
    load(world, format!("{{\"data\": {{\"items\": [{items}]}}}}"), "--records data.items").changed([100_000, 0, 0]);
}

fn python_s_nan_is_a_number(world: &World) {
    let lines =
        "{\"id\":1,\"v\":NaN,\"s\":\":NaN,\"}\n{\"id\":2,\"v\":-Infinity,\"l\":[1, NaN]}\n{\"id\":3,\"v\":1.5}\n";
    load(world, lines, "").succeeded();
    world.expect(&["1|NaN|:NaN,|NULL", "2|-Infinity|NULL|[1, \"NaN\"]", "3|1.5|NULL|NULL"]);
    load(world, "{\"v\":NaNa}", "").failed(&["line 1"]);
}
