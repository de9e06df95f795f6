//! SQLite as a source, whose columns may hold anything.

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![values_arrive_by_their_declared_or_their_stored_types, a_value_against_its_column_s_type_is_a_bad_row,]
}

fn values_arrive_by_their_declared_or_their_stored_types(world: &World) {
    world.app(
        "CREATE TABLE src (id integer PRIMARY KEY, code varchar(2), price decimal(9,2), data blob, mixed, at datetime); \
         INSERT INTO src VALUES (9223372036854775807, '00420', 12.5, '\\x41', 1, '2025-01-01T10:00:00+02:00'), \
         (-1, '', NULL, x'00ff', 0.1, NULL)",
    );
    world.run("load sqlite:app.db URL --source-table src --table s.t --chunk-rows 1").changed([2, 0, 0]);
    world.expect_query(
        "SELECT id, code, data, mixed FROM {t}",
        &["9223372036854775807|00420|\\x5c783431|1", "-1||\\x00ff|0.1"],
    );
    world.expect_query("SELECT count(*) FROM {t} WHERE price = 12.5 AND at = '2025-01-01 08:00:00+00:00'", &["1"]);
}

fn a_value_against_its_column_s_type_is_a_bad_row(world: &World) {
    for (ty, value, shown) in [("integer", "'n/a'", "\"n/a\""), ("text", "CAST(x'ff' AS text)", "not UTF-8")] {
        world.app(&format!(
            "DROP TABLE IF EXISTS src; CREATE TABLE src (v {ty}); INSERT INTO src VALUES (1), ({value})"
        ));
        world.run("load sqlite:app.db URL --source-table src").failed(&["src, row 2, column \"v\"", shown]);
    }
    assert!(world.tables().is_empty());

    // One that a wider type of that kind holds gets such a type.
    world.app("DROP TABLE src; CREATE TABLE src (v decimal(9,2)); INSERT INTO src VALUES (1.005)");
    world.run("load sqlite:app.db URL --source-table src --table s.t").changed([1, 0, 0]);
    world.expect(&["1.005"]);
}
