//! Whose state is whose, and when it stops counting.

use super::{Case, numbered};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        plan_changes_nothing,
        without_state_every_run_loads_everything,
        a_dropped_table_is_loaded_again_by_every_model,
        a_table_dropped_and_made_again_is_loaded_again,
        an_emptied_table_may_keep_its_state,
        a_table_rebuilt_with_its_rows_may_keep_its_state,
        each_suffix_has_its_own_tables_and_state,
        the_catalog_names_the_table_and_nothing_else,
        a_model_may_not_delete_another_s_rows,
        a_newer_ledger_is_refused,
    ]
}

fn loaded(world: &World) {
    world.target("");
    world.write("in/a.csv", numbered(2));
    world.run("run").changed([2, 0, 0]);
}

fn plan_changes_nothing(world: &World) {
    world.target("write_mode: upsert, keys: id, staging: always");
    world.write("in/a.csv", numbered(2));
    let plan = world.run("plan").succeeded().json();
    assert!(plan["models"][0]["loads"][0]["statements"].to_string().contains("CREATE TABLE"));
    assert!(world.store.tables().is_empty());
    world.run("run").changed([2, 0, 0]);

    world.write("in/b.csv", numbered(3));
    let tables = world.store.tables();
    assert_eq!(world.run("plan").succeeded().json()["models"][0]["loads"][0]["files"][0], "in/b.csv");
    assert_eq!(world.store.tables(), tables);
    world.run("run").changed([1, 0, 0]);
}

fn without_state_every_run_loads_everything(world: &World) {
    world.models("t: {state: false}");
    world.write("in/a.csv", numbered(1));
    world.run("run").changed([1, 0, 0]);
    world.run("run").changed([1, 0, 0]);
    world.expect_query("SELECT count(*) FROM {z_ashore.files}", &["0"]);
}

fn a_dropped_table_is_loaded_again_by_every_model(world: &World) {
    world.models("t: {}, u: {source: {path: u.csv}, target: {name: t}}");
    world.write("in/a.csv", numbered(1));
    world.write("u.csv", "id,v\n2,u\n");
    world.run("run").succeeded();
    world.sql("DROP TABLE {t}");
    world.run("run t").changed([1, 0, 0]).said(&["was dropped"]);
    world.run("run u").changed([1, 0, 0]);
    world.run("run").skipped();
    world.expect(&["1|v", "2|u"]);
}

fn a_table_dropped_and_made_again_is_loaded_again(world: &World) {
    loaded(world);
    world.sql("DROP TABLE {t}; CREATE TABLE {t} (id bigint, v text)");
    world.run("run").changed([2, 0, 0]).said(&["was dropped"]);
    world.run("run").skipped();
}

fn an_emptied_table_may_keep_its_state(world: &World) {
    loaded(world);
    world.sql("DELETE FROM {t}");
    world.sql("VACUUM");
    world.expect_refusal("run", &["the table is empty"]);
    world.run("run --keep-state").skipped();
    world.run("run").skipped();
}

fn a_table_rebuilt_with_its_rows_may_keep_its_state(world: &World) {
    loaded(world);
    world.sql("CREATE TABLE {old} AS SELECT * FROM {t}; DROP TABLE {t}; CREATE TABLE {t} AS SELECT * FROM {old}");
    // MySQL takes a table that has only gained rows, and has them all, for one that was altered.
    let ran = world.run("run --keep-state").skipped();
    assert_eq!(ran.stderr.contains("state is kept"), world.has(Ability::UndoneDdl), "{ran:#?}");
    world.append("in/a.csv", "3,v\n");
    world.run("run").changed([1, 0, 0]);
    assert_eq!(world.run("run").skipped().stderr, "");
}

fn each_suffix_has_its_own_tables_and_state(world: &World) {
    loaded(world);
    for suffix in ["--table-suffix V2", "--schema-suffix pr1 --now 2024-12-30", "--schema-suffix pr1 --now 2027-01-01"]
    {
        world.run(&format!("run {suffix}")).changed([2, 0, 0]);
        world.run(&format!("run {suffix}")).skipped();
    }
    world.target("schema_suffix_appendix: null, suffix: v3, suffix_appendix: '%g%V'");
    let ran = world.run_with("SCHEMA_SUFFIX", "feature/ABC-1", "run --now 2026-04-01").changed([2, 0, 0]);
    assert_eq!(ran.json()["models"][0]["table"], "s_feature_abc_1.t_v3_2614");
    assert_eq!(world.tables(), ["s.t", "s.t_v2", "s_feature_abc_1.t_v3_2614", "s_pr1_2501_.t", "s_pr1_2653_.t"]);
    world.expect_query("SELECT count(*) FROM {z_ashore.receipts}", &["2"]);
    world.expect_query("SELECT count(*) FROM {z_ashore_pr1_2501_.receipts}", &["1"]);
}

fn the_catalog_names_the_table_and_nothing_else(world: &World) {
    loaded(world);
    world.target("catalog: lakehouse");
    world.run("run").skipped();
    let plan = &world.run("plan --reload").succeeded().json()["models"][0];
    assert_eq!(plan["full_name"], "lakehouse.s.t");
    assert!(!plan["loads"].to_string().contains("lakehouse"));
}

fn a_model_may_not_delete_another_s_rows(world: &World) {
    loaded(world);
    world.models("t: {}, u: {target: {name: t, truncate_table: true}}");
    world.run("run").refused(&["may only append or upsert"]);
    world.models("u: {source: {path: b.csv}, target: {name: t, truncate_table: true}}");
    world.write("b.csv", "id,v\n9,v\n");
    world.expect_refusal("run", &["also loaded by t"]);
}

fn a_newer_ledger_is_refused(world: &World) {
    loaded(world);
    world.sql("INSERT INTO {z_ashore.ledger_format} VALUES (999)");
    world.run("run --reload").failed(&["format 999", "upgrade"]);
    world.expect(&["1|v", "2|v"]);
}
