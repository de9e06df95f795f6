//! Reads a Postgres URL, and connects. No message here repeats any part of the URL but its host and database.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ashore_core::destination::Defaults;
use ashore_core::model::Connection;
use ashore_core::{Cause, Error, ErrorKind, Result};
use async_trait::async_trait;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::driver::PostgresDriver;
use super::reader::PostgresReader;
use super::tls::{Mode, Tls};
use super::wire::translate;
use super::{PostgresDialect, passfile};
use crate::dialect::Dialect;
use crate::driver::{Database, Driver};
use crate::source::{Address, Reader, Server, SourceSyntax};
use crate::syntax::Syntax;
use crate::tables::{self, SourceTable, Wanted};
use crate::url::Url;
use crate::wait::{Monitor, SessionId, Timeouts};

#[derive(Clone)]
pub struct Postgres {
    config: Config,
    tls: Tls,
    passfile: Option<PathBuf>,
    timeouts: Timeouts,
    /// Whether a new table may be created where a publication would replicate its rows to a subscriber.
    pub(super) allows_published: bool,
}

/// Options in hosting providers' URLs that ashore ignores. They configure another client's pool or statement cache, or
/// only name the provider.
const IGNORED_OPTIONS: [&str; 6] =
    ["pgbouncer", "supa", "workaround", "connection_limit", "pool_timeout", "statement_cache_size"];

fn invalid(what: &str) -> Error {
    Error::usage(format!("the Postgres URL {what}")).with_hint(
        "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters in the password percent-encoded",
    )
}

impl Postgres {
    pub fn new(connection: &Connection) -> Result<Self> {
        Self::parse(connection, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    /// Settings that the URL leaves out come from libpq's environment variables, which `variable` looks up.
    fn parse(connection: &Connection, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let Url { user, password, hosts, database, mut options } = Url::parse(&connection.url).map_err(invalid)?;
        let mut default = |key: &str, value: Option<String>| {
            if !options.iter().any(|(given, _)| given == key) {
                options.extend(value.map(|value| (key.to_owned(), value)));
            }
        };
        for (key, given, name) in
            [("user", user, "PGUSER"), ("password", password, "PGPASSWORD"), ("dbname", database, "PGDATABASE")]
        {
            default(key, Some(given).filter(|given| !given.is_empty()).or_else(|| variable(name)));
        }
        for key in ["sslmode", "sslrootcert", "sslcert", "sslkey", "options", "passfile", "connect_timeout"] {
            default(key, variable(&format!("PG{}", key.to_uppercase())));
        }
        default("application_name", variable("PGAPPNAME"));
        default("target_session_attrs", variable("PGTARGETSESSIONATTRS"));
        default("channel_binding", variable("PGCHANNELBINDING"));
        if hosts.is_empty() {
            default("host", variable("PGHOST").or(Some("localhost".to_owned())));
        }
        default("application_name", Some("ashore".to_owned()));
        default("connect_timeout", Some("15".to_owned()));
        default("keepalives_idle", Some("30".to_owned()));

        let mut take = |key: &str| options.iter().position(|(given, _)| given == key).map(|at| options.remove(at).1);
        let file = |path: String| match &connection.base {
            Some(base) if path != "system" => base.join(path).to_string_lossy().into_owned(),
            _ => path,
        };
        let root = take("sslrootcert").map(file);
        let certificate = take("sslcert").map(file);
        let key = take("sslkey").map(file);
        let passfile = take("passfile").map(file).map(PathBuf::from);
        let home = variable("HOME").map(PathBuf::from);
        let passfile = passfile.or(home.as_ref().map(|home| home.join(".pgpass")));
        let default_file = |name: &str| {
            let path = home.as_ref()?.join(".postgresql").join(name);
            path.exists().then(|| path.to_string_lossy().into_owned())
        };
        let is_root_named = root.is_some();
        let root = root.or_else(|| default_file("root.crt"));
        let certificate = certificate.or_else(|| default_file("postgresql.crt"));
        let key = key.or_else(|| certificate.as_ref().and(default_file("postgresql.key")));
        for ignored in IGNORED_OPTIONS {
            take(ignored);
        }
        let allows_published = match take("allow_published").as_deref() {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err(invalid("must have an `allow_published` of true or false")),
        };
        if take("gssencmode").is_some_and(|mode| mode == "require") {
            return Err(invalid("asks for GSSAPI, which ashore does not have"));
        }
        let implied_mode = take("ssl").is_some_and(|value| value == "true").then(|| "require".to_owned());
        let mode = match take("sslmode").or(implied_mode).as_deref() {
            None if root.as_deref() == Some("system") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            None | Some("prefer") => Mode::Prefer,
            Some("require" | "no-verify") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                return Err(invalid(
                    "must have an `sslmode` of disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let port = take("port").or_else(|| variable("PGPORT"));
        let hosts = hosts.split(',').filter(|host| !host.is_empty()).map(|host| match &port {
            Some(port) if !host.rsplit(']').next().unwrap_or(host).contains(':') => format!("{host}:{port}"),
            _ => host.to_owned(),
        });
        let hosts = hosts.collect::<Vec<_>>().join(",");
        if hosts.is_empty()
            && let Some(port) = port
        {
            options.push(("port".to_owned(), port));
        }

        let query =
            options.iter().map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let url = format!("postgres://{hosts}/?{}", query.collect::<Vec<_>>().join("&"));
        let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
            invalid(&format!(
                "is not valid: {}",
                std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default()
            ))
        })?;
        config.ssl_mode(match mode {
            Mode::Disable | Mode::Allow => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let tls = Tls { mode, root, is_root_named, certificate, key };
        Ok(Self { config, tls, passfile, timeouts: Timeouts::of(connection), allows_published })
    }

    pub(super) fn monitor(&self, session: SessionId) -> Monitor {
        let role = self.config.get_user().map_or("CURRENT_USER".to_owned(), |user| PostgresDialect.quote(user));
        Monitor { database: Some(Arc::new(self.clone())), session, timeouts: self.timeouts, role }
    }

    /// The configuration, with the password from the password file if it has none. The file is read for each
    /// connection, since it may hold a token that gets renewed.
    fn with_password(&self) -> Config {
        let mut config = self.config.clone();
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            _ => "localhost".to_owned(),
        };
        let port = config.get_ports().first().unwrap_or(&5432).to_string();
        let user = config.get_user().map(str::to_owned).or_else(|| std::env::var("USER").ok()).unwrap_or_default();
        let wanted = [&*host, &port, config.get_dbname().unwrap_or(&user), &user];
        let file = self.passfile.as_ref().filter(|_| config.get_password().is_none());
        if let Some(password) = file.and_then(|path| passfile::password(path, wanted)) {
            config.password(password);
        }
        config
    }

    /// As in libpq, `prefer` retries without TLS if the handshake fails or the server rejects the connection, and
    /// `allow` retries with TLS if the server rejects the plain connection.
    async fn open(&self, tls: MakeRustlsConnect) -> Result<PostgresDriver, tokio_postgres::Error> {
        let mut config = self.with_password();
        let (client, connection) = match config.connect(tls.clone()).await {
            Ok(connected) => connected,
            Err(first) => {
                let is_rejected = first.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
                let tls_has_failed = first.as_db_error().is_none() && first.to_string().contains("TLS");
                match self.tls.mode {
                    Mode::Allow if is_rejected => config.ssl_mode(SslMode::Require),
                    Mode::Prefer if is_rejected || (tls_has_failed && !self.tls.is_root_named) => {
                        config.ssl_mode(SslMode::Disable)
                    }
                    _ => return Err(first),
                };
                let wants_certificate = first.as_db_error().is_some_and(|it| it.message().contains("certificate"));
                let is_more_useful = |second: &tokio_postgres::Error| {
                    !wants_certificate && second.code() != Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                };
                config.connect(tls).await.map_err(|second| if is_more_useful(&second) { second } else { first })?
            }
        };
        Ok(PostgresDriver::new(client, connection, self.clone()))
    }

    /// `HOST:PORT/DATABASE`, without any credentials.
    fn place(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        format!(
            "{host}:{}/{}",
            self.config.get_ports().first().unwrap_or(&5432),
            self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
        )
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresDialect
    }

    fn likely_defaults(&self) -> Defaults {
        let catalog = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default().to_owned();
        Defaults::new(catalog, Some("public".to_owned()))
    }

    fn timeouts(&self) -> Timeouts {
        self.timeouts
    }

    async fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(Box::new(self.driver().await?))
    }
}

#[async_trait]
impl Server for Postgres {
    fn syntax(&self) -> &'static dyn SourceSyntax {
        &PostgresDialect
    }

    fn address(&self) -> Address {
        Address::Server(self.place())
    }

    async fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(PostgresReader::new(self.driver().await?)))
    }

    async fn tables(&self, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
        tables::list(self, schema, wanted).await
    }

    fn log(&self) -> Option<Box<dyn crate::changes::Log>> {
        Some(Box::new(super::log::PostgresLog::new(self.clone())))
    }
}

impl Postgres {
    async fn driver(&self) -> Result<PostgresDriver> {
        let tls = self.tls.connector()?;
        // The driver's own time-out covers only the TCP handshake, and a server can accept a connection and never
        // answer.
        let limit = self
            .config
            .get_connect_timeout()
            .map_or(Duration::MAX, |limit| limit.saturating_mul(self.config.get_hosts().len() as u32));
        let error = match tokio::time::timeout(limit, self.open(tls)).await {
            Ok(Ok(driver)) => return Ok(driver),
            Ok(Err(error)) => match translate(&error) {
                denied if denied.is(Cause::Denied) => {
                    let database = self.likely_defaults().catalog;
                    let role = self.monitor(SessionId::default()).role;
                    let database = PostgresDialect.quote(&database);
                    denied
                        .with_hint(format!("as an administrator, run: GRANT CONNECT ON DATABASE {database} TO {role}"))
                }
                refused if error.as_db_error().is_some() && refused.kind() != ErrorKind::Transient => {
                    refused.with_hint("check the user, the password and the database in the URL")
                }
                busy if error.as_db_error().is_some() || error.is_closed() => busy,
                other => other
                    .because(Cause::Unreachable)
                    .with_hint("check that the server is running, and the URL's host, port, password and `sslmode`"),
            },
            Err(_) => Error::transient(format!("no answer in {} seconds", limit.as_secs()))
                .because(Cause::Unreachable)
                .with_hint("check the host and the port"),
        };
        Err(error.context(format!("cannot connect to Postgres at {}", self.place())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Postgres> {
        let variables = [("PGPASSWORD", "from env"), ("PGPORT", "6432")];
        Postgres::parse(&Connection::new(url), |name| {
            Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned())
        })
    }

    #[test]
    fn the_url_wins_over_the_variables() {
        let given = parse("postgres://ann:p@ss%2F/@[::1]:5/app?sslmode=verify-ca").unwrap();
        assert_eq!(given.config.get_password(), Some(&b"p@ss//"[..]));
        assert_eq!((given.place(), given.tls.mode), ("::1:5/app".to_owned(), Mode::VerifyCa));
        let defaulted = parse("postgresql://db/app?user=ann@corp").unwrap();
        assert_eq!(
            (defaulted.config.get_user(), defaulted.config.get_password()),
            (Some("ann@corp"), Some(&b"from env"[..]))
        );
        assert_eq!(defaulted.place(), "db:6432/app");
        assert_eq!(parse("postgres:///app?host=/run/postgresql").unwrap().place(), "/run/postgresql:6432/app");
    }

    #[test]
    fn a_malformed_url_is_refused_without_showing_the_password() {
        for url in ["postgres://ann:x?hunter@db/app", "postgres://ann:1?hunter=2@db/app", "postgres://ann:hunter/app"] {
            let error = parse(url).err().unwrap();
            assert!(!error.to_string().contains("hunter"), "{error}");
        }
    }
}
