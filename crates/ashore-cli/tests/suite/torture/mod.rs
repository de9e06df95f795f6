//! Seeded faults of every kind against every write mode, while a reader checks that it sees only whole loads.
//!
//! `ASHORE_TEST_FAULTS` is how many strike each mode of each destination, or a fifth as many on S3, and
//! `ASHORE_TEST_SEED` picks others.

mod faults;
mod modes;
pub mod replicas;
mod worker;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use ashore_conformance::{Ability, Store, World};
use faults::{Ask, Fault, Torturer};
use modes::{IN_FOLDERS, LARGE, MODES, Mode};

use crate::Cases;
use crate::lakes::data_files;

pub fn all() -> Cases {
    cases![every_mode_lands_each_batch_whole_and_once,]
}

/// Only a debug build can be made to split its commit.
pub fn control() -> Cases {
    if cfg!(debug_assertions) { cases![a_receipt_outside_the_transaction_is_caught,] } else { Vec::new() }
}

fn signal(name: &str, process: &str) -> bool {
    Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).output().unwrap().status.success()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

struct Reader<'a> {
    world: &'a World,
    store: Box<dyn Store>,
    is_atomic: bool,
}

impl<'a> Reader<'a> {
    fn new(world: &'a World) -> Self {
        let (store, url) = (world.store.connect(), world.store.url());
        if url.starts_with("sqlite") {
            store.sql("PRAGMA busy_timeout = 60000");
        }
        Self { world, store, is_atomic: !url.starts_with("parquet") }
    }

    /// Postgres ends all its processes and recovers when one of them is killed. scripts/with-servers starts MariaDB again.
    fn restart_server(&mut self) {
        let sql = |sql| self.world.sql_on(&*self.store, sql).remove(0);
        let (process, started) = match self.world.store.url().starts_with("mysql") {
            true => (std::fs::read_to_string(sql("SELECT @@pid_file")).unwrap(), Instant::now()),
            false => (sql("SELECT pg_backend_pid()"), Instant::now()),
        };
        assert!(signal("KILL", process.trim()));
        loop {
            std::thread::sleep(Duration::from_millis(200));
            let answers = || self.world.command("query URL").arg("SELECT 1").output().unwrap().status.success();
            if !signal("0", process.trim()) && answers() {
                break;
            }
            assert!(started.elapsed() < Duration::from_secs(120), "the server stays away");
        }
        *self = Self::new(self.world);
    }

    /// Reads until nobody is left to ask. The table must never be between two batches, or go back to an earlier one.
    fn watch(&mut self, mode: Mode, offered: &AtomicUsize, asks: Receiver<Ask>) -> Result<(), String> {
        let (is_concurrent, mut seen) = (self.is_atomic && self.world.has(Ability::ConcurrentReaders), 0);
        loop {
            let answer = match asks.recv_timeout(Duration::from_millis(10)) {
                Ok(Ask::Read(answer)) => Some(answer),
                Ok(Ask::Restart(answer)) => (self.restart_server(), Some(answer)).1,
                Err(RecvTimeoutError::Timeout) if is_concurrent => None,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let found = self.world.sql_on(&*self.store, &mode.query()).remove(0);
            let known = (seen..=offered.load(Ordering::SeqCst)).find(|last| mode.answer(*last) == found);
            seen = known.ok_or_else(|| format!("after {}, a reader saw {found}", mode.answer(seen)))?;
            // SQLite reuses the room in its log, and would seldom notice a full disk.
            if answer.is_some()
                && setting("ASHORE_TEST_FILLS_DISK", 0) > 0
                && self.world.store.url().starts_with("sqlite")
            {
                self.store.sql("PRAGMA wal_checkpoint(TRUNCATE)");
            }
            answer.map(|answer| answer.send(seen));
        }
    }

    fn torture(
        &mut self,
        mode: Mode,
        template: &Command,
        faults: &[Fault],
        count: usize,
        seed: u64,
    ) -> Result<BTreeMap<Fault, usize>, String> {
        let (world, (name, text), offered) = (self.world, mode.file(0), AtomicUsize::new(0));
        world.models(&mode.model());
        world.write(&name, text);
        let started = Instant::now();
        world.run("run").succeeded();
        let ((asks, asked), url, random) = (channel(), world.store.url(), fastrand::Rng::with_seed(seed));
        let (is_atomic, usual) = (self.is_atomic, started.elapsed());
        let runs = worker::Runs { template, points: &ashore_core::fault::POINTS, random, usual };
        let torturer = Torturer { runs, url, mode, faults, is_atomic, asks, offered: &offered };
        let struck = std::thread::scope(|scope| {
            let torturer = scope.spawn(move || torturer.run(count));
            let (watched, struck) = (self.watch(mode, &offered, asked), torturer.join());
            watched.and(struck.map_err(|_| "a run has failed".to_owned()))
        })?;

        world.run("run").succeeded();
        let expected = Vec::from_iter(mode.rows(offered.into_inner()).iter().map(|[id, v]| format!("{id}|{v}")));
        if world.sql_on(&*self.store, "SELECT id, v FROM {t} ORDER BY 1, 2") != expected {
            return Err("the table ends with other rows than its model".to_owned());
        }
        Ok(struck)
    }

    fn expect_nothing_left(&self) {
        let world = self.world;
        assert_eq!(world.tables_on(&*self.store), ["s.t"]);
        assert_eq!(std::fs::read_dir(world.path("tmp")).unwrap().count(), 0);
        if world.has(Ability::Statements) {
            assert_eq!(world.sql_on(&*self.store, "SELECT count(*) FROM {z_ashore.attempts}"), ["0"]);
        } else if self.is_atomic {
            world.run("maintain --retain 0s --force").succeeded();
            assert_eq!(data_files(world).len(), 1);
        }
    }
}

fn template(world: &World) -> Command {
    std::fs::create_dir(world.path("tmp")).unwrap();
    let mut command = world.command("");
    command.env("TMPDIR", world.path("tmp"));
    command
}

fn every_mode_lands_each_batch_whole_and_once(world: &World) {
    let (url, mut reader, template) = (world.store.url(), Reader::new(world), template(world));
    let is_shared = url.contains(crate::subjects::variable("ASHORE_TEST_PGBOUNCER_URL").rsplit_once('/').unwrap().0);
    let own: &[Fault] = match url.split(':').next().unwrap() {
        "postgres" if is_shared => &[Fault::Cut],
        "postgres" | "mysql" => &[Fault::Cut, Fault::Cut, Fault::Restart],
        _ if url.contains("s3://") => &[],
        _ => &[Fault::NoRoom, Fault::NoRoom],
    };
    let faults = match setting("ASHORE_TEST_FILLS_DISK", 0) {
        0 => [&[Fault::Kill, Fault::Kill, Fault::Kill, Fault::Stall, Fault::Race], own].concat(),
        _ => vec![Fault::FullDisk],
    };
    let (count, seed) = (setting("ASHORE_TEST_FAULTS", 1) as usize, setting("ASHORE_TEST_SEED", 1));
    // moto takes several times as long for a run as any other destination.
    let count = if url.contains("s3://") { count.div_ceil(5) } else { count };
    let (modes, mut all) =
        (if reader.is_atomic { &MODES[..] } else { &MODES[..IN_FOLDERS] }, BTreeMap::<_, usize>::new());
    let large = LARGE.iter().filter(|_| url.starts_with("postgres"));
    for (mode, at) in modes.iter().chain(large).zip(0..) {
        let struck = reader.torture(*mode, &template, &faults, count, seed * 100 + at);
        for (fault, count) in struck.unwrap_or_else(|why| panic!("{}: {why}", mode.target)) {
            *all.entry(fault).or_default() += count;
        }
        reader.expect_nothing_left();
        world.run("drop t --yes").succeeded();
        std::fs::remove_dir_all(world.path("in")).unwrap();
    }
    println!("{} faults in {}: {all:?}", all.values().sum::<usize>(), url.split(':').next().unwrap());
}

fn a_receipt_outside_the_transaction_is_caught(world: &World) {
    let mut template = template(world);
    template.env(ashore_core::fault::SPLIT_COMMIT, "1");
    let result = Reader::new(world).torture(modes::STAGED_APPEND, &template, &[Fault::Kill], 2000, 1);
    let why = result.expect_err("no doubled row was seen");
    assert!(why.contains("a reader saw"), "{why}");
}
