//! The suite that every ashore destination passes.
//!
//! Each case runs a real `ashore` binary as a child process, in a folder and a database of its own, and checks the
//! result through a [`Store`] that reads the destination without ashore. To run it, implement [`Subject`] and hand
//! [`trials`] to `libtest_mimic::run` in a test with `harness = false`.
#![warn(missing_docs)]
// A case fails by panicking, as any test does.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cases;
mod process;
mod world;

use std::path::Path;
use std::sync::Arc;

use libtest_mimic::Trial;

pub use process::{Ran, Running};
pub use world::{World, gzip};

/// Something that not every destination has. A case that needs it is not part of the others' suites.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// One run can commit while another is in the middle of a load.
    ConcurrentWriters,
    /// Another process can read while a run is in the middle of a load.
    ConcurrentReaders,
    /// A float holds NaN and the infinities.
    FloatNaN,
    /// A row can point at one that the same statement writes later.
    SelfReferences,
    /// A foreign key can have ON DELETE CASCADE.
    Cascades,
    /// An index can have a WHERE.
    PartialIndexes,
    /// A column that a load has added or widened, or a rejects table that it has created, is undone if the load fails.
    UndoneDdl,
    /// A `numeric` column holds NaN and the infinities.
    NumericNaN,
    /// Rows are staged in tables, which others can see.
    StagingTables,
    /// A table can have CHECK constraints, foreign keys, defaults and generated columns.
    Constraints,
    /// A table can have indexes.
    Indexes,
    /// It has views, and runs SQL that writes: in hooks, and as a load that is pushed down.
    Statements,
    /// Its URL can also be used as a source, which `verify` needs.
    Source,
    /// Names are limited to 63 bytes.
    ShortNames,
    /// A column that is declared as `integer` or `uuid` takes no other values.
    NarrowTypes,
}

/// A kind of destination under test.
pub trait Subject: Send + Sync {
    /// The prefix of the names of this subject's tests.
    fn name(&self) -> &str;

    /// Whether it has this ability.
    fn has(&self, ability: Ability) -> bool;

    /// A new, empty destination, which goes away when the store is dropped. It may keep files in `folder`.
    fn create(&self, folder: &Path) -> Box<dyn Store>;
}

/// One connection to a destination that does not go through ashore. Its methods panic when they fail.
pub trait Store {
    /// The URL that ashore is given.
    fn url(&self) -> String;

    /// The environment variables that ashore needs besides the URL.
    fn variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// More keys of the destination's connection in a project file, as the entries of a YAML flow map.
    fn connection_keys(&self) -> &str {
        ""
    }

    /// Another connection to the same destination.
    fn connect(&self) -> Box<dyn Store>;

    /// A table's name in SQL.
    fn quoted(&self, schema: &str, name: &str) -> String;

    /// Makes sure that tables can be created in this schema.
    fn create_schema(&self, schema: &str);

    /// Runs statements, and gives the rows that they return, as text.
    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>>;

    /// Starts a transaction whose reads all see one snapshot, and fail rather than wait for a lock.
    fn begin_snapshot(&self);

    /// Every table, ashore's own included, as `schema.name`.
    fn tables(&self) -> Vec<String>;

    /// The names of a table's indexes, without any schema.
    fn indexes(&self, schema: &str, name: &str) -> Vec<String>;

    /// Lets enough time pass for every run so far to count as dead, where only time can tell.
    fn outlive_runs(&self) {}
}

/// One test for each case that applies to the subject. `ashore` is the binary to run.
pub fn trials(subject: Arc<dyn Subject>, ashore: &Path) -> Vec<Trial> {
    let cases = cases::all().into_iter().filter(|case| case.needs.iter().all(|ability| subject.has(*ability)));
    cases.map(|case| trial(subject.clone(), ashore, &case.name, case.body)).collect()
}

/// A test of the subject's own, run as the suite's cases are.
pub fn trial(
    subject: Arc<dyn Subject>,
    ashore: &Path,
    name: &str,
    body: impl FnOnce(&World) + Send + 'static,
) -> Trial {
    let ashore = ashore.to_owned();
    Trial::test(format!("{}::{name}", subject.name()), move || {
        body(&World::new(subject, ashore));
        Ok(())
    })
}
