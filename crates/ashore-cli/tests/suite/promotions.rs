//! `ashore promote`.

use std::sync::atomic::{AtomicBool, Ordering};

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;

pub fn anywhere() -> Cases {
    cases![
        the_state_and_the_names_follow_and_a_rollback_undoes_that,
        a_failed_check_of_one_model_promotes_none,
        a_kill_promotes_none,
        history_is_not_promoted_away_unasked,
        a_reader_never_sees_an_error_or_a_mix,
        what_would_stay_with_the_old_table_refuses,
        a_table_that_ashore_never_loaded_is_kept_and_a_missing_one_is_no_obstacle,
    ]
}

pub fn on_postgres() -> Cases {
    let own =
        cases![grants_stay_with_the_name_and_row_security_is_never_lost, a_load_that_was_open_does_not_land_twice,];
    [anywhere(), own].concat()
}

pub fn refused() -> Cases {
    cases![it_is_refused_with_the_reason,]
}

/// The live tables have `old`, and those under `v2` have `new`.
fn both(world: &World, models: &str) {
    world.models(models);
    for (value, suffix) in [("old", ""), ("new", "--table-suffix v2")] {
        world.write("in/a.csv", format!("id,v\n1,{value}\n"));
        world.run(&format!("run {suffix}")).succeeded();
    }
}

fn the_state_and_the_names_follow_and_a_rollback_undoes_that(world: &World) {
    both(world, "t: {target: {keys: id, indexes: [{columns: v}]}}");
    world.sql("CREATE VIEW {report} AS SELECT v FROM {t}");
    world.run("promote t --rollback").failed(&["no promotion has kept"]);
    world.run("promote t --from v3").failed(&["has not loaded t_v3"]);
    world.run("promote t --from v2").succeeded();
    world.expect_query("SELECT * FROM {report}", &["new"]);
    world.expect_indexes("t", &["t_uq", "t_v_idx"]);
    world.expect_indexes("t__previous", &["t__previous_uq", "t__previous_v_idx"]);
    assert_eq!(world.status("")["last_loads"][0]["kind"], "promote");
    world.append("in/a.csv", "2,newer\n");
    assert_eq!(world.run("run").changed([1, 0, 0]).stderr, "");

    world.run("promote t --from _previous").failed(&["use --rollback"]);
    world.run("promote t --rollback").succeeded();
    world.expect_query("SELECT * FROM {report}", &["old"]);
    world.expect_indexes("t", &["t_uq", "t_v_idx"]);
    world.write("in/a.csv", "id,v\n1,old\n");
    world.run("run").skipped();
    world.run("promote t --rollback").succeeded();
    world.expect(&["1|new", "2|newer"]);

    assert_eq!(world.run("run --table-suffix v2").changed([1, 0, 0]).stderr, "");
    world.run("promote t --from V2").succeeded();
    world.expect_query("SELECT v FROM {report} UNION ALL SELECT v FROM {t__previous}", &["old", "new", "newer"]);
}

fn a_failed_check_of_one_model_promotes_none(world: &World) {
    both(world, "t: {}, u: {}");
    let differs = "select * from {{ this }} where v not in (select v from {{ ref(''t'') }})";
    for (check, why) in [("{min_rows: 2}", "min_rows"), ("{sql: 'select v from {{ this }}'}", "new")] {
        world.models(&format!("t: {{}}, u: {{checks: [{check}]}}"));
        world.run("promote t u --from v2").failed(&[why, "nothing was promoted"]);
        world.expect_query("SELECT v FROM {t} UNION ALL SELECT v FROM {u}", &["old", "old"]);
    }
    world.models(&format!("t: {{}}, u: {{checks: [{{unique: ID}}, {{sql: '{differs}'}}]}}"));
    world.run("promote t u --from v2").succeeded();
    world.expect_query("SELECT v FROM {t} UNION ALL SELECT v FROM {u}", &["new", "new"]);
}

fn a_kill_promotes_none(world: &World) {
    both(world, "t: {}, u: {}");
    world.pause_at(fault::APPLIED, "promote t u --from v2").kill();
    world.expect_query("SELECT v FROM {t} UNION ALL SELECT v FROM {u_v2}", &["old", "new"]);
    world.run("run --table-suffix v2").skipped();
    world.run("promote t u --from v2").succeeded();
}

fn a_reader_never_sees_an_error_or_a_mix(world: &World) {
    both(world, "t: {}, u: {}");
    world.sql("CREATE VIEW {pair} AS SELECT u.v || t.v AS v FROM {u} u, {t} t");
    let (is_over, mut seen) = (AtomicBool::new(false), std::collections::BTreeSet::new());
    let rollbacks = ["promote t u --rollback"; 10];
    let commands = Vec::from_iter(["promote t u --from v2"].into_iter().chain(rollbacks).map(|it| world.command(it)));
    std::thread::scope(|scope| {
        let promoter = scope.spawn(|| {
            let outputs = Vec::from_iter(commands.into_iter().map(|mut command| command.output().unwrap()));
            is_over.store(true, Ordering::Relaxed);
            outputs
        });
        while !is_over.load(Ordering::Relaxed) {
            seen.extend(world.sql("SELECT v FROM {pair}"));
            seen.extend(world.sql("SELECT u.v || t.v FROM {u} u, {t} t"));
        }
        promoter.join().unwrap().iter().for_each(|output| assert!(output.status.success(), "{output:?}"));
    });
    assert_eq!(Vec::from_iter(seen), ["newnew", "oldold"]);
}

fn what_would_stay_with_the_old_table_refuses(world: &World) {
    both(world, "t: {target: {keys: id}}");
    world.sql("CREATE TABLE {child} (id bigint REFERENCES {t} (id))");
    world.run("promote t --from v2").failed(&["would stay with the old s.t", "child"]);
    world.sql("DROP TABLE {child}; CREATE UNIQUE INDEX mine ON {t} (v)");
    world.run("promote t --from v2").failed(&["its constraint mine"]);
    world.sql("CREATE UNIQUE INDEX mine_too ON {t_v2} (v); ALTER TABLE {t} ADD COLUMN more text");
    for views in [
        "{report} AS SELECT \"more\" FROM {t}",
        "{report} AS SELECT * FROM {t}; CREATE VIEW {b} AS SELECT more FROM {report}",
    ] {
        world.sql(&format!("CREATE VIEW {views}"));
        world.run("promote t --from v2").failed(&["cannot follow", "more"]);
        world.sql("DROP VIEW IF EXISTS {b}; DROP VIEW {report}");
    }
    world.models("t: {}, u: {target: {name: t}}");
    world.run("promote t --from v2").refused(&["also loaded by u"]);
    world.models("t: {}");
    world.sql("CREATE TABLE {t__previous} (mine text)");
    world.run("promote t --from v2").failed(&["in the way"]);
    world.run("promote t --from v2 --table-suffix v2").refused(&["TABLE_SUFFIX"]);
    world.expect(&["1|old|NULL"]);
}

fn a_table_that_ashore_never_loaded_is_kept_and_a_missing_one_is_no_obstacle(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint PRIMARY KEY); INSERT INTO {t} VALUES (9)");
    world.models("t: {}, u: {}");
    world.write("in/a.csv", "id\n1\n");
    world.run("run --table-suffix v2").succeeded();
    world.run("promote t u --from v2").failed(&["would stay", "key"]);
    world.sql("CREATE UNIQUE INDEX mine ON {t_v2} (id)");
    world.run("promote t u --from v2").succeeded();
    world.run("run").skipped();
    world.run("promote t --rollback").succeeded();
    world.expect_query("SELECT id FROM {t} UNION ALL SELECT id FROM {u}", &["9", "1"]);
}

fn grants_stay_with_the_name_and_row_security_is_never_lost(world: &World) {
    both(world, "t: {}");
    world.sql(
        "GRANT SELECT ON {t} TO pg_monitor; GRANT UPDATE (v) ON {t} TO PUBLIC; GRANT DELETE ON {t_v2} TO pg_monitor; \
         CREATE VIEW {report} WITH (security_barrier) AS SELECT v FROM {t}; GRANT SELECT ON {report} TO PUBLIC; \
         ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON {t} USING (id > 0)",
    );
    world.sql("ALTER TABLE {t} ADD CONSTRAINT positive CHECK (id > 0)");
    world.run("promote t --from v2").failed(&["its row security", "policy own", "its constraint positive"]);
    world.sql("ALTER TABLE {t_v2} ADD CHECK (id > 0)");
    world.sql("ALTER TABLE {t_v2} ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON {t_v2} USING (id > 0)");
    world.run("promote t --from v2").succeeded();
    let rights = "SELECT has_table_privilege('pg_monitor', 's.t', 'select'), has_table_privilege('pg_monitor', 's.t', 'delete'), \
        has_column_privilege('public', 's.t', 'v', 'update'), has_column_privilege('public', 's.t', 'id', 'update'), \
        has_table_privilege('public', 's.report', 'select'), reloptions[1] FROM pg_class WHERE oid = 's.report'::regclass";
    world.expect_query(rights, &["t|f|t|f|t|security_barrier=true"]);
}

fn a_load_that_was_open_does_not_land_twice(world: &World) {
    world.models("t: {target: {staging: always}}");
    world.write("in/a.csv", "id\n1\n");
    world.run("run").succeeded();
    world.write("in/b.csv", "id\n2\n");
    world.run("run --table-suffix v2").succeeded();
    let open = world.pause_at(fault::BEGUN, "run");
    world.run("promote t --from v2").succeeded();
    open.resume().skipped();
    world.expect_ids("1 2");
}

fn it_is_refused_with_the_reason(world: &World) {
    both(world, "t: {}");
    world.run("promote t --from v2").refused(&["cannot promote a table atomically: "]);
    world.expect(&["1|old"]);
}

fn history_is_not_promoted_away_unasked(world: &World) {
    let versions =
        "source: {connection: app, table: src}, target: {write_mode: scd2, keys: id, scd2_effective_column: at}";
    world.models(&format!("t: {{{versions}}}, u: {{}}"));
    world.app("CREATE TABLE src (id integer, at timestamp); INSERT INTO src VALUES (1, '2025-01-01 08:00:00')");
    world.write("in/a.csv", "id\n1\n");
    for run in ["run", "run --table-suffix same"] {
        world.run(run).succeeded();
    }
    world.app("UPDATE src SET at = '2025-01-02 08:00:00'");
    std::fs::remove_file(world.path("in/a.csv")).unwrap();
    world.write("in/b.csv", "id\n2\n");
    world.run("run t --table-suffix v2").succeeded();
    world.expect_late_refusal("promote t --from v2", &["old versions"]);
    for run in ["run", "run --table-suffix same", "run --table-suffix v2"] {
        world.run(run).succeeded();
    }
    world.expect_late_refusal("promote t --from v2", &["old versions", "--drop-history"]);
    world.expect_late_refusal("promote u --from v2", &["in/a.csv"]);
    world.run("promote t u --from same").succeeded();
    world.run("promote t u --from v2 --drop-history").succeeded();
    world.expect_ids("1");
}
