//! Snowflake and BigQuery under test: an emulator, or the service if its URL is set. A Python process for each starts
//! the emulator, and reads it through the maker's own client.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use ashore_conformance::{Ability, Store, Subject, World};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::on_warehouses;
use crate::subjects::{Rows, quote, variable};

struct Warehouse {
    name: &'static str,
    reader: Mutex<Option<(Child, BufReader<ChildStdout>)>>,
}

static SNOWFLAKE: Warehouse = Warehouse { name: "snowflake", reader: Mutex::new(None) };
static BIGQUERY: Warehouse = Warehouse { name: "bigquery", reader: Mutex::new(None) };

/// The groups of commits, modes and types. The others are about reading files and planning, which no destination changes.
const GROUPS: [&str; 19] = [
    "checks",
    "children",
    "crashes",
    "dimensions",
    "histories",
    "merges",
    "mirrors",
    "models",
    "modes",
    "names",
    "operations",
    "races",
    "rejects",
    "reloads",
    "schemas",
    "staging",
    "values",
    "watermarks",
    "windows",
];

/// The cases that do not run, by a part of their names, with the reason.
const LEFT_OUT: &[(&str, &str)] = &[
    ("crashes::staged_", "every load is staged, so it repeats another case"),
    ("crashes::first_staged_", "the same"),
    ("crashes::reload_by_", "it commits as `reload_from_staging` or `recreate` does"),
    ("merges::a_watermark_over_a_model_s_table", "a warehouse shows no open transactions, so the watermark looks back"),
    ("rejects::a_duplicate_in_a_new_table", "keys are checked in the commit, which a duplicate fails"),
    ("windows::workers_load_different_windows", "a warehouse has no claims, so workers race for each window"),
    ("models::a_query_in_the_destination_runs_there", "it uses `method: insert`, and rows go only as files"),
    ("staging::never_is_an_error", "every load needs staging"),
    ("staging::upserting_staging_collapses", "staging is collapsed once, before the commit"),
    ("reloads::a_table_with_a_view_is", "a view names its table, which is replaced in one step, so nothing is refused"),
    ("bigquery::names::sql_in_a_name", "BigQuery takes no such names"),
];

/// As `LEFT_OUT`, for what only an emulator cannot do.
const NOT_EMULATED: &[(&str, &str)] = &[
    ("snowflake::checks::a_check_that_cannot_run", "fakesnow does not call a syntax error by that name"),
    ("snowflake::names::sql_in_a_name", "fakesnow puts a schema's name into its own SQL without escaping it"),
];

pub fn is_warehouse(world: &World) -> bool {
    ["snowflake:", "bigquery:"].iter().any(|scheme| world.store.url().starts_with(scheme))
}

pub fn is_live(subject: &str) -> bool {
    [&SNOWFLAKE, &BIGQUERY].iter().any(|it| it.name == subject && it.is_live())
}

pub fn trials(ashore: &Path) -> Vec<Trial> {
    let mut all = Vec::new();
    for (warehouse, own) in [(&SNOWFLAKE, on_warehouses::snowflake()), (&BIGQUERY, on_warehouses::bigquery())] {
        let subject: Arc<dyn Subject> = Arc::new(Subjected(warehouse));
        let mut trials = ashore_conformance::trials(subject.clone(), ashore);
        trials.retain(|trial| GROUPS.contains(&trial.name().split("::").nth(1).unwrap()));
        let own = [
            own,
            on_warehouses::all(),
            crate::pending_renames::all(),
            crate::round_trips::all(),
            crate::selftests::anywhere(),
        ]
        .concat();
        trials.extend(
            own.into_iter().map(|(name, body)| ashore_conformance::trial(subject.clone(), ashore, &name, body)),
        );
        trials.extend(
            crate::replicas::trials(&subject, ashore).into_iter().filter(|it| it.name().contains("change_modes")),
        );
        let left_out = LEFT_OUT.iter().chain(NOT_EMULATED.iter().filter(|_| !warehouse.is_live()));
        trials.retain(|trial| !left_out.clone().any(|(part, _)| trial.name().contains(part)));
        all.extend(trials);
    }
    all
}

impl Warehouse {
    fn is_live(&self) -> bool {
        std::env::var_os(format!("ASHORE_TEST_{}_URL", self.name.to_uppercase())).is_some()
    }

    fn try_ask(&self, request: &Value) -> Value {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let (child, replies) = reader.get_or_insert_with(|| {
            let script = crate::in_checkout(&format!("crates/ashore-cli/tests/warehouse/on_{}.py", self.name));
            let mut command = Command::new(variable(&format!("ASHORE_TEST_{}_PYTHON", self.name.to_uppercase())));
            let mut child = command.arg("-B").arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let replies = BufReader::new(child.stdout.take().unwrap());
            (child, replies)
        });
        writeln!(child.stdin.as_ref().unwrap(), "{request}").unwrap();
        serde_json::from_str(&replies.lines().next().unwrap().unwrap()).unwrap()
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, request: &Value) -> T {
        let mut reply = self.try_ask(request);
        assert!(reply["error"].is_null(), "{request}: {}", reply["error"]);
        serde_json::from_value(reply["result"].take()).unwrap()
    }
}

struct Subjected(&'static Warehouse);

impl Subject for Subjected {
    fn name(&self) -> &str {
        self.0.name
    }

    fn has(&self, ability: Ability) -> bool {
        use Ability::*;
        matches!(ability, ConcurrentWriters | FloatNaN | StagingTables | Statements | Source)
    }

    fn create(&self, _folder: &Path) -> Box<dyn Store> {
        let place = format!("test_{:016x}", fastrand::u64(..));
        Box::new(WarehouseStore {
            warehouse: self.0,
            url: self.0.ask(&json!(["create", place])),
            place,
            is_first: true,
        })
    }
}

#[derive(Clone)]
struct WarehouseStore {
    warehouse: &'static Warehouse,
    /// The case's database or project.
    place: String,
    url: String,
    is_first: bool,
}

impl Drop for WarehouseStore {
    fn drop(&mut self) {
        if self.is_first {
            self.warehouse.try_ask(&json!(["remove", self.place]));
        }
    }
}

impl Store for WarehouseStore {
    fn url(&self) -> String {
        format!("{}{}widen=copy", self.url, if self.url.contains('?') { '&' } else { '?' })
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.warehouse.ask(&json!(["variables"]))
    }

    fn connect(&self) -> Box<dyn Store> {
        let mut other = self.clone();
        other.is_first = false;
        Box::new(other)
    }

    fn quoted(&self, schema: &str, name: &str) -> String {
        format!("{}.{}", quote(schema), quote(name))
    }

    fn create_schema(&self, schema: &str) {
        self.sql(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(schema)));
    }

    fn sql(&self, sql: &str) -> Rows {
        self.warehouse.ask(&json!(["sql", self.place, sql]))
    }

    fn begin_snapshot(&self) {
        panic!("a warehouse has no transaction that reads from one snapshot");
    }

    fn tables(&self) -> Vec<String> {
        self.warehouse.ask(&json!(["tables", self.place]))
    }

    fn indexes(&self, _schema: &str, _name: &str) -> Vec<String> {
        Vec::new()
    }

    fn outlive_runs(&self) {
        if self.tables().contains(&"z_ashore.attempts".to_owned()) {
            self.sql(r#"UPDATE "z_ashore"."attempts" SET started_at = CAST('2020-01-01' AS timestamptz)"#);
        }
        self.warehouse.ask(&json!(["expire", self.place]))
    }
}
