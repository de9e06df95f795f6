//! Reads `adbc:DRIVER?OPTION=VALUE` in standard SQL. Any option may be a secret, so no message repeats one.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use adbc_core::options::ObjectDepth;
use adbc_core::{Connection as _, Database as _, Driver as _};
use adbc_driver_manager::ManagedConnection;
use ashore_core::model::Connection;
use ashore_core::names::stable_hash;
use ashore_core::secret::is_credential;
use ashore_core::types::ColumnType;
use ashore_core::value::text::value_text;
use ashore_core::{Error, Result, blocking};
use async_trait::async_trait;
use serde_json::Value as Json;

use super::wire::{self, translate};
use crate::catalog::Relation;
use crate::pool::locked;
use crate::source::{Address, BatchSink, DbColumn, Probe, Reader, Server, SourceSyntax};
use crate::statement::{Binder, Reply, Statement};
use crate::syntax::Syntax;
use crate::tables::{SourceTable, Wanted, is_own};
use crate::url::file_and_options;
use crate::wait::{Monitor, Timeouts};

#[derive(Clone)]
pub struct Adbc {
    driver: OsString,
    entrypoint: Option<String>,
    options: Arc<[(String, String)]>,
    timeouts: Timeouts,
}

impl Adbc {
    pub fn new(connection: &Connection) -> Result<Self> {
        let parsed = file_and_options(&connection.url)
            .filter(|(driver, _)| !driver.is_empty() && !driver.contains([';', '=', '&']));
        let (driver, mut options) = parsed.ok_or_else(|| {
            Error::usage("an ADBC URL has a driver, and then its options")
                .with_hint("write adbc:DRIVER?OPTION=VALUE&OPTION=VALUE")
        })?;
        let entrypoint = options.extract_if(.., |(key, _)| key == "entrypoint").last().map(|(_, name)| name);
        let base = connection.base.clone().filter(|_| driver.contains('/')).unwrap_or_default();
        Ok(Self {
            driver: base.join(driver).into(),
            entrypoint,
            options: options.into(),
            timeouts: Timeouts::of(connection),
        })
    }

    /// Replaces the options' values, and their parts, with `***` in an error.
    fn masked(&self, error: Error) -> Error {
        let secrets =
            self.options.iter().flat_map(|(_, value)| [&**value].into_iter().chain(value.split([':', '@', ';', '&'])));
        secrets
            .filter(|secret| secret.len() > 3)
            .fold(error, |error, secret| error.reworded(|text| text.replace(secret, "***")))
    }

    async fn open(&self) -> Result<AdbcReader> {
        let this = self.clone();
        let connection = blocking(move || {
            let mut driver = wire::load(&this.driver, this.entrypoint.as_deref()).map_err(|why| {
                Error::input(format!("the ADBC driver {} cannot be loaded: {why}", this.driver.display()))
                    .with_hint("install it with a driver manifest, or give the path of its library")
            })?;
            let options = this.options.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
            let connection = driver.new_database_with_opts(options).and_then(|database| database.new_connection());
            connection
                .map_err(|error| this.masked(Error::input(error.message)).context("the ADBC driver cannot connect"))
        });
        Ok(AdbcReader { server: self.clone(), connection: Arc::new(Mutex::new(connection.await?)) })
    }
}

#[async_trait]
impl Server for Adbc {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &Standard
    }

    fn address(&self) -> Address {
        // Any option may be a secret, so the address is only a hash, and it leaves out whatever looks like a
        // credential.
        let is_kept = |text: &&str| !is_credential(text) && !text.to_ascii_lowercase().contains("user");
        let options = self.options.iter().filter(|(key, _)| is_kept(&&**key)).map(|(key, value)| {
            let place = value.rsplit('@').next().unwrap_or_default().split([';', '&', '?']);
            format!("{key}={}", Vec::from_iter(place.filter(is_kept)).join("&"))
        });
        let options: std::collections::BTreeSet<_> = options.collect();
        Address::Server(format!("adbc:{:016x}", stable_hash(&Vec::from_iter(options).join("\n"))))
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.open().await?))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        let schema_pattern = schema.map(str::to_owned);
        let catalogs = self
            .open()
            .await?
            .call(move |connection| {
                let mut found = connection
                    .get_objects(ObjectDepth::Tables, None, schema_pattern.as_deref(), None, None, None)
                    .map_err(translate)?;
                let batches = wire::batches(&mut *found).collect::<Result<Vec<_>>>()?;
                let lists = batches
                    .iter()
                    .flat_map(|it| (0..it.num_rows()).filter_map(|row| value_text(it.columns().get(1)?, row)));
                Ok(lists.filter_map(|list| serde_json::from_str::<Vec<Json>>(&list).ok()).collect::<Vec<_>>())
            })
            .await?;
        // The driver treats the schema's name as a pattern, so it may have returned other schemas too.
        let schemas = catalogs.iter().flatten().filter(|it| schema.is_none_or(|name| it["db_schema_name"] == name));
        let wanted_names = |schema: &Json| {
            let names =
                schema["db_schema_tables"].as_array().into_iter().flatten().filter_map(|it| it["table_name"].as_str());
            Vec::from_iter(names.filter(|it| !is_own(it) && wanted(it)).map(str::to_owned))
        };
        let mut lists = schemas.map(wanted_names).filter(|names| !names.is_empty());
        let mut names = lists.next().unwrap_or_default();
        if lists.next().is_some() {
            let error = Error::input("the tables that match are in several schemas or catalogs");
            return Err(error.with_hint("name the schema in the pattern, or list the tables"));
        }
        names.sort_unstable();
        let relation = |name| Relation { schema: schema.map(str::to_owned), name };
        Ok(names.into_iter().map(|name| SourceTable::plain(relation(name))).collect())
    }
}

struct Standard;

impl Syntax for Standard {
    fn placeholder(&self, _position: usize) -> String {
        "?".to_owned()
    }

    /// Drivers spell placeholders in many ways, so a value is a literal. Only numbers, dates and timestamps come here.
    fn typed(&self, _bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let text = text.replace(['\'', '\\'], "");
        match ty {
            _ if ty.is_number() => format!("({text})"),
            ColumnType::Date => format!("DATE '{text}'"),
            ColumnType::Timestamp(_) => format!("TIMESTAMP '{text}'"),
            _ => format!("CAST('{text}' AS TIMESTAMP WITH TIME ZONE)"),
        }
    }

    fn bytewise(&self, text: &str) -> String {
        text.to_owned()
    }
}

impl SourceSyntax for Standard {
    fn can_compare(&self, column: &DbColumn) -> bool {
        column.ty.is_some_and(|ty| ty.is_moment() || ty.is_integer() || matches!(ty, ColumnType::Decimal { .. }))
    }
}

struct AdbcReader {
    server: Adbc,
    connection: Arc<Mutex<ManagedConnection>>,
}

impl AdbcReader {
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut ManagedConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        blocking(move || work(&mut locked(&connection))).await.map_err(|error| self.server.masked(error))
    }
}

/// All rows of a load come from one statement, so it needs no transaction.
#[async_trait]
impl Reader for AdbcReader {
    fn monitor(&self) -> Option<Monitor> {
        Some(Monitor { database: None, session: Arc::default(), timeouts: self.server.timeouts, role: String::new() })
    }

    async fn begin(&mut self, _label: &str, _zone: Option<&str>) -> Result<()> {
        Ok(())
    }

    async fn end(&mut self) -> bool {
        true
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let select = Statement::from(format!("SELECT * FROM {} WHERE 1 = 0", probe.from.sql));
        let schema =
            self.call(move |connection| wire::with_result(connection, &select, |result| Ok(result.schema()))).await?;
        let column = |field: &arrow_schema::FieldRef| {
            Ok(DbColumn { name: field.name().clone(), ty: ColumnType::from_arrow(field)?, ..DbColumn::default() })
        };
        schema.fields().iter().map(column).collect()
    }

    async fn primary_key(&mut self, _relation: &Relation) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        Ok(Reply { rows: self.call(move |connection| wire::rows(connection, &statement)).await?, affected: 0 })
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let select = select.clone();
        let columns = columns.to_vec();
        let mut sink_copy = sink.clone();
        *sink = self
            .call(move |connection| wire::stream(connection, &select, &columns, &mut sink_copy).map(|()| sink_copy))
            .await?;
        Ok(())
    }
}
