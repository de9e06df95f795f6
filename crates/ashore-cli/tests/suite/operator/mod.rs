//! Seeded sequences of what people do to a model, its source and its table, beside an oracle in memory.
//!
//! `ASHORE_TEST_SEQUENCES` sets how many the careless operator draws, and `ASHORE_TEST_SEED` the first one's seed.

mod database;
mod files;

use ashore_conformance::{Ran, World};
use ashore_core::fault;
use fastrand::Rng;

/// So many cases share the careless operator's sequences.
const SHARES: u64 = 4;

pub type Case = (String, Box<dyn FnOnce(&World) + Send>);

pub fn all(sequences: u64) -> Vec<Case> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (first, count) =
        (number("ASHORE_TEST_SEED").unwrap_or(0), number("ASHORE_TEST_SEQUENCES").unwrap_or(sequences));
    let careless = (0..SHARES).map(|share| -> Case {
        let seeds = (first..first + count).filter(move |seed| seed % SHARES == share);
        let name = format!("operator::a_careless_one_gets_the_right_table_or_a_way_to_it_{share}");
        (name, Box::new(move |world| seeds.for_each(|seed| Operator::new(&world.another(), seed).act_carelessly())))
    });
    careless.collect()
}

pub fn ordinary() -> Vec<Case> {
    let case = |(seed, setup): (u64, &Setup)| -> Case {
        let name = format!("operator::weeks_of_ordinary_use_meet_no_refusal_{}", setup.name);
        (name, Box::new(move |world| Operator::new(world, seed).act_carefully()))
    };
    (0..).zip(&SETUPS).filter(|(_, setup)| setup.name != "whole_append").map(case).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Append,
    Upsert,
    Overwrite,
    Scd2,
    Partitions,
    Truncate,
}

/// What a model goes by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum By {
    Nothing,
    Time,
    Id,
    Windows,
}

#[derive(Debug, Clone, Copy)]
struct Setup {
    name: &'static str,
    has_files: bool,
    mode: Mode,
    by: By,
}

const fn setup(name: &'static str, has_files: bool, mode: Mode, by: By) -> Setup {
    Setup { name, has_files, mode, by }
}

const SETUPS: [Setup; 19] = [
    setup("appended_files", true, Mode::Append, By::Nothing),
    setup("appended_files_by_time", true, Mode::Append, By::Time),
    setup("appended_files_by_window", true, Mode::Append, By::Windows),
    setup("upserted_files", true, Mode::Upsert, By::Nothing),
    setup("upserted_files_by_time", true, Mode::Upsert, By::Time),
    setup("overwriting_files", true, Mode::Overwrite, By::Nothing),
    setup("files_of_versions", true, Mode::Scd2, By::Nothing),
    setup("files_of_partitions", true, Mode::Partitions, By::Windows),
    setup("reloaded_files", true, Mode::Truncate, By::Nothing),
    setup("whole_append", false, Mode::Append, By::Nothing),
    setup("append_by_time", false, Mode::Append, By::Time),
    setup("append_by_id", false, Mode::Append, By::Id),
    setup("append_by_window", false, Mode::Append, By::Windows),
    setup("whole_upsert", false, Mode::Upsert, By::Nothing),
    setup("upsert_by_time", false, Mode::Upsert, By::Time),
    setup("overwrite_by_time", false, Mode::Overwrite, By::Time),
    setup("versions_by_time", false, Mode::Scd2, By::Time),
    setup("partitions", false, Mode::Partitions, By::Windows),
    setup("reload", false, Mode::Truncate, By::Nothing),
];

impl Setup {
    fn is_keyed(self) -> bool {
        matches!(self.mode, Mode::Upsert | Mode::Overwrite | Mode::Scd2)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Row {
    id: u32,
    at: String,
    v: String,
}

/// The time so many seconds into this day, counted from the start of 2025.
fn time(day: u32, second: u32) -> String {
    let start = jiff::civil::date(2025, 1, 1).at(0, 0, 0, 0);
    (start + jiff::Span::new().days(day).seconds(second)).strftime("%F %T").to_string()
}

/// A source, with all that the oracle must know of it.
trait Source {
    /// The keys of the model's source.
    fn keys(&self) -> String;

    /// The URL of the connection `app`.
    fn url(&self) -> String {
        "sqlite:app.db".to_owned()
    }

    /// Gets the rows of a new day, or whatever else is its right.
    fn live(&mut self, rng: &mut Rng, day: u32) -> String;

    /// Suffers something that is not.
    fn suffer(&mut self, rng: &mut Rng, day: u32, is_renamed: bool) -> String;

    /// Whether the model has been pointed at another place since the last run.
    fn has_moved(&self) -> bool;

    fn before_run(&mut self) {}

    /// Whether there is nothing to load a table anew from.
    fn is_empty(&self) -> bool {
        false
    }

    /// A run has succeeded.
    fn loaded(&mut self, rng: &mut Rng);

    /// The table is loaded anew, from what there is.
    fn forget_history(&mut self);

    /// Does what a refusal asks that is no command. False if it asks nothing of the kind.
    fn obey(&mut self, _rng: &mut Rng, _hint: &str) -> bool {
        false
    }

    /// The rows that the table must have, before any transform.
    fn expected(&self) -> Vec<Row>;
}

struct Operator<'w> {
    world: &'w World,
    setup: Setup,
    source: Box<dyn Source + 'w>,
    rng: Rng,
    day: u32,
    /// The number in the model's name, and the one that it had at the last run.
    names: [u32; 2],
    /// The filter leaves this id out.
    unwanted: u32,
    is_upper: bool,
    has_extra: bool,
    /// In the filter's text, which the rows do not depend on.
    spaces: usize,
    has_backup: bool,
    /// Since the last run.
    is_restored: bool,
    /// All that has happened, for a failure's message.
    log: Vec<String>,
}

impl<'w> Operator<'w> {
    fn new(world: &'w World, seed: u64) -> Self {
        let setup = SETUPS[seed as usize % SETUPS.len()];
        let source: Box<dyn Source> = match setup.has_files {
            true => Box::new(files::Folder::new(world, setup)),
            false => Box::new(database::Database::new(world, setup)),
        };
        let (rng, log) = (Rng::with_seed(seed), vec![format!("seed {seed}, {}", setup.name)]);
        let (is_upper, has_extra, has_backup, is_restored) = Default::default();
        Self {
            world,
            setup,
            source,
            rng,
            day: 1,
            names: [0; 2],
            unwanted: 0,
            is_upper,
            has_extra,
            spaces: 1,
            has_backup,
            is_restored,
            log,
        }
    }

    fn write_project(&self) {
        let target = match self.setup.mode {
            Mode::Append => "",
            Mode::Upsert => "write_mode: upsert, keys: id",
            Mode::Overwrite => "write_mode: merge_overwrite, keys: id",
            Mode::Scd2 => "write_mode: scd2, keys: id, scd2_effective_column: at",
            Mode::Partitions => "write_mode: recreate_partition",
            Mode::Truncate => "truncate_table: true",
        };
        let (watermark, windows) = match self.setup.by {
            By::Nothing => ("", ""),
            By::Time => ("watermark: {columns: at}", ""),
            By::Id => ("watermark: {columns: id}", ""),
            By::Windows => ("", "windows: {column: at, every: 1 day, begin: 2025-01-01}"),
        };
        let columns =
            [(self.is_upper, "{column: v, expression: upper(v)}"), (self.has_extra, "{column: w, expression: id}")];
        let columns = Vec::from_iter(columns.iter().filter(|it| it.0).map(|it| it.1)).join(", ");
        let (filter, source) = (format!("id <>{}{}", " ".repeat(self.spaces), self.unwanted), self.source.keys());
        let text = format!(
            "connections: {{main: {{url: '${{URL}}'}}, app: {{url: '{}'}}}}\nmodels:\n  m{}:\n    source: {{{source}, {watermark}}}\n    \
             transform: {{filter: {filter}, additional_columns: [{columns}]}}\n    \
             target: {{connection: main, schema: s, name: t, {target}}}\n    {windows}\n",
            self.source.url(),
            self.names[0]
        );
        self.world.write("ashore.yaml", text);
    }

    fn has_table(&self) -> bool {
        self.world.tables().iter().any(|table| table == "s.t")
    }

    /// One that was dropped and made again, and is empty, counts too.
    fn is_dropped(&self) -> bool {
        !self.has_table() || (self.is_restored && self.table().is_empty())
    }

    fn table(&self) -> Vec<String> {
        // A database shows only some of its versions to a run.
        let filter = if self.setup.mode == Mode::Scd2 && !self.setup.has_files { "WHERE __is_current" } else { "" };
        let mut rows = if self.has_table() {
            self.world.sql(&format!("SELECT id, at, v FROM {{t}} {filter}"))
        } else {
            Vec::new()
        };
        rows.sort();
        rows
    }

    fn oracle(&self) -> Vec<String> {
        let is_due =
            |row: &Row| row.id != self.unwanted && (self.setup.by != By::Windows || row.at < time(self.day, 0));
        let text =
            |row: Row| format!("{}|{}|{}", row.id, row.at, if self.is_upper { row.v.to_uppercase() } else { row.v });
        let mut rows = Vec::from_iter(self.source.expected().into_iter().filter(is_due).map(text));
        rows.sort();
        rows
    }

    /// At one in the afternoon, when yesterday is over in every time zone.
    fn with_clock(&self, command: &str) -> String {
        format!("{command} --now {}", time(self.day, 13 * 3600).replace(' ', "T"))
    }

    fn command(&mut self, command: &str) -> Ran {
        if self.is_dropped() || command.contains("--full-refresh") {
            self.source.forget_history();
        }
        let ran = self.world.run(&self.with_clock(command));
        self.log.push(format!("ashore {command}: {:?} {}", ran.status, ran.stderr));
        ran
    }

    /// Ends the day with a run. Gives how many refusals there were before the table was right.
    fn run(&mut self) -> u32 {
        self.write_project();
        self.source.before_run();
        self.day += 1;
        if self.rng.u8(..6) == 0 && !self.is_dropped() {
            let point = self.rng.choice([fault::BEGUN, fault::PREPARED, fault::COMMITTED]).unwrap();
            self.world.kill_if_at(point, &self.with_clock("run"));
            self.log.push(format!("killed at {point}"));
        }
        let mut commands = vec!["run".to_owned()];
        for refusals in 0..4 {
            let before = self.table();
            let Some(refusal) = commands.iter().map(|command| self.command(command)).find(|ran| ran.status != Some(0))
            else {
                assert_eq!(self.table(), self.oracle(), "{}", self.log.join("\n"));
                (self.names[1], self.is_restored) = (self.names[0], false);
                self.source.loaded(&mut self.rng);
                return refusals;
            };
            let model = &refusal.json()["models"][0];
            assert_eq!(
                (refusal.status, model["error_kind"].as_str()),
                (Some(1), Some("state")),
                "{}",
                self.log.join("\n")
            );
            assert!(commands.len() > 1 || self.table() == before, "{}", self.log.join("\n"));
            let hint = model["error"].as_str().unwrap();
            if self.source.obey(&mut self.rng, hint) {
                continue;
            }
            let printed =
                Vec::from_iter(hint.split('`').filter_map(|part| part.strip_prefix("ashore ")).map(str::to_owned));
            let anew = printed.iter().position(|it| it.contains("--full-refresh") || it.starts_with("drop "));
            let anew = anew.unwrap_or_else(|| panic!("no way out: {}", self.log.join("\n")));
            commands = printed[anew..][..1 + usize::from(printed[anew].starts_with("drop "))].to_vec();
        }
        panic!("the ways out lead nowhere: {}", self.log.join("\n"));
    }

    /// An edit that changes no row.
    fn tidy_model(&mut self) -> String {
        match self.rng.u8(..3) {
            0 => self.spaces += 1,
            1 => self.has_extra = true,
            // With a new name and a new place at once, nothing says that it is the same model.
            _ => self.names[0] += u32::from(!self.source.has_moved()),
        }
        format!("the model is m{}, with {} spaces, and extra {}", self.names[0], self.spaces, self.has_extra)
    }

    fn edit_model(&mut self) -> String {
        match self.rng.bool() {
            true => self.unwanted = self.rng.u32(..4),
            false => self.is_upper ^= true,
        }
        format!("the model leaves out {}, and upper is {}", self.unwanted, self.is_upper)
    }

    fn touch_table(&mut self) -> String {
        let periods = ", __valid_from timestamp, __valid_to timestamp, __is_current boolean";
        let columns =
            format!("id bigint, at timestamp, v text{}", if self.setup.mode == Mode::Scd2 { periods } else { "" });
        let names = Vec::from_iter(columns.split(", ").filter_map(|column| column.split(' ').next())).join(", ");
        let copy = |from: &str, to: &str| {
            format!(
                "DROP TABLE IF EXISTS {to}; CREATE TABLE {to} ({columns}); INSERT INTO {to} SELECT {names} FROM {from}"
            )
        };
        // An upsert of a whole table relies on none of its rows, and keeps those of any copy.
        let restores = self.has_backup && self.setup.name != "whole_upsert";
        let sql = match self.rng.u8(..6) {
            _ if self.table().is_empty() => return "there is no table to touch".to_owned(),
            0 => "DELETE FROM {t}".to_owned(),
            1 => "DROP TABLE {t}".to_owned(),
            _ if restores => (self.is_restored = true, copy("{backup}", "{t}")).1,
            _ => (self.has_backup = true, copy("{t}", "{backup}")).1,
        };
        self.world.sql(&sql);
        sql
    }

    fn act_carelessly(mut self) {
        for round in 0..5 {
            for _ in 0..if round == 0 { 1 } else { self.rng.u8(..4) } {
                let act = match self.rng.u8(..12) * u8::from(round > 0) {
                    0..4 => self.source.live(&mut self.rng, self.day),
                    4..8 => self.source.suffer(&mut self.rng, self.day, self.names[0] != self.names[1]),
                    8 => self.tidy_model(),
                    9 => self.edit_model(),
                    _ => self.touch_table(),
                };
                self.log.push(act);
            }
            // A refresh from no file at all is an error of its own.
            while self.source.is_empty() {
                let act = self.source.live(&mut self.rng, self.day);
                self.log.push(act);
            }
            self.run();
        }
    }

    fn act_carefully(mut self) {
        for day in 0..21 {
            for _ in 0..self.rng.u8(u8::from(day == 0)..3) {
                let act = self.source.live(&mut self.rng, self.day);
                self.log.push(act);
            }
            if self.rng.u8(..4) == 0 {
                let act = self.tidy_model();
                self.log.push(act);
            }
            assert_eq!(self.run(), 0, "{}", self.log.join("\n"));
        }
    }
}
