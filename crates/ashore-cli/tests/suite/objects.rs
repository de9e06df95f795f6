//! What a table or a view has besides its rows outlasts each load, or the load is refused.

use ashore_conformance::World;

use crate::Cases;

pub fn anywhere() -> Cases {
    cases![
        a_recreated_table_keeps_an_index_and_never_loses_a_rule,
        the_project_s_views_are_made_again_with_their_table,
        a_unique_index_tells_the_same_values_apart,
    ]
}

pub fn on_sqlite() -> Cases {
    cases![a_table_s_rule_for_conflicts_drops_no_row,]
}

pub fn on_postgres() -> Cases {
    cases![
        a_view_keeps_its_options_and_grants,
        a_recreated_table_keeps_its_grants_and_rules,
        row_security_is_never_dropped,
        a_promotion_loses_nothing,
    ]
}

const RECREATE: &str = "load in URL --table s.t --recreate";

fn a_recreated_table_keeps_an_index_and_never_loses_a_rule(world: &World) {
    world.write("in/a.csv", "id,n\n1,2\n");
    world.set_up("CREATE TABLE {t} (id bigint, n bigint, gone bigint DEFAULT 1); CREATE INDEX mine ON {t} (n); CREATE INDEX its ON {t} (gone)");
    world.run(RECREATE).succeeded();
    world.expect_indexes("t", &["mine"]);
    for (rule, words) in [("DEFAULT 7", "column n"), ("CHECK\n(n > 0)", "would lose")] {
        world.sql(&format!("DROP TABLE {{t}}; CREATE TABLE {{t}} (id bigint, n bigint {rule})"));
        let ran = world.run(RECREATE);
        if !world.store.url().starts_with("postgres") {
            ran.failed(&["cannot recreate s.t", words]);
        } else {
            ran.succeeded();
        }
    }
}

fn a_unique_index_tells_the_same_values_apart(world: &World) {
    let (folding, index) = match world.store.url().split(':').next().unwrap() {
        "sqlite" => ("COLLATE nocase", "email"),
        "mysql" => ("COLLATE utf8mb4_general_ci", "email"),
        _ => ("", "lower(email)"),
    };
    world.set_up(&format!(
        "CREATE TABLE {{t}} (email varchar(20) {folding}); CREATE UNIQUE INDEX t_email_uq ON {{t}} ({index})"
    ));
    world.write("in/a.csv", "email\na@x\nA@X\n");
    world.run(RECREATE).failed(&[]);
    world.write("in/a.csv", "email\na@x\nb@x\n");
    world.run(RECREATE).changed([2, 0, 0]);
}

fn the_project_s_views_are_made_again_with_their_table(world: &World) {
    let view =
        |of: &str| format!("{{materialization: view, source: {{query: \"SELECT * FROM {{{{ ref('{of}') }}}}\"}}}}");
    world.models(&format!("t: {{target: {{recreate_table: true}}}}, v: {}, w: {}", view("t"), view("v")));
    world.write("in/a.csv", "id\n1\n");
    world.run("run").succeeded();
    world.write("in/a.csv", "id,n\n2,3\n");
    world.run("run t").succeeded();
    world.expect_query("SELECT * FROM {w}", &["2|3"]);
    world.sql("CREATE VIEW {theirs} AS SELECT id FROM {w}");
    world.run("run t").failed(&["depend", "theirs"]);
    world.expect_query("SELECT * FROM {theirs}", &["2"]);
}

fn a_table_s_rule_for_conflicts_drops_no_row(world: &World) {
    for (rule, staging) in [("IGNORE", "never"), ("IGNORE", "always"), ("REPLACE", "auto")] {
        world.set_up(&format!("DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (id bigint UNIQUE ON CONFLICT {rule}, v text); INSERT INTO {{t}} VALUES (1, 'old')"));
        world.write("in/a.csv", "id,v\n2,a\n1,b\n");
        world.run(&format!("load in URL --table s.t --staging {staging}")).failed(&["a.csv, line 3", "UNIQUE"]);
        world.expect(&["1|old"]);
    }
}

fn a_view_keeps_its_options_and_grants(world: &World) {
    let has_invoker = world.sql("SELECT current_setting('server_version_num')::int >= 150000") == ["t"];
    let options =
        if has_invoker { "security_barrier = true, security_invoker = true" } else { "security_barrier = true" };
    let run = |columns: &str| {
        world.models(&format!("v: {{materialization: view, source: {{query: 'SELECT {columns}'}}}}"));
        world.run("run").succeeded();
        world.sql("SELECT reloptions, relacl, obj_description(oid) FROM pg_class WHERE oid = 's.v'::regclass")
    };
    let plain = run("1 AS a");
    world.sql(&format!(
        "ALTER VIEW {{v}} SET ({options}); GRANT SELECT ON {{v}} TO pg_monitor; COMMENT ON VIEW {{v}} IS 'kept'"
    ));
    let before = run("1 AS a");
    assert!(
        before != plain && before[0].contains("security_barrier=true") && before[0].contains("invoker") == has_invoker
    );
    // The last cannot be done in place.
    assert_eq!([run("1 AS a, 2 AS b"), run("2 AS b")], [before.clone(), before]);
}

fn a_recreated_table_keeps_its_grants_and_rules(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id int NOT NULL CHECK (id > 0), v text DEFAULT 'x', gone int CHECK (gone > 0));
         CREATE UNIQUE INDEX mine ON {t} (lower(v)); GRANT SELECT ON {t} TO pg_monitor; GRANT UPDATE (v) ON {t} TO pg_monitor;
         REVOKE DELETE ON {t} FROM CURRENT_USER",
    );
    let objects = "SELECT relacl::text FROM pg_class WHERE oid = 's.t'::regclass
        UNION ALL SELECT concat_ws(' ', attname, attacl, attnotnull, atthasdef) FROM pg_attribute WHERE attrelid = 's.t'::regclass AND attnum IN (1, 2)
        UNION ALL SELECT pg_get_indexdef('s.mine'::regclass) UNION ALL SELECT conname FROM pg_constraint WHERE conname = 't_id_check'";
    let before = world.sql(objects);
    world.write("in/a.csv", "id,v\n0,a\n");
    world.run(RECREATE).failed(&["t_id_check"]);
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run(RECREATE).succeeded();
    assert_eq!(world.sql(objects), before);
    world.expect(&["1|a"]);
}

const TRIGGER: &str =
    "CREATE TRIGGER mine BEFORE UPDATE ON {t} FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()";
const UNKEPT: [(&str, &str); 3] = [
    ("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY", "row security"),
    ("CREATE POLICY mine ON {t} USING (id > 1)", "policy mine"),
    (TRIGGER, "trigger mine"),
];

fn row_security_is_never_dropped(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    for (addition, named) in UNKEPT {
        world.set_up(&format!("DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (id int); {addition}"));
        world.run(RECREATE).failed(&["cannot recreate s.t", named]);
    }
}

fn a_promotion_loses_nothing(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    let others = [
        ("CREATE INDEX mine ON {t} (id)", "index mine"),
        ("ALTER TABLE {t} ADD CONSTRAINT mine CHECK (id > 0)", "constraint mine"),
        ("ALTER TABLE {t} ALTER id SET DEFAULT 1", "column id"),
        ("ALTER TABLE {t} ALTER id SET NOT NULL", "NOT NULL of its column id"),
        ("CREATE UNIQUE INDEX t_id_uq ON {t} (id)", "t_id_uq"),
        ("CREATE POLICY mine ON {t} USING (id = 1); CREATE POLICY mine ON {t_next} USING (true)", "policy mine"),
    ];
    world.target("");
    world.run("run --table-suffix next").succeeded();
    for (addition, named) in UNKEPT.into_iter().chain(others) {
        world.sql("DROP TABLE IF EXISTS {t}");
        world.run("run").succeeded();
        world.sql(addition);
        world.run("promote t --from next").failed(&[named]);
    }
    world.sql("ALTER POLICY mine ON {t_next} USING (id = 1); ALTER TABLE {t} SET (fillfactor = 70); COMMENT ON COLUMN {t}.id IS 'kept'");
    world.run("promote t --from next").succeeded();
    world.expect_query(
        "SELECT reloptions, col_description(oid, 1) FROM pg_class WHERE oid = 's.t'::regclass",
        &["{fillfactor=70}|kept"],
    );
}
