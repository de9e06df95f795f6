//! `--listen`: serves the metrics, the health and the report of a run that keeps going.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ashore::{Error, Event, ModelHealth, Project, Report, Result, RunOptions};
use futures_util::StreamExt;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};

use crate::{metrics, report};

const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: usize = 16 << 10;
/// How long a client may take to send its request, and to take the reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// A report is made from the destinations at most this often, however many ask for it.
const REPORT_KEPT: Duration = Duration::from_secs(1);

struct Server<'a> {
    project: &'a Project,
    options: RunOptions,
    started: Instant,
    health: watch::Receiver<Arc<[ModelHealth]>>,
    page: Mutex<Option<(Instant, String)>>,
}

/// The status line's end, the content type, and the body.
type Reply = (&'static str, &'static str, String);

/// `Project::follow`, with a server on `address`.
pub async fn follow(project: &Project, address: &str, mut options: RunOptions) -> Result<Report> {
    let listener = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], port))).await,
        Err(_) => TcpListener::bind(address).await,
    };
    let listener = listener.map_err(|error| {
        Error::usage(format!("cannot listen on {address}: {error}")).with_hint("give a free port, or HOST:PORT")
    })?;
    let (sender, health) = watch::channel(Arc::default());
    let outer = options.clone();
    let server = Server { project, options: options.clone(), started: Instant::now(), health, page: Mutex::default() };
    options.on_event(move |event| match event {
        Event::Health { models, .. } => drop(sender.send(models.into())),
        event => outer.emit(event),
    });
    let clients = futures_util::stream::unfold((), async |()| Some((listener.accept().await, ())));
    let serving = clients.for_each_concurrent(MOST_CLIENTS, async |client| match client {
        Ok((stream, _)) => drop(server.serve(stream).await),
        // The process may be out of file descriptors.
        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
    });
    tokio::select! {
        report = project.follow(&options) => report,
        () = serving => Err(Error::internal("the server has stopped")),
    }
}

/// The method and the path. `None` if the client sends anything but a request.
async fn read_request(stream: &mut TcpStream) -> Option<(String, String)> {
    let mut bytes = Vec::new();
    while bytes.len() < LONGEST_REQUEST && stream.read_buf(&mut bytes).await.ok()? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes).ok()?.is_complete() {
            return Some((request.method?.to_owned(), request.path?.split('?').next()?.to_owned()));
        }
    }
    None
}

impl Server<'_> {
    async fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let (method, path) = tokio::time::timeout(PATIENCE, read_request(&mut stream)).await.ok()??;
        let (status, content_type, body) = match &*path {
            _ if method != "GET" && method != "HEAD" => ("405 Method Not Allowed", "text/plain", String::new()),
            "/metrics" => ("200 OK", metrics::CONTENT_TYPE, metrics::text(&self.health.borrow())),
            "/health" => self.health(),
            "/" | "/report" => self.report().await,
            _ => ("404 Not Found", "text/plain", "the paths are /, /health and /metrics\n".to_owned()),
        };
        let reply = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nCache-Control: no-store\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if method == "HEAD" { "" } else { &body }
        );
        tokio::time::timeout(PATIENCE, stream.write_all(reply.as_bytes())).await.ok()?.ok()
    }

    fn health(&self) -> Reply {
        let models = self.health.borrow();
        let names =
            |is_meant: fn(&&ModelHealth) -> bool| Vec::from_iter(models.iter().filter(is_meant).map(|it| &it.model));
        let (failed, stale) = (names(|it| it.error.is_some()), names(|it| it.is_stale));
        let is_healthy = failed.is_empty() && stale.is_empty();
        let body = json!({"healthy": is_healthy, "failed": failed, "stale": stale});
        (if is_healthy { "200 OK" } else { "503 Service Unavailable" }, "application/json", format!("{body}\n"))
    }

    async fn report(&self) -> Reply {
        let mut kept = self.page.lock().await;
        if kept.as_ref().is_none_or(|(since, _)| since.elapsed() > REPORT_KEPT) {
            let mut options = RunOptions::default();
            options.models.clone_from(&self.options.models);
            options.tags.clone_from(&self.options.tags);
            options.schema_suffix.clone_from(&self.options.schema_suffix);
            options.table_suffix.clone_from(&self.options.table_suffix);
            options.defer = self.options.defer;
            options.allow_slot = self.options.allow_slot;
            options.interface = self.options.interface.clone();
            let now =
                *options.now.insert(self.options.now.map_or_else(SystemTime::now, |now| now + self.started.elapsed()));
            match self.project.overview(&options).await {
                Ok(models) => {
                    *kept = Some((Instant::now(), report::page(&models, now.try_into().unwrap_or_default(), true)))
                }
                Err(error) => return ("500 Internal Server Error", "text/plain; charset=utf-8", error.to_string()),
            }
        }
        ("200 OK", "text/html; charset=utf-8", kept.as_ref().map(|(_, page)| page.clone()).unwrap_or_default())
    }
}
