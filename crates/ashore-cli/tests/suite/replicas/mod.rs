//! Live copies of an application's database.

/// The functions of a module as cases that have a source.
macro_rules! with_source {
    ($($name:ident,)+) => {
        vec![$((stringify!($name), $name as fn(&World, &Source<'_>))),+]
    };
}

mod changes;
mod masks;
mod migrations;
mod modes;
mod mysql;
mod postgres;
mod source;
mod values;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ashore_conformance::{Subject, World};
use libtest_mimic::Trial;
pub use source::{Kind, Source};

pub type Cases = Vec<(&'static str, fn(&World, &Source<'_>))>;

const PEOPLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v varchar(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";

/// A text that Postgres cannot compress, and so keeps out of its row.
fn large(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..9000).map(|_| random.alphanumeric()).collect()
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn trials_of(subject: &Arc<dyn Subject>, ashore: &Path, group: &str, kind: Kind, cases: Cases) -> Vec<Trial> {
    let trial = |(name, body): (&str, fn(&World, &Source<'_>))| {
        let name = format!("{group}::{name}_from_{}", kind.name());
        ashore_conformance::trial(subject.clone(), ashore, &name, move |world| body(world, &Source::new(world, kind)))
    };
    cases.into_iter().map(trial).collect()
}

/// Every destination gets the changes of Postgres. What is particular to a source goes to Postgres.
pub fn trials(subject: &Arc<dyn Subject>, ashore: &Path) -> Vec<Trial> {
    let of = |group, kind, cases: &[Cases]| trials_of(subject, ashore, group, kind, cases.concat());
    let mut trials = of("replicas", Kind::Postgres, &[changes::all(), migrations::all(), masks::all()]);
    trials.extend(of("change_modes", Kind::Postgres, &[modes::all()]));
    if subject.name() == "postgres" {
        trials.extend(of("replicas", Kind::Postgres, &[postgres::all(), values::all()]));
        for kind in [Kind::MariaDb, Kind::MySql] {
            trials.extend(of(
                "replicas",
                kind,
                &[changes::all(), migrations::all(), masks::all(), modes::all(), mysql::all(), values::all()],
            ));
        }
        trials.extend(of(
            "replicas",
            Kind::MySqlWithoutGtids,
            &[changes::hand_over(), mysql::all(), mysql::without_gtids()],
        ));
    }
    trials
}
