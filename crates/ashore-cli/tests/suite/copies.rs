//! Copies of a whole schema.

use ashore_conformance::{Store, Subject, World};
use ashore_core::fault;

use crate::Cases;
use crate::duckdb::DuckDb;
use crate::mariadb::MySql;

pub fn anywhere() -> Cases {
    cases![
        patterns_choose_tables_and_their_constraints_carry_over,
        a_reload_of_related_tables_deletes_children_before_parents,
        a_project_copies_tables_beside_its_other_models,
    ]
}

pub fn from_postgres() -> Cases {
    cases![
        a_joint_reload_rejects_no_row_for_its_own_order,
        a_row_of_a_table_that_inherits_is_copied_once,
        ten_related_tables_go_through_four_databases,
    ]
}

const SHOP: &str = "CREATE TABLE zones (id INTEGER PRIMARY KEY, code TEXT NOT NULL UNIQUE); \
    CREATE TABLE orders (id INTEGER PRIMARY KEY, zone INTEGER REFERENCES zones); \
    CREATE TABLE items (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders); CREATE TABLE tmp_1 (id INTEGER); \
    INSERT INTO zones VALUES (1, 'a'), (2, 'A'); INSERT INTO orders VALUES (1, 1), (2, 2); INSERT INTO items VALUES (1, 1), (2, 2)";

fn names(report: &serde_json::Value, key: &str) -> Vec<String> {
    report["models"].as_array().unwrap().iter().map(|model| model[key].as_str().unwrap_or("-").to_owned()).collect()
}

fn patterns_choose_tables_and_their_constraints_carry_over(world: &World) {
    world.app(&format!("{SHOP}; CREATE VIEW big AS SELECT id FROM orders WHERE id > 1"));
    let load = "load sqlite:app.db URL --schema s --source-table";
    world.run(&format!("{load} no*")).failed(&["no table of the source matches \"no*\""]);
    world.run(&format!("{load} * --table t")).refused(&["--table names one table"]);
    world.run(&format!("{load} zones --exclude x")).refused(&["apply to many tables"]);
    world.run(&format!("{load} * --exclude main.zones")).failed(&["none is included from it"]);
    world.run(&format!("{load} * --plan")).succeeded();
    assert!(world.tables().is_empty());

    let report = world.run(&format!("{load} * --exclude TMP_?")).succeeded().json();
    assert_eq!(names(&report, "model"), ["big", "zones", "orders", "items"]);
    assert_eq!(names(&report, "route"), ["direct"; 4]);
    assert_eq!(world.tables(), ["s.big", "s.items", "s.orders", "s.zones"]);
    world.expect_query("SELECT * FROM {big}", &["2"]);
    world.expect_indexes("zones", &["zones_code_idx", "zones_pk"]);
    for (row, why) in [("3,", "NOT NULL"), ("3,a", "code"), ("1,b", "")] {
        world.write("in/a.csv", format!("id,code\n{row}\n"));
        world.run("load in URL --table s.zones").failed(&[why]);
    }

    // Each table is upserted by its own primary key, and one that has none fails alone.
    world.app("UPDATE zones SET code = 'b' WHERE id = 2");
    let ran = world.run(&format!("{load} * --exclude big --mode upsert")).failed(&["has no primary key"]);
    assert_eq!(names(&ran.json(), "status"), ["succeeded", "succeeded", "succeeded", "failed"]);
    world.expect_query("SELECT * FROM {zones}", &["1|a", "2|b"]);
}

fn a_reload_of_related_tables_deletes_children_before_parents(world: &World) {
    // Only the destination knows that they are related.
    world.app(&SHOP.replace(" REFERENCES zones", "").replace(" REFERENCES orders", ""));
    world.set_up(
        "CREATE TABLE {zones} (id bigint PRIMARY KEY, code varchar(9) UNIQUE, n bigint); \
         CREATE TABLE {orders} (id bigint PRIMARY KEY, zone bigint, FOREIGN KEY (zone) REFERENCES {zones} (id)); \
         CREATE TABLE {items} (id bigint PRIMARY KEY, order_id bigint, FOREIGN KEY (order_id) REFERENCES {orders} (id))",
    );
    let load = "load sqlite:app.db URL --schema s --source-table * --exclude tmp* --truncate";
    let loads = || {
        let report = world.run(load).succeeded().json();
        Vec::from_iter(report["models"].as_array().unwrap().iter().map(|it| it["loads"]["applied"].as_u64().unwrap()))
    };
    world.app("UPDATE zones SET code = 'b' WHERE id = 2");
    assert_eq!(loads(), [1, 1, 1]);
    world.app(
        "DELETE FROM items WHERE id = 1; DELETE FROM orders WHERE id = 1; DELETE FROM zones WHERE id = 1; \
         INSERT INTO zones VALUES (3, 'c'); INSERT INTO orders VALUES (3, 3); UPDATE items SET order_id = 3",
    );
    // DuckDB deletes a parent only in a later transaction than its last child.
    let is_duckdb = world.store.url().starts_with("duckdb:");
    let reload = world.pause_at(fault::PREPARED, load);
    if !is_duckdb {
        world.expect_query("SELECT id FROM {zones}", &["1", "2"]);
    }
    reload.kill();
    world.expect_query("SELECT id FROM {zones} UNION ALL SELECT id + 10 FROM {items}", &["1", "11", "12", "2"]);
    assert_eq!(loads(), if is_duckdb { [2, 2, 1] } else { [1, 1, 1] });
    world.expect_query("SELECT id, code FROM {zones}", &["2|b", "3|c"]);
    world.expect_query("SELECT * FROM {orders}", &["2|2", "3|3"]);
    world.expect_query("SELECT * FROM {items}", &["2|3"]);

    world.app("ALTER TABLE zones ADD n INTEGER DEFAULT 5");
    assert_eq!(loads(), [1, 1, 1]);
    world.expect_query("SELECT n FROM {zones}", &["5", "5"]);
    world.app("UPDATE zones SET id = 4 WHERE id = 3");
    world.run(&format!("{load} --on-bad-row reject")).failed(&["another row now has its code: \"c\""]);
    world.app("UPDATE zones SET id = 3 WHERE id = 4");

    // The keys still hold, and a child that fails leaves its parents as they were.
    world.app("DELETE FROM orders WHERE id = 3; INSERT INTO zones VALUES (7, 'g', 0); INSERT INTO items VALUES (9, 9), (8, 2)");
    world.app("UPDATE items SET order_id = 2 WHERE id = 2");
    let ran = world.run(load).failed(&["items, row 3"]).said(&["commits together with items, which has failed"]);
    assert_eq!(names(&ran.json(), "status"), ["blocked", "blocked", "failed"]);
    world.expect_query("SELECT id FROM {zones} UNION ALL SELECT id + 10 FROM {orders}", &["12", "13", "2", "3"]);

    // A rejected child commits with all three tables.
    let report = world.run(&format!("{load} --on-bad-row reject")).succeeded().json();
    assert_eq!(report["models"][2]["rows"]["rejected"], 1);
    world.expect_query("SELECT id FROM {zones} UNION ALL SELECT id + 10 FROM {orders}", &["12", "2", "3", "7"]);
    world.expect_query("SELECT * FROM {items}", &["2|2", "8|2"]);
    let plan = world.run(&format!("{load} --plan")).succeeded().json();
    assert_eq!(plan["models"][0]["notices"][0], "foreign keys tie it to orders, items, so they commit together");
}

fn a_project_copies_tables_beside_its_other_models(world: &World) {
    world.app(SHOP);
    let copy = "app: {source: {connection: app, tables: {exclude: 'tmp*'}}, target: {truncate_table: true}}";
    world
        .models(&format!("n: {{source: {{query: \"SELECT count(*) AS n FROM {{{{ ref('app.items') }}}}\"}}}}, {copy}"));
    world.run("check").succeeded();
    assert_eq!(names(&world.run("run").succeeded().json(), "model"), ["app.zones", "app.orders", "app.items", "n"]);
    world.expect_query("SELECT * FROM {n}", &["2"]);
    assert_eq!(names(&world.run("run app.items").succeeded().json(), "model"), ["app.items"]);
    assert_eq!(names(&world.run("status app").succeeded().json(), "model").len(), 3);
    world.run("reset app").refused(&["stands for many tables", "app.zones"]);
    world.run("drop app.items --yes").succeeded();
    assert_eq!(world.tables(), ["s.n", "s.orders", "s.zones"]);

    // A source that cannot be listed stops only what needs it.
    std::fs::remove_file(world.path("app.db")).unwrap();
    world.write("in/a.csv", "id\n1\n");
    world.models(&format!("{copy}, t: {{}}, u: {{upstream: app}}"));
    assert_eq!(names(&world.run("run").failed(&["app.db"]).json(), "status"), ["failed", "succeeded", "blocked"]);
    world.models("app: {source: {connection: app, tables: '*'}, target: {name: t}}, n: {source: {query: \"SELECT 1 FROM {{ ref('app') }}\"}}");
    world.run("check").refused(&["keeps its own name", "refer to one, as `app.TABLE`"]);
}

fn ten_related_tables_go_through_four_databases(world: &World) {
    // Each is the child of one whose name comes later.
    for at in (0..10).rev() {
        let parent = if at < 9 { format!("REFERENCES t{}", at + 1) } else { String::new() };
        world.app(&format!(
            "CREATE TABLE t{at} (id INTEGER PRIMARY KEY, parent INTEGER {parent}, code TEXT NOT NULL UNIQUE, note TEXT, \
             price DECIMAL(12,2), score REAL, day DATE, seen TIMESTAMP, data BLOB); \
             WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50) INSERT INTO t{at} \
             SELECT i, nullif(i, 7), char(64 + i) || '東', CASE i % 4 WHEN 1 THEN '' WHEN 2 THEN 'a\\b' || char(9, 10, 128578) END, \
             i * {at} + 0.25, i / 8.0, date('2024-02-01', i || ' days'), datetime('1969-12-31', i || ' hours'), \
             CASE WHEN i > 1 THEN x'00ff5c' END FROM n"
        ));
    }
    let (maria, duck) = (MySql::MariaDb.create(&world.path("")), DuckDb.create(&world.path("")));
    let way = ["sqlite:app.db".to_owned(), world.store.url(), maria.url(), duck.url(), "sqlite:back.db".to_owned()];
    for (at, ends) in way.windows(2).enumerate() {
        let (from, to) = (if at == 0 { "*" } else { "s.*" }, if at < 3 { "--schema s" } else { "" });
        let report = world.run(&format!("load {} {} --source-table {from} {to}", ends[0], ends[1])).succeeded().json();
        assert_eq!(names(&report, "model")[0], if at == 0 { "t9" } else { "t0" });
    }
    world.store.sql(r#"CREATE TABLE a (id int); CREATE TABLE "A" (id int)"#);
    world.run("load URL sqlite:x.db --source-table *").failed(&["\"A\" and \"a\" would both be"]);
    for table in (0..10).map(|at| format!("t{at}")) {
        let rows = |store: &dyn Store| world.sql_on(store, &format!("SELECT * FROM {{{table}}} ORDER BY id"));
        assert_eq!((rows(&*maria), rows(&*duck)), (rows(&*world.store), rows(&*world.store)));
        for store in [&world.store, &maria, &duck] {
            assert_eq!(store.indexes("s", &table), [format!("{table}_code_idx"), format!("{table}_pk")]);
        }
        let all = |file: &str| {
            let sql =
                format!("SELECT id, parent, code, note, price + 0, score, day, seen, data FROM {table} ORDER BY id");
            let (database, row) = (rusqlite::Connection::open(world.path(file)).unwrap(), 0..9);
            let values =
                |it: &rusqlite::Row<'_>| row.clone().map(|at| it.get::<_, rusqlite::types::Value>(at)).collect();
            database.prepare(&sql).unwrap().query_map([], values).unwrap().map(Result::unwrap).collect::<Vec<Vec<_>>>()
        };
        assert_eq!((all("back.db").len(), all("back.db")), (50, all("app.db")));
    }
}

fn a_row_of_a_table_that_inherits_is_copied_once(world: &World) {
    world.sql(
        "CREATE TABLE parent (id int); CREATE TABLE child (v text) INHERITS (parent); CREATE TABLE other () INHERITS (parent);
         INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2); INSERT INTO other VALUES (3)",
    );
    for method in ["bulk", "pushdown"] {
        world
            .run(&format!(
                "load URL URL --source-table public.* --exclude other --schema s --truncate --method {method}"
            ))
            .succeeded();
        world
            .expect_query("SELECT 'p', id FROM {parent} UNION ALL SELECT 'c', id FROM {child}", &["p|1", "p|3", "c|2"]);
    }
}

fn a_joint_reload_rejects_no_row_for_its_own_order(world: &World) {
    let load = "load sqlite:app.db URL --schema s --source-table * --truncate --on-bad-row reject";
    world.app(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, code TEXT, b INTEGER); CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER); \
         INSERT INTO a VALUES (3, 'x', NULL); INSERT INTO b VALUES (1, 3)",
    );
    world.set_up(
        "CREATE TABLE {a} (id bigint PRIMARY KEY, code text, b bigint); CREATE UNIQUE INDEX ON {a} (lower(code)); \
         CREATE TABLE {b} (id bigint PRIMARY KEY, a bigint REFERENCES {a}); \
         INSERT INTO {a} VALUES (2, 'X', NULL); INSERT INTO {b} VALUES (1, 2)",
    );
    world.run(load).failed(&["may be that of an old row"]);
    world.expect_query("SELECT id FROM {a}", &["2"]);

    // Whichever table is applied first has a new row that points at one of the other.
    world.sql("ALTER TABLE {a} ADD FOREIGN KEY (b) REFERENCES {b}");
    world.app("UPDATE a SET code = 'y', b = 5; INSERT INTO b VALUES (5, 3)");
    world.run(load).failed(&["may be yet to come"]);
    world.expect_query("SELECT id FROM {a}", &["2"]);
}
