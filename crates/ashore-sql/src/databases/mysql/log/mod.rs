//! Reads changes from the binary log, as a replica would. Nothing is made in the source.

mod bytes;
mod capture;
mod decoder;
mod json;
mod point;
mod server;
mod statements;
mod tables;
mod values;

use ashore_core::{Error, Result};
use async_trait::async_trait;

use self::point::Point;
use self::server::{Dump, Start, State};
use self::tables::Table;
use super::{MySql, MySqlDialect};
use crate::catalog::Relation;
use crate::changes::{Capture, Feed, Health, Log, Position, Subscription};
use crate::driver::Database;
use crate::source::{Reader, Server, SharedSnapshot, Watched};
use crate::syntax::Syntax;

pub struct Binlog {
    server: MySql,
    /// What `inspect` has found, for the capture that follows it.
    found: tokio::sync::Mutex<Option<Found>>,
}

struct Found {
    reader: Box<dyn Reader>,
    state: State,
    /// For each position that the log can be read on from, its text and how.
    starts: Vec<(String, Result<Start, String>)>,
}

impl Binlog {
    pub fn new(server: MySql) -> Self {
        Self { server, found: Default::default() }
    }

    async fn connect(&self) -> Result<Found> {
        let mut reader: Box<dyn Reader> = Box::new(Watched::new(self.server.reader().await?));
        Ok(Found { state: server::state(&mut *reader).await?, reader, starts: Vec::new() })
    }
}

impl Found {
    async fn start(&mut self, server: &MySql, position: &Position) -> Result<&Result<Start, String>> {
        let text = format!("{} {}", position.server, position.point);
        let at = match self.starts.iter().position(|(known, _)| *known == text) {
            Some(at) => at,
            None => {
                self.starts.push((text, self.state.start(server, &mut *self.reader, position).await?));
                self.starts.len() - 1
            }
        };
        Ok(&self.starts[at].1)
    }

    /// Each subscription's table, or why it cannot be loaded.
    async fn tables(&mut self, server: &MySql, subscriptions: &[Subscription]) -> Result<Vec<Result<Table>>> {
        let mut all = Vec::new();
        for own in subscriptions {
            let Relation { schema, name } = own.relation();
            let relation = Relation { schema: schema.or(server.likely_defaults().schema), name };
            let table = tables::read(&mut *self.reader, relation).await?;
            all.push(table.ok_or_else(|| own.missing()).and_then(|table| self.check(own, table)));
        }
        Ok(all)
    }

    fn check(&self, own: &Subscription, mut table: Table) -> Result<Table> {
        if !self.state.logs(table.relation.schema.as_deref().unwrap_or_default()) {
            table.obstacle = Some("`binlog_do_db` or `binlog_ignore_db` keeps its database out of the log".to_owned());
        }
        let name = MySqlDialect.table(&table.relation);
        let cascades =
            table.ancestors.first().map(|it| format!("a foreign key cascades to it from {}", it.relation.name));
        match table.obstacle.clone().or(cascades).filter(|_| own.mode.is_history()) {
            Some(why) => Err(Error::input(format!("the log does not show all changes of {name}, since {why}"))
                .with_hint("use `mirror` for this table")),
            None => Ok(table),
        }
    }
}

fn notice(table: &Table) -> Option<String> {
    table.obstacle.as_ref().map(|why| format!("it is read whole in each run, and not from the log, since {why}"))
}

#[async_trait]
impl Log for Binlog {
    async fn inspect(&mut self, _feed: &Feed, subscriptions: &[Subscription]) -> Result<Vec<Result<Health>>> {
        let mut found = self.connect().await?;
        if subscriptions.iter().all(|own| own.attached().is_none()) {
            // This shows whether the role may read the log.
            let end = found.state.end(&mut *found.reader).await?;
            Dump::created(&self.server, &found.state, &end.file).await?;
        }
        let mut all = Vec::new();
        for (own, table) in subscriptions.iter().zip(found.tables(&self.server, subscriptions).await?) {
            let mut health = Health::default();
            if let Some(position) = own.attached() {
                health.gap = found.start(&self.server, position).await?.as_ref().err().cloned();
                health.lag_bytes =
                    found.state.bytes_since(&Point::of(position)).filter(|_| position.server == found.state.server);
            }
            all.push(table.map(|table| Health { notices: Vec::from_iter(notice(&table)), ..health }));
        }
        *self.found.get_mut() = Some(found);
        Ok(all)
    }

    async fn capture(
        &mut self,
        feed: &Feed,
        subscriptions: &[Subscription],
        snapshot: &SharedSnapshot,
    ) -> Result<Capture> {
        let found = match self.found.get_mut().take() {
            Some(found) => found,
            None => self.connect().await?,
        };
        capture::Round { server: &self.server, found, feed, subscriptions, snapshot }.run().await
    }

    fn has_moved(&self, from: &Position, to: &Position, bytes: u64) -> bool {
        let [old, new] = [from, to].map(Point::of);
        from.server != to.server || old.file != new.file || new.offset.saturating_sub(old.offset) > bytes
    }
}
