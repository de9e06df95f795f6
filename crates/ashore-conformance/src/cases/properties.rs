//! Seeded random batches through every write mode, beside a model of that mode in memory.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::Case;
use crate::World;

const SEEDS: u64 = 3;
const BATCHES: u32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Row {
    id: u8,
    /// A day of January.
    at: u32,
    v: Option<char>,
    seq: Option<u8>,
    /// The day on which a version ends.
    to: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Append,
    Deduplicate,
    Reload,
    Upsert,
    UpsertLatest,
    Window,
    Groups,
    GroupsLatest,
    Range,
    Scd2,
    Scd2Latest,
    Tracked,
    Snapshots,
}

pub fn all() -> Vec<Case> {
    use Mode::*;
    let modes = [
        Append,
        Deduplicate,
        Reload,
        Upsert,
        UpsertLatest,
        Window,
        Groups,
        GroupsLatest,
        Range,
        Scd2,
        Scd2Latest,
        Tracked,
        Snapshots,
    ];
    let case = |mode: Mode| Case {
        name: format!("properties::{mode:?}_ends_as_its_model_does").to_lowercase(),
        needs: &[],
        body: Box::new(move |world| (0..SEEDS).for_each(|seed| compare(world, mode, seed))),
    };
    modes.into_iter().map(case).chain(cases![any_order_and_batching_gives_one_history,]).collect()
}

fn date(day: u32) -> String {
    format!("2025-01-{day:02}")
}

fn text(value: Option<impl ToString>, null: &str) -> String {
    value.map_or(null.to_owned(), |value| value.to_string())
}

impl Row {
    fn random(random: &mut Rng, days: std::ops::Range<u32>) -> Self {
        let (v, seq) =
            (random.choice([None, Some('a'), Some('b')]).flatten(), random.choice([None, Some(9), Some(10)]).flatten());
        Self { id: random.u8(1..5), at: random.u32(days), v, seq, to: None }
    }

    fn cells(&self, separator: &str, null: &str) -> String {
        [self.id.to_string(), date(self.at), text(self.v, null), text(self.seq, null)].join(separator)
    }
}

impl Mode {
    fn has_history(self) -> bool {
        matches!(self, Self::Scd2 | Self::Scd2Latest | Self::Tracked | Self::Snapshots)
    }

    fn goes_by_seq(self) -> bool {
        matches!(self, Self::Deduplicate | Self::UpsertLatest | Self::GroupsLatest | Self::Scd2Latest)
    }

    fn set_up(self, world: &World, seed: u64) {
        let scd2 = "write_mode: scd2, keys: id, scd2_effective_column: at";
        let target = match self {
            Self::Append | Self::Deduplicate => "write_mode: append".to_owned(),
            Self::Reload => "write_mode: upsert, keys: id, truncate_table: true".to_owned(),
            Self::Upsert | Self::UpsertLatest => "write_mode: upsert, keys: id".to_owned(),
            Self::Window => "write_mode: recreate_partition".to_owned(),
            Self::Groups | Self::GroupsLatest => "write_mode: merge_overwrite, keys: id".to_owned(),
            Self::Range => "write_mode: merge_overwrite, replace_by_watermark: true".to_owned(),
            Self::Scd2 | Self::Scd2Latest => scd2.to_owned(),
            Self::Tracked => format!("{scd2}, scd2_track: [v]"),
            Self::Snapshots => format!("{scd2}, scd2_track: [v], scd2_missing: close"),
        };
        let collapses = target.contains("upsert") || self.has_history();
        let staging = ["auto", "{keep_after_apply: true}", if collapses { "{write_mode: upsert}" } else { "always" }]
            [seed as usize % 3];
        let transform = [
            (self.goes_by_seq(), "latest_data_columns: seq"),
            (self == Self::Deduplicate, "deduplicate_columns: id"),
            (seed == 1, "audit_columns: true"),
            (true, "schema_hints: [{column: at, type: date}, {column: seq, type: int}]"),
        ];
        let transform: Vec<_> = transform.into_iter().filter_map(|(applies, key)| applies.then_some(key)).collect();
        let rest = match self {
            Self::Window => "windows: {column: at}",
            Self::Range => "source: {watermark: {columns: at, lookback: 2 days}}",
            Self::Append | Self::Deduplicate => "source: {on_changed_file: load}",
            _ => "state: true",
        };
        world.models(&format!(
            "t: {{{rest}, transform: {{{}}}, target: {{{target}, staging: {staging}}}}}",
            transform.join(", ")
        ));
    }

    /// The batch's winner for each value of `key`.
    fn winners<K: Ord>(self, batch: &[Row], key: impl Fn(&Row) -> K) -> Vec<Row> {
        let mut winners: BTreeMap<K, Row> = BTreeMap::new();
        for row in batch {
            let winner = winners.entry(key(row)).or_insert(*row);
            *winner = if self.goes_by_seq() && winner.seq > row.seq { *winner } else { *row };
        }
        winners.into_values().collect()
    }

    /// `days` is the load's window, or the range that its watermark reads, or starts with its snapshot's day.
    fn apply(self, table: &mut Vec<Row>, batch: &[Row], days: std::ops::Range<u32>) {
        let newest = |rows: &[Row], id: u8| rows.iter().filter(|row| row.id == id).map(|row| row.seq).max();
        match self {
            Self::Append => table.extend(batch),
            Self::Deduplicate => table.extend(self.winners(batch, |row| row.id)),
            Self::Reload => *table = self.winners(batch, |row| row.id),
            Self::Upsert | Self::UpsertLatest => *table = self.winners(&[table, batch].concat(), |row| row.id),
            Self::Window | Self::Range => {
                table.retain(|row| !days.contains(&row.at));
                table.extend(batch.iter().filter(|row| days.contains(&row.at)));
            }
            Self::Groups | Self::GroupsLatest => {
                let takes = |id: &u8| !self.goes_by_seq() || newest(batch, *id) >= newest(table, *id);
                let ids: BTreeSet<_> = batch.iter().map(|row| row.id).filter(takes).collect();
                table.retain(|row| !ids.contains(&row.id));
                table.extend(batch.iter().filter(|row| ids.contains(&row.id)));
            }
            Self::Scd2 | Self::Scd2Latest => {
                let all = self.winners(&[table, batch].concat(), |row| (row.id, row.at));
                let next = |row: &Row| all.iter().find(|it| it.id == row.id && it.at > row.at).map(|it| it.at);
                *table = all.iter().map(|row| Row { to: next(row), ..*row }).collect();
            }
            Self::Tracked | Self::Snapshots => {
                let is_absent = |row: &&mut Row| self == Self::Snapshots && newest(batch, row.id).is_none();
                table.iter_mut().filter(is_absent).for_each(|row| row.to = row.to.or(Some(days.start)));
                for row in self.winners(batch, |row| (row.id, row.at)) {
                    match table.iter_mut().find(|it| it.id == row.id && it.to.is_none()) {
                        Some(current) if current.v == row.v => continue,
                        Some(current) => current.to = Some(row.at),
                        None => {}
                    }
                    table.push(row);
                }
            }
        }
    }
}

fn run(world: &World, batch: &[Row], number: u32, arguments: &str) {
    // The header makes it a changed file, also if it has the rows of the one before.
    let header = format!("{},at,v,seq\n", ["id", "ID"][number as usize % 2]);
    world.write("in/a.csv", batch.iter().fold(header, |text, row| text + &row.cells(",", "") + "\n"));
    world.run(&format!("run --allow-empty {arguments}")).succeeded();
}

#[track_caller]
fn expect(world: &World, mode: Mode, table: &[Row]) {
    let period =
        |row: &Row| format!("|{}|{}|{}", date(row.at), text(row.to.map(date), "NULL"), u8::from(row.to.is_none()));
    let rows: Vec<_> = table
        .iter()
        .map(|row| row.cells("|", "NULL") + &if mode.has_history() { period(row) } else { String::new() })
        .collect();
    let periods =
        if mode.has_history() { ", __valid_from, __valid_to, CASE WHEN __is_current THEN 1 ELSE 0 END" } else { "" };
    world.expect_query(
        &format!("SELECT id, at, v, seq{periods} FROM {{t}}"),
        &rows.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

fn compare(world: &World, mode: Mode, seed: u64) {
    let (mut random, mut table, mut stored) = (Rng::with_seed(seed * 100 + mode as u64), Vec::new(), 0_u32);
    mode.set_up(world, seed);
    for number in 0..BATCHES {
        let (start, first) = (random.u32(1..6), number * 3 + 1);
        let (days, drawn) = match mode {
            Mode::Window => (start..start + 2, 1..7),
            Mode::Range => (stored.saturating_sub(2)..32, 1..number + 4),
            Mode::Tracked => (0..0, first..first + 3),
            Mode::Snapshots => (first..first, first..first + 1),
            _ => (0..0, 1..7),
        };
        let batch: Vec<_> =
            (0..random.usize(usize::from(number == 0)..9)).map(|_| Row::random(&mut random, drawn.clone())).collect();
        let range = if mode == Mode::Window {
            format!("--since {} --until {} --reload", date(days.start), date(days.end))
        } else {
            String::new()
        };
        run(world, &batch, number, &format!("--now {} {range}", date(first)));
        stored = batch.iter().map(|row| row.at).fold(stored, u32::max);
        mode.apply(&mut table, &batch, days);
        expect(world, mode, &table);
    }
    world.run("drop t --yes").succeeded();
}

fn any_order_and_batching_gives_one_history(world: &World) {
    let (mut random, mut history) = (Rng::with_seed(1), Vec::new());
    let drawn: Vec<_> = (0..30).map(|_| Row::random(&mut random, 1..9)).collect();
    Mode::Scd2.apply(&mut history, &drawn, 0..0);
    for seed in 0..6 {
        Mode::Scd2.set_up(world, seed);
        let mut rows: Vec<_> = history.iter().chain(history.iter().filter(|_| random.bool())).copied().collect();
        random.shuffle(&mut rows);
        for (number, batch) in (0..).zip(rows.chunks([99, 3, 5, 7, 11, 17][seed as usize])) {
            run(world, batch, number, "");
        }
        expect(world, Mode::Scd2, &history);
        world.run("drop t --yes").succeeded();
    }
}
