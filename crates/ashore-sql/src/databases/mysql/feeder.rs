//! Sends rows from a separate task, so that the next rows are encoded while the server takes the previous ones.

use std::time::Duration;

use ashore_core::{Error, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::bulk;
use super::wire::{check_warnings, translate};
use crate::driver::Bulk;

/// The size of one LOAD DATA. All its rows are buffered first, so the server never waits for the source in the middle
/// of a statement.
const LOAD_BYTES: usize = 4 << 20;
/// A packet of rows, or an INSERT, stays below any usual `max_allowed_packet`.
const PACKET_BYTES: usize = 256 << 10;
const INSERT_VALUES: usize = 5000;
/// While the source is slow, the server is pinged this often to show that the run has not stalled.
const PING: Duration = Duration::from_secs(5);

/// The task that sends the rows. It owns the connection until `end`.
pub struct Feeder {
    lines: String,
    sender: mpsc::Sender<String>,
    task: AbortOnDropHandle<(Conn, Result<u64>)>,
}

impl Feeder {
    pub fn start(mut connection: Conn, bulk: Bulk) -> Self {
        let (sender, mut receiver) = mpsc::channel::<String>(1);
        let feed = async move {
            let mut taken = 0;
            loop {
                let result = match tokio::time::timeout(PING, receiver.recv()).await {
                    Ok(Some(lines)) if bulk.inserts => insert(&mut connection, &bulk, &lines).await,
                    Ok(Some(lines)) => load(&mut connection, &bulk, lines).await,
                    Ok(None) => return (connection, Ok(taken)),
                    Err(_) => connection.ping().await.map(|()| 0).map_err(|error| translate(&error)),
                };
                match result {
                    Ok(rows) => taken += rows,
                    Err(error) => return (connection, Err(error)),
                }
            }
        };
        Self { lines: String::new(), sender, task: AbortOnDropHandle::new(tokio::spawn(feed)) }
    }

    /// Buffers the lines, and sends them on when there are enough. Returns false if earlier rows have failed; `end`
    /// then returns that error.
    pub async fn push(&mut self, lines: &str) -> bool {
        self.lines.push_str(lines);
        self.lines.len() < LOAD_BYTES || self.sender.send(std::mem::take(&mut self.lines)).await.is_ok()
    }

    /// Sends the remaining rows. Returns the connection, and either the number of rows that the table took or the
    /// error.
    pub async fn end(self) -> Result<(Conn, Result<u64>)> {
        let Self { lines, sender, task } = self;
        if !lines.is_empty() {
            // The send fails only if the task has ended, and the task's result then holds the error.
            let _ = sender.send(lines).await;
        }
        drop(sender);
        task.await.map_err(|error| Error::internal(error.to_string()))
    }
}

async fn load(connection: &mut Conn, bulk: &Bulk, lines: String) -> Result<u64> {
    let lines = Bytes::from(lines);
    let packets =
        (0..lines.len()).step_by(PACKET_BYTES).map(move |at| Ok(lines.slice(at..lines.len().min(at + PACKET_BYTES))));
    connection.set_infile_handler(async move { Ok(stream::iter(packets).boxed()) });
    connection.query_drop(bulk::load_data(bulk)).await.map_err(|error| translate(&error))?;
    let taken = connection.affected_rows();
    // With LOCAL, the server goes on after a bad row, and only warns.
    check_warnings(connection).await.map(|()| taken)
}

async fn insert(connection: &mut Conn, bulk: &Bulk, lines: &str) -> Result<u64> {
    let mut lines = lines.split_terminator('\n').peekable();
    let mut taken = 0;
    while lines.peek().is_some() {
        let mut values = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while let Some(line) = lines.next_if(|_| values.len() < INSERT_VALUES && bytes < PACKET_BYTES) {
            values.extend(bulk::values(line));
            rows += 1;
            bytes += line.len();
        }
        connection.exec_drop(bulk::insert(bulk, rows), values).await.map_err(|error| translate(&error))?;
        taken += connection.affected_rows();
        check_warnings(connection).await?;
    }
    Ok(taken)
}
