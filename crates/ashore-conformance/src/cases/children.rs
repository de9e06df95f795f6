//! Child tables follow their root in every write mode.

use ashore_core::fault;

use super::{load, load_at};
use crate::{Ability, World};

pub fn all() -> Vec<super::Case> {
    cases![
        lists_become_tables_at_any_depth,
        a_parent_brings_all_of_its_children,
        only_the_winning_version_has_children,
        a_full_reload_replaces_every_table,
        deleted_parents_take_their_children,
        overwritten_parents_take_their_children,
        a_window_replaces_its_children,
        each_version_keeps_its_children,
        a_rejected_or_filtered_parent_has_no_children,
        new_lists_and_columns_are_followed,
        a_bad_item_lands_nothing,
        a_kill_leaves_no_parent_without_children,
        verify_and_drop_reach_the_children if Source,
        a_lost_child_table_is_refused,
        a_null_object_clears_its_flattened_columns,
        an_objects_name_stands_for_all_that_is_in_it,
        a_hint_reaches_into_a_list,
        an_edit_leaves_no_stale_child,
    ]
}

const UPSERT: &str = "child_tables: true, write_mode: upsert, keys: id";

/// A JSON line for each order, which is written as its id, its `v` and the letters of its items: `1 2 ab`.
fn orders(orders: &[&str]) -> String {
    let line = |order: &&str| {
        let [id, v, items] = [0, 1, 2].map(|at| order.split(' ').nth(at).unwrap_or_default());
        let items = Vec::from_iter(items.chars().map(|sku| format!(r#"{{"sku": "{sku}"}}"#)));
        format!("{{\"id\": {id}, \"v\": {v}, \"items\": [{}]}}\n", items.join(","))
    };
    orders.iter().map(line).collect()
}

/// Asserts each item as its order's id and its letter. An item without an order shows as NULL.
#[track_caller]
fn expect_items(world: &World, expected: &str) {
    let sql = "SELECT t.id, c.sku FROM {t__items} c LEFT JOIN {t} t ON t.__id = c.__parent_id";
    world.expect_query(sql, &Vec::from_iter(expected.split_whitespace()));
}

fn lists_become_tables_at_any_depth(world: &World) {
    world.target("child_tables: true");
    let first = r#"{"id": 1, "ship": {"city": "Lund", "via": ["air"]}, "items": [{"size": {"cm": 2}, "tags": [7, 8]}, {"tags": []}]}"#;
    load(world, &format!("{first}\n{first}\n{{\"id\": 2, \"items\": null}}\n")).changed([3, 0, 0]);
    world.expect_query("SELECT id, ship__city FROM {t}", &["1|Lund", "1|Lund", "2|NULL"]);
    world.expect_query("SELECT count(DISTINCT __id) FROM {t}", &["3"]);
    world.expect_query("SELECT value FROM {t__ship__via}", &["air", "air"]);
    world.expect_query("SELECT __index, size__cm FROM {t__items}", &["0|2", "0|2", "1|NULL", "1|NULL"]);
    let tags = "SELECT t.id, i.__index, g.__index, g.value FROM {t__items__tags} g
        JOIN {t__items} i ON i.__id = g.__parent_id JOIN {t} t ON t.__id = g.__root_id AND t.__id = i.__parent_id";
    world.expect_query(tags, &["1|0|0|7", "1|0|1|8", "1|0|0|7", "1|0|1|8"]);
    world.run("run").skipped();
    load(world, &orders(&["3 1 a"])).changed([1, 0, 0]);
    world.expect_query("SELECT count(*), count(sku) FROM {t__items}", &["5|1"]);
}

fn a_parent_brings_all_of_its_children(world: &World) {
    world.target(UPSERT);
    load(world, &orders(&["1 1 abc", "2 1 de", "3 1 f", "4 1 g"])).changed([4, 0, 0]);
    let ids = world.sql("SELECT __id FROM {t} ORDER BY id");
    load(world, &orders(&["1 1 ac", "2 1"])).changed([0, 2, 0]);
    expect_items(world, "1|a 1|c 3|f 4|g");
    load(world, "{\"id\": 3, \"v\": 2}\n").changed([0, 1, 0]);
    expect_items(world, "1|a 1|c 4|g");
    assert_eq!(world.sql("SELECT __id FROM {t} ORDER BY id"), ids);

    // What an item or an object leaves out is gone too.
    load(world, r#"{"id": 4, "to": {"city": "Lund", "zip": 1}, "items": [{"sku": "g", "n": 1}]}"#).succeeded();
    load(world, r#"{"id": 4, "to": {"zip": 2}, "items": [{"sku": "h"}]}"#).succeeded();
    world.expect_query("SELECT n FROM {t__items} WHERE sku = 'h'", &["NULL"]);
    world.expect_query("SELECT v, to__city, to__zip FROM {t} WHERE id = 4", &["1|NULL|2"]);
}

fn only_the_winning_version_has_children(world: &World) {
    world.transform("latest_data_columns: v", UPSERT);
    load(world, &orders(&["1 2 ab", "1 1 xyz", "2 1 x", "2 2 c"])).succeeded();
    expect_items(world, "1|a 1|b 2|c");
    load(world, &orders(&["2 4 d", "2 3 xy"])).succeeded();
    expect_items(world, "1|a 1|b 2|d");
}

fn a_full_reload_replaces_every_table(world: &World) {
    let hows =
        ["truncate_table: true", "truncate_table: true, replace_strategy: swap", "recreate_table: true, keys: id"];
    for how in hows {
        world.target(&format!("child_tables: true, {how}"));
        for (rows, items) in [(&["1 1 ab", "2 1 c"][..], "1|a 1|b 2|c"), (&["2 1 d"], "2|d"), (&["3 1"], "")] {
            world.write("in/a.jsonl", orders(rows));
            world.run("run").succeeded();
            expect_items(world, items);
        }
    }
}

fn deleted_parents_take_their_children(world: &World) {
    world.target("child_tables: true, write_mode: mirror, keys: id");
    load(world, &orders(&["1 1 ab", "2 1 c"])).succeeded();
    load(world, &orders(&["2 1 cd"])).changed([0, 1, 1]);
    expect_items(world, "2|c 2|d");

    let world = &world.another();
    world.target("child_tables: true, write_mode: mirror, keys: id, soft_delete: true");
    load(world, &orders(&["1 1 ab", "2 1 c"])).succeeded();
    load(world, &orders(&["2 1 d"])).changed([0, 1, 1]);
    expect_items(world, "1|a 1|b 2|d");
}

fn overwritten_parents_take_their_children(world: &World) {
    world.target("child_tables: true, write_mode: merge_overwrite, keys: id");
    load(world, &orders(&["1 1 a", "1 2 b", "2 1 c"])).succeeded();
    load(world, &orders(&["1 3 d", "1 4 e"])).succeeded();
    expect_items(world, "1|d 1|e 2|c");
}

fn a_window_replaces_its_children(world: &World) {
    world.models("t: {windows: {column: v}, target: {child_tables: true, write_mode: recreate_partition}}");
    world.write("in/a.jsonl", orders(&["1 1 ab", "2 2 c"]));
    world.run("run --since 0 --until 9").succeeded();
    world.write("in/a.jsonl", orders(&["1 1 x", "3 2 d"]));
    world.run("run --since 2 --until 9").succeeded();
    expect_items(world, "1|a 1|b 3|d");
}

fn each_version_keeps_its_children(world: &World) {
    world.target("child_tables: true, write_mode: scd2, keys: id, scd2_effective_column: now(), scd2_track: all");
    load_at(world, &orders(&["1 1 ab", "2 1 c"]), "2026-01-01").succeeded();
    load_at(world, &orders(&["1 1 a", "2 1 c"]), "2026-01-02").succeeded();
    let sql = "SELECT t.id, c.sku FROM {t} t JOIN {t__items} c ON t.__id = c.__parent_id WHERE __valid_to IS NULL";
    world.expect_query(sql, &["1|a", "2|c"]);
    expect_items(world, "1|a 1|b 1|a 2|c");
}

fn a_rejected_or_filtered_parent_has_no_children(world: &World) {
    world.transform(
        "filter: id <> 3, schema_hints: [{column: v, type: bigint}]",
        &format!("{UPSERT}, on_bad_row: reject"),
    );
    load(world, &orders(&["1 1 a", "2 \"x\" b", "3 1 c"])).changed([1, 0, 0]);
    load(world, &orders(&["1 \"x\" d", "4 1 e"])).changed([1, 0, 0]);
    expect_items(world, "1|a 4|e");
}

fn new_lists_and_columns_are_followed(world: &World) {
    world.target(UPSERT);
    load(world, r#"{"id": 1, "items": []}"#).succeeded();
    load(world, r#"{"id": 2, "items": [{"n": 1}]}"#).succeeded();
    load(world, r#"{"id": 3, "items": [{"n": 1.25, "on": "2025-01-02"}], "tags": ["x"]}"#).succeeded();
    world.expect_query("SELECT n FROM {t__items}", &["1", "1.25"]);
    world.expect_query("SELECT value FROM {t__tags}", &["x"]);
    world.target(&format!("{UPSERT}, new_columns: error"));
    load(world, r#"{"id": 4, "notes": ["y"]}"#).failed(&["notes", "new_columns"]);
    world.expect_ids("1 2 3");
}

fn a_bad_item_lands_nothing(world: &World) {
    world.target(&format!("{UPSERT}, type_changes: error"));
    load(world, r#"{"id": 1, "items": [{"n": 1}]}"#).succeeded();
    load(world, r#"{"id": 2, "items": [{"n": "many"}]}"#).failed(&["t__items", "many"]);
    world.expect_ids("1");
    world.expect_query("SELECT n FROM {t__items}", &["1"]);
}

fn a_kill_leaves_no_parent_without_children(world: &World) {
    // Only a lake lacks these, and there the children follow the root's commit.
    let is_atomic = world.has(Ability::Statements);
    for point in fault::POINTS {
        let world = &world.another();
        world.target(UPSERT);
        let loads = [(["1 1 ab", "2 1 c"], "1|a 1|b 2|c"), (["1 2 d", "3 2 e"], "1|d 2|c 3|e")];
        for (at, (rows, items)) in loads.into_iter().enumerate() {
            world.write(&format!("in/{at}.jsonl"), orders(&rows));
            world.pause_at(point, "run").kill();
            world.store.outlive_runs();
            match (is_atomic && world.tables().contains(&"s.t".to_owned()), at) {
                (false, _) => {}
                (_, 1) if point != fault::COMMITTED => expect_items(world, loads[0].1),
                _ => expect_items(world, items),
            }
            world.run("run").succeeded();
            expect_items(world, items);
        }
        assert_eq!(world.tables().len(), 2, "{:?}", world.tables());
    }
}

fn verify_and_drop_reach_the_children(world: &World) {
    world.target(UPSERT);
    load(world, &orders(&["1 1 ab", "2 1 c"])).succeeded();
    let when = if world.has(Ability::Statements) { "commit together" } else { "follow the root's commit" };
    assert!(world.run("plan").succeeded().stdout.contains(when));
    world.run("report --output r.html").succeeded();
    assert!(std::fs::read_to_string(world.path("r.html")).unwrap().contains("t__items"));
    world.run("verify t").succeeded();
    world.sql("DELETE FROM {t__items} WHERE sku = 'b'");
    assert_eq!(world.run("verify t").failed(&[]).json()["differences"][0]["missing"], 1);
    world.run("verify t --repair").succeeded();
    expect_items(world, "1|a 1|b 2|c");
    world.run("drop t --yes").succeeded();
    assert_eq!(world.tables(), [""; 0]);
}

fn a_lost_child_table_is_refused(world: &World) {
    world.target(UPSERT);
    load(world, &orders(&["1 1 ab"])).succeeded();
    for (loss, order) in [("DELETE FROM {t__items}", "2 1 c"), ("DROP TABLE {t__items}", "2 2 c")] {
        load(world, &orders(&[order])).succeeded();
        world.sql(loss);
        world.run("run").refused_for_state(&["child table", "--full-refresh"]);
        world.run("run --full-refresh").succeeded();
        expect_items(world, "1|a 1|b 2|c");
    }
}

fn a_null_object_clears_its_flattened_columns(world: &World) {
    world.models("t: {source: {read_options: {flatten: true}}, target: {write_mode: upsert, keys: id}}");
    let row = |id, rest| format!("{{\"id\": {id}{rest}}}\n");
    let full = r#", "to": {"at": {"zip": 1}}"#;
    load(world, &[1, 2, 3, 4].map(|id| row(id, full)).concat()).succeeded();
    load(world, &[row(1, r#", "to": null"#), row(2, ""), row(5, full)].concat()).succeeded();
    load(world, &[row(3, r#", "to": {"at": null}"#), row(4, "")].concat()).succeeded();
    world.expect(&["1|NULL", "2|1", "3|NULL", "4|1", "5|1"]);
}

fn an_objects_name_stands_for_all_that_is_in_it(world: &World) {
    let rows = concat!(
        r#"{"id": 1, "card": {"no": "x", "uses": [1]}, "to": {"zip": 2}, "tags": [3]}"#,
        "\n",
        r#"{"id": 2, "card": null}"#
    );
    for transform in ["filter: card IS NULL", "additional_columns: [{column: tags, expression: '0'}]"] {
        world.transform(transform, UPSERT);
        load(world, rows).said(&["the transform uses"]);
    }
    for transform in ["drop_columns: card", "select_columns: [id, to, tags]"] {
        let world = &world.another();
        world.transform(transform, UPSERT);
        load(world, rows).succeeded();
        assert_eq!(world.tables().len(), 2);
        assert_eq!(
            Vec::from_iter(world.columns().iter().filter_map(|it| it.split(' ').next())),
            ["id", "to__zip", "__id", "__children"]
        );
    }
}

fn a_hint_reaches_into_a_list(world: &World) {
    world
        .transform("schema_hints: [{column: 'items[].sku', type: text}, {column: 'items[].tags', type: json}]", UPSERT);
    load(world, r#"{"id": 1, "items": [{"sku": 1, "tags": [7]}]}"#).succeeded();
    load(world, r#"{"id": 2, "items": [{"sku": "x"}]}"#).succeeded();
    load(world, r#"{"id": 3}"#).succeeded();
    world.expect_query("SELECT sku, tags FROM {t__items}", &["1|[7]", "x|NULL"]);
}

fn an_edit_leaves_no_stale_child(world: &World) {
    world.target(UPSERT);
    load(world, &orders(&["1 1 a", "2 1 b"])).succeeded();
    world.target("child_tables: true, write_mode: upsert, keys: [id, v]");
    world.write("in/001.jsonl", orders(&["1 1 c"]));
    world.run("run --keep-state").succeeded();
    load(world, &orders(&["2 1 d"])).succeeded();
    expect_items(world, "1|c 2|d");
    world.target("write_mode: upsert, keys: [id, v]");
    world.run("run --full-refresh").failed(&["would keep old rows"]);
}
