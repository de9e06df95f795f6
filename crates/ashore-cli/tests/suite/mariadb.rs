//! MariaDB and MySQL under test. A schema is a database there, so each case has a whole server.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::{Condvar, LazyLock, Mutex};

use ashore_conformance::{Ability, Store, Subject};
use mysql_async::consts::ColumnType::{
    MYSQL_TYPE_DATETIME, MYSQL_TYPE_NEWDECIMAL, MYSQL_TYPE_TIME, MYSQL_TYPE_TIMESTAMP,
};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Row, Value};
use tokio::runtime::Runtime;

use crate::subjects::{Rows, first_column, quote, reworded, variable, without_padding};

/// The servers of MariaDB and those of MySQL that no case has.
static FREE: LazyLock<Mutex<[Vec<String>; 2]>> = LazyLock::new(|| {
    let urls = |name| variable(name).split(' ').map(str::to_owned).collect();
    Mutex::new(["ASHORE_TEST_SPARE_MYSQL_URLS", "ASHORE_TEST_ORACLE_MYSQL_URLS"].map(urls))
});
static FREED: Condvar = Condvar::new();
thread_local! {
    /// How many servers this thread's case has. It may have two.
    static HELD: Cell<usize> = const { Cell::new(0) };
}
const OTHERS: &str = "NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')";

/// The rights that the manual asks for.
pub const RIGHTS: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX";

#[derive(Clone, Copy, PartialEq)]
pub enum MySql {
    MariaDb,
    Oracle,
    /// MySQL as a provider runs it: each table needs a primary key, and the role has the documented rights.
    Hosted,
}

impl Subject for MySql {
    fn name(&self) -> &str {
        ["mariadb", "mysql", "mysql_role"][*self as usize]
    }

    fn has(&self, ability: Ability) -> bool {
        use Ability::*;
        !matches!(ability, NumericNaN | FloatNaN | ShortNames | PartialIndexes | SelfReferences | UndoneDdl)
    }

    fn create(&self, _folder: &Path) -> Box<dyn Store> {
        let kind = usize::from(*self != Self::MariaDb);
        // The last server is kept for a case that has one already, or all cases could wait for each other.
        let kept = usize::from(HELD.replace(HELD.get() + 1) == 0);
        let server =
            FREED.wait_while(FREE.lock().unwrap(), |free| free[kind].len() <= kept).unwrap()[kind].pop().unwrap();
        let mut store = MySqlStore::open(&server);
        store.admin_url = format!("{}/main", server.rsplit_once('/').unwrap().0);
        (store.url, store.lease) = (store.admin_url.clone(), Some((kind, server)));
        store.sql("SET foreign_key_checks = 0; SET GLOBAL local_infile = 1");
        for name in first_column(
            store.sql(&format!("SELECT schema_name FROM information_schema.schemata WHERE schema_name {OTHERS}")),
        ) {
            store.sql(&format!("DROP DATABASE {}", quote(&name)));
        }
        store.sql("SET foreign_key_checks = 1; CREATE DATABASE main; USE main");
        if *self != Self::MariaDb {
            store.sql(&format!("SET GLOBAL sql_require_primary_key = {}", *self == Self::Hosted));
        }
        if *self == Self::Hosted {
            let grants =
                ["main", "s", "z_ashore"].map(|name| format!("{RIGHTS}, TRIGGER, CREATE VIEW, SHOW VIEW ON {name}.*"));
            // A table that a case makes gets a key, as the provider would give it.
            store.sql("SET sql_generate_invisible_primary_key = 1");
            store.url =
                role(&store, &Vec::from_iter(grants.iter().map(String::as_str).chain(["PROCESS, REFERENCES ON *.*"])));
        }
        Box::new(store)
    }
}

/// Makes the role `loader` anew with these grants, and gives its URL.
pub fn role(store: &dyn Store, grants: &[&str]) -> String {
    let (name, password) = ("loader@'127.0.0.1'", format!("{:x}", fastrand::u64(..)));
    store.sql(&format!("DROP USER IF EXISTS {name}; CREATE USER {name} IDENTIFIED BY '{password}'"));
    grants.iter().for_each(|grant| drop(store.sql(&format!("GRANT {grant} TO {name}"))));
    format!("mysql://loader:{password}@{}", store.url().rsplit_once('@').unwrap().1)
}

pub struct MySqlStore {
    url: String,
    admin_url: String,
    connection: RefCell<Option<Conn>>,
    runtime: Runtime,
    lease: Option<(usize, String)>,
}

impl MySqlStore {
    pub fn open(url: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connection = runtime.block_on(Conn::from_url(format!("{url}?prefer_socket=false"))).unwrap();
        let store = Self {
            url: url.to_owned(),
            admin_url: url.to_owned(),
            connection: Some(connection).into(),
            runtime,
            lease: None,
        };
        store.sql("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES'");
        store.sql("SET @a = 1 /*!80013 , sql_require_primary_key = 0 */");
        store
    }
}

impl Drop for MySqlStore {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.connection.take().unwrap().disconnect());
        if let Some((kind, server)) = self.lease.take() {
            HELD.set(HELD.get() - 1);
            FREE.lock().unwrap()[kind].push(server);
        }
        FREED.notify_all();
    }
}

/// As Postgres writes it.
fn text(value: Value, column: &Column) -> Option<String> {
    let Value::Bytes(bytes) = value else { return None };
    let kind = column.column_type();
    if column.character_set() == 63 && kind.is_character_type() {
        return Some(bytes.iter().fold("\\x".to_owned(), |text, byte| format!("{text}{byte:02x}")));
    }
    let text = String::from_utf8(bytes).unwrap();
    if kind == MYSQL_TYPE_NEWDECIMAL {
        return Some(without_padding(text, column.decimals()));
    }
    let has_fraction =
        [MYSQL_TYPE_DATETIME, MYSQL_TYPE_TIME, MYSQL_TYPE_TIMESTAMP].contains(&kind) && text.contains('.');
    Some(if has_fraction { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text })
}

/// The suite's SQL is standard, and some of that means something else here. MySQL ignores a column's own REFERENCES.
fn translated(sql: &str) -> String {
    let types = [("timestamp", "datetime(6)"), ("timestamptz", "timestamp(6)"), ("numeric", "decimal(38,9)")];
    let mut sql = reworded(sql, &[&types[..], &[("key", "`key`"), ("VACUUM", "FLUSH TABLES")]].concat())
        .replace("AS text)", "AS char)")
        .replace("AS integer)", "AS signed)");
    for (own, portable) in [
        (r"text DEFAULT ('\w*')", "text DEFAULT ($1)"),
        (r#"(\w+) (bigint|integer) (REFERENCES \S+ \(\w+\)( ON DELETE CASCADE)?)"#, "$1 $2, FOREIGN KEY ($1) $3"),
        (r"(INDEX mine ON \S+) \(v\b", "$1 (v(9)"),
    ] {
        sql = regex::Regex::new(own).unwrap().replace_all(&sql, portable).into_owned();
    }
    sql
}

impl Store for MySqlStore {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn connect(&self) -> Box<dyn Store> {
        Box::new(Self::open(&self.admin_url))
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        format!("{}.{}", quote(schema), quote(name))
    }

    fn create_schema(&self, schema: &str) {
        self.sql(&format!("CREATE DATABASE IF NOT EXISTS {}", quote(schema)));
    }

    fn sql(&self, sql: &str) -> Rows {
        let (sql, mut connection) = (&translated(sql), self.connection.borrow_mut());
        let connection = connection.as_mut().unwrap();
        let run = async {
            let (mut result, mut rows) = (connection.query_iter(sql).await?, Vec::<Row>::new());
            while !result.is_empty() {
                rows.extend(result.collect().await?);
            }
            result.drop_result().await.map(|()| rows)
        };
        let texts =
            |row: Row| row.columns().iter().zip(row.unwrap()).map(|(column, value)| text(value, column)).collect();
        self.runtime.block_on(run).unwrap_or_else(|error| panic!("{sql}: {error}")).into_iter().map(texts).collect()
    }

    fn begin_snapshot(&self) {
        self.sql("SET lock_wait_timeout = 1; START TRANSACTION WITH CONSISTENT SNAPSHOT");
    }

    fn tables(&self) -> Vec<String> {
        first_column(self.sql(&format!(
            "SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_type <> 'VIEW' AND table_schema {OTHERS} ORDER BY 1"
        )))
    }

    fn indexes(&self, schema: &str, name: &str) -> Vec<String> {
        first_column(self.sql(&format!(
            "SELECT DISTINCT if(index_name = 'PRIMARY', '{name}_pk', index_name) FROM information_schema.statistics \
             WHERE table_schema = '{schema}' AND table_name = '{name}' AND column_name NOT IN ('__ashore_id', 'my_row_id') ORDER BY 1"
        )))
    }
}
