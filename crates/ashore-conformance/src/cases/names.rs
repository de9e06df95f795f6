//! Names of every length and spelling.

use super::{Case, numbered};
use crate::World;

pub fn all() -> Vec<Case> {
    cases![
        column_names_follow_the_chosen_style,
        colliding_columns_are_both_named,
        sql_in_a_name_is_just_a_name, no_name_confuses_a_merge_a_check_or_a_change_of_columns,
        an_index_name_that_is_taken_gets_a_number,
        a_table_name_over_the_limit_is_refused_before_any_ddl if ShortNames,
        derived_names_over_the_limit_are_shortened_stably if ShortNames,
    ]
}

fn column_names_follow_the_chosen_style(world: &World) {
    world.write("in/a.csv", "CustomerID,HTTPStatus,order-date,123code,Größe,__created_at\n1,2,3,4,5,6\n");
    for (style, names) in [
        ("lower", ["customerid", "httpstatus", "order_date", "_123code", "größe", "__created_at"]),
        ("snake", ["customer_id", "http_status", "order_date", "_123code", "größe", "__created_at"]),
        ("preserve", ["CustomerID", "HTTPStatus", "order-date", "123code", "Größe", "__created_at"]),
    ] {
        for (key, inserted) in [("CustomerID", 1), (names[0], 0)] {
            let load =
                format!("load in URL --table s.{style} --column-names {style} --mode upsert --key {key} --reload");
            world.run(&load).changed([inserted, 0, 0]);
        }
        let columns = names.map(|name| format!("t.\"{name}\"")).join(", ");
        world.expect_query(&format!("SELECT {columns} FROM {{{style}}} t"), &["1|2|3|4|5|6"]);
    }
}

fn colliding_columns_are_both_named(world: &World) {
    world.write("in/a.csv", "order-date,order date\n1,2\n");
    world.run("load in URL --table s.t").failed(&["\"order-date\"", "\"order date\""]);
    assert!(world.tables().is_empty());
}

fn sql_in_a_name_is_just_a_name(world: &World) {
    const NAME: &str = "a\"b; drop table x --'$1?";
    world.set_up("CREATE TABLE {x} (id bigint)");
    world.write("in/a.csv", format!("\"{}\",v\n1,'); drop table x --\n", NAME.replace('"', "\"\"")));
    let name = format!("'{}'", NAME.replace('\'', "''"));
    let windowed = format!(
        "write_mode: recreate_partition, columns: [{{name: {name}, type: int, partition_on: true}}, {{name: v, type: text}}]"
    );
    for (more, range) in [
        ("write_mode: upsert", ""),
        ("write_mode: upsert, staging: {write_mode: upsert}", ""),
        ("truncate_table: true, replace_strategy: swap", ""),
        ("recreate_table: true", ""),
        (&windowed, "--since 0 --until 9"),
    ] {
        let target = format!(
            "schema: {name}, staging_schema: {name}, keys: [{name}], indexes: [{{columns: [v, {name}]}}], {more}"
        );
        world.models(&format!("{name}: {{transform: {{column_names: preserve}}, target: {{{target}}}}}"));
        world.run(&format!("run --reload {range}")).succeeded();
        world.expect_query(&format!("SELECT * FROM {{{NAME}.{NAME}}}"), &["1|'); drop table x --"]);
    }
    assert_eq!(world.tables(), [format!("{NAME}.{NAME}"), "s.x".to_owned()]);
}

fn an_index_name_that_is_taken_gets_a_number(world: &World) {
    world.set_up("CREATE TABLE {t_uq} (id bigint)");
    world.write("in/a.csv", numbered(1));
    world.run("load in URL --table s.t --key id").changed([1, 0, 0]);
    // In some databases an index may have a table's name.
    let indexes = world.store.indexes("s", "t");
    assert!(indexes == ["t_uq2"] || indexes == ["t_uq"] || !world.has(crate::Ability::Indexes), "{indexes:?}");
}

fn a_table_name_over_the_limit_is_refused_before_any_ddl(world: &World) {
    let name = "t".repeat(63);
    world.write("in/a.csv", numbered(1));
    world.run(&format!("load in URL --table s.{name}")).changed([1, 0, 0]);
    world.write("in/a.csv", numbered(2));
    world.run(&format!("load in URL --table s.{name} --truncate --table-suffix v2")).refused(&["66 bytes"]);
    world.expect_query(&format!("SELECT * FROM {{{name}}}"), &["1|v"]);
    assert_eq!(world.tables().len(), 1);
}

fn derived_names_over_the_limit_are_shortened_stably(world: &World) {
    let (name, column) = ("t".repeat(62), "ö".repeat(40));
    world.write("in/a.csv", format!("id,{column}a,{column}b\n1,2,3\n"));
    let target =
        format!("write_mode: upsert, keys: id, indexes: [{{columns: {column}a}}], staging: {{table_prefix: {name}}}");
    world.models(&format!("{name}: {{target: {{{target}}}}}"));
    world.run("run").changed([1, 0, 0]);
    let indexes = world.store.indexes("s", &name);
    world.append("in/a.csv", "1,2,4\n");
    world.run("run").changed([0, 1, 0]);
    world.expect_query(&format!("SELECT * FROM {{{name}}}"), &["1|2|4"]);
    assert!(indexes.len() == 2 && world.store.indexes("s", &name) == indexes, "{indexes:?}");
}

fn no_name_confuses_a_merge_a_check_or_a_change_of_columns(world: &World) {
    let (name, header) = (r#"'a"b; drop table x --''$1?'"#, r#"c,l,n,r,s,t,u,"a""b; drop table x --'$1?""#);
    let scd2 = "write_mode: scd2, scd2_effective_column: t, scd2_track: all, scd2_missing: close";
    for (mode, counts) in [("write_mode: merge_overwrite", [1, 0, 1]), (scd2, [1, 1, 0])] {
        let transform = format!("column_names: preserve, audit_columns: true, latest_data_columns: [{name}, u]");
        let checks = format!("[{{not_null: {name}}}, {{unique: [c, {name}]}}]");
        world.models(&format!(
            "t: {{transform: {{{transform}}}, checks: {checks}, target: {{{mode}, keys: [c, l, n, r, s], type_changes: widen_to_text}}}}"
        ));
        world.write("in/a.csv", format!("{header}\n1,1,1,1,1,1,1,1\n"));
        world.run("run").changed([1, 0, 0]);
        world.write("in/a.csv", format!("{header},\"x\"\" text); --\"\n1,1,1,1,1,2,1,1.0000000000000000000001,new\n"));
        world.run("run").changed(counts).said(&["is widened", "gets the column"]);
        world.run("drop t --yes").succeeded();
    }
}
