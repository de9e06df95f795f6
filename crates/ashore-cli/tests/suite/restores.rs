//! Tables that were restored, rebuilt or renamed behind the ledger's back.

use ashore_conformance::World;

use crate::Cases;
use crate::lakes::python;

pub fn in_databases() -> Cases {
    cases![
        a_table_without_its_ledger_is_refused,
        an_earlier_copy_of_the_table_is_refused,
        a_renamed_table_keeps_its_state,
    ]
}

pub fn on_mysql() -> Cases {
    cases![
        a_table_that_is_made_again_like_itself_is_refused,
        an_earlier_dump_of_an_upserted_table_is_refused,
        an_alter_that_can_have_lost_no_row_is_not,
    ]
}

pub fn in_lakes() -> Cases {
    cases![an_earlier_version_of_the_table_is_refused,]
}

fn load(world: &World, id: u32) {
    world.target("");
    world.write(&format!("in/{id}.csv"), format!("id\n{id}\n"));
    world.run("run").changed([1, 0, 0]);
}

/// Gives a table of `s` another name.
fn rename(world: &World, old: &str, new: &str) {
    let new = if world.store.url().starts_with("postgres") || world.store.url().starts_with("duckdb") {
        new.to_owned()
    } else {
        format!("{{{new}}}")
    };
    world.sql(&format!("ALTER TABLE {{{old}}} RENAME TO {new}"));
}

fn a_table_without_its_ledger_is_refused(world: &World) {
    load(world, 1);
    for table in world.store.tables().iter().filter(|table| table.starts_with("z_ashore")) {
        world.sql(&format!("DROP TABLE {{{table}}}"));
    }
    world.expect_refusal("run", &["the ledger knows nothing of them"]);
    world.run("run --full-refresh --drop-history").changed([1, 0, 1]);
    world.run("run").skipped();
}

fn an_earlier_copy_of_the_table_is_refused(world: &World) {
    load(world, 1);
    world.sql("CREATE TABLE {backup} AS SELECT * FROM {t}");
    load(world, 2);
    world.sql("DROP TABLE {t}");
    rename(world, "backup", "t");
    world.expect_refusal("run", &["another table has taken this one's name"]);
    world.run("run --keep-state").skipped();
    load(world, 3);
    world.expect_ids("1 3");
}

fn a_renamed_table_keeps_its_state(world: &World) {
    load(world, 1);
    rename(world, "t", "u");
    world.models("u: {}");
    world.write("in/2.csv", "id\n2\n");
    world.run("run").changed([1, 0, 0]);
    world.expect_query("SELECT id FROM {u}", &["1", "2"]);
}

fn a_table_that_is_made_again_like_itself_is_refused(world: &World) {
    load(world, 1);
    world.sql("CREATE TABLE {new} LIKE {t}; DROP TABLE {t}; RENAME TABLE {new} TO {t}");
    world.expect_refusal("run", &["the table is empty"]);
    world.run("run --full-refresh").changed([1, 0, 0]);
    world.sql("TRUNCATE TABLE {t}");
    world.expect_refusal("run", &["the table is empty"]);
}

/// MySQL has the time of a table's creation only to the second.
fn in_the_next_second(world: &World, sql: &str) {
    world.sql(&format!("DO sleep(1.1); {sql}"));
}

fn an_earlier_dump_of_an_upserted_table_is_refused(world: &World) {
    world.target("write_mode: upsert, keys: id");
    for own_table in ["DO 0", "CREATE TABLE {t} (id bigint PRIMARY KEY, v text)"] {
        world.write("in/1.csv", "id,v\n1,old\n");
        world.sql(own_table);
        world.run("run").changed([1, 0, 0]);
        world.sql("CREATE TABLE {backup} AS SELECT * FROM {t}");
        world.write("in/1.csv", "id,v\n1,newer\n");
        world.run("run").changed([0, 1, 0]);
        in_the_next_second(world, "CREATE TABLE {new} LIKE {t}; INSERT INTO {new} SELECT * FROM {backup}");
        world.sql("DROP TABLE {t}, {backup}; RENAME TABLE {new} TO {t}");
        world.expect_refusal("run", &["another table has taken this one's name"]);
        world.run("run --full-refresh --drop-history").succeeded();
        world.run("run").skipped();
        world.expect(&["1|newer"]);
        world.run("drop t --yes").succeeded();
    }
}

fn an_alter_that_can_have_lost_no_row_is_not(world: &World) {
    load(world, 1);
    in_the_next_second(world, "ALTER TABLE {t} FORCE");
    load(world, 2);
    world.target("write_mode: upsert, keys: id");
    world.write("in/3.csv", "id,v\n3,a\n");
    world.run("run").changed([1, 0, 0]);
    in_the_next_second(world, "ALTER TABLE {t} ADD n integer");
    world.write("in/4.csv", "id\n4\n");
    world.run("run").changed([1, 0, 0]);
}

fn an_earlier_version_of_the_table_is_refused(world: &World) {
    load(world, 1);
    load(world, 2);
    python(
        world,
        match world.store.url().starts_with("delta") {
            true => "table = lake.open(T); table.restore(table.version() - 1)",
            false => {
                "table = lake.open(T); table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()"
            }
        },
    );
    world.expect_ids("1");
    world.expect_refusal("run", &["put back to an earlier version"]);
    world.run("run --full-refresh").changed([2, 0, 1]);
    world.run("run").skipped();
}
