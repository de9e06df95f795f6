//! The folder and the destination of one case.

use std::cell::Cell;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use crate::process::{Ran, Running};
use crate::{Ability, Store, Subject};

/// Where a case runs. By convention its table is `s.t`, loaded by the model `t` from the folder `in`.
pub struct World {
    /// The destination.
    pub store: Box<dyn Store>,
    subject: Arc<dyn Subject>,
    ashore: PathBuf,
    folder: TempDir,
    started: Cell<u32>,
}

/// Lower-cases the text, and replaces each database's own names for `text`, `bigint` and `numeric` with those.
pub(crate) fn plainly(text: &str) -> String {
    let names = [
        ("longtext", "text"),
        ("string", "text"),
        ("number(19,0)", "bigint"),
        ("int64", "bigint"),
        ("number(", "decimal("),
        ("decimal(38,9)", "numeric"),
    ];
    let text = names.iter().fold(text.to_lowercase(), |text, (own, usual)| text.replace(own, usual));
    text.split("varchar(").map(|piece| piece.replace("varchar", "text")).collect::<Vec<_>>().join("varchar(")
}

impl World {
    pub(crate) fn new(subject: Arc<dyn Subject>, ashore: PathBuf) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        Self { store: subject.create(folder.path()), subject, ashore, folder, started: Cell::new(0) }
    }

    /// A new folder, and a new destination of the same kind.
    pub fn another(&self) -> Self {
        Self::new(self.subject.clone(), self.ashore.clone())
    }

    /// Whether the destination has this ability.
    pub fn has(&self, ability: Ability) -> bool {
        self.subject.has(ability)
    }

    /// A path in the case's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and its folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Adds to a file.
    pub fn append(&self, name: &str, text: &str) {
        OpenOptions::new().append(true).open(self.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Writes a project with these models, given as the entries of a YAML flow map. The destination is the connection
    /// `main`, and `app` is a SQLite database to read from.
    pub fn models(&self, models: &str) {
        let start = "connections: {main: {url: '${URL}'}, app: {url: 'sqlite:app.db'}}\ndefaults: {source: {path: in}, target: {connection: main, schema: s}}";
        let start = match self.store.connection_keys() {
            "" => start.to_owned(),
            keys => start.replacen("'}", &format!("', {keys}}}"), 1),
        };
        self.write("ashore.yaml", format!("{start}\nmodels: {{{models}}}\n"));
    }

    /// Writes a project with the one model `t`, whose target has these keys.
    pub fn target(&self, keys: &str) {
        self.models(&format!("t: {{target: {{{keys}}}}}"));
    }

    /// As `target`, with a transform that has these keys.
    pub fn transform(&self, transform: &str, target: &str) {
        self.models(&format!("t: {{transform: {{{transform}}}, target: {{{target}}}}}"));
    }

    /// The columns of `s.t` by its stored schema, each with its type, as `plainly` gives it.
    pub fn columns(&self) -> Vec<String> {
        let schema = self.run("schema t").succeeded().json();
        let column = |it: &serde_json::Value| {
            format!("{} {}", it["name"].as_str().unwrap(), plainly(it["type"].as_str().unwrap()))
        };
        schema["columns"].as_array().unwrap().iter().map(column).collect()
    }

    /// The command with these arguments, split at spaces. `URL` stands for the destination, and `<FILE` is input.
    pub fn command(&self, arguments: &str) -> Command {
        let (mut command, url) = (Command::new(&self.ashore), self.store.url());
        let kept = std::env::vars_os().filter(|(name, _)| {
            ["PATH", "LD_LIBRARY_PATH", "TMPDIR", "ASHORE_DUCKDB_LIBRARY"].iter().any(|kept| name == kept)
        });
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(kept)
            .envs(self.store.variables())
            .env("URL", &url)
            .stdin(Stdio::null());
        for argument in arguments.split_whitespace() {
            match argument.strip_prefix('<') {
                Some(name) => command.stdin(File::open(self.path(name)).unwrap()),
                None => command.arg(if argument == "URL" { &url } else { argument }),
            };
        }
        command
    }

    fn next_file(&self) -> PathBuf {
        self.path(format!(".process-{}", self.started.replace(self.started.get() + 1)))
    }

    /// Starts a command.
    pub fn spawn(&self, command: Command) -> Running {
        Running::start(command, self.next_file())
    }

    /// Starts ashore with `--json`.
    pub fn start(&self, arguments: &str) -> Running {
        self.spawn(self.command(&format!("{arguments} --json")))
    }

    /// Runs ashore with `--json`, to its end.
    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    /// Runs ashore with `--json` and one more variable.
    pub fn run_with(&self, variable: &str, value: &str, arguments: &str) -> Ran {
        let mut command = self.command(&format!("{arguments} --json"));
        command.env(variable, value);
        self.spawn(command).wait()
    }

    /// Starts ashore with `--json`, and waits until it has paused at one of the points of `ashore_core::fault`.
    pub fn pause_at(&self, point: &str, arguments: &str) -> Running {
        let mut running = self.start_for_pause(point, arguments);
        assert!(running.reaches_pause(), "it ended before its pause: {:#?}", running.wait());
        running
    }

    /// Runs ashore, and kills it if it reaches this point.
    pub fn kill_at(&self, point: &str, arguments: &str) {
        let mut running = self.start_for_pause(point, arguments);
        match running.reaches_pause() {
            true => drop(running),
            false => drop(running.wait().succeeded()),
        }
        self.store.outlive_runs();
    }

    /// Like `kill_at`, for a run that may fail before it reaches the point.
    pub fn kill_if_at(&self, point: &str, arguments: &str) {
        self.start_for_pause(point, arguments).reaches_pause();
    }

    /// Asserts that a run is refused for its state with these words, also by `plan`, and leaves `s.t` alone.
    #[track_caller]
    pub fn expect_refusal(&self, arguments: &str, parts: &[&str]) -> Ran {
        let plan = match arguments.strip_prefix("run") {
            Some(rest) => format!("plan{rest}"),
            None => format!("{arguments} --plan"),
        };
        self.run(&plan).refused_for_state(parts);
        self.expect_late_refusal(arguments, parts)
    }

    /// Like `expect_refusal`, for a refusal that only the rows reveal. `plan` reads no rows, so it is not checked.
    #[track_caller]
    pub fn expect_late_refusal(&self, arguments: &str, parts: &[&str]) -> Ran {
        let (before, ran) = (self.sql("SELECT * FROM {t}"), self.run(arguments).refused_for_state(parts));
        self.expect(&Vec::from_iter(before.iter().map(String::as_str)));
        ran
    }

    fn start_for_pause(&self, point: &str, arguments: &str) -> Running {
        let (mut command, file) = (self.command(&format!("{arguments} --json")), self.next_file());
        command.env("ASHORE_FAULT", format!("{point}:{}", file.display()));
        Running::start(command, file)
    }

    /// Runs SQL in which `{name}` stands for that table in the schema `s`. Each row is its values, joined by `|`.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.sql_on(&*self.store, sql)
    }

    /// As `sql`, on another connection.
    pub fn sql_on(&self, store: &dyn Store, sql: &str) -> Vec<String> {
        let mut pieces = sql.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let sql = pieces.fold(start, |sql, piece| {
            let (name, rest) = piece.split_once('}').unwrap();
            let (schema, name) = name.split_once('.').unwrap_or(("s", name));
            sql + &store.quoted(schema, name) + rest
        });
        let text = |row: Vec<Option<String>>| {
            row.into_iter().map(|value| value.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
        };
        store.sql(&sql).into_iter().map(text).collect()
    }

    /// Runs SQL in the database `app`. Each row is its values, joined by `|`.
    pub fn app(&self, sql: &str) -> Vec<String> {
        let mut command = self.command("query sqlite:app.db --format csv");
        command.arg(sql);
        self.spawn(command).wait().succeeded().stdout.lines().skip(1).map(|line| line.replace(',', "|")).collect()
    }

    /// What `status` says of the first model.
    pub fn status(&self, arguments: &str) -> serde_json::Value {
        self.run(&format!("status {arguments}")).succeeded().json()["models"][0].take()
    }

    /// As `sql`, once the schema `s` exists.
    pub fn set_up(&self, sql: &str) {
        self.store.create_schema("s");
        self.sql(sql);
    }

    /// Asserts the rows of a query, in any order.
    #[track_caller]
    pub fn expect_query(&self, sql: &str, expected: &[&str]) {
        let (mut found, mut expected) = (self.sql(sql), expected.to_vec());
        found.sort();
        expected.sort_unstable();
        assert_eq!(found, expected, "{sql}");
    }

    /// Asserts all rows of `s.t`, in any order.
    #[track_caller]
    pub fn expect(&self, expected: &[&str]) {
        self.expect_query("SELECT * FROM {t}", expected);
    }

    /// Asserts the `id` of all rows of `s.t`, in any order.
    #[track_caller]
    pub fn expect_ids(&self, expected: &str) {
        self.expect_query("SELECT id FROM {t}", &expected.split_whitespace().collect::<Vec<_>>());
    }

    /// Asserts the names of the indexes of a table in `s`. A destination without indexes must report none.
    #[track_caller]
    pub fn expect_indexes(&self, table: &str, expected: &[&str]) {
        assert_eq!(self.store.indexes("s", table), if self.has(Ability::Indexes) { expected } else { &[] });
    }

    /// The tables that are not part of a ledger, sorted.
    pub fn tables(&self) -> Vec<String> {
        self.tables_on(&*self.store)
    }

    /// As `tables`, on another connection.
    pub fn tables_on(&self, store: &dyn Store) -> Vec<String> {
        let ledger =
            ["ledger_format", "tables", "models", "files", "receipts", "errors", "attempts", "schemas", "runs"];
        let is_ledger = |table: &String| {
            table.starts_with("z_ashore") && ledger.iter().any(|name| table.ends_with(&format!(".{name}")))
        };
        let mut tables: Vec<_> = store.tables().into_iter().filter(|table| !is_ledger(table)).collect();
        tables.sort();
        tables
    }

    /// The route and the reason that `plan` gives for the first load.
    pub fn route(&self, arguments: &str) -> String {
        let load = &self.run(&format!("plan {arguments}")).succeeded().json()["models"][0]["loads"][0];
        format!("{}: {}", load["route"].as_str().unwrap(), load["reason"].as_str().unwrap())
    }
}

/// The content of a gzip file, compressed at a level from 0 to 9.
pub fn gzip(bytes: impl AsRef<[u8]>, level: u32) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}
