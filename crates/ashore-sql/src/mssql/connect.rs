//! Reads a SQL Server URL, and connects. No message here repeats any part of the URL but its host and database.

use std::sync::Arc;
use std::time::Duration;

use ashore_core::destination::Defaults;
use ashore_core::model::Connection;
use ashore_core::{Cause, Error, Result, blocking};
use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tiberius::error::Error as Failure;
use tiberius::{AuthMethod, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;

use super::MsSqlDialect;
use super::driver::MsSqlDriver;
use super::reader::MsSqlReader;
use super::sign_in::SignIn;
use super::wire::{Client, Session, translate};
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::tables::{self, SourceTable, Wanted};
use crate::url::{Url, host_and_port};

/// A server's own defaults may differ. These make a value that does not fit an error, send whole values and counts,
/// and let a table with a filtered index be written.
const SETTINGS: &str = "SET ANSI_NULLS, ANSI_NULL_DFLT_ON, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, \
    CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON; SET IMPLICIT_TRANSACTIONS, NOCOUNT, NUMERIC_ROUNDABORT OFF; \
    SET TEXTSIZE 2147483647";

pub struct MsSql {
    config: Config,
    sign_in: Arc<SignIn>,
    timeout: Duration,
    address: (String, u16),
    database: String,
}

fn invalid(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("the SQL Server URL {what}")).with_hint(
        "write mssql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters in the password percent-encoded",
    )
}

impl MsSql {
    /// `label` is the program's name to the server.
    pub fn new(connection: &Connection, label: &str) -> Result<Self> {
        // `TrustServerCertificate` is `trust_server_certificate`.
        let plain = |key: &str| key.to_ascii_lowercase().replace(['_', '-'], "");
        let (start, query) = connection.url.split_once('?').unwrap_or((&connection.url, ""));
        let pairs =
            query.split('&').map(|pair| pair.split_once('=').map_or(pair.into(), |(k, v)| format!("{}={v}", plain(k))));
        let url = format!("{start}?{}", pairs.collect::<Vec<_>>().join("&"));
        let Url { user, password, hosts, database, mut options } = Url::parse(&url).map_err(invalid)?;
        let (host, port) = host_and_port(hosts, 1433).map_err(invalid)?;
        if host.contains('\\') || host.contains("%5C") {
            return Err(invalid("must have an instance's port in place of its name"));
        }
        let mut take =
            |key: &str| options.iter().position(|(own, _)| *own == plain(key)).map(|at| options.remove(at).1);
        let sign_in = Arc::new(SignIn::new(user, password, &mut take).map_err(invalid)?);

        let mut config = Config::new();
        let word =
            |value: Option<String>, default: &str| value.map_or(default.to_owned(), |it| it.to_ascii_lowercase());
        let encryption = match &*word(take("encrypt"), "true") {
            "true" | "yes" | "mandatory" => EncryptionLevel::Required,
            "false" | "no" | "optional" => EncryptionLevel::Off,
            "strict" => EncryptionLevel::Strict,
            "disable" => EncryptionLevel::NotSupported,
            _ => return Err(invalid("must have an `encrypt` of true, strict, false or disable")),
        };
        let root = take("certificate").map(|path| connection.base.clone().unwrap_or_default().join(path));
        let is_lax = encryption == EncryptionLevel::Off && root.is_none();
        match (&*word(take("trust_server_certificate"), if is_lax { "true" } else { "false" }), root) {
            ("true" | "yes", None) if encryption != EncryptionLevel::Strict => config.trust_cert(),
            ("false" | "no", Some(root)) => config.trust_cert_ca(root.display()),
            ("false" | "no", None) => {}
            _ => {
                return Err(invalid(
                    "must have a `TrustServerCertificate` of false, or of true without `certificate` and `strict`",
                ));
            }
        }
        take("host_name_in_certificate").into_iter().for_each(|name| config.hostname_in_certificate(name));
        let timeout = take("connect_timeout").map_or(Ok(30), |seconds| seconds.parse());
        let timeout = Duration::from_secs(timeout.map_err(|_| invalid("must have a `connect_timeout` in seconds"))?);
        let database = if database.is_empty() { take("database").unwrap_or_default() } else { database };
        if let Some((key, _)) = options.first() {
            return Err(invalid(format!("has the unknown or repeated option `{key}`")));
        }
        if !database.is_empty() {
            config.database(&database);
        }
        config.encryption(encryption);
        config.application_name(format!("{label:.60}"));
        config.command_timeout(None);
        Ok(Self { config, sign_in, timeout, address: (host.to_owned(), port), database })
    }

    async fn try_open(&self, method: AuthMethod) -> Result<Client, Failure> {
        // The driver takes the process's provider, and rustls picks none in a build that has two. One that is set stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let reach = async |(host, port): (String, u16)| {
            let (mut config, stream) = (self.config.clone(), TcpStream::connect((&*host, port)).await?);
            config.host(host);
            config.port(port);
            config.authentication(method.clone());
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
            Client::connect(config, stream.compat_write()).await
        };
        match reach(self.address.clone()).await {
            // Azure's gateway names the server that has the database.
            Err(Failure::Routing { host, port }) => {
                reach((host.split('\\').next().unwrap_or(&host).to_owned(), port)).await
            }
            result => result,
        }
    }

    async fn open(&self) -> Result<Session> {
        let (sign_in, (host, port)) = (self.sign_in.clone(), &self.address);
        let context = format!("cannot connect to SQL Server at {host}:{port}/{}", self.database);
        let method = blocking(move || sign_in.method()).await.map_err(|error| error.context(&context))?;
        let error = match tokio::time::timeout(self.timeout, self.try_open(method)).await {
            Ok(Ok(client)) => {
                let mut session = Session::new(client);
                return session.batch(SETTINGS).await.map(|()| session);
            }
            Ok(Err(failure @ Failure::Server(_))) => {
                translate(failure).with_hint("check the credentials and the database")
            }
            Ok(Err(failure)) => translate(failure).because(Cause::Unreachable).with_hint(
                "check that the server is running, and the URL's host, port, `encrypt` and `TrustServerCertificate`",
            ),
            Err(_) => Error::transient(format!("no answer in {} seconds", self.timeout.as_secs()))
                .because(Cause::Unreachable)
                .with_hint("check the host and the port"),
        };
        Err(error.context(context))
    }
}

#[async_trait]
impl Database for MsSql {
    fn dialect(&self) -> &'static dyn Dialect {
        &MsSqlDialect
    }

    fn likely_defaults(&self) -> Defaults {
        Defaults { catalog: self.database.clone(), schema: Some("dbo".to_owned()) }
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(Box::new(MsSqlDriver::new(self.open().await?)))
    }
}

#[async_trait]
impl Server for MsSql {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &MsSqlDialect
    }

    fn address(&self) -> Address {
        Address::Server(format!("{}:{}/{}", self.address.0, self.address.1, self.database))
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(MsSqlReader(self.open().await?)))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        tables::list(self, schema, wanted).await
    }
}
