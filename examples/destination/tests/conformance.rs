//! Runs the conformance suite on the example, in databases of the server at `ASHORE_TEST_POSTGRES_URL`.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::path::Path;
use std::sync::Arc;

use ashore_conformance::{Ability, Store, Subject};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

struct Plain;

impl Subject for Plain {
    fn name(&self) -> &str {
        "plain"
    }

    fn has(&self, ability: Ability) -> bool {
        use Ability::*;
        matches!(ability, ConcurrentReaders | FloatNaN | NumericNaN | UndoneDdl | Indexes | ShortNames)
    }

    fn create(&self, _folder: &Path) -> Box<dyn Store> {
        let server = std::env::var("ASHORE_TEST_POSTGRES_URL").expect("run the tests with scripts/test");
        let name = format!("plain_{}", ashore_core::new_id().replace('-', ""));
        Database::open(server.clone()).sql(&format!("CREATE DATABASE {name}"));
        let mut database = Database::open(format!("{}/{name}", server.rsplit_once('/').unwrap().0));
        database.last = Some((server, format!("DROP DATABASE {name} WITH (FORCE)")));
        Box::new(database)
    }
}

struct Database {
    url: String,
    runtime: Runtime,
    client: Client,
    /// Where to run what, once the case is over.
    last: Option<(String, String)>,
}

impl Database {
    fn open(url: String) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let in_utc = format!("{url}?options=-ctimezone%3DUTC");
        let (client, connection) = runtime.block_on(tokio_postgres::connect(&in_utc, NoTls)).unwrap();
        runtime.spawn(connection);
        Self { url, runtime, client, last: None }
    }

    fn names(&self, sql: &str) -> Vec<String> {
        self.sql(sql).into_iter().flatten().flatten().collect()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.last.take().map(|(server, sql)| Self::open(server).sql(&sql));
    }
}

impl Store for Database {
    fn url(&self) -> String {
        self.url.replacen("postgres:", "plain:", 1)
    }

    fn connect(&self) -> Box<dyn Store> {
        Box::new(Self::open(self.url.clone()))
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        [schema, name].map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")
    }

    fn create_schema(&self, schema: &str) {
        self.sql(&format!("CREATE SCHEMA IF NOT EXISTS \"{schema}\""));
    }

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).expect(sql);
        let rows =
            messages.iter().filter_map(|it| if let SimpleQueryMessage::Row(row) = it { Some(row) } else { None });
        rows.map(|row| (0..row.len()).map(|at| row.get(at).map(Into::into)).collect()).collect()
    }

    fn begin_snapshot(&self) {
        self.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = 1");
    }

    fn tables(&self) -> Vec<String> {
        self.names("SELECT schemaname || '.' || relname FROM pg_stat_user_tables")
    }

    fn indexes(&self, schema: &str, name: &str) -> Vec<String> {
        self.names(&format!(
            "SELECT indexname FROM pg_indexes WHERE (schemaname, tablename) = ('{schema}', '{name}') ORDER BY 1"
        ))
    }
}

fn main() {
    let mut arguments = libtest_mimic::Arguments::from_args();
    arguments.test_threads.get_or_insert(4);
    let mut trials = ashore_conformance::trials(Arc::new(Plain), Path::new(env!("CARGO_BIN_EXE_ashore-plain")));
    // The shorter tiers of ashore's own `scripts/test` take a sample.
    match std::env::var("ASHORE_TEST_TIER").as_deref() {
        Ok("quick") => trials.clear(),
        Ok("usual") => {
            trials.retain(|trial| ["::modes::", "::crashes::upsert"].iter().any(|it| trial.name().contains(it)))
        }
        _ => {}
    }
    libtest_mimic::run(&arguments, trials).exit();
}
