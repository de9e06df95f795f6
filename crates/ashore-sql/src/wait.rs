//! Bounds each wait for a database, and says what it is for.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ashore_core::model::Connection;
use ashore_core::{Cause, Error, Result};

use crate::driver::Database;
use crate::pool::locked;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// A wait that is shorter than this is not worth a note, or a question to the server.
pub const NOTEWORTHY: Duration = Duration::from_secs(2);

/// The longest pause between two checks on the server, and the longest wait for the answer to one.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub lock: Duration,
    pub read: Duration,
}

impl Timeouts {
    pub fn of(connection: &Connection) -> Self {
        Self {
            lock: connection.lock_timeout.unwrap_or(DEFAULT_TIMEOUT),
            read: connection.read_timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { lock: DEFAULT_TIMEOUT, read: DEFAULT_TIMEOUT }
    }
}

/// One wait for a lock, over any number of tries.
pub struct LockWait {
    limit: Duration,
    started: Instant,
    /// When the lock's holder was last seen to be a load at work.
    excused: Instant,
    /// The holder that the user was last warned about, and when.
    told: Option<(String, Instant)>,
}

impl LockWait {
    pub fn new(limit: Duration) -> Self {
        Self { limit, started: Instant::now(), excused: Instant::now(), told: None }
    }

    /// Excludes the time waited so far from the limit.
    pub fn excuse(&mut self) {
        self.excused = Instant::now();
    }

    /// Notes that `holder` still has the lock. It fails once that has gone on for too long.
    pub fn still_held_by(&mut self, holder: &str) -> Result<()> {
        if self.excused.elapsed() >= self.limit {
            let seconds = self.started.elapsed().as_secs();
            return Err(Error::destination(format!("waited {seconds} s for a lock that is held by {holder}"))
                .with_hint("end that transaction, or raise `lock_timeout` (--lock-timeout)"));
        }
        let is_news = |(known, at): &(String, Instant)| {
            at.elapsed() > if known == holder { 2 * LONGEST_PAUSE } else { LONGEST_PAUSE / 3 }
        };
        if self.started.elapsed() >= NOTEWORTHY && self.told.as_ref().is_none_or(is_news) {
            tracing::warn!("waiting for a lock that is held by {holder}");
            self.told = Some((holder.to_owned(), Instant::now()));
        }
        Ok(())
    }
}

/// What a server shows of a session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    /// The server shows nothing, or shows that the session is waiting for its client.
    Silent,
    Working,
    Blocked {
        holder: String,
    },
    /// The session is waiting for another load, which is making progress.
    BlockedByAnotherLoad {
        holder: String,
    },
    /// The session and the lock's holder are waiting for each other.
    Deadlocked,
}

/// The server's name for a connection's session. Behind a pooler, each transaction has another.
pub type SessionId = Arc<Mutex<String>>;

/// Watches one connection, by asking the server about it over a second connection.
#[derive(Clone)]
pub struct Monitor {
    /// `None` if the server cannot be asked.
    pub database: Option<Arc<dyn Database>>,
    pub session: SessionId,
    pub timeouts: Timeouts,
    /// The role, as a GRANT names it.
    pub role: String,
}

/// One call that is being watched.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub sql: &'a str,
    /// How long the call may run before the server is first asked about it.
    pub first_look: Duration,
    /// Whether rows have come since this was last called, or are waiting to be taken.
    pub has_progress: &'a (dyn Fn() -> bool + Sync),
}

impl<'a> Call<'a> {
    pub fn of(sql: &'a str) -> Self {
        Self { sql, first_look: NOTEWORTHY, has_progress: &|| false }
    }
}

impl Monitor {
    async fn activity(&self, sql: &str) -> Activity {
        let Some(database) = &self.database else { return Activity::Silent };
        let mut driver = match database.connect().await {
            Ok(driver) => driver,
            // A server that refuses one more connection is there, and a dead socket fails by its keep-alives.
            Err(error) => return if error.is(Cause::Unreachable) { Activity::Silent } else { Activity::Working },
        };
        let session = locked(&self.session).clone();
        driver.activity(&session, sql).await.unwrap_or(Activity::Silent)
    }

    /// Returns the result of `work`, unless a time-out comes first. `seen` is called with each activity observed
    /// meanwhile.
    pub async fn watch<T>(
        &self,
        call: Call<'_>,
        work: impl Future<Output = Result<T>>,
        mut seen: impl FnMut(&Activity) + Send,
    ) -> Result<T> {
        let Timeouts { lock, read } = self.timeouts;
        let look = async {
            let mut wait = LockWait::new(lock);
            let mut heard = Instant::now();
            let mut has_told = false;
            let longest = LONGEST_PAUSE.min(lock.min(read) / 2);
            let mut pause = call.first_look.min(longest);
            loop {
                tokio::time::sleep(pause).await;
                pause = (2 * pause).min(longest);
                let ask = tokio::time::timeout(longest.max(NOTEWORTHY), self.activity(call.sql));
                let activity = match (call.has_progress)() {
                    true => Activity::Working,
                    false => Box::pin(ask).await.unwrap_or(Activity::Silent),
                };
                tracing::debug!("still waiting for the server: {activity:?}");
                seen(&activity);
                if !matches!(activity, Activity::Blocked { .. } | Activity::Deadlocked) {
                    wait.excuse();
                }
                match activity {
                    Activity::Silent if heard.elapsed() >= read => {
                        let message = format!("the server has been silent for {} s", heard.elapsed().as_secs());
                        return Err(
                            Error::transient(message).with_hint("check it, or raise `read_timeout` (--read-timeout)")
                        );
                    }
                    Activity::Silent => {
                        if heard.elapsed() >= LONGEST_PAUSE && !std::mem::replace(&mut has_told, true) {
                            tracing::warn!("waiting for the server, which does not show that it is at work");
                        }
                        continue;
                    }
                    Activity::Blocked { holder } | Activity::BlockedByAnotherLoad { holder } => {
                        wait.still_held_by(&holder)?
                    }
                    // The server resolves a deadlock by ending one of the two sessions.
                    Activity::Working | Activity::Deadlocked => {}
                }
                heard = Instant::now();
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            result = look => result,
        }
    }

    /// If the error is about a missing privilege, adds the GRANT that fixes it as a hint.
    pub fn explain(&self, error: Error, sql: &str, only_reads: bool) -> Error {
        let dialect = self.database.as_ref().filter(|_| error.is(Cause::Denied)).map(|database| database.dialect());
        match dialect.and_then(|dialect| dialect.grant(error.message(), sql, &self.role, only_reads)) {
            Some(grant) => error.with_hint(format!("as an administrator, run: {grant}")),
            None => error,
        }
    }
}
