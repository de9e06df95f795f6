//! `merge_overwrite`, and which of several rows wins.

use super::{Case, DAILY, FROM_APP, THREE_DAYS, load, marked, source};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        a_key_s_rows_are_replaced_as_a_group,
        a_wrong_type_in_the_last_row_leaves_the_table_as_it_was,
        a_group_that_grows_in_its_file_stays_whole,
        a_merge_spares_the_children_of_a_parent if Constraints,
        a_late_file_does_not_take_a_group_back,
        a_watermark_brings_all_rows_of_a_key,
        a_watermark_over_a_model_s_table_does_too if Source,
        a_range_keeps_the_newest_row_of_a_key_that_is_outside_it,
        a_range_carries_deletions_over_the_newest_too,
        a_row_that_moves_into_the_range_is_known_by_its_primary_key,
        a_range_of_files_is_read_from_all_of_them,
        the_latest_row_wins_in_a_load_and_over_loads,
        long_decimals_rank_by_every_digit,
        a_partition_joins_the_key_only_when_asked,
        options_that_do_not_go_together_are_refused,
    ]
}

const GROUPS: &str = "write_mode: merge_overwrite, keys: id";
const BY_RANGE: &str = "write_mode: merge_overwrite, replace_by_watermark: true";

fn a_key_s_rows_are_replaced_as_a_group(world: &World) {
    world.target(GROUPS);
    load(world, "id,v\n1,a\n1,b\n1,b\n2,c\n").changed([4, 0, 0]);
    load(world, "id,v\n1,x\n3,y\n3,y\n").changed([3, 0, 3]);
    load(world, "id,v\n").changed([0, 0, 0]);
    load(world, "").changed([0, 0, 0]);
    load(world, "id,v\n2,z\n,z\n").failed(&["line 3", "part of the key"]);
    world.expect(&["1|x", "2|c", "3|y", "3|y"]);
    world.expect_indexes("t", &["t_id_idx"]);
}

fn a_wrong_type_in_the_last_row_leaves_the_table_as_it_was(world: &World) {
    for mode in [GROUPS, "write_mode: scd2, keys: id, scd2_effective_column: n"] {
        world.target(&format!("{mode}, recreate_table: true"));
        load(world, "id,n\n1,1\n").succeeded();
        world.target(mode);
        let before = world.sql("SELECT * FROM {t}");
        load(world, "id,n\n1,2\n2,many\n").failed(&["line 3", "many"]);
        assert_eq!(world.sql("SELECT * FROM {t}"), before);
    }
}

fn a_group_that_grows_in_its_file_stays_whole(world: &World) {
    for windows in ["null".to_owned(), format!("{{{DAILY}}}")] {
        world.models(&format!("t: {{windows: {windows}, target: {{{GROUPS}}}}}"));
        world.write("in/a.csv", "id,at\n1,2025-01-01\n");
        world.run("run --now 2025-01-02").changed([1, 0, 0]);
        world.append("in/a.csv", "1,2025-01-01\n");
        world.run("run --now 2025-01-02").changed([2, 0, 1]);
        world.run("drop t --yes").succeeded();
    }
}

fn a_merge_spares_the_children_of_a_parent(world: &World) {
    world.set_up(
        "CREATE TABLE {t} (line bigint PRIMARY KEY, id bigint); INSERT INTO {t} VALUES (1, 1), (2, 1), (3, 2); \
         CREATE TABLE {child} (line bigint REFERENCES {t} (line) ON DELETE CASCADE); INSERT INTO {child} VALUES (1)",
    );
    world.target(GROUPS);
    load(world, "line,id\n2,1\n").failed(&["points at a row"]);
    load(world, "line,id\n1,1\n4,1\n").changed([1, 0, 1]);
    world.expect(&["1|1", "3|2", "4|1"]);
    world.expect_query("SELECT * FROM {child}", &["1"]);
}

fn a_range_carries_deletions_over_the_newest_too(world: &World) {
    source(world, &format!("{THREE_DAYS}, (4, NULL)"));
    marked(world, "columns: at, lookback: 1 day", BY_RANGE);
    world.run("run").changed([4, 0, 0]);
    world.app("DELETE FROM src WHERE id IN (1, 3)");
    world.run("run").changed([2, 0, 3]);
    world.expect_ids("1 2 4");
    world.app("DELETE FROM src");
    world.run("run").changed([0, 0, 2]);
    world.expect_ids("1");
    world.run("replay t --start 2025-01-01 --end 2025-01-02").changed([0, 0, 1]);
}

fn a_row_that_moves_into_the_range_is_known_by_its_primary_key(world: &World) {
    for (key, ids, notice) in [("PRIMARY KEY", "1 2", ""), ("", "1 1 2", "although their id came again: 1 row")] {
        world.app(&format!("DROP TABLE IF EXISTS src; CREATE TABLE src (id bigint {key}, at bigint); INSERT INTO src VALUES (1, 1), (2, 50)"));
        marked(world, "columns: at, lookback: 10", &format!("{BY_RANGE}, keys: id"));
        world.run("run").changed([2, 0, 0]);
        world.app("UPDATE src SET at = 60 WHERE id = 1");
        world.run("run").succeeded().said(&[notice]);
        world.expect_ids(ids);
        world.run("drop t --yes").succeeded();
    }
}

fn a_range_of_files_is_read_from_all_of_them(world: &World) {
    world.models(&format!("t: {{source: {{watermark: {{columns: at, lookback: 10}}}}, target: {{{BY_RANGE}}}}}"));
    load(world, "id,at\n1,1\n2,45\n3,50\n").changed([3, 0, 0]);
    load(world, "id,at\n4,51\n").changed([3, 0, 2]);
    world.run("run").skipped();
    world.write("in/001.csv", "id,at\n");
    world.run("run --allow-empty").changed([2, 0, 3]);
    world.expect_ids("1 2 3");
}

fn the_latest_row_wins_in_a_load_and_over_loads(world: &World) {
    for staging in ["auto", "{write_mode: upsert}", "{keep_after_apply: true}"] {
        world.transform("latest_data_columns: [seq]", &format!("write_mode: upsert, keys: id, staging: {staging}"));
        world.write("in/a.csv", "id,v,seq\n1,a,2\n1,b,1\n2,a,\n3,a,10\n");
        world.run("run").changed([3, 0, 0]);
        world.write("in/a.csv", "id,v,seq\n1,old,1\n1,none,\n2,new,0\n3,tie,10\n3,old,9\n");
        world.run("run").changed([0, 2, 0]);
        world.expect(&["1|a|2", "2|new|0", "3|tie|10"]);
        world.run("drop t --yes").succeeded();
    }
}

fn long_decimals_rank_by_every_digit(world: &World) {
    world.transform("latest_data_columns: [seq]", "write_mode: upsert, keys: id");
    load(world, "id,v,seq\n1,a,100000000000000000000002\n1,b,100000000000000000000001\n").changed([1, 0, 0]);
    load(world, "id,v,seq\n1,c,99999999999999999999999\n").changed([0, 0, 0]);
    world.expect_query("SELECT v FROM {t}", &["a"]);
}

fn a_partition_joins_the_key_only_when_asked(world: &World) {
    for (joins, rows) in [(false, &["1|2025"][..]), (true, &["1|2024", "1|2025"])] {
        world.target(&format!("write_mode: upsert, keys: id, keys_include_partitions: {joins}, partition_columns: [{{column: y, expression: year(at)}}]"));
        for at in ["2024-01-01", "2025-01-01", "2025-02-02"] {
            world.write("in/a.csv", format!("id,at\n1,{at}\n"));
            world.run("run").succeeded();
        }
        world.expect_query("SELECT id, y FROM {t}", rows);
        assert_eq!(world.store.indexes("s", "t").contains(&"t_y_idx".to_owned()), world.has(Ability::Indexes));
        world.run("drop t --yes").succeeded();
    }
}

fn options_that_do_not_go_together_are_refused(world: &World) {
    for (target, part) in [
        ("write_mode: merge_overwrite", "needs a key"),
        (BY_RANGE, "one column and a look-back"),
        ("replace_by_watermark: true", "only to `merge_overwrite`"),
        ("write_mode: merge_overwrite, keys: id, staging: {write_mode: upsert}", "one row of each"),
        ("write_mode: scd2, keys: id", "scd2_effective_column"),
        ("scd2_track: all", "only to `scd2`"),
        ("keys: id, keys_include_partitions: true", "a partition column"),
    ] {
        world.target(target);
        world.run("check").refused(&[part]);
    }
    world.models(&format!("t: {{target: {{{GROUPS}}}}}, u: {{source: {{{FROM_APP}}}, target: {{name: t}}}}"));
    world.run("check").refused(&["may only append or upsert"]);
}

fn a_late_file_does_not_take_a_group_back(world: &World) {
    world.models(&format!("t: {{windows: {{{DAILY}, end: 2025-01-04}}, target: {{{GROUPS}}}}}"));
    load(world, "id,at,v\n1,2025-01-01,old\n1,2025-01-03,new\n").changed([2, 0, 1]);
    load(world, "id,at,v\n2,2025-01-01,x\n").changed([1, 0, 0]);
    world.expect(&["1|2025-01-03|new", "2|2025-01-01|x"]);
}

fn a_watermark_brings_all_rows_of_a_key(world: &World) {
    let keys = ["", "rename_columns: {id: key}", "additional_columns: [{column: key, expression: 'id + 1'}]"];
    for (transform, other) in keys.into_iter().zip(["'2025-01-03 08:00:00'", "NULL", "'2024-01-01 08:00:00'"]) {
        world.app("DROP TABLE IF EXISTS src");
        source(world, &format!("{THREE_DAYS}, (1, {other})"));
        let target = format!("write_mode: merge_overwrite, keys: {}", if transform.is_empty() { "id" } else { "key" });
        let source = format!("{FROM_APP}, watermark: {{columns: at}}");
        world.models(&format!("t: {{source: {{{source}}}, transform: {{{transform}}}, target: {{{target}}}}}"));
        world.run("run").changed([4, 0, 0]);
        world.run("replay t --start 2025-01-01 --end 2025-01-02").failed(&["the range cuts through"]);
        world.app("INSERT INTO src VALUES (2, '2025-02-01 08:00:00', 'b'), (1, '2025-02-01 08:00:00', 'c')");
        for _ in 0..2 {
            world.run("run").succeeded();
            world.expect_query("SELECT v FROM {t}", &["a", "a", "a", "a", "b", "c"]);
        }
        world.run("drop t --yes").succeeded();
    }
}

fn a_watermark_over_a_model_s_table_does_too(world: &World) {
    for rows in ["query: \"SELECT * FROM {{ ref('up') }}\"", "table: s.up"] {
        let source = format!("connection: main, {rows}, watermark: {{columns: n}}");
        world.models(&format!("up: {{}}, t: {{source: {{{source}}}, upstream: [up], target: {{{GROUPS}}}}}"));
        world.write("in/a.csv", "id,n\n1,1\n2,2\n3,3\n4,4\n");
        world.run("run").succeeded();
        world.write("in/b.csv", "id,n\n1,5\n");
        world.run("run up").succeeded();
        world.run("run t").changed([3, 0, 2]);
        world.expect_ids("1 1 2 3 4");
        std::fs::remove_file(world.path("in/b.csv")).unwrap();
        for model in ["t", "up"] {
            world.run(&format!("drop {model} --yes")).succeeded();
        }
    }
}

fn a_range_keeps_the_newest_row_of_a_key_that_is_outside_it(world: &World) {
    source(world, "(1, '2025-01-01 08:00:00'), (1, '2025-02-01 08:00:00'), (2, '2025-03-01 08:00:00')");
    let watermark = "watermark: {columns: at, lookback: 2 days}";
    world.models(&format!(
        "t: {{source: {{{FROM_APP}, {watermark}}}, transform: {{deduplicate_columns: id}}, target: {{{BY_RANGE}}}}}"
    ));
    world.run("run").changed([2, 0, 0]);
    world.run("replay t --start 2025-01-01 --end 2025-01-02").changed([0, 0, 0]);
    world.app("INSERT INTO src (id, at) VALUES (1, '2025-03-02 08:00:00')");
    world.run("run").changed([2, 0, 2]);
    world.expect(&["1|2025-03-02 08:00:00|a", "2|2025-03-01 08:00:00|a"]);
    // A row that a later chunk will delete keeps none from an earlier one.
    world.app("DELETE FROM src WHERE id = 1 AND at > '2025-01-02'");
    world.run("replay t --start 2025-01-01 --end 2025-04-01 --chunk @monthly").succeeded();
    world.expect(&["1|2025-01-01 08:00:00|a", "2|2025-03-01 08:00:00|a"]);
}
