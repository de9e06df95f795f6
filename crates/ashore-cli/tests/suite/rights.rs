//! Roles with few rights, on servers as providers set them up.

use ashore_conformance::{Ran, Store, World};

use crate::Cases;
use crate::mariadb::{self, MySqlStore, RIGHTS};
use crate::subjects::{self, variable};

pub fn on_postgres() -> Cases {
    cases![
        each_missing_right_comes_with_its_grant,
        the_ledger_may_be_in_the_table_s_schema,
        rows_that_a_policy_hides_are_not_taken_for_absent,
    ]
}

pub fn on_mysql() -> Cases {
    cases![
        one_database_is_enough,
        a_missing_privilege_comes_with_its_grant,
        a_child_that_the_role_cannot_see_keeps_its_rows,
        a_swap_loses_no_trigger_and_no_id,
        a_name_in_another_case_has_the_same_state,
        a_required_primary_key_outlasts_a_recreate,
    ]
}

/// Runs what each error advises, until the run succeeds. Gives how often it did.
fn follow_grants(world: &World, run: impl Fn() -> Ran) -> usize {
    for count in 0..12 {
        let ran = run();
        if ran.status == Some(0) {
            return count;
        }
        let advice = ran.stderr.split_once("as an administrator, run: ").unwrap_or_else(|| panic!("{ran:#?}")).1;
        world.store.sql(advice.lines().next().unwrap().split("; or").next().unwrap());
    }
    panic!("the advice does not help: {:#?}", run())
}

fn each_missing_right_comes_with_its_grant(world: &World) {
    let url = subjects::role(&*world.store, &[]);
    world.sql("DROP SCHEMA z_ashore; CREATE SCHEMA app; CREATE TABLE {app.src} AS SELECT 1 AS id, 'a' AS v; CREATE TABLE {t} (id int PRIMARY KEY)");
    let load = format!("load {url} {url} --source-table app.src --table s.t --mode upsert --key id");
    assert!(follow_grants(world, || world.run(&load)) >= 4);
    world.expect(&["1|a"]);
}

/// Loads in each mode, and finds that a second run has the state of the first.
fn load_in_every_mode(world: &World, url: &str, flags: &str) {
    world.write("in/a.csv", "id,at\n1,2025-01-01\n");
    let modes = ["append", "upsert --key id", "merge_overwrite --key id", "scd2 --key id --scd2-effective-column at"];
    for (at, mode) in modes.into_iter().enumerate() {
        let load = format!("load in {url} --table s.t{at} --mode {mode} --staging always --on-bad-row reject {flags}");
        world.run(&load).changed([1, 0, 0]);
        world.run(&load).skipped();
    }
    for way in ["--truncate", "--truncate --replace-strategy truncate", "--recreate"] {
        world.run(&format!("load in {url} --table s.t0 {way} --keep-state {flags}")).succeeded();
    }
    assert!(world.store.tables().iter().all(|table| table.starts_with("s.")), "{:?}", world.store.tables());
}

fn the_ledger_may_be_in_the_table_s_schema(world: &World) {
    load_in_every_mode(world, &subjects::role(&*world.store, &["USAGE, CREATE ON SCHEMA s"]), "--ledger-schema s");
}

fn rows_that_a_policy_hides_are_not_taken_for_absent(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id int PRIMARY KEY); INSERT INTO {t} VALUES (1), (2); ALTER TABLE {t} ENABLE ROW LEVEL SECURITY;
         CREATE POLICY mine ON {t} USING (id <> 2)",
    );
    let url = subjects::role(&*world.store, &["USAGE, CREATE ON SCHEMA s, z_ashore", "ALL ON s.t"]);
    for source in ["--source-table s.t", "--query TABLE/**/s.t"] {
        let copy = format!("load {url} sqlite:app.db {source} --table t --truncate --keep-state");
        world.run(&copy).failed(&["row_security: apply"]);
        world.run(&format!("{copy} --row-security apply")).succeeded();
        assert_eq!(world.app("SELECT id FROM t"), ["1"]);
    }
    world.run(&format!("load {url} {url} --source-table s.t --table s.u")).failed(&["row"]);
    world.write("in/a.csv", "id\n3\n");
    for way in ["--truncate", "--mode upsert --key id"] {
        world.run(&format!("load in {url} --table s.t {way}")).failed(&["row security may hide rows of s.t"]);
    }
    world.run(&format!("load in {url} --table s.t")).changed([1, 0, 0]);
    world.expect_ids("1 2 3");
}

/// The URL of a role with these rights on the database `s`, and on nothing else.
fn only_on_s(world: &World, more: &str) -> String {
    world.store.create_schema("s");
    mariadb::role(&*world.store, &[&format!("{RIGHTS}{more} ON s.*")]).replace("/main", "/s")
}

fn one_database_is_enough(world: &World) {
    let url = only_on_s(world, ", TRIGGER");
    world.write("in/a.csv", "id\n1\n");
    world.run(&format!("load in {url} --table t")).failed(&["GRANT", "ledger_schema"]);
    load_in_every_mode(world, &url, "--ledger-schema s");
}

fn a_missing_privilege_comes_with_its_grant(world: &World) {
    world.set_up("CREATE TABLE {t} (id int PRIMARY KEY)");
    let url = mariadb::role(&*world.store, &["SELECT ON s.*"]).replace("/main", "/s");
    world.write("in/a.csv", "id,v\n1,a\n");
    assert!(follow_grants(world, || world.run(&format!("load in {url} --table s.t --mode upsert --key id"))) >= 2);
    world.expect(&["1|a"]);
}

fn a_child_that_the_role_cannot_see_keeps_its_rows(world: &World) {
    let url = only_on_s(world, ", TRIGGER");
    world.sql(
        "CREATE TABLE {t} (id int PRIMARY KEY, day date); INSERT INTO {t} VALUES (1, '2025-01-01');
         CREATE TABLE {main.child} (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES {t} (id) ON DELETE CASCADE); INSERT INTO {main.child} VALUES (1)",
    );
    world.write("in/a.csv", "id,day\n1,2025-01-01\n");
    let load = |way: &str| world.run(&format!("load in {url} --table s.t --ledger-schema s --keep-state {way}"));
    let window = "--mode recreate_partition --window-column day --since 2025-01-01 --until 2025-01-02";
    for way in
        ["--truncate", "--truncate --replace-strategy swap", "--recreate", "--mode merge_overwrite --key id", window]
    {
        load(way).failed(&["cannot see points at s.t"]);
    }
    // With a key of its own, the table cannot be probed.
    world.sql("CREATE TABLE {days} (day date PRIMARY KEY); INSERT INTO {days} VALUES ('2025-01-01'); ALTER TABLE {t} ADD FOREIGN KEY (day) REFERENCES {days} (day)");
    for way in ["--truncate", "--mode merge_overwrite --key id", window] {
        load(way).failed(&["cannot see may point at s.t", "GRANT REFERENCES ON *.*"]);
    }
    load("--mode upsert --key id").succeeded();
    world.sql("GRANT REFERENCES ON *.* TO loader@'127.0.0.1'; GRANT SELECT ON {main.child} TO loader@'127.0.0.1'");
    load("--truncate").succeeded();
    world.expect_query("SELECT * FROM {main.child} JOIN {t} USING (id)", &["1|2025-01-01"]);
}

fn a_swap_loses_no_trigger_and_no_id(world: &World) {
    let url = only_on_s(world, "");
    world.sql("CREATE TABLE {t} (id int AUTO_INCREMENT PRIMARY KEY, v text); INSERT INTO {t} VALUES (10, 'old')");
    world.sql("CREATE TRIGGER s.mine BEFORE INSERT ON {t} FOR EACH ROW SET NEW.v = 'set'");
    world.write("in/a.csv", "id,v\n1,a\n");
    let swap = format!("load in {url} --table s.t --ledger-schema s --truncate --replace-strategy swap");
    world.run(&swap).failed(&["cannot swap s.t"]);
    world.sql("DROP TRIGGER s.mine");
    assert_eq!(follow_grants(world, || world.run(&swap)), 1);
    world.sql("INSERT INTO {t} (v) VALUES ('new')");
    world.expect(&["1|a", "11|new"]);

    world.sql("CREATE VIEW {theirs} AS SELECT v FROM {t}");
    world.run(&swap).failed(&["GRANT SHOW VIEW"]);
}

fn a_name_in_another_case_has_the_same_state(world: &World) {
    let (server, name) = (variable("ASHORE_TEST_FOLDING_MYSQL_URL"), format!("App{:x}", fastrand::u32(..)));
    let store = MySqlStore::open(&server);
    store.sql(&format!("CREATE DATABASE {name}"));
    world.write("in/a.csv", "id\n1\n");
    let load = |name: &str| world.run(&format!("load in {}/{name} --table t", server.rsplit_once('/').unwrap().0));
    load(&name).changed([1, 0, 0]);
    load(&name.to_lowercase()).skipped();
    assert_eq!(world.sql_on(&store, &format!("SELECT id FROM {name}.t")), ["1"]);
}

fn a_required_primary_key_outlasts_a_recreate(world: &World) {
    world.set_up(
        "SET @a = 1 /*!80013 , GLOBAL sql_require_primary_key = 1 */; CREATE TABLE {t} (k varchar(9) PRIMARY KEY)",
    );
    world.write("in/a.csv", "k,v\na,1\n");
    world.run("load in URL --table s.t --recreate").changed([1, 0, 0]);
    world.expect_indexes("t", &["t_pk"]);
}
