//! `ashore env`, and `--defer`.

use ashore_conformance::{Ability, World};
use serde_json::json;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_drop_takes_all_stamps_of_one_suffix_and_nothing_else,
        a_table_that_it_has_not_made_or_that_production_loads_stays,
        only_an_idle_environment_is_older,
        a_deferring_run_reads_production_and_never_writes_it,
    ]
}

/// Those that depend little on the destination.
pub fn thorough() -> Cases {
    let own = cases![a_sweep_leaves_what_may_be_production, production_may_have_a_suffix_and_gets_no_view,];
    [all(), own].concat()
}

fn listed(world: &World) -> Vec<String> {
    let all = world.run("env list").succeeded().json()["environments"].as_array().unwrap().clone();
    all.iter().map(|it| format!("{} {}", it["suffix"].as_str().unwrap(), it["stamp"].as_str().unwrap_or("-"))).collect()
}

fn a_drop_takes_all_stamps_of_one_suffix_and_nothing_else(world: &World) {
    let view = ", v: {materialization: view, source: {query: 'select id from {{ ref(''t'') }}'}}";
    let target = "on_bad_row: reject, staging: {keep_after_apply: true}";
    world.models(&format!("t: {{target: {{{target}}}}}{}", if world.has(Ability::Statements) { view } else { "" }));
    world.write("in/a.csv", "id,v\n1,a\n2\n3,c\n");
    world.run("run").succeeded();
    world.run("run --schema-suffix pr1_2 --now 2026-04-01").succeeded();
    let others = world.tables();
    for now in ["2026-04-01", "2026-04-08"] {
        world.run(&format!("run --schema-suffix PR1 --now {now}")).succeeded();
    }
    let all = ["pr1 2614", "pr1 2615", "pr1_2 2614"];
    let first = &world.run("env list pr1").succeeded().json()["environments"][0];
    assert!(first["tables"][0]["bytes"] != json!(0) && first["last_load"].is_string(), "{first}");
    world.write("no", "n\n");
    world.run("env drop pr1 <no").refused(&["Drop 2 environments?", "to drop: s_pr1_2615_", "nothing was dropped"]);
    world.run("env drop pr1 --dry-run").succeeded();
    world.run("env drop pr --yes").succeeded();
    assert_eq!(listed(world), all);

    world.run("env drop PR1 --yes").succeeded();
    assert_eq!((listed(world), world.tables()), (vec![all[2].to_owned()], others));
    world.expect_ids("1 3");
    let ran = world.run("run t --schema-suffix pr1 --now 2026-04-01").changed([2, 0, 0]);
    assert!(!ran.stderr.contains("dropped"), "{ran:?}");
}

fn a_table_that_it_has_not_made_or_that_production_loads_stays(world: &World) {
    world.store.create_schema("s_eu");
    world.sql("CREATE TABLE {s_eu.found} (id bigint)");
    world.write("in/a.csv", "id\n1\n");
    let own = "{target: {schema_suffix_appendix: null}}";
    world.models(&format!("found: {own}, shared: {own}, own: {own}"));
    world.run("run --schema-suffix eu").succeeded();
    world.write("b.csv", "id\n2\n");
    world.run("load b.csv URL --table s_eu.shared --keep-state").changed([1, 0, 0]);
    world.models("t: {target: {schema_suffix: eu}}");
    world.run("env drop eu --dry-run").refused(&["may be its production"]);
    world.models("t: {}");
    world.run("env drop eu --yes").succeeded();
    assert_eq!(world.tables(), ["s_eu.found", "s_eu.shared"]);
    world.models(&format!("found: {own}"));
    world.run("run --schema-suffix eu").skipped();
}

fn a_sweep_leaves_what_may_be_production(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.models("other: {}");
    world.run("run --schema-suffix eu --now 2026-04-01").succeeded();
    world.models("t: {target: {name: Stg__T}}, u: {target: {schema_suffix: prod, schema_suffix_appendix: '%Y_%m'}}");
    for flags in ["u", "t --schema-suffix us", "t --schema-suffix pr"] {
        world.run(&format!("run {flags} --now 2026-04-01")).succeeded();
    }
    world.run("env drop --older-than 1d --yes --now 2999-01-01 --schema-suffix us").succeeded();
    assert_eq!(listed(world), ["eu 2614", "prod 2026_04", "us 2614"]);
}

fn production_may_have_a_suffix_and_gets_no_view(world: &World) {
    let source = "source: {query: 'select id from {{ ref(''t'') }}'}";
    world.models(&format!(
        "t: {{target: {{schema_suffix: prod}}}}, u: {{{source}}}, v: {{materialization: view, {source}}}"
    ));
    world.write("in/a.csv", "id\n1\n");
    world.run("run t --now 2026-04-01").succeeded();
    world.run("run u --defer --schema-suffix pr --now 2026-04-01").changed([1, 0, 0]);
    let ran = world.run("run v --defer --schema-suffix pr --now 2026-04-01");
    assert!(ran.status != Some(0) && ran.stderr.contains("a view of production's t"), "{ran:#?}");
}

fn only_an_idle_environment_is_older(world: &World) {
    world.models("t: {}");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").succeeded();
    world.run("run --schema-suffix a").succeeded();
    world.run("env drop --older-than 1d --yes").succeeded();
    assert_eq!(listed(world).len(), 1);
    world.run("env drop --older-than 1d --yes --now 2999-01-01").succeeded();
    assert!(listed(world).is_empty() && world.tables() == ["s.t"]);
    world.run("run").skipped();
}

fn a_deferring_run_reads_production_and_never_writes_it(world: &World) {
    let models = |more: &str| {
        world.models(&format!("t: {{}}, u: {{source: {{query: 'select id from {{{{ ref(''t'') }}}}'}}, target: {{truncate_table: true}}, {more}}}"));
    };
    models("");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").succeeded();
    let run = |flags: &str| world.run(&format!("run {flags} --schema-suffix pr --now 2026-04-01"));
    world.run("run u --defer").refused(&["without a schema suffix"]);
    assert_eq!(run("u").status, Some(3));
    run("u --defer").changed([1, 0, 0]).said(&["reads production for t"]);
    models("after: 'delete from {{ ref(''t'') }}'");
    run("u --defer").failed(&["`after`"]);
    models("");
    world.write("in/b.csv", "id\n2\n");
    run("t").succeeded();
    run("u --defer").changed([2, 0, 1]);
    world.expect_query("SELECT id FROM {t} UNION ALL SELECT id FROM {u}", &["1", "1"]);
}
