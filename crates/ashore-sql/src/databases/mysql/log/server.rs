//! How the server's binary log stands, and the connection that streams it.

use std::time::Duration;

use ashore_core::{Cause, Error, ErrorKind, Result};
use futures_util::TryStreamExt;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Sid};

use super::super::MySql;
use super::super::wire::translate;
use super::point::{Gtids, Point, file_number};
use crate::changes::Position;
use crate::driver::Database;
use crate::source::Reader;
use crate::statement::{Reply, joined};

pub const ROTATE: u8 = 4;
pub const FORMAT: u8 = 15;
/// The events that begin a transaction in MySQL: with a GTID, without one, and with a tagged one.
const GTID_EVENTS: [u8; 3] = [33, 34, 42];

pub struct State {
    pub is_mariadb: bool,
    /// See `Position::server`.
    pub server: String,
    pub has_gtids: bool,
    pub folds_names: bool,
    /// The name and the size of each file of the log, oldest first.
    files: Vec<(String, u64)>,
    /// The databases that alone are logged, and those that are not.
    filters: [String; 2],
    /// The statement that gives the log's end.
    status: &'static str,
}

/// How to go on from a position.
#[derive(Clone)]
pub enum Start {
    File(Point),
    Gtids(Gtids),
}

fn needs_rights(error: Error) -> Error {
    match error.message().contains("REPLICATION") || error.message().contains("BINLOG") {
        true => error
            .because(Cause::Denied)
            .with_hint("as an administrator, run: GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO the role"),
        false => error,
    }
}

pub async fn text(reader: &mut dyn Reader, sql: &str) -> Result<String> {
    Ok(reader.one(sql.into()).await?.rows.first().map(|row| row.text(0)).unwrap_or_default())
}

/// Fails unless the server logs whole rows.
pub async fn state(reader: &mut dyn Reader) -> Result<State> {
    let names = "'version', 'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_value_options', 'log_bin_compress', \
                 'gtid_mode', 'server_uuid', 'server_id', 'port', 'lower_case_table_names', 'read_only', 'log_slave_updates', \
                 'log_replica_updates'";
    let Reply { rows, .. } =
        reader.one(format!("SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})").into()).await?;
    let variable = |name: &str| rows.iter().find(|row| row.text(0) == name).map(|row| row.text(1)).unwrap_or_default();
    let updates = if variable("log_replica_updates").is_empty() { "log_slave_updates" } else { "log_replica_updates" };
    let is_replica = variable("read_only") == "ON";
    let wanted = [
        ("log_bin", "ON"),
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
        ("binlog_row_value_options", ""),
        ("log_bin_compress", "OFF"),
    ];
    let wanted = wanted.into_iter().chain(is_replica.then_some((updates, "ON")));
    Error::all(wanted.filter(|(name, value)| ![*value, ""].contains(&&*variable(name))).map(|(name, value)| {
        Error::input(format!("the source's `{name}` is {}, so its log would lack changes", variable(name)))
            .with_hint(format!("set {name} = '{value}' in the server's configuration, and restart it"))
    }))?;

    let is_mariadb = variable("version").contains("MariaDB");
    let is_old = is_mariadb || ["8.0.", "8.1."].iter().any(|start| variable("version").starts_with(start));
    let status = if is_old { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
    let end = reader.one(status.into()).await.map_err(needs_rights)?.rows.pop().unwrap_or_default();
    let files = reader.one("SHOW BINARY LOGS".into()).await.map_err(needs_rights)?.rows;
    Ok(State {
        is_mariadb,
        server: if is_mariadb { joined(["server_id", "port"], " ", variable) } else { variable("server_uuid") },
        has_gtids: is_mariadb || variable("gtid_mode") == "ON",
        folds_names: variable("lower_case_table_names") != "0",
        files: files.iter().map(|row| (row.text(0), row.text(1).parse().unwrap_or_default())).collect(),
        filters: [end.text(2), end.text(3)],
        status,
    })
}

impl State {
    /// Where the log ends now.
    pub async fn end(&self, reader: &mut dyn Reader) -> Result<Point> {
        let row = reader.one(self.status.into()).await?.rows.pop().unwrap_or_default();
        Ok(Point { file: row.text(0), offset: row.text(1).parse().unwrap_or_default(), ..Point::default() })
    }

    pub fn logs(&self, database: &str) -> bool {
        let [only, never] =
            self.filters.each_ref().map(|list| list.split(',').any(|name| name.eq_ignore_ascii_case(database)));
        if self.filters[0].is_empty() { !never } else { only }
    }

    pub fn bytes_since(&self, point: &Point) -> Option<u64> {
        let from = self.files.iter().position(|(name, _)| *name == point.file)?;
        self.files[from..].iter().map(|(_, size)| size).sum::<u64>().checked_sub(point.offset)
    }

    /// How the log is read on from a position. The inner error says why it cannot be.
    pub async fn start(
        &self,
        server: &MySql,
        reader: &mut dyn Reader,
        position: &Position,
    ) -> Result<Result<Start, String>> {
        let other =
            "the source is another server than the table was copied from, or its binary log was reset".to_owned();
        let purged = "the source has purged its binary log, and changes with it".to_owned();
        let point = Point::of(position);
        let is_same = position.server == self.server;
        let is_purged = self.files.first().is_some_and(|(first, _)| file_number(first) > file_number(&point.file));
        if is_same && !is_purged {
            let is_there = self.files.iter().any(|(name, size)| *name == point.file && *size >= point.offset);
            let is_it = is_there && Dump::created(server, self, &point.file).await? == point.created;
            let has_other_mode = !self.is_mariadb && point.gtids.is_some() != self.has_gtids;
            let start = Start::File(point);
            return Ok(match is_it {
                false => Err(other),
                true if has_other_mode && Dump::open(server, self, &start).await?.is_refused().await? => {
                    Err("the source's `gtid_mode` has changed, and it no longer sends the changes from before that"
                        .to_owned())
                }
                true => Ok(start),
            });
        }
        let why = if is_same { purged.clone() } else { other };
        // Two servers with one id give out the same GTIDs.
        let is_twin = self.is_mariadb && !is_same && position.server.split(' ').next() == self.server.split(' ').next();
        let own =
            point.gtids.as_deref().filter(|text| self.has_gtids && !text.is_empty() && !is_twin).and_then(Gtids::parse);
        let Some(own) = own else { return Ok(Err(why)) };
        let all = if self.is_mariadb { "SELECT @@global.gtid_binlog_pos" } else { "SELECT @@global.gtid_executed" };
        if !Gtids::parse(&text(reader, all).await?).is_some_and(|all| all.includes(&own)) {
            return Ok(Err(why));
        }
        // The server itself refuses if it lacks some of what follows.
        let start = Start::Gtids(own);
        let mut dump = Dump::open(server, self, &start).await?;
        match dump.until(FORMAT).await {
            Ok(_) => Ok(Ok(start)),
            Err(error) if error.kind() == ErrorKind::State => Ok(Err(if self.is_mariadb { why } else { purged })),
            Err(error) => Err(error),
        }
    }
}

/// The log's events, from some place to its end.
pub struct Dump {
    stream: BinlogStream,
    patience: Duration,
}

impl Dump {
    pub async fn open(server: &MySql, state: &State, start: &Start) -> Result<Self> {
        let (mut connection, _) = server.open().await?;
        // The server ends an earlier connection with the same id.
        let mut request = BinlogStreamRequest::new(fastrand::u32(1 << 31..)).with_non_blocking();
        let mut settings = "SET @mariadb_slave_capability = 4".to_owned();
        match start {
            Start::File(point) => request = request.with_filename(point.file.as_bytes()).with_pos(point.offset),
            Start::Gtids(gtids) if state.is_mariadb => {
                settings += &format!(", @slave_connect_state = '{gtids}', @slave_gtid_strict_mode = 1")
            }
            Start::Gtids(gtids) => {
                let text = gtids.to_string();
                let sids =
                    text.split(',').filter(|it| !it.is_empty()).map(str::parse).collect::<Result<Vec<Sid<'_>>, _>>();
                request = request.with_gtid().with_gtid_set(sids.map_err(|error| Error::internal(error.to_string()))?);
            }
        }
        connection.query_drop(settings).await.map_err(|error| translate(&error))?;
        let stream = connection.get_binlog_stream(request).await.map_err(|error| needs_rights(translate(&error)))?;
        Ok(Self { stream, patience: server.timeouts().read })
    }

    /// An error of the kind `state` means that the server does not have the events that were asked for.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        let next = tokio::time::timeout(self.patience, self.stream.try_next()).await;
        next.map_err(|_| Error::transient("the server has stopped sending its binary log"))?.map_err(|error| {
            match &error {
                mysql_async::Error::Server(refusal) if refusal.code == 1236 => {
                    Error::new(ErrorKind::State, &refusal.message)
                }
                _ => needs_rights(translate(&error)),
            }
        })
    }

    async fn until(&mut self, ty: u8) -> Result<Event> {
        loop {
            let event = self.next().await?.ok_or_else(|| Error::transient("the binary log has ended early"))?;
            if event.header().event_type_raw() == ty {
                return Ok(event);
            }
        }
    }

    /// Whether the server refuses to send the first transaction.
    async fn is_refused(&mut self) -> Result<bool> {
        loop {
            match self.next().await {
                Ok(Some(event)) if !GTID_EVENTS.contains(&event.header().event_type_raw()) => {}
                Err(error) if error.kind() != ErrorKind::State => return Err(error),
                result => return Ok(result.is_err()),
            }
        }
    }

    /// When a file of the log was made.
    pub async fn created(server: &MySql, state: &State, file: &str) -> Result<u32> {
        let start = Start::File(Point { file: file.to_owned(), offset: 4, ..Point::default() });
        Ok(Self::open(server, state, &start).await?.until(FORMAT).await?.header().timestamp())
    }
}
