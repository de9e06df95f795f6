//! One transaction on a source, in which several tables are read one after the other.

use std::sync::{Arc, Mutex};

use ashore_core::{Cause, Error, ErrorKind, Result};
use futures_util::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Reader;
use crate::pool::locked;

#[derive(Default)]
struct Session {
    reader: tokio::sync::Mutex<Option<Box<dyn Reader>>>,
    ended: CancellationToken,
}

/// Dropping the guard stops any read in the session.
type GuardedSession = (Arc<Session>, DropGuard);

/// Clones share the transaction.
#[derive(Clone, Default)]
pub struct SharedSnapshot(Arc<Mutex<Option<GuardedSession>>>);

impl SharedSnapshot {
    fn session(&self) -> Arc<Session> {
        let start = || {
            let session = Arc::<Session>::default();
            let guard = session.ended.clone().drop_guard();
            (session, guard)
        };
        locked(&self.0).get_or_insert_with(start).0.clone()
    }

    /// Ends the transaction, and stops any read in it. The next read begins another.
    pub async fn release(&self) {
        let Some((session, _guard)) = locked(&self.0).take() else { return };
        let idle = session.reader.try_lock().ok().and_then(|mut reader| reader.take());
        if let Some(mut reader) = idle {
            reader.end().await;
        }
    }

    /// Shares the transaction that this reader has begun.
    pub(crate) async fn hold(&self, mut reader: Box<dyn Reader>) -> Result<()> {
        self.release().await;
        reader.share().await?;
        *self.session().reader.lock().await = Some(reader);
        Ok(())
    }

    /// Runs `work` in the transaction. If there is none, `begin` gives a reader that has begun one.
    ///
    /// The work goes on to its end if its caller gives up, since stopping a query would cost the snapshot.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        begin: impl Future<Output = Result<Box<dyn Reader>>> + Send + 'static,
        work: impl for<'r> FnOnce(&'r mut dyn Reader) -> BoxFuture<'r, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let session = self.session();
        let ended = session.ended.clone();
        let task = ended.run_until_cancelled_owned(async move {
            let mut held = session.reader.lock().await;
            let mut reader = match held.take() {
                Some(reader) => reader,
                None => {
                    let mut reader = begin.await?;
                    reader.share().await?;
                    reader
                }
            };
            let result = work(&mut *reader).await;
            let is_cut = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient);
            if !is_cut && reader.release_locks().await.is_ok() {
                *held = Some(reader);
            }
            result
        });
        match tokio::spawn(task).await.map_err(|error| Error::internal(error.to_string()))? {
            // The table or the column was there when it was described.
            Some(Err(error)) if error.is(Cause::Undefined) => Err(error.with_kind(ErrorKind::Transient)),
            Some(result) => result,
            None => lost().await,
        }
    }

    /// As `run`, for work that must be in the transaction that was given to `hold`.
    pub(crate) async fn run_held<T: Send + 'static>(
        &self,
        work: impl for<'r> FnOnce(&'r mut dyn Reader) -> BoxFuture<'r, Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run(lost(), work).await
    }
}

pub(super) async fn lost<T>() -> Result<T> {
    Err(Error::transient("the source's snapshot was lost"))
}
