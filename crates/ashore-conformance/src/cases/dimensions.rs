//! `scd2`: versions and their periods.

use super::{Case, FROM_APP, THREE_DAYS, day, load, load_at, source};
use crate::{Ability, World};

pub fn all() -> Vec<Case> {
    cases![
        the_same_batch_three_times_is_the_history_of_once,
        a_late_row_is_cut_into_its_place,
        periods_get_a_time_of_day_together,
        only_a_change_in_a_tracked_column_is_a_version,
        a_number_spelt_another_way_is_no_change,
        old_rows_may_come_again_with_a_new_column,
        a_key_that_was_closed_as_it_began_gets_a_version,
        each_file_is_a_snapshot_that_closes_absent_keys,
        a_key_that_comes_back_as_it_was_is_current_again,
        a_table_without_times_gets_its_history_from_the_clock,
        a_full_reload_builds_the_history_anew,
        rows_without_periods_are_not_taken_for_a_history,
        a_killed_merge_leaves_the_history_whole,
    ]
}

const SCD2: &str = "write_mode: scd2, keys: id, scd2_effective_column: at";

/// Asserts each version as its id, its value, and the days of January that it holds from and to.
#[track_caller]
fn expect(world: &World, versions: &[&str]) {
    let [from, to] =
        ["__valid_from", "__valid_to"].map(|column| format!("CAST(substr({}, 9) AS integer)", day(column)));
    world.expect_query(&format!("SELECT id, v, {from}, {to} FROM {{t}}"), versions);
    world.expect_query("SELECT id FROM {t} WHERE __is_current <> (__valid_to IS NULL) OR __is_current IS NULL", &[]);
}

/// A file of rows that are each an id, a value and a day of January.
fn rows(rows: &str) -> String {
    rows.split_whitespace().fold("id,v,at\n".to_owned(), |text, row| {
        let (start, day) = row.rsplit_once(',').unwrap();
        format!("{text}{start},2025-01-{day:0>2}\n")
    })
}

fn the_same_batch_three_times_is_the_history_of_once(world: &World) {
    world.target(SCD2);
    for counts in [[3, 0, 0], [0, 0, 0], [0, 0, 0]] {
        load(world, &rows("1,b,3 1,a,1 2,c,2")).changed(counts);
        expect(world, &["1|a|1|3", "1|b|3|NULL", "2|c|2|NULL"]);
    }
    world.expect_indexes("t", &["t_uq"]);
}

fn a_late_row_is_cut_into_its_place(world: &World) {
    world.target(SCD2);
    load(world, &rows("1,a,2 1,c,6")).changed([2, 0, 0]);
    // Versions are ended before others are inserted, so this index holds at every step.
    if world.has(Ability::PartialIndexes) {
        world.sql("CREATE UNIQUE INDEX one_current ON {t} (id) WHERE __is_current");
    }
    load(world, &rows("1,b,4")).changed([1, 1, 0]);
    load(world, &rows("1,first,1 1,B,4 1,d,8 1,e,9")).changed([3, 2, 0]);
    expect(world, &["1|first|1|2", "1|a|2|4", "1|B|4|6", "1|c|6|8", "1|d|8|9", "1|e|9|NULL"]);
    load(world, "id,v,at\n1,x,\n").failed(&["line 2", "must give each row a time"]);
}

fn periods_get_a_time_of_day_together(world: &World) {
    world.target("write_mode: scd2, keys: id, scd2_effective_column: Changed At");
    load(world, "id,Changed At\n1,2025-01-01\n1,2025-01-02\n").changed([2, 0, 0]);
    load(world, "id,Changed At\n1,2025-01-02 10:30\n1,2025-01-02\n").changed([1, 1, 0]);
    let periods = [
        "2025-01-01 00:00:00|2025-01-02 00:00:00",
        "2025-01-02 00:00:00|2025-01-02 10:30:00",
        "2025-01-02 10:30:00|NULL",
    ];
    world.expect_query("SELECT __valid_from, __valid_to FROM {t}", &periods);
}

fn only_a_change_in_a_tracked_column_is_a_version(world: &World) {
    for track in ["[v]", "all"] {
        world.target(&format!("{SCD2}, scd2_track: {track}"));
        for batch in ["1,a,1 1,a,2 1,b,4 1,b,5 2,,1", "1,b,6 1,a,7 2,,3", "1,a,1 1,a,2 1,b,4 1,b,5 1,a,7"] {
            world.write("in/a.csv", rows(batch));
            world.run("run").succeeded();
        }
        for late in ["1,b,3", "1,x,4"] {
            world.write("in/a.csv", rows(late));
            world.run("run").failed(&["older than the current version", "2025-01-0"]);
        }
        expect(world, &["1|a|1|4", "1|b|4|7", "1|a|7|NULL", "2|NULL|1|NULL"]);
        world.run("drop t --yes").succeeded();
    }
}

fn a_number_spelt_another_way_is_no_change(world: &World) {
    world.target(&format!("{SCD2}, scd2_track: all"));
    load(world, &rows("1,1.5,1 2,0.1234567890123456789,1")).changed([2, 0, 0]);
    load(world, &rows("1,1.50,2 2,0.12345678901234567890,2")).changed([0, 0, 0]);
}

fn each_file_is_a_snapshot_that_closes_absent_keys(world: &World) {
    world.target(&format!("{SCD2}, scd2_track: all, scd2_missing: close"));
    for (name, snapshot) in [("a", "1,a,1 2,b,1"), ("b", "1,a,2"), ("c", "1,a,3 2,b,3")] {
        world.write(&format!("in/{name}.csv"), rows(snapshot));
    }
    let history = ["1|a|1|NULL", "2|b|1|2", "2|b|3|NULL"];
    world.run("run").loads([3, 0, 0]);
    expect(world, &history);
    world.write("in/b.csv", rows("1,a,2 1,a,2"));
    world.run("run").failed(&["b.csv comes before", "--full-refresh --drop-history"]);
    world.run("run --reload").failed(&["a.csv comes before"]);
    world.run("run --full-refresh --drop-history").loads([3, 0, 0]);
    expect(world, &history);
}

fn a_key_that_comes_back_as_it_was_is_current_again(world: &World) {
    world.target(&format!("{SCD2}, scd2_missing: close, allow_empty: true"));
    load(world, &rows("1,a,1 2,b,2 3,c,3")).changed([3, 0, 0]);
    load_at(world, &rows("1,a,1 3,c,3"), "2025-01-20").changed([0, 1, 0]);
    expect(world, &["1|a|1|NULL", "2|b|2|20", "3|c|3|NULL"]);
    load_at(world, &rows("2,b,2"), "2025-01-21").changed([0, 3, 0]);
    expect(world, &["1|a|1|2", "2|b|2|NULL", "3|c|3|21"]);
    load_at(world, "", "2025-01-22").changed([0, 1, 0]);
    expect(world, &["1|a|1|2", "2|b|2|22", "3|c|3|21"]);
}

fn a_table_without_times_gets_its_history_from_the_clock(world: &World) {
    source(world, THREE_DAYS);
    let target =
        "write_mode: scd2, keys: id, scd2_effective_column: current_date, scd2_track: all, scd2_missing: close";
    world.models(&format!("t: {{source: {{{FROM_APP}}}, target: {{{target}}}}}"));
    world.run("run --now 2025-01-10").changed([3, 0, 0]);
    world.app("DELETE FROM src WHERE id = 1; UPDATE src SET v = 'b' WHERE id = 2");
    world.run("run --now 2025-01-11").changed([1, 2, 0]);
    world.run("run --now 2025-01-12").changed([0, 0, 0]);
    expect(world, &["1|a|10|11", "2|a|10|11", "2|b|11|NULL", "3|a|10|NULL"]);
}

fn a_full_reload_builds_the_history_anew(world: &World) {
    for (strategy, versions) in
        [("from_staging", "1,a,1 1,b,2"), ("swap", "1,b,2 1,a,1"), ("truncate", "1,x,2 1,a,1 1,b,2")]
    {
        world.target(&format!("{SCD2}, truncate_table: true, replace_strategy: {strategy}"));
        world.write("in/a.csv", rows(versions));
        world.run("run").succeeded();
        expect(world, &["1|a|1|2", "1|b|2|NULL"]);
    }
}

fn rows_without_periods_are_not_taken_for_a_history(world: &World) {
    world.target("");
    load(world, &rows("1,a,1")).changed([1, 0, 0]);
    world.target(SCD2);
    load(world, &rows("1,b,2")).failed(&["__valid_from", "has rows without that column"]);
    world.expect(&["1|a|2025-01-01"]);
    if world.has(Ability::Indexes) {
        world.sql("DELETE FROM {t}");
        world.run("reset t").succeeded();
        world.set_up("CREATE UNIQUE INDEX by_id ON {t} (id)");
        load(world, &rows("1,a,1 1,b,2")).failed(&["one row for each id", "--recreate"]);
    }
}

fn a_killed_merge_leaves_the_history_whole(world: &World) {
    world.target(SCD2);
    load(world, &rows("1,a,1")).changed([1, 0, 0]);
    world.write("in/b.csv", rows("1,b,2"));
    for point in ["written", "applied", "prepared"] {
        world.kill_at(point, "run");
        expect(world, &["1|a|1|NULL"]);
    }
    world.run("run").changed([1, 1, 0]);
    expect(world, &["1|a|1|2", "1|b|2|NULL"]);
}

fn old_rows_may_come_again_with_a_new_column(world: &World) {
    world.target(&format!("{SCD2}, scd2_track: all"));
    load(world, &rows("1,a,1 1,a,2 1,b,3")).changed([2, 0, 0]);
    load(world, "id,v,at,w\n1,a,2025-01-01,x\n1,a,2025-01-02,y\n").failed(&["older than the current version"]);
    load(world, "id,v,at,w\n1,a,2025-01-02,x\n1,b,2025-01-03,x\n").changed([0, 1, 0]);
    load(world, "id,v,at,w\n1,a,2025-01-02,x\n1,b,2025-01-04,y\n").changed([1, 1, 0]);
    load(world, "id,v,at,w\n1,b,2025-01-03,z\n").failed(&["older than the current version"]);
    expect(world, &["1|a|1|3", "1|b|3|4", "1|b|4|NULL"]);
}

fn a_key_that_was_closed_as_it_began_gets_a_version(world: &World) {
    world.target(&format!("{SCD2}, scd2_track: all, scd2_missing: close, allow_empty: true"));
    load(world, &rows("1,a,5")).changed([1, 0, 0]);
    load_at(world, &rows(""), "2025-01-01").changed([0, 1, 0]);
    load(world, &rows("1,a,5 1,a,6 1,a,7")).changed([1, 0, 0]);
    expect(world, &["1|a|5|5", "1|a|6|NULL"]);
}
