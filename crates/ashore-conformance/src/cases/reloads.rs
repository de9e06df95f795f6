//! Full reloads, and what they must leave standing.

use ashore_core::fault;

use super::{Case, numbered};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        a_bad_last_row_leaves_the_old_rows,
        an_empty_source_empties_the_table,
        a_reload_resets_the_state,
        a_reload_composes_with_upsert,
        truncating_keeps_the_shape_and_recreating_resets_it,
        a_table_with_a_view_is_reloaded_and_never_dropped if Statements,
        readers_see_the_old_rows_at_once if ConcurrentReaders,
        a_parent_is_reloaded_by_key if Constraints,
        a_parent_s_window_is_replaced_by_key if Constraints,
        a_table_that_points_at_itself_loses_no_row_to_a_cascade if Cascades,
    ]
}

const WAYS: [&str; 5] = [
    "truncate_table: true",
    "truncate_table: true, replace_strategy: truncate",
    "truncate_table: true, replace_strategy: swap",
    "recreate_table: true",
    "recreate_table: true, replace_strategy: truncate",
];

fn a_bad_last_row_leaves_the_old_rows(world: &World) {
    let check = if world.has(Ability::Constraints) { "CHECK (id > 0)" } else { "" };
    world.set_up(&format!(
        "CREATE TABLE {{t}} (id bigint {check}, v text NOT NULL); INSERT INTO {{t}} VALUES (1, 'a'), (2, 'b')"
    ));
    for way in WAYS {
        // Not every database can give a CHECK to a table that is made anew.
        if way.starts_with("recreate") {
            world.sql("DROP TABLE {t}; CREATE TABLE {t} (id bigint, v text NOT NULL); INSERT INTO {t} VALUES (1, 'a'), (2, 'b')");
        }
        world
            .target(&format!("{way}, columns: [{{name: id, type: bigint}}, {{name: v, type: text, nullable: false}}]"));
        world.write("in/a.csv", numbered(3));
        world.write("in/b.csv", "id,v\n4,\n");
        world.run("run").failed(&["in/b.csv, line 2"]);
        if way.starts_with("truncate") && !check.is_empty() {
            world.write("in/b.csv", "id,v\n-4,refused by the database\n");
            world.run("run").failed(&["constraint"]);
        }
        world.expect(&["1|a", "2|b"]);
        assert_eq!(world.tables(), ["s.t"]);
    }
}

fn an_empty_source_empties_the_table(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text)");
    for (way, text) in WAYS.into_iter().flat_map(|way| [(way, ""), (way, "id,v\n")]) {
        world.sql("INSERT INTO {t} VALUES ('1', 'a')");
        world.target(&format!("{way}, write_mode: upsert, keys: id, allow_empty: true"));
        world.write("in/a.csv", text);
        world.run("run").changed([0, 0, 1]);
        world.expect(&[]);
    }
}

fn a_reload_resets_the_state(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.write("in/b.csv", "id\n2\n");
    world.run("load in URL --table s.t").changed([2, 0, 0]);
    world.run("load in/b.csv URL --table s.t --truncate").changed([1, 0, 2]);
    world.run("load in URL --table s.t").changed([1, 0, 0]);
    world.expect(&["1", "2"]);
}

fn a_reload_composes_with_upsert(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text)");
    world.write("in/a.csv", "id,v\n1,a\n2,b\n1,c\n");
    for way in WAYS {
        world.sql("INSERT INTO {t} VALUES (9, 'old')");
        world.target(&format!("{way}, write_mode: upsert, keys: id"));
        world.run("run").succeeded();
        world.expect(&["1|c", "2|b"]);
        world.expect_indexes("t", &["t_uq"]);
    }
}

fn truncating_keeps_the_shape_and_recreating_resets_it(world: &World) {
    let (default, note) = super::default(world, "kept");
    world.set_up(&format!("CREATE TABLE {{t}} (id bigint, v varchar(9), note text {default})"));
    if world.has(Ability::Indexes) {
        world.sql("CREATE INDEX mine ON {t} (v, id)");
    }
    world.write("in/a.csv", numbered(1));
    for way in WAYS {
        world.target(way);
        world.run("run").succeeded();
        let keeps = way.starts_with("truncate");
        world.expect(&[&if keeps { format!("1|v|{note}") } else { "1|v".to_owned() }]);
        world.expect_indexes("t", &["mine"]);
    }
}

fn a_table_with_a_view_is_reloaded_and_never_dropped(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); INSERT INTO {t} VALUES (9, 'old'); CREATE VIEW {report} AS SELECT id FROM {t}");
    world.write("in/a.csv", numbered(1));
    for way in &WAYS[2..] {
        world.target(way);
        world.run("plan").failed(&["depend", "report"]);
        world.run("run").failed(&["depend", "report"]);
        world.expect_query("SELECT * FROM {report}", &["9"]);
    }
    for way in &WAYS[..2] {
        world.target(way);
        world.run("run").changed([1, 0, 1]);
        world.expect_query("SELECT * FROM {report}", &["1"]);
    }
}

fn readers_see_the_old_rows_at_once(world: &World) {
    world.target(WAYS[0]);
    world.write("in/a.csv", "id,v\n9,old\n");
    world.run("run").changed([1, 0, 0]);
    world.write("in/a.csv", numbered(2));
    let (early, late) = (world.store.connect(), world.store.connect());
    early.begin_snapshot();
    assert_eq!(world.sql_on(&*early, "SELECT * FROM {t}"), ["9|old"]);
    let reload = world.pause_at(fault::PREPARED, "run");
    late.begin_snapshot();
    assert_eq!(world.sql_on(&*late, "SELECT * FROM {t}"), ["9|old"]);
    reload.resume().changed([2, 0, 1]);
    assert_eq!(world.sql_on(&*early, "SELECT * FROM {t}"), ["9|old"]);
    world.expect(&["1|v", "2|v"]);
}

fn parent_and_child(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint PRIMARY KEY, v text); INSERT INTO {t} VALUES (1, 'a'), (2, 'b'), (3, 'c'); \
         CREATE TABLE {child} (parent bigint REFERENCES {t} (id) ON DELETE CASCADE); INSERT INTO {child} VALUES (1), (2)",
    );
}

fn a_parent_is_reloaded_by_key(world: &World) {
    parent_and_child(world);
    world.write("in/a.csv", "id,v\n1,a\n2,new\n4,d\n");
    for way in &WAYS[1..] {
        world.target(way);
        world.run("run").failed(&["child"]);
    }
    world.target(WAYS[0]);
    world.run("run").changed([1, 1, 1]);
    for (text, error) in [
        ("id,v\n1,a\n", "points at a row that the load would delete, by id: \"2\""),
        ("", "points at"),
        ("id,v\n1,a\n2,b\n2,c\n", "several rows"),
    ] {
        world.write("in/a.csv", text);
        world.run("run --allow-empty").failed(&[error]);
    }
    world.expect(&["1|a", "2|new", "4|d"]);
    world.expect_query("SELECT * FROM {child}", &["1", "2"]);
}

fn a_parent_s_window_is_replaced_by_key(world: &World) {
    parent_and_child(world);
    world.models("t: {windows: {column: id}, target: {write_mode: recreate_partition}}");
    world.write("in/a.csv", "id,v\n2,new\n");
    world.run("run --since 1 --until 4").failed(&["points at"]);
    world.run("run --since 2 --until 4").changed([0, 1, 1]);
    world.expect(&["1|a", "2|new"]);
    world.expect_query("SELECT * FROM {child}", &["1", "2"]);
}

fn a_table_that_points_at_itself_loses_no_row_to_a_cascade(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (id bigint PRIMARY KEY, boss bigint REFERENCES {t} (id) ON DELETE CASCADE); \
         INSERT INTO {t} VALUES (1, NULL), (2, 1), (3, 2)",
    );
    world.target(WAYS[0]);
    world.write("in/a.csv", "id,boss\n2,1\n3,2\n");
    world.run("run").failed(&["points at"]);
    world.write("in/a.csv", "id,boss\n2,4\n3,2\n4,\n");
    world.run("run").changed([1, 1, 1]);
    world.expect(&["2|4", "3|2", "4|NULL"]);
}
