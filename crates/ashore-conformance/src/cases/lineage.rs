//! State knows the source, the definition and the table that it came from.

use super::{Case, FROM_APP, THREE_DAYS, marked, source};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        a_whole_source_is_not_appended_twice,
        a_forgotten_watermark_appends_nothing,
        a_renamed_model_goes_on,
        a_model_takes_over_from_load,
        a_model_that_may_be_a_renamed_one_asks,
        a_second_source_needs_a_name_of_its_own,
        a_source_file_may_move,
        a_shared_table_hides_no_edit_and_no_emptying,
        a_refresh_spares_other_rows,
        an_edit_is_refused_until_it_is_accepted_or_refreshed,
        comments_layout_variables_and_added_columns_are_no_change,
        an_edited_transform_is_refused,
        an_emptied_table_is_refused,
        a_drained_table_gets_each_row_once,
        a_refresh_keeps_history_unless_told,
        a_refresh_of_windows_goes_on_from_them,
        an_empty_suffix_flag_is_refused,
        a_run_says_what_the_tags_variable_leaves_out,
    ]
}

const COPY: &str = "load sqlite:app.db URL --source-table src --table s.t";
const FOURTH: &str = "INSERT INTO src (id, at) VALUES (4, '2025-01-04 08:00:00')";

fn queried(world: &World, query: &str, keys: &str) {
    world
        .models(&format!("t: {{source: {{connection: app, query: \"{query}\", watermark: {{columns: id}}}}, {keys}}}"));
}

fn a_whole_source_is_not_appended_twice(world: &World) {
    source(world, THREE_DAYS);
    world.run(COPY).changed([3, 0, 0]);
    world.expect_refusal(COPY, &["would double them", "the same command with `--full-refresh`"]);
    world.run(&format!("{COPY} --full-refresh")).changed([3, 0, 3]);
    world.run(&format!("{COPY} --allow-duplicates")).changed([3, 0, 0]);

    world.models("t: {source: {connection: app, query: SELECT * FROM src}}");
    world.run("run --full-refresh").changed([3, 0, 6]);
    world.expect_refusal("run", &["`ashore run t --full-refresh`", "`ashore run t --allow-duplicates`"]);
    let status = world.status("");
    assert!(status["state"] == "error" && status["refusal"]["hint"].to_string().contains("ashore run t"), "{status}");
    world.models("t: {source: {connection: app, query: SELECT * FROM src}, target: {allow_duplicates: true}}");
    world.run("run").changed([3, 0, 0]);
}

fn a_forgotten_watermark_appends_nothing(world: &World) {
    source(world, THREE_DAYS);
    world.run(&format!("{COPY} --watermark at")).changed([3, 0, 0]);
    world.app(FOURTH);
    world.expect_refusal(COPY, &["would double them"]);
    world.run(&format!("{COPY} --watermark at")).changed([1, 0, 0]);
}

fn a_renamed_model_goes_on(world: &World) {
    source(world, THREE_DAYS);
    let named = |name: &str| {
        let days = "windows: {column: at, every: 1 day, begin: 2025-01-01}";
        world.models(&format!(
            "{name}: {{source: {{{FROM_APP}, watermark: {{columns: at}}}}, target: {{name: t}}}},
             {name}_files: {{target: {{name: files}}}},
             {name}_days: {{source: {{{FROM_APP}}}, {days}, target: {{name: days, write_mode: recreate_partition}}}}"
        ));
    };
    named("old");
    world.write("in/a.csv", "id\n1\n");
    world.run("run --now 2025-01-04T13:00").succeeded();
    named("new");
    world.app(FOURTH);
    world.write("in/b.csv", "id\n2\n");
    let ran = world.run("run --now 2025-01-05T13:00").changed([1, 0, 0]).said(&["from the state of the model old"]);
    assert_eq!(ran.json()["models"][2]["loads"]["applied"], 1);
    world.expect_ids("1 2 3 4");
    world.expect_query("SELECT id FROM {files}", &["1", "2"]);
    world.expect_query("SELECT id FROM {days}", &["1", "2", "3", "4"]);
}

fn a_model_takes_over_from_load(world: &World) {
    source(world, THREE_DAYS);
    world.write("in/a.csv", "id\n1\n");
    world.run(&format!("{COPY} --watermark at")).changed([3, 0, 0]);
    world.run("load in/a.csv URL --table s.files").changed([1, 0, 0]);
    world.app(FOURTH);
    world.models(&format!(
        "orders: {{source: {{{FROM_APP}, watermark: {{columns: at}}}}, target: {{name: t}}}}, inbox: {{target: {{name: files}}}}"
    ));
    world.run("run orders").changed([1, 0, 0]);
    world.run("run inbox").skipped();
    // The old cron line may still be there.
    world.run(&format!("{COPY} --watermark at")).changed([0, 0, 0]);
    world.expect_ids("1 2 3 4");
}

fn a_model_that_may_be_a_renamed_one_asks(world: &World) {
    source(world, THREE_DAYS);
    let named = |name: &str, filter: &str| {
        let source =
            format!("{{connection: app, query: SELECT * FROM src WHERE {filter}, watermark: {{columns: id}}}}");
        world.models(&format!("{name}: {{source: {source}, target: {{name: t}}}}"));
    };
    named("low", "id < 3");
    world.run("run").changed([2, 0, 0]);
    named("high", "id >= 3");
    world.expect_refusal("run", &["loaded by the model low", "`ashore reset high` and then `ashore run high`"]);
    world.run("reset high").succeeded();
    world.run("run high").changed([1, 0, 0]);
    world.expect_ids("1 2 3");
}

fn a_second_source_needs_a_name_of_its_own(world: &World) {
    source(world, "(1, '2025-01-05 08:00:00')");
    std::fs::copy(world.path("app.db"), world.path("eu.db")).unwrap();
    world.app("UPDATE src SET id = 2, at = '2025-01-01 08:00:00'");
    std::fs::copy(world.path("app.db"), world.path("us.db")).unwrap();
    let load = |name: &str| format!("load sqlite:{name}.db URL --source-table src --table s.t --watermark at");
    world.run(&load("eu")).changed([1, 0, 0]);
    world.expect_refusal(&load("us"), &["eu.db, and the source is now", "`--model NAME`"]);
    for _ in 0..2 {
        world.run(&format!("{} --model us", load("us"))).succeeded();
        world.run(&format!("{} --model eu", load("eu"))).succeeded();
        world.expect_ids("1 2");
    }
}

fn a_shared_table_hides_no_edit_and_no_emptying(world: &World) {
    source(world, THREE_DAYS);
    std::fs::copy(world.path("app.db"), world.path("us.db")).unwrap();
    let [eu, us] = ["app", "us"].map(|name| format!("{} --watermark id --model {name}", COPY.replace("app", name)));
    world.run(&eu).changed([3, 0, 0]);
    world.run(&us).changed([3, 0, 0]);
    world.app("UPDATE src SET v = 'edited' WHERE id = 3");
    world.expect_late_refusal(&eu, &["has changed in the source", "--allow-duplicates"]);
    world.run(&us).changed([0, 0, 0]);
    world.sql("DELETE FROM {t}");
    world.expect_refusal(&format!("{eu} --reload"), &["the table is empty"]);
}

fn a_refresh_spares_other_rows(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint); INSERT INTO {t} VALUES (9)");
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    world.expect_refusal("run --full-refresh", &["--drop-history"]);
    world.expect_refusal(
        "load in URL --table s.t --model other --column-names snake --full-refresh --drop-history",
        &["also loaded by t"],
    );
}

fn a_source_file_may_move(world: &World) {
    source(world, THREE_DAYS);
    world.run(&format!("{COPY} --watermark at")).changed([3, 0, 0]);
    world.app(FOURTH);
    std::fs::rename(world.path("app.db"), world.path("in/app.db")).unwrap();
    world.run(&format!("{} --watermark at", COPY.replace("app.db", "in/app.db"))).changed([1, 0, 0]);
    // Another file with its name is not that file.
    std::fs::remove_file(world.path("in/app.db")).unwrap();
    source(world, THREE_DAYS);
    world.expect_refusal(&format!("{COPY} --watermark at"), &["the source is now"]);
}

fn an_edit_is_refused_until_it_is_accepted_or_refreshed(world: &World) {
    source(world, THREE_DAYS);
    queried(world, "SELECT id, id * 2 AS n FROM src WHERE id > 1", "");
    world.run("run").changed([2, 0, 0]);
    queried(world, "SELECT id, id * 2 AS n FROM src", "");
    world.expect_refusal(
        "run",
        &["a change of `query`", "`ashore run t --full-refresh`", "`ashore run t --keep-state`"],
    );
    world.run("run t --full-refresh").changed([3, 0, 2]);
    world.run("run").changed([0, 0, 0]);

    world.app(FOURTH);
    queried(world, "SELECT id, id * 3 AS n FROM src", "");
    let refusal = world.expect_refusal("run", &["a change of `query`"]);
    let key = refusal.stderr.split('`').find(|part| part.starts_with("keep_state: ")).unwrap();
    queried(world, "SELECT id, id * 3 AS n FROM src", key);
    world.run("run").changed([1, 0, 0]);
    world.expect(&["1|2", "2|4", "3|6", "4|12"]);
    // The key stands for that one change.
    queried(world, "SELECT id, id * 4 AS n FROM src", key);
    world.expect_refusal("run", &["a change of `query`"]);
    world.run("run --keep-state").changed([0, 0, 0]);
    world.run("run").changed([0, 0, 0]);
}

fn comments_layout_variables_and_added_columns_are_no_change(world: &World) {
    source(world, THREE_DAYS);
    queried(world, "SELECT id FROM src WHERE id < ${MOST}", "");
    world.run_with("MOST", "3", "run").changed([2, 0, 0]);
    let added = "transform: {additional_columns: [{column: n, expression: id + 1}]}";
    queried(world, "-- the orders\\nselect id,\\n  v from src /* all */ where id<${MOST};", added);
    world.run_with("MOST", "4", "run").changed([1, 0, 0]);
    world.expect(&["1|NULL|NULL", "2|NULL|NULL", "3|a|4"]);
}

fn an_edited_transform_is_refused(world: &World) {
    world.write("in/a.csv", "id,v\n1,a\n2,b\n");
    world.transform("filter: id > 1", "");
    world.run("run").changed([1, 0, 0]);
    world.transform("", "");
    world.expect_refusal("run", &["a change of `filter`"]);
    world.transform("filter: id > 1, additional_columns: [{column: v, expression: upper(v)}]", "");
    world.expect_refusal("run", &["a change of `additional_columns` for"]);
    world.run("run --full-refresh").changed([1, 0, 1]);
    world.expect(&["2|B"]);
    world.run("run").skipped();
}

fn an_emptied_table_is_refused(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at", "");
    world.run("run").changed([3, 0, 0]);
    world.sql("DELETE FROM {t} WHERE id = 1");
    world.run("run").changed([0, 0, 0]);
    world.sql("DELETE FROM {t}");
    world.expect_refusal("run", &["the table is empty", "`ashore run t --full-refresh`", "external_deletes"]);
    assert_eq!(world.status("")["state"], "error");
    world.run("run t --full-refresh").changed([3, 0, 0]);
    assert_eq!(world.status("")["state"], "applied");
    world.sql("DROP TABLE {t}");
    world.run("run").changed([3, 0, 0]);
}

fn a_drained_table_gets_each_row_once(world: &World) {
    source(world, THREE_DAYS);
    marked(world, "columns: at", "");
    world.run("run").changed([3, 0, 0]);
    world.sql("DELETE FROM {t}");
    marked(world, "columns: at", "external_deletes: true");
    world.run("run").changed([0, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (4, '2025-01-03 08:00:00')");
    world.run("run").changed([1, 0, 0]);
    world.sql("DELETE FROM {t}");
    world.app("DELETE FROM src");
    world.run("run").changed([0, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (5, '2025-01-05 08:00:00')");
    world.run("run").changed([1, 0, 0]);
    world.expect_ids("5");
    // This forgets which rows are at the watermark.
    world.run("reset t --watermark 2025-01-05T08:00:00").succeeded();
    world.sql("DELETE FROM {t}");
    world.expect_late_refusal("run", &["before it was drained"]);
    world.run("run --keep-state").changed([0, 0, 0]);
    world.run("run").changed([0, 0, 0]);
}

fn a_refresh_keeps_history_unless_told(world: &World) {
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").changed([1, 0, 0]);
    std::fs::remove_file(world.path("in/a.csv")).unwrap();
    world.write("in/b.csv", "id\n2\n");
    world.expect_refusal("run --full-refresh", &["in/a.csv", "`ashore run t --full-refresh --drop-history`"]);
    world.run("run t --full-refresh --drop-history").changed([1, 0, 1]);
    world.run("drop t --yes").succeeded();

    source(world, THREE_DAYS);
    marked(world, "columns: at", "write_mode: scd2, keys: id, scd2_effective_column: at");
    world.run("run").changed([3, 0, 0]);
    world.app("UPDATE src SET at = '2025-01-09 08:00:00' WHERE id = 1");
    world.expect_refusal("run --full-refresh", &["any version that the source has changed"]);
    world.run("run").succeeded();
    world.expect_refusal("run --full-refresh", &["1 old version"]);
    world.run("run --full-refresh --drop-history").changed([3, 0, 4]);
}

fn a_refresh_of_windows_goes_on_from_them(world: &World) {
    source(world, THREE_DAYS);
    let load = format!("{COPY} --window-column at --every 1d --now 2025-02-01");
    world.run(&format!("{load} --since 2025-01-01 --until 2025-01-02")).changed([1, 0, 0]);
    world.run(&format!("{load} --since 2025-01-02 --until 2025-01-03 --full-refresh")).changed([2, 0, 1]);
    world.run(&format!("{load} --since 2025-01-01 --until 2025-01-04")).loads([1, 0, 0]);
    world.expect_ids("1 2 3");
}

fn an_empty_suffix_flag_is_refused(world: &World) {
    world.target("");
    world.write("in/a.csv", "id\n1\n");
    for flag in ["--schema-suffix", "--table-suffix"] {
        let mut command = world.command("run");
        command.args([flag, ""]);
        world.spawn(command).wait().refused(&[flag, "is empty"]);
    }
    assert_eq!(world.tables(), [""; 0]);
    world.run_with("SCHEMA_SUFFIX", "", "run").changed([1, 0, 0]);
}

fn a_run_says_what_the_tags_variable_leaves_out(world: &World) {
    world.models("t: {tags: prod}, u: {}");
    world.write("in/a.csv", "id\n1\n");
    world.run_with("TAGS", "prod", "run").changed([1, 0, 0]).said(&["u: left out, since the variable TAGS is"]);
}
