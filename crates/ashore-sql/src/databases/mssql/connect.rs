//! Reads a SQL Server URL, and connects. No message here repeats any part of the URL but its host and database.

use std::sync::Arc;
use std::time::{Duration, Instant};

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
use super::wire::{Client, Session, lock_timeout, translate};
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::syntax::Syntax;
use crate::tables::{self, SourceTable, Wanted};
use crate::url::{Url, host_and_port};
use crate::wait::{Monitor, Timeouts};

/// Session settings, since a server's own defaults may differ. They make a value that does not fit an error, make the
/// server send whole values and row counts, and allow writes to a table with a filtered index.
const SETTINGS: &str = "SET ANSI_NULLS, ANSI_NULL_DFLT_ON, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, \
    CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON; SET IMPLICIT_TRANSACTIONS, NOCOUNT, NUMERIC_ROUNDABORT OFF; \
    SET TEXTSIZE 2147483647";

/// How long a database that Azure has paused may take to resume.
const RESUMING: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct MsSql {
    config: Config,
    sign_in: Arc<SignIn>,
    timeout: Duration,
    timeouts: Timeouts,
    /// Whether the URL has `host_name_in_certificate`.
    names_certificate: bool,
    user: String,
    address: (String, u16),
    database: String,
}

fn invalid(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("the SQL Server URL {what}")).with_hint(
        "write mssql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters in the password percent-encoded",
    )
}

impl MsSql {
    /// `label` is the program name that the server shows for the connection.
    pub fn new(connection: &Connection, label: &str) -> Result<Self> {
        // Option names are normalised, so that `TrustServerCertificate` equals `trust_server_certificate`.
        let plain = |key: &str| key.to_ascii_lowercase().replace(['_', '-'], "");
        let url = match connection.url.to_ascii_lowercase().starts_with("mssql") {
            true => connection.url.clone(),
            false => super::ado::to_url(&connection.url).ok_or_else(|| invalid("is a malformed connection string"))?,
        };
        let (start, query) = url.split_once('?').unwrap_or((&url, ""));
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
        let sign_in = Arc::new(SignIn::new(user.clone(), password, &mut take).map_err(invalid)?);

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
        let certificate_name = take("host_name_in_certificate");
        let names_certificate = certificate_name.is_some();
        if let Some(name) = certificate_name {
            config.hostname_in_certificate(name);
        }
        let timeout = take("connect_timeout").map_or(Ok(30), |seconds| seconds.parse());
        let seconds = timeout.map_err(|_| invalid("must have a `connect_timeout` in seconds"))?;
        // In other clients zero means no limit, so here it means the read time-out.
        let timeout = if seconds == 0 { Timeouts::of(connection).read } else { Duration::from_secs(seconds) };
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
        config.handshake_timeout(Some(timeout));
        Ok(Self {
            config,
            sign_in,
            names_certificate,
            timeout,
            timeouts: Timeouts::of(connection),
            user,
            address: (host.to_owned(), port),
            database,
        })
    }

    async fn try_open(&self, method: AuthMethod) -> Result<Client, Failure> {
        // The driver uses the process's default crypto provider, and rustls picks none in a build that has two. A
        // provider that is already installed stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let connect_to = async |(name, port): (String, u16)| {
            // A gateway may redirect to `HOST\INSTANCE`. The instance belongs in the login, and not in the TCP address.
            let host = name.split('\\').next().unwrap_or(&name);
            let mut config = self.config.clone();
            let stream = TcpStream::connect((host, port)).await?;
            if host != name && !self.names_certificate {
                config.hostname_in_certificate(host);
            }
            config.host(&name);
            config.port(port);
            config.authentication(method.clone());
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
            Client::connect(config, stream.compat_write()).await
        };
        match connect_to(self.address.clone()).await {
            // Azure's gateway redirects to the server that has the database.
            Err(Failure::Routing { host, port }) => connect_to((host, port)).await,
            result => result,
        }
    }

    /// Applies the session settings. The server times out lock waits, since only an administrator can see such a wait.
    async fn set_up(&self, mut session: Session) -> Result<(Session, Monitor)> {
        let start = async {
            session.batch(&format!("{SETTINGS}; {}", lock_timeout(self.timeouts.lock))).await?;
            session.run(&"SELECT CAST(@@SPID AS nvarchar(10))".into()).await
        };
        let silent = |_| Error::transient("the server is silent after signing in");
        let id =
            tokio::time::timeout(self.timeout, start).await.map_err(silent)??.rows.pop().unwrap_or_default().text(0);
        let role = MsSqlDialect.quote(if self.user.is_empty() { "the user" } else { &self.user });
        let database: Arc<dyn Database> = Arc::new(self.clone());
        Ok((session, Monitor { database: Some(database), session: Arc::new(id.into()), timeouts: self.timeouts, role }))
    }

    async fn open(&self) -> Result<(Session, Monitor)> {
        let sign_in = self.sign_in.clone();
        let (host, port) = &self.address;
        let context = format!("cannot connect to SQL Server at {host}:{port}/{}", self.database);
        let method = blocking(move || sign_in.method()).await.map_err(|error| error.context(&context))?;
        let started = Instant::now();
        let mut has_warned = false;
        let result = loop {
            match tokio::time::timeout(self.timeout, self.try_open(method.clone())).await {
                Ok(Err(Failure::Server(refusal)))
                    if refusal.code() == 40613 && started.elapsed() < RESUMING.max(self.timeout) =>
                {
                    if !has_warned {
                        has_warned = true;
                        tracing::warn!("waiting for the database {}, which may be resuming", self.database);
                    }
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                // While the database resumes, Azure may also leave the login unanswered.
                Err(_) if host.ends_with(".database.windows.net") && started.elapsed() < RESUMING => {}
                result => break result,
            }
        };
        let error = match result {
            Ok(Ok(client)) => return self.set_up(Session::new(client)).await,
            Ok(Err(failure)) if failure.to_string().contains("certificate") => Error::destination(
                "the server's certificate is not signed by a root that is trusted here, or is for another name",
            )
            .with_hint(
                "add `certificate=FILE` with its root to the URL, and `host_name_in_certificate=NAME` if that differs; \
                     or, to go without the check, `trust_server_certificate=true`",
            ),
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
        Defaults::new(self.database.clone(), Some("dbo".to_owned()))
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        let (session, monitor) = self.open().await?;
        Ok(Box::new(MsSqlDriver::new(session, monitor)))
    }

    fn timeouts(&self) -> Timeouts {
        self.timeouts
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
        let (session, monitor) = self.open().await?;
        Ok(Box::new(MsSqlReader { session, monitor, refuses_hidden_rows: true }))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        tables::list(self, schema, wanted).await
    }
}
