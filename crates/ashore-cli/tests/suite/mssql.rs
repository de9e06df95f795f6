//! A live SQL Server under test, if `ASHORE_TEST_MSSQL_URL` names one. This has not yet been run against one.

use std::cell::RefCell;
use std::path::Path;

use ashore_conformance::{Ability, Store, Subject};
use ashore_core::value::text::write_hex;
use ashore_core::value::time::{write_date, write_time, write_timestamp};
use tiberius::time::{DateTime2, Time};
use tiberius::{AuthMethod, Client, ColumnData, Config};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::subjects::{Rows, first_column, quote, reworded, without_padding};

/// Its URL is `mssql://USER:PASSWORD@HOST:PORT`.
pub struct MsSql(pub String);

impl Subject for MsSql {
    fn name(&self) -> &str {
        "mssql"
    }

    fn has(&self, ability: Ability) -> bool {
        !matches!(ability, Ability::NumericNaN | Ability::FloatNaN | Ability::ShortNames)
    }

    fn create(&self, _folder: &Path) -> Box<dyn Store> {
        let (owner, name) = (MsSqlStore::open(&self.0, "master"), format!("test_{:016x}", fastrand::u64(..)));
        owner.sql(&format!("CREATE DATABASE {name}"));
        for option in ["ALLOW_SNAPSHOT_ISOLATION", "READ_COMMITTED_SNAPSHOT"] {
            owner.sql(&format!("ALTER DATABASE {name} SET {option} ON"));
        }
        let mut store = MsSqlStore::open(&self.0, &name);
        store.is_owner = true;
        Box::new(store)
    }
}

struct MsSqlStore {
    server: String,
    database: String,
    client: RefCell<Client<Compat<TcpStream>>>,
    runtime: Runtime,
    is_owner: bool,
}

impl MsSqlStore {
    fn open(server: &str, database: &str) -> Self {
        let (user, address) = server.trim_start_matches("mssql://").rsplit_once('@').unwrap();
        let (mut config, (user, password)) = (Config::new(), user.split_once(':').unwrap());
        config.authentication(AuthMethod::sql_server(user, password));
        config.database(database);
        config.trust_cert();
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stream = runtime.block_on(TcpStream::connect(address)).unwrap();
        let client = runtime.block_on(Client::connect(config, stream.compat_write())).unwrap().into();
        Self { server: server.to_owned(), database: database.to_owned(), client, runtime, is_owner: false }
    }
}

impl Drop for MsSqlStore {
    fn drop(&mut self) {
        let name = &self.database;
        let drop =
            format!("USE master; ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {name}");
        if self.is_owner {
            let _ = self.runtime.block_on(self.client.get_mut().execute(drop, &[]));
        }
    }
}

/// As Postgres writes it.
fn text(value: ColumnData<'_>) -> Option<String> {
    let (mut out, nanos) =
        (String::new(), |it: Time| i128::from(it.increments()) * 10i128.pow(9 - u32::from(it.scale())));
    let moment = |it: DateTime2| (i128::from(it.date().days()) - 719_162) * 86_400_000_000_000 + nanos(it.time());
    let zone = if matches!(value, ColumnData::DateTimeOffset(_)) { "+00" } else { "" };
    match value {
        ColumnData::Bit(it) => return Some(if it? { "t" } else { "f" }.to_owned()),
        ColumnData::U8(it) => return Some(it?.to_string()),
        ColumnData::I16(it) => return Some(it?.to_string()),
        ColumnData::I32(it) => return Some(it?.to_string()),
        ColumnData::I64(it) => return Some(it?.to_string()),
        ColumnData::F32(it) => return Some(it?.to_string()),
        ColumnData::F64(it) => return Some(it?.to_string()),
        ColumnData::String(it) => return Some(it?.into_owned()),
        ColumnData::Guid(it) => return Some(it?.to_string()),
        ColumnData::Numeric(it) => return Some(without_padding(it?.to_string(), it?.scale())),
        ColumnData::Binary(it) => write_hex(&it?, &mut out),
        ColumnData::Date(it) => write_date(i64::from(it?.days()) - 719_162, &mut out),
        ColumnData::Time(it) => write_time(nanos(it?), &mut out),
        ColumnData::DateTime2(it) => write_timestamp(moment(it?), false, &mut out),
        ColumnData::DateTimeOffset(it) => write_timestamp(moment(it?.datetime2()), false, &mut out),
        other => panic!("the suite makes no {other:?}"),
    }
    Some(if out.contains('.') { out.trim_end_matches('0') } else { &out }.to_owned() + zone)
}

/// The suite's SQL is standard, and some of that means something else here.
const WORDS: [(&str, &str); 10] = [
    ("text", "nvarchar(400)"),
    ("timestamp", "datetime2(6)"),
    ("timestamptz", "datetimeoffset(7)"),
    ("numeric", "decimal(38,9)"),
    ("boolean", "bit"),
    ("uuid", "uniqueidentifier"),
    ("key", "[key]"),
    ("length", "len"),
    ("BEGIN", "BEGIN TRANSACTION"),
    ("VACUUM", "CHECKPOINT"),
];

impl Store for MsSqlStore {
    fn url(&self) -> String {
        format!("{}/{}?TrustServerCertificate=true", self.server, self.database)
    }

    fn connect(&self) -> Box<dyn Store> {
        Box::new(Self::open(&self.server, &self.database))
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        format!("{}.{}", quote(schema), quote(name))
    }

    fn create_schema(&self, schema: &str) {
        self.sql(&format!("IF SCHEMA_ID('{schema}') IS NULL EXEC ('CREATE SCHEMA {}')", quote(schema)));
    }

    fn sql(&self, sql: &str) -> Rows {
        let (sql, mut client) = (reworded(sql, &WORDS).replace("ADD COLUMN", "ADD"), self.client.borrow_mut());
        let results = self.runtime.block_on(async { client.simple_query(&*sql).await?.into_results().await });
        let rows = results.unwrap_or_else(|error| panic!("{sql}: {error}")).into_iter().flatten();
        rows.map(|row| row.into_iter().map(text).collect()).collect()
    }

    fn begin_snapshot(&self) {
        self.sql("SET LOCK_TIMEOUT 1; SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN");
    }

    fn tables(&self) -> Vec<String> {
        first_column(self.sql("SELECT SCHEMA_NAME(schema_id) + '.' + name FROM sys.tables WITH (READPAST) ORDER BY 1"))
    }

    fn indexes(&self, schema: &str, name: &str) -> Vec<String> {
        let table = self.quoted(schema, name);
        first_column(self.sql(&format!(
            "SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID('{table}') AND type > 0 ORDER BY 1"
        )))
    }
}
