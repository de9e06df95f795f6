//! Reads on one thread, parses on several, and keeps the order.

use ashore_core::{Error, ErrorKind, Result, blocking, parallelism};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

type Job<T> = Box<dyn FnOnce() -> Result<T> + Send>;

pub struct Jobs<T>(mpsc::Sender<Job<T>>);

impl<T: Send + 'static> Jobs<T> {
    /// Queues a job, and blocks while the queue is full. Fails once the results have been dropped, which stops the
    /// reader.
    pub fn push(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<()> {
        self.0.blocking_send(Box::new(job)).map_err(|_| Error::new(ErrorKind::Interrupted, "the load was abandoned"))
    }
}

/// The results of the jobs that `produce` pushes, in order. If `produce` fails or panics, its error comes last, so
/// a reader that stops early is never taken for one that finished.
pub fn ordered<T: Send + 'static>(
    produce: impl FnOnce(&Jobs<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let producer = blocking(move || produce(&Jobs(sender)));
    let results = stream::poll_fn(move |context| receiver.poll_recv(context)).map(blocking).buffered(parallelism());
    results.chain(stream::once(producer).filter_map(async |end| end.err().map(Err))).boxed()
}
