//! What is particular to MySQL and MariaDB as a destination.

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        what_the_server_would_cut_or_coerce_is_an_error,
        rows_are_inserted_where_load_data_is_forbidden,
        a_table_that_cannot_roll_back_is_refused,
        text_keys_are_exact_and_bounded,
        a_swap_that_a_dead_run_owes_is_made_by_the_next,
        a_copy_has_invisible_columns_and_keys,
        a_table_that_points_at_itself_is_reloaded,
        keys_that_the_table_takes_for_one_are_refused,
        an_upsert_after_a_first_load_reads_each_row_a_few_times,
    ]
}

fn what_the_server_would_cut_or_coerce_is_an_error(world: &World) {
    let long = "x".repeat(256);
    let cases = [
        ("tinyint", "128"),
        ("int unsigned", "-1"),
        ("tinytext", &long),
        ("varchar(5) CHARACTER SET latin1", "東"),
        ("enum('a')", "b"),
        ("enum('a')", "1"),
        ("year", "70"),
        ("float(10,2)", "12345678.91"),
        ("bit(8)", "-1"),
        ("timestamp", "2025-01-01 00:00:00.0000001"),
    ];
    for (ty, value) in cases {
        world.set_up(&format!("DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (id int, v {ty})"));
        world.write("in/a.csv", format!("id,v\n1,\n2,{value}\n"));
        for method in ["bulk", "insert"] {
            world.run(&format!("load in URL --table s.t --method {method}")).failed(&["a.csv, line 3"]);
        }
        world.expect(&[]);
    }
}

fn rows_are_inserted_where_load_data_is_forbidden(world: &World) {
    world.sql("SET GLOBAL local_infile = 0");
    world.write("in/a.csv", "id,v\n1,\"a\\\t'\n\"\n2,\\N\n3,\n");
    world.run("load in URL --table s.t --method bulk").failed(&["the server forbids LOAD DATA LOCAL"]);
    world.run("load in URL --table s.t").changed([3, 0, 0]);
    world.expect(&["1|a\\\t'\n", "2|\\N", "3|NULL"]);
}

fn a_table_that_cannot_roll_back_is_refused(world: &World) {
    world.set_up("CREATE TABLE {t} (id int) ENGINE = MyISAM");
    world.write("in/a.csv", "id\n1\n");
    world.run("load in URL --table s.t").failed(&["its engine is not InnoDB"]);
    world.expect(&[]);
}

fn text_keys_are_exact_and_bounded(world: &World) {
    let load = "load in URL --table s.t --mode upsert --key k";
    world.write("in/a.csv", "k,v\na,1\nA,2\n\"a \",3\ná,4\n");
    world.run(load).changed([4, 0, 0]);
    world.write("in/b.csv", format!("k,v\nA,5\n{},6\n", "🙂".repeat(768)));
    world.run(load).changed([1, 1, 0]);
    world.write("in/c.csv", format!("k,v\n{},7\n", "x".repeat(769)));
    world.run(load).failed(&["c.csv, line 2", "too long"]);
    world.expect_query("SELECT v FROM {t}", &["1", "3", "4", "5", "6"]);
}

fn a_swap_that_a_dead_run_owes_is_made_by_the_next(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.target("");
    world.kill_at(fault::RENAME_PENDING, "run");
    assert!(!world.tables().contains(&"s.t".to_owned()));
    world.run("run").skipped();
    world.expect_ids("1");
    assert_eq!(world.tables(), ["s.t"]);
}

fn a_copy_has_invisible_columns_and_keys(world: &World) {
    world.sql("CREATE TABLE {main.t} (id int INVISIBLE AUTO_INCREMENT PRIMARY KEY, v text, w int INVISIBLE); INSERT INTO {main.t} (v, w) VALUES ('a', 7)");
    world.run("load URL URL --source-table main.* --schema s --mode upsert").changed([1, 0, 0]);
    world.expect_query("SELECT id, v, w FROM {t}", &["1|a|7"]);
}

fn a_table_that_points_at_itself_is_reloaded(world: &World) {
    world.set_up("CREATE TABLE {t} (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES {t} (id)); INSERT INTO {t} VALUES (1, NULL), (2, 1)");
    world.write("in/a.csv", "id,boss\n3,4\n4,\n");
    world.run("load in URL --table s.t --truncate").succeeded();
    world.write("in/a.csv", "id,boss\n3,5\n4,\n");
    world.run("load in URL --table s.t --truncate").failed(&[]);
    world.expect(&["3|4", "4|NULL"]);
}

fn keys_that_the_table_takes_for_one_are_refused(world: &World) {
    world.set_up("CREATE TABLE {t} (k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)");
    let load = "load in URL --table s.t --mode upsert --key k";
    world.write("in/a.csv", "k,v\n001Aa,1\n001AA,2\n");
    world.run(load).failed(&["letter case"]);
    world.write("in/a.csv", "k,v\n001Aa,1\n");
    world.run(load).changed([1, 0, 0]);
    world.write("in/b.csv", "k,v\n001AA,2\n");
    world.run(load).failed(&["letter case"]);
    world.expect(&["001Aa|1"]);
}

fn an_upsert_after_a_first_load_reads_each_row_a_few_times(world: &World) {
    let reads = || {
        world
            .sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'")
            .iter()
            .map(|row| row.split_once('|').unwrap().1.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    for (table, mode) in [("t", "upsert"), ("u", "merge_overwrite"), ("v", "scd2 --scd2-effective-column day")] {
        for day in [1, 2] {
            let rows = (0..3000).map(|id| format!("k{},2025-01-0{day}\n", id + day * 1500));
            world.write(&format!("{table}/{day}.csv"), format!("k,day\n{}", rows.collect::<String>()));
            let before = reads();
            world.run(&format!("load {table} URL --table s.{table} --mode {mode} --key k")).succeeded();
            assert!(reads() - before < 300_000, "{mode}: {}", reads() - before);
        }
    }
}
