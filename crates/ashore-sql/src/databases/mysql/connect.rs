//! Reads a MySQL URL, and connects. No message here repeats any part of the URL but its host and database.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ashore_core::destination::Defaults;
use ashore_core::model::Connection;
use ashore_core::{Cause, Error, Result};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

use super::dialect::MySqlDialect;
use super::driver::MySqlDriver;
use super::reader::MySqlReader;
use super::wire::{IDLE_SECONDS, LONGEST_WAIT, translate};
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::syntax::Syntax;
use crate::tables::{self, SourceTable, Wanted};
use crate::url::{Url, host_and_port};
use crate::wait::{Monitor, Timeouts};

#[derive(Clone)]
pub struct MySql {
    options: OptsBuilder,
    /// Whether to go on without TLS if the server has none.
    prefers_tls: bool,
    timeout: Duration,
    timeouts: Timeouts,
    address: String,
    database: String,
}

fn invalid(what: &str) -> Error {
    Error::usage(format!("the MySQL URL {what}")).with_hint(
        "write mysql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters in the password percent-encoded",
    )
}

impl MySql {
    /// `label` is the program name that the server shows for the connection.
    pub fn new(connection: &Connection, label: &str) -> Result<Self> {
        let Url { user, password, hosts, database, mut options } = Url::parse(&connection.url).map_err(invalid)?;
        let (host, port) = host_and_port(hosts, 3306).map_err(invalid)?;
        let mut take = |key: &str| {
            options.iter().position(|(given, _)| given.replace('_', "-") == key).map(|at| options.remove(at).1)
        };
        let file = |path: String| connection.base.clone().unwrap_or_default().join(path);
        let root = take("ssl-ca").map(file);
        let identity = [take("ssl-cert"), take("ssl-key")].map(|path| path.map(file));
        // The URLs of PlanetScale and others use Prisma's option `sslaccept`.
        let implied_mode = take("sslaccept").is_some_and(|word| word == "strict").then(|| "verify_identity".to_owned());
        let mode = take("ssl-mode").or(implied_mode).map(|mode| mode.to_ascii_lowercase().replace('-', "_"));
        let mode = mode.as_deref().unwrap_or(if root.is_some() { "verify_ca" } else { "preferred" });
        let identity = match identity {
            [Some(certificate), Some(key)] => Some(ClientIdentity::new(certificate.into(), key.into())),
            [None, None] => None,
            _ => return Err(invalid("must have both `ssl-cert` and `ssl-key`, or neither")),
        };
        // The driver cannot verify the chain without also verifying the host name, so `verify_ca` does both.
        let tls = SslOpts::default()
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(root.is_none() && !mode.starts_with("verify"))
            .with_disable_built_in_roots(root.is_some())
            .with_root_certs(root.into_iter().map(Into::into).collect());
        let tls = match mode {
            "disabled" => None,
            "preferred" | "required" | "verify_ca" | "verify_identity" => Some(tls),
            _ => {
                return Err(invalid(
                    "must have an `ssl-mode` of disabled, preferred, required, verify_ca or verify_identity",
                ));
            }
        };
        let timeout = take("connect-timeout").map_or(Ok(15), |seconds| seconds.parse());
        let timeout = Duration::from_secs(timeout.map_err(|_| invalid("must have a `connect-timeout` in seconds"))?);
        let socket = take("socket");
        if let Some((key, _)) = options.first() {
            return Err(invalid(&format!("has the unknown option `{key}`")));
        }
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let address = format!("{}/{database}", socket.clone().unwrap_or_else(|| format!("{host}:{port}")));
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port)
            .user(given(user))
            .pass(given(password))
            .db_name(given(database.clone()))
            .ssl_opts(tls.filter(|_| socket.is_none()))
            .socket(socket)
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .connect_attribute("program_name", label);
        Ok(Self {
            options,
            prefers_tls: mode == "preferred",
            timeout,
            timeouts: Timeouts::of(connection),
            address,
            database,
        })
    }

    async fn try_open(&self) -> Result<Conn, mysql_async::Error> {
        // The driver uses the process's default crypto provider, and rustls picks none in a build that has two. A
        // provider that is already installed stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut connection = match Conn::new(self.options.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.prefers_tls => {
                Conn::new(self.options.clone().ssl_opts(None)).await
            }
            result => result,
        }?;
        // A TIMESTAMP is sent in the session's time zone. A slow destination must not make the server give up sending,
        // and the server's own limits on rows and on time must not cut a result short. The server times out waits for
        // row locks, since the role may not be allowed to see such a wait.
        let settings = format!(
            "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 3600, net_read_timeout = 3600, \
             sql_select_limit = 18446744073709551615, wait_timeout = {IDLE_SECONDS}, lock_wait_timeout = {LONGEST_WAIT}, \
             innodb_lock_wait_timeout = least(50, {}) \
             /*M! , max_statement_time = 0, idle_transaction_timeout = 0, idle_write_transaction_timeout = 0, \
             idle_readonly_transaction_timeout = 0 */ \
             /*!80003 , max_execution_time = 0, information_schema_stats_expiry = 0 */",
            self.timeouts.lock.as_secs().max(1)
        );
        connection.query_drop(settings).await.map(|()| connection)
    }

    async fn monitored(&self) -> Result<(Conn, Monitor), mysql_async::Error> {
        let mut connection = self.try_open().await?;
        let account: String = connection.query_first("SELECT current_user()").await?.unwrap_or_default();
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let role = format!("{}@{}", MySqlDialect.quote(user), MySqlDialect.quote(host));
        let session = Arc::new(Mutex::new(connection.id().to_string()));
        Ok((connection, Monitor { database: Some(Arc::new(self.clone())), session, timeouts: self.timeouts, role }))
    }

    pub(super) async fn open(&self) -> Result<(Conn, Monitor)> {
        let error = match tokio::time::timeout(self.timeout, self.monitored()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error @ mysql_async::Error::Server(_))) => {
                translate(&error).with_hint("check the user, the password and the database in the URL")
            }
            Ok(Err(error)) => translate(&error)
                .because(Cause::Unreachable)
                .with_hint("check that the server is running, and the URL's host, port and `ssl-mode`"),
            Err(_) => Error::transient(format!("no answer in {} seconds", self.timeout.as_secs()))
                .because(Cause::Unreachable)
                .with_hint("check the host and the port"),
        };
        Err(error.context(format!("cannot connect to MySQL at {}", self.address)))
    }
}

#[async_trait]
impl Database for MySql {
    fn dialect(&self) -> &'static dyn Dialect {
        &MySqlDialect
    }

    fn likely_defaults(&self) -> Defaults {
        Defaults::new(self.database.clone(), Some(self.database.clone()).filter(|name| !name.is_empty()))
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        let (connection, monitor) = self.open().await?;
        Ok(Box::new(MySqlDriver::new(connection, monitor, self.likely_defaults()).await?))
    }

    fn timeouts(&self) -> Timeouts {
        self.timeouts
    }
}

#[async_trait]
impl Server for MySql {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &MySqlDialect
    }

    fn address(&self) -> Address {
        Address::Server(self.address.clone())
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        let (connection, monitor) = self.open().await?;
        Ok(Box::new(MySqlReader::new(connection, monitor)))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        tables::list(self, schema, wanted).await
    }

    fn log(&self) -> Option<Box<dyn crate::changes::Log>> {
        Some(Box::new(super::log::Binlog::new(self.clone())))
    }
}
