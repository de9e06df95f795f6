//! DuckDB under test. Only one process can have its file, so each piece of SQL opens and closes it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use adbc_core::options::AdbcVersion;
use adbc_core::{Connection, Database, Driver, Statement};
use adbc_driver_manager::{ManagedDatabase, ManagedDriver};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;
use ashore_conformance::{Ability, Store, Subject};

use crate::subjects::{Rows, first_column, quote, reworded, variable, without_padding};

pub struct DuckDb;

impl Subject for DuckDb {
    fn name(&self) -> &str {
        "duckdb"
    }

    fn has(&self, ability: Ability) -> bool {
        use Ability::*;
        !matches!(
            ability,
            Cascades
                | ConcurrentWriters
                | ConcurrentReaders
                | NumericNaN
                | ShortNames
                | SelfReferences
                | PartialIndexes
        )
    }

    fn create(&self, folder: &Path) -> Box<dyn Store> {
        let store = DuckDbStore(folder.join("test.duckdb"));
        store.sql("SELECT 1");
        Box::new(store)
    }
}

pub struct DuckDbStore(pub PathBuf);

fn open(path: &Path, mode: &str) -> adbc_core::error::Result<ManagedDatabase> {
    static DRIVER: std::sync::LazyLock<ManagedDriver> = std::sync::LazyLock::new(|| {
        let library = variable("ASHORE_DUCKDB_LIBRARY");
        ManagedDriver::load_dynamic_from_filename(library, Some(b"duckdb_adbc_init"), AdbcVersion::V110).unwrap()
    });
    let path = ("path", path.to_str().unwrap());
    let options = [path, ("access_mode", mode), ("autoinstall_known_extensions", "false"), ("threads", "1")];
    DRIVER.clone().new_database_with_opts(options.map(|(key, value)| (key.into(), value.into())))
}

/// As a program does that knows nothing of a killed run's log.
pub fn open_and_close(url: &str) {
    open(Path::new(url.split([':', '?']).nth(1).unwrap()), "READ_WRITE").unwrap();
}

/// As Postgres writes it.
fn text(array: &ArrayRef, row: usize) -> Option<String> {
    let text = || arrow_cast::display::array_value_to_string(array, row).unwrap();
    let short = |text: String| if text.contains('.') { text.trim_end_matches('0').to_owned() } else { text };
    Some(match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => return None,
        DataType::Boolean => if array.as_boolean().value(row) { "t" } else { "f" }.to_owned(),
        DataType::Binary => format!("\\x{}", text()),
        DataType::Float32 | DataType::Float64 => text().trim_end_matches(".0").replace("inf", "Infinity"),
        DataType::Decimal128(_, scale) => without_padding(text(), *scale as u8),
        DataType::Timestamp(unit, Some(_)) => {
            let numbers = arrow_cast::cast(array, &DataType::Int64).unwrap();
            self::text(&arrow_cast::cast(&numbers, &DataType::Timestamp(*unit, None)).unwrap(), row)? + "+00"
        }
        DataType::Timestamp(..) | DataType::Time64(_) => short(text().replace('T', " ")),
        _ => text(),
    })
}

impl Store for DuckDbStore {
    fn url(&self) -> String {
        format!("duckdb:{}?autoinstall_known_extensions=false", self.0.display())
    }

    fn connect(&self) -> Box<dyn Store> {
        Box::new(Self(self.0.clone()))
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        format!("{}.{}", quote(schema), quote(name))
    }

    fn create_schema(&self, schema: &str) {
        self.sql(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(schema)));
    }

    fn sql(&self, sql: &str) -> Rows {
        let open = |mode| open(&self.0, mode);
        // The log of a killed run is left for the next. DuckDB cannot read one that makes an index without writing.
        let (has_log, start) = (|| self.0.with_extension("duckdb.wal").exists(), Instant::now());
        let unchanged = (has_log() && sql.starts_with("SELECT")).then(|| open("READ_ONLY").ok()).flatten();
        let writes = unchanged.is_none();
        let database = unchanged.unwrap_or_else(|| {
            loop {
                match open("READ_WRITE") {
                    Err(_) if start.elapsed() < Duration::from_secs(120) => {
                        std::thread::sleep(Duration::from_millis(20))
                    }
                    result => break result.unwrap(),
                }
            }
        });
        // A run may have been killed while this waited for the file.
        let settle = if writes && has_log() { "CHECKPOINT;" } else { "" };
        let mut statement = database.new_connection().unwrap().new_statement().unwrap();
        let sql = reworded(sql, &[("numeric", "decimal(38,9)"), ("at", "\"at\""), ("STORED", "VIRTUAL")]);
        // A table that has an index cannot lose a column.
        let first = if sql.contains("DROP COLUMN") { "DROP INDEX IF EXISTS s.t_uq;" } else { "" };
        let sql = format!("SET TimeZone = 'UTC'; {settle} {first} {}", sql.replace(" ON DELETE CASCADE", ""));
        let result = statement.set_sql_query(&sql).and_then(|()| statement.execute());
        let batches: Vec<RecordBatch> =
            result.unwrap_or_else(|error| panic!("{sql}: {}", error.message)).map(Result::unwrap).collect();
        let results = batches.iter().filter(|batch| batch.schema().field(0).name() != "Count");
        results
            .flat_map(|it| (0..it.num_rows()).map(|row| it.columns().iter().map(|array| text(array, row)).collect()))
            .collect()
    }

    fn begin_snapshot(&self) {
        panic!("no other process can read a DuckDB file during a load");
    }

    fn tables(&self) -> Vec<String> {
        first_column(self.sql("SELECT schema_name || '.' || table_name FROM duckdb_tables() ORDER BY 1"))
    }

    fn indexes(&self, schema: &str, name: &str) -> Vec<String> {
        let own = format!("schema_name = '{schema}' AND table_name = '{name}'");
        first_column(self.sql(&format!(
            "SELECT index_name FROM duckdb_indexes() WHERE {own} UNION ALL \
             SELECT '{name}_pk' FROM duckdb_constraints() WHERE {own} AND constraint_type = 'PRIMARY KEY' ORDER BY 1"
        )))
    }
}
