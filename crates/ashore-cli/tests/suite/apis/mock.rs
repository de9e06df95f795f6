//! An HTTP server on loopback, whose replies a case decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub at: Instant,
    /// The path and the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map_or("", |it| &it.1)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn param(&self, name: &str) -> Option<String> {
        let query = self.target.split_once('?')?.1;
        url::form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == name).map(|it| it.1.into_owned())
    }

    pub fn count(&self, name: &str) -> usize {
        self.param(name).map_or(0, |text| text.parse().unwrap())
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    body: String,
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Reply { status, headers: String::new(), body: body.to_string() }
}

pub fn ok(body: impl ToString) -> Reply {
    reply(200, body)
}

impl Reply {
    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// The rows with these ids.
pub fn rows(ids: std::ops::Range<usize>) -> Value {
    ids.map(|id| json!({"id": id})).collect()
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut stream = BufReader::new(stream);
    let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into()))).collect();
    let mut request = Request { number: 0, at: Instant::now(), target, headers, body: String::new() };
    stream.take(request.header("content-length").parse().unwrap_or(0)).read_to_string(&mut request.body).ok()?;
    Some(request)
}

impl Mock {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = mock.requests.clone();
        let serve = Arc::new(move |mut stream: TcpStream| {
            let Some(mut request) = read(&stream) else { return };
            let mut all = requests.lock().unwrap();
            request.number = all.len();
            all.push(request.clone());
            drop(all);
            let Reply { status, mut headers, body } = answer(&request);
            if !headers.contains("content-length") {
                headers += &format!("content-length: {}\r\n", body.len());
            }
            let _ =
                stream.write_all(format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\n\r\n{body}").as_bytes());
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        mock
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().into_iter().map(|it| it.target).collect()
    }
}
