//! The lakes under test, each read and changed through Python's libraries for its format.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use ashore_conformance::{Ability, Store, Subject, World};
use serde_json::{Value, json};

use crate::subjects::{quote, variable};

/// A script of `tests/lake`, which ends when its input does.
struct Script(Child, BufReader<ChildStdout>);

impl Script {
    fn start(name: &str, variables: Vec<(String, String)>) -> Self {
        Self::start_with(&variable("ASHORE_TEST_PYTHON"), name, variables)
    }

    fn start_with(python: &str, name: &str, variables: Vec<(String, String)>) -> Self {
        let mut command = Command::new(python);
        command.arg("-B").arg(crate::in_checkout("crates/ashore-cli/tests/lake").join(name));
        command.env_clear().envs(variables).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn next(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the Python script has ended")
    }
}

/// The addresses of moto and of the REST catalog.
static SERVERS: LazyLock<(Script, [String; 2])> = LazyLock::new(|| {
    let mut script = Script::start("servers.py", Vec::new());
    let ports = script.next();
    (script, [0, 1].map(|at| format!("http://127.0.0.1:{}", ports[at])))
});

/// Those of MinIO and of Azurite.
static STORES: LazyLock<(Script, [String; 2])> = LazyLock::new(|| {
    let mut script = Script::start(
        "stores.py",
        vec![
            ("PATH".to_owned(), variable("ASHORE_TEST_STORES")),
            ("TMPDIR".to_owned(), std::env::temp_dir().display().to_string()),
        ],
    );
    let ports = script.next();
    (script, [0, 1].map(|at| format!("http://127.0.0.1:{}", ports[at])))
});

type Variables = Vec<(String, String)>;

/// Python takes seconds to start, so a session that is done with is used again.
static IDLE: Mutex<Vec<(Variables, Script)>> = Mutex::new(Vec::new());

/// With these, no client looks anywhere else for a store or for its keys.
fn variables(place: Place) -> Variables {
    let mut all = vec![
        ("AWS_ENDPOINT_URL", if let Place::Minio = place { &STORES.1[0] } else { &SERVERS.1[0] }.clone()),
        ("AWS_ACCESS_KEY_ID", "dummy".into()),
        ("AWS_SECRET_ACCESS_KEY", "dummy-secret".into()),
        ("AWS_REGION", "us-east-1".into()),
        ("AWS_DEFAULT_REGION", "us-east-1".into()),
    ];
    if let Place::Azurite = place {
        all.extend([
            ("AZURE_STORAGE_ENDPOINT", format!("{}/dummy", STORES.1[1])),
            ("AZURE_STORAGE_ACCOUNT_NAME", "dummy".into()),
            ("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXkta2V5".into()),
            ("AZURE_ALLOW_HTTP", "true".into()),
        ]);
    }
    all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub const FIXED_FOLDER: &str = "/tmp/ashore-stored-format";

#[derive(Clone, Copy)]
pub enum Place {
    Disk,
    /// In `FIXED_FOLDER`.
    Fixed,
    /// In moto.
    S3,
    Minio,
    Azurite,
    /// On disk, under the REST catalog.
    Rest,
    /// In moto, under its Glue.
    Glue,
    /// On disk, with `deletion_vectors`.
    Marking,
}

pub struct Lake {
    pub name: &'static str,
    pub format: &'static str,
    pub place: Place,
}

impl Subject for Lake {
    fn name(&self) -> &str {
        self.name
    }

    fn has(&self, ability: Ability) -> bool {
        use Ability::*;
        matches!(ability, ConcurrentWriters | ConcurrentReaders | FloatNaN | Source | UndoneDdl)
    }

    fn create(&self, folder: &Path) -> Box<dyn Store> {
        let (format, base, bucket) = (self.format, folder.join("lake").display().to_string(), fastrand::u64(..));
        let mut variables = variables(self.place);
        if let Place::Glue = self.place {
            // Each case has a Glue of its own. moto takes the account from this first part of the path.
            variables.push((
                "AWS_ENDPOINT_URL_GLUE".to_owned(),
                format!("{}/account/{:012}", SERVERS.1[0], bucket % 1_000_000_000_000),
            ));
        }
        let mut store = LakeStore::new(
            variables,
            match self.place {
                Place::Disk | Place::Marking => format!("{format}:{base}"),
                Place::Glue => format!("{format}:s3://test-{bucket:x}/lake?catalog=glue"),
                Place::Fixed => format!("{format}:{FIXED_FOLDER}/lake"),
                Place::S3 | Place::Minio => format!("{format}:s3://test-{bucket:x}/lake"),
                Place::Azurite => format!("{format}:az://test-{bucket:x}/lake"),
                Place::Rest => format!("{format}:{base}?catalog={}&warehouse={base}&token=open", SERVERS.1[1]),
            },
        );
        store.marks = matches!(self.place, Place::Marking);
        if let Place::Azurite = self.place {
            store.sql(&format!("PYTHON lake.fs.create_dir('test-{bucket:x}')"));
        } else if let Place::S3 | Place::Minio | Place::Glue = self.place {
            store.sql(&format!("PYTHON import boto3; boto3.client('s3').create_bucket(Bucket='test-{bucket:x}')"));
        }
        Box::new(store)
    }
}

struct LakeStore {
    url: String,
    variables: Variables,
    marks: bool,
    session: RefCell<Option<Script>>,
}

impl LakeStore {
    fn new(variables: Variables, url: String) -> Self {
        Self { url, variables, marks: false, session: RefCell::default() }
    }

    /// The variables that a Python session keeps from one case to the next.
    fn shared_variables(&self) -> Variables {
        self.variables.iter().filter(|(name, _)| name != "AWS_ENDPOINT_URL_GLUE").cloned().collect()
    }
}

impl Drop for LakeStore {
    fn drop(&mut self) {
        IDLE.lock().unwrap().extend(self.session.take().map(|script| (self.shared_variables(), script)));
    }
}

impl Store for LakeStore {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.variables.clone()
    }

    fn connection_keys(&self) -> &str {
        if self.marks { "write_options: {deletion_vectors: true}" } else { "" }
    }

    fn connect(&self) -> Box<dyn Store> {
        Box::new(Self::new(self.variables.clone(), self.url.clone()))
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        format!("{}.{}", quote(schema), quote(name))
    }

    fn create_schema(&self, _schema: &str) {}

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let (known, more) = (self.session.take(), ("AWS_ALLOW_HTTP".to_owned(), "true".to_owned()));
        let idle = || Some(IDLE.lock().unwrap().extract_if(.., |it| it.0 == self.shared_variables()).next()?.1);
        let (url, known) = (known.is_none().then_some(&self.url), known.or_else(idle));
        let mut script =
            known.unwrap_or_else(|| Script::start("session.py", [self.variables.clone(), vec![more]].concat()));
        writeln!(script.0.stdin.as_ref().unwrap(), "{}", json!([url, sql, self.variables])).unwrap();
        let mut answer = script.next();
        self.session.replace(Some(script));
        assert!(answer["error"].is_null(), "{sql}: {}", answer["error"].as_str().unwrap_or_default());
        serde_json::from_value(answer["rows"].take()).unwrap()
    }

    fn begin_snapshot(&self) {
        self.sql("SNAPSHOT");
    }

    fn tables(&self) -> Vec<String> {
        self.sql("TABLES").into_iter().flatten().flatten().collect()
    }

    fn indexes(&self, _schema: &str, _name: &str) -> Vec<String> {
        Vec::new()
    }
}

/// Runs statements in `spark` or `trino`. Gives the sorted rows of the last, with `|` between their values.
#[track_caller]
pub fn engine(name: &str, statements: &[&str]) -> Vec<String> {
    static ENGINES: LazyLock<Mutex<Script>> = LazyLock::new(|| {
        let mut variables = ["ASHORE_TEST_TRINO", "PATH"].map(|name| (name.to_owned(), variable(name))).to_vec();
        variables.push(("SPARK_LOCAL_IP".to_owned(), "127.0.0.1".to_owned()));
        variables.push(("PYSPARK_PYTHON".to_owned(), variable("ASHORE_TEST_ENGINES")));
        Mutex::new(Script::start_with(&variable("ASHORE_TEST_ENGINES"), "engines.py", variables))
    });
    let mut script = ENGINES.lock().unwrap();
    writeln!(script.0.stdin.as_ref().unwrap(), "{}", json!([name, statements])).unwrap();
    let mut answer = script.next();
    drop(script);
    assert!(answer["error"].is_null(), "{statements:?}: {}", answer["error"].as_str().unwrap_or_default());
    serde_json::from_value(answer["rows"].take()).unwrap()
}

/// The address of the REST catalog.
pub fn rest_catalog() -> &'static str {
    &SERVERS.1[1]
}

/// Runs Python that has `lake`, `T` for the table `s.t`, and `pa`. Gives what it prints.
pub fn python(world: &World, code: &str) -> Vec<String> {
    let indent = code.lines().find(|line| !line.trim().is_empty()).map_or(0, |it| it.len() - it.trim_start().len());
    let lines: Vec<_> = code.lines().map(|line| line.get(indent..).unwrap_or_default()).collect();
    world.store.sql(&format!("PYTHON {}", lines.join("\n"))).into_iter().flatten().flatten().collect()
}

/// The data files of `s.t`, live or not, from the table's folder.
pub fn data_files(world: &World) -> Vec<String> {
    python(world, "[print(it[4:]) for it in lake.files('s/t') if it.endswith('.parquet') and '_delta_log' not in it]")
}
