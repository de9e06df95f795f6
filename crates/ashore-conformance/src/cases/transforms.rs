//! The steps between source and table.

use super::{Case, DAILY, FROM_APP, THREE_DAYS, day, load, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        the_steps_come_in_their_order,
        a_hint_never_rounds,
        rows_rank_by_value_whatever_came_first,
        a_neighbour_changes_no_row_s_result,
        zoneless_times_become_instants,
        a_mistake_is_reported_before_any_row_moves,
        an_expression_that_fails_names_its_row,
        a_late_value_changes_the_type_that_an_expression_sees,
        the_table_says_how_next_week_s_file_is_read,
        a_column_that_goes_missing_fails_only_what_needs_its_values,
        deduplication_keeps_the_newest_or_all_that_tie,
        deduplication_spills_and_still_names_a_bad_row,
        keys_windows_and_watermarks_may_have_either_name,
        a_watermark_need_not_reach_the_table_and_passes_filtered_rows,
        an_append_knows_its_ties_whatever_their_stamps,
        files_are_cut_by_a_computed_window_column,
        a_row_that_a_transform_moves_out_of_its_window_is_a_bad_row,
    ]
}

fn the_steps_come_in_their_order(world: &World) {
    world.transform(
        "schema_hints: [{column: Day, type: date, format: dd/MM/yyyy}, {column: Code, type: text}], \
         deduplicate_columns: [ID], latest_data_columns: [Day], \
         additional_columns: [{column: Total, expression: 'qty * \"Unit Price\"'}, {column: qty, expression: 'total / 2'}], \
         filter: total > 1, audit_columns: true, drop_columns: [Unit Price, y, __updated_by], \
         rename_columns: {Total: GrandTotal}, column_names: snake",
        "partition_columns: [{column: y, expression: year(day)}]",
    );
    // The newest row of 2 is filtered out, and its older one does not come back.
    let file = "ID,Day,Code,Qty,Unit Price\n1,02/01/2025,7,3,1.10\n1,31/12/2024,7,1,9\n2,01/01/2025,8,5,1\n2,03/01/2025,8,1,1\n";
    assert_eq!(load(world, file).changed([1, 0, 0]).json()["models"][0]["rows"]["read"], 4);
    world.expect_query(
        "SELECT id, day, code || '!', qty, grand_total, y, __updated_by FROM {t}",
        &["1|2025-01-02|7!|1.65|3.3|2025|ashore"],
    );
    let names: Vec<_> = world.columns().iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(
        names.join(" "),
        "id day code qty grand_total y __created_at __updated_at __updated_by __dataflow_run_id"
    );
}

fn a_hint_never_rounds(world: &World) {
    world.transform(
        "schema_hints: [{column: v, type: 'decimal(10,2)'}, {column: d, type: date, format: '%d.%m.%Y'}]",
        "",
    );
    load(world, "v,d\n1.5,31.01.2025\n1.005,\n").failed(&["line 3", "\"v\"", "1.005", "rounded"]);
    load(world, "v,d\n1.5,01.31.2025\n").failed(&["line 2", "\"d\"", "01.31.2025", "format"]);
    load(world, "v,d\n1.25,31.01.2025\n").changed([1, 0, 0]);
    world.expect(&["1.25|2025-01-31"]);
}

fn zoneless_times_become_instants(world: &World) {
    world.transform(
        "convert_timestamp_ntz: Europe/Stockholm, additional_columns: [{column: h, expression: hour(at)}]",
        "",
    );
    load(world, "id,at\n1,2025-01-15 12:00\n2,2025-07-15 12:00\n").changed([2, 0, 0]);
    load(world, "id,at\n3,2025-07-15 12:00Z\n4,2025-07-15 13:00\n").changed([2, 0, 0]);
    load(world, "id,at\n5,2025-03-30 02:30\n").failed(&["line 2", "2025-03-30 02:30", "skip"]);
    world.expect_query("SELECT id, h FROM {t}", &["1|11", "2|10", "3|12", "4|11"]);
}

fn a_mistake_is_reported_before_any_row_moves(world: &World) {
    world.write("in/a.csv", "id,amount\n1,2\n");
    for (transform, parts) in [
        ("filter: 'amount >'", &["not a SQL expression", "ashore.yaml:3"][..]),
        ("filter: uper(id) = 1", &["no function", "upper"]),
        ("filter: amout > 1", &["`filter`", "amout", "nearest is \"amount\""]),
        ("filter: amount + 1", &["not true or false"]),
        ("drop_columns: [amont]", &["`drop_columns`", "amont"]),
        ("rename_columns: {id: Amount}", &["would both be"]),
        ("additional_columns: [{column: x, expression: year(amount)}]", &["\"x\"", "amount is bigint"]),
        (
            "audit_columns: true, additional_columns: [{column: x, expression: __created_at}]",
            &["audit columns come after"],
        ),
        ("audit_author: me", &["no effect"]),
    ] {
        world.transform(transform, "");
        world.run("check").refused(parts);
        world.run("run").refused(parts);
        assert_ne!(world.run("plan").said(parts).status, Some(0));
    }
    world.transform("latest_data_columns: sequence", "write_mode: upsert, keys: [ID, amonut]");
    world.run("check").refused(&["\"sequence\"", "\"amonut\""]);
    assert!(world.store.tables().is_empty());

    source(world, THREE_DAYS);
    world.models(&format!("t: {{source: {{{FROM_APP}}}, transform: {{filter: nope = 1}}}}"));
    world.run("check").succeeded();
    world.run("plan").failed(&["nope"]);
}

fn an_expression_that_fails_names_its_row(world: &World) {
    world.transform("additional_columns: [{column: x, expression: 'cast(6 / n as int)'}], filter: id <> 2", "");
    load(world, "id,n\n1,2\n2,0\n3,4\n").failed(&["line 4", "\"x\"", "1.5", "rounded"]);
    load(world, "id,n\n1,2\n2,0\n").changed([1, 0, 0]);
    world.expect(&["1|2|3"]);
}

fn a_late_value_changes_the_type_that_an_expression_sees(world: &World) {
    world.transform("additional_columns: [{column: twice, expression: n * 2}, {column: third, expression: n / 3}], filter: n <> 3, drop_columns: [n, pad]", "");
    let rows = format!("3,{}\n", "x".repeat(100)).repeat(25_000);
    load(world, &format!("n,pad\n6,x\n{rows}0.25,x\n")).changed([2, 0, 0]);
    world.expect(&["12|2", "0.5|0.08333333333333333333"]);
}

fn the_table_says_how_next_week_s_file_is_read(world: &World) {
    world.transform("filter: code > '1' and flag, additional_columns: [{column: n, expression: amount + 1}]", "");
    load(world, "code,flag,amount\n2A,true,1.5\n").changed([1, 0, 0]);
    load(world, "code,flag,amount\n10,true,\n05,true,\n").changed([1, 0, 0]);
    load(world, "code,flag,amount\n3,true,1\n4,false,n/a\n3,true,oops\n").failed(&["line 4", "oops"]);
    world.expect_query("SELECT code, n FROM {t}", &["2A|2.5", "10|NULL"]);
}

fn a_column_that_goes_missing_fails_only_what_needs_its_values(world: &World) {
    world.transform("filter: 'not coalesce(hidden, false)', drop_columns: [hidden, secret]", "");
    load(world, "id,hidden,secret\n1,true,x\n2,false,x\n").changed([1, 0, 0]);
    load(world, "id,hidden\n3,false\n").changed([1, 0, 0]);
    load(world, "id,secret\n4,x\n").failed(&["lacks the column \"hidden\"", "`filter`"]);
    load(world, "{\"id\": 5}\n").changed([1, 0, 0]);
    world.expect(&["2", "3", "5"]);
}

fn deduplication_keeps_the_newest_or_all_that_tie(world: &World) {
    let file = "id,k,seq\n1,1.0,9\n2,1.00,10\n3,1,10\n4,,\n5,,\n6,2,\n7,2,-1\n8,2,\n";
    for (keys, ids) in [
        ("", "3 5 8"),
        ("latest_data_columns: seq", "3 5 7"),
        ("latest_data_columns: seq, deduplicate_by_rank: true", "2 3 4 5 7"),
    ] {
        world.transform(&format!("deduplicate_columns: k, {keys}"), "recreate_table: true");
        world.write("in/a.csv", file);
        world.run("run").succeeded();
        world.expect_ids(ids);
    }
}

fn deduplication_spills_and_still_names_a_bad_row(world: &World) {
    world.transform(
        "deduplicate_columns: id, file_columns: true",
        "columns: [{name: id, type: int}, {name: v, type: smallint}]",
    );
    let file = |value: u32| {
        (0..60_000).fold("id,v\n".to_owned(), |text, row| text + &format!("{},{value}\n", row % 20_000 + value))
    };
    world.write("in/a.csv", file(1));
    world.write("in/b.csv", file(2) + "7,99999\n");
    world.run("run --memory-limit 1MiB").failed(&["b.csv, line 60002", "99999"]);
    world.write("in/b.csv", file(2));
    world.run_with("TMPDIR", "/nonexistent", "run --memory-limit 1MiB").failed(&["TMPDIR"]);
    world.run("run --memory-limit 1MiB").changed([20_001, 0, 0]);
    world.expect_query("SELECT __file_name, v, count(*) FROM {t} GROUP BY 1, 2", &["a.csv|1|1", "b.csv|2|20000"]);
}

fn keys_windows_and_watermarks_may_have_either_name(world: &World) {
    source(world, THREE_DAYS);
    for (id, at) in [("id", "at"), ("Key", "Seen At")] {
        let rest = format!(
            "transform: {{rename_columns: {{id: Key, at: Seen At}}}}, target: {{write_mode: upsert, keys: {id}}}"
        );
        world.models(&format!("t: {{source: {{{FROM_APP}, watermark: {{columns: {at}}}}}, {rest}}}"));
        world.run("run").changed([3, 0, 0]);
        assert_eq!(world.run("run").changed([0, 0, 0]).json()["models"][0]["rows"]["read"], 1);
        world.run("drop t --yes").succeeded();
        world.models(&format!(
            "t: {{source: {{{FROM_APP}}}, windows: {{column: {at}, every: 1 day, begin: 2025-01-02, timezone: UTC}}, {rest}}}"
        ));
        world.run("run --now 2025-01-04").changed([2, 0, 0]);
        world.expect_query(&format!("SELECT key, {} FROM {{t}}", day("seen_at")), &["2|2025-01-02", "3|2025-01-03"]);
        world.run("drop t --yes").succeeded();
    }
}

fn a_watermark_need_not_reach_the_table_and_passes_filtered_rows(world: &World) {
    let model = |source: &str, mode: &str| {
        world.models(&format!("t: {{source: {{watermark: {{columns: seq}}, {source}}}, transform: {{select_columns: [v, id], filter: id > 0}}, target: {{{mode}}}}}"));
    };
    model("", "");
    world.run("check").refused(&["must reach the table"]);
    model("", "write_mode: upsert, keys: id");
    load(world, "id,v,seq\n1,new,10\n1,old,9\n0,hidden,20\n").changed([1, 0, 0]);
    load(world, "id,v,seq\n1,stale,15\n").refused_for_state(&["lacks its column to tell which are newer"]);
    model("cumulative: true", "write_mode: upsert, keys: id");
    load(world, "id,v,seq\n1,stale,15\n2,b,20.5\n").changed([1, 0, 0]);
    load(world, "id,v,seq\n3,c,21\n").changed([1, 0, 0]);
    world.expect(&["new|1", "b|2", "c|3"]);
    world.run("replay t --start 10 --end 16").failed(&["line 3", "would be rounded"]);
}

fn an_append_knows_its_ties_whatever_their_stamps(world: &World) {
    source(world, THREE_DAYS);
    let transform = "audit_columns: true, additional_columns: [{column: seen, expression: now()}]";
    world.models(&format!("t: {{source: {{{FROM_APP}, watermark: {{columns: at}}}}, transform: {{{transform}}}}}"));
    world.run("run --now 2026-01-01").changed([3, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-03 08:00:00')");
    world.run("run --now 2026-01-02").changed([1, 0, 0]);
    // The rows at the watermark were loaded without this column, and are the same rows all the same.
    world.app("ALTER TABLE src ADD COLUMN extra text DEFAULT 'x'");
    for _ in 0..2 {
        world.run("run").changed([0, 0, 0]);
    }
    world.expect_ids("1 2 3 4");
}

fn files_are_cut_by_a_computed_window_column(world: &World) {
    let day = "{column: at, expression: 'to_date(left(__file_name, 8), ''yyyyMMdd'')'}";
    world.models(&format!("t: {{windows: {{{DAILY}}}, transform: {{file_columns: true, additional_columns: [{day}], deduplicate_columns: id}}, target: {{write_mode: recreate_partition}}}}"));
    world.write("in/20250101.csv", "id\n1\n1\n");
    world.write("in/20250103.csv", "id\n1\n3\n");
    world.run("run --now 2025-01-04").loads([3, 0, 0]);
    world.write("in/20250101_late.csv", "id,v\n2,x\n");
    world.run("run --now 2025-01-04").changed([2, 0, 1]);
    world.expect_query(
        "SELECT id, at, v FROM {t}",
        &["1|2025-01-01|NULL", "2|2025-01-01|x", "1|2025-01-03|NULL", "3|2025-01-03|NULL"],
    );
}

fn a_row_that_a_transform_moves_out_of_its_window_is_a_bad_row(world: &World) {
    source(world, "(1, '2025-01-01 00:30:00'), (2, '2025-01-02 00:30:00')");
    let model = |transform: &str| {
        world.models(&format!("t: {{source: {{{FROM_APP}}}, windows: {{{DAILY}}}, transform: {{{transform}}}, target: {{write_mode: recreate_partition}}}}"));
    };
    model("additional_columns: [{column: at, expression: \"\\\"at\\\" - interval '1 hour'\"}]");
    world.run("run --now 2025-01-02").failed(&["a window that it is not in"]);
    // In UTC, the second row is of the first day, and the first is before it.
    model("convert_timestamp_ntz: Europe/Stockholm");
    world.run("run --now 2025-01-02").changed([1, 0, 0]);
    world.expect_ids("2");
}

fn rows_rank_by_value_whatever_came_first(world: &World) {
    let read = "additional_columns: {column: at, expression: 'to_date(\"at\", ''dd/MM/yyyy'')'}";
    world.transform(
        &format!("deduplicate_columns: id, latest_data_columns: [at, rev], {read}, filter: amount > most"),
        "",
    );
    load(world, "id,at,rev,amount,most\n").changed([0, 0, 0]);
    load(world, "id,at,rev,amount,most\n1,01/02/2025,10,100,20\n1,01/02/2025,9,100,20\n1,31/01/2025,11,100,20\n")
        .changed([1, 0, 0]);
    world.expect(&["1|2025-02-01|10|100|20"]);
}

fn a_neighbour_changes_no_row_s_result(world: &World) {
    world.transform(
        "filter: 'kind = ''x'' and try_cast(n as bigint) <> 0 and 6 / try_cast(n as bigint) > 1', drop_columns: kind",
        "",
    );
    load(world, "{\"kind\": \"x\", \"n\": 0}\n{\"kind\": \"x\", \"n\": 2}\n{\"kind\": {\"a\": 1}, \"n\": 2}\n")
        .changed([1, 0, 0]);
    load(world, "kind,n\nx,n/a\nx,3\n").changed([1, 0, 0]);
    world.expect(&["2", "3"]);
}
