//! What each format has stored must open whole, and loads must go on from it.
//!
//! `tests/stored/FORMAT/DESTINATION.zip` is what `first_runs` left in that format, and is never made again. For a new
//! format, add a case, and `ASHORE_TEST_RECORD=FORMAT` writes the archives.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use ashore_conformance::World;
use serde_json::{Value, json};

use crate::Cases;
use crate::lakes::FIXED_FOLDER;

pub fn all() -> Cases {
    cases![format_1, format_2,]
}

fn format_1(world: &World) {
    opens_and_goes_on(world, "format-1");
}

fn format_2(world: &World) {
    opens_and_goes_on(world, "format-2");
}

const RUN: &str = "run --now 2025-01-03";

fn scheme(world: &World) -> String {
    world.store.url().split(':').next().unwrap().to_owned()
}

fn merges(world: &World) -> bool {
    scheme(world) != "parquet"
}

fn inputs(world: &World) {
    let daily = "windows: {column: day, every: 1 day, begin: 2025-01-01}";
    let keyed = "marked: {source: {path: marked.csv, watermark: {columns: n}}}, history: {source: {path: history.csv}, \
                 target: {write_mode: scd2, keys: id, scd2_effective_column: day}}";
    world.models(&format!(
        "t: {{target: {{on_bad_row: reject}}}}, days: {{source: {{path: days.csv}}, {daily}}}, \
         broken: {{source: {{path: days.csv}}, checks: [{{min_rows: 9}}]}}, {}",
        if merges(world) { keyed } else { "" }
    ));
    world.write("in/a.csv", "id,day\n1,31/01/2025\n2,too,many\n");
    world.write("days.csv", "id,day\n1,2025-01-01\n2,2025-01-02\n3,2025-01-03\n");
    world.write("marked.csv", "id,n\n1,5\n");
    world.write("history.csv", "id,v,day\n1,old,2025-01-01\n");
}

const NAMED: &str = "load - URL --table s.named --format csv --load-id once <days.csv";

fn first_runs(world: &World) {
    world.run(RUN).failed(&["min_rows"]);
    world.run(NAMED).changed([3, 0, 0]);
}

fn answers(world: &World) -> Value {
    json!(["status --now 2025-01-03", "schema t", "schema days"].map(|command| world.run(command).json()))
}

/// A later release may say more.
#[track_caller]
fn assert_includes(now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().for_each(|(key, it)| assert_includes(&now[key], it)),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_includes(now, then));
        }
        _ => assert_eq!(now, then),
    }
}

/// The folder that has the destination's files, or its dump, and their name in it.
fn place(world: &World) -> (PathBuf, String) {
    match world.store.url().split(['?', ':']).nth(1).map(Path::new) {
        Some(path) if !path.to_string_lossy().starts_with("//") => {
            (path.parent().unwrap().to_owned(), path.file_name().unwrap().to_string_lossy().into_owned())
        }
        _ => (world.path(""), "dump.sql".to_owned()),
    }
}

/// Dumps a server's database with its own client, or restores it.
fn transfer(world: &World, dumps: bool) {
    let url = world.store.url();
    let script = match (&*scheme(world), dumps) {
        ("postgres", true) => format!("pg_dump --no-owner '{url}' | grep -v '^\\\\.*restrict ' >dump.sql"),
        ("postgres", false) => {
            // The dumps come from new servers too. A table that got its old OID would look as if it was not restored.
            let skip_oids = "SELECT count(lo_unlink(lo_create(0))) FROM generate_series(1, 500)";
            format!("psql -Xq -v ON_ERROR_STOP=1 '{url}' -c '{skip_oids}' -f dump.sql")
        }
        ("mysql", _) => {
            let [_, user, password, host, port, _] =
                url.split([':', '/', '@']).filter(|it| !it.is_empty()).collect::<Vec<_>>().try_into().unwrap();
            let options = format!("--no-defaults --skip-ssl -u{user} -p{password} -h{host} -P{port}");
            match dumps {
                true => format!("mariadb-dump {options} --databases s z_ashore >dump.sql"),
                false => format!("mariadb {options} <dump.sql"),
            }
        }
        _ => return,
    };
    let output = Command::new("sh").args(["-c", &script]).current_dir(world.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn record(world: &World, archive: &Path) {
    first_runs(world);
    transfer(world, true);
    fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let mut zip = zip::ZipWriter::new(File::create_new(archive).unwrap());
    let mut add = |name: &str, bytes: &[u8]| {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    };
    add("answers.json", answers(world).to_string().as_bytes());
    let (folder, name) = place(world);
    let mut paths = vec![folder.join(name)];
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => add(path.strip_prefix(&folder).unwrap().to_str().unwrap(), &fs::read(&path).unwrap()),
        }
    }
    zip.finish().unwrap();
}

fn opens_and_goes_on(world: &World, format: &str) {
    let stored = crate::in_checkout("crates/ashore-cli/tests/stored");
    let archive = stored.join(format).join(format!("{}.zip", scheme(world)));
    // An Iceberg table holds its own path, so all runs of this case share one.
    let (folder, _) = place(world);
    let turn = (folder == Path::new(FIXED_FOLDER)).then(|| File::create(folder.with_extension("lock")).unwrap());
    if let Some(turn) = &turn {
        turn.lock().unwrap();
        let _ = fs::remove_dir_all(&folder);
    }
    inputs(world);
    if std::env::var("ASHORE_TEST_RECORD").is_ok_and(|wanted| wanted == format) {
        return record(world, &archive);
    }
    zip::ZipArchive::new(File::open(archive).unwrap()).unwrap().extract(&folder).unwrap();
    transfer(world, false);
    assert_includes(&answers(world), &serde_json::from_slice(&fs::read(folder.join("answers.json")).unwrap()).unwrap());
    world.run(NAMED).skipped();
    world.run("run t").skipped();

    // Only the ledger says that the day comes first, and that the type of `id` may be widened.
    world.append("in/a.csv", "3,01/02/2025\n");
    world.write("in/b.csv", "id,day\n4.5,03/02/2025\n");
    world.write("marked.csv", "id,n\n1,5\n2,5\n3,4\n");
    world.append("history.csv", "1,new,2025-01-02\n");
    world.run("run --now 2025-01-04").failed(&["min_rows"]);
    world.expect_query("SELECT day FROM {t}", &["2025-01-31", "2025-02-01", "2025-02-03"]);
    world.expect_query("SELECT count(*) FROM {t__rejects}", &["1"]);
    world.expect_query("SELECT id FROM {days}", &["1", "2", "3"]);
    world.expect_query("SELECT id FROM {named}", &["1", "2", "3"]);
    if merges(world) {
        world.expect_query("SELECT id FROM {marked}", &["1", "2", "3"]);
        world.expect_query("SELECT v FROM {history} WHERE __valid_to IS NULL", &["new"]);
        world.expect_query("SELECT v FROM {history}", &["new", "old"]);
    }
}
