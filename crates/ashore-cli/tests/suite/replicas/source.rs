//! An application's database whose log is read.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ashore_conformance::{Ran, Store, Subject, World};

use crate::mariadb::MySqlStore;
use crate::subjects::{Postgres, variable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    MariaDb,
    MySql,
    MySqlWithoutGtids,
    /// A Postgres that one case has to itself, and may restart.
    SparePostgres,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["postgres", "mariadb", "mysql", "mysql_without_gtids", "postgres"][self as usize]
    }
}

/// A case has the whole of these servers: MariaDB, MySQL and the spare Postgres.
static LEASES: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];

pub struct Source<'w> {
    pub world: &'w World,
    pub kind: Kind,
    pub url: String,
    pub store: Box<dyn Store>,
    _lease: Option<MutexGuard<'static, ()>>,
}

fn mysql(kind: Kind) -> Box<dyn Store> {
    let urls = variable("ASHORE_TEST_LOGGED_MYSQL_URLS");
    let url = urls.split(' ').nth(usize::from(kind != Kind::MariaDb)).unwrap();
    let store = MySqlStore::open(url);
    store.sql(
        "DROP DATABASE IF EXISTS app; CREATE DATABASE app CHARACTER SET utf8mb4; SET GLOBAL binlog_row_image = FULL",
    );
    let mut modes = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];
    if kind == Kind::MySqlWithoutGtids {
        modes.reverse();
    }
    if kind != Kind::MariaDb && store.sql("SELECT @@gtid_mode")[0][0].as_deref() != Some(modes[3]) {
        modes.iter().for_each(|mode| drop(store.sql(&format!("SET GLOBAL gtid_mode = {mode}"))));
    }
    Box::new(MySqlStore::open(&format!("{}/app", url.rsplit_once('/').unwrap().0)))
}

impl<'w> Source<'w> {
    pub fn new(world: &'w World, kind: Kind) -> Self {
        let lease = |at: usize| Some(LEASES[at].lock().unwrap_or_else(PoisonError::into_inner));
        let postgres = |variable| Postgres { name: "postgres", variable }.create(&world.path(""));
        let (_lease, store) = match kind {
            Kind::Postgres => (None, postgres("ASHORE_TEST_PUBLISHER_URL")),
            Kind::SparePostgres => (lease(2), postgres("ASHORE_TEST_SPARE_PUBLISHER_URL")),
            Kind::MariaDb => (lease(0), mysql(kind)),
            Kind::MySql | Kind::MySqlWithoutGtids => (lease(1), mysql(kind)),
        };
        Self { world, kind, url: store.url(), store, _lease }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.kind, Kind::Postgres | Kind::SparePostgres)
    }

    /// The first text on Postgres, and the second on MySQL and MariaDB.
    pub fn either<'t>(&self, postgres: &'t str, mysql: &'t str) -> &'t str {
        if self.is_postgres() { postgres } else { mysql }
    }

    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.world.sql_on(&*self.store, sql)
    }

    /// Runs each statement in a transaction of its own.
    pub fn each(&self, statements: &str) {
        statements.split(';').for_each(|sql| drop(self.sql(sql)));
    }

    /// Writes a project with these models. Their source is the connection `shop`.
    pub fn models(&self, models: &str) {
        let connections = format!("{{main: {{url: '${{URL}}'}}, shop: {{url: '${{SHOP:-{}}}'}}}}", self.url);
        let defaults = "{source: {connection: shop}, target: {connection: main, schema: s}}";
        self.world
            .write("ashore.yaml", format!("connections: {connections}\ndefaults: {defaults}\nmodels: {{{models}}}\n"));
    }

    /// Writes a project whose model `app` reads the changes of all tables, with these keys in its target.
    pub fn replicate(&self, target: &str) {
        self.models(&format!("app: {{source: {{tables: '*', changes: true}}, target: {{{target}}}}}"));
    }

    /// Asserts that these columns of the copy are as in the source.
    #[track_caller]
    pub fn expect_equal(&self, table: &str, columns: &str) {
        let rows = self.sql(&format!("SELECT {columns} FROM {table}"));
        let rows = Vec::from_iter(rows.iter().map(String::as_str));
        self.world.expect_query(&format!("SELECT {columns} FROM {{{table}}}"), &rows);
    }

    /// Makes a change, runs, and asserts that these columns of `t` are as in the source.
    #[track_caller]
    pub fn change(&self, sql: &str, columns: &str) -> Ran {
        self.sql(sql);
        let ran = self.world.run("run").succeeded();
        self.expect_equal("t", columns);
        ran
    }

    /// As `change`, and asserts that the log was enough.
    #[track_caller]
    pub fn stream(&self, sql: &str, columns: &str) -> Ran {
        let ran = self.change(sql, columns);
        assert!(!ran.stderr.contains("copied again") && !ran.stderr.contains("read whole"), "{ran:#?}");
        ran
    }

    /// The names of this database's replication slots.
    pub fn slots(&self) -> Vec<String> {
        self.sql("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
    }
}
