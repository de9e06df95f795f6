//! A listener that speaks MS-TDS 7.4 and keeps what it is sent. It runs no SQL: it knows which tables have been made,
//! counts their rows, and answers other queries as a test has told it to.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

/// Latin1_General, as five bytes.
const COLLATION: [u8; 5] = [0x09, 0x04, 0xD0, 0x00, 0x34];

#[derive(Default)]
pub struct State {
    /// By their quoted names, the name and the definition of each column.
    tables: HashMap<String, Vec<(String, String)>>,
    counts: HashMap<String, usize>,
    /// The tokens for any SQL that has this text in it.
    pub answers: Vec<(&'static str, Vec<u8>)>,
    pub logins: Vec<Vec<u8>>,
    /// What the next logins fail with.
    pub login_errors: Vec<i128>,
    /// Each statement, with its values as text or hex.
    pub statements: Vec<(String, Vec<String>)>,
    /// The bytes of each value of each row that came by the bulk protocol.
    pub rows: Vec<Vec<Vec<u8>>>,
}

pub struct Server {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn from_utf16(bytes: &[u8]) -> String {
    String::from_utf16(&bytes.chunks(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]])).collect::<Vec<_>>()).unwrap()
}

/// The lowest bytes of a number, the least first.
pub fn le(number: i128, bytes: usize) -> Vec<u8> {
    number.to_le_bytes()[..bytes].to_vec()
}

/// A value after its length in one byte.
pub fn sized(value: &[Vec<u8>]) -> Vec<u8> {
    [vec![value.concat().len() as u8], value.concat()].concat()
}

/// A value after its length in two bytes.
pub fn long(value: &[u8]) -> Vec<u8> {
    [&le(value.len() as i128, 2), value].concat()
}

/// A value of a `max` type: an unknown length, and chunks until an empty one.
pub fn chunked(value: &[u8]) -> Vec<u8> {
    let chunk = if value.is_empty() { Vec::new() } else { [&le(value.len() as i128, 4), value].concat() };
    [le(-2, 8), chunk, le(0, 4)].concat()
}

fn parts(ty: &str) -> (&str, Vec<i128>) {
    let (word, numbers) = ty.split(' ').next().unwrap().trim_end_matches(')').split_once('(').unwrap_or((ty, ""));
    (word.split(' ').next().unwrap(), numbers.split_terminator(',').map(|it| it.parse().unwrap_or(-1)).collect())
}

/// TYPE_INFO, by section 2.2.5.6.
fn type_info(ty: &str) -> Vec<u8> {
    match parts(ty) {
        ("bit", _) => vec![0x68, 1],
        ("smallint", _) => vec![0x26, 2],
        ("int", _) => vec![0x26, 4],
        ("bigint", _) => vec![0x26, 8],
        ("real", _) => vec![0x6D, 4],
        ("float", _) => vec![0x6D, 8],
        ("decimal", n) => vec![0x6A, 17, n[0] as u8, n[1] as u8],
        ("uniqueidentifier", _) => vec![0x24, 16],
        ("datetime", _) => vec![0x6F, 8],
        ("date", _) => vec![0x28],
        ("time", n) => vec![0x29, n[0] as u8],
        ("datetime2", n) => vec![0x2A, n[0] as u8],
        ("datetimeoffset", n) => vec![0x2B, n[0] as u8],
        ("varbinary", n) => [vec![0xA5], le(n[0], 2)].concat(),
        ("nvarchar", n) => [vec![0xE7], le((n[0] * 2).max(-1), 2), COLLATION.into()].concat(),
        _ => panic!("{ty} is not to be sent"),
    }
}

fn short_text(text: &str) -> Vec<u8> {
    [vec![text.encode_utf16().count() as u8], utf16(text)].concat()
}

fn done(count: usize) -> Vec<u8> {
    [vec![0xFD, 0x10, 0, 0, 0], le(count as i128, 8)].concat()
}

/// COLMETADATA for columns that take NULL and can be written, and then these rows.
pub fn result(columns: &[(&str, &str)], rows: &[Vec<Vec<u8>>]) -> Vec<u8> {
    let column = |(name, ty): &(&str, &str)| [le(0, 4), le(0x09, 2), type_info(ty), short_text(name)].concat();
    let rows = rows.iter().flat_map(|row| [vec![0xD1], row.concat()].concat());
    [vec![0x81], le(columns.len() as i128, 2)]
        .concat()
        .into_iter()
        .chain(columns.iter().flat_map(column))
        .chain(rows)
        .collect()
}

/// Rows whose values are parted by `|`. A column of integers is one, and an empty value is NULL.
pub fn plain(rows: &[impl AsRef<str>]) -> Vec<u8> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.as_ref().split('|').collect()).collect();
    let is_integer = |at: usize| rows.iter().all(|row| row[at].is_empty() || row[at].parse::<i64>().is_ok());
    let value = |(at, text): (usize, &&str)| match (is_integer(at), text.parse()) {
        (true, Ok(integer)) => sized(&[le(integer, 8)]),
        (true, _) => vec![0],
        _ => long(&utf16(text)),
    };
    let columns =
        (0..rows.first().map_or(1, Vec::len)).map(|at| ("", if is_integer(at) { "bigint" } else { "nvarchar(2000)" }));
    result(
        &Vec::from_iter(columns),
        &Vec::from_iter(rows.iter().map(|row| row.iter().enumerate().map(value).collect())),
    )
}

pub fn error(number: i128, message: &str) -> Vec<u8> {
    let text = [le(message.encode_utf16().count() as i128, 2), utf16(message)].concat();
    [vec![0xAA], long(&[le(number, 4), vec![1, 16], text, vec![0, 0], le(1, 4)].concat())].concat()
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count).unwrap()
    }

    fn number(&mut self, bytes: usize) -> usize {
        self.take(bytes).iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }

    fn name(&mut self) -> String {
        let length = self.number(1);
        from_utf16(self.take(length * 2))
    }

    fn type_info(&mut self) -> &'a [u8] {
        self.take(match self.0[0] {
            0x28 => 1,
            0x6A => 4,
            0xA5 => 3,
            0xE7 => 8,
            _ => 2,
        })
    }

    /// A value without its lengths. `None` is NULL.
    fn value(&mut self, info: &[u8]) -> Option<Vec<u8>> {
        let length = match info {
            [0xA5 | 0xE7, 0xFF, 0xFF, ..] => {
                let (mut all, _) = (Vec::new(), Some(self.number(8)).filter(|length| *length != usize::MAX)?);
                while let length @ 1.. = self.number(4) {
                    all.extend(self.take(length));
                }
                return Some(all);
            }
            [0xA5 | 0xE7, ..] => Some(self.number(2)).filter(|length| *length != 0xFFFF)?,
            _ => Some(self.number(1)).filter(|length| *length > 0)?,
        };
        Some(self.take(length).to_vec())
    }
}

impl State {
    pub fn answer(&mut self, sql: &str, values: &[String]) -> Vec<u8> {
        let has = |text: &str| sql.contains(text);
        let after = |start: &str| sql.split_once(start).unwrap().1.split([' ', '\'']).next().unwrap().to_owned();
        let table = values.first().and_then(|name| self.tables.get(name));
        if let Some((_, tokens)) = self.answers.iter().find(|(text, _)| has(text)) {
            return tokens.clone();
        } else if sql.starts_with("CREATE TABLE ") {
            let columns = sql.split_once(" (").unwrap().1.strip_suffix(')').unwrap().split(", ");
            let columns = columns
                .filter_map(|it| it.split_once(' '))
                .map(|(name, ty)| (name.trim_matches(['[', ']']).into(), ty.into()));
            self.tables.insert(after("TABLE "), columns.collect());
        } else if has("TOP (0) * INTO ") {
            self.tables.insert(after(" INTO "), self.tables[&after(" FROM ")].clone());
        } else if sql.ends_with("'OBJECT'") {
            let old = after("sp_rename N'");
            let columns = self.tables.remove(&old).unwrap();
            self.tables.insert(format!("{}.[{}]", old.split('.').next().unwrap(), after(", N'")), columns);
        } else if sql.starts_with("SELECT TOP 0 ") {
            let is_queryable = |(name, _): &&(String, String)| has(&format!("[{name}]"));
            return result(
                &Vec::from_iter(self.tables[&after(" FROM ")].iter().filter(is_queryable).map(|it| (&*it.0, &*it.1))),
                &[],
            );
        } else if has("create_date") {
            return plain(&Vec::from_iter(table.map(|_| "a-table")));
        } else if has("c.max_length") {
            let column = |(name, ty): &(String, String)| {
                let ((word, numbers), is) = (parts(ty), |text: &str| u8::from(ty.contains(text)));
                let [first, last] = [numbers.first(), numbers.last()].map(|number| number.copied().unwrap_or(0));
                let bytes = if word == "nvarchar" && first > 0 { first * 2 } else { first };
                let collation = ty.split_once("COLLATE ").map_or("", |it| it.1.split(' ').next().unwrap());
                format!(
                    "{name}|{word}|{bytes}|{first}|{last}|{collation}|{}|0|{}|0",
                    1 - is("NOT NULL"),
                    is("IDENTITY")
                )
            };
            return plain(&Vec::from_iter(table.unwrap().iter().map(column)));
        } else if has("'IsView'") {
            return plain(&["0|0|0|0|1|0|0|1"]);
        } else if has("DB_NAME(), ") {
            return plain(&["shop|dbo"]);
        } else if has("AS is_blind") {
            return plain(&["0|0|0"]);
        } else if sql.starts_with("SELECT count(*) FROM") || sql.starts_with("SELECT COUNT_BIG(*) FROM") {
            return plain(&[self.counts.get(&after("FROM ")).unwrap_or(&0).to_string()]);
        } else if has("ROWCOUNT_BIG") {
            let count = if has("INSERT INTO") && has(") VALUES (") { sql.matches("), (").count() + 1 } else { 0 };
            *self.counts.entry(if count > 0 { after("INTO ") } else { String::new() }).or_default() += count;
            return plain(&[count.to_string()]);
        } else if sql.starts_with("SELECT max(version)") {
            return plain(&[self.counts.get(&after("FROM ")).unwrap_or(&0).to_string()]);
        } else if has("WHEN @got < 0") {
            return plain(&["1"]);
        }
        Vec::new()
    }

    /// Section 2.2.6.1. Each column must have the type that the table has for it.
    fn take_rows(&mut self, mut bytes: Bytes<'_>) -> usize {
        let table = self
            .statements
            .last()
            .unwrap()
            .0
            .strip_prefix("INSERT BULK ")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned();
        assert_eq!(bytes.number(1), 0x81);
        let (mut infos, before) = (Vec::new(), self.rows.len());
        for _ in 0..bytes.number(2) {
            let (_, info, name) = (bytes.take(6), bytes.type_info(), bytes.name());
            assert_eq!(info, type_info(&self.tables[&table].iter().find(|it| it.0 == name).unwrap().1), "{name}");
            infos.push(info);
        }
        while bytes.0[0] == 0xD1 {
            bytes.take(1);
            let whole = |info: &&[u8]| {
                let (start, _) = (bytes.0, bytes.value(info));
                start[..start.len() - bytes.0.len()].to_vec()
            };
            self.rows.push(infos.iter().map(whole).collect());
        }
        assert_eq!((bytes.0[0], bytes.0.len()), (0xFD, 13));
        *self.counts.entry(table).or_default() += self.rows.len() - before;
        self.rows.len() - before
    }

    fn serve(&mut self, kind: u8, message: &[u8]) -> Vec<u8> {
        let mut bytes = Bytes(message);
        let (sql, values) = match kind {
            // No encryption.
            0x12 => return vec![0x01, 0, 6, 0, 1, 0xFF, 0x02],
            0x10 => {
                self.logins.push(message.to_vec());
                if let Some(number) = self.login_errors.pop() {
                    return [error(number, "The database is not currently available"), done(0)].concat();
                }
                let ack = [vec![1, 0x74, 0, 0, 4], short_text("listener"), vec![13, 0, 0, 0]].concat();
                return [vec![0xAD], long(&ack), done(0)].concat();
            }
            0x07 => return done(self.take_rows(bytes)),
            _ => {
                let headers = bytes.number(4);
                bytes.take(headers - 4);
                if kind == 0x01 { (from_utf16(bytes.0), Vec::new()) } else { call(bytes) }
            }
        };
        let must_be_first =
            ["CREATE SCHEMA ", "CREATE VIEW ", "ALTER VIEW "].iter().any(|start| sql.starts_with(start));
        let tokens = match kind {
            0x03 if must_be_first => error(156, "Incorrect syntax near the keyword"),
            _ => self.answer(&sql, &values),
        };
        self.statements.push((sql, values));
        [tokens, done(0)].concat()
    }
}

/// The SQL and the values of a call of `sp_executesql`.
fn call(mut bytes: Bytes<'_>) -> (String, Vec<String>) {
    assert_eq!(bytes.take(6), [0xFF, 0xFF, 10, 0, 0, 0]);
    let mut values = Vec::new();
    while !bytes.0.is_empty() {
        let (_, _, info) = (bytes.name(), bytes.take(1), bytes.type_info());
        let value = bytes.value(info).unwrap_or_default();
        values.push(if info[0] == 0xE7 {
            from_utf16(&value)
        } else {
            value.iter().map(|it| format!("{it:02x}")).collect()
        });
    }
    (values.remove(0), values.split_off(1))
}

fn converse(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let (mut header, mut message) = ([0; 8], Vec::new());
    stream.set_nodelay(true)?;
    loop {
        stream.read_exact(&mut header)?;
        (&stream).take(u64::from(u16::from_be_bytes([header[2], header[3]])) - 8).read_to_end(&mut message)?;
        if header[1] & 1 == 1 {
            let reply = state.lock().unwrap().serve(header[0], &std::mem::take(&mut message));
            for (at, chunk) in reply.chunks(4088).enumerate() {
                let (is_last, [high, low]) = ((at + 1) * 4088 >= reply.len(), (chunk.len() as u16 + 8).to_be_bytes());
                stream.write_all(&[&[0x04, is_last.into(), high, low, 0, 0, 1, 0], chunk].concat())?;
            }
        }
    }
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        std::thread::spawn(move || {
            for (stream, state) in listener.incoming().map(|stream| (stream.unwrap(), shared.clone())) {
                std::thread::spawn(move || converse(stream, &state));
            }
        });
        Self { port, state }
    }

    pub fn url(&self) -> String {
        format!("mssql://ann:hunter2@127.0.0.1:{}/shop?encrypt=disable", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
